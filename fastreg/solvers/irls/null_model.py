"""A generalised linear model without its slopes: the null deviance, and a point to fall back on."""

import math
from functools import cached_property

from fastreg_kernels.irls import state as s
from fastreg_kernels.irls.family_rules import remainder_rule
from fastreg_kernels.irls.links import PREDICTOR
from fastreg_kernels.irls.response import ResponseSums

from ...rows.base import Rows
from .driver import IRLS
from .family import FamilyLink, check_response
from .search import search

#: Reading this many values of X to no purpose costs less than making rows without them.
_FEW_VALUES = 30_000
#: A null deviance is taken from sums over y if they are at most this many times as large.
_CANCELLATION = 64


class NullModel:
    """The intercept-only model for the rows of the fit `main`, whose units it takes."""

    def __init__(self, family: FamilyLink, main: IRLS) -> None:
        self.family, self.main = family, main
        #: Its coefficient in double-double, once `deviance` has found it.
        self.intercept = [0.0, 0.0]

    @cached_property
    def _rows(self) -> Rows:
        return self.main.rows.without_design()

    def _reader(self) -> IRLS:
        """Return the cheapest fit whose passes read y and the weights in the caller's units."""
        fit, rows = self.main, self.main.rows
        few = rows.has_at_most(_FEW_VALUES / fit.layout.p)
        if not few or rows.drop or rows.x.sparse or fit.scales != (1, 1):
            fit = IRLS(self._rows, fit.rule)
            fit.controls.shape = self.main.controls.shape
        return fit

    def check_response(self, allows_one_class: bool = False) -> ResponseSums:
        """Return the sums over y at `main`'s θ or power, or raise if y cannot be fitted."""
        return check_response(self.family, self._reader(), self.main.rows, allows_one_class)

    def sum_remainders(self, dispersion: float, log_unit: float) -> float:
        """Return the likelihood's Σ remainder(wᵢ / φ), given φ·exp(`log_unit`). It takes a pass."""
        fit = self._reader()
        log_dispersion = (math.log(dispersion) if dispersion else -math.inf) - log_unit
        fit.controls.root_precision = math.exp(-log_dispersion / 2)
        total = fit.sums(remainder_rule(self.family.kernel)).first_moment
        fit.controls.shape = self.family.shape
        return total

    def deviance(self, response: ResponseSums, controls: s.Controls, tol: float) -> float:
        """Return the intercept-only model's deviance, or infinity if no constant mean is valid."""
        rows, scales = self.main.rows, self.main.scales
        start = self.family.convert([response.mean], PREDICTOR).item()
        simple = rows.intercept and rows.offset is None and controls.response_factor == 1
        if simple and scales == (1, 1) and (found := self._from_sums(response)) is not None:
            self.intercept = [start, 0.0]
            return found
        fit = IRLS(self._rows, self.main.rule)
        fit.controls.values[: s.SHARED_OPTIONS] = controls.values[: s.SHARED_OPTIONS]
        fit.controls.check_weight_lag = 0
        fit.set_scales(*scales)
        if not rows.intercept:
            return fit.sums().loss
        if rows.offset is None:
            fit.coef_dd[0] = start * scales[0]
            found = fit.minimum(tol)
        else:
            search(fit, 0.0, math.inf, None, tol, 100)
            found = float(fit.controls.objective)
        self.intercept = fit.coef_dd.tolist()
        return found

    def _from_sums(self, response: ResponseSums) -> float | None:
        """Return the null deviance with no pass, if the family has an entropy and digits remain."""
        entropy, mean, weight = self.family.family.entropy, response.mean, response.weight
        if not (entropy and mean > 0):
            return None
        fitted, rounding = entropy.of_mean(mean, response.abs_complement / weight)
        half, size = response.entropy - weight * fitted, abs(response.entropy) + weight * rounding
        return 2 * half if size < _CANCELLATION * half < math.inf else None
