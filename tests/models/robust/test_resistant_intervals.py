"""The coverage of robust, quantile and ℓp intervals on a few hundred rows, by simulation."""

from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import fastreg as fr

NORMAL, HEAVY, UNIFORM = stats.norm(), stats.t(3), stats.uniform(-1, 2)


def coverage(model, errors, weights=None, columns=3, q=0.5, draws=300):
    """The share of 95% intervals, for the coefficients and for one mean, that hold the true 0."""
    rng, hits = np.random.default_rng(0), []
    for e in errors.rvs((draws, 300), random_state=rng) - errors.ppf(q):
        X = rng.normal(size=(300, columns))
        w = np.exp(0.7 * X[:, 0]) if weights else None
        fit = model(X, e / np.sqrt(w) if weights == "precisions" else e, weights=w)
        band = fit.predict(np.ones((1, columns)), interval="confidence")
        lower, upper = np.vstack([fit.conf_int(), np.append(band.lower, band.upper)]).T
        hits.append((lower < 0) & (upper > 0))
    return np.mean(hits)


@pytest.mark.parametrize("loss", ["huber", "bisquare", "hampel", "cauchy", "talwar"])
def test_m_estimates(loss):
    assert 0.935 < coverage(partial(fr.robust, loss=loss), HEAVY, "precisions", draws=600) < 0.97


@pytest.mark.parametrize(
    ("q", "errors", "weights", "columns"),
    [(0.5, HEAVY, "precisions", 3), (0.9, NORMAL, None, 10), (0.05, NORMAL, "sampling", 3)],
)
def test_quantiles(q, errors, weights, columns):
    assert 0.93 < coverage(partial(fr.quantile, q=q), errors, weights, columns, q) < 0.975


@pytest.mark.parametrize(
    ("p", "errors", "weights"),
    [
        (1.01, NORMAL, None),
        (1.2, NORMAL, "precisions"),
        (1.5, HEAVY, "sampling"),
        (4, NORMAL, "precisions"),
        (10, NORMAL, None),
        (30, UNIFORM, None),
        (100, NORMAL, None),
    ],
)
def test_powers(p, errors, weights):
    assert 0.925 < coverage(partial(fr.lp, p=p), errors, weights) < 0.975


def test_a_quantile_keeps_each_group_to_its_own_scale(rng):
    group = np.arange(4000) % 2
    fit = fr.quantile(group, rng.normal(size=4000) * np.where(group, 1, 1e-3))
    assert_allclose(fit.se, np.sqrt(np.pi / 2 / 2000) * np.array([1e-3, 1]), rtol=0.2)


def test_a_rare_level_does_not_cost_a_quantile_its_errors(rng):
    """The fits at q ± h pass through the same row of so small a group."""
    X = np.column_stack([rng.normal(size=20_000), np.arange(20_000) < 5])
    fit = fr.quantile(X, rng.normal(size=20_000))
    assert_allclose(fit.se, np.sqrt(np.pi / 2 / np.array([20_000, 20_000, 5])), rtol=0.15)
