"""A replacement for `numpy.linalg.qr` that is quicker for tall matrices."""

from contextlib import suppress
from typing import Any, Literal

import numpy as np
from numpy.linalg._linalg import QRResult
from numpy.typing import ArrayLike

from fastreg_kernels.engine.readers import READABLE

from ..data.lazy import check_in_memory
from ..solvers.orthogonal import tall_qr
from ..support.errors import BadValueError

#: The type of NumPy's results for each dtype that the kernels read. It refuses float16.
RESULTS = {
    dtype: np.float32 if dtype.char == "f" else np.float64
    for dtype in READABLE
    if dtype.char != "e"
}


def qr(a: ArrayLike, mode: Literal["reduced", "complete", "r", "raw"] = "reduced") -> Any:
    """Factor a = Q R, as `numpy.linalg.qr` does, up to the signs of R's rows.

    The kernels serve the modes "reduced" and "r" for one tall real matrix. Anything else goes to
    NumPy, and so does a large matrix that is nearly square or of deficient rank. A tiny one goes
    straight to LAPACK.

    >>> import fastreg as fr
    >>> abs(fr.qr([[3.0], [4.0]], mode="r"))
    array([[5.]])
    """
    if type(a) is not np.ndarray:
        check_in_memory("qr", a)
    matrix = np.asarray(a)
    result, factors = RESULTS.get(matrix.dtype), None
    if result and matrix.ndim == 2 and matrix.size and mode in ("reduced", "r"):
        with suppress(BadValueError):
            factors = tall_qr(matrix, mode == "reduced")
    if factors is None:
        return np.linalg.qr(a, mode)  # type: ignore[arg-type]
    wrap = getattr(a, "__array_wrap__", matrix.__array_wrap__)
    wrapped = [wrap(factor.astype(result, copy=False)) for factor in factors]
    return wrapped[0] if mode == "r" else QRResult(*wrapped)
