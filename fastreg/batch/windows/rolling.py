"""Least squares in a window that ends at each row."""

import math
from typing import Any, Literal, SupportsIndex

import numpy as np

from ...data.columns import Array, Columns, check_aligned
from ...data.faults import raise_first_fault
from ...data.frames import axis_labels
from ...data.groups import to_groups
from ...data.lazy import check_in_memory
from ...data.order import check_order
from ...inference.covariance.registry import choose_covariance
from ...inference.estimability import describe_columns
from ...inference.estimates import coefficient_names
from ...intake.arguments import to_rows
from ...intake.inputs import Inputs
from ...intake.keywords import takes_formula
from ...models.warnings import warn_dropped
from ...support.alerts import ConvergenceWarning, RankWarning, warn
from ...support.checks import to_at_least, to_number
from ...support.types import ColumnLike, DataLike, DesignLike, KeysLike
from .clock import DURATIONS, Clock, Duration, to_clock, to_length
from .passes import Limits, WindowCounts, WindowCovariance, Windows
from .result import RollingFit

#: The most rows in a window that does not fade, under a robust covariance.
_MOST_REREAD = 100_000


@takes_formula
def rolling(
    X: DesignLike,
    y: DataLike,
    window: int | Duration | None = None,
    *,
    by: KeysLike | None = None,
    on: ColumnLike | None = None,
    min_periods: int | None = None,
    half_life: float | Duration | None = None,
    weights: ColumnLike | None = None,
    offset: ColumnLike | None = None,
    intercept: bool = True,
    cov: Literal["classic", "HC0", "HC1", "HAC"] = "classic",
    lags: SupportsIndex | None = None,
    progress: bool | None = None,
) -> RollingFit:
    """Fit `ols` to the window that ends at each row. The cost does not depend on its length.

    Parameters
    ----------
    X, y, weights, offset, intercept
        As for `ols`. A row with a missing value keeps its place in a window, but is left out of the
        fit. A y of shape (n, k) is k series on one X, each with its own gaps, and members are then
        (n, k, ...).
    window : int, a length of time, or None
        A number always counts rows. A length such as "30d" or a timedelta takes the rows up to this
        one whose times lie in (t − length, t]. None takes all the rows up to this one.
    by : keys, or names of columns with a formula
        Windows keep within a group. The groups' rows may be interleaved.
    on : dates, durations or numbers, or the name of such a column
        The rows' times, which must not fall within a group. For numbers, write lengths as "30i".
        Without `on`, a date index must not fall either.
    min_periods : int
        Results are NaN for a window with fewer complete rows. The default is the window if that
        counts rows, and else the number of coefficients.
    half_life : a number of rows, or a length of time
        A row's weight halves with each one that it lies before the window's end. Faded weights
        are not taken as precisions: `sigma`, `se` and `df_test` allow for them.
    cov, lags
        The covariance of each window, as for `ols`. A robust one reads the window's rows again, so
        `se` and `cov` then take time in proportion to its length. Without `half_life`, that is
        limited to 100,000 rows.
    progress : bool
        Whether to show a bar. By default one appears on a terminal after two seconds.

    No row is ever subtracted, so one that has left the window leaves no trace, and a singular
    window or an infinite value spoils no other.

    >>> import fastreg as fr
    >>> fit = fr.batch.rolling([0, 1, 2, 3, 4], [1, 3, 5, 8, 11], 3)
    >>> fit.coef[:, 1].round(6), fit.forecast.round(2)
    (array([nan, nan, 2. , 2.5, 3. ]), array([  nan,   nan,   nan,  7.  , 10.33]))
    """
    inputs = Inputs(X=X, y=y, intercept=intercept, weights=weights, offset=offset, missing="drop")
    data = y if isinstance(X, str) else None
    if on is not None or by is not None:
        check_in_memory("this model", X, y)
    clock = None if on is None else to_clock(on, data)
    times = None if clock is None else clock.times
    groups = None if by is None else to_groups(by, data)
    rows = to_rows(
        inputs, response="several", in_memory="this model", by=groups, rolling=True, times=times
    )
    check_aligned(rows.x, (rows.y, rows.weights, rows.offset, groups, clock))
    limits = _to_limits(window, min_periods, half_life, clock, rows.layout.p)
    if rows.weights and np.fmin.reduce(rows.weights.array, axis=None) < 0:
        raise_first_fault([rows.weights], nan_allowed=True)
    dates = None if clock else check_order(rows.index, "a window without on=", groups)
    windows = Windows(rows, groups, clock, dates, limits, _to_robust(cov, lags, limits))
    coef, fitted, resid, counts = windows.fit(progress)
    fit = RollingFit(
        coef=coef,
        fitted=fitted,
        resid=resid,
        names=coefficient_names(rows.x.names, rows.x.count, rows.intercept),
        keys=_keys(rows.y, None if data is not None else y),
        _windows=windows,
        _progress=progress,
    )
    if windows.robust and half_life is None:
        _check_reread(fit, min(limits.rows or windows.longest, windows.longest))
    _warn(counts, math.prod(windows.axes), fit.names, rows.x)
    return fit


def _check_reread(fit: RollingFit, most_rows: int) -> None:
    """Raise if a window is too long to read again for a robust covariance."""
    if most_rows > _MOST_REREAD and (rows := fit.n_obs.max()) > _MOST_REREAD:
        raise ValueError(
            f"a robust cov reads each window's rows again, so it takes windows of up to "
            f"{_MOST_REREAD:,} rows, but one has {rows:,}. Give a shorter window or a half_life, "
            "or call fr.ols at the rows where errors are wanted"
        )


def _keys(responses: Columns | None, y: Any) -> Array | None:
    """Return the labels of many series: those of the columns of y, or else a formula's names."""
    if not responses or responses.flat or not responses.names:
        return None
    axes = axis_labels(y)
    return np.array(axes[-1][1] if axes else responses.names, None if axes else object)


def _to_limits(
    window: Any, min_periods: Any, half_life: Any, clock: Clock | None, p: int
) -> Limits:
    """Check the arguments that define a window, for a model with p coefficients."""
    rows = span = None
    if isinstance(window, DURATIONS):
        span = to_length("window", window, clock)
    elif window is not None:
        rows = to_at_least("window", window, 1)
    needed = (rows or p) if min_periods is None else to_at_least("min_periods", min_periods, 1)
    if rows and needed > rows:
        raise ValueError(f"min_periods must be at most the window of {rows}, but is {needed}")
    if timed := isinstance(half_life, DURATIONS):
        half_life = float(to_length("half_life", half_life, clock))
    elif half_life is not None:
        half_life = to_number("half_life", half_life, "positive and finite", lambda x: x > 1e-300)
    return Limits(rows, span, needed, half_life, timed)


def _to_robust(cov: Any, lags: Any, limits: Limits) -> WindowCovariance | None:
    """Check the arguments that choose a covariance. The classic one gives None."""
    if not isinstance(cov, str) or cov not in ("classic", "HC0", "HC1", "HAC"):
        raise ValueError(
            f'cov must be "classic", "HC0", "HC1" or "HAC" for a rolling fit, not {cov!r}'
        )
    if cov == "classic" and lags is None:
        return None
    estimator = choose_covariance("rolling", cov, {"lags": lags})[0]
    lags = getattr(estimator, "lags", 0)
    if limits.rows and lags and lags >= limits.rows:
        raise ValueError(f"lags must be less than the window of {limits.rows}, but is {lags}")
    return WindowCovariance(cov, lags)


def _warn(counts: WindowCounts, rows: int, names: tuple[str, ...], x: Columns) -> None:
    """Warn of dropped rows, and of windows that are rank deficient or have no fit."""
    warn_dropped(counts.dropped, rows)
    if count := counts.rank_deficient:
        problem = "have collinear columns or too few rows, so some coefficients are NaN"
        involved = describe_columns(names, counts.involved, x.spec)
        cause = f"The dependences involve {involved}"
        warn(f"{count:,} of {rows:,} windows {problem}; see status. {cause}", RankWarning)
    if count := counts.infinite:
        problem = "hold an infinite value or one whose square overflows, and have no fit"
        warn(f"{count:,} of {rows:,} windows {problem}; see status", ConvergenceWarning)
