"""These workloads time instrumental variables, from a table to clustered standard errors."""

from functools import partial
from importlib import import_module

import numpy as np
import pandas as pd

import fastreg as fr

from ..workload import SIZES, Workload, cases


def market(n=1_000_003):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({name: rng.normal(3, size=n) for name in ("w1", "w2", "z1", "z2")})
    data["worker"], data["firm"] = rng.integers(n // 15, size=n), rng.integers(n // 300 + 2, size=n)
    shock = rng.normal(size=n) + np.sin(data.worker) + np.cos(data.firm)
    data["x"] = data.z1 + data.z2 / 2 + data.w1 / 3 + shock + rng.normal(size=n)
    data["y"] = data.x + data.w1 - data.w2 + shock
    return (data,)


def ours(data, effects="", first=-1):
    fit = fr.iv(f"y ~ w1 + w2 + [x ~ z1 + z2]{effects}", data, cov="cluster", clusters="worker")
    return fit.coef[first:], fit.se[first:]


def linearmodels(data):
    model = import_module("linearmodels.iv").IV2SLS
    fit = model.from_formula("y ~ 1 + w1 + w2 + [x ~ z1 + z2]", data).fit(
        cov_type="clustered", clusters=data.worker, debiased=True
    )
    return fit.params[["x"]].to_numpy(), fit.std_errors[["x"]].to_numpy()


def pyfixest(data, effects=""):
    feols = import_module("pyfixest").feols
    fit = feols(f"y ~ w1 + w2{effects} | x ~ z1 + z2", data, vcov={"CRV1": "worker"})
    return fit.coef()[["x"]].to_numpy(), fit.se()[["x"]].to_numpy()


def by_hand(data):
    """Return two-stage least squares from the normal equations."""
    n, y = len(data), data.y.to_numpy()
    X, Z = (
        np.column_stack([np.ones(n), data.w1, data.w2, *own])
        for own in ([data.x], [data.z1, data.z2])
    )
    fitted = Z @ np.linalg.solve(Z.T @ Z, Z.T @ X)
    bread = np.linalg.inv(fitted.T @ fitted)
    resid, codes = y - X @ (coef := bread @ (fitted.T @ y)), pd.factorize(data.worker)[0]
    sums = bread @ [np.bincount(codes, column * resid) for column in fitted.T]
    count = sums.shape[1]
    return coef, np.sqrt(np.sum(sums**2, axis=1) * count / (count - 1) * (n - 1) / (n - 4))


WORKLOADS = [
    Workload(
        "2SLS 1000003x3, clustered",
        1_000_003,
        market,
        {"fr.iv": ours},
        {"linearmodels": linearmodels, "pyfixest": pyfixest},
        {"linearmodels": 20, "pyfixest": 8},
    ),
    Workload(
        "2SLS 1500007x3, two absorbed factors",
        1_500_007,
        partial(market, 1_500_007),
        {"fr.iv": partial(ours, effects=" | worker + firm")},
        {"pyfixest": partial(pyfixest, effects=" | worker + firm")},
        {"pyfixest": 8},
        tolerance=1e-5,
    ),
    *cases("2SLS", SIZES, market, partial(ours, first=0), {"NumPy by hand": by_hand}),
]
