"""Posteriors, against closed forms, plain quadrature in σ and the conditions for a mode."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import fastreg as fr

from ...helpers.chunked import dask_array
from ...helpers.comparisons import quietly
from ...helpers.saving import assert_survives

INF = np.inf


def sample(n, p=3, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, p)) + 3
    return X, X.sum(axis=1) + rng.normal(size=n), rng.uniform(0.5, 2, n), rng


def given_sigma(X, y, w, mean, sd, sigma):
    """Return the posterior's mean and covariance, and the logarithm of the evidence."""
    A, mean, sd = np.column_stack([np.ones(len(y)), X]), np.array(mean), np.array(sd, float)
    cov = np.linalg.inv((A.T * w) @ A / sigma**2 + np.diag(sd**-2))
    coef = mean + cov @ (A.T @ (w * (y - A @ mean))) / sigma**2
    misfit = w @ (y - A @ coef) ** 2 / sigma**2 + np.sum(((coef - mean) / sd) ** 2)
    return coef, cov, (np.linalg.slogdet(cov)[1] - misfit) / 2 - len(y) * np.log(sigma)


@pytest.mark.parametrize(("n", "p"), [(40, 3), (5, 12)])
@pytest.mark.parametrize("first", [INF, 0.5])
def test_a_given_sigma_has_a_closed_form(n, p, first):
    X, y, w, rng = sample(n, p)
    X[:, 1], prior = 2 * X[:, 0], (rng.normal(size=p + 1), [first, *rng.uniform(0.2, 2, p)])
    fit = fr.bayes(X, y + 1, prior=prior, sigma=0.7, weights=w, offset=np.ones(n))
    coef, cov, _ = given_sigma(X, y, w, *prior, 0.7)
    assert_allclose(fit.coef, coef, rtol=1e-9)
    assert_allclose(fit.cov, cov, rtol=1e-8, atol=1e-12)
    row = np.append(1, X[0] + 1)
    band = fit.predict(row[None, 1:], offset=[0], interval="prediction")
    assert_allclose(band.upper, stats.norm.ppf(0.975, row @ coef, np.sqrt(row @ cov @ row + 0.49)))


@pytest.mark.parametrize(
    ("n", "mean", "sd"),
    [
        (12, [0, 1, 0, 2], [INF, 0.3, 1, INF]),
        (8, [1, 0, 0, 0], [2, 1, 1, 1]),
        (14, [0, 9, 0, 0], [INF, 1.0, INF, INF]),  # The prior conflicts, and σ has two modes.
        (3000, [0, 50, 1, 1], [INF, 1e-15, 0.01, 5]),
    ],
)
def test_sigma_is_integrated_out(n, mean, sd):
    X, y, w, _ = sample(n)
    fit = fr.bayes(X, y, prior=(mean, sd), weights=w)
    sigmas = fit.sigma * np.exp(
        np.linspace(-4, 9, 500) * min(1, 8 / n**0.5) * (1 if n < 99 else 0.3)
    )
    coefs, covs, logs = map(
        np.array, zip(*(given_sigma(X, y, w, mean, sd, s) for s in sigmas), strict=True)
    )
    masses = special.softmax(logs)
    gaps = coefs - coefs[200]
    gaps -= masses @ gaps
    assert_allclose(fit.coef, masses @ coefs, rtol=1e-9)
    assert_allclose(fit.se**2, masses @ (covs.diagonal(0, 1, 2) + gaps**2), rtol=1e-8)
    assert fit.sigma == pytest.approx(np.sqrt(masses @ sigmas**2), rel=1e-9)
    shares = masses @ stats.norm.cdf(fit.conf_int(0.8)[-1], coefs[:, -1:], covs[:, -1, -1:] ** 0.5)
    assert_allclose(shares, [0.1, 0.9], rtol=1e-8)


@pytest.mark.parametrize("n", [5, 6, 7, 30, 20_000])
def test_flat_priors_give_the_intervals_of_least_squares(n):
    X, y, w, _ = sample(n)
    X = np.column_stack([X, X[:, 0] - X[:, 1]])
    with pytest.warns(fr.RankWarning, match="x4"):
        fit = fr.bayes(X, y, prior=(0, None), weights=w)
    plain, df = quietly(fr.ols, X, y, weights=w), n - 4
    assert_allclose(fit.conf_int(0.99), plain.conf_int(0.99), rtol=1e-9)
    assert_allclose(fit.se, plain.se * (np.sqrt(df / (df - 2)) if df > 2 else INF), rtol=1e-9)
    options = {"interval": "prediction", "weights": w[:5]}
    assert_allclose(fit.predict(X[:5], **options).lower, plain.predict(X[:5], **options).lower)


def test_only_flat_columns_are_aliased():
    X, y, *_ = sample(30)
    more = np.column_stack([X, np.full(30, 0.1), X[:, 2]])
    with pytest.warns(fr.RankWarning, match="x4"):
        fit = fr.bayes(more, y, prior=(0, {"x1": 0.2, "x5": 1}))
    assert_allclose(fit.coef[:4], fr.bayes(X, y, prior=(0, {"x1": 0.2})).coef)
    assert_allclose(fit.se[4:], [np.nan, 1])


@pytest.mark.parametrize("family", ["binomial", "poisson"])
@pytest.mark.parametrize(("n", "p"), [(6, 9), (200, 3), (60_000, 4), (3000, 70)])
@pytest.mark.parametrize("first", [INF, 0.01])
def test_the_mode_has_no_gradient(family, n, p, first):
    X, _, w, rng = sample(n, p)
    X[:, 1] = X[:, 0] if n < 999 else X[:, 1]
    y = 1.0 * (X[:, 0] > np.median(X[:, 0])) if family == "binomial" else rng.poisson(X[:, 2] ** 2)
    mean, sd = rng.normal(size=p + 1) / 9, np.append(first, rng.uniform(0.1, 2, p))
    fit, A = fr.bayes(X, y, family, prior=(mean, sd), weights=w), np.column_stack([np.ones(n), X])
    mu = (special.expit if family == "binomial" else np.exp)(A @ fit.coef)
    cov = np.linalg.inv(A.T * (w * mu * (1 - mu * (family == "binomial"))) @ A + np.diag(sd**-2))
    step = cov @ (A.T @ (w * (y - mu)) - (fit.coef - mean) / sd**2)
    assert np.abs(step / fit.se).max() < 1e-7
    assert_allclose(fit.se, np.sqrt(cov.diagonal()), rtol=1e-6)
    assert_allclose(fit.fitted, mu, rtol=1e-9, atol=1e-300)
    assert fit.n_obs == n
    if family == "poisson":
        assert_allclose(fit.residuals("pearson"), (y - mu) * np.sqrt(w / mu), atol=1e-8)


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_units_chunks_and_sparse_factors_change_nothing(family):
    X, y, _, rng = sample(3000)
    y, up = np.abs(y), 1e120 if family == "gaussian" else 1
    plain = fr.bayes(X, y, family, prior=(0.1, 0.01))
    fit = fr.bayes(X * 1e-90, y * up, family, prior=(1e89 * up, 1e88 * up))
    assert_allclose(fit.conf_int()[1:] / 1e90 / up, plain.conf_int()[1:], rtol=1e-7)
    fit = fr.bayes(dask_array(X), dask_array(y), family, prior=(0.1, 0.01))
    assert_allclose(fit.conf_int(), plain.conf_int(), rtol=1e-7)
    data = pd.DataFrame({"x": X[:, 0], "g": rng.permutation(3000) % 150, "y": y})
    fit = fr.bayes("y ~ C(g) + x", data, family, prior=(0, {"C(g)": 0.1}))
    design = np.column_stack([np.eye(150)[data.g, 1:], data.x])
    plain = fr.bayes(design, y, family, prior=(0, [0.1] * 149 + [INF]))
    assert_allclose(fit.conf_int(), plain.conf_int(), rtol=1e-6, atol=1e-8)


def test_separation_warns_only_under_a_flat_prior():
    with pytest.warns(fr.SeparationWarning, match="prior"):
        fr.bayes([-2, -1, 1, 2], [0, 0, 1, 1], "binomial", prior=(0, None))
    assert fr.bayes([-2, -1, 1, 2], [0, 0, 1, 1], "binomial", prior=(0, 1e3)).converged


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_reports_have_no_p_values(family):
    X, y, *_ = sample(30)
    fit = fr.bayes(X, np.abs(y), family, prior=(0, 1))
    assert not hasattr(fit, "p_values")
    assert list(fit.tidy(True)) == ["term", "estimate", "std_error", "conf_low", "conf_high"]
    assert "p_value" not in fit.margins()
    assert "*" not in fit.summary() + fr.table(fit)
    assert fit.derive("2 * x1").se == pytest.approx(2 * fit.se[1])
    assert fit.score(X, np.abs(y))["n_obs"] == 30
    assert_survives(fit, X, interval="confidence")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"prior": (0, 1)}, "fits y exactly"),
        ({"prior": (0, 0)}, "positive sd for x1"),
        ({"prior": (INF, 1)}, "infinite mean"),
        ({"prior": (0, {"z": 1})}, "'z'"),
        ({"prior": (0, 1), "family": "poisson", "sigma": 1}, "sigma applies only"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(ValueError, match=message):
        fr.bayes([1, 2, 3], [3, 5, 7], **options)


def test_a_fit_that_is_exact_but_for_rounding_needs_sigma():
    X, y, *_ = sample(50)
    with pytest.raises(ValueError, match="fits y exactly"):
        fr.bayes(X, 0.1 + 0.3 * X.sum(axis=1), prior=(0, 1))
    assert fr.bayes(X, 1e12 + y, prior=(0, 1)).sigma > 0


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_a_tight_prior_holds_the_intercept_of_columns_far_from_zero(family):
    X, y, *_ = sample(200)
    X, y = X + 1e6, np.abs(y)
    fit = fr.bayes(X, y, family, prior=([2, 0, 0, 0], [1e-12, 1, 1, 1]))
    held = fr.bayes(X, y, family, prior=(0, 1), intercept=False, offset=np.full(200, 2))
    assert_allclose(fit.conf_int()[1:], held.conf_int(), rtol=1e-6)
    assert fit.se[0] == pytest.approx(1e-12, abs=1e-18)


@pytest.mark.parametrize("sd", [1e-16, 1e-30, 1e-139])
@pytest.mark.parametrize("n", [60, 20_000])
def test_a_prior_tighter_than_rounding_acts_as_an_offset(n, sd):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, 4))
    y = X.sum(axis=1) > rng.logistic(size=n)
    fit = fr.bayes(X, y, "binomial", prior=(0.3, sd))
    held = fr.glm("y ~ 1", {"y": y}, "binomial", offset=0.3 * X.sum(axis=1))
    assert fit.converged
    assert_allclose(fit.coef, [held.coef[0], 0.3, 0.3, 0.3, 0.3], rtol=0, atol=1e-11)


def test_one_class_has_a_mode_if_the_intercept_has_a_prior():
    coef = fr.bayes("y ~ 1", {"y": np.zeros(9)}, "poisson", prior=(0, {"Intercept": 2})).coef
    assert coef == pytest.approx(-special.lambertw(36).real)


@pytest.mark.parametrize("options", [{}, {"sigma": 1}, {"family": "poisson"}])
def test_a_table_says_that_the_errors_are_the_posterior_s(options):
    fit = fr.bayes([1, 2, 3, 4, 5, 6], [0, 2, 1, 4, 3, 7], prior=(0, 1), **options)
    assert "Standard errors: posterior, " in str(fr.table(fit))


@pytest.mark.parametrize(("family", "mean"), [("binomial", 30), ("poisson", 3)])
@pytest.mark.parametrize("sd", [1e-10, 1e-139])
def test_a_tight_prior_far_from_the_data_is_not_taken_for_separation(family, mean, sd):
    rng = np.random.default_rng(3)
    X, y = 10 * rng.normal(2, size=(107, 3)), rng.random(107) < 0.5
    fit = fr.bayes(X, y, family, prior=(mean, sd))
    assert fit.converged
    assert fit.fitted.sum() == pytest.approx(y.sum(), rel=1e-9)


def test_a_new_response_of_no_weight_has_infinite_limits():
    fit = fr.bayes([1, 2, 3, 4, 5], [3.1, 4.9, 7.2, 8.8, 11.3], prior=(0, 1))
    band = fit.predict([6, 6], interval="prediction", weights=[0, 1])
    assert (band.lower[0], band.upper[0]) == (-np.inf, np.inf)
    assert np.isfinite(band.upper[1])
