"""Single fits, which skip the singular values, against fits that use them."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import fastreg as fr
from fastreg.solvers.spectral import components, ridge, spectrum
from fastreg.solvers.symmetric import leading_axes

SHAPES = [(70, 300), (400, 70), (80, 80), (81, 80), (30, 9)]


def problem(rows, columns, responses=()):
    rng = np.random.default_rng(rows)
    X = rng.normal(size=(rows, columns)) + 3 * rng.normal(size=(rows, 1)) + 5
    return X, rng.normal(size=(rows, *responses)), rng.uniform(0.5, 2, rows)


def both(monkeypatch, call):
    """The fit with no decomposition allowed, and the fit with one forced."""
    with monkeypatch.context() as patch:
        patch.delattr(spectrum, "_decompose")
        quick = call()
    monkeypatch.setattr(ridge, "ridge_slopes", lambda *_: None)
    monkeypatch.setattr(components, "_directly", lambda *_: None)
    return quick, call()


def assert_same(one, other, *members):
    for name in members:
        wanted = getattr(other, name)
        assert_allclose(getattr(one, name), wanted, atol=1e-10 * np.abs(wanted).max(), rtol=0)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize(("alpha", "unit"), [(2.0, 1.0), (1e12, 1.0), (2e-200, 1e-100)])
def test_ridge(monkeypatch, shape, intercept, alpha, unit):
    X, y, w = problem(*shape, (2,))
    X[:, 3], X[:, 5] = 7, X[:, 4]
    fits = both(monkeypatch, lambda: fr.ridge(X * unit, y, alpha, intercept=intercept, weights=w))
    assert_same(*fits, "coef", "coef_path", "fitted", "effective_df", "rss")


@pytest.mark.filterwarnings("ignore::fastreg.RankWarning")
@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("responses", [(), (3,)])
@pytest.mark.parametrize("scale", [True, False])
@pytest.mark.parametrize("model", [fr.pcr, fr.pls])
def test_components(monkeypatch, model, shape, responses, scale):
    X, y, w = problem(*shape, responses)
    X[:, 3], X[:, 5] = 7, X[:, 4]
    fits = both(monkeypatch, lambda: model(X * 1e80, y * 1e-90, 6, scale=scale, weights=w))
    assert_same(*fits, "coef_path", "fitted", "scores", "loadings", "explained_variance")


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_pls_still_finds_a_low_rank(dtype):
    rng = np.random.default_rng(0)
    X = (rng.normal(size=(90, 4)) @ rng.normal(size=(4, 200))).astype(dtype)
    with pytest.raises(ValueError, match="rank 4"):
        fr.pls(X, rng.normal(size=90), 5)


@pytest.mark.parametrize("shape", SHAPES[:2])
@pytest.mark.parametrize("alpha", [1e-14, 1e-9, 1e-5, 1e-2])
def test_ridge_keeps_its_digits_when_ill_conditioned(shape, alpha):
    rng = np.random.default_rng(1)
    u, v = (np.linalg.qr(rng.normal(size=(side, 70)))[0] for side in shape)
    sizes, effects = np.geomspace(1, 1e-5, 70), rng.normal(size=70)
    fit = fr.ridge(u * sizes @ v.T, u @ (effects * sizes), alpha, intercept=False)
    assert_allclose(fit.coef, v @ (effects * sizes**2 / (sizes**2 + alpha)), atol=1e-10)


@pytest.mark.parametrize("shape", SHAPES[:2])
def test_ridge_keeps_the_digits_of_short_columns(shape):
    X, y, _ = problem(*shape)
    X *= np.geomspace(1, 1e-30, shape[1])
    fit = fr.ridge(X, y, 3.0)
    assert_allclose(fit.coef[1:], (X - X.mean(axis=0)).T @ fit.resid / 3, rtol=1e-9)


@pytest.mark.kernels
@pytest.mark.parametrize("side", [33, 36, 40, 47])
@pytest.mark.parametrize("kind", ["full", "twice", "low", "diagonal"])
def test_leading_axes(rng, side, kind):
    x = rng.normal(size=(4 if kind == "low" else 60, side)) * 1e20
    gram = np.eye(side) if kind == "diagonal" else x.T @ x
    if kind == "twice":  # Each eigenvalue is repeated.
        gram = np.kron(np.eye(2), gram)
    squares, axes = leading_axes(gram, 4)
    np.testing.assert_allclose(squares, np.linalg.eigvalsh(gram)[:-5:-1], rtol=1e-13)
    np.testing.assert_allclose(axes @ gram @ axes.T, np.diag(squares), atol=1e-13 * squares[0])
    np.testing.assert_allclose(axes @ axes.T, np.eye(4), atol=1e-13)


@pytest.mark.parametrize("p", [5, 70])
def test_units_do_not_send_one_fit_to_the_svd(rng, monkeypatch, p):
    X = rng.normal(size=(300, p))
    y, X = X.sum(axis=1) + rng.normal(size=300), X * np.geomspace(1e-4, 1e4, p)
    ridge, pls = fr.ridge(X, y, [3.0]), fr.pls(X, y, p, scale=False)
    monkeypatch.setattr("fastreg.solvers.spectral.spectrum._decompose", None)
    fit = fr.ridge(X, y, 3.0)
    np.testing.assert_allclose(fit.coef, ridge.coef, rtol=1e-10)
    np.testing.assert_allclose(fit.effective_df, ridge.effective_df, rtol=1e-10)
    np.testing.assert_allclose(fr.pls(X, y, 2, scale=False).coef, pls.coef_path[1], rtol=1e-9)


@pytest.mark.parametrize("shape", [(131, 2503), (1201, 259)])
def test_threads_share_the_columns_of_a_ridge_fit(rng, shape):
    X, y = rng.normal(2, size=shape), rng.normal(size=shape[0])
    u, sizes, vt = np.linalg.svd(X - X.mean(axis=0), full_matrices=False)
    fit = fr.ridge(X, y, 3)
    assert_allclose(fit.coef[1:], (y @ u * sizes / (sizes**2 + 3)) @ vt, atol=1e-13)
    assert_allclose(
        fit.fitted + fit.resid, y, atol=1e-13
    )  # Their pass must find the same checksum.
    with fr.threads(1):
        assert (fr.ridge(X, y, 3).coef == fit.coef).all()
