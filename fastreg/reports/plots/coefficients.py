"""Coefficients with their confidence intervals."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator, StrMethodFormatter

from ...inference.hypotheses import find_term
from ...support.checks import to_keys
from ..protocols import ReportedWithInference
from ..tidying import coefficient_columns
from .canvas import GUIDE, axes_for, choose, legend, literal

#: With more terms than this, only some are named on the axis.
_MOST_NAMES = 60


def draw(
    fit: ReportedWithInference,
    terms: Any,
    level: float,
    exponentiate: bool,
    method: str | None,
    ax: Any,
) -> Figure:
    """Draw the figure of `InferenceReports.plot_coef`."""
    names = fit.names
    if terms is None:
        chosen = list(range(len(names) > 1 and names[0] == "Intercept", len(names)))
    else:
        whole, chosen = fit._spec.terms if fit._spec else (), []
        for term in to_keys("terms", terms):
            found = find_term(term, whole)
            chosen += found.columns if found else [choose("terms", term, names)]
    if not chosen:
        raise ValueError("terms is empty")
    table = coefficient_columns(fit, True, level, exponentiate, method)
    estimates, lows, highs = (
        table[column].reshape(-1, len(names))[:, chosen]
        for column in ("estimate", "conf_low", "conf_high")
    )
    groups, count = estimates.shape
    height = min(1.5 + count * (0.2 + 0.08 * groups), 12)
    figure, (axes,) = axes_for(ax, 1, (6.8, max(height, 2.4)))
    places, handles = np.arange(count), []
    size = 5 if count <= _MOST_NAMES else 2
    for j in range(groups):
        y = places + (j - (groups - 1) / 2) * 0.6 / groups
        colour = f"C{j + (fit._classes is not None)}"  # the class's colour in `plot_fit`
        handles += axes.plot(estimates[j], y, "o", color=colour, ms=size)
        axes.hlines(y, lows[j], highs[j], color=colour, lw=size / 3)
    axes.axvline(int(exponentiate), color=GUIDE, lw=0.9, ls=":")
    if exponentiate:
        _ratio_axis(axes)
    # An infinite limit runs to the edge.
    left, right = axes.set_xlim(axes.get_xlim())
    for j, line in enumerate(handles):
        unbounded = np.isinf(highs[j]) | (lows[j] == (0 if exponentiate else -np.inf))
        if unbounded.any():
            ends = (np.clip(limit[j, unbounded], left, right) for limit in (lows, highs))
            y = np.asarray(line.get_ydata())[unbounded]
            axes.hlines(y, *ends, color=line.get_color(), lw=size / 3)

    named = places[:: -(-count // _MOST_NAMES)]
    aliased = [bool(np.isnan(column).all()) for column in estimates.T]
    axes.set_yticks(named, [literal(names[chosen[i]]) + " (aliased)" * aliased[i] for i in named])
    axes.set_ylim(count - 0.5, -0.5)
    quantity = "exp(estimate)" if exponentiate else "Estimate"
    axes.set_xlabel(f"{quantity} with {100 * level:g}% confidence interval")
    axes.set_title(literal(fit._title(), 70), fontsize="medium")
    if groups > 1:
        outcomes = fit._classes[1:].tolist() if fit._classes is not None else fit._response_names
        legend(axes, handles, outcomes, beside=True)
    return figure


def _ratio_axis(axes: Any) -> None:
    """Make the axis logarithmic, with plain numbers at its ticks."""
    axes.set_xscale("log")
    low, high = np.log10(axes.get_xlim())
    if high - low < 1:
        axes.xaxis.set_major_locator(MaxNLocator(6))
    elif high - low < 3:
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axes.xaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
    axes.xaxis.set_minor_locator(NullLocator())
