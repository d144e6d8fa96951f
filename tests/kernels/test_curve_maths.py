"""The interpreter's trigonometric, error and gamma functions, against mpmath."""

import mpmath as mp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from ..helpers.curves import tape_values

pytestmark = pytest.mark.kernels

_RNG = np.random.default_rng(0)
POSITIVE = np.concatenate(
    [10 ** _RNG.uniform(-300, 300, 60), 10 ** _RNG.uniform(-3, 7, 120), _RNG.uniform(0, 27, 120)]
)
WHOLE_RANGE = np.concatenate([POSITIVE, -POSITIVE])
#: Where reducing the argument cancels most.
QUARTER_TURNS = np.pi / 2 * np.concatenate([np.arange(1, 40), _RNG.integers(1, 10**7, 60)])


def ours(name, x):
    return tape_values(lambda x, _: x.tape.apply(name, x), x)


def exact(function, *arguments):
    with mp.workdps(40):
        return np.array([float(function(*map(mp.mpf, row))) for row in np.transpose(arguments)])


@pytest.mark.parametrize(("name", "twin"), [("sin", mp.sin), ("cos", mp.cos)])
def test_circular_functions(name, twin):
    x = np.concatenate([WHOLE_RANGE, QUARTER_TURNS, [0.0]])
    assert_allclose(ours(name, x), exact(twin, x), rtol=1e-15)
    assert np.isnan(ours(name, [np.inf, -np.inf, np.nan])).all()


def test_arcsinh():
    assert_allclose(ours("arcsinh", WHOLE_RANGE), exact(mp.asinh, WHOLE_RANGE), rtol=1e-15)


@pytest.mark.parametrize("x", [1.0, -3.0, 1e-5, -1e4])
def test_arctan2(x):
    found = tape_values(np.arctan2, WHOLE_RANGE, [x])
    assert_allclose(found, exact(lambda y: mp.atan2(y, x), WHOLE_RANGE), rtol=1e-15)


@pytest.mark.parametrize("x", [0.0, -0.0, 1.0, -1.0, np.inf, -np.inf, np.nan])
def test_arctan2_on_the_axes(x):
    y = np.array([0.0, 1.0, -1.0, np.inf, -np.inf, np.nan])
    assert_allclose(tape_values(np.arctan2, y, [x]), np.arctan2(y, x), rtol=1e-15)


@pytest.mark.parametrize(("name", "twin"), [("erf", mp.erf), ("erfc", mp.erfc)])
def test_error_functions(name, twin):
    expected = exact(twin, np.clip(WHOLE_RANGE, -40, 40))
    assert_allclose(ours(name, WHOLE_RANGE), expected, rtol=3e-15, atol=1e-320)
    ends = [np.inf, -np.inf]
    assert_array_equal(ours(name, [*ends, np.nan]), [*exact(twin, ends), np.nan])


@pytest.mark.parametrize(
    ("name", "twin"), [("gammaln", lambda x: mp.loggamma(x).real), ("digamma", mp.digamma)]
)
def test_gamma_functions(name, twin):
    x = np.concatenate([POSITIVE, -POSITIVE[POSITIVE < 1e3], [1.0, 2.0]])
    assert_allclose(ours(name, x), exact(twin, x), rtol=2e-14, atol=3e-14)


def test_poles_of_the_gamma_function():
    assert np.isposinf(ours("gammaln", [0.0, -1.0, -7.0, -1e300, np.inf])).all()
