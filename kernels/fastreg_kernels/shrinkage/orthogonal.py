"""Growing an orthonormal basis, as partial least squares does."""

import math

from ..engine.sweep import clear
from ..engine.vectors import add_multiple, copy, inner
from ..jit import Floats, kernel, routine
from .columns import multiply, peak


@routine
def _normalise(size: int, x: Floats) -> float:
    """Scale x to unit length, and return the length that it had."""
    most = peak(size, x)
    if most == 0.0:
        return 0.0
    if most < 1e-300:  # Its inverse could overflow.
        multiply(size, x, 2.0**100)
    multiply(size, x, 1 / (most * 2.0**100 if most < 1e-300 else most))
    length = math.sqrt(inner(size, x, x))
    multiply(size, x, 1 / length)
    return length * most


@routine
def _orthogonalise(count: int, size: int, basis: Floats, x: Floats) -> bool:
    """Make x orthonormal to the basis, or return False if it lies within that.

    Gram–Schmidt is repeated until nothing cancels (Daniel, Gragg, Kaufman and Stewart, 1976).
    """
    _normalise(size, x)
    for _ in range(3):
        for j in range(count):
            add_multiple(size, x, -inner(size, x, basis + j * size), basis + j * size)
        if _normalise(size, x) > 0.5:
            return True
    return False


@kernel
def extend(count: int, size: int, basis: Floats, x: Floats) -> None:
    """Add the direction of x to `count` orthonormal rows or, if it is not new, the first new axis.

    The second happens once the responses are fitted in full, when any direction will do.
    """
    row = basis + count * size
    copy(size, row, x)
    for axis in range(size + 1):
        if _orthogonalise(count, size, basis, row):
            return
        for i in range(size):
            row[i] = 1.0 if i == axis else 0.0


@kernel
def add_components(
    first: int,
    end: int,
    rows: int,
    p: int,
    k: int,
    x: Floats,
    rest: Floats,
    covariances: Floats,
    w: Floats,
    t: Floats,
    weights: Floats,
    projections: Floats,
    sizes: Floats,
) -> float:
    """Take steps of NIPALS (Wold, 1975), and return the least covariance that was met.

    X is stored by columns.

    A row of w is the first of the k rows of `covariances`, and that of t is X w. Both are made
    orthogonal to those before, so t X wᵀ is triangular, with `sizes` on its diagonal. Then
    X `weights`ᵀ = tᵀ and `projections` = t X. `rest` has k rows of what is left of the responses.
    """
    least = math.inf
    for a in range(first, end):
        least = min(least, peak(p, covariances))
        extend(a, p, w, covariances)
        direction, score, weight = w + a * p, t + a * rows, weights + a * p
        clear(score, rows)
        for j in range(p):
            add_multiple(rows, score, direction[j], x + j * rows)
        extend(a, rows, t, score)
        for y in range(k):
            add_multiple(rows, rest + y * rows, -inner(rows, rest + y * rows, score), score)
        for j in range(p):
            projections[a * p + j] = inner(rows, score, x + j * rows)
            for y in range(k):
                covariances[y * p + j] = inner(rows, rest + y * rows, x + j * rows)
        copy(p, weight, direction)
        for b in range(a):
            add_multiple(p, weight, -inner(p, projections + b * p, direction), weights + b * p)
        sizes[a] = inner(p, projections + a * p, direction)
        multiply(p, weight, 1 / sizes[a])
    return least
