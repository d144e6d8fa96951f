"""Householder's reduction of a symmetric matrix to a tridiagonal one, for a few eigenvectors.

LAPACK's would run on SciPy's threads, which stall at each of its many barriers while NumPy's still
spin after the product that made the matrix. Here each step reads the matrix once, not twice.
"""

import math

from ..engine.sweep import clear
from ..engine.vectors import add_multiple, copy, inner
from ..jit import Floats, kernel, routine, traced
from ..jit.simd import Value, fma, loop, totals, vector, where, zeros
from ..jit.target import WIDTH

#: Rows that are updated together. The stride is a multiple of it.
ROWS = max(WIDTH, 4)


@routine
@traced
def _sweep(first: int, stride: int, a: Floats, v: Floats, w: Floats, u: Floats, z: Floats) -> None:
    """From row `first` on, subtract v wᵀ + w vᵀ from the upper triangle of A, and add A u to z.

    All three vectors are zero before `first`.
    """

    def sweep_rows(top: Value) -> None:
        sums, left = zeros(4), top & -ROWS
        own = [(a + (top + r) * stride, -v[top + r], -w[top + r], u[top + r]) for r in range(4)]

        def update(at: Value, on_diagonal: bool) -> None:
            found, places = z.load(at), vector(range(WIDTH)) + (at - top)
            v_at, w_at, u_at = v.load(at), w.load(at), u.load(at)
            for r, (row, v_r, w_r, u_r) in enumerate(own):
                value = above = fma(w_at, v_r, fma(v_at, w_r, row.load(at)))
                row.store(at, value)
                if on_diagonal:
                    value, above = where(places >= r, value, 0.0), where(places > r, value, 0.0)
                sums[r], found = fma(value, u_at, sums[r]), fma(above, u_r, found)
            z.store(at, found)

        for at in range(0, ROWS, WIDTH):
            update(left + at, True)
        for at in loop(left + ROWS, stride, WIDTH):
            update(at, False)
        z.store(top, z.load(top, 4) + totals(list(sums)))

    for top in loop(first & -4, stride, 4):
        sweep_rows(top)


@routine
def _reflector(count: int, x: Floats, to: Floats) -> float:
    """Write a u with (I − u uᵀ) x along the first axis, and return that entry."""
    squares = inner(count, x, x)
    if squares < 1e-280:  # Nothing beside the largest entry, which is near 1.
        return 0.0
    length = math.copysign(math.sqrt(squares), x[0])
    factor = 1 / math.sqrt(squares + length * x[0])
    add_multiple(count, to, factor, x)
    to[0] += factor * length
    return -length


@kernel
def tridiagonalise(
    side: int, stride: int, a: Floats, diagonal: Floats, beside: Floats, work: Floats
) -> None:
    """Reduce A, and write the tridiagonal matrix's `diagonal` and the entries `beside` it.

    A has `stride` rows and columns, zero past `side`. `work` is four such rows of zeros.

    Row k of A is left holding the k-th reflector, past its diagonal.
    """
    v, w, u, z = work, work + stride, work + 2 * stride, work + 3 * stride
    for k in range(side):
        row, count = a + (k * stride + k), side - k - 1
        add_multiple(count + 1, row, -v[k], w + k)
        add_multiple(count + 1, row, -w[k], v + k)
        v[k] = w[k] = 0.0
        clear(u, stride)
        clear(z, stride)
        diagonal[k], beside[k] = row[0], _reflector(count, row + 1, u + (k + 1))
        _sweep(k + 1, stride, a, v, w, u, z)
        clear(z, k + 1)
        add_multiple(count, z + (k + 1), -0.5 * inner(stride, u, z), u + (k + 1))
        copy(count, row + 1, u + (k + 1))
        v, w, u, z = u, z, v, w


@kernel
def reflect_back(side: int, stride: int, a: Floats, count: int, vectors: Floats) -> None:
    """Turn rows that are eigenvectors of the tridiagonal matrix into those of A."""
    for k in range(side - 2, -1, -1):
        u, size = a + (k * stride + k + 1), side - k - 1
        for i in range(count):
            x = vectors + (i * side + k + 1)
            add_multiple(size, x, -inner(size, u, x), u)
