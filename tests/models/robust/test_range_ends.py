"""Quantiles and powers at the very ends of their ranges."""

import numpy as np
import pytest
from scipy.optimize import linprog

import fastreg as fr


def sample(n):
    rng = np.random.default_rng(n)
    x = rng.normal(size=(n, 3))
    return x, x.sum(axis=1) + rng.standard_t(3, n), rng.lognormal(size=n)


@pytest.mark.parametrize("q", [5e-324, 1e-200, 1e-17, 1e-12, 1 - 1e-12, 1 - 1e-16])
@pytest.mark.parametrize("n", [12, 700, 5000])
def test_an_extreme_quantile_is_the_nearest_plane_with_every_row_on_one_side(n, q):
    x, y, weights = sample(n)
    design, side = np.c_[np.ones(n), x], np.sign(0.5 - q)
    best = linprog(-side * weights @ design, side * design, side * y, bounds=(None, None))
    fit = fr.quantile(x, y, q, weights=weights)
    np.testing.assert_allclose(fit.coef, best.x, atol=1e-7)
    assert np.isnan(fit.se).all()


@pytest.mark.parametrize("p", [1e16, 1e300])
def test_a_vast_power_gives_the_minimax_fit_and_the_limit_of_its_errors(p):
    x, y, _ = sample(700)
    fit = fr.lp(x, y, p)
    np.testing.assert_allclose(fit.coef, fr.lp(x, y, np.inf).coef, atol=1e-9)
    np.testing.assert_allclose(fit.se, fr.lp(x, y, 1e9).se, 0.01)


@pytest.mark.parametrize("far", [1e9, 1e13, 1e25])
@pytest.mark.parametrize(("n", "p"), [(300, 1.15), (3000, 1.05), (3000, 1.3), (3000, 1.5)])
def test_one_far_response_costs_a_low_power_no_digits(n, p, far):
    x, y, _ = sample(n)
    y[5] = far
    coef, design = fr.lp(x, y, p).coef, np.c_[np.ones(n), x]
    r = y - design @ coef
    # Moving any coefficient by 1e-7 of their size must raise the convex objective.
    for column in *design.T, *-design.T:
        moved = r - 1e-7 * np.abs(coef).max() * column
        assert column @ (np.sign(moved) * np.abs(moved) ** (p - 1)) < 0
