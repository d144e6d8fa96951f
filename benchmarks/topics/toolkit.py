"""These workloads time model selection and the smaller models."""

from functools import cache, partial

import numpy as np

import fastreg as fr

from ..data import (
    problem,
    regression,
    table,
)
from ..peers import (
    lazily,
)
from ..workload import FEWER, LARGE, MEDIUM, SIZES, SMALL, Workload, case, cases
from .correlation import line
from .formula import statsmodels


def with_formula(n, family=None):
    X, y = regression(n, 6)
    y = (y - y.mean()) / y.std()
    y = np.random.default_rng(0).poisson(np.exp(y / 4)) if family else y
    frame = table({"y": y} | dict(zip("abcdef", X.T, strict=True)), "pandas")
    formula = "y ~ a + b + c + d + e + f"
    if family:
        return fr.glm(formula, frame, family), np.column_stack([np.ones(n), X]), y
    return fr.ols(formula, frame), cache(partial(statsmodels, formula, frame))


def poisson_refits(_, A, y):
    family = lazily("statsmodels.genmod.families.Poisson")()
    designs = (np.delete(A, j, axis=1) for j in range(1, A.shape[1]))
    return [lazily("statsmodels.api.GLM")(y, one, family).fit().deviance for one in designs]


def half_useful(n, p):
    """Return data in which every other slope is exactly zero, and the rest are clearly not."""
    X, y = regression(n, p)
    wanted = np.arange(p) % 2 / X.std(axis=0)
    return X, y + X @ (wanted - fr.ols(X, y).coef[1:])


def eliminated(X, y):
    """Eliminate backward by AIC, with one QR of the rows and then one of R for each step."""
    r = np.linalg.qr(np.column_stack([np.ones(len(y)), X, y]), mode="r")
    while True:
        inverse = np.linalg.inv(r[:-1, :-1])[1:]
        coef = inverse @ r[:-1, -1]
        losses = coef**2 / np.sum(inverse**2, axis=1)
        if len(y) * np.log1p(losses.min() / r[-1, -1] ** 2) >= 2:
            return coef
        r = np.linalg.qr(np.delete(r, 1 + losses.argmin(), axis=1), mode="r")


def _chosen(X, y):
    return fr.step(fr.ols(X, y)).coef[1:]


def _one_fit(X, y):
    """Return the useful slopes of the full fit. The others are zero in this sample."""
    return fr.ols(X, y).coef[2::2]


def selection():
    anova_lm = lazily("statsmodels.stats.anova.anova_lm")
    for ours, kind in (fr.anova, 1), (fr.drop1, 2):
        yield from cases(
            ours.__name__,
            FEWER,
            with_formula,
            lambda fit, _, ours=ours: ours(fit)["sum_sq"][:6],
            {"anova_lm": lambda _, fit, kind=kind: anova_lm(fit(), typ=kind)["sum_sq"][:6]},
        )
    yield from cases(
        "drop1, Poisson",
        FEWER[:2],
        partial(with_formula, family="poisson"),
        lambda fit, *_: fr.drop1(fit)["resid_deviance"],
        {"statsmodels": poisson_refits},
    )
    for n, p in (SMALL, 10), (MEDIUM, 10), (MEDIUM, 200), (LARGE, 10):
        yield case(
            f"ols and step, {p} terms",
            n,
            partial(half_useful, n, p),
            lambda X, y: fr.step(fr.ols(X, y), direction="backward").coef[1:],
            {"NumPy": eliminated},
        )


def skewed(n):
    X, y = regression(n, 5)
    return X, (8 + (y - y.mean()) / y.std()) ** 2.5


def profiled(X, y):
    from scipy.optimize import minimize_scalar

    q, logs = np.linalg.qr(np.column_stack([np.ones(len(X)), X]))[0], np.log(y)
    logs -= logs.mean()

    def rss(lam):
        z = np.expm1(lam * logs) / lam
        return np.sum((z - q @ (z @ q)) ** 2)

    return minimize_scalar(rss, bracket=(0.1, 1)).x


def moments_deming(x, y):
    """Return Deming's coefficients and their jackknife standard errors, in closed form."""

    def slope(xx, xy, yy):
        return (yy - xx + np.sqrt((yy - xx) ** 2 + 4 * xy**2)) / (2 * xy)

    x_mean, y_mean = x.mean(), y.mean()
    n, x, y = len(x), x - x_mean, y - y_mean
    xx, xy, yy, lost = x @ x, x @ y, y @ y, n / (n - 1)
    slopes = slope(xx - lost * x * x, xy - lost * x * y, yy - lost * y * y)
    heights, b = slopes * (x - (n - 1) * x_mean) - y, slope(xx, xy, yy)
    return [y_mean - b * x_mean, b], np.sqrt(n - 1) * np.array(
        [heights.std() / (n - 1), slopes.std()]
    )


def deming(x, y):
    fit = fr.deming(x, y)
    return fit.coef, fit.se


def broken(n, count):
    rng = np.random.default_rng(0)
    x, breaks = rng.uniform(0, count + 1, n), np.arange(1, count + 1)
    y = np.maximum(x[:, None] - breaks, 0) @ (2.0 * (-1) ** breaks) + x + rng.normal(0, 0.1, n)
    return x, y, 1.0 * breaks


def running_sums(x, y, _):
    """Return the best break, preferring those where the lines on either side cross in the gap."""
    order = np.argsort(x)
    x, y = x[order], y[order]
    before = np.cumsum([np.ones(len(x)), x, y, x * x, x * y], axis=1)
    lines, explained = [], 0
    for n, sx, sy, xx, xy in before[:, 1:-2], before[:, -1:] - before[:, 1:-2]:
        products = xy - sx * sy / n
        slope = products / (xx - sx * sx / n)
        lines.append(((sy - slope * sx) / n, slope))
        explained = explained + sy * sy / n + slope * products
    cross = (lines[1][0] - lines[0][0]) / (lines[0][1] - lines[1][1])
    inside = (x[1:-2] <= cross) & (cross <= x[2:-1])
    return cross[np.argmax(explained * (1 + inside))]


def broken_line(x, y, _):
    fit = fr.segmented(x, y)
    return fit.coef, fit.se


def broken_line_by_hand(x, y, start):
    """Return the coefficients at the best break, and their errors from the normal equations."""
    at = running_sums(x, y, start)
    A = np.array([np.ones(len(x)), x, np.maximum(x - at, 0), x > at])
    gram, sums = A @ A.T, A @ y
    coef = np.linalg.solve(gram[:3, :3], sums[:3])
    variances = (y @ y - coef @ sums[:3]) / (len(x) - 4) * np.linalg.inv(gram).diagonal()
    return np.append(coef, at), np.sqrt(variances) / [1, 1, 1, abs(coef[2])]


def muggeo(x, y, start):
    """Search from eleven starts by the method of Muggeo (2003), as R's segmented package does."""
    found = []
    for breaks in start + np.random.default_rng(0).normal(0, 0.1, (11, len(start))):
        for _ in range(30):
            past = x[:, None] - breaks
            A = np.column_stack([np.ones(len(x)), x, np.maximum(past, 0), -1.0 * (past > 0)])
            coef = np.linalg.solve(A.T @ A, y @ A)
            changes, gaps = coef[2:].reshape(2, -1)
            breaks = breaks + gaps / changes
            if np.abs(gaps).max() < 1e-5:
                break
        found.append((np.sum((y - A @ coef) ** 2), *breaks))
    return min(found)[1:]


def weiszfeld(X, _):
    place = X.mean(axis=0)
    while True:
        offsets = X - place
        weights = 1 / np.sqrt(np.einsum("ij,ij->i", offsets, offsets))
        move = weights @ offsets / weights.sum()
        place += move
        if move @ move < 1e-26 * (place @ place):
            return place


def series(n=1_000_003):
    from scipy.signal import lfilter

    return (lfilter([1], [1, -0.6, 0.2], np.random.default_rng(0).normal(1, 1, n)),)


def _autoreg(values):
    from statsmodels.tsa.ar_model import AutoReg

    return AutoReg(values, 10).fit().params


def sparse_system(m=150, n=601):
    rng = np.random.default_rng(0)
    A = rng.normal(size=(m, n))
    return A, A[:, : m // 7] @ rng.normal(size=m // 7)


def linear_program(A, b):
    from scipy.optimize import linprog

    n = A.shape[1]
    parts = linprog(np.ones(2 * n), A_eq=np.hstack([A, -A]), b_eq=b, method="highs-ipm").x
    return parts[:n] - parts[n:]


def lagged_lstsq(values):
    lags = np.lib.stride_tricks.sliding_window_view(values, 5)[:-1, ::-1]
    return np.linalg.lstsq(np.column_stack([np.ones(len(lags)), lags]), values[5:])[0]


def reweighted(A, b):
    """Run the iteration of Chartrand and Yin (2008) for p = ½, by the normal equations."""
    x = np.linalg.lstsq(A, b)[0]
    for blur in np.geomspace(1, 1e-6, 13) * np.abs(x).max():
        for _ in range(100):
            scaled = A * np.hypot(x, blur) ** 1.5
            before, x = x, np.linalg.solve(scaled @ A.T, b) @ scaled
            if np.linalg.norm(x - before) <= 0.01 * blur:
                break
    return x


def smaller_models():
    yield from cases("boxcox", FEWER, skewed, lambda *z: fr.boxcox(*z).lam, {"SciPy": profiled})
    yield from cases("deming", SIZES, line, deming, {"NumPy": moments_deming})
    three = (lambda x, y, _: fr.segmented(x, y, 3).breaks), muggeo
    for count, (ours, peer) in (1, (broken_line, broken_line_by_hand)), (3, three):
        yield from cases(
            f"segmented, n_breaks={count}",
            FEWER,
            partial(broken, count=count),
            ours,
            {"NumPy": peer},
            tolerance=0.05,
        )
    yield from cases("ar", SIZES, series, lambda z: fr.ar(z, 5).coef, {"lstsq": lagged_lstsq})
    yield from cases(
        "geometric_median",
        FEWER,
        partial(problem, p=3),
        lambda X, _: fr.geometric_median(X),
        {"Weiszfeld in NumPy": weiszfeld},
    )
    least = {"lstsq": lambda A, b: np.linalg.lstsq(A, b)[0]}
    for p, peers in (1, {"HiGHS": linear_program}), (0.5, {"NumPy": reweighted}), (2, least):
        for m, n in (12, 31), (61, 203):
            name, make = f"sparse_recover, p={p}, {m} equations", partial(sparse_system, m, n)
            yield case(name, n, make, partial(fr.sparse_recover, p=p), peers)


WORKLOADS = [
    Workload(
        "stepwise 1000003x40",
        1_000_003,
        partial(half_useful, 1_000_003, 40),
        {"fr.ols, fr.step": _chosen},
        {"one fr.ols": _one_fit},
        {"one fr.ols": 0.5},
    ),
    Workload(
        "autoregression 1000003, order 10",
        1_000_003,
        series,
        {"fr.ar": lambda values: fr.ar(values, 10).coef},
        {"AutoReg": _autoreg},
    ),
    Workload(
        "basis pursuit 150x601",
        601,
        sparse_system,
        {"fr.sparse_recover": fr.sparse_recover},
        {"HiGHS": linear_program},
    ),
    *selection(),
    *smaller_models(),
]
