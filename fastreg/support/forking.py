"""Leaving a forked child no lock that belongs to another thread.

A child has only the thread that forked, so a lock that any other thread held is never released
there. A fit takes the locks of the compiler, of the modules that it imports on first use and,
before Python 3.12, of cached properties. The first two guard work that a child could not finish,
so a fork waits for them. The last are simply replaced in the child.
"""

import _imp
import os
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack
from functools import cached_property
from traceback import walk_stack

from llvmlite.binding import ffi

from fastreg_kernels.jit.compiler import COMPILER_LOCK

#: Seconds to wait for an import, which might itself be waiting for the thread that forks.
_PATIENCE = 60.0


def _calls_in_other_threads() -> Iterator[list[str]]:
    """Yield, for each other thread that is inside fastreg, the modules that fastreg has called."""
    for thread, top in sys._current_frames().items():
        if thread != threading.get_ident():
            names = (str(frame.f_globals.get("__name__")) for frame, _ in walk_stack(top))
            modules = list(names)[::-1]
            ours = [name.partition(".")[0] in ("fastreg", "fastreg_kernels") for name in modules]
            if any(ours):
                # With its caller, in case that is importing one of fastreg's own modules.
                yield modules[max(ours.index(True) - 1, 0) :]


def _renew_property_locks() -> None:
    """Give every `cached_property` a new lock, in fastreg and in the libraries that it calls."""
    classes: list[type] = [object]
    seen = set()
    while classes:
        if id(owner := classes.pop()) not in seen:
            seen.add(id(owner))
            classes += type.__subclasses__(owner)
            for member in vars(owner).values():
                if issubclass(type(member), cached_property):
                    member.lock = threading.RLock()


class _Guard(threading.local):
    """The locks that the forking thread holds from just before the fork until just after."""

    def __init__(self) -> None:
        self.held, self.was_fitting = ExitStack(), False

    def acquire(self) -> None:
        """Take the locks, once no other thread inside fastreg is importing a module."""
        deadline = time.monotonic() + _PATIENCE
        while True:
            with ExitStack() as locks:
                locks.enter_context(COMPILER_LOCK)
                _imp.acquire_lock()  # Now no other thread can begin an import.
                locks.callback(_imp.release_lock)
                locks.enter_context(ffi.lib._lock)  # Freeing an LLVM object takes only this one.
                calls = list(_calls_in_other_threads())
                importing = any("importlib._bootstrap" in modules for modules in calls)
                if not importing or time.monotonic() > deadline:
                    self.held, self.was_fitting = locks.pop_all(), bool(calls)
                    return
            time.sleep(0.005)

    def release(self) -> None:
        self.held.close()

    def release_in_child(self) -> None:
        self.release()
        if self.was_fitting and sys.version_info < (3, 12):
            _renew_property_locks()


def guard_forks() -> None:
    """Have every later fork of this process wait until its child would be able to fit."""
    guard = _Guard()
    os.register_at_fork(
        before=guard.acquire, after_in_parent=guard.release, after_in_child=guard.release_in_child
    )
