"""Stand-ins for arrays and parameters, which record on a tape whatever a model does with them."""

from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from ..data.columns import Array

#: What a node depends on.
ROWS, PARAMETERS = 1, 2
#: A model that records more nodes is most likely a loop over the rows.
_MAX_NODES = 10_000

Node = tuple[Any, ...]  # an operation's name, then its operands' places on the tape

#: How each NumPy function is recorded, by name. `functions` fills it.
FUNCTIONS: dict[str, Callable[..., Any]] = {}


class Untraceable(Exception):
    """The message says what the model did."""


class Tape:
    """Nodes, and the constants and per-row inputs that their leaves stand for."""

    __slots__ = ("constants", "failure", "inputs", "nodes", "open", "rows", "sized", "stubborn")

    def __init__(self, rows: int) -> None:
        self.rows, self.open = rows, True
        self.nodes: list[Node] = []
        self.constants: list[float] = []
        self.inputs: list[Array] = []
        self.failure: str | None = None  # kept, since the model may catch the exception
        self.sized = False  # the model has asked how many rows there are
        self.stubborn = False  # the failure involves a parameter, so real x would not cure it

    def fail(self, what: str, kind: int = PARAMETERS) -> NoReturn:
        if self.failure is None:
            self.failure, self.stubborn = what, bool(kind & PARAMETERS)
        raise Untraceable(what)

    def record(self, node: Node, kind: int) -> "Symbol":
        nodes = self.nodes
        symbol = object.__new__(Column if kind & ROWS else Symbol)
        symbol.tape, symbol.at, symbol.kind = self, len(nodes), kind
        if symbol.at > _MAX_NODES:
            self.fail(f"takes more than {_MAX_NODES:,} steps")
        nodes.append(node)
        return symbol

    def column(self, array: Array) -> "Symbol":
        self.inputs.append(array)
        return self.record(("input", len(self.inputs) - 1), ROWS)

    def lift(self, value: Any) -> "Symbol":
        """The symbol for any operand."""
        kind = type(value)
        if kind is not float and kind is not int:
            if isinstance(value, Symbol):
                return value if value.tape is self else self.fail("keeps values between calls")
            array = np.asarray(value)
            if array.size == 1 and array.dtype == object and isinstance(array.item(), Symbol):
                return self.lift(array.item())
            if array.dtype.kind not in "biuf" or np.ma.isMaskedArray(value):
                self.fail(f"computes with {array.dtype} values")
            if array.shape == (self.rows,):
                return self.column(array)
            if array.size != 1:
                self.fail(f"broadcasts against an array of shape {array.shape}")
            value = array.item()
        self.constants.append(value)
        return self.record(("constant", len(self.constants) - 1), 0)

    def apply(self, name: str, *operands: Any) -> "Symbol":
        places, kind = [name], 0
        for operand in operands:
            symbol = self.lift(operand)
            places.append(symbol.at)  # type: ignore[arg-type]
            kind |= symbol.kind
        return self.record(tuple(places), kind)


def _arithmetic(name: str, swapped: bool = False) -> Callable[["Symbol", Any], "Symbol"]:
    """The common operators take a shorter way than `Tape.apply`."""

    def method(self: "Symbol", other: Any) -> "Symbol":
        tape = self.tape
        if not isinstance(other, Symbol) or other.tape is not tape:
            other = tape.lift(other)
        node = (name, other.at, self.at) if swapped else (name, self.at, other.at)
        return tape.record(node, self.kind | other.kind)

    return method


def _function(name: str, swapped: bool = False) -> Callable[..., Any]:
    if swapped:
        return lambda self, other: FUNCTIONS[name](self.tape, other, self)
    return lambda self, *others: FUNCTIONS[name](self.tape, self, *others)


class Symbol:
    """A number that is the same in every row."""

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
    __invert__, __abs__, __pos__ = (
        _function("logical_not"),
        _function("absolute"),
        _function("copy"),
    )
    __ne__ = _function("not_equal")

    def __neg__(self) -> "Symbol":
        return self.tape.record(("negative", self.at), self.kind)

    def __eq__(self, other: object) -> Any:
        """A model may have kept a symbol, to see whether its next arguments are new."""
        return self.tape.open and self.tape.apply("equal", self, other)

    def __hash__(self) -> int:
        self.tape.fail("uses a value as a key", self.kind)

    def __bool__(self) -> bool:
        self.tape.fail("branches on a value in Python (np.where would compile)", self.kind)

    def __float__(self) -> float:
        self.tape.fail("needs a plain number, as the math module does", self.kind)

    def __array_ufunc__(self, ufunc: Any, method: str, *operands: Any, **options: Any) -> Any:
        """`out` comes from `array += symbol`, which takes the result in the array's place."""
        if options and (len(options) > 1 or options.get("out", (None,))[0] is not operands[0]):
            method = "options"
        return self._call(
            ufunc.__name__ if method == "__call__" else f"{ufunc.__name__} with {method}",
            operands,
            {},
        )

    def __array_function__(self, function: Any, _: Any, operands: Any, options: Any) -> Any:
        return self._call(function.__name__, operands, options)

    def _call(self, name: str, operands: Any, options: Any) -> Any:
        if (function := FUNCTIONS.get(name)) is None:
            kinds = [operand.kind for operand in operands if isinstance(operand, Symbol)]
            self.tape.fail(f"calls {name}", max(kinds, default=self.kind))
        return function(self.tape, *operands, **options)

    def __getattr__(self, name: str) -> Any:
        """Methods such as `clip`. An array of symbols also calls `exp` and the like on each."""
        if name.startswith("_") or name not in FUNCTIONS:
            raise AttributeError(f"a traced value has no {name}")
        return lambda *operands, **options: FUNCTIONS[name](self.tape, self, *operands, **options)


class Column(Symbol):
    """A value for each row."""

    __slots__ = ()
    ndim = 1

    def __len__(self) -> int:
        self.tape.sized = True
        return self.tape.rows

    @property
    def shape(self) -> tuple[int]:
        return (len(self),)

    @property
    def size(self) -> int:
        return len(self)

    def __array__(self, *_: Any, **__: Any) -> NoReturn:
        self.tape.fail("needs a real array", self.kind)

    def __getitem__(self, *_: Any) -> NoReturn:
        self.tape.fail("indexes or loops over the rows", self.kind)

    __setitem__ = __iter__ = __getitem__
