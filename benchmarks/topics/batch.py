"""These workloads time many small fits in one call. A size counts the rows of all the fits."""

from functools import cache, partial

import numpy as np

import fastreg as fr

from ..data import (
    LAYOUTS,
    TABLES,
    held,
    regression,
    table,
)
from ..peers import (
    numpy_lstsq,
)
from ..workload import BOTH, FEWER, LARGE, MEDIUM, SIZES, SMALL, Workload, case, cases

GRID = np.indices((7, 7), np.float64).reshape(2, -1)


def stack(rows, n=53, p=5, layout="C"):
    """Return a stack of problems of n rows each, with about `rows` rows in all."""
    X, y = regression(max(rows // n, 2) * n, p)
    X = held(X, layout).reshape(-1, n, p)
    return np.asfortranarray(X) if layout == "F" else X, y.reshape(-1, n)


def stacked(X, y, **options):
    return fr.batch.ols(X, y, intercept=False, **options)


def coef(X, y, **options):
    return stacked(X, y, **options).coef


class ByHand:
    """This peer solves the batched normal equations, with only the work that each member needs."""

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


def member(name, X, y):
    return getattr(ByHand(X, y), name)()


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


def batched_normal_equations(X, y):
    X = X.astype(float, copy=False)
    return np.linalg.solve(X.mT @ X, X.mT @ y[..., None])[..., 0]


def collinear(rows):
    """Return a stack with nearly collinear columns, which the quickest solver has to decline."""
    X, y = stack(rows, p=4)
    return X * [1, 1, 1, 1e-7] + X[..., :1] * [0, 0, 0, 1], y


def weighted(rows):
    X, y = stack(rows)
    return X, y, np.random.default_rng(0).uniform(1, 2, y.shape)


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


def our_groups(data, _):
    return fr.batch.ols("y ~ x0 + x1 + x2 + x3", data, by="key").coef[:, 1:]


def polars_ds_groups(_, data):
    import polars_ds

    fit = polars_ds.lin_reg(*data.columns[:-2], target="y", add_bias=True).alias("coef")
    coef = data.group_by("key").agg(fit).sort("key")["coef"]
    return coef.explode().to_numpy().reshape(len(coef), -1)[:, :-1]


def grouped(name, rows, *shape):
    return case(f"groups {name}", rows, partial(groups, rows, *shape), our_groups, POLARS_DS)


def spot(xy, height, x0, y0, width, floor):
    return height * np.exp(-((xy[0] - x0) ** 2 + (xy[1] - y0) ** 2) / (2 * width**2)) + floor


def spots(count):
    """Return photon counts, and starting values that are up to a tenth out."""
    rng = np.random.default_rng(0)
    truth = np.array([500, 3, 3, 1.2, 10]) + rng.uniform(-1, 1, (count, 5)) * [0, 0.5, 0.5, 0, 0]
    counts = rng.poisson(spot(GRID, *truth.T[..., None])).astype(np.float64)
    return counts, truth * rng.uniform(0.9, 1.1, truth.shape)


def our_spots(y, starts):
    return fr.batch.nls(spot, GRID, y, starts).coef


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


def our_logistic(X, y):
    return fr.batch.glm(X, y, "binomial").coef


def our_huber(X, y):
    return fr.batch.robust(X, y).coef


NUMPY = {"batched normal equations": batched_normal_equations}
POLARS_DS = {"polars-ds": polars_ds_groups}
CURVE_FIT = {"curve_fit loop": curve_fit_loop}
SHARED = {
    "numpy.linalg.lstsq": lambda X, y: np.linalg.lstsq(X, y.T)[0].T,
    "pseudoinverse": lambda X, y: y @ np.linalg.pinv(X).T,
}


@cache
def _compiled_loop(ours):
    import numba

    from fastreg.nopython import lstsq

    @numba.njit
    def loop(X, y):
        coef = np.empty((len(X), X.shape[2]))
        for i in range(len(X)):
            coef[i] = lstsq(X[i], y[i]) if ours else np.linalg.lstsq(X[i], y[i])[0]
        return coef

    return loop


def headlines():
    ours = {"fr.batch.ols": coef}
    make = partial(shared, 20_011 * 101, 101)
    yield Workload("20011 on one X of 101x5", 20_011 * 101, make, ours, SHARED, tags=BOTH)
    make, peers = partial(shared, 24_000_000, 60), {"pseudoinverse": SHARED["pseudoinverse"]}
    yield Workload(
        "400000 on one X of 60x5", 24_000_000, make, ours, peers, dict.fromkeys(peers, 1)
    )
    make, goals = partial(stack, 6_000_000, 60, 5), dict.fromkeys(NUMPY, 3)
    yield Workload("100000 of 60x5", 6_000_000, make, ours, NUMPY, goals, tags=BOTH)
    yield Workload(
        "2000000x4 in 10000 groups",
        2_000_000,
        partial(groups, 2_000_000, 200),
        {"fr.batch.ols": our_groups},
        POLARS_DS,
        {"polars-ds": 3},
        tags=BOTH,
    )
    # SciPy stops at ftol = 1.5e-8. Run to 1e-15, it agrees with ours to 2e-9.
    yield Workload(
        "20000 spots of 7x7",
        980_000,
        partial(spots, 20_000),
        {"fr.batch.nls": our_spots},
        CURVE_FIT,
        {"curve_fit loop": 150},
        tolerance=1e-5,
    )
    yield Workload(
        "20000 logistic of 200x4",
        4_000_000,
        partial(outcomes, 20_000, 200, 4, True),
        {"fr.batch.glm": lambda X, y: our_logistic(X, y)[:, 1:]},
        {"scikit-learn loop": logistic_loop},
        {"scikit-learn loop": 100},
    )
    # The peer takes milliseconds for each fit. Its MAD is over 0.67449 where ours and R's are over
    # 0.6745, and it stops on the deviance. Without those, it agrees with ours to 4e-10.
    yield Workload(
        "2000 Huber of 200x4",
        400_000,
        partial(outcomes, 2_000, 200, 4, False),
        {"fr.batch.robust": our_huber},
        {"statsmodels loop": huber_loop},
        {"statsmodels loop": 100},
        tolerance=2e-5,
    )
    yield Workload(
        "njit loop, 20000 of 60x5",
        1_200_000,
        partial(stack, 1_200_000, 60, 5),
        {"nopython.lstsq": lambda X, y: _compiled_loop(True)(X, y)},
        {"Numba's lstsq": lambda X, y: _compiled_loop(False)(X, y)},
    )


def stacks():
    for layout in LAYOUTS:
        sizes = SIZES[:2] if layout == "C" else SIZES[1:]  # The large one in C order is a headline.
        yield from cases(f"stack, {layout}", sizes, partial(stack, layout=layout), coef, NUMPY)
    for n, p in (7, 2), (10, 5), (150, 20), (300, 50), (20_000, 5):
        rows = LARGE // max(p // 8, 1)
        yield case(f"stack of {n}x{p}", rows, partial(stack, rows, n, p), coef, NUMPY)
    for name, ours in MEMBERS.items():
        yield from cases(f"stack {name}", SIZES[1:], stack, ours, {"NumPy": partial(member, name)})
    peers = {"NumPy": lambda X, y: (X @ batched_normal_equations(X, y)[..., None])[..., 0]}
    yield from cases("stack predict", [LARGE], stack, lambda X, y: stacked(X, y).predict(X), peers)
    yield from cases(
        "stack with weights",
        [LARGE],
        weighted,
        lambda X, y, weights: coef(X, y, weights=weights),
        {"NumPy": weighted_equations},
    )
    peers = {"NumPy": lambda X, y: weighted_equations(X, np.nan_to_num(y), y == y)}
    yield from cases("stack padded with NaN", [LARGE], padded, coef, peers)
    peers = {"lstsq loop": lambda X, y: list(map(numpy_lstsq, X, y))}
    yield from cases("stack, nearly collinear", [100_003], collinear, coef, peers)
    for n in 1001, 10_333:
        yield from cases(f"shared X of {n} rows", [LARGE], partial(shared, n=n), coef, SHARED)
    for n in 53, 1001, 10_333:  # The pseudoinverse alone gives no standard errors.
        make, name = partial(shared, n=n), f"shared X of {n} rows, se"
        yield from cases(name, [LARGE], make, MEMBERS["se"], {"NumPy": shared_se})


def groups_and_models():
    yield from (grouped(f"of 200, {library}", MEDIUM, 200, library) for library in TABLES)
    yield grouped("of 250,000", LARGE, 250_000)
    yield grouped("of 50", SMALL, 50)
    yield grouped("of 12", 100_003, 12)
    yield grouped("of uneven sizes", LARGE, 200, "Polars", True)
    for rows in FEWER:
        make = partial(outcomes, max(rows // 200, 1), min(rows, 200), 4)
        peers = {"batched NumPy": batched_newton}
        yield case("logistic", rows, partial(make, True), our_logistic, peers)
        yield case("Huber", rows, partial(make, False), our_huber, {"batched NumPy": batched_huber})
    for rows in SIZES[:2]:
        yield case("spots", rows, partial(spots, rows // 49), our_spots, CURVE_FIT, tolerance=1e-5)


WORKLOADS = [*headlines(), *stacks(), *groups_and_models()]
