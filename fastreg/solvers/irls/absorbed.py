"""Maximum likelihood for a generalised linear model with absorbed effects.

The steps of `scoring` find the effects. The usual loop then takes over, on the columns less their
effects under the final weights.
"""

import math
from functools import partial
from typing import Any

import numpy as np

from fastreg_kernels.irls import loop
from fastreg_kernels.linear.factor import DONE

from ...data.columns import Array, Columns
from ...rows.absorbed.rows import AbsorbedRows
from ...rows.absorbed.separation import between_components, drop_uninformative, ends_of
from ...rows.base import Rows
from ...rows.memory import MemoryRows
from ...support.jobs import map_runs
from .driver import IRLS, Outcome
from .family import FamilyLink
from .glm import GlmEstimate, GlmOptions, set_controls, to_estimate
from .null_model import NullModel
from .scoring import MemoryScoring, Scoring, without_rows
from .theta import estimate_theta


def _match_totals(given: AbsorbedRows, eta: Array) -> bool:
    """Start a log link's η by scaling the means to each factor's totals in turn, if that works.

    It is one sweep of iterative proportional fitting (Deming and Stephan, 1940).
    """
    assert given.y is not None
    weights, y = given.projection.weights, np.ascontiguousarray(given.y.array, float).ravel()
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


def _start(family: FamilyLink, rows: Any, eta: Any) -> Scoring:
    """Return a fit at an earlier one's `eta`, or else at a first guess."""
    if rows.costs.fetch:
        from .chunked_scoring import ChunkedScoring

        fit: Scoring = ChunkedScoring(family, rows)
    else:
        fit = MemoryScoring(family, rows)
        if eta is None and family.link == "log" and not family.is_proportion:
            with np.errstate(all="ignore"):
                if _match_totals(rows, fit.eta):
                    return fit
    if eta is None:
        fit.controls.start_weight = 1
    else:
        fit.start_at(eta)
    return fit


def maximise_with_effects(family: FamilyLink, rows: Rows, options: GlmOptions) -> GlmEstimate:
    """Do what `maximise_likelihood` does. The estimate's `rows` have the effects in their offset.

    Poisson's separated rows are dropped.
    """
    if options.l2:
        raise ValueError("l2 must be 0 if effects are absorbed, since they cannot be penalised")
    (_, tol, max_iter), eta, taken = options, None, Outcome(DONE, 0, True)
    structure = rows.absorbed.projection.structure
    drops = family.kernel == "poisson" and family.can_separate
    if drops and structure.unknowns and len(structure.order) and structure.has_few_moves:
        assert isinstance(rows, AbsorbedRows)
        separated = between_components(structure.terms, ends_of(rows, family)[0])
        rows = rows if separated is None else without_rows(rows, family, separated)
    while True:
        null = NullModel(family, IRLS(rows.without_design(), family.rule()))
        null.main.controls.shape = family.shape
        response, fit = null.check_response(), _start(family, rows, eta)
        for own in null.main, fit:
            log_unit = set_controls(family, response, own, 0.0)
        null_deviance = null.deviance(response, null.main.controls, tol)
        fit.controls.double_double = 0
        outcome = fit.run(tol, max_iter)
        if outcome.stop == loop.STALLED and outcome.steps == 1:  # The first step was not valid.
            fit.start_at(null.intercept[0] / fit.scales[0])
            outcome = fit.run(tol, max_iter) if null_deviance < math.inf else outcome
        taken = outcome = outcome.after(taken)
        if not (outcome.at_boundary and drops):
            break
        rows, eta = fit.without_separated(), fit.eta
    if family.estimates_theta and outcome.converged:
        outcome = estimate_theta(fit, family.link, response.mean, tol, max_iter).after(outcome)
        null.main.controls.shape = fit.controls.shape
        response = null.check_response()
        null_deviance = null.deviance(response, null.main.controls, tol)
    if not fit.last:
        fit.move(0.0)
        fit.regress(0.0)
    assert fit.last
    rows = fit.final_rows()
    final = IRLS(rows, family.rule())
    set_controls(family, response, final, 0.0)
    final.controls.shape = fit.controls.shape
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
