"""The text of `summary()`."""

import re

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import fastreg as fr

from .oracles import problem


def cells(summary, name):
    (line,) = (line for line in summary.splitlines() if line.startswith(f"{name} "))
    return line.removeprefix(name).replace("< ", "<").split()


@pytest.mark.parametrize("units", [(1, 1, 1), (1e-4, 1, 1e3), (1e-150, 1, 1e150), (1e-7,) * 3])
def test_the_table_keeps_the_digits_of_every_row(units):
    X, y = problem(12)
    fit = fr.ols(X * units, y)
    table = np.array([cells(fit.summary(), name)[:4] for name in fit.names], float)
    assert_allclose(table[:, 0], fit.coef, rtol=1e-3)
    assert_allclose(table[:, 1], fit.se, rtol=1e-2)
    assert_allclose(table[:, 2], fit.statistic, atol=1e-2)
    assert_allclose(table[:, 3], fit.p_values, rtol=1e-2)


def test_the_measures_of_fit():
    summary = fr.ols([0, 1, 2, 3], [1, 2, 2, 5]).summary()
    assert "4 rows" in summary
    assert "0.9487 on 2 degrees of freedom" in summary
    assert re.search(r"R-squared: 0\.8\b.*0\.7\b", summary)
    assert re.search(r"F statistic: 8 on 1 and 2 .*0\.106", summary)
    assert repr(summary) == str(summary)


def test_stars_follow_the_p_values(rng):
    X = rng.normal(size=(200, 40))
    fit = fr.ols(X, X @ np.linspace(0, 0.4, 40) + rng.normal(size=200))
    marks = ["".join(cells(fit.summary(), name)[4:]) for name in fit.names]
    expected = np.array(["***", "**", "*", ".", ""])
    assert marks == list(expected[np.digitize(fit.p_values, [0.001, 0.01, 0.05, 0.1])])
    assert set(marks) == set(expected)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"cov": "HC3"}, "HC3"),
        ({"cov": "HAC", "lags": 7}, "7 lags"),
        ({"cov": "cluster", "clusters": np.arange(60) % 9}, "9 groups"),
        ({"intercept": False}, "no intercept"),
    ],
)
def test_it_says_how_the_fit_was_made(options, words):
    assert words in fr.ols(*problem(), **options).summary()


def test_it_counts_dropped_rows():
    X, y = problem()
    y[:2] = np.nan
    with pytest.warns(fr.MissingDataWarning):
        assert re.search(r"58 rows.*\b2\b.*missing", fr.ols(X, y, missing="drop").summary())


def test_each_response_has_its_own_report():
    X, Y = problem(k=2)
    frame = pd.DataFrame(Y, columns=["height", "mass"])
    summary = fr.ols(X, frame).summary()
    for name in frame:
        assert name in summary and fr.ols(X, frame[name]).summary() in summary


def test_names_keep_to_their_line():
    X, y = problem()
    summary = fr.ols(pd.DataFrame(X, columns=["two\nlines", "\x1b[31m", "c"]), y).summary()
    assert summary.count("\n") == fr.ols(X, y).summary().count("\n")
    assert "\x1b" not in summary


@pytest.mark.parametrize("y", [[1, 3], [1, 3, 5], [2, 2, 2], [0, 0, 0]])
def test_degenerate_fits_are_summarised(y):
    fit = fr.ols(range(len(y)), y)
    assert float(cells(fit.summary(), "x1")[0]) == y[1] - y[0]
