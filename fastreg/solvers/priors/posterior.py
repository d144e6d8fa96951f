"""The posterior of a linear predictor's coefficients under independent normal priors.

A prior is one more row for each coefficient, which is merged into R (Theil and Goldberger, 1961).
So it identifies columns that the data alone would leave aliased.
"""

import math
from typing import NamedTuple

import numpy as np

from fastreg_kernels.engine.layout import USED
from fastreg_kernels.irls import state as s
from fastreg_kernels.irls.loop import EXHAUSTED
from fastreg_kernels.linear.factor import move

from ...data.columns import Array
from ...rows.base import Rows
from ..irls.driver import IRLS, Outcome
from ..irls.family import FamilyLink
from ..irls.glm import set_controls, tolerance_for
from ..irls.null_model import NullModel
from ..irls.search import search
from ..irls.solution import ReweightedSolution
from ..solution import Solution, least_squares
from ..state import StateParts
from .mixture import Mixture, integrate_sigma

#: The square of a larger entry in a prior's row could overflow.
_LARGEST = 1e140
#: Residuals that are under this share of y are only its rounding.
_ROUNDING = 2.0**-50
_MAX_STEPS = 200


class Prior(NamedTuple):
    """Each coefficient's mean and standard deviation, which is infinite if the prior is flat."""

    mean: Array
    sd: Array

    @property
    def is_proper(self) -> Array:
        return self.sd < math.inf

    def roots(self, solution: Solution, sigma: float) -> Array:
        """Return the diagonal of `rows`, or raise if their squares could overflow."""
        with np.errstate(over="ignore"):
            roots = sigma / solution.response_scales.item(0) * (solution.column_scales / self.sd)
        if np.count_nonzero(roots < _LARGEST) < len(roots):
            raise ValueError(
                "prior has a standard deviation that is too small for the data's units"
            )
        return roots

    def rows(self, solution: Solution, sigma: float) -> Array:
        """Return the triangle of rows for a solution's scaled and shifted columns.

        They carry the prior if the data's weighted rows have errors of size `sigma`.
        """
        roots = self.roots(solution, sigma)
        rows = np.zeros((len(roots), len(roots)))
        rows.ravel()[:: len(roots) + 1] = roots
        if solution.has_intercept and roots[0]:
            rows[0, 1:] = -roots[0] * solution.shifts[1:]
        return rows


class Posterior(NamedTuple):
    """A posterior that is normal, is taken to be so at its mode, or is a `mixture` of normals."""

    solution: ReweightedSolution
    #: The errors' standard deviation, given or as √E(σ²), or None for a family that has none.
    sigma: float | None
    mixture: Mixture | None = None
    outcome: Outcome = Outcome(0, 0, True)


def _merge(prior_rows: Array, factor: Array) -> None:
    """Merge a prior's rows into [R, Qᵀy]. They go on top, since they may be far the heavier."""
    from scipy.linalg.lapack import dtpqrt

    p, width = factor.shape
    top = np.zeros((width, width), order="F")
    top[:p, :p] = prior_rows
    factor[:] = dtpqrt(p, min(width, 8), top, factor, overwrite_a=True)[0][:p]


def gaussian_posterior(rows: Rows, prior: Prior, sigma: float | None) -> Posterior:
    """Return the posterior from one least-squares fit. Without `sigma`, that is integrated out."""
    plain = least_squares(rows)
    if sigma is None and math.sqrt(plain.rss[0]) <= _ROUNDING * plain.response_lengths[0]:
        raise ValueError(
            "least squares fits y exactly, so sigma has no posterior distribution; give sigma"
        )
    layout, p, unit = plain.layout, plain.layout.p, float(plain.residual_scales[0])
    scaled = math.sqrt(plain.variance[0]) if sigma is None else sigma * unit
    if not 1 / _LARGEST < scaled < _LARGEST:
        raise ValueError(f"sigma is too large or too small for the units of y: it is {sigma}")
    solution = ReweightedSolution(layout, plain.state.copy(), scaled**2, known_variance=True)
    state, data = solution.state, plain.factor * plain.kept[:, None]
    if layout.intercept and scaled / plain.response_scales.item() / prior.sd.item(0) > abs(
        data.item(0)
    ):
        # The intercept's prior outweighs the data, so the best centre for the columns is zero.
        data[0, 1:p] += data[0, 0] * plain.shifts[1:]
        solution.shifts[:] = 0
    prior_rows = prior.rows(solution, scaled)

    # The unknowns are measured from the prior's mean, which a tight prior then keeps to the bit.
    is_proper = prior.is_proper
    origin = np.where(is_proper, prior.mean, 0) / plain.column_scales * plain.response_scales
    shifted = origin.copy()
    if layout.intercept:
        level = plain.response_shifts[0] - solution.shifts[1:] @ origin[1:]
        origin[0] = origin[0] if is_proper[0] else level
        shifted[0] = origin[0] - level
    data[:, p] -= data[:, :p] @ shifted
    if np.count_nonzero(is_proper):
        solution.factor[:] = data
        _merge(prior_rows, solution.factor)
        own = StateParts(layout, state)
        own.inverse_pivots[:], own.counts[USED] = 0, plain.n_obs + p  # The prior's rows count too.
        own.solve()
        own.counts[USED], own.corrections[:] = plain.n_obs, 0
        own.coef_dd[..., 0], own.coef_dd[..., 1] = origin, 0
        move(layout, state, 0, solution.factor[:, p] * solution.kept)
    if sigma is not None:
        return Posterior(solution, sigma)

    kept = solution.kept
    whiten, effects = solution.inverse(shifted=True)[:, kept], solution.factor[kept, p]
    proper = (prior_rows @ whiten)[is_proper] / scaled
    misfits = np.append(data[:, p] - data[:, :p] @ (whiten @ effects), proper @ effects * scaled)
    squares = plain.df_resid + (np.sum((misfits / scaled) ** 2) if len(proper) else 0)
    mixture, step = integrate_sigma(
        proper * scaled, -proper @ effects, squares, plain.n_obs - solution.rank, kept, scaled
    )
    move(layout, state, 0, step)
    return Posterior(solution, mixture.sigma / unit, mixture)


def posterior_mode(family: FamilyLink, rows: Rows, prior: Prior) -> Posterior:
    """Return the mode, with the R of the information plus the prior's precision."""
    fit = IRLS(rows, family.rule())
    rows.draw_sample()
    is_anchored = prior.is_proper[0] or not rows.intercept
    null, tol = NullModel(family, fit), tolerance_for(rows, 1e-18)
    response = null.check_response(allows_one_class=is_anchored)
    unit = math.exp(set_controls(family, response, fit, 0.0))
    layout, fit.controls.has_prior = fit.layout, True
    vectors = fit.state[s.vector_at(layout, s.PRIOR_MEAN) :][: 2 * layout.p].reshape(2, -1)
    with np.errstate(over="ignore"):
        vectors[:] = prior.mean, math.sqrt(unit) / prior.sd
    outcome = search(fit, 0.0, math.inf, None, tol, _MAX_STEPS)
    prior.roots(Solution(layout, fit.state), math.sqrt(unit))  # Only now are the scales known.
    # Separated data are fitted better than by a constant. Otherwise the prior is the cause.
    is_doubtful = not outcome.converged and prior.mean.any()
    if is_doubtful and not fit.controls.objective < null.deviance(response, fit.controls, tol):
        outcome = _from_prior_mean(fit, prior, tol).after(outcome)
    outcome = fit.finish(outcome)
    rows.release()
    solution = ReweightedSolution(layout, fit.finished_state(), unit, family.rule, True)
    return Posterior(solution, None, None, outcome)


def _from_prior_mean(fit: IRLS, prior: Prior, tol: float) -> Outcome:
    """Search again for a mode that the prior holds far from the data. Keep the better of the two.

    The objective may then start so high that its later falls look like those of separation. So the
    search is renewed for as long as it gains.
    """
    c, before, least = fit.controls, fit.state.copy(), fit.controls.objective
    start, solution = np.where(prior.is_proper, prior.mean, 0), Solution(fit.layout, fit.state)
    if solution.has_intercept and not prior.is_proper[0]:
        start[0] = -(solution.shifts / solution.column_scales) @ start
    fit.set_coefficients(start)
    c.start_weight, outcome = 0, Outcome(EXHAUSTED, 0, False)
    while True:
        c.first_objective = c.best_rank = 0
        outcome = fit.run(tol, _MAX_STEPS).after(outcome)
        if outcome.converged:
            return outcome
        if not c.objective < c.first_objective / 2:
            break
    if not c.objective < least:
        fit.state[:] = before
    return outcome._replace(stop=EXHAUSTED)
