"""Fits to data in chunks equal the fits to the same data in memory."""

import pickle

import dask
import dask.array as da
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fastreg as fr
from fastreg.data import lazy
from fastreg.rows.chunked import batches, graph
from fastreg.rows.chunked import order_statistics as selection
from fastreg.rows.chunked.reader import JobGroup, run_plans

from ..helpers import chunked as data
from ..helpers.comparisons import (
    assert_each_close,
    assert_same_fit,
    assert_same_influence,
    quietly,
)
from ..helpers.optional import pl

KINDS = ("dask", "arrow", "polars")
FRAME, GAPS = data.table(), data.table(gaps=True)
X, Y = FRAME[["x", "z", "k"]].to_numpy(), FRAME["y"].to_numpy()


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    monkeypatch.setattr(batches, "CELLS", 1)
    monkeypatch.setattr(graph, "SMALL", 0)
    monkeypatch.setattr(lazy, "LARGE_MAP", 1000)
    with dask.config.set(scheduler="sync"):
        yield


@pytest.mark.kernels
@pytest.mark.parametrize("kind", KINDS)
def test_least_squares(kind, tmp_path):
    options = {"weights": "w", "offset": "o"}
    with pytest.warns(fr.MissingDataWarning, match="left out 8 of 3,000"):
        fit = fr.ols("y ~ x * g + z", data.chunked(kind, GAPS, tmp_path), **options)
    whole = quietly(fr.ols, "y ~ x * g + z", GAPS, **options)
    assert_same_fit(fit, whole, members=("r2", "loglik", "fitted", "resid", "press", "vif"))
    assert_same_influence(fit, whole)
    assert str(fit.summary()) == str(whole.summary())
    assert isinstance(fit.resid, da.Array if kind == "dask" else np.ndarray)
    new = data.chunked(kind, GAPS, tmp_path)
    assert_each_close(fit.predict(new), whole.predict(GAPS))
    assert_each_close(
        fit.predict(new, interval="confidence").se, whole.predict(GAPS, interval="confidence").se
    )
    assert_each_close(pickle.loads(pickle.dumps(fit)).influence().dffits, whole.influence().dffits)


@pytest.mark.parametrize(
    "terms",
    [
        "poly(x, 4) + center(z)",
        "scale(x):g + standardize(z, center=False)",
        "bs(x, df=7) + bs(z, df=5, lower_bound=1, extrapolation='clip')",
        "cr(x, df=4, constraints='center') + cc(z, df=3, constraints='center')",
        "cr(x, knots=[2, 3], constraints='center') + poly(z, 2, raw=True)",
        "poly(scale(log(z)), 2) + C(k) - 1",
        "I((x - x.mean()) / np.std(x)) + I(z > z.median()) + I(z / z.max() - np.quantile(x, 0.1))",
        "C(g, contr.sum) + C(k // 10) + offset(o)",
    ],
)
def test_formulas_learn_from_all_rows(terms, tmp_path):
    kind = KINDS[len(terms) % 3]
    fit = quietly(fr.ols, f"y ~ {terms}", data.chunked(kind, GAPS, tmp_path))
    whole = quietly(fr.ols, f"y ~ {terms}", GAPS)
    assert_same_fit(fit, whole, 1e-8)
    assert_each_close(fit.predict(GAPS[50:60]), whole.predict(GAPS[50:60]))


@pytest.mark.parametrize(
    "term", ["lag(x)", "x.rank()", "np.cumsum(z)", "I(x / len(x))", "I(x - z.skew())", "np.sort(z)"]
)
def test_terms_that_need_all_rows(term):
    with pytest.raises(TypeError, match="needs all rows in memory"):
        fr.ols(f"y ~ {term}", pl.from_pandas(FRAME).lazy())


def test_declared_levels_keep_their_order():
    frame = FRAME.assign(g=pd.Categorical(FRAME["g"], ["d", "unused", "a", "c", "b"]))
    assert_same_fit(fr.ols("y ~ g", data.dask_frame(frame)), fr.ols("y ~ g", frame))


def test_partitioned_and_filtered_data_sets(tmp_path):
    table = pa.Table.from_pandas(FRAME)
    ds.write_dataset(
        table, tmp_path, format="parquet", partitioning=["g"], partitioning_flavor="hive"
    )
    source = ds.dataset(tmp_path, partitioning="hive")
    assert_same_fit(fr.ols("y ~ x + g", source), fr.ols("y ~ x + g", FRAME))
    assert_same_fit(
        fr.ols("y ~ g", source.filter(ds.field("x") > 2)), fr.ols("y ~ g", FRAME[FRAME.x > 2])
    )


def test_many_levels(rng):
    frame = data.table(60_000).assign(k=np.sort(rng.integers(150, size=60_000)))
    frame["k"] = np.where(rng.random(60_000) < 0.5, frame["k"], rng.integers(100, size=60_000))
    source = data.dask_frame(frame, (0, 100, 25_000, 60_000))
    assert_same_fit(
        fr.ols("y ~ x + C(k)", source, cov="HC1"), fr.ols("y ~ x + C(k)", frame, cov="HC1")
    )
    options = {"cov": "cluster", "clusters": np.arange(60_000) % 500}
    assert_same_fit(*(fr.ols("y ~ x + C(k)", table, **options) for table in (source, frame)))
    assert_same_fit(
        fr.glm("hit ~ x + C(k)", source, "binomial"),
        fr.glm("hit ~ x + C(k)", frame, "binomial"),
        1e-6,
    )


@pytest.mark.parametrize(
    "options",
    [
        {"cov": "HC0"},
        {"cov": "HC3"},
        {"cov": "HAC", "lags": 5},
        {"cov": "cluster", "clusters": "k"},
        {"cov": "cluster", "clusters": ["k", "g"]},
    ],
)
@pytest.mark.parametrize("kind", ["dask", "polars"])
def test_robust_covariances(options, kind, tmp_path):
    source = data.chunked(kind, GAPS, tmp_path)
    for model, *arguments in ((fr.ols, "y + size ~ x + z"), (fr.glm, "count ~ x + z", "poisson")):
        fits = (quietly(model, arguments[0], d, *arguments[1:], **options) for d in (source, GAPS))
        assert_same_fit(*fits, 1e-6)


@pytest.mark.parametrize(
    ("formula", "family", "options"),
    [
        ("hit ~ x + z + g", "binomial", {}),
        ("hit ~ x + z - 1", "binomial", {"link": "probit", "weights": "w"}),
        ("count ~ x + g", "poisson", {"offset": "o"}),
        ("count ~ x + z", "negative_binomial", {}),
        ("size ~ x + z", "gamma", {}),
        ("size ~ x + z", "gamma", {"link": "log", "l2": 3.0, "start": [0, 0, 0]}),
    ],
)
def test_generalised_models(formula, family, options):
    fit, whole = (
        quietly(fr.glm, formula, d, family, **options) for d in (data.dask_frame(GAPS), GAPS)
    )
    assert_same_fit(fit, whole, 1e-6, ("deviance", "null_deviance", "aic", "fitted", "resid"))
    assert fit.converged
    assert isinstance(fit.residuals(kind="pearson"), da.Array)
    assert_each_close(fit.residuals("pearson"), whole.residuals("pearson"), 1e-6)
    if "g" in formula:
        assert_same_influence(fit, whole, 1e-5)


@pytest.mark.parametrize("kind", ["dask", "polars"])
def test_shrinkage_and_correlations(kind, tmp_path):
    source = data.chunked(kind, GAPS, tmp_path)
    for model in (fr.ridge, fr.pcr, fr.pls):
        fit, whole = (quietly(model, "y ~ x + z + g + k", table) for table in (source, GAPS))
        for name in ("coef", "cv_rmse", "resid", *["scores"] * (model is fr.pls)):
            assert_each_close(getattr(fit, name), getattr(whole, name), 1e-8)
    names = ["x", "z", "y"]
    columns = source[names] if kind == "dask" else source.select(names)
    for missing in ("drop", "pairwise"):
        assert_each_close(
            *(quietly(fr.cor, table, missing=missing) for table in (columns, GAPS[names]))
        )
    assert_each_close(fr.cor(data.dask_array(X), Y), fr.cor(X, Y))


def test_separation_is_found():
    with pytest.warns(fr.SeparationWarning):
        assert not fr.glm(data.dask_array(X), data.dask_array(X[:, 1] > 3), "binomial").converged


@pytest.mark.parametrize("loss", ["huber", "bisquare"])
def test_m_estimates(loss):
    fit, whole = (
        quietly(fr.robust, "y ~ x + z", d, loss=loss, weights="w")
        for d in (pl.from_pandas(GAPS).lazy(), GAPS)
    )
    assert_same_fit(fit, whole, 1e-7, ("scale", "robust_weights"))
    assert_same_influence(fit, whole, 1e-6)


@given(st.integers(0, 10**6), st.sampled_from([1, 5, 1000]), st.floats(0, 1), st.booleans())
def test_order_statistics_are_exact(seed, kept, share, tied):
    rng = np.random.default_rng(seed)
    values = rng.normal(size=200) * 10.0 ** rng.integers(-200, 200, 200)
    values = np.sign(values) * rng.integers(2, size=200) if tied else values
    chunks, place = np.array_split(values, 7), round(share * 199)

    def run(jobs):
        group = JobGroup(jobs, None)
        return [group.finish(0, group.combine(*map(group.task, chunks)))]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(selection, "_KEPT", kept)
        plan = selection.order_statistics(
            np.asarray, [place], tuple(np.sort(rng.choice(values, 2)))
        )
        assert run_plans([plan], run) == [[np.sort(values)[place]]]


def test_arguments_that_are_cut_differently():
    whole, w = fr.ols(X, Y, weights=FRAME["w"]), FRAME["w"].to_numpy()
    other = (0, 1000, 1000, 1001, 3000)
    unknown = data.dask_frame(FRAME, (0, 0, 2, 700, 700, 900, 1900, 2000, 2500, 3000))
    for x, y, weights in [
        (da.from_array(X, (800, 2)), data.dask_array(Y, other), w),
        (data.dask_frame(FRAME)[["x", "z", "k"]].values, unknown["y"], unknown["w"].values),
        (X, data.dask_array(Y), w.tolist()),
        (pl.LazyFrame(X, orient="row"), pl.LazyFrame({"y": Y}), FRAME["w"]),
    ]:
        fit = fr.ols(x, y, weights=weights)
        assert_each_close(fit.coef, whole.coef)
        assert_each_close(np.asarray(fit.resid), whole.resid)


@pytest.mark.kernels
@pytest.mark.parametrize("order", "CF")
def test_mapped_files(order, tmp_path):
    mapped = np.lib.format.open_memmap(tmp_path / "x.npy", "w+", "f4", X.shape, order == "F")
    mapped[:] = X
    changed = np.load(tmp_path / "x.npy", "c")
    changed[2000] = 1
    for x in (mapped, changed):
        fit, whole = fr.ols(x, Y), fr.ols(np.array(x), Y)
        assert_same_fit(fit, whole, members=("fitted",))
        assert_each_close(fit.augment()[".cooksd"], whole.influence().cooks_distance)
    assert (changed[2000] == 1).all()
    assert_each_close(fr.lad(mapped, Y).coef, fr.lad(np.array(mapped), Y).coef)


def test_hard_designs(rng):
    wide = rng.normal(size=(3000, 200))
    stamps = np.column_stack([1.7e9 + np.arange(3000), X[:, 0], 2 * X[:, 0], X[:, 1] * 1e200])
    for x in (wide, stamps, np.vander(X[:, 0], 10)[:, :-1]):
        fit, whole = quietly(fr.ols, data.dask_array(x), data.dask_array(Y)), quietly(fr.ols, x, Y)
        assert_each_close(fit.coef / whole.coef, whole.coef / whole.coef, 1e-10)


def test_wild_rows_are_refitted():
    x, y = np.column_stack([X, np.arange(3000) == 1234]), np.column_stack([Y, X[:, 0] ** 2])
    x[2100, 0], y[800, 0] = 1e9, 1e12
    fit, whole = fr.ols(data.dask_array(x), data.dask_array(y)), fr.ols(x, y)
    assert_same_influence(fit, whole, 1e-5)
    x[3, 1] = 1e11
    assert_same_influence(fr.ols(pl.LazyFrame(x, orient="row"), y), fr.ols(x, y), 1e-5)
    se = fr.ols(data.dask_array(x), Y, cov="HC3").se
    assert np.isnan(se[-1])
    assert_each_close(
        se[:-1], fr.ols(np.delete(x[:, :-1], 1234, 0), np.delete(Y, 1234), cov="HC3").se, 1e-6
    )
    assert_same_fit(
        fr.ols(data.dask_array(x[:, :3]), Y, cov="HC3"), fr.ols(x[:, :3], Y, cov="HC3"), 1e-6
    )


def test_passes(rng):
    rows, reads = 200_000, []
    x, cuts = rng.normal(size=(rows, 5)), tuple(range(0, rows + 1, 20_000))
    x = x[np.argsort(x[:, 0])]
    eta, offset = x @ [0.5, -0.3, 0.2, 0, 0.1], rng.normal(size=rows) / 5
    source = data.counted(x, reads, cuts)

    def passes(model, *arguments, **options):
        reads.clear()
        model(source, *arguments, **options)
        return sum(reads) // rows

    assert passes(fr.ols, eta + rng.normal(size=rows)) == 1
    assert passes(fr.glm, rng.random(rows) < 1 / (1 + np.exp(-eta)), "binomial") <= 4
    assert passes(fr.glm, rng.random(rows) < 0.3, "binomial") <= 4
    assert passes(fr.glm, rng.poisson(np.exp(eta + offset)), "poisson", offset=offset) <= 4


def test_same_bits_for_any_thread_count():
    found = set()
    for count in (1, 3):
        with fr.threads(count), dask.config.set(scheduler="threads"):
            for source in (data.dask_frame(FRAME), pl.from_pandas(FRAME).lazy()):
                found.add(fr.glm("hit ~ x + g", source, "binomial").coef.tobytes())
    assert len(found) <= 2


@pytest.mark.parametrize("model", [fr.ols, fr.robust, lambda *a: fr.glm(*a, "gaussian")])
@pytest.mark.parametrize(("value", "cause"), [(np.nan, "missing"), (np.inf, "infinite")])
def test_bad_values_are_placed(model, value, cause):
    x = X.copy()
    x[2500, 1] = value
    with pytest.raises(ValueError, match=rf"{cause}.* row 2500 \(row 600 of chunk 6\), column 1"):
        model(data.dask_array(x), Y)


def test_bad_values_in_files(tmp_path):
    source = data.dataset(FRAME.assign(z=FRAME["z"].where(FRAME.index != 2500, np.inf)), tmp_path)
    for term in ("z", "center(z)"):
        with pytest.raises(ValueError, match=r"row 2500 \(row 600 of chunk 3\)") as caught:
            fr.ols(f"y ~ x + {term}", source)
        assert "z" in str(caught.value)
    with pytest.raises(ValueError, match=r"not be negative.*row \d+ of chunk 0"):
        fr.glm("y ~ x", source, "poisson")


@pytest.mark.parametrize(
    "change", [lambda t: t.drop(columns="z"), lambda t: t.astype({"z": "str"})]
)
def test_changed_schemas(change, tmp_path):
    data.dataset(FRAME, tmp_path)
    pq.write_table(pa.Table.from_pandas(change(FRAME[:50])), tmp_path / "last.parquet")
    with pytest.raises(ValueError, match=r"chunk \d+, from row \d+.*column 'z'.*last.parquet"):
        fr.ols("y ~ x + z", ds.dataset(tmp_path))
    parts = [dask.delayed(part, traverse=False) for part in (FRAME, change(FRAME[:50]))]
    frame = data.dd.from_delayed(parts, meta=FRAME[:0], verify_meta=False)
    with pytest.raises((TypeError, ValueError), match="'z'.* chunk 1|chunk 1.*'z'"):
        fr.ols("y ~ x + z", frame)


def test_a_source_that_changes(tmp_path):
    source = data.dataset(FRAME, tmp_path)
    fit = fr.ols("y ~ x + g", source)
    data.dataset(FRAME.assign(x=FRAME["x"].where(FRAME.index != 2500, 3.0)), tmp_path)
    with pytest.raises(ValueError, match="changed: chunk 3"):
        fit.resid.sum()
    noisy = data.dask_array(X).map_blocks(
        lambda b: b + np.random.default_rng().random(), meta=X[:0]
    )
    with pytest.raises(ValueError, match="have changed"):
        fr.glm(noisy, Y > 0, "binomial")
    with pytest.raises(ValueError, match="have changed"):
        fr.ols(noisy, Y).fitted.compute()


def test_bad_arguments():
    frame = pl.from_pandas(FRAME).lazy()
    for error, message, arguments in [
        (ValueError, "y has 2999 rows, but X has 3000", (data.dask_array(X), Y[1:])),
        (ValueError, "y has 2999 rows, but X has more", (frame.select("x"), Y[1:])),
        (ValueError, "data is empty", ("y ~ x", frame.head(0))),
        (ValueError, "X is empty", (da.zeros((0, 2)), da.zeros(0))),
        (ValueError, "did you mean 'count'", ("y ~ cont", frame)),
        (ValueError, "no rows are left", ("y ~ I(x * np.nan)", frame)),
        (ValueError, "one or two dimensions", (da.zeros((5, 2, 2)), np.zeros(5))),
        (TypeError, "must be a table", ("y ~ x", data.dask_array(X))),
        (TypeError, "cannot be mixed", (frame.select("x"), data.dask_array(Y))),
    ]:
        with pytest.raises(error, match=message):
            fr.ols(*arguments)


def test_other_models_do_not_read():
    reads = []
    x = data.counted(X, reads)
    for call in (
        lambda: fr.quantile(x, Y),
        lambda: fr.lp(x, Y, 1.5),
        lambda: fr.robust(x, Y, method="mm"),
        lambda: fr.multinomial(x, Y > 0),
        lambda: fr.lad("y ~ x", pl.from_pandas(FRAME).lazy()),
        lambda: fr.cor(x, method="spearman"),
        lambda: fr.boxcox(x, Y),
        lambda: fr.deming(x[:, 0], Y),
        lambda: fr.segmented(x[:, 0], Y),
        lambda: fr.ar(x[:, 0], 2),
        lambda: fr.geometric_median(x),
        lambda: fr.batch.rolling(x, Y, 10),
        lambda: fr.Accumulator().update(x, Y),
    ):
        with pytest.raises(TypeError, match="needs all rows in memory"):
            call()
    assert not sum(reads)
    fit = fr.ols(x, Y)
    for call in (fit.augment, fit.plot, fit.plot_fit, lambda: fr.bootstrap(fit, seed=0)):
        with pytest.raises(TypeError, match="needs all rows in memory"):
            call()


def test_progress(capsys):
    for source in (pl.from_pandas(FRAME).lazy(), data.dask_frame(FRAME)):
        fr.ols("y ~ x", source, progress=True)
        assert "/s" in capsys.readouterr().err
