"""Tests and intervals that follow a fit's `cov`."""

import numpy as np
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import stats

import fastreg as fr

from ..helpers.optional import pl
from ..helpers.panels import panel

DATA = panel(24, 10).assign(z=lambda d: np.cos(d.index), g=lambda d: d.index % 3, k=0)
CLUSTERED = {"cov": "cluster", "clusters": "firm"}
KINDS = [CLUSTERED, {"cov": "HC3"}, {"cov": "HAC", "lags": 3}]
MODELS = {
    "ols": lambda terms, **options: fr.ols(f"y ~ {terms}", DATA, **options),
    "gamma": lambda terms, **options: fr.glm(f"count ~ {terms}", DATA, "gamma", **options),
    "poisson": lambda terms, **options: fr.glm(f"count ~ {terms}", DATA, "poisson", **options),
}


def p_values(table):
    return dict(zip(table["term"], table["p_value"], strict=True))


@pytest.mark.parametrize("data", [DATA, pl.LazyFrame(DATA)], ids=["memory", "chunks"])
def test_clustered_least_squares_matches_statsmodels(data):
    fit = fr.ols("y ~ x + z", data, **CLUSTERED)
    peer = smf.ols("y ~ x + z", DATA).fit("pinv", "cluster", {"groups": DATA.firm}, use_t=True)
    assert fit.df_test == fit.test("x").df_resid == 23
    assert_allclose(fit.p_values, peer.pvalues)
    assert_allclose(fit.conf_int(), peer.conf_int())
    assert_allclose([fit.f_statistic, fit.f_p_value], [peer.fvalue, peer.f_pvalue])
    band = fit.predict(DATA[:3], interval="confidence")
    assert_allclose(band.upper, band.fit + stats.t.ppf(0.975, 23) * band.se)


def test_degrees_of_freedom_of_tests():
    assert MODELS["ols"]("x").df_test == MODELS["ols"]("x", cov="HC1").df_test == 238
    assert MODELS["ols"]("x", cov="cluster", clusters=["firm", "year"]).df_test == 9
    assert MODELS["ols"]("x", weights=DATA.firm > 3, **CLUSTERED).df_test == 19
    assert MODELS["gamma"]("x", **CLUSTERED).df_test == 23
    assert MODELS["poisson"]("x", **CLUSTERED).df_test == np.inf


@pytest.mark.parametrize("options", [{}, *KINDS, {"cov": "cluster", "clusters": ["year", "g"]}])
@pytest.mark.parametrize("family", [None, "gamma", "poisson"])
@pytest.mark.filterwarnings("ignore::fastreg.RankWarning")  # Two ways can give a negative variance.
def test_batches_test_as_single_fits_do(options, family):
    data = DATA.assign(k=DATA.firm > 9)
    model, arguments = (fr.batch.glm, [family]) if family else (fr.batch.ols, [])
    fits = model("count ~ x + z + w", data, *arguments, by="k", **options)
    band = fits.predict(data, interval="confidence")
    for b, key in enumerate(fits.keys):
        fit, own = fits[key], (data.k == key).to_numpy()
        known = np.isfinite(np.outer(fit.se, fit.se))
        assert_allclose(fits.cov[b][known], fit.cov[known], 1e-5)
        for name in ["df_test", "p_values"] + ["f_statistic", "f_p_value"] * (not family):
            assert_allclose(getattr(fits, name)[b], getattr(fit, name), 1e-5, err_msg=name)
        assert_allclose(fits.conf_int()[b], fit.conf_int(), 1e-5)
        for hypothesis in "x = z", "x, z":
            assert_allclose(fits.test(hypothesis).p_value[b], fit.test(hypothesis).p_value, 1e-5)
        assert_allclose(band.upper[own], fit.predict(data[own], interval="confidence").upper, 1e-5)


def test_more_slopes_than_the_clusters_can_test():
    options = {"cov": "cluster", "clusters": "g"}
    assert np.isnan(MODELS["ols"]("x + z + w", **options).f_statistic)
    assert np.isnan(fr.batch.ols("y ~ x + z + w", DATA, by="k", **options).f_statistic).all()


@pytest.mark.parametrize("options", KINDS)
@pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)
def test_tables_hold_wald_tests(model, options):
    fit = model("x + z + C(g)", **options)
    factor = fit.test("C(g)[T.1], C(g)[T.2]")
    dropped = fr.drop1(fit)
    assert_allclose(dropped["p_value"], [*fit.p_values[1:3], factor.p_value])
    assert_allclose(dropped["statistic"][2], factor.statistic)
    assert_allclose(p_values(fr.anova(fit))["C(g)"], factor.p_value)
    middle = model("x + z", **options)
    nested = fr.anova(model("I(x + z)", **options), middle, fit)
    assert_allclose(nested["p_value"][1:], [middle.test("x = z").p_value, factor.p_value])
    held = fr.anova(model("x + offset(0.01 * z)", **options), middle)
    assert_allclose(held["p_value"][1], middle.test("z = 0.01").p_value)


def test_a_term_in_turn_is_tested_with_the_whole_fits_covariance():
    fit = MODELS["ols"]("x + w", **CLUSTERED).compact()
    share = np.polyfit(DATA.x, DATA.w, 1)[0]
    assert_allclose(p_values(fr.anova(fit))["x"], fit.test(f"x + {share} * w").p_value)


def test_a_term_that_an_aliased_one_partly_replaces():
    with pytest.warns(fr.RankWarning):
        fit = MODELS["ols"]("C(g) + I(g == 1)", **CLUSTERED)
    plain = MODELS["ols"]("C(g)", **CLUSTERED)
    assert_allclose(fr.drop1(fit)["p_value"], [plain.p_values[2], np.nan])


def test_nested_fits_must_agree_on_being_robust():
    with pytest.raises(ValueError, match="fit 2 has the classic cov"):
        fr.anova(MODELS["ols"]("x", **CLUSTERED), MODELS["ols"]("x + z"))


@pytest.mark.parametrize("options", [{}, *KINDS])
@pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)
def test_each_step_has_the_test_of_drop1(model, options):
    full = model("x + z + C(g)", **options)
    forward = fr.step(full, criterion="f", direction="forward", p_enter=0.999)
    terms = list(forward.path["term"][1:])
    assert len(terms) == 3
    for i, term in enumerate(terms, 1):
        expected = p_values(fr.drop1(model(" + ".join(terms[:i]), **options)))[term]
        assert_allclose(forward.path["p_value"][i], expected, 1e-5)
    first = fr.step(full, criterion="bic").path.iloc[1]
    assert_allclose(first["p_value"], p_values(fr.drop1(full))[first["term"]], 1e-5)


@pytest.mark.parametrize("kind", ["HC1", "HC3", "cluster"])
@pytest.mark.parametrize("family", [None, "quasipoisson"])
def test_intervals_cover(kind, family, rng):
    g, shared = np.repeat(np.arange(60), 6), kind == "cluster"
    x, noise = (
        rng.normal(size=(2000, 60))[:, g] * shared + rng.normal(size=(2000, 360)) for _ in "xe"
    )
    options = {"cov": kind, "clusters": g if shared else None}
    if family:
        fits = fr.batch.glm(x, rng.poisson(np.exp(1 + 0.2 * x + 0.3 * noise)), family, **options)
    else:
        fits = fr.batch.ols(x, 0.2 * x + noise * (1 + np.abs(x) / 4), **options)
    lower, upper = fits.conf_int()[:, 1].T
    assert 0.925 < np.mean((lower < 0.2) & (upper > 0.2)) < 0.965
