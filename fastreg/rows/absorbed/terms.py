"""Absorbed terms as codes, and the dropping of their singletons (Correia, 2015)."""

import operator
from collections.abc import Iterator, Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from fastreg_kernels.absorbed import levels

from ...data.columns import Array
from ...data.factors import Key, Levels, combine
from ...support.jobs import map_items
from ..schedule import level_runs, repays_threads

#: With a greater share of codes that have no rows, a factor's codes are made consecutive.
_UNUSED = 0.25


class EffectTerm(NamedTuple):
    """A factor whose every level has an intercept and perhaps slopes."""

    #: Each row's level as an int32 from 1, or 0 for a row that is out of the fit.
    codes: Array
    #: The rows in each level, and 0 for the code 0.
    counts: Array
    #: Vectors of float64.
    slopes: tuple[Array, ...] = ()
    intercept: bool = True

    @classmethod
    def of(cls, codes: Array, size: int, slopes: tuple[Array, ...] = ()) -> "EffectTerm":
        """Return the term with codes under `size`, which are counted."""

        def count(run: slice) -> Array:
            own = np.zeros(size, np.int32)
            levels.count_levels(codes.ctypes.data, run.start, run.stop, own.ctypes.data)
            return own

        return cls(codes, _add_up(map_items(count, level_runs(len(codes), size))), slopes)

    @property
    def size(self) -> int:
        """One more than the largest code that is allowed. Some may have no rows."""
        return len(self.counts)

    @property
    def depth(self) -> int:
        """The columns for each level."""
        return self.intercept + len(self.slopes)

    def at(self, rows: Array | slice) -> tuple[Array, list[Array]]:
        """Return some rows' codes, and their values of the slopes."""
        return self.codes[rows], [slope[rows] for slope in self.slopes]

    def slopes_within(self) -> Iterator[Array]:
        """Yield each slope less one of its level's own values, lest it resemble the intercept."""
        origins = np.zeros(self.size)
        for slope in self.slopes:
            origins[self.codes] = slope
            yield slope - origins[self.codes]

    @property
    def n_obs(self) -> int:
        """The number of rows that are in the fit."""
        return int(np.add.reduce(self.counts))

    def sums(self, values: Array, *factors: Array) -> Array:
        """Return each level's sum of a float64 vector, times up to two more. The code 0 has 0."""
        codes, a, b, *_ = *(own.ctypes.data for own in (self.codes, *factors)), 0, 0

        def add(run: slice) -> Array:
            levels.add_by_level(
                codes, run.start, run.stop, values, a, b, own := np.zeros(self.size)
            )
            return own

        return _add_up(map_items(add, level_runs(len(values), self.size)))

    def has_level_in(self, groups: Array) -> bool:
        """Return whether all the rows of some level have the same one of these codes."""
        seen = np.zeros(self.size, groups.dtype)
        seen[self.codes] = groups
        strays = np.bincount(self.codes[seen.take(self.codes) != groups], minlength=self.size)
        return bool(((self.counts > 0) & (strays == 0))[1:].any())

    def is_nested_in(self, groups: Array) -> bool:
        """Return whether all the rows of each level have the same one of these codes."""
        if groups is self.codes:
            return True
        seen = np.zeros(self.size, groups.dtype)
        for stop in 1 << 9, 1 << 14, len(groups):  # Most that are crossed show it at once.
            codes, own = self.codes[:stop], groups[:stop]
            seen[codes] = own
            if np.count_nonzero(codes[seen.take(codes) != own]):
                return False
            if stop >= len(groups):
                break
        return True


def to_term(keys: Sequence[Key], slopes: tuple[Array, ...] = ()) -> tuple[EffectTerm, Levels]:
    """Return the term of some keys' combinations, and what its codes stand for. Most have rows."""
    codes, levels = combine(keys)
    term = EffectTerm.of(codes, levels.cells.shape[1], slopes)
    if 1 + np.count_nonzero(term.counts) >= (1 - _UNUSED) * term.size:
        return term, levels
    is_used = term.counts > 0
    is_used[0] = True
    places = (is_used.cumsum() - 1).astype(np.int32)
    term = EffectTerm.of(places[codes], int(is_used.sum()), slopes)
    return term, levels._replace(cells=levels.cells[:, is_used])


def _add_up(tables: list[Array]) -> Array:
    """Return the sum of the tasks' tables by level, with 0 for the code 0."""
    total = reduce(operator.iadd, tables)
    total[0] = 0
    return total


def describe(parts: Sequence[tuple[Array, Array | None, int]]) -> Array:
    """Return what kernels read of parts, given as their codes, any values and first column."""
    fields = [(c.ctypes.data, 0 if v is None else v.ctypes.data, first) for c, v, first in parts]
    return np.array(fields, np.int64).ravel()


def without(terms: Sequence[EffectTerm], rows: Array) -> list[EffectTerm]:
    """Return the terms with new codes, in which some rows are out of the fit."""
    found = []
    for term in terms:
        codes = term.codes.copy()
        codes[rows] = 0
        found.append(EffectTerm.of(codes, term.size, term.slopes))
    return found


def without_singletons(
    terms: Sequence[EffectTerm], repeats: Array | None = None
) -> list[EffectTerm]:
    """Drop the rows that are alone in a level, repeatedly. The codes are changed in place.

    `repeats` is positive at the rows that have several copies, and so are never alone.
    """
    counts = np.concatenate([term.counts for term in terms], dtype=np.int64)
    if repeats is not None:
        counts += np.concatenate([term.sums(repeats) > 0 for term in terms])
    if not len(alone := (counts == 1).nonzero()[0]):
        return list(terms)
    firsts = np.cumsum([0, *(term.size for term in terms)]).tolist()
    sums, stack, rows = np.zeros_like(counts), np.empty_like(counts), len(terms[0].codes)
    stack[: len(alone)] = alone

    def add_numbers(f: int) -> None:
        levels.add_row_numbers(terms[f].codes.ctypes.data, rows, sums[firsts[f] :])

    map_items(add_numbers, range(len(terms)), repays_threads(rows))
    parts = describe([(term.codes, None, at) for term, at in zip(terms, firsts, strict=False)])
    levels.peel(parts, len(terms), counts, sums, stack, len(alone))
    return [EffectTerm.of(term.codes, term.size, term.slopes) for term in terms]


def components(first: EffectTerm, second: EffectTerm) -> tuple[int, Array]:
    """Return the number of connected components of two factors' levels, and each one's tree.

    That is its parent among the first's codes and then the second's, which is itself for a root.
    """
    parents = np.arange(first.size + second.size)
    count = np.count_nonzero(first.counts) + np.count_nonzero(second.counts)
    a, b = first.codes.ctypes.data, second.codes.ctypes.data
    return levels.join_pairs(a, b, len(first.codes), first.size, parents, count), parents


def roots_of(parents: Array) -> Array:
    """Return the root of each node's tree."""
    while (parents != (higher := parents[parents])).any():
        parents = higher
    return parents
