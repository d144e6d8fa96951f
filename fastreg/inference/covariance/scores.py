"""The scores that robust covariances are made of: whitened rows times their weighted residuals."""

import math
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache

import numpy as np

from fastreg_kernels.engine.householder import merge_factors
from fastreg_kernels.engine.layout import COUNTS, DROPPED, WEIGHT, Layout
from fastreg_kernels.irls import scores as reweighted
from fastreg_kernels.irls.state import controls_in
from fastreg_kernels.jit import Compiled
from fastreg_kernels.linear import rows as outputs
from fastreg_kernels.linear.factor import QR_PASS
from fastreg_kernels.linear.influence import CANCELLATION
from fastreg_kernels.linear.scores import scale_block, score_step

from ...data.columns import Array
from ...rows.base import Rows
from ...rows.memory import MemoryRows
from ...rows.step import Step
from ...solvers.irls.driver import ReweightedSolution
from ...solvers.qr import factor_of, qr_step, run_stage
from ...solvers.solution import RowValues, Solution
from ...support.frozen import quiet
from ..influence.deletion import leverage_rounding, refit_without
from .factored import Meat

_NEEDED = outputs.WEIGHTED_RESIDUALS | outputs.SQRT_WEIGHTS
#: Rounding that is magnified no more than this leaves ten digits.
HARMLESS = 1e6
#: With a lower condition, or with less cancelling, the classic errors are no more accurate.
_MUCH = 100

Blocks = Iterable[tuple[slice, RowValues]]


def score_blocks(
    source: Rows, solution: Solution, power: float = 0, precise: bool = False
) -> Iterator[tuple[int, slice | Array, Array]]:
    """For each block and response: the positions of the rows in the fit, and their scores.

    Residuals are divided by that power of 1 − leverage.
    """
    p, wanted = solution.layout.p, _NEEDED | (outputs.LEVERAGE if power else 0)
    if precise:
        blocks = _precise_blocks(source, solution, solution.rows(source, wanted))
    else:
        blocks = solution.row_blocks(source, wanted | outputs.WHITENED)
    for block, values, residuals in _adjusted(source, solution, blocks, power):
        vectors, used = values.vectors, values.roots > 0
        rows = block if used.all() else block.start + np.flatnonzero(used)
        if rows is not block:
            vectors, residuals = vectors[used], np.compress(used, residuals, axis=1)
        scores = vectors if len(residuals) == 1 else np.empty_like(vectors)
        for response, by_row in enumerate(residuals):
            scale_block(len(scores), p, vectors, by_row, np.ones(p), scores)
            yield response, rows, scores


def multiples(source: Rows, solution: Solution, power: float = 0) -> tuple[Array, Array]:
    """For a sparse design: each row's score over its x, and which rows are in the fit."""
    values = solution.rows(source, _NEEDED | (outputs.LEVERAGE if power else 0))
    ((_, _, residuals),) = _adjusted(source, solution, [(slice(0, None), values)], power)
    used = values.roots > 0
    return np.where(used, residuals * values.roots, 0.0), used


def _adjusted(
    source: Rows, solution: Solution, blocks: Blocks, power: float
) -> Iterator[tuple[slice, RowValues, Array]]:
    """Yield each block with its weighted residuals over that power of 1 − leverage.

    A row of leverage 1 gets 0, since it has no bearing on what can be estimated without it.
    """
    perfect = np.flatnonzero(solution.rss == 0).tolist()
    for block, values in blocks:
        residuals = values.responses
        if perfect:  # What is left of such residuals is rounding.
            residuals[perfect] *= 0
        if power:
            slack = _slack(source, solution, block.start, values.leverage, residuals)
            with quiet():
                residuals = np.where(np.isnan(slack), 0.0, residuals / slack**power)
        yield block, values, residuals


def _slack(
    source: Rows, solution: Solution, start: int, leverage: Array, residuals: Array
) -> Array:
    """1 − leverage, or NaN for 0. Where it cancels, it and the residuals come from refits."""
    slack = 1 - leverage
    if isinstance(solution, ReweightedSolution):
        slack[slack < leverage_rounding(source, solution)] = np.nan
    elif doubtful := (start + np.flatnonzero(slack < CANCELLATION)).tolist():
        for row, deletion in refit_without(source, solution, doubtful):
            slack[row - start], residuals[:, row - start] = deletion.slack, deletion.residuals
    return slack


def factor_in_one_pass(source: Rows, solution: Solution, power: float) -> Array | None:
    """R of the scores, unless that takes refits, several responses or threads that share it."""
    layout, wanted = source.layout, outputs.WEIGHTED_RESIDUALS | outputs.LEVERAGE
    rows = solution.row_step(source, wanted, 0.0)
    step = _score_step(layout, rows.option, rows.rule)
    if step is None or not solution.rss.item(0):
        return None
    state, total = solution.state.copy(), np.empty(step.size)
    state[layout.gradient] = power
    source.reduce(step, state, total)
    factor = total[: layout.tails].reshape(layout.pivots, layout.columns)[: layout.p, : layout.p]
    return None if total.item(layout.counts + DROPPED) else factor


@lru_cache(maxsize=256)
def _score_step(layout: Layout, option: int, rule: Compiled | None) -> Step | None:
    fold, run = qr_step(layout), reweighted.score_step if rule else score_step
    if fold.pipelined or layout.k > 1:
        return None
    size = layout.counts + COUNTS + 2 * layout.stride
    return Step(run, 2.5 * fold.cost, merge_factors, size, option=option, rule=rule)


def weighted_factor(source: Rows, solution: Solution, by_row: Array) -> Array:
    """A factor of the scores' Gram matrix, from a fold of X weighted by its `multiples` squared."""
    layout, state = solution.layout, solution.state[: solution.layout.state_size].copy()
    if math.isnan(largest := np.abs(by_row).max()):
        return np.full((1, layout.p), np.nan)
    unit = 2.0 ** math.frexp(largest)[1]
    state[layout.scale + layout.columns + WEIGHT] = 1
    run_stage(source.reweighted(np.square(by_row / unit)), state, QR_PASS)
    return unit * factor_of(layout, state)[:, : layout.p] @ solution.inverse(shifted=True)


def magnification(source: Rows, solution: Solution, meats: Sequence[Meat]) -> float:
    """Of rounding in the scores, where that of heavy rows may hide light ones. Else 0.

    It is R's condition times the share of the scores that cancels in some variance.
    """
    if not solution.df_resid or (solution.condition <= _MUCH and not source.shortcut):
        return 0
    layout, inverse, condition = solution.layout, solution.inverse(), solution.condition
    lengths = np.sqrt(np.einsum("ij,ij->i", inverse, inverse))
    if source.shortcut:  # whose columns are not centred
        sizes = lengths * solution.state[layout.length :][: layout.p]
        condition = max(condition, sizes[source.shortcut.sparse].max())
    if condition * condition <= HARMLESS:
        return 0
    generator, worst = np.random.default_rng(0), 0.0
    for _, factor in (part for meat in meats for part in meat):
        mixed = factor.T @ generator.normal(size=(len(factor), 8))
        with quiet():
            lost = lengths * np.linalg.norm(mixed) / np.linalg.norm(inverse @ mixed, axis=1)
        worst = max(worst, np.nanmax(lost, initial=0) / math.sqrt(layout.p))
    return min(worst, condition) * condition if worst > _MUCH else 0


def _precise_blocks(source: Rows, solution: Solution, planes: RowValues) -> Blocks:
    """With Z = √w·X T in double-double, the rows of Z (ZᵀZ)⁻¹, which rounding in T cannot move."""
    layout, inverse = solution.layout, solution.inverse()
    p, scales = layout.p, solution.column_scales
    products = MemoryRows(source.x, intercept=source.intercept, k=p)
    products.shortcut, own = None, products.layout
    state = np.zeros(own.state_size)
    state[own.scale : own.shift] = 1
    state[own.scale : own.scale + p], state[own.exact : own.rss : 2] = scales, inverse.T.ravel()

    def whitened() -> Iterator[tuple[slice, Array]]:
        for rows, values in Solution(own, state).row_blocks(products, outputs.FITTED):
            roots = planes.roots[rows]
            with quiet():
                yield rows, np.where(roots > 0, values.responses * roots, 0).T

    gram = sum(z.T @ z for _, z in whitened()) + np.diag(~solution.kept)
    if isinstance(solution, ReweightedSolution):
        penalised = (scales[:, None] * inverse)[layout.intercept :]
        gram += controls_in(layout, solution.state).ridge * penalised.T @ penalised
    correction = np.linalg.inv(gram)
    for rows, z in whitened():
        parts = planes.responses[:, rows], planes.roots[rows], planes.leverage[rows]
        yield rows, RowValues(*parts, z @ correction)
