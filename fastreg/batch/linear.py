"""Least squares for many problems: the function `fr.batch.ols` and its result."""

import copy
from collections.abc import Callable, Hashable
from typing import Any, Unpack

import numpy as np

from ..data.columns import Array
from ..inference.covariance.registry import CovName, CovOptions, choose_covariance
from ..inference.inflation import inflation_factors
from ..inference.wald import f_tail
from ..intake.inputs import Inputs
from ..intake.keywords import takes_formula
from ..models.per_coefficient import Bounds
from ..solvers.constant import combination
from ..support.alerts import withheld
from ..support.frozen import lazy, quiet
from ..support.saved import saved
from ..support.types import ColumnLike, DataLike, DesignLike, EachLike, KeysLike, Missing
from .covariance import partial_wald
from .design import DesignBatch
from .fit import LikelihoodBatch
from .fitters.bounded import BoundedFitter
from .fitters.linear import LinearFitter
from .intake import Arrangement, to_problems
from .running import COV_FACTORS
from .status import refit


class CollinearityBatch(DesignBatch):
    """Linear or generalised linear fits, which have `vif`."""

    @lazy
    def vif(self) -> Array:
        """Variance inflation factors, in the order of `names`. NaN for the intercept."""
        p = len(self.names)
        roots, alone = self._again(COV_FACTORS, self._row_fitter())
        kept = ~np.isnan(self._fitted_coef.reshape(-1, p))
        kept[alone] = False
        roots = np.where(kept[:, :, None], roots, np.eye(p))
        constant = np.eye(1, p) if self._fitter.intercept else self._constants(roots)
        roots[:, 0, 1:] *= not self._fitter.intercept  # That is R⁻¹ for the centred columns.
        lengths = np.linalg.norm(roots, axis=2)
        roots /= lengths[:, :, None]
        factors = inflation_factors(np.linalg.inv(roots), roots, constant * kept / lengths)
        factors[~kept] = np.nan
        for b, fit in refit(self._rows(), self._fitter, alone):
            factors[b] = fit.vif
        return factors.reshape(self.coef.shape)

    def _constants(self, roots: Array) -> Array:
        """Return each problem's c with X·c = 1, or zeros. `roots` has each one's R⁻¹."""
        problems = self._rows()
        parts = {
            name: part for name, part in problems.parts.items() if name in ("X", "y", "weights")
        }
        ones = parts["y"] = copy.copy(parts["y"])
        ones.blocks = ((problems.as_block(np.where(np.isnan(self.resid), np.nan, 1.0)), 1),)
        problems = problems.with_parts(parts)
        with withheld():
            fits = LinearBatch(problems, LinearFitter(problems, False), None, False)
        coef = np.nan_to_num(fits._fitted_coef.reshape(len(roots), -1))
        tolerances = self._fitter.tolerances(problems)[: coef.shape[1]]
        rounding = np.linalg.norm(np.linalg.inv(roots), axis=1) * tolerances
        return combination(coef, np.sqrt(fits.rss.ravel()), rounding, roots)


@saved("batch.ols", "rss sigma r2 adj_r2 f_statistic", df_numerator="_df_wald")
class LinearBatch(CollinearityBatch, LikelihoodBatch):
    """The result of `fr.batch.ols`, with the members of `LinearFit` for each problem.

    >>> import fastreg as fr
    >>> fr.batch.ols([1, 2, 3], [[2, 4, 6], [1, 3, 2]]).r2.round(2)
    array([1.  , 0.25])
    """

    _fitter: LinearFitter
    _nuisance = 1

    @lazy
    def rss(self) -> Array:
        """The weighted sum of squared residuals."""
        return self._member("rss", self._measures.objective)

    @lazy
    def sigma(self) -> Array:
        """The residual standard error."""
        return self._member("sigma", np.sqrt(self._measures.variance))

    @property
    def _noise(self) -> Array:
        return self.sigma

    @lazy
    def _df_model(self) -> Array:
        return np.maximum(self.rank - self._fitter.intercept, 0)

    @lazy
    def r2(self) -> Array:
        """The share of y − offset's variation that is explained. With no intercept, about zero."""
        explained, rss = self._measures.baseline, self._measures.objective
        with quiet():
            return self._member("r2", explained / (explained + rss))

    @lazy
    def adj_r2(self) -> Array:
        """R² adjusted for the number of coefficients."""
        measures, df = self._measures, (self._df_model + self.df_resid).ravel()
        with quiet():
            total = (measures.baseline + measures.objective) / df
            return self._member("adj_r2", 1 - measures.variance / total)

    @lazy
    def f_statistic(self) -> Array:
        """The F statistic that all slopes are zero. Unless `cov` is classic, it is Wald's."""
        with quiet():
            df = np.where(self._df_wald, self._df_wald, np.nan)
            if self._fitter.cov != "classic":
                return self._wald_that_slopes_are_zero[0] / df
            squares = self._shaped(self._measures.baseline / self._measures.variance)
            return self._member("f_statistic", squares / df)

    @lazy
    def _wald_that_slopes_are_zero(self) -> tuple[Array, Array]:
        """Each fit's χ² and its degrees of freedom, without what rests on one cluster or row."""
        estimates, first = self._estimates, int(self._fitter.intercept)
        squares, df = estimates.wald(np.eye(len(self.names))[first:])[0], np.array(self._df_model)
        covariance, own = self._covariances
        if own:
            places, p = list(own), len(self.names)
            coef = self._fitted_coef.reshape(-1, p)[places]
            found, df.flat[places] = partial_wald(np.array(list(own.values())), coef, first)
            too_many = np.ravel(self._df_model > covariance.max_equations)[places]
            squares.flat[places] = np.where(too_many, np.nan, found)
        return squares, df

    @lazy
    def _df_wald(self) -> Array:
        """The degrees of freedom of the numerator of `f_statistic`."""
        is_classic = self._fitter.cov == "classic"
        return self._df_model if is_classic else self._wald_that_slopes_are_zero[1]

    @lazy
    def f_p_value(self) -> Array:
        """The p-value of `f_statistic`."""
        return f_tail(self.f_statistic, self._df_wald, self.df_test)

    @lazy
    def loglik(self) -> Array:
        """The Gaussian log-likelihood."""
        return self._member("loglik", self._normal_loglik())

    @lazy
    def press(self) -> Array:
        """The weighted sum of squared leave-one-out prediction errors."""
        return self._influence._press().reshape(self.shape)


@saved("batch.ols:bounded", "at_bound")
class BoundedBatch(LinearBatch):
    """The result of `fr.batch.ols` with `bounds`.

    >>> import fastreg as fr
    >>> fr.batch.ols([1, 2, 3], [[2, 4, 7], [4, 3, 1]], bounds=(0, None)).at_bound[:, 1]
    array([False,  True])
    """

    _fitter: BoundedFitter
    _KEPT = ("_df_wald",)

    @lazy
    def at_bound(self) -> Array:
        """Whether each coefficient equals one of its bounds, and so has no standard error."""
        lower, upper = self._fitter.options["bounds"]
        return (self.coef == lower) | (self.coef == upper)

    @lazy
    def vif(self) -> Array:
        """Variance inflation factors among the free columns, from single fits."""
        return self._of_singles(lambda fit: fit.vif, len(self.names))

    @property
    def _parameters(self) -> Array:
        return super()._parameters + self.at_bound.sum(axis=-1)

    @lazy
    def _df_model(self) -> Array:
        return np.maximum(self.rank - (self._fitter.intercept & ~self.at_bound[..., 0]), 0)

    @lazy
    def _covariances(self) -> Any:
        covariance, singles = super()._covariances
        return covariance._replace(kept=covariance.kept & ~self.at_bound), singles

    @lazy
    def _wald_that_slopes_are_zero(self) -> tuple[Array, Array]:
        found = self._of_singles(lambda fit: (fit.f_statistic * fit._df_wald, fit._df_wald), 2)
        return found[..., 0], np.nan_to_num(found[..., 1]).astype(np.int64)

    def _of_singles(self, member: Callable[[Any], Any], width: int) -> Array:
        """Return so many values from each problem's single fit, or NaN if it has none."""
        self._check_rows()
        values, chosen = np.full((self.ok.size, width), np.nan), self._measures.has_estimates
        for b, fit in refit(self._rows(), self._fitter, np.flatnonzero(chosen)):
            values[b] = member(fit)
        return values.reshape(*self.shape, width)


@takes_formula
def ols(
    X: DesignLike,
    y: DataLike,
    *,
    by: KeysLike | None = None,
    responses: DataLike | None = None,
    dim: Hashable = None,
    mask: EachLike | None = None,
    intercept: bool = True,
    weights: ColumnLike | None = None,
    offset: ColumnLike | None = None,
    bounds: Bounds = None,
    cov: CovName = "classic",
    missing: Missing = None,
    progress: bool | None = None,
    **cov_options: Unpack[CovOptions],
) -> LinearBatch:
    """Fit least squares to each problem of a stack, or to each group of rows.

    Parameters
    ----------
    X, y
        For a stack, y has the shape (..., n), and X has (..., n, p) or a shared (n, p). With `by`,
        they are as for `fr.ols`, and may be a formula and a table.
    by : keys
        A vector, several in a list or a table, or the names of columns. Rows may be in any order.
    responses : array
        A stack of shape (..., n) for a formula with no left side, such as "~ batch + treated". All
        its problems share that design, which is made from a table of n rows.
    dim : str
        For an xarray y, the dimension of the rows, which by default is the last. Other xarray
        arguments line up by name. A y that is backed by Dask is fitted block by block.
    mask : Booleans in the batch's shape, or a series indexed by key
        Problems where it is false are not fitted. They get NaN and the status "masked".
    weights, offset
        For a stack, in the shape of y or a shared (n,).
    intercept, bounds, cov, clusters, time, lags
        As for `fr.ols`, but "CR2". In a stack, all problems share the (n,) labels of `clusters`.
    missing : "drop" or "raise"
        By default a row with NaN is left out of its own fit, so NaN can pad a ragged stack.
    progress : bool
        Whether to show a bar. By default one appears on a terminal after two seconds.

    A problem that cannot be fitted changes no other: see the result's `ok` and `status`.

    >>> import fastreg as fr
    >>> fr.batch.ols([1, 2, 3], [[2, 4, 6], [4, 3, 2]]).coef
    array([[ 0.,  2.],
           [ 5., -1.]])
    """
    covariance = choose_covariance("batch.ols", cov, cov_options)
    inputs = Inputs(X=X, y=y, intercept=intercept, weights=weights, offset=offset, missing=missing)
    problems, intercept = to_problems(inputs, Arrangement(by, dim, mask, responses))
    is_free = bounds is None
    fitter = (
        LinearFitter(problems, intercept) if is_free else BoundedFitter(problems, intercept, bounds)
    )
    problems = fitter.use_covariance(problems, *covariance)
    fitter.share_design(problems)
    return (LinearBatch if is_free else BoundedBatch)(problems, fitter, missing, progress)
