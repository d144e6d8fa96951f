"""NumPy and SciPy functions in terms of the interpreter's operations."""

import math
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from fastreg_kernels.nonlinear.interpreter import OPERATIONS

from .symbols import FUNCTIONS, ROWS, Symbol, Tape

#: Whole powers up to this are multiplied out, which is faster and more accurate.
_MAX_WHOLE = 64


def _primitive(name: str) -> Callable[..., Symbol]:
    return lambda tape, *operands: tape.apply(name, *operands)


def _composite(formula: Callable[..., Any]) -> Callable[..., Symbol]:
    return lambda tape, *operands: formula(*map(tape.lift, operands))


def _power(tape: Tape, base: Any, exponent: Any) -> Symbol:
    base = tape.lift(base)
    if (
        isinstance(exponent, (int, float, np.number))
        and abs(exponent) <= _MAX_WHOLE
        and 2 * exponent % 1 == 0
    ):
        if exponent < 0:
            return 1.0 / _power(tape, base, -exponent)
        if exponent == 0.5:
            return tape.apply("sqrt", base)
        if exponent == 1:
            return base
        if exponent > 1 and exponent % 1 == 0:
            half = _power(tape, base, exponent // 2)
            return half * half * base if exponent % 2 else half * half
    return tape.apply("power", base, exponent, tape.apply("log", tape.apply("absolute", base)))


def _full_like(tape: Tape, model: Symbol, fill_value: Any, dtype: Any = None) -> Symbol:
    symbol = tape.lift(fill_value)
    return tape.record(
        tape.nodes[symbol.at], symbol.kind | _as_float(tape, model, dtype).kind & ROWS
    )


def _as_float(tape: Tape, x: Symbol, dtype: Any = None, copy: bool = True) -> Symbol:
    if dtype is not None and np.dtype(dtype) != np.float64:
        tape.fail(f"converts to {np.dtype(dtype)}", x.kind)
    return x


def _clip(tape: Tape, x: Any, a_min: Any = None, a_max: Any = None, **limits: Any) -> Symbol:
    low, high = limits.pop("min", a_min), limits.pop("max", a_max)
    if any(value is not None for value in limits.values()):
        tape.fail("calls clip with options")
    x = tape.lift(x) if low is None else tape.apply("maximum", x, low)
    return x if high is None else tape.apply("minimum", x, high)


def _select(tape: Tape, condlist: Any, choicelist: Any, default: Any = 0) -> Symbol:
    cases = reversed(list(zip(condlist, choicelist, strict=True)))
    return reduce(lambda rest, case: tape.apply("where", *case, rest), cases, tape.lift(default))


def _polyval(tape: Tape, p: Any, x: Any) -> Symbol:
    x = tape.lift(x)
    return reduce(lambda total, term: total * x + term, list(p)[1:], tape.lift(list(p)[0]))


_COMPOSITES: dict[str, Callable[..., Any]] = {
    "positive": lambda x: x,
    "copy": lambda x: x,
    "ravel": lambda x: x,
    "flatten": lambda x: x,
    "fabs": abs,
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
    "sinc": lambda x: np.where(x == 0, 1.0, np.sin(math.pi * x) / (math.pi * x)),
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
    "xlogy": lambda a, b: np.where((a == 0) & (b == 0), 0.0, a * np.log(b)),
    "ceil": lambda x: -np.floor(-x),
    "floor_divide": lambda a, b: np.floor(a / b),
    "remainder": lambda a, b: a - b * np.floor(a / b),
    "sign": lambda x: np.where(x > 0, 1.0, np.where(x < 0, -1.0, 0.0 * x)),
    "heaviside": lambda x, at_zero: np.where(x == 0, at_zero, x > 0),
    "greater": lambda a, b: b < a,
    "greater_equal": lambda a, b: b <= a,
    "not_equal": lambda a, b: 1.0 - (a == b),
    "logical_not": lambda x: x == 0,
    "invert": lambda x: x == 0,
    "logical_and": lambda a, b: np.where(a, b != 0, 0.0),
    "bitwise_and": lambda a, b: a & b,
    "logical_or": lambda a, b: np.where(a, 1.0, b != 0),
    "bitwise_or": lambda a, b: a | b,
}

FUNCTIONS.update(
    {name: _primitive(name) for name in OPERATIONS if name not in ("chain", "digamma")}
)
FUNCTIONS.update({name: _composite(formula) for name, formula in _COMPOSITES.items()})
FUNCTIONS.update(
    power=_power,
    float_power=_power,
    clip=_clip,
    select=_select,
    polyval=_polyval,
    astype=_as_float,
    zeros_like=lambda tape, x, dtype=None: _full_like(tape, x, 0.0, dtype),
    ones_like=lambda tape, x, dtype=None: _full_like(tape, x, 1.0, dtype),
    full_like=_full_like,
    shape=lambda _, x: x.shape,
    ndim=lambda _, x: x.ndim,
)
