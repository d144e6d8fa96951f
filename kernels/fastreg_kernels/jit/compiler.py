"""The decorators that turn annotated functions into machine code. Numba's options live here.

Each function has the one signature that its annotations give, and compiles when first needed.
Compiled functions call each other by symbol. Numba would instead link the callee into every
caller and optimise it again there, which multiplies the time to the first fit.
"""

import pickle
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property, update_wrapper
from inspect import unwrap
from operator import attrgetter
from typing import TYPE_CHECKING, Any, get_type_hints

import llvmlite.binding as llvm
from numba import njit, types
from numba.core import cgutils, config, serialize
from numba.core.compiler import CompileResult
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target
from numba.core.typing.templates import make_concrete_template
from numba.extending import lower_builtin

from . import cache, interrupts, simd
from .fields import Fields, FieldsType
from .memory import Record, RecordType, SpanType, Strided, StridedType

Function = Callable[..., Any]

#: Every compiled function, by name.
REGISTRY: dict[str, "Compiled"] = {}
_callees: list[set[str]] = []  # of each function that is being compiled, innermost last

_TYPES: dict[Any, Any] = {
    type(None): types.none,
    bool: types.boolean,
    int: types.int64,
    float: types.float64,
    simd.Floats: SpanType(types.float64),
    simd.Ints: SpanType(types.int64),
    Strided: StridedType(),
}

#: The plain lock inside Numba's. No signal can interrupt a `with` as it takes or releases this one.
COMPILER_LOCK = global_compiler_lock._lock


@contextmanager
def _jit_enabled() -> Iterator[None]:
    """Ignore NUMBA_DISABLE_JIT, which is for the user's own code. Kernels cannot run as Python."""
    config.reload_config()  # Otherwise the compiler would do so, and might undo the change.
    disabled, config.DISABLE_JIT = config.DISABLE_JIT, 0
    try:
        yield
    finally:
        config.DISABLE_JIT = disabled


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


class _Callee:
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
        lower_builtin(self, *self.signature.args)(lambda *args: self.emit(*args))
        return types.Function(
            make_concrete_template(self.function.__name__, self, [self.signature])
        )

    def emit(self, context: Any, builder: Any, signature: Any, args: Any) -> Any:
        """Emit the instructions for a call, and return its result."""
        raise NotImplementedError

    def __call__(self, *args: Any) -> Any:
        raise TypeError(f"{self.function.__name__} can only be called from a kernel")


def _call(context: Any, builder: Any, callee: Any, result: Any, kinds: Any, args: Any) -> Any:
    """Emit a call in Numba's convention, which passes any exception on."""
    status, value = context.call_conv.call_function(builder, callee, result, kinds, args)
    with builder.if_then(status.is_error, likely=False):
        context.call_conv.return_status_propagate(builder, status)
    return value


class Compiled(_Callee):
    """A function in Numba's nopython mode, which never allocates and never holds the GIL."""

    def __init__(self, function: Function, from_python: bool) -> None:
        super().__init__(function)
        self.name = f"{function.__module__}.{function.__qualname__}"
        self._from_python = from_python
        self._loaded: Any = None
        self._address = 0

    def load(self) -> Any:
        """Read this function and its callees from the cache, or compile them."""
        if self._loaded is None:
            with COMPILER_LOCK, interrupts.deferred():
                if self._loaded is None:
                    result = self._read_or_compile()
                    symbol = result.fndesc.llvm_func_name
                    self._address = result.library.get_pointer_to_function(symbol)
                    llvm.add_symbol(self.name, self._address)
                    self._loaded = result
        return self._loaded

    def _read_or_compile(self) -> Any:
        """Return the cached code, or compile it unless another process does so first."""
        if (stored := cache.read(self.name)) is None:
            with cache.turn(self.name), _jit_enabled():
                if (stored := cache.read(self.name)) is None:
                    return self._compile()
        return self._restore(stored)

    def _compile(self) -> Any:
        """Compile the function, and cache it with the names of those that it calls."""
        _callees.append(callees := set[str]())
        try:
            dispatcher = njit(
                self.signature,
                nogil=True,
                error_model="numpy",
                fastmath=False,
                no_cfunc_wrapper=True,
                no_cpython_wrapper=not self._from_python,
                no_rewrites=True,
                _nrt=False,
            )(self._body())
        finally:
            _callees.pop()
        (result,) = dispatcher.overloads.values()
        cache.write(self.name, serialize.dumps((sorted(callees), result._reduce())))
        return result

    def _body(self) -> Function:
        """Return the function itself or, for vector code, one that passes its arguments on."""
        if not isinstance(self.function, traced):
            return self.function
        arguments = ", ".join(f"a{i}" for i in range(len(self.signature.args)))
        body = eval(f"lambda {arguments}: inner({arguments})", {"inner": self.function})
        body.__module__, body.__qualname__ = self.__module__, unwrap(self).__qualname__
        return body

    def _restore(self, stored: bytes) -> Any:
        """Load cached code, after the functions that it calls."""
        callees, parts = pickle.loads(stored)
        for name in callees:  # An unresolved symbol would crash the process.
            REGISTRY[name].load()
        return CompileResult._rebuild(cpu_target.target_context, *parts)

    @cached_property
    def address(self) -> int:
        """The address of the machine code, for a call through an `@indirect` prototype."""
        self.load()
        return self._address

    @cached_property
    def _entry(self) -> Function:
        return self.load().entry_point if self._from_python else super().__call__

    if TYPE_CHECKING:

        def __call__(self, *args: Any) -> Any: ...

    else:  # A property leaves no Python frame between the caller and the kernel.
        __call__ = property(attrgetter("_entry"))

    def emit(self, context: Any, builder: Any, signature: Any, args: Any) -> Any:
        self.load()
        _callees[-1].add(self.name)
        header = context.call_conv.get_function_type(signature.return_type, signature.args)
        callee = cgutils.get_or_insert_function(builder.module, header, self.name)
        return _call(context, builder, callee, signature.return_type, signature.args, args)


def _register(function: Compiled) -> Compiled:
    """Return the one function of that name, as threads may run a kernel's factory at once."""
    return REGISTRY.setdefault(function.name, function)


def kernel(function: Function) -> Compiled:
    """Compile a function that Python calls. Spans are unchecked: the caller vouches for sizes."""
    return _register(Compiled(function, from_python=True))


def routine(function: Function) -> Compiled:
    """Compile a function that only other compiled functions call."""
    return _register(Compiled(function, from_python=False))


class indirect(_Callee):
    """A prototype: calling it calls the routine whose `address` is its first argument."""

    def emit(self, context: Any, builder: Any, signature: Any, args: Any) -> Any:
        result, kinds = signature.return_type, signature.args[1:]
        header = context.call_conv.get_function_type(result, kinds)
        callee = builder.inttoptr(args[0], header.as_pointer())
        return _call(context, builder, callee, result, kinds, args[1:])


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


class traced(_Callee):
    """Vector code (see `simd`), inlined into the compiled or traced function that calls it."""

    def __call__(self, *args: Any) -> Any:
        return self.function(*args)

    def emit(self, context: Any, builder: Any, signature: Any, args: Any) -> Any:
        interrupts.deliver()
        simd.current.context, simd.current.builder = context, builder
        result = self.function(*map(_symbolic, get_type_hints(self.function).values(), args))
        return context.get_dummy_value() if result is None else result.code
