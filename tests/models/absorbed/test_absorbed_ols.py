"""Least squares with absorbed effects is least squares with their dummies."""

import pickle

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import fastreg as fr
from tests.helpers.absorbed import EFFECTS, assert_like, crossed, with_dummies
from tests.helpers.saving import assert_survives, reloaded

from ...helpers.optional import pl

MEASURES = "leverage", "cooks_distance", "student_resid", "dffits", "sigma_loo"


@pytest.fixture
def d():
    return crossed()


@pytest.mark.kernels
@pytest.mark.parametrize("options", [{}, {"weights": "w", "offset": "o", "cov": "HC3"}])
@pytest.mark.parametrize("effects", EFFECTS)
def test_every_result_is_that_of_the_dummies(d, effects, options):
    d.loc[::17, "w"] = 0
    fit = fr.ols(f"y ~ x + z | {effects}", d, **options)
    full = with_dummies(fr.ols, f"y ~ x + z + {EFFECTS[effects]}", d, **options)
    alone = with_dummies(fr.ols, f"y ~ {EFFECTS[effects]}", d, **options)
    assert_like(fit, full)
    assert fit.n_absorbed == alone.rank
    assert_allclose([fit.r2, fit.adj_r2, fit.press], [full.r2, full.adj_r2, full.press])
    assert_allclose(fit.r2_within, 1 - full.rss / alone.rss)
    assert_allclose(fit.f_statistic, full.test("x, z").statistic)
    for name in MEASURES:
        assert_allclose(getattr(fit.influence(), name), getattr(full.influence(), name), 1e-6, 1e-8)
    new = crossed(seed=1)
    assert_allclose(fit.predict(new), full.predict(new), 0, 1e-6)
    assert_allclose(pickle.loads(pickle.dumps(fit)).influence().leverage, fit.influence().leverage)
    assert_survives(fit, new)


def test_the_effects_add_up_to_the_fitted_values(d):
    fit = fr.ols("y ~ x | a[t] + b:c + c", d)
    tables = {name: own.set_index("level")["estimate"] for name, own in fit.fixed_effects.items()}
    assert list(tables) == ["a", "a[t]", "b:c", "c"]
    assert tables["b:c"].index[:2].tolist() == ["0:0", "0:1"] and tables["b:c"].iloc[0] == 0
    total = d.a.map(tables["a"]) + d.a.map(tables["a[t]"]) * d.t + d.c.map(tables["c"])
    total += (d.b.astype(str) + ":" + d.c.astype(str)).map(tables["b:c"])
    assert_allclose(total + fit.coef[0] * d.x, fit.fitted, 0, 1e-7)


def test_a_fit_may_have_only_effects(d):
    fit, full = fr.ols("y ~ 1 | a + b", d, cov="HC1"), fr.ols("y ~ C(a) + C(b)", d)
    assert_like(fit, full)
    assert (fit.names, len(fit.tidy()), fit.r2_within) == ((), 0, pytest.approx(0))
    assert_allclose(fit.influence().cooks_distance, full.influence().cooks_distance, 1e-6, 1e-12)
    assert "Effects: b" in fr.table(fit) and "of rank 31" in fit.summary()
    assert_allclose(reloaded(fit).predict(d), full.fitted, 0, 1e-7)


def test_several_responses_and_factors_among_the_terms(d):
    formula = "y + size ~ x * C(c) + z"
    fit, full = fr.ols(formula + " | a + b", d), fr.ols(formula + " + C(a) + C(b)", d)
    assert_like(fit, full)
    assert_allclose(fit.test("x:C(c)").statistic, full.test("x:C(c)").statistic)
    assert fit.fixed_effects["b"].columns.tolist() == ["response", "level", "estimate"]
    assert_allclose(fit.predict(d), full.fitted, 0, 1e-7)
    assert fr.ols("y ~ . | a + b", d[["y", "a", "x", "b"]]).names == ("x",)
    assert fr.ols("y ~ 0 + C(c) | a", d).names == ("C(c)[T.1]", "C(c)[T.2]")


def test_a_level_of_a_term_goes_with_its_singleton(d):
    d.loc[0, ["a", "c"]] = 99, -1
    assert_allclose(*(fr.ols("y ~ C(c) | a", own).coef for own in (d, d[1:])))


@pytest.mark.parametrize(
    "relabel",
    [
        lambda a: a * 10**15 - 2**62,
        lambda a: a.astype(np.uint64) + 2**63,
        lambda a: (a - 100).astype(np.int8),
        lambda a: 7 * a,
        lambda a: a / 4,
        lambda a: a.map("f{:02}".format),
        lambda a: a.map("f{:02}".format).astype("category"),
        lambda a: pd.Timestamp("2020-01-01") + pd.to_timedelta(a, "D"),
    ],
)
@pytest.mark.parametrize("library", [pd.DataFrame, pl.from_pandas, pa.Table.from_pandas])
def test_keys_of_any_type(d, relabel, library):
    expected = fr.ols("y ~ x | b + a", d, cov="cluster", clusters="a")
    table = library(d.assign(**{"my key": relabel(d.a)}))
    fit = fr.ols("y ~ x | b + `my key`", table, cov="cluster", clusters="my key")
    assert_allclose(fit.se, expected.se)
    found = np.asarray(fit.fixed_effects["my key"]["estimate"])
    assert_allclose(found, expected.fixed_effects["a"]["estimate"], 0, 1e-7)
    assert_allclose(fit.predict(table[:9]), expected.fitted[:9])


def test_arrays_take_their_keys_apart(d):
    X, keys = d[["x", "z"]].to_numpy(np.float32), d[["a", "b"]]
    fit = fr.ols(X, d.y, absorb=keys, cov="cluster", clusters=d.a)
    expected = fr.ols("y ~ x + z | a + b", d, cov="cluster", clusters="a")
    assert_allclose(fit.se, expected.se, 1e-5)
    assert_allclose(fit.predict(X, absorb=[d.a, d.b]), fit.fitted)
    with pytest.raises(ValueError, match="absorb is needed"):
        fit.predict(X)


@pytest.mark.parametrize("unit", [1e-200, 1e200])
def test_units_change_nothing(d, unit):
    formula = "y ~ x + z | a[t] + b"
    fit = fr.ols(formula, d, weights="w", cov="HC1")
    scaled = d.assign(x=d.x * unit, y=d.y * unit, w=d.w / unit, t=d.t * unit)
    other = fr.ols(formula, scaled, weights="w", cov="HC1")
    assert_allclose([other.se / [1, unit], other.coef / [1, unit]], [fit.se, fit.coef])
    assert_allclose([other.r2, other.r2_within], [fit.r2, fit.r2_within])
    assert_allclose(other.predict(scaled) / unit, fit.fitted, 1e-6)


def test_a_column_is_aliased_by_effects_and_earlier_columns(d):
    d["level"], d["both"] = 1e-30 * np.sqrt(d.a), 1e9 * (np.sin(d.a) + d.b) + 1e5 * d.x
    d["near"] = 1e6 * np.sin(d.a) + d.x + 1e-2 * d.z
    with pytest.warns(fr.RankWarning, match="level, both: collinear with the absorbed effects"):
        fit = fr.ols("y ~ level + x + both + near | a + b", d)
    expected = fr.ols("y ~ x + z | a + b", d)
    assert_allclose(fit.coef[[0, 2, 3]], [np.nan, np.nan, 100 * expected.coef[1]], 1e-6)
    assert_allclose(fit.predict(d), expected.fitted, 0, 1e-6)
    for moved in d.assign(level=2 * d.level + 1e-30), d.assign(both=d.both + 1e8):
        assert np.isnan(fit.predict(moved)).all()


def test_predictions_are_nan_where_nothing_determines_them(d):
    d["b"] += 10 * (d.a % 2)
    d.loc[d.a == 0, "t"] = 1.0
    new = pd.DataFrame(
        {"a": [0, 0, 0, 2, 99, None], "b": [1, 1, 11, 1, 1, 1], "t": [1, 2, 1, 9, 1, 1], "x": 0}
    )
    assert np.isnan(fr.ols("y ~ x | a + b", d).predict(new)).tolist() == [0, 0, 1, 0, 1, 1]
    assert np.isnan(fr.ols("y ~ x | a[t] + b", d).predict(new)).tolist() == [0, 1, 1, 0, 1, 1]


def test_wild_rows_and_bridges_have_the_dummies_influence(d):
    d.loc[3, "x"], d.loc[4, "y"], d.loc[5, "b"] = 1e9, 1e9, 99
    fit = fr.ols("y ~ x + z | a + b", d, weights="w", singletons="keep").influence()
    full = fr.ols("y ~ x + z + C(a) + C(b)", d, weights="w").influence()
    assert fit.leverage[5] == 1
    for name in MEASURES:
        assert_allclose(getattr(fit, name)[3:6], getattr(full, name)[3:6], 1e-5)


def test_clustered_errors_leave_out_nested_effects(d):
    d["group"] = d.a // 2
    n, full = len(d), fr.ols("y ~ x + C(a) + C(b)", d, cov="cluster", clusters="k")
    assert_allclose(
        fr.ols("y ~ x | a + b", d, cov="cluster", clusters="k").se, full.se[full.names.index("x")]
    )
    fit = fr.ols("y ~ x | a + b", d, cov="cluster", clusters="group")
    x = fr.ols("x ~ C(a) + C(b)", d).resid
    sums, groups = np.bincount(d.group, x * full.resid), d.group.nunique()
    factor = groups / (groups - 1) * (n - 1) / (n - 1 - 7)
    assert_allclose(fit.se, np.sqrt(factor * sums @ sums) / (x @ x))


@pytest.mark.parametrize("effects", ["a", "a + b"])
def test_one_treated_cluster_has_no_clustered_error(d, effects):
    d["treated"] = 1.0 * ((d.a == 3) & (d.b > 3))
    fit = fr.ols(f"y ~ x + treated | {effects}", d, cov="cluster", clusters="a")
    assert np.isnan(fit.se).tolist() == [False, True]


def test_margins_and_the_bootstrap_match_the_dummies(d):
    fit, full = (fr.ols(f"y ~ x + I(x**2) + C(c) {own}", d) for own in ("| a + b", "+ C(a) + C(b)"))
    columns = ["estimate", "std_error"]
    assert_allclose(
        fit.margins()[columns], full.margins(fit.margins().term.unique())[columns], 1e-6
    )
    own = [full.names.index(name) for name in fit.names]
    found, expected = (fr.bootstrap(one, 8, seed=1).samples for one in (fit, full))
    assert_allclose(found, expected[:, own], 1e-6)
    curves = [one.plot_effect("x").axes[0].lines[0].get_ydata() for one in (fit, full)]
    assert_allclose(*curves, 1e-6)
    fit.plot()
    with pytest.raises(ValueError, match="'t', which is in an absorbed term"):
        fr.ols("y ~ I(t**2) | a[t]", d).margins("t")


@settings(max_examples=25)
@given(st.integers(0, 10**6), st.integers(8, 60), st.integers(1, 3), st.booleans())
def test_small_ragged_panels_have_the_rank_and_fit_of_their_dummies(seed, rows, factors, keep):
    rng = np.random.default_rng(seed)
    keys, (x, y) = rng.integers(0, 1 + rows // 4, (factors, rows)), rng.normal(size=(2, rows))
    kept = np.ones(rows, bool)
    for _ in range(0 if keep else rows):
        kept &= np.all([np.bincount(key, kept)[key] > 1 for key in keys], axis=0)
    if not kept.any():
        with pytest.raises(ValueError, match="singleton"):
            fr.ols(x, y, absorb=list(keys))
        return
    fit = with_dummies(fr.ols, x, y, absorb=list(keys), singletons="keep" if keep else "drop")
    design = np.column_stack([*(np.eye(rows)[key[kept]] for key in keys), x[kept]])
    hat = design @ np.linalg.pinv(design, 1e-10)
    assert (fit.dropped["singleton"], fit.rank) == (rows - kept.sum(), round(hat.trace()))
    assert_allclose(fit.fitted[kept], hat @ y[kept], 0, 1e-7)
    assert_allclose(fit.influence().leverage[kept], hat.diagonal(), 0, 1e-7)
    assert np.isnan(fit.fitted[~kept]).all()


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ x | a * b", {}, "not one variable"),
        ("y ~ x | a^b", {}, "write a:b"),
        ("y ~ x |", {}, "not one variable"),
        ("y ~ x | a[[t]]", {}, "cannot omit its intercepts"),
        ("y ~ x | a[t]:b", {}, "must end with its slopes"),
        ("y ~ x | a | z ~ t", {}, r"one '\|'"),
        ("y ~ x | nothing", {}, "'nothing', which is not a column"),
        ("y ~ x | y", {}, "each is a singleton"),
        ("y ~ x | a", {"singletons": "yes"}, "singletons must be"),
        ("y ~ x", {"absorb": "a"}, "absorb is for arrays"),
        ("y ~ x | gap", {"missing": "raise"}, "'gap' has a missing value .* at row 7"),
        ("y ~ x | a[gap]", {"missing": "raise"}, "missing value .* at row 7"),
        ("y ~ wild | a + b", {}, "infinite value .* at row 7"),
        ("y ~ x | a[wild]", {}, "infinite value .* at row 7"),
        ("y ~ x | a", {"weights": "z"}, "negative value"),
    ],
)
def test_bad_arguments_are_named(d, formula, options, message):
    d["gap"], d["wild"] = d.b.where(d.index != 7), d.x.where(d.index != 7, np.inf)
    with pytest.raises(ValueError, match=message):
        fr.ols(formula, d, **options)


def test_what_needs_the_effects_errors_is_refused(d):
    fit = fr.ols("y ~ x | a", d)
    for call in lambda: fit.predict(d, interval="confidence"), fit.plot_fit:
        with pytest.raises(ValueError, match="effects"):
            call()
    with pytest.raises(ValueError, match="only ols, glm and iv absorb"):
        fr.robust("y ~ x | a", d)
    with pytest.raises(ValueError, match="absorb has 3 rows"):
        fr.ols(d.x, d.y, absorb=[1, 2, 1])


@pytest.mark.parametrize("unit", ["M8[D]", "M8[ns]", "m8[s]"])
def test_a_missing_date_is_a_missing_key(unit, d):
    dates = d.a.to_numpy().astype(unit)
    dates[3] = "NaT"
    fit = with_dummies(fr.ols, "y ~ x | when", {"y": d.y, "x": d.x, "when": dates})
    expected = fr.ols("y ~ x | a", d.drop(3))
    assert_allclose(fit.se, expected.se)
    assert_allclose(fit.predict({"x": d.x[9:], "when": dates[9:]}), expected.fitted[8:])


@pytest.mark.parametrize("cov", ["CR2", "CR3"])
def test_adjusted_clusters_ignore_the_origin_of_a_crossed_slope(d, cov):
    d["t"] = np.round(4 * d["t"])
    near, far = (
        fr.ols("y ~ x | c[t] + a", d.assign(t=d["t"] + origin), cov=cov, clusters="a")
        for origin in (0, 2e10)
    )
    assert_allclose(far.se, near.se, 1e-6)


@pytest.mark.parametrize("library", ["polars", "dask.array"])
def test_lazy_new_rows_take_a_list_of_keys(d, library):
    lazy, X = pytest.importorskip(library), d[["x"]].to_numpy()
    new = lazy.LazyFrame({"x": X[:, 0]}) if library == "polars" else lazy.from_array(X, (70, 1))
    fit = fr.ols(d[["x"]], d.y, absorb=[d.a, d.b])
    for keys in [d.b, d.a], (d.a.to_numpy(), d.b.tolist()):
        assert_allclose(fit.predict(new, absorb=keys), fit.fitted)
    rmse = fit.score(new, d.y, absorb=[d.b, d.a])["rmse"]
    assert_allclose(rmse, np.sqrt(np.mean(fit.resid**2)))
    with pytest.raises(ValueError, match="the second of absorb has 5 rows"):
        fit.predict(new, absorb=[d.a, d.b[:5]])


def test_new_keys_are_matched_by_name_and_booleans_by_value(d):
    d["flag"] = d["c"] > 0
    fit = fr.ols(d[["x"]], d.y, absorb=d[["flag", "a", "b"]])
    for own in fit, reloaded(fit):
        assert_allclose(own.predict(d, absorb=d[["b", "k", "a", "flag"]]), fit.fitted)
    assert_allclose(fit.predict(d, absorb=[d.b, d.flag * 1, d.a]), fit.fitted)
    assert_allclose(fit.predict(d, absorb=d[["flag", "a", "b"]].to_numpy(float)), fit.fitted)
    with pytest.raises(ValueError, match="absorb has no column 'b'"):
        fit.predict(d, absorb=d[["flag", "a", "c"]])
    assert_allclose(fit.predict(d, absorb=[d.b, d.a.to_numpy(), d.flag]), fit.fitted)
    with pytest.raises(ValueError, match="absorb has no column 'a'"):
        fit.predict(d, absorb=[d.flag, d.b, d.a.to_numpy()])
    keys = d[["a", "b"]].set_axis([0, 1], axis=1)
    fit = fr.ols(d[["x"]], d.y, absorb=keys)
    assert_allclose(fit.predict(d, absorb=keys[[1, 0]]), fit.fitted)
    fit = fr.ols("y ~ x | flag:b", d.assign(flag=d.flag * 1))
    assert_allclose(fit.predict(d), fit.fitted)


@pytest.mark.parametrize("cov", ["HC1", "HC3"])
@pytest.mark.parametrize("copies", [1, 2])
def test_a_column_of_one_row_has_no_robust_error(d, cov, copies):
    d["alone"] = (np.arange(len(d)) == 3) * 1.0
    d["k"] = np.where(d.alone, copies, 1)
    fit, full = (
        fr.ols(f"y ~ x + alone {own}", d, cov=cov, frequencies="k")
        for own in ("| a + b", "+ C(a) + C(b)")
    )
    assert np.isnan(fit.se[1]) == (copies == 1)
    assert_allclose(fit.se, full.se[[full.names.index(name) for name in fit.names]], 1e-6)


def test_chunks_keep_the_order_of_a_categorical(d):
    dd = pytest.importorskip("dask.dataframe")
    d["size"] = pd.Categorical.from_codes(d["c"], ["small", "medium", "large"])
    for formula in "y ~ x | size", "y ~ x | size:b":
        found, expected = (
            fr.ols(formula, own).fixed_effects[formula[8:]] for own in (dd.from_pandas(d, 3), d)
        )
        assert list(found["level"]) == list(expected["level"])
        assert_allclose(found["estimate"], expected["estimate"])
