"""What a quantile fit does with each row of a run, outside any pass."""

from collections.abc import Iterator

from ..jit import Floats, Ints, kernel, traced
from ..jit.simd import Value, at_least, at_most, largest, loop, sqrt, where, zeros
from ..jit.target import WIDTH

#: With fewer rows than this between the fits at q ± h, they may meet for no other reason.
_FEW_BETWEEN = 4


def _vectors(count: int) -> Iterator[tuple[Value, Value | None]]:
    """Loop, in traced code, over vectors of rows, with how many are left if that is under one."""
    for i in loop(0, count & -WIDTH, WIDTH):
        yield i, None
    for i in loop(count & -WIDTH, count, WIDTH):
        yield i, count - i


@kernel
def divide_rows(
    count: int, r: Floats, reach: Floats, limit: float, q: float, slopes: Floats, near: Ints
) -> int:
    """List the rows within `limit` times their reach, and count them. Set ρ_q′ for the others.

    A near row gets a slope of 0, and so does one that is left out, whose reach is NaN.
    """
    for i in range(count):
        slopes[i] = (q - (r[i] < 0)) * (abs(r[i]) > limit * reach[i])
    found = 0
    for i in range(count):
        if slopes[i] == 0 and reach[i] >= 0:
            near[found], found = i, found + 1
    return found


@kernel
@traced
def square_spreads(
    count: int,
    spread: Floats,
    weights: Floats,
    reach: Floats,
    least: float,
    unit: float,
    extremes: Floats,
) -> None:
    """Square the spreads in that unit, with 0 for those of rounding.

    `extremes` gets the greatest weighted square, and the greatest squared reach over a square.
    """
    most, factor = zeros(2), 1 / unit
    for i, left in _vectors(count):
        gap, weight, own = (x.load(i, count=left) for x in (spread, weights, reach))
        square = where(abs(gap) > least, (gap * factor) * (gap * factor), 0.0)
        spread.store(i, square, left)
        for which, value in enumerate((square * weight, own * own / square)):
            most[which] = where(value > most[which], value, most[which])
    extremes[0], extremes[1] = largest(most[0]), largest(most[1])


@kernel
@traced
def set_densities(
    count: int,
    squares: Floats,
    weights: Floats,
    reach: Floats,
    noise: Floats,
    noise_factor: float,
    rarity: float,
    all_tied: bool,
) -> None:
    """Replace the squared spreads by the rows' weights times their relative densities.

    To each square is added `noise_factor` times its `noise` over its weight. `rarity` times a
    squared reach is one over the number of rows like that one which lie between the two fits. A
    group with next to none there takes the typical spread.
    """
    for i, left in _vectors(count):
        square, weight, own, more = (
            x.load(i, count=left) for x in (squares, weights, reach, noise)
        )
        scarcity = at_most(own * own * rarity, 1.0)
        is_tied = (square == 0.0) & ((scarcity < 1 / _FEW_BETWEEN) | all_tied)
        square += scarcity * scarcity * scarcity + 1e-300
        square += where(noise_factor != 0.0, at_least(more, 0.0) * noise_factor / weight, 0.0)
        squares.store(i, where((weight > 0.0) & ~is_tied, weight / sqrt(square), 0.0), left)
