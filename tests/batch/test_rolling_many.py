"""`batch.rolling` with many series and with robust errors, against single fits."""

import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import fastreg as fr

from ..helpers.optional import pl

rolling = fr.batch.rolling
pytestmark = pytest.mark.filterwarnings(
    "ignore::fastreg.RankWarning", "ignore::fastreg.MissingDataWarning"
)
MEMBERS = "coef se cov sigma rss r2 adj_r2 n_obs rank df_test p_values fitted resid forecast ok"
SETTINGS = dict(
    seed=st.integers(0, 2**32),
    n=st.sampled_from([1, 9, 70, 1100]),
    p=st.integers(1, 4),
    k=st.sampled_from([1, 3, 7, 16, 29]),
    window=st.sampled_from([None, 3, 17, 700, "60i"]),
    half_life=st.sampled_from([None, None, 40, "90i"]),
    groups=st.sampled_from([0, 0, 3]),
    intercept=st.booleans(),
)


def panel(rng, n, p, k, gaps=0.1):
    X = rng.normal(size=(n, p)) + 3
    Y = X @ rng.normal(size=(p, k)) + rng.normal(size=(n, k)) * X[:, :1]
    Y[rng.random(Y.shape) < gaps] = np.nan
    return X, Y


def options_for(rng, n, window, half_life, groups, intercept):
    options = dict(window=window, half_life=half_life, intercept=intercept, min_periods=2)
    options |= dict(on=rng.integers(0, 4, n).cumsum())
    options |= dict(by=rng.integers(0, groups, n) if groups else None)
    if rng.random() < 0.5:
        options |= dict(weights=rng.integers(0, 5, n) / 2, offset=rng.normal(size=n))
    return options


def assert_same(many, place, one):
    for name in MEMBERS.split():
        found, wanted = getattr(many, name)[:, place], getattr(one, name)
        assert_allclose(found, wanted, 1e-7, 1e-9 * np.nanmax(abs(wanted), initial=0), err_msg=name)
    assert_array_equal(many.status[:, place], one.status)


@pytest.mark.kernels
@given(**SETTINGS, order=st.sampled_from("CF"), cov=st.sampled_from(["classic", "HAC"]))
def test_each_series_equals_its_own_fit(seed, n, p, k, order, cov, **settings):
    rng = np.random.default_rng(seed)
    X, Y = panel(rng, n, p, k)
    X[rng.random(n) < 0.03] = np.nan
    options = options_for(rng, n, **settings) | dict(cov=cov)
    fits = rolling(X, np.array(Y, order=order), **options)
    assert fits.coef.shape == (n, k, p + settings["intercept"])
    for place in {0, k - 1, rng.integers(k)}:
        assert_same(fits, place, rolling(X, Y[:, place], **options))


@pytest.mark.kernels
@given(
    **SETTINGS,
    robust=st.sampled_from([("HC0", None), ("HC1", None), ("HAC", None), ("HAC", 2), ("HAC", 0)]),
)
def test_each_robust_window_equals_ols(seed, n, p, k, robust, **settings):
    rng = np.random.default_rng(seed)
    (X, Y), (cov, lags) = panel(rng, n, p, k), robust
    options = options_for(rng, n, **settings)
    fits = rolling(X, Y, cov=cov, lags=lags, **options)
    on, by, window, half_life = (options[name] for name in ("on", "by", "window", "half_life"))
    offset = options.get("offset", np.zeros(n))
    for row, place in zip([n - 1, *rng.integers(n, size=5)], rng.integers(k, size=6), strict=True):
        rows = np.arange(row + 1) if by is None else np.flatnonzero(by[: row + 1] == by[row])
        rows = rows[on[row] - on[rows] < 60] if window == "60i" else rows[-(window or n) :]
        if fits.n_obs[row, place] <= max(fits.rank[row, place], lags or 0):
            assert np.isnan(fits.se[row, place]).all()
            continue
        if not fits.ok[row, place]:
            continue
        ages = (on[row] - on[rows]) / 90 if half_life == "90i" else np.arange(len(rows))[::-1] / 40
        weights = options.get("weights", np.ones(n))[rows] * (0.5**ages if half_life else 1)
        single = fr.ols(
            X[rows], Y[rows, place], weights=weights, offset=offset[rows],
            intercept=settings["intercept"], cov=cov, lags=lags, missing="drop",
        )  # fmt: skip
        for name in ("coef", "se", "cov") if half_life else ("coef", "se", "cov", "p_values"):
            found = getattr(fits, name)[row, place]
            assert_allclose(found, getattr(single, name), 1e-7, 1e-11, err_msg=name)


@pytest.mark.parametrize("cov", ["HC1", "HAC"])
def test_robust_errors_in_hard_windows(cov):
    """There are timestamps, a close fit, an aliased dummy, and one that rests on a single row."""
    rng = np.random.default_rng(0)
    X = np.c_[1.7e9 + np.arange(200.0), rng.normal(size=200), np.zeros(200)]
    X[[90, 110], 2] = 1
    y = 1e4 * X[:, 1] + rng.normal(size=200)
    fit = rolling(X, y, 40, cov=cov)
    for row in range(39, 200, 4):
        single = fr.ols(X[row - 39 : row + 1], y[row - 39 : row + 1], cov=cov)
        assert_allclose(fit.se[row], single.se, 1e-8)
        assert_allclose(fit.cov[row], single.cov, 1e-7)


def test_robust_errors_leave_out_only_rows_that_have_faded_away():
    X, Y = panel(np.random.default_rng(0), 3000, 2, 1, 0)
    fit = rolling(X, Y[:, 0], half_life=2, cov="HC0")
    single = fr.ols(X[-400:], Y[-400:, 0], weights=0.5 ** (np.arange(400)[::-1] / 2), cov="HC0")
    assert_allclose(fit.cov[-1], single.cov, 1e-11)


def test_series_have_their_own_units_dtypes_and_faults():
    X, Y = panel(np.random.default_rng(1), 600, 2, 16, 0)
    Y[:, 1] *= 1e200
    Y[:, 2] *= 1e-200
    Y[:, 3], Y[300, 4] = np.nan, np.inf
    Y[::3, 2] = np.nan  # as are all the rows that are sampled for its scale
    with pytest.warns(fr.ConvergenceWarning, match="30 of 9,600 windows"):
        fits = rolling(X, Y, 30, min_periods=9)
    assert set(fits.status[:, 3]) == {"too few rows"}
    for place in 0, 1, 2, 5:
        one = rolling(X, Y[:, place], 30, min_periods=9)
        assert_array_equal(fits.coef[:, place], one.coef)
        assert_array_equal(fits.se[:, place], one.se)
    whole = np.random.default_rng(2).integers(0, 99, (600, 32))
    mixed = pl.DataFrame(
        {f"s{j}": y.astype("f4" if j < 16 else "i2") for j, y in enumerate(whole.T)}
    )
    for responses in mixed, whole.astype(">i4"), whole[:, ::-1].copy()[:, ::-1]:
        assert_array_equal(rolling(X, responses, 30).coef, rolling(X, whole * 1.0, 30).coef)


def test_labels_tables_and_files(tmp_path):
    X, Y = panel(np.random.default_rng(3), 50, 2, 3, 0)
    days = pd.date_range("2024-01-01", periods=50)
    X, Y = pd.DataFrame(X, days, ["u", "v"]), pd.DataFrame(Y, days, ["c", "a", "b"])
    Y.iloc[20, 0] = np.nan
    fits, one = rolling(X, Y, 20, cov="HC1"), rolling(X, Y["a"], 20, cov="HC1")
    fits.save(tmp_path / "fits")
    fits["a"].save(tmp_path / "one")
    assert_array_equal(fr.load(tmp_path / "one").se, one.se)
    formula = rolling("c + a + b ~ u + v", X.join(Y), 20, cov="HC1")
    for each in fits, formula, fr.load(tmp_path / "fits"), pickle.loads(pickle.dumps(fits)):
        assert each.keys.tolist() == ["c", "a", "b"]
        assert_same(each, 1, one)
        pd.testing.assert_frame_equal(each["a"].glance(), one.glance(), check_freq=False)
        table = each.tidy(True).query("response == 'a'").drop(columns="response")
        pd.testing.assert_frame_equal(table.reset_index(drop=True), one.tidy(True))
    assert fits.glance().query("response == 'c'")["nobs"].tolist() == fits[0].n_obs.tolist()
    assert fits.params["u"].shape == (50, 3)
    with pytest.raises(KeyError, match="no series has the label 'z'"):
        fits["z"]
    with pytest.raises(IndexError, match="no position 3"):
        fits[3]


def test_bits_do_not_depend_on_threads_and_changes_are_noticed():
    X, Y = panel(np.random.default_rng(4), 900, 2, 40)
    fits = []
    for count in 1, 2:
        with fr.threads(count):
            fits.append(rolling(X, Y, 600, min_periods=9, cov="HAC"))
            assert fits[-1].se.shape == (900, 40, 3)
    assert_array_equal(fits[0].se, fits[1].se)
    Y[7, 33] = 5
    with pytest.raises(ValueError, match="changed"):
        _ = fits[0].sigma


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (dict(cov="HC3"), "cov must be"),
        (dict(lags=2), "lags applies to"),
        (dict(cov="HAC", lags=-1), "lags must not be negative"),
        (dict(cov="HAC", lags=5), "lags must be less than the window of 5"),
    ],
)
def test_bad_covariances(options, message):
    with pytest.raises(ValueError, match=message):
        rolling(np.arange(9), np.arange(9) ** 2, 5, **options)


def test_robust_errors_refuse_windows_that_are_too_long_to_read_again(rng, monkeypatch):
    monkeypatch.setattr("fastreg.batch.windows.rolling._MOST_REREAD", 50)
    x, y = rng.normal(size=(2, 80))
    with pytest.raises(ValueError, match="up to 50 rows, but one has 80"):
        fr.batch.rolling(x, y, cov="HC1")
    short = {"window": "50i", "on": np.arange(80)}, {"by": np.arange(80) % 2}, {"half_life": 9}
    for options in short:
        assert np.isfinite(fr.batch.rolling(x, y, cov="HC1", **options).se[-1]).all()


@pytest.mark.parametrize("wild", [1e6, 1e20])
def test_a_wild_value_has_robust_errors_but_a_lone_dummy_has_none(wild, rng):
    X, y = rng.normal(size=(40, 3)), rng.normal(size=40)
    X[20, 0], X[:, 2] = wild, np.arange(40) == 25
    with warnings.catch_warnings(action="ignore"):
        errors = fr.batch.rolling(X, y, 30, cov="HC1").se[-1]
        np.testing.assert_allclose(errors, fr.ols(X[10:], y[10:], cov="HC1").se, 1e-7)
        fading = fr.batch.rolling(X, y, half_life=9, cov="HC1").se[-1]
        single = fr.ols(X, y, weights=0.5 ** (np.arange(40)[::-1] / 9), cov="HC1")
        np.testing.assert_allclose(fading, single.se, 1e-7)
    assert np.isnan(errors).tolist() == [False, False, False, True]
