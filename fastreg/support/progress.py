"""Progress bars for long calls, and a notice for a first call that compiles."""

import math
import sys
import time
from contextlib import suppress
from typing import Any, Self

from fastreg_kernels.jit.compiler import OBSERVERS

from .checks import to_flag

#: Seconds before a bar appears by default.
_DELAY = 2.0
#: Seconds of compiling before the notice goes to a file or a pipe, such as a server's log.
_UNWATCHED_DELAY = 5.0
_NOTICE = "fastreg is compiling for this CPU. The code is cached, so later runs start at once."


class Progress:
    """A context manager that counts work. tqdm is imported only once a bar is due.

    `wanted` is the caller's `progress=`: True or False or, by default, a bar on a terminal or in a
    notebook after two seconds. `update` is for the calling thread.
    """

    def __init__(self, wanted: Any, total: int | None, unit: str) -> None:
        self._wanted = wanted if wanted is None else to_flag("progress", wanted)
        self._due = math.inf if self._wanted is False else time.monotonic() + _DELAY * (not wanted)
        self._total, self._unit, self._done = total, unit, 0
        self._bar: Any = None

    def update(self, count: int) -> None:
        """Count more work as done, and show the bar if it is due."""
        self._done += count
        if self._bar is not None:
            self._bar.update(count)
        elif time.monotonic() >= self._due:
            self._due = math.inf
            if not (self._wanted or _is_watched()):
                return
            from tqdm.auto import tqdm

            # tqdm's monitoring thread would outlive the bar, and make a later fork warn.
            bar = type("Bar", (tqdm,), {"monitor_interval": 0})
            self._bar = bar(total=self._total, initial=self._done, unit=self._unit, unit_scale=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar is not None:
            self._bar.close()


def _is_watched() -> bool:
    """Return whether a person is likely to see a bar: in a notebook or on a terminal."""
    return "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())


class _Notice:
    """One line on stderr about a long spell of compiling, which comes sooner if a person waits."""

    def __init__(self) -> None:
        self._began = self._ended = -math.inf  # of the latest spell of compiling
        self._shown = False

    def __call__(self, began: float) -> None:
        """Take note that a kernel has been compiled between `began` and now."""
        if began - self._ended > _DELAY / 4:
            self._began = began
        self._ended = time.monotonic()
        seconds = self._ended - self._began
        if seconds >= _DELAY and not self._shown and sys.stderr is not None:
            with suppress(OSError, ValueError):  # A closed stream is no reason to stop a fit.
                if seconds >= _UNWATCHED_DELAY or _is_watched():
                    self._shown = True
                    print(_NOTICE, file=sys.stderr, flush=True)


OBSERVERS.append(_Notice())
