"""Generalised estimating equations."""

import math
from typing import Any, Literal, get_args

import numpy as np

from ...data.columns import Array
from ...inference.covariance import unreplicated
from ...inference.covariance.estimator import Draws
from ...inference.covariance.factored import Sandwich
from ...intake.arguments import to_rows
from ...intake.inputs import Inputs
from ...intake.keywords import takes_formula
from ...reports import summary as text
from ...rows.base import Rows
from ...solvers.irls.estimating import GeeEstimate, GeeOptions, solve_equations
from ...solvers.irls.family import to_family
from ...solvers.irls.working_correlation import Correlation
from ...solvers.refits import SEPARATED, UNCONVERGED, RefitError, converged
from ...solvers.sandwich.scores import condensed, stack_factors
from ...support.checks import check_choice, check_limits
from ...support.frozen import quiet
from ...support.saved import saved
from ...support.types import ColumnLike, DataLike, DesignLike, KeysLike, Missing
from .. import refits
from ..fit import Pick
from ..warnings import warn_unconverged
from .glm import fit_family
from .glm_fit import LinkedFit

#: The tolerance and the most steps of the fit under independence.
_START = 1e-16, 100

saved("gee options", "correlation tol max_iter is_robust")(GeeOptions)


@saved(
    "gee",
    "dispersion working_correlation n_groups",
    options="_settings",
    is_positive_definite="_is_positive_definite",
    omit="_residual_unit",
)
class MarginalFit(LinkedFit):
    """A model for the mean of responses that are correlated within groups. It has no likelihood.

    >>> import fastreg as fr
    >>> fit = fr.gee([0, 1] * 3, [1, 2, 3, 5, 5, 8], "gaussian", groups=[1, 1, 2, 2, 3, 3])
    >>> fit.n_groups, round(fit.dispersion, 3), round(fit.working_correlation, 3)
    (3, 4.333, 0.923)
    """

    _KIND = "GEE"
    _settings: GeeOptions
    _is_positive_definite: bool
    #: The mean of the squared Pearson residuals.
    dispersion: float
    #: One number or, if it is unstructured, a matrix with a row for each time.
    working_correlation: float | Array
    #: The number of groups that have rows in the fit.
    n_groups: int

    @property
    def correlation(self) -> Correlation:
        """The structure of the working correlation, as it was given."""
        return self._settings.correlation

    @staticmethod
    def _refit(fit: Any, counts: Array) -> Array:
        codes = fit._rows().roles["groups"][0].codes
        used, most = fit._in_fit(), np.zeros(codes.max() + 1)
        most[codes[used]] = counts[used]
        if (most[codes] != counts)[used].any():
            raise ValueError("clusters or block would split the groups of gee; leave them out")
        rows = refits.counted(fit, counts)
        try:
            start = fit_family(fit._family, rows, None, 0.0, *_START, silent=True)
            if not start.converged:
                raise RefitError(SEPARATED if fit._family.can_separate else UNCONVERGED)
            found = solve_equations(fit._family, rows, start._solution, fit._settings, counts)
        except ValueError:  # They have one response, or a singular correlation.
            raise RefitError(UNCONVERGED) from None
        return converged(found.solution.coefficients(True), found.converged)

    def _measures(self, pick: Pick) -> list[str]:
        line = f"Working correlation: {self.correlation}"
        if self.correlation in ("exchangeable", "ar1"):
            line += f", {text.number(float(self.working_correlation))}"
        line += f", in {text.count(self.n_groups, 'group')}"
        line += "" if self._is_positive_definite else " (not positive definite)"
        return [line, f"Dispersion: {text.number(self.dispersion)} (Pearson)", self._progress()]


@takes_formula
def gee(
    X: DesignLike,
    y: DataLike,
    family: str,
    *,
    groups: KeysLike,
    correlation: Correlation = "exchangeable",
    time: KeysLike | None = None,
    cov: Literal["robust", "classic"] = "robust",
    link: str | None = None,
    intercept: bool = True,
    weights: ColumnLike | None = None,
    offset: ColumnLike | None = None,
    theta: float | None = None,
    power: float | None = None,
    max_iter: int = 100,
    tol: float = 1e-18,
    missing: Missing = None,
) -> MarginalFit:
    """Fit link(E y) = offset + X·coef to rows that are correlated within groups.

    It solves the generalised estimating equations of Liang and Zeger (1986).

    Parameters
    ----------
    X, y, family, link, intercept, weights, offset, missing
        As for `glm`, with the data in memory.
    groups : n labels, or after a formula a column's name
        Rows of different groups are independent. A group's rows need not be adjacent.
    correlation : "independence", "exchangeable", "ar1" or "unstructured"
        The structure that is fitted, by least squares, to the products of the Pearson residuals of
        all pairs of rows within groups.
    time : n labels, or a column's name
        For "ar1" and "unstructured". The distinct times, in order, are consecutive steps. Without
        it, the rows of a group are.
    cov : "robust" or "classic"
        The sandwich, which holds under any correlation if the groups are many, or the model's own.
    theta, power
        As for `glm`. One that is not given is estimated under independence, and then held.
    max_iter, tol
        The fit has converged when the squared length of a step, in Pearson residuals, is less than
        `tol` times their sum of squares.

    >>> import fastreg as fr
    >>> data = {"y": [1, 2, 3, 5, 5, 8], "x": [0, 1] * 3, "id": [1, 1, 2, 2, 3, 3]}
    >>> fit = fr.gee("y ~ x", data, "gaussian", groups="id")
    >>> fit.coef.round(9), fit.se.round(3)
    (array([3., 2.]), array([0.943, 0.471]))
    """
    model = to_family(family, link, theta, power)
    check_choice("correlation", correlation, get_args(Correlation))
    check_choice("cov", cov, ("robust", "classic"))
    check_limits(max_iter, tol)
    if groups is None:
        raise TypeError("groups must give a label for each row, and not be None")
    inputs = Inputs(
        X=X,
        y=y,
        intercept=intercept,
        weights=weights,
        offset=offset,
        missing=missing,
        roles={"groups": groups, "time": time},
    )
    response: Any = "binomial" if model.is_proportion else "single"
    rows = to_rows(inputs, response=response, in_memory="gee")
    for role, ways in rows.roles.items():
        if len(ways) > 1:
            raise ValueError(f"{role} must give one label per row, not {len(ways)}")
    start = fit_family(model, rows, None, 0.0, *_START)
    options = GeeOptions(correlation, float(tol), int(max_iter), cov == "robust")
    # A start that has no maximum has given its own warning, and is no place to go on from.
    limits = options if start.converged else options._replace(max_iter=0)
    found = solve_equations(start._family, rows, start._solution, limits)
    unit = np.float64(start._residual_unit)
    with quiet():
        dispersion = float(found.solution.variance.item() / unit / unit)
    fit = MarginalFit(
        rows,
        found.solution,
        _covariance(rows, found, cov),
        dispersion=dispersion,
        working_correlation=found.correlation
        if found.correlation.ndim > 1
        else found.correlation.item(),
        n_groups=len(found.scores),
        converged=start.converged and found.converged,
        n_iter=found.steps,
        _family=start._family,
        _residual_unit=start._residual_unit,
        _settings=options,
        _is_positive_definite=found.is_positive_definite,
        _draws=Draws("groups"),
    )
    if start.converged and not found.converged:
        warn_unconverged(found.steps, options.max_iter)
    return fit


def _covariance(rows: Rows, found: GeeEstimate, cov: str) -> Sandwich:
    """Return the model's own covariance of the effects, or else the sandwich."""
    solution, groups = found.solution, len(found.scores)
    if cov == "classic":
        sizes, axes = np.linalg.eigh(found.bread)
        is_valid = solution.df_resid and sizes[0] > -1e-14 * sizes[-1]
        weight = solution.variance.item() if is_valid else math.nan
        return Sandwich(
            [[(weight, (axes * np.sqrt(abs(sizes))).T)]], "from the working correlation"
        )
    weight = 1.0 if solution.df_resid else math.nan
    meat = condensed([(weight, stack_factors(found.scores).dot(found.bread))])
    resting = unreplicated.find(rows, solution, meat, "groups", False)
    return Sandwich([meat], f"robust, from {groups:,} groups", groups, resting)
