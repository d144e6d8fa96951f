"""What the results of batches of models with a design share: estimability and predictions."""

from functools import partial
from typing import Any, Unpack, overload

import numpy as np

from ..data.columns import Array
from ..inference.estimability import describe_columns
from ..inference.prediction import (
    Interval,
    Prediction,
    PredictOptions,
    Scale,
    Unseen,
    check_interval,
)
from ..models.separation import describe_separation
from ..rows.step import Step
from ..support.frozen import lazy
from ..support.types import ColumnLike, DataLike, KeysLike
from . import status
from .covariance import RowErrors
from .fit import BatchFit
from .fitters.design import FITTED, RESIDUALS, DesignFitter
from .fitters.null_spaces import NullSpaces, find_null_spaces
from .fitters.prediction import row_products
from .measures import Status
from .prediction import NewRows, design_rows, with_interval
from .running import OutputSpec, rerun
from .subsets import attach_formula, with_own_response


class DesignBatch(BatchFit):
    """Many fits of a model whose mean depends on a linear predictor."""

    _fitter: DesignFitter
    #: The residual standard error, for a model whose new responses have an interval.
    _noise: Any = None
    _null_spaces: NullSpaces | None

    def _find_null_spaces(self) -> None:
        """Find what deficient problems can estimate, and blank coefficients that lost a level."""
        if self._measures.worst == Status.OK:
            return
        aliased = np.isnan(self.coef).reshape(-1, len(self.names))
        aliased &= (self._measures.status <= Status.NOT_CONVERGED)[:, None]
        if not aliased.any():
            return
        complete = self._measures.n_dropped == 0
        spaces, places = found = find_null_spaces(self._rows(), self._fitter, aliased, complete)
        confounded = (spaces.confounded[places] & (places >= 0)[:, None]).reshape(self.coef.shape)
        coef, se = (np.where(confounded, np.nan, values) for values in (self.coef, self.se))
        self.__setstate__(
            {"_null_spaces": found, "_fitted_coef": self.coef, "coef": coef, "se": se}
        )

    def _explain(self) -> dict[int, str]:
        """Name the columns or levels behind the statuses that the batch warns of."""
        self._find_null_spaces()
        problems, causes = self._rows(), {}
        x = problems.design
        if self._null_spaces is not None:
            involved = np.logical_or.reduce(self._null_spaces.spaces.involved)
            names = describe_columns(self.names, involved, x.spec)
            causes[Status.RANK_DEFICIENT] = f". The dependences involve {names}"
        separated = np.flatnonzero(self._measures.status == Status.SEPARATED)
        for b, fit in status.refit(problems, self._fitter, separated[:1]):
            if cause := describe_separation(fit, x, problems.rows_of(b)):
                causes[Status.SEPARATED] = f". The cause there is {cause}"
        return causes

    def _single(self, place: int) -> Any:
        """Fit one problem, with the batch's formula and its blanked coefficients."""
        problems, p = self._rows(), len(self.names)
        arguments = self._fitter.arguments(problems, place)
        if (x := problems.design).spec:
            if problems.formula:
                x = with_own_response(*problems.formula, arguments["y"].vector())
            attach_formula(arguments["X"], x, problems.rows_of(place))
        fit = self._fitter.function(**arguments)
        shown, fitted = (coef.reshape(-1, p)[place] for coef in (self.coef, self._fitted_coef))
        confounded = np.isnan(shown) & ~np.isnan(fitted)
        return fit._confounding(confounded) if confounded.any() else fit

    def _where_estimable(self, values: Array) -> Array:
        """Blank, in place, fitted values or residuals at rows that the fits cannot predict."""
        problems = self._rows()
        if self._null_spaces is not None and "weights" in problems.parts:
            design = problems.with_parts({"new": problems.parts["X"]}).loaded()
            rows = NewRows(design, np.arange(problems.count))
            (means,) = row_products(rows, self._predicting_coef(), None, self._null_spaces)
            unknown = np.isnan(means) & (problems.end_to_end("weights") == 0)
            values[problems.in_rows(unknown) == 1] = np.nan
        return values

    def _predicting_coef(self) -> Array:
        """Return the coefficients that predictions are made from, with 0 for aliased columns."""
        coef = self._fitted_coef
        if not np.count_nonzero(np.isnan(coef)):
            return coef
        aliased = np.isnan(coef) & self._shaped(self._measures.has_estimates)[..., None]
        return np.where(aliased, 0, coef)

    def _row_fitter(self) -> Any:
        return self._replayer().but(cov="classic")

    def _evaluate(self, step: Step) -> tuple[Array, Array]:
        """Return FITTED or RESIDUALS end to end, and the problems that single fits must give."""
        coef = np.ascontiguousarray(self._predicting_coef().reshape(-1, len(self.names)))
        fitter = self._row_fitter().evaluating(coef)
        planes, lost = rerun(self._rows(), fitter, OutputSpec.of_rows(step), self._measures)
        if fitter.coef is not None and self._fitter.has_kernels:
            return planes[0, :, 0], lost
        # Only single fits know of any rows that they left out for a missing label.
        return planes[0, :, 0], np.union1d(self._alone, lost) if len(lost) else self._alone

    @lazy
    def fitted(self) -> Array:
        """The fitted values, in the shape of y. NaN at dropped rows, and in a fit that failed."""
        values, alone = self._evaluate(FITTED)
        return self._where_estimable(self._with_singles(values, lambda fit: fit.fitted, alone))

    @lazy
    def resid(self) -> Array:
        """The residuals, y − `fitted`."""
        values, alone = self._evaluate(RESIDUALS)
        return self._where_estimable(self._with_singles(values, lambda fit: fit.resid, alone))

    @overload
    def predict(
        self,
        new: DataLike,
        *,
        by: KeysLike | None = None,
        interval: None = None,
        **options: Unpack[PredictOptions],
    ) -> Array: ...

    @overload
    def predict(
        self,
        new: DataLike,
        *,
        by: KeysLike | None = None,
        interval: Interval,
        **options: Unpack[PredictOptions],
    ) -> Prediction: ...

    def predict(
        self,
        new: DataLike,
        *,
        by: KeysLike | None = None,
        offset: ColumnLike | None = None,
        interval: Interval | None = None,
        level: float = 0.95,
        scale: Scale = "response",
        weights: ColumnLike | None = None,
        unseen: Unseen = "raise",
    ) -> Array | Prediction:
        """Return predictions: an array or, with `interval`, a `Prediction`.

        `new` of shape (m, p) is given to every fit, and one of shape (..., m, p) has each fit's own
        rows. Either way the result has the batch's axes and then m. For groups, `by` instead
        gives each new row's key, and the result has one value for each row, which is NaN for an
        unknown key. After a formula, the keys are taken from `new` if it has their columns. A row
        that its fit cannot estimate, such as a level that the group lacks, gives NaN. A level that
        no group saw, or a value beyond the range of `bs`, does so only with `unseen="nan"`.

        >>> import fastreg as fr
        >>> fits = fr.batch.ols([1, 2, 3, 1, 2, 3], [2, 4, 6, 9, 8, 7], by=list("aaabbb"))
        >>> fits.predict([4, 5]), fits.predict([4, 5], by=["b", "a"])
        (array([[ 8., 10.],
               [ 6.,  5.]]), array([ 6., 10.]))
        """
        check_interval(interval, scale, self._noise is not None, weights, unseen)
        rows = design_rows(self, new, by, offset, weights, interval, unseen)
        parts = with_interval(self, rows, *self._linear_predictor(rows, interval), interval, level)
        if scale == "response":
            parts = self._to_response(parts)
        return Prediction(*parts) if interval else parts[0]

    @lazy
    def _row_errors(self) -> RowErrors:
        return RowErrors(self._covariances[0])

    def _linear_predictor(self, rows: NewRows, interval: str | None) -> tuple[Array, Array | None]:
        """Return the linear predictor at new rows and, for an interval, its standard error."""
        coef, spaces = self._predicting_coef(), self._null_spaces
        if not interval:
            return row_products(rows, coef, None, spaces, check_finite=True)[0], None
        means, lengths = row_products(rows, coef, self._row_errors.roots, spaces, check_finite=True)
        design = rows._replace(problems=rows.problems.without("offset"))
        products = partial(row_products, design, null_spaces=spaces)
        return means, self._row_errors.errors(lengths, products)

    def _to_response(self, parts: list[Array]) -> list[Array]:
        """Return the members of a `Prediction` on the scale of the response."""
        return parts
