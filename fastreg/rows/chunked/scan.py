"""Passes over a feed, with each chunk as an in-memory source that is checked against the last."""

import operator
import zlib
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ...data.columns import Array
from ...data.sparse import Sparse
from ..base import Rows
from ..factor import find_peaks
from . import sample
from .feed import HEAD, Chunk, ChunkReader, Job, Parts, Place, RowsChangedError, Task, visit
from .held import Held

Build = Callable[[Parts], Rows]
#: By the chunk's number, and whether X was read.
Checksums = dict[tuple[int, bool], int]


class LoadedChunk(NamedTuple):
    """A chunk, as tasks see it."""

    place: Place
    source: Rows
    parts: Parts
    #: The same rows without X, if a task has read those.
    responses: list[Rows]


def _outline(source: Rows) -> list[tuple[str, Any]]:
    return [(part.argument, part.names or part.count) for part in source.parts if part]


def _open(build: Build, outline: list[tuple[str, Any]], chunk: Chunk) -> LoadedChunk:
    """Kernels index the state by the first chunk's shape, so every other must have it."""
    source = build(chunk.parts)
    for (argument, found), (_, wanted) in zip(_outline(source), outline, strict=True):
        if found != wanted:
            raise ValueError(f"the schema changes: {argument} has columns {found}, not {wanted}")
    source.first_row, source.chunk_index = chunk.place.start or 0, chunk.row_index
    return LoadedChunk(chunk.place, source, chunk.parts, [])


def _checksum(source: Rows) -> int:
    """The one that a pass over the chunk has taken already, if there was one."""
    codes = 0
    if source.gram:  # It reads the sparse columns in its own way, with no checksum.
        for block in (block for block, _ in source.x.blocks if isinstance(block, Sparse)):
            for array in (block.codes, block.values, block.pointers):
                codes = codes if array is None else zlib.crc32(array.data, codes)
        source = source.gram.inner
    if source.checksum is None:
        find_peaks(source, np.zeros(source.layout.state_size))
    assert source.checksum is not None
    return source.checksum ^ codes


def _verify(piece: LoadedChunk) -> Checksums:
    """After the tasks on a chunk. Returns the checksums that are new."""
    number, found = piece.place.number, {}
    if piece.responses:
        found[number, False] = _checksum(piece.responses[0])
    if not piece.responses or piece.source.checksum is not None or piece.source.gram:
        found[number, True] = _checksum(piece.source)
    known = piece.place.checksums
    if any(known[with_x] not in (None, checksum) for (_, with_x), checksum in found.items()):
        raise RowsChangedError(f"chunk {number}")
    return {key: checksum for key, checksum in found.items() if known[key[1]] is None}


def _verified(prepare: Task, task: Task, chunk: Chunk) -> Any:
    piece = prepare(chunk)
    result = task(piece)
    _verify(piece)
    return result


def _draw(piece: LoadedChunk) -> sample.Sample:
    return sample.draw(piece.source, piece.place)


def _on_sample(task: Task, intercept: bool, drop: bool, drawn: sample.Sample) -> Any:
    return task(LoadedChunk(Place(0, 0, None, 0), drawn.source(intercept, drop), {}, []))


def _is_sparse(piece: LoadedChunk) -> bool:
    return piece.source.gram is not None


class PassRunner:
    """What the sources that are made from one set of arguments share."""

    def __init__(self, feed: ChunkReader, build: Build, head: Parts) -> None:
        self.feed, place = feed, Place(0, 0, None, HEAD)
        self.head: LoadedChunk = visit(
            lambda first: LoadedChunk(place, build(first.parts), first.parts, []), place, head
        )
        self.head.source.chunk_index = feed.head_index
        self.prepare = partial(_open, build, _outline(self.head.source))
        #: Whether any chunk went by way of a Gram matrix, so that least squares must refine.
        self.squared = False
        #: Whether the next pass should draw a sample, and the rows of data for each that it has.
        self.wants_sample, self.spacing = False, 1
        self._sample: Any = None
        #: Another fit, which has a job for each of the next passes.
        self.rider: Any = None
        self._held: Held | None = None

    def count_rows(self) -> int:
        """It costs a pass, unless the chunks' lengths are known."""
        if self.feed.lengths is None:
            self.run([])
        return sum(self.feed.lengths or ())

    def run(self, jobs: Sequence[Job]) -> list[Any]:
        """One pass, whose tasks are given a `LoadedChunk`."""
        extra, rider = {}, self.rider
        if rider and rider.job:
            extra["rider"] = rider.job
        if self.wants_sample:
            unite = partial(sample.unite, sample.capacity(self.head.source))
            extra["sample"] = Job(_draw, unite, stays=True)
        extra["squared"] = Job(_is_sparse, operator.or_)
        extra["checksums"] = Job(_verify, operator.or_)
        results = self._pass([*jobs, *extra.values()])
        found = dict(zip(extra, results[len(jobs) :], strict=True))
        self.feed.checksums = {**found["checksums"], **self.feed.checksums}
        self.squared = found["squared"]
        if self.wants_sample:
            self.wants_sample, self._sample = False, found["sample"]
            spacing, rows = self.feed.call(sample.describe, self._sample)
            self.spacing = spacing if sample.is_useful(rows, self.head.source.layout.p) else 1
        if "rider" in found:
            rider.resume(found["rider"])
        return results[: len(jobs)]

    def _pass(self, jobs: Sequence[Job]) -> list[Any]:
        if self._held:
            return self._held.run(jobs)
        if not self.wants_sample or self.feed.lazy:
            return self.feed.run(jobs, self.prepare)
        held = Held(self.prepare)  # A fit that wants a sample has more passes to come.
        results = self.feed.run(jobs, held.keep)
        self._held = held if held.pieces else None
        return results

    def _checked(self, task: Task) -> Task:
        if not self.feed.checksums:
            self.run([])
        return partial(_verified, self.prepare, task)

    def each(self, task: Task) -> Iterator[Any]:
        return self.feed.each(self._checked(task))

    def gather(self, task: Task) -> Array:
        """`task` gives an array whose first axis is the chunk's rows."""
        return self.feed.gather(self._checked(task), task(self.head).shape[1:])

    def on_sample(self, task: Task) -> Any:
        head = self.head.source
        return self.feed.call(partial(_on_sample, task, head.intercept, head.drop), self._sample)

    def release(self) -> None:
        self._sample, self.spacing, self.rider = None, 1, None
        if self._held:  # The rows have been read only once, so a change has had no chance to show.
            self._held = None
            self.run([])
