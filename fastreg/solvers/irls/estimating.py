"""Generalised estimating equations (Liang and Zeger, 1986), solved as geepack defines them.

The fit under independence gives the start, and its R whitens the rows. The equations are formed
from those, so their condition is that of the working correlation and not that of the design.
"""

import math
from typing import NamedTuple

import numpy as np

from fastreg_kernels.irls import loop
from fastreg_kernels.linear import rows as outputs
from fastreg_kernels.linear.factor import GRADIENT

from ...data.columns import Array
from ...rows.base import Rows
from ...support.errors import FitError
from ...support.frozen import quiet
from ...support.resources import check_bytes
from ..symmetric import leading_axes
from .driver import IRLS
from .family import FamilyLink
from .solution import ReweightedSolution
from .working_correlation import Correlation, WorkingCorrelation

#: Residuals whose squares are under this share of the linear predictor's are only rounding.
_ROUNDING = 1e-29
#: A step under this share of the residuals' squares has converged if it has stopped shrinking.
_STALLED = 1e-13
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
    kept = np.ix_(start.kept, start.kept) if start.rank < p else ...
    check_bytes(8 * n * (p + 8), "gee's copy of X")
    used = start.sqrt_weights(rows) > 0 if start.n_obs < n else np.ones(n, bool)
    working = WorkingCorrelation(rows, used, options.correlation)
    if options.is_robust and len(working.sizes) < 2:
        raise ValueError('groups must have at least two labels in the fit for cov="robust"')
    total = start.n_obs if counts is None else counts[used].sum()
    pairs = working.pair_sums(np.ones(n) if counts is None else np.sqrt(counts)).round()
    fit, inverse = IRLS(rows, family.rule(), start.state), start.inverse()
    moving = ReweightedSolution(fit.layout, fit.state, math.nan, family.rule)
    first = fit.sums()
    noise, buffer, last = _ROUNDING * first.size, np.empty(2 * n), math.inf
    wanted = outputs.WEIGHTED_RESIDUALS | outputs.SQRT_WEIGHTS
    values = moving.rows(rows, wanted | outputs.WHITENED)
    # Only the weights change from one step to the next, so the rows are whitened once.
    x, reciprocals = values.vectors, 1 / np.maximum(values.sqrt_weights, 1e-300)
    for steps in range(options.max_iter + 1):
        values = moving.rows(rows, wanted, buffer) if steps else values
        residuals, gains = values.responses[0], values.sqrt_weights
        gains *= reciprocals
        if start.n_obs < n:
            residuals[~used] = 0
        if (squares := float(np.einsum("i,i", residuals, residuals))) <= noise:
            residuals[:] = squares = 0.0
        products = working.pair_sums(residuals) * (total / (squares or 1))
        estimate = working.estimate(products, pairs)
        derivative, score, scores = working.equations(estimate, x, gains, residuals)
        bread = np.zeros((p, p))
        bread[kept] = _invert(derivative[kept], working)
        step = bread @ score
        size = float(max(step @ step, abs(step @ score)))
        unit = min(squares, first.pearson)  # Residuals that diverge must not hide their steps.
        converged = squares < math.inf and (
            size <= options.tol * unit + noise or last <= size <= _STALLED * unit
        )
        if steps == options.max_iter or not _advance(fit, inverse @ step, family) or converged:
            break
        last = size
    state = fit.finished_state()
    solution = ReweightedSolution(fit.layout, state, squares / total, family.rule, True)
    is_definite = working.is_positive_definite(estimate)
    return GeeEstimate(solution, estimate, is_definite, bread, scores, steps, converged)


def _invert(upper: Array, working: WorkingCorrelation) -> Array:
    """Return the inverse of the equations' derivative, given its upper triangle, or raise."""
    if not len(upper):
        return upper
    if math.isfinite(upper.sum()):
        sizes, axes = leading_axes(upper.T, len(upper))
        if (lengths := abs(sizes)).min() > 1e-13 * lengths.max():
            return axes.T / sizes @ axes
    raise FitError(
        f'the equations have no solution under correlation="{working.name}", as its estimate is '
        'singular or they diverge; use one with fewer parameters, or "independence"'
    )


def _advance(fit: IRLS, step: Array, family: FamilyLink) -> bool:
    """Add a step in scaled units, halved until every mean is valid. Return whether any part is."""
    high, low = fit.coef_dd.reshape(-1, 2).T.copy()
    for share in _SHARES:
        change = low + share * step
        fit.coef_dd[::2] = moved = high + change
        fit.coef_dd[1::2] = change - (moved - high)
        loop.prepare(fit.layout, fit.state, GRADIENT)
        if not family.is_bounded or fit.sums().loss < math.inf:
            break
    return share > 0
