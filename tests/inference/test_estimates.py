"""The record that inference is made from: its tests of contrasts and of parts of hypotheses."""

import math
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import fastreg as fr
from fastreg.inference.covariance.factored import FactoredCovariance
from fastreg.inference.estimates import Estimates
from fastreg.support.result import Result

from ..helpers.units import Quantity

pytestmark = pytest.mark.filterwarnings("ignore::fastreg.RankWarning")


def table(n=240):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"k": np.resize(list("abcd"), n), "x": rng.normal(size=n)})
    data["y"] = 0.4 * (data.k == "b") + data.x + rng.normal(size=n)
    return data.assign(count=rng.poisson(np.exp(data.y / 3)), half=np.arange(n) // (n // 2))


@pytest.mark.parametrize("unit", [1, 1e-200, 1e200])
def test_a_record_from_a_root_needs_no_solver(unit):
    rng = np.random.default_rng(0)
    root, coef, rows = rng.normal(size=(3, 3)), rng.normal(size=3), rng.normal(size=(2, 3))
    covariance = FactoredCovariance.from_root(unit * root)
    estimates = Estimates(("a", "b", "c"), unit * coef, covariance, None, 3, None, math.inf)
    assert_allclose(covariance.se(), unit * np.linalg.norm(root, axis=1))
    expected = rows @ coef @ np.linalg.solve(rows @ root @ root.T @ rows.T, rows @ coef)
    assert_allclose(estimates.test(rows, np.zeros(2)).statistic, expected)


def test_a_compact_fit_has_its_estimates_and_they_hold_no_state():
    fit = fr.ols("y ~ x + k", table(), cov="HC1")
    saved = pickle.dumps(fit.compact()._estimates)
    assert b"Layout" not in saved and b"Solution" not in saved
    assert np.array_equal(pickle.loads(saved).covariance.matrix(), fit.cov)


@pytest.mark.parametrize("cov", ["classic", "HC1"])
@pytest.mark.parametrize(
    ("model", "left", "more"), [("ols", "y", ()), ("glm", "count", ("poisson",))]
)
def test_levels_are_compared_when_their_reference_has_no_rows(model, left, more, cov):
    data, formula = table(), f"{left} ~ x + k"
    gone = (data.k == "a") & (data.half == 1)
    expected = getattr(fr, model)(formula, data[~gone & (data.half == 1)], *more, cov=cov)
    weighted = getattr(fr, model)(formula, data, *more, weights=~gone * data.half, cov=cov)
    groups = getattr(fr.batch, model)(formula, data[~gone], *more, by="half", cov=cov)
    contrast = "k[T.d] - k[T.b] = 0.1, k[T.c] = k[T.b]"
    right = expected.test("k[T.d] = 0.1, k[T.c]").statistic
    for fit in (weighted, weighted.compact(), groups[1]):
        assert_allclose(fit.test(contrast).statistic, right, 1e-6)
        for wrong in ("k[T.b]", "k[T.d]", "k[T.b] + k[T.d]", f"{contrast}, Intercept"):
            with pytest.raises(ValueError, match="has no estimate"):
                fit.test(wrong)
    assert_allclose(
        groups.test(contrast).statistic, [groups[0].test(contrast).statistic, right], 1e-6
    )
    assert np.isnan(groups.test("k[T.b]").statistic).tolist() == [False, True]


def test_an_estimable_sum_of_collinear_columns_is_tested():
    data = table().assign(z=lambda d: d.x**2, total=lambda d: d.x + d.z)
    fit, plain = fr.ols("y ~ x + z + total", data), fr.ols("y ~ x + z", data)
    assert_allclose(fit.test("x + total = 1").p_value, plain.test("x = 1").p_value)
    with pytest.raises(ValueError, match="'total'"):
        fit.test("x - total")
    classes = fr.multinomial("k ~ x + z + total", data).test("b:x + b:total")
    assert_allclose(classes.p_value, fr.multinomial("k ~ x + z", data).test("b:x").p_value, 1e-6)


@pytest.mark.parametrize(
    ("lone", "rest"), [("z", "k[T.b], k[T.c], k[T.d]"), ("A", "k[T.a] = k[T.b] = k[T.c] = k[T.d]")]
)
def test_the_overall_f_leaves_out_a_level_with_one_row(lone, rest):
    data = table()
    data.loc[0, "k"] = lone
    fit = fr.ols("y ~ x + k", data, cov="HC1")
    expected = fit.test(f"x, {rest}")
    assert np.isnan(fit.test(", ".join(fit.names[1:])).p_value)
    assert_allclose([fit.f_statistic, fit.f_p_value], expected[:2])
    assert fit.glance()["df"].item() == 4 and "on 4 and" in fit.summary()
    both = fr.ols("y + count ~ x + k", data, cov="HC1")
    assert_allclose(both.f_statistic[0], fit.f_statistic)
    groups = fr.batch.ols(
        "y ~ x + k",
        pd.concat([data, data.assign(half=2)[1:]]).eval("g = half > 1"),
        by="g",
        cov="HC1",
    )
    assert_allclose(groups.compact().f_p_value[0], fit.f_p_value)
    assert groups.glance()["df"].tolist() == [4, 4]


def test_a_clustered_batch_has_the_f_of_its_single_fits():
    rng, clusters = np.random.default_rng(0), np.arange(60) % 6
    X, y = np.c_[rng.normal(size=60), clusters == 1], rng.normal(size=(9, 60))
    fits = fr.batch.ols(X, y, cov="cluster", clusters=clusters)
    assert_allclose(fits.f_p_value, fits.p_values[:, 1])
    assert_allclose(
        fits.f_statistic[3], fr.ols(X, y[3], cov="cluster", clusters=clusters).f_statistic
    )


def test_a_rolling_table_has_limits():
    data = table()
    fit = fr.batch.rolling("y ~ x", data, 30)
    last = fit.tidy(conf_int=True).iloc[-2:, 1:].reset_index(drop=True)
    pd.testing.assert_frame_equal(last, fr.ols("y ~ x", data[-30:]).tidy(conf_int=True))


def test_a_result_takes_its_declared_fields_and_no_others():
    class Example(Result):
        needed: int
        optional: int = 0

    assert Example(needed=1)._replace(optional=2).optional == 2
    for fields in ({}, {"needed": 1, "misspelt": 2}):
        with pytest.raises(TypeError, match="Example"):
            Example(**fields)


@pytest.mark.parametrize("model", ["ols", "ridge", "robust", "segmented", "deming", "pcr"])
def test_new_arrays_are_converted_to_the_fits_units(model):
    data = table()
    x, more = data.x.to_numpy(), {"ridge": {"alpha": 1}, "pcr": {"n_components": 1}}.get(model, {})
    fit = getattr(fr, model)(Quantity(x, "m"), data.y, **more)
    for one in (fit, fit.compact()):
        assert_allclose(one.predict(Quantity(x / 1e3, "km")), fit.fitted, atol=1e-12)
    with pytest.raises(ValueError, match="cannot be converted"):
        fit.predict(Quantity(x, "s"))


@pytest.mark.parametrize("term", ["flag", "I(x > 0)", "flag * z"])
def test_a_boolean_that_lacks_false_is_a_factor_that_lacks_its_reference(term):
    data = table().assign(x=lambda d: np.where(d.half, d.x.abs(), d.x), z=lambda d: d["count"])
    data["flag"], formula = data.x > 0, f"y ~ {term}"
    coded = "y ~ C(flag) * z" if "z" in term else "y ~ C(flag)"
    for model in (
        lambda text: fr.batch.ols(text, data, by="half").coef,
        lambda text: fr.batch.rolling(text, data, 60).coef[[119, 239]],
        lambda text: np.array(
            [fr.ols(text, data, weights=1.0 * (data.half == i)).coef for i in (0, 1)]
        ),
    ):
        found = model(formula)
        assert np.isfinite(found[0]).all() and np.isnan(found[1]).all()
        assert_allclose(found, model(coded))
    groups = fr.batch.ols(formula, data, by="half")
    assert np.isfinite(groups.predict(data)).all()
    # Without True, or where the whole table lacks False, the intercept keeps its meaning.
    assert np.isfinite(fr.batch.ols("y ~ I(x < 0)", data, by="half").coef[:, 0]).all()
    assert np.isfinite(fr.ols("y ~ flag", data[data.half == 1], weights=np.ones(120)).coef[0])
