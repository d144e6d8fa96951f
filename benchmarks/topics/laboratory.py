"""These workloads time curves that start themselves, and joint fits with shared parameters."""

from functools import partial

import numpy as np
import scipy.optimize
import scipy.sparse

import fastreg as fr

from ..workload import Workload


def peak(x, height, position, width):
    return height * np.exp(-0.5 * ((x - position) / width) ** 2)


def spectra(count, n):
    rng, x = np.random.default_rng(0), np.linspace(-5, 5, n)
    y = peak(x, rng.uniform(2, 6, (count, 1)), rng.uniform(-1, 1, (count, 1)), 0.9)
    y += 0.1 * rng.normal(size=y.shape)
    return x, y, {"height": y.max(axis=1), "position": x[y.argmax(axis=1)], "width": 1.2}


def joint(x, y, start):
    fits = fr.batch.nls(peak, x, y, start, shared=["width"])
    return np.append(fits.coef[:, :2], fits.params["width"])


def stacked_by_hand(x, y, start):
    def residuals(p):
        return (peak(x, p[:-1:2, None], p[1::2, None], p[-1]) - y).ravel()

    blocks = scipy.sparse.kron(scipy.sparse.eye(len(y)), np.ones((len(x), 2)))
    pattern = scipy.sparse.hstack([blocks, np.ones((y.size, 1))]).tocsr()
    first = np.append(np.column_stack([start["height"], start["position"]]), start["width"])
    return scipy.optimize.least_squares(residuals, first, jac_sparsity=pattern).x


def plates(count, n):
    rng, dose = np.random.default_rng(0), np.geomspace(1e-9, 1e-4, n)
    ranges = [(-5, 5), (90, 110), (-7.5, -5.5), (0.7, 1.5)]
    truth = np.column_stack([rng.uniform(*ends, count) for ends in ranges])
    truth[:, 2], truth[:, 3] = 10 ** truth[:, 2], truth[:, 3] * rng.choice([-1, 1], count)
    y = fr.curves.dose_response(dose, *truth.T[..., None]) + 2 * rng.normal(size=(count, n))
    return dose, y, truth


def self_started(dose, y, truth):
    return fr.batch.nls(fr.curves.dose_response, dose, y).rss


def from_the_truth(dose, y, truth):
    return fr.batch.nls(fr.curves.dose_response, dose, y, truth).rss


WORKLOADS = [
    Workload(
        "500 peaks of 80 points with one shared width",
        40_000,
        partial(spectra, count=500, n=80),
        {"fastreg": joint},
        {"least_squares, jac_sparsity": stacked_by_hand},
        {"least_squares, jac_sparsity": 50},
        tolerance=1e-4,
    ),
    Workload(
        "10,000 self-started dose responses",
        160_000,
        partial(plates, count=10_000, n=16),
        {"fastreg": self_started},
        {"our batch from the true values": from_the_truth},
        {"our batch from the true values": 1 / 3},
    ),
]
