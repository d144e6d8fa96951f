"""Each dtype, link, loss and covariance has its own kernels, which these tests reach in turn.

Single fits are checked against independent oracles elsewhere, so here they are the batches' oracle.
"""

import numpy as np
import pytest

import fastreg as fr

from ..helpers.comparisons import assert_close, quietly
from ..helpers.reweighted import PAIRS, model, sample

DTYPES = list(
    dict.fromkeys(
        np.dtype(order + code).str
        for code in ("?", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f2", "f4", "f8")
        for order in "<>"
    )
)
LOSSES = (
    *("huber", "bisquare", "hampel", "andrews", "cauchy"),
    *("fair", "logistic", "talwar", "welsch"),
)


def stack(rng, count=3, n=60):
    X = rng.normal(size=(count, n, 2))
    return X, X @ [1, -2] + rng.standard_t(3, (count, n))


def assert_each_is_the_single_fit(name, X, y, member, tolerance, **options):
    found = getattr(quietly(getattr(fr.batch, name), X, y, **options), member)
    fits = (quietly(getattr(fr, name), *problem, **options) for problem in zip(X, y, strict=True))
    assert_close(found, [getattr(fit, member) for fit in fits], tolerance)


@pytest.mark.parametrize("dtype", DTYPES)
def test_a_stack_in_each_dtype(rng, dtype):
    X, y = rng.integers(4, size=(3, 60, 2)).astype(dtype), rng.normal(size=(3, 60))
    wanted = [np.linalg.lstsq(A, b)[0] for A, b in zip(X.astype(float), y, strict=True)]
    assert_close(fr.batch.ols(X, y, intercept=False).coef, wanted)


@pytest.mark.parametrize("dtype", ["f8", "f4", "i8"])
@pytest.mark.parametrize("noise", [0, 1])
def test_fitted_values_and_predictions_in_each_dtype(rng, dtype, noise):
    """A perfect fit has its residuals summed in double-double arithmetic, by other kernels."""
    X = rng.integers(-30, 30, (2003, 4))
    y, A = X.sum(axis=1) + noise * rng.normal(size=len(X)), np.insert(X, 0, 1, axis=1)
    fit, wanted = fr.ols(X.astype(dtype), y), A @ np.linalg.lstsq(A, y)[0]
    assert_close(fit.fitted, wanted)
    assert_close(fit.predict(X.astype(dtype)), wanted)


@pytest.mark.parametrize(("family", "link"), PAIRS)
def test_a_stack_with_each_family_and_link(family, link):
    X, y = map(np.array, zip(*(sample(family, seed=seed)[:2] for seed in range(3)), strict=True))
    assert_each_is_the_single_fit("glm", X, y, "coef", 1e-6, **model(family, link))


@pytest.mark.parametrize("loss", LOSSES)
def test_a_stack_with_each_loss(rng, loss):
    assert_each_is_the_single_fit("robust", *stack(rng), "coef", 1e-6, loss=loss)


@pytest.mark.parametrize(
    "options",
    [
        {"cov": "HC1"},
        {"cov": "HC3"},
        {"cov": "HAC", "lags": 3},
        {"cov": "cluster", "clusters": np.arange(60) % 10},
    ],
)
def test_a_stack_with_each_covariance(rng, options):
    assert_each_is_the_single_fit("ols", *stack(rng), "statistic", 1e-9, **options)


@pytest.mark.parametrize(
    ("name", "options"), [("ols", {}), ("glm", {"family": "poisson"}), ("robust", {})]
)
def test_a_stack_with_a_repeated_column(rng, name, options):
    """The vectorised solvers decline such problems, and hand each to the general one."""
    X, y = stack(rng)
    X, y = np.concatenate([X, X[..., :1]], axis=2), np.rint(3 * np.exp(np.tanh(y)))
    assert_each_is_the_single_fit(name, X, y, "coef", 1e-6, **options)
