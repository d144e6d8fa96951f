"""Driving the kernels' Levenberg–Marquardt iteration over rows, a pass at a time."""

from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from fastreg_kernels.engine.layout import COUNTS, RANK, Layout
from fastreg_kernels.engine.readers import BLOCK, ROW_STRIDE
from fastreg_kernels.engine.sweep import pass_once
from fastreg_kernels.irls import state as irls
from fastreg_kernels.irls.steps import merge_qr_passes, merge_sums
from fastreg_kernels.jit import Compiled
from fastreg_kernels.jit.target import WIDTH
from fastreg_kernels.linear.factor import DONE, QR_PASS
from fastreg_kernels.nonlinear import loop, shifts, steps
from fastreg_kernels.nonlinear import state as s
from fastreg_kernels.nonlinear.review import EPS_SQUARED

from ...data.columns import Array
from ...rows.base import Rows
from ...rows.factor import factor_of, qr_step, weight_scale_at
from ...rows.schedule import WORTH_A_THREAD
from ...rows.step import Step
from ...tape.program import Program
from ..qr import check_memory
from .tangent import Tangent, row_step
from .tape_rows import Peaks, Totals, find_peaks, for_tape

#: Columns of an exact Jacobian that are dependent to within this have no separate estimates.
DEPENDENT = 1e-12
#: More steps than any fit could take, as an integer that the kernels can hold.
_ENDLESS = 1 << 53


class _Template(NamedTuple):
    """A state that holds a program and the default options, with the places of its parts."""

    state: Array
    controls: slice
    lower: slice
    upper: slice
    norms: slice
    total: slice
    constants: slice


@lru_cache(maxsize=256)
def _template(layout: Layout, program: Program, constants: int, predictors: int) -> _Template:
    """Return the template for a program with that many constants and predictors."""
    at, first = s.controls_at(layout), s.constants_at(layout)
    code, count = program.assemble(layout), constants + len(program.numbers)
    state = np.zeros(first + count + program.scalars * WIDTH + len(code))
    state[-len(code) :].view(np.int64)[:] = code
    state[first + constants : first + count] = program.numbers
    state[layout.scale : layout.shift] = 1
    rule, c = irls.controls_in(layout, state), s.controls_in(layout, state)
    rule.sees_residual = rule.response_factor = 1
    c.n_predictors, c.n_constants, c.n_scalars = predictors, count, program.scalars
    c.scalar_steps, c.row_steps = len(program.scalar_steps), len(program.row_steps)
    c.value_steps, c.scalar_column = len(program.value_steps), program.scalar_column(layout)
    c.rank_tolerance, c.initial_radius = DEPENDENT, 1
    lower, upper, norms = (
        slice(s.vector_at(layout, i), s.vector_at(layout, i + 1))
        for i in (s.LOWER, s.UPPER, s.NORMS)
    )
    state[lower], state[upper] = -np.inf, np.inf
    total = slice(s.total_at(layout), s.matrix_at(layout))
    controls = slice(at, at + s.CONTROLS)
    return _Template(state, controls, lower, upper, norms, total, slice(first, first + constants))


@lru_cache(maxsize=256)
def _passes(layout: Layout, program: Program, rule: Compiled | None) -> dict[int, Step]:
    step = shifts.fit_step if program.shifting else steps.fit_step
    cost = 2 + 0.15 * len(program.row_steps) + 3 * program.shifting
    size = irls.gradient_end(layout) + layout.counts + COUNTS
    qr_cost = cost + 0.5 * qr_step(layout).cost
    return {
        QR_PASS: Step(step, qr_cost, merge_qr_passes, size, option=1, rule=rule),
        loop.TRY: Step(step, 0.6 * cost, merge_sums, irls.SUMS, rule=rule),
    }


class Marquardt:
    """One fit in progress: the kernels' state, and the rows that its passes read.

    `controls` has the trust radius, the damping λ and the options by name. With no `rule`, the
    objective is the weighted sum of squares.
    """

    def __init__(
        self,
        rows: Rows,
        program: Program,
        p: int,
        constants: Sequence[float],
        captured: Sequence[Array],
        totals: Totals | None = None,
    ) -> None:
        """Set up a fit of a program, whose further inputs are `constants` and `captured` rows."""
        self.program, self.captured, self.totals = program, captured, totals
        taped = self.rows = for_tape(rows, program, p, captured)
        layout = self.layout = taped.layout
        check_memory(taped, 2 * layout.state_size)
        parts = self._parts = _template(layout, program, len(constants), rows.x.count)
        state = self.state = parts.state.copy()
        #: The parameters at which the next pass evaluates the model, in the caller's units.
        self.point = state[layout.coef : layout.coef_dd]
        self.controls = s.TrustControls(state[parts.controls])
        if constants:
            state[parts.constants] = constants
        self.rule: Compiled | None = None
        self.bounded = False
        #: For a model that Python evaluates: fills the inputs for the pass that is named.
        self.supply: Callable[[Marquardt, int], None] | None = None
        self._workspace = taped.workspace()

    @property
    def bounds(self) -> tuple[Array, Array]:
        """Writable views of the lower and upper bounds."""
        return self.state[self._parts.lower], self.state[self._parts.upper]

    @property
    def accepted(self) -> Array:
        """The point at which R was found. A finished fit's `point` is one small step further."""
        return self.state[self._parts.controls.stop :][: self.layout.p]

    @property
    def norms(self) -> Array:
        """The norms of the scaled Jacobian's columns at the accepted point."""
        return self.state[self._parts.norms]

    @property
    def total(self) -> Array:
        """The total of the last pass: its sums, and then its [R, Qᵀr]."""
        return self.state[self._parts.total]

    @property
    def settings(self) -> Array:
        """The part of the state that carries over to a fit of the same model to other rows."""
        return self.state[: self._parts.total.start]

    @property
    def rule_controls(self) -> irls.Controls:
        """The controls that a loss reads, such as its tuning constants and scale."""
        return irls.controls_in(self.layout, self.state)

    @property
    def scales(self) -> Array:
        """The powers of two that multiply the Jacobian's columns, and then y, to stay in range."""
        return self.state[self.layout.scale : self.layout.scale + self.layout.p + 1]

    @property
    def all_scales(self) -> Array:
        """The `scales`, followed by those of a tile's other columns, such as the weights."""
        return self.state[self.layout.scale : self.layout.shift]

    @property
    def weight_scale(self) -> float:
        """The power of two that multiplies the weights."""
        return self.state.item(weight_scale_at(self.layout))

    @weight_scale.setter
    def weight_scale(self, scale: float) -> None:
        self.state[weight_scale_at(self.layout)] = scale

    @property
    def rank(self) -> int:
        """The rank of the Jacobian where the last run ended."""
        return int(self.state.item(RANK))

    @property
    def n_used(self) -> int:
        """The number of rows in the fit, as the last pass counted them."""
        return int(self.state.item(self._parts.total.start + irls.USED))

    def is_in_range(self) -> bool:
        """Return whether the last run's squares of y and of J were far from over- or underflow."""
        state, parts = self.state, self._parts
        size = state.item(parts.total.start + irls.SIZE)
        # If y is zero, the model's own terms have the size that matters.
        size = size or self.controls.rounding_floor / EPS_SQUARED
        return 1e-80 < size < 1e80 and min(state[parts.norms].tolist()) > 1e-120

    def peaks(self) -> Peaks:
        """Return the largest |y| and the largest weight."""
        return self.totals.peaks if self.totals else find_peaks(self.rows)

    def passes(self, rule: Compiled | None) -> dict[int, Step]:
        """Return the steps of a QR_PASS, which has the Jacobian, and of a TRY, which has not."""
        return _passes(self.layout, self.program, rule)

    def run(self, tol: float, covariance_tol: float, max_steps: int) -> int:
        """Iterate from `point`, and return why it stopped. See `Controls` for the tolerances."""
        layout, rows, state = self.layout, self.rows, self.state
        passes = _passes(layout, self.program, self.rule)
        supply, (descriptors, work), count = self.supply, self._workspace, rows.x.rows
        small = rows.has_at_most(WORTH_A_THREAD / passes[QR_PASS].cost)
        stage = loop.launch(layout, state, tol, covariance_tol, min(max_steps, _ENDLESS))
        while stage < DONE:
            if supply:
                supply(self, stage)
            if small and supply:  # Its inputs change with each pass, so no checksum is kept.
                stage = loop.run(layout, descriptors, state, count, stage, passes[stage].job, work)
            elif small:
                stage = rows.drive(loop.run, descriptors, state, stage, passes[stage].job, work)
            else:
                rows.reduce(passes[stage], state, self.total[: passes[stage].size])
                stage = loop.advance(layout, state, work, stage)
        return stage

    def factorise(self) -> bool:
        """Find the objective and R at `point` without a step, and return whether both exist."""
        return self.run(1.0, 1.0, 0) != loop.INVALID

    def sums(self, rule: Compiled | None) -> Array:
        """Return the sums of another rule at `point`, and leave the R that goes with them."""
        own = self.rule, self.controls.steps
        self.rule = rule
        self.factorise()
        self.rule, self.controls.steps = own
        return self.total[: irls.SUMS].copy()

    def loss(self, rule: Compiled | None) -> float:
        """Return the objective at `point`, from a pass with no Jacobian. `refresh` comes first."""
        sums = np.empty(irls.SUMS)
        self.rows.reduce(self.passes(rule)[loop.TRY], self.state, sums, None, self._workspace)
        return sums.item(irls.LOSS)

    def merit(self) -> float:
        """Return what compares two ends, lowest best: the objective, or a robust fit's scale."""
        scale = self.rule_controls.scale if self.rule else 0.0
        return float(scale or self.controls.objective)

    def refresh(self, stage: int) -> None:
        """Ready the inputs and the scalars for a pass at `point`."""
        if self.supply:
            self.supply(self, stage)
        steps.run_scalars(self.layout, self.state)

    def value_step(self, wanted: int) -> Step:
        """Return the step that writes one of `linear.rows`' per-response outputs at `point`."""
        self.refresh(loop.TRY)
        return row_step(self.rule, wanted, 0.1 * len(self.program.value_steps))

    def values(self, wanted: int, out: Array | None = None) -> Array:
        """Return the output of `value_step` for every row."""
        return self.rows.map(self.value_step(wanted), self.state, 1, out, self._workspace)

    def linearisation(self) -> Array:
        """Return the model's values at `point`, and then each column of its Jacobian there."""
        self.refresh(QR_PASS)
        step, p = Step(steps.jacobian_step, self.passes(None)[QR_PASS].cost), self.layout.p
        planes = self.rows.map(step, self.state, p + 1, None, self._workspace).reshape(p + 1, -1)
        if (self.scales != 1).any():
            planes[1:] /= self.scales[:p, None]
        return planes

    def value_blocks(self, wanted: int) -> Iterator[tuple[slice, Array]]:
        """Yield `values`, a few megabytes at a time."""
        return self.rows.blocks(self.value_step(wanted), self.state, 1)

    def spaced_values(self, wanted: int, spacing: int) -> Array:
        """Return `values(wanted)[::spacing]` of rows in memory, without reading the others."""
        out = np.empty(-(-self.rows.x.rows // spacing))
        self._spaced_pass(self.value_step(wanted), spacing, out)
        return out

    def is_represented(self, spacing: int) -> bool:
        """Return whether the rows at that spacing hold a fair share of each column of J."""
        total = np.empty(len(self.total))
        self._spaced_pass(self.passes(self.rule)[QR_PASS], spacing, total)
        return loop.is_represented(self.layout, self.state, total, spacing)

    def _spaced_pass(self, step: Step, spacing: int, out: Array) -> None:
        descriptors, rows = self._workspace.descriptors.copy(), -(-self.rows.x.rows // spacing)
        descriptors[1 + ROW_STRIDE : BLOCK * descriptors.item(0) : BLOCK] *= spacing
        pass_once(self.layout, descriptors, self.state, rows, step.job, out, self._workspace.work)

    def take_factor(self, other: Tangent) -> None:
        """Adopt the point, scales and R of a finished fit whose tiles had other inputs."""
        own, layout, state, p = self.layout, other.layout, other.state, self.layout.p
        self.point[:], self.scales[:] = state[layout.coef :][:p], state[layout.scale :][: p + 1]
        self.weight_scale, self.state[RANK] = other.weight_scale, other.rank
        factor_of(own, self.state)[:] = other.factor
        self.state[own.inverse :][:p] = other.inverse_pivots
        counts = state[layout.factor + layout.counts :][:COUNTS]
        self.state[own.factor + own.counts :][:COUNTS] = counts

    def tangent(
        self,
        variance: float = 1.0,
        rule: Callable[[], Compiled] | None = None,
        known_variance: bool = False,
    ) -> Tangent:
        """Return the linear model in the Jacobian at the accepted point."""
        return Tangent(self.layout, self.state.copy(), variance, rule, known_variance)
