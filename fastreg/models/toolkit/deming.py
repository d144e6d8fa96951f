"""A straight line with errors in both variables."""

import math
from typing import Any, Literal, NamedTuple

import numpy as np

from fastreg_kernels.engine.sums import merge_sums
from fastreg_kernels.toolkit import deming as kernels

from ...data.columns import Array
from ...inference.covariance.factored import Sandwich
from ...intake.keywords import takes_formula
from ...reports import summary as text
from ...rows.base import Rows
from ...rows.step import Step
from ...solvers.irls.residual_fit import on_design
from ...solvers.solution import Solution, least_squares
from ...support.checks import to_number
from ...support.frozen import quiet
from .. import refits
from ..fit import Fit, Pick
from ..gaps import warn_dropped
from .derived import to_line

#: A smaller correlation than this is rounding.
_UNCORRELATED = 1e-15
_JACKKNIFE = Step(kernels.jackknife_step, 2, merge_sums, 1 + kernels.SUMS)


class DemingFit(Fit):
    """`fitted` is the line at the observed x, so `resid` is vertical. `se` is the jackknife's.

    >>> import fastreg as fr
    >>> fit = fr.deming([1, 2, 3, 4, 5], [2, 1, 4, 3, 6])
    >>> fit.se.round(2), round(fit.sigma_x, 2)
    (array([2.07, 0.53]), 0.84)
    """

    variance_ratio: float
    #: The estimated standard deviations of the errors in x and in y, at a weight of 1.
    sigma_x: float
    sigma_y: float

    def _title(self) -> str:
        return "Deming regression"

    def _measures(self, pick: Pick) -> list[str]:
        x, y = text.number(self.sigma_x), text.number(self.sigma_y)
        return [
            f"Variance ratio (y to x): {text.number(self.variance_ratio)}",
            f"Error standard deviations: {x} in x and {y} in y, on {text.freedom(self.df_resid)}",
        ]


@takes_formula
def deming(
    x: Any,
    y: Any,
    *,
    variance_ratio: float = 1.0,
    weights: Any = None,
    missing: Literal["raise", "drop"] | None = None,
) -> DemingFit:
    """Minimise Σ wᵢ (yᵢ − a − b·xᵢ)² / (`variance_ratio` + b²).

    `variance_ratio` is the variance of the errors in y over that in x; at 1, this is orthogonal
    regression. x is one column, or a formula with one numeric term. The other arguments are those
    of `ols`. `plot_fit()` draws the line.

    >>> import fastreg as fr
    >>> fr.deming([1, 2, 3, 4], [2, 1, 4, 3]).coef.round(9) + 0
    array([0., 1.])
    """
    ratio = to_number("variance_ratio", variance_ratio, "positive and finite", lambda r: r > 0)
    source, plain = to_line("deming", x, y, weights, missing)
    line = _best_line(plain, ratio)
    if line is None:
        raise ValueError(
            "x and y are uncorrelated, and y varies at least as much as variance_ratio allows, so "
            "the best line is vertical or has no one direction"
        )
    sigma_x, sigma_y = _error_sizes(plain, line, math.sqrt(ratio))
    warn_dropped(plain.dropped, source.x.rows)
    return DemingFit(
        source,
        line.solution(plain),
        _jackknife(source, plain, line, ratio),
        _refit=_refit,
        variance_ratio=ratio,
        sigma_x=sigma_x,
        sigma_y=sigma_y,
    )


class _Line(NamedTuple):
    """In the scaled units of the least-squares line."""

    slope: float
    variance: float  # of the vertical residuals
    means: tuple[float, float]
    balance: float  # the slope at which the two errors count equally
    packed: Array  # for the kernels

    def solution(self, plain: Solution) -> Solution:
        pairs = np.array([self.means[1] - self.slope * self.means[0], 0.0, self.slope, 0.0])
        return on_design(plain, pairs, self.variance)


def _best_line(plain: Solution, ratio: float) -> _Line | None:
    """None if it is vertical or has no one direction."""
    (root, x_sum, y_sum), (_, spread, effect) = plain.factor.tolist()
    rss, units = plain.rss.item(0), plain.response_scales.item(0) / plain.column_scales.item(1)
    effect *= bool(plain.explained[0])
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
    shifts = plain.state[plain.layout.shift + 1 :][:2].tolist()
    means = shifts[0] + centre[0], shifts[1] + centre[1]
    variance = (rss + (effect - slope * spread) ** 2) / (plain.df_resid or math.nan)
    return _Line(slope, variance, means, balance, packed)


def _error_sizes(plain: Solution, line: _Line, root_ratio: float) -> tuple[float, float]:
    """In x and in y. The larger share comes first, since the other's may underflow."""
    spread, weight = math.sqrt(line.variance), math.sqrt(plain.weight_scale)
    if abs(line.slope) > line.balance:
        in_x = spread / math.hypot(line.slope, line.balance) / plain.column_scales.item(1) / weight
        return in_x, in_x * root_ratio
    in_y = spread / math.hypot(1, line.slope / line.balance) / plain.response_scales.item(0)
    return in_y / weight / root_ratio, in_y / weight


def _refit(fit: DemingFit, counts: Array) -> Array:
    plain = refits.full_rank(fit, refits.counted(fit, counts))
    if (line := _best_line(plain, fit.variance_ratio)) is None:
        raise refits.RefitError(refits.DEFICIENT)
    return line.solution(plain).coefficients()


def _wild_changes(source: Rows, plain: Solution, line: _Line, ratio: float) -> dict[int, Array]:
    """The kernel's a and b by refitting, for rows that hold nearly all of x's or y's spread."""
    assert source.y is not None
    packed, weights = line.packed, source.row_weights()
    scales = plain.column_scales[1], plain.response_scales[0]
    x_gain, y_gain = packed[kernels.X_GAIN], packed[kernels.Y_GAIN]
    with quiet():
        dx, dy = (
            (part.take(slice(None))[:, 0] * scale - mean) * gain
            for part, scale, mean, gain in zip(
                (source.x, source.y), scales, line.means, (x_gain, y_gain), strict=True
            )
        )
        weights = np.where(np.isnan(dx + dy + weights), 0, weights)
        shares = weights / (weights.sum() - weights)
        held = packed[kernels.MASS] * shares * np.fmax(dx * dx, dy * dy / packed[kernels.YY])
    changes = {}
    for row in np.flatnonzero(held > 1 - 2 * kernels.CANCELLED).tolist():
        rest, slope = least_squares(source.without_rows([row])), math.nan
        if rest.rank == 2 and (refit := _best_line(rest, ratio)):
            slope = refit.solution(rest).coefficients().item(1) * scales[1] / scales[0]
        slope *= y_gain / x_gain
        a, b = shares[row] * (slope * dx[row] - dy[row]), slope - packed[kernels.SLOPE]
        changes[row] = np.array([a, b])
    return changes


def _sums(source: Rows, plain: Solution, line: _Line) -> Array:
    total = np.empty(_JACKKNIFE.size)
    state = np.concatenate([plain.state[: plain.layout.factor], line.packed])
    source.reduce(_JACKKNIFE, state, total)
    return total[1:]


def _jackknife(source: Rows, plain: Solution, line: _Line, ratio: float) -> Sandwich:
    """From the changes in the line's slope, and in its height at the mean of x."""
    n, sums = plain.n_obs, _sums(source, plain, line)
    wild = _wild_changes(source, plain, line, ratio) if sums[-1] and plain.df_resid else {}
    if wild:
        sums = _sums(source.without_rows(list(wild)), plain, line)
    (a, b, aa, ab, bb, _), tame = sums.tolist(), max(n - len(wild), 1)
    aa, ab, bb = max(aa - a * a / tame, 0), ab - a * b / tame, max(bb - b * b / tame, 0)
    shared = ab / math.sqrt(aa) if aa else 0.0
    rows = np.array([[math.sqrt(aa), shared], [0, math.sqrt(max(bb - shared * shared, 0))]])
    if wild:  # They stay rows of the factor: in the sums, they would drown the others.
        mean = (sums[:2] + sum(wild.values())) / n
        between = math.sqrt(n - len(wild)) * (sums[:2] / tame - mean)
        rows = np.vstack([rows, between, *(change - mean for change in wild.values())])
    rows[:, 0] *= math.sqrt(line.packed[kernels.MASS])
    unit = 1 / line.packed.item(kernels.Y_GAIN)
    weight = (n - 1) / n if plain.df_resid else math.nan
    return Sandwich([[(weight, rows * unit)]], "jackknife")
