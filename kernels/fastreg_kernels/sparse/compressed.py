"""Kernels over whole matrices of compressed rows, outside any pass."""

from ..jit import Floats, Ints, kernel
from .entries import entry_code


@kernel
def is_ordered(rows: int, width: int, pointers: Ints, codes: int) -> bool:
    """Return whether the int32 codes at that address are under `width`, and rise in each row.

    The pointers rise from 0. Falls are counted over all entries, and those between rows taken
    off, since a loop over each short row would spend its time in mispredicted branches.
    """
    entries, falls, last = pointers[rows], 0, -1
    for e in range(entries):
        code = entry_code(codes, e)
        if (code < 0) | (code >= width):
            return False
        falls, last = falls + (code <= last), code
    for i in range(rows):
        e = pointers[i]
        if (e > 0) & (e < pointers[i + 1]):
            falls -= entry_code(codes, e) <= entry_code(codes, e - 1)
    return falls == 0


@kernel
def count_extremes(count: int, values: Floats, limit: float) -> int:
    """Count the values other than 0 that are NaN, or not between 1 / limit and limit in size."""
    extremes, least = 0, 1 / limit
    for i in range(count):
        size = abs(values[i])
        extremes += (size != 0.0) & ~((size >= least) & (size <= limit))
    return extremes


@kernel
def add_lagged_products(
    first: int,
    end: int,
    lags: int,
    pointers: Ints,
    rows: Floats,
    places: Ints,
    values: Floats,
    side: int,
    half: Floats,
) -> None:
    """Add some rows' terms of Newey and West's (1987) sum.

    Those are each row's products with the `lags` before it, under Bartlett's weights, and half
    those with itself. `rows` gives each entry's row. Then half + halfᵀ is the sum over all pairs.
    """
    share = 1 / (lags + 1)
    for i in range(first, end):
        oldest, own, after = pointers[max(i - lags, 0)], pointers[i], pointers[i + 1]
        for e in range(own, after):
            line, factor, origin = half + places[e] * side, values[e] * share, lags + 1.0 - i
            for other in range(oldest, own):
                line[places[other]] += factor * (rows[other] + origin) * values[other]
            for other in range(own, after):
                line[places[other]] += 0.5 * values[e] * values[other]
