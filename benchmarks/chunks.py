"""Data that are larger than memory: Parquet files, and Dask arrays."""

import atexit
import os
import shutil
import tempfile
from functools import cache
from pathlib import Path

import numpy as np

import fastreg as fr

from .workloads import Workload, regression


@cache
def parquet(files=10, rows=5_000_000, p=20):
    """8.4 GB decoded. The files are links to one, so they take a tenth of that on disk."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    folder = Path(tempfile.mkdtemp(prefix="fastreg-"))
    atexit.register(shutil.rmtree, folder)
    X, y = regression(rows, p, "F")
    table = pa.table({**{f"x{j}": X[:, j] for j in range(p)}, "y": y})
    pq.write_table(table, folder / "0.parquet", row_group_size=1 << 18)
    for i in range(1, files):
        os.link(folder / "0.parquet", folder / f"{i}.parquet")
    return (folder,)


def dataset(folder):
    import pyarrow.dataset as ds

    return ds.dataset(folder)


def lazy_frame(folder):
    import polars as pl

    return pl.scan_parquet(folder)


def rows_fitted(data):
    return np.array([fr.ols("y ~ .", data).n_obs])


def rows_read(batches):
    return np.array([sum(map(len, batches))])


def dask_arrays(rows, p, logistic=False):
    """In memory, with a column of ones, so that neither side's time is that of making them."""
    import dask.array as da

    X, y = regression(rows, p)
    X[:, 0] = 1
    if logistic:
        X[:, 1:] -= X[:100_000, 1:].mean(axis=0)
        X[:, 1:] /= X[:100_000, 1:].std(axis=0)
        eta = X @ np.linspace(-0.4, 0.4, p)
        y = (np.random.default_rng(0).random(rows) < 1 / (1 + np.exp(-eta))).astype(np.float64)
    return tuple(da.from_array(a, (500_000, *a.shape[1:]), name=False).persist() for a in (X, y))


def dask_lstsq(X, y):
    import dask.array as da

    return da.linalg.lstsq(X, y)[0].compute()


def dask_glm(X, y):
    """Newton's method is its quickest solver at this accuracy."""
    from dask_glm.algorithms import newton
    from dask_glm.families import Logistic

    return np.asarray(newton(X, y, family=Logistic, tol=1e-8))


WORKLOADS = [
    Workload(
        "parquet-arrow-50Mx20",
        parquet,
        {"fastreg": lambda folder: rows_fitted(dataset(folder))},
        {"just reading": lambda folder: rows_read(dataset(folder).to_batches())},
        {"just reading": 1 / 1.2},
    ),
    Workload(
        "parquet-polars-50Mx20",
        parquet,
        {"fastreg": lambda folder: rows_fitted(lazy_frame(folder))},
        {"just reading": lambda folder: rows_read(lazy_frame(folder).collect_batches())},
        {"just reading": 1 / 1.2},
    ),
    Workload(
        "dask-ols-20Mx20",
        lambda n=20_000_003: dask_arrays(n, 20),
        {"fastreg": lambda X, y: fr.ols(X, y, intercept=False).coef},
        {"dask lstsq": dask_lstsq},
        {"dask lstsq": 20},
    ),
    Workload(
        "dask-logistic-20Mx20",
        lambda n=20_000_003: dask_arrays(n, 20, logistic=True),
        {"fastreg": lambda X, y: fr.glm(X, y, "binomial", intercept=False).coef},
        {"dask-glm": dask_glm},
        {"dask-glm": 10},
    ),
]
