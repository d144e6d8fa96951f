"""Regression on principal components, and by partial least squares."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, Literal

import numpy as np

from fastreg_kernels.engine.layout import Layout
from fastreg_kernels.shrinkage import columns as c

from ...data.columns import Array, check_aligned
from ...inference.prediction import new_rows
from ...intake.arguments import to_rows
from ...intake.inputs import Inputs
from ...intake.keywords import takes_formula
from ...reports import summary as text
from ...rows.base import Rows
from ...solvers.spectral.direct import partial_components, principal_components
from ...solvers.spectral.factors import Factors, factorise
from ...solvers.spectral.passes import find_scores
from ...solvers.spectral.spectrum import Spectrum, signs
from ...solvers.spectral.standardised import Components, Standardised
from ...support.alerts import RankWarning, warn
from ...support.checks import to_whole
from ...support.frozen import lazy, quiet, read_only
from .. import refits
from ..fit import Pick
from ..gaps import warn_dropped
from .fit import Path, ShrinkageFit, check_rank, coefficients_of

Method = Callable[[Spectrum, int], Components]


class ComponentFit(ShrinkageFit):
    """A regression on components. Entry a of `cv_rmse` and `coef_path` is for a + 1 of them.

    The predictors are *standardised*: centred if there is an intercept and, with `scale`, divided
    by their standard deviations.

    >>> import fastreg as fr
    >>> fit = fr.pcr([[1, 10], [2, 20], [3, 30]], [3, 5, 7], n_components=1)
    >>> fit.loadings.round(3)
    array([[0.707],
           [0.707]])
    """

    _PER_ROW = (*ShrinkageFit._PER_ROW, "scores")
    n_components: int
    _components: Components
    _description: str
    _folds: int
    _signed: bool  # whether to make each component's largest loading positive
    _stretch: float  # takes scores from columns divided by their UNITS to standardised ones

    @lazy
    def _sizes(self) -> Array:
        """A column, with the components' signs."""
        sizes = self._components.sizes[: self.n_components]
        return (sizes * signs(self._projections) if self._signed else sizes)[:, None]

    @lazy
    def _projections(self) -> Array:
        return self._path.scaling.widen(self._components.projections.first(self.n_components))

    @lazy
    def _rotation(self) -> Array:
        scaling = self._path.scaling
        return scaling.to_basis(self.components / scaling.of_predictors(c.UNITS))

    @lazy
    def components(self) -> Array:
        """(n_components, predictors): standardised rows times its transpose give their scores."""
        weights = self._components.weights.first(self.n_components)
        return self._path.scaling.widen(weights) * self._sizes

    @lazy
    def loadings(self) -> Array:
        """(predictors, n_components): the slopes of the standardised predictors on the scores."""
        return (self._projections / self._sizes).T

    @lazy
    def scores(self) -> Array:
        """(rows, n_components). NaN at dropped rows."""
        return find_scores(self._rows(), self._solution.state, self._rotation * self._stretch)

    @lazy
    def explained_variance_ratio(self) -> Array:
        """The share of the standardised predictors' variance that each component accounts for."""
        squares = np.einsum("ij,ij->i", self._projections, self._projections)
        return squares / self._path.scaling.found[c.SQUARES]

    @lazy
    def explained_variance(self) -> Array:
        """The same as an amount, on `n_obs` − 1 degrees of freedom."""
        solution, found = self._solution, self._path.scaling.found
        spread = np.sqrt(found[c.SQUARES]) * found[c.DIVISOR]
        root_scale = solution.residual_scales[0] / solution.response_scales[0]
        with quiet():
            total = np.square(spread * self._stretch / root_scale) / (self.n_obs - 1)
            return self.explained_variance_ratio * total

    def transform(self, new: Any) -> Array:
        """The scores of new rows, which are given as for `predict`.

        >>> import fastreg as fr
        >>> fit = fr.pcr([[1, 10], [2, 20], [3, 30]], [3, 5, 7], n_components=1)
        >>> fit.transform([[4, 40]]).round(3)
        array([[2.828]])
        """
        layout = Layout.from_buffer_copy(self._solution.layout)
        layout.offset = 0
        source = new_rows(layout, self._recipe or self._columns, new, None)
        check_aligned(source.x, [source.offset])
        scores = find_scores(source, self._solution.state, self._rotation * self._stretch)
        if not np.isfinite(scores).all():
            source.raise_fault(nan_allowed=True)
        return scores

    def _title(self) -> str:
        return self._description

    def _tuning(self) -> dict[str, Any]:
        share = self.explained_variance_ratio.sum()
        return {"n_components": self.n_components, "explained_variance_ratio": share}

    def _note(self) -> str:
        note = f"Components: {self.n_components}"
        if self.cv_rmse is None:
            return note
        return f"{note}, the best of {len(self.cv_rmse):,} by {self._folds:,}-fold cross-validation"

    def _measures(self, pick: Pick) -> list[str]:
        share = f"Variance of the predictors explained: {self.explained_variance_ratio.sum():.1%}"
        return [share, *super()._measures(pick)]


@takes_formula
def pcr(
    X: Any,
    y: Any,
    n_components: int | None = None,
    *,
    scale: bool = True,
    folds: int = 10,
    intercept: bool = True,
    weights: Any = None,
    offset: Any = None,
    missing: Literal["raise", "drop"] | None = None,
    progress: bool | None = None,
) -> ComponentFit:
    """Regress y on the first principal components of X. `coef` is in the original units.

    Parameters
    ----------
    X, y, intercept, weights, offset, missing, progress
        As for `ols`. X may have more columns than rows.
    n_components : int
        At most the rank of the centred X. By default, the one with the least `cv_rmse`.
    scale : bool
        Whether to divide each column of X by its standard deviation. A constant column gets a
        slope of 0, and under scaling a `RankWarning`.
    folds : int
        For the cross-validation, from 2 to the number of rows. Each training set is centred and
        scaled on its own. The folds are the same in every call.

    >>> import fastreg as fr
    >>> fit = fr.pcr([[1, 10], [2, 20], [3, 30]], [3, 5, 7], n_components=1)
    >>> fit.coef.round(9), fit.explained_variance_ratio.round(9)
    (array([1. , 1. , 0.1]), array([1.]))
    """
    inputs = Inputs(
        X=X,
        y=y,
        intercept=intercept,
        weights=weights,
        offset=offset,
        missing=missing,
        progress=progress,
    )
    source = to_rows(inputs, response="several")
    title = "Principal component regression"
    return _fit(source, Spectrum.principal, title, n_components, scale, folds)


@takes_formula
def pls(
    X: Any,
    y: Any,
    n_components: int | None = None,
    *,
    scale: bool = True,
    folds: int = 10,
    intercept: bool = True,
    weights: Any = None,
    offset: Any = None,
    missing: Literal["raise", "drop"] | None = None,
    progress: bool | None = None,
) -> ComponentFit:
    """Regress y on the components of X that have the most covariance with it, as NIPALS does.

    The arguments are those of `pcr`. Several responses share their components, and are not scaled.

    >>> import fastreg as fr
    >>> X = [[1, 2], [2, 1], [3, 5], [4, 3], [5, 4], [6, 7]]
    >>> fit = fr.pls(X, [3.1, 2.9, 8.2, 6.9, 9.0, 13.1], folds=3)
    >>> fit.cv_rmse.shape, fit.scores.shape[0]
    ((2,), 6)
    """
    inputs = Inputs(
        X=X,
        y=y,
        intercept=intercept,
        weights=weights,
        offset=offset,
        missing=missing,
        progress=progress,
    )
    source = to_rows(inputs, response="several")
    return _fit(source, Spectrum.partial, "Partial least squares", n_components, scale, folds)


def _to_count(argument: str, value: Any, least: int) -> int:
    if to_whole(argument, value) < least:
        raise ValueError(f"{argument} must be at least {least}, but is {value}")
    return int(value)


def _fit(
    source: Rows, method: Method, title: str, n_components: Any, scale: Any, folds: Any
) -> ComponentFit:
    if not isinstance(scale, bool | np.bool_):
        raise TypeError(f"scale must be True or False, not {scale!r}")
    folds, tuned = _to_count("folds", folds, 2), n_components is None
    count = 0 if tuned else _to_count("n_components", n_components, 1)
    uses = count if method is Spectrum.partial else 1
    factors = factorise(source, folds) if tuned else factorise(source, 1, uses)
    if tuned and folds > factors.n_obs:
        raise ValueError(
            f"folds is {folds:,}, but there are only {text.count(factors.n_obs, 'row')}; "
            "pass fewer folds, or n_components"
        )
    data, cv_rmse = Standardised(factors, factors.whole, bool(scale)), None
    wanted = count or data.x.shape[1]
    direct = _directly(data, method, wanted)
    components = direct or method(Spectrum(data), wanted)
    _check_count(len(components.sizes), count, source.intercept)
    if tuned:
        cv_rmse = _cross_validate(factors, method, bool(scale), components, bool(direct))
        count, components = int(cv_rmse.argmin()) + 1, _shortened(components, len(cv_rmse))
    fit = ComponentFit(
        source,
        data,
        _path(data, components),
        count - 1,
        None,
        _components=components,
        n_components=count,
        cv_rmse=read_only(cv_rmse),
        _description=title,
        _folds=folds,
        _refit=partial(_refit, method, bool(scale)),
        _signed=method is Spectrum.principal,
        _stretch=factors.root_scale * (math.sqrt(max(factors.n_obs - 1, 1)) if scale else 1),
    )
    warn_dropped(factors.dropped, source.x.rows)
    if scale and data.scaling.varies is not None:
        names = text.name_list(fit.names[source.intercept :], ~data.scaling.varies)
        warn(f"a constant column cannot be scaled, and gets a slope of 0: {names}", RankWarning)
    return fit


def _directly(data: Standardised, method: Method, count: int) -> Components | None:
    # For all the components of wide data, the spectrum starts the same way and does less.
    if not count or count >= data.most < data.x.shape[1]:
        return None
    return (partial_components if method is Spectrum.partial else principal_components)(data, count)


def _shortened(found: Components, count: int) -> Components:
    weights, projections = found.weights.head(count), found.projections.head(count)
    return Components(weights, found.effects[:count], projections, found.sizes[:count])


def _check_count(rank: int, count: int, intercept: bool) -> None:
    if not rank:
        raise ValueError("X has no components (its rank is 0): each column is constant")
    if count > rank:
        centred = " once centred" * intercept
        raise ValueError(f"n_components is {count:,}, but X has rank {rank:,}{centred}")


def _path(data: Standardised, components: Components) -> Path:
    places = np.arange(len(components.sizes))
    return Path(data.scaling, components.weights, components.effects, places[:, None] >= places)


def _refit(method: Method, scale: bool, fit: ComponentFit, counts: Array) -> Array:
    """With the fit's number of components, which are found anew."""
    factors = factorise(refits.counted(fit, counts))
    data = Standardised(factors, factors.whole, scale)
    count = fit.n_components
    components = _directly(data, method, count) or method(Spectrum(data), count)
    check_rank(factors, len(components.sizes), count)
    return coefficients_of(factors, _path(data, components))


def _cross_validate(
    factors: Factors, method: Method, scale: bool, whole: Components, direct: bool
) -> Array:
    """The error with 1, 2, ... components, up to the most that any training set has.

    A training set that has fewer predicts with all that it has. If the `direct` way did not serve
    for the `whole` data, it is not tried.
    """
    rank = len(whole.sizes)
    squares, most, units = np.zeros(rank), 1, factors.y_units
    for training, held_out in factors.splits():
        data = Standardised(factors, training, scale)
        found = _directly(data, method, rank) if direct else None
        components = found or method(Spectrum(data), rank)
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
