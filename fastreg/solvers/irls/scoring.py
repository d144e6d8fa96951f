"""Steps of reweighted least squares with absorbed effects (Correia, Guimarães and Zylkin, 2020).

The effects are too many for the state of the usual loop, so η is kept for each row instead. Until
the last, a step need only be accurate beside its own length, so it comes from the sums of a single
pass. Under a link that is not canonical, Fisher's weights are far from the curvature in a level of
few rows, and steps would crawl. So each row's weight is then the secant of its own score.

Under separation the steps settle on a direction that moves some rows toward the end of their range
and leaves all others still. That proves the separation, and names its rows.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from fastreg_kernels.absorbed.scoring import scoring_step
from fastreg_kernels.absorbed.tiles import HEADER
from fastreg_kernels.engine.layout import PANEL, round_up
from fastreg_kernels.irls import loop
from fastreg_kernels.irls.state import EDGE, SPIKE, SUMS, Sums
from fastreg_kernels.linear.factor import DONE, GRADIENT, QR_PASS
from fastreg_kernels.linear.rows import RESIDUALS

from ...data.columns import Array, Columns
from ...rows.absorbed.effects import FLOOR
from ...rows.absorbed.gradients import Goal, cross_products, reciprocal
from ...rows.absorbed.iterations import tick
from ...rows.absorbed.projection import Projection
from ...rows.absorbed.rows import AbsorbedRows, absorb, moderate_scale, task_totals
from ...rows.absorbed.separation import drop_uninformative, ends_of
from ...rows.absorbed.terms import describe
from ...rows.base import Rows
from ...rows.memory import MemoryRows
from ...rows.step import Step
from ...support.jobs import map_runs
from ..solution import Solution, least_squares
from ..state import StateParts
from .driver import IRLS, Outcome
from .family import FamilyLink

#: The error in a step before the last, as a share of its length.
_ROUGH = 3e-3
#: Such a step needs this share of every mixture of columns to be left by the smaller terms.
_WEAK = 1e-3
#: The last step's decrement may be this many times the tolerance, under Newton's method or not.
_NEWTON_LAG, _SCORING_LAG = 1e4, 1e1
#: A fit has not converged while a step changes some η by this share.
_MOVING = 1e-4
#: Beside the longest move in a separating direction, the others' are under the first share, and the
#: rows that are dropped have over the second. It is not looked for in the first steps.
_STILL, SEPARATED, _EARLY = 1e-7, 1e-3, 6
_MOST_HALVINGS = 40
#: The rounding in a larger working residual would take a row's η out of the model's span.
_HUGE = 1e4


class Move(NamedTuple):
    """What a pass that moves η is to find."""

    #: Whether it sums the columns by level, for a rough step.
    with_sums: bool = True
    #: Whether the working weights are secants.
    is_secant: bool = False


class WorkingValues:
    """For rows in memory, η less any offset, its last step, and the working weights and residuals.

    `rows` have the design of `fastreg_kernels.absorbed.scoring`.
    """

    def __init__(self, given: AbsorbedRows, family: FamilyLink) -> None:
        n, weights = given.x.rows, given.plain().weights
        self.given, self.family, self._planes = given, family, np.zeros((4, round_up(n, PANEL)))
        self.eta, self.step, self.weights, self.residuals = self._planes[:, :n]
        x = Columns.from_blocks("X", n, [*given.x.blocks, (self.eta, 1), (self.step, 1)])
        if given.drop and weights:
            weights = Columns("weights", np.nan_to_num(weights.vector()))
        self.rows = MemoryRows(x, given.y, weights, given.offset).expanded()

    def move(self, state: Array, how: Move) -> Array:
        """Move η to the linear predictor of a state's coefficients, and return the pass's total."""
        layout, planes, structure = self.rows.layout, self._planes, self.given.projection.structure
        levels, parts = how.with_sums * structure.columns, structure.given_parts()
        described = np.append([len(parts), *[0] * (HEADER - 1)], describe(parts))
        plan = planes.ctypes.data, planes.strides[0], how.with_sums * described.ctypes.data
        StateParts(layout, state).lengths.view(np.int64)[:4] = *plan, how.is_secant
        size = SUMS + layout.pivots * (how.with_sums * layout.columns + levels)
        step = Step(scoring_step, 8 + 2 * layout.p, None, size, rule=self.family.rule())
        self.rows.checksum = None  # These rows change as they are read.
        totals = task_totals(self.rows, step, state, levels, SUMS)
        self.rows.checksum = None
        totals[0, :EDGE], totals[0, SPIKE] = totals[:, :EDGE].sum(axis=0), totals[:, SPIKE].max()
        return np.asarray(totals[0])

    def longest_steps(self) -> Array:
        """Return the longest step of any row, and of any that is not heading for its y's end."""
        step, is_heading = self.step, np.False_
        for end, sign in zip(ends_of(self.given, self.family), (-1, 1), strict=False):
            is_heading = is_heading | (end & (sign * step > 0))
        sizes = np.abs(step)
        return np.array([sizes.max(initial=0), (sizes * ~is_heading).max(initial=0)])


class Scoring(IRLS):
    """A fit whose runs include the effects. Subclasses say where η is kept."""

    def __init__(self, rows: Rows, family: FamilyLink, given: Rows) -> None:
        """Take rows with the design of `WorkingValues`, and those `given` to be fitted."""
        super().__init__(rows, family.rule())
        self.family = family
        self.given = given
        self._structure = given.absorbed.projection.structure
        #: Whether steps may be rough, and the last pass's Gram matrix and table for one.
        self._may_be_rough, self._sums = True, np.zeros(0)
        #: The columns of X that such a step moves. An exact one may show that some are aliased.
        self._kept = np.arange(given.layout.p)
        #: The last step's least squares, unless that was rough.
        self.last: tuple[Any, Solution] | None = None
        #: The longest step in any row's η, once separation has been shown.
        self._longest = math.nan

    def start_at(self, eta: Any) -> None:
        """Set η to a constant, or to the `eta` of a fit to these and other rows."""
        raise NotImplementedError

    @property
    def eta(self) -> Any:
        """η, in a form that `start_at` takes."""
        raise NotImplementedError

    def without_separated(self) -> Rows:
        """Return the given rows, without those that the last step has shown to be separated."""
        raise NotImplementedError

    def final_rows(self) -> Rows:
        """Return the given rows less the `last` effects of X, with those of η in their offset."""
        raise NotImplementedError

    def regress(self, share: float) -> Array | float:
        """Set `last` to the fit of η and a share of the working residuals, and the step to match.

        The step is still to have X times the coefficients that are returned.
        """
        raise NotImplementedError

    def _sweep(self, coef: Array, how: Move) -> Array:
        """Move by these coefficients, and return the total of `WorkingValues.move`."""
        raise NotImplementedError

    def _projection(self, mass: Array) -> Projection:
        """Return the projection under the working weights, given their sums by level."""
        raise NotImplementedError

    def _set_step(self, projection: Projection, effects: Array) -> None:
        """Make some effects the step."""
        raise NotImplementedError

    def _longest_steps(self) -> Array:
        """Return `WorkingValues.longest_steps` over all the rows."""
        raise NotImplementedError

    def state_at(self, coef: Array) -> Array:
        """Return a copy of the state that is ready for a pass at some coefficients."""
        state = self.state.copy()
        Solution(self.layout, state).coef_dd[:] = self.to_coef_dd(coef)
        loop.prepare(self.layout, state, GRADIENT)
        return state

    def move(self, length: float, coef: Array | float = 0.0, how: Move = Move()) -> Sums:  # noqa: B008
        """Add X·coef and a multiple of the step to η. The step becomes that change."""
        point = np.zeros(self.layout.p)
        point[-2] = 1.0
        self.set_coefficients(point)  # which `sums` then takes for η
        point[:-2], point[-1] = coef, length
        total = self._sweep(point, how._replace(with_sums=how.with_sums and self._may_be_rough))
        self.total[:SUMS], self._sums = total[:SUMS], total[SUMS:]
        return self.last_sums

    def _rough_step(self) -> Array | None:
        """Set the effects' part in a step, and return the coefficients', from the normal equations.

        Return None if the columns are too nearly dependent for that.
        """
        layout, structure, c, p = self.layout, self._structure, self.controls, len(self._kept)
        gram, table = np.split(self._sums, [layout.pivots * layout.columns])
        table, lanes = table.reshape(-1, layout.pivots), np.append(self._kept, layout.p - 2)
        gram = np.triu(gram.reshape(-1, layout.columns)[np.ix_(lanes, lanes)])
        table[[first for *_, first in structure.given_parts()]] = 0
        if not (
            (gram.diagonal() > 1e-100).all() and (gram < 1e100).all() and np.isfinite(table.sum())
        ):
            return None
        projection, sums = self._projection(table[:, layout.p - 1].copy()), table
        if p < layout.p - 2 or round_up(p + 1, PANEL) < layout.pivots:
            sums = table.take(np.resize(lanes, round_up(p + 1, PANEL)), axis=1)
        squares, sums[:, p + 1 :] = np.zeros(sums.shape[1]), 0
        squares[: p + 1] = gram.diagonal()
        projection.orthogonalise_sums(sums)
        found, _ = projection.solve(sums, Goal(squares, _ROUGH**2, FLOOR**2 * squares, True))
        left = gram - cross_products(found.x, sums)[: p + 1, : p + 1]
        left += np.triu(left, 1).T
        roots = np.sqrt(
            np.maximum(squares - projection.explained_by_largest(sums), 0) + 1e-6 * squares
        )[:p]
        if not found.converged or (
            p and np.linalg.eigvalsh(left[:p, :p] / roots / roots[:, None])[0] < _WEAK
        ):
            return None
        coef = np.zeros(layout.p - 2)
        coef[self._kept] = np.linalg.solve(left[:p, :p], left[:p, p])
        effects = np.einsum("lj,j->l", found.x[:, : p + 1], np.append(-coef[self._kept], 1))
        if c.exact_hessian and self.family.link == "log" and not c.start_weight:
            # A level's step is on average its mean residual r, where log(1 + r) would be exact.
            own = slice(
                structure.unknowns, structure.unknowns + structure.terms[structure.largest].size
            )
            means = sums[own, p] * reciprocal(projection.mass[own])
            effects[own] += np.log1p(means.clip(-0.999)) - means
        self._set_step(projection, effects)
        return coef

    def _find_step(self, is_rough: bool) -> Array | float:
        """Set the step but for X times some coefficients, and return those."""
        self.last = None
        if is_rough and len(self._sums):
            if (coef := self._rough_step()) is not None:
                return coef
            step = self.regress(1.0)
            assert self.last
            kept = np.flatnonzero(self.last[1].kept)
            self._may_be_rough, self._kept = len(kept) < len(self._kept), kept
            return step
        return self.regress(1.0)

    def _shorten(self, full: Sums, objective: float) -> Sums | None:
        """Halve a step until it gains on the `objective`. If it cannot, go back and return None."""
        sums = full
        for halving in range(_MOST_HALVINGS + 1):
            # Each point is allowed its own rounding. A wild step's would excuse any shorter one.
            rounding = 1e-13 * (objective + math.sqrt(abs(objective)) * math.sqrt(sums.size))
            rounding += 1e-15 * sums.size
            ceiling = objective + (rounding if math.isfinite(rounding) else 0.0)
            if sums.loss < math.inf and sums.loss <= ceiling:
                return sums
            is_hopeless = objective == math.inf or halving == _MOST_HALVINGS
            # Each move is a multiple of the one before, and only the first turns back.
            sums = self.move((1.0 if is_hopeless else 0.5) * (1 if halving else -1))
            self.last = None
            if is_hopeless:
                break
        return None

    def run(self, tol: float, max_steps: int, first: int = QR_PASS, stride: int = 1) -> Outcome:
        """Take steps from the present η. The last is exact, and has Fisher's weights."""
        c, how, expected, decrement = self.controls, Move(), math.inf, math.inf
        is_newton, is_suspect = bool(c.exact_hessian), False
        if self.family.is_linear:  # One exact step is least squares.
            self.move(0.0, how=Move(False))
            self.regress(1.0)
            return Outcome(DONE, 1, True)
        sums, lag = self.move(0.0), _NEWTON_LAG if is_newton else _SCORING_LAG
        for count in range(1, max_steps + 1):
            tick()
            objective = math.inf if c.start_weight else sums.loss
            goal = lag * tol * min(sums.loss, 4 * sums.pearson) + 1e-24 * sums.size
            is_last = expected <= goal
            if is_last and how.is_secant:
                self.move(0.0, how=Move(False))
            how = Move(not (is_last or is_suspect), not (is_last or is_newton or count == 1))
            coef, c.start_weight = self._find_step(how.with_sums), 0.0
            full = self.move(1.0, coef, how)
            if (shortened := self._shorten(full, objective)) is None:
                return Outcome(loop.STALLED, count, False)
            sums, before, decrement = shortened, decrement, full.first_moment
            if self.last and (is_last or is_newton) and decrement <= goal and full.spike < _MOVING:
                return Outcome(DONE, count, True)
            self.last, rate = None, decrement / before if 0 < before < math.inf else 1e-2
            expected = decrement * max(min(rate, 1.0) ** (1 + is_newton), _ROUGH**2 / 10)
            if full.spike ** (1 + is_newton) > 2 * _MOVING:
                expected = math.inf
            is_suspect = count >= _EARLY and full.spike > _MOVING and rate > 0.1
            is_suspect &= self.family.can_separate and full.spike > 1e-3
            if is_suspect and sums is full:
                self._longest, astray = self._longest_steps().tolist()
                if self._longest >= 1e-2 and astray <= _STILL * self._longest:
                    return Outcome(loop.AT_BOUNDARY, count, False)
        return Outcome(loop.EXHAUSTED, max_steps, False)

    def finish(self, outcome: Outcome) -> Outcome:
        return outcome


class MemoryScoring(Scoring):
    """A fit that keeps η for each row."""

    given: AbsorbedRows

    def __init__(self, family: FamilyLink, given: AbsorbedRows) -> None:
        self._own = WorkingValues(given, family)
        super().__init__(self._own.rows, family, given)

    def start_at(self, eta: Any) -> None:
        self._own.eta[:] = eta

    @property
    def eta(self) -> Array:
        return self._own.eta

    def without_separated(self) -> Rows:
        given, separated = self.given, np.abs(self._own.step) > SEPARATED * self._longest
        return without_rows(given, self.family, separated)

    def final_rows(self) -> Rows:
        assert self.last
        return self.given.with_effects_as_offset(self.last[0].absorbed)

    def regress(self, share: float) -> float:
        own = self._own
        weights, residuals, step = own.weights, own.residuals, own.step
        map_runs(len(step), lambda run: np.add(own.eta[run], share * residuals[run], out=step[run]))
        rows = MemoryRows(self.given.x, Columns("y", step), Columns("weights", weights))
        projection = Projection(self._structure, weights, moderate_scale(weights))
        rows = absorb(rows, self.given.absorbed.panel, projection)
        self.last = rows, least_squares(rows, True)
        if max(residuals.max(), -residuals.min()) > _HUGE:
            np.subtract(self.last[1].fitted(rows)[0], own.eta, out=step)
            return 0.0
        self.last[1].rows(rows, RESIDUALS, step)  # Each tile is read before it is written.
        map_runs(len(step), lambda run: np.subtract(residuals[run], step[run], out=step[run]))
        return 0.0

    def _sweep(self, coef: Array, how: Move) -> Array:
        return self._own.move(self.state_at(coef), how)

    def _projection(self, mass: Array) -> Projection:
        return Projection(
            self._structure, self._own.weights, 1.0, None if self._structure.has_slopes else mass
        )

    def _set_step(self, projection: Projection, effects: Array) -> None:
        projection.sum_effects(effects, self._own.step)

    def _longest_steps(self) -> Array:
        return self._own.longest_steps()


def without_rows(given: AbsorbedRows, family: FamilyLink, separated: Array) -> AbsorbedRows:
    """Return the rows without some that are separated, nor any that then say nothing."""
    panel = drop_uninformative(given, given.absorbed.panel, family, separated)
    return AbsorbedRows.unsolved(given, panel._replace(is_separated=True))
