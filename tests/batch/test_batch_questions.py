"""`anova` of batches against that of single fits, and `average` against statsmodels."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from hypothesis import given
from numpy.testing import assert_allclose, assert_array_equal

import fastreg as fr

from ..helpers.saving import reloaded
from .test_batch_arguments import T, counts, decay, few, loaded, samples_of, seeds

pytestmark = pytest.mark.filterwarnings("ignore::fastreg.MissingDataWarning")


def assert_tables_agree(batches, **options):
    table = fr.anova(*batches, **options)
    for b, (_, own) in enumerate(table.groupby("fit")):
        if not all(fits.n_obs[b] for fits in batches):
            assert own.p_value.isna().all()
            continue
        expected = fr.anova(*(fits[b] for fits in batches), **options)
        assert list(own)[1:] == list(expected) and list(own.term) == list(expected.term)
        assert_allclose(own.iloc[:, 2:], expected.iloc[:, 1:], 1e-5, 1e-9)


@pytest.mark.filterwarnings("ignore::fastreg.RankWarning", "ignore::fastreg.ConvergenceWarning")
@pytest.mark.parametrize(
    ("name", "options", "test"),
    [
        ("ols", {}, None),
        ("ols", {"weights": "size"}, "chisq"),
        ("ols", {"cov": "HC1"}, None),
        ("glm", {"family": "poisson"}, None),
        ("glm", {"family": "quasipoisson"}, None),
        ("glm", {"family": "negative_binomial"}, None),
        ("glm", {"family": "negative_binomial", "theta": np.arange(1, 8)}, None),
    ],
)
@pytest.mark.parametrize("seed", [0, 1])
def test_nested_batches(name, options, test, seed):
    rng = np.random.default_rng(seed)
    table, y = samples_of(rng).fillna("c"), counts(rng, (7,))
    y[1], y[2, table.g == "b"] = np.nan, np.nan
    model = getattr(fr.batch, name)
    batches = [model(f, table, responses=y, **options) for f in ("~ 1", "~ t", "~ t + g")]
    assert_tables_agree(batches, test=test)
    if not options:
        assert_tables_agree(batches[2:], type=2)


def test_nested_curves_and_arrays(rng):
    y, z = counts(rng, (6,)), rng.normal(size=len(T))
    start = {"height": 50, "rate": 1}
    small = fr.batch.nls(decay, T, y, start, fixed={"floor": 0})
    assert_tables_agree([small, fr.batch.nls(decay, T, y, start | {"floor": 5})])
    assert_tables_agree([fr.batch.ols(X, y, cov="HC1") for X in (T, np.column_stack([z, T]))])
    small, X, other = fr.batch.ols(T, y), np.column_stack([T, z]), y.copy()
    other[0] += 1
    for large, message in (
        (fr.batch.ols(np.column_stack([z, z**2]), y), "not nested"),
        (fr.batch.ols(X, other), "different rows, responses or weights"),
        (fr.batch.ols(X, y[1:]), "different problems"),
        (fr.batch.glm(X, y, "poisson"), "differ in family"),
        (fr.ols(X, z), "must be a batch"),
    ):
        with pytest.raises((TypeError, ValueError), match=message):
            fr.anova(small, large)


@pytest.mark.filterwarnings("ignore::fastreg.RankWarning")
@pytest.mark.parametrize("lags", [0, 3])
@few
@given(seeds)
def test_average(lags, seed):
    rng = np.random.default_rng(seed)
    month = rng.permutation(600) % 20
    table = pd.DataFrame(rng.normal(size=(600, 3)), columns=["y", "x", "z"]).assign(month=month)
    table.loc[month % 6 == 2, "z"] = 0.0
    fits = fr.batch.ols("y ~ x + z", table, by="month")
    mean = fits.average(lags)
    for j, series in enumerate(fits.coef.T):
        series = series[~np.isnan(series)]
        options = {"maxlags": lags, "use_correction": True}
        fit = sm.OLS(series, np.ones(len(series))).fit("qr", "HAC", options, use_t=True)
        found = mean.coef[j], mean.se[j], mean.p_values[j], *mean.conf_int()[j]
        assert_allclose(found, np.r_[fit.params, fit.bse, fit.pvalues, fit.conf_int()[0]])
        assert_allclose(mean.test(mean.names[j]).p_value, fit.pvalues)
        assert_allclose(mean.derive(f"2 * {mean.names[j]}").conf_int(), 2 * fit.conf_int()[0])
    if not lags:
        assert_allclose(mean.cov[:2, :2], np.cov(fits.coef[:, :2].T) / 20)
    assert repr(loaded(mean)) == "<AverageFit: 3 coefficients of 20 fits>"
    assert_array_equal(loaded(mean).p_values, loaded(fits).average(lags).p_values)
    assert mean.n_fits.tolist() == [20, 20, 17] and "only 17 fits" in mean.summary()
    assert len(mean.tidy()) == 3 and len(mean.glance()) == 1 and "x" in str(fr.table(mean))


def test_what_cannot_be_averaged(rng):
    fits = fr.batch.ols(T, counts(rng, (2, 3)))
    assert_allclose(fits.average().coef, fits.coef.mean(axis=(0, 1)))
    for own, lags, message in (
        (fits, 1, "one sequence"),
        (fits[0, :], 3, "lags must be less"),
        (fits[0, :], -1, "lags"),
        (fits[0, :1], 0, "at least 2"),
    ):
        with pytest.raises(ValueError, match=message):
            own.average(lags)


def test_lags_follow_the_declared_order_of_the_keys(rng):
    codes, (x, y) = np.arange(120) % 12, rng.normal(size=(2, 120))
    weeks = [f"week {k}" for k in range(12)]
    by, some = pd.Categorical.from_codes(codes, weeks), ["week 10", "week 3"]
    expected = fr.batch.ols(x, y, by=codes).average(2).se
    for keys in by, pd.Series(by), [codes * 0, by], pd.Categorical(-codes, -np.arange(12)):
        fits = fr.batch.ols(x, y, by=keys)
        for own in fits, fits.compact(), reloaded(fits):
            assert_allclose(own.average(2).se, expected)
    fits, plain = (fr.batch.ols(x, y, by=own) for own in (by, codes))
    expected = plain[~np.isin(weeks, some)].average(2).se
    assert_allclose(fits[~np.isin(fits.keys, some)].average(2).se, expected)
    with pytest.raises(ValueError, match="'week 11' comes before 'week 2'"):
        fr.batch.ols(x, y, by=np.array(by)).average(2)


@pytest.mark.parametrize("unit", [1, 1e6])
def test_a_penalty_does_not_hide_a_singular_robust_test(rng, unit):
    X, Y = rng.normal(size=(20, 40, 3)) * [unit, 0, 1], rng.poisson(2, (20, 40))
    X[..., 1] = 3 * X[..., 0]
    fits = fr.batch.glm(X, Y, "poisson", l2=np.linspace(0.5, 2, 20), cov="HC1")
    assert np.isnan(fits.test("x1 = 0.1, x2 = 0").p_value).all()
    assert_allclose(fits.test("x2, x3").p_value[0], fits[0].test("x2, x3").p_value, 1e-3)
