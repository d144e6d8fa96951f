"""Tweedie's power by maximum likelihood, against the Poisson mixture of gamma densities."""

import math
import pickle

import mpmath as mp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, special, stats

import fastreg as fr
from fastreg.sklearn import GLMRegressor
from fastreg.solvers.irls.tweedie import sum_series

from ...helpers.optional import pl


def sample(n, power=1.5, dispersion=1.5):
    rng = np.random.default_rng(n)
    x, z, w = rng.normal(size=n), rng.normal(size=n), rng.uniform(0.3, 3, n)
    mu, phi = np.exp(0.3 + 0.6 * x), dispersion / w
    events = rng.poisson(mu ** (2 - power) / (phi * (2 - power)))
    y = rng.gamma(events * (2 - power) / (power - 1), phi * (power - 1) * mu ** (power - 1))
    return pd.DataFrame({"y": y, "x": x, "z": z, "w": w})


@pytest.mark.parametrize("power", [1.01, 1.3, 1.7, 1.99])
@pytest.mark.parametrize("mean", [1e-120, 1e-3, 0.7, 4.5, 30, 80, 700])
def test_the_series_is_the_poisson_gamma_sum(power, mean):
    with mp.workdps(40):
        m, shape = mp.mpf(mean), (2 - mp.mpf(power)) / (mp.mpf(power) - 1)
        reach = 12 * math.sqrt(mean) + 50
        total = mp.fsum(
            m**j / mp.factorial(j) * (m * shape) ** (j * shape) / mp.gamma(j * shape)
            for j in range(max(1, int(mean - reach)), int(mean + reach))
        )
        wanted = float(mp.log(total) - m - m * shape)
    assert_allclose(sum_series(np.log([mean]), power).value, wanted, 1e-12, 1e-12)


@pytest.mark.parametrize("mean", [1e9, 1e30])
def test_a_small_dispersion_gives_the_saddlepoint_density(mean):
    found = sum_series(np.log([mean]), 1.5)
    assert_allclose(found[:2], [math.log(mean * 0.5 / math.tau) / 2, 0.5], 1e-4)


def test_the_fit_is_the_joint_maximum():
    data = sample(120)
    y, x, w = (data[name].to_numpy() for name in "yxw")
    j, positive = np.arange(1, 80)[:, None], y > 0

    def loss(values):
        a, b, power, log_phi = values
        mu, phi = np.exp(a + b * x), np.exp(log_phi) / w
        rate, scale = mu ** (2 - power) / (phi * (2 - power)), phi * (power - 1) * mu ** (power - 1)
        terms = stats.poisson.logpmf(j, rate[positive])
        terms += stats.gamma.logpdf(y[positive], j * (2 - power) / (power - 1), 0, scale[positive])
        return rate[~positive].sum() - special.logsumexp(terms, axis=0).sum()

    bounds = [(-1, 1), (0, 1), (1.2, 1.8), (-1, 1)]
    best = optimize.minimize(loss, [0.3, 0.6, 1.5, 0.4], bounds=bounds, tol=1e-13)
    fit = fr.glm(x, y, "tweedie", weights=w)
    assert_allclose([*fit.coef, fit.power], best.x[:3], atol=2e-5)
    assert_allclose([fit.loglik, fit.aic], [-best.fun, 2 * best.fun + 8], 1e-9)
    assert_array_equal(fit.se, fr.glm(x, y, "tweedie", weights=w, power=fit.power).se)


@pytest.mark.parametrize(("power", "dispersion"), [(1.15, 1), (1.5, 8), (1.85, 1)])
def test_the_power_is_recovered(power, dispersion):
    fit = fr.glm("y ~ x", sample(4000, power, dispersion), "tweedie", weights="w")
    assert fit.converged
    assert abs(fit.power - power) < 0.03


@pytest.mark.filterwarnings("ignore::fastreg.MissingDataWarning")
def test_units_and_unused_rows_do_not_matter():
    data = sample(200)
    fit = fr.glm("y ~ x", data, "tweedie", weights="w")
    unused = pd.DataFrame({"y": [5, 5, np.nan], "x": [np.nan, 1, 1], "w": [1, 0, 1]})
    more = pd.concat([data, unused], ignore_index=True)
    other = fr.glm("y ~ x", more.assign(y=more.y * 1e80, w=more.w * 1e-60), "tweedie", weights="w")
    assert_allclose(other.power, fit.power, atol=1e-5)
    assert_allclose(other.loglik + (data.y > 0).sum() * math.log(1e80), fit.loglik, 1e-9)


def test_other_calls_hold_the_power_or_estimate_it_again():
    data = sample(300)
    fit, small = (fr.glm(f, data, "tweedie", weights="w") for f in ("y ~ x + z", "y ~ x"))
    held = fr.glm("y ~ x + z", data, "tweedie", weights="w", power=fit.power)
    assert_array_equal(*(fr.bootstrap(own, 5, seed=1).samples for own in (fit, held)))
    assert fr.anova(fit).equals(fr.anova(held))
    assert fr.drop1(fit).equals(fr.drop1(held))
    nested = fr.glm("y ~ x", data, "tweedie", weights="w", power=fit.power)
    p_value = fr.drop1(fit)["p_value"][1]
    assert_allclose(fr.anova(nested, fit)["p_value"][1], p_value)
    with pytest.raises(ValueError, match="each estimated a power"):
        fr.anova(small, fit)
    for criterion in "bic", "f":
        chosen = fr.step(fit, criterion=criterion)
        assert chosen.formula == "y ~ x"
        assert_allclose([chosen.power, chosen.aic], [small.power, small.aic], 1e-6)
    assert_allclose(chosen.path["p_value"].iloc[-1], p_value)
    estimator = GLMRegressor("tweedie").fit(data[["x"]], data.y, sample_weight=data.w)
    assert_allclose(estimator.coef_, small.coef[1:], 1e-6)
    kept = pickle.loads(pickle.dumps(fit.compact()))
    assert kept.glance()[["power", "aic"]].to_numpy().tolist() == [[fit.power, fit.aic]]
    assert "(estimated)" in kept.summary()
    assert "Tweedie power" in fr.table(kept)


@pytest.mark.parametrize(("power", "nearest"), [(1.01, "quasipoisson"), (1.99, "gamma")])
def test_a_power_at_the_end_of_its_range_warns(power, nearest):
    rng = np.random.default_rng(0)
    mu = np.exp(x := rng.normal(size=300))
    y = rng.poisson(mu) if power < 1.5 else rng.wald(mu, 3)
    with pytest.warns(fr.ConvergenceWarning, match=nearest):
        fit = fr.glm(x, y, "tweedie")
    assert (fit.power, fit.converged) == (power, False)


def test_what_needs_a_given_power_says_so():
    data = sample(50)
    with pytest.raises(ValueError, match="power must be given for a batch"):
        fr.batch.glm(data.x, np.array([data.y, data.y]), "tweedie")
    with pytest.raises(ValueError, match="power must be given with l2"):
        fr.glm("y ~ x", data, "tweedie", l2=1)
    with pytest.raises(ValueError, match="without power needs all rows in memory"):
        fr.glm("y ~ x", pl.LazyFrame(data.to_dict("list")), "tweedie")
    for y in np.exp(data.x), np.full(50, 3.0):
        with pytest.raises(ValueError, match="fits y exactly"):
            fr.glm(data.x, y, "tweedie")
