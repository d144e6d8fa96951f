"""The values and derivatives of tapes, against NumPy and mpmath."""

import operator

import mpmath as mp
import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import special

from ..helpers.curves import tape_gradient, tape_values

#: Each function, its twin in mpmath, and an interval inside its domain.
UNARY = {
    np.exp: (mp.exp, -5, 5),
    np.expm1: (mp.expm1, -5, 5),
    np.exp2: (lambda x: 2**x, -5, 5),
    special.exp10: (lambda x: 10**x, -3, 3),
    np.log: (mp.log, 0.01, 9),
    np.log1p: (mp.log1p, -0.9, 9),
    np.log2: (lambda x: mp.log(x, 2), 0.01, 9),
    np.log10: (mp.log10, 0.01, 9),
    np.sqrt: (mp.sqrt, 0.01, 9),
    np.cbrt: (lambda x: mp.sign(x) * mp.cbrt(abs(x)), -8, 9),
    np.square: (lambda x: x * x, -9, 9),
    np.reciprocal: (lambda x: 1 / x, 0.01, 9),
    np.negative: (operator.neg, -9, 9),
    np.abs: (abs, -8, 9),
    np.sin: (mp.sin, -9, 9),
    np.cos: (mp.cos, -9, 9),
    np.tan: (mp.tan, -1.5, 1.5),
    np.sinc: (mp.sincpi, -3, 3),
    np.arcsin: (mp.asin, -0.99, 0.99),
    np.arccos: (mp.acos, -0.99, 0.99),
    np.arctan: (mp.atan, -9, 9),
    np.sinh: (mp.sinh, -5, 5),
    np.cosh: (mp.cosh, -5, 5),
    np.tanh: (mp.tanh, -9, 9),
    np.arcsinh: (mp.asinh, -9, 9),
    np.arccosh: (mp.acosh, 1.01, 9),
    np.arctanh: (mp.atanh, -0.99, 0.99),
    np.radians: (mp.radians, -9, 9),
    np.degrees: (mp.degrees, -9, 9),
    special.erf: (mp.erf, -4, 4),
    special.erfc: (mp.erfc, -4, 4),
    special.ndtr: (mp.ncdf, -5, 5),
    special.expit: (mp.sigmoid, -9, 9),
    special.logit: (lambda x: mp.log(x / (1 - x)), 0.01, 0.99),
    special.gammaln: (mp.loggamma, 0.01, 9),
    special.erfcx: (lambda x: mp.exp(x * x) * mp.erfc(x), -2, 12),
    special.i0e: (lambda x: mp.exp(-abs(x)) * mp.besseli(0, x), -9, 30),
    special.i1e: (lambda x: mp.exp(-abs(x)) * mp.besseli(1, x), -9, 30),
}
BINARY = {
    operator.add: operator.add,
    operator.sub: operator.sub,
    operator.mul: operator.mul,
    (lambda a, b: a / (1 + b * b)): lambda a, b: a / (1 + b * b),
    (lambda a, b: (1 + a * a) ** np.tanh(b)): lambda a, b: (1 + a * a) ** mp.tanh(b),
    (lambda a, b: a**3 - (2 + b * b) ** -2): lambda a, b: a**3 - (2 + b * b) ** -2,
    (lambda a, b: np.hypot(a, 1 + b * b)): lambda a, b: mp.hypot(a, 1 + b * b),
    (lambda a, b: np.arctan2(1 + a * a, b)): lambda a, b: mp.atan2(1 + a * a, b),
    np.logaddexp: lambda a, b: mp.log(mp.exp(a) + mp.exp(b)),
    (lambda a, b: np.maximum(a, b + 0.123)): lambda a, b: max(a, b + 0.123),
    (lambda a, b: np.minimum(a, b + 0.123)): lambda a, b: min(a, b + 0.123),
    (lambda a, b: np.where(a > b + 0.123, a, 2 * b)): lambda a, b: a if a > b + 0.123 else 2 * b,
}


def evaluate(tree, leaves, exact):
    if isinstance(tree, int):
        return leaves[tree]
    function, *branches = tree
    operands = [evaluate(branch, leaves, exact) for branch in branches]
    if len(operands) == 2:
        return (BINARY[function] if exact else function)(*operands)
    twin, low, high = UNARY[function]
    squeezed = operands[0] / (1 + operands[0] ** 2)  # between −½ and ½
    return (twin if exact else function)(0.48 * low + 0.52 * high + 0.9 * (high - low) * squeezed)


def trees(depth):
    leaves = st.integers(0, 4)
    if not depth:
        return leaves
    branch = trees(depth - 1)
    unary = st.tuples(st.sampled_from(list(UNARY)), branch)
    return st.one_of(st.tuples(st.sampled_from(list(BINARY)), branch, branch), unary, leaves)


def exact_gradient(function, point):
    with mp.workdps(30):
        orders = np.eye(len(point), dtype=int).tolist()
        return [float(mp.diff(function, [*map(mp.mpf, point)], order)) for order in orders]


@settings(max_examples=150)
@given(trees(3), trees(2), st.integers(0, 2**32))
def test_random_expressions(left, right, seed):
    rng, tree = np.random.default_rng(seed), (operator.mul, left, right)
    x, point = rng.uniform(-2, 2, 19), rng.uniform(-2, 2, 3)

    def model(x, *point, exact=False):
        return evaluate(tree, (x, *point, 0.75), exact)

    expected = model(x, *point)
    assume(np.max(np.abs(expected)) < 1e12)
    assert_allclose(tape_values(model, x, point), expected, rtol=1e-9, atol=1e-11)
    slopes = exact_gradient(lambda *point: model(mp.mpf(x[0]), *point, exact=True), point)
    assert_allclose(tape_gradient(model, x[0], point), slopes, rtol=1e-8, atol=1e-10)


@pytest.mark.kernels
@pytest.mark.parametrize("function", UNARY, ids=lambda function: function.__name__)
def test_each_function(function):
    twin, low, high = UNARY[function]
    x = np.linspace(low, high, 11)

    def model(x, a):
        return function(x * a)

    assert_allclose(tape_values(model, x, [1.0]), function(x), rtol=1e-13, atol=1e-14)
    for at in x[::3]:
        slope = exact_gradient(lambda a, at=at: twin(at * a), [1.0])
        assert_allclose(tape_gradient(model, at, [1.0]), slope, rtol=1e-12, atol=1e-14)


def piecewise(x, a):
    return np.piecewise(x, [x < a, x > 1, x > 2], [lambda t: a * t, 5.0, np.exp, -1.0])


ODD = np.array([-np.inf, -1e100, -2.5, -2, -1, -0.5, 0, 1e-100, 0.5, 1, 2, 3, 1e100, np.inf])
ODD_MODELS = {
    **{f.__name__: lambda x, a, f=f: f(x) for f in UNARY if f is not special.gammaln},
    **{f"x ** {b}": lambda x, a, b=b: x**b for b in (0, 1, 2, 3, 7, -1, -2, 0.5, -0.5, 1.3, 70)},
    "x ** a": lambda x, a: x ** (2 * a),
    "a ** x": lambda x, a: a**x,
    "rounding": lambda x, a: np.floor(x) - 3 * np.ceil(x / 2) + np.sign(x),
    "remainder": lambda x, a: np.clip(x, -9, 9) % a + np.clip(x, -9, 9) // -a,
    "comparisons": lambda x, a: 1.0 * (x > a) + 2 * (a >= x) + 4 * (x != 1) + 8 * (a < x),
    "logic": lambda x, a: 1.0 * ((x > 0) & (x <= a)) + 2 * (~(x > -1) | (x == 2)),
    "heaviside": lambda x, a: np.heaviside(np.log(x), a),
    "clip": lambda x, a: x.clip(-1, a) + np.clip(x, None, a),
    "fmax": lambda x, a: np.fmax(np.sqrt(x), a) + np.fmin(a, np.log(x)),
    "xlogy": lambda x, a: special.xlogy(x, np.abs(x)) + special.xlogy(0 * a, x),
    "select": lambda x, a: np.select([x < 0, x < a], [x, 2 * x], a),
    "piecewise": piecewise,
    "polyval": lambda x, a: np.polyval([a, 2, -a], np.clip(x, -9, 9)),
}


@pytest.mark.parametrize("name", ODD_MODELS)
def test_edges_of_the_domain(name):
    x = ODD[2:-2] if name in ("sinc", "xlogy") else ODD[1:-1] if "0.5" in name else ODD
    with np.errstate(all="ignore"):
        expected = ODD_MODELS[name](x, np.float64(1.5))
    if name == "x ** 1.3":  # IEEE makes an exception for a base of −∞.
        expected[0] = np.nan
    assert_allclose(tape_values(ODD_MODELS[name], x, [1.5]), expected, rtol=1e-12, atol=1e-15)


@pytest.mark.kernels
@pytest.mark.parametrize(
    ("model", "x", "point", "slopes"),
    [
        (lambda x, a, b: a * x**b, 0, [2, 0.5], [0, 0]),
        (lambda x, a, b: (a * x) ** b, 0, [2, 0.5], [0, 0]),
        (lambda x, a, b: (x - a) ** b, 1, [1, 1], [-1, 0]),
        (lambda x, a, b: b * np.sqrt(a * x), 0, [2, 3], [0, 0]),
        (lambda x, a, b: np.where(x > a, np.log(x - a), b), 1, [2, 3], [0, 1]),
        (lambda x, a, b: b / (1 + np.exp(a * x)), 1000, [2, 3], [0, 0]),
        (lambda x, a, b: b * np.exp(-a / x), 0, [2, 3], [0, 0]),
        (lambda x, a, b: np.tanh(a * x) + b, 1000, [2, 3], [0, 1]),
        (lambda x, a, b: np.hypot(x - a, b), 1, [1, 0], [0, 0]),
        (lambda x, a, b: b * np.sinc(x - a), 0.1 + 0.2, [0.3, 2], [0, 1]),
        (lambda x, a, b: np.logaddexp(a, b * x), 1, [2, 2], [0.5, 0.5]),
    ],
)
def test_derivatives_at_awkward_points(model, x, point, slopes):
    assert_allclose(tape_gradient(model, x, point), slopes, atol=1e-14)
