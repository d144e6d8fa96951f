"""From a model's rows to the deviance that its path minimises, and the folds that validate it."""

import operator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fastreg_kernels.engine.layout import MAX_HEIGHT, ROW_BLOCK
from fastreg_kernels.engine.sums import merge_sums
from fastreg_kernels.shrinkage import deviance, products

from ...data.columns import Array
from ...data.labels import factorise as code_labels
from ...rows.base import Rows
from ...rows.memory import MemoryRows
from ...rows.sparse_design import SparseDesign
from ...rows.step import Step
from ...support.errors import NoRowsError
from ..folds import Folds, dealt, labels_of
from ..qr import check_memory
from ..spectral.factors import FoldFactors, fold_factors, read_rows, run_length
from ..state import StateParts
from .columns import ColumnDeviance, Evaluation

#: With more columns, a sparse design costs less as its entries than as triangular factors.
_MOST_FACTORISED = 400
#: Designs with fewer values than this are simply copied.
_SMALL = 1 << 16


class TileDeviance:
    """What a `ColumnDeviance` gives, from passes over tall rows that are read in place."""

    def __init__(self, family: str, rows: Rows, factors: FoldFactors, folds: Folds | None) -> None:
        self.family, self.size, self.all = family, rows.layout.p, np.arange(rows.layout.p)
        self._rows, self._state, self._folds = rows, factors.state, folds
        masses = np.array([*(part[0, 0] ** 2 for part in factors.parts), 0])
        #: The number of rows, and the sum of the weights outside each fold and then outside none.
        self.tall_rows, self.training_masses = factors.n_obs, masses.sum() - masses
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
        total = self._rows.map_reduce(of_chunk, operator.add)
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


class PathData(NamedTuple):
    """All that a path needs of its rows. The first column is an intercept's, even if unused."""

    deviance: Deviance
    #: Columns that have the same weighted sums and squares as the design's, in each fold.
    columns: ColumnDeviance
    #: The place in the design of each of those, whose dense ones come first.
    places: Array
    #: The state, with the scales and shifts of the design and y, and the counts of rows.
    factors: FoldFactors
    #: Each fold's sum of scaled weights. Some may be 0.
    masses: Array
    #: The shifts with which the design was read, whose rounding stays if they were taken back.
    centres: Array


def load(rows: Rows, family: str, folds: int | None) -> PathData:
    """Read the rows for `folds` dealt folds or, if that is None, for those of their role."""
    intercept = rows.intercept
    if not intercept:  # Its column gives the sums of the weights.
        rows = rows.viewed(_with_intercept)
    p, is_sparse = rows.layout.p, rows.gram is not None
    count = folds or len(labels_of(rows.head)[1])
    if rows.costs.fetch and p <= _MOST_FACTORISED and folds in (None, 1):
        is_tall = True  # To count the rows might cost a pass.
    elif is_sparse and (family != "gaussian" or p > _MOST_FACTORISED):
        is_tall = False
    else:
        is_tall = rows.x.rows > 2 * count * (p + 1) and rows.x.rows * p > _SMALL
    run = run_length(rows, folds) if folds and folds > 1 else 0
    if is_tall and (run or folds in (None, 1)):
        dealing = Folds(folds or 0, run)
        if factors := fold_factors(rows, dealing, True):
            return _from_factors(rows, family, intercept, factors, dealing)
    return _from_rows(rows, family, intercept, folds, run)


def _with_intercept(chunk: Rows, _: int) -> Rows:
    return MemoryRows(*chunk.parts, True, chunk.drop, roles=chunk.roles)


def _unshift(planes: Any, places: Array, factors: FoldFactors) -> None:
    """Add the shifts back to the planes, at those places, of a model with no intercept."""
    for plane, shift in zip(planes[1:], factors.shifts[places[1:]], strict=True):
        plane += shift * planes[0]
    factors.shifts[:] = 0


def _from_factors(
    rows: Rows, family: str, intercept: bool, factors: FoldFactors, folds: Folds
) -> PathData:
    """Return the data of tall rows. The folds' factors, end to end, stand in for them."""
    p, parts = rows.layout.p, factors.parts
    planes, centres = np.ascontiguousarray(np.concatenate(parts).T), factors.shifts[:p].copy()
    if not intercept:
        _unshift(planes, np.arange(p + 1), factors)
    codes = np.repeat(np.arange(len(parts)), [len(part) for part in parts])
    columns = ColumnDeviance("gaussian", planes[:p], None, planes[p], 1.0, 0.0, codes)
    own: Deviance = columns
    if family != "gaussian":
        factors.scales[-1], factors.shifts[-1] = 1, 0
        own = TileDeviance(family, rows, factors, folds if len(parts) > 1 else None)
    return PathData(
        own, columns, np.arange(p), factors, np.bincount(codes, planes[0] ** 2), centres
    )


def _outcomes(chunk: Rows) -> Array:
    assert chunk.y is not None
    return np.column_stack([chunk.y.vector(), chunk.row_offsets()])


def _label_values(chunk: Rows) -> Array:
    codes, labels = labels_of(chunk)
    return np.fromiter([*labels, None], object)[codes]


def _row_folds(rows: Rows, folds: int | None, run: int, kept: Array) -> Array:
    """Return the folds of the rows that are `kept` in the fit, as `pls` deals them."""
    count = int(kept.sum())
    if folds is None and rows.costs.fetch:
        return code_labels("folds", np.asarray(rows.gather(_label_values))[kept], "", False)[0]
    if folds is None:
        return labels_of(rows)[0][kept]
    for length in (run, ROW_BLOCK) if run else ():
        codes = np.repeat(dealt(-(-len(kept) // length), folds), length)[: len(kept)][kept]
        if 2 * folds * np.bincount(codes, minlength=folds).min() >= count:
            return codes
    return dealt(count, min(folds, count))


def _from_rows(rows: Rows, family: str, intercept: bool, folds: int | None, run: int) -> PathData:
    """Return the data of wide, sparse or few rows, from a copy in which sparse columns stay so."""
    design = rows.gram
    source, layout, total = design.inner if design else rows, rows.layout, rows.x.rows
    check_memory(rows, total * source.layout.p // 2)
    state, places, sparse = np.empty(source.layout.factor), np.arange(layout.p), None
    matrix, weights = read_rows(source, state)
    planes, weights = matrix.T, np.ones(total) if weights is None else weights
    if design:
        gaps = np.concatenate([block.missing[0] for block in design.blocks])
        if len(gaps):
            rows.raise_fault(nan_allowed=rows.drop)
            planes = planes.compress(~np.isin(np.flatnonzero(weights > 0), gaps), axis=1)
            weights[gaps] = np.nan
        if not planes.size:
            raise NoRowsError
        places, state = np.append(design.dense, design.sparse), _whole_state(design, state)
        sparse = design.take(state, np.flatnonzero(weights > 0))[1].tocsc()
    kept, d, scaled_weights = weights > 0, len(design.dense) if design else layout.p, planes[0] ** 2
    if rows.weights:
        planes[1:] /= planes[0]
        planes[0] = 1
    factors = FoldFactors(
        layout, state, (), np.empty(0), planes.shape[1], int(np.isnan(weights).sum())
    )
    centres, y, offsets = factors.shifts[places], planes[-1], np.zeros(1)
    if not intercept:
        _unshift([*planes[:d], y], np.append(places[:d], layout.p), factors)
    if family != "gaussian":
        factors.scales[-1], factors.shifts[-1] = 1, 0
        y, offsets = np.asarray(rows.gather(_outcomes))[kept].T
    codes = _row_folds(rows, folds, run, kept)
    columns = ColumnDeviance(family, planes[:d], sparse, y, scaled_weights, offsets, codes)
    return PathData(columns, columns, places, factors, np.bincount(codes, scaled_weights), centres)


def _whole_state(design: SparseDesign, dense: Array) -> Array:
    """Return the scales, shifts and tolerances of a sparse design, from those of its dense part."""
    layout, inner = design.layout, design.inner.layout
    own, known = StateParts(layout, np.zeros(layout.factor)), StateParts(inner, dense)
    places, count = np.append(design.dense, layout.p), len(design.dense)
    columns = np.append(np.arange(count), inner.p)
    own.scales[:] = 1
    own.scales[places], own.shifts[places] = known.scales[columns], known.shifts[columns]
    own.tolerances[places], own.data_scales[-1] = known.tolerances[columns], known.data_scales[-1]
    return own.state
