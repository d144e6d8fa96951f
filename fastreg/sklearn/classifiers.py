"""The estimators that predict a class."""

from typing import Any, Self

import numpy as np
from sklearn import base
from sklearn.utils.multiclass import check_classification_targets

from ..data.columns import Array
from ..data.faults import raise_first_fault
from ..data.labels import to_classes
from ..models.generalised.glm import glm
from ..models.generalised.multinomial import multinomial
from ..models.generalised.multinomial_fit import MultinomialFit
from ..models.per_coefficient import Bounds, PerCoefficient
from ..models.shrinkage.elastic_net import elastic_net
from ..support.types import ArrayLike
from .estimator import Estimator


class _Classifier(base.ClassifierMixin, Estimator):
    """The base of the estimators whose linear predictors are log odds."""

    #: The labels that `fit` saw, sorted.
    classes_: Array

    def _fit_classes(self, x: Any, classes: Array, codes: Array, **options: Any) -> Self:
        """Fit the model to each row's place among the classes."""
        raise NotImplementedError

    def fit(
        self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | float | None = None
    ) -> Self:
        """Fit the model to the rows of X.

        >>> LogisticRegression().fit([[0], [0], [1], [1]], [0, 1, 0, 1]).classes_
        array([0, 1])
        """
        x = self._check_rows(X, reset=True)
        classes, codes = self._call(_encode, self._check_targets(y, None))
        return self._fit_classes(x, classes, codes, **self._options(sample_weight, x.rows))

    def decision_function(self, X: ArrayLike) -> Array:
        """Return the log odds against the first class: of the second or, with more, of each.

        >>> model = LogisticRegression().fit([[0], [0], [0], [1], [1], [1]], list("aababb"))
        >>> model.decision_function([[1]]).round(2)
        array([0.69])
        """
        if not isinstance(self._fitted(), MultinomialFit):
            return self._linear_predictors(X)[0]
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


class LogisticRegression(_Classifier):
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

    def _fit_classes(self, x: Any, classes: Array, codes: Array, **options: Any) -> Self:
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


class ElasticNetClassifier(_Classifier):
    """A classifier for two classes by `fastreg.elastic_net`, whose arguments these are.

    >>> ElasticNetClassifier(1.0).fit([[0], [0], [1], [1]], list("aabb")).coef_
    array([[0.]])
    """

    def __init__(
        self,
        alpha: float | ArrayLike | None = 0.01,
        *,
        l1_ratio: float = 0.5,
        folds: int | None = 10,
        scale: bool = False,
        penalty_weights: PerCoefficient = None,
        bounds: Bounds = None,
        fit_intercept: bool = True,
    ) -> None:
        self.alpha, self.l1_ratio, self.folds, self.scale = alpha, l1_ratio, folds, scale
        self.penalty_weights, self.bounds = penalty_weights, bounds
        self.fit_intercept = fit_intercept

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags

    def _fit_classes(self, x: Any, classes: Array, codes: Array, **options: Any) -> Self:
        if len(classes) > 2:  # scikit-learn's checks look for these words.
            raise ValueError(
                f"Only binary classification is supported. y has {len(classes)} classes"
            )
        fit = self._call(elastic_net, x, codes, "binomial", **options)
        self.classes_ = classes
        return self._keep(fit, fit.coef[None])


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
