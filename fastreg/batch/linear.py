"""Many least-squares fits."""

import copy
from collections.abc import Callable
from typing import Any, Literal

import numpy as np

from fastreg_kernels.batch import job as j
from fastreg_kernels.batch.job import Job
from fastreg_kernels.batch.linear import fit_linear
from fastreg_kernels.batch.linear_lanes import fit_linear_lanes
from fastreg_kernels.linear import rows as outputs

from ..data.columns import Array
from ..inference.inflation import inflation_factors
from ..intake.keywords import takes_formula
from ..models.linear.linear_fit import LinearFit
from ..models.linear.ols import ols as single_ols
from ..solvers.constant import combination
from ..support.alerts import withheld
from ..support.frozen import lazy, quiet
from . import shared
from .design import DesignBatch, DesignFitter, linear_machine
from .fit import LikelihoodBatch
from .inference import f_tails
from .influence import InfluenceSpec
from .lanes import LaneWorker
from .problems import Problems, linear_problems
from .running import OutputSpec, Worker
from .status import refit

#: Values in the responses of one single fit, and in a design that is copied.
_RESPONSES = 1 << 20


class _LeastSquares(DesignFitter):
    def share_design(self, problems: Problems) -> None:
        """Of a long shared design, what the lanes leave goes to single fits of many responses."""
        if problems.groups or not all(map(problems.is_shared, problems.parts.keys() - {"y"})):
            return
        self.has_one_design = self.compiled and problems.count > 1
        in_lanes = self.compiled and problems.rows <= self.lane_rows(problems, OutputSpec())
        if in_lanes or problems.is_shared("y"):
            return
        self.compiled, self.together = False, max(_RESPONSES // problems.rows, 1)
        part = problems.parts["X"]
        if (x := part.blocks[0][0]).size <= _RESPONSES and np.isfinite(x).all():
            part.blocks, self.trusted = ((x.copy(), part.count),), "X"

    def shared_workers(
        self, problems: Problems, request: OutputSpec
    ) -> Callable[[Job], Worker] | None:
        if self.cov != "classic" or not shared.suits(problems, request, len(self.names)):
            return None
        tolerances = self.tolerances(problems)
        return shared.factorise(problems, self.intercept, tolerances, not self.trusted)

    def single(self, problems: Problems, b: Any) -> LinearFit:
        arguments = self.arguments(problems, np.ravel(b)[0])
        if np.ndim(b):
            picks = slice(b[0], b[-1] + 1) if b[-1] - b[0] < len(b) else b  # A run needs no copy.
            arguments["y"] = problems.parts["y"].blocks[0][0][picks, :, 0].T
        return single_ols(**arguments)

    def lane_worker(self, problems: Problems, job: Job, rows: int) -> LaneWorker:
        own = *self.lanes(problems, rows), self.sandwich(rows, linear=True)
        return lambda chosen: fit_linear_lanes(job, chosen, len(chosen), *own)

    def loop(self, problems: Problems, job: Job) -> Worker:
        machine, passes = linear_machine(problems, self.source(problems, job))
        return lambda first, stop: fit_linear(job, first, stop, machine, passes)


class LinearBatch(DesignBatch, LikelihoodBatch):
    """The result of `fr.batch.ols`, with the members of `LinearFit` for each problem.

    >>> import fastreg as fr
    >>> fr.batch.ols([1, 2, 3], [[2, 4, 6], [1, 3, 2]]).r2.round(2)
    array([1.  , 0.25])
    """

    _MEMBERS = ("rss", "sigma", "r2", "adj_r2", "f_statistic", "loglik")
    _nuisance = 1

    @lazy
    def rss(self) -> Array:
        """The weighted sum of squared residuals."""
        return self._member("rss", self._measures.objective.reshape(self.shape))

    @lazy
    def sigma(self) -> Array:
        """The residual standard error."""
        return self._member("sigma", np.sqrt(self._measures.variance.reshape(self.shape)))

    @property
    def _noise(self) -> Array:
        return self.sigma

    @lazy
    def _df_model(self) -> Array:
        return np.maximum(self.rank - self._fitter.intercept, 0)

    @lazy
    def r2(self) -> Array:
        """The share of y − offset's variation that is explained. With no intercept, about zero."""
        explained = self._measures.baseline.reshape(self.shape)
        with quiet():
            return self._member(
                "r2", explained / (explained + self._measures.objective.reshape(self.shape))
            )

    @lazy
    def adj_r2(self) -> Array:
        """R² adjusted for the number of coefficients."""
        squares = self._measures.baseline.reshape(self.shape) + self._measures.objective.reshape(
            self.shape
        )
        with quiet():
            total = squares / (self._df_model + self.df_resid)
            return self._member("adj_r2", 1 - self._measures.variance.reshape(self.shape) / total)

    @lazy
    def f_statistic(self) -> Array:
        """The F statistic that all slopes are zero. Unless `cov` is classic, it is Wald's."""
        slopes = np.eye(len(self.names))[self._fitter.intercept :]
        with quiet():
            if self._fitter.cov == "classic":
                squares = self._measures.baseline.reshape(
                    self.shape
                ) / self._measures.variance.reshape(self.shape)
            else:
                squares = self._wald(slopes, np.zeros(len(slopes)))
            df = np.where(self._df_model, self._df_model, np.nan)
            return self._member("f_statistic", squares / df)

    @lazy
    def f_p_value(self) -> Array:
        """The p-value of `f_statistic`."""
        return f_tails(self.f_statistic, self._df_model, self._df_test)

    @lazy
    def loglik(self) -> Array:
        """The Gaussian log-likelihood."""
        return self._member("loglik", self._normal_loglik())

    @lazy
    def press(self) -> Array:
        """The weighted sum of squared leave-one-out prediction errors."""
        return self._influence._press().reshape(self.shape)

    @lazy
    def vif(self) -> Array:
        """Variance inflation factors, in the order of `names`. NaN for the intercept."""
        p = len(self.names)
        roots, alone = self._again(OutputSpec(j.COV_FACTOR), self._row_fitter())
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
        parts = {name: part for name, part in problems.parts.items() if name != "offset"}
        ones = parts["y"] = copy.copy(parts["y"])
        values = np.where(np.isnan(self.resid), np.nan, 1.0)
        if not problems.groups:
            values = values.reshape(problems.count, problems.rows, 1)
        ones.blocks = ((values, 1),)
        problems = problems.with_parts(parts)
        with withheld():
            fits = LinearBatch(problems, _LeastSquares(problems, False), None, False)
        coef = np.nan_to_num(fits._fitted_coef.reshape(len(roots), -1))
        tolerances = self._fitter.tolerances(problems)[: coef.shape[1]]
        rounding = np.linalg.norm(np.linalg.inv(roots), axis=1) * tolerances
        return combination(coef, np.sqrt(fits.rss.ravel()), rounding, roots)

    def _recipe(self) -> InfluenceSpec:
        return InfluenceSpec(outputs.row_step, None, 0, {}, self._measures.variance)


@takes_formula
def ols(
    X: Any,
    y: Any,
    *,
    by: Any = None,
    intercept: bool = True,
    weights: Any = None,
    offset: Any = None,
    cov: str = "classic",
    clusters: Any = None,
    lags: int | None = None,
    missing: Literal["raise", "drop"] | None = None,
    progress: bool | None = None,
) -> LinearBatch:
    """Least squares for each problem of a stack, or for each group of rows.

    Parameters
    ----------
    X, y
        For a stack, y has the shape (..., n), and X has (..., n, p) or a shared (n, p). With `by`,
        they are as for `fr.ols`, and may be a formula and a table.
    by : keys
        A vector, several in a list or a table, or the names of columns. Rows may be in any order.
    weights, offset
        For a stack, in the shape of y or a shared (n,).
    intercept, cov, clusters, lags
        As for `fr.ols`. In a stack, all problems share the (n,) labels of `clusters`.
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
    problems, intercept = linear_problems(X, y, by, intercept, weights, offset, missing)
    fitter = _LeastSquares(problems, intercept)
    fitter.use_covariance(problems, cov, clusters, lags)
    fitter.share_design(problems)
    return LinearBatch(problems, fitter, missing, progress)
