"""Rows so far out that closed forms cancel or weights vanish."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import fastreg as fr


@pytest.mark.parametrize("far", [1e3, 1e5, 1e7, 1e10])
@pytest.mark.parametrize("weighted", [False, True])
def test_ridge_errors(rng, far, weighted):
    n, alphas = 40, [1e-3, 1.0, 1e3]
    X, Y = rng.normal(size=(n, 4)), rng.normal(size=(n, 2))
    X[:, 3], X[7, 1] = np.arange(n) == 3, far  # Row 3 has a leverage of exactly 1.
    w = rng.uniform(1, 2, n) if weighted else np.ones(n)

    def error(alpha, i):
        kept = np.arange(n) != i
        return (Y[i] - fr.ridge(X[kept], Y[kept], alpha, weights=w[kept]).predict(X[[i]])[0]) ** 2

    expected = [np.sqrt(np.mean([w[i] * error(a, i) for i in range(n)])) for a in alphas]
    assert_allclose(fr.ridge(X, Y, alphas, weights=w if weighted else None).cv_rmse, expected, 1e-6)


@pytest.mark.parametrize("far", [(1e2, 1e2), (1e4, 3e4), (1e8, 1e8), (1e8, 0), (0, 1e4)])
@pytest.mark.parametrize("weighted", [False, True])
def test_deming_jackknife(rng, far, weighted):
    n = 30
    x = rng.normal(size=n)
    y, w = 2 * x + rng.normal(size=n), rng.uniform(1, 2, n) if weighted else np.ones(n)
    x[4], y[4] = x[4] + far[0], y[4] + far[1]
    each = [fr.deming(x, y, weights=w * (np.arange(n) != i)).coef for i in range(n)]
    fit = fr.deming(x, y, weights=w if weighted else None)
    assert_allclose(fit.se, np.std(each, axis=0) * np.sqrt(n - 1), 1e-6)


def test_welsch_says_when_a_column_has_only_faint_rows(rng):
    x, pair = rng.normal(size=200), np.arange(200) < 2
    y = x + rng.normal(size=200) + np.r_[25, -25, np.zeros(198)]
    with pytest.warns(fr.RankWarning, match="rejected"):
        fit = fr.robust(np.column_stack([x, pair]), y, loss="welsch")
    assert np.isnan(fit.se).tolist() == [False, False, True]
