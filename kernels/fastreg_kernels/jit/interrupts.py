"""Putting off Ctrl-C, and other signals that Python handles, until the compiler can survive them.

A handler raises its exception in whatever Python code the main thread is running. In Numba or
llvmlite that can leave a lock held or a registry half filled, and in a finaliser it is discarded.
"""

import ctypes
import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from inspect import currentframe
from types import FrameType
from typing import Any

Handler = Callable[[int, FrameType | None], Any]

#: While signals are deferred, their own handlers, and the signals that have arrived.
_handlers: dict[int, Handler] = {}
_arrived: list[int] = []
#: More than the size of any platform's `struct sigaction`.
_ACTION_BYTES = 512


def _in_main_thread() -> bool:
    return threading.get_ident() == threading.main_thread().ident


def _install(number: int, handler: Handler) -> None:
    """Replace Python's handler, but keep any that a library such as Polars has set before it."""
    with ExitStack() as stack:
        if os.name == "posix":
            sigaction = ctypes.PyDLL(None).sigaction
            action = ctypes.create_string_buffer(_ACTION_BYTES)
            sigaction(number, None, action)
            stack.callback(sigaction, number, action, None)
        signal.signal(number, handler)


def _note(number: int, _: FrameType | None) -> None:
    _arrived.append(number)


def _restore(number: int) -> None:
    handler = _handlers.pop(number)
    if signal.getsignal(number) is _note:  # The handler itself may have installed another.
        _install(number, handler)


def deliver() -> None:
    """Run the handlers of the signals that have arrived. Call it only where raising is safe."""
    while _arrived and _in_main_thread():
        number = _arrived.pop(0)
        if callable(handler := _handlers.get(number) or signal.getsignal(number)):
            handler(number, currentframe())


@contextmanager
def deferred() -> Iterator[None]:
    """Handle signals only in `deliver` and at the end of the block."""
    if _handlers or not _in_main_thread():
        yield
        return
    with ExitStack() as stack:
        stack.callback(deliver)
        # SIGINT is replaced first and restored last, so that Ctrl-C cannot cut either short.
        for number in sorted(signal.valid_signals(), key=lambda number: number != signal.SIGINT):
            if callable(handler := signal.getsignal(number)):
                with suppress(ValueError):  # An embedding program's main thread is not Python's.
                    _install(number, _note)
                    _handlers[number] = handler
                    stack.callback(_restore, number)
        yield
