"""Errors on other rows, against scikit-learn's metrics and the fit's own measures."""

import pickle

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from sklearn import metrics

import fastreg as fr

from ..helpers.optional import pl

rng = np.random.default_rng(0)
DATA = pd.DataFrame({name: rng.uniform(1, 2, 200) for name in "xwt"})
DATA["y"] = np.exp(DATA.x + rng.normal(0, 0.3, 200))
DATA["k"], DATA["f"] = rng.poisson(DATA.y), rng.poisson(3, 200)
DATA["g"], DATA["won"] = rng.choice(list("abc"), 200), np.where(DATA.y > 4, "yes", "no")
OLD, NEW = DATA[:120], DATA[120:]
START = {"a": 1, "b": 1}


def growth(x, a, b):
    return a * np.exp(b * x)


def check_errors(found, y, means, weights=None):
    assert found["n_obs"] == len(y)
    squares = metrics.mean_squared_error(y, means, sample_weight=weights)
    assert_allclose(found["rmse"], np.sqrt(squares))
    assert_allclose(found["mae"], metrics.mean_absolute_error(y, means, sample_weight=weights))


@pytest.mark.parametrize(
    "model",
    [
        *(fr.ols, fr.robust, fr.boxcox, fr.deming, fr.segmented),
        lambda *data, **options: fr.quantile(*data, 0.3, **options),
        lambda *data, **options: fr.ridge(*data, alpha=1, **options),
    ],
)
def test_formulas_and_arrays(model):
    fit = model("y ~ x", OLD, weights="w")
    check_errors(fit.score(NEW), NEW.y, fit.predict(NEW), NEW.w)
    check_errors(fit.compact().score(NEW[["x"]], NEW.y), NEW.y, fit.predict(NEW))
    assert_allclose(fit.score(OLD)["mae"], np.average(np.abs(fit.resid), weights=OLD.w))
    fit = model(OLD.x, OLD.y)
    found = fit.score(NEW.x, NEW.y, weights=NEW.w)
    check_errors(found, NEW.y, fit.predict(NEW.x), NEW.w)
    assert list(found) == ["n_obs", "rmse", "mae"]


@pytest.mark.parametrize(
    ("family", "y", "power"),
    [("gaussian", "y", 0), ("poisson", "k", 1), ("tweedie", "k", 1.5), ("gamma", "y", 2)],
)
def test_deviance_with_weights_and_offsets(family, y, power):
    options = {"power": power} if family == "tweedie" else {}
    fit = fr.glm(f"{y} ~ x + offset(log(t))", OLD, family, link="log", weights="w", **options)
    found, means = fit.score(NEW), fit.predict(NEW)
    check_errors(found, NEW[y], means, NEW.w)
    wanted = metrics.mean_tweedie_deviance(NEW[y], means, sample_weight=NEW.w, power=power)
    assert_allclose(found["deviance"], wanted)
    fit = fr.glm(OLD.x, OLD[y], family, link="log", weights=OLD.w, offset=np.log(OLD.t), **options)
    assert fit.score(NEW.x, NEW[y], weights=NEW.w, offset=np.log(NEW.t)) == pytest.approx(found)


@pytest.mark.parametrize(
    ("formula", "family", "trials"),
    [
        ("cbind(k, f) ~ x", "binomial", OLD.k + OLD.f),
        ("k ~ g", "negative_binomial", 1),
        ("I(y * 1e-100) ~ x", "gamma", 1),
        ("I(k * 1e100) ~ x", "poisson", 1),
    ],
)
def test_own_rows_give_the_fits_deviance(formula, family, trials):
    fit = fr.glm(formula, OLD, family, weights="w")
    found, weights = fit.score(OLD), OLD.w * trials
    assert found["n_obs"] == fit.n_obs
    assert_allclose(found["deviance"] * weights.sum(), fit.deviance)
    assert_allclose(found["mae"], np.average(np.abs(fit.resid), weights=weights))


def test_labels_keep_the_fits_meaning():
    wins = NEW[NEW.won == "yes"]
    by_formula, by_arrays = fr.glm("won ~ x", OLD, "binomial"), fr.glm(OLD.x, OLD.won, "binomial")
    lazy = dd.from_pandas(OLD, 2)
    wanted = -2 * np.log(by_formula.predict(wins)).mean()
    assert_allclose(by_formula.score(wins)["deviance"], wanted)
    for fit in by_arrays.compact(), fr.glm(lazy[["x"]], lazy.won, "binomial"):
        assert_allclose(fit.score(wins.x, wins.won)["deviance"], wanted)
    with pytest.raises(ValueError, match="label 'draw'"):
        by_formula.score({"x": [1, 2], "won": ["no", "draw"]})
    assert by_arrays.score([1, 2], ["no", "draw"], unseen="nan")["n_obs"] == 1


def test_multinomial():
    fit = fr.multinomial("g ~ x", OLD, weights="w")
    found, shares = fit.score(NEW), fit.predict(NEW)
    assert_allclose(found["deviance"], 2 * metrics.log_loss(NEW.g, shares, sample_weight=NEW.w))
    check_errors(found, pd.get_dummies(NEW.g).astype(float), shares, NEW.w)
    fit = fr.multinomial(OLD.x, OLD.g, weights=OLD.w)
    assert fit.score(NEW.x, NEW.g, weights=NEW.w) == pytest.approx(found)
    assert fit.score([1, np.nan, 2], ["c", "a", None])["n_obs"] == 1


def test_transformed_and_several_responses():
    fit = fr.ols("log(y) + scale(k) ~ x", OLD)
    y = np.column_stack([np.log(NEW.y), (NEW.k - OLD.k.mean()) / OLD.k.std()])
    assert_allclose(fit.score(NEW)["mae"], np.abs(y - fit.predict(NEW)).mean(axis=0))
    assert_allclose(fit.score(OLD)["rmse"] ** 2 * 120, fit.rss)


def test_curves():
    fit = pickle.loads(pickle.dumps(fr.nls("log(y) ~ a * x ^ b", OLD, START, weights="w")))
    for new in NEW, pl.LazyFrame(NEW.to_dict("list")):
        check_errors(fit.compact().score(new), np.log(NEW.y), fit.predict(NEW), NEW.w)
    fit = fr.nls(growth, OLD.x, OLD.k, [1, 1], loss="poisson")
    assert_allclose(fit.score(OLD.x, OLD.k)["deviance"] * 120, fit.deviance)
    with pytest.raises(ValueError, match="depends on the other rows"):
        fr.nls("y / y.max() ~ a * x ^ b", OLD, START).score(NEW)


def test_members_of_a_batch():
    for model, arguments in (("nls", (START,)), ("glm", ("gamma",))):
        formula = "y ~ a * x ^ b" if model == "nls" else "y ~ x"
        member = getattr(fr.batch, model)(formula, OLD, *arguments, by="g")["a"]
        alone = getattr(fr, model)(formula, OLD[OLD.g == "a"], *arguments)
        assert member.score(NEW) == pytest.approx(alone.score(NEW))


def test_every_kind_of_table():
    fit = fr.glm("k ~ x + g", OLD, "poisson", weights="w", offset="t")
    new = NEW.assign(g=np.where(np.arange(80) < 30, "z", NEW.g))
    wanted, columns = pytest.approx(fit.score(NEW[30:])), new.to_dict("list")
    for table in columns, pa.table(columns), pl.LazyFrame(columns), dd.from_pandas(new, 4):
        assert fit.score(table, unseen="nan") == wanted
    fit, x, y = fr.ols(OLD.x, OLD.y), NEW.x.to_numpy(), NEW.y.to_numpy()
    assert fit.score(da.from_array(x, 30), da.from_array(y, 30)) == pytest.approx(fit.score(x, y))


def test_rows_that_are_left_out():
    fit = fr.glm(OLD.x, OLD.k, "poisson")
    found = fit.score([1, np.nan, 2, 2, 2], [0, 1, np.nan, 3, 4], weights=[2, 1, 1, 0, np.nan])
    mean = fit.predict([1])[0]
    assert found == pytest.approx({"n_obs": 1, "rmse": mean, "mae": mean, "deviance": 2 * mean})
    found = fit.score([np.nan], [1])
    assert found["n_obs"] == 0
    assert np.isnan([found["rmse"], found["mae"], found["deviance"]]).all()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "y is needed"),
        ({"y": [1]}, "y has 1 rows, but new has 2"),
        ({"y": [[1, 2], [3, 4]]}, "y has 2 columns"),
        ({"y": [1, -1]}, "poisson family, but is -1.0 at row 1"),
        ({"y": [1, np.inf]}, "y has an infinite value"),
        ({"y": [1, 2], "weights": [1, -1]}, "weights has a negative value"),
        ({"y": pd.Series([1, 2], [1, 0])}, "indexes of new and y differ"),
        ({"y": [1, 2], "unseen": None}, "unseen must be"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        fr.glm(OLD.x, OLD.k, "poisson").score(pd.Series([1, 2]), **arguments)


def test_a_formula_needs_its_response():
    fit = fr.ols("log(y) ~ x", OLD)
    with pytest.raises(TypeError, match="y must be left out"):
        fit.score(NEW, NEW.y)
    with pytest.raises(ValueError, match="needs 'y'"):
        fit.score(NEW[["x"]])


def test_several_named_responses_are_matched_by_name():
    fit = fr.ols(OLD[["x"]], OLD[["y", "t"]])
    errors = NEW[["y", "t"]].to_numpy() - fit.predict(NEW)
    assert_allclose(fit.score(NEW, NEW[["t", "y"]])["mae"], np.abs(errors).mean(axis=0))
    with pytest.raises(ValueError, match="y lacks the columns"):
        fit.score(NEW, NEW[["y", "w"]])


def test_a_curve_has_no_offset_and_augments_with_its_own_response():
    table = pd.DataFrame({"x": [1.0, 2, 3, 4], "y": [2.0, 5, 6, 9]})
    fit = fr.nls("log(y) ~ a * x^b", table, {"a": 1, "b": 1})
    with pytest.raises(TypeError, match="offset does not apply to a NonlinearFit"):
        fit.score(table, offset=table.x)
    np.testing.assert_allclose(fit.augment(table)[".resid"], fit.resid)
