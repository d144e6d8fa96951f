"""What every kind of robust covariance declares and does, and the passes that they share."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import partial
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

from ...data.columns import Array
from ...data.labels import Grouping
from ...data.order import check_order
from ...rows.base import Rows
from ...solvers.absorbed import confined_columns
from ...solvers.deletion import Deletion, RefitNeededError, Refits, reduce_with_refits
from ...solvers.sandwich.scores import (
    Meat,
    Scores,
    has_lost_digits,
    is_near_classic,
    whitening_correction,
)
from ...solvers.solution import Solution
from . import outlying, unreplicated
from .factored import Sandwich
from .outlying import WildUnits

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
    #: The number of consecutive rows, or of groups in their labels' order, that are drawn together.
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
    #: Whether it sums the squared changes from leaving out each row or group.
    is_jackknife: ClassVar[bool] = False
    #: The calls that take it, if not all do.
    models: ClassVar[tuple[str, ...] | None] = None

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

    def without(self, total: Total, labels: Sequence[Array]) -> Total:
        """Return a total with no scores for some groups. A jackknife of groups needs it.

        Each label is an array of one value.
        """
        raise NotImplementedError

    def bootstrap(self, units: int) -> Draws:
        """Return how a bootstrap draws by default, from so many groups or else rows."""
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

    def only_way(self, rows: Rows) -> Grouping:
        """Return the grouping by which scores are summed, or raise if there are several."""
        way, *others = rows.roles[self.roles[0]]
        if others:
            raise ValueError(
                f'{self.roles[0]} must give one label per row for cov="{self.name}", not '
                f"{1 + len(others)}"
            )
        return way

    def estimate(
        self, rows: Rows, solution: Solution, least_squares: bool = True
    ) -> Sandwich | None:
        """Return the covariance that a fit to these rows keeps. It may be by `least_squares`.

        There is none if the model has no coefficients, or bounds have left none of them free.
        """
        if not solution.rank and (not solution.n_columns or solution.n_held):
            return None
        return self.sandwich(rows, solution, solution.df_resid, least_squares).condensed()

    def sandwich(
        self, rows: Rows, solution: Solution, df_resid: int, least_squares: bool = True
    ) -> Sandwich:
        """Return `estimate`, not yet condensed, for a model with these degrees of freedom."""
        counts = self.counts(rows, solution.n_obs, df_resid or math.nan, least_squares)
        found, role = self._from_scores(rows, solution, counts), self.grouped_by
        confined = confined_columns(rows, role)
        if not confined and self._is_ordinary(solution, found):
            return found
        found = _without_rounding(found, solution)
        search = partial(
            unreplicated.find, rows, solution, role=role, is_linear=least_squares, confined=confined
        )
        found = found._replace(unreplicated=found.unreplicated or search(found.meats[0]))
        if self.is_jackknife and (units := outlying.wild_units(rows, solution, found, role)):
            light = _without_rounding(self._from_scores(rows, solution, counts, units), solution)
            light = light if role else light._replace(unreplicated=search(light.meats[0]))
            return outlying.with_refits(found, light, rows, solution, units)
        return found

    def _is_ordinary(self, solution: Solution, found: Sandwich) -> bool:
        """Return whether a meat alone shows no exact fit, no wild row and nothing unreplicated."""
        if solution.ridge_penalty or found.unreplicated or len(found.meats) > 1:
            return False
        most = outlying.HARMLESS if self.is_jackknife else math.inf
        for weight, factor in found.meats[0]:
            if not (weight < 0 or is_near_classic(factor, solution, unreplicated.SUSPECT, most)):
                return False
        return True

    def counts(self, rows: Rows, n_obs: int, df_resid: float, least_squares: bool) -> Counts:
        """Return the counts for this estimator's small-sample factors."""
        return Counts(n_obs, df_resid, (n_obs - 1 if least_squares else df_resid) / df_resid)

    def _from_scores(
        self,
        rows: Rows,
        solution: Solution,
        counts: Counts,
        left_out: WildUnits | None = None,
        correction: Array | None = None,
    ) -> Sandwich:
        """Return the sandwich of the scores that are not `left_out`, with the digits it needs."""
        accumulate = partial(self._accumulate, solution, correction)
        finish = partial(self._finish, counts, left_out)
        found = None
        if rows.gram and correction is None:
            found = self.from_sparse(Scores(rows, solution), counts)
        if found is None:
            try:
                found = rows.map_reduce(accumulate, self.merge, finish)
            except RefitNeededError:
                known = dict.fromkeys(
                    left_out.rows if left_out else (), Deletion.undefined(solution)
                )
                found = reduce_with_refits(rows, solution, known, accumulate, self.merge, finish)
        if correction is not None or not has_lost_digits(rows, solution, found.meats):
            return found
        correction = whitening_correction(rows, solution)
        return self._from_scores(rows, solution, counts, left_out, correction)

    def _finish(self, counts: Counts, left_out: WildUnits | None, total: Total) -> Sandwich:
        if left_out and left_out.labels:
            total = self.without(total, left_out.labels)
        return self.finish(total, counts)

    def _accumulate(
        self,
        solution: Solution,
        correction: Array | None,
        chunk: Rows,
        refits: Refits | None = None,
    ) -> Total:
        return self.accumulate(Scores(chunk, solution, refits, correction))


def _without_rounding(found: Sandwich, solution: Solution) -> Sandwich:
    """Return a sandwich with zeros for each response whose residuals are only rounding."""
    if not solution.has_exact_fit:
        return found
    meats = zip(found.meats, (solution.rss != 0).tolist(), strict=True)
    return found._replace(meats=[[(w, f * is_real) for w, f in meat] for meat, is_real in meats])
