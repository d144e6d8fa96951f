"""A batch's single fits: `fits[key]`, and those that stand in where the kernels have no code."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

import fastreg as fr
from fastreg.inference.covariance import registry
from fastreg.inference.covariance.heteroskedastic import HC0

from ..helpers.optional import pl
from ..helpers.units import Quantity

TABLES = {
    "pandas": lambda data: data.set_axis(data.index[::-1] * 2),
    "polars": lambda data: pl.DataFrame(data.to_dict("list")),
    "arrow": lambda data: pa.table(data.to_dict("list")),
    "dict": lambda data: {name: column.tolist() for name, column in data.items()},
    "records": lambda data: data.to_records(index=False),
}


@pytest.fixture
def data(rng):
    labels = {"k": rng.choice(list("abc"), 240), "g": rng.choice(list("uv"), 240)}
    numbers = {"x": rng.uniform(1, 2, 240), "w": rng.uniform(1e3, 2e3, 240)}
    return pd.DataFrame(labels | numbers | {"y": rng.poisson(5, 240), "site": np.arange(240) % 30})


@pytest.mark.parametrize("table", TABLES.values(), ids=TABLES)
@pytest.mark.parametrize("model", ["ols", "glm", "robust"])
def test_a_group_is_the_formula_fit_to_its_rows(data, table, model):
    options = {"weights": "w"} | ({"family": "gaussian"} if model == "glm" else {})
    formula, own = "y ~ log(x) + k + offset(x)", data[data.g == "v"]
    fits = getattr(fr.batch, model)(formula, table(data), by="g", **options)
    fit, alone = fits["v"], getattr(fr, model)(formula, table(own), **options)
    assert (fit.formula, fit.terms) == (alone.formula, alone.terms)
    assert_allclose(fit.predict(table(own)), fits.predict(table(own)), rtol=1e-7)
    assert_allclose(fit.compact().predict(data), alone.predict(data))
    assert list(fit.augment()["x"]) == list(alone.augment()["x"])
    if model != "robust":
        assert_allclose(fr.drop1(fit)["p_value"], fr.drop1(alone)["p_value"])
        limits = (each.predict(own, interval="prediction").upper for each in (fit, fits))
        assert_allclose(*limits)


def test_a_group_keeps_what_the_whole_table_taught(data):
    data = data[(data.g == "u") | (data.k != "a")].copy()
    data["x"] = data.x.astype("Float64").mask(data.index == data.index[data.g == "u"][0])
    shift = np.sin(np.arange(len(data)))  # noqa: F841
    with pytest.warns((fr.RankWarning, fr.MissingDataWarning)):
        fits = fr.batch.ols("y ~ poly(w, 2) + x + k + shift", data, by="g")
        fit = fits["v"]
    assert_allclose(fit.coef, fits.coef[1])
    assert_allclose(fit.augment()[".fitted"], fits.fitted[data.g == "v"])
    assert fit.augment().index.equals(data.index[data.g == "v"])


def test_a_group_notices_that_a_column_was_replaced(data):
    fits = fr.batch.ols("y ~ log(x)", data, by="g")
    data["x"] = data.x + 1
    with pytest.raises(ValueError, match="changed"):
        fits["u"].augment()


@pytest.mark.parametrize("model", ["ols", "glm"])
def test_a_new_kind_of_covariance_gets_each_problem_its_own_labels(data, monkeypatch, model):
    @dataclass(frozen=True)
    class Scaled(HC0):
        """HC0 times a number that depends on the labels themselves, and on an option."""

        name, roles = "scaled", ("clusters",)
        lags: int = 1

        def estimate(self, rows, solution, least_squares=True):
            found = super().estimate(rows, solution, least_squares)
            times = self.lags * np.mean(np.asarray(rows.roles["clusters"][0].labels))
            return found._replace(meats=[[(w * times, f) for w, f in m] for m in found.meats])

    monkeypatch.setitem(registry.ESTIMATORS, "scaled", Scaled)
    data["site"] += 100
    family = ("poisson",) * (model == "glm")
    many = getattr(fr.batch, model)
    plain = many("y ~ x", data, *family, by="g", cov="HC0")
    fits = many("y ~ x", data, *family, by="g", cov="scaled", clusters="site", lags=3)
    times = 3 * data.groupby("g").site.mean().to_numpy()
    assert_allclose(fits.cov, plain.cov * times[:, None, None], rtol=1e-7)
    assert_allclose(fits.se, plain.se * np.sqrt(times)[:, None], rtol=1e-7)
    assert_allclose(fits.resid, plain.resid, atol=1e-7)
    y = np.stack([data.y, data.y[::-1]])
    stack = many(data.x, y, *family, cov="scaled", clusters=data.site)
    assert_allclose(stack.cov, many(data.x, y, *family, cov="HC0").cov * data.site.mean(), 1e-7)


def test_a_group_may_have_just_an_intercept(data):
    fit, own = fr.batch.ols("y ~ 1", data, by="g")["v"], data.y[data.g == "v"]
    assert_allclose([fit.coef[0], fit.se[0]], [own.mean(), own.sem()])
    assert_allclose(fit.predict(data[:2]), [own.mean()] * 2)


@pytest.mark.parametrize("shape", [(20,), (3, 20), (3, 1, 20), (3, 2, 20)])
def test_a_stack_of_curves_keeps_the_units_of_x(rng, shape):
    def model(x, a, k):
        return a * np.exp(-k * (x[0] + x[1] if shape[1:] == (2, 20) else x))

    x, y = rng.uniform(0, 2, shape), rng.uniform(1, 2, (3, 20))
    fits = fr.batch.nls(model, Quantity(x, "m"), y, [1, 0.1])
    stacked = np.broadcast_to(x, (3, 20))[:, None] if x.ndim < 3 else x
    first = stacked[0] if shape[1:] == (2, 20) else stacked[0, 0]
    assert_allclose(fits.predict(Quantity(stacked / 1e3, "km")), fits.fitted)
    assert_allclose(fits.compact().predict(Quantity(first / 1e3, "km"))[0], fits.fitted[0])
    assert_allclose(fits[0].predict(Quantity(first / 1e3, "km")), fits.fitted[0], 1e-6)
    with pytest.raises(ValueError, match="cannot be converted"):
        fits.predict(Quantity(stacked, "s"))


@pytest.mark.parametrize("cov", ["HC0", "HC1", "HC2", "HC3", "HAC"])
@pytest.mark.parametrize("level", ["A", "z"])  # the reference level, or another
def test_a_level_with_one_row_is_as_in_the_single_fit(data, cov, level):
    data.loc[:3, "k"], data["set"] = level, np.arange(240) % 4
    data.loc[20, "y"] = np.nan
    with pytest.warns(fr.MissingDataWarning):
        fits = fr.batch.ols("y ~ x + k", data, by="set", cov=cov)
    for key, rows in data.dropna().groupby("set"):
        fit = fr.ols("y ~ x + k", rows, cov=cov)
        assert np.isnan(fit.se).any()
        for member in "se", "cov", "f_statistic", "f_p_value", "r2":
            assert_allclose(getattr(fits, member)[key], getattr(fit, member), 1e-8)


@pytest.mark.parametrize("cov", ["HC1", "HC3"])
@pytest.mark.parametrize("wild", [1e4, 1e8, 1e12, 1e20])
@pytest.mark.parametrize("unit", [1, None])  # None makes the wild value 1, as a dummy's is.
def test_a_wild_x_is_not_taken_for_a_level_with_one_row(rng, cov, wild, unit):
    X, y = rng.normal(size=(30, 2)), rng.normal(size=(3, 30))
    X[7, 1] = wild
    X[:, 1] /= unit or wild
    expected = [fr.ols(X, row, cov=cov).se for row in y]
    assert_allclose(fr.batch.ols(X, y, cov=cov).se, expected, 1e-6)


@pytest.mark.parametrize("cov", ["HC1", "HC3", "HAC"])
@pytest.mark.parametrize("shared", [False, True])
def test_levels_with_one_row_need_no_single_fits(rng, cov, shared, monkeypatch):
    X, y = rng.normal(size=(11, 30, 3)), rng.normal(size=(11, 30))
    X[..., 1:] = np.eye(30)[:, [0, 17]]
    X = X[:1] if shared else X
    expected = [fr.ols(X[b % len(X)], y[b], cov=cov).se for b in range(11)]
    monkeypatch.setattr("fastreg.inference.covariance.unreplicated.find", None)
    assert_allclose(fr.batch.ols(X, y, cov=cov).se, expected, 1e-8)


def test_a_curve_formula_converts_new_columns_to_its_units(data):
    x, w = data.x.to_numpy(), data.w.to_numpy()
    table = {"x": Quantity(x, "m"), "w": Quantity(w, "ms"), "y": data.y, "g": ["u"] * 240}
    new = table | {"x": Quantity(x / 1e3, "km"), "w": Quantity(w / 1e3, "s")}
    arguments = {"start": {"a": 1, "b": 1}, "weights": "w"}
    fit = fr.nls("y ~ a * x + b", table, **arguments)
    fits = fr.batch.nls("y ~ a * x + b", table, by="g", **arguments)
    expected = fit.predict(table, interval="prediction")
    for each in fit, fit.compact(), fits, fits["u"]:
        assert_allclose(each.predict(new, interval="prediction"), expected, 1e-6)
