"""These workloads time robust standard errors, on arrays and on factors."""

from functools import partial

import numpy as np
from scipy.special import stdtrit

import fastreg as fr

from ..data import (
    both_designs,
    regression,
)
from ..peers import (
    statsmodels_fit,
)
from ..workload import FEWER, SIZES, Workload, cases
from .formula import FACTORS, frame, one_hot


def headline(name, ours, theirs):
    return Workload(
        f"{name} 500003x20",
        500_003,
        lambda n=500_003: (*both_designs(n, 20), np.arange(n) % 997),
        {"fr.ols": lambda X, _, y, groups: fr.ols(X, y, **ours(groups)).se},
        {"statsmodels": lambda _, A, y, groups: statsmodels_fit(A, y, **theirs(groups)).bse},
        kernel=f"scores, {name}",
    )


def grouped(n, p=9):
    X, y = regression(n, p)
    rng = np.random.default_rng(0)
    return X, y, rng.permutation(n) % (n // 5), rng.permutation(n) % 17


def by_hand(cov, lags, ways, X, y, *groups):
    """Return sandwich standard errors from the normal equations."""
    X = np.column_stack([np.ones(len(X)), X])
    (n, p), bread = X.shape, np.linalg.inv(X.T @ X)
    e = y - X @ (bread @ (X.T @ y))
    scores = X * (e / (1 - np.einsum("ij,ij->i", X @ bread, X)) if cov == "HC3" else e)[:, None]
    meat = 0 if ways else scores.T @ scores
    for lag in range(1, (lags or 0) + 1):
        product = scores[lag:].T @ scores[:-lag]
        meat += (1 - lag / (lags + 1)) * (product + product.T)
    for sign, way in zip((1, 1, -1)[: 2 * ways - 1] if ways else (), (*groups, None), strict=False):
        way = np.unique(groups[0] * 17 + groups[1], return_inverse=True)[1] if way is None else way
        sums = np.array([np.bincount(way, column) for column in scores.T])
        meat += sign * sums @ sums.T * sums.shape[1] / (sums.shape[1] - 1) * (n - 1) / (n - p)
    return np.sqrt(np.diag(bread @ meat @ bread))


def robust_errors(cov, lags, ways, X, y, *groups):
    return fr.ols(X, y, cov=cov, lags=lags, clusters=groups[:ways] or None).se


def factor_errors(cov, data):
    """Return sandwich standard errors, with the scores held as a sparse matrix."""
    X, y = one_hot(data), data["y"].to_numpy()
    bread = np.linalg.inv((X.T @ X).toarray())
    scores = X.multiply((y - X @ (bread @ (X.T @ y)))[:, None]).tocsr()
    meat = scores.T @ scores
    for lag in range(1, 9 if cov == "HAC" else 0):
        product = scores[lag:].T @ scores[:-lag]
        meat += (1 - lag / 9) * (product + product.T)
    return np.sqrt(np.diag(bread @ meat.toarray() @ bread))


COVARIANCES = {
    "HC0": ("HC0", None, 0),
    "HC3": ("HC3", None, 0),
    "HAC": ("HAC", 4, 0),
    "HAC, 60 lags": ("HAC", 60, 0),
    "clusters": ("cluster", None, 1),
    "two-way clusters": ("cluster", None, 2),
}


def our_factor_errors(options, data):
    return fr.ols(FACTORS, data, **options).se


def _fitted_with_hc1(n):
    X, A, y = both_designs(n, 7)
    return fr.ols(X, y, cov="HC1"), X, A


def _our_band(fit, X, _):
    return fit.predict(X, interval="confidence").upper


def _band_by_hand(fit, _, A):
    half = stdtrit(fit.df_resid, 0.975) * np.sqrt(np.einsum("ij,ij->i", A @ fit.cov, A))
    mean = A @ fit.coef
    return (mean - half, mean + half)[1]


def survey():
    peers = {"NumPy by hand": _band_by_hand}
    yield from cases("predict with HC1 limits", SIZES, _fitted_with_hc1, _our_band, peers)
    for name, options in COVARIANCES.items():
        peers = {"NumPy by hand": partial(by_hand, *options)}
        sizes = FEWER if "60" in name else SIZES
        yield from cases(name, sizes, grouped, partial(robust_errors, *options), peers)
        if name in ("HC0", "HC3"):
            make, ours = partial(grouped, p=61), partial(robust_errors, *options)
            yield from cases(f"{name}, p = 61", [100_003], make, ours, peers)
    for options in ({"cov": "HC0"}, {"cov": "HAC", "lags": 8}):
        ours = partial(our_factor_errors, options)
        peers = {"scipy.sparse": partial(factor_errors, options["cov"])}
        yield from cases(f"{options['cov']} on factors", FEWER, frame, ours, peers)


WORKLOADS = [
    headline("HC3", lambda _: {"cov": "HC3"}, lambda _: {"cov_type": "HC3"}),
    headline(
        "HAC",
        lambda _: {"cov": "HAC", "lags": 8},
        lambda _: {"cov_type": "HAC", "cov_kwds": {"maxlags": 8}},
    ),
    headline(
        "cluster",
        lambda groups: {"cov": "cluster", "clusters": groups},
        lambda groups: {"cov_type": "cluster", "cov_kwds": {"groups": groups}},
    ),
    *survey(),
]
