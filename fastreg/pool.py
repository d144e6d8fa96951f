"""The threads that run kernels.

Kernels release the GIL, so plain Python threads serve, and unlike Numba's threading layers they
are safe after fork and from many callers. They are daemons rather than a ThreadPoolExecutor,
which refuses work once the main thread has returned.
"""

import operator
import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from queue import SimpleQueue

from numba.core import config

_chosen: ContextVar[int | None] = ContextVar("fastreg_threads", default=None)


@contextmanager
def threads(n: int) -> Iterator[None]:
    """Use at most `n` threads for the calls that this thread makes inside the block.

    Results are the same to the bit for any `n`.

    >>> import fastreg as fr
    >>> with fr.threads(1):
    ...     fit = fr.ols([1, 2, 3], [2, 4, 7])
    """
    try:
        n = operator.index(n)
    except TypeError:
        raise TypeError(f"n must be a whole number of threads, not {n!r}") from None
    if n < 1:
        raise ValueError(f"n must be at least 1 thread, not {n}")
    token = _chosen.set(n)
    try:
        yield
    finally:
        _chosen.reset(token)


def thread_count() -> int:
    """The choice of `threads`, or else the least that affinity and the environment allow."""
    if (chosen := _chosen.get()) is not None:
        return chosen
    limits = [config.NUMBA_NUM_THREADS]
    if hasattr(os, "sched_getaffinity"):  # Workers often pin themselves after the import.
        limits.append(len(os.sched_getaffinity(0)))
    outermost = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    if outermost.isdecimal():
        limits.append(int(outermost))
    return max(1, min(limits))


class _Pool:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.tasks: SimpleQueue[tuple[Future[None], Callable[[], None]]] = SimpleQueue()
        self.lock, self.size = threading.Lock(), 0

    def grow(self, size: int) -> None:
        with self.lock:
            while self.size < size:
                threading.Thread(target=self.serve, name="fastreg", daemon=True).start()
                self.size += 1

    def serve(self) -> None:
        while True:
            self.perform(*self.tasks.get())

    @staticmethod
    def perform(future: Future[None], task: Callable[[], None]) -> None:
        if future.set_running_or_notify_cancel():
            try:
                task()
            except BaseException as error:
                future.set_exception(error)
            else:
                future.set_result(None)


_pool = _Pool()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.reset)


def share(task: Callable[[], None], stop: Callable[[], None], count: int, lengthy: bool) -> None:
    """Run `task` on up to `count` threads. When one returns, no work is left for others to begin.

    For a `lengthy` task the caller only waits, since Python cannot see Ctrl-C inside a kernel.
    `stop` must make every running task return soon.
    """

    def guarded() -> None:
        try:
            task()
        except BaseException:
            stop()
            raise

    futures: list[Future[None]] = [Future() for _ in range(count if lengthy else count - 1)]
    _pool.grow(len(futures))
    try:
        for future in futures:
            _pool.tasks.put((future, guarded))
        if lengthy:
            while not futures[0].done():
                _wait(futures[0])
        else:
            task()
        for future in futures:
            if not future.cancel():
                future.result()
    except BaseException:
        stop()
        raise


def _wait(future: Future[None]) -> None:
    """With a timeout, because a signal that reaches another thread does not end the wait."""
    with suppress(TimeoutError):
        future.exception(0.1)
