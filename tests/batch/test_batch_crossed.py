"""Options of a batch in combination, against single fits or the same batch without one of them."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastreg as fr
from fastreg.batch import lazy

pytestmark = pytest.mark.filterwarnings(
    "ignore::fastreg.RankWarning", "ignore::fastreg.MissingDataWarning"
)


def decay(t, height, rate, floor):
    return height * np.exp(-rate * t) + floor


@pytest.mark.parametrize(
    "options", [{"cov": "HC1"}, {"cov": "cluster", "clusters": np.arange(24) % 6}]
)
def test_a_mask_changes_no_other_problems_sandwich(options, rng):
    X, y = rng.normal(size=(5, 24, 2)), rng.normal(size=(5, 24))
    X[1, :, 1], X[2, :, 1] = np.arange(24) == 3, 2 * X[2, :, 0]
    whole, fits = (fr.batch.ols(X, y, mask=m, **options) for m in (None, np.arange(5) < 4))
    for member in (
        lambda own: own.cov,
        lambda own: own.f_statistic,
        lambda own: own.test("x1 + x2 = 0").p_value,
    ):
        assert_array_equal(member(fits)[:4], member(whole)[:4])
        assert np.isnan(member(fits)[4]).all()


@pytest.mark.parametrize("rows_at", [0, 1, 2])
def test_a_crop_in_blocks_has_the_bits_of_its_copy(rows_at, rng, monkeypatch):
    t = np.linspace(0, 5, 20)
    cube = decay(t, 10, 1, 2) + 0.1 * rng.normal(size=(6, 9, 20))
    cube[2, 3, 5], cube[3, 3] = np.nan, np.nan
    crop = np.moveaxis(np.moveaxis(cube, 2, rows_at).copy(), rows_at, 2)[1:, 1:-1]
    options = {"weights": rng.uniform(1, 2, (5, 1, 20)), "mask": rng.random((5, 7)) < 0.8}

    def fit():
        lines = fr.batch.ols(t, crop, cov="HC1", **options)
        yield from (lines, lines[lines.ok], fr.batch.nls(decay, t, crop, [8, 1, 1], **options))

    expected = list(fit())
    monkeypatch.setattr(lazy, "MOST_COPIED", 0)
    monkeypatch.setattr(lazy, "BLOCK_BYTES", 5000)
    for fits, whole in zip(fit(), expected, strict=True):
        for name in "coef", "cov", "resid", "status":
            assert_array_equal(getattr(fits, name), getattr(whole, name))
    assert fr.batch.nls(decay, t, crop[:2], [8, 1, 1], shared=["rate"]).ok.all()


def test_a_large_crop_is_not_copied_whole(rng):
    crop = np.moveaxis(rng.random((500, 100, 130), np.float32), 0, -1)[:, 10:]
    fr.batch.ols(np.arange(500), crop[:1])
    tracemalloc.start()
    with fr.threads(1):
        fr.batch.ols(np.arange(500), crop)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < crop.nbytes / 2


def test_talwars_loss_ends_as_the_single_fits_do_and_cycles_are_cut_short(rng):
    t = np.linspace(0, 5, 40)
    y = decay(t, 10, 1, 2) + rng.normal(size=(200, 40)) * rng.choice([0.2] * 19 + [3], (200, 40))
    fits = fr.batch.nls(decay, t, y, [8, 0.8, 1.5], loss="talwar")
    singles = [fr.nls(decay, t, own, [8, 0.8, 1.5], loss="talwar") for own in y]
    assert fits.ok.all()
    assert_allclose(fits.coef, [fit.coef for fit in singles], rtol=1e-5)
    assert_allclose(fits.se, [fit.se for fit in singles], rtol=1e-4)


@pytest.mark.parametrize("zone", [None, "Asia/Tokyo"])
def test_a_date_is_found_by_its_text(zone, rng):
    days = pd.date_range("2020-01-01", periods=4, tz=zone).repeat(5)
    fits = fr.batch.ols(rng.normal(size=20), rng.normal(size=20), by=pd.Series(days))
    assert_allclose(fits["2020-01-03"].coef, fits.coef[2])
    with pytest.raises(KeyError, match="no group"):
        fits["2021-01-03"]


def test_neighbouring_problems_take_their_own_default_lags(rng):
    X, y = rng.normal(size=(9, 130, 2)), rng.normal(size=(9, 130))
    y[np.arange(130) >= np.array([130, 12, 40, 130, 5, 101, 27, 28, 99])[:, None]] = np.nan
    fits = fr.batch.ols(X, y, cov="HAC")
    for b in range(9):
        fit = fr.ols(X[b], y[b], cov="HAC", missing="drop")
        assert_allclose(fits.se[b], fit.se)
        assert_allclose(fits.cov[b], fit.cov)
