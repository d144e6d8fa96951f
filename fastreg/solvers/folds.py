"""The folds of a cross-validation, and one pass that gives each a triangular factor."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fastreg_kernels.engine.gram import GRAM_ROWS
from fastreg_kernels.engine.layout import COUNTS, DROPPED, ROW_BLOCK, Layout
from fastreg_kernels.engine.sums import merge_sums
from fastreg_kernels.linear.gram import PRODUCTS, gram_step
from fastreg_kernels.shrinkage.folds import deal, merge_folds, sort_step

from ..data.columns import Array
from ..data.keys import key_list
from ..data.labels import factorise as code_labels
from ..rows.base import Rows
from ..rows.factor import eliminate_all, keeps_digits, qr_step
from ..rows.schedule import table_rows
from ..rows.step import Step, merged

#: The most that Cholesky factors may magnify rounding, which leaves the fits ten digits.
_MOST_LOSS = 1e6
#: A pivot under this share of its column's square is rounding.
_ROUNDING = 1e-13
#: Totals of more floats than this would not be shared among threads unless a step asks for it.
_LARGE_TOTAL = 1 << 18


class _FoldRuns(NamedTuple):
    """The folds of a chunk's rows, in runs of equal `length`, of which the first lacks `lead`."""

    codes: Array
    length: int = 1
    lead: int = 0

    def each(self, rows: int) -> Array:
        """Return the fold of each row."""
        return np.repeat(self.codes, self.length)[self.lead :][:rows]


class Folds:
    """The folds of some rows: `count` that are dealt runs of rows, or else those of the labels."""

    def __init__(self, count: int = 0, run: int = 0) -> None:
        self.count, self.run = count, run
        #: The labels in the order of their folds, once a pass has found them.
        self.labels = list[Any]()

    def of(self, chunk: Rows) -> Array:
        """Return the fold of each of a chunk's rows."""
        if not self.count:
            codes, labels = labels_of(chunk)
            places = {label: place for place, label in enumerate(self.labels)}
            return np.array([*(places[label] for label in labels), 0], np.int32)[codes]
        return self._dealt(chunk).each(chunk.x.rows)

    def _dealt(self, chunk: Rows) -> _FoldRuns:
        first, rows, run = chunk.first_row, chunk.x.rows, self.run or max(chunk.x.rows, 1)
        runs = dealt((first + rows - 1) // run + 1, self.count).astype(np.int32)
        return _FoldRuns(runs[first // run :], run, first % run)

    def totals(self, rows: Rows, may_square: bool, state: Array) -> Array:
        """Return each fold's QR total. It `may_square` the columns, if that leaves ten digits."""
        if self.count == 1 and not may_square:
            rows.reduce(step := qr_step(rows.layout), state, total := np.empty(step.size))
            return total[None]
        of_chunk = partial(self._chunk_totals, state, may_square, not rows.costs.fetch)
        found = rows.map_reduce(of_chunk, partial(_merge_by_label, rows.layout))
        self.labels = list(found)
        return np.array(list(found.values()))

    def _chunk_totals(self, state: Array, may_square: bool, is_whole: bool, chunk: Rows) -> Any:
        if self.count:
            runs, labels = self._dealt(chunk), [*range(self.count)]
        else:
            codes, labels = labels_of(chunk)
            runs, labels = _FoldRuns(np.maximum(codes, 0, dtype=np.int32)), labels or [None]
        totals = None
        if may_square and chunk.costs.gram_rounding:
            totals = _masked_totals(chunk, state, runs.each(chunk.x.rows), len(labels))
        elif may_square and is_whole:
            totals = _gram_totals(chunk, state, runs, len(labels))
        if totals is None:
            totals = _sorted_totals(chunk, state, runs, len(labels), qr_step(chunk.layout))
        return dict(zip(labels, totals, strict=True))


def dealt(items: int, folds: int) -> Array:
    """Return the fold of each item, as they are dealt in turn."""
    deal(items, folds, found := np.empty(items, np.int64))
    return found


def labels_of(chunk: Rows) -> tuple[Array, list[Any]]:
    """Return a code for each row's fold, which is −1 for none, and the labels of the codes."""
    codes, labels, _ = code_labels("folds", chunk.roles["folds"][0].labels, "one label", False)
    return codes, key_list(labels)


def _merge_by_label(layout: Layout, first: dict[Any, Array], second: dict[Any, Array]) -> Any:
    step = qr_step(layout)
    both = {key: merged(layout, step, first[key], second[key]) for key in first if key in second}
    return first | second | both


def _masked_totals(rows: Rows, state: Array, codes: Array, count: int) -> Any:
    """Return the totals of sparse rows, from a pass for each fold that gives others no weight."""
    weights, totals = rows.row_weights(), np.empty((count, qr_step(rows.layout).size))
    for code, total in enumerate(totals):
        own = rows.reweighted(weights * (codes == code))
        own.reduce(qr_step(own.layout), state, total)
    totals[1:, rows.layout.counts + DROPPED] = 0
    return totals


def _sorted_totals(rows: Rows, state: Array, runs: _FoldRuns, count: int, step: Step) -> Array:
    """Return each fold's total of the QR step or the Gram step."""
    layout, end, is_gram = rows.layout, 1 + count * step.size, step.run is gram_step
    padding, first = (GRAM_ROWS, end - 1) if is_gram else (ROW_BLOCK, count)
    header = np.array(
        [0, runs.codes.ctypes.data, *runs[1:], count, step.size, padding, first], np.int64
    )
    totals, each = np.empty(end + layout.notes + 2 * layout.stride + 8), 0
    if len(totals) > _LARGE_TOTAL:
        each = table_rows(rows.x.rows, layout.columns, len(totals) // 2)
    merge = merge_sums if is_gram else merge_folds
    outer = Step(
        sort_step,
        step.cost,
        merge,
        len(totals),
        step.shifted,
        step.option,
        rule=step.run,
        task_rows=each,
    )
    rows.reduce(outer, np.append(state[: layout.factor], header.view(np.float64)), totals)
    return totals[1:end].reshape(count, -1)


def _gram_totals(rows: Rows, state: Array, runs: _FoldRuns, count: int) -> Any:
    """Return the totals from Cholesky factors, or None if the design or y needs reflections."""
    layout, p, side = rows.layout, rows.layout.p, rows.layout.columns
    one = qr_step(layout)
    size = PRODUCTS + (p + 1) * side
    step = Step(gram_step, one.cost / 2, size=size, shifted=one.shifted, option=1)  # one copy
    sums = _sorted_totals(rows, state, runs, count, step)
    grams = [own[PRODUCTS:].reshape(p + 1, side) for own in (*sums, sums.sum(axis=0))]
    whole, products = grams[-1], grams[-1].copy()
    squares = products.diagonal()
    for gram in grams:
        eliminate_all(p + 1, side, gram, _ROUNDING * gram.diagonal())
    is_sound = np.isfinite(squares).all() and np.all((whole.diagonal() > 0) | (squares == 0))
    if not (is_sound and keeps_digits(products, whole, squares, _MOST_LOSS)):
        return None
    totals = np.zeros((count, layout.counts + COUNTS))
    for total, factor in zip(totals, grams, strict=False):
        total[: p * side], total[layout.tails + p] = np.triu(factor[:p]).ravel(), factor[p, p] ** 2
    totals[:, layout.counts :] = sums[:, 1:PRODUCTS]
    return totals
