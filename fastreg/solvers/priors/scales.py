"""Choosing a Gaussian process's scales by marginal likelihood, and the process that results.

The likelihood has several maxima, so the search starts from a ladder of lengths on a few hundred
rows. It then moves to more rows, where the ladder gets another chance to show finer detail.
"""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from fastreg_kernels.toolkit.stationary import SMOOTHNESS

from ...data.columns import Array
from ...rows.products import multiply
from ...support.jobs import map_runs
from .process import (
    JITTER,
    Correlation,
    Exact,
    MarginalLikelihood,
    Variational,
    greedy_points,
    inverse_of,
    run_length,
)

KERNELS = tuple(SMOOTHNESS)
#: The most rows of an exact fit, and the rows of the two samples that lead up to a larger one.
MOST_EXACT, _FIRST_ROWS, _SECOND_ROWS = 2000, 250, 700
#: The most inducing points by default, up to this many rows. With more rows it is half as many.
_MOST_POINTS, _MANY_ROWS = 512, 100_000
#: Inducing points are chosen among this many rows, as if the lengths were this much shorter.
_CANDIDATES, _MARGIN = 4000, 0.7
#: With m inducing points, a sample has this many rows over m (m + 40), or else the least.
_SAMPLE_WORK, _LEAST_SAMPLE = 7e8, 10_000
#: First lengths, as multiples of the typical distance between rows, and the noise with each.
_LADDER = (1.0, 0.5), (0.25, 0.3), (0.06, 0.2), (0.015, 0.1), (4.0, 0.1), (4.0, 0.5)
#: A fitted scale lies within this factor of the standard deviation of its column or of y.
_RANGE = 1e6
_MAX_STEPS = 300
#: A climb ends if the logarithm of each scale comes this near to that of a higher, known maximum.
_SAME_HILL = 0.3
#: This share of the ratio leaves a fit all but unshrunk.
_UNSHRUNK = 1e-4


class Process(NamedTuple):
    """The posterior of a process, on centred predictors and in units of y's own scale."""

    kernel: str
    lengths: Array
    amplitude: float
    noise: float
    #: The rows or the inducing points. For `weights` and `spread`, see `MarginalLikelihood`.
    points: Array
    weights: Array
    spread: Array | None

    def whitener(self) -> Array:
        """Return W, where the points take amplitude² ‖W c‖² from the variance at a new one."""
        ridge = (self.noise / self.amplitude) ** 2 if self.spread is None else JITTER
        factor = Correlation(self.kernel, self.lengths).factor(self.points, ridge)
        return inverse_of(factor).T.copy()

    def predict(self, x: Array, whitener: Array | None) -> Array:
        """Return a row of means at the points x and, given the `whitener`, one of their errors."""
        correlation, out = Correlation(self.kernel, self.lengths), np.empty((2, x.shape[1]))

        def fill(run: slice) -> None:
            c = correlation.between(self.points, x[:, run])
            out[0, run] = np.einsum("i,ij", self.weights, c)
            if whitener is not None:
                left = np.maximum(1 - (multiply(whitener, c) ** 2).sum(axis=0), 0)
                if self.spread is not None:
                    left += (multiply(self.spread, c) ** 2).sum(axis=0)
                out[1, run] = self.amplitude * np.sqrt(left)

        map_runs(x.shape[1], fill, 256 if whitener is None else run_length(len(whitener)))
        return out[: 1 + (whitener is not None)]


class ProcessEstimate(NamedTuple):
    """The process at the best scales, and how the search for them ended."""

    process: Process
    loglik: float
    omitted: float
    converged: bool


class _Maximum(NamedTuple):
    loglik: float
    scales: Array
    converged: bool


class _Search:
    """A search over the scales, which are the amplitude, the noise and then the lengths."""

    def __init__(self, kernel: str, given: Array) -> None:
        """`given` has NaN for the scales that are to be fitted."""
        self.kernel, self.given, self.free = kernel, given, np.isnan(given)

    def evaluate(
        self, model: Exact | Variational, scales: Array, derivatives: int
    ) -> MarginalLikelihood:
        """Evaluate the model, with the noise raised to the least that rounding allows."""
        amplitude, least = scales.item(0), model.least_ratio
        ratio = float((scales[1] / amplitude) ** 2)
        correlation = Correlation(self.kernel, scales[2:])
        found = model.evaluate(correlation, amplitude, max(ratio, least), derivatives)
        if derivatives and ratio < least:
            found.gradient[:2] = found.gradient[:2].sum(), 0
        return found

    def climb(
        self, model: Exact | Variational, start: Array, free: Array, known: Sequence[_Maximum] = ()
    ) -> _Maximum:
        """Return a maximum, by L-BFGS-B on the free logarithms, or a point below a `known` one."""
        from scipy.optimize import minimize

        if not free.any():
            return _Maximum(self.evaluate(model, start, 0).loglik, start, True)
        # In these units the curvatures are alike, as the noise is far the best determined.
        units = np.where(np.arange(len(free)) == 1, 4 + math.sqrt(2 * len(model.y)), 6.0)[free]
        derivatives, scales = len(free) if free[2:].any() else 2, start.copy()
        if free[1]:  # Under the least ratio, the likelihood is flat in the noise.
            scales[1] = max(scales[1], 3 * scales[0] * math.sqrt(model.least_ratio))

        @lru_cache(maxsize=1)  # SciPy's own memory of the last point is far slower.
        def objective(point: bytes) -> tuple[float, Array]:
            scales[free] = np.exp(np.frombuffer(point)[:-1] / units)
            found = self.evaluate(model, scales.copy(), derivatives)
            gradient = np.zeros(len(units) + 1)
            gradient[:-1] = found.gradient[free[: len(found.gradient)]] / -units
            return min(-found.loglik, 1e300), gradient

        heights = np.array([other.loglik for other in known])
        peaks = np.log([other.scales[free] for other in known])

        def stop_if_known(intermediate_result: Any) -> None:
            gaps = np.maximum.reduce(abs(intermediate_result.x[:-1] / units - peaks), axis=1)
            if np.count_nonzero(gaps[heights > -intermediate_result.fun] < _SAME_HILL):
                raise StopIteration

        # Inside a whole box, the method's first step would be the gradient, however long. So it has
        # a spare variable without bounds, which makes that step one unit long.
        first, limits = np.append(np.log(scales[free]) * units, 0), units * math.log(_RANGE)
        bounds = [*zip(-limits, limits, strict=True), (None, None)]
        options = {"maxiter": _MAX_STEPS, "ftol": 1e-11, "gtol": 1e-3, "maxcor": 30, "maxls": 12}
        best = minimize(
            lambda point: objective(point.tobytes())[0],
            first,
            jac=lambda point: objective(point.tobytes())[1],
            method="L-BFGS-B",
            bounds=bounds,
            options=options,
            callback=stop_if_known if known else None,
        )
        scales[free] = np.exp(best.x[:-1] / units)
        return _Maximum(-best.fun, scales, best.nit < _MAX_STEPS)

    def ladder(self) -> list[Array]:
        """Return starts that run from smooth functions to rough ones."""
        d = len(self.given) - 2
        starts = [[1.0, noise, *[length * math.sqrt(d)] * d] for length, noise in _LADDER]
        return list(np.unique(np.where(self.free, starts, self.given), axis=0))

    def from_scratch(self, model: Exact) -> _Maximum:
        """Return the best of the maxima that the ladder leads to."""
        maxima: list[_Maximum] = []
        for start in self.ladder():
            maxima.append(self.climb(model, start, self.free, maxima))
        return max(maxima, key=lambda found: found.loglik)

    def from_sample(self, model: Exact, scales: Array) -> _Maximum:
        """Climb from a smaller sample's maximum, unless finer detail is likelier on these rows."""
        finer = np.where(self.free, scales * [1, 0.5, *[0.2] * (len(scales) - 2)], scales)
        starts = [scales, finer, *self.ladder()[:2]]
        start = max(starts, key=lambda own: self.evaluate(model, own, 0).loglik)
        return self.climb(model, start, self.free)

    def through_sample(
        self, model: Variational, x: Array, y: Array, scales: Array
    ) -> tuple[Variational, _Maximum]:
        """Return the model and its maximum on all the rows, from two passes and a sample x, y.

        The rows bear on the function only through their least-squares fit. So its values at a
        sample stand in for them, if the noise's variance is divided by the rows for each value.
        """
        places, share = np.arange(len(scales)), math.sqrt(len(y) / len(model.y))
        scales = self.climb(Variational(x, y, model.points), scales, self.free).scales
        first = self.climb(model, scales, self.free & (places < 2))
        scales = first.scales.copy()
        weights = self.evaluate(model, scales * np.where(places == 1, _UNSHRUNK**0.5, 1), 0).weights
        unshrunk = Process(self.kernel, scales[2:], scales[0], 0.0, model.points, weights, None)
        stand_in = Variational(x, unshrunk.predict(x, None)[0], model.points)
        scales[1] *= share
        scales = self.climb(stand_in, scales, self.free & (places != 1)).scales
        scales[1], moved = first.scales[1], Variational(model.x, model.y, model.points)
        second = self.climb(moved, scales, self.free & (places < 2))
        return (moved, second) if second.loglik > first.loglik else (model, first)


def fit_process(
    kernel: str, x: Array, y: Array, given: Array, inducing: Array | int | None
) -> ProcessEstimate:
    """Fit the scales that are NaN in `given`. The rows of x, and y, must be standardised."""
    n, search, best = len(y), _Search(kernel, given), _Maximum(math.nan, given, True)
    free, order = search.free, np.random.default_rng(0).permutation(n)

    def sample(count: int) -> tuple[Array, Array]:
        return (x, y) if count >= n else (x[:, order[:count]], y[order[:count]])

    model: Exact | Variational = Exact(x, y)
    is_exact = inducing is None and n <= MOST_EXACT
    if free.any():
        best = search.from_scratch(Exact(*sample(_FIRST_ROWS)))
        if n > _FIRST_ROWS and (n > 2 * _SECOND_ROWS or not is_exact):
            best = search.from_sample(Exact(*sample(_SECOND_ROWS)), best.scales)
        if n > _FIRST_ROWS and is_exact:
            best = search.from_sample(Exact(x, y), best.scales)
    scales = best.scales
    if not is_exact:
        if not isinstance(inducing, np.ndarray):
            most = inducing or _MOST_POINTS // (1 + (n > _MANY_ROWS))
            enough = 0.0 if inducing else 0.01 * (scales[1] / scales[0]) ** 2 / n
            shorter = Correlation(kernel, np.where(free[2:], _MARGIN, 1) * scales[2:])
            inducing = greedy_points(shorter, sample(max(_CANDIDATES, 2 * most))[0], most, enough)
        m, model = inducing.shape[1], Variational(x, y, inducing)
        if free[2:].any() and n > (count := int(max(_SAMPLE_WORK / m / (m + 40), _LEAST_SAMPLE))):
            model, best = search.through_sample(model, *sample(count), scales)
        elif free.any():
            best = search.climb(model, scales, free)
    scales, amplitude = best.scales, float(best.scales[0])
    noise = max(float(scales[1]), amplitude * math.sqrt(model.least_ratio))
    found = model.evaluate(Correlation(kernel, scales[2:]), amplitude, (noise / amplitude) ** 2, 0)
    process = Process(
        kernel, scales[2:], amplitude, noise, model.points, found.weights, found.spread
    )
    return ProcessEstimate(process, found.loglik, found.omitted, best.converged)
