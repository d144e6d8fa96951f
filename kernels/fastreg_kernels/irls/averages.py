"""The sum of the means over some rows, for average predictions."""

from functools import cache

from ..jit import Compiled, Float, Floats, kernel, traced
from ..jit.simd import loop, total, where, zeros
from ..jit.target import WIDTH
from .links import LINKS


@cache
def mean_summer(name: str) -> Compiled:
    """Return the kernel that gives Σ w μ under a link, and replaces each η by w·dμ/dη."""
    link = LINKS[name]

    def add_means(count: int, weights: Floats, eta: Floats) -> Float:
        sums = zeros(1)
        for i in loop(0, count, WIDTH):
            weight, mean = weights.load(i, count=count - i), link.mean(eta.load(i, count=count - i))
            sums[0] += where(weight > 0.0, weight * mean.value, 0.0)
            eta.store(i, weight * mean.slope, count - i)
        return total(sums[0])

    add_means.__qualname__ = f"add_means_{name}"
    return kernel(traced(add_means))
