"""A check of a solver's output for each row, which allocates nothing."""

from fastreg_kernels.engine import vectors

from ..data.columns import Array


def all_finite(values: Array) -> bool:
    """Return whether a float64 array has neither NaN nor an infinity."""
    return bool(vectors.all_finite(values.size, values.ravel("K")))
