"""Evaluating a tape with NumPy, and finding operations where the interpreter could differ."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..data.columns import Array

Node = tuple[Any, ...]  # an operation's name, then its operands' places on the tape

_LEAVES = ("parameter", "constant", "input")
_COMPARISONS = ("less", "less_equal", "equal")
#: The interpreter and NumPy round these alike.
_EXACT = (
    *("add", "subtract", "multiply", "divide", "negative", "absolute", "sqrt"),
    *("maximum", "minimum", "where", *_COMPARISONS),
)


def replay(
    nodes: Sequence[Node],
    at: int,
    constants: Sequence[float],
    inputs: Sequence[Array],
    point: Sequence[float] = (),
) -> Any:
    """Return the value of one node. Without a `point`, the parameters are NaN."""
    needed, values = {at}, dict[int, Any]()
    for place in range(at, -1, -1):
        if place in needed and nodes[place][0] not in _LEAVES:
            needed.update(nodes[place][1:])
    for place in sorted(needed):
        name, *operands = nodes[place]
        if name == "input":
            values[place] = inputs[operands[0]].astype(np.float64)
        elif name in _LEAVES:
            known = constants if name == "constant" else point
            values[place] = np.float64(known[operands[0]] if known else np.nan)
        else:
            values[place] = operate(name, [values[operand] for operand in operands])
    return values[at]


@np.errstate(all="ignore")
def operate(name: str, operands: Sequence[Any]) -> Any:
    """Return the result of one operation of a tape, or of its derivative, by NumPy or SciPy."""
    import scipy.special

    if name == "chain":  # a product in which zero times infinity is zero
        a, b = operands
        return np.where((a == 0) | (b == 0), 0.0, a * b)
    if name == "voigt":
        x, width, y = operands
        return scipy.special.voigt_profile(x, width * math.sqrt(0.5), y) * math.sqrt(math.pi)
    function = getattr(np, name, None) or getattr(scipy.special, name)
    return function(*(operands[:2] if name == "power" else operands))


def may_differ_on_few_rows(nodes: Sequence[Node]) -> bool:
    """Return whether the tape could differ from NumPy in a few rows while it agrees in the rest.

    A jump can magnify the last bit of a function of x, as in `log10(x) >= 3` or `x % 0.1`. And
    NumPy adds two Boolean arrays as "or", whereas a tape has only numbers.
    """
    varying, rounded, truths = set[int](), set[int](), set[int]()
    for place, (name, *operands) in enumerate(nodes):
        if name in _LEAVES:
            varying.update([place] * (name == "parameter"))
            continue
        if not varying.isdisjoint(operands):
            varying.add(place)
        if name not in _EXACT or not rounded.isdisjoint(operands):
            rounded.add(place)
        fragile = name == "floor" or (name in _COMPARISONS and place in rounded)
        if (fragile and place not in varying) or (name == "add" and truths.issuperset(operands)):
            return True
        if (
            name in _COMPARISONS
            or (name == "where" and not truths.isdisjoint(operands[1:]))
            or (name in ("multiply", "maximum", "minimum") and truths.issuperset(operands))
        ):
            truths.add(place)
    return False
