"""The options that `curve_fit` and `least_squares` share, as SciPy reads them."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..intake.curves.parameters import Bounds

UNBOUNDED = (-np.inf, np.inf)


def to_bounds(bounds: Any, p: int) -> Bounds | None:
    """Return SciPy's `bounds` as a list for each side, or None if they bound nothing."""
    sides = (bounds.lb, bounds.ub) if hasattr(bounds, "lb") else bounds
    arrays = [np.asarray(side, np.float64) for side in sides]
    if any(side.shape not in ((), (p,)) for side in arrays):
        raise ValueError("bounds must have a value for each parameter")
    lower, upper = (side.tolist() if side.ndim else [side.item()] * p for side in arrays)
    return None if max(lower) == -math.inf and min(upper) == math.inf else (lower, upper)


def is_within(start: Sequence[float], bounds: Bounds) -> bool:
    """Return whether the bounds leave each parameter some room, and the start is in it."""
    return all(low <= x <= high and low < high for x, low, high in zip(start, *bounds, strict=True))


def is_x_scale(scale: Any, p: int) -> bool:
    """Return whether SciPy takes this as the `x_scale` of p parameters."""
    if isinstance(scale, str):
        return scale == "jac"
    sizes = np.asarray(scale)
    numeric = sizes.dtype.kind in "iuf" and sizes.shape in ((), (p,))
    return numeric and bool(((sizes > 0) & (sizes < np.inf)).all())
