"""Variance inflation factors when the design holds the constant itself."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import fastreg as fr

from ..helpers.optional import pl


def sample(n):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"g": np.arange(n) * 3 // n, "k": np.arange(n) % 2, "one": 1.0})
    data["x"] = 1e4 + data.g + rng.normal(size=n)
    data["z"] = data.x + rng.normal(size=n)
    return data.assign(y=rng.normal(size=n), w=rng.uniform(1, 2, n))


def by_regression(data, others, weights=None):
    """1 / (1 − R²) of x on the other terms, with an intercept."""
    return 1 / (1 - fr.ols(f"x ~ {others}", data, weights=weights).r2)


@pytest.mark.parametrize("n", [60, 6000])
@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize(
    "terms, others",
    [("C(g) + z", "C(g) + z"), ("one + z", "z"), ("I(w - 1) + I(2 - w) + z", "w + z")],
)
def test_the_constant_in_any_form(n, weights, terms, others):
    data, formula = sample(n), f"y ~ 0 + {terms} + x"
    expected = by_regression(data, others, weights)
    for source in data, pl.LazyFrame(data):
        vif = fr.ols(formula, source, weights=weights).compact().vif
        assert np.isnan(vif[:-2]).all()
        assert_allclose(vif[-1], expected, 1e-8)
    fits = fr.batch.ols(formula, data, by="k", weights=weights)
    assert np.isnan(fits.vif[:, :-2]).all()
    expected = [by_regression(rows, others, weights) for _, rows in data.groupby("k")]
    assert_allclose(fits.vif[:, -1], expected, 1e-8)


def test_a_column_of_ones_in_a_stack_and_in_an_accumulator():
    data = sample(90)
    X, expected = data[["x", "one", "z"]].to_numpy(), by_regression(data, "z")
    fits = fr.batch.ols(X, [data.y, data.w], intercept=False, offset=data.k)
    total = fr.Accumulator(intercept=False)
    for rows in np.array_split(np.arange(90), 4):
        total.update(X[rows], data.y.to_numpy()[rows])
    for vif in (*fits.vif, total.fit().vif):
        assert_allclose(vif, [expected, np.nan, expected], 1e-8)


@pytest.mark.parametrize("n", [60, 6000])
def test_one_row_is_enough_to_spoil_the_constant(n):
    data = sample(n)
    X = data[["one", "w"]].to_numpy().copy()
    X[7, 0] = 0
    expected = np.diag(np.linalg.inv(X.T @ X)) * (X * X).sum(axis=0)
    assert_allclose(fr.ols(X, data.y, intercept=False).vif, expected)
    assert_allclose(fr.batch.ols(X, [data.y], intercept=False).vif[0], expected)
    weights = np.arange(n) != 7
    assert_allclose(fr.ols(X, data.y, intercept=False, weights=weights).vif, [np.nan, 1])


@pytest.mark.parametrize("terms", ["C(g) + z + x", "0 + C(g) + z + x"])
@pytest.mark.parametrize("family", ["poisson", "binomial"])
def test_a_glm_has_the_factors_of_its_coefficients_correlations(terms, family):
    """Fox and Monette's definition, as `car::vif` computes it from the covariance."""
    data = sample(200)
    data["y"] = 1.0 * (data.x - 1e4 + 2 * data.y > 1)

    def expected(rows):
        cov = fr.glm("y ~ C(g) + z + x", rows, family, weights="w").cov[1:, 1:]
        return (np.diag(cov) * np.diag(np.linalg.inv(cov)))[-2:]

    for source in data, pl.LazyFrame(data):
        vif = fr.glm(f"y ~ {terms}", source, family, weights="w", cov="HC0").compact().vif
        assert vif.shape == (5,) and np.isnan(vif[0])
        assert_allclose(vif[-2:], expected(data), 1e-5)
    fits = fr.batch.glm(f"y ~ {terms}", data, family, by="k", weights="w")
    assert_allclose(fits.vif[:, -2:], [expected(rows) for _, rows in data.groupby("k")], 1e-5)
