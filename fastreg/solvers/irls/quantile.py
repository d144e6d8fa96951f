"""Quantile regression (Koenker and Bassett, 1978): a smoothed fit, and then the simplex method."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fastreg_kernels.engine.layout import STEPS, UNREFINED
from fastreg_kernels.irls.losses import check_rule
from fastreg_kernels.linear.factor import GRADIENT, QR_PASS, move
from fastreg_kernels.quantile.simplex import whiten_gradient

from ...data.columns import Array
from ...rows.base import Rows
from ...rows.schedule import repays_threads
from ...support.jobs import map_items, map_runs
from ..refits import converged
from ..simplex.flat import flat_optimum
from ..simplex.quantile import Vertex, Vertices
from ..solution import Solution, least_squares
from ..state import StateParts
from .driver import IRLS
from .norm_covariance import NormCovariance, bandwidth, quantile_sandwich
from .residual_fit import residual_quantile, start_from
from .solution import ReweightedSolution, on_design

#: The first fit is to one row in this many, if that leaves this many in the tail for each column.
_MOST_SAVING, _TAIL_ROWS_EACH = 32, 100
#: A sample that saves less is not worth copying.
_LEAST_SAVING = 4
#: Smoothed fits crawl where a few rows of vast leverage act as constraints. They stop after this.
_MOST_STEPS = 12
#: A lower quantile is solved as this one, lest its powers underflow. The minimiser is the same at
#: all quantiles that leave no row under the plane.
_LEAST_QUANTILE = 1e-100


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


class _Smoothing(NamedTuple):
    """How near a smoothed fit must come to the optimum. Distances are shares of the rows."""

    #: The share whose residuals are within the smoothing's width.
    share: float
    #: The longest Newton step that ends near enough.
    last_step: float


class _QuantileSearch:
    """Solves one design for a quantile and its two neighbours."""

    def __init__(self, rows: Rows, plain: Solution, q: float) -> None:
        self.plain, self.q = plain, max(q, _LEAST_QUANTILE)
        self.smoothed = start_from(rows, self.plain, check_rule)
        self.vertices = Vertices(rows, self.plain, self.smoothed.controls.least_scale)
        # Both are as large as their bias and their noise allow, if the band is to hold the optimum.
        n, p, tail = plain.n_obs, plain.layout.p, min(self.q, 1 - self.q)
        band = 0.5 * self.vertices.band_rows / n
        allowed = min(0.6 * math.sqrt(band * tail), band**2 * n / (6 * p))
        last_step = min(max(0.8 * allowed, 0.15 * band), 0.06 * tail)
        self._smoothing = _Smoothing(min(max(band, allowed), 0.1), last_step)
        self._is_flat = False

    def solve(self) -> Vertex:
        """Return the optimum, from where the smoothed fit now is."""
        fit, steps = self.smoothed, 0
        if self.vertices.has_far_rows:
            if flat := flat_optimum(self.vertices, self.q):
                self._is_flat = True
                return flat
            steps = self._fit_sample()
            steps += self._approach(fit, self.q, QR_PASS)
        found = self.vertices.solve(self.q, fit.coef_dd)
        return found._replace(steps=steps + found.steps)

    def spread(self, optimum: Vertex, width: float) -> Array:
        """Return the gap between the fits at q ± width for each row, after `solve`."""
        vertices = self.vertices

        def solve(change: float) -> Array:
            q = min(self.q + change, math.nextafter(1, 0))
            if self._is_flat:  # There is no smoothed fit to start from.
                return _QuantileSearch(vertices.rows, self.plain, q).solve().residuals
            if not vertices.has_far_rows:
                return vertices.solve(q, optimum.coef_dd, optimum.residuals).residuals
            return vertices.solve(q, self._neighbour(optimum.coef_dd, change)).residuals

        is_large = repays_threads(len(vertices.roots) * self.plain.layout.p // 6)  # Much is Python.
        lower, upper = map_items(solve, (-width, width), is_large)
        return np.subtract(lower, upper, out=lower)

    def _neighbour(self, optimum: Array, change: float) -> Array:
        """Return coefficients near the optimum for q + `change`."""
        fit = IRLS(self.smoothed.rows, check_rule, self.smoothed.finished_state())
        layout, state = fit.layout, fit.state
        if fit.controls.steps >= _MOST_STEPS:  # The simplex method will do better by itself.
            return optimum
        if not layout.intercept or abs(change) > self._smoothing.last_step:
            self._approach(fit, self.q + change, GRADIENT)
            return fit.coef_dd
        # Newton's step needs no pass, as the gradient is now a multiple of the columns' sums.
        first, gradient = self.plain.factor[0, : layout.p], np.zeros((layout.p, 2))
        sums = first[0] * (first + self.plain.shifts * first[0])
        gradient[:, 0] = change * fit.controls.scale * sums
        state[layout.gradient :][: gradient.size] = gradient.ravel()
        fit.coef_dd[:], step = optimum, np.empty(layout.p)
        whiten_gradient(layout, state, step)
        move(layout, state, 0, step)
        return fit.coef_dd

    def _fit_sample(self) -> int:
        """Give the smoothed fit its start and its width from a sample, if that pays."""
        fit, vertices = self.smoothed, self.vertices
        in_tail = self.plain.n_obs * min(self.q, 1 - self.q)
        stride = min(int(in_tail / (_TAIL_ROWS_EACH * fit.layout.p)), _MOST_SAVING)
        # A sample would miss a row that has much of some direction to itself.
        stride = int(stride / max(3 * stride * vertices.greatest_leverage, 1))
        if stride < _LEAST_SAVING or vertices.coordinates.is_sparse:
            return 0
        # One row is taken from each run of rows, at places that follow no period.
        picks = np.arange(0, fit.rows.x.rows - stride, stride)
        picks += (picks * (math.sqrt(5) / 2) % stride).astype(np.intp)
        if len(picks := picks[vertices.roots[picks] > 0]) < _TAIL_ROWS_EACH:
            return 0
        sample = IRLS(fit.rows.subset(picks), check_rule, fit.finished_state())
        sample.controls.n_obs = len(picks)
        steps = self._approach(sample, self.q, QR_PASS)
        fit.coef_dd[:], fit.controls.scale = sample.coef_dd, sample.controls.scale
        return steps

    def _approach(self, fit: IRLS, q: float, first: int) -> int:
        """Minimise ever less smoothed losses, from that kind of pass, and return the steps taken.

        A width that suited a sample or a neighbouring quantile is kept.
        """
        c, steps, tail, root = fit.controls, 0, min(q, 1 - q), self.vertices.mean_root
        share, last_step = self._smoothing
        c.quantile, c.refactor_above, c.skip_final_qr, has_width = q, 1e-2, 1, bool(c.scale)
        if not has_width:
            if tail < 0.2 and fit.layout.intercept:  # Far out in a tail, steps would be short.
                current = Solution(fit.layout, fit.state)
                values = current.per_row(fit.rows, "residuals", "sqrt_weights")
                r = values.responses[0, values.sqrt_weights > 0] * fit.scales[0]
                r = r[:: 1 + int(len(r) * tail / 100)]
                fit.coef_dd[0] += np.partition(r, place := int(q * len(r)))[place]
            c.scale = 0.2 * residual_quantile(fit, max(share, tail)) / root
        # For errors of the usual shapes, that step's decrement is this share of the objective.
        tol = last_step**2 / tail**1.4
        for _ in range(40):
            c.best_rank = 0
            taken = fit.run(tol, _MOST_STEPS, QR_PASS if steps else first).steps
            steps += taken
            if has_width and taken < 6:
                break
            wanted = residual_quantile(fit, share) / root
            if c.scale < 2 * wanted:
                break
            c.scale = max(wanted, c.scale / 40)
        return steps


def minimise_check_loss(
    rows: Rows, quantiles: Sequence[float], multiple: int = 1
) -> list[NormEstimate]:
    """Return for each q the exact minimiser of `multiple` times Σ w ρ_q(r), with its covariance.

    Every search starts from the one least-squares fit, so that where a minimiser is not unique,
    the corner that is found does not depend on the other quantiles.
    """
    plain = least_squares(rows)
    return [_estimate(_QuantileSearch(rows, plain, q), q, multiple) for q in quantiles]


def _estimate(search: _QuantileSearch, q: float, multiple: int) -> NormEstimate:
    plain, vertices = search.plain, search.vertices
    coef_dd, r, n_iter, confirmed = optimum = search.solve()
    solution = on_design(plain, coef_dd, 1.0)
    spread = search.spread(optimum, bandwidth(search.q, plain.n_obs))

    def sum_losses(run: slice) -> float:
        return float(np.einsum("i,i,i", vertices.weights[run], r[run], q - (r[run] < 0)))

    total = math.fsum(map_runs(len(r), sum_losses))
    units = plain.residual_scales[0], plain.response_scales[0]
    objective = float(multiple * total / units[0] * (units[1] / units[0]))
    covariance = quantile_sandwich(vertices, search.q, spread)
    if not plain.state[STEPS]:  # Least squares needed no refining, so plain sums can predict.
        StateParts(solution.layout, solution.state).corrections.fill(UNREFINED)
    return NormEstimate(solution, covariance, objective, confirmed, n_iter)


def refit_quantiles(rows: Rows, quantiles: Sequence[float], whole: Solution) -> Array:
    """Return the coefficients for the same rows under other weights, from the `whole` fit's."""
    plain, starts = least_squares(rows), whole.coefficients()
    pairs = zip(quantiles, starts, strict=True)
    return np.concatenate([_refit(_QuantileSearch(rows, plain, q), start) for q, start in pairs])


def _refit(search: _QuantileSearch, start: Array) -> Array:
    search.smoothed.set_coefficients(np.where(search.plain.kept & np.isfinite(start), start, 0.0))
    found = search.solve()
    return converged(on_design(search.plain, found.coef_dd).coefficients(), found.confirmed)
