"""How a fit shows itself: as text, as HTML, as tables and as plots."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ..data.columns import Array, Columns, to_columns
from ..inference import observed
from ..inference.covariance.factored import Sandwich
from ..inference.wald import Inference
from ..rows.base import Rows
from ..support.frozen import lazy
from . import html, tidying
from . import summary as text
from .tables import make_table

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

#: Takes a member with a value for each response, and gives that of the one being reported.
Pick = Callable[[Any], Any]

#: Coefficients that a fit shows of itself in a notebook.
_PREVIEW = 50


class Reporting(Inference):
    """Reports are made from public members. A model supplies `_title` and `_measures`."""

    _source: Rows | None
    _sandwich: Sandwich | None
    _responses: tuple[str, ...] | None
    #: The columns, if any, that are not aliased but whose coefficients need a level with no rows.
    _confounded: Array | None = None

    def _rows(self) -> Rows:
        if self._source is None:
            raise ValueError(
                "this fit is compact, so it has no rows; use the fit that it came from"
            )
        return self._source

    def summary(self) -> text.Summary:
        """The coefficient table and the measures of fit. It does not read the rows.

        >>> import fastreg as fr
        >>> fit = fr.ols([1, 2, 3, 4], [3.1, 4.9, 7.2, 8.8])
        >>> fit.summary().splitlines()[0]
        'Least squares for y: 4 rows'
        """
        return text.summarise(self._reports())

    def _repr_html_(self) -> str:
        return html.render(self._reports(), _PREVIEW)

    def tidy(
        self,
        conf_int: bool = False,
        *,
        level: float = 0.95,
        exponentiate: bool = False,
        method: str | None = None,
    ) -> Any:
        """A table with a row for each coefficient.

        `conf_int` adds the limits of `conf_int(level, method)`, by default with the model's own
        method. `exponentiate` turns the estimates and limits into odds or rate ratios, and leaves
        `std_error` on the scale of the link.

        >>> import fastreg as fr
        >>> list(fr.ols([1, 2, 3, 4], [3.1, 4.9, 7.2, 8.8]).tidy().columns)
        ['term', 'estimate', 'std_error', 'statistic', 'p_value']
        """
        if not isinstance(conf_int, int | np.bool_) or conf_int not in (True, False):
            raise TypeError(f"conf_int must be True or False, not {conf_int!r}; see level=")
        columns = tidying.coefficients(self, conf_int, level, exponentiate, method)
        return make_table(columns, self._library)

    def glance(self) -> Any:
        """A table of the measures of fit, with one row for each response.

        >>> import fastreg as fr
        >>> fit = fr.ols([1, 2, 3, 4], [3.1, 4.9, 7.2, 8.8])
        >>> fit.glance()["nobs"].tolist()
        [4]
        """
        return make_table(tidying.measures(self), self._library)

    def augment(
        self,
        new: Any = None,
        *,
        data: Any = None,
        interval: str | None = None,
        level: float = 0.95,
        **options: Any,
    ) -> Any:
        """The fit's rows with `.fitted`, `.resid` and influence measures, or `new` with `.fitted`.

        `data` is a table with the fit's rows, to extend in place of the fit's own columns.
        `interval` adds `.lower`, `.upper` and `.se_fit`. It, `level` and any other options go to
        `predict`. If the table already has one of these names, all the added ones get a suffix.

        >>> import fastreg as fr
        >>> list(fr.ols([1, 2, 3, 4], [3.1, 4.9, 7.2, 8.8]).augment().columns)
        ['y', 'x1', '.fitted', '.resid', '.hat', '.sigma', '.cooksd', '.std_resid']
        """
        if new is None and (unused := sorted(options.keys() - {"scale", "weights"})):
            raise TypeError(f"augment takes no {unused[0]} for the fit's own rows")
        options |= {"interval": interval, "level": level}
        if new is None:
            return tidying.augment_own(self, data, options)
        if data is not None:
            raise ValueError("give new for other rows, or data for the fit's own, but not both")
        return tidying.augment_new(self, new, options)

    def plot(
        self,
        which: int | str | Sequence[int | str] | None = None,
        *,
        response: Any = None,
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
        self,
        x: int | str | None = None,
        *,
        at: Mapping[str, Any] | None = None,
        offset: float | None = None,
        interval: str | None = "confidence",
        level: float = 0.95,
        response: Any = None,
        ax: "Axes | None" = None,
    ) -> "Figure":
        """Draw the data against the predictor `x`, with the fitted curve and its band.

        `x` is a name or a position, and by default the first. The other predictors and the offset
        are held at their medians (a factor at its commonest level), unless `at` or `offset` gives
        their values.

        >>> import fastreg as fr
        >>> fit = fr.ols([1, 2, 3, 4], [3.1, 4.9, 7.2, 8.8])
        >>> fit.plot_fit(interval="prediction").axes[0].get_xlabel()
        'x1'
        """
        from .plots.curve import draw

        return draw(self, x, {} if at is None else at, offset, interval, level, response, ax)

    def plot_coef(
        self,
        terms: str | Sequence[str] | None = None,
        *,
        level: float = 0.95,
        exponentiate: bool = False,
        method: str | None = None,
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

    @lazy
    def _library(self) -> str:
        """That of the caller's tables. `compact` stores it before it lets go of the rows."""
        return observed.library_of(self._rows())

    @property
    def _response_names(self) -> tuple[str, ...]:
        if self._responses or self._flat:
            return self._responses or ("y",)
        return tuple(f"y{i + 1}" for i in range(len(self.coef)))

    @property
    def _outcomes(self) -> tuple[str, ...]:
        """A name for each column of `fitted`."""
        classes = getattr(self, "classes", None)
        return self._response_names if classes is None else tuple(map(str, classes))

    @property
    def _df_null(self) -> int | None:
        if not hasattr(self, "null_deviance"):
            return None
        layout = self._solution.layout
        return (self.n_obs - layout.intercept) * layout.k

    def _unchanged_rows(self) -> Rows:
        """`_rows`, after a pass that raises if the caller's arrays have changed."""
        source = self._rows()
        source.check_at_hand("this use of the fit's own rows")
        self._solution.rows(source, 0)
        return source

    def _new_predictors(self, new: Any) -> Columns:
        """An array or a series that `predict` took, with a column for each predictor."""
        return to_columns("new", new)

    def _predict_own(self: Any, **options: Any) -> Any:
        """`predict` at the fit's own rows, with NaN at those that were dropped."""
        source, resid = self._rows(), self.resid
        if source.offset:
            options["offset"] = source.offset
        if source.weights and options.get("interval") == "prediction":
            options.setdefault("weights", source.weights)
        found = self.predict(source.x, **options)
        if isinstance(found, np.ndarray):
            return np.where(np.isnan(resid), np.nan, found)
        return type(found)(*(np.where(np.isnan(resid), np.nan, part) for part in found))

    def _reports(self) -> list[text.Report]:
        return [self._report(*pair) for pair in enumerate(self._response_names)]

    def _report(self, response: int, name: str) -> text.Report:
        def pick(member: Any) -> Any:
            return member if self._flat else member[response]

        solution = self._solution
        members = (pick(m).ravel() for m in (self.coef, self.se, self.statistic, self.p_values))
        letter = "z" if solution.known_variance else "t"
        table = text.coefficient_cells(self._labels, letter, *members)
        notes = [text.LEGEND]
        if not solution.kept.all():
            notes.append(f"Not estimated (aliased): {text.name_list(self._labels, ~solution.kept)}")
        if self._confounded is not None:
            names = text.name_list(self.names, self._confounded)
            notes.append(f"Not estimable (a level has no rows): {names}")
        if self._sandwich:
            notes += self._sandwich_notes(self._sandwich)
        return text.Report(self._heading(name), table, notes, self._measures(pick))

    def _sandwich_notes(self, sandwich: Sandwich) -> list[str]:
        notes = [f"Standard errors: {sandwich.description}"]
        if sandwich.clusters and self.df_test < np.inf:
            notes[0] += f", with tests on {text.freedom(sandwich.clusters - 1)}"
        if sandwich.unreplicated:
            names = text.name_list(self._labels, sandwich.unreplicated.coefficients)
            unit = "cluster" if sandwich.clusters else "row"
            notes.append(f"No standard error, as the estimate rests on one {unit}: {names}")
        return notes

    def _heading(self, name: str) -> str:
        title = f"{self._title()} for {text.label(name)}: {text.count(self.n_obs, 'row')}"
        if dropped := self._solution.dropped:
            title += f" ({dropped:,} more left out for missing values)"
        return title

    def _title(self) -> str:
        raise NotImplementedError

    def _measures(self, pick: Pick) -> list[str]:
        """The summary's last lines."""
        raise NotImplementedError
