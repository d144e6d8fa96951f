"""What a batch says of all its fits together: tables, a `Dataset` and their average."""

from typing import TYPE_CHECKING, Any

import numpy as np

from ..data.columns import Array, as_table
from ..reports import summary as text
from ..reports.tidying import INFLUENCE_COLUMNS, add_columns, measure_columns
from ..support.types import Frame
from .average import AverageFit, average
from .labels import Labelled
from .status import count_ends

if TYPE_CHECKING:
    from xarray import Dataset


class BatchReports(Labelled):
    """The reports of a `BatchFit`, in which each problem is known by its keys."""

    def glance(self: Any) -> Frame:
        """Return a table with a row for each fit: its keys, `status` and statistics.

        >>> import fastreg as fr
        >>> fits = fr.batch.ols([1, 2, 3, 4], [[2, 4, 6, 9], [4, 3, 3, 1]])
        >>> fits.glance()["nobs"].tolist()
        [4, 4]
        """
        columns = {name: values.flatten() for name, values in measure_columns(self).items()}
        return self._table(np.arange(self.ok.size), {"status": self.status.ravel()} | columns)

    def augment(self: Any) -> Frame:
        """Return a table with a row for each row of data, with its fitted value and its influence.

        >>> import fastreg as fr
        >>> fits = fr.batch.ols([1, 2, 3, 4], [[2, 4, 6, 9], [4, 3, 3, 1]])
        >>> fits.augment()[".resid"].round(1).tolist()[:4]
        [0.2, -0.1, -0.4, 0.3]
        """
        problems, influence = self._rows(), self.influence()
        added = {".fitted": self.fitted, ".resid": self.resid, ".hat": influence.leverage}
        added |= {column: getattr(influence, name) for column, name in INFLUENCE_COLUMNS.items()}
        if (weights := getattr(self, "robust_weights", None)) is not None:
            added[".robust_weight"] = weights
        given = next((own.table for own in problems.parts.values() if own.table is not None), None)
        if problems.groups and given is not None and (table := as_table("data", given)) is not None:
            return add_columns(table, {name: values.copy() for name, values in added.items()})
        rows = np.sort(problems.groups.order) if problems.groups else np.arange(problems.total)
        owners, places = problems.locate(rows)
        return self._table(owners, {"row": places} | {k: v.ravel()[rows] for k, v in added.items()})

    def summary(self: Any) -> str:
        """Return how the fits ended, and the spread of each coefficient among those that are `ok`.

        >>> import fastreg as fr
        >>> fits = fr.batch.ols([1, 2, 3, 4], [[2, 4, 6, 9], [4, 3, 3, 1]])
        >>> fits.summary().splitlines()[0]
        '2 fits (ok: 2)'
        """
        title = f"{text.count(self.ok.size, 'fit')} ({count_ends(self._measures.status)})"
        return self._quartiles(title)

    def to_xarray(self: Any) -> "Dataset":
        """Return a `Dataset` with a variable for each coefficient, each `NAME_se`, and `ok`.

        It has the coordinates of an xarray y that do not vary along the rows.

        >>> import fastreg as fr
        >>> list(fr.batch.ols([1, 2, 3, 4], [[2, 4, 6, 9], [4, 3, 3, 1]]).to_xarray())
        ['Intercept', 'x1', 'Intercept_se', 'x1_se', 'ok']
        """
        names = *self.names, *(f"{name}_se" for name in self.names), "ok"
        members = *np.moveaxis(self.coef, -1, 0), *np.moveaxis(self.se, -1, 0), self.ok
        return self._dataset(list(zip(names, members, strict=True)))

    def average(self, lags: int = 0) -> AverageFit:
        """Return the mean of each coefficient over the T problems that estimate it: Fama–MacBeth.

        The errors are Newey and West's for that series in the order of the keys, with so many
        `lags`, and with the variance times T / (T − 1). Tests use t on T − 1 degrees of freedom.
        A categorical `by` is taken in the order of its levels.

        >>> import fastreg as fr
        >>> fits = fr.batch.ols([1, 2, 3], [[2, 4, 6], [1, 2, 3], [3, 6, 9]])
        >>> fits.average().conf_int()[1].round(2)
        array([-0.48,  4.48])
        """
        self._check_separate("average")
        return average(self, self._identified_coef(), lags)

    def _identified_coef(self: Any) -> Array:
        """Return the coefficients, with NaN for any that the data do not determine."""
        return self.coef

    def _check_separate(self, user: str) -> None:
        """Raise unless the problems were fitted apart, as `user` needs."""

    def _anova(self, batches: list[Any], kind: int, test: Any) -> Frame:
        from .comparison import anova

        return anova(batches, kind, test)
