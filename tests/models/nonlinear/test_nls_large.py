"""Curves through many rows, whose fits start from a sample."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastreg as fr
from fastreg.solvers.lm import losses, search

from ...helpers.curves import START, decay, decay_data, peak


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(("height", "width"), [(5, 0.004), (3, 0.03), (0.15, 2), (5, 5)])
def test_a_sample_does_not_change_the_answer(height, width, seed, monkeypatch):
    x = np.linspace(0, 100, 100_000)
    y = peak(x, height, 40, width, 1) + np.random.default_rng(seed).normal(size=len(x))
    start = [height, 40 + width / 2, 1.3 * width, 0.8]
    fit = fr.nls(peak, x, y, start)
    monkeypatch.setattr(search, "_LEAST_ROWS", np.inf)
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


@pytest.mark.parametrize("loss", [None, "poisson", "bisquare"])
def test_a_start_that_fails_in_one_row_though_the_answer_would_not(loss):
    x = np.linspace(1, 5, 100_000)
    x[54_321] = 0.4
    with pytest.raises(ValueError, match="finite at start.*row 54321"):
        fr.nls(lambda x, a, c: a * np.sqrt(x - c), x, 3 * np.sqrt(x), [2, 0.5], loss=loss)


@pytest.mark.parametrize("kind", ["plain", "ties", "left out", "periodic"])
def test_a_streamed_scale_is_the_exact_one(kind, monkeypatch, rng):
    (x, y), options = decay_data(30_000), {}
    if kind == "ties":
        x = np.ceil(x)
        y = np.round(decay(x, 3, 0.7, 0.5) + 0.1 * rng.normal(size=len(x)), 1)
    elif kind == "left out":
        options = {"weights": rng.integers(3, size=len(x))}
    elif kind == "periodic":  # The sample then holds only outliers.
        y[::17] += 1
    whole = fr.nls(decay, x, y, START, loss="huber", **options)
    monkeypatch.setattr(losses, "MANY_ROWS", 0)
    fit = fr.nls(decay, x, y, START, loss="huber", **options)
    assert_allclose([fit.scale, *fit.coef], [whole.scale, *whole.coef], rtol=1e-12)


def test_a_robust_fit_allocates_less_than_one_column():
    x, y = decay_data(2_000_000)
    fr.nls(decay, *decay_data(), START, loss="huber")
    tracemalloc.start()
    try:
        fr.nls(decay, x, y, START, loss="huber", tol=1e-6)
        assert tracemalloc.get_traced_memory()[1] < y.nbytes
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("row", [0, 599_999])
def test_every_block_of_a_captured_array_is_checked(row):
    x, y = decay_data(600_000)
    floor = np.ones(len(x))

    def model(x, a, k, c):
        values = decay(x, a, k, c * floor)
        if isinstance(values, np.ndarray):
            values[row] += 1
        return values

    assert fr.nls(lambda x, a, k, c: decay(x, a, k, c * floor), x, y, START).compiled
    assert not fr.nls(model, x, y, [3, 0.7, 0.5], tol=1e-4).compiled


def test_the_tape_is_checked_on_rare_rows(rng):
    def model(x, slope, shift):
        return slope * x[0] + shift * x[1] * (2 if isinstance(slope, float) else 1)

    x = np.array([np.linspace(0, 1, 20_000), np.isin(np.arange(20_000), [7, 8])])
    fit = fr.nls(model, x, model(x, 3.0, 1.0) + 0.01 * rng.normal(size=20_000), [1, 1])
    assert_allclose(fit.coef, [3, 1], rtol=0.02)
