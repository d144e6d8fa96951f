"""Quantile regression (Koenker and Bassett, 1978): a smoothed fit, and then the simplex method."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fastreg_kernels.irls.losses import check_rule

from ...data.columns import Array
from ...rows.base import Rows
from ..refits import converged
from ..simplex import Vertices, band_rows
from ..solution import Solution, least_squares
from .driver import IRLS
from .norm_covariance import NormCovariance, bandwidth, quantile_sandwich
from .residual_fit import residual_quantile, start_from
from .solution import ReweightedSolution, on_design


class NormEstimate(NamedTuple):
    """The minimiser of a sum over the residuals."""

    #: The coefficients, with least squares' R.
    solution: ReweightedSolution
    #: None if the solution's own variance gives the covariance.
    covariance: NormCovariance | None
    #: That sum, in the caller's units.
    objective: float
    converged: bool
    n_iter: int


class _QuantileSearch:
    """Solves one design for one quantile after another."""

    def __init__(self, rows: Rows, plain: Solution) -> None:
        self.plain = plain
        self.smoothed = start_from(rows, self.plain, check_rule)
        self.vertices = Vertices(rows, self.plain, self.smoothed.controls.least_scale)
        #: The steps of both methods so far.
        self.steps = 0

    def solve(self, q: float) -> tuple[Array, bool]:
        """Return the residuals at the optimum for q, and whether that optimum was confirmed."""
        smoothed, vertices = self.smoothed, self.vertices
        if vertices.merges:
            self.steps += _approach(smoothed, q, vertices)
        residuals, rounds, confirmed = vertices.solve(q, smoothed.coef_dd, smoothed.buffer)
        self.steps += rounds
        return residuals, confirmed


def minimise_check_loss(
    rows: Rows, quantiles: Sequence[float], multiple: int = 1
) -> list[NormEstimate]:
    """Return for each q the exact minimiser of `multiple` times Σ w ρ_q(r), with its covariance.

    Every search starts from the one least-squares fit, so that where a minimiser is not unique,
    the corner that is found does not depend on the other quantiles.
    """
    plain = least_squares(rows)
    return [_estimate(_QuantileSearch(rows, plain), q, multiple) for q in quantiles]


def _estimate(search: _QuantileSearch, q: float, multiple: int) -> NormEstimate:
    plain, vertices = search.plain, search.vertices
    r, confirmed = search.solve(q)
    solution, n_iter = on_design(plain, vertices.coef_dd, 1.0), search.steps
    total = float(np.einsum("i,i", vertices.weights, np.maximum(q * r, (q - 1) * r)))
    width = bandwidth(q, plain.n_obs)
    spread = search.solve(q - width)[0]
    spread -= search.solve(q + width)[0]
    sizes = np.abs(spread)
    spread[sizes <= 1e-8 * sizes.mean() + 10 * vertices.rounding] = 0
    units = plain.residual_scales[0], plain.response_scales[0]
    objective = float(multiple * total / units[0] * (units[1] / units[0]))
    return NormEstimate(
        solution, quantile_sandwich(vertices, q, spread), objective, confirmed, n_iter
    )


def refit_quantiles(rows: Rows, quantiles: Sequence[float], whole: Solution) -> Array:
    """Return the coefficients for the same rows under other weights, from the `whole` fit's."""
    plain, starts = least_squares(rows), np.nan_to_num(whole.coefficients())
    pairs = zip(quantiles, starts, strict=True)
    return np.concatenate([_refit(_QuantileSearch(rows, plain), q, start) for q, start in pairs])


def _refit(search: _QuantileSearch, q: float, start: Array) -> Array:
    search.smoothed.set_coefficients(np.where(search.plain.kept, start, 0.0))
    done = search.solve(q)[1]
    return converged(on_design(search.plain, search.vertices.coef_dd).coefficients(), done)


def _approach(fit: IRLS, q: float, vertices: Vertices) -> int:
    """Minimise ever less smoothed losses, and return the steps taken.

    It stops when the smoothing spans about the band of rows that the simplex method keeps apart.
    The width that suited one quantile is kept for its neighbours.
    """
    c, steps, tail = fit.controls, 0, min(q, 1 - q)
    root = vertices.roots.sum() / c.n_obs
    share = min(0.5 * band_rows(fit.layout.p) / c.n_obs, 0.1)
    c.quantile, c.refactor_above, neighbour = q, 1e-3, bool(c.scale)
    if not neighbour:
        if abs(q - 0.5) > 0.3 and fit.layout.intercept:  # Far out in a tail, steps would be short.
            r = vertices.residuals(fit.coef_dd)[vertices.roots > 0]
            r = r[:: 1 + int(len(r) * tail / 100)]
            fit.coef_dd[0] += np.partition(r, place := int(q * len(r)))[place]
        c.scale = 0.2 * residual_quantile(fit, max(share, tail)) / root
    for _ in range(40):
        c.best_rank = 0
        taken = fit.run(0.03 * share**2, 30).steps
        steps += taken
        if neighbour and taken < 6:
            break
        wanted = residual_quantile(fit, share) / root
        if c.scale < 2 * wanted:
            break
        c.scale = max(wanted, c.scale / 40)
    return steps
