"""The result of `nls`."""

import math
from typing import Any, Self

import numpy as np

from fastreg_kernels.irls.losses import ROBUST_WEIGHTS
from fastreg_kernels.linear import rows as outputs
from fastreg_kernels.linear.factor import QR_PASS
from fastreg_kernels.nonlinear import state as s
from fastreg_kernels.nonlinear.loop import INVALID, TRY

from ...data.columns import Array, Columns, check_aligned
from ...data.lazy import lazy_library
from ...inference.covariance.factored import Covariance
from ...inference.influence.measures import Influence
from ...inference.influence.reweighted import (
    GeneralisedInfluence,
    OneStepInfluence,
    RobustInfluence,
)
from ...inference.prediction import (
    Prediction,
    check_interval,
    default_weights,
    new_weights,
    predict_rows,
)
from ...inference.wald import t_quantile
from ...intake.curves.predictors import like, series_as_table
from ...reports import summary as text
from ...rows.base import Rows
from ...solvers.irls.driver import output
from ...solvers.likelihood.limits import profile_limits
from ...solvers.lm import losses
from ...solvers.lm.curve import Curve, least_squares
from ...solvers.lm.driver import CurveData
from ...solvers.lm.ready import ReadyTape
from ...solvers.lm.tangent import Tangent
from ...support.checks import check_choice
from ...support.frozen import lazy, quiet
from ...tape.model import agree
from ..fit import IterativeFit, LikelihoodFit, Pick


class NonlinearFit(IterativeFit, LikelihoodFit):
    """A nonlinear fit. Its inference and influence are those of the linear model in its Jacobian.

    With `loss="poisson"` it also has `deviance`, and with a robust loss `scale`.

    >>> import fastreg as fr
    >>> x, y = [1, 2, 4, 8, 16], [2.1, 2.9, 4.1, 4.7, 5.4]
    >>> fit = fr.nls(lambda x, top, half: top * x / (half + x), x, y, [5, 1])
    >>> fit.compiled, fit.coef.round(2), fit.se.round(2)
    (True, array([6.  , 1.98]), array([0.15, 0.17]))
    """

    _solution: Tangent
    _weighted: Tangent  # with a loss's own weights
    _curve: Curve
    _loss: str | None
    _squares: float  # weighted and scaled
    _log_weights: float
    _all_names: tuple[str, ...]
    _why_not_compiled: str | None
    _formula: str | None
    _weights_column: str | None  # of a formula's table

    @lazy
    def _evaluator(self) -> Curve:
        """Enough of `_curve` to predict."""
        return self._curve.for_new_rows(self._solution.coefficients(True))

    @lazy
    def _ready(self) -> ReadyTape | None:
        """If the tape serves for any x."""
        return self._evaluator.trace and ReadyTape(self._evaluator, self._solution)

    def compact(self) -> Self:
        """This fit without its rows: small to keep or pickle. It still predicts and summarises.

        >>> import fastreg as fr
        >>> x, y = [1, 2, 4, 8, 16], [2.1, 2.9, 4.1, 4.7, 5.4]
        >>> fit = fr.nls(lambda x, top, half: top * x / (half + x), x, y, [5, 1])
        >>> fit.compact().predict([3]).round(2)
        array([3.61])
        """
        small = super().compact()
        small.__dict__.update(_evaluator=self._evaluator, _curve=None)
        return small

    def __getstate__(self) -> dict[str, Any]:
        """A tape that serves for any x stands in for the function, which may not pickle."""
        members = self.__dict__.copy()
        members.pop("_ready", None)
        if self._source is not None and self._evaluator.trace:
            members["_curve"] = self._curve._replace(model=self._evaluator.model)
        return members

    @property
    def formula(self) -> str | None:
        """As it was given, or None for a function."""
        return self._formula

    @property
    def compiled(self) -> bool:
        """Whether the model ran as compiled code with exact derivatives. If not, see `summary`."""
        return self._why_not_compiled is None

    @property
    def params(self) -> dict[str, float]:
        """Every parameter by name, the fixed ones too, in the model's order."""
        values = (self._curve or self._evaluator).model.arguments(self.coef.tolist())
        return dict(zip(self._all_names, values, strict=True))

    @lazy
    def at_bound(self) -> Array:
        """Whether each of `coef` is on one of its bounds, where its `se` means little."""
        bounds = (self._curve or self._evaluator).bounds or (-np.inf, np.inf)
        return (self.coef == bounds[0]) | (self.coef == bounds[1])

    @lazy
    def rss(self) -> float:
        """The weighted sum of squared residuals."""
        with quiet():
            unit = self._solution.residual_scales[0]
            return float(self._squares / unit / unit)

    @lazy
    def sigma(self) -> float:
        """The residual standard error: √(`rss` / `df_resid`)."""
        return float(math.sqrt(self._mean_square) / self._solution.residual_scales[0])

    @property
    def _mean_square(self) -> float:
        return self._squares / (self.df_resid or math.nan)

    @lazy
    def loglik(self) -> float:
        """Gaussian, or Poisson for that loss. NaN for a robust loss."""
        solution, n = self._solution, self.n_obs
        if solution.known_variance:
            return (self._log_weights - n * math.log(math.tau) - self.rss) / 2
        with quiet():
            spread = np.log(math.tau * self._squares / n) - 2 * np.log(solution.residual_scales[0])
        return float(self._log_weights - n * (spread + 1)) / 2

    @lazy
    def _parameters(self) -> int:
        return self.rank + (not self._solution.known_variance)

    @lazy
    def robust_weights(self) -> Array:
        """For a robust loss: from 1 for an ordinary row down to 0 for a rejected one."""
        if self._loss in (None, "poisson"):
            raise AttributeError("robust_weights needs a robust loss")
        wanted = outputs.WEIGHTED_RESIDUALS | output(ROBUST_WEIGHTS)
        return self._weighted.rows(self._rows(), wanted).responses[0]

    def influence(self) -> Influence:
        """Deletion diagnostics of the linear model in the Jacobian.

        >>> import fastreg as fr
        >>> x, y = [1, 2, 4, 8, 16], [2.1, 2.9, 4.1, 4.7, 5.4]
        >>> fit = fr.nls(lambda x, top, half: top * x / (half + x), x, y, [5, 1])
        >>> fit.influence().leverage.round(2)
        array([0.4 , 0.39, 0.25, 0.32, 0.64])
        """
        return self._influence

    @lazy
    def _influence(self) -> Influence:
        rows, weighted = self._rows(), self._weighted
        if self._loss == "poisson":
            return GeneralisedInfluence.of(rows, self._covariance, 1.0, False)
        if self._loss:
            return RobustInfluence.of(rows, Covariance(weighted, None), True)
        if weighted.known_variance:
            weighted = Tangent(weighted.layout, weighted.state, self._mean_square)
        return OneStepInfluence.of(rows, Covariance(weighted, None), True)

    def conf_int(self, level: float = 0.95, method: str = "wald") -> Array:
        """Lower and upper confidence limits, in a row for each parameter.

        With `method="profile"` they are where the objective, minimised over the other parameters,
        has risen by the variance times t². That reads the rows. A limit that is never reached is
        the parameter's bound.

        >>> import fastreg as fr
        >>> x, y = [1, 2, 4, 8, 16], [2.1, 2.9, 4.1, 4.7, 5.4]
        >>> fit = fr.nls(lambda x, top, half: top * x / (half + x), x, y, [5, 1])
        >>> fit.conf_int(method="profile").round(2)
        array([[5.54, 6.52],
               [1.49, 2.6 ]])
        """
        check_choice("method", method, ("wald", "profile"))
        if method == "wald":
            return super().conf_int(level)
        if self._loss not in (None, "poisson"):
            raise ValueError('method="profile" needs least squares or loss="poisson"')
        solution, rise = self._solution, t_quantile(level, self._solution.df_test)
        solution.rows(self._rows(), 0)  # to be sure that the data are the same
        self._check_model()
        fit, minimise = self._curve.new_fit(), losses.poisson if self._loss else least_squares
        fit.state[: fit.layout.shift] = solution.state[: fit.layout.shift]
        (lower, upper), bounds = fit.bounds, np.array(fit.bounds)
        best = float(s.controls_in(fit.layout, solution.state).objective)
        # The search is in the fit's scaled units, where the covariance cannot overflow.
        units, inverse = solution.column_scales / solution.response_scales, solution.inverse()
        cov = np.where(np.isnan(self.se), np.nan, solution.variance[0] * inverse @ inverse.T)

        def constrained(j: int, start: Array) -> tuple[float, Array]:
            lower[:], upper[:] = bounds
            fit.point[:] = np.clip(start * units, lower, upper)
            lower[j] = upper[j] = fit.point[j]
            with quiet():
                valid = minimise(fit, 1e-13, 200) != INVALID
            gain = (fit.controls.objective - best) / solution.variance[0] if valid else math.inf
            return gain, fit.point / units

        limits = profile_limits(constrained, self.coef / units, cov, rise, bounds / units, True)
        return limits * units[:, None]

    def predict(  # type: ignore[override]
        self,
        new: Any,
        *,
        interval: str | None = None,
        level: float = 0.95,
        scale: str = "response",
        weights: Any = None,
    ) -> Any:
        """The curve at `new`, which is like x: an array or, with `interval`, a `Prediction`.

        Bands come from the delta method. "prediction" is for a new response, whose precision is
        `weights`, or else the new table's column of the fit's weights, or else 1. It needs least
        squares. What an unidentified fit does not determine is NaN.

        >>> import fastreg as fr
        >>> x, y = [1, 2, 4, 8, 16], [2.1, 2.9, 4.1, 4.7, 5.4]
        >>> fit = fr.nls(lambda x, top, half: top * x / (half + x), x, y, [5, 1])
        >>> fit.predict([3, 32], interval="confidence").upper.round(2)
        array([3.82, 6.03])
        """
        check_interval(interval, scale, self._loss is None)
        if weights is not None and interval != "prediction":
            raise ValueError('weights applies only to interval="prediction"')
        if type(new) is not np.ndarray:
            new = series_as_table(self._evaluator.x, new, self._columns)
        if interval == "prediction" and weights is None:
            weights = default_weights(self._weights_column, new)
        if lazy_library(new):
            from ...inference.chunked_members import predict_curve

            return predict_curve(self, new, weights, interval=interval, level=level)
        deficient = self.rank < len(self.names)
        if ready := self._ready:
            source: Rows = ready.rows(new, self._columns)
            if not (interval or deficient):
                return ready.values(source)
            solution = ready.tangent
        else:
            with quiet():
                solution, source = self._at(new, bool(interval) or deficient)
        precisions = new_weights(source, weights)
        check_aligned(source.x, (precisions,))
        planes = predict_rows(Covariance(solution, None), source, precisions, interval, level)
        parts = [plane[0] for plane in planes]
        if deficient:
            known = self._solution.estimable(solution, source)
            parts[0][~known] = np.nan
            for part in parts[1:]:
                part[~known | self._solution.inert.any()] = np.nan
        return Prediction(*parts) if interval else parts[0]

    def _at(self, new: Any, derivatives: bool) -> tuple[Tangent, Rows]:
        """This fit's R and parameters, with the model called on new rows."""
        curve, solution = self._evaluator, self._solution
        own = self._source is not None and new is self._source.x
        x, known = (self._curve.x, new) if own else like(curve.x, new, self._columns)
        self._check_model()
        if self._curve and curve.model.function is not self._curve.model.function:
            from ...intake.curves.other_rows import keeps_places

            old, point = self._curve, self.coef.copy()
            if own or keeps_places(old.model, old.x.real(), len(old.rows.y), point, x.real()):
                curve = curve._replace(model=self._curve.model)
        if known is None:
            rows = np.size(curve.model.function(x.real(), *curve.model.arguments(self.coef.copy())))
        else:
            rows = known.rows
        blank = CurveData(np.broadcast_to(0.0, (rows,)), x.columns, None, True)
        fit = curve._replace(x=x, rows=blank).new_fit()
        fit.take_factor(solution.layout, solution.state)
        fit.refresh(QR_PASS if derivatives else TRY)
        fit.source.x, fit.source.y = known or Columns("new", np.empty((rows, 0))), None
        return fit.tangent(solution.variance[0], None, solution.known_variance), fit.source

    def _check_model(self) -> None:
        """A model that has to be called again may have captured something that has changed."""
        if not self._evaluator.trace and self._source is not None and self._source.resident:
            curve, fitted = self._curve, self.fitted
            with quiet():
                values = curve.model.call(curve.x.real(), self.coef.copy(), len(fitted))
                if not agree(values, fitted):
                    raise ValueError("the model or its data have changed since this fit was made")

    def _new_predictors(self, new: Any) -> Columns:
        known = like(self._evaluator.x, new)[1]
        if known is None:
            raise TypeError("new must be an array or a table")
        return known

    def _title(self) -> str:
        kinds = {None: "Nonlinear least squares", "poisson": "Nonlinear Poisson fit"}
        return kinds.get(self._loss, f"Nonlinear fit with the {self._loss} loss")

    def _measures(self, pick: Pick) -> list[str]:
        label, value = "Residual standard error", self.sigma
        if self._loss:
            label = "Residual deviance" if self._loss == "poisson" else "Residual scale"
            value = self.__dict__["deviance" if self._loss == "poisson" else "scale"]
        lines = [f"{label}: {text.number(value)} on {text.freedom(self.df_resid)}"]
        if held := [name for name in self._all_names if name not in self.names]:
            values = (f"{text.label(name)} = {self.params[name]:g}" for name in held)
            lines.append(f"Fixed: {', '.join(values)}")
        if self.at_bound.any():
            lines.append(f"On a bound: {text.name_list(self.names, self.at_bound)}")
        if not self.compiled:
            lines.append(f"Not compiled, because the model {self._why_not_compiled}")
        return [*lines, self._progress()]
