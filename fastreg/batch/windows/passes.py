"""The passes of the window kernels over a series: see `fastreg_kernels.windows`."""

import math
import weakref
import zlib
from collections.abc import Iterator
from contextlib import suppress
from fractions import Fraction
from functools import partial
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from fastreg_kernels.engine.layout import WEIGHT
from fastreg_kernels.linear.factor import begin
from fastreg_kernels.windows import series as kernel
from fastreg_kernels.windows import solve
from fastreg_kernels.windows.factors import factor_entries
from fastreg_kernels.windows.moments import moment_entries
from fastreg_kernels.windows.ranges import FAN_BITS, build_nodes
from fastreg_kernels.windows.series import Rules, Series
from fastreg_kernels.windows.shape import LANES, Shape
from fastreg_kernels.windows.stretches import INVOLVED, MISSING, roll
from fastreg_kernels.windows.work import work_size

from ...data.columns import Array, Columns
from ...data.groups import Groups
from ...data.order import to_ticks
from ...data.sparse import Sparse
from ...inference.estimability import lost_columns
from ...rows.base import DataChangedError, Rows
from ...rows.factor import find_peaks
from ...rows.memory import MemoryRows
from ...solvers.qr import check_memory
from ...solvers.solution import least_squares
from ...support.errors import BadValueError
from ...support.jobs import Worker, even_cuts, run_jobs
from ...support.progress import Progress
from .clock import Clock
from .outputs import Counts, Predictions, Statistics

#: The most entries in a lane's suffix factors, and the fewest and most rows in its stretch.
_SUFFIXES, _SHORTEST, _LONGEST = 1 << 16, 4, 256
#: A tree's leaves grow from the first size to the second, to keep their entries under the third.
_LEAF_BITS, _MOST_LEAF_BITS, _TREE = 7, 9, 1 << 21
#: Multiplications in a job, and its most rows.
_JOB, _JOB_ROWS = 1 << 27, 1 << 16
#: Rows from which a column's typical size is judged.
_SAMPLE = 256
#: Rows that rule out most columns as dummies, before the others are read in full.
_FIRST_ROWS = 16
_USABLE = np.array([math.ulp(0.0), math.inf])
_NOTHING = np.zeros(1, np.int64)


class Limits(NamedTuple):
    """The limits that say which earlier rows count, and for how much, in the clock's units."""

    rows: int | None
    span: Fraction | None
    min_periods: int
    half_life: float | None
    fades_in_time: bool  # or else by rows


class _Column(NamedTuple):
    """A column as the kernels read it, with a sample of its values."""

    fields: tuple[int, int, int]  # see `Series.columns`
    sample: Array
    owner: Any  # of the memory


class Windows:
    """A series with its windows. Each kind of output takes a pass of its own.

    Without a clock, the `dates` of an index still say which rows have the same time.
    """

    def __init__(
        self,
        rows: Rows,
        groups: Groups | None,
        clock: Clock | None,
        dates: Any,
        limits: Limits,
    ) -> None:
        self.rows, self.clock, self.limits = rows, clock, limits
        self.dates, self.codings = dates, _codings(rows, limits.half_life is not None)
        self.order = None if groups is None else groups.order
        self.starts = np.array([0, rows.x.rows]) if groups is None else groups.starts
        self._longest = rows.x.rows if groups is None else int(np.diff(self.starts).max(initial=1))
        self._time_checksum: int | None = None

    def coefficients(self, progress: bool | None) -> tuple[Array, Counts]:
        """Return each window's coefficients, with counts of the windows that call for a warning."""
        coef, tally = self._run(solve.COEFFICIENTS, progress)
        counts = tally.tolist()
        keyless = len(coef) - sum(counts[: solve.VERDICTS])
        return coef, Counts(
            dropped=counts[MISSING] + keyless,
            rank_deficient=counts[solve.ALIASED],
            infinite=counts[solve.NOT_FINITE],
            involved=tally[INVOLVED:] > 0,
        )

    def statistics(self, progress: bool | None) -> Statistics:
        """Return each window's standard errors and measures of fit."""
        out = self._run(solve.STATISTICS, progress)[0]
        after = solve.MEASURES + self.rows.intercept + self.rows.x.count
        return Statistics(
            verdict=out[:, solve.VERDICT],
            used=out[:, solve.N_OBS],
            estimated=out[:, solve.RANK],
            sigma=out[:, solve.SIGMA],
            r2=out[:, solve.R2],
            se=out[:, solve.MEASURES : after],
            effective_df=None if self.limits.half_life is None else out[:, after:],
            intercept=self.rows.intercept,
        )

    def covariances(self, progress: bool | None) -> Array:
        """Return each window's covariance matrix, in an array of shape (rows, p, p)."""
        out, p = self._run(solve.COVARIANCE, progress)[0], self.rows.layout.p
        return out.reshape(len(out), p, p)

    def predictions(self, progress: bool | None) -> Predictions:
        """Return each row's fitted value, residual and forecast."""
        out = self._run(solve.PREDICTIONS, progress)[0]
        return Predictions(out[:, solve.FIT], out[:, solve.RESIDUAL], out[:, solve.FORECAST])

    def _run(self, wanted: int, progress: bool | None) -> tuple[Array, Array]:
        """Return a row of output for each row of data, and the tally of `stretches.roll`."""
        rows, positions = self.rows.x.rows, int(self.starts[-1])
        shape, times = self._shape(wanted), self._times(wanted)
        rules = self._rules(shape, wanted, times)
        nodes = [positions >> rules.leaf_bits + FAN_BITS * level for level in range(rules.levels)]
        scratch, entries = work_size(shape, rules), shape.size // LANES
        check_memory(self.rows, (rows * rules.width + scratch + sum(nodes) * entries) // 4)
        series = self._series(np.array([0, *accumulate(nodes)]), entries, times)
        if self.clock:
            self._check_sorted(rules, series)
        out, tallies = np.empty((rows, rules.width)), []
        tally_size = INVOLVED + self.rows.layout.p
        if positions < rows or wanted == solve.PREDICTIONS:
            out[:] = np.nan

        def new_builder(level: int) -> Worker:
            memory = np.empty(scratch)
            build_nodes.load()
            return lambda first, end: build_nodes(shape, rules, series, level, first, end, memory)

        def new_roller() -> Worker:
            memory = np.empty(scratch)
            roll.load()

            def work(first: int, end: int) -> None:
                tally = np.zeros((tally_size, LANES))
                roll(shape, rules, series, first, end, memory, tally, out)
                tallies.append(tally.sum(axis=1))

            return work

        batch = LANES * rules.stretch
        size = batch * max(1, min(_JOB // shape.columns**3, _JOB_ROWS) // batch)
        with Progress(progress, positions, "row") as bar:
            for level, count in enumerate(nodes):
                cuts = even_cuts(count, max(LANES, size >> rules.leaf_bits))
                run_jobs(cuts, partial(new_builder, level), None)
            run_jobs(even_cuts(positions, size), new_roller, bar)
        return out, sum(tallies, np.zeros(tally_size)).astype(np.int64)

    def _shape(self, wanted: int) -> Shape:
        """Return the size of a factor, which has sampling moments only if the pass needs them."""
        columns = self.rows.x.count + 1
        size = factor_entries(columns) * LANES
        if self.limits.half_life is None or wanted in (solve.COEFFICIENTS, solve.PREDICTIONS):
            return Shape(columns, self.rows.intercept, size, 0)
        return Shape(columns, self.rows.intercept, size + moment_entries(columns) * LANES, size)

    def _times(self, wanted: int) -> Array | None:
        """Return the rows' times, if the pass needs them. Raise if the clock's have changed."""
        if self.clock:
            checksum = zlib.crc32(self.clock.times.data)
            if self._time_checksum not in (None, checksum):
                raise DataChangedError
            self._time_checksum = checksum
            return self.clock.times
        if wanted != solve.PREDICTIONS or self.dates is None or self.dates.is_unique:
            return None
        return to_ticks(
            self.dates, np.arange(len(self.dates)) if self.order is None else self.order
        )

    def _rules(self, shape: Shape, wanted: int, times: Array | None) -> Rules:
        """Return the definition of a window, with the sizes of the stretches and the tree."""
        limits, p = self.limits, self.rows.layout.p
        # Without the moments, so that every pass merges alike and finds the same aliased columns.
        size = factor_entries(shape.columns) * LANES
        window = min(limits.rows or self._longest, self._longest)
        stretch = min(max(_SUFFIXES * LANES // size, _SHORTEST), _LONGEST, window)
        levels, leaf_bits = 0, _LEAF_BITS
        nodes = _TREE * LANES // size
        while self.starts[-1] >> leaf_bits > nodes and leaf_bits < _MOST_LEAF_BITS:
            leaf_bits += 1
        while 2 << leaf_bits + FAN_BITS * levels <= window - stretch:
            levels += 1
        widths = {
            solve.COEFFICIENTS: p,
            solve.STATISTICS: solve.MEASURES + p + solve.N_DF * bool(shape.moments),
            solve.COVARIANCE: p * p,
            solve.PREDICTIONS: solve.FORECAST + 1,
        }
        return Rules(
            groups=len(self.starts) - 1,
            grouped=self.order is not None,
            has_factors=bool(np.count_nonzero(self.codings)),
            timed=times is not None,
            whole_times=times is not None and times.dtype.kind == "i",
            window=window,
            spanned=limits.span is not None,
            ticks=min(math.ceil(limits.span or 0), 2**63 - 1),
            decays=limits.half_life is not None,
            fades_in_time=limits.fades_in_time,
            min_periods=min(limits.min_periods, self._longest + 1),
            levels=levels,
            leaf_bits=leaf_bits,
            stretch=stretch,
            wanted=wanted,
            width=widths[wanted],
        )

    def _series(self, levels: Array, entries: int, times: Array | None) -> Series:
        """Return the series as the kernels read it. Raise if the data have changed."""
        rows, layout, limits = self.rows, self.rows.layout, self.limits
        state = np.empty(layout.state_size)
        begin(layout, rows.block_descriptors(), state, True)
        peaks = find_peaks(rows, state).tolist()
        n_rows = rows.x.rows
        columns = [*_columns(rows.x, n_rows), *_columns(rows.y, n_rows)]
        columns += [*_columns(rows.offset, n_rows, 0.0), *_columns(rows.weights, n_rows, 1.0)]
        if len(columns) != rows.x.count + 3 or (times is not None and len(times) != n_rows):
            raise DataChangedError
        fields = np.zeros((len(columns), kernel.FIELDS), np.int64)
        fields[:, : kernel.CODING] = [each.fields for each in columns]
        fields[: rows.x.count, kernel.CODING] = self.codings
        read = slice(layout.intercept, layout.p + 1)
        largest = [*peaks[read], peaks[-1], peaks[layout.columns + WEIGHT]]
        sizes = np.abs(np.array([each.sample for each in columns], np.float64))
        sizes.sort()
        *design, y, offset, weight = map(_exponent, sizes, largest)
        y = max(y, offset) if rows.offset and peaks[-1] else y
        parts: dict[str, Any] = dict(
            columns=fields,
            scales=np.array([2.0 ** -min(max(it, -1022), 1022) for it in (*design, y, y, weight)]),
            tolerances=state[layout.tolerance :][read],
            numbers=np.array([float(limits.span or 0), -math.log(2) / (limits.half_life or 1)]),
            order=_NOTHING if self.order is None else self.order,
            starts=self.starts,
            times=_NOTHING if times is None else times,
            tree=np.empty(levels[-1] * entries),
            levels=levels,
        )
        # A job may outlive an interrupted call and its rows, and still read the columns.
        weakref.finalize(parts["columns"], columns.clear).atexit = False
        return Series(**parts)

    def _check_sorted(self, rules: Rules, series: Series) -> None:
        """Raise if the times fall within a group."""
        position = kernel.first_unsorted(rules, series)
        if position >= 0:
            pair = np.arange(position - 1, position + 1)
            before, row = pair if self.order is None else self.order[pair]
            raise ValueError(
                f"on must be sorted{' within each group' * rules.grouped}, but row {row} is "
                f"earlier than row {before}"
            )


def _codings(rows: Rows, fades: bool) -> Array:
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
        columns = zip(dummies, _columns(x, x.rows), strict=True)
        dense = ((so_far and not isinstance(it.owner, Sparse), it.owner) for so_far, it in columns)
        dummies = np.array([so_far and _is_binary(values) for so_far, values in dense], bool)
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


def _columns(part: Columns | None, rows: int, default: float = 0.0) -> Iterator[_Column]:
    """Yield an argument's columns, left where they lie, or else a constant `default`."""
    picks = slice(None, None, 1 + rows // _SAMPLE)
    for block, _ in (
        part.blocks if part else [(np.ndarray(rows, np.float64, np.array(default), 0, (0,)), 1)]
    ):
        if (block.rows if isinstance(block, Sparse) else len(block)) != rows:
            raise DataChangedError
        if isinstance(block, Sparse):
            for j, sample in enumerate(block[picks].T):
                yield _Column((block.description.ctypes.data, j, kernel.SPARSE), sample, block)
            continue
        views = block.T if block.ndim > 1 else block[None]
        address, (across, down) = views.ctypes.data, views.strides
        kind = kernel.KINDS.index(views.dtype)
        for j, view in enumerate(views):
            yield _Column((address + j * across, down, kind), view[picks], view)


def _exponent(sizes: Array, peak: float) -> int:
    """Return the binary exponent of a typical one of a column's sorted `sizes`, to scale it by.

    That of the largest would let one outlier push the other windows into underflow.
    """
    first, stop = sizes.searchsorted(_USABLE).tolist()
    return math.frexp(sizes.item((first + stop) // 2) if first < stop else peak)[1] & -2
