"""Deming's (1943) line from the factor of least squares, and its jackknife (Linnet, 1990)."""

import math
from typing import NamedTuple

import numpy as np

from fastreg_kernels.engine.sums import merge_sums
from fastreg_kernels.toolkit import deming as kernels

from ...data.columns import Array
from ...rows.base import Rows
from ...rows.step import Step
from ...support.frozen import quiet
from ..irls.solution import on_design
from ..solution import Solution, least_squares

_JACKKNIFE = Step(kernels.jackknife_step, 2, merge_sums, 1 + kernels.SUMS)


class DemingLine(NamedTuple):
    """A Deming line."""

    #: Its coefficients, with the R of the least-squares line.
    solution: Solution
    parts: kernels.Line


def best_line(plain: Solution, ratio: float) -> DemingLine | None:
    """Return Deming's line for a variance ratio, or None if it is vertical or not unique."""
    line, coef_dd = kernels.Line(np.empty(len(kernels.Line.POSITIONS))), np.zeros(4)
    given = plain.layout, plain.state, plain.df_resid, math.sqrt(ratio)
    if kernels.find_line(*given, line.values, coef_dd):
        return DemingLine(on_design(plain, coef_dd, float(line.variance)), line)
    return None


def _changes_by_refit(
    rows: Rows, plain: Solution, line: kernels.Line, ratio: float
) -> dict[int, Array]:
    """Return the jackknife's changes for the rows that hold nearly all of x's or y's variation.

    The kernel's closed form cancels for those, so the line is refitted without each.
    """
    assert rows.y is not None
    weights, means = (
        rows.row_weights(),
        (plain.shifts[1] + line.x_mean, plain.response_shifts[0] + line.y_mean),
    )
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


def _sums(rows: Rows, plain: Solution, line: kernels.Line) -> list[float]:
    """Return the kernel's sums of the leave-one-out changes, and of their products."""
    total = np.empty(_JACKKNIFE.size)
    state = np.concatenate([plain.state[: plain.layout.factor], line.values])
    rows.reduce(_JACKKNIFE, state, total, None, rows.workspace())
    return total.tolist()[1:]


def jackknife_factor(rows: Rows, plain: Solution, line: kernels.Line, ratio: float) -> Array:
    """Return a factor of the centred sum of products of the leave-one-out changes in the line.

    The changes are in the line's height at the mean of x and in its slope, in whitened units.
    """
    n, sums = plain.n_obs, _sums(rows, plain, line)
    dominant = _changes_by_refit(rows, plain, line, ratio) if sums[-1] and plain.df_resid else {}
    if dominant:
        sums = _sums(rows.without_rows(list(dominant)), plain, line)
    (a, b, aa, ab, bb, _), others = sums, max(n - len(dominant), 1)
    aa, ab, bb = max(aa - a * a / others, 0), ab - a * b / others, max(bb - b * b / others, 0)
    shared = ab / math.sqrt(aa) if aa else 0.0
    by_b = 1 / float(line.y_gain)
    by_a, rest = math.sqrt(line.mass) * by_b, math.sqrt(max(bb - shared * shared, 0))
    factor = np.array([math.sqrt(aa) * by_a, shared * by_b, 0.0, rest * by_b]).reshape(2, 2)
    if not dominant:
        return factor
    # They stay rows of the factor: in the sums, they would drown the others.
    mean = (sum(dominant.values()) + np.array([a, b])) / n
    between = math.sqrt(n - len(dominant)) * (np.array([a, b]) / others - mean)
    changes = np.array([between, *(change - mean for change in dominant.values())])
    return np.vstack([factor, changes * [by_a, by_b]])
