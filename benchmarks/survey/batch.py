"""Stacks, groups, rolling windows and the bootstrap. A size counts the rows of all the fits."""

import warnings
from functools import partial

import numpy as np

import fastreg as fr

from .. import batch
from ..workloads import regression
from .grid import LARGE, LAYOUTS, MEDIUM, SIZES, SMALL, TABLES, case, held, table

#: For peers that loop in Python.
LOOPED = (SMALL, MEDIUM, 100_003)


def stack(rows, n=53, p=5, layout="C"):
    X, y = regression(max(rows // n, 2) * n, p)
    X = held(X, layout).reshape(-1, n, p)
    return np.asfortranarray(X) if layout == "F" else X, y.reshape(-1, n)


def stacked(X, y, **options):
    return fr.batch.ols(X, y, intercept=False, **options)


class ByHand:
    """The batched normal equations in NumPy, with only as much work as each member needs."""

    def __init__(self, X, y):
        self.X, self.y, self.df = X.astype(float, copy=False), y, X.shape[1] - X.shape[2]
        self.inverse = np.linalg.inv(self.X.mT @ self.X)
        self.coef = (self.inverse @ (self.X.mT @ y[..., None]))[..., 0]

    def fitted(self):
        return (self.X @ self.coef[..., None])[..., 0]

    def resid(self):
        return self.y - self.fitted()

    def rss(self):
        return np.vecdot(resid := self.resid(), resid)

    def r2(self):
        return 1 - self.rss() / np.vecdot(self.y, self.y)

    def cov(self):
        return self.inverse * (self.rss() / self.df)[:, None, None]

    def se(self):
        return np.sqrt(self.inverse.diagonal(0, 1, 2) * (self.rss() / self.df)[:, None])

    def p_values(self):
        from scipy.special import stdtr

        return 2 * stdtr(self.df, -abs(self.coef / self.se()))

    def conf_int(self):
        from scipy.special import stdtrit

        return self.coef[..., None] + self.se()[..., None] * stdtrit(self.df, [0.025, 0.975])

    def cooks_distance(self):
        h, resid = np.einsum("bij,bij->bi", self.X @ self.inverse, self.X), self.resid()
        scale = np.vecdot(resid, resid) / self.df * self.X.shape[2]
        return (resid / (1 - h)) ** 2 * h / scale[:, None]

    def hc0(self):
        scores = self.X @ self.inverse * self.resid()[..., None]
        return np.sqrt(np.einsum("bij,bij->bj", scores, scores))

    def tidy(self):
        import pandas as pd
        from scipy.special import stdtr

        (count, p), se = self.coef.shape, self.se().ravel()
        t, terms = self.coef.ravel() / se, [f"x{j + 1}" for j in range(p)] * count
        labels = {"fit": np.arange(count).repeat(p), "term": terms}
        values = {"estimate": self.coef.ravel(), "std_error": se, "statistic": t}
        return pd.DataFrame(labels | values | {"p_value": 2 * stdtr(self.df, -abs(t))}).p_value


MEMBERS = {
    **{
        name: lambda X, y, name=name: getattr(stacked(X, y), name)
        for name in ("se", "r2", "p_values", "cov", "fitted", "resid")
    },
    "conf_int": lambda X, y: stacked(X, y).conf_int(),
    "cooks_distance": lambda X, y: stacked(X, y).influence().cooks_distance,
    "hc0": lambda X, y: stacked(X, y, cov="HC0").se,
    "tidy": lambda X, y: stacked(X, y).tidy().p_value,
}


def normal_equations(X, y):
    return batch.batched_normal_equations(X.astype(float, copy=False), y)


def padded(rows):
    X, y = stack(rows)
    y[np.arange(53) >= np.random.default_rng(0).integers(20, 54, (len(y), 1))] = np.nan
    return X, y


def weighted_equations(X, y, weights):
    scaled = (X * weights[..., None]).mT
    return np.linalg.solve(scaled @ X, scaled @ y[..., None])[..., 0]


def shared(rows, n):
    X, y = stack(rows, n)
    return X[0].copy(), y


def shared_se(X, y):
    inverse = np.linalg.pinv(X)
    resid = y - y @ inverse.T @ X.T
    return np.sqrt(
        np.outer(np.vecdot(resid, resid), np.vecdot(inverse, inverse)) / -np.diff(X.shape)
    )


def groups(rows, size, library="Polars", uneven=False):
    X, y = regression(rows, 4, "F")
    rng, count = np.random.default_rng(0), max(rows // size, 2)
    keys = np.arange(rows) % count
    if uneven:  # Three quarters of the rows go to a few groups.
        keys[rows // 4 :] = rng.zipf(1.5, rows - rows // 4) % count
    columns = {f"x{j}": X[:, j] for j in range(4)} | {"y": y, "key": rng.permutation(keys)}
    return table(columns, library), table(columns, "Polars")


def grouped(name, rows, *shape):
    return case(
        f"groups {name}",
        rows,
        partial(groups, rows, *shape),
        lambda data, _: fr.batch.ols("y ~ x0 + x1 + x2 + x3", data, by="key").coef[:, 1:],
        {"polars-ds": lambda _, data: batch.polars_ds_groups(data)},
    )


def outcomes(rows, binary):
    return batch.outcomes(max(rows // 200, 1), min(rows, 200), 4, binary)


def batched_newton(X, y):
    X, coef = np.insert(X, 0, 1, axis=2), np.zeros((len(X), X.shape[2] + 1, 1))
    while True:
        mean = 1 / (1 + np.exp(-X @ coef))
        step = np.linalg.solve(X.mT @ (X * (mean * (1 - mean))), X.mT @ (y[..., None] - mean))
        coef += step
        if abs(step).max() < 1e-6:
            return coef[..., 0]


def batched_huber(X, y):
    X, weights, coef = np.insert(X, 0, 1, axis=2), np.ones_like(y), 0
    while True:
        last, coef = coef, weighted_equations(X, y, weights)
        if abs(coef - last).max() < 1e-8:
            return coef
        sizes = abs(y - (X @ coef[..., None])[..., 0])
        weights = np.minimum(1, 1.345 / 0.6745 * np.median(sizes, 1, keepdims=True) / sizes)


def series(rows, p):
    return regression(rows, p, "F")


def running_sums(X, y, window=None, decay=None, keys=1):
    """The last windows' coefficients, by cumulative sums. Groups, if any, are interleaved."""
    from scipy.signal import lfilter

    Z = np.column_stack([np.ones(len(y)), X, y])[: len(y) // keys * keys]
    products = (Z[:, :-1, None] * Z[:, None]).reshape(-1, keys, Z.shape[1] - 1, Z.shape[1])
    sums = lfilter([1], [1, -decay], products, axis=0) if decay else products.cumsum(axis=0)
    sums = sums[window:] - sums[:-window] if window else sums[50:]
    return np.linalg.solve(sums[..., :-1], sums[..., -1:]).reshape(-1, Z.shape[1] - 1)[-20:]


def polars_ds_rolling(X, y, window):
    import polars as pl
    import polars_ds

    data = pl.DataFrame({f"x{j}": x for j, x in enumerate(X.T)} | {"y": y})
    fit = polars_ds.rolling_lin_reg(
        *data.columns[:-1], target="y", window_size=window, add_bias=True
    )
    last = data.select(fit.alias("fit"))["fit"].struct.field("coeffs").tail(20)
    return np.roll(last.to_list(), 1, axis=1)


def rolling(name, rows, p, options, peer):
    def ours(X, y):
        n = len(y) // peer.get("keys", 1) * peer.get("keys", 1)
        return fr.batch.rolling(X[:n], y[:n], **options(n)).coef[-20:]

    peers = {"cumulative sums": partial(running_sums, **peer)}
    if peer.keys() == {"window"} and rows <= MEDIUM:
        peers["polars-ds"] = partial(polars_ds_rolling, **peer)
    return case(f"rolling {name}", rows, partial(series, rows, p), ours, peers, tolerance=1e-5)


def resampled(name, rows, make, fit, refit, count=200, **options):
    """The draws differ, so the standard errors agree only roughly."""

    def loop(X, y):
        rng, size = np.random.default_rng(0), len(y) // 10 if options else len(y)
        picks = (rng.integers(size, size=size) for _ in range(count))
        if options:
            picks = ((10 * units[:, None] + np.arange(10)).ravel() for units in picks)
        return np.std([refit(X[own], y[own]) for own in picks], axis=0)

    def ours(X, y):
        clusters = np.arange(len(y)) // 10 if options else None
        return fr.bootstrap(fit(X, y), count, seed=0, clusters=clusters).se

    return case(f"bootstrap {name}", rows, partial(make, rows), ours, {"loop": loop}, tolerance=0.5)


def one(binary, rows):
    return tuple(part[0] for part in batch.outcomes(1, rows, 4, binary))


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


def with_ones(X, y):
    return normal_equations(np.insert(X, 0, 1, axis=2), y)


def coef(X, y, **options):
    return stacked(X, y, **options).coef


def member(name, X, y):
    return getattr(ByHand(X, y), name)()


NUMPY = {"batched normal equations": normal_equations}
STACKS = [
    *((n, f"stack, {layout}", 53, 5, layout) for n in SIZES[1:] for layout in LAYOUTS),
    (SMALL, "stack, C", 53, 5, "C"),
    *((LARGE // max(p // 8, 1), f"stack of {n}x{p}", n, p, "C")
      for n, p in ((7, 2), (10, 5), (150, 20), (300, 50), (20_000, 5))),
]  # fmt: skip
WINDOWS = [
    *((n, "30", 4, lambda _: {"window": 30}, {"window": 30}) for n in (SMALL, MEDIUM, 300_007)),
    (300_007, "50,000", 4, lambda _: {"window": 50_000}, {"window": 50_000}),
    (100_003, "p=10", 10, lambda _: {"window": 250}, {"window": 250}),
    (MEDIUM, "p=30", 30, lambda _: {"window": 250}, {"window": 250}),
    (100_003, "expanding", 4, lambda _: {}, {}),
    (100_003, "in time", 4, lambda n: {"window": "900i", "on": np.arange(n) * 3}, {"window": 300}),
    (100_003, "half_life", 4, lambda _: {"half_life": 60}, {"decay": 0.5 ** (1 / 60)}),
    (100_003, "by", 4, lambda n: {"window": 60, "by": np.arange(n) % 9}, {"window": 60, "keys": 9}),
]  # fmt: skip
RESAMPLED = [
    ("ols", partial(one, False), fr.ols, alone(with_ones), 200),
    ("logistic", partial(one, True), partial(fr.glm, family="binomial"), alone(batched_newton), 64),
    ("Huber", partial(one, False), fr.robust, alone(batched_huber), 50),
    ("LAD", partial(one, False), fr.lad, quantreg, 30),
    ("nls", decays, lambda t, y: fr.nls(decay, t, y, [5, 1]), curve_fit, 100),
]  # fmt: skip

WORKLOADS = [
    *(case(name, n, partial(stack, n, *shape), coef, NUMPY) for n, name, *shape in STACKS),
    *(
        case(f"stack {name}", n, partial(stack, n), ours, {"NumPy": partial(member, name)})
        for n in SIZES[1:]
        for name, ours in MEMBERS.items()
    ),
    case(
        "stack predict",
        LARGE,
        partial(stack, LARGE),
        lambda X, y: stacked(X, y).predict(X),
        {"NumPy": lambda X, y: (X @ normal_equations(X, y)[..., None])[..., 0]},
    ),
    case(
        "stack with weights",
        LARGE,
        lambda: (*(data := stack(LARGE)), np.random.default_rng(0).uniform(1, 2, data[1].shape)),
        lambda X, y, weights: coef(X, y, weights=weights),
        {"NumPy": weighted_equations},
    ),
    case(
        "stack padded with NaN",
        LARGE,
        partial(padded, LARGE),
        coef,
        {"NumPy": lambda X, y: weighted_equations(X, np.nan_to_num(y), y == y)},
    ),
    *(
        case(
            f"shared X of {n} rows",
            LARGE,
            partial(shared, LARGE, n),
            coef,
            {"numpy.linalg.lstsq": lambda X, y: np.linalg.lstsq(X, y.T)[0].T,
             "pseudoinverse": lambda X, y: y @ np.linalg.pinv(X).T},
        )
        for n in (53, 1001, 10_333)
    ),
    case("shared X, se", LARGE, partial(shared, LARGE, 53), MEMBERS["se"], {"NumPy": shared_se}),
    *(grouped(f"of 200, {library}", MEDIUM, 200, library) for library in TABLES),
    *(grouped(f"of {size:,}", LARGE, size) for size in (200, 250_000)),
    grouped("of 50", SMALL, 50),
    grouped("of 12", 100_003, 12),
    grouped("of uneven sizes", LARGE, 200, "Polars", True),
    *(
        case(name, n, partial(outcomes, n, binary), ours, {"batched NumPy": peer})
        for n in LOOPED
        for name, binary, ours, peer in (
            ("logistic", True, lambda X, y: fr.batch.glm(X, y, "binomial").coef, batched_newton),
            ("Huber", False, lambda X, y: fr.batch.robust(X, y).coef, batched_huber),
        )
    ),
    *(
        case(
            "spots",
            n,
            partial(batch.spots, n // 49),
            lambda y, starts: fr.batch.nls(batch.spot, batch.GRID, y, starts).coef,
            {"curve_fit loop": batch.curve_fit_loop},
            tolerance=1e-5,
        )
        for n in SIZES[:2]
    ),
    *(rolling(name, n, *rest) for n, name, *rest in WINDOWS),
    *(resampled(name, n, *rest) for n in SIZES[:2] for name, *rest in RESAMPLED),
    resampled("ols by cluster", MEDIUM, *RESAMPLED[0][1:], clustered=True),
]  # fmt: skip
