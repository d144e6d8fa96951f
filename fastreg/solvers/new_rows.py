"""Compiled work on a solver's predictions, which needs no temporary arrays."""

from functools import partial

import numpy as np

from fastreg_kernels.engine import vectors
from fastreg_kernels.linear.limits import fill_limits

from ..data.columns import Array
from ..support.jobs import map_items, map_runs, thread_runs

#: With fewer values for each, threads take longer to wake than they save.
_SHARED = 1 << 18


def all_finite(values: Array) -> bool:
    """Return whether a float64 array has neither NaN nor an infinity."""
    flat = values.ravel("K")
    if len(flat) < 2 * _SHARED:
        return bool(vectors.all_finite(len(flat), flat))
    runs = [flat[run] for run in thread_runs(len(flat), _SHARED)]
    return all(map_items(lambda run: vectors.all_finite(len(run), run), runs))


def errors_and_limits(
    mean: Array, squares: Array, variances: Array, scales: Array, multiple: float, sigmas: Array
) -> list[Array]:
    """Return the `se`, `lower` and `upper` of `fill_limits`, with a row for each response.

    Each array has an entry for each response, or one for all. `squares` may be overwritten.
    """
    se = squares if squares.shape == mean.shape else np.empty(mean.shape)
    parts = [se, np.empty(mean.shape), np.empty(mean.shape)]
    for k in range(len(mean)):
        own = [
            array[k % len(array)] for array in (variances, scales, sigmas, mean, squares, *parts)
        ]
        map_runs(mean.shape[1], partial(_fill_run, multiple, own[:3], own[3:]))
    return parts


def _fill_run(multiple: float, numbers: list[float], rows: list[Array], run: slice) -> None:
    fill_limits(run.stop - run.start, multiple, *numbers, *[row[run] for row in rows])
