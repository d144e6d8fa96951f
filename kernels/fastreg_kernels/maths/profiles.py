"""Line profiles and scaled special functions, each with its derivatives.

A derivative has its own formula, since the usual recurrences cancel in the tails.
"""

import math
from typing import NamedTuple

from ..jit.simd import (
    Value,
    Variables,
    any_of,
    at_least,
    at_most,
    fma,
    intrinsic,
    sqrt,
    when,
    where,
)
from . import special, trigonometry
from .elementary import exp, polynomial
from .exact import two_product

#: The trapezoidal rule's spacing h, whose error is about exp(−π² / h²), and its pairs of nodes.
_SPACING, _NODES = 0.5, 13
#: Bessel functions have a power series up to here, and an asymptotic one beyond.
_FAR = 20.0


class _Complex(NamedTuple):
    """A complex number in each lane."""

    real: Value
    imag: Value

    def times(self, other: "_Complex") -> "_Complex":
        """Return the product."""
        (a, b), (c, d) = self, other
        return _Complex(fma(a, c, -b * d), fma(a, d, b * c))


def voigt(x: Value, width: Value, y: Value) -> tuple[Value, ...]:
    """Return Re w((x + iy) / width) / width, and its derivatives in the three arguments.

    Faddeeva's function w(z) = (i / π) ∫ exp(−t²) / (z − t) dt is found by the trapezoidal rule,
    plus the residue at its pole (Matta and Reichel, 1971). Of two interleaved sets of nodes, the
    one further from z is used (Hunter and Regan, 1972). The real parts of the terms have one sign,
    so the wings keep their relative accuracy. A width of zero gives Lorentz's profile.
    """
    x = at_most(at_least(x, -1e300), 1e300)
    z = _Complex(x / width, y / width)
    quarters = intrinsic("floor", fma(z.real, 2 / _SPACING, 0.5))
    whole = intrinsic("floor", 0.5 * quarters) != 0.5 * quarters
    parts = Variables(_voigt_sum(x, width, y, whole))
    power = (z.imag - z.real) * (z.imag + z.real)
    least = where(abs(z.imag) > 1e-8, -75.0, -750.0)
    matters = (power > least) & (z.imag < math.pi / _SPACING) & (width != 0.0)
    with when(any_of(matters)):
        residue, slope = _residue(z, power, fma(quarters, -0.5, z.real * (1 / _SPACING)))
        inverse, widening = 1.0 / width, -residue.real - z.times(slope).real
        terms = residue.real, slope.real * inverse, widening * inverse, -slope.imag * inverse
        for j, term in enumerate(terms):
            parts[j] += where(matters, term * inverse, 0.0)
    return tuple(parts)


def _voigt_sum(x: Value, width: Value, y: Value, whole: Value) -> list[Value]:
    """Return the nodes' share of `voigt`. They are at `whole` multiples of h, or else between.

    With u = 1 / (z² − width² t²) for z = x + iy, a pair of nodes ±t adds 2z·exp(−t²)·u.
    """
    unit = 1.0 / at_least(at_least(abs(x), abs(y)), abs(width))
    z, width = _Complex(x * unit, y * unit), width * unit
    (real, imag), spread = z.times(z), width * width
    sums = [0.0 * unit] * 4
    for k in range(_NODES):
        on, between = (k * _SPACING) ** 2, ((k + 0.5) * _SPACING) ** 2
        square = where(whole, on, between)
        gap = fma(-spread, square, real)
        inverse = 1.0 / fma(gap, gap, imag * imag)
        first = inverse * where(whole, math.exp(-on) * (1.0 if k else 0.5), math.exp(-between))
        second = first * inverse * square
        sums[:2] = fma(first, gap, sums[0]), sums[1] + first
        sums[2:] = fma(second, fma(gap, gap, -imag * imag), sums[2]), fma(second, gap, sums[3])
    plain = _Complex(sums[0], -imag * sums[1])  # Σ exp(−t²) u
    squared = _Complex(sums[2], -2.0 * imag * sums[3])  # Σ t² exp(−t²) u²
    slope = _Complex(*(fma(2.0 * spread, b, a) for a, b in zip(plain, squared, strict=True)))
    scale = unit * (2 * _SPACING / math.pi)
    slopes = slope.imag, -2.0 * width * z.times(squared).imag, slope.real
    return [-z.times(plain).imag * scale, *(part * unit * scale for part in slopes)]


def _residue(z: _Complex, power: Value, turns: Value) -> tuple[_Complex, _Complex]:
    """Return 2 exp(−z²) / (1 + q) and its derivative, for q = exp(2π (Im z / h − i·turns))."""
    rate, angle = math.tau / _SPACING, math.tau * turns
    size = exp(rate * z.imag)
    q = _Complex(size * special.cos(angle), -size * angle * special.sinc(angle))
    inverse = 1.0 / fma(1.0 + q.real, 1.0 + q.real, q.imag * q.imag)
    share = _Complex((1.0 + q.real) * inverse, -q.imag * inverse)
    height, phase = 2.0 * exp(power), -2.0 * z.real * z.imag
    gaussian = _Complex(height * trigonometry.cos(phase), height * trigonometry.sin(phase))
    residue, rest = gaussian.times(share), q.times(share)
    growth = _Complex(fma(-rate, rest.imag, -2.0 * z.real), fma(rate, rest.real, -2.0 * z.imag))
    return residue, residue.times(growth)


def erfcx(x: Value) -> tuple[Value, ...]:
    """Return exp(x²) erfc(x) and its derivative, from Mills's ratio."""
    size = abs(x)
    value = special.mills(size * math.sqrt(2)) * math.sqrt(2 / math.pi)
    terms = [(-1) ** n * math.prod(range(1, 2 * n, 2)) / math.sqrt(math.pi) for n in range(1, 23)]
    small = 0.5 / (size * size)
    slope = 2.0 * where(
        size > 7.0, small * polynomial(small, terms), fma(size, value, -1 / math.sqrt(math.pi))
    )
    parts = Variables([value, slope])
    with when(any_of(x < 0.0)):
        square, lost = two_product(at_most(size, 30.0), at_most(size, 30.0))
        twice = exp(square) * fma(2.0, lost, 2.0)
        parts[0] = where(x < 0.0, twice - value, value)
        parts[1] = where(x < 0.0, fma(2.0 * x, twice, slope), slope)
    return tuple(parts)


def scaled_bessel(x: Value) -> tuple[Value, ...]:
    """Return exp(−|x|) I₀(x) and exp(−|x|) I₁(x), then their derivatives, from above at 0."""
    size, parts = abs(x), Variables([x] * 4)
    with when(any_of(size <= _FAR)):
        quarter, decay = 0.25 * size * size, exp(-size)
        terms = [1 / math.factorial(k) ** 2 for k in range(36)]
        zeroth = decay * polynomial(quarter, terms)
        ratio = decay * polynomial(quarter, [c / (k + 1) for k, c in enumerate(terms)])
        first = 0.5 * size * ratio
        for j, part in enumerate((zeroth, first, first - zeroth, zeroth - first - 0.5 * ratio)):
            parts[j] = part
    with when(any_of(size > _FAR)):
        inverse = 1.0 / size
        root = sqrt(inverse) * (1 / math.sqrt(math.tau))
        for n in range(2):
            terms = [1.0]
            for k in range(1, 28):
                terms.append(terms[-1] * ((2 * k - 1) ** 2 - 4 * n * n) / (8 * k))
            slope = inverse * polynomial(inverse, [-(k + 0.5) * c for k, c in enumerate(terms)])
            parts[n] = where(size > _FAR, root * polynomial(inverse, terms), parts[n])
            parts[n + 2] = where(size > _FAR, root * slope, parts[n + 2])
    sign = where(x < 0.0, -1.0, 1.0)
    return parts[0], sign * parts[1], sign * parts[2], parts[3]
