"""Separation, maxima at the end of the mean's range, and steps that are hard to control."""

import warnings

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, special

import fastreg as fr

from ...helpers.comparisons import assert_close
from ...helpers.oracles import design
from ...helpers.reweighted import LINKS, VARIANCES, assert_maximum, is_separated, model, sample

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


def steep(seed, n=200):
    """Means that no straight line fits, so that a power link's maximum is near an edge."""
    rng = np.random.default_rng(seed)
    X = rng.standard_t(3, (n, 2))
    return X, rng.poisson(np.exp(np.clip(X @ rng.normal(size=2), -8, 8))) * 1.0


@pytest.mark.parametrize(("family", "link"), [("poisson", "identity"), ("tweedie", "sqrt")])
def test_maxima_near_an_edge_meet_the_conditions_for_one(family, link):
    for seed in range(25):
        X, y = steep(seed)
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            fit = fr.glm(X, y, **model(family, link))
        if not caught:
            assert_maximum(fit, X, y)
            continue
        assert "end of their range" in str(caught[0].message)
        A, mu = design(X), fit.fitted
        eta = np.abs(A @ fit.coef)
        scores = (y - mu) * LINKS[link][2](eta) / VARIANCES[family](mu)
        # What is left of the gradient must push the rows at the edge over it.
        held = np.vstack([np.zeros(3), A[eta < 1e-7 * eta.mean()]])
        assert optimize.nnls(held.T, -scores @ A)[1] < 1e-4 * np.abs(scores).sum()


def test_the_dispersion_counts_rows_whose_weight_underflows():
    x = np.append([-300.0, -400], np.linspace(0, 2, 30))
    y = np.append([5.0, 7], np.exp(x[2:]) + np.sin(np.arange(30)) / 10)
    fit = fr.glm(x, y, "gaussian", link="log", start=[0, 1])
    assert_close(fit.dispersion * fit.df_resid, fit.resid @ fit.resid)
    assert_close(fit.residuals("pearson"), fit.resid)


@pytest.mark.parametrize("seed", range(6))
def test_the_covariance_keeps_up_with_a_rare_level(seed):
    rng, n = np.random.default_rng(seed), 200_003
    rare = np.isin(np.arange(n), rng.choice(n, 2, replace=False))
    y = np.where(rare, 1 + seed, rng.poisson(rng.gamma(0.2, 500, n)))
    se = fr.glm(rare, y, "poisson").se[1]
    assert_close(se**2, 1 / y[rare].sum() + 1 / y[~rare].sum(), 1e-5)


@pytest.mark.parametrize("family", ["poisson", "binomial"])
@pytest.mark.parametrize("n", [200, 30_000])
def test_separation_takes_few_steps_and_spares_a_rare_outcome(family, n):
    group = np.arange(n) % 3
    y = (group == 0) & (np.arange(n) % 2 == 0) | (np.arange(n) == 1)
    with pytest.warns(fr.SeparationWarning, match="cause is x2"):
        fit = fr.glm(np.eye(3)[group, 1:], y, family)
    assert fit.n_iter < 25
    assert_close(fit.fitted[:2], [y[group == 0].mean(), y[group == 1].mean()], 1e-9)
    assert fit.fitted[2] < 1e-15


def test_steps_that_jam_give_way_to_the_barrier_early(rng):
    X = rng.normal(size=(3000, 2))
    y = rng.poisson(np.exp(X[:, 0]))
    with pytest.warns(fr.ConvergenceWarning, match="greatest where"):
        fit = fr.glm(X, y, "poisson", link="identity")
    assert fit.n_iter < 100
    # At the maximum, the rows with a mean of 0 hold the gradient back with positive multipliers.
    A, mean = np.c_[np.ones(3000), X], fit.fitted
    gradient = A.T @ (y / np.maximum(mean, 1e-300) - 1)
    assert optimize.nnls(A[mean < 1e-6].T, -gradient)[1] < 1e-3
