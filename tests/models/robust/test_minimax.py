"""Minimax fits, against linear programming, Chebyshev's theorem and the optimality conditions."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import nnls

import fastreg as fr

from ...helpers.comparisons import quietly
from ...helpers.saving import assert_survives


def assert_optimal(fit, X, w):
    """At an optimum, zero is a mixture of the signed rows that have the largest residual."""
    sizes = np.nan_to_num(w * np.abs(fit.resid))
    assert fit.converged
    assert fit.objective == pytest.approx(sizes.max(), rel=1e-10, abs=1e-14)
    if fit.objective:
        active = sizes > fit.objective * (1 - 1e-8)
        rows = (
            np.column_stack([np.ones(len(w)), X])[active] * (w * np.sign(fit.resid))[active, None]
        )
        system = np.vstack([rows.T / w.max(), np.ones(len(rows))])
        assert nnls(system, np.eye(len(system))[-1], maxiter=100_000)[1] < 1e-8
        assert active.sum() > fit.rank  # It is a corner.


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.integers(0, 10**6), st.sampled_from([4, 12, 60, 900]), st.sampled_from([1, 3, 20]))
def test_the_optimality_conditions_hold(seed, n, p):
    rng = np.random.default_rng(seed)
    levels = np.eye(p + 1)[np.minimum(rng.geometric(0.3, n) - 1, p), 1:]
    X = [rng.normal(size=(n, p)), 1.0 * rng.integers(3, size=(n, p)), levels][seed % 3]
    y = 1.0 * rng.integers(4, size=n) if seed % 2 else rng.standard_t(3, n)
    w = np.ones(n) if seed % 5 else np.exp(2 * rng.normal(size=n)) * (np.arange(n) % 7 > 0)
    assert_optimal(quietly(fr.lp, X, y, np.inf, weights=w), X, w)


@pytest.mark.parametrize("degree", [3, 12])
def test_the_nearest_polynomial_to_a_power_leaves_chebyshevs(degree):
    x = np.cos(np.linspace(0, np.pi, 500 * degree + 1))
    fit = fr.lp(x[:, None] ** np.arange(1, degree), x**degree, np.inf)
    assert fit.objective == pytest.approx(2.0 ** (1 - degree), rel=1e-11)


@pytest.mark.parametrize(("across", "up", "heavy"), [(1e150, 1e-100, 1), (1e-9, 1e200, 1e-90)])
def test_units_do_not_matter(across, up, heavy):
    rng = np.random.default_rng(0)
    X, y, w = rng.normal(size=(300, 2)), rng.normal(size=300), rng.uniform(1, 2, 300)
    plain, fit = (
        fr.lp(X, y, np.inf, weights=w),
        fr.lp(X * across, y * up, np.inf, weights=w * heavy),
    )
    np.testing.assert_allclose(fit.coef * [1, across, across] / up, plain.coef, rtol=1e-11)
    assert fit.objective / up / heavy == pytest.approx(plain.objective, rel=1e-11)


def test_a_very_heavy_row_acts_as_a_constraint():
    x = np.linspace(0, 1, 400)
    fit = fr.lp(x, x**2, np.inf, weights=np.where(x == 0, 1e10, 1))
    assert fit.converged
    assert fit.coef == pytest.approx([0, 2 * np.sqrt(2) - 2], abs=1e-5)


def test_a_large_factor_with_missing_rows_and_an_offset():
    rng = np.random.default_rng(1)
    data = pd.DataFrame({"g": rng.integers(120, size=5000), "o": rng.normal(size=5000)})
    data["y"] = data.o + rng.normal(size=5000) * (1 + data.g)
    data.loc[3, "y"] = np.nan
    fit = quietly(fr.lp, "y ~ C(g) + offset(o)", data, np.inf)
    assert fit.objective == pytest.approx(
        (data.y - data.o).dropna().groupby(data.g).agg(np.ptp).max() / 2
    )
    assert fit.converged
    assert np.isnan(fit.se).all()
    assert "most extreme rows" in fit.summary()
    assert_survives(fit, data[:5])


def test_an_intercept_alone_is_the_midrange():
    assert fr.lp("y ~ 1", {"y": [1, 2, 9]}, np.inf).coef == pytest.approx([5])
