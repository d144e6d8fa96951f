"""Profile confidence limits, for any model that can be refitted with one coefficient held."""

import math
from collections.abc import Callable

import numpy as np

from ..data.columns import Array

#: From a start, minimises over all coefficients but one. Returns the rise in the objective, in
#: units of the variance, and the coefficients. The rise is infinite if the start is not valid.
Constrained = Callable[[int, Array], tuple[float, Array]]


def profile_limits(
    constrained: Constrained, coef: Array, cov: Array, rise: float, bounds: Array | None = None
) -> Array:
    """Where the root of each coefficient's rise equals `rise`, or else its bound."""
    limits = np.full((len(coef), 2), np.nan)
    for j in np.flatnonzero(np.diagonal(cov) > 0).tolist():
        # Where the other coefficients would go if the objective were quadratic.
        path, wald = np.nan_to_num(cov[j] / cov[j, j]), rise * math.sqrt(cov[j, j])
        for side, sign in enumerate((-1, 1)):
            end = sign * math.inf if bounds is None else bounds[side, j]
            far = _reach(
                constrained, j, np.nan_to_num(coef), sign * path, wald, abs(end - coef[j]), rise
            )
            limits[j, side] = end if far >= abs(end - coef[j]) else coef[j] + sign * far
    return limits


def _reach(
    constrained: Constrained,
    j: int,
    best: Array,
    path: Array,
    wald: float,
    room: float,
    rise: float,
) -> float:
    """How far coefficient j goes. The root is nearly linear, so secants soon find that."""
    inside, inner, outside, last, last_root = 0.0, best, math.inf, 0.0, 0.0
    # Where the objective is flat on one side, as under separation, Wald's limit is absurdly far.
    size = wald if wald < 1e3 * abs(best[j]) or not best[j] else abs(best[j])
    trial, sign = min(size if size == wald else size / 2, room), path[j]
    for _ in range(200):
        if trial <= inside:
            return inside
        start = inner + (trial - inside) * path
        start[j] = best[j] + sign * trial
        gain, found = constrained(j, start)
        root = math.sqrt(max(gain, 0.0))
        if root < rise:
            path = (found - inner) / (trial - inside) if inside else path
            inside, inner = trial, found
        elif root < math.inf or trial - inside < 1e-9 * size:
            outside = trial
        if abs(root - rise) < 1e-7 * rise or outside - inside < 1e-9 * inside:
            return trial
        if root == math.inf:  # A shorter step may give a valid start.
            trial = (inside + trial) / 2
            continue
        if outside == math.inf and inside > 1e8 * max(size, abs(best[j])):
            return math.inf
        slope = (root - last_root) / (trial - last) if trial != last else 0.0
        last, last_root = trial, root
        trial = trial + (rise - root) / slope if slope > 0 else math.inf
        if not inside < trial < min(outside, 4 * last):
            trial = (inside + outside) / 2 if outside < math.inf else 4 * last
        trial = min(trial, room)
    return math.nan
