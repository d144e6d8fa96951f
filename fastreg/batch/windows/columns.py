"""The columns of a rolling fit as the kernels read them: where each lies, and how to scale it."""

import math
import weakref
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import groupby
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from fastreg_kernels.engine.layout import WEIGHT
from fastreg_kernels.linear.factor import begin
from fastreg_kernels.windows import series as kernel
from fastreg_kernels.windows.shape import LANES

from ...data.columns import Array, Columns
from ...data.sparse import Sparse
from ...inference.estimability import lost_columns
from ...rows.base import DataChangedError, Rows
from ...rows.factor import find_peaks
from ...rows.memory import MemoryRows
from ...solvers.solution import least_squares
from ...support.errors import BadValueError

#: Rows from which a column's typical size is judged.
_SAMPLE = 256
#: Rows that rule out most columns as dummies, before the others are read in full.
_FIRST_ROWS = 16
#: The fields of the offsets and the weights, if there are none.
_DEFAULTS = np.array([0.0, 1.0])
_ZEROS, _ONES = ((_DEFAULTS[i:].ctypes.data, 0, 0) for i in range(2))
#: Responses share the lanes if that takes at most this many lanes for each of them.
_MOST_LANES = 1.5


class _Block(NamedTuple):
    """Some columns as the kernels read them, with a row of sampled values for each."""

    fields: list[tuple[int, int, int]]  # see `Series.columns`
    samples: Array
    owner: Any  # of the memory: a sparse block, or an array with a row for each column


class Band(NamedTuple):
    """Consecutive responses that one call of a kernel fits, with the fields of their `Series`."""

    first: int
    responses: int
    columns: Array
    scales: Array


def to_bands(rows: Rows, codings: Array) -> tuple[list[Band], Array]:
    """Return the responses in bands, and the tolerances. Raise if the data have changed."""
    layout, n_rows, slopes = rows.layout, rows.x.rows, rows.x.count
    state = np.empty(layout.state_size)
    begin(layout, rows.block_descriptors(), state, True)
    peaks = find_peaks(rows, state).tolist()
    parts = rows.x, rows.y, rows.offset, rows.weights
    blocks = [it for part in parts if part for it in _blocks(part, n_rows)]
    places = [fields for it in blocks for fields in it.fields]
    largest = peaks[layout.intercept : layout.p + layout.k]
    largest += [peaks[-1]] if rows.offset else []
    largest += [peaks[layout.columns + WEIGHT]] if rows.weights else []
    if len(places) != len(largest):
        raise DataChangedError
    own = _scales(blocks, largest)
    weights, weight_scale = (places.pop(), own.pop()) if rows.weights else (_ONES, 1.0)
    offsets, most = (places.pop(), own.pop()) if rows.offset else (_ZEROS, math.inf)
    if rows.offset and (peaks[-1] or most != 1):
        own[slopes:] = [min(scale, most) for scale in own[slopes:]]
    before = [n for it, c in zip(places, codings.tolist(), strict=False) for n in (*it, c)]
    design, own, places = [*own[:slopes], 1.0, 1.0, weight_scale], own[slopes:], places[slopes:]
    runs, fields, scales = _runs(places), [], []
    for run in runs:
        y, spare = places[run[0]], LANES - len(run)
        apart = [places[j][0] - y[0] for j in run] + [0] * spare
        written = len(run) if len(runs) < layout.k else LANES
        fields.append([*before, *y, 0, *offsets, 0, *weights, 0, *apart, written])
        scales.append(design + own[run.start : run.stop] + [own[run[0]]] * spare)
    table = np.array(fields, np.int64)
    # A job may outlive an interrupted call and its rows, and still read the columns.
    weakref.finalize(table, blocks.clear).atexit = False
    by_band = zip(runs, table, np.array(scales), strict=True)
    bands = [Band(run[0], len(run), *own) for run, *own in by_band]
    return bands, state[layout.tolerance + layout.intercept :][: slopes + 1]


def _runs(places: list[tuple[int, int, int]]) -> list[range]:
    """Return the responses of each band, which must have one stride and one dtype."""
    if len(places) * _MOST_LANES < LANES:
        return [range(at, at + 1) for at in range(len(places))]
    runs, first = list[range](), 0
    for _, alike in groupby(places, itemgetter(kernel.STRIDE, kernel.KIND)):
        end = first + len(list(alike))
        runs += [range(at, min(at + LANES, end)) for at in range(first, end, LANES)]
        first = end
    if len(runs) * LANES <= _MOST_LANES * first:
        return runs
    return [range(at, at + 1) for at in range(first)]


def find_codings(rows: Rows, fades: bool) -> Array:
    """Return each column's CODING, which is NUMERIC unless only a lost level can alias it.

    A level that fades is lost though its rows are still in the window. So with fading, any column
    of zeros and ones counts as a dummy.
    """
    x, intercept = rows.x, rows.intercept
    codings = np.where(lost_columns(x, intercept)[intercept:], kernel.INTERACTION, kernel.NUMERIC)
    if not (fades and x.count):
        return codings
    dummies = _is_binary(x.take(slice(_FIRST_ROWS)))
    if np.count_nonzero(dummies):
        columns = zip(dummies, _dense_columns(_blocks(x, x.rows)), strict=True)
        dummies = np.array([so_far and it is not None and _is_binary(it) for so_far, it in columns])
    if np.count_nonzero(dummies & (codings == kernel.NUMERIC)):
        zeros = Columns("y", np.broadcast_to(0.0, x.rows))
        with suppress(BadValueError):  # An infinity spoils its own windows alone.
            whole = least_squares(MemoryRows(x, zeros, intercept=intercept, drop=True))
            codings[dummies & whole.kept[intercept:]] = kernel.DUMMY
    if (spec := x.spec) is None:
        return codings
    # Only beside its own factors' dummies is an interaction nearly collinear by nature.
    factors = {coding.label for coding in spec.codings.values()}
    terms = [frozenset(term.factors) for term in spec.terms]
    alone = [term <= factors or term & factors not in terms for term in terms]
    dummies |= np.repeat(alone, [len(term.columns) for term in spec.terms])
    return np.where(dummies & (codings != kernel.NUMERIC), kernel.DUMMY, codings)


def _is_binary(values: Array) -> Array:
    """Return whether each column holds nothing but 0, 1 and NaN."""
    return np.logical_and.reduce((values == 0) | (values == 1) | (values != values))


def _blocks(part: Columns, rows: int) -> Iterator[_Block]:
    """Yield an argument's blocks of columns, left where they lie."""
    picks = slice(None, None, 1 + rows // _SAMPLE)
    for block, count in part.blocks:
        if (block.rows if isinstance(block, Sparse) else len(block)) != rows:
            raise DataChangedError
        if isinstance(block, Sparse):
            fields = [(block.description.ctypes.data, j, kernel.SPARSE) for j in range(count)]
            yield _Block(fields, block[picks].T, block)
            continue
        views = block.T if block.ndim > 1 else block[None]
        address, (across, down) = views.ctypes.data, views.strides
        kind = kernel.KINDS.index(views.dtype)
        fields = [(address + j * across, down, kind) for j in range(len(views))]
        yield _Block(fields, views[:, picks], views)


def _dense_columns(blocks: Iterable[_Block]) -> Iterator[Array | None]:
    """Yield the values of each column, or None if it is sparse."""
    for fields, _, owner in blocks:
        yield from [None] * len(fields) if isinstance(owner, Sparse) else owner


def _scales(blocks: list[_Block], peaks: list[float]) -> list[float]:
    """Return for each column the power of four that brings a typical one of its sizes near 1.

    That of the largest would let one outlier push the other windows into underflow.
    """
    sizes = np.empty((len(peaks), blocks[0].samples.shape[1] + 1))
    np.concatenate([it.samples for it in blocks], out=sizes[:, 1:])
    sizes[:, 0] = math.inf  # So that every row has an end to its positive, finite sizes.
    np.abs(sizes, out=sizes).sort()
    firsts, stops = (sizes > 0).argmax(1).tolist(), (sizes < math.inf).argmin(1).tolist()
    scales, columns = [], list[Any]()
    for j, (first, stop, typical) in enumerate(zip(firsts, stops, peaks, strict=True)):
        if first < stop:
            typical = sizes.item(j, (first + stop) // 2)
        elif not typical:  # The peak leaves out every row that lacks any of the responses.
            columns = columns or list(_dense_columns(blocks))
            if (values := columns[j]) is not None:
                typical = np.abs(values[np.isfinite(values)], dtype=np.float64).max(initial=0)
        scales.append(math.ldexp(1.0, -min(max(math.frexp(typical)[1] & -2, -1022), 1022)))
    return scales
