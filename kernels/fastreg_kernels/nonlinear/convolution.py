"""Convolution by direct sums, whose tails keep the digits that a Fourier transform would lose."""

from ..jit import Floats, kernel, traced
from ..jit.simd import fma, intrinsic, loop, when, zeros
from ..jit.target import WIDTH

#: Outputs that are summed together, in registers.
BLOCK = 8 * WIDTH


@kernel
@traced
def convolve(
    signal: Floats, rows: int, response: Floats, taps: int, first: int, count: int, out: Floats
) -> None:
    """Write `count` entries of the full convolution, from the `first`.

    The `rows` of the signal have `BLOCK` zeros on each side.
    """
    for i in loop(0, count, BLOCK):
        at, sums = first + i, zeros(BLOCK // WIDTH)
        start, stop = intrinsic("smax", at - rows + 1, 0), intrinsic("smin", at + BLOCK, taps)
        for k in loop(start, stop):
            part = signal + (BLOCK + at - k)
            for a in range(BLOCK // WIDTH):
                sums[a] = fma(part.load(a * WIDTH), response[k], sums[a])
        for a, total in enumerate(sums):
            with when(i + a * WIDTH < count):
                out.store(i + a * WIDTH, total, count - i - a * WIDTH)
