"""No result depends on the units or the origin of the data."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import fastreg as fr

from ...helpers.comparisons import assert_close
from ...helpers.oracles import MEASURES, exact_fit, positive, problem

#: Of each column, of the response and of the weights.
UNITS = [
    ([1e200] * 3, 1, 1),
    ([1e-200] * 3, 1, 1),
    ([1e200, 1, 1e-200], 1, 1),
    ([1] * 3, 1e200, 1),
    ([1] * 3, 1e-200, 1),
    ([1e200] * 3, 1e200, 1),
    ([1e-200] * 3, 1e-200, 1),
    ([1e-300] * 3, 1e-300, 1),
    ([1e300] * 3, 1e300, 1),
    ([1] * 3, 1, 1e200),
    ([1] * 3, 1, 1e-200),
    ([1e200] * 3, 1e100, 1e-250),
    ([1e-50, 1, 1e50], 1e-55, 1),
    ([1e-100] * 3, 1e-100, 1e200),
    ([1e170] * 3, 1e170, 1e-300),
]


def assert_scales(x_units, y_unit, w_unit, n=60, cov="classic"):
    (X, y), w, offset = problem(n), positive(n), positive(n, 2)
    base = fr.ols(X, y, weights=w, offset=offset, cov=cov)
    X_, offset_ = X * x_units, offset * y_unit
    fit = fr.ols(X_, y * y_unit, weights=w * w_unit, offset=offset_, cov=cov)
    units, sigma_unit = y_unit / np.array([1, *x_units]), y_unit * w_unit**0.5
    assert_close(fit.coef / units, base.coef)
    assert_close(fit.se / units, base.se)
    assert_close(fit.sigma / sigma_unit, base.sigma)
    assert_close(fit.resid / y_unit, base.resid)
    assert_close(fit.loglik + n * np.log(y_unit), base.loglik)
    assert_close(fit.test("x1, x3").statistic, base.test("x1, x3").statistic)
    for name in ("r2", "adj_r2", "f_statistic", "statistic", "vif"):
        assert_close(getattr(fit, name), getattr(base, name))
    for name in MEASURES:
        unit = sigma_unit if name == "sigma_loo" else 1
        assert_close(getattr(fit.influence(), name) / unit, getattr(base.influence(), name))
    interval = fit.predict(X_, offset=offset_, interval="prediction", weights=w * w_unit)
    expected = base.predict(X, offset=offset, interval="prediction", weights=w)
    assert_close(np.array(interval) / y_unit, expected)


@pytest.mark.kernels
@pytest.mark.parametrize("units", UNITS, ids=str)
@pytest.mark.parametrize(("n", "cov"), [(60, "classic"), (9000, "HC3")])
def test_extreme_units(units, n, cov):
    assert_scales(*units, n, cov)


powers = st.integers(-140, 140).map(lambda exponent: 10.0**exponent)


@given(st.lists(powers, min_size=3, max_size=3), powers, powers)
def test_any_units(x_units, y_unit, w_unit):
    assert_scales(x_units, y_unit, w_unit)


@pytest.mark.parametrize("unit", [1e-200, 1e200, 1e-310])
@pytest.mark.parametrize("intercept", [True, False])
def test_extreme_units_without_weights(unit, intercept):
    X, y = problem()
    fit, base = (fr.ols(X * u, y * u, intercept=intercept) for u in (unit, 1))
    assert_close(fit.coef[-3:], base.coef[-3:])
    assert_close(fit.se[-3:], base.se[-3:])
    assert_close(fit.fitted / unit, base.fitted)


def test_each_response_has_its_own_scale():
    X, Y = problem(k=3)
    units = np.array([1e-200, 1, 1e200])
    fit, base = fr.ols(X, Y * units), fr.ols(X, Y)
    assert_close(fit.coef / units[:, None], base.coef)
    assert_close(fit.sigma / units, base.sigma)
    assert_close(fit.influence().cooks_distance, base.influence().cooks_distance)


@pytest.mark.kernels
@pytest.mark.parametrize(
    ("origin", "step"),
    [(1_700_000_000, 1), (1_700_000_000_000, 10), (1_700_000_000 * 10**9, 2**20)],
    ids=["s", "ms", "ns"],
)
@pytest.mark.parametrize("n", [100, 200_000])
def test_timestamps_give_the_slope_of_elapsed_time(origin, step, n, rng):
    ticks = np.arange(n)
    y = 3 + 0.01 * ticks + rng.normal(size=n)
    fit, base = fr.ols(origin + step * ticks, y), fr.ols(step * ticks, y)
    assert_allclose([fit.coef[1], fit.se[1]], [base.coef[1], base.se[1]], rtol=1e-11)
    assert_close(fit.resid, base.resid)
    assert_close(fit.influence().leverage, base.influence().leverage)
    assert_close(
        fit.predict([origin + step * n], interval="confidence").se,
        base.predict([step * n], interval="confidence").se,
    )


def test_a_response_far_from_zero_keeps_its_residuals():
    X, y = problem()
    fit, exact = fr.ols(X, y + 1e13), exact_fit(X, y + 1e13)
    assert_allclose(fit.coef, exact.coef, rtol=1e-12)
    assert_close(fit.resid, exact.resid, 1e-12)


def test_a_row_of_zero_weight_that_overflows_when_the_rest_are_scaled_is_reported():
    X, y = problem()
    X *= 1e-200
    X[0] = 1e200
    with pytest.raises(ValueError, match="zero weight.*overflow"):
        fr.ols(X, y, weights=np.arange(60) > 0)
