"""Chunks that stay in memory while a fit iterates, if all of them are small enough."""

from collections.abc import Iterator
from typing import Any

from ...data.sparse import Sparse
from .feed import Chunk, ChunkReader, LoadedChunk, Task, naming

#: The most values to hold.
CELLS = 1 << 24


class Held(ChunkReader):
    """A reader that fills during one pass of another, and can then stand in for that."""

    def __init__(self, prepare: Task) -> None:
        self._prepare, self._cells = prepare, 0
        self.pieces: list[LoadedChunk] = []

    def keep(self, chunk: Chunk) -> LoadedChunk:
        """Load a chunk, and keep it unless the rows so far are too many to hold."""
        piece: LoadedChunk = self._prepare(chunk)
        blocks = (block for part in piece.source.parts if part for block in part.blocks)
        # A factor's text and codes take about the room of three numbers.
        self._cells += chunk.rows * sum(3 if type(b) is Sparse else count for b, count in blocks)
        self.pieces.append(piece)
        if self._cells > CELLS:
            self.pieces.clear()
        return piece

    def each(self, task: Task) -> Iterator[Any]:
        for piece in self.pieces:
            with naming(piece.place):
                result = task(piece._replace(responses=[]))
            yield result
