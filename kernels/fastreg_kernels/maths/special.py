"""The normal distribution and the gamma function, with the trigonometry that they need."""

import math

from ..jit.simd import Value, Variables, any_of, at_most, fma, intrinsic, when, where
from .elementary import exp, log, polynomial
from .exact import two_product

LOG_ROOT_TAU = 0.5 * math.log(math.tau)

#: (1 + x)·mills(x) in powers of t = (x − 5) / (x + 5): mpmath's `chebyfit` on [−1, 1], to 3e-17.
_MILLS = (
    1.1568486282918946, -0.2294875382521129, 0.07778159886873764, 0.02507217930161715,
    -0.06617760077909461, 0.06150504584074597, -0.03802659218586716, 0.016348231274349995,
    -0.0042012903289861386, 1.9530682704042314e-05, 0.00045704392266072, -0.00013437445842160464,
    -2.4805835828998953e-05, 2.2710081536644496e-05, -1.7633721137504215e-07,
    -3.2780889332747656e-06, 3.2054886338682205e-07, 4.92889412763629e-07, -6.589393318333421e-08,
    -7.821049220473805e-08, 9.094218432472913e-09, 1.1281645525139734e-08, -7.077031841982677e-10,
    -9.99802240829343e-10,
)  # fmt: skip
#: B₂, B₄, ...
_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510)
#: From here on, Stirling's series with those terms is good to 1e-16.
_STIRLING = 8


def normal_density(x: Value) -> Value:
    """Return φ(x), corrected for the rounding of x²."""
    size = at_most(abs(x), 40.0)
    square, lost = two_product(size, size)
    return exp(-0.5 * square) * fma(lost, -0.5 / math.sqrt(math.tau), 1 / math.sqrt(math.tau))


def mills(x: Value) -> Value:
    """Return Mills's ratio Φ(−x) / φ(x), for x ≥ 0."""
    return polynomial(1.0 - 10.0 / (x + 5.0), _MILLS) / (1.0 + x)


def _stirling(x: Value, order: int) -> Value:
    """Return Stirling's series for `gamma_remainder`, or for its first or second derivative."""
    inverse = 1.0 / x
    terms = [
        b * (1 / (n * (n - 1)), -1 / n, 1)[order]
        for n, b in zip(range(2, 18, 2), _BERNOULLI, strict=True)
    ]
    return polynomial(inverse * inverse, terms) * math.prod([inverse] * order, start=inverse)


def gamma_remainder(x: Value) -> Value:
    """Return log Γ(x) − (x − ½) log x + x − log √2π, for x > 0, to about 1e-14 absolutely.

    Likelihoods of counts are written with it, so that their large terms cancel before rounding
    (Loader, "Fast and accurate computation of binomial probabilities", 2000).
    """
    small = x < _STIRLING
    far = where(small, x + _STIRLING, x)
    rising = math.prod((x + i for i in range(2, _STIRLING)), start=x + 1.0)
    steps = (far - 0.5) * log(far) - (x + 0.5) * log(x) - log(rising) - _STIRLING
    return _stirling(far, 0) + where(small, steps, 0.0)


def gamma_remainder_slopes(x: Value) -> tuple[Value, Value]:
    """Return `gamma_remainder`'s derivatives: ψ(x) − log x + 1/2x and ψ′(x) − 1/x − 1/2x²."""
    small = x < _STIRLING
    far = where(small, x + _STIRLING, x)
    a, b = 1.0 / x, 1.0 / far
    first, second = log(far * a) - 0.5 * (a + b), b - a + 0.5 * (a * a + b * b)
    for i in range(1, _STIRLING):
        term = 1.0 / (x + i)
        first, second = first - term, fma(term, term, second)
    first, second = where(small, first, 0.0), where(small, second, 0.0)
    return _stirling(far, 1) + first, _stirling(far, 2) + second


def erfc(x: Value) -> Value:
    """Return 1 − erf(x), from Mills's ratio."""
    size = at_most(abs(x), 30.0)
    square, lost = two_product(size, size)
    tail = exp(-square) * (1.0 - lost) * (mills(size * math.sqrt(2)) * math.sqrt(2 / math.pi))
    return where(x < 0.0, 2.0 - tail, tail)


def erf(x: Value) -> Value:
    """Return the error function, by its Taylor series near zero and from `erfc` elsewhere."""
    terms = [
        (-1) ** n * 2 / math.sqrt(math.pi) / (math.factorial(n) * (2 * n + 1)) for n in range(15)
    ]
    far = intrinsic("copysign", 1.0 - erfc(abs(x)), x)
    return where(abs(x) < 0.7, x * polynomial(x * x, terms), far)


def _reflection(x: Value) -> tuple[Value, Value]:
    """Return x or, below zero, 1 − x, and π times x's distance from a whole number."""
    return where(x < 0.0, 1.0 - x, x), math.pi * (x - intrinsic("floor", x + 0.5))


def log_gamma(x: Value) -> Value:
    """Return log |Γ(x)|, to a few ulp or to about 1e-14 absolutely."""
    z, angle = _reflection(x)
    value = Variables([gamma_remainder(z) + (z - 0.5) * (log(z) - 1.0) + (LOG_ROOT_TAU - 0.5)])
    with when(any_of(x < 0.0)):
        value[0] = where(x < 0.0, log(math.pi / abs(angle * sinc(angle))) - value[0], value[0])
    return where((x == 0.0) | (x == math.inf), math.inf, value[0])


def digamma(x: Value) -> Value:
    """Return ψ(x), the derivative of log Γ(x)."""
    z, angle = _reflection(x)
    value = gamma_remainder_slopes(z)[0] + log(z) - 0.5 / z
    return value - where(x < 0.0, math.pi * cos(angle) / (angle * sinc(angle)), 0.0)


def sinc(x: Value) -> Value:
    """Return sin(x) / x for |x| ≤ π, to about 3e-16 absolutely."""
    return polynomial(x * x, [(-1) ** i / math.factorial(2 * i + 1) for i in range(14)])


def cos(x: Value) -> Value:
    """Return cos x for |x| ≤ π, to about 1e-15 absolutely."""
    half = x * sinc(0.5 * x)
    return fma(-0.5 * half, half, 1.0)
