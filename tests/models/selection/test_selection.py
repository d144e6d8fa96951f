"""`step`, `anova` and `drop1`, against refits of every candidate."""

import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import scipy.stats
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import fastreg as fr
from fastreg.rows.memory import MemoryRows

from ...helpers.comparisons import quietly
from ...helpers.optional import pl
from ...helpers.units import Quantity


def frame(rng, n=120):
    data = pd.DataFrame(rng.normal(size=(n, 4)), columns=["a", "b", "c", "odd name"])
    data["g"], data["h"] = rng.choice(list("pqr"), n), rng.choice(list("uv"), n)
    data["w"], data["o"] = rng.uniform(0.5, 2, n), rng.normal(size=n) / 4
    mean = 1 + 0.5 * data.a + 0.6 * (data.g == "q") + 0.4 * data["odd name"]
    data["y"], data["k"] = mean + rng.normal(size=n) / 2, rng.poisson(np.exp(mean))
    data["z"] = rng.gamma(4, np.exp(mean) / 4)
    return data


def rss_and_rank(X, y, columns):
    design = np.column_stack([np.ones(len(y)), X[:, sorted(columns)]])
    coef, _, rank, _ = np.linalg.lstsq(design, y, rcond=1e-10)
    return np.sum((y - design @ coef) ** 2), rank


def plain_search(X, y, direction, penalty):
    def criterion(columns):
        rss, rank = rss_and_rank(X, y, columns)
        return len(y) * np.log(rss / len(y)) + penalty * rank

    everything = set(range(X.shape[1]))
    now = set() if direction == "forward" else everything
    while True:
        changes = {"forward": everything - now, "backward": now, "both": everything}[direction]
        best = min((now ^ {j} for j in changes), key=criterion, default=now)
        if criterion(best) >= criterion(now):
            return sorted(now)
        now = best


@given(st.integers(0, 999), st.sampled_from(["both", "forward", "backward"]), st.booleans())
def test_step_matches_refitting_each_candidate(seed, direction, bic):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(40, 7)) + rng.normal(size=(40, 1)) + 5
    y = X @ (rng.normal(size=7) * (rng.random(7) < 0.4)) + rng.normal(size=40)
    fit = fr.step(fr.ols(X, y), direction=direction, criterion="bic" if bic else "aic")
    columns = plain_search(X, y, direction, np.log(40) if bic else 2)
    assert fit.names[1:] == tuple(f"x{j + 1}" for j in columns)
    assert_allclose(fit.rss, rss_and_rank(X, y, columns)[0])
    assert_allclose(fit.path[["aic", "bic"]].iloc[-1], [fit.aic, fit.bic])
    assert_allclose(fit.predict(X), fit.fitted)


@pytest.mark.parametrize("cov", [{}, {"cov": "HC3"}, {"cov": "cluster", "clusters": "h"}])
@pytest.mark.parametrize("family", [None, "poisson", "negative_binomial"])
def test_chosen_fit_is_the_fit_of_its_formula_on_the_same_rows(rng, family, cov):
    data = frame(rng)
    data["k"] = rng.poisson(data.z * 3)
    data = pd.concat([data.assign(c=1.0), data.assign(c=-1.0)], ignore_index=True)
    data.loc[:1, "c"], data.loc[[20, 140], "w"] = np.nan, 0

    def fit(formula, table):
        if family:
            return quietly(fr.glm, formula, table, family, weights="w", **cov)
        return quietly(fr.ols, formula, table, weights="w", **cov)

    full = fit("k ~ a * g + I(b ** 2) + c + `odd name` + offset(o)", data)
    chosen = pickle.loads(pickle.dumps(fr.step(full, criterion="bic")))
    direct = fit(chosen.formula, data.dropna())
    assert "c" not in chosen.names and "odd name" in chosen.names
    assert isinstance(chosen, type(full)) and chosen.names == direct.names
    for member in ("coef", "se", "aic", "n_obs"):
        assert_allclose(getattr(chosen, member), getattr(direct, member), rtol=1e-6)
    assert np.isnan(chosen.resid[:2]).all()
    cooks = chosen.influence().cooks_distance[2:]
    assert_allclose(cooks, direct.influence().cooks_distance, rtol=1e-5)
    new = data.drop(columns="c")
    assert_allclose(chosen.compact().predict(new), direct.predict(new), rtol=1e-6)
    assert len(chosen.augment()) == len(data) and "Chosen by BIC" in chosen.compact().summary()


def test_least_squares_needs_no_pass_over_the_rows(rng, monkeypatch):
    X = rng.normal(size=(5000, 6))
    y = X[:, :3].sum(axis=1) + 1 + rng.normal(size=5000)
    small, fit = fr.ols(X[:, :2], y), fr.ols(X, y)
    read = MemoryRows.block_descriptors
    monkeypatch.setattr(
        MemoryRows, "block_descriptors", lambda s: read(s) if s.x.rows < 99 else pytest.fail()
    )
    chosen = fr.step(fit, criterion="bic")
    fr.anova(fit.compact()), fr.drop1(fit.compact()), fr.anova(small.compact(), fit.compact())
    monkeypatch.undo()
    assert_allclose(chosen.coef, fr.ols(X[:, :3], y).coef, rtol=1e-12)
    X[0, 0] += 1
    with pytest.raises(ValueError, match="have changed"):
        chosen.resid  # noqa: B018


def test_aliased_columns_come_back_in_smaller_models(rng):
    X = rng.normal(size=(60, 5))
    X[:, 2] = X[:, 0] + X[:, 1]
    y = 3 * X[:, 2] + rng.normal(size=60) / 10
    fit = quietly(fr.ols, X, y)
    assert fr.step(fit, direction="forward", criterion="bic").names == ("Intercept", "x3")
    assert not np.isnan(fr.step(fit).coef).any()
    table, whole = fr.drop1(fit), rss_and_rank(X, y, range(5))[0]
    assert list(table.df) == [0, 0, 0, 1, 1] and table.p_value[:3].isna().all()
    assert_allclose(table.sum_sq[3], rss_and_rank(X, y, [0, 1, 2, 4])[0] - whole)
    assert list(fr.anova(fit).df) == [1, 1, 0, 1, 1, 55]


def test_forward_with_more_columns_than_rows(rng):
    X = rng.normal(size=(30, 80))
    fit = quietly(fr.ols, X, 5 * X[:, 70] - 4 * X[:, 50] + rng.normal(size=30) / 10)
    chosen = fr.step(fit, direction="forward", criterion="f", p_enter=1e-5)
    assert chosen.names == ("Intercept", "x51", "x71")
    assert fr.step(fit, direction="forward").df_resid >= 1
    with pytest.raises(ValueError, match="forward"):
        fr.step(fit)


@pytest.mark.parametrize("criterion", ["aic", "f"])
@pytest.mark.parametrize("direction", ["both", "forward"])
def test_a_perfect_fit_keeps_only_what_it_needs(rng, direction, criterion):
    X = rng.integers(-9, 9, (30, 5)).astype(float)
    fit = fr.ols(X, 1 + 2 * X[:, 1] - X[:, 3])
    chosen = fr.step(fit, direction=direction, criterion=criterion)
    assert chosen.names == ("Intercept", "x2", "x4")


@pytest.mark.parametrize("scale", [1e-150, 1e150])
def test_units_change_nothing(rng, scale):
    data = frame(rng)
    other = data.assign(a=data.a / scale, b=data.b + 1e6, y=data.y * scale, w=data.w * 1e-90)
    fits = [fr.ols("y ~ a + b + c + g", table, weights="w") for table in (data, other)]
    assert_allclose(*(fr.step(fit).p_values for fit in fits), rtol=1e-7)
    for tool in (fr.anova, fr.drop1):
        assert_allclose(*(tool(fit).p_value for fit in fits), rtol=1e-7)


def test_margins_keep_and_codings(rng):
    data = frame(rng)
    data["y"] = data.a * data.b + rng.normal(size=len(data)) / 9
    fit = fr.ols("y ~ a * b + c + g", data)
    assert fr.step(fit, criterion="bic").formula == "y ~ a + b + a:b"
    assert fr.step(fit, direction="forward", keep="a:b", criterion="bic").names[-1] == "a:b"
    curved = fr.step(fr.ols("y ~ g + poly(a, 2) + c", data), keep="poly(a, 2)")
    assert_allclose(curved.predict(data[:5]), curved.fitted[:5])
    assert "c" in fr.step(fit, keep=["c"], criterion="bic").names
    data["y"] = 5 + 3 * (data.h == "v") + rng.normal(size=len(data))
    chosen = fr.step(fr.ols("y ~ g + h + c - 1", data), criterion="bic")
    assert_allclose(chosen.coef, fr.ols(chosen.formula, data).coef)
    empty = fr.step(fr.ols("y ~ a + b", data), criterion="bic")
    assert empty.formula == "y ~ 1" and empty.predict(data).shape == (len(data),)


@pytest.mark.parametrize("kind", [np.asfortranarray, scipy.sparse.csr_array, pl.DataFrame])
@pytest.mark.parametrize("family", [None, "gaussian"])
def test_kinds_of_matrix(rng, kind, family):
    X = rng.normal(size=(200, 6)) * (rng.random((200, 6)) < 0.5)
    y = X[:, 1] - X[:, 4] + rng.normal(size=200) / 9
    full = fr.glm(kind(X), y, family) if family else fr.ols(kind(X), y)
    chosen = fr.step(fr.step(full), criterion="bic")
    direct = fr.ols(X[:, [1, 4]], y)
    for new in (kind(X), X, X[:, [1, 4]]):
        assert_allclose(chosen.predict(new), direct.fitted)
    assert isinstance(chosen.path, pl.DataFrame if kind is pl.DataFrame else pd.DataFrame)


def test_a_wide_factor(rng):
    data = frame(rng, 6000).assign(wide=rng.integers(80, size=6000))
    data["y"] += data.wide % 3
    fit = fr.ols("y ~ a + b + C(wide) + h", data)
    chosen = fr.step(fit, criterion="bic")
    direct = fr.ols("y ~ a + C(wide)", data)
    assert_allclose(chosen.resid, direct.resid, atol=1e-10)
    assert_allclose(fr.drop1(fit).sum_sq[2], fr.ols("y ~ a + b + h", data).rss - fit.rss)


@pytest.mark.parametrize(("response", "family"), [("k", "poisson"), ("z", "gamma")])
@pytest.mark.parametrize("end", ["", " - 1"])
def test_deviance_tables(rng, response, family, end):
    data = frame(rng)
    small, middle, large = (
        fr.glm(f"{response} ~ {terms}{end}", data, family, link="log", offset="o")
        for terms in ("g", "g + a", "g + a + b")
    )
    change = middle.deviance - large.deviance
    statistic = change / large.dispersion
    law = scipy.stats.chi2(1) if family == "poisson" else scipy.stats.f(1, large.df_resid)
    for table in (fr.anova(large), fr.drop1(large), fr.anova(small, middle, large)):
        last = table.iloc[-1][["df", "deviance", "statistic", "p_value"]].astype(float)
        assert_allclose(last, [1, change, statistic, law.sf(statistic)], rtol=1e-6)
    assert_allclose(fr.anova(large).deviance.sum(), large.null_deviance - large.deviance)
    assert_allclose(fr.anova(large, test="chisq").p_value[2], scipy.stats.chi2.sf(statistic, 1))


@pytest.mark.parametrize(
    ("small", "large"),
    [
        ("y ~ I(a + b)", "y ~ b + a"),
        ("y ~ a", "y ~ poly(a, 3)"),
        ("y ~ b + offset(a)", "y ~ a + b"),
        ("y ~ 1", "y ~ g - 1"),
        ("y ~ a - 1", "y ~ a"),
        ("y ~ I(a + 1e9)", "y ~ a + b"),
    ],
)
def test_nesting_is_of_spans_and_not_of_names(rng, small, large):
    data = frame(rng)
    fits = [fr.ols(formula, data) for formula in (small, large)]
    assert_allclose(fr.anova(*fits).sum_sq[1], fits[0].rss - fits[1].rss)


def test_refusals(rng):
    data = frame(rng)
    large, X = fr.ols("y ~ a + b", data), data[["a", "b", "c"]].to_numpy()
    for small, cause in [
        (fr.ols("y ~ c", data), "not nested"),
        (fr.ols(X[:, 2], data.y), "not nested"),
        (fr.ols("y ~ a + offset(o)", data), "not nested"),
        (fr.ols("y ~ a + b + c", data), "smallest fit first"),
        (fr.glm("z ~ a", data, "gamma", link="log"), "family"),
        (fr.ols("y ~ a", data[1:]), "different rows"),
        (fr.ols("z ~ a", data), "responses"),
        (fr.ols("y ~ a", data, weights="w"), "weights"),
    ]:
        with pytest.raises(ValueError, match=cause):
            fr.anova(small, large)
    for call, cause in [
        (lambda: fr.step(large, direction="up"), "direction"),
        (lambda: fr.step(large, keep="q"), "keep names 'q'"),
        (lambda: fr.step(large.compact()), "compact"),
        (lambda: fr.step(fr.glm("k ~ a", data, "quasipoisson")), 'criterion="f"'),
        (lambda: fr.drop1(fr.glm("k ~ a", data, "poisson", l2=1)), "l2"),
        (lambda: fr.drop1(fr.ols("y + z ~ a", data)), "2 responses"),
    ]:
        with pytest.raises(ValueError, match=cause):
            call()
    with pytest.raises(TypeError, match="ols or glm"):
        fr.anova(fr.lad("y ~ a", data))


def test_fits_with_no_terms_or_no_intercept(rng):
    data = frame(rng)
    for fit in (fr.ols("y ~ 1", data), fr.glm("k ~ 1", data, "poisson")):
        assert len(fr.drop1(fit)) == 0 and len(fr.anova(fit)) <= 1 and len(fr.step(fit).path) == 1
    for fit in (fr.ols("y ~ a + b - 1", data), fr.glm("k ~ a + b - 1", data, "poisson")):
        assert "a" in fr.step(fit, direction="forward").names
    fit = fr.ols("y ~ a - 1", data)
    assert_allclose(fr.drop1(fit).rss, [np.sum(data.y**2)])


def test_a_choice_of_no_columns_augments_new_rows():
    x = np.array([[1.0], [-1], [1], [-1], [1], [-1]])
    fit = fr.step(fr.ols(x, [1, 1, 2, 2, 3, 3]))
    assert fit.augment(new=x[:3])[".fitted"].tolist() == [2, 2, 2]


@pytest.mark.parametrize("constant", ["", " - 1"])
@pytest.mark.parametrize("direction", ["forward", "backward"])
def test_step_holds_theta_as_drop1_does(rng, direction, constant):
    data = frame(rng)
    data["n"] = rng.poisson(
        np.exp(0.5 + 0.6 * data.a + 0.4 * data.b) * rng.gamma(2, 0.5, len(data))
    )

    def fit(terms):
        return fr.glm(f"n ~ {' + '.join(terms)}{constant}", data, "negative_binomial")

    offered = ["a", "b", "c", "o"]
    path = fr.step(fit(offered), criterion="f", direction=direction, p_remove=0.01).path
    terms = set() if direction == "forward" else set(offered)
    assert len(path) > 1
    for term, statistic in zip(path["term"][1:], path["statistic"][1:], strict=True):
        table = fr.drop1(fit(sorted(terms | {term}))).set_index("term")
        assert statistic == pytest.approx(table["statistic"][term], rel=1e-6)
        terms ^= {term}


@pytest.mark.parametrize("level", ["z", "A"])  # The second is the reference level.
@pytest.mark.parametrize("options", [{"cov": "HC0"}, {"cov": "cluster", "clusters": "id"}])
def test_a_level_with_one_row_leaves_the_rest_of_its_term_testable(rng, options, level):
    data = pd.DataFrame({"k": rng.choice(list("abc"), 300), "id": np.arange(300) // 5})
    data["y"] = 5 * (data.k == "b") + rng.normal(size=300)
    data.loc[0, "k"] = level
    fit, rest = fr.ols("y ~ k", data, **options), fr.ols("y ~ k", data[1:], **options)
    expected = rest.test("k[T.b], k[T.c]").statistic
    chosen = fr.step(fit, criterion="f", direction="forward")
    nested = fr.anova(fr.ols("y ~ 1", data, **options), fit)
    for row in fr.drop1(fit).iloc[0], fr.anova(fit).iloc[0], nested.iloc[1], chosen.path.iloc[1]:
        assert (row["df"], row["statistic"]) == (2, pytest.approx(expected, rel=0.01))
        assert row["p_value"] == pytest.approx(scipy.stats.f.sf(row["statistic"], 2, fit.df_test))
    assert chosen.formula == "y ~ k"
    data["y"] -= 5 * (data.k == "b")
    assert (
        fr.step(
            fr.ols("y ~ k", data, **options), criterion="f", p_enter=1e-3, p_remove=1e-3
        ).formula
        == "y ~ 1"
    )


def test_a_chosen_fit_converts_new_arrays_to_its_units(rng):
    X = rng.normal(size=(60, 3))
    chosen = fr.step(fr.ols(Quantity(X, "m"), X[:, 0] + rng.normal(size=60) / 9), criterion="bic")
    assert len(chosen.names) < 4
    assert_allclose(chosen.compact().predict(Quantity(X / 1e3, "km")), chosen.fitted, atol=1e-12)
