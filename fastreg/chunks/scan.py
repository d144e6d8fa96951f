"""Passes over a feed, with each chunk as an in-memory source that is checked against the last."""

import operator
import zlib
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ..data.columns import Array
from ..data.sparse import Sparse
from ..engine.solver import find_peaks
from ..engine.source import Source
from . import sample
from .feed import HEAD, Chunk, Feed, Job, Parts, Place, RowsChangedError, Task, naming, visit

Build = Callable[[Parts], Source]


class Piece(NamedTuple):
    """A chunk, as tasks see it."""

    place: Place
    source: Source
    parts: Parts


def _outline(source: Source) -> list[tuple[str, Any]]:
    return [(part.argument, part.names or part.count) for part in source.parts if part]


def _open(build: Build, outline: list[tuple[str, Any]], chunk: Chunk) -> Piece:
    """Kernels index the state by the first chunk's shape, so every other must have it."""
    source = build(chunk.parts)
    for (argument, found), (_, wanted) in zip(_outline(source), outline, strict=True):
        if found != wanted:
            raise ValueError(f"the schema changes: {argument} has columns {found}, not {wanted}")
    return Piece(chunk.place, source, chunk.parts)


def _checksum(piece: Piece) -> dict[int, int]:
    """The one that a pass over the chunk has taken already, if there was one."""
    source, codes = piece.source, 0
    if source.shortcut:  # It reads the sparse columns in its own way, with no checksum.
        for block in (block for block, _ in source.x.blocks if isinstance(block, Sparse)):
            for array in (block.codes, block.values, block.pointers):
                codes = codes if array is None else zlib.crc32(array.data, codes)
        source = source.shortcut.inner
    if source.checksum is None:
        find_peaks(source, np.zeros(source.layout.state_size))
    assert source.checksum is not None
    return {piece.place.number: source.checksum ^ codes}


def _verify(checksums: dict[int, int], piece: Piece) -> None:
    for number, found in _checksum(piece).items():
        if checksums.get(number) != found:
            raise RowsChangedError(f"chunk {number}")


def _verified(prepare: Task, task: Task, checksums: dict[int, int], chunk: Chunk) -> Any:
    piece = prepare(chunk)
    result = task(piece)
    _verify(checksums, piece)
    return result


def _draw(piece: Piece) -> sample.Sample:
    return sample.draw(piece.source, piece.place)


def _on_sample(task: Task, intercept: bool, drop: bool, drawn: sample.Sample) -> Any:
    return task(Piece(Place(0, 0, None, 0), drawn.source(intercept, drop), {}))


def _is_sparse(piece: Piece) -> bool:
    return piece.source.shortcut is not None


class Scan:
    """What the sources that are made from one set of arguments share."""

    def __init__(self, feed: Feed, build: Build, head: Parts) -> None:
        self.feed, place = feed, Place(0, 0, None, HEAD)
        self.head: Piece = visit(
            lambda first: Piece(place, build(first.parts), first.parts), place, head
        )
        self._prepare = partial(_open, build, _outline(self.head.source))
        self.checksums: dict[int, int] | None = None
        #: Whether any chunk went by way of a Gram matrix, so that least squares must refine.
        self.squared = False
        #: Whether the next pass should draw a sample, and the rows of data for each that it has.
        self.wants_sample, self.spacing = False, 1
        self._sample: Any = None
        #: Another fit, which has a job for each of the next passes.
        self.rider: Any = None

    @property
    def rows(self) -> int:
        if self.feed.lengths is None:
            self.run([])
        return sum(self.feed.lengths or ())

    def run(self, jobs: Sequence[Job]) -> list[Any]:
        """One pass, whose tasks are given a `Piece`."""
        extra, rider = {}, self.rider
        if rider and rider.job:
            extra["rider"] = rider.job
        if self.wants_sample:
            unite = partial(sample.unite, sample.capacity(self.head.source))
            extra["sample"] = Job(_draw, unite, stays=True)
        if self.checksums is None:
            extra["squared"] = Job(_is_sparse, operator.or_)
            extra["checksums"] = Job(_checksum, operator.or_)
        else:
            extra["verify"] = Job(partial(_verify, self.checksums), operator.or_)
        results = self.feed.run([*jobs, *extra.values()], self._prepare)
        found = dict(zip(extra, results[len(jobs) :], strict=True))
        if self.checksums is None:
            self.checksums, self.squared = found["checksums"], found["squared"]
        if self.wants_sample:
            self.wants_sample, self._sample = False, found["sample"]
            spacing, rows = self.feed.call(sample.describe, self._sample)
            self.spacing = spacing if sample.is_useful(rows, self.head.source.layout.p) else 1
        if "rider" in found:
            rider.resume(found["rider"])
        return results[: len(jobs)]

    def _checked(self, task: Task) -> Task:
        if self.checksums is None:
            self.run([])
        assert self.checksums is not None
        return partial(_verified, self._prepare, task, self.checksums)

    def each(self, task: Task) -> Iterator[Any]:
        return self.feed.each(self._checked(task))

    def gather(self, task: Task) -> Array:
        """`task` gives an array whose first axis is the chunk's rows."""
        with naming(self.head.place):
            shape = task(self.head).shape[1:]
        return self.feed.gather(self._checked(task), shape)

    def on_sample(self, task: Task) -> Any:
        head = self.head.source
        return self.feed.call(partial(_on_sample, task, head.intercept, head.drop), self._sample)

    def release(self) -> None:
        self._sample, self.spacing, self.rider = None, 1, None
