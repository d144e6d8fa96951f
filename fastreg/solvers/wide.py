"""Least squares with far more columns than rows, in memory that follows the size of the data.

At most n columns can be kept, so R has at most n rows that are not zero, and only those are stored.
The kept columns are found by ordinary fits, each to those kept so far and the next few. The others
are then projected on them.
"""

import copy
from collections.abc import Iterator
from operator import attrgetter
from typing import Any

import numpy as np

from fastreg_kernels.engine import layout as parts
from fastreg_kernels.engine.layout import Layout
from fastreg_kernels.linear.factor import begin
from fastreg_kernels.linear.rows import NEED_DESIGN

from ..data.columns import Array, Columns
from ..rows.base import Rows
from ..rows.factor import column_squares, factor_of, invert_triangle
from ..rows.memory import MemoryRows
from ..rows.repeated import are_repeated
from ..rows.step import RowValues
from .qr import check_columns, check_memory
from .responses import solve_responses
from .solution import HELD, Solution, least_squares
from .state import StateParts

#: A design is wide with this many columns for each row, and at least this many in all.
_WIDE, _LEAST_COLUMNS = 3, 256
#: With more, the fit is refused, as searching them for the rank could take minutes.
_MOST_COLUMNS = 2_000_001
#: A quarter of the floats that a column takes besides its copies, in the null space and in tiles.
_OVERHEAD = 60
#: The fewest new columns in each fit.
_LEAST_BLOCK = 96


def final_least_squares(rows: Rows) -> Solution:
    """Return the least-squares solution for a result, which no other model will start from."""
    if is_wide(rows):
        return solve_wide(rows)
    return (rows.layout.k > 1 and solve_responses(rows)) or least_squares(rows, True)


def is_wide(rows: Rows) -> bool:
    """Return whether these rows are for `solve_wide`."""
    return (
        _LEAST_COLUMNS <= rows.layout.p <= _MOST_COLUMNS
        and not (rows.absorbed or rows.costs.fetch)
        and rows.layout.p >= _WIDE * rows.x.rows
    )


def short_layout(layout: Layout, rank: int) -> Layout:
    """Return the layout of a state that has only `rank` rows of R. No kernel may read that R."""
    short, spared = copy.copy(layout), (layout.pivots - rank) * layout.columns
    short.tails -= spared
    short.counts -= spared
    short.state_size -= spared
    return short


class WideSolution(Solution):
    """A solution that keeps only R's rows for the kept columns, in the state of `short`.

    Leverages need R in full, so `state` makes that when it is first asked for.
    """

    __slots__ = ("_full", "short")

    def __init__(self, layout: Layout, short: Solution) -> None:
        self.layout, self.short, self._full = layout, short, np.empty(0)
        self.n_absorbed = 0

    def __reduce__(self) -> tuple[Any, ...]:
        return WideSolution, (self.layout, self.short)

    @property
    def state(self) -> Array:  # type: ignore[override]
        """The state that an ordinary solution would have."""
        layout, short = self.layout, self.short
        if not len(self._full):
            check_columns("X", layout.p - layout.intercept, layout.state_size)
            full, known = StateParts.blank(layout), StateParts(short.layout, short.state)
            full.state[: layout.factor] = known.state[: layout.factor]
            full.tails[:], full.counts[:] = known.tails, known.counts
            factor_of(layout, full.state)[self.kept] = short.factor
            self._full = full.state
        return self._full

    def root(self) -> Array:
        kept, root = self.kept, np.zeros((self.layout.p, self.rank))
        triangle = np.ascontiguousarray(self.short.factor[:, : self.layout.p][:, kept])
        root[kept] = invert_triangle(self.rank, self.rank, triangle, self.inverse_pivots[kept])
        root[0] -= np.einsum("i,ij->j", self.shifts, root)
        return root

    def rows(self, rows: Rows, wanted: int, out: Array | None = None) -> RowValues:
        return Solution.rows(self if wanted & NEED_DESIGN else self.short, rows, wanted, out)

    def row_blocks(self, rows: Rows, wanted: int) -> Iterator[tuple[slice, RowValues]]:
        return Solution.row_blocks(self if wanted & NEED_DESIGN else self.short, rows, wanted)


# These members read the state, but need no more of it than the short one has.
for _name in (
    "_count",
    "_first_squares",
    "_part",
    "coefficients",
    "condition",
    "df_resid",
    "equilibrated",
    "explained",
    "null_space",
    "rank",
    "residual_blocks",
    "rss",
    "uncount_dropped",
    "verify",
    "weight_scale",
):
    setattr(WideSolution, _name, property(attrgetter(f"short.{_name}")))


def solve_wide(rows: Rows, held: Array | None = None, values: Array | None = None) -> WideSolution:
    """Fit the columns that can be kept, and give the others their place in the state.

    With one response, some slopes may be `held` at their `values`, which are 0 for the others.
    """
    layout = rows.layout
    floats = layout.p * (rows.x.rows + 2 * layout.k + _OVERHEAD)
    check_memory(rows, floats)
    x = rows.x.take(slice(None))
    weights, incomplete = rows.weights, ~np.isfinite(x).all(axis=1)
    if incomplete.any():
        rows.raise_fault(nan_allowed=rows.drop)
        weights = Columns("weights", np.where(incomplete, np.nan, rows.row_weights()))
    y, free = rows.y, np.arange(rows.x.count)
    if y and held is not None and values is not None:
        y = Columns("y", y.vector() - np.einsum("ij,j", x, values[rows.intercept :]))
        free = free[~held[rows.intercept :]]
    dtypes = np.repeat([b.dtype.char for b, _ in rows.x.blocks], [n for _, n in rows.x.blocks])
    block, chosen = max(len(x), _LEAST_BLOCK), np.empty(0, np.intp)
    for first in range(0, len(free) or 1, block):
        tried = np.append(chosen, free[first : first + block])
        # The narrow floats go back to their own dtypes, whose rounding decides the rank.
        vectors = [(x[:, j].astype(dtypes[j] if dtypes[j] in "ef" else float), 1) for j in tried]
        if not vectors:  # All are held, but a fit needs a column.
            tried, vectors = np.zeros(1, np.intp), [(np.zeros(len(x)), 1)]
        design = Columns.from_blocks(rows.x.argument, len(x), vectors)
        some = MemoryRows(design, y, weights, rows.offset, rows.intercept, rows.drop, rows.k)
        narrow = least_squares(some, True)
        chosen = tried[narrow.kept[rows.intercept :]]
        if narrow.rank == narrow.n_obs:
            break
    short = short_layout(layout, narrow.rank)
    solution = Solution(short, np.zeros(short.state_size))
    begin(short, rows.block_descriptors(), solution.state, True)
    places = np.append(np.zeros(layout.intercept, np.intp), tried + layout.intercept)
    _place_columns(solution, narrow, places, x, np.nan_to_num(narrow.sqrt_weights(some)))
    _copy_fit(solution, narrow, places)
    if held is not None and values is not None:
        solution.tolerances[held] *= HELD
        scaled = values * solution.response_scales / solution.column_scales
        solution.coef_dd[::2][held] = scaled[held]
        StateParts(short, solution.state).coef[0, held] = values[held]
    if held is None:  # Otherwise the search for the held slopes has taken the rows' checksum.
        solution.verify(rows)
    if are_repeated(rows):
        solution.count_copies(rows)
    return WideSolution(layout, solution)


def _place_columns(
    solution: Solution, narrow: Solution, places: Array, x: Array, roots: Array
) -> None:
    """Fill in every column's scale, shift, lengths and part of R. `x` is overwritten.

    The `narrow` fit has the columns at `places`, and `roots` are those of its scaled weights.
    """
    first, state = solution.layout.intercept, solution.state
    scales, shifts = solution.column_scales[first:], solution.shifts[first:]
    own = places[first:] - first
    x[roots == 0] = 0
    exponents = np.frexp(np.maximum(x.max(axis=0), -x.min(axis=0)))[1]
    scales[:] = np.ldexp(1.0, np.where(abs(exponents) < 80, 0, -np.clip(exponents, -1022, 1022)))
    scales[own] = narrow.column_scales[first:]
    state[parts.EQUILIBRATED] = narrow.equilibrated or (scales != 1).any()
    x *= scales
    if first:
        shifts[:] = np.einsum("i,ij->j", roots**2 / (roots @ roots), x)
        shifts[own] = narrow.shifts[first:]
        x -= shifts
    x *= roots[:, None]
    solution.norms[first:] = norms = np.sqrt(column_squares(x))
    solution.lengths[first:] = np.hypot(norms, shifts * np.linalg.norm(roots))
    kept = places[narrow.kept]
    q, r = np.linalg.qr(np.column_stack([roots] * first + [x[:, kept[first:] - first]]))
    np.matmul((q * np.sign(r.diagonal())).T, x, solution.factor[:, first : solution.layout.p])
    for row, column in zip(solution.factor, kept, strict=True):
        row[:column] = 0  # An aliased column depends on earlier ones alone.


def _copy_fit(solution: Solution, narrow: Solution, places: Array) -> None:
    """Copy the state of a fit to the columns at `places` into that of all the columns."""
    to, known = StateParts(solution.layout, solution.state), StateParts(narrow.layout, narrow.state)
    responses = solution.n_columns + np.arange(solution.n_responses)
    columns = np.append(places, responses)
    to.header[: parts.EQUILIBRATED] = known.header[: parts.EQUILIBRATED]
    for part, found in zip(to.by_column(), known.by_column(), strict=True):
        part[columns] = found[: len(columns)]
    to.data_scales[-1] = narrow.weight_scale
    to.inverse_pivots[places] = narrow.inverse_pivots
    to.coef[:] = np.nan
    to.coef[:, places], to.coef_dd[:, places] = known.coef, known.coef_dd
    to.rss[:], to.corrections[:], to.counts[:] = known.rss, known.corrections, known.counts
    solution.factor[:, columns] = narrow.factor[narrow.kept]
    # What is left of each response would otherwise lie in the rows that R lacks.
    to.tails[responses] = known.rss
