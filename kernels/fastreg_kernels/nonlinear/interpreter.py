"""One routine that runs any model. Each instruction applies an operation to whole columns.

An instruction is five integers: the operation, then the offsets of its result and of three
operands. An operand at or past `scalars` is a single vector that stands for every row.
"""

import math
from collections.abc import Callable
from inspect import signature
from operator import mul

from ..jit import Floats, Ints, routine, traced
from ..jit.simd import (
    Value,
    Variables,
    any_of,
    intrinsic,
    lift,
    loop,
    repeat,
    shuffle,
    sqrt,
    when,
    where,
)
from ..jit.target import COLUMNS, WIDTH
from ..maths import elementary, profiles, special, trigonometry

FIELDS = 5


def _chain(a: Value, b: Value) -> Value:
    """Return a product in the chain rule: zero if either factor is, even beside infinity."""
    return where((a == 0.0) | (b == 0.0), 0.0, a * b)


def _unless_nan(formula: Callable[..., Value], careful: Callable[..., Value], *x: Value) -> Value:
    """Return `formula` or, if any lane of that is NaN, `careful`, which must equal it elsewhere."""
    result = Variables([probe := formula(*x)])
    while (half := probe.lanes // 2) >= WIDTH:
        probe = shuffle(probe, probe, range(half)) + shuffle(probe, probe, range(half, 2 * half))
    with when(any_of(probe != probe)):
        result[0] = careful(*x)
    return result[0]


def _power(base: Value, exponent: Value, log_size: Value) -> Value:
    """Return base ** exponent, given `log_size` = log |base|, which the derivative needs too."""
    result = Variables([elementary.exp(_unless_nan(mul, _chain, exponent, log_size))])
    with when(any_of(base < 0.0)):
        size, half = result[0], 0.5 * exponent
        sign = where(intrinsic("floor", half) == half, 1.0, -1.0)
        whole = intrinsic("floor", exponent) == exponent
        result[0] = where(base < 0.0, where(whole, sign * size, math.nan), size)
    return result[0]


def _truth(test: Value) -> Value:
    """Return 1 where the test holds, and 0 elsewhere."""
    return where(test, 1.0, 0.0)


OPERATIONS: dict[str, Callable[..., Value]] = {
    "chain": lambda a, b: _unless_nan(mul, _chain, a, b),
    "chain_chain": lambda a, b, c: _unless_nan(
        lambda a, b, c: a * b * c, lambda a, b, c: _chain(_chain(a, b), c), a, b, c
    ),
    "chain_add": lambda a, b, c: _unless_nan(mul, _chain, a, b) + c,
    "multiply_add": lambda a, b, c: a * b + c,
    "move": lambda a: a,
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
#: Operations that serve the compiler of tapes, and stand for no function that a model may call.
INTERNAL = ("chain", "chain_chain", "chain_add", "multiply_add", "move", "digamma")
#: The common ones take several vectors at once. A quick one would otherwise spend more time on the
#: loop than on the arithmetic, and a long one would wait for its own results.
_VECTORS = {
    **dict.fromkeys([*INTERNAL[:-1], "add", "subtract", "multiply", "negative", "absolute"], 4),
    **dict.fromkeys(["exp", "log", "power"], COLUMNS),
    **dict.fromkeys(["sin", "cos"], 2),
}
#: Functions with several results, such as a value and its derivatives. Each result is an operation.
#: Consecutive instructions for one function of the same operands share one evaluation.
FAMILIES: dict[tuple[str, ...], Callable[..., tuple[Value, ...]]] = {
    ("voigt", "voigt_by_x", "voigt_by_width", "voigt_by_y"): profiles.voigt,
    ("erfcx", "erfcx_slope"): profiles.erfcx,
    ("i0e", "i1e", "i0e_slope", "i1e_slope"): profiles.scaled_bessel,
}
FAMILY_OF = {name: family for family in FAMILIES for name in family}
CODES = {name: code for code, name in enumerate([*OPERATIONS, *FAMILY_OF])}


def _load(x: Floats, mask: Value, i: Value, vectors: int) -> Value:
    """Return several vectors as a long one. A scalar's mask is 0, so that it is read each time."""
    parts = [(x + (i & mask)).load(mask & a * WIDTH) for a in range(vectors)]
    while len(parts) > 1:
        pairs = zip(parts[::2], parts[1::2], strict=True)
        parts = [shuffle(a, b, range(2 * a.lanes)) for a, b in pairs]
    return parts[0]


def _results_wanted(
    family: tuple[str, ...], program: Ints, place: Variables, end: Value
) -> Variables:
    """Return where each result of a family goes, or −1, and move `place` past all of them."""
    first, lowest = program + (place[0] - FIELDS), CODES[family[0]]
    targets, shared = Variables([lift(-1)] * len(family)), Variables([lift(0) == 0])
    place[0] -= FIELDS
    for _ in repeat(lambda: shared[0] & (place[0] < end)):
        own, was_taken = program + place[0], place[0]
        same = (own[2] == first[2]) & (own[3] == first[3]) & (own[4] == first[4])
        shared[0] = lift(0) != 0
        for j in range(len(family)):
            with when(same & (own[0] == lowest + j) & (targets[j] < 0)):
                targets[j], place[0] = own[1], was_taken + FIELDS
                # Once an operand has been overwritten, the same offset is another operand.
                shared[0] = (own[1] != own[2]) & (own[1] != own[3]) & (own[1] != own[4])
    return targets


@routine
@traced
def interpret(program: Ints, count: int, data: Floats, scalars: int, rows: int) -> None:
    """Run `count` instructions on that many rows of `data`."""
    place = Variables([lift(0)])
    for _ in repeat(lambda: place[0] < count * FIELDS):
        at = place[0]
        place[0] = at + FIELDS
        code, result, *offsets = (program[at + field] for field in range(FIELDS))
        operands = [(data + offset, where(offset < scalars, -1, 0)) for offset in offsets]
        for own, (name, operation) in enumerate(OPERATIONS.items()):
            used, start = operands[: len(signature(operation).parameters)], 0
            with when(code == own):
                for vectors in sorted({_VECTORS.get(name, 1), 1}, reverse=True):
                    stop = rows & -vectors * WIDTH
                    for i in loop(start, stop, vectors * WIDTH):
                        values = (_load(x, mask, i, vectors) for x, mask in used)
                        data.store(result + i, operation(*values))
                    start = stop
        for family, function in FAMILIES.items():
            used = operands[: len(signature(function).parameters)]
            with when((code >= CODES[family[0]]) & (code <= CODES[family[-1]])):
                targets = _results_wanted(family, program, place, lift(count * FIELDS))
                for i in loop(0, rows, WIDTH):
                    results = function(*(_load(x, mask, i, 1) for x, mask in used))
                    for target, value in zip(targets, results, strict=True):
                        with when(target >= 0):
                            data.store(target + i, value)
