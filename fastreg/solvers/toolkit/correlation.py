"""Correlations, from sums of products about a point near the means.

Shifting the data keeps the digits that the one-pass formula would cancel (Chan, Golub and LeVeque,
1983). Spearman's correlation is Pearson's of the ranks.
"""

import math
from dataclasses import replace
from functools import lru_cache

import numpy as np

from fastreg_kernels.correlation import coefficients as c
from fastreg_kernels.correlation import moments as m
from fastreg_kernels.correlation.ranks import correlate_pair, rank_rows
from fastreg_kernels.engine.layout import MAX_HEIGHT, Layout
from fastreg_kernels.engine.sums import merge_sums
from fastreg_kernels.engine.sweep import Pass
from fastreg_kernels.linear.factor import CENTRE, begin

from ...data.columns import Array, Columns
from ...rows.base import Rows
from ...rows.factor import find_peaks, qr_step
from ...rows.memory import MemoryRows
from ...rows.schedule import WORTH_A_THREAD, paired_tile_rows
from ...rows.step import Step
from ...support.frozen import quiet
from ..qr import check_memory, linear_passes, run_stage

#: Sums are taken again about their means if the variance is under this share of the mean square.
_CANCELLED = 1 / 64
_PASSES = 3
#: Sums of squares between its inverse and this have met neither overflow nor underflow.
_SAFE = 1e200
#: Up to this many columns, all their products cost less than those of X with y alone.
_FEW_COLUMNS = 16


@lru_cache(maxsize=256)
def _gram_step(layout: Layout, copies: int = 1) -> Step:
    cost, size = layout.columns * (0.5 + 0.01 * layout.columns), 1 + copies * layout.columns**2
    pipelined = qr_step(layout).pipelined
    return Step(m.gram_step, cost, merge_sums, size, bool(layout.plain), copies, pipelined)


@lru_cache(maxsize=256)
def _small_gram(layout: Layout) -> tuple[Step, float, Pass]:
    """Return the step, the most rows to sum in one kernel call, and that call's centring pass."""
    step = _gram_step(layout)
    most_rows = 0 if step.pipelined else WORTH_A_THREAD / step.cost
    return step, most_rows, linear_passes(layout)[CENTRE][0].job


def cross_products(rows: Rows) -> Array:
    """Return XᵀWX in an upper triangle, for columns whose squares are known to be in range."""
    layout, step = rows.layout, _gram_step(rows.layout)
    state, total = np.empty(layout.factor), np.empty(step.size)
    begin(layout, rows.block_descriptors(), state, False)
    rows.reduce(step, state, total)
    return total[1:].reshape(layout.columns, -1)[: layout.p, : layout.p]


class _Gram:
    """The sums for all pairs of columns over the same rows, at a third of the cost of `_Pairs`."""

    def __init__(self, rows: Rows) -> None:
        self.rows, layout = rows, rows.layout
        step, most_rows, centre = _small_gram(layout)
        if step.pipelined and not rows.costs.fetch and rows.x.rows > 2 * layout.height:
            # One copy would move between the cores at every tile, which can be slow.
            step = replace(_gram_step(layout, 2), task_rows=paired_tile_rows(layout, rows.x.rows))
        check_memory(rows, step.size)
        self.step, self.state = step, np.empty(layout.factor)
        descriptors = rows.block_descriptors()
        if rows.has_at_most(most_rows):
            self.total, work = np.empty(step.size), np.empty(layout.work_size)
            rows.drive(c.run, descriptors, self.state, centre, step.job, self.total, work)
        else:
            begin(layout, descriptors, self.state, False)
            self.start()

    def start(self) -> None:
        """Take the centre from the first rows, and sum the products about it."""
        run_stage(self.rows, self.state, CENTRE)
        self.sum()

    def sum(self) -> None:
        """Sum the products about the present centre, and leave them all in the first copy."""
        self.total = total = np.empty(self.step.size)
        self.rows.reduce(self.step, self.state, total)
        if self.step.option == 2:
            size = self.rows.layout.filled * self.rows.layout.columns
            with quiet():
                total[1 : 1 + size] += total[1 + size : 1 + 2 * size]

    def recentre(self) -> None:
        """Move the centre to the means that the last pass found."""
        layout, (rows, *sums) = self.rows.layout, self.total[1:][: self.rows.layout.filled]
        self.state[layout.shift + 1 :][: len(sums)] += np.divide(sums, max(rows, 1))

    def finish(self) -> tuple[Array, list[float]]:
        """Return the correlations, and the kernel's report on their accuracy."""
        layout, p = self.rows.layout, self.rows.x.count
        side = layout.filled - 1
        matrix, report = np.empty((side, side)), np.empty(c.REPORT + 3 * side)
        c.finish_gram(layout, self.total, matrix, report)
        return matrix[:p, p:].copy() if layout.k else matrix, report[: c.REPORT].tolist()


class _Pairs:
    """The sums for each pair of columns over the rows that have both, about its own centre."""

    def __init__(self, rows: Rows) -> None:
        self.rows, layout, p = rows, rows.layout, rows.x.count
        pairs = p * layout.k or p * (p + 1) // 2
        check_memory(rows, m.MOMENTS * pairs)
        cost = 0.5 * layout.columns + 0.1 * pairs
        self.step = Step(m.pairs_step, cost, merge_sums, 1 + m.MOMENTS * pairs)
        self.state, self.total = np.empty(layout.factor + 2 * pairs), np.empty(self.step.size)
        begin(layout, rows.block_descriptors(), self.state, False)
        self.shifts = self.state[layout.factor :].reshape(pairs, 2)
        self.start()

    def start(self) -> None:
        """Take each pair's centre from the first rows, and sum the products about it."""
        self.shifts[:] = 0
        self.rows.reduce(self.step, self.state, self.total, MAX_HEIGHT)
        self.recentre()
        self.sum()

    def sum(self) -> None:
        """Sum the products about the present centres."""
        self.rows.reduce(self.step, self.state, self.total)

    def recentre(self) -> None:
        """Move each pair's centre to the means that the last pass found."""
        moments = self.total[1:].reshape(-1, m.MOMENTS)
        with np.errstate(all="ignore"):
            self.shifts += moments[:, m.X : m.Y + 1] / np.maximum(moments[:, m.ROWS, None], 1)

    def finish(self) -> tuple[Array, list[float]]:
        """Return the correlations, and the kernel's report on their accuracy."""
        p, values, report = self.rows.x.count, np.empty(len(self.shifts)), np.empty(c.REPORT)
        c.finish_pairs(len(values), self.total, values, report)
        if self.rows.y:
            return values.reshape(p, -1), report.tolist()
        matrix, upper = np.empty((p, p)), np.tri(p, dtype=bool).T
        matrix[upper] = matrix.T[upper] = values
        return matrix, report.tolist()


def correlate(rows: Rows, pairwise: bool) -> tuple[Array, int]:
    """Return Pearson's correlations among X's columns or with y's, and the count of dropped rows.

    It takes one pass, unless the first rows give a poor centre or squares leave float64's range.
    """
    by_pairs = pairwise or (rows.y and rows.layout.filled > _FEW_COLUMNS)
    sums = _Pairs(rows) if by_pairs else _Gram(rows)
    matrix, report = sums.finish()
    has_gaps = report[c.FEWEST] < rows.x.rows
    if has_gaps and not (pairwise or rows.drop):
        rows.raise_fault(nan_allowed=False)
    # An infinity can hide opposite a gap, in a column that is not paired with itself.
    may_hide = by_pairs and rows.y and has_gaps
    is_safe = report[c.LEAST_SQUARES] > 1 / _SAFE and report[c.MOST_SQUARES] < _SAFE
    if (may_hide or not is_safe) and _rescale(rows, sums.state, report[c.MOST_SQUARES], pairwise):
        sums.start()
        matrix, report = sums.finish()
    for _ in range(_PASSES - 1):
        if report[c.SHARE] >= _CANCELLED:
            break
        sums.recentre()
        sums.sum()
        matrix, report = sums.finish()
    return matrix, rows.x.rows - int(report[c.MOST]) if rows.drop else 0


def _rescale(rows: Rows, state: Array, squares: float, pairwise: bool) -> bool:
    """Raise for bad values. If squares may have left their range, set scales and return True."""
    layout = rows.layout
    peaks = find_peaks(rows, state)[: layout.filled]
    if not (math.isfinite(squares) and np.isfinite(peaks).all()):
        rows.raise_fault(nan_allowed=pairwise or rows.drop)
    exponents = np.frexp(peaks)[1]
    if np.abs(exponents).max() < 200:
        return False
    exponents[: layout.intercept] = 0
    state[layout.scale :][: layout.filled] = np.ldexp(1.0, -np.clip(exponents, -1022, 1022))
    return True


def correlate_ranks(rows: Rows, pairwise: bool) -> tuple[Array, int]:
    """Return Spearman's correlations, and the count of dropped rows. The rows are copied."""
    rows.raise_fault(nan_allowed=pairwise or rows.drop)
    sides = [rows.x] if rows.y is None else [rows.x, rows.y]
    columns = np.concatenate([side.take(slice(None)).T for side in sides])
    if rows.drop:
        columns = columns[:, ~np.isnan(columns).any(axis=0)]
    columns, n_rows, p = np.ascontiguousarray(columns), columns.shape[1], rows.x.count
    first = 0 if rows.y is None else p  # of the columns that run across the result
    if not n_rows:
        return np.full((p, len(columns) - first), np.nan), rows.x.rows
    orders = np.argsort(columns, axis=1).astype(np.int64, copy=False)
    has_gaps = np.isnan(columns).any(axis=1)
    ranks = np.empty_like(columns)
    for column, order, out in zip(columns, orders, ranks, strict=True):
        rank_rows(n_rows, column, order, column, out)
    y = Columns("y", ranks[p:].T) if first else None
    matrix = correlate(MemoryRows(Columns("X", ranks[:p].T), y, intercept=True), False)[0]

    # Where either column has gaps, the pair has ranks of its own.
    again, work = has_gaps[:p, None] | has_gaps[first:], np.empty(2 * n_rows)
    for i, j in np.argwhere(again if first else np.triu(again)).tolist():
        pair = columns[i], orders[i], columns[first + j], orders[first + j]
        matrix[i, j] = correlate_pair(n_rows, *pair, work)
        if not first:
            matrix[j, i] = matrix[i, j]
    return matrix, rows.x.rows - n_rows
