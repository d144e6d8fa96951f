"""Driving the window kernels over a source."""

import math
import threading
import zlib
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from fastreg_kernels.engine.layout import WEIGHT
from fastreg_kernels.linear.factor import begin
from fastreg_kernels.windows import series as kernel
from fastreg_kernels.windows import solve
from fastreg_kernels.windows.factors import LANES, Shape, factor_entries
from fastreg_kernels.windows.ranges import FAN_BITS, LEAF_BITS, build_nodes
from fastreg_kernels.windows.series import Rules, Series
from fastreg_kernels.windows.stretches import TALLY, roll
from fastreg_kernels.windows.work import work_size

from ...data.columns import Array, Columns
from ...data.groups import Groups
from ...engine.jobs import run_jobs
from ...engine.solver import check_memory, find_peaks
from ...engine.source import DataChangedError, Source
from ...progress import Progress
from ...results.observed import named_columns
from .clock import Clock

#: Entries in a lane's suffixes, and the fewest and most rows in its stretch.
_SUFFIXES, _SHORTEST, _LONGEST = 1 << 14, 4, 256
#: Multiplications in a job, and its most rows.
_JOB, _JOB_ROWS = 1 << 27, 1 << 16
#: Rows from which a column's typical size is judged.
_SAMPLE = 256
_NOTHING = np.zeros(1, np.int64)


class Limits(NamedTuple):
    """Which earlier rows count, and for how much. Lengths are in the units of the clock."""

    rows: int | None
    span: Fraction | None
    min_periods: int
    half_life: float | None
    fades_in_time: bool  # or else by rows


class Windows:
    """A series with its windows. Each `run` is a pass that writes one kind of output."""

    def __init__(
        self, source: Source, groups: Groups | None, clock: Clock | None, limits: Limits
    ) -> None:
        self.source, self.clock, self.limits = source, clock, limits
        self.order = None if groups is None else groups.order
        self.starts = np.array([0, source.x.rows]) if groups is None else groups.starts
        self._time_checksum: int | None = None

    def run(self, wanted: int, progress: Any) -> tuple[Array, Array]:
        """A row of output for each row of data, and the tally of `stretches.roll`."""
        rows, positions = self.source.x.rows, int(self.starts[-1])
        columns = self.source.x.count + 1
        shape = Shape(columns, self.source.intercept, factor_entries(columns) * LANES)
        rules = self._rules(shape, wanted)
        nodes = [positions >> LEAF_BITS + FAN_BITS * level for level in range(rules.levels)]
        scratch, entries = work_size(shape, rules), shape.size // LANES
        check_memory(self.source, (rows * rules.width + scratch + sum(nodes) * entries) // 4)
        series, arrays = self._series(np.cumsum([0, *nodes]), entries)
        if self.clock:
            self._check_sorted(rules, series)
        out, tallies, local = np.empty((rows, rules.width)), [], threading.local()
        if positions < rows or wanted == solve.PREDICTIONS:
            out[:] = np.nan

        def memory() -> Array:
            if not hasattr(local, "memory"):
                local.memory = np.empty(scratch)
                local.arrays = arrays  # A job may outlive an interrupted call, and still read them.
            return local.memory

        def job(first: int, end: int) -> None:
            tally = np.zeros((TALLY, LANES))
            roll(shape, rules, series, first, end, memory(), tally, out)
            tallies.append(tally.sum(axis=1))

        batch = LANES * rules.stretch
        size = max(batch, min(_JOB // columns**3, _JOB_ROWS))
        with Progress(progress, positions, "row") as bar:
            roll.load()  # here, where Ctrl-C can stop a compilation
            for level, count in enumerate(nodes):

                def build(first: int, end: int, level: int = level) -> None:
                    build_nodes(shape, rules, series, level, first, end, memory())

                build_nodes.load()
                run_jobs(count, max(LANES, size >> LEAF_BITS), build, None)
            run_jobs(positions, size, job, bar)
        return out, sum(tallies, np.zeros(TALLY)).astype(np.int64)

    def _rules(self, shape: Shape, wanted: int) -> Rules:
        limits, p = self.limits, self.source.layout.p
        longest = int(np.diff(self.starts).max(initial=1))
        window = min(limits.rows or longest, longest)
        stretch = min(max(_SUFFIXES * LANES // shape.size, _SHORTEST), _LONGEST, window)
        levels = 0
        while 2 << LEAF_BITS + FAN_BITS * levels <= window - stretch:
            levels += 1
        widths = {
            solve.COEFFICIENTS: p,
            solve.STATISTICS: solve.MEASURES + p,
            solve.COVARIANCE: p * p,
            solve.PREDICTIONS: solve.FORECAST + 1,
        }
        return Rules(
            groups=len(self.starts) - 1,
            grouped=self.order is not None,
            whole_times=self.clock is not None and self.clock.times.dtype.kind == "i",
            window=window,
            spanned=limits.span is not None,
            ticks=min(math.ceil(limits.span or 0), 2**63 - 1),
            decays=limits.half_life is not None,
            fades_in_time=limits.fades_in_time,
            min_periods=min(limits.min_periods, longest + 1),
            levels=levels,
            stretch=stretch,
            wanted=wanted,
            width=widths[wanted],
        )

    def _series(self, levels: Array, entries: int) -> tuple[Series, list[Array]]:
        """With the arrays that it points into. Raises if they have changed since the first pass."""
        source, layout, limits = self.source, self.source.layout, self.limits
        state = np.empty(layout.state_size)
        begin(layout, source.table(), state, True)
        peaks = find_peaks(source, state)
        times = self.clock.times if self.clock else _NOTHING
        checksum = zlib.crc32(times.data)
        if self._time_checksum not in (None, checksum):
            raise DataChangedError
        self._time_checksum = checksum

        arrays = [*_vectors(source.x), *_vectors(source.y)]
        arrays += [*_vectors(source.offset, 0.0), *_vectors(source.weights, 1.0)]
        table = [(a.ctypes.data, a.strides[0], kernel.KINDS.index(a.dtype)) for a in arrays]
        read = slice(layout.intercept, layout.p + 1)
        *design, y, offset, weight = map(
            _exponent, arrays, [*peaks[read], peaks[-1], peaks[layout.columns + WEIGHT]]
        )
        y = max(y, offset) if source.offset and peaks[-1] else y
        parts: dict[str, Any] = dict(
            columns=np.array(table, np.int64),
            scales=np.ldexp(1.0, -np.clip([*design, y, y, weight], -1022, 1022)),
            tolerances=state[layout.tolerance :][read],
            numbers=np.array([float(limits.span or 0), -math.log(2) / (limits.half_life or 1)]),
            order=_NOTHING if self.order is None else self.order,
            starts=self.starts,
            times=times,
            tree=np.empty(levels[-1] * entries),
            levels=levels,
        )
        return Series(**parts), arrays

    def _check_sorted(self, rules: Rules, series: Series) -> None:
        position = kernel.first_unsorted(rules, series)
        if position >= 0:
            pair = np.arange(position - 1, position + 1)
            before, row = pair if self.order is None else self.order[pair]
            raise ValueError(
                f"on must be sorted{' within each group' * rules.grouped}, but row {row} is "
                f"earlier than row {before}"
            )


def _vectors(columns: Columns | None, default: float = 0.0) -> list[Array]:
    """Views of each column. Sparse ones are expanded, which takes no more room than `coef`."""
    if columns is None:
        return [np.broadcast_to(default, (2,))]
    return list(named_columns(columns).values())


def _exponent(column: Array, peak: float) -> int:
    """Of a typical value. The largest would let one outlier push other windows into underflow."""
    sample = np.abs(column[:: 1 + len(column) // _SAMPLE].astype(np.float64))
    sample = np.sort(sample[(sample > 0) & (sample < np.inf)])
    return math.frexp(sample[len(sample) // 2] if len(sample) else peak)[1] & -2
