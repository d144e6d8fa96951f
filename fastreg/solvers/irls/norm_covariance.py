"""Covariances of quantile and ℓp fits, each with a correction for a few hundred rows."""

import math
from functools import lru_cache
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from fastreg_kernels.irls.powers import power_sums
from fastreg_kernels.linear.factor import QR_PASS
from fastreg_kernels.quantile.rows import set_densities, square_spreads

from ...data.columns import Array, Columns
from ...rows.base import Rows
from ...rows.factor import column_squares, factor_of, weight_scale_at
from ...rows.memory import MemoryRows
from ...rows.products import multiply
from ...support.jobs import map_runs
from ..qr import run_stage, triangular_factor
from ..simplex.quantile import Vertices
from ..solution import Solution, least_squares

#: The share of a spread's variance that is added to its square. With none, 95% intervals for the
#: 0.9 quantile on 300 rows cover 83% to 92%, and with all of it up to 99%.
_NOISE_WEIGHT = 0.5
#: Variances under this share of every squared spread would change no density by 1%.
_NEGLIGIBLE_NOISE = 0.04
#: A sum of densities whose condition is greater than this has no inverse to speak of.
_SINGULAR = 1e14
#: Under p = 2, ψ′ is averaged over residuals within this many median sizes, times n^(−1/3).
_POWER_BANDWIDTH = 2.5
#: The weight of the largest residuals' spacing in an ℓp variance. It is set by simulation, with
#: normal, uniform and Laplace errors, 2 to 25 coefficients, 300 to 3,000 rows, and p up to 200.
_SPACING_WEIGHT = 2.5
#: Higher powers would make the shape of a weighted covariance rest on a few rows.
_HIGHEST_SHAPE_POWER = 6


class NormCovariance(NamedTuple):
    """A sandwich covariance: `weight` times FᵀF, for the coefficients of the whitened design."""

    weight: float
    #: F.
    factor: Array
    #: What it assumes, for the summary.
    description: str


@lru_cache(maxsize=16)
def bandwidth(q: float, n: int) -> float:
    """Return Hall and Sheather's (1988) bandwidth, halved until q ± it are quantiles."""
    normal = NormalDist()
    x = normal.inv_cdf(q)
    width = (1.5 * (normal.inv_cdf(0.975) * normal.pdf(x)) ** 2 / ((2 * x * x + 1) * n)) ** (1 / 3)
    while not width < min(q, 1 - q):
        width /= 2
    return width


def quantile_sandwich(vertices: Vertices, q: float, spread: Array) -> NormCovariance:
    """Return Hendricks and Koenker's (1992) covariance, allowing for the noise in its densities.

    `spread` is the gap between the fits at q ± h for each row. They take 2h / spread as a row's
    density, which is wild where the two fits nearly meet by chance. Here it is
    2h / √(spread² + half the variance of spread).
    """
    rows, plain, roots, weights = vertices.rows, vertices.plain, vertices.roots, vertices.weights
    n, share, mean_weight = len(spread), 2 * bandwidth(q, plain.n_obs), vertices.mean_weight
    sums = map_runs(n, lambda run: np.einsum("i,i", np.abs(spread[run]), roots[run]))
    typical = math.fsum(sums) / (vertices.mean_root * plain.n_obs)
    least, rarity = 1e-8 * typical + 10 * vertices.rounding, mean_weight / share
    whitened, variances = _Reweighted(rows, plain), None

    def own(run: slice) -> tuple[int, Array, Array, Array]:
        return run.stop - run.start, spread[run], weights[run], vertices.reach[run]

    def square(run: slice) -> list[float]:
        square_spreads(*own(run), least, typical or 1.0, extremes := np.empty(2))
        return extremes.tolist()

    largest, noisiest = map(max, zip(*map_runs(n, square), strict=True))
    if largest and largest / share * noisiest > _NEGLIGIBLE_NOISE:
        # These are the variances of least squares' fitted values, for errors of the spreads' sizes.
        # The slight addition keeps their factor invertible where the two fits are tied.
        sizes = (spread * weights + 1e-10 * largest) * weights
        factor, few = whitened.factor(sizes), vertices.all_rows
        if few is None:
            variances = whitened.squared_lengths(factor)
        else:
            variances = weights * column_squares(multiply(factor[:, plain.kept], few.dense.T))
    noise, factor_on_noise = (
        (spread, 0.0) if variances is None else (variances, _NOISE_WEIGHT / share)
    )
    map_runs(
        n, lambda run: set_densities(*own(run), noise[run], factor_on_noise, rarity, not largest)
    )
    bread = whitened.factor(spread)
    meat = None if rows.weights is None else whitened.factor(weights * weights)
    weight = q * (1 - q) * (typical / share) ** 2
    return _sandwich(plain, bread, meat, weight, "from the density at each row")


def power_summary(
    sizes: Array, largest: float, weights: Array | None, p: float, rank: int
) -> tuple[float, float]:
    """Return Σ w (size / largest)^p, and the variance that goes with least squares' R.

    `sizes` are the absolute residuals of an ℓp fit. The variance is NaN for a `rank` of 0. With
    ψ = size^(p − 1), Huber's Eψ² / (Eψ′)² holds only while many rows shape the fit. This is Bellec
    and Shen's (2022) form of it, in which each ψ′ counts for 1 − its row's leverage. A high power
    also levels the largest residuals, which hides errors as large as their gap to the next few.
    """
    n, width, spacing, sums = len(sizes), 0.0, 0.0, np.empty(4)
    mean_weight = 1.0 if weights is None else float(weights.mean())
    work = sizes.copy() if weights is None or p <= 2 else sizes * weights ** (1 / p)
    if rank and p < 2:
        work.partition(middle := (n + rank - 1) // 2)
        width = max(_POWER_BANDWIDTH * work.item(middle) / largest * n ** (-1 / 3), 1e-150)
    elif rank:
        work.partition(far := max(n - 2 * rank - 5, 0))
        work[far:].sort()
        spacing = (work.item(-1 - rank) - work.item(far)) / largest / mean_weight ** (1 / p)
    given = (sizes, 0) if weights is None else (weights, n)
    power_sums(n, sizes, *given, p, largest, width, rank, work, sums)
    total, squared_scores, multiplier, squared_leverages = sums.tolist()
    if not rank:
        return total, math.nan
    variance = (n - rank) * squared_scores * (multiplier / rank) * (multiplier / rank)
    concentration = max(squared_leverages / rank - rank / n, 0.0)
    variance += _SPACING_WEIGHT * concentration**1.5 * spacing**2 * n / rank
    return total, variance * mean_weight * largest * largest


def weighted_power_sandwich(
    rows: Rows, plain: Solution, p: float, sizes: Array, roots: Array, variance: float
) -> NormCovariance:
    """Return the covariance of a weighted ℓp fit, whose errors' scale may be a power of the weight.

    That power is 0 for sampling weights and −½ for precisions. It is the slope of the residuals'
    logarithms on the weights'. `sizes` are for the rows in the fit, `roots` are the square roots
    of all rows' weights, and `variance` is from `power_summary`.
    """
    used, p = roots > 0, min(p, _HIGHEST_SHAPE_POWER)
    logs = 2 * np.log(roots[used])
    logs -= logs.mean()
    log_sizes = np.log(sizes + 0.02 * sizes.mean())
    # Unlike BLAS, einsum gives sums whose last bits do not follow the thread count.
    slope = np.einsum("i,i", logs, log_sizes) / (np.einsum("i,i", logs, logs) + 1e-6)
    slope = float(np.clip(slope, -1, 0))
    whitened, weights = _Reweighted(rows, plain), roots * roots

    def factor(exponent: float) -> Array:
        """Return the factor for the weights w^(1 + exponent), scaled to the same sum as w."""
        own = weights.copy()
        own[used] *= np.exp(exponent * logs - (exponent * logs).max())
        return whitened.factor(own * (weights.sum() / own.sum()))

    bread, meat = factor(slope * (p - 2)), factor(1 + slope * (2 * p - 2))
    return _sandwich(plain, bread, meat, variance, "for errors whose scale follows the weights")


class _Reweighted:
    """Gives factors of Σ vᵢ zᵢzᵢᵀ for any weights v, where z is a whitened row of the design."""

    def __init__(self, rows: Rows, plain: Solution) -> None:
        self._rows, self._plain, self._whitening = rows, plain, plain.inverse(shifted=True)
        layout, self._state = plain.layout, plain.state.copy()
        self._state[weight_scale_at(layout)] = 1  # The weights come scaled.

    def factor(self, weights: Array) -> Array:
        """Return F for which FᵀF is that sum, from one QR pass. A row left out needs v = 0."""
        rows = self._rows.reweighted(weights)
        run_stage(rows, self._state, QR_PASS)
        return multiply(
            np.triu(factor_of(rows.layout, self._state)[:, : rows.layout.p]), self._whitening
        )

    def squared_lengths(self, factor: Array) -> Array | None:
        """Return w‖F z‖² for each row, as its leverage under another R, unless F is singular."""
        solution = Solution(self._plain.layout, self._plain.state.copy())
        r, kept = solution.factor[:, : len(factor)], solution.kept
        if (inverse := _inverse_factor(factor[:, kept])) is None:
            return None
        r[kept] = multiply(np.triu(triangular_factor(inverse.T)), np.triu(r)[kept])
        solution.inverse_pivots[kept] = 1 / np.diagonal(r)[kept]
        return solution.leverage(self._rows)


def _inverse_factor(factor: Array) -> Array | None:
    """Return T for which TTᵀ is the inverse of FᵀF, or None if F is singular."""
    if not (factor.size and np.isfinite(factor).all()):
        return None
    found = least_squares(MemoryRows(Columns("X", factor), Columns("y", np.ones(len(factor)))))
    return found.inverse() * found.column_scales[:, None] if found.kept.all() else None


def _sandwich(
    plain: Solution, bread: Array, meat: Array | None, weight: float, description: str
) -> NormCovariance:
    """Return weight · H⁻¹ J H⁻¹, from factors of H and J for whitened rows. J is I by default."""
    kept = plain.kept
    factor, bread = np.zeros((len(kept), len(kept))), bread[:, kept]
    inverse = _inverse_factor(bread) if plain.df_resid else None
    if inverse is None or column_squares(bread).max() * column_squares(inverse.T).max() > _SINGULAR:
        return NormCovariance(math.nan, factor, description)
    squared = multiply(inverse, inverse.T)
    if meat is None:
        factor[np.ix_(kept, kept)] = squared
    else:
        factor[:, kept] = multiply(meat[:, kept], squared)
    return NormCovariance(weight, factor, description)
