"""These workloads time absorbed effects, from a table with raw keys to clustered errors."""

from functools import partial
from importlib import import_module

import numpy as np
import pandas as pd

import fastreg as fr

from ..workload import FEWER, SIZES, Workload, cases


def _table(rng, keys, p, counts):
    effects = sum(rng.normal(size=key.max() + 1)[key] for key in keys)
    X = rng.normal(size=(p, len(effects))) + 0.3 * effects
    eta = 0.2 * X.sum(axis=0) + 0.4 * effects
    y = rng.poisson(np.exp(1 + 0.7 * eta)) if counts else eta + rng.normal(size=len(eta))
    factors = {f"f{j}": key for j, key in enumerate(keys)}
    regressors = {f"x{j}": x + j for j, x in enumerate(X)}
    formula = f"y ~ {' + '.join(regressors)} | {' + '.join(factors)}"
    return formula, pd.DataFrame(factors | regressors | {"y": y})


def random(n, sizes, p, counts=False):
    """Return factors that are drawn independently. `sizes` are the mean rows in a level."""
    rng = np.random.default_rng(0)
    return _table(rng, [rng.integers(n // size + 2, size=n) for size in sizes], p, counts)


def careers(n, far, years=False, counts=False):
    """Return ten years of workers, of whom 2% move in each: to a nearby firm, or else `far`."""
    rng, shape, firms = np.random.default_rng(0), (n // 10, 10), n // 100
    steps = np.where(rng.random(shape) < far, *(rng.integers(-k, k + 1, shape) for k in (firms, 5)))
    steps *= rng.random(shape) < 0.02
    firm = (rng.integers(firms, size=(shape[0], 1)) + steps.cumsum(axis=1)).ravel() % firms
    worker, year = np.divmod(np.arange(len(firm)), 10)
    return _table(rng, [worker, firm, year][: 2 + years], 2, counts)


def gravity(n):
    """Return twenty years of flows, with effects for pairs, exporters' years and importers'."""
    side = int((n / 20) ** 0.5)
    a, b, year = np.indices((side, side, 20)).reshape(3, -1)
    return _table(np.random.default_rng(0), [a * side + b, a * 20 + year, b * 20 + year], 2, True)


def ols(formula, data):
    fit = fr.ols(formula, data, cov="cluster", clusters="f0")
    return (fit.coef, fit.se)[0]  # The peers' small-sample factors differ.


def poisson(formula, data):
    fit = fr.glm(formula, data, "poisson", cov="cluster", clusters="f0")
    return (fit.coef, fit.se)[0]


def pyfixest(model, formula, data):
    """Return pyfixest's coefficients, from the solver that it takes from within."""
    library = import_module("pyfixest")
    fit = getattr(library, model)(
        formula,
        data,
        vcov={"CRV1": "f0"},
        demeaner=library.LsmrDemeaner(),
        copy_data=False,
        store_data=False,
    )
    return fit.coef().to_numpy()


def within(_formula, data):
    """Return the coefficients from within's solver. It takes the keys as ready codes."""
    codes = np.asfortranarray(data.filter(regex="^f").to_numpy(np.uint32))
    columns = np.asfortranarray(data.filter(regex="^[xy]").to_numpy(float))
    left = import_module("within").solve_batch(codes, columns).demeaned
    X, y = left[:, :-1], left[:, -1]
    return np.linalg.solve(X.T @ X, X.T @ y)


def _least_squares(name, n, make, goal):
    peers = {"within": within, "pyfixest": partial(pyfixest, "feols")}
    goals = {"within": goal, "pyfixest": 8}
    return Workload(name, n, partial(make, n=n), {"fr.ols": ols}, peers, goals, tolerance=1e-5)


def _poisson(name, make, n=1_000_003):
    peers, goals = {"pyfixest": partial(pyfixest, "fepois")}, {"pyfixest": 8}
    make = partial(make, n=n)
    return Workload(f"Poisson, {name}", n, make, {"fr.glm": poisson}, peers, goals, tolerance=1e-5)


WORKLOADS = [
    _least_squares("two random factors", 4_000_037, partial(random, sizes=(20, 444), p=2), 3),
    _least_squares(
        "three random factors", 2_000_003, partial(random, sizes=(20, 400, 10_000), p=5), 3
    ),
    _least_squares("careers, local moves", 1_000_003, partial(careers, far=0), 5),
    _least_squares("careers, some far moves", 1_500_007, partial(careers, far=0.05), 5),
    _least_squares("careers with years", 1_500_007, partial(careers, far=1, years=True), 5),
    _poisson("random", partial(random, sizes=(20, 500), p=2, counts=True)),
    _poisson("three-way gravity", gravity),
    _poisson("few movers", partial(careers, far=0.05, counts=True)),
    *cases("two factors", SIZES, partial(random, sizes=(20, 444), p=2), ols, {"within": within}),
    *cases(
        "Poisson, two factors",
        FEWER,
        partial(random, sizes=(20, 500), p=2, counts=True),
        poisson,
        {"pyfixest": partial(pyfixest, "fepois")},
        tolerance=1e-5,
    ),
]
