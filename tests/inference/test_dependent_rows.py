"""Covariances for dependent rows, against their definitions with n × n matrices."""

import pickle
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import fastreg as fr

from ..helpers.chunked import dask_frame
from ..helpers.comparisons import quietly
from ..helpers.optional import pl

MODEL = "y ~ x + z"


def panel(rows=240, seed=0):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame({"x": rng.normal(size=rows) + 50, "z": rng.exponential(size=rows) / 1e3})
    data["state"] = (12 * rng.random(rows) ** 2).astype(int)
    data["year"], data["a"], data["b"] = rng.integers(14, size=(3, rows))
    data["w"] = rng.integers(4, size=rows) / 2
    data["y"] = data.x / 4 + np.sin(data.state) + np.cos(data.year) + rng.normal(size=rows)
    return data


def weighted(data, *dummies):
    """Return √w X, √w y and the rows that have weight. The columns x and z come first."""
    data = data[data.w > 0].copy()
    X = np.column_stack(
        [data.x - 50, data.z, np.ones(len(data)), *(pd.get_dummies(data[d]) for d in dummies)]
    )
    return X * np.sqrt(data[["w"]].to_numpy()), (data.y * np.sqrt(data.w)).to_numpy(), data


def bias_reduced(X, y, clusters, contrasts):
    """Return CR2 for some contrasts, and the degrees of freedom of its Wishart approximation."""
    picker, q = contrasts @ np.linalg.pinv(X)[: contrasts.shape[1]], len(contrasts)
    maker, forms = np.eye(len(X)) - X @ np.linalg.pinv(X), []
    for own in (clusters == g for g in np.unique(clusters)):
        sizes, axes = np.linalg.eigh(maker[np.ix_(own, own)])
        axes = axes[:, sizes > 1e-11] / sizes[sizes > 1e-11] ** 0.25
        forms.append(picker[:, own] @ axes @ axes.T @ maker[own])
    forms = np.array(forms)
    standard = np.linalg.inv(np.linalg.cholesky(np.einsum("gsn,gtn->st", forms, forms))) @ forms
    P = np.einsum("gsn,htn->stgh", standard, standard)
    variance = np.einsum("stgh,tsgh", P, P) + np.einsum("ssgh,ttgh", P, P)
    return (forms @ y).T @ (forms @ y), q * (q + 1) / variance


def jackknife(X, y, clusters):
    fits = [np.linalg.lstsq(X[clusters != g], y[clusters != g])[0] for g in np.unique(clusters)]
    moves = (fits - np.linalg.lstsq(X, y)[0])[:, :2]
    return moves.T @ moves * (len(moves) - 1) / len(moves)


def slope_scores(X, y):
    return np.linalg.pinv(X)[:2].T * (y - X @ np.linalg.lstsq(X, y)[0])[:, None]


@pytest.mark.parametrize("ways", [3, 4])
@pytest.mark.parametrize("convert", [pd.DataFrame, dask_frame])
def test_any_number_of_clusterings_go_by_inclusion_and_exclusion(ways, convert):
    names, (X, y, used) = ["state", "year", "a", "b"][:ways], weighted(panel())
    scores, expected = pd.DataFrame(slope_scores(X, y), used.index), 0
    for some in (list(s) for size in range(ways) for s in combinations(names, size + 1)):
        sums = scores.groupby([used[name] for name in some]).sum().to_numpy()
        expected -= (-1) ** len(some) * sums.T @ sums * len(sums) / (len(sums) - 1)
    fit = quietly(fr.ols, MODEL, convert(panel()), weights="w", cov="cluster", clusters=names)
    assert_allclose(fit.cov[1:, 1:], expected * (len(y) - 1) / (len(y) - 3), 1e-9)
    assert fit.df_test == 11


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
@pytest.mark.parametrize("p, groups", [(1, 7), (3, 40_000), (6, 900)])
def test_sums_by_cluster_are_the_same_on_any_number_of_threads(family, p, groups):
    rng = np.random.default_rng(p)
    X, y, g = (
        rng.normal(size=(90_001, p)),
        rng.poisson(2, 90_001),
        rng.integers(groups, size=90_001),
    )
    fit = fr.glm(X, y, family, cov="cluster", clusters=g)
    with fr.threads(1):
        assert_array_equal(fr.glm(X, y, family, cov="cluster", clusters=g).cov, fit.cov)
    A = np.column_stack([np.ones(len(X)), X])
    bread = np.linalg.inv(A.T * (fit.fitted if family == "poisson" else 1) @ A)
    sums = pd.DataFrame(A * (y - fit.fitted)[:, None]).groupby(g).sum().to_numpy() @ bread
    assert_allclose(fit.se**2, (sums**2).sum(axis=0) * len(sums) / (len(sums) - 1), 1e-6)


@pytest.mark.parametrize("convert", [pd.DataFrame, dask_frame])
@pytest.mark.parametrize("outlier", [0, 3e4])
def test_cr2_and_its_degrees_of_freedom(convert, outlier):
    data = panel()
    data.loc[data.w.idxmax(), "x"] += outlier
    (X, y, used), close = weighted(data), 1e-6 if outlier else 1e-9
    fit = fr.ols(MODEL, convert(data), weights="w", cov="CR2", clusters="state")
    fit = pickle.loads(pickle.dumps(fit.compact()))
    cov, wishart = bias_reduced(X, y, used.state, np.eye(2))
    assert_allclose(fit.cov[1:, 1:], cov, close)
    df = [bias_reduced(X, y, used.state, row[None])[1] for row in np.eye(2)]
    assert_allclose(fit.df_test[1:], df, close)
    assert_allclose(fit.p_values, 2 * stats.t.sf(abs(fit.statistic), fit.df_test))
    assert_allclose(fit.conf_int()[:, 1], fit.coef + stats.t.ppf(0.975, fit.df_test) * fit.se)
    f = fit.coef[1:] @ np.linalg.solve(cov, fit.coef[1:]) * (wishart - 1) / (2 * wishart)
    expected = f, stats.f.sf(f, 2, wishart - 1), 2, wishart - 1
    assert_allclose(fit.test("x, z"), expected, 100 * close)
    assert_allclose([fit.f_statistic, fit.f_p_value], expected[:2], 100 * close)
    assert "Satterthwaite" in fit.summary()

    mean = fit.derive("Intercept + 51 * x + z")
    assert_allclose(mean.df_test, bias_reduced(X, y, used.state, np.ones((1, 3)))[1], close)
    band = fit.predict({"x": [51, np.nan], "z": [1, 1]}, interval="confidence")
    assert_allclose([band.lower[0], band.upper[0]], mean.conf_int())


@pytest.mark.parametrize("convert", [pd.DataFrame, dask_frame])
@pytest.mark.parametrize("dummies", [(), ("state",), ("state", "year")])
def test_cr2_and_cr3_beside_factors(convert, dummies):
    X, y, used = weighted(data := panel(), *dummies)
    model = "".join([MODEL, *(f" + C({name})" for name in dummies)])
    fits = {
        cov: fr.ols(model, convert(data), weights="w", cov=cov, clusters="state")
        for cov in ("CR2", "CR3")
    }
    assert_allclose(fits["CR3"].cov[1:3, 1:3], jackknife(X, y, used.state), 1e-8)
    cov, wishart = bias_reduced(X, y, used.state, np.eye(2))
    assert_allclose(fits["CR2"].cov[1:3, 1:3], cov, 1e-8)
    assert_allclose(fits["CR2"].test("x, z").df_resid, wishart - 1, 1e-8)
    for fit in fits.values():
        assert np.isnan(fit.se).sum() == 12 * bool(dummies)
        assert fit.summary()


@pytest.mark.parametrize("cov", ["CR2", "CR3", "driscoll_kraay"])
def test_several_responses_and_aliased_columns(cov):
    data = panel()
    options = {"cov": cov, "time" if cov == "driscoll_kraay" else "clusters": "year"}
    both = quietly(fr.ols, "y + a ~ x + z + I(2 * x)", data, **options)
    for j, response in enumerate("ya"):
        alone = fr.ols(f"{response} ~ x + z", data, **options)
        assert_allclose(both.conf_int()[j, :3], alone.conf_int())
        assert_allclose(both.f_p_value[j], alone.f_p_value)
    assert np.isnan(both.p_values[:, 3]).all()


def test_clusters_of_one_row_give_hc2_and_hc3():
    data, each = panel(), np.arange(240)
    for cov, usual, factor in ("CR2", "HC2", 1), ("CR3", "HC3", 239 / 240):
        found = fr.ols(MODEL, data, cov=cov, clusters=each).cov
        assert_allclose(found, factor * fr.ols(MODEL, data, cov=usual).cov, 1e-9)


def test_cr2_with_many_clusters_of_small_leverage():
    data = panel(600).assign(state=np.arange(600) % 199 * (np.arange(600) > 40))
    X, y, used = weighted(data)
    fit = fr.ols(MODEL, data, weights="w", cov="CR2", clusters="state")
    cov, wishart = bias_reduced(X, y, used.state, np.eye(2))
    assert_allclose(fit.cov[1:, 1:], cov, 1e-11)
    assert_allclose(fit.test("x, z").df_resid, wishart - 1, 1e-11)


def test_cr2_gives_each_term_its_own_degrees_of_freedom():
    options = {"data": panel(), "cov": "CR2", "clusters": "state"}
    small, fit = fr.ols("y ~ x", **options), fr.ols("y ~ x + C(a % 3)", **options)
    wanted = fit.test(fit.terms[1].name)
    tables = [fr.anova(fit, type=kind)[:-1] for kind in (1, 2, 3)]
    path = fr.step(fit, criterion="f", keep="x", p_enter=1e-9, p_remove=1e-9).path
    for table in *tables, fr.drop1(fit), fr.anova(small, fit), path:
        assert_allclose(table[["statistic", "p_value"]].iloc[-1], wanted[:2], 1e-9)
    assert_allclose(fr.drop1(fit).p_value[0], fit.p_values[1], 1e-9)


def test_tall_clusters_are_cut_down():
    X, y, used = weighted(data := panel(150_000))
    data["state"] = used["state"] = data.state // 3
    fit = fr.ols(MODEL, data, weights="w", cov="CR3", clusters="state")
    assert_allclose(fit.cov[1:, 1:], jackknife(X, y, used.state), 1e-7)


def test_cr2_covers_with_few_unequal_clusters():
    rng, state = np.random.default_rng(1), np.repeat(np.arange(8), [3, 3, 4, 5, 6, 9, 20, 50])
    Y = rng.normal(size=(100, 2000)) + rng.normal(size=(8, 2000))[state] / 4
    limits = fr.ols(state % 3 == 1, Y, cov="CR2", clusters=state).conf_int()[:, 1]
    assert 0.92 < np.mean((limits[:, 0] < 0) & (limits[:, 1] > 0)) < 0.99


TIMES = {
    "numbers": lambda year: year**2 - 20.5,
    "dates": lambda year: pd.Timestamp("2020", tz="Asia/Tokyo") + pd.to_timedelta(year, "D"),
    "levels": lambda year: pd.Categorical.from_codes(year, list("qwertyuiopasdf"), ordered=True),
}


@pytest.mark.parametrize("kind", TIMES)
@pytest.mark.parametrize("lags", [None, 0, 5, 13])
@pytest.mark.parametrize("convert", [pd.DataFrame, dask_frame])
def test_driscoll_kraay_orders_the_times(kind, lags, convert):
    X, y, used = weighted(data := panel())
    apart = np.abs(np.subtract.outer(*[used.year.to_numpy()] * 2))
    scores, weights = slope_scores(X, y), 1 - apart / (2 if lags is None else lags + 1)
    expected = scores.T @ np.maximum(weights, 0) @ scores * 14 / 13 * (len(y) - 1) / (len(y) - 3)
    data = convert(data.assign(year=TIMES[kind](data.year)))
    fit = fr.ols(MODEL, data, weights="w", cov="driscoll_kraay", time="year", lags=lags)
    assert_allclose(fit.cov[1:, 1:], expected, 1e-9)
    assert fit.df_test == 13


@pytest.mark.parametrize("form", ["bare", "index", "arrow"])
@pytest.mark.parametrize("convert", [pd.DataFrame, dask_frame])
def test_times_outside_a_table_keep_their_declared_order(form, convert):
    time = TIMES["levels"]((data := panel()).year)
    if form != "bare":
        time = (pd.Index if form == "index" else pytest.importorskip("pyarrow").array)(time)
    found = fr.ols(MODEL, convert(data), cov="driscoll_kraay", time=time)
    assert_allclose(found.se, fr.ols(MODEL, data, cov="driscoll_kraay", time="year").se, 1e-9)


def test_driscoll_kraay_without_lags_clusters_by_time_in_a_glm_and_a_batch():
    data = pl.from_pandas(panel())
    for fit, options in (fr.glm, {"family": "poisson"}), (fr.batch.ols, {"by": data["b"] % 2}):
        found = fit("a ~ x", data, cov="driscoll_kraay", time="year", lags=0, **options)
        expected = fit("a ~ x", data, cov="cluster", clusters="year", **options)
        assert_allclose(found.conf_int(), expected.conf_int())


def test_the_bootstrap_draws_what_the_covariance_takes_as_dependent():
    data = panel()
    for cov in "CR2", "CR3":
        drawn = fr.bootstrap(fr.ols(MODEL, data, cov=cov, clusters="state"), 20, seed=1)
        asked = fr.bootstrap(fr.ols(MODEL, data), 20, seed=1, clusters="state")
        assert_array_equal(drawn.samples, asked.samples)
    three = quietly(fr.ols, MODEL, data, cov="cluster", clusters=["year", "a", "b"])
    assert "14 clusters by 14 clusters by 14" in fr.bootstrap(three, 20, seed=1).summary()
    series = data.drop_duplicates("year")
    by_time = fr.ols(MODEL, series, cov="driscoll_kraay", time="year", lags=2)
    by_row = fr.ols(MODEL, series.sort_values("year"), cov="HAC", lags=2)
    assert_allclose(*(fr.bootstrap(fit, 20, seed=1).samples for fit in (by_time, by_row)))


@pytest.mark.parametrize(
    "model, options, message",
    [
        (fr.ols, {"cov": "CR2", "clusters": ["a", "b"]}, "clusters must give one label"),
        (fr.ols, {"cov": "CR3", "clusters": np.ones(240)}, "at least two groups"),
        (fr.glm, {"cov": "CR3", "clusters": "a", "family": "gaussian"}, "not for glm"),
        (fr.batch.ols, {"cov": "CR2", "clusters": "a", "by": "b"}, "not for batch.ols"),
        (fr.ols, {"cov": "driscoll_kraay"}, "time and cov"),
        (fr.ols, {"time": "year"}, "time and cov"),
        (fr.ols, {"cov": "driscoll_kraay", "time": ["a", "b"]}, "time must give one label"),
        (fr.ols, {"cov": "driscoll_kraay", "time": np.ones(240)}, "at least two values"),
        (fr.ols, {"cov": "driscoll_kraay", "time": "year", "lags": 14}, "than the 14 times"),
    ],
)
def test_refusals(model, options, message):
    with pytest.raises(ValueError, match=message):
        model(MODEL, panel(), **options)


@pytest.mark.parametrize(
    "effects", ["state", "year", "state + year", "a + year", "state[b] + year"]
)
@pytest.mark.parametrize("cov", ["CR2", "CR3", "driscoll_kraay"])
def test_absorbed_effects_count_as_their_dummies_do(effects, cov):
    data = panel(600).assign(w=lambda d: d.w * 1e90, y=lambda d: d.y * 1e-70)
    data.loc[9, "z"] = np.nan
    options = {"weights": "w", "cov": cov, "time" if "_" in cov else "clusters": "state"}
    dummies = " + ".join(f"C({name})" for name in effects.split(" + ")).replace("[b])", ") / b")
    fit = quietly(fr.ols, f"{MODEL} | {effects}", data, **options)
    spelled = quietly(fr.ols, f"{MODEL} + {dummies}", data, **options)
    assert_allclose(fit.conf_int(), spelled.conf_int()[1:3], 1e-7)
    assert_allclose(fit.test("x, z"), spelled.test("x, z"), 1e-7)
    assert quietly(fr.ols, f"y ~ 1 | {effects}", data, **options).summary()


@pytest.mark.parametrize("cov", ["cluster", "CR2", "CR3"])
@pytest.mark.parametrize("term", ["treated", "C(treated)"])
def test_one_treated_cluster_has_no_error_beside_absorbed_years(cov, term):
    data = panel(3000).assign(treated=lambda d: (d.state == 10) & (d.year > 11))
    fit = fr.ols(f"y ~ x + {term} | state + year", data, cov=cov, clusters="state")
    assert np.isnan(fit.se).tolist() == [False, True]


@pytest.mark.parametrize("options", [{"clusters": "state"}, {"time": "year"}])
def test_small_and_large_chunks_merge(options):
    data, cov = panel(9000), "cluster" if "clusters" in options else "driscoll_kraay"
    chunked = dask_frame(data, (0, 50, 4000, 4100, 9000))
    assert_allclose(*(fr.ols(MODEL, own, cov=cov, **options).cov for own in (data, chunked)))


def test_the_type_of_many_labels_changes_no_result():
    data = panel(70_000)
    fits = [
        fr.ols(MODEL, data, cov="cluster", clusters=g) for g in (data.a - 5, data.a.astype(str))
    ]
    assert_allclose(fits[0].cov, fits[1].cov)
    assert_allclose(*(fr.bootstrap(fit, 3, seed=0).samples for fit in fits))
