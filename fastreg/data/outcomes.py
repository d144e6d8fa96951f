"""A binomial response that is given as labels. As in R, the second of two levels is success."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..support.words import first_few
from .columns import Columns
from .labels import to_classes


def check_two_levels(place: str, levels: Sequence[Any]) -> None:
    """Raise ValueError unless a binomial response has exactly two levels."""
    if len(levels) != 2:
        listed = first_few(levels, repr, 6)
        advice = "; merge some, or use multinomial" if len(levels) > 2 else ""
        raise ValueError(
            f"{place} must have two levels to be binomial, but has {len(levels):,} ({listed})"
            + advice
        )


def holds_labels(y: Any) -> bool:
    """Return whether a response of any shape is text or categorical."""
    if isinstance(y, Columns) or (isinstance(y, np.ndarray) and y.dtype.kind in "biuf"):
        return False
    from .variables import Variable

    try:
        return Variable("y", y).kind == "text"
    except (TypeError, ValueError):  # Reading it as numbers will say what is wrong.
        return False


def successes(y: Any) -> Columns:
    """Return a vector of labels as 0 for its first level and 1 for its second."""
    classes, places = to_classes("y", y)
    check_two_levels("y", classes.tolist())
    places.blocks = ((places.array.astype(np.float64), 1),)
    places.spec = list(classes)
    return places


def to_successes(y: Any) -> Any:
    """Return a stack of labels as an array of 0 and 1, and any other response as it is."""
    if not holds_labels(y):
        return y
    shape = np.shape(y)
    flat = y if len(shape) < 2 else np.ma.ravel(y) if np.ma.isMA(y) else np.array(y, object).ravel()
    return successes(flat).array.reshape(shape)
