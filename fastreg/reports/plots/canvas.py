"""What all plots share: axes, colours, and text that stays as the user wrote it."""

import math
from collections.abc import Sequence
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ...inference.hypotheses import positions_of
from ...support.checks import check_length, to_whole
from ...support.words import first_few, label
from ..protocols import ReportedWithRows

POINTS, CURVE, GUIDE = "C0", "C3", "0.55"


def literal(value: Any, width: int = 40) -> str:
    """Return text that matplotlib will not read as mathematics, cut in the middle to `width`."""
    words = label(str(value))
    if len(words) > width:
        words = f"{words[: width // 2]}…{words[-((width - 1) // 2) :]}"
    return words.replace("$", r"\$") if mpl.rcParams["text.parse_math"] else words


def axes_for(ax: Any, count: int, size: tuple[float, float]) -> tuple[Figure, list[Axes]]:
    """Return the caller's axes, or a new figure with `count` panels of this size in inches."""
    if ax is None:
        import matplotlib.pyplot as plt

        columns = 2 if count == 4 else min(count, 3)
        rows = math.ceil(count / columns)
        figure = plt.figure(figsize=(size[0] * columns, size[1] * rows), layout="constrained")
        return figure, [figure.add_subplot(rows, columns, i + 1) for i in range(count)]
    check_length("ax", ax)
    axes = list(np.ravel(np.array(ax, object)))
    if not all(isinstance(one, Axes) for one in axes):
        raise TypeError(f"ax must be a matplotlib Axes or several, not {type(ax).__name__}")
    if len(axes) != count:
        advice = "; choose panels with which=" if count > len(axes) else ""
        raise ValueError(f"ax has {len(axes)} Axes, but this plot needs {count}{advice}")
    return axes[0].figure.figure, axes


def legend(
    ax: Axes,
    handles: Sequence[Any],
    names: Sequence[Any],
    *,
    beside: bool = False,
    inside: bool = False,
) -> None:
    """Draw a legend outside the axes, where it covers no data. Set the title first.

    It is a row under the title or, for names that may be many or long, a column `beside` the axes.
    Where there is no room for that, it goes in the emptiest place `inside` them.
    """
    place: dict[str, Any] = {"loc": "upper left", "bbox_to_anchor": (1, 1)}
    if inside:
        place = {"loc": "best"}
    elif not beside:
        place = {"loc": "lower center", "bbox_to_anchor": (0.5, 1), "borderaxespad": 0}
        place |= {"ncols": len(names), "columnspacing": 1}
        ax.set_title(ax.get_title(), fontsize="medium", pad=2 * float(ax.title.get_fontsize()))
    # Some versions of matplotlib leave out a label that starts with an underscore.
    made = ax.legend(handles, ["?"] * len(names), fontsize="small", frameon=False, **place)
    for entry, name in zip(made.get_texts(), names, strict=True):
        entry.set_text(literal(name))


def choose(argument: str, value: Any, names: Sequence[str]) -> int:
    """Return the position of a name, or a position itself. None stands for the first."""
    if value is None:
        return 0
    if found := positions_of(value, names):
        return found[0]
    if isinstance(value, int | np.integer) and 0 <= to_whole(argument, value) < len(names):
        return int(value)
    listed = first_few(names, repr)
    raise ValueError(f"{argument} must be one of {listed}, or its position, not {value!r}")


def choose_outcome(fit: ReportedWithRows, response: Any) -> int:
    """Return a column's position in `fitted`. A class's label comes before an equal position."""
    if fit._classes is not None and response in fit._classes.tolist():
        return fit._classes.tolist().index(response)
    return choose("response", response, fit._outcomes)
