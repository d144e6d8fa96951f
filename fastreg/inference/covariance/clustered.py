"""Covariances for errors that are correlated within clusters (Liang and Zeger, 1986).

Two ways of clustering give V₁ + V₂ − V₁₂, where the last is clustered by the cells in which the
ways cross, and more ways go on by inclusion and exclusion (Cameron, Gelbach and Miller, 2011). As
in R's `sandwich::vcovCL`, each term has its own factor G / (G − 1).
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from itertools import combinations

from ...data.columns import Array
from ...data.labels import Grouping
from ...rows.base import Rows
from ...solvers.sandwich.score_sums import (
    GroupFactors,
    GroupSums,
    sparse_group_factors,
    sum_by_group,
)
from ...solvers.sandwich.scores import Scores
from .estimator import Counts, CovEstimator
from .factored import Sandwich

#: The most groupings in one pass. Each that crosses several ways needs a code for every row.
_AT_ONCE = 7


@dataclass(frozen=True)
class Clustered(CovEstimator[list[GroupSums]]):
    """The estimator whose meat is the Gram matrix of each cluster's sum of scores."""

    name, roles, grouped_by = "cluster", ("clusters",), "clusters"

    def accumulate(self, scores: Scores) -> list[GroupSums]:
        groupings, found = _groupings(scores), []
        for first in range(0, len(groupings), _AT_ONCE):
            found += sum_by_group(scores, groupings[first : first + _AT_ONCE])
        return found

    def merge(self, earlier: list[GroupSums], later: list[GroupSums]) -> list[GroupSums]:
        return list(map(GroupSums.merge, earlier, later))

    def finish(self, total: list[GroupSums], counts: Counts) -> Sandwich:
        return _sandwich([sums.factors() for sums in total], counts)

    def counts(self, rows: Rows, n_obs: int, df_resid: float, least_squares: bool) -> Counts:
        """Return the counts, in which effects that are nested in a clustering cost nothing."""
        if least_squares and (nested := rows.nested_rank("clusters")):
            return Counts(n_obs, df_resid, (n_obs - 1) / (df_resid + nested))
        return super().counts(rows, n_obs, df_resid, least_squares)

    def from_sparse(self, scores: Scores, counts: Counts) -> Sandwich | None:
        return _sandwich(sparse_group_factors(scores, _groupings(scores)), counts)


@cache
def _subsets(ways: int) -> list[tuple[int, ...]]:
    """Return the number of each way of clustering alone, then each pair, and so on."""
    return [some for size in range(ways) for some in combinations(range(ways), size + 1)]


def _groupings(scores: Scores) -> list[Sequence[Grouping]]:
    """Return the ways that cross in each term of the covariance."""
    ways = scores.rows.roles["clusters"]
    return [ways] if len(ways) == 1 else [[ways[i] for i in some] for some in _subsets(len(ways))]


def _sandwich(found: list[GroupFactors], counts: Counts) -> Sandwich:
    """Return the sandwich from the factors for each of the `_subsets`."""
    ways, sizes = len(found).bit_length(), []
    meats: list[list[tuple[float, Array]]] = [[] for _ in found[0].factors]
    for some, (groups, factors) in zip(_subsets(ways), found, strict=True):
        if groups < 2:
            raise ValueError("clusters must divide the rows in the fit into at least two groups")
        weight = (1 if len(some) % 2 else -1) * counts.model_factor * groups / (groups - 1)
        for response, factor in enumerate(factors):
            meats[response].append((weight, factor))
        sizes.append(groups)
    least, last = min(sizes), sizes[ways - 1]
    others = f"{', '.join(map(str, sizes[: ways - 1]))} and " if ways > 1 else ""
    return Sandwich(meats, f"clustered in {others}{last} groups", least, None, least - 1)
