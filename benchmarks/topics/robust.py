"""These workloads time robust, quantile and Lp regression, on errors with heavy tails."""

from functools import partial

import numpy as np

import fastreg as fr

from ..data import (
    responses,
    table,
)
from ..peers import (
    lazily,
    sm,
)
from ..workload import BOTH, FEWER, MEDIUM, Workload, cases
from .glm import again, fitted

heavy = partial(responses, "heavy")
#: The weight of a residual of u scales, for each loss at its default tuning.
WEIGHTS = {
    "huber": lambda u: 1.345 / np.maximum(u, 1.345),
    "bisquare": lambda u: np.maximum(1 - (u / 4.685) ** 2, 0) ** 2,
}


def reweighted(weight, _, A, y):
    """Find an M-estimate by reweighting the normal equations."""
    coef, w = np.zeros(A.shape[1]), 1.0
    for _ in range(100):
        step = np.linalg.solve((A.T * w) @ A, (A.T * w) @ y) - coef
        coef += step
        if abs(step).max() < 1e-8 * abs(coef).max():
            break
        r = abs(y - A @ coef)
        w = weight(r * (0.6745 / np.median(r)))
    return coef


def least_powers(p, _, A, y):
    """Minimise an Lp norm by Newton's method, halving steps that do not help."""
    coef = np.linalg.solve(A.T @ A, y @ A)
    r = y - A @ coef
    best = (abs(r) ** p).sum()
    for _ in range(200):
        w = (abs(r) + 1e-12) ** (p - 2)
        step = np.linalg.solve((A.T * w) @ A, (w * r) @ A) / (p - 1)
        while (value := (abs(r := y - A @ (coef + step)) ** p).sum()) > best * (1 + 1e-14):
            step /= 2
        coef, gain, best = coef + step, best - value, value
        if gain < 1e-13 * best:
            break
    return coef


def check_loss(q, solve, X, A, y):
    """Return the loss at a solution, since statsmodels stops short of the best coefficients."""
    r = y - A @ solve(X, A, y)
    return np.array([r @ (q - (r < 0))])


def huber_weights(fit, _, A, y):
    return np.minimum(1, 1.345 * fit.scale / abs(y - A @ fit.coef))


def rlm(norm):
    """Return statsmodels' M-estimator as a peer."""
    return {
        "statsmodels": lambda _, A, y: (
            sm().RLM(y, A, getattr(sm().robust.norms, norm)()).fit().params
        )
    }


def statsmodels_mm(_, A, y):
    return lazily("statsmodels.robust.resistant_linear_model.RLMDetSMM")(y, A).fit().params


def robust(**options):
    return lambda X, _, y: fr.robust(X, y, **options).coef


def lp(p):
    return lambda X, _, y: fr.lp(X, y, p).coef


def quantile(q):
    """Return our call and its peer for a quantile."""
    ours = partial(check_loss, q, lambda X, _, y: fr.quantile(X, y, q).coef)
    theirs = partial(check_loss, q, lambda _, A, y: sm().QuantReg(y, A).fit(q).params)
    return ours, {"statsmodels": theirs}


def tied(n):
    """Return counts whose median is the same everywhere."""
    X, A, _ = heavy(n)
    return X, A, 1.0 * np.random.default_rng(1).poisson(1, n)


def with_factor(n, levels=200):
    """Return a formula with one large factor and five numeric columns, and its table."""
    (X, _, y), rng = heavy(n, 5), np.random.default_rng(3)
    g = rng.integers(levels, size=n)
    columns = {f"x{j}": X[:, j] for j in range(5)} | {"g": g, "y": y + rng.normal(size=levels)[g]}
    return "y ~ C(g) + x0 + x1 + x2 + x3 + x4", table(columns, "pandas")


def beside_huber(name, n, call, most):
    """Return a workload with a factor, which may take `most` times as long as Huber's estimate.

    The errors are symmetric, so the two estimates of the fitted values are near each other.
    """
    ours = {name: lambda formula, data: call(formula, data).fitted[:100]}
    peers = {"Huber's": lambda formula, data: fr.robust(formula, data).fitted[:100]}
    make, goals = partial(with_factor, n), dict.fromkeys(peers, 1 / most)
    return Workload(f"{name} with a factor {n}x205", n, make, ours, peers, goals, tolerance=0.2)


def headline(name, n, p, ours, peers, goal, **options):
    goals = dict.fromkeys(peers, goal)
    return Workload(f"{name} {n}x{p}", n, partial(heavy, n, p), ours, peers, goals, **options)


def headlines():
    # statsmodels' MAD has 0.67449 where R's has 0.6745, so these fits agree only to 1e-4.
    huber = {"fr.robust": robust(loss="huber")}, rlm("HuberT")
    bisquare = {"fr.robust": robust(loss="bisquare")}, rlm("TukeyBiweight")
    yield headline("huber", 400_009, 15, *huber, 50, kernel="median", tolerance=1e-4)
    yield headline("bisquare", 400_009, 15, *bisquare, 50, tolerance=1e-4)
    yield headline("huber", 200, 5, *huber, 5, tolerance=1e-4)
    lad = {"fr.lad": partial(check_loss, 0.5, lambda X, _, y: fr.lad(X, y).coef)}, quantile(0.5)[1]
    yield headline("lad", 150_001, 15, *lad, 80, kernel="simplex", tolerance=1e-6, tags=BOTH)
    yield headline("lad", 200, 5, *lad, 5, tolerance=1e-6, tags=BOTH)
    yield beside_huber("MM", 100_003, partial(fr.robust, method="mm"), 10)
    yield beside_huber("median", 100_003, fr.lad, 5)


def survey():
    for loss, weight in WEIGHTS.items():
        peers = {"NumPy": partial(reweighted, weight)}
        yield from cases(loss, FEWER, heavy, robust(loss=loss), peers, tolerance=1e-5)
    # The two searches find slightly different scales.
    peers = {"statsmodels": statsmodels_mm}
    yield from cases("MM", [2003], heavy, robust(method="mm"), peers, tolerance=1e-2)
    yield from cases("median", [MEDIUM], heavy, *quantile(0.5), tolerance=1e-5)
    yield from cases("median of counts", [100_003], tied, *quantile(0.5), tolerance=1e-5)
    yield from cases("quantile 0.99", FEWER, heavy, *quantile(0.99), tolerance=1e-5)
    for p in 1.5, 4:
        peers = {"NumPy": partial(least_powers, p)}
        yield from cases(f"lp {p}", FEWER, heavy, lp(p), peers, tolerance=1e-5)
    make, ours = (
        partial(fitted, kind="heavy", call=fr.robust),
        again("robust_weights"),
    )
    yield from cases("robust_weights", FEWER, make, ours, {"NumPy": huber_weights})


WORKLOADS = [*headlines(), *survey()]
