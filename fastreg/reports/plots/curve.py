"""The data with the fitted line or curve."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure

from ...data.columns import Array
from ...inference import observed
from ...inference.prediction import check_interval
from ...rows.repeated import precisions
from ...support.checks import to_number
from ...support.words import and_more
from .. import summary as text
from ..protocols import ReportedWithRows
from .canvas import CURVE, axes_for, choose_outcome, legend, literal
from .cloud import scatter
from .profiles import Profile, profile, typical, typical_offset

#: A band is shown up to this many times the data's range beyond the data.
_MOST_ROOM = 3
#: The groups of `by` can be no more than the colours of matplotlib's cycle.
_MOST_GROUPS = 10


def draw(
    fit: ReportedWithRows,
    x: Any,
    by: Any,
    at: Mapping[str, Any],
    offset: float | None,
    interval: str | None,
    level: float,
    response: Any,
    ax: Any,
) -> Figure:
    """Draw the figure of `RowReports.plot_fit`."""
    check_interval(interval, "response", normal=True)  # `predict` says whether the model has it.
    rows, outcome = fit._unchanged_rows(), choose_outcome(fit, response)
    in_fit = np.flatnonzero(fit._in_fit())
    along = profile(rows, in_fit, x, at)
    options: dict[str, Any] = {"interval": interval, "level": level}
    if by is not None and (fit._classes is not None or fit._quantiles is not None):
        raise ValueError("by cannot be used where each class or quantile has its own curve")
    if by is not None and (not isinstance(by, str) or by not in along.held or by in at):
        raise ValueError(f"by must name a predictor that is neither x nor in at, not {by!r}")
    held = [(name, value) for name, value in along.held.items() if name != by]
    if offset is None:
        offset = typical_offset(rows, in_fit)
    else:
        offset = to_number("offset", offset, "finite", lambda _: True)
    if offset is not None:
        options["offset"] = np.full(len(along.grid), offset)
        held.append(("offset", offset))
    if interval == "prediction" and rows.weights:
        weight = typical(precisions(rows), in_fit)
        options["weights"] = np.full(len(along.grid), weight)
        held.append(("weight", weight))

    def predict(line: Profile) -> Array:
        """Return the fit and any limits, by point of the grid and by outcome."""
        found = fit.predict(line.new, **options)
        parts = [found.fit, found.lower, found.upper] if interval else [found]
        return np.array(parts).reshape(len(parts), len(line.grid), -1)

    groups = {} if by is None else _groups(profile(rows, in_fit, by, {}))
    lines = [profile(rows, in_fit, x, {**at, str(by): value}) for value in groups] or [along]
    curves = np.concatenate([predict(line) for line in lines], axis=-1)

    figure, (axes,) = axes_for(ax, 1, (6.8, 4.8))
    axes.set_title(literal(fit._title(), 70), fontsize="medium")
    across, y = along.observed, observed.responses_of(rows)
    if along.levels:
        across = across + np.random.default_rng(0).uniform(-0.2, 0.2, len(across))
        crowded = sum(len(str(level)) + 2 for level in along.levels) > 60
        axes.set_xticks(along.grid, [literal(level, 20) for level in along.levels])
        axes.tick_params("x", labelrotation=90 * crowded)
    band = f"{100 * level:g}% {interval} interval" if interval else None
    if fit._classes is not None:
        chosen = range(len(fit._classes)) if response is None else [outcome]
        handles = []
        for place, j in enumerate(chosen):  # Each class's rows are a strip above the curves.
            members = across[y[in_fit, 0] == j]
            scatter(axes, members, np.full(len(members), 1.05 + 0.03 * place), f"C{j}")
            aside = 0.5 * ((place + 0.5) / len(chosen) - 0.5)
            handles.append(_curve(axes, along, curves[..., j], f"C{j}", aside)[0])
        names = [fit._outcomes[j] for j in chosen]
        legend(axes, handles, names, beside=True)
        axes.set_yticks(np.linspace(0, 1, 6))
        axes.set_ylabel(f"Probability, with {band}" if band else "Probability")
    elif fit._quantiles is not None:
        scatter(axes, across, y[in_fit, 0])
        chosen = range(len(fit._quantiles)) if response is None else [outcome]
        shown = _within_view(axes, curves[..., list(chosen)], y[in_fit, 0])
        handles = [_curve(axes, along, shown[..., i], f"C{j}")[0] for i, j in enumerate(chosen)]
        legend(axes, handles, [f"q = {fit._quantiles[j]:g}" for j in chosen], beside=True)
        axes.set_ylabel(literal(fit._observed_names[0]) + (f", with {band}" if band else ""))
    elif groups:
        points, handles = y[in_fit, outcome], []
        shown = _within_view(axes, curves[..., outcome :: len(fit._outcomes)], points)
        for j, is_member in enumerate(groups.values()):
            seen, aside = along.observed[is_member], 0.6 * ((j + 0.5) / len(groups) - 0.5)
            jitter = (across[is_member] - seen) / len(groups)
            places = seen + aside + jitter if along.levels else seen
            scatter(axes, places, points[is_member], f"C{j}")
            is_within = (along.grid >= seen.min()) & (along.grid <= seen.max())
            own = np.where(is_within, shown[..., j], np.nan)
            handles.append(_curve(axes, along, own, f"C{j}", aside)[0])
        legend(axes, handles, [f"{by} = {_words(value)}" for value in groups], beside=True)
        axes.set_ylabel(literal(fit._outcomes[outcome]) + (f", with {band}" if band else ""))
    else:
        points = y[in_fit, outcome]
        scatter(axes, across, points)
        shown = _within_view(axes, curves[..., outcome], points)
        handles = _curve(axes, along, shown, CURVE)
        legend(axes, handles, ["Fit", band][: len(handles)])
        axes.set_ylabel(literal(fit._outcomes[outcome]))
    if along.time_unit == "date":
        axes.xaxis.set_major_locator(ticks := AutoDateLocator())
        axes.xaxis.set_major_formatter(ConciseDateFormatter(ticks))
    unit = " (days)" if along.time_unit == "days" else ""
    axes.set_xlabel(literal(along.name) + unit + _conditions(held))
    return figure


def _groups(by: Profile) -> dict[Any, Array]:
    """Return each value of a predictor, with a mask of the rows in the fit that have it."""
    places = np.unique(by.observed[~np.isnan(by.observed)])
    if len(places) > _MOST_GROUPS or by.time_unit:
        raise ValueError(
            f"by must be a factor or a number with at most {_MOST_GROUPS} values, which "
            f"{by.name!r} is not; plot_effect takes any"
        )
    values = [by.levels[int(place)] for place in places] if by.levels else places.tolist()
    return {value: by.observed == place for value, place in zip(values, places, strict=True)}


def _within_view(ax: Axes, curves: Array, y: Array) -> Array:
    """Return the fit and its limits, cut at the edge of the view if they would dwarf the data.

    An infinite limit then runs to that edge, where matplotlib would leave its band out.
    """
    seen = np.append(y, curves[0][np.isfinite(curves[0])])
    room = _MOST_ROOM * (np.ptp(seen) or np.abs(seen).max() or 1.0)
    shown = curves.clip(seen.min() - room, seen.max() + room)
    for side, cut in ("bottom", shown > curves), ("top", shown < curves):
        if cut.any():
            ax.update_datalim([(0, np.nanmin(shown)), (0, np.nanmax(shown))], updatex=False)
            ax.autoscale_view()
            ax.set_ylim(**{side: shown[cut][0]})
    return shown


def _curve(ax: Axes, along: Profile, curves: Array, colour: str, aside: float = 0) -> list[Any]:
    """Draw the fit and any band. A factor has a mark and a bar, a little `aside` each level."""
    x, (centre, *limits) = along.grid, curves
    if along.levels:
        x = x + aside
        marks = ax.plot(x, centre, "D", color=colour, mec="0.15", ms=5, zorder=3)
        bars = [ax.vlines(x, limits[0], limits[1], color=colour, lw=2, zorder=3)] if limits else []
        return [*marks, *bars]
    line = ax.plot(x, centre, color=colour, lw=1.8, zorder=3)
    style: dict[str, Any] = {"color": colour, "alpha": 0.2, "lw": 0, "zorder": 2}
    return [*line, *([ax.fill_between(x, limits[0], limits[1], **style)] if limits else [])]


def _conditions(held: list[tuple[str, Any]]) -> str:
    """Return a line for the axis's label, which gives the other predictors' values."""
    shown = [f"{literal(name, 16)} = {literal(_words(value), 16)}" for name, value in held[:3]]
    return f"\n(fit at {and_more(shown, len(held))})" if held else ""


def _words(value: Any) -> str:
    """Return a predictor's value as text, rounded if it is a float."""
    return text.number(value) if isinstance(value, float) else str(value)
