"""Errors in x, for a model that has no tape."""

from collections.abc import Callable, Sequence
from copy import copy
from typing import Any

import numpy as np

from fastreg_kernels.engine.layout import ROW_BLOCK, round_up
from fastreg_kernels.nonlinear import shifts

from ...data.columns import Array, Columns
from ...intake.curves.predictors import like, vectors
from ...rows.base import Rows
from ...tape.model import Model, Predictors
from .calls import Calls
from .driver import Marquardt
from .tape_rows import response, weights_of

#: A central difference's step, as a share of the scale of x.
_STEP = 6e-6


def moved(x: Predictors, observed: Columns, values: Array) -> Any:
    """Return other values of the predictors, of shape (k, n), in the form that the model takes."""
    if x.pack:
        return x.pack(list(values))
    columns = copy(observed)
    columns.blocks = ((values.T, len(values)),)
    return like(x._replace(units=None), columns)[0].real()


class ShiftedCalls(Calls):
    """`Calls` at the points of the curve that are nearest to the rows.

    The kernels choose each x that is tried, and the slopes in x come from central differences.
    """

    def __init__(self, model: Model, x: Predictors, rows: Rows, errors: Sequence[Array]) -> None:
        n, k = rows.x.rows, rows.x.count
        super().__init__(model, x.real(), n)
        self._form, self._observed, stride = x, rows.x, round_up(n, ROW_BLOCK)
        self._given = np.zeros((2 * k + 2, stride))
        self._given[:, :n] = *vectors(rows.x), *errors, response(rows), weights_of(rows)
        self._trial, self._work = np.zeros((k, stride)), np.zeros((shifts.columns(k), stride))
        #: The fitted x, and the curve's slopes there.
        self.tangent = self._trial[:, :n], self._work[:k, :n]
        self._steps = [_difference_steps(column) for column in self._given[:k, :n]]

    @np.errstate(all="ignore")  # An exact x has no slope, and a trial one may leave the domain.
    def _place_x(self, fit: Marquardt) -> None:
        (k, stride), unit, (x, slopes) = self._trial.shape, fit.scales.item(-1), self.tangent
        self._trial[:], values, count = self._given[:k], np.zeros(stride), 0
        y, weights = self._given[-2] * unit, self._given[-1] * fit.weight_scale
        members: list[Any] = [k, stride, stride, self._trial, y, unit, values, self._work]
        points = shifts.Points(*members)
        shifts.begin(points, weights, self._given[k:], fit.weight_scale)
        while not count or shifts.advance(points, count - 1):
            values[: self._rows] = centre = self._values_at(x)
            for j in np.flatnonzero(self._given[k:-2].any(axis=1)).tolist():
                slopes[j] = self._slopes(x, j, centre)
            count += 1
        shifts.mend_corners(points)
        self._x = moved(self._form, self._observed, x.copy())
        self._call = self._model.caller(self._x, self._rows)

    def _values_at(self, x: Array) -> Array:
        call = self._model.caller(moved(self._form, self._observed, x), self._rows)
        return call(self._arguments).copy()

    def _slopes(self, x: Array, j: int, centre: Array) -> Array:
        """Return ∂f/∂xⱼ, from one side where the model is not defined on the other."""
        ends, step = [], self._steps[j](x[j])
        for sign in 1, -1:
            (other := x.copy())[j] += sign * step * (self._given[len(x) + j, : self._rows] > 0)
            defined = np.isfinite(values := self._values_at(other))
            ends.append((np.where(defined, values, centre), np.where(defined, other[j], x[j])))
        slopes: Array = (ends[0][0] - ends[1][0]) / (ends[0][1] - ends[1][1])
        return slopes


def _difference_steps(observed: Array) -> Callable[[Array], Array]:
    """Return the steps as a function of x. They are relative if x has one sign, up to its range."""
    low, high, sizes = np.fmin.reduce(observed), np.fmax.reduce(observed), np.abs(observed)
    most = high - low or abs(high) or 1.0
    least = most if low < 0 < high else sizes.min(initial=most, where=sizes > 0)
    return lambda x: np.maximum(_STEP * np.abs(x).clip(least, most), 4 * np.spacing(np.abs(x)))
