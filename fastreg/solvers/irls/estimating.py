"""Generalised estimating equations (Liang and Zeger, 1986), solved as geepack defines them.

The fit under independence gives the start, and its R whitens the rows. The equations are formed
from those, so their condition is that of the working correlation and not that of the design.
"""

import math
from typing import NamedTuple

import numpy as np

from fastreg_kernels.irls import estimating as kernels
from fastreg_kernels.irls import loop
from fastreg_kernels.linear import rows as outputs
from fastreg_kernels.linear.factor import GRADIENT, move
from fastreg_kernels.linear.scores import scale_block

from ...data.columns import Array
from ...rows.base import Rows
from ...support.errors import FitError
from ...support.frozen import quiet
from ...support.resources import check_bytes
from .driver import IRLS
from .family import FamilyLink
from .solution import ReweightedSolution
from .working_correlation import Correlation, WorkingCorrelation

#: Residuals whose squares are under this share of the linear predictor's are only rounding.
_ROUNDING = 1e-29
#: A step under this share of the residuals' squares has converged if it has stopped shrinking.
_STALLED = 1e-13
#: The most multiplications in one call of a kernel.
_PRODUCTS = 1 << 27
#: The parts of a step that are tried in turn.
_SHARES = *(0.5**halvings for halvings in range(40)), 0.0


class GeeOptions(NamedTuple):
    """The arguments of `gee` that say how its equations are solved."""

    correlation: Correlation
    tol: float
    max_iter: int
    is_robust: bool


class GeeEstimate(NamedTuple):
    """The root of the estimating equations. Its matrices are for the effects R·coef."""

    #: Its variance is the dispersion, in scaled units.
    solution: ReweightedSolution
    correlation: Array
    is_positive_definite: bool
    #: The inverse of the equations' derivative, with zeros for aliased columns.
    bread: Array
    #: A row for each group.
    scores: Array
    steps: int
    converged: bool


@quiet()
def solve_equations(
    family: FamilyLink,
    rows: Rows,
    start: ReweightedSolution,
    options: GeeOptions,
    counts: Array | None = None,
) -> GeeEstimate:
    """Alternate between the correlation and steps of Fisher scoring, from the independent fit.

    `counts` say how often each row's group is repeated, and are already in the rows' weights.
    """
    n, p = rows.x.rows, rows.layout.p
    check_bytes(8 * n * (p + 8), "gee's copy of X")
    used = start.sqrt_weights(rows) > 0 if start.n_obs < n else np.ones(n, bool)
    working = WorkingCorrelation(rows, used, options.correlation)
    if options.is_robust and len(working.sizes) < 2:
        raise ValueError('groups must have at least two labels in the fit for cov="robust"')
    total = start.n_obs if counts is None else float(counts[used].sum())
    pairs = np.rint(working.pair_sums(np.ones(n) if counts is None else np.sqrt(counts))[0])
    fit = IRLS(rows, family.rule(), start.state)
    moving = ReweightedSolution(fit.layout, fit.state, math.nan, family.rule)
    first = fit.sums()
    noise, last, space = _ROUNDING * first.size, math.inf, rows.workspace()
    wanted = outputs.WEIGHTED_RESIDUALS | outputs.SQRT_WEIGHTS
    buffer, reweighting = np.empty(n * (p + 2)), moving.row_step(rows, wanted, p + 1.0)
    (residuals,), roots, _, x = moving.rows(rows, wanted | outputs.WHITENED, buffer)
    # Only the weights change from one step to the next, so the rows are whitened once.
    scale_block(n, p, x, 1 / np.maximum(roots, 1e-300), np.ones(p), x)
    equations, scores = working.equations(x, roots, residuals)
    step, kept = np.zeros(p + 8), start.inverse_pivots
    for steps in range(options.max_iter + 1):
        if steps:
            rows.map(reweighting, fit.state, 2, buffer, space)
        products, squares = working.pair_sums(residuals)
        if squares <= noise:
            residuals[:] = products[:] = squares = 0.0
        estimate = working.estimate(products, pairs, squares / total or 1.0)
        size = _solve(sums := equations(estimate), kept, step, working)
        unit = min(squares, first.pearson)  # Residuals that diverge must not hide their steps.
        converged = squares < math.inf and (
            size <= options.tol * unit + noise or last <= size <= _STALLED * unit
        )
        if steps == options.max_iter or not _advance(fit, step, family) or converged:
            break
        last = size
    state = fit.finished_state()
    solution = ReweightedSolution(fit.layout, state, squares / total, family.rule, True)
    is_definite = working.is_positive_definite(estimate)
    return GeeEstimate(solution, estimate, is_definite, sums[:p, :p], scores, steps, converged)


def _solve(sums: Array, kept: Array, step: Array, working: WorkingCorrelation) -> float:
    """Do the kernel `solve_equations`, in calls that are short enough for Ctrl-C, or raise."""
    p, size = len(kept), 0.0
    for first in range(0, p, count := 1 + _PRODUCTS // sums.size):
        size = kernels.solve_equations(p, len(sums), kept, first, min(first + count, p), sums, step)
    if math.isnan(size):
        raise FitError(
            f'the equations have no solution under correlation="{working.name}", as its estimate '
            'is singular or they diverge; use one with fewer parameters, or "independence"'
        )
    return size


def _advance(fit: IRLS, step: Array, family: FamilyLink) -> bool:
    """Add a step in the effects, halved until every mean is valid. Return whether any part is."""
    if not family.is_bounded:
        _move(fit, step)
        return True
    before = fit.coef_dd.copy()
    for share in _SHARES:
        fit.coef_dd[:] = before
        _move(fit, step * share)
        if fit.sums().loss < math.inf:
            break
    return share > 0


def _move(fit: IRLS, step: Array) -> None:
    move(fit.layout, fit.state, 0, step)
    loop.prepare(fit.layout, fit.state, GRADIENT)
