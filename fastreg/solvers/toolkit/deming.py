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

#: A smaller correlation than this is rounding.
_UNCORRELATED = 1e-15
_JACKKNIFE = Step(kernels.jackknife_step, 2, merge_sums, 1 + kernels.SUMS)


class DemingLine(NamedTuple):
    """A Deming line, in the scaled units of the least-squares line."""

    slope: float
    variance: float  # of the vertical residuals
    means: tuple[float, float]
    balance: float  # the slope at which the two errors count equally
    packed: Array  # for the kernels

    def solution(self, plain: Solution) -> Solution:
        """Return the line's coefficients, with the R of the least-squares line."""
        pairs = np.array([self.means[1] - self.slope * self.means[0], 0.0, self.slope, 0.0])
        return on_design(plain, pairs, self.variance)


def best_line(plain: Solution, ratio: float) -> DemingLine | None:
    """Return Deming's line for a variance ratio, or None if it is vertical or not unique."""
    (root, x_sum, y_sum), (_, spread, effect) = plain.factor.tolist()
    rss, units = plain.rss.item(0), plain.response_scales.item(0) / plain.column_scales.item(1)
    effect *= bool(plain.explained.item())
    balance = math.sqrt(ratio) * units
    if abs(effect) <= _UNCORRELATED * math.sqrt(rss) and math.sqrt(rss) >= balance * abs(spread):
        return None
    length = math.sqrt(effect * effect + rss)
    unit = length or balance * spread
    b, centre = balance * spread / unit, (x_sum / root, y_sum / root)
    sums = root * root, effect / unit, (length / unit) ** 2
    weights = (1.0, 1 / b / b) if b > 1 else (b * b, 1.0)
    packed = np.array([*centre, 1 / spread, 1 / unit, *sums, *weights, 0.0])
    slope = kernels.find_slope(packed) * unit / spread
    shifts = plain.shifts.item(1), plain.response_shifts.item(0)
    means = shifts[0] + centre[0], shifts[1] + centre[1]
    variance = (rss + (effect - slope * spread) ** 2) / (plain.df_resid or math.nan)
    return DemingLine(slope, variance, means, balance, packed)


def error_deviations(plain: Solution, line: DemingLine, root_ratio: float) -> tuple[float, float]:
    """Return the standard deviations of the errors in x and in y.

    The larger share is found first, since the other's may underflow.
    """
    spread, weight = math.sqrt(line.variance), math.sqrt(plain.weight_scale)
    if abs(line.slope) > line.balance:
        in_x = spread / math.hypot(line.slope, line.balance) / plain.column_scales.item(1) / weight
        return in_x, in_x * root_ratio
    in_y = spread / math.hypot(1, line.slope / line.balance) / plain.response_scales.item(0)
    return in_y / weight / root_ratio, in_y / weight


def _changes_by_refit(
    rows: Rows, plain: Solution, line: DemingLine, ratio: float
) -> dict[int, Array]:
    """Return the jackknife's changes for the rows that hold nearly all of x's or y's variation.

    The kernel's closed form cancels for those, so the line is refitted without each.
    """
    assert rows.y is not None
    packed, weights = line.packed, rows.row_weights()
    scales = plain.column_scales[1], plain.response_scales[0]
    x_gain, y_gain = packed[kernels.X_GAIN], packed[kernels.Y_GAIN]
    with quiet():
        dx, dy = (
            (part.take(slice(None))[:, 0] * scale - mean) * gain
            for part, scale, mean, gain in zip(
                (rows.x, rows.y), scales, line.means, (x_gain, y_gain), strict=True
            )
        )
        weights = np.where(np.isnan(dx + dy + weights), 0, weights)
        shares = weights / (weights.sum() - weights)
        held = packed[kernels.MASS] * shares * np.fmax(dx * dx, dy * dy / packed[kernels.YY])
    changes = {}
    for row in np.flatnonzero(held > 1 - 2 * kernels.CANCELLED).tolist():
        rest, slope = least_squares(rows.without_rows([row])), math.nan
        if rest.rank == 2 and (refit := best_line(rest, ratio)):
            slope = refit.solution(rest).coefficients().item(1) * scales[1] / scales[0]
        slope *= y_gain / x_gain
        a, b = shares[row] * (slope * dx[row] - dy[row]), slope - packed[kernels.SLOPE]
        changes[row] = np.array([a, b])
    return changes


def _sums(rows: Rows, plain: Solution, line: DemingLine) -> Array:
    """Return the kernel's sums of the leave-one-out changes, and of their products."""
    total = np.empty(_JACKKNIFE.size)
    state = np.concatenate([plain.state[: plain.layout.factor], line.packed])
    rows.reduce(_JACKKNIFE, state, total, None, rows.workspace())
    return total[1:]


def jackknife_factor(rows: Rows, plain: Solution, line: DemingLine, ratio: float) -> Array:
    """Return a factor of the centred sum of products of the leave-one-out changes in the line.

    The changes are in the line's height at the mean of x and in its slope, in whitened units.
    """
    n, sums = plain.n_obs, _sums(rows, plain, line)
    dominant = _changes_by_refit(rows, plain, line, ratio) if sums[-1] and plain.df_resid else {}
    if dominant:
        sums = _sums(rows.without_rows(list(dominant)), plain, line)
    (a, b, aa, ab, bb, _), others = sums.tolist(), max(n - len(dominant), 1)
    aa, ab, bb = max(aa - a * a / others, 0), ab - a * b / others, max(bb - b * b / others, 0)
    shared = ab / math.sqrt(aa) if aa else 0.0
    factor = np.array([[math.sqrt(aa), shared], [0, math.sqrt(max(bb - shared * shared, 0))]])
    if dominant:  # They stay rows of the factor: in the sums, they would drown the others.
        mean = (sums[:2] + sum(dominant.values())) / n
        between = math.sqrt(n - len(dominant)) * (sums[:2] / others - mean)
        factor = np.vstack([factor, between, *(change - mean for change in dominant.values())])
    factor[:, 0] *= math.sqrt(line.packed[kernels.MASS])
    return factor * (1 / line.packed.item(kernels.Y_GAIN))
