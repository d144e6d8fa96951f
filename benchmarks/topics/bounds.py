"""These workloads time least squares with non-negative coefficients."""

from functools import partial

import numpy as np

import fastreg as fr

from ..peers import lazily
from ..workload import FEWER, Workload, case, cases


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


def _ols(A, b):
    return fr.ols(A, b, intercept=False, bounds=(0, None)).coef


def _with_errors(A, b):
    fit = fr.ols(A, b, intercept=False, bounds=(0, None))
    return fit.coef, fit.se[fit.coef > 0]


def _errors_by_hand(A, b):
    """Return the coefficients, and the standard errors of those that are off their bounds."""
    gram, sums = A.T @ A, b @ A
    lower = np.linalg.cholesky(gram)
    coef = _scipy(lower.T, np.linalg.solve(lower, sums))
    inverse = np.linalg.inv(gram[coef > 0][:, coef > 0])
    return coef, np.sqrt((b @ b - coef @ sums) / (len(b) - len(inverse)) * inverse.diagonal())


def _residual(A, b):
    return np.linalg.norm(b - A @ np.nan_to_num(_ols(A, b - b.mean())))


def _norm(A, b):
    return np.linalg.norm(b - A @ _scipy(A, b - b.mean()))


def _counts(n):
    A, b = _mixture(n, 9)
    return A, np.random.default_rng(0).poisson(np.exp((b - b.mean()) / 4))


def _poisson(A, y):
    return fr.glm(A, y, "poisson", bounds=(0, None)).coef[1:]


def _glum(A, y):
    options = {"family": "poisson", "lower_bounds": np.zeros(A.shape[1]), "gradient_tol": 1e-8}
    return lazily("glum.GeneralizedLinearRegressor")(**options).fit(A, y).coef_


def _unmix(A, Y):
    return fr.batch.ols(A, Y, intercept=False, bounds=(0, None)).coef


def _scipy_loop(A, Y):
    from scipy.optimize import nnls

    q, r = np.linalg.qr(A)
    return np.array([nnls(r, z)[0] for z in Y @ q])


_GRAM = {"NumPy, then SciPy": _gram_then_scipy}

WORKLOADS = [
    *cases("nnls, 17 columns", FEWER[2:], partial(_mixture, p=17), _nnls, _GRAM),
    *cases(
        "ols", FEWER, partial(_mixture, p=17), _with_errors, {"NumPy, then SciPy": _errors_by_hand}
    ),
    case("ols, 3,001 columns", 53, partial(_mixture, 53, 3_001), _residual, {"SciPy": _norm}),
    *cases("Poisson", FEWER, _counts, _poisson, {"glum": _glum}, tolerance=1e-5),
    Workload(
        "nnls, 400,000 × 60",
        400_000,
        partial(_mixture, 400_000, 60),
        {"fr.nnls": _nnls},
        _GRAM,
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
