"""What the models share that are least squares on something made from the caller's rows."""

from typing import Any

from ...data.columns import Array
from ...intake.arguments import to_rows
from ...intake.inputs import Inputs
from ...rows.base import Rows
from ...solvers.irls.driver import ReweightedSolution
from ...solvers.solution import Solution, least_squares
from ..fit import LikelihoodFit


class Moved(ReweightedSolution):
    """Coefficients that are reported from another origin than the one that rows are computed at."""

    __slots__ = ("_origin",)

    def __init__(self, solution: Solution, variance: float, origin: Array) -> None:
        super().__init__(solution.layout, solution.state, variance)
        self._origin = origin

    def coefficients(self, flat: bool = False) -> Array:
        return super().coefficients(flat) + self._origin


class DerivedFit(LikelihoodFit):
    """Its `_source` has the caller's rows, and `_working` those that its solution applies to."""

    _working: Rows
    _plain: Solution  # of `_source`
    _PER_ROW = (*LikelihoodFit._PER_ROW, "_working")

    def _unchanged_rows(self) -> Rows:
        source = self._rows()
        self._plain.verify(source)
        return source

    def _working_rows(self) -> Rows:
        self._unchanged_rows()
        return self._working


def to_line(model: str, x: Any, y: Any, weights: Any, missing: Any) -> tuple[Rows, Solution]:
    """The rows of a model with one predictor, and their least-squares line."""
    source = to_rows(Inputs(X=x, y=y, weights=weights, missing=missing), in_memory="this model")
    if source.x.sparse:
        raise ValueError(f"x must be one column of numbers for {model}, not a factor or sparse")
    if source.x.count != 1:
        raise ValueError(f"x must be one column of numbers for {model}, but has {source.x.count}")
    if source.offset or not source.intercept:
        raise ValueError(f"the formula of {model} must have an intercept and no offset")
    plain = least_squares(source)
    if plain.rank < 2:
        raise ValueError(f"x has one value only, so {model} has no slope to fit")
    return source, plain
