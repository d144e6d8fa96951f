"""Rows that are in memory, and are read in place."""

import copy
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import numpy as np

from fastreg_kernels.engine.layout import MAX_HEIGHT, OFFSET, UNREFINED, WEIGHT, plan
from fastreg_kernels.engine.pair import DESCRIPTORS, MISSHAPEN, describe_pair, sweep_pair
from fastreg_kernels.engine.readers import BLOCK
from fastreg_kernels.engine.sweep import pass_once
from fastreg_kernels.engine.team import CHECKSUM
from fastreg_kernels.irls.scale import order_statistic, room
from fastreg_kernels.linear import streaming

from ..data.columns import Array, Columns
from ..data.faults import raise_first_fault
from ..data.labels import Roles
from ..support.errors import BadValueError
from . import dense_gram, schedule
from .base import Costs, DataChangedError, Rows, View, Workspace
from .descriptors import NO_ARRAY, describe_places, reader_of, summing_descriptors, summing_plan
from .schedule import FEW_ROWS, WORTH_A_THREAD
from .sparse_gram import SPARSE_COSTS, SparseGram, find_gram
from .step import RowValues, Step

T = TypeVar("T")

_DENSE_COSTS = Costs()
_NO_ROLES: Roles = {}
#: Where a small pass leaves its checksum, counted from the end of the blocks' descriptors.
_CHECKSUM = 1 + CHECKSUM


class MemoryRows(Rows):
    """Rows in memory, which are also what each chunk of larger data becomes.

    If the design has many sparse columns, `gram` makes the common passes without expanding them.
    """

    __slots__ = ("_pair", "checksum", "chunk_index", "first_row", "gram", "seems_complete")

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
        roles: Roles = _NO_ROLES,
        seems_complete: bool = False,
    ) -> None:
        """Join columns of equal length. Without `y`, they are new rows for `k` responses.

        With both, the columns of `y` after the first `k` are only there for a step to read.
        A step may also fill columns of X that have no blocks, and use `spare` ones.
        For `seems_complete`, see `assume_complete`.
        """
        self.x, self.y, self.weights, self.offset = x, y, weights, offset
        self.intercept, self.drop, self.k = intercept, drop, k
        self.roles, self.first_row, self.seems_complete = roles, 0, seems_complete
        self.checksum: int | None = None
        self._pair: tuple[Any, ...] | None = None
        #: A chunk's index, which its columns lack since chunks are matched by position.
        self.chunk_index: Any = None
        self.layout = plan(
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
        self.gram: SparseGram | None = find_gram(self, MemoryRows) if x.sparse else None

    @property
    def costs(self) -> Costs:
        return SPARSE_COSTS if self.gram else _DENSE_COSTS

    def reduce(
        self,
        step: Step,
        state: Array,
        total: Array,
        limit: int | None = None,
        workspace: Workspace | None = None,
    ) -> None:
        if self.gram and self.gram.reduce(step, state, total):
            return
        rows = self.x.rows if limit is None else min(limit, self.x.rows)
        small = (workspace or rows < FEW_ROWS) and rows * step.cost < WORTH_A_THREAD
        if small and not step.pipelined:
            checksum = self._small_pass(step, state, rows, total, workspace)
        elif limit is None and self._factor_by_gram(step, state, total):
            return
        else:
            checksum = self._total(step, state, 0, rows, total)
        if limit is None and step.every == 1:
            self.verify(checksum)

    def _factor_by_gram(self, step: Step, state: Array, total: Array) -> bool:
        """Fill the total of a QR pass from a Gram matrix, if that is quicker and as accurate."""
        layout, rows = self.layout, self.x.rows
        if not dense_gram.pays(layout, step, rows):
            return False
        return dense_gram.DenseGram(layout, rows, self._total, self.verify, state).factor(total)

    def _total(self, step: Step, state: Array, start: int, stop: int, total: Array) -> int:
        """Fill `total` with a step's total over some rows, and return their checksum."""
        count, task_rows = schedule.split_reduce(self.layout, step, stop - start)
        totals = total if count == 1 else np.empty(count * step.size)
        if step.pipelined:
            total[:] = 0
        checksum = self._sweep(step, state, start, stop, task_rows, totals)
        if count > 1:
            total[:] = totals[: step.size]
        return checksum

    def map(
        self,
        step: Step,
        state: Array,
        width: int,
        out: Array | None = None,
        workspace: Workspace | None = None,
    ) -> Array:
        rows = self.x.rows
        if out is None:
            out = np.empty(rows * width)
        if self.gram and self.gram.map(step, state, out):
            return out
        if (workspace or rows < FEW_ROWS) and 0 < rows * step.cost < WORTH_A_THREAD:
            self.verify(self._small_pass(step, state, rows, out, workspace))
        else:
            self.verify(self._sweep(step, state, 0, rows, schedule.split_map(step, rows), out))
        return out

    def stream(self, step: Step, state: Array) -> Array | None:
        layout, rows = self.layout, self.x.rows
        if 0 < rows * step.cost < 2 * WORTH_A_THREAD and (pair := self._pair or self._find_pair()):
            _, (X, _, first, p), y = pair
            if not (found := summing_plan(layout, X.dtype, state.item(layout.moved) != UNREFINED)):
                return None
            (layout, reader, size), out = found, np.empty(rows)
            pair = rows, (X, reader, first, p), y
            checksum = sweep_pair(layout, pair, state, step.job, out, np.empty(size))
        elif (descriptors := summing_descriptors(self, state)) is not None:
            layout, out = streaming.unpadded(layout), np.empty(rows)
            span = 0, rows, schedule.split_map(step, rows)
            checksum = schedule.run_tasks(layout, descriptors, state, step, step.job, *span, out)
        else:
            return None
        if checksum != self.checksum:
            if self.y is None:
                return None if checksum else out
            self.verify(checksum)
        return out

    def blocks(self, step: Step, state: Array, width: int) -> Iterator[tuple[slice, Array]]:
        size = schedule.block_rows(self.layout, width)
        if 0 < self.x.rows <= size and not self.gram:
            yield slice(0, self.x.rows), self.map(step, state, width)
            return
        buffer, checksum = np.empty(min(size, self.x.rows) * width), 0
        for start in range(0, self.x.rows, size):
            stop = min(start + size, self.x.rows)
            out = buffer[: (stop - start) * width]
            task_rows = schedule.split_map(step, stop - start)
            checksum += self._sweep(step, state, start, stop, task_rows, out)
            yield slice(start, stop), out
        self.verify(checksum)

    def row_values(
        self, step: Step, state: Array, widths: tuple[int, ...], out: Array | None = None
    ) -> RowValues:
        return RowValues.split(self.map(step, state, sum(widths), out), widths, self.x.rows)

    def row_value_blocks(
        self, step: Step, state: Array, widths: tuple[int, ...]
    ) -> Iterator[tuple[slice, RowValues]]:
        if self.gram and widths[-1] and self.gram.repays_inverse:
            return self.gram.row_value_blocks(self, step, state, widths)
        return super().row_value_blocks(step, state, widths)

    def has_at_most(self, count: float) -> bool:
        return self.x.rows <= count and self.gram is None

    def drive(
        self,
        kernel: Callable[..., T],
        descriptors: Array,
        state: Array,
        *more: Any,
        whole: bool = True,
    ) -> T:
        result = kernel(self.layout, descriptors, state, self.x.rows, *more)
        if whole:
            self.verify(descriptors.item(_CHECKSUM + BLOCK * descriptors.item(0)))
        return result

    def map_reduce(
        self,
        function: Callable[[Rows], T],
        merge: Callable[[T, T], T],
        finish: Callable[[T], Any] | None = None,
    ) -> Any:
        return finish(function(self)) if finish else function(self)

    def gather(self, function: Callable[[Rows], Array]) -> Array:
        return function(self)

    def select(self, values_of: Callable[[Rows], Array], place: float) -> float:
        buffer = np.empty(room(self.x.rows))
        buffer[: self.x.rows] = values_of(self)
        return float(order_statistic(self.x.rows, buffer, place))

    def raise_fault(self, nan_allowed: bool) -> None:
        raise_first_fault(self.parts, nan_allowed)

    @property
    def index(self) -> Any:
        if self.chunk_index is not None:
            return self.chunk_index
        if self.x.table is not None:
            return self.x.index
        return next((part.index for part in self.parts if part and part.index is not None), None)

    def require_memory(self, user: str) -> None:
        pass

    def assume_complete(self, work: Callable[[Rows], T]) -> tuple[Rows, T]:
        """Return the rows that `work` ran on, and its result.

        Looking for missing values makes a QR pass up to half as long again. So rows that may be
        dropped but that `seems_complete` are first given to `work` with no such search. If it
        then calls `raise_fault`, it starts again on these rows, which no longer seem complete.
        """
        if self.drop and self.seems_complete:
            arguments: Any = *self.parts, self.intercept, False, self.k, 0, self.roles
            unsearched = _Unsearched(*arguments)
            unsearched.checksum = self.checksum
            try:
                result = work(unsearched)
            except BadValueError:
                self.seems_complete = False
            else:
                complete = MemoryRows(*arguments)
                complete.checksum = self.checksum = unsearched.checksum
                return complete, result
        return self, work(self)

    def viewed(self, view: View) -> Rows:
        return view(self, 0)

    def without_design(self) -> "MemoryRows":
        assert self.y is not None
        rows, y = self.x.rows, self.y
        if self.drop:  # X is still read, after y, to find the rows that it leaves out.
            y = Columns("y", np.empty((rows, 0)))
            x = self.x.dense_part() if self.x.sparse else self.x
            y.blocks, y.count = self.y.blocks + x.blocks, 1 + x.count
        return self._with(Columns.from_blocks("X", rows), y, self.weights, self.offset, True, 1)

    def expanded(self) -> "MemoryRows":
        if not self.gram:
            return self
        dense = copy.copy(self)
        dense.gram = None
        return dense

    def row(self, number: int) -> "MemoryRows":
        return self.subset([number])

    def reweighted(self, weights: Array) -> "MemoryRows":
        replaced = Columns("weights", weights)
        return self._with(self.x, self.y, replaced, self.offset, self.intercept, self.k)

    def with_response(self, values: Array, weighted: bool = True) -> "MemoryRows":
        weights = self.weights
        if self.drop or (weights and not weighted):
            own = self.row_weights() if weighted else np.sign(self.row_weights())
            for part in filter(None, (self.y, self.offset)) if self.drop else ():
                own[np.isnan(part.take(slice(None))).any(axis=1)] = np.nan
            weights = Columns("weights", own)
        return self._with(self.x, Columns("y", values), weights, None, self.intercept, 0)

    def with_columns(self, x: Columns, y: Columns, keeps_offset: bool = True) -> "MemoryRows":
        """Return the same rows with another design and other responses."""
        offset = self.offset if keeps_offset else None
        return self._with(x, y, self.weights, offset, self.intercept, 0)

    def subset(self, numbers: Any) -> "MemoryRows":
        x, y, weights, offset = (part and part.subset(numbers) for part in self.parts)
        assert x is not None
        return MemoryRows(x, y, weights, offset, self.intercept)

    def _with(
        self,
        x: Columns,
        y: Columns | None,
        weights: Columns | None,
        offset: Columns | None,
        intercept: bool,
        k: int,
    ) -> "MemoryRows":
        """Return other columns of the same rows."""
        rows = MemoryRows(x, y, weights, offset, intercept, self.drop, k, 0, self.roles)
        rows.first_row, rows.chunk_index = self.first_row, self.chunk_index
        return rows

    def places(self) -> list[tuple[Columns, int]]:
        """Return the columns that are read, each with its first column in a tile."""
        layout = self.layout
        places = [(self.x, layout.intercept)]
        if self.y:
            places.append((self.y, layout.p))
        if self.weights:
            places.append((self.weights, layout.columns + WEIGHT))
        if self.offset:
            places.append((self.offset, layout.columns + OFFSET))
        return places

    def _find_pair(self) -> tuple[Any, ...] | None:
        """Return the kernels' `Pair`, if the rows are one dense array of X and at most one of y."""
        x, y, second = self.x, self.y, NO_ARRAY
        if self.weights or self.offset or x.sparse or type(self).places is not MemoryRows.places:
            return None
        if len(x.blocks) == 1 and (y is None or len(y.blocks) == 1):
            ((X, p),) = x.blocks
            for Y, k in y.blocks if y else ():
                second = Y, reader_of(Y.dtype), self.layout.p, k
            self._pair = x.rows, (X, reader_of(X.dtype), self.layout.intercept, p), second
        return self._pair

    def __getstate__(self) -> Any:
        state: Any = super().__getstate__()
        state[1]["_pair"] = None  # Its readers have other addresses in another process.
        return state

    def block_descriptors(self) -> Array:
        if not (pair := self._pair or self._find_pair()):
            return describe_places(self.places(), self.x.rows)
        descriptors = np.zeros(BLOCK * (3 if pair[2][3] else 2), np.int64)
        if not describe_pair(descriptors, pair):
            raise DataChangedError
        return descriptors

    def verify(self, checksum: int) -> None:
        """Raise if a pass over all the rows had another checksum than an earlier one."""
        if checksum % 2**63 == self.checksum or not (checksum or self.y):  # New rows may have none.
            return
        if self.checksum is not None or checksum == MISSHAPEN:
            raise DataChangedError
        if self.gram:
            self.gram.verify()
        self.checksum = checksum % 2**63

    def _small_pass(
        self, step: Step, state: Array, rows: int, out: Array, workspace: Workspace | None
    ) -> int:
        """Sweep the first rows in one call on this thread, and return their checksum."""
        layout = self.layout
        if not workspace and (pair := self._pair or self._find_pair()) and rows == pair[0]:
            work = np.empty(DESCRIPTORS + layout.work_size)
            if (checksum := sweep_pair(layout, pair, state, step.job, out, work)) == MISSHAPEN:
                raise DataChangedError
            return checksum
        descriptors, work = workspace or (self.block_descriptors(), np.empty(layout.work_size))
        pass_once(layout, descriptors, state, rows, step.job, out, work)
        return descriptors.item(_CHECKSUM + BLOCK * descriptors.item(0))

    def _sweep(
        self, step: Step, state: Array, start: int, stop: int, task_rows: int, totals: Array
    ) -> int:
        """Sweep some rows as `schedule` has split them, and return their checksum."""
        layout, job = self.layout, step.job
        if step.streamed and (descriptors := summing_descriptors(self, state)) is not None:
            layout, job = streaming.unpadded(layout), step.streamed.job
        else:
            descriptors = self.block_descriptors()
        return schedule.run_tasks(
            layout, descriptors, state, step, job, start, stop, task_rows, totals
        )


class _Unsearched(MemoryRows):
    """Rows that are on trial in `assume_complete`, so that a bad value need not be located."""

    __slots__ = ()

    def raise_fault(self, nan_allowed: bool) -> None:
        raise BadValueError
