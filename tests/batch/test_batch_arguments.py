"""Masks, options for each problem and shared formulas: each fit must equal the single one."""

import io

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import fastreg as fr

from ..helpers.optional import pl

pytestmark = pytest.mark.filterwarnings("ignore::fastreg.MissingDataWarning")
seeds = st.integers(0, 2**32 - 1)
few = settings(max_examples=8, deadline=None, derandomize=True)
T = np.linspace(0.1, 4, 24)


def decay(t, height, rate, floor):
    return height * np.exp(-rate * t) + floor


def counts(rng, shape=(11,)):
    y = 1.0 + rng.poisson(rng.gamma(30, 1 / 30, (*shape, len(T))) * decay(T, 60, 0.8, 8))
    y[rng.random(y.shape) < 0.03] = np.nan
    return y


def assert_same(fits, b, fit, members=("coef", "se", "cov", "resid", "loglik"), rtol=1e-6):
    for name in members:
        assert_allclose(getattr(fits, name)[b], getattr(fit, name), rtol, 1e-7, err_msg=name)


def loaded(fits, **options):
    fits.save(file := io.BytesIO())
    return fr.load(io.BytesIO(file.getvalue()), **options)


MODELS = {
    "ols": lambda y, **options: fr.batch.ols(T, y, **options),
    "HC1": lambda y, **options: fr.batch.ols(T, y, cov="HC1", **options),
    "glm": lambda y, **options: fr.batch.glm(T, y, "poisson", **options),
    "robust": lambda y, **options: fr.batch.robust(T, y, **options),
    "nls": lambda y, **options: fr.batch.nls(decay, T, y, [50, 1, 5], **options),
}


@pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)
@few
@given(seeds)
def test_a_mask_changes_no_other_fit(model, seed):
    rng = np.random.default_rng(seed)
    y, mask = counts(rng, (3, 5)), rng.random((3, 5)) < 0.6
    whole, fits = model(y), model(np.where(mask[..., None], y, np.inf), mask=mask)
    assert_array_equal(fits.status, np.where(mask, whole.status, "masked"))
    for name in "coef", "se", "cov", "fitted", "p_values":
        assert_array_equal(getattr(fits, name)[mask], getattr(whole, name)[mask])
        assert np.isnan(getattr(fits, name)[~mask]).all()
    assert np.isnan(fits.influence().leverage[~mask]).all() and not fits.n_obs[~mask].any()


@pytest.mark.filterwarnings("error")
def test_masked_problems_give_no_warning(rng):
    y = rng.normal(size=(3, len(T)))
    y[1] = np.nan
    fits = fr.batch.ols(T, y, mask=[True, False, True], missing="raise")
    assert loaded(fits).status.tolist() == ["ok", "masked", "ok"]
    assert not fr.batch.ols(T, y, mask=np.zeros(3, bool)).ok.any()
    with pytest.raises(ValueError, match="mask left it out"):
        fits[1]
    by = np.repeat(["c", "a", "b"], len(T))
    grouped = fr.batch.ols(np.tile(T, 3), y.ravel(), by=by, mask={"c": True, "b": True, "a": False})
    assert_allclose(grouped.coef, fits.coef[[1, 2, 0]])
    for mask, message in (([1, 0, 1], "True or False"), ([True], r"shape \(1,\)")):
        with pytest.raises((TypeError, ValueError), match=message):
            fr.batch.ols(T, y, mask=mask)


@pytest.mark.parametrize(
    ("family", "fixed", "drawn"),
    [
        ("negative_binomial", {}, {"theta": [0.5, 3, 40]}),
        ("negative_binomial", {"link": "sqrt"}, {"theta": [0.5, 3, 40], "l2": [0, 0.3, 50]}),
        ("negative_binomial", {"theta": 2, "cov": "HC0"}, {"l2": [0, 0.3, 50]}),
        ("tweedie", {}, {"power": [1, 1.2, 1.7, 2, 2.5, 3]}),
    ],
)
@few
@given(seeds)
def test_options_for_each_glm(family, fixed, drawn, seed):
    rng = np.random.default_rng(seed)
    y, each = counts(rng), {name: rng.choice(values, 11) for name, values in drawn.items()}
    fits = fr.batch.glm(T, y, family, **fixed, **each)
    for b in range(11):
        own = {name: values[b] for name, values in each.items()}
        fit = fr.glm(T, y[b], family, **fixed, **own, missing="drop")
        assert_same(fits, b, fit)
        assert_same(fits, b, fit, ("deviance", "null_deviance", "dispersion"))
        assert_allclose(fits.residuals()[b], fit.residuals(), 1e-6, 1e-6)
        assert_allclose(fits.influence().leverage[b], fit.influence().leverage, 1e-5)
        assert_allclose(fits[b].coef, fit.coef)
    if "theta" in each:
        assert_array_equal(loaded(fits)[2:].theta, each["theta"][2:])


def test_options_by_key(rng):
    y = pd.DataFrame(counts(rng, (3,)), list("cab"))
    theta = pd.Series([2.0, 3.0, 1.0, 9.0], list("abcd"))
    fits = fr.batch.glm(T, y, "negative_binomial", theta=theta)
    by = y.index.repeat(len(T))
    grouped = fr.batch.glm(np.tile(T, 3), y.values.ravel(), "negative_binomial", by=by, theta=theta)
    assert fits.theta.tolist() == [1, 2, 3] and grouped.theta.tolist() == [2, 3, 1]
    assert_allclose(grouped["c"].coef, fits.coef[0])
    for value, message in (
        (theta[1:], "no value labelled 'a'"),
        ([1, 2], r"theta has the shape \(2,\)"),
        ([1, np.nan, 2], "positive and finite, but is nan for problem 'a'"),
    ):
        with pytest.raises(ValueError, match=message):
            fr.batch.glm(T, y, "negative_binomial", theta=value)
    mask = [True, False, True]
    assert fr.batch.glm(T, y, "negative_binomial", theta=[1, np.nan, 3], mask=mask).ok.sum() == 2


def centred(t, height, rate, floor):
    return height * np.exp(-rate * t) + np.mean(floor * t) / 2


@pytest.mark.parametrize(("curve", "start"), [(decay, 1.0), (decay, 4.0), (centred, 1.0)])
@few
@given(seeds)
def test_fixed_values_for_each_curve(curve, start, seed):
    rng = np.random.default_rng(seed)
    y, floors = np.nan_to_num(counts(rng, (2, 3)), nan=20), rng.uniform(5, 10, (2, 3))
    start = {"height": 50, "rate": start}
    fits = fr.batch.nls(curve, T, y, start, fixed={"floor": floors})
    assert_array_equal(fits.params["floor"], floors)
    assert curve is centred or fits.compiled.all()
    for at in np.ndindex(2, 3):
        fit = fr.nls(curve, T, y[at], start, fixed={"floor": floors[at]})
        assert_same(fits, at, fit, rtol=1e-5)
        assert_allclose(fits.predict(T)[at], fit.fitted, 1e-6)
        assert_allclose(fits[at].coef, fit.coef)
    if curve is decay:
        assert_allclose(loaded(fits)[:, 1:].predict(T), fits.fitted[:, 1:])


def test_fixed_values_in_ready_and_joint_curves(rng):
    floors = rng.uniform(5, 30, 6)
    y = decay(T, 60, 0.8, floors[:, None]) + rng.normal(size=(6, len(T)))
    options = {"start": {"height": 50, "rate": 1}, "shared": ["rate"]}
    joint = fr.batch.nls(decay, T, y, fixed={"floor": floors}, **options)
    shifted = fr.batch.nls(decay, T, y - floors[:, None], fixed={"floor": 0}, **options)
    assert_allclose([joint.coef, joint.se], [shifted.coef, shifted.se], 1e-6)
    assert_allclose(joint[3:][1].se, joint.se[4], 1e-6)
    masked = fr.batch.nls(decay, T, y, fixed={"floor": floors}, mask=np.arange(6) > 1, **options)
    fewer = fr.batch.nls(decay, T, y[2:], fixed={"floor": floors[2:]}, **options)
    assert_allclose(masked[2:].se, fewer.se, 1e-6)
    assert_allclose(joint[3:].aic, joint.aic[3:])
    curve = fr.curves.exponential
    name = fr.nls(curve, T, y[0]).names[-1]
    fits = fr.batch.nls(curve, T, y, fixed={name: floors})
    for b in range(6):
        assert_allclose(fits.rss[b], fr.nls(curve, T, y[b], fixed={name: floors[b]}).rss, 1e-6)


def samples_of(rng):
    table = pd.DataFrame({"t": T, "g": list("abc") * 8, "size": rng.uniform(1, 2, len(T))})
    table.loc[5, "g"] = None
    return table.assign(y=rng.normal(size=len(T)))


@pytest.mark.parametrize("library", [pd.DataFrame, pl.from_pandas, lambda table: dict(table)])
@pytest.mark.parametrize(
    ("name", "formula", "options"),
    [
        ("ols", "~ g * t + y", {"weights": "size"}),
        ("ols", "~ 1", {}),
        ("ols", "~ 0 + g", {"cov": "HC1"}),
        ("glm", "~ g + t + offset(log(size))", {"family": "poisson"}),
        ("robust", "~ g + poly(t, 2)", {}),
        ("nls", "~ a * exp(-k * t) + c", {"start": {"a": 50, "k": 1, "c": 5}, "weights": "size"}),
    ],
)
def test_a_formula_for_a_shared_design(rng, library, name, formula, options):
    table, y = samples_of(rng), counts(rng, (5,))
    fits = getattr(fr.batch, name)(formula, library(table), responses=y, **options)
    new = table[:4]
    for b in range(5):
        fit = getattr(fr, name)("z " + formula, table.assign(z=y[b]), **options)
        if "poly" not in formula:  # A single fit learns the basis from its own complete rows.
            assert fits.names == fit.names
            assert_same(fits, b, fit, rtol=1e-5)
        assert_allclose(fits.predict(new)[b], fit.predict(new), 1e-6)
        assert_allclose(fits[b].predict(new), fit.predict(new), 1e-6)
        assert_allclose(fits[b].augment()[".resid"], fit.resid, 1e-5, 1e-6)
    assert_allclose(loaded(fits).predict(new), fits.predict(new))
    assert len(fits.augment()) == y.size


def test_shared_designs_with_stacked_offsets_and_lost_levels(rng):
    table, y = samples_of(rng), counts(rng, (4,))
    offset = rng.normal(0, 0.1, y.shape)
    y[2, table.g == "a"] = np.nan
    formula = "~ g + offset(log(size))"
    with pytest.warns(fr.RankWarning):
        fits = fr.batch.glm(formula, table, "poisson", responses=y, offset=offset)
    fit = fr.glm("z" + formula, table.assign(z=y[1]), "poisson", offset=offset[1])
    assert_same(fits, 1, fit)
    assert_allclose(fits.test("g").p_value[1], fit.test("g").p_value, 1e-6)
    assert_allclose(fits.predict(table, offset=offset[1])[1], fit.predict(table, offset=offset[1]))
    assert np.isnan(fits.coef[2]).all()
    for options, message in (
        ({"X": "y ~ g"}, "no left side"),
        ({"responses": y.T}, r"responses must have the shape \(problems, 24\)"),
        ({"responses": pd.DataFrame(y).iloc[:, ::-1]}, "rows in data and y differ"),
        ({"by": "g"}, "cannot be given with by"),
        ({"X": T}, "responses goes with a formula"),
    ):
        with pytest.raises(ValueError, match=message):
            fr.batch.ols(**{"X": "~ g", "y": table, "responses": y} | options)
