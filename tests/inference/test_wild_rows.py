"""HC3 and CR3 beside a wild x are the jackknife that refits give, or in a GLM the exact formula."""

import io

import dask.array as da
import mpmath as mp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import fastreg as fr

N = 24
GROUPS = np.arange(N) // 3


def changes(X, y, groups, weights=None, **options):
    """Return the rows whose Gram matrix is the jackknife's covariance."""
    weights, count = np.ones(N) if weights is None else weights, groups.max() + 1
    coef = fr.ols(X, y, weights=weights, **options).coef
    rest = [fr.ols(X, y, weights=weights * (groups != g), **options).coef for g in range(count)]
    return (coef - rest) * (1 if count == N else np.sqrt(1 - 1 / count))


def data(rng, wild):
    X = rng.normal(size=(N, 3))
    y = X @ [1, 2, 3] + rng.normal(size=N)
    X[4, 1] = wild
    return X, y


@pytest.fixture(params=["HC3", "CR3"])
def kind(request):
    if request.param == "HC3":
        return np.arange(N), {"cov": "HC3"}
    return GROUPS, {"cov": "CR3", "clusters": GROUPS}


@pytest.mark.parametrize("wild", [1e5, 1e16, -9.97e36, 1e120])
def test_every_use_of_the_covariance(rng, kind, wild):
    (X, y), (groups, options) = data(rng, wild), kind
    fit, moves, new = fr.ols(X, y, **options), changes(X, y, groups), rng.normal(size=(3, 3))
    cov, file = moves.T @ moves, io.BytesIO()
    fit.save(file)
    file.seek(0)
    for own in fit, fr.load(file):
        assert_allclose(own.se, np.sqrt(cov.diagonal()), 1e-9)
        assert_allclose(own.cov, cov, 1e-8)
        expected = np.linalg.norm(moves @ np.c_[np.ones(3), new].T, axis=0)
        assert_allclose(own.predict(new, interval="confidence").se, expected, 1e-9)
    slopes = fit.coef[1:]
    assert_allclose(fit.f_statistic, slopes @ np.linalg.solve(cov[1:, 1:], slopes) / 3, 1e-8)
    assert_allclose(np.array(fr.anova(fit)["statistic"])[2], fit.statistic[3] ** 2, 1e-8)
    assert_allclose(fr.batch.ols(X[None], y[None], **options).cov[0], cov, 1e-8)


@pytest.mark.filterwarnings("ignore::fastreg.RankWarning")
def test_two_wild_rows_with_weights_responses_and_an_aliased_column(rng, kind):
    (X, y), (groups, options) = data(rng, 1e20), kind
    X[10, 0], Y, weights = -1e30, np.c_[y, 1e90 * rng.normal(size=N)], rng.uniform(1, 2, N)
    X, Y[4, 0] = np.c_[X, 2 * X[:, 2]], 1e6
    expected = np.linalg.norm(changes(X, Y, groups, weights), axis=0)
    assert_allclose(fr.ols(X, Y, weights=weights, **options).se, expected, 1e-8)


def test_a_wild_row_beside_a_level_with_one_row(rng, kind):
    (X, y), (_, options) = data(rng, 1e20), kind
    fit = fr.ols(np.c_[X, np.arange(N) == 20], y, **options)
    others = fr.ols(X, y, weights=np.arange(N) != 20, **options)
    assert_allclose(fit.se, [*others.se, np.nan], 1e-8)
    assert_allclose(
        fit.predict([[0, 0, 0, 0], [0, 0, 0, 1]], interval="confidence").se, fit.se[::4]
    )


def test_absorbed_effects(rng):
    X, y = data(rng, 1e9)
    dummies = fr.ols(np.c_[X, np.eye(8)[GROUPS]], y, intercept=False, cov="HC3")
    assert_allclose(fr.ols(X, y, absorb=GROUPS, cov="HC3").se, dummies.se[:3], 1e-5)


def test_two_wild_rows_in_one_cluster_with_absorbed_effects(rng):
    (X, y), years = data(rng, 1e20), np.arange(N) % 3
    X[5, 1] = 1e20
    with pytest.warns(fr.RankWarning):
        moves = changes(np.c_[X, np.eye(3)[years], np.eye(8)[GROUPS]], y, GROUPS)[:, 1:4]
    fit = fr.ols(X, y, absorb=[GROUPS, years], cov="CR3", clusters=GROUPS)
    assert_allclose(fit.se, np.linalg.norm(moves, axis=0), 1e-8)


def test_a_square_that_overflows_costs_only_its_own_error(rng):
    X, y = data(rng, 1e300)
    expected = np.linalg.norm(changes(X, y, np.arange(N))[:, [0, 1, 3]], axis=0)
    assert_allclose(fr.ols(X, y, cov="HC3").se, np.insert(expected, 2, np.nan), 1e-9)


def one_step_errors(fit, X, y, power, l2):
    """Return HC2 or HC3 by its formula, at the maximum of a Poisson likelihood, in mpmath."""
    with mp.workdps(130):
        A, y = np.c_[np.ones(N), X] * mp.mpf(1), y * mp.mpf(1)
        coef, penalty = fit.coef * mp.mpf(1), np.diag([0] + [l2] * X.shape[1])
        for _ in range(4):
            mu = np.array([mp.exp(eta) for eta in A @ coef])
            bread = np.array((mp.matrix(((A.T * mu) @ A + penalty).tolist()) ** -1).tolist())
            coef = coef + bread @ ((y - mu) @ A - penalty @ coef)
        slack = 1 - mu * (A @ bread * A).sum(axis=1)
        return np.linalg.norm((bread @ A.T * ((y - mu) / slack**power)).astype(float), axis=1)


@pytest.mark.parametrize(("cov", "power"), [("HC2", 0.5), ("HC3", 1)])
@pytest.mark.parametrize(("wild", "l2"), [(1e5, 0), (-1e20, 0), (1e9, 2)])
def test_a_glm_has_the_errors_of_the_formula(rng, cov, power, wild, l2):
    X, y = data(rng, wild)[0], 1.0 + rng.poisson(3, N)
    fit = fr.glm(X, y, "poisson", cov=cov, l2=l2)
    assert_allclose(fit.se, one_step_errors(fit, X, y, power, l2), 1e-8)


@pytest.mark.filterwarnings("ignore::fastreg.MissingDataWarning")
def test_a_gaussian_glm_is_least_squares(rng):
    (X, y), new = data(rng, 1e20), rng.normal(size=(3, 4))
    X, y[9] = np.c_[X, np.arange(N) == 20], np.nan
    options = {"weights": 1e100 * rng.uniform(1, 2, N), "missing": "drop", "cov": "HC3"}
    new[:, 3], file = 0, io.BytesIO()
    fit, expected = fr.glm(X, y, "gaussian", **options), fr.ols(X, y, **options)
    fit.save(file)
    file.seek(0)
    for own in fit, fr.load(file):
        assert_allclose(own.cov, expected.cov, 1e-9)
        bands = (each.predict(new, interval="confidence").se for each in (own, expected))
        assert_allclose(*bands, 1e-9)


def test_a_glm_with_absorbed_effects(rng):
    X, y = data(rng, 1e7)[0], 1.0 + rng.poisson(3, N)
    dummies = fr.glm(np.c_[X, np.eye(8)[GROUPS]], y, "poisson", intercept=False, cov="HC3")
    assert_allclose(fr.glm(X, y, "poisson", absorb=GROUPS, cov="HC3").se, dummies.se[:3], 1e-5)


@pytest.mark.filterwarnings("ignore::fastreg.RankWarning")
@pytest.mark.parametrize(
    ("dummies", "second"), [([1], 0), ([1, 5], 0), ([1, 5], 1e20), ([0, 2, 3, 4, 5, 6, 7], 0)]
)
def test_a_wild_row_beside_a_dummy_for_its_cluster(rng, dummies, second):
    X, y = data(rng, 1e20)
    X[5, 1] = 2 * second
    X = np.c_[X, np.eye(8)[GROUPS][:, dummies]]
    expected = np.linalg.norm(changes(X, y, GROUPS), axis=0)
    expected[4:] = np.nan
    expected[0] = expected[0] if 1 in dummies else np.nan
    assert_allclose(fr.ols(X, y, cov="CR3", clusters=GROUPS).se, expected, 1e-8)


def test_data_in_chunks(rng):
    (X, y), counts = data(rng, 1e20), 1.0 + rng.poisson(3, N)
    X[5, 1] = 1e20  # The cluster of both wild rows is cut in two.
    chunked = [da.from_array(X, (5, -1)), da.from_array(y, 5)]
    fit = fr.ols(*chunked, cov="CR3", clusters=da.from_array(GROUPS, 5))
    assert_allclose(fit.se, np.linalg.norm(changes(X, y, GROUPS), axis=0), 1e-8)
    X[5, 1] = 0
    fit = fr.glm(da.from_array(X, (12, -1)), da.from_array(counts, 12), "poisson", cov="HC3")
    assert_allclose(fit.se, fr.glm(X, counts, "poisson", cov="HC3").se, 1e-7)


@pytest.mark.parametrize("dummy", [GROUPS == 5, 0.1 + 0.7 * (GROUPS != 2)])
def test_a_wild_x_does_not_rest_on_its_cluster(rng, dummy):
    X, y = data(rng, 0.0)
    X, found = np.c_[X, dummy], []
    for X[4, 1] in [*np.geomspace(1e6, 1e8, 15), -1e20]:
        found.append(fr.ols(X, y, cov="cluster", clusters=GROUPS).se * [1, 1, abs(X[4, 1]), 1, 1])
    with mp.workdps(90):
        A = np.c_[np.ones(N), X] * mp.mpf(1)
        pulls = np.array((mp.matrix((A.T @ A).tolist()) ** -1).tolist()) @ A.T
        sums = (pulls * (y - A @ (pulls @ y))).reshape(5, -1, 3).sum(axis=2).astype(float)
    expected = np.linalg.norm(sums, axis=1) * (8 / 7 * 23 / 19) ** 0.5 * [1, 1, 1e20, 1, 1]
    expected[[0, 4] if dummy[0] else 4] = np.nan
    assert_allclose(found, [expected] * 16, 1e-4)
    assert_allclose(found[-1], expected, 1e-10)


@pytest.mark.parametrize("label", [lambda g: (g, "a"), lambda g: g if g == 1 else str(g)])
def test_wild_clusters_with_labels_of_any_kind(rng, label):
    X, y = data(rng, 1e20)
    X[10, 0] = -1e30
    fit = fr.ols(X, y, cov="CR3", clusters=pd.Series(GROUPS).map(label))
    assert_allclose(fit.se, np.linalg.norm(changes(X, y, GROUPS), axis=0), 1e-10)
