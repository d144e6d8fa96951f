"""fastreg's models as scikit-learn estimators, for pipelines and searches.

Each keeps the whole fit, without its rows, as `result_`. In `coef_`, an aliased column has 0.

>>> from fastreg.sklearn import LinearRegression
>>> model = LinearRegression().fit([[1], [2], [3]], [3, 5, 7])
>>> model.coef_, model.predict([[4]])
(array([2.]), array([9.]))
"""

from collections.abc import Callable, Sequence
from typing import Any, Self

try:
    from sklearn import base
except ModuleNotFoundError as error:
    if error.name != "sklearn":
        raise
    raise ModuleNotFoundError(
        'fastreg.sklearn needs fastreg\'s "sklearn" extra: pip install scikit-learn', name="sklearn"
    ) from None

from ..data.columns import Array
from ..models.generalised.glm import glm
from ..models.linear.ols import ols
from ..models.per_coefficient import Bounds, PerCoefficient
from ..models.robust.quantile import quantile, to_quantile
from ..models.robust.robust import robust
from ..models.shrinkage.components import pcr, pls
from ..models.shrinkage.elastic_net import PenalisedFamily, elastic_net, lasso
from ..support.types import ArrayLike
from .classifiers import ElasticNetClassifier, LogisticRegression
from .estimator import Estimator

__all__ = [
    "ElasticNet",
    "ElasticNetClassifier",
    "GLMRegressor",
    "Lasso",
    "LinearRegression",
    "LogisticRegression",
    "PCRegression",
    "PLSRegression",
    "QuantileRegressor",
    "RobustRegressor",
]


class _Regressor(base.RegressorMixin, Estimator):
    """The base of the estimators that predict a number."""

    #: The fastreg function that it wraps, whose keywords are its own parameters.
    _model: Callable[..., Any]

    def _fit(self, X: ArrayLike, y: ArrayLike, sample_weight: Any) -> Self:
        x = self._check_rows(X, reset=True)
        y = self._check_targets(y, "numeric")
        fit = self._call(self._model, x, y, **self._options(sample_weight, x.rows))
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
        eta, fit = self._linear_predictors(X), self.result_
        predictions: Array = fit._like_y(fit._to_response([eta])[0])
        return predictions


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

    _model = staticmethod(ols)
    _many_responses = True

    def __init__(self, *, fit_intercept: bool = True) -> None:
        self.fit_intercept = fit_intercept


class GLMRegressor(_Regressor):
    """A generalised linear model by `fastreg.glm`, whose arguments these are.

    >>> GLMRegressor("poisson").fit([[0], [0], [1], [1]], [2, 4, 5, 7]).predict([[1]])
    array([6.])
    """

    _model = staticmethod(glm)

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

    def predict(self, X: ArrayLike) -> Array:
        """Return the inverse link of X @ `coef_` + `intercept_`, even if it is no valid mean.

        >>> GLMRegressor("poisson", link="identity").fit([[0], [1]], [2, 4]).predict([[-2]]).round()
        array([-2.])
        """
        eta = self._linear_predictors(X)[0]
        return self.result_._family.means(eta, None)


class RobustRegressor(_Unweighted):
    """Robust regression by `fastreg.robust`, whose arguments these are.

    >>> X, y = [[0], [1], [2], [3], [4], [5], [6]], [0, 2, 4, 60, 8, 10, 12]
    >>> RobustRegressor("bisquare").fit(X, y).coef_.round(6)
    array([2.])
    """

    _model = staticmethod(robust)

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


class QuantileRegressor(_Regressor):
    """Quantile regression by `fastreg.quantile`. Unlike scikit-learn's, it has no penalty.

    >>> QuantileRegressor(0.25).fit([[0], [1], [2], [3], [4]], [1, 3, 9, 7, 9]).coef_.round(9)
    array([2.])
    """

    def __init__(self, quantile: float = 0.5, *, fit_intercept: bool = True) -> None:
        self.quantile, self.fit_intercept = quantile, fit_intercept

    @staticmethod
    def _model(X: Any, y: Array, **options: Any) -> Any:
        return quantile(X, y, to_quantile("q", options.pop("quantile")), **options)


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

    _model = staticmethod(pcr)


class PLSRegression(_OnComponents):
    """Partial least squares by `fastreg.pls`. As a transformer, it gives the scores.

    >>> PLSRegression(1).fit([[1, 10], [2, 20], [3, 30]], [3, 5, 7]).predict([[4, 40]])
    array([9.])
    """

    _model = staticmethod(pls)


class ElasticNet(_Regressor):
    """The elastic net by `fastreg.elastic_net`, whose arguments these are.

    The defaults are scikit-learn's. From several alphas, cross-validation chooses `alpha_`.

    >>> ElasticNet(1.5).fit([[1], [2], [3], [4]], [3, 5, 7, 9]).coef_.round(9)
    array([0.875])
    """

    _model: Callable[..., Any] = staticmethod(elastic_net)

    def __init__(
        self,
        alpha: float | ArrayLike | None = 1.0,
        *,
        l1_ratio: float = 0.5,
        family: PenalisedFamily = "gaussian",
        folds: int | None = 10,
        scale: bool = False,
        penalty_weights: PerCoefficient = None,
        bounds: Bounds = None,
        fit_intercept: bool = True,
    ) -> None:
        self.alpha, self.l1_ratio, self.family, self.folds = alpha, l1_ratio, family, folds
        self.scale, self.penalty_weights, self.bounds = scale, penalty_weights, bounds
        self.fit_intercept = fit_intercept


class Lasso(ElasticNet):
    """The lasso by `fastreg.lasso`: an `ElasticNet` with an `l1_ratio` of 1.

    >>> Lasso(1.25).fit([[1], [2], [3], [4]], [3, 5, 7, 9]).coef_.round(9)
    array([1.])
    """

    _model = staticmethod(lasso)

    def __init__(
        self,
        alpha: float | ArrayLike | None = 1.0,
        *,
        family: PenalisedFamily = "gaussian",
        folds: int | None = 10,
        scale: bool = False,
        penalty_weights: PerCoefficient = None,
        bounds: Bounds = None,
        fit_intercept: bool = True,
    ) -> None:
        self.alpha, self.family, self.folds, self.scale = alpha, family, folds, scale
        self.penalty_weights, self.bounds = penalty_weights, bounds
        self.fit_intercept = fit_intercept
