"""Minimising a function that takes a vector of parameters and returns its own residuals."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from ...data.columns import Array, Columns
from ...rows.memory import MemoryRows
from ...support.frozen import quiet
from ...tape.matrices import Vector, as_matrix
from ...tape.model import Model, NotRealError, Predictors, ShapeError
from ...tape.symbols import PARAMETERS, Symbol, Tape, Untraceable
from .curve import Curve
from .driver import Marquardt
from .losses import Minimiser
from .scipy_like import MAX_STEPS, converged_fit

#: With fewer, a real call to count them costs little.
_MANY_ROWS = 2000
_NO_X = Predictors([], None, None)


class ResidualMinimum(NamedTuple):
    """A minimum, with the work that it took."""

    point: Array
    residuals: Array
    jacobian: Array
    #: The points at which the residuals were found, and those of them that were accepted.
    passes: int
    jacobians: int


class Residuals:
    """The caller's function and any Jacobian, as a model of no x whose response is zero."""

    def __init__(
        self,
        fun: Callable[..., Any],
        jac: Callable[..., Any] | None,
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
    ) -> None:
        self._fun, self.jac, self._args, self._kwargs = fun, jac, args, kwargs
        #: How many residuals there are, or 0 if that is not known.
        self.rows = 0
        self._meets_rows = True
        self._last: tuple[tuple[float, ...], Any] = (), None

    def values(self, _: None, *point: Any) -> Any:
        """Return the residuals at real parameters, or their symbol at symbols."""
        if isinstance(point[0], Symbol):
            if not self._meets_rows:
                raise Untraceable("works on one row at a time")
            named = {name: as_matrix(value) for name, value in self._kwargs.items()}
            return self._fun(Vector.of(point), *map(as_matrix, self._args), **named)
        values = np.atleast_1d(self._fun(np.array(point), *self._args, **self._kwargs))
        if values.dtype != np.float64:  # With fewer digits, the minimum is a matter of method.
            raise NotRealError
        if values.shape != (self.rows or values.size,):
            raise ShapeError
        self._last = point, values
        return values

    def at(self, point: Sequence[float]) -> Array:
        """Return the residuals as a new array, without a call if the last was at this point."""
        known, values = self._last
        return np.array(values if known == tuple(point) else self.values(None, *point), np.float64)

    def jacobian(self, _: None, *point: float) -> Array:
        """Return the caller's Jacobian, which must be dense."""
        assert self.jac
        matrix = np.atleast_2d(self.jac(np.array(point), *self._args, **self._kwargs))
        if matrix.dtype.kind not in "biuf":
            raise NotRealError
        if matrix.shape != (self.rows, len(point)):
            raise ShapeError
        return matrix

    def likely_rows(self, p: int) -> int:
        """Return the length of the first array that meets a parameter, or 0. It spares a call."""
        tape = Tape(0)
        with suppress(Exception):  # A fault of the function's own shows again in a real call.
            self.values(None, *(tape.record(("parameter", j), PARAMETERS) for j in range(p)))
        tape.open, self._meets_rows = False, len(tape.misfit) == 1
        return tape.misfit[0] if self._meets_rows else 0


@quiet()
def minimise_residuals(
    residuals: Residuals,
    start: list[float],
    bounds: tuple[Sequence[float], Sequence[float]] | None,
    minimise: Minimiser,
) -> ResidualMinimum | None:
    """Return the minimum, or None if the function is unsound or the fit fails or is singular."""
    with suppress(ShapeError, NotRealError):
        if (rows := residuals.likely_rows(len(start))) >= _MANY_ROWS:
            with suppress(ShapeError):
                return _minimise(residuals, rows, start, bounds, minimise)
        residuals.rows = 0
        return _minimise(residuals, len(residuals.values(None, *start)), start, bounds, minimise)
    return None


def _minimise(
    residuals: Residuals, rows: int, start: list[float], bounds: Any, minimise: Minimiser
) -> ResidualMinimum | None:
    """Return what `minimise_residuals` does, or raise if there are not so many rows."""
    residuals.rows, p, work = rows, len(start), np.zeros(2)
    if rows < p:
        return None
    if residuals.jac:  # A tape would never call it, but one that is unsound is an error.
        residuals.jacobian(None, *start)

    def counted(fit: Marquardt, tol: float, max_steps: int) -> int:
        outcome = minimise(fit, tol, max_steps)
        work[:] += fit.controls.trials, fit.controls.steps
        return outcome

    model = Model(residuals.values, ("",) * p, {}, residuals.jac and residuals.jacobian)
    zeros = MemoryRows(Columns.from_blocks("x", rows), Columns("y", np.broadcast_to(0.0, rows)))
    fit = converged_fit(Curve(model, _NO_X, zeros, bounds), start, counted, MAX_STEPS, False)
    if not fit or fit.rank < p or _is_singular(fit):
        return None
    planes = fit.linearisation()
    values = residuals.at(fit.point.tolist())
    return ResidualMinimum(fit.point.copy(), values, planes[1:].T, int(work[0]), int(work[1]))


def _is_singular(fit: Marquardt) -> bool:
    """Return whether a Gauss–Newton step still predicts a gain, as it does where J vanishes."""
    c = fit.controls
    return bool(c.decrement > 1e-6 * c.objective + 1e8 * (c.noise + c.rounding_floor))
