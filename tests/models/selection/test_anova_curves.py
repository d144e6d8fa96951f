"""`anova` between nested curves, against SciPy, linear models and simulation."""

import math

import numpy as np
import pytest
import scipy.optimize
import scipy.stats
from numpy.testing import assert_allclose

import fastreg as fr

from ...helpers.comparisons import quietly

T = np.linspace(0, 5, 30)
NOISE = np.random.default_rng(0).normal(size=30)
Y = 0.2 + 3 * np.exp(-T) + NOISE / 10
W = np.linspace(50, 150, 30)


def plain(t, height, rate):
    return height * np.exp(-rate * t)


def raised(t, height, rate, floor):
    return floor + height * np.exp(-rate * t)


def pair(y=Y, **options):
    return fr.nls(plain, T, y, [3, 1], **options), fr.nls(raised, T, y, [3, 1, 0.1], **options)


def test_the_extra_sum_of_squares():
    rss = []
    for model, start in (plain, [3, 1]), (raised, [3, 1, 0]):
        coef = scipy.optimize.curve_fit(model, T, Y, start, sigma=W**-0.5)[0]
        rss.append(np.sum(W * (Y - model(T, *coef)) ** 2))
    table, extra = fr.anova(*pair(weights=W)), rss[0] - rss[1]
    assert list(table.term) == ["height, rate", "height, rate, floor"]
    assert_allclose(table.rss, rss)
    f = extra / (rss[1] / 27)
    assert_allclose(list(table.iloc[1, 1:6]), [1, extra, f, scipy.stats.f.sf(f, 1, 27), 27], 1e-5)
    known = fr.anova(*pair(weights=W, absolute_sigma=True))
    assert_allclose(known.p_value[1], scipy.stats.chi2.sf(extra, 1), 1e-5)


@pytest.mark.parametrize("unit", [1e-170, 1e170])
def test_extreme_units(unit):
    small = fr.nls(plain, T, Y * unit, [3 * unit, 1])
    large = fr.nls(raised, T, Y * unit, [3 * unit, 1, unit])
    assert_allclose(fr.anova(small, large).statistic, fr.anova(*pair()).statistic)


def test_poisson_curves_equal_glms():
    data = {"t": T, "k": np.random.default_rng(1).poisson(20 * np.exp(-T / 2)).astype(float)}
    data["k"][3] = np.nan
    rights = {"a": "1", "a + b * t": "t", "a + b * t + c * t**2": "t + I(t**2)"}
    curves = [
        quietly(fr.nls, f"k ~ exp({right})", data, dict.fromkeys("abc"[:p], 0.1), loss="poisson")
        for p, right in enumerate(rights, 1)
    ]
    glms = [quietly(fr.glm, f"k ~ {right}", data, "poisson") for right in rights.values()]
    table, expected = fr.anova(*curves), fr.anova(*glms)
    assert list(table.columns) == list(expected.columns)
    assert_allclose(table.iloc[:, 1:], expected.iloc[:, 1:], rtol=1e-6)


def test_curves_may_read_other_variables_or_be_called_in_python():
    def captured(t, height, rate, slope):
        return plain(t, height, rate) + slope * W

    def looped(t, height, rate, slope):
        return np.array([height * math.exp(-rate * s) for s in t]) + slope * W

    small = pair()[0]
    tables = [fr.anova(small, fr.nls(model, T, Y, [3, 1, 0])) for model in (captured, looped)]
    assert_allclose(tables[0].statistic, tables[1].statistic)


def test_an_exact_fit_has_no_test_of_its_rounding():
    table = fr.anova(*pair(np.exp(np.log(3.1) - 0.7 * T)))
    assert table.sum_sq[1] == 0 and np.isnan(table.p_value[1])


@pytest.mark.parametrize("loss", [None, "poisson"])
def test_the_size_holds(loss):
    rng, mean, p_values = np.random.default_rng(2), plain(T, 200, 0.5), []
    for _ in range(500):
        y = rng.poisson(mean) if loss else mean + 5 * rng.normal(size=30)
        small = fr.nls(plain, T, y, [200, 0.5], loss=loss)
        large = fr.nls(raised, T, y, [*small.coef, 0], loss=loss)
        p_values.append(fr.anova(small, large).p_value[1])
    assert 0.025 < np.mean(np.array(p_values) < 0.05) < 0.075
    assert scipy.stats.kstest(p_values, "uniform").pvalue > 0.01


def test_refusals():
    small, large = pair()
    worse = fr.nls(lambda t, a, b, c: a + b * t + c * np.sin(9 * t), T, Y, [1, 1, 1])
    idle = quietly(fr.nls, lambda t, a, b, rate: plain(t, a * b, rate), T, Y, [1, 3, 1])
    for fits, message in [
        ((small, pair(Y + 0.01)[1]), "different rows, responses or weights"),
        ((small, pair(weights=W)[1]), "different rows, responses or weights"),
        ((small, fr.nls(raised, T[1:], Y[1:], [3, 1, 0])), r"different rows \(30 and 29"),
        (pair(loss="huber"), "fit 1 has the robust loss 'huber'"),
        ((small, pair(absolute_sigma=True)[1]), "differ in absolute_sigma"),
        ((large, small), "they have 3 and 2"),
        ((small, idle), "they have 2 and 2"),
        ((small, worse), "fits worse"),
        ((small.compact(), large), "compact"),
    ]:
        with pytest.raises(ValueError, match=message):
            fr.anova(*fits)
    with pytest.raises(TypeError, match="fit 1 must come from nls"):
        fr.anova(fr.ols(T, Y), large)
    with pytest.raises(TypeError, match="give a larger curve"):
        fr.anova(large)
    with pytest.warns(fr.ConvergenceWarning, match="fit 1 did not converge"):
        fr.anova(quietly(fr.nls, plain, T, Y, [1, 3], max_iter=1), large)


def test_a_response_that_changed_between_the_fits_is_refused():
    y = Y.copy()
    small = pair(y)[0]
    assert small.resid.size
    y[0] += 0.01
    with pytest.raises(ValueError, match="have changed"):
        fr.anova(small, pair(y)[1])
