"""Driving the reweighting state machine over a source."""

import math
from collections.abc import Callable
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, NamedTuple, cast

import numpy as np

from fastreg_kernels.engine.layout import RANK, SURVEYED, UNREFINED, Layout
from fastreg_kernels.engine.sweep import Pass, pass_once
from fastreg_kernels.irls import loop, steps
from fastreg_kernels.irls import state as s
from fastreg_kernels.irls.rules import WHITE_SCORE
from fastreg_kernels.irls.scale import median_scale, order_statistic, room
from fastreg_kernels.jit import Compiled
from fastreg_kernels.linear import rows as outputs
from fastreg_kernels.linear.factor import CENTRE, DONE, GRADIENT, QR_PASS, SURVEY, begin

from ...data.columns import Array
from ...rows.base import Rows
from ...rows.memory import WORTH_A_THREAD
from ...rows.step import Step
from ..qr import FREE_REFINEMENT, check_memory, find_peaks, linear_passes, qr_step
from ..solution import Solution

if TYPE_CHECKING:
    from ...rows.chunked.rows import ChunkedRows

#: Waking threads for each pass pays only if a fold takes this many times what repays one.
_SMALL = 4 * WORTH_A_THREAD
_SUMS = -3
_NO_SIZES = np.empty(1)


class Outcome(NamedTuple):
    """How a run ended."""

    stop: int  # DONE, or one of the ways to stop in `irls.loop`
    steps: int
    converged: bool

    @property
    def at_boundary(self) -> bool:
        return self.stop == loop.AT_BOUNDARY

    def after(self, earlier: "Outcome") -> "Outcome":
        return self._replace(steps=earlier.steps + self.steps)


@lru_cache(maxsize=256)
def reweighted_steps(
    layout: Layout, rule: Compiled, rescale: Compiled | None, classes: bool, every: int
) -> dict[int, Step]:
    """The step for each stage."""
    linear, reading = qr_step(layout), 0.4 * layout.p * layout.k + 2
    short, gradient = s.gradient_end(layout), 1.5 * reading + 3 * layout.k
    cost = gradient + (0.01 * (layout.k * layout.pivots) ** 2 if classes else linear.cost)
    relay = linear.pipelined and not classes
    merge = steps.merge_grams if classes else steps.merge_folds
    size = short + s.curvature_size(layout, classes)

    def apply(cost: float, merge: Compiled | None, size: int, option: int) -> Step:
        shared = relay and option == steps.WITH_CURVATURE
        return Step(steps.rule_step, cost, merge, size, False, option, shared, rule, every)

    return {
        QR_PASS: apply(cost, merge, size, steps.WITH_CURVATURE),
        GRADIENT: apply(gradient, steps.merge_gradients, short, steps.WITH_GRADIENT),
        _SUMS: apply(gradient, steps.merge_sums, s.SUMS, steps.JUST_SUMS),
        loop.SEPARATION_CHECK: Step(steps.drift_step, 2 * reading, steps.merge_drifts, 1),
        loop.SIZES: Step(steps.size_step, reading, rule=rescale),
    }


@lru_cache(maxsize=256)
def _small_fits(
    layout: Layout, rule: Compiled, rescale: Compiled | None, classes: bool, every: int
) -> tuple[float, tuple[Pass, ...]]:
    """The most rows for which one call drives a whole run, and the passes for that call."""
    passes = reweighted_steps(layout, rule, rescale, classes, every)
    jobs = tuple(
        passes[stage].job for stage in (QR_PASS, GRADIENT, loop.SEPARATION_CHECK, loop.SIZES)
    )
    return 0 if passes[QR_PASS].pipelined else every * _SMALL / passes[QR_PASS].cost, jobs


@lru_cache(maxsize=256)
def _state_sizes(layout: Layout, classes: bool) -> tuple[int, int]:
    """Without and with the total."""
    at = s.total_at(layout)
    return at, at + s.gradient_end(layout) + 2 * s.curvature_size(layout, classes)


class IRLS:
    """One fit in progress. Set its `controls` (see `fastreg_kernels.irls.state`), then `run` it."""

    def __init__(
        self, source: Rows, rule: Compiled, start: Array | None = None, classes: bool = False
    ) -> None:
        """`start` is the state of an earlier fit to the same source, least squares included."""
        layout = self.layout = source.layout
        self.source, self.rule, self.classes = source, rule, classes
        self.rescale: Compiled | None = None
        self.inside: Array | float | None = None  # pairs that are known to be valid
        at, size = _state_sizes(layout, classes)
        check_memory(source, size // 2)
        state = self.state = np.zeros(size)
        self.controls, self.total = s.controls_in(layout, state), state[at:]
        self.pairs = state[layout.exact : layout.rss]
        self._work = np.empty(layout.work_size)
        self._table, c = source.table(), self.controls
        c.sample_stride = c.response_factor = 1.0
        c.refactor_above, c.multinomial = 1e-2, classes
        if source.shortcut:  # A fold costs only a few times what a gradient does.
            c.refactor_above = 3e-4
        if source.resident:
            c.double_double = float(source.x.rows * layout.p * layout.k <= FREE_REFINEMENT)
        else:  # Reading the rows costs more than folding them.
            c.refactor_above = 1e-6
        if start is not None:
            state[: len(start)] = start
            state[SURVEYED] = 1  # so that coefficients keep the scales that they have there
        elif begin(layout, self._table, state, True) == CENTRE and layout.p > 1:
            step, at, limit = linear_passes(layout)[CENTRE]
            self.reduce(step, state[at : at + step.size], limit)

    @property
    def chunks(self) -> "ChunkedRows | None":
        return None if self.source.resident else cast("ChunkedRows", self.source)

    @cached_property
    def buffer(self) -> Array:
        """A float for each row, and room to find their median."""
        return np.empty(room(self.source.x.rows))

    def coefficients(self) -> Array:
        """Flat, in the caller's units. An aliased one is 0."""
        return self.pairs[::2] * self._units()

    def set_coefficients(self, coef: Array) -> None:
        self.pairs[:] = self.to_pairs(coef)

    def to_pairs(self, coef: Array) -> Array:
        """Coefficients, or rows of them, as `pairs` holds them."""
        pairs = np.zeros((*np.shape(coef)[:-1], len(self.pairs)))
        pairs[..., ::2] = coef / self._units()
        return pairs

    def _units(self) -> Array:
        layout = self.layout
        scales = self.state[layout.scale : layout.scale + layout.p + layout.k]
        return (scales[: layout.p] / scales[layout.p :, None]).ravel()

    def anchor(self, pairs: Array | float, objective: float) -> None:
        """Treat the present coefficients as a guess, and fall back on these if it is worse."""
        at = s.vector_at(self.layout, s.BASE)
        self.state[at : at + len(self.pairs)] = pairs
        c = self.controls
        c.objective, c.guessed, c.base_start_weight = objective, 1, 0

    def run(self, tol: float, max_steps: int, first: int = QR_PASS, every: int = 1) -> Outcome:
        """Iterate from the present coefficients, on one tile in `every`."""
        layout, source, state, table = self.layout, self.source, self.state, self._table
        key, rows = (layout, self.rule, self.rescale, self.classes, every), source.x.rows
        most, jobs = _small_fits(*key)
        small = source.resident and rows < most and not source.shortcut
        sizes = self.buffer if self.rescale and source.resident else _NO_SIZES
        stage = loop.launch(layout, state, first, tol, max_steps, every, bool(self.rescale))
        while stage < DONE or stage == loop.FAULTY:
            if stage in (loop.FAULTY, SURVEY):
                stage = self._mend(stage)
            elif small:
                stage = loop.run(layout, table, state, rows, stage, *jobs, sizes, self._work)
                if every == 1:
                    source.verify_table(table)
            else:
                self._take_pass(stage, reweighted_steps(*key)[stage], sizes)
                stage = loop.advance(layout, state, self._work, table, stage)
        self.controls.guessed = 0
        return Outcome(stage, int(float(self.controls.steps)), stage == DONE)

    def _take_pass(self, stage: int, step: Step, sizes: Array) -> None:
        source, state, c = self.source, self.state, self.controls
        if stage != loop.SIZES:
            at = s.SUMS if stage == loop.SEPARATION_CHECK else 0
            source.reduce(step, state, self.total[at : at + step.size])
        elif self.chunks:
            assert self.rescale is median_scale
            set_median_scale(c, self.chunks.order_statistic(step, state, (c.n_obs - 1) / 2))
        else:
            assert self.rescale
            self.rescale(c.values, source.x.rows, source.map(step, state, 1, sizes))

    def reduce(self, step: Step, total: Array, stop: int | None = None) -> Array:
        """As the source's `fold` of this fit's state, with less ado for a few rows."""
        source, table = self.source, self._table
        rows = min(stop or source.x.rows, source.x.rows)
        if not source.resident or source.shortcut or rows * step.cost > WORTH_A_THREAD:
            source.reduce(step, self.state, total, stop)
            return total
        pass_once(self.layout, table, self.state, rows, step.job, total, self._work)
        if not stop:
            source.verify_table(table)
        return total

    def accepted(self) -> Array:
        """The pairs whose objective is OBJECTIVE."""
        at = s.vector_at(self.layout, s.BASE)
        return self.state[at : at + len(self.pairs)].copy()

    def minimum(self, tol: float, first: int = QR_PASS) -> float:
        """Run, and return the least objective. It is infinite if the start is not valid."""
        done, c = self.run(tol, 100, first).converged, self.controls
        return float(c.objective) - (float(c.decrement) if done else 0)

    @property
    def rank(self) -> int:
        return int(self.state.item(RANK))

    @property
    def deviance(self) -> float:
        """Of a settled fit. Its last step was too small to need another pass."""
        c = self.controls
        return max(self.total.item(s.LOSS) - (float(c.decrement) if c.qr_is_current else 0), 0.0)

    def _mend(self, problem: int) -> int:
        """Raise for unusable data, or scale extreme columns. Then ask for the same pass again."""
        layout, state = self.layout, self.state
        if problem == loop.FAULTY:
            self.source.raise_fault(nan_allowed=self.source.drop)
            self.controls.data_checked = 1
        else:
            exponents = np.frexp(find_peaks(self.source, state)[: layout.p])[1]
            factors = np.ldexp(1.0, -np.clip(exponents, -1022, 1022))
            factors[: layout.intercept] = state[SURVEYED] = 1
            for at in (layout.scale, layout.shift):
                state[at : at + layout.p] *= factors
            for at in (layout.exact, s.vector_at(layout, s.BASE)):
                state[at : at + 2 * layout.p] /= np.repeat(factors, 2)
        return loop.prepare(layout, state, int(self.controls.waiting_pass))

    def settle(self, outcome: Outcome) -> Outcome:
        """After `run`, make R and the sums those of the final point.

        A run that stalled with next to nothing left to gain then counts as converged.
        """
        if outcome.converged:
            return outcome
        c = self.controls
        flat, c.best_rank = c.decrement <= 1e-10 * c.first_objective, 0
        if c.start_weight or not self.look():
            raise ValueError(
                "found no coefficients that give a valid mean in every row; give a start that "
                "does, or use another link"
            )
        return outcome._replace(converged=bool(outcome.stop == loop.STALLED and flat))

    def look(self) -> bool:
        """Fold at the present point. One that rounding puts over an edge is drawn back in."""
        for share in (0, 1e-12, 1e-8):
            if self.inside is not None:
                self.pairs += share * (self.inside - self.pairs)
            if self.run(self.controls.tolerance, 0).stop == loop.EXHAUSTED:
                return True
        return False

    def sums(self, rule: Compiled | None = None) -> Array:
        """A rule's sums at the present coefficients."""
        loop.prepare(self.layout, self.state, GRADIENT)
        step = reweighted_steps(self.layout, rule or self.rule, None, self.classes, 1)[_SUMS]
        return self.reduce(step, np.empty(s.SUMS))

    def sizes(self) -> Array:
        """√w·|residual| for each row or, if it is left out, infinity. It is in `buffer`."""
        step = self._size_step()
        if self.source.shortcut or self.source.x.rows * step.cost > WORTH_A_THREAD:
            return self.source.map(step, self.state, 1, self.buffer)
        return self.reduce(step, self.buffer)

    def _size_step(self) -> Step:
        loop.prepare(self.layout, self.state, GRADIENT)
        return reweighted_steps(self.layout, self.rule, self.rescale, self.classes, 1)[loop.SIZES]

    def typical_size(self, n: int) -> float:
        """The middle one of the n finite `sizes` or, if that is 0, the least that is not."""
        if self.chunks:
            step, state = self._size_step(), self.state
            middle = self.chunks.order_statistic(step, state, n // 2)
            return middle or self.chunks.least_positive(step, state)
        sizes, rows = self.sizes(), self.source.x.rows
        return order_statistic(rows, sizes, n // 2) or least_positive(sizes[:rows])

    def finished_state(self) -> Array:
        state = self.state[: -len(self.total)].copy()
        # Fitted values are then summed as the fit's own η was.
        state[self.layout.moved : self.layout.gradient] = (
            0 if self.controls.double_double else UNREFINED
        )
        return state


def least_positive(sizes: Array) -> float:
    return float(sizes.min(initial=math.inf, where=sizes > 0))


def set_median_scale(controls: s.Controls, median: float) -> None:
    """As `median_scale`, for a median that was found elsewhere."""
    rows, controls.n_obs = controls.n_obs, 1
    median_scale(controls.values, 1, np.full(room(1), median))
    controls.n_obs = rows


class ReweightedSolution(Solution):
    """Coefficients from any model, with an R and the variance that makes it their covariance.

    With a `rule`, rows that have a response are weighted by it, and WEIGHTED_RESIDUALS is its
    WHITE_SCORE unless `output` asks for something else.
    """

    __slots__ = ("_rule", "_variance", "known_variance")

    def __init__(
        self,
        layout: Layout,
        state: Array,
        variance: float,
        rule: Callable[[], Compiled] | None = None,
        known_variance: bool = False,
    ) -> None:
        """`rule` returns the routine, which cannot itself be pickled."""
        super().__init__(layout, state)
        self._variance, self._rule, self.known_variance = variance, rule, known_variance

    @property
    def variance(self) -> Array:
        return np.array([self._variance])

    @property
    def rss(self) -> Array:
        return self.variance * self.df_resid

    @property
    def df_test(self) -> float:
        return math.inf if self.known_variance else self.df_resid

    def coefficients(self, flat: bool = False) -> Array:
        """A column that lost its rank only as its rows lost their weight keeps its value."""
        layout = self.layout
        values = self.state[layout.exact : layout.rss : 2]
        if layout.k == 1:  # The quicker way matters to small fits.
            coef = values * self.column_scales
            coef /= self.state.item(layout.scale + layout.p)
        else:
            coef = values * (self.column_scales / self.response_scales[:, None]).ravel()
        if self.rank < coef.size:
            coef[(values == 0) & ~np.tile(self.kept, layout.k)] = np.nan
        return coef if flat else coef.reshape(layout.k, layout.p)

    def refolded(self, source: Rows) -> "ReweightedSolution":
        """With R from the final weights. The fit's own lag by a step, which 1 − leverage shows."""
        assert self._rule
        fit = IRLS(source, self._rule(), self.state)
        fit.controls.best_rank = fit.controls.guessed = 0
        if not fit.look() or fit.rank != self.rank:
            return self
        rest = self._variance, self._rule, self.known_variance
        return ReweightedSolution(self.layout, fit.finished_state(), *rest)

    def row_step(self, source: Rows, wanted: int, cost: float) -> Step:
        if not self._rule or source.y is None or wanted & (outputs.FITTED | outputs.RESIDUALS):
            return super().row_step(source, wanted, cost)
        option = wanted if wanted >= steps.OUTPUT else wanted | output(WHITE_SCORE)
        return ruled_step(steps.row_step, self._rule(), option, cost)


@lru_cache(maxsize=256)
def ruled_step(run: Compiled, rule: Compiled, option: int, cost: float) -> Step:
    """A row step whose outputs come from a rule."""
    return Step(run, cost + 5, option=option, rule=rule)


def output(kind: int) -> int:
    """Add this to the wanted outputs to choose what a rule writes for WEIGHTED_RESIDUALS."""
    return kind * steps.OUTPUT
