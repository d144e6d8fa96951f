"""`batch.rolling`, against `ols` on each window."""

import datetime
import pickle

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import fastreg as fr

from ..helpers.optional import pl

rolling = fr.batch.rolling
quietly = pytest.mark.filterwarnings(
    "ignore::fastreg.RankWarning", "ignore::fastreg.MissingDataWarning"
)
MEMBERS = ("coef", "se", "cov", "sigma", "rss", "r2", "adj_r2", "n_obs", "rank", "p_values")


def problem(rng, n, p=2):
    X = rng.normal(size=(n, p)) + 3
    return X, X.sum(axis=1) + rng.normal(size=n)


def check(fit, row, rows, X, y, weights=None, following=None, rtol=1e-7, fading=None, **options):
    """Compare with the single fit to `rows`, which end at `row`, or with the sandwich."""
    faded = weights if fading is None else fading * (1 if weights is None else weights)
    single = fr.ols(X[rows], y[rows], weights=faded, missing="drop", **options)
    for name in MEMBERS if fading is None else ("coef", "rss", "r2", "n_obs", "rank"):
        assert_allclose(getattr(fit, name)[row], getattr(single, name), rtol, 1e-10, err_msg=name)
    if fading is not None and single.df_resid > 0 and fit.ok[row]:
        used = np.isfinite(X[rows, 0] + y[rows])
        design = np.c_[np.ones(len(rows)), X[rows]][used, -len(fit.names) :]
        q, r = np.linalg.qr(design * np.sqrt(faded[used, None]))
        root = np.linalg.solve(r, q.T * np.sqrt(fading[used]))
        variance = single.rss / (fading[used] @ ((faded[used] > 0) - (q * q).sum(axis=1)))
        assert_allclose(fit.cov[row], variance * root @ root.T, 10 * rtol, 1e-10)
    if fit.ok[row] or weights is None or weights[-1]:  # Or else the row may be off the span.
        assert_allclose(fit.resid[row], single.resid[-1], rtol, 1e-8)
        assert_allclose(fit.fitted[row], single.fitted[-1], rtol, 1e-8)
    if following is not None and fit.ok[row]:
        assert_allclose(fit.forecast[following], single.predict(X[[following]])[0], rtol, 1e-8)


@quietly
@pytest.mark.kernels
@given(
    seed=st.integers(0, 2**32),
    n=st.sampled_from([1, 9, 70, 1500]),
    p=st.integers(1, 5),
    window=st.sampled_from([None, 1, 3, 17, 900, "5i", "60i", "2000i"]),
    half_life=st.sampled_from([None, 40, "90i"]),
    groups=st.sampled_from([0, 1, 3]),
    intercept=st.booleans(),
    real_times=st.booleans(),
)
def test_equals_ols(seed, n, p, window, half_life, groups, intercept, real_times):
    rng = np.random.default_rng(seed)
    (X, y), weights = problem(rng, n, p), rng.choice([0, 0.5, 1, 7], n, p=[0.1, 0.3, 0.3, 0.3])
    X[rng.random(n) < 0.03, 0] = y[rng.random(n) < 0.03] = np.nan
    on = np.cumsum(rng.choice([0, 1, 2, 70], n, p=[0.3, 0.4, 0.29, 0.01])) * (
        1.0 if real_times else 1
    )
    by = rng.integers(0, max(groups, 1), n)
    options = {"on": on, "half_life": half_life, "weights": weights, "intercept": intercept}
    fit = rolling(X, y, window, by=by if groups else None, min_periods=1, **options)
    for row in rng.integers(0, n, 6):
        own = np.flatnonzero(by == by[row])
        rows, following = own[own <= row], next(iter(own[own > row]), None)
        if isinstance(window, str):
            rows = rows[on[row] - on[rows] < int(window[:-1])]
        elif window:
            rows = rows[-window:]
        ages = np.arange(len(rows))[::-1] / 40 if half_life == 40 else (on[row] - on[rows]) / 90
        w, fading = weights[rows], 0.5**ages if half_life else None
        if following is not None and on[following] == on[row]:
            following = None
        if (w[np.isfinite(X[rows, 0] + y[rows])] > 0).any():
            check(fit, row, rows, X, y, w, following, fading=fading, intercept=intercept)
        else:
            assert fit.status[row] == "too few rows" and np.isnan(fit.coef[row]).all()
        assert np.isnan(fit.forecast[own[0]])


@pytest.mark.kernels
@pytest.mark.parametrize("window", [250, 9_000, None])
def test_long_series_for_any_thread_count(rng, window):
    X, y = problem(rng, 70_001)
    with fr.threads(1):
        alone = rolling(X, y, window, half_life=5000)
    with fr.threads(3):
        fit = rolling(X, y, window, half_life=5000)
    assert_array_equal(fit.coef, alone.coef)
    for row in (9_000, 32_767, 32_768, 65_999, 70_000):
        rows = np.arange(row + 1)[-(window or 0) :]
        check(fit, row, rows, X, y, fading=0.5 ** ((row - rows) / 5000), rtol=1e-9)


@quietly
@pytest.mark.filterwarnings("ignore:700 of 3,000 windows hold an infinite value")
@pytest.mark.parametrize("junk", [1e10, 1e100, 1e300, np.inf, np.nan])
def test_a_row_that_has_left_leaves_no_trace(rng, junk):
    X, y = problem(rng, 3000)
    clean = rolling(X, y, 700).coef.copy()
    X[1400, 0] = y[1400] = junk
    fit = rolling(X, y, 700)
    assert_array_equal(
        np.delete(fit.coef, range(1400, 2100), 0), np.delete(clean, range(1400, 2100), 0)
    )
    expected = "too few rows" if np.isnan(junk) else "infinite value" if junk > 1e200 else "ok"
    assert set(fit.status[1400:2100]) == {expected}


@quietly
@pytest.mark.parametrize("unit", [1, 1e170, 1e-170])
def test_timestamps_and_units(rng, unit):
    X, y = problem(rng, 400)
    X[:, 0], X[:, 1] = 1.7e9 + np.cumsum(rng.random(400)), X[:, 1] * unit
    fit = rolling(X, y, 20)
    for row in range(19, 400, 37):
        single = fr.ols(X[row - 19 : row + 1], y[row - 19 : row + 1])
        assert_allclose(fit.coef[row], single.coef, rtol=1e-11)
        assert_allclose(fit.se[row], single.se, rtol=1e-11)
        assert_allclose(fit.resid[row], single.resid[-1], atol=1e-12)


@pytest.mark.kernels
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_singular_windows(rng, dtype):
    X, y = problem(rng, 120, 4)
    X[30:60, 0], X[70:100, 2] = 0.1, X[70:100, 0] / 3 + X[70:100, 1]
    X = X.astype(dtype)
    with pytest.warns(fr.RankWarning, match="38 of 120 windows"):
        fit = rolling(X, y, 12)
    assert fit.status[50] == "rank deficient" and not fit.ok[50] and fit.ok[60]
    with pytest.warns(fr.RankWarning):
        for row in range(11, 120):
            check(fit, row, np.arange(row - 11, row + 1), X, y)


@pytest.mark.kernels
@pytest.mark.parametrize("dtype", ["f4", "f2", ">f8", "i1", ">i4", "u2", "i8"])
def test_dtypes(rng, dtype):
    X, y = rng.integers(0, 99, (60, 2)), rng.normal(size=60)
    form = np.asfortranarray(X[::-1].astype(dtype))[::-1]
    assert_array_equal(rolling(form, y, 9).coef, rolling(X * 1.0, y, 9).coef)


@quietly
@pytest.mark.parametrize("library", [pd.DataFrame, pl.DataFrame, pa.table])
def test_formula_with_dates_and_groups(rng, library):
    (X, y), days = problem(rng, 200), np.cumsum(rng.integers(0, 3, 200))
    shop, kind = rng.choice(["a", "b"], 200), rng.choice(["u", "v"], 200)
    dates = (np.datetime64("2024-01-01") + days).astype("M8[us]")
    data = library({"y": y, "x": X[:, 0], "o": X[:, 1], "day": dates, "shop": shop, "kind": kind})
    design = np.column_stack([X[:, 0], kind == "v"])
    expected = rolling(design, y - X[:, 1], "30i", by=shop, on=days)
    for window in ("30d", "4w2d", "720h", datetime.timedelta(30), pd.Timedelta("30D")):
        fit = rolling("y ~ x + kind + offset(o)", data, window, by="shop", on="day")
        assert_allclose(fit.coef, expected.coef, atol=1e-9)
    assert_allclose(fit.forecast, expected.forecast + X[:, 1])
    assert fit.names == ("Intercept", "x", "kind[T.v]")
    assert type(fit.tidy()) is type(fit.glance()) is type(data) and len(fit.tidy()) == 600


def test_windows_are_those_of_pandas(rng):
    index = pd.to_datetime(np.cumsum(rng.integers(0, 90, 300)), unit="m", utc=True)
    y = pd.Series(rng.normal(size=300), index.tz_convert("Europe/Paris"))
    for window in ("3h", 7):
        fit = rolling(np.ones(300), y, window, on=y.index, intercept=False)
        assert_allclose(fit.coef[:, 0], y.rolling(window).mean(), atol=1e-14)


def test_missing_values_and_keys(rng):
    X, y = problem(rng, 30)
    y[20], by = np.nan, np.where(np.arange(30) == 3, np.nan, 1)
    with pytest.warns(fr.MissingDataWarning, match="2 of 30"):
        fit = rolling(X, y, 8, by=by, min_periods=7)
    assert fit.status[3] == "missing key" and fit.n_obs[20] == 7 and fit.ok[7:].all()
    assert np.isnan(fit.resid[20]) and np.isfinite(fit.forecast[20])


def test_result_is_a_value(rng):
    X, y = problem(rng, 40)
    fit = rolling(X, y, 10)
    assert_allclose(
        pickle.loads(pickle.dumps(fit)).conf_int(0.9)[-1], fr.ols(X[-10:], y[-10:]).conf_int(0.9)
    )
    with pytest.raises(AttributeError):
        fit.coef = None
    assert not fit.coef.flags.writeable
    X[3, 0] += 1
    with pytest.raises(ValueError, match="have changed"):
        fit.se  # noqa: B018


def test_progress(rng, capsys):
    rolling(*problem(rng, 40), 10, progress=True)
    assert "100%" in capsys.readouterr().err


DAYS = np.arange(6).astype("M8[D]")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"window": 0}, "window must be at least 1"),
        ({"window": 2.5}, "window must be a whole number"),
        ({"window": "3d"}, "needs on="),
        ({"window": "1mo", "on": DAYS}, "window must be a number of rows or a fixed length"),
        ({"window": "0d", "on": DAYS}, "window must be positive"),
        ({"window": "3d", "on": range(6)}, "on holds plain numbers"),
        ({"window": "3i", "on": DAYS}, "on holds dates"),
        ({"on": DAYS[::-1]}, "on must be sorted, but row 1"),
        ({"on": [0, 5, 1, 4, 2, 6], "by": [0, 1] * 3}, "within each group, but row 3 .* row 1"),
        ({"on": [0, 1, None, 3, 4, 5]}, "on has a missing"),
        ({"on": DAYS[1:]}, "on has 5 rows"),
        ({"on": list("abcdef")}, "on must hold dates"),
        ({"by": [1, 2]}, "by has 2 rows"),
        ({"window": 3, "min_periods": 4}, "min_periods must be at most"),
        ({"half_life": -1}, "half_life must be positive"),
        ({"weights": [1, 1, -1, 1, 1, 1]}, "weights has a negative value"),
    ],
)
def test_bad_arguments(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        rolling(range(6), [1, 3, 2, 5, 4, 7], **options)
