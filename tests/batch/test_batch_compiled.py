"""Options that a batch takes in compiled code: each equals the single fit, and never calls it."""

import warnings

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import fastreg as fr
from fastreg.batch.fitters.generalised import GeneralisedFitter
from fastreg.batch.fitters.robust import RobustFitter

from ..helpers.batches import assert_same, assert_same_prediction
from ..helpers.comparisons import assert_close

pytestmark = pytest.mark.filterwarnings(
    "ignore::fastreg.RankWarning", "ignore::fastreg.MissingDataWarning"
)
seeds, few = st.integers(0, 2**32 - 1), settings(max_examples=4, deadline=None, derandomize=True)
COUNT, ROWS = 6, 48


def covariance(name, rng, rows):
    labels = [rng.integers(size, size=rows) for size in (9, 12, 14)]
    if name.endswith("way"):
        return {"cov": "cluster", "clusters": labels[: int(name[0])]}
    if name == "CR3":
        return {"cov": name, "clusters": labels[:1]}
    return {"cov": name, "time": [labels[2] * 3.5]} if name == "driscoll_kraay" else {"cov": name}


def of_rows(options, rows):
    return {k: [way[rows] for way in v] if type(v) is list else v for k, v in options.items()}


KINDS = ["HC1", "HC3", "HAC", "1-way", "2-way", "3-way", "CR3", "driscoll_kraay"]
MODELS = {
    "ols": {},
    "poisson": {"family": "poisson"},
    "gamma": {"family": "gamma", "link": "identity"},
    "theta": {"family": "negative_binomial"},
}


@pytest.mark.filterwarnings("ignore::fastreg.ConvergenceWarning")
@pytest.mark.parametrize(
    ("model", "kind"), [(m, k) for m in MODELS for k in KINDS if m == "ols" or k != "CR3"]
)
@settings(few, max_examples=2)
@given(seeds)
def test_sandwiches_of_groups_with_rare_and_absent_levels(model, kind, seed):
    rng, total = np.random.default_rng(seed), COUNT * ROWS
    by, X = np.arange(total) % COUNT, rng.normal(size=(total, 4))
    X[:, 1:3] = np.eye(3)[rng.integers(3, size=total), 1:]
    X[by < 3, 1] = 0  # The first group lacks this level, and the next two have one row of it.
    X[1:3, 1:3] = 1, 0
    X[by == 3, 2] = 1 - X[by == 3, 1]  # The fourth has one row of the reference level.
    X[3, 1:3] = 0
    y = 1.0 + rng.poisson(np.exp(2 + 0.1 * X[:, 0]) * rng.gamma(4, 0.25, total) ** (by % 2))
    y[-7:-4], weights = np.nan, rng.uniform(0.5, 2, total)
    weights[-1], options = 0, covariance(kind, rng, total) | MODELS[model]
    name, tol = ("ols", 1e-9) if model == "ols" else ("glm", 2e-6)
    fits = getattr(fr.batch, name)(X, y, by=by, weights=weights, **options)
    assert not len(fits._alone)
    assert np.isnan(fits.se[1, 2]) and np.isnan(fits.se[3, 0])
    for b in range(COUNT):
        rows = by == b
        single = getattr(fr, name)(
            X[rows], y[rows], weights=weights[rows], missing="drop", **of_rows(options, rows)
        )
        members = ("f_statistic", "f_p_value") if model == "ols" else ("deviance", "null_deviance")
        assert_same(fits, b, single, (*members, "df_test"), tol, rows=False)
        for test in "x1 = 0, x4 = 0", "x2 = 0":
            if b:
                assert_close(fits.test(test).p_value[b], single.test(test).p_value, 100 * tol, test)
        new = X[rows][:8]
        found, wanted = (fit.predict(new, interval="confidence") for fit in (fits, single))
        assert_same_prediction(found, b, wanted, 100 * tol)
        assert_close(fits.resid[rows], single.resid, tol, "resid")


@pytest.mark.parametrize("kind", KINDS)
@few
@given(seeds, st.booleans())
def test_sandwiches_of_stacks(kind, seed, is_shared):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(1 if is_shared else COUNT, ROWS, 2)).repeat(COUNT if is_shared else 1, 0)
    y, options = rng.normal(size=(COUNT, ROWS)), covariance(kind, rng, ROWS)
    fits = fr.batch.ols(X[0] if is_shared else X, y, **options)
    assert not len(fits._alone)
    for b in range(COUNT):
        assert_same(fits, b, fr.ols(X[b], y[b], **options), ("f_p_value",), rows=False)


@pytest.mark.parametrize("is_grouped", [False, True])
@pytest.mark.parametrize("role", ["clusters", "time"])
def test_a_missing_label_drops_its_row(rng, role, is_grouped):
    x, y, labels = rng.normal(size=ROWS), rng.normal(size=(3, ROWS)), np.arange(ROWS) % 11 + 0.5
    y[1] *= not is_grouped or role == "time"  # An exact fit leaves its lane.
    labels[4], cov = np.nan, "cluster" if role == "clusters" else "driscoll_kraay"
    by, tile = (np.arange(3).repeat(ROWS), 3) if is_grouped else (None, 1)
    data = np.tile(x, tile), y.ravel() if is_grouped else y
    options = {"by": by, "cov": cov, role: np.tile(labels, tile)}
    with pytest.warns(fr.MissingDataWarning):
        fits = fr.batch.ols(*data, **options)
    assert not len(fits._alone)
    single = fr.ols(x, y[1], cov=cov, missing="drop", **{role: labels})
    assert_same(fits, 1, single, ("vif",), rows=by == 1 if is_grouped else 1)
    assert_close(fits[1].se, single.se)
    with pytest.raises(ValueError, match=role):
        fr.batch.ols(*data, **options, missing="raise")


def test_a_categorical_keeps_its_order_of_times(rng):
    months = rng.permutation(list("abcdefghij")).tolist()
    time, y = pd.Categorical(rng.choice(months, 80), months), rng.normal(size=(3, 80))
    options = {"cov": "driscoll_kraay", "time": time, "lags": 3}
    assert_close(fr.batch.ols(range(80), y, **options).se[1], fr.ols(range(80), y[1], **options).se)


@pytest.mark.parametrize("wild", ["x", "weight"])
def test_a_wild_row_is_not_taken_for_a_level_of_its_own(rng, wild):
    X, y, w = rng.normal(size=(2, 30, 2)), rng.normal(size=(2, 30)), np.ones((2, 30))
    X[..., 1] = np.arange(30) % 2
    X[0, 1, 0], w[0, 1] = (1e13, 1) if wild == "x" else (0, 1e26)
    fits = fr.batch.ols(X, y, weights=w, cov="HC3")
    assert_close(fits.se[0], fr.ols(X[0], y[0], weights=w[0], cov="HC3").se, 1e-7)


@few
@given(seeds, st.sampled_from(["log", "sqrt"]))
def test_theta_is_estimated_even_where_it_is_infinite(seed, link):
    rng = np.random.default_rng(seed)
    x = rng.uniform(size=ROWS)
    y = np.array([rng.negative_binomial(3, 0.2, ROWS), rng.binomial(20, 0.5, ROWS)] * 2)
    with pytest.warns(fr.ConvergenceWarning):
        fits = fr.batch.glm(x, y, "negative_binomial", link=link)
    assert fits.status.tolist() == ["ok", "not converged"] * 2
    assert not len(fits._alone)
    with warnings.catch_warnings(action="ignore"):
        for b in range(2):
            single = fr.glm(x, y[b], "negative_binomial", link=link)
            assert_same(fits, b, single, ("theta", "loglik", "null_deviance"), 1e-6)


def decay(t, height, rate, floor):
    return height * np.exp(-rate * t) + floor


@pytest.mark.parametrize("loss", ["huber", "bisquare", "cauchy"])
@few
@given(seeds, st.booleans(), st.booleans())
def test_robust_curves(loss, seed, is_weighted, is_bounded):
    rng, t = np.random.default_rng(seed), np.linspace(0, 5, ROWS)
    y = decay(t, 10, rng.uniform(0.7, 1.5, (COUNT, 1)), 2) + 0.2 * rng.standard_t(2, (COUNT, ROWS))
    y[1, 5], weights = np.nan, rng.uniform(0.5, 2, ROWS) * (np.arange(ROWS) != 9)
    options = {"loss": loss, "missing": "drop", "weights": weights if is_weighted else None}
    options["bounds"] = ([0, 0, 0], [20, 1.1, 9]) if is_bounded else None
    fits = fr.batch.nls(decay, t, y, [8, 1, 1], **options)
    assert not len(fits._alone)
    for b in range(COUNT):
        single = fr.nls(decay, t, y[b], [8, 1, 1], **options)
        assert_same(fits, b, single, ("scale", "rss", "loglik", "robust_weights"), 2e-5)


@few
@given(seeds, st.booleans())
def test_mm_estimates(seed, is_weighted):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(COUNT, ROWS, 3))
    X[0, :, 2] = X[0, :, 0]
    y = X.sum(axis=2) + rng.normal(size=(COUNT, ROWS))
    X[1:, :10, 0] += 8  # bad leverage points
    y[2, 20], weights = np.nan, rng.uniform(0.5, 2, ROWS) * (np.arange(ROWS) != 30)
    options = {"weights": weights, "offset": rng.normal(size=ROWS) / 5} if is_weighted else {}
    fits = fr.batch.robust(X, y, method="mm", **options)
    assert not len(fits._alone)
    for b in range(COUNT):
        single = fr.robust(X[b], y[b], method="mm", missing="drop", **options)
        assert_same(fits, b, single, ("scale", "robust_weights"), 1e-6)


@pytest.mark.parametrize("is_factor", [False, True])
def test_mm_resists_what_random_subsets_cannot(rng, is_factor):
    X = (
        np.eye(13)[rng.integers(13, size=(4, 200)), 1:]
        if is_factor
        else rng.normal(size=(4, 200, 15))
    )
    y = X.sum(axis=2) + rng.normal(size=(4, 200))
    X[:, :76], y[:, :76] = X[:, :76] if is_factor else 3 + 0.3 * X[:, :76], 0.2 * y[:, :76] - 20
    fits = fr.batch.robust(X, y, method="mm")
    for b in range(4):
        assert_close(fits.coef[b], fr.robust(X[b], y[b], method="mm").coef, 1e-6)


def test_mm_finds_an_exact_majority():
    y = [[0, 2, 4, 60, 8, 10, 12], [5] * 7, [0] * 7]
    fits = fr.batch.robust(range(7), y, method="mm")
    assert_close(fits.coef, [[0, 2], [5, 0], [0, 0]], 1e-9)
    assert not fits.scale.any()


@pytest.mark.parametrize("rows", [20, 9000])
@pytest.mark.parametrize("model", ["glm", "robust"])
def test_fitted_values_need_no_fit(rng, monkeypatch, model, rows):
    X, y = rng.normal(size=(3, rows, 2)), 1.0 * rng.poisson(5, (3, rows))
    options = {"weights": np.arange(rows) % 7, "offset": rng.uniform(size=rows) / 4}
    y[1, 3], options["missing"] = np.nan, "drop"
    options |= {"family": "poisson"} if model == "glm" else {}
    fits = getattr(fr.batch, model)(X, y, **options)
    for fitter in GeneralisedFitter, RobustFitter:
        for way in "worker", "lane_worker", "single":
            monkeypatch.setattr(fitter, way, lambda *_: pytest.fail("fitted again"))
    for b in range(3):
        single = getattr(fr, model)(X[b], y[b], **options)
        assert_close(fits.fitted[b], single.fitted, 1e-7)
        assert_close(fits.resid[b], single.resid, 1e-7)


def test_residuals_keep_their_digits_where_terms_cancel(rng):
    x = 1e9 + rng.normal(size=(5, 30))
    y = 3 * x + rng.normal(size=(5, 30))
    assert_close(fr.batch.ols(x, y).resid[2], fr.ols(x[2], y[2]).resid, 1e-12)
