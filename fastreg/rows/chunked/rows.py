"""Rows that come in chunks. Each step runs on each chunk as it would in memory."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any, NoReturn, TypeVar, cast

import numpy as np

from fastreg_kernels.linear.steps import weighted_qr_step

from ...data.columns import Array, Columns
from ...data.faults import incomplete_rows
from ...data.lazy import NeedsMemoryError
from ...data.sparse import Sparse
from ...support.errors import BadValueError
from ..base import Costs, Rows, View, Workspace, numbers_inside
from ..factor import qr_step
from ..memory import MemoryRows
from ..sparse_gram import SPARSE_COSTS
from ..step import RowValues, Step, merged
from .fusion import FusedPass
from .order_statistics import likely_bracket, order_statistics
from .reader import ChunkJob, LoadedChunk, run_plans
from .runner import PassRunner

T = TypeVar("T")
#: Reading the rows costs more than any arithmetic on them.
_COSTS = Costs(fetch=10.0, qr_ratio=1.0)


class Outline(Columns):
    """The shape and names of an argument whose values are not at hand."""

    __slots__ = ("runner",)
    _COPIED = ("argument", "count", "flat", "library", "names", "spec", "sparse", "units")

    def __init__(self, head: Columns, runner: PassRunner) -> None:
        for name in self._COPIED:
            setattr(self, name, getattr(head, name))
        self.runner, self.index, self.table, self.inputs = runner, None, None, None

    @property
    def rows(self) -> int:
        return self.runner.count_rows()

    @property
    def blocks(self) -> NoReturn:  # type: ignore[override]
        raise NeedsMemoryError.of("this call")

    def __getstate__(self) -> tuple[None, dict[str, Any]]:
        names = (*self._COPIED, "runner", "index", "table", "inputs")
        return None, {name: getattr(self, name) for name in names}


def _apply(views: tuple[View, ...], function: Callable[[Rows], T], loaded: LoadedChunk) -> T:
    """Return a function of a chunk's rows, after each view has been applied to them."""
    rows = loaded.rows
    for view in views:
        rows = cast(MemoryRows, view(rows, loaded.rows.first_row))
        rows.first_row, rows.chunk_index = loaded.rows.first_row, loaded.rows.chunk_index
        rows.roles = rows.roles or loaded.rows.roles
    if views == (_without_design,):
        loaded.responses[:] = [rows]
    return function(rows)


def _alike(size: tuple[int, ...], function: Callable[[Rows], T], rows: Rows) -> T:
    """Return a function of a chunk's rows, if they have the layout that the state is for."""
    if _size(rows) != size:
        raise ValueError("the schema changes: the columns are not those of the first rows")
    return function(rows)


def _size(rows: Rows) -> tuple[int, ...]:
    layout = rows.layout
    return layout.p, layout.k, layout.columns, layout.state_size


def _itself(rows: Rows) -> Rows:
    return rows


def _total(step: Step, state: Array, rows: Rows) -> Array:
    total = np.empty(step.size)
    rows.reduce(step, state, total)
    return total


class _QRUpdate:
    """A chunk's QR total. It looks for missing values only after a chunk has had one."""

    def __init__(self, state: Array) -> None:
        self._state, self._complete = state, True

    def __call__(self, rows: Rows) -> Array:
        assert isinstance(rows, MemoryRows)
        rows.seems_complete = self._complete and not rows.gram
        used, total = rows.assume_complete(self._total)
        self._complete &= used is not rows
        return total

    def _total(self, rows: Rows) -> Array:
        total = _total(qr_step(rows.layout), self._state, rows)
        if not (rows.drop or np.isfinite(total).all()):
            raise BadValueError
        return total


def _first_total(
    total_of: Callable[[LoadedChunk], Array], nan_allowed: bool, loaded: LoadedChunk
) -> Array:
    """Return a chunk's total in the first pass, or raise at once for a bad value in it."""
    total = total_of(loaded)
    if not np.isfinite(total).all():
        loaded.rows.raise_fault(nan_allowed)
    return total


def _mapped(step: Step, state: Array, width: int, rows: Rows) -> tuple[int, Array]:
    return rows.x.rows, rows.map(step, state, width)


def _side_by_side(step: Step, state: Array, widths: tuple[int, ...], rows: Rows) -> Array:
    """Return a chunk's `RowValues` as the columns of one array, which can be gathered."""
    responses, *others = rows.row_values(step, state, widths)
    return np.column_stack([responses.T, *(part for part in others if part.size)])


def _bracket(
    values_of: Callable[[LoadedChunk], Array], share: float, loaded: LoadedChunk
) -> tuple[float, float]:
    return likely_bracket(values_of(loaded), share)


def _raise_fault(nan_allowed: bool, loaded: LoadedChunk) -> None:
    loaded.rows.raise_fault(nan_allowed)


def _without_design(rows: Rows, _: int) -> Rows:
    """Return a chunk with only an intercept.

    If X decides which rows are missing, one column stands for it, so that all chunks are alike.
    """
    x, marks = rows.x, np.zeros(rows.x.rows if rows.drop else 0, np.float32)
    for block, _ in x.blocks if rows.drop else ():
        if isinstance(block, Sparse):
            marks[block.missing[0]] = np.nan
        elif block.dtype.kind == "f" and block.size and np.isnan(block.min()):
            marks[np.isnan(block).reshape(x.rows, -1).any(axis=1)] = np.nan
    stand_in = Columns(x.argument, marks) if rows.drop else x
    return MemoryRows(stand_in, *rows.parts[1:], rows.intercept, rows.drop).without_design()


def _row_copy(number: int, rows: Rows) -> Rows | None:
    """Return a copy of one row, or None if this chunk does not hold it."""
    inside = numbers_inside(np.array([number]), rows.first_row, rows)
    return rows.subset(inside) if len(inside) else None


def _first(first: T, _: T) -> T:
    """Return the first result, which merges a job in which one chunk at most has any."""
    return first


class ChunkedRows(Rows):
    """Rows that are read a chunk at a time, with `views` applied to each chunk in turn."""

    __slots__ = ("_head", "runner", "views")

    def __init__(self, runner: PassRunner, views: tuple[View, ...] = ()) -> None:
        self.runner, self.views = runner, views
        head = self._head = _apply(views, _itself, runner.head)
        self.x = Outline(head.x, runner)
        self.y, self.weights, self.offset = (
            part and Outline(part, runner) for part in (head.y, head.weights, head.offset)
        )
        self.intercept, self.drop, self.k = head.intercept, head.drop, head.k
        self.layout, self.roles = head.layout, head.roles

    @property
    def head(self) -> Rows:
        return self._head

    @property
    def index(self) -> Any:
        return self._head.index

    @property
    def costs(self) -> Costs:
        rounding = SPARSE_COSTS.gram_rounding if self.runner.used_gram else 0.0
        return _COSTS._replace(gram_rounding=rounding)

    @property
    def gathers_lazily(self) -> bool:  # type: ignore[override]
        return self.runner.reader.lazy

    def viewed(self, view: View) -> "ChunkedRows":
        return ChunkedRows(self.runner, (*self.views, view))

    def task(self, function: Callable[[Rows], T]) -> Callable[[LoadedChunk], T]:
        """Return a task that applies `function` to a chunk as these rows see it."""
        return partial(_apply, self.views, partial(_alike, _size(self), function))

    def map_reduce(
        self,
        function: Callable[[Rows], T],
        merge: Callable[[T, T], T],
        finish: Callable[[T], Any] | None = None,
    ) -> Any:
        return self.runner.run([ChunkJob(self.task(function), merge, finish)])[0]

    def gather(self, function: Callable[[Rows], Array]) -> Array:
        return self.runner.gather(self.task(function))

    def sample_spacing(self, wanted: int) -> int:
        return self.runner.spacing

    def on_sample(self, function: Callable[[Rows], T]) -> T:
        result: T = self.runner.on_sample(self.task(function))
        return result

    def require_memory(self, user: str) -> None:
        if isinstance(self.x, Outline):
            raise NeedsMemoryError.of(user)

    def draw_sample(self) -> None:
        self.runner.wants_sample = True

    def release(self) -> None:
        self.runner.release()

    def without_design(self) -> "ChunkedRows":
        return self.viewed(_without_design)

    def row(self, number: int) -> Rows:
        return self.map_reduce(partial(_row_copy, number), _first)

    def block_descriptors(self) -> Array:
        return self.head.block_descriptors()

    def reduce(
        self,
        step: Step,
        state: Array,
        total: Array,
        limit: int | None = None,
        workspace: Workspace | None = None,
    ) -> None:
        """Fill `total`.

        A `limit` is met from the head, and a step that skips tiles reads the sample.
        """
        if limit is not None:
            self.head.reduce(step, state, total, limit)
            return
        fused = self.runner.fused
        if fused and fused.running and (known := fused.recall()) is not None:
            total[:] = known
            return
        if step.merge is None:
            raise NeedsMemoryError.of("this model")
        if step.run is weighted_qr_step and not (self.weights or self.offset):
            task = self.task(_QRUpdate(state.copy()))
        else:
            task = self.task(partial(_total, replace(step, every=1), state.copy()))
        if not self.runner.reader.checksums:
            # Only a step that takes its columns shifted is sure to have no use for NaN.
            task = partial(_first_total, task, not step.shifted)
        job = ChunkJob(task, partial(merged, self.layout, step))
        if step.every > 1:
            total[:] = self.runner.on_sample(task)
            if fused and fused.running:
                fused.note(total.copy())
        elif fused and fused.running:
            fused.wait(job)
        else:
            total[:] = self.runner.run([job])[0]

    def map(
        self,
        step: Step,
        state: Array,
        width: int,
        out: Array | None = None,
        workspace: Workspace | None = None,
    ) -> Array:
        """Return one float for each row, or none. Wider outputs need `row_values` or `gather`."""
        if width > 1 or (width and self.runner.reader.lazy):
            raise NeedsMemoryError.of("this model")
        out = np.empty(self.x.rows * width) if out is None else out
        for rows, values in self.blocks(step, state, width):
            out[rows.start * width : rows.stop * width] = values
        return out

    def blocks(self, step: Step, state: Array, width: int) -> Iterator[tuple[slice, Array]]:
        start = 0
        for rows, values in self.runner.each(self.task(partial(_mapped, step, state, width))):
            yield slice(start, start + rows), values
            start += rows

    def row_values(
        self, step: Step, state: Array, widths: tuple[int, ...], out: Array | None = None
    ) -> RowValues:
        if not any(widths):
            return RowValues.split(self.map(step, state, 0), widths, self.x.rows)
        table = self.gather(partial(_side_by_side, step, state, widths))
        k, roots, leverage = np.cumsum(widths[:3]).tolist()
        ends = (k, roots), (roots, leverage)
        first, second = (table[:, a] if a < b else np.empty(0) for a, b in ends)
        return RowValues(table[:, :k].T, first, second, table[:, leverage:])

    def select(self, values_of: Callable[[Rows], Array], place: float) -> float:
        task, guess = self.task(values_of), (-math.inf, math.inf)
        if self.runner.spacing > 1:
            guess = self.runner.on_sample(partial(_bracket, task, place / self.x.rows))
        return run_plans([order_statistics(task, [place], guess)], self.runner.run)[0][0]

    def raise_fault(self, nan_allowed: bool) -> None:
        self.runner.run([ChunkJob(partial(_raise_fault, nan_allowed), _first)])

    def _in_memory(self) -> MemoryRows:
        """Return all the rows at once, which is possible if they are mapped from files."""
        self.require_memory("this model")
        return MemoryRows(*self.parts, self.intercept, self.drop, self.k)

    def row_weights(self) -> Array:
        return self._in_memory().row_weights()

    def used(self) -> Array:
        return self._in_memory().used()

    def row_offsets(self) -> Array:
        return self._in_memory().row_offsets()

    def reweighted(self, weights: Array) -> Rows:
        return self._in_memory().reweighted(weights)

    def with_response(self, values: Array, weighted: bool = True) -> Rows:
        return self._in_memory().with_response(values, weighted)

    def subset(self, numbers: Any) -> Rows:
        return self._in_memory().subset(numbers)

    def fuse(self, work: Callable[[], T]) -> Callable[[], T]:
        self.runner.fused = fused = FusedPass(work)
        fused.resume(None)
        return partial(self.runner.finish_fused, fused)


class KeptRows(MemoryRows):
    """All the rows of a small lazy source, which was read once.

    They refuse what chunks do, so that a program that works on a sample works on the whole.
    """

    __slots__ = ()

    def __init__(self, rows: MemoryRows, drop: bool = False) -> None:
        """Take the only chunk's rows. Passes are quicker if they need `drop` none."""
        super().__init__(*rows.parts, rows.intercept, drop, rows.k, roles=rows.roles)
        self.chunk_index = rows.chunk_index

    def require_memory(self, user: str) -> None:
        raise NeedsMemoryError.of(user)

    def _with(self, *arguments: Any) -> MemoryRows:
        return KeptRows(super()._with(*arguments), self.drop)


def rows_of(runner: PassRunner) -> Rows:
    """Return the rows that a runner reads, which are kept in memory if its head holds them all."""
    if not runner.reader.is_whole:
        return ChunkedRows(runner)
    head = runner.head.rows
    return KeptRows(head, head.drop and incomplete_rows(head.parts) is not None)
