"""Circular functions and asinh, right to a few ulp for every float64."""

import math
from fractions import Fraction

from ..jit.simd import I64, Value, Variables, any_of, fma, intrinsic, sqrt, when, where
from .elementary import ROUNDER, log, log1p, polynomial

#: Up to here, a multiple of π/2 has few enough bits for its products to be exact.
_REDUCIBLE = 1e6


def _parts_of_half_pi() -> list[float]:
    """Return π/2 as two parts of 33 bits and the rest, for Cody and Waite's (1980) reduction."""
    rest, parts = Fraction("1.57079632679489661923132169163975144209858469968755291"), []
    for bits in (32, 65):
        parts.append(Fraction(round(rest * 2**bits), 2**bits))
        rest -= parts[-1]
    return [float(part) for part in (*parts, rest)]


def _sine(x: Value, quarters: int) -> Value:
    """Return sin(x + quarters·π/2), by Taylor series on an eighth of a turn."""
    rounded = fma(x, 2 / math.pi, ROUNDER)
    r, turn = x, rounded.cast("bitcast", I64) + quarters
    for part in _parts_of_half_pi():
        r = fma(rounded - ROUNDER, -part, r)
    square = r * r
    odd, even = ([(-1) ** (n // 2) / math.factorial(n) for n in range(k, 19, 2)] for k in (3, 2))
    sine, cosine = (
        fma(r * square, polynomial(square, odd), r),
        fma(square, polynomial(square, even), 1.0),
    )
    value = where((turn & 1) == 0, sine, cosine)
    result = Variables([where((turn & 2) == 0, value, -value)])
    with when(any_of(abs(x) > _REDUCIBLE)):  # The C library reduces exactly, lane by lane.
        result[0] = where(abs(x) > _REDUCIBLE, intrinsic(("sin", "cos")[quarters], x), result[0])
    return result[0]


def sin(x: Value) -> Value:
    return _sine(x, 0)


def cos(x: Value) -> Value:
    return _sine(x, 1)


def atan2(y: Value, x: Value) -> Value:
    """Return the angle of the point (x, y), by a Taylor series below tan(π/8)."""
    steep = abs(y) > abs(x)
    small, large = where(steep, abs(x), abs(y)), where(steep, abs(y), abs(x))
    t = where(small == large, where(small == 0.0, 0.0, 1.0), small / large)
    far = t > math.tan(math.pi / 8)
    t = where(far, (t - 1.0) / (t + 1.0), t)
    series = polynomial(t * t, [(-1) ** (n // 2) / n for n in range(3, 45, 2)])
    angle = fma(t * t * t, series, t) + where(far, math.pi / 4, 0.0)
    angle = where(steep, math.pi / 2 - angle, angle)
    return intrinsic("copysign", where(x.cast("bitcast", I64) < 0, math.pi - angle, angle), y)


def asinh(x: Value) -> Value:
    """Return the inverse hyperbolic sine, in forms that neither cancel nor overflow."""
    size = abs(x)
    near = log1p(size + size * size / (1.0 + sqrt(fma(size, size, 1.0))))
    return intrinsic("copysign", where(size > 1e9, log(size) + math.log(2), near), x)
