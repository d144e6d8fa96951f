"""How work on the effects is shared among threads, and how its iterations are shown."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from ...support.jobs import run_jobs
from ...support.progress import Progress

#: The fewest rows that repay a task, and the most tasks.
_LEAST_ROWS, _MOST_TASKS = 1 << 15, 16
_bar: ContextVar[Progress | None] = ContextVar("fastreg_iterations", default=None)


def count_tasks(rows: int, levels: int = 0) -> int:
    """Return the tasks for a pass in which each has its own sums for so many levels.

    It depends on the sizes alone, so that the number of threads cannot change a result.
    """
    affordable = max(2, rows // (32 * levels + 1))
    return 1 << max(min(affordable, rows // _LEAST_ROWS, _MOST_TASKS), 1).bit_length() - 1


def row_cuts(rows: int, levels: int = 0) -> list[int]:
    """Return where each of those tasks starts, and where the last ends."""
    tasks = count_tasks(rows, levels)
    return [rows * task // tasks for task in range(tasks + 1)]


def each(count: int, work: Callable[[int], Any], rows: int = _LEAST_ROWS) -> list[Any]:
    """Return `work` of each number under `count`, on threads unless it is on few `rows`."""
    if rows < _LEAST_ROWS or count < 2:
        return [work(task) for task in range(count)]
    results = [None] * count

    def worker(task: int, _end: int) -> None:
        results[task] = work(task)

    run_jobs(range(count + 1), lambda: worker, None)
    return results


def in_runs(rows: int, work: Callable[[int, int], Any]) -> list[Any]:
    """Return `work` of the start and the stop of each of some runs that cover the rows."""
    cuts = row_cuts(rows)
    return each(len(cuts) - 1, lambda task: work(cuts[task], cuts[task + 1]))


@contextmanager
def showing_iterations(progress: bool | None) -> Iterator[None]:
    """Let `tick` move a progress bar inside the block."""
    with Progress(progress, None, "iteration") as bar:
        token = _bar.set(bar)
        try:
            yield
        finally:
            _bar.reset(token)


def tick() -> None:
    """Count one iteration, if they are being shown."""
    if bar := _bar.get():
        bar.update(1)
