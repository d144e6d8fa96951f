"""These workloads time minimax fits, normal priors, Gaussian processes and matrix completion."""

from functools import partial

import numpy as np
from scipy.optimize import linprog
from scipy.special import expit
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, WhiteKernel

import fastreg as fr

from ..data import responses
from ..workload import FEWER, SIZES, Workload, cases


def plane(n=100_003, p=10):
    rng = np.random.default_rng(0)
    X = (rng.normal(size=(n, p)) + rng.normal(size=(n, 1)) + 2) * np.geomspace(0.1, 10, p)
    return X, X @ rng.normal(size=p) + rng.normal(size=n)


def minimax(X, y):
    return fr.lp(X, y, np.inf).coef


def highs(X, y):
    A, level = np.column_stack([np.ones(len(y)), X]), -np.ones((len(y), 1))
    rows, cost = np.block([[A, level], [-A, level]]), np.append(np.zeros(A.shape[1]), 1)
    return linprog(cost, rows, np.append(y, -y), bounds=(None, None)).x[:-1]


def bayes(X, y):
    fit = fr.bayes(X, y, prior=(0, 1), sigma=1)
    return fit.coef, fit.se


def bayes_by_hand(X, y):
    A = np.column_stack([np.ones(len(y)), X])
    cov = np.linalg.inv(A.T @ A + np.diag(np.arange(A.shape[1]) > 0))
    return cov @ (A.T @ y), np.sqrt(cov.diagonal())


def mode(X, _, y):
    fit = fr.bayes(X, y, "binomial", prior=(0, 1))
    return fit.coef, fit.se


def mode_by_hand(_, A, y):
    coef, precision = np.zeros(A.shape[1]), np.arange(A.shape[1]) > 0
    for _ in range(100):
        mean = expit(A @ coef)
        cov = np.linalg.inv((A.T * (mean * (1 - mean))) @ A + np.diag(precision))
        coef += (step := cov @ ((y - mean) @ A - precision * coef))
        if abs(step).max() < 1e-8:
            break
    return coef, np.sqrt(cov.diagonal())


def surface(n=2000):
    rng = np.random.default_rng(0)
    X = rng.uniform(0, 4, (n, 3))
    return X, np.sin(2 * X[:, 0]) * np.cos(X[:, 1]) + X[:, 2] ** 2 / 8 + 0.1 * rng.normal(size=n)


def process(X, y):
    return fr.gaussian_process(X, y).predict(X[:50])


def scikit_learn(X, y):
    peer = GaussianProcessRegressor(1.0 * RBF(np.ones(3)) + WhiteKernel(0.1))
    return peer.fit(X, y - y.mean()).predict(X[:50]) + y.mean()


def holes(n=1000, rank=5):
    rng = np.random.default_rng(0)
    left, right = rng.normal(size=(2, n, rank))
    matrix = left * np.geomspace(1, 1e-4, rank) @ right.T
    return np.where(rng.random((n, n)) < 6 * rank / n, matrix, np.nan), rank


def half_known(n, rank=3):
    rng = np.random.default_rng(0)
    matrix = rng.normal(size=(n, rank)) @ rng.normal(size=(rank, 41)) + rng.normal(0, 0.1, (n, 41))
    return np.where(rng.random((n, 41)) < 0.5, matrix, np.nan), rank


def complete(M, rank):
    return fr.complete_matrix(M, rank)


def alternating(M, rank):
    """Return the completion by alternating least squares, which is quick on such easy data."""
    known, values = 1.0 * ~np.isnan(M), np.nan_to_num(M)
    v = np.linalg.eigh(values.T @ values)[1][:, -rank:]

    def fit(known, values, v):
        grams = (known @ (v[:, :, None] * v[:, None]).reshape(len(v), -1)).reshape(-1, rank, rank)
        return np.linalg.solve(grams, (values @ v)[..., None])[..., 0]

    for _ in range(1000):
        before, v = v, fit(known.T, values.T, u := fit(known, values, v))
        if abs(v - before).max() < 1e-8:
            break
    return u @ v.T


WORKLOADS = [
    Workload(
        "minimax 100003x10", 100_003, plane, {"fr.lp": minimax}, {"HiGHS": highs}, {"HiGHS": 50},
        tolerance=1e-6,
    ),
    Workload(
        "Gaussian process 2000x3", 2000, surface, {"fr.gaussian_process": process},
        {"scikit-learn": scikit_learn}, {"scikit-learn": 3}, tolerance=1e-3,
    ),
    Workload(
        "Gaussian process 1000003x3", 1_000_003, partial(surface, 1_000_003),
        {"fr.gaussian_process": process}, {}, {},
    ),
    Workload(
        "completion 1000x1000", 1000, holes,
        {"fastreg": complete}, {},
    ),
    *cases("normal priors", SIZES, plane, bayes, {"NumPy by hand": bayes_by_hand}),
    *cases("logistic mode", FEWER, partial(responses, "binomial"), mode, {"NumPy": mode_by_hand}),
    *cases("minimax", SIZES[:2], plane, minimax, {"HiGHS": highs}),
    *cases("Gaussian process", (107, 503), surface, process, {"scikit-learn": scikit_learn},
           tolerance=1e-3),
    *cases("completion", SIZES[:2], half_known, complete, {"NumPy": alternating}),
]  # fmt: skip
