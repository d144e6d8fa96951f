"""A model's values and Jacobian by Python calls, for one that has no tape."""

from typing import Any

import numpy as np

from fastreg_kernels.linear.factor import QR_PASS
from fastreg_kernels.nonlinear import differences
from fastreg_kernels.nonlinear.loop import TRY

from ...data.columns import Array
from ...support.frozen import quiet
from ...tape.model import Model, agree
from .driver import Marquardt

#: A column of `jac` is wrong if it is off by this share of its length.
_WRONG = 0.05


class PythonCalls:
    """A `Marquardt.supply`, which fills `columns` with f and then with the columns of J.

    J is the user's `jac` or, as in MINPACK's `lmdif`, comes from finite differences.
    """

    def __init__(self, model: Model, x: Any, rows: int) -> None:
        p = len(model.names)
        self.columns = np.zeros((p + 1, rows))
        self._model, self._x, self._rows = model, x, rows
        self._call = model.caller(x, rows)
        self._places = [j for j in range(p + len(model.fixed)) if j not in model.fixed]
        self._arguments: list[Any] = []
        self._value_at = self._jacobian_at = b""
        self._notes = np.zeros(differences.HEAD + differences.NOTES * p)
        self._notes[differences.EPSILON] = 2.0**-52
        self._points, self._todo = np.empty(2 * p), np.empty(p, np.int64)

    def has_jacobian(self, point: Array) -> bool:
        """Return whether `columns` holds J at this point."""
        return point.tobytes() == self._jacobian_at

    def has_both(self) -> bool:
        """Return whether `columns` holds f and J at one point."""
        return self._value_at == self._jacobian_at != b""

    def __call__(self, fit: Marquardt, stage: int) -> None:
        """Evaluate the model at the fit's point, and J too for a QR pass, unless they are known."""
        point, model = fit.point, self._model
        rows: Any = fit.rows  # They are in memory, and some of their columns are about to change.
        rows.checksum, key = None, point.tobytes()
        try:
            if key != self._value_at:
                self._arguments = model.arguments(point)
                self.columns[0] = values = self._evaluate(fit)
                self._value_at = key
                if values.itemsize < 8 and values.dtype.kind == "f":
                    self._notes[differences.EPSILON] = np.finfo(values.dtype).eps
            if stage == QR_PASS and key != self._jacobian_at:
                self._jacobian_at = key
                if model.jac is None:
                    self._take_differences(fit)
                else:
                    self.columns[1:] = model.call_jac(self._x, self._arguments, self._rows).T
        except (ArithmeticError, ValueError):
            if not fit.controls.reviewed_parameter:
                raise
            # The review tries wild values, where an error only means "undefined".
            self.columns[0] = np.nan
            self._value_at = self._jacobian_at = b""

    def _evaluate(self, fit: Marquardt) -> Array:
        """Return the model's values at `_arguments`. With errors in x, this also moves x."""
        return self._call(self._arguments)

    def _take_differences(self, fit: Marquardt) -> None:
        """Call the model at the points that the kernels choose, until they accept each column."""
        call, columns, points, todo = self._call, self.columns, self._points, self._todo
        shared = fit.layout, fit.state, self._rows, columns, self._notes, points, todo
        differences.plan(*shared)
        count, places, base = len(todo), self._places, self._arguments
        while count:
            for entry in todo.tolist()[:count]:
                j, arguments = entry if entry >= 0 else ~entry, base.copy()
                arguments[places[j]] = points[2 * j]
                columns[j + 1] = call(arguments)
                if entry < 0:
                    arguments[places[j]] = points[2 * j + 1]
                    columns[j + 1] -= call(arguments)
            count = differences.finish(*shared, count)

    def doubt(self, fit: Marquardt) -> str | None:
        """Return what is wrong with the model or `jac` at the last point, if anything."""
        again, value = self._call(self._arguments), self.columns[0]
        if np.count_nonzero(again != value) and not agree(again, value):
            return "the model does not give the same values each time"
        if self._model.jac and not self.jac_agrees(fit) and (name := self._wrong_derivative(fit)):
            return f"jac is not the model's derivative in {name}"
        return None

    def jac_agrees(self, fit: Marquardt) -> bool:
        """Return True if one small move in all the parameters is just as `jac` predicts.

        That takes one call. Otherwise nothing is known, and each parameter must be tried alone.
        """
        origin, point = np.frombuffer(self._value_at), np.empty(len(self._todo))
        shared = len(point), self._rows, self.columns, origin, point
        length = differences.plan_probe(*shared)
        if not length or (fit.bounded and (point > fit.bounds[1]).any()):
            return False
        values = np.array(self._call(self._model.arguments(point)), np.float64)
        return bool(differences.probe_error(*shared, values) < 0.1 * _WRONG * length)

    def _wrong_derivative(self, fit: Marquardt) -> str | None:
        """Return, quoted, a parameter in which the user's `jac` is far from differences, if any.

        Steps of several lengths must all say so, since any one could be spoilt by noise or a bend.
        """
        value, (lower, upper) = self.columns[0], fit.bounds
        used = np.isfinite(self.columns).all(axis=0)
        spread = np.ptp(value[used]) or np.abs(value[used]).max()
        for j, column in enumerate(self.columns[1:, used]):
            size, at = np.abs(column).max(), fit.point[j]
            if not size * spread > 0:
                continue
            for share in (1e-4, 1e-2, 1e-7):
                point, step = fit.point.copy(), share * spread / size
                point[j] = at + step if at + step <= upper[j] else max(at - step, lower[j])
                slope = (self._model.call(self._x, point, self._rows) - value) / (point[j] - at)
                error = np.linalg.norm((slope[used] - column) / size)
                if not error > _WRONG * np.linalg.norm(column / size):
                    break
            else:
                return repr(self._model.names[j])
        return None


@quiet()
def is_jac_wrong(fit: Marquardt) -> bool:
    """Return whether there is reason to doubt a finished fit that has used the user's `jac`."""
    calls = fit.supply
    assert isinstance(calls, PythonCalls)
    return not (calls.has_both() and calls.jac_agrees(fit)) and finish_calls(fit) is not None


def finish_calls(fit: Marquardt) -> str | None:
    """Leave the model's values at the answer, and return any reason to doubt them."""
    calls = fit.supply
    assert isinstance(calls, PythonCalls)
    with quiet():
        # The last step was too small to change J.
        fit.refresh(TRY if calls.has_jacobian(fit.accepted) else QR_PASS)
        fit.loss(None)  # This pass takes the checksum that later ones compare with.
        return calls.doubt(fit)
