"""Poisson and robust losses for curves."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import fastreg as fr

from ...helpers.curves import START, TRUTH, decay, decay_data, decay_jacobian, opaque_decay, peak

X, Y = decay_data()
LOSSES = ["huber", "bisquare", "hampel", "andrews", "cauchy", "fair", "logistic", "welsch"]


@pytest.mark.kernels
@pytest.mark.parametrize("wrap", [lambda a: a, float], ids=["traced", "called"])
def test_a_log_linear_poisson_curve_is_a_glm(wrap, rng):
    y, weights = rng.poisson(np.exp(2.5 - 0.7 * X)), rng.integers(1, 4, 40)
    fit = fr.nls(
        lambda x, a, b: np.exp(wrap(a) + b * x), X, y, [1, 0], weights=weights, loss="poisson"
    )
    glm = fr.glm(X, y, "poisson", weights=weights)
    for name in ("coef", "se", "deviance", "aic"):
        assert_allclose(getattr(fit, name), getattr(glm, name), rtol=1e-4)
    assert_allclose(fit.conf_int(method="profile"), glm.conf_int(method="profile"), rtol=1e-4)
    for name in ("leverage", "cooks_distance", "student_resid"):
        assert_allclose(getattr(fit.influence(), name), getattr(glm.influence(), name), rtol=1e-3)
    assert_allclose(fit.loglik, weights @ stats.poisson.logpmf(y, fit.fitted))


@pytest.mark.kernels
def test_a_poisson_curve_through_the_origin(rng):
    x = np.arange(9.0)
    y = rng.poisson(3 * x)
    fit = fr.nls(lambda x, rate: rate * x, x, y, [1], loss="poisson")
    assert_allclose([*fit.coef, *fit.se], np.array([y.sum(), y.sum() ** 0.5]) / x.sum())
    with pytest.raises(ValueError, match="positive at start.*row 0"):
        fr.nls(lambda x, rate: rate * x, x, y + 1, [1], loss="poisson")


@pytest.mark.parametrize("floor", [0, 0.02, 0.5])
def test_a_poisson_peak_on_an_empty_background(floor, rng):
    x = np.linspace(0, 100, 200)
    y = rng.poisson(peak(x, 30, 50, 1, floor))
    fit = fr.nls(peak, x, y, [20, 50.5, 2, 1], bounds=(0, np.inf), loss="poisson")
    polished = optimize.minimize(
        lambda point: 2 * special.kl_div(y, peak(x, *point)).sum(),
        fit.coef,
        method="Nelder-Mead",
        bounds=[(0, None)] * 4,
    )
    assert_allclose(fit.deviance, polished.fun, rtol=1e-7)


def test_the_units_of_a_poisson_curve(rng):
    y, units = rng.poisson(100 * Y), np.array([1, 1e170, 1])
    plain = fr.nls(decay, X, y, [200, 1, 10], loss="poisson")
    fit = fr.nls(decay, X / 1e170, y, [200, 1, 10] * units, loss="poisson")
    assert_allclose([fit.coef / units, fit.se / units], [plain.coef, plain.se], rtol=1e-6)


@pytest.mark.parametrize("loss", LOSSES)
def test_a_straight_line_is_as_in_robust(loss, rng):
    y, weights = 1 + X + 0.1 * rng.standard_t(2, 40), rng.uniform(1, 30, 40)
    fit = fr.nls(lambda x, a, b: a + b * x, X, y, [0, 2], weights=weights, loss=loss)
    linear = fr.robust(X, y, weights=weights, loss=loss)
    for name in ("coef", "se", "scale", "robust_weights"):
        assert_allclose(getattr(fit, name), getattr(linear, name), rtol=1e-5, atol=1e-6)


@pytest.mark.kernels
@pytest.mark.parametrize("model", [decay, opaque_decay])
def test_the_estimating_equations_hold(model):
    y = Y + 1e6 * (np.arange(40) % 9 == 4)
    fit = fr.nls(model, X, y, START, loss="huber")
    assert_allclose(fit.scale, np.median(np.abs(fit.resid)) / 0.6745, rtol=1e-4)
    psi = np.clip(fit.resid / fit.scale, -1.345, 1.345)
    assert_allclose(psi @ decay_jacobian(X, *fit.coef), 0, atol=1e-6 if fit.compiled else 0.05)
    assert_allclose(fit.coef, TRUTH, rtol=0.1)


@pytest.mark.parametrize(("seed", "loss"), [(10, "andrews"), (34, "hampel"), (139, "bisquare")])
def test_a_scale_that_would_cycle(seed, loss):
    x = np.linspace(0, 5, 15)
    y = decay(x, *TRUTH) + 0.1 * np.random.default_rng(seed).standard_t(2, 15)
    fit = fr.nls(decay, x, y, [2, 1, 0], loss=loss)
    assert_allclose(fit.scale, np.median(np.abs(fit.resid)) / 0.6745, rtol=1e-6)


@pytest.mark.parametrize("loss", ["bisquare", "talwar"])
def test_an_exact_curve_with_outliers(loss):
    outliers = np.arange(40) % 9 == 4
    fit = fr.nls(decay, X, decay(X, *TRUTH) + 5 * outliers, START, loss=loss)
    assert_allclose(fit.coef, TRUTH)
    assert not fit.robust_weights[outliers].any()
