"""Quantiles of heavily tied responses reach the minimum, whether or not that is a constant."""

import numpy as np
import pytest

import fastreg as fr

from ...helpers.comparisons import assert_close


@pytest.mark.parametrize("slope", [0, 0.1, 0.2, 0.3, 1])
@pytest.mark.parametrize("q", [0.2, 0.5, 0.8])
def test_counts_have_the_fit_that_an_offset_of_zero_gives(q, slope, rng):
    X, weights = rng.normal(size=(9000, 2)), rng.exponential(size=9000)
    y = rng.poisson(np.exp(slope * X[:, 0]))
    fit = fr.quantile(X, y, q, weights=weights)
    general = fr.quantile(X, y, q, weights=weights, offset=np.zeros(9000))
    assert fit.converged
    assert_close(fit.objective, general.objective, 1e-12)
    assert slope or not fit.coef[1:].any()
