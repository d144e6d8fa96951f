"""95% intervals cover in simulation, for the models whose own tests do not show it."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import fastreg as fr
from tests.helpers.comparisons import covers


def absorbed(rng, family=None):
    unit, period = np.divmod(np.arange(600), 6)
    x, noise = rng.normal(size=(2, 100, 6)).cumsum(axis=2).reshape(2, -1) / 2
    effect = rng.normal(size=100)[unit] / 2
    x += effect
    options = {"absorb": [unit, period], "cov": "cluster", "clusters": unit}
    if family:
        fit = fr.glm(x, rng.poisson(np.exp(1 + 0.2 * x + effect + noise / 4)), family, **options)
    else:
        fit = fr.ols(x, 0.2 * x + effect + noise, **options)
    return covers(fit.conf_int(), 0.2)


def absorbed_poisson(rng):
    return absorbed(rng, "poisson")


def cluster_jackknife(rng):
    cluster = np.repeat(np.arange(12), np.arange(4, 28, 2))
    x, y = rng.normal(size=(2, 12))[:, cluster] + rng.normal(size=(2, len(cluster)))
    return covers(fr.ols(x, y, cov="CR3", clusters=cluster).conf_int(), 0)


def driscoll_kraay(rng):
    time = np.tile(np.arange(200), 5)
    x, y = rng.normal(size=(2, 200))[:, time] + rng.normal(size=(2, 1000))
    return covers(fr.ols(x, y, cov="driscoll_kraay", time=time).conf_int(), 0)


def gls(rng):
    t = np.arange(40)
    error_cov = 0.7 ** np.abs(t[:, None] - t)
    y = np.linalg.cholesky(error_cov) @ rng.normal(size=40)
    return covers(fr.gls(t, y, error_cov).conf_int(), 0)


def tls(rng):
    x, y = rng.normal(size=100) + rng.normal(0, 0.2, (2, 100))
    return covers(fr.tls(x, 1 + y).conf_int(), 1)


def average(rng):
    x, noise = rng.normal(size=(2, 30, 20))
    return covers(fr.batch.ols(x, x * rng.normal(size=(30, 1)) + noise).average().conf_int(), 0)


@pytest.mark.parametrize(
    "trial", [absorbed, absorbed_poisson, cluster_jackknife, driscoll_kraay, gls, tls, average]
)
def test_intervals_cover(trial, rng):
    assert_allclose(np.mean([trial(rng) for _ in range(500)], axis=0), 0.945, atol=0.03)


def test_a_gaussian_process_covers_new_rows(rng):
    hits = []
    for x in rng.uniform(0, 10, (50, 200)):
        y = np.sin(x) + rng.normal(0, 0.2, 200)
        fit = fr.gaussian_process(x[:100], y[:100])
        hits.append(covers(fit.predict(x[100:], interval="prediction"), y[100:]))
    assert_allclose(np.mean(hits), 0.945, atol=0.02)
