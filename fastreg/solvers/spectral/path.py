"""A sequence of shrinkage fits, and the coefficients of the one that is chosen from it."""

import copy
from typing import NamedTuple

import numpy as np

from fastreg_kernels.engine.layout import UNREFINED
from fastreg_kernels.shrinkage.columns import FACTORS, HEADER, LISTS, MEANS, set_coefficients

from ...data.columns import Array
from ..predictor import LinearPredictor
from .factors import FoldFactors
from .standardised import FactoredMatrix, Scaling, Standardised


class ShrinkagePath(NamedTuple):
    """A sequence of fits, each of which keeps its own share of each component's effect."""

    scaling: Scaling
    #: As in `Components`.
    weights: FactoredMatrix
    effects: Array
    #: (fits, components)
    shares: Array

    def slopes(self, fit: int) -> Array:
        """Return one fit's slopes on the standardised predictors, in a row for each response."""
        return self.weights.after(self.effects.T * self.shares[fit])


class ShrinkageSolution(LinearPredictor):
    """The coefficients of one fit on a path. They give predictions, but there is no R."""

    __slots__ = ("_dropped", "_n_obs")

    def __init__(self, factors: FoldFactors, scaling: Scaling, slopes: Array) -> None:
        super().__init__(factors.layout, factors.state.copy())
        self._n_obs, self._dropped = factors.n_obs, factors.dropped
        set_coefficients(self.layout, self.state, scaling.found, scaling.widen(slopes))
        if self.has_intercept:  # Plain slopes of centred columns gain nothing from longer sums.
            self._part(self.layout.moved, self.layout.k)[:] = UNREFINED

    @property
    def n_obs(self) -> int:
        return self._n_obs

    @property
    def dropped(self) -> int:
        return self._dropped

    def moved(self, height: float, slopes: Array) -> "ShrinkageSolution":
        """Return a copy with this intercept and these slopes of the scaled and shifted columns."""
        other, layout = copy.copy(self), self.layout
        found = Scaling(layout, np.zeros(HEADER + LISTS * (layout.p + 1)), None)
        found.of_columns(MEANS)[-1], found.of_columns(FACTORS)[:] = height, 1
        other.state = self.state.copy()
        set_coefficients(layout, other.state, found.found, slopes)
        return other

    def along(self, path: ShrinkagePath, flat: bool) -> Array:
        """Return the `coefficients` of each fit on this one's path, along a leading axis."""
        other, scaling, found = copy.copy(self), path.scaling, []
        other.state = self.state.copy()
        for fit in range(len(path.shares)):
            slopes = scaling.widen(path.slopes(fit))
            set_coefficients(other.layout, other.state, scaling.found, slopes)
            found.append(other.coefficients(flat))
        return np.array(found)


class PathFit(NamedTuple):
    """A path, and the fit that was chosen from it."""

    path: ShrinkagePath
    #: The fit's position on the path.
    chosen: int
    solution: ShrinkageSolution
    #: The residual sum of squares of each response, in scaled units.
    rss: Array
    #: The root mean square of each fit's cross-validated errors, or None if there was no choice.
    cv_rmse: Array | None


def choose(
    data: Standardised,
    path: ShrinkagePath,
    cv_rmse: Array | None = None,
    residuals: Array | None = None,
) -> PathFit:
    """Return the fit with the least `cv_rmse`, or else the last, whose `residuals` may be known."""
    chosen = len(path.shares) - 1 if cv_rmse is None else int(np.nanargmin(cv_rmse))
    slopes = path.slopes(chosen)
    if residuals is None:
        residuals = data.y - data.x.dot(slopes.T)
    solution = ShrinkageSolution(data.factors, path.scaling, slopes)
    return PathFit(path, chosen, solution, np.add.reduce(residuals * residuals), cv_rmse)
