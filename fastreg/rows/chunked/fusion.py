"""Letting one fit share the passes of another, where each pass must read the rows again."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, NoReturn

from ...data.columns import Array
from .reader import ChunkJob


class _Waiting(BaseException):
    """The work cannot go on until a pass has been made."""


class FusedPass:
    """Work whose reductions go with the passes of other work.

    It stops at each reduction, and runs again from its start when that total is known. So it must
    do the same each time, and nothing costly but reduce.
    """

    def __init__(self, work: Callable[[], Any]) -> None:
        self.work, self.running = work, False
        #: What the work needs from the next pass, or None once it has its `result`.
        self.job: ChunkJob | None = None
        self.result: Any = None
        self._totals: list[Array] = []
        self._asked = 0

    def recall(self) -> Array | None:
        """Return the total of the work's next reduction, if an earlier run has found it."""
        self._asked += 1
        return self._totals[self._asked - 1] if self._asked <= len(self._totals) else None

    def note(self, total: Array) -> None:
        """Keep the total of a reduction for later runs."""
        self._totals.append(total)

    def wait(self, job: ChunkJob) -> NoReturn:
        """Stop this run of the work, and leave the job for the next pass."""
        self.job = job
        raise _Waiting

    def resume(self, total: Array | None) -> None:
        """Run the work from its start, given the total of the job that it waited for, if any."""
        if total is not None:
            self.note(total)
        self.job, self.running, self._asked = None, True, 0
        try:
            with suppress(_Waiting):
                self.result = self.work()
        finally:
            self.running = False
