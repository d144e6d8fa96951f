"""The average prediction against one variable, with its confidence band."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure
from scipy.special import expit, logit

from ...data.columns import Array
from ...inference.derived import DerivedEstimate
from ...inference.effects.averages import average, with_errors
from ...inference.effects.models import AverageSpec
from ...inference.effects.variables import ModelVariables
from ...inference.wald import t_quantile
from ...support.frozen import quiet
from .. import summary as text
from .canvas import axes_for, choose_outcome, legend, literal

#: The points along a number's range, and the values that a number takes as `by`.
_GRID, _CURVES = 61, 3
#: At most this many levels are named along the axis.
_MOST_TICKS = 30


def draw(
    fit: Any, variable: str, by: str | None, at: Any, level: float, response: Any, ax: Any
) -> Figure:
    """Draw `plot_effect`: a curve for a number or points for a factor, at each value of `by`."""
    t_quantile(level, 1)  # A bad level is refused before the pass over the rows.
    predictors = ModelVariables(fit)
    outcome, fixed = choose_outcome(fit, response), predictors.setting(at)
    if by is not None and predictors.check("by", by) == variable:
        raise ValueError(f"by must differ from variable, but both are {by!r}")
    if predictors.check("variable", variable) in fixed or by in fixed:
        raise ValueError("at must not fix variable or by, which the plot varies")
    grid = _values(predictors, variable, _GRID)
    groups = [{}] if by is None else [{by: one} for one in _values(predictors, by, _CURVES)]
    settings = [{**fixed, **group, variable: value} for group in groups for value in grid]
    values, result = with_errors(fit, average(fit, AverageSpec(settings)))
    limits = np.full((*values.shape, 2), np.nan) if result is None else _limits(fit, result, level)
    means = values[outcome].reshape(len(groups), len(grid))
    limits = limits.reshape(-1, *means.shape, 2)[outcome]

    figure, (axes,) = axes_for(ax, 1, (6.4, 4.4))
    is_factor, handles = predictors.is_factor(variable), []
    for i, (mean, (lower, upper)) in enumerate(zip(means, limits.swapaxes(1, 2), strict=True)):
        if is_factor:
            places = np.arange(len(grid)) + 0.5 * (i - (len(groups) - 1) / 2) / len(groups)
            handles += axes.plot(places, mean, "o", color=f"C{i}")
            axes.vlines(places, lower, upper, color=f"C{i}")
        else:
            handles += axes.plot(grid, mean, color=f"C{i}")
            axes.fill_between(grid, lower, upper, color=f"C{i}", alpha=0.2, linewidth=0)
    if is_factor:
        ticks = range(0, len(grid), 1 + (len(grid) - 1) // _MOST_TICKS)
        names = [literal(grid[i], 20) for i in ticks]
        axes.set_xticks(ticks, names, rotation=90 * (sum(map(len, names)) > 50))
        room = 0.6 * len(grid) if by is not None and ax is not None else 0  # for the legend
        axes.set_xlim(-0.5, len(grid) - 0.5 + room)
    axes.set(xlabel=literal(variable), ylabel=literal(fit._outcomes[outcome]))
    title = "Average prediction" + f", with {100 * level:g}% limits" * (result is not None)
    axes.set_title(title, fontsize="medium")
    if by is not None:
        show = str if predictors.is_factor(by) else text.number
        names = [f"{by} = {show(group[by])}" for group in groups]
        # The caller's figure may have another panel, or its edge, beside this one.
        legend(axes, handles, names, beside=ax is None, inside=ax is not None)
    return figure


@quiet()
def _limits(fit: Any, result: DerivedEstimate, level: float) -> Array:
    """Return Wald's limits, which for a share are of its log odds and for a rate of its log."""
    plain, family = result.conf_int(level), fit._family
    mean = np.asarray(result.estimate)[..., None]
    if fit._classes is not None or (family and family.is_proportion):
        mapped = expit(logit(mean) + (plain - mean) / (mean * (1 - mean)))
        return np.where((mean > 0) & (mean < 1), mapped, plain.clip(0, 1))
    if family and family.kernel != "gaussian":
        return np.where(mean > 0, mean * np.exp((plain - mean) / mean), plain)
    return plain


def _values(predictors: ModelVariables, name: str, count: int) -> list[Any]:
    """Return a factor's levels, or `count` even steps from a number's least to its greatest.

    A number with no more values than there are curves, such as a dummy, gives `by` just those.
    """
    if predictors.is_factor(name):
        return predictors.levels(name)[0]
    ends, distinct = predictors.observe([name], _CURVES + 1)[name]
    return (
        sorted(distinct)
        if len(distinct) <= count == _CURVES
        else np.linspace(*ends, count).tolist()
    )
