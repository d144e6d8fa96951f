"""The panels of a shrinkage fit: its path, its cross-validation and its components."""

from collections.abc import Callable
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from ...data.columns import Array
from ...support.checks import to_keys
from ..protocols import HasComponents
from . import diagnostics
from .canvas import CURVE, GUIDE, POINTS, axes_for, choose_outcome, legend, literal
from .cloud import scatter
from .residuals import largest

#: The most lines that a legend names, and the most slopes that a panel shows.
_MOST_NAMED, _MOST_DRAWN = 10, 40


def draw(fit: Any, which: Any, response: Any, labels: int, ax: Any) -> Figure:
    """Draw the figure of `PathChoice.plot`."""
    has_components = isinstance(fit, HasComponents)
    has_path = len(fit.coef_path) > 1
    usual = ["cv"] * bool(fit._validation()) + ["path" if has_path else "coef"]
    offered = {*usual, "path", "coef"} | (
        {"variance", "scores", "loadings"} if has_components else set()
    )
    if which is None:
        which = usual + ["variance"] * has_components
    wanted = to_keys("which", which)
    if wanted and all(one in (1, 2, 3, "residuals", "qq", "scale") for one in wanted):
        return diagnostics.draw(fit, wanted, response, labels, ax)
    if not wanted or any(one not in offered for one in wanted):
        raise ValueError(
            f"which must be among {sorted(offered)} for this fit, or else among "
            f"['residuals', 'qq', 'scale'], not {which!r}"
        )
    outcome = choose_outcome(fit, response)
    figure, axes = axes_for(ax, len(wanted), (4.4, 3.8) if len(wanted) > 1 else (6, 4.5))
    for one, name in zip(axes, wanted, strict=True):
        title, panel = _PANELS[name]
        panel(one, fit, outcome)
        one.set_title(title, fontsize="medium")
    if ax is None:
        figure.suptitle(literal(f"{fit._title()} for {fit._response_names[outcome]}", 100))
    return figure


def _along_path(ax: Axes, fit: Any, values: Array, **style: Any) -> list[Any]:
    """Draw a value or several for each fit on the path, and mark the one that was chosen."""
    if not isinstance(fit, HasComponents):
        places, chosen = fit.alphas, fit.alpha
        if places.all():
            ax.set_xscale("log")
        elif places.any():
            ax.set_xscale("symlog", linthresh=places[places > 0].min())
        ax.set_xlabel("Alpha")
    else:
        places, chosen = np.arange(1, len(values) + 1), fit.n_components
        _count_components(ax)
    order = np.argsort(places)
    lines = ax.plot(places[order], values[order], **style)
    ax.axvline(chosen, color=GUIDE, lw=0.9, ls="--")
    if (simpler := getattr(fit, "alpha_1se", None)) is not None:
        ax.axvline(simpler, color=GUIDE, lw=0.9, ls=":")
    return lines


def _count_components(ax: Axes) -> None:
    ax.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
    ax.set_xlabel("Components")


def _predictors(fit: Any) -> tuple[int, tuple[str, ...]]:
    first = int(fit._solution.has_intercept)
    return first, fit.names[first:]


def _cv(ax: Axes, fit: Any, _: int) -> None:
    """Draw the cross-validated error along the path."""
    if hasattr(fit, "cv_rmse"):
        _along_path(ax, fit, fit.cv_rmse, color=POINTS, marker="o", ms=3)
        ax.set_ylabel("Root mean square error")
        return
    mean, se = fit.cv_deviance, fit.cv_se
    ax.fill_between(fit.alphas, mean - se, mean + se, color=POINTS, alpha=0.2, lw=0)
    _along_path(ax, fit, mean, color=POINTS, marker="o", ms=2)
    ax.set_ylabel("Mean deviance ± standard error")
    shown = np.unique(np.linspace(0, len(mean) - 1, 7).round().astype(int))
    counts = np.count_nonzero(fit.coef_path[shown, _predictors(fit)[0] :], axis=1)
    top = ax.secondary_xaxis("top")
    top.set_xticks(fit.alphas[shown], [f"{count:,}" for count in counts], fontsize="x-small")
    top.minorticks_off()
    top.set_xlabel("Slopes that are not 0", fontsize="x-small")


def _path(ax: Axes, fit: Any, outcome: int) -> None:
    """Draw the largest slopes along the path. Those in the chosen fit come first."""
    first, names = _predictors(fit)
    slopes = (fit.coef_path if fit._flat else fit.coef_path[:, outcome])[:, first:]
    is_out = np.atleast_2d(fit.coef)[outcome, first:] == 0
    shown = np.lexsort([-np.abs(slopes).max(axis=0), is_out])[:_MOST_DRAWN]
    lines = _along_path(ax, fit, slopes[:, shown], lw=1.2, marker="." * (len(slopes) < 3))
    for line in lines[_MOST_NAMED:]:
        line.set(color="0.8", zorder=1)
    named = [names[j] for j in shown[:_MOST_NAMED]]
    legend(ax, lines[:_MOST_NAMED], named, beside=True)
    ax.set_ylabel(_of_largest("Slope", len(names)))


def _of_largest(quantity: str, count: int) -> str:
    return quantity + f" (the largest {_MOST_DRAWN} of {count:,})" * (count > _MOST_DRAWN)


def _coef(ax: Axes, fit: Any, outcome: int) -> None:
    """Draw the largest slopes of the chosen fit."""
    first, names = _predictors(fit)
    slopes = np.atleast_2d(fit.coef)[outcome, first:]
    count = int(np.count_nonzero(slopes)) if len(slopes) > _MOST_NAMED else len(slopes)
    shown = np.sort(np.argsort(-np.abs(slopes), kind="stable")[: min(count, _MOST_DRAWN)])
    ax.plot(slopes[shown], np.arange(len(shown)), "o", color=POINTS, ms=4)
    ax.axvline(0, color=GUIDE, lw=0.9, ls=":")
    ax.set_yticks(np.arange(len(shown)), [literal(names[j]) for j in shown], fontsize="x-small")
    ax.invert_yaxis()
    ax.set_xlabel(_of_largest("Slope" + ", if not 0" * (count < len(names)), count))


def _variance(ax: Axes, fit: Any, _: int) -> None:
    """Draw the share of the predictors' variance that each component explains."""
    shares = fit.explained_variance_ratio
    places = np.arange(1, len(shares) + 1)
    ax.bar(places, shares, color=POINTS)
    ax.plot(places, shares.cumsum(), color=CURVE, marker="o", ms=3)
    ax.set(ylim=(0, 1.05), ylabel="Share, and its running total")
    _count_components(ax)


def _first_two(ax: Axes, values: Array, place: str) -> tuple[Array, Array]:
    """Return the first two components or, if there is one, that against its position."""
    if values.shape[1] == 1:
        ax.set(xlabel=place, ylabel="Component 1")
        return np.arange(len(values), dtype=np.float64), values[:, 0]
    ax.set(xlabel="Component 1", ylabel="Component 2")
    return values[:, 0], values[:, 1]


def _scores(ax: Axes, fit: Any, _: int) -> None:
    """Draw the rows' scores on the first two components."""
    scatter(ax, *_first_two(ax, fit.scores, "Row"))


def _loadings(ax: Axes, fit: Any, _: int) -> None:
    """Draw the loadings on the first two components, and name the largest."""
    x, y = _first_two(ax, fit.loadings, "Predictor")
    scatter(ax, x, y)
    names = _predictors(fit)[1]
    for j in largest(np.linalg.norm(fit.loadings[:, :2], axis=1), 2 * _MOST_NAMED):
        place: dict[str, Any] = {"xytext": (3, 3), "textcoords": "offset points"}
        ax.annotate(literal(names[j], 16), (x[j], y[j]), fontsize="x-small", **place)
    ax.margins(0.12)


_PANELS: dict[str, tuple[str, Callable[[Axes, Any, int], None]]] = {
    "cv": ("Cross-validation", _cv),
    "path": ("Coefficient path", _path),
    "coef": ("Coefficients", _coef),
    "variance": ("Variance of the predictors explained", _variance),
    "scores": ("Scores", _scores),
    "loadings": ("Loadings", _loadings),
}
