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

    `squares` has such rows too, or one for all. It may be overwritten.
    """
    shape = mean.shape
    parts = [
        squares if squares.shape == shape else np.empty(shape),
        np.empty(shape),
        np.empty(shape),
    ]
    for k in range(len(mean)):
        numbers = variances.item(k), scales.item(k % len(scales)), multiple, sigmas.item(k)
        rows = [part[k % len(part)] for part in (mean, squares, *parts)]
        map_runs(shape[1], partial(_fill_run, numbers, rows))
    return parts


def _fill_run(numbers: tuple[float, ...], rows: list[Array], run: slice) -> None:
    fill_limits(run.stop - run.start, *numbers, *[row[run] for row in rows])
