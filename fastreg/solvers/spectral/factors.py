"""From the rows to a few small matrices that hold all that a shrinkage fit needs of them."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fastreg_kernels.engine.layout import DROPPED, ROW_BLOCK, USED, Layout
from fastreg_kernels.engine.readers import BLOCK
from fastreg_kernels.engine.team import CHECKSUM
from fastreg_kernels.jit import Compiled
from fastreg_kernels.jit.target import WIDTH
from fastreg_kernels.linear.factor import CENTRE, SAFE, begin
from fastreg_kernels.shrinkage.columns import TALLY, make_part, read_part
from fastreg_kernels.shrinkage.steps import copy_step

from ...data.columns import Array
from ...rows.base import Rows
from ...rows.factor import weight_scale_at
from ...rows.schedule import run_team
from ...rows.step import Step
from ...support.errors import NoRowsError
from .. import qr as solver
from ..folds import Folds, dealt, labels_of
from ..qr import check_memory, copy_of_factor, run_stage, solve
from ..state import StateParts

#: Rows are dealt to folds in runs, if each fold can have this many. Longer runs are no faster.
_LEAST_RUNS, _LONGEST_RUN = 32, 768
#: A shift may lie this many standard deviations from the mean.
_OFF_CENTRE = 32
#: It may lie this many from the mean of a training set.
_FAR_FROM_TRAINING = 1e4
#: From this many columns, and with this many for each use, working on the rows costs less than QR.
_MANY, _FOR_EACH = 256, 32
#: Floats in a copy that is made only for that reason.
_COPY = 1 << 23
#: Floats in one task's columns.
_GROUP = 1 << 15


class FoldFactors(NamedTuple):
    """The *parts* of some rows: one for each cross-validation fold, and one for all.

    A part is a matrix with the cross-products of its rows of √w [1, X, y].

    Columns are scaled and shifted as `state` says. A part is a triangular factor or, if they take
    no more room, the rows themselves.
    """

    layout: Layout
    state: Array  # up to `layout.factor`
    parts: Sequence[Array]
    whole: Array  # the part for all rows, which `Standardised` uses up
    n_obs: int
    dropped: int
    is_even: bool = True  # each fold has at least half its share of the rows
    is_rows: bool = False  # `whole` is the rows themselves

    @property
    def scales(self) -> Array:
        """What each column of [1, X, y] is multiplied by."""
        return self.state[self.layout.scale :][: self.layout.p + self.layout.k]

    @property
    def shifts(self) -> Array:
        """What is subtracted from each scaled column of [1, X, y]."""
        return self.state[self.layout.shift :][: self.layout.p + self.layout.k]

    @property
    def root_scale(self) -> float:
        """What √w is multiplied by."""
        return math.sqrt(self.state[weight_scale_at(self.layout)])

    def root_mean_square(self, squares: Array) -> Array:
        """Return root mean squares in the caller's units, from sums in those of `y_units`."""
        unit = self.scales[self.layout.p :].min()
        return np.sqrt(squares / (self.n_obs * self.layout.k)) / self.root_scale / unit

    @property
    def y_units(self) -> Array:
        """Multipliers that give the scaled responses one scale, so that their errors add up."""
        scales = self.scales[self.layout.p :]
        return scales.min() / scales

    def splits(self) -> Iterator[tuple[Array, Array]]:
        """Yield each fold's training part, which is for all the other folds, and its own."""
        return _splits(self.whole[:0], self.parts)


def _join(parts: Sequence[Array]) -> Array:
    """Return one part for the rows of several."""
    stacked = np.concatenate(parts) if len(parts) > 1 else parts[0]
    return copy_of_factor(stacked) if len(stacked) > stacked.shape[1] + 1 else stacked


def _splits(outside: Array, parts: Sequence[Array]) -> Iterator[tuple[Array, Array]]:
    """Yield the splits by halving, which subtracts nothing and joins a part log₂(folds) times."""
    if len(parts) == 1:
        yield outside, parts[0]
        return
    first, second = parts[: len(parts) // 2], parts[len(parts) // 2 :]
    yield from _splits(_join([outside, *second]), first)
    yield from _splits(_join([outside, *first]), second)


def factorise(rows: Rows, folds: int = 1, uses: int = 0) -> FoldFactors:
    """Return the parts, in one pass unless the values call for new scales or a new centre.

    `uses` is about how often a single fit will multiply by the part, if it needs no SVD.
    """
    # Rows that must be fetched may cost a pass to count, and only folds need their number.
    layout, run = rows.layout, 0
    if folds > 1:
        if not (run := run_length(rows, folds)):
            return _from_rows(rows, folds)
    elif not rows.costs.fetch and rows.x.rows <= layout.p + layout.k:
        return _from_rows(rows, 1)
    elif uses and layout.p >= max(_MANY, _FOR_EACH * uses) and rows.has_at_most(_COPY / layout.p):
        return _from_rows(rows, 1, keep=True)
    elif not (rows.costs.fetch or rows.gram):
        return _from_solver(rows)
    return fold_factors(rows, Folds(folds, run), False) or _from_rows(rows, folds)


def run_length(rows: Rows, folds: int) -> int:
    """Return how many rows are dealt to a fold at a time, or 0 if they are too few for factors."""
    is_tall = rows.x.rows > folds * (rows.layout.p + rows.layout.k)
    return min(rows.x.rows // (folds * _LEAST_RUNS) & -ROW_BLOCK, _LONGEST_RUN) * is_tall


def fold_factors(rows: Rows, folds: Folds, may_square: bool) -> FoldFactors | None:
    """Return the folds' parts, or None if they are so uneven that rows must be dealt singly."""
    check_memory(rows, (folds.count or len(labels_of(rows.head)[1])) * rows.layout.state_size)
    factors = _from_totals(rows, partial(folds.totals, rows, may_square))
    if not factors.is_even and folds.run > ROW_BLOCK:  # The rows in the fit may lie in few runs.
        folds.run = ROW_BLOCK
        return fold_factors(rows, folds, may_square)
    return factors if factors.is_even or not folds.count else None


def _from_totals(rows: Rows, totals_of: Callable[[Array], Array]) -> FoldFactors:
    """Return the parts from a pass that gives each fold's QR total for a state's scales and shifts.

    The pass is repeated if the values call for other ones.
    """
    layout, state = rows.layout, np.empty(rows.layout.state_size)
    own = StateParts(layout, state)
    if begin(layout, rows.block_descriptors(), state, True) == CENTRE:
        run_stage(rows, state, CENTRE)
    factors = _to_factors(layout, state, totals_of(state))
    if not _is_sound(factors):
        found = StateParts(layout, solve(rows, 0)[0])  # which raises for bad values
        own.scales[:], own.shifts[:] = found.scales, found.shifts
        factors = _to_factors(layout, state, totals_of(state))
    if len(factors.parts) > 1 and layout.intercept and (moves := _moves_to_centre(factors)).any():
        own.shifts[: len(moves)] += moves
        factors = _to_factors(layout, state, totals_of(state))
    return factors


def _from_solver(rows: Rows) -> FoldFactors:
    """Return one part from least squares, which makes a small problem's passes in one call."""
    layout, state = rows.layout, solver.factorise(rows)
    own = StateParts(layout, state)
    counts = own.counts.tolist()
    used, dropped = counts[USED], counts[DROPPED]
    if not used:
        raise NoRowsError
    part = _to_part(layout, own.total)
    own.header[:] = own.inverse_pivots[:] = 0  # The rank is not ours.
    return FoldFactors(layout, state[: layout.factor], (), part, int(used), int(dropped))


def _to_factors(layout: Layout, state: Array, each: Array) -> FoldFactors:
    parts = [_to_part(layout, total) for total in each]
    used, dropped = each[:, layout.counts + USED], each[:, layout.counts + DROPPED]
    counts = int(used.sum()), int(dropped.sum()), bool(2 * used.min() >= used.mean())
    return FoldFactors(layout, state[: layout.factor].copy(), parts, _join(parts), *counts)


def _to_part(layout: Layout, total: Array) -> Array:
    """Return R from a QR pass's total, with the responses' residual lengths in a last row.

    Only the length of each is known, and only that is needed, so they can share the row.
    """
    width = layout.p + layout.k
    r = total[: layout.tails].reshape(layout.pivots, layout.columns)[:width, :width]
    part = np.empty((len(r) + 1, width), order="F")
    part[:-1] = r
    np.sqrt(total[layout.tails : layout.tails + width], out=part[-1])
    return part


def _is_sound(factors: FoldFactors) -> bool:
    """Return whether the values are in range and the shifts are near the means."""
    whole, first = factors.whole, factors.layout.intercept
    if not (factors.n_obs and np.abs(whole).max() < SAFE):
        return False
    spreads = np.linalg.norm(whole[first:, first:], axis=0)
    offsets = np.abs(whole[0, first:]) * first
    lengths = spreads + np.abs(factors.shifts[first:] * whole[0, 0])
    return bool((lengths > 1 / SAFE).all() and (offsets <= _OFF_CENTRE * spreads).all())


def _moves_to_centre(factors: FoldFactors) -> Array:
    """Return a change for each shift that one fold's rows have pulled far from all the others.

    The training set without that fold would lose its digits. The new shift is the mean of the fold
    that varies least.
    """
    parts = [part for part in factors.parts if part[0, 0]]
    means = np.array([part[0] / part[0, 0] for part in parts])
    spreads = np.array([np.linalg.norm(part[1:] / part[0, 0], axis=0) for part in parts])
    moves = np.take_along_axis(means, spreads.argmin(axis=0)[None], axis=0)[0]
    moves[0], second_widest = 0, np.sort(spreads, axis=0)[-min(2, len(parts))]
    return np.where(np.abs(moves) > _FAR_FROM_TRAINING * second_widest, moves, 0.0)


def _copy_rows(rows: Rows, state: Array) -> tuple[Array, Array | None]:
    """Return the planes of `copy_step` at the rows in the fit and, unless that is all, the weights.

    They are NaN at dropped rows.
    """
    layout = rows.layout
    width = layout.p + layout.k + 1
    step = Step(copy_step, width)
    if not rows.costs.fetch:
        planes = rows.map(step, state, width).reshape(width, -1)
    else:
        blocks = rows.blocks(step, state, width)
        planes = np.hstack([block.reshape(width, -1).copy() for _, block in blocks])
    weights = planes[-1]
    if layout.plain or weights.min() > 0:
        return planes, None
    rows.raise_fault(nan_allowed=rows.drop)
    return planes.compress(weights > 0, axis=1), weights.copy()


def by_columns(
    kernel: Compiled, shared: tuple[Any, ...], part: Array, cost: float, work: int = 0
) -> Array:
    """Run a kernel whose tasks are groups of a part's columns, at a `cost` for each value."""
    group = column_group(len(part))
    return run_team(kernel, (*shared, group), 1, 1 + part.shape[1] // group, cost * part.size, work)


def column_group(rows: int) -> int:
    """Return the columns in one task, which stay within the second-level cache if they can."""
    return max(_GROUP // (rows or 1) & -WIDTH, 32)


def read_rows(rows: Rows, state: Array) -> tuple[Array, Array | None]:
    """Return the part that is the rows in the fit themselves, and the weights of `_copy_rows`."""
    layout, descriptors, n_rows = rows.layout, rows.block_descriptors(), rows.x.rows
    begin(layout, descriptors, state, True)
    if layout.plain and n_rows >= WIDTH and not (rows.costs.fetch or rows.x.sparse):
        planes, whole = np.empty((layout.p + layout.k + 1, n_rows)), Layout.from_buffer_copy(layout)
        planes[0], planes[-1], whole.stride = 1, 1, n_rows

        def read(_: Layout, *shared: Any) -> bool:
            team = by_columns(read_part, (whole, *shared), planes.T, 1.0, BLOCK)
            descriptors[1 + BLOCK * descriptors[0] + CHECKSUM] = team[CHECKSUM]  # for `drive`
            return not team[TALLY]

        weights, is_finite = None, rows.drive(read, descriptors, state, planes)
    else:
        planes, weights = _copy_rows(rows, state)
        if not planes.size:
            raise NoRowsError
        is_finite = make_part(layout, state, planes.shape[1], planes)
    if not is_finite:
        rows.raise_fault(nan_allowed=rows.drop)
        raise ValueError("y less offset overflows")
    return planes[: layout.p + layout.k].T, weights


def _from_rows(rows: Rows, folds: int, keep: bool = False) -> FoldFactors:
    """Return the parts from a copy of rows that are wide or few. Nothing here is p × p."""
    layout, state = rows.layout, np.empty(rows.layout.factor)
    matrix, weights = read_rows(rows, state)
    n_obs, dropped = len(matrix), 0 if weights is None else int(np.isnan(weights).sum())
    parts = []
    if 1 < folds <= n_obs:
        codes = dealt(n_obs, folds)
        parts = [_join([matrix[codes == fold]]) for fold in range(folds)]
    whole = matrix if keep else _join([matrix])
    return FoldFactors(layout, state, parts, whole, n_obs, dropped, True, whole is matrix)
