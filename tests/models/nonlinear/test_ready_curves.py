"""The ready curves start themselves, and end where a start at the truth does."""

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastreg as fr

from ...helpers.saving import assert_survives

C = fr.curves
DOSE = np.append(0, np.geomspace(1e-9, 1e-4, 11))


def draw(name, rng, n=30):
    """Return x, y and the true parameters, in any units, rising or falling, plateau or none."""

    def spread(low, high):
        return low * (high / low) ** rng.random()

    (wide, tall), (up, right) = 10 ** rng.uniform(-9, 9, 2), rng.choice([-1, 1], 2)
    x = np.linspace(0, 1, n) if rng.random() < 0.5 else rng.random(n)
    base, at, rate = tall * rng.uniform(-5, 5), rng.uniform(0.05, 0.95), spread(0.5, 4)
    sigmoid = [at * wide, right * spread(4, 30) / wide]
    peak = [up * tall, at * wide, spread(2 / n, 0.3) * wide, base]
    truth = {
        "exponential": [up * tall, right * rate / wide, base],
        "biexponential": [
            up * tall,
            spread(3, 8) * rate / wide,
            spread(0.3, 3) * tall,
            rate / wide,
        ],
        "power": [up * tall / wide ** (right * at), right * at],
        "michaelis_menten": [up * tall, spread(0.03, 2) * wide],
        "logistic": [up * tall, *sigmoid],
        "gompertz": [up * tall, *sigmoid],
        "logistic4": [base, base + tall, *sigmoid],
        "dose_response": [base, base + tall, 1e-4**at * wide, right * spread(0.6, 2.5)],
        "gaussian": peak,
        "lorentzian": peak,
    }[name]
    x = rng.permutation(1e-4**x if name in ("power", "dose_response") else x) * wide
    mean = getattr(C, name)(x, *truth)
    return x, mean + np.ptp(mean) * spread(0.003, 0.04) * rng.normal(size=n), truth


@pytest.mark.filterwarnings("ignore::fastreg.RankWarning", "ignore::fastreg.ConvergenceWarning")
@pytest.mark.parametrize("name", C.__all__)
def test_fits_reach_the_minimum_of_a_start_at_the_truth(name):
    rng, curve = np.random.default_rng(0), getattr(C, name)
    x, y, truth = map(np.array, zip(*(draw(name, rng) for _ in range(300)), strict=True))
    fits, best = fr.batch.nls(curve, x, y), fr.batch.nls(curve, x, y, truth)
    assert np.mean(fits.rss <= best.rss * (1 + 1e-6)) >= 0.99
    for b in np.flatnonzero(fits.ok)[:10]:
        one = fr.nls(curve, x[b], y[b])
        assert one.compiled
        assert_allclose((one.coef - fits.coef[b]) / one.se, 0, atol=1e-4)
        assert_allclose(one.se, fits.se[b], rtol=1e-4)


@pytest.mark.parametrize("n", [700, 100_003])
@pytest.mark.parametrize("name", C.__all__)
def test_many_rows(name, n):
    x, y, truth = draw(name, np.random.default_rng(n), n)
    assert fr.nls(getattr(C, name), x, y).rss <= fr.nls(getattr(C, name), x, y, truth).rss * (
        1 + 1e-9
    )


def response(seed=0, truth=(5, 100, 2e-7, -1.2)):
    return C.dose_response(DOSE, *truth) + np.random.default_rng(seed).normal(size=len(DOSE))


@pytest.mark.parametrize(
    "options",
    [
        {"weights": np.arange(12.0)},
        {"fixed": {"bottom": 0}},
        {"fixed": {"bottom": 0, "top": 100}},
        {"fixed": {"ec50": 3e-7, "hill": -1}},
        {"bounds": ({"bottom": 8}, {"ec50": 2.5e-7})},
        {"bounds": ({"ec50": 0}, {"hill": 0})},
        {"loss": "poisson"},
        {"loss": "huber"},
        {"starts": 4},
    ],
)
def test_options(options):
    y, start = response().round(), {"bottom": 9, "top": 100, "ec50": 2e-7, "hill": -1.2}
    best = fr.nls(C.dose_response, DOSE, y, start, **options)
    assert_allclose(fr.nls(C.dose_response, DOSE, y, **options).coef, best.coef, rtol=1e-5)
    assert_allclose(
        fr.batch.nls(C.dose_response, DOSE, [y, y], **options).se[1], best.se, rtol=1e-4
    )


def test_counts_without_a_baseline():
    t = np.linspace(0, 8, 60)
    y = np.random.default_rng(0).poisson(C.exponential(t, 50, 1, 0.3), (200, 60))
    fits, best = (
        fr.batch.nls(C.exponential, t, y, start, loss="poisson") for start in (None, [50, 1, 0.3])
    )
    assert_allclose(fits.deviance, best.deviance, rtol=1e-5)


def test_a_partial_start_picks_the_minimum():
    x = np.linspace(0, 10, 200)
    y = C.gaussian(x, 3, 2, 0.3, 0) + C.gaussian(x, 2, 7, 0.3, 0)
    assert_allclose(fr.nls(C.gaussian, x, y).params["position"], 2, atol=0.01)
    assert_allclose(fr.nls(C.gaussian, x, y, {"position": 7.1}).params["position"], 7, atol=0.01)
    fits = fr.batch.nls(C.gaussian, x, [y, y], {"position": [6.9, 2.1]})
    assert_allclose(fits.params["position"], [7, 2], atol=0.01)


@pytest.mark.parametrize(
    ("name", "other"),
    [
        ("biexponential", lambda p: [*p[2:], *p[:2]]),
        ("logistic4", lambda p: [p[1], p[0], p[2], -p[3]]),
        ("dose_response", lambda p: [p[1], p[0], p[2], -p[3]]),
        ("gaussian", lambda p: [*p[:2], -p[2], p[3]]),
        ("lorentzian", lambda p: [*p[:2], -p[2], p[3]]),
    ],
)
def test_the_usual_form(name, other):
    curve, (x, y, truth) = getattr(C, name), draw(name, np.random.default_rng(3), 80)
    usual = fr.nls(lambda x, *p: curve(x, *p), x, y, truth)
    for fit in fr.nls(curve, x, y, other(truth)), fr.batch.nls(curve, x, [y], other(truth)):
        assert_allclose(fit.coef.ravel(), usual.coef, rtol=1e-6)
        assert_allclose(fit.se.ravel(), usual.se, rtol=1e-5)
        assert_allclose(fit.cov.ravel(), usual.cov.ravel(), rtol=1e-4)


def test_a_fixed_slope_outranks_the_usual_form():
    fit = fr.nls(C.dose_response, DOSE, response(), fixed={"hill": 1.2})
    assert_allclose(fit.coef, [100, 5, 2e-7], rtol=0.2)


@pytest.mark.parametrize("unit", [1e-120, 1e90])
def test_extreme_units(unit):
    plain = fr.nls(C.dose_response, DOSE, response()).coef
    given, units = (DOSE * unit, response() / unit), np.array([1 / unit, 1 / unit, unit, 1])
    assert_allclose(fr.nls(C.dose_response, *given).coef / units, plain, rtol=1e-6)
    assert_allclose(
        fr.batch.nls(C.dose_response, given[0], [given[1]]).coef[0] / units, plain, rtol=1e-6
    )


def test_a_problem_does_not_depend_on_its_neighbours():
    y = np.array([response(seed) for seed in range(6)])
    whole = fr.batch.nls(C.dose_response, DOSE, y)
    y = y.copy()
    y[1, 4], y[3] = np.nan, np.nan
    with pytest.warns(fr.MissingDataWarning):
        fits = fr.batch.nls(C.dose_response, DOSE, y)
        assert_allclose(fits.coef[1], fr.nls(C.dose_response, DOSE, y[1], missing="drop").coef)
    assert fits.status[3] == "no rows"
    assert_array_equal(fits.coef[::2], whole.coef[::2])
    assert_survives(whole, DOSE)


def test_chunks():
    x, y, truth = draw("logistic4", np.random.default_rng(0), 3000)
    fit = fr.nls(C.logistic4, da.from_array(np.sort(x), 500), da.from_array(y[x.argsort()], 500))
    assert_allclose(fit.coef, fr.nls(C.logistic4, x, y, truth).coef, rtol=1e-6)


@pytest.mark.filterwarnings("ignore::fastreg.RankWarning", "ignore::fastreg.ConvergenceWarning")
@pytest.mark.parametrize("name", C.__all__)
@pytest.mark.parametrize(
    ("x", "y"),
    [([1], [2]), ([1, 2], [3, 1]), ([2] * 5, range(5)), (range(6), [0] * 6), ([0] * 3, [0] * 3)],
)
def test_data_that_fix_no_curve_are_still_fitted(name, x, y):
    fit = fr.nls(getattr(C, name), list(x), list(y))
    assert fit.rss <= np.sum(np.square(y)) and np.isfinite(fit.coef).all()


@pytest.mark.parametrize(
    ("x", "options", "message"),
    [
        (np.log(DOSE + 1e-10), {}, "logistic4"),
        (np.array([DOSE, DOSE]), {}, "one vector"),
        (DOSE, {"start": {"slope": 1}}, "start names 'slope'"),
        (DOSE, {"start": {"hill": 1}, "bounds": (None, {"hill": 0})}, "outside its bounds"),
    ],
)
def test_refusals(x, options, message):
    with pytest.raises(ValueError, match=message):
        fr.nls(C.dose_response, x, response(), **options)
    with pytest.raises(ValueError, match=message):
        fr.batch.nls(C.dose_response, x, [response()] * 3, **options)


@pytest.mark.parametrize("how", ["start", "fixed"])
def test_a_given_amplitude_does_not_favour_terms_that_cancel(how):
    x, truth = np.linspace(0, 8, 30), [2.0, 2.9, 2.5, 0.3]
    y = C.biexponential(x, *truth) + 0.01 * np.random.default_rng(0).normal(size=30)
    least = fr.nls(C.biexponential, x, y, truth).rss
    for amplitude in np.linspace(2.45, 2.55, 30):
        assert fr.nls(C.biexponential, x, y, **{how: {"amplitude2": amplitude}}).rss < 2 * least
