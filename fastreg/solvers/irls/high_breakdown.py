"""The S-estimate that an MM-estimate starts from (Salibián-Barrera and Yohai's fast-S, 2006).

Many starts each get two reweighting steps on a sample, and the best few are taken to convergence
there. The sample only proposes: its local minima are compared on all the rows, after each group of
rows that has coefficients of its own has been searched by itself.
"""

import math
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from fastreg_kernels.irls.losses import robust_rule
from fastreg_kernels.irls.scale import bisquare_scale, order_statistic

from ...data.columns import Array
from ...data.sparse import Sparse
from ...rows.base import Rows
from ..solution import Solution, least_squares
from .driver import IRLS
from .groups import GroupSearch, find_groups
from .residual_fit import start_robust
from .starts import FAINT, copy_rows, fit_to_rows, likely_clean_rows, subset_fits

#: The bisquare's corner for which Σρ = (n − p) / 2 gives the standard deviation of normal errors.
CORNER = 1.54764
#: Random subsets are drawn and improved up to about this many products, within these limits.
_DRAWING_EFFORT, _LEAST_DRAWN, MOST_DRAWN = 10**9, 20, 500
_IMPROVING_EFFORT, _LEAST_IMPROVED = 10**6, 50
FINALISTS = 5
#: A sample has this many rows, this many for each coefficient, and this many of each group.
SAMPLE_ROWS, _ROWS_EACH, _GROUP_ROWS = 1000, 40, 15
#: A sample may have this many standard errors more than its share of outliers.
_SAMPLING_MARGIN = 3
#: Scales within this ratio are too close to rank before both fits have converged on all the rows.
_CLOSE = 1.05
#: With groups, a sample's fits stop at this share of the decrement that its own noise gives.
_ROUGH_TOLERANCE = 0.02
#: Each search of the groups lowers the scale, which can show up others. This limits the rounds.
_GROUP_ROUNDS = 10


class Candidate(NamedTuple):
    """A point of the search, as `IRLS.coef_dd` holds it, and the scale of its residuals."""

    scale: float
    coef_dd: Array


def s_estimate(fit: IRLS, plain: Solution, max_steps: int) -> bool:
    """Move `fit` to the S-estimate and leave its scale fixed. Say whether that converged."""
    aim(fit, plain.df_resid / 2)
    if not plain.df_resid:
        fit.controls.scale, fit.rescale = fit.controls.least_scale, None
        return True
    rows = fit.rows
    sampled, groups = _sample_rows(fit, plain)
    search = GroupSearch(rows, plain, groups, sampled)

    def measure(coef: Array, scale: float) -> Candidate:
        """Return a minimum of the sample with its scale on all rows, once its groups are moved."""
        fit.set_coefficients(coef * plain.kept)
        fit.controls.scale = scale * plain.residual_scales[0]
        search.improve(fit)
        bisquare_scale(fit.controls.values, rows.x.rows, fit.abs_residuals())
        return Candidate(_valid_scale(fit), fit.coef_dd.copy())

    def descend(start: Candidate) -> Candidate:
        """Return nearly the minimum on all the rows that a start leads to."""
        fit.coef_dd[:], fit.controls.scale = start.coef_dd, start.scale
        for _ in range(_GROUP_ROUNDS):
            fit.run(1e-6, max_steps)
            if not search.improve(fit):
                break
        return Candidate(_valid_scale(fit), fit.coef_dd.copy())

    is_partial, by_scale = len(sampled) < plain.n_obs, attrgetter("scale")
    minima = _local_minima(rows.subset(sampled), is_partial, bool(groups), max_steps)
    measured = sorted((measure(coef, scale) for coef, scale in minima), key=by_scale)
    close = [own for own in measured[:2] if own.scale <= _CLOSE * measured[0].scale]
    best = min(map(descend, close), key=by_scale) if groups or close[1:] else close[0]
    fit.coef_dd[:], fit.controls.scale = best.coef_dd, best.scale
    converged = fit.finish(fit.run(1e-14, max_steps)).converged
    fit.controls.scale, fit.rescale = _valid_scale(fit), None
    return converged


def aim(fit: IRLS, total_loss: float) -> None:
    """Have the fit minimise the scale at which the bisquare losses have this sum."""
    fit.rule, fit.rescale = robust_rule("bisquare"), bisquare_scale
    fit.controls.tuning, fit.controls.target_loss = CORNER, total_loss


def _valid_scale(fit: IRLS) -> float:
    """Return the present point's scale or, so that it ranks last if it has none, infinity."""
    scale = float(fit.controls.scale)
    return scale if scale > 0 else math.inf


def _sample_rows(fit: IRLS, plain: Solution) -> tuple[Array, list[Array]]:
    """Return a random sample of rows that determines every coefficient, and each group's rows."""
    rows, rng = fit.rows, np.random.default_rng(0)
    used = np.flatnonzero(fit.abs_residuals()[: rows.x.rows] < np.inf)
    size = max(SAMPLE_ROWS, _ROWS_EACH * plain.rank)
    sampled = used if len(used) <= size else np.sort(rng.choice(used, size, replace=False))
    groups = find_groups(rows, plain, used, sampled)
    if len(sampled) == len(used):
        return sampled, groups
    chosen = np.zeros(rows.x.rows, bool)
    chosen[sampled] = True
    for members in groups:
        if np.count_nonzero(chosen[members]) < min(_GROUP_ROWS, len(members)):
            chosen[rng.choice(members, min(_GROUP_ROWS, len(members)), replace=False)] = True
    if least_squares(rows.subset(np.flatnonzero(chosen))).rank < plain.rank:
        # Under these weights, only rows outside the sample's span have any leverage to speak of.
        faded = rows.reweighted(rows.row_weights() * (chosen + FAINT))
        leverage = least_squares(faded).leverage(faded)
        chosen |= rng.random(len(chosen)) < _GROUP_ROWS * leverage
    return np.flatnonzero(chosen), groups


def _local_minima(
    sample: Rows, is_partial: bool, has_groups: bool, max_steps: int
) -> list[tuple[Array, float]]:
    """Return the coefficients and scales of distinct local minima, in the caller's units."""
    plain, rows = least_squares(sample), sample.x.rows
    fit = start_robust(sample, plain, robust_rule("bisquare"))
    # Outliers that are under half of all rows may be over half of a sample.
    aim(fit, (plain.df_resid + is_partial * _SAMPLING_MARGIN * math.sqrt(rows)) / 2)
    controls, coef_dd = fit.controls, fit.coef_dd
    minima: list[tuple[Array, float]] = []
    residuals: list[Array] = []
    # A sample has many minima that differ only in a small group, which all the rows will settle.
    is_rough = is_partial and has_groups

    def improve(start: Array, tol: float, steps: int) -> float:
        """Move the start, in place, by some reweighting steps, and return its scale."""
        coef_dd[:], controls.scale = start, 0.0
        fit.run(tol, steps)
        start[:] = coef_dd
        return _valid_scale(fit)

    def is_known(scale: float) -> bool:
        """Say whether the present residuals are like those of a minimum that has been found."""
        sizes = np.minimum(fit.abs_residuals()[:rows], 3 * scale)
        gaps = (np.abs(sizes - own) for own in residuals)
        return any((2 * own.mean() if is_rough else own.max()) < 0.3 * scale for own in gaps)

    def descend(start: Array, scale: float = 0.0) -> Array | None:
        """Converge from the start. If the minimum is a new one, return the rows that it rejects."""
        coef_dd[:] = start
        if is_rough and scale and is_known(scale):
            return None
        tol = _ROUGH_TOLERANCE * plain.rank / rows if is_rough else 1e-7
        if is_known(scale := improve(start, tol, max_steps)):
            return None
        sizes = fit.buffer[:rows]
        minima.append((fit.coefficients(), scale / plain.residual_scales[0]))
        residuals.append(np.minimum(sizes, 3 * scale))
        return sizes > CORNER * scale

    data, own = copy_rows(sample, plain.kept), fit.coefficients()
    trimmed = [fit_to_rows(sample, chosen) for chosen in likely_clean_rows(data)]
    starts = fit.to_coef_dd(np.vstack([own, *trimmed, _promising_subsets(fit, data, plain.rank)]))
    scales = [improve(start, 1e-6, 2) for start in starts]
    for finalist in np.argsort(scales, kind="stable")[:FINALISTS]:
        # A fit that a cluster of outliers has captured rejects only good rows, so fit those.
        if (rejected := descend(starts[finalist], scales[finalist])) is not None:
            descend(fit.to_coef_dd(fit_to_rows(sample, rejected)))
    return minima


def count_improved(starts: int, cost: int) -> int:
    """Return how many of the starts get reweighting steps, each of which has this `cost`, n p²."""
    return max(min(_LEAST_IMPROVED, starts // 3), _IMPROVING_EFFORT // cost)


def _promising_subsets(fit: IRLS, data: Sparse, rank: int) -> Array:
    """Return fits to random subsets: as many as there is time for, by their median residuals."""
    cost = data.rows * fit.layout.p**2
    starts = subset_fits(data, rank, min(max(_DRAWING_EFFORT // cost, _LEAST_DRAWN), MOST_DRAWN))
    most = count_improved(len(starts), cost)
    if most >= len(starts):
        return starts
    sizes = []
    for coef_dd in fit.to_coef_dd(starts):
        fit.coef_dd[:] = coef_dd
        sizes.append(order_statistic(data.rows, fit.abs_residuals(), (data.rows - 1) / 2))
    return starts[np.argsort(sizes, kind="stable")[:most]]
