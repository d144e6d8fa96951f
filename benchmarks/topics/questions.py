"""These workloads time what is done with a fit once it is made: marginal effects, and saving."""

import io
from functools import cache, partial

import numpy as np
import pandas as pd

import fastreg as fr

from ..peers import lazily
from ..workload import Workload


def logistic(n, p=20):
    """Return our fit, and a function that gives statsmodels' once it is wanted."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, p))
    y = 1.0 * (rng.logistic(size=n) < X.mean(axis=1))
    fit = fr.glm(X, y, "binomial")

    def theirs():
        return lazily("statsmodels.api.Logit")(y, np.column_stack([np.ones(n), X])).fit(
            fit.coef, disp=0
        )

    return fit, cache(theirs)


def our_margins(fit, _, variables=None):
    table = fit.margins(variables)
    return table["estimate"].to_numpy(), table["std_error"].to_numpy()


def their_margins(_, theirs):
    found = theirs().get_margeff()
    return found.margeff, found.margeff_se


def with_factor(n, levels=300):
    rng = np.random.default_rng(0)
    x, codes = rng.normal(size=n), rng.integers(0, levels, n)
    table = pd.DataFrame({"x": x, "f": pd.Categorical(codes), "y": rng.logistic(size=n) < x})
    return fr.glm("y ~ f + x", table, "binomial"), x


def levels_by_hand(fit, x):
    """Return the effects of a factor's levels in a logit, with their errors."""
    effects, sums = np.append(0, fit.coef[1:-1]), []
    odds = np.exp(-fit.coef[0] - fit.coef[-1] * x)
    for effect in effects:
        means = 1 / (1 + odds * np.exp(-effect))
        slopes = means * (1 - means)
        sums.append([means.sum(), slopes.sum(), slopes @ x])
    means, slopes, along_x = np.transpose(sums) / len(x)
    gradients = np.column_stack([slopes, np.diag(slopes)[:, 1:], along_x])
    gradients = gradients[1:] - gradients[0]
    return means[1:] - means[0], np.sqrt(np.vecdot(gradients @ fit.cov, gradients))


def many_fits(count):
    rng = np.random.default_rng(0)
    return (fr.batch.ols(rng.normal(size=(count, 8, 3)), rng.normal(size=(count, 8))).compact(),)


def save(fits):
    fits.save(io.BytesIO())
    return fits.coef[0]


def savez(fits):
    members = "coef", "se", "cov", "rss", "sigma", "r2", "loglik", "n_obs", "rank"
    np.savez(io.BytesIO(), **{name: getattr(fits, name) for name in members})
    return fits.coef[0]


WORKLOADS = [
    Workload(
        "marginal effects 1000003x20",
        1_000_003,
        partial(logistic, 1_000_003),
        {"margins": our_margins},
        {"get_margeff": their_margins},
        {"get_margeff": 20},
        tolerance=1e-5,
    ),
    Workload(
        "marginal effects of 300 levels, 100003 rows",
        30_000_900,
        partial(with_factor, 100_003),
        {"margins": partial(our_margins, variables="f")},
        {"NumPy": levels_by_hand},
        {"NumPy": 2},
    ),
    Workload(
        "saving 1000003 fits",
        8_000_024,
        partial(many_fits, 1_000_003),
        {"save": save},
        {"numpy.savez": savez},
        {"numpy.savez": 0.5},
    ),
]
