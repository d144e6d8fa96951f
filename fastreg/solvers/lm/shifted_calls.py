"""Errors in x, for a model that has no tape."""

from collections.abc import Sequence
from copy import copy
from typing import Any

import numpy as np

from fastreg_kernels.engine.layout import ROW_BLOCK, round_up
from fastreg_kernels.engine.vectors import all_finite
from fastreg_kernels.nonlinear import differences, shifts

from ...data.columns import Array, Columns
from ...intake.curves.predictors import like, vectors
from ...rows.base import Rows
from ...support.frozen import quiet
from ...tape.model import Model, Predictors, pack_one
from .calls import PythonCalls
from .driver import Marquardt
from .tape_rows import response, weights_of

#: A central difference's step, as a share of the scale of x.
_STEP = 6e-6


def moved(x: Predictors, observed: Columns, values: Array) -> Any:
    """Return other values of the predictors, of shape (k, n), in the form that the model takes."""
    if x.pack:
        return values[0] if x.pack is pack_one else x.pack(list(values))
    columns = copy(observed)
    columns.blocks = ((values.T, len(values)),)
    return like(x._replace(units=None), columns)[0].real()


class ShiftedCalls(PythonCalls):
    """`PythonCalls` at the points of the curve that are nearest to the rows.

    The kernels choose each x that is tried, and the slopes in x come from central differences.
    """

    def __init__(self, model: Model, x: Predictors, rows: Rows, errors: Sequence[Array]) -> None:
        n, k = rows.x.rows, rows.x.count
        super().__init__(model, x.real(), n)
        self._notes[differences.STARTS_IN_VALLEY] = 1
        self._form, self._observed, stride = x, rows.x, round_up(n, ROW_BLOCK)
        self._given = np.zeros((2 * k + 2, stride))
        self._given[:, :n] = *vectors(rows.x), *errors, response(rows), weights_of(rows)
        self._trial, self._work = np.zeros((k, stride)), np.zeros((shifts.columns(k), stride))
        #: The fitted x, and the curve's slopes there.
        self.tangent = self._trial[:, :n], self._work[:k, :n]
        #: For each predictor that has errors: its place, and what moves it alone for a difference.
        self._steps = [(j, self._difference_steps(j)) for j in range(k) if errors[j].any()]

    def _difference_steps(self, j: int) -> Array:
        """Return (k, n) steps in predictor j. They are relative to x if it has one sign."""
        observed, errors = self._given[[j, len(self._trial) + j], : self._rows]
        low, high, sizes = np.fmin.reduce(observed), np.fmax.reduce(observed), np.abs(observed)
        most = high - low or abs(high) or 1.0
        least = most if low < 0 < high else sizes.min(initial=most, where=sizes > 0)
        steps = np.zeros_like(self.tangent[0])
        steps[j] = np.maximum(_STEP * sizes.clip(least, most), 8 * np.spacing(sizes)) * (errors > 0)
        return steps

    @quiet()  # An exact x has no slope, and a trial one may leave the domain.
    def _evaluate(self, fit: Marquardt) -> Array:
        (k, stride), unit, (x, slopes) = self._trial.shape, fit.scales.item(-1), self.tangent
        self._trial[:], values, count = self._given[:k], np.zeros(stride), 0
        y, weights = self._given[-2] * unit, self._given[-1] * fit.weight_scale
        members: list[Any] = [k, stride, stride, self._trial, y, unit, values, self._work]
        points = shifts.ShiftedRows(*members)
        shifts.begin(points, weights, self._given[k:], fit.weight_scale)
        while not count or shifts.advance(points, count - 1):
            values[: self._rows] = found = self._values_at(x)
            precision = found.dtype
            for j, steps in self._steps:
                slopes[j] = self._slopes(x, steps, j, values[: self._rows])
            count += 1
        shifts.mend_corners(points)
        self._x = moved(self._form, self._observed, x.copy())
        self._call = self._model.caller(self._x, self._rows)
        return values[: self._rows].astype(precision, copy=False)

    def _values_at(self, x: Array) -> Array:
        return self._call(self._arguments, moved(self._form, self._observed, x))

    def _slopes(self, x: Array, steps: Array, j: int, centre: Array) -> Array:
        """Return ∂f/∂xⱼ, from one side where the model is not defined on the other."""
        above, below = x + steps, x - steps
        high, low = self._values_at(above).copy(), self._values_at(below)
        rise: Array = np.subtract(high, low, dtype=np.float64)
        if all_finite(len(rise), rise):
            rise /= above[j] - below[j]
            return rise
        up, down = np.isfinite(high), np.isfinite(low)
        rise = np.where(up, high, centre) - np.where(down, low, centre)
        rise /= np.where(up, above[j], x[j]) - np.where(down, below[j], x[j])
        return rise
