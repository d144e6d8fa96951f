"""Generalised linear models with absorbed effects are those with their dummies."""

import warnings

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.optimize import linprog

import fastreg as fr
from tests.helpers.absorbed import EFFECTS, assert_like, crossed, with_dummies
from tests.helpers.saving import assert_survives


@pytest.fixture
def d():
    return crossed()


@pytest.mark.parametrize(
    ("response", "family", "options", "effects"),
    [
        ("count", "poisson", {"cov": "HC3"}, "a"),
        ("count", "poisson", {"weights": "w", "offset": "o"}, "a + c[t, s] + b"),
        ("count", "quasipoisson", {"link": "sqrt"}, "a + b"),
        ("count", "negative_binomial", {"cov": "cluster", "clusters": "k"}, "a + b"),
        ("count", "tweedie", {}, "a"),
        ("share", "binomial", {"weights": "trials"}, "c + b + a"),
        ("share", "quasibinomial", {"link": "probit", "offset": "o", "cov": "HC1"}, "a + b"),
        ("size", "gamma", {"weights": "w"}, "a + b"),
        ("size", "gaussian", {"link": "log"}, "a + b:c + c"),
        ("y", "gaussian", {}, "a[t] + c"),
    ],
)
def test_every_result_is_that_of_the_dummies(d, response, family, options, effects):
    d["trials"], d.loc[::17, "w"], d.loc[5, "x"] = 9, 0, np.nan
    with pytest.warns(fr.MissingDataWarning, match="left out 1 of"):
        fit = fr.glm(f"{response} ~ x + z | {effects}", d, family, **options)
    full = with_dummies(fr.glm, f"{response} ~ x + z + {EFFECTS[effects]}", d, family, **options)
    assert fit.converged
    assert_like(fit, full, 2e-6)
    for name in "deviance", "null_deviance", "dispersion":
        assert_allclose(getattr(fit, name), getattr(full, name), 2e-6)
    for name in "leverage", "cooks_distance", "std_resid":
        assert_allclose(getattr(fit.influence(), name), getattr(full.influence(), name), 1e-4, 1e-6)
    assert_allclose(fit.residuals(), full.residuals(), 0, 1e-5)
    assert_allclose(fit.predict(d), full.predict(d), 1e-5, 1e-6)
    assert_allclose(fit.score(d)["deviance"], full.score(d)["deviance"], 1e-5)
    assert_survives(fit, d)


def test_arrays_and_only_effects(d):
    fit = fr.glm(d[["x"]], d["count"], "poisson", absorb=[d.a, d.b])
    assert_allclose(fit.predict(d[["x"]], absorb=[d.a, d.b]), fit.fitted)
    assert fit.score(d[["x"]], d["count"], absorb=[d.a, d.b])["deviance"] == pytest.approx(
        fit.deviance / len(d)
    )
    fit.plot()
    assert "(offset)" not in fit.augment().columns
    alone = fr.glm("count ~ 1 | a + b", d, "poisson", cov="HC0")
    assert_like(alone, fr.glm("count ~ C(a) + C(b)", d, "poisson"), 1e-6)


@pytest.mark.parametrize("unit", [1e-150, 1e150])
@pytest.mark.parametrize(("family", "link"), [("quasipoisson", "log"), ("gamma", "identity")])
def test_units_change_nothing(d, unit, family, link):
    scaled = d.assign(size=d["size"] * unit, x=d.x * unit, w=d.w / unit)
    fit, other = (
        fr.glm("size ~ x | a + b", own, family, link=link, weights="w") for own in (d, scaled)
    )
    assert_allclose(other.statistic, fit.statistic, 1e-6)
    assert_allclose(other.predict(scaled) / unit, fit.fitted, 1e-6)


def test_flows_of_very_unequal_size(d, rng):
    d["flow"] = d["count"] * np.exp(rng.normal(0, 4, 25)[d.a] + rng.normal(0, 3, 7)[d.b])
    fit = fr.glm("flow ~ x + z | a + b", d, "quasipoisson", cov="HC0")
    full = fr.glm("flow ~ x + z + C(a) + C(b)", d, "quasipoisson", cov="HC0")
    assert_like(fit, full, 1e-6)
    assert_allclose(fit.fitted, full.fitted, 1e-5)


def separated_rows(design, y):
    """Return the zero counts that some direction lowers, while it moves no positive count."""
    zeros, width = np.flatnonzero(y == 0), design.shape[1]
    found = linprog(
        np.append(np.zeros(width), -np.ones(len(zeros))),
        np.hstack([design[zeros], np.eye(len(zeros))]),
        np.zeros(len(zeros)),
        np.pad(design[y > 0], ((0, 0), (0, len(zeros)))),
        np.zeros(len(y) - len(zeros)),
        [(None, None)] * width + [(0, 1)] * len(zeros),
    )
    return zeros[found.x[width:] > 0.5]


@settings(max_examples=20)
@given(st.integers(0, 10**6), st.integers(1, 3))
def test_poisson_drops_the_rows_that_a_linear_programme_separates(seed, factors):
    rng = np.random.default_rng(seed)
    keys, X = rng.integers(0, 7, (factors, 50)), rng.integers(0, 8, (50, 3)) // 6 * 1.0
    y = rng.poisson(rng.uniform(0.3, 1), 50)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        fit = fr.glm(X, y, "poisson", absorb=list(keys), singletons="keep")
    expected = separated_rows(np.column_stack([X, *(np.eye(7)[key] for key in keys)]), y)
    assert fit.converged and fit.dropped["separated"] == len(expected)
    assert np.flatnonzero(np.isnan(fit.fitted)).tolist() == expected.tolist()


def test_levels_of_one_response_go_repeatedly_and_quietly(d):
    d["hit"] = d.share > 0.5
    extra = pd.DataFrame(
        {"a": [90, 90, 91, 91], "b": [0, 50, 50, 1], "hit": [True, True, False, True], "x": 0.0}
    )
    fit = fr.glm("hit ~ x | a + b", pd.concat([d, extra]), "binomial")
    assert fit.dropped == {"singleton": 0, "separated": 4}
    assert_allclose(fit.coef, fr.glm("hit ~ x | a + b", d, "binomial").coef)


def test_other_families_warn_of_separation(d):
    d["hit"] = d.share > 0.5
    d["sure"] = 1.0 * (d.hit & (d.index % 9 == 0))
    with pytest.warns(fr.SeparationWarning, match="absorbed effects"):
        fit = fr.glm("hit ~ x + sure | a + b", d, "binomial")
    assert not fit.converged
    rest = fr.glm("hit ~ x | a + b", d[d.sure == 0], "binomial")
    assert_allclose(fit.coef[0], rest.coef[0], 1e-5)
    with pytest.warns(fr.ConvergenceWarning, match="raise max_iter"):
        fr.glm("hit ~ x | a + b", d, "binomial", max_iter=1)


@pytest.mark.parametrize(
    ("response", "family", "options"),
    [
        ("count", "poisson", {"offset": "o"}),
        ("size", "gamma", {"link": "log", "weights": "w"}),
        ("share", "binomial", {"cov": "HC3", "frequencies": "k"}),
        ("count", "quasipoisson", {"cov": "HAC"}),
        ("count", "poisson", {"cov": "cluster", "clusters": "k"}),
        ("count", "poisson", {"cov": "cluster", "clusters": "a"}),  # NaN in both
    ],
)
def test_margins_allow_for_the_errors_of_the_effects(d, response, family, options):
    fit, full = (
        fr.glm(f"{response} ~ x * C(c) + z + s + I(s**2) {own}", d, family, **options)
        for own in ("| a + b", "+ C(a) + C(b)")
    )
    columns = ["estimate", "std_error", "conf_low"]
    for at in None, {"x": 4}:
        found, expected = (own.margins(["x", "c", "z", "s"], at=at) for own in (fit, full))
        assert_allclose(found[columns], expected[columns], 1e-5)


@pytest.mark.parametrize("copies", [1, 2])
def test_margins_find_an_exactly_fitted_row_without_leverages(d, copies, monkeypatch):
    monkeypatch.setattr("fastreg.inference.effects.absorbed._GROUP_VALUES", 1)
    monkeypatch.setattr("fastreg.rows.absorbed.projection.Projection._leverage_of_others", None)
    d["alone"] = (np.arange(len(d)) == d["count"].argmax()) * 1.0
    d["k"] = np.where(d.alone, copies, 1)
    found, expected = (
        fr.glm(f"count ~ x + z + alone {own}", d, "poisson", cov="HC1", frequencies="k")
        .margins(["x", "z"])
        .std_error
        for own in ("| a + b", "+ C(a) + C(b)")
    )
    assert_allclose(found, expected, 1e-5)
    assert found.isna().all() == (copies == 1)


@pytest.mark.parametrize("seed", [0, 1, 5, 8, 73])
@pytest.mark.parametrize(
    ("effects", "dummies", "scale"),
    [("| a[t]", "+ C(a) * t", 1.0), ("| a + b", "+ C(a) + C(b)", 1e9)],
)
def test_wild_offsets_do_not_stop_convergence(effects, dummies, scale, seed):
    rng = np.random.default_rng(seed)
    d = pd.DataFrame({"a": np.arange(60) % 10, "b": rng.integers(0, 8, 60)})
    d["x"], d["t"], d["o"] = rng.normal(size=(3, 60)) * [[1], [1], [4]]
    d["y"] = (1 + rng.poisson(1, 60)) * scale ** rng.random(60)
    fit, full = (
        fr.glm(f"y ~ x {own}", d, "quasipoisson", offset="o") for own in (effects, dummies)
    )
    assert fit.converged
    assert_allclose(fit.params["x"], full.params["x"], 1e-5)


def test_the_bootstrap_refits_the_effects(d):
    fit, full = (
        fr.glm(f"count ~ x + z {own}", d, "poisson") for own in ("| a + b", "+ C(a) + C(b)")
    )
    own = [full.names.index(name) for name in fit.names]
    found, expected = (fr.bootstrap(one, 5, seed=1).samples for one in (fit, full))
    assert_allclose(found, expected[:, own], 1e-5)


def test_a_column_that_the_effects_alias_spoils_only_its_own_margin(d):
    d["fixed"] = np.sin(pd.factorize(d["a"])[0])
    with pytest.warns(fr.RankWarning):
        fit = fr.glm("count ~ x * z + fixed | a", d, "poisson")
    expected = fr.glm("count ~ x * z | a", d, "poisson").margins(at={"z": 1})["estimate"]
    assert_allclose(fit.margins(at={"z": 1})["estimate"], [*expected, np.nan], 1e-6)


def test_bad_arguments_are_named(d):
    with pytest.raises(ValueError, match="l2 must be 0"):
        fr.glm("count ~ x | a", d, "poisson", l2=1)
    with pytest.raises(ValueError, match="y must .* poisson"):
        fr.glm("y ~ x | a", d, "poisson")
    with pytest.raises(ValueError, match="infinite value .* at row 3"):
        fr.glm("count ~ x | a", d.assign(x=d.x.where(d.index != 3, np.inf)), "poisson")
    with pytest.raises(ValueError, match='method must be "wald"'):
        fr.glm("count ~ x | a", d, "poisson").conf_int(method="profile")


@pytest.mark.parametrize(
    ("family", "options"), [("gamma", {"link": "log"}), ("negative_binomial", {"theta": 0.5})]
)
def test_a_link_that_is_not_canonical_converges_in_thin_levels(family, options):
    rng = np.random.default_rng(0)
    d = {"a": rng.integers(0, 200, 600), "b": rng.integers(0, 60, 600), "x": rng.normal(size=600)}
    d["y"] = rng.gamma(0.5, np.exp(0.3 * d["x"] + 4))
    d["y"] = d["y"] if family == "gamma" else np.ceil(d["y"])
    fit = fr.glm("y ~ x | a + b", d, family, singletons="keep", **options)
    assert fit.converged and fit.n_iter < 25
    scores = fit.resid / (fit.fitted + options.get("theta", 0))
    sums = [scores @ d["x"], *np.bincount(d["a"], scores), *np.bincount(d["b"], scores)]
    assert np.abs(sums).max() < 1e-5
