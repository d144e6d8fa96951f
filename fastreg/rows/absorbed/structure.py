"""The layout of the effects' design: what stays the same whatever the weights."""

from collections.abc import Sequence

import numpy as np

from fastreg_kernels.absorbed import levels

from ...data.columns import Array
from ...support.frozen import once
from ...support.jobs import map_items, map_runs
from ...support.pool import thread_count
from ..schedule import level_runs
from .terms import EffectTerm, components, describe

#: Under this share of rows that change their level, the levels form a sparse graph.
_FEW_MOVES = 0.2
_SAMPLE, _BORDER = 1 << 10, 128


class Structure:
    """The terms' columns, and their rows sorted by the level of the largest term.

    A term has a *part* for its intercepts and one for each slope, with a column for every code. The
    largest term's columns come last, since they are eliminated first.
    """

    #: Set once products without the matrix have proved too slow, so that other weights skip them.
    needs_matrix = False
    #: Likewise once iterations on the core of the matrix have stalled.
    needs_sampling = False
    #: Each is set once a `Projection` has found it. The second estimates the matrix's edges.
    rank = 0
    edges: float | None = None

    def __init__(self, terms: Sequence[EffectTerm]) -> None:
        self.terms = tuple(terms)
        counts = [term.counts for term in terms]
        #: The number of levels that have rows, for each term.
        self.levels = [int(np.count_nonzero(own)) for own in counts]
        sizes = [term.depth * count for term, count in zip(terms, self.levels, strict=True)]
        self.largest = sizes.index(max(sizes))
        #: The other terms, the smallest first.
        self.others = sorted(set(range(len(terms))) - {self.largest}, key=lambda f: (sizes[f], f))
        #: Each term's first column.
        self.firsts, end = [0] * len(terms), 0
        for f in *self.others, self.largest:
            self.firsts[f], end = end, end + terms[f].depth * terms[f].size
        self.columns, self.unknowns = end, self.firsts[self.largest]
        #: The first columns, which belong to small terms.
        self.border = max(first for first in self.firsts if first <= _BORDER)
        #: The parts outside the largest term.
        self.width = sum(terms[f].depth for f in self.others)
        self.has_slopes = any(term.slopes for term in terms)
        self.starts = np.zeros(terms[self.largest].size + 1, np.int64)
        counts[self.largest].cumsum(out=self.starts[1:])
        self.n_obs = int(self.starts[-1])
        #: The mean number of entries outside the largest term in one of its levels.
        self.group_size = min(self.n_obs * self.width / max(*self.levels, 1), self.unknowns)

    def part_firsts(self, f: int) -> range:
        """Return the first column of each of a term's parts."""
        first, term = self.firsts[f], self.terms[f]
        return range(first, first + term.depth * term.size, term.size)

    def given_parts(self) -> list[tuple[Array, Array | None, int]]:
        """Return each part's codes, any slope as it was given, and first column."""
        return [
            (term.codes, values, first)
            for f, term in enumerate(self.terms)
            for values, first in zip((None, *term.slopes), self.part_firsts(f), strict=True)
        ]

    def _sort(self, with_entries: bool, with_order: bool) -> None:
        """Set `entries`, `order` or both."""
        codes, rows, width = self.terms[self.largest].codes, self.n_obs, self.width * with_entries
        own = [(self.terms[f].codes, None, at) for f in self.others for at in self.part_firsts(f)]
        entries, order = np.empty((rows, width), np.int32), np.empty(rows * with_order, np.int32)
        # The result does not depend on these cuts, and each task reads every code.
        places, tasks = self.starts.copy(), len(level_runs(rows))
        tasks = min(tasks, thread_count(), 8) if tasks > 1 else 1
        cuts = [1, *self._cuts(tasks)[1:]]
        to = describe(own), width, entries.ctypes.data, order.ctypes.data * with_order

        def work(t: int) -> None:
            picked = np.empty(levels.RUN, np.int64)
            levels.sort_rows(codes.ctypes.data, len(codes), *cuts[t : t + 2], places, *to, picked)

        map_items(work, range(tasks))
        vars(self).update({"entries": entries} if with_entries else {})
        vars(self).update({"order": order} if with_order else {})

    @once
    def entries(self) -> Array:
        """Each sorted row's column in each part outside the largest term."""
        self._sort(True, False)
        return self.entries

    @once
    def order(self) -> Array:
        """The number of each sorted row."""
        self._sort("entries" not in vars(self), True)
        return self.order

    def in_order(self, values: Array | None, out: Array | None = None) -> Array:
        """Return a float64 vector, or ones, for the sorted rows."""
        to = np.empty(self.n_obs) if out is None else out
        order, address = self.order.ctypes.data, 0 if values is None else values.ctypes.data
        map_runs(self.n_obs, lambda run: levels.gather(order, run.start, run.stop, address, to))
        return to

    @once
    def group_cuts(self) -> list[int]:
        """The first group of each task in a pass over the sorted rows, and the last one's end."""
        return self._cuts(len(level_runs(self.n_obs, self.unknowns)))

    def _cuts(self, tasks: int) -> list[int]:
        inner = [int(self.starts.searchsorted(self.n_obs * t // tasks)) for t in range(1, tasks)]
        return [0, *inner, len(self.starts) - 1]

    @once
    def has_few_moves(self) -> bool:
        """Whether the second largest factor seldom changes within a level of the largest."""
        second = max(self.others, key=self.levels.__getitem__)
        column = self.entries[:, self._place(second)]
        rows = np.arange(1, self.n_obs, 1 + self.n_obs // _SAMPLE | 1)
        rows = rows[self.starts[self.starts.searchsorted(rows)] != rows]
        return int(np.count_nonzero(column[rows] != column[rows - 1])) < _FEW_MOVES * len(rows)

    def _place(self, f: int) -> int:
        """Return where another term's first part is among a row's `entries`."""
        return sum(self.terms[other].depth for other in self.others[: self.others.index(f)])

    def _components_with_largest(self, f: int) -> int:
        entries, parents = self.entries.ctypes.data + 4 * self._place(f), np.arange(self.unknowns)
        groups = self.starts, len(self.starts) - 1
        return int(levels.join_groups(entries, self.width, *groups, parents, self.levels[f]))

    def redundant_levels(self) -> int:
        """Return how many intercepts are shown to be redundant by pairs of factors.

        Each connected component of a pair has one (Abowd, Creecy and Kramarz, 2002). For two
        factors that is all of them.
        """
        terms, largest, total = self.terms, self.largest, 0
        ranked = sorted(self.others, key=self.levels.__getitem__, reverse=True)
        factors = [f for f in (largest, *ranked) if terms[f].intercept]
        for place, f in enumerate(factors[1:], 1):
            total += max(
                self._components_with_largest(f)
                if earlier == largest
                else components(terms[earlier], terms[f])[0]
                for earlier in factors[:place]
            )
        return total
