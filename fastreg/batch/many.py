"""What the results of batches, rolling windows and scans share: tests, limits and tables."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from ..data.columns import Array
from ..data.new_tables import make_table
from ..inference.params import NamedCoefficients
from ..inference.wald import WaldStatistics
from ..reports import summary as text
from ..reports.tidying import coefficient_columns
from ..saving.savable import Savable
from ..support.result import Result
from ..support.types import Frame


class ManyFits(NamedCoefficients, WaldStatistics, Savable, Result):
    """Many fits, whose `coef` and `se` have a last axis for `names`. Their numbers run flat."""

    __iter__ = None

    def _key_columns(self, fits: Array) -> dict[str, Any]:
        """Return the columns that name the fits with these numbers in a table."""
        return {}

    def _table(self: Any, fits: Array, columns: dict[str, Array]) -> Frame:
        """Return a table that the fits' keys lead. It takes ownership of the flat columns."""
        labels = self._key_columns(fits)
        for name in labels.keys() & columns.keys():
            columns = {f"{own}_2" if own == name else own: v for own, v in columns.items()}
        if not len(fits):  # With no values, a library could not tell that these are text.
            texts = (name for name, own in (labels | columns).items() if own.dtype == object)
            return make_table(
                labels | columns | dict.fromkeys(texts, np.empty(0, str)), self._library
            )
        plain = {name: v.tolist() if v.dtype == object else v for name, v in columns.items()}
        return make_table(labels | plain, self._library)

    def _quartiles(self: Any, title: str) -> text.Summary:
        """Return a title over the spread of each coefficient among the fits that are `ok`."""
        coef = self.coef[self.ok]
        spread: Any = np.percentile(coef, [0, 25, 50, 75, 100], axis=0).T if len(coef) else []
        return summarise(
            title, ("Least", "25%", "Median", "75%", "Most"), zip(self.names, spread, strict=False)
        )

    def tidy(
        self: Any, conf_int: bool = False, *, level: float = 0.95, exponentiate: bool = False
    ) -> Frame:
        """Return a table with a row for each coefficient of each fit, led by the fit's keys.

        A window's keys are its `row`, which is a position in the data, and any `response`. A scan
        has a row for each column of G.

        >>> import fastreg as fr
        >>> fits = fr.batch.ols([1, 2, 3, 4], [[2, 4, 6, 9], [4, 3, 3, 1]])
        >>> fits.tidy()["term"].tolist()
        ['Intercept', 'x1', 'Intercept', 'x1']
        """
        count = self.coef.size // (p := len(self.names))
        columns = coefficient_columns(self, conf_int, level, exponentiate)
        terms = {"term": np.tile(np.array(self.names, object), count)}
        return self._table(np.arange(count).repeat(p), terms | columns)


def summarise(title: str, headings: Sequence[str], rows: Iterable[tuple[str, Any]]) -> text.Summary:
    """Return a title over a table of numbers, if that has any rows. Each row has a name."""
    cells = [(name, *map(text.number, values)) for name, values in rows]
    width = max((len(row[0]) for row in cells), default=0)
    lines = [
        name.ljust(width) + "".join(f"{x:>12}" for x in rest)
        for name, *rest in [("", *headings), *cells]
    ]
    return text.Summary("\n".join([title, "", *lines]) if cells else title)
