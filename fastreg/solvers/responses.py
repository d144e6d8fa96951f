"""Least squares for many responses on one design, which is factorised just once.

`SharedDesign` serves both `fr.ols` and `fr.batch.ols`. Threads share out the responses, and any
that its kernels leave in doubt get an ordinary fit.
"""

from array import array
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from fastreg_kernels.batch.lanes import CHECKSUMS, Lanes, Plan, small_size
from fastreg_kernels.batch.rows import address_of, picker
from fastreg_kernels.batch.shared_lanes import TILE, Design, Facts, factorise_design, hash_columns
from fastreg_kernels.batch.shared_results import fit_responses
from fastreg_kernels.engine.layout import EQUILIBRATED, OFFSET, WEIGHT, round_up
from fastreg_kernels.jit.target import WIDTH

from ..data.columns import Array, Columns
from ..rows import schedule
from ..rows.base import Rows
from ..rows.buffers import aligned, bundle
from ..rows.memory import MemoryRows
from ..rows.repeated import are_repeated
from ..support.jobs import Worker, even_cuts, run_jobs
from ..support.pool import threads
from .qr import check_memory
from .solution import Solution, least_squares
from .state import StateParts


class SharedDesign:
    """A float64 copy of a design with its weights and offsets, and then its factors."""

    def __init__(
        self, x: Array, y: Array, weights: Array | None, offset: Array | None, intercept: bool
    ) -> None:
        """The responses `y` are left where they lie."""
        rows, self.intercept = len(x), intercept
        stride = round_up(rows, 2 * WIDTH) + WIDTH
        self.q = q = aligned((intercept + x.shape[1] + 2) * stride).reshape(-1, stride)
        q[intercept:-2, :rows], q[-2, :rows] = x.T, 1.0 if weights is None else weights
        is_plain = weights is None and offset is None
        self.facts = facts = Facts(rows, rows, 0, is_plain, y.dtype == np.float64)
        if intercept:
            q[0, :rows] = 1.0
        if offset is not None:
            q[-1, :rows] = offset
        if weights is not None:
            used = weights > 0
            facts.used, facts.origin = int(np.count_nonzero(used)), int(used.argmax())

    def number_columns(self, places: Sequence[int], first: int, step: int) -> None:
        """Say how checksums number X's columns, the weights and the offsets, with −1 for none.

        The responses' numbers are `step` apart, from `first`.
        """
        facts, q = self.facts, self.q[self.intercept :]
        facts.checksum = hash_columns(q, q.shape[1], facts.rows, array("q", places), len(q))
        facts.column, facts.step = first, step

    def factorise(self, tolerances: Array, kept: Array | None = None) -> bool:
        """Factorise the columns that are `kept`, and return whether the kernels can use them."""
        q = self.q if kept is None else self.q[np.append(kept, [-2, -1])]
        p, first = len(q) - 2, self.intercept
        self.plan, self.small = Plan(p, first, q.shape[1], first), np.zeros(small_size(p))
        self.design, self.tolerances = bundle(Design, self.facts, q), tolerances
        lanes = bundle(Lanes, self.plan, q, q, self.small, q, q)
        return bool(factorise_design(lanes, self.design, np.zeros(2 * p)))

    def new_arguments(self) -> tuple[Lanes, Array, Design]:
        """Return a thread's last arguments for a kernel."""
        count, tile = len(self.small), (TILE + 1) * WIDTH
        memory = aligned(count + tile + self.plan.stride * WIDTH, np.empty)
        memory[:count], notes = self.small, np.zeros(CHECKSUMS, np.int64)
        own = memory[count + tile :], memory[count:], memory, notes, notes
        return bundle(Lanes, self.plan, *own), self.tolerances, self.design


def solve_responses(rows: Rows) -> Solution | None:
    """Return the final solution, or None to leave it to one fit, which also explains bad data."""
    layout = rows.layout
    if not (isinstance(rows, MemoryRows) and schedule.shares_responses(layout, rows.x.rows)):
        return None
    assert rows.y
    if rows.drop or rows.x.sparse or rows.y.sparse or len(rows.y.blocks) > 1 or are_repeated(rows):
        return None
    check_memory(rows, layout.state_size)
    try:
        return _Responses(rows, rows.y.blocks[0][0]).solve()
    except ValueError:
        return None


class _Responses:
    """One fit's state, to which an ordinary fit of the first response gives the design's part."""

    def __init__(self, rows: MemoryRows, y: Array) -> None:
        self.rows, self.y, self.whole = rows, y, StateParts.blank(rows.layout)
        self.first = self._fit(slice(1))
        whole, first, p = self.whole, self.first, rows.layout.p
        for to, part in zip(_by_column(whole), _by_column(first), strict=True):
            to[..., :p] = part[..., :p]
        whole.tolerances[:p], whole.header[:] = first.tolerances[:p], first.header
        whole.inverse_pivots[:], whole.counts[:] = first.inverse_pivots, first.counts

    def solve(self) -> Solution | None:
        """Fit every response, and return the solution."""
        whole, y, layout = self.whole, self.y, self.whole.layout
        kept = whole.inverse_pivots.nonzero()[0]
        if not (len(kept) and (shared := self._factorise(kept))):
            return None
        down, across = y.strides
        is_packed = y.dtype == np.float64 and down == y.itemsize
        block = array("q", [picker(y.dtype).address, address_of(y), across, down, 0, 1, is_packed])
        checksums = [shared.facts.checksum]
        shared.facts.checksum = 0  # It counts once, and not for each response.

        def fit(own: tuple[Any, ...], start: int, end: int) -> None:
            run = np.arange(start, end), end - start
            checksums.append(fit_responses(layout, whole.state, kept, *run, block, *own))
            whole.coef[start:end, whole.inverse_pivots[: layout.p] == 0] = np.nan

        def new_worker() -> Worker:
            fit_responses.load()  # Compile it where Ctrl-C can stop that.
            return partial(fit, shared.new_arguments())

        size = schedule.responses_in_job(layout, len(y), 2 * WIDTH)
        run_jobs(even_cuts(layout.k, size), new_worker, None)
        if len(doubtful := np.flatnonzero(whole.corrections > 0)):
            cuts = even_cuts(
                len(doubtful), schedule.responses_in_fit(layout, len(y), len(doubtful))
            )
            run_jobs(cuts, lambda: lambda start, end: self._refit(doubtful[start:end]), None)
        self.rows.verify(sum(checksums))
        return Solution(layout, whole.state)

    def _factorise(self, kept: Array) -> SharedDesign | None:
        """Return the factors of the columns that are `kept`, if they will serve."""
        rows, layout = self.rows, self.rows.layout
        x = rows.x.take(slice(None)) if rows.x.count else np.empty((rows.x.rows, 0))
        weights, offset = (part.vector() if part else None for part in (rows.weights, rows.offset))
        shared = SharedDesign(x, self.y, weights, offset, rows.intercept)
        extras = (rows.weights, WEIGHT), (rows.offset, OFFSET)
        places = [layout.columns + which if part else -1 for part, which in extras]
        shared.number_columns([*range(layout.intercept, layout.p), *places], layout.p, 1)
        return shared if shared.factorise(self.whole.tolerances[kept], kept) else None

    def _fit(self, chosen: Array | slice) -> StateParts:
        """Make an ordinary fit of some responses. Only they may have needed scaling."""
        rows = self.rows.with_columns(self.rows.x, Columns("y", self.y[:, chosen]))
        with threads(1):
            found = least_squares(rows, True)
        if found.equilibrated and ((found.column_scales != 1).any() or found.weight_scale != 1):
            raise ValueError("the design needs scaling")
        return StateParts(found.layout, found.state)

    def _refit(self, chosen: Array) -> None:
        """Replace some responses' parts of the state by those of an ordinary fit."""
        is_run = chosen[-1] - chosen[0] < len(chosen)  # Then it needs no copy.
        picks = slice(chosen[0], chosen[-1] + 1) if is_run else chosen
        whole, own, p = self.whole, self._fit(picks), self.whole.layout.p
        # A constant response can move the centre, which changes the rest of R only by rounding.
        pivots = whole.inverse_pivots
        if (abs(own.inverse_pivots - pivots) > 1e-13 * abs(pivots)).any():
            raise ValueError("these responses have led to another factor of the design")
        for to, part in zip(_by_column(whole), _by_column(own), strict=True):
            to[..., p:][..., picks] = part[..., p:]
        for to, part in zip(whole.by_response(), own.by_response(), strict=True):
            to[picks] = part
        if own.state[EQUILIBRATED]:
            whole.state[EQUILIBRATED] = 1


def _by_column(parts: StateParts) -> list[Array]:
    """Return the parts whose last axis has the design's columns and the responses, unpadded."""
    count = parts.layout.p + parts.layout.k
    return [part[..., :count] for part in (*parts.by_column(), parts.r, parts.tails)]
