"""The result of `scan`."""

import numpy as np

from ...data.columns import Array
from ...inference.estimates import coefficient_names
from ...reports import summary as text
from ...support.frozen import lazy
from ...support.saved import saved, shaped
from ...support.types import Frame
from ..many import ManyFits, summarise
from ..measures import Status
from ..saving import current_codes, with_words
from ..status import count_ends, to_words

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
class ScanFit(ManyFits):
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
        return to_words(self._codes)

    @lazy
    def df_test(self) -> Array:
        """The degrees of freedom of tests and intervals. Infinite for the normal distribution."""
        return self.df_resid if self.family == "gaussian" else np.full(len(self.coef), np.inf)

    def glance(self) -> Frame:
        """Return a table of each fit's `status` and size, with a row for each column of G.

        >>> import fastreg as fr
        >>> list(fr.batch.scan([0, 1, 2, 2], [1, 3, 5, 6]).glance())
        ['term', 'status', 'df_residual', 'nobs']
        """
        sizes = {"df_residual": self.df_resid.copy(), "nobs": self.n_obs.copy()}
        terms = np.array(self.names, object)
        return self._table(np.arange(len(terms)), {"term": terms, "status": self.status, **sizes})

    def summary(self) -> str:
        """Return how the fits ended, and the ten columns whose statistics are furthest from zero.

        >>> import fastreg as fr
        >>> fr.batch.scan([0, 1, 2, 2], [1, 3, 5, 6]).summary().splitlines()[0]
        'Scan of 1 column, gaussian family (ok: 1)'
        """
        title = f"Scan of {text.count(self.ok.size, 'column')}, {self.family} family"
        members = self.coef, self.se, self.statistic, self.p_values
        best = (j for j in np.argsort(-abs(self.statistic))[:_LISTED] if self.ok[j])
        rows = ((self.names[j], [member[j] for member in members]) for j in best)
        headings = "Estimate", "Std. error", "zt"[self.family == "gaussian"], "p"
        return summarise(f"{title} ({count_ends(self._codes)})", headings, rows)
