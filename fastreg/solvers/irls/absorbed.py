"""Maximum likelihood for a generalised linear model with absorbed effects.

The effects are too many for the state of the usual loop, so η is kept for each row instead. Each
step of Fisher scoring is least squares of the working residuals with the effects absorbed (Correia,
Guimarães and Zylkin, 2020). Until the last, a step need only be accurate beside its own length, so
it comes from the sums of a single pass. The usual loop then takes over, on the columns less their
effects under the final weights.

Under separation the steps settle on a direction that moves some rows toward the end of their range
and leaves all others still. That proves the separation, and names its rows.
"""

import math
from functools import partial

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
from ...rows.absorbed.gradients import Goal, cross_products
from ...rows.absorbed.projection import Projection
from ...rows.absorbed.rows import AbsorbedRows, absorb, moderate_scale, task_totals
from ...rows.absorbed.separation import between_components, drop_uninformative, ends_of
from ...rows.absorbed.tasks import tick
from ...rows.base import Rows
from ...rows.memory import MemoryRows
from ...rows.step import Step
from ...support.jobs import map_runs
from ..solution import Solution, least_squares
from .driver import IRLS, Outcome
from .family import FamilyLink
from .glm import GlmEstimate, GlmOptions, set_controls, to_estimate
from .null_model import NullModel
from .theta import MAX_THETA, estimate_theta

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
_STILL, _SEPARATED, _EARLY = 1e-7, 1e-3, 6
_MOST_HALVINGS = 40


class _Scoring(IRLS):
    """A fit that keeps η for each row, and whose runs include the effects.

    Its design is that of `fastreg_kernels.absorbed.scoring`.
    """

    def __init__(self, family: FamilyLink, given: AbsorbedRows) -> None:
        n, weights = given.x.rows, given.plain().weights
        self._planes = np.zeros((4, round_up(n, PANEL)))
        self.eta, self._step, self._weights, self._residuals = self._planes[:, :n]
        x = Columns.from_blocks("X", n, [*given.x.blocks, (self.eta, 1), (self._step, 1)])
        if given.drop and weights:
            weights = Columns("weights", np.nan_to_num(weights.vector()))
        self._rows = MemoryRows(x, given.y, weights, given.offset).expanded()
        super().__init__(self._rows, family.rule())
        self.family, self.given, self._structure = family, given, given.projection.structure
        #: Whether steps may be rough, and the last pass's Gram matrix and table for one.
        self._is_plain, self._sums = not self._structure.has_slopes, self._planes[0, :0]
        #: The last step's least squares, unless that was rough.
        self.last: tuple[AbsorbedRows, Solution] | None = None

    def move(self, length: float, coef: Array | float = 0.0, with_sums: bool = True) -> Sums:
        """Add X·coef and a multiple of the step to η. The step becomes that change."""
        layout, state, levels = self.layout, self.state, self._structure.columns
        with_sums, point = with_sums and self._is_plain, np.zeros(layout.p)
        point[:-2], point[-2:] = coef, (1.0, length)
        self.set_coefficients(point)
        loop.prepare(layout, state, GRADIENT)
        parts = self.given.projection.describe()
        description = np.append([len(self.given.projection.parts), *[0] * (HEADER - 1)], parts)
        plan = (
            self._planes.ctypes.data,
            self._planes.strides[0],
            with_sums * description.ctypes.data,
        )
        state.view(np.int64)[layout.length :][:3], self._rows.checksum = plan, None
        size = SUMS + with_sums * layout.pivots * (layout.columns + levels)
        step = Step(scoring_step, 8 + 2 * layout.p, None, size, rule=self.rule)
        totals = task_totals(self._rows, step, state, with_sums * levels, SUMS)
        self.total[:EDGE], self.total[SPIKE] = totals[:, :EDGE].sum(axis=0), totals[:, SPIKE].max()
        point[:], point[-2] = 0.0, 1.0
        self.set_coefficients(point)
        self._sums, self._rows.checksum = totals[0, SUMS:], None
        return self.last_sums

    def _rough_step(self) -> Array | None:
        """Set the effects' part in a step, and return the coefficients', from the normal equations.

        Return None if the columns are too nearly dependent for that.
        """
        layout, structure, p = self.layout, self._structure, self.layout.p - 2
        gram, sums = np.split(self._sums, [layout.pivots * layout.columns])
        gram, sums = (
            np.triu(gram.reshape(-1, layout.columns)[: p + 1, : p + 1]),
            sums.reshape(-1, layout.pivots),
        )
        if not (len(self._sums) and (gram.diagonal() > 1e-100).all() and (gram < 1e100).all()):
            return None
        sums[structure.firsts] = 0
        projection = Projection(structure, self._weights, 1.0, sums[:, p + 1].copy())
        squares, sums[:, p + 1 :] = np.zeros(layout.pivots), 0
        squares[: p + 1] = gram.diagonal()
        found, _ = projection.solve(sums, Goal(squares, _ROUGH**2, FLOOR**2 * squares, True))
        left = gram - cross_products(found.x, sums)[: p + 1, : p + 1]
        left += np.triu(left, 1).T
        roots = np.sqrt((1 + 1e-6) * squares - projection.explained_by_largest(sums))[:p]
        if not found.converged or (
            p and np.linalg.eigvalsh(left[:p, :p] / roots / roots[:, None])[0] < _WEAK
        ):
            return None
        coef = np.linalg.solve(left[:p, :p], left[:p, p])
        projection.sum_effects(
            np.einsum("lj,j->l", found.x[:, : p + 1], np.append(-coef, 1)), self._step
        )
        return coef

    def regress(self, response: Array) -> None:
        """Fit a response under the working weights, and leave its residuals in the step's place."""
        weights = self._weights
        rows = MemoryRows(self.given.x, Columns("y", response), Columns("weights", weights))
        projection = Projection(self._structure, weights, moderate_scale(weights))
        rows = absorb(rows, self.given.absorbed.panel, projection)
        self.last = rows, least_squares(rows, True)
        self.last[1].rows(rows, RESIDUALS, self._step)

    def _find_step(self, is_rough: bool) -> Array | float:
        """Set the step but for X times some coefficients, and return those."""
        self.last = None
        if is_rough and self._is_plain:
            if (coef := self._rough_step()) is not None:
                return coef
            self._is_plain = not len(self._sums)
        self.regress(self.eta + self._residuals)
        np.subtract(self._residuals, self._step, out=self._step)
        return 0.0

    def run(self, tol: float, max_steps: int, first: int = QR_PASS, stride: int = 1) -> Outcome:
        """Take steps of Fisher scoring from the present η, and halve any that fails to gain."""
        c, sums, expected, decrement = self.controls, self.move(0.0), math.inf, math.inf
        lag, is_suspect = _NEWTON_LAG if c.exact_hessian else _SCORING_LAG, False
        for count in range(1, max_steps + 1):
            tick()
            objective = math.inf if c.start_weight else sums.loss
            goal = lag * tol * min(sums.loss, 4 * sums.pearson) + 1e-24 * sums.size
            is_last, c.start_weight = expected <= goal, 0.0
            coef = self._find_step(not (is_last or is_suspect))
            full = sums = self.move(1.0, coef, not (is_last or is_suspect))
            ceiling = objective + 1e-13 * (objective + math.sqrt(objective * full.size))
            ceiling = objective if math.isnan(ceiling) or full.loss == math.inf else ceiling
            for halving in range(1, _MOST_HALVINGS + 1):
                if sums.loss < math.inf and sums.loss <= ceiling + 1e-15 * sums.size:
                    break
                if objective == math.inf or halving == _MOST_HALVINGS:
                    self.move(-1.0 if halving == 1 else 1.0)
                    self.last = None
                    return Outcome(loop.STALLED, count, False)
                sums, self.last = self.move(-0.5 if halving == 1 else 0.5), None
            before, decrement = decrement, full.first_moment
            if self.last and decrement <= goal and full.spike < _MOVING:
                return Outcome(DONE, count, True)
            self.last, rate = None, decrement / before if 0 < before < math.inf else 1e-2
            expected = decrement * max(rate**2 if c.exact_hessian else rate, _ROUGH**2 / 10)
            if full.spike ** (2 if c.exact_hessian else 1) > 2 * _MOVING:
                expected = math.inf
            is_suspect = count >= _EARLY and full.spike > _MOVING and rate > 0.1
            if is_suspect and sums is full and self.separated() is not None:
                return Outcome(loop.AT_BOUNDARY, count, False)
        return Outcome(loop.EXHAUSTED, max_steps, False)

    def finish(self, outcome: Outcome) -> Outcome:
        return outcome

    def separated(self) -> Array | None:
        """Return a mask of the rows that the last step has shown to be separated, or None."""
        step, is_heading = self._step, np.False_
        for end, sign in zip(ends_of(self.given, self.family), (-1, 1), strict=False):
            is_heading = is_heading | (end & (sign * step > 0))
        sizes = np.abs(step)
        longest = sizes.max()
        if longest < 1e-2 or (sizes * ~is_heading).max() > _STILL * longest:
            return None
        return sizes > _SEPARATED * longest


def _match_totals(given: AbsorbedRows, eta: Array) -> bool:
    """Start a log link's η by scaling the means to each factor's totals in turn, if that works.

    It is one sweep of iterative proportional fitting (Deming and Stephan, 1940).
    """
    assert given.y is not None
    weights, y = given.projection.weights, np.ascontiguousarray(given.y.blocks[0][0], float).ravel()
    y, means = (y, np.ones(len(y))) if weights is None else (y * weights, weights.copy())
    top = np.fmax.reduce(offset := given.offset.vector()) if given.offset else 0.0
    if given.offset:
        means *= np.exp(offset - top)
    projection, logs = given.projection, np.zeros(given.projection.structure.columns)
    for term, first in zip(projection.structure.terms, projection.structure.firsts, strict=True):
        ratios = np.where(term.counts > 0, term.sums(y) / term.sums(means), 1.0)
        logs[first : first + term.size] = np.log(ratios)
        if term is not projection.structure.terms[-1]:
            map_runs(len(y), partial(_scale_means, means, ratios, term.codes))
    if not np.isfinite(logs).all():
        return False
    projection.sum_effects(logs, eta)
    eta -= top
    return True


def _scale_means(means: Array, ratios: Array, codes: Array, run: slice) -> None:
    means[run] *= ratios.take(codes[run])


def maximise_with_effects(family: FamilyLink, rows: Rows, options: GlmOptions) -> GlmEstimate:
    """Do what `maximise_likelihood` does. The estimate's `rows` have the effects in their offset.

    Poisson's separated rows are dropped.
    """
    assert isinstance(rows, AbsorbedRows)
    if options.l2:
        raise ValueError("l2 must be 0 if effects are absorbed, since they cannot be penalised")
    (_, tol, max_iter), eta, taken = options, None, Outcome(DONE, 0, True)
    structure, ends, separated = rows.projection.structure, ends_of(rows, family), None
    drops = family.kernel == "poisson" and family.can_separate
    if drops and structure.unknowns and len(structure.order) and structure.has_few_moves:
        separated = between_components(structure.terms, ends[0])
    while True:
        if separated is not None:
            panel = drop_uninformative(rows, rows.absorbed.panel, family, separated)
            rows = AbsorbedRows.unsolved(rows, panel._replace(is_separated=True))
        null, fit = (
            NullModel(family, IRLS(rows.without_design(), family.rule())),
            _Scoring(family, rows),
        )
        null.main.controls.shape = family.shape
        response = null.check_response()
        for own in null.main, fit:
            log_unit = set_controls(family, response, own, 0.0)
        null_deviance, fit.controls.double_double = (
            null.deviance(response, null.main.controls, tol),
            0,
        )
        if eta is not None:
            fit.eta[:] = eta
        else:
            with np.errstate(all="ignore"):
                is_scaled = family.link == "log" and not family.is_proportion
                fit.controls.start_weight = not (is_scaled and _match_totals(rows, fit.eta))
        outcome = fit.run(tol, max_iter)
        if outcome.stop == loop.STALLED and outcome.steps == 1:  # The first step was not valid.
            fit.eta[:] = null.intercept[0] / fit.scales[0]
            outcome = fit.run(tol, max_iter) if null_deviance < math.inf else outcome
        taken = outcome = outcome.after(taken)
        if not (outcome.at_boundary and drops):
            break
        separated, eta = fit.separated(), fit.eta
    if family.estimates_theta:
        if outcome.converged:
            outcome = estimate_theta(fit, family.link, response.mean, tol, max_iter).after(outcome)
        family = family._replace(theta=float(fit.controls.shape))
        outcome = outcome._replace(converged=outcome.converged and family.theta != MAX_THETA)
        null.family, null.main.controls.shape = family, family.shape
        response = null.check_response()
        null_deviance = null.deviance(response, null.main.controls, tol)
    if not fit.last:
        fit.move(0.0)
        fit.regress(fit.eta.copy())
    assert fit.last
    rows = rows.with_effects_as_offset(fit.last[0].absorbed)
    final = IRLS(rows, family.rule())
    set_controls(family, response, final, 0.0)
    final.set_coefficients(np.nan_to_num(fit.last[1].coefficients(True)))
    if not (outcome.converged and rows.layout.p and final.run(tol, max_iter).converged):
        final.finish(Outcome(loop.EXHAUSTED, 0, False))
    found = to_estimate(family, final, null, response, outcome, null_deviance, log_unit)
    return found._replace(rows=rows)


def refit_with_effects(
    rows: AbsorbedRows, counts: Array, family: FamilyLink, options: GlmOptions
) -> GlmEstimate:
    """Return the estimate when each row is repeated some number of times."""
    weights = Columns("weights", counts * rows.row_weights())
    counted = MemoryRows(rows.x, rows.y, weights, rows.offset)
    panel = drop_uninformative(
        counted, rows.absorbed.panel._replace(drops_singletons=False), family
    )
    return maximise_with_effects(family, AbsorbedRows.unsolved(counted, panel), options)
