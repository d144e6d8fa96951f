"""Least powers of the residuals."""

import math
from functools import partial
from typing import Any, Literal

import numpy as np

from fastreg_kernels.irls import state as s
from fastreg_kernels.irls.losses import power_rule
from fastreg_kernels.irls.scale import order_statistic
from fastreg_kernels.linear import rows as outputs
from fastreg_kernels.linear.factor import DONE

from ..data.columns import Array
from ..engine.reweighting import Reweighting
from ..engine.solution import Solution, least_squares
from . import refits
from .arguments import to_number, to_single_source
from .gaps import warn_of_gaps, warn_unconverged
from .quantile import NormFit, fit_quantile
from .residual_fit import on_design, start_from

_MAX_STEPS, _LEAST_BLUR = 200, 1e-11
#: A blur under this share of the mean residual does not show in the objective.
_FINE = 1e-8


def lp(
    X: Any,
    y: Any,
    p: float,
    *,
    intercept: bool = True,
    weights: Any = None,
    offset: Any = None,
    missing: Literal["raise", "drop"] | None = None,
) -> NormFit:
    """Minimise Σ wᵢ |rᵢ|^p, for a finite p ≥ 1.

    The other arguments are those of `ols`, with one response. Standard errors assume that the
    errors share one distribution, except at p = 1, which is `lad`.

    >>> import fastreg as fr
    >>> fr.lp([-1, -1, 1, 1], [0, 2, 4, 6], p=4).coef.round(6)
    array([3., 2.])
    """
    p = to_number("p", p, "finite and at least 1", lambda x: x >= 1)
    source, description = (
        to_single_source(X, y, intercept, weights, offset, missing),
        f"L{p:g} regression",
    )
    if p == 1:
        return fit_quantile(source, 0.5, 2, description)
    plain = least_squares(source)
    fit = start_from(source, plain, power_rule)
    converged, steps = _descend(fit, plain, p) if plain.rss[0] else (True, 0)

    estimate = on_design(plain, fit.pairs, math.nan)
    values = estimate.rows(source, outputs.RESIDUALS | outputs.ROOTS)
    used = values.roots > 0
    r, w = values.responses[0, used], values.roots[used] ** 2
    scale = plain.response_scales[0]
    with np.errstate(all="ignore"):
        objective = _objective(r, w, p, scale / plain.residual_scales[0])
        variance = _variance(r * scale, w, p) * plain.n_obs / (plain.df_resid or math.nan)
    result = NormFit(
        source,
        on_design(plain, fit.pairs, variance),
        None,
        _refit=partial(_refit, p),
        _description=description,
        objective=float(objective),
        converged=converged,
        n_iter=steps,
    )
    warn_of_gaps(result, source)
    if not converged:
        warn_unconverged(steps, steps + 1)
    return result


def _refit(p: float, fit: NormFit, counts: Array) -> Array:
    source = refits.counted(fit, counts)
    plain = refits.full_rank(fit, source)
    refit = start_from(source, plain, power_rule)
    done = not plain.rss[0] or _descend(refit, plain, p)[0]
    return refits.converged(on_design(plain, refit.pairs, math.nan).coefficients(), done)


def _stages(p: float) -> list[tuple[float, float, float]]:
    """Powers, blurs and tolerances that lead from least squares to p.

    Newton's method crawls on a high power, and overshoots on the sharp corner of a low one.
    """
    if p >= 2:
        easier = [(2.0**i, _LEAST_BLUR, 1e-3) for i in range(2, math.ceil(math.log2(p)))]
    else:
        blurs = np.geomspace(0.1, _LEAST_BLUR, 11 if p < 1.25 else 4)[:-1].tolist()
        easier = [(p, blur, max(0.01 * blur**2, 1e-16)) for blur in blurs]
    return [*easier, (p, _LEAST_BLUR, 1e-18)]


def _descend(fit: Reweighting, plain: Solution, p: float) -> tuple[bool, int]:
    """Go through the stages. Returns whether that converged, and the steps taken."""
    c, steps, settled = fit.controls, 0, None
    roots = None if fit.source.weights is None else plain.rows(fit.source, outputs.ROOTS).roots
    root = 1.0 if roots is None else float(np.median(roots[roots > 0]))
    rounding = c[s.LEAST_SCALE] / root
    for power, blur, tol in _stages(p):
        c[s.SCALE], mean = _scales(fit, p, plain.rank, roots)
        c[s.SCALE] = max(c[s.SCALE], rounding)
        c[s.FIRST], c[s.BEST_RANK] = power, 0
        c[s.SECOND] = max(blur, rounding / c[s.SCALE]) if p < 2 else blur
        outcome = fit.run(tol, _MAX_STEPS)
        steps += int(c[s.STEPS])
        if outcome != DONE and settled is not None:  # Ties have shrunk the scale to no purpose.
            fit.pairs[:] = settled
            return True, steps
        if outcome == DONE and p < 2 and c[s.SECOND] * c[s.SCALE] < _FINE * mean:
            settled = fit.pairs.copy()
    return fit.settle(outcome), steps


def _scales(fit: Reweighting, p: float, rank: int, roots: Array | None) -> tuple[float, float]:
    """A size of residual that keeps high powers in range and blurs low ones, and the mean size."""
    rows, used = fit.source.x.rows, int(fit.controls[s.ROWS])
    sizes = fit.sizes()
    if roots is not None:
        np.divide(sizes[:rows], roots, out=sizes[:rows], where=roots > 0)
    mean = float(np.sum(sizes[:rows], where=sizes[:rows] < np.inf)) / used
    # A low power all but zeroes `rank` residuals.
    place = used - 1 if p > 2 else (used + rank - 1) // 2
    return order_statistic(rows, sizes, place), mean


def _objective(r: Array, w: Array, p: float, root_unit: float) -> Any:
    """Σ root_unit²·w·|r|^p, where the factors may be out of range although their product is not."""
    size = np.abs(r).max() or 1.0
    total = np.einsum("i,i", w, np.abs(r / size) ** p)
    return np.exp2(np.log2(total) + p * np.log2(size) + 2 * np.log2(root_unit))


def _variance(r: Array, w: Array, p: float) -> float:
    """Huber's E(wψ²) / (Eψ′)², with ψ = sign(r)·|r|^(p − 1)."""
    size = np.abs(r).max()
    if not size:
        return 0.0
    u = r / size
    if p >= 2:
        slopes = (p - 1) * np.abs(u) ** (p - 2)
    else:  # ψ′ is unbounded, so a difference stands in for it.
        h = np.median(np.abs(u)) * len(u) ** (-1 / 3)
        ends = [np.copysign(np.abs(v) ** (p - 1), v) for v in (u + h, u - h)]
        slopes = (ends[0] - ends[1]) / (2 * h)
    squares = np.mean(w * np.abs(u) ** (2 * p - 2))
    return float(size * size * squares / np.average(slopes, weights=w) ** 2)
