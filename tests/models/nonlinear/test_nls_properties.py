"""What must hold for any curve: invariances, tile boundaries, and the accuracy of Python calls."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import fastreg as fr

from ...helpers.curves import START, decay, decay_data, decay_jacobian, opaque_decay


def counts(n):
    x, y = decay_data(n)
    return x, np.round(20 * y), [40, 1, 5]


@pytest.mark.parametrize("model", [decay, opaque_decay])
@pytest.mark.parametrize("loss", [None, "poisson", "huber"])
def test_row_order(model, loss, rng):
    x, y, start = counts(501)
    order = rng.permutation(len(x))
    fit, other = (fr.nls(model, x[rows], y[rows], start, loss=loss) for rows in (..., order))
    assert_allclose([*other.coef, *other.se], [*fit.coef, *fit.se], rtol=1e-5)
    assert_allclose(other.resid, fit.resid[order], atol=1e-5)


@pytest.mark.parametrize("model", [decay, opaque_decay])
@pytest.mark.parametrize("loss", [None, "poisson"])
def test_whole_weights_repeat_rows(model, loss, rng):
    x, y, start = counts(401)
    weights, options = rng.integers(4, size=len(x)), {"loss": loss, "absolute_sigma": not loss}
    fit = fr.nls(model, x, y, start, weights=weights, **options)
    other = fr.nls(model, x.repeat(weights), y.repeat(weights), start, **options)
    assert_allclose([*other.coef, *other.se], [*fit.coef, *fit.se], rtol=1e-5)


@pytest.mark.parametrize("loss", [None, "bisquare"])
def test_shifts(loss):
    x, y = decay_data(200)
    fit = fr.nls(decay, x, y, START, loss=loss)
    moved = fr.nls(lambda x, *p: decay(x - 1e3, *p), x + 1e3, y + 1e4, [2, 1, 1e4], loss=loss)
    assert_allclose([*(moved.coef - [0, 0, 1e4]), *moved.se], [*fit.coef, *fit.se], rtol=1e-6)


@pytest.mark.kernels
@pytest.mark.parametrize("n", [5, 7, 8, 9, 31, 32, 33, 65, 383, 384, 385, 769, 4097])
@pytest.mark.parametrize("kind", ["plain", "weights", "gaps"])
def test_rows_around_tiles_and_vectors(n, kind, rng):
    x, y = decay_data(n)
    weights = rng.uniform(0.5, 2, n) if kind == "weights" else None
    if kind == "gaps":
        y[-1] = np.nan
        with pytest.warns(fr.MissingDataWarning):
            fit = fr.nls(decay, x, y, START, missing="drop")
    else:
        fit = fr.nls(decay, x, y, START, weights=weights)
    used, roots = ~np.isnan(y), np.sqrt(np.ones(n) if weights is None else weights)
    jacobian, curve = decay_jacobian(x, *fit.coef), decay(x, *fit.coef)
    design, resid = (jacobian.T * roots).T[used], ((y - curve) * roots)[used]
    cov = np.linalg.inv(design.T @ design) * (resid @ resid) / (used.sum() - 3)
    assert fit.compiled and fit.n_obs == used.sum()
    assert_allclose(np.linalg.lstsq(design, resid)[0], 0, atol=1e-8)
    assert_allclose(fit.cov, cov, rtol=1e-5)
    assert_allclose([fit.resid, fit.fitted], [y - curve, curve + 0 * y], atol=1e-14)
    assert_allclose(fit.predict(x), curve, rtol=1e-14)
    spread = np.sqrt(np.sum(jacobian @ cov * jacobian, axis=1))
    assert_allclose(fit.predict(x, interval="confidence").se, spread, rtol=1e-5)


@pytest.mark.parametrize("n", [53, 300, 3000])
def test_python_calls_reach_the_traced_answer_in_a_flat_valley(n, rng):
    def power(x, a, b, c):
        return a * x**b + c

    x, truth = np.linspace(1, 11, n), np.array([1, 0.5, 1])
    for _ in range(15):
        y, start = power(x, *truth) + 0.1 * rng.normal(size=n), truth * rng.normal(1, 0.01, 3)
        called = fr.nls(lambda x, a, b, c: power(x, float(a), b, c), x, y, start)
        assert_allclose(called.coef, fr.nls(power, x, y, start).coef, atol=3e-6)
