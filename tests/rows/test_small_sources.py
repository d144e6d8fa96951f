"""A source that proves small is read once, and gives the fit of the same table in memory."""

import numpy as np
import pyarrow as pa
import pyarrow.dataset as ds
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastreg as fr
from fastreg.rows.chunked import batches, graph

from ..helpers import chunked as data
from ..helpers.comparisons import assert_same_fit, quietly
from ..helpers.optional import pl

FRAME = data.table(gaps=True)
FITS = [
    lambda table: fr.ols("y ~ x + k", table, cov="HAC"),
    lambda table: fr.ols("y + size ~ center(x) + z + g", table, weights="w", offset="o"),
    lambda table: fr.ols("y ~ x + I(2 * x)", table, weights="w"),
    lambda table: fr.ols("y ~ x", table, cov="cluster", clusters="g"),
    lambda table: fr.ols("y ~ x + z | k", table),
    lambda table: fr.iv("y ~ z + [x ~ size + k]", table),
    lambda table: fr.glm("hit ~ x + g", table, "binomial", frequencies="count"),
    lambda table: fr.robust("y ~ x + z", table),
]


@pytest.fixture
def small_sources_in_chunks():
    """Leave the library's own limit in place."""


def watched(reads):
    """Return a source with a plan that cannot vary, which notes each time that it is run."""
    table = pl.from_pandas(FRAME)

    def read(columns, *_):
        reads.append(1)
        yield table.select(columns or table.columns)

    return pl.io.plugins.register_io_source(read, schema=table.schema)


@pytest.mark.parametrize("fit", FITS)
def test_a_small_table_is_read_once(fit, tmp_path):
    reads, expected = [], quietly(fit, FRAME)
    for source in watched(reads), data.dataset(FRAME, tmp_path):
        assert_same_fit(quietly(fit, source), expected, 1e-7, members=["fitted"])
    assert len(reads) == 1


def test_a_larger_table_is_not_kept(monkeypatch):
    monkeypatch.setattr(batches, "CELLS", 1 << 13)
    reads = []
    assert_allclose(fr.ols("y ~ x", watched(reads)).resid, fr.ols("y ~ x", FRAME).resid)
    assert len(reads) == 2


def test_columns_beside_arrays_in_memory():
    X, y, weights = FRAME[["x", "z"]], FRAME["y"], FRAME["w"].to_numpy()
    lazy = ds.dataset(pa.table(X))
    found, expected = (quietly(fr.ols, x, y, weights=weights, missing="drop") for x in (lazy, X))
    assert_same_fit(found, expected, members=["resid"])
    with pytest.raises(ValueError, match="X has 3000 rows, but y has more"):
        fr.ols(lazy, np.ones(3001))


def test_what_a_large_source_could_not_give_is_still_refused():
    lazy = pl.from_pandas(FRAME).lazy()
    for call in (
        lambda: fr.ols("y ~ lag(x)", lazy),
        lambda: fr.glm("count ~ x", lazy, "tweedie"),
        lambda: fr.ols("y ~ x", lazy).augment(),
        lambda: fr.iv("y ~ [x ~ k]", lazy).augment(),
        lambda: fr.bootstrap(fr.ols("y ~ k", lazy)),
        lambda: fr.step(fr.ols("y ~ x + k + g", lazy)),
    ):
        with pytest.raises(TypeError, match="needs all rows in memory"):
            quietly(call)
    with pytest.raises(ValueError, match="same order"):
        fr.ols("y ~ x", lazy.sort(pl.int_range(pl.len()).shuffle()), cov="HAC")


def test_small_dask_arrays_are_computed_once_with_the_same_bits(monkeypatch):
    reads, X, y = [], FRAME[["x", "k"]].to_numpy(), FRAME["hit"].to_numpy()
    found = fr.glm(data.counted(X, reads), y, "binomial", cov="HAC")
    assert sum(reads) == len(X)
    monkeypatch.setattr(graph, "SMALL", 0)
    expected = fr.glm(data.dask_array(X), y, "binomial", cov="HAC")
    assert_array_equal(found.cov, expected.cov)
    assert_array_equal(found.fitted.compute(), expected.fitted.compute())
