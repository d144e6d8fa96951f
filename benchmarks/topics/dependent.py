"""These workloads time models for correlated and for repeated rows, up to their standard errors."""

from functools import partial
from importlib import import_module

import numpy as np
from scipy.linalg import cholesky, solve_triangular
from scipy.special import expit

import fastreg as fr

from ..workload import FEWER, SIZES, Workload, case, cases


def visits(n=200_003, p=8):
    rng, ids = np.random.default_rng(0), np.arange(n) // 8
    X = rng.normal(1, size=(n, p))
    eta = (X - 1) @ np.linspace(-0.5, 0.5, p) + rng.normal(size=ids[-1] + 1)[ids]
    return X, 1.0 * (rng.random(n) < expit(eta)), ids


def gee(X, y, ids):
    fit = fr.gee(X, y, "binomial", groups=ids)
    return fit.coef, fit.se


def gee_statsmodels(X, y, ids):
    sm = import_module("statsmodels.api")
    options = {"family": sm.families.Binomial(), "cov_struct": sm.cov_struct.Exchangeable()}
    fit = sm.GEE(y, sm.add_constant(X), ids, **options).fit()
    return fit.params, fit.bse


def gee_by_hand(X, y, ids):
    """Return the exchangeable fit from sums by group, for rows that are in order of group."""
    A, starts = np.c_[np.ones(len(y)), X], np.flatnonzero(np.diff(ids, prepend=-1))
    coef, sizes = np.zeros(A.shape[1]), np.diff(starts, append=len(y))
    for _ in range(100):
        mean = expit(A @ coef)
        root = np.sqrt(mean * (1 - mean))
        D, r = A * root[:, None], (y - mean) / root
        sums, totals = np.add.reduceat(D, starts), np.add.reduceat(r, starts)
        alpha = (totals @ totals / (r @ r) - 1) * len(y) / (sizes @ (sizes - 1))
        shrunk = sums * (alpha / (1 + (sizes - 1) * alpha))[:, None]
        bread = np.linalg.inv(D.T @ D - shrunk.T @ sums)
        coef += (step := bread @ (r @ D - totals @ shrunk))
        if abs(step).max() < 1e-8:
            break
    moves = (np.add.reduceat(D * r[:, None], starts) - shrunk * totals[:, None]) @ bread
    return coef, np.linalg.norm(moves, axis=0)


def series(n=3001):
    rng, t = np.random.default_rng(0), np.sort(np.random.default_rng(1).random(n))
    X = rng.normal(3, size=(n, 5))
    return X, X.sum(axis=1) + rng.normal(size=n), np.exp(-9 * abs(t[:, None] - t)) + np.eye(n)


def gls(X, y, S):
    fit = fr.gls(X, y, S)
    return fit.coef, fit.se


def gls_by_hand(X, y, S):
    white = solve_triangular(cholesky(S, lower=True), np.c_[np.ones(len(y)), X, y], lower=True)
    factor = cholesky(np.einsum("ij,ik", white, white))
    inverse = solve_triangular(factor[:-1, :-1], np.eye(len(factor) - 1))
    sigma = factor[-1, -1] / np.sqrt(len(y) - len(inverse))
    return inverse @ factor[:-1, -1], sigma * np.linalg.norm(inverse, axis=1)


def gls_statsmodels(X, y, S):
    sm = import_module("statsmodels.api")
    fit = sm.GLS(y, sm.add_constant(X), S).fit()
    return fit.params, fit.bse


def counted(n):
    X, y, _ = visits(n)
    return X, y, np.random.default_rng(1).poisson(3, n)


def repeated(X, y, counts):
    fit = fr.glm(X, y, "binomial", frequencies=counts)
    return fit.coef, fit.se


def repeated_statsmodels(X, y, counts):
    sm = import_module("statsmodels.api")
    fit = sm.GLM(y, sm.add_constant(X), sm.families.Binomial(), freq_weights=counts).fit()
    return fit.params, fit.bse


_GLS_PEERS = {"statsmodels": gls_statsmodels, "NumPy by hand": gls_by_hand}
WORKLOADS = [
    Workload(
        "exchangeable logistic GEE 200003x8",
        200_003,
        visits,
        {"fr.gee": gee},
        {"statsmodels": gee_statsmodels, "NumPy by hand": gee_by_hand},
        {"statsmodels": 100, "NumPy by hand": 2},
        tolerance=1e-4,  # statsmodels takes degrees of freedom off its moments.
    ),
    *cases("GEE", SIZES, visits, gee, {"NumPy by hand": gee_by_hand}),
    *(case("GLS", n, partial(series, n), gls, _GLS_PEERS) for n in (107, 503, 3001)),
    *cases(
        "logistic with frequencies",
        FEWER,
        counted,
        repeated,
        {"statsmodels": repeated_statsmodels},
        tolerance=1e-4,
    ),
]
