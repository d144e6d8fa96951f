"""Nested curves, for the extra-sum-of-squares test (Bates and Watts, 1988, section 3.10)."""

import itertools
from typing import Any

import numpy as np

from ...inference import observed
from ...support.alerts import ConvergenceWarning, warn
from ..nonlinear.nonlinear_fit import NonlinearFit
from .nesting import check_counts, check_same_rows
from .submodels import Submodels

#: Relative to the response, a smaller residual than this is rounding.
_ROUNDING = 1e-14
#: A deviance may exceed a smaller model's by this share of the dispersion, as neither is exact.
_SLACK = 1e-4


class NestedCurve(Submodels):
    """A curve's deviance and dispersion. It has no terms, so only whole fits can be compared."""

    def __init__(self, fit: NonlinearFit) -> None:
        super().__init__(fit)
        rows, solution = fit._unchanged_rows(), fit._solution
        if fit._options.loss:
            self.change, self.remainder = "deviance", "resid_deviance"
            self.deviance, self.dispersion = fit.deviance, 1.0
            return
        self.change, self.remainder = "sum_sq", "rss"
        self.unit = 1 / float(solution.residual_scales[0])
        self.deviance, self.dispersion = fit._fit_measures.squares, float(solution.variance[0])
        y = observed.responses_of(rows)[:, 0] * np.sqrt(rows.row_weights()) / self.unit
        if self.deviance <= np.sum((_ROUNDING * y[fit._in_fit()]) ** 2):
            self.deviance, self.dispersion = 0.0, self.dispersion * self.known_dispersion


def nested_curves(fits: list[Any]) -> list[Submodels]:
    """Return the model of each curve, or raise if one cannot be a special case of the next."""
    for i, fit in enumerate(fits, 1):
        if not isinstance(fit, NonlinearFit):
            raise TypeError(
                f"fit {i} must come from nls to be compared with a curve, but is a "
                f"{type(fit).__name__}"
            )
        if fit._options.is_robust:
            raise ValueError(
                f"fit {i} has the robust loss {fit._options.loss!r}, so its sum of squares gives "
                "no valid test; use the larger fit's test method"
            )
    models: list[Submodels] = [NestedCurve(fit) for fit in fits]
    for i, (small, large) in enumerate(itertools.pairwise(models), 1):
        if not np.array_equal(fits[i - 1]._curve.x_errors, fits[i]._curve.x_errors):
            raise ValueError(f"fits {i} and {i + 1} must have the same x_weights, or both exact x")
        _check_pair(small, large, f"fits {i} and {i + 1}")
    for i, fit in enumerate(fits, 1):
        if not fit.converged:
            warn(f"fit {i} did not converge, so its tests are approximate", ConvergenceWarning)
    return models


def _check_pair(small: Submodels, large: Submodels, pair: str) -> None:
    """Raise ValueError if anything shows that one curve is not nested in the other."""
    first, second = small.fit, large.fit
    for option in "loss", "absolute_sigma":
        if getattr(first._options, option) != getattr(second._options, option):
            raise ValueError(f"{pair} are not nested: they differ in {option}")
    check_counts(first, second, pair)
    check_same_rows(first, second, pair)
    if second.rank <= first.rank:
        raise ValueError(
            f"{pair} are not nested in that order: the second must have more parameters that the "
            f"data identify, but they have {first.rank} and {second.rank}"
        )
    rise = large.deviance - small.deviance * (small.unit / large.unit) ** 2
    if rise > _SLACK * np.nan_to_num(large.dispersion):
        raise ValueError(
            f"{pair} are not nested, or the second is at a local minimum: it has more parameters "
            "but fits worse. If it is nested, start it from the estimates of the first"
        )
