"""Rows with missing values."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import fastreg as fr

from ..helpers.comparisons import LINEAR, assert_close, assert_same_fit
from ..helpers.optional import pl
from ..helpers.oracles import MEASURES, positive, problem


def dropping(count, X, y, **options):
    with pytest.warns(fr.MissingDataWarning, match=rf"\b{count:,} of") as caught:
        fit = fr.ols(X, y, missing="drop", **options)
    assert [warning.filename for warning in caught] == [__file__]
    return fit


def spread(values, kept):
    full = np.full((len(kept), *values.shape[1:]), np.nan)
    full[kept] = values
    return full


@pytest.mark.kernels
@pytest.mark.parametrize("argument", ["X", "y", "weights", "offset"])
@pytest.mark.parametrize(("n", "rows"), [(33, [0, 7, 32]), (4000, range(1200))], ids=["few", "run"])
def test_a_gap_in_any_argument_drops_its_row(argument, n, rows, rng):
    X, y = problem(n)
    data = {"X": X, "y": y, "weights": positive(n), "offset": rng.normal(size=n)}
    data[argument].reshape(n, -1)[rows, -1] = np.nan
    kept = ~np.isin(np.arange(n), rows)
    fit = dropping(len(rows), **data)
    complete = fr.ols(**{name: values[kept] for name, values in data.items()})
    assert_same_fit(fit, complete, members=LINEAR)
    assert_close(fit.press, complete.press)
    assert_close(fit.fitted, spread(complete.fitted, kept))
    assert_close(fit.resid, spread(complete.resid, kept))
    for name in MEASURES:
        expected = spread(getattr(complete.influence(), name), kept)
        assert_close(getattr(fit.influence(), name), expected)


def test_a_gap_in_one_response_drops_the_row_for_all():
    X, Y = problem(k=3)
    Y[0, 1] = np.nan
    fit = dropping(1, X, Y)
    assert_same_fit(fit, fr.ols(X[1:], Y[1:]), members=LINEAR)
    assert np.isnan(fit.resid[0]).all()


def test_nothing_missing_gives_no_warning():
    X, y = problem()
    assert_same_fit(fr.ols(X, y, missing="drop"), fr.ols(X, y), members=LINEAR)


GAPPY = [None, 1, 0, 1, 1, 0, 0]
HOLDERS = {
    "list": lambda: GAPPY,
    "masked": lambda: np.ma.masked_equal([-9, *GAPPY[1:]], -9),
    "masked infinity": lambda: np.ma.masked_invalid([np.inf, *GAPPY[1:]]),
    "pandas Int64": lambda: pd.Series(GAPPY, dtype="Int64"),
    "pandas Float32": lambda: pd.Series(GAPPY, dtype="Float32"),
    "pandas boolean": lambda: pd.Series(GAPPY, dtype="boolean"),
    "pandas Arrow": lambda: pd.Series(GAPPY, dtype="int32[pyarrow]"),
    "pandas object": lambda: pd.Series([pd.NA, *GAPPY[1:]], dtype=object),
    "pandas array": lambda: pd.array(GAPPY, dtype="Int64"),
    "Polars": lambda: pl.Series(GAPPY),
    "Polars Boolean": lambda: pl.Series(GAPPY).cast(pl.Boolean),
    "Polars Decimal": lambda: pl.Series(GAPPY).cast(pl.Decimal(10, 2)),
    "Arrow": lambda: pa.array(GAPPY),
    "Arrow chunked": lambda: pa.chunked_array([GAPPY[:3], GAPPY[3:]]),
    "Arrow Boolean": lambda: pa.table({"x": pa.array(GAPPY).cast(pa.bool_())}),
}


@pytest.mark.parametrize("holder", HOLDERS)
def test_every_way_of_writing_a_gap(holder, rng):
    x, y = HOLDERS[holder](), rng.normal(size=7)
    assert_same_fit(dropping(1, x, y), fr.ols(GAPPY[1:], y[1:]), members=LINEAR)
    with pytest.raises(ValueError, match="X has a missing value.*row 0"):
        fr.ols(x, y)


@pytest.mark.parametrize(
    "labels",
    [
        [None, *"abc" * 3],
        [np.nan, *"abc" * 3],
        np.array([np.nan, *[1, 2, 3] * 3]),
        np.ma.masked_equal([0, *[1, 2, 3] * 3], 0),
        pd.Series([None, *"abc" * 3], dtype="category"),
        pl.Series([None, *"abc" * 3]),
        pl.Series([None, *"abc" * 3], dtype=pl.Categorical),
        pa.chunked_array([pa.array([None, *"abc" * 3]).dictionary_encode()]),
    ],
    ids=["None", "NaN", "floats", "masked", "pandas", "Polars", "Categorical", "dictionary"],
)
def test_a_missing_cluster_label_is_a_missing_value(labels):
    X, y = problem(10, 2)
    fit = dropping(1, X, y, cov="cluster", clusters=labels)
    assert_same_fit(fit, fr.ols(X[1:], y[1:], cov="cluster", clusters=[*"abc" * 3]), members=LINEAR)
    with pytest.raises(ValueError, match="clusters has a missing value.*row 0"):
        fr.ols(X, y, cov="cluster", clusters=labels)


def test_an_infinity_raises_even_in_a_row_that_is_dropped():
    X, y = problem()
    X[9, 1], y[9] = np.inf, np.nan
    with pytest.raises(ValueError, match="X has an infinite value.*row 9, column 1"):
        fr.ols(X, y, missing="drop")


def test_dropping_every_row_raises():
    with pytest.raises(ValueError, match="no rows"):
        fr.ols([1, np.nan, 3], [np.nan, 2, np.nan], missing="drop")


@pytest.mark.parametrize("series", [pl.Series, lambda ids: pd.Series(ids, dtype="Int64")])
def test_a_missing_label_does_not_merge_large_ones(series):
    (X, y), ids = problem(), [2**60 + 100 * (i % 6) for i in range(59)]
    fit = dropping(1, X, y, cov="cluster", clusters=series([None, *ids]))
    assert_same_fit(fit, fr.ols(X[1:], y[1:], cov="cluster", clusters=ids), members=LINEAR)
