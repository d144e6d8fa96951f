"""Workloads for formulas and factors."""

from functools import partial

import numpy as np

import fastreg as fr

from .workloads import Workload, regression

_LEVELS = (10, 20, 30, 50, 60, 80, 150)
FACTORS = "y ~ " + " + ".join(f"f{i}" for i in range(len(_LEVELS)))


def claims(n):
    """Counts, and seven factors whose levels are of unequal size."""
    import pandas as pd

    rng, columns, eta = np.random.default_rng(0), {}, -1.0
    for i, levels in enumerate(_LEVELS):
        codes = rng.choice(levels, n, p=rng.dirichlet(np.full(levels, 3))).astype(np.int16)
        columns[f"f{i}"] = pd.Categorical.from_codes(codes, [f"v{j:03}" for j in range(levels)])
        eta = eta + 0.3 * rng.normal(size=levels)[codes]
    return (pd.DataFrame(columns | {"y": rng.poisson(np.exp(eta))}),)


def panel(n, levels):
    """A formula with one large factor and ten numeric columns, and its table."""
    table = _numeric(n, 10, "pandas")[0]
    table["g"] = np.random.default_rng(0).integers(levels, size=n)
    return _formula(10) + " + C(g)", table


def _glum(table):
    from glum import GeneralizedLinearRegressor

    model = GeneralizedLinearRegressor(
        family="poisson", alpha=0, drop_first=True, gradient_tol=1e-6
    )
    model.fit(table.drop(columns="y"), table["y"])
    return np.append(model.intercept_, model.coef_)


def _formula(p):
    return "y ~ " + " + ".join(f"x{j}" for j in range(p))


def _numeric(n, p, library):
    import narwhals as nw

    X, y = regression(n, p, "F")
    columns = {f"x{j}": X[:, j] for j in range(p)} | {"y": y}
    return nw.from_dict(columns, backend=library).to_native(), X, y


def _small():
    table = _numeric(100, 3, "pandas")[0]
    table["g"] = list("abcd") * 25
    return "y ~ g + x0 + x1 + I(x2 ** 2)", table


def _statsmodels(formula, table):
    import statsmodels.formula.api as smf

    return smf.ols(formula, table).fit().params.to_numpy()


WORKLOADS = [
    Workload(
        "factors 1000003x394",
        partial(claims, 1_000_003),
        {"fr.glm": lambda table: fr.glm(FACTORS, table, "poisson").coef},
        {"glum": _glum},
        {"glum": 5},
        "sparse fold",
        tolerance=1e-4,
    ),
    *(
        Workload(
            f"formula {library} 1000003x20",
            partial(_numeric, 1_000_003, 20, library),
            {"fr.ols": lambda table, X, y: fr.ols(_formula(20), table).coef},
            {"the array call": lambda table, X, y: fr.ols(X, y).coef},
            {"the array call": round(1 / 1.3, 2)},
        )
        for library in ("pandas", "polars", "pyarrow")
    ),
    Workload(
        "formula 100x7",
        _small,
        {"fr.ols": lambda formula, table: fr.ols(formula, table).coef},
        {"statsmodels": _statsmodels},
        {"statsmodels": 2},
    ),
]
