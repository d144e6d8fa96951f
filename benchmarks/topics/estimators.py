"""These workloads time our scikit-learn estimators, beside its own and beside our plain calls."""

from functools import cache, partial

import numpy as np

import fastreg as fr

from ..data import (
    problem,
)
from ..peers import (
    lazily,
    slopes,
)
from ..workload import FEWER, Workload, cases


def labelled(n, p=9, layout="C"):
    X, y = problem(n, p, layout)
    return X, ((y - y.mean()) / y.std() > np.random.default_rng(0).logistic(size=n)).astype(int)


def beside_plain_call(name, make, plain, *arguments):
    """Yield the headlines of an estimator, which should add at most a tenth to the plain call."""

    def fit(X, y):
        return lazily(f"fastreg.sklearn.{name}")(*arguments).fit(X, y)

    def fitted(n=500_000):
        X, y = make(n, 50)
        return X, fit(X, y), plain(X, y)

    def labels_or_values(X, _, result):
        if name == "LogisticRegression":
            return (result.predict(X, scale="link") > 0).astype(np.int64)
        return result.predict(X)

    goals = {"plain call": 1 / 1.1}
    ours = {"estimator": lambda X, y: fit(X, y).coef_.ravel()}
    peers = {"plain call": lambda X, y: plain(X, y).coef[1:]}
    yield Workload(f"{name}.fit", 500_000, partial(make, 500_000, 50), ours, peers, goals)
    ours = {"estimator": lambda X, model, _: model.predict(X)}
    yield Workload(
        f"{name}.predict", 500_000, fitted, ours, {"plain call": labels_or_values}, goals
    )


def beside_scikit_learn(name, module, make, layouts, *arguments, **options):
    """Yield the survey's cases of an estimator. `options` are for scikit-learn's alone."""
    ours, theirs = f"fastreg.sklearn.{name}", f"sklearn.{module}.{name}"

    def fitted(n, layout):
        X, y = make(n, layout=layout)
        peer = cache(lambda: lazily(theirs)(*arguments, **options).fit(X, y))
        return X, lazily(ours)(*arguments).fit(X, y), peer

    for layout in layouts:
        sizes = FEWER if layout == "C" else FEWER[::2]
        yield from cases(
            f"{name}.fit, {layout}",
            sizes,
            partial(make, layout=layout),
            slopes(ours, *arguments),
            {"scikit-learn": slopes(theirs, *arguments, **options)},
            tolerance=1e-3,
        )
        yield from cases(
            f"{name}.predict, {layout}",
            sizes,
            partial(fitted, layout=layout),
            lambda X, model, _: model.predict(X),
            {"scikit-learn": lambda X, _, model: model().predict(X)},
            tolerance=1e-3,
        )


EXACT = {"C": np.inf, "solver": "newton-cholesky", "tol": 1e-8}
WORKLOADS = [
    *beside_plain_call("LinearRegression", problem, fr.ols),
    *beside_plain_call("LogisticRegression", labelled, partial(fr.glm, family="binomial")),
    *beside_plain_call("PLSRegression", problem, partial(fr.pls, n_components=10), 10),
    *beside_scikit_learn(
        "LinearRegression", "linear_model", problem, ["C", "F", "float32", "pandas", "Polars"]
    ),
    *beside_scikit_learn("LogisticRegression", "linear_model", labelled, ["C"], **EXACT),
    *beside_scikit_learn("PLSRegression", "cross_decomposition", problem, ["C"], 3),
]
