"""What a quantile fit does with each row of a run, outside any pass."""

import math

from ..jit import Floats, Ints, kernel

#: With fewer rows than this between the fits at q ± h, they may meet for no other reason.
_FEW_BETWEEN = 4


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
def square_spreads(
    count: int, spread: Floats, weights: Floats, reach: Floats, least: float, unit: float,
    extremes: Floats,
) -> None:  # fmt: skip
    """Square the spreads in that unit, with 0 for those of rounding.

    `extremes` gets the greatest weighted square, and the greatest squared reach over a square.
    """
    largest, noisiest, factor = 0.0, 0.0, 1 / unit
    for i in range(count):
        spread[i] = square = (spread[i] * factor) ** 2 if abs(spread[i]) > least else 0.0
        if square * weights[i] > largest:
            largest = square * weights[i]
        if reach[i] * reach[i] > noisiest * square:
            noisiest = reach[i] * reach[i] / square
    extremes[0], extremes[1] = largest, noisiest


@kernel
def set_densities(
    count: int, squares: Floats, weights: Floats, reach: Floats, noise: Floats, noise_factor: float,
    rarity: float, all_tied: bool,
) -> None:  # fmt: skip
    """Replace the squared spreads by the rows' weights times their relative densities.

    To each square is added `noise_factor` times its `noise` over its weight. `rarity` times a
    squared reach is one over the number of rows like that one which lie between the two fits. A
    group with next to none there takes the typical spread.
    """
    for i in range(count):
        scarcity = min(rarity * reach[i] * reach[i], 1.0)
        is_tied = (squares[i] == 0) & ((scarcity < 1 / _FEW_BETWEEN) | all_tied)
        square = squares[i] + (scarcity * scarcity * scarcity + 1e-300)
        if noise_factor:
            square += noise_factor * max(noise[i], 0.0) / weights[i]
        squares[i] = weights[i] / math.sqrt(square) if (weights[i] > 0) & (not is_tied) else 0.0
