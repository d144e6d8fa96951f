"""The quick ways to the columns of pandas and Arrow tables."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import fastreg as fr
from fastreg.data import frames, table


def test_arrow_type_ids_are_those_of_numpy_numbers():
    pa = pytest.importorskip("pyarrow")
    floats = {pa.float32().id, pa.float64().id}
    whole = {pa.from_numpy_dtype(f"{kind}{size}").id for kind in "iu" for size in (1, 2, 4, 8)}
    assert {kind for kind in frames.NATIVE_FLOATS if isinstance(kind, int)} == floats
    assert {kind for kind in frames.NATIVE_NUMBERS if isinstance(kind, int)} == floats | whole


def test_views_of_pandas_columns_give_the_fits_that_series_do(rng, monkeypatch):
    data = pd.DataFrame(rng.normal(size=(30, 3)), columns=["y", "a", "b"])
    data = data.assign(k=rng.integers(9, size=30))[["b", "k", "y", "a"]][::-2]

    def coefficients():
        return [fr.ols("y ~ b + k + a", data).coef, fr.ols(data[["b", "k", "a"]], data.y).coef]

    quick = np.array(coefficients())
    for module in frames, table:
        monkeypatch.setattr(module, "pandas_view", lambda *_: None)
    assert_array_equal(coefficients(), quick)
