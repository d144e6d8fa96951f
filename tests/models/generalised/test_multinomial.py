"""The multinomial logit."""

import warnings

import numpy as np
import pytest
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import special

import fastreg as fr

from ...helpers.comparisons import assert_close
from ...helpers.oracles import design
from ...helpers.reweighted import is_separated


def labelled(n=300, p=2, classes=3, seed=0, strength=1.0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, p))
    utility = strength * X @ rng.normal(size=(p, classes)) + rng.gumbel(size=(n, classes))
    return X, utility.argmax(axis=1)


@pytest.mark.kernels
@pytest.mark.parametrize(("p", "classes"), [(1, 3), (9, 5)])
def test_against_statsmodels(p, classes):
    X, y = labelled(500, p, classes, strength=0.5)
    fit, peer = fr.multinomial(X, y), sm.MNLogit(y, design(X)).fit(disp=False)
    assert_close(fit.coef, peer.params.T, 1e-7)
    assert_close(fit.cov, peer.cov_params(), 1e-5)
    assert_close(fit.fitted, peer.predict(), 1e-7)
    assert_allclose([fit.loglik, fit.aic], [peer.llf, peer.aic])
    assert_allclose(fit.null_deviance, -2 * peer.llnull, rtol=1e-6)


def test_a_large_sorted_fit_solves_the_score_equations():
    X, y = labelled(100_000, 3, 4)
    X, y = X[np.argsort(y)], np.sort(y)
    fit = fr.multinomial(X, y)
    shares = special.softmax(np.column_stack([0 * y, design(X) @ fit.coef.T]), axis=1)
    assert_close(fit.resid, np.eye(4)[y] - shares)
    assert np.abs(design(X).T @ fit.resid).max() < 1e-3


def test_two_classes_are_the_binomial():
    X, y = labelled(classes=2)
    fit, base = fr.multinomial(X, np.array(["no", "yes"])[y]), fr.glm(X, y, "binomial")
    assert fit.classes.tolist() == ["no", "yes"]
    assert_close(fit.coef[0], base.coef, 1e-7)
    found, expected = (f.predict(X, interval="confidence") for f in (fit, base))
    assert_close(np.array(found)[..., 1], expected, 1e-5)
    assert_close(fit.test("yes:x1").p_value, base.test("x1").p_value, 1e-3)


def test_weights_count_rows(rng):
    (X, y), counts = labelled(classes=4), rng.integers(0, 4, 300)
    counts[y == 1] = 0
    fit = fr.multinomial(X, y, weights=counts)
    base = fr.multinomial(X.repeat(counts, axis=0), y.repeat(counts))
    assert fit.classes.tolist() == [0, 2, 3]
    for name in ("coef", "se", "deviance", "null_deviance"):
        assert_close(getattr(fit, name), getattr(base, name), 1e-5)


@given(st.integers(0, 10_000), st.integers(8, 40))
def test_separation_is_reported_exactly_when_it_exists(seed, n):
    X, y = labelled(n, seed=seed, strength=2)
    y[:3] = range(3)
    gaps = (np.eye(3)[y][:, None] - np.eye(3))[:, :, 1:]
    separated = is_separated((gaps[..., None] * design(X)[:, None, None]).reshape(3 * n, -1))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        fr.multinomial(X, y)
    assert [w.category for w in caught] == [fr.SeparationWarning] * bool(separated)


@pytest.mark.parametrize(
    ("y", "message"),
    [(np.zeros(300), "one class only"), (np.arange(300) / 7, "does not hold labels")],
)
def test_responses_that_are_not_classes(y, message):
    with pytest.raises(ValueError, match=message):
        fr.multinomial(labelled()[0], y)


def test_one_step_that_saturates_a_rare_dummy():
    """Its rows' scores are then below the rounding of a float64 gradient."""
    for seed in range(100):
        rng = np.random.default_rng(seed)
        x, dummy = rng.normal(size=3000), np.arange(3000) < 2
        with pytest.warns(fr.SeparationWarning):
            fr.multinomial(np.column_stack([x, ~dummy]), (rng.random(3000) < 0.022) | dummy)


@pytest.mark.parametrize("far", [1e7, 1e9, 1e14])
@pytest.mark.parametrize("row", [0, 200])
def test_a_far_row_that_is_fitted_perfectly_changes_nothing(far, row, rng):
    X = rng.normal(size=(300, 2))
    y = np.argmax(X[:, :1] * [0, 1, -1] + rng.gumbel(size=(300, 3)), axis=1)
    X[row, 0], y[row] = far, 1
    fit, without = fr.multinomial(X, y), fr.multinomial(np.delete(X, row, 0), np.delete(y, row))
    assert_close([fit.coef, fit.se], [without.coef, without.se], 1e-7)


@pytest.mark.kernels
def test_many_classes_start_from_the_known_curvature():
    X, y = labelled(3000, 6, 37, strength=0.3)
    X = np.column_stack([X, X[:, 0] - X[:, 1]])
    with pytest.warns(fr.RankWarning):
        fit = fr.multinomial(X, y)
    folding = fr.multinomial(X[:, :-1], y, max_iter=15)
    assert_close([fit.coef[:, :-1], fit.se[:, :-1]], [folding.coef, folding.se], 1e-6)
