"""The solution of A x = b that is smallest in ℓp."""

import numpy as np

from ...data.columns import Array, Columns, check_aligned, to_columns, to_vector
from ...solvers.new_rows import all_finite
from ...solvers.toolkit.sparse_recovery import MAX_STEPS, independent_equations, recover
from ...support.checks import to_number
from ...support.errors import BadValueError
from ...support.types import ArrayLike
from ..robust.lp import lp
from ..warnings import warn_unconverged

#: The relative rounding of the floats that are narrower than float64, by their dtypes' codes.
_ROUNDING = {"e": 2.0**-10, "f": 2.0**-23}
_UNSOLVED = (
    "A x = b cannot be solved to working precision, because the columns of A differ too much in "
    "size; give the unknowns more similar units"
)


def sparse_recover(A: ArrayLike, b: ArrayLike, p: float = 1) -> Array:
    """Minimise Σ |xⱼ|^p subject to A x = b, for `A` of shape (m, n) and any p ≥ 0.

    At p = 1 this is basis pursuit, and entries that should be zero are exactly zero. Below 1 the
    problem is not convex, and the result is a local minimum no worse than that of p = 1; at 0, the
    sum is the count of entries that are not zero. Equations may repeat one another, but if they
    have no solution, that raises ValueError.

    >>> import fastreg as fr
    >>> fr.sparse_recover([[1, 0, 1], [0, 1, 1]], [2, 2]).round(9)
    array([0., 0., 2.])
    """
    p = to_number("p", p, "finite and not negative", lambda p: p >= 0)
    left, right = to_columns("A", A), to_vector("b", b)
    if not (left.rows and left.count):
        raise ValueError(f"A is empty: it has {left.rows} rows and {left.count} columns")
    check_aligned(left, (right,))
    (matrix, rounding), (target, target_rounding) = _finite(left), _finite(right)
    matrix = matrix.reshape(left.rows, -1)
    equations = independent_equations(matrix, target.ravel(), rounding, target_rounding)
    recovery = recover(equations, p, _lp_residuals)
    if recovery is None:
        raise ValueError(_UNSOLVED)
    if not recovery.converged:
        warn_unconverged(MAX_STEPS, MAX_STEPS + 1)
    return recovery.x


def _lp_residuals(X: Array, y: Array, p: float) -> Array:
    return lp(X, y, p, intercept=False).resid


def _finite(columns: Columns) -> tuple[Array, float]:
    """Return the values in float64, which must be finite, and their relative rounding."""
    (first, _), *others = columns.blocks
    values = columns.take(slice(None)) if others or columns.sparse else np.asarray(first, float)
    if not all_finite(values):
        at = int(np.isfinite(values).argmin())
        value, place = values.item(at), columns.describe(*divmod(at, columns.count))
        raise BadValueError(f"{columns.argument} must be finite, but is {value} at {place}")
    return values, max([_ROUNDING.get(block.dtype.char, 2.0**-52) for block, _ in columns.blocks])
