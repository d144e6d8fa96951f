"""A generalised linear model without its slopes: the null deviance, and a point to fall back on."""

import math
from functools import cached_property

from fastreg_kernels.engine.layout import WEIGHT
from fastreg_kernels.irls import response
from fastreg_kernels.irls import state as s
from fastreg_kernels.irls.family_rules import remainder_rule
from fastreg_kernels.irls.links import PREDICTOR

from ...data.columns import Array
from ...rows.base import Rows
from .driver import IRLS
from .family import FamilyLink, survey_response
from .search import search

#: Reading this many values of X to no purpose costs less than making a source without them.
_FEW_VALUES = 30_000
#: A null deviance is taken from sums over y if they are at most this many times as large.
_CANCELLATION = 64


class NullModel:
    """The intercept-only model for the rows of the fit `main`, whose units it takes."""

    def __init__(self, model: FamilyLink, main: IRLS) -> None:
        self.model, self.main = model, main
        #: As a pair, once `deviance` has found it.
        self.intercept = [0.0, 0.0]

    @cached_property
    def _source(self) -> Rows:
        return self.main.source.without_design()

    def _units(self) -> list[float]:
        """Of the response and the weights."""
        return [self.main.state.item(at) for at in _unit_places(self.main)]

    def _reader(self) -> IRLS:
        """Return the cheapest fit whose passes read y and the weights in the caller's units."""
        fit, source = self.main, self.main.source
        few = source.resident and source.x.rows * fit.layout.p < _FEW_VALUES
        if not few or source.drop or source.x.sparse or self._units() != [1, 1]:
            fit = IRLS(self._source, fit.rule)
            fit.controls.shape = self.main.controls.shape
        return fit

    def survey(self) -> list[float]:
        """Return the sums of `survey_response`, at `main`'s θ or power."""
        return survey_response(self.model, self._reader(), self.main.source)

    def sum_remainders(self, log_dispersion: Array) -> float:
        """Return the likelihood's Σ remainder(wᵢ / φ), given log φ. It takes a pass."""
        fit = self._reader()
        fit.controls.root_precision = math.exp(-log_dispersion / 2)
        total = fit.sums(remainder_rule(self.model.kernel)).item(s.MOMENTS)
        fit.controls.shape = self.model.shape
        return total

    def deviance(self, sums: list[float], controls: s.Controls, tol: float) -> float:
        """Return the intercept-only model's deviance, or infinity if no constant mean is valid."""
        source, units = self.main.source, self._units()
        mean = sums[response.TOTAL] / sums[response.MASS]
        start = self.model.convert([mean], PREDICTOR)
        simple = source.intercept and source.offset is None and controls.response_factor == 1
        if simple and units == [1, 1] and (found := self._from_sums(sums, mean)) is not None:
            self.intercept = [start.item(), 0.0]
            return found
        fit = IRLS(self._source, self.main.rule)
        fit.controls.values[: s.SHARED_OPTIONS] = controls.values[: s.SHARED_OPTIONS]
        fit.controls.check_weight_lag = 0
        for at, unit in zip(_unit_places(fit), units, strict=True):
            fit.state[at] = unit
        if not source.intercept:
            return fit.sums().item(s.LOSS)
        if source.offset is None:
            fit.set_coefficients(start)
            found = fit.minimum(tol)
        else:
            search(fit, 0.0, math.inf, None, tol, 100)
            found = float(fit.controls.objective)
        self.intercept = fit.pairs.tolist()
        return found

    def _from_sums(self, sums: list[float], mean: float) -> float | None:
        """Return the null deviance with no pass, if the family has an entropy and digits remain."""
        own, mass, entropy = sums[response.ENTROPY], sums[response.MASS], self.model.family.entropy
        if not (entropy and mean > 0):
            return None
        fitted, rounding = entropy.of_mean(mean, sums[response.REST] / mass)
        half, size = own - mass * fitted, abs(own) + mass * rounding
        return 2 * half if size < _CANCELLATION * half < math.inf else None


def _unit_places(fit: IRLS) -> list[int]:
    layout = fit.layout
    return [layout.scale + layout.p, layout.scale + layout.columns + WEIGHT]
