"""What the results of all models on rows have in common."""

import copy
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from fastreg_kernels.linear import rows as outputs

from ..data.columns import Array
from ..data.design import Term
from ..data.lazy import lazy_library
from ..inference.covariance.factored import Covariance, Sandwich
from ..inference.covariance.sandwich import Request
from ..inference.estimability import confounded_by_weights, own_rows
from ..inference.prediction import Prediction, check_interval, default_weights, predict
from ..reports import summary as text
from ..reports.reporting import Pick as Pick
from ..reports.reporting import Reporting
from ..rows.base import Rows
from ..solvers.null_space import NullSpace
from ..solvers.solution import Solution
from ..support.frozen import lazy

if TYPE_CHECKING:
    from ..formula.recipe import ModelSpec


class Fit(Reporting):
    """A fit is immutable, and its members are computed when first asked for.

    Members with a value for each row read the caller's arrays again, and raise ValueError if those
    have changed.
    """

    _columns: tuple[str, ...] | None
    _recipe: "ModelSpec | None" = None
    #: For `bootstrap`: see `models.refits`. The request says which rows belong together.
    _refit: Callable[[Any, Array], Array] | None = None
    _request: Request | None = None
    #: The cached members that `compact` leaves out.
    _PER_ROW: tuple[str, ...] = (
        "fitted",
        "resid",
        "robust_weights",
        "_influence",
        "_request",
        "_cov_request",
        "_refit",
    )
    #: Whether a new response is the mean plus normal noise, so that it has a prediction interval.
    _normal = False

    def __init__(
        self, source: Rows, solution: Solution, sandwich: Sandwich | None, **more: Any
    ) -> None:
        members, y = self.__dict__, source.y
        assert y is not None
        members["_source"], members["_solution"], members["_sandwich"] = source, solution, sandwich
        members["_flat"], members["_responses"] = y.flat, y.names
        members["_columns"] = source.x.names
        if source.x.design is not None:
            members["_recipe"] = recipe = source.x.design.recipe
            if source.weights and recipe.codings:
                members["_confounded"] = confounded_by_weights(source, solution, recipe)
        if more:
            members.update(more)

    def __repr__(self) -> str:
        rows = text.count(self.n_obs, "row")
        return f"<{type(self).__name__}: {text.count(self.coef.size, 'coefficient')}, {rows}>"

    @lazy
    def names(self) -> tuple[str, ...]:
        """Of the coefficients: "Intercept", then the named columns or x1, x2, ..."""
        layout = self._solution.layout
        columns = self._columns or tuple(f"x{j + 1}" for j in range(layout.p - layout.intercept))
        return ("Intercept",) * layout.intercept + columns

    @property
    def formula(self) -> str | None:
        """As it was given, or None for a fit to arrays."""
        return self._recipe.formula if self._recipe else None

    @lazy
    def terms(self) -> tuple[Term, ...]:
        """Each term but the intercept, with its positions in `names`. For arrays, each column."""
        if self._recipe:
            return self._recipe.terms
        each = (Term(name, (name,), range(j, j + 1)) for j, name in enumerate(self.names))
        return tuple(each)[self._solution.layout.intercept :]

    @lazy
    def _covariance(self) -> Covariance:
        return Covariance(self._solution, self._sandwich)

    @lazy
    def _null_space(self) -> NullSpace | None:
        return self._solution.null_space()

    @lazy
    def coef(self) -> Array:
        """The coefficients, in the order of `names`.

        They are NaN for an aliased column, and where they would compare with a level that has no
        rows in the fit.
        """
        coef = self._solution.coefficients(self._flat)
        return coef if self._confounded is None else self._unless_confounded(coef)

    @lazy
    def se(self) -> Array:
        """Standard errors, of the kind that `cov=` chose."""
        return self._unless_confounded(super().se)

    @lazy
    def cov(self) -> Array:
        """The covariance matrix of the coefficients."""
        cov = super().cov
        if self._confounded is None:
            return cov
        unknown = np.resize(self._confounded, cov.shape[-1])  # A multinomial repeats its columns.
        return np.where(unknown | unknown[:, None], np.nan, cov)

    def _confounding(self, confounded: Array) -> Self:
        """Return this fit with those coefficients blanked, as its group of a batch has them."""
        other = copy.copy(self)
        for name in ("coef", "se", "cov", "statistic", "p_values"):
            other.__dict__.pop(name, None)
        other.__dict__["_confounded"] = confounded
        return other

    def _unless_confounded(self, values: Array) -> Array:
        return values if self._confounded is None else np.where(self._confounded, np.nan, values)

    @lazy
    def fitted(self) -> Array:
        """offset + X·coef, in the shape of y.

        It is NaN at dropped rows, and at rows of zero weight that are not estimable.
        """
        return self._like_y(self._own_rows(outputs.FITTED))

    @lazy
    def resid(self) -> Array:
        """y − `fitted`, unweighted."""
        return self._like_y(self._own_rows(outputs.RESIDUALS))

    def _own_rows(self, wanted: int) -> Array:
        """Return the linear predictors or their residuals, with a row for each response."""
        source = self._rows()
        if source.weights and self._null_space is not None:
            return own_rows(self._solution, self._null_space, wanted, source).T
        return self._solution.rows(source, wanted).responses

    def _like_y(self, planes: Array) -> Array:
        return planes[0] if self._flat else planes.T

    def predict(
        self,
        new: Any,
        *,
        offset: Any = None,
        interval: str | None = None,
        level: float = 0.95,
        scale: str = "response",
        weights: Any = None,
    ) -> Any:
        """Predictions for new rows: an array or, with `interval`, a `Prediction`.

        Columns match by name if both `new` and X have names, and otherwise by position. A row with
        a missing value gives NaN, as does one that is not estimable: an empty cell, or a point off
        the span of collinear columns. `interval` is "confidence" (for the mean) or, for least
        squares, "prediction" (for a new response, whose precision is `weights` or else 1). `scale`
        is "response" or "link", which differ only for a generalised linear model.

        After a formula, `new` is a table or a dict of columns. Offsets that the fit took from its
        table are taken from `new`, as are weights if `new` has their column. A level that the fit
        did not see raises.

        >>> import fastreg as fr
        >>> fit = fr.ols([1, 2, 3, 4], [3.1, 4.9, 7.2, 8.8])
        >>> fit.predict([5], interval="confidence").upper.round(2)
        array([11.92])
        """
        check_interval(interval, scale, self._normal)
        if interval == "prediction" and weights is None and self._recipe:
            weights = default_weights(self._recipe.weights, new, self._recipe.variables)
        space = self._null_space  # It is found here, so that all chunks share it.
        if lazy_library(new):
            from ..inference.chunked_members import predict_chunks

            by_row = {"offset": offset, "weights": weights}
            return predict_chunks(self, new, by_row, interval=interval, level=level, scale=scale)
        columns = self._recipe or self._columns
        parts = predict(self._covariance, space, columns, new, offset, weights, interval, level)
        if scale == "response":
            parts = self._to_response(parts)
        return Prediction(*map(self._like_y, parts)) if interval else self._like_y(parts[0])

    def _to_response(self, parts: list[Array]) -> list[Array]:
        return parts

    def _for_predictions(self) -> Self:
        """Return a copy without the rows, to send to whatever predicts for one chunk."""
        return self.compact()

    def compact(self) -> Self:
        """This fit without its rows: small to keep or pickle. It still predicts and summarises."""
        small = copy.copy(self)
        for name in self._PER_ROW:
            small.__dict__.pop(name, None)
        small.__dict__.update(_source=None, _library=self._library)
        return small


class IterativeFit(Fit):
    #: Whether the fit reached its optimum. If not, it gave a warning.
    converged: bool
    #: Steps taken on all the rows.
    n_iter: int

    def _progress(self) -> str:
        outcome = "Converged" if self.converged else "Did NOT converge"
        return f"{outcome} in {text.count(self.n_iter, 'iteration')}"


class LikelihoodFit(Fit):
    loglik: Any
    _parameters: int

    @lazy
    def aic(self) -> Any:
        """Akaike's criterion. As in R, an estimated variance counts as a parameter."""
        return -2 * self.loglik + 2 * self._parameters

    @lazy
    def bic(self) -> Any:
        """Schwarz's criterion."""
        return -2 * self.loglik + math.log(self.n_obs) * self._parameters
