"""Deming's (1943) line from the factor of least squares, and its jackknife (Linnet, 1990)."""

import math
from typing import NamedTuple

import numpy as np

from fastreg_kernels.engine.sums import merge_sums
from fastreg_kernels.toolkit import deming as kernels

from ...data.columns import Array
from ...rows.base import Rows
from ...rows.schedule import FEW_ROWS
from ...rows.step import Step
from ...support.frozen import quiet
from ..irls.solution import ReweightedSolution
from ..solution import Solution, least_squares

_JACKKNIFE = Step(kernels.jackknife_step, 2, merge_sums, 1 + kernels.SUMS)


class DemingLine(NamedTuple):
    """A Deming line."""

    #: Its coefficients, with the R of the least-squares line.
    solution: Solution
    parts: kernels.Line
    #: The state of the jackknife's pass, which ends with the `parts`.
    state: Array


def best_line(plain: Solution, ratio: float) -> DemingLine | None:
    """Return Deming's line for a variance ratio, or None if it is vertical or not unique."""
    layout, state = plain.layout, plain.state.copy()
    own = np.empty(layout.factor + len(kernels.Line.POSITIONS))
    if not kernels.find_line(layout, state, plain.df_resid, math.sqrt(ratio), own):
        return None
    parts = kernels.Line(own[layout.factor :])
    return DemingLine(ReweightedSolution(layout, state, float(parts.variance)), parts, own)


def _changes_by_refit(
    rows: Rows, plain: Solution, line: kernels.Line, ratio: float
) -> dict[int, Array]:
    """Return the jackknife's changes for the rows that hold nearly all of x's or y's variation.

    The kernel's closed form cancels for those, so the line is refitted without each.
    """
    assert rows.y is not None
    weights = rows.row_weights()
    means = (plain.shifts[1] + line.x_mean, plain.response_shifts[0] + line.y_mean)
    scales = plain.column_scales[1], plain.response_scales[0]
    with quiet():
        dx, dy = (
            (part.take(slice(None))[:, 0] * scale - mean) * gain
            for part, scale, mean, gain in zip(
                (rows.x, rows.y), scales, means, (line.x_gain, line.y_gain), strict=True
            )
        )
        weights = np.where(np.isnan(dx + dy + weights), 0, weights)
        shares = weights / (weights.sum() - weights)
        held = line.mass * shares * np.fmax(dx * dx, dy * dy / line.yy)
    changes = {}
    for row in np.flatnonzero(held > 1 - 2 * kernels.CANCELLED).tolist():
        rest, slope = least_squares(rows.without_rows([row])), math.nan
        if rest.rank == 2 and (refit := best_line(rest, ratio)):
            slope = refit.solution.coefficients().item(1) * scales[1] / scales[0]
        slope *= line.y_gain / line.x_gain
        a, b = shares[row] * (slope * dx[row] - dy[row]), slope - line.slope
        changes[row] = np.array([a, b])
    return changes


def _sum_changes(rows: Rows, line: DemingLine, count: int, factor: Array) -> Array:
    """Fill the factor from the changes of `count` rows, and return the kernel's sums."""
    total, workspace = np.empty(_JACKKNIFE.size), rows.workspace() if count > FEW_ROWS else None
    rows.reduce(_JACKKNIFE, line.state, total, None, workspace)
    kernels.factor_sums(line.parts.values, total, max(count, 1), factor)
    return total


def jackknife_factor(rows: Rows, plain: Solution, line: DemingLine, ratio: float) -> Array:
    """Return a factor of the centred sum of products of the leave-one-out changes in the line.

    The changes are in the line's height at the mean of x and in its slope, in whitened units.
    """
    n, parts, factor = plain.n_obs, line.parts, np.empty((2, 2))
    has_dominant = _sum_changes(rows, line, n, factor).item(-1) and plain.df_resid
    if not (has_dominant and (dominant := _changes_by_refit(rows, plain, parts, ratio))):
        return factor
    # They stay rows of the factor: in the sums, they would drown the others.
    others = n - len(dominant)
    sums = _sum_changes(rows.without_rows(list(dominant)), line, others, factor)[1:3]
    mean = (sums + sum(dominant.values())) / n
    between = math.sqrt(others) * (sums / max(others, 1) - mean)
    changes = np.array([between, *(change - mean for change in dominant.values())])
    return np.vstack([factor, changes * [math.sqrt(parts.mass), 1] / parts.y_gain])
