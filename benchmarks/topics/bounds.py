"""These workloads time least squares with non-negative coefficients."""

from functools import partial

import numpy as np

import fastreg as fr

from ..workload import Workload, case


def _mixture(n, p):
    """Return positive columns, and a response that a third of them should not enter."""
    rng = np.random.default_rng(p)
    A = rng.uniform(size=(n, p))
    return A, A @ rng.normal(0.5, size=p) + rng.normal(size=n)


def _spectra(count, n, p):
    """Return overlapping peaks, and noisy mixtures of about half of them."""
    rng = np.random.default_rng(p)
    A = np.exp(-(((np.linspace(0, p - 1, n)[:, None] - np.arange(p)) / 1.2) ** 2))
    shares = rng.uniform(size=(count, p)) * (rng.uniform(size=(count, p)) < 0.5)
    return A, shares @ A.T + 0.05 * rng.normal(size=(count, n))


def _nnls(A, b):
    return fr.nnls(A, b)[0]


def _scipy(A, b):
    from scipy.optimize import nnls

    return nnls(A, b)[0]


def _gram_then_scipy(A, b):
    lower = np.linalg.cholesky(A.T @ A)
    return _scipy(lower.T, np.linalg.solve(lower, b @ A))


def _unmix(A, Y):
    return fr.batch.ols(A, Y, intercept=False, bounds=(0, None)).coef


def _scipy_loop(A, Y):
    from scipy.optimize import nnls

    q, r = np.linalg.qr(A)
    return np.array([nnls(r, z)[0] for z in Y @ q])


WORKLOADS = [
    Workload(
        "nnls, 400,000 × 60",
        400_000,
        partial(_mixture, 400_000, 60),
        {"fr.nnls": _nnls},
        {"NumPy, then SciPy": _gram_then_scipy},
        {"NumPy, then SciPy": 1.2},
    ),
    Workload(
        "50,000 non-negative fits of 64 × 8",
        3_200_000,
        partial(_spectra, 50_000, 64, 8),
        {"fr.batch.ols": _unmix},
        {"SciPy loop": _scipy_loop},
        {"SciPy loop": 20},
    ),
    *(
        case(f"nnls, {p} columns", n, partial(_mixture, n, p), _nnls, {"SciPy": _scipy})
        for n, p in [(31, 5), (1_003, 31), (307, 211)]
    ),
]
