"""Autoregression: a series regressed on its own past."""

from typing import TYPE_CHECKING, Literal, overload

import numpy as np

from ...data.columns import Array, Columns, to_vector
from ...data.faults import raise_first_fault
from ...data.order import check_order
from ...inference.covariance.estimator import Draws
from ...inference.covariance.newey_west import NeweyWest
from ...inference.covariance.registry import ESTIMATORS, CovName, choose_covariance
from ...inference.prediction import Prediction, with_interval
from ...inference.wald import t_quantile
from ...rows.memory import MemoryRows
from ...solvers.solution import least_squares
from ...support.checks import LONGEST, check_choice, to_count, to_flag
from ...support.frozen import lazy, quiet, read_only
from ...support.saved import saved
from ...support.types import ArrayLike
from ..fit import Pick
from ..linear.linear_fit import LinearFit
from ..warnings import warn_of_omissions

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

#: Those that need no further columns.
_COVARIANCES = ["classic", *(name for name, kind in ESTIMATORS.items() if not kind.roles)]


@saved("ar", "order", latest="_latest")
class AutoregressiveFit(LinearFit):
    """A least-squares fit to lags. Per-row results are NaN for the first `order` values.

    `predict` takes rows of lags, latest first, and `forecast` continues the series.

    >>> import fastreg as fr
    >>> fit = fr.ar([1, 3, 4, 6, 5, 7, 6, 8], 1)
    >>> fit.names, fit.stationary
    (('Intercept', 'lag1'), True)
    """

    _has_margins = False
    #: The number of lags.
    order: int
    _latest: Array  # the series' last values, latest first

    @lazy
    def _draws(self) -> Draws:
        """Blocks of rows, whatever the covariance, since each row depends on those before it."""
        estimator = self._estimator
        return (estimator if isinstance(estimator, NeweyWest) else NeweyWest()).bootstrap(
            self.n_obs
        )

    @lazy
    def _slopes(self) -> Array:
        slopes = self.coef[-self.order :]
        return np.where(np.isnan(slopes), 0.0, slopes)

    @lazy
    def stationary(self) -> bool:
        """Whether every root of 1 − Σ coefⱼ·zʲ is outside the unit circle."""
        slopes = self._slopes
        while len(slopes) and abs(last := slopes[-1]) < 1:  # Levinson's recursion, backwards
            slopes = (slopes[:-1] + last * slopes[-2::-1]) / (1 - last * last)
        return not len(slopes)

    @overload
    def forecast(
        self, steps: int = 1, *, interval: Literal[False] = False, level: float = 0.95
    ) -> Array: ...

    @overload
    def forecast(
        self, steps: int = 1, *, interval: Literal[True], level: float = 0.95
    ) -> Prediction: ...

    def forecast(
        self, steps: int = 1, *, interval: bool = False, level: float = 0.95
    ) -> Array | Prediction:
        """Return the next values: an array or, with `interval`, a `Prediction`.

        Its `se` is that of the forecast's error: of the shocks to come and, by the delta method, of
        the coefficients (Yamamoto, 1976). A forecast that collinear lags leave open is NaN.

        >>> import fastreg as fr
        >>> fit = fr.ar([1, 3, 4, 6, 5, 7, 6, 8], 1)
        >>> fit.forecast(2, interval=True).upper.round(1)
        array([11.8, 12.9])
        """
        from scipy.signal import lfilter

        steps = to_count("steps", steps)
        interval = interval is not None and to_flag("interval", interval)  # None, as for `predict`
        if steps >= LONGEST:
            raise ValueError(f"steps must be under {LONGEST:,}, but is {steps:,}")
        if np.isnan(self._latest).any():
            raise ValueError(f"a forecast needs the last {self.order} values, but some are missing")
        has_intercept = self._solution.has_intercept
        constant = np.full(steps, self.coef[0] if has_intercept else 0.0)
        feedback = np.concatenate([[1.0], -self._slopes])
        # What the known values add to each of the first `order` forecasts.
        carried = np.correlate(self._slopes, self._latest, "full")[self.order - 1 :]
        path = lfilter([1.0], feedback, constant, zi=carried)[0]
        if self.rank < len(self.coef):
            unknown = np.isnan(self.predict(_nan_for_inf(self._lags_along(path))))
            path[np.logical_or.accumulate(unknown)] = np.nan
        if not interval:
            return path
        with quiet():
            response = lfilter([1.0], feedback, np.eye(1, steps)[0])  # to one shock
            # The path's gradient is a multiple of a row of the design, whose `se` predict knows.
            multiple = np.cumsum(response) if has_intercept else np.ones(steps)
            multiple[multiple == 0] = np.finfo(float).eps
            rows = lfilter([1.0], feedback, self._lags_along(path), axis=0) / multiple[:, None]
            estimation = multiple * self.predict(_nan_for_inf(rows), interval="confidence").se
            se = np.hypot(self.sigma * np.sqrt(np.cumsum(response**2)), estimation)
        return with_interval(path, se, t_quantile(level, self.df_resid))

    def _lags_along(self, path: Array) -> Array:
        """Return the row of lags, latest first, from which each value of a forecast comes."""
        series = np.concatenate([self._latest[::-1], path])
        return series[np.arange(len(path))[:, None] + np.arange(self.order)[::-1]]

    def plot_forecast(
        self, steps: int = 20, *, level: float = 0.95, ax: "Axes | None" = None
    ) -> "Figure":
        """Draw the end of the series, and its forecast with a band.

        >>> import fastreg as fr
        >>> fit = fr.ar([1, 3, 4, 6, 5, 7, 6, 8], 1)
        >>> figure = fit.plot_forecast(5)
        """
        from ...reports.plots.toolkit import draw_forecast

        return draw_forecast(self, steps, level, ax)

    def _title(self) -> str:
        return f"Autoregression of order {self.order}"

    def _measures(self, pick: Pick) -> list[str]:
        return [*super()._measures(pick), "Stationary" if self.stationary else "NOT stationary"]


def _nan_for_inf(lags: Array) -> Array:
    """Return lags that `predict` takes, even where an explosive path has overflowed."""
    return np.where(np.isinf(lags), np.nan, lags)


def ar(
    series: ArrayLike,
    order: int,
    *,
    intercept: bool = True,
    cov: CovName = "classic",
    lags: int | None = None,
    missing: Literal["raise", "drop"] = "raise",
) -> AutoregressiveFit:
    """Fit yₜ = coef₀ + Σⱼ coefⱼ·yₜ₋ⱼ, for j from 1 to `order`, by least squares.

    `coef[0]` is the regression's intercept, and not the mean. With `missing="drop"`, a gap takes
    out its own row and the next `order`. `cov` and `lags` are those of `ols`, without clusters.
    A date index must be in order.

    >>> import fastreg as fr
    >>> fit = fr.ar([1, 3, 7, 15, 31], 1)
    >>> fit.coef.round(9), fit.forecast(2).round(9)
    (array([1., 2.]), array([ 63., 127.]))
    """
    order, y = to_count("order", order), to_vector("series", series)
    check_choice("missing", missing, ("raise", "drop"))
    check_choice("cov", cov, _COVARIANCES)
    if y.rows < (least := 2 * order + to_flag("intercept", intercept)):
        raise ValueError(f"order={order} needs at least {least} values, but series has {y.rows}")
    check_order(y.index, "ar")
    values = y.array.reshape(-1)
    if not np.isfinite(values).all():
        raise_first_fault([y], nan_allowed=missing == "drop")
    # The lags keep the series' dtype, whose rounding decides what is collinear.
    padded = np.empty(order + y.rows, values.dtype if values.dtype.kind == "f" else float)
    padded[:order], padded[order:] = np.nan, values
    blocks = [(padded[order - lag : -lag], 1) for lag in range(1, order + 1)]
    names = tuple(f"lag{lag}" for lag in range(1, order + 1))
    x = Columns.from_blocks("series", y.rows, blocks, names=names)

    x.units, y.flat = y.units, True
    rows = MemoryRows(x, y, intercept=bool(intercept), drop=True)
    solution = least_squares(rows)
    solution.uncount_dropped(order)  # They were not missing.
    estimator = None
    if cov != "classic" or lags is not None:
        estimator = choose_covariance("ar", cov, {"lags": lags})[0]
    fit = AutoregressiveFit(
        rows,
        solution,
        estimator.estimate(rows, solution) if estimator else None,
        _estimator=estimator,
        order=order,
        _latest=read_only(padded[: -order - 1 : -1].astype(np.float64)),
    )
    warn_of_omissions(fit, rows)
    return fit
