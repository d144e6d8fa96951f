"""Average predictions and average marginal effects, with errors by the delta method.

See Graubard and Korn (1999). The rows are taken as fixed, so only the coefficients vary. An
*average* is held as a vector: its value for each outcome, and then its gradient (see `models`).
If its error depends on absorbed effects, each row's share follows (see `absorbed`).
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from ...data.columns import Array
from ...rows.base import Rows
from ...solvers.predictor import LinearPredictor
from ..derived import DerivedEstimate
from ..estimates import are_estimable
from ..wald import t_tail
from .blocks import Setting, blocks_of
from .models import Averaged, AverageSpec, CurveModel
from .variables import ModelVariables


def average(fit: Any, request: AverageSpec) -> list[Array]:
    """Return each of the averages that are requested, from one pass over a fit's rows."""
    task = partial(_chunk_sums, fit._averaged_model(), fit._solution, fit._design_names, request)
    weight, sums = fit._rows().map_reduce(task, _add)
    return list(sums / weight)


def _chunk_sums(
    model: Averaged,
    solution: LinearPredictor,
    names: Sequence[str],
    request: AverageSpec,
    chunk: Rows,
) -> tuple[float, Any]:
    """Return the sum of a chunk's weights, and a row for each of the model's weighted sums."""
    total: tuple[float, Any] = 0.0, 0.0
    shares = []
    with np.errstate(all="ignore"):
        for block in blocks_of(chunk, solution, names, model.work):
            weights = block.weights * solution.weight_scale
            found = list(model.sums(request, block, weights))
            sums = [np.concatenate(own[:2]) for own in found]
            total = _add(total, (weights.sum(), np.array(sums)))
            if by_row := [own[2] for own in found if len(own) > 2]:
                shares.append(by_row)
    return (total[0], np.hstack([total[1], *shares])) if shares else total


def _add(first: tuple[float, Any], second: tuple[float, Any]) -> tuple[float, Any]:
    return first[0] + second[0], first[1] + second[1]


def with_errors(fit: Any, averages: Sequence[Array]) -> tuple[Array, DerivedEstimate | None]:
    """Return a row of averages for each outcome, and their errors if the fit has a covariance.

    An average is NaN unless its gradient is estimable.
    """
    outcomes, has_classes = len(fit._outcomes), fit._classes is not None
    width = fit.coef.size if has_classes else len(fit.names)
    end = outcomes + width * (outcomes if has_classes else 1)
    table = np.array(averages) if len(averages) else np.zeros((0, end))
    values, gradients, shares = table[:, :outcomes].T, table[:, outcomes:end], table[:, end:]
    gradients = gradients.reshape(len(table), outcomes if has_classes else 1, width).swapaxes(0, 1)
    known = np.isfinite(values) & np.isfinite(gradients).all(axis=-1)
    gradients = np.where(known[..., None], gradients, 0.0)
    if fit._null_space is not None:
        known &= are_estimable(gradients, fit._null_space)
    values = np.where(known, values, np.nan)
    if (estimates := getattr(fit, "_estimates", None)) is None:
        return values, None
    if shares.size:
        from .absorbed import with_effects

        return values, with_effects(fit._with_effects, values[0], gradients[0], shares)
    shape = (*estimates.coef.shape[:-1], values.size // estimates.coef[..., 0].size)
    return values, estimates.delta_method(values.reshape(shape), gradients.reshape(*shape, width))


def marginal_effects(fit: Any, variables: Any, at: Any) -> dict[str, Array]:
    """Return the columns of the table of `margins`, but for the outcomes' names."""
    predictors = ModelVariables(fit)
    names, fixed = _chosen(predictors, variables), predictors.setting(at)
    factors = {
        name: _by_label(*predictors.levels(name)) for name in names if predictors.is_factor(name)
    }
    numbers = [name for name in names if name not in factors]
    is_linear = not isinstance(fit._averaged_model(), CurveModel)
    linear = {
        name: predictors.columns[name]
        for name in numbers
        if is_linear and name in predictors.columns
    }
    observed = predictors.observe([name for name in numbers if name not in linear])
    curved = {name: seen.ends for name, seen in observed.items()}
    found = _effects(
        fit, factors, AverageSpec([], curved, list(linear.values()), fixed), [*curved, *linear]
    )
    # A number that enters only through steps has no slope, so its steps are compared instead.
    flat = {name: ends for name, ends in curved.items() if is_linear and not found[name][""].any()}
    if flat and fixed:  # `at` may have made it flat.
        slopes = zip(flat.items(), average(fit, AverageSpec([], flat)), strict=True)
        flat = dict(pair for pair, slope in slopes if not slope.any())
    for name in flat:
        if steps := predictors.steps(name):
            found |= _effects(fit, {name: steps}, AverageSpec([], at=fixed), [])
        else:
            found[name] = {"": found[name][""] * np.nan}
    effects = [(name, label, one) for name in names for label, one in found[name].items()]
    values, result = with_errors(fit, [one for *_, one in effects])
    columns = {
        "term": np.array([name for name, *_ in effects] * len(values), str),
        "contrast": np.array([label for _, label, _ in effects] * len(values), str),
        "estimate": values.ravel(),
    }
    if result is None:
        return columns
    with np.errstate(all="ignore"):
        statistic = np.divide(result.estimate, result.se)
    limits = result.conf_int()
    columns["std_error"] = np.ravel(result.se)
    if hasattr(fit, "p_values"):  # A posterior has none.
        columns["statistic"] = statistic.ravel()
        columns["p_value"] = t_tail(statistic, result.df_test).ravel()
    return columns | {"conf_low": limits[..., 0].ravel(), "conf_high": limits[..., 1].ravel()}


#: A factor's levels by their labels, and the position of the reference.
Levels = tuple[dict[str, Any], int]


def _by_label(levels: list[Any], reference: int) -> Levels:
    return {str(level): level for level in levels}, reference


def _effects(
    fit: Any, factors: dict[str, Levels], slopes: AverageSpec, numbers: list[str]
) -> dict[str, dict[str, Array]]:
    """Return each variable's effects by contrast. `slopes` asks for those of the `numbers`."""
    settings: list[Setting] = [
        {**slopes.at, name: level} for name, (own, _) in factors.items() for level in own.values()
    ]
    averages, found = iter(average(fit, slopes._replace(settings=settings))), {}
    for name, (levels, reference) in factors.items():
        means = {label: next(averages) for label in levels}
        base = means.pop(list(levels)[reference])
        found[name] = {label: mean - base for label, mean in means.items()}
    return found | {name: {"": next(averages)} for name in numbers}


def _chosen(predictors: ModelVariables, variables: Any) -> list[str]:
    """Return the checked argument `variables` as a list without repeats."""
    if variables is None:
        variables = predictors.in_terms
    elif isinstance(variables, str):
        variables = [variables]
    elif not (isinstance(variables, Sequence) or np.ndim(variables) == 1):
        raise TypeError(f"variables must be a name or a list of names, not {variables!r:.40}")
    return list(dict.fromkeys(predictors.check("variables", name) for name in variables))
