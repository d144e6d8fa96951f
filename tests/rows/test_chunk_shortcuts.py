"""What saves work on chunks changes no answer: held rows, plain columns and Newey–West's seams."""

import numpy as np
import pyarrow as pa
import pyarrow.dataset as ds
import pytest

import fastreg as fr
from fastreg.rows.chunked import batches, held

from ..helpers import chunked as data
from ..helpers.comparisons import (
    assert_same_fit,
    quietly,
)
from ..helpers.optional import pl

FRAME = data.table(gaps=True)


@pytest.fixture(autouse=True)
def short_chunks(monkeypatch):
    monkeypatch.setattr(batches, "CELLS", 1)


def watched(reads, change=0.0):
    def read(batch):
        reads.append(len(batch))
        return batch.with_columns(pl.col("x") + change * len(reads))

    return pl.from_pandas(FRAME).lazy().map_batches(read, projection_pushdown=False)


@pytest.mark.parametrize(
    "fit",
    [
        lambda table: fr.glm("count ~ x + z", table, "negative_binomial"),
        lambda table: fr.glm("hit ~ x + z", table, "binomial", link="probit", weights="w"),
        lambda table: fr.robust("y ~ x + z", table),
    ],
)
def test_small_data_are_read_twice_however_long_a_fit_iterates(fit, monkeypatch):
    reads = []
    found = quietly(fit, watched(reads))
    assert sum(reads) <= 3 * len(FRAME)  # A result may need a pass of its own.
    assert_same_fit(found, quietly(fit, FRAME), 1e-7)
    with pytest.raises(ValueError, match="have changed"):
        quietly(fit, watched([], 1e-9))
    monkeypatch.setattr(held, "CELLS", 5000)  # which the second chunk passes
    assert np.array_equal(quietly(fit, watched([])).coef, found.coef)


@pytest.mark.parametrize("library", ["polars", "arrow"])
@pytest.mark.parametrize("formula", ["y ~ x + z + k", "y + size ~ k + x - 1", "y ~ x * k"])
def test_plain_columns_of_any_type_with_late_gaps(library, formula):
    table = pl.from_pandas(FRAME).with_columns(
        pl.col("x").cast(pl.Float32),
        pl.when(pl.int_range(3000) != 1500).then(pl.col("k").cast(pl.Int16)),
    )
    lazy = table.lazy() if library == "polars" else ds.dataset(pa.table(table))
    found, expected = (
        quietly(fr.ols, formula, one, weights="w", offset="o") for one in (lazy, table)
    )
    assert_same_fit(found, expected, members=["fitted"])


@pytest.mark.parametrize("row", [0, 1500, 2999])
def test_the_first_missing_value_may_come_in_any_chunk(row):
    table = FRAME[["y", "x", "z"]].fillna(1.0)
    table.loc[row, "x"] = np.nan
    lazy = pl.from_pandas(table).lazy()
    found, expected = (quietly(fr.ols, "y ~ x + z", one) for one in (lazy, table))
    assert_same_fit(found, expected, members=["fitted"])


@pytest.mark.parametrize("lags", [0, 1, 3, 800, 2000])
def test_newey_west_across_chunks_shorter_than_the_lags(lags):
    X, y, weights = FRAME[["x", "z"]].to_numpy(), FRAME[["y", "size"]].to_numpy(), FRAME["w"]
    options = {"cov": "HAC", "lags": lags, "weights": weights.to_numpy(), "missing": "drop"}
    found, expected = (quietly(fr.ols, one, y, **options) for one in (data.dask_array(X), X))
    assert_same_fit(found, expected, members=["cov"])
