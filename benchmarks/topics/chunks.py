"""These workloads time mapped files, Parquet, Dask arrays and the accumulator.

A peer may load all the rows, which we never do.
"""

import atexit
import os
import shutil
import tempfile
from functools import cache, partial
from pathlib import Path

import numpy as np
import scipy.linalg

import fastreg as fr

from ..data import (
    regression,
    table,
    with_ones,
)
from ..peers import (
    lapack_qr,
    normal_equations,
)
from ..workload import LARGE, MEDIUM, SIZES, Workload, case

P = 9


@cache
def folder():
    """Return a folder that is removed when the process ends."""
    made = Path(tempfile.mkdtemp(prefix="fastreg-"))
    atexit.register(shutil.rmtree, made)
    return made


@cache
def many_files(rows=1_000_000, p=20, distinct=5, links=10):
    """Return a folder of Parquet files with 8.4 GB of data, and their least-squares coefficients.

    Most of the files are links, to spare the disk. The others each have their own intercept, so a
    fit that misses a file, or reads one in place of another, gets other coefficients.
    """
    import pyarrow.parquet as pq

    path = Path(tempfile.mkdtemp(dir=folder()))
    X, y = regression(rows, p, "F")
    for i in range(distinct):
        columns = {f"x{j}": np.roll(X[:, j], i) for j in range(p)} | {"y": np.roll(y, i) + i}
        pq.write_table(table(columns, "Arrow"), path / f"{i}-0.parquet", row_group_size=1 << 18)
        for link in range(1, links):
            os.link(path / f"{i}-0.parquet", path / f"{i}-{link}.parquet")
    return path, normal_equations(with_ones(X), y + (distinct - 1) / 2)


def dataset(folder):
    import pyarrow.dataset as ds

    return ds.dataset(folder)


def lazy_frame(folder):
    import polars as pl

    return pl.scan_parquet(folder)


def streamed(name, read, batches):
    """Time a fit to many files beside merely reading them.

    Reading gives the number of rows, and passes on the known coefficients to check ours against.
    """

    def ours(path, _):
        fit = fr.ols("y ~ .", read(path))
        return fit.n_obs, fit.coef

    peers = {"just reading": lambda path, coef: (sum(map(len, batches(read(path)))), coef)}
    goals = {"just reading": 1 / 1.2}
    return Workload(f"{name} 50Mx20", 50_000_000, many_files, {"fastreg": ours}, peers, goals)


def dask_arrays(rows, p, logistic=False):
    """Return Dask arrays in memory, with a column of ones, so that no side has to make them."""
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
    """Fit by Newton's method, which is dask-glm's quickest solver at this accuracy."""
    from dask_glm.algorithms import newton
    from dask_glm.families import Logistic

    return np.asarray(newton(X, y, family=Logistic, tol=1e-8))


def standard(n):
    """Return data with a column of ones, at a scale where every peer's logistic fit converges."""
    X, y = regression(n, P, "F")
    X = (X - X.mean(axis=0)) / X.std(axis=0)
    X[:, 0] = 1
    return X, y


def binary(X):
    eta = X @ np.linspace(-0.4, 0.4, P)
    return 1.0 * (np.random.default_rng(0).logistic(size=len(X)) < eta)


def mapped(n):
    for name, array in zip("Xy", regression(n, P), strict=True):
        np.save(folder() / name, array)
    return tuple(np.load(folder() / f"{name}.npy", "r") for name in "Xy")


@cache
def parquet(n, logistic=False):
    import pyarrow.parquet as pq

    (X, y), path = standard(n), folder() / f"{n}-{logistic}.parquet"
    columns = {f"x{j}": X[:, j] for j in range(P)} | {"y": binary(X) if logistic else y}
    pq.write_table(table(columns, "Arrow"), path, row_group_size=1 << 18)
    return (path,)


def loaded(read, path):
    data = read(path)
    data = data.collect() if hasattr(data, "collect") else data.to_table()
    values = np.array([data[f"x{j}"].to_numpy() for j in range(P)]).T
    return values, data["y"].to_numpy()


def polars_ds(path):
    import polars_ds as pds

    fit = pds.lin_reg(*(f"x{j}" for j in range(P)), target="y", solver="qr")
    return lazy_frame(path).select(fit).collect().item().to_numpy()


def sklearn_logistic(X, y):
    from sklearn.linear_model import LogisticRegression

    model = LogisticRegression(C=np.inf, solver="newton-cholesky", tol=1e-10, fit_intercept=False)
    return model.fit(X, y).coef_[0]


def partitioned(n, logistic=False):
    import dask.array as da

    X, y = standard(n)
    arrays = np.ascontiguousarray(X), binary(X) if logistic else y
    rows = max(n // 4 + 1, 1000)
    return tuple(da.from_array(a, (rows, *a.shape[1:]), name=False).persist() for a in arrays)


def dask_cooks(X, y):
    import dask.array as da

    q = da.linalg.tsqr(X)[0]
    resid, leverage = y - q @ (q.T @ y), (q * q).sum(axis=1)
    variance = (resid * resid).sum() / (len(y) - P)
    return (resid**2 * leverage / (P * variance * (1 - leverage) ** 2)).compute()


def dask_cor(X, _):
    import dask.array as da

    return da.corrcoef(X[:, 1:], rowvar=False).compute()


def statsmodels_hac(X, y):
    from statsmodels.api import OLS

    return OLS(y.compute(), X.compute()).fit(cov_type="HAC", cov_kwds={"maxlags": 5}).bse


def stream(rows):
    count = min(100, max(2, LARGE // rows))
    return [np.split(array, count) for array in regression(rows * count, P)]


def accumulated(Xs, ys):
    total = fr.Accumulator(intercept=False)
    for X, y in zip(Xs, ys, strict=True):
        total.update(X, y)
    return total.fit().coef


def lapack_updates(Xs, ys):
    r = np.zeros((P + 1, P + 1), order="F")
    for X, y in zip(Xs, ys, strict=True):
        rows = np.empty((len(X), P + 1), order="F")
        rows[:, :P], rows[:, P] = X, y
        r = scipy.linalg.lapack.dtpqrt(0, P + 1, r, np.asarray_chkfinite(rows), True, True)[0]
    return scipy.linalg.solve_triangular(r[:P, :P], r[:P, P])


ols = partial(fr.ols, intercept=False)
READERS = {"LazyFrame": lazy_frame, "Arrow data set": dataset}
WORKLOADS = [
    streamed("Parquet through Arrow", dataset, lambda data: data.to_batches()),
    streamed("Parquet through Polars", lazy_frame, lambda data: data.collect_batches()),
    Workload(
        "Dask ols 20Mx20",
        20_000_003,
        partial(dask_arrays, 20_000_003, 20),
        {"fastreg": lambda X, y: ols(X, y).coef},
        {"dask lstsq": dask_lstsq},
        {"dask lstsq": 20},
    ),
    Workload(
        "Dask logistic 20Mx20",
        20_000_003,
        partial(dask_arrays, 20_000_003, 20, logistic=True),
        {"fastreg": lambda X, y: fr.glm(X, y, "binomial", intercept=False).coef},
        {"dask-glm": dask_glm},
        {"dask-glm": 10},
    ),
    *(
        case("ols, mapped", n, partial(mapped, n), lambda X, y: ols(X, y).coef, {"QR": lapack_qr})
        for n in (MEDIUM, 4 * LARGE)
    ),
    *(
        case("Accumulator, each chunk", n, partial(stream, n), accumulated, {"QR": lapack_updates})
        for n in (11, *SIZES)
    ),
    *(
        case(
            f"ols, {name}",
            n,
            partial(parquet, n),
            lambda path, read=read: fr.ols("y ~ . - 1", read(path)).coef,
            {"load, then QR": lambda path, read=read: lapack_qr(*loaded(read, path))}
            | ({"polars-ds": polars_ds} if read is lazy_frame else {}),
        )
        for name, read in READERS.items()
        for n in SIZES
    ),
    *(
        case(
            f"logistic, {name}",
            n,
            partial(parquet, n, True),
            lambda path, read=read: fr.glm("y ~ . - 1", read(path), "binomial").coef,
            {"load, then scikit-learn": lambda path, r=read: sklearn_logistic(*loaded(r, path))},
        )
        for name, read in READERS.items()
        for n in SIZES
    ),
    *(
        case(f"{name}, Dask", n, partial(partitioned, n, name == "logistic"), ours, peer)
        for name, ours, peer in [
            ("ols", lambda X, y: ols(X, y).coef, {"dask lstsq": dask_lstsq}),
            (
                "logistic",
                lambda X, y: fr.glm(X, y, "binomial", intercept=False).coef,
                {"dask-glm": dask_glm},
            ),
            (
                "Cook's distances",
                lambda X, y: ols(X, y).influence().cooks_distance.compute(),
                {"dask tsqr": dask_cooks},
            ),
            ("cor", lambda X, _: fr.cor(X[:, 1:]), {"dask corrcoef": dask_cor}),
            (
                "HAC",
                lambda X, y: ols(X, y, cov="HAC", lags=5).se,
                {"load, then statsmodels": statsmodels_hac},
            ),
        ]
        for n in SIZES
    ),
]
