"""Covariances for errors that are correlated within clusters (Liang and Zeger, 1986).

Two ways of clustering give V₁ + V₂ − V₁₂, where the last is clustered by the cells in which the
ways cross (Cameron, Gelbach and Miller, 2011). As in R's `sandwich::vcovCL`, each has its own
factor G / (G − 1).
"""

from collections.abc import Sequence
from dataclasses import dataclass

from ...data.labels import Grouping
from ...rows.base import Rows
from ...solvers.score_sums import GroupFactors, GroupSums, sparse_group_factors, sum_by_group
from ...solvers.scores import Meat, Scores
from ...solvers.solution import Solution
from ...support.alerts import RankWarning, warn
from .estimator import Counts, CovEstimator
from .factored import Sandwich, factored_covariance


@dataclass(frozen=True)
class Clustered(CovEstimator[list[GroupSums]]):
    """The estimator whose meat is the Gram matrix of each cluster's sum of scores."""

    name, roles, grouped_by = "cluster", ("clusters",), "clusters"

    def accumulate(self, scores: Scores) -> list[GroupSums]:
        return sum_by_group(scores, _groupings(scores))

    def merge(self, earlier: list[GroupSums], later: list[GroupSums]) -> list[GroupSums]:
        return list(map(GroupSums.merge, earlier, later))

    def finish(self, total: list[GroupSums], counts: Counts) -> Sandwich:
        return _sandwich([sums.factors() for sums in total], counts)

    def from_sparse(self, scores: Scores, counts: Counts) -> Sandwich | None:
        return _sandwich(sparse_group_factors(scores, _groupings(scores)), counts)

    def estimate(self, rows: Rows, solution: Solution, least_squares: bool = True) -> Sandwich:
        found = super().estimate(rows, solution, least_squares)
        is_two_way, is_flat = len(found.meats[0]) > 1, len(found.meats) == 1
        if is_two_way and factored_covariance(solution, found, is_flat).has_negative_variance():
            warn(
                "two-way clustering gave a negative variance, as it can with few groups, so some "
                "standard errors are NaN",
                RankWarning,
            )
        return found


def _groupings(scores: Scores) -> list[Sequence[Grouping]]:
    """Return each way of clustering alone and then, if there are two, both crossed."""
    ways = scores.rows.roles["clusters"]
    return [ways] if len(ways) == 1 else [ways[:1], ways[1:], ways]


def _sandwich(found: list[GroupFactors], counts: Counts) -> Sandwich:
    """Return the sandwich from the factors for each of `_groupings`."""
    groups = [way.groups for way in found]
    if min(groups) < 2:
        raise ValueError("clusters must divide the rows in the fit into at least two groups")
    weights = [
        sign * counts.model_factor * g / (g - 1)
        for sign, g in zip((1, 1, -1), groups, strict=False)
    ]
    by_response = zip(*[way.factors for way in found], strict=True)
    meats: list[Meat] = [list(zip(weights, factors, strict=True)) for factors in by_response]
    description = f"clustered in {' and '.join(map(str, groups[:2]))} groups"
    return Sandwich(meats, description, clusters=min(groups), df_test=min(groups) - 1)
