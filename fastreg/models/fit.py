"""What the results of all models on rows have in common."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, Self, overload

import numpy as np

from ..data.columns import Array, check_aligned
from ..data.design import Term
from ..data.lazy import lazy_library
from ..data.units import in_units
from ..inference import observed
from ..inference.covariance.estimator import CovEstimator, Draws
from ..inference.covariance.factored import (
    Covariance,
    FactoredCovariance,
    Sandwich,
    df_for_tests,
    factored_covariance,
)
from ..inference.estimability import confounded_by_weights, own_rows
from ..inference.estimates import Estimates, coefficient_names
from ..inference.likelihood import InformationCriteria
from ..inference.prediction import (
    Interval,
    Prediction,
    Scale,
    check_interval,
    default_weights,
    new_rows,
    new_weights,
    predict_at,
)
from ..reports import summary as text
from ..reports.reporting import InferenceReports, RowReports
from ..reports.reporting import Pick as Pick
from ..rows.base import Rows
from ..solvers.null_space import NullSpace
from ..solvers.solution import Output, Solution
from ..support.frozen import lazy
from ..support.types import ColumnLike, DataLike


class _Units(NamedTuple):
    """The physical units of the arguments that were pint arrays."""

    x: str | None = None
    weights: str | None = None
    offset: str | None = None


class BaseFit(RowReports):
    """Coefficients that were fitted to rows, with their predictions but without inference.

    A fit is immutable, and its members are computed when first asked for. Those with a value for
    each row read the caller's arrays again, and raise ValueError if those have changed.
    """

    #: None once the fit is compact.
    _source: Rows | None = None
    _solution: Solution = NotImplemented
    #: The predictors' own names, if they had any.
    _columns: tuple[str, ...] | None = None
    #: The columns, if any, that are not aliased but whose coefficients need a level with no rows.
    _confounded: Array | None = None
    #: How `bootstrap` refits the model: see `models.refits`.
    _refit: Callable[[Any, Array], Array] | None = None
    #: The covariance estimator, or None for the classic one.
    _request: CovEstimator[Any] | None = None
    #: How `bootstrap` draws rows, if not as that estimator says.
    _draws: Draws | None = None
    #: The members that `compact` leaves out.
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
    _normal: Any = False

    def __init__(self, source: Rows, solution: Solution, **fields: Any) -> None:
        """Take the rows, the solver's result, and the fields that the subclass declares."""
        self._set_fields(source, solution, fields)

    def _set_fields(self, source: Rows, solution: Solution, fields: dict[str, Any]) -> None:
        members, x, y = self.__dict__, source.x, source.y
        assert y is not None
        members["_source"], members["_solution"] = source, solution
        members["_flat"], members["_responses"], members["_columns"] = y.flat, y.names, x.names
        if (recipe := x.spec) is not None:
            members["_recipe"] = recipe
            if source.weights:
                members["_confounded"] = confounded_by_weights(source, solution, recipe)
        members.update(fields)

    def __repr__(self) -> str:
        rows = text.count(self.n_obs, "row")
        return f"<{type(self).__name__}: {text.count(self.coef.size, 'coefficient')}, {rows}>"

    @lazy
    def names(self) -> tuple[str, ...]:
        """The coefficients' names: "Intercept", then the named columns or x1, x2, ..."""
        intercept, p = self._solution.has_intercept, self._solution.n_columns
        return coefficient_names(self._columns, p - intercept, intercept)

    @property
    def formula(self) -> str | None:
        """The formula as it was given, or None for a fit to arrays."""
        return self._recipe.formula if self._recipe else None

    @lazy
    def terms(self) -> tuple[Term, ...]:
        """The terms but the intercept, with their positions in `names`. For arrays, the columns."""
        if self._recipe:
            return self._recipe.terms
        each = (Term(name, (name,), range(j, j + 1)) for j, name in enumerate(self.names))
        return tuple(each)[self._solution.has_intercept :]

    @property
    def n_obs(self) -> int:
        """The number of rows in the fit: those with a positive weight and no missing value."""
        return self._solution.n_obs

    @lazy
    def _null_space(self) -> NullSpace | None:
        return self._solution.null_space()

    @lazy
    def coef(self) -> Array:
        """The coefficients, in the order of `names`.

        They are NaN for an aliased column, and where they would compare with a level that has no
        rows in the fit.
        """
        coef = self._coefficients()
        return coef if self._confounded is None else self._unless_confounded(coef)

    def _coefficients(self) -> Array:
        """Return the coefficients with NaN for aliased columns alone."""
        return self._solution.coefficients(self._flat)

    def _each(self, values: Array) -> Any:
        """Drop the responses' axis if the response was a vector."""
        if not self._flat:
            return values
        return values[0] if values.ndim > 1 else float(values[0])

    def _confounding(self, confounded: Array) -> Self:
        """Return this fit with those coefficients blanked, as its group of a batch has them."""
        stale = "coef", "se", "cov", "statistic", "p_values", "_estimates"
        return self._replace(*stale, _confounded=confounded)

    def _unless_confounded(self, values: Array) -> Array:
        return values if self._confounded is None else np.where(self._confounded, np.nan, values)

    @lazy
    def fitted(self) -> Array:
        """The fitted values, offset + X·coef, in the shape of y.

        They are NaN at dropped rows, and at rows of zero weight that are not estimable.
        """
        return self._like_y(self._own_rows("fitted"))

    @lazy
    def resid(self) -> Array:
        """The residuals, y − `fitted`, unweighted."""
        return self._like_y(self._own_rows("residuals"))

    def _own_rows(self, output: Output) -> Array:
        """Return the linear predictors or their residuals, with a row for each response."""
        source = self._rows()
        if source.weights and self._null_space is not None:
            return source.gather(partial(own_rows, self._solution, self._null_space, output)).T
        return self._solution.per_row(source, output).responses

    def _like_y(self, planes: Array) -> Array:
        return planes[0] if self._flat else planes.T

    @overload
    def predict(
        self,
        new: DataLike,
        *,
        offset: ColumnLike | None = None,
        interval: None = None,
        level: float = 0.95,
        scale: Scale = "response",
        weights: ColumnLike | None = None,
    ) -> Array: ...

    @overload
    def predict(
        self,
        new: DataLike,
        *,
        offset: ColumnLike | None = None,
        interval: Interval,
        level: float = 0.95,
        scale: Scale = "response",
        weights: ColumnLike | None = None,
    ) -> Prediction: ...

    def predict(
        self,
        new: DataLike,
        *,
        offset: ColumnLike | None = None,
        interval: Interval | None = None,
        level: float = 0.95,
        scale: Scale = "response",
        weights: ColumnLike | None = None,
    ) -> Array | Prediction:
        """Return predictions for new rows: an array or, with `interval`, a `Prediction`.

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
        check_interval(interval, scale, self._normal, weights)
        if interval == "prediction" and weights is None and self._recipe:
            weights = default_weights(self._recipe.weights, new, self._recipe.variables)
        # These are found here, so that all chunks share them.
        space, robust = self._null_space, self._robust_estimates() if interval else None
        if lazy_library(new):
            from ..inference.chunked_members import predict_chunks

            by_row = {"offset": offset, "weights": weights}
            return predict_chunks(self, new, by_row, interval=interval, level=level, scale=scale)
        source = self._new_rows(new, offset)
        precisions = None if weights is None else new_weights(source, weights, self._units.weights)
        check_aligned(source.x, (source.offset, precisions))
        parts = predict_at(self._solution, source, interval, level, precisions, robust)
        if space is not None:
            unknown = ~space.estimable(source.x)
            for part in parts:
                part[:, unknown] = np.nan
        if scale == "response":
            parts = self._to_response(parts)
        return Prediction(*map(self._like_y, parts)) if interval else self._like_y(parts[0])

    def _new_rows(self, new: Any, offset: Any = None) -> Rows:
        """Take in the rows to predict, converting any pint arrays to the fit's units."""
        if not self._recipe and any(units := self._units):
            new, offset = in_units("new", new, units.x), in_units("offset", offset, units.offset)
        return new_rows(self._solution.layout, self._recipe or self._columns, new, offset)

    @lazy
    def _units(self) -> _Units:
        """The units of the caller's arrays. `compact` stores them before the rows go."""
        if (source := self._source) is None:
            return _Units()
        x, weights, offset = source.x, source.weights, source.offset
        return _Units(x.units, weights.units if weights else None, offset.units if offset else None)

    def _robust_estimates(self) -> Estimates | None:
        """Return the estimates if their covariance is a sandwich, which intervals then follow."""
        return None

    def _to_response(self, parts: list[Array]) -> list[Array]:
        """Map the members of a `Prediction` from the linear predictor's scale to the mean's."""
        return parts

    def compact(self) -> Self:
        """Return this fit without its rows: small to keep or pickle. It still predicts."""
        return self._without_rows()

    def _without_rows(self) -> Self:
        """Return a copy without the rows, for a task on one chunk. It computes nothing first."""
        return self._replace(
            *self._PER_ROW, _source=None, _library=self._library, _units=self._units
        )

    def _rows(self) -> Rows:
        """Return the fit's rows, or raise if it is compact."""
        if self._source is None:
            raise ValueError(
                "this fit is compact, so it has no rows; use the fit that it came from"
            )
        return self._source

    def _unchanged_rows(self) -> Rows:
        """Return the fit's rows, after a pass that raises if the caller's arrays have changed."""
        source = self._rows()
        source.require_memory("this use of the fit's own rows")
        self._solution.verify(source)
        return source

    @lazy
    def _library(self) -> str:
        """The library of the caller's tables. `compact` stores it before the rows go."""
        return observed.library_of(self._rows())

    def _heading(self, response: str) -> str:
        title = f"{self._title()} for {text.label(response)}: {text.count(self.n_obs, 'row')}"
        if dropped := self._solution.dropped:
            title += f" ({dropped:,} more left out for missing values)"
        return title


class Fit(BaseFit, InferenceReports):
    """A fit with standard errors, tests and intervals, which come from its `_estimates`.

    A model whose covariance is not that of its solution overrides `_cov_factors`.
    """

    #: None for the classic covariance.
    _sandwich: Sandwich | None = None

    def __init__(
        self, source: Rows, solution: Solution, sandwich: Sandwich | None, **fields: Any
    ) -> None:
        """Take the rows, the solver's result, any sandwich, and the subclass's own fields."""
        fields["_sandwich"] = sandwich
        self._set_fields(source, solution, fields)

    @property
    def rank(self) -> int:
        """The number of coefficients that were estimated."""
        return self._solution.rank

    @property
    def df_resid(self) -> int:
        """The residual degrees of freedom: `n_obs` − `rank`."""
        return self._solution.df_resid

    @property
    def df_test(self) -> float:
        """The degrees of freedom of the t and F distributions behind tests and intervals.

        They are `df_resid`, or one less than the number of clusters (the lesser number, if there
        are two sets). Where the dispersion is known they are infinite, which gives the normal.
        """
        return df_for_tests(self._solution, self._sandwich)

    @lazy
    def _cov_factors(self) -> FactoredCovariance:
        return factored_covariance(self._solution, self._sandwich, self._flat)

    @lazy
    def _covariance(self) -> Covariance:
        return Covariance(self._solution, self._sandwich)

    @lazy
    def _estimates(self) -> Estimates:
        confounded, coef = self._confounded, self.coef
        if confounded is not None:
            coef = self._coefficients()
            confounded = np.resize(confounded, len(self._labels))  # A multinomial repeats them.
        return Estimates(
            names=self._labels,
            coef=coef.ravel() if self._flat else coef,
            covariance=self._cov_factors,
            n_obs=self.n_obs,
            rank=self.rank,
            df_resid=self.df_resid,
            df_test=self.df_test,
            null_space=self._null_space,
            confounded=confounded,
        )

    @lazy
    def se(self) -> Array:
        """The standard errors, of the kind that `cov=` chose."""
        return self._unless_confounded(self._cov_factors.se().reshape(self.coef.shape))

    @lazy
    def cov(self) -> Array:
        """The covariance matrix of the coefficients."""
        cov = self._cov_factors.matrix()
        if self._confounded is None:
            return cov
        unknown: Any = self._estimates.confounded
        return np.where(unknown | unknown[:, None], np.nan, cov)

    def _robust_estimates(self) -> Estimates | None:
        return self._estimates if self._sandwich else None

    def compact(self) -> Self:
        """Return this fit without its rows: small to keep or pickle. It predicts and summarises.

        >>> import fastreg as fr
        >>> fr.ols([1, 2, 3], [3, 5, 7]).compact().predict([4]).round(9)
        array([9.])
        """
        if hasattr(self, "rank"):  # TRANSITIONAL
            self._estimates  # noqa: B018  The compact fit holds them.
        return self._without_rows()

    @property
    def _df_null(self) -> int | None:
        """The degrees of freedom of `null_deviance`, if the model has one."""
        if "null_deviance" not in self._FIELDS:
            return None
        return (self.n_obs - self._solution.has_intercept) * self._solution.n_responses

    def _notes(self) -> list[str]:
        notes, kept, sandwich = super()._notes(), self._cov_factors.kept, self._sandwich
        if not kept.all():
            notes.append(f"Not estimated (aliased): {text.name_list(self._labels, ~kept)}")
        if self._confounded is not None:
            names = text.name_list(self.names, self._confounded)
            notes.append(f"Not estimable (a level has no rows): {names}")
        if sandwich:
            notes.append(f"Standard errors: {sandwich.description}")
            if (sandwich.clusters or sandwich.df_test) and self.df_test < np.inf:
                notes[-1] += f", with tests on {text.freedom(int(self.df_test))}"
            if sandwich.unreplicated:
                names = text.name_list(self._labels, sandwich.unreplicated.coefficients)
                unit = "cluster" if sandwich.clusters else "row"
                notes.append(f"No standard error, as the estimate rests on one {unit}: {names}")
        return notes


class IterativeFit(Fit):
    """A fit that was found by iteration."""

    #: Whether the fit reached its optimum. If not, it gave a warning.
    converged: bool
    #: The number of steps taken on all the rows.
    n_iter: int

    def _progress(self) -> str:
        return text.convergence(self.converged, self.n_iter)


class LikelihoodFit(Fit, InformationCriteria):
    """A fit that has a log-likelihood, and so `aic` and `bic`."""

    loglik: Any
    #: The number of estimated parameters, a dispersion or shape included.
    _parameters: Any
