"""Showing the iterations that find the effects, wherever in the solver they are made."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from ...support.progress import Progress

_bar: ContextVar[Progress | None] = ContextVar("fastreg_iterations", default=None)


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
