"""Regression on principal components (Massy, 1965) and by partial least squares (Wold, 1975)."""

import math
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from ...data.columns import Array
from ...rows.base import Rows
from ...support.frozen import quiet
from ...support.words import count as counted
from .direct import partial_components, principal_components
from .factors import FoldFactors, factorise
from .path import PathFit, ShrinkagePath, choose
from .spectrum import Spectrum, signs
from .standardised import Components, Standardised

Method: TypeAlias = Literal["pcr", "pls"]


class ComponentRegression(NamedTuple):
    """A regression on components. Fit a of its path uses the first a + 1 of them."""

    fit: PathFit
    method: Method
    components: Components
    #: What takes scores on columns in their `Scaling.units` to scores on standardised columns.
    score_unit: float

    @property
    def n_components(self) -> int:
        """The number of components in the chosen fit."""
        return self.fit.chosen + 1

    def weights(self) -> Array:
        """Return the rows whose products with the standardised predictors are the scores."""
        weights = self.components.weights.first(self.n_components)
        return self.fit.path.scaling.widen(weights) * self._signed_sizes()

    def loadings(self) -> Array:
        """Return the slopes of the standardised predictors on each component's scores."""
        return (self._projections() / self._signed_sizes()).T

    def basis(self, weights: Array) -> Array:
        """Return the matrix that takes a scaled and shifted row to its scores, given `weights`."""
        scaling = self.fit.path.scaling
        return scaling.to_basis(weights / scaling.units) * self.score_unit

    def variance_shares(self) -> Array:
        """Return the share of the standardised predictors' variance that each component has."""
        projections = self._projections()
        return np.einsum("ij,ij->i", projections, projections) / self.fit.path.scaling.total_squares

    def total_variance(self) -> float:
        """Return the sum of the standardised predictors' variances."""
        solution, scaling = self.fit.solution, self.fit.path.scaling
        spread = np.sqrt(scaling.total_squares) * scaling.divisor
        root_scale = solution.residual_scales[0] / solution.response_scales[0]
        with quiet():
            return np.square(spread * self.score_unit / root_scale) / (solution.n_obs - 1)

    def _projections(self) -> Array:
        return self.fit.path.scaling.widen(self.components.projections.first(self.n_components))

    def _signed_sizes(self) -> Array:
        """Return a column of the sizes. A principal component's largest loading is positive."""
        sizes = self.components.sizes[: self.n_components]
        return (sizes * signs(self._projections()) if self.method == "pcr" else sizes)[:, None]


def fit_components(
    rows: Rows, method: Method, count: int | None, scale: bool, folds: int
) -> ComponentRegression:
    """Return the regression on `count` components, or on as many as cross-validate best."""
    if count:
        factors = factorise(rows, 1, count if method == "pls" else 1)
    elif folds > (factors := factorise(rows, folds)).n_obs:
        raise ValueError(
            f"folds is {folds:,}, but there are only {counted(factors.n_obs, 'row')}; "
            "pass fewer folds, or n_components"
        )
    data, cv_rmse = Standardised(factors, factors.whole, scale), None
    wanted = count or data.x.shape[1]
    direct = _directly(data, method, wanted)
    components = direct or _from_spectrum(data, method, wanted)
    _check_count(len(components.sizes), count or 0, rows.intercept)
    if not count:
        cv_rmse = _cross_validate(factors, method, scale, components, bool(direct))
        components = _shortened(components, len(cv_rmse))
    score_unit = factors.root_scale * (math.sqrt(max(factors.n_obs - 1, 1)) if scale else 1)
    fit = choose(data, _path(data, components), cv_rmse)
    return ComponentRegression(fit, method, components, score_unit)


def refit_components(rows: Rows, method: Method, count: int, scale: bool) -> PathFit | None:
    """Return the fit on `count` components or on all that there are, or None if there are none."""
    factors = factorise(rows)
    data = Standardised(factors, factors.whole, scale)
    components = _directly(data, method, count) or _from_spectrum(data, method, count)
    return choose(data, _path(data, components)) if len(components.sizes) else None


def _from_spectrum(data: Standardised, method: Method, count: int) -> Components:
    """Return up to `count` components from the singular value decomposition."""
    spectrum = Spectrum(data)
    return spectrum.partial(count) if method == "pls" else spectrum.principal(count)


def _directly(data: Standardised, method: Method, count: int) -> Components | None:
    """Return the components without a full decomposition, or None if that is needed or quicker."""
    # For all the components of wide data, the spectrum starts the same way and does less.
    if not count or count >= data.most < data.x.shape[1]:
        return None
    return (partial_components if method == "pls" else principal_components)(data, count)


def _shortened(found: Components, count: int) -> Components:
    weights, projections = found.weights.head(count), found.projections.head(count)
    return Components(weights, found.effects[:count], projections, found.sizes[:count])


def _check_count(rank: int, count: int, intercept: bool) -> None:
    """Raise unless X has some components, and as many as were asked for."""
    if not rank:
        raise ValueError("X has no components (its rank is 0): each column is constant")
    if count > rank:
        centred = " once centred" * intercept
        raise ValueError(f"n_components is {count:,}, but X has rank {rank:,}{centred}")


def _path(data: Standardised, components: Components) -> ShrinkagePath:
    """Return the fits on the first 1, 2, ... components."""
    places = np.arange(len(components.sizes))
    return ShrinkagePath(
        data.scaling, components.weights, components.effects, places[:, None] >= places
    )


def _cross_validate(
    factors: FoldFactors, method: Method, scale: bool, whole: Components, direct: bool
) -> Array:
    """Return the held-out error with 1, 2, ... components, up to any training set's rank.

    A training set that has fewer predicts with all that it has. If the `direct` way did not serve
    for the `whole` data, it is not tried.
    """
    rank = len(whole.sizes)
    squares, most, units = np.zeros(rank), 1, factors.y_units
    for training, held_out in factors.splits():
        data = Standardised(factors, training, scale)
        found = _directly(data, method, rank) if direct else None
        components = found or _from_spectrum(data, method, rank)
        count, (x, responses) = len(components.sizes), data.scaling.apply(held_out)
        scores, errors = components.weights.times(x.T), np.empty((count + 1, len(x)))
        for y, effects in zip((responses * units).T, (components.effects * units).T, strict=True):
            errors[0], errors[1:] = -y, scores * effects[:, None]
            errors.cumsum(axis=0, out=errors)
            sums = np.einsum("ij,ij->i", errors, errors)
            squares[:count] += sums[1:]
            squares[count:] += sums[-1]
        most = max(most, count)
    return factors.root_mean_square(squares[:most])
