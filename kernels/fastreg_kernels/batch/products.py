"""Products of small matrices, one for each problem. A call of BLAS for each costs far more."""

from ..jit import Floats, kernel, traced
from ..jit.simd import dot, lift, loop, where

#: The largest matrices. BLAS multiplies any larger ones faster.
LARGEST = 6


@kernel
@traced
def multiply_each(count: int, p: int, a: Floats, b: Floats, transposed: bool, out: Floats) -> None:
    """Set each p × p matrix of `out` to A B or, if B is `transposed`, to A Bᵀ."""
    for size in range(1, LARGEST + 1):
        down, across = where(transposed, 1, size), where(transposed, size, 1)
        for at in loop(0, where(p == size, count * p * p, 0), size * size):
            for i in loop(at, at + size * size, size):
                row = [a[i + k] for k in range(size)]
                for j in range(size):
                    column = (b[at + down * k + across * j] for k in range(size))
                    out[i + j] = dot(zip(row, column, strict=True), lift(0.0))
