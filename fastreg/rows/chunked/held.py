"""Chunks that stay in memory while a fit iterates, if all of them are small enough."""

from collections.abc import Iterator
from typing import Any

from ...data.sparse import Sparse
from .reader import Chunk, ChunkReader, LoadedChunk, Task, locating

#: The most values to hold.
CELLS = 1 << 24


class HeldChunks(ChunkReader):
    """A reader that fills during one pass of another, and can then stand in for that."""

    def __init__(self, prepare: Task) -> None:
        self._prepare, self._cells = prepare, 0
        self.chunks: list[LoadedChunk] = []

    def keep(self, chunk: Chunk) -> LoadedChunk:
        """Load a chunk, and keep it unless the rows so far are too many to hold."""
        loaded: LoadedChunk = self._prepare(chunk)
        blocks = (block for part in loaded.rows.parts if part for block in part.blocks)
        # A factor's text and codes take about the room of three numbers.
        self._cells += chunk.rows * sum(3 if type(b) is Sparse else count for b, count in blocks)
        self.chunks.append(loaded)
        if self._cells > CELLS:
            self.chunks.clear()
        return loaded

    def each(self, task: Task) -> Iterator[Any]:
        for loaded in self.chunks:
            with locating(loaded.place):
                result = task(loaded._replace(responses=[]))
            yield result
