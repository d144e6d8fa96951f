"""Errors name the argument, the cause and, where there is one, the row and column."""

import tracemalloc

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import fastreg as fr

from ..helpers.optional import pl
from ..helpers.oracles import positive, problem

X, y = problem(10, 2)
WORDS = [*"abcdefghij"]
DATES = np.arange(10).astype("datetime64[D]")

CASES = [
    ({"y": y[:9]}, ValueError, "y has 9 rows.*X has 10"),
    ({"X": X.T}, ValueError, "y has 10 rows.*X has 2"),
    ({"weights": np.ones(3)}, ValueError, "weights has 3 rows"),
    ({"offset": np.ones(11)}, ValueError, "offset has 11 rows"),
    ({"weights": np.ones((10, 2))}, ValueError, "weights.*2 columns"),
    ({"weights": 2.0}, ValueError, "weights"),
    ({"weights": np.zeros(10)}, ValueError, "no rows.*weight"),
    ({"X": np.ones((10, 2, 2))}, ValueError, r"X.*\(10, 2, 2\)"),
    ({"X": 3.0}, ValueError, "X.*dimensions"),
    ({"y": None}, TypeError, "y must.*None"),
    ({"X": [[1, 2], [3]]}, ValueError, "X is not a rectangular"),
    ({"X": [], "y": []}, ValueError, "X is empty"),
    ({"X": X[:, :0]}, ValueError, "X is empty"),
    ({"X": pd.DataFrame()}, ValueError, "X is empty"),
    ({"y": np.ones((10, 0))}, ValueError, "y is empty"),
    ({"X": WORDS}, TypeError, "X.*strings"),
    ({"y": y.astype(str)}, TypeError, "y.*strings"),
    ({"X": X + 1j}, TypeError, "X.*complex"),
    ({"X": DATES}, TypeError, "X.*dates"),
    ({"X": {"a": y}}, TypeError, "X.*dict"),
    ({"X": iter(y)}, TypeError, "X.*iterator"),
    ({"X": np.array([[1, 2], [3, "4"]], object)}, TypeError, "X.*'4'.*row 1, column 1"),
    ({"X": pd.DataFrame({"a": y, "city": WORDS})}, TypeError, "'city' of X"),
    ({"X": pl.DataFrame({"a": y, "city": WORDS})}, TypeError, "'city' of X"),
    ({"X": pa.table({"a": y, "city": WORDS})}, TypeError, "'city' of X"),
    ({"X": pd.DataFrame({"day": DATES})}, TypeError, "'day' of X"),
    ({"X": pd.DataFrame({"g": pd.Categorical(range(10))})}, TypeError, "'g' of X.*Categorical"),
    ({"X": pd.DataFrame(X, columns=["a", "a"])}, ValueError, "X.*same name"),
    ({"X": pd.DataFrame(X, columns=[1, "1"])}, ValueError, "X has columns with the same name"),
    ({"intercept": "no"}, TypeError, "intercept"),
    ({"intercept": None}, TypeError, "intercept"),
    ({"missing": "omit"}, ValueError, "missing.*drop.*omit"),
    ({"cov": "HC4"}, ValueError, "cov.*HC3.*HC4"),
    ({"cov": None}, ValueError, "cov"),
    ({"cov": "cluster"}, ValueError, "clusters"),
    ({"clusters": WORDS}, ValueError, 'cov="cluster"'),
    ({"cov": "cluster", "clusters": WORDS[:4]}, ValueError, "clusters has 4 rows"),
    ({"cov": "cluster", "clusters": np.ones(10)}, ValueError, "clusters.*two groups"),
    ({"cov": "cluster", "clusters": np.ones((10, 3, 2))}, ValueError, "clusters.*1 to 10"),
    ({"cov": "cluster", "clusters": "firm"}, ValueError, "clusters"),
    ({"cov": "cluster", "clusters": []}, ValueError, "clusters"),
    ({"cov": "cluster", "clusters": [{}] * 10}, TypeError, "clusters"),
    ({"lags": 2}, ValueError, "lags.*HAC"),
    ({"cov": "HAC", "lags": -1}, ValueError, "lags"),
    ({"cov": "HAC", "lags": 1.5}, TypeError, "lags"),
    ({"cov": "HAC", "lags": 10}, ValueError, "lags.*10 rows"),
]


@pytest.mark.parametrize(("changes", "error", "message"), CASES, ids=[case[2] for case in CASES])
def test_shapes_types_and_options(changes, error, message):
    with pytest.raises(error, match=message):
        fr.ols(**{"X": X, "y": y, **changes})


@pytest.mark.kernels
@pytest.mark.parametrize("argument", ["X", "y", "weights", "offset"])
@pytest.mark.parametrize(
    ("value", "cause"), [(np.nan, "missing"), (np.inf, "infinite"), (-np.inf, "infinite")]
)
@pytest.mark.parametrize(("n", "p", "row"), [(9, 3, 0), (100_001, 3, 100_000), (800, 200, 400)])
def test_a_value_that_is_not_finite(argument, value, cause, n, p, row):
    X, y = problem(n, p)
    data = {"X": X, "y": y}
    data.setdefault(argument, positive(n)).reshape(n, -1)[row, -1] = value
    place = f"row {row}, column {p - 1}" if argument == "X" else f"row {row}"
    for missing in ("raise", "drop") if cause == "infinite" else ("raise",):
        with pytest.raises(ValueError, match=rf"{argument} has an? {cause} value.*{place}\b"):
            fr.ols(**data, missing=missing)


@pytest.mark.parametrize("value", [-1.0, -1e-300])
@pytest.mark.parametrize("missing", ["raise", "drop"])
@pytest.mark.parametrize("unit", [1, 1e200])
def test_a_negative_weight(value, missing, unit):
    w = np.full(10, float(unit))
    w[6] = value
    with pytest.raises(ValueError, match="weights has a negative value.*row 6"):
        fr.ols(X, y, weights=w, missing=missing)


def test_a_gap_is_reported_even_in_a_row_of_zero_weight():
    with pytest.raises(ValueError, match="y has a missing value.*row 0"):
        fr.ols(X, np.r_[np.nan, y[1:]], weights=np.arange(10))


def test_a_gap_in_a_late_response():
    X, Y = problem(k=40)
    Y[5, 38] = np.nan
    with pytest.raises(ValueError, match="y has a missing value.*row 5, column 38"):
        fr.ols(X, Y)


def test_a_data_frames_column_is_named_and_the_remedy_given():
    frame = pd.DataFrame({"a": y, "age": np.where(np.arange(10) == 4, np.nan, y)})
    with pytest.raises(ValueError, match="row 4, column 'age'.*missing=\"drop\""):
        fr.ols(frame, y)


@pytest.mark.parametrize("p", [10**7, 10**10])
def test_too_many_columns_are_refused_before_anything_is_allocated(p):
    wide = np.broadcast_to(1.0, (10, p))
    fr.ols(X, y)  # so that compiling is not counted
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match=f"X has too many columns.*{p:,}.*memory"):
            fr.ols(wide, y)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 2**23


@pytest.mark.parametrize("level", [0, 1, 95, -0.5, np.nan, "0.9"])
def test_a_bad_level(level):
    with pytest.raises((ValueError, TypeError), match="level"):
        fr.ols(X, y).conf_int(level)
