"""Profile-likelihood confidence limits for a reweighted fit."""

import math

import numpy as np

from fastreg_kernels.irls import state as s
from fastreg_kernels.jit import Compiled

from ..data.columns import Array
from ..engine.reweighting import Reweighting
from ..engine.solution import Solution
from ..engine.source import Source
from .inference import t_quantile

_TOLERANCE = 1e-13
#: A profile that has met this many invalid starts is creeping along an edge.
_MOST_MISSES = 40


def profile_limits(
    source: Source, rule: Compiled, solution: Solution, level: float, at_edge: bool
) -> Array:
    rise = t_quantile(level, math.inf) * math.sqrt(solution.variance[0])
    limits = np.full((solution.layout.p, 2), np.nan)
    if not rise > 0:
        return limits
    fit, inverse = Reweighting(source, rule, solution.state), solution.inverse()
    best, c = fit.pairs.copy(), fit.controls
    least = c[s.OBJECTIVE] - (c[s.DECREMENT] if c[s.FRESH] else 0)
    for j in np.flatnonzero(solution.kept):
        fit.controls[s.FIXED] = j + 1
        # Where the other coefficients would go if the deviance were quadratic.
        path = inverse @ inverse[j] / (inverse[j] @ inverse[j])
        for side, sign in enumerate((-1, 1)):
            wald = rise * np.linalg.norm(inverse[j])
            limits[j, side] = best[2 * j] + sign * _reach(
                fit, best, sign * path, wald, least, rise, at_edge
            )
    return limits * (solution.column_scales / solution.response_scales)[:, None]


def _reach(
    fit: Reweighting,
    best: Array,
    path: Array,
    wald: float,
    least: float,
    rise: float,
    at_edge: bool,
) -> float:
    """How far the fixed coefficient goes until the root of the deviance's gain is `rise`.

    That root is nearly linear, so secants from the last point inside the limit soon find it.
    """
    inside, inner_pairs = 0.0, best
    outside, last, last_root = math.inf, 0.0, 0.0
    size, misses = abs(best[2 * int(fit.controls[s.FIXED]) - 2]), 0
    # Under separation, Wald's limit is absurdly far out.
    trial = size / 2 if at_edge and 0 < 1e3 * size < wald else wald
    span = max(size, trial)
    for _ in range(200):
        fit.pairs[:] = inner_pairs
        fit.pairs[::2] += (trial - inside) * path
        fit.controls[s.BEST_RANK] = 0
        root = math.sqrt(max(fit.minimum(_TOLERANCE) - least, 0.0))
        if root < rise:
            if trial > inside and inside:
                path = (fit.pairs - inner_pairs)[::2] / (trial - inside)
            inside, inner_pairs = trial, fit.pairs.copy()
        elif root < math.inf or trial - inside < 1e-9 * span:
            outside = trial
        if abs(root - rise) < 1e-7 * rise or outside - inside < 1e-9 * inside:
            return trial
        if root == math.inf:  # The start was not valid, which a shorter step may cure.
            trial, misses = (inside + trial) / 2, misses + 1
            if misses > _MOST_MISSES and inside:
                break
            continue
        slope = (root - last_root) / (trial - last)
        last, last_root = trial, root
        trial = trial + (rise - root) / slope if slope > 0 else math.inf
        if not inside < trial < min(outside, 4 * last):
            trial = (inside + outside) / 2 if outside < math.inf else 4 * last
        if outside == math.inf and inside > 1e6 * span:
            break
    # So far out, it is only overflow that stops a level profile.
    return math.inf if outside == math.inf and inside > 20 * span else math.nan
