"""Maximum likelihood for the multinomial logit, by Newton's method on all classes at once.

The design is whitened by its own least-squares R. The information is then a well-conditioned Gram
matrix, whose Cholesky factor is U.
"""

from typing import NamedTuple

import numpy as np

from fastreg_kernels.engine.layout import CONDITION
from fastreg_kernels.irls import state as s
from fastreg_kernels.irls.loop import AT_BOUNDARY
from fastreg_kernels.irls.multinomial import multinomial_rule, softmax
from fastreg_kernels.irls.rules import DETAIL
from fastreg_kernels.jit import Compiled

from ...data.columns import Array
from ...rows.base import Rows
from ...rows.factor import invert_triangle
from ...support.errors import BadValueError
from ..qr import check_memory
from ..solution import Solution, least_squares
from ..state import StateParts
from .driver import IRLS, Outcome
from .glm import tolerance_for
from .refits import refit_coefficients, resume
from .search import FEW_STEPS, passes_per_qr, search
from .solution import ReweightedSolution

#: A Gram matrix with a worse condition than the square of this is worth whitening again.
_WEAK, _WHITENINGS = 1e3, 4


def _rule() -> Compiled:
    """Return the rule. A solution holds this function, as the routine cannot be pickled."""
    return multinomial_rule


def _gram_factor(fit: IRLS) -> Array:
    """Return a view of U, which has the inverses of its diagonal entries in their places."""
    layout, size = fit.layout, fit.layout.k * fit.layout.p
    at = s.gradient_end(layout) + s.curvature_size(layout, True)
    return fit.total[at : at + size * size].reshape(size, size)


class MultinomialSolution(ReweightedSolution):
    """All classes' coefficients as one vector. `design` has them by class, with X's own R."""

    __slots__ = ("_u", "design")

    def __init__(self, fit: IRLS, weight_scale: float) -> None:
        layout = fit.layout
        super().__init__(layout, fit.finished_state(), weight_scale, None, True)
        self.design = ReweightedSolution(layout, self.state, weight_scale, _rule)
        self._u = _gram_factor(fit).copy()

    @property
    def kept(self) -> Array:
        """Whether each class's each coefficient is estimated."""
        return np.diagonal(self._u) != 0

    @property
    def df_resid(self) -> int:
        """The free class indicators, of which each row has k, less the rank."""
        return self.n_obs * self.layout.k - self.rank

    @property
    def column_scales(self) -> Array:
        """The design's scales, once for each class."""
        return np.tile(self.design.column_scales, self.layout.k)

    @property
    def response_scales(self) -> Array:
        """A single 1, as log odds have no units."""
        return np.ones(1)

    def coefficients(self, flat: bool = False) -> Array:
        """Return the classes' coefficients end to end, as those of one response."""
        return self.design.coefficients().reshape(-1 if flat else (1, -1))

    def inverse(self, shifted: bool = False) -> Array:
        """Return T, for which T Tᵀ is the inverse of the information."""
        return (self.design.inverse(shifted) @ self._whitened_inverse()).reshape(len(self._u), -1)

    def probabilities(self, rows: Rows) -> Array:
        """Return the probability of each class, in a row for each of the fit's own rows."""
        values = self.design.per_row(rows, "weighted_residuals", "sqrt_weights", kind=DETAIL)
        return np.concatenate([values.sqrt_weights[None], values.responses]).T

    def standard_errors(self, rows: Rows, probabilities: Array | None) -> Array:
        """Return the delta method's errors of each class's log odds at new rows.

        Given the `probabilities`, return those of their logarithms instead.
        """
        inverse, p = self._whitened_inverse(), self.layout.p
        inverse = np.concatenate([0 * inverse[:1], inverse])
        se = np.empty((rows.x.rows, len(inverse)))
        step = 1 + (1 << 17) // (len(inverse) * inverse.shape[2])
        wide = inverse.transpose(1, 0, 2).reshape(p, -1)
        for block, values in self.design.per_row_blocks(rows, "whitened"):
            for at in range(0, len(values.vectors), step):
                vectors = values.vectors[at : at + step]
                part = slice(block.start + at, block.start + at + len(vectors))
                gradients = (vectors @ wide).reshape(len(vectors), len(inverse), -1)
                if probabilities is not None:
                    gradients -= probabilities[part, None] @ gradients
                se[part] = np.einsum("iaj,iaj->ia", gradients, gradients)
        return np.sqrt(se * self.design.variance[0])

    def _whitened_inverse(self) -> Array:
        """Return U⁻¹, with an axis each for the class and the column of its rows."""
        size, pivots = len(self._u), self._u.diagonal().copy()
        return invert_triangle(size, size, self._u, pivots).reshape(self.layout.k, -1, size)


class MultinomialEstimate(NamedTuple):
    """The maximum of a multinomial likelihood, in the caller's units."""

    solution: MultinomialSolution
    outcome: Outcome
    deviance: float
    null_deviance: float
    n_parameters: int


def class_weights(rows: Rows, codes: Array, n_classes: int) -> Array:
    """Return the total weight of each class, over the rows in the fit."""
    if rows.layout.plain:
        return np.bincount(codes.astype(np.intp), minlength=n_classes).astype(np.float64)
    null = rows.without_design()
    try:
        solution = least_squares(null)
    except BadValueError:
        rows.raise_fault(nan_allowed=rows.drop)
        raise
    used = solution.sqrt_weights(null) > 0
    return np.bincount(codes[used].astype(np.intp), rows.row_weights()[used], n_classes)


def maximise_likelihood(
    rows: Rows, totals: Array, tol: float, max_iter: int
) -> MultinomialEstimate:
    """Fit rows whose k responses each hold the class's number. `totals` are the `class_weights`."""
    layout, k, tol = rows.layout, rows.layout.k, tolerance_for(rows, tol)
    check_memory(rows, s.curvature_size(layout, True))
    plain = least_squares(rows)
    fit = IRLS(rows, multinomial_rule, plain.state, multinomial=True)
    fit.controls.absolute_eta = fit.controls.exact_hessian = 1
    fit.controls.data_checked = fit.controls.check_weight_lag = 1
    fit.parts.scales[layout.p : layout.p + k] = 1
    unit = plain.weight_scale

    shares = totals / totals.sum() if rows.intercept else np.full(k + 1, 1 / (k + 1))
    base, null_deviance = np.zeros((k, 2 * layout.p)), -2 * float(totals @ np.log(shares))
    base[:, 0] = np.log(shares[1:] / shares[0])
    if curved := passes_per_qr(fit) > 0 and max_iter > FEW_STEPS:
        _gram_factor(fit)[:] = _null_factor(shares, plain.kept)
    outcome = search(fit, base.ravel(), null_deviance * unit, None, tol, max_iter, curved=curved)
    outcome = _whiten_again(fit, plain, fit.finish(outcome), tol, max_iter)
    solution = MultinomialSolution(fit, unit)
    return MultinomialEstimate(
        solution, outcome, fit.deviance / unit, null_deviance, k * plain.rank
    )


def _null_factor(shares: Array, kept: Array) -> Array:
    """Return U for the model with no slopes, whose whitened information is (diag π − ππᵀ) ⊗ I."""
    own = shares[1:]
    later = shares[0] + np.append(np.cumsum(own[:0:-1])[::-1], 0.0)
    roots = np.sqrt(own * later / (own + later))
    u = np.triu(np.outer(-roots / later, own), 1) + np.diag(1 / roots)
    return np.kron(u, np.diag(kept))


def _whiten_again(
    fit: IRLS, plain: Solution, outcome: Outcome, tol: float, max_iter: int
) -> Outcome:
    """While the Gram matrix is ill-conditioned, take the design's R from the rows that have weight.

    A far row that is fitted perfectly rules the first R, and whitens the others down to rounding.
    """
    layout, rows, c = fit.layout, fit.rows, fit.controls
    for _ in range(_WHITENINGS if max_iter > FEW_STEPS else 0):
        if outcome.converged and fit.state[CONDITION] <= max(_WEAK, plain.condition):
            break
        before, reached = fit.state.copy(), c.objective
        doubt = 1 - MultinomialSolution(fit, 1.0).probabilities(rows).max(axis=1)
        weights = np.nan_to_num(rows.row_weights() * np.maximum(doubt, 1e-100))
        design = least_squares(rows.reweighted(weights))
        if (design.kept != plain.kept).any() or (design.column_scales != plain.column_scales).any():
            break
        new = StateParts(layout, design.state)
        for part in "shifts", "norms", "lengths", "tolerances", "inverse_pivots", "total":
            getattr(fit.parts, part)[:] = getattr(new, part)
        fit.state[CONDITION], c.best_rank, plain = design.condition, 0, design
        again = fit.finish(fit.run(tol, max_iter))
        if again.converged and fit.rank < layout.k * plain.rank:
            again = Outcome(AT_BOUNDARY, again.steps, False)
        gained = c.objective < reached - 1e-9 * c.first_objective
        if not (gained or (again.converged and outcome.converged)):
            fit.state[:] = before
            break
        if outcome.converged:
            return again.after(outcome)
        outcome = again.after(outcome)
    return outcome


def to_probabilities(log_odds: Array) -> Array:
    """Return the softmax of (k, n) log odds against the first class, with the shape (n, k + 1)."""
    k, n = log_odds.shape
    probabilities = np.empty((k + 1, n))
    softmax(n, k, log_odds, probabilities)
    return probabilities.T


def refit_multinomial(rows: Rows, whole: Solution, tol: float, max_iter: int) -> Array:
    """Return the coefficients for the same rows under other weights, from the `whole` fit's."""
    fit = IRLS(rows, multinomial_rule, whole.state, multinomial=True)
    resume(fit, tol, max_iter)
    return refit_coefficients(fit, whole.rank)
