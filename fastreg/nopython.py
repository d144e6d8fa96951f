"""Least squares inside your own `@numba.njit` code, `prange` loops and `cache=True` included.

Each call runs on the calling thread. Importing this module loads its kernels, and compiles them the
first time.

>>> import numba, numpy as np
>>> from fastreg.nopython import lstsq
>>> @numba.njit
... def slope(x, y):
...     return lstsq(x, y, intercept=True)[1]
>>> slope(np.arange(3), np.array([1.0, 3.0, 5.0]))
2.0
"""

from typing import Any

import llvmlite.binding as llvm
import numpy as np
from llvmlite import ir
from numba import njit, typeof, types
from numba.core import cgutils
from numba.core.errors import TypingError
from numba.extending import intrinsic, overload

from fastreg_kernels.engine.peaks import peak_step
from fastreg_kernels.engine.readers import reader
from fastreg_kernels.engine.sweep import Pass
from fastreg_kernels.jit import indirect
from fastreg_kernels.linear import rows, service, steps

from .solvers.qr import FREE_REFINEMENT

__all__ = ["leverage", "lstsq"]

#: The one symbol that users' cached code refers to. `service.serve`'s signature goes with it.
_SYMBOL = "fastreg_directory_1"
#: Floats of workspace that serve most small fits at the first try.
_USUAL = 1 << 12


def _make_directory() -> Any:
    """Return the addresses and settings through which `service.serve` finds everything else."""
    readers = [reader(np.dtype(kind)).address for kind in (np.float64, np.float32)]
    passes = [
        Pass(step=steps.centre_step.address),
        Pass(step=steps.plain_qr_step.address, shifted=True),
        Pass(step=steps.gradient_step.address),
        Pass(step=peak_step.address),
        Pass(step=rows.row_step.address, option=rows.LEVERAGE),
    ]
    head = [service.serve.address, *readers, FREE_REFINEMENT]
    return np.concatenate([head, *(np.frombuffer(bytes(job), np.int64) for job in passes)])


_DIRECTORY = _make_directory()


def _register() -> None:
    llvm.add_symbol(_SYMBOL, _DIRECTORY.ctypes.data)


_register()


def _strided(context: Any, builder: Any, kind: Any, value: Any) -> Any:
    """Emit the code that describes a matrix or a vector as a `Strided`."""
    array, whole = context.make_array(kind)(context, builder, value), ir.IntType(64)
    shape, strides = (cgutils.unpack_tuple(builder, x) for x in (array.shape, array.strides))
    columns = shape[1] if kind.ndim == 2 else whole(1)
    address = builder.ptrtoint(array.data, whole)
    fields = [address, shape[0], columns, strides[0], strides[-1], array.itemsize]
    return cgutils.pack_array(builder, fields)


@intrinsic
def _emit_serve(_: Any, x: Any, y: Any, intercept: Any, out: Any, memory: Any) -> Any:
    """Call `service.serve`. The arrays are passed whole so that Numba keeps them alive."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        # Numba runs these before it loads cached code, even if this module was not imported.
        getattr(context.active_code_library, "_reload_init", set[Any]()).add(_register)
        whole, module = ir.IntType(64), builder.module
        directory = module.globals.get(_SYMBOL) or ir.GlobalVariable(module, whole, _SYMBOL)
        values = [
            _strided(context, builder, kind, value) if isinstance(kind, types.Array) else value
            for kind, value in zip(signature.args, args, strict=True)
        ]
        serve = service.serve.signature
        prototype = serve.return_type(types.int64, *serve.args)
        values = [builder.load(directory), builder.ptrtoint(directory, whole), *values]
        return indirect(service.serve.function).emit(context, builder, prototype, values)

    return types.int64(x, y, types.int64, out, memory), emit


def _serve(x: Any, y: Any, intercept: int, out: Any, memory: Any) -> int:
    """Call `service.serve`. This body, like `_readable`'s, runs only under NUMBA_DISABLE_JIT."""
    return service.serve(_DIRECTORY.ctypes.data, x, y, intercept, out, memory)


@overload(_serve, strict=False)
def _choose_serve(x: Any, y: Any, intercept: Any, out: Any, memory: Any) -> Any:
    return lambda x, y, intercept, out, memory: _emit_serve(x, y, intercept, out, memory)


def _readable(array: Any) -> Any:
    """Return the array itself if it holds float64 or float32, and else a copy in float64."""
    return _choose_readable(typeof(array))(array)


@overload(_readable, strict=False)
def _choose_readable(array: Any) -> Any:
    real = (types.Float, types.Integer, types.Boolean)
    if not (
        isinstance(array, types.Array) and 0 < array.ndim < 3 and isinstance(array.dtype, real)
    ):
        raise TypingError(f"X and y must be real arrays of one or two dimensions, not {array}")
    if array.dtype in (types.float64, types.float32):
        return lambda array: array
    return lambda array: array.astype(np.float64)


@njit(nogil=True)
def _columns(array: Any) -> int:
    return array.shape[-1] if array.ndim == 2 else 1


@njit(nogil=True)
def _run(x: Any, y: Any, intercept: bool, out: Any) -> None:
    """Check the shapes and call the solver, with more workspace if it asks for that."""
    if not x.size:
        raise ValueError("X is empty")
    if len(y) != len(x):
        raise ValueError("y must have as many rows as X")
    needed = _USUAL
    while needed:
        needed = _serve(x, y, 1 if intercept else 0, out, np.empty(needed))


@njit(nogil=True)
def lstsq(X: Any, y: Any, intercept: bool = False) -> Any:
    """Return the coefficients that minimise ‖y − X·coef‖, as `ols` finds them.

    X is (n, p) or (n,). For y of shape (n,) the result is (p,), and for (n, k) it is (p, k). With
    `intercept`, one comes first. A column that depends on earlier ones gets NaN, and so does every
    column if the data are not finite.

    >>> import numpy as np
    >>> lstsq(np.array([[1, 0], [1, 1], [1, 2]]), np.array([1, 3, 5]))
    array([1., 2.])
    """
    x, responses = _readable(X), _readable(y)
    if not responses.size:
        raise ValueError("y is empty")
    p = _columns(x) + (1 if intercept else 0)
    coef = np.empty(y.shape[1:] + (p,))
    _run(x, responses, intercept, coef)
    return coef.T


@njit(nogil=True)
def leverage(X: Any, intercept: bool = False) -> Any:
    """Return the diagonal of X (XᵀX)⁻¹ Xᵀ, without columns that depend on earlier ones.

    X is (n, p) or (n,), and `intercept` adds a column of ones. All are NaN if X is not finite.

    >>> import numpy as np
    >>> leverage(np.array([0.0, 1.0, 2.0]), intercept=True).round(3)
    array([0.833, 0.333, 0.833])
    """
    x = _readable(X)
    values = np.empty(len(x))
    _run(x, np.empty((len(x), 0)), intercept, values)
    return values
