"""Two-sided tails of Student's t, which would otherwise cost a batch more than its fits.

With a = df / 2 and y = t² / (df + t²), the tail is 1 − I_y(½, a). Near the centre that is a series
of positive terms. Further out it is Gauss's continued fraction for ₂F₁(½, 1; a + 1; −df / t²),
whose terms are positive too. The relative error is about 1e-12 at most.
"""

import math

from ..jit import Floats, kernel, traced
from ..jit.simd import Value, Variables, any_of, fma, loop, splat, sqrt, when, where, zeros
from ..jit.target import WIDTH
from ..maths.elementary import exp, log1p
from ..maths.special import gamma_remainder
from .lanes import as_float

#: The series serves while t² is under both this and df, and each form then needs so many terms.
_CENTRE, _SERIES, _FRACTION = 6.0, 56, 32


def _series(a: Value, y: Value) -> Value:
    """Return the hypergeometric series of the incomplete beta function, by Horner's rule."""
    total = Variables([splat(1.0)])
    for back in loop(0, _SERIES):
        n = as_float(_SERIES - 1 - back)
        total[0] = fma(total[0], (a + (n + 0.5)) * (y * (1.0 / (n + 1.5))), 1.0)
    return total[0]


def _fraction(a: Value, z: Value) -> Value:
    """Return the continued fraction, evaluated from the bottom up.

    It is kept as a ratio, with terms in units of a, so that only the last step divides.
    """
    unit, ratio = 1.0 / a, Variables([splat(1.0), splat(1.0)])
    for back in loop(0, _FRACTION):
        n = as_float(_FRACTION - 1 - back)
        even, odd = (n + 1.0) * fma(n + 0.5, unit, 1.0), (n + 0.5) * fma(n, unit, 1.0)
        for k, term in ((2.0 * n + 1.0, even), (2.0 * n, odd)):
            above, below = ratio
            ratio[0], ratio[1] = fma(fma(k, unit, 1.0), above, term * (z * unit) * below), above
    return ratio[1] / ratio[0]


@kernel
@traced
def t_tails(count: int, freedoms: Floats, values: Floats) -> None:
    """Replace each t by its tail. Degrees of freedom are at least 1, or NaN."""
    for i in loop(0, count, WIDTH):
        df, t = (x.load(i, count=count - i) for x in (freedoms, values))
        a, square, tail = 0.5 * df, t * t, zeros(1)
        z, near = df / square, (square < _CENTRE) & (square < df)
        y, growth = 1.0 / (1.0 + z), gamma_remainder(a + 0.5) - gamma_remainder(a)
        growth += fma(a, log1p(1.0 / df), -0.5)
        front = exp(growth - a * log1p(square / df)) * sqrt(a * (1 / math.pi))
        with when(any_of(near)):
            tail[0] = 1.0 - 2.0 * front * sqrt(y) * _series(a, y)
        with when(any_of(~near)):
            tail[0] = where(near, tail[0], front / (a * sqrt(y)) * _fraction(a, z))
        values.store(i, tail[0], count - i)
