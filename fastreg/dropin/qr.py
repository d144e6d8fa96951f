"""`numpy.linalg.qr` on the fold.

The fold keeps no reflectors, so Q comes from R. Q₁ = A R₁⁻¹ reproduces A to rounding, but is
orthonormal only to κε. It is therefore well conditioned, and a second round makes it orthonormal
to rounding: Q = Q₁ R₂⁻¹ and R = R₂ R₁.
"""

from contextlib import suppress
from typing import Any

import numpy as np
from numpy.linalg._linalg import QRResult
from numpy.typing import ArrayLike

from fastreg_kernels.linear.rows import WHITENED

from ..data.columns import Array, Columns
from ..data.lazy import check_in_memory
from ..rows.base import Rows
from ..rows.memory import MemoryRows
from ..solvers.qr import solve
from ..solvers.solution import Solution
from ..support.errors import BadValueError
from .dtypes import RESULTS

#: With fewer entries (twice as many for Q), or fewer rows for each column, LAPACK is as quick.
_SMALL, _ROWS_PER_COLUMN = 4000, 2
#: Up to this condition, the first round is already as orthonormal as the second would be.
_ONE_ROUND = 1.5


def qr(a: ArrayLike, mode: str = "reduced") -> Any:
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
        return np.linalg.qr(a, mode)  # type: ignore[call-overload]
    wrap = getattr(a, "__array_wrap__", matrix.__array_wrap__)
    wrapped = [wrap(factor.astype(result, copy=False)) for factor in factors]
    return wrapped[0] if mode == "r" else QRResult(*wrapped)


def factorise(matrix: Array) -> tuple[Rows, Solution, bool]:
    source = MemoryRows(Columns("a", matrix))
    state, full_rank = solve(source, 0)
    return source, Solution(source.layout, state), full_rank


def _factors(a: Array, with_q: bool) -> list[Array] | None:
    m, n = a.shape
    if m < _ROWS_PER_COLUMN * n or a.size < _SMALL * (1 + with_q):
        return None
    source, first, full_rank = factorise(a)
    if not full_rank:
        return None
    r = first.unscaled_factor()
    if not with_q:
        return [r.copy()]
    q = first.rows(source, WHITENED).vectors
    if first.condition <= _ONE_ROUND:
        return [q, r.copy()]
    source, second, full_rank = factorise(q)
    if not full_rank or second.condition > _ONE_ROUND:
        q, r = np.linalg.qr(a)
        signs = np.where(np.diagonal(r) < 0, -1.0, 1.0)
        return [q * signs, r * signs[:, None]]
    second.rows(source, WHITENED, out=q.reshape(-1))
    return [q, second.factor @ r]
