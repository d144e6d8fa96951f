"""Products of small matrices, one for each problem. A call of BLAS for each costs far more."""

from ..jit import Floats, kernel


@kernel
def multiply_each(count: int, p: int, a: Floats, b: Floats, transposed: bool, out: Floats) -> None:
    """Set each p × p matrix of `out` to A B or, if B is `transposed`, to A Bᵀ."""
    down, across = (1, p) if transposed else (p, 1)
    for at in range(0, count * p * p, p * p):
        for i in range(at, at + p * p, p):
            for j in range(p):
                total = 0.0
                for k in range(p):
                    total += a[i + k] * b[at + k * down + j * across]
                out[i + j] = total
