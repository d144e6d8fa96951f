"""Complex arithmetic on symbols, as far as the usual ways to write a Voigt profile need it."""

from collections.abc import Callable
from typing import Any

import numpy as np

from .symbols import Symbol, Unfinished, Untraceable, is_complex


def _method(name: str, swapped: bool = False) -> Callable[..., "Complex"]:
    return lambda *operands: complex_operation(name, *operands[:: -1 if swapped else 1])


class Complex(Unfinished):
    """A complex value, whose parts are symbols or real values. From `wofz`, it has only one."""

    refusal, dtype = "computes with complex values", np.dtype(complex)
    __pandas_priority__ = 5000

    def __init__(self, real: Any, imag: Any) -> None:
        self.real, self._imag = real, imag

    @property
    def imag(self) -> Any:
        """The imaginary part, if it is known."""
        if self._imag is None:
            raise Untraceable("needs the imaginary part of wofz")
        return self._imag

    __add__ = __radd__ = _method("add")
    __mul__ = __rmul__ = _method("multiply")
    __sub__, __rsub__ = _method("subtract"), _method("subtract", True)
    __truediv__, __rtruediv__ = _method("divide"), _method("divide", True)
    __neg__ = _method("negative")

    def __array_ufunc__(self, ufunc: Any, method: str, *operands: Any, **options: Any) -> Any:
        plain = method == "__call__" and not options
        return complex_operation(ufunc.__name__ + " with options" * (not plain), *operands)


def _parts(value: Any) -> Complex:
    """Return any operand by its parts. A real one has the integer 0 for the second."""
    if isinstance(value, Complex):
        return value
    return Complex(value.real, value.imag) if is_complex(value) else Complex(value, 0)


def _scaled(z: Complex, operation: Any, factor: Any) -> Complex:
    return Complex(
        *(part if part is None else operation(part, factor) for part in (z.real, z._imag))
    )


def complex_operation(name: str, *operands: Any) -> Complex:
    """Return the result of a ufunc, one of whose operands is complex."""
    (a, *_), b = (given := list(map(_parts, operands))), given[-1]
    match name:
        case "wofz":
            return wofz(a)
        case "negative":
            return _scaled(a, np.multiply, -1.0)
        case "add" | "subtract":
            operation, known = getattr(np, name), a._imag is not None and b._imag is not None
            return Complex(operation(a.real, b.real), operation(a.imag, b.imag) if known else None)
        case "multiply" | "divide" if not is_complex(operands[1]):
            return _scaled(a, getattr(np, name), b.real)
        case "multiply" if not is_complex(operands[0]):
            return _scaled(b, np.multiply, a.real)
        case "multiply":
            return Complex(a.real * b.real - a.imag * b.imag, a.real * b.imag + a.imag * b.real)
        case "divide":
            return a * Complex(b.real, -b.imag) / (b.real * b.real + b.imag * b.imag)
    raise Untraceable(f"calls {name} on complex values")


def wofz(z: Complex) -> Complex:
    """Return Faddeeva's function, of which a tape has only the real part."""
    symbols = [part for part in (z.real, z.imag) if isinstance(part, Symbol) and part.tape.open]
    if symbols:
        return Complex(symbols[0].tape.apply("voigt", z.real, 1.0, z.imag), None)
    import scipy.special  # The model has kept z from an earlier trace.

    return _parts(scipy.special.wofz(z.real + 1j * z.imag))
