"""Nonlinear formulas."""

import pickle

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

import fastreg as fr

from ...helpers.curves import START, decay, decay_data
from ...helpers.optional import pl

X, Y = decay_data()
COLUMNS = {"t": X, "y": Y, "time (s)": X, "exp": np.exp(Y), "w": 1 + X, "g": ["u"] * 40}
NAMED = dict(zip("akc", START, strict=True))


@pytest.mark.parametrize("library", [dict, pd.DataFrame, pl.DataFrame, pa.table])
def test_each_library(library):
    fit = fr.nls("y ~ a * exp(-k * t) + c", library(COLUMNS), start=NAMED, weights="w")
    expected = fr.nls(decay, X, Y, START, weights=1 + X)
    assert fit.compiled and fit.names == ("a", "k", "c")
    assert_allclose([fit.coef, fit.se], [expected.coef, expected.se])
    assert_allclose(fit.predict(library({"t": [1.0, 2.0]})), expected.predict([1, 2]))


@pytest.mark.parametrize(
    "formula",
    [
        "log(exp) ~ a * exp(-k * `time (s)`) + c",
        "y ~ a * base^(-k * t) + c",
        "y ~ decay(t, a, k, c)",
        "y ~ ifelse(t > 0, a / np.exp(k * t), pi) + c",
    ],
)
def test_ways_to_write_one_curve(formula):
    base = np.e  # noqa: F841
    assert_allclose(fr.nls(formula, COLUMNS, NAMED).coef, fr.nls(decay, X, Y, START).coef)


def test_fixed_parameters_and_missing_values():
    table = pd.DataFrame(COLUMNS)
    table.loc[0, "t"] = table.loc[1, "w"] = np.nan
    with pytest.warns(fr.MissingDataWarning):
        fit = fr.nls("y ~ a * exp(-k * t) + c", table, {"c": 0, "a": 1}, fixed={"k": 0.7})
    assert_allclose(fit.coef, fr.ols(np.exp(-0.7 * X[1:]), Y[1:]).coef)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("", "must have the form"),
        ("~ a * t", "must have the form"),
        ("y ~ a * (t", "syntax error"),
        ("y ~ a * t + b", "give it a start"),
        ("y ~ t", "'a', which is not on"),
        ("y / a ~ a * t", "must not depend"),
        ("y ~ a * g", "'g'"),
    ],
)
def test_bad_formulas(formula, message):
    with pytest.raises((ValueError, TypeError), match=message):
        fr.nls(formula, COLUMNS, start={"a": 1})


def test_index_levels_records_and_series():
    t = np.linspace(0.1, 5, 20)
    data = pd.DataFrame({"t": t, "y": 3 * np.exp(-t) + np.cos(9 * t) / 50})
    records, start = data.to_records(index=False), {"a": 2, "k": 2}
    fits = [fr.nls("y ~ a * exp(-k * t)", d, start) for d in (data, data.set_index("t"), records)]
    fits += [
        fr.nls(lambda d, a, k: a * np.exp(-k * d["t"]), x, data.y, start)
        for x in (data[["t"]], records[["t"]])
    ]
    fits.append(fr.nls(lambda t, a, k: a * np.exp(-k * t), data.t, data.y, start))
    for fit in fits:
        assert_allclose(fit.coef, fits[0].coef)
        for new, rows in (data.t[:3], [0, 1, 2]), (data.iloc[4], [4]), (records[:2], [0, 1]):
            assert_allclose(fit.predict(new), fits[0].fitted[rows])


def test_a_micro_sign_in_names():
    micro = "\N{MICRO SIGN}"
    data = {f"{micro}g": [1.0, 2, 3], "y": [2.0, 4, 6.1]}
    fit = fr.nls(f"y ~ {micro} * {micro}g", data, {micro: 1})
    assert_allclose(fit.predict({f"{micro}g": [1.0]}), fit.params[micro])
    model = eval(f"lambda x, {micro}: {micro} * x")  # Python reads it as a Greek mu.
    assert fr.nls(model, [1, 2, 3], data["y"], {micro: 1}).names == (micro,)
    assert fr.nls(model, [1, 2, 3], data["y"], [1], bounds=(0, {micro: 1.5})).coef == 1.5


@pytest.mark.parametrize("library", [pd.DataFrame, pl.DataFrame])
@pytest.mark.parametrize("zone", [None, "Asia/Tokyo"])
def test_dates_inside_a_formula(library, zone, rng):
    days = pd.date_range("2020-03-01", periods=30, tz=zone)
    y = 1 + 2 * np.arange(30) + rng.normal(size=30)
    table = library({"day": pd.Series(days), "y": y, "g": np.arange(30) // 15})
    formula, start = "y ~ a + b * (day - day.min()).dt.days", {"a": 0, "b": 1}
    fit = fr.nls(formula, table, start)
    assert_allclose(fit.coef, np.polyfit(np.arange(30), y, 1)[::-1])
    for kept in fit, pickle.loads(pickle.dumps(fit.compact())):
        assert_allclose(kept.predict(table[20:23]), fit.fitted[20:23])
    by_group = fr.batch.nls(formula, table, start, by="g")
    assert_allclose(by_group.coef[1], np.polyfit(np.arange(15), y[15:], 1)[::-1])
    by_weekday = fr.nls("y ~ a + b * day.dt.day_of_week", table, start)
    assert_allclose(by_weekday.coef, np.polyfit(days.day_of_week, y, 1)[::-1])
    with pytest.raises(TypeError, match=r"as in \(day - day.min\(\)\).dt.days"):
        fr.nls("y ~ a + b * day", table, start)
    with pytest.raises(TypeError, match="must hold dates"):
        fit.predict({"day": [1.0]})


def test_durations_inside_a_formula():
    hours = np.array([1, 2, np.nan, 4, 8])
    table = pd.DataFrame({"wait": pd.to_timedelta(hours, "h"), "y": 3 * np.nan_to_num(hours)})
    with pytest.warns(fr.MissingDataWarning):
        fit = fr.nls("y ~ b * wait.dt.total_seconds() / 3600", table, {"b": 1})
    assert_allclose(fit.predict({"wait": pd.to_timedelta([30], "min")}), 1.5)


def test_a_variable_comes_before_an_index_level():
    data = pd.DataFrame({"x": X, "y": 2 * (10 - X)}, pd.RangeIndex(len(X), name="year"))
    for year in 10, 0 * X + 10:  # noqa: B007
        assert_allclose(fr.nls("y ~ b * (year - x)", data, {"b": 1}).coef, 2)
