"""What every kind of robust covariance declares and does, and the passes that they share."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import partial
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

from ...data.columns import Array
from ...data.order import check_order
from ...rows.base import Rows
from ...solvers.deletion import Refits, reduce_with_refits
from ...solvers.scores import Meat, Scores, has_lost_digits, sparse_form, whitening_correction
from ...solvers.solution import Solution
from . import unreplicated
from .factored import Sandwich

#: What an estimator makes of the scores of some rows.
Total = TypeVar("Total")


class Counts(NamedTuple):
    """The counts that small-sample factors are made of."""

    n_obs: int
    #: NaN if there are none, so that no variance is reported.
    df_resid: float
    #: The model's own factor for sums by cluster: (n − 1) / df_resid in least squares, else 1.
    #: It is NaN if df_resid is.
    model_factor: float

    def meats(self, weight: float, factors: Sequence[Array]) -> list[Meat]:
        """Return the meat weight·FᵀF for each response's factor F."""
        return [[(weight if self.df_resid > 0 else math.nan, factor)] for factor in factors]


class Draws(NamedTuple):
    """How a bootstrap should draw rows, to allow for the dependence that an estimator does."""

    #: The role whose groups are drawn whole, if any.
    role: str | None = None
    #: The number of consecutive rows that are drawn together.
    block: int = 1


class CovEstimator(ABC, Generic[Total]):
    """A sandwich estimator of the covariance of a fit's coefficients.

    A subclass is a frozen dataclass whose fields are its options, such as `lags`. It reduces each
    chunk's scores to a total, merges the totals of neighbouring chunks, and makes the meat from the
    total of all. Rows in memory are a single chunk. It holds no data, and it and its totals must
    be picklable, since they travel to Dask's workers.
    """

    #: The value of `cov` that asks for it.
    name: ClassVar[str]
    #: The keywords that give it columns of labels, which it finds in `scores.rows.roles`.
    roles: ClassVar[tuple[str, ...]] = ()
    #: The role, if any, in whose groups it sums the scores. A coefficient that rests on one of
    #: those groups, or else on one row, gets no standard error.
    grouped_by: ClassVar[str | None] = None
    #: Whether it divides by 1 − leverage, so that R must come from a model's final weights.
    uses_leverage: ClassVar[bool] = False

    @abstractmethod
    def accumulate(self, scores: Scores) -> Total:
        """Return the total for one chunk."""

    @abstractmethod
    def merge(self, earlier: Total, later: Total) -> Total:
        """Return the total for two neighbouring sets of rows."""

    @abstractmethod
    def finish(self, total: Total, counts: Counts) -> Sandwich:
        """Return the meats, with their small-sample factor, and the tests' degrees of freedom."""

    def from_sparse(self, scores: Scores, counts: Counts) -> Sandwich | None:
        """Return the result for a sparse design in memory, if there is a quicker way to it."""
        return None

    def bootstrap(self, n_obs: int) -> Draws:
        """Return how a bootstrap of a fit with this covariance draws rows by default."""
        return Draws(self.grouped_by)

    def needs_order(self) -> bool:
        """Return whether neighbours in time must be neighbouring rows."""
        return False

    @property
    def options(self) -> dict[str, Any]:
        """The keywords that ask for this estimator, other than `cov` and its roles."""
        return dict(vars(self))

    def check_order(self, index: Any, groups: Any = None) -> Any:
        """Raise if the estimator needs time order, and a pandas index's dates are not in it.

        Return the dates that were checked, if any.
        """
        if not self.needs_order():
            return None
        return check_order(index, f'cov="{self.name}"', groups, either_way=True)

    def estimate(self, rows: Rows, solution: Solution, least_squares: bool = True) -> Sandwich:
        """Return the covariance of a fit to these rows, which may be by `least_squares`."""
        n_obs, df_resid = solution.n_obs, solution.df_resid or math.nan
        counts = Counts(n_obs, df_resid, (n_obs - 1 if least_squares else df_resid) / df_resid)
        found = self._from_scores(rows, solution, counts, None)
        if has_lost_digits(rows, solution, found.meats):
            found = self._from_scores(rows, solution, counts, whitening_correction(rows, solution))
        resting = unreplicated.find(rows, solution, found.meats[0], self.grouped_by, least_squares)
        return found._replace(unreplicated=resting) if resting else found

    def _from_scores(
        self, rows: Rows, solution: Solution, counts: Counts, correction: Array | None
    ) -> Sandwich:
        """Return the sandwich from a pass over the scores."""
        is_sparse = correction is None and sparse_form(rows)
        if is_sparse and (found := self.from_sparse(Scores(rows, solution), counts)):
            return found
        accumulate = partial(self._accumulate, solution, correction)
        finish = partial(self.finish, counts=counts)
        if self.uses_leverage:
            return reduce_with_refits(rows, solution, {}, accumulate, self.merge, finish)
        return rows.map_reduce(accumulate, self.merge, finish)

    def _accumulate(
        self,
        solution: Solution,
        correction: Array | None,
        chunk: Rows,
        refits: Refits | None = None,
    ) -> Total:
        return self.accumulate(Scores(chunk, solution, refits, correction))
