"""Sums of scores by group and over runs of consecutive rows, in forms that chunks can merge."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fastreg_kernels.linear.scores import add_by_group, sum_windows

from ..data.columns import Array
from ..data.labels import Grouping, factorise, intersection
from ..rows.base import Rows
from ..support.frozen import lazy
from .scores import Scores, sparse_form, stack_factors
from .solution import Solution


class GroupFactors(NamedTuple):
    """All that a clustered meat needs of the groups' sums of scores."""

    #: The number of groups that have rows in the fit.
    groups: int
    #: For each response, a factor of the Gram matrix of the groups' sums.
    factors: list[Array]


class GroupSums:
    """The sum of the scores in each group that has rows in the fit."""

    def __init__(self, sums: Array, labels: list[Array]) -> None:
        #: Of shape (responses, groups, p).
        self.sums = sums
        #: Each group's label as the caller gave it: one array, or two for the cells of two crossed
        #: groupings. The groups are in no particular order, and a categorical's is not kept.
        self.labels = labels

    def merge(self, other: "GroupSums") -> "GroupSums":
        """Return the sums over both sets of rows, in which groups of equal labels are one."""
        import pandas as pd

        if not (self.sums.size and other.sums.size):
            return self if self.sums.size else other
        labels = [np.concatenate(pair) for pair in zip(self.labels, other.labels, strict=True)]
        own = self.sums.shape[1]
        # Codes follow first appearance, so this side's groups keep their places.
        codes = _crossed([pd.factorize(way)[0] for way in labels])[own:]
        new = codes >= own
        sums = np.concatenate([self.sums, other.sums[:, new]], axis=1)
        sums[:, codes[~new]] += other.sums[:, ~new]
        kept = np.concatenate([np.ones(own, bool), new])
        return GroupSums(sums, [way[kept] for way in labels])

    def factors(self) -> GroupFactors:
        """Return the number of groups, and factors of their sums."""
        return GroupFactors(
            self.sums.shape[1], [stack_factors(self.sums[i]) for i in range(len(self.sums))]
        )


class _ChunkSums(GroupSums):
    """One chunk's sums. Its labels are looked up on demand, since a lone chunk may need none."""

    def __init__(self, sums: Array, ways: Sequence[Grouping], codes: Array, present: Array) -> None:
        self.sums = sums if np.count_nonzero(present) == len(present) else sums[:, present]
        self._ways, self._codes, self._present = ways, codes, present

    @lazy
    def labels(self) -> list[Array]:
        examples = np.empty(len(self._present) + 1, np.intp)  # The last is for rows with no label.
        examples[self._codes] = np.arange(len(self._codes))
        rows = examples[:-1][self._present]
        found = (factorise(way.argument, way.labels, "labels", False) for way in self._ways)
        return [distinct[codes[rows]] for codes, distinct, _ in found]

    def __reduce__(self) -> tuple[Any, ...]:
        return GroupSums, (self.sums, self.labels)  # Nothing with a value for each row travels.


def _crossed(codes: Sequence[Array]) -> Array:
    """Return the codes of one grouping, or those of the cells of two."""
    return codes[0] if len(codes) == 1 else intersection(*codes)


def sum_by_group(scores: Scores, groupings: Sequence[Sequence[Grouping]]) -> list[GroupSums]:
    """Return the sums for several groupings in one pass. Each is one way, or two crossed."""
    codes = [_crossed([way.codes for way in ways]) for ways in groupings]
    present = [np.zeros(max(own.max() + 1, 1), bool) for own in codes]
    sums = [np.zeros((scores.k, len(marks), scores.p)) for marks in present]
    for response, rows, block in scores.blocks():
        for own, totals, marks in zip(codes, sums, present, strict=True):
            groups = np.maximum(own[rows], 0, dtype=np.int64)
            add_by_group(len(block), scores.p, block, groups, totals[response])
            marks[groups] = True
    return list(map(_ChunkSums, sums, groupings, codes, present))


def sparse_group_factors(
    scores: Scores, groupings: Sequence[Sequence[Grouping]]
) -> list[GroupFactors]:
    """Return the factors of `sum_by_group` for a sparse design, from its entries."""
    from .sparse_products import sums_by_group

    assert scores.sparse
    (multiples, used), found = scores.multiples(), []
    inverse = scores.sparse.inverse(scores.solution.state)
    for ways in groupings:
        codes = _crossed([way.codes for way in ways])
        present = np.zeros(max(codes.max() + 1, 1), bool)
        groups, present[codes[used]] = np.maximum(codes, 0, dtype=np.int64), True
        common = scores.sparse, scores.solution.state, inverse, groups, len(present)
        sums = (sums_by_group(*common, by_row) for by_row in multiples)
        found.append(GroupFactors(int(present.sum()), list(sums)))
    return found


def factors_by_group(rows: Rows, solution: Solution, role: str, way: int) -> GroupFactors:
    """Return the factors for one way of grouping all the rows of a fit."""
    if sparse_form(rows):
        return sparse_group_factors(Scores(rows, solution), [rows.roles[role][way : way + 1]])[0]
    sums = partial(_sum_one_way, solution, role, way)
    return rows.map_reduce(sums, GroupSums.merge, GroupSums.factors)


def _sum_one_way(solution: Solution, role: str, way: int, chunk: Rows) -> GroupSums:
    return sum_by_group(Scores(chunk, solution), [chunk.roles[role][way : way + 1]])[0]


class RunSums(NamedTuple):
    """One response's scores in consecutive rows, reduced to what Bartlett's weights need of them.

    The Gram matrix of the sums of every run of lags + 1 rows is lags + 1 times the sum of the
    scores' lagged products with those weights. So the cost does not depend on the lags.
    """

    lags: int
    #: A factor of the sums of the runs that lie wholly inside these rows.
    inner: Array
    #: The scores of the first and the last `lags` rows, or of all if there are fewer.
    first: Array
    last: Array

    @classmethod
    def of(cls, scores: Array, lags: int) -> "RunSums":
        """Return the sums for a matrix of scores, which is overwritten."""
        runs = _Runs(lags, scores.shape[1])
        runs.add(scores)
        return runs.result()

    def merge(self, later: "RunSums") -> "RunSums":
        """Return the sums for these rows followed by `later` ones."""
        seam = RunSums.of(np.vstack([self.last, later.first]), self.lags)
        return RunSums(
            self.lags,
            stack_factors(self.inner, seam.inner, later.inner),
            self.first if len(self.first) == self.lags else seam.first,
            later.last if len(later.last) == self.lags else seam.last,
        )

    def bartlett_factor(self) -> Array:
        """Return F, with FᵀF = Σ (1 − |i − j| / (lags + 1))·sᵢsⱼᵀ over rows up to `lags` apart."""
        heads, tails = self.first.cumsum(axis=0), self.last[::-1].cumsum(axis=0)
        if 0 < len(heads) < self.lags:  # Then several runs reach past both ends, and are equal.
            heads[-1] *= math.sqrt(self.lags + 1 - len(heads))
        return stack_factors(self.inner, heads, tails) / math.sqrt(self.lags + 1)


class _Runs:
    """The sums of runs, as blocks of consecutive rows arrive."""

    def __init__(self, lags: int, p: int) -> None:
        self._lags, self._seen = lags, 0
        self._inner = self._first = np.empty((0, p))
        self._recent = np.zeros((lags + 2, p))  # the last lags + 1 rows in a ring, and their sum

    def add(self, block: Array) -> None:
        """Take in the next rows, and overwrite them."""
        window, early = self._lags + 1, max(self._lags - self._seen, 0)
        if early:
            self._first = np.concatenate([self._first, block[:early]])
        sum_windows(*block.shape, block, self._seen % window, window, self._recent)
        self._inner = stack_factors(self._inner, block[early:]).copy()
        self._seen += len(block)

    def result(self) -> RunSums:
        """Return the sums for all the rows so far."""
        rows = np.arange(max(self._seen - self._lags, 0), self._seen)
        last = self._recent[:-1].take(rows % (self._lags + 1), axis=0)
        return RunSums(self._lags, self._inner, self._first, last)


def sum_runs(scores: Scores, lags: int) -> list[RunSums]:
    """Return each response's sums of runs of lags + 1 consecutive rows in the fit."""
    runs = [_Runs(lags, scores.p) for _ in range(scores.k)]
    for response, _, block in scores.blocks():
        runs[response].add(block)
    return [own.result() for own in runs]


def sparse_bartlett_factors(scores: Scores, lags: int) -> list[Array] | None:
    """Return each response's `bartlett_factor` from a sparse design's entries, if that serves."""
    from .sparse_products import lagged_factor

    assert scores.sparse
    (multiples, used), state = scores.multiples(), scores.solution.state
    found = (lagged_factor(scores.sparse, state, used, by_row, lags) for by_row in multiples)
    factors = [factor for factor in found if factor is not None]
    return factors if len(factors) == scores.k else None
