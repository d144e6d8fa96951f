"""The intervals of `segmented`, `boxcox` and `deming`, and Box–Cox designs that hold a constant."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, stats

import fastreg as fr

from ...helpers.comparisons import covers
from ...helpers.optional import pl


def hinge_design(x, breaks):
    return np.column_stack([np.ones_like(x), x, np.maximum(x[:, None] - breaks, 0)])


def least_rss(design, y, weights):
    roots = np.sqrt(weights)
    return np.linalg.lstsq(design * roots[:, None], y * roots)[1].item()


def f_ratio(fit, level=0.95):
    return stats.f.ppf(level, 1, fit.df_resid) / fit.df_resid


@pytest.mark.parametrize(("n", "noise"), [(25, 0.1), (200, 0.5), (200, 1e-7), (20_000, 2)])
def test_limits_of_a_sharp_break_are_where_the_f_test_rejects(rng, n, noise):
    x, w = rng.uniform(0, 10, n), rng.uniform(0.5, 2, n)
    y = hinge_design(x, [6]) @ [2, 1, -2] + noise * rng.normal(size=n) / np.sqrt(w)
    fit = fr.segmented(x, y, weights=w)
    limits = fit.conf_int(0.9)
    rises = [least_rss(hinge_design(x, [at]), y, w) / fit.rss - 1 for at in limits[-1]]
    assert_allclose(rises, f_ratio(fit, 0.9), rtol=5e-3)

    def rise_with_slope(slope):
        places = np.linspace(*limits[-1], 41)
        designs = (hinge_design(x, [at])[:, [0, 2]] for at in places)
        return min(least_rss(design, y - slope * x, w) for design in designs) / fit.rss - 1

    assert_allclose(list(map(rise_with_slope, limits[1])), f_ratio(fit, 0.9), rtol=1e-2)


def test_limits_of_each_break_let_the_other_move(rng):
    x = rng.uniform(0, 10, 300)
    y = hinge_design(x, [3, 6]) @ [0, 1, -3, 4] + rng.normal(0, 0.7, 300)
    fit = fr.segmented(x, y, 2)
    for j, limits in enumerate(fit.conf_int()[-2:]):
        for at in limits:
            near = fit.breaks[1 - j] + np.array([-0.4, 0.4])

            def rss(other, at=at):
                return least_rss(hinge_design(x, [at, other]), y, np.ones(300))

            rise = optimize.minimize_scalar(rss, bounds=near).fun / fit.rss - 1
            assert rise == pytest.approx(f_ratio(fit), rel=0.02)


@pytest.mark.parametrize(
    ("x_unit", "y_unit", "shift"), [(1e-150, 1e150, 0), (1e200, 1e200, 0), (1, 1, 1e7)]
)
def test_profile_limits_follow_the_units(rng, x_unit, y_unit, shift):
    x = rng.uniform(0, 10, 100)
    y = hinge_design(x, [6]) @ [2, 1, -1] + rng.normal(size=100) / 2
    fit, other = fr.segmented(x, y), fr.segmented(x * x_unit + shift, y * y_unit)
    limits = other.conf_int()
    assert_allclose(limits[1:3] * x_unit / y_unit, fit.conf_int()[1:3], rtol=1e-4)
    assert_allclose((limits[3] - shift) / x_unit, fit.conf_int()[3], rtol=1e-4)
    band = other.predict(x * x_unit + shift, interval="confidence")
    assert_allclose(np.divide(band, y_unit), fit.predict(x, interval="confidence"), rtol=1e-3)


def test_break_that_is_not_there_has_open_limits(rng):
    x = rng.uniform(0, 10, 100)
    fit = fr.segmented(x, x + np.cos(2.4 * np.argsort(np.argsort(x))))
    assert_array_equal(fit.conf_int()[1:], [[-np.inf, np.inf]] * 3)
    band = fit.predict([-5, 5], interval="confidence")
    assert np.isinf(band.upper[0]) and 4 < band.lower[1] < band.fit[1] < band.upper[1] < 6


def test_profile_limits_need_no_rows(rng):
    x = rng.uniform(0, 10, 50_000)
    fit = fr.segmented(x, np.abs(x - 4) + rng.normal(size=len(x)))
    saved = pickle.dumps(fit.compact())
    assert len(saved) < 25_000
    assert_array_equal(pickle.loads(saved).conf_int(), fit.conf_int())
    assert_allclose(fit.conf_int(method="wald").mean(axis=1), fit.coef)


@pytest.mark.filterwarnings("ignore::fastreg.RankWarning")
@pytest.mark.parametrize("change", [0.3, 2])
def test_segmented_intervals_cover(rng, change):
    new, coef, hits = np.array([1.0, 6, 9]), [0, 1, change], []
    for _ in range(300):
        x = rng.uniform(0, 10, 200)
        fit = fr.segmented(x, hinge_design(x, [6]) @ coef + rng.normal(size=200))
        band = covers(fit.predict(new, interval="confidence"), hinge_design(new, [6]) @ coef)
        hits.append([*covers(fit.conf_int(), [*coef, 6]), *band])
    assert_allclose(np.mean(hits, axis=0), 0.95, atol=0.04)


@pytest.mark.parametrize(("lam", "unit"), [(0.5, 1), (0.5, 1e4), (-0.5, 1e6)])
def test_boxcox_intervals_allow_for_the_error_of_lambda(rng, lam, unit):
    new, slope, hits = np.array([0.0, 5, 12]), 0.08 * abs(lam) / lam, []
    coef = [(unit**lam - 1) / lam, slope * unit**lam]

    def response(x, noise):
        return unit * (1 + lam * slope * (x + noise * rng.normal(size=len(x)))) ** (1 / lam)

    for _ in range(300):
        x = rng.uniform(0, 10, 300)
        fit = fr.boxcox(x, response(x, 0.5))
        medians = covers(fit.predict(new, interval="confidence"), response(new, 0))
        values = covers(fit.predict(new, interval="prediction"), response(new, 0.5))
        own = covers(np.vstack([fit.lam_conf_int(), fit.conf_int()]), [lam, *coef])
        hits.append([*own, *medians, *values])
    assert_allclose(np.mean(hits, axis=0), 0.95, atol=0.04)


def test_boxcox_intervals_at_a_given_lambda_are_those_of_least_squares(rng):
    x, y = rng.uniform(1, 9, (2, 50))
    fit, plain = fr.boxcox(x, y, lam=0), fr.ols(x, np.log(y))
    assert_allclose(fit.conf_int(), plain.conf_int())
    options = {"interval": "prediction", "weights": [2]}
    assert_allclose(fit.predict([3], scale="link", **options), plain.predict([3], **options))


@pytest.mark.parametrize("unit", [1, 1e-9, 2e7, 1e40])
@pytest.mark.parametrize("lam", [-4, 2])
@pytest.mark.parametrize(
    ("without", "usual"),
    [
        ("0 + g + x", "g + x"),
        ("0 + x + three", "x"),
        ("0 + share + I(1 - share) + x", "share + x"),
        ("0 + bs(x, df=5, include_intercept=True)", "bs(x, df=4)"),
    ],
)
def test_boxcox_is_the_same_wherever_the_constant_is(rng, without, usual, lam, unit):
    data = pd.DataFrame({"x": rng.random(80), "share": rng.random(80), "three": 3.0})
    data["g"], data["w"] = rng.choice(list("abc"), 80), rng.integers(0, 4, 80)
    data["y"] = unit * (1 + 3 * data.x + 0.1 * rng.normal(size=80)) ** (1 / lam)
    fit, other = (fr.boxcox(f"y ~ {terms}", data, weights="w") for terms in (without, usual))
    for member in ("lam", "loglik", "fitted", "sigma"):
        assert_allclose(getattr(fit, member), getattr(other, member), rtol=1e-5)
    assert_allclose(fit.lam_conf_int(), other.lam_conf_int(), rtol=1e-5)
    for scale in ("response", "link"):
        options = {"interval": "prediction", "scale": scale, "weights": np.ones(5)}
        bands = (one.compact().predict(data[:5], **options) for one in (fit, other))
        assert_allclose(*bands, rtol=1e-5)
    if "x" in fit.names:
        slopes = (one.conf_int()[one.names.index("x")] for one in (fit, other))
        assert_allclose(*slopes, rtol=1e-4)


def test_boxcox_coefficients_of_levels_take_the_moved_origin(rng):
    x, levels = rng.random(40), np.eye(2)[np.arange(40) % 2]
    X, y = np.column_stack([x, levels]), 100 * (2 + x + rng.random(40))
    fit = fr.boxcox(X, y, lam=-1.5, intercept=False)
    plain = fr.ols(X, (y**-1.5 - 1) / -1.5, intercept=False)
    assert_allclose([*fit.coef, fit.r2], [*plain.coef, plain.r2])
    assert_allclose(fit.predict([[1, 1, 1]], scale="link"), plain.predict([[1, 1, 1]]))
    assert_allclose(fr.bootstrap(fit, 5, seed=1).samples, fr.bootstrap(plain, 5, seed=1).samples)


def test_boxcox_predicts_in_chunks_on_either_scale(rng):
    data = {"x": rng.uniform(1, 9, 50)}
    fit = fr.boxcox("y ~ x", data | {"y": 1e9 / (data["x"] + rng.random(50))})
    for scale in ("response", "link"):
        options = {"interval": "confidence", "scale": scale}
        assert_allclose(fit.predict(pl.LazyFrame(data), **options), fit.predict(data, **options))


@pytest.mark.parametrize("weighted", [False, True])
def test_deming_intervals_cover(rng, weighted):
    hits = []
    for _ in range(500):
        true, w = rng.normal(5, 1.5, 300), rng.uniform(0.3, 3, 300) if weighted else np.ones(300)
        x, y = [true, 1 + 2 * true] + rng.normal(size=(2, 300)) * [[1], [2]] / np.sqrt(w)
        fit = fr.deming(x, y, variance_ratio=4, weights=w)
        band = covers(fit.predict([2, 5], interval="confidence"), [5, 11])
        hits.append([*covers(fit.conf_int(), [1, 2]), *band])
    assert_allclose(np.mean(hits, axis=0), 0.95, atol=0.03)


@pytest.mark.parametrize("model", [fr.segmented, fr.boxcox])
def test_prediction_intervals_take_the_named_weights(rng, model):
    data = pd.DataFrame({"x": rng.uniform(0, 10, 60), "w": rng.uniform(50, 90, 60)})
    data["y"] = 3 + np.abs(data.x - 4) + rng.random(60)
    fit, new = model("y ~ x", data, weights="w"), data[:3]
    given = fit.predict(new, interval="prediction", weights=new.w)
    assert_allclose(fit.predict(new, interval="prediction"), given)


def test_tables_have_the_default_limits(rng):
    x = rng.uniform(0, 10, 60)
    for model in (fr.segmented, fr.boxcox):
        fit = model(x, 3 + np.abs(x - 4) + rng.random(60))
        assert_array_equal(fit.tidy(True)[["conf_low", "conf_high"]], fit.conf_int())
