"""Gaussian processes, against scikit-learn and against Titsias's formulas with whole matrices."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, Matern

import fastreg as fr
from fastreg.solvers.priors import scales

from ...helpers.saving import assert_survives

KERNELS = {"rbf": RBF, "matern32": Matern, "matern52": lambda lengths: Matern(lengths, nu=2.5)}
SCALES = {"length_scale": [0.8, 15], "amplitude": 1.5, "noise": 0.2}


def truth(X):
    return 7 + np.sin(2 * X[:, 0]) * np.cos(X[:, 1] / 10)


def sample(n, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.uniform(0, 4, (n, 2)) * [1, 10] + [0, 100]
    return X, truth(X) + 0.2 * rng.normal(size=n)


@pytest.mark.parametrize("kernel", KERNELS)
def test_given_scales_agree_with_scikit_learn(kernel):
    (X, y), new = sample(211), sample(9, 1)[0]
    fit, covariance = fr.gaussian_process(X, y, kernel, **SCALES), 2.25 * KERNELS[kernel]([0.8, 15])
    peer = GaussianProcessRegressor(covariance, alpha=0.04, optimizer=None).fit(X, y - y.mean())
    (mean, se), band = peer.predict(new, return_std=True), fit.predict(new, interval="prediction")
    assert fit.loglik == pytest.approx(peer.log_marginal_likelihood_value_, rel=1e-10)
    assert_allclose([band.fit, band.se], [mean + y.mean(), se], rtol=1e-9)
    assert_allclose(band.upper, stats.norm.ppf(0.975, band.fit, np.hypot(se, 0.2)))
    assert_allclose(fit.resid, y - y.mean() - peer.predict(X), atol=1e-10)


@pytest.mark.parametrize("kernel", KERNELS)
def test_inducing_points_give_titsias_bound(kernel):
    (X, y), Z, new = sample(150), sample(12, 2)[0], sample(9, 1)[0]
    fit, k = (
        fr.gaussian_process(X, y, kernel, inducing=Z, **SCALES),
        2.25 * KERNELS[kernel]([0.8, 15]),
    )
    Q, across = (k(at, Z) @ np.linalg.solve(k(Z), k(Z, X)) for at in (X, new))
    total = Q + 0.04 * np.eye(150)
    bound = stats.multivariate_normal.logpdf(y - y.mean(), cov=total) - np.trace(k(X) - Q) / 0.08
    band, gains = fit.predict(new, interval="confidence"), np.linalg.solve(total, across.T).T
    assert fit.loglik == pytest.approx(bound, rel=1e-7)
    assert_allclose(band.fit, y.mean() + gains @ (y - y.mean()), rtol=1e-8)
    assert_allclose(band.se**2, 2.25 - (gains * across).sum(axis=1), rtol=1e-6)
    assert_allclose(fit.inducing, Z)


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("inducing", [None, 25])
def test_fitted_scales_are_a_maximum(kernel, inducing):
    X, y = sample(280)
    fit = fr.gaussian_process(X, y, kernel, inducing=inducing)
    for a, noise, *lengths in fit.coef * (1 + 0.01 * np.vstack([np.eye(4), -np.eye(4)])):
        options = {
            "length_scale": lengths,
            "amplitude": a,
            "noise": noise,
            "inducing": fit.inducing,
        }
        assert fr.gaussian_process(X, y, kernel, **options).loglik < fit.loglik


def test_many_rows_are_approximated_closely_on_any_number_of_threads():
    (X, y), (new, observed) = sample(9000), sample(2000, 1)
    with fr.threads(1):
        alone = fr.gaussian_process(X, y, length_scale=[1.1, 22])
    fit = fr.gaussian_process(X, y, length_scale=[1.1, 22])
    band = fit.predict(new, interval="prediction")
    assert_array_equal(alone.predict(new), band.fit)
    assert np.std(band.fit - truth(new)) < 0.02
    assert 0.93 < np.mean((band.lower < observed) & (observed < band.upper)) < 0.97


@pytest.mark.parametrize("given", [{}, {"amplitude": 2, "noise": 0.2}])
def test_lengths_found_through_a_sample_are_near_the_maximum_for_all_rows(given, monkeypatch):
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 4, 20_000)
    y = np.sin(x * x / 2) + rng.normal(0, 0.2, len(x))
    monkeypatch.setattr(scales, "_SECOND_ROWS", 260)
    whole = fr.gaussian_process(x, y, "matern52", inducing=30, **given)
    monkeypatch.setattr(scales, "_SAMPLE_WORK", 0)
    monkeypatch.setattr(scales, "_LEAST_SAMPLE", 500)
    fit = fr.gaussian_process(x, y, "matern52", inducing=30, **given)
    assert whole.loglik - 0.3 < fit.loglik < whole.loglik + 1e-3


def test_data_without_noise_are_interpolated_in_any_units():
    x = np.linspace(0, 6, 25)
    for options in {}, {"noise": 0}:
        fit = fr.gaussian_process((x + 1e3) * 1e200, np.sin(x) * 1e-200, **options)
        assert_allclose(
            fit.predict((x[1:] + 1e3 - 0.1) * 1e200) * 1e200, np.sin(x[1:] - 0.1), atol=1e-4
        )


@pytest.mark.parametrize("inducing", [None, 10])
def test_a_formula_with_missing_rows_and_some_scales(inducing):
    X, y = sample(60)
    data = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "same": 1.0, "y": y})
    data.loc[2, "a"] = data.loc[5, "y"] = np.nan
    with pytest.warns(fr.MissingDataWarning):
        fit = fr.gaussian_process(
            "y ~ a + b + same", data, length_scale={"b": 20}, inducing=inducing
        )
    assert fit.params["length_scale[b]"] == pytest.approx(20)
    assert np.flatnonzero(np.isnan(fit.fitted)).tolist() == [2, 5]
    assert np.flatnonzero(np.isnan(fit.predict(data, interval="confidence").se)).tolist() == [2]
    assert fit.score(data)["n_obs"] == fit.n_obs == 58
    assert "amplitude" in fr.table(fit)
    assert len(fit.plot_fit().axes) == 1
    assert_survives(fit, data, interval="prediction")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"y": [1, 1, 1]}, "y is constant"),
        ({"length_scale": 0}, "length_scale must be positive"),
        ({"inducing": [[1, 2]]}, "1 column"),
        ({"inducing": np.arange(6000)}, "at most 5,000"),
        ({"amplitude": 1e200}, "extreme"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(ValueError, match=message):
        fr.gaussian_process(**{"X": [1, 2, 3], "y": [1, 3, 2]} | options)
