"""Average predictions and average marginal effects, with errors by the delta method.

See Graubard and Korn (1999). The rows are taken as fixed, so only the coefficients vary. An
*average* is held as a vector: its value for each response, and then its gradient with respect to
the coefficients. Responses share that, because a model with several has the identity link.
"""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ...data.columns import Array
from ...rows.base import Rows
from ...solvers.irls.family import FamilyLink
from ...solvers.predictor import LinearPredictor
from ..derived import DerivedEstimate
from ..estimates import Estimates, are_estimable
from ..wald import t_tail
from .blocks import Block, FormulaBlock, Setting, blocks_of
from .variables import Predictors


class Request(NamedTuple):
    """What one pass averages. The results come in the order of these fields."""

    #: The prediction is averaged under each of these.
    settings: Sequence[Setting]
    #: The derivative is averaged for each of these variables, whose ranges are given.
    curved: Mapping[str, tuple[float, float]] = {}
    #: So it is for the variable of each of these coefficients, which enters no other term.
    columns: Sequence[int] = ()
    #: The derivatives are taken with these variables fixed.
    at: Setting = {}


class Model(NamedTuple):
    """What a chunk needs to know of a fit."""

    solution: LinearPredictor
    names: tuple[str, ...]
    #: A row for each response, with zero for an aliased column.
    coef: Array
    family: FamilyLink | None

    def inverse_link(self, eta: Array) -> tuple[Array, Array, Array]:
        """Return the means and, for the first response, their first two derivatives in η."""
        if self.family is None or self.family.link == "identity":
            return eta, np.ones(len(eta)), np.zeros(len(eta))
        means, slopes, curvatures = self.family.with_derivatives(eta[:, 0], self.coef)
        return means[:, None], slopes, curvatures


def average(fit: Any, request: Request) -> Array:
    """Return a row for each of the averages that are requested, from one pass over a fit's rows."""
    coef = np.atleast_2d(fit._estimates.coef)
    model = Model(fit._solution, fit.names, np.where(np.isnan(coef), 0.0, coef), fit._family)
    sums = fit._rows().map_reduce(partial(_chunk_sums, model, request), np.add)
    means = sums[1:] / sums[0, 0]
    if not request.columns:
        return means
    # Such a variable's effect is its coefficient times the average slope of the inverse link.
    slope, count, columns = means[-1], len(coef), np.array(request.columns)
    linear = np.hstack(
        [model.coef.T[columns] * slope[0], model.coef[0, columns, None] * slope[count:]]
    )
    linear[np.arange(len(columns)), count + columns] += slope[0]
    return np.vstack([means[:-1], linear])


def _chunk_sums(model: Model, request: Request, chunk: Rows) -> Array:
    """Return the sum of a chunk's weights, and then the weighted sums of `_block_sums`."""
    count = 1 + len(request.settings) + len(request.curved) + bool(request.columns)
    total = np.zeros((count, sum(model.coef.shape)))
    with np.errstate(all="ignore"):
        for block in blocks_of(chunk, model.solution, model.names):
            weights = block.weights * model.solution.weight_scale
            total[0] += weights.sum()
            for i, sums in enumerate(_block_sums(model, request, block, weights), 1):
                total[i] += np.concatenate(sums)
    return total


def _block_sums(
    model: Model, request: Request, block: Block, weights: Array
) -> Iterator[tuple[Array, Array]]:
    """Yield sums and their gradients: of predictions, of derivatives, and of the link's slope."""
    coef, (count, width) = model.coef, model.coef.shape
    for setting in request.settings:
        design = block.design(setting)
        means, slopes, _ = model.inverse_link(design.predictor(coef))
        yield weights @ means, design.column_sums(weights * slopes, width)
    if not (request.curved or request.columns):
        return
    design = block.design(request.at)
    _, slopes, curvatures = model.inverse_link(design.predictor(coef))
    slopes, curvatures = weights * slopes, weights * curvatures
    for name, ends in request.curved.items():
        assert isinstance(block, FormulaBlock)
        derivative = block.derivative(name, request.at, ends)
        rates = derivative.predictor(coef)
        through_link = design.column_sums(curvatures * rates[:, 0], width)
        yield slopes @ rates, derivative.column_sums(slopes, width) + through_link
    if request.columns:
        yield np.full(count, slopes.sum()), design.column_sums(curvatures, width)


def with_errors(estimates: Estimates, averages: Array) -> DerivedEstimate:
    """Return averages with their covariance. One is NaN unless its gradient is estimable."""
    axes, width = estimates.coef.shape[:-1], len(estimates.names)
    values, gradients = averages[:, :-width].T, averages[:, -width:]
    known = np.asarray(np.isfinite(averages).all(axis=1))
    gradients = np.where(known[:, None], gradients, 0.0)
    if estimates.null_space is not None:
        known &= are_estimable(gradients, estimates.null_space)
    values = np.where(known, values, np.nan).reshape(*axes, len(averages))
    return estimates.delta_method(values, np.broadcast_to(gradients, (*values.shape, width)))


def marginal_effects(fit: Any, variables: Any, at: Any) -> dict[str, Array]:
    """Return the columns of the table of `margins`, but for the responses' names."""
    predictors = Predictors(fit._rows(), fit._solution, fit.names)
    names, fixed = _chosen(predictors, variables), predictors.setting(at)
    factors = {name: predictors.levels(name) for name in names if predictors.is_factor(name)}
    linear = [name for name in names if name not in factors and name in predictors.columns]
    curved = predictors.observe([n for n in names if n not in factors and n not in linear])
    cases = [(name, level) for name, (levels, _) in factors.items() for level in levels]
    request = Request(
        [{**fixed, name: level} for name, level in cases],
        {name: seen.ends for name, seen in curved.items()},
        [predictors.columns[name] for name in linear],
        fixed,
    )
    found = dict(zip([*cases, *curved, *linear], average(fit, request), strict=True))
    effects, copies = [], fit.coef.size // len(fit.names)
    for name in names:
        if name not in factors:
            effects.append((name, "", found[name]))
            continue
        levels, reference = factors[name]
        base = found[name, levels[reference]]
        others = levels[:reference] + levels[reference + 1 :]
        effects += [(name, str(level), found[name, level] - base) for level in others]
    averages = np.reshape([one for *_, one in effects], (-1, len(fit.names) + copies))
    result = with_errors(fit._estimates, averages)
    with np.errstate(all="ignore"):
        statistic = np.divide(result.estimate, result.se)
    limits = result.conf_int()
    return {
        "term": np.array([name for name, *_ in effects] * copies, str),
        "contrast": np.array([level for _, level, _ in effects] * copies, str),
        "estimate": np.ravel(result.estimate),
        "std_error": np.ravel(result.se),
        "statistic": statistic.ravel(),
        "p_value": t_tail(statistic, result.df_test).ravel(),
        "conf_low": limits[..., 0].ravel(),
        "conf_high": limits[..., 1].ravel(),
    }


def _chosen(predictors: Predictors, variables: Any) -> list[str]:
    """Return the checked argument `variables` as a list without repeats."""
    if variables is None:
        variables = predictors.in_terms
    elif isinstance(variables, str):
        variables = [variables]
    elif not (isinstance(variables, Sequence) or np.ndim(variables) == 1):
        raise TypeError(f"variables must be a name or a list of names, not {variables!r:.40}")
    return list(dict.fromkeys(predictors.check("variables", name) for name in variables))
