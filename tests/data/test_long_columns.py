"""Long columns of Polars and Arrow that have nulls or chunks give the fit of their arrays."""

import numpy as np
import pyarrow as pa
import pytest

import fastreg as fr

from ..helpers.comparisons import assert_close, quietly
from ..helpers.optional import pl


@pytest.mark.parametrize("library", ["polars", "pyarrow"])
def test_nulls_in_chunks_are_missing_values(library, rng):
    X, y = rng.normal(size=(140_000, 4)).astype(np.float32), rng.normal(size=140_000)
    X[rng.random(X.shape) < 0.01] = np.nan
    kinds = dict(zip("abcd", ["f4", "f8", "f8", "f8"], strict=True))
    table = pa.table(
        {k: pa.array(x.astype(kinds[k]), from_pandas=True) for k, x in zip(kinds, X.T, strict=True)}
    )
    table = pa.Table.from_batches(table.append_column("y", pa.array(y)).to_batches(50_000))
    table = pl.from_arrow(table, rechunk=False) if library == "polars" else table
    expected = quietly(fr.ols, X, y, missing="drop")
    for data in (table.select(list(kinds)), y), ("y ~ a + b + c + d", table):
        fit = quietly(fr.ols, *data, missing="drop")
        assert fit.n_obs == expected.n_obs
        assert_close(fit.coef, expected.coef, 1e-10)
