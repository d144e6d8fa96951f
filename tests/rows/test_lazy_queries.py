"""Arguments that are cut from one lazy query keep their rows in step, or are refused."""

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import fastreg as fr

from ..helpers.optional import pl

N = 6000
_rng = np.random.default_rng(0)
LEFT = pd.DataFrame({"k": _rng.permutation(N), "x": _rng.normal(size=N)})
RIGHT = pd.DataFrame(
    {"k": LEFT.k, "y": 1 + 2 * LEFT.x + _rng.normal(size=N), "w": np.exp(LEFT.x), "g": LEFT.k % 7}
).sample(frac=1, random_state=0)
WHOLE = LEFT.merge(RIGHT, on="k").sort_values("k", ignore_index=True)
EXPECTED = np.polyfit(WHOLE.x, WHOLE.y, 1, w=np.sqrt(WHOLE.w))[::-1]
REFUSAL = "row order.*formula"


def polars_join(**options):
    return pl.from_pandas(LEFT).lazy().join(pl.from_pandas(RIGHT).lazy(), on="k", **options)


def dask_join():
    return dd.from_pandas(LEFT, 4).merge(dd.from_pandas(RIGHT, 4), on="k")


def polars_whole():
    return pl.from_pandas(WHOLE).lazy()


QUERIES = {
    "polars join": polars_join,
    "polars ordered join": lambda: polars_join(maintain_order="left"),
    "polars sort with ties": lambda: polars_join().sort("g"),
    "polars group_by": lambda: polars_whole().group_by("k").agg(pl.all().first()),
    "polars unique": lambda: polars_whole().unique(),
    "polars filtered join": lambda: polars_join().filter(pl.col("k") >= 0).with_columns(z=1),
    "polars seeded shuffle": lambda: polars_whole().select(pl.all().shuffle(seed=1)),
    "dask join": dask_join,
    "dask index with ties": lambda: dd.from_pandas(WHOLE, 4).set_index("g"),
    "dask groupby": lambda: dd.from_pandas(WHOLE, 4).groupby("k").sum(split_out=3),
    "dask shuffle": lambda: dd.from_pandas(WHOLE, 4).shuffle("g"),
    "dask sample": lambda: dd.from_pandas(WHOLE, 4).map_partitions(lambda d: d.sample(frac=1)),
}


def column(query, name):
    return query.select(name) if isinstance(query, pl.LazyFrame) else query[name]


@pytest.mark.parametrize("make", QUERIES.values(), ids=QUERIES)
def test_columns_of_one_query_are_read_together(make):
    query = make()
    x, y, w = (column(query, name) for name in "xyw")
    assert_allclose(fr.ols(x, y, weights=w).coef, EXPECTED)
    assert_allclose(fr.ols("y ~ x", query, weights=w).coef, EXPECTED)


@pytest.mark.parametrize("make", [polars_join, dask_join])
def test_a_lazy_offset_meets_its_own_rows(make):
    fit, query = fr.ols("y ~ x", WHOLE), make()
    found = np.asarray(fit.predict(query, offset=column(query, "w")))
    assert_allclose(np.sort(found), np.sort(fit.fitted + WHOLE.w))


@pytest.mark.parametrize("make", [polars_join, dask_join])
def test_rows_in_memory_match_only_a_query_that_is_sorted(make):
    query, y, w = make(), WHOLE.y.to_numpy(), WHOLE.w.to_numpy()
    with pytest.raises(ValueError, match="X comes.*" + REFUSAL):
        fr.ols(column(query, "x"), y)
    with pytest.raises(ValueError, match="y comes.*" + REFUSAL):
        fr.ols(WHOLE.x.to_numpy(), column(query, "y"))
    ordered = query.sort("k") if make is polars_join else query.sort_values("k")
    assert_allclose(fr.ols(column(ordered, "x"), y, weights=w).coef, EXPECTED)
    assert_allclose(fr.ols("y ~ x", ordered, weights=w, cov="HAC").coef, EXPECTED)


def test_a_join_that_keeps_its_order_matches_other_sources():
    left = polars_whole().select("k", "x")
    query = left.join(pl.from_pandas(RIGHT).lazy(), on="k", maintain_order="left")
    fit = fr.ols(left.select("x"), query.select("y"), weights=WHOLE.w.to_numpy())
    assert_allclose(fit.coef, EXPECTED)


def test_polars_queries_that_cannot_share_a_run():
    shuffled = polars_whole().sort(pl.int_range(pl.len()).shuffle())
    sampled = polars_whole().map_batches(lambda d: d.sample(fraction=1, shuffle=True))
    for first, second in [
        (polars_join(), polars_whole().unique()),
        (shuffled, shuffled),
        (sampled, sampled),
    ]:
        with pytest.raises(ValueError, match=REFUSAL):
            fr.ols(first.select("x"), second.select("y"))


def test_queries_of_different_lengths():
    query = polars_join()
    with pytest.raises(ValueError, match="rows"):
        fr.ols(query.select("x"), query.select("y").head(100), missing="drop")


@pytest.mark.parametrize("method", ["disk", "tasks"])
def test_dask_arrays_from_a_shuffled_frame(method):
    with dask.config.set({"dataframe.shuffle.method": method}):
        for query in (dask_join(), dask_join().sort_values("g")):
            with pytest.raises(ValueError, match=REFUSAL):
                fr.ols(query[["x"]].values, query["y"].values)
        x, y, w = (dask_join().sort_values("k")[name].values for name in "xyw")
        assert_allclose(fr.ols(x, y, weights=w).coef, EXPECTED)
        both = dask_join()[["x", "y", "w"]].values
        assert_allclose(fr.ols(both[:, 0], both[:, 1], weights=both[:, 2]).coef, EXPECTED)


@pytest.mark.parametrize(
    "use",
    [
        lambda query: fr.ols("y ~ x", query).resid,
        lambda query: fr.ols("y ~ x", query, cov="HAC").se,
        lambda query: fr.glm("I(y > 0) ~ x", query, "binomial").fitted,
    ],
)
def test_an_order_that_changes_between_passes(use):
    with pytest.raises(ValueError, match="same order"):
        use(polars_whole().sort(pl.int_range(pl.len()).shuffle()))
