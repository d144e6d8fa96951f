"""LLVM's part of compiling: optimising a function, and putting its machine code in memory."""

from collections.abc import Callable
from functools import cache
from typing import Any

import llvmlite.binding as llvm
from numba import _dynfunc
from numba.core.codegen import AOTCodeLibrary
from numba.core.registry import cpu_target


class Library(AOTCodeLibrary):
    """A function's LLVM code, which `emit_native_object` turns into an object file.

    It is optimised once. Numba does so three times, for the sake of the reference counts that
    kernels do not have.
    """

    def __init__(self, name: str) -> None:
        super().__init__(_generator(), name)

    def needs(self) -> list[str]:
        """Return the symbols of the functions that the optimised code calls but does not define."""
        self._ensure_finalized()
        return [each.name for each in self._final_module.functions if each.is_declaration]

    def _optimize_functions(self, _: Any) -> None:
        pass

    def _optimize_final_module(self) -> None:
        passes = self.codegen._pass_builder()
        passes.getModulePassManager().run(self._final_module, passes)

    def _finalize_final_module(self) -> None:
        self._finalized = True


@cache
def _generator() -> Any:
    """Return Numba's code generator, which knows the CPU and owns the executable memory."""
    return cpu_target.target_context.codegen()


def link(code: bytes) -> None:
    """Load an object file. An unresolved symbol would crash, so its callees must be loaded."""
    engine = _generator()._engine._ee
    engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    engine.finalize_object()


def address_of(symbol: str) -> int:
    """Return the address of a function that has been linked."""
    return _generator()._engine.get_function_address(symbol)


def wrapper_name(name: str) -> str:
    """Return the symbol of the function through which Python calls a kernel."""
    return f"{name}.wrapper"


def entry_point(name: str) -> Callable[..., Any]:
    """Return the built-in function that calls a linked kernel."""
    environment = _dynfunc.Environment({})
    address = address_of(wrapper_name(name))
    return _dynfunc.make_function(_dynfunc, name.rpartition(".")[2], "", address, environment, ())
