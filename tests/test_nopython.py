"""`fastreg.nopython`, called from Python and from compiled code."""

import numba
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastreg as fr
from fastreg.nopython import leverage, lstsq

from .helpers.processes import run


def hat(X):
    return np.sum(np.linalg.qr(X.astype(float))[0] ** 2, axis=1)


@pytest.mark.kernels
@pytest.mark.parametrize("shape", [(1, 1), (7, 3), (33, 8), (1000, 13), (450, 200)])
def test_equals_numpy(rng, shape):
    X, y = rng.normal(size=shape), rng.normal(size=(shape[0], 3))
    assert_allclose(lstsq(X, y), np.linalg.lstsq(X, y)[0], rtol=1e-9, atol=1e-13)
    assert_allclose(leverage(X), hat(X), rtol=1e-11)


def test_layouts_and_dtypes(rng):
    X, y = rng.integers(-9, 9, (80, 6)), rng.normal(size=80)
    frozen = np.asfortranarray(X, np.float32)
    frozen.setflags(write=False)
    expected = lstsq(X.astype(float), y)
    for form in (X, frozen, np.repeat(X * 1.0, 2, axis=1)[::-1, ::2][::-1]):
        assert_array_equal(lstsq(form, y), expected)
    assert_allclose(leverage(X > 0), hat(X > 0))


@pytest.mark.kernels
@pytest.mark.filterwarnings("ignore::fastreg.RankWarning")
@pytest.mark.parametrize("unit", [1, 1e200, 1e-200])
@pytest.mark.parametrize("intercept", [False, True])
def test_equals_ols_on_hard_columns(rng, unit, intercept):
    t = 1.7e9 + np.arange(3000.0)
    x = rng.normal(size=3000)
    X, y = np.column_stack([t, x * unit, 0 * x, 3 * x, x * x]), x + rng.normal(size=3000)
    fit = fr.ols(X, y, intercept=intercept)
    assert_allclose(lstsq(X, y, intercept), fit.coef, rtol=1e-10)
    assert_allclose(leverage(X, intercept), fit.influence().leverage, rtol=1e-10)


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_values_that_are_not_finite(rng, bad):
    X, y = rng.normal(size=(50, 3)), rng.normal(size=50)
    assert np.isnan(lstsq(X, np.where(np.arange(50) == 9, bad, y))).all()
    X[40, 1] = bad
    assert np.isnan(lstsq(X, y)).all() and np.isnan(leverage(X)).all()


def test_bad_arguments():
    with pytest.raises(ValueError, match="y must have as many rows"):
        lstsq(np.ones((4, 2)), np.ones(3))
    with pytest.raises(ValueError, match="X is empty"):
        leverage(np.ones((4, 0)))
    with pytest.raises(numba.TypingError, match="must be real arrays"):
        leverage(np.ones((4, 2), complex))


USER = """
import numba, numpy as np
import fastreg as fr

@numba.njit(parallel=True, cache=True)
def fit_all(X, y):
    out = np.empty((len(X), 2))
    for i in numba.prange(len(X)):
        out[i] = fr.nopython.lstsq(X[i], y[i]) * fr.nopython.leverage(X[i]).sum()
    return out

X = np.random.default_rng(0).normal(size=(200, 30, 2))
assert np.allclose(fit_all(X, X @ [1.0, 2.0]), [2, 4])
print(sum(fit_all.stats.cache_hits.values()))
"""


def test_cached_prange_loop_in_a_fresh_process(tmp_path):
    (tmp_path / "user.py").write_text(USER)
    assert run("import fastreg.nopython, user", first_on_path=tmp_path) == "0"
    assert run("import user", first_on_path=tmp_path) == "1"
