"""Rows in memory and rows in chunks keep the same promises."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from fastreg.data.columns import Columns
from fastreg.intake.arguments import to_rows
from fastreg.intake.inputs import Inputs
from fastreg.rows.memory import MemoryRows
from fastreg.solvers.solution import least_squares

from ..helpers import chunked as data

FRAME = data.table().set_axis(pd.date_range("2020-01-01", periods=3000))
X, Y = FRAME[["x", "z"]].to_numpy(), FRAME["y"].to_numpy()


@pytest.fixture(params=["memory", "dask", "polars"])
def rows(request, tmp_path):
    kind = request.param
    table = FRAME if kind == "memory" else data.chunked(kind, FRAME, tmp_path)
    found = to_rows(Inputs(X="y ~ x + z", y=table, roles={"clusters": "k"}))
    least_squares(found)
    return found


def row_numbers(chunk):
    return chunk.first_row + np.arange(chunk.x.rows, dtype=float)


def responses(chunk):
    return chunk.y.take(slice(None))[:, 0]


def labels(chunk):
    return list(np.asarray(chunk.roles["clusters"][0].labels))


def test_views_keep_row_numbers_and_roles(rows):
    for view in rows, rows.without_rows([5, 2500]), rows.without_design(), rows.expanded():
        assert_array_equal(view.gather(row_numbers), np.arange(3000))
        assert view.map_reduce(labels, list.__add__, tuple) == tuple(FRAME["k"])


@pytest.mark.parametrize("place", [0, 1499.5, 2999])
def test_order_statistics(rows, place):
    assert_allclose(rows.select(responses, place), np.quantile(Y, place / 2999), rtol=1e-14)


def test_outputs_by_name(rows):
    design = np.column_stack([np.ones(3000), X])
    q = np.linalg.qr(design)[0]
    solution = least_squares(rows)
    assert_allclose(np.asarray(solution.fitted(rows))[0], q @ (q.T @ Y), atol=1e-12)
    values = solution.per_row(rows, "residuals", "leverage", "whitened")
    assert_allclose(np.asarray(values.responses)[0], Y - q @ (q.T @ Y), atol=1e-12)
    assert_allclose(values.leverage, (q * q).sum(axis=1))
    assert_allclose(np.abs(values.vectors), np.abs(q), atol=1e-12)


def test_a_dask_partition_keeps_its_index():
    rows = to_rows(Inputs(X="y ~ x", y=data.dask_frame(FRAME)))
    assert rows.map_reduce(lambda chunk: chunk.index, pd.Index.append).equals(FRAME.index)


@pytest.mark.parametrize("gaps", [[], [2000]])
def test_assuming_that_rows_are_complete(gaps):
    y = Y.copy()
    y[gaps] = np.nan
    rows = MemoryRows(Columns("X", X), Columns("y", y), drop=True, seems_complete=True)
    used, solution = rows.assume_complete(least_squares)
    assert used.drop == bool(gaps) and solution.dropped == len(gaps)
    expected = np.linalg.lstsq(np.delete(X, gaps, 0), np.delete(Y, gaps))[0]
    assert_allclose(solution.coefficients(flat=True), expected)
