"""Deletion diagnostics, against refitting without each row."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import fastreg as fr

from ..helpers.comparisons import assert_close
from ..helpers.optional import pl
from ..helpers.oracles import MEASURES, design, leave_one_out, positive, problem


def assert_matches_refits(X, y, weights=None, intercept=True, tolerance=1e-9):
    fit = fr.ols(X, y, weights=weights, intercept=intercept)
    expected = leave_one_out(X, y, weights, intercept)
    for name in MEASURES:
        assert_allclose(getattr(fit.influence(), name), expected[name], tolerance, err_msg=name)
    assert_allclose(fit.press, expected["press"].sum(), tolerance)


@pytest.mark.kernels
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("weighted", [False, True])
def test_every_measure(intercept, weighted):
    assert_matches_refits(*problem(19), positive(19) if weighted else None, intercept)


def test_matches_statsmodels():
    X, y = problem(100)
    ours, peer = fr.ols(X, y).influence(), sm.OLS(y, design(X)).fit().get_influence()
    assert_close(ours.leverage, peer.hat_matrix_diag)
    assert_close(ours.cooks_distance, peer.cooks_distance[0])
    assert_close(ours.std_resid, peer.resid_studentized_internal)
    assert_close(ours.student_resid, peer.resid_studentized_external)
    assert_close(ours.sigma_loo**2, peer.sigma2_not_obsi)
    assert_close(ours.dffits, peer.dffits[0])
    assert_close(ours.covratio, peer.cov_ratio)
    assert_close(ours.dfbetas, peer.dfbetas)


@pytest.mark.kernels
@pytest.mark.parametrize("size", [1e3, 1e6, 1e9, 1e12, 1e20, 9.97e36])
@pytest.mark.parametrize("where", ["x", "y"])
@pytest.mark.parametrize("row", [0, 11])
def test_a_wild_value(size, where, row):
    X, y = problem(12, 2)
    (X[:, 1] if where == "x" else y)[row] = size
    assert_matches_refits(X, y, positive(12), tolerance=1e-6)


def test_several_wild_values():
    X, y = problem(14)
    X[1, 0], X[5, 1], y[9] = 1e9, -1e11, 1e8
    assert_matches_refits(X, y, tolerance=1e-6)


def test_a_row_of_overwhelming_weight():
    assert_matches_refits(*problem(12, 2), np.r_[np.ones(11), 1e12], tolerance=1e-6)


def test_an_ill_conditioned_design(rng):
    x = np.linspace(10, 12, 16)
    assert_matches_refits(x[:, None] ** np.arange(1, 5), rng.normal(size=16), tolerance=1e-6)


@pytest.mark.kernels
@pytest.mark.parametrize("n", [20, 30_000])
def test_leverage_one_leaves_only_its_own_row_undefined(n):
    (X, y), alone = problem(n, 2), [3, 17]
    fit = fr.ols(np.c_[X, np.arange(n)[:, None] == alone], y)
    influence, rest = fit.influence(), fr.ols(np.delete(X, alone, 0), np.delete(y, alone))
    assert_array_equal(influence.leverage[alone], 1)
    for name in ("cooks_distance", "std_resid", "student_resid", "dffits", "covratio"):
        assert np.flatnonzero(np.isnan(getattr(influence, name))).tolist() == alone, name
    assert np.isnan(influence.dfbetas[alone]).all() and np.isnan(fit.press)
    assert_close(np.delete(influence.student_resid, alone), rest.influence().student_resid)
    assert influence.top(3)["row"].tolist()[:2] == alone


def test_leverage_one_beside_a_wild_row():
    X, y = problem(14, 2)
    X[4, 0] = 1e10
    influence = fr.ols(np.c_[X, np.arange(14) == 13], y).influence()
    expected = leave_one_out(X[:13], y[:13])["student_resid"]
    assert_close(influence.student_resid, [*expected, np.nan], 1e-7)


def test_too_few_degrees_of_freedom():
    saturated, one = (fr.ols(*problem(n, 2)).influence() for n in (3, 4))
    assert_array_equal(saturated.leverage, 1)
    for name in MEASURES[1:]:
        assert np.isnan(getattr(saturated, name)).all(), name
    assert_close(np.abs(one.std_resid), np.ones(4))
    for name in MEASURES[3:]:
        assert np.isnan(getattr(one, name)).all(), name


def test_an_exact_fit_has_no_standardised_residuals():
    x = np.arange(10.0)
    influence = fr.ols(3 * x, x + 1).influence()
    assert np.isnan([influence.cooks_distance, influence.std_resid, influence.student_resid]).all()
    assert len(influence.top()) == 0


def test_the_only_row_off_an_exact_line():
    x = np.arange(10.0)
    influence = fr.ols(x, 2 * x + (x == 6)).influence()
    assert (influence.sigma_loo[6], influence.student_resid[6]) == (0, np.inf)


def test_a_row_of_zero_weight_has_no_influence():
    (X, y), w = problem(), np.r_[0, positive(59)]
    fit, rest = fr.ols(X, y, weights=w), fr.ols(X[1:], y[1:], weights=w[1:])
    first = {"std_resid": np.nan, "student_resid": np.nan, "sigma_loo": fit.sigma, "covratio": 1}
    for name in MEASURES:
        expected = np.insert(getattr(rest.influence(), name), 0, first.get(name, 0), axis=0)
        assert_close(getattr(fit.influence(), name), expected)
    assert_close(fit.press, rest.press)


@pytest.mark.kernels
def test_many_responses_with_an_offset(rng):
    (X, Y), offset = problem(50, k=3), rng.normal(size=50)
    Y[7, 1], X[20, 0] = 1e10, 1e8
    influence = fr.ols(X, Y, offset=offset).influence()
    singles = [fr.ols(X, y - offset).influence() for y in Y.T]
    assert_close(influence.leverage, singles[0].leverage)
    for name in MEASURES[1:]:
        assert_allclose(getattr(influence, name), [getattr(one, name) for one in singles], 1e-6)
    top = influence.top(2)
    assert top["response"].tolist() == [0, 0, 1, 1, 2, 2]
    assert top["row"].tolist() == [row for one in singles for row in one.top(2)["row"]]


@given(st.integers(0, 10**6), st.integers(1, 12), st.integers(3, 2000))
def test_leverages_lie_between_one_over_n_and_one_and_add_up_to_the_rank(seed, p, spare):
    leverage = fr.ols(*problem(p + spare, p, seed=seed)).influence().leverage
    assert leverage.min() * len(leverage) >= 1 - 1e-12 and leverage.max() <= 1
    assert_close(leverage.sum(), p + 1)


@pytest.mark.parametrize("k", [0, 1, 5, 59, 60, 1000])
def test_top_lists_the_largest_cooks_distances(k):
    X, y = problem()
    y[4] = np.nan
    with pytest.warns(fr.MissingDataWarning):
        influence = fr.ols(X, y, missing="drop").influence()
    top, rows = influence.top(k), np.argsort(-influence.cooks_distance)[: min(k, 59)]
    assert_array_equal(top["row"], rows)
    for name in ("leverage", "cooks_distance", "student_resid", "dffits"):
        assert_array_equal(top[name], getattr(influence, name)[rows])


@pytest.mark.parametrize("table", [pd.DataFrame, pl.DataFrame, pa.table])
def test_top_is_a_table_of_the_callers_library(table):
    X, y = problem()
    data = table({"x": X[:, 0]})
    top = fr.ols(data, y).influence().top()
    assert type(top) is type(data) and len(top) == 10


def test_top_keeps_a_pandas_index():
    X, y = problem()
    top = fr.ols(pd.DataFrame(X, [f"car {i}" for i in range(60)]), y).influence().top(3)
    assert list(top.index) == [f"car {i}" for i in top["row"]]


@pytest.mark.parametrize(("k", "error"), [(-1, ValueError), (2.5, TypeError)])
def test_top_needs_a_count(k, error):
    with pytest.raises(error, match="k must"):
        fr.ols(*problem()).influence().top(k)
