"""Covariances for errors that are correlated in time (Newey and West, 1987)."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from ...data.columns import Array
from ...solvers.sandwich.score_sums import RunSums, sparse_bartlett_factors, sum_runs
from ...solvers.sandwich.scores import Scores
from ...support.checks import to_whole
from .estimator import Counts, CovEstimator, Draws, Total
from .factored import Sandwich


def count_lags(lags: int | None, rows: int) -> int:
    """Return `lags` or else the default for a series of so many rows (Newey and West, 1994)."""
    return min(int(4 * (rows / 100) ** (2 / 9)), rows - 1) if lags is None else lags


class _Stretch(NamedTuple):
    """What is kept of some consecutive rows. Neighbouring chunks exchange only `lags` of them."""

    runs: list[RunSums]
    #: The first and the last date in the rows' index, or nothing if it has none.
    dates: list[Any]


def _join_dates(earlier: list[Any], later: list[Any]) -> list[Any]:
    """Return the first and last dates of neighbouring chunks, or raise if they are out of order."""
    dates = earlier + later
    if dates not in (sorted(dates), sorted(dates, reverse=True)):
        raise ValueError(
            f'cov="HAC" needs the rows in time order, but in the index, rows from {earlier[0]} to '
            f"{earlier[1]} are followed by rows from {later[0]} to {later[1]}; sort the rows by "
            "date first"
        )
    return dates[:1] + dates[-1:]


@dataclass(frozen=True)
class Lagged(CovEstimator[Total]):
    """An estimator that allows for correlation up to some lag."""

    lags: int | None = None

    def __post_init__(self) -> None:
        if self.lags is not None:
            if (lags := to_whole("lags", self.lags)) < 0:
                raise ValueError(f"lags must not be negative, but is {lags}")
            object.__setattr__(self, "lags", lags)

    def count_lags(self, length: int) -> int:
        """Return `lags`, or else the default for a series of this length."""
        return count_lags(self.lags, length)


class NeweyWest(Lagged[_Stretch]):
    """The estimator whose meat adds the scores' lagged products, with Bartlett's weights."""

    name = "HAC"

    def accumulate(self, scores: Scores) -> _Stretch:
        dates = self._checked_dates(scores)
        return _Stretch(sum_runs(scores, self._checked_lags(scores)), dates)

    def merge(self, earlier: _Stretch, later: _Stretch) -> _Stretch:
        runs = list(map(RunSums.merge, earlier.runs, later.runs))
        return _Stretch(runs, _join_dates(earlier.dates, later.dates))

    def finish(self, total: _Stretch, counts: Counts) -> Sandwich:
        return self._sandwich([runs.bartlett_factor() for runs in total.runs], counts)

    def from_sparse(self, scores: Scores, counts: Counts) -> Sandwich | None:
        factors = sparse_bartlett_factors(scores, self._checked_lags(scores))
        if not factors:
            return None
        self._checked_dates(scores)
        return self._sandwich(factors, counts)

    def bootstrap(self, units: int) -> Draws:
        return Draws(block=count_lags(self.lags, units) + 1)

    def needs_order(self) -> bool:
        return self.lags != 0

    def _checked_lags(self, scores: Scores) -> int:
        n_obs = scores.solution.n_obs
        if (lags := count_lags(self.lags, n_obs)) >= n_obs:
            raise ValueError(f"lags must be less than the {n_obs} rows in the fit, but is {lags}")
        return lags

    def _checked_dates(self, scores: Scores) -> list[Any]:
        """Check a chunk's order, and return its first and last dates unless it may be a panel."""
        index = scores.rows.index
        if index is None or (dates := self.check_order(index)) is None or index.nlevels > 1:
            return []
        dates = dates.dropna() if dates.hasnans else dates
        return [dates[0], dates[-1]] if len(dates) else []

    def _sandwich(self, factors: list[Array], counts: Counts) -> Sandwich:
        description = f"Newey–West with {count_lags(self.lags, counts.n_obs)} lags"
        return Sandwich(counts.meats(1.0, factors), description)
