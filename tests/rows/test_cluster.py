"""Fits on a cluster of two worker processes on loopback."""

import os
import pickle
import signal

import dask.array as da
import numpy as np
import pytest
from distributed import Client, LocalCluster, wait

import fastreg as fr

from ..helpers import chunked as data
from ..helpers.comparisons import (
    assert_each_close,
    assert_same_fit,
    quietly,
)


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    options = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": 100}
    options["local_directory"] = str(tmp_path_factory.mktemp("workers"))
    options["scheduler_kwargs"] = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    cluster = LocalCluster(n_workers=2, threads_per_worker=1, **options)
    with cluster, Client(cluster) as client:
        yield client


def regression(rows, chunks=8):
    rng = da.random.default_rng(0)
    x = rng.normal(size=(rows, 4), chunks=(rows // chunks, 4))
    return x, x @ np.arange(4) / 4 + rng.normal(size=rows, chunks=rows // chunks)


def test_models(client):
    frame = data.table(gaps=True)
    source = data.dask_frame(frame, (0, 2, 1500, 3000))
    for model, formula, options in [
        (fr.ols, "y ~ poly(x, 2) + g + z", {"cov": "cluster", "clusters": "k"}),
        (fr.glm, "count ~ x + z", {"family": "poisson"}),
        (fr.robust, "y ~ x + z", {"tol": 1e-6}),
        (fr.nls, "size ~ a * exp(b * z)", {"start": {"a": 1, "b": 0}}),
    ]:
        fit, whole = (quietly(model, formula, table, **options) for table in (source, frame))
        assert_same_fit(fit, whole, 1e-6)
        cooks = fit.influence().cooks_distance
        assert isinstance(cooks, da.Array)
        assert_each_close(cooks.compute(), whole.influence().cooks_distance, 1e-5)


def test_errors_name_the_chunk(client):
    x, y = regression(800)
    with pytest.raises(ValueError, match=r"y has a missing value.* of chunk \d"):
        fr.ols(x, da.where(da.arange(800, chunks=100) == 555, np.nan, y))


def test_bytes_to_the_client_do_not_grow(client, monkeypatch):
    received, gather = [], client.gather

    def counting(*arguments, **options):
        results = gather(*arguments, **options)
        received[-1] = max(received[-1], len(pickle.dumps(results)))
        return results

    monkeypatch.setattr(client, "gather", counting)
    for rows in (8_000, 400_000):
        x, y = client.persist(regression(rows))
        wait([x, y])
        received.append(0)
        fr.ols(x, y, cov="HAC", lags=4)
        fr.ols(x, y, cov="HC1"), fr.glm(x, y > 0, "binomial"), fr.robust(x, y, tol=1e-2)
    assert 0 < received[1] < 1.1 * received[0] < 10_000


def die_once(block, mark, parent, block_id=None):
    """The worker that first reads the fifth chunk for a second time ends itself."""
    if block_id[0] == 4 and os.getpid() != parent:
        with open(mark, "a") as file:
            file.write("x")
        if os.path.getsize(mark) == 2:
            os.kill(os.getpid(), signal.SIGKILL)
    return block


def test_a_worker_is_killed(client, tmp_path):
    x, y = regression(40_000)
    expected = fr.glm(x.compute(), y.compute() > 0, "binomial")
    mark = tmp_path / "reads"
    fatal = x.map_blocks(die_once, str(mark), os.getpid(), meta=np.empty((0, 4)))
    assert_same_fit(fr.glm(fatal, y > 0, "binomial"), expected, 1e-6)
    assert mark.stat().st_size > 2
