"""The six panels of R's `plot.lm`."""

from collections.abc import Callable
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, ScalarFormatter
from scipy.special import ndtri

from ...data.columns import Array
from ...support.checks import to_keys, to_whole
from ...support.frozen import quiet
from ...support.words import and_more
from .. import summary as text
from ..protocols import HasInfluence, ReportedWithRows
from .canvas import CURVE, GUIDE, POINTS, axes_for, choose_outcome, legend, literal
from .cloud import scatter
from .residuals import PanelValues, largest
from .smooth import trend
from .tags import tag

Panel = Callable[[Axes, PanelValues, int], None]

_DOTTED: dict[str, Any] = {"color": GUIDE, "lw": 0.9, "ls": ":"}
_DASHED: dict[str, Any] = {"color": GUIDE, "lw": 0.9, "ls": "--"}
#: Up to this many rows, Cook's distances are stems. Beyond, they would merge into a block.
_STEMS = 300
_MOST_CLASSES = 12


def draw(fit: ReportedWithRows, which: Any, response: Any, labels: int, ax: Any) -> Figure:
    """Draw the figure of `RowReports.plot`."""
    if not isinstance(labels, int | np.integer) or to_whole("labels", labels) < 0:
        raise ValueError(f"labels must be a number of rows, 0 or more, not {labels!r}")
    panels, outcomes = _choose(fit, which), [choose_outcome(fit, response)]
    fit._unchanged_rows()
    if fit._classes is not None and response is None:
        if len(fit._classes) > _MOST_CLASSES:
            raise ValueError(f"the fit has {len(fit._classes)} classes; choose one with response=")
        outcomes = list(range(len(fit._classes)))
    values = [PanelValues(fit, outcome) for outcome in outcomes]
    jobs = [(panel, residuals) for residuals in values for panel in panels]
    figure, axes = axes_for(ax, len(jobs), (4.2, 3.6) if len(jobs) > 1 else (6, 4.5))
    for one, (panel, residuals) in zip(axes, jobs, strict=True):
        one.margins(0.06, 0.08)
        if one.get_xscale() == one.get_yscale() == "linear":
            one.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
            one.yaxis.set_major_formatter(short := ScalarFormatter())
            short.set_powerlimits((-3, 6))
        panel(one, residuals, labels)
    if ax is None:
        name = fit._response_names[0 if fit._flat else outcomes[0]]
        figure.suptitle(literal(f"{fit._title()} for {text.label(name)}", 100))
    return figure


def _choose(fit: ReportedWithRows, which: Any) -> list[Panel]:
    """Return the panels that `which` picks from those that the model has."""
    names = list(_PANELS)
    offered = names[: 6 if isinstance(fit, HasInfluence) else 1 if fit._classes is not None else 3]
    if which is None:
        which = offered
    wanted = to_keys("which", which)
    numbered = dict(enumerate(names, 1))
    wanted = [numbered.get(one, one) for one in wanted]
    if not wanted or any(one not in offered for one in wanted):
        listed = ", ".join(f"{name!r} ({i})" for i, name in enumerate(offered, 1))
        raise ValueError(f"which must be among {listed} for this model, not {which!r}")
    return [_PANELS[one] for one in wanted]


def _name(ax: Axes, title: str, x: str, y: str) -> None:
    ax.set_title(title, fontsize="medium")
    ax.set(xlabel=x, ylabel=y)


def _points(ax: Axes, r: PanelValues, x: Array, y: Array, smooth: bool = True) -> None:
    """Draw the points with their trend, or say that there are none."""
    scatter(ax, x, y)
    if smooth:
        # Residuals of counts and classes are skewed, and only their mean should be zero.
        robust = not (r.generalised or r.classified)
        ax.plot(*trend(x, y, robust), color=CURVE, lw=1.4)
    if not np.isfinite(y).any():
        ax.text(0.5, 0.6, "Undefined for this fit", ha="center", transform=ax.transAxes)


def _tag(ax: Axes, r: PanelValues, x: Array, y: Array, points: Array) -> None:
    tag(ax, x[points], y[points], [r.name(point) for point in points])


def _fitted_label(r: PanelValues) -> str:
    if r.classified:
        return f"Fitted probability of {literal(r.fit._outcomes[r.outcome], 24)}"
    return "Linear predictor" if r.generalised else "Fitted value"


def _residuals(ax: Axes, r: PanelValues, labels: int) -> None:
    """Draw the residuals against the fitted values."""
    _points(ax, r, r.fitted, r.resid)
    ax.axhline(0, **_DOTTED)
    kind = "Pearson residual" if r.generalised else "Residual"
    _name(ax, "Residuals vs fitted", _fitted_label(r), kind)
    _tag(ax, r, r.fitted, r.resid, largest(r.resid, labels))


def _qq(ax: Axes, r: PanelValues, labels: int) -> None:
    """Draw a normal Q-Q plot or, for a generalised linear model, a half-normal one as R does."""

    def quantiles(shares: Array) -> Array:
        return ndtri((1 + shares) / 2 if r.generalised else shares)

    values = abs(r.standardised) if r.generalised else r.standardised
    ordered = np.sort(values[np.isfinite(values)])
    n, shift = len(ordered), 3 / 8 if len(ordered) <= 10 else 1 / 2
    expected = quantiles((np.arange(1, n + 1) - shift) / (n + 1 - 2 * shift))
    _points(ax, r, expected, ordered, smooth=False)
    if n > 1:
        quartiles = np.array([0.25, 0.75])
        ax.axline(
            *zip(quantiles(quartiles), np.quantile(ordered, quartiles), strict=True), **_DASHED
        )
    if r.generalised:
        _name(ax, "Half-normal Q-Q", "Theoretical quantile", "|Std. deviance residual|")
    else:
        _name(ax, "Normal Q-Q", "Theoretical quantile", "Standardised residual")
    points = largest(values, labels)
    ranks = np.searchsorted(ordered, values[points])
    tag(ax, expected[ranks], ordered[ranks], [r.name(point) for point in points])


def _scale(ax: Axes, r: PanelValues, labels: int) -> None:
    """Draw the root of each standardised residual's size against the fitted value."""
    roots = np.sqrt(abs(r.standardised))
    _points(ax, r, r.fitted, roots)
    ax.set_ylim(bottom=0)
    kind = "Std. deviance residual" if r.generalised else "Standardised residual"
    _name(ax, "Scale-location", _fitted_label(r), f"√|{kind}|")
    _tag(ax, r, r.fitted, roots, largest(roots, labels))


def _cooks(ax: Axes, r: PanelValues, labels: int) -> None:
    """Draw each row's Cook's distance."""
    rows, points = r.numbers.astype(np.float64), largest(r.cooks, labels)
    if len(rows) <= _STEMS:
        ax.vlines(rows, 0, np.nan_to_num(r.cooks, posinf=0), color=POINTS, lw=0.9)
    _points(ax, r, rows, r.cooks, smooth=False)
    ax.set_ylim(bottom=0)
    ax.xaxis.set_major_locator(MaxNLocator(5, integer=True, steps=[1, 2, 5, 10]))
    _name(ax, "Cook's distance", "Row", "Cook's distance")
    _tag(ax, r, rows, r.cooks, points)


def _leverage(ax: Axes, r: PanelValues, labels: int) -> None:
    """Draw the standardised residuals against leverage, with contours of Cook's distance."""
    _points(ax, r, r.leverage, r.pearson)
    ax.axhline(0, **_DOTTED)
    _from_zero(ax, r.leverage[r.leverage < 1])
    ax.set_ylim(ax.get_ylim())
    kind = "Std. Pearson residual" if r.generalised else "Standardised residual"
    _name(ax, "Residuals vs leverage", f"Leverage{_undrawn(r)}", kind)
    if _has_contours(r):
        h = np.linspace(0, min(ax.get_xlim()[1], 1), 200)[1:]
        lines = {}
        for distance, style in (0.5, "--"), (1, "-."):
            limit = np.sqrt(distance * r.fit.rank * (1 - h) / h)
            if limit[-1] < max(map(abs, ax.get_ylim())):
                drawn = ax.plot(h, limit, h, -limit, color=GUIDE, lw=0.9, ls=style)
                lines[f"Cook's distance {distance}"] = drawn[0]
        if lines:
            legend(ax, list(lines.values()), list(lines))
    _tag(ax, r, r.leverage, r.pearson, largest(r.cooks, labels))


def _cooks_leverage(ax: Axes, r: PanelValues, labels: int) -> None:
    """Draw Cook's distance against h / (1 − h), where equal standardised residuals form a ray."""
    with quiet():
        odds = r.leverage / (1 - r.leverage)
    _points(ax, r, odds, r.cooks)
    _from_zero(ax, odds[r.leverage < 1])
    ax.set_ylim(bottom=0)
    right, top = ax.get_xlim()[1], ax.get_ylim()[1]
    if _has_contours(r) and len(most := largest(r.pearson, 1)):
        ends: list[float] = []
        for size in MaxNLocator(5, steps=[1, 2, 5, 10]).tick_values(0, abs(r.pearson[most[0]]))[1:]:
            slope = size * size / r.fit.rank
            x = min(right, top / slope)
            ax.plot([0, x], [0, slope * x], **_DOTTED)
            along = slope * x / top + 1 - x / right  # the edge, from the lower right corner
            if all(abs(along - end) > 0.07 for end in [0, *ends]):
                ends.append(along)
                style: dict[str, Any] = {"color": GUIDE, "size": 7, "ha": "right", "va": "top"}
                ax.text(0.99 * x, 0.99 * slope * x, f"{size:g}", in_layout=False, **style)
    across = f"Leverage / (1 − leverage){_undrawn(r)}"
    _name(ax, "Cook's distance vs leverage", across, "Cook's distance")
    _tag(ax, r, odds, r.cooks, largest(r.cooks, labels))


def _from_zero(ax: Axes, values: Array) -> None:
    ax.set_xlim(0, 1.08 * values.max(initial=0) or 1)


def _has_contours(r: PanelValues) -> bool:
    """Return whether Cook's distance has contours. A robust fit's depends on the weight too."""
    return r.fit.rank > 0 and r.fit._robust_weights is None


def _undrawn(r: PanelValues) -> str:
    """Return a note that names the rows of leverage 1, which have no place on the axes."""
    points = np.flatnonzero(r.leverage >= 1)
    names = and_more([literal(r.name(point), 12) for point in points[:3]], len(points))
    return f"\n(rows of leverage 1, not drawn: {names})" if len(points) else ""


_PANELS: dict[str, Panel] = {
    "residuals": _residuals,
    "qq": _qq,
    "scale": _scale,
    "cooks": _cooks,
    "leverage": _leverage,
    "cooks_leverage": _cooks_leverage,
}
