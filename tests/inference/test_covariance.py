"""Robust covariances, against their textbook formulas."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import stats

import fastreg as fr

from ..helpers.comparisons import assert_close
from ..helpers.optional import pl
from ..helpers.oracles import design, exact_fit, plain_fit, positive, problem

KINDS = ["HC0", "HC1", "HC2", "HC3", "HAC", "one-way", "two-way"]


def labels(n):
    return np.random.default_rng(2).integers(0, [[11], [17]], (2, n))


def arguments(kind, groups):
    return {
        "HAC": {"cov": "HAC", "lags": 5},
        "one-way": {"cov": "cluster", "clusters": groups[0]},
        "two-way": {"cov": "cluster", "clusters": list(groups)},
    }.get(kind, {"cov": kind})


def by_group(scores, keys):
    sums = pd.DataFrame(scores).groupby(keys).sum().to_numpy()
    (n, p), g = scores.shape, len(sums)
    return g / (g - 1) * (n - 1) / (n - p) * sums.T @ sums


def textbook(kind, X, y, w, groups):
    fit = plain_fit(X, y, w)
    scores = design(X) * (fit.resid * (1 if w is None else w))[:, None]
    (n, p), (a, b) = scores.shape, groups
    if kind == "one-way":
        meat = by_group(scores, a)
    elif kind == "two-way":
        meat = by_group(scores, a) + by_group(scores, b) - by_group(scores, [a, b])
    elif kind == "HAC":
        lagged = sum((1 - lag / 6) * scores[lag:].T @ scores[:-lag] for lag in range(1, 6))
        meat = scores.T @ scores + lagged + lagged.T
    else:
        slack = 1 - fit.leverage
        factor = {"HC0": 1, "HC1": n / (n - p), "HC2": 1 / slack, "HC3": 1 / slack**2}[kind]
        meat = (scores.T * factor) @ scores
    return fit.bread @ meat @ fit.bread


@pytest.mark.kernels
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("n", "p", "weighted"), [(70, 2, False), (401, 9, True), (90_001, 5, True)]
)
def test_matches_the_formula(kind, n, p, weighted):
    (X, Y), groups = problem(n, p, k=2), labels(n)
    w = positive(n) if weighted else None
    expected = [textbook(kind, X, y, w, groups) for y in Y.T]
    assert_close(fr.ols(X, Y, weights=w, **arguments(kind, groups)).cov, expected)
    assert_close(fr.ols(X, Y[:, 0], weights=w, **arguments(kind, groups)).cov, expected[0])


@pytest.mark.parametrize("kind", KINDS)
def test_matches_statsmodels(kind):
    (X, y), groups = problem(200), labels(200)
    cov_type, keywords = {
        "HAC": ("HAC", {"maxlags": 5}),
        "one-way": ("cluster", {"groups": groups[0]}),
        "two-way": ("cluster", {"groups": groups.T.copy()}),
    }.get(kind, (kind, None))
    peer = sm.OLS(y, design(X)).fit(cov_type=cov_type, cov_kwds=keywords)
    fit = fr.ols(X, y, **arguments(kind, groups))
    assert_close(fit.se, peer.bse)
    df = getattr(peer, "df_resid_inference", 196)
    assert_close(fit.p_values, 2 * stats.t.sf(np.abs(peer.tvalues), df))
    assert_close(fit.conf_int()[:, 1], peer.params + stats.t.ppf(0.975, df) * peer.bse)


@pytest.mark.parametrize("kind", KINDS)
def test_rows_that_are_left_out_count_for_nothing(kind):
    (X, y), w, groups = problem(200), positive(200), labels(200)
    w[groups[0] == 3] = 0
    y[::13] = np.nan
    used = (w > 0) & ~np.isnan(y)
    with pytest.warns(fr.MissingDataWarning):
        fit = fr.ols(X, y, weights=w, missing="drop", **arguments(kind, groups))
    assert_close(fit.cov, textbook(kind, X[used], y[used], w[used], groups[:, used]))


def test_special_cases_reduce_to_simpler_kinds():
    X, y = problem(100)
    assert_close(fr.ols(X, y, cov="HAC", lags=0).cov, fr.ols(X, y, cov="HC0").cov)
    assert_close(fr.ols(X, y, cov="HAC").cov, fr.ols(X, y, cov="HAC", lags=4).cov)
    assert_close(fr.ols(X, y, cov="cluster", clusters=range(100)).cov, fr.ols(X, y, cov="HC1").cov)


ONE_WAY = {
    "strings": lambda a: [f"firm {i}" for i in a],
    "string array": lambda a: a.astype(str),
    "far apart": lambda a: a * 2**58 - 2**61,
    "adjacent beyond float64": lambda a: a + 2**60,
    "swapped bytes": lambda a: a.astype(">i4"),
    "dates": lambda a: a.astype("datetime64[D]"),
    "column": lambda a: a[:, None],
    "unused categories": lambda a: pd.Series(pd.Categorical(a, range(30))),
    "Polars": lambda a: pl.Series(a.astype(str)),
}
TWO_WAY = {
    "tuple": tuple,
    "matrix": np.transpose,
    "list of pairs": lambda groups: groups.T.tolist(),
    "pandas": lambda groups: pd.DataFrame({"a": groups[0].astype(str), "b": groups[1]}),
    "Polars": lambda groups: pl.DataFrame({"a": groups[0].astype(str), "b": groups[1]}),
}


@pytest.mark.parametrize("form", ONE_WAY)
def test_cluster_labels_of_any_type(form):
    (X, y), groups = problem(), labels(60)
    fit = fr.ols(X, y, cov="cluster", clusters=ONE_WAY[form](groups[0]))
    assert_close(fit.cov, textbook("one-way", X, y, None, groups))


@pytest.mark.parametrize("form", TWO_WAY)
def test_two_sets_of_labels_in_any_form(form):
    (X, y), groups = problem(), labels(60)
    fit = fr.ols(X, y, cov="cluster", clusters=TWO_WAY[form](groups))
    assert_close(fit.cov, textbook("two-way", X, y, None, groups))


@pytest.mark.parametrize("cov", ["HC2", "HC3"])
def test_leverage_one_leaves_only_its_own_coefficient_undefined(cov):
    X, y = problem()
    X[:, 2] = np.arange(60) == 17
    se = fr.ols(X, y, cov=cov).se
    assert np.isnan(se[3])
    assert_close(se[:3], fr.ols(np.delete(X[:, :2], 17, 0), np.delete(y, 17), cov=cov).se)


def test_fewer_clusters_than_equations_cannot_test_them():
    X, y = problem(p=4)
    fit = fr.ols(X, y, cov="cluster", clusters=np.arange(60) % 3)
    assert np.isfinite(fit.test("x1, x2").p_value)
    assert np.isnan(fit.test("x1, x2, x3").p_value)


def test_hc3_with_a_wild_row_is_the_jackknife():
    """Its leverage is within rounding of 1, but the fit without it has full rank."""
    X, y = problem(20, 2)
    X[3, 0] = 1e9
    refits = np.array([exact_fit(np.delete(X, i, 0), np.delete(y, i)).coef for i in range(20)])
    expected = np.linalg.norm(refits - exact_fit(X, y).coef, axis=0)
    assert_close(fr.ols(X, y, cov="HC3").se, expected, 1e-6)


@pytest.mark.parametrize("kind", ["HC1", "HAC", "one-way"])
def test_an_exact_fit_has_no_error_of_any_kind(kind):
    x = np.arange(100.0)
    fit = fr.ols(3 * x, x + 1, **arguments(kind, labels(100)))
    assert fit.sigma == 0 and not fit.se.any()


@pytest.mark.parametrize("ways", [1, 2])
def test_many_sorted_clusters_that_straddle_tasks(ways, rng):
    n = 150_001
    firms = np.sort(np.append(rng.integers(20_000, size=n - 50_000), np.full(50_000, 9_000)))
    years = np.arange(n) - np.searchsorted(firms, firms)
    X, weights = rng.normal(size=(n, 4)), rng.integers(3, size=n)
    y, order = X.sum(axis=1) + rng.normal(size=20_000)[firms], rng.permutation(n)

    def errors(rows):
        clusters = [firms[rows], np.minimum(years[rows], 9)][:ways]
        return fr.ols(X[rows], y[rows], weights=weights[rows], cov="cluster", clusters=clusters).se

    np.testing.assert_allclose(errors(slice(None)), errors(order), 1e-11)
    with fr.threads(1):
        alone = errors(slice(None))
    np.testing.assert_array_equal(errors(slice(None)), alone)
