"""What the models share that are least squares on something made from the caller's rows."""

from typing import Any

from ...data.columns import Array
from ...intake.arguments import to_rows
from ...intake.inputs import Inputs
from ...rows.base import Rows
from ...solvers.solution import Solution, least_squares
from ...support.saved import saved
from ..fit import LikelihoodFit


@saved(None, plain_solution="_plain", origin="_origin")
class DerivedFit(LikelihoodFit):
    """A fit whose solution applies to `_working` rows, which are made from the caller's."""

    _working: Rows
    _plain: Solution  # of `_kept_rows`
    #: What the coefficients of the working solution are measured from.
    _origin: Array
    _PER_ROW = (*LikelihoodFit._PER_ROW, "_working")

    def _coefficients(self) -> Array:
        return super()._coefficients() + self._origin

    def _unchanged_rows(self) -> Rows:
        rows = self._rows()
        self._plain.verify(rows)
        return rows

    def _working_rows(self) -> Rows:
        """Return the working rows, after checking that the caller's have not changed."""
        self._unchanged_rows()
        return self._working


def to_line(model: str, x: Any, y: Any, weights: Any, missing: Any) -> tuple[Rows, Solution]:
    """Return the rows of a model with one predictor, and their least-squares line."""
    rows = to_rows(Inputs(X=x, y=y, weights=weights, missing=missing), in_memory="this model")
    if rows.x.sparse:
        raise ValueError(f"x must be one column of numbers for {model}, not a factor or sparse")
    if rows.x.count != 1:
        raise ValueError(f"x must be one column of numbers for {model}, but has {rows.x.count}")
    if rows.offset or not rows.intercept:
        raise ValueError(f"the formula of {model} must have an intercept and no offset")
    plain = least_squares(rows)
    if plain.rank < 2:
        raise ValueError(f"x has one value only, so {model} has no slope to fit")
    return rows, plain
