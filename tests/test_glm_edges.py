"""Separation, maxima at the end of the mean's range, and steps that are hard to control."""

import warnings

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special

import fastreg as fr

from .oracles import assert_close, design
from .reweighted import assert_maximum, is_separated, model, sample

BINARY = ["logit", "probit", "cloglog"]
seeds = st.integers(0, 10_000)


@given(seeds, st.sampled_from(BINARY), st.integers(6, 25), st.booleans())
def test_separation_is_reported_exactly_when_it_exists(seed, link, n, tied):
    rng = np.random.default_rng(seed)
    X = rng.integers(-1, 2, (n, 2)) if tied else rng.normal(size=(n, 2))
    X[:3], y = np.eye(3, 2), rng.random(n) < special.expit(X @ [2, -1])
    y[:2] = True, False
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        fit = fr.glm(X, y, "binomial", link=link)
    separated = bool(is_separated(design(X) * (2 * y - 1)[:, None]))
    assert [w.category for w in caught] == [fr.SeparationWarning] * separated
    assert fit.converged != separated


@pytest.mark.parametrize("link", BINARY)
@pytest.mark.parametrize("row", [0, 1500])
@pytest.mark.parametrize("rate", [0.1, 0.002])
def test_one_step_that_saturates_a_rare_dummy(link, row, rate, rng):
    y, dummy = rng.random(3000) < rate, np.arange(3000) == row
    with pytest.warns(fr.SeparationWarning):
        fr.glm(dummy, y | dummy, "binomial", link=link)


@pytest.mark.parametrize("link", BINARY)
def test_separation_whose_deviance_rounds_below_zero(link):
    for seed in range(12):
        rng = np.random.default_rng(seed)
        X, y = rng.normal(size=(4, 3)), [0, 1 / 3, 0.4, 1]
        with pytest.warns(fr.SeparationWarning):
            fr.glm(X, y, "binomial", link=link, weights=[2, 3, 5, 1], offset=rng.normal(size=4))


@pytest.mark.parametrize("family", ["poisson", "negative_binomial", "binomial"])
def test_a_group_of_zeros_under_the_log_link(family):
    X, y = sample(family)
    group = np.arange(200) < 5
    with pytest.warns(fr.SeparationWarning):
        fit = fr.glm(np.column_stack([X, group]), y * ~group, **model(family, "log"))
    assert_close(fit.coef[:3], fr.glm(X[5:], y[5:], **model(family, "log")).coef, 1e-6)


@pytest.mark.parametrize("link", BINARY)
@pytest.mark.parametrize("far", [1e3, 1e7, 1e12])
def test_a_saturated_row_is_not_separation(link, far, rng):
    x = rng.normal(size=100)
    y = rng.random(100) < special.expit(2 * x)
    fit = fr.glm([*x, far], [*y, True], "binomial", link=link)
    assert_close(fit.coef, fr.glm(x, y, "binomial", link=link).coef, 1e-6)


def test_a_penalty_cures_separation():
    x = np.linspace(-1, 1, 10)
    assert_maximum(fr.glm(x, x > 0, "binomial", l2=0.01), x, x > 0, l2=0.01)


def test_profile_limits_under_separation_are_one_sided():
    y = [1, 2, 3, 1, 2, 0, 0, 0]
    with pytest.warns(fr.SeparationWarning):
        limits = fr.glm(np.arange(8) > 4, y, "poisson").conf_int(method="profile")
    rest = fr.glm(np.ones(5), y[:5], "poisson", intercept=False)
    assert_close(limits[:1], rest.conf_int(method="profile"), 1e-6)
    assert limits[1, 0] == -np.inf
    assert -2 < limits[1, 1] < 0


COUNTS, EVENTS = [0, 0, 0, 1, 0, 3, 4, 9, 8, 12], [0, 1, 0, 0, 1, 0, 1, 1, 1, 1]


@pytest.mark.parametrize(
    ("family", "link", "y"),
    [
        ("poisson", "identity", COUNTS),
        ("poisson", "identity", [0, 1, 1, 3, 2, 5, 6, 6, 8, 9]),
        ("poisson", "sqrt", [0, 0, 0, 0, 0, 0, 1, 5, 12, 20]),
        ("negative_binomial", "identity", COUNTS),
        ("binomial", "log", EVENTS),
        ("binomial", "identity", [1, 0, 0, 1, 0, 1, 1, 1, 1, 1]),
        ("binomial", "identity", [0, 1, 1, 0, 1, 0, 0, 0, 0, 0]),
    ],
)
@pytest.mark.parametrize("form", ["plain", "offset", "no intercept"])
def test_a_maximum_at_the_end_of_the_range(family, link, y, form):
    x = np.arange(10.0)
    options = {"offset": x / 50 * (form == "offset"), "intercept": form != "no intercept"}
    with pytest.warns(fr.ConvergenceWarning, match="end of their range"):
        fit = fr.glm(x if options["intercept"] else design(x), y, **model(family, link), **options)
    assert not fit.converged
    assert fit.fitted.min() > -1e-12
    assert family != "binomial" or fit.fitted.max() < 1 + 1e-12


def test_a_gaussian_group_that_no_positive_mean_can_fit():
    with pytest.warns(fr.ConvergenceWarning, match="end of their range"):
        fr.glm([0, 0, 0, 1, 1, 1], [2, 3, 4, -1, 0.5, -0.2], "gaussian", link="log")


@pytest.mark.parametrize(("family", "link"), [("binomial", "identity"), ("poisson", "sqrt")])
def test_a_leverage_point_where_fisher_scoring_overshoots(family, link):
    for seed in range(10):
        X, y = sample(family, 3000, 1, seed)
        X[0], y[0] = 300, 0.5
        assert_maximum(fr.glm(X, y, family, link=link), X, y)


@pytest.mark.parametrize(
    ("family", "link"), [("gaussian", "log"), ("gaussian", "inverse"), ("inverse_gaussian", "log")]
)
@pytest.mark.parametrize("start", [[1e9, -1e9], [-30, 1e-3], [100, 1]])
def test_a_wild_start_with_no_null_model_to_fall_back_on(family, link, start):
    X, y = sample(family, p=1)
    fit = fr.glm(design(X), y, family, link=link, intercept=False, start=start)
    assert_maximum(fit, X, y)


def test_too_few_iterations():
    with pytest.warns(fr.ConvergenceWarning, match="raise max_iter"):
        fit = fr.glm(*sample("binomial"), "binomial", max_iter=1)
    assert (fit.converged, fit.n_iter) == (False, 1)
    assert "NOT converge" in fit.summary()


def test_huge_counts_keep_their_deviance():
    mu = np.repeat([1e12, 4e12], 4)
    y = mu + 1e6 * np.array([1, -2, 0.5, 0.5, 3, -1, -4, 2])
    assert_close(fr.glm(mu > 2e12, y, "poisson").deviance, np.sum((y - mu) ** 2 / mu), 1e-4)


def test_a_saturated_model():
    fit = fr.glm(np.eye(3, 2), [2, 5, 3], "gamma")
    assert_close(fit.fitted, [2, 5, 3])
    assert fit.converged
    assert np.isnan(fit.se).all()
