"""Labels for single points, which keep out of each other's way."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PathCollection

from ...data.columns import Array
from .canvas import CURVE, GUIDE, literal
from .cloud import Cloud

#: In points.
_SIZE, _GAP = 8.0, 5.0


def tag(ax: Axes, x: Array, y: Array, names: Sequence[Any]) -> None:
    """Ring each point and name it at the clearest place nearby. The limits must be final."""
    ax.get_xlim()  # applies any autoscaling that is pending
    unit, box = 72 / ax.figure.dpi, ax.bbox
    width, height = box.width * unit, box.height * unit
    to_axes = ax.transScale + ax.transLimits
    places = [to_axes.transform(point) * (width, height) for point in zip(x, y, strict=True)]
    drawn = [dots.get_offsets() for dots in ax.collections if isinstance(dots, PathCollection)]
    for cloud in ax.artists:
        if isinstance(cloud, Cloud):
            rows, _ = cloud.thin()
            drawn.append(np.column_stack([cloud.x[rows], cloud.y[rows]]))
    us, vs = (to_axes.transform(np.vstack([np.empty((0, 2)), *drawn])) * (width, height)).T
    taken = [(u - 3, u + 3, v) for u, v in places]
    ax.plot(x, y, "o", ms=5.5, mfc="none", mec=CURVE, mew=0.9, scalex=False, scaley=False)
    for point, (u, v), name in zip(zip(x, y, strict=True), places, names, strict=True):
        words = literal(name, 24)
        length = 0.62 * _SIZE * len(words)
        options = []
        for rise in 0, 1, -1, 2, -2, 3, -3, 4, -4:
            for side in (1, -1) if u < width / 2 else (-1, 1):
                left, level = u + _GAP if side > 0 else u - _GAP - length, v + rise * (_SIZE + 2)
                inside = 0 <= left <= width - length and _SIZE / 2 <= level <= height - _SIZE / 2
                clashes = sum(
                    a - length <= left <= b and abs(level - c) <= _SIZE for a, b, c in taken
                )
                under = (left <= us) & (us <= left + length) & (abs(vs - level) < 0.7 * _SIZE)
                cost = 20 * (not inside) + 10 * clashes + 1.5 * min(under.sum(), 2) + abs(rise)
                options.append((cost, side, level - v, left))
        _, side, lift, left = min(options, key=lambda option: option[0])
        taken.append((left, left + length, v + lift))
        leader = {"arrowstyle": "-", "color": GUIDE, "lw": 0.6, "shrinkA": 0, "shrinkB": 3}
        ax.annotate(
            words,
            point,
            (side * _GAP, lift),
            textcoords="offset points",
            ha="left" if side > 0 else "right",
            va="center",
            fontsize=_SIZE,
            arrowprops=leader | {"relpos": (side < 0, 0.5)} if lift else None,
            in_layout=False,
        )
