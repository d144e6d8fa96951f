"""Rows that lose their effects as each tile is read, so that no demeaned copy is made."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np

from fastreg_kernels.absorbed import tiles
from fastreg_kernels.engine.layout import OFFSET
from fastreg_kernels.engine.readers import ADDRESS, BLOCK, COUNT, DIGITS, FIRST, READER
from fastreg_kernels.linear.rows import FITTED

from ...data.columns import Array, Columns
from ...data.sparse import Sparse
from ...support.errors import NoRowsError
from ...support.jobs import map_runs
from ..base import Rows
from ..memory import MemoryRows
from ..schedule import level_runs
from ..step import RowValues, Step
from .effects import Absorbed, Panel
from .projection import Projection
from .structure import Structure
from .terms import EffectTerm, without

T = TypeVar("T")
#: The most dummies that `spelled_out` makes.
_MOST_DUMMIES = 2000


def moderate_scale(weights: Array) -> float:
    """Return the power of four that brings extreme weights near 1, or 1 for any others."""
    exponent = math.frexp(np.fmax.reduce(weights))[1]
    return math.ldexp(1.0, min(-(exponent & -2), 1022)) if abs(exponent) > 64 else 1.0


def project(terms: Sequence[EffectTerm], weights: Columns | None) -> Projection:
    """Return the projection on some terms, without the rows whose weight is zero or missing."""
    values, scale = None, 1.0
    if weights:
        values = np.ascontiguousarray(weights.array, np.float64).ravel()
        if not values.min() > 0:
            terms = without(terms, ~(values > 0))
        scale = moderate_scale(values)
    if not (structure := Structure(terms)).n_obs:
        raise NoRowsError
    return Projection(structure, values, scale)


def absorb(rows: MemoryRows, panel: Panel, projection: Projection) -> "AbsorbedRows":
    """Return the rows with the effects found."""
    found = AbsorbedRows(rows, Absorbed(panel, projection))
    found.absorbed.solve(found)
    return found


def task_totals(rows: MemoryRows, step: Step, state: Array, levels: int, head: int = 0) -> Array:
    """Return each task's total of a step that sums by so many levels.

    All but their `head` floats are added to the first task's.
    """
    runs = level_runs(rows.x.rows, levels)
    totals = np.empty((len(runs), step.size))
    rows.verify(rows._sweep(step, state, 0, rows.x.rows, runs[0].stop, totals))

    def merge(run: slice) -> None:
        with np.errstate(all="ignore"):
            for other in totals[1:, head:]:
                totals[0, head:][run] += other[run]

    if len(runs) > 1:
        map_runs(step.size - head, merge)
    return totals


class AbsorbedRows(MemoryRows):
    """Rows in memory whose passes see X and y less their effects, and dropped rows as missing.

    `x` and `y` are still the caller's columns. Fitted values and leverages include the effects.
    """

    __slots__ = ("absorbed", "read_offset")

    def __init__(
        self, rows: MemoryRows, absorbed: Absorbed, read_offset: Columns | None = None
    ) -> None:
        """Take the columns of other rows, with no intercept."""
        panel = absorbed.panel
        drop = panel.terms[0].n_obs < rows.x.rows
        #: What passes read as the offset. A generalised model adds its effects to the caller's.
        self.read_offset = read_offset or rows.offset
        super().__init__(*rows.parts[:3], self.read_offset, False, drop, rows.k, 0, rows.roles)
        self.gram, self.first_row, self.chunk_index = None, rows.first_row, rows.chunk_index
        self.absorbed, self.offset = absorbed, rows.offset

    @property
    def projection(self) -> Projection:
        """The projection on the effects, under the weights for which they were found."""
        return self.absorbed.projection

    @classmethod
    def unsolved(cls, rows: MemoryRows, panel: Panel) -> "AbsorbedRows":
        """Return rows for a generalised model, which finds the effects under its own weights."""
        return cls(rows, Absorbed(panel, project(panel.terms, rows.weights)))

    def with_design(self, x: Columns) -> MemoryRows:
        """Return the rows and the absorbed terms with another X, for the same kind of model."""
        rows = MemoryRows(x, *self.parts[1:], roles=self.roles)
        if self.absorbed.takes_responses:
            return self._with(*rows.parts, False, 0)
        return self.unsolved(rows, self.absorbed.panel)

    def with_effects_as_offset(self, absorbed: Absorbed) -> "AbsorbedRows":
        """Return the rows with the effects of X and of a working response. y is left as it is."""
        assert absorbed.table is not None
        absorbed.takes_responses, lane = False, self.layout.filled - 1
        effects, offset = np.nan_to_num(absorbed.table[:, lane]), np.empty(self.x.rows)
        structure = absorbed.projection.structure
        effects[structure.firsts[0] :][1 : structure.terms[0].size] += absorbed.sizes.shift[lane]
        absorbed.projection.sum_effects(effects, offset)
        if self.offset:
            offset += self.offset.vector()
        return AbsorbedRows(self, absorbed, Columns("offset", offset))

    def places(self) -> list[tuple[Columns, int]]:
        first = self.layout.columns + OFFSET
        places = [place for place in super().places() if place[1] != first]
        return [*places, (self.read_offset, first)] if self.read_offset else places

    def _description(self) -> list[int]:
        """Return the integers by which kernels find the effects."""
        absorbed, table, projection = self.absorbed, self.absorbed.table, self.projection
        addresses = 0 if table is None else table.ctypes.data, absorbed.sizes.shift.ctypes.data
        count = self.layout.filled if absorbed.takes_responses else self.layout.p
        return [len(projection.parts), *addresses, count, *projection.description.tolist()]

    def block_descriptors(self) -> Array:
        """Return the columns' blocks, then those that change them, and last their description."""
        given, absorbed = super().block_descriptors(), self.absorbed
        if absorbed.table is None:
            return given
        end, description = 1 + BLOCK * given.item(0), self._description()
        added = np.zeros((1 + len(absorbed.rounding), BLOCK), np.int64)
        for b, (j, share) in enumerate(absorbed.rounding.items(), 1):
            digits = 52 if share >= 1 else -math.frexp(share)[1]  # These set the rank's tolerance.
            fields = tiles.blank_columns.address, share >= 1, j, 1, digits
            added[b, [READER, ADDRESS, FIRST, COUNT, DIGITS]] = fields
        found = np.concatenate([given[:end], added.ravel(), given[end:], description])
        found[0] += len(added)
        found[end + READER] = tiles.subtract_effects.address
        found[end + ADDRESS] = found[-len(description) :].ctypes.data
        return found

    def level_sums(self, state: Array) -> Array:
        """Return the columns' weighted sums of squares and, under them, a table of their sums."""
        levels, lanes = self.projection.structure.columns, self.layout.columns
        description = np.array(self._description(), np.int64)
        cost, option = lanes * len(self.projection.parts), description.ctypes.data
        step = Step(tiles.sum_step, cost, None, (1 + levels) * lanes, True, option)
        return task_totals(self, step, state, levels)[0].reshape(-1, lanes)

    def assume_complete(self, work: Callable[[Rows], T]) -> tuple[Rows, T]:
        return self, work(self)

    def _with_effects(self, step: Step, run: slice, values: RowValues) -> RowValues:
        if values.leverage.size:
            np.add(values.leverage, self.projection.leverage[run], out=values.leverage)
        if values.responses.size and step.option & FITTED and self.absorbed.takes_responses:
            responses = np.eye(self.layout.filled)[:, self.layout.p :]
            effects = self.absorbed.at(responses, run, self.projection.structure.terms)
            np.add(values.responses, effects.T, out=values.responses)
        return values

    def row_values(
        self, step: Step, state: Array, widths: tuple[int, ...], out: Array | None = None
    ) -> RowValues:
        return self._with_effects(step, slice(None), super().row_values(step, state, widths, out))

    def row_value_blocks(
        self, step: Step, state: Array, widths: tuple[int, ...]
    ) -> Iterator[tuple[slice, RowValues]]:
        for run, values in super().row_value_blocks(step, state, widths):
            yield run, self._with_effects(step, run, values)

    def plain(self, offset: Columns | None = None) -> MemoryRows:
        """Return the caller's columns with no effects, and NaN for the weight of a dropped row."""
        weights = self.weights
        if self.drop:
            is_kept = self.absorbed.panel.terms[0].codes > 0
            weights = Columns("weights", np.where(is_kept, self.row_weights(), np.nan))
        return super()._with(self.x, self.y, weights, offset or self.offset, False, self.k)

    def without_design(self) -> MemoryRows:
        rows = self.plain()
        nothing = Columns.from_blocks("X", self.x.rows)
        return MemoryRows(nothing, *rows.parts[1:], True, self.drop)

    def subset(self, numbers: Any) -> MemoryRows:
        """Return a copy of some rows, with their effects removed."""
        assert self.y is not None
        p, effects = self.layout.p, self.absorbed.at(np.eye(self.layout.filled), numbers)
        x = (self.x.take(numbers) if p else 0) - effects[:, :p]
        x[:, [j for j, share in self.absorbed.rounding.items() if share >= 1]] = 0
        y = self.y.take(numbers) - effects[:, p:] * self.absorbed.takes_responses
        weights, offset = (part and part.subset(numbers) for part in self.parts[2:])
        return MemoryRows(Columns("X", x), Columns("y", y), weights, offset)

    def reweighted(self, weights: Array) -> MemoryRows:
        return self._with(self.x, self.y, Columns("weights", weights), self.offset, False, 0)

    def with_response(self, values: Array, weighted: bool = True) -> MemoryRows:
        weights = self.weights
        if weights and not weighted:
            weights = Columns("weights", np.sign(self.row_weights()))
        return self._with(self.x, Columns("y", values), weights, None, False, 0)

    def _with(
        self,
        x: Columns,
        y: Columns | None,
        weights: Columns | None,
        offset: Columns | None,
        intercept: bool,
        k: int,
    ) -> MemoryRows:
        """Return other columns of the same rows, whose effects are found unless they are known."""
        rows, absorbed = super()._with(x, y, weights, offset, False, k), self.absorbed
        if weights is not self.weights or not absorbed.takes_responses:
            return absorb(rows, absorbed.panel, project(absorbed.panel.terms, weights))
        known = {place: j for j, place in enumerate(_places(self))}
        if all(place in known for place in _places(rows)):
            lanes = [known[place] for place in _places(rows)]
            return AbsorbedRows(rows, absorbed.of_lanes(lanes, rows.layout.columns))
        return absorb(rows, absorbed.panel, self.projection)

    def spelled_out(self, clusters: Array) -> MemoryRows:
        """Return rows that absorb only the terms that are nested in some clusters.

        The others come first in X, with a column for each level.
        """
        panel, fitted = self.absorbed.panel, self.projection.structure.terms
        is_nested = [term.is_nested_in(clusters) for term in fitted]
        if all(is_nested):
            return self
        crossed = [term for term, nested in zip(fitted, is_nested, strict=True) if not nested]
        blocks = []
        for term in crossed:
            is_live = term.counts > 0
            codes, count = np.where(is_live, is_live.cumsum() - 1, -1)[term.codes], is_live.sum()
            for values in None, *term.slopes_within():
                blocks.append((Sparse(int(count), codes, values), int(count)))
        if (count := sum(width for _, width in blocks)) > _MOST_DUMMIES:
            raise ValueError(
                f"the absorbed effects that are not nested in clusters have {count:,} columns, and "
                f'this covariance allows {_MOST_DUMMIES:,}; use cov="cluster"'
            )
        assert self.y is not None
        x = Columns.from_blocks("X", self.x.rows, [*blocks, *self.x.blocks])
        rows = self.plain().with_columns(x, self.y)
        if not (nested := [t for t, keep in zip(panel.terms, is_nested, strict=True) if keep]):
            return rows
        return absorb(rows, panel._replace(terms=nested), project(nested, self.weights))


def _places(rows: MemoryRows) -> list[tuple[Any, ...]]:
    """Return where each column of X and y lies in memory, with any offset that it is less."""
    places: list[tuple[Any, ...]] = []
    for part, offset in (rows.x, None), (rows.y, rows.offset):
        for block, count in part.blocks if part else ():
            if isinstance(block, Sparse):
                places += [(block, j, offset) for j in range(count)]
            else:
                first, down, across = block.ctypes.data, block.strides[0], block.strides[-1]
                places += [(first + j * across, down, block.dtype, offset) for j in range(count)]
    return places
