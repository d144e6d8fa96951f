"""The result of `nls`."""

import math
from typing import Any, Self, Unpack, overload

import numpy as np

from ...data.columns import Array, Columns, check_aligned
from ...data.lazy import NeedsMemoryError, lazy_library
from ...inference.influence.definitions import ONE_STEP, ROBUST, generalised
from ...inference.influence.measures import Influence
from ...inference.likelihood import gaussian_loglik
from ...inference.prediction import (
    Interval,
    Prediction,
    Scale,
    Unseen,
    WeightedOptions,
    check_interval,
    checked,
    default_weights,
    interval_in_place,
    new_weights,
    predict_at,
)
from ...inference.wald import t_quantile
from ...intake.curves.predictors import like, new_columns, series_as_table
from ...reports import summary as text
from ...rows.base import Rows
from ...solvers.irls.family import to_family
from ...solvers.lm import solve
from ...solvers.lm.curve import Curve
from ...solvers.lm.prediction import ReadyTape, call_at
from ...solvers.lm.solve import CurveMeasures, CurveOptions, CurveSolution
from ...solvers.lm.tangent import Tangent
from ...support.checks import check_choice
from ...support.frozen import lazy, quiet
from ...support.saved import saved
from ...support.types import ColumnLike
from ...tape.model import agree, pack_rows
from ..fit import IterativeFit, LikelihoodFit, Pick
from .effects import CurveEffects
from .parameters import LimitMethod, parameter_notes

_POISSON = to_family("poisson", "identity", None, None)


@saved(
    "nls",
    "rss sigma deviance? scale?",
    curve="_evaluator",
    options="_options",
    parameters="_all_names",
    why_not_compiled="_why_not_compiled",
    text="_formula",
    omit="_weighted _fit_measures",
)
class NonlinearFit(CurveEffects, IterativeFit, LikelihoodFit):
    """A nonlinear fit. Its inference and influence are those of the linear model in its Jacobian.

    With `loss="poisson"` it also has `deviance`, and with a robust loss `scale`.

    >>> import fastreg as fr
    >>> x, y = [1, 2, 4, 8, 16], [2.1, 2.9, 4.1, 4.7, 5.4]
    >>> fit = fr.nls(lambda x, top, half: top * x / (half + x), x, y, [5, 1])
    >>> fit.compiled, fit.coef.round(2), fit.se.round(2)
    (True, array([6.  , 1.98]), array([0.15, 0.17]))
    """

    _solution: Tangent
    #: The same with the loss's own weights.
    _weighted: Tangent
    #: None once the fit is compact.
    _curve: Any = None
    _options: CurveOptions
    _fit_measures: CurveMeasures
    #: The names of the parameters, the fixed ones too.
    _all_names: tuple[str, ...]
    _why_not_compiled: str | None
    _formula: str | None

    @classmethod
    def of(
        cls,
        found: CurveSolution,
        options: CurveOptions,
        all_names: tuple[str, ...],
        model: object,
        weights: object,
    ) -> Self:
        """Return the result for what the solver has found. `model` and `weights` may be text."""
        return cls(
            found.rows,
            found.tangent,
            None,
            names=found.curve.model.names,
            converged=found.converged,
            n_iter=found.n_iter,
            _weighted=found.weighted,
            _curve=found.curve,
            _options=options,
            _fit_measures=found.measures,
            _all_names=all_names,
            _why_not_compiled=found.why_not_compiled,
            _formula=model if isinstance(model, str) else None,
            _weights_column=weights if isinstance(weights, str) else None,
            _refit=_refit,
            _family=_POISSON if options.loss == "poisson" else None,
        )

    @lazy
    def _evaluator(self) -> Curve:
        """Enough of `_curve` to predict."""
        curve: Curve = self._curve.for_new_rows(self._solution.coefficients(True))
        return curve

    @lazy
    def _ready(self) -> ReadyTape | None:
        """The tape, set up for new rows, if it serves for any x."""
        return self._evaluator.trace and ReadyTape(self._evaluator, self._solution)

    @lazy
    def _is_deficient(self) -> bool:
        return self.rank < len(self.names)

    def _without_rows(self) -> Self:
        return super()._without_rows()._replace(_evaluator=self._evaluator, _curve=None)

    def __getstate__(self) -> dict[str, Any]:
        """Leave out the function, which may not pickle, if the tape serves for any x."""
        members = self.__dict__.copy()
        members.pop("_ready", None)
        if self._curve and self._evaluator.trace:
            members["_curve"] = self._curve._replace(model=self._evaluator.model)
        return members

    @property
    def formula(self) -> str | None:
        """The formula as it was given, or None for a function."""
        return self._formula

    @property
    def compiled(self) -> bool:
        """Whether the model ran as compiled code with exact derivatives. If not, see `summary`."""
        return self._why_not_compiled is None

    def _with_fixed(self, values: list[Any]) -> tuple[tuple[str, ...], list[Any]]:
        return self._all_names, (self._curve or self._evaluator).model.arguments(values)

    @lazy
    def at_bound(self) -> Array:
        """Whether each of `coef` is on one of its bounds, where its `se` means little."""
        bounds = (self._curve or self._evaluator).bounds or (-np.inf, np.inf)
        return (self.coef == bounds[0]) | (self.coef == bounds[1])

    @lazy
    def resid(self) -> Array:
        """The residuals, y − `fitted`, unweighted."""
        rows = self._rows()
        few = None if rows.weights else self._solution.few_residuals(rows)
        return self._own_rows("residuals")[0] if few is None else few

    @lazy
    def rss(self) -> float:
        """The weighted sum of squared residuals."""
        with quiet():
            unit = self._solution.residual_scales[0]
            return float(self._fit_measures.squares / unit / unit)

    @lazy
    def sigma(self) -> float:
        """The residual standard error: √(`rss` / `df_resid`)."""
        return float(math.sqrt(self._mean_square) / self._solution.residual_scales[0])

    @property
    def _mean_square(self) -> float:
        return self._fit_measures.squares / (self.df_resid or math.nan)

    @lazy
    def deviance(self) -> float:
        """The residual deviance, for `loss="poisson"`."""
        if self._options.loss != "poisson":
            raise AttributeError('deviance needs loss="poisson"')
        return self._fit_measures.deviance

    @lazy
    def scale(self) -> float:
        """The residual scale, median|r| / 0.6745, for a robust loss."""
        self._options.require_robust("scale")
        return self._fit_measures.scale

    @lazy
    def robust_weights(self) -> Array:
        """The weights of a robust loss: from 1 for an ordinary row down to 0 for a rejected one."""
        self._options.require_robust("robust_weights")
        rows = self._rows()  # A loaded fit has no `_weighted` either, and this says why.
        return self._weighted.robust_weights(rows)

    @lazy
    def loglik(self) -> float:
        """The Gaussian log-likelihood, or Poisson's for that loss. It is NaN for a robust loss."""
        (squares, constant, deviance, _), n = self._fit_measures, self.n_obs
        if self._options.loss:
            return constant - deviance / 2
        if self._options.absolute_sigma:
            return (constant - n * math.log(math.tau) - self.rss) / 2
        return float(gaussian_loglik(squares, n, constant, self._solution.residual_scales[0]))

    @lazy
    def _parameters(self) -> int:
        return self.rank + (not self._solution.known_variance)

    def influence(self) -> Influence:
        """Return the deletion diagnostics of the linear model in the Jacobian.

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
        if self._options.loss == "poisson":
            return Influence(rows, weighted, generalised(studentised=False), unit=1.0)
        if self._options.loss:
            return Influence(rows, weighted, ROBUST)
        if weighted.known_variance:
            weighted = weighted.with_variance(self._mean_square)
        return Influence(rows, weighted, ONE_STEP)

    def conf_int(self, level: float = 0.95, method: LimitMethod = "wald") -> Array:
        """Return lower and upper confidence limits, in a row for each parameter.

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
        if self._options.is_robust:
            raise ValueError('method="profile" needs least squares or loss="poisson"')
        multiple = t_quantile(level, self.df_test)
        self._solution.verify(self._rows())
        self._check_model()
        return solve.profile(self._curve, self._solution, self._options, multiple)

    @overload  # type: ignore[override]
    def predict(
        self, new: object, *, interval: None = None, **options: Unpack[WeightedOptions]
    ) -> Array: ...

    @overload
    def predict(
        self, new: object, *, interval: Interval, **options: Unpack[WeightedOptions]
    ) -> Prediction: ...

    def predict(
        self,
        new: object,
        *,
        interval: Interval | None = None,
        level: float = 0.95,
        scale: Scale = "response",
        weights: ColumnLike | None = None,
        unseen: Unseen = "raise",
    ) -> Array | Prediction:
        """Return the curve at `new`, which is like x: an array or, with `interval`, a `Prediction`.

        Bands come from the delta method. "prediction" is for a new response, whose precision is
        `weights`, or else the new table's column of the fit's weights, or else 1. It needs least
        squares. What an unidentified fit does not determine is NaN. Nothing is `unseen` to a curve.

        >>> import fastreg as fr
        >>> x, y = [1, 2, 4, 8, 16], [2.1, 2.9, 4.1, 4.7, 5.4]
        >>> fit = fr.nls(lambda x, top, half: top * x / (half + x), x, y, [5, 1])
        >>> fit.predict([3, 32], interval="confidence").upper.round(2)
        array([3.82, 6.03])
        """
        check_interval(interval, scale, self._options.loss is None, weights, unseen)
        if type(new) is not np.ndarray:
            new = series_as_table(self._evaluator.x, new, self._columns)
        elif weights is None and not self._is_deficient and (ready := self._ready):
            found = ready.at_vector(new, bool(interval))
            if found is not None and interval:
                return Prediction(*interval_in_place(ready.tangent, found, interval, level))
            if found is not None:
                return found
        if interval == "prediction" and weights is None:
            weights = default_weights(self._weights_column, new)
        if lazy_library(new):
            from ...inference.chunked_members import predict_chunks

            return predict_chunks(self, new, {"weights": weights}, interval=interval, level=level)
        deficient = self._is_deficient
        if ready := self._ready:
            tangent = ready.tangent
            rows = ready.rows(new_columns(self._evaluator.x, new, self._columns))
            if not (interval or deficient):
                return checked(ready.values(rows), rows)
        else:
            with quiet():
                tangent, rows = self._call_at(new, bool(interval) or deficient)
        precisions = None if weights is None else new_weights(rows, weights, self._units.weights)
        check_aligned(rows.x, (precisions,))
        mean, *band = (part[0] for part in predict_at(tangent, rows, interval, level, precisions))
        if deficient:
            unknown = ~self._solution.estimable(tangent, rows)
            mean[unknown] = np.nan
            for part in band:
                part[unknown | self._solution.inert.any()] = np.nan
        return Prediction(mean, *band) if interval else mean

    def _for_chunks(self, new: Any) -> tuple[Any, bool]:
        if self._evaluator.trace is None:
            raise NeedsMemoryError.of("a model that is called in Python")
        if self._evaluator.x.pack is pack_rows and len(getattr(new, "chunks", ())) == 2:
            return new.T, True
        return new, False

    def _call_at(self, new: Any, jacobian: bool) -> tuple[Tangent, Rows]:
        """Return this fit's tangent, with rows that hold the model's values at `new`."""
        curve, fitted, point = self._evaluator, self._curve, self.coef.copy()
        is_own = self._kept_rows is not None and new is self._kept_rows.x
        x, known = (fitted.x, new) if is_own else like(curve.x, new, self._columns)
        self._check_model()
        if fitted and curve.model.function is not fitted.model.function:
            from ...intake.curves.other_rows import keeps_places  # It needs pandas.

            own_x, count = fitted.x.real(), fitted.rows.x.rows
            if is_own or keeps_places(fitted.model, own_x, count, point, x.real()):
                curve = curve._replace(model=fitted.model)
        if known is None:
            values = curve.model.function(x.real(), *curve.model.arguments(point))
            known = Columns.from_blocks("new", np.size(values))
        return call_at(curve._replace(x=x), self._solution, known, jacobian)

    def _check_model(self) -> None:
        """Raise if a model that has to be called again has captured something that has changed."""
        curve = self._curve
        if curve and not self._evaluator.trace and not curve.rows.costs.fetch:
            with quiet():
                values = curve.model.call(self._fitted_x(), self.coef.copy(), len(self.fitted))
                if not agree(values, self.fitted):
                    raise ValueError("the model or its data have changed since this fit was made")

    def _fitted_x(self) -> Any:
        """Return the x at which the model gives `fitted`."""
        return self._curve.x.real()

    def _new_predictors(self, new: Any) -> Columns:
        known = like(self._evaluator.x, new)[1]
        if known is None:
            raise TypeError("new must be an array or a table")
        return known

    def _title(self) -> str:
        kinds = {None: "Nonlinear least squares", "poisson": "Nonlinear Poisson fit"}
        return kinds.get(loss := self._options.loss, f"Nonlinear fit with the {loss} loss")

    def _measures(self, pick: Pick) -> list[str]:
        if self._options.is_robust:
            label, value = "Residual scale", self.scale
        elif self._options.loss:
            label, value = "Residual deviance", self.deviance
        else:
            label, value = "Residual standard error", self.sigma
        lines = [f"{label}: {text.number(value)} on {text.freedom(self.df_resid)}"]
        lines += parameter_notes(self.params, self.names, self.at_bound)
        if not self.compiled:
            lines.append(f"Not compiled, because the model {self._why_not_compiled}")
        return [*lines, self._progress()]


def _refit(fit: NonlinearFit, counts: Array) -> Array:
    """Return the parameters for a resample, as `bootstrap` asks."""
    fit._check_model()
    return solve.refit(fit._curve, fit._solution, fit._options, counts)
