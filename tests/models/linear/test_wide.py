"""Least squares with far more columns than rows, beside the ordinary solver on the same data."""

import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import fastreg as fr
from fastreg.solvers import wide

pytestmark = pytest.mark.filterwarnings("ignore::fastreg.RankWarning")
ROWS, COLUMNS = 24, 300


def design(kind, rng):
    X = (rng.normal(size=(ROWS, COLUMNS)) + 3) * 10 ** rng.uniform(-1, 1, COLUMNS)
    if kind != "full":  # Rank 9, with the last independent columns far along.
        X = rng.normal(size=(ROWS, 6)) @ rng.normal(size=(6, COLUMNS))
        X[:, [130, 131, 290]] = rng.normal(size=(ROWS, 3))
        X[:, 2], X[:, 200] = 0, 0
    if kind == "units":
        X[:, 130] *= 1e200
        X[:, 150] *= 1e-200
    converters = {
        "float32": np.float32,
        "frame": pd.DataFrame,
        "sparse": sparse.csr_array,
        "zeros": np.zeros_like,
    }
    return converters.get(kind, np.asarray)(X)


def both_fits(monkeypatch, *arguments, **options):
    short = fr.ols(*arguments, **options)
    monkeypatch.setattr(wide, "_LEAST_COLUMNS", np.inf)
    ordinary = fr.ols(*arguments, **options)
    assert type(short._solution) is wide.WideSolution is not type(ordinary._solution)
    return short, ordinary


def assert_same(found, wanted):
    assert_allclose(found, wanted, rtol=1e-7, atol=1e-9)


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("kind", ["full", "low", "units", "float32", "frame", "sparse", "zeros"])
def test_wide_fit_is_the_ordinary_one(monkeypatch, kind, intercept):
    rng = np.random.default_rng(0)
    X, y, weights = design(kind, rng), rng.normal(size=ROWS), rng.uniform(0.5, 2, ROWS)
    weights[3] = 0
    fit, ordinary = both_fits(monkeypatch, X, y, weights=weights, intercept=intercept)
    for name in "coef", "se", "rank", "n_obs", "r2", "sigma", "p_values", "fitted", "f_statistic":
        assert_same(getattr(fit, name), getattr(ordinary, name))
    for new in X, rng.normal(size=(2, COLUMNS)):
        assert_same(fit.predict(new), ordinary.predict(new))
    assert str(fit.summary())
    assert not len(fit._solution._full)
    assert_same(fit.cov, ordinary.cov)
    assert_same(fit.vif, ordinary.vif)
    assert_same(fit.influence().leverage, ordinary.influence().leverage)
    assert_same(*(each.predict(X, interval="confidence").upper for each in (fit, ordinary)))


@pytest.mark.filterwarnings("ignore::fastreg.MissingDataWarning")
def test_wide_fit_with_gaps_responses_and_a_sandwich(monkeypatch):
    rng = np.random.default_rng(1)
    X, Y = design("low", rng), rng.normal(size=(ROWS, 2))
    X[5, 250] = Y[7, 1] = np.nan
    with pytest.raises(ValueError, match="row 5, column 250"):
        fr.ols(X, Y)
    fit, ordinary = both_fits(monkeypatch, X, Y, missing="drop", cov="HC3", offset=X[:, 0])
    for name in "coef", "se", "n_obs", "resid":
        assert_same(getattr(fit, name), getattr(ordinary, name))


def test_wide_fit_is_kept_in_its_short_form(tmp_path):
    rng = np.random.default_rng(2)
    X = design("low", rng)
    fit = fr.ols(X, rng.normal(size=ROWS))
    fit.save(tmp_path / "fit")
    for other in fr.load(tmp_path / "fit"), pickle.loads(pickle.dumps(fit)):
        assert_array_equal(other.predict(X), fit.predict(X))
        assert_array_equal(other.se, fit.se)
        assert not len(other._solution._full)
    X[0, -1] += 1
    with pytest.raises(ValueError, match="changed"):
        _ = fit.resid


def test_wide_fit_takes_a_small_multiple_of_the_data():
    rng = np.random.default_rng(3)
    X, y = rng.normal(size=(50, 8000)), rng.normal(size=50)
    _ = fr.ols(X, y).se
    tracemalloc.start()
    fit = fr.ols(X, y)
    _ = fit.se
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * X.nbytes
