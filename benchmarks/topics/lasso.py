"""These workloads time paths of the lasso, with 100 alphas, and their cross-validation.

The columns are standardised beforehand and every contestant gets the same alphas and folds, since
the peers scale and choose those in other ways.
"""

from functools import partial
from importlib import import_module

import numpy as np

import fastreg as fr

from ..workload import FEWER, Workload, case, cases


def _sparse_truth(n, p, family="gaussian", folds=10):
    """Return correlated X, y that depends on a few columns, the alphas, and each row's fold."""
    rng = np.random.default_rng(p)
    X = rng.normal(size=(n, p)) + 0.7 * rng.normal(size=(n, 1))
    X = (X - X.mean(axis=0)) / X.std(axis=0)
    eta = X[:, : min(p // 3, 20)] @ rng.normal(size=min(p // 3, 20))
    y = eta + 2 * rng.normal(size=n)
    if family == "binomial":
        y = 1.0 * (1.5 * eta / eta.std() + rng.logistic(size=n) > 0.5)
    alphas = np.abs((y - y.mean()) @ X).max() / n * np.geomspace(1, 1e-4 if n > p else 1e-2, 100)
    return X, y, alphas, np.arange(n) * folds // n


def _validated(X, y, alphas, folds, family="gaussian"):
    return fr.lasso(X, y, family, alpha=alphas, folds=folds, scale=False).cv_deviance


def _path(X, y, alphas, _):
    return fr.lasso(X, y, alpha=alphas, folds=None, scale=False).coef_path[:, 1:]


def _lasso_cv(X, y, alphas, folds):
    from sklearn.linear_model import LassoCV
    from sklearn.model_selection import PredefinedSplit

    fit = LassoCV(alphas=alphas, cv=PredefinedSplit(folds), tol=1e-9, max_iter=10**5).fit(X, y)
    return np.average(fit.mse_path_, 1, np.bincount(folds))


def _gram_path(gram, alphas):
    """Return the intercepts and slopes of a path, from the mean products of [1, X, y]."""
    centred = gram[1:, 1:] - np.outer(gram[0, 1:], gram[0, 1:])
    h, c = centred[:-1, :-1], centred[:-1, -1]
    signs, path = np.zeros(len(c)), np.zeros((len(alphas), len(c)))
    for alpha, b in zip(alphas, path, strict=True):
        for _ in c:
            free, b[:] = np.flatnonzero(signs), 0
            b[free] = np.linalg.solve(h[free][:, free], c[free] - alpha * signs[free])
            pull, crossed = c - h @ b, b * signs < 0
            entering = (np.abs(pull) > alpha * (1 + 1e-9)) & (signs == 0)
            if not (crossed.any() or entering.any()):
                break
            signs = signs * ~crossed if crossed.any() else signs + np.sign(pull) * entering
    return np.column_stack([gram[0, -1] - path @ gram[0, 1:-1], path, -np.ones(len(path))])


def _numpy_grams(X, y, alphas, folds):
    grams, ends = [], np.cumsum(np.bincount(folds))[:-1]
    for x, own in zip(np.split(X, ends), np.split(y, ends), strict=True):
        outer = np.array([np.ones(len(own)), own])
        (sums, products), corners = outer @ x, outer @ outer.T
        first, last = (
            np.r_[corners[0, 0], sums, corners[0, 1]],
            np.r_[corners[0, 1], products, corners[1, 1]],
        )
        grams.append(np.vstack([first, np.column_stack([sums, x.T @ x, products]), last]))
    whole, squares = sum(grams), 0
    _gram_path(whole / len(y), alphas)
    for gram in grams:
        path = _gram_path((whole - gram) / (len(y) - gram[0, 0]), alphas)
        squares += ((path @ gram) * path).sum(axis=1)
    return squares / len(y)


def _adelie(X, glm, alphas):
    options = {"tol": 1e-12, "early_exit": False, "progress_bar": False, "max_iters": 10**7}
    state = import_module("adelie").grpnet(np.asfortranarray(X), glm, lmda_path=alphas, **options)
    return state.intercepts, state.betas.toarray()


def _adelie_path(X, y, alphas, _):
    return _adelie(X, import_module("adelie").glm.gaussian(y), alphas)[1]


def _adelie_logistic(X, y, alphas, folds):
    binomial, deviance = import_module("adelie").glm.binomial, 0
    _adelie(X, binomial(y), alphas)
    for held_out in (folds == fold for fold in range(folds.max() + 1)):
        heights, slopes = _adelie(X[~held_out], binomial(y[~held_out]), alphas)
        eta = heights + X[held_out] @ slopes.T
        deviance += 2 * (np.logaddexp(0, eta) - y[held_out, None] * eta).sum(axis=0)
    return deviance / len(y)


def _scikit_path(X, y, alphas, _):
    from sklearn.linear_model import lasso_path

    return lasso_path(X, y - y.mean(), alphas=alphas, tol=1e-11, max_iter=10**6)[1].T


def _net(X, y, alphas, _, family="gaussian"):
    return fr.elastic_net(X, y, family, alpha=alphas[40], scale=False).coef[1:]


def _scikit_net(X, y, alphas, _):
    from sklearn.linear_model import ElasticNet

    return ElasticNet(alphas[40], precompute=len(X) > X.shape[1], tol=1e-10).fit(X, y).coef_


def _glum_net(X, y, alphas, _):
    options = {"family": "binomial", "alpha": alphas[40], "l1_ratio": 0.5, "gradient_tol": 1e-8}
    return import_module("glum").GeneralizedLinearRegressor(**options).fit(X, y).coef_


_LINEAR, _LOGISTIC = (partial(_sparse_truth, p=31, family=own) for own in ("gaussian", "binomial"))
_logistic_net = partial(_net, family="binomial")

WORKLOADS = [
    *cases("one elastic net", FEWER, _LINEAR, _net, {"ElasticNet": _scikit_net}),
    *cases("one logistic net", FEWER, _LOGISTIC, _logistic_net, {"glum": _glum_net}),
    Workload(
        "10 folds, 300,000 × 100",
        300_000,
        partial(_sparse_truth, 300_000, 100),
        {"fr.lasso": _validated},
        {"LassoCV": _lasso_cv, "NumPy": _numpy_grams},
        {"LassoCV": 35, "NumPy": 2},
        tolerance=1e-6,
    ),
    Workload(
        "logistic, 5 folds, 100,000 × 50",
        100_000,
        partial(_sparse_truth, 100_000, 50, "binomial", 5),
        {"fr.lasso": partial(_validated, family="binomial")},
        {"adelie": _adelie_logistic},
        {"adelie": 15},
        tolerance=1e-5,
    ),
    Workload(
        "path, 500 × 20,000",
        500,
        partial(_sparse_truth, 500, 20_000),
        {"fr.lasso": _path},
        {"adelie": _adelie_path},
        {"adelie": 10},
        tolerance=1e-2,  # Even at a tolerance of 1e-12, adelie's slopes have few digits.
    ),
    *(
        case(
            f"10 folds, {p} columns",
            n,
            partial(_sparse_truth, n, p),
            _validated,
            {"LassoCV": _lasso_cv},
        )
        for n, p in [(107, 9), (10_333, 31), (1_003, 61)]
    ),
    case(
        "path, 1,003 columns",
        61,
        partial(_sparse_truth, 61, 1_003),
        _path,
        {"lasso_path": _scikit_path},
        tolerance=1e-4,
    ),
]
