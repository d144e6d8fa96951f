"""Matrix completion recovers exact data, and is least squares on noisy data."""

import numpy as np
import pytest
from numpy.linalg import norm

import fastreg as fr
from fastreg.solvers.toolkit import completion


def sample(shape, rank, condition=1.0, oversampling=3, seed=0):
    """Return a matrix and scattered places, of which each row and column has over `rank`."""
    rng = np.random.default_rng(seed)
    u, v = (np.linalg.qr(rng.normal(size=(side, rank)))[0] for side in shape)
    while True:
        known = rng.random(shape) < oversampling * rank * (sum(shape) - rank) / np.prod(shape)
        if min(known.sum(axis=0).min(), known.sum(axis=1).min()) > rank:
            return u * np.geomspace(1, 1 / condition, rank) @ v.T, known


@pytest.mark.parametrize("condition", [1, 1e4])
@pytest.mark.parametrize(("shape", "rank", "unit"), [((60, 90), 3, 1e200), ((150, 120), 6, 1e-200)])
def test_exact_data_are_recovered(shape, rank, unit, condition):
    matrix, known = sample(shape, rank, condition)
    found = fr.complete_matrix(np.where(known, matrix * unit, np.nan), rank)
    assert norm(found / unit - matrix) < 1e-11


def test_exact_data_of_a_lower_rank_are_recovered():
    matrix, known = sample((60, 60), 2, 1, 12, seed=2)
    assert norm(fr.complete_matrix(np.where(known, matrix, np.nan), 4) - matrix) < 1e-11


@pytest.mark.parametrize(("condition", "oversampling"), [(1, 9), (3, 5), (100, 4)])
def test_noisy_data_are_fitted_by_least_squares(condition, oversampling):
    matrix, known = sample((50, 70), 3, condition, oversampling)
    noisy = matrix + 0.004 / condition * np.random.default_rng(1).normal(size=matrix.shape)
    found = fr.complete_matrix(np.where(known, noisy, np.nan), 3)
    resid, (u, sizes, vt) = (noisy - found) * known, np.linalg.svd(found)
    assert sizes[3] < 1e-14
    assert norm(u[:, :3].T @ resid) + norm(resid @ vt[:3].T) < 1e-7 * norm(resid)
    assert norm(resid) < norm((noisy - matrix) * known)


@pytest.mark.parametrize("rank", [1, 4, 6])
def test_a_whole_matrix_gives_the_truncated_svd(rank):
    matrix = np.random.default_rng(0).normal(size=(30, 6))
    u, sizes, vt = np.linalg.svd(matrix)
    assert norm(fr.complete_matrix(matrix, rank) - u[:, :rank] * sizes[:rank] @ vt[:rank]) < 1e-12


@pytest.mark.parametrize(
    ("matrix", "rank", "message"),
    [
        ([[1, 2], [None, None]], 1, "row 1 has 0"),
        ([[1, None], [None, 2]], 1, "needs at least 3"),
        (np.kron([[1, np.nan], [np.nan, 1]], np.ones((3, 3))), 1, "blocks"),
        ([[1, 2], [np.inf, 2]], 1, "M"),
        ([[1, 2], [3, 4]], 3, "rank=3"),
    ],
)
def test_refusals(matrix, rank, message):
    with pytest.raises(ValueError, match=message):
        fr.complete_matrix(matrix, rank)


def test_a_rank_too_high_for_noisy_data_is_given_up_soon(monkeypatch):
    steps, solve = [], completion._solve_step
    monkeypatch.setattr(completion, "_solve_step", lambda *a: steps.append(1) or solve(*a))
    matrix, known = sample((60, 60), 2, 1, 5)
    noisy = matrix + 0.002 * np.random.default_rng(1).normal(size=matrix.shape)
    with pytest.warns(fr.ConvergenceWarning, match="try a lower one"):
        found = fr.complete_matrix(np.where(known, noisy, np.nan), 7)
    assert np.std((found - matrix)[~known]) < 0.002  # Least squares would run off there.
    assert len(steps) < 150
