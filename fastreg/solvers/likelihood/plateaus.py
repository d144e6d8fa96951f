"""Telling a plateau, where a function has stopped responding to a parameter, from a minimum."""

import math
from typing import NamedTuple

import numpy as np

from ...data.columns import Array
from .descent import Objective

_LARGER = 2.0 ** np.array([1, 2, 4, 8, 16, 32])
_SMALLER = np.append(2.0 ** -np.arange(0, 41, 2), 0.0)


class Plateau(NamedTuple):
    """What the function does far from a point at which it is flat."""

    #: The best of the points that were tried, if it is clearly lower.
    lower_point: Array | None
    least: float
    #: Whether the function stays level out to infinity in a direction on which it does depend.
    endless: bool


def explore_plateau(
    function: Objective, point: Array, value: float, start: Array, irregular: Array
) -> Plateau:
    """Try each `irregular` parameter, and then all together, at many other orders of magnitude.

    Those are multiples of its value, and fractions of that and of its start.
    """
    negligible, best, endless = 1e-9 + 1e-12 * abs(value), (value, point), False
    directions = [np.arange(len(point)) == j for j in np.flatnonzero(irregular)]
    for chosen in directions + [irregular] * (len(directions) > 1):
        others = [*np.outer(_LARGER, point), *np.outer(_SMALLER, point), *np.outer(_SMALLER, start)]
        trials = np.where(chosen, others, point)
        values = np.array([_try(function, trial) for trial in trials])
        changed = np.isfinite(values) & (np.abs(values - value) > negligible)
        level = np.isfinite(values[0]) and not changed[: len(_LARGER)].any()
        far = (np.abs(point) >= np.abs(start) / 4)[chosen].any()  # and not all but zero
        endless |= bool(level and far and changed.any())
        if values.min() < best[0]:
            best = values.min(), trials[values.argmin()]
    least, lowest = best
    return Plateau(lowest if least < value - negligible else None, float(least), endless)


def _try(function: Objective, point: Array) -> float:
    """Return the value at a point so wild that the function may well refuse it."""
    try:
        return function(point)
    except ValueError:
        return math.inf
