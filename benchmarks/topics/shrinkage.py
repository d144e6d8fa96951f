"""These workloads time ridge regression, principal components and partial least squares."""

from functools import partial

import numpy as np

import fastreg as fr

from ..data import (
    problem,
    regression,
)
from ..peers import (
    lazily,
    slopes,
)
from ..workload import BOTH, FEWER, SIZES, Workload, case, cases

ALPHAS = np.geomspace(1e-3, 1e4, 50)
COMPONENTS = 10


def _tall(n=500_000):
    return regression(n, 50)


def _pipeline_pcr(X, y):
    from sklearn.decomposition import PCA
    from sklearn.linear_model import LinearRegression
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    steps = StandardScaler(), PCA(COMPONENTS), LinearRegression()
    return make_pipeline(*steps).fit(X, y).predict(X[:100])


def _cross_validated(model):
    """Time cross-validation beside least squares, which is the model with all its components."""
    return Workload(
        f"{model.__name__} 10-fold",
        500_000,
        _tall,
        {f"fr.{model.__name__}": lambda X, y: model(X, y).coef_path[-1]},
        {"fr.ols": lambda X, y: fr.ols(X, y).coef},
        {"fr.ols": 1 / 2},
    )


def normal_ridge(X, y):
    X = X - X.mean(axis=0)
    if len(X) < X.shape[1]:
        return np.linalg.solve(X @ X.T + 3 * np.eye(len(X)), y - y.mean()) @ X
    return np.linalg.solve(X.T @ X + 3 * np.eye(X.shape[1]), y @ X)


def eigen_pcr(X, y):
    deviations = X.std(axis=0)
    X = (X - X.mean(axis=0)) / deviations
    wide = len(X) < X.shape[1]
    squares, axes = np.linalg.eigh(X @ X.T if wide else X.T @ X)
    squares, axes = squares[-3:], axes[:, -3:]
    found = axes @ ((y - y.mean() if wide else y @ X) @ axes / squares)
    return (found @ X if wide else found) / deviations


def pca_scores(X, _):
    return np.abs(lazily("sklearn.decomposition.PCA")(3, svd_solver="auto").fit_transform(X))


def headline(name, ours, peer, theirs, goal, **options):
    return Workload(name, 500_000, _tall, ours, {peer: theirs}, {peer: goal}, **options)


def leave_one_out(X, y):
    return fr.ridge(X, y, ALPHAS).coef[1:]


def scores(X, y):
    return np.abs(fr.pcr(X, y, 3, scale=False).scores)


RIDGE_CV = slopes("sklearn.linear_model.RidgeCV", ALPHAS)
PLS = "sklearn.cross_decomposition.PLSRegression"


def headlines():
    ours = {"fr.ridge": leave_one_out}
    yield headline("ridge leave-one-out", ours, "RidgeCV", RIDGE_CV, 30, tags=BOTH)
    ours = {"fr.pcr": lambda X, y: fr.pcr(X, y, COMPONENTS).predict(X[:100])}
    yield headline("pcr", ours, "scikit-learn", _pipeline_pcr, 5)
    ours = {"fr.pls": lambda X, y: fr.pls(X, y, COMPONENTS).coef[1:]}
    yield headline("pls", ours, "scikit-learn", slopes(PLS, COMPONENTS), 30, tags=BOTH)
    yield from map(_cross_validated, (fr.pcr, fr.pls))


def _fitted_ridge(n):
    X, y = problem(n)
    return fr.ridge(X, y, 3), X


def survey():
    ridge = {
        "Ridge": slopes("sklearn.linear_model.Ridge", 3, solver="cholesky"),
        "NumPy": normal_ridge,
    }
    models = [
        ("ridge", FEWER, lambda X, y: fr.ridge(X, y, 3).coef[1:], ridge),
        ("ridge, leave-one-out", FEWER[:2], leave_one_out, {"RidgeCV": RIDGE_CV}),
        ("pcr", FEWER, lambda X, y: fr.pcr(X, y, 3).coef[1:], {"NumPy": eigen_pcr}),
        ("pls", FEWER[:2], lambda X, y: fr.pls(X, y, 3).coef[1:], {"scikit-learn": slopes(PLS, 3)}),
    ]
    for name, sizes, ours, peers in models:
        yield from cases(name, sizes, problem, ours, peers)
        for n, p in (2_003, 301), (61, 1_003), (301, 9_001):
            yield case(f"{name}, {p:,} columns", n, partial(problem, n, p), ours, peers)
    yield from cases("pcr scores", SIZES, problem, scores, {"PCA": pca_scores})
    ours, peers = (
        (lambda fit, X: fit.predict(X)),
        {"NumPy": lambda fit, X: X @ fit.coef[1:] + fit.coef[0]},
    )
    yield from cases("ridge predict", FEWER, _fitted_ridge, ours, peers)


WORKLOADS = [*headlines(), *survey()]
