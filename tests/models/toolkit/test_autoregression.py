"""The intervals of `ar`."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.signal import lfilter

import fastreg as fr

from ...helpers.units import Quantity


def path_of(coef, series, steps):
    values = list(series)
    for _ in range(steps):
        values.append(coef @ [1, values[-1], values[-2]])
    return np.array(values[-steps:])


@pytest.mark.parametrize("cov", ["classic", "HC1"])
def test_forecast_error_includes_that_of_the_coefficients(rng, cov):
    y = lfilter([1], [1, -0.5, -0.3], 1 + rng.normal(size=40))
    fit = fr.ar(y, 2, cov=cov)
    gradient = np.array([path_of(fit.coef + step, y, 6).imag for step in 1e-20j * np.eye(3)]) * 1e20
    shocks = np.cumsum(lfilter([1], [1, *-fit.coef[1:]], np.eye(6)[0]) ** 2) * fit.sigma**2
    se = fit.compact().forecast(6, interval=True).se
    assert_allclose(se**2, shocks + np.diag(gradient.T @ fit.cov @ gradient))
    assert_allclose(fr.ar(y + 1e9, 2, cov=cov).forecast(6, interval=True).se, se, rtol=1e-5)
    assert_allclose(fr.ar(y * 1e170, 2, cov=cov).forecast(6, interval=True).se, se * 1e170)


@pytest.mark.parametrize("intercept", [True, False])
def test_first_step_is_a_prediction_interval(rng, intercept):
    fit = fr.ar(y := rng.normal(size=30), 2, intercept=intercept)
    expected = fit.predict([y[:-3:-1]], interval="prediction")
    assert_allclose(fit.forecast(1, interval=True).upper, expected.upper)


def test_explosive_forecast_overflows_quietly(rng):
    fit = fr.ar(2.0 ** np.arange(20) + rng.normal(size=20), 1)
    band = fit.forecast(1200, interval=True)
    assert np.isinf(band.fit[-1]) and np.isfinite(band.upper[:100]).all()


@pytest.mark.parametrize("slopes", [[0.6], [0.3, 0.2, *[0.0] * 18]])
def test_coverage(rng, slopes):
    coefficients, forecasts, truth = [], [], np.r_[1, slopes]
    for y in lfilter([1], np.r_[1, -truth[1:]], 1 + rng.normal(size=(800, 305)))[:, 100:]:
        fit = fr.ar(y[:200], len(slopes))
        (lower, upper), band = fit.conf_int().T, fit.forecast(5, interval=True)
        coefficients.append((lower < truth) & (truth < upper))
        forecasts.append((band.lower < y[200:]) & (y[200:] < band.upper))
    assert 0.93 < np.mean(coefficients) < 0.97 and 0.935 < np.mean(forecasts) < 0.965


@pytest.mark.filterwarnings("ignore::fastreg.RankWarning")
def test_forecast_with_collinear_lags():
    wave = np.sin(np.arange(80) / 3)
    assert_allclose(fr.ar(wave[:50], 4).forecast(30), wave[50:], atol=1e-9)
    unseen = fr.ar([2.0] * 9 + [5.0], 1).forecast(3, interval=True)
    assert np.isnan(unseen).all()


def test_new_lags_are_converted_to_the_units_of_the_series(rng):
    fit = fr.ar(Quantity(rng.normal(size=50), "m"), 2)
    for own in (fit, fit.compact()):
        assert_allclose(own.predict(Quantity([[2.0, 1.0]], "km")), fit.predict([[2000, 1000]]))
        with pytest.raises(ValueError, match="cannot be converted"):
            own.predict(Quantity([[2.0, 1.0]], "s"))
    assert np.isfinite(fit.forecast(3, interval=True).se).all()
