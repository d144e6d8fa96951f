"""The scores that robust covariances are made of: whitened rows times their weighted residuals.

Row i is whitened as √wᵢ·xᵢR⁻¹, so the bread of every sandwich is the identity, and its meat is the
covariance of R·coef. A meat is never formed: it is kept as a factor F, with FᵀF equal to it.
"""

import math
import operator
from collections.abc import Iterable, Sequence
from functools import lru_cache, partial
from itertools import chain

import numpy as np

from fastreg_kernels.engine.householder import merge_factors
from fastreg_kernels.engine.layout import COUNTS, DROPPED, Layout
from fastreg_kernels.irls import scores as reweighted
from fastreg_kernels.jit import Compiled
from fastreg_kernels.linear import rows as outputs
from fastreg_kernels.linear.factor import QR_PASS
from fastreg_kernels.linear.influence import CANCELLATION
from fastreg_kernels.linear.meat import lies_between
from fastreg_kernels.linear.scores import scale_block, score_step

from ...data.columns import Array
from ...rows.base import Rows
from ...rows.factor import factor_of, qr_step, weight_scale_at
from ...rows.memory import MemoryRows
from ...rows.repeated import are_repeated, per_copy
from ...rows.step import RowValues, Step
from ...support.frozen import quiet
from ..deletion import RefitNeededError, Refits
from ..qr import copy_of_factor, run_stage, triangular_factor
from ..solution import Meat as Meat
from ..solution import Solution
from ..state import StateParts

_NEEDED = outputs.WEIGHTED_RESIDUALS | outputs.SQRT_WEIGHTS
_FOR_SCORES = outputs.WEIGHTED_RESIDUALS | outputs.LEVERAGE
#: Rounding that is magnified no more than this leaves ten digits.
_HARMLESS = 1e6
#: With a lower condition, or with less cancelling, the classic errors are no more accurate.
_MUCH = 100
#: So many values cost less to keep than to factorise.
_FEW = 2048
#: With more multiplications than this, a Gram matrix repays calling BLAS and LAPACK.
_FEW_PRODUCTS = 1 << 15
#: From so many columns, and rows for each, the scores' factor comes from a weighted pass.
_WIDE, _TALL = 16, 200

Blocks = Iterable[tuple[slice, RowValues]]


def stack_factors(*parts: Array) -> Array:
    """Return a few rows that have the Gram matrix of all these matrices' rows together.

    The result may be one of the arguments.
    """
    rows = parts[0]
    if len(parts) > 1:  # To copy a tall part would cost more than a second QR pass.
        tall = 256 * rows.shape[1]
        rows = np.concatenate([triangular_factor(a) if len(a) > tall else a for a in parts])
    return copy_of_factor(rows) if len(rows) > rows.shape[1] and rows.size > _FEW else rows


def condensed(meat: Meat) -> Meat:
    """Return the same meat with at most a positive and a negative part, neither of them tall.

    A tall factor may be the rows' own scores, from which X and y could be read in a saved fit.
    """
    if len(meat) > 2 and not math.isnan(meat[0][0]):
        meat = [
            _joined([part for part in meat if sign * part[0] > 0], sign) for sign in (1.0, -1.0)
        ]
    return [(w, copy_of_factor(f) if len(f) > f.shape[1] > 0 else f) for w, f in meat]


def _joined(parts: Meat, sign: float) -> tuple[float, Array]:
    """Return one part of a meat for several whose weights have this sign."""
    if len(parts) == 1:
        return parts[0]
    return sign, np.concatenate([factor * math.sqrt(sign * w) for w, factor in parts])


class Scores:
    """The scores of some of a fit's rows: one chunk's, or all of them if they are in memory.

    `refits` serve the rows whose leverage is too near 1 to subtract. With a `correction` from
    `whitening_correction`, the rows are whitened in twice the working precision.
    """

    def __init__(
        self,
        rows: Rows,
        solution: Solution,
        refits: Refits | None = None,
        correction: Array | None = None,
    ) -> None:
        self.rows, self.solution = rows, solution
        self._refits, self._correction = refits, correction
        #: The numbers of coefficients and of responses.
        self.p, self.k = solution.layout.p, solution.layout.k
        #: The design's sparse form, if sums of scores may be taken from its entries.
        self.sparse = rows.gram if correction is None else None
        #: Whether a compiled step can make the scores: those of one response, in plain floats.
        self.suits_one_pass = correction is None and self.k == 1

    def whitened_blocks(self, power: float = 0) -> Blocks:
        """Yield runs of rows, with their weighted residuals, weights' roots and whitened form.

        Only a row with a positive root is in the fit. The residuals are divided by that `power` of
        1 − leverage. The arrays may be changed, and are overwritten by the next block.
        """
        wanted = _NEEDED | (outputs.LEVERAGE if power else 0)
        if self._correction is None:
            blocks: Blocks = self.solution.row_blocks(self.rows, wanted | outputs.WHITENED)
        else:
            blocks = _precise_blocks(self.solution, wanted, self._correction, self.rows)
        if not power:
            return blocks
        return ((run, self._adjusted(run.start, values, power)) for run, values in blocks)

    def multiples(self, power: float = 0) -> tuple[Array, Array]:
        """Return each row's score as a multiple of its xR⁻¹, and which rows are in the fit."""
        values = self.solution.rows(self.rows, _NEEDED | (outputs.LEVERAGE if power else 0))
        residuals, roots, *_ = self._adjusted(0, values, power)
        return np.where(roots > 0, residuals * roots, 0.0), roots > 0

    def factors(self, power: float = 0) -> list[Array]:
        """Return a factor of the scores' Gram matrix for each response.

        The score of f copies together is f times that of each, so it is divided by √f.
        """
        rows = self.rows
        if self.sparse or self._repays_weights(power):
            return list(map(self._weighted_factor, per_copy(self.multiples(power)[0], rows, 0.5)))
        # A pass knows nothing of the copies of a row, nor of the effects' part in its leverage.
        is_direct = self.suits_one_pass and not (are_repeated(rows) or (power and rows.n_absorbed))
        if is_direct and (factor := self._factor_in_one_pass(power)) is not None:
            return [factor]
        factors = [np.empty((0, self.p))] * self.k
        for run, (residuals, roots, _, whitened) in self.whitened_blocks(power):
            multiples, used = per_copy(residuals, rows, 0.5, run), roots > 0
            if np.count_nonzero(used) < len(used):
                multiples, whitened = multiples.compress(used, 1), whitened.compress(used, 0)
            scores, ones = np.empty_like(whitened), np.ones(self.p)
            for response, by_row in enumerate(multiples):
                scale_block(len(scores), self.p, whitened, by_row, ones, scores)
                factors[response] = stack_factors(factors[response], scores)
        return factors

    def _repays_weights(self, power: float) -> bool:
        """Return whether to whiten R of the weighted rows once, and not each row.

        That is quicker for a large design, but loses a digit more if it is ill conditioned.
        """
        is_large = self.p >= _WIDE * (3 if power else 1) and self.rows.x.rows >= _TALL * self.p
        is_suitable = is_large and self.suits_one_pass and not self.rows.n_absorbed
        return is_suitable and self.solution.condition**2 <= _HARMLESS

    def _adjusted(self, start: int, values: RowValues, power: float) -> RowValues:
        """Return a block with its weighted residuals over that power of 1 − leverage.

        A row of leverage 1 gets 0, since it has no bearing on what can be estimated without it.
        """
        if not power:
            return values
        residuals, run = values.responses, slice(start, start + len(values.leverage))
        divisors = 1 - per_copy(values.leverage, self.rows, 1, run)
        for row in np.flatnonzero(divisors < CANCELLATION).tolist():
            if self._refits is None:
                raise RefitNeededError
            deletion = self._refits.look_up(start + row)
            divisors[row], residuals[:, row] = deletion.one_minus_leverage, deletion.residuals
        with quiet():
            residuals = np.where(np.isnan(divisors), 0.0, residuals / divisors**power)
        return values._replace(responses=residuals)

    def _factor_in_one_pass(self, power: float) -> Array | None:
        """Return R of the scores from a pass that stores none of them, or None if it cannot serve.

        It cannot if there are refits to make, or threads that share one R.
        """
        rows, layout, solution, p = self.rows, self.rows.layout, self.solution, self.p
        row_step = solution.row_step(rows, _FOR_SCORES, 0.0)
        step = _score_step(layout, row_step.option, row_step.rule)
        if step is None:
            return None
        state, total = solution.state.copy(), np.empty(step.size)
        state[layout.gradient] = power
        rows.reduce(step, state, total)
        if total.item(layout.counts + DROPPED):
            return None
        return total[: p * layout.columns].reshape(p, -1)[:, :p].copy()

    def _weighted_factor(self, by_row: Array) -> Array:
        """Return a factor for one response, from R of X weighted by its `multiples` squared."""
        layout = self.solution.layout
        if math.isnan(largest := np.abs(by_row).max()):
            return np.full((1, self.p), np.nan)
        state, unit = self.solution.state[: layout.state_size].copy(), 2.0 ** math.frexp(largest)[1]
        state[weight_scale_at(layout)] = 1
        run_stage(self.rows.reweighted(np.square(by_row / unit)), state, QR_PASS)
        return unit * factor_of(layout, state)[:, : self.p] @ self.solution.inverse(shifted=True)


@lru_cache(maxsize=256)
def _score_step(layout: Layout, option: int, rule: Compiled | None) -> Step | None:
    """Return the step that takes the QR factor of the scores, if this layout can have one."""
    update, run = qr_step(layout), reweighted.score_step if rule else score_step
    if update.pipelined:
        return None
    size = layout.counts + COUNTS + 2 * layout.stride
    return Step(run, 2.5 * update.cost, merge_factors, size, option=option, rule=rule)


def squared_lengths(rows: Rows, solution: Solution, factors: Sequence[Array]) -> Array:
    """Return ‖F z‖² for each factor F and each whitened row z of new rows, which have no weight."""
    if (sparse := rows.gram) and sparse.repays_inverse:
        from . import sparse_products

        return np.array(
            [sparse_products.squared_lengths(sparse, solution.state, f) for f in factors]
        )
    found = np.empty((len(factors), rows.x.rows))
    for block, values in solution.row_blocks(rows, outputs.WHITENED):
        for j, factor in enumerate(factors):
            products = values.vectors @ factor.T
            np.einsum("ij,ij->i", products, products, out=found[j, block])
    return found


def is_near_classic(
    factor: Array, solution: Solution, least: float, most: float = math.inf
) -> bool:
    """Return whether the first response's meat FᵀF is over `least` times σ² in every direction.

    Its trace must also be within `most` times σ².
    """
    (rows, p), variance = factor.shape, solution.first_variance
    if not variance > 0:
        return False
    least, most = least * variance, most * variance
    if rows * p * p <= _FEW_PRODUCTS:
        layout, state, work = solution.layout, solution.state, np.empty(p * p)
        return bool(lies_between(layout, state, rows, factor.ravel(), least, most, work))
    if rows < solution.rank or (meat := factor.T @ factor).trace() > most:
        return False
    meat.flat[:: p + 1] += np.where(solution.kept, -least, 1.0)
    try:  # SciPy's Cholesky has other threads, which NumPy's would slow tenfold as they spin.
        np.linalg.cholesky(meat)
    except np.linalg.LinAlgError:
        return False
    return True


def has_lost_digits(rows: Rows, solution: Solution, meats: Sequence[Meat]) -> bool:
    """Return whether rounding in the scores of heavy rows may hide those of light ones.

    Rounding is magnified by R's condition times the share of the scores that cancels in some
    variance, which random mixtures of the meats' factors estimate.
    """
    sparse = rows.gram
    if (solution.condition <= _MUCH and not sparse) or not solution.df_resid or rows.n_absorbed:
        return False
    layout, inverse, condition = solution.layout, solution.inverse(), solution.condition
    lengths = np.sqrt(np.vecdot(inverse, inverse))
    if sparse:  # Sparse columns are not centred.
        sizes = lengths * solution.lengths
        condition = max(condition, sizes[sparse.sparse].max())
    if condition * condition <= _HARMLESS:
        return False
    generator, worst = np.random.default_rng(0), 0.0
    for _, factor in chain(*meats):
        mixed = factor.T @ generator.normal(size=(len(factor), 8))
        with quiet():
            lost = lengths * np.linalg.norm(mixed) / np.linalg.norm(inverse @ mixed, axis=1)
        worst = max(worst, np.nanmax(lost, initial=0) / math.sqrt(layout.p))
    return worst > _MUCH and min(worst, condition) * condition > _HARMLESS


def whitening_correction(rows: Rows, solution: Solution) -> Array:
    """Return (ZᵀZ)⁻¹ for Z = √w·X R⁻¹, where that product is taken in double-double arithmetic.

    Rounding in R⁻¹ cannot move the covariance that is made from the rows of Z (ZᵀZ)⁻¹.
    """
    gram = rows.map_reduce(partial(_precise_gram, solution), operator.add) + np.diag(~solution.kept)
    if penalty := solution.ridge_penalty:
        slopes = (solution.column_scales[:, None] * solution.inverse())[solution.layout.intercept :]
        gram += penalty * slopes.T @ slopes
    return np.linalg.inv(gram)


def _precise_gram(solution: Solution, chunk: Rows) -> Array:
    p = solution.layout.p
    blocks = _precise_blocks(solution, _NEEDED, np.eye(p), chunk)
    return sum((values.vectors.T @ values.vectors for _, values in blocks), np.zeros((p, p)))


def _precise_blocks(solution: Solution, wanted: int, correction: Array, chunk: Rows) -> Blocks:
    """Yield blocks as `row_blocks` does, with Z times `correction` for the whitened rows.

    The columns of X R⁻¹ are found as the fitted values of p responses, which are double-double.
    """
    values, p = solution.rows(chunk, wanted), solution.layout.p
    products = MemoryRows(chunk.x, intercept=chunk.intercept, k=p).expanded()
    own = StateParts.blank(products.layout)
    own.scales[:p], own.coef_dd[..., 0] = solution.column_scales, solution.inverse().T
    for block, fitted in Solution(own.layout, own.state).row_blocks(products, outputs.FITTED):
        roots = values.sqrt_weights[block]
        with quiet():
            whitened = np.where(roots > 0, fitted.responses * roots, 0).T @ correction
        yield block, RowValues(values.responses[:, block], roots, values.leverage[block], whitened)
