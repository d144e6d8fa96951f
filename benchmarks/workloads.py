"""What a workload is (its data, our calls, its peers and our goals), and those of least squares."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import scipy.linalg

import fastreg as fr


@dataclass(frozen=True)
class Workload:
    """Each call takes what `make` returns, and gives an array that the others must match."""

    name: str
    make: Callable[[], tuple]
    ours: dict[str, Callable]
    peers: dict[str, Callable]
    goals: dict[str, float] = field(default_factory=dict)
    #: Whether most of its time is spent in one kernel, which makes it a pytest-benchmark case.
    kernel: str | None = None
    #: How far answers may differ, relative to their largest entry.
    tolerance: float = 1e-7

    @property
    def calls(self):
        return self.ours | self.peers


def regression(n, p, order="C", dtype=np.float64):
    """Correlated, off-centre columns of unequal scale, made with no large temporary."""
    rng = np.random.default_rng(p)
    centres, scales = rng.uniform(-3, 3, p), 10 ** rng.uniform(-1, 1, p)
    coef, X, y = rng.normal(size=p), np.empty((n, p), dtype, order), np.empty(n)
    for start in range(0, n, step := 100_000 // p):
        rows = min(step, n - start)
        block = (rng.normal(size=(rows, p)) + rng.normal(size=(rows, 1)) + centres) * scales
        X[start : start + rows] = block
        y[start : start + rows] = np.einsum("ij,j", block, coef) + rng.normal(size=rows)
    return X, y


def numpy_lstsq(X, y):
    return np.linalg.lstsq(X, y)[0]


def lapack_qr(X, y):
    n, p = X.shape
    joined = np.empty((n, p + 1), order="F")
    joined[:, :p], joined[:, p] = X, y
    r = scipy.linalg.lapack.dgeqrt(min(p + 1, 32 if p < 200 else 96), joined, overwrite_a=True)[0]
    return scipy.linalg.solve_triangular(r[:p, :p], r[:p, p], check_finite=False)


def normal_equations(X, y):
    return scipy.linalg.cho_solve(scipy.linalg.cho_factor(X.T @ X), X.T @ y)


def _centred(n, p, order):
    """With y adjusted so that the best intercept is zero, `ols` and its peers have one answer."""
    X, y = regression(n, p, order)
    return X, y - fr.ols(X, y).coef[0]


def _least_squares(n, p, order, *goals, kernel=None):
    peers = {"lstsq": numpy_lstsq, "LAPACK QR": lapack_qr, "normal equations": normal_equations}
    return Workload(
        f"solve {n}x{p} {order}",
        partial(_centred, n, p, order),
        {"fr.ols": lambda X, y: fr.ols(X, y).coef[1:], "fr.lstsq": lambda X, y: fr.lstsq(X, y)[0]},
        peers,
        dict(zip(peers, goals, strict=False)),
        kernel and f"{kernel}, {order} order",
    )


def with_ones(X):
    return np.column_stack([np.ones(len(X)), X])


def _both_designs(n, p):
    """Peers get their column of ones ready-made."""
    X, y = regression(n, p)
    return X, with_ones(X), y


def statsmodels_fit(A, y, **options):
    import statsmodels.api as sm

    return sm.OLS(y, A).fit(**options)


def cholesky_cooks(_, A, y):
    n, p = A.shape
    factor = np.linalg.cholesky(A.T @ A)
    resid = y - A @ scipy.linalg.cho_solve((factor, True), A.T @ y)
    white = A @ np.linalg.inv(factor).T
    h = np.einsum("ij,ij->i", white, white)
    return resid**2 * h / ((1 - h) ** 2 * (p * (resid @ resid) / (n - p)))


def signed(q, r):
    """A sample of Q, with the signs that make R's diagonal positive."""
    return q[:: len(q) // 100] * np.sign(np.diag(r))


def _weighted(n, p):
    X, y = regression(n, p)
    return X, y, np.random.default_rng(0).uniform(0.5, 2, n)


def _weighted_normal_equations(X, y, w):
    weighted = X.T * w
    return scipy.linalg.cho_solve(scipy.linalg.cho_factor(weighted @ X), weighted @ y)


def _polynomial(n, degree):
    rng = np.random.default_rng(0)
    X = np.vander(rng.uniform(0, 1, n), degree + 1, increasing=True)
    return X, X.sum(axis=1) + 0.01 * rng.normal(size=n)


def _robust(name, ours, theirs):
    return Workload(
        f"{name} 500003x20",
        lambda n=500_003: (*_both_designs(n, 20), np.arange(n) % 997),
        {"fr.ols": lambda X, _, y, groups: fr.ols(X, y, **ours(groups)).se},
        {"statsmodels": lambda _, A, y, groups: statsmodels_fit(A, y, **theirs(groups)).bse},
        kernel=f"scores, {name}",
    )


_SHAPES = [
    (7_999_993, 5, (25, 10, 2), "fold, narrow"),
    (3_636_371, 11, (25, 10, 2), None),
    (1_999_993, 20, (25, 10, 2), None),
    (800_011, 50, (25, 10, 2), "fold"),
    (300_007, 100, (20, 5, 1.2), None),
    (70_001, 300, (6, 3), None),
    (15_013, 1000, (3, 2), "fold, in a relay"),
    (20_011, 30, (8,), None),
    (1_009, 10, (3,), None),
    (101, 3, (1,), "whole fit in one call"),
]

WORKLOADS = [
    *(
        _least_squares(n, p, order, *goals, kernel=kernel)
        for n, p, goals, kernel in _SHAPES
        for order in "CF"
    ),
    Workload(
        "cooks 1000003x20",
        partial(_both_designs, 1_000_003, 20),
        {"fr.ols": lambda X, _, y: fr.ols(X, y).influence().cooks_distance},
        {
            "statsmodels": lambda _, A, y: statsmodels_fit(A, y).get_influence().cooks_distance[0],
            "NumPy Cholesky": cholesky_cooks,
        },
        {"statsmodels": 50, "NumPy Cholesky": 4},
        "leverage and Cook's distance",
    ),
    Workload(
        "qr 1000003x50",
        partial(regression, 1_000_003, 50),
        {"fr.qr": lambda X, _: signed(*fr.qr(X))},
        {"numpy.linalg.qr": lambda X, _: signed(*np.linalg.qr(X))},
        {"numpy.linalg.qr": 10},
        "triangular solve",
    ),
    Workload(
        "weighted 1999993x20",
        partial(_weighted, 1_999_993, 20),
        {"fr.ols": lambda X, y, w: fr.ols(X, y, weights=w, intercept=False).coef},
        {"normal equations": _weighted_normal_equations},
        kernel="fold, weighted",
    ),
    Workload(
        "float32 1999993x20",
        partial(regression, 1_999_993, 20, dtype=np.float32),
        {"fr.lstsq": lambda X, y: fr.lstsq(X, y)[0]},
        {"lstsq": numpy_lstsq},
        kernel="fold, float32",
    ),
    Workload(
        "refined 2000003x8",
        partial(_polynomial, 2_000_003, 7),
        {"fr.lstsq": lambda X, y: fr.lstsq(X, y)[0]},
        {"lstsq": numpy_lstsq, "LAPACK QR": lapack_qr},
        kernel="refinement",
    ),
    _robust("HC3", lambda _: {"cov": "HC3"}, lambda _: {"cov_type": "HC3"}),
    _robust(
        "HAC",
        lambda _: {"cov": "HAC", "lags": 8},
        lambda _: {"cov_type": "HAC", "cov_kwds": {"maxlags": 8}},
    ),
    _robust(
        "cluster",
        lambda groups: {"cov": "cluster", "clusters": groups},
        lambda groups: {"cov_type": "cluster", "cov_kwds": {"groups": groups}},
    ),
]

#: Scripts for a new interpreter: import, and fit once.
START_UP = {
    "fastreg": "import fastreg as fr; fr.ols(X, y).coef",
    "statsmodels": "import statsmodels.api as sm; sm.OLS(y, sm.add_constant(X)).fit().params",
}
START_UP_DATA = (
    "import numpy as np; rng = np.random.default_rng(0); "
    "X, y = rng.normal(size=(100_000, 5)), rng.normal(size=100_000)\n"
)
