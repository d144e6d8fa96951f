"""Scaling and centring a *part*: a matrix of √w [1, X, y], or its factor, stored by columns."""

import math

from ..engine import exact
from ..engine.layout import WEIGHT, Layout
from ..engine.vectors import add_multiple, inner
from ..jit import Float, Floats, kernel, routine, traced
from ..jit.simd import F64, I64, Variables, at_least, fma, intrinsic, largest, loop, total, zeros
from ..jit.target import WIDTH

# What `standardise` finds: a header, and then these lists, each with a float for every column.
MASS, LONGEST, CONSTANTS, SHORTEST, COARSEST, SQUARES = range(6)
HEADER = 6
MEANS, NORMS, UNITS, FACTORS, LENGTHS, ROUNDING = range(6)
LISTS = 6


@routine
@traced
def peak(count: int, x: Floats) -> Float:
    """The largest size, or NaN if any value is not finite."""
    most, faults = zeros(1), zeros(1)
    for i in loop(0, count, WIDTH):
        value = x.load(i, count=count - i)
        most[0], faults[0] = at_least(most[0], abs(value)), faults[0] + value * 0.0
    return largest(most[0]) + total(faults[0])


@routine
@traced
def multiply(count: int, x: Floats, factor: float) -> None:
    for i in loop(0, count & -WIDTH, WIDTH):
        x.store(i, x.load(i) * factor)
    for i in loop(count & -WIDTH, count, WIDTH):
        x.store(i, x.load(i, count=count - i) * factor, count - i)


@traced
def _scale_for(size: float, mask: int) -> Float:
    """A power of two that takes a size to about 1. A mask of −2 makes the power even."""
    exponent = intrinsic("smin", size.cast("bitcast", I64) >> 52, 2044) - 1022  # type: ignore[attr-defined]
    return (1023 - (exponent & mask) << 52).cast("bitcast", F64)


@traced
def _weigh(rows: int, x: Floats, scale: float, shift: float, roots: Floats) -> None:
    for i in loop(0, rows & -WIDTH, WIDTH):
        x.store(i, fma(x.load(i), scale, -shift) * roots.load(i))
    for i in loop(rows & -WIDTH, rows, WIDTH):
        value, root = (part.load(i, count=rows - i) for part in (x, roots))
        x.store(i, fma(value, scale, -shift) * root, rows - i)


@routine
def _middle(a: float, b: float, c: float) -> float:
    return max(min(a, b), min(max(a, b), c))


@routine
def _typical(rows: int, x: Floats) -> float:
    """A median of medians, since a wild row must not cost the other folds their digits."""
    return _middle(
        _middle(x[0], x[rows * 3 // 9], x[rows * 6 // 9]),
        _middle(x[rows // 9], x[rows * 4 // 9], x[rows * 7 // 9]),
        _middle(x[rows * 2 // 9], x[rows * 5 // 9], x[rows * 8 // 9]),
    )


@kernel
def make_part(layout: Layout, state: Floats, rows: int, planes: Floats) -> bool:
    """From the planes of `copy_step`, in place, and set the scales and shifts.

    Returns False if a value is not finite.
    """
    width = layout.p + layout.k
    roots = planes + width * rows
    size = peak(rows, roots)
    scale = _scale_for(size, -2) if layout.weights else 1.0
    state[layout.scale + layout.columns + WEIGHT] = scale
    for i in range(rows):
        roots[i] = math.sqrt(roots[i] * scale)
    for j in range(width):
        x, scale, shift = planes + j * rows, 1.0, 0.0
        if j >= layout.intercept:
            own = peak(rows, x)
            scale, size = _scale_for(own, -1) if own > 0 else 1.0, size + 0 * own
            shift = _typical(rows, x) * scale if layout.intercept else 0.0
        state[layout.scale + j], state[layout.shift + j] = scale, shift
        _weigh(rows, x, scale, shift, roots)
    return size == size


@kernel
def standardise(
    layout: Layout, state: Floats, rows: int, part: Floats, scale: bool, found: Floats
) -> None:
    """Centre a part in place, and multiply its predictors by FACTORS: 0 for a constant one.

    The longest then has a length of 1. `found` starts as zeros.
    """
    width, lists = layout.p + layout.k, found + HEADER
    means, norms, units = lists + MEANS * width, lists + NORMS * width, lists + UNITS * width
    factors, lengths = lists + FACTORS * width, lists + LENGTHS * width
    rounding = lists + ROUNDING * width
    mass = inner(rows, part, part) if layout.intercept else 0.0
    root, longest = math.sqrt(state[layout.scale + layout.columns + WEIGHT]), 0.0
    for j in range(layout.intercept, width):
        x = part + j * rows
        if layout.intercept:
            means[j] = inner(rows, part, x) / mass
            add_multiple(rows, x, -means[j], part)
        squares, mean = inner(rows, x, x), means[j] + state[layout.shift + j]
        norms[j] = math.sqrt(squares)
        if j < layout.p:
            rounding[j] = state[layout.tolerance + j] * math.sqrt(squares + mean * mean * mass)
            units[j] = 1.0 if scale else state[layout.scale + j] * root
            if norms[j] > 3 * rounding[j]:
                units[j] = norms[j] if scale else units[j]
                longest, factors[j] = max(longest, norms[j] / units[j]), 1.0
            else:
                found[CONSTANTS] += 1
    found[MASS], found[LONGEST], found[SHORTEST] = mass, longest, 1.0
    for j in range(layout.intercept, layout.p):
        if factors[j]:
            factors[j] = 1 / units[j] / longest
            multiply(rows, part + j * rows, factors[j])
            lengths[j], rounding[j] = norms[j] * factors[j], rounding[j] * factors[j]
            found[SHORTEST] = min(found[SHORTEST], lengths[j])
            found[COARSEST] = max(found[COARSEST], rounding[j])
            found[SQUARES] += lengths[j] * lengths[j]
        else:
            lengths[j] = -1.0


@kernel
@traced
def set_coefficients(layout: Layout, state: Floats, found: Floats, slopes: Floats) -> None:
    """From k rows of slopes on the standardised predictors. The intercept gets a pair's digits."""
    width, first = layout.p + layout.k, layout.intercept
    means, factors = (found + (HEADER + which * width) for which in (MEANS, FACTORS))
    for response in loop(0, layout.k):
        given, y = slopes + response * (layout.p - first), layout.p + response
        pairs, height = state + (layout.exact + 2 * response * layout.p), Variables([means[y]])
        pairs[0], pairs[1] = state[layout.shift + y], 0.0
        for j in loop(first, layout.p):
            slope = given[j - first] * factors[j]
            pairs[2 * j], pairs[2 * j + 1] = slope, 0.0
            exact.accumulate(pairs, -state[layout.shift + j], slope, 0.0)
            height[0] = fma(-means[j], slope, height[0])
        exact.accumulate(pairs, 1.0, height[0], 0.0)
        for j in loop(0, layout.p):
            value = pairs[2 * j] * state[layout.scale + j] / state[layout.scale + y]
            state[layout.coef + response * layout.p + j] = value
