"""A replacement for `numpy.linalg.qr` that is quicker for tall matrices.

The QR pass keeps no reflectors, so Q comes from R. Q₁ = A R₁⁻¹ reproduces A to rounding, but is
orthonormal only to κε. It is therefore well conditioned, and a second round makes it orthonormal
to rounding: Q = Q₁ R₂⁻¹ and R = R₂ R₁. This is the second round of CholeskyQR2 (Yamamoto,
Nakatsukasa, Yanagisawa and Fukaya, 2015), with each R from Householder reflections.
"""

from contextlib import suppress
from typing import Any, Literal

import numpy as np
from numpy.linalg._linalg import QRResult
from numpy.typing import ArrayLike

from fastreg_kernels.engine.readers import READABLE

from ..data.columns import Array, Columns
from ..data.lazy import check_in_memory
from ..rows.base import Rows
from ..rows.memory import MemoryRows
from ..solvers.qr import solve
from ..solvers.solution import Solution
from ..support.errors import BadValueError

#: The type of NumPy's results for each dtype that the kernels read. It refuses float16.
RESULTS = {
    dtype: np.float32 if dtype.char == "f" else np.float64
    for dtype in READABLE
    if dtype.char != "e"
}
#: With fewer entries (twice as many for Q), or fewer rows for each column, LAPACK is as quick.
_SMALL, _ROWS_PER_COLUMN = 4000, 2
#: Up to this condition, the first round is already as orthonormal as the second would be.
_ONE_ROUND = 1.5


def qr(a: ArrayLike, mode: Literal["reduced", "complete", "r", "raw"] = "reduced") -> Any:
    """Factor a = Q R, as `numpy.linalg.qr` does, up to the signs of R's rows.

    The kernels serve the modes "reduced" and "r" for one tall real matrix. Anything else goes to
    NumPy, and so does a matrix that is tiny, nearly square or of deficient rank.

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
            factors = _factors(matrix, mode == "reduced")
    if factors is None:
        return np.linalg.qr(a, mode)  # type: ignore[arg-type]
    wrap = getattr(a, "__array_wrap__", matrix.__array_wrap__)
    wrapped = [wrap(factor.astype(result, copy=False)) for factor in factors]
    return wrapped[0] if mode == "r" else QRResult(*wrapped)


def factor_matrix(matrix: Array) -> tuple[Rows, Solution, bool]:
    """Return a matrix as rows, the solution that holds its R, and whether it has full rank."""
    source = MemoryRows(Columns("a", matrix))
    state, full_rank = solve(source, 0)
    return source, Solution(source.layout, state), full_rank


def _factors(a: Array, with_q: bool) -> list[Array] | None:
    """Return [Q, R] or [R], or None if NumPy should factorise this matrix."""
    m, n = a.shape
    if m < _ROWS_PER_COLUMN * n or a.size < _SMALL * (1 + with_q):
        return None
    source, first, full_rank = factor_matrix(a)
    if not full_rank:
        return None
    r = first.unscaled_factor()
    if not with_q:
        return [r.copy()]
    q = first.per_row(source, "whitened").vectors
    if first.condition <= _ONE_ROUND:
        return [q, r.copy()]
    source, second, full_rank = factor_matrix(q)
    if not full_rank or second.condition > _ONE_ROUND:
        q, r = np.linalg.qr(a)
        signs = np.where(np.diagonal(r) < 0, -1.0, 1.0)
        return [q * signs, r * signs[:, None]]
    second.per_row(source, "whitened", out=q.reshape(-1))
    return [q, second.factor @ r]
