"""Sums of scores by group and over runs of consecutive rows, in forms that chunks can merge."""

import copy
from collections.abc import Sequence
from functools import lru_cache, partial, reduce
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from fastreg_kernels.engine.grouping import PICKED, add_to_firsts
from fastreg_kernels.irls import group_sums as kernels
from fastreg_kernels.jit import Compiled
from fastreg_kernels.linear import score_sums as summing

from ...data.codes import is_sorted, value_range
from ...data.columns import Array
from ...data.labels import Grouping, intersection, labels_at
from ...rows.base import Rows
from ...rows.schedule import LEAST_VALUES, table_rows
from ...rows.step import Step
from ...support.frozen import once
from ...support.jobs import map_items, map_runs, thread_runs
from ..qr import copy_of_factor
from ..solution import Solution
from .scores import Scores, stack_factors

#: So few scores cost less to store than a pass does to plan.
_FEW_SCORES = 1 << 13


class GroupFactors(NamedTuple):
    """All that a clustered meat needs of the groups' sums of scores."""

    #: The number of groups that have rows in the fit.
    groups: int
    #: For each response, a factor of the Gram matrix of the groups' sums.
    factors: list[Array]


class GroupSums:
    """The sum of the scores in each group that has rows in the fit."""

    def __init__(self, sums: Array, labels: list[Array], inverse: Array | None) -> None:
        #: Of shape (responses, groups, p). They are yet to be whitened if there is an `inverse`.
        self.sums, self._inverse = sums, inverse
        #: Each group's label as the caller gave it, in an array for each of the crossed groupings.
        #: The groups are in no particular order, and a categorical's is not kept.
        self.labels = labels

    def whiten(self, combinations: Array) -> Array:
        """Return linear combinations of the groups' `sums` as those of whitened scores."""
        return combinations if self._inverse is None else combinations.dot(self._inverse)

    def merge(self, other: "GroupSums") -> "GroupSums":
        """Return the sums over both sets of rows, in which groups of equal labels are one."""
        import pandas as pd

        if not (self.sums.size and other.sums.size):
            return self if self.sums.size else other
        if (self._inverse is None) != (other._inverse is None):  # Chunks go by their own sizes.
            self, other = (GroupSums(s.whiten(s.sums), s.labels, None) for s in (self, other))
        labels = [np.concatenate(pair) for pair in zip(self.labels, other.labels, strict=True)]
        own = self.sums.shape[1]
        # Codes follow first appearance, so this side's groups keep their places.
        codes = pd.factorize(_crossed([pd.factorize(way)[0] for way in labels]))[0][own:]
        new = codes >= own
        sums = np.concatenate([self.sums, other.sums[:, new]], axis=1)
        sums[:, codes[~new]] += other.sums[:, ~new]
        kept = np.concatenate([np.ones(own, bool), new])
        return GroupSums(sums, [way[kept] for way in labels], self._inverse)

    def factors(self) -> GroupFactors:
        """Return the number of groups, and factors of their sums."""
        return self._factors(self.sums.shape[1], self.sums)

    def _factors(self, groups: int, sums: Array) -> GroupFactors:
        # To iterate over an array would cost more than to index it.
        return GroupFactors(groups, [self.whiten(stack_factors(sums[k])) for k in range(len(sums))])


class _ChunkSums(GroupSums):
    """One chunk's sums. Its labels are looked up on demand, since a lone chunk may need none."""

    def __init__(
        self, sums: Array, examples: Array, ways: Sequence[Grouping], inverse: Array | None = None
    ) -> None:
        """`examples` has the number, from 1, of a row in each group, or 0 if it has none."""
        self._all, self._inverse, self._examples, self._ways = sums, inverse, examples, ways

    @once
    def sums(self) -> Array:
        present = self._examples.nonzero()[0]
        return self._all if len(present) == len(self._examples) else self._all.take(present, 1)

    @once
    def labels(self) -> list[Array]:
        rows = self._examples[self._examples > 0].astype(np.intp) - 1
        return [labels_at(way, rows) for way in self._ways]

    def factors(self) -> GroupFactors:
        examples, sums = self._examples, self._all
        if sums.size >= LEAST_VALUES:
            groups = sum(map_runs(len(examples), lambda run: np.count_nonzero(examples[run] > 0)))
            # So many sums are not worth copying, only to leave out some rows of zeros.
            if groups * sums.shape[2] >= LEAST_VALUES:
                return self._factors(int(groups), sums)
        return self._factors((sums := self.sums).shape[1], sums)

    def __reduce__(self) -> tuple[Any, ...]:
        # Nothing with a value for each row travels.
        return GroupSums, (self.sums, self.labels, self._inverse)


def _crossed(codes: Sequence[Array]) -> Array:
    """Return the codes of the cells in which some groupings cross."""
    return reduce(intersection, codes)


def sum_by_group(scores: Scores, groupings: Sequence[Sequence[Grouping]]) -> list[GroupSums]:
    """Return the sums for several groupings in one pass. Each is one way, or several crossed."""
    codes, counts = [], []
    for ways in groupings:
        codes.append(ways[0].codes if len(ways) == 1 else _crossed([way.codes for way in ways]))
        counts.append(max(value_range(codes[-1])[1], 0) + 1)
    if len(codes[0]) * scores.p > _FEW_SCORES and scores.suits_one_pass:
        codes = list(map(np.ascontiguousarray, codes))
        solution, tables = scores.solution, _sum_in_tables(scores, groupings, codes, counts)
        inverse = solution.inverse(shifted=True) * solution.factor.diagonal()[:, None]
        parts = zip(tables, groupings, strict=True)
        return [_ChunkSums(t[None, :, : scores.p], t[:, -1], ways, inverse) for t, ways in parts]
    p, k = scores.p, scores.k
    totals = [(np.zeros((k, count, p)), np.zeros(count, np.int64)) for count in counts]
    for run, (residuals, roots, _, whitened) in scores.whitened_blocks():
        for j in range(k):
            block = run.start, run.stop, p, whitened, roots, residuals[j]
            for g, (sums, examples) in enumerate(totals):
                summing.add_by_group(*block, codes[g], sums[j], examples)
    return [_ChunkSums(*totals[g], ways) for g, ways in enumerate(groupings)]


def _sum_in_tables(
    scores: Scores, groupings: Sequence[Sequence[Grouping]], codes: list[Array], counts: list[int]
) -> list[Array]:
    """Return each grouping's table of sums, as `fastreg_kernels.irls.group_sums` describes it.

    Where the codes are sorted, each task's table starts one row after the last's. They overlap, but
    no two tasks use the same row, so that many groups need not mean few tasks. Unsorted cells that
    are nearly as many as the rows share one table too, in which each row at first has its own sums.
    """
    rows, solution, width = scores.rows, scores.solution, kernels.table_width(scores.p)
    n, numbers = rows.x.rows, range(len(codes))
    is_large = n > LEAST_VALUES
    overlaps = [is_large and 512 * counts[g] > n and is_sorted(codes[g]) for g in numbers]
    by_row = [
        is_large and len(groupings[g]) > 1 and 2 * counts[g] > n and not overlaps[g]
        for g in numbers
    ]
    apart = sum(counts[g] for g in numbers if not (overlaps[g] or by_row[g]))
    task_rows = table_rows(n, width, size := apart * width)
    tasks, plan, places = -(-n // task_rows), [task_rows, len(codes)], []
    ends = [0, tasks * apart]  # of the tables that lie apart, and of those that tasks share
    row_numbers = np.arange(n * any(by_row))
    for g in numbers:
        own, count = (row_numbers, n) if by_row[g] else (codes[g], counts[g] + overlaps[g] * tasks)
        shared = overlaps[g] or by_row[g]
        stride = width * overlaps[g] if shared else size
        plan += own.ctypes.data, own.itemsize, ends[shared] * width, stride
        places.append(slice(ends[shared], ends[shared] + count))
        ends[shared] = places[-1].stop
    described, state = np.array(plan, np.int64), solution.state.copy()
    tables = np.zeros(ends[True] * width)
    state.view(np.int64)[rows.layout.gradient] = described.ctypes.data
    like = solution.row_step(rows, 0, 0.0)
    cost = like.cost + width * (1 + len(codes) / 2)
    rows.map(_table_step(like.rule, like.option, cost, task_rows), state, 0, tables)
    if tasks > 1 and apart:
        merge = partial(kernels.merge_tables, tasks, size, width)
        most = 1 + 4 * LEAST_VALUES // (tasks * width)
        map_runs(apart, lambda run: merge(run.start, run.stop, tables), most)
    found = [tables.reshape(-1, width)[place] for place in places]
    for table, own in compress(zip(found, codes, strict=True), overlaps):
        for task in range(tasks - 1, 0, -1):
            before, code = np.maximum(own[task * task_rows - 1 :][:2], 0).tolist()
            if before == code:  # The group has a row in both tasks' tables.
                kernels.merge_tables(2, width, width, 0, 1, table[code + task - 1 :])
                table[code + task] = 0
    for table, own in compress(zip(found, codes, strict=True), by_row):
        parts = 1 << len(thread_runs(n)).bit_length() - 1
        map_items(partial(_add_to_firsts, table, own, parts), range(parts))
    return found


@lru_cache(maxsize=64)
def _table_step(rule: Compiled | None, option: int, cost: float, task_rows: int) -> Step:
    run = kernels.ruled_step if rule else kernels.linear_step
    return Step(run, cost, option=option, rule=rule, task_rows=task_rows)


def _add_to_firsts(table: Array, firsts: Array, parts: int, part: int) -> None:
    picked = np.empty(PICKED, np.int64)
    add_to_firsts(len(table), firsts, part, parts - 1, table.shape[1], table, picked)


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
        present = np.zeros(int(codes.max(initial=0)) + 1, bool)
        groups, present[codes[used]] = np.maximum(codes, 0, dtype=np.int64), True
        common = scores.sparse, scores.solution.state, inverse, groups, len(present)
        sums = (sums_by_group(*common, by_row) for by_row in multiples)
        found.append(GroupFactors(int(present.sum()), list(sums)))
    return found


def factors_by_group(rows: Rows, solution: Solution, role: str, way: int) -> GroupFactors:
    """Return the factors for one way of grouping all the rows of a fit."""
    if rows.gram:
        return sparse_group_factors(Scores(rows, solution), [rows.roles[role][way : way + 1]])[0]
    sums = partial(_sum_one_way, solution, role, way)
    return rows.map_reduce(sums, GroupSums.merge, GroupSums.factors)


def _sum_one_way(solution: Solution, role: str, way: int, chunk: Rows) -> GroupSums:
    return sum_by_group(Scores(chunk, solution), [chunk.roles[role][way : way + 1]])[0]


class RunSums:
    """One response's scores in consecutive rows, reduced to what Bartlett's weights need of them.

    The Gram matrix of the sums of every run of lags + 1 rows is lags + 1 times the sum of the
    scores' lagged products with those weights. So the cost does not depend on the lags.
    """

    __slots__ = ("_edges", "_inner", "_lags", "_p", "_seen")

    def __init__(self, lags: int, p: int) -> None:
        """Begin with no rows."""
        self._lags, self._p, self._seen = lags, p, 0
        #: The first and the last rows' scores, as the kernel `sum_runs` keeps them.
        self._edges = np.zeros((2 * lags + 2, p))
        #: A factor of the sums of the runs that lie wholly inside these rows.
        self._inner = np.empty((0, p))

    @classmethod
    def of(cls, scores: Array, lags: int) -> "RunSums":
        """Return the sums for a matrix of scores."""
        runs, ones = cls(lags, scores.shape[1]), np.ones(len(scores))
        runs.add(np.ascontiguousarray(scores), ones, ones)
        return runs

    def add(self, whitened: Array, roots: Array, residuals: Array) -> None:
        """Take in the next of `Scores.whitened_blocks`, for one response."""
        lags, before, sums = self._lags, self._seen, np.empty(whitened.shape)
        block = *whitened.shape, whitened, roots, residuals
        self._seen = summing.sum_runs(*block, lags, before, self._edges, sums)
        sums = sums[: max(self._seen - max(before, lags), 0)]
        self._inner = stack_factors(self._inner, sums) if before > lags else stack_factors(sums)

    def merge(self, later: "RunSums") -> "RunSums":
        """Return the sums for these rows followed by `later` ones."""
        lags, both = self._lags, copy.copy(self)
        both._edges, ones = self._edges.copy(), np.ones(min(later._seen, lags))
        both.add(later._edges[: len(ones)], ones, ones)
        if later._seen > lags:
            both._inner = stack_factors(both._inner, later._inner)
            both._seen = self._seen + later._seen
            both._edges[lags:-1] = np.roll(later._edges[lags:-1], self._seen, 0)
            both._edges[-1] = later._edges[-1]
        return both

    def bartlett_factor(self) -> Array:
        """Return F, with FᵀF = Σ (1 − |i − j| / (lags + 1))·sᵢsⱼᵀ over rows up to `lags` apart."""
        lags, p, inner = self._lags, self._p, self._inner
        runs = np.empty((2 * lags + len(inner), p))
        summing.write_all_runs(lags, self._seen, p, self._edges, len(inner), inner, runs)
        return copy_of_factor(runs) if len(runs) > p > 0 else runs


def sum_runs(scores: Scores, lags: int) -> list[RunSums]:
    """Return each response's sums of runs of lags + 1 consecutive rows in the fit."""
    runs = [RunSums(lags, scores.p) for _ in range(scores.k)]
    for _, (residuals, roots, _, whitened) in scores.whitened_blocks():
        for response, own in enumerate(runs):
            own.add(whitened, roots, residuals[response])
    return runs


def sparse_bartlett_factors(scores: Scores, lags: int) -> list[Array] | None:
    """Return each response's `bartlett_factor` from a sparse design's entries, if that serves."""
    from .sparse_products import lagged_factor

    assert scores.sparse
    (multiples, used), state = scores.multiples(), scores.solution.state
    found = (lagged_factor(scores.sparse, state, used, by_row, lags) for by_row in multiples)
    factors = [factor for factor in found if factor is not None]
    return factors if len(factors) == scores.k else None
