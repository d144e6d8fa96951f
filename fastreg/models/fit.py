"""The results of models on rows that have standard errors."""

import math
from typing import Any

import numpy as np

from ..data.columns import Array
from ..inference.covariance.factored import (
    FactoredCovariance,
    Sandwich,
    basis_of,
    df_for_tests,
    factored_covariance,
)
from ..inference.estimability import confounded_by_weights
from ..inference.estimates import Estimates
from ..inference.likelihood import InformationCriteria
from ..inference.prediction import ClassicErrors, as_classic
from ..reports import summary as text
from ..reports.reporting import InferenceReports
from ..reports.reporting import Pick as Pick
from ..rows.base import Rows
from ..solvers.null_space import NullSpace
from ..solvers.solution import FEW_COLUMNS, FEW_WITH_MEAT, Solution
from ..support.alerts import RankWarning, warn
from ..support.frozen import lazy
from ..support.saved import saved
from .base_fit import BaseFit


class Fit(BaseFit, InferenceReports):
    """A fit with standard errors, tests and intervals, which come from its `_estimates`.

    A model whose covariance is not that of its solution overrides `_cov_factors`.
    """

    _solution: Solution
    #: Whether the covariance comes from the design's own R, so that one kernel can find `se`.
    _ERRORS_FROM_R = False
    #: Any warnings of its own that this kind of fit has for `warn_of_omissions`.
    _own_warnings: Any = ()

    def __init__(
        self, rows: Rows, solution: Solution, sandwich: Sandwich | None, **fields: Any
    ) -> None:
        """Take the rows, the solver's result, any sandwich, and the subclass's own fields."""
        if sandwich:
            fields["_sandwich"] = sandwich
        if rows.weights and (spec := rows.x.spec):
            fields.setdefault("_confounded", confounded_by_weights(rows, solution, spec))
        self._set_fields(rows, solution, fields)
        if sandwich and len(sandwich.meats[0]) > 1 and self._has_negative_variance():
            warn(
                "clustering in several ways gave a negative variance, as it can with few groups, "
                "so some standard errors are NaN",
                RankWarning,
            )

    def _has_negative_variance(self) -> bool:
        return math.isnan(sum(self.se.flat)) and self._cov_factors.has_negative_variance()

    @property
    def rank(self) -> int:
        """The number of coefficients that were estimated, with `n_absorbed`."""
        return self._solution.rank + self._solution.n_absorbed

    @property
    def n_absorbed(self) -> int:
        """The rank of the absorbed effects' columns, with the constant, or 0 if there are none."""
        return self._solution.n_absorbed

    @property
    def df_resid(self) -> int:
        """The residual degrees of freedom: `n_obs` − `rank`."""
        return self._solution.df_resid

    @lazy
    def df_test(self) -> Any:
        """The degrees of freedom of the t and F distributions behind tests and intervals.

        They are `df_resid`, or one less than the number of clusters (the least, if there are
        several sets) or of times. Where the dispersion is known they are infinite, which gives the
        normal. Under "CR2" each coefficient has its own.
        """
        usual = df_for_tests(self._solution, self._sandwich)
        return self._cov_factors.df_of_each(usual) if self._sandwich else usual

    @lazy
    def _null_space(self) -> NullSpace | None:
        return self._solution.null_space()

    @lazy
    def _cov_factors(self) -> FactoredCovariance:
        return factored_covariance(self._solution, self._sandwich, self._flat)

    @lazy
    def _classic_errors(self) -> ClassicErrors | None:
        """The errors of predictions, unless a sandwich is too wide to fold into R for any rows."""
        is_wide = self._sandwich and self._solution.n_columns > FEW_WITH_MEAT
        return None if is_wide else as_classic(self._solution, self._sandwich)

    @lazy
    def _estimates(self) -> Estimates:
        """All that inference needs. It takes no rows to make, so a compact fit has it too."""
        confounded, coef = self._confounded, self.coef
        if confounded is not None:
            coef = self._coefficients()
            confounded = np.resize(confounded, len(self._labels))  # A multinomial repeats them.
        return Estimates(
            names=self._labels,
            coef=coef.ravel() if self._flat else coef,
            covariance=self._cov_factors,
            n_obs=self.n_obs,
            rank=self.rank,
            df_resid=self.df_resid,
            df_test=self.df_test,
            null_space=self._null_space,
            confounded=confounded,
        )

    @lazy
    def se(self) -> Array:
        """The standard errors, of the kind that `cov=` chose."""
        solution, sandwich = self._solution, self._sandwich
        most = FEW_WITH_MEAT if sandwich else FEW_COLUMNS
        if self._ERRORS_FROM_R and self._flat and solution.layout.p <= most:
            if sandwich:
                se = basis_of(solution, sandwich).errors(sandwich.meats[0])
            else:
                se = solution.errors(None)
            if sandwich and sandwich.unreplicated:
                se[sandwich.unreplicated.coefficients] = np.nan
        else:
            se = self._cov_factors.se().reshape(self.coef.shape)
        return se if self._confounded is None else self._unless_confounded(se)

    @lazy
    def cov(self) -> Array:
        """The covariance matrix of the coefficients."""
        cov = self._cov_factors.matrix()
        if self._confounded is None:
            return cov
        unknown: Any = self._estimates.confounded
        return np.where(unknown | unknown[:, None], np.nan, cov)

    @property
    def _df_null(self) -> int | None:
        """The degrees of freedom of `null_deviance`, if the model has one."""
        if "null_deviance" not in self._FIELDS:
            return None
        solution = self._solution
        return (
            self.n_obs - (solution.has_intercept and not solution.held[0])
        ) * solution.n_responses

    def _notes(self) -> list[str]:
        """Return the lines that say which estimates or standard errors are missing, and why."""
        notes, kept, sandwich = super()._notes(), self._cov_factors.kept, self._sandwich
        if (held := np.resize(self._solution.held, kept.shape)).any():
            notes.append(f"On a bound: {text.name_list(self._labels, held)}")
        if (aliased := ~(kept | held)).any():
            notes.append(f"Not estimated (aliased): {text.name_list(self._labels, aliased)}")
        if self._confounded is not None:
            names = text.name_list(self.names, self._confounded)
            notes.append(f"Not estimable (a level has no rows): {names}")
        if sandwich:
            notes.append(f"Standard errors: {sandwich.description}")
            if sandwich.satterthwaite:
                notes[-1] += ", with Satterthwaite's degrees of freedom"
            elif (sandwich.clusters or sandwich.df_test) and self.df_test < np.inf:
                notes[-1] += f", with tests on {text.freedom(int(self.df_test))}"
            if sandwich.unreplicated:
                names = text.name_list(self._labels, sandwich.unreplicated.coefficients)
                unit = "cluster" if sandwich.clusters else "row"
                notes.append(f"No standard error, as the estimate rests on one {unit}: {names}")
        return notes


@saved(None, "converged n_iter")
class IterativeFit(Fit):
    """A fit that was found by iteration."""

    #: Whether the fit reached its optimum. If not, it gave a warning.
    converged: bool
    #: The number of steps taken on all the rows.
    n_iter: int

    def _progress(self) -> str:
        return text.convergence(self.converged, self.n_iter)


@saved(None, "loglik", n_parameters="_parameters")
class LikelihoodFit(Fit, InformationCriteria):
    """A fit that has a log-likelihood, and so `aic` and `bic`."""

    #: The log-likelihood.
    loglik: Any
    #: The number of estimated parameters, a dispersion or shape included.
    _parameters: Any
