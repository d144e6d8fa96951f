"""What every family must get right: its likelihood, and the range of its means and their limits."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import fastreg as fr
from fastreg_kernels.irls.families import FAMILIES

from ...helpers.optional import pl
from ...helpers.reweighted import LINKS, PAIRS, THETA, model, sample

#: Each row's log-density from y, μ, its weight and the dispersion. A new family must be added.
DENSITIES = {
    "gaussian": lambda y, mu, w, phi: stats.norm.logpdf(y, mu, np.sqrt(phi / w)),
    "binomial": lambda y, mu, w, _: stats.binom.logpmf(y * w, w, mu),
    "poisson": lambda y, mu, w, _: w * stats.poisson.logpmf(y, mu),
    "gamma": lambda y, mu, w, phi: stats.gamma.logpdf(y, w / phi, scale=mu * phi / w),
    "inverse_gaussian": lambda y, mu, w, phi: stats.invgauss.logpdf(y, mu * phi / w, scale=w / phi),
    "negative_binomial": lambda y, mu, w, _: (
        w * stats.nbinom.logpmf(y, THETA, 1 / (1 + mu / THETA))
    ),
    "tweedie": lambda *_: np.nan,
}
PRECISIONS = ["gaussian", "gamma", "inverse_gaussian"]


def summed_densities(fit, y, weights):
    used = (weights > 0) & ~np.isnan(fit.fitted)
    parts = y[used], fit.fitted[used], weights[used]
    return np.sum(DENSITIES[fit.family](*parts, fit.deviance / used.sum()))


@pytest.mark.parametrize("family", FAMILIES)
def test_weighted_likelihood_is_the_sum_of_the_log_densities(family, rng):
    (X, y), weights = sample(family), rng.integers(0, 9, 200) * 1.0
    fit = fr.glm(X, y, **model(family), weights=weights)
    assert_allclose(fit.loglik, summed_densities(fit, y, weights), rtol=1e-10)
    fits = fr.batch.glm(X, [y, y], **model(family), weights=weights)
    assert_allclose([fits.loglik, fits.bic], [[fit.loglik] * 2, [fit.bic] * 2], rtol=1e-10)


@pytest.mark.parametrize("family", PRECISIONS)
@pytest.mark.parametrize("scale", [1e-200, 0.01, 1e200])
def test_scale_of_precisions_does_not_matter(family, scale, rng):
    (X, y), weights = sample(family), np.exp(rng.normal(0, 3, 200))
    fit = fr.glm(X, y, family, weights=weights * scale)
    assert_allclose(fit.loglik, summed_densities(fr.glm(X, y, family, weights=weights), y, weights))
    fits = fr.batch.glm(X, [y, y], family, weights=[weights, weights * scale])
    assert_allclose(fits.aic, fit.aic, rtol=1e-9)
    equal = fr.glm(X, y, family, weights=np.full(200, scale))
    assert_allclose(equal.loglik, fr.glm(X, y, family).loglik, rtol=1e-9)


@pytest.mark.filterwarnings("ignore::fastreg.MissingDataWarning")
@pytest.mark.parametrize("link", ["log", "identity"])
def test_gamma_likelihood_with_dropped_rows_in_groups_and_chunks(link, rng):
    X, y = sample("gamma")
    data = pd.DataFrame({"x": X[:, 0], "y": y, "w": rng.uniform(0.1, 5, 200)})
    data["g"], data["key"] = rng.choice(list("abc"), 200), rng.integers(0, 3, 200)
    data.loc[3, "x"] = data.loc[5, "w"] = data.loc[8, "y"] = np.nan
    options = {"family": "gamma", "link": link, "weights": "w"}
    fit = fr.glm("y ~ x + g", data, **options)
    assert_allclose(fit.loglik, summed_densities(fit, y, data.w.to_numpy()), rtol=1e-10)
    chunks = fr.glm("y ~ x + g", pl.from_pandas(data).lazy(), **options)
    assert_allclose(chunks.loglik, fit.loglik, rtol=1e-10)
    fits = fr.batch.glm("y ~ x + g", data, by="key", **options).compact()
    each = [fr.glm("y ~ x + g", rows, **options).loglik for _, rows in data.groupby("key")]
    assert_allclose(pickle.loads(pickle.dumps(fits)).loglik, each, rtol=1e-10)


def valid_range(family, link):
    """Of η."""
    if family == "binomial" and link in ("log", "identity"):
        return (-np.inf, 0) if link == "log" else (0, 1)
    signed = family == "gaussian" and link != "sqrt"
    free = signed or link in ("log", "logit", "probit", "cloglog")
    return -np.inf if free else 0, np.inf


@pytest.mark.parametrize(("family", "link"), PAIRS)
def test_limits_of_a_mean_enclose_it_and_stay_in_its_range(family, link):
    X, y = sample(family, p=1)
    far = np.geomspace(0.1, 300, 40)
    new = np.concatenate([far, -far, [np.nan]])[:, None]
    fit = fr.glm(X, y, **model(family, link))
    line = fit.predict(new, interval="confidence", scale="link")
    band = fit.predict(new, interval="confidence")
    least, most = valid_range(family, link)
    valid = (least <= line.fit) & (line.fit <= most)
    assert_array_equal(fit.predict(new), band.fit)
    assert_array_equal(~np.isnan(band), [valid] * 4)
    assert ((band.lower <= band.fit) & (band.fit <= band.upper))[valid].all()

    with np.errstate(all="ignore"):
        ends = np.sort(LINKS[link][1](np.clip([line.lower, line.upper], least, most)), axis=0)
    if (family, link) == ("gaussian", "inverse"):
        ends[:, line.lower * line.upper < 0] = [[-np.inf], [np.inf]]
    assert_allclose(np.array([band.lower, band.upper])[:, valid], ends[:, valid], atol=1e-12)


@pytest.mark.parametrize("family", ["gamma", "gaussian"])
def test_batches_and_chunks_have_the_same_limits_at_a_pole(family):
    x = np.linspace(0, 1, 30)
    y = (-1 if family == "gaussian" else 1) / (1.2 - x + 0.1 * np.cos(5 * np.arange(30)))
    data, new = {"x": x, "y": y, "key": x * 0}, {"x": np.linspace(0, 2, 201)}
    fit = fr.glm("y ~ x", data, family, link="inverse")
    band = fit.predict(new, interval="confidence")
    assert np.isinf(band.upper).any()
    assert not ((band.fit < band.lower) | (band.upper < band.fit)).any()
    fits = fr.batch.glm("y ~ x", data, family, link="inverse", by="key")
    assert_allclose(np.array(fits.predict(new, interval="confidence"))[:, 0], band, rtol=1e-3)
    assert_allclose(fit.predict(pl.LazyFrame(new), interval="confidence"), band)


@pytest.mark.filterwarnings("ignore::fastreg.ConvergenceWarning")
@pytest.mark.parametrize(
    ("family", "link"),
    [("poisson", "identity"), ("poisson", "sqrt"), ("binomial", "identity"), ("binomial", "log")],
)
def test_means_at_the_end_of_their_range_are_not_lost_to_rounding(family, link, rng):
    x = rng.uniform(3, 4, (25, 40))
    chance = np.clip(2 * (x - 3.25), 0, 1)
    y = rng.poisson(5 * chance) if family == "poisson" else rng.binomial(1, chance)
    fits = fr.batch.glm(x[..., None], y, family, link=link)
    assert not fits.ok.all()
    assert not np.isnan([fits.fitted, fits.predict(x[..., None])]).any()
    for own_x, own_y in zip(x, y, strict=True):
        fit = fr.glm(own_x, own_y, family, link=link)
        assert not np.isnan([fit.fitted, fit.predict(own_x, interval="confidence").fit]).any()


@pytest.mark.parametrize("family", ["binomial", "quasibinomial"])
@pytest.mark.parametrize("terms", ["dose", "."])
def test_successes_and_failures_in_groups(family, terms, rng):
    data = pd.DataFrame({"dose": rng.normal(size=60), "lab": np.arange(60) % 3})
    data["s"], data["f"] = rng.integers(0, 9, (2, 60))
    fits = fr.batch.glm(f"cbind(s, f) ~ {terms}", data, family, by="lab")
    for key, rows in data.groupby("lab"):
        trials = rows.s + rows.f
        fit = fr.glm(rows.dose, rows.s / trials.clip(1), family, weights=trials)
        assert_allclose([fits.coef[key], fits.se[key]], [fit.coef, fit.se], rtol=1e-5)
        assert_allclose([fits.aic[key], fits[key].aic], fit.aic)
        assert_allclose(fits.fitted[rows.index], fit.fitted)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_failed_problem_has_no_likelihood(rng):
    (X, y), weights = sample("gamma"), rng.uniform(0, 2, 200)
    fits = fr.batch.glm(X, [y, -y], "gamma", weights=weights)
    assert_allclose(fits.loglik, [fr.glm(X, y, "gamma", weights=weights).loglik, np.nan])


@pytest.mark.parametrize("n", [300, 70_000])
def test_weighted_gamma_likelihood_outlives_the_callers_arrays(n, rng, monkeypatch):
    monkeypatch.setattr("fastreg.solvers.irls.glm._KEPT_WEIGHTS", 1000)
    x, w = rng.normal(size=n), rng.uniform(0.2, 3, n) * (np.arange(n) % 7 > 0)
    y = rng.gamma(2, np.exp(0.3 * x) / 2)
    fit, other = (fr.glm(x, y, "gamma", link="log", weights=w) for _ in range(2))
    used = w > 0
    phi = fit.deviance / used.sum()
    expected = DENSITIES["gamma"](y[used], fit.fitted[used], w[used], phi).sum()
    saved = pickle.dumps(other.compact())
    x[:], y[:], w[:] = 0, 1, 1
    assert_allclose([fit.loglik, pickle.loads(saved).loglik], expected, rtol=1e-10)
    assert len(saved) < 6000
