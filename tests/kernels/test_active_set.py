"""The active-set solver meets the optimality conditions, and agrees with SciPy."""

import numpy as np
import pytest
from scipy.optimize import lsq_linear

from fastreg_kernels.shrinkage.active_set import minimise, work_size


def problem(rng):
    n, p = rng.integers(1, 30), rng.integers(1, 25)
    A = rng.normal(size=(n, p)) + rng.choice([0, 5]) * rng.normal(size=(n, 1))
    if p > 3 and rng.random() < 0.5:
        A[:, 1], A[:, 2] = A[:, 0], A[:, 0] - A[:, 3]
    A[:, rng.random(p) < 0.05] = 0
    units = 10 ** rng.uniform(-20, 20, p)
    lower = np.where(rng.random(p) < 0.5, rng.choice([0, 0.2, -0.3], p), -np.inf)
    upper = np.where(rng.random(p) < 0.3, np.maximum(lower, -1) + rng.choice([0, 0.5], p), np.inf)
    return A, rng.normal(size=n), lower, upper, units


def violation(descent, b, l1, lower, upper):
    rising = np.where(b < upper, descent - np.where(b < 0, -l1, l1), 0)
    falling = np.where(b > lower, np.where(b > 0, l1, -l1) - descent, 0)
    assert np.all((lower <= b) & (b <= upper))
    return max(rising.max(), falling.max())


@pytest.mark.parametrize("form", ["gram", "design"])
def test_the_conditions_hold_in_any_units_and_with_dependent_columns(form):
    rng = np.random.default_rng(0)
    for _ in range(400):
        A, z, lower, upper, units = problem(rng)
        (n, p), scaled = A.shape, A * units
        b, work, l2 = np.zeros(p), np.zeros(work_size(p)), np.zeros(p)
        if form == "gram":
            l2 += rng.choice([0, 0.1])
        for alpha in [3, 0.5, 1e-3, 1] if form == "gram" else [0]:
            l1 = alpha * (np.arange(p) % 7 > 0)
            matrix = scaled.T @ scaled if form == "gram" else np.column_stack([scaled, z])
            # For a design, `linear` only ranks the columns for entry, and must not be negative.
            linear = scaled.T @ z if form == "gram" else np.ones(p)
            terms = linear, l1 * units, l2 * units**2, lower / units, upper / units
            terms += (1e-12 if form == "gram" else 1e-13,)
            assert minimise((p, n * (form != "gram"), matrix, *terms), b, work, np.zeros(1, int))
            descent = A.T @ (z - scaled @ b) - l2 * b * units
            assert violation(descent, b, l1, *terms[3:5]) < 1e-9 * (1 + np.abs(b * units).max())


def test_a_design_keeps_the_digits_that_its_gram_matrix_would_lose():
    x = np.linspace(0, 1, 60)
    A, z = np.vander(x, 13), np.sin(9 * x)
    lower, upper = np.full(13, -2e3), np.full(13, np.inf)
    b, zeros = np.zeros(13), np.zeros(13)
    quadratic = 13, 60, np.column_stack([A, z]), zeros, zeros, zeros, lower, upper, 1e-13
    assert minimise(quadratic, b, np.zeros(work_size(13)), np.zeros(1, int))
    expected = lsq_linear(A, z, (lower, upper), "bvls", tol=1e-15, max_iter=1000).x
    assert np.linalg.norm(A @ b - z) <= np.linalg.norm(A @ expected - z) * (1 + 1e-7)


def test_a_cancelled_search_stops():
    b, zeros, ones = np.zeros(5), np.zeros(5), np.ones(5)
    quadratic = 5, 5, np.column_stack([np.eye(5), ones]), ones, zeros, zeros, zeros, 9 * ones, 1e-13
    assert not minimise(quadratic, b, np.zeros(work_size(5)), np.ones(1, int))
    assert not b.any()
