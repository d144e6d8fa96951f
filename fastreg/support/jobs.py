"""Many independent jobs on the pool's threads, with progress and Ctrl-C between them."""

import threading
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any, TypeVar

import numpy as np

from .pool import share, thread_count, threads
from .progress import Progress

S = TypeVar("S")
T = TypeVar("T")
#: The most rows in one of `map_runs`' runs, whose temporaries then stay in cache.
_RUN = 1 << 16
#: The same for one of NumPy's quickest loops. In shorter runs, threads wait for the GIL.
LONG_RUN = 1 << 18

#: Does the items from a first to an end. It may say how many of them count as finished.
Worker = Callable[[int, int], int | None]


def even_cuts(total: int, size: int) -> list[int]:
    """Return the cuts that make jobs of `size` items each."""
    return [*range(0, total, size), total]


def thread_runs(rows: int, least: int = 0) -> list[slice]:
    """Return a run of at least so many rows for each thread, for work that no split can change."""
    least = max(least, _RUN)
    count = min(rows // least, thread_count()) if rows >= 2 * least else 1
    return [slice(rows * i // count, rows * (i + 1) // count) for i in range(count)]


def run_jobs(
    cuts: Sequence[int], new_worker: Callable[[], Worker], bar: Progress | None, shared: bool = True
) -> None:
    """Do the items between each cut and the next. Such a job should take well under a second.

    Each thread makes its own worker. The caller makes the first before any other thread starts, so
    Ctrl-C can stop a compilation there. Between its jobs, it updates the bar and hears Ctrl-C.
    """
    if len(cuts) == 2:
        done = new_worker()(*cuts)
        if bar:
            bar.update(cuts[1] - cuts[0] if done is None else done)
        return
    waiting, finished = list(pairwise(cuts))[::-1], list[int]()
    caller, own = threading.get_ident(), new_worker()

    def report() -> None:
        while bar and finished:
            bar.update(finished.pop())

    def task() -> None:
        is_caller = threading.get_ident() == caller
        worker = own if is_caller else new_worker()
        while True:
            try:
                first, end = waiting.pop()
            except IndexError:
                return
            done = worker(first, end)
            finished.append(end - first if done is None else done)
            if is_caller:
                report()

    share(task, waiting.clear, min(len(waiting), thread_count()) if shared else 1, False)
    report()


def map_items(function: Callable[[S], T], items: Sequence[S], shared: bool = True) -> list[T]:
    """Return a function of each item, on the pool's threads if `shared`. It may use them too.

    They treat floating-point errors as the caller does.
    """
    if not shared or len(items) < 2:
        return [function(item) for item in items]
    results, count, errors = dict[int, T](), thread_count(), np.geterr()

    def work(first: int, _end: int) -> None:
        with threads(count), np.errstate(**errors):
            results[first] = function(items[first])

    with threads(count):
        run_jobs(range(len(items) + 1), lambda: work, None)
    return [results[i] for i in range(len(items))]


def map_runs(rows: int, function: Callable[[slice], T], most: int = _RUN) -> list[T]:
    """Return a function of each run of rows, in order, so that NumPy's loops use every thread."""
    if rows <= most:
        return [function(slice(0, rows))]
    size = 1 + rows // (2 + 2 * (rows // (2 * most)))
    return map_items(function, [slice(*ends) for ends in pairwise(even_cuts(rows, size))])


def call_on_runs(rows: int, kernel: Any, *arguments: Any) -> None:
    """Call a kernel with these arguments and then the start and stop of each run of rows."""
    if rows <= _RUN:
        kernel(*arguments, 0, rows)
    else:
        kernel.load()  # here, where Ctrl-C can stop a compilation
        map_runs(rows, lambda run: kernel(*arguments, run.start, run.stop))
