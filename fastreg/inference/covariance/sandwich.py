"""Robust covariances. Each meat is the Gram matrix of some sums of the rows' scores.

A score is a whitened row times its weighted residual. HC takes them one by one, and clustering
adds them by group. Newey–West adds every run of lags + 1 in a row, which gives Bartlett's weights
at a cost that does not depend on the lags.
"""

import math
from collections.abc import Iterable
from functools import partial
from typing import Any, NamedTuple, cast

import numpy as np

from fastreg_kernels.linear.scores import add_by_group, sum_windows

from ...data.columns import Array
from ...data.labels import Grouping, Roles, intersection, to_groupings
from ...data.order import check_order
from ...rows.base import Rows
from ...solvers.irls.driver import ReweightedSolution
from ...solvers.qr import triangular_factor
from ...solvers.solution import Solution
from ...support.alerts import RankWarning, warn
from ...support.checks import to_whole
from .. import observed
from . import scores, unreplicated
from .factored import Covariance, Meat, Sandwich

KINDS = ("classic", "HC0", "HC1", "HC2", "HC3", "cluster", "HAC")
#: So many values cost less to keep than to fold.
_FEW = 2048
#: The power of 1 − leverage that divides a residual.
_POWERS = {"HC2": 0.5, "HC3": 1.0}


class Request(NamedTuple):
    """The checked `cov`, `clusters` and `lags` arguments."""

    kind: str
    groupings: list[Grouping]
    lags: int | None


def check_request(
    cov: Any, clusters: Any, lags: Any, data: Any = None, roles: Roles | None = None
) -> Request:
    """`data` is the table of a formula, whose columns `clusters` may name.

    `roles` are those of the rows, if the labels have been taken in with them.
    """
    if not isinstance(cov, str) or cov not in KINDS:
        raise ValueError(f"cov must be one of {', '.join(map(repr, KINDS))}, not {cov!r}")
    if (cov == "cluster") != (clusters is not None):
        raise ValueError('clusters and cov="cluster" must be given together')
    if lags is not None:
        if cov != "HAC":
            raise ValueError(f'lags applies to cov="HAC", but cov is {cov!r}')
        lags = to_whole("lags", lags)
        if lags < 0:
            raise ValueError(f"lags must not be negative, but is {lags}")
    if roles is None:
        return Request(cov, [] if clusters is None else to_groupings(clusters, data), lags)
    return Request(cov, roles.get("clusters", []), lags)


def estimate(request: Request, source: Rows, solution: Solution) -> Sandwich:
    found = _estimate(request, source, solution, False)
    magnified = scores.magnification(source, solution, found.meats)
    if source.resident and magnified > scores.HARMLESS:
        found = _estimate(request, source, solution, True)
    elif magnified > scores.HARMLESS**2:
        warn(
            "some rows weigh so much more than others that robust standard errors may have under "
            "four correct digits; for data in memory they are found more precisely",
            RankWarning,
        )
    found = found._replace(unreplicated=_find_unreplicated(request, source, solution, found))
    if len(found.meats[0]) > 1 and Covariance(solution, found).has_negative_variance():
        warn(
            "two-way clustering gave a negative variance, as it can with few groups, so some "
            "standard errors are NaN",
            RankWarning,
        )
    return found


def _find_unreplicated(
    request: Request, source: Rows, solution: Solution, found: Sandwich
) -> unreplicated.Unreplicated | None:
    """Return what rests on one row or one cluster. The cells of two ways need no look."""
    named_ways = (factor for weight, factor in found.meats[0] if weight > 0)
    if not any(unreplicated.is_nearly_singular(factor, solution) for factor in named_ways):
        return None
    factors, groups = partial(_factors_by_way, request), found.clusters or solution.n_obs
    return unreplicated.find_unreplicated(source, solution, factors, groups)


def _factors_by_way(request: Request, source: Rows, solution: Solution) -> list[list[Array]]:
    if request.kind == "cluster":
        ways = [way.codes for way in request.groupings]
        return [factors for _, factors in _group_factors(ways, source, solution, False)[:2]]
    # HC2 refits without doubtful rows, and so tells a leverage of 1 from one that rounds to 1.
    return [score_factors(source, solution, _POWERS["HC2"])]


def _estimate(request: Request, source: Rows, solution: Solution, precise: bool) -> Sandwich:
    if request.kind == "cluster":
        return _clustered(request, source, solution, precise)
    if request.kind == "HAC":
        return _newey_west(source, solution, request.lags, precise)
    factors = score_factors(source, solution, _POWERS.get(request.kind, 0), precise)
    weight = solution.n_obs / (solution.df_resid or math.nan) if request.kind == "HC1" else 1.0
    description = f"heteroskedasticity-consistent ({request.kind})"
    return Sandwich(_meats(solution, weight, factors), description)


def _meats(solution: Solution, weight: float, factors: list[Array]) -> list[Meat]:
    return [[(weight if solution.df_resid > 0 else math.nan, factor)] for factor in factors]


def score_factors(
    source: Rows, solution: Solution, power: float, precise: bool = False
) -> list[Array]:
    """For each response, a factor of the scores' Gram matrix."""
    if not source.resident:
        from . import chunked as sandwich

        return sandwich.score_factors(cast(Any, source), solution, power)
    if source.shortcut and not precise:
        multiples = scores.multiples(source, solution, power)[0]
        return [scores.weighted_factor(source, solution, row) for row in multiples]
    if not precise and (factor := scores.factor_in_one_pass(source, solution, power)) is not None:
        return [factor]
    factors = Factors(solution)
    for response, _, block in scores.score_blocks(source, solution, power, precise):
        factors.add(response, block)
    return factors.factors


class Factors:
    """For each response, R of all the rows added so far."""

    def __init__(self, solution: Solution) -> None:
        self.factors = [np.zeros((0, solution.layout.p))] * solution.layout.k

    def add(self, response: int, rows: Array) -> None:
        earlier = self.factors[response]
        if len(rows) > 256 * rows.shape[1]:  # Stacking them would cost more than a second fold.
            rows = triangular_factor(rows)
        if len(rows):
            self.factors[response] = triangular_factor(np.concatenate([earlier, rows]))


def count_lags(lags: int | None, rows: int) -> int:
    return min(int(4 * (rows / 100) ** (2 / 9)), rows - 1) if lags is None else lags


def _newey_west(source: Rows, solution: Solution, lags: int | None, precise: bool) -> Sandwich:
    n, p, k = solution.n_obs, solution.layout.p, solution.layout.k
    lags = count_lags(lags, n)
    if lags >= n:
        raise ValueError(f"lags must be less than the {n} rows in the fit, but is {lags}")
    if lags:
        check_order(observed.index_of(source), 'cov="HAC"', either_way=True)
    description = f"Newey–West with {lags} lags"
    if source.shortcut and not precise:
        from ...rows.sparse_products import lagged_factor

        multiples, used = scores.multiples(source, solution)
        found = (lagged_factor(source.shortcut, solution.state, used, m, lags) for m in multiples)
        if len(roots := [root for root in found if root is not None]) == k:
            return Sandwich(_meats(solution, 1.0, roots), description)
    if not source.resident:
        from .chunked import window_factors

        roots = window_factors(cast(Any, source), solution, lags)
        return Sandwich(_meats(solution, 1 / (lags + 1), roots), description)
    factors, recent, seen = Factors(solution), np.zeros((k, lags + 2, p)), [0] * k

    def windows(response: int, block: Array) -> Array:
        sum_windows(len(block), p, block, seen[response] % (lags + 1), lags + 1, recent[response])
        seen[response] += len(block)
        return block

    for response, _, block in scores.score_blocks(source, solution, 0, precise):
        factors.add(response, windows(response, block))
    for response in range(k):  # the runs that reach past the end
        factors.add(response, windows(response, np.zeros((lags, p))))
    return Sandwich(_meats(solution, 1 / (lags + 1), factors.factors), description)


def with_intersection(ways: list[Array]) -> list[Array]:
    return [*ways, intersection(*ways)] if len(ways) == 2 else ways


def group_sums(
    source: Rows, solution: Solution, ways: list[Array], precise: bool = False
) -> list[tuple[Any, Array]]:
    """For each way: the sums of scores, (k, groups, p), and which groups have rows in the fit."""
    p, k = solution.layout.p, solution.layout.k
    present = [np.zeros(max(codes.max() + 1, 1), bool) for codes in ways]
    sums: list[Any] = []
    if source.shortcut and not precise:
        from ...rows.sparse_products import sums_by_group

        multiples, used = scores.multiples(source, solution)
        for codes, marks in zip(ways, present, strict=True):
            groups, marks[codes[used]] = np.maximum(codes, 0, dtype=np.int64), True
            parts = source.shortcut, solution.state, groups, len(marks)
            sums.append([sums_by_group(*parts, row) for row in multiples])
        return list(zip(sums, present, strict=True))
    sums = [np.zeros((k, len(marks), p)) for marks in present]
    for response, rows, block in scores.score_blocks(source, solution, 0, precise):
        for codes, totals, marks in zip(ways, sums, present, strict=True):
            groups = np.maximum(codes[rows], 0, dtype=np.int64)
            add_by_group(len(block), p, block, groups, totals[response])
            marks[groups] = True
    return list(zip(sums, present, strict=True))


def condensed(sums: Iterable[Array]) -> list[Array]:
    """For each response, a few rows that have the Gram matrix of all its rows."""
    return [
        triangular_factor(rows) if len(rows) > rows.shape[1] and rows.size > _FEW else rows
        for rows in sums
    ]


def _group_factors(
    ways: list[Array], source: Rows, solution: Solution, precise: bool
) -> list[tuple[int, list[Array]]]:
    """Return each way's number of groups, and their `condensed` sums.

    Chunks have their own labels, and give the intersection of two ways too.
    """
    if not source.resident:
        from .chunked import group_factors

        return group_factors(cast(Any, source), solution)
    every = group_sums(source, solution, ways, precise)
    return [(int(present.sum()), condensed(sums)) for sums, present in every]


def _clustered(request: Request, source: Rows, solution: Solution, precise: bool) -> Sandwich:
    """As sandwich::vcovCL: V₁, or V₁ + V₂ − V₁₂, each with its own G / (G − 1).

    Least squares alone also has the factor (n − 1) / df_resid.
    """
    ways = with_intersection([way.codes for way in request.groupings])
    found = _group_factors(ways, source, solution, precise)
    counts, named = [count for count, _ in found], min(len(found), 2)
    if min(counts) < 2:
        raise ValueError("clusters must divide the rows in the fit into at least two groups")
    small_sample = (solution.n_obs - 1) / solution.df_resid if solution.df_resid else math.nan
    if isinstance(solution, ReweightedSolution) and solution.df_resid:
        small_sample = 1.0
    weights = [
        sign * small_sample * g / (g - 1) for sign, g in zip((1, 1, -1), counts, strict=False)
    ]
    meats: list[Meat] = [
        [(weight, factors[response]) for weight, (_, factors) in zip(weights, found, strict=True)]
        for response in range(solution.layout.k)
    ]
    description = f"clustered in {' and '.join(map(str, counts[:named]))} groups"
    return Sandwich(meats, description, min(counts))
