"""Instrumental variables, against the textbook's formulas and exact arithmetic."""

import pickle

import mpmath
import numpy as np
import pandas as pd
import pytest
from formulaic import model_matrix
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import linalg, stats

import fastreg as fr

from ...helpers.chunked import dask_frame
from ...helpers.comparisons import quietly
from ...helpers.optional import pl
from ...helpers.saving import assert_survives

MODEL = "y ~ v + [a + b ~ z1 + z2 + z3]"
COVARIANCES = {
    "classic": {},
    "HC1": {"cov": "HC1"},
    "one-way": {"cov": "cluster", "clusters": ["firm"]},
    "two-way": {"cov": "cluster", "clusters": ["firm", "year"]},
    "HAC": {"cov": "HAC", "lags": 2},
    "driscoll_kraay": {"cov": "driscoll_kraay", "time": "year", "lags": 2},
}


def market(rows=600, seed=0):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(rng.normal(size=(rows, 6)), columns=["v", "z1", "z2", "z3", "u", "o"])
    data["firm"], data["year"] = rng.integers(40, size=rows), rng.integers(30, size=rows)
    data["g"], data["w"] = rng.choice(list("pqr"), rows), rng.integers(4, size=rows) / 2
    data["a"] = 3 + data.z1 + data.z2 / 2 + data.v + data.u + rng.normal(size=rows)
    data["b"] = data.z3 - data.z1 / 2 - data.u + rng.normal(size=rows)
    data["y"] = 1 + data.v + 2 * data.a - data.b + data.u * (1 + abs(data.z1))
    return data


def meat(scores, data, df_resid=None, cov="classic", clusters=(), time=None, lags=0):
    """Return a meat, with its small-sample factors if `df_resid` is given."""
    n = len(scores)
    if cov in ("HAC", "driscoll_kraay"):
        place = data[time].to_numpy() if time else np.arange(n)
        kernel = np.maximum(1 - abs(place[:, None] - place) / (lags + 1), 0)
        return (
            scores.T @ kernel @ scores * (30 / 29 * (n - 1) / df_resid if time and df_resid else 1)
        )
    if cov == "HC1":
        return scores.T @ scores * n / (df_resid or n)
    total = 0
    for names, sign in [([name], 1) for name in clusters] + [(clusters, -1)] * (len(clusters) - 1):
        sums = pd.DataFrame(scores).groupby([data[c].to_numpy() for c in names]).sum().to_numpy()
        factor = len(sums) / (len(sums) - 1) * (n - 1) / df_resid if df_resid else 1
        total = total + sign * factor * sums.T @ sums
    return total


def textbook(X, Z, y, data, liml=False, **options):
    """Return coef, cov, κ, the residuals and the test of overidentification."""
    fitted, n, kappa = Z @ np.linalg.lstsq(Z, X)[0], len(y), 1.0
    left = y - X @ np.linalg.lstsq(fitted, y)[0]
    if options:
        weight = np.linalg.inv(meat(Z * left[:, None], data, **options))
        gaps = Z.T @ (
            y - X @ np.linalg.solve(X.T @ Z @ weight @ Z.T @ X, X.T @ Z @ weight @ Z.T @ y)
        )
        spare = gaps @ weight @ gaps
    else:
        spare = n * (left @ Z @ np.linalg.lstsq(Z, left)[0]) / (left @ left)
    if liml:
        is_exogenous = np.isclose(X, fitted).all(axis=0)
        both = np.column_stack([y, X[:, ~is_exogenous]])
        rests = (both - A @ np.linalg.lstsq(A, both)[0] for A in (X[:, is_exogenous], Z))
        kappa = linalg.eigh(*(rest.T @ rest for rest in rests))[0][0]
    blend = kappa * fitted + (1 - kappa) * X
    bread = np.linalg.inv(blend.T @ X)
    resid, df_resid = y - X @ (coef := bread @ blend.T @ y), n - X.shape[1]
    cov = bread * (resid @ resid) / df_resid
    if options:
        cov = bread @ meat(fitted * resid[:, None], data, df_resid, **options) @ bread
    return coef, cov, kappa, resid, spare


def matrices(data, regressors=("v", "a", "b"), instruments=("v", "z1", "z2", "z3")):
    root = np.sqrt(data[["w"]].to_numpy())
    X, Z = (root * data.assign(one=1)[["one", *c]].to_numpy() for c in (regressors, instruments))
    return X, Z, root[:, 0] * data.y.to_numpy()


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas, dask_frame])
@pytest.mark.parametrize("kind", COVARIANCES)
def test_every_result_is_the_textbook_s(kind, convert):
    data, options = market(), COVARIANCES[kind]
    data.loc[5, "z2"] = data.loc[70, "b"] = data.loc[300, "y"] = np.nan
    used = data[data.w > 0].dropna()
    X, Z, y = matrices(used.assign(y=used.y - used.o))
    first = {x: fr.ols(f"{x} ~ v + z1 + z2 + z3", used, weights="w", **options) for x in "ab"}
    control = used.assign(ra=first["a"].resid, rb=first["b"].resid)
    control = fr.ols("y ~ v + a + b + ra + rb", control, weights="w", offset="o", **options)
    for method in "2sls", "liml":
        with pytest.warns(fr.MissingDataWarning):
            fit = fr.iv(MODEL, convert(data), method=method, weights="w", offset="o", **options)
        coef, cov, kappa, resid, spare = textbook(X, Z, y, used, method == "liml", **options)
        assert fit.names == ("Intercept", "v", "a", "b")
        assert_allclose(fit.coef, coef, 1e-10)
        assert_allclose(fit.cov, cov, 1e-8)
        assert_allclose([fit.kappa, fit.rss], [kappa, resid @ resid], 1e-11)
        assert_allclose(np.asarray(fit.resid)[used.index] * np.sqrt(used.w), resid, atol=1e-10)
        assert np.isnan(np.asarray(fit.fitted)[[5, 70, 300]]).all()
        assert_allclose(1 - fit.r2, fit.rss / fr.ols("I(y - o) ~ 1", used, weights="w").rss)
        assert_allclose(fit.f_statistic, fit.test("v, a, b").statistic)
    fit = pickle.loads(pickle.dumps(fit.compact()))
    for x in "ab":
        assert_allclose(fit.first_stage[x].conf_int(), first[x].conf_int())
        assert_allclose(fit.weak_f[x], first[x].test("z1, z2, z3").statistic)
    assert_allclose(fit.endogeneity, control.test("ra, rb"))
    assert_allclose(fit.overidentification, (spare, stats.chi2.sf(spare, 1), 1, np.inf))
    assert "First-stage F" in fit.summary()


@pytest.mark.parametrize(
    "formula, regressors, instruments",
    [
        ("y ~ [a ~ z1]", "a", "z1"),
        ("y ~ [a ~ z1 + v] + v - 1", "0 + v + a", "0 + v + z1"),
        ("y ~ g + v:g + [a + a:g ~ z1 + z1:g]", "g + v:g + a + a:g", "g + v:g + z1 + z1:g"),
        ("y ~ 0 + [g ~ C(year)]", "0 + g", "0 + C(year)"),
        ("y ~ C(firm) + [poly(a, 2) ~ z1 * z2]", "C(firm) + poly(a, 2)", "C(firm) + z1 * z2"),
        ("y ~ [`a ~ [b]` ~ I(z1 > 0) + z3]", "`a ~ [b]`", "I(z1 > 0) + z3"),
    ],
)
def test_each_stage_is_coded_as_its_own_formula(formula, regressors, instruments):
    data = market().assign(**{"a ~ [b]": lambda d: d.a - d.b})
    fits = [fr.ols(f"y ~ {right}", data) for right in (regressors, instruments)]
    fit = fr.iv(formula, data)
    assert sorted(fit.names) == sorted(fits[0].names) and fit.formula == formula
    X, Z = (np.asarray(model_matrix(right, data), float) for right in (regressors, instruments))
    coef = textbook(X, Z, data.y.to_numpy(), data)[0]
    assert_allclose(fit.fitted, X @ coef, atol=1e-8)
    new = data.drop(columns=["z1", "z2", "z3", "year"])
    assert_allclose(fit.predict(new[:9]), fit.fitted[:9])
    for first in fit.first_stage.values():
        assert sorted(first.names) == sorted(fits[1].names)
        assert_allclose(first.predict(data[:9]), first.fitted[:9], atol=1e-10)
    assert fit.summary() and fr.table([fit, fits[0]])


def test_a_dot_leaves_out_what_the_bracket_names():
    data = market()[["y", "v", "a", "z1", "z2"]]
    assert_array_equal(*(fr.iv(f"y ~ {w} + [a ~ z1 + z2]", data).coef for w in ".v"))
    assert fr.iv("y ~ v + [a ~ .]", data).first_stage["a"].names == ("Intercept", "v", "z1", "z2")


def test_ill_conditioned_columns_keep_their_digits():
    data = market(60).assign(v=lambda d: d.v + 1e4, square=lambda d: d.v**2)
    data["y"] += data.square
    X, Z, y = matrices(data.assign(w=1), ("v", "square", "a"), ("v", "square", "z1"))
    with mpmath.workdps(60):
        X, Z, y = (mpmath.matrix(part.tolist()) for part in (X, Z, y))
        exact = np.array(mpmath.lu_solve(Z.T * X, Z.T * y).tolist(), float)[:, 0]
    assert_allclose(fr.iv("y ~ v + square + [a ~ z1]", data).coef, exact, 1e-12)


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.lists(st.integers(-140, 140), min_size=5, max_size=5), st.sampled_from(["2sls", "liml"]))
def test_units_change_no_test(powers, method):
    data, options = market(200), {"method": method, "weights": "w", **COVARIANCES["one-way"]}
    scaled = data.assign(
        **{c: data[c] * 10.0**k for c, k in zip(["y", "v", "a", "z1", "w"], powers, strict=True)}
    )
    found, expected = (fr.iv(MODEL, own, **options) for own in (scaled, data))
    for name in "statistic", "kappa", "r2", "endogeneity", "overidentification":
        assert_allclose(getattr(found, name), getattr(expected, name), 1e-8)


def test_intervals_cover_and_tests_have_their_size():
    fits = [fr.iv(MODEL, market(300, seed), cov="HC1") for seed in range(200)]
    assert 0.9 < np.mean([low < 2 < high for low, high in (f.conf_int()[2] for f in fits)]) < 0.99
    assert 0.01 < np.mean([fit.overidentification.p_value < 0.05 for fit in fits]) < 0.1


@pytest.mark.parametrize("method", ["2sls", "liml"])
def test_degenerate_models(method):
    data = market()
    plain = fr.iv(MODEL, data, method=method, cov="HC0")
    with pytest.warns(fr.RankWarning) as caught:
        padded = "y ~ v + I(2 * v) + [a + b + I(a - b) ~ z1 + z2 + I(z1 + v) + z3]"
        fit = fr.iv(padded, data, method=method, cov="HC0")
    assert "I(z1 + v)" in str(caught[1].message)
    assert_allclose(fit.conf_int()[[0, 1, 3, 4]], plain.conf_int())
    assert_allclose(
        fit.endogeneity + fit.overidentification, plain.endogeneity + plain.overidentification
    )
    assert_allclose(fit.weak_f["a"], plain.weak_f["a"])

    own = fr.iv("y ~ v + [I(z1 - z2) ~ z1 + z2]", data, method=method)
    assert_allclose(own.conf_int(), fr.ols("y ~ v + I(z1 - z2)", data).conf_int())
    assert own.endogeneity.df == 0 and own.weak_f["I(z1 - z2)"] > 1e20 and own.summary()
    exact = fr.iv(MODEL, data.assign(y=1 + 2 * data.a), method=method, cov="HC1")
    assert_allclose(exact.coef, [1, 0, 2, 0], atol=1e-14)
    just = fr.iv("y ~ [a ~ z1]", data, method=method)
    assert just.kappa == 1 and np.isnan(just.overidentification.statistic)
    assert np.isnan(fr.iv("y ~ [a ~ z1]", data[:2]).se).all()


def test_what_rests_on_one_cluster_has_no_error():
    fit = fr.iv("y ~ I(firm == 3) + [a ~ z1 + z2]", market(), cov="cluster", clusters="firm")
    assert np.isnan(fit.se).tolist() == [False, True, False]
    assert np.isnan(fit.overidentification.statistic)


def test_the_bootstrap_refits_both_stages():
    fit = fr.iv(MODEL, market(), method="liml", **COVARIANCES["one-way"])
    assert_allclose(fr.bootstrap(fit, 200, seed=0).se, fit.se, 0.25)


@pytest.mark.parametrize("member", ["resid", "first_stage", "endogeneity"])
def test_changed_data_are_noticed(member):
    data = {name: column.to_numpy().copy() for name, column in market().items()}
    fit = fr.iv(MODEL, data)
    data["a"][3] += 1
    with pytest.raises(ValueError, match="changed"):
        getattr(fit, member)
    assert "First-stage" not in fit.summary()


def test_saving():
    data = market()
    assert_survives(fr.iv(MODEL, data, method="liml", **COVARIANCES["one-way"]), data[:5])
    assert_survives(fr.ols("y ~ a", data, cov="CR2", clusters="firm"), data[:5])


@pytest.mark.parametrize(
    "formula, options, message",
    [
        ("y ~ a", {}, "one bracket"),
        ("[a ~ z1]", {}, "one bracket"),
        ("y ~ [a ~ z1] + [b ~ z2]", {}, "one bracket"),
        ("y ~ [a ~ ]", {}, "both sides"),
        ("y ~ [a ~ 0 + z1]", {}, "outside"),
        ("y ~ v * [a ~ z1]", {}, "Interactions"),
        ("y ~ a + [a ~ z1]", {}, "both as endogenous"),
        ("y ~ [a ~ y]", {}, r"both sides of the formula 'y ~ \[a ~ y\]'"),
        ("y ~ [a + b ~ z1]", {}, "too few instruments"),
        ("y ~ v + [a ~ v]", {}, "too few instruments"),
        ("y ~ v + [a ~ I(3 * v)]", {}, "too few instruments"),
        ("y ~ [I(row % 2) ~ I(row // 2 % 2)]", {}, "do not identify"),
        (MODEL, {"method": "gmm"}, "method"),
        (MODEL, {"cov": "HC3"}, "leverage"),
        (MODEL, {"cov": "CR3", "clusters": "firm"}, "not for iv"),
    ],
)
def test_refusals(formula, options, message):
    with pytest.raises(ValueError, match=message):
        quietly(fr.iv, formula, market().assign(row=range(600)), **options)


@pytest.mark.parametrize("method", ["2sls", "liml"])
@pytest.mark.parametrize("options", [{}, {"cov": "HC1"}, {"cov": "cluster", "clusters": "block"}])
def test_absorbed_effects_count_as_their_dummies_do(method, options):
    data = market().assign(block=lambda d: d.index % 50, flat=lambda d: d.firm / 7)
    data.loc[5, "z2"], data.loc[7, ["firm", "w"]] = np.nan, (99, 1)
    options = options | {"method": method, "weights": "w", "offset": "o"}
    model = "y ~ v + g + flat + [a + b ~ z1 + z2 + z3]"
    fit = quietly(fr.iv, f"{model} | firm + year", data, **options)
    model = model.replace("flat", "C(firm) + C(year)")
    spelled = quietly(fr.iv, model, data.drop(index=7), **options)
    assert fit.dropped["singleton"] == 1 and np.isnan(fit.coef[3]) and fit.rank == spelled.rank
    assert_allclose(fit.conf_int()[-2:], spelled.conf_int()[-2:], 1e-7)
    for name in "sigma", "r2", "adj_r2", "kappa", "endogeneity":
        assert_allclose(getattr(fit, name), getattr(spelled, name), 1e-6)
    assert_allclose(np.delete(fit.resid, 7), spelled.resid, atol=1e-7)
    assert_allclose(fit.predict(data[10:20]), fit.fitted[10:20], atol=1e-7)
    assert_allclose(fit.weak_f["b"], spelled.weak_f["b"], 1e-6)
    assert fit.first_stage["a"].formula == "a ~ v + g + flat + z1 + z2 + z3 | firm + year"
    assert_allclose(fit.margins("a")["estimate"], fit.coef[-2])
    if "cov" not in options:
        share = 1 - fit.n_absorbed / fit.n_obs
        assert_allclose(fit.overidentification[0], spelled.overidentification[0] * share, 1e-6)
    assert_survives(fit, data[10:20])
    assert quietly(fr.bootstrap, fit, 5, seed=0).samples.shape == (5, 6)


@pytest.mark.parametrize("kind", ["classic", "one-way", "driscoll_kraay"])
def test_one_factor_is_absorbed_from_chunks(kind):
    data = market()
    data.loc[5, "z2"], data.loc[7, "firm"] = np.nan, 99
    sources = dask_frame(data), data
    found, expected = (quietly(fr.iv, f"{MODEL} | firm", d, **COVARIANCES[kind]) for d in sources)
    for name in "cov", "r2", "endogeneity", "overidentification", "resid":
        assert_allclose(getattr(found, name), getattr(expected, name), 1e-8)
    assert_allclose(found.weak_f["a"], expected.weak_f["a"])


def test_a_lone_missing_value_among_many_clustered_rows():
    data = dict(zip("yxz", np.random.default_rng(0).normal(size=(3, 5001)).cumsum(0), strict=True))
    data["g"], data["z"][1] = np.arange(1, 5002) // 2 * (np.arange(5001) != 2), np.nan
    with pytest.warns(fr.MissingDataWarning):
        fit = fr.iv("y ~ [x ~ z]", data, cov="cluster", clusters="g")
    rest = {name: np.delete(column, 1) for name, column in data.items()}
    assert np.allclose(fit.se, fr.iv("y ~ [x ~ z]", rest, cov="cluster", clusters="g").se, 1e-10, 0)
