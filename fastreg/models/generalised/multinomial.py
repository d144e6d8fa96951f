"""The multinomial logit."""

from functools import partial
from typing import Any, Literal

import numpy as np

from fastreg_kernels.engine.layout import CONDITION, WEIGHT
from fastreg_kernels.irls import state as s
from fastreg_kernels.irls.loop import AT_BOUNDARY
from fastreg_kernels.irls.multinomial import multinomial_rule
from fastreg_kernels.linear import rows as outputs

from ...data.columns import Array
from ...data.faults import missing_message
from ...intake.arguments import to_class_rows
from ...intake.inputs import Inputs
from ...intake.keywords import takes_formula
from ...rows.base import Rows
from ...rows.memory import MemoryRows
from ...solvers.irls.driver import IRLS, Outcome
from ...solvers.irls.search import FEW_STEPS, patience, search
from ...solvers.qr import check_memory
from ...solvers.solution import Solution, least_squares
from ...support.checks import check_limits
from ...support.errors import BadValueError
from .. import refits
from ..gaps import warn_of_gaps, warn_of_separation, warn_unconverged
from .multinomial_fit import MultinomialFit, Stacked, gram_factor

#: A Gram matrix with a worse condition than the square of this is worth whitening again.
_WEAK, _WHITENINGS = 1e3, 4


@takes_formula
def multinomial(
    X: Any,
    y: Any,
    *,
    intercept: bool = True,
    weights: Any = None,
    max_iter: int = 100,
    tol: float = 1e-16,
    missing: Literal["raise", "drop"] | None = None,
) -> MultinomialFit:
    """Fit log(P(class j) / P(first class)) = X·coef[j − 1] by maximum likelihood.

    `y` holds labels. The classes are in a categorical's declared order, or else sorted, and a
    formula can choose the first with `C(y, Treatment("b"))`. `weights` count how often each row
    occurred. The other arguments are those of `glm`.

    >>> import fastreg as fr
    >>> fit = fr.multinomial([0, 0, 0, 0, 1, 1, 1, 1], list("aabcabcc"))
    >>> fit.classes.tolist(), fit.predict([1]).round(2)
    (['a', 'b', 'c'], array([[0.25, 0.25, 0.5 ]]))
    """
    check_limits(max_iter, tol)
    inputs = Inputs(X=X, y=y, intercept=intercept, weights=weights, missing=missing)
    classes, labels, source = to_class_rows(inputs)
    codes, name = labels.blocks[0][0], labels.argument
    if not source.drop and np.isnan(codes).any():
        raise BadValueError(missing_message("y", f"row {np.isnan(codes).argmax()}"))
    counts = _class_weights(source, codes, len(classes))
    if not counts.all():  # A class whose rows are all left out is no class of the fit.
        renumbered = np.append(np.maximum(np.cumsum(counts > 0) - 1, 0), np.nan)
        codes[:] = renumbered[np.nan_to_num(codes, nan=-1).astype(np.intp)]
        classes, counts = classes[counts > 0], counts[counts > 0]
    if len(classes) < 2:
        only = classes.tolist()[0]
        raise ValueError(f"{name} has one class only ({only!r}); a multinomial needs two or more")

    k, rows = len(classes) - 1, source.x.rows
    if k > rows // 2 and k > 20:
        found = f"{k + 1:,} classes in {rows:,} rows"
        raise ValueError(f"{name} has {found}, so it does not hold labels")
    labels.blocks, labels.count = ((np.broadcast_to(codes[:, None], (rows, k)), k),), k
    source = MemoryRows(source.x, labels, source.weights, None, source.intercept, source.drop)
    check_memory(source, s.curvature_size(source.layout, True))
    plain, layout = least_squares(source), source.layout
    fit = IRLS(source, multinomial_rule, plain.state, classes=True)
    fit.controls.absolute_eta = fit.controls.exact_hessian = 1
    fit.controls.data_checked = fit.controls.check_weight_lag = 1
    fit.state[layout.scale + layout.p : layout.scale + layout.p + k] = 1
    unit = fit.state[layout.scale + layout.columns + WEIGHT]

    shares = counts / counts.sum() if source.intercept else np.full(k + 1, 1 / (k + 1))
    base, null_deviance = np.zeros((k, 2 * layout.p)), -2 * float(counts @ np.log(shares))
    base[:, 0] = np.log(shares[1:] / shares[0])
    if curved := patience(fit) > 0 and max_iter > FEW_STEPS:
        gram_factor(fit)[:] = _null_factor(shares, plain.kept)
    outcome = search(fit, base.ravel(), null_deviance * unit, None, tol, max_iter, curved=curved)
    outcome = _whiten_again(fit, plain, fit.settle(outcome), tol, max_iter)
    solution = Stacked(fit, float(unit))
    result = MultinomialFit(
        source,
        solution,
        None,
        _refit=partial(refits.multinomial, tol, max_iter),
        classes=classes,
        deviance=float(fit.deviance / unit),
        null_deviance=null_deviance,
        loglik=float(-fit.deviance / unit / 2),
        _parameters=k * plain.rank,
        converged=outcome.converged,
        n_iter=outcome.steps,
    )
    classes.setflags(write=False)
    warn_of_gaps(result, source)
    if outcome.at_boundary:
        warn_of_separation(result, "Remove or merge the columns or classes that cause it")
    elif not outcome.converged:
        warn_unconverged(outcome.steps, max_iter)
    return result


def _null_factor(shares: Array, kept: Array) -> Array:
    """U with no slopes, where the whitened curvature is (diag π − ππᵀ) ⊗ I."""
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
    layout, source, c = fit.layout, fit.source, fit.controls
    scales = slice(layout.scale, layout.scale + layout.p)
    for _ in range(_WHITENINGS if max_iter > FEW_STEPS else 0):
        if outcome.converged and fit.state[CONDITION] <= max(_WEAK, plain.condition):
            break
        before, reached = fit.state.copy(), c.objective
        doubt = 1 - Stacked(fit, 1.0).probabilities(source).max(axis=1)
        weights = np.nan_to_num(source.row_weights() * np.maximum(doubt, 1e-100))
        design = least_squares(source.reweighted(weights))
        if (design.kept != plain.kept).any() or (design.state[scales] != before[scales]).any():
            break
        for part in (slice(layout.shift, layout.coef), slice(layout.factor, layout.state_size)):
            fit.state[part] = design.state[part]
        fit.state[CONDITION], c.best_rank, plain = design.condition, 0, design
        again = fit.settle(fit.run(tol, max_iter))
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


def _class_weights(source: Rows, codes: Array, count: int) -> Array:
    """The total weight of each class, over the rows in the fit."""
    if source.layout.plain:
        return np.bincount(codes.astype(np.intp), minlength=count).astype(np.float64)
    null = source.without_design()
    try:
        solution = least_squares(null)
    except BadValueError:
        source.raise_fault(nan_allowed=source.drop)
        raise
    used = solution.rows(null, outputs.SQRT_WEIGHTS).roots > 0
    return np.bincount(codes[used].astype(np.intp), source.row_weights()[used], count)
