"""Covariances for independent errors of unequal variance.

HC0 is from White (1980), and the others are from MacKinnon and White (1985).
"""

from dataclasses import dataclass
from typing import ClassVar

from ...data.columns import Array
from ...solvers.sandwich.scores import Scores, stack_factors
from .estimator import Counts, CovEstimator
from .factored import Sandwich


@dataclass(frozen=True)
class HC0(CovEstimator[list[Array]]):
    """White's estimator, whose meat is the Gram matrix of the rows' scores."""

    name = "HC0"
    #: The power of 1 − leverage that divides each residual.
    leverage_power: ClassVar[float] = 0.0

    def accumulate(self, scores: Scores) -> list[Array]:
        return scores.factors(self.leverage_power)

    def merge(self, earlier: list[Array], later: list[Array]) -> list[Array]:
        return list(map(stack_factors, earlier, later))

    def finish(self, total: list[Array], counts: Counts) -> Sandwich:
        description = f"heteroskedasticity-consistent ({self.name})"
        return Sandwich(counts.meats(self.small_sample_factor(counts), total), description)

    def small_sample_factor(self, counts: Counts) -> float:
        """Return what the meat is multiplied by."""
        return 1.0


class HC1(HC0):
    """HC0 times n / df_resid."""

    name = "HC1"

    def small_sample_factor(self, counts: Counts) -> float:
        return counts.n_obs / counts.df_resid


class HC2(HC0):
    """HC0 with each residual over √(1 − leverage), which is unbiased if the variances are equal."""

    name, leverage_power, uses_leverage = "HC2", 0.5, True


class HC3(HC2):
    """HC0 with each residual over 1 − leverage, which is close to the jackknife."""

    name, leverage_power, is_jackknife = "HC3", 1.0, True
