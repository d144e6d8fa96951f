"""Parameters that the data do not identify, and predictions that rest on them."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import fastreg as fr

from ...helpers.curves import START, decay, decay_data, opaque_decay, peak

X, Y = decay_data()
DOSE = np.repeat(np.logspace(-10, -5, 20), 2)
ROUNDING = 1 + 1e-15 * np.random.default_rng(0).normal(size=40)
FLAT = np.array([0 * X, 0 * X + 0.1, 0 * X - 3e7, 5 * ROUNDING, 1e-9 * ROUNDING])


def dose_response(dose, bottom, top, ec50, hill):
    return bottom + (top - bottom) / (1 + (dose / ec50) ** hill)


def logistic(x, height, midpoint, rate):
    return height / (1 + np.exp(-rate * (x - midpoint)))


CURVES = pytest.mark.parametrize(
    ("model", "x", "start"),
    [
        (decay, X, [2, 1, 0]),
        (opaque_decay, X, [2, 1, 0]),
        (dose_response, DOSE, [0, 100, 1e-7, 1]),
        (peak, X, [2, 2, 1, 0]),
    ],
)
LOSSES = pytest.mark.parametrize("loss", [None, "bisquare"])


@CURVES
@LOSSES
def test_a_flat_response(model, x, start, loss):
    with pytest.warns(fr.RankWarning, match="5 of 6"):
        fits = fr.batch.nls(model, x, [*FLAT, model(x, *1.1 * np.array(start))], start, loss=loss)
    assert fits.ok.tolist() == [False] * 5 + [True]
    assert np.isnan(fits.se[:5]).any(axis=1).all()
    for batch in [fits, fits.compact()] if loss is None and model is not opaque_decay else []:
        errors = batch.predict(x[:1] / 2, interval="confidence").se.ravel()
        assert np.isnan(errors).tolist() == [True] * 5 + [False]
    for y in FLAT:
        with pytest.warns(fr.RankWarning):
            fit = fr.nls(model, x, y, start, loss=loss)
        assert fit.converged and np.isnan(fit.se).any()
        assert_allclose(fit.predict(x), y, rtol=1e-12, atol=1e-50)


def test_a_flat_start_for_a_flat_response():
    with pytest.warns(fr.RankWarning, match="2 of 2"):
        fr.batch.nls(decay, X, [5 * ROUNDING] * 2, [np.ptp(5 * ROUNDING), 1, 5])


@CURVES
@LOSSES
@pytest.mark.parametrize("unit", [1e-30, 1, 1e30])
def test_exact_data_with_a_parameter_of_zero(model, x, start, loss, unit):
    def scaled(x, *point):
        return unit * model(x, *point)

    y = scaled(x, *start)
    y[7] += unit * bool(loss)
    assert fr.batch.nls(scaled, x, [y, y], start, loss=loss).ok.all()
    assert fr.nls(scaled, x, y, 1.1 * np.array(start), loss=loss).rank == len(start)


@pytest.mark.filterwarnings("ignore::fastreg.ConvergenceWarning")
@pytest.mark.parametrize("noise", [0, 0.05])
def test_a_saturated_sigmoid(noise):
    y = 2 * (X > 2.5) + noise * np.cos(50 * X)
    y[19:21] = 3 * noise, 2 + 3 * noise  # Only the first of these two can be on the slope.
    with pytest.warns(fr.RankWarning):
        fit = fr.nls(logistic, X, y, [2, 2, 1])
    assert np.isnan(fit.se[2]) and np.isfinite(fit.se[0])
    assert np.isnan(fit.predict([2.52], interval="confidence").upper).all()


@pytest.mark.parametrize("model", [decay, opaque_decay])
def test_a_product_still_predicts(model):
    with pytest.warns(fr.RankWarning, match="a, b"):
        fit = fr.nls(lambda x, a, b, k, c: model(x, a * b, k, c), X, Y, [1, *START])
    bands = (f.predict([0, 2, 9], interval="prediction") for f in (fit, fr.nls(decay, X, Y, START)))
    assert_allclose(*bands, rtol=1e-3)


@pytest.mark.parametrize("model", [decay, opaque_decay])
def test_a_level_with_no_rows_has_no_prediction(model):
    def shifted(x, a, k, c, shift):
        return model(x, a, k, c) + shift * (x > 6)

    with pytest.warns(fr.RankWarning):
        fit, fits = fr.nls(shifted, X, Y, [*START, 1]), fr.batch.nls(shifted, X, [Y], [*START, 1])
    assert fit.converged
    for kept in fit, fit.compact(), fits, fits.compact():
        band = kept.predict([3.0, 7.0], interval="confidence")
        assert np.isnan(band).reshape(4, 2).tolist() == [[False, True]] * 4
        assert np.isnan(kept.predict([3.0, 7.0])).ravel().tolist() == [False, True]


@pytest.mark.filterwarnings("ignore::fastreg.ConvergenceWarning", "ignore::fastreg.RankWarning")
def test_noisy_wells_that_creep_towards_saturation():
    log_dose = np.repeat(np.linspace(-9, -4, 8), 2)
    y = 100 * (log_dose > -8.9) + np.random.default_rng(0).normal(0, 3, (60, 16))
    fits = fr.batch.nls(logistic, log_dose, y, [100, -6.5, 2])
    assert 0 < fits.converged.sum() < 60
    assert np.isnan(fits.se[~fits.converged]).any(axis=1).all()
    assert np.isfinite(fits.se[:, 0]).all()
