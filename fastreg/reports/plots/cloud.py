"""Scatter plots of any number of points."""

from typing import Any

import numpy as np
from matplotlib.artist import Artist, allow_rasterization
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb
from matplotlib.lines import Line2D

from ...data.columns import Array
from .canvas import POINTS

#: Up to this many points are all drawn.
FEW = 3000
#: In points. A cell's diagonal is shorter than a marker's diameter, so markers in a cell overlap.
_CELL, _MARKER = 1.8, 3.2
#: From this many points in a cell, the colour is darker by one more step.
_CROWDS = (3, 10, 30, 100, 300, 1000)
_BLOCK = 1 << 15


def scatter(ax: Axes, x: Array, y: Array, colour: str = POINTS) -> None:
    """Draw the points that have two finite coordinates."""
    finite = np.isfinite(x) & np.isfinite(y)
    if not finite.all():
        x, y = x[finite], y[finite]
    if len(x) <= FEW:
        size, alpha = (22, 0.75) if len(x) <= 300 else (11, 0.5)
        ax.scatter(x, y, s=size, color=colour, alpha=alpha, linewidths=0)
    else:
        ax.add_artist(Cloud(x, y, colour))
        ax.update_datalim([(x.min(), y.min()), (x.max(), y.max()), (_least(x), _least(y))])
        ax.autoscale_view()


def _least(values: Array) -> float:
    """Return the smallest positive value, at which a logarithmic axis would start."""
    return values.min(where=values > 0, initial=values.max())


class Cloud(Artist):
    """An artist that draws one point from each small cell of the screen, darker if crowded.

    The choice is made at each drawing, so a lone point is always there, whatever the size, the
    limits or the scales have become.
    """

    zorder = 1

    def __init__(self, x: Array, y: Array, colour: str) -> None:
        super().__init__()
        self.x, self.y, self.colour = x, y, colour
        self._last: tuple[Any, tuple[Array, Array]] | None = None
        self.set_rasterized(True)
        self.set_in_layout(False)

    def thin(self) -> tuple[Array, Array]:
        """Return the position of one point from each occupied cell, and the cell's count."""
        ax: Any = self.axes
        box, cell = ax.bbox, _CELL * ax.figure.dpi / 72
        across, up = int(box.width / cell) + 1, int(box.height / cell) + 1
        view = across, up, ax.viewLim.bounds, ax.get_xscale(), ax.get_yscale()
        if self._last and self._last[0] == view:
            return self._last[1]
        to_axes, outside = ax.transScale + ax.transLimits, (across + 1) * (up + 1)
        cells = np.empty(len(self.x), np.intp)
        for start in range(0, len(cells), _BLOCK):  # in pieces, for the cache
            rows = slice(start, start + _BLOCK)
            u, v = to_axes.transform(np.column_stack([self.x[rows], self.y[rows]])).T
            inside = (abs(u - 0.5) <= 0.5 + 1e-9) & (abs(v - 0.5) <= 0.5 + 1e-9)
            with np.errstate(invalid="ignore"):
                place = np.trunc(u * across) * (up + 1) + np.trunc(v * up)
            cells[rows] = np.where(inside, place, outside)
        counts = np.bincount(cells, minlength=outside)[:outside]
        chosen = np.empty(outside + 1, np.intp)
        chosen[cells] = np.arange(len(cells))
        occupied = np.flatnonzero(counts)
        self._last = view, (chosen[occupied], counts[occupied])
        return self._last[1]

    @allow_rasterization
    def draw(self, renderer: Any) -> None:
        """Draw the points that `thin` keeps, in a shade for each degree of crowding."""
        if not self.get_visible():
            return
        rows, counts = self.thin()
        steps, colour = np.digitize(counts, _CROWDS), np.array(to_rgb(self.colour))
        for step in np.unique(steps):
            at, shade = rows[steps == step], colour * (1 - 0.12 * step)
            tint = tuple(shade + (1 - shade) * max(0.0, 0.24 - 0.12 * step))
            size = _MARKER + 0.5 * min(step, 3)  # or gaps would show in a solid mass
            dots = Line2D(self.x[at], self.y[at], ls="", marker="o", ms=size, mew=0, color=tint)
            dots.set(figure=self.figure, transform=self.get_transform(), clip_box=self.clipbox)
            dots.draw(renderer)
        self.stale = False
