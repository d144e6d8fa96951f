"""Influence in reweighted fits: the closed forms of least squares, on other residuals."""

from typing import Any

import numpy as np

from fastreg_kernels.irls.families import RESIDUALS
from fastreg_kernels.irls.losses import PLAIN_RESIDUALS
from fastreg_kernels.linear import rows as outputs

from ...data.columns import Array
from ...rows.base import Rows
from ...solvers.irls.driver import output
from ...support.frozen import lazy, quiet
from ..covariance.factored import Covariance
from .deletion import leverage_rounding
from .measures import Influence


class OneStepInfluence(Influence):
    def _mend(self, name: str, response: int, rows: Any, out: Array) -> None:
        """The measures are approximations, which a refit would not make exact."""
        rounding = leverage_rounding(self._source, self._solution)
        out[1 - self._rows.leverage[rows] < rounding] = np.nan

    def _detail(self, kind: int) -> Array:
        return self._solution.rows(
            self._source, outputs.WEIGHTED_RESIDUALS | output(kind)
        ).responses

    @lazy
    def _residuals(self) -> Array:
        """Those that the measures of deletion are made of."""
        return self._rows.responses

    @lazy
    def _own_rss(self) -> Array:
        return np.nansum(self._residuals**2, axis=1)


class GeneralisedInfluence(OneStepInfluence):
    """As R's: Cook's distance uses Pearson residuals, and the other measures deviance residuals."""

    _output = output(RESIDUALS["pearson"])
    _studentise: bool

    def __init__(self, source: Rows, covariance: Covariance, unit: float, studentise: bool):
        super().__init__(source, covariance, True)
        self.__dict__.update(_units=np.array([unit]), _studentise=studentise)

    @lazy
    def _residuals(self) -> Array:
        return self._detail(RESIDUALS["deviance"]) * (self._solution.rss != 0)[:, None]

    def _inputs(self, name: str) -> tuple[Array, Array]:
        residuals = self._rows.responses if name == "cooks_distance" else self._residuals
        with_dispersion = name in ("cooks_distance", "std_resid")
        return residuals, self._solution.rss if with_dispersion else self._own_rss

    def _evaluate(self, name: str, response: int, rows: Any, out: Array | None = None) -> Array:
        if name != "student_resid":
            return super()._evaluate(name, response, rows, out)
        # Williams's blend, which is near the root of the deviance that goes with the row.
        h, deviance, pearson = (
            self._rows.leverage[rows],
            self._residuals[0],
            self._rows.responses[0],
        )
        unit = self._evaluate("sigma_loo", 0, rows) if self._studentise else self._units
        with quiet():
            share = np.where(h < 1, h / (1 - h), np.nan)
            size = np.sqrt(deviance[rows] ** 2 + share * pearson[rows] ** 2) / unit
        return np.copysign(size, deviance[rows], out=out)


class RobustInfluence(OneStepInfluence):
    """Of the last weighted fit, in which a rejected row has no influence.

    So that such a row still stands out, `std_resid` and `student_resid` use its plain residual.
    Cook's distance and `std_resid` are measured against the robust scale.
    """

    @lazy
    def _plain(self) -> Array:
        return self._detail(PLAIN_RESIDUALS)

    def _inputs(self, name: str) -> tuple[Array, Array]:
        residuals = self._plain if name == "std_resid" else self._residuals
        with_scale = name in ("cooks_distance", "std_resid")
        return residuals, self._solution.rss if with_scale else self._own_rss

    def _evaluate(self, name: str, response: int, rows: Any, out: Array | None = None) -> Array:
        if name != "student_resid":
            return super()._evaluate(name, response, rows, out)
        with quiet():
            error = self._evaluate("sigma_loo", 0, rows) * np.sqrt(1 - self._rows.leverage[rows])
            return np.divide(self._plain[0, rows], error, out=out)
