"""Small kernels over blocks of per-row vectors, for sandwich covariances and DFBETAS.

A block holds `p` values for each of its rows in turn.
"""

from ..jit import Floats, Ints, kernel


@kernel
def scale_block(
    rows: int, p: int, x: Floats, by_row: Floats, by_column: Floats, to: Floats
) -> None:
    for i in range(rows):
        factor = by_row[i]
        for j in range(p):
            to[i * p + j] = x[i * p + j] * factor * by_column[j]


@kernel
def add_by_group(rows: int, p: int, x: Floats, groups: Ints, sums: Floats) -> None:
    for i in range(rows):
        total = sums + groups[i] * p
        for j in range(p):
            total[j] += x[i * p + j]


@kernel
def sum_windows(rows: int, p: int, x: Floats, seen: int, window: int, recent: Floats) -> None:
    """Replace each row by the sum of the last `window` rows, `seen` having come before this block.

    `recent` starts as zeros, and holds those rows in a ring followed by their sum.
    """
    total, place = recent + window * p, seen % window
    for i in range(rows):
        row, oldest = x + i * p, recent + place * p
        for j in range(p):
            total[j] += row[j] - oldest[j]
            oldest[j], row[j] = row[j], total[j]
        place = place + 1 if place + 1 < window else 0
