"""Batches of generalised linear, robust and nonlinear fits."""

import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import fastreg as fr

from ..helpers.batches import assert_same, assert_same_prediction
from ..helpers.comparisons import assert_close, quietly

GLM = ("deviance", "null_deviance", "dispersion", "loglik", "aic", "converged")
NLS = ("rss", "sigma", "loglik", "aic", "converged", "at_bound", "compiled")


def responses(rng, family, count=5, n=70):
    X = rng.uniform(-1, 1, (count, n, 2))
    mean = np.exp(1 + X @ [0.5, -0.3])
    if family == "binomial":
        return X, (rng.random(mean.shape) < mean / (2 + mean)) * 1.0
    if family == "gamma":
        return X, rng.gamma(5, mean / 5)
    return X, rng.poisson(rng.gamma(2, mean / 2)) * 1.0


@pytest.mark.parametrize(
    ("family", "options"),
    [
        pytest.param("binomial", {}, marks=pytest.mark.kernels),
        ("binomial", {"link": "probit", "intercept": False}),
        ("binomial", {"l2": 2.0, "start": [0, 0, 0]}),
        ("binomial", {"max_iter": 2}),
        ("poisson", {"offset": np.linspace(0, 1, 70), "weights": np.arange(70) % 3}),
        ("quasipoisson", {}),
        ("gamma", {}),
        ("negative_binomial", {"theta": 2.0}),
        ("negative_binomial", {}),
    ],
)
def test_each_glm_is_the_single_fit(rng, family, options):
    X, y = responses(rng, family)
    y[1, 50:], X[2, :, 1], X[3, :, 0] = np.nan, 0, X[3, :, 0] * 1e40
    fits = quietly(fr.batch.glm, X, y, family, **options)
    for b in range(5):
        single = quietly(fr.glm, X[b], y[b], family, missing="drop", **options)
        assert_same(fits, b, single, GLM, 1e-7)
        assert_close(fits.residuals("pearson")[b], single.residuals("pearson"), 1e-7, "pearson")
    new = {"offset": options.get("offset"), "interval": "confidence"}
    assert_same_prediction(fits.predict(X, **new), 4, single.predict(X[4], **new))


def test_a_glm_fails_alone(rng):
    X, y = responses(rng, "binomial", 7)
    weights = np.ones_like(y)
    y[1], y[2], y[3, 0], weights[4, 0], weights[5] = X[1, :, 0] > 0, 1, 2, -1, 0
    with pytest.warns(UserWarning) as caught:
        fits = fr.batch.glm(X, y, "binomial", weights=weights)
    reasons = "separated", "separated", "response out of range", "negative weight", "no rows"
    assert list(fits.status) == ["ok", *reasons, "ok"]
    assert [warning.category for warning in caught].count(fr.SeparationWarning) == 1
    assert np.isnan(fits.coef[1:6]).all() and np.isnan(fits.fitted[1:6]).all()
    assert_array_equal(fits.coef[6], fr.batch.glm(X[6:], y[6:], "binomial").coef[0])


@pytest.mark.parametrize(
    "options",
    [
        pytest.param({}, marks=pytest.mark.kernels),
        {"loss": "hampel", "tuning": 1.5, "intercept": False},
        {"max_iter": 2},
        {"method": "mm"},
    ],
)
def test_each_robust_fit_is_the_single_fit(rng, options):
    keys = rng.integers(4, size=300)
    X, weights = rng.normal(size=(300, 2)), rng.integers(0, 5, 300)
    y = X.sum(axis=1) + rng.standard_t(2, 300)
    y[::17], X[keys == 2, 1] = np.nan, 0
    fits = quietly(fr.batch.robust, X, y, by=keys, weights=weights, **options)
    for b in range(4):
        rows = keys == b
        data = {"X": X[rows], "y": y[rows], "weights": weights[rows], "missing": "drop"}
        single = quietly(fr.robust, **data, **options)
        assert_same(fits, b, single, ("scale", "converged"), 1e-7, rows)
        assert_close(fits.robust_weights[rows], single.robust_weights, 1e-7, "weights")


T = np.linspace(0, 5, 27)


def decay(t, height, rate, floor):
    return height * np.exp(-rate * t) + floor


def decays(rng, count=10):
    truth = np.array([200, 1, 20]) * rng.uniform(0.7, 1.3, (count, 3))
    return rng.poisson(decay(T, *truth.T[..., None])) * 1.0, truth


@pytest.mark.kernels
@settings(max_examples=20)
@given(st.integers(0, 999), st.sampled_from([None, "poisson"]), st.booleans(), st.booleans())
def test_each_curve_is_the_single_fit(seed, loss, weighted, bounded):
    rng = np.random.default_rng(seed)
    y, truth = decays(rng)
    y[1, 20:], starts = np.nan, truth * np.exp(rng.normal(0, 0.4, truth.shape))
    upper = np.maximum(starts, 0.98 * truth) if bounded else np.full_like(starts, np.inf)
    options = {"loss": loss, "weights": rng.integers(0, 9, 27) if weighted else None}
    fits = quietly(fr.batch.nls, decay, T, y, starts, bounds=(0, upper), **options)
    for b in 0, 1, 9:
        own = {"bounds": (0, upper[b]), "missing": "drop"}
        single = quietly(fr.nls, decay, T, y[b], starts[b], **own, **options)
        assert_same(fits, b, single, NLS, 1e-6)
    new = {"new": T[:5] + 0.1, "interval": "confidence"}
    assert_same_prediction(fits.predict(**new), 9, single.predict(**new), 1e-6)


def branching(t, height, rate, floor):
    return decay(t, height, rate if rate > 0 else 0.0, floor)


@pytest.mark.parametrize(
    ("model", "options"),
    [
        (decay, {"absolute_sigma": True}),
        (decay, {"starts": 3}),
        (decay, {"max_iter": 2}),
        (decay, {"loss": "huber"}),
        (decay, {"fixed": {"rate": 1.1}}),
        (branching, {}),
        (lambda t, a, b, c: decay(t - t.min(), a, b, c), {}),
        (lambda _, a, b, c: decay(T, a, b, c), {}),
    ],
)
def test_options_and_kinds_of_model(rng, model, options):
    y = decays(rng, 3)[0]
    fits = quietly(fr.batch.nls, model, T, y, [150, 1.2, 10], **options)
    single = quietly(fr.nls, model, T, y[2], [150, 1.2, 10], **options)
    fits = pickle.loads(pickle.dumps(fits))
    assert_same(fits, 2, single, NLS, 1e-6)
    wanted = single.predict(T + 1, interval="confidence")
    assert_same_prediction(fits.predict(T + 1, interval="confidence"), 2, wanted, 1e-6)


@pytest.mark.kernels
def test_a_curve_fails_alone(rng):
    y, starts = decays(rng, 27)
    alone = fr.batch.nls(decay, T, y, starts)
    y[1], y[2, 3], starts[3, 0], starts[4, 1], y[5] = np.nan, np.inf, np.nan, -1e3, 7
    y[6], starts[6] = y[6] * 1e-90, starts[6] * [1e-90, 1, 1e-90]
    starts[5] = 0, 1, 7
    fits = quietly(fr.batch.nls, decay, T, y, starts)
    reasons = "no rows", "infinite value", "invalid start", "invalid start", "rank deficient"
    assert list(fits.status[:7]) == ["ok", *reasons, "ok"]
    assert_array_equal(fits.coef[7:], alone.coef[7:])
    assert_allclose(fits.coef[6], alone.coef[6] * [1e-90, 1, 1e-90], rtol=1e-6)


def test_parameters_that_share_a_dependence_have_no_se(rng):
    y = decays(rng, 2)[0]
    arguments = (lambda t, a, b, c: (a + b) * np.exp(-t) + c), T
    fits = quietly(fr.batch.nls, *arguments, y, [90, 90, 9])
    assert_close(fits.se[0], quietly(fr.nls, *arguments, y[0], [90, 90, 9]).se, 1e-8, "se")
    assert np.isfinite(fits.coef).all()


def test_the_forms_of_x_and_start(rng):
    y, truth = decays(rng, 6)
    wanted, times = fr.batch.nls(decay, T, y, truth).coef, np.tile(T, (6, 1))
    named = {"floor": 20, "rate": truth[:, 1], "height": y[:, 0]}
    for model, x, start in [
        (decay, times, truth.tolist()),
        (decay, times[:, None], named),
        (decay, list(T), [y[:, 0], 1, 20]),
        (lambda x, *p: decay(x[0], *p), times[:, None], truth),
        (lambda x, *p: decay(x[0] - x[1], *p), np.stack([2 * times, times], axis=1), truth),
        (lambda x, *p: decay(x[0] - x[1], *p), (2 * T, T), truth),
        (decay, T, pd.DataFrame(named)),
    ]:
        assert_allclose(fr.batch.nls(model, x, y, start).coef, wanted, rtol=1e-6)
    image = fr.batch.nls(decay, T, y.reshape(2, 3, -1), truth.reshape(2, 3, -1))
    assert_array_equal(image.params["rate"], wanted[:, 1].reshape(2, 3))
    assert_allclose(image.predict(times.reshape(2, 3, 1, -1)), image.fitted)


def test_grouped_curves(rng):
    y = decays(rng, 3)[0]
    data = pd.DataFrame({"t": np.tile(T, 3), "y": y.ravel(), "well": np.repeat(list("abc"), 27)})
    data, wanted = data.sample(frac=1, random_state=0), fr.batch.nls(decay, T, y, [200, 1, 20])
    start = {"a": y[:, 0], "k": 1, "c": 20}
    fits = fr.batch.nls("y ~ a * exp(-k * t) + c", data, start=start, by="well")
    assert_allclose(fits.coef, wanted.coef, rtol=1e-6)
    assert_allclose(fits.predict(data), fits.fitted)
    assert_allclose(fits["b"].coef, wanted.coef[1], rtol=1e-6)
    assert list(fits.tidy().well[::3]) == list(fits.glance().well) == ["a", "b", "c"]
    plain = fr.batch.nls(decay, data.t, data.y, [200, 1, 20], by=data.well)
    assert_allclose(plain.predict(data.t, by=data.well), fits.fitted, rtol=1e-6)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"x": T[1:]}, "x has 26 rows in each problem"),
        ({"start": np.ones((5, 3))}, r"start has values of shape \(5,\)"),
        ({"start": np.ones((4, 2))}, "start has 2 values"),
        ({"bounds": (2, 3)}, "outside its bounds"),
        ({"model": lambda t, a, b, c: a * t[1:]}, "model returned shape"),
        ({"model": lambda t, a, b, c: a * t[1:] + t}, "broadcast"),
    ],
)
def test_bad_curves(changes, message):
    arguments = {"model": decay, "x": T, "y": np.ones((4, 27)), "start": [1, 1, 1]}
    with pytest.raises(ValueError, match=message):
        fr.batch.nls(**arguments | changes)
