"""These workloads time the bootstrap beside a loop of fits.

The two sides draw different resamples, so each standard error is compared with its own Monte Carlo
error. With B resamples on each side, their ratio has a standard deviation of about 1 / √B.
"""

import warnings
from functools import partial

import numpy as np

import fastreg as fr

from ..data import (
    both_designs,
    with_ones,
)
from ..peers import (
    normal_equations,
    numpy_lstsq,
)
from ..workload import MEDIUM, SIZES, Workload, cases
from .batch import batched_huber, batched_newton, outcomes


def tolerance(count):
    """Return four standard deviations of the ratio of two estimates from `count` resamples."""
    return 4 / count**0.5


def loop(refit, count, X, y, clusters=None):
    """Return each standard error from a loop of fits. A cluster is ten rows in a run."""
    rng, size = np.random.default_rng(0), len(y) if clusters is None else len(y) // 10
    picks = (rng.integers(size, size=size) for _ in range(count))
    if clusters is not None:
        picks = ((10 * units[:, None] + np.arange(10)).ravel() for units in picks)
    samples = [refit(X.take(rows, axis=0), y.take(rows)) for rows in picks]
    return tuple(np.std(samples, axis=0, ddof=1))


def ours(fit, count, X, y, clusters=None):
    return tuple(fr.bootstrap(fit(X, y), count, seed=0, clusters=clusters).se)


def uneven(n, p):
    """Return both designs and a y of uneven variance, for which the classic errors are wrong."""
    X, A, y = both_designs(n, p)
    spread = ((X[:, 0] - X[:, 0].mean()) / X[:, 0].std()) ** 2
    return X, A, y + spread * np.random.default_rng(0).normal(size=n)


def one(binary, n):
    """Return X and y for a single fit, with a binary y or one with heavy tails."""
    return tuple(part[0] for part in outcomes(1, n, 4, binary))


def clustered(n):
    """Return X, a y whose errors are correlated within runs of ten rows, and the runs' labels."""
    X, y = one(False, n // 10 * 10)
    clusters = np.arange(len(y)) // 10
    return X, y + 3 * np.random.default_rng(1).normal(size=n // 10)[clusters], clusters


def decay(t, height, rate):
    return height * np.exp(-rate * t)


def decays(rows):
    t = np.linspace(0, 4, rows)
    return t, decay(t, 5, 1) + np.random.default_rng(0).normal(0, 0.1, rows)


def curve_fit(t, y):
    from scipy.optimize import curve_fit

    return curve_fit(decay, t, y, [5, 1])[0]


def quantreg(X, y):
    from statsmodels.regression.quantile_regression import QuantReg

    with warnings.catch_warnings(action="ignore"):  # Its import turns them on again.
        return QuantReg(y, np.insert(X, 0, 1, axis=1)).fit().params


def alone(batched):
    return lambda X, y: batched(X[None], y[None])[0]


def least_squares(X, y):
    return normal_equations(with_ones(X), y)


def resampled(name, sizes, make, fit, refit, count):
    """Yield a workload for each size. Few rows afford more resamples, and so a sharper check."""
    for n in sizes:
        own = max(count, 400) if n < MEDIUM else count
        calls = partial(ours, fit, own), {"loop": partial(loop, refit, own)}
        yield from cases(name, [n], make, *calls, tolerance=tolerance(own))


#: Each model has its data, our fit, the peer's fit and the number of resamples.
MODELS = {
    "ols": (partial(one, False), fr.ols, least_squares, 200),
    "logistic": (partial(one, True), partial(fr.glm, family="binomial"), alone(batched_newton), 64),
    "Huber": (partial(one, False), fr.robust, alone(batched_huber), 50),
    "LAD": (partial(one, False), fr.lad, quantreg, 50),
    "nls": (decays, lambda t, y: fr.nls(decay, t, y, [5, 1]), curve_fit, 100),
}
WORKLOADS = [
    Workload(
        "1000 of 10000x10",
        10_000,
        partial(uneven, 10_000, 10),
        {"fr.bootstrap": lambda X, _, y: ours(fr.ols, 1000, X, y)},
        {
            "lstsq loop": lambda _, A, y: loop(numpy_lstsq, 1000, A, y),
            "normal equations loop": lambda _, A, y: loop(normal_equations, 1000, A, y),
        },
        {"lstsq loop": 10, "normal equations loop": 10},
        tolerance=tolerance(1000),
    ),
    *(work for name, model in MODELS.items() for work in resampled(name, SIZES[:2], *model)),
    *resampled("ols by cluster", [MEDIUM], clustered, fr.ols, least_squares, 200),
]
