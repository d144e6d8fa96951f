"""Results that are summed as the rows are read equal those that go through a tile."""

import pickle

import numpy as np
import pytest
from scipy.special import expit

import fastreg as fr

LAYOUTS = {
    "by rows": np.ascontiguousarray,
    "by columns": np.asfortranarray,
    "rows with gaps": lambda X: np.hstack([X, X])[:, : X.shape[1]],
    "strided": lambda X: np.repeat(X, 2, axis=1)[:, ::2],
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(("n", "p"), [(37, 1), (107, 2), (5003, 7), (1001, 14)])
def test_members_match_their_definitions(n, p, layout, rng):
    X = LAYOUTS[layout](rng.normal(size=(n, p)))
    y = X[:, 0] + rng.standard_t(3, n)
    fit = fr.glm(X, y > 0, "binomial")
    means = expit(fit.coef[0] + X @ fit.coef[1:])
    np.testing.assert_allclose(fit.fitted, means, rtol=1e-12)
    np.testing.assert_array_equal(fit.resid, (y > 0) - fit.fitted)
    np.testing.assert_array_equal(fit.predict(X), fit.fitted)
    # A list takes the general route.
    general = fit.predict(X.tolist(), interval="confidence")
    np.testing.assert_array_equal(fit.predict(X, interval="confidence"), general)

    fit = fr.robust(X, y)
    weights = np.minimum(1, 1.345 * fit.scale / np.abs(fit.resid))
    np.testing.assert_allclose(fit.robust_weights, weights, rtol=1e-12)


CHANGES = {
    "value": lambda X, y: X.__setitem__((-1, -1), 0.5),
    "response": lambda X, y: y.__setitem__(0, 1 - y[0]),
    "shape": lambda X, y: X.resize((10, 3), refcheck=False),
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("n", [50, 40_001])
def test_changed_data_are_noticed(n, change, rng):
    X, y = rng.normal(size=(n, 3)), 1.0 * (rng.random(n) < 0.5)
    fit = fr.glm(X, y, "binomial")
    copy = pickle.loads(pickle.dumps(fit))
    CHANGES[change](X, y)
    with pytest.raises(ValueError, match="have changed"):
        _ = fit.resid
    assert np.isfinite(copy.resid).all()


def test_an_interval_for_a_small_array_with_a_gap(rng):
    X = rng.normal(size=(40, 2))
    fit = fr.ols(X, rng.normal(size=40))
    X[3, 1] = np.nan
    general = fit.predict(X.tolist(), interval="prediction")
    np.testing.assert_array_equal(fit.predict(X, interval="prediction"), general)
    X[5, 0] = np.inf
    with pytest.raises(ValueError, match=r"new has an infinite value \(inf\) at row 5"):
        fit.predict(X, interval="prediction")
