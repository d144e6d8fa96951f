"""The threads that run kernels.

Kernels release the GIL, so plain Python threads serve, and unlike Numba's threading layers they
are safe after fork and from many callers. They are daemons rather than a ThreadPoolExecutor,
which refuses work once the main thread has returned.
"""

import operator
import os
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import partial
from queue import SimpleQueue

import threadpoolctl
from numba.core import config

from .forking import guard_forks
from .resources import cpu_quota

#: Seconds that a fork waits for idle threads to end.
_PATIENCE = 2.0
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


def chosen_threads() -> int | None:
    """Return the number that an enclosing `threads` block has chosen, if there is one."""
    return _chosen.get()


def thread_count() -> int:
    """Return the choice of `threads`, or else the most threads that every limit allows."""
    return _chosen.get() or _Controller.get_num_threads()


def _available_threads() -> int:
    """Return the least that affinity, a container's quota and the environment allow."""
    limits = [config.NUMBA_NUM_THREADS]
    if hasattr(os, "sched_getaffinity"):  # Workers often pin themselves after the import.
        limits.append(len(os.sched_getaffinity(0)))
    if quota := cpu_quota():
        limits.append(quota)
    outermost = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    if outermost.isdecimal():
        limits.append(int(outermost))
    return max(1, min(limits))


class _Controller(threadpoolctl.LibController):
    """The pool as `threadpoolctl` sees it.

    That finds pools by their shared libraries, and ours is llvmlite's. The pool counts as a BLAS
    because it does the work that a program which limits "blas" means to limit.
    """

    user_api, internal_api = "blas", "fastreg"
    filename_prefixes = ("libllvmlite", "llvmlite")
    limit: int | None = None

    @classmethod
    def get_num_threads(cls) -> int:
        available = _available_threads()
        return min(cls.limit or available, available)

    @classmethod
    def set_num_threads(cls, num_threads: int) -> None:
        # Restoring the original number must lift the limit, since affinity may widen later.
        cls.limit = num_threads if 0 < num_threads < _available_threads() else None

    def get_version(self) -> None:
        return None


threadpoolctl.register(_Controller)

_Tasks = SimpleQueue[tuple[Future[None], Callable[[], None]] | None]


class _Pool:
    """Threads that start when they are first needed, and then wait for tasks until a fork."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        """Start with no threads, as a forked child must."""
        self.lock, self.tasks = threading.Lock(), _Tasks()
        self.workers: list[threading.Thread] = []
        self.busy: set[threading.Thread] = set()

    def submit(self, futures: list[Future[None]], task: Callable[[], None], at_once: bool) -> None:
        """Run the task once for each future, with a thread for each.

        For a task that must start `at_once`, one more thread starts if all are busy.
        """
        with self.lock:
            while len(self.workers) < max(len(futures), at_once * (len(self.busy) + 1)):
                worker = threading.Thread(None, self.serve, "fastreg", [self.tasks], daemon=True)
                worker.start()
                self.workers.append(worker)
            for future in futures:
                self.tasks.put((future, task))

    def serve(self, tasks: _Tasks) -> None:
        """Perform tasks until the order to stop, and pass that on."""
        while self.perform(tasks.get()):
            pass
        tasks.put(None)  # for the next thread

    def perform(self, item: tuple[Future[None], Callable[[], None]] | None) -> bool:
        """Do one task, whose data are then let go. Return False for the order to stop."""
        if item is None:
            return False
        future, task = item
        if future.set_running_or_notify_cancel():
            self.busy.add(worker := threading.current_thread())
            try:
                task()
            except BaseException as error:
                self.busy.discard(worker)
                future.set_exception(error)
            else:
                self.busy.discard(worker)
                future.set_result(None)
        return True

    def retire(self) -> None:
        """End the threads once they are idle. Python 3.12 warns of a fork beside any thread."""
        with self.lock:
            workers, self.workers = self.workers, []
            self.tasks.put(None)
            self.tasks = _Tasks()
        for worker in workers:
            if not self.busy:
                await_exit(worker)


def await_exit(thread: threading.Thread) -> None:
    """Wait, though not for long, until the system too has seen a thread end."""
    deadline = time.monotonic() + _PATIENCE
    thread.join(_PATIENCE)
    while os.path.exists(f"/proc/self/task/{thread.native_id}") and time.monotonic() < deadline:
        time.sleep(1e-4)


_pool = _Pool()
if hasattr(os, "register_at_fork"):
    guard_forks()
    os.register_at_fork(before=_pool.retire, after_in_child=_pool.reset)


def share(task: Callable[[], None], stop: Callable[[], None], count: int, lengthy: bool) -> None:
    """Run `task` on up to `count` threads. When one returns, no work is left for others to begin.

    For a `lengthy` task the caller only waits, since Python cannot see Ctrl-C inside a kernel.
    `stop` must make every running task return soon.
    """
    work = {"task": task, "stop": stop}

    def guarded() -> None:
        try:
            work["task"]()
        except BaseException:
            work["stop"]()
            raise

    futures: list[Future[None]] = [Future() for _ in range(count if lengthy else count - 1)]
    try:
        _pool.submit(futures, guarded, lengthy)
        if lengthy:
            while not futures[0].done():
                _wait(futures[0])
        else:
            task()
        for future in futures:
            if not future.cancel():
                future.result()
    except BaseException as error:
        stop()
        # Kernels that still run may have only the addresses of the callers' arrays. The error's
        # traceback holds those callers' frames, so it is kept until each task has ended.
        for future in futures:
            future.add_done_callback(partial(_let_go, [error]))
        raise
    work.clear()  # A thread that has yet to wake and discard `guarded` must not hold the data.


def _let_go(kept: list[BaseException], _: Future[None]) -> None:
    kept.clear()


def _wait(future: Future[None]) -> None:
    """Wait briefly for a future. A signal that reaches another thread would not end a full wait."""
    with suppress(TimeoutError):
        future.exception(0.1)
