"""Sparse designs with single rows in a level, many clusters, or columns that nearly coincide."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import scipy.stats
from numpy.testing import assert_allclose, assert_array_equal

import fastreg as fr

from ..helpers.sparse_designs import assert_same, both, matrix, table

pytestmark = pytest.mark.filterwarnings(
    "ignore::fastreg.RankWarning", "ignore::fastreg.MissingDataWarning"
)


@pytest.mark.parametrize("family", ["poisson", "gamma"])
def test_a_level_with_one_row_has_leverage_one_in_a_glm(family):
    d = table().assign(count=lambda d: d["count"] + 1)
    d.loc[:2, "a"] = [-1, 100, 101]
    for fit in both(fr.glm, "count", "C(a) + x", d, family=family)[:2]:
        influence = fit.influence()
        assert_allclose(influence.leverage[:3], 1, rtol=1e-10)
        assert_array_equal(np.flatnonzero(np.isnan(influence.cooks_distance)), [0, 1, 2])
    others = fr.glm("count ~ C(a) + x", d[3:], family, cov="HC3")
    for fit in both(fr.glm, "count", "C(a) + x", d, family=family, cov="HC3")[:2]:
        assert np.isnan(fit.se[:-1]).all()  # The reference level has one row.
        assert_allclose(fit.se[-1], others.se[-1], rtol=1e-6)


@pytest.mark.kernels
@pytest.mark.parametrize("design", ["0 + C(a)", "C(region) + x + C(gappy) + time"])
def test_more_clusters_than_columns(design):
    d = table()
    options = {"cov": "cluster", "clusters": [np.arange(len(d)) // 20, d.g], "weights": d.w}
    assert_same(*both(fr.ols, "y", design, d, **options)[:2], 1e-7)


def test_sums_by_cluster_stay_sparse():
    rng, n = np.random.default_rng(0), 40_000
    d = {"g": rng.integers(400, size=n), "h": rng.integers(99, size=n), "y": rng.normal(size=n)}
    for _ in range(2):  # The first round loads what it needs.
        tracemalloc.start()
        fr.ols("y ~ C(g)", d, cov="cluster", clusters=["g", "h"])
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < 30e6  # Dense sums for each pair of labels would be 80 MB.


def test_the_last_of_dependent_columns_is_aliased_though_two_nearly_coincide():
    X, y = matrix(5000, 90)
    X = scipy.sparse.hstack([X[:, [3]] + 1e-5 * X[:, [89]], X])
    assert np.flatnonzero(np.isnan(fr.ols(X, y).coef)).tolist() == [91]


@pytest.mark.parametrize("family", ["gamma", "poisson"])
def test_levels_that_the_deviance_cannot_see_are_fitted(family):
    for seed in range(12):
        rng = np.random.default_rng(seed)
        level, x = rng.integers(100, size=2500), rng.normal(size=2500)
        weights = 1e-16 ** (rng.random(100) < 0.3)[level] * rng.uniform(0.5, 2, 2500)
        y = np.exp(rng.normal(0, 0.7, 100)[level] + 0.3 * x) * rng.gamma(2, 0.5, 2500)
        fit = fr.glm("y ~ x + C(g)", dict(y=y, x=x, g=level), family, link="log", weights=weights)
        weights = weights * (fit.fitted if family == "poisson" else 1)
        steps = np.bincount(level, weights * (y / fit.fitted - 1)) / np.bincount(level, weights)
        assert abs(steps).max() < 1e-7


@pytest.mark.parametrize("count", [4, 5, 8, 9])
def test_any_number_of_factors_solves_the_score_equations(count):
    rng, n = np.random.default_rng(count), 10_001
    data = pd.DataFrame(
        {f"f{j}": pd.Categorical(rng.integers(12 + j, size=n)) for j in range(count)}
    )
    formula, weights = "y ~ " + " + ".join(data), rng.uniform(1, 2, n)
    X = np.column_stack([np.ones(n), pd.get_dummies(data, drop_first=True)])
    y = data["y"] = rng.poisson(6, n)
    fit = fr.glm(formula, data, "poisson", weights=weights)
    mean = np.exp(X @ fit.coef)
    assert_allclose(X.T @ (weights * (y - mean)), 0, atol=1e-8)
    assert_allclose(fit.cov, np.linalg.inv(X.T * (weights * mean) @ X), rtol=1e-6, atol=1e-12)
    assert_allclose(fit.loglik, weights @ scipy.stats.poisson.logpmf(y, mean), rtol=1e-13)
