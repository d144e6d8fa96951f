"""Robust covariances over chunks. Factors of scores merge as R does, and groups' sums by label."""

import copy
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fastreg_kernels.linear.scores import sum_windows

from ...data.columns import Array
from ...data.labels import factorise, intersection
from ...rows.base import Rows
from ...rows.chunked.feed import Job
from ...rows.chunked.rows import ChunkedRows
from ...rows.chunked.scan import LoadedChunk
from ...solvers.qr import triangular_factor
from ...solvers.solution import Solution
from ..influence.refits import reduce_with_refits
from . import sandwich
from .scores import score_blocks


def _stack(first: list[Array], second: list[Array]) -> list[Array]:
    stacks = (np.vstack(pair) for pair in zip(first, second, strict=True))
    return [triangular_factor(rows) if len(rows) else rows for rows in stacks]


def score_factors(source: ChunkedRows, solution: Solution, power: float) -> list[Array]:
    own = partial(sandwich.score_factors, solution=solution, power=power)
    return reduce_with_refits(source, solution, {}, own, _stack)


class _Stretch(NamedTuple):
    """One response's scores in consecutive rows, reduced to what Newey–West needs of them."""

    #: A factor of the sums of each run of lags + 1 rows that lies wholly inside.
    factor: Array
    #: The first and the last `lags` rows, or all if there are fewer.
    first: Array
    last: Array


def _stretch(lags: int, scores: Array) -> _Stretch:
    """It overwrites the scores."""
    rows, p = scores.shape
    first, last = scores[:lags].copy(), scores[max(rows - lags, 0) :].copy()
    if rows <= lags:
        return _Stretch(np.empty((0, p)), first, last)
    sum_windows(rows, p, scores, 0, lags + 1, np.zeros((lags + 2, p)))
    return _Stretch(sandwich.condensed([scores[lags:]])[0].copy(), first, last)


def _abut(lags: int, a: _Stretch, b: _Stretch) -> _Stretch:
    seam = _stretch(lags, np.vstack([a.last, b.first]))
    first = a.first if len(a.first) == lags else seam.first
    last = b.last if len(b.last) == lags else seam.last
    (factor,) = sandwich.condensed([np.vstack([a.factor, seam.factor, b.factor])])
    return _Stretch(factor, first, last)


def _stretches(solution: Solution, lags: int, source: Rows) -> list[_Stretch]:
    nothing = np.empty((0, solution.layout.p))
    found = [_Stretch(nothing, nothing, nothing)] * solution.layout.k
    for response, _, scores in score_blocks(source, solution):
        found[response] = _abut(lags, found[response], _stretch(lags, scores))
    return found


def _abut_all(lags: int, first: list[_Stretch], second: list[_Stretch]) -> list[_Stretch]:
    return list(map(partial(_abut, lags), first, second))


def _with_ends(lags: int, stretches: list[_Stretch]) -> list[Array]:
    """Add the runs that reach past either end of the data."""
    zeros = _stretch(lags, np.zeros((lags, stretches[0].factor.shape[1])))
    return [_abut(lags, _abut(lags, zeros, one), zeros).factor for one in stretches]


def window_factors(source: ChunkedRows, solution: Solution, lags: int) -> list[Array]:
    """Neighbouring chunks exchange only `lags` rows, and the client receives none."""
    task = source.task(partial(_stretches, solution, lags))
    return source.scan.run([Job(task, partial(_abut_all, lags), partial(_with_ends, lags))])[0]


class _Groups(NamedTuple):
    #: For each named way that these groups are made from, each group's label.
    labels: list[Array]
    sums: Array  # (responses, groups, p)


def _sums_of(
    solution: Solution, copy_source: Callable[[LoadedChunk], Rows], piece: LoadedChunk
) -> list[_Groups]:
    found = [
        factorise("clusters", way.labels, "labels", False)[:2]
        for way in piece.source.roles["clusters"]
    ]
    ways, members = sandwich.with_intersection([codes for codes, _ in found]), ([0], [1], [0, 1])
    groups, source = [], copy_source(piece)
    source.shortcut = None  # It would fold the groups' sums before other chunks have added to them.
    for codes, (sums, present), own in zip(
        ways, sandwich.group_sums(source, solution, ways), members, strict=False
    ):
        examples = np.empty(len(present) + 1, np.intp)  # The last is for rows with no label.
        examples[codes] = np.arange(len(codes))
        rows = examples[:-1][present]
        groups.append(_Groups([found[i][1][found[i][0][rows]] for i in own], sums[:, present]))
    return groups


def _add(first: list[_Groups], second: list[_Groups]) -> list[_Groups]:
    united = []
    for a, b in zip(first, second, strict=True):
        if not (a.sums.size and b.sums.size):
            united.append(a if a.sums.size else b)
            continue
        labels = [np.concatenate(pair) for pair in zip(a.labels, b.labels, strict=True)]
        ways = [pd.factorize(way)[0] for way in labels]
        codes, own = ways[0] if len(ways) == 1 else intersection(*ways), a.sums.shape[1]
        # Codes follow first appearance, so the first side's groups keep their places.
        new = codes[own:] >= own
        sums = np.concatenate([a.sums, b.sums[:, new]], axis=1)
        sums[:, codes[own:][~new]] += b.sums[:, ~new]
        kept = np.concatenate([np.ones(own, bool), new])
        united.append(_Groups([way[kept] for way in labels], sums))
    return united


def _finish(groups: list[_Groups]) -> list[tuple[int, list[Array]]]:
    return [(way.sums.shape[1], sandwich.condensed(way.sums)) for way in groups]


def group_factors(source: ChunkedRows, solution: Solution) -> Any:
    task = partial(_sums_of, solution, source.task(copy.copy))
    return source.scan.run([Job(task, _add, _finish)])[0]
