"""What the results of all models on rows have in common, with or without inference."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any, Literal, NamedTuple, Self, Unpack, cast, overload

import numpy as np

from ..data.columns import Array, Columns, check_aligned
from ..data.lazy import lazy_library
from ..data.terms import Term
from ..data.units import in_units
from ..inference import observed
from ..inference.covariance.estimator import CovEstimator, Draws
from ..inference.covariance.factored import Sandwich
from ..inference.estimability import own_rows
from ..inference.estimates import coefficient_names
from ..inference.prediction import (
    Interval,
    Prediction,
    PredictOptions,
    Scale,
    Unseen,
    check_interval,
    default_weights,
    interval_in_place,
    new_rows,
    new_weights,
    predict_at,
)
from ..reports import summary as text
from ..reports.effects import AverageEffects
from ..reports.reporting import RowReports
from ..rows.base import Rows
from ..solvers.new_rows import fitted_and_leverages, streamed_predictions
from ..solvers.predictor import LinearPredictor
from ..support.frozen import lazy
from ..support.saved import saved
from ..support.types import ColumnLike, DataLike, Measure


@saved("units", "x weights offset y")
class Units(NamedTuple):
    """The physical units of the arguments that were pint arrays."""

    x: str | None = None
    weights: str | None = None
    offset: str | None = None
    y: str | None = None


@saved(
    None,
    solution="_solution",
    null_space="_null_space",
    columns="_columns",
    confounded="_confounded",
    sandwich="_sandwich",
    family="_family",
    response="_response_spec",
    weights_column="_weights_column",
    units="_units",
    omit="_draws _bounds",
)
class BaseFit(RowReports, AverageEffects):
    """Coefficients that were fitted to rows, with their predictions but without inference.

    A fit is immutable, and its members are computed when first asked for. Those with a value for
    each row read the caller's arrays again, and raise ValueError if those have changed.
    """

    #: None once the fit is compact.
    _kept_rows: Rows | None = None
    _solution: LinearPredictor
    #: What tells which rows are estimable, or None if all are.
    _null_space: Any = None
    #: The predictors' own names, if they had any.
    _columns: tuple[str, ...] | None = None
    #: The columns, if any, that are not aliased but whose coefficients need a level with no rows.
    _confounded: Array | None = None
    #: None for the classic covariance, or for none at all.
    _sandwich: Sandwich | None = None
    #: How `bootstrap` refits the model: see `models.refits`.
    _refit: Callable[[Any, Array], Array] | None = None
    #: The covariance estimator, or None for the classic one.
    _estimator: CovEstimator[Any] | None = None
    #: How `bootstrap` draws rows, if not as that estimator says.
    _draws: Draws | None = None
    #: The `Box` that `ols` or `glm` kept the coefficients within, if it was given `bounds`.
    _bounds: Any = None
    #: The `FamilyLink` whose deviance the fit minimised, if it has one.
    _family: Any = None
    #: The response's `Columns.spec`.
    _response_spec: Any = None
    #: The column that held the weights of a curve's formula, if one did.
    _weights_column: str | None = None
    #: The members that `compact` leaves out.
    _PER_ROW: tuple[str, ...] = (
        "fitted",
        "resid",
        "robust_weights",
        "_influence",
        "_estimator",
        "_refit",
    )
    #: Whether a new response is the mean plus normal noise, so that it has a prediction interval.
    _normal: Any = False
    _no_intervals = ""  # or why `predict` has none
    _classic_errors: Any = None  # which a `Fit` may have

    def __init__(self, rows: Rows, solution: LinearPredictor, /, **fields: Any) -> None:
        """Take the rows, the solver's result, and the fields that the subclass declares."""
        self._set_fields(rows, solution, fields)

    def _set_fields(self, rows: Rows, solution: LinearPredictor, fields: dict[str, Any]) -> None:
        """Set and check the fields. It is apart from `__init__` to spare tiny fits some time."""
        members, x, y = self.__dict__, rows.x, rows.y
        assert y is not None
        members["_kept_rows"], members["_solution"], members["_spec"] = rows, solution, x.spec
        members["_flat"], members["_responses"], members["_columns"] = y.flat, y.names, x.names
        members["_response_spec"] = y.spec
        if fields or not members.keys() >= self._REQUIRED:
            members.update(fields)
            self._check_fields()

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
        return self._spec.formula if self._spec else None

    @lazy
    def terms(self) -> tuple[Term, ...]:
        """The terms but the intercept, with their positions in `names`. For arrays, the columns."""
        if self._spec:
            return self._spec.terms
        each = (Term(name, (name,), range(j, j + 1)) for j, name in enumerate(self.names))
        return tuple(each)[self._solution.has_intercept :]

    @property
    def n_obs(self) -> int:
        """The number of rows in the fit: those with a positive weight and no missing value."""
        return self._solution.n_obs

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
        return values[0] if values.ndim > 1 else float(values.item(0))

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

    def _own_rows(self, output: Literal["fitted", "residuals"]) -> Array:
        """Return the linear predictors or their residuals, with a row for each response."""
        rows, solution = self._rows(), self._solution
        values_of = solution.fitted if output == "fitted" else solution.residuals
        if rows.weights and self._null_space is not None:
            return rows.gather(partial(own_rows, values_of, self._null_space)).T
        return values_of(rows)

    def _like_y(self, values: Array) -> Array:
        return values[0] if self._flat else values.T

    @overload
    def predict(
        self, new: DataLike, *, interval: None = None, **options: Unpack[PredictOptions]
    ) -> Array: ...

    @overload
    def predict(
        self, new: DataLike, *, interval: Interval, **options: Unpack[PredictOptions]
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
        unseen: Unseen = "raise",
    ) -> Array | Prediction:
        """Return predictions for new rows: an array or, with `interval`, a `Prediction`.

        Columns match by name if both `new` and X have names, and otherwise by position. A row with
        a missing value gives NaN, as does one that is not estimable: an empty cell, or a point off
        the span of collinear columns. `interval` is "confidence" (for the mean) or, for least
        squares, "prediction" (for a new response, whose precision is `weights` or else 1). `scale`
        is "response" or "link", which differ only for a generalised linear model.

        After a formula, `new` is a table or a dict of columns. Offsets that the fit took from its
        table are taken from `new`, as are weights if `new` has their column. A level that the fit
        did not see, or a value beyond the range of `bs`, raises, or with `unseen="nan"` gives NaN.

        >>> import fastreg as fr
        >>> fit = fr.ols([1, 2, 3, 4], [3.1, 4.9, 7.2, 8.8])
        >>> fit.predict([5], interval="confidence").upper.round(2)
        array([11.92])
        """
        check_interval(interval, scale, self._normal, weights, unseen, self._no_intervals)
        space = self._null_space  # It is found here, so that all chunks share it.
        if type(new) is np.ndarray and offset is None and weights is None and space is None:
            if not interval:
                if (found := self._predict_streamed(new, scale)) is not None:
                    return found if self._flat else found[:, None]
            elif self._flat and self._takes_x_as_given() and (classic := self._classic_errors):
                solution: Any = self._solution
                if (found := fitted_and_leverages(classic.solution, new)) is not None:
                    parts = interval_in_place(solution, found, interval, level, classic)
                    return Prediction(*self._to_response(parts) if scale == "response" else parts)
        if interval == "prediction" and weights is None and self._spec:
            weights = default_weights(self._spec.weights, new, self._spec.variables)
        if lazy_library(new):
            from ..inference.chunked_members import predict_chunks

            by_row = {"offset": offset, "weights": weights}
            return predict_chunks(
                self, new, by_row, interval=interval, level=level, scale=scale, unseen=unseen
            )
        rows = self._new_rows(new, offset, unseen)
        precisions = None if weights is None else new_weights(rows, weights, self._units.weights)
        check_aligned(rows.x, (rows.offset, precisions))
        parts = self._predict_at(rows, interval, level, precisions)
        if space is not None:
            unknown = ~space.estimable(rows.x)
            for part in parts:
                part[:, unknown] = np.nan
        if scale == "response":
            parts = self._to_response(parts)
        return Prediction(*map(self._like_y, parts)) if interval else self._like_y(parts[0])

    def _takes_x_as_given(self) -> bool:
        """Return whether this fit predicts X·coef from new rows just as they are given."""
        classes: Any = type(self), type(self._solution)
        return not self._spec and _is_ordinary(*classes) and not any(self._units)

    def _predict_streamed(self, new: Any, scale: Scale) -> Array | None:
        """Return predictions for an array or `Columns` in one pass, or None if it needs more."""
        solution, family = self._solution, self._family
        if not self._takes_x_as_given():
            return None
        if family and scale == "response" and not family.is_bounded:
            return streamed_predictions(solution, new, family.link)
        eta = streamed_predictions(solution, new, None)
        return eta if eta is None or scale == "link" else self._to_response([eta])[0]

    def _predict_at(
        self, rows: Rows, interval: Interval | None, level: float, precisions: Columns | None
    ) -> list[Array]:
        """Return what `predict_at` does, for new rows that have been checked."""
        errors = self._sandwich, self._classic_errors if interval and self._sandwich else None
        return predict_at(self._solution, rows, interval, level, precisions, *errors)

    def score(
        self,
        new: DataLike,
        y: DataLike | None = None,
        *,
        weights: ColumnLike | None = None,
        offset: ColumnLike | None = None,
        unseen: Unseen = "raise",
    ) -> dict[str, Measure]:
        """Return `n_obs`, `rmse`, `mae` and, if the fit has one, the mean `deviance` on other rows.

        The means are weighted, and divide by the sum of the weights. `new`, `offset` and `unseen`
        are as for `predict`. After a formula the response comes from `new`, transformed as in the
        fit, and so do the weights if `new` has their column. A row is left out if its weight is
        zero, or if that, its response or its prediction is NaN.

        >>> import fastreg as fr
        >>> found = fr.ols([1, 2, 3], [3, 5, 7]).score([4, 5], [10, 4])
        >>> found["n_obs"], round(found["rmse"], 9), round(found["mae"], 9)
        (2, 5.0, 4.0)
        """
        from ..inference.scoring import score

        return score(self, new, y, weights, offset, unseen)

    def _for_chunks(self, new: Any) -> tuple[Any, bool]:
        """Return lazy new rows with the rows first, and whether that took a transposition."""
        return new, False

    def _new_rows(self, new: Any, offset: Any = None, unseen: Unseen = "raise") -> Rows:
        """Take in the rows to predict, converting any pint arrays to the fit's units."""
        if not self._spec and any(units := self._units):
            new, offset = in_units("new", new, units.x), in_units("offset", offset, units.offset)
        layout = self._solution.layout
        return new_rows(layout, self._spec or self._columns, new, offset, None, unseen)

    @lazy
    def _units(self) -> Units:
        """The units of the caller's arrays. `compact` stores them before the rows go."""
        if (rows := self._kept_rows) is None:
            return Units()
        x, y, weights, offset = cast(Any, rows.parts)
        return Units(x.units, weights and weights.units, offset and offset.units, y and y.units)

    def _to_response(self, parts: list[Array]) -> list[Array]:
        """Map the members of a `Prediction` from the linear predictor's scale to the mean's."""
        return parts

    def compact(self) -> Self:
        """Return this fit without its rows: small to keep or pickle. It predicts and summarises.

        >>> import fastreg as fr
        >>> fr.ols([1, 2, 3], [3, 5, 7]).compact().predict([4]).round(9)
        array([9.])
        """
        return self._without_rows()

    def _without_rows(self) -> Self:
        """Return a copy without the rows, for a task on one chunk. It computes nothing first."""
        return self._replace(
            *self._PER_ROW, _kept_rows=None, _library=self._library, _units=self._units
        )

    def _rows(self) -> Rows:
        """Return the fit's rows, or raise if it is compact."""
        if self._kept_rows is None:
            raise ValueError(
                "this fit is compact, as a loaded one is, so it has no rows; use the fit that it "
                "came from"
            )
        return self._kept_rows

    def _in_fit(self) -> Array:
        """Return whether each row has a positive weight and no missing value."""
        rows, resid = self._rows(), self.resid
        present = ~np.isnan(resid if resid.ndim == 1 else resid[:, 0])
        return present & (rows.row_weights() > 0) if rows.weights else present

    def _unchanged_rows(self) -> Rows:
        """Return the fit's rows, after a pass that raises if the caller's arrays have changed."""
        rows = self._rows()
        rows.require_memory("this use of the fit's own rows")
        self._solution.verify(rows)
        return rows

    @lazy
    def _library(self) -> str:
        """The library of the caller's tables. `compact` stores it before the rows go."""
        return observed.library_of(self._rows())

    def _heading(self, response: str) -> str:
        title = f"{self._title()} for {text.label(response)}: {text.count(self.n_obs, 'row')}"
        if dropped := self._solution.dropped:
            title += f" ({dropped:,} more left out for missing values)"
        return title


@cache
def _is_ordinary(fit: Any, solution: Any) -> bool:
    """Return whether these classes predict X·coef from new rows just as they are given."""
    is_as_given = fit._new_rows is BaseFit._new_rows and fit._predict_at is BaseFit._predict_at
    return is_as_given and solution.rows is LinearPredictor.rows
