"""Coefficients whose meaning would change with a missing level are NaN, and the others are kept."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from formulaic import model_matrix
from numpy.testing import assert_allclose, assert_array_equal

import fastreg as fr

pytestmark = pytest.mark.filterwarnings("ignore::fastreg.RankWarning")

FORMULAS = [
    "x + g",
    "x * g",
    "x + x:g",
    "0 + g + x",
    "0 + h + g + x",
    "x + g * h",
    "x + C(g, Sum)",
    "x + C(g, Helmert)",
]


@pytest.fixture
def table():
    """Shop 0 has every level of g, and shops 1, 2 and 3 each lack one."""
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"shop": np.arange(600) % 4, "g": rng.choice(list("abc"), 600)})
    data = data.assign(h=rng.choice(list("uv"), 600), x=rng.normal(size=600))
    data["y"] = rng.uniform(1, 3, 600)
    return data[data.g != data.shop.map({1: "a", 2: "b", 3: "c"})].reset_index(drop=True)


def oracle(terms, table, rows):
    """Return the coefficients by name and all predictions, with NaN for those off the row space."""
    design = model_matrix(terms, table)
    X = design.to_numpy(float)
    inverse = np.linalg.pinv(X[rows], 1e-10)
    coef, projection = inverse @ table.y[rows], inverse @ X[rows]

    def estimate(vectors):
        return np.where(abs(vectors @ projection - vectors).max(1) < 1e-8, vectors @ coef, np.nan)

    return estimate(np.eye(X.shape[1])), estimate(X)


@pytest.mark.parametrize("cov", ["classic", "HC1"])
@pytest.mark.parametrize("terms", FORMULAS)
def test_groups(table, terms, cov):
    fits = fr.batch.ols(f"y ~ {terms}", table, by="shop", cov=cov)
    everywhere = fits.predict(table.drop(columns="shop"))
    assert_allclose(fits.predict(table), fits.fitted)
    for shop in range(4):
        coef, means = oracle(terms, table, table.shop == shop)
        assert_allclose(fits.coef[shop], coef)
        assert_allclose(everywhere[shop], means)
        assert_array_equal(np.isnan(np.diag(fits.cov[shop])), np.isnan(coef))
        for name in "coef", "se", "cov", "p_values":
            assert_allclose(getattr(fits[shop], name), getattr(fits, name)[shop], atol=1e-12)


@pytest.mark.parametrize(
    "model", [partial(fr.batch.glm, family="gamma"), fr.batch.robust], ids=["glm", "robust"]
)
def test_other_batches(table, model):
    fits = model("y ~ x + g", table, by="shop")
    assert_array_equal(np.isnan(fits.coef[1]), [True, False, True, True])
    alone = model("y ~ x + g", table[table.shop == 1], by="shop")
    assert_allclose(fits.se[1, 1], alone.se[0, 1], rtol=1e-6)
    assert np.isnan(fits.test("g[T.b] = 0").p_value[1])
    weighted = model("y ~ x + g", table, by="shop", weights=1.0 * (table.g != "a"))
    assert_array_equal(np.isnan(weighted.resid), table.g == "a")


@pytest.mark.parametrize("terms", FORMULAS)
@pytest.mark.parametrize("level", "ac")
def test_a_level_of_zero_weight(table, terms, level):
    fit = fr.ols(f"y ~ {terms}", table, weights=1.0 * (table.g != level))
    coef, means = oracle(terms, table, table.g != level)
    assert_allclose(fit.coef, coef)
    assert_allclose(fit.fitted, means)
    assert_array_equal(np.isnan(fit.conf_int()[:, 0]), np.isnan(coef))


def test_reports_of_a_lost_reference(table):
    fit = fr.ols("y ~ x + g", table, weights=1.0 * (table.g != "a"))
    assert "Not estimable (a level has no rows): Intercept, g[T.b]" in fit.summary()
    with pytest.raises(ValueError, match="no estimate"):
        fit.test("g[T.b] = 0")


def test_dependences_of_the_whole_table_only_alias_the_later_column(table):
    data = table[table.shop == 0].assign(shop=lambda d: d.index % 8, z=lambda d: 1.0 * (d.g == "b"))
    for formula in "y ~ z + g", "y ~ g + z", "y ~ x + I(2 * x) + g":
        whole = np.isnan(fr.ols(formula, data).coef)
        assert whole.sum() == 1
        assert (np.isnan(fr.batch.ols(formula, data, by="shop").coef) == whole).all()
        assert_array_equal(np.isnan(fr.ols(formula, data, weights="shop").coef), whole)


MODELS = {
    "ols": fr.ols,
    "poisson": partial(fr.glm, family="quasipoisson"),
    "robust": fr.robust,
    "lad": fr.lad,
    "lp": partial(fr.lp, p=1.5),
    "boxcox": partial(fr.boxcox, lam=0.5),
    "multinomial": lambda formula, data: fr.multinomial(formula, data | {"y": data["class"]}),
}


@pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)
def test_bootstrap_with_a_dummy_for_each_cluster(model):
    rng = np.random.default_rng(1)
    g, x = np.arange(440) % 20, rng.normal(size=440)
    data = {"g": g, "x": x, "y": 8 + x + rng.normal(size=440), "class": np.arange(440) // 20 % 3}
    fit = model("y ~ x + C(g)", data)
    with pytest.warns(fr.RankWarning, match="rests on one row or cluster"):
        boot = fr.bootstrap(fit, 100, seed=1, clusters="g")
    assert np.isfinite(boot.samples[..., 1]).all()
    assert_allclose(boot.se[..., 1], fit.se[..., 1], rtol=0.5)
    for member in boot.se, boot.bias, boot.conf_int()[..., 0]:
        assert np.isnan(np.delete(member, 1, axis=-1)).all()
    assert "No standard error for" in boot.summary()


def test_bootstrap_slope_is_that_of_the_demeaned_rows():
    rng = np.random.default_rng(2)
    data = pd.DataFrame({"g": np.arange(3000) % 300, "x": rng.normal(size=3000)})
    data["y"] = data.x + rng.normal(size=3000)
    within = data - data.groupby("g").transform("mean")
    boot = fr.bootstrap(fr.ols("y ~ x + C(g)", data), 20, seed=1, clusters="g")
    expected = fr.bootstrap(fr.ols(within.x, within.y), 20, seed=1, clusters=data.g)
    assert_allclose(boot.samples[:, 1], expected.samples[:, 1])


def test_bootstrap_keeps_the_errors_of_a_level_that_is_seldom_lost():
    rng = np.random.default_rng(3)
    data = {"g": ["a"] * 40 + ["b"] * 40 + ["c"] * 3, "y": rng.normal(size=83)}
    boot = fr.bootstrap(fr.ols("y ~ g", data), 300, seed=1)
    assert_array_equal(np.isnan(boot.samples), np.outer(~boot.ok, [False, False, True]))
    assert_allclose(boot.se, np.nanstd(boot.samples, axis=0, ddof=1))
    assert_allclose(boot.conf_int(), np.nanquantile(boot.samples, [0.025, 0.975], axis=0).T)
