"""The result of `scan`."""

from typing import Any, Literal

import numpy as np

from ...data.columns import Array
from ...data.new_tables import make_table
from ...inference.estimates import coefficient_names
from ...inference.params import NamedCoefficients
from ...inference.wald import WaldStatistics, t_tail, wald_limits
from ...reports import summary as text
from ...reports.tidying import coefficient_columns
from ...saving.savable import Savable
from ...support.frozen import lazy
from ...support.result import Result
from ...support.saved import saved, shaped
from ...support.types import Frame
from ..measures import Status
from ..saving import current_codes, with_words
from ..status import REASONS

#: The columns that a summary lists.
_LISTED = 10


def _restore(fits: "ScanFit", status: tuple[dict[int, str], Array]) -> None:
    count = len(fits.names)
    for name in "coef", "se", "n_obs", "df_resid":
        shaped(name, getattr(fits, name), (count,))
    fits.__dict__["_codes"] = current_codes(status, count)


@saved(
    "batch.scan",
    "family coef se n_obs df_resid",
    status=lambda fits: with_words(fits._codes),
    columns="_columns",
    library="_library",
    omit="_codes",
    restore=_restore,
)
class ScanFit(NamedCoefficients, WaldStatistics, Savable, Result):
    """The coefficient of each column of G in its own fit. Members have one entry for each column.

    It is immutable, and keeps none of the data.

    >>> import fastreg as fr
    >>> fits = fr.batch.scan([[0, 1], [1, 0], [2, 0], [2, 1]], [1, 3, 5, 6])
    >>> fits.names, fits.p_values.round(3)
    (('x1', 'x2'), array([0.019, 0.87 ]))
    """

    #: The family's name, as it was given.
    family: str
    #: Each column's coefficient, which is NaN unless its fit is `ok`.
    coef: Array
    #: The classic standard errors.
    se: Array
    #: The number of rows in each fit, or 0 unless it is `ok`.
    n_obs: Array
    #: `n_obs` less the number of coefficients, which include the intercept and the covariates'.
    df_resid: Array

    _codes: Array
    _columns: tuple[str, ...] | None
    _library: str | None

    def __repr__(self) -> str:
        return f"<ScanFit: {text.count(self.ok.size, 'column')}, {self.ok.sum():,} of them ok>"

    @lazy
    def names(self) -> tuple[str, ...]:
        """The names of G's columns, or else x1, x2, ..."""
        return coefficient_names(self._columns, len(self.coef), False)

    @lazy
    def ok(self) -> Array:
        """Whether the fit converged with an estimate for its column."""
        return self._codes == Status.OK

    @lazy
    def status(self) -> Array:
        """The word "ok", or the reason why there is no estimate, as in any batch."""
        return np.array(["", *(reason for reason, _ in REASONS.values())], object)[self._codes]

    @lazy
    def df_test(self) -> Array:
        """The degrees of freedom of tests and intervals. Infinite for the normal distribution."""
        return self.df_resid if self.family == "gaussian" else np.full(len(self.coef), np.inf)

    @lazy
    def p_values(self) -> Array:
        """Two-sided p-values of Wald's test."""
        return t_tail(self.statistic[:, None], self.df_test)[:, 0]

    def conf_int(self, level: float = 0.95, method: Literal["wald"] = "wald") -> Array:
        """Return the lower and upper confidence limits of each column's coefficient.

        >>> import fastreg as fr
        >>> fr.batch.scan([0, 1, 2, 2], [1, 3, 5, 6]).conf_int().round(2)
        array([[0.92, 3.63]])
        """
        if not isinstance(method, str) or method != "wald":
            raise ValueError(self._WALD_ONLY.format(method))
        return wald_limits(self.coef[:, None], self.se[:, None], self.df_test, level)[:, 0]

    def tidy(
        self, conf_int: bool = False, *, level: float = 0.95, exponentiate: bool = False
    ) -> Frame:
        """Return a table of the estimates and tests, with a row for each column of G.

        >>> import fastreg as fr
        >>> list(fr.batch.scan([0, 1, 2, 2], [1, 3, 5, 6]).tidy())
        ['term', 'estimate', 'std_error', 'statistic', 'p_value']
        """
        return self._table(coefficient_columns(self, conf_int, level, exponentiate))

    def glance(self) -> Frame:
        """Return a table of each fit's `status` and size, with a row for each column of G.

        >>> import fastreg as fr
        >>> list(fr.batch.scan([0, 1, 2, 2], [1, 3, 5, 6]).glance())
        ['term', 'status', 'df_residual', 'nobs']
        """
        sizes = {"df_residual": self.df_resid.copy(), "nobs": self.n_obs.copy()}
        return self._table({"status": self.status.tolist(), **sizes})

    def _table(self, columns: dict[str, Any]) -> Frame:
        terms: dict[str, Any] = {"term": list(self.names)}
        return make_table(terms | columns, self._library)

    def summary(self) -> str:
        """Return how the fits ended, and the ten columns whose statistics are furthest from zero.

        >>> import fastreg as fr
        >>> fr.batch.scan([0, 1, 2, 2], [1, 3, 5, 6]).summary().splitlines()[0]
        'Scan of 1 column, gaussian family (ok: 1)'
        """
        counts = np.bincount(self._codes)
        ends = ", ".join(f"{REASONS[k][0]}: {counts[k]:,}" for k in np.flatnonzero(counts).tolist())
        lines = [f"Scan of {text.count(self.ok.size, 'column')}, {self.family} family ({ends})"]
        if best := [j for j in np.argsort(-abs(self.statistic))[:_LISTED] if self.ok[j]]:
            width, letter = max(len(self.names[j]) for j in best), "zt"[self.family == "gaussian"]
            titles = "Estimate", "Std. error", letter, "p"
            lines += ["", " " * width + "".join(f"{title:>12}" for title in titles)]
            for j in best:
                values = self.coef[j], self.se[j], self.statistic[j], self.p_values[j]
                cells = "".join(f"{text.number(x):>12}" for x in values)
                lines.append(f"{self.names[j]:<{width}}{cells}")
        return text.Summary("\n".join(lines))
