"""Quantile, LAD and ℓp fits are exact minimisers."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import optimize, stats

import fastreg as fr

from ...helpers.comparisons import assert_close
from ...helpers.oracles import design, positive, problem
from ...helpers.reweighted import check_loss, least_check_loss

KINDS = ["heavy", "tied", "binary", "mostly exact", "sorted", "dummy"]
seeds = st.integers(0, 10_000)


def awkward(kind, n, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.integers(0, 3, (n, 2)) * 1.0 if kind in ("tied", "binary") else rng.normal(size=(n, 2))
    if kind == "dummy":
        X[:, 0] = 0
    X[:4] = [[1, 0], [1, 1], [0, 1], [0, 0]]
    noise = rng.standard_t(2, n) * (rng.random(n) < 0.3 if kind == "mostly exact" else 1)
    y = 1 + X @ rng.normal(size=2) + noise
    y = {"tied": np.round(y), "binary": 1.0 * (y > 1)}.get(kind, y)
    order = np.argsort(y) if kind == "sorted" else np.arange(n)
    return X[order], y[order]


def assert_optimal(X, y, q, w):
    fit = fr.quantile(X, y, q, weights=w)
    best = least_check_loss(design(X), y, q, w)
    assert fit.converged
    assert check_loss(fit.resid, q, w) <= best * (1 + 1e-9) + 1e-12
    assert_allclose(fit.objective, check_loss(fit.resid, q, w), rtol=1e-10, atol=1e-12)


@given(st.sampled_from(KINDS), st.integers(4, 1500), seeds, st.floats(0.001, 0.999), st.booleans())
def test_against_linear_programming(kind, n, seed, q, weighted):
    assert_optimal(*awkward(kind, n, seed), q, positive(n, seed) ** (4 * weighted))


@pytest.mark.parametrize("kind", KINDS)
def test_merged_rows(kind):
    assert_optimal(*awkward(kind, 8000), 0.3, np.ones(8000))


def test_light_rows_merged_into_a_group_on_the_plane():
    for seed in range(12):
        rng = np.random.default_rng(seed)
        (X, y), offset = awkward("mostly exact", 1200, seed), rng.normal(size=1200)
        assert fr.lad(X, y + offset, offset=offset, weights=rng.lognormal(0, 3, 1200)).converged


@pytest.mark.parametrize("q", [0.5, 0.02])
def test_a_large_fit_meets_the_conditions_for_an_optimum(q):
    X, y = awkward("heavy", 100_000)
    r, A = fr.quantile(X, y, q).resid, design(X)
    order = np.argsort(np.abs(r))
    basis, rest = order[:3], order[3:]
    duals = np.linalg.solve(A[basis].T, -A[rest].T @ (q - (r[rest] < 0)))
    assert np.abs(r[basis]).max() < 1e-12
    assert ((q - 1 <= duals) & (duals <= q)).all()


def with_factors(n, levels, seed):
    """Return a table whose first factor has levels of very unequal size, down to single rows."""
    rng = np.random.default_rng(seed)
    g = rng.choice(levels, n, p=rng.dirichlet(np.full(levels, 0.4)))
    x = 50 + rng.normal(size=n)
    y = x + rng.normal(size=levels)[g] + rng.standard_t(3, n)
    columns = {"g": g, "h": rng.integers(4, size=n), "x": x, "y": y, "tied": np.round(y - x)}
    return pd.DataFrame(columns)


@pytest.mark.kernels
@pytest.mark.parametrize(
    ("formula", "q", "weighted"),
    [("y ~ x + C(g)", 0.5, False), ("y ~ C(g) + C(h) + x", 0.9, True), ("tied ~ C(g)", 0.3, False)],
)
def test_factors_are_exact_and_match_their_dummies(formula, q, weighted):
    d = with_factors(7000, 80, 1)
    w = positive(len(d)) ** weighted
    fit = fr.quantile(formula, d, q=q, weights=w)
    parts = [pd.get_dummies(d[name], drop_first=True) for name in "gh" if f"C({name})" in formula]
    X = np.column_stack([*parts, d[["x"] * ("x" in formula)]]).astype(float)
    y = d[formula.split()[0]].to_numpy()
    assert fit.converged
    assert_allclose(fit.objective, least_check_loss(design(X), y, q, w), rtol=1e-9)
    assert np.count_nonzero(np.abs(fit.resid) < 1e-9) >= fit.rank  # a corner
    if weighted:  # The optimum is then unique.
        assert_allclose(np.sort(fit.se), np.sort(fr.quantile(X, y, q, weights=w).se), rtol=1e-6)


def test_a_band_that_does_not_bound_the_optimum(monkeypatch):
    X, y = awkward("heavy", 20_000)
    wanted = fr.quantile(X, y, 0.8)
    monkeypatch.setattr("fastreg.solvers.irls.quantile._QuantileSearch._approach", lambda *_: 0)
    monkeypatch.setattr(
        "fastreg.solvers.irls.quantile._QuantileSearch._neighbour", lambda _, b, h: b
    )
    fit = fr.quantile(X, y, 0.8)
    assert fit.converged
    assert fit.n_iter > 1
    assert_close([fit.coef, fit.se], [wanted.coef, wanted.se], 1e-9)


def test_threads_do_not_change_a_large_fit():
    d = with_factors(70_000, 60, 2)
    with fr.threads(1):
        alone = fr.lad("y ~ x + C(g)", d)
    with fr.threads(3):
        shared = fr.lad("y ~ x + C(g)", d)
    np.testing.assert_array_equal([shared.coef, shared.se], [alone.coef, alone.se])


def test_standard_errors_are_nid_with_an_allowance_for_noise():
    (X, y), q, z = problem(400, 2), 0.4, stats.norm.ppf(0.4)
    width = (1.5 * (stats.norm.ppf(0.975) * stats.norm.pdf(z)) ** 2 / (2 * z * z + 1) / 400) ** (
        1 / 3
    )
    spread = fr.quantile(X, y, q + width).fitted - fr.quantile(X, y, q - width).fitted
    A = design(X)
    hat = A @ np.linalg.pinv(A)
    noise = 0.5 * hat**2 @ spread**2 / (2 * width)
    noise += np.abs(spread).mean() ** 2 * (np.diag(hat) / (2 * width)) ** 3
    bread = np.linalg.inv((A.T * (2 * width / np.sqrt(spread**2 + noise))) @ A)
    assert_close(fr.quantile(X, y, q).cov, q * (1 - q) * bread @ A.T @ A @ bread, 1e-7)


def test_standard_errors_without_a_density():
    fit = fr.lad(np.arange(20), np.arange(20) == 7)
    assert np.isnan(fit.se).all()
    assert "No standard errors" in fit.summary()


def test_special_cases_agree():
    X, y = problem(101)
    median, lad, first = fr.quantile(X, y), fr.lad(X, y), fr.lp(X, y, 1)
    assert_close([lad.coef, first.coef], [median.coef] * 2)
    assert_allclose([lad.objective, first.objective], 2 * median.objective)
    second, plain = fr.lp(X, y, 2), fr.ols(X, y)
    assert_close([second.coef, second.se], [plain.coef, plain.se])
    assert_allclose(second.objective, plain.rss)


def assert_least_power(X, y, p, w):
    fit, A = fr.lp(X, y, p, weights=w), design(X)
    size = np.abs(fit.resid).max()

    def norm(coef):
        return (w @ np.abs((y - A @ coef) / size) ** p) ** (1 / p)

    assert fit.converged
    directions = size * np.random.default_rng(0).normal(size=(20, 3))
    nearby = min(norm(fit.coef + h * d) for d in directions for h in (1e-2, 1e-4, 1e-6))
    assert norm(fit.coef) <= nearby * (1 + 1e-9)
    assert_allclose(fit.objective ** (1 / p), size * norm(fit.coef), rtol=1e-9)


@given(st.sampled_from(KINDS), st.integers(30, 300), seeds, st.floats(1.01, 40), st.booleans())
def test_any_power(kind, n, seed, p, weighted):
    assert_least_power(*awkward(kind, n, seed), p, positive(n, seed) ** weighted)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("p", [1.001, 1.1])
def test_powers_near_one(kind, p):
    for seed in range(5):
        assert_least_power(*awkward(kind, 200, seed), p, np.ones(200))


def test_a_high_power_that_leaves_a_column_no_weight():
    X, y = awkward("heavy", 40)
    X[:, 0] = np.arange(40) == 5
    y[5] += 100
    assert_least_power(X, y, 50, np.ones(40))


@pytest.mark.parametrize("p", [1, 1.001, 1.5, 50])
def test_as_many_rows_as_coefficients(p):
    X, y = problem(4)
    fit = fr.lp(X, y, p)
    assert_close(fit.fitted, y)
    assert np.isnan(fit.se).all()


def test_very_high_powers_on_a_few_tied_rows():
    for seed in range(60):
        X, y = awkward("tied", n := 5 + seed % 4, seed)
        fit, sides = fr.lp(X, y, 1000), np.column_stack([design(X), np.ones(n)])
        sides = np.vstack([sides, sides * [-1, -1, -1, 1]])
        best = optimize.linprog([0, 0, 0, 1], -sides, -np.append(y, -y), bounds=(None, None)).fun
        assert np.abs(fit.resid).max() <= best * n ** (1 / 1000) + 1e-9


@pytest.mark.kernels
@pytest.mark.parametrize(("n", "p", "q"), [(1001, 45, 0.5), (1500, 30, 0.97), (385, 9, 0.1)])
def test_many_columns(n, p, q):
    assert_optimal(*problem(n, p), q, np.ones(n))


@pytest.mark.parametrize("p", [7, 30, 300])
def test_groups_that_barely_show_in_the_objective(p, rng):
    groups = np.repeat(np.arange(4), 20)
    y = groups + rng.exponential(size=80) * np.array([1e-2, 1, 1e-4, 0.3])[groups]
    fitted = fr.lp(groups[:, None] == [1, 2, 3], y, p).fitted
    for own in (groups == group for group in range(4)):
        alone = fr.lp(np.ones(20), y[own], p, intercept=False).coef
        assert_allclose(fitted[own], alone[0], atol=1e-5 * np.ptp(y[own]))


@pytest.mark.parametrize("p", [1.01, 1.1, 1.25])
@pytest.mark.parametrize("n", [40, 3000])
def test_a_low_power_does_not_depend_on_the_origin_of_y(p, n):
    for seed in range(6):
        rng = np.random.default_rng(seed)
        x = rng.normal(size=(n, 4))
        y = 1e8 + x.sum(axis=1) + rng.normal(size=n) * (rng.random(n) < (1, 0.2)[seed % 2])
        fit = fr.lp(x, y, p)
        assert fit.converged and np.isclose(fit.objective, fr.lp(x, y - 1e8, p).objective, 1e-6, 0)
