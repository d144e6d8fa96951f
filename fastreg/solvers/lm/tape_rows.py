"""A curve's rows as its tape reads them, and the few totals that a fit needs of them.

The X of a curve's rows holds its predictors. Its Jacobian exists only a tile at a time.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fastreg_kernels.engine.layout import MAX_HEIGHT, WEIGHT, Layout, plan
from fastreg_kernels.jit.target import WIDTH

from ...data.columns import Array, Columns
from ...intake.curves.predictors import vectors
from ...rows.base import Rows
from ...rows.descriptors import NO_ARRAY, reader_of
from ...rows.memory import MemoryRows
from ...tape.program import Program

#: Rows whose weights are summed at once, so that no array as long as the data is made.
_BLOCK = 1 << 16


class _PlacedRows(MemoryRows):
    """Rows whose columns go to places of the tape's choosing."""

    __slots__ = ("_places",)
    _places: list[tuple[Columns, int]]

    def places(self) -> list[tuple[Columns, int]]:
        return self._places

    def _find_pair(self) -> tuple[Any, ...] | None:
        if len(self._places) < 3 and len(self.x.blocks) == 1 and not self.x.sparse:
            placed = [NO_ARRAY, NO_ARRAY]
            for i, (columns, first) in enumerate(self._places):
                ((array, count),) = columns.blocks
                placed[i] = array, reader_of(array.dtype), first, count
            self._pair = self.x.rows, *placed
        return self._pair


class TapeRows(_PlacedRows):
    """Rows whose tiles hold room for the Jacobian, then y, the predictors and other inputs."""

    __slots__ = ()

    def __init__(
        self, rows: Rows, program: Program, p: int, captured: Sequence[Array], height: int
    ) -> None:
        """Lay out tiles of at most `height` rows. Each of `captured` has one or more columns."""
        x, y, weights, drop = rows.x, rows.y, rows.weights, rows.drop
        assert y is not None
        super().__init__(x, y, weights, None, False, drop, 1)
        places, end = [(y, p), (x, p + 1)], p + 1 + x.count
        for array in captured:
            places.append((inputs := Columns("model", array), end))
            end += inputs.count
        layout = plan(height, p, 1, False, weights is not None, False, drop, end - p, program.spare)
        if weights:
            places.append((weights, layout.columns + WEIGHT))
        self.layout, self._places, self.first_row = layout, places, rows.first_row


class NewTapeRows(_PlacedRows):
    """Predictors with no response, for a tape whose state was made for tiles of this layout."""

    __slots__ = ()

    def __init__(self, x: Columns, layout: Layout) -> None:
        super().__init__(x, k=1)
        self.layout, self._places = layout, [(x, layout.p + 1)]


def for_tape(rows: Rows, program: Program, p: int, captured: Sequence[Array]) -> Rows:
    """Return the rows as a program of p parameters reads them."""
    if rows.has_at_most(MAX_HEIGHT):
        return TapeRows(rows, program, p, captured, rows.x.rows)
    return rows.viewed(partial(_with_full_tiles, program, p, captured, WIDTH))


def _with_full_tiles(
    program: Program, p: int, captured: Sequence[Array], width: int, chunk: Rows, _first_row: int
) -> Rows:
    """Return a chunk with tiles of the full height, since the state holds offsets into a tile."""
    if width != WIDTH:
        raise ValueError(
            f"nls needs one vector width on all machines, but a worker has {64 * WIDTH} bits and "
            f"the client {64 * width}; give all the same NUMBA_CPU_NAME and NUMBA_CPU_FEATURES"
        )
    return TapeRows(chunk, program, p, captured, MAX_HEIGHT)


def without_response(x: Columns) -> Rows:
    """Return predictors with a y of zeros, for evaluating a curve."""
    return MemoryRows(x, Columns("y", np.broadcast_to(0.0, (x.rows,))), drop=True)


def take_rows(chunk: Rows, picks: Array | slice) -> Rows:
    """Return some rows in their own dtypes, and as a view if `picks` is a slice."""
    y = Columns("y", response(chunk)[picks])
    blocks = [(block[picks], count) for block, count in chunk.x.blocks]
    weights = chunk.weights and Columns("weights", vectors(chunk.weights)[0][picks])
    return MemoryRows(Columns.from_blocks("x", y.rows, blocks), y, weights, drop=chunk.drop)


def response(chunk: Rows) -> Array:
    """Return y as a vector, without a copy."""
    assert chunk.y is not None
    return vectors(chunk.y)[0]


def weights_of(chunk: Rows) -> Array | None:
    """Return any weights as a vector, without a copy."""
    return None if chunk.weights is None else vectors(chunk.weights)[0]


def log_weights(chunk: Rows) -> float:
    """Return Σ log w over the rows in the fit."""
    if chunk.weights is None:
        return 0.0
    weights, total = vectors(chunk.weights)[0], 0.0
    for start in range(0, len(weights), _BLOCK):
        part = weights[block := slice(start, start + _BLOCK)]
        if chunk.drop or not part.item(part.argmin()) > 0:
            part = part[take_rows(chunk, block).used()]
        total += float(np.log(part, dtype=np.float64).sum())
    return total


class Peaks(NamedTuple):
    """The largest |y| and the largest weight, by which a fit scales extreme data."""

    y: float
    weight: float


def find_peaks(chunk: Rows) -> Peaks:
    """Return the peaks of the rows that the fit uses. The others may hold anything."""
    weights, used = weights_of(chunk), chunk.used()
    largest = float(np.fmax.reduce(np.abs(response(chunk)), where=used, initial=0))
    heaviest = 1.0 if weights is None else float(np.fmax.reduce(weights, where=used, initial=0))
    return Peaks(largest, heaviest)


class Totals(NamedTuple):
    """All that a fit may need to know of its rows, to be found at once where passes are dear."""

    n_used: int
    log_weights: float
    peaks: Peaks


def find_totals(rows: Rows) -> Totals:
    """Return the totals from one pass, which also checks the values."""
    totals: Totals = rows.map_reduce(_chunk_totals, _add_totals)
    return totals


def _chunk_totals(chunk: Rows) -> Totals:
    chunk.raise_fault(chunk.drop)
    return Totals(int(np.count_nonzero(chunk.used())), log_weights(chunk), find_peaks(chunk))


def _add_totals(a: Totals, b: Totals) -> Totals:
    peaks = Peaks(*np.fmax(a.peaks, b.peaks).tolist())
    return Totals(a.n_used + b.n_used, a.log_weights + b.log_weights, peaks)
