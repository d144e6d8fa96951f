"""What the estimators of `fastreg.sklearn` share: taking in data, and keeping a fit."""

from collections.abc import Callable
from functools import cache
from typing import Any, Self

import numpy as np
from sklearn import base
from sklearn.utils import validation

from ..data.columns import Array, Columns, real_array, to_columns
from ..data.faults import raise_first_fault
from ..data.lazy import check_in_memory
from ..solvers.new_rows import all_finite
from ..support.checks import check_length, to_flag
from ..support.errors import BadValueError

#: Values are checked by the fit's own pass over them, and are read in their own dtype.
_AS_IT_IS: dict[str, Any] = {"ensure_all_finite": False, "dtype": "numeric"}


def _without_advice(error: BadValueError) -> BadValueError:
    """Return the error without its advice to pass `missing`, which estimators do not take."""
    return BadValueError(str(error).partition("; pass missing=")[0])


def _complete(found: Array, columns: Columns) -> Array:
    """Return what was found from these columns, or raise if they have a NaN or an infinity."""
    if not all_finite(found):
        try:
            raise_first_fault([columns], nan_allowed=False)
        except BadValueError as error:
            raise _without_advice(error) from None
    return found


def _is_plain(value: Any, dimensions: int) -> bool:
    """Return whether scikit-learn's checks, which outlast a small fit, would pass a value as is."""
    is_array = type(value) is np.ndarray and value.ndim == dimensions
    return is_array and value.dtype.kind in "biuf" and value.size > 0


class Estimator(base.BaseEstimator):
    """An estimator with the checks that scikit-learn expects, but no copies or passes over X."""

    #: Whether the model has an intercept.
    fit_intercept: bool
    _least_rows = 1
    _many_responses = False

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.target_tags.multi_output = self._many_responses
        tags.target_tags.positive_only = str(getattr(self, "family", "gaussian")) != "gaussian"
        return tags

    def _check_rows(self, X: Any, reset: bool) -> Columns:
        """Return X as columns with no names or index, as scikit-learn matches by position."""
        least, names = self._least_rows if reset else 1, getattr(self, "feature_names_in_", None)
        if _is_plain(X, 2) and len(X) >= least and names is None:
            if reset:
                self.n_features_in_ = X.shape[1]
            if X.shape[1] == self.n_features_in_:
                return to_columns("X", X)
        check_in_memory(type(self).__name__, X)
        check_length("X", X)
        is_frame = hasattr(X, "columns") and min(X.shape) >= 1
        if reset or not is_frame or names is None or _labels(X) != names.tolist():
            options = {"accept_sparse": "csr", "ensure_min_samples": least, **_AS_IT_IS}
            X = validation.validate_data(self, X, reset=reset, skip_check_array=is_frame, **options)
        columns = to_columns("X", X)
        columns.index = None
        if not reset:
            columns.names = None
        return columns

    def _check_targets(self, y: Any, dtype: str | None) -> Array:
        """Return y as an array, or raise as scikit-learn would."""
        check_length("y", y)
        if _is_plain(y, 1):
            return y
        if y is None:
            name = type(self).__name__
            raise ValueError(f"{name} requires y to be passed, but the target y is None")
        check_in_memory(type(self).__name__, y)
        options = _AS_IT_IS | {"dtype": dtype}
        y = validation.check_array(y, ensure_2d=False, input_name="y", **options)
        return y if y.ndim == 1 or self._many_responses else validation.column_or_1d(y, warn=True)

    def _options(self, sample_weight: Any, rows: int) -> dict[str, Any]:
        """Return the model's keywords: the weights, and the estimator's own parameters."""
        if sample_weight is not None:
            check_in_memory(type(self).__name__, sample_weight)
            sample_weight = real_array("sample_weight", sample_weight)
            if not sample_weight.ndim:
                sample_weight = np.broadcast_to(sample_weight, rows)
        kind: Any = type(self)
        options = {name: getattr(self, name) for name in _parameter_names(kind)}
        intercept = to_flag("fit_intercept", options.pop("fit_intercept"))
        return {"intercept": intercept, "weights": sample_weight, **options}

    def _keep(self, fit: Any, coef: Array) -> Self:
        """Store a fit, and the attributes that scikit-learn expects of it."""
        coef = np.where(np.isnan(coef), 0.0, coef)
        self.result_ = fit._without_rows()
        self.coef_ = coef[..., int(self.fit_intercept) :]
        self.intercept_ = coef.T[0] if self.fit_intercept else np.zeros(coef.shape[:-1])[()]
        if hasattr(fit, "n_iter"):
            self.n_iter_ = fit.n_iter
        if hasattr(fit, "alpha"):
            self.alpha_ = fit.alpha
        return self

    def _apply(self, method: str, X: Any, **options: Any) -> Array:
        """Call a method of the fit, and raise for a missing value as scikit-learn expects."""
        fit, columns = self._fitted(), self._check_rows(X, reset=False)
        if fit._null_space is not None:  # scikit-learn predicts from `coef_`, estimable or not.
            fit = fit._replace(_null_space=None)
        return _complete(getattr(fit, method)(columns, **options), columns)

    def _linear_predictors(self, X: Any) -> Array:
        """Return X·coef for each response in turn, and raise as `_apply` does."""
        fit, columns = self._fitted(), self._check_rows(X, reset=False)
        if (found := fit._predict_streamed(columns, "link")) is not None:
            return found[None]
        return _complete(fit._solution.fitted(fit._new_rows(columns)), columns)

    def _fitted(self) -> Any:
        """Return the fit, or raise scikit-learn's `NotFittedError`."""
        if not hasattr(self, "result_"):
            validation.check_is_fitted(self, "result_")
        return self.result_

    def _call(self, model: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        try:
            return model(*arguments, **options)
        except BadValueError as error:
            raise _without_advice(error) from None


def _labels(frame: Any) -> list[Any]:
    """Return the names of a frame's columns."""
    labels = frame.column_names if hasattr(type(frame), "column_names") else frame.columns
    return labels if isinstance(labels, list) else labels.tolist()


@cache
def _parameter_names(kind: Any) -> list[str]:
    """Return the names of an estimator's parameters, without any that a user's subclass adds."""
    ours = next(own for own in kind.__mro__ if own.__module__.startswith("fastreg."))
    return list(ours._get_param_names())
