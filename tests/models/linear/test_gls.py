"""Generalised least squares, against exact arithmetic and ordinary fits to whitened rows."""

import mpmath
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.sparse import csr_array
from scipy.stats import multivariate_normal

import fastreg as fr

from ...helpers.saving import assert_survives


def series(n=150):
    rng, t = np.random.default_rng(0), np.arange(n)
    sd = 0.5 + rng.random(n)
    S = 0.8 ** abs(t[:, None] - t) * np.outer(sd, sd)
    X = rng.normal(4, size=(n, 2))
    return X, X @ [1, -2] + np.linalg.cholesky(S) @ rng.normal(size=n), S


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize(("unit", "factor"), [(1, 1), (1e120, 1e200), (1e-100, 1e-250)])
def test_whitened_rows(intercept, unit, factor):
    X, y, S = series()
    fit = fr.gls(
        X * unit, (y + 3) * unit, S * factor, intercept=intercept, offset=np.full(150, 3 * unit)
    )
    W, design = np.linalg.inv(np.linalg.cholesky(S)), np.c_[np.ones(150), X][:, 1 - intercept :]
    want = fr.ols(W @ design, W @ y, intercept=False)
    assert_allclose(fit.statistic, want.statistic, 1e-9)
    assert_allclose(fit.sigma, want.sigma * unit / factor**0.5, 1e-10)
    assert_allclose(fit.resid / unit, y - design @ want.coef, atol=1e-10)
    total = fr.ols(W.sum(axis=1), W @ y, intercept=False).rss if intercept else np.sum((W @ y) ** 2)
    assert_allclose(fit.r2, 1 - want.rss / total, 1e-10)
    density = multivariate_normal(design @ want.coef, S * want.rss / 150).logpdf(y)
    assert_allclose(fit.loglik, density - 150 * np.log(unit), 1e-10)


def test_an_ill_conditioned_design():
    _, y, S = series(20)
    X = np.vander(1000 + np.arange(20.0), 4, increasing=True)
    with mpmath.workdps(80):
        A, inverse = mpmath.matrix(X.tolist()), mpmath.matrix(S.tolist()) ** -1
        want = (A.T * inverse * A) ** -1 * (A.T * inverse * mpmath.matrix(y.tolist()))
    assert_allclose(fr.gls(X[:, 1:], y, S).coef, [float(b) for b in want], 1e-9)


def test_a_dropped_row_takes_its_column():
    X, y, S = series()
    want = fr.gls(np.delete(X, 9, 0), np.delete(y, 9), np.delete(np.delete(S, 9, 0), 9, 1))
    d = pd.DataFrame({"a": X[:, 0], "twice": 2 * X[:, 0], "b": X[:, 1], "y": y})
    d.loc[9, "b"] = S[9] = S[:, 9] = np.nan
    with pytest.warns((fr.MissingDataWarning, fr.RankWarning)):
        fit = fr.gls("y ~ a + twice + b", d, pd.DataFrame(S))
    assert_allclose([fit.coef[[0, 1, 3]], fit.se[[0, 1, 3]]], [want.coef, want.se], 1e-10)
    assert_allclose([fit.loglik, fit.f_statistic], [want.loglik, want.f_statistic], 1e-10)
    assert_allclose(fit.predict(d), fit.fitted)
    assert_survives(fit, d)


def test_the_layout_of_the_matrix_does_not_matter():
    X, y, S = series()
    S = S.astype(np.float32)
    want = fr.gls(X, y, S.astype(float)).coef
    for same in S, np.asfortranarray(S, float), S.astype(float).repeat(2, axis=1)[:, ::2]:
        assert_allclose(fr.gls(X, y, same).coef, want, 1e-14)


def test_a_diagonal_matrix_gives_weights():
    X, y, S = series()
    want = fr.ols(X, y, weights=1 / S.diagonal())
    fit = fr.gls(X, y, csr_array(np.diag(S.diagonal())))
    for name in "coef", "cov", "rss", "r2", "adj_r2", "aic":
        assert_allclose(getattr(fit, name), getattr(want, name), 1e-10)


def test_refusals():
    X, y, S = series()
    for matrix, message in [
        (S - 0.2 * np.eye(150), "positive definite"),
        (np.ones((150, 150)), "positive definite"),
        (-S, "diagonal"),
        (np.triu(S), "symmetric"),
        (S + np.where(np.eye(150, k=70), np.nan, 0), "finite"),
        (S[1:, 1:], "150 × 150"),
        (S[0], "weights"),
    ]:
        with pytest.raises(ValueError, match=f"error_cov must .*{message}"):
            fr.gls(X, y, matrix)
    with pytest.raises(ValueError, match="indexes of y and error_cov differ"):
        fr.gls(X, pd.Series(y)[::-1], pd.DataFrame(S))
    with pytest.raises(TypeError, match="cannot be resampled"):
        fr.bootstrap(fr.gls(X, y, S))
