"""Many independent jobs on the pool's threads, with progress and Ctrl-C between them."""

import threading
from collections.abc import Callable

from ..progress import Progress
from .pool import share, thread_count


def run_jobs(
    total: int,
    size: int,
    job: Callable[[int, int], None],
    bar: Progress | None,
    shared: bool = True,
) -> None:
    """Call job(first, end) for each `size` of `total` items. A job should take well under a second.

    The caller takes jobs too, and between them updates the bar and hears Ctrl-C.
    """
    waiting, finished = list(range(0, total, size))[::-1], list[int]()
    caller = threading.get_ident()

    def report() -> None:
        while bar and finished:
            bar.update(finished.pop())

    def task() -> None:
        while True:
            try:
                first = waiting.pop()
            except IndexError:
                return
            end = min(first + size, total)
            job(first, end)
            finished.append(end - first)
            if threading.get_ident() == caller:
                report()

    share(task, waiting.clear, min(len(waiting), thread_count()) if shared else 1, False)
    report()
