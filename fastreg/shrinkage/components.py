"""Regression on principal components, and by partial least squares."""

from collections.abc import Callable
from functools import partial
from typing import Any, Literal

import numpy as np

from fastreg_kernels.engine.layout import Layout

from ..alerts import RankWarning, warn
from ..data.columns import Array, check_aligned
from ..engine.source import Source
from ..models import refits
from ..models.arguments import to_source
from ..models.gaps import warn_dropped
from ..results import summary as text
from ..results.fit import Pick
from ..results.frozen import lazy, quiet
from ..results.prediction import new_rows
from .direct import partial_components
from .factors import Factors, factorise
from .fit import Path, ShrinkageFit, check_rank, coefficients_of
from .passes import find_scores
from .spectrum import Spectrum
from .standardised import Components, Standardised

Method = Callable[[Spectrum, int], Components]


class ComponentFit(ShrinkageFit):
    """A regression on components. Entry a of `cv_rmse` and `coef_path` is for a + 1 of them.

    The predictors are *standardised*: centred if there is an intercept and, with `scale`, divided
    by their standard deviations.
    """

    _PER_ROW = (*ShrinkageFit._PER_ROW, "scores")
    n_components: int
    _components: Components
    _description: str
    _folds: int
    _units: Array  # what the scaled predictors are divided by
    _stretch: float  # takes scores from columns divided by `_units` to standardised ones
    _spread: float  # the root of those columns' sum of squares

    @lazy
    def _sizes(self) -> Array:
        return self._components.sizes[: self.n_components]

    @lazy
    def _rotation(self) -> Array:
        return self._components.basis[:, : self.n_components] * self._sizes

    @lazy
    def components(self) -> Array:
        """(n_components, predictors): standardised rows times its transpose give their scores."""
        return self._rotation[self._solution.layout.intercept :].T * self._units

    @lazy
    def loadings(self) -> Array:
        """(predictors, n_components): the slopes of the standardised predictors on the scores."""
        return self._components.projections[: self.n_components].T / self._sizes

    @lazy
    def scores(self) -> Array:
        """(rows, n_components). NaN at dropped rows."""
        return find_scores(self._rows(), self._solution.state, self._rotation * self._stretch)

    @lazy
    def explained_variance_ratio(self) -> Array:
        """The share of the standardised predictors' variance that each component accounts for."""
        shares = self._components.projections[: self.n_components] / self._spread
        return np.einsum("ij,ij->i", shares, shares)

    @lazy
    def explained_variance(self) -> Array:
        """The same as an amount, on `n_obs` − 1 degrees of freedom."""
        solution = self._solution
        root_scale = solution.residual_scales[0] / solution.response_scales[0]
        with quiet():
            total = np.square(self._spread * self._stretch / root_scale) / (self.n_obs - 1)
            return self.explained_variance_ratio * total

    def transform(self, new: Any) -> Array:
        """The scores of new rows, which are given as for `predict`."""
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
    source = to_source(X, y, intercept, weights, offset, missing, progress=progress)
    title = "Principal component regression"
    return _fit(source, Spectrum.principal, title, n_components, scale, folds)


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
    source = to_source(X, y, intercept, weights, offset, missing, progress=progress)
    return _fit(source, Spectrum.partial, "Partial least squares", n_components, scale, folds)


def _to_count(argument: str, value: Any, least: int) -> int:
    if not isinstance(value, int | np.integer) or isinstance(value, bool):
        raise TypeError(f"{argument} must be a whole number, not {value!r}")
    if value < least:
        raise ValueError(f"{argument} must be at least {least}, but is {value}")
    return int(value)


def _fit(
    source: Source, method: Method, title: str, n_components: Any, scale: Any, folds: Any
) -> ComponentFit:
    if not isinstance(scale, bool | np.bool_):
        raise TypeError(f"scale must be True or False, not {scale!r}")
    folds, tuned = _to_count("folds", folds, 2), n_components is None
    count = 0 if tuned else _to_count("n_components", n_components, 1)
    factors = factorise(source, folds if tuned else 1)
    if tuned and folds > factors.n_obs:
        raise ValueError(
            f"folds is {folds:,}, but there are only {text.count(factors.n_obs, 'row')}; "
            "pass fewer folds, or n_components"
        )
    data, cv_rmse = Standardised(factors, factors.whole, bool(scale)), None
    if tuned:
        spectrum = Spectrum(data)
        _check_count(spectrum.rank, 1, source.intercept)
        cv_rmse = _cross_validate(factors, method, bool(scale), spectrum.rank)
        count, components = int(cv_rmse.argmin()) + 1, method(spectrum, len(cv_rmse))
    else:
        components = _first(data, method, count)
        _check_count(len(components.sizes), count, source.intercept)
    fit = ComponentFit(
        source,
        factors,
        data,
        _path(data, components),
        count - 1,
        _components=components,
        n_components=count,
        cv_rmse=cv_rmse,
        _description=title,
        _folds=folds,
        _refit=partial(_refit, method, bool(scale)),
        _units=data.units,
        _stretch=factors.root_scale * (np.sqrt(max(factors.n_obs - 1, 1)) if scale else 1),
        _spread=np.linalg.norm(data.lengths) * data.longest,
    )
    warn_dropped(factors.dropped, source.x.rows)
    if scale and data.constant.any():
        names = text.name_list(fit.names[source.intercept :], data.constant)
        warn(f"a constant column cannot be scaled, and gets a slope of 0: {names}", RankWarning)
    return fit


def _first(data: Standardised, method: Method, count: int) -> Components:
    """This many components, or as many as the rank allows."""
    if method is Spectrum.partial and (found := partial_components(data, count)):
        return found
    return method(Spectrum(data), count)


def _check_count(rank: int, count: int, intercept: bool) -> None:
    if not rank:
        raise ValueError("X has no components (its rank is 0): each column is constant")
    if count > rank:
        centred = " once centred" * intercept
        raise ValueError(f"n_components is {count:,}, but X has rank {rank:,}{centred}")


def _path(data: Standardised, components: Components) -> Path:
    shares = np.tri(len(components.sizes), dtype=bool)
    return Path(data.baseline(), components.basis, components.effects, shares)


def _refit(method: Method, scale: bool, fit: ComponentFit, counts: Array) -> Array:
    """With the fit's number of components, which are found anew."""
    factors = factorise(refits.counted(fit, counts))
    data = Standardised(factors, factors.whole, scale)
    components = _first(data, method, fit.n_components)
    check_rank(factors, len(components.sizes), fit.n_components)
    return coefficients_of(factors, _path(data, components))


def _cross_validate(factors: Factors, method: Method, scale: bool, rank: int) -> Array:
    """The error with 1, 2, ... components, up to the most that any training set has.

    A training set that has fewer predicts with all that it has.
    """
    p, squares, most = factors.layout.p, np.zeros(rank), 1
    for training, held_out in factors.splits():
        data = Standardised(factors, training, scale)
        components = method(Spectrum(data), rank)
        count = len(components.sizes)
        scores = held_out[:, :p] @ components.basis
        centred = held_out[:, p:] - held_out[:, :p] @ data.baseline()
        for y, effects, unit in zip(centred.T, components.effects.T, factors.y_units, strict=True):
            errors = np.cumsum(np.column_stack([y, -scores * effects]), axis=1) * unit
            sums = np.einsum("ij,ij->j", errors, errors)
            squares += sums[np.minimum(np.arange(1, rank + 1), count)]
        most = max(most, count)
    return factors.root_mean_square(squares[:most])
