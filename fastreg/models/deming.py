"""A straight line with errors in both variables."""

import math
from typing import Any, Literal, NamedTuple

import numpy as np

from ..data.columns import Array
from ..engine.solution import Solution
from ..engine.solver import triangular_factor
from ..results import summary as text
from ..results.fit import Fit, Pick
from ..results.frozen import quiet
from ..results.sandwich import Sandwich
from . import refits
from .arguments import to_number
from .derived import Points, points_of, to_line
from .gaps import warn_dropped
from .residual_fit import on_design

#: A smaller correlation than this is rounding.
_UNCORRELATED = 1e-15
_BLOCK = 1 << 14


class DemingFit(Fit):
    """`fitted` is the line at the observed x, so `resid` is vertical. `se` is the jackknife's."""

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
    scaled = math.sqrt(line.variance) / math.hypot(1, line.slope / line.balance)
    sigma_y = scaled / float(plain.residual_scales[0])
    warn_dropped(plain.dropped, source.x.rows)
    return DemingFit(
        source,
        line.solution(plain),
        _jackknife(points_of(source, plain), plain, line),
        _refit=_refit,
        variance_ratio=ratio,
        sigma_x=sigma_y / math.sqrt(ratio),
        sigma_y=sigma_y,
    )


class _Line(NamedTuple):
    """In the scaled units of the least-squares line."""

    slope: float
    variance: float  # of the vertical residuals
    means: tuple[float, float]
    sums: tuple[float, float, float]  # xx, xy and yy, about the means
    balance: float  # the slope at which the two errors count equally

    def solution(self, plain: Solution) -> Solution:
        pairs = np.array([self.means[1] - self.slope * self.means[0], 0.0, self.slope, 0.0])
        return on_design(plain, pairs, self.variance)


def _best_line(plain: Solution, ratio: float) -> _Line | None:
    """None if it is vertical or has no one direction."""
    (root, x_sum, y_sum), (_, spread, effect) = plain.factor.tolist()
    rss, units = float(plain.rss[0]), float(plain.response_scales[0] / plain.column_scales[1])
    effect *= bool(plain.explained[0])
    balance = math.sqrt(ratio) * units
    if abs(effect) <= _UNCORRELATED * math.sqrt(rss) and math.sqrt(rss) >= balance * abs(spread):
        return None
    sums = spread * spread, spread * effect, effect * effect + rss
    slope = float(_slope(*sums, balance))
    shift = plain.state[plain.layout.shift :]
    means = shift[1] + x_sum / root, shift[2] + y_sum / root
    variance = (rss + (effect - slope * spread) ** 2) / (plain.df_resid or math.nan)
    return _Line(slope, variance, means, sums, balance)


def _refit(fit: DemingFit, counts: Array) -> Array:
    plain = refits.full_rank(fit, refits.counted(fit, counts))
    if (line := _best_line(plain, fit.variance_ratio)) is None:
        raise refits.RefitError(refits.DEFICIENT)
    return line.solution(plain).coefficients()


def _slope(xx: Any, xy: Any, yy: Any, balance: float) -> Array:
    """The root of a quadratic, in whichever of its two forms does not cancel."""
    with quiet():
        half = (yy / balance - xx * balance) / 2
        size = np.hypot(half, xy) + np.abs(half)
        return np.where(half > 0, size / xy * balance, xy * balance / size)


def _jackknife(points: Points, plain: Solution, line: _Line) -> Sandwich:
    """Each row's removal has a closed form in the sums of squares and products."""
    n, (xx, xy, yy), mass = plain.n_obs, line.sums, points.weights.sum()
    means, balance = line.means, line.balance
    changes = np.empty((2, n))  # in the line's height at the mean of x, and in its slope
    with quiet():
        for start in range(0, n, _BLOCK):
            x, y, w = (part[start : start + _BLOCK] for part in points)
            dx, dy, share = x - means[0], y - means[1], w / (mass - w)
            lost = mass * share
            slopes = _slope(xx - lost * dx * dx, xy - lost * dx * dy, yy - lost * dy * dy, balance)
            changes[:, start : start + _BLOCK] = share * (slopes * dx - dy), slopes
        changes -= changes.mean(axis=1, keepdims=True)
        changes *= np.diagonal(plain.factor)[:, None]
    weight = (n - 1) / n if plain.df_resid else math.nan
    return Sandwich([[(weight, triangular_factor(changes.T))]], "jackknife")
