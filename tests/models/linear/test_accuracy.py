"""Ill-conditioned designs, against the exact solution of the same floats."""

from functools import cache

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import fastreg as fr

from ...helpers.comparisons import assert_close
from ...helpers.oracles import exact_fit

pytestmark = pytest.mark.kernels


def with_condition(rng, n, p, condition):
    u, v = (np.linalg.qr(rng.normal(size=(rows, p)))[0] for rows in (n, p))
    return u * np.geomspace(1, 1 / condition, p) @ v.T


def polynomial(rng):
    x = rng.uniform(-9, -3, 80)
    return x[:, None] ** np.arange(1, 11), np.sin(x) + 0.01 * rng.normal(size=80), None


def large_residuals(rng):
    X = np.arange(21.0)[:, None] ** np.arange(1, 6)
    noise = np.zeros(21)
    for start in range(15):  # Sixth differences are orthogonal to every quintic.
        noise[start : start + 7] += rng.integers(10**6) * np.array([1, -6, 15, -20, 15, -6, 1])
    return X, 1 + X.sum(axis=1) + noise, None


def trends(rng):
    year = np.arange(1990.0, 2020)
    X = np.column_stack([year, year**2, year**3, 1e5 + 40 * year + rng.normal(size=30)])
    return X, 5e4 + 3 * year + rng.normal(size=30), None


def graded(rng):
    X = with_condition(rng, 50, 6, 1e10)
    return X, X @ rng.normal(size=6) + 1e-6 * rng.normal(size=50), rng.uniform(0.5, 2, 50)


def stiff_weights(rng):
    X, w = rng.normal(size=(90, 4)), np.ones(90)
    w[[70, 85]] = 1e14
    return X, X.sum(axis=1) + rng.normal(size=90), w


def outlying_first_row(rng):
    X = rng.normal(size=(70, 3))
    X[0] = 1e8
    return X, X.sum(axis=1) + rng.normal(size=70), None


DESIGNS = [polynomial, large_residuals, trends, graded, stiff_weights, outlying_first_row]


@cache
def solved(make):
    X, y, w = make(np.random.default_rng(0))
    return X, y, w, exact_fit(X, y, w)


@pytest.mark.parametrize("make", DESIGNS)
@pytest.mark.parametrize(("copies", "repeat"), [(1, np.tile), (5000, np.tile), (5000, np.repeat)])
def test_coefficients_keep_their_digits_at_any_length(make, copies, repeat):
    X, y, w, exact = solved(make)
    (n, p), rows = X.shape, repeat(np.arange(len(y)), copies)
    fit = fr.ols(X[rows], y[rows], weights=None if w is None else w[rows])
    assert fit.rank == p + 1
    assert_allclose(fit.coef, exact.coef, rtol=1e-11)
    shrinkage = np.sqrt((n - p - 1) / fit.df_resid)
    assert_allclose(fit.sigma, exact.sigma * shrinkage * np.sqrt(copies), rtol=1e-9)
    assert_allclose(fit.se, exact.se * shrinkage, rtol=1e-5)
    assert_close(fit.resid, exact.resid[rows], 1e-7)


def test_an_easy_response_does_not_end_the_refinement_of_a_hard_one():
    X, y, _, exact = solved(polynomial)
    Y = np.column_stack([np.zeros(80), y, X[:, 0]])
    fit = fr.ols(np.tile(X, (50, 1)), np.tile(Y, (50, 1)))
    assert_allclose(fit.coef[1], exact.coef, rtol=1e-11)
    assert_close(fit.coef[2], np.eye(11)[1], 1e-11)


def test_an_offset_is_subtracted_without_rounding(rng):
    X = rng.integers(-99, 99, (3000, 2)).astype(float)
    offset = 2.0**40 * rng.integers(-99, 99, 3000)
    assert_allclose(fr.ols(X, offset + 3 + X @ [1, -2], offset=offset).coef, [3, 1, -2], rtol=1e-14)


@given(st.integers(0, 10**6), st.integers(0, 10), st.integers(-12, 0), st.booleans())
def test_any_condition_and_noise(seed, condition, noise, intercept):
    rng = np.random.default_rng(seed)
    X = with_condition(rng, 16, 4, 10.0**condition)
    y = X @ rng.normal(size=4) + 10.0**noise * rng.normal(size=16)
    exact = exact_fit(X, y, intercept=intercept)
    for copies in (1, 200):
        fit = fr.ols(np.tile(X, (copies, 1)), np.tile(y, copies), intercept=intercept)
        assert_close(fit.coef, exact.coef, 1e-11)
        assert_close(fit.rss / copies, exact.resid @ exact.resid, 1e-8)


def test_lstsq_is_refined_too():
    X, y, _, exact = solved(large_residuals)
    assert_allclose(fr.lstsq(np.c_[np.ones(21), X], y)[0], exact.coef, rtol=1e-11)
