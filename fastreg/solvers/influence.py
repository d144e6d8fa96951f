"""The compiled closed forms of deletion diagnostics (Belsley, Kuh and Welsch, 1980)."""

import numpy as np

from fastreg_kernels.linear import rows as outputs
from fastreg_kernels.linear.influence import CANCELLATION, MEASURES, measure, round_up_to_one
from fastreg_kernels.linear.meat import reciprocal_lengths
from fastreg_kernels.linear.scores import scale_block

from ..data.columns import Array
from ..rows.base import Rows
from ..rows.repeated import per_copy
from ..rows.step import RowValues
from ..support.frozen import quiet
from ..support.jobs import LONG_RUN, map_runs
from .deletion import Deletion
from .irls.solution import RULE_OUTPUTS, output
from .solution import Solution

#: With a leverage above this, 1 − leverage has too few digits to be found by subtraction.
NEARLY_ONE = 1 - CANCELLATION
_NOTHING = np.zeros(1)


def residual_flags(kind: str | None) -> int:
    """Return the row outputs for a rule's residuals of this kind, or else the weighted ones."""
    return outputs.WEIGHTED_RESIDUALS | (output(RULE_OUTPUTS[kind]) if kind else 0)


def residuals_and_leverage(rows: Rows, solution: Solution, kind: str | None) -> RowValues:
    """Return residuals of a kind, the leverages and, in a weighted fit, the weights' roots."""
    roots = 0 if rows.weights is None else outputs.SQRT_WEIGHTS
    values = solution.rows(rows, residual_flags(kind) | outputs.LEVERAGE | roots)
    if rows.roles:
        per_copy(values.responses, rows, 0.5)
        per_copy(values.leverage, rows)
    _round_to_one(values.leverage, solution)
    return values


def residuals_alone(rows: Rows, solution: Solution, kind: str | None) -> Array:
    """Return residuals of a kind, with the shape (k, n)."""
    return per_copy(solution.rows(rows, residual_flags(kind)).responses, rows, 0.5)


def leverage_alone(rows: Rows, solution: Solution) -> Array:
    """Return the leverages, for a fit whose many responses would make residuals dear."""
    return _round_to_one(per_copy(solution.leverage(rows), rows), solution)


def _round_to_one(leverage: Array, solution: Solution) -> Array:
    """Replace by 1, in place, the leverages that are 1 but for rounding."""
    near = 1 - min(4e-16 * (solution.condition + solution.rank), CANCELLATION)
    round_up_to_one(len(leverage), leverage, near)
    return leverage


def closed_form(
    name: str, leverage: Array, residuals: Array, rss: float, solution: Solution, out: Array
) -> Array | None:
    """Fill `out` with a measure for one response. Return the rows where it cancelled, if any."""
    df, compute = solution.df_resid, measure(name)
    rank = solution.n_obs - df  # with any absorbed effects

    def fill(h: Array, e: Array, to: Array) -> float:
        return float(compute(len(to), h, e, _NOTHING, False, rss, df, rank, to))

    if len(out) <= LONG_RUN:
        doubts = [fill(leverage, residuals, out)]
    else:
        compute.load()  # here, where Ctrl-C can stop a compilation
        doubts = map_runs(len(out), lambda run: fill(leverage[run], residuals[run], out[run]))
    if not any(doubts):
        return None
    doubtful = 1 - leverage < CANCELLATION
    if MEASURES[name][1] and df > 1:
        with quiet():
            doubtful |= rss - residuals * residuals / (1 - leverage) < CANCELLATION * rss
    return np.flatnonzero(doubtful)


def from_deletions(
    name: str, leverage: Array, deletions: list[Deletion], response: int, solution: Solution
) -> Array:
    """Return a measure for one response at rows that have been refitted."""
    residuals = np.array([row.residuals[response] for row in deletions])
    refitted = np.array(
        [
            [row.one_minus_leverage for row in deletions],
            [row.rss_loo[response] for row in deletions],
        ]
    )
    out, df = np.empty(len(deletions)), solution.df_resid
    fit = solution.rss[response], df, solution.n_obs - df
    measure(name)(len(out), leverage, residuals, refitted, True, *fit, out)
    return out


def per_standard_error(solution: Solution) -> Array:
    """Return one over the root of each diagonal entry of (XᵀWX)⁻¹. An aliased column gets ∞."""
    out = np.empty(p := solution.layout.p)
    reciprocal_lengths(p, solution.inverse(), out)
    return out


def scaled_dfbeta(rows: Rows, solution: Solution, by_row: Array, by_column: Array) -> Array:
    """Return each row's (XᵀWX)⁻¹√w·x times a factor for each response and row, and column."""
    p, by_row = solution.layout.p, per_copy(by_row, rows, 0.5)
    out = np.empty((*by_row.shape, p))
    for block, values in solution.row_blocks(rows, outputs.DFBETA_ROWS) if p else ():
        for k in range(len(out)):
            to = out[k, block]
            scale_block(len(to), p, values.vectors, by_row[k, block], by_column, to)
    return out
