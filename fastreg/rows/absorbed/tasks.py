"""How work on the effects is shared among threads, and how its iterations are shown."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from ...support.jobs import map_items
from ...support.progress import Progress
from .. import schedule

#: The fewest rows that repay a task.
_LEAST_ROWS = schedule.LEAST_VALUES // 2
_bar: ContextVar[Progress | None] = ContextVar("fastreg_iterations", default=None)


def count_tasks(rows: int, levels: int = 0) -> int:
    """Return the tasks for a pass in which each has its own sums for so many levels."""
    return schedule.count_tasks(2 * rows, levels, 64)


def row_cuts(rows: int, levels: int = 0) -> list[int]:
    """Return where each of those tasks starts, and where the last ends."""
    tasks = count_tasks(rows, levels)
    return [rows * task // tasks for task in range(tasks + 1)]


def each(count: int, work: Callable[[int], Any], rows: int = _LEAST_ROWS) -> list[Any]:
    """Return `work` of each number under `count`, on threads unless it is on few `rows`."""
    is_shared = rows >= _LEAST_ROWS and count > 1
    return map_items(work, range(count)) if is_shared else [work(task) for task in range(count)]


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
