"""These workloads time what is done with a fit once it is made: marginal effects, and saving."""

import io
from functools import cache, partial

import numpy as np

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


def our_margins(fit, _):
    table = fit.margins()
    return table["estimate"].to_numpy(), table["std_error"].to_numpy()


def their_margins(_, theirs):
    found = theirs().get_margeff()
    return found.margeff, found.margeff_se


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
        "saving 1000003 fits",
        8_000_024,
        partial(many_fits, 1_000_003),
        {"save": save},
        {"numpy.savez": savez},
        {"numpy.savez": 0.5},
    ),
]
