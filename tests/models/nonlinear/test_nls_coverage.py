"""The default intervals of curves cover at their stated rate, by seeded simulation."""

import numpy as np
import pytest

import fastreg as fr

from ...helpers.curves import TRUTH, decay

X, NEW, DRAWS = np.linspace(0.1, 5, 200), np.array([0.2, 2, 6]), 2000


def assert_covers(lower, upper, truth):
    rates = ((lower < truth) & (truth < upper)).mean(axis=0)
    assert (np.abs(rates - 0.95) < 3.5 * np.sqrt(0.95 * 0.05 / len(lower))).all(), rates


@pytest.mark.parametrize("absolute", [False, True])
def test_weighted_least_squares(absolute, rng):
    y, fresh = (rng.normal(decay(x, *TRUTH), 0.1 / (1 + x), (DRAWS, len(x))) for x in (X, NEW))
    fits = fr.batch.nls(decay, X, y, TRUTH, weights=100 * (1 + X) ** 2, absolute_sigma=absolute)
    assert_covers(*np.moveaxis(fits.conf_int(), -1, 0), TRUTH)
    assert_covers(*fits.predict(NEW, interval="confidence")[2:], decay(NEW, *TRUTH))
    assert_covers(
        *fits.predict(NEW, interval="prediction", weights=100 * (1 + NEW) ** 2)[2:], fresh
    )


def test_counts(rng):
    truth = TRUTH * [10, 1, 10]
    fits = fr.batch.nls(
        decay, X, rng.poisson(decay(X, *truth), (DRAWS, 200)), truth, loss="poisson"
    )
    assert_covers(*np.moveaxis(fits.conf_int(), -1, 0), truth)
    assert_covers(*fits.predict(NEW, interval="confidence")[2:], decay(NEW, *truth))


@pytest.mark.parametrize("loss", ["huber", "bisquare"])
def test_robust_losses(loss, rng):
    y = decay(X, *TRUTH) + 0.1 * rng.standard_t(3, (400, 200))
    assert_covers(
        *np.moveaxis(fr.batch.nls(decay, X, y, TRUTH, loss=loss).conf_int(), -1, 0), TRUTH
    )
