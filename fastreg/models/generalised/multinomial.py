"""The multinomial logit."""

import numpy as np

from ...data.columns import Array, Columns
from ...data.faults import missing_message
from ...intake.arguments import to_class_rows
from ...intake.inputs import Inputs
from ...intake.keywords import takes_formula
from ...rows.base import Rows
from ...rows.memory import MemoryRows
from ...solvers.irls.multinomial import class_weights, maximise_likelihood
from ...support.checks import check_limits
from ...support.errors import BadValueError
from ...support.types import ColumnLike, DataLike, DesignLike, Missing
from ..warnings import warn_of_omissions, warn_of_separation, warn_unconverged
from .multinomial_fit import MultinomialFit


@takes_formula
def multinomial(
    X: DesignLike,
    y: DataLike,
    *,
    intercept: bool = True,
    weights: ColumnLike | None = None,
    max_iter: int = 100,
    tol: float = 1e-16,
    missing: Missing = None,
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
    classes, totals, rows = _classes_in_fit(*to_class_rows(inputs))
    maximum = maximise_likelihood(rows, totals, tol, max_iter)
    outcome = maximum.outcome
    fit = MultinomialFit(
        rows,
        maximum.solution,
        None,
        classes=classes,
        deviance=maximum.deviance,
        null_deviance=maximum.null_deviance,
        loglik=-maximum.deviance / 2,
        converged=outcome.converged,
        n_iter=outcome.steps,
        _parameters=maximum.n_parameters,
        _limits=(tol, max_iter),
    )
    classes.setflags(write=False)
    warn_of_omissions(fit, rows)
    if outcome.at_boundary:
        warn_of_separation(fit, "Remove or merge the columns or classes that cause it")
    elif not outcome.converged:
        warn_unconverged(outcome.steps, max_iter)
    return fit


def _classes_in_fit(classes: Array, labels: Columns, rows: Rows) -> tuple[Array, Array, Rows]:
    """Return the classes that have rows in the fit, their total weights, and the solver's rows.

    Those have a response for each class after the first, all of which hold the class's number.
    """
    codes, name = labels.array, labels.argument
    if not rows.drop and np.isnan(codes).any():
        raise BadValueError(missing_message("y", f"row {np.isnan(codes).argmax()}"))
    totals = class_weights(rows, codes, len(classes))
    if not totals.all():
        renumbered = np.append(np.maximum(np.cumsum(totals > 0) - 1, 0), np.nan)
        codes[:] = renumbered[np.nan_to_num(codes, nan=-1).astype(np.intp)]
        classes, totals = classes[totals > 0], totals[totals > 0]
    if len(classes) < 2:
        only = classes.tolist()[0]
        raise ValueError(f"{name} has one class only ({only!r}); a multinomial needs two or more")
    k, n = len(classes) - 1, rows.x.rows
    if k > n // 2 and k > 20:
        raise ValueError(f"{name} has {k + 1:,} classes in {n:,} rows, so it does not hold labels")
    labels.blocks, labels.count = ((np.broadcast_to(codes[:, None], (n, k)), k),), k
    return (
        classes,
        totals,
        MemoryRows(rows.x, labels, rows.weights, None, rows.intercept, rows.drop),
    )
