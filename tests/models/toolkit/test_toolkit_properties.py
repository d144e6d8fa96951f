"""What the toolkit's models must not depend on, and their quick ways against their plain ones."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastreg as fr
from fastreg.intake.arguments import to_rows
from fastreg.intake.inputs import Inputs
from fastreg.models.selection.submodels import GeneralisedSubmodels, Submodels
from fastreg.solvers.solution import least_squares
from fastreg.solvers.subsets import UpdatableFactor
from fastreg.solvers.toolkit import breaks
from fastreg.solvers.toolkit.boxcox import PowerProfile, transform, transform_slope

#: Each takes X, y and weights, and gives what repeating a row must change as a weight does.
MODELS = {
    "ridge": lambda X, y, w: fr.ridge(X, y, 2, weights=w).coef[1:],
    "pcr": lambda X, y, w: fr.pcr(X, y, 2, weights=w).coef[1:],
    "pls": lambda X, y, w: fr.pls(X, y, 2, weights=w).coef[1:],
    "deming": lambda X, y, w: fr.deming(X[:, 0], y, weights=w).coef[1:],
    "segmented": lambda X, y, w: fr.segmented(X[:, 0], y, weights=w).rss,
    "median": lambda X, _, w: X[0] - fr.geometric_median(X, weights=w),
}


def sample(n, p):
    rng = np.random.default_rng(n + p)
    X = rng.normal(size=(n, p)) + rng.normal(size=(n, 1))
    return X, 9 + X[:, 0] + np.abs(X[:, 0]) + rng.normal(size=n) / 4, rng.integers(1, 4, n)


@pytest.mark.kernels
@pytest.mark.filterwarnings("ignore::fastreg.RankWarning")
@pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)
def test_weights_order_and_origin(model):
    for n, p in (7, 9), (8, 17), (9, 33), (31, 2), (33, 4), (383, 3), (385, 8):
        X, y, w = sample(n, p)
        rows = np.append(0, 1 + np.random.default_rng(0).permutation(n - 1))
        repeated = np.repeat(X, w, axis=0), np.repeat(y, w), None
        assert_allclose(model(X, y, w), model(*repeated), atol=1e-9)
        assert_allclose(model(X[rows] + 1000, y[rows] - 50, None), model(X, y, None), atol=1e-8)


@pytest.mark.kernels
@pytest.mark.parametrize("n", [8, 9, 15, 33])
def test_wide_rows_are_read_alike_from_any_layout(n):
    X, y, _ = sample(n, 1100 if n == 33 else 41)
    fit = fr.ridge(X, y, 2)
    for held in np.asfortranarray(X), np.repeat(X, 2, axis=1)[:, ::2]:
        assert_array_equal(fr.ridge(held, y, 2).coef, fit.coef)
    assert_allclose(fit.coef[1:], X.T @ fit.resid / 2, atol=1e-12)
    X[-1, -1] = np.inf
    with pytest.raises(ValueError, match="have changed"):
        fit.fitted  # noqa: B018
    with pytest.raises(ValueError, match=f"row {n - 1}"):
        fr.ridge(X, y, 2)


@pytest.mark.parametrize("model", ["ridge", "pcr", "pls"])
def test_many_columns_give_the_same_from_rows_or_from_a_factor(monkeypatch, model):
    X, y, w = sample(400, 260)
    from_rows = MODELS[model](X, y, w)
    monkeypatch.setattr("fastreg.solvers.spectral.factors._COPY", 0)
    assert_allclose(from_rows, MODELS[model](X, y, w), atol=1e-13)


@pytest.mark.kernels
def test_correlations_of_many_columns_share_one_total():
    X = sample(900, 203)[0]
    with fr.threads(2):
        found = fr.cor(X)
    with fr.threads(1):
        assert_array_equal(fr.cor(X), found)
    assert_allclose(found, np.corrcoef(X.T), atol=1e-14)


@pytest.mark.kernels
@pytest.mark.parametrize("intercept", [True, False])
def test_interpolated_powers_equal_their_own_fits(intercept):
    X, y, w = sample(385, 3)
    fit = fr.boxcox(X, y, lam=1, weights=w, intercept=intercept)
    powers = PowerProfile(fit._rows(), fit._plain)
    for lam in -9, -2.5, 0, 1e-9, 0.7, 4, 30:
        plain = fr.ols(X, transform(np.log(y / (9 if intercept else 1)), lam), weights=w,
                       intercept=intercept)  # fmt: skip
        jacobian = np.sum(lam * np.log(y / (9 if intercept else 1)) - np.log(y))
        assert powers.loglik(lam) == pytest.approx(plain.loglik + jacobian, rel=1e-12)


def test_boxcox_error_matches_the_profile_of_a_close_fit(rng):
    x = rng.uniform(1, 9, 50)
    fit = fr.boxcox(x, (x + rng.normal(size=50) * 1e-6) ** 2)
    assert np.diff(fit.lam_conf_int())[0] == pytest.approx(4 * fit.lam_se, rel=0.05)


def test_boxcox_sees_a_constant_in_its_columns(rng):
    data = pd.DataFrame({"x": rng.uniform(size=60), "g": rng.choice(list("ab"), 60)})
    data["y"] = 1e5 * (20 + data.x + rng.normal(size=60) / 50) ** -0.5
    assert fr.boxcox("y ~ x + g - 1", data).lam == pytest.approx(fr.boxcox("y ~ x + g", data).lam)


@pytest.mark.kernels
@pytest.mark.parametrize("kind", ["kink", "noise", "ties", "clusters"])
def test_bounds_never_rule_out_the_best_break(monkeypatch, kind):
    X, y, w = sample(3001, 2)
    x = {"ties": X[:, 0].round(3), "clusters": X[:, 0] + 1e14 * (X[:, 1] > 0)}.get(kind, X[:, 0])
    assert_array_equal(breaks._sorted(x.copy(), y, None)[0], np.sort(x))
    if kind != "clusters":
        y = X[:, 1] - X[:, 0] / 2 if kind == "noise" else y
        bounded = fr.segmented(x, y, weights=w)
        monkeypatch.setattr(breaks, "_COARSE", 10**6)
        assert_allclose(bounded.coef, fr.segmented(x, y, weights=w).coef, rtol=1e-9)


@pytest.mark.kernels
@pytest.mark.parametrize("p", [3, 8, 9])
def test_updates_keep_their_digits_after_a_near_dependence_leaves(rng, p):
    A = rng.normal(size=(20, p + 1))
    A[:, 1] = A[:, 0] + 1e-10 * A[:, 1]
    triangle = UpdatableFactor(np.linalg.qr(A, mode="r")[:p], np.full(p, 1e-14))

    def rss(columns):
        return np.linalg.lstsq(A[:, columns], A[:, -1], rcond=0)[1].item()

    for columns in list(range(p)), list(range(1, p)), [0, 2]:
        assert triangle.arrange(columns)
        if len(columns) < p:
            losses = triangle.after_dropping(np.array(columns)) - triangle.excess()
            wanted = [rss([i for i in columns if i != j]) - rss(columns) for j in columns]
            assert_allclose(losses, wanted, atol=1e-12)


@pytest.mark.parametrize("family", ["poisson", "gamma"])
def test_skipping_hopeless_refits_changes_no_step(monkeypatch, family):
    X, y, _ = sample(90, 7)
    fit = fr.glm(X, y.round(), family, link="log")
    path = fr.step(fit).path
    monkeypatch.setattr(GeneralisedSubmodels, "contenders", Submodels.contenders)
    assert len(path) > 3 and path.equals(fr.step(fit).path)


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("unit", [1, 1e170])
def test_boxcox_differentiates_its_coefficients_without_a_pass(rng, intercept, unit):
    X, y, w = rng.normal(50, 1, (700, 4)), rng.uniform(1, 9, 700), rng.uniform(0.5, 2, 700)
    X[:, 2], X[5, 0], w[9] = X[:, 0] - X[:, 1], np.nan, 0
    rows = to_rows(Inputs(X=X * unit, y=y, weights=w * unit, intercept=intercept, missing="drop"))
    powers = PowerProfile(rows, least_squares(rows))
    for lam in -7.3, 0, 0.4, 1.9:
        slopes = transform_slope(powers.logs + (0 if intercept else powers.log_mean), lam)
        expected = powers.fit(slopes)[1].coefficients()
        assert_allclose(powers.derivative_fit(lam).coefficients(), expected, rtol=1e-8)
