"""The steps of `scoring` for one absorbed factor over data in chunks.

There is no room for each row's η, so coefficients and effects are kept instead, and each chunk
makes its `WorkingValues` from them. A step takes one pass, and the last takes three.
"""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fastreg_kernels.irls.state import EDGE, SPIKE, SUMS

from ...data.columns import Array, Columns
from ...rows.absorbed.chunked import ChunkedPanel
from ...rows.absorbed.projection import Projection
from ...rows.base import Rows
from ...rows.memory import MemoryRows
from ..solution import least_squares
from .family import FamilyLink
from .scoring import SEPARATED, Move, Scoring, WorkingValues


class _Iterate(NamedTuple):
    """η before the last move, and that move. Each is some coefficients and then the effects."""

    family: FamilyLink
    before: Array
    step: Array
    #: The state that adds the step to η, and what the move is to find.
    state: Array
    how: Move = Move(False)

    def predictors(self, chunk: Any) -> WorkingValues:
        """Return a chunk's η and step, before the move."""
        own = WorkingValues(chunk, self.family)
        p = chunk.x.count
        ((codes, _),) = chunk.absorbed.coded(slice(None))
        x = np.nan_to_num(chunk.x.take(slice(None)), copy=False) if p else np.empty((len(codes), 0))
        for plane, values in (own.eta, self.before), (own.step, self.step):
            plane[:] = np.where(
                codes > 0, np.einsum("ij,j->i", x, values[:p]) + values[p:][codes], 0
            )
        return own

    def moved(self, chunk: Any) -> tuple[WorkingValues, Array]:
        """Return a chunk's predictors after the move, and its total."""
        own = self.predictors(chunk)
        step, own.step[:] = own.step.copy(), 0
        own.move(self.state.copy(), Move(False))  # for the weights and the scores before it
        own.step[:] = step
        return own, own.move(self.state.copy(), self.how)

    def design(self, chunk: Any, _first_row: int) -> Rows:
        """Return a chunk with the design of `WorkingValues`, after the move."""
        own = self.predictors(chunk)
        own.eta += own.step
        return own.rows

    def total(self, chunk: Any) -> tuple[Array, Array | None, Array]:
        """Return a chunk's sums and Gram matrix, its codes in the whole, and their table."""
        own, total = self.moved(chunk)
        layout = own.rows.layout
        head, table = np.split(total, [SUMS + layout.pivots * layout.columns])
        return head, chunk.absorbed.places, table.reshape(-1, layout.pivots)

    def working(self, share: float, chunk: Any, _first_row: int) -> Rows:
        """Return a chunk's X with η and a share of the working residuals, and their weights."""
        own = self.moved(chunk)[0]
        weights = np.where(chunk.absorbed.panel.terms[0].codes > 0, own.weights, np.nan)
        y = Columns("y", own.eta + share * own.residuals)
        return MemoryRows(chunk.x, y, Columns("weights", weights), drop=True, roles=chunk.roles)

    def longest_steps(self, chunk: Any) -> Array:
        return self.predictors(chunk).longest_steps()

    def unseparated(self, least: float, chunk: Any, _first_row: int) -> Rows:
        """Return a chunk's own columns, with no weight where the step is longer than `least`."""
        own, rows = self.predictors(chunk), chunk.plain()
        weights = rows.row_weights()
        weights[(np.abs(own.step) > least) & (weights > 0)] = np.nan
        return rows.reweighted(weights)


def _whole(size: int, total: tuple[Array, Array | None, Array]) -> tuple[Array, None, Array]:
    """Return a total whose table has a row for each of so many codes in the whole."""
    head, places, table = total
    if places is not None and len(table):
        whole = np.zeros((size, table.shape[1]))
        whole[places], table = table, whole
    return head, None, table


def _merge(size: int, earlier: Any, later: Any) -> tuple[Array, None, Array]:
    """Merge two results of `_Iterate.total`, or of this."""
    (head, _, table), (other, places, own) = _whole(size, earlier), later
    with np.errstate(all="ignore"):
        merged, table = head + other, table.copy() if places is None else table
        merged[[EDGE, SPIKE]] = np.maximum(head, other)[[EDGE, SPIKE]]
        table[slice(None) if places is None or not len(own) else places] += own
    return merged, None, table


class ChunkedScoring(Scoring):
    """A fit that keeps the coefficients and the effects."""

    given: ChunkedPanel

    def __init__(self, family: FamilyLink, given: ChunkedPanel) -> None:
        self._p = given.layout.p
        nothing = np.zeros(self._p + given.absorbed.projection.structure.columns)
        self._point, self._step = _Iterate(family, nothing, nothing, nothing[:0]), nothing
        super().__init__(given.unabsorbed(self._point.design), family, given)

    def _values(self) -> Array:
        return self._point.before + self._point.step

    def start_at(self, eta: Any) -> None:
        values = np.zeros_like(self._step)
        if isinstance(eta, tuple):
            earlier, absorbed = eta
            values[: self._p] = earlier[: self._p]
            eta = self.given.absorbed.recoded(earlier[self._p :], absorbed)
        values[self._p :] = eta
        self._point = self._point._replace(before=values, step=0 * values)

    @property
    def eta(self) -> tuple[Array, Any]:
        return self._values(), self.given.absorbed

    def without_separated(self) -> Rows:
        view = partial(self._point.unseparated, SEPARATED * self._longest)
        return self.given.without_separated(view, self.family)

    def final_rows(self) -> Rows:
        assert self.last
        return self.given.with_effects_as_offset(self.last[0])

    def regress(self, share: float) -> float:
        point = self._point._replace(how=self._point.how._replace(with_sums=False))
        rows = self.given.with_working(partial(point.working, share))
        self.last = rows, least_squares(rows, True)
        coef = np.nan_to_num(self.last[1].coefficients(True))
        effects = rows.absorbed.by_term(np.append(-coef, 1)[:, None])[0].ravel()
        self._step = np.append(coef, self.given.absorbed.recoded(effects, rows.absorbed))
        self._step -= self._values()
        return 0.0

    def _sweep(self, coef: Array, how: Move) -> Array:
        self._step = coef[-1] * self._step
        self._step[: self._p] += coef[:-2]
        state = self.state_at(np.append(np.zeros(self._p), [1.0, 1.0]))
        point = self._point = _Iterate(self.family, self._values(), self._step, state, how)
        self.rows, size = self.given.unabsorbed(point.design), self._structure.columns
        head, _, table = self.given.map_reduce(
            point.total, partial(_merge, size), partial(_whole, size)
        )
        return np.append(head, table)

    def _projection(self, mass: Array) -> Projection:
        return Projection(self._structure, None, 1.0, mass)

    def _set_step(self, projection: Projection, effects: Array) -> None:
        self._step = np.append(np.zeros(self._p), effects)

    def _longest_steps(self) -> Array:
        greater: Any = np.maximum
        return np.asarray(self.given.map_reduce(self._point.longest_steps, greater))
