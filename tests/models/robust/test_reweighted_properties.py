"""Reweighted fits do not depend on the order of rows, the columns' origin or the tiles' edges."""

from functools import partial

import numpy as np
import pytest

import fastreg as fr

from ...helpers.comparisons import assert_close
from ...helpers.reweighted import assert_maximum, model, sample

#: The family of the response, and the call. For these, a whole weight counts rows.
COUNTING = {
    "logistic": ("binomial", partial(fr.glm, family="binomial")),
    "poisson": ("poisson", partial(fr.glm, family="poisson")),
    "gamma": ("gamma", partial(fr.glm, family="gamma", link="identity")),
    "theta": ("negative_binomial", partial(fr.glm, family="negative_binomial")),
    "multinomial": ("poisson", lambda X, y, **options: fr.multinomial(X, y % 3, **options)),
    "quantile": ("gamma", partial(fr.quantile, q=0.3)),
    "lp": ("gamma", partial(fr.lp, p=1.4)),
}
MODELS = COUNTING | {"huber": ("gamma", fr.robust)}


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("n", [150, 9001])
def test_row_order_and_origin(name, n, rng):
    family, call = MODELS[name]
    (X, y), order = sample(family, n), rng.permutation(n)
    fit, moved = call(X, y), call(X[order] + [1000, -7], y[order])
    assert_close(moved.coef[..., 1:], fit.coef[..., 1:], 1e-6)
    assert_close(moved.se[..., 1:], fit.se[..., 1:], 1e-5)


@pytest.mark.parametrize("name", COUNTING)
def test_whole_weights_repeat_rows(name, rng):
    family, call = COUNTING[name]
    (X, y), counts = sample(family, 900), rng.integers(0, 4, 900)
    fit, repeated = call(X, y, weights=counts), call(X.repeat(counts, 0), y.repeat(counts))
    assert_close(fit.coef, repeated.coef, 1e-6)
    for member in ("deviance", "null_deviance", "objective"):
        assert_close(getattr(fit, member, 1), getattr(repeated, member, 1), 1e-7)


@pytest.mark.parametrize("family", ["binomial", "poisson", "gamma"])
@pytest.mark.parametrize("unit", [1, 1e-3, 1e9])
def test_the_null_deviance_is_that_of_a_column_of_ones(family, unit, rng):
    (X, y), weights = sample(family), rng.random(200)
    y = y * min(unit, 1) if family == "binomial" else y + unit
    options = {"family": family, "weights": weights}
    ones = fr.glm(np.ones(200), y, intercept=False, **options)
    assert_close(fr.glm(X, y, **options).null_deviance, ones.deviance, 1e-7 if unit > 1 else 1e-12)


@pytest.mark.kernels
@pytest.mark.parametrize("n", [31, 32, 33, 383, 384, 385])
def test_shapes_around_tiles_and_vectors(n):
    for p in (1, 3, 4, 7, 8):
        X, y = sample("poisson", n, p)
        assert_maximum(fr.glm(X, y, **model("poisson")), X, y)
        r = fr.lp(X, y, 3).resid
        assert np.abs((r * np.abs(r)) @ X).max() < 1e-7 * (r @ r)


def test_a_wide_fit_that_puts_off_its_folds():
    X, y = sample("binomial", 3000, 200)
    assert_maximum(fr.glm(X, y, "binomial"), X, y)
