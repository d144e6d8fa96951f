"""The seam between models and data. A model asks a source to fold its rows or to map them."""

import math
import threading
from collections.abc import Callable, Iterator
from functools import cache
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

import numpy as np
from numpy.lib.stride_tricks import as_strided

from fastreg_kernels.engine import team as crew
from fastreg_kernels.engine.householder import gates
from fastreg_kernels.engine.layout import (
    MAX_HEIGHT,
    OFFSET,
    ROW_BLOCK,
    UNREFINED,
    WEIGHT,
    Layout,
    plan,
    round_up,
)
from fastreg_kernels.engine.readers import BLOCK, READABLE, READER, describe, reader
from fastreg_kernels.engine.sweep import sweep
from fastreg_kernels.linear import streaming
from fastreg_kernels.sparse.entries import expand

from ..data.columns import Array, Columns
from ..data.faults import raise_first_fault
from ..data.labels import Roles
from ..data.sparse import Sparse
from ..support.pool import share, thread_count
from .step import Step

if TYPE_CHECKING:
    from ..inference.influence.deletion import Deletions
    from .sparse_gram import SparseGram

T = TypeVar("T")

#: Rough nanoseconds of work that repay waking a thread, and that are too long to be deaf to Ctrl-C.
WORTH_A_THREAD, _LENGTHY = 8e4, 5e6
#: Floats in the totals of all chunks, and in one block of a streamed output.
_TOTALS, _BLOCK = 1 << 20, 1 << 19
_LEAST_CHUNK = 1024
_NO_ROLES: Roles = {}


class DataChangedError(ValueError):
    """The arrays of a fit no longer hold what they held when it was made."""

    def __str__(self) -> str:
        return (
            "the arrays passed to this fit have changed since, so results with one value per row "
            "can no longer be computed. Ask for them before changing the data, or fit a copy"
        )


@cache
def reader_of(dtype: np.dtype[Any]) -> tuple[int, int]:
    """Its address, and the bits after the point that values of this dtype are rounded to."""
    if dtype not in READABLE:
        raise DataChangedError
    digits = np.finfo(dtype if dtype.kind == "f" else np.float64).nmant
    return reader(dtype).address, digits


class MemoryRows:
    """Rows in memory, read in place.

    `fold`, `map` and `blocks` are all that a model may use to see them. Each takes a checksum of
    what it reads, and raises if that differs from `checksum`.

    `chunks.source` has the same for rows that are not in memory.
    """

    #: Whether the rows are in memory, so that a kernel may drive its own passes over `table`.
    resident: ClassVar[bool] = True

    __slots__ = (
        "checksum",
        "deletions",
        "drop",
        "intercept",
        "k",
        "layout",
        "offset",
        "roles",
        "shortcut",
        "weights",
        "x",
        "y",
    )

    def __init__(
        self,
        x: Columns,
        y: Columns | None = None,
        weights: Columns | None = None,
        offset: Columns | None = None,
        intercept: bool = False,
        drop: bool = False,
        k: int = 0,
        spare: int = 0,
    ) -> None:
        """Without `y`, these are new rows for a fit that has `k` responses.

        With both, the columns of `y` after the first `k` are only there for a step to read.
        A step may also fill columns of X that have no blocks, and use `spare` ones.
        """
        self.x, self.y, self.weights, self.offset = x, y, weights, offset
        self.intercept, self.drop, self.k = intercept, drop, k
        self.checksum: int | None = None
        #: Further columns of labels, such as the clusters.
        self.roles: Roles = _NO_ROLES
        #: For one chunk of a fit's rows, the refits that have been made over all chunks.
        self.deletions: Deletions | None = None
        self.layout: Layout = plan(
            x.rows if x.rows < MAX_HEIGHT else MAX_HEIGHT,
            x.count + intercept,
            k if k or y is None else y.count,
            intercept,
            weights is not None,
            offset is not None,
            drop,
            0 if y is None else y.count,
            spare,
        )
        self.shortcut: SparseGram | None = None
        if x.sparse:
            from .sparse_gram import find_shortcut  # which has a source of its own

            self.shortcut = find_shortcut(self)

    @property
    def parts(self) -> tuple[Columns, Columns | None, Columns | None, Columns | None]:
        return self.x, self.y, self.weights, self.offset

    @property
    def squared(self) -> bool:
        """Whether R comes from a Gram matrix, so that least squares must be refined."""
        return self.shortcut is not None

    def check_at_hand(self, user: str) -> None:
        """Raise if the arguments' own values cannot be read."""

    def draw_sample(self) -> None:
        """Where passes are dear, have the next one keep a sample for steps that skip tiles."""

    def release(self) -> None:
        """Let go of any sample."""

    def fuse(self, work: Callable[[], T]) -> Callable[[], T]:
        """Put off work that folds these rows. Where passes are dear, it shares the next ones."""
        return work

    def without_rows(self, rows: Any) -> "MemoryRows":
        """With a weight of zero for those rows."""
        weights = self.row_weights()
        weights[rows] = 0
        return self.reweighted(weights)

    def row(self, row: int) -> "MemoryRows":
        return self.subset([row])

    def row_weights(self) -> Array:
        """A copy of the weights, or ones."""
        return self.weights.take(slice(None))[:, 0] if self.weights else np.ones(self.x.rows)

    def row_offsets(self) -> Array:
        """Return a copy of the offsets, or zeros."""
        return self.offset.take(slice(None))[:, 0] if self.offset else np.zeros(self.x.rows)

    def reweighted(self, weights: Array) -> "MemoryRows":
        replaced = Columns("weights", weights)
        return MemoryRows(self.x, self.y, replaced, self.offset, self.intercept, self.drop, self.k)

    def viewed(self, view: "Callable[[MemoryRows, int], MemoryRows]") -> "MemoryRows":
        """Return what `view` makes of each chunk, given the chunk's source and its first row."""
        return view(self, 0)

    def with_response(self, values: Array, weighted: bool = True) -> "MemoryRows":
        """Return the same design with other responses and no offset. The same rows are left out.

        Unless it is `weighted`, every row in the fit has a weight of 1.
        """
        weights = self.weights
        if self.drop or (weights and not weighted):
            own = self.row_weights() if weighted else np.sign(self.row_weights())
            for part in filter(None, (self.y, self.offset)) if self.drop else ():
                own[np.isnan(part.take(slice(None))).any(axis=1)] = np.nan
            weights = Columns("weights", own)
        return MemoryRows(self.x, Columns("y", values), weights, None, self.intercept, self.drop)

    def subset(self, rows: Any) -> "MemoryRows":
        """A copy of some rows."""
        x, y, weights, offset = (
            None if part is None else Columns(part.argument, part.take(rows))
            for part in (self.x, self.y, self.weights, self.offset)
        )
        assert x is not None
        return MemoryRows(x, y, weights, offset, self.intercept)

    def without_design(self) -> "MemoryRows":
        """The same rows with only an intercept. X is still read if it decides which are missing."""
        assert self.y is not None
        rows, y = self.x.rows, self.y
        if self.drop:
            y = Columns("y", np.empty((rows, 0)))
            x = self.x.dense_part() if self.x.sparse else self.x
            y.blocks, y.count = self.y.blocks + x.blocks, 1 + x.count
        nothing = Columns("X", np.empty((rows, 0)))
        nothing.blocks = ()
        return MemoryRows(nothing, y, self.weights, self.offset, True, self.drop, 1)

    def places(self) -> list[tuple[Columns, int]]:
        """What is read, each with its first column in a tile."""
        layout, places = self.layout, [(self.x, int(self.intercept))]
        if self.y:
            places.append((self.y, layout.p))
        if self.weights:
            places.append((self.weights, layout.columns + WEIGHT))
        if self.offset:
            places.append((self.offset, layout.columns + OFFSET))
        return places

    def table(self) -> Array:
        """Where the arrays are now, followed by room for the team of a pass on one thread."""
        places, rows, size = self.places(), self.x.rows, 1
        for columns, _ in places:
            size += len(columns.blocks)
        table = np.zeros(BLOCK * size, np.int64)
        for columns, first in places:
            for array, count in columns.blocks:
                address, digits = reader_of(array.dtype)
                if type(array) is Sparse:
                    address, array = (
                        expand.address,
                        as_strided(array.description, (rows, count), (0, 0)),
                    )
                if not describe(table, array, address, digits, first, rows, count):
                    raise DataChangedError
                first += count
        return table

    def reduce(self, step: Step, state: Array, total: Array, limit: int | None = None) -> None:
        """Fill `total` from all rows, or from the first `limit` of them."""
        if self.shortcut and self.shortcut.reduce(step, state, total):
            return
        rows = self.x.rows if limit is None else min(limit, self.x.rows)
        if step.pipelined:
            total[:] = 0
            checksum = self._sweep(step, state, 0, rows, self.layout.height + step.job.skip, total)
        elif rows < 2 * _LEAST_CHUNK or not step.merge or 2 * step.size > _TOTALS:
            checksum = self._sweep(step, state, 0, rows, rows, total)
        else:
            # The cost of merging grows with the number of chunks, and that of a late one falls.
            balanced = math.sqrt(rows * self.layout.columns / step.size / step.every) / 2
            most = min(2 ** round(math.log2(balanced)), rows // _LEAST_CHUNK, _TOTALS // step.size)
            chunks = int(max(1, most))
            totals = np.empty(chunks * step.size)
            period = self.layout.height + step.job.skip if step.every > 1 else 1
            chunk_rows = round_up(_split(rows, chunks), period)
            checksum = self._sweep(step, state, 0, rows, chunk_rows, totals)
            total[:] = totals[: step.size]
        if limit is None and step.every == 1:
            self.verify(checksum)

    def map(self, step: Step, state: Array, width: int, out: Array | None = None) -> Array:
        """The `width` floats for each row that a step writes, in the step's own order."""
        if out is None:
            out = np.empty(self.x.rows * width)
        if not (self.shortcut and self.shortcut.map(step, state, out)):
            self.verify(self._map(step, state, 0, self.x.rows, out))
        return out

    def blocks(self, step: Step, state: Array, width: int) -> Iterator[tuple[slice, Array]]:
        """As `map`, a few megabytes at a time. The buffer is used again for the next block."""
        size = round_up(max(_BLOCK // width, 4 * self.layout.p), ROW_BLOCK)
        buffer, checksum = np.empty(min(size, self.x.rows) * width), 0
        for start in range(0, self.x.rows, size):
            stop = min(start + size, self.x.rows)
            out = buffer[: (stop - start) * width]
            checksum += self._map(step, state, start, stop, out)
            yield slice(start, stop), out
        self.verify(checksum)

    def verify(self, checksum: int) -> None:
        if not checksum and self.y is None:  # New rows were read without one.
            return
        checksum %= 2**64
        if self.checksum is None:
            if self.shortcut:
                self.shortcut.verify()
            self.checksum = checksum
        elif checksum != self.checksum:
            raise DataChangedError

    def verify_table(self, table: Array) -> None:
        """After a kernel has driven its own passes, with its team in the table."""
        self.verify(table.item(1 + BLOCK * table.item(0) + crew.CHECKSUM))

    def raise_fault(self, nan_allowed: bool) -> None:
        """Raise ValueError for the first value that no fit can use, if there is one."""
        raise_first_fault((self.x, self.y, self.weights, self.offset), nan_allowed)

    def _map(self, step: Step, state: Array, start: int, stop: int, out: Array) -> int:
        rows = stop - start
        chunks = int(rows * step.cost / WORTH_A_THREAD)
        chunk_rows = _split(rows, min(256, 1 + chunks)) if chunks else rows or 1
        return self._sweep(step, state, start, stop, chunk_rows, out)

    def _stream(self, table: Array, state: Array) -> bool:
        """Put the summing readers in the table, if X's blocks all have one."""
        kind = streaming.PAIRS
        if state.item(self.layout.moved) == UNREFINED:
            kind = streaming.PLAIN if self.y else streaming.UNCHECKED
        readers = [streaming.READERS.get((block.dtype, kind)) for block, _ in self.x.blocks]
        if self.x.sparse or not readers or None in readers:
            return False
        for b, summing in enumerate(readers):
            table[1 + BLOCK * b + READER] = summing and summing.address
        return True

    def _sweep(
        self, step: Step, state: Array, start: int, stop: int, chunk_rows: int, totals: Array
    ) -> int:
        layout, table, job = self.layout, self.table(), step.job
        if step.streamed and layout.plain and layout.k == 1 and self._stream(table, state):
            job = step.streamed.job
        chunks, effort = -((start - stop) // chunk_rows), (stop - start) * step.cost / step.every
        team = np.zeros(crew.COUNTERS + (gates(layout) if step.pipelined else chunks), np.int64)
        shared = layout, table, state, job, start, stop, chunk_rows, totals, team
        if effort < 2 * WORTH_A_THREAD:
            sweep(*shared, np.empty(layout.work_size))
        else:
            _sweep_together(shared, min(chunks, int(effort / WORTH_A_THREAD)), effort)
        return team.item(crew.CHECKSUM)


def _sweep_together(shared: tuple[Any, ...], count: int, effort: float) -> None:
    """On up to `count` threads. `shared` has all of `sweep`'s arguments but the workspace."""
    layout, team = shared[0], shared[-1]

    def task() -> None:
        sweep(*shared, np.empty(layout.work_size))

    def cancel() -> None:
        team[crew.CANCELLED] = 1

    # Only the main thread hears Ctrl-C. Others, such as Dask's, would just queue for the pool.
    lengthy = effort > _LENGTHY and threading.current_thread() is threading.main_thread()
    if count > 1 or lengthy:
        sweep.load()  # here, where Ctrl-C can stop a compilation
        share(task, cancel, min(count, thread_count()), lengthy)
    else:
        task()


def _split(rows: int, chunks: int) -> int:
    return round_up(max(1, -(-rows // chunks)), ROW_BLOCK)
