"""Quantile regression and least absolute deviations."""

import math
from functools import partial
from typing import Any, Literal

import numpy as np

from fastreg_kernels.irls.losses import check_rule

from ...data.columns import Array
from ...intake.arguments import to_rows
from ...intake.inputs import Inputs
from ...intake.keywords import takes_formula
from ...reports import summary as text
from ...rows.base import Rows
from ...solvers.irls.driver import IRLS
from ...solvers.irls.residual_fit import on_design, residual_size, start_from
from ...solvers.simplex import Vertices, band_rows
from ...solvers.solution import least_squares
from ...support.checks import to_number
from .. import refits
from ..fit import IterativeFit, Pick
from ..gaps import warn_of_gaps, warn_unconverged
from .norm_covariance import bandwidth, quantile_sandwich


class NormFit(IterativeFit):
    """The minimiser of a sum over the residuals: a quantile, LAD or ℓp fit.

    >>> import fastreg as fr
    >>> fit = fr.lad([0, 1, 2, 3, 4], [1, 3, 9, 7, 9])
    >>> fit.objective, fit.resid.round(9) + 0
    (4.0, array([0., 0., 4., 0., 0.]))
    """

    _description: str
    #: That sum, with the weights in it.
    objective: float

    def _title(self) -> str:
        return self._description

    def _measures(self, pick: Pick) -> list[str]:
        lines = [f"Objective: {text.number(self.objective, 7)} on {text.freedom(self.df_resid)}"]
        if self.df_resid and np.isnan(self.se).all():
            lines.append("No standard errors: too few rows or too many ties to estimate a density")
        return lines if self.converged else [*lines, self._progress()]


@takes_formula
def quantile(
    X: Any,
    y: Any,
    q: float = 0.5,
    *,
    intercept: bool = True,
    weights: Any = None,
    offset: Any = None,
    missing: Literal["raise", "drop"] | None = None,
) -> NormFit:
    """Minimise Σ wᵢ ρ_q(rᵢ) exactly, where ρ_q(r) is q·r above zero and (q − 1)·r below.

    The other arguments are those of `ols`, with one response. If the minimiser is not unique, the
    result is one of its corners. Standard errors come from the density at each row, as in the
    method that R's quantreg calls "nid", with an allowance for the noise in those densities.

    >>> import fastreg as fr
    >>> fr.quantile([0, 1, 2, 3, 4], [1, 3, 9, 7, 9], q=0.25).coef.round(9)
    array([1., 2.])
    """
    q = to_number("q", q, "strictly between 0 and 1", lambda x: 0 < x < 1)
    inputs = Inputs(X=X, y=y, intercept=intercept, weights=weights, offset=offset, missing=missing)
    source = to_rows(inputs, in_memory="this model")
    return fit_quantile(source, q, 1, f"Quantile {q:g} regression")


@takes_formula
def lad(
    X: Any,
    y: Any,
    *,
    intercept: bool = True,
    weights: Any = None,
    offset: Any = None,
    missing: Literal["raise", "drop"] | None = None,
) -> NormFit:
    """Minimise Σ wᵢ |rᵢ| exactly. This is `quantile` at the median, with twice its `objective`.

    >>> import fastreg as fr
    >>> fr.lad([0, 1, 2, 3, 4], [1, 3, 9, 7, 9]).objective
    4.0
    """
    inputs = Inputs(X=X, y=y, intercept=intercept, weights=weights, offset=offset, missing=missing)
    source = to_rows(inputs, in_memory="this model")
    return fit_quantile(source, 0.5, 2, "Least absolute deviations")


def fit_quantile(source: Rows, q: float, multiple: int, description: str) -> NormFit:
    plain = least_squares(source)
    blurred = start_from(source, plain, check_rule)
    vertices = Vertices(source, plain, blurred.controls.least_scale)
    steps = 0

    def solve(share: float) -> tuple[Array, bool]:
        nonlocal steps
        if vertices.merges:
            steps += _approach(blurred, share, vertices)
        r, rounds, confirmed = vertices.solve(share, blurred.pairs, blurred.buffer)
        steps += rounds
        return r, confirmed

    r, converged = solve(q)
    solution, n_iter = on_design(plain, vertices.pairs, 1.0), steps
    total = float(np.einsum("i,i", vertices.weights, np.maximum(q * r, (q - 1) * r)))
    width = bandwidth(q, plain.n_obs)
    spread = solve(q - width)[0]
    spread -= solve(q + width)[0]
    sizes = np.abs(spread)
    spread[sizes <= 1e-8 * sizes.mean() + 10 * vertices.rounding] = 0
    units = plain.residual_scales[0], plain.response_scales[0]
    fit = NormFit(
        source,
        solution,
        quantile_sandwich(vertices, q, spread),
        _refit=partial(_refit, q),
        _description=description,
        objective=float(multiple * total / units[0] * (units[1] / units[0])),
        converged=converged,
        n_iter=n_iter,
    )
    warn_of_gaps(fit, source)
    if not converged:
        warn_unconverged(n_iter)
    return fit


def _refit(q: float, fit: NormFit, counts: Array) -> Array:
    source = refits.counted(fit, counts)
    plain = least_squares(source)
    blurred = start_from(source, plain, check_rule)
    vertices = Vertices(source, plain, blurred.controls.least_scale)
    start = np.nan_to_num(fit._solution.coefficients(flat=True))
    blurred.set_coefficients(np.where(plain.kept, start, 0.0))
    if vertices.merges:
        _approach(blurred, q, vertices)
    done = vertices.solve(q, blurred.pairs, blurred.buffer)[2]
    return refits.converged(on_design(plain, vertices.pairs, math.nan).coefficients(), done)


def _approach(fit: IRLS, q: float, vertices: Vertices) -> int:
    """Blur less and less, until about a band of rows lies in the blur. Returns the steps taken.

    The blur that suited one quantile is kept for its neighbours.
    """
    c, steps, tail = fit.controls, 0, min(q, 1 - q)
    root = vertices.roots.sum() / c.n_obs
    share = min(0.5 * band_rows(fit.layout.p) / c.n_obs, 0.1)
    c.quantile, c.refactor_above, neighbour = q, 1e-3, bool(c.scale)
    if not neighbour:
        if abs(q - 0.5) > 0.3 and fit.layout.intercept:  # Far out in a tail, steps would be short.
            r = vertices.residuals(fit.pairs)[vertices.roots > 0]
            r = r[:: 1 + int(len(r) * tail / 100)]
            fit.pairs[0] += np.partition(r, place := int(q * len(r)))[place]
        c.scale = 0.2 * residual_size(fit, max(share, tail)) / root
    for _ in range(40):
        c.best_rank = 0
        taken = fit.run(0.03 * share**2, 30).steps
        steps += taken
        if neighbour and taken < 6:
            break
        wanted = residual_size(fit, share) / root
        if c.scale < 2 * wanted:
            break
        c.scale = max(wanted, c.scale / 40)
    return steps
