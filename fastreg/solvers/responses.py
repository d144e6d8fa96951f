"""Least squares with more responses than rows, where threads must share out the responses.

Each block of responses has an ordinary fit, which stays in cache, and their states are joined.
"""

import copy
from itertools import pairwise

import numpy as np

from fastreg_kernels.engine import readers
from fastreg_kernels.engine.layout import EXTRA, HEADER, Layout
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


class _UnlikeError(ValueError):
    """Some block's responses have led its fit to another factor of the design."""


def solve_by_blocks(rows: Rows) -> Solution | None:
    """Return the final solution, or None to leave it to one fit, which also explains bad data."""
    size = split_responses(rows.layout, rows.x.rows) if type(rows) is MemoryRows else 0
    if not size or rows.drop or rows.x.sparse or are_repeated(rows):
        return None
    assert isinstance(rows, MemoryRows) and rows.y
    if len(rows.y.blocks) > 1 or rows.y.sparse:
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
        self.whole = Solution(rows.layout, np.zeros(rows.layout.state_size))
        self.first = self._fit(0)
        self.headers, self.checksums = [self.first.state[:HEADER]], list[int]()
        self.blocks = rows.block_descriptors()[1 : 1 - readers.BLOCK].reshape(-1, readers.BLOCK)
        self.flat = copy.copy(rows.layout)
        self.flat.stride = 0

    def solve(self) -> Solution:
        """Fit every block, and return the joined solution."""
        layout, state, first = self.whole.layout, self.whole.state, self.first
        of, p = first.layout, layout.p
        for to, part in zip(_by_column(layout, state), _by_column(of, first.state), strict=True):
            to[..., :p] = part[..., :p]
        for start, at in (layout.scale, of.scale), (layout.shift, of.shift):
            state[start + layout.columns :][:EXTRA] = first.state[at + of.columns :][:EXTRA]
        state[layout.tolerance :][:p] = first.state[of.tolerance :][:p]
        state[layout.inverse : layout.coef] = first.state[of.inverse : of.coef]
        state[layout.factor + layout.counts :] = first.state[of.factor + of.counts :]
        state[layout.scale + p + layout.k : layout.scale + layout.columns] = 1
        run_jobs(even_cuts(layout.k, self.size), lambda: self._add, None)
        state[:HEADER] = np.max(self.headers, axis=0)
        others = np.delete(self.blocks, len(self.rows.x.blocks), axis=0)
        self.rows.verify(sum(self.checksums) + sum(map(self._hash, others)))
        return self.whole

    def _fit(self, start: int) -> Solution:
        y = Columns("y", self.y[:, start : start + self.size])
        with threads(1):
            return least_squares(self.rows.with_columns(self.rows.x, y), True)

    def _add(self, start: int, end: int) -> None:
        """Fit the responses from `start` to `end`, and copy their parts of the state."""
        layout, state, first, count = self.whole.layout, self.whole.state, self.first, end - start
        own, p = self._fit(end - self.size) if start else first, layout.p
        # A constant response can move the centre, which changes the rest of R only by rounding.
        pivots, scales = first.inverse_pivots, own.column_scales != first.column_scales
        is_moved = abs(own.inverse_pivots - pivots) > 1e-13 * abs(pivots)
        if (is_moved | scales).any() or own.weight_scale != first.weight_scale:
            raise _UnlikeError
        of, known = own.layout, own.state
        for to, part in zip(_by_column(layout, state), _by_column(of, known), strict=True):
            to[..., p + start : p + end] = part[..., -count:]
        for to, part in zip(_by_response(layout, state), _by_response(of, known), strict=True):
            to[start:end] = part[-count:]
        self.headers.append(known[:HEADER].copy())
        block = self.blocks[len(self.rows.x.blocks)].copy()
        block[readers.ADDRESS] += start * block[readers.COLUMN_STRIDE]
        block[readers.FIRST], block[readers.COUNT] = p + start, count
        self.checksums.append(self._hash(block))

    def _hash(self, block: Array) -> int:
        work = np.empty(self.flat.height)
        return int(hash_block(self.flat, self.whole.state, block, self.rows.x.rows, work))


def _by_column(layout: Layout, state: Array) -> list[Array]:
    """Return the parts of a state whose last axis has the design's columns and the responses."""
    count = layout.p + layout.k
    starts = layout.scale, layout.shift, layout.norm, layout.length
    factor = state[layout.factor : layout.factor + layout.counts].reshape(-1, layout.columns)
    return [*(state[at : at + count] for at in starts), factor[:, :count]]


def _by_response(layout: Layout, state: Array) -> list[Array]:
    """Return the parts of a state that have a row for each response."""
    ends = layout.coef, layout.coef_dd, layout.rss, layout.moved, layout.gradient
    return [state[start:end].reshape(layout.k, -1) for start, end in pairwise(ends)]
