"""These workloads time `least_squares`, errors in x, line profiles and convolutions."""

from functools import partial

import numpy as np
import scipy.optimize
import scipy.special

import fastreg as fr

from ..data import regression
from ..peers import lazily
from ..workload import FEWER, SIZES, Workload, cases

PEAK_START = [2.0, 0.6, 1.5, 4.7, 0.8, 0.2]


def peak_on_decay(x, amplitude, rate, height, position, width, baseline):
    peak = height * np.exp(-0.5 * ((x - position) / width) ** 2)
    return amplitude * np.exp(-rate * x) + peak + baseline


def peak_residuals(p, x, y):
    return peak_on_decay(x, *p) - y


def observed(model, truth, noise, n):
    x = np.linspace(0, 10, n)
    return x, model(x, *truth) + noise * np.random.default_rng(0).normal(size=n)


def minimum(solver, x, y, **options):
    return solver(peak_residuals, PEAK_START, args=(x, y), **options).x


def ours(x, y):
    return minimum(fr.least_squares, x, y)


def decay(x, amplitude, rate, baseline):
    return amplitude * np.exp(-rate * x) + baseline


def blurred(n):
    x, y = observed(decay, (3, 0.7, 0.5), 0.05, n)
    return x + 0.1 * np.random.default_rng(1).normal(size=n), y


def called_decay(x, amplitude, rate, baseline):
    return decay(x, float(amplitude), rate, baseline)


def orthogonal(x, y, model=decay):
    fit = fr.odr(model, x, y, [2, 1, 0.2], weights=400, x_weights=100)
    return fit.coef, fit.se


def by_odrpack(x, y, exact=True):
    def in_parameters(x, b):
        fall = np.exp(-b[1] * x)
        return np.array([fall, -b[0] * x * fall, np.ones_like(x)])

    slopes = {"jac_beta": in_parameters, "jac_x": lambda x, b: -b[0] * b[1] * np.exp(-b[1] * x)}
    found = lazily("odrpack.odr_fit")(
        lambda x, b: decay(x, *b), x, y, np.array([2, 1, 0.2]), weight_x=100.0, weight_y=400.0,
        **slopes if exact else {},
    )  # fmt: skip
    return found.beta, found.sd_beta


def plane(X, y):
    fit = fr.tls(X, y)
    return fit.coef[1:], fit.se[1:]


def plane_by_hand(X, y):
    cov = np.cov(X, y, rowvar=False)
    sizes, axes = np.linalg.eigh(cov)
    normal, last = axes[:-1, 0], axes[-1, 0]
    inverse = np.linalg.inv(cov[:-1, :-1] - sizes[0] * np.outer(normal, normal))
    return -normal / last, np.sqrt(sizes[0] / (len(y) - len(cov)) * inverse.diagonal()) / abs(last)


def voigt(x, area, position, sigma, gamma, baseline):
    return area * scipy.special.voigt_profile(x - position, sigma, gamma) + baseline


RESPONSE = np.exp(-0.5 * ((np.arange(200) - 60) / 15) ** 2) / 37.6


def lifetime(x, amplitude, rate, baseline):
    return np.convolve(amplitude * np.exp(-rate * x), RESPONSE)[: len(x)] + baseline


def against_curve_fit(name, model, truth, start, n, goal):
    ours, theirs = (partial(f, model, p0=start) for f in (fr.curve_fit, scipy.optimize.curve_fit))
    make = partial(observed, model, truth, 0.02, n=n)
    calls = {"fastreg": ours}, {"curve_fit": theirs}
    return Workload(f"{name}, {n:,} points", n, make, *calls, {"curve_fit": goal}, tolerance=1e-4)


_PEAK = partial(observed, peak_on_decay, (3, 0.4, 2, 5, 0.6, 0.5), 0.05)
_LM = {"lm": partial(minimum, scipy.optimize.least_squares, method="lm")}
_BY_CALLS = partial(orthogonal, model=called_decay), {"odrpack": partial(by_odrpack, exact=False)}

WORKLOADS = [
    *cases("least_squares", FEWER, _PEAK, ours, _LM, tolerance=1e-5),
    *cases("odr", FEWER, blurred, orthogonal, {"odrpack": by_odrpack}, tolerance=1e-4),
    *cases("odr, not traced", FEWER, blurred, *_BY_CALLS, goal=1, tolerance=1e-4),
    *cases("tls", SIZES, partial(regression, p=5), plane, {"NumPy": plane_by_hand}),
    *(
        Workload(
            f"least_squares, 6 parameters and {n:,} residuals",
            n,
            partial(_PEAK, n=n),
            {"fastreg": ours},
            {name: partial(minimum, scipy.optimize.least_squares, method=name) for name in goals},
            goals,
            tolerance=1e-5,
        )
        for n, goals in [(100, {"lm": 2, "trf": 4}), (500_000, {"lm": 10, "trf": 15})]
    ),
    Workload(
        "odr, 100,000 points",
        100_000,
        partial(blurred, n=100_000),
        {"fastreg": orthogonal},
        {"odrpack": by_odrpack},
        {"odrpack": 10},
        tolerance=1e-4,
    ),
    against_curve_fit("A Voigt peak", voigt, (3, 5, 0.4, 0.3, 0.1), [2, 4.8, 0.6, 0.5, 0], 5000, 5),
    against_curve_fit("A convolved decay", lifetime, (3, 0.7, 0.1), [2, 1, 0], 4096, 1),
]
