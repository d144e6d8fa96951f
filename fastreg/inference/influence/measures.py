"""How much each row matters to a fit."""

import operator
from functools import partial
from typing import Any, cast

import numpy as np

from fastreg_kernels.linear import rows as outputs
from fastreg_kernels.linear.influence import CANCELLATION, MEASURES, measure, round_up_to_one
from fastreg_kernels.linear.scores import scale_block

from ...data.columns import Array
from ...reports.tables import make_table
from ...rows.base import Rows
from ...solvers.solution import RowValues, Solution
from ...support.frozen import Frozen, lazy, quiet
from ..covariance.factored import Covariance
from .deletion import Deletion, refit_without

_NOTHING = np.zeros(1)


class Influence(Frozen):
    """Deletion diagnostics as R defines them, each computed when first asked for.

    Each has a value for every row of the input: NaN for a dropped row, and NaN where it is
    undefined, as at a leverage of 1. A row of zero weight has no influence, and no standardised
    residual. With several responses, all but `leverage` have a leading axis for them.

    >>> import fastreg as fr
    >>> influence = fr.ols([1, 2, 3, 4, 10], [1.1, 1.9, 3.2, 3.9, 2.0]).influence()
    >>> int(influence.cooks_distance.argmax())
    4
    """

    _source: Rows
    _solution: Solution
    _covariance: Covariance
    _flat: bool
    _refits: dict[int, Deletion]
    #: Which of a rule's outputs are the residuals.
    _output = 0

    def __init__(self, source: Rows, covariance: Covariance, flat: bool) -> None:
        self.__dict__.update(
            _source=source,
            _solution=covariance.solution,
            _covariance=covariance,
            _flat=flat,
            _refits={},
        )

    @classmethod
    def of(cls, source: Rows, *arguments: Any) -> "Influence":
        """As the constructor, for rows that are in memory or in chunks."""
        if source.resident:
            return cls(source, *arguments)
        from .chunked import ChunkedInfluence

        return ChunkedInfluence(cast(Any, source), partial(cls._for_chunk, arguments))

    @classmethod
    def _for_chunk(cls, arguments: tuple[Any, ...], source: Rows) -> "Influence":
        return cls(source, *arguments)

    @lazy
    def _rows(self) -> RowValues:
        roots = 0 if self._source.weights is None else outputs.SQRT_WEIGHTS
        values = self._solution.rows(
            self._source, outputs.WEIGHTED_RESIDUALS | outputs.LEVERAGE | roots | self._output
        )
        _settle(values.leverage, self._solution)
        if not (rss := self._solution.rss).all():  # What is left of such residuals is rounding.
            values.responses[rss == 0] *= 0
        return values

    @lazy
    def _units(self) -> Array:
        return self._solution.residual_scales

    def __repr__(self) -> str:
        return f"<Influence of {self._source.x.rows:,} rows: see top()>"

    @lazy
    def leverage(self) -> Array:
        """The diagonal of the hat matrix."""
        if self._flat:  # One residual costs next to nothing in the same pass.
            return self._rows.leverage
        return _settle(self._solution.rows(self._source, outputs.LEVERAGE).leverage, self._solution)

    @lazy
    def cooks_distance(self) -> Array:
        """How far the coefficients move without the row, measured by their confidence region."""
        return self._each(self._measure("cooks_distance"))

    @lazy
    def std_resid(self) -> Array:
        """Residuals over their standard errors (R's `rstandard`)."""
        return self._each(self._standardised("std_resid"))

    @lazy
    def student_resid(self) -> Array:
        """The same with `sigma_loo` for sigma (R's `rstudent`)."""
        return self._each(self._standardised("student_resid"))

    @lazy
    def sigma_loo(self) -> Array:
        """Sigma of the fit without the row."""
        values = self._measure("sigma_loo")
        values /= self._units[:, None]
        return self._each(values)

    @lazy
    def dffits(self) -> Array:
        """The change in the row's own fitted value, in standard errors."""
        return self._each(self._measure("dffits"))

    @lazy
    def covratio(self) -> Array:
        """The determinant of the covariance without the row, over that with it."""
        return self._each(self._measure("covratio"))

    @lazy
    def dfbetas(self) -> Array:
        """The change in each coefficient, in standard errors: a column for each of `names`."""
        solution, factors = self._solution, self._measure("dfbetas")
        (k, n), p, inverse = factors.shape, solution.layout.p, self._covariance.inverse
        out = np.empty((k, n, p))
        with quiet():
            by_column = np.where(
                solution.kept, np.einsum("ij,ij->i", inverse, inverse) ** -0.5, np.nan
            )
            for rows, values in solution.row_blocks(self._source, outputs.DFBETA_ROWS):
                for by_row, to in zip(factors[:, rows], out[:, rows], strict=True):
                    scale_block(len(to), p, values.vectors, by_row, by_column, to)
            for row, deletion in list(self._refits.items()):
                sigma = np.sqrt(deletion.rest / (solution.df_resid - 1 or np.nan))
                out[:, row] = deletion.change * by_column / sigma[:, None]
        return self._each(out)

    def top(self, k: int = 10) -> Any:
        """A table of the `k` rows with the largest Cook's distance, largest first.

        Rows of leverage 1 come before them: each decides a coefficient alone. `row` is the position
        in the input. With several responses there are `k` rows for each `response`.
        """
        k = to_top_count(k)
        columns, x, y = self._top(k), self._source.x, self._source.y
        assert y is not None
        if self._flat:
            del columns["response"]
        elif y.names:
            columns["response"] = np.array(y.names)[columns["response"]]
        index = y.index if x.index is None else x.index
        index = None if index is None else index[columns["row"]]
        return make_table(columns, x.library or y.library, index)

    def _top(self, k: int) -> dict[str, Array]:
        leverage, cooks = self._rows.leverage, np.atleast_2d(self.cooks_distance)
        picks = [most_influential(distances, leverage, k) for distances in cooks]
        responses, rows = (
            np.repeat(np.arange(len(picks)), list(map(len, picks))),
            np.concatenate(picks),
        )
        columns = {
            "response": responses,
            "row": rows,
            "leverage": leverage[rows],
            "cooks_distance": cooks[responses, rows],
        }
        for name in ("student_resid", "dffits"):
            parts = [self._evaluate(name, response, at) for response, at in enumerate(picks)]
            columns[name] = np.concatenate(parts)
        return columns

    def _each(self, values: Array) -> Array:
        return values[0] if self._flat else values

    def _press(self) -> Array:
        residuals = self._measure("deleted_resid")
        residuals[:, np.isnan(self._rows.leverage)] = 0
        with quiet():
            units = self._solution.residual_scales
            return np.einsum("ij,ij->i", residuals, residuals) / units / units

    def _standardised(self, name: str) -> Array:
        values = self._measure(name)
        values[:, np.flatnonzero(self._rows.roots == 0)] = np.nan
        return values

    def _measure(self, name: str) -> Array:
        out = np.empty_like(self._rows.responses)
        for response, values in enumerate(out):
            self._evaluate(name, response, slice(None), values)
        return out

    def _evaluate(self, name: str, response: int, rows: Any, out: Array | None = None) -> Array:
        """One measure for one response, at a slice or an array of rows."""
        solution, compute = self._solution, measure(name)
        residuals, squares = self._inputs(name)
        h, e = self._rows.leverage[rows], residuals[response, rows]
        rss, df, rank = squares[response], solution.df_resid, solution.rank
        out = np.empty(len(h)) if out is None else out
        if compute(len(h), h, e, _NOTHING, False, rss, df, rank, out):
            self._mend(name, response, rows, out)
        if len(self._rows.roots) and name in ("sigma_loo", "covratio"):
            # The closed forms take a degree of freedom from a row that never gave one.
            out[self._rows.roots[rows] == 0] = (
                1 if name == "covratio" else np.sqrt(rss / (df or np.nan))
            )
        return out

    def _inputs(self, name: str) -> tuple[Array, Array]:
        """The weighted residuals and the residual sums of squares that a measure is made of."""
        return self._rows.responses, self._solution.rss

    def _mend(self, name: str, response: int, rows: Any, out: Array) -> None:
        """Replace the values where the closed form has cancelled by those from a refit."""
        h, e = self._rows.leverage[rows], self._rows.responses[response, rows]
        rss, df, rank = self._solution.rss[response], self._solution.df_resid, self._solution.rank
        doubtful = 1 - h < CANCELLATION
        if MEASURES[name][1] and df > 1:
            with quiet():
                doubtful |= rss - e * e / (1 - h) < CANCELLATION * rss
        refits = self._refit(np.arange(len(self._rows.leverage))[rows][doubtful].tolist())
        residuals = np.array([refit.residuals[response] for refit in refits])
        given = np.array([[r.slack for r in refits], [r.rest[response] for r in refits]])
        mended = np.empty(len(refits))
        measure(name)(len(refits), h[doubtful], residuals, given, True, rss, df, rank, mended)
        out[doubtful] = mended

    def _refit(self, rows: list[int]) -> list[Deletion]:
        if new := [row for row in rows if row not in self._refits]:
            self._solution.rows(self._source, 0)  # to be sure that the data are the same
            self._refits.update(refit_without(self._source, self._solution, new))
        return [self._refits[row] for row in rows]


def _settle(leverage: Array, solution: Solution) -> Array:
    """Make 1 of what is 1 but for rounding."""
    near = 1 - min(4e-16 * (solution.condition + solution.rank), CANCELLATION)
    round_up_to_one(len(leverage), leverage, near)
    return leverage


def to_top_count(k: Any) -> int:
    try:
        count = operator.index(k)
    except TypeError:
        raise TypeError(f"k must be a whole number of rows, not {k!r}") from None
    if count < 0:
        raise ValueError(f"k must not be negative, but is {count}")
    return count


def most_influential(cooks: Array, leverage: Array, k: int) -> Array:
    key = -cooks
    undefined = np.flatnonzero(np.isnan(key))
    key[undefined[leverage[undefined] > 1 - CANCELLATION]] = -np.inf
    rows = np.sort(np.argpartition(key, k)[:k]) if k < len(key) else np.arange(len(key))
    rows = rows[np.argsort(key[rows], kind="stable")]
    return rows[~np.isnan(key[rows])]
