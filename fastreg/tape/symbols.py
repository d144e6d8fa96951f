"""Stand-ins for arrays and parameters, which record on a tape whatever a model does with them."""

from collections.abc import Callable
from functools import partial
from typing import Any, NoReturn

import numpy as np

from fastreg_kernels.engine.readers import READABLE

from ..data.columns import Array
from .replay import Node, replay

#: What a node depends on.
ROWS, PARAMETERS = 1, 2
#: A model that records more nodes is most likely a loop over the rows.
_MAX_NODES = 10_000
#: So many constants show whether they come from the rows of x.
_CONSTANTS_CHECKED = 32
#: So many constants without any array of rows show a loop over the rows.
_MOST_BEFORE_ROWS = 256
#: Arrays up to this long are copied, since a model may go on to change one that it has used.
_COPIED_ROWS = 4096

#: How each NumPy function is recorded, by name. `functions` fills it.
FUNCTIONS: dict[str, Callable[..., Any]] = {}
#: Those that are one operation of the same name.
PRIMITIVES: set[str] = set()
_new = object.__new__


class Untraceable(Exception):
    """A model did something that a tape cannot record. The message says what."""


class Unfinished:
    """A stand-in that is no use to a tape until the model has taken a part of it."""

    #: What a model has done if it uses the whole.
    refusal: str


class Tape:
    """The operations that a model has done, with the constants and per-row inputs that they read.

    A model may keep a symbol, say to reuse a function of x. Once the tape is no longer `open`,
    such a symbol acts as the value that it stands for.
    """

    __slots__ = (
        *("constants", "failure", "inputs", "nodes", "open", "rows"),
        *("parameter_failed", "summarised", "real_x", "convolutions", "misfit"),
    )

    def __init__(self, rows: int) -> None:
        self.rows, self.open = rows, True
        self.nodes: list[Node] = []
        self.constants: list[float] = []
        self.inputs: list[Array] = []
        self.failure: str | None = None  # kept, since the model may catch the exception
        self.summarised = False  # the model has taken a number from all of x, such as its length
        self.parameter_failed = False  # the failure involves one, so real x would not cure it
        self.real_x: Array | None = None  # the real x, until a whole column has been used
        self.convolutions: list[Any] | None = None  # None unless they are allowed
        self.misfit: tuple[int, ...] = ()  # the shape of an array that does not fit the rows

    def fail(self, what: str, kind: int = PARAMETERS) -> NoReturn:
        """Abandon the trace. `kind` says what the offending value depends on."""
        if self.failure is None:
            self.failure, self.parameter_failed = what, bool(kind & PARAMETERS)
        raise Untraceable(what)

    def record(self, node: Node, kind: int) -> "Symbol":
        """Append a node, and return the symbol for its result."""
        nodes, symbol = self.nodes, _new(SymbolicColumn if kind & ROWS else Symbol)
        symbol.tape, symbol.kind = self, kind
        symbol.at = at = len(nodes)
        if at > _MAX_NODES:
            self.fail(f"takes more than {_MAX_NODES:,} steps")
        nodes.append(node)
        return symbol

    def column(self, array: Array) -> "Symbol":
        """Return the symbol for a new input that has a value for each row."""
        self.inputs.append(array)
        self.real_x = None
        return self.record(("input", len(self.inputs) - 1), ROWS)

    def lift(self, value: Any) -> "Symbol":
        """Return the symbol for any operand: a symbol, a number or an array of rows."""
        kind = type(value)
        if kind is not float and kind is not int:
            if isinstance(value, Symbol):
                return value if value.tape is self else self.lift(value._value())
            array = np.asarray(value)
            if array.size == 1 and array.dtype == object and isinstance(array.item(), Symbol):
                return self.lift(array.item())
            if isinstance(value, Unfinished):
                self.fail(value.refusal)
            if array.dtype.kind not in "biuf" or np.ma.isMaskedArray(value):
                self.fail(f"computes with {array.dtype} values")
            if array.shape == (self.rows,):
                in_place = self.rows > _COPIED_ROWS and array.dtype in READABLE
                return self.column(array if in_place else array.astype(np.float64))
            if array.size != 1:
                self.misfit = array.shape
                self.fail(f"broadcasts against an array of shape {array.shape}")
            value = array.item()
        place = len(self.constants)
        self.constants.append(value)
        if place == _CONSTANTS_CHECKED and self.real_x is not None:
            # A loop over the rows gives no tape, and would take longer to show that than to fit.
            head = self.real_x[(slice(_CONSTANTS_CHECKED),) * self.real_x.ndim]
            from_rows = set(head.ravel().tolist()).intersection(self.constants)
            if len(from_rows) >= _CONSTANTS_CHECKED // 4:
                self.fail("works on one row at a time")
        if place == _MOST_BEFORE_ROWS and not self.inputs:
            self.fail("works on one row at a time")
        return self.record(("constant", place), 0)

    def apply(self, name: str, *operands: Any) -> "Symbol":
        """Record one operation of the interpreter."""
        places, kind = [name], 0
        for operand in operands:
            symbol = self.lift(operand)
            places.append(symbol.at)  # type: ignore[arg-type]
            kind |= symbol.kind
        return self.record(tuple(places), kind)


def _values(operands: Any) -> Any:
    """Return the operands with values in place of the symbols of closed tapes."""
    if type(operands) in (list, tuple):
        return type(operands)(map(_values, operands))
    kept = isinstance(operands, Symbol) and not operands.tape.open
    return operands._value() if kept else operands


def is_complex(value: Any) -> bool:
    """Return whether an operand is a complex number, array or stand-in."""
    return type(value) is complex or getattr(getattr(value, "dtype", None), "kind", "") == "c"


def _arithmetic(name: str, swapped: bool = False) -> Callable[["Symbol", Any], "Symbol"]:
    """Return the method for a common operator, which takes a shorter way than `Tape.apply`."""
    general = _function(name, swapped)

    def method(self: "Symbol", other: Any) -> "Symbol":
        tape = self.tape
        if not tape.open:
            return general(self, other)
        if not isinstance(other, Symbol) or other.tape is not tape:
            if type(other) is not float and is_complex(other):
                return general(self, other)
            other = tape.lift(other)
        node = (name, other.at, self.at) if swapped else (name, self.at, other.at)
        return tape.record(node, self.kind | other.kind)

    return method


def _function(name: str, swapped: bool = False) -> Callable[..., Any]:
    """Return the method that records the NumPy function of this name."""

    def method(self: "Symbol", *others: Any) -> Any:
        operands = (*others, self) if swapped else (self, *others)
        if self.tape.open:
            return FUNCTIONS[name](self.tape, *operands)
        return getattr(np, name)(*_values(operands))

    return method


def _in_place(operator: Callable[..., Any]) -> Callable[..., Any]:
    return lambda self, other: self._become(operator(self, other))


def _refusal(name: str, what: str) -> Callable[..., Any]:
    """Return a special method that needs the value itself, and so ends the trace."""

    def method(self: "Symbol", *arguments: Any, **options: Any) -> Any:
        if self.tape.open:
            self.tape.fail(what, self.kind)
        return getattr(self._value(), name)(*arguments, **options)

    return method


class Symbol:
    """The stand-in for a number that is the same in every row, such as a parameter."""

    __slots__ = ("at", "kind", "tape")
    tape: Tape
    at: int
    kind: int
    __pandas_priority__ = 5000
    shape: Any = ()
    ndim, dtype = 0, np.dtype(np.float64)

    __add__, __radd__ = _arithmetic("add"), _arithmetic("add", True)
    __sub__, __rsub__ = _arithmetic("subtract"), _arithmetic("subtract", True)
    __mul__, __rmul__ = _arithmetic("multiply"), _arithmetic("multiply", True)
    __truediv__, __rtruediv__ = _arithmetic("divide"), _arithmetic("divide", True)
    __pow__, __rpow__ = _function("power"), _function("power", True)
    __mod__, __rmod__ = _function("remainder"), _function("remainder", True)
    __floordiv__, __rfloordiv__ = _function("floor_divide"), _function("floor_divide", True)
    __lt__, __le__ = _function("less"), _function("less_equal")
    __gt__, __ge__ = _function("greater"), _function("greater_equal")
    __and__ = __rand__ = _function("logical_and")
    __or__ = __ror__ = _function("logical_or")
    __invert__, __abs__ = _function("logical_not"), _function("absolute")
    __pos__, __ne__ = _function("positive"), _function("not_equal")
    __hash__ = _refusal("__hash__", "uses a value as a key")
    __bool__ = _refusal("__bool__", "branches on a value in Python (np.where would compile)")
    __float__ = _refusal("__float__", "needs a plain number, as the math module does")

    def _value(self) -> Any:
        """Return the value that a symbol of a closed tape stands for."""
        tape = self.tape
        if tape.open:
            tape.fail("starts another fit")
        return replay(tape.nodes, self.at, tape.constants, tape.inputs)

    @property
    def real(self) -> "Symbol":
        return self

    def __neg__(self) -> "Symbol":
        if not self.tape.open:
            return -self._value()
        return self.tape.record(("negative", self.at), self.kind)

    def __eq__(self, other: object) -> Any:
        return self.tape.apply("equal", self, other) if self.tape.open else self._value() == other

    def __copy__(self, *_: Any) -> "Symbol":
        twin = _new(type(self))
        twin.tape, twin.at, twin.kind = self.tape, self.at, self.kind
        return twin

    __deepcopy__ = __copy__

    def __array_ufunc__(self, ufunc: Any, method: str, *operands: Any, **options: Any) -> Any:
        """Record a ufunc. `array += symbol` rebinds the name, but cannot change the array."""
        if not self.tape.open:
            options = {name: _values(value) for name, value in options.items()}
            return getattr(ufunc, method)(*_values(operands), **options)
        if method != "__call__":
            return self._call(f"{ufunc.__name__}.{method}", operands, {})
        if not options:
            if (name := ufunc.__name__) in PRIMITIVES and len(operands) == 1:
                return self.tape.record((name, self.at), self.kind)
            return self._call(name, operands, options)
        out = options.pop("out", (None,))[0]
        if options or not (out is operands[0] or isinstance(out, SymbolicColumn)):
            return self._call(f"{ufunc.__name__} with options", operands, {})
        result = self._call(ufunc.__name__, operands, {})
        return out._become(result) if isinstance(out, SymbolicColumn) else result

    def __array_function__(self, function: Any, _: Any, operands: Any, options: Any) -> Any:
        if not self.tape.open:
            return function(*_values(operands), **{k: _values(v) for k, v in options.items()})
        name = function.__name__
        if name not in FUNCTIONS and self.kind == ROWS and operands[:1] and operands[0] is self:
            return self._summary(f"calls {name}", function, *operands[1:], **options)
        return self._call(name, operands, options)

    def _summary(self, what: str, function: Any, /, *operands: Any, **options: Any) -> Any:
        """Return a function of x alone, such as its mean, if that is one number."""
        tape = self.tape
        if self.kind == ROWS:
            values = replay(tape.nodes, self.at, tape.constants, tape.inputs)
            if np.isscalar(result := function(values, *operands, **options)):
                tape.summarised = True
                return result
        tape.fail(what, self.kind)

    def _call(self, name: str, operands: Any, options: Any) -> Any:
        if (function := FUNCTIONS.get(name)) is None:
            kinds = [operand.kind for operand in operands if isinstance(operand, Symbol)]
            self.tape.fail(f"calls {name}", max(kinds, default=self.kind))
        return function(self.tape, *operands, **options)

    def __getattr__(self, name: str) -> Any:
        """Return a method such as `clip`, or `exp`, which NumPy calls on arrays of symbols."""
        if name.startswith("_") or name in Symbol.__slots__:
            raise AttributeError(name)
        if not self.tape.open:
            return getattr(self._value(), name)
        if name in FUNCTIONS:
            return partial(FUNCTIONS[name], self.tape, self)
        if self.kind == ROWS and callable(method := getattr(np.ndarray, name, None)):
            return partial(self._summary, f"calls {name}", method)
        raise AttributeError(f"a traced value has no {name}")


class SymbolicColumn(Symbol):
    """The stand-in for an array with a value for each row."""

    __slots__ = ()
    ndim = 1

    def __len__(self) -> int:
        self.tape.summarised = True
        return self.tape.rows

    @property
    def shape(self) -> tuple[int]:
        return (len(self),)

    @property
    def size(self) -> int:
        return len(self)

    def _become(self, result: Symbol) -> Any:
        """Change in place, as an array would, so that its other names see the change."""
        if not self.tape.open:
            return result
        if not result.kind & ROWS:
            self.tape.fail("fills an array with one value")
        self.at, self.kind = result.at, result.kind
        return self

    __iadd__, __isub__ = _in_place(Symbol.__add__), _in_place(Symbol.__sub__)
    __imul__, __itruediv__ = _in_place(Symbol.__mul__), _in_place(Symbol.__truediv__)
    __ipow__, __imod__ = _in_place(Symbol.__pow__), _in_place(Symbol.__mod__)
    __iand__, __ior__ = _in_place(Symbol.__and__), _in_place(Symbol.__or__)
    __ifloordiv__ = _in_place(Symbol.__floordiv__)
    __array__ = _refusal("__array__", "needs a real array")
    __iter__ = _refusal("__iter__", "loops over the rows")

    def __getitem__(self, place: Any) -> Any:
        if not self.tape.open:
            return self._value()[place]
        return self._summary("indexes the rows", np.ndarray.__getitem__, place)

    def __setitem__(self, *_: Any) -> NoReturn:
        self.tape.fail("assigns to some of the rows", self.kind)
