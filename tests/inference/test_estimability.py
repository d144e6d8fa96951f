"""A prediction that the design cannot estimate is NaN, and every other keeps its value."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import fastreg as fr

from ..helpers.optional import pl

pytestmark = pytest.mark.filterwarnings("ignore::fastreg.RankWarning")

CELLS = pd.DataFrame([(a, b) for a in "AB" for b in "uvw"], columns=["a", "b"]).assign(x=0.5)
MODELS = {
    "ols": fr.ols,
    "sandwich": lambda *data, **more: fr.ols(*data, cov="HC1", **more),
    "glm": lambda *data, **more: fr.glm(*data, "gamma", link="log", **more),
    "robust": fr.robust,
    "quantile": lambda *data, **more: fr.quantile(*data, 0.37, **more),
    "lp": lambda *data, **more: fr.lp(*data, 1.5, **more),
    "boxcox": fr.boxcox,
}


@pytest.fixture
def table():
    rng = np.random.default_rng(0)
    data = CELLS.loc[np.arange(360) % 6].reset_index(drop=True)
    return data.assign(
        x=rng.normal(size=360), y=rng.uniform(2, 4, 360), c=rng.integers(3, size=360)
    )


def without(table, cell):
    return table[table.index % 6 != cell]


@pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)
@pytest.mark.parametrize("cell", [0, 5])
def test_an_empty_cell(table, model, cell):
    data = without(table, cell)
    fit = model("y ~ x + a * b", data)
    band = pickle.loads(pickle.dumps(fit.compact())).predict(CELLS, interval="confidence")
    for part in band:
        assert_array_equal(np.isnan(part), np.arange(6) == cell)
    means = model("y ~ x + cell", data.assign(cell=data.a + data.b))
    seen = without(CELLS, cell)
    expected = means.predict(seen.assign(cell=seen.a + seen.b))
    assert_allclose(np.delete(band.fit, cell), expected, rtol=1e-5)


@pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)
@pytest.mark.parametrize("level", "uw")
def test_a_level_of_zero_weight(table, model, level):
    fit = model("y ~ x + b", table, weights=1.0 * (table.b != level))
    assert_array_equal(np.isnan(fit.predict(CELLS)), CELLS.b == level)
    for values in fit.fitted, fit.resid, fit.augment(interval="confidence")[".upper"]:
        assert_array_equal(np.isnan(values), table.b == level)


@pytest.mark.parametrize("scale", ["link", "response"])
def test_multinomial(table, scale):
    fit = fr.multinomial("c ~ x + a * b", table, weights=1.0 * (table.index % 6 != 3))
    for part in fit.predict(CELLS, interval="confidence", scale=scale):
        assert_array_equal(np.isnan(part), np.tile(np.arange(6) == 3, (3, 1)).T)
    assert_array_equal(np.isnan(fit.fitted[:, 1]), table.index % 6 == 3)


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("rows", [30, 50_000])
@pytest.mark.parametrize(
    ("units", "origin", "dtype"),
    [
        ((1, 1, 1, 1), 0, np.float64),
        ((1e-200, 1e150, 1e-30, 1e40), 0, np.float64),
        ((1, 1, 1, 1), 1.7e9, np.float64),
        ((1, 1, 1, 1), 0, np.float32),
        ((1, 1, 1, 1), 2000, np.float32),
    ],
)
def test_points_on_and_off_the_span(units, origin, dtype, rows, intercept):
    rng = np.random.default_rng(1)

    def draw(count, spread, error):
        start, length, other = spread * rng.normal(size=(3, count))
        columns = origin + start, origin + start + length, length + error, other
        return (np.column_stack(columns) * units).astype(dtype)

    X, y = draw(rows, 10, 0), rng.normal(size=(rows, 2))
    inside, off = np.vstack([X, draw(100, 1e4, 0)]), draw(100, 10, 10 if origin else 0.01)
    fit = fr.ols(X, y, intercept=intercept)
    fits = fr.batch.ols(X, y.T, intercept=intercept)
    expected = fr.ols(X[:, [0, 1, 3]], y, intercept=intercept).predict(inside[:, [0, 1, 3]])
    assert_allclose(fit.predict(inside), expected, rtol=1e-6, atol=1e-6)
    assert np.isfinite(fits.predict(inside)).all()
    assert np.isnan(fit.predict(off)).all()
    assert np.isnan(fits.predict(off)).all()


def test_new_rows_may_be_rounded_more_than_the_design():
    rng = np.random.default_rng(2)
    X = rng.normal(size=(50, 2)) @ [[1, 0, 0.3], [0, 1, 0.7]]
    y, new = rng.normal(size=50), X.astype(np.float32)
    assert_allclose(fr.ols(X, y).predict(new), fr.ols(X, y).fitted, atol=1e-6)
    assert np.isfinite(fr.batch.ols(X, [y, -y]).predict(new)).all()


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
def test_more_columns_than_rows(convert):
    rng = np.random.default_rng(3)
    X, y = rng.normal(size=(12, 40)), rng.normal(size=12)
    new = np.vstack([X, X.mean(axis=0), 2 * X[0], rng.normal(size=40)])
    assert_allclose(fr.ols(convert(X), y).predict(convert(new)), [*y, y.mean(), np.nan, np.nan])


def test_factors_of_many_levels_in_two_separate_sets():
    rng = np.random.default_rng(4)
    half = np.arange(20_000) % 2
    worker, firm = (
        2 * rng.integers(300, size=20_000) + half,
        2 * rng.integers(50, size=20_000) + half,
    )
    data = {"worker": worker, "firm": firm, "x": rng.normal(size=20_000), "y": rng.random(20_000)}
    fit = fr.ols("y ~ x + C(worker) + C(firm)", data, weights=rng.uniform(0.01, 1, 20_000))
    new = data | {"firm": rng.permutation(firm)}
    assert_array_equal(np.isnan(fit.predict(new)), new["firm"] % 2 != half)


def test_chunks(table):
    data = table.assign(w=1.0 * (table.b != "u"))
    lazy = pl.from_pandas(data).lazy()
    fit, whole = (fr.ols("y ~ x + b", rows, weights="w") for rows in (lazy, data))
    assert_allclose(fit.coef, whole.coef)
    assert_allclose(fit.resid, whole.resid)
    assert_array_equal(np.isnan(fit.predict(lazy, interval="confidence").se), table.b == "u")


def test_accumulator():
    total, x = fr.Accumulator(), np.arange(10.0)
    for part in x[:4], x[4:]:
        total.update(np.column_stack([part, 2 * part]), 1 + part)
    assert_allclose(total.fit().predict([[20, 40], [20, 41]]), [21, np.nan])


def test_penalised_fits_predict_everywhere(table):
    data = without(table, 0)
    assert np.isfinite(fr.ridge("y ~ a * b", data, alpha=1).predict(CELLS)).all()
    assert np.isfinite(fr.glm("c ~ a * b", data, "poisson", l2=1).predict(CELLS)).all()


@pytest.mark.parametrize("cov", ["classic", "HC1"])
def test_each_problem_of_a_stack_has_its_own_span(cov):
    rng = np.random.default_rng(5)
    X, y = rng.normal(size=(40, 20, 2)), rng.normal(size=(40, 20))
    X[::2, :, 1] = np.arange(20)[:, None] * X[::2, :, 0]
    fits = fr.batch.ols(X, y, cov=cov)
    assert_allclose(fits.predict(X), fits.fitted)
    upper = fits.compact().predict([[1.0, 3.0]], interval="prediction").upper[:, 0]
    assert_array_equal(np.isfinite(upper), (np.arange(40) % 2 == 1) | (np.arange(40) == 6))


def test_a_shared_design_whose_gaps_take_a_level():
    X, y = np.repeat([0.0, 1.0], 4), np.tile(np.arange(8.0), (3, 1))
    y[1, 4:] = np.nan
    with pytest.warns(fr.MissingDataWarning):
        fits = fr.batch.ols(np.column_stack([X, 2 * X]), y)
    expected = [[1.5, 5.5, np.nan], [1.5, np.nan, np.nan], [1.5, 5.5, np.nan]]
    assert_allclose(fits.predict([[0, 0], [1, 2], [1, 0]]), expected)


def test_scikit_learn_predicts_from_its_coefficients():
    from fastreg.sklearn import GLMRegressor, LinearRegression

    X, new = np.arange(1.0, 7)[:, None] * [1, 2], np.array([[1.0, 5.0], [-50.0, 0.0]])
    for model in LinearRegression(), GLMRegressor("poisson", link="identity"):
        model.fit(X, [2, 3, 5, 4, 7, 8])
        assert_allclose(model.predict(new), new @ model.coef_ + model.intercept_)
