"""The estimates and statistics of `ols`."""

import numpy as np
import pytest
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import fastreg as fr

from ...helpers.comparisons import LINEAR, assert_close, assert_same_fit
from ...helpers.oracles import design, plain_fit, positive, problem

STATSMODELS = {
    "coef": "params",
    "se": "bse",
    "statistic": "tvalues",
    "p_values": "pvalues",
    "fitted": "fittedvalues",
    "resid": "resid",
    "rss": "ssr",
    "r2": "rsquared",
    "adj_r2": "rsquared_adj",
    "f_statistic": "fvalue",
    "f_p_value": "f_pvalue",
    "loglik": "llf",
    "n_obs": "nobs",
    "df_resid": "df_resid",
}


@pytest.mark.kernels
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("n", [12, 3000])
def test_matches_statsmodels(n, weighted, intercept):
    X, y = problem(n)
    w = positive(n) if weighted else None
    fit = fr.ols(X, y, weights=w, intercept=intercept)
    peer = sm.WLS(y, design(X, intercept), 1.0 if w is None else w).fit()
    for ours, theirs in STATSMODELS.items():
        assert_close(getattr(fit, ours), getattr(peer, theirs))
    assert_close(fit.cov, peer.cov_params())
    assert_close(fit.sigma, np.sqrt(peer.scale))
    assert_close(fit.conf_int(), peer.conf_int())
    assert_close(fit.conf_int(0.8), peer.conf_int(0.2))
    # statsmodels does not count the variance as a parameter.
    assert_close(fit.aic, peer.aic + 2)
    assert_close(fit.bic, peer.bic + np.log(n))


def test_a_line_in_closed_form():
    fit = fr.ols([0, 1, 2, 3], [1, 2, 2, 5])
    assert fit.names == ("Intercept", "x1")
    assert_close(fit.coef, [0.7, 1.2], 1e-15)
    assert_close(fit.resid, [0.3, 0.1, -1.1, 0.7], 1e-15)
    assert_close(fit.r2, 0.8, 1e-15)
    assert type(fit.sigma) is type(fit.r2) is type(fit.aic) is float
    assert type(fit.rank) is type(fit.n_obs) is type(fit.df_resid) is int


@pytest.mark.kernels
@pytest.mark.parametrize(("n", "left_out"), [(40, np.s_[::3]), (3000, np.s_[:1000])])
def test_zero_weights_take_rows_out_but_leave_them_fitted(n, left_out):
    X, y = problem(n)
    w = positive(n)
    w[left_out] = 0
    fit, used = fr.ols(X, y, weights=w), w > 0
    assert_same_fit(fit, fr.ols(X[used], y[used], weights=w[used]), members=LINEAR)
    assert_close(fit.fitted, design(X) @ fit.coef)
    assert_close(fit.resid, y - fit.fitted)


@pytest.mark.parametrize("junk", [1e30, 1e200, -1.7e308])
@pytest.mark.parametrize("cov", ["classic", "HC3"])
def test_values_in_a_row_of_zero_weight_do_not_matter(junk, cov):
    X, y = problem()
    w = np.r_[0, np.ones(len(y) - 1)]
    X[0], y[0] = junk, junk
    assert_same_fit(fr.ols(X, y, weights=w, cov=cov), fr.ols(X[1:], y[1:], cov=cov), members=LINEAR)


@pytest.mark.kernels
@pytest.mark.parametrize("weighted", [False, True])
def test_offset_is_a_known_part_of_the_response(weighted, rng):
    X, y = problem(500)
    offset, w = 50 + rng.normal(size=500), positive(500) if weighted else None
    fit, moved = fr.ols(X, y, offset=offset, weights=w), fr.ols(X, y - offset, weights=w)
    assert_same_fit(fit, moved, members=LINEAR)
    assert_close(fit.fitted, moved.fitted + offset)
    assert_close(fit.resid, moved.resid)


@pytest.mark.kernels
@pytest.mark.parametrize(("n", "k"), [(50, 1), (50, 2), (900, 7), (500, 70), (450, 700)])
def test_many_responses_equal_separate_fits(n, k, rng):
    X, Y = problem(n, 3, k)
    options = {"weights": positive(n), "offset": rng.normal(size=n)}
    fit = fr.ols(X, Y, **options)
    assert fit.coef.shape == (k, 4) and fit.fitted.shape == fit.resid.shape == (n, k)
    for j in {0, k // 2, k - 1}:
        one = fr.ols(X, Y[:, j], **options)
        for name in (
            *("coef", "se", "cov", "statistic", "p_values", "sigma", "rss", "r2", "adj_r2"),
            *("f_statistic", "f_p_value", "loglik", "aic", "bic", "press"),
        ):
            assert_close(getattr(fit, name)[j], getattr(one, name))
        assert_close(fit.conf_int()[j], one.conf_int())
        assert_close(fit.fitted[:, j], one.fitted)
        assert_close(fit.resid[:, j], one.resid)


@pytest.mark.parametrize("weighted", [False, True])
def test_vif_comes_from_regressing_each_column_on_the_rest(weighted):
    X, y = problem(80, 4)
    X[:, 3] += 5 * X[:, 0]
    w = positive(80) if weighted else np.ones(80)
    r2 = [sm.WLS(X[:, j], design(np.delete(X, j, 1)), w).fit().rsquared for j in range(4)]
    fit = fr.ols(X, y, weights=w if weighted else None)
    assert_close(fit.vif, [np.nan, *(1 / (1 - np.array(r2)))])


def test_vif_without_an_intercept_is_not_centred():
    X, y = problem()
    expected = np.diag(np.linalg.inv(X.T @ X)) * (X * X).sum(axis=0)
    assert_close(fr.ols(X, y, intercept=False).vif, expected)


@pytest.mark.parametrize("cov", ["classic", "HC0", "HC1", "HC2", "HC3", "HAC"])
def test_no_residual_freedom_leaves_inference_undefined(cov):
    X, y = problem(4, 3)
    fit = fr.ols(X, y, cov=cov)
    assert fit.df_resid == 0 and fit.r2 == 1
    assert_close(fit.coef, np.linalg.solve(design(X), y))
    for name in ("se", "cov", "p_values", "sigma", "adj_r2", "f_statistic", "f_p_value", "press"):
        assert np.isnan(getattr(fit, name)).all(), name
    assert np.isnan(fit.conf_int()).all() and np.isnan(fit.test("x1 = 0").p_value)
    assert np.isnan(fit.predict(X, interval="prediction").upper).all()


@pytest.mark.parametrize("value", [0.0, 0.1, -3e12])
@pytest.mark.parametrize("n", [10, 5000])
@pytest.mark.parametrize("weighted", [False, True])
def test_a_constant_response_has_no_r2(value, n, weighted):
    X, _ = problem(n)
    fit = fr.ols(X, np.full(n, value), weights=positive(n) if weighted else None)
    assert_array_equal(fit.coef, [value, 0, 0, 0])
    assert fit.sigma == 0
    assert np.isnan([fit.r2, fit.adj_r2, fit.f_statistic]).all()


@pytest.mark.parametrize("n", [10, 5000])
def test_an_exact_fit_is_recovered_exactly(n, rng):
    X = rng.integers(-50, 50, (n, 3))
    fit = fr.ols(X, 7 + X @ [2, 0, -5])
    assert_array_equal(fit.coef, [7, 2, 0, -5])
    assert (fit.rss, fit.r2) == (0, 1)


@given(st.integers(0, 10**6), st.integers(1, 9), st.integers(3, 900), st.booleans())
def test_residuals_are_orthogonal_to_the_design(seed, p, spare, intercept):
    X, y = problem(p + spare, p, seed=seed)
    w, A = positive(len(y), seed), design(X, intercept)
    fit = fr.ols(X, y, weights=w, intercept=intercept)
    assert (np.abs(A.T @ (w * fit.resid)) <= 1e-12 * np.abs(A.T) @ np.abs(w * y)).all()
    assert_close(fit.fitted + fit.resid, y, 1e-14)
    assert_close(fit.coef, plain_fit(X, y, w, intercept).coef)


@given(st.integers(0, 10**6), st.permutations(range(5)), st.integers(8, 900))
def test_the_order_of_rows_and_columns_does_not_matter(seed, columns, n):
    X, y = problem(n, 5, seed=seed)
    rows = np.random.default_rng(seed).permutation(n)
    fit, shuffled = fr.ols(X, y), fr.ols(X[rows][:, columns], y[rows])
    assert_close(shuffled.coef[1:], fit.coef[1:][columns])
    assert_close(shuffled.se[1:], fit.se[1:][columns])
    assert_close(shuffled.resid, fit.resid[rows])
