"""Some entries of a matrix that is held as a product of two thin factors."""

from ..jit import Floats, Ints, kernel, traced
from ..jit.simd import fma, loop, total, zeros
from ..jit.target import WIDTH


@kernel
@traced
def product_entries(
    count: int, rows: Ints, columns: Ints, width: int, left: Floats, right: Floats, out: Floats
) -> None:
    """Write the entries of left·rightᵀ at `count` places. Both have rows of `width` floats."""
    for e in loop(0, count):
        a, b, sums = left + rows[e] * width, right + columns[e] * width, zeros(1)
        for j in loop(0, width, WIDTH):
            sums[0] = fma(a.load(j, count=width - j), b.load(j, count=width - j), sums[0])
        out[e] = total(sums[0])
