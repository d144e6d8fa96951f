"""Many responses on one design."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastreg as fr
from fastreg.batch.fitters.linear import LinearFitter

from ..helpers.batches import assert_same
from ..helpers.comparisons import quietly

LAYOUTS = {
    "rows": np.ascontiguousarray,
    "frames": np.asfortranarray,
    "counts": lambda y: (100 * y).astype(np.int32),
}


@pytest.mark.kernels
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    ("n", "p", "intercept", "weighted"),
    [
        (5, 1, 0, 0),
        (31, 2, 1, 1),
        (256, 5, 1, 0),
        (513, 6, 1, 1),
        (2049, 13, 0, 0),
        (3001, 4, 1, 1),
    ],
)
def test_responses_are_the_single_fits(rng, monkeypatch, layout, n, p, intercept, weighted):
    X = rng.normal(size=(n, p))
    y = LAYOUTS[layout](X.sum(axis=1) + 3 + rng.normal(size=(11, n)))
    weights = rng.uniform(1, 2, n) * (np.arange(n) > n // 2) if weighted else None
    options = {"intercept": bool(intercept), "weights": weights}
    with monkeypatch.context() as patch:
        patch.setattr(LinearFitter, "worker", lambda *_: pytest.fail("not shared"))
        patch.setattr(LinearFitter, "lanes", None)
        fits = fr.batch.ols(X, y, **options)
    for b in 0, 10:
        single = fr.ols(X, y[b], **options)
        assert_same(fits, b, single, ("r2", "loglik", "sigma"), 1e-11)
        assert_allclose(fits[b].coef, single.coef)
        assert_allclose(fits.resid[b], single.resid, atol=1e-10)
        assert_allclose(fits.fitted[b], single.fitted, atol=1e-10)
        assert_allclose(fits.influence().leverage[b], single.influence().leverage, atol=1e-12)


@pytest.mark.parametrize("n", [40, 3001])
def test_bad_responses_change_no_other(rng, n):
    X, y = 1.7e9 + 60.0 * np.arange(n), rng.normal(size=(12, n))
    clean = fr.batch.ols(X, y.copy())
    y[1, 3], y[2, 0], y[3], y[4], y[5] = np.nan, np.inf, 7, y[4] * 1e200, 2 * X + y[5] * 1e-4
    fits = quietly(fr.batch.ols, X, y)
    assert_array_equal(fits.coef[6:], clean.coef[6:])
    assert_array_equal(fits.se[6:], clean.se[6:])
    assert fits.status[2] == "infinite value"
    for b in 0, 1, 3, 4, 5:
        single = quietly(fr.ols, X, y[b], missing="drop")
        assert_allclose(fits.coef[b], single.coef, rtol=1e-11)
        assert_allclose(fits.se[b], single.se, rtol=1e-9)
    y[7, -1] += 1
    with pytest.raises(ValueError, match="changed"):
        fits.resid  # noqa: B018


@pytest.mark.parametrize("n", [40, 3001])
@pytest.mark.parametrize("fault", ["twin", "zeros", "gap", "powers", "units"])
def test_awkward_designs(rng, n, fault):
    X, y = rng.normal(size=(n, 4)), rng.normal(size=(9, n))
    X[:, 3] = {"twin": X[:, 0] - X[:, 1], "zeros": 0, "units": X[:, 3] * 1e160}.get(fault, X[:, 3])
    X = np.linspace(30, 31, n)[:, None] ** [1, 2, 3, 4] if fault == "powers" else X
    X[0, 0] = np.nan if fault == "gap" else X[0, 0]
    fits, single = quietly(fr.batch.ols, X, y), quietly(fr.ols, X, y[8], missing="drop")
    assert_allclose(fits.coef[8], single.coef, rtol=1e-11)
    assert_allclose(fits.se[8], single.se, rtol=1e-6)


@pytest.mark.parametrize("n", [40, 3001])
def test_an_image_with_a_background(rng, n):
    X, y = rng.normal(size=(n, 2)), rng.normal(size=(n, 3, 6))
    y[:, 0], y[:, 1, :3], y[:, 1, 3], y[:, 1, 4] = np.nan, 0, 0.3, y[:, 1, 4] * 1e-200
    y[:-9, 1, 5], y = np.nan, np.moveaxis(y, 0, -1)
    fits, apart = (quietly(fr.batch.ols, x, y) for x in (X, np.tile(X, (3, 6, 1, 1))))
    assert_array_equal(fits.status, apart.status)
    for name in "coef", "se", "n_obs", "rss", "r2", "loglik", "cov", "fitted":
        assert_allclose(getattr(fits, name), getattr(apart, name), rtol=1e-9, err_msg=name)
    with pytest.warns(fr.MissingDataWarning, match=f"{7 * n - 9:,}"):
        fr.batch.ols(X, y)


def test_one_column_of_a_matrix_as_every_response(rng):
    X, y = rng.normal(size=(40, 2)), rng.normal(size=(40, 17))[:, :1]
    fits = fr.batch.ols(np.broadcast_to(X, (17, 40, 2)), y.T)
    assert_allclose(fits.coef, np.tile(fr.ols(X, y).coef, (17, 1)), 1e-11)


@pytest.mark.parametrize("bounds", [None, (-9, 9)])
def test_failed_responses_have_their_own_reasons_and_counts(rng, monkeypatch, bounds):
    X, y = rng.normal(size=(40, 2)), rng.normal(size=(21, 40))
    y[1], y[2], y[3, 5], y[20, 1:] = np.inf, np.nan, np.nan, np.nan
    y[20, 0], empty = -np.inf, np.empty

    def spoilt(*arguments):
        memory = empty(*arguments)
        memory.view(np.uint8)[:] = 64
        return memory

    apart = quietly(fr.batch.ols, np.tile(X, (21, 1, 1)), y, bounds=bounds)
    monkeypatch.setattr(np, "empty", spoilt)
    fits = quietly(fr.batch.ols, X, y, bounds=bounds)
    assert fits.status[[1, 2, 20]].tolist() == ["infinite value", "no rows", "infinite value"]
    for name in "n_obs", "df_test", "loglik":
        assert_allclose(getattr(fits, name), getattr(apart, name), rtol=1e-9, err_msg=name)
