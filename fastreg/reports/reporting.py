"""How a fit shows itself: as text, as HTML, as tables and as plots.

`Reports` needs only coefficients. `InferenceReports` adds what needs their standard errors, and
`RowReports` what needs the fit's rows.
"""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from ..data.columns import Array, Columns, to_columns
from ..data.new_tables import make_table
from ..inference.estimates import Inference
from ..inference.hypotheses import TermColumns, term_columns
from ..inference.params import NamedCoefficients
from ..inference.prediction import Interval
from ..rows.repeated import are_repeated, precisions
from ..saving.savable import Savable
from ..support.frozen import lazy
from ..support.result import Result
from ..support.saved import require, saved
from ..support.types import ColumnLike, DataLike, Frame, TableLike
from . import html, tidying
from . import summary as text
from .protocols import ReportedWithRows

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from ..formula.spec import ModelSpec

#: Takes a member with a value for each response, and gives that of the one being reported.
Pick = Callable[[Any], Any]

#: Coefficients that a fit shows of itself in a notebook.
_PREVIEW = 50


@saved(
    None,
    "names coef",
    single_response="_flat",
    responses="_responses",
    formula="_spec",
    library="_library",
)
class Reports(NamedCoefficients, Savable, Result):
    """The summary and tables of some coefficients. A model supplies `_title` and `_measures`."""

    names: Any
    coef: Any
    #: Whether the response was a vector, so that members have no axis for the responses.
    _flat: bool = True
    #: The responses' own names, if they had any.
    _responses: tuple[str, ...] | None = None
    #: What makes the design for new rows, after a formula.
    _spec: "ModelSpec | None" = None
    #: The data-frame library of the tables that the fit returns.
    _library: Any = "pandas"

    def summary(self) -> text.Summary:
        """Return the coefficient table and the measures of fit. It does not read the rows.

        >>> import fastreg as fr
        >>> fit = fr.ols([1, 2, 3, 4], [3.1, 4.9, 7.2, 8.8])
        >>> fit.summary().splitlines()[0]
        'Least squares for y: 4 rows'
        """
        return text.summarise(self._reports())

    def _repr_html_(self) -> str:
        return html.render(self._reports(), _PREVIEW)

    def tidy(self) -> Frame:
        """Return a table with the `term` and the `estimate` of each coefficient.

        >>> import fastreg as fr
        >>> fr.ridge([1, 2, 3], [3, 5, 7], alpha=2).tidy()["estimate"].round(9).tolist()
        [3.0, 1.0]
        """
        return make_table(tidying.terms(self) | {"estimate": self.coef.flatten()}, self._library)

    def glance(self) -> Frame:
        """Return a table of the measures of fit, with one row for each response.

        >>> import fastreg as fr
        >>> fit = fr.ols([1, 2, 3, 4], [3.1, 4.9, 7.2, 8.8])
        >>> fit.glance()["nobs"].tolist()
        [4]
        """
        return make_table(tidying.measures(self), self._library)

    @property
    def _classes(self) -> Array | None:
        """The field `classes` of a fit that predicts their probabilities, or else None."""
        return self.__dict__.get("classes")

    @property
    def _quantiles(self) -> Array | None:
        """The field `quantiles` of a fit to several of them, or else None."""
        return self.__dict__.get("quantiles")

    @property
    def _observed_names(self) -> tuple[str, ...]:
        """A name for each column of y, which several quantiles share."""
        return self._response_names

    @property
    def _response_names(self) -> tuple[str, ...]:
        if self._responses or self._flat:
            return self._responses or ("y",)
        return tuple(f"y{i + 1}" for i in range(len(self.coef)))

    def _reports(self) -> list[text.Report]:
        return [self._report(*pair) for pair in enumerate(self._response_names)]

    def _report(self, response: int, name: str) -> text.Report:
        def pick(member: Any) -> Any:
            return member if self._flat else member[response]

        title, cells = self._heading(name), self._cells(pick)
        return text.Report(title, cells, self._notes(), self._measures(pick))

    def _heading(self, response: str) -> str:
        """Return the summary's first line."""
        return self._title()

    def _cells(self, pick: Pick) -> list[list[str]]:
        """Return the summary's table of coefficients."""
        estimates = zip(self._labels, text.aligned(pick(self.coef), 4), strict=True)
        return [["", "Estimate", ""], *([text.label(name), value, ""] for name, value in estimates)]

    def _notes(self) -> list[str]:
        """Return the lines under that table."""
        return []

    def _title(self) -> str:
        """Return the name of the model."""
        raise NotImplementedError

    def _measures(self, pick: Pick) -> list[str]:
        """Return the summary's last lines, which give the measures of fit.

        There is a summary for each response, and `pick(self.r2)` is that response's own R².
        """
        raise NotImplementedError


def _restore_covariance(fit: "InferenceReports") -> None:
    covariance = fit.__dict__["_cov_factors"] = fit._estimates.covariance
    sizes = fit.coef.size, fit._estimates.coef.size, fit.se.size
    require(len(set(sizes)) == 1 and covariance.root.shape[-2] == len(fit._labels), "the estimates")


@saved(None, "se", estimates="_estimates", restore=_restore_covariance)
class InferenceReports(Inference, Reports):
    """The reports of coefficients that have standard errors. They need no rows."""

    @lazy
    def _term_columns(self) -> TermColumns:
        terms = self._spec.terms if self._spec else ()
        return term_columns(self.names, terms, () if self._classes is None else self._classes[1:])

    def tidy(
        self,
        conf_int: bool = False,
        *,
        level: float = 0.95,
        exponentiate: bool = False,
        method: Literal["wald", "profile"] | None = None,
    ) -> Frame:
        """Return a table with a row for each coefficient.

        `conf_int` adds the limits of `conf_int(level, method)`, by default with the model's own
        method. `exponentiate` turns the estimates and limits into odds or rate ratios, and leaves
        `std_error` on the scale of the link.

        >>> import fastreg as fr
        >>> list(fr.ols([1, 2, 3, 4], [3.1, 4.9, 7.2, 8.8]).tidy().columns)
        ['term', 'estimate', 'std_error', 'statistic', 'p_value']
        """
        columns = tidying.coefficient_columns(self, conf_int, level, exponentiate, method)
        return make_table(tidying.terms(self) | columns, self._library)

    def plot_coef(
        self,
        terms: str | Sequence[str] | None = None,
        *,
        level: float = 0.95,
        exponentiate: bool = False,
        method: Literal["wald", "profile"] | None = None,
        ax: "Axes | None" = None,
    ) -> "Figure":
        """Draw the coefficients in `terms` with their intervals; by default all but the intercept.

        A formula's term, such as a factor, stands for all its coefficients. The other arguments are
        those of `tidy`.

        >>> import fastreg as fr
        >>> fit = fr.ols([1, 2, 3, 4], [3.1, 4.9, 7.2, 8.8])
        >>> len(fit.plot_coef(level=0.9).axes)
        1
        """
        from .plots.coefficients import draw

        return draw(self, terms, level, exponentiate, method, ax)

    def _cells(self, pick: Pick) -> list[list[str]]:
        members = (pick(m).ravel() for m in (self.coef, self.se, self.statistic, self.p_values))
        return text.coefficient_cells(
            self._labels, "z" if np.isinf(self.df_test).all() else "t", *members
        )

    def _notes(self) -> list[str]:
        return [text.LEGEND]

    @property
    def _usual_errors(self) -> str:
        """What `table` calls the standard errors, if they are not a sandwich's."""
        return "classic"

    @property
    def _why_no_stars(self) -> str | None:
        """A sentence for `table`, if the fit's tests do not deserve its stars."""
        return None


class RowReports(Reports):
    """The tables and plots of a fit's rows, for a class that is `ReportedWithRows`."""

    def augment(
        self: ReportedWithRows,
        new: DataLike | None = None,
        *,
        data: TableLike | None = None,
        interval: Interval | None = None,
        level: float = 0.95,
        **options: ColumnLike | None,
    ) -> Frame:
        """Return the rows with `.fitted`, `.resid` and influence measures, or `new` with `.fitted`.

        `data` is a table with the fit's rows, to extend in place of the fit's own columns.
        `interval` adds `.lower`, `.upper` and `.se_fit`. It, `level` and any other options go to
        `predict`. If the table already has one of these names, all the added ones get a suffix.

        >>> import fastreg as fr
        >>> list(fr.ols([1, 2, 3, 4], [3.1, 4.9, 7.2, 8.8]).augment().columns)
        ['y', 'x1', '.fitted', '.resid', '.hat', '.sigma', '.cooksd', '.std_resid']
        """
        if new is None and (unused := sorted(options.keys() - {"scale", "weights"})):
            raise TypeError(f"augment takes no {unused[0]} for the fit's own rows")
        arguments = {**options, "interval": interval, "level": level}
        if new is None:
            return tidying.augment_own(self, data, arguments)
        if data is not None:
            raise ValueError("give new for other rows, or data for the fit's own, but not both")
        return tidying.augment_new(self, new, arguments)

    def plot(
        self: ReportedWithRows,
        which: int | str | Sequence[int | str] | None = None,
        *,
        response: Hashable = None,
        labels: int = 3,
        ax: "Axes | Sequence[Axes] | None" = None,
    ) -> "Figure":
        """Draw R's diagnostic panels, and label the `labels` most extreme rows in each.

        `which` picks panels by name or by R's number: "residuals" (1), "qq" (2), "scale" (3),
        "cooks" (4), "leverage" (5) and "cooks_leverage" (6). The default is all that the model
        has. `response` picks a response or a class, by name or position. `ax` is an Axes for each
        panel.

        >>> import fastreg as fr
        >>> fit = fr.ols([1, 2, 3, 4], [3.1, 4.9, 7.2, 8.8])
        >>> [ax.get_title() for ax in fit.plot(["qq", 4]).axes]
        ['Normal Q-Q', "Cook's distance"]
        """
        from .plots.diagnostics import draw

        return draw(self, which, response, labels, ax)

    def plot_fit(
        self: ReportedWithRows,
        x: int | str | None = None,
        by: str | None = None,
        *,
        at: Mapping[str, object] | None = None,
        offset: float | None = None,
        interval: Interval | None = "confidence",
        level: float = 0.95,
        response: Hashable = None,
        ax: "Axes | None" = None,
    ) -> "Figure":
        """Draw the data against the predictor `x`, with the fitted curve and its band.

        `x` is a name or a position, and by default the first. The other predictors and the offset
        are held at their medians (a factor at its commonest level), unless `at` or `offset` gives
        their values. `by` names a predictor of up to ten values, each of which gets its own colour
        and curve.

        >>> import fastreg as fr
        >>> fit = fr.ols([1, 2, 3, 4], [3.1, 4.9, 7.2, 8.8])
        >>> fit.plot_fit(interval="prediction").axes[0].get_xlabel()
        'x1'
        """
        from .plots.curve import draw

        return draw(self, x, by, {} if at is None else at, offset, interval, level, response, ax)

    @property
    def _outcomes(self) -> tuple[str, ...]:
        """A name for each column of `fitted`."""
        return self._response_names if self._classes is None else tuple(map(str, self._classes))

    @property
    def _robust_weights(self) -> Array | None:
        """The fit's `robust_weights`, or None if its loss is not robust."""
        return getattr(self, "robust_weights", None)

    def _new_predictors(self, new: Any) -> Columns:
        """Return an array or a series that `predict` took, with a column for each predictor."""
        return to_columns("new", new)

    def _predict_own(self: ReportedWithRows, **options: Any) -> Any:
        """Return predictions at the fit's own rows, with NaN at those that were dropped."""
        rows, resid = self._rows(), self.resid
        if rows.offset:
            options["offset"] = rows.offset
        if rows.weights and options.get("interval") == "prediction":
            options.setdefault("weights", precisions(rows) if are_repeated(rows) else rows.weights)
        found = self.predict(rows.x, **options)
        if isinstance(found, np.ndarray):
            return np.where(np.isnan(resid), np.nan, found)
        return type(found)(*(np.where(np.isnan(resid), np.nan, part) for part in found))
