"""The decorators that turn annotated functions into machine code.

Each function has the one signature that its annotations give, and compiles when first needed.
Compiled functions call each other by symbol. Numba would instead link the callee into every
caller and optimise it again there, which multiplies the time to the first fit.
"""

import marshal
import time
from collections.abc import Callable
from functools import cached_property
from operator import attrgetter
from typing import TYPE_CHECKING, Any

from numba.core import cgutils
from numba.core.compiler_lock import global_compiler_lock

from . import cache, interrupts, machine
from .calls import Callee, Function, call, traced

#: Every compiled function, by name.
REGISTRY: dict[str, "Compiled"] = {}
#: What is called once a function that was not cached is ready, with the time when work on it began.
OBSERVERS: list[Callable[[float], None]] = []

#: The plain lock inside Numba's. No signal can interrupt a `with` as it takes or releases this one.
COMPILER_LOCK = global_compiler_lock._lock


class Compiled(Callee):
    """A function in Numba's nopython mode, which never allocates and never holds the GIL."""

    def __init__(self, function: Function, from_python: bool) -> None:
        super().__init__(function)
        self.name = f"{function.__module__}.{function.__qualname__}"
        self._from_python = from_python
        self._address = 0

    def load(self) -> int:
        """Read this function and its callees from the cache or compile them. Return its address."""
        if not self._address:
            with COMPILER_LOCK, interrupts.deferred():
                if not self._address:
                    callees, code = marshal.loads(cache.read(self.name) or self._await_code())
                    for name in callees:
                        REGISTRY[name].load()
                    machine.link(code)
                    self._address = machine.address_of(self.name)
        return self._address

    def _await_code(self) -> bytes:
        """Compile the function, unless another process does so first."""
        began = time.monotonic()
        with cache.turn(self.name):
            stored = cache.read(self.name) or self._compile()
        for observer in OBSERVERS:
            observer(began)
        return stored

    def _compile(self) -> bytes:
        """Return the names of the callees and the object file, as they now stand in the cache."""
        from .translation import translate

        library = translate(self.name, self._body(), self.signature, self._from_python)
        callees = [name for name in library.needs() if name in REGISTRY]
        cache.write(self.name, stored := marshal.dumps((callees, library.emit_native_object())))
        return stored

    def _body(self) -> Function:
        """Return the function itself or, for vector code, one that passes its arguments on."""
        if not isinstance(self.function, traced):
            return self.function
        arguments = ", ".join(f"a{i}" for i in range(len(self.signature.args)))
        scope = {"inner": self.function, "__name__": self.__module__}
        return eval(f"lambda {arguments}: inner({arguments})", scope)

    @cached_property
    def address(self) -> int:
        """The address of the machine code, for a call through an `@indirect` prototype."""
        return self.load()

    @cached_property
    def _entry(self) -> Function:
        if not self._from_python:
            return super().__call__
        with COMPILER_LOCK, interrupts.deferred():
            self.load()
            return machine.entry_point(self.name)

    if TYPE_CHECKING:

        def __call__(self, *args: Any) -> Any: ...

    else:  # A property leaves no Python frame between the caller and the kernel.
        __call__ = property(attrgetter("_entry"))

    def emit(self, context: Any, builder: Any, signature: Any, args: Any) -> Any:
        header = context.call_conv.get_function_type(signature.return_type, signature.args)
        callee = cgutils.get_or_insert_function(builder.module, header, self.name)
        return call(context, builder, callee, signature.return_type, signature.args, args)


def _register(function: Compiled) -> Compiled:
    """Return the one function of that name, as threads may run a kernel's factory at once."""
    return REGISTRY.setdefault(function.name, function)


def kernel(function: Function) -> Compiled:
    """Compile a function that Python calls. Spans are unchecked: the caller vouches for sizes."""
    return _register(Compiled(function, from_python=True))


def routine(function: Function) -> Compiled:
    """Compile a function that only other compiled functions call."""
    return _register(Compiled(function, from_python=False))
