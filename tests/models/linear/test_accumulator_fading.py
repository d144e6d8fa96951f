"""`Accumulator(half_life=)`, against the last window of a rolling fit and a dense formula."""

import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import fastreg as fr

pytestmark = pytest.mark.filterwarnings(
    "ignore::fastreg.RankWarning", "ignore::fastreg.MissingDataWarning"
)
MEMBERS = "coef se cov sigma rss r2 adj_r2 n_obs df_resid df_test p_values"


def fill(X, y, cuts, total, **columns):
    for rows in np.split(np.arange(len(y)), cuts):
        total.update(X[rows], y[rows], **{name: values[rows] for name, values in columns.items()})
    return total


@given(
    seed=st.integers(0, 2**32),
    n=st.sampled_from([20, 300, 3000]),
    half_life=st.sampled_from([1.5, 20, 1e4]),
    responses=st.sampled_from([(), (2,)]),
    intercept=st.booleans(),
    weighted=st.booleans(),
    scale=st.sampled_from([1, 1e-170, 1e170]),
)
def test_it_equals_the_last_rolling_window(
    seed, n, half_life, responses, intercept, weighted, scale
):
    rng = np.random.default_rng(seed)
    X, y = (rng.normal(size=(n, 2)) + 3) * [scale, 1], rng.normal(size=(n, *responses))
    columns = dict(weights=rng.integers(0, 9, n) / 2, offset=rng.normal(size=n)) if weighted else {}
    X[rng.random(n) < 0.1, 1] = np.nan
    options, half = dict(half_life=half_life, intercept=intercept), n // 2
    halves = [
        fill(
            X[rows], y[rows], np.sort(rng.integers(half, size=5)),
            fr.Accumulator(missing="drop", **options), **{k: v[rows] for k, v in columns.items()},
        )
        for rows in (slice(half), slice(half, None))
    ]  # fmt: skip
    halves[0].merge(pickle.loads(pickle.dumps(halves[1])))
    fit, windows = halves[0].fit(), fr.batch.rolling(X, y, **options, **columns)
    for name in MEMBERS.replace("cov", "cov" * (scale == 1)).split():
        assert_allclose(getattr(fit, name), getattr(windows, name)[-1], 1e-7, err_msg=name)


def test_single_rows_timestamps_and_files(tmp_path):
    rng = np.random.default_rng(0)
    X, y = np.c_[1.7e9 + np.arange(500.0), rng.normal(size=500)], rng.normal(size=500)
    fit = fill(X, y, range(1, 500), fr.Accumulator(half_life=30)).fit()
    fading = 0.5 ** (np.arange(500)[::-1] / 30)
    q, r = np.linalg.qr(np.c_[np.ones(500), X - X[-1]] * np.sqrt(fading)[:, None])
    root = np.linalg.solve(r, q.T * np.sqrt(fading))
    variance = fr.ols(X, y, weights=fading).rss / (fading @ (1 - (q * q).sum(axis=1)))
    assert_allclose(fit.cov[1:, 1:], variance * (root @ root.T)[1:, 1:], 1e-10)
    limits = fit.predict(X[-1:], interval="confidence")
    assert_allclose(limits.se, np.sqrt(variance * root[0] @ root[0]), 1e-7)
    assert np.isnan(fit.aic)
    assert "half-life of 30" in str(fit.summary())
    fit.save(tmp_path / "fit")
    loaded = fr.load(tmp_path / "fit")
    for name in MEMBERS.split():
        assert_array_equal(getattr(loaded, name), getattr(fit, name))
    assert str(loaded.summary()) == str(fit.summary())


@pytest.mark.parametrize("chunks", [1, 200])
@pytest.mark.parametrize("age", [10, 25, 45, 58, 70, 100, 200, 600, 2000])
@pytest.mark.parametrize("lost", [0, 2])
def test_a_level_that_fades_is_right_or_aliased(chunks, age, lost):
    rng = np.random.default_rng(1)
    level = np.r_[np.arange(30) % 3, np.delete(np.arange(3), lost)[np.arange(4 * age) % 2]]
    X, y = np.eye(3)[level, 1:], level + rng.normal(size=len(level))
    fit = fill(X, y, np.arange(chunks) * len(y) // chunks, fr.Accumulator(half_life=4)).fit()
    if np.isnan(fit.coef).any():
        assert age > (30 if lost == 0 else 55)
        assert np.isfinite(fit.se[:2]).all()
        return
    ages = [np.flatnonzero(level == j) for j in range(3)]
    weights = [0.5 ** ((rows[-1] - rows) / 4) for rows in ages]
    means = np.array([np.average(y[r], weights=w) for r, w in zip(ages, weights, strict=True)])
    variances = np.array([w @ w / w.sum() ** 2 for w in weights])
    assert_allclose(fit.coef, means - means[0] * np.r_[0, 1, 1], atol=1e-4)
    assert_allclose(fit.se**2, fit.sigma**2 * (variances + variances[0] * np.r_[0, 1, 1]), 1e-3)


def test_refusals():
    with pytest.raises(ValueError, match="half_life must be positive"):
        fr.Accumulator(half_life=0)
    with pytest.raises(ValueError, match="same half_life"):
        fr.Accumulator(half_life=3).merge(fr.Accumulator())
    with pytest.raises(ValueError, match="weights"):
        fr.Accumulator(half_life=3).update([1, 2], [1, 2], weights=[-1, 1])
