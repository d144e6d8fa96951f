"""B-splines, by the recurrence of Cox and de Boor."""

from ..jit import Floats, kernel, traced
from ..jit.simd import fma, loop, when, where
from ..jit.target import WIDTH


@kernel
@traced
def evaluate_splines(
    rows: int,
    x: Floats,
    count: int,
    knots: Floats,
    degree: int,
    work: Floats,
    stride: int,
    out: Floats,
) -> None:
    """Write count − degree − 1 columns. Each end knot is there degree + 1 times, and x is between.

    `work` has a vector and `degree` floats for each knot. The columns start `stride` floats apart.
    """
    last = count - degree - 2  # the interval that includes its upper end
    inverses = work + count * WIDTH
    for d in loop(1, degree + 1):
        for k in loop(0, count - d):
            gap = knots[k + d] - knots[k]
            inverses[(d - 1) * count + k] = where(gap > 0.0, 1.0 / gap, 0.0)
    for i in loop(0, rows, WIDTH):
        at = x.load(i, count=rows - i)
        for k in loop(0, count - 1):
            below = (at < knots[k + 1]) | where(k == last, at == knots[k + 1], at != at)
            work.store(k * WIDTH, where((at >= knots[k]) & below, 1.0, 0.0))
        for d in loop(1, degree + 1):
            for k in loop(0, count - d - 1):
                rising, falling = (inverses[(d - 1) * count + j] for j in (k, k + 1))
                right = (knots[k + d + 1] - at) * falling * work.load((k + 1) * WIDTH)
                work.store(k * WIDTH, fma((at - knots[k]) * rising, work.load(k * WIDTH), right))
        for k in loop(0, last + 1):
            with when(i + WIDTH <= rows):  # Masked stores are slow before AVX-512.
                out.store(k * stride + i, work.load(k * WIDTH))
            with when(i + WIDTH > rows):
                out.store(k * stride + i, work.load(k * WIDTH), rows - i)
