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
from contextlib import contextmanager, suppress
from contextvars import Context, ContextVar
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

import threadpoolctl
from numba.core import config

from .forking import guard_forks
from .resources import cpu_quota

T = TypeVar("T")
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


def on_one_thread(task: Callable[..., T], *arguments: Any) -> T:
    """Call a task without further threads, as a scheduler with a task for each core needs."""
    with threads(1):
        return task(*arguments)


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


class _Work:
    """One call of `share`, which the pool's threads join."""

    def __init__(self, task: Callable[[], None], stop: Callable[[], None]) -> None:
        self.task, self.stop = task, stop
        #: Any error, or None, for each thread that has ended the task.
        self.ended = SimpleQueue[BaseException | None]()
        #: The error with which the caller has left, if it has.
        self.left_by: BaseException | None = None

    def run(self) -> BaseException | None:
        """Do the task, and return its error after stopping the other threads."""
        try:
            self.task()
        except BaseException as error:
            self.stop()
            return error
        return None


def _next_end(ended: SimpleQueue[BaseException | None]) -> BaseException | None:
    """Wait until one more thread has ended its task, and return its error if it had one."""
    while True:  # A signal that reaches another thread would not end a full wait.
        with suppress(Empty):
            return ended.get(timeout=0.1)


class _Pool:
    """Threads that start when they are first needed, and then wait for work until a fork."""

    def __init__(self) -> None:
        self.lock, self.is_retired, self.busy = threading.Lock(), False, 0
        self.workers: list[threading.Thread] = []
        #: Each work, once for each thread that it still wants.
        self.waiting: list[_Work] = []
        #: The queues on which idle threads sleep, with the latest to fall asleep last.
        self.idle: dict[SimpleQueue[None], None] = {}

    def submit(self, work: _Work, count: int, at_once: bool) -> None:
        """Ask for so many threads. For work that must start `at_once`, one is free or is made."""
        with self.lock:
            self.waiting += [work] * count
            is_stuck = at_once and (self.is_retired or self.busy >= len(self.workers))
            for _ in range(max(count - len(self.workers), is_stuck)):
                # Free-threaded Python would give it this caller's `threads` and filters for good.
                worker = threading.Thread(None, Context().run, "fastreg", [self.serve], daemon=True)
                worker.start()
                self.workers.append(worker)
            self.wake(min(count, 2))

    def withdraw(self, work: _Work) -> int:
        """Let no more threads join some work, and return how many were still wanted."""
        with self.lock:
            wanted = self.waiting.count(work)
            self.waiting = [other for other in self.waiting if other is not work]
        return wanted

    def wake(self, count: int) -> None:
        """Wake the threads that worked last, which the system has already placed on free cores."""
        for bell in list(self.idle)[: -count - 1 : -1]:
            bell.put(None)
            del self.idle[bell]

    def serve(self) -> None:
        """Join work as it comes. Each thread wakes two more, so brief work wakes only a few."""
        bell, work, error = SimpleQueue[None](), None, None
        while True:
            with self.lock:
                if work:
                    work.ended.put(error)
                    self.busy -= 1
                work, error = self.waiting.pop(0) if self.waiting else None, None
                if work:
                    self.busy += 1
                    self.wake(min(len(self.waiting), 2))
                elif self.is_retired:
                    return
                else:
                    self.idle[bell] = None
            error = work.run() if work else bell.get()

    def retire(self) -> None:
        """End the threads once they are idle. Python 3.12 warns of a fork beside any thread."""
        with self.lock:
            self.is_retired, are_idle = True, not self.busy
            self.wake(len(self.idle))
        for worker in self.workers if are_idle else ():
            await_exit(worker)


def await_exit(thread: threading.Thread) -> None:
    """Wait, though not for long, until the system too has seen a thread end."""
    deadline = time.monotonic() + _PATIENCE
    thread.join(_PATIENCE)
    while os.path.exists(f"/proc/self/task/{thread.native_id}") and time.monotonic() < deadline:
        time.sleep(1e-4)


def _renew_pool() -> _Pool:
    """Start again with no threads, and return the old pool."""
    global _pool
    old, _pool = _pool, _Pool()
    return old


_pool = _Pool()
if hasattr(os, "register_at_fork"):
    guard_forks()
    os.register_at_fork(before=lambda: _renew_pool().retire(), after_in_child=_renew_pool)


def share(task: Callable[[], None], stop: Callable[[], None], count: int, lengthy: bool) -> None:
    """Run `task` on up to `count` threads. When one returns, no work is left for others to begin.

    For a `lengthy` task the caller only waits, since Python cannot see Ctrl-C inside a kernel.
    `stop` must make every running task return soon.
    """
    pool, work = _pool, _Work(task, stop)
    try:
        pool.submit(work, count if lengthy else count - 1, lengthy)
        if not lengthy:
            task()
        error = _next_end(work.ended) if lengthy else None
        for _ in range(count - 1 - pool.withdraw(work)):
            error = error or _next_end(work.ended)
        if error:
            raise error
    except BaseException as error:
        stop()
        pool.withdraw(work)
        # Kernels that still run may have only the addresses of the callers' arrays. The error's
        # traceback holds those callers' frames, so it lasts as long as any thread has the work.
        work.left_by = error
        del work
        raise
