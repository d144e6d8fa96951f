"""Coefficients that rest on one cluster or one row, whose variance no sandwich can estimate."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import fastreg as fr

from ..helpers.chunked import dask_frame
from ..helpers.optional import pl
from ..helpers.panels import panel

ROW_KINDS = ["HC0", "HC1", "HC2", "HC3", "HAC"]


def lost_without_a_cluster(A, clusters):
    """By the definition: the coefficients that some null vector of the other rows involves."""
    lost = np.zeros(A.shape[1], bool)
    for label in np.unique(clusters):
        others = A[clusters != label]
        lost |= np.diag(np.linalg.pinv(others, rcond=1e-10) @ others) < 1 - 1e-8
    return lost


def clustered_se(A, y, clusters):
    pulls = np.linalg.pinv(A) * (y - A @ np.linalg.lstsq(A, y)[0])
    sums = np.array([pulls[:, clusters == label].sum(axis=1) for label in np.unique(clusters)])
    (n, p), g = A.shape, len(sums)
    return np.sqrt((sums**2).sum(axis=0) * g / (g - 1) * (n - 1) / (n - p))


@given(st.integers(0, 10**6), st.integers(2, 12), st.integers(1, 9))
def test_exactly_those_lost_without_some_cluster(seed, groups, p):
    rng = np.random.default_rng(seed)
    clusters = np.arange(60) % groups
    X = rng.normal(size=(60, p)) * (rng.random((groups, p)) < rng.uniform(0.1, 1, p))[clusters]
    X[:, 0] = np.where(rng.random() < 0.5, clusters != 0, X[:, 0])
    A, y = np.column_stack([np.ones(60), X]), rng.normal(size=(2, 60))
    if np.linalg.matrix_rank(A) <= p:
        return
    expected = np.where(
        lost_without_a_cluster(A, clusters), np.nan, clustered_se(A, y[0], clusters)
    )
    assert_allclose(fr.ols(X, y[0], cov="cluster", clusters=clusters).se, expected, 1e-8)
    assert_allclose(fr.batch.ols(X, y, cov="cluster", clusters=clusters).se[0], expected, 1e-8)


@pytest.mark.parametrize("firms, years", [(30, 8), (5, 20), (400, 6)])
@pytest.mark.parametrize("storage", [lambda d: d, pl.LazyFrame, dask_frame])
def test_dummies_for_the_clusters(firms, years, storage):
    data = panel(firms, years)
    source = storage(data, (0, 35, 70, len(data))) if storage is dask_frame else storage(data)
    fit = fr.ols("y ~ x + C(firm) + C(year)", source, cov="cluster", clusters="firm")
    dummies = [np.eye(firms)[data.firm, 1:], np.eye(years)[data.year, 1:]]
    A = np.column_stack([np.ones(len(data)), data.x, *dummies])
    expected = clustered_se(A, data.y.to_numpy(), data.firm.to_numpy())
    expected[[name == "Intercept" or "firm" in name for name in fit.names]] = np.nan
    assert_allclose(fit.se, expected, 1e-7)
    assert_array_equal(np.isnan(fit.cov), np.isnan(np.add.outer(expected, expected)))
    assert np.isnan(fit.f_statistic) and np.isnan(fit.test("C(firm)[T.1]").p_value)
    assert_allclose(fit.test("x").p_value, fit.p_values[1])
    assert "rests on one cluster: Intercept, C(firm)[T.1]" in fit.summary()


@pytest.mark.parametrize("family", ["poisson", "gamma"])
def test_one_treated_cluster_in_a_glm(family):
    data = panel().assign(treated=lambda d: (d.firm == 3) * (d.year > 3))
    options = {"cov": "cluster", "clusters": "firm", "weights": "w", "link": "log"}
    fit = fr.glm("count ~ x + treated", data, family, **options)
    fits = fr.batch.glm("count ~ x + treated", data.assign(k=0), family, by="k", **options)
    assert_array_equal(np.isnan(fit.se), [False, False, True])
    assert_allclose(fits.se[0], fit.se)
    assert fits.ok.all()


def test_either_of_two_ways():
    data = panel(30, 25)
    fit = fr.ols(
        "y ~ x + I(firm == 2) + I(year == 4)", data, cov="cluster", clusters=["firm", "year"]
    )
    assert_array_equal(np.isnan(fit.se), [False, False, True, True])


@pytest.mark.parametrize("cov", ROW_KINDS)
@pytest.mark.parametrize("levels", [4, 300])
def test_a_level_with_one_row(cov, levels):
    data = panel(levels, 12)
    lone = pd.concat([data, data[:1].assign(firm=levels)], ignore_index=True)
    options = {"cov": cov, "weights": "w", "lags": 2 if cov == "HAC" else None}
    fit, without = (fr.ols("y ~ x + C(firm)", table, **options) for table in (lone, data))
    factor = np.sqrt(len(lone) / len(data)) if cov == "HC1" else 1
    assert_allclose(fit.se, [*without.se * factor, np.nan], 1e-8)
    assert "rests on one row" in fit.summary()
    band = fit.compact().predict(lone, interval="confidence")
    assert_allclose(
        band.se, [*without.predict(data, interval="confidence").se * factor, np.nan], 1e-7
    )
    assert np.isfinite(band.fit).all()


@pytest.mark.parametrize("cov", ROW_KINDS)
def test_a_reference_level_with_one_row_leaves_other_contrasts(cov):
    data = panel(3, 20).assign(k=0)
    data.loc[0, "firm"] = -1
    fit = fr.ols("y ~ x + C(firm)", data, cov=cov)
    fits = fr.batch.ols("y ~ x + C(firm)", data, cov=cov, by="k").compact()
    assert_array_equal(np.isnan(fit.se), [True, False, True, True, True])
    assert_allclose(fits.se[0], fit.se)
    for hypothesis, is_known in ("C(firm)[T.1] = C(firm)[T.2]", True), ("C(firm)[T.1]", False):
        assert np.isfinite(fit.test(hypothesis).p_value) == is_known
        assert_allclose(fits.test(hypothesis).p_value[0], fit.test(hypothesis).p_value)
    errors = fit.predict(data, interval="confidence").se
    assert_array_equal(np.isnan(errors), data.firm == -1)
    assert_allclose(fits.predict(data, interval="confidence").se, errors)


def test_rows_left_out_do_not_replicate_a_level():
    data = panel().assign(rare=lambda d: d.index.isin([5, 50, 100]))
    assert np.isfinite(fr.ols("y ~ x + rare", data, cov="HC1").se).all()
    data.loc[50, "w"], data.loc[100, "y"] = 0, np.nan
    with pytest.warns(fr.MissingDataWarning):
        fit = fr.ols("y ~ x + rare", data, cov="HC1", weights="w")
    assert_array_equal(np.isnan(fit.se), [False, False, True])


@pytest.mark.parametrize("unit", [1e-150, 1e150])
def test_units_and_origins_do_not_matter(unit):
    data = panel()
    X = np.column_stack([data.x + 1e6, (data.firm == 3) * unit, data.year * unit])
    fit = fr.ols(X, data.y * unit, cov="cluster", clusters=data.firm)
    assert_array_equal(np.isnan(fit.se), [False, False, True, False])


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("levels", [12, 150])
def test_a_wide_design_in_few_clusters(levels, seed):
    """Levels have few rows each, so some lie within one cluster and more within one half."""
    rng = np.random.default_rng(seed)
    level = np.repeat(np.arange(levels), rng.integers(2, 7, levels))
    n = len(level)
    data = pd.DataFrame(dict(level=level, year=rng.integers(4, size=n), x=rng.normal(size=n)))
    data["y"] = rng.normal(size=n)
    columns = [np.ones(n), data.x, np.eye(levels)[level, 1:]]
    if seed % 2:
        columns.append(np.eye(4)[data.year, 1:])
    A, formula = np.column_stack(columns), "y ~ x + C(level)" + " + C(year)" * (seed % 2)
    expected = clustered_se(A, data.y.to_numpy(), data.year.to_numpy())
    expected[lost_without_a_cluster(A, data.year.to_numpy())] = np.nan
    for source in data, dask_frame(data, (0, 10, 25, n)):
        assert_allclose(fr.ols(formula, source, cov="cluster", clusters="year").se, expected, 1e-7)


def test_the_basis_spans_all_that_rests_on_either_way():
    data = panel(6, 5)
    fit = fr.ols("y ~ x + C(firm) + C(year)", data, cov="cluster", clusters=["firm", "year"])
    basis = fit._sandwich.unreplicated.basis
    assert_allclose(basis @ basis.T, np.eye(6 + 5 - 1), atol=1e-10)
    assert_allclose(basis @ fit._solution.inverse()[1], 0, atol=1e-10)


@pytest.mark.parametrize("l2", [1e-9, 1.0, 100.0, 1e5])
@pytest.mark.parametrize("cov", ["cluster", "HC1"])
def test_the_size_of_a_penalty_does_not_matter(cov, l2):
    rng = np.random.default_rng(0)
    clusters, counts = np.arange(120) % 20, rng.poisson(3, (2, 120))
    X = np.column_stack([rng.normal(size=120), clusters == 3, np.arange(120) == 7])
    options = {"l2": l2, "cov": cov, "clusters": clusters if cov == "cluster" else None}
    fit = fr.glm(X, counts[0], "poisson", **options)
    assert_array_equal(np.isnan(fit.se), [False, False, cov == "cluster", True])
    for columns in X, X[:, :2], X[:, :1]:
        single = fr.glm(columns, counts[0], "poisson", **options)
        assert_allclose(fr.batch.glm(columns, counts, "poisson", **options).se[0], single.se, 1e-6)


@pytest.mark.parametrize("grouped", [False, True])
@pytest.mark.parametrize("model, more", [("ols", {}), ("glm", {"family": "poisson"})])
def test_batches_need_no_single_fits_for_cluster_dummies(model, more, grouped, monkeypatch):
    rng, clusters = np.random.default_rng(0), np.arange(60) % 5
    X = np.column_stack([rng.normal(size=60), np.eye(5)[clusters, 1:], rng.normal(size=60) + 9])
    y, more = rng.poisson(5, (11, 60)), more | {"cov": "cluster"}
    expected = [getattr(fr, model)(X, row, clusters=clusters, **more).se for row in y]
    if grouped:
        X, y, clusters = np.tile(X, (11, 1)), y.ravel(), np.tile(clusters, 11)
        more["by"] = np.arange(660) // 60
    with monkeypatch.context() as patch:
        patch.setattr("fastreg.inference.covariance.unreplicated.find", None)
        fits = getattr(fr.batch, model)(X, y, clusters=clusters, **more)
    assert_allclose(fits.se, expected, 1e-6)
    assert_allclose(np.sqrt(np.diagonal(fits.cov, axis1=1, axis2=2)), expected, 1e-6)
    assert np.isfinite(fits.influence().dfbetas).all()
    assert np.isnan(fits.predict(X[:3], interval="confidence").se).all()


def test_a_light_row_outside_the_cluster_still_counts_in_a_batch():
    rng, clusters = np.random.default_rng(0), np.arange(60) % 5
    X = np.column_stack([rng.normal(size=60), (clusters == 1) | (np.arange(60) == 0)])
    y, weights = rng.normal(size=(2, 60)), np.where(np.arange(60) == 0, 1e-14, 1)
    fits = fr.batch.ols(X, y, weights=weights, cov="cluster", clusters=clusters)
    assert_allclose(
        fits.se[0], fr.ols(X, y[0], weights=weights, cov="cluster", clusters=clusters).se
    )


@pytest.mark.filterwarnings("ignore::fastreg.RankWarning")
def test_what_rests_on_one_cluster_does_not_depend_on_units():
    for seed in range(150):
        rng = np.random.default_rng(seed)
        clusters = rng.integers(0, 5, 12)
        X = np.column_stack([rng.normal(size=(12, 2)), np.eye(7)[rng.integers(0, 7, 12), 2:]])
        y = rng.normal(size=12)
        plain, tiny = (
            fr.ols(X * unit, y, cov="cluster", clusters=clusters) for unit in (1, 1e-100)
        )
        assert (np.isnan(plain.se) == np.isnan(tiny.se)).all(), seed
