"""The result of `fr.batch.nls`."""

import math
from typing import Any, Self

import numpy as np

from fastreg_kernels.batch import job as j
from fastreg_kernels.irls.families import RESIDUALS
from fastreg_kernels.irls.rules import WHITE_SCORE
from fastreg_kernels.linear import rows as outputs
from fastreg_kernels.nonlinear.steps import row_step, squares_rule

from ..data.columns import Array, Columns, to_vector
from ..inference.prediction import Prediction, check_interval, default_weights
from ..intake.curves.predictors import like, series_as_table
from ..models.nonlinear.nonlinear_fit import NonlinearFit
from ..rows.step import Step
from ..solvers.irls.driver import output
from ..solvers.lm import losses
from ..support.frozen import lazy, quiet
from ..support.progress import Progress
from .axes import Axis, check_labels
from .curves import CurveFitter
from .fit import IterativeBatch, LikelihoodBatch
from .influence import InfluenceSpec
from .prediction import NewRows, check_weights, for_all, keys_of, with_interval, with_keys
from .problems import to_array, to_column
from .running import OutputSpec, run
from .status import has_estimates, refit


class NonlinearBatch(IterativeBatch, LikelihoodBatch):
    """The result of `fr.batch.nls`, with the members of `NonlinearFit` for each problem.

    >>> import fastreg as fr
    >>> fits = fr.batch.nls(lambda x, a, k: a * k**x, [0, 1, 2], [[1, 2, 4], [9, 3, 1]], [2, 1])
    >>> fits.params["k"].round(3)
    array([2.   , 0.333])
    """

    _fitter: CurveFitter
    _MEMBERS = ("rss", "sigma", "loglik", "deviance", "scale", "compiled")

    @property
    def _loss(self) -> str | None:
        return self._fitter.options["loss"]

    @property
    def _known_variance(self) -> bool:  # type: ignore[override]
        return self._loss == "poisson" or bool(self._fitter.options["absolute_sigma"])

    @property
    def _nuisance(self) -> int:
        return not self._known_variance

    @property
    def _noise(self) -> Array:
        return np.ones(self.shape) if self._known_variance else self.sigma

    @lazy
    def compiled(self) -> Array:
        """Whether each fit ran the model as compiled code. If not, `fits[i].summary()` says why."""
        return self._member("compiled", np.full(self.shape, self._fitter.compiled)) == 1

    @property
    def params(self) -> dict[str, Array]:
        """Every parameter by name, the fixed ones too, in the model's order."""
        values = self._fitter.model.arguments(np.moveaxis(self.coef, -1, 0))
        spread = (np.broadcast_to(value, self.shape) for value in values)
        return dict(zip(self._fitter.all_names, spread, strict=True))

    @lazy
    def at_bound(self) -> Array:
        """Whether each of `coef` is on one of its bounds, where its `se` means little."""
        box, coef = self._fitter.box, self.coef.reshape(-1, len(self.names))
        return ((coef == box.lower) | (coef == box.upper)).reshape(self.coef.shape)

    @lazy
    def rss(self) -> Array:
        """The weighted sum of squared residuals."""
        return self._member("rss", self._plane(j.BASELINE if self._loss else j.OBJECTIVE))

    @lazy
    def sigma(self) -> Array:
        """The residual standard error: √(`rss` / `df_resid`)."""
        return self._member("sigma", np.sqrt(self.rss / self._df))

    @lazy
    def deviance(self) -> Array:
        """For `loss="poisson"`."""
        if self._loss != "poisson":
            raise AttributeError('deviance needs loss="poisson"')
        return self._member("deviance", self._plane(j.OBJECTIVE))

    @lazy
    def scale(self) -> Array:
        """Of the residuals, for a robust loss."""
        self._check_robust("scale")
        return self._member("scale", np.full(self.shape, np.nan))

    @lazy
    def robust_weights(self) -> Array:
        """For a robust loss: from 1 for an ordinary row down to 0 for a rejected one."""
        self._check_robust("robust_weights")
        self._check_rows()
        values = np.full(self._rows().total, np.nan)
        return self._with_singles(values, lambda fit: fit.robust_weights, self._alone)

    def _check_robust(self, member: str) -> None:
        if self._loss in (None, "poisson"):
            raise AttributeError(f"{member} needs a robust loss")

    @lazy
    def loglik(self) -> Array:
        """Gaussian, or Poisson for that loss. NaN for a robust loss."""
        constant, objective = self._plane(j.CONSTANT), self._plane(j.OBJECTIVE)
        if self._loss == "poisson":
            values = constant - objective / 2
        elif self._known_variance:
            values = (constant - self.n_obs * math.log(math.tau) - objective) / 2
        else:
            values = self._normal_loglik()
        return self._member("loglik", values)

    @lazy
    def fitted(self) -> Array:
        """In the shape of y. NaN at dropped rows, and throughout a fit that failed."""
        return self._per_row(_step(outputs.FITTED), lambda fit: fit.fitted)

    @lazy
    def resid(self) -> Array:
        """y − `fitted`."""
        return self._per_row(_step(outputs.RESIDUALS), lambda fit: fit.resid)

    def _replayer(self) -> CurveFitter:
        return self._fitter.at(self.coef.reshape(-1, len(self.names)), 0)

    def _recipe(self) -> InfluenceSpec:
        if self._loss != "poisson":
            variance = (self._plane(j.OBJECTIVE) / self._df).ravel()
            return InfluenceSpec(row_step, squares_rule, WHITE_SCORE, {}, variance)
        kinds = RESIDUALS["deviance"], {"cooks_distance": RESIDUALS["pearson"]}
        variance = self._measures[j.VARIANCE]
        return InfluenceSpec(row_step, losses.poisson_rule(), *kinds, variance, True, False)

    def predict(
        self,
        new: Any,
        *,
        by: Any = None,
        interval: str | None = None,
        level: float = 0.95,
        scale: str = "response",
        weights: Any = None,
    ) -> Any:
        """The curves at `new`: an array or, with `interval`, a `Prediction`.

        `new` has the form of one problem's x, or is stacked as (..., k, m). The result has the
        batch's axes and then m. For groups, `by` instead gives each new row's key, as it does for
        `fr.batch.ols`.

        >>> import fastreg as fr
        >>> fits = fr.batch.nls(lambda x, k: k**x, [1, 2, 3], [[2, 4, 8], [3, 9, 27]], [2.5])
        >>> fits.predict([4]).round(6).ravel()
        array([16., 81.])
        """
        check_interval(interval, scale, self._loss is None)
        check_weights(weights, interval)
        new = series_as_table(self._fitter.x, new, self._fitter.column_names)
        if interval == "prediction" and weights is None:
            weights = default_weights(self._fitter.weights_column, new)
        rows, whole = self._new_rows(new, by, weights)
        coef = np.vstack([self.coef.reshape(-1, len(self.names)), np.full(len(self.names), np.nan)])
        fitter, problems = self._fitter.at(coef[rows.owners], -1), rows.problems
        fitter.compiled = bool(fitter.trace and fitter.trace.general)
        plain = problems.without("weights")

        def evaluate(wanted: int, width: int) -> tuple[Array, Array]:
            with Progress(False, None, "") as bar:
                found = run(plain, fitter, OutputSpec(j.ROWS, _step(wanted), 1, width), bar)
            return found.out[0], found.measures[j.STATUS]

        (means, codes), errors, starts = evaluate(outputs.FITTED, 1), None, problems.starts
        if (codes == j.INFINITE).any():
            raise ValueError("new has an infinite value")
        if interval:
            errors = self._errors(
                rows, evaluate(outputs.WHITENED | output(WHITE_SCORE), len(self.names))[0]
            )
        known = np.append(has_estimates(self._measures[j.STATUS]), False)[rows.owners]
        deficient = known & (np.append(self.rank, 0)[rows.owners] < len(self.names))
        if self._problems is None:  # Without its rows, such a fit cannot tell what it determines.
            if errors is not None:
                errors[np.repeat(deficient, np.diff(starts))] = np.nan
            deficient[:] = False
        for b in np.flatnonzero(deficient | (known & (codes == j.HANDED_OVER))).tolist():
            x = (whole or like(fitter.x, plain.one(b)["x"])[0]).real()
            own = slice(starts[b], starts[b + 1])
            if errors is None and self._by_row and not deficient[b]:
                with quiet():
                    means[own, 0] = fitter.model.call(x, coef[rows.owners[b]], own.stop - own.start)
            elif errors is None:
                means[own, 0] = self._quiet_single(rows.owners[b]).predict(x)
            else:
                band = self._quiet_single(rows.owners[b]).predict(x, interval="confidence")
                means[own, 0], errors[own] = band.fit, band.se
        parts = with_interval(self, rows, means[:, 0], errors, interval, level)
        return Prediction(*parts) if interval else parts[0]

    def _quiet_single(self, b: int) -> NonlinearFit:
        """Return problem b as a single fit, without its warnings."""
        if self._problems is None and not self._by_row:
            raise ValueError(
                "the model depends on the other rows of x, and compact() has let them go"
            )
        ((_, fit),) = refit(self._rows(), self._fitter, np.array([b]))
        return fit

    @lazy
    def _by_row(self) -> bool:
        """Whether the model's value at a row depends on that row alone, by the largest good fit."""
        fitter, problems = self._fitter, self._rows()
        fitted = has_estimates(self._measures[j.STATUS])
        if (fitter.trace and fitter.trace.general) or not fitted.any():
            return True
        from ..intake.curves.other_rows import is_by_row

        b = int(np.lexsort([np.diff(problems.starts), self.ok.ravel(), fitted])[-1])
        parts, point = problems.one(b), self.coef.reshape(-1, len(self.names))[b]
        return is_by_row(fitter.model, fitter.x_of(parts.get("x")).real(), parts["y"].rows, point)

    def compact(self) -> Self:
        """Return these fits without their rows. They still predict, and keep their covariances.

        >>> import fastreg as fr
        >>> fits = fr.batch.nls(lambda x, k: k**x, [1, 2, 3], [[2, 4, 8], [3, 9, 27]], [2.5])
        >>> fits.compact().predict([4]).round(6).ravel()
        array([16., 81.])
        """
        self._by_row  # noqa: B018
        return super().compact()

    def _errors(self, rows: NewRows, jacobian: Array) -> Array:
        """Of the means, by the delta method."""
        errors = np.zeros(len(jacobian))
        fits = np.repeat(rows.owners, np.diff(rows.problems.starts))
        with quiet():
            for column in np.moveaxis(self._covariance.roots, -1, 0):
                np.hypot(errors, np.einsum("ij,ij->i", jacobian, column[fits]), out=errors)
        return errors

    def _new_rows(self, new: Any, by: Any, weights: Any) -> tuple[NewRows, Any]:
        """With the x that all fits are given, if there is one."""
        old = self._fitter.x
        if old.reader and isinstance(weights, str):
            from ..data.table import Table

            weights = Table("new", new, [weights]).variable(weights, "weights").numbers
        by, x = keys_of(self, new, by, old.reader is not None), None
        if by is None and getattr(new, "ndim", 0) > 2 and old.pack:
            check_labels({"new": (new, "pn"), "weights": (weights, "n")}, self._axes)
            stack = to_array("new", new).swapaxes(-1, -2)
            if stack.shape[-1] != len(old.columns):
                raise ValueError(f"new must be stacked as (..., {len(old.columns)}, m), as x was")
        else:
            x, known = like(old, new)
            if known is None:
                raise TypeError("new must be an array or a table, with a value for each row")
            if by is not None:
                blank = Columns("new", np.broadcast_to(0.0, (known.rows,)))
                precisions = None if weights is None else to_vector("weights", weights)
                parts = {"y": blank, "x": known, "weights": precisions}
                return with_keys(self, parts, by, known.table), None
            check_labels(
                {"weights": (weights, "n")}, self._axes | {"n": Axis("new", None, known.index)}
            )
            stack = known.take(slice(None))
        zeros = np.zeros((stack.shape[-2], 1))
        return for_all(self, {"y": zeros, "x": stack, "weights": to_column("weights", weights)}), x


def _step(wanted: int) -> Step:
    return Step(row_step, 0, option=wanted, rule=squares_rule)
