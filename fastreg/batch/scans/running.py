"""Running the columns of a scan through the kernels on threads, and the rest by single fits."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from fastreg_kernels.batch.scans import columns as reading
from fastreg_kernels.batch.scans import state, steps, tables
from fastreg_kernels.batch.scans.columns import LINE, SQUARE, TILE
from fastreg_kernels.batch.scans.sums import COMPLEMENT, newton_step
from fastreg_kernels.engine.layout import round_up
from fastreg_kernels.jit.target import WIDTH

from ...data.columns import Array
from ...rows.buffers import aligned, bundle
from ...rows.schedule import columns_in_job
from ...support.jobs import even_cuts, run_jobs
from ...support.progress import Progress
from ..lazy import BlockCall, compute_blocks
from ..measures import Status
from ..status import attempt
from .matrix import Matrix
from .model import VALUES_PER_JOB, Basis, Null, rounding

#: What is found for each column, in order.
STATUS, COEF, SE, USED, DROPPED, RANK = range(RESULTS := state.RESULTS)
#: The columns that share a pass over the basis, and the most floats that their states may take.
_GROUP, _STATES = 48, 1 << 18
#: The bytes of G that a thread takes at a time, unless that is under a cache line of each row.
_PIECE = 2 << 20
#: The fewest columns that repay the tables for genotypes, and the most that share each table.
_FEWEST_TABULATED, _TABULATED = 96, 1000
#: Rough nanoseconds for each entry and coefficient in a linear scan, and in the others.
_LINEAR_COST, _GLM_COST = 0.06, 0.7
#: Rough nanoseconds that any column costs.
_OVERHEAD = 300


class Scanner:
    """A null model in the layout of the kernels. It pickles, for Dask's workers."""

    def __init__(self, null: Null) -> None:
        self.model, basis, self.separated, self.diverging = null
        #: The rows in which a missing entry of G counts as left out.
        self.used = basis.planes[1] > 0 if isinstance(basis, Basis) else True
        if not isinstance(basis, Basis):
            #: The `Status` that every column starts with.
            self.status: int = basis
            return
        self.status = Status.PENDING
        (n, size), weights = basis.q.shape, basis.planes[0]
        self.p, self.pitch = size - 1, round_up(size, max(WIDTH, 4))
        self.weighted, self.tiles = _lay_out(basis, self.pitch)
        suits_tables = self.model.family == "gaussian" and np.array_equal(weights, basis.planes[1])
        self.suits_tables = suits_tables and tables.LEAST_ROWS <= n <= tables.MOST_ROWS
        self.constants = state.Constants(np.zeros(len(state.Constants.POSITIONS)))
        self.constants.used, self.constants.mass = basis.planes[1].sum(), weights.sum()
        self.constants.length, self.constants.noise = basis.length, basis.noise

    def scan(self, G: Matrix, bar: Progress | None) -> Array:
        """Return the results of every column, with a row for each of the RESULTS."""
        found = np.zeros((RESULTS, G.count))
        found[STATUS] = self.status
        if self.status == Status.PENDING:
            cuts = even_cuts(G.count, width := self._width(G))
            run_jobs(cuts, partial(self._new_worker, G, found, width), bar)
        for j in np.flatnonzero(found[STATUS] == Status.HANDED_OVER).tolist():
            found[:, j] = self._alone(G.column(j))
            if bar:
                bar.update(1)
        if len(self.separated):  # They count as rows of the single fits.
            present = G.count_present(self.separated)
            found[USED] += present
            found[DROPPED] += (len(self.separated) - present) * (self.status == Status.PENDING)
            found[RANK] += np.minimum(present, self.diverging)
        found[COEF:DROPPED, found[STATUS] != Status.OK] = [[np.nan], [np.nan], [0.0]]
        return found

    def scan_lazily(self, G: Any, code: float | None, bar: Progress) -> Array:
        """Return the same for a Dask array, with a task for each block of whole columns."""
        G = G.rechunk((-1, "auto")) if G.numblocks[0] > 1 else G
        function = partial(self._scan_block, code)
        calls = [BlockCall(function, (0, k), width) for k, width in enumerate(G.chunks[1]) if width]
        return np.concatenate(compute_blocks(calls, [G], bar), axis=1)

    def _scan_block(self, code: float | None, block: Any) -> Array:
        return self.scan(Matrix(block, code), None)

    def _tabulates(self, G: Matrix, dtype: np.dtype[Any]) -> bool:
        """Return whether to try the tables for genotypes on G's columns of this dtype."""
        return self.suits_tables and dtype.char in "bB" and G.count >= _FEWEST_TABULATED

    def _width(self, G: Matrix) -> int:
        """Return how many columns a thread takes at a time. No result depends on that."""
        unit = _LINEAR_COST if self.model.family == "gaussian" else _GLM_COST
        cost = G.rows * (self.p + 6) * unit + _OVERHEAD
        wanted = max(_PIECE // (G.rows * G.itemsize), LINE // G.itemsize)
        if all(self._tabulates(G, dtype) for dtype in G.dtypes):
            cost, wanted = cost / 2, min(_TABULATED, max(wanted, 4 * _PIECE // G.rows))
            wanted = _TABULATED if G.is_by_columns else wanted
        return round_up(columns_in_job(G.count, wanted, cost), 3)

    def _new_worker(self, G: Matrix, found: Array, width: int) -> Callable[[int, int], int]:
        """Return what fits a range of columns, and says how many of them it has settled."""
        family, stride = self.model.family, round_up(state.room(self.pitch), 8)
        group = round_up(max(min(_GROUP, width, _STATES // stride), 1), 3)
        states, work = aligned(group * stride), aligned(4 * TILE + 2 * self.pitch)
        results = states.reshape(group, stride)[:, :RESULTS].T
        missing = np.empty(G.rows + 2, np.int64)

        def arguments(dtype: np.dtype[Any]) -> state.Scan:
            plan = state.ScanPlan(
                rows=G.rows,
                p=self.p,
                pitch=self.pitch,
                tile=self.tiles[0].size,
                stride=stride,
                linear=family == "gaussian",
                tabulated=self._tabulates(G, dtype),
                reader=reading.column_reader(dtype).address,
                finder=reading.missing_finder(dtype).address,
            )
            constants = state.Constants(self.constants.values.copy())
            constants.code, constants.rounding = G.code_in(dtype), rounding(dtype)
            shared = self.tiles, self.weighted
            return bundle(state.Scan, plan, constants.values, *shared, states, work, missing)

        scans = {dtype: arguments(dtype) for dtype in G.dtypes}
        # Compile now, before other threads start and where Ctrl-C can stop it.
        steps.begin_columns.load()
        if family != "gaussian":
            steps.improve_columns.load(), newton_step(family).load()

        def fit(first: int, stop: int) -> int:
            at = first
            for block in map(_by_columns, G.blocks(first, stop)):
                scan, sums = scans[block.dtype], work
                if scan.plan.tabulated:
                    sums = self._tabulate(block, G.code_in(block.dtype))
                for j in range(0, block.shape[1], group):
                    count = min(group, block.shape[1] - j)
                    if steps.begin_columns(scan, block, j, count, sums):
                        steps.improve_columns(scan, block, j, count, newton_step(family).address)
                    found[:, at : at + count] = results[:, :count]
                    at += count
            return int(np.count_nonzero(found[STATUS, first:stop] != Status.HANDED_OVER))

        return fit

    def _tabulate(self, block: Array, code: float) -> Array:
        """Return the sums and notes of each column, from the tables for genotypes."""
        count, byte = block.shape[1], 511 if math.isnan(code) else int(code) % 256
        sums = aligned(count * (self.pitch + tables.NOTES))
        work = aligned(tables.table_room(count), np.empty)
        tables.tabulate(block, byte, self.weighted, self.pitch, work, sums)
        return sums

    def _alone(self, g: Array) -> tuple[float, ...]:
        """Return the results of one column from its single fit."""
        dropped = int(np.count_nonzero(np.isnan(g) & self.used))
        status, fit = attempt(partial(self.model.fit, g))
        status = Status.INFINITE if np.isinf(g).any() else status
        if status not in (Status.OK, Status.RANK_DEFICIENT):
            return status, np.nan, np.nan, 0, dropped, 0
        status = Status.RANK_DEFICIENT if np.isnan(fit.coef[-1]) else Status.OK
        return status, fit.coef[-1], fit.se[-1], fit.n_obs, dropped, fit.rank


def _lay_out(basis: Basis, pitch: int) -> tuple[Array, Array]:
    """Return the `weighted` rows and the `tiles` of a `Scan`."""
    (n, size), planes = basis.q.shape, len(basis.planes)
    count, height = -(-n // TILE), planes + size
    weighted = aligned(n * pitch).reshape(n, pitch)
    tiles = aligned(count * height * TILE, np.empty).reshape(count, height, TILE)

    def fill(first: int, stop: int) -> None:
        rows, columns = slice(first * TILE, stop * TILE), np.zeros((height, (stop - first) * TILE))
        columns[COMPLEMENT // TILE] = 1.0  # μ and 1 − μ must add up to 1 in the padding too.
        weighted[rows, :size] = q = basis.q[rows]
        own = columns[:, : len(q)]
        np.stack([plane[rows] for plane in basis.planes], out=own[:planes])
        np.multiply(q.T, 1 / np.sqrt(np.where(own[0] > 0, own[0], 1.0)), out=own[planes:])
        tiles[first:stop] = columns.reshape(height, -1, TILE).swapaxes(0, 1)

    run_jobs(even_cuts(count, 1 + VALUES_PER_JOB // (height * TILE)), lambda: fill, None)
    return weighted, tiles


def _by_columns(block: Array) -> Array:
    """Return a matrix whose columns are contiguous: itself, or a copy in the same dtype."""
    (n, count), size = block.shape, block.itemsize
    if block.strides[0] == size:
        return block
    if block.strides[1] != size or min(n, count) * size < SQUARE:
        return np.asfortranarray(block)
    pitch = (round_up(n * size, LINE) | LINE) // 8  # An odd number of lines avoids cache conflicts.
    columns = aligned(count * pitch, np.empty).reshape(count, pitch).view(block.dtype)[:, :n].T
    reading.transposer(size)(block, columns)
    return columns
