"""`bootstrap`, against fits to the repeated rows."""

import pickle
from functools import partial

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.signal import lfilter
from scipy.stats import chisquare

import fastreg as fr
from fastreg.resampling.scheme import Scheme

from ..helpers.processes import run


def drawn(used, resample, clusters=(), block=1, seed=5):
    counts = Scheme(used, clusters, block, seed).counts(resample)
    return np.repeat(np.arange(len(used)), counts.astype(int))


def decay(x, a, b):
    return a * np.exp(b * x)


def opaque(x, a, b):
    return float(a) * np.exp(float(b) * x)


def curve(model, X, y, **options):
    return fr.nls(model, X[:, 0], y, [2, 0.1], **options)


def noisy(rng, eta):
    return eta + rng.standard_t(4, len(eta))


def counts(rng, eta):
    return rng.negative_binomial(3, 3 / (3 + np.exp(1 + eta))) * 1.0


MODELS = {
    "ols": (fr.ols, noisy),
    "logistic": (partial(fr.glm, family="binomial"), lambda r, eta: 1.0 * (noisy(r, eta) > 0)),
    "penalised": (partial(fr.glm, family="poisson", l2=3), counts),
    "theta": (partial(fr.glm, family="negative_binomial"), counts),
    "gamma": (partial(fr.glm, family="gamma", link="log"), lambda r, e: 1e90 * (counts(r, e) + 1)),
    "multinomial": (fr.multinomial, lambda r, eta: np.digitize(noisy(r, eta), [-0.5, 0.5]) * 1.0),
    "huber": (fr.robust, noisy),
    "mm": (partial(fr.robust, method="mm"), noisy),
    "quantile": (partial(fr.quantile, q=0.3), noisy),
    "lp": (partial(fr.lp, p=1.5), noisy),
    "nls": (partial(curve, decay), counts),
    "poisson curve": (partial(curve, decay, loss="poisson"), counts),
    "robust curve": (partial(curve, decay, loss="huber"), counts),
    "called curve": (partial(curve, opaque), counts),
    "called robust curve": (partial(curve, opaque, loss="huber"), counts),
}


@pytest.mark.filterwarnings("ignore::fastreg.MissingDataWarning")
@pytest.mark.parametrize("n", [150, 2000])
@pytest.mark.parametrize("name", MODELS)
def test_equals_fits_to_repeated_rows(rng, name, n):
    model, respond = MODELS[name]
    X, weights = rng.normal(size=(n, 2)), rng.uniform(0.5, 2, n)
    y = respond(rng, X @ [0.4, -0.3])
    weights[4], X[7, 0] = 0, np.nan
    fit = pickle.loads(pickle.dumps(model(X, y, weights=weights, missing="drop")))
    boot = fr.bootstrap(fit, 3, seed=5)
    for resample, coef in enumerate(boot.samples):
        rows = drawn(~np.isin(np.arange(n), [4, 7]), resample)
        assert_allclose(
            coef,
            model(X[rows], y[rows], weights=weights[rows]).coef,
            1e-4 if "called" in name else 1e-6,
            1e-6,
        )
    assert boot.conf_int().shape == (*fit.coef.shape, 2) and len(boot.tidy()) == fit.coef.size


@pytest.mark.kernels
@pytest.mark.filterwarnings("ignore::fastreg.RankWarning")
@pytest.mark.parametrize(("n", "p", "k"), [(13, 1, 1), (301, 6, 3), (400, 130, 1)])
def test_least_squares_keeps_its_digits(rng, n, p, k):
    X, y, offset = rng.normal(size=(n, p + 2)), rng.normal(size=(n, k)), rng.normal(size=n)
    X[:, 0], X[:, 1], X[:, -1] = X[:, 0] + 1.7e9, X[:, 1] * 1e200, X[:, 1]
    boot = fr.bootstrap(fr.ols(X, y, offset=offset), 11, seed=5)
    for resample, coef in enumerate(boot.samples):
        rows = drawn(np.ones(n, bool), resample)
        assert_allclose(coef, fr.ols(X[rows], y[rows], offset=offset[rows]).coef, rtol=1e-9)
    assert_array_equal(np.isfinite(boot.se), np.isfinite(boot.coef))


@pytest.mark.kernels
@pytest.mark.parametrize("block", [1, 4])
def test_draws_are_uniform_and_independent(block):
    counts = Scheme(np.ones(21, bool), (), block, 0).draw(0, np.empty((20_000, 21)))
    assert (counts.sum(axis=1) == 21).all() and chisquare(counts.sum(axis=0)).pvalue > 1e-3
    assert abs(np.corrcoef(counts[1:, 0], counts[:-1, 0])[0, 1]) < 0.03
    if block == 1:
        assert_allclose(np.cov(counts.T), np.eye(21) - 1 / 21, atol=0.05)


@pytest.mark.parametrize("model", [fr.ols, partial(fr.glm, family="gaussian")])
def test_clusters_and_blocks(rng, model):
    g, h = np.arange(600) // 10, np.arange(600) % 25
    x = rng.normal(size=60)[g] + rng.normal(size=600)
    y, every = x + rng.normal(size=60)[g] * 3 + rng.normal(size=600), np.ones(600, bool)
    cases = [
        ({"cov": "cluster", "clusters": g}, drawn(every, 1, [g])),
        ({"cov": "cluster", "clusters": [g, h]}, drawn(every, 1, [g, h])),
        ({"cov": "HAC", "lags": 19}, drawn(every, 1, block=20)),
    ]
    for options, rows in cases:
        fit = model(x, y, **options)
        boot = fr.bootstrap(fit, 300, seed=5)
        assert_allclose(boot.samples[1], fr.ols(x[rows], y[rows]).coef, rtol=1e-9)
        assert_allclose(boot.se, fit.se, rtol=0.35)


def test_clusters_by_name(rng):
    data = pd.DataFrame(
        {"y": rng.normal(size=90), "x": rng.normal(size=90), "g": np.arange(90) % 30}
    )
    boot = fr.bootstrap(fr.lad("y ~ x", data), 5, clusters="g")
    assert "5 resamples of 30 clusters" in boot.summary()


@pytest.mark.parametrize("model", [fr.ols, fr.robust])
def test_seed_alone_decides(rng, model):
    fit = model(rng.normal(size=(12_000, 9)), rng.normal(size=12_000))
    with fr.threads(1):
        alone = fr.bootstrap(fit, 70 if model is fr.ols else 5)
    with fr.threads(3):
        longer = fr.bootstrap(fit, alone.n_resamples + 3, seed=alone.seed)
    assert_array_equal(longer.samples[:-3], alone.samples)
    assert not np.array_equal(fr.bootstrap(fit, 2, seed=1).samples, alone.samples[:2])


@pytest.mark.parametrize("model", [fr.ols, fr.lad, fr.robust, partial(fr.glm, family="poisson")])
def test_a_rare_level_is_reported(rng, model):
    data = {
        "y": rng.uniform(1, 5, 60),
        "x": rng.normal(size=60),
        "g": ["a"] + ["b"] * 30 + ["c"] * 29,
    }
    with pytest.warns(fr.RankWarning, match="^se and conf_int are NaN for"):
        boot = fr.bootstrap(model("y ~ x + g", data), 40, seed=5)
    lost = [0 not in drawn(np.ones(60, bool), resample) for resample in range(40)]
    assert_array_equal(boot.status == "rank deficient", lost)
    assert np.isnan(boot.samples[lost][:, [0, 2, 3]]).all()
    assert_allclose(boot.se, [np.nan, boot.samples[:, 1].std(ddof=1), np.nan, np.nan])
    assert_allclose(np.diag(boot.cov), boot.se**2)


@pytest.mark.parametrize("model", [partial(fr.glm, family="binomial"), fr.multinomial])
def test_separated_resamples_are_reported(model):
    x, y = np.arange(12.0), np.array([0, 0, 0, 0, 1, 0, 1, 0, 1, 1, 1, 1])
    with pytest.warns(fr.SeparationWarning):
        boot = fr.bootstrap(model(x, y), 200, seed=5)
    for resample, ok in enumerate(boot.ok):
        rows = drawn(np.ones(12, bool), resample)
        zeros, ones = (x[rows][y[rows] == label] for label in (0, 1))
        assert ok == (zeros.max(initial=-1) > ones.min(initial=99) and ones.max() > zeros.min())


def test_intervals(rng):
    boot = fr.bootstrap(fr.ols(rng.normal(size=50), rng.normal(size=50)), seed=rng)
    limits = np.quantile(boot.samples, [0.05, 0.95], axis=0).T
    assert_allclose(pickle.loads(pickle.dumps(boot)).conf_int(0.9), limits)
    assert_allclose(boot.conf_int(0.9, "basic"), 2 * boot.coef[:, None] - limits[:, ::-1])
    assert_allclose(boot.conf_int(method="normal")[:, 1], boot.coef + 1.959964 * boot.se, 1e-6)
    assert not boot.samples.flags.writeable


@pytest.mark.parametrize("scheme", ["rows", "clusters", "autoregression"])
def test_default_intervals_cover(scheme):
    rng, groups, covered = np.random.default_rng(0), np.arange(300) % 60, 0
    for seed in range(300):
        x, noise = rng.normal(size=(2, 300))
        if scheme == "rows":
            fit = fr.ols(x, 0.9 * x + noise)
        elif scheme == "clusters":
            x, noise = x + rng.normal(size=60)[groups], noise + rng.normal(size=60)[groups]
            fit = fr.ols(x, 0.9 * x + noise, cov="cluster", clusters=groups)
        else:
            fit = fr.ar(lfilter([1], [1, -0.9], noise), 1)
        lower, upper = fr.bootstrap(fit, 400, seed=seed).conf_int()[1]
        covered += lower < 0.9 < upper
    assert 0.91 < covered / 300 < 0.98


def test_bad_arguments(rng):
    x = rng.normal(size=20)
    fit = fr.ols(x, x**2)
    cases = [
        ({"n_resamples": 0}, "n_resamples must be at least 1"),
        ({"n_resamples": 10**13}, "n_resamples is too large"),
        ({"seed": 1.5}, "seed must be a whole number"),
        ({"block": 20}, "block must be less than the 20 rows"),
        ({"clusters": [1] * 20}, "at least two labels"),
        ({"clusters": [1, 2]}, "clusters has 2 rows"),
        ({"clusters": [1, 2, None, 3] * 5}, "clusters has a missing value at row 2"),
        ({"clusters": range(20), "block": 2}, "not both"),
        ({"fit": x}, "fit must be"),
        ({"fit": fit.compact()}, "compact"),
    ]
    for options, message in cases:
        with pytest.raises((TypeError, ValueError), match=message):
            fr.bootstrap(**{"fit": fit} | options)
    x[0] = 0
    with pytest.raises(ValueError, match="have changed"):
        fr.bootstrap(fit)


def test_ctrl_c_stops_the_jobs():
    script = """
        import _thread, signal, threading, numpy as np, fastreg as fr
        signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it.
        x = np.random.default_rng(0).normal(size=100_000)
        fit = fr.ols(x, x**2)
        fr.bootstrap(fit, 2)
        threading.Timer(0.2, _thread.interrupt_main).start()
        try:
            fr.bootstrap(fit, 5_000_000)
        except KeyboardInterrupt:
            print(fr.bootstrap(fit, 9).ok.sum())
    """
    assert run(script) == "9"


def test_resamples_that_only_lack_levels_have_not_failed(rng):
    data = {"y": rng.normal(size=60), "x": rng.normal(size=60), "g": np.arange(60) // 6}
    with pytest.warns(fr.RankWarning, match="^se and conf_int are NaN for") as caught:
        boot = fr.bootstrap(fr.ols("y ~ x + C(g)", data), 50, clusters="g", seed=1)
    assert "failed" not in str(caught[0].message) and np.isfinite(boot.samples[:, 1]).all()
    data["g"] = np.minimum(np.arange(60)[::-1], 2) < 2
    with pytest.warns(fr.RankWarning, match=r"^\d+ of 200 resamples are rank deficient") as caught:
        boot = fr.bootstrap(fr.ols("y ~ x + g", data), 200, seed=1)
    assert "failed" not in str(caught[0].message) and np.isfinite(boot.se).all()
