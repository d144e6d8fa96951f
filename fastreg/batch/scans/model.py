"""What the columns of a scan share: the null model, and the basis that the kernels work in."""

import math
from typing import Any, NamedTuple

import numpy as np

from ...data.columns import Array, Columns
from ...models.generalised.glm import glm
from ...models.linear.ols import ols
from ...solvers.orthogonal import thin_qr
from ...support import alerts
from ...support.frozen import quiet
from ...support.jobs import even_cuts, run_jobs
from ..measures import Status
from ..status import attempt

#: A column is in doubt if it is within so many rounding errors of depending on the covariates.
_MARGIN = 32.0
#: The relative error in a result that an ill-conditioned basis may cause.
_TOLERATED = 1e-9
#: No working weight is taken as less than this share of its prior weight times the average.
_LEAST_WEIGHT = 1e-12
#: A row may be separated if its mean is this near to its response, relative to the average.
_PERFECT = 1e-6
#: The values that a thread copies at a time, which stay in its cache.
VALUES_PER_JOB = 1 << 16


def rounding(dtype: np.dtype[Any]) -> float:
    """Return a generous bound on the relative error in the values of a dtype."""
    return _MARGIN * max(float(np.finfo(dtype).eps) / 2 if dtype.kind == "f" else 0.0, 3e-14)


class ScanModel(NamedTuple):
    """A scan's arguments but for G."""

    family: str
    covariates: Columns
    y: Columns
    weights: Columns | None
    offset: Columns | None

    def fit(self, *columns: Array) -> Any:
        """Return the single fit on the covariates and these further columns."""
        X: Any = self.covariates
        y: Any = self.y
        if columns:
            X = Columns.from_blocks("G", X.rows, [*X.blocks, *((column, 1) for column in columns)])
        options: dict[str, Any] = {"weights": self.weights, "offset": self.offset}
        if self.family == "gaussian":
            return ols(X, y, missing="drop", **options)
        return glm(X, y, self.family, missing="drop", **options)


class Basis(NamedTuple):
    """The null fit as the kernels need it: see `fastreg_kernels.batch.scans.sums`."""

    #: A value for each row: the working weights, 1 if in use, μ, 1 − μ, successes and failures.
    planes: tuple[Array, ...]
    #: Q of the intercept, the covariates and the working residuals, times the roots of the weights.
    q: Array
    #: The length of the working residuals, with the sign that goes with Q's last column.
    length: float
    #: The error in the basis's span, relative to that which a result can bear.
    noise: float


class Null(NamedTuple):
    """What a scan learns from the fit without G."""

    #: The model, with no weight on the `separated` rows.
    model: ScanModel
    #: Its basis, or else every column's first `Status`.
    basis: Basis | int
    #: The rows that the covariates fit perfectly, and the coefficients that only they bear on.
    separated: Array = np.empty(0, np.intp)
    diverging: int = 0


def fit_null(model: ScanModel) -> tuple[Any, Null]:
    """Return the fit without G, and what the columns' fits take from it.

    Rows that the covariates separate stay so whatever column is added. In the limit they bear on
    no other coefficient, so the columns are fitted to the rest.
    """
    with alerts.withheld() as kinds:
        fit = model.fit()
    if alerts.SeparationWarning not in kinds:
        return fit, Null(model, _start(model, fit, alerts.ConvergenceWarning not in kinds))
    weights, y = fit._rows().row_weights(), fit._rows().y.vector()
    used = (weights > 0) & ~np.isnan(fit.fitted)
    rows = used & (np.abs(y - fit.fitted) <= _PERFECT * y[used].mean()) & (y % 1 == 0)
    given = model.weights.vector() if model.weights else 1.0
    for _ in range(2):
        rest = model._replace(weights=Columns("weights", np.where(rows, 0.0, given)))
        status, smaller = attempt(rest.fit)
        if status > Status.RANK_DEFICIENT:
            return fit, Null(model, Status.SEPARATED)
        # A row that the others can predict is only far out.
        if not (predicted := rows & ~np.isnan(smaller.fitted)).any():
            basis = _start(rest, smaller, True)
            return fit, Null(rest, basis, np.flatnonzero(rows), fit.rank - smaller.rank)
        rows &= ~predicted
    return fit, Null(model, Status.SEPARATED)


@quiet()
def _start(model: ScanModel, fit: Any, converged: bool) -> Basis | int:
    """Return the basis of a fit without G, or the status that leaves columns to single fits."""
    return (converged and fit.df_resid >= 2 and _basis(model, fit)) or Status.HANDED_OVER


def _working_rows(model: ScanModel, null: Any) -> tuple[tuple[Array, ...], Array]:
    """Return the `planes` of a `Basis`, and the working residuals."""
    rows, linear = null._rows(), model.family == "gaussian"
    values, prior = null.resid if linear else null._solution.fitted(rows)[0], rows.row_weights()
    used = (prior > 0) & ~np.isnan(values)
    values, prior, ones = np.where(used, values, 0.0), np.where(used, prior, 0.0), 1.0 * used
    if linear:
        return (prior / prior.max(), ones, ones, ones, ones, ones), values
    y = np.where(used, rows.y.vector(), 0.0)
    if model.family == "binomial":
        mean, rest, failures = 1 / (1 + np.exp(-values)), 1 / (1 + np.exp(values)), prior * (1 - y)
        weights, score = prior * mean * rest, prior * y * rest - failures * mean
    else:
        mean, rest, failures = prior * np.exp(values), ones, ones
        weights, score = mean, prior * y - mean
    # These weights only guide the steps, so a floor does not change where they end.
    weights = np.maximum(weights, prior * (_LEAST_WEIGHT * weights.sum() / prior.sum()))
    return (weights, ones, mean, rest, prior * y, failures), np.where(used, score / weights, 0.0)


def _basis(model: ScanModel, null: Any) -> Basis | None:
    """Return the basis, or None if the data are too extreme for it."""
    planes, residuals = _working_rows(model, null)
    weights, unused, mass = planes[0], planes[1] == 0, planes[0].sum()
    if not (np.isfinite(residuals).all() and 1e-100 < mass < 1e100 and weights[~unused].all()):
        return None
    n, kept = len(weights), np.flatnonzero(~np.isnan(null.coef[1:]))
    each = [rounding(x.dtype) for x, count in model.covariates.blocks for _ in range(count)]
    errors = np.array(each)[kept]
    roots, a = np.sqrt(weights), np.empty((n, len(kept) + 2), order="F")

    def gather(first: int, stop: int) -> None:
        a[first:stop, 1:-1] = model.covariates.take(slice(first, stop))[:, kept]

    def centre(first: int, stop: int) -> None:
        for j, column in enumerate(a.T[1 + first : 1 + stop], first):
            column[unused] = 0.0
            # A power of two keeps the squares in range, and changes no digit.
            column *= 2.0 ** min(-math.frexp(max(column.max(), -column.min()))[1], 1000)
            column -= (mean := np.einsum("i,i", weights, column) / mass)
            column *= roots
            errors[j] *= math.sqrt(np.einsum("i,i", column, column) + mass * mean**2)

    if len(kept):
        run_jobs(even_cuts(n, 1 + VALUES_PER_JOB // len(kept)), lambda: gather, None)
        run_jobs(even_cuts(len(kept), 1 + VALUES_PER_JOB // n), lambda: centre, None)
    a[:, 0], a[:, -1] = roots, residuals * roots
    q, r = thin_qr(a)
    q[:, 0], q[unused] = roots / np.sqrt(mass), 0.0
    slopes = r[1:-1, 1:-1]
    sizes = np.maximum(errors, np.linalg.norm(slopes, axis=0) * (2.0**-53 / _TOLERATED))
    noise = np.linalg.norm(sizes[:, None] * np.linalg.inv(slopes))
    return Basis(planes, q, float(r[-1, -1]), float(noise))
