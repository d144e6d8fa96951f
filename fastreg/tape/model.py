"""A user's model with its x: calling it, tracing it, and checking the one against the other."""

import pickle
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from fastreg_kernels.nonlinear.comparison import EXTREMES, compare

from ..data.columns import Array, Columns
from . import functions as _  # noqa: F401
from .convolutions import Convolution
from .failures import explain
from .matrices import TracedMatrix
from .program import Program, compile_tape
from .replay import replay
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
    """A model as a compiled program, with the numbers and arrays that the program reads."""

    program: Program
    constants: list[float]
    captured: list[Array]  # per-row inputs besides the predictors
    #: Whether each row's value depends on that row of x alone, so that it serves for any x.
    general: bool
    #: Whether the tape has all the work on x, with any summaries of x as constants.
    reads_only_x: bool


class Predictors(NamedTuple):
    """A model's x as columns, with the way to put them, or symbols, in the form that x had."""

    columns: list[Array]
    pack: Callable[[Sequence[Any]], Any] | None
    given: Any = None  # what the model gets if there is no `pack`
    #: Takes the columns from a new table, for a formula.
    reader: Callable[[Any], Columns] | None = None
    #: The physical units of a pint array, or of each of several.
    units: str | tuple[str | None, ...] | None = None

    def real(self, rows: Any = None) -> Any:
        """Return x as the model takes it, at all rows or at some."""
        if self.pack is None:
            return self.given
        if self.pack is pack_one and rows is None:
            return np.asarray(self.columns[0], _FLOAT)
        return self.pack(
            [np.asarray(x if rows is None else x[rows], np.float64) for x in self.columns]
        )

    def without_rows(self) -> "Predictors":
        """Return the form of x alone, so that a compact result does not keep its values."""
        return self._replace(columns=[np.empty(0)] * len(self.columns), given=None)


def pack_one(columns: Sequence[Any]) -> Any:
    """Return x for a model of one vector."""
    return columns[0]


def pack_rows(columns: Sequence[Any]) -> Any:
    """Return x for a model of a (k, n) array, or of k vectors."""
    return np.array(columns) if isinstance(columns[0], np.ndarray) else tuple(columns)


class Model(NamedTuple):
    """A function of x and the parameters, some of which may be fixed."""

    function: Any  # None once only the tape is kept
    names: tuple[str, ...]  # of the free parameters
    fixed: Mapping[int, float]  # by position among all the parameters
    jac: Callable[..., Any] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle the function by value, with Numba's cloudpickle, since it is often a lambda."""
        from numba.cloudpickle import dumps

        return _load_model, (dumps(tuple(self)),)

    def arguments(self, point: Any) -> list[Any]:
        """Return all the parameters, given the free ones."""
        arguments = list(point.flat if type(point) is np.ndarray else point)  # `flat` is quicker.
        if self.fixed:
            for j in sorted(self.fixed):
                arguments.insert(j, self.fixed[j])
        return arguments

    def call(self, x: Any, point: Any, rows: int) -> Array:
        """Return the model's value in each row, in the precision that the function gave."""
        values = self.function(_own(x), *self.arguments(point))
        return _to_values(values, rows)

    def caller(self, x: Any, rows: int) -> Callable[..., Array]:
        """Return a quicker `call`, of all the arguments after x and then of any other such x."""
        function, shape, copied = self.function, (rows,), _is_copied(x)

        def call(arguments: Any, x: Any = x) -> Array:
            values = function(x.copy("K") if copied else x, *arguments)
            if type(values) is np.ndarray and values.shape == shape and values.dtype is _FLOAT:
                return values
            return _to_values(values, rows)

        return call

    def call_jac(self, x: Any, arguments: list[Any], rows: int) -> Array:
        """Return the free parameters' columns of the user's Jacobian, given all the `arguments`."""
        assert self.jac
        matrix = np.asarray(self.jac(_own(x), *arguments), np.float64)
        if matrix.shape != (shape := (rows, len(arguments))):
            if (*matrix.shape, 1) != shape:
                raise ShapeError(f"jac returned shape {matrix.shape}, not {shape}")
            matrix = matrix[:, None]
        return np.delete(matrix, list(self.fixed), 1) if self.fixed else matrix

    def trace(
        self, x: Predictors, rows: int, stages: list[Convolution] | None = None, in_x: bool = False
    ) -> Trace:
        """Trace the model with symbols for x or, failing that, x itself, or raise `Untraceable`.

        It may convolve only if there is a list of `stages`, which gets each convolution. The
        caller must then fill their outputs, which are among the tape's inputs, before each pass.
        For derivatives `in_x`, all the work on x must be on the tape.

        Fixed values that are arrays, with an entry for each problem of a batch, become the tape's
        first constants. Nothing is worked out from them, so each problem can put in its own.
        """
        symbolic = x.pack is not None
        if in_x and not symbolic:
            raise Untraceable("takes x as a table or an (n, k) matrix")
        while True:
            tape = Tape(rows)
            tape.convolutions = None if stages is None or in_x else []
            symbols = list(map(tape.column, x.columns))
            point = [tape.record(("parameter", j), PARAMETERS) for j in range(len(self.names))]
            model = self._with_symbols(tape) if self.fixed else self
            try:
                argument = x.pack(symbols) if x.pack and symbolic else _for_tape(x, tape)
                result = tape.lift(self.function(argument, *model.arguments(point)))
            except Exception as error:  # A fault of the model's own shows again in a real call.
                tape.failure = explain(error, tape.failure)
            finally:
                tape.open = False
            if tape.failure is None:
                break
            if tape.parameter_failed or in_x or not symbolic:
                raise Untraceable(tape.failure)
            symbolic = False
        program = compile_tape(tuple(tape.nodes), result.at, len(point), len(tape.constants))
        if tape.convolutions and stages is not None:
            stages += tape.convolutions
        captured = tape.inputs[len(symbols) :]
        reads_only_x = symbolic and not captured
        general = reads_only_x and not (tape.summarised or program.needs_full_check)
        return Trace(program, tape.constants, captured, general, reads_only_x)

    def _with_symbols(self, tape: Tape) -> "Model":
        """Return the model with a constant of a new tape in place of each array of fixed values."""
        fixed: dict[int, Any] = dict(sorted(self.fixed.items()))
        for j, values in fixed.items():
            if isinstance(values, np.ndarray):
                fixed[j] = tape.record(("constant", len(tape.constants)), PARAMETERS)
                tape.constants.append(values.item(0))
        return self._replace(fixed=fixed)


def call_tape(trace: Trace, model: Model, x: Any, *arguments: float) -> Any:
    """Return a traced model's values by NumPy, in place of a function that is no longer there."""
    nodes, result = trace.program.source[:2]
    point = [value for j, value in enumerate(arguments) if j not in model.fixed]
    columns = x if isinstance(x, tuple) else np.atleast_2d(x)
    return replay(nodes, result, trace.constants, list(columns), point)


def _load_model(stored: bytes) -> Model:
    return Model(*pickle.loads(stored))


def _for_tape(x: Predictors, tape: Tape) -> Any:
    """Return x itself, for a model that does not take symbols in its place."""
    real = _own(x.real())
    if type(real) is not np.ndarray or real.ndim not in (1, 2):
        return real
    tape.real_x = real
    return real.view(TracedMatrix) if real.ndim == 2 else real


def _is_copied(x: Any) -> bool:
    """Return whether the model gets a copy of x, which it may change. A wide x costs too much."""
    return type(x) is np.ndarray and (x.ndim < 2 or min(x.shape) <= _COPIED_COLUMNS)


def _own(x: Any) -> Any:
    return x.copy("K") if _is_copied(x) else x


def _to_values(values: Any, rows: int) -> Array:
    """Return what a model gave as a real vector with a value for each row, or raise."""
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
    """Return the rows on which to check a tape, or None for all. An odd step avoids grids in x."""
    if rows <= 8 * _CHECKED_ROWS or not trace.general:
        return None
    return slice(0, rows, rows // _CHECKED_ROWS | 1)


def agree(real: Array, traced: Array) -> bool:
    """Return whether two sets of values agree to within rounding, where the second is finite."""
    return agree_in_blocks(real, [(slice(None), traced)], None, 0.0)


def agree_in_blocks(
    real: Array, traced: Iterable[tuple[slice, Array]], weights: Array | None, slack: float
) -> bool:
    """Return whether the real values agree with the tape's, which come in consecutive blocks."""
    extremes, agreed = _NO_EXTREMES.copy(), True
    for rows, values in traced:
        given = np.ascontiguousarray(real[rows], _FLOAT)
        scales = given if weights is None else np.ascontiguousarray(weights[rows], _FLOAT)
        if not len(given) == len(values) == len(scales):
            return False
        agreed = compare(len(given), given, values, scales, weights is not None, slack, extremes)
    return agreed
