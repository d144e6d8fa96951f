"""These workloads time a batch's dearer options, each beside a loop of our single fits.

One-way clusters and least-squares decays are the plain batches to compare the others with.
"""

import warnings
from functools import partial

import numpy as np

import fastreg as fr

from ..workload import case


def panel(count, n=50):
    """Return groups of n rows, with a level that has one row in each, and three labels."""
    rng, rows = np.random.default_rng(0), count * n
    X, by = rng.normal(size=(rows, 4)), np.arange(rows) // n
    X[:, 3] = np.arange(rows) % n == 0
    y = 1.0 + rng.negative_binomial(4, 4 / (4 + np.exp(1 + 0.3 * X[:, 0])))
    return X, y, by, [rng.integers(size, size=rows) for size in (10, 12, 15)]


def options(name, labels):
    """Return the function's name, the columns of X, and the keywords of one kind of fit."""
    one_way = {"cov": "cluster", "clusters": labels[0]}
    return {
        "one-way clusters": ("ols", 3, one_way),
        "two-way clusters": ("ols", 3, {"cov": "cluster", "clusters": labels[:2]}),
        "three-way clusters": ("ols", 3, {"cov": "cluster", "clusters": labels}),
        "CR3": ("ols", 3, one_way | {"cov": "CR3"}),
        "Driscoll-Kraay": ("ols", 3, {"cov": "driscoll_kraay", "time": labels[2]}),
        "Poisson with a lone row": ("glm", 4, one_way | {"family": "poisson"}),
        "theta with HC1": ("glm", 3, {"family": "negative_binomial", "cov": "HC1"}),
        "MM": ("robust", 3, {"method": "mm"}),
    }[name]


def batched(name, X, y, by, labels):
    model, p, keywords = options(name, labels)
    with warnings.catch_warnings(action="ignore"):
        return np.nan_to_num(getattr(fr.batch, model)(X[:, :p], y, by=by, **keywords).se)


def looped(name, X, y, by, labels):
    found = []
    for rows in np.arange(len(y)).reshape(by[-1] + 1, -1):
        model, p, keywords = options(name, [way[rows] for way in labels])
        with warnings.catch_warnings(action="ignore"):
            found.append(getattr(fr, model)(X[rows, :p], y[rows], **keywords).se)
    return np.nan_to_num(found)


def decay(t, height, rate, floor):
    return height * np.exp(-rate * t) + floor


def decays(count, n=40):
    """Return times, and decays in which one value in twenty is an outlier."""
    rng, t = np.random.default_rng(0), np.linspace(0, 5, n)
    noise = rng.normal(size=(count, n)) * np.where(rng.random((count, n)) < 0.05, 2, 0.2)
    return t, decay(t, 10, rng.uniform(0.7, 1.5, (count, 1)), 2) + noise


def batched_curves(loss, t, y):
    return fr.batch.nls(decay, t, y, [8, 1, 1], loss=loss).coef


def looped_curves(loss, t, y):
    return np.array([fr.nls(decay, t, own, [8, 1, 1], loss=loss).coef for own in y])


def workloads():
    for name in (
        *("one-way clusters", "two-way clusters", "three-way clusters", "CR3", "Driscoll-Kraay"),
        *("Poisson with a lone row", "theta with HC1", "MM"),
    ):
        count, peers = 100 if name == "MM" else 1000, {"our loop": partial(looped, name)}
        make = partial(panel, count=count)
        yield case(name, 50 * count, make, partial(batched, name), peers, goal=5, tolerance=1e-5)
    for loss in None, "huber", "cauchy":
        ours, peers = partial(batched_curves, loss), {"our loop": partial(looped_curves, loss)}
        name, make = f"decays by {loss or 'least squares'}", partial(decays, count=1000)
        yield case(name, 40_000, make, ours, peers, goal=10, tolerance=1e-5)


WORKLOADS = list(workloads())
