"""The interface through which solvers and models see the rows of a fit.

A *pass* reads every row once. It runs either a compiled `Step` on each tile (`reduce`, `map`,
`blocks`) or a Python function on each chunk (`map_reduce`, `gather`). Rows in memory are the case
of one chunk, so an algorithm whose partial results can be merged serves every kind of storage.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np

from fastreg_kernels.engine.layout import Layout

from ..data.columns import Array, Columns
from ..data.faults import incomplete_rows
from ..data.labels import Roles
from ..data.lazy import NeedsMemoryError
from .step import RowValues, Step

T = TypeVar("T")
#: Makes one chunk's rows into others, given those rows and the number of the first of them.
View: TypeAlias = "Callable[[Rows, int], Rows]"


class DataChangedError(ValueError):
    """The arrays of a fit no longer hold what they held when it was made."""

    def __str__(self) -> str:
        return (
            "the arrays passed to this fit have changed since, so results with one value per row "
            "can no longer be computed. Ask for them before changing the data, or fit a copy"
        )


class Costs(NamedTuple):
    """Rough facts about passes, by which a solver chooses between methods."""

    #: The time to bring the rows into memory for one pass, in units of a gradient pass.
    fetch: float = 0.0
    #: The most that a QR pass costs, in units of a gradient pass and with any fetching. It is
    #: infinite if only the arithmetic counts, so that the ratio grows with the columns.
    qr_ratio: float = math.inf
    #: The relative rounding in a leverage because R comes from a Gram matrix, or 0 if it does not.
    gram_rounding: float = 0.0


class Workspace(NamedTuple):
    """What a solver keeps between its passes, so that a small one needs no setting up."""

    descriptors: Array
    work: Array


class Rows(ABC):
    """The design, responses, weights and offset of a fit, with any further columns by role.

    Each pass takes a checksum of what it reads, and raises `DataChangedError` if an earlier pass
    read something else. The shapes and names of `x`, `y`, `weights` and `offset` are always known,
    but their values can be read only after `require_memory`.
    """

    __slots__ = ("drop", "intercept", "k", "layout", "offset", "roles", "weights", "x", "y")

    x: Columns
    y: Columns | None
    weights: Columns | None
    offset: Columns | None
    intercept: bool
    #: Whether rows with a missing value are left out.
    drop: bool
    #: The number of responses, or 0 if that is the number of columns in `y`.
    k: int
    layout: Layout
    #: Further columns, such as "clusters". Read their values in a function that is given a chunk.
    roles: Roles
    #: For a chunk, the number of its first row among all the rows of the fit.
    first_row: int = 0
    #: Whether `gather` returns an array that is computed only when its values are needed.
    gathers_lazily: bool = False
    #: The `Absorbed` effects, if any, that each pass removes from X and y as it reads them.
    absorbed: Any = None
    #: The `SparseGram` that makes the common passes, if this is one chunk with many sparse columns.
    gram: Any = None

    @property
    def parts(self) -> tuple[Columns, Columns | None, Columns | None, Columns | None]:
        """X, y, the weights and the offset."""
        return self.x, self.y, self.weights, self.offset

    @property
    def n_absorbed(self) -> int:
        """The rank of the absorbed effects' columns."""
        return self.absorbed.rank if self.absorbed else 0

    def nested_rank(self, role: str) -> int:
        """Return the part of `n_absorbed` that is due to terms nested in a role's groups."""
        if not (absorbed := self.absorbed):
            return 0
        return int(absorbed.rank - absorbed.rank_beside([way.codes for way in self.roles[role]]))

    @property
    @abstractmethod
    def index(self) -> Any:
        """The pandas index of the rows of `head`, or None. A chunk has its own part of it."""

    @property
    @abstractmethod
    def costs(self) -> Costs:
        """What passes over these rows cost, in time and in accuracy."""

    # Passes of a compiled step.

    @abstractmethod
    def reduce(
        self,
        step: Step,
        state: Array,
        total: Array,
        limit: int | None = None,
        workspace: Workspace | None = None,
    ) -> None:
        """Fill `total` with the step's total over all rows, or over the first `limit` of them."""

    @abstractmethod
    def map(
        self,
        step: Step,
        state: Array,
        width: int,
        out: Array | None = None,
        workspace: Workspace | None = None,
    ) -> Array:
        """Return the `width` floats that a step writes for each row, in the step's own order."""

    def stream(self, step: Step, state: Array) -> Array | None:
        """Return each row's value from a step that takes X·coef as it is read, or else None.

        Only dense rows in memory, with no weights, offset or missing value, can be read so. For new
        rows it is None too if any linear predictor is not finite.
        """
        return None

    @abstractmethod
    def blocks(self, step: Step, state: Array, width: int) -> Iterator[tuple[slice, Array]]:
        """Yield what `map` returns, a run of rows at a time. A run may overwrite the last."""

    @abstractmethod
    def row_values(
        self, step: Step, state: Array, widths: tuple[int, ...], out: Array | None = None
    ) -> RowValues:
        """Return the outputs of a step that writes `RowValues`, whose fields have those widths."""

    def row_value_blocks(
        self, step: Step, state: Array, widths: tuple[int, ...]
    ) -> Iterator[tuple[slice, RowValues]]:
        """Yield what `row_values` returns, a run of rows at a time, as `blocks` does."""
        for run, out in self.blocks(step, state, sum(widths)):
            yield run, RowValues.split(out, widths, run.stop - run.start)

    # Passes that a kernel makes by itself, which spare a small fit many calls.

    def has_at_most(self, count: float) -> bool:
        """Return whether one kernel call can read all the rows, and they are at most `count`."""
        return False

    def drive(
        self,
        kernel: Callable[..., T],
        descriptors: Array,
        state: Array,
        *more: Any,
        whole: bool = True,
    ) -> T:
        """Return `kernel(layout, descriptors, state, rows, *more)`, which makes its own passes.

        It is only for rows that pass `has_at_most`. If the kernel's last pass reads the `whole` of
        them, and not a sample, its checksum is verified.
        """
        raise NeedsMemoryError.of("this model")

    @abstractmethod
    def block_descriptors(self) -> Array:
        """Return the dtype, address and strides of each block of columns, as kernels read them.

        A kernel may always look at the dtypes, but may read the rows only by way of `drive`.
        """

    def workspace(self) -> Workspace:
        """Return a workspace for one thread's passes."""
        return Workspace(self.block_descriptors(), np.empty(self.layout.work_size))

    # Passes of a Python function, which is given one chunk in memory. It must be picklable.

    @abstractmethod
    def map_reduce(
        self,
        function: "Callable[[Rows], T]",
        merge: Callable[[T, T], T],
        finish: Callable[[T], Any] | None = None,
    ) -> Any:
        """Return the chunks' results, merged in order. `finish` then runs where the total lies."""

    @abstractmethod
    def gather(self, function: "Callable[[Rows], Array]") -> Array:
        """Return the chunks' results end to end. Their first axis must be the chunk's rows."""

    # Order statistics.

    @abstractmethod
    def select(self, values_of: "Callable[[Rows], Array]", place: float) -> float:
        """Return the value at `place` in sorted order, of one that is not NaN for each row.

        Places count from 0, and one that is halfway between two gives their mean.
        """

    def order_statistic(self, step: Step, state: Array, place: float) -> float:
        """Return `select` of the float that a step writes for each row. NaN counts as infinite."""
        return self.select(partial(_without_nan, step, state.copy()), place)

    def least_positive(self, step: Step, state: Array) -> float:
        """Return the least positive float that a step writes for any row, or infinity."""
        return float(self.map_reduce(partial(_least_positive, step, state.copy()), min))

    # Samples, and shared passes. The defaults suit rows that cost nothing to fetch.

    @property
    def head(self) -> "Rows":
        """Some first rows that are in memory, and all of them if they all are."""
        return self

    def draw_sample(self) -> None:  # noqa: B027
        """Announce a fit of many passes, so that the next one may keep a sample in memory."""

    def sample_spacing(self, wanted: int) -> int:
        """Return the rows of data for each in the sample that a step with `every` > 1 will read.

        That is `wanted` unless a sample had to be drawn in advance. 1 means that there is none.
        """
        return wanted

    def on_sample(self, function: "Callable[[Rows], T]") -> T:
        """Return a function of the sample that was drawn, or of all the rows if none is needed."""
        return function(self)

    def release(self) -> None:  # noqa: B027
        """Let go of whatever `draw_sample` has kept."""

    def fuse(self, work: Callable[[], T]) -> Callable[[], T]:
        """Put off work that calls `reduce`, so that it may share the passes of what comes next."""
        return work

    # Checks.

    @abstractmethod
    def raise_fault(self, nan_allowed: bool) -> None:
        """Raise ValueError for the first value that no fit can use, if there is one."""

    @abstractmethod
    def require_memory(self, user: str) -> None:
        """Raise `NeedsMemoryError`, naming `user`, unless the columns' values can be read."""

    def assume_complete(self, work: "Callable[[Rows], T]") -> "tuple[Rows, T]":
        """Return the rows that `work` ran on, and its result. See `MemoryRows.assume_complete`."""
        return self, work(self)

    # Other rows that are made from these.

    @abstractmethod
    def viewed(self, view: View) -> "Rows":
        """Return the rows whose chunks are what `view` makes of each chunk of these."""

    @abstractmethod
    def without_design(self) -> "Rows":
        """Return the same rows with only an intercept. Those that X leaves out stay out."""

    def without_rows(self, numbers: Any) -> "Rows":
        """Return the same rows with a weight of zero for those that have these numbers."""
        return self.viewed(partial(_without_rows, np.asarray(numbers, np.intp)))

    def expanded(self) -> "Rows":
        """Return the same rows, with sparse columns read as dense ones and so no Gram matrix."""
        return self.viewed(_expanded)

    def spelled_out(self, clusters: Array) -> "Rows":
        """Return the rows with dummies for any absorbed terms that are not nested in clusters."""
        return self

    @abstractmethod
    def row(self, number: int) -> "Rows":
        """Return a copy of one row, in memory."""

    # These need every row at once, so chunks raise `NeedsMemoryError`.

    def row_weights(self) -> Array:
        """Return a copy of the weights, or ones."""
        return self.weights.vector() if self.weights else np.ones(self.x.rows)

    def used(self) -> Array:
        """Return whether each row has a positive weight and, if such rows are dropped, no NaN."""
        used = self.weights.vector() > 0 if self.weights else np.ones(self.x.rows, bool)
        incomplete = incomplete_rows(self.parts) if self.drop else None
        return used if incomplete is None else used & ~incomplete

    def row_offsets(self) -> Array:
        """Return a copy of the offsets, or zeros."""
        return self.offset.vector() if self.offset else np.zeros(self.x.rows)

    @abstractmethod
    def reweighted(self, weights: Array) -> "Rows":
        """Return the same rows with other weights."""

    @abstractmethod
    def with_response(self, values: Array, weighted: bool = True) -> "Rows":
        """Return the same design with other responses and no offset. The same rows are left out.

        Unless it is `weighted`, every row in the fit has a weight of 1.
        """

    @abstractmethod
    def subset(self, numbers: Any) -> "Rows":
        """Return a copy of some rows, without their roles."""


def _without_nan(step: Step, state: Array, chunk: Rows) -> Array:
    values = chunk.map(step, state, 1)
    values[np.isnan(values)] = math.inf
    return values


def _least_positive(step: Step, state: Array, chunk: Rows) -> float:
    values = chunk.map(step, state, 1)
    return float(values.min(initial=math.inf, where=values > 0))


def numbers_inside(numbers: Array, first_row: int, chunk: Rows) -> Array:
    """Return the places within a chunk of the rows with these numbers that it holds."""
    return numbers[(numbers >= first_row) & (numbers < first_row + chunk.x.rows)] - first_row


def _without_rows(numbers: Array, chunk: Rows, first_row: int) -> Rows:
    weights = chunk.row_weights()
    weights[numbers_inside(numbers, first_row, chunk)] = 0
    return chunk.reweighted(weights)


def _expanded(chunk: Rows, _first_row: int) -> Rows:
    return chunk.expanded()
