"""The S-estimate that an MM-estimate starts from (Salibián-Barrera and Yohai's fast-S, 2006).

Fits to random subsets and to central halves of a sample each get two reweighting steps. The best
few are taken to convergence on the sample, and the best of those on all the rows.
"""

import math
from collections.abc import Iterator
from operator import itemgetter

import numpy as np

from fastreg_kernels.irls import state as s
from fastreg_kernels.irls.losses import robust_rule
from fastreg_kernels.irls.scale import bisquare_scale
from fastreg_kernels.irls.subsets import fit_subset
from fastreg_kernels.linear import rows as outputs

from ...data.columns import Array, Columns
from ...engine.reweighting import Reweighting
from ...engine.solution import Solution, least_squares
from ...engine.source import Source
from .residual_fit import residual_size, start_robust

#: The bisquare's corner for which Σρ = (n − p) / 2 gives the standard deviation of normal errors.
_CORNER = 1.54764
_SUBSETS, _FINALISTS = 500, 5
_SAMPLE_ROWS, _ROWS_EACH = 1000, 40
#: Starts are improved up to about this many products in all, and at least this many are.
_EFFORT, _LEAST_IMPROVED = 10**9, 20
#: Rows outside a half keep this weight, so that a rare column stays in its fit.
_FAINT, _CONCENTRATIONS = 1e-12, 2


def s_estimate(fit: Reweighting, plain: Solution, max_steps: int) -> bool:
    """Move `fit` to the S-estimate and leave its scale fixed. Says whether that converged."""
    _aim(fit, plain)
    if not plain.df_resid:
        fit.controls[s.SCALE], fit.rescale = fit.controls[s.LEAST_SCALE], None
        return True
    sample = fit.source.subset(_sample_rows(fit, plain))
    small_plain = least_squares(sample)
    small = start_robust(sample, small_plain, fit.rule)
    _aim(small, small_plain)

    controls, pairs = small.controls, small.pairs

    def improve(start: Array, tol: float, steps: int) -> tuple[float, Array]:
        """From and to the state's own pairs: converting units would double a small fit's time."""
        pairs[:], controls[s.SCALE] = start, 0
        small.run(tol, steps)
        scale = controls.item(s.SCALE)
        return scale if scale > 0 else math.inf, pairs.copy()

    data, own = _copy_rows(small, small_plain), small.coefficients()
    subsets = _promising(small, _subset_fits(data, small_plain))
    starts = small.to_pairs(np.vstack([own, *_central_fits(data, sample), subsets]))
    tried = sorted((improve(start, 1e-6, 2) for start in starts), key=itemgetter(0))
    finals = (improve(start, 1e-10, max_steps) for _, start in tried[:_FINALISTS])
    pairs[:] = min(finals, key=itemgetter(0))[1]
    fit.set_coefficients(small.coefficients() * plain.kept)
    converged = fit.settle(fit.run(1e-14, max_steps)).converged
    fit.rescale = None
    return converged


def _aim(fit: Reweighting, plain: Solution) -> None:
    fit.rule, fit.rescale = robust_rule("bisquare"), bisquare_scale
    fit.controls[s.FIRST], fit.controls[s.SECOND] = _CORNER, plain.df_resid / 2


def _sample_rows(fit: Reweighting, plain: Solution) -> Array:
    """Rows of the fit, with enough of those that have a rare column to themselves."""
    source, rng = fit.source, np.random.default_rng(0)
    used = np.flatnonzero(fit.sizes()[: source.x.rows] < np.inf)
    size = max(_SAMPLE_ROWS, _ROWS_EACH * plain.rank)
    if len(used) <= size:
        return used
    rows = np.sort(rng.choice(used, size, replace=False))
    if least_squares(source.subset(rows)).rank == plain.rank:
        return rows
    leverage = plain.rows(source, outputs.LEVERAGE).leverage
    return np.union1d(rows, np.flatnonzero(rng.random(len(leverage)) < 8 * leverage))


def _copy_rows(fit: Reweighting, plain: Solution) -> Array:
    """[X, y − offset], with the intercept, and zeros for an aliased column."""
    source, p, every = fit.source, fit.layout.p, slice(None)
    assert source.y is not None
    data = np.ones((source.x.rows, p + 1))
    data[:, source.intercept : p], data[:, p:] = source.x.take(every), source.y.take(every)
    if source.offset is not None:
        data[:, p:] -= source.offset.take(every)
    data[:, :p] *= plain.kept
    return data


def _central_fits(data: Array, source: Source) -> Iterator[Array]:
    """Least squares on the half of the rows that is nearest the medians, by several measures.

    With many columns, no random subset is likely to be clean, but one of these halves is.
    """
    gaps = data - np.median(data, axis=0)
    spreads = np.median(np.abs(gaps), axis=0)
    with np.errstate(over="ignore"):
        gaps = np.clip(gaps / np.where(spreads > 0, spreads, np.inf), -1e6, 1e6)
    half, weights = (len(data) + data.shape[1]) // 2, source.row_weights()

    def nearest(distances: Array) -> Array:
        return distances <= np.partition(distances, half - 1)[half - 1]

    halves = [nearest(np.abs(gaps).max(axis=1)), nearest(np.abs(gaps[:, -1]))]
    halves.append(nearest(np.einsum("ij,ij->i", gaps, gaps)))
    points = Source(Columns("X", gaps), Columns("y", weights), intercept=True)
    for chosen in halves[:]:  # Mahalanobis distances also see what no single column shows.
        for _ in range(_CONCENTRATIONS):
            shape = least_squares(points.reweighted(chosen + _FAINT))
            chosen = nearest(shape.rows(points, outputs.LEVERAGE).leverage)
        halves.append(chosen)
    for chosen in halves:
        part = least_squares(source.reweighted(weights * (chosen + _FAINT)))
        yield np.nan_to_num(part.coefficients(flat=True))


def _promising(fit: Reweighting, starts: Array) -> Array:
    """As many as there is time to improve, by their median residuals."""
    most = max(_LEAST_IMPROVED, _EFFORT // (fit.source.x.rows * fit.layout.p**2))
    if most >= len(starts):
        return starts
    sizes = []
    for coef in starts:
        fit.set_coefficients(coef)
        sizes.append(residual_size(fit, 0.5))
    return starts[np.argsort(sizes, kind="stable")[:most]]


def _subset_fits(data: Array, plain: Solution) -> Array:
    rows, p = len(data), plain.layout.p
    order, work, coef = (
        np.arange(rows + p),
        np.empty((p + 2) * (p + 1)),
        np.empty((_SUBSETS, p + 1)),
    )
    for seed, out in enumerate(coef):
        fit_subset(rows, p, plain.rank, data, order, seed, work, out)
    return coef[:, :p]
