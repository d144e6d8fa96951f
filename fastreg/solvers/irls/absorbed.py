"""Maximum likelihood for a generalised linear model with absorbed effects.

The effects are too many for the state of the usual loop, so η is kept for each row instead. Each
step of Fisher scoring is least squares of the working residuals with the effects absorbed (Correia,
Guimarães and Zylkin, 2020). A step need only be accurate beside its own length, until the last. The
usual loop then takes over, on the columns less their effects under the final weights.

Under separation the steps settle on a direction that moves some rows toward the end of their range
and leaves all others still. That proves the separation, and names its rows.
"""

import math

import numpy as np

from fastreg_kernels.absorbed.scoring import scoring_step
from fastreg_kernels.engine.layout import PANEL, round_up
from fastreg_kernels.irls import loop, steps
from fastreg_kernels.irls.state import SUMS, Sums
from fastreg_kernels.linear.factor import DONE, GRADIENT, QR_PASS
from fastreg_kernels.linear.rows import RESIDUALS
from fastreg_kernels.linear.solver import ALIAS, FINAL

from ...data.columns import Array, Columns
from ...rows.absorbed.effects import AIM, Panel
from ...rows.absorbed.projection import Projection
from ...rows.absorbed.rows import AbsorbedRows, absorb, moderate_scale
from ...rows.absorbed.separation import drop_uninformative, ends_of
from ...rows.absorbed.tasks import in_runs, tick
from ...rows.base import Rows
from ...rows.memory import MemoryRows
from ...rows.step import Step
from ..absorbed import solve_absorbed
from ..solution import Solution
from .driver import IRLS, Outcome
from .family import FamilyLink
from .glm import GlmEstimate, GlmOptions, set_controls, to_estimate
from .null_model import NullModel
from .theta import MAX_THETA, estimate_theta

#: The error in a step before the last, as a share of its length.
_ROUGH = 3e-3
#: The last step's decrement may be this many times the tolerance, under Newton's method or not.
_NEWTON_LAG, _SCORING_LAG = 1e4, 1e1
#: A fit has not converged while a step changes some η by this share.
_MOVING = 1e-4
#: Beside the longest move in a separating direction, the others' are under the first share, and the
#: rows that are dropped have over the second. It is not looked for in the first steps.
_STILL, _SEPARATED, _EARLY = 1e-7, 1e-3, 6
_MOST_HALVINGS = 40


class _Scoring(IRLS):
    """A fit whose design is η and a step in it, and whose runs include the effects."""

    def __init__(self, family: FamilyLink, given: AbsorbedRows) -> None:
        n, weights = given.x.rows, given.plain().weights
        self._planes = np.zeros((4, round_up(n, PANEL)))
        #: Without the offset; then the working weights and residuals, and the last step.
        self.eta, self._weights, self._residuals, self._step = self._planes[:, :n]
        x = Columns.from_blocks("X", n, [(self.eta, 1), (self._step, 1)])
        if given.drop and weights:
            weights = Columns("weights", np.nan_to_num(weights.vector()))
        super().__init__(MemoryRows(x, given.y, weights, given.offset), family.rule())
        self.family, self.given = family, given
        self.panel: Panel = given.absorbed.panel
        self._structure = given.projection.structure
        self._pass = Step(scoring_step, 8, steps.merge_sums, SUMS, rule=self.rule)
        #: The last step's least squares, which has the coefficients if that was not rough.
        self.last: tuple[AbsorbedRows, Solution] | None = None

    def move(self, length: float) -> Sums:
        """Add a multiple of the step to η, and renew the working weights and residuals."""
        layout, state = self.layout, self.state
        self.set_coefficients(np.array([1.0, length]))
        loop.prepare(layout, state, GRADIENT)
        places = self._planes.ctypes.data, self._planes.strides[0]
        state.view(np.int64)[[layout.rss, layout.moved]] = places
        self.rows.checksum = None  # type: ignore[attr-defined]
        self.reduce(self._pass, self.total[:SUMS])
        self.set_coefficients(np.array([1.0, 0.0]))
        self.rows.checksum = None  # type: ignore[attr-defined]
        return self.last_sums

    def regress(self, response: Array, aim: float, is_rough: bool) -> None:
        """Fit a response under the working weights, and leave its residuals in the step's place."""
        self.last, weights = None, self._weights
        rows = MemoryRows(self.given.x, Columns("y", response), Columns("weights", weights))
        scale = moderate_scale(weights)
        projection = Projection(self._structure, weights, scale)
        rows = absorb(rows, self.panel, projection, aim, is_rough)
        solution = Solution(rows.layout, solve_absorbed(rows, ALIAS | FINAL, is_rough))
        solution.rows(rows, RESIDUALS, self._step)
        self.last = None if is_rough else (rows, solution)

    def _find_step(self, aim: float, is_rough: bool) -> None:
        residuals, step = self._residuals, self._step
        self.regress(residuals if is_rough else self.eta + residuals, aim, is_rough)
        in_runs(len(step), lambda a, b: np.subtract(residuals[a:b], step[a:b], out=step[a:b]))

    def run(self, tol: float, max_steps: int, first: int = QR_PASS, stride: int = 1) -> Outcome:
        """Take steps of Fisher scoring from the present η, and halve any that fails to gain."""
        c, sums, expected, decrement = self.controls, self.move(0.0), math.inf, math.inf
        lag, is_suspect = _NEWTON_LAG if c.exact_hessian else _SCORING_LAG, False
        for count in range(1, max_steps + 1):
            tick()
            objective = math.inf if c.start_weight else sums.loss
            goal = lag * tol * min(sums.loss, 4 * sums.pearson) + 1e-24 * sums.size
            is_last, c.start_weight = expected <= goal, 0.0
            self._find_step(AIM if is_last or is_suspect else _ROUGH, not is_last)
            full = sums = self.move(1.0)
            ceiling = objective + 1e-13 * (objective + math.sqrt(objective * full.size))
            ceiling = objective if math.isnan(ceiling) or full.loss == math.inf else ceiling
            for halving in range(1, _MOST_HALVINGS + 1):
                if sums.loss < math.inf and sums.loss <= ceiling + 1e-15 * sums.size:
                    break
                if objective == math.inf or halving == _MOST_HALVINGS:
                    self.move(-(0.5 ** (halving - 1)))
                    self.last = None
                    return Outcome(loop.STALLED, count, False)
                sums, self.last = self.move(-(0.5**halving)), None
            before, decrement = decrement, full.first_moment
            if self.last and decrement <= goal and full.spike < _MOVING:
                return Outcome(DONE, count, True)
            self.last, rate = None, decrement / before if 0 < before < math.inf else 1e-2
            expected = decrement * max(rate**2 if c.exact_hessian else rate, _ROUGH**2)
            if full.spike > _MOVING and decrement <= goal:
                expected = math.inf
            is_suspect = count >= _EARLY and full.spike > _MOVING and rate > 0.1
            if is_suspect and self.separated() is not None:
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
    if given.offset:
        offset = given.offset.vector()
        eta -= (top := np.fmax.reduce(offset))
        means *= np.exp(offset - top)
    for term in given.projection.structure.terms:
        ratios = np.where(term.counts() > 0, term.sums(y) / term.sums(means), 1.0)
        if not np.isfinite(logs := np.log(ratios)).all():
            eta[:] = 0
            return False

        def scale(
            a: int, b: int, codes: Array = term.codes, by: Array = np.c_[ratios, logs]
        ) -> None:
            own = by.take(codes[a:b], axis=0)
            means[a:b] *= own[:, 0]
            eta[a:b] += own[:, 1]

        in_runs(len(eta), scale)
    return True


def maximise_with_effects(family: FamilyLink, rows: Rows, options: GlmOptions) -> GlmEstimate:
    """Do what `maximise_likelihood` does. The estimate's `rows` have the effects in their offset.

    Poisson's separated rows are dropped.
    """
    assert isinstance(rows, AbsorbedRows)
    if options.l2:
        raise ValueError("l2 must be 0 if effects are absorbed, since they cannot be penalised")
    (_, tol, max_iter), eta, taken = options, None, Outcome(DONE, 0, True)
    while True:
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
        if not (outcome.at_boundary and family.kernel == "poisson"):
            break
        panel = drop_uninformative(rows, rows.absorbed.panel, family, fit.separated())
        rows, eta = AbsorbedRows.unsolved(rows, panel._replace(is_separated=True)), fit.eta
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
        fit.regress(fit.eta, AIM, False)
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
