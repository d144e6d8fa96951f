"""A user's model with its x: calling it, tracing it, and checking the one against the other."""

import pickle
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from fastreg_kernels.nonlinear.comparison import EXTREMES, compare

from ..data.columns import Array, Columns
from . import functions as _  # noqa: F401
from .matrices import Matrix
from .program import Program, compile_tape
from .symbols import PARAMETERS, Tape, Untraceable

#: Rows on which a tape is checked, if the model can be called on part of x.
_CHECKED_ROWS = 512
_NO_EXTREMES = np.full(EXTREMES, -np.inf)
_COPIED_COLUMNS = 4
_FLOAT = np.dtype(np.float64)


class ShapeError(ValueError):
    """A model or its Jacobian does not have a value for each row."""


class NotRealError(TypeError):
    """A model's values are not real numbers."""


class Trace(NamedTuple):
    program: Program
    constants: list[float]
    captured: list[Array]  # per-row inputs besides the predictors
    #: Whether each row's value depends on that row of x alone, so that it serves for any x.
    general: bool
    #: Whether the tape has all the work on x, with any summaries of x as constants.
    reads_only_x: bool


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
        if self.pack is pack_one and rows is None:
            return np.asarray(self.columns[0], _FLOAT)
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

    def __reduce__(self) -> tuple[Any, ...]:
        """Models are often lambdas or closures, which only Numba's own pickler can store."""
        from numba.cloudpickle import dumps

        return _load_model, (dumps(tuple(self)),)

    def arguments(self, point: Any) -> list[Any]:
        """All the parameters, from the free ones."""
        arguments = list(point)
        for j in sorted(self.fixed) if self.fixed else ():
            arguments.insert(j, self.fixed[j])
        return arguments

    def call(self, x: Any, point: Any, rows: int) -> Array:
        """Its value in each row, in the precision that it came in."""
        values = self.function(_own(x), *self.arguments(point))
        return _to_values(values, rows)

    def caller(self, x: Any, rows: int) -> Callable[[Any], Array]:
        """`call` as a function of all the arguments after x, with little overhead."""
        function, shape, copied = self.function, (rows,), _is_copied(x)

        def call(arguments: Any) -> Array:
            values = function(x.copy("K") if copied else x, *arguments)
            if type(values) is np.ndarray and values.shape == shape and values.dtype is _FLOAT:
                return values
            return _to_values(values, rows)

        return call

    def call_jac(self, x: Any, point: Any, rows: int) -> Array:
        """The columns of the free parameters."""
        assert self.jac
        arguments = self.arguments(point)
        matrix = np.asarray(self.jac(_own(x), *arguments), np.float64)
        if matrix.shape == (rows,) and len(arguments) == 1:
            matrix = matrix[:, None]
        if matrix.shape != (rows, len(arguments)):
            raise ShapeError(f"jac returned shape {matrix.shape}, not {(rows, len(arguments))}")
        return np.delete(matrix, list(self.fixed), 1) if self.fixed else matrix

    def trace(self, x: Predictors, rows: int) -> Trace:
        """With symbols for x if possible, and otherwise with x itself. Raises `Untraceable`."""
        symbolic = x.pack is not None
        while True:
            tape = Tape(rows)
            symbols = list(map(tape.column, x.columns))
            point = [tape.record(("parameter", j), PARAMETERS) for j in range(len(self.names))]
            try:
                argument = x.pack(symbols) if x.pack and symbolic else _for_tape(x, tape)
                result = tape.lift(self.function(argument, *self.arguments(point)))
            except Exception as error:  # A fault of the model's own shows again in a real call.
                tape.failure = tape.failure or f"raises {type(error).__name__} on traced values"
            finally:
                tape.open = False
            if tape.failure is None:
                break
            if tape.stubborn or not symbolic:
                raise Untraceable(tape.failure)
            symbolic = False
        program = compile_tape(tuple(tape.nodes), result.at, len(point), len(tape.constants))
        captured = tape.inputs[len(symbols) :]
        reads_only_x = symbolic and not captured
        general = reads_only_x and not (tape.summarised or program.delicate)
        return Trace(program, tape.constants, captured, general, reads_only_x)


def _load_model(stored: bytes) -> Model:
    return Model(*pickle.loads(stored))


def _for_tape(x: Predictors, tape: Tape) -> Any:
    """x itself, for a model that does not take symbols in its place."""
    real = _own(x.real())
    if type(real) is not np.ndarray or real.ndim not in (1, 2):
        return real
    tape.watched = real
    return real.view(Matrix) if real.ndim == 2 else real


def _is_copied(x: Any) -> bool:
    """A model may change x in place, so it gets a copy. A wide matrix would cost too much."""
    return type(x) is np.ndarray and (x.ndim < 2 or min(x.shape) <= _COPIED_COLUMNS)


def _own(x: Any) -> Any:
    return x.copy("K") if _is_copied(x) else x


def _to_values(values: Any, rows: int) -> Array:
    if type(values) is np.ndarray and values.shape == (rows,) and values.dtype is _FLOAT:
        return values
    array = np.asarray(values)
    if array.dtype.kind not in "biuf":
        if array.dtype != object or values is None:
            found = f"{type(values).__name__} of dtype {array.dtype}"
            raise NotRealError(f"model must return real numbers, not {found}")
        array = array.astype(np.float64)
    if np.ma.is_masked(values):
        array = np.where(values.mask, np.nan, array)
    if array.shape == (rows,):
        return array
    if array.shape not in ((), (1,), (rows, 1), (1, rows)):
        raise ShapeError(f"model returned shape {array.shape}, but there are {rows} rows")
    return np.broadcast_to(array.ravel(), (rows,))


def rows_to_check(trace: Trace, rows: int) -> slice | None:
    """None means all of them. The step is odd, as x may be a grid."""
    if rows <= 8 * _CHECKED_ROWS or not trace.general:
        return None
    return slice(0, rows, rows // _CHECKED_ROWS | 1)


def agree(real: Array, traced: Array) -> bool:
    """To within rounding, at the rows where the tape has a value."""
    return agree_in_blocks(real, [(slice(None), traced)], None, 0.0)


def agree_in_blocks(
    real: Array, traced: Iterable[tuple[slice, Array]], weights: Array | None, slack: float
) -> bool:
    """As `agree`, for the tape's values in one run of rows after another. See `compare`."""
    extremes, agreed = _NO_EXTREMES.copy(), True
    for rows, values in traced:
        given = np.ascontiguousarray(real[rows], _FLOAT)
        scales = given if weights is None else np.ascontiguousarray(weights[rows], _FLOAT)
        if not len(given) == len(values) == len(scales):
            return False
        agreed = compare(len(given), given, values, scales, weights is not None, slack, extremes)
    return agreed
