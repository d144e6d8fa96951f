"""Samples and first rows give only a start, so sorted data with rare levels are fitted right."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit

import fastreg as fr
from fastreg_kernels.shrinkage.folds import deal

from ..helpers.oracles import design

N, ROWS = 17_000, np.arange(17_000)
#: Columns that a sample of tiles, the first rows or a fixed stride would misjudge.
COLUMNS = {
    "first": ROWS < 12,
    "last": ROWS >= N - 12,
    "between tiles": (ROWS >= 500) & (ROWS < 512),
    "periodic": ROWS // 384 % 4 == 0,
    "all but the first": ROWS >= 12,
}


def least_squares_cv(X, y, w):
    """The error of least squares over ten folds, to which N rows are dealt in runs of 32."""
    folds, squares = np.empty(-(-N // 32), np.int64), 0.0
    deal(len(folds), 10, folds)
    for fold in range(10):
        held = np.repeat(folds, 32)[:N] == fold
        A = design((X - np.median(X[~held], axis=0))[:, np.ptp(X[~held], axis=0) > 0])
        A /= np.abs(A[~held]).max(axis=0)
        roots = np.sqrt(w * ~held)
        squares += (w * held) @ (y - A @ np.linalg.lstsq(A * roots[:, None], y * roots)[0]) ** 2
    return np.sqrt(squares / N)


@pytest.mark.parametrize("model", [fr.pcr, fr.pls])
@pytest.mark.parametrize("where", ["first", "last", "all but the first"])
@pytest.mark.parametrize("origin", [0, 0.1, 1e6])
def test_a_column_that_is_constant_in_one_training_set(model, where, origin, rng):
    X = np.column_stack([rng.normal(size=(N, 3)), origin + 0.7 * COLUMNS[where]])
    y, w = X[:, 0] + 2 * COLUMNS[where] + rng.normal(size=N), rng.uniform(0.5, 2, N)
    assert_allclose(model(X, y).cv_rmse[-1], least_squares_cv(X, y, np.ones(N)), rtol=1e-7)
    assert_allclose(model(X, y, weights=w).cv_rmse[-1], least_squares_cv(X, y, w), rtol=1e-7)


def test_wild_first_rows_do_not_cost_the_other_folds_their_digits(rng):
    X = rng.normal(size=(N, 3))
    y = X.sum(axis=1) + rng.normal(size=N)
    X[:12, 0] += 1e14
    assert_allclose(fr.pcr(X, y).cv_rmse[-1], least_squares_cv(X, y, np.ones(N)), rtol=1e-5)


@pytest.mark.parametrize("where", COLUMNS)
@pytest.mark.parametrize("unused", [False, True])
def test_iterative_fits_solve_their_equations_on_all_rows(where, unused, rng):
    X, w = np.column_stack([COLUMNS[where], rng.normal(size=(N, 2))]), np.ones(N)
    if unused:
        X[20:400, 1], w[20:400] = 1e12, 0
    A, eta = design(X) * w[:, None], w * (X @ [0.5, 0.5, -0.3])
    y, counts = eta + rng.standard_t(3, N), rng.poisson(np.exp(eta))
    events = np.where(COLUMNS[where] == (COLUMNS[where].mean() < 0.5), ROWS % 2, y > 0)

    logit = fr.glm(X, events, "binomial", weights=w)
    assert_allclose(A.T @ (events - expit(A @ logit.coef)), 0, atol=1e-6)
    poisson = fr.glm(X, counts, "poisson", weights=w)
    assert_allclose(A.T @ (counts - np.exp(A @ poisson.coef)), 0, atol=1e-6)
    huber = fr.robust(X, y, weights=w)
    r = y - A @ huber.coef
    assert_allclose(huber.scale, np.median(np.abs(r[w > 0])) / 0.6745, rtol=1e-7)
    assert_allclose(A.T @ np.clip(r / huber.scale, -1.345, 1.345), 0, atol=1e-5)
    r = y - A @ fr.lad(X, y, weights=w).coef
    basis = np.argsort(np.where(w > 0, np.abs(r), np.inf))[:4]
    r[basis] = 0
    assert np.abs(np.linalg.solve(A[basis].T, A.T @ np.sign(r))).max() <= 1 + 1e-9
