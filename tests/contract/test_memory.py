"""Data are read in place."""

import tracemalloc

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import fastreg as fr

from ..helpers.optional import pl
from ..helpers.oracles import problem

FORMS = {
    "C": np.asarray,
    "Fortran": np.asfortranarray,
    "strided": lambda X: X[::-1, ::2],
    "float32": lambda X: X.astype(np.float32),
    "swapped": lambda X: X.astype(">f4"),
    "pandas": pd.DataFrame,
    "Polars": pl.DataFrame,
    "Arrow": lambda X: pa.table({str(j): column for j, column in enumerate(X.T)}),
}


@pytest.fixture(scope="module")
def data():
    return problem(400_000, 16)


@pytest.mark.parametrize("form", FORMS)
def test_a_fit_and_its_summary_allocate_less_than_one_column(form, data):
    X, y = FORMS[form](data[0]), data[1]
    with fr.threads(2):
        expected = fr.ols(X, y).summary()  # and imports are not counted
        tracemalloc.start()
        try:
            summary = fr.ols(X, y).summary()
            peak = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
    assert summary == expected
    assert peak < y.nbytes
