"""A model's values and Jacobian by Python calls, for one that has no tape."""

from typing import Any

import numpy as np

from fastreg_kernels.linear.factor import FOLD
from fastreg_kernels.nonlinear import differences

from ..data.columns import Array
from ..engine.marquardt import Marquardt
from ..tape.model import Model


class Calls:
    """A `Marquardt.supply`. It fills `columns` with f and then the columns of J."""

    def __init__(self, model: Model, x: Any, rows: int) -> None:
        p = len(model.names)
        self.columns = np.zeros((p + 1, rows))
        self._model, self._x, self._rows = model, x, rows
        self._value_at = self._jacobian_at = b""
        self._notes = np.zeros(differences.HEAD + differences.NOTES * p)
        self._notes[differences.EPSILON] = 2.0**-52
        self._points, self._todo = np.empty((2 * p, p)), np.empty(p, np.int64)

    def has_jacobian(self, point: Array) -> bool:
        return point.tobytes() == self._jacobian_at

    def __call__(self, fit: Marquardt, stage: int) -> None:
        call, x, rows, columns, key = (
            self._model.call,
            self._x,
            self._rows,
            self.columns,
            fit.point.tobytes(),
        )
        if key != self._value_at:
            columns[0] = values = call(x, fit.point, rows)
            self._value_at = key
            if values.itemsize < 8 and values.dtype.kind == "f":
                self._notes[differences.EPSILON] = np.finfo(values.dtype).eps
        if stage != FOLD or key == self._jacobian_at:
            return
        self._jacobian_at = key
        if self._model.jac is not None:
            columns[1:] = self._model.call_jac(x, fit.point, rows).T
            return
        points, todo, count = self._points, self._todo, len(self._todo)
        arguments = fit.layout, fit.state, rows, columns, self._notes, points, todo
        differences.plan(*arguments)
        while count:
            for j in todo.tolist()[:count]:
                if j >= 0:
                    columns[j + 1] = call(x, points[2 * j], rows)
                else:
                    columns[~j + 1] = call(x, points[2 * ~j], rows)
                    columns[~j + 1] -= call(x, points[2 * ~j + 1], rows)
            count = differences.review(*arguments, count)
