"""Rules that see only the residual: robust losses, powers and the smoothed check function."""

import math
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

from ..jit import Compiled
from ..jit.simd import Value, at_least, at_most, sqrt, where
from ..maths.elementary import exp, expm1, log1p, power, tanh
from ..maths.special import cos, sinc
from .links import LINKS
from .rules import DETAIL, Row, Terms, make_rule
from .state import Controls

#: What a robust rule can write: ψ(u) / u, and the residual times the root of the prior weight.
ROBUST_WEIGHTS, PLAIN_RESIDUALS = DETAIL, DETAIL + 1


class Loss(NamedTuple):
    """A robust loss, as functions of u = |residual| / (scale · the first tuning constant)."""

    weight: Callable[[Value, Controls], Value]  # ψ(u) / u
    slope: Callable[[Value, Controls], Value]  # ψ′(u)
    tuning: tuple[float, ...]  # for 95% efficiency at the normal, except Hampel's


def _inside(u: Value, limit: float, value: Value | float) -> Value:
    """Return the value where u is under the limit, and 0 elsewhere."""
    return where(u < limit, value, 0.0)


def _hampel_weight(u: Value, c: Controls) -> Value:
    """Return ψ(u) / u for Hampel's three-part redescending ψ (Andrews and others, 1972)."""
    falling = at_least((c.third_tuning - u * c.tuning) / (c.third_tuning - c.second_tuning), 0.0)
    return where(u <= 1.0, 1.0, where(u * c.tuning <= c.second_tuning, 1.0, falling) / u)


def _hampel_slope(u: Value, c: Controls) -> Value:
    """Return ψ′ for Hampel's ψ, which rises, stays level and then falls to 0."""
    falling = (u * c.tuning > c.second_tuning) & (u * c.tuning <= c.third_tuning)
    return where(u <= 1.0, 1.0, where(falling, c.tuning / (c.second_tuning - c.third_tuning), 0.0))


def _talwar_slope(u: Value, _: Controls) -> Value:
    """Return ψ′, with ψ's fall from 1 to 0 at u = 1 spread over u from 0.8 to 1.2.

    That fall belongs in Eψ′. Without it, intervals are too short under heavy tails.
    """
    return _inside(u, 1, 1.0) - _inside(abs(u - 1.0), 0.2, 2.5)


def _square(x: Value) -> Value:
    return x * x


LOSSES = {
    "huber": Loss(lambda u, _: 1.0 / at_least(u, 1.0), lambda u, _: _inside(u, 1, 1.0), (1.345,)),
    "bisquare": Loss(
        lambda u, _: _inside(u, 1, _square(1.0 - u * u)),
        lambda u, _: _inside(u, 1, (1.0 - u * u) * (1.0 - 5.0 * u * u)),
        (4.685,),
    ),
    "hampel": Loss(_hampel_weight, _hampel_slope, (2.0, 4.0, 8.0)),
    "andrews": Loss(
        lambda u, _: _inside(u, math.pi, at_least(sinc(u), 0.0)),
        lambda u, _: _inside(u, math.pi, cos(u)),
        (1.339,),
    ),
    "cauchy": Loss(
        lambda u, _: 1.0 / (1.0 + u * u),
        lambda u, _: (2.0 / (1.0 + u * u) - 1.0) / (1.0 + u * u),
        (2.385,),
    ),
    "fair": Loss(lambda u, _: 1.0 / (1.0 + u), lambda u, _: _square(1.0 / (1.0 + u)), (1.4,)),
    "logistic": Loss(
        lambda u, _: where(u < 1e-8, 1.0, tanh(u) / u),
        lambda u, _: 1.0 - _square(tanh(u)),
        (1.205,),
    ),
    "talwar": Loss(lambda u, _: _inside(u, 1, 1.0), _talwar_slope, (2.795,)),
    # Past 5 the weight is about 1e-11, too faint to settle a coefficient, so the row is rejected.
    "welsch": Loss(
        lambda u, _: _inside(u, 5, exp(-u * u)),
        lambda u, _: _inside(u, 5, (1.0 - 2.0 * u * u) * exp(-u * u)),
        (2.985,),
    ),
}


@cache
def robust_rule(name: str, with_objective: bool = False) -> Compiled:
    """Return the rule of an M-estimate, whose moments are Σψ′ and Σψ′².

    Its loss is ψ², which the standard errors need and which convergence is measured against.
    `with_objective` makes it 2ρ instead.
    """
    loss = LOSSES[name]

    def terms(row: Row) -> Terms:
        r, c, root = row.value, row.controls, sqrt(row.prior)
        plain = r * root
        u = abs(plain) * (1.0 / (c.scale * c.tuning))
        weight, slope = loss.weight(u, c), loss.slope(u, c)
        return Terms(
            OBJECTIVES[name](u, c) * _square(c.scale * c.tuning) / row.prior
            if with_objective
            else _square(weight * r),
            weight * r,
            weight,
            # An outlier's y says nothing of η's size, and the least scale is a rounding error.
            abs(row.y - r) + 1e15 * c.least_scale / root,
            moments=(slope, slope * slope),
            details=lambda: [where(row.prior > 0.0, value, 0.0) for value in (weight, plain)],
        )

    return make_rule(f"{name}_objective" if with_objective else name, terms)


def _hampel_objective(u: Value, c: Controls) -> Value:
    """Return 2ρ for Hampel's loss."""
    b, end = c.second_tuning / c.tuning, c.third_tuning / c.tuning
    left = end - at_least(at_most(u, end), b)
    return _huber_objective(at_most(u, b), c) + (end - b) - left * left / (end - b)


def _huber_objective(u: Value, _: Controls) -> Value:
    """Return 2ρ for Huber's loss."""
    return where(u < 1.0, u * u, 2.0 * u - 1.0)


def _bisquare_objective(u: Value, _: Controls) -> Value:
    """Return 2ρ for Tukey's bisquare."""
    square = at_most(u * u, 1.0)
    return square * (1.0 - square + square * square * (1 / 3))


#: 2∫ψ for each loss. Only a step that may overshoot needs it, as in a nonlinear model.
OBJECTIVES: dict[str, Callable[[Value, Controls], Value]] = {
    "huber": _huber_objective,
    "bisquare": _bisquare_objective,
    "hampel": _hampel_objective,
    "andrews": lambda u, _: where(u < math.pi, _square(u * sinc(0.5 * u)), 4.0),
    "cauchy": lambda u, _: log1p(u * u),
    "fair": lambda u, _: 2.0 * (u - log1p(u)),
    "logistic": lambda u, _: 2.0 * (u + log1p(0.5 * expm1(-2.0 * u))),
    "talwar": lambda u, _: at_most(u * u, 1.0),
    "welsch": lambda u, _: -expm1(-u * u),
}


def _power_terms(row: Row) -> Terms:
    """Return the terms of the smoothed power (u² + h²)^(p/2), for u = residual / `scale`.

    p is the control `power`, and h the `smoothing`.
    """
    scale, p, h = row.controls.scale, row.controls.power, row.controls.smoothing
    u = row.value * (1.0 / scale)
    square = u * u + h * h
    factor = power(square, 0.5 * p - 1.0)
    weight = factor * (1.0 + (p - 2.0) * (u * u / square))
    # A direction that only weightless rows limit would get a step too long to backtrack from.
    weight = at_least(weight, where(p > 8.0, 1e-30, 0.0))
    loss = factor * square * (2.0 * scale * scale / p)
    share = where(row.controls.exact_residuals != 0.0, 1e-8, 1.0)
    # A residual of 1e8 times a typical y has too little leverage for all its rounding to count.
    far = 1e8 * (scale + 1e15 * row.controls.least_scale)
    size = abs(row.y - row.value) * share + at_most(abs(row.value), far)
    return Terms(loss, factor * row.value, weight, size)


def _check_terms(row: Row) -> Terms:
    """Return the terms of the check function, convolved with a logistic density.

    That density's width is `scale` (Fernandes, Guerre and Horta, 2021).
    """
    h, q = row.controls.scale, row.controls.quantile
    u = row.value * (1.0 / h)
    above = LINKS["logit"].mean(u)
    # Far rows keep a little weight, so that a column which only they have stays in the fit.
    weight = above.slope + 4e-3 * q * (1.0 - q) / (1.0 + abs(u))
    score = h * (q - 1.0 + above.value)
    return Terms(2.0 * h * h * (q * u - above.log), score, weight, abs(row.y - row.value))


power_rule = make_rule("power", _power_terms)
check_rule = make_rule("check", _check_terms)
