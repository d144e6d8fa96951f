"""The rows of many problems, stacked or in groups, left where they lie."""

import copy
import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np

from ..data.columns import Array, Block, Columns, check_aligned
from ..data.groups import Groups
from ..data.keys import key_list
from ..data.lazy import lazy_library
from ..data.sparse import Sparse
from ..rows.base import DataChangedError
from ..support.jobs import even_cuts
from .axes import Axes, Coordinates, batch_axes, check_rows, row_index
from .lazy import LazyBlock

_FLOAT = np.dtype(np.float64)


class Problems(ABC):
    """The arguments of many fits, which are either a `Stack` or `Grouped` rows of one table.

    Each part is an argument, such as X or weights, and its blocks are read in order. Values for
    each row are passed around *end to end*: all of problem 0's rows, then problem 1's, and so on.
    """

    #: None for a stack.
    groups: Groups | None = None
    #: Marks the problems that the caller's `mask` leaves out, if there are any.
    masked: Array | None = None
    #: For a stack after a formula: its design, the caller's table, and what it calls the response.
    formula: tuple[Columns, Any, str] | None = None
    #: An xarray response's further coordinates.
    coordinates: Coordinates | None = None
    #: Where each problem begins and the last one ends, with their rows end to end.
    starts: Array
    #: The rows in all the problems, and in the largest one.
    total: int
    most_rows: int
    #: The rows that the caller gave, with any that belong to no problem.
    given_rows: int

    def __init__(self, parts: Mapping[str, Columns | None], shape: tuple[int, ...]) -> None:
        self.shape, self.count = shape, math.prod(shape)
        #: The labels on the axes of a stack.
        self.axes: Axes = {}
        self._set_parts(parts)

    def _set_parts(self, parts: Mapping[str, Columns | None]) -> None:
        self.parts: dict[str, Columns] = {}
        #: The place of each part among all the columns.
        self.first_columns: dict[str, int] = {}
        # Views, since the caller could reshape its own arrays.
        self.blocks: list[tuple[Block, int]] = []
        #: Whether any part is a `LazyBlock`, so that kernels can take only blocks of problems.
        self.is_lazy = False
        self.columns = 0
        for name, part in parts.items():
            if part is None:
                continue
            self.parts[name], self.first_columns[name] = part, self.columns
            #: In the caller's arrays: of each problem in a stack, or of all the groups.
            self.rows = part.rows
            for block, count in part.blocks:
                self.blocks.append((block if isinstance(block, Sparse) else block.view(), count))
                self.is_lazy |= type(block) is LazyBlock
                self.columns += count

    def with_parts(self, parts: Mapping[str, Columns | None]) -> Self:
        """Return the same problems with other arguments."""
        other = copy.copy(self)
        other._set_parts(parts)
        return other

    def without(self, name: str) -> Self:
        """Return the same problems without one of their arguments."""
        return self.with_parts({**self.parts, name: None}) if name in self.parts else self

    @property
    def library(self) -> str | None:
        """The data-frame library that the arguments came from, if any."""
        for part in self.parts.values():
            if part.library:
                return part.library
        return None

    @property
    def design(self) -> Columns:
        """The part X or, for a stack after a formula, the columns that it was made from."""
        return self.formula[0] if self.formula else self.parts["X"]

    @property
    def is_in_dask(self) -> bool:
        """Whether any part is a Dask array."""
        return any(type(x) is LazyBlock and lazy_library(x.array) for x, _ in self.blocks)

    def loaded(self) -> Self:
        """Return the same problems with each `LazyBlock` read into one array."""
        parts = {name: copy.copy(part) for name, part in self.parts.items()}
        for part in parts.values():
            part.blocks = tuple(
                [(np.asarray(x) if type(x) is LazyBlock else x, k) for x, k in part.blocks]
            )
        return self.with_parts(parts)

    @property
    def sizes(self) -> Array:
        """The number of rows in each problem."""
        return np.diff(self.starts)

    def one(self, b: int) -> dict[str, Columns]:
        """Return the arguments of problem b, each in its own dtype."""
        found, rows = {}, int(self.starts[b + 1] - self.starts[b])
        for name, part in self.parts.items():
            blocks = [(self._block_of(block, b), count) for block, count in part.blocks]
            found[name] = Columns.from_blocks(
                part.argument, rows, blocks, names=part.names, flat=part.flat, library=part.library
            )
            found[name].units = part.units
        return found

    @abstractmethod
    def _block_of(self, block: Block, b: int) -> Array: ...

    @abstractmethod
    def rows_of(self, b: int) -> Array | slice:
        """Return the index of problem b's rows in a vector of `rows` values, such as clusters."""

    @abstractmethod
    def select(self, places: Array) -> Self:
        """Return the problems with these numbers, as a batch in the shape of `places`."""

    @abstractmethod
    def differ_only_in(self, *names: str) -> bool:
        """Return whether all the problems have the same values of every other part."""

    @abstractmethod
    def check_aligned(self, others: Sequence[Any]) -> None:
        """Raise unless more arguments, such as clusters, have these rows and their labels."""

    @abstractmethod
    def geometry(self, block: Array, count: int) -> tuple[int, int, int, int, bool]:
        """Return a dense block's bytes between problems, rows and columns, then their `count`.

        The last value is whether each problem is a contiguous float64 matrix. It raises if the
        caller has reshaped the array.
        """

    @abstractmethod
    def in_rows(self, values: Array) -> Array:
        """Return values that lie end to end in the shape and order of the caller's y."""

    @abstractmethod
    def as_block(self, values: Array) -> Array:
        """Return values in the shape of the caller's y as the block of a part."""

    @abstractmethod
    def end_to_end(self, name: str) -> Array:
        """Return a float64 copy of a part of one column, with the problems' rows end to end."""

    @abstractmethod
    def locate(self, flat: Array) -> tuple[Array, Array]:
        """Return the problem, and the row in the input, of places in a flattened `in_rows`."""

    @abstractmethod
    def up_to_size(self, chosen: Array, most_rows: int) -> Array:
        """Return those of the chosen problems that have at most so many rows, smallest first."""

    @abstractmethod
    def cuts(self, pieces: int, overhead: int, multiple: int) -> list[int]:
        """Return the boundaries of about so many pieces of equal work.

        A problem costs its rows and `overhead` more. A piece has a `multiple` of some problems.
        """

    @abstractmethod
    def describe(self, b: int) -> str:
        """Return the name of problem b in a message."""


class Stack(Problems):
    """Problems of one size. A block is (problems, rows, columns), or (1, ...) if it is shared."""

    #: Where the rows' axis is in the caller's y, if it is not last.
    row_axis: int | None = None

    def __init__(self, parts: Mapping[str, Columns | None], shape: tuple[int, ...]) -> None:
        super().__init__(parts, shape)
        self.most_rows = self.rows
        self.total = self.given_rows = self.count * self.rows

    @cached_property
    def starts(self) -> Array:  # type: ignore[override]
        return np.arange(self.count + 1) * self.rows

    def label(self, axes: Axes) -> None:
        """Keep the labels that `check_labels` found on the arguments."""
        self.axes, index = axes, row_index(axes)
        for part in self.parts.values():
            part.index = index

    def _block_of(self, block: Block, b: int) -> Array:
        return block[b if len(block) > 1 else 0]

    def rows_of(self, b: int) -> slice:
        return slice(None)

    def select(self, places: Array) -> Self:
        picks: Any = places.ravel()
        if len(picks) and (np.diff(picks) == 1).all():  # A run needs no copy.
            picks = slice(picks[0], picks[-1] + 1)
        parts = {name: copy.copy(part) for name, part in self.parts.items()}
        for part in parts.values():
            part.blocks = tuple([(x[picks] if len(x) > 1 else x, k) for x, k in part.blocks])
        other = type(self)(parts, places.shape)
        other.formula, other.masked = self.formula, _among(self.masked, picks)
        other.row_axis = None if self.row_axis is None else min(self.row_axis, places.ndim)
        return other

    def differ_only_in(self, *names: str) -> bool:
        for name, part in self.parts.items():  # Each part is one block.
            if name not in names and len(part.blocks[0][0]) > 1:
                return False
        return True

    def check_aligned(self, others: Sequence[Any]) -> None:
        check_rows(next(iter(self.parts)), self.rows, others, self.axes)

    def geometry(self, block: Array, count: int) -> tuple[int, int, int, int, bool]:
        if block.shape != (self.count, self.rows, count) and block.shape != (1, self.rows, count):
            raise DataChangedError
        problem, row, column = block.strides
        packed = row == 8 * count and (column == 8 or count == 1) and block.dtype == _FLOAT
        return problem if len(block) > 1 else 0, row, column, count, packed

    def in_rows(self, values: Array) -> Array:
        values = values.reshape(*self.shape, self.rows, *values.shape[1:])
        if self.row_axis is None:
            return values
        return np.moveaxis(values, len(self.shape), self.row_axis)

    def as_block(self, values: Array) -> Array:
        values = values if self.row_axis is None else np.moveaxis(values, self.row_axis, -1)
        return values.reshape(self.count, self.rows, 1)

    def end_to_end(self, name: str) -> Array:
        block = self.parts[name].blocks[0][0]
        return np.broadcast_to(block, (self.count, self.rows, 1)).astype(np.float64).ravel()

    def locate(self, flat: Array) -> tuple[Array, Array]:
        after = 1 if self.row_axis is None else math.prod(self.shape[self.row_axis :])
        before, rest = np.divmod(flat, self.rows * after)
        return before * after + rest % after, rest // after

    def up_to_size(self, chosen: Array, most_rows: int) -> Array:
        return chosen if self.rows <= most_rows else chosen[:0]

    def cuts(self, pieces: int, overhead: int, multiple: int) -> list[int]:
        return even_cuts(self.count, math.ceil(self.count / pieces / multiple) * multiple)

    def describe(self, b: int) -> str:
        pairs = zip(batch_axes(self.axes, self.shape), np.unravel_index(b, self.shape), strict=True)
        words = (i if own.labels is None else repr(own.labels[[i]].tolist()[0]) for own, i in pairs)
        return f"problem {', '.join(map(str, words))}"


class Grouped(Problems):
    """Problems that are groups of rows. A block has a row for each of the caller's."""

    groups: Groups

    def __init__(self, parts: Mapping[str, Columns | None], groups: Groups) -> None:
        super().__init__(parts, (len(groups.starts) - 1,))
        self.groups, self.starts, self.total = groups, groups.starts, len(groups.order)
        self.most_rows, self.given_rows = int(self.sizes.max(initial=1)), self.rows

    def _block_of(self, block: Block, b: int) -> Array:
        # `take` is the faster, but first copies all of an array that is not contiguous.
        if isinstance(block, Sparse) or not block.flags.c_contiguous:
            return block[self.rows_of(b)]
        return block.take(self.rows_of(b), axis=0)

    def rows_of(self, b: int) -> Array:
        return self.groups.order[self.starts[b] : self.starts[b + 1]]

    def select(self, places: Array) -> Self:
        groups, sizes = self.groups, self.starts[places + 1] - self.starts[places]
        starts = np.append(0, sizes.cumsum())
        shifts = (self.starts[places] - starts[:-1]).repeat(sizes)
        order = groups.order[np.arange(starts[-1]) + shifts]
        groups = groups._replace(keys=groups.keys[places], order=order, starts=starts, ranks=None)
        other = type(self)(self.parts, groups)
        other.blocks, other.masked = self.blocks, _among(self.masked, places)
        return other

    def differ_only_in(self, *names: str) -> bool:
        return False

    def check_aligned(self, others: Sequence[Any]) -> None:
        first, *rest = self.parts.values()
        check_aligned(first, [*rest, *others])

    def geometry(self, block: Array, count: int) -> tuple[int, int, int, int, bool]:
        if block.shape != (self.rows, count) and (count != 1 or block.shape != (self.rows,)):
            raise DataChangedError
        return 0, block.strides[0], block.strides[-1], count, False

    def in_rows(self, values: Array) -> Array:
        result = np.full((self.rows, *values.shape[1:]), np.nan)
        result[self.groups.order] = values
        return result

    def as_block(self, values: Array) -> Array:
        return values

    def end_to_end(self, name: str) -> Array:
        return self.parts[name].blocks[0][0][self.groups.order].astype(np.float64).ravel()

    def locate(self, flat: Array) -> tuple[Array, Array]:
        owners = np.zeros(self.rows, np.intp)
        owners[self.groups.order] = np.arange(self.count).repeat(self.sizes)
        return owners[flat], flat

    def up_to_size(self, chosen: Array, most_rows: int) -> Array:
        sizes = self.starts[chosen + 1] - self.starts[chosen]
        # Keys of 16 bits are sorted in linear time.
        order = np.minimum(sizes, 0xFFFF).astype(np.uint16).argsort(kind="stable")
        return chosen[order[: np.count_nonzero(sizes <= min(most_rows, 0xFFFE))]]

    def cuts(self, pieces: int, overhead: int, multiple: int) -> list[int]:
        ends = self.starts + overhead * np.arange(self.count + 1)
        cuts = np.searchsorted(ends, np.linspace(0, ends[-1], pieces + 1))
        return np.unique(np.append(cuts // multiple * multiple, self.count)).tolist()

    def describe(self, b: int) -> str:
        return f"group {key_list(self.groups.keys[b : b + 1])[0]!r}"


def _among(masked: Array | None, picks: Any) -> Array | None:
    return None if masked is None else masked[picks]
