"""Quantile regression and least absolute deviations."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from functools import partial
from typing import Any, Literal

import numpy as np

from ...data.columns import Array
from ...inference.covariance.factored import Sandwich
from ...intake.arguments import to_rows
from ...intake.inputs import Inputs
from ...intake.keywords import takes_formula
from ...reports import summary as text
from ...rows.base import Rows
from ...solvers.irls.quantile import NormEstimate, minimise_check_loss, refit_quantiles
from ...solvers.irls.solution import ReweightedSolution, StackedSolution
from ...support.checks import check_length, to_number
from ...support.frozen import read_only
from ...support.saved import saved
from ...support.types import ArrayLike, ColumnLike, DataLike, DesignLike, Measure, Missing
from .. import refits
from ..fit import IterativeFit, Pick
from ..warnings import warn_of_omissions, warn_unconverged

MINIMAX = "Minimax regression"


@saved("quantile", "objective", description="_description")
class NormFit(IterativeFit):
    """The minimiser of a sum over the residuals: a quantile, LAD or ℓp fit.

    >>> import fastreg as fr
    >>> fit = fr.lad([0, 1, 2, 3, 4], [1, 3, 9, 7, 9])
    >>> fit.objective, fit.resid.round(9) + 0
    (4.0, array([0., 0., 4., 0., 0.]))
    """

    _has_margins = True
    _description: str
    #: The least value of that sum, or for p = ∞ of the maximum, with the weights in it.
    objective: Measure

    def _own_rows(self, output: Literal["fitted", "residuals"]) -> Array:
        # The fit passes through some of its rows, whose residuals would else be mere rounding.
        assert isinstance(self._solution, ReweightedSolution)
        exact = self._replace(_solution=self._solution.refined())
        return super(NormFit, exact)._own_rows(output)

    def _title(self) -> str:
        return self._description

    def _measures(self, pick: Pick) -> list[str]:
        objective = text.number(pick(self.objective), 7)
        lines = [f"Objective: {objective} on {text.freedom(self.df_resid)}"]
        if self._description == MINIMAX:
            lines.append("No standard errors: the estimate rests on the most extreme rows alone")
        elif self.df_resid and np.isnan(pick(self.se)).all():
            lines.append("No standard errors: too few rows or too many ties to estimate a density")
        if not pick(self.converged):
            lines.append(text.convergence(False, pick(self.n_iter)))
        return lines


@saved("quantile:several", "quantiles")
class QuantilesFit(NormFit):
    """The fits of several quantiles, whose members have an axis for them, as for several responses.

    `objective`, `converged` and `n_iter` have a value for each. Tests and covariances are those of
    each quantile by itself. To compare quantiles, use `bootstrap`, which refits them all together.

    >>> import fastreg as fr
    >>> fit = fr.quantile([0, 1, 2, 3, 4], [1, 3, 9, 7, 9], [0.25, 0.5])
    >>> fit.quantiles, fit.predict([5]).round(9)
    (array([0.25, 0.5 ]), array([[11., 11.]]))
    """

    #: The quantiles, in the order in which they were given.
    quantiles: Array

    @property
    def _response_names(self) -> tuple[str, ...]:
        return tuple(f"{self._observed_names[0]}_q{q}" for q in self.quantiles.tolist())

    @property
    def _observed_names(self) -> tuple[str, ...]:
        return self._responses or ("y",)


@takes_formula
def quantile(
    X: DesignLike,
    y: DataLike,
    q: float | ArrayLike = 0.5,
    *,
    intercept: bool = True,
    weights: ColumnLike | None = None,
    offset: ColumnLike | None = None,
    missing: Missing = None,
) -> NormFit:
    """Minimise Σ wᵢ ρ_q(rᵢ) exactly, where ρ_q(r) is q·r above zero and (q − 1)·r below.

    The other arguments are those of `ols`, with one response. If the minimiser is not unique, the
    result is one of its corners. Standard errors come from the density at each row, as in the
    method that R's quantreg calls "nid", with an allowance for the noise in those densities.

    A sequence of quantiles gives a `QuantilesFit`, whose members have an axis for them.

    >>> import fastreg as fr
    >>> fr.quantile([0, 1, 2, 3, 4], [1, 3, 9, 7, 9], q=0.25).coef.round(9)
    array([1., 2.])
    """
    is_sequence = isinstance(q, Iterable) and np.iterable(q) and not isinstance(q, str | bytes)
    quantiles = _to_quantiles(q) if is_sequence else [to_quantile("q", q)]
    inputs = Inputs(X=X, y=y, intercept=intercept, weights=weights, offset=offset, missing=missing)
    rows = to_rows(inputs, in_memory="this model")
    if is_sequence:
        return _fit_quantiles(rows, quantiles)
    return fit_quantile(rows, quantiles[0], 1, f"Quantile {quantiles[0]:g} regression")


def to_quantile(argument: str, value: object) -> float:
    """Check one quantile."""
    return to_number(argument, value, "strictly between 0 and 1", lambda x: 0 < x < 1)


def _to_quantiles(values: Any) -> list[float]:
    """Check a sequence of quantiles."""
    check_length("q", values)
    if isinstance(values, Set | Mapping):
        raise TypeError(f"q must be a number or a sequence, not a {type(values).__name__}")
    quantiles = [to_quantile("q", value) for value in values]
    if not quantiles:
        raise ValueError("q is empty, but must have at least one quantile")
    value, count = Counter(quantiles).most_common(1)[0]
    if count > 1:
        raise ValueError(f"q must have distinct quantiles, but {count} are {value}")
    return quantiles


@takes_formula
def lad(
    X: DesignLike,
    y: DataLike,
    *,
    intercept: bool = True,
    weights: ColumnLike | None = None,
    offset: ColumnLike | None = None,
    missing: Missing = None,
) -> NormFit:
    """Minimise Σ wᵢ |rᵢ| exactly. This is `quantile` at the median, with twice its `objective`.

    >>> import fastreg as fr
    >>> fr.lad([0, 1, 2, 3, 4], [1, 3, 9, 7, 9]).objective
    4.0
    """
    inputs = Inputs(X=X, y=y, intercept=intercept, weights=weights, offset=offset, missing=missing)
    return fit_quantile(
        to_rows(inputs, in_memory="this model"), 0.5, 2, "Least absolute deviations"
    )


def fit_quantile(rows: Rows, q: float, multiple: int, description: str) -> NormFit:
    """Return the fit that minimises `multiple` times the check loss of the quantile q."""
    (estimate,) = minimise_check_loss(rows, [q], multiple)
    return norm_fit(rows, estimate, description, partial(_refit, [q]))


def _fit_quantiles(rows: Rows, quantiles: list[float]) -> QuantilesFit:
    """Return the fits of several quantiles as one result."""
    estimates = minimise_check_loss(rows, quantiles)
    solutions, covariances, objective, converged, n_iter = zip(*estimates, strict=True)
    # Each weight goes into its own factor, since one quantile's may be NaN and the others' not.
    meats = [[(1.0, own.factor * own.weight**0.5)] for own in covariances]
    fit = QuantilesFit(
        rows,
        StackedSolution(solutions),
        Sandwich(meats, covariances[0].description),
        quantiles=read_only(np.array(quantiles)),
        objective=read_only(np.array(objective)),
        converged=read_only(np.array(converged)),
        n_iter=read_only(np.array(n_iter)),
        _flat=False,
        _description="Quantile regression",
        _refit=partial(_refit, quantiles),
    )
    warn_of_omissions(fit, rows)
    if not all(converged):
        warn_unconverged(n_iter[converged.index(False)])
    return fit


def _refit(quantiles: Sequence[float], fit: NormFit, counts: Array) -> Array:
    return refit_quantiles(refits.counted(fit, counts), quantiles, fit._solution)


def norm_fit(
    rows: Rows, estimate: NormEstimate, description: str, refit: Callable[[NormFit, Array], Array]
) -> NormFit:
    """Return a solver's estimate as a result, and warn of whatever it has left out or undone."""
    own = estimate.covariance
    fit = NormFit(
        rows,
        estimate.solution,
        own and Sandwich([[(own.weight, own.factor)]], own.description),
        objective=estimate.objective,
        converged=estimate.converged,
        n_iter=estimate.n_iter,
        _description=description,
        _refit=refit,
    )
    warn_of_omissions(fit, rows)
    if not fit.converged:
        warn_unconverged(fit.n_iter)
    return fit
