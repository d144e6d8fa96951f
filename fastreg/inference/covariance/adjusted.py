"""Clustered covariances that allow for each cluster's leverage, for few or unequal clusters.

Each cluster's residuals are multiplied by a power of the pseudo-inverse of its block of I − H. The
root gives CR2 (Bell and McCaffrey, 2002; Pustejovsky and Tipton, 2018), which is unbiased if the
errors are independent and of equal variance. The first power gives the change in the coefficients
when the cluster is left out, and so the jackknife CR3 (MacKinnon, Nielsen and Webb, 2023).
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from ...data.columns import Array
from ...rows.base import Rows
from ...solvers.sandwich.cluster_blocks import AdjustedClusters, ClusterBlocks
from ...solvers.sandwich.scores import Scores, stack_factors
from ...solvers.solution import Solution
from .estimator import Counts, CovEstimator
from .factored import Sandwich
from .satterthwaite import Satterthwaite
from .unreplicated import from_whitened


@dataclass(frozen=True)
class CR2(CovEstimator[ClusterBlocks]):
    """The bias-reduced estimator, with Satterthwaite's degrees of freedom."""

    name, roles, grouped_by = "CR2", ("clusters",), "clusters"
    models: ClassVar[tuple[str, ...]] = ("ols",)
    #: The power of a cluster's block of I − H that divides its residuals.
    leverage_power: ClassVar[float] = 0.5

    def sandwich(
        self, rows: Rows, solution: Solution, df_resid: int, least_squares: bool = True
    ) -> Sandwich:
        if rows.n_absorbed:
            rows.require_memory(f'cov="{self.name}" with absorbed effects')
        return super().sandwich(rows, solution, df_resid, least_squares)

    def accumulate(self, scores: Scores) -> ClusterBlocks:
        return ClusterBlocks.of(scores, self.only_way(scores.rows))

    def merge(self, earlier: ClusterBlocks, later: ClusterBlocks) -> ClusterBlocks:
        return earlier.merge(later)

    def finish(self, total: ClusterBlocks, counts: Counts) -> Sandwich:
        parts = total.adjusted(self.leverage_power)
        if (groups := sum(len(own.rows) for own in parts)) < 2:
            raise ValueError("clusters must divide the rows in the fit into at least two groups")
        sums = np.concatenate([own.sums for own in parts])
        factors = [stack_factors(own) for own in sums.swapaxes(0, 1)]
        return Sandwich(
            counts.meats((groups - 1) / groups if self.is_jackknife else 1.0, factors),
            f"clustered in {groups} groups ({self.name})",
            clusters=groups,
            unreplicated=from_whitened(total.solution, np.vstack([own.fitted for own in parts])),
            df_test=groups - 1,
            satterthwaite=None if self.is_jackknife else _satterthwaite(parts),
        )


def _satterthwaite(parts: list[AdjustedClusters]) -> Satterthwaite:
    rows = tuple(own.rows for own in parts)
    gram = sum(flat.T @ flat for flat in (own.reshape(-1, own.shape[2]) for own in rows))
    return Satterthwaite(rows, tuple(own.adjusted for own in parts), np.asarray(gram))


class CR3(CR2):
    """The jackknife that leaves out one cluster at a time, about the whole fit's coefficients."""

    name, leverage_power, is_jackknife, models = "CR3", 1.0, True, ("ols", "batch.ols")

    def without(self, total: ClusterBlocks, labels: Sequence[Array]) -> ClusterBlocks:
        is_kept = np.all([total.labels != label for label in labels], axis=0)[total.codes]
        return total._replace(values=total.values * is_kept[:, None])
