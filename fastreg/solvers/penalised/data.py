"""From a model's rows to the deviance that its path minimises, and the folds that validate it."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fastreg_kernels.engine.layout import DROPPED, MAX_HEIGHT, WEIGHT
from fastreg_kernels.engine.sums import merge_sums
from fastreg_kernels.shrinkage import deviance, products
from fastreg_kernels.shrinkage.folds import deal

from ...data.columns import Array
from ...data.keys import key_list
from ...data.labels import factorise as code_labels
from ...rows.base import Rows
from ...rows.factor import qr_step
from ...rows.memory import MemoryRows
from ...rows.step import Step, merged
from ...support.errors import NoRowsError
from ..qr import check_memory
from ..spectral.factors import Factors, from_runs, from_totals, read_rows, run_length
from .columns import ColumnDeviance, Evaluation

#: With more columns, a sparse design costs less as its entries than as triangular factors.
_MOST_FACTORISED = 400
#: Designs with fewer values than this are simply copied.
_SMALL = 1 << 16


class Folds:
    """The folds of tall rows: `count` that were dealt runs of rows, or else those of the labels."""

    def __init__(self, count: int = 0, run: int = 0) -> None:
        self.count, self.run, self.labels = count, run, list[Any]()

    def of(self, chunk: Rows) -> Array:
        """Return the fold of each of a chunk's rows."""
        if not self.count:
            codes, labels = _labels_of(chunk)
            places = {label: place for place, label in enumerate(self.labels)}
            return np.array([*(places[label] for label in labels), 0], np.int32)[codes]
        first, rows, run = chunk.first_row, chunk.x.rows, self.run
        dealt = _dealt((first + rows - 1) // run + 1, self.count).astype(np.int32)
        return np.repeat(dealt[first // run :], run)[first % run :][:rows]

    def totals(self, rows: Rows, state: Array) -> Array:
        """Return each fold's QR total, and note which labels there are."""
        merge = partial(_merge_by_label, rows.layout)
        found = rows.map_reduce(partial(self._chunk_totals, state), merge)
        self.labels = list(found)
        return np.array(list(found.values()))

    def _chunk_totals(self, state: Array, chunk: Rows) -> dict[Any, Array]:
        codes, labels = (self.of(chunk), range(self.count)) if self.count else _labels_of(chunk)
        weights, found = chunk.row_weights(), {}
        for code, label in enumerate(labels or [None]):
            own = chunk.reweighted(weights * (codes == code))
            step = qr_step(own.layout)
            found[label] = total = np.empty(step.size)
            own.reduce(step, state, total)
            total[own.layout.counts + DROPPED] *= not code
        return found


def _dealt(items: int, folds: int) -> Array:
    dealt = np.empty(items, np.int64)
    deal(items, folds, dealt)
    return dealt


def _labels_of(chunk: Rows) -> tuple[Array, list[Any]]:
    """Return a code for each row's fold, which is −1 for none, and the labels of the codes."""
    codes, labels, _ = code_labels("folds", chunk.roles["folds"][0].labels, "one label", False)
    return codes, key_list(labels)


def _merge_by_label(layout: Any, first: dict[Any, Array], second: dict[Any, Array]) -> Any:
    step = qr_step(layout)
    both = {key: merged(layout, step, first[key], second[key]) for key in first if key in second}
    return first | second | both


class TileDeviance:
    """What a `ColumnDeviance` gives, from passes over tall rows that are read in place."""

    def __init__(self, family: str, rows: Rows, state: Array, folds: Folds | None) -> None:
        self.family, self.size, self.all = family, rows.layout.p, np.arange(rows.layout.p)
        self._rows, self._state, self._folds = rows, state, folds
        self._codes = folds.of(rows) if folds and not rows.costs.fetch else None

    def select(self, columns: Array) -> Array:
        return columns

    def is_iterative(self, x: Array) -> bool:
        return False

    def evaluate(self, x: Array, coef: Array, left_out: Array, targets: Array | None) -> Evaluation:
        sums, scores = self._pass(x, coef, left_out, x[:0] if targets is None else targets, 0)
        return Evaluation(scores, *sums.T)

    def hessians(self, x: Array, coef: Array, left_out: Array) -> Array:
        found = self._pass(x, coef, left_out, x[:0], deviance.HESSIANS)[1]
        for hessian in found:
            products.mirror(len(x), 0, hessian)
        return found.reshape(len(coef), len(x), len(x))

    def _pass(
        self, x: Array, coef: Array, left_out: Array, targets: Array, option: int
    ) -> tuple[Array, Array]:
        """Return each fit's deviances, and its scores or Hessian, in a row."""
        count, each = len(coef), len(x) ** 2 if option else len(targets)
        integers = np.concatenate([[count, len(x), len(targets), 0], x, targets]).astype(np.int64)
        state = np.concatenate([self._state, integers.view(np.float64), left_out, coef.ravel()])
        end, scratch = 1 + count * (2 + each), 2 * products.GRAM_SCRATCH + 3 * MAX_HEIGHT
        cost = count * (2 + 0.04 * (len(x) + each)) + 0.5 * self.size
        plain, rule = bool(self._rows.layout.plain), deviance.family_terms(self.family)
        step = Step(deviance.fits_step, cost, merge_sums, end + scratch, plain, option, rule=rule)
        of_chunk = partial(_chunk_total, step, state, self._folds, self._codes, end)
        total = self._rows.map_reduce(of_chunk, np.add)
        return total[1 : 1 + 2 * count].reshape(count, 2), total[1 + 2 * count :].reshape(
            count, each
        )


def _chunk_total(
    step: Step, state: Array, folds: Folds | None, codes: Array | None, end: int, chunk: Rows
) -> Array:
    state, total = state.copy(), np.zeros(step.size)
    if folds:
        codes = folds.of(chunk) if codes is None else codes
        state.view(np.int64)[chunk.layout.factor + deviance.FOLDS] = codes.ctypes.data
    chunk.reduce(step, state, total)
    return total[:end]


Deviance = ColumnDeviance | TileDeviance


class Data(NamedTuple):
    """All that a path needs of its rows. The first column is an intercept's, even if unused."""

    deviance: Deviance
    #: Columns that have the same weighted sums and squares as the design's, in each fold.
    columns: ColumnDeviance
    #: The place in the design of each of those, whose dense ones come first.
    places: Array
    #: The state, with the scales and shifts of the design and y, and the counts of rows.
    factors: Factors
    #: Each fold's sum of scaled weights. Some may be 0.
    masses: Array
    #: The shifts with which the design was read, whose rounding stays if they were taken back.
    centres: Array


def load(rows: Rows, family: str, folds: int | None) -> Data:
    """Read the rows for `folds` dealt folds or, if that is None, for those of their role."""
    intercept = rows.intercept
    if not intercept:  # Its column gives the sums of the weights.
        rows = rows.viewed(_with_intercept)
    p, is_sparse = rows.layout.p, isinstance(rows, MemoryRows) and rows.gram is not None
    count = folds or len(_labels_of(rows.head)[1])
    if rows.costs.fetch and p <= _MOST_FACTORISED and folds in (None, 1):
        is_tall = True  # To count the rows might cost a pass.
    elif is_sparse and (family != "gaussian" or p > _MOST_FACTORISED):
        is_tall = False
    else:
        is_tall = rows.x.rows > 2 * count * (p + 1) and rows.x.rows * p > _SMALL
    run = run_length(rows, folds) if folds and folds > 1 else 0
    if is_tall and (run or folds in (None, 1)):
        check_memory(rows, count * rows.layout.state_size)
        factors, dealing = _factorise(rows, folds, run, is_sparse)
        if factors:
            return _from_factors(rows, family, intercept, factors, dealing)
    return _from_rows(rows, family, intercept, folds, run)


def _with_intercept(chunk: Rows, _: int) -> Rows:
    return MemoryRows(*chunk.parts, True, chunk.drop, roles=chunk.roles)


def _sparse_totals(rows: Rows, folds: int, run: int, state: Array) -> Array:
    return Folds(folds, run).totals(rows, state)


def _factorise(
    rows: Rows, folds: int | None, run: int, is_sparse: bool
) -> tuple[Factors | None, Folds | None]:
    """Return the folds' factors, unless the rows must be dealt one by one, and the rows' folds."""
    if folds is None:
        labelled = Folds()
        return from_totals(rows, partial(labelled.totals, rows)), labelled
    factors, run = from_runs(rows, folds, run, _sparse_totals if is_sparse and run else None)
    return factors, Folds(folds, run) if folds > 1 else None


def _unshift(planes: Array, state: Array, layout: Any) -> None:
    """Add the shifts back to the planes of a model with no intercept."""
    shifts = state[layout.shift :][: len(planes)]
    for plane, shift in zip(planes[1:], shifts[1:], strict=True):
        plane += shift * planes[0]
    shifts[:] = 0


def _from_factors(
    rows: Rows, family: str, intercept: bool, factors: Factors, folds: Folds | None
) -> Data:
    """Return the data of tall rows. The folds' factors, end to end, stand in for them."""
    layout, state, p = rows.layout, factors.state, rows.layout.p
    planes = np.concatenate([part.T for part in factors.parts], axis=1)
    planes = np.ascontiguousarray(planes)
    centres = factors.shifts[:p].copy()
    if not intercept:
        _unshift(planes, state, layout)
    codes = np.repeat(np.arange(len(factors.parts)), [len(part) for part in factors.parts])
    columns = ColumnDeviance("gaussian", planes[:p], None, planes[p], 1.0, 0.0, codes)
    own: Deviance = columns
    if family != "gaussian":
        state[layout.scale + p], state[layout.shift + p] = 1, 0
        own = TileDeviance(family, rows, state, folds)
    return Data(own, columns, np.arange(p), factors, np.bincount(codes, planes[0] ** 2), centres)


def _outcomes(chunk: Rows) -> Array:
    assert chunk.y is not None
    return np.column_stack([chunk.y.vector(), chunk.row_offsets()])


def _label_values(chunk: Rows) -> Array:
    codes, labels = _labels_of(chunk)
    return np.fromiter([*labels, None], object)[codes]


def _row_folds(rows: Rows, folds: int | None, run: int, kept: Any, count: int) -> Array:
    """Return the folds of the `count` rows that are `kept` in the fit, as `pls` deals them."""
    if folds is None and rows.costs.fetch:
        return code_labels("folds", np.asarray(rows.gather(_label_values))[kept], "", False)[0]
    if folds is None:
        return _labels_of(rows)[0][kept]
    for length in (run, 32) if run else ():
        codes = np.repeat(_dealt(-(-rows.x.rows // length), folds), length)[: rows.x.rows][kept]
        if 2 * folds * np.bincount(codes, minlength=folds).min() >= count:
            return codes
    return _dealt(count, min(folds, count))


def _from_rows(rows: Rows, family: str, intercept: bool, folds: int | None, run: int) -> Data:
    """Return the data of wide, sparse or few rows, from a copy in which sparse columns stay so."""
    design = rows.gram if isinstance(rows, MemoryRows) else None
    source, layout = design.inner if design else rows, rows.layout
    inner, total = source.layout, rows.x.rows
    check_memory(rows, total * inner.p // 2)
    found = np.empty(inner.factor)
    matrix, weights = read_rows(source, found)
    planes, places, sparse = matrix.T, np.arange(layout.p), None
    kept: Any = slice(None) if weights is None else weights > 0
    dropped = np.zeros(total, bool) if weights is None else np.isnan(weights)
    state, d = found, inner.p
    if design:
        from scipy.sparse import csc_array

        d, places = len(design.dense), np.concatenate([design.dense, design.sparse])
        state = np.zeros(layout.factor)
        state[layout.scale : layout.shift] = 1
        gaps = np.concatenate([block.missing[0] for block in design.blocks])
        if len(gaps):
            rows.raise_fault(nan_allowed=rows.drop)
            dropped[gaps] = True
            planes, kept = (
                planes.compress(~dropped[kept], axis=1),
                np.zeros(total, bool) | (True if weights is None else kept),
            )
            kept &= ~dropped
        sparse = csc_array(design.take(state, np.arange(total)[kept])[1])
    if not planes.size:
        raise NoRowsError
    scaled_weights = planes[0] ** 2
    if rows.weights:
        planes[1:] /= planes[0]
        planes[0] = 1
    centres = np.append(found[inner.shift :][:d], np.zeros(layout.p - d))
    if not intercept:
        _unshift(planes, found, inner)
    if design:
        for to, start in (layout.scale, inner.scale), (layout.shift, inner.shift):
            state[to + design.dense], state[to + layout.p] = (
                found[start:][:d],
                found[start + inner.p],
            )
        state[layout.tolerance + design.dense] = found[inner.tolerance :][:d]
        state[layout.scale + layout.columns + WEIGHT] = found[inner.scale + inner.columns + WEIGHT]
    y, offsets = planes[-1], 0.0
    if family != "gaussian":
        state[layout.scale + layout.p], state[layout.shift + layout.p] = 1, 0
        y, offsets = np.asarray(rows.gather(_outcomes))[kept].T
    codes = _row_folds(rows, folds, run, kept, len(y))
    columns = ColumnDeviance(family, planes[:d], sparse, y, scaled_weights, offsets, codes)
    factors = Factors(layout, state, (), np.empty(0), len(y), int(dropped.sum()))
    return Data(columns, columns, places, factors, np.bincount(codes, scaled_weights), centres)
