"""The average prediction against one variable, with its confidence band."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure

from ...inference.effects.averages import Request, average, with_errors
from ...inference.effects.variables import Predictors
from ...inference.wald import t_quantile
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
    predictors = Predictors(fit._rows(), fit._solution, fit.names)
    outcome, fixed = choose_outcome(fit, response), predictors.setting(at)
    if by is not None and predictors.check("by", by) == variable:
        raise ValueError(f"by must differ from variable, but both are {by!r}")
    if predictors.check("variable", variable) in fixed or by in fixed:
        raise ValueError("at must not fix variable or by, which the plot varies")
    grid = _values(predictors, variable, _GRID)
    groups = [{}] if by is None else [{by: one} for one in _values(predictors, by, _CURVES)]
    settings = [{**fixed, **group, variable: value} for group in groups for value in grid]
    result = with_errors(fit._estimates, average(fit, Request(settings)))
    means = np.reshape(result.estimate, (-1, len(groups), len(grid)))[outcome]
    limits = result.conf_int(level).reshape(-1, *means.shape, 2)[outcome]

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
        axes.set_xlim(-0.5, len(grid) - 0.5)
    axes.set(xlabel=literal(variable), ylabel=literal(fit._outcomes[outcome]))
    axes.set_title(f"Average prediction, with {100 * level:g}% limits", fontsize="medium")
    if by is not None:
        show = str if predictors.is_factor(by) else text.number
        legend(axes, handles, [f"{by} = {show(group[by])}" for group in groups], beside=True)
    return figure


def _values(predictors: Predictors, name: str, count: int) -> list[Any]:
    """Return a factor's levels, or `count` even steps from a number's least to its greatest."""
    if predictors.is_factor(name):
        return predictors.levels(name)[0]
    return np.linspace(*predictors.observe([name])[name].ends, count).tolist()
