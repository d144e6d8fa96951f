"""Moving one column into or out of a least-squares model, in O(p²), by Givens rotations.

`factor` is [R, Qᵀy], with rows of p + 1 floats. No column ever changes its place: the model's
columns are triangular in their `order`, so the rows from `count` on hold what it leaves of the
others. Row i of `inverse`, of p floats, has the coefficients that give the i-th column of Q.
"""

import math

from ..engine.sweep import clear
from ..engine.vectors import add_multiple
from ..jit import Floats, Ints, kernel, routine
from ..shrinkage.active_set import rotate
from ..shrinkage.columns import multiply


@routine
def _lift(p: int, factor: Floats, inverse: Floats, row: int, column: int, inside: bool) -> None:
    """Rotate a column's entry in the next row into this one."""
    upper = factor + row * (p + 1)
    a, b = upper[column], upper[column + p + 1]
    if b != 0:
        length = math.hypot(a, b)
        rotate(p + 1, upper, upper + (p + 1), a / length, b / length)
        upper[column + p + 1] = 0.0
        if inside:
            rotate(p, inverse + row * p, inverse + (row + 1) * p, a / length, b / length)


@kernel
def add_column(p: int, factor: Floats, inverse: Floats, count: int, column: int) -> None:
    """Make a column the model's last. If it is aliased, its row of `inverse` is huge or NaN."""
    for row in range(p - 2, count - 1, -1):
        _lift(p, factor, inverse, row, column, False)
    own = inverse + count * p
    clear(own, p)
    for row in range(count):
        add_multiple(p, own, -factor[row * (p + 1) + column], inverse + row * p)
    own[column] = 1.0
    multiply(p, own, 1 / factor[count * (p + 1) + column])


@kernel
def drop_column(
    p: int, factor: Floats, inverse: Floats, count: int, order: Ints, place: int
) -> None:
    """Take the column at this place in `order` out of the model. `order` is left as it is."""
    for row in range(place, count - 1):
        _lift(p, factor, inverse, row, order[row + 1], True)
    for row in range(count - 1):
        inverse[row * p + order[place]] = 0.0


@kernel
def measure(
    p: int, factor: Floats, inverse: Floats, count: int, rounding: Floats, out: Floats
) -> float:
    """Write the rise in rss if each column is dropped, and return Σ variance · `rounding`.

    Those are the coefficients' variances, at a σ of 1. `out` has room for 2p floats.
    """
    variances, uncertainty = out + p, 0.0
    clear(out, 2 * p)
    for row in range(count):
        own = inverse + row * p
        add_multiple(p, out, factor[row * (p + 1) + p], own)
        for j in range(p):
            variances[j] += own[j] * own[j]
    for j in range(p):
        statistic = out[j] / math.sqrt(variances[j])
        out[j] = statistic * statistic
        uncertainty += variances[j] * rounding[j]
    return uncertainty
