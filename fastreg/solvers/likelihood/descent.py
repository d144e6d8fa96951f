"""Getting near a smooth minimum in few calls, by BFGS (Nocedal and Wright, 2006) in factored form.

The rows of a *basis* B are directions in which the function is thought to have a curvature of 1
and no cross terms, so BᵀB stands for the inverse Hessian. Slopes are taken along those rows, where
one length of step suits them all, and the curvature's share of a difference is known.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ...data.columns import Array

#: The function is infinite wherever it is not defined, outside the bounds too.
Objective = Callable[[Array], float]

#: After this many steps that were cut short by an edge, the minimum may well be on it.
_MOST_BLOCKED = 2


class Descent(NamedTuple):
    """The point at which BFGS has stopped."""

    point: Array
    value: float
    basis: Array | None  # None unless the slopes have vanished
    n_iter: int
    beyond: Array | None = None  # where it would have gone, if an edge stopped it


def descend(
    function: Objective, point: Array, value: float, basis: Array, slopes: Array, enough: float
) -> Descent:
    """Take BFGS steps, from the slopes along a first basis, until one would gain about `enough`."""
    blocked = count = 0
    while count < 50 + 10 * len(point):
        count, gain, move = count + 1, float(slopes @ slopes), -slopes @ basis
        share, lower, edge = _line_search(function, point, value, move, gain)
        point, value, blocked = point + share * move, lower, blocked + edge
        if blocked == _MOST_BLOCKED:
            return Descent(point, value, None, count, point + (1 - share) * move)
        if gain <= enough + 1e-12 * abs(value) or not share:
            return Descent(point, value, basis if gain < 1e-6 + 1e-11 * abs(value) else None, count)
        h = max(1e-6, 5e-8 * math.sqrt(abs(value)))
        new = np.array([(function(x) - value) / h - h / 2 for x in point + h * basis])
        step, change = -share * slopes, new - slopes
        length, curvature = share * share * gain, float(step @ change)
        if not math.isfinite(curvature):
            break
        slopes = new
        if curvature > 0:
            # Away from a far start the whole function flattens, not just the line that was tried.
            growth = min(max(math.sqrt(length / curvature), 1.0), 3.0)
            turn = step / (growth * math.sqrt(curvature) * math.sqrt(length)) - change / curvature
            basis = growth * (basis + turn[:, None] * (step @ basis))
            slopes = growth * (new + turn * (step @ new))
    return Descent(point, value, None, count)


def _line_search(
    function: Objective, point: Array, value: float, move: Array, gain: float
) -> tuple[float, float, bool]:
    """Return a multiple of `move`, the value there, and whether the domain's edge cut it short.

    The search interpolates parabolas, given that the slope along `move` is −`gain`. The multiple is
    0 if no point is lower.
    """
    best, least, share, edge = 0.0, value, 1.0, False
    noise = 1e-14 * abs(value)
    for _ in range(12):
        found = function(point + share * move)
        edge |= found == math.inf
        if better := found < least + (0.0 if best else noise):
            best, least = share, found
        # The parabola through the value, the slope and this point is least at `wanted` times it.
        excess = found - value + share * gain
        wanted = share * gain / (2 * excess) if excess > 0 else math.inf
        if gain < 100 * noise or (best and not (better and wanted > 2 and not edge)):
            break
        share *= min(wanted, 4.0) if better else 0.3 if found == math.inf else max(wanted, 0.1)
    return best, least, edge
