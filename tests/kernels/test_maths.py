"""The vector maths against mpmath."""

from functools import cache

import mpmath as mp
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from fastreg_kernels.irls.links import LINKS
from fastreg_kernels.jit import Floats, kernel, traced
from fastreg_kernels.jit.simd import loop
from fastreg_kernels.jit.target import WIDTH
from fastreg_kernels.maths import elementary, special

EPSILON, LEAST, INF, NAN = 2.0**-52, 5e-324, np.inf, np.nan
SIZES = np.concatenate([[LEAST, 1e-310, 1.79e308], np.geomspace(1e-307, 1e308, 400)])
SMALL = SIZES[SIZES < 1]


def around(limit, count=601):
    return np.concatenate([np.linspace(-limit, limit, count), SMALL, -SMALL])


def remainder(x, order=0):
    if order == 0:
        return mp.loggamma(x) - (x - 0.5) * mp.log(x) + x - mp.log(2 * mp.pi) / 2
    if order == 1:
        return mp.psi(0, x) - mp.log(x) + 1 / (2 * x)
    return mp.psi(1, x) - 1 / x - 1 / (2 * x * x)


def mills(x):
    return (1 - 1 / x**2 + 3 / x**4) / x if x > 1e4 else mp.ncdf(-x) / mp.npdf(x)


EXPONENTS = np.concatenate([around(2), np.linspace(-745, 709.78, 600)])
NEAR_ONE = np.concatenate([1 + np.geomspace(1e-16, 1, 150), 1 - np.geomspace(1e-16, 0.9, 150)])
SHAPES = np.concatenate([np.geomspace(1e-100, 1e15, 120), np.linspace(0.1, 20, 200)])
#: The function, its oracle, where to try it, and the error allowed: in ulp, plus an absolute one.
CASES = {
    "exp": (elementary.exp, mp.exp, EXPONENTS, 2, 0),
    "expm1": (elementary.expm1, mp.expm1, EXPONENTS, 3, 0),
    "log": (elementary.log, mp.log, np.concatenate([SIZES, NEAR_ONE]), 2, 0),
    "log1p": (elementary.log1p, mp.log1p, np.concatenate([SIZES, -SMALL, NEAR_ONE - 1]), 2, 0),
    "tanh": (elementary.tanh, mp.tanh, np.concatenate([around(25), around(1), SIZES]), 4, 0),
    "power": (lambda x: elementary.power(x, 0.75), lambda x: x**0.75, SIZES, 600, 0),
    "normal_density": (special.normal_density, mp.npdf, around(39), 4, 0),
    "normal_cdf": (
        lambda x: LINKS["probit"].mean(x).value,
        mp.ncdf,
        np.concatenate([around(39), around(3)]),
        6,
        0,
    ),
    "mills": (special.mills, mills, np.concatenate([SIZES, np.linspace(0, 40, 300)]), 4, 0),
    "gamma_remainder": (special.gamma_remainder, remainder, SHAPES, 4, 2e-14),
    "first_slope": (
        lambda x: special.gamma_remainder_slopes(x)[0],
        lambda x: remainder(x, 1),
        SHAPES,
        8,
        2e-15,
    ),
    "second_slope": (
        lambda x: special.gamma_remainder_slopes(x)[1],
        lambda x: remainder(x, 2),
        SHAPES,
        8,
        2e-15,
    ),
    "sinc": (special.sinc, mp.sinc, around(np.pi), 0, 5e-16),
    "cos": (special.cos, mp.cos, around(np.pi), 0, 2e-15),
}


@cache
def compiled(name):
    def apply(count: int, values: Floats) -> None:
        for i in loop(0, count, WIDTH):
            values.store(i, CASES[name][0](values.load(i, count=count - i)), count - i)

    apply.__qualname__ = f"apply_{name}"
    result = kernel(traced(apply))
    # The disk cache is renewed only when the library's own sources change, not this file.
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("fastreg_kernels.jit.cache.FOLDERS", [])
        result.load()
    return result


def evaluate(name, x):
    values = np.array(x, float)
    compiled(name)(len(values), values)
    return values


@pytest.mark.kernels
@pytest.mark.parametrize("name", CASES)
def test_accuracy_over_the_whole_range(name):
    _, oracle, points, ulps, floor = CASES[name]
    with mp.workdps(70):
        expected = np.array([float(oracle(mp.mpf(x))) for x in points])
    allowed = ulps * (EPSILON * np.abs(expected) + LEAST) + floor
    wrong = ~(np.abs(evaluate(name, points) - expected) <= allowed)
    assert points[wrong].tolist() == []


@pytest.mark.kernels
@pytest.mark.parametrize(
    ("name", "x", "expected"),
    [
        ("exp", [-INF, -1e308, -746, 0, 709.79, 1e308, INF], [0, 0, 0, 1, INF, INF, INF]),
        ("expm1", [-INF, -1e308, -40, 0, 709.79, INF], [-1, -1, -1, 0, INF, INF]),
        ("log", [-INF, -1, -LEAST, -0.0, 0, 1, INF], [NAN, NAN, NAN, -INF, -INF, 0, INF]),
        ("log1p", [-INF, -2, -1, 0, INF], [NAN, NAN, -INF, 0, INF]),
        ("tanh", [-INF, -1e308, 0, INF], [-1, -1, 0, 1]),
        ("power", [0, 1, INF], [0, 1, INF]),
        ("normal_density", [-INF, 1e200, INF], [0, 0, 0]),
        ("normal_cdf", [-INF, -1e200, 1e200, INF], [0, 0, 1, 1]),
        ("mills", [INF], [0]),
        ("gamma_remainder", [INF], [0]),
    ],
)
def test_special_values(name, x, expected):
    assert_array_equal(evaluate(name, [*x, NAN]), [*expected, NAN])
