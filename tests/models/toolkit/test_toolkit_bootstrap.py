"""Resamples of the toolkit's fits, against the same call on the rows that were drawn."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastreg as fr
from fastreg.resampling.scheme import Scheme

pytestmark = pytest.mark.filterwarnings("ignore::fastreg.MissingDataWarning")
ROWS = 120
FORMULA = "y ~ x + z + g"


def table(gaps):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": rng.uniform(0, 10, ROWS), "z": rng.normal(size=ROWS)})
    data["g"], data["w"] = rng.choice(list("abc"), ROWS), rng.uniform(0.5, 2, ROWS)
    data["y"] = 9 + data.x + 2 * np.maximum(data.x - 5, 0) + rng.normal(size=ROWS)
    if gaps:
        data.loc[[3, 50], "x"], data.loc[7, "y"], data.loc[9, "w"] = np.nan, np.nan, 0.0
    return data


def drawn(used, resample, block=1):
    counts = Scheme(np.asarray(used), [], block, 1).counts(resample)
    return np.repeat(np.arange(len(used)), counts.astype(int))


#: Each model, and the call that a resample of its `fit` must equal.
MODELS = {
    "ridge": (lambda d, w: fr.ridge(FORMULA, d, weights=w),
              lambda d, w, fit: fr.ridge(FORMULA, d, fit.alpha, weights=w)),
    "pcr": (lambda d, w: fr.pcr(FORMULA, d, 2, weights=w),
            lambda d, w, fit: fr.pcr(FORMULA, d, 2, weights=w)),
    "pls": (lambda d, w: fr.pls(FORMULA, d, scale=False, weights=w),
            lambda d, w, fit: fr.pls(FORMULA, d, fit.n_components, scale=False, weights=w)),
    "boxcox": (lambda d, w: fr.boxcox(FORMULA, d, weights=w),
               lambda d, w, fit: fr.boxcox(FORMULA, d, lam=fit.lam, weights=w)),
    "boxcox moved": (lambda d, w: fr.boxcox(FORMULA, d, lam=-3, weights=w),
                     lambda d, w, fit: fr.boxcox(FORMULA, d, lam=-3, weights=w)),
    "deming": (lambda d, w: fr.deming("y ~ x", d, variance_ratio=2, weights=w),
               lambda d, w, fit: fr.deming("y ~ x", d, variance_ratio=2, weights=w)),
    "segmented": (lambda d, w: fr.segmented("y ~ x", d, weights=w),
                  lambda d, w, fit: fr.segmented("y ~ x", d, weights=w)),
    "step": (lambda d, w: fr.step(fr.ols(FORMULA, d, weights=w)),
             lambda d, w, fit: fr.ols(fit.formula, d, weights=w)),
    "step glm": (lambda d, w: fr.step(fr.glm(FORMULA, d, "gamma", weights=w)),
                 lambda d, w, fit: fr.glm(fit.formula, d, "gamma", weights=w)),
}  # fmt: skip


@pytest.mark.parametrize("gaps", [False, True])
@pytest.mark.parametrize("name", MODELS)
def test_a_resample_is_the_fit_to_its_rows(name, gaps):
    (model, again), data, weights = MODELS[name], table(gaps), "w" if gaps else None
    fit = model(data, weights)
    boot = fr.bootstrap(pickle.loads(pickle.dumps(fit)), 3, seed=1)
    used = data.notna().all(axis=1) & (data.w > 0)
    for i, sample in enumerate(boot.samples):
        rows = data.iloc[drawn(used, i)].reset_index(drop=True)
        assert_allclose(sample, again(rows, weights, fit).coef, rtol=1e-6)
    assert len(boot.tidy()) == len(fit.names)
    with pytest.raises(ValueError, match="compact"):
        fr.bootstrap(fit.compact())


@pytest.mark.parametrize("cov", ["classic", "HC1", "HAC"])
def test_an_autoregression_is_drawn_in_blocks(cov):
    series = np.random.default_rng(1).normal(size=102).cumsum()
    fit = fr.ar(series, 2, cov=cov)
    boot = fr.bootstrap(fit, 3, seed=1)
    assert "blocks of 5" in repr(boot)
    lags = np.column_stack([series[1:-1], series[:-2]])
    rows = drawn(np.ones(100, bool), 2, block=5)
    assert_allclose(boot.samples[2], fr.ols(lags[rows], series[2:][rows]).coef)

    chosen = fr.step(fr.step(fit, keep=["lag1", "lag2"]), keep=["lag1", "lag2"])
    assert_allclose(chosen.se, fit.se)
    assert_allclose(fr.bootstrap(chosen, 3, seed=1).samples, boot.samples)


@pytest.mark.parametrize("model", [fr.ridge, fr.pcr, fr.pls])
def test_wide_data_and_several_responses(model):
    rng = np.random.default_rng(2)
    X, y = rng.normal(size=(12, 40)), rng.normal(size=(12, 2))
    boot = fr.bootstrap(model(X, y, 11), 5, seed=1)
    rows = drawn(np.ones(12, bool), 4)
    tuning = 11 if model is fr.ridge else len(set(rows)) - 1
    assert_allclose(boot.samples[4], model(X[rows], y[rows], tuning).coef, atol=1e-10)


@pytest.mark.parametrize(
    "model",
    [
        lambda x, y: fr.segmented(x, y, 2),
        lambda x, y: fr.deming(x == 0, y),
        lambda x, y: fr.ridge(x == 0, y, 0),
        lambda x, y: fr.pcr(np.column_stack([x == 0, x]), y, 2),
    ],
)
def test_resamples_that_lack_a_needed_row_are_left_out(model):
    x = np.arange(7.0)
    with pytest.warns(fr.RankWarning, match="resamples failed"):
        boot = fr.bootstrap(model(x, [5, 1.1, 0, 3, 6.2, 2, -3]), 40, seed=1)
    assert 0 < boot.ok.sum() < 40


@pytest.mark.parametrize("gaps", [False, True])
def test_boxcox_draws_rows_whose_fitted_value_has_no_inverse(gaps):
    x = np.arange(30.0)
    y = 0.1 + x**3
    x[20] = np.nan if gaps else 20
    fit = fr.boxcox(x, y, lam=1, missing="drop")
    assert np.isnan(fit.fitted[0])
    plain = fr.bootstrap(fr.ols(x, y - 1, missing="drop"), 5, seed=1)
    assert_allclose(fr.bootstrap(fit, 5, seed=1).samples, plain.samples)


def test_threads_do_not_change_the_samples():
    rng = np.random.default_rng(3)
    X = rng.normal(size=(20_000, 8))
    fit = fr.pls(X, X.sum(axis=1) + rng.normal(size=len(X)), 2)
    with fr.threads(1):
        alone = fr.bootstrap(fit, 6, seed=1).samples
    assert_array_equal(fr.bootstrap(fit, 6, seed=1).samples, alone)


@pytest.mark.parametrize("model", [fr.deming, fr.segmented])
def test_a_line_refuses_a_factor_by_name(model):
    with pytest.raises(ValueError, match="not a factor"):
        model("y ~ C(z > 0)", table(False))
