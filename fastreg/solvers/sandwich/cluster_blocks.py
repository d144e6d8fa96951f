"""Each cluster's block of the hat matrix, without a matrix of the cluster's size.

The block is Z Zᵀ for the cluster's whitened rows Z. Rotating those rows, with their residuals,
changes no covariance. So QR cuts a cluster down to as many rows as Z has columns, also across
chunks. A power of I − Z Zᵀ then comes from its eigenvectors or, if the block is small, as all but
a few are when clusters are many, from the binomial series.

Absorbed effects that are nested in the clusters cancel, since their part of H is orthogonal to Z
and to the residuals. Any others become further columns of Z.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, TypeVar

import numpy as np

from ...data.columns import Array
from ...data.groups import to_groups
from ...data.labels import Grouping, factorise, labels_at
from ...rows.base import Rows
from ...rows.schedule import LEAST_VALUES
from ...support.jobs import map_items
from ...support.resources import check_bytes
from ..bounded import least_squares_like
from ..deletion import leverage_rounding
from ..qr import triangular_factor
from ..solution import Solution
from .scores import Scores

T = TypeVar("T")
#: The most floats that are left waiting to be cut down.
_WAITING = 1 << 22
#: On a cluster of more floats, LAPACK would wake its own threads.
_TALL = 1 << 12
#: An eigenvalue of I − H that is under this is zero, however well conditioned the design.
_ROUNDING = 1e-12
#: The binomial series serves a block whose trace is under this, and stops at terms of that size.
_LIGHT, _NEGLIGIBLE = 1 / 16, 1e-16


class AdjustedClusters(NamedTuple):
    """Some clusters of m rows each, without the combinations of rows that have a leverage of 1."""

    #: (clusters, m, p): the whitened rows, in the solution's own columns.
    rows: Array
    #: (clusters, m, r): all their columns, divided by a power of the cluster's block of I − H.
    adjusted: Array
    #: (clusters, responses, p): the sums of the adjusted rows' scores.
    sums: Array
    #: (any, p): the combinations of leverage 1. What they determine rests on one cluster.
    fitted: Array


class ClusterBlocks(NamedTuple):
    """The whitened rows and the residuals of some clusters, in a form that chunks can merge."""

    solution: Solution
    #: Each row's whitened columns, which begin with the solution's own, and then its residuals.
    values: Array
    #: The place of each row's cluster in `labels`.
    codes: Array
    labels: Array
    #: How far from 1 a leverage of exactly 1 may come out.
    rounding: float

    @classmethod
    def of(cls, scores: Scores, way: Grouping) -> "ClusterBlocks":
        """Return the blocks of one chunk's rows."""
        solution, examples = scores.solution, np.full(int(way.codes.max(initial=0)) + 1, -1)
        rows = scores.rows.spelled_out(way.codes)
        _check_size(rows, len(examples))
        columns, units = np.arange(scores.p + scores.k), np.ones(scores.p + scores.k)
        if rows is not scores.rows:
            scores = Scores(rows, least_squares_like(rows, solution, same_response=True))
            columns, units = _in_terms_of(solution, scores.solution)
        waiting, room = [(np.empty((0, len(columns))), examples[:0])], _WAITING
        for run, (residuals, roots, _, whitened) in scores.whitened_blocks():
            used = np.flatnonzero(roots > 0)
            codes, block = way.codes[run][used], np.hstack([whitened, residuals.T])
            block = block if len(used) == len(block) else block[used]
            examples[codes] = run.start + used
            waiting.append((block.take(columns, axis=1) * units, codes))
            if sum(values.size for values, _ in waiting) > room:
                waiting = [_cut_down(waiting, scores.k)]
                room = max(room, 4 * waiting[0][0].size)
        values, codes = _cut_down(waiting, scores.k)
        places, labels = np.cumsum(examples >= 0) - 1, labels_at(way, examples[examples >= 0])
        rounding = max(leverage_rounding(rows, scores.solution), _ROUNDING)
        return cls(solution, values, places[codes], labels, rounding)

    def merge(self, other: "ClusterBlocks") -> "ClusterBlocks":
        """Return the blocks of both sets of rows, in which clusters of equal labels are one."""
        if not (len(self.codes) and len(other.codes)):
            return self if len(self.codes) else other
        both = np.concatenate([self.labels, other.labels])
        places, labels, _ = factorise("clusters", both, "one label", False)
        parts = (self.values, self.codes), (other.values, places[len(self.labels) + other.codes])
        values, codes = _cut_down(list(parts), self.solution.n_responses)
        return self._replace(values=values, codes=codes, labels=labels)

    def adjusted(self, power: float) -> list[AdjustedClusters]:
        """Return every cluster, divided by this power of its block of I − H."""
        return _by_size(self.values, self.codes, partial(self._adjust, power))

    def _adjust(self, power: float, positions: Array) -> AdjustedClusters:
        stack, p = self.values.take(positions, axis=0), self.solution.n_columns
        rows, residuals = np.split(stack, [-self.solution.n_responses], axis=2)
        blocks = rows @ rows.mT.copy()
        is_heavy = np.linalg.trace(blocks) > _LIGHT
        leverages, axes = np.linalg.eigh(blocks[is_heavy])
        blocks[is_heavy] = 0
        adjusted = _binomial_series(blocks, rows, power)

        rotated, remaining = axes.mT @ stack[is_heavy], 1 - leverages
        exact = remaining < self.rounding
        fitted = rotated[exact][:, :p]
        rotated[exact], remaining[exact] = 0, 1
        stack[is_heavy] = rotated
        adjusted[is_heavy] = rows[is_heavy] / remaining[..., None] ** power
        sums = residuals.mT @ adjusted[..., :p]
        return AdjustedClusters(rows[..., :p].copy(), adjusted, sums, fitted)


def _binomial_series(blocks: Array, rows: Array, power: float) -> Array:
    """Return (I − block)^−power times the rows, for small blocks with no negative eigenvalue."""
    largest = max(np.einsum("gij,gij->g", blocks, blocks).max() ** 0.5, _NEGLIGIBLE)
    total, term = rows.copy(), rows
    for k in range(int(math.log(_NEGLIGIBLE, largest))):
        term = blocks @ term
        term *= (power + k) / (k + 1)
        total += term
    return total


def _check_size(rows: Rows, clusters: int) -> None:
    """Refuse blocks that would not fit in memory, with the copies that are made of them."""
    columns = rows.layout.p + rows.layout.k
    needed = 32 * min(rows.x.rows, clusters * columns) * columns
    check_bytes(
        needed, f"each cluster's leverage on {rows.layout.p:,} columns", '; use cov="cluster"'
    )


def _in_terms_of(solution: Solution, wide: Solution) -> tuple[Array, Array]:
    """Return the order and the multiples that make a `wide` fit's outputs those of `solution`.

    Its design has dummies before the solution's columns, whose whitened rows differ in sign only.
    """
    p, end = solution.n_columns, wide.n_columns
    dummies = np.flatnonzero(wide.kept[: end - p])
    signs = np.sign(wide.inverse_pivots[end - p :]) * np.sign(solution.inverse_pivots)
    units = signs, np.ones(len(dummies)), solution.residual_scales / wide.residual_scales
    return np.r_[end - p : end, dummies, end : end + wide.n_responses], np.concatenate(units)


def _cut_down(parts: list[tuple[Array, Array]], k: int) -> tuple[Array, Array]:
    """Join rows and their codes, and leave no cluster more rows than whitened columns."""
    values, codes = map(np.concatenate, zip(*parts, strict=True))
    most = max(values.shape[1] - k, 1)
    if np.bincount(codes).max(initial=0) <= most:
        return values, codes
    found = _by_size(values, codes, partial(_triangles, values, codes, most))
    values, codes = map(np.concatenate, zip(*found, strict=True))
    return values, codes


def _triangles(values: Array, codes: Array, most: int, positions: Array) -> tuple[Array, Array]:
    """Return at most so many rows for each of some clusters of one size, with their codes."""
    stack: Any = values.take(positions, axis=0)
    if stack.shape[1] > most and stack[0].size > _TALL:
        stack = np.stack([triangular_factor(own) for own in stack])
    elif stack.shape[1] > most:
        stack = np.linalg.qr(stack, mode="r")
    stack = stack[:, :most]
    return stack.reshape(-1, values.shape[1]), codes[positions[:, 0]].repeat(stack.shape[1])


def _by_size(values: Array, codes: Array, function: Callable[[Array], T]) -> list[T]:
    """Apply a function, on threads, to matrices that list the rows of clusters of one size."""
    groups, jobs = to_groups(codes), list[tuple[Array, int]]()
    sizes = np.diff(groups.starts)
    order = np.argsort(sizes, kind="stable")
    for alike in np.split(order, np.flatnonzero(np.diff(sizes[order])) + 1):
        step = max(LEAST_VALUES // ((size := sizes.item(alike[0])) * values.shape[1]), 1)
        jobs += [(groups.starts[alike[i : i + step]], size) for i in range(0, len(alike), step)]

    def work(job: tuple[Array, int]) -> T:
        return function(groups.order[job[0][:, None] + np.arange(job[1])])

    return map_items(work, jobs, values.size > LEAST_VALUES)
