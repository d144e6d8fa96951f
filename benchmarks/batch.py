"""Many small fits in one call, beside the fastest ways to do them with other libraries."""

from functools import partial

import numpy as np

import fastreg as fr

from .workloads import Workload, regression

GRID = np.indices((7, 7), np.float64).reshape(2, -1)


def stack(count, n, p):
    X, y = regression(count * n, p)
    return X.reshape(count, n, p), y.reshape(count, n)


def batched_normal_equations(X, y):
    transposed = X.transpose(0, 2, 1)
    return np.linalg.solve(transposed @ X, transposed @ y[..., None])[..., 0]


def groups(n, p, count):
    import polars as pl

    X, y = regression(n, p, "F")
    keys = np.random.default_rng(0).integers(count, size=n)
    return (pl.DataFrame({f"x{j}": X[:, j] for j in range(p)} | {"y": y, "key": keys}),)


def our_groups(table):
    return fr.batch.ols(f"y ~ {' + '.join(table.columns[:-2])}", table, by="key").coef[:, 1:]


def polars_ds_groups(table):
    import polars_ds

    fit = polars_ds.lin_reg(*table.columns[:-2], target="y", add_bias=True).alias("coef")
    coef = table.group_by("key").agg(fit).sort("key")["coef"]
    return coef.explode().to_numpy().reshape(len(coef), -1)[:, :-1]


def spot(xy, height, x0, y0, width, floor):
    return height * np.exp(-((xy[0] - x0) ** 2 + (xy[1] - y0) ** 2) / (2 * width**2)) + floor


def spots(count):
    """Photon counts, with starts that are up to a tenth out."""
    rng = np.random.default_rng(0)
    truth = np.array([500, 3, 3, 1.2, 10]) + rng.uniform(-1, 1, (count, 5)) * [0, 0.5, 0.5, 0, 0]
    counts = rng.poisson(spot(GRID, *truth.T[..., None])).astype(np.float64)
    return counts, truth * rng.uniform(0.9, 1.1, truth.shape)


def curve_fit_loop(y, starts):
    from scipy.optimize import curve_fit

    return np.array([curve_fit(spot, GRID, *each)[0] for each in zip(y, starts, strict=True)])


def outcomes(count, n, p, binary):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(count, n, p)) + rng.normal(size=(count, n, 1)) / 2
    eta = X @ np.linspace(-1, 1, p)
    noise = rng.logistic(size=eta.shape) if binary else rng.standard_t(3, eta.shape)
    return X, (eta + noise > 0).astype(np.float64) if binary else eta + noise


def logistic_loop(X, y):
    from sklearn.linear_model import LogisticRegression

    model = LogisticRegression(C=np.inf, solver="newton-cholesky", tol=1e-8)
    return np.array([model.fit(*each).coef_[0].copy() for each in zip(X, y, strict=True)])


def huber_loop(X, y):
    from statsmodels.robust.robust_linear_model import RLM

    fits = (RLM(b, np.insert(a, 0, 1, axis=1)).fit() for a, b in zip(X, y, strict=True))
    return np.array([fit.params for fit in fits])


def image(count=20_011, n=101):
    """One design, and a series for each pixel."""
    X, y = regression(n, 4)
    return X, y + np.random.default_rng(0).normal(size=(count, n))


WORKLOADS = [
    Workload(
        "batch 20011 on one X of 101x4",
        image,
        {"fr.batch.ols": lambda X, y: fr.batch.ols(X, y, intercept=False).coef},
        {"pseudoinverse": lambda X, y: y @ np.linalg.pinv(X).T},
    ),
    Workload(
        "batch 100000 of 60x5",
        partial(stack, 100_000, 60, 5),
        {"fr.batch.ols": lambda X, y: fr.batch.ols(X, y, intercept=False).coef},
        {"batched normal equations": batched_normal_equations},
        {"batched normal equations": 3},
    ),
    Workload(
        "batch 2000000x4 in 10000 groups",
        partial(groups, 2_000_000, 4, 10_000),
        {"fr.batch.ols": our_groups},
        {"polars-ds": polars_ds_groups},
        {"polars-ds": 3},
    ),
    Workload(
        "batch 20000 spots of 7x7",
        partial(spots, 20_000),
        {"fr.batch.nls": lambda y, starts: fr.batch.nls(spot, GRID, y, starts).coef},
        {"curve_fit loop": curve_fit_loop},
        {"curve_fit loop": 150},
        # SciPy stops at ftol = 1.5e-8. Run to 1e-15, it agrees with ours to 2e-9.
        tolerance=1e-5,
    ),
    Workload(
        "batch 20000 logistic of 200x4",
        partial(outcomes, 20_000, 200, 4, True),
        {"fr.batch.glm": lambda X, y: fr.batch.glm(X, y, "binomial").coef[:, 1:]},
        {"scikit-learn loop": logistic_loop},
        {"scikit-learn loop": 100},
    ),
    # A tenth of the logistic case's fits, as the peer takes milliseconds for each.
    Workload(
        "batch 2000 Huber of 200x4",
        partial(outcomes, 2_000, 200, 4, False),
        {"fr.batch.robust": lambda X, y: fr.batch.robust(X, y).coef},
        {"statsmodels loop": huber_loop},
        {"statsmodels loop": 100},
        # Its MAD is over 0.67449 where ours and R's are over 0.6745, and it stops on the deviance.
        # With that constant and conv="coefs", it agrees with ours to 4e-10.
        tolerance=2e-5,
    ),
]
