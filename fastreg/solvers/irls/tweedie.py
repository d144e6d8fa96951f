"""Tweedie's power between 1 and 2, by maximum likelihood (Dunn and Smyth, 2005).

Such a response is the sum of a Poisson number of gamma variables. Its log-density is that at μ = y,
less the unit deviance over 2φ. So at each power the usual fit gives the best coefficients, and only
the density at μ = y needs a series. Row i has the dispersion φ / wᵢ.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastreg_kernels.irls.family_rules import remainders

from ...data.columns import Array
from ...rows.base import Rows
from ...rows.repeated import copies, precisions
from ...support.errors import FitError
from .family import FamilyLink
from .glm import GlmEstimate, GlmOptions, maximise_likelihood

#: The powers that are searched. Nearer to 1, the density breaks up into spikes at multiples of φ.
POWER_LIMITS = 1.01, 1.99
#: Rows whose series are summed at a time, so that their terms stay in cache.
_BLOCK = 512
#: Terms under exp(−this) times the largest are left out.
_DEPTH = 37
#: Beyond these Poisson means, the series is its first term or its saddlepoint approximation.
_LOG_MEANS = math.log(1e-100), math.log(1e10)
#: If every Poisson mean is larger, the residuals are only rounding.
_LOG_EXACT = math.log(1e24)


class SeriesSums(NamedTuple):
    """Σ log(y·f(y)) at μ = y over the positive responses, and its derivatives in log(1 / φ)."""

    value: float
    slope: float
    curvature: float


def estimate_power(
    family: FamilyLink,
    rows: Rows,
    options: GlmOptions,
    guess: Array | None,
    maximise: Callable[..., GlmEstimate] = maximise_likelihood,
) -> tuple[GlmEstimate, float]:
    """Return the fit at the likeliest power, and its log-likelihood at the likeliest dispersion.

    A fit whose power is one of `POWER_LIMITS` has not converged.
    """
    from scipy.optimize import minimize_scalar

    if options.l2:
        raise ValueError("power must be given with l2, as a penalised fit is not the likeliest")
    rows.require_memory('family="tweedie" without power')

    def fit_at(power: float) -> GlmEstimate:
        return maximise(family._replace(power=float(power)), rows, options, guess)

    profile = _Profile(rows, fit_at(1.5))
    found = minimize_scalar(
        lambda power: -profile.loglik(fit_at(power)),
        bounds=POWER_LIMITS,
        method="bounded",
        options={"xatol": 1e-6},
    )
    limit = next((end for end in POWER_LIMITS if abs(found.x - end) < 1e-5), None)
    best = fit_at(limit or found.x)
    outcome = best.outcome._replace(converged=best.outcome.converged and limit is None)
    return best._replace(outcome=outcome), profile.loglik(best)


class _Profile:
    """The log-likelihood of fits to the same rows, maximised over the dispersion."""

    def __init__(self, rows: Rows, first: GlmEstimate) -> None:
        assert rows.y is not None
        y, weights = rows.y.vector(), precisions(rows)
        used = (y > 0) & (weights > 0) & ~np.isnan(first.solution.residuals(first.rows or rows)[0])
        self.log_y, self.log_weights = np.log(y[used]), np.log(weights[used])
        self.counts = np.broadcast_to(copies(rows, used), self.log_y.shape)
        #: The logarithm of deviance / φ at the last maximum. It changes little with the power.
        self.at = math.log(first.solution.n_obs)

    def loglik(self, fit: GlmEstimate) -> float:
        """Return the maximum, by Newton's steps in log(1 / φ) inside a bracket."""
        power, sums = fit.family.shape, fit.likelihood_sums
        log_deviance = math.log(sums.deviance) - sums.log_unit if sums.deviance > 0 else -math.inf
        log_means = self.log_weights + (2 - power) * self.log_y - math.log(2 - power) - log_deviance
        order = log_means.argsort()  # Neighbours then need about as many terms.
        log_means, counts = log_means[order], self.counts[order]
        if not fit.solution.df_resid or log_means[0] > _LOG_EXACT:
            raise FitError("power has no estimate, as the model fits y exactly; give power")
        low, high = -math.inf, math.inf
        for _ in range(100):
            series, half = sum_series(log_means + self.at, power, counts), math.exp(self.at) / 2
            slope, curvature = series.slope - half, series.curvature - half
            low, high = (self.at, high) if slope > 0 else (low, self.at)
            step = max(-1, min(1, -slope / curvature)) if curvature < 0 else math.copysign(1, slope)
            if not low <= self.at + step <= high:
                step = (low + high) / 2 - self.at
            self.at += step
            if abs(step) < 1e-6:
                break
        return series.value - half + slope * step / 2 - float((self.counts * self.log_y).sum())


def sum_series(log_means: Array, power: float, counts: Array | float = 1.0) -> SeriesSums:
    """Sum the series of rows whose Poisson means m = w y^(2 − p) / (φ (2 − p)) have these logs."""
    inside = log_means.clip(*_LOG_MEANS)
    totals, counts = np.zeros(3), np.broadcast_to(counts, inside.shape)
    for first in range(0, len(inside), _BLOCK):
        run = slice(first, first + _BLOCK)
        totals += (counts[run] * _sum_block(np.exp(inside[run]), power)).sum(axis=1)
    beyond = log_means - inside
    slopes = counts * np.where(beyond > 0, 0.5, 1 / (power - 1))
    return SeriesSums(totals.item(0) + float((slopes * beyond).sum()), *totals[1:].tolist())


def _sum_block(means: Array, power: float) -> Array:
    """Return each row's `SeriesSums`, from the terms around its largest, which is near j = m.

    With the gamma shape α, term j is √α / 2π · exp(−d(j, m) / (p − 1) − s(j) − s(jα)), where d is
    half the Poisson deviance and s is the error of Stirling's formula, so that nothing large
    cancels (Loader, 2000). A wide bell of terms is summed in strides, which loses nothing while
    they are shorter than its spread. The number of terms is then bounded, whatever m is.
    """
    excess = power - 1
    shape, spread = (2 - power) / excess, np.sqrt(means * excess)
    reach = math.sqrt(2 * _DEPTH) * spread
    first = np.maximum(np.floor(means - reach), 1)
    last = means + reach + 2 / 3 * _DEPTH * excess + 2  # by Bernstein's inequality
    strides = np.where(means > 2 * _DEPTH * excess, np.maximum(spread // 1.5, 1), 1)
    j = first + strides * np.arange(int(((last - first) / strides).max()) + 1)[:, None]
    gaps = j - means
    logs = (gaps - j * np.log1p(gaps / means)) / excess
    if (top := int(j.max())) < j.size:  # The rows share most of their values of j.
        each = np.arange(1.0, top + 1)
        logs -= (_stirling_error(each) + _stirling_error(each * shape))[j.astype(np.intp) - 1]
    else:
        logs -= _stirling_error(j) + _stirling_error(j * shape)
    largest = logs.max(axis=0)
    terms = np.exp(logs - largest)
    total = terms.sum(axis=0)
    shift = np.einsum("ji,ji->i", terms, gaps) / total
    variance = np.einsum("ji,ji->i", terms, np.square(gaps - shift)) / total
    values = largest + np.log(total * strides * (math.sqrt(shape) / math.tau))
    return np.array([values, shift / excess, (variance / excess - means) / excess])


def _stirling_error(x: Array) -> Array:
    """Return log Γ(x + 1) less Stirling's approximation, which is the gamma family's remainder."""
    remainders("gamma")(x.size, errors := x.copy())
    return errors
