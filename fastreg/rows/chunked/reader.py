"""The interface of a reader of chunks, wherever they lie, and the jobs that it runs."""

import re
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import accumulate
from typing import Any, NamedTuple

from fastreg_kernels.linear.factor import CENTRE_ROWS

from ...data.columns import Array
from ..base import DataChangedError
from ..memory import MemoryRows
from .parts import index_among, length, without_index

#: The rows that show the data's columns, and give a fit its first centre.
HEAD = CENTRE_ROWS

Parts = dict[str, Any]
Task = Callable[[Any], Any]


class Place(NamedTuple):
    """The position of a chunk in the data."""

    number: int
    #: Its first row and its length, if they are known before it is read.
    start: int | None
    rows: int | None
    #: A guess at the rows in all the data, or else the number of chunks, negated.
    extent: int
    #: Its checksums from earlier passes, by whether X was read. A task carries no other chunk's.
    checksums: tuple[int | None, int | None] = (None, None)


#: The place of the `HEAD` rows.
START = Place(0, 0, None, HEAD)


class Chunk(NamedTuple):
    """A run of rows as it was read, before any formula or conversion has been applied."""

    place: Place
    rows: int
    #: The same rows of each argument.
    parts: Parts
    #: The pandas index that they had, or None.
    row_index: Any = None


class LoadedChunk(NamedTuple):
    """A chunk as tasks see it, with its rows built in memory."""

    place: Place
    rows: MemoryRows
    parts: Parts
    #: The same rows without X, if a task has read those.
    responses: list[MemoryRows]


class ChunkJob(NamedTuple):
    """A sum over chunks. Its functions must be picklable, and may return None for nothing."""

    task: Task
    #: Of an earlier result and a later one.
    combine: Callable[[Any, Any], Any]
    #: Runs on the whole sum where that was made, so that only what it returns has to travel.
    finish: Task | None = None
    #: Leave even that there, for `ChunkReader.call`.
    stays: bool = False


#: A calculation in several passes: it yields a job for each, and is sent the result.
Plan = Generator[ChunkJob, Any, Any]


class RowsChangedError(DataChangedError):
    """A chunk does not hold what it held on an earlier pass."""

    def __str__(self) -> str:
        return (
            f"the data have changed: {self.args[0]} does not have the rows that it had on an "
            "earlier pass. The source must give the same rows in the same order each time, so "
            "sort a lazy query by a unique key after a join or a group-by"
        )


class RowOrderError(ValueError):
    """An argument's rows come in no fixed order, so they cannot be matched with another's."""

    @classmethod
    def of(cls, argument: str) -> "RowOrderError":
        """Return the error for an argument of that name."""
        return cls(
            f"{argument} comes from a lazy query whose row order can change each time it runs, as "
            "after a join, a group-by or a shuffle, so its rows would not match those of the other "
            "arguments. Use a formula, with every variable as a column of that one query, or "
            "collect the query, or sort it by a unique key and seed anything random"
        )


class ChunkReader:
    """A reader of several arguments, which it cuts into chunks at the same rows."""

    #: Whether `gather` leaves its rows uncomputed.
    lazy = False
    #: Of each chunk. They are known after the first pass, if not before.
    lengths: list[int] | None = None
    #: By the chunk's number, and whether X was read. They are empty until the first pass.
    checksums: Mapping[tuple[int, bool], int] = {}
    #: The pandas index of what `head` returned, or None.
    head_index: Any = None
    #: Whether that was all the rows.
    is_whole = False

    def head(self, whole: bool = False) -> Parts:
        """Return the first `HEAD` rows of each argument, or nothing if there are no rows.

        With `whole`, it may return all the rows, if they are one small chunk.
        """
        raise NotImplementedError

    def run(self, jobs: Sequence[ChunkJob], prepare: Task | None = None) -> list[Any]:
        """Make one pass for all the jobs, whose tasks are given what `prepare` makes of a chunk."""
        group = JobGroup(jobs, prepare)
        trees: list[Any] = []  # of 2ᵏ chunks each, the largest first
        for count, result in enumerate(self.each(group.task), 1):
            while count % 2 == 0:
                result, count = group.combine(trees.pop(), result), count // 2
            trees.append(result)
        sums = group.combine(*trees)
        return [group.finish(which, sums) for which in range(len(jobs))]

    def each(self, task: Task) -> Iterator[Any]:
        """Yield the result for each chunk that has rows, in order."""
        raise NotImplementedError

    def gather(self, task: Task, shape: tuple[int, ...]) -> Array:
        """Return the chunks' results, which have that shape for each row, end to end."""
        raise NotImplementedError

    def call(self, task: Task, kept: Any) -> Any:
        """Apply a function to the result of a job that `stays`."""
        return task(kept)

    def place(self, number: int, start: int | None, rows: int | None, extent: int) -> Place:
        """Return where a chunk lies, with its checksums from earlier passes."""
        known = self.checksums.get((number, False)), self.checksums.get((number, True))
        return Place(number, start, rows, extent, known)

    def places(self, count: int) -> list[Place]:
        """Return where each chunk lies, as far as that is known before a pass."""
        if self.lengths is None:
            return [self.place(i, None if i else 0, None, -count) for i in range(count)]
        starts = list(accumulate(self.lengths, initial=0))
        return [self.place(i, starts[i], rows, starts[-1]) for i, rows in enumerate(self.lengths)]


def run_plans(plans: Sequence[Plan], run: Callable[[list[ChunkJob]], list[Any]]) -> list[Any]:
    """Return the results of the plans, which share the passes that `run` makes."""
    results: list[Any] = [None] * len(plans)
    waiting = list(range(len(plans)))
    while True:
        jobs = {}
        for i in waiting:
            try:
                jobs[i] = plans[i].send(results[i])
            except StopIteration as end:
                results[i] = end.value
        if not jobs:
            return results
        waiting = list(jobs)
        for i, answer in zip(waiting, run(list(jobs.values())), strict=True):
            results[i] = answer


def visit(task: Task, place: Place, parts: Parts) -> Any:
    """Return a task's result for a chunk, or None if the chunk has no rows."""
    rows = length(next(iter(parts.values())))
    if place.rows not in (None, rows):
        raise RowsChangedError(f"chunk {place.number}")
    if not rows:
        return None
    with locating(place):
        bare = {name: without_index(part) for name, part in parts.items()}
        return task(Chunk(place, rows, bare, index_among(parts.values())))


@contextmanager
def locating(place: Place) -> Iterator[None]:
    """Say where in the data an error arose. The code that raised it saw one chunk only."""
    number, start = place.number, place.start

    def widen(found: re.Match[str]) -> str:
        inside = f"row {found[2]} of chunk {number}"
        if start is None:
            return f"{found[1]} {inside}"
        return f"{found[1]} row {start + int(found[2])} ({inside})"

    try:
        yield
    except DataChangedError:
        raise
    except (ValueError, TypeError) as error:
        message, found = re.subn(r"\b(at|in) row (\d+)", widen, str(error), count=1)
        if not found:
            message = (
                f"in chunk {number}{'' if start is None else f', from row {start}'}: {message}"
            )
        error.args = (message,)
        raise


class JobGroup(NamedTuple):
    """Several jobs that run as one, whose result is a list of theirs."""

    jobs: Sequence[ChunkJob]
    prepare: Task | None

    def task(self, chunk: Chunk) -> list[Any]:
        """Return each job's result for one chunk."""
        prepared = self.prepare(chunk) if self.prepare else chunk
        return [job.task(prepared) for job in self.jobs]

    def combine(self, *results: list[Any] | None) -> list[Any]:
        """Merge lists of results in order, passing over any that are None."""
        sums: list[Any] = [None] * len(self.jobs)
        for result in filter(None, results):
            for i, (job, value) in enumerate(zip(self.jobs, result, strict=True)):
                if value is not None:
                    sums[i] = value if sums[i] is None else job.combine(sums[i], value)
        return sums

    def finish(self, which: int, sums: list[Any]) -> Any:
        """Return the final result of one job."""
        last, value = self.jobs[which].finish, sums[which]
        return last(value) if last and value is not None else value
