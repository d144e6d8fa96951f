"""The result of `fr.batch.nls`."""

import math
from collections.abc import Callable
from typing import Any, Unpack, overload

import numpy as np

from fastreg_kernels.irls.losses import ROBUST_WEIGHTS

from ..data.columns import Array, Columns, to_vector
from ..data.units import in_units, units_of
from ..inference.prediction import (
    Interval,
    Prediction,
    Scale,
    Unseen,
    WeightedOptions,
    check_interval,
    default_weights,
)
from ..intake.curves.predictors import like, series_as_table
from ..models.nonlinear.nonlinear_fit import NonlinearFit
from ..rows.step import Step
from ..support.frozen import lazy, quiet
from ..support.saved import saved
from ..support.types import ColumnLike, KeysLike
from .axes import Axis, check_labels
from .fit import IterativeBatch, LikelihoodBatch
from .fitters import curves
from .fitters.curves import CurveFitter
from .fitters.robust_curves import robust_row_step
from .measures import Status
from .prediction import NewRows, for_all, keys_of, with_interval, with_keys
from .running import OutputSpec, rerun, run
from .stacking import to_array, to_column
from .status import refit


@saved(
    "batch.nls",
    "compiled at_bound rss sigma deviance? scale?",
    is_by_row="_by_row",
    deficient_fits="_deficient_fits?",
)
class NonlinearBatch(IterativeBatch, LikelihoodBatch):
    """The result of `fr.batch.nls`, with the members of `NonlinearFit` for each problem.

    >>> import fastreg as fr
    >>> fits = fr.batch.nls(lambda x, a, k: a * k**x, [0, 1, 2], [[1, 2, 4], [9, 3, 1]], [2, 1])
    >>> fits.params["k"].round(3)
    array([2.   , 0.333])
    """

    _fitter: CurveFitter
    _KEPT = ("_deficient_fits",)

    @property
    def _loss(self) -> str | None:
        return self._fitter.options.loss

    @property
    def _known_variance(self) -> bool:
        return self._loss == "poisson" or self._fitter.options.absolute_sigma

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

    def _with_fixed(self, values: list[Any]) -> tuple[tuple[str, ...], list[Any]]:
        every = self._fitter.model_of(self._numbers).arguments(values)
        return self._fitter.all_names, [np.broadcast_to(value, self.shape) for value in every]

    @lazy
    def at_bound(self) -> Array:
        """Whether each of `coef` is on one of its bounds, where its `se` means little."""
        box, coef = self._fitter.box, self.coef.reshape(-1, len(self.names))
        return ((coef == box.lower) | (coef == box.upper)).reshape(self.coef.shape)

    @lazy
    def rss(self) -> Array:
        """The weighted sum of squared residuals."""
        measures = self._measures
        return self._member("rss", measures.baseline if self._loss else measures.objective)

    @lazy
    def sigma(self) -> Array:
        """The residual standard error: √(`rss` / `df_resid`)."""
        return self._member("sigma", np.sqrt(self.rss / self._df))

    @lazy
    def deviance(self) -> Array:
        """The residual deviance, for `loss="poisson"`."""
        if self._loss != "poisson":
            raise AttributeError('deviance needs loss="poisson"')
        return self._member("deviance", self._measures.objective)

    @lazy
    def scale(self) -> Array:
        """The residual scale, for a robust loss."""
        self._fitter.options.require_robust("scale")
        return self._member("scale", self._measures.objective)

    @lazy
    def robust_weights(self) -> Array:
        """The weights of a robust loss: from 1 for an ordinary row down to 0 for a rejected one."""
        self._fitter.options.require_robust("robust_weights")
        step = robust_row_step(str(self._loss), ROBUST_WEIGHTS)
        return self._per_row(step, lambda fit: fit.robust_weights)

    @lazy
    def loglik(self) -> Array:
        """The Gaussian log-likelihood, or Poisson's for that loss. It is NaN for a robust loss."""
        return self._own_loglik()

    def _own_loglik(self) -> Array:
        measures = self._measures
        constant, objective, n_obs = measures.loglik_constant, measures.objective, measures.n_obs
        if self._loss == "poisson":
            values = constant - objective / 2
        elif self._loss:
            values = np.full(len(n_obs), np.nan)
        elif self._known_variance:
            values = (constant - n_obs * math.log(math.tau) - objective) / 2
        else:
            values = self._normal_loglik()
        return self._member("loglik", values)

    @lazy
    def fitted(self) -> Array:
        """The fitted values, in the shape of y. They are NaN at dropped rows and in failed fits."""
        return self._evaluate(curves.FITTED, lambda fit: fit.fitted)

    @lazy
    def resid(self) -> Array:
        """The residuals, y − `fitted`."""
        return self._evaluate(curves.RESIDUALS, lambda fit: fit.resid)

    def _single(self, place: int) -> NonlinearFit:
        """Fit one problem, so that it predicts from whatever the batch takes."""
        fitter = self._fitter
        fit = fitter.single(self._rows(), place)
        if fitter.formula is None:
            if names := fitter.column_names:  # A series reached `nls` as a bare vector.
                fit._rows().x.names = names
                fit = fit._replace(_columns=names)
            x = fit._curve.x._replace(units=fitter.x.units)
            return fit._replace(_curve=fit._curve._replace(x=x)) if x.units else fit
        x = fitter.x._replace(columns=fit._curve.x.columns)
        return fit._replace(
            _curve=fit._curve._replace(x=x),
            _columns=fitter.column_names,
            _formula=fitter.formula,
            _response_spec=fitter.response_spec,
            _weights_column=fitter.weights_column,
        )

    def _replayer(self) -> CurveFitter:
        fitter = self._fitter.at(self.coef.reshape(-1, len(self.names)), curves.FACTORISE)
        return fitter.but(known=self.scale.ravel()) if fitter.options.is_robust else fitter

    def _evaluate(self, step: Step, member: Callable[[Any], Array]) -> Array:
        """Return the model's values at the estimates, or y less those, with no fitting."""
        fitter = self._fitter.at(self.coef.reshape(-1, len(self.names)), curves.EVALUATE)
        planes, lost = rerun(self._rows(), fitter, OutputSpec.of_rows(step), self._measures)
        uncompiled = np.flatnonzero(~self.compiled.ravel() & self._measures.has_estimates)
        return self._with_singles(planes[0, :, 0], member, np.union1d(lost, uncompiled))

    @overload
    def predict(
        self,
        new: object,
        *,
        by: KeysLike | None = None,
        interval: None = None,
        **options: Unpack[WeightedOptions],
    ) -> Array: ...

    @overload
    def predict(
        self,
        new: object,
        *,
        by: KeysLike | None = None,
        interval: Interval,
        **options: Unpack[WeightedOptions],
    ) -> Prediction: ...

    def predict(
        self,
        new: object,
        *,
        by: KeysLike | None = None,
        interval: Interval | None = None,
        level: float = 0.95,
        scale: Scale = "response",
        weights: ColumnLike | None = None,
        unseen: Unseen = "raise",
    ) -> Array | Prediction:
        """Return the curves at `new`: an array or, with `interval`, a `Prediction`.

        `new` has the form of one problem's x, or is stacked as (..., k, m). The result has the
        batch's axes and then m. For groups, `by` instead gives each new row's key, as it does for
        `fr.batch.ols`.

        >>> import fastreg as fr
        >>> fits = fr.batch.nls(lambda x, k: k**x, [1, 2, 3], [[2, 4, 8], [3, 9, 27]], [2.5])
        >>> fits.predict([4]).round(6).ravel()
        array([16., 81.])
        """
        check_interval(interval, scale, self._loss is None, weights, unseen)
        new = series_as_table(self._fitter.x, new, self._fitter.column_names)
        if interval == "prediction" and weights is None:
            weights = default_weights(self._fitter.weights_column, new)
        rows, common_x = self._new_rows(new, by, weights)
        coef = np.vstack([self.coef.reshape(-1, len(self.names)), np.full(len(self.names), np.nan)])
        fitter = self._fitter.select(rows.owners).at(coef[rows.owners], curves.EVALUATE)
        problems = rows.problems
        fitter.compiled = bool(fitter.trace and fitter.trace.general)
        plain, starts, errors = problems.without("weights"), problems.starts, None
        found = run(plain, fitter, OutputSpec.of_rows(curves.FITTED))
        means, codes = found.out[0, :, 0], found.measures.status
        if (codes == Status.INFINITE).any():
            raise ValueError("new has an infinite value")
        if interval:  # The fitter has no R, so these rows are those of the Jacobian.
            request = OutputSpec.of_rows(curves.WHITENED, width=len(self.names))
            errors = self._errors(rows, run(plain, fitter, request).out[0])

        # Single fits serve where the model is called in Python, or is not identified.
        known = np.append(self._measures.has_estimates, False)[rows.owners]
        deficient = np.append(self._is_deficient, False)[rows.owners]
        for b in np.flatnonzero(deficient | (known & (codes == Status.HANDED_OVER))).tolist():
            x = (common_x or like(fitter.x, plain.one(b)["x"])[0]).real()
            own, owner = slice(starts[b], starts[b + 1]), int(rows.owners[b])
            if errors is not None:
                band = self._predictor(owner).predict(x, interval="confidence")
                means[own], errors[own] = band.fit, band.se
            elif self._by_row and not deficient[b]:
                with quiet():
                    means[own] = fitter.model_of(b).call(x, coef[owner], own.stop - own.start)
            else:
                means[own] = self._predictor(owner).predict(x)
        parts = with_interval(self, rows, means, errors, interval, level)
        return Prediction(*parts) if interval else parts[0]

    @lazy
    def _is_deficient(self) -> Array:
        """Whether each fit has estimates, some of which the data do not identify."""
        return self._measures.has_estimates & (self._measures.rank < len(self.names))

    def _identified_coef(self) -> Array:
        unknown = self._shaped(self._is_deficient)[..., None] & np.isnan(self.se)
        return np.where(unknown, np.nan, self.coef)

    @lazy
    def _deficient_fits(self) -> dict[int, NonlinearFit]:
        """Compact single fits of those problems, which know the rows that they can predict."""
        if not self._by_row:
            return {}
        fits = refit(self._rows(), self._fitter, np.flatnonzero(self._is_deficient))
        return {b: fit._without_rows() for b, fit in fits}

    def _predictor(self, b: int) -> NonlinearFit:
        """Return problem b as a single fit, without its warnings."""
        if self._problems is None:
            if not self._by_row:
                raise ValueError(
                    "the model depends on the other rows of x, and compact() has let them go"
                )
            if b in self._deficient_fits:
                return self._deficient_fits[b]
        ((_, fit),) = refit(self._rows(), self._fitter, np.array([b]))
        return fit

    @lazy
    def _by_row(self) -> bool:
        """Whether the model's value at a row depends on that row alone, by the largest good fit."""
        fitter, problems = self._fitter, self._rows()
        fitted = self._measures.has_estimates
        if (fitter.trace and fitter.trace.general) or not fitted.any():
            return True
        from ..intake.curves.other_rows import is_by_row  # It needs pandas.

        b = int(np.lexsort([problems.sizes, self.ok.ravel(), fitted])[-1])
        parts, point = problems.one(b), self.coef.reshape(-1, len(self.names))[b]
        x = fitter.x_of(parts.get("x")).real()
        return is_by_row(fitter.model_of(b), x, parts["y"].rows, point)

    def _errors(self, rows: NewRows, jacobian: Array) -> Array:
        """Return the standard errors of the means, by the delta method."""
        errors = np.zeros(len(jacobian))
        fits = np.repeat(rows.owners, rows.problems.sizes)
        roots = self._estimates.covariance.root.reshape(-1, *[len(self.names)] * 2)
        with quiet():
            for column in np.moveaxis(roots, -1, 0):
                np.hypot(errors, np.einsum("ij,ij->i", jacobian, column[fits]), out=errors)
        return errors

    def _new_rows(self, new: Any, by: Any, weights: Any) -> tuple[NewRows, Any]:
        """Return the new rows of each fit, with the x that all of them get, if there is one."""
        old, units = self._fitter.x, self._fitter.weight_units
        if old.reader and isinstance(weights, str):
            from ..data.table import Table

            column = Table("new", new, [weights]).variable(weights, "weights")
            weights = column.in_units(units).numbers
        weights = in_units("weights", weights, units)
        new, weights = self._lined_up(new, 2, rows_last=True), self._lined_up(weights, 1)
        by, x = keys_of(self, new, by, old.reader is not None), None
        if by is None and getattr(new, "ndim", 0) > 2 and old.pack:
            check_labels({"new": (new, "pn"), "weights": (weights, "n")}, self._axes)
            stack = to_array("new", new).swapaxes(-1, -2)
            if stack.shape[-1] != len(old.columns):
                raise ValueError(f"new must be stacked as (..., {len(old.columns)}, m), as x was")
            if old.units and units_of(new):
                each = old.units if isinstance(old.units, tuple) else [old.units] * len(old.columns)
                scaled = (to_array("new", in_units("new", new, own)) for own in each)
                stack = np.stack([values[..., j, :] for j, values in enumerate(scaled)], axis=-1)
        else:
            x, known = like(old, new, self._fitter.column_names)
            if known is None:
                raise TypeError("new must be an array or a table, with a value for each row")
            if by is not None:
                blank = Columns("new", np.broadcast_to(0.0, (known.rows,)))
                precisions = None if weights is None else to_vector("weights", weights)
                parts = {"y": blank, "x": known, "weights": precisions}
                return with_keys(self, parts, by, known.table), None
            axes = self._axes | {"n": Axis("new", None, known.index)}
            check_labels({"weights": (weights, "n")}, axes)
            stack = known.take(slice(None))
        zeros = np.zeros((stack.shape[-2], 1))
        return for_all(self, {"y": zeros, "x": stack, "weights": to_column("weights", weights)}), x
