"""How much each row matters to one fit. Each chunk's rows are measured against the whole fit."""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import numpy as np

from ...data.columns import Array
from ...data.new_tables import make_table
from ...rows.base import Rows
from ...rows.repeated import are_repeated, copies
from ...rows.step import RowValues
from ...solvers import influence as compiled
from ...solvers.deletion import (
    Deletion,
    RefitNeededError,
    Refits,
    leverage_rounding,
    reduce_with_refits,
)
from ...solvers.solution import Solution
from ...support.checks import to_at_least
from ...support.frozen import lazy, once, quiet
from ...support.types import Frame
from .definitions import (
    BY_MODEL_VARIANCE,
    LEAST_SQUARES,
    TOP_MEASURES,
    Definitions,
    Diagnostics,
    RowMeasures,
    most_influential,
)

T = TypeVar("T")
Table = dict[str, Array]


class Influence(Diagnostics):
    """Deletion diagnostics as R defines them, each computed when first asked for.

    Each has a value for every row of the input: NaN for a dropped row, and NaN where it is
    undefined, as at a leverage of 1. A row of zero weight has no influence, and no standardised
    residual. With several responses, all but `leverage` have a leading axis for them. For data in
    chunks each measure takes a pass, and those of Dask data are lazy Dask arrays.

    >>> import fastreg as fr
    >>> influence = fr.ols([1, 2, 3, 4, 10], [1.1, 1.9, 3.2, 3.9, 2.0]).influence()
    >>> int(influence.cooks_distance.argmax())
    4
    """

    _rows: Rows
    _fit: "_Fit"
    _flat: bool
    _refits: dict[int, Deletion]

    def __init__(
        self,
        rows: Rows,
        solution: Solution,
        definitions: Definitions = LEAST_SQUARES,
        *,
        flat: bool = True,
        unit: float | None = None,
    ) -> None:
        """Unless they are `flat`, measures have an axis for the responses.

        `unit` is what the model's residuals are multiplied by, if not the solution's own scale.
        """
        fit = _Fit(solution, definitions, unit, rows)
        self.__dict__.update(_rows=rows, _fit=fit, _flat=flat, _refits={})

    def __repr__(self) -> str:
        return f"<Influence of {self._rows.x.rows:,} rows: see top()>"

    def _values(self, name: str) -> Array:
        if name == "leverage":
            return self._rows.gather(self._fit.leverage)
        if name not in BY_MODEL_VARIANCE:
            self._sum_own_squares()
        values = self._gather(partial(_rows_first, name, self._flat))
        return values if self._flat else values.swapaxes(0, 1)

    def top(self, k: int = 10) -> Frame:
        """Return a table of the `k` rows with the largest Cook's distance, largest first.

        Rows of leverage 1 come before them: each decides a coefficient alone. `row` is the position
        in the input. With several responses there are `k` rows for each `response`.
        """
        k, x, y = to_at_least("k", k, 0), self._rows.x, self._rows.y
        assert y is not None
        columns: Table = self._reduce(partial(_ChunkMeasures.top, k=k), partial(_merge_tops, k))
        if self._flat:
            del columns["response"]
        elif y.names:
            columns["response"] = np.array(y.names)[columns["response"]]
        index = y.index if x.index is None else x.index
        index = None if index is None else index[columns["row"]]
        return make_table(columns, x.library or y.library, index)

    def _press(self) -> Array:
        """Return each response's sum of squared leave-one-out residuals."""
        return self._reduce(_press, operator.add)

    def _sum_own_squares(self) -> None:
        """Find the sums of squares of the model's residuals, if they are not the solution's."""
        fit = self._fit
        if not fit.definitions.exact and fit.own_rss is None:
            fit.own_rss = self._rows.map_reduce(fit.sum_squares, operator.add)

    def _reduce(self, function: "Callable[[_ChunkMeasures], T]", merge: Callable[[T, T], T]) -> T:
        self._sum_own_squares()
        task = partial(self._fit.apply, function)
        return reduce_with_refits(self._rows, self._fit.solution, self._refits, task, merge)

    @lazy
    def _all_refits(self) -> dict[int, Deletion]:
        """The refits that any measure needs, which are those that `sigma_loo` does."""
        self._reduce(_try_sigma_loo, min)
        return self._refits

    def _gather(self, function: "Callable[[_ChunkMeasures], Array]") -> Array:
        """Return a function of each chunk's measures, end to end.

        Rows to refit are looked for only when one turns up, unless the result is lazy.
        """
        rows, fit = self._rows, self._fit
        if not (fit.definitions.exact and rows.gathers_lazily):
            try:
                return rows.gather(partial(fit.apply_known, function, dict(self._refits)))
            except RefitNeededError:
                pass
        return rows.gather(partial(fit.apply_known, function, self._all_refits))


class _ChunkResiduals:
    """One chunk's leverages and residuals, each of which is computed once."""

    def __init__(self, chunk: Rows, solution: Solution, first_kind: str | None) -> None:
        self.chunk, self._solution, self._first_kind = chunk, solution, first_kind
        self._kinds: dict[str | None, Array] = {}

    @once
    def values(self) -> RowValues:
        """The leverages, which share a pass with the kind of residual that is most often wanted."""
        return compiled.residuals_and_leverage(self.chunk, self._solution, self._first_kind)

    def of_kind(self, kind: str | None) -> Array:
        if kind not in self._kinds:
            if kind == self._first_kind:
                found = self.values.responses
            else:
                found = compiled.residuals_alone(self.chunk, self._solution, kind)
            # What is left of a perfect fit's residuals is rounding, unless rows were rejected.
            if kind != "unweighted" and self._solution.has_exact_fit:
                found[self._solution.rss == 0] *= 0
            self._kinds[kind] = found
        return self._kinds[kind]


class _Fit:
    """What each chunk is told of the whole fit."""

    #: The residuals of the fit's own rows, which serve every measure if they are the only chunk.
    _kept: _ChunkResiduals | None = None

    def __init__(
        self, solution: Solution, definitions: Definitions, unit: float | None, rows: Rows
    ) -> None:
        self.solution, self.definitions, self.unit = solution, definitions, unit
        self.own_rss: Array | None = None
        self._kept = self.residuals_of(rows)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_kept": None}  # No rows travel with a task.

    def residuals_of(self, chunk: Rows) -> _ChunkResiduals:
        if self._kept and self._kept.chunk is chunk:
            return self._kept
        return _ChunkResiduals(chunk, self.solution, self.definitions.for_cooks_distance)

    def leverage(self, chunk: Rows) -> Array:
        if self.solution.layout.k == 1:  # One residual costs next to nothing in the same pass.
            return self.residuals_of(chunk).values.leverage
        return compiled.leverage_alone(chunk, self.solution)

    def sum_squares(self, chunk: Rows) -> Array:
        squares = np.square(self.residuals_of(chunk).of_kind(self.definitions.for_others))
        squares *= copies(chunk)
        return np.fmax(squares, 0, out=squares).sum(axis=1)  # A dropped row's NaN counts as 0.

    def apply(self, function: "Callable[[_ChunkMeasures], T]", chunk: Rows, refits: Refits) -> T:
        """Return a function of a chunk's measures, and note any rows that are to be refitted."""
        result = function(_ChunkMeasures(self, self.residuals_of(chunk), refits))
        if refits.wanted:
            self.solution.verify(chunk)  # Refits must see the data that the fit did.
        return result

    def apply_known(
        self, function: "Callable[[_ChunkMeasures], T]", known: dict[int, Deletion], chunk: Rows
    ) -> T:
        """Return a function of a chunk's measures, or raise if that needs more refits."""
        refits = Refits(self.solution, known, chunk.first_row)
        result = function(_ChunkMeasures(self, self.residuals_of(chunk), refits))
        if refits.wanted:
            raise RefitNeededError
        return result


class _ChunkMeasures(RowMeasures):
    """The measures for one chunk's rows, or for some of them. Arrays have the shape (k, rows)."""

    def __init__(
        self, fit: _Fit, residuals: _ChunkResiduals, refits: Refits, picked: Array | None = None
    ) -> None:
        self._fit, self._residuals, self._refits, self._picked = fit, residuals, refits, picked
        self.definitions, self._solution = fit.definitions, fit.solution

    @property
    def unit(self) -> Array | float:  # type: ignore[override]
        own = self._fit.unit
        return self._solution.residual_scales[:, None] if own is None else own

    def _pick(self, values: Array) -> Array:
        return values if self._picked is None else values.take(self._picked, axis=-1)

    @property
    def leverage(self) -> Array:
        return self._pick(self._residuals.values.leverage)

    @property
    def weightless(self) -> Array:
        roots = self._residuals.values.sqrt_weights
        return ((self._pick(roots) if len(roots) else roots) == 0).nonzero()[0]

    def residuals(self, kind: str | None) -> Array:
        return self._pick(self._residuals.of_kind(kind))

    def _rss(self, name: str) -> Array:
        own = self._fit.own_rss
        return self._solution.rss if own is None or name in BY_MODEL_VARIANCE else own

    def sigma(self, rows: Array) -> Array:
        return np.sqrt(self._rss("sigma_loo") / (self._solution.df_resid or np.nan))[:, None]

    def closed_form(self, name: str) -> Array:
        solution, h = self._solution, self.leverage
        residuals, rss = self.residuals(self.definitions.residuals_for(name)), self._rss(name)
        out = np.empty(residuals.shape)
        for response in range(len(out)):
            values, own = out[response], (residuals[response], rss.item(response))
            if (rows := compiled.closed_form(name, h, *own, solution, values)) is None:
                continue
            if self.definitions.exact:
                places = rows if self._picked is None else self._picked[rows]
                if are_repeated(chunk := self._residuals.chunk):  # A refit would drop every copy.
                    is_single = copies(chunk, places) == 1
                    rows, places = rows[is_single], places[is_single]
                deletions = list(map(self._refits.look_up, places.tolist()))
                values[rows] = compiled.from_deletions(name, h[rows], deletions, response, solution)
            else:  # The measures are approximations, which a refit would not make exact.
                values[1 - h < leverage_rounding(self._residuals.chunk, solution)] = np.nan
        return out

    def dfbetas(self) -> Array:
        """Return DFBETAS, with the shape (k, rows, p)."""
        solution, by_row = self._solution, self.measure("dfbetas")
        if self._refits.wanted:
            raise RefitNeededError
        by_column = compiled.per_standard_error(solution)
        out = compiled.scaled_dfbeta(self._residuals.chunk, solution, by_row, by_column)
        for row, deletion in self._refits.used.items():
            with quiet():
                sigma = np.sqrt(deletion.rss_loo / (solution.df_resid - 1 or np.nan))
                out[:, row] = deletion.dfbeta * by_column / sigma[:, None]
        return out

    def top(self, k: int) -> Table:
        """Return the columns of a table of each response's `k` most influential rows."""
        leverage, cooks = self.leverage, self.measure("cooks_distance")
        picks = [most_influential(distances, leverage, k) for distances in cooks]
        responses = np.repeat(np.arange(len(picks)), list(map(len, picks)))
        rows = np.concatenate(picks)
        distinct = np.array(sorted(set(rows.tolist())), np.intp)
        places = distinct.searchsorted(rows)
        some = _ChunkMeasures(self._fit, self._residuals, self._refits, distinct)
        columns = {"response": responses, "row": rows + self._residuals.chunk.first_row}
        columns |= {"leverage": leverage[rows], "cooks_distance": cooks[responses, rows]}
        return columns | {name: some.measure(name)[responses, places] for name in TOP_MEASURES[2:]}


def _rows_first(name: str, flat: bool, measures: _ChunkMeasures) -> Array:
    values = measures.dfbetas() if name == "dfbetas" else measures.measure(name)
    return values[0] if flat else values.swapaxes(0, 1)


def _press(measures: _ChunkMeasures) -> Array:
    return (measures.squared_deleted_residuals() * copies(measures._residuals.chunk)).sum(axis=1)


def _try_sigma_loo(measures: _ChunkMeasures) -> int:
    return measures.closed_form("sigma_loo").ndim


def _merge_tops(k: int, earlier: Table, later: Table) -> Table:
    """Return the rows of two tables that are among their response's `k` most influential."""
    both = {name: np.concatenate([earlier[name], later[name]]) for name in earlier}
    picks = [np.empty(0, np.intp)]
    for response in np.unique(both["response"]):
        own = np.flatnonzero(both["response"] == response)
        own = own[np.argsort(both["row"][own])]
        picks.append(own[most_influential(both["cooks_distance"][own], both["leverage"][own], k)])
    return {name: column[np.concatenate(picks)] for name, column in both.items()}
