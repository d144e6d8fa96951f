"""What a rolling fit may use for a forecast, and what its window cannot estimate."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastreg as fr

rolling = fr.batch.rolling
pytestmark = pytest.mark.filterwarnings("ignore::fastreg.RankWarning")


@pytest.mark.kernels
@pytest.mark.parametrize("half_life", [None, 9])
@pytest.mark.parametrize("window", [None, 30, "6i"])
@pytest.mark.parametrize("tie", [3, 700])
def test_forecast_comes_from_the_last_earlier_time(rng, window, half_life, tie):
    x, y, by = rng.normal(size=4000), rng.normal(size=4000), rng.integers(0, 2, 4000)
    on = np.sort(rng.integers(0, 4000 // tie, 4000))
    fit = rolling(x, y, window, on=on, by=by, half_life=half_life)
    for group in (0, 1):
        rows = np.flatnonzero(by == group)
        last = np.searchsorted(on[rows], on[rows]) - 1
        coef = np.where(last[:, None] < 0, np.nan, fit.coef[rows[last]])
        assert_allclose(fit.forecast[rows], coef[:, 0] + coef[:, 1] * x[rows], atol=1e-9)


def test_ties_in_a_date_index(rng):
    days = pd.date_range("2024-01-01", periods=20).repeat(3)
    data = pd.DataFrame(rng.normal(size=(60, 2)), days, ["x", "y"])
    expected = rolling("y ~ x", data, 10, on=days).forecast
    assert_array_equal(rolling("y ~ x", data, 10).forecast, expected)
    panel = data.set_index(np.tile(list("abc"), 20), append=True)
    assert_array_equal(rolling(panel.x, panel.y, 10).forecast, expected)
    gap = data.set_axis(days.where(np.arange(60) != 31))
    assert_array_equal(rolling("y ~ x", gap, 10).forecast, expected)


@pytest.mark.kernels
@pytest.mark.parametrize("half_life", [None, 4])
@pytest.mark.parametrize(("dtype", "centre"), [("f8", 0), ("f8", 1e6), ("f4", 0)])
def test_forecast_off_the_span_of_its_window(rng, dtype, centre, half_life):
    X, y = rng.normal(size=(90, 3)) + centre, rng.normal(size=90)
    X[:40, 1], X[50:70, 2] = X[:40, 0] / 3 + 1, centre + 0.1
    forecast = rolling(X.astype(dtype), y, 12, half_life=half_life).forecast
    assert np.flatnonzero(np.isnan(forecast)).tolist() == [*range(12), 40, 70]


def test_fitted_value_of_a_level_with_no_weight(rng):
    dummy = np.arange(20) == 15
    fit = rolling(np.c_[rng.normal(size=20), dummy], rng.normal(size=20), 8, weights=1.0 - dummy)
    assert np.flatnonzero(np.isnan(fit.resid[7:])).tolist() == [8]


@pytest.mark.kernels
@pytest.mark.parametrize("half_life", [None, 6])
def test_window_that_lacks_a_level(rng, half_life):
    kind = np.array(list("abc" * 6 + "bc" * 9 + "a" + "ab" * 9))
    data = {"kind": kind, "x": (x := rng.normal(size=55))}
    data["y"] = 10.0 * (kind == "b") + 20 * (kind == "c") + 2 * x + 1e-6 * rng.normal(size=55)
    fit = rolling("y ~ kind + x", data, 12, half_life=half_life)
    assert fit.names == ("Intercept", "kind[T.b]", "kind[T.c]", "x")
    expected = [[0, 10, 20, 2], [np.nan, np.nan, np.nan, 2], [0, 10, np.nan, 2]]
    assert_allclose(fit.coef[[17, 35, 54]], expected, atol=1e-4)
    unknown = np.isnan(fit.coef)
    assert_array_equal(np.isnan(fit.se), unknown)
    assert_array_equal(np.isnan(fit.cov), unknown[:, None] | unknown[:, :, None])
    assert fit.status[35] == "rank deficient" and fit.rank[35] == 3
    assert_allclose(
        fit.forecast[12:], np.where(np.arange(55) == 36, np.nan, data["y"])[12:], atol=1e-4
    )


def test_column_that_is_aliased_throughout_keeps_the_rule_of_ols(rng):
    data = {"a": list("uvw" * 10), "b": list("ppq" * 10), "y": rng.normal(size=30)}
    assert_allclose(rolling("y ~ a + b", data, 30).coef[-1], fr.ols("y ~ a + b", data).coef)


@pytest.mark.filterwarnings("ignore::fastreg.MissingDataWarning")
@pytest.mark.parametrize("formula", ["y ~ kind + x", "y ~ kind * x", "y ~ C(kind, Sum) + x"])
def test_forecast_with_a_factor_needs_no_response(rng, formula):
    data = pd.DataFrame({"kind": [*"abc" * 7, "a", "b", "new"], "x": rng.normal(size=24)})
    data["y"] = np.append(rng.normal(size=21), [np.nan] * 3)
    fit, single = rolling(formula, data), fr.ols(formula, data)
    assert_allclose(fit.coef[-1], single.coef)
    assert_allclose(fit.forecast[21:], [*single.predict(data[21:23]), np.nan])


@pytest.mark.filterwarnings("ignore::fastreg.MissingDataWarning")
def test_formula_on_a_panel_with_index_levels(rng):
    days = pd.date_range("2024-01-01", periods=20, tz="Asia/Tokyo")
    index = pd.MultiIndex.from_product([days, ["a", "b"]], names=["day", "firm"])
    panel = pd.DataFrame({"y": rng.normal(size=40)}, index)
    fit = rolling("y ~ lag(y)", panel, "8d", by="firm", on="day")
    own = panel.y.to_numpy()[1::2]
    assert_allclose(fit.coef[-1], fr.ols(own[-9:-1], own[-8:]).coef)
    with pytest.raises(ValueError, match="later rows"):
        rolling("y ~ scale(lag(y))", panel, 8, by="firm")


@pytest.mark.kernels
def test_the_rank_warning_names_the_columns_in_the_dependence(rng):
    data = {name: rng.normal(size=400) for name in "abcdy"}
    data["d"][200:300] = (data["a"] - 2 * data["c"])[200:300]
    with pytest.warns(fr.RankWarning, match="involve a, c, d$"):
        fr.batch.rolling("y ~ a + b + c + d", data, 30)
    data["b"][:50] = 3
    with pytest.warns(fr.RankWarning, match="involve Intercept, b$"):
        fr.batch.rolling("y ~ a + b + c", data, 30)
