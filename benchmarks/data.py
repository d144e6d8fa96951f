"""These functions make the data that several topics share, in each layout and table library."""

import numpy as np

LAYOUTS = ("C", "F", "strided", "float32", "integer")
TABLES = ("pandas", "Polars", "Arrow")


def regression(n, p, order="C", dtype=np.float64):
    """Return X and y, where X has correlated, off-centre columns of unequal scale."""
    rng = np.random.default_rng(p)
    centres, scales = rng.uniform(-3, 3, p), 10 ** rng.uniform(-1, 1, p)
    coef, X, y = rng.normal(size=p), np.empty((n, p), dtype, order), np.empty(n)
    for start in range(0, n, step := 100_000 // p):
        rows = min(step, n - start)
        block = (rng.normal(size=(rows, p)) + rng.normal(size=(rows, 1)) + centres) * scales
        X[start : start + rows] = block
        y[start : start + rows] = np.einsum("ij,j", block, coef) + rng.normal(size=rows)
    return X, y


def with_ones(X):
    return np.column_stack([np.ones(len(X)), X])


def both_designs(n, p):
    """Return X, the same with a ready column of ones for the peers, and y."""
    X, y = regression(n, p)
    return X, with_ones(X), y


def held(X, layout):
    """Return X in one of `LAYOUTS`. The last two change its values."""
    if layout == "strided":
        wide = np.empty((len(X), 2 * X.shape[1]))
        wide[:, ::2] = X
        return wide[:, ::2]
    if layout == "float32":
        return X.astype(np.float32)
    if layout == "integer":
        return np.rint(X * (8 / X.std(axis=0))).astype(np.int32)
    return np.asarray(X, order=layout)


def table(columns, library):
    """Return a dict of columns as a table of one of the libraries in `TABLES`."""
    if library == "pandas":
        import pandas as pd

        return pd.DataFrame(columns)
    if library == "Polars":
        import polars as pl

        return pl.DataFrame(columns)
    import pyarrow as pa

    return pa.table(columns)


def problem(n, p=9, layout="C"):
    """Return X and y, with X in one of `LAYOUTS` or `TABLES`."""
    X, y = regression(n, p)
    if layout in TABLES:
        return table({f"x{j}": column for j, column in enumerate(X.T.copy())}, layout), y
    return held(X, layout), y


_RESPONSES = {
    "binomial": lambda rng, eta: rng.random(len(eta)) < 1 / (1 + np.exp(0.5 - 1.5 * eta)),
    "poisson": lambda rng, eta: rng.poisson(np.exp(0.7 * eta)),
    "gamma": lambda rng, eta: rng.gamma(2, np.exp(0.5 * eta)),
    "counts": lambda rng, eta: rng.poisson(rng.gamma(2, np.exp(0.5 * eta))),
    "heavy": lambda rng, eta: eta + rng.standard_t(3, len(eta)),
    "classes": lambda rng, eta: np.argmax(
        np.outer(eta, [0, 1, -1, 0.5, 2]) + rng.gumbel(size=(len(eta), 5)), axis=1
    ),
}


def responses(kind, n, p=7, layout="C"):
    """Return X, the same with a ready column of ones for the peers, and a y of the given kind."""
    X, rng = regression(n, p)[0], np.random.default_rng(1)
    eta = np.einsum("ij,j", X, rng.normal(size=p) / X.std(axis=0))
    y = _RESPONSES[kind](rng, (eta - eta.mean()) / eta.std())
    X = held(X, layout)
    return X, np.ascontiguousarray(with_ones(X)), y.astype(float)
