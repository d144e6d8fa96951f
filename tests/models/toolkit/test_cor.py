"""Correlations against NumPy and pandas."""

from contextlib import nullcontext

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import fastreg as fr

METHODS = pytest.mark.parametrize("method", ["pearson", "spearman"])


def sample(n, p, gaps=0.0, seed=0):
    rng = np.random.default_rng(seed)
    X = (rng.normal(size=(n, p)) + rng.normal(size=(n, 1)) + 5).round(1)
    X[:, 1:][rng.random((n, p - 1)) < gaps] = np.nan
    return X


@pytest.mark.kernels
@METHODS
@pytest.mark.parametrize(("n", "p"), [(3, 2), (33, 7), (2501, 10), (50, 70)])
def test_equals_pandas(method, n, p):
    for X, missing in (sample(n, p), "raise"), (sample(n, p, 0.1), "pairwise"):
        X = X[:, :12] if missing == "pairwise" else X
        wanted = pd.DataFrame(X).corr(method).to_numpy()
        found = fr.cor(X, method=method, missing=missing)
        assert_allclose(found, wanted, atol=1e-13)
        assert_array_equal(found, found.T)
        half = X.shape[1] // 2
        found = fr.cor(X[:, :half], X[:, half:], method=method, missing=missing)
        assert_allclose(found, wanted[:half, half:], atol=1e-13)


@pytest.mark.kernels
@METHODS
def test_dropping_rows(method):
    X = sample(500, 4, 0.05)
    complete = pd.DataFrame(X).dropna()
    wanted = complete.corr(method).to_numpy()
    for arguments, part in ((X,), wanted), ((X[:, :1], X[:, 1:]), wanted[:1, 1:]):
        with pytest.warns(fr.MissingDataWarning, match=f"{500 - len(complete)} of 500"):
            assert_allclose(fr.cor(*arguments, method=method, missing="drop"), part)


def test_shapes():
    data = pd.DataFrame(sample(20, 3), columns=list("abc"))
    assert type(fr.cor(data.a, data.b)) is float
    assert fr.cor("b ~ a", data) == fr.cor(data.a, data.b)
    assert fr.cor(data, data.a).shape == (3, 1)
    assert fr.cor(data.a).tolist() == [[1]]
    assert (fr.cor(data).diagonal() == 1).all() and fr.cor(data.a, -data.a) == -1


@given(
    st.lists(st.integers(-300, 300), min_size=3, max_size=3), st.sampled_from(["raise", "pairwise"])
)
def test_units_do_not_matter(powers, missing):
    X = sample(500, 3, 0.1 * (missing == "pairwise"))
    found = fr.cor(X * 10.0 ** np.array(powers), missing=missing)
    assert_allclose(found, fr.cor(X, missing=missing), atol=1e-13)


@pytest.mark.parametrize("missing", ["raise", "pairwise"])
def test_far_centres_cost_no_digits(missing):
    X = (sample(5000, 3) * 10).round()
    assert_allclose(fr.cor(X + 2.0**50, missing=missing), np.corrcoef(X.T), atol=1e-14)


def test_each_pair_has_its_own_centre():
    X = (sample(2000, 2) * 10).round()
    wanted = np.corrcoef(X[1000:].T)[0, 1]
    X[1000:, 0] += 1e14
    X[:1000, 1] = np.nan
    assert_allclose(fr.cor(X, missing="pairwise")[0, 1], wanted, 1e-14)


@METHODS
def test_undefined_correlations_are_nan(method):
    X = sample(1000, 5)
    X[:, 1] = 0.1
    assert np.isnan(fr.cor(X, method=method)).sum() == 9
    X[1:, 2], X[:, 3], X[:700, 4], X[700:, 0] = np.nan, np.nan, np.nan, 0.3
    found = fr.cor(X, method=method, missing="pairwise")
    assert_array_equal(np.argwhere(~np.isnan(found)), [[0, 0], [4, 4]])
    assert np.isnan(fr.cor([1], [2], method=method))


@METHODS
def test_bad_input(method):
    X = sample(900, 3)
    X[800, 1] = np.nan
    for arguments in (X,), (X[:, :2], X[:, 2]):
        with pytest.raises(ValueError, match="missing value.*row 800, column 1"):
            fr.cor(*arguments, method=method)
    X[800, 0] = np.inf
    for arguments in (X,), (X[:, 0], X[:, 1]):
        for missing in "drop", "pairwise":
            with pytest.raises(ValueError, match="infinite value.*row 800"):
                fr.cor(*arguments, method=method, missing=missing)
    with pytest.raises(ValueError, match="rows"):
        fr.cor(X, X[1:], method=method)
    with pytest.raises(ValueError, match="empty"):
        fr.cor(X[:0], method=method)
    with pytest.raises(ValueError, match="method"):
        fr.cor(X, method="kendall")


@pytest.mark.parametrize("missing", ["raise", "pairwise"])
def test_threads_change_no_bit(missing):
    X = sample(50_001, 9, 0.1 * (missing == "pairwise"))
    with fr.threads(1):
        one = fr.cor(X, missing=missing)
    with fr.threads(3):
        assert_array_equal(fr.cor(pd.DataFrame(X), missing=missing), one)


@pytest.mark.parametrize("n", [769, 1601])
@pytest.mark.parametrize("trouble", ["none", "poor centre", "huge", "gap"])
def test_many_columns_over_several_tiles(n, trouble):
    X = np.random.default_rng(n).normal(size=(n, 203))
    if trouble == "poor centre":
        X[:64, 5] += 1e6
    expected = np.corrcoef(X[:-1] if trouble == "gap" else X, rowvar=False)
    if trouble == "huge":
        X[:, 7] *= 1e200
    if trouble == "gap":
        X[-1, 3] = np.nan
    found = []
    for count in 1, 3:
        warns = pytest.warns(match="left out 1 of") if trouble == "gap" else nullcontext()
        with fr.threads(count), warns:
            found.append(fr.cor(X, missing="drop" if trouble == "gap" else "raise"))
    np.testing.assert_array_equal(*found)
    np.testing.assert_allclose(found[0], expected, rtol=0, atol=1e-14)
