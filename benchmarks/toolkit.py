"""Model selection and the smaller models."""

import numpy as np

import fastreg as fr

from .workloads import Workload, regression


def _half_useful(n=1_000_003, p=40):
    X, y = regression(n, p)
    return X, y - X[:, ::2] @ fr.ols(X, y).coef[1::2]


def _chosen(X, y):
    return fr.step(fr.ols(X, y)).coef[1:]


def _one_fit(X, y):
    """The other slopes are zero in this sample, so the two answers agree."""
    return fr.ols(X, y).coef[2::2]


def series(n=1_000_003):
    from scipy.signal import lfilter

    return (lfilter([1], [1, -0.6, 0.2], np.random.default_rng(0).normal(1, 1, n)),)


def _autoreg(values):
    from statsmodels.tsa.ar_model import AutoReg

    return AutoReg(values, 10).fit().params


def sparse_system(m=150, n=601):
    rng = np.random.default_rng(0)
    A = rng.normal(size=(m, n))
    return A, A[:, : m // 7] @ rng.normal(size=m // 7)


def linear_program(A, b):
    from scipy.optimize import linprog

    n = A.shape[1]
    parts = linprog(np.ones(2 * n), A_eq=np.hstack([A, -A]), b_eq=b, method="highs-ipm").x
    return parts[:n] - parts[n:]


WORKLOADS = [
    Workload(
        "stepwise 1000003x40",
        _half_useful,
        {"fr.ols, fr.step": _chosen},
        {"one fr.ols": _one_fit},
        {"one fr.ols": 0.5},
    ),
    Workload(
        "autoregression 1000003, order 10",
        series,
        {"fr.ar": lambda values: fr.ar(values, 10).coef},
        {"AutoReg": _autoreg},
    ),
    Workload(
        "basis pursuit 150x601",
        sparse_system,
        {"fr.sparse_recover": fr.sparse_recover},
        {"HiGHS": linear_program},
    ),
]
