"""Generalised least squares: turning a covariance into correlations, and the last step."""

import math

from ..engine.layout import Layout
from ..engine.sweep import clear
from ..engine.vectors import add_multiple, copy
from ..jit import Floats, Ints, kernel
from ..linear.factor import move

#: Smaller correlations are taken as zero, since their products would be slow subnormal numbers.
_TINY = 1e-100
#: Columns that are taken together, so that the rows which mirror them stay in cache.
_SPAN = 16


@kernel
def fill_band(
    count: int,
    used: Ints,
    units: Floats,
    matrix: Floats,
    down: int,
    across: int,
    tolerance: float,
    p: int,
    vectors: Floats,
    residuals: Floats,
    out: Floats,
    pitch: int,
    first: int,
    end: int,
) -> int:
    """Write some rows of the upper triangle for the `used` rows and columns, times their `units`.

    Return i·`count` + j for the first entry that is not finite or not symmetric, or else `count`².
    The matrix has the strides `down` and `across`, and `out` has rows of `pitch` floats. Each
    goes on with the same row of the p `vectors`, and its residual.
    """
    fault = count * count
    for i in range(first, end):
        clear(out + (i * pitch + first), i - first)
        copy(p, out + (i * pitch + count), vectors + used[i] * p)
        out[i * pitch + count + p] = residuals[used[i]]
    for left in range(first, count, _SPAN):
        for i in range(first, end):
            row, column, unit = matrix + used[i] * down, matrix + used[i] * across, units[i]
            for j in range(max(left, i), min(left + _SPAN, count)):
                own, mirror = row[used[j] * across], column[used[j] * down]
                found = own * units[j] * unit
                out[i * pitch + j] = 0.0 if abs(found) < _TINY else found
                if (own != mirror) | (not abs(found) < math.inf):
                    is_sound = abs(mirror * units[j] * unit - found) <= tolerance
                    fault = fault if is_sound else min(fault, i * count + j)
    return fault


@kernel
def compose_fits(layout: Layout, state: Floats, second: Layout, other: Floats, z: Floats) -> None:
    """Change a fit by a `second` one, of its residuals to its orthonormal columns.

    R becomes the product of both factors. The fits keep the same columns. `z` is workspace.
    """
    p, r, units = layout.p, state + layout.factor, other + second.scale
    for j in range(p):
        z[j] = other[second.coef + j] if state[layout.inverse + j] else 0.0
    move(layout, state, 0, z)
    for i in range(p):
        if state[layout.inverse + i]:
            factors = other + (second.factor + i * second.columns)
            clear(z, p + 1)
            z[p] = factors[p] / units[p]
            for j in range(i, p):
                if state[layout.inverse + j]:
                    add_multiple(
                        p + 1 - j, z + j, factors[j] / units[j], r + j * (layout.columns + 1)
                    )
            copy(p + 1 - i, r + i * (layout.columns + 1), z + i)
            state[layout.inverse + i] /= factors[i] / units[i]
