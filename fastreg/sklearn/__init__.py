"""fastreg's models as scikit-learn estimators, for pipelines and searches.

Each keeps the whole fit, without its rows, as `result_`. In `coef_`, an aliased column has 0.

>>> from fastreg.sklearn import LinearRegression
>>> model = LinearRegression().fit([[1], [2], [3]], [3, 5, 7])
>>> model.coef_, model.predict([[4]])
(array([2.]), array([9.]))
"""

from collections.abc import Sequence
from functools import cache
from typing import Any, Self

import numpy as np

try:
    from sklearn import base
except ModuleNotFoundError as error:
    if error.name != "sklearn":
        raise
    raise ModuleNotFoundError(
        'fastreg.sklearn needs fastreg\'s "sklearn" extra: pip install scikit-learn', name="sklearn"
    ) from None
from sklearn.utils.multiclass import check_classification_targets

from ..data.columns import Array
from ..data.faults import raise_first_fault
from ..data.labels import to_classes
from ..models.generalised.glm import glm
from ..models.generalised.multinomial import multinomial
from ..models.linear.ols import ols
from ..models.robust.quantile import quantile, to_quantile
from ..models.robust.robust import robust
from ..models.shrinkage.components import pcr, pls
from ..support.types import ArrayLike
from .estimator import Estimator

__all__ = [
    "GLMRegressor",
    "LinearRegression",
    "LogisticRegression",
    "PCRegression",
    "PLSRegression",
    "QuantileRegressor",
    "RobustRegressor",
]


class _Regressor(base.RegressorMixin, Estimator):
    """The base of the estimators that predict a number."""

    def _model(self, X: Any, y: Array, **shared: Any) -> Any:
        """Return the fastreg fit that the estimator wraps."""
        raise NotImplementedError

    def _fit(self, X: ArrayLike, y: ArrayLike, sample_weight: Any) -> Self:
        x = self._check_rows(X, reset=True)
        y = self._check_targets(y, "numeric")
        fit = self._call(self._model, x, y, **self._shared(sample_weight, x.rows))
        return self._keep(fit, fit.coef)

    def fit(
        self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | float | None = None
    ) -> Self:
        """Fit the model to the rows of X.

        >>> LinearRegression().fit([[1], [2]], [3, 5], sample_weight=[1, 2]).coef_
        array([2.])
        """
        return self._fit(X, y, sample_weight)

    def predict(self, X: ArrayLike) -> Array:
        """Return the fitted response at each row of X.

        >>> LinearRegression().fit([[1], [2]], [3, 5]).predict([[3]])
        array([7.])
        """
        return self._apply("predict", X)


class _Unweighted(_Regressor):
    """The base for models whose weights are precisions, and not scikit-learn's counts."""

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:  # type: ignore[override]
        """Fit the model to the rows of X.

        >>> PLSRegression(1).fit([[1], [2], [3]], [3, 5, 7]).coef_.round(9)
        array([2.])
        """
        return self._fit(X, y, None)


class LinearRegression(_Regressor):
    """Least squares by `fastreg.ols`, for one response or several.

    >>> LinearRegression(fit_intercept=False).fit([[1], [2]], [3, 6]).coef_
    array([3.])
    """

    _many_responses = True

    def __init__(self, *, fit_intercept: bool = True) -> None:
        self.fit_intercept = fit_intercept

    def _model(self, X: Any, y: Array, **shared: Any) -> Any:
        return ols(X, y, **shared)


class GLMRegressor(_Regressor):
    """A generalised linear model by `fastreg.glm`, whose arguments these are.

    >>> GLMRegressor("poisson").fit([[0], [0], [1], [1]], [2, 4, 5, 7]).predict([[1]])
    array([6.])
    """

    def __init__(
        self,
        family: str = "gaussian",
        *,
        link: str | None = None,
        theta: float | None = None,
        power: float | None = None,
        l2: float = 0.0,
        fit_intercept: bool = True,
        max_iter: int = 100,
        tol: float = 1e-16,
    ) -> None:
        self.family, self.link, self.theta, self.power = family, link, theta, power
        self.l2, self.fit_intercept, self.max_iter, self.tol = l2, fit_intercept, max_iter, tol

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.positive_only = str(self.family) != "gaussian"
        return tags

    def _model(self, X: Any, y: Array, **shared: Any) -> Any:
        return glm(X, y, **shared, **_own_options(self))

    def predict(self, X: ArrayLike) -> Array:
        """Return the inverse link of X @ `coef_` + `intercept_`, even if it is no valid mean.

        >>> GLMRegressor("poisson", link="identity").fit([[0], [1]], [2, 4]).predict([[-2]]).round()
        array([-2.])
        """
        eta = self._apply("predict", X, scale="link")
        return self.result_._family.means(eta, None)


class RobustRegressor(_Unweighted):
    """Robust regression by `fastreg.robust`, whose arguments these are.

    >>> X, y = [[0], [1], [2], [3], [4], [5], [6]], [0, 2, 4, 60, 8, 10, 12]
    >>> RobustRegressor("bisquare").fit(X, y).coef_.round(6)
    array([2.])
    """

    def __init__(
        self,
        loss: str | None = None,
        *,
        tuning: float | Sequence[float] | None = None,
        method: str = "m",
        fit_intercept: bool = True,
        max_iter: int = 500,
        tol: float = 1e-18,
    ) -> None:
        self.loss, self.tuning, self.method = loss, tuning, method
        self.fit_intercept, self.max_iter, self.tol = fit_intercept, max_iter, tol

    def _model(self, X: Any, y: Array, **shared: Any) -> Any:
        return robust(X, y, **shared, **_own_options(self))


class QuantileRegressor(_Regressor):
    """Quantile regression by `fastreg.quantile`. Unlike scikit-learn's, it has no penalty.

    >>> QuantileRegressor(0.25).fit([[0], [1], [2], [3], [4]], [1, 3, 9, 7, 9]).coef_.round(9)
    array([2.])
    """

    def __init__(self, quantile: float = 0.5, *, fit_intercept: bool = True) -> None:
        self.quantile, self.fit_intercept = quantile, fit_intercept

    def _model(self, X: Any, y: Array, **shared: Any) -> Any:
        return quantile(X, y, to_quantile("q", self.quantile), **shared)


class _OnComponents(base.ClassNamePrefixFeaturesOutMixin, base.TransformerMixin, _Unweighted):
    """The base of the regressions on components, which are also transformers."""

    _least_rows = 2
    _many_responses = True

    def __init__(
        self,
        n_components: int | None = None,
        *,
        scale: bool = True,
        folds: int = 10,
        fit_intercept: bool = True,
    ) -> None:
        self.n_components, self.scale, self.folds = n_components, scale, folds
        self.fit_intercept = fit_intercept

    def _keep(self, fit: Any, coef: Array) -> Self:
        self.n_components_ = self._n_features_out = fit.n_components
        self.components_ = fit.components
        return super()._keep(fit, coef)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.regressor_tags.poor_score = self.n_components is not None
        return tags

    def transform(self, X: ArrayLike, y: ArrayLike | None = None) -> Array:
        """Return the scores of the rows of X. `y` is ignored.

        >>> PCRegression(1).fit([[1], [2], [3]], [3, 5, 7]).transform([[4]]).round(9)
        array([[2.]])
        """
        return self._apply("transform", X)


class PCRegression(_OnComponents):
    """Principal component regression by `fastreg.pcr`. As a transformer, it gives the scores.

    >>> PCRegression(1).fit([[1, 10], [2, 20], [3, 30]], [3, 5, 7]).predict([[4, 40]])
    array([9.])
    """

    def _model(self, X: Any, y: Array, **shared: Any) -> Any:
        return pcr(X, y, **shared, **_own_options(self))


class PLSRegression(_OnComponents):
    """Partial least squares by `fastreg.pls`. As a transformer, it gives the scores.

    >>> PLSRegression(1).fit([[1, 10], [2, 20], [3, 30]], [3, 5, 7]).predict([[4, 40]])
    array([9.])
    """

    def _model(self, X: Any, y: Array, **shared: Any) -> Any:
        return pls(X, y, **shared, **_own_options(self))


class LogisticRegression(base.ClassifierMixin, Estimator):
    """A classifier by `fastreg.glm` for two classes, and by `fastreg.multinomial` for more.

    There is no penalty by default. `l2`, which is scikit-learn's 1 / C, needs two classes. With
    more, `coef_` has a row for each class, and that of the first is zero.

    >>> model = LogisticRegression().fit([[0], [0], [0], [1], [1], [1]], list("aababb"))
    >>> model.predict([[1]]).tolist(), model.predict_proba([[1]]).round(2)
    (['b'], array([[0.33, 0.67]]))
    """

    def __init__(
        self,
        *,
        l2: float = 0.0,
        fit_intercept: bool = True,
        max_iter: int = 100,
        tol: float = 1e-16,
    ) -> None:
        self.l2, self.fit_intercept, self.max_iter, self.tol = l2, fit_intercept, max_iter, tol

    def fit(
        self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | float | None = None
    ) -> Self:
        """Fit the model to the rows of X.

        >>> LogisticRegression().fit([[0], [0], [1], [1]], [0, 1, 0, 1]).classes_
        array([0, 1])
        """
        x = self._check_rows(X, reset=True)
        classes, codes = self._call(_encode, self._check_targets(y, None))
        options = self._shared(sample_weight, x.rows) | _own_options(self)
        if len(classes) == 2:
            fit = self._call(glm, x, codes, "binomial", **options)
            self.classes_ = classes
            return self._keep(fit, fit.coef[None])
        if options.pop("l2"):
            raise ValueError(f"l2 needs two classes, but y has {len(classes)}")
        many = self._call(multinomial, x, codes, **options)
        self.classes_ = classes[many.classes.astype(np.intp)]  # those that have any weight
        first = np.zeros_like(many.coef[: len(self.classes_) > 2])
        return self._keep(many, np.vstack([first, many.coef]))

    def decision_function(self, X: ArrayLike) -> Array:
        """Return the log odds against the first class: of the second or, with more, of each.

        >>> model = LogisticRegression().fit([[0], [0], [0], [1], [1], [1]], list("aababb"))
        >>> model.decision_function([[1]]).round(2)
        array([0.69])
        """
        odds = self._apply("predict", X, scale="link")
        return odds[:, 1] if odds.shape[1:] == (2,) else odds

    def predict(self, X: ArrayLike) -> Array:
        """Return the most probable class of each row.

        >>> model = LogisticRegression().fit([[0], [0], [0], [1], [1], [1]], list("aababb"))
        >>> model.predict([[0], [1]]).tolist()
        ['a', 'b']
        """
        odds = self.decision_function(X)
        return self.classes_.take((odds > 0).view(np.int8) if odds.ndim == 1 else odds.argmax(1))

    def predict_proba(self, X: ArrayLike) -> Array:
        """Return the probability of each of `classes_`.

        >>> model = LogisticRegression().fit([[0], [0], [0], [1], [1], [1]], list("aababb"))
        >>> model.predict_proba([[0]]).round(2)
        array([[0.67, 0.33]])
        """
        from scipy.special import expit

        self._fitted()
        if len(self.classes_) > 2:
            return self._apply("predict", X)
        odds = self.decision_function(X)
        return expit(np.array([-odds, odds])).T

    def predict_log_proba(self, X: ArrayLike) -> Array:
        """Return the logarithm of `predict_proba`, which is finite where that underflows.

        >>> model = LogisticRegression().fit([[0], [0], [0], [1], [1], [1]], list("aababb"))
        >>> model.predict_log_proba([[0]]).round(2)
        array([[-0.41, -1.1 ]])
        """
        from scipy.special import log_expit, log_softmax

        odds = self.decision_function(X)
        return log_expit(np.array([-odds, odds])).T if odds.ndim == 1 else log_softmax(odds, axis=1)


@cache
def _option_names(kind: Any) -> list[str]:
    return [name for name in kind._get_param_names() if name != "fit_intercept"]


def _own_options(estimator: Any) -> dict[str, Any]:
    """Return an estimator's parameters that are its model's keywords of the same name."""
    kind: Any = type(estimator)
    return {name: getattr(estimator, name) for name in _option_names(kind)}


def _encode(y: Array) -> tuple[Array, Array]:
    """Return the sorted labels, and each row's place among them."""
    classes = None
    if y.dtype.kind in "biuf":  # Two numbers are the usual case, and need no hashing.
        ends = np.array([y.min(), y.max()])
        codes = y == ends[1]
        if np.count_nonzero(codes) + np.count_nonzero(y == ends[0]) == len(y):
            classes = ends
    if classes is None:
        classes, labels = to_classes("y", y)
        raise_first_fault([labels], nan_allowed=False)
        classes, codes = classes.astype(y.dtype), labels.blocks[0][0]
    if len(classes) < 2:
        raise ValueError(f"y has one class only ({classes[0]}); a classifier needs two or more")
    if classes.dtype.kind not in "biu":
        check_classification_targets(np.repeat(classes, 2))
    return classes, codes
