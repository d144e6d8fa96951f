"""The deletion diagnostics, and how each model defines them. One fit and a batch share all this.

Least squares has closed forms (Belsley, Kuh and Welsch, 1980). Other models use the same forms on
their last weighted fit, which is Pregibon's (1981) one-step approximation.
"""

from abc import ABC, abstractmethod
from functools import cache
from typing import Literal, NamedTuple

import numpy as np

from ...data.columns import Array
from ...solvers.influence import NEARLY_ONE
from ...support.frozen import Frozen, lazy, quiet

#: The measures that are scaled by the model's own variance. The others use that of the residuals.
BY_MODEL_VARIANCE = ("cooks_distance", "std_resid")
#: These measures make the table of the most influential rows.
TOP_MEASURES = ("leverage", "cooks_distance", "student_resid", "dffits")


class Definitions(NamedTuple):
    """Which residuals a model's measures are made of. None stands for the weighted residuals."""

    #: Whether the closed forms are exact, so that a refit can replace one that has cancelled.
    exact: bool = False
    for_cooks_distance: str | None = None
    for_std_resid: str | None = None
    for_others: str | None = None
    #: How `student_resid` is made. "closed" is the form of least squares, and "std" is that form
    #: with the residuals of `std_resid`. "williams" is Williams's (1987) blend of deviance and
    #: Pearson residuals, which is near the root of the deviance that goes with the row.
    student: Literal["closed", "std", "williams"] = "closed"
    #: Whether that blend is divided by `sigma_loo`.
    studentised: bool = True

    def residuals_for(self, name: str) -> str | None:
        """Return the kind of residual in a measure's closed form."""
        if name == "cooks_distance":
            return self.for_cooks_distance
        return self.for_std_resid if name == "std_resid" else self.for_others


LEAST_SQUARES = Definitions(exact=True)
ONE_STEP = Definitions()
#: A rejected row has no influence. So that it still stands out, its standardised residuals are not
#: weighted. Cook's distance and `std_resid` are measured against the robust scale.
ROBUST = Definitions(for_std_resid="unweighted", student="std")


@cache
def generalised(studentised: bool) -> Definitions:
    """Return R's: Cook's distance uses Pearson residuals, and the others deviance residuals."""
    return Definitions(False, "pearson", "deviance", "deviance", "williams", studentised)


class RowMeasures(ABC):
    """The arithmetic of the measures for some rows, which lie along the last axis of each array."""

    definitions: Definitions
    #: What the residuals are multiplied by, if they are in scaled units.
    unit: Array | float = 1.0

    @property
    @abstractmethod
    def leverage(self) -> Array:
        """The diagonal of the hat matrix."""

    @property
    @abstractmethod
    def weightless(self) -> Array:
        """The positions of the rows whose weight is zero."""

    @abstractmethod
    def residuals(self, kind: str | None) -> Array:
        """Return the residuals of a kind that `Definitions` names."""

    @abstractmethod
    def closed_form(self, name: str) -> Array:
        """Return a new array of a measure, as least squares defines it."""

    @abstractmethod
    def sigma(self, rows: Array) -> Array:
        """Return the root mean square of the residuals in each of these rows' own fit."""

    def measure(self, name: str) -> Array:
        """Return a new array of a measure, as the model defines it and in the caller's units."""
        values = self._student_resid() if name == "student_resid" else self._scaled(name)
        if name in ("std_resid", "student_resid"):
            values[..., self.weightless] = np.nan
        elif name in ("sigma_loo", "deleted_resid"):
            with quiet():
                values /= self.unit
        return values

    def _scaled(self, name: str) -> Array:
        values = self.closed_form(name)
        # The closed forms take a degree of freedom from a row that never gave one.
        if name in ("sigma_loo", "covratio") and len(rows := self.weightless):
            values[..., rows] = 1 if name == "covratio" else self.sigma(rows)
        return values

    def _student_resid(self) -> Array:
        definitions, h = self.definitions, self.leverage
        if definitions.student == "closed":
            return self.closed_form("student_resid")
        residuals = self.residuals(definitions.for_std_resid)
        sigma = self._scaled("sigma_loo") if definitions.studentised else self.unit
        with quiet():
            if definitions.student == "std":
                return residuals / (sigma * np.sqrt(1 - h))
            share = np.where(h < 1, h / (1 - h), np.nan)
            pearson = self.residuals(definitions.for_cooks_distance)
            return np.copysign(np.sqrt(residuals**2 + share * pearson**2) / sigma, residuals)

    def squared_deleted_residuals(self) -> Array:
        """Return the terms of PRESS (Allen, 1974), with 0 for a row that was dropped."""
        residuals = self.measure("deleted_resid")
        residuals[..., np.isnan(self.leverage)] = 0
        with quiet():
            return np.square(residuals, out=residuals)


class Diagnostics(Frozen, ABC):
    """The public measures, each of which is computed when it is first asked for."""

    @abstractmethod
    def _values(self, name: str) -> Array:
        """Return a measure in the shape that the caller sees."""

    @lazy
    def leverage(self) -> Array:
        """The diagonal of the hat matrix."""
        return self._values("leverage")

    @lazy
    def cooks_distance(self) -> Array:
        """How far the coefficients move without the row, measured by their confidence region."""
        return self._values("cooks_distance")

    @lazy
    def std_resid(self) -> Array:
        """The residuals over their standard errors (R's `rstandard`)."""
        return self._values("std_resid")

    @lazy
    def student_resid(self) -> Array:
        """The same as `std_resid`, with `sigma_loo` for sigma (R's `rstudent`)."""
        return self._values("student_resid")

    @lazy
    def sigma_loo(self) -> Array:
        """The residual standard error of the fit without the row."""
        return self._values("sigma_loo")

    @lazy
    def dffits(self) -> Array:
        """The change in the row's own fitted value, in standard errors."""
        return self._values("dffits")

    @lazy
    def covratio(self) -> Array:
        """The determinant of the covariance without the row, over that with it."""
        return self._values("covratio")

    @lazy
    def dfbetas(self) -> Array:
        """The change in each coefficient, in standard errors, with a last axis for `names`."""
        return self._values("dfbetas")


def most_influential(cooks: Array, leverage: Array, k: int) -> Array:
    """Return the positions of up to `k` rows: those of leverage 1, then by Cook's distance."""
    key = -cooks
    undefined = np.isnan(key).nonzero()[0]
    key[undefined[leverage[undefined] > NEARLY_ONE]] = -np.inf
    rows = np.sort(key.argpartition(k)[:k]) if k < len(key) else np.arange(len(key))
    rows = rows[key[rows].argsort(kind="stable")]
    return rows[~np.isnan(key[rows])]
