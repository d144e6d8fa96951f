"""Every dtype, layout and container gives the fit of the same numbers in float64."""

import array
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

import fastreg as fr

from ..helpers.comparisons import LINEAR, assert_close, assert_same_fit
from ..helpers.optional import pl
from ..helpers.oracles import plain_fit, positive, problem

DTYPES = ["?", "i1", "u1"] + [
    order + code
    for code in ("f8", "f4", "f2", "i8", "i4", "i2", "u8", "u4", "u2")
    for order in "<>"
]


def unaligned(X):
    moved = np.empty(X.nbytes + 1, np.uint8)[1:].view(X.dtype).reshape(X.shape)
    moved[...] = X
    return moved


def field(X):
    records = np.zeros(len(X), [("flag", "u1"), ("x", X.dtype, X.shape[1:]), ("tag", "S2")])
    records["x"] = X
    return records["x"]


def read_only(X):
    view = X.view()
    view.flags.writeable = False
    return view


LAYOUTS = {
    "C": np.ascontiguousarray,
    "Fortran": np.asfortranarray,
    "rows reversed": lambda X: X[::-1].copy()[::-1],
    "columns reversed": lambda X: X[..., ::-1].copy()[..., ::-1],
    "every other row": lambda X: X.repeat(2, axis=0)[::2],
    "every third column": lambda X: X.repeat(3, axis=-1)[..., ::3],
    "Fortran, every other row": lambda X: np.asfortranarray(X.repeat(2, axis=0))[::2],
    "unaligned": unaligned,
    "field": field,
    "read-only": read_only,
}


def whole_range(dtype, shape, rng):
    if dtype.kind == "f":
        return rng.normal(size=shape).astype(dtype)
    low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return rng.integers(low, high, shape, dtype.newbyteorder("="), endpoint=True).astype(dtype)


@pytest.mark.parametrize(
    "dtype",
    [
        pytest.param(
            code, marks=[pytest.mark.kernels] * (code in ("<f8", ">f4", "<f2", "<u8", "?"))
        )
        for code in DTYPES
    ],
)
def test_every_dtype_in_every_layout(dtype, rng):
    X, y = (whole_range(np.dtype(dtype), shape, rng) for shape in ((413, 11), 413))
    w = np.abs(X[::-1, 0] // 2 + X[::-1, 1] // 2 if dtype != "?" else X[::-1, 0]).astype(dtype)
    expected = fr.ols(X.astype(float), y.astype(float), weights=w.astype(float))
    assert_close(expected.resid, plain_fit(X, y.astype(float), w).resid)
    for name, arrange in LAYOUTS.items():
        fit = fr.ols(arrange(X), arrange(y), weights=arrange(w))
        assert_array_equal(fit.coef, expected.coef, name)
        assert_array_equal(fit.resid, expected.resid, name)


@pytest.mark.kernels
def test_every_float16_is_read_exactly():
    values = np.arange(2**16, dtype=np.uint16).view(np.float16)
    values = values[~np.isinf(values)]
    identity = fr.ols([1.0, 2.0], [1.0, 2.0], intercept=False)
    assert_array_equal(identity.predict(values), values.astype(float))


def test_broadcast_and_overlapping_views(rng):
    series = rng.normal(size=500)
    lagged = np.lib.stride_tricks.sliding_window_view(series[:-1], 9)
    fit = fr.ols(lagged, series[9:], weights=np.broadcast_to(2.0, 491))
    assert_close(fit.coef, plain_fit(lagged, series[9:]).coef)


def test_a_memory_map(tmp_path):
    X, y = problem(1024, 4)
    X.tofile(tmp_path / "X")
    fit = fr.ols(np.memmap(tmp_path / "X", float, "r", shape=X.shape), y)
    assert type(fit.resid) is np.ndarray
    assert_array_equal(fit.resid, fr.ols(X, y).resid)


@pytest.mark.parametrize(
    "form",
    [
        list,
        tuple,
        lambda x: range(len(x)),
        lambda x: array.array("i", x),
        lambda x: [[value] for value in x],
        lambda x: list(map(Decimal, x)),
        lambda x: list(map(Fraction, x)),
        lambda x: np.array(x, object),
        lambda x: np.array(x, np.longdouble),
        lambda x: np.array(x, np.longlong),
        lambda x: np.array(x)[:, None].view(np.matrix),
        np.ma.array,
        pd.Series,
        pd.Index,
        lambda x: pd.Series(x, dtype="Sparse[int]"),
        pl.Series,
        lambda x: pl.Series(x, dtype=pl.Int128),
        pa.array,
        lambda x: pa.chunked_array([x[:2], x[2:]]),
    ],
)
def test_a_column_in_any_container(form):
    fit = fr.ols(form([0, 1, 2, 3]), [1, 2, 2, 5])
    assert_close(fit.coef, [0.7, 1.2])
    assert fit.names == ("Intercept", "x1")


@pytest.mark.parametrize(
    "table",
    [
        pd.DataFrame,
        lambda columns: pd.DataFrame(columns).convert_dtypes(),
        lambda columns: pd.DataFrame(columns).convert_dtypes(dtype_backend="pyarrow"),
        pl.DataFrame,
        lambda columns: pl.concat([pl.DataFrame(columns)[:7], pl.DataFrame(columns)[7:]]),
        pa.table,
        pa.record_batch,
        lambda columns: pa.concat_tables([pa.table(columns)[:7], pa.table(columns)[7:]]),
    ],
    ids=[
        "pandas",
        "nullable",
        "backed",
        "Polars",
        "Polars chunks",
        "Arrow",
        "batch",
        "Arrow chunks",
    ],
)
def test_tables_of_mixed_dtypes(table):
    (X, y), w = problem(), positive(60)
    columns = {"a": X[:, 0], "count": (5 * X[:, 1]).astype("i2"), "flag": X[:, 2] > X[0, 2]}
    others = table({"y": y, "w": w})
    fit = fr.ols(table(columns), others["y"], weights=others["w"])
    assert_same_fit(
        fit, fr.ols(np.column_stack(list(columns.values())), y, weights=w), 0, members=LINEAR
    )
    assert type(fit.coef) is type(fit.resid) is np.ndarray
    assert fit.names == ("Intercept", "a", "count", "flag")


def test_rows_match_by_position_unless_two_indexes_disagree():
    X, y = problem()
    index = np.arange(60)[::-1]
    frame = pd.DataFrame(X, index)
    assert_same_fit(fr.ols(frame, pd.Series(y, index)), fr.ols(X, y), 0, members=LINEAR)
    assert_same_fit(fr.ols(frame, pl.Series(y)), fr.ols(X, y), 0, members=LINEAR)
    with pytest.raises(ValueError, match="indexes of X and y"):
        fr.ols(frame, pd.Series(y))
    with pytest.raises(ValueError, match="indexes of y and weights"):
        fr.ols(X, pd.Series(y, index), weights=pd.Series(positive(60)))
    with pytest.raises(ValueError, match="indexes of X and clusters"):
        fr.ols(frame, y, cov="cluster", clusters=pd.Series(index % 5))
