"""These workloads time nonlinear least squares and maximum likelihood, tracing included."""

from functools import partial

import numpy as np
import scipy.optimize
import scipy.special

import fastreg as fr

from ..data import (
    TABLES,
    held,
    table,
)
from ..workload import BOTH, FEWER, SIZES, Workload, cases, unread

BOX = (0, 10)


def decay(x, a, k, c):
    return a * np.exp(-k * x) + c


def sigmoid(x, low, high, middle, width):
    return low + (high - low) / (1 + np.exp((middle - x) / width))


def oscillation(x, a, k, w, phase, c):
    return a * np.exp(-k * x) * np.cos(w * x + phase) + c


def peaks(x, a1, m1, s1, a2, m2, s2, base):
    first, second = np.exp(-0.5 * ((x - m1) / s1) ** 2), np.exp(-0.5 * ((x - m2) / s2) ** 2)
    return a1 * first + a2 * second + base


def hill(x, top, half, n):
    return top * x**n / (half**n + x**n)


#: The true parameters, and the start.
_MODELS = {
    decay: ([3, 0.7, 0.5], [2, 1, 0.2]),
    sigmoid: ([1, 4, 5, 0.8], [0.5, 3, 4, 1]),
    oscillation: ([3, 0.3, 2, 0.5, 1], [2.5, 0.4, 2.1, 0.3, 0.8]),
    peaks: ([3, 3, 0.7, 2, 6, 1.1, 0.5], [2.7, 3.2, 0.8, 2.2, 5.8, 1, 0.4]),
    hill: ([3, 4, 2.5], [2, 3, 2]),
}


def curve_problem(model, n):
    truth, start = _MODELS[model]
    x = np.linspace(0, 10, n)
    return model, x, model(x, *truth) + 0.1 * np.random.default_rng(0).normal(size=n), start


def scipy_fit(*problem, **options):
    return scipy.optimize.curve_fit(*problem, **options)[0]


def ours(*problem, **options):
    return fr.nls(*problem, **options).coef


def called(x, a, k, c):
    """Evaluate `decay` in a way that cannot be traced."""
    return decay(x, float(a), k, c)


def decay_jacobian(x, a, k, c):
    fall = np.exp(-k * x)
    return np.column_stack([fall, -a * x * fall, np.ones(len(x))])


def spot(xy, height, x0, y0, width, base):
    x, y = xy
    return height * np.exp(-((x - x0) ** 2 + (y - y0) ** 2) / (2 * width**2)) + base


def spectrum(x, *p):
    return sum(a / (1 + ((x - m) / w) ** 2) for a, m, w in zip(*[iter(p)] * 3, strict=True))


def noisy(model, x, truth):
    y = model(x, *truth)
    return model, x, y + 0.1 * np.random.default_rng(0).normal(size=len(y))


def on_layout(layout, n):
    x = held(np.linspace(0, 10, n)[:, None], layout)[:, 0]
    return *noisy(decay, x, [3, 0.7, 0.5]), [2, 1, 0.2]


def on_image(n):
    xy = np.random.default_rng(1).uniform(0, 10, (2, n))
    return *noisy(spot, xy, [3, 4, 6, 1.5, 0.5]), [2.5, 4.3, 5.6, 1.8, 0.3]


def on_matrix(n):
    X = np.random.default_rng(1).random((n, 4))
    return *noisy(lambda X, *b: np.exp(X @ b), X, [1, 0.5, -1, 0.3]), [0.5] * 4


def on_spectrum(lines, n):
    truth = np.column_stack([2 + np.sin(range(lines)), np.arange(lines) + 0.5, [0.2] * lines])
    start = (truth + np.array([0.3, 0.04, 0.05])).ravel()
    return *noisy(spectrum, np.linspace(0, lines, n), truth.ravel()), start


def on_table(library, n):
    _, x, y, _ = curve_problem(decay, n)
    return (table({"x": x, "y": y}, library),)


def with_sigma(n):
    problem = curve_problem(decay, n)
    return *problem, 0.05 + 0.01 * problem[1]


def with_counts(n):
    x = np.linspace(0, 10, n)
    return decay, x, np.random.default_rng(0).poisson(decay(x, 30, 0.7, 5)) * 1.0, [20, 1, 2]


def with_fit(n):
    """Return our fit, x, y, and the coefficients and covariance from SciPy's fit."""
    problem = curve_problem(decay, n)
    return fr.nls(*problem), *problem[1:3], *scipy.optimize.curve_fit(*problem)


def scipy_huber(f, x, y, start):
    """Fit once at the right scale, which is less than `nls` has to do."""
    return scipy_fit(f, x, y, start, method="trf", loss="huber", f_scale=0.1345)


def scipy_poisson(f, x, y, start):
    def deviances(p):
        return np.sign(y - (mean := f(x, *p))) * np.sqrt(scipy.special.kl_div(y, mean))

    return scipy.optimize.leastsq(deviances, start)[0]


def scipy_starts(f, x, y, start):
    starts = [start, *np.multiply(start, np.random.default_rng(0).uniform(0.3, 3, (7, 3)))]
    return min((scipy_fit(f, x, y, s) for s in starts), key=lambda p: np.sum((y - f(x, *p)) ** 2))


def numpy_band(_, x, y, p, cov):
    jacobian = decay_jacobian(x, *p)
    spread = np.sqrt(np.einsum("ij,ij->i", jacobian @ cov, jacobian))
    return decay(x, *p) + scipy.special.stdtrit(len(x) - 3, 0.975) * spread


def numpy_cooks(_, x, y, p, cov):
    jacobian, resid = decay_jacobian(x, *p), y - decay(x, *p)
    variance = resid @ resid / (len(x) - 3)
    leverage = np.einsum("ij,ij->i", jacobian @ cov, jacobian) / variance
    return resid**2 * leverage / (3 * variance * (1 - leverage) ** 2)


def profile(objective, refit, p, se, rise):
    """Find profile limits by Brent's method. `refit(f, start)` gives the least value of f."""

    def excess(value, j):
        least = refit(lambda rest: objective(np.insert(rest, j, value)), np.delete(p, j))
        return least - rise

    def limit(j, side):
        ends = p[j] + side * se[j] * np.array([1, 3])
        return scipy.optimize.brentq(excess, *ends, args=(j,), xtol=1e-5 * se[j])

    return [[limit(j, side) for side in (-1, 1)] for j in range(len(p))]


def scipy_profile(_, x, y, p, cov):
    best, df = np.sum((y - decay(x, *p)) ** 2), len(x) - 3

    def refit(f, start):
        return np.sum(f(scipy.optimize.leastsq(f, start)[0]) ** 2)

    rise = best * (1 + scipy.special.stdtrit(df, 0.975) ** 2 / df)
    return profile(lambda p: y - decay(x, *p), refit, p, np.sqrt(np.diag(cov)), rise)


def weibull(n):
    y = 10 * np.random.default_rng(0).weibull(3, n)
    return lambda k, s: -np.sum(np.log(k / s) + (k - 1) * np.log(y / s) - (y / s) ** k), [1, 5]


def logistic(n):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, 8)) + rng.normal(size=(n, 1))
    signs = np.where(rng.logistic(size=n) < X @ np.linspace(-1, 1, 8), -1, 1)
    return lambda *b: np.logaddexp(0, signs * (X @ b)).sum(), [0] * 8


def our_mle(f, start):
    fit = fr.mle(f, start)
    return fit.coef, fit.se


def scipy_mle(method, f, start):
    from statsmodels.tools.numdiff import approx_hess

    p = scipy.optimize.minimize(lambda p: f(*p), start, method=method).x
    return p, np.sqrt(np.diag(np.linalg.inv(approx_hess(p, lambda p: f(*p)))))


def with_mle(n):
    f, start = weibull(n)
    return fr.mle(f, start), f


def scipy_mle_profile(fit, f):
    def refit(g, start):
        return scipy.optimize.minimize(g, start, method="L-BFGS-B").fun

    return profile(lambda p: f(*p), refit, fit.coef, fit.se, 3.841459 / 2 - fit.loglik)


def drop_in(*problem, **options):
    return fr.curve_fit(*problem, **options)[0]


def by_formula(data):
    return ours("y ~ a * exp(-k * x) + c", data, start={"a": 2, "k": 1, "c": 0.2})


def by_columns(data):
    return scipy_fit(decay, data["x"].to_numpy(), data["y"].to_numpy(), [2, 1, 0.2])


def untraced(n):
    return called, *curve_problem(decay, n)[1:]


def with_options(call, **options):
    return partial(call, **options), partial(scipy_fit, **options)


_DECAY = partial(curve_problem, decay)
_MINIMISERS = {name: partial(scipy_mle, name) for name in ("BFGS", "L-BFGS-B")}
#: Each entry has its sizes, its data, our call and its peer or peers.
_CALLS = {
    "curve_fit, bounds": (SIZES, _DECAY, *with_options(drop_in, bounds=BOX)),
    "curve_fit, soft_l1": (
        FEWER,
        _DECAY,
        *with_options(drop_in, method="trf", loss="soft_l1", f_scale=0.1),
    ),
    "curve_fit, sigma": (
        SIZES,
        with_sigma,
        lambda *a: drop_in(*a[:4], sigma=a[4]),
        lambda *a: scipy_fit(*a[:4], sigma=a[4]),
    ),
    "curve_fit, full_output": (
        FEWER,
        _DECAY,
        partial(drop_in, full_output=True),
        partial(scipy_fit, full_output=True),
    ),
    "nls, two predictors": (FEWER, on_image, ours, scipy_fit),
    "nls, matrix product": (FEWER, on_matrix, ours, scipy_fit),
    "nls, 21 parameters": (FEWER, partial(on_spectrum, 7), ours, scipy_fit),
    "nls, 201 parameters": ((2003,), partial(on_spectrum, 67), ours, scipy_fit),
    "nls, Huber": (FEWER, _DECAY, partial(ours, loss="huber"), scipy_huber),
    "nls, Poisson": (FEWER, with_counts, partial(ours, loss="poisson"), scipy_poisson),
    "nls, 8 starts": (FEWER, _DECAY, partial(ours, starts=8), scipy_starts),
    **{
        f"nls, {layout}": (SIZES[::2], partial(on_layout, layout), ours, scipy_fit)
        for layout in ("strided", "float32", "integer")
    },
    **{
        f"nls, {library}": (SIZES[::2], partial(on_table, library), by_formula, by_columns)
        for library in TABLES
    },
    "nls resid": (
        SIZES,
        with_fit,
        lambda fit, *_: unread(fit).resid,
        lambda _, x, y, p, cov: y - decay(x, *p),
    ),
    "nls predict": (
        SIZES,
        with_fit,
        lambda fit, x, *_: fit.predict(x),
        lambda _, x, y, p, cov: decay(x, *p),
    ),
    "nls band": (
        SIZES,
        with_fit,
        lambda fit, x, *_: fit.predict(x, interval="confidence").upper,
        numpy_band,
    ),
    "nls Cook's": (
        SIZES,
        with_fit,
        lambda fit, *_: unread(fit).influence().cooks_distance,
        numpy_cooks,
    ),
    "nls profile": (
        FEWER,
        with_fit,
        lambda fit, *_: fit.conf_int(method="profile"),
        scipy_profile,
    ),
}
#: Their time is that of the caller's own function, so the goal is to be no slower. `nls` stops
#: at a gain of 1e-13, so its peer is asked for the same.
_CALLED = {
    "nls, not traced": (FEWER, untraced, ours, partial(scipy_fit, ftol=1e-13, xtol=1e-13)),
    "curve_fit, not traced": (SIZES, untraced, drop_in, scipy_fit),
    "curve_fit, not traced, jac": (FEWER, untraced, *with_options(drop_in, jac=decay_jacobian)),
    "mle, Weibull": (FEWER, weibull, our_mle, _MINIMISERS),
    "mle, logistic": (SIZES[:2], logistic, our_mle, _MINIMISERS),
    "mle profile": (
        SIZES[:2],
        with_mle,
        lambda fit, _: fit.conf_int(method="profile"),
        scipy_mle_profile,
    ),
}


def headlines():
    calls, peers = {"fr.curve_fit": drop_in, "fr.nls": ours}, {"curve_fit": scipy_fit}
    for n, goal in (1_000_003, 20), (5003, 5), (53, 2):
        work = partial(Workload, rows=n, ours=calls, peers=peers, tolerance=1e-4)  # SciPy's own
        for model in _MODELS:
            yield work(
                f"{model.__name__} {n}",
                make=partial(curve_problem, model, n),
                goals={"curve_fit": goal},
                kernel="tape" if (model, n) == (peaks, 1_000_003) else None,
                tags=BOTH,
            )


def survey():
    for name, (sizes, make, call, peers) in (_CALLS | _CALLED).items():
        peers = peers if isinstance(peers, dict) else {"SciPy": peers}
        goal, tolerance = 1 if name in _CALLED else None, 1e-2 if "Huber" in name else 2e-4
        yield from cases(name, sizes, make, call, peers, goal=goal, tolerance=tolerance)


WORKLOADS = [*headlines(), *survey()]
