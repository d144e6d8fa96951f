"""Curves through many rows, whose fits start from a sample."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastreg as fr
from fastreg.curves import curve

from .curves import START, decay, decay_data, peak


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(("height", "width"), [(5, 0.004), (3, 0.03), (0.15, 2), (5, 5)])
def test_a_sample_does_not_change_the_answer(height, width, seed, monkeypatch):
    x = np.linspace(0, 100, 100_000)
    y = peak(x, height, 40, width, 1) + np.random.default_rng(seed).normal(size=len(x))
    start = [height, 40 + width / 2, 1.3 * width, 0.8]
    fit = fr.nls(peak, x, y, start)
    monkeypatch.setattr(curve, "_LEAST_ROWS", np.inf)
    whole = fr.nls(peak, x, y, start)
    assert_allclose(np.abs(fit.coef), np.abs(whole.coef), rtol=1e-5)  # A width may have any sign.


def test_a_sample_saves_steps():
    x, y = decay_data(100_000)
    assert fr.nls(decay, x, y, [20, 3, 1]).n_iter <= 3


def test_one_row_outside_the_domain():
    x, y = decay_data(100_000)
    x[54_321] = -1
    with pytest.raises(ValueError, match="finite at start.*row 54321"):
        fr.nls(lambda x, a, k, c: decay(np.sqrt(x), a, k, c), x, y, START)


@pytest.mark.parametrize("loss", [None, "poisson", "bisquare"])
def test_the_thread_count_changes_no_bit(loss):
    x, y = decay_data(150_001)
    results = []
    for count in (1, 2, 5):
        with fr.threads(count):
            fit = fr.nls(decay, x, np.round(20 * y), [40, 1, 5], loss=loss)
            results.append(np.concatenate([fit.coef, fit.se, fit.influence().cooks_distance]))
    assert_array_equal(results[1:], [results[0]] * 2)


def test_a_fit_allocates_less_than_one_column():
    x, y = decay_data(1_000_000)
    fr.nls(decay, x, y, START, weights=x)
    tracemalloc.start()
    try:
        fr.nls(decay, x, y, START, weights=x)
        assert tracemalloc.get_traced_memory()[1] < y.nbytes
    finally:
        tracemalloc.stop()
