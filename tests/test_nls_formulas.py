"""Nonlinear formulas."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

import fastreg as fr

from .curves import START, decay, decay_data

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
