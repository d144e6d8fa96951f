"""A fit with `frequencies` is the fit to the repeated rows."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import fastreg as fr

from ..helpers.optional import pl
from ..helpers.saving import assert_survives

MEASURES = "leverage cooks_distance std_resid student_resid sigma_loo dffits covratio dfbetas"
MEMBERS = (
    "coef se cov p_values n_obs rank df_resid df_test sigma r2 adj_r2 r2_within f_statistic press "
    "loglik aic bic deviance null_deviance dispersion"
)
COVARIANCES = [
    *({"cov": name} for name in ("classic", "HC0", "HC1", "HC2", "HC3")),
    *({"cov": name, "clusters": "firm"} for name in ("cluster", "CR2", "CR3")),
    {"cov": "cluster", "clusters": ["firm", "year"]},
    {"cov": "driscoll_kraay", "time": "year"},
]


def tables(n=160, levels=12):
    """Return a table, its repeated rows, which rows have a copy, and where each first copy is."""
    rng = np.random.default_rng(3)
    d = pd.DataFrame({"x": rng.normal(5, size=n), "z": rng.normal(size=n)})
    d["g"], d["firm"] = rng.choice([*"abc"], n), rng.integers(levels, size=n)
    d["year"], d["k"], d["w"] = rng.integers(8, size=n), rng.poisson(2, n), rng.integers(1, 5, n)
    d["y"] = np.exp(0.2 * d.x + 0.4 * rng.normal(size=n))
    d["count"], d["share"] = rng.poisson(d.y**1.5), rng.binomial(d.w, 0.4) / d.w
    d["claim"] = d.y * (rng.random(n) < 0.7)
    d.loc[7, "z"] = np.nan
    d.loc[:2, ["firm", "k"]] = [[-1, 1], [-2, 2], [-3, 3]]  # Only the first is a singleton.
    d.loc[2, ["count", "share"]] = 0
    present = (d.k > 0).to_numpy()
    long = d.loc[d.index.repeat(d.k)].reset_index(drop=True)
    return d, long, present, (d.k.cumsum() - d.k).to_numpy()[present]


SHORT, LONG, PRESENT, FIRST = tables()
pytestmark = pytest.mark.filterwarnings("ignore::fastreg.MissingDataWarning")


def both(model, formula, *family, **options):
    fit = model(formula, SHORT, *family, frequencies="k", **options)
    return fit, model(formula, LONG, *family, **options)


def assert_same(fit, want, rtol=1e-8):
    for name in MEMBERS.split():
        if hasattr(want, name):
            assert_allclose(getattr(fit, name), getattr(want, name), rtol, 1e-12, err_msg=name)


def assert_same_rows(fit, want, rtol=1e-7, present=PRESENT, first=FIRST):
    assert_allclose(np.asarray(fit.resid)[present], want.resid[first], rtol, 1e-7)
    for name in MEASURES.split():
        own, other = (np.asarray(getattr(each.influence(), name)) for each in (fit, want))
        assert_allclose(own[present], other[first], rtol, 1e-7, err_msg=name)


def assert_same_table(own, other):
    pd.testing.assert_frame_equal(own, other, rtol=1e-6, atol=1e-9)


@pytest.mark.parametrize("options", COVARIANCES, ids=str)
@pytest.mark.parametrize("effects", ["", " | firm", " | firm + year"])
def test_least_squares(options, effects):
    fit, want = both(fr.ols, f"y ~ x + z + g{effects}", weights="w", **options)
    assert_same(fit, want, 1e-6)
    if effects:
        assert fit.dropped == want.dropped == {"singleton": 1, "separated": 0}
    if options["cov"] == "classic":
        assert_same_rows(fit, want)


@pytest.mark.parametrize(
    ("response", "family", "options"),
    [
        ("share", "binomial", {"cov": "HC3"}),
        ("share", "quasibinomial", {}),
        ("count", "poisson", {"cov": "HC1"}),
        ("count", "negative_binomial", {}),
        ("y", "gamma", {"link": "log", "cov": "cluster", "clusters": "year"}),
        ("y", "gaussian", {}),
        ("claim", "tweedie", {}),
    ],
)
@pytest.mark.parametrize("effects", ["", " | firm"])
def test_generalised(response, family, options, effects):
    fit, want = both(fr.glm, f"{response} ~ x + z{effects}", family, weights="w", **options)
    assert_same(fit, want, 2e-5)
    assert_same_rows(fit, want, 1e-4)
    assert getattr(fit, "dropped", None) == getattr(want, "dropped", None)
    for kind in "deviance", "pearson", "working":
        assert_allclose(fit.residuals(kind)[PRESENT], want.residuals(kind)[FIRST], 1e-4, 1e-6)


@pytest.mark.parametrize("family", [(), ("gamma",)])
@pytest.mark.parametrize("cov", ["classic", "HC2"])
def test_terms_and_effects(family, cov):
    model = fr.glm if family else fr.ols
    fit, want = both(model, "y ~ x * g + z", *family, weights="w", cov=cov)
    for kind in 1, 2, 3:
        assert_same_table(fr.anova(fit, type=kind), fr.anova(want, type=kind))
    small, other = both(model, "y ~ z", *family, weights="w", cov=cov)
    assert_same_table(fr.anova(small, fit), fr.anova(other, want))
    assert_same_table(fit.margins(), want.margins())
    assert_same(fr.step(fit, criterion="bic"), fr.step(want, criterion="bic"), 1e-6)
    assert_survives(fit, SHORT)


@pytest.mark.parametrize(
    "terms", ["center(x) * scale(w)", "poly(x, 2)", "bs(x, df=5)", "I((x - x.mean()) ** 2) | firm"]
)
def test_terms_learn_from_the_copies(terms):
    fit, want = both(fr.ols, f"y ~ {terms}")
    assert_same(fit, want)
    assert_allclose(fit.predict(LONG[::9]), want.predict(LONG[::9]))
    assert_allclose(fit.predict(SHORT, unseen="nan")[PRESENT], fit.fitted[PRESENT])
    assert_same_table(fit.margins("x"), want.margins("x"))
    with pytest.raises(ValueError, match="needs all rows in memory"):
        fr.ols(f"y ~ {terms}", pl.from_pandas(SHORT).lazy(), frequencies="k")
    with pytest.raises(ValueError, match="frequencies may add up to"):
        fr.ols(f"y ~ {terms}", SHORT, frequencies=SHORT.k * 10**9)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("effects", ["", " | firm"])
@pytest.mark.parametrize("missing", ["drop", "raise"])
def test_a_level_with_no_copies_vanishes(effects, missing):
    short, long = SHORT.assign(k=SHORT.k * (SHORT.g != "a")), LONG[LONG.g != "a"]
    formula = f"y ~ x * g{effects}"
    want = fr.ols(formula, long)
    for data in pl.from_pandas(short).lazy(), short:
        fit = fr.ols(formula, data, frequencies="k", missing=missing)
        assert fit.names == want.names and str(fit.summary()) == str(want.summary())
        assert_same(fit, want)
    assert np.isnan(fit.fitted[short.g == "a"]).all()
    fit = fr.glm("g ~ x", short, "binomial", frequencies="k", missing=missing)
    assert_same(fit, fr.glm("g ~ x", long, "binomial"))


def test_predictions_have_the_weight_of_one_copy():
    fit, want = both(fr.ols, "y ~ x", weights="w")
    own, other = (each.augment(interval="prediction")[".upper"] for each in (fit, want))
    assert_allclose(own[PRESENT], other[FIRST])
    table = fr.ols(SHORT.x, SHORT.y, weights=SHORT.w, frequencies=SHORT.k).augment()
    assert_allclose(table[["(weights)", "(frequencies)"]][PRESENT], SHORT[["w", "k"]][PRESENT])


@pytest.mark.parametrize("k", [1, 2])
def test_a_row_with_its_own_column(k):
    counts = np.r_[k, SHORT.k[1:] + 1]
    X, y = np.c_[SHORT.x, np.arange(len(SHORT)) == 0], SHORT.y.to_numpy()
    fit = fr.ols(X, y, frequencies=counts, cov="HC3")
    want = fr.ols(X.repeat(counts, axis=0), y.repeat(counts), cov="HC3")
    assert_same(fit, want)
    assert_same_rows(fit, want, present=counts > 0, first=counts.cumsum() - counts)


def test_sparse_wide_and_several_responses():
    short, long, present, first = tables(3000, 90)
    fit = fr.ols("y ~ x + C(firm)", short, frequencies="k", cov="HC3")
    assert_same(fit, want := fr.ols("y ~ x + C(firm)", long, cov="HC3"), 1e-6)
    assert_same_rows(fit, want, 1e-6, present, first)
    assert_same(*both(fr.ols, "y + count ~ x", cov="HC2"))
    with pytest.warns(fr.RankWarning):
        wide = fr.ols(np.random.default_rng(0).random((3, 300)), [1, 2, 4], frequencies=[1, 2, 3])
    assert (wide.n_obs, wide.df_resid) == (6, 3)


@pytest.mark.parametrize("effects", ["", " | firm"])
@pytest.mark.parametrize("options", [COVARIANCES[0], *COVARIANCES[4:6]], ids=str)
def test_chunks(effects, options):
    import dask.dataframe as dd

    formula = f"y ~ x + z{effects}"
    want = fr.ols(formula, LONG, weights="w", **options)
    for data in dd.from_pandas(SHORT, npartitions=3), pl.from_pandas(SHORT).lazy():
        fit = fr.ols(formula, data, frequencies="k", weights="w", **options)
        assert_same(fit, want, 1e-7)
    assert_same_rows(fit, want)
    if not effects:
        fit = fr.glm(formula, data, "gamma", frequencies="k", **options)
        assert_same(fit, fr.glm(formula, LONG, "gamma", **options), 1e-5)


@pytest.mark.parametrize("family", [(), ("poisson",)])
def test_the_bootstrap_draws_copies(family):
    model = fr.glm if family else fr.ols
    fit, want = both(model, "count ~ x", *family)
    assert_allclose(fr.bootstrap(fit, 2000, seed=1).se, fr.bootstrap(want, 2000, seed=1).se, 0.08)
    own, other = (fr.bootstrap(each, 2000, seed=1, clusters="firm") for each in (fit, want))
    assert_allclose(own.se, other.se, 0.12)
    with pytest.raises(ValueError, match="block must be 1"):
        fr.bootstrap(fit, block=3)


def test_huge_counts_cost_nothing():
    fit = fr.glm([0, 0, 1, 1], [0, 1, 0, 1], "binomial", frequencies=[1e12, 1e12, 1e12, 3e12])
    assert fit.n_obs == 6 * 10**12
    assert_allclose([fit.coef[1], fit.se[1]], [np.log(3), (10 / 3e12) ** 0.5])


@pytest.mark.parametrize("bad", [0.5, -1, np.inf, np.nan, 1e300])
def test_bad_frequencies(bad):
    with pytest.raises(ValueError, match="frequencies"):
        fr.ols([1, 2, 3, 4], [1, 3, 2, 5], frequencies=[1, 2, bad, 1])


@pytest.mark.parametrize("term", ["x.rank()", "I(x.groupby(g).transform('mean'))", "pd.qcut(x, 3)"])
def test_a_term_that_would_miss_the_copies_is_refused(term):
    with pytest.raises(ValueError, match="would not count their frequencies"):
        fr.ols(f"y ~ {term}", SHORT, frequencies="k")
    assert fr.ols("y ~ pd.cut(x, 3)", SHORT, frequencies="w").rank == 3


def test_copies_have_no_order_in_time():
    with pytest.raises(ValueError, match='frequencies cannot go with cov="HAC"'):
        fr.glm("y ~ x", SHORT, "gamma", frequencies="k", cov="HAC")
