"""Leaving a row out by refitting, for the few rows where the closed forms cancel.

A wild x makes 1 − leverage vanish in rounding, and a wild y does the same to the residual sum of
squares without its row. Those are the very rows that diagnostics are meant to find.

A chunk cannot refit by itself. So work on it notes the rows that it needs, they are refitted over
all chunks, and the work is done again. Few fits have any such row.

A reweighted fit's sandwich is that of its last weighted least-squares problem, so rows are left out
of that problem, and its working weights are held.
"""

import operator
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple, TypeVar

import numpy as np

from fastreg_kernels.linear import rows as outputs
from fastreg_kernels.linear.influence import CANCELLATION

from ..data.columns import Array
from ..rows.base import Rows
from ..rows.repeated import per_copy
from ..support.frozen import quiet
from .absorbed import rows_fitted_by_effects
from .bounded import least_squares_like
from .irls.solution import ReweightedSolution
from .solution import Solution
from .subsets import ColumnSubsets

T = TypeVar("T")


class Deletion(NamedTuple):
    """What leaving one row out does to a fit, in the fit's scaled units.

    Every field is NaN if the row's leverage is exactly 1.
    """

    one_minus_leverage: float
    #: The row's weighted residual in the full fit, for each response.
    residuals: Array
    #: The residual sums of squares of the fit without the row.
    rss_loo: Array
    #: The coefficients less those of the fit without the row, of shape (k, p).
    dfbeta: Array

    @classmethod
    def undefined(cls, solution: Solution) -> "Deletion":
        """Return the deletion of a row of leverage 1."""
        k, p = solution.layout.k, solution.layout.p
        return cls(np.nan, np.full(k, np.nan), np.full(k, np.nan), np.full((k, p), np.nan))

    @property
    def is_defined(self) -> bool:
        """Whether the design keeps its rank without the row."""
        return self.one_minus_leverage > 0


class RefitNeededError(Exception):
    """A closed form has cancelled at a row that has not been refitted yet."""


class Refits:
    """The refits that have been made so far, as the work on one chunk sees them."""

    def __init__(self, solution: Solution, known: dict[int, Deletion], first_row: int) -> None:
        self._solution, self._known, self._first_row = solution, known, first_row
        #: The rows of the whole data that were asked for and are not known yet.
        self.wanted: set[int] = set()
        #: The deletions that were asked for and are known, by the row's place in the chunk.
        self.used: dict[int, Deletion] = {}

    def look_up(self, row: int) -> Deletion:
        """Return the deletion of one of the chunk's rows. Until it is known, it is undefined."""
        if (deletion := self._known.get(self._first_row + row)) is None:
            self.wanted.add(self._first_row + row)
            return Deletion.undefined(self._solution)
        self.used[row] = deletion
        return deletion


def working_rows(rows: Rows, solution: Solution) -> Rows:
    """Return the rows whose least-squares fit is this solution."""
    if isinstance(solution, ReweightedSolution):
        return rows.viewed(partial(_with_working_response, solution))
    return rows


@quiet()
def _with_working_response(solution: Solution, chunk: Rows, _first_row: int) -> Rows:
    values = solution.per_row(chunk, "weighted_residuals", "sqrt_weights")
    roots, eta = values.sqrt_weights, solution.fitted(chunk)[0] - chunk.row_offsets()
    response = np.where(roots > 0, eta + values.responses[0] / roots / solution.response_scales, 0)
    return chunk.reweighted(roots * roots / solution.weight_scale).with_response(response)


def refit(rows: Rows, model: Solution) -> Solution:
    """Return `least_squares_like` a model, under its ridge penalty too."""
    plain = least_squares_like(rows, model, same_response=True)
    if not model.ridge_penalty:
        return plain
    layout, subsets = plain.layout, ColumnSubsets(plain)
    root = (model.ridge_penalty / model.weight_scale * plain.weight_scale) ** 0.5
    penalty = np.diag(np.append(root * plain.column_scales, 0))[layout.intercept :]
    subsets.factor = np.vstack([subsets.factor, penalty])
    return subsets.from_factor(range(layout.p), layout, plain.rss.item(0))[0]


def refit_without(
    rows: Rows, solution: Solution, positions: list[int]
) -> Iterator[tuple[int, Deletion]]:
    """Yield each of these rows' position and its deletion.

    Rows that each have a column to themselves, as is usual, cost one refit between them.
    """
    return _deletions(working_rows(rows, solution), solution, positions)


def _deletions(
    rows: Rows, solution: Solution, positions: list[int]
) -> Iterator[tuple[int, Deletion]]:
    if rows.n_absorbed:
        bridges = rows.map_reduce(rows_fitted_by_effects, operator.or_)
        undefined = Deletion.undefined(solution)
        for row in positions:
            yield row, undefined if row in bridges else _among_effects(rows, solution, row)
        return
    count, reduced = len(positions), None
    if solution.df_resid and count < solution.n_obs:
        reduced = refit(rows.without_rows(positions), solution)
    if not solution.df_resid or (reduced and reduced.rank <= solution.rank - count):
        undefined = Deletion.undefined(solution)
        yield from ((row, undefined) for row in positions)
    elif reduced is None or count > 1:
        yield from _deletions(rows, solution, positions[: count // 2])
        yield from _deletions(rows, solution, positions[count // 2 :])
    else:
        yield positions[0], _from_refit(rows.row(positions[0]), solution, reduced)


def _from_refit(row: Rows, full: Solution, reduced: Solution) -> Deletion:
    """Put a row back into the fit without it, by the formula of Sherman and Morrison (1950)."""
    alone = row.reweighted(row.row_weights())
    values = reduced.rows(
        alone, outputs.WEIGHTED_RESIDUALS | outputs.LEVERAGE | outputs.DFBETA_ROWS
    )
    one_minus_leverage = 1 / (1 + values.leverage[0])
    residuals = one_minus_leverage * values.responses[:, 0]
    unit = full.residual_scales / reduced.residual_scales
    dfbeta = np.outer(residuals, values.vectors[0])
    dfbeta *= np.outer(
        full.response_scales / reduced.response_scales, reduced.column_scales / full.column_scales
    )
    return Deletion(one_minus_leverage, residuals * unit, reduced.rss * unit**2, dfbeta)


def _among_effects(rows: Rows, full: Solution, row: int) -> Deletion:
    """Leave out a row of a fit with absorbed effects, for which the row has no leverage to look up.

    1 − leverage is instead the residual sum of squares of the row's own dummy.
    """
    if not full.df_resid:
        return Deletion.undefined(full)
    weight = rows.row(row).row_weights().item()
    dummy = least_squares_like(rows.viewed(partial(_dummy_response, row, weight**-0.5)), full)
    others = rows.without_rows([row])
    if (reduced := refit(others, full)).df_resid >= full.df_resid:
        return Deletion.undefined(full)
    errors = (
        reduced.residuals(others.row(row).reweighted(np.ones(1)))[:, 0]
        * weight**0.5
        * full.residual_scales
    )
    one_minus_leverage = dummy.unscaled_rss().item()
    change = np.nan_to_num(full.coefficients() - reduced.coefficients())
    return Deletion(
        one_minus_leverage,
        one_minus_leverage * errors,
        reduced.rss * (full.residual_scales / reduced.residual_scales) ** 2,
        change * full.response_scales[:, None] / full.column_scales,
    )


def _dummy_response(row: int, value: float, chunk: Rows, first_row: int) -> Rows:
    return chunk.with_response(value * (np.arange(chunk.x.rows) == row - first_row))


def reduce_with_refits(
    rows: Rows,
    solution: Solution,
    known: dict[int, Deletion],
    function: Callable[[Rows, Refits], T],
    merge: Callable[[T, T], T],
    finish: Callable[[T], Any] | None = None,
) -> Any:
    """Return `rows.map_reduce` of a function that may look up refits. `known` gains those."""
    while True:
        attempt = partial(_attempt, function, solution, dict(known))
        result, wanted = rows.map_reduce(attempt, partial(_merge, merge), partial(_finish, finish))
        if not wanted:
            return result
        known.update(refit_without(rows, solution, sorted(wanted)))
        if not any(known[row].is_defined for row in wanted):
            return result


def _attempt(
    function: Callable[[Rows, Refits], T],
    solution: Solution,
    known: dict[int, Deletion],
    chunk: Rows,
) -> tuple[T, set[int]]:
    refits = Refits(solution, known, chunk.first_row)
    return function(chunk, refits), refits.wanted


def _merge(
    merge: Callable[[T, T], T], first: tuple[T, set[int]], second: tuple[T, set[int]]
) -> tuple[T, set[int]]:
    return merge(first[0], second[0]), first[1] | second[1]


def _finish(
    finish: Callable[[T], Any] | None, total: tuple[T, set[int]]
) -> tuple[object, set[int]]:
    return finish(total[0]) if finish else total[0], total[1]


def leverage_rounding(rows: Rows, solution: Solution) -> float:
    """Return how far from 1 a leverage of exactly 1 may come out."""
    return min(max(1e-13 * solution.condition, rows.costs.gram_rounding), CANCELLATION)


def rows_of_leverage_one(rows: Rows, solution: Solution) -> Array:
    """Return (XᵀX)⁻¹x, in scaled units, for each row x whose leverage is 1."""
    found = rows.map_reduce(partial(nearly_one, solution), operator.or_)
    refits = refit_without(rows, solution, list(found)) if found else ()
    alone = [found[row] for row, deletion in refits if not deletion.is_defined]
    return np.reshape(alone, (-1, solution.layout.p))


def nearly_one(solution: Solution, chunk: Rows) -> dict[int, Array]:
    """Return (XᵀX)⁻¹x for each row whose leverage is nearly 1, by its position in the data."""
    near = np.flatnonzero(per_copy(solution.leverage(chunk), chunk) > 1 - CANCELLATION)
    if not len(near):
        return {}
    some = chunk.subset(near)
    vectors = solution.rows(some.reweighted(some.row_weights()), outputs.DFBETA_ROWS).vectors
    return dict(zip((chunk.first_row + near).tolist(), vectors, strict=True))
