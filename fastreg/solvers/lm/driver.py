"""Driving the Levenberg–Marquardt state machine over a source."""

from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from fastreg_kernels.engine.layout import COUNTS, RANK, WEIGHT, Layout
from fastreg_kernels.engine.readers import BLOCK, ROW_STRIDE
from fastreg_kernels.engine.sweep import pass_once
from fastreg_kernels.irls import state as irls
from fastreg_kernels.irls.steps import merge_folds, merge_sums
from fastreg_kernels.jit import Compiled
from fastreg_kernels.jit.target import WIDTH
from fastreg_kernels.linear.factor import DONE, QR_PASS
from fastreg_kernels.nonlinear import loop, steps
from fastreg_kernels.nonlinear import state as s

from ...data.columns import Array, Columns
from ...rows.base import Rows
from ...rows.memory import WORTH_A_THREAD, MemoryRows
from ...rows.step import Step
from ...tape.program import Program
from ..qr import check_memory, factor_of, qr_step
from .tangent import Tangent, row_step

if TYPE_CHECKING:
    from .chunked import Whole

#: Columns of an exact Jacobian that are dependent to within this have no separate estimates.
DEPENDENT = 1e-12


class CurveData(NamedTuple):
    """The data that a program runs on."""

    y: Array
    predictors: Sequence[Array]
    weights: Array | None
    drop: bool
    #: If the data come in chunks, these rows are only their head.
    whole: "Whole | None" = None

    def used(self) -> Array:
        """Whether each row is in the fit."""
        used = np.ones(len(self.y), bool) if self.weights is None else self.weights > 0
        for column in (self.y, *self.predictors) if self.drop else ():
            used &= ~np.isnan(column)
        return used

    def log_weights(self) -> float:
        """Over the rows in the fit."""
        if self.weights is None:
            return 0.0
        if self.whole:
            return self.whole.totals.log_weights
        total, size = 0.0, 1 << 16
        for start in range(0, len(self.y), size):
            part = self.subset(slice(start, start + size))
            assert part.weights is not None
            whole = not self.drop and part.weights.min() > 0
            used = part.weights if whole else part.weights[part.used()]
            total += float(np.log(used, dtype=np.float64).sum())
        return total

    def peaks(self) -> tuple[float, float]:
        """The largest |y| and the largest weight."""
        if self.whole:
            return self.whole.totals.peaks
        y = max(abs(float(pick.reduce(self.y))) for pick in (np.fmax, np.fmin))
        return y, 1.0 if self.weights is None else float(np.fmax.reduce(self.weights))

    def subset(self, rows: Array | slice) -> "CurveData":
        weights = None if self.weights is None else self.weights[rows]
        return CurveData(self.y[rows], [x[rows] for x in self.predictors], weights, self.drop)


class TapeRows(MemoryRows):
    """Its tiles hold y, the predictors and a program's other inputs, and room for the Jacobian.

    `x`, `y` and `weights` serve only for messages and reports, and may be replaced by the caller's.
    """

    __slots__ = ("_feeds",)

    def __init__(self, rows: CurveData, program: Program, p: int, more: Sequence[Array]) -> None:
        """Each of `more` has one or several columns."""
        jacobian, read = Columns("x", rows.y), Columns("y", rows.y)
        jacobian.blocks, jacobian.count = (), p
        for array in (*rows.predictors, *more):
            count = 1 if array.ndim == 1 else array.shape[1]
            read.blocks, read.count = (*read.blocks, (array, count)), read.count + count
        weights = None if rows.weights is None else Columns("weights", rows.weights)
        super().__init__(jacobian, read, weights, None, False, rows.drop, 1, program.spare)
        self._feeds = super().places()

    def places(self) -> list[tuple[Columns, int]]:
        return self._feeds


class NewRows(MemoryRows):
    """Predictors with no response, for a tape whose state was made for tiles of this layout."""

    __slots__ = ()

    def __init__(self, x: Columns, layout: Layout) -> None:
        super().__init__(x, k=1)
        self.layout = layout

    def places(self) -> list[tuple[Columns, int]]:
        return [(self.x, self.layout.p + 1)]


class _Plan(NamedTuple):
    blank: Array  # a state with the program and the defaults in it
    controls: slice
    lower: slice
    upper: slice
    norms: slice
    total: slice
    constants: slice


@lru_cache(maxsize=256)
def _plan(layout: Layout, program: Program, constants: int, predictors: int) -> _Plan:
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
    return _Plan(state, controls, lower, upper, norms, total, slice(first, first + constants))


@lru_cache(maxsize=256)
def curve_steps(layout: Layout, length: int, rule: Compiled | None) -> dict[int, Step]:
    cost, size = 2 + 0.15 * length, irls.gradient_end(layout) + layout.counts + COUNTS
    return {
        QR_PASS: Step(
            steps.fit_step,
            cost + 0.5 * qr_step(layout).cost,
            merge_folds,
            size,
            option=1,
            rule=rule,
        ),
        loop.TRY: Step(steps.fit_step, 0.6 * cost, merge_sums, irls.SUMS, rule=rule),
    }


class Marquardt:
    """One fit in progress. With no `rule` it is least squares."""

    def __init__(
        self,
        rows: CurveData,
        program: Program,
        p: int,
        constants: Sequence[float],
        more: Sequence[Array],
    ) -> None:
        self.rows, self.program, self.more = rows, program, more
        source: Rows = (
            rows.whole.taped(program, p) if rows.whole else TapeRows(rows, program, p, more)
        )
        self.source = source
        layout = self.layout = source.layout
        check_memory(source, 2 * layout.state_size)
        plan = self._plan = _plan(layout, program, len(constants), len(rows.predictors))
        state = self.state = plan.blank.copy()
        self.point, self.constants = state[layout.coef : layout.exact], state[plan.constants]
        self.controls = s.Controls(state[plan.controls])
        if constants:
            self.constants[:] = constants
        self.rule: Compiled | None = None
        self.bounded = False
        #: For a model that Python evaluates: fills the inputs for the pass that is named.
        self.supply: Callable[[Marquardt, int], None] | None = None
        self._work, self._table = np.empty(layout.work_size), source.table()

    @property
    def bounds(self) -> tuple[Array, Array]:
        return self.state[self._plan.lower], self.state[self._plan.upper]

    @property
    def accepted(self) -> Array:
        """The point of R. A finished fit's `point` is one small step further."""
        return self.state[self._plan.controls.stop :][: self.layout.p]

    @property
    def norms(self) -> Array:
        """Of the scaled Jacobian's columns at the accepted point."""
        return self.state[self._plan.norms]

    @property
    def total(self) -> Array:
        return self.state[self._plan.total]

    @property
    def rule_controls(self) -> irls.Controls:
        return irls.controls_in(self.layout, self.state)

    @property
    def scales(self) -> Array:
        """Of the Jacobian's columns, and then of the response."""
        return self.state[self.layout.scale : self.layout.scale + self.layout.p + 1]

    @property
    def weight_scale(self) -> float:
        return self.state.item(self.layout.scale + self.layout.columns + WEIGHT)

    @weight_scale.setter
    def weight_scale(self, scale: float) -> None:
        self.state[self.layout.scale + self.layout.columns + WEIGHT] = scale

    @property
    def rank(self) -> int:
        return int(self.state.item(RANK))

    def on_rows(self, rows: CurveData, more: Sequence[Array]) -> "Marquardt":
        """The same model, settings and point, on other data."""
        other = Marquardt(rows, self.program, self.layout.p, self.constants.tolist(), more)
        other.take_settings(self)
        return other

    def take_settings(self, other: "Marquardt") -> None:
        shared = self._plan.total.start
        self.state[:shared] = other.state[:shared]
        self.rule, self.bounded = other.rule, other.bounded

    def take_factor(self, layout: Layout, state: Array) -> None:
        """Adopt the point, scales and R of a finished fit whose tiles had other inputs."""
        own, p = self.layout, layout.p
        self.point[:], self.scales[:] = state[layout.coef :][:p], state[layout.scale :][: p + 1]
        self.weight_scale = state[layout.scale + layout.columns + WEIGHT]
        factor_of(own, self.state)[:] = factor_of(layout, state)
        self.state[own.inverse :][:p], self.state[RANK] = state[layout.inverse :][:p], state[RANK]
        counts = state[layout.factor + layout.counts :][:COUNTS]
        self.state[own.factor + own.counts :][:COUNTS] = counts

    def loss(self, rule: Compiled | None) -> float:
        """The objective at `point`, by a pass with no Jacobian. The scalars must be ready."""
        sums = np.empty(irls.SUMS)
        step = curve_steps(self.layout, len(self.program.row_steps), rule)[loop.TRY]
        if not self._pass_if_small(step, sums):
            self.source.reduce(step, self.state, sums)
        return sums.item(irls.LOSS)

    def merit(self) -> float:
        """Less is better. A robust objective depends on its scale, so that scale stands for it."""
        return float(self.rule_controls.scale or self.controls.objective)

    def refresh(self, stage: int) -> None:
        """Ready the inputs and the scalars for a pass at `point`."""
        if self.supply:
            self.supply(self, stage)
            self.source.checksum = None
        steps.run_scalars(self.layout, self.state)

    def value_step(self, wanted: int) -> Step:
        self.refresh(loop.TRY)
        return row_step(self.rule, wanted, 0.1 * len(self.program.value_steps))

    def values(self, wanted: int, out: Array | None = None) -> Array:
        """One of the per-response outputs of `linear.rows`, at `point`."""
        step = self.value_step(wanted)
        out = np.empty(len(self.rows.y)) if out is None else out
        if not self._pass_if_small(step, out):
            self.source.map(step, self.state, 1, out)
        return out

    def value_blocks(self, wanted: int) -> Iterator[tuple[slice, Array]]:
        """As `values`, a few megabytes at a time."""
        return self.source.blocks(self.value_step(wanted), self.state, 1)

    def spaced_values(self, wanted: int, spacing: int) -> Array:
        """As `values(wanted)[::spacing]`, without reading the other rows."""
        out = np.empty(-(-len(self.rows.y) // spacing))
        self._spaced_pass(self.value_step(wanted), spacing, out)
        return out

    def is_represented(self, spacing: int) -> bool:
        """Return whether the rows at that spacing hold a fair share of each column of J."""
        layout, total = self.layout, np.empty(len(self.total))
        step = curve_steps(layout, len(self.program.row_steps), self.rule)[QR_PASS]
        self._spaced_pass(step, spacing, total)
        r = total[irls.gradient_end(layout) :][: layout.p * layout.columns].reshape(layout.p, -1)
        squares = np.einsum("ij,ij->j", r, r).tolist()
        return all(4 * spacing * squares[j] >= n * n for j, n in enumerate(self.norms.tolist()))

    def _spaced_pass(self, step: Step, spacing: int, out: Array) -> None:
        table, rows = self._table.copy(), -(-len(self.rows.y) // spacing)
        table[1 + ROW_STRIDE : BLOCK * table.item(0) : BLOCK] *= spacing
        pass_once(self.layout, table, self.state, rows, step.job, out, self._work)

    def _pass_if_small(self, step: Step, out: Array) -> bool:
        """Do a pass too short for threads without the cost of planning it."""
        rows = len(self.rows.y)
        if small := rows * step.cost < WORTH_A_THREAD and self.source.resident:
            pass_once(self.layout, self._table, self.state, rows, step.job, out, self._work)
            self.source.verify_table(self._table)
        return small

    def measure(self, rule: Compiled | None) -> Array:
        """The sums of another rule at `point`, leaving the R that goes with them."""
        twin = self.rule, self.controls.steps
        self.rule = rule
        self.run(1.0, 1.0, 0)
        self.rule, self.controls.steps = twin
        return self.total[: irls.SUMS].copy()

    def run(self, tol: float, near: float, max_steps: int) -> int:
        """Iterate from `point`, and return why it stopped."""
        layout, source, state, c = self.layout, self.source, self.state, self.controls
        c.tolerance, c.covariance_tolerance, c.max_steps = tol, near, max_steps
        passes, rows = curve_steps(layout, len(self.program.row_steps), self.rule), source.x.rows
        small, supply = (
            rows * passes[QR_PASS].cost < WORTH_A_THREAD and source.resident,
            self.supply,
        )
        stage, table, work = loop.launch(layout, state), self._table, self._work
        while stage < DONE:
            if supply:
                supply(self, stage)
                source.checksum = None
            if small:
                stage = loop.run(layout, table, state, rows, stage, passes[stage].job, work)
            else:
                source.reduce(passes[stage], state, self.total[: passes[stage].size])
                stage = loop.advance(layout, state, work, stage)
        if small:
            source.verify_table(table)
        return stage

    def tangent(self, variance: float, rule: Callable[[], Compiled] | None, known: bool) -> Tangent:
        """The linear model at the accepted point."""
        return Tangent(self.layout, self.state.copy(), variance, rule, known)
