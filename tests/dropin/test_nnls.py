"""`nnls` against SciPy's: its own tests pointed at ours, and the optimality conditions."""

import numpy as np
import pytest
import scipy
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize

import fastreg as fr

suite = pytest.importorskip("scipy.optimize.tests.test_nnls")


@pytest.mark.skipif(scipy.__version__.startswith("1.15."), reason="that version's tests pass atol")
class TestNNLS(suite.TestNNLS):
    @pytest.fixture(autouse=True)
    def _redirect(self, monkeypatch):
        monkeypatch.setattr(suite, "nnls", fr.nnls)

    @pytest.mark.skip(reason="atol does nothing in SciPy, which is removing it; ours never had it")
    def test_atol_deprecation_warning(self):
        pass


@settings(max_examples=150, deadline=None, derandomize=True)
@given(st.integers(0, 10**6), st.sampled_from([1, 3, 20, 700]), st.integers(1, 30), st.booleans())
def test_the_answer_is_optimal_in_any_units(seed, m, n, is_dependent):
    rng = np.random.default_rng(seed)
    A, b = rng.normal(size=(m, n)) + rng.normal(size=(m, 1)), rng.normal(size=m)
    if is_dependent:
        A = A[:, : 1 + n // 2] @ rng.integers(-1, 2, (1 + n // 2, n))
    units, unit = 10.0 ** rng.integers(-200, 200, n), 10.0 ** rng.integers(-90, 90)
    x, norm = fr.nnls(A * units, b * unit)
    x *= units / unit
    pull = (b - A @ x) @ A / (1 + np.abs(A) @ x).sum()
    assert (x >= 0).all()
    assert x.max() < 1e6
    assert (pull < 1e-11).all()
    assert_allclose(pull[x > 0], 0, atol=1e-11)
    assert_allclose(norm / unit, np.linalg.norm(b - A @ x), atol=1e-9)


def test_a_tall_problem_agrees_with_scipy_and_is_not_changed():
    rng = np.random.default_rng(0)
    A = rng.uniform(size=(20_000, 24))
    b = A @ rng.normal(0.3, size=24) + rng.normal(size=len(A))
    A.flags.writeable = b.flags.writeable = False
    (x, norm), (wanted, wanted_norm) = fr.nnls(A, b[:, None]), optimize.nnls(A, b)
    assert_allclose(x, wanted, rtol=1e-10)
    assert_allclose(norm, wanted_norm, rtol=1e-12)


@pytest.mark.parametrize("m", [4, 4000])
@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_values_must_be_finite(m, bad):
    A, b = np.ones((m, 4)), np.ones(m)
    for arguments in (np.where(np.eye(m, 4), bad, A), b), (A, np.append(b[1:], bad)):
        with pytest.raises(ValueError, match="infs or NaNs"):
            fr.nnls(*arguments)


def test_empty_and_zero_problems():
    assert fr.nnls(np.ones((2, 0)), [3, 4])[1] == 5
    for m in 0, 3, 4000:
        x, norm = fr.nnls(np.zeros((m, 4)), np.ones(m))
        assert_array_equal(x, np.zeros(4))
        assert_allclose(norm, m**0.5)
