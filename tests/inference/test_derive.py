"""Functions of the coefficients, by the delta method."""

import math
import pickle
from functools import partial

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import fastreg as fr

pytestmark = pytest.mark.filterwarnings("ignore::fastreg.RankWarning")

rng = np.random.default_rng(0)
X = rng.normal(size=(120, 2))
y = 1 + X @ [2, -1] + rng.normal(size=120)
data = pd.DataFrame({"x": X[:, 0], "z": X[:, 1], "y": y, "g": np.resize(list("abcd"), 120)})
FITS = {
    "classic": lambda: fr.ols(X, y).compact(),
    "two-way": lambda: fr.ols(X, y, cov="cluster", clusters=[np.arange(120) % k for k in (11, 13)]),
    "binomial": lambda: fr.glm(X, y > 1, "binomial", cov="HC0"),
    "robust": lambda: fr.robust(X, y),
    "responses": lambda: fr.ols(X, np.column_stack([y, y**3]), cov="HC3"),
    "batch": lambda: fr.batch.ols(X, np.reshape([y, y**3, y + X[:, 0], -y], (2, 2, -1)), cov="HC1"),
}


@pytest.mark.parametrize("kind", FITS)
@pytest.mark.parametrize(
    "f",
    [
        "-x1 / (2 * x2), exp(x2)^2",
        lambda x2, x1: [-x1 / (2 * x2), np.exp(2 * x2)],
        lambda coef: np.array([-coef[1] / coef[2] / 2, np.exp(2 * coef)[2]]),
        lambda x1, /, *, x2, two=2: (-x1 / (two * x2), math.exp(two * x2)),
    ],
)
def test_against_the_gradient_in_closed_form(kind, f):
    fit = FITS[kind]()
    found, (_, a, b) = pickle.loads(pickle.dumps(fit.derive(f))), np.moveaxis(fit.coef, -1, 0)
    slopes = [[0 * a, -1 / (2 * b), a / (2 * b * b)], [0 * a, 0 * a, 2 * np.exp(2 * b)]]
    slopes = np.moveaxis(slopes, (0, 1), (-2, -1))
    estimate, cov = np.stack([-a / (2 * b), np.exp(2 * b)], -1), slopes @ fit.cov @ slopes.mT
    se = np.sqrt(cov.diagonal(0, -2, -1))
    assert_allclose(found.estimate, estimate, 1e-13)
    assert_allclose(found.cov, cov, 1e-8)
    assert_allclose(found.se, se, 1e-9)
    multiple = np.asarray(stats.t.ppf(0.95, fit.df_test))[..., None]
    assert_allclose(found.conf_int(0.9)[..., 1], estimate + multiple * se)


def test_a_coefficient_is_its_own_function_in_other_models():
    curve = fr.nls(lambda x, a, k: a * np.exp(k * x), X[:, 0], np.exp(X[:, 0]) + X[:, 1], [1, 1])
    likelihood = fr.mle(lambda rate: 4 * rate - 16 * np.log(rate), [1])
    for fit in curve, likelihood, fr.multinomial("g ~ x", data), fr.deming(X[:, 0], y):
        assert_allclose(fit.derive(lambda coef: coef).cov, fit.cov)
        last = fit.derive(list(fit.params)[-1])
        assert type(last.estimate) is type(last.se) is float
        assert_allclose(last.conf_int(), fit.conf_int().reshape(-1, 2)[-1])


@pytest.mark.parametrize("unit", [1e-170, 1, 1e170])
def test_digits_are_kept_far_from_zero_in_any_units(unit):
    x, at = np.arange(120.0), np.array([0, 60, 200])
    found = fr.ols(1e9 + x, unit * y).derive(lambda Intercept, x1: Intercept + x1 * (1e9 + at))
    assert_allclose(found.se, unit * fr.ols(x, y).predict(at, interval="confidence").se, 1e-7)


@pytest.mark.parametrize("slope", [1e-13, 1e-4, 1e5])
def test_differences_suit_a_coefficient_of_any_size(slope):
    fit = fr.ols(X, fr.ols(X, y).resid + slope * X[:, 0])
    assert_allclose(fit.derive(lambda x1: math.exp(x1 - slope)).se, fit.se[1], 1e-8)
    if slope > 1e-10:
        assert_allclose(fit.derive(lambda x1: math.log(x1)).se, fit.se[1] / fit.coef[1], 1e-7)


def test_differences_stop_at_the_noise_of_the_function():
    fit = fr.ols(X, y)
    found = fit.derive(lambda x1: np.float32(math.exp(x1)))
    assert_allclose(found.se, np.exp(fit.coef[1]) * fit.se[1], 1e-3)


def test_a_tape_that_differs_from_real_calls_is_not_used():
    fit = fr.ols(X, y)
    found = fit.derive(lambda x1: 3 * x1 if isinstance(x1, float) else x1)
    assert_allclose([found.estimate, found.se], [3 * fit.coef[1], 3 * fit.se[1]])
    assert fit.derive(partial(lambda x1, x2: x1 + x2, x2=0)).estimate == fit.coef[1]


def test_only_what_is_estimable_has_an_estimate():
    weights, f = 1.0 * (data.g != "a"), "exp(g[T.b] - g[T.d]), x, g[T.b], g[T.d], x + g[T.d]**2"
    wanted = fr.ols("y ~ x + g", data[data.g != "a"]).derive("exp(-g[T.d]), x")
    single = fr.ols("y ~ x + g", data, weights=weights).derive(f)
    both = pd.concat([data.assign(k=0), data[data.g != "a"].assign(k=1)])
    batch = fr.batch.ols("y ~ x + g", both, by="k").derive(f)
    assert np.isfinite(batch.se[0]).all()
    for member in "estimate", "se":
        for found in getattr(single, member), getattr(batch, member)[1]:
            assert_allclose(found, [*getattr(wanted, member), *[np.nan] * 3])


def test_what_rests_on_one_cluster_has_no_error():
    clusters = np.arange(120) // 6
    design = np.column_stack([X[:, 0], clusters == 0])
    options = {"cov": "cluster", "clusters": clusters}
    for fit in fr.ols(design, y, **options), fr.batch.ols(design, [y, -y], **options):
        found = fit.derive("2 * x1, x1 + x2")
        assert np.isfinite(found.estimate).all() and np.isnan(found.cov[..., 1, :]).all()
        assert_allclose(found.se, fit.se[..., 1:] * [2, np.nan])


@pytest.mark.parametrize("f", [lambda x1: np.log(x1), lambda x1: math.log(x1)])
def test_one_fit_of_a_batch_does_not_spoil_the_others(f):
    with pytest.warns(Warning):
        fits = fr.batch.ols(X, [-y, y * np.nan, y])
    assert_allclose(fits.derive(f).se, [np.nan, np.nan, fits.se[2, 1] / fits.coef[2, 1]])


def test_the_interval_for_a_turning_point_covers():
    x = np.linspace(0, 4, 15)
    responses = 3 * x - x * x + np.random.default_rng(1).normal(0, 0.4, (4000, 15))
    limits = fr.batch.ols(np.column_stack([x, x * x]), responses).derive("-x1/(2*x2)").conf_int()
    assert 0.94 < np.mean((limits[:, 0] < 1.5) & (limits[:, 1] > 1.5)) < 0.96


def test_names_come_before_functions():
    fit = fr.ols("y ~ x + exp(x) + log", data.assign(log=data.z))
    _, x, curved, log = fit.coef
    found = fit.derive("exp( x ), exp(`x`), log(-log)").estimate
    assert_allclose(found, [curved, np.exp(x), np.log(-log)])


@pytest.mark.parametrize(
    "f, error, message",
    [
        ("x1 / x3", ValueError, "'x3' in f is not a coefficient"),
        (lambda x3: x3, ValueError, "'x3' in f is not a coefficient"),
        ("print(x1)", ValueError, "'print' in f"),
        ("x1.real", ValueError, "in f is not"),
        *((text, ValueError, "not an expression") for text in ("", "x1 = 1", "x1(x2)", "exp()")),
        ("(" * 500 + "x1" + ")" * 500, ValueError, "not an expression"),
        ("2", ValueError, "names no coefficient"),
        (lambda *b: b, ValueError, "must name coefficients"),
        (lambda x1: [[x1]], ValueError, "a number or a vector"),
        (lambda x1: None, TypeError, "real numbers"),
        (3, TypeError, "f must be a function"),
    ],
)
def test_bad_functions(f, error, message):
    with pytest.raises(error, match=message):
        fr.ols(X, y).derive(f)


@pytest.mark.parametrize("cov", ["classic", "HC3"])
@pytest.mark.parametrize("origin, degree", [(2000.0, 3), (1e8, 1), (1e9, 1)])
def test_differences_survive_highly_correlated_coefficients(origin, degree, cov):
    powers = np.arange(degree + 1)
    fit = fr.ols((3 * X[:, :1] + origin) ** powers[1:], y, cov=cov)
    centred = fr.ols((3 * X[:, :1]) ** powers[1:], y, cov=cov)
    found = fit.derive(lambda coef: [math.exp(coef @ origin**powers), coef[1]])
    assert_allclose(found.se, [math.exp(centred.coef[0]) * centred.se[0], fit.se[1]], rtol=1e-3)


def test_a_shrinkage_fit_says_why_it_has_no_derive():
    with pytest.raises(AttributeError, match="biased on purpose"):
        fr.ridge(X, y, alpha=1).derive("x1")
