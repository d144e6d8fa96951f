"""Leaving a row out by refitting, for the few rows where the closed forms cancel.

A wild x makes 1 − leverage vanish in rounding, and a wild y does the same to the residual sum of
squares without its row. Those are the very rows that diagnostics are meant to find.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from fastreg_kernels.linear import rows as outputs
from fastreg_kernels.linear.influence import CANCELLATION

from ...data.columns import Array
from ...rows.base import Rows
from ...solvers.solution import Solution, least_squares


class Deletion(NamedTuple):
    """One row of a fit, in the fit's scaled units. All NaN if its leverage is exactly 1."""

    slack: float  # 1 − leverage
    residuals: Array  # weighted, for each response
    rest: Array  # the residual sums of squares without it
    change: Array  # coef less coef without it, (k, p)


def leverage_rounding(source: Rows, solution: Solution) -> float:
    """How far from 1 a leverage of exactly 1 may come out. A shortcut's goes through squares."""
    return min(max(1e-13 * solution.condition, 1e-9 if source.shortcut else 0), CANCELLATION)


class Deletions:
    """The refits of a whole fit, as one of its chunks sees them. `start` is its first row."""

    def __init__(self, known: dict[int, Deletion], start: int) -> None:
        self.known, self.start = known, start
        #: Rows that were asked for and are not known, so that the chunk's results are void.
        self.wanted: set[int] = set()

    def look_up(self, row: int, solution: Solution) -> Deletion:
        if self.start + row not in self.known:
            self.wanted.add(self.start + row)
        return self.known.get(self.start + row) or _undefined(solution)


def _undefined(solution: Solution) -> Deletion:
    k, p = solution.layout.k, solution.layout.p
    return Deletion(np.nan, np.full(k, np.nan), np.full(k, np.nan), np.full((k, p), np.nan))


def refit_without(
    source: Rows, solution: Solution, rows: list[int]
) -> Iterator[tuple[int, Deletion]]:
    """Rows that each have a column to themselves, as is usual, cost one refit between them."""
    if source.deletions is not None:
        yield from ((row, source.deletions.look_up(row, solution)) for row in rows)
        return
    reduced = None
    if solution.df_resid and len(rows) < solution.n_obs:
        reduced = least_squares(source.without_rows(rows))
    if not solution.df_resid or (reduced and reduced.rank <= solution.rank - len(rows)):
        yield from ((row, _undefined(solution)) for row in rows)
    elif reduced is None or len(rows) > 1:
        yield from refit_without(source, solution, rows[: len(rows) // 2])
        yield from refit_without(source, solution, rows[len(rows) // 2 :])
    else:
        yield rows[0], _from_refit(source.row(rows[0]), solution, reduced)


def _from_refit(row: Rows, full: Solution, reduced: Solution) -> Deletion:
    """By Sherman and Morrison, from the row's leverage and residual as a stranger to the refit."""
    alone = row.reweighted(row.row_weights())
    values = reduced.rows(
        alone, outputs.WEIGHTED_RESIDUALS | outputs.LEVERAGE | outputs.DFBETA_ROWS
    )
    slack, errors = 1 / (1 + values.leverage[0]), values.responses[:, 0]
    unit = full.residual_scales / reduced.residual_scales
    change = np.outer(slack * errors, values.vectors[0])
    change *= np.outer(
        full.response_scales / reduced.response_scales, reduced.column_scales / full.column_scales
    )
    return Deletion(slack, slack * errors * unit, reduced.rss * unit**2, change)
