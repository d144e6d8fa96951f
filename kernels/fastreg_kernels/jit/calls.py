"""What compiled code can call, and the instructions of a call."""

from collections.abc import Callable
from functools import cached_property, update_wrapper
from inspect import unwrap
from typing import Any, get_type_hints

from numba import types
from numba.core import cgutils
from numba.extending import models, register_model

from . import interrupts, simd
from .fields import Fields, FieldsType
from .memory import Record, RecordType, SpanType, Strided, StridedType

Function = Callable[..., Any]

_TYPES: dict[Any, Any] = {
    type(None): types.none,
    bool: types.boolean,
    int: types.int64,
    float: types.float64,
    simd.Floats: SpanType(types.float64),
    simd.Ints: SpanType(types.int64),
    Strided: StridedType(),
}


def _numba_type(annotation: Any) -> Any:
    """Return Numba's type for an annotation."""
    if annotation in _TYPES:
        return _TYPES[annotation]
    if issubclass(annotation, Record):
        return RecordType(annotation)
    if issubclass(annotation, Fields):
        return FieldsType(annotation)
    members = [_numba_type(member) for member in get_type_hints(annotation).values()]
    return types.BaseTuple.from_types(members, annotation)


class Callee:
    """Something that compiled code can call."""

    def __init__(self, function: Function) -> None:
        self.function = function
        update_wrapper(self, function, updated=())

    @cached_property
    def signature(self) -> Any:
        """The one Numba signature that the function's annotations give."""
        *arguments, result = map(_numba_type, get_type_hints(unwrap(self.function)).values())
        return result(*arguments)

    @cached_property
    def _numba_type_(self) -> Any:
        return CalleeType(self)

    def resolve(self, context: Any, kinds: Any) -> Any:
        """Return the signature of a call with arguments of these types, or None if it is wrong."""
        return context.resolve_overload(self.function.__name__, [self.signature], kinds, {})

    def emit(self, context: Any, builder: Any, signature: Any, args: Any) -> Any:
        """Emit the instructions for a call, and return its result."""
        raise NotImplementedError

    def __call__(self, *args: Any) -> Any:
        raise TypeError(f"{self.function.__name__} can only be called from a kernel")


class CalleeType(types.Callable, types.Opaque):
    """Numba's type for one `Callee`."""

    def __init__(self, callee: Callee) -> None:
        self.callee = callee
        super().__init__(name=callee.function.__name__)

    @property
    def key(self) -> Callee:
        return self.callee

    def get_call_type(self, context: Any, kinds: Any, keywords: Any) -> Any:
        return None if keywords else self.callee.resolve(context, kinds)

    def get_call_signatures(self) -> tuple[list[Any], bool]:
        return [self.callee.signature], False

    def get_impl_key(self, _: Any) -> Callee:
        return self.callee


register_model(CalleeType)(models.OpaqueModel)


def call(context: Any, builder: Any, callee: Any, result: Any, kinds: Any, args: Any) -> Any:
    """Emit a call in Numba's convention. A status other than zero passes an exception on."""
    value = cgutils.alloca_once(builder, callee.function_type.args[0].pointee)
    exception = builder.function.args[1]
    unpacked = context.get_arg_packer(kinds).as_arguments(builder, args)
    status = builder.call(callee, [value, exception, *unpacked])
    with builder.if_then(cgutils.is_not_null(builder, status), likely=False):
        builder.ret(status)
    return context.get_returned_value(builder, result, builder.load(value))


class indirect(Callee):
    """A prototype: calling it calls the routine whose `address` is its first argument."""

    def emit(self, context: Any, builder: Any, signature: Any, args: Any) -> Any:
        result, kinds = signature.return_type, signature.args[1:]
        header = context.call_conv.get_function_type(result, kinds)
        callee = builder.inttoptr(args[0], header.as_pointer())
        return call(context, builder, callee, result, kinds, args[1:])


class _SymbolicRecord:
    """A record as traced code sees it."""

    def __init__(self, record: Any, code: Any) -> None:
        self._record, self._address = (
            record,
            simd.Value(simd.current.builder.ptrtoint(code, simd.I64)),
        )

    def __getattr__(self, name: str) -> simd.Value:
        value = simd.read(self._address + getattr(self._record, name).offset, simd.I64)
        value.code.set_metadata("invariant.load", simd.current.builder.module.add_metadata([]))
        return value


def _symbolic(annotation: Any, code: Any) -> Any:
    """Return an argument of a traced function as its annotation says that it is to be seen."""
    if annotation in (bool, int, float):
        return simd.Value(code)
    if issubclass(annotation, simd.Span):
        return annotation(code)
    if issubclass(annotation, Record):
        return _SymbolicRecord(annotation, code)
    if issubclass(annotation, Fields):
        return annotation(simd.Floats(code))
    members = get_type_hints(annotation).values()
    return annotation(*map(_symbolic, members, cgutils.unpack_tuple(simd.current.builder, code)))


class traced(Callee):
    """Vector code (see `simd`), inlined into the compiled or traced function that calls it."""

    def __call__(self, *args: Any) -> Any:
        return self.function(*args)

    def emit(self, context: Any, builder: Any, signature: Any, args: Any) -> Any:
        interrupts.deliver()
        simd.current.context, simd.current.builder = context, builder
        result = self.function(*map(_symbolic, get_type_hints(self.function).values(), args))
        return context.get_dummy_value() if result is None else result.code
