"""Explicit vector code, written as Python that is traced once into LLVM instructions.

Inside a `@traced` function every argument is symbolic. Arithmetic emits instructions, `range` and
`if` run at compile time (which is how register blocks unroll), and `loop` and `when` run in the
kernel. Nothing is reassociated, so compensated arithmetic stays exact.
"""

from __future__ import annotations

import struct
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import reduce
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, Self, TypeAlias

from llvmlite import ir
from numba.core import cgutils

from . import memory
from .target import WIDTH

F64, I64, I32, I8 = ir.DoubleType(), *(ir.IntType(bits) for bits in (64, 32, 8))

#: The function being emitted. Numba's compiler lock admits one at a time.
current = SimpleNamespace(context=None, builder=None)

Operand: TypeAlias = "Value | float"


def _binary(real: str | None, whole: str | None, swap: bool = False) -> Callable[..., Value]:
    def emit(self: Value, other: Operand) -> Value:
        a, b = unify(other, self) if swap else unify(self, other)
        return Value(getattr(current.builder, str(real if self.is_real else whole))(a, b))

    return emit


def _compare(relation: str) -> Callable[..., Value]:
    def emit(self: Value, other: Operand) -> Value:
        builder = current.builder
        real = builder.fcmp_unordered if relation == "!=" else builder.fcmp_ordered
        return Value((real if self.is_real else builder.icmp_signed)(relation, *unify(self, other)))

    return emit


# What a traced function returns: a `Value` while it is traced, and a number to compiled callers.
if TYPE_CHECKING:
    Bool: TypeAlias = Any
    Int: TypeAlias = Any
    Float: TypeAlias = Any
else:
    Bool, Int, Float = bool, int, float


class Value:
    """A scalar or a vector. Scalars and Python numbers spread over a vector's lanes."""

    def __init__(self, code: Any) -> None:
        self.code = code
        self.lanes: int = code.type.count if isinstance(code.type, ir.VectorType) else 0
        self.element = code.type.element if self.lanes else code.type
        self.is_real = not isinstance(self.element, ir.IntType)

    __add__ = __radd__ = _binary("fadd", "add")
    __mul__ = __rmul__ = _binary("fmul", "mul")
    __sub__, __rsub__ = _binary("fsub", "sub"), _binary("fsub", "sub", swap=True)
    __truediv__, __rtruediv__ = _binary("fdiv", None), _binary("fdiv", None, swap=True)
    __and__, __or__, __xor__ = _binary(None, "and_"), _binary(None, "or_"), _binary(None, "xor")
    __lshift__, __rshift__ = _binary(None, "shl"), _binary(None, "lshr")
    __lt__, __le__, __gt__, __ge__ = map(_compare, ("<", "<=", ">", ">="))
    __eq__, __ne__ = _compare("=="), _compare("!=")  # type: ignore[assignment]

    def __neg__(self) -> Value:
        return Value((current.builder.fneg if self.is_real else current.builder.neg)(self.code))

    def __invert__(self) -> Value:
        return Value(current.builder.not_(self.code))

    def __abs__(self) -> Value:
        return intrinsic("fabs", self)

    def __bool__(self) -> bool:
        raise TypeError("a traced value has no truth at compile time: use `when` or `where`")

    def __getitem__(self, lane: int) -> Value:
        return Value(current.builder.extract_element(self.code, I32(lane)))

    def cast(self, instruction: str, element: Any) -> Value:
        """Convert each lane with an LLVM cast, such as "sitofp" or "bitcast"."""
        kind = ir.VectorType(element, self.lanes) if self.lanes else element
        return Value(getattr(current.builder, instruction)(self.code, kind))


def _constant(element: Any, number: float) -> Any:
    if isinstance(element, ir.IntType):
        return element(struct.unpack("q", struct.pack("Q", int(number) % 2**64))[0])
    return element(float(number))


def lift(x: Operand) -> Value:
    """Return a Python number as a constant `Value`, and a `Value` as it is."""
    return x if isinstance(x, Value) else Value(_constant(I64 if isinstance(x, int) else F64, x))


def splat(x: Operand, lanes: int = WIDTH) -> Value:
    """Return a vector that has a scalar in every lane."""
    value = lift(x)
    if value.lanes or not lanes:
        return value
    kind = ir.VectorType(value.element, lanes)
    if isinstance(value.code, ir.Constant):
        return Value(kind([value.code] * lanes))
    first = Value(current.builder.insert_element(kind(None), value.code, I32(0)))
    return shuffle(first, first, [0] * lanes)


def unify(*operands: Operand) -> list[Any]:
    """Return the operands' LLVM values, converted to one type."""
    values = [x for x in operands if isinstance(x, Value)] or [lift(operands[0])]
    element, lanes = values[0].element, max(value.lanes for value in values)
    typed = (x if isinstance(x, Value) else Value(_constant(element, x)) for x in operands)
    return [splat(x, lanes).code for x in typed]


def vector(numbers: Iterable[int]) -> Value:
    """Return a constant vector of integers."""
    codes = [_constant(I64, number) for number in numbers]
    return Value(ir.VectorType(I64, len(codes))(codes))


def join(scalars: Sequence[Value]) -> Value:
    """Return a vector of these scalars."""
    code = ir.VectorType(scalars[0].element, len(scalars))(None)
    for lane, scalar in enumerate(scalars):
        code = current.builder.insert_element(code, scalar.code, I32(lane))
    return Value(code)


def shuffle(a: Value, b: Value, lanes: Iterable[int]) -> Value:
    """Pick lanes from `a` followed by `b`."""
    picks = [I32(lane) for lane in lanes]
    order = ir.VectorType(I32, len(picks))(picks)
    return Value(current.builder.shuffle_vector(a.code, b.code, order))


def declare(name: str, result: Any, *args: Any) -> Any:
    """Call a function of LLVM or of the C library."""
    header = ir.FunctionType(result, [arg.type for arg in args])
    function = cgutils.get_or_insert_function(current.builder.module, header, name)
    return current.builder.call(function, args)


def _suffix(kind: Any) -> str:
    if isinstance(kind, ir.VectorType):
        return f"v{kind.count}{kind.element.intrinsic_name}"
    return kind.intrinsic_name


def intrinsic(name: str, *operands: Operand) -> Value:
    """Call an LLVM intrinsic whose operands and result share a type, such as "sqrt" or "smin"."""
    args = unify(*operands)
    return Value(declare(f"llvm.{name}.{_suffix(args[0].type)}", args[0].type, *args))


def fma(a: Operand, b: Operand, c: Operand) -> Value:
    """Return a·b + c, fused where the CPU can."""
    return intrinsic("fmuladd", a, b, c)


def sqrt(x: Value) -> Value:
    """Return the square root of each lane."""
    return intrinsic("sqrt", x)


def where(condition: Operand, a: Operand, b: Operand) -> Value:
    """Return a where the condition holds, and b elsewhere."""
    test = lift(condition)
    yes, no = (splat(Value(code), test.lanes).code for code in unify(a, b))
    return Value(current.builder.select(test.code, yes, no))


def at_least(x: Value, low: Operand) -> Value:
    """Return the greater of x and `low`. NaN stays NaN."""
    return where(x < low, low, x)


def at_most(x: Value, high: Operand) -> Value:
    """Return the lesser of x and `high`. NaN stays NaN."""
    return where(x > high, high, x)


def any_of(mask: Value) -> Value:
    """Return whether a condition holds in any lane."""
    return Value(current.builder.bitcast(mask.code, ir.IntType(mask.lanes))) != 0


def largest(x: Value) -> Value:
    """Return the greatest of a vector's lanes."""
    return reduce(at_least, (x[lane] for lane in range(x.lanes)))


def totals(vectors: Sequence[Value]) -> Value:
    """Return a vector whose lane i is the sum of vectors[i], for a power of two of them."""
    parts = list(vectors)
    while len(parts) > 1 or parts[0].lanes > len(vectors):
        pairs = list(zip(parts[::2], parts[1::2], strict=False)) or [(parts[0], parts[0])]
        size = parts[0].lanes * min(len(parts), 2)
        if len(parts) * parts[0].lanes == len(vectors):
            parts = [shuffle(a, b, range(size)) for a, b in pairs]
        else:
            even, odd = range(0, size, 2), range(1, size, 2)
            parts = [shuffle(a, b, even) + shuffle(a, b, odd) for a, b in pairs]
    return parts[0]


def total(x: Value) -> Value:
    """Return the sum of a vector's lanes."""
    return totals([x])[0]


def transpose(rows: Sequence[Value]) -> list[Value]:
    """Transpose a square block, or several side by side, by swapping ever larger sub-blocks."""
    block, size, lanes = list(rows), len(rows), rows[0].lanes
    for step in (1 << bit for bit in range(size.bit_length() - 1)):
        low = [lane - step + lanes if lane & step else lane for lane in range(lanes)]
        for i in (i for i in range(size) if not i & step):
            a, b = block[i], block[i + step]
            block[i], block[i + step] = shuffle(a, b, low), shuffle(a, b, (k + step for k in low))
    return block


def dot(pairs: Iterable[tuple[Operand, Operand]], start: Value) -> Value:
    """Return `start` plus the products of the pairs, added in order."""
    return reduce(lambda acc, pair: fma(pair[0], pair[1], acc), pairs, start)


def repeat(condition: Callable[[], Value]) -> Iterator[None]:
    """Emit a `while` loop, left as written, since LLVM's unrolling would only cost compile time."""
    builder, module = current.builder, current.builder.module
    test, body, end = (builder.append_basic_block(name) for name in ("test", "body", "end"))
    builder.branch(test)
    builder.position_at_end(test)
    builder.cbranch(condition().code, body, end)
    builder.position_at_end(body)
    yield
    hints = module.add_metadata([f"loop.{len(module.metadata)}"])
    # LLVM wants a loop's hints to start with a reference to themselves.
    hints.operands = (hints, module.add_metadata(["llvm.loop.disable_nonforced"]))
    builder.branch(test).set_metadata("llvm.loop", hints)
    builder.position_at_end(end)


def loop(start: Operand, stop: Operand, step: Operand = 1) -> Iterator[Any]:
    """Emit a loop over a rising `range`, and yield its index."""
    index = Variables([lift(start)])
    for _ in repeat(lambda: index[0] < stop):
        i = index[0]
        yield i
        index[0] = i + step


@contextmanager
def when(condition: Operand) -> Iterator[None]:
    """Emit an `if` around the code that the block traces."""
    with current.builder.if_then(lift(condition).code):
        yield


class Variables:
    """Values that change inside `loop` or `when`. They end up in registers."""

    def __init__(self, values: Iterable[Value]) -> None:
        self.slots = [cgutils.alloca_once_value(current.builder, value.code) for value in values]

    def __getitem__(self, i: int) -> Value:
        return Value(current.builder.load(self.slots[i]))

    def __setitem__(self, i: int, value: Value) -> None:
        current.builder.store(value.code, self.slots[i])

    def __iter__(self) -> Iterator[Value]:
        return (self[i] for i in range(len(self.slots)))


def zeros(count: int, lanes: int = WIDTH) -> Variables:
    """Return `count` vector variables that start at zero."""
    return Variables([splat(0.0, lanes)] * count)


def _first(count: Operand, lanes: int) -> Any:
    return (vector(range(lanes)) < count).code


def read(address: Operand, element: Any, lanes: int = 0, count: Operand | None = None) -> Value:
    """Load from a raw address. With `count`, later lanes are zero and their memory is untouched."""
    kind = ir.VectorType(element, lanes) if lanes else element
    pointer = current.builder.inttoptr(lift(address).code, kind.as_pointer())
    if count is None:
        return Value(current.builder.load(pointer, align=1))
    name = f"llvm.masked.load.{_suffix(kind)}.p0"
    return Value(declare(name, kind, pointer, I32(1), _first(count, lanes), kind(None)))


def write(address: Operand, value: Value) -> None:
    """Store a scalar or a vector at a raw address."""
    pointer = current.builder.inttoptr(lift(address).code, value.code.type.as_pointer())
    current.builder.store(value.code, pointer, align=1)


def prefetch(address: Operand) -> None:
    """Start moving a line into the second-level cache. Any address is safe."""
    pointer = current.builder.inttoptr(lift(address).code, I8.as_pointer())
    declare("llvm.prefetch.p0", ir.VoidType(), pointer, I32(0), I32(3), I32(1))


class Span:
    """A run of numbers. `a[i]` and `a + n` work in kernels too; the methods only when traced."""

    def __init__(self, code: Any) -> None:
        self.code = code

    def __add__(self, count: Operand) -> Self:
        return type(self)(memory.advance(current.builder, self.code, lift(count).code))

    def pointer(self, index: Operand, count: Operand = 1) -> Any:
        """Return an LLVM pointer to `count` items from `index` on."""
        context, builder = current.context, current.builder
        return memory.locate(context, builder, self.code, lift(index).code, lift(count).code)

    def __getitem__(self, index: Operand) -> Any:
        return Value(current.builder.load(self.pointer(index)))

    def __setitem__(self, index: Operand, value: Operand) -> None:
        current.builder.store(lift(value).code, self.pointer(index))


class Ints(Span):
    """A span of int64."""


class Floats(Span):
    """A span of float64."""

    def load(self, index: Operand, lanes: int = WIDTH, count: Operand | None = None) -> Value:
        """Load all lanes, or only the first `count` and zeros for the rest."""
        if count is not None:
            at = self.pointer(index, intrinsic("smin", count, lanes))
            return read(Value(current.builder.ptrtoint(at, I64)), F64, lanes, count)
        kind = ir.VectorType(F64, lanes).as_pointer()
        pointer = current.builder.bitcast(self.pointer(index, lanes), kind)
        return Value(current.builder.load(pointer, align=8))

    def store(self, index: Operand, value: Value, count: Operand | None = None) -> None:
        """Store all lanes, or only the first `count`."""
        builder, kind = current.builder, value.code.type
        size = value.lanes if count is None else intrinsic("smin", count, value.lanes)
        pointer = builder.bitcast(self.pointer(index, size), kind.as_pointer())
        if count is None:
            builder.store(value.code, pointer, align=8)
            return
        # Without AVX-512, a masked store costs over a cycle for each lane even if all are stored.
        is_plain = lift(count) >= value.lanes if WIDTH < 8 else Value(cgutils.false_bit)
        with builder.if_else(is_plain.code, likely=True) as (plain, masked):
            with plain:
                builder.store(value.code, pointer, align=8)
            with masked:
                name, mask = f"llvm.masked.store.{_suffix(kind)}.p0", _first(count, value.lanes)
                declare(name, ir.VoidType(), value.code, pointer, I32(8), mask)

    @property
    def address(self) -> Value:
        """The address of the first item."""
        return Value(current.builder.ptrtoint(current.builder.extract_value(self.code, 0), I64))

    def as_ints(self) -> Ints:
        """Return the same memory as integers."""
        builder, kind = current.builder, I64.as_pointer()
        size = len(self.code.type.elements)
        parts = [builder.bitcast(builder.extract_value(self.code, i), kind) for i in range(size)]
        return Ints(cgutils.make_anonymous_struct(builder, parts))
