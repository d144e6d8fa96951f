"""`anova` of types 2 and 3, against statsmodels and against refits of explicit designs."""

import pickle
import re

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import fastreg as fr

from ...helpers.comparisons import quietly
from ...helpers.optional import pl

FORMULAS = [
    "g * h",
    "g * h * m + z",
    "x * g + h",
    "g * x * h",
    "h + g + g:h + x + z + z:x + g:z + x:g + z:g:x",
    "g + g:h",
    "g * h - 1",
    "g + h + x - 1",
    "x * g - 1",
    "g + x:g + x:h",
    "f * g + f * x",
    "x + z",
]


@pytest.fixture(scope="module")
def data():
    rng, n = np.random.default_rng(5), 400
    data = pd.DataFrame({"x": rng.normal(1, 1, n), "z": rng.normal(size=n)})
    data["g"] = rng.choice(list("pqr"), n, p=[0.5, 0.3, 0.2])
    data["h"] = rng.choice(list("stuv"), n, p=[0.2, 0.2, 0.25, 0.35])
    data["m"], data["f"] = rng.choice(list("ab"), n), rng.random(n) < 0.3
    data["w"], data["o"] = rng.uniform(0.5, 2, n), rng.normal(size=n) / 5
    mean = 1 + 0.2 * data.x + 0.4 * (data.g == "q") * (data.h != "s") + 0.3 * data.f
    data["y"], data["k"] = mean + rng.normal(size=n), rng.poisson(np.exp(mean))
    return data


def summed(formula):
    return re.sub(r"\b([ghmf])\b", r"C(\1, Sum)", formula)


def key(name):
    return frozenset(re.sub(r"C\((\w).*?\)+(?=:|$)", r"\1", name).split(":"))


def by_term(table, column):
    return {key(name): value for name, value in zip(table["term"], table[column], strict=True)}


def assert_same(table, other):
    for column in ("df", table.columns[2], "statistic", "p_value"):
        ours, theirs = by_term(table, column), by_term(other, column)
        assert_allclose(list(ours.values()), [theirs[name] for name in ours], rtol=1e-6)


def refits(formula, data, kind, deviance, intercept=True):
    """Each term's df and change in deviance, from statsmodels' design in sum contrasts."""
    model = smf.ols(f"y ~ {summed(formula)}", data)
    X, terms = model.exog, [key(re.sub(r"\[.*?]", "", name)) for name in model.exog_names]
    spans = {term: [j for j, own in enumerate(terms) if own == term] for term in terms}
    found = {}
    for term, own in spans.items():
        if term == key("Intercept") and not intercept:
            continue
        larger = [j for other in spans if kind == 3 or not term < other for j in spans[other]]
        small, large = X[:, [j for j in larger if j not in own]], X[:, larger]
        df = np.linalg.matrix_rank(large) - np.linalg.matrix_rank(small)
        found[term] = df, deviance(small) - deviance(large)
    return found


def squares(data):
    root = np.sqrt(data.w.to_numpy())
    y = root * data.y.to_numpy()
    return lambda X: np.sum((y - root * (X @ np.linalg.lstsq(X * root[:, None], y)[0])) ** 2)


def assert_matches(table, expected):
    df, changes = by_term(table, "df"), by_term(table, table.columns[2])
    for term in df.keys() - {key("Residuals")}:
        assert_allclose((df[term], changes[term]), expected[term], rtol=1e-6, err_msg=str(term))


@pytest.mark.parametrize("formula", FORMULAS)
def test_type_3_equals_refits_in_sum_contrasts(data, formula):
    table = fr.anova(fr.ols(f"y ~ {formula}", data, weights="w"), type=3)
    assert_matches(table, refits(formula, data, 3, squares(data)))

    def deviance(X):
        options = {"offset": data.o, "var_weights": data.w}
        model = sm.GLM(data.k, X, sm.families.Poisson(), **options)
        return model.fit(np.linalg.lstsq(X, np.log(data.k + 1))[0]).deviance

    table = fr.anova(fr.glm(f"k ~ {formula}", data, "poisson", weights="w", offset="o"), type=3)
    assert_matches(table, refits(formula, data, 3, deviance, intercept=False))


@pytest.mark.parametrize("kind", [2, 3])
@pytest.mark.parametrize("cov", ["classic", "HC3"])
@pytest.mark.parametrize("formula", FORMULAS[:4])
def test_statsmodels_agrees(data, formula, cov, kind):
    table = fr.anova(fr.ols(f"y ~ {formula}", data, cov=cov), type=kind)
    robust = None if cov == "classic" else "hc3"
    theirs = sm.stats.anova_lm(
        smf.ols(f"y ~ {summed(formula)}", data).fit(), typ=kind, robust=robust
    )
    theirs = theirs.assign(term=theirs.index.str.replace("Residual", "Residuals"))
    assert len(table) == len(theirs)
    columns = {"df": "df", "statistic": "F", "p_value": "PR(>F)"}
    for own, other in (columns if robust else columns | {"sum_sq": "sum_sq"}).items():
        ours, expected = by_term(table, own), by_term(theirs, other)
        assert_allclose(list(ours.values()), [expected[name] for name in ours], rtol=1e-7)


def crossed(rng, clusters):
    g, h = rng.integers(3, size=(2, 30 * clusters))
    firm = np.arange(len(g)) % clusters
    y = h + rng.normal(size=clusters)[firm] + rng.normal(size=len(g))
    data = pd.DataFrame({"g": g, "h": h, "y": y, "firm": firm})
    return data, fr.ols("y ~ C(g) * C(h)", data, cov="cluster", clusters="firm")


def test_clustered_type_2_tests_the_classic_hypothesis(rng):
    data, fit = crossed(rng, 12)
    g, h = (np.eye(3)[data[name]][:, 1:] for name in "gh")
    base = np.column_stack([np.ones(len(h)), h])
    added = g - base @ np.linalg.lstsq(base, g)[0]
    design = smf.ols("y ~ C(g) * C(h)", data).fit(
        cov_type="cluster", cov_kwds={"groups": data["firm"]}
    )
    expected = design.f_test(added.T @ design.model.exog)
    row = fr.anova(fit, type=2).iloc[0]
    assert_allclose([row.statistic, row.p_value], [expected.fvalue, expected.pvalue], rtol=1e-8)


def test_clustered_type_2_keeps_its_size(rng):
    p_values = np.array([fr.anova(crossed(rng, 15)[1], type=2).p_value[0] for _ in range(300)])
    assert 0.02 < np.mean(p_values < 0.05) < 0.11


def test_a_glm_is_tested_as_drop1_tests_it(data):
    fit = fr.glm("k ~ g * h + x", data, "quasipoisson")
    table, dropped = fr.anova(fit, type=2).set_index("term"), fr.drop1(fit).set_index("term")
    assert_allclose(table.p_value[dropped.index], dropped.p_value)
    additive = fr.drop1(fr.glm("k ~ g + h + x", data, "quasipoisson")).set_index("term")
    assert_allclose(table.statistic["g"], additive.deviance["g"] / 2 / fit.dispersion)
    assert_allclose(table.resid_deviance["g"], additive.resid_deviance["g"] - table.deviance["g"])


def test_a_robust_glm_has_wald_tests(data):
    table = fr.anova(fr.glm("k ~ g * x", data, "poisson", cov="HC0"), type=3)
    theirs = smf.glm("k ~ C(g, Sum) * x", data, family=sm.families.Poisson()).fit(cov_type="HC0")
    expected = theirs.wald_test_terms(scalar=True).table.statistic
    assert_allclose(table.statistic, expected[["C(g, Sum)", "x", "C(g, Sum):x"]], rtol=1e-6)


@pytest.mark.parametrize("coding", ["contr.treatment('r')", "contr.helmert", "contr.poly"])
@pytest.mark.parametrize(
    "formula",
    ["poly(x, 2) * G * poly(z, 3)", "bs(x, df=4, include_intercept=True) * G - 1", "h * G"],
)
def test_type_3_ignores_the_coding(data, formula, coding):
    def table(factor, model=fr.ols, *family):
        return fr.anova(model(f"y ~ {formula.replace('G', factor)}", data, *family), type=3)

    expected = table("g")
    assert_allclose(table(f"C(g, {coding})").sum_sq, expected.sum_sq, rtol=1e-8)
    terms = expected[~expected.term.isin(["Intercept", "Residuals"])]
    assert_allclose(table(f"C(g, {coding})", fr.glm, "gaussian").deviance, terms.sum_sq, rtol=1e-7)


@pytest.mark.parametrize("cov", ["classic", "HC1"])
@pytest.mark.parametrize("cell", ["ps", "pu", "rv"])
def test_an_empty_cell(data, cell, cov):
    empty = data.g + data.h == cell
    rest, formula = data[~empty], "g * h + m * x"
    for rows in rest, data.assign(w=data.w * ~empty):
        fit = quietly(fr.ols, f"y ~ {formula}", rows, weights="w", cov=cov)
        second = fr.anova(fit, type=2)
        assert_matches(second, refits(formula, rest, 2, squares(rest)))
        assert second.p_value[:-1].notna().all()
        with pytest.warns(fr.RankWarning, match="no test of Intercept, g, h: an empty cell"):
            third = fr.anova(fit, type=3)
        assert third.iloc[:3, 2:5].isna().all(axis=None)
        assert_matches(third[3:], refits(formula, rest, 3, squares(rest)))
    fit = quietly(fr.glm, f"y ~ {formula}", rest, "gaussian", weights="w")
    assert_allclose(quietly(fr.anova, fit, type=3).deviance, third.sum_sq[1:-1], rtol=1e-7)


def test_an_aliased_column_spoils_only_its_own_terms(data):
    for kind in 2, 3:
        table = fr.anova(quietly(fr.ols, "y ~ g * h + x + I(2 * x)", data), type=kind)
        assert list(table.df[table.term.str.contains("x")]) == [0, 0]
        expected = fr.anova(fr.ols("y ~ g * h + x", data), type=kind)
        assert_same(table[~table.term.str.contains("x")], expected)


@pytest.mark.parametrize("kind", [2, 3])
def test_every_source_of_rows(data, kind, tmp_path):
    formula = "y ~ g * h + f * x"
    fit = fr.ols(formula, data)
    expected = fr.anova(fit, type=kind)
    assert_same(fr.anova(pickle.loads(pickle.dumps(fit.compact())), type=kind), expected)
    pl.from_pandas(data).write_parquet(tmp_path / "rows.parquet")
    lazy = fr.ols(formula, pl.scan_parquet(tmp_path / "rows.parquet"))
    (tmp_path / "rows.parquet").unlink()
    assert_allclose(fr.anova(lazy, type=kind)["sum_sq"], expected.sum_sq)
    extreme = fr.ols(formula, data.assign(x=data.x * 1e-100, y=data.y * 1e170))
    assert_allclose(fr.anova(extreme, type=kind).statistic, expected.statistic)
    gaps = data.assign(x=data.x.mask(data.index < 9), g=data.g.mask(data.index > 390))
    tables = (
        fr.anova(quietly(fr.glm, "k ~ g * h + f * x", rows, "poisson"), type=kind)
        for rows in (gaps, gaps.dropna())
    )
    assert_same(*tables)


def test_a_factor_with_many_levels():
    rng, n = np.random.default_rng(1), 3000
    data = pd.DataFrame({"g": rng.integers(70, size=n).astype(str), "x": rng.normal(size=n)})
    data["y"], data["w"] = data.x + rng.normal(size=n), 1.0
    for kind in 2, 3:
        expected = refits("g * x", data, kind, squares(data))
        assert_matches(fr.anova(fr.ols("y ~ g * x", data), type=kind), expected)
        assert_matches(fr.anova(fr.glm("y ~ g * x", data, "gaussian"), type=kind), expected)


def test_arrays_and_fits_without_terms(data):
    fit = fr.ols(data[["x", "z"]].to_numpy(), data[["y"]].to_numpy())
    assert_allclose(fr.anova(fit, type=3).p_value[:-1], fit.p_values[0])
    assert_allclose(fr.anova(fit, type=2).p_value[:-1], fit.p_values[0, 1:])
    assert [len(fr.anova(fr.ols("y ~ 1", data), type=kind)) for kind in (2, 3)] == [1, 2]
    assert [len(fr.anova(fr.glm("k ~ 1", data, "poisson"), type=kind)) for kind in (2, 3)] == [0, 0]


def test_a_huge_interaction_leaves_type_2_its_digits():
    cells = {"g": list("ppqq") * 2, "h": list("stst") * 2}
    y = 2.0**27 * np.array([1, -1, -1, 1] * 2) + [0, 0, 1, 1, 1, 1, 2, 2]
    assert_allclose(fr.anova(fr.ols("y ~ g * h", cells | {"y": y}), type=2).sum_sq[0], 2, 1e-6)


def test_refusals(data):
    fit = fr.ols("y ~ g * h", data)
    with pytest.raises(ValueError, match="type must be 1, 2 or 3"):
        fr.anova(fit, type=4)
    with pytest.raises(TypeError, match="type must be a whole number"):
        fr.anova(fit, type="II")
    with pytest.raises(ValueError, match="type=2 is for the terms of one fit"):
        fr.anova(fr.ols("y ~ g", data), fit, type=2)
    assert list(fr.anova(fr.ols("y ~ C(g, [[1], [2], [4]]) + h", data), type=3).df[:2]) == [1, 1]
    with pytest.raises(ValueError, match="type=3 needs 2 independent contrasts"):
        fr.anova(fr.ols("y ~ C(g, [[1], [2], [4]]) * h", data), type=3)
