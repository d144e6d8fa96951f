"""These workloads time rolling fits.

Each call finds the coefficients of every window and each row's fitted value, because polars-ds
always returns both. Windows from the whole length of the series are compared.
"""

import warnings
from functools import partial

import numpy as np

import fastreg as fr

from ..data import (
    regression,
    table,
)
from ..workload import MEDIUM, SMALL, Workload, case

#: About this many windows are compared, evenly spaced back from the last.
COMPARED = 500


def ours(X, y, rows, **options):
    fits = fr.batch.rolling(X, y, **options)
    return fits.coef[rows], fits.fitted[rows]


def running_sums(X, y, rows, window=None, decay=None, keys=1):
    """Solve every window's normal equations from cumulative sums. Groups are interleaved."""
    from scipy.signal import lfilter

    Z = np.column_stack([np.ones(len(y)), X, y])
    products = (Z[:, :-1, None] * Z[:, None]).reshape(-1, keys, Z.shape[1] - 1, Z.shape[1])
    sums = lfilter([1], [1, -decay], products, axis=0) if decay else products.cumsum(axis=0)
    sums = sums[window:] - sums[:-window] if window else sums[50:]
    coef = np.linalg.solve(sums[..., :-1], sums[..., -1:]).reshape(-1, Z.shape[1] - 1)
    fitted = np.einsum("ij,ij->i", Z[-len(coef) :, :-1], coef)
    return coef[rows - len(y)], fitted[rows - len(y)]


def polars_ds_rolling(frame, rows, window):
    import polars_ds

    fit = polars_ds.rolling_lin_reg(
        *frame.columns[:-1], target="y", window_size=window, add_bias=True
    )
    fits = frame.select(fit).to_series().gather(rows).struct
    return np.roll(fits.field("coeffs").to_list(), 1, axis=1), fits.field("pred").to_numpy()


def windows(n, p, window, keys=1):
    """Return X, y, the same as a Polars frame, and the rows whose windows are compared.

    There are always enough rows for two windows, and as many rows for each key.
    """
    n = max(n, 2 * window) // keys * keys
    X, y = regression(n, p, "F")
    frame = table({f"x{j}": x for j, x in enumerate(X.T)} | {"y": y}, "Polars")
    return X, y, frame, np.arange(n - 1, (window or 50) * keys, -max(n // COMPARED, 1))


def rolling(name, n, p, options, sums):
    """Return a case of the survey. `options(n)` gives our arguments, and `sums` the peer's."""
    peers = {"cumulative sums": lambda X, y, _, rows: running_sums(X, y, rows, **sums)}
    if sums.keys() == {"window"} and n <= MEDIUM:
        peers["polars-ds"] = lambda X, y, frame, rows: polars_ds_rolling(frame, rows, **sums)
    make = partial(windows, n, p, sums.get("window", 0), sums.get("keys", 1))
    return case(
        name,
        n,
        make,
        lambda X, y, _, rows: ours(X, y, rows, **options(len(y))),
        peers,
        tolerance=1e-5,
    )


def market(n, count):
    """Return three factors and the returns of `count` series, of which a third start late."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(max(n, 600), 3))
    Y = X @ rng.normal(size=(3, count)) + rng.normal(size=(len(X), count))
    Y[:100, ::3] = np.nan
    return X, Y


def last_betas(X, Y):
    with warnings.catch_warnings(action="ignore", category=fr.MissingDataWarning):
        return fr.batch.rolling(X, Y, 250).coef[-1]


def robust_errors(X, y, rows, cov):
    return fr.batch.rolling(X, y, 250, cov=cov).se[rows]


def statsmodels_errors(X, y, rows):
    from statsmodels.regression.rolling import RollingOLS

    return RollingOLS(y, np.column_stack([np.ones(len(y)), X]), 250).fit(cov_type="HC0").bse[rows]


WINDOWS = [
    *((n, "30 rows", 4, lambda _: {"window": 30}, {"window": 30})
      for n in (SMALL, MEDIUM, 300_007)),
    (300_007, "50,000 rows", 4, lambda _: {"window": 50_000}, {"window": 50_000}),
    (100_003, "p=10", 10, lambda _: {"window": 250}, {"window": 250}),
    (MEDIUM, "p=30", 30, lambda _: {"window": 250}, {"window": 250}),
    (100_003, "expanding", 4, lambda _: {}, {}),
    (100_003, "in time", 4, lambda n: {"window": "900i", "on": np.arange(n) * 3}, {"window": 300}),
    (100_003, "half_life", 4, lambda _: {"half_life": 60}, {"decay": 0.5 ** (1 / 60)}),
    (100_003, "by", 4, lambda n: {"window": 60, "by": np.arange(n) % 9}, {"window": 60, "keys": 9}),
]  # fmt: skip
WORKLOADS = [
    Workload(
        "2000000x4, window 250",
        2_000_000,
        partial(windows, 2_000_000, 4, 250),
        {
            "fr.batch.rolling": lambda X, y, frame, rows: ours(
                frame[:, :-1], frame["y"], rows, window=250
            )
        },
        {"polars-ds": lambda X, y, frame, rows: polars_ds_rolling(frame, rows, 250)},
        {"polars-ds": 10},
        tolerance=1e-5,
    ),
    Workload(
        "3000 series of 5000x3, window 250",
        15_000_000,
        partial(market, 5000, 3000),
        {"fr.batch.rolling": last_betas},
        {"a loop over the series": lambda X, Y: np.array([last_betas(X, y) for y in Y.T])},
        {"a loop over the series": 3},
    ),
    case(
        "HC0",
        MEDIUM,
        partial(windows, MEDIUM, 3, 250),
        lambda X, y, _, rows: robust_errors(X, y, rows, "HC0"),
        {"statsmodels": lambda X, y, _, rows: statsmodels_errors(X, y, rows)},
    ),
    *(rolling(name, n, *rest) for n, name, *rest in WINDOWS),
]
