"""The fold against LAPACK's QR, on each side of the sizes at which the kernels change course.

Vectors hold 2, 4 or 8 rows, tiles are padded to 32 and hold up to 384, columns come in panels of 4
and groups of 64, and threads share one factor beyond 192 columns.
"""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fastreg as fr

from ..helpers.comparisons import assert_close
from ..helpers.oracles import plain_fit, positive, problem

pytestmark = pytest.mark.kernels

ROWS = [7, 8, 9, 31, 32, 33, 63, 64, 65, 383, 384, 385, 767, 769, 2047, 2049, 16_385, 70_001]
COLUMNS = [*range(1, 18), 31, 32, 33, 62, 63, 64, 65, 127, 128, 129, 190, 191, 192, 193, 257, 390]


def assert_fits(X, Y, weights=None, intercept=True, missing="raise"):
    fit = fr.ols(X, Y, weights=weights, intercept=intercept, missing=missing)
    kept = ~np.isnan(X).any(axis=1)
    for j in {0, Y.shape[1] - 1}:
        w = None if weights is None else weights[kept]
        expected = plain_fit(X[kept], Y[kept, j], w, intercept)
        assert_close(fit.coef[j], expected.coef)
        assert_close(fit.se[j], expected.se)
        assert_close(fit.resid[kept, j], expected.resid)
    assert_close(fit.influence().leverage[kept], expected.leverage)


@pytest.mark.parametrize("n", ROWS)
@pytest.mark.parametrize("order", "CF")
def test_rows(n, order):
    X, Y = problem(n, 4, k=1)
    assert_fits(np.asarray(X, order=order), Y)
    assert_fits(np.asarray(X, order=order), Y, positive(n))


@pytest.mark.parametrize("p", COLUMNS)
def test_columns(p):
    X, Y = problem(p + 401, p, k=1)
    assert_fits(X, Y)
    assert_fits(np.asfortranarray(X), Y, intercept=False)


@pytest.mark.parametrize(("n", "p", "k"), [(4100, 191, 2), (1203, 192, 1), (1203, 255, 70)])
def test_wide_designs_with_weights_and_gaps(n, p, k):
    (X, Y), w = problem(n, p, k), positive(n)
    w[380:770] = 0  # a whole tile
    assert_fits(X, Y, w)
    X[::17, -1] = np.nan
    for weights in (None, w):
        with pytest.warns(fr.MissingDataWarning, match=rf"\b{len(X[::17])} of"):
            assert_fits(X, Y, weights, missing="drop")


def test_a_wide_design_that_needs_every_pass(rng):
    """Its units need scaling, its first rows are a poor centre, and it fits exactly."""
    X, coef = rng.integers(-9, 9, (900, 200)), rng.integers(1, 9, 200)
    X[:64] += 10**4
    w = np.where(np.arange(900) < 64, 1e-12, 1)
    fit = fr.ols(X * 2.0**600, 5 + X @ coef, weights=w)
    assert_close(fit.coef * [1, *[2.0**600] * 200], [5, *coef], 1e-14)


def test_dfbetas_of_a_wide_design():
    X, y = problem(3000, 200)
    full, rest = plain_fit(X, y), plain_fit(X[:-1], y[:-1])
    expected = (full.coef - rest.coef) / (rest.sigma * np.sqrt(np.diag(full.bread)))
    assert_close(fr.ols(X, y).influence().dfbetas[-1], expected)


@given(st.integers(1, 70), st.integers(5, 900), st.integers(1, 9), st.booleans(), st.booleans())
def test_any_shape(p, spare, k, weighted, intercept):
    X, Y = problem(p + spare, p, k)
    assert_fits(X, Y, positive(len(X)) if weighted else None, intercept)


@pytest.mark.parametrize("p", COLUMNS)
def test_the_triangular_factor(p):
    X, _ = problem(p + 2100, p)
    expected = np.linalg.qr(X, "r")
    assert_close(fr.qr(X, "r"), expected * np.sign(np.diag(expected))[:, None], 1e-13)
