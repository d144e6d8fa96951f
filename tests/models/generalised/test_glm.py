"""Generalised linear models reach the maximum, and report it as R does."""

import numpy as np
import pytest
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import special, stats

import fastreg as fr

from ...helpers.comparisons import assert_close
from ...helpers.oracles import design, positive
from ...helpers.reweighted import (
    LINKS,
    PAIRS,
    POWER,
    THETA,
    VARIANCES,
    assert_maximum,
    model,
    sample,
)

PEERS = {
    "gaussian": sm.families.Gaussian(),
    "binomial": sm.families.Binomial(),
    "poisson": sm.families.Poisson(),
    "gamma": sm.families.Gamma(sm.families.links.Log()),
    "inverse_gaussian": sm.families.InverseGaussian(sm.families.links.Log()),
    "negative_binomial": sm.families.NegativeBinomial(alpha=1 / THETA),
    "tweedie": sm.families.Tweedie(var_power=POWER),
}
seeds = st.integers(0, 10_000)


def peer_model(family):
    return model(family, type(PEERS[family].link).__name__.lower())


@pytest.mark.parametrize(("family", "link"), PAIRS)
def test_every_family_and_link(family, link):
    (X, y), w = sample(family), positive(200)
    w[::9], offset = 0, 0.005 * positive(200, 2)
    fit = fr.glm(X, y, weights=w, offset=offset, **model(family, link))
    assert_maximum(fit, X, y, w, offset)
    mu, eta = fit.fitted, design(X) @ fit.coef + offset
    assert_close(mu, LINKS[link][1](eta))
    assert fit.n_obs == np.count_nonzero(w)
    assert_allclose(fit.deviance, PEERS[family].deviance(y, mu, w), rtol=1e-9)
    assert_close(fit.residuals(), PEERS[family].resid_dev(y, mu, w), 1e-7)
    assert_close(fit.residuals("pearson"), (y - mu) * np.sqrt(w / VARIANCES[family](mu)))
    assert_close(fit.residuals("working"), (y - mu) / LINKS[link][2](eta))
    assert_close(fit.residuals("response"), y - mu)


@given(st.sampled_from(PAIRS), seeds, st.booleans(), st.sampled_from([0, 0.1, 30]), st.booleans())
def test_any_options(pair, seed, intercept, l2, guess):
    X, y = sample(pair[0], 300, 3, seed)
    X = X if intercept else design(X)
    start = np.random.default_rng(seed).normal(size=4) * 10 if guess else None
    fit = fr.glm(X, y, intercept=intercept, l2=l2, start=start, **model(*pair))
    assert_maximum(fit, X, y, intercept=intercept, l2=l2)


@pytest.mark.kernels
@pytest.mark.parametrize(("n", "p"), [(33, 1), (3000, 7), (60_000, 3), (2000, 200)])
def test_each_path_through_the_engine(n, p):
    X, y = sample("poisson", n, p)
    assert_maximum(fr.glm(X, y, "poisson"), X, y)


@pytest.mark.parametrize("link", ["logit", "cloglog", "log"])
def test_a_large_sorted_fit_with_a_rare_dummy(link):
    X, y = sample("binomial", 100_000)
    X, y = np.column_stack([X[np.argsort(y)], np.zeros(len(y))]), np.sort(y)
    X[[5000, 5001, 5002, -5000], 2] = 1
    fit = fr.glm(X, y, "binomial", link=link)
    assert_maximum(fit, X, y)
    with fr.threads(1):
        assert fr.glm(X, y, "binomial", link=link).coef.tolist() == fit.coef.tolist()


def test_a_tiny_response_that_swells_the_deviance():
    X, y = sample("gamma", 3000)
    y[0] = 1e-11
    assert_maximum(fr.glm(X, y, "inverse_gaussian", link="log"), X, y)


@pytest.mark.parametrize("family", PEERS)
@pytest.mark.parametrize("cov", ["classic", "HC0"])
def test_against_statsmodels(family, cov):
    (X, y), offset = sample(family), 0.1 * positive(200)
    fit = fr.glm(X, y, offset=offset, cov=cov, **peer_model(family))
    peer = sm.GLM(y, design(X), PEERS[family], offset=offset).fit(tol=1e-13)
    null = sm.GLM(y, np.ones(200), PEERS[family], offset=offset).fit(tol=1e-13)
    assert_close(fit.coef, peer.params, 1e-6)
    assert_allclose([fit.dispersion, fit.null_deviance], [peer.scale, null.deviance], rtol=1e-6)
    bread = peer.normalized_cov_params
    scores = peer.model.score_obs(peer.params, scale=1) @ bread
    assert_close(fit.cov, peer.scale * bread if cov == "classic" else scores.T @ scores, 1e-5)


@pytest.mark.parametrize("family", PEERS)
def test_log_likelihood(family):
    X, y = sample(family)
    fit = fr.glm(X, y, **peer_model(family))
    mu, spread = fit.fitted, fit.deviance / len(y)
    densities = {
        "gaussian": lambda: stats.norm.logpdf(y, mu, spread**0.5),
        "binomial": lambda: stats.bernoulli.logpmf(y, mu),
        "poisson": lambda: stats.poisson.logpmf(y, mu),
        "gamma": lambda: stats.gamma.logpdf(y, 1 / spread, scale=mu * spread),
        "inverse_gaussian": lambda: stats.invgauss.logpdf(y, mu * spread, scale=1 / spread),
        "negative_binomial": lambda: stats.nbinom.logpmf(y, THETA, THETA / (THETA + mu)),
        "tweedie": lambda: np.nan,
    }
    assert_allclose(fit.loglik, np.sum(densities[family]()), rtol=1e-10)
    estimated = family in ("gaussian", "gamma", "inverse_gaussian")
    assert_allclose(fit.aic, -2 * fit.loglik + 2 * (3 + estimated))


def test_proportions_with_trials(rng):
    x, trials = rng.normal(size=40), rng.integers(1, 30, 40)
    hits = rng.binomial(trials, special.expit(x))
    fit = fr.glm(x, hits / trials, "binomial", weights=trials)
    assert_maximum(fit, x, hits / trials, trials)
    assert_allclose(fit.loglik, stats.binom.logpmf(hits, trials, fit.fitted).sum())


@pytest.mark.parametrize("family", ["binomial", "poisson"])
def test_quasi_families_estimate_the_dispersion(family):
    X, y = sample(family)
    fit, base = fr.glm(X, y, f"quasi{family}"), fr.glm(X, y, family)
    assert_allclose(fit.dispersion, np.sum(base.residuals("pearson") ** 2) / base.df_resid, 1e-5)
    assert_close(fit.se, base.se * fit.dispersion**0.5)
    assert np.isnan(fit.aic)


@pytest.mark.parametrize(
    ("power", "family"), [(0, "gaussian"), (1, "poisson"), (2, "gamma"), (3, "inverse_gaussian")]
)
def test_tweedie_meets_the_named_families(power, family):
    X, y = sample("gamma")
    base = fr.glm(X, y, family, link="log")
    for near in {power, power and power + 1e-10}:
        fit = fr.glm(X, y, "tweedie", power=near)
        assert_close(fit.coef, base.coef, 1e-7)
        assert_allclose(fit.deviance, base.deviance, rtol=1e-8)


@given(seeds)
def test_theta_maximises_the_likelihood(seed):
    X, y = sample("negative_binomial", seed=seed)
    fit = fr.glm(X, y, "negative_binomial")
    low, same, high = (
        fr.glm(X, y, "negative_binomial", theta=fit.theta * factor) for factor in (0.999, 1, 1.001)
    )
    assert low.loglik < fit.loglik > high.loglik
    assert_close(fit.coef, same.coef, 1e-7)
    assert_allclose([fit.aic, fit.null_deviance], [same.aic + 2, same.null_deviance])


def test_theta_without_overdispersion():
    X, y = sample("binomial")
    with pytest.warns(fr.ConvergenceWarning, match="not overdispersed"):
        fit = fr.glm(X, y + 3, "negative_binomial")
    assert_close(fit.coef, fr.glm(X, y + 3, "poisson").coef, 1e-7)


@pytest.mark.parametrize("family", ["binomial", "poisson", "gamma", "tweedie"])
def test_profile_limits_are_where_the_deviance_has_risen(family):
    X, y = sample(family, 40)
    fit = fr.glm(X, y, **peer_model(family))
    for j, limits in enumerate(fit.conf_int(0.9, method="profile")):
        assert limits[0] < fit.coef[j] < limits[1]
        others, own = np.delete(design(X), j, 1), design(X)[:, j]
        for limit in limits:
            held = fr.glm(others, y, intercept=False, offset=limit * own, **peer_model(family))
            rise = (held.deviance - fit.deviance) / fit.dispersion
            assert_allclose(rise, stats.chi2.ppf(0.9, 1), rtol=1e-5)


def test_profile_limits_of_a_coefficient_that_is_zero():
    fit = fr.glm([0, 0, 0, 1, 1, 1], [1, 1, 0, 1, 1, 0], "binomial", link="probit")
    lower, upper = fit.conf_int(method="profile")[1]
    assert 2 < upper < 3
    assert_allclose(lower, -upper, rtol=1e-6)


@pytest.mark.parametrize(("family", "link"), [("binomial", "probit"), ("gamma", "inverse")])
def test_prediction_intervals_come_through_the_link(family, link):
    X, y = sample(family)
    fit, (_, mean, slope) = fr.glm(X, y, family, link=link), LINKS[link]
    A = design(X[:5])
    eta, se = A @ fit.coef, np.sqrt(np.diag(A @ fit.cov @ A.T))
    linear = fit.predict(X[:5], interval="confidence", scale="link")
    assert_close([linear.fit, linear.se], [eta, se])
    found = fit.predict(X[:5], interval="confidence")
    limits = np.sort([mean(linear.lower), mean(linear.upper)], axis=0)
    assert_close(np.array(found), [mean(eta), se * np.abs(slope(eta)), *limits])


@pytest.mark.parametrize("family", ["binomial", "poisson", "gamma"])
def test_influence_is_rs(family):
    (X, y), w = sample(family, 60), positive(60)
    fit = fr.glm(X, y, weights=w, **model(family))
    d = LINKS[fit.link][2](design(X) @ fit.coef)
    q, _ = np.linalg.qr(design(X) * np.sqrt(w * d * d / VARIANCES[family](fit.fitted))[:, None])
    h, deviance, pearson = (q * q).sum(axis=1), fit.residuals(), fit.residuals("pearson")
    sigma = np.sqrt((fit.deviance - deviance**2 / (1 - h)) / (fit.df_resid - 1))
    blend = np.sign(deviance) * np.sqrt(deviance**2 + h * pearson**2 / (1 - h))
    found = fit.influence()
    assert_close(found.leverage, h, 1e-5)
    assert_close(found.cooks_distance, (pearson / (1 - h)) ** 2 * h / (3 * fit.dispersion), 1e-5)
    assert_close(found.std_resid, deviance / np.sqrt(fit.dispersion * (1 - h)), 1e-5)
    assert_close(found.sigma_loo, sigma, 1e-5)
    assert_close(found.student_resid, blend / (sigma if family == "gamma" else 1), 1e-5)
    assert_close(found.dffits, deviance * np.sqrt(h) / (sigma * (1 - h)), 1e-5)
    assert found.top(1)["row"].tolist() == [found.cooks_distance.argmax()]
