"""One absorbed factor over data in chunks.

A first pass finds each level's weight and means, which chunks merge as in Chan, Golub and LeVeque
(1983). Later passes see each chunk less the means of its own levels.
"""

import copy
import threading
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ...data.columns import Array
from ...data.factors import Key, Levels, combine
from ...data.faults import incomplete_rows
from ...data.labels import labels_at
from ...data.variables import Variable
from ...support.errors import NoRowsError
from ..base import Rows, View
from ..chunked.rows import ChunkedRows
from ..repeated import copies, count_present
from .effects import Absorbed, ColumnSizes, Panel
from .projection import Projection
from .rows import AbsorbedRows, absorb, moderate_scale, project
from .separation import ends_of, nothing_left
from .structure import Structure
from .terms import EffectTerm, to_term

#: pandas builds an index's hash table on first use, which is not safe in threads.
_LOOKUP = threading.Lock()


def _own_term(chunk: Rows) -> tuple[EffectTerm, Levels, int]:
    """Return a chunk's term, what its codes stand for, and the number of incomplete rows."""
    keys = [Variable("absorb", way.labels).to_key() for way in chunk.roles["absorb"]]
    term, levels = to_term(keys)
    if (missing := incomplete_rows(chunk.parts)) is not None:
        term.codes[missing] = 0
        term = EffectTerm.of(term.codes, term.size)
    return term, levels, count_present(chunk, term.codes == 0)


def _norms(table: Array) -> Array:
    """Return the length of each column, without overflow."""
    peaks = np.abs(table).max(axis=0, initial=1e-300)
    return peaks * np.linalg.norm(table / peaks, axis=0)


class _Means(NamedTuple):
    """The levels that some chunks have rows for."""

    labels: pd.Index
    #: The rows in each level, and then those whose y is at each end of a family's range.
    counts: Array
    mass: Array
    #: Of each column of X, and of each response less the offset.
    means: Array
    #: The length of each of those columns about its means.
    left: Array
    #: For each clustering, each level's cluster, or None if some level has two.
    clusters: list[Array | None]
    missing: int
    #: For each key, its labels in the order that every chunk declares, or None if they do not.
    orders: list[list[Any] | None]

    @classmethod
    def of(cls, family: Any, chunk: Any) -> "_Means":
        """Return those of one chunk."""
        (term, levels, missing), width = _own_term(chunk), chunk.x.count + chunk.y.count
        index, pairs = levels.to_index(), zip(levels.labels, levels.is_ordered, strict=True)
        orders = [own if is_ordered and type(own) is list else None for own, is_ordered in pairs]
        chunk.raise_fault(nan_allowed=chunk.drop)
        try:
            projection = project([term], chunk.weights)
        except NoRowsError:
            none = np.zeros(0)
            return cls(
                index[:0], none, none, np.zeros((0, width)), np.zeros(width), [], missing, orders
            )
        absorbed = absorb(chunk, Panel((), (), [term]), projection).absorbed
        (term,) = projection.structure.terms
        examples, each = np.zeros(term.size, np.intp), copies(chunk) * np.ones(chunk.x.rows)
        counts = np.column_stack([term.sums(each * own) for own in (1, *ends_of(chunk, family))])
        live, examples[term.codes] = np.flatnonzero(counts[:, 0]), np.arange(chunk.x.rows)
        clusters = [
            labels_at(way, examples[live]) if term.is_nested_in(way.codes) else None
            for way in chunk.roles.get("clusters", ())
        ]
        means, mass = absorbed.by_term(np.eye(width))[0][0, live], projection.mass[live]
        left = absorbed.lengths(absorbed.sums(AbsorbedRows(chunk, absorbed))[0])[:width]
        return cls(
            index[live - 1],
            counts[live],
            mass / projection.scale,
            means,
            left,
            clusters,
            missing,
            orders,
        )

    def merge(self, other: "_Means") -> "_Means":
        """Return those of both sets of chunks."""
        missing = self.missing + other.missing
        if not (len(self.labels) and len(other.labels)):
            return (self if len(self.labels) else other)._replace(missing=missing)
        places = self.labels.get_indexer(other.labels)
        new, at = places < 0, places[places >= 0]
        counts, mass, means = (
            np.concatenate([a, b[new]]) for a, b in zip(self[1:4], other[1:4], strict=True)
        )
        counts[at] += other.counts[~new]
        mass[at] += other.mass[~new]
        gaps, shares = other.means[~new] - self.means[at], other.mass[~new] / mass[at]
        means[at] += shares[:, None] * gaps
        between = _norms(np.sqrt(self.mass[at] * shares)[:, None] * gaps)
        clusters = [
            None if a is None or b is None or (a[at] != b[~new]).any() else np.append(a, b[new])
            for a, b in zip(self.clusters, other.clusters, strict=True)
        ]
        left = np.hypot(np.hypot(self.left, other.left), between)
        orders = [a if a == b else None for a, b in zip(self.orders, other.orders, strict=True)]
        labels = self.labels.append(other.labels[new])
        return _Means(labels, counts, mass, means, left, clusters, missing, orders)


def _to_key(labels: pd.Index, order: list[Any] | None) -> Key:
    """Return the key of some labels, whose levels are in any `order` that was declared."""
    codes, levels = (
        (pd.Index(order, tupleize_cols=False).get_indexer(labels), order)
        if order
        else labels.factorize()
    )
    return Key((codes + 1).astype(np.int32), levels, bool(order))


class _AllMeans(Absorbed):
    """The effects of one factor over all the chunks. It is also the view that removes them."""

    def __init__(self, found: _Means, panel: Panel, lanes: int) -> None:
        if not len(index := found.labels):
            raise NoRowsError
        counts, at_ends = found.counts[:, 0], found.counts[:, 1:]
        is_separated = (at_ends == counts[:, None]).any(axis=1)
        if (lost := is_separated | ((counts == 1) & panel.drops_singletons)).all():
            raise nothing_left(bool(at_ends.size))
        means, weights = found.means[~lost], found.mass[~lost]
        columns = map(index.get_level_values, range(index.nlevels))
        codes, levels = combine(list(map(_to_key, columns, found.orders)))
        self._index, self._codes = index, np.append(np.where(lost, 0, codes), 0)
        codes, size = codes[~lost], levels.cells.shape[1]
        width, scale = len(found.left), moderate_scale(weights)
        term, mass = EffectTerm(codes[:0], np.zeros(size, np.int64)), np.zeros(size)
        term.counts[codes], mass[codes] = counts[~lost], weights * scale
        panel = panel._replace(
            levels=(levels,),
            terms=[term],
            missing=found.missing,
            singleton=int((lost & ~is_separated).sum()),
            separated=int(counts[is_separated].sum()),
        )
        super().__init__(panel, Projection(Structure([term]), None, scale, mass))
        self.table = np.zeros((size, lanes))
        self.table[codes, :width], self.table[0] = means, np.nan
        mean, roots = (weights / weights.sum()) @ means, np.sqrt(weights)[:, None]
        norms = [np.hypot(found.left, _norms(roots * own)) for own in (means, means - mean)]
        self.sizes = ColumnSizes(np.ones(lanes), *np.zeros((5, lanes)))
        self.sizes.scale[:width] = np.ldexp(1.0, -np.frexp(norms[0] * scale**0.5)[1].clip(-1022))
        for squares, norm in zip(self.sizes[2:], (*norms, found.left), strict=False):
            squares[:width] = np.square(norm * scale**0.5 * self.sizes.scale[:width])
        self._is_nested = any(own is not None for own in found.clusters)

    def rank_beside(self, clusterings: Any) -> int:
        return 1 if self._is_nested else self.rank

    def recoded(self, values: Array, other: "_AllMeans") -> Array:
        """Return a value for each code, given one for each of another's, or 0 if it has none."""
        found = np.zeros(self.projection.structure.columns)
        theirs = other._index.get_indexer(self._index)
        found[self._codes[:-1]] = np.append(0, values[1:])[other._codes[theirs]]
        found[0] = 0
        return found

    def solve(self, rows: Rows, aim: float = 0.0) -> None:
        """Do nothing, as means are exact."""

    def __call__(self, chunk: Any, _first_row: int) -> Rows:
        """Return a chunk's rows, with a table for its own levels."""
        assert self.table is not None
        term, levels, _ = _own_term(chunk)
        index = levels.to_index()
        with _LOOKUP:
            places = np.append(0, self._codes[self._index.get_indexer(index)])
        term = EffectTerm.of(np.where(places[term.codes] > 0, term.codes, 0), term.size)
        scale, weights = self.projection.scale, chunk.row_weights() if chunk.weights else None
        projection = Projection(Structure([term]), weights, scale, self.projection.mass[places])
        own = Absorbed(self.panel._replace(terms=[term]), projection)
        own.table, own.places = self.table[places], places
        own.sizes, own.rounding = self.sizes, self.rounding
        return AbsorbedRows(chunk, own)


class ChunkedPanel(ChunkedRows):
    """Rows in chunks, less the effects of the factor whose keys have the role "absorb"."""

    __slots__ = ("_plain", "absorbed")

    def __init__(self, plain: ChunkedRows, panel: Panel, family: Any = None) -> None:
        """Find the effects. For a generalised model's `family`, separated levels are dropped."""
        found = plain.map_reduce(partial(_Means.of, family), _Means.merge)
        self._plain, self.absorbed = plain, _AllMeans(found, panel, -len(found.left) // 4 * -4)
        super().__init__(plain.runner, (*plain.views, self.absorbed))

    def viewed(self, view: View) -> ChunkedRows:
        """Return the rows that a view makes of the caller's columns, with their own effects."""
        return ChunkedPanel(self._plain.viewed(view), self.absorbed.panel)

    def unabsorbed(self, view: View) -> ChunkedRows:
        """Return the rows that a view makes of each chunk's `AbsorbedRows`, with no effects."""
        return super().viewed(view)

    def without_design(self) -> ChunkedRows:
        return self.unabsorbed(_without_design)

    def without_separated(self, view: View, family: Any) -> "ChunkedPanel":
        """Return the rows without those that a view finds to be separated, and makes missing."""
        old = self.absorbed.panel
        rows = ChunkedPanel(self.unabsorbed(view), old, family)
        new = rows.absorbed.panel
        rows.absorbed.panel = new._replace(
            missing=old.missing,
            singleton=old.singleton + new.singleton,
            separated=old.separated + old.terms[0].n_obs - new.terms[0].n_obs - new.singleton,
            is_separated=True,
        )
        return rows

    def with_working(self, view: View) -> "ChunkedPanel":
        """Return the working responses and weights that a view makes, with their effects."""
        return ChunkedPanel(
            self.unabsorbed(view), self.absorbed.panel._replace(drops_singletons=False)
        )

    def with_effects_as_offset(self, working: "ChunkedPanel") -> "ChunkedPanel":
        """Return the rows with the effects of X and of a working response. y is left as it is."""
        rows, absorbed = copy.copy(self), working.absorbed
        absorbed.panel = self.absorbed.panel._replace(
            levels=absorbed.panel.levels, terms=absorbed.panel.terms
        )
        absorbed.takes_responses = False
        rows._plain, rows.absorbed = self.unabsorbed(_plain), absorbed
        view = partial(_with_effects_as_offset, working.views[-2], absorbed)
        ChunkedRows.__init__(rows, self.runner, (*self.views, view))
        return rows


def _plain(chunk: Any, _first_row: int) -> Any:
    return chunk.plain()


def _without_design(chunk: Rows, _first_row: int) -> Rows:
    return chunk.without_design()


def _with_effects_as_offset(working: View, effects: View, chunk: Any, first_row: int) -> Any:
    return chunk.with_effects_as_offset(effects(working(chunk, first_row), first_row).absorbed)
