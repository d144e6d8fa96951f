"""`mle`, against likelihoods whose maxima and curvature are known."""

import math
import pickle

import numpy as np
import pytest
import scipy.stats
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.special import gammaln

import fastreg as fr

Y = np.random.default_rng(1).normal(3, 2, 50)


def normal(mean, sd, y=Y):
    return np.sum(np.log(sd) + 0.5 * ((y - mean) / sd) ** 2)


@given(st.integers(-12, 12), st.floats(-30, 30), st.floats(0.05, 50), st.booleans())
def test_normal_in_any_units_from_any_start(power, mean, sd, bounded):
    unit = 10.0**power
    y = Y * unit
    bounds = ({"sd": 0}, None) if bounded else None
    fit = fr.mle(lambda mean, sd: normal(mean, sd, y), [mean * unit, sd * unit], bounds=bounds)
    assert fit.converged
    assert_allclose(fit.coef, [y.mean(), y.std()], rtol=1e-7)
    assert_allclose(fit.se, y.std() / np.sqrt([50, 100]), rtol=1e-5)


@pytest.mark.parametrize("centre", [0, 2000, 1e5])
def test_correlated_parameters_match_glm(rng, centre):
    x = rng.normal(size=300)
    y, x = rng.poisson(np.exp(1 + x / 2)), x + centre
    fit = fr.mle(lambda a, b: np.sum(np.exp(a + b * x) - y * (a + b * x)), {"a": 0, "b": 0})
    glm = fr.glm(x, y, "poisson")
    assert_allclose(fit.coef, glm.coef, rtol=1e-6)
    assert_allclose(fit.cov, glm.cov, rtol=1e-3 if centre > 1e4 else 1e-5)
    assert_allclose(fit.conf_int(method="profile"), glm.conf_int(method="profile"), rtol=1e-5)
    assert_allclose(fit.test("b = 0.4").statistic, glm.test("x1 = 0.4").statistic, rtol=1e-3)


def test_a_far_start_does_not_end_at_a_negative_shape(rng):
    y = rng.gamma(3, 2e5, 2000)
    logs, total = np.log(y).sum(), y.sum()

    def gamma(shape, scale):
        return 2000 * (gammaln(shape) + shape * np.log(scale)) + total / scale - (shape - 1) * logs

    assert_allclose(fr.mle(gamma, [1, 1]).coef, scipy.stats.gamma.fit(y, floc=0)[::2], rtol=1e-6)


def test_many_parameters_by_star(rng):
    X = np.column_stack([np.ones(400), rng.normal(size=(400, 9))])
    y = rng.random(400) < 0.4
    fit = fr.mle(lambda *b: np.sum(np.logaddexp(0, X @ b) - y * (X @ b)), np.zeros(10))
    glm = fr.glm(X[:, 1:], y, "binomial")
    assert_allclose(fit.coef, glm.coef, atol=1e-7)
    assert_allclose([*fit.se, fit.aic], [*glm.se, glm.aic], rtol=1e-6)


def test_bounds_are_never_crossed():
    def guarded(mean, sd):
        assert mean >= 4 and 0.1 <= sd <= 9
        return normal(mean, sd)

    fit = fr.mle(guarded, [6, 9], bounds=([4, 0.1], [np.inf, 9]))
    assert fit.converged and fit.coef[0] == 4 and list(fit.at_bound) == [True, False]
    assert_allclose(fit.coef[1], np.sqrt(np.mean((Y - 4) ** 2)))
    assert np.isnan(fit.se[0]) and fit.rank == 2 and "On a bound: mean" in fit.summary()
    low, high = fit.conf_int(method="profile")[0]
    assert low == 4
    assert_allclose(
        2 * (fit.loglik - fit.profile("mean", high)), scipy.stats.chi2.ppf(0.95, 1), 1e-5
    )


def test_fixed_reports_and_pickling():
    fit = fr.mle(normal, {"sd": 1}, fixed={"mean": 3}, n_obs=50)
    assert fit.names == ("sd",) and fit.params["mean"] == 3 and "Fixed: mean = 3" in fit.summary()
    assert_allclose(fit.bic - fit.aic, math.log(50) - 2)
    assert list(fit.tidy(True, method="profile").term) == ["sd"] and fit.glance().nobs[0] == 50
    copy = pickle.loads(pickle.dumps(fit))
    assert_allclose(copy.conf_int(method="profile"), fit.conf_int(method="profile"))
    copy = pickle.loads(pickle.dumps(fr.mle(lambda a: (a - 1) ** 2 / 2, [0])))
    assert_allclose(copy.se, 1)
    y = Y.copy()
    stale = fr.mle(lambda mean, sd: normal(mean, sd, y), [1, 1])
    y[0] += 1
    with pytest.raises(ValueError, match="have changed"):
        stale.conf_int(method="profile")


def test_math_errors_mark_the_domain():
    fit = fr.mle(lambda p: -(999 * math.log(p) + math.log(1 - p)), [0.01])
    assert_allclose([*fit.coef, *fit.se], [0.999, math.sqrt(0.999e-6)], rtol=1e-5)


@pytest.mark.parametrize(
    "mean", [lambda a, b: a + b, lambda a, b: a * b], ids=["straight ridge", "curved ridge"]
)
def test_unidentified_parameters_have_no_se(mean):
    with pytest.warns(fr.RankWarning, match="a, b"):
        fit = fr.mle(lambda a, b, sd: normal(mean(a, b), sd), [1, 2, 1])
    assert np.isnan(fit.se[:2]).all() and fit.rank == 2
    assert_allclose(fit.se[2], Y.std() / 10, rtol=1e-4)


def test_corners_unused_parameters_and_no_maximum():
    with pytest.warns(fr.RankWarning, match="corner"):
        fit = fr.mle(lambda m: np.abs(Y[:49] - m).sum(), [0])
    assert_allclose(fit.coef, np.median(Y[:49]), rtol=1e-7)
    with pytest.warns(fr.RankWarning, match="for b:"):
        fit = fr.mle(lambda a, b: (a - 1) ** 2 / 2, [0, 0])
    assert_allclose(fit.se, [1, np.nan])
    with pytest.warns((fr.ConvergenceWarning, fr.RankWarning)):
        assert np.isnan(fr.mle(lambda a: -a, [0]).se).all()


def test_bad_input():
    for arguments, options, error, cause in [
        ((3, [1]), {}, TypeError, "neg_loglik must be a function"),
        ((normal, [1, -1]), {}, ValueError, "at start"),
        ((normal, {"mean": 1}), {}, ValueError, "'sd'"),
        ((normal, [1, 1]), {"bounds": (2, 3)}, ValueError, "outside its bounds"),
        ((lambda a: Y - a, [1]), {}, TypeError, "one real number"),
    ]:
        with pytest.raises(error, match=cause):
            fr.mle(*arguments, **options)


@pytest.mark.parametrize(("bounds", "most"), [(None, 70), (({"mean": 4}, None), 90)])
def test_a_smooth_likelihood_takes_few_calls(bounds, most):
    points = []
    fit = fr.mle(lambda mean, sd: points.append(mean) or normal(mean, sd), [5, 1], bounds=bounds)
    assert fit.converged and len(points) < most


@pytest.mark.parametrize("rate", [1e3, 1e5])
def test_a_start_on_a_plateau(rate):
    x = np.linspace(0, 5, 40)
    y = 3 * np.exp(-0.7 * x) + 0.5
    fit = fr.mle(lambda a, k, c: 200 * np.sum((y - a * np.exp(-k * x) - c) ** 2), [1, rate, 0])
    assert fit.converged
    assert_allclose(fit.coef, [3, 0.7, 0.5], rtol=1e-5)


def test_separated_data_have_no_maximum():
    x = np.linspace(-1, 2, 20)
    with pytest.warns(fr.ConvergenceWarning), pytest.warns(fr.RankWarning):
        fit = fr.mle(lambda a, b: np.logaddexp(0, -np.sign(x) * (a + b * x)).sum(), [0, 1])
    assert not fit.converged and np.isnan(fit.se).all()
