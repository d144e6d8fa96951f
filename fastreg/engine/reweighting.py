"""Driving the reweighting state machine over a source."""

import math
from collections.abc import Callable
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, cast

import numpy as np

from fastreg_kernels.engine.layout import RANK, SURVEYED, Layout
from fastreg_kernels.irls import loop, steps
from fastreg_kernels.irls import state as s
from fastreg_kernels.irls.rules import WHITE_SCORE
from fastreg_kernels.irls.scale import median_scale, order_statistic, room
from fastreg_kernels.jit import Compiled
from fastreg_kernels.linear import rows as outputs
from fastreg_kernels.linear.factor import CENTRE, DONE, FOLD, GRADIENT, SURVEY, begin

from ..data.columns import Array
from .solution import Solution
from .solver import FREE_REFINEMENT, check_memory, find_peaks, fold_step, run_stage
from .source import WORTH_A_THREAD, Source, Step

if TYPE_CHECKING:
    from ..chunks.source import ChunkedSource

#: A sample has at least this many rows in all and for each coefficient, and saves a factor between
#: the last two.
_SAMPLE_ROWS, _ROWS_EACH, _LEAST_SAVING, _MOST_SAVING = 12_000, 200, 4, 16
#: A sample's own noise is about this large, so there is no use in going further on it.
_SAMPLE_TOLERANCE, _SAMPLE_STEPS = 1e-3, 20
#: Where passes are dear, the sample is large, and each digit that it gives saves part of one.
_FINE_TOLERANCE = 1e-8
#: There, its R serves for the first pass only if it has this many rows for each coefficient.
_FINE_ROWS_EACH = 5000
#: A caller who allows no more steps than this from a guess wants just those steps.
_FEW_STEPS = 20
_SUMS = -3
_NO_SIZES = np.empty(1)


@lru_cache(maxsize=256)
def reweighted_steps(
    layout: Layout, rule: Compiled, rescale: Compiled | None, classes: bool, every: int
) -> dict[int, Step]:
    """The step for each stage."""
    linear, reading = fold_step(layout), 0.4 * layout.p * layout.k + 2
    short, gradient = s.gradient_end(layout), 1.5 * reading + 3 * layout.k
    cost = gradient + (0.004 * (layout.k * layout.pivots) ** 2 if classes else linear.cost)
    relay = linear.relay and not classes
    merge = steps.merge_grams if classes else steps.merge_folds
    size = short + s.curvature_size(layout, classes)

    def apply(cost: float, merge: Compiled | None, size: int, option: int) -> Step:
        shared = relay and option == steps.WITH_CURVATURE
        return Step(steps.rule_step, cost, merge, size, False, option, shared, rule, every)

    return {
        FOLD: apply(cost, merge, size, steps.WITH_CURVATURE),
        GRADIENT: apply(gradient, steps.merge_gradients, short, steps.WITH_GRADIENT),
        _SUMS: apply(gradient, steps.merge_sums, s.SUMS, steps.JUST_SUMS),
        loop.DRIFT: Step(steps.drift_step, 2 * reading, steps.merge_drifts, 1),
        loop.SIZES: Step(steps.size_step, reading, rule=rescale),
    }


@lru_cache(maxsize=256)
def _state_sizes(layout: Layout, classes: bool) -> tuple[int, int]:
    """Without and with the total."""
    at = s.total_at(layout)
    return at, at + s.gradient_end(layout) + 2 * s.curvature_size(layout, classes)


class Reweighting:
    """One fit in progress. Set its `controls` (see `fastreg_kernels.irls.state`), then `run` it."""

    def __init__(
        self, source: Source, rule: Compiled, start: Array | None = None, classes: bool = False
    ) -> None:
        """`start` is the state of an earlier fit to the same source, least squares included."""
        layout = self.layout = source.layout
        self.source, self.rule, self.classes = source, rule, classes
        self.rescale: Compiled | None = None
        self._inside: Array | float | None = None  # pairs that are known to be valid
        at, size = _state_sizes(layout, classes)
        check_memory(source, size // 2)
        state = self.state = np.zeros(size)
        self.controls, self.total = state[layout.state_size : at], state[at:]
        self.pairs = state[layout.exact : layout.rss]
        self._work = np.empty(layout.work_size)
        self._table, c = source.table(), self.controls
        c[s.BOOST], c[s.Y_FACTOR], c[s.FAR], c[s.CLASSES] = 1.0, 1.0, 1e-2, float(classes)
        if source.shortcut:  # A fold costs only a few times what a gradient does.
            c[s.FAR] = 3e-4
        if source.resident:
            c[s.PRECISE] = float(source.x.rows * layout.p * layout.k <= FREE_REFINEMENT)
        else:  # Reading the rows costs more than folding them.
            c[s.FAR] = 1e-6
        if start is not None:
            state[: len(start)] = start
            state[SURVEYED] = 1  # so that coefficients keep the scales that they have there
        elif begin(layout, self._table, state, True) == CENTRE and layout.p > 1:
            run_stage(source, state, CENTRE)

    @property
    def chunks(self) -> "ChunkedSource | None":
        return None if self.source.resident else cast("ChunkedSource", self.source)

    @cached_property
    def buffer(self) -> Array:
        """A float for each row, and room to find their median."""
        return np.empty(room(self.source.x.rows))

    @property
    def sample_spacing(self) -> int:
        """How sparse a sample of tiles would still give a good start. 1 means that none would."""
        if self.chunks:
            return self.chunks.spacing
        rows = max(_SAMPLE_ROWS, _ROWS_EACH * self.layout.p * self.layout.k)
        every = min(self.source.x.rows // rows, _MOST_SAVING)
        return every if every >= _LEAST_SAVING else 1

    def coefficients(self) -> Array:
        """Flat, in the caller's units. An aliased one is 0."""
        return self.pairs[::2] * self._units()

    def set_coefficients(self, coef: Array) -> None:
        self.pairs[::2], self.pairs[1::2] = coef / self._units(), 0

    def _units(self) -> Array:
        layout = self.layout
        scales = self.state[layout.scale : layout.scale + layout.p + layout.k]
        return (scales[: layout.p] / scales[layout.p :, None]).ravel()

    def anchor(self, pairs: Array | float, objective: float) -> None:
        """Treat the present coefficients as a guess, and fall back on these if it is worse."""
        at = s.vector_at(self.layout, s.BASE)
        self.state[at : at + len(self.pairs)] = pairs
        c = self.controls
        c[s.OBJECTIVE], c[s.GUESSED], c[s.BASE_BLEND] = objective, 1, 0

    def run(self, tol: float, max_steps: int, first: int = FOLD, every: int = 1) -> int:
        """Iterate from the present coefficients, on one tile in `every`. Returns why it stopped."""
        layout, source, state, c = self.layout, self.source, self.state, self.controls
        passes = reweighted_steps(layout, self.rule, self.rescale, self.classes, every)
        rows, table = source.x.rows, self._table
        small = rows * passes[FOLD].cost < WORTH_A_THREAD and not passes[FOLD].relay
        small &= source.resident
        sizes = self.buffer if self.rescale and source.resident else _NO_SIZES
        stage = loop.launch(layout, state, first, tol, max_steps, every, bool(self.rescale))
        while stage < DONE or stage == loop.FAULTY:
            if stage in (loop.FAULTY, SURVEY):
                stage = self._mend(stage)
            elif small:
                jobs = (passes[which].job for which in (FOLD, GRADIENT, loop.DRIFT, loop.SIZES))
                stage = loop.run(layout, table, state, rows, stage, *jobs, sizes, self._work)
                source.verify_table(table)
            else:
                if stage == loop.SIZES and self.chunks:
                    assert self.rescale is median_scale
                    median = self.chunks.order_statistic(passes[stage], state, (c[s.ROWS] - 1) / 2)
                    set_median_scale(c, median)
                elif stage == loop.SIZES:
                    assert self.rescale
                    self.rescale(c, rows, source.map(passes[stage], state, 1, sizes))
                else:
                    at = s.SUMS if stage == loop.DRIFT else 0
                    source.fold(passes[stage], state, self.total[at : at + passes[stage].size])
                stage = loop.advance(layout, state, self._work, table, stage)
        c[s.GUESSED] = 0
        return stage

    def search(
        self, base: Array | float, objective: float, guess: Array | None, tol: float, max_steps: int
    ) -> int:
        """`run` with no known start: from each row's own η, and on a sample first if that pays.

        `base` holds the pairs to fall back on, and `objective` is theirs or else infinite.
        """
        c, every, first = self.controls, self.sample_spacing, FOLD
        coarse = _FINE_TOLERANCE if self.chunks else _SAMPLE_TOLERANCE

        def restart() -> None:
            self.pairs[:] = base if self.classes else 0
            c[s.BLEND], c[s.BEST_RANK], c[s.FIRST_OBJECTIVE] = not self.classes, 0, 0
            fall_back()

        def fall_back() -> None:
            if objective < math.inf:
                self.anchor(base, objective)
                self._inside = base

        restart()
        if guess is not None:  # The rows' own start still decides the rank, as a guess may be wild.
            # With no intercept, the null model is too poor to show up a bad guess.
            self.run(tol, 0 if self.layout.intercept else 2)
            if c[s.OBJECTIVE] < objective:
                base, objective = self._accepted(), float(c[s.OBJECTIVE])
            self.set_coefficients(guess * Solution(self.layout, self.state).kept)
            c[s.BLEND] = 0
        elif every == 1:
            outcome = self.run(tol, max_steps)
            return self._search_inside(tol, max_steps) if c[s.BLEND] else outcome
        elif self.run(coarse, _SAMPLE_STEPS, every=every) != DONE:
            restart()
        elif self.rank == self.layout.p * self.layout.k:
            fine = self.total[s.USED] >= _FINE_ROWS_EACH * self.rank
            first = GRADIENT if fine or not self.chunks else FOLD
        fall_back()
        outcome = self.run(tol, max_steps, first)
        misled = guess is not None and outcome != DONE and max_steps > _FEW_STEPS
        if outcome == loop.STALLED or misled:
            restart()
            outcome = self.run(tol, max_steps)
        return self._search_inside(tol, max_steps) if c[s.BLEND] else outcome

    def _search_inside(self, tol: float, max_steps: int) -> int:
        """For a `search` that was drawn to an edge before it had found any valid coefficients.

        With y moved off the ends of its range, the maximum is inside, and serves as a start.
        """
        c = self.controls
        factor = c[s.Y_FACTOR]
        c[s.Y_FACTOR], c[s.Y_SHIFT] = factor / 2, 5 * c[s.SECOND]  # halfway to its mean
        self.pairs[:], c[s.BLEND], c[s.BEST_RANK] = 0, 1, 0
        self.run(_SAMPLE_TOLERANCE, 100)
        c[s.Y_FACTOR], c[s.Y_SHIFT], c[s.FIRST_OBJECTIVE] = factor, 0, 0
        if c[s.BLEND] + c[s.BASE_BLEND]:
            c[s.BLEND] = 1
            return loop.STALLED
        self.pairs[:] = self._inside = self._accepted()
        return self.run(tol, max_steps)

    def _accepted(self) -> Array:
        """The pairs whose objective is OBJECTIVE."""
        at = s.vector_at(self.layout, s.BASE)
        return self.state[at : at + len(self.pairs)].copy()

    def minimum(self, tol: float) -> float:
        """Run, and return the least objective. It is infinite if the start is not valid."""
        outcome, c = self.run(tol, 100), self.controls
        return float(c[s.OBJECTIVE] - (c[s.DECREMENT] if outcome == DONE else 0))

    @property
    def rank(self) -> int:
        return int(self.state[RANK])

    @property
    def deviance(self) -> float:
        """Of a settled fit. Its last step was too small to need another pass."""
        c = self.controls
        return max(float(self.total[s.LOSS] - (c[s.DECREMENT] if c[s.FRESH] else 0)), 0.0)

    def _mend(self, problem: int) -> int:
        """Raise for unusable data, or scale extreme columns. Then ask for the same pass again."""
        layout, state = self.layout, self.state
        if problem == loop.FAULTY:
            self.source.raise_fault(nan_allowed=self.source.drop)
            self.controls[s.CHECKED] = 1
        else:
            exponents = np.frexp(find_peaks(self.source, state)[: layout.p])[1]
            factors = np.ldexp(1.0, -np.clip(exponents, -1022, 1022))
            factors[: layout.intercept] = state[SURVEYED] = 1
            for at in (layout.scale, layout.shift):
                state[at : at + layout.p] *= factors
            for at in (layout.exact, s.vector_at(layout, s.BASE)):
                state[at : at + 2 * layout.p] /= np.repeat(factors, 2)
        return loop.prepare(layout, state, int(self.controls[s.AFTER]))

    def settle(self, outcome: int) -> bool:
        """After `run`, make R and the sums those of the final point. Says whether it converged."""
        if outcome == DONE:
            return True
        c = self.controls
        flat = c[s.DECREMENT] <= 1e-10 * c[s.FIRST_OBJECTIVE]
        taken, c[s.BEST_RANK] = c[s.STEPS], 0
        if c[s.BLEND] or not self._look():
            raise ValueError(
                "found no coefficients that give a valid mean in every row; give a start that "
                "does, or use another link"
            )
        c[s.STEPS] = taken
        return bool(outcome == loop.STALLED and flat)

    def _look(self) -> bool:
        """Fold at the present point. One that rounding puts over an edge is drawn back in."""
        for share in (0, 1e-12, 1e-8):
            if self._inside is not None:
                self.pairs += share * (self._inside - self.pairs)
            if self.run(self.controls[s.TOLERANCE], 0) == loop.EXHAUSTED:
                return True
        return False

    def sums(self, rule: Compiled | None = None) -> Array:
        """A rule's sums at the present coefficients."""
        loop.prepare(self.layout, self.state, GRADIENT)
        sums = np.empty(s.SUMS)
        step = reweighted_steps(self.layout, rule or self.rule, None, self.classes, 1)[_SUMS]
        self.source.fold(step, self.state, sums)
        return sums

    def sizes(self) -> Array:
        """√w·|residual| for each row or, if it is left out, infinity. It is in `buffer`."""
        return self.source.map(self._size_step(), self.state, 1, self.buffer)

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
        return self.state[: -len(self.total)].copy()


def least_positive(sizes: Array) -> float:
    return float(sizes.min(initial=math.inf, where=sizes > 0))


def set_median_scale(controls: Array, median: float) -> None:
    """As `median_scale`, for a median that was found elsewhere."""
    rows, controls[s.ROWS] = controls[s.ROWS], 1
    median_scale(controls, 1, np.full(room(1), median))
    controls[s.ROWS] = rows


class Estimate(Solution):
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
        values = self.state[layout.exact : layout.rss : 2].reshape(layout.k, layout.p)
        coef = values * self.column_scales / self.response_scales[:, None]
        if self.rank < coef.size:
            coef[(values == 0) & ~self.kept] = np.nan
        return coef.ravel() if flat else coef

    def refolded(self, source: Source) -> "Estimate":
        """With R from the final weights. The fit's own lag by a step, which 1 − leverage shows."""
        assert self._rule
        fit = Reweighting(source, self._rule(), self.state)
        fit.controls[s.BEST_RANK] = fit.controls[s.GUESSED] = 0
        if not fit._look() or fit.rank != self.rank:
            return self
        rest = self._variance, self._rule, self.known_variance
        return Estimate(self.layout, fit.finished_state(), *rest)

    def row_step(self, source: Source, wanted: int, cost: float) -> Step:
        if not self._rule or source.y is None or wanted & (outputs.FITTED | outputs.RESIDUALS):
            return super().row_step(source, wanted, cost)
        option = wanted if wanted >= steps.OUTPUT else wanted | output(WHITE_SCORE)
        return Step(steps.row_step, cost + 5, option=option, rule=self._rule())


def output(kind: int) -> int:
    """Add this to the wanted outputs to choose what a rule writes for WEIGHTED_RESIDUALS."""
    return kind * steps.OUTPUT
