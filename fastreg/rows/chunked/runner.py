"""Passes over chunks, each of which is built in memory and checked against the last pass."""

import operator
import zlib
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, cast

import numpy as np

from ...data.columns import Array
from ...data.sparse import Sparse
from ..base import Rows
from ..factor import find_peaks
from ..memory import MemoryRows
from . import sample
from .fusion import FusedPass
from .held import HeldChunks
from .reader import (
    START,
    Chunk,
    ChunkJob,
    ChunkReader,
    LoadedChunk,
    Parts,
    Place,
    RowsChangedError,
    Task,
    visit,
)

Build = Callable[[Parts], Rows]
#: By the chunk's number, and whether X was read.
Checksums = dict[tuple[int, bool], int]


def _outline(rows: Rows) -> list[tuple[str, Any]]:
    """Return each argument's name with the names or the number of its columns."""
    return [(part.argument, part.names or part.count) for part in rows.parts if part]


def _load(build: Build, chunk: Chunk) -> LoadedChunk:
    """Return a chunk with its rows built, and told where they lie in the data."""
    rows = cast(MemoryRows, build(chunk.parts))
    rows.first_row, rows.chunk_index = chunk.place.start or 0, chunk.row_index
    return LoadedChunk(chunk.place, rows, chunk.parts, [])


def _open(build: Build, outline: list[tuple[str, Any]], chunk: Chunk) -> LoadedChunk:
    """Load a chunk, and refuse it unless it has the first chunk's columns, as kernels assume."""
    loaded = _load(build, chunk)
    for (argument, found), (_, wanted) in zip(_outline(loaded.rows), outline, strict=True):
        if found != wanted:
            raise ValueError(f"the schema changes: {argument} has columns {found}, not {wanted}")
    return loaded


def _checksum(rows: MemoryRows) -> int:
    """Return a chunk's checksum. It takes a pass over the chunk, unless a task has made one."""
    codes = 0
    if rows.gram:  # It reads the sparse columns in its own way, with no checksum.
        for block in (block for block, _ in rows.x.blocks if isinstance(block, Sparse)):
            for array in (block.codes, block.values, block.pointers):
                codes = codes if array is None else zlib.crc32(array.data, codes)
        rows = cast(MemoryRows, rows.gram.inner)
    if rows.checksum is None:
        find_peaks(rows, np.zeros(rows.layout.state_size))
    assert rows.checksum is not None
    return rows.checksum ^ codes


def _verify(loaded: LoadedChunk) -> Checksums:
    """Raise if a chunk has changed since an earlier pass, and return its checksums that are new."""
    number, found = loaded.place.number, {}
    if loaded.responses:
        found[number, False] = _checksum(loaded.responses[0])
    if not loaded.responses or loaded.rows.checksum is not None or loaded.rows.gram:
        found[number, True] = _checksum(loaded.rows)
    known = loaded.place.checksums
    if any(known[with_x] not in (None, checksum) for (_, with_x), checksum in found.items()):
        raise RowsChangedError(f"chunk {number}")
    return {key: checksum for key, checksum in found.items() if known[key[1]] is None}


def _verified(prepare: Task, task: Task, chunk: Chunk) -> Any:
    loaded = prepare(chunk)
    result = task(loaded)
    _verify(loaded)
    return result


def _draw(loaded: LoadedChunk) -> sample.Sample:
    return sample.draw(loaded.rows, loaded.place)


def _on_sample(task: Task, intercept: bool, drop: bool, drawn: sample.Sample) -> Any:
    return task(LoadedChunk(Place(0, 0, None, 0), drawn.rows(intercept, drop), {}, []))


def _is_sparse(loaded: LoadedChunk) -> bool:
    return loaded.rows.gram is not None


class PassRunner:
    """The passes, sample and checksums that all views of one set of chunked arguments share."""

    def __init__(
        self, reader: ChunkReader, build: Build, head: Parts, build_head: Build | None = None
    ) -> None:
        """Take what makes a chunk's rows, and any quicker way to make those of the `head`."""
        self.reader = reader
        self.head: LoadedChunk = visit(partial(_load, build_head or build), START, head)
        self.head.rows.chunk_index = reader.head_index
        self.prepare = partial(_open, build, _outline(self.head.rows))
        #: Whether any chunk went by way of a Gram matrix, so that least squares must refine.
        self.used_gram = False
        #: Whether the next pass should draw a sample, and the rows of data for each that it has.
        self.wants_sample, self.spacing = False, 1
        self._sample: Any = None
        #: Another fit, which has a job for each of the next passes.
        self.fused: FusedPass | None = None
        self._held: HeldChunks | None = None

    def count_rows(self) -> int:
        """Return the number of rows. It costs a pass, unless the chunks' lengths are known."""
        if self.reader.lengths is None:
            self.run([])
        return sum(self.reader.lengths or ())

    def run(self, jobs: Sequence[ChunkJob]) -> list[Any]:
        """Make one pass and return each job's result. The tasks are given a `LoadedChunk`."""
        extra, fused = {}, self.fused
        if fused and fused.job:
            extra["fused"] = fused.job
        if self.wants_sample:
            unite = partial(sample.unite, sample.capacity(self.head.rows))
            extra["sample"] = ChunkJob(_draw, unite, stays=True)
        extra["gram"] = ChunkJob(_is_sparse, operator.or_)
        extra["checksums"] = ChunkJob(_verify, operator.or_)
        results = self._pass([*jobs, *extra.values()])
        found = dict(zip(extra, results[len(jobs) :], strict=True))
        self.reader.checksums = {**found["checksums"], **self.reader.checksums}
        self.used_gram = found["gram"]
        if self.wants_sample:
            self.wants_sample, self._sample = False, found["sample"]
            spacing, rows = self.reader.call(sample.describe, self._sample)
            self.spacing = spacing if sample.is_useful(rows, self.head.rows.layout.p) else 1
        if fused and "fused" in found:
            fused.resume(found["fused"])
        return results[: len(jobs)]

    def _pass(self, jobs: Sequence[ChunkJob]) -> list[Any]:
        """Run the jobs on the chunks that are held in memory, or else read them."""
        if self._held:
            return self._held.run(jobs)
        if not self.wants_sample or self.reader.lazy:
            return self.reader.run(jobs, self.prepare)
        held = HeldChunks(self.prepare)  # A fit that wants a sample has more passes to come.
        results = self.reader.run(jobs, held.keep)
        self._held = held if held.chunks else None
        return results

    def _checked(self, task: Task) -> Task:
        """Return a task that also verifies its chunk, after any first pass that this needs."""
        if not self.reader.checksums:
            self.run([])
        return partial(_verified, self.prepare, task)

    def each(self, task: Task) -> Iterator[Any]:
        """Yield a task's result for each chunk in turn."""
        return self.reader.each(self._checked(task))

    def gather(self, task: Task) -> Array:
        """Return a task's results end to end. Their first axis must be the chunk's rows."""
        return self.reader.gather(self._checked(task), task(self.head).shape[1:])

    def on_sample(self, task: Task) -> Any:
        """Return a task's result for the sample, which is computed where the sample lies."""
        head = self.head.rows
        return self.reader.call(partial(_on_sample, task, head.intercept, head.drop), self._sample)

    def finish_fused(self, fused: FusedPass) -> Any:
        """Make whatever passes the fused work still needs, and return its result."""
        while fused.job:
            self.run([])
        self.fused = None
        return fused.result

    def release(self) -> None:
        """Let go of the sample and of any chunks that are held in memory."""
        self._sample, self.spacing, self.fused = None, 1, None
        if self._held:  # The rows have been read only once, so a change has had no chance to show.
            self._held = None
            self.run([])
