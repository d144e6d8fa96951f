"""By simulation, the default intervals of generalised linear models cover at their stated rate."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special

import fastreg as fr

from ...helpers.reweighted import LINKS, POWER, THETA

X, NEW = np.linspace(-1, 1, 300), np.array([-1.0, 0, 1])


def compound_poisson(rng, mu, w):
    counts = rng.poisson(w * mu ** (2 - POWER) / (2 - POWER))
    return rng.gamma(counts * (2 - POWER) / (POWER - 1), (POWER - 1) * mu ** (POWER - 1) / w)


#: A response with the means μ and the weights w.
DRAWS = {
    ("gaussian", "inverse"): lambda rng, mu, w: rng.normal(mu, 0.2 / np.sqrt(w)),
    ("binomial", "logit"): lambda rng, mu, w: rng.binomial(w, mu) / w,
    ("poisson", "log"): lambda rng, mu, w: rng.poisson(mu * w) / w,
    ("quasipoisson", "log"): lambda rng, mu, w: 2 * rng.poisson(mu * w / 2) / w,
    ("gamma", "inverse"): lambda rng, mu, w: rng.gamma(w, mu / w),
    ("inverse_gaussian", "inverse_squared"): lambda rng, mu, w: rng.wald(mu, w),
    ("negative_binomial", "log"): lambda rng, mu, _: rng.poisson(rng.gamma(THETA, mu / THETA)),
    ("tweedie", "log"): compound_poisson,
}


def coverage(fit, coef, means):
    limits, band = fit.conf_int(), fit.predict(NEW, interval="confidence")
    own = (limits[..., 0] <= coef) & (coef <= limits[..., 1])
    return own, (band.lower <= means) & (means <= band.upper)


@pytest.mark.filterwarnings("ignore::fastreg.ConvergenceWarning")
@pytest.mark.parametrize(("family", "link"), DRAWS)
def test_coefficients_and_means(rng, family, link):
    predictor, mean, _ = LINKS[link]
    counts = family == "negative_binomial"
    low, high = predictor(np.array([0.3, 0.7]) * (10 if counts else 1))
    coef, weights = np.array([low + high, high - low]) / 2, rng.integers(1, 2 if counts else 9, 300)
    y = DRAWS[family, link](rng, np.tile(mean(coef[0] + coef[1] * X), (1000, 1)), weights)
    power = POWER if family == "tweedie" else None
    fits = fr.batch.glm(X, y, family, link=link, weights=weights, power=power)
    hits = coverage(fits, coef, mean(coef[0] + coef[1] * NEW))
    assert_allclose(np.hstack(hits).mean(axis=0), 0.95, atol=0.025)


def test_multinomial(rng):
    coef, hits = np.array([[0.3, 1], [-0.5, -1]]), []

    def shares(x):
        return special.softmax(np.column_stack([0 * x, coef[:, 0] + np.outer(x, coef[:, 1])]), 1)

    for _ in range(400):
        fit = fr.multinomial(X, rng.multinomial(1, shares(X)).argmax(axis=1))
        hits.append(np.concatenate(coverage(fit, coef, shares(NEW)), axis=None))
    assert_allclose(np.mean(hits, axis=0), 0.95, atol=0.035)
