"""Workloads for nonlinear least squares. Our times include tracing the model."""

from functools import partial

import numpy as np
import scipy.optimize

import fastreg as fr

from .workloads import Workload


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


def untraceable(x, *parameters):
    return oscillation(x, *map(float, parameters))


#: The true parameters, and the start.
_MODELS = {
    decay: ([3, 0.7, 0.5], [2, 1, 0.2]),
    sigmoid: ([1, 4, 5, 0.8], [0.5, 3, 4, 1]),
    oscillation: ([3, 0.3, 2, 0.5, 1], [2.5, 0.4, 2.1, 0.3, 0.8]),
    peaks: ([3, 3, 0.7, 2, 6, 1.1, 0.5], [2.7, 3.2, 0.8, 2.2, 5.8, 1, 0.4]),
    hill: ([3, 4, 2.5], [2, 3, 2]),
}
_MODELS[untraceable] = _MODELS[oscillation]
_OURS = {
    "fr.curve_fit": lambda *problem: fr.curve_fit(*problem)[0],
    "fr.nls": lambda *problem: fr.nls(*problem).coef,
}


def curve_problem(model, n):
    truth, start = _MODELS[model]
    x = np.linspace(0, 10, n)
    return model, x, model(x, *truth) + 0.1 * np.random.default_rng(0).normal(size=n), start


WORKLOADS = [
    Workload(
        f"curve {model.__name__} {n}",
        partial(curve_problem, model, n),
        _OURS,
        {"curve_fit": lambda *problem: scipy.optimize.curve_fit(*problem)[0]},
        {"curve_fit": 1 if model is untraceable else goal},
        "tape" if (model, n) == (peaks, 1_000_003) else None,
        tolerance=1e-4,  # SciPy's own
    )
    for n, goal in ((1_000_003, 20), (5003, 5), (53, 2))
    for model in _MODELS
]
