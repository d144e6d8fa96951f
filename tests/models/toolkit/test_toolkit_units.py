"""Medians and sparse solutions where the coordinates' sizes differ by many digits."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import fastreg as fr

pytestmark = pytest.mark.filterwarnings("error")


def weiszfeld(points, weights):
    place = points.mean(axis=0) + 0.01
    for _ in range(200):
        pulls = weights / np.maximum(np.linalg.norm(points - place, axis=1), 1e-30)
        place = pulls @ points / pulls.sum()
    return place


@pytest.mark.parametrize("small", [1e-3, 1e-9, 1e-20, 1e-150])
def test_median_of_clumps(small):
    rng = np.random.default_rng(0)
    for _ in range(150):
        rows = rng.integers(3, 9)
        points = rng.integers(0, 3, (rows, 4)) * [1, 1, small, small]
        weights = rng.integers(1, 4, rows)
        places = fr.geometric_median(points, weights=weights), weiszfeld(points, weights)
        ours, theirs = (weights @ np.linalg.norm(points - place, axis=1) for place in places)
        assert ours <= theirs * (1 + 1e-10) + 1e-14


def test_median_leaves_a_clump_that_cannot_hold_it():
    rows = [[0, 2, 1, 1], [0, 0, 1, 1], [0, 0, 2, 0], [2, 0, 1, 1], [1, 0, 1, 2], [0, 2, 1, 0]]
    points = np.array(rows) * [1, 1e-20, 1e-20, 1]
    merged = fr.geometric_median(points[:, [0, 3]])
    assert_allclose(fr.geometric_median(points)[[0, 3]], merged, rtol=1e-10)


def test_median_within_a_clump_that_has_a_repeated_point():
    points = [[1e-20, 2], [1e-20, 2], [2e-20, 0], [0, 2], [2e-20, 0]]
    assert_allclose(fr.geometric_median(points), [1e-20, 2], atol=1e-15)


@pytest.mark.parametrize("p", [0.5, 1, 1.5, 2])
@pytest.mark.parametrize("unit", [1e-9, 1e-20, 1e-150])
def test_square_system_in_any_units(p, unit):
    A, units = np.array([[2.0, 1, 1], [1, 1, 0], [0, 1, 3]]), np.array([unit, 1, 1 / unit])
    assert_allclose(fr.sparse_recover(A * units, A @ [1, 2, 3], p) * units, [1, 2, 3])


@pytest.mark.parametrize("p", [0.5, 1, 1.5, 2])
def test_unknowns_of_very_different_sizes_still_solve_the_equations(p):
    rng = np.random.default_rng(0)
    for _ in range(20):
        A, b = rng.normal(size=(4, 6)) * 10 ** rng.uniform(-20, 20, 6), rng.normal(size=4)
        assert_allclose(A @ fr.sparse_recover(A, b, p), b, atol=1e-8)


@pytest.mark.parametrize("unit", [1e300, 1e-300])
def test_deming_with_extreme_weights_and_units_together(unit):
    x, y = np.array([[1.0, 2, 3, 4, 5], [2, 1, 4, 3, 6]])
    fit = fr.deming(x * unit, y * unit, weights=np.full(5, unit))
    assert np.isclose(fit.coef[1], fr.deming(x, y).coef[1])


def test_deming_with_next_to_no_error_in_y_is_the_regression_of_x():
    x, y = np.array([[1.0, 2, 3, 4, 5], [2, 1, 4, 3, 6]])
    fit, back = fr.deming(x, y * 1e300, variance_ratio=1e-300), fr.ols(y, x)
    assert np.allclose([1e300 / fit.coef[1], fit.sigma_x], [back.coef[1], back.sigma])
