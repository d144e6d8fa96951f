"""Pearson's correlations, from sums of products about a point near the means."""

from typing import NamedTuple

import numpy as np

from fastreg_kernels.correlation import moments as m
from fastreg_kernels.engine.layout import MAX_HEIGHT
from fastreg_kernels.engine.sums import merge_sums
from fastreg_kernels.linear.factor import CENTRE, begin

from ..data.columns import Array
from .solver import check_memory, find_peaks, run_stage
from .source import Source, Step

#: Sums are taken again about their means if the variance is under this share of the mean square.
_CANCELLED = 1 / 64
#: After two such passes, what still cancels to this share is the rounding of a constant.
_CONSTANT = 1e-10
_PASSES, _STRIP = 3, 32
#: Sums of squares between its inverse and this have met neither overflow nor underflow.
_SAFE = 1e200


class _Sums(NamedTuple):
    """Of pairs of shifted columns x and y. All broadcast to the shape of `xy`."""

    rows: Array
    x: Array
    y: Array
    xx: Array
    yy: Array
    xy: Array

    def means(self) -> tuple[Array, Array]:
        rows = np.maximum(self.rows, 1)
        return self.x / rows, self.y / rows

    def spreads(self, least: float) -> tuple[Array, Array]:
        """Sums of squares about the means, with NaN for those that cancel to under a share."""
        x_mean, y_mean = self.means()
        xx, yy = self.xx - self.x * x_mean, self.yy - self.y * y_mean
        return np.where(xx < least * self.xx, np.nan, xx), np.where(
            yy < least * self.yy, np.nan, yy
        )

    def correlations(self) -> Array:
        xx, yy = self.spreads(_CONSTANT)
        products, roots = self.xy - self.x * self.means()[1], np.sqrt(xx) * np.sqrt(yy)
        # So that columns that are equal or opposite give exactly ±1.
        np.copyto(roots, xx, where=xx == yy)
        return np.where(roots > 0, np.clip(products / roots, -1, 1), np.nan)


class _Gram:
    """All pairs of X's columns, over the same rows: a third of the work of `_Pairs`."""

    def __init__(self, source: Source) -> None:
        self.source, layout = source, source.layout
        size = 1 + layout.columns**2
        check_memory(source, size)
        cost = layout.columns * (0.5 + 0.01 * layout.columns)
        self.step = Step(m.gram_step, cost, merge_sums, size, bool(layout.plain))
        self.state = np.empty(layout.factor)
        begin(layout, source.table(), self.state, False)

    def find_centre(self) -> None:
        run_stage(self.source, self.state, CENTRE)

    def recentre(self, sums: _Sums) -> None:
        self.state[self.source.layout.shift + 1 :][: len(sums.y)] += sums.means()[1]

    def add_up(self) -> _Sums:
        layout, total = self.source.layout, np.empty(self.step.size)
        self.source.fold(self.step, self.state, total)
        gram = total[1:].reshape(layout.columns, -1)[: layout.p, : layout.p]
        sums, squares = gram[0, 1:], gram.diagonal()[1:]
        return _Sums(gram[0, 0], sums[:, None], sums, squares[:, None], squares, gram[1:, 1:])

    def correlations(self, sums: _Sums) -> Array:
        """A strip of the upper triangle at a time, so that the temporaries stay in cache."""
        matrix = np.empty(sums.xy.shape)
        for top in range(0, len(matrix), _STRIP):
            down, across = slice(top, top + _STRIP), slice(top, None)
            parts = sums.x[down], sums.y[across], sums.xx[down], sums.yy[across]
            strip = _Sums(sums.rows, *parts, sums.xy[down, across]).correlations()
            corner = strip[:, :_STRIP]
            corner[:] = np.where(np.tri(len(corner), dtype=bool), corner.T, corner)
            matrix[down, across], matrix[across, down] = strip, strip.T
        return matrix


class _Pairs:
    """Each pair over the rows that have both, and about a centre of its own."""

    def __init__(self, source: Source) -> None:
        self.source, layout, p = source, source.layout, source.x.count
        pairs = p * layout.k or p * (p + 1) // 2
        check_memory(source, m.MOMENTS * pairs)
        cost = 0.5 * layout.columns + 0.1 * pairs
        self.step = Step(m.pairs_step, cost, merge_sums, 1 + m.MOMENTS * pairs)
        self.state = np.empty(layout.factor + 2 * pairs)
        begin(layout, source.table(), self.state, False)
        self.shifts = self.state[layout.factor :].reshape(pairs, 2).T

    def find_centre(self) -> None:
        self.shifts[:] = 0
        self.recentre(self.add_up(MAX_HEIGHT))

    def recentre(self, sums: _Sums) -> None:
        self.shifts += sums.means()

    def add_up(self, limit: int | None = None) -> _Sums:
        total = np.empty(self.step.size)
        self.source.fold(self.step, self.state, total, limit)
        moments = total[1:].reshape(-1, m.MOMENTS).T
        return _Sums(*(moments[which] for which in (m.ROWS, m.X, m.Y, m.XX, m.YY, m.XY)))

    def correlations(self, sums: _Sums) -> Array:
        p, values = self.source.x.count, sums.correlations()
        if self.source.y:
            return values.reshape(p, -1)
        matrix, upper = np.empty((p, p)), np.tri(p, dtype=bool).T
        matrix[upper] = matrix.T[upper] = values
        return matrix


def correlate(source: Source, pairwise: bool) -> tuple[Array, int]:
    """X's columns against each other or against y's, and the number of rows that were dropped.

    It takes one pass, unless the first rows give a poor centre or squares leave float64's range.
    """
    way = _Pairs(source) if pairwise or source.y else _Gram(source)
    with np.errstate(all="ignore"):
        way.find_centre()
        sums = way.add_up()
        if not (pairwise or source.drop) and np.min(sums.rows) < source.x.rows:
            source.raise_fault(nan_allowed=False)
        if _rescale(source, way.state, sums, pairwise):
            way.find_centre()
            sums = way.add_up()
        for _ in range(_PASSES - 1):
            if not any(np.isnan(spread).any() for spread in sums.spreads(_CANCELLED)):
                break
            way.recentre(sums)
            sums = way.add_up()
        dropped = source.x.rows - int(np.max(sums.rows)) if source.drop else 0
        return way.correlations(sums), dropped


def _rescale(source: Source, state: Array, sums: _Sums, pairwise: bool) -> bool:
    """Raise for bad values. If squares may have left their range, set scales and return True."""
    layout, squares = source.layout, np.append(sums.xx, sums.yy)
    # An infinity can hide opposite a gap, in a column that is not paired with itself.
    may_hide = source.y and np.min(sums.rows) < source.x.rows
    if squares.min() > 1 / _SAFE and squares.max() < _SAFE and not may_hide:
        return False
    peaks = find_peaks(source, state)[: layout.filled]
    if not (np.isfinite(squares).all() and np.isfinite(peaks).all()):
        source.raise_fault(nan_allowed=pairwise or source.drop)
    exponents = np.frexp(peaks)[1]
    if np.abs(exponents).max() < 200:
        return False
    exponents[: layout.intercept] = 0
    state[layout.scale :][: layout.filled] = np.ldexp(1.0, -np.clip(exponents, -1022, 1022))
    return True
