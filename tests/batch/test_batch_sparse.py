"""Factors and sparse matrices in rolling fits, batches and the bootstrap, against dense columns."""

import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose

import fastreg as fr

from ..helpers.comparisons import quietly

ROWS = 300


@pytest.fixture(params=["formula", "matrix"])
def both(request, rng):
    """The data in a sparse form, the same as dense arrays, and keys."""
    x, codes = rng.normal(size=ROWS), rng.integers(4, size=ROWS)
    X, y = np.column_stack([x, np.eye(4)[codes, 1:]]), rng.poisson(3, ROWS) + 0.0
    data = pd.DataFrame({"y": y, "x": x, "kind": np.array(list("abcd"), object)[codes]})
    data.loc[7, "kind"], X[7, 2] = None, np.nan
    sparse = (
        ("y ~ x + kind", data) if request.param == "formula" else (scipy.sparse.coo_array(X), y)
    )
    return sparse, (X, y), rng.integers(2, size=ROWS)


def assert_alike(found, wanted, *members):
    for name in members:
        assert_allclose(getattr(found, name), getattr(wanted, name), 1e-7, 1e-9, err_msg=name)


@pytest.mark.kernels
@pytest.mark.parametrize("window", [9, None])
@pytest.mark.parametrize("grouped", [False, True])
def test_rolling(both, window, grouped):
    *forms, keys = both
    options = {"by": keys if grouped else None, "min_periods": 8}
    found, wanted = (quietly(fr.batch.rolling, *data, window, **options) for data in forms)
    found, whole = pickle.loads(pickle.dumps(found)), wanted.ok
    assert_alike(found, wanted, "forecast", "n_obs", "ok")
    for name in ("coef", "se"):  # Only a formula knows that a window lacks a reference level.
        assert_allclose(getattr(found, name)[whole], getattr(wanted, name)[whole], 1e-7, 1e-9)


@pytest.mark.parametrize("model", [fr.batch.ols, fr.batch.robust])
def test_groups(both, model):
    *forms, keys = both
    found, wanted = (quietly(model, *data, by=keys) for data in forms)
    assert_alike(found, wanted, "coef", "se", "resid", "cov")


def test_bootstrap(both):
    fits = (quietly(fr.ols, *data, missing="drop") for data in both[:2])
    assert_alike(*(fr.bootstrap(fit, 9, seed=0) for fit in fits), "samples")


def test_a_stack_shares_a_sparse_design(rng):
    X, y = rng.poisson(0.5, (30, 3)), rng.normal(size=(5, 30))
    assert_alike(fr.batch.ols(scipy.sparse.csr_array(X), y), fr.batch.ols(X, y), "coef", "resid")


def test_designs_that_cannot_be_expanded_are_refused():
    X, y = scipy.sparse.eye_array(1000, 200_000), np.ones(1000)
    with pytest.raises(ValueError, match="X is sparse"):
        fr.batch.ols(X, [y, y])
    with pytest.raises(ValueError, match="X has too many columns"):
        fr.batch.rolling(X, y, 10)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_rolling_notices_a_design_that_was_reshaped(rng):
    X, y = rng.normal(size=(40, 2)), rng.normal(size=40)
    fit = fr.batch.rolling(X, y, 10)
    X.shape = (20, 4)
    with pytest.raises(ValueError, match="changed"):
        _ = fit.se
