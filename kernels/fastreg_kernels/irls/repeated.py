"""The part of a log-likelihood that is not linear in the weights, for rows that are repeated."""

from functools import cache

from ..jit import Compiled, Float, Floats, kernel, traced
from ..jit.simd import loop, total, where, zeros
from ..jit.target import WIDTH
from .families import FAMILIES
from .rules import Row
from .state import Controls


@cache
def sum_saturated(name: str) -> Compiled:
    """Return the kernel that sums a family's `constant` over every copy of some rows."""

    def add(controls: Controls, rows: int, ys: Floats, weights: Floats, counts: Floats) -> Float:
        sums = zeros(1)
        for i in loop(0, rows, WIDTH):
            y, w, count = (values.load(i, count=rows - i) for values in (ys, weights, counts))
            each = FAMILIES[name].constant(Row(y, y, w, controls))
            sums[0] += where(count > 0.0, count * each, 0.0)
        return total(sums[0])

    add.__qualname__ = f"saturated_{name}"
    return kernel(traced(add))
