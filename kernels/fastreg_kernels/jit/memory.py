"""The memory that kernels see: spans of numbers, strided blocks and records of integers.

A span is a bare pointer, so it costs one register, no reference count and little compile time.
Under NUMBA_BOUNDSCHECK it also carries the limits of its buffer, every access is checked, and an
array is refused unless it holds float64 or int64. Some kernels read either as the other.
"""

import ctypes
import operator
from functools import reduce
from typing import TYPE_CHECKING, Any, NamedTuple

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import (
    NativeValue,
    lower_builtin,
    models,
    register_model,
    type_callable,
    unbox,
)

from .target import BOUNDS_CHECK

I64 = ir.IntType(64)
_CONTIGUOUS, _TYPED, _STRIDED = 0x0, 0xC, 0x18  # PyBUF_SIMPLE, ND | FORMAT, and STRIDES
#: The formats of buffers that hold native float64 or int64.
_WIDE_FORMATS = b"dq" + (b"l" if ctypes.sizeof(ctypes.c_long) == 8 else b"")


class SpanType(types.Type):
    """Numba's type for a span. From Python it takes any contiguous buffer."""

    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(name=f"span[{dtype}]")


@register_model(SpanType)
class SpanModel(models.StructModel):
    """How a span is held: a pointer and, if bounds are checked, the two ends of its buffer."""

    def __init__(self, manager: Any, kind: SpanType) -> None:
        names = ["at", "low", "high"] if BOUNDS_CHECK else ["at"]
        super().__init__(manager, kind, [(name, types.CPointer(kind.dtype)) for name in names])


def advance(builder: Any, span: Any, count: Any) -> Any:
    """Return the span that starts `count` items further on."""
    return builder.insert_value(span, builder.gep(builder.extract_value(span, 0), [count]), 0)


def locate(context: Any, builder: Any, span: Any, index: Any, count: Any) -> Any:
    """Return a pointer to `count` items from `index` on."""
    at = builder.gep(builder.extract_value(span, 0), [index])
    if BOUNDS_CHECK:
        below = builder.icmp_unsigned("<", at, builder.extract_value(span, 1))
        above = builder.icmp_unsigned(">", builder.gep(at, [count]), builder.extract_value(span, 2))
        with builder.if_then(builder.or_(below, above), likely=False):
            context.call_conv.return_user_exc(builder, IndexError, ("access outside a span",))
    return at


@type_callable(operator.getitem)
def _type_get(_: Any) -> Any:
    return lambda span, index: span.dtype if isinstance(span, SpanType) else None


@type_callable(operator.setitem)
def _type_set(_: Any) -> Any:
    return lambda span, index, value: types.none if isinstance(span, SpanType) else None


@type_callable(operator.add)
def _type_add(_: Any) -> Any:
    return lambda span, count: span if isinstance(span, SpanType) else None


@lower_builtin(operator.getitem, SpanType, types.int64)
def _get(context: Any, builder: Any, _: Any, args: Any) -> Any:
    return builder.load(locate(context, builder, args[0], args[1], I64(1)))


@lower_builtin(operator.setitem, SpanType, types.int64, types.Boolean)
@lower_builtin(operator.setitem, SpanType, types.int64, types.Number)
def _set(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    value = context.cast(builder, args[2], signature.args[2], signature.args[0].dtype)
    builder.store(value, locate(context, builder, args[0], args[1], I64(1)))
    return context.get_dummy_value()


@lower_builtin(operator.add, SpanType, types.int64)
def _add(_context: Any, builder: Any, _: Any, args: Any) -> Any:
    return advance(builder, *args)


def _borrow(c: Any, obj: Any, flags: int, kind: Any, members: Any) -> Any:
    """Unbox `obj` as the `members` of its buffer. The caller's reference keeps it alive."""
    builder, view = c.builder, c.pyapi.alloca_buffer()
    header = ir.FunctionType(ir.IntType(32), [obj.type, view.type, ir.IntType(32)])
    request = cgutils.get_or_insert_function(builder.module, header, "PyObject_GetBuffer")
    failed = cgutils.is_not_null(builder, builder.call(request, [obj, view, ir.IntType(32)(flags)]))
    result = cgutils.alloca_once(builder, c.context.get_value_type(kind), zfill=True)
    with builder.if_then(builder.not_(failed)):
        fields = builder.bitcast(view, I64.as_pointer())
        value = builder.load(result)
        for i, member in enumerate(members(lambda k: builder.load(builder.gep(fields, [I64(k)])))):
            value = builder.insert_value(value, member, i)
        builder.store(value, result)
        c.pyapi.release_buffer(view)
    return NativeValue(builder.load(result), is_error=failed)


@unbox(SpanType)
def unbox_span(kind: SpanType, obj: Any, c: Any) -> Any:
    """Take a span from Python, and check its dtype under NUMBA_BOUNDSCHECK."""
    span = _unbox_untyped(kind, obj, c)
    if not BOUNDS_CHECK:
        return span
    builder, failed = c.builder, cgutils.alloca_once_value(c.builder, span.is_error)

    def members(field: Any) -> list[Any]:
        code = builder.load(builder.inttoptr(field(5), ir.IntType(8).as_pointer()))  # its format
        differs = (builder.icmp_unsigned("!=", code, code.type(wanted)) for wanted in _WIDE_FORMATS)
        with builder.if_then(reduce(builder.and_, differs), likely=False):
            c.pyapi.err_set_string("PyExc_TypeError", "a kernel needs an array of float64 or int64")
            builder.store(cgutils.true_bit, failed)
        return []

    with builder.if_then(builder.not_(span.is_error)):
        _borrow(c, obj, _TYPED, kind, members)
    return NativeValue(span.value, is_error=builder.load(failed))


def _unbox_untyped(kind: SpanType, obj: Any, c: Any) -> Any:
    def members(field: Any) -> list[Any]:
        start, size = field(0), field(2)  # Py_buffer's buf and len
        addresses = [start, start, c.builder.add(start, size)] if BOUNDS_CHECK else [start]
        pointer = c.context.get_value_type(kind.dtype).as_pointer()
        return [c.builder.inttoptr(address, pointer) for address in addresses]

    return _borrow(c, obj, _CONTIGUOUS, kind, members)


class Strided(NamedTuple):
    """A 1-D or 2-D array of any dtype, as a kernel argument. Strides are in bytes."""

    address: int
    rows: int
    columns: int
    row_stride: int
    column_stride: int
    itemsize: int


class StridedType(types.NamedUniTuple):
    """Numba's type for `Strided`. From Python it takes any buffer of one or two dimensions."""

    def __init__(self) -> None:
        super().__init__(types.int64, len(Strided._fields), Strided)


register_model(StridedType)(models.UniTupleModel)


@unbox(StridedType)
def _unbox_strided(kind: StridedType, obj: Any, c: Any) -> Any:
    builder = c.builder

    def members(field: Any) -> list[Any]:
        # Py_buffer: buf, obj, len, itemsize, (readonly, ndim), format, shape, strides
        flat = builder.icmp_signed("==", builder.lshr(field(4), I64(32)), I64(1))
        last = builder.select(flat, I64(0), I64(1))
        shape, strides = (builder.inttoptr(field(k), I64.as_pointer()) for k in (6, 7))
        columns = builder.select(flat, I64(1), builder.load(builder.gep(shape, [last])))
        steps = [builder.load(strides), builder.load(builder.gep(strides, [last]))]
        return [field(0), builder.load(shape), columns, *steps, field(3)]

    return _borrow(c, obj, _STRIDED, kind, members)


if TYPE_CHECKING:
    from _ctypes import _PyCStructType as _StructureMeta
else:
    _StructureMeta = type(ctypes.Structure)


class _RecordMeta(_StructureMeta):
    def __init__(cls, *args: Any) -> None:
        super().__init__(*args)
        if cls.__annotations__:
            cls._fields_ = [(name, ctypes.c_int64) for name in cls.__annotations__]


class Record(ctypes.Structure, metaclass=_RecordMeta):
    """Annotated integer fields that Python sets once and kernels read by name."""

    __hash__ = object.__hash__


class RecordType(types.Type):
    """Numba's type for a subclass of `Record`. It is held as a pointer to the first field."""

    dtype = types.int64

    def __init__(self, record: Any) -> None:
        self.positions = {name: i for i, name in enumerate(record.__annotations__)}
        super().__init__(name=f"{record.__module__}.{record.__qualname__}")


register_model(RecordType)(models.PointerModel)


@unbox(RecordType)
def _unbox_record(_: RecordType, obj: Any, c: Any) -> Any:
    span = _unbox_untyped(SpanType(types.int64), obj, c)
    return NativeValue(c.builder.extract_value(span.value, 0), span.is_error)
