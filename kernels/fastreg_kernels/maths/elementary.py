"""Exponentials and logarithms, right to about 2 ulp for every float64, NaN and infinity included.

Each reduces its argument to a short interval and sums a Taylor series there.
"""

import math
import struct
from collections.abc import Sequence

from ..jit.simd import F64, I64, Operand, Value, at_least, at_most, fma, where

#: Adding this rounds to a whole number, which is then in the low bits.
ROUNDER = 1.5 * 2.0**52
#: log 2, in a part whose whole multiples are exact and the rest.
_LOG2_HIGH = math.ldexp(round(math.ldexp(math.log(2), 32)), -32)
_LOG2_LOW = -4.2009150726810846e-11
_MANTISSA = (1 << 52) - 1


def _bits(x: float) -> int:
    """Return the bits of a float as an integer."""
    return struct.unpack("q", struct.pack("d", x))[0]


def polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    """Return Σ cᵢ xⁱ, of at least four terms. Two Horner chains in x² halve the latency."""
    square, halves = x * x, []
    for terms in (coefficients[1::2], coefficients[::2]):
        value = fma(square, terms[-1], terms[-2])
        for term in reversed(terms[:-2]):
            value = fma(value, square, term)
        halves.append(value)
    return fma(halves[0], x, halves[1])


def _reduce(x: Value) -> tuple[Value, Value, Value]:
    """Return q and powers of two a and b with eˣ = (1 + q)·a·b, as in Cody and Waite (1980).

    One power alone could overflow.
    """
    x = at_most(at_least(x, -750.0), 710.0)
    rounded = fma(x, 1 / math.log(2), ROUNDER)
    n = rounded - ROUNDER
    r = fma(n, -_LOG2_LOW, fma(n, -_LOG2_HIGH, x))
    q = fma(r * r, polynomial(r, [1 / math.factorial(i) for i in range(2, 14)]), r)
    exponents = rounded.cast("bitcast", I64) + (2 * 1023 - _bits(ROUNDER))
    half = exponents >> 1
    return q, (half << 52).cast("bitcast", F64), (exponents - half << 52).cast("bitcast", F64)


def exp(x: Value) -> Value:
    q, a, b = _reduce(x)
    return fma(q, a, a) * b


def expm1(x: Value) -> Value:
    """Return eˣ − 1, without cancellation near zero."""
    q, a, b = _reduce(x)
    power = a * b
    return where(x > 700.0, fma(q, a, a) * b, fma(q, power, power - 1.0))


def log(x: Value) -> Value:
    """Return log x, by a series in atanh after the exponent has been taken out."""
    tiny = x < 2.0**-1022
    # x = 2ᵏ (1 + f) with 1 + f between √½ and √2, and log(1 + f) = 2 atanh(s).
    low = _bits(math.sqrt(0.5))
    bits = where(tiny, x * 2.0**54, x).cast("bitcast", I64) + (_bits(1.0) - low)
    biased = (bits >> 52 | _bits(2.0**52)).cast("bitcast", F64)
    k = biased - where(tiny, 2.0**52 + 1023 + 54, 2.0**52 + 1023)
    f = ((bits & _MANTISSA) + low).cast("bitcast", F64) - 1.0
    s = f / (2.0 + f)
    series = s * s * polynomial(s * s, [2 / i for i in range(3, 23, 2)])
    value = fma(k, _LOG2_HIGH, f - fma(s, f - series, k * -_LOG2_LOW))
    special = where(x == 0.0, -math.inf, where(x < 0.0, math.nan, x))
    return where((x > 0.0) & (x < math.inf), value, special)


def log_near_one(x: Value, excess: Value) -> Value:
    """Return log x, where `excess` is x − 1 with the digits that x has lost."""
    return log(x) + where((x > 0.5) & (x < 2.0), (excess - (x - 1.0)) * (2.0 - x), 0.0)


def log1p(x: Value) -> Value:
    """Return log(1 + x), corrected for the rounding of 1 + x."""
    u = 1.0 + x
    return log(u) + where((u > 0.0) & (u < math.inf), (x - (u - 1.0)) / u, 0.0)


def power(x: Value, exponent: Operand) -> Value:
    """Return x ** exponent for x ≥ 0. The error grows with the result's log, to that many ulp."""
    return exp(log(x) * exponent)


def tanh(x: Value) -> Value:
    e = expm1(-2.0 * abs(x))
    size = e / (-2.0 - e)
    return where(x < 0.0, -size, size)
