"""NumPy and SciPy functions in terms of the interpreter's operations."""

import math
from collections.abc import Callable
from copy import copy
from functools import reduce
from typing import Any

import numpy as np

from fastreg_kernels.nonlinear.interpreter import INTERNAL, OPERATIONS

from .complex_numbers import Complex, complex_operation, wofz
from .convolutions import convolve
from .symbols import FUNCTIONS, PRIMITIVES, ROWS, Symbol, Tape, is_complex

#: Whole powers up to this are multiplied out, which is faster and more accurate.
_MAX_WHOLE = 64


def _primitive(name: str) -> Callable[..., Symbol]:
    def record(tape: Tape, *operands: Any) -> Any:
        if any(map(is_complex, operands)):
            return complex_operation(name, *operands)
        return tape.apply(name, *operands)

    return record


def _composite(formula: Callable[..., Any]) -> Callable[..., Symbol]:
    return lambda tape, *operands: formula(*map(tape.lift, operands))


def _power(tape: Tape, base: Any, exponent: Any) -> Symbol:
    """Record a power, as products or a square root where the exponent allows."""
    base = tape.lift(base)
    if isinstance(exponent, (int, float, np.integer, np.floating)):
        number = float(exponent)
        if number == 0.5:
            return tape.apply("sqrt", base)
        if number == -0.5 or (-_MAX_WHOLE <= number < 0 and number.is_integer()):
            return 1.0 / _power(tape, base, -number)
        if number == 1:
            return copy(base)
        if 1 < number <= _MAX_WHOLE and number.is_integer():
            half = base if number < 4 else _power(tape, base, number // 2)
            return half * half * base if number % 2 else half * half
    return tape.apply("power", base, exponent, tape.apply("log", tape.apply("absolute", base)))


def _full_like(tape: Tape, model: Symbol, fill_value: Any, dtype: Any = None) -> Symbol:
    """Record `np.full_like`: a constant that has a value for each row if `model` does."""
    symbol = tape.lift(fill_value)
    rows = _as_type(tape, model, dtype).kind & ROWS
    return tape.record(tape.nodes[symbol.at], symbol.kind | rows)


def _as_type(tape: Tape, x: Symbol, dtype: Any = None, **_: Any) -> Symbol:
    """Record a conversion to float64, or that of a comparison's result to an integer."""
    truth = tape.nodes[x.at][0] in ("less", "less_equal", "equal")
    if np.dtype(dtype) != np.float64 and not (truth and np.dtype(dtype).kind == "i"):
        tape.fail(f"converts to {np.dtype(dtype)}", x.kind)
    return x + 0.0 if truth else copy(x)


def _clip(tape: Tape, x: Any, a_min: Any = None, a_max: Any = None, **limits: Any) -> Symbol:
    low, high = limits.pop("min", a_min), limits.pop("max", a_max)
    if any(value is not None for value in limits.values()):
        tape.fail("calls clip with options")
    x = copy(tape.lift(x)) if low is None else tape.apply("maximum", x, low)
    return x if high is None else tape.apply("minimum", x, high)


def _select(tape: Tape, condlist: Any, choicelist: Any, default: Any = 0) -> Symbol:
    cases = reversed(list(zip(condlist, choicelist, strict=True)))
    return reduce(lambda rest, case: tape.apply("where", *case, rest), cases, tape.lift(default))


def _piecewise(tape: Tape, x: Any, condlist: Any, funclist: Any, *args: Any, **kw: Any) -> Symbol:
    """Record `np.piecewise`. Every piece is computed, and the last condition that holds wins."""
    conditions = list(condlist) if isinstance(condlist, (list, tuple)) else [condlist]
    pieces = [piece(copy(x), *args, **kw) if callable(piece) else piece for piece in funclist]
    rest = pieces.pop() if len(pieces) == len(conditions) + 1 else 0.0
    return _select(tape, conditions[::-1], pieces[::-1], rest)


def _polyval(tape: Tape, p: Any, x: Any) -> Symbol:
    x, (first, *rest) = tape.lift(x), p
    return reduce(lambda total, term: total * x + term, rest, _full_like(tape, x, first))


def _sinc(x: Any) -> Any:
    """Return sin(πx) / πx, by a series near zero, where the quotient's derivative is inaccurate."""
    angle = math.pi * x
    series = np.polyval([1 / 362880, -1 / 5040, 1 / 120, -1 / 6, 1.0], angle * angle)
    return np.where(abs(angle) < 0.05, series, np.sin(angle) / angle)


_COMPOSITES: dict[str, Callable[..., Any]] = {
    "positive": copy,
    "copy": copy,
    "ravel": lambda x: x,
    "flatten": copy,
    "real": lambda x: x,
    "voigt_profile": lambda x, sigma, gamma: (
        x.tape.apply("voigt", x, sigma * math.sqrt(2), gamma) * (1 / math.sqrt(math.pi))
    ),
    "wofz": lambda x: wofz(Complex(x, 0.0)),
    "squeeze": lambda x: x,
    "fabs": abs,
    "fmax": lambda a, b: np.where((a >= b) | (b != b), a, b),
    "fmin": lambda a, b: np.where((a <= b) | (b != b), a, b),
    "square": lambda x: x * x,
    "reciprocal": lambda x: 1.0 / x,
    "cbrt": lambda x: np.sign(x) * abs(x) ** (1 / 3),
    "hypot": lambda a, b: np.sqrt(a * a + b * b),
    "exp2": lambda x: np.exp(x * math.log(2)),
    "exp10": lambda x: np.exp(x * math.log(10)),
    "log2": lambda x: np.log(x) / math.log(2),
    "log10": lambda x: np.log(x) / math.log(10),
    "logaddexp": lambda a, b: (
        np.where(a > b, a, b) + np.log1p(np.exp(np.where(a > b, b - a, a - b)))
    ),
    "tan": lambda x: np.sin(x) / np.cos(x),
    "sinc": _sinc,
    "arctan": lambda x: np.arctan2(x, 1.0),
    "arcsin": lambda x: np.arctan2(x, np.sqrt((1.0 - x) * (1.0 + x))),
    "arccos": lambda x: np.arctan2(np.sqrt((1.0 - x) * (1.0 + x)), x),
    "sinh": lambda x: 0.5 * (np.expm1(x) - np.expm1(-x)),
    "cosh": lambda x: 0.5 * (np.exp(x) + np.exp(-x)),
    "arccosh": lambda x: np.arcsinh(np.sqrt(x - 1.0) * np.sqrt(x + 1.0)),
    "arctanh": lambda x: 0.5 * (np.log1p(x) - np.log1p(-x)),
    "radians": lambda x: x * (math.pi / 180),
    "deg2rad": lambda x: x * (math.pi / 180),
    "degrees": lambda x: x * (180 / math.pi),
    "rad2deg": lambda x: x * (180 / math.pi),
    "expit": lambda x: 1.0 / (1.0 + np.exp(-x)),
    "logit": lambda x: np.log(x) - np.log1p(-x),
    "ndtr": lambda x: 0.5 * (x * -math.sqrt(0.5)).erfc(),
    "xlogy": lambda a, b: np.where((a == 0) & (b <= 0), 0.0, a * np.log(b)),
    "ceil": lambda x: -np.floor(-x),
    "floor_divide": lambda a, b: np.floor(a / b),
    "remainder": lambda a, b: a - b * np.floor(a / b),
    "sign": lambda x: np.where(x > 0, 1.0, np.where(x < 0, -1.0, 0.0 * x)),
    "heaviside": lambda x, at_zero: np.where(x == 0, at_zero, np.maximum(np.sign(x), 0.0)),
    # Python would turn b < a back into a > b where a's class is the narrower.
    "greater": lambda a, b: a.tape.apply("less", b, a),
    "greater_equal": lambda a, b: a.tape.apply("less_equal", b, a),
    "not_equal": lambda a, b: (a == b) == 0,
    "logical_not": lambda x: x == 0,
    "invert": lambda x: x == 0,
    "logical_and": lambda a, b: np.where(a, b != 0, 0.0),
    "bitwise_and": lambda a, b: a & b,
    "logical_or": lambda a, b: np.where(a, 1.0, b != 0),
    "bitwise_or": lambda a, b: a | b,
}

PRIMITIVES.update(name for name in OPERATIONS if name not in (*INTERNAL, "power"))
PRIMITIVES.update(("erfcx", "i0e", "i1e"))
FUNCTIONS.update({name: _primitive(name) for name in PRIMITIVES})
FUNCTIONS.update({name: _composite(formula) for name, formula in _COMPOSITES.items()})
FUNCTIONS.update(
    power=_power,
    float_power=_power,
    clip=_clip,
    convolve=convolve,
    select=_select,
    piecewise=_piecewise,
    polyval=_polyval,
    astype=_as_type,
    zeros_like=lambda tape, x, dtype=None: _full_like(tape, x, 0.0, dtype),
    ones_like=lambda tape, x, dtype=None: _full_like(tape, x, 1.0, dtype),
    full_like=_full_like,
    shape=lambda _, x: x.shape,
    ndim=lambda _, x: x.ndim,
)
