"""Least squares within bounds on a small dense matrix, in any units."""

import math

from ..engine.layout import STEPS, Layout
from ..engine.sweep import clear
from ..engine.vectors import add_multiple, copy, inner
from ..jit import Floats, Ints, kernel
from .active_set import FREE, Quadratic, minimise


@kernel
def minimise_within(
    size: int,
    rows: int,
    matrix: Floats,
    boxed: bool,
    tolerance: float,
    vectors: Floats,
    work: Floats,
    team: Ints,
) -> None:
    """Minimise ‖Ax − z‖, and write after x that norm, NaN for bad values, or −1 for failure.

    `matrix` has the rows of [A, z], and is overwritten. `vectors` has six of `size` + 1 floats: x,
    which starts the search, its lower and its upper bounds, and three of zeros to work in. Unless
    `boxed`, x has no upper bounds. Each column is first scaled by a power of two, so that no square
    overflows. The `tolerance` is that of `Quadratic`.
    """
    width = size + 1
    x, lower, upper = vectors, vectors + width, vectors + 2 * width
    units, powers, no_penalty = vectors + 3 * width, vectors + 4 * width, vectors + 5 * width
    for j in range(0 if boxed else size):
        upper[j] = math.inf
    for i in range(rows):
        for j in range(width):
            if not abs(matrix[i * width + j]) < math.inf:
                x[size] = math.nan
                return
            units[j] = max(units[j], abs(matrix[i * width + j]))
    for j in range(width):
        powers[j] = min(max(math.frexp(units[j])[1], -1022), 1022)
        units[j] = math.ldexp(1.0, -int(powers[j]))
    for i in range(rows):
        for j in range(width):
            matrix[i * width + j] *= units[j]
    for j in range(size):
        powers[j], units[j] = powers[j] - powers[size], 1 / units[j]
        for vector in (x, lower, upper):
            vector[j] = math.ldexp(vector[j], int(powers[j]))
    # Columns enter by their unscaled gradients, so that of many minima this finds SciPy's.
    problem = Quadratic(size, rows, matrix, units, no_penalty, no_penalty, lower, upper, tolerance)
    if not minimise(problem, x, work, team):
        x[size] = -1.0
        return
    for j in range(size):
        x[j] = math.ldexp(x[j], -int(powers[j]))
    squares = 0.0
    for i in range(int(work[FREE]), rows):
        squares += matrix[i * width + size] * matrix[i * width + size]
    x[size] = math.sqrt(squares) / units[size]


@kernel
def subtract_held(layout: Layout, state: Floats, r: Floats, values: Floats, unshift: bool) -> None:
    """Make a solved state that of a QR pass in which the terms with these `values` are an offset.

    `r` replaces the design's factor. With `unshift`, every column is first taken about zero.
    """
    p, width, factor, shifts = (
        layout.p,
        layout.p + layout.k,
        state + layout.factor,
        state + layout.shift,
    )
    for i in range(p):
        row = factor + i * layout.columns
        copy(p, row, r + i * p)
        end = width if state[layout.inverse + i] else p
        clear(row + end, layout.columns - end)
    clear(factor + p * layout.columns, layout.counts - p * layout.columns)
    copy(layout.k, factor + (layout.tails + p), state + layout.rss)
    if unshift:
        add_multiple(width - 1, factor + 1, factor[0], shifts + 1)
        clear(shifts, layout.columns)
    for response in range(p, width):
        for i in range(p):
            row = factor + i * layout.columns
            row[response] -= inner(p, row, values)
        shifts[response] -= inner(p - 1, shifts + 1, values + 1)
    clear(state + layout.inverse, p)
    clear(state + layout.coef_dd, 2 * layout.k * p)
    state[STEPS] = 0
