"""Least squares with more responses than rows, where threads must share out the responses.

Each block of responses has an ordinary fit, which stays in cache, and their states are joined.
"""

import copy

import numpy as np

from fastreg_kernels.engine import readers
from fastreg_kernels.linear.checksum import hash_block

from ..data.columns import Array, Columns
from ..rows.base import Rows
from ..rows.memory import MemoryRows
from ..rows.repeated import are_repeated
from ..rows.schedule import split_responses
from ..support.jobs import even_cuts, run_jobs
from ..support.pool import threads
from .qr import check_memory
from .solution import Solution, least_squares
from .state import StateParts


class _UnlikeError(ValueError):
    """Some block's responses have led its fit to another factor of the design."""


def solve_by_blocks(rows: Rows) -> Solution | None:
    """Return the final solution, or None to leave it to one fit, which also explains bad data."""
    if type(rows) is not MemoryRows or not (size := split_responses(rows.layout, rows.x.rows)):
        return None
    assert rows.y
    if rows.drop or rows.x.sparse or rows.y.sparse or len(rows.y.blocks) > 1 or are_repeated(rows):
        return None
    check_memory(rows, rows.layout.state_size)
    try:
        return _Blocks(rows, rows.y.blocks[0][0], size).solve()
    except ValueError:
        return None


class _Blocks:
    """The fits of blocks of `size` responses. The last overlaps, so that all have one layout."""

    def __init__(self, rows: MemoryRows, y: Array, size: int) -> None:
        self.rows, self.y, self.size = rows, y, size
        self.whole = StateParts.blank(rows.layout)
        self.first = self._fit(0)
        self.headers, self.checksums = list[Array](), list[int]()
        self.blocks = rows.block_descriptors()[1 : 1 - readers.BLOCK].reshape(-1, readers.BLOCK)
        self.flat = copy.copy(rows.layout)
        self.flat.stride = 0

    def solve(self) -> Solution:
        """Fit every block, and return the joined solution."""
        whole, first = self.whole, StateParts(self.first.layout, self.first.state)
        layout, p = whole.layout, whole.layout.p
        for to, part in zip(_by_column(whole), _by_column(first), strict=True):
            to[..., :p] = part[..., :p]
        whole.scales[layout.columns :] = first.scales[first.layout.columns :]
        whole.tolerances[:p] = first.tolerances[:p]
        whole.inverse_pivots[:], whole.counts[:] = first.inverse_pivots, first.counts
        run_jobs(even_cuts(layout.k, self.size), lambda: self._add, None)
        whole.header[:] = np.max(self.headers, axis=0)
        others = np.delete(self.blocks, len(self.rows.x.blocks), axis=0)
        self.rows.verify(sum(self.checksums) + sum(map(self._hash, others)))
        return Solution(layout, whole.state)

    def _fit(self, start: int) -> Solution:
        y = Columns("y", self.y[:, start : start + self.size])
        with threads(1):
            return least_squares(self.rows.with_columns(self.rows.x, y), True)

    def _add(self, start: int, end: int) -> None:
        """Fit the responses from `start` to `end`, and copy their parts of the state."""
        whole, first, count = self.whole, self.first, end - start
        own, p = self._fit(end - self.size) if start else first, whole.layout.p
        # A constant response can move the centre, which changes the rest of R only by rounding.
        pivots, scales = first.inverse_pivots, own.column_scales != first.column_scales
        is_moved = abs(own.inverse_pivots - pivots) > 1e-13 * abs(pivots)
        if (is_moved | scales).any() or own.weight_scale != first.weight_scale:
            raise _UnlikeError
        known = StateParts(own.layout, own.state)
        for to, part in zip(_by_column(whole), _by_column(known), strict=True):
            to[..., p + start : p + end] = part[..., -count:]
        for to, part in zip(whole.by_response(), known.by_response(), strict=True):
            to[start:end] = part[-count:]
        self.headers.append(known.header.copy())
        block = self.blocks[len(self.rows.x.blocks)].copy()
        block[readers.ADDRESS] += start * block[readers.COLUMN_STRIDE]
        block[readers.FIRST], block[readers.COUNT] = p + start, count
        self.checksums.append(self._hash(block))

    def _hash(self, block: Array) -> int:
        work = np.empty(self.flat.height)
        return int(hash_block(self.flat, self.whole.state, block, self.rows.x.rows, work))


def _by_column(parts: StateParts) -> list[Array]:
    """Return the parts whose last axis has the design's columns and the responses, unpadded."""
    count = parts.layout.p + parts.layout.k
    return [part[..., :count] for part in (*parts.by_column(), parts.r, parts.tails)]
