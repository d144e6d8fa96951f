"""Collinear columns."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import fastreg as fr

from ...helpers.comparisons import assert_close
from ...helpers.oracles import MEASURES, design, positive, problem

pytestmark = pytest.mark.kernels

DEPENDENT = {
    "copy": lambda X: X[:, 0],
    "combination": lambda X: 0.1 * X[:, 0] - 7 / 3 * X[:, 1] + 4,
    "constant": lambda X: np.full(len(X), 0.1),
    "zeros": lambda X: np.zeros(len(X)),
    "tiny": lambda X: 1e-150 * X[:, 1],
    "huge": lambda X: 1e150 * X[:, 1],
}


def aliased(X, y, match=None, **options):
    with pytest.warns(fr.RankWarning, match=match) as caught:
        fit = fr.ols(X, y, **options)
    assert [warning.filename for warning in caught] == [__file__]
    return fit


@pytest.mark.parametrize("kind", DEPENDENT)
@pytest.mark.parametrize("n", [20, 30_000])
def test_the_rest_equal_the_fit_without_the_later_column(kind, n):
    X, y = problem(n, 4)
    wider = np.insert(X, 2, DEPENDENT[kind](X), axis=1)
    fit, without = aliased(wider, y, "x3"), fr.ols(X, y)
    assert (fit.rank, fit.df_resid) == (5, n - 5)
    for name in ("coef", "se", "statistic", "p_values", "vif"):
        assert_close(getattr(fit, name), np.insert(getattr(without, name), 3, np.nan))
    for name in ("sigma", "r2", "adj_r2", "f_statistic", "aic", "press", "fitted", "resid"):
        assert_close(getattr(fit, name), getattr(without, name))
    assert_close(fit.cov, np.insert(np.insert(without.cov, 3, np.nan, 0), 3, np.nan, 1))
    assert_close(
        fit.predict(wider[:5], interval="prediction"), without.predict(X[:5], interval="prediction")
    )


@pytest.mark.parametrize(
    "options",
    [
        {"cov": "HC1"},
        {"cov": "HC3"},
        {"cov": "HAC"},
        {"cov": "cluster", "clusters": [*"abcd"] * 15},
    ],
    ids=lambda options: options["cov"],
)
def test_robust_errors_and_influence_ignore_an_aliased_column(options):
    (X, Y), w = problem(k=2), positive(60)
    fit = aliased(np.insert(X, 1, 3 * X[:, 0], axis=1), Y, "x2", weights=w, **options)
    without = fr.ols(X, Y, weights=w, **options)
    assert_close(fit.se, np.insert(without.se, 2, np.nan, axis=1))
    assert_close(fit.test("x1 = x4").statistic, without.test("x1 = x3").statistic)
    for name in MEASURES:
        expected = getattr(without.influence(), name)
        if name == "dfbetas":
            expected = np.insert(expected, 2, np.nan, axis=-1)
        assert_close(getattr(fit.influence(), name), expected)


@pytest.mark.parametrize(("n", "levels"), [(30, 3), (50_000, 6), (1500, 210)])
def test_a_full_set_of_dummies_loses_its_last(n, levels, rng):
    groups, y = np.arange(n) * levels // n, rng.normal(size=n)
    fit = aliased(groups[:, None] == np.arange(levels), y, f"x{levels}")
    means = np.bincount(groups, y) / np.bincount(groups)
    assert_close(fit.coef, [means[-1], *(means[:-1] - means[-1]), np.nan])


def test_the_warning_uses_the_columns_own_names():
    X, y = problem()
    frame = pd.DataFrame({"metres": X[:, 0], "feet": X[:, 0] / 0.3048, "age": X[:, 1]})
    assert "feet" in aliased(frame, y, "feet").summary().split("aliased")[1]


@pytest.mark.parametrize(("n", "p"), [(1, 1), (3, 8), (40, 230)])
def test_columns_beyond_the_number_of_rows_are_aliased(n, p):
    X, y = problem(n, p)
    fit = aliased(X, y, "too few rows")
    assert (fit.rank, fit.df_resid) == (n, 0)
    assert_close(fit.coef, [*np.linalg.solve(design(X)[:, :n], y), *[np.nan] * (p + 1 - n)], 1e-8)
    assert_close(fit.fitted, y)


def test_a_design_of_zeros_has_rank_zero():
    y = np.array([1.0, -2, 2])
    fit = aliased(np.zeros((3, 2)), y, "x1, x2", intercept=False)
    assert (fit.rank, fit.rss) == (0, 9)
    assert_array_equal(fit.resid, y)
    assert_array_equal(fit.influence().leverage, 0)
    assert "aliased" in fit.summary()


def test_only_rows_with_weight_decide_the_rank():
    X, y = problem()
    X[5:, 2] = X[5:, 0]
    assert fr.ols(X, y).rank == 4
    assert aliased(X, y, "x3", weights=np.arange(60) >= 5).rank == 3


@pytest.mark.parametrize("n", [50, 20_000])
def test_dependence_is_judged_by_the_rounding_of_the_dtype(n):
    X, y = problem(n)
    X[:, 2] = 0.3 * X[:, 0] + 0.7 * X[:, 1]
    single = X.astype(np.float32)
    assert_array_equal(np.isnan(aliased(single, y, "x3").coef), [False, False, False, True])
    assert fr.ols(single.astype(np.float64), y).rank == 4


@pytest.mark.parametrize(("dtype", "gap"), [(np.float64, 1e-10), (np.float32, 1e-4)])
@pytest.mark.parametrize("n", [50, 20_000])
def test_nearly_dependent_columns_are_kept(dtype, gap, n, rng):
    X, y = problem(n)
    X[:, 2] = X[:, 0] + gap * rng.normal(size=n)
    assert fr.ols(X.astype(dtype), y).rank == 4


def test_a_small_difference_of_large_columns_is_aliased(rng):
    start, duration = 1.7e9 + rng.uniform(0, 1e6, 200), rng.uniform(0, 10, 200)
    fit = aliased(np.column_stack([start, start + duration, duration]), rng.normal(size=200), "x3")
    assert fit.rank == 3


@given(st.integers(0, 10**6), st.lists(st.integers(-120, 120), min_size=6, max_size=6))
def test_rank_does_not_depend_on_units(seed, exponents):
    X, y = problem(40, 6, seed=seed)
    X[:, 2], X[:, 4] = X[:, 0] - X[:, 1], X[:, 3] / 3 + 1
    units = 10.0 ** np.array(exponents)
    fit = aliased(X * units, y, "x3, x5")
    assert_close(fit.coef * [1, *units], aliased(X, y).coef)
