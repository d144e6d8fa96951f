"""A user's model with its x: calling it, tracing it, and checking the one against the other."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..data.columns import READABLE, Array, Columns
from . import functions as _  # noqa: F401
from .program import Program, compile_tape
from .symbols import PARAMETERS, Tape, Untraceable

#: Rows on which a tape is checked, if the model can be called on part of x.
_CHECKED_ROWS = 512


class ShapeError(ValueError):
    """A model or its Jacobian does not have a value for each row."""


class Trace(NamedTuple):
    program: Program
    constants: list[float]
    captured: list[Array]  # per-row inputs besides the predictors
    #: Whether each row's value depends on that row of x alone, so that it serves for any x.
    general: bool


class Predictors(NamedTuple):
    """x as columns. `pack` puts such columns, or symbols for them, in the form that x had."""

    columns: list[Array]
    pack: Callable[[Sequence[Any]], Any] | None
    given: Any = None  # what the model gets if there is no `pack`
    #: Takes the columns from a new table, for a formula.
    reader: Callable[[Any], Columns] | None = None

    def real(self, rows: Any = None) -> Any:
        if self.pack is None:
            return self.given
        return self.pack(
            [np.asarray(x if rows is None else x[rows], np.float64) for x in self.columns]
        )


def pack_one(columns: Sequence[Any]) -> Any:
    return columns[0]


def pack_rows(columns: Sequence[Any]) -> Any:
    return np.array(columns) if isinstance(columns[0], np.ndarray) else tuple(columns)


class Model(NamedTuple):
    """A function of x and the free parameters."""

    function: Any  # None once only the tape is kept
    names: tuple[str, ...]  # of the free parameters
    fixed: Mapping[int, float]  # by position among all the parameters
    jac: Callable[..., Any] | None = None

    def arguments(self, point: Any) -> Sequence[Any]:
        free = iter(point)
        return [
            self.fixed[j] if j in self.fixed else next(free)
            for j in range(len(point) + len(self.fixed))
        ]

    def call(self, x: Any, point: Any, rows: int) -> Array:
        """Its value in each row, in the precision that it came in."""
        values = self.function(x, *(self.arguments(point) if self.fixed else point))
        if type(values) is np.ndarray and values.shape == (rows,) and values.dtype in READABLE:
            return values
        array = (
            np.ma.filled(values.astype(float), np.nan)
            if np.ma.isMaskedArray(values)
            else np.asarray(values)
        )
        if array.dtype.kind not in "biuf":
            if array.dtype != object or values is None:
                raise TypeError(
                    f"model must return real numbers, not {type(values).__name__} of dtype {array.dtype}"
                )
            array = array.astype(np.float64)
        if array.shape not in ((), (1,), (rows,), (rows, 1), (1, rows)):
            raise ShapeError(f"model returned shape {array.shape}, but there are {rows} rows")
        return np.broadcast_to(array.ravel(), (rows,))

    def call_jac(self, x: Any, point: Any, rows: int) -> Array:
        """The columns of the free parameters."""
        assert self.jac
        arguments = self.arguments(point)
        matrix = np.asarray(self.jac(x, *arguments), np.float64)
        if matrix.shape != (rows, len(arguments)) and (matrix.shape, len(arguments)) != (
            (rows,),
            1,
        ):
            raise ShapeError(f"jac returned shape {matrix.shape}, not {(rows, len(arguments))}")
        return np.delete(matrix, list(self.fixed), 1) if self.fixed else matrix.reshape(rows, -1)

    def trace(self, x: Predictors, rows: int) -> Trace:
        """With symbols for x if possible, and otherwise with x itself. Raises `Untraceable`."""
        symbolic = x.pack is not None
        while True:
            tape = Tape(rows)
            symbols = [tape.column(column) for column in x.columns]
            point = [tape.record(("parameter", j), PARAMETERS) for j in range(len(self.names))]
            try:
                argument = x.pack(symbols) if x.pack and symbolic else x.real()
                result = tape.lift(self.function(argument, *self.arguments(point)))
            except Exception as error:  # A fault of the model's own shows again in a real call.
                tape.failure = tape.failure or f"raises {type(error).__name__} on traced values"
            tape.open = False
            if tape.failure is None:
                break
            if tape.stubborn or not symbolic:
                raise Untraceable(tape.failure)
            symbolic = False
        program = compile_tape(tuple(tape.nodes), result.at, len(point), len(tape.constants))
        captured = [
            a if a.dtype in READABLE else a.astype(float) for a in tape.inputs[len(symbols) :]
        ]
        return Trace(program, tape.constants, captured, symbolic and not (captured or tape.sized))


def rows_to_check(trace: Trace, rows: int) -> Array | None:
    """None means all of them."""
    if rows <= 8 * _CHECKED_ROWS or not trace.general:
        return None
    return np.arange(_CHECKED_ROWS) * (rows - 1) // (_CHECKED_ROWS - 1)


def agree(real: Array, traced: Array) -> bool:
    """To within rounding, at the rows where the tape has a value."""
    gap = np.abs(real - traced)
    worst, limit = gap.max(), 1e-9 * np.abs(traced).max()
    if worst <= limit:
        return True
    known = np.isfinite(traced)
    return bool((gap[known] <= 1e-9 * np.abs(traced[known]).max(initial=0)).all())
