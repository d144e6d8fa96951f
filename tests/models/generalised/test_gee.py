"""Generalised estimating equations, against their definition with a dense matrix for each group."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize_scalar

import fastreg as fr

from ...helpers.comparisons import quietly
from ...helpers.saving import assert_survives

STRUCTURES = "independence", "exchangeable", "ar1", "unstructured"
#: Each family's link, with its mean and that mean's slope, and the variance.
FAMILIES = {
    "gaussian": ("identity", lambda e: e, np.ones_like, np.ones_like),
    "poisson": ("log", np.exp, np.exp, lambda m: m),
    "gamma": ("inverse", lambda e: 1 / e, lambda e: -1 / e**2, np.square),
    "binomial": (
        "cloglog",
        lambda e: -np.expm1(-np.exp(e)),
        lambda e: np.exp(e - np.exp(e)),
        lambda m: m * (1 - m),
    ),
}


def panel(groups=60, periods=5, seed=0):
    """Return rows in no order, with gaps, and a response for each family."""
    rng, n = np.random.default_rng(seed), groups * periods
    d = pd.DataFrame({"id": np.arange(n) // periods, "t": np.arange(n) % periods})
    d["x"], d["z"] = rng.normal(size=n), rng.normal(size=groups)[d.id]
    d["w"], d["o"] = 0.5 + rng.random(n), 0.05 * rng.random(n)
    d["gaussian"] = y = 0.3 * d.x + 0.6 * rng.normal(size=groups)[d.id] + rng.normal(size=n)
    d["poisson"], d["gamma"], d["binomial"] = rng.poisson(np.exp(y / 2)), np.exp(y / 3), y > 0
    return d.sample(frac=0.85, random_state=seed).reset_index(drop=True)


def check_definition(fit, classic, d, family):
    _, mean, slope, variance = FAMILIES[family]
    X, t = np.c_[np.ones(len(d)), d.x, d.z], d.t.to_numpy()
    eta = X @ fit.coef + d.o.to_numpy()
    root = np.sqrt(d.w.to_numpy() / variance(mean(eta)))
    r, D = (d[family].to_numpy() - mean(eta)) * root, X * (slope(eta) * root)[:, None]
    assert_allclose(fit.dispersion, np.mean(r**2), 1e-7)
    assert_allclose(fit.residuals("pearson"), r, atol=1e-10)
    i, j = np.nonzero((d.id.to_numpy()[:, None] == d.id.to_numpy()) & (t[:, None] < t))
    products, alpha = r[i] * r[j] / fit.dispersion, fit.working_correlation
    if fit.correlation == "unstructured":
        means = pd.Series(products).groupby([t[i], t[j]]).mean()
        assert_allclose(alpha[np.triu_indices(5, 1)], means, atol=1e-7)
        C = alpha
    elif fit.correlation == "ar1":
        best = minimize_scalar(
            lambda a: np.sum((products - a ** (t[j] - t[i])) ** 2),
            bounds=(-0.5, 1),
            options={"xatol": 1e-9},
        )
        assert_allclose(alpha, best.x, atol=1e-6)
        C = alpha ** abs(np.subtract.outer(*[np.arange(t.max() + 1)] * 2))
    else:
        assert_allclose(alpha, products.mean() * (fit.correlation == "exchangeable"), atol=1e-7)
        C = alpha + (1 - alpha) * np.eye(5)
    H, scores = 0, []
    for rows in d.groupby("id").indices.values():
        divided = np.linalg.solve(C[np.ix_(t[rows], t[rows])], D[rows])
        H += D[rows].T @ divided
        scores.append(r[rows] @ divided)
    moves = np.linalg.solve(H, np.transpose(scores))
    assert_allclose(moves.sum(axis=1) / fit.se, 0, atol=1e-7)
    assert_allclose(fit.cov, moves @ moves.T, 1e-6, 1e-9)
    assert_allclose(classic.cov, fit.dispersion * np.linalg.inv(H), 1e-6, 1e-9)


def fits(d, family, correlation):
    options = {"groups": "id", "time": "t", "correlation": correlation, "link": FAMILIES[family][0]}
    return (
        fr.gee(f"{family} ~ x + z", d, family, weights="w", offset="o", cov=cov, **options)
        for cov in ("robust", "classic")
    )


@pytest.mark.parametrize("correlation", STRUCTURES)
@pytest.mark.parametrize("family", FAMILIES)
def test_definition(family, correlation):
    fit, classic = fits(d := panel(), family, correlation)
    assert fit.converged and fit.df_test == classic.df_test == np.inf
    check_definition(fit, classic, d, family)


def test_long_series():
    check_definition(*fits(d := panel(4, 700), "gaussian", "ar1"), d, "gaussian")


def test_a_working_matrix_need_not_be_positive_definite():
    d = panel(200)
    d["gaussian"] = (d.gaussian + 3 * np.sin(d.id)) * np.where(d.t > 2, 4, 1)
    fit, _ = fits(d, "gaussian", "unstructured")
    assert np.isfinite(fit.se).all()
    assert "not positive definite" in str(fit.summary())


@pytest.mark.parametrize("correlation", STRUCTURES)
def test_rows_that_are_left_out(correlation):
    d = panel().sort_values(["id", "t"], ignore_index=True)
    spoilt = d.assign(x=d.x.where(d.t != 2), w=d.w * (d.id != 3), id=d.id.where(d.index != 0))
    options = {"groups": "id", "weights": "w", "correlation": correlation}
    for time in "t", None:
        with pytest.warns(fr.MissingDataWarning):
            fit = fr.gee("poisson ~ x", spoilt, "poisson", time=time, **options)
        want = fr.gee(
            "poisson ~ x", spoilt.dropna().query("w > 0"), "poisson", time=time, **options
        )
        assert (fit.n_obs, fit.n_groups) == (want.n_obs, want.n_groups)
        assert_allclose([fit.coef, fit.se], [want.coef, want.se], 1e-7)


@pytest.mark.parametrize(("x_unit", "y_unit", "shift"), [(1e150, 1e-120, 0), (1, 1e100, 1e9)])
@pytest.mark.parametrize("family", ["gaussian", "gamma"])
def test_units(x_unit, y_unit, shift, family):
    d = panel()
    x, options = (d.x + shift) - shift, {"groups": d.id, "link": FAMILIES[family][0]}
    want = fr.gee(x, d[family], family, **options)
    fit = fr.gee((x + shift) * x_unit, d[family] * y_unit, family, **options)
    assert fit.converged
    assert_allclose(fit.statistic[1], want.statistic[1], 1e-6)
    assert_allclose(fit.working_correlation, want.working_correlation, 1e-6)
    assert_allclose(fit.dispersion, want.dispersion * y_unit ** (2 * (family != "gamma")), 1e-6)


def test_aliased_and_unreplicated_columns():
    d = panel().assign(twice=lambda d: 2 * d.x, own=lambda d: 1.0 * (d.id == 4))
    with pytest.warns(fr.RankWarning):
        fit = fr.gee("gaussian ~ x + twice + own", d, "gaussian", groups="id")
    want = fr.gee("gaussian ~ x + own", d, "gaussian", groups="id")
    assert_allclose(fit.coef[[0, 1, 3]], want.coef)
    assert np.isnan(fit.se).tolist() == [False, False, True, True]


def test_exact_fits_and_lone_rows():
    d = panel()
    fit = fr.gee(d.x, 1 + 2 * d.x, "gaussian", groups=d.id)
    assert fit.converged and fit.dispersion == fit.working_correlation == 0
    for correlation in STRUCTURES:
        fit = fr.gee(d.x, d.poisson, "poisson", groups=d.index, correlation=correlation)
        assert_allclose(fit.se, fr.glm(d.x, d.poisson, "poisson", cov="HC0").se, 1e-6)


def test_failures_warn():
    d = panel()
    with pytest.warns(fr.SeparationWarning):
        assert not fr.gee(d.x, d.x > 0, "binomial", groups=d.id).converged
    with pytest.warns(fr.ConvergenceWarning, match="max_iter"):
        assert not fr.gee(d.x, d.poisson, "poisson", groups=d.id, max_iter=1).converged


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"correlation": "ar1", "time": "z"}, "time must differ within a group"),
        ({"correlation": "unstructured", "time": "x"}, "allows 500 times"),
        ({"groups": ["id", "t"]}, "groups must give one label"),
        ({"groups": np.zeros(850)}, "at least two"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(ValueError, match=message):
        fr.gee("gaussian ~ x", panel(200), "gaussian", **{"groups": "id"} | options)


def test_an_order_that_is_not_that_of_time_is_refused():
    d, options = panel(), {"family": "gaussian", "groups": "id", "correlation": "ar1"}
    expected = fr.gee("gaussian ~ x", d, time="t", **options).coef
    assert_allclose(fr.gee("gaussian ~ x", d, time=(d.t / 4).astype(str), **options).coef, expected)
    d["week"] = (3 * d.t).map("week {}".format)
    with pytest.raises(ValueError, match="'week 12' comes before 'week 3'"):
        fr.gee("gaussian ~ x", d, time="week", **options)
    with pytest.raises(ValueError, match="'week 12' comes before 'week 3'"):
        fr.ols("gaussian ~ x", d, cov="driscoll_kraay", time="week")
    dated = d.set_axis(pd.to_datetime(d.t, unit="D").rename("day"))
    assert fr.gee("gaussian ~ x", dated.sort_index(), **options).converged
    with pytest.raises(ValueError, match="needs the rows in time order within each group"):
        fr.gee("gaussian ~ x", dated, **options)


@pytest.mark.parametrize("spelling", ["{}", "{:+}", "{:.1f}"])
def test_times_that_are_numbers_as_text_are_sorted_as_numbers(spelling):
    d = panel()
    d["text"] = (7 * d.t - 15).map(spelling.format)

    def errors(time):
        fit = fr.ols("gaussian ~ x", d, cov="driscoll_kraay", time=time)
        ar1 = fr.gee("gaussian ~ x", d, "gaussian", groups="id", time=time, correlation="ar1")
        return fit.se, ar1.se, fr.bootstrap(fit, 20, seed=0).se

    assert_allclose(quietly(errors, "text"), quietly(errors, "t"))


@pytest.mark.parametrize("spelling", ["%b", "%d %B %Y", "%m/%d/%Y"])
def test_dates_as_text_are_refused_unless_the_alphabet_orders_them(spelling):
    d, options = panel(), {"cov": "driscoll_kraay", "time": "text"}
    days = pd.Timestamp("2019-11-01") + pd.to_timedelta(31 * d.t, unit="D")
    with pytest.raises(ValueError, match="time is text"):
        fr.ols("gaussian ~ x", d.assign(text=days.dt.strftime(spelling)), **options)
    fits = [fr.ols("gaussian ~ x", d.assign(text=t), **options) for t in (days, days.astype(str))]
    assert_allclose(fits[0].se, fits[1].se)


def test_reports():
    fit, _ = fits(d := panel(), "poisson", "unstructured")
    assert_allclose(fit.predict(d, interval="confidence").fit, fit.fitted)
    assert_allclose(fit.margins("x")["estimate"], fit.coef[1] * np.average(fit.fitted, weights=d.w))
    assert fit.score(d)["n_obs"] == fit.glance()["nobs"].item() == len(fit.augment())
    assert "GEE" in str(fit.summary()) and "Intercept" in str(fr.table([fit]))
    assert_survives(fit, d)


@pytest.mark.parametrize("correlation", STRUCTURES[1:])
def test_a_resample_is_a_fit_to_whole_groups(correlation):
    d, options = panel(), {"groups": "id", "time": "t", "correlation": correlation}
    fit, counts = fr.gee("poisson ~ x", d, "poisson", **options), (d.id % 3).to_numpy()
    drawn = pd.concat([d[counts > k].assign(id=lambda e, k=k: e.id + 1000 * k) for k in (0, 1)])
    want = fr.gee("poisson ~ x", drawn, "poisson", **options)
    assert_allclose(fit._refit(fit, 1.0 * counts), want.coef, 1e-7)
    assert_allclose(quietly(fr.bootstrap, fit, 100, seed=0).se, fit.se, 0.3)
    with pytest.raises(ValueError, match="split the groups"):
        fr.bootstrap(fit, 2, block=1)


def test_intervals_cover():
    rng, ids = np.random.default_rng(1), np.arange(400) // 4
    X, hits = np.c_[rng.normal(size=400), rng.normal(size=100)[ids]], []
    for _ in range(300):
        y = rng.normal(size=100)[ids] + rng.normal(size=400) > 0
        hits.append(fr.gee(X, y, "binomial", groups=ids).p_values > 0.05)
    assert_allclose(np.mean(hits, axis=0), 0.945, atol=0.04)
