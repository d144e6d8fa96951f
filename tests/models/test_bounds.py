"""`bounds` on `ols` and `glm`: the optimality conditions, and results with the held terms known."""

import warnings
from functools import partial

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, sparse

import fastreg as fr
from fastreg.solvers import bounded

from ..helpers.saving import assert_survives

seeded = settings(max_examples=100, deadline=None, derandomize=True)
RNG = np.random.default_rng(0)
X = RNG.normal(size=(90, 4)) + RNG.normal(size=(90, 1)) + [0, 1, 0, 2]
ETA = 0.5 + X @ [0.5, -0.4, 0.15, 0.1]
Y, COUNTS = ETA + 0.3 * RNG.normal(size=90), RNG.poisson(np.exp(ETA) * RNG.gamma(3, 1 / 3, 90))
W, G = RNG.uniform(0.5, 2, 90), np.arange(90) % 9
BOUNDS = {"x2": -0.1}, {"x1": 0.25}
HELD_INTERCEPT = {"Intercept": 1.2, "x2": -0.1}, None


def random_bounds(rng, p):
    ends = np.sort(rng.choice([-0.4, -0.1, 0, 0, 0.2, 0.5], (2, p)), axis=0)
    return np.where(rng.uniform(size=(2, p)) < 0.35, [[-np.inf], [np.inf]], ends)


def assert_optimal(fit, design, scores, lower, upper, tolerance):
    coef = np.nan_to_num(fit.coef)
    pull = scores @ design / (1 + np.abs(design).sum(axis=0))
    assert ((lower <= coef) & (coef <= upper)).all()
    assert (pull[coef < upper] < tolerance).all()
    assert (pull[coef > lower] > -tolerance).all()
    assert_array_equal(fit.at_bound, (fit.coef == lower) | (fit.coef == upper))
    assert np.isnan(fit.se[fit.at_bound]).all()


@seeded
@given(st.integers(0, 10**6), st.sampled_from([3, 30, 900]), st.booleans(), st.booleans())
def test_least_squares_is_optimal(seed, n, intercept, is_dependent):
    rng = np.random.default_rng(seed)
    p = rng.integers(1, 9)
    x = rng.normal(size=(n, p)) + rng.normal(size=(n, 1)) + rng.choice([0, 50], p)
    if is_dependent:
        x = x[:, : 1 + p // 2] @ rng.integers(-1, 2, (1 + p // 2, p))
    y, w = x @ rng.normal(0, 0.3, p) + rng.normal(size=n), rng.uniform(size=n)
    bounds = random_bounds(rng, p + intercept)
    with warnings.catch_warnings(action="ignore", category=fr.RankWarning):
        fit = fr.ols(x, y, weights=w, intercept=intercept, bounds=bounds)
    design = np.c_[np.ones((n, int(intercept))), x]
    resid = y - design @ np.nan_to_num(fit.coef)
    assert_optimal(fit, design, w * resid, *bounds, 1e-10)
    assert_allclose(fit.resid, resid, atol=1e-9)
    assert_allclose(fit.rss, w @ resid**2, rtol=1e-10, atol=1e-15)


@seeded
@given(st.integers(0, 10**6), st.sampled_from(["binomial", "poisson", "gamma"]), st.booleans())
def test_a_likelihood_is_at_its_maximum(seed, family, intercept):
    rng = np.random.default_rng(seed)
    p, n = rng.integers(1, 7), rng.choice([80, 3000])
    x = 0.5 * (rng.normal(size=(n, p)) + rng.normal(size=(n, 1))) + rng.choice([0, 2], p)
    mean = np.exp((x - x.mean(axis=0)) @ rng.normal(0, 0.4, p))
    y = {"binomial": rng.binomial(1, mean / (1 + mean)), "poisson": rng.poisson(mean)}.get(
        family, rng.gamma(4, mean / 4)
    )
    bounds, link = random_bounds(rng, p + intercept), "log" if family == "gamma" else None
    fit = fr.glm(x, y, family, link=link, intercept=intercept, bounds=bounds)
    scores = fit.resid / (fit.fitted if family == "gamma" else 1)
    assert fit.converged
    assert_optimal(fit, np.c_[np.ones((n, int(intercept))), x], scores, *bounds, 1e-7)


@pytest.mark.parametrize("n", [200, 3000])
@pytest.mark.parametrize("seed", range(4))
def test_bounds_identify_columns_that_are_dependent_to_rounding_without_them(seed, n):
    rng = np.random.default_rng(seed)
    x, groups = np.vander(rng.uniform(size=n), 26)[:, :-1], np.arange(n) % 2
    y = np.sin(9 * x[:, -1]) + rng.normal(size=n)
    lower = np.where(np.arange(25) % 6 == seed, -np.inf, 0)
    for options, ways in ({}, 0 * groups), ({"absorb": groups}, groups):
        own = np.c_[x, y] - pd.DataFrame(np.c_[x, y]).groupby(ways).transform("mean").to_numpy()
        best = optimize.lsq_linear(own[:, :-1], own[:, -1], (lower, np.inf), "bvls", 1e-14)
        assert_allclose(fr.ols(x, y, bounds=(lower, None), **options).rss, 2 * best.cost, rtol=1e-8)


def test_a_likelihood_with_such_columns_is_at_its_maximum():
    rng = np.random.default_rng(1)
    for _ in range(8):
        x = np.vander(rng.uniform(size=3000), 26)[:, :-1]
        y, lower = rng.poisson(np.exp(np.sin(9 * x[:, -1]))), rng.choice([0, 0, 0, 0, -np.inf], 25)
        fit = fr.glm(x, y, "poisson", bounds=(lower, None))
        working = np.log(fit.fitted) + fit.resid / fit.fitted
        step = fr.ols(x, working, weights=fit.fitted, bounds=(lower, None))
        assert_allclose(step.rss, np.sum(fit.resid**2 / fit.fitted), rtol=1e-9)


def with_offset(fit, function, *arguments, x=X, **options):
    """Fit the free columns, with the held terms as an offset."""
    first = int(fit.names[0] == "Intercept")
    offset = np.c_[np.ones((len(x), first)), x] @ (fit.coef * fit.at_bound)
    if first and fit.at_bound[0]:
        options["intercept"] = False
    return function(x[:, ~fit.at_bound[first:]], *arguments, offset=offset, **options)


COVARIANCES = [{}, {"cov": "HC3"}, {"cov": "cluster", "clusters": G}, {"cov": "HAC"}]


@pytest.mark.parametrize("bounds", [BOUNDS, HELD_INTERCEPT])
@pytest.mark.parametrize(
    "options", [*COVARIANCES, {"cov": "CR2", "clusters": G}, {"frequencies": G}]
)
def test_least_squares_takes_held_terms_as_known(bounds, options):
    fit = fr.ols(X, Y, weights=W, bounds=bounds, **options)
    same, free = with_offset(fit, fr.ols, Y, weights=W, **options), ~fit.at_bound
    assert fit.at_bound.sum() == 2
    for name in "coef", "se", "p_values", "vif":
        assert_allclose(getattr(fit, name)[free], getattr(same, name), rtol=1e-9, err_msg=name)
    for name in "df_resid", "sigma", "r2", "adj_r2", "f_p_value", "loglik", "fitted", "press":
        assert_allclose(getattr(fit, name), getattr(same, name), rtol=1e-9, err_msg=name)
    assert_allclose(fit.aic, same.aic + 4)
    assert_allclose(fit.influence().cooks_distance, same.influence().cooks_distance)
    assert "On a bound" in fit.summary()
    assert "aliased" not in fit.summary()


@pytest.mark.parametrize("bounds", [BOUNDS, HELD_INTERCEPT])
@pytest.mark.parametrize(
    ("family", "options"),
    [
        *(("poisson", options) for options in COVARIANCES),
        ("quasipoisson", {"frequencies": G}),
        ("negative_binomial", {}),
        ("tweedie", {"power": 1.4, "l2": 2.0}),
    ],
)
def test_a_glm_takes_held_terms_as_known(bounds, family, options):
    fit = fr.glm(X, COUNTS, family, weights=W, bounds=bounds, **options)
    same, free = with_offset(fit, fr.glm, COUNTS, family, weights=W, **options), ~fit.at_bound
    assert fit.at_bound.sum() == 2
    for name in "coef", "se":
        assert_allclose(getattr(fit, name)[free], getattr(same, name), rtol=1e-5, err_msg=name)
    for name in "df_resid", "deviance", "null_deviance", "dispersion", "loglik", "fitted":
        assert_allclose(getattr(fit, name), getattr(same, name), rtol=1e-5, err_msg=name)
    assert_allclose(fit.aic, same.aic + 4)
    assert_allclose(fit.influence().leverage, same.influence().leverage, rtol=1e-5)


@pytest.mark.parametrize("options", [{}, {"cov": "HC1"}, {"cov": "cluster", "clusters": G}])
def test_a_held_dummy_does_not_fit_its_row(options):
    x, y = np.c_[X, np.eye(90, 2)], Y + 5 * np.eye(90)[0]
    x[5, 2] = 1e7  # Its deletion needs a refit.
    fit = fr.ols(x, y, bounds=(None, {"x5": 1, "x1": 0.25}), **options)
    same = with_offset(fit, fr.ols, y, x=x, **options)
    assert_allclose(fit.se[~fit.at_bound], same.se, rtol=1e-6)
    assert_allclose(fit.influence().sigma_loo, same.influence().sigma_loo, rtol=1e-6)


@pytest.mark.parametrize("options", [*COVARIANCES[:3], {"cov": "CR2", "clusters": G % 4 + G // 8}])
def test_absorbed_effects(options):
    labels = np.arange(90) // 10
    fit = fr.ols(X, Y, absorb=labels, bounds=BOUNDS, **options)
    same = with_offset(fit, fr.ols, Y, absorb=labels, **options)
    assert_allclose(fit.se[~fit.at_bound], same.se)
    for name in "df_resid", "fitted", "r2_within", "f_statistic":
        assert_allclose(getattr(fit, name), getattr(same, name), err_msg=name)
    with pytest.raises(ValueError, match="bounds with absorbed"):
        fr.glm(X, COUNTS, "poisson", absorb=labels, bounds=BOUNDS)


@pytest.mark.parametrize("bounds", [(0, 0.3), HELD_INTERCEPT])
@pytest.mark.parametrize("family", [(), ("poisson",)])
def test_any_storage_or_units(bounds, family):
    da = pytest.importorskip("dask.array")
    rng, function = np.random.default_rng(1), fr.glm if family else fr.ols
    x = sparse.random(3000, 70, 0.03, "csr", random_state=1)
    y = rng.poisson(np.exp(x @ rng.normal(0, 0.5, 70)))
    wanted = function(x.toarray(), y, *family, bounds=bounds)
    for data in (x, y), (da.from_array(x.toarray(), (1000, 70)), da.from_array(y, 1000)):
        fit = function(*data, *family, bounds=bounds)
        assert_allclose(fit.coef, wanted.coef, atol=1e-7)
        assert_allclose(fit.se, wanted.se, rtol=1e-5)
        assert_allclose(fit.influence().leverage, wanted.influence().leverage, rtol=1e-4, atol=1e-9)
    for unit in 1e-170, 1e170:
        fit = function(X * unit, COUNTS, *family, bounds=(-0.1 / unit, 0.25 / unit))
        usual = function(X, COUNTS, *family, bounds=(-0.1, 0.25))
        assert_allclose(fit.coef * [1, *[unit] * 4], usual.coef, rtol=1e-7)
        assert_array_equal(fit.at_bound, usual.at_bound)


def test_bounds_may_identify_dependent_columns():
    x = X[:, [0, 0, 1]]
    total = fr.ols(X[:, :2], Y).coef[1]
    fit = fr.ols(x, Y, bounds=({"x1": 0, "x2": 0}, {"x1": 0.4, "x2": 0.4}))
    assert_allclose(fit.coef[1:3], [0.4, total - 0.4])
    with pytest.warns(fr.RankWarning, match="x2"):
        fit = fr.ols(x.astype(np.float32), Y, bounds=({"x3": 0}, None))
    assert_allclose(fit.coef[1:], [fr.ols(X[:, 0], Y).coef[1], np.nan, 0], rtol=1e-6)
    assert np.isnan(fit.predict([[1, 1, 5], [1, 2, 5]])).tolist() == [False, True]
    wide = RNG.uniform(size=(10, 600))
    fit = fr.ols(wide, Y[:10], intercept=False, bounds=(0, None))
    assert_allclose(fit.rss, optimize.nnls(wide, Y[:10])[1] ** 2, atol=1e-12)


@pytest.mark.parametrize("limit", [3, 30, 500])
def test_separation_warns_only_if_there_is_no_maximum(limit):
    data = pd.DataFrame({"x": X[:, 0], "g": G % 3, "y": COUNTS * (G % 3 != 2)})
    fit = fr.glm("y ~ x + C(g)", data, "poisson", bounds=({"C(g)": -limit}, None))
    assert fit.converged
    assert fit.coef[fit.at_bound].tolist() == [-limit]
    with pytest.warns(fr.SeparationWarning):
        fr.glm("y ~ x + C(g)", data, "poisson", bounds=(None, {"x": 0, "C(g)": limit}))
    fit = fr.glm(X[:, 0], X[:, 0] > 0.3, "binomial", bounds=(None, limit))
    assert fit.converged
    assert fit.coef[1] == limit


@pytest.mark.parametrize("limit", [1e4, 1e5, 1e7])
def test_separated_rows_are_fitted_within_very_wide_bounds(limit):
    x = np.random.default_rng(0).normal(size=(200, 3))
    with warnings.catch_warnings(action="ignore"):
        fit = fr.glm(x, x[:, 0] + x[:, 1] > 0, "binomial", bounds=(-limit, limit))
    assert fit.deviance < 1e-20
    assert np.abs(fit.coef).max() <= limit


def test_links_whose_means_have_a_range():
    x = RNG.uniform(size=(300, 4))
    y = RNG.poisson(x @ [6, 0, 3, 0] + 0.2 * (1 - x[:, 1]))
    for intercept in False, True:
        lower = np.zeros(4 + intercept)
        fit = fr.glm(x, y, "poisson", link="identity", intercept=intercept, bounds=(lower, None))
        design = np.c_[np.ones((300, int(intercept))), x]
        assert_optimal(fit, design, fit.resid / fit.fitted, lower, np.inf, 1e-7)
    with pytest.raises(ValueError, match="with bounds"):
        fr.glm(x, y, "poisson", link="identity", intercept=False, bounds=(None, -1))


@pytest.mark.parametrize("family", [(), ("poisson",), ("tweedie",)])
def test_resamples_keep_within_bounds_and_fits_are_saved(family):
    function = fr.glm if family else fr.ols
    fit = function(X, COUNTS * W, *family, bounds=(0, 0.45))
    resamples = fr.bootstrap(fit, 30, seed=0)
    assert resamples.ok.all()
    assert ((resamples.samples[:, 1:] >= 0) & (resamples.samples[:, 1:] <= 0.45)).all()
    assert len(np.unique(resamples.samples[:, 1:] == 0, axis=0)) > 1
    assert_survives(fit, X)


def test_every_coefficient_may_be_held():
    for function, family in (fr.ols, ()), (fr.glm, ("poisson",)):
        fit = function(X, COUNTS, *family, intercept=False, bounds=(0.1, 0.1), cov="HC1")
        assert (fit.rank, fit.df_resid, fit.at_bound.all()) == (0, 90, True)
        assert_allclose(fit.predict(X, scale="link", interval="confidence").upper, 0.1 * X.sum(1))
        assert "On a bound" in fit.summary()


def test_what_bounds_rule_out():
    fit, glm = fr.ols(X, Y, bounds=BOUNDS), fr.glm(X, COUNTS, "poisson", bounds=BOUNDS)
    for call in (
        lambda: fr.anova(fit),
        lambda: fr.anova(fr.ols(X[:, :1], Y), fit),
        lambda: fr.drop1(glm),
        lambda: fr.step(fit),
        lambda: fit.test("x1 = 0"),
        lambda: glm.conf_int(method="profile"),
        lambda: fr.ols(X, np.c_[Y, Y], bounds=BOUNDS),
        lambda: fr.ols(X, Y, bounds=(1, 0)),
    ):
        with pytest.raises(ValueError, match="bound"):
            call()


def powers_with_twins(seed):
    """25 powers of x and two columns that depend on them, all offset by 50, on 12 rows."""
    rng = np.random.default_rng(seed)
    x = np.vander(rng.random(12), 26)[:, :-1]
    y = np.sin(9 * x[:, -1]) + rng.normal(size=12) + 5
    return np.c_[x, x[:, 0], x[:, 1] - x[:, 2]] + 50, y, rng.choice([0, -np.inf], 27, p=[0.8, 0.2])


@pytest.mark.parametrize("model", [fr.ols, partial(fr.glm, family="gaussian")])
def test_an_ill_conditioned_fit_reaches_the_minimum_or_warns(model):
    warned = 0
    for seed in range(100):
        x, y, lower = powers_with_twins(seed)
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            fit = model(x, y, bounds=(lower, None))
        if any(each.category is fr.ConvergenceWarning for each in caught):
            warned += 1
            continue
        best = optimize.lsq_linear(x - x.mean(0), y - y.mean(), (lower, np.inf), "bvls", 1e-14)
        rounding = np.finfo(float).eps * np.linalg.norm(x, axis=0) @ np.abs(best.x)
        reached = np.sqrt(len(y) * np.var(y - (x - 50) @ np.nan_to_num(fit.coef[1:])))
        assert reached <= 1.01 * np.linalg.norm(best.fun) + rounding + 0.01
    assert 0 < warned < 35


@pytest.mark.parametrize("bounded", [False, True])
@pytest.mark.parametrize("unit", [1.0, 1e-120])
@pytest.mark.parametrize("seed", [0, 88, 684])
def test_a_gaussian_glm_is_the_least_squares_fit(seed, unit, bounded):
    x, y, lower = powers_with_twins(seed)
    x, y = (x, y) if seed else (x[:, 22:25], unit * y)
    options = {
        "weights": np.arange(1.0, 13),
        "bounds": (lower[: x.shape[1]], None) if bounded else None,
    }
    with warnings.catch_warnings(action="ignore"):
        fit, plain = fr.glm(x, y, "gaussian", **options), fr.ols(x, y, **options)
    np.testing.assert_array_equal(fit.coef, plain.coef)
    np.testing.assert_allclose([fit.deviance, fit.loglik], [plain.rss, plain.loglik], 1e-13)
    bands = [each.predict(x[:2], interval="prediction") for each in (fit, plain)]
    np.testing.assert_allclose(*bands, 1e-12)


def test_a_step_that_only_fits_rounding_does_not_end_the_search():
    x, y, lower = powers_with_twins(684)
    with warnings.catch_warnings(action="ignore"):
        fit = fr.glm(x, y, "gaussian", l2=1e-200, bounds=(lower, None))
        plain = fr.ols(x, y, bounds=(lower, None))
    assert fit.deviance < 1.01 * plain.rss or not fit.converged


@pytest.mark.parametrize("seed", [2, 14, 24, 27])
def test_aliasing_does_not_cost_an_ill_conditioned_fit_its_minimum(seed):
    x, y, lower = powers_with_twins(seed)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", fr.RankWarning)
        warnings.simplefilter("error", fr.ConvergenceWarning)
        slopes = np.nan_to_num(fr.ols(x, y, bounds=(lower, None)).coef[1:])
    assert (slopes >= lower).all()
    assert np.var(y - (x - 50) @ slopes) < 1e-6


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("bounds", [(0, None), (0.001, 0.01), (None, -5)])
def test_a_very_wide_fit_forms_no_square_matrix_and_is_the_usual_one(
    monkeypatch, intercept, bounds
):
    rng = np.random.default_rng(0)
    x = np.exp(-np.square(np.linspace(0, 9, 40)[:, None] - rng.uniform(0, 9, 300)))
    y, weights = x[:, :5].sum(axis=1) + rng.normal(size=40), rng.uniform(size=40)
    x[3, 7], weights[5] = np.nan, 0
    options = {"weights": weights, "offset": rng.normal(size=40), "missing": "drop"}
    with warnings.catch_warnings(action="ignore"):
        fit = fr.ols(x, y, intercept=intercept, bounds=bounds, **options)
        monkeypatch.setattr(bounded, "is_wide", lambda _: False)
        usual = fr.ols(x, y, intercept=intercept, bounds=bounds, **options)
    assert not len(fit._solution._full)
    for name in "coef", "se", "at_bound", "rss", "r2", "df_resid", "aic", "resid":
        np.testing.assert_allclose(getattr(fit, name), getattr(usual, name), 1e-6, 1e-9)
    np.testing.assert_allclose(fit.influence().leverage, usual.influence().leverage, 1e-6, 1e-9)


def test_a_column_that_is_all_but_dependent_is_not_silently_left_on_its_bound():
    rng = np.random.default_rng(519)
    t, centres = rng.random(40), rng.random(rng.choice([15, 50]))
    x = np.exp(-np.square((t[:, None] - centres) / rng.uniform(0.1, 0.6)))
    lower = rng.choice([0, -np.inf], len(centres), p=[0.8, 0.2])
    y = np.sin(9 * t) + rng.normal(size=40) + 5
    with warnings.catch_warnings(record=True, action="always") as caught:
        fit = fr.ols(x, y, bounds=(lower, None))
    # SciPy's BVLS reaches 15.59, and a search that frees no such column stops at 15.76.
    assert fit.rss < 15.6 or any(item.category is fr.ConvergenceWarning for item in caught)
