"""The points that `curve_fit` fits, which unlike SciPy's do not include masked ones."""

from collections.abc import Callable
from functools import wraps
from typing import Any, NamedTuple

import numpy as np

from ..data.columns import Array

#: A longer list holds the values of x, and not its predictors.
_MOST_PARTS = 64


class PointArguments(NamedTuple):
    """The arguments of `curve_fit` that have a value for each point, or give one."""

    f: Callable[..., Any]
    jac: Any
    xdata: Any
    ydata: Any
    sigma: Any


def are_plain(xdata: Any, ydata: Any, sigma: Any) -> bool:
    """Return whether these are plain real arrays, in which every point counts."""
    if not (type(xdata) is type(ydata) is np.ndarray and ydata.dtype.kind == "f"):
        return False
    return sigma is None or (type(sigma) is np.ndarray and _is_plain(sigma))


def usable_points(given: PointArguments, omit_nan: bool) -> PointArguments:
    """Leave out points that are masked or have an infinite `sigma`, and refuse a useless `sigma`.

    With `omit_nan`, NaN counts as a mask. Wrong shapes are left for SciPy to refuse.
    """
    _, _, x, y, sigma = given
    if getattr(getattr(y, "dtype", None), "kind", "") == "c" and np.imag(y).any():
        raise TypeError("ydata must be real; fit its real and imaginary parts as separate points")
    parts = x[:_MOST_PARTS] if type(x) in (tuple, list) else x.values() if type(x) is dict else ()
    masked = False
    for part in (x, y, sigma, *parts):
        masked |= isinstance(part, np.ma.MaskedArray) and np.ma.is_masked(part)
    if not (masked or omit_nan) and (sigma is None or _is_plain(sigma)):
        return given
    rows = np.size(y)
    if np.ndim(y) != 1 or not rows:
        if masked:
            raise ValueError("ydata must be a vector for masked points to be left out")
        return given
    from ..intake.curves.nested import RowAxes

    axes = RowAxes(x, rows)
    vectors = axes.vectors(x)
    left_out = np.zeros(rows, bool)
    for vector in (*vectors, np.asanyarray(y, np.float64)):
        left_out |= np.ma.getmaskarray(vector)
        if omit_nan and vector.dtype.kind == "f":
            left_out |= np.isnan(np.asarray(vector))
    if sigma is not None:
        sigma = np.ma.asarray(sigma, np.float64)
        sigma = np.ma.resize(sigma, rows) if sigma.size == 1 else sigma
        if sigma.shape not in ((rows,), (rows, rows)):
            return given
        own = sigma.diagonal() if sigma.ndim == 2 else sigma
        left_out |= np.ma.getmaskarray(own) | np.isinf(own.data) | (omit_nan & np.isnan(own.data))
    kept = np.flatnonzero(~left_out)
    if not len(kept):
        raise ValueError("no point is left to fit: each is masked, or has an infinite or NaN sigma")
    if sigma is not None:
        sigma = sigma.filled(np.nan)[np.ix_(*[kept] * sigma.ndim)]
        _check_sigma(sigma, kept)
    if len(kept) == rows:
        return given
    given = given._replace(ydata=np.asarray(y, np.float64)[kept], sigma=sigma)
    return given._replace(xdata=axes.take(x, kept)) if vectors else _cut_values(given, kept)


def _is_plain(sigma: Any) -> bool:
    """Return whether these are standard deviations, all positive and finite."""
    values = np.asarray(sigma, np.float64)
    if values.ndim > 1 or not values.size:
        return False
    # Finding their places is quicker than a reduction, and finds any NaN too.
    return bool(values.item(values.argmin()) > 0 and values.item(values.argmax()) < np.inf)


def _check_sigma(sigma: Array, points: Array) -> None:
    """Raise unless `sigma` is a symmetric matrix, or holds neither 0 nor NaN."""
    if sigma.ndim == 2:
        if not np.isfinite(sigma).all():
            raise ValueError("sigma has a covariance that is masked, NaN or infinite")
        sizes = np.sqrt(np.abs(sigma.diagonal()))
        if (np.abs(sigma - sigma.T) > 1e-6 * np.outer(sizes, sizes)).any():
            raise ValueError("sigma must be symmetric, as a covariance matrix is")
    elif (bad := (sigma == 0) | np.isnan(sigma)).any():
        advice = "no point can be exact" if sigma[bad][0] == 0 else 'see nan_policy="omit"'
        raise ValueError(
            f"sigma is {sigma[bad][0]:g} at point {points[bad][0]} ({advice}); give that point a "
            "positive sigma, or leave it out"
        )


def _cut_values(given: PointArguments, kept: Array) -> PointArguments:
    """Make the model give only the points that are kept, for an x that cannot be cut."""
    f, jac = given.f, given.jac

    def cut(function: Callable[..., Any]) -> Callable[..., Any]:
        return wraps(function)(lambda *arguments: np.asarray(function(*arguments))[kept])

    return given._replace(f=cut(f), jac=cut(jac) if callable(jac) else jac)
