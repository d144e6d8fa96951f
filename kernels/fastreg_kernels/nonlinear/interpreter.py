"""One routine that runs any model. Each instruction applies an operation to whole columns.

An instruction is five integers: the operation, then the offsets of its result and of three
operands. An operand at or past `scalars` is a single vector that stands for every row.
"""

import math
from collections.abc import Callable
from inspect import signature

from ..jit import Floats, Ints, routine, traced
from ..jit.simd import Value, intrinsic, loop, sqrt, when, where
from ..jit.target import WIDTH
from ..maths import elementary, special, trigonometry

FIELDS = 5


def _chain(a: Value, b: Value) -> Value:
    """The product in a chain rule: what does not move stays still, however steep the slope."""
    return where((a == 0.0) | (b == 0.0), 0.0, a * b)


def _power(base: Value, exponent: Value, log_size: Value) -> Value:
    """`log_size` is log |base|, which the derivative needs too."""
    size, half = elementary.exp(_chain(exponent, log_size)), 0.5 * exponent
    sign = where(intrinsic("floor", half) == half, 1.0, -1.0)
    whole = intrinsic("floor", exponent) == exponent
    return where(base < 0.0, where(whole, sign * size, math.nan), size)


def _truth(test: Value) -> Value:
    return where(test, 1.0, 0.0)


OPERATIONS: dict[str, Callable[..., Value]] = {
    "chain": _chain,
    "chain_chain": lambda a, b, c: _chain(_chain(a, b), c),
    "chain_add": lambda a, b, c: _chain(a, b) + c,
    "add": lambda a, b: a + b,
    "subtract": lambda a, b: a - b,
    "multiply": lambda a, b: a * b,
    "divide": lambda a, b: a / b,
    "negative": lambda a: -a,
    "absolute": lambda a: abs(a),
    "sqrt": sqrt,
    "floor": lambda a: intrinsic("floor", a),
    "maximum": lambda a, b: where((a > b) | (a != a), a, b),
    "minimum": lambda a, b: where((a < b) | (a != a), a, b),
    "less": lambda a, b: _truth(a < b),
    "less_equal": lambda a, b: _truth(a <= b),
    "equal": lambda a, b: _truth(a == b),
    "where": lambda test, a, b: where(test != 0.0, a, b),
    "power": _power,
    "exp": elementary.exp,
    "expm1": elementary.expm1,
    "log": elementary.log,
    "log1p": elementary.log1p,
    "tanh": elementary.tanh,
    "sin": trigonometry.sin,
    "cos": trigonometry.cos,
    "arctan2": trigonometry.atan2,
    "arcsinh": trigonometry.asinh,
    "erf": special.erf,
    "erfc": special.erfc,
    "gammaln": special.log_gamma,
    "digamma": special.digamma,
}
#: These would spend more time on the loop than on the arithmetic, so they take several vectors.
_QUICK, _BLOCK = (
    ("chain", "chain_chain", "chain_add", "add", "subtract", "multiply", "negative"),
    4 * WIDTH,
)
CODES = {name: code for code, name in enumerate(OPERATIONS)}


@routine
@traced
def interpret(program: Ints, count: int, data: Floats, scalars: int, rows: int) -> None:
    for at in loop(0, count * FIELDS, FIELDS):
        code, result, *offsets = (program[at + field] for field in range(FIELDS))
        operands = [(data + offset, where(offset < scalars, -1, 0)) for offset in offsets]
        for own, (name, operation) in enumerate(OPERATIONS.items()):
            used = operands[: len(signature(operation).parameters)]
            with when(code == own):
                unrolled = rows & -_BLOCK if name in _QUICK else 0
                for i in loop(0, unrolled, _BLOCK) if name in _QUICK else ():
                    starts = [(x + (i & mask), mask) for x, mask in used]
                    lanes = range(0, _BLOCK, WIDTH)
                    values = [operation(*(x.load(mask & a) for x, mask in starts)) for a in lanes]
                    for a, value in zip(lanes, values, strict=True):
                        data.store(result + i + a, value)
                for i in loop(unrolled, rows, WIDTH):
                    data.store(result + i, operation(*(x.load(i & mask) for x, mask in used)))
