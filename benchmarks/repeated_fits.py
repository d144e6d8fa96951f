"""Workloads for rolling fits, the bootstrap and `fastreg.nopython`."""

from functools import cache, partial

import numpy as np

import fastreg as fr

from .workloads import Workload, normal_equations, numpy_lstsq, regression

_NAMES, _WINDOW, _RESAMPLES = ["a", "b", "c", "d"], 250, 1000


def _frame(n=2_000_000):
    import polars as pl

    X, y = regression(n, 4, "F")
    return (pl.DataFrame({"y": y} | dict(zip(_NAMES, X.T, strict=True))),)


def _rolling(frame):
    return fr.batch.rolling(frame[_NAMES], frame["y"], _WINDOW).coef[_WINDOW : 2 * _WINDOW, 1:]


def _polars_ds(frame):
    """Its answers drift as it subtracts rows, so only early windows are compared."""
    import polars_ds

    fits = polars_ds.rolling_lin_reg(*_NAMES, target="y", window_size=_WINDOW, add_bias=True)
    coef = frame.select(fits).to_series().struct.field("coeffs")
    return np.array(coef[_WINDOW : 2 * _WINDOW].to_list())[:, :-1]


def _spread(X, y, samples):
    """Other random draws give other samples, so what is compared is se over the classic one."""
    return np.round(np.std(samples, axis=0)[1:] / fr.ols(X, y).se[1:] * 2) / 2


def _bootstrap(X, y):
    return _spread(X, y, fr.bootstrap(fr.ols(X, y), _RESAMPLES, seed=0).samples)


def _numpy_loop(solve, X, y):
    rng, design = np.random.default_rng(0), np.column_stack([np.ones(len(X)), X])
    draws = (rng.integers(len(X), size=len(X)) for _ in range(_RESAMPLES))
    return _spread(X, y, [solve(design.take(rows, axis=0), y.take(rows)) for rows in draws])


def _stack(count=20_000):
    X, y = regression(count * 60, 5)
    return X.reshape(-1, 60, 5), y.reshape(-1, 60)


@cache
def _compiled_loop(ours):
    import numba

    from fastreg.nopython import lstsq

    @numba.njit
    def loop(X, y):
        coef = np.empty((len(X), X.shape[2]))
        for i in range(len(X)):
            coef[i] = lstsq(X[i], y[i]) if ours else np.linalg.lstsq(X[i], y[i])[0]
        return coef

    return loop


WORKLOADS = [
    Workload(
        "rolling 2000000x4, window 250",
        _frame,
        {"fr.batch.rolling": _rolling},
        {"polars-ds": _polars_ds},
        {"polars-ds": 10},
    ),
    Workload(
        "bootstrap 1000 of 10000x10",
        partial(regression, 10_000, 10),
        {"fr.bootstrap": _bootstrap},
        {
            "lstsq loop": partial(_numpy_loop, numpy_lstsq),
            "normal equations loop": partial(_numpy_loop, normal_equations),
        },
        {"lstsq loop": 10, "normal equations loop": 10},
    ),
    Workload(
        "njit loop, 20000 of 60x5",
        _stack,
        {"nopython.lstsq": lambda X, y: _compiled_loop(True)(X, y)},
        {"Numba's lstsq": lambda X, y: _compiled_loop(False)(X, y)},
    ),
]
