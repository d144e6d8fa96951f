"""Covariances for panels whose errors are correlated across units and over time.

Driscoll and Kraay (1998) sum the scores of each time, and give that one series Newey and West's
treatment. The small-sample factor and the default number of lags are those of R's fixest.
"""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ...data.columns import Array
from ...data.keys import key_list
from ...data.labels import declared_order, factorise
from ...data.order import check_spelling
from ...data.text import as_numbers
from ...solvers.sandwich.score_sums import GroupSums, RunSums, sum_by_group
from ...solvers.sandwich.scores import Scores
from .estimator import Counts, Draws
from .factored import Sandwich
from .newey_west import Lagged


class _Times(NamedTuple):
    """The sums of some rows' scores by time."""

    sums: GroupSums
    #: The place of each level of a categorical, or nothing if the times are to be sorted.
    declared: dict[Any, int]


def time_order(times: Array, declared: dict[Any, int]) -> Array:
    """Return the indexes that sort some distinct times, by their `declared` places if any."""
    if declared:
        order = np.argsort([declared[time] for time in key_list(times)])
    else:
        order = np.argsort(factorise("time", as_numbers(times), "one label", True)[0])
    check_spelling(times[order])
    return order


@dataclass(frozen=True)
class DriscollKraay(Lagged[_Times]):
    """The estimator whose meat adds the lagged products of each time's sum of scores."""

    name, roles, grouped_by = "driscoll_kraay", ("time",), "time"

    def accumulate(self, scores: Scores) -> _Times:
        time = self.only_way(scores.rows)
        return _Times(sum_by_group(scores, [[time]])[0], declared_order("time", time.labels))

    def merge(self, earlier: _Times, later: _Times) -> _Times:
        # Partitions with categories of their own declare no order for the whole.
        declared = earlier.declared if earlier.declared == later.declared else {}
        return _Times(earlier.sums.merge(later.sums), declared)

    def finish(self, total: _Times, counts: Counts) -> Sandwich:
        sums, times = total.sums, total.sums.labels[0]
        if (periods := len(times)) < 2:
            raise ValueError("time must have at least two values among the rows in the fit")
        if (lags := self.count_lags(periods)) >= periods:
            raise ValueError(
                f"lags must be less than the {periods} times in the fit, but is {lags}"
            )
        order = time_order(times, total.declared)
        factors = [sums.whiten(RunSums.of(own[order], lags).bartlett_factor()) for own in sums.sums]
        meats = counts.meats(counts.model_factor * periods / (periods - 1), factors)
        description = f"Driscoll–Kraay with {lags} lags over {periods} times"
        return Sandwich(meats, description, clusters=periods, df_test=periods - 1)

    def bootstrap(self, units: int) -> Draws:
        return Draws("time", self.count_lags(units) + 1)

    def count_lags(self, length: int) -> int:
        """Return `lags`, or else the whole part of the fourth root of the number of times."""
        return math.isqrt(math.isqrt(length)) if self.lags is None else self.lags
