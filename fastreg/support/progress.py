"""Progress bars for long calls."""

import sys
import time
from typing import Any, Self

from .checks import to_flag

#: Seconds before a bar appears by default.
_DELAY = 2.0


class Progress:
    """A context manager that counts work. tqdm is imported only once a bar is due.

    `wanted` is the caller's `progress=`: True or False or, by default, a bar on a terminal or in a
    notebook after two seconds. `update` is for the calling thread.
    """

    def __init__(self, wanted: Any, total: int | None, unit: str) -> None:
        shown = to_flag("progress", wanted) if wanted is not None else _is_watched()
        self._due = time.monotonic() + (0 if wanted else _DELAY) if shown else None
        self._total, self._unit, self._done = total, unit, 0
        self._bar: Any = None

    def update(self, count: int) -> None:
        """Count more work as done, and show the bar if it is due."""
        self._done += count
        if self._bar is not None:
            self._bar.update(count)
        elif self._due is not None and time.monotonic() >= self._due:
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
