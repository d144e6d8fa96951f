"""The plots that belong to one model each."""

import math
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from ...data.columns import Array
from ...inference import observed
from ...inference.wald import t_quantile
from .canvas import CURVE, GUIDE, POINTS, axes_for, legend, literal

_SIZE = 6.8, 4.4
#: With more steps than this, they are not named on the axis.
_MOST_NAMES = 40


def draw_path(path: dict[str, Array], criterion: str, ax: Any) -> Figure:
    """Draw a stepwise search's criterion after each step."""
    column = criterion if criterion in path else "rss" if "rss" in path else "resid_deviance"
    figure, (axes,) = axes_for(ax, 1, _SIZE)
    axes.plot(path[column], "o-", color=POINTS)
    if len(path[column]) <= _MOST_NAMES:
        signs = {"start": "start", "add": "+ ", "drop": "− "}
        steps = zip(path["action"], path["term"], strict=True)
        names = [literal(signs[action] + term, 24) for action, term in steps]
        axes.set_xticks(range(len(names)), names, rotation=45, ha="right", rotation_mode="anchor")
    axes.set(xlabel="Step", ylabel="Deviance" if column == "resid_deviance" else column.upper())
    axes.set_title("Stepwise selection", fontsize="medium")
    return figure


def draw_profile(fit: Any, level: float, ax: Any) -> Figure:
    """Draw the profile log-likelihood of a Box-Cox fit's λ."""
    limits = fit.lam_conf_int(level)
    known = bool(np.isfinite(limits).all())
    reach = limits[1] - limits[0] if known else 2.0
    lams = fit.lam + np.linspace(-reach, reach, 41)
    figure, (axes,) = axes_for(ax, 1, _SIZE)
    handles: list[Any] = [*axes.plot(lams, fit.profile(lams), color=CURVE)]
    axes.axvline(fit.lam, color=GUIDE, lw=0.9, ls="--")
    if known:
        axes.axhline(fit.loglik - t_quantile(level, math.inf) ** 2 / 2, color=GUIDE, lw=0.9, ls=":")
        handles.append(axes.axvspan(*limits, color=CURVE, alpha=0.12, lw=0))
    axes.set(xlabel="λ", ylabel="Log-likelihood")
    axes.set_title(fit._title(), fontsize="medium")
    legend(axes, handles, ["Profile", f"{100 * level:g}% interval"][: len(handles)])
    return figure


def draw_forecast(fit: Any, steps: int, level: float, ax: Any) -> Figure:
    """Draw the end of a series, with an autoregression's forecast."""
    ahead, steps = fit.forecast(steps, interval=True, level=level), int(steps)
    series = observed.responses_of(fit._unchanged_rows())[:, 0]
    past = np.arange(len(series))[-max(200, 4 * steps) :]
    future = len(series) + np.arange(steps)
    figure, (axes,) = axes_for(ax, 1, _SIZE)
    handles = [
        *axes.plot(past, series[past], color=POINTS, lw=1.2),
        *axes.plot(future, ahead.fit, ".-", color=CURVE),
        axes.fill_between(future, ahead.lower, ahead.upper, color=CURVE, alpha=0.2, lw=0),
    ]
    axes.set(xlabel="Position", ylabel=literal(fit._response_names[0]))
    axes.set_title(fit._title(), fontsize="medium")
    legend(axes, handles, ["Series", "Forecast", f"{100 * level:g}% prediction interval"])
    return figure


def draw_likelihood(fit: Any, level: float, ax: Any) -> Figure:
    """Draw each parameter's profile likelihood, with Wald's parabola."""
    rise, limits = t_quantile(level, math.inf), fit.conf_int(level, "profile")
    figure, panels = axes_for(ax, len(fit.names), (4.2, 3.6))
    for j, axes in enumerate(panels):
        best, se = fit.coef[j], fit.se[j]
        axes.set(xlabel=literal(fit.names[j]), ylabel="Fall in log-likelihood")
        axes.axvline(best, color=GUIDE, lw=0.9, ls="--")
        if se > 0:
            ends = np.where(np.isfinite(limits[j]), limits[j], best + np.array([-2, 2]) * rise * se)
            low, high = np.clip(best + 1.3 * (ends - best), *fit._bounds[:, j])
            values = np.linspace(low, high, 25)
            handles = [
                *axes.plot(values, fit.loglik - fit.profile(j, values), color=CURVE),
                *axes.plot(values, ((values - best) / se) ** 2 / 2, color=POINTS, lw=0.9),
                axes.axhline(rise**2 / 2, color=GUIDE, lw=0.9, ls=":"),
            ]
            legend(axes, handles, ["Profile", "Wald", f"{100 * level:g}%"])
    return figure
