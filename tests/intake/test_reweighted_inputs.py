"""What all the reweighted models do with awkward, extreme and bad input."""

import tracemalloc
from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fastreg as fr

from ..helpers.comparisons import assert_close
from ..helpers.oracles import positive
from ..helpers.reweighted import sample

#: Those whose coefficients are in the units of y.
LINEAR = {
    "gamma": partial(fr.glm, family="gamma", link="identity"),
    "huber": fr.robust,
    "bisquare": partial(fr.robust, loss="bisquare"),
    "mm": partial(fr.robust, method="mm"),
    "quantile": partial(fr.quantile, q=0.3),
    "low power": partial(fr.lp, p=1.5),
    "high power": partial(fr.lp, p=4),
}
MODELS = {
    **LINEAR,
    "poisson": partial(fr.glm, family="poisson"),
    "theta": partial(fr.glm, family="negative_binomial"),
    "multinomial": fr.multinomial,
}
each_model = pytest.mark.parametrize("name", MODELS)


def data(name, n=120):
    X, y = sample("gamma" if name in LINEAR else "negative_binomial", n)
    return X, y % 3 if name == "multinomial" else y


def assert_same(fit, base, columns=slice(None)):
    assert fit.n_obs == base.n_obs
    assert_close(fit.coef[..., columns], base.coef, 1e-6)
    assert_close(fit.se[..., columns], base.se, 1e-4)


@each_model
def test_aliased_columns(name):
    X, y = data(name)
    with pytest.warns(fr.RankWarning, match="x2.*x4"):
        fit = MODELS[name](np.column_stack([X[:, 0], 3 * X[:, 0], X[:, 1], np.ones(120)]), y)
    assert np.isnan(fit.coef[..., [2, 4]]).all()
    assert_same(fit, MODELS[name](X, y), [0, 1, 3])


@pytest.mark.parametrize("name", LINEAR)
def test_an_offset_moves_a_coefficient(name):
    X, y = data(name)
    fit, base = LINEAR[name](X, y, offset=0.5 * X[:, 0]), LINEAR[name](X, y)
    assert_close(fit.coef + [0, 0.5, 0], base.coef, 1e-6)


def assert_scales(name, x_units, y_unit, w_unit):
    (X, y), w = data(name), positive(120)
    base, fit = (
        LINEAR[name](X, y, weights=w),
        LINEAR[name](X * x_units, y * y_unit, weights=w * w_unit),
    )
    units = y_unit / np.array([1, *x_units])
    assert_close(fit.coef / units, base.coef, 1e-6)
    assert_close(fit.se / units, base.se, 1e-4)


powers = st.integers(-140, 140).map(lambda exponent: 10.0**exponent)


@given(st.sampled_from(list(LINEAR)), st.lists(powers, min_size=2, max_size=2), powers, powers)
def test_any_units(name, x_units, y_unit, w_unit):
    assert_scales(name, x_units, y_unit, w_unit)


@pytest.mark.parametrize("name", LINEAR)
@pytest.mark.parametrize("unit", [1e-60, 1e24, 1e46, 1e65])
def test_weights_too_mild_to_be_rescaled(name, unit):
    assert_scales(name, [1, 1], 1, unit)


def test_an_objective_whose_factors_overflow():
    (X, y), w = data("gamma"), positive(120)
    fit, base = fr.lp(X, y * 1e-85, 4, weights=w * 1e110), fr.lp(X, y, 4, weights=w)
    assert_close(fit.objective / 1e-230, base.objective)


@pytest.mark.parametrize(("link", "power"), [("inverse", -1), ("sqrt", 0.5), ("log", 0)])
@pytest.mark.parametrize("unit", [1e-140, 1e-9, 1e140])
def test_units_of_y_pass_through_the_link(link, power, unit):
    X, y = data("gamma")
    fit, base = (fr.glm(X, y * u, "gamma", link=link) for u in (unit, 1))
    assert_close(fit.coef[1:] / unit**power, base.coef[1:], 1e-6)
    assert_close(fit.influence().cooks_distance, base.influence().cooks_distance, 1e-4)


@pytest.mark.parametrize("unit", [1e-130, 1e130])
def test_units_that_a_link_cannot_hold(unit):
    X, y = data("gamma")
    with pytest.raises(ValueError, match="too large or too small for the inverse_squared link"):
        fr.glm(X, y * unit, "inverse_gaussian")


@each_model
@pytest.mark.parametrize("n", [300, 50_000])
def test_a_cubic_in_the_year_and_a_timestamp(name, n, rng):
    y, t, ticks = data(name, n)[1], rng.integers(-15, 16, n), rng.permutation(n)
    fit, base = (
        MODELS[name](np.column_stack([x, x**2, x**3, origin + ticks]), y)
        for x, origin in ((t + 2005, 1_700_000_000_000), (t, 0))
    )
    assert_close(fit.statistic[..., 3:], base.statistic[..., 3:], 1e-5)
    assert_close(fit.fitted, base.fitted, 1e-7)


@pytest.mark.parametrize("family", ["binomial", "negative_binomial"])
def test_a_glm_holds_nothing_for_each_row(family, rng):
    """One float for each of these rows would take 38 MiB."""
    X = rng.integers(0, 9, (5_000_000, 2), dtype=np.int8)
    y = rng.integers(0, 2 if family == "binomial" else 12, len(X), dtype=np.int8)
    with fr.threads(2):
        fr.glm(X[:100_000], y[:100_000], family).summary()  # Compiling is not counted.
        tracemalloc.start()
        try:
            fr.glm(X, y, family).summary()
            peak = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
    assert peak < 32 * 2**20


@pytest.mark.parametrize(
    ("y", "options", "message"),
    [
        ([0, 1, 2, 1], {"family": "binomial"}, "between 0 and 1.*is 2.0 at row 2"),
        ([1, -3, 2, 1], {"family": "poisson"}, "not be negative.*is -3.0 at row 1"),
        ([1, 3, 2, 0], {"family": "gamma"}, "be positive.*is 0.0 at row 3"),
        ([1, 3, 2, 0], {"family": "tweedie", "power": 2.5}, "be positive.*row 3"),
        ([1, 1, 1, 1], {"family": "binomial"}, "one class only"),
        ([0, 0, 0, 0], {"family": "poisson"}, "0 in every row"),
        ([1, 3, 2, 4], {"family": "normal"}, "family must be one of 'gaussian'"),
        ([1, 3, 2, 4], {"family": "poisson", "link": "logit"}, "'log', 'identity', 'sqrt'"),
        ([1, 3, 2, 4], {"family": "poisson", "theta": 2}, "theta applies to"),
        ([1, 3, 2, 4], {"family": "negative_binomial", "theta": 0}, "theta must be positive"),
        ([1, 3, 2, 4], {"family": "poisson", "power": 1.5}, "power applies to"),
        ([1, 3, 2, 4], {"family": "tweedie", "power": 0.5}, "power must be"),
        ([1, 3, 2, 4], {"family": "poisson", "l2": -1}, "l2 must be"),
        ([1, 3, 2, 4], {"family": "poisson", "start": [0]}, "start must have 2 values"),
        ([1, 3, 2, 4], {"family": "poisson", "max_iter": 0}, "max_iter must be"),
        ([1, 3, 2, 4], {"family": "poisson", "weights": [0] * 4}, "no rows are left"),
        ([1, 3, 2, 4], {"family": "gamma", "link": "sqrt", "intercept": False}, "no coefficients"),
    ],
)
def test_bad_glm_arguments(y, options, message):
    with pytest.raises(ValueError, match=message):
        fr.glm([-1, 1, 2, 3], y, **options)


@pytest.mark.parametrize(
    ("fit", "options", "message"),
    [
        (fr.robust, {"loss": "tukey"}, "loss must be one of 'huber'"),
        (fr.robust, {"method": "s"}, "method must be one of"),
        (fr.robust, {"tuning": 0}, "tuning must be positive"),
        (fr.robust, {"loss": "hampel", "tuning": (3, 2, 1)}, "three rising corners"),
        (fr.quantile, {"q": 1}, "q must be strictly between 0 and 1"),
        (fr.quantile, {"q": np.nan}, "q must be"),
        (fr.lp, {"p": 0.5}, "p must be finite and at least 1"),
        (fr.lp, {"p": -np.inf}, "p must be finite"),
        (fr.lad, {"weights": [1, -1, 1, 1]}, "negative.*row 1"),
    ],
)
def test_other_bad_arguments(fit, options, message):
    with pytest.raises(ValueError, match=message):
        fit([-1, 1, 2, 3], [1, 3, 2, 4], **options)
