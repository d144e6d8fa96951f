"""The values and derivatives of a caller's function of the coefficients, for one fit or many."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from ..data.columns import Array
from ..support.frozen import quiet
from ..tape.jacobian import traced_jacobian
from ..tape.symbols import Untraceable

Function = Callable[[Sequence[Any]], Any]

#: A tape is compared with real calls at up to this many points, and must agree to this share.
_CHECKED_POINTS, _AGREEMENT = 16, 1e-9
#: Steps are shortened up to this many times, or until a derivative has this relative error.
_MOST_STEPS, _ACCURACY = 26, 1e-11
#: The largest relative error of a derivative that is put down to noise in the function.
_NOISE = 1e-2
#: A standard error whose terms cancel by more than this factor has its derivatives corrected.
_CANCELLATION = 1e3
#: A principal axis of the correlations that is shorter than this is rounding.
_SHORTEST_AXIS = 1e-14
#: What the math module raises where NumPy gives NaN or infinity.
_UNDEFINED = ArithmeticError, ValueError


@quiet()
def values_and_jacobian(
    function: Function, points: Array, scales: Array, roots: Array
) -> tuple[Array, Array]:
    """Return f at each row of `points`, and its derivatives along one more axis.

    They are exact if f can be traced, and otherwise come from differences. `scales` has the shape
    of `points`, and gives a distance in each coordinate over which f should be nearly linear.
    `roots` has a matrix T for each point, such that T Tᵀ has the coordinates' correlations.
    """
    sample = slice(None, None, len(points) // _CHECKED_POINTS + 1)
    shape, (count, p) = _shape_of(function, points[sample]), points.shape
    call, size = partial(_call_or_nan, function, shape), math.prod(shape)
    try:
        values, jacobian = traced_jacobian(function, points, size)
        for point, traced in zip(points[sample], values[sample], strict=True):
            if not np.allclose(call(point), traced, _AGREEMENT, 0, equal_nan=True):
                raise Untraceable("gives other values on traced arguments")
    except Untraceable:
        values, jacobian = np.empty((count, size)), np.empty((count, size, p))
        for i, point in enumerate(points):
            values[i] = call(point)
            for j in range(p):
                jacobian[i, :, j] = _derivative(call, point, j, scales[i, j], values[i])
            _correct(call, point, scales[i], roots[i], values[i], jacobian[i])
    return values.reshape(count, *shape), jacobian.reshape(count, *shape, p)


def _call(function: Function, point: Array) -> Array:
    """Return the function's result as an array, or raise if it is not a real number or vector."""
    result = function(list(point))
    values = np.asarray(result)
    if values.dtype.kind not in "biuf":
        found = f"an array of {values.dtype}" if values.ndim else type(result).__name__
        raise TypeError(f"f must return real numbers, not {found}")
    if values.ndim > 1 or not values.size:
        raise ValueError(f"f must return a number or a vector, not the shape {values.shape}")
    return values.astype(np.float64)


def _shape_of(function: Function, points: Array) -> tuple[int, ...]:
    """Return the shape of the function's result. An error that it raises everywhere gets out."""
    for point in points:
        with suppress(*_UNDEFINED):
            return _call(function, point).shape
    return _call(function, points[0] if len(points) else np.ones(points.shape[1])).shape


def _call_or_nan(function: Function, shape: tuple[int, ...], point: Array) -> Array:
    """Return the function's values as a vector, with NaN at a point where it is not defined."""
    try:
        values = _call(function, point)
    except _UNDEFINED:
        values = np.full(shape, np.nan)
    if values.shape != shape:
        raise ValueError(f"f must keep to one shape, but returned {shape} and {values.shape}")
    return values.ravel()


def _correct(
    call: Callable[[Array], Array],
    point: Array,
    scales: Array,
    root: Array,
    value: Array,
    jacobian: Array,
) -> None:
    """Make rows of `jacobian` agree with differences along the coordinates' principal axes.

    Where coefficients are highly correlated, as those of a polynomial in calendar years are, the
    terms of a standard error cancel, and little but the derivatives' own errors would be left.
    """
    root = root / np.linalg.norm(root, axis=1, keepdims=True)
    varies = np.isfinite(root).all(axis=1) & np.isfinite(scales) & (scales > 0)
    for i, slopes in enumerate(jacobian):
        used = varies & (slopes != 0)
        terms = slopes[used] * scales[used]
        if not np.abs(terms).sum() > _CANCELLATION * np.linalg.norm(terms @ root[used]):
            continue
        axes, lengths, _ = np.linalg.svd(root[used], full_matrices=False)
        for axis, length in zip(axes.T, lengths, strict=True):
            move = np.zeros(len(point))
            move[used] = axis * length * scales[used]
            found = _derivative(partial(_moved, call, point, move), np.zeros(1), 0, 1.0, value)[i]
            if length > _SHORTEST_AXIS:
                slopes[used] += (found / length - terms @ axis) * axis / scales[used]


def _moved(call: Callable[[Array], Array], point: Array, move: Array, distance: Array) -> Array:
    return call(point + move * distance)


def _derivative(
    call: Callable[[Array], Array], point: Array, j: int, scale: float, value: Array
) -> Array:
    """Return the derivatives in coordinate j, by extrapolating central differences (Ridders, 1982).

    Each comes from the length of step at which its estimated error, rounding included, is least.
    """
    at = point[j]
    scale = scale if 0 < scale < math.inf else abs(at) or 1.0
    step = 2.0 ** math.frexp(max(scale / 16, 1e-10 * abs(at)))[1]
    best, least = np.full(len(value), np.nan), np.full(len(value), np.inf)
    wider, earlier, done = best, best, ~np.isfinite(value)
    for _ in range(_MOST_STEPS):
        ahead, behind = point.copy(), point.copy()
        ahead[j], behind[j] = at + step, at - step
        slope = (call(ahead) - call(behind)) / (ahead[j] - behind[j])
        extrapolated, rounding = slope + (slope - wider) / 15, 1e-16 * np.abs(value) / step
        error = np.abs(extrapolated - earlier) + rounding
        better = ~done & (error < least)
        best, least = np.where(better, extrapolated, best), np.where(better, error, least)
        # A small error that stops falling is noise, in which shorter steps could agree by chance.
        done |= least <= np.fmax(np.where(better, _ACCURACY, _NOISE) * np.abs(best), 4 * rounding)
        if done.all():
            break
        wider, earlier, step = slope, extrapolated, step / 4
    return best
