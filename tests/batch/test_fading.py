"""Rolling intervals cover at their rate, since faded weights are not taken as precisions."""

import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import fastreg as fr

pytestmark = pytest.mark.filterwarnings("ignore::fastreg.RankWarning")


def exact(design, y, precisions, ages):
    """The covariance, σ², tr M and Satterthwaite's df, from their definitions in 150 digits."""
    with mpmath.workdps(150):
        root = mpmath.diag([mpmath.sqrt(u) for u in precisions])
        fading = mpmath.diag([mpmath.mpf(2) ** -float(age) for age in ages])
        X, y = root * mpmath.matrix(design), root * mpmath.matrix(y)
        solver = (X.T * fading * X) ** -1 * X.T * fading
        M = fading - fading * X * solver
        trace = sum(M[i, i] for i in range(len(y)))
        variance = (y.T * M * y)[0] / trace
        cov = np.array((variance * solver * solver.T).tolist(), float)
        return cov, float(variance), float(trace), float(trace**2 / mpmath.mnorm(M, "f") ** 2)


@pytest.mark.kernels
@pytest.mark.parametrize("window", [None, 9])
@pytest.mark.parametrize("intercept", [True, False])
def test_few_rows_outweigh_the_rest_after_a_gap(rng, window, intercept):
    X, y, u = rng.normal(size=(16, 2)) + 2, rng.normal(size=16), rng.uniform(0.5, 3, 16)
    on = np.arange(16) + 120 * (np.arange(16) >= 11)
    options = {"on": on, "half_life": "2i", "weights": u, "intercept": intercept}
    fit = fr.batch.rolling(X, y, window, min_periods=1, **options)
    design = np.c_[np.ones(16), X] if intercept else X
    for row in (3, 10, 11, 12, 13, 15):
        rows = np.arange(row + 1)[-(window or 0) :]
        ages = (on[row] - on[rows]) / 2
        cov, variance, df_resid, df_test = exact(design[rows], y[rows], u[rows], ages)
        assert_allclose(fit.cov[row], cov, rtol=1e-8)
        found = fit.sigma[row] ** 2, fit.df_resid[row], fit.df_test[row], fit.rss[row]
        assert_allclose(found, [variance, df_resid, df_test, variance * df_resid], rtol=1e-8)
    half = stats.t.ppf(0.975, fit.df_test)[:, None] * fit.se
    assert_allclose(fit.conf_int()[..., 1], fit.coef + half)
    assert_allclose(fit.p_values, 2 * stats.t.sf(abs(fit.statistic), fit.df_test[:, None]))


def test_endless_half_life_is_no_fading(rng):
    X, y, u = rng.normal(size=(900, 3)), rng.normal(size=900), rng.uniform(0.5, 3, 900)
    X[:500, 1] = 2 * X[:500, 0]
    plain, faded = (
        fr.batch.rolling(X, y, 400, weights=u, min_periods=1, half_life=h) for h in (None, 1e15)
    )
    for name in ("se", "cov", "sigma", "df_resid", "df_test", "adj_r2", "p_values"):
        assert_allclose(getattr(faded, name), getattr(plain, name), 1e-7, 1e-12, err_msg=name)
    assert_allclose(plain.df_test[[1, 2, 399, -1]], [np.nan, np.nan, 397, 396])


@pytest.mark.parametrize("unit", [1e170, 1e-170])
def test_units_and_the_scale_of_weights(rng, unit):
    X, y = rng.normal(size=(60, 2)), rng.normal(size=60)
    fit = fr.batch.rolling(X, y, half_life=5)
    scaled = fr.batch.rolling(X * unit, y * unit, half_life=5, weights=np.full(60, 1e40))
    assert_allclose(scaled.se, fit.se * [unit, 1, 1], rtol=1e-9)
    assert_allclose(scaled.df_test, fit.df_test, rtol=1e-9)


@pytest.mark.parametrize(
    ("window", "half_life"), [(12, None), (None, 4), (None, 200), (15, 10), ("40i", "12i")]
)
def test_coverage_from_the_first_rows_on(rng, window, half_life):
    groups, rows = 3000, 50
    X, u = rng.normal(size=(groups * rows, 3)) + 1, rng.uniform(0.2, 5, groups * rows)
    y = 1 + 2 * rng.normal(size=len(u)) / np.sqrt(u)
    on, by = np.cumsum(rng.integers(0, 4, len(u))), np.arange(groups).repeat(rows)
    fit = fr.batch.rolling(
        X, y, window, by=by, on=on, half_life=half_life, weights=u, min_periods=5
    )
    for row in (4, 9, 49):
        lower, upper = fit.conf_int()[row::rows].T
        truth = np.array([[1], [0], [0], [0]])
        assert 0.937 < np.mean((lower < truth) & (truth < upper)) < 0.972
        assert np.mean(fit.sigma[row::rows] ** 2) == pytest.approx(4, rel=0.08)
    assert abs(fit.adj_r2[49::rows].mean()) < 0.04


def runs(*stretches):
    """Return labels in stretches, each of which repeats its letters for so many rows."""
    return np.concatenate([np.resize(list(letters), rows) for letters, rows in stretches])


LEVELS = {
    "in turn": runs(("a", 700), ("b", 700), ("c", 900)),
    "last one first": runs(("a", 700), ("c", 700), ("b", 900)),
    "two remain": runs(("abc", 99), ("bc", 1200)),
    "one remains": runs(("abc", 99), ("b", 1200)),
    "another fades later": runs(("a", 50), ("d", 50), ("bc", 1200)),
    "until they underflow": runs(("a", 50), ("c", 20), ("b", 6000)),
}


@pytest.mark.kernels
@pytest.mark.parametrize("k", LEVELS.values(), ids=LEVELS)
@pytest.mark.parametrize("model", ["y ~ x + k", "y ~ k * x", "y ~ x + C(k, Sum)", "arrays"])
def test_a_faded_reference_level_leaves_coefficients_right_or_nan(rng, k, model):
    codes, x = np.unique(k, return_inverse=True)[1], rng.normal(size=len(k))
    slopes = 2 + 3 * codes * ("*" in model)
    data = {"k": k, "x": x, "y": 10 * codes + slopes * x + 0.01 * rng.normal(size=len(k))}
    dummies = np.eye(codes.max() + 1)[codes, 1:]
    arguments = (np.c_[x, dummies], data["y"]) if model == "arrays" else (model, data)
    fit, truth = fr.batch.rolling(*arguments, half_life=5), fr.ols(*arguments).coef
    seen = np.unique(k, return_index=True)[1].max() + 10
    assert not (abs(fit.coef - truth)[seen:] > 0.1).any()
    assert not (fit.se[seen:] > 0.1).any()
    assert abs(fit.forecast - data["y"])[seen:].max() < 0.1
    assert np.array_equal(np.isnan(fit.coef[seen:]), np.isnan(fit.se[seen:]))
    if "*" not in model:
        assert np.isfinite(fit.coef[seen:, 1]).all()


def test_slopes_by_level_do_not_drift_as_their_reference_fades(rng):
    k, x = LEVELS["two remain"], rng.normal(size=1299)
    data = {"k": k, "x": x, "y": x * (1 + 3 * (k == "c")) + 0.01 * rng.normal(size=1299)}
    coef = fr.batch.rolling("y ~ x + x:k", data, half_life=8).coef[30:]
    assert not (abs(coef - [0, 1, 0, 3]) > 0.1).any()
    assert np.isfinite(coef[:300]).all()


def test_fading_keeps_what_the_rows_still_determine(rng):
    k, t = runs(("abc", 99), ("ab", 900)), 1.7e9 + np.arange(999.0)
    data = {"k": k, "t": t, "y": 10 * (k == "c") + 0.01 * rng.normal(size=999)}
    fit = fr.batch.rolling("y ~ k", data, half_life=5)
    assert_allclose(fit.coef[20:], np.tile([0, 0, 10], (979, 1)), atol=0.05)
    data["k"] = runs(("abc", 999))
    for formula in ("y ~ k * t", "y ~ t + t:k"):
        assert fr.batch.rolling(formula, data, half_life=5).ok[20:].all()
