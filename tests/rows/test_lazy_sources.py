"""Lazy sources are read with the options that their owner gave them."""

import numpy as np
import pyarrow as pa
import pyarrow.csv as csv
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose

import fastreg as fr

from ..helpers import chunked as data
from ..helpers.comparisons import (
    assert_same_fit,
    quietly,
)
from ..helpers.optional import pl

_x, _noise = np.random.default_rng(0).normal(size=(2, 300))
_shop = np.array([2, 10, 1])[np.arange(300) % 3]
TABLE = pa.table({"x": _x, "shop": _shop, "y": _x + _shop + _noise})


def same_as_in_memory(formula, dataset):
    assert_same_fit(*(quietly(fr.ols, formula, d) for d in (dataset, dataset.to_table())))


@pytest.mark.parametrize("filtered", [False, True])
def test_page_checksums_are_verified(filtered, tmp_path):
    path = tmp_path / "part.parquet"
    pq.write_table(TABLE, path, write_page_checksum=True, compression="none")
    dataset = ds.dataset(path, format=ds.ParquetFileFormat(page_checksum_verification=True))
    dataset = dataset.filter(ds.field("shop") > 1) if filtered else dataset
    same_as_in_memory("y ~ x", dataset)
    path.write_bytes(path.read_bytes().replace(_x[7].tobytes(), _x[8].tobytes(), 1))
    with pytest.raises(OSError, match="checksum"):
        fr.ols("y ~ x", dataset)


@pytest.mark.parametrize("dictionary", [False, True])
@pytest.mark.parametrize("keys", [[2, 10, 1], ["b", "a", "c"], ["b", None, "c"]])
def test_partition_keys(keys, dictionary, tmp_path):
    table = TABLE.set_column(1, "shop", pa.array(keys * 100))
    pq.write_to_dataset(table, tmp_path, partition_cols=["shop"])
    partitioning = ds.HivePartitioning.discover(infer_dictionary=dictionary)
    dataset = ds.dataset(tmp_path, partitioning=partitioning)
    same_as_in_memory("y ~ x + shop", dataset)
    fit = quietly(fr.ols, "y ~ shop", dataset)
    assert_allclose(fit.predict(dataset), fit.predict(dataset.to_table()))


def test_the_users_schema_and_dictionary_columns(tmp_path):
    pq.write_table(TABLE, path := tmp_path / "part.parquet")
    schema = pa.schema({"x": pa.float32(), "shop": pa.string(), "y": pa.float64()})
    same_as_in_memory("y ~ x + C(shop)", ds.dataset(path, schema))
    pq.write_table(TABLE.cast(schema), path)
    encoded = ds.ParquetFileFormat(dictionary_columns=["shop"])
    same_as_in_memory("y ~ x + C(shop)", ds.dataset(path, format=encoded))


def test_a_first_file_with_no_values_in_a_column(tmp_path):
    pq.write_table(TABLE.set_column(1, "shop", pa.nulls(300)), tmp_path / "0.parquet")
    pq.write_table(TABLE, tmp_path / "1.parquet")
    with pytest.raises(ValueError, match="'shop' is int64 .* not null.* given a schema"):
        fr.ols("y ~ x + shop", ds.dataset(tmp_path))
    same_as_in_memory("y ~ x + shop", ds.dataset(tmp_path, TABLE.schema))


def test_csv_options(tmp_path):
    csv.write_csv(TABLE, path := tmp_path / "part.csv", csv.WriteOptions(delimiter=";"))
    options = csv.ParseOptions(delimiter=";"), None, csv.ConvertOptions(null_values=["10"])
    same_as_in_memory("y ~ x + shop", ds.dataset(path, format=ds.CsvFileFormat(*options)))


def test_a_filter_does_not_hide_an_absent_column(tmp_path):
    pq.write_table(TABLE, tmp_path / "0.parquet")
    pq.write_table(TABLE.drop_columns("x"), tmp_path / "1.parquet")
    with pytest.raises(ValueError, match="'x' is absent"):
        fr.ols("y ~ x", ds.dataset(tmp_path).filter(ds.field("shop") > 1))


def test_a_polars_query_that_fails_at_its_last_row():
    query = pl.LazyFrame({"x": [*map(str, _x[1:]), "?"], "y": _noise}).cast(pl.Float64)
    with pytest.raises(ValueError, match="Polars could not read"):
        fr.ols("y ~ x", query)


class Wrapper:
    """An array that holds another in `data`, and passes on Dask's protocol, as xarray's does."""

    def __init__(self, values):
        self.data, self.shape = values, values.shape

    def __array__(self, dtype=None, copy=None):
        return np.array(self.data, dtype, copy=copy)

    def __dask_graph__(self):
        return getattr(self.data, "dask", None)


@pytest.mark.parametrize("lazy", [False, True])
def test_an_array_that_can_wrap_dask(lazy):
    x, y = (Wrapper(data.dask_array(v, (0, 100, 300)) if lazy else v) for v in (_x, _noise))
    fit = fr.ols(x, y)
    assert_allclose(fit.coef[::-1], np.polyfit(_x, _noise, 1))
    assert isinstance(fit.resid, np.ndarray) != lazy
