"""The passes of the window kernels over a series: see `fastreg_kernels.windows`."""

import math
import zlib
from fractions import Fraction
from functools import partial
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from fastreg_kernels.windows import sandwich, solve
from fastreg_kernels.windows import series as kernel
from fastreg_kernels.windows.factors import factor_entries
from fastreg_kernels.windows.moments import moment_entries
from fastreg_kernels.windows.ranges import FAN_BITS, build_nodes
from fastreg_kernels.windows.series import Rules, Series
from fastreg_kernels.windows.shape import LANES, FactorShape
from fastreg_kernels.windows.stretches import INVOLVED, MISSING, roll
from fastreg_kernels.windows.work import work_size

from ...data.columns import Array
from ...data.groups import Groups
from ...data.order import to_ticks
from ...inference.covariance.newey_west import count_lags
from ...rows.base import DataChangedError, Rows
from ...rows.schedule import windows_in_job
from ...solvers.qr import check_memory
from ...support.jobs import Worker, run_jobs
from ...support.progress import Progress
from .clock import Clock
from .columns import Band, find_codings, to_bands

#: The most entries in a lane's suffix factors, and the fewest and most rows in its stretch.
_SUFFIXES, _SHORTEST, _LONGEST = 1 << 16, 4, 256
#: A tree's leaves grow from the first size to the second, to keep their entries under the third.
_LEAF_BITS, _MOST_LEAF_BITS, _TREE = 7, 9, 1 << 21
_NOTHING = np.zeros(1, np.int64)


class Limits(NamedTuple):
    """The limits that say which earlier rows count, and for how much, in the clock's units."""

    rows: int | None
    span: Fraction | None
    min_periods: int
    half_life: float | None
    fades_in_time: bool  # or else by rows


class WindowCovariance(NamedTuple):
    """A robust covariance. HC0 and HC1 have no lags, and None asks for each window's default."""

    name: str
    lags: int | None


class WindowCounts(NamedTuple):
    """The numbers of rows that were left out, and of windows that are not ok."""

    dropped: int
    rank_deficient: int
    infinite: int
    #: For each coefficient, whether it takes part in the linear dependence of some window.
    involved: Array


class Statistics(NamedTuple):
    """Each window's measures of fit and errors, as floats. A row that is in no group has NaN."""

    verdict: Array
    n_obs: Array
    rank: Array
    sigma: Array
    r2: Array
    se: Array
    #: With fading: the residuals' degrees of freedom, the tests' and the total sum of squares'.
    effective_df: Array


class Windows:
    """One or more responses on a design, with their windows.

    Each kind of output takes a pass of its own. Without a clock, the `dates` of an index still say
    which rows have the same time.
    """

    def __init__(
        self,
        rows: Rows,
        groups: Groups | None,
        clock: Clock | None,
        dates: Any,
        limits: Limits,
        robust: WindowCovariance | None,
    ) -> None:
        self.rows, self.clock, self.limits, self.robust = rows, clock, limits, robust
        #: The leading axes of every output.
        self.axes = (rows.x.rows,) if rows.y and rows.y.flat else (rows.x.rows, rows.layout.k)
        self.dates, self.codings = dates, find_codings(rows, limits.half_life is not None)
        self.order = None if groups is None else groups.order
        self.starts = np.array([0, rows.x.rows]) if groups is None else groups.starts
        #: The rows in the longest group.
        self.longest = rows.x.rows if groups is None else int(np.diff(self.starts).max(initial=1))
        self._time_checksum: int | None = None

    def fit(self, progress: bool | None) -> tuple[Array, Array, Array, WindowCounts]:
        """Return each window's coefficients and its row's fitted value and residual, and counts."""
        out, tally = self._run(solve.COEFFICIENTS, progress)
        counts = tally.tolist()
        dropped = counts[MISSING] + math.prod(self.axes) - sum(counts[: solve.VERDICTS])
        found = WindowCounts(
            dropped, counts[solve.ALIASED], counts[solve.NOT_FINITE], tally[INVOLVED:] > 0
        )
        return out[..., solve.OWN_ROW :], out[..., solve.FIT], out[..., solve.RESIDUAL], found

    def statistics(self, progress: bool | None) -> Statistics:
        """Return each window's standard errors and measures of fit."""
        out, after = self._run(solve.STATISTICS, progress)[0], solve.MEASURES + self.rows.layout.p
        measures = (out[..., i] for i in range(solve.MEASURES))
        return Statistics._make((*measures, out[..., solve.MEASURES : after], out[..., after:]))

    def robust_errors(self, progress: bool | None) -> Array:
        """Return each window's standard errors under the robust covariance."""
        return self._run(solve.ROBUST_ERRORS, progress)[0]

    def covariances(self, progress: bool | None) -> Array:
        """Return each window's covariance matrix, along two last axes."""
        out, p = self._run(solve.COVARIANCE, progress)[0], self.rows.layout.p
        return out.reshape(*self.axes, p, p)

    def forecasts(self, progress: bool | None) -> Array:
        """Return each row's forecast from an earlier window."""
        return self._run(solve.FORECASTS, progress)[0][..., 0]

    def _run(self, wanted: int, progress: bool | None) -> tuple[Array, Array]:
        """Return the output of each window along a last axis, and the tally of `stretches.roll`."""
        rows, positions, k = self.rows.x.rows, int(self.starts[-1]), self.rows.layout.k
        shape, times = self._shape(wanted), self._times(wanted)
        check_memory(self.rows, max(shape.size, rows * k // 4))
        bands, tolerances = to_bands(self.rows, self.codings)
        rules = self._rules(shape, wanted, times, len(bands) < k)
        band_bits, levels = rules.band_bits, range(rules.levels)
        nodes = [positions >> rules.leaf_bits + FAN_BITS * level << band_bits for level in levels]
        scratch, tree = work_size(shape, rules), sum(nodes) * shape.size // LANES
        check_memory(self.rows, (rows * k * rules.width + scratch + len(bands) * tree) // 4)
        series = self._series(bands, tolerances, np.array([0, *accumulate(nodes)]), tree, times)
        if self.clock:
            self._check_sorted(rules, series[0])
        out, tallies = np.empty(rows * k * rules.width), []
        tally_size = INVOLVED + self.rows.layout.p
        if positions < rows or wanted == solve.FORECASTS:
            out[:] = np.nan

        def new_builder(level: int) -> Worker:
            memory = np.empty(scratch)
            build_nodes.load()

            def work(first: int, end: int) -> None:
                band, node = divmod(first, nodes[level])
                build_nodes(shape, rules, series[band], level, node, node + end - first, memory)

            return work

        def new_roller() -> Worker:
            room = sandwich.room_size(shape, rules) if rules.sandwich else 0
            memory, robust = np.empty(scratch + room), room and sandwich.write_sandwich.address
            roll.load()

            def work(first: int, end: int) -> int:
                place, start = divmod(first, positions)
                band, tally = bands[place], np.zeros((tally_size, LANES))
                own, stop = out[band.first * rules.width :], start + end - first
                roll(shape, rules, series[place], start, stop, memory, robust, tally, own)
                tallies.append(np.add.reduce(tally[:, : band.responses] if band_bits else tally, 1))
                return (end - first) * band.responses

            return work

        reread = rules.height * shape.columns * (shape.columns + max(rules.lags, 0))
        size = windows_in_job(positions * k, shape.columns, LANES * rules.stretch, reread)
        size = max(1, size >> band_bits)
        with Progress(progress, positions * k, "row") as bar:
            for level, count in enumerate(nodes):
                own = max(LANES, size >> rules.leaf_bits << band_bits)
                run_jobs(_cuts(len(bands), count, own), partial(new_builder, level), None)
            run_jobs(_cuts(len(bands), positions, size), new_roller, bar)
        tally = sum(tallies, np.zeros(tally_size)).astype(np.int64)
        return out.reshape(*self.axes, rules.width), tally

    def _shape(self, wanted: int) -> FactorShape:
        """Return the size of a factor, which has sampling moments only if the pass needs them."""
        columns = self.rows.x.count + 1
        size = factor_entries(columns) * LANES
        is_classic = wanted == solve.STATISTICS or (wanted == solve.COVARIANCE and not self.robust)
        if self.limits.half_life is None or not is_classic:
            return FactorShape(columns, self.rows.intercept, size, 0)
        return FactorShape(
            columns, self.rows.intercept, size + moment_entries(columns) * LANES, size
        )

    def _times(self, wanted: int) -> Array | None:
        """Return the rows' times, if the pass needs them. Raise if the clock's have changed."""
        if self.clock:
            checksum = zlib.crc32(self.clock.times.data)
            if self._time_checksum not in (None, checksum):
                raise DataChangedError
            self._time_checksum = checksum
            return self.clock.times
        if wanted != solve.FORECASTS or self.dates is None or self.dates.is_unique:
            return None
        order = np.arange(len(self.dates)) if self.order is None else self.order
        return to_ticks(self.dates, order)

    def _rules(self, shape: FactorShape, wanted: int, times: Array | None, banded: bool) -> Rules:
        """Return the definition of a window, with the sizes of the stretches and the tree."""
        limits, p = self.limits, self.rows.layout.p
        # Without the moments, so that every pass merges alike and finds the same aliased columns.
        size = factor_entries(shape.columns) * LANES
        window = min(limits.rows or self.longest, self.longest)
        stretch = min(max(_SUFFIXES * LANES // size, _SHORTEST), _LONGEST, window)
        levels, leaf_bits = 0, _LEAF_BITS
        nodes = _TREE * LANES // size
        while self.starts[-1] >> leaf_bits > nodes and leaf_bits < _MOST_LEAF_BITS:
            leaf_bits += 1
        while 2 << leaf_bits + FAN_BITS * levels <= window - stretch:
            levels += 1
        widths = {
            solve.COEFFICIENTS: solve.OWN_ROW + p,
            solve.ROBUST_ERRORS: p,
            solve.STATISTICS: solve.MEASURES + p + solve.N_DF * bool(shape.moments),
            solve.COVARIANCE: p * p,
            solve.FORECASTS: 1,
        }
        rules = Rules(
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
            min_periods=min(limits.min_periods, self.longest + 1),
            levels=levels,
            leaf_bits=leaf_bits,
            stretch=stretch,
            wanted=wanted,
            width=widths[wanted],
            responses=self.rows.layout.k,
            band_bits=LANES.bit_length() - 1 if banded else 0,
            sandwich=0,
            lags=0,
            height=0,
        )
        if self.robust and wanted in (solve.ROBUST_ERRORS, solve.COVARIANCE):
            name, lags = self.robust
            most_lags, reach = min(count_lags(lags, window), window), window
            if limits.half_life and not limits.fades_in_time:
                reach = int(min(window, sandwich.HALF_LIVES * limits.half_life + 2))
            rules.sandwich = sandwich.HC1 if name == "HC1" else sandwich.UNADJUSTED
            rules.lags = -1 if lags is None else most_lags
            rules.height = sandwich.column_height(reach + stretch, most_lags)
        return rules

    def _series(
        self, bands: list[Band], tolerances: Array, levels: Array, tree: int, times: Array | None
    ) -> list[Series]:
        """Return each band as the kernels read it, with so many floats of room for its tree."""
        if times is not None and len(times) != self.rows.x.rows:
            raise DataChangedError
        span, half_life = self.limits.span or 0, self.limits.half_life or 1
        shared: dict[str, Any] = dict(
            tolerances=tolerances,
            numbers=np.array([float(span), -math.log(2) / half_life]),
            order=_NOTHING if self.order is None else self.order,
            starts=self.starts,
            times=_NOTHING if times is None else times,
            levels=levels,
        )
        return [Series(it.columns, it.scales, tree=np.empty(tree), **shared) for it in bands]  # type: ignore[arg-type]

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


def _cuts(bands: int, count: int, size: int) -> list[int]:
    """Return the cuts for jobs of `size` items, in bands of `count` that are laid end to end."""
    own = range(0, count, size)
    return [*(band * count + first for band in range(bands) for first in own), bands * count]
