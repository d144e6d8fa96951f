"""Growing an orthonormal basis, as partial least squares does."""

import math

from ..engine.vectors import add_multiple, copy, inner
from ..jit import Floats, kernel, routine


@routine
def _normalise(size: int, x: Floats) -> float:
    """Returns the length that x had."""
    peak = 0.0
    for i in range(size):
        peak = max(peak, abs(x[i]))
    if peak == 0.0:
        return 0.0
    for i in range(size):
        x[i] /= peak
    length = math.sqrt(inner(size, x, x))
    for i in range(size):
        x[i] /= length
    return length * peak


@routine
def _orthogonalise(count: int, size: int, basis: Floats, x: Floats) -> bool:
    """Gram–Schmidt, repeated until nothing cancels. False if x lies within the basis."""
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
