"""Iteratively reweighted least squares: running the kernels' loop over any rows.

The loop in `fastreg_kernels.irls.loop` asks for one pass at a time, which `IRLS` then makes.
Coefficients are held in scaled units, and in double-double: each is a pair of floats to be added.
"""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from fastreg_kernels.engine.layout import CONDITION, EQUILIBRATED, RANK, UNREFINED, Layout
from fastreg_kernels.engine.sweep import Pass
from fastreg_kernels.irls import loop
from fastreg_kernels.irls import state as s
from fastreg_kernels.irls.scale import median_scale, order_statistic, room
from fastreg_kernels.irls.state import Sums
from fastreg_kernels.jit import Compiled
from fastreg_kernels.linear.factor import CENTRE, DONE, EQUILIBRATE, GRADIENT, QR_PASS, begin

from ...data.columns import Array
from ...rows.base import Rows
from ...rows.factor import MOST_LOSS, eliminate_all, find_peaks, keeps_digits
from ...rows.schedule import WORTH_A_THREAD
from ...rows.step import Step
from ..qr import FREE_REFINEMENT, check_memory, linear_passes
from ..state import StateParts
from .passes import GRAM_PASS, SUMS_PASS, loop_jobs, reweighted_steps

#: Waking threads for each pass pays only if a QR pass takes this many times what repays one.
_SMALL = 4 * WORTH_A_THREAD
#: With fewer columns, a Gram matrix saves little beside the rest of a pass.
_LEAST_GRAM_COLUMNS = 5
#: Its Cholesky factor may magnify rounding by this much, which leaves R twelve digits.
_MOST_GRAM_LOSS = 1e4
#: A further way to stop: the columns are too nearly dependent to be sure of a bounded minimum.
IMPRECISE = loop.FAULTY + 1
_NO_RESIDUALS = np.empty(1)
_DATA_PROBLEMS = loop.FAULTY, EQUILIBRATE
_N_SUMS = len(Sums._fields)


class Outcome(NamedTuple):
    """How a run ended."""

    #: DONE, IMPRECISE, or one of the ways to stop in `fastreg_kernels.irls.loop`.
    stop: int
    steps: int
    converged: bool

    @property
    def at_boundary(self) -> bool:
        """Whether the optimum has some mean at an end of its range, as under separation."""
        return self.stop == loop.AT_BOUNDARY

    def after(self, earlier: "Outcome") -> "Outcome":
        """Return this outcome with an earlier run's steps counted too."""
        return Outcome(self.stop, earlier.steps + self.steps, self.converged)


@lru_cache(maxsize=256)
def _small_fits(
    layout: Layout, rule: Compiled, rescale: Compiled | None, multinomial: bool, stride: int
) -> tuple[float, tuple[Pass, ...]]:
    """Return the most rows for which one call drives a whole run, and the passes for that call."""
    key = layout, rule, rescale, multinomial, stride
    qr = reweighted_steps(*key)[QR_PASS]
    return -1 if qr.pipelined else stride * _SMALL / qr.cost, loop_jobs(*key)


class _Places(NamedTuple):
    """Where a state has what `StateParts` does not name, and the flat coefficients."""

    coef_dd: slice
    base: slice
    step: slice
    total: slice


@lru_cache(maxsize=256)
def _places(layout: Layout, multinomial: bool) -> _Places:
    """Return those places. The total ends the state."""
    base, step, total = s.vector_at(layout, s.BASE), s.vector_at(layout, s.STEP), s.total_at(layout)
    count = layout.k * layout.p
    return _Places(
        slice(layout.coef_dd, layout.rss),
        slice(base, base + 2 * count),
        slice(step, step + count),
        slice(total, total + s.gradient_end(layout) + 2 * s.curvature_size(layout, multinomial)),
    )


class IRLS:
    """One fit in progress. Set its `controls` (see `fastreg_kernels.irls.state`), then `run` it.

    Its `rule` gives each row's loss, score and working weight.
    """

    def __init__(
        self, rows: Rows, rule: Compiled, start: Array | None = None, multinomial: bool = False
    ) -> None:
        """`start` is the state of an earlier fit to the same rows, least squares included."""
        layout = self.layout = rows.layout
        self.rows, self.rule, self.multinomial = rows, rule, multinomial
        #: A kernel that estimates the scale anew at each point, from the absolute residuals.
        self.rescale: Compiled | None = None
        #: Coefficients, like `coef_dd`, that are known to give every row a valid mean.
        self.valid_point: Array | float | None = None
        self._buffer: Array | None = None
        places = self._places = _places(layout, multinomial)
        check_memory(rows, places.total.stop // 2)
        state = self.state = np.zeros(places.total.stop)
        self.parts, self.controls = StateParts(layout, state), s.controls_in(layout, state)
        #: The last pass's sums, gradient and curvature.
        self.total = state[places.total]
        #: A view of the present coefficients, flat and in double-double.
        self.coef_dd = state[places.coef_dd]
        self._workspace, costs, c = rows.workspace(), rows.costs, self.controls
        #: Whether a pass spends more on fetching its rows than on their arithmetic.
        self.is_fetching = costs.fetch > 0
        #: Whether R may come from a Gram matrix. After one has had too few digits, it may not.
        self._may_square = costs.qr_ratio == math.inf and not multinomial
        c.sample_stride = c.response_factor = 1.0
        if multinomial:
            c.multinomial = True
        if self.is_fetching:
            c.refactor_above = 1e-6
        else:  # The less that a QR pass costs, the longer R is renewed at every step.
            c.refactor_above = 1e-2 if costs.qr_ratio == math.inf else 3e-4
            c.double_double = float(rows.x.rows * layout.p * layout.k <= FREE_REFINEMENT)
        #: The powers of two that the (first) response and the weights are multiplied by.
        self.scales = 1.0, 1.0
        if start is not None:
            state[: len(start)] = start
            state[EQUILIBRATED] = 1  # so that coefficients keep the scales that they have there
            scales = self.parts.data_scales
            self.scales = scales.item(layout.p), scales.item(-1)
        elif begin(layout, self._workspace.descriptors, state, True) == CENTRE and layout.p > 1:
            step, at, limit = linear_passes(layout)[CENTRE]
            self.reduce(step, state[at : at + step.size], limit)

    # The present point.

    @property
    def rank(self) -> int:
        """The rank of the last R."""
        return int(self.state.item(RANK))

    @property
    def last_sums(self) -> Sums:
        """The sums of the loop's last pass."""
        return Sums._make(self.total[:_N_SUMS].tolist())

    @property
    def deviance(self) -> float:
        """The deviance of a finished fit, whose last step was too small to need another pass."""
        c = self.controls
        return max(self.total.item(s.LOSS) - (float(c.decrement) if c.qr_is_current else 0), 0.0)

    def set_scales(self, response: float, weights: float) -> None:
        """Set `scales`, in the state too."""
        scales, self.scales = self.parts.data_scales, (response, weights)
        scales[self.layout.p], scales[-1] = self.scales

    @property
    def gradient(self) -> Array:
        """A view of the last pass's gradient for the first predictor, with a row for each pair."""
        return self.total[s.SUMS :][: 2 * self.layout.p].reshape(-1, 2)

    @property
    def curvature(self) -> Array:
        """A view of the rows of the last pass's R, which no search for its rank has changed."""
        layout = self.layout
        return self.total[s.gradient_end(layout) :][: layout.p * layout.columns].reshape(
            layout.p, -1
        )

    @property
    def last_step(self) -> Array:
        """A view of the last step, for the shifted columns."""
        return self.state[self._places.step]

    def coefficients(self) -> Array:
        """Return the coefficients, flat and in the caller's units. An aliased one is 0."""
        return self.coef_dd[::2] * self._units()

    def set_coefficients(self, coef: Array) -> None:
        """Move to coefficients that are in the caller's units."""
        self.coef_dd[:] = self.to_coef_dd(coef)

    def to_coef_dd(self, coef: Array) -> Array:
        """Return coefficients, or rows of them, as `coef_dd` holds them."""
        coef_dd = np.zeros((*np.shape(coef)[:-1], len(self.coef_dd)))
        coef_dd[..., ::2] = coef / self._units()
        return coef_dd

    def _units(self) -> Array:
        scales, p = self.parts.scales, self.layout.p
        return (scales[:p] / scales[p : p + self.layout.k, None]).ravel()

    def accepted(self) -> Array:
        """Return a copy of the last accepted point, whose objective is `controls.objective`."""
        return self.state[self._places.base].copy()

    def set_fallback(self, coef_dd: Array | float, objective: float) -> None:
        """Treat the present coefficients as a guess, and fall back on these if it is worse."""
        self.state[self._places.base], c = coef_dd, self.controls
        c.objective, c.guessed, c.base_start_weight = objective, 1.0, 0.0

    def finished_state(self) -> Array:
        """Return a copy of the state without the last pass's total, for a `Solution` to keep."""
        # Fitted values are then summed as the fit's own η was.
        self.parts.corrections.fill(0.0 if self.controls.double_double else UNREFINED)
        return self.state[: self._places.total.start].copy()

    # Iterating.

    def run(self, tol: float, max_steps: int, first: int = QR_PASS, stride: int = 1) -> Outcome:
        """Iterate from the present coefficients, on one tile in `stride`."""
        layout, rows, state = self.layout, self.rows, self.state
        (descriptors, work), rescales = self._workspace, self.rescale is not None
        key = layout, self.rule, self.rescale, self.multinomial, stride
        most, jobs = _small_fits(*key)
        is_small = rows.has_at_most(most)
        residuals = self.buffer if rescales and not self.is_fetching else _NO_RESIDUALS
        stage = loop.launch(layout, state, first, tol, max_steps, stride, rescales)
        while stage < DONE or stage == loop.FAULTY:
            if stage in _DATA_PROBLEMS:
                stage = self._check_data(stage)
            elif is_small:
                arguments = stage, *jobs, residuals, work
                stage = rows.drive(loop.run, descriptors, state, *arguments, whole=stride == 1)
            else:
                passes = reweighted_steps(*key)
                loss = _MOST_GRAM_LOSS if max_steps else MOST_LOSS  # Leverages need more digits.
                if not (stage == QR_PASS and self._take_gram(passes[GRAM_PASS], loss)):
                    self._take_pass(stage, passes[stage], residuals)
                stage = loop.advance(layout, state, work, descriptors, stage)
        c = self.controls
        c.guessed = 0.0
        return Outcome(stage, int(float(c.steps)), stage == DONE)

    def minimum(self, tol: float) -> float:
        """Run, and return the least objective. It is infinite if the start is not valid."""
        done, c = self.run(tol, 100).converged, self.controls
        return float(c.objective) - (float(c.decrement) if done else 0)

    def finish(self, outcome: Outcome) -> Outcome:
        """After `run`, make R and the sums those of the final point.

        A run that stalled with next to nothing left to gain then counts as converged.
        """
        if outcome.converged:
            return outcome
        c = self.controls
        flat, c.best_rank = c.decrement <= 1e-10 * c.first_objective, 0
        if c.start_weight or not self.refactorise():
            raise no_valid_point(self.rows)
        return outcome._replace(converged=bool(outcome.stop == loop.STALLED and flat))

    def refactorise(self) -> bool:
        """Take a QR pass at the present point, and say whether that point is valid.

        One that rounding puts over the boundary is first drawn back toward `valid_point`.
        """
        for share in (0, 1e-12, 1e-8):
            if self.valid_point is not None:
                self.coef_dd += share * (self.valid_point - self.coef_dd)
            if self.run(self.controls.tolerance, 0).stop == loop.EXHAUSTED:
                return True
        return False

    def _take_pass(self, stage: int, step: Step, residuals: Array) -> None:
        """Make the pass that the loop has asked for, and leave its result in the state."""
        rows, state, c = self.rows, self.state, self.controls
        if stage != loop.ABS_RESIDUALS:
            at = s.SUMS if stage == loop.SEPARATION_CHECK else 0
            rows.reduce(step, state, self.total[at : at + step.size])
        elif self.is_fetching:  # There is no room for all the residuals.
            assert self.rescale is median_scale
            set_median_scale(c, rows.order_statistic(step, state, (c.n_obs - 1) / 2))
        else:
            assert self.rescale
            self.rescale(c.values, rows.x.rows, rows.map(step, state, 1, residuals))

    def _take_gram(self, step: Step, loss: float) -> bool:
        """Do a QR pass's work by Cholesky's method, and say whether that has kept enough digits."""
        layout, total, p = self.layout, self.total, self.layout.p
        is_sound = self.state.item(CONDITION) ** 2 < loss and self.rank in (0, p)
        if not (self._may_square and p >= _LEAST_GRAM_COLUMNS and is_sound):
            return False
        self.rows.reduce(step, self.state, total[: step.size])
        if not total[s.LOSS] + total[s.FAULT] < math.inf:
            return bool(total[s.FAULT] == 0)  # Such a point is rejected, whatever its R.
        u = self.curvature
        gram = u.copy()
        squares = gram.diagonal()
        self._may_square = bool(((squares > 1e-200) & (squares < 1e200)).all())
        if self._may_square:
            eliminate_all(p, layout.columns, u, np.zeros(p))
            u[:] = np.triu(u)
            is_full = bool(u.diagonal().all())
            self._may_square = is_full and keeps_digits(gram, u, squares, loss)
        return self._may_square

    def _check_data(self, problem: int) -> int:
        """Raise for unusable data, or equilibrate extreme columns. Return the pass to repeat."""
        layout, state = self.layout, self.state
        if problem == loop.FAULTY:
            self.rows.raise_fault(nan_allowed=self.rows.drop)
            self.controls.data_checked = 1
        else:
            exponents = np.frexp(find_peaks(self.rows, state)[: layout.p])[1]
            factors = np.ldexp(1.0, -np.clip(exponents, -1022, 1022))
            factors[: layout.intercept] = state[EQUILIBRATED] = 1
            for by_column in self.parts.scales, self.parts.shifts:
                by_column[: layout.p] *= factors
            for coef_dd in self.coef_dd, state[self._places.base]:
                coef_dd[: 2 * layout.p] /= np.repeat(factors, 2)
        return loop.prepare(layout, state, int(self.controls.waiting_pass))

    # Single passes at the present point.

    def reduce(self, step: Step, total: Array, limit: int | None = None) -> Array:
        """Fill and return a step's total, over all rows or the first `limit` of them."""
        self.rows.reduce(step, self.state, total, limit, self._workspace)
        return total

    def sums(self, rule: Compiled | None = None) -> Sums:
        """Return the sums of a rule, by default the fit's own, at the present coefficients."""
        loop.prepare(self.layout, self.state, GRADIENT)
        passes = reweighted_steps(self.layout, rule or self.rule, None, self.multinomial, 1)
        return Sums._make(self.reduce(passes[SUMS_PASS], np.empty(s.SUMS))[:_N_SUMS].tolist())

    @property
    def buffer(self) -> Array:
        """A float for each row, and room to find their median."""
        if self._buffer is None:
            self._buffer = np.empty(room(self.rows.x.rows))
        return self._buffer

    def abs_residuals(self) -> Array:
        """Return `buffer`, with √w·|residual| for each row or, if it is left out, infinity."""
        return self.rows.map(self._residual_step(), self.state, 1, self.buffer, self._workspace)

    def typical_residual(self, n: int) -> float:
        """Return the middle of the n finite `abs_residuals` or, if that is 0, the least other."""
        rows, step, state = self.rows, self._residual_step(), self.state
        if self.is_fetching:
            middle = rows.order_statistic(step, state, n // 2)
        else:
            middle = order_statistic(rows.x.rows, self.abs_residuals(), n // 2)
        return middle or rows.least_positive(step, state)

    def _residual_step(self) -> Step:
        loop.prepare(self.layout, self.state, GRADIENT)
        passes = reweighted_steps(self.layout, self.rule, self.rescale, self.multinomial, 1)
        return passes[loop.ABS_RESIDUALS]


def no_valid_point(rows: Rows, is_bounded: bool = False) -> ValueError:
    """Return the error for a search that met no valid means, naming what can have caused that.

    With a free intercept and no offset, the mean of y is valid unless its deviance overflows.
    """
    given = {"bounds": is_bounded, "offset": rows.offset, "intercept=False": not rows.intercept}
    if causes := " and ".join(name for name, is_given in given.items() if is_given):
        return ValueError(
            f"with {causes}, no coefficients were found that give a valid mean in every row; "
            "give a start that does, or use another link"
        )
    return ValueError(
        "y is too extreme for this model: no coefficients were found that give a finite deviance "
        "and a valid mean in every row; transform y, or use another family, link or power"
    )


def set_median_scale(controls: s.Controls, median: float) -> None:
    """Set the scale as `median_scale` would, from a median that was found elsewhere."""
    n_obs, controls.n_obs = controls.n_obs, 1
    median_scale(controls.values, 1, np.full(room(1), median))
    controls.n_obs = n_obs
