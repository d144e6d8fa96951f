"""Panels that are large enough for each way of solving for the effects, and for threads."""

import queue
import threading
import tracemalloc
import warnings
import weakref
from contextlib import suppress
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.sparse.linalg import splu

import fastreg as fr
from fastreg.rows.absorbed import elimination, projection
from fastreg.rows.absorbed.structure import Structure
from fastreg.support.pool import share
from tests.helpers import chunked
from tests.helpers.absorbed import assert_like, careers, with_dummies

from ...helpers.optional import pl


def demeaned(d, keys, weights):
    """Return x, z and y less their effects, and a function for leverages, by sparse LU."""
    rows, roots = np.arange(len(d)), np.sqrt(weights)
    dummies = sparse.hstack([sparse.csr_array((roots, (rows, d[key]))) for key in keys]).tocsr()
    gram = dummies.T @ dummies
    ridge = gram + sparse.diags_array(1e-11 * gram.diagonal() + 1e-300)
    solve = splu(ridge.tocsc(), "MMD_AT_PLUS_A", 0, options={"SymmetricMode": True}).solve

    def remainder(columns):
        for _ in range(4):
            columns = columns - dummies @ solve(dummies.T @ columns)
        return columns

    def leverage(picks):
        return 1 - remainder(1.0 * (rows[:, None] == picks))[picks, np.arange(len(picks))]

    return remainder(d[["x", "z", "y"]].to_numpy() * roots[:, None]), leverage


@pytest.mark.parametrize(
    ("keys", "options", "spread"),
    [
        (["worker", "firm"], {"far": 0}, 0),  # a chain, which is eliminated whole
        (["worker", "firm"], {"far": 1, "moving": 0.15}, 4),  # a core that is left to iterations
        (["worker", "firm", "year"], {"far": 0.2}, 1),  # a dense border
        (["firm", "worker"], {"far": 1, "moving": 1}, 1),  # no matrix
        (["worker", "firm"], {"far": 0, "moving": 0.6}, 0),  # iterations that stall
    ],
)
def test_every_kind_of_graph_is_solved_alike_on_any_threads(keys, options, spread):
    d = careers(14_000, 1100, **options)
    weights = np.exp(spread * np.sin(np.arange(len(d))))
    fits = []
    for count in 1, 3:
        with fr.threads(count):
            fits.append(
                fr.ols(
                    d[["x", "z"]],
                    d.y,
                    absorb=d[keys],
                    weights=weights if spread else None,
                    singletons="keep",
                    cov="HC0",
                )
            )
    assert_array_equal(*([fit.coef, fit.se] for fit in fits))
    fit, (columns, leverage) = fits[0], demeaned(d, keys, weights)
    expected = fr.ols(columns[:, :2], columns[:, 2], intercept=False, cov="HC0")
    assert_allclose(fit.coef, expected.coef, 0, 1e-8 * fit.se.min())
    assert_allclose(fit.se, expected.se, 1e-7)
    assert_allclose(fit.resid * np.sqrt(weights), expected.resid, 0, 1e-6)
    picks = np.flatnonzero(d.firm.diff() != 0)[::500][:12]
    found = fit.influence().leverage
    assert_allclose(found[picks], leverage(picks) + expected.influence().leverage[picks], 0, 1e-7)
    assert found.sum() == pytest.approx(fit.rank, abs=1e-5)


@pytest.mark.parametrize("effects", ["worker + firm", "worker + firm + year", "worker + firm[z]"])
def test_a_core_on_which_iterations_stall(effects, monkeypatch):
    d = careers(5000, 1100, 0.3, moving=0.5)
    expected = fr.ols(f"y ~ x | {effects}", d)
    monkeypatch.setattr(elimination, "_PATIENCE", 2)
    monkeypatch.setattr(Structure, "has_few_moves", True)
    fit = fr.ols(f"y ~ x | {effects}", d)
    assert fit._rows().projection.structure.needs_sampling == ("[" not in effects)
    assert_like(fit, expected)


def test_a_sample_may_settle_the_rank_of_three_factors(rng):
    a, b, c = rng.integers(0, [[900], [40], [30]], (3, 40_000))
    x, y = rng.normal(size=(2, len(a)))
    assert fr.ols(x, y, absorb=[a, b, c]).n_absorbed == 968
    assert fr.ols(x, y, absorb=[a, b, a % 30 + b]).n_absorbed == 900 + 40 + 69 - 3


def test_limits_are_reported(monkeypatch):
    d = careers(3000, 1100, 1, moving=1)
    monkeypatch.setattr(elimination, "MOST_DENSE", 400)
    with pytest.raises(ValueError, match="too densely connected"):
        fr.ols("y ~ x | worker + firm", d, cov="HC2")
    monkeypatch.setattr(projection, "MOST_STEPS", 2)
    monkeypatch.setattr(elimination, "form", lambda *_: None)
    with pytest.warns(fr.ConvergenceWarning, match="full accuracy"):
        fr.ols("y ~ x | worker + firm", d)


def test_iterations_show_progress(capsys):
    fr.ols("y ~ x | worker + firm", careers(300, 20, 1, moving=1), progress=True)
    assert "iteration" in capsys.readouterr().err


def test_an_interrupted_caller_leaves_its_threads_their_arrays():
    started, interrupted, alive = threading.Event(), threading.Event(), queue.SimpleQueue()

    def call():
        array = np.zeros(1)
        share(partial(task, weakref.ref(array)), lambda: None, 2, False)

    def task(array):
        if threading.current_thread() is threading.main_thread():
            started.wait()
            raise KeyboardInterrupt
        started.set()
        interrupted.wait()
        alive.put(array() is not None)

    with suppress(KeyboardInterrupt):
        call()
    interrupted.set()
    assert alive.get()


def test_no_demeaned_copy_is_made(rng):
    rows = 400_000
    X, keys = rng.normal(size=(rows, 7)), list(rng.integers(0, 300, (2, rows)))
    fr.ols(X[:, :6], X[:, 6], absorb=keys)
    tracemalloc.start()
    fr.ols(X[:, :6], X[:, 6], absorb=keys)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2 * 9 * rows


@pytest.mark.parametrize(
    ("source", "formula", "options"),
    [
        ("dask", "y ~ x + z + g | id", {"cov": "cluster", "clusters": "group"}),
        ("dask", "y ~ x + z + w + o | id", {"cov": "cluster", "clusters": "half"}),
        ("dataset", "y ~ x + z | k:g", {"weights": "w", "offset": "o", "cov": "HC3"}),
        ("dataset", "y ~ x + group | id", {"cov": "cluster", "clusters": "k"}),
        ("polars", "y ~ 1 | g", {}),
    ],
)
def test_one_factor_in_chunks(source, formula, options, tmp_path):
    d = chunked.table(gaps=True)
    d["id"] = np.where(d.index % 500 == 7, -d.index, d.index // 9 % 250)
    d["group"], d["half"] = d["id"] // 5, d["id"] % 2
    sources = {
        "dask": chunked.dask_frame,
        "dataset": lambda d: chunked.dataset(d, tmp_path),
        "polars": lambda d: pl.from_pandas(d).lazy(),
    }
    fit, expected = (
        with_dummies(fr.ols, formula, own, **options) for own in (sources[source](d), d)
    )
    assert_like(fit, expected, 1e-10)
    assert fit.dropped == expected.dropped and fit.summary() == expected.summary()
    assert_allclose(fit.influence().cooks_distance, expected.influence().cooks_distance, 1e-8)
    assert_allclose(fit.predict(sources[source](d)), expected.predict(d), 1e-9)
    (name, table), *_ = expected.fixed_effects.items()
    assert_allclose(np.asarray(fit.fixed_effects[name]["estimate"]), table["estimate"], 1e-9)


@pytest.mark.parametrize(
    ("source", "formula", "family", "options"),
    [
        ("dask", "count ~ x + z + g | id", "poisson", {"cov": "cluster", "clusters": "k"}),
        ("dataset", "count ~ x + rare | id", "poisson", {"weights": "w", "offset": "o"}),
        ("polars", "count ~ z | k", "negative_binomial", {"frequencies": "copies"}),
        ("dataset", "hit ~ x + z | id", "binomial", {"link": "probit", "cov": "HC3"}),
        ("polars", "size ~ z + I(z + k) | k:g", "gamma", {"link": "log", "weights": "w"}),
        ("polars", "size ~ 1 | k", "gamma", {}),
    ],
)
def test_glm_with_one_factor_in_chunks(source, formula, family, options, tmp_path):
    d = chunked.table(gaps=True)
    d["id"] = np.where(d.index % 500 == 7, -d.index, d.index // 4 % 600)
    d["rare"], d["copies"] = 1.0 * ((d["count"] == 0) & (d.index % 9 == 0)), d.index % 3
    sources = {
        "dask": chunked.dask_frame,
        "dataset": lambda d: chunked.dataset(d, tmp_path),
        "polars": lambda d: pl.from_pandas(d).lazy(),
    }
    with warnings.catch_warnings(action="ignore", category=fr.SeparationWarning):
        fit, expected = (
            with_dummies(fr.glm, formula, own, family, **options) for own in (sources[source](d), d)
        )
    assert_like(fit, expected, 1e-6)
    assert fit.converged and fit.dropped == expected.dropped
    assert fit._solution.dropped == expected._solution.dropped
    assert_allclose(fit.null_deviance, expected.null_deviance)
    assert_allclose(*(np.nan_to_num(own.influence().leverage) for own in (fit, expected)), 1e-5)
    assert_allclose(fit.predict(sources[source](d)), expected.predict(d), 1e-6)
    (name, table), *_ = expected.fixed_effects.items()
    assert_allclose(np.asarray(fit.fixed_effects[name]["estimate"]), table["estimate"], 0, 1e-6)


def test_chunks_of_arrays_and_what_chunks_cannot_take():
    d = chunked.table()
    x, y, k = (chunked.dask_array(d[name]) for name in "xyk")
    assert_allclose(fr.ols(x, y, absorb=k).se, fr.ols(d.x, d.y, absorb=d.k).se)
    for call in (
        lambda: fr.ols(x, y, absorb=[k, k]),
        lambda: fr.ols("y ~ x | k + g", chunked.dask_frame(d)),
        lambda: fr.glm("count ~ x | k[z]", chunked.dask_frame(d), "poisson"),
    ):
        with pytest.raises(TypeError, match="needs all rows in memory"):
            call()
