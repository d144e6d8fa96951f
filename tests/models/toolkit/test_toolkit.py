"""`boxcox`, `deming`, `segmented`, `ar`, `geometric_median` and `sparse_recover`."""

import itertools
import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.optimize
import scipy.stats
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import fastreg as fr
from fastreg.solvers.toolkit import breaks

seeds = st.integers(0, 9999)


def line_data(rng, n=60):
    x = rng.uniform(1, 9, n)
    y = (2 + x / 2 + np.maximum(x - 5, 0) + rng.normal(size=n) / 4) ** 2
    return pd.DataFrame({"x": x, "y": y, "w": rng.integers(1, 4, n)})


@pytest.mark.parametrize("model", [fr.boxcox, fr.deming, fr.segmented])
def test_formulas_gaps_reports_and_changed_data(rng, model):
    data = line_data(rng)
    data.loc[3, "x"], data.loc[4, "y"], data.loc[5, "w"] = np.nan, np.nan, 0
    with pytest.warns(fr.MissingDataWarning, match="2 of 60"):
        fit = model("y ~ x", data, weights="w")
    x, y, w = data.drop(index=[3, 4, 5]).to_numpy().T.copy()
    plain = model(x, y, weights=w)
    assert_allclose([fit.coef, fit.se], [plain.coef, plain.se], rtol=1e-6)
    assert fit.n_obs == 57 and np.isnan(fit.fitted[3:5]).all()
    assert_allclose(plain.fitted + plain.resid, y)
    assert_allclose(plain.predict(x), plain.fitted)
    assert len(fit.augment()) == 60 and len(fit.tidy()) == len(fit.coef) and len(fit.glance()) == 1
    assert len(plain.augment(interval="confidence")) == 57
    small = pickle.loads(pickle.dumps(fit.compact()))
    band = small.predict({"x": [2, np.nan]}, interval="confidence")
    assert band.lower[0] < band.fit[0] < band.upper[0] and np.isnan(band.fit[1])
    assert small.summary() == fit.summary()
    stale = model(x, y)
    y[0] += 1
    with pytest.raises(ValueError, match="have changed"):
        stale.resid  # noqa: B018


@pytest.mark.parametrize("unit", [1e-100, 1e100])
def test_units(rng, unit):
    x, y, _ = line_data(rng).to_numpy().T
    assert_allclose(fr.boxcox(x * unit, y * unit).lam, fr.boxcox(x, y).lam, rtol=1e-6)
    for model in (fr.deming, fr.segmented):
        assert_allclose(model(x * unit, y * unit).statistic, model(x, y).statistic, rtol=1e-9)
    assert_allclose(fr.segmented(x + 1e9, y).breaks - 1e9, fr.segmented(x, y).breaks, atol=1e-5)


def test_boxcox_matches_scipy_with_no_predictors(rng):
    y = rng.gamma(2, size=80)
    fit = fr.boxcox("y ~ 1", {"y": y})
    z, lam, limits = scipy.stats.boxcox(y, alpha=0.05)
    assert_allclose([fit.lam, *fit.lam_conf_int(), *fit.coef], [lam, *limits, z.mean()], rtol=1e-5)


@pytest.mark.parametrize("intercept", [True, False])
def test_boxcox_is_least_squares_at_the_peak(rng, intercept):
    x, y, _ = line_data(rng).to_numpy().T
    fit = fr.boxcox(x, y, intercept=intercept)

    def loglik(lam):
        plain = fr.ols(x, (y**lam - 1) / lam, intercept=intercept)
        return plain.loglik + (lam - 1) * np.log(y).sum()

    lams = fit.lam + np.array([-1e-4, 0, 1e-4])
    assert_allclose(fit.profile(lams), list(map(loglik, lams)))
    assert fit.profile(lams).argmax() == 1 and fit.loglik == pytest.approx(loglik(fit.lam))
    assert_allclose(fr.boxcox(x, y, lam=0).coef, fr.ols(x, np.log(y)).coef)


def test_boxcox_keeps_its_digits_when_powers_are_tiny(rng):
    x = rng.uniform(1, 9, 60)
    y = (x + rng.normal(size=60) / 20) ** -0.5
    fit, huge = fr.boxcox(x, y), fr.boxcox(x, y * 1e12)
    assert_allclose(huge.statistic[1], fit.statistic[1], rtol=1e-6)
    assert_allclose(huge.predict([3]), 1e12 * fit.predict([3]), rtol=1e-6)
    assert_allclose(huge.predict([3], scale="link"), huge.coef @ [1, 3])


@given(seeds, st.sampled_from([1e-3, 1, 7, 1e4]))
def test_deming_is_a_principal_axis_with_jackknife_errors(seed, ratio):
    rng = np.random.default_rng(seed)
    x, w = rng.normal(5, 2, 12), rng.integers(1, 4, 12)
    y = rng.normal() * x + rng.normal(size=12)

    def axis(rows):
        points = np.repeat(np.column_stack([x, y / ratio**0.5])[rows], w[rows], axis=0)
        centre = points.mean(axis=0)
        run, rise = np.linalg.svd(points - centre)[2][0]
        return ratio**0.5 * np.array([centre[1] - rise / run * centre[0], rise / run])

    fit = fr.deming(x, y, variance_ratio=ratio, weights=w)
    assert_allclose(fit.coef, axis(slice(None)), rtol=1e-8)
    others = np.array([axis(np.arange(12) != i) for i in range(12)])
    assert_allclose(fit.cov, 11 * np.cov(others.T, bias=True), rtol=1e-7)


def broken_rss(x, y, w, places):
    design = np.column_stack([np.ones(len(x)), x, *(np.maximum(x - at, 0) for at in places)])
    design, y = design * w[:, None] ** 0.5, y * w**0.5
    return np.sum((y - design @ np.linalg.lstsq(design, y)[0]) ** 2)


@pytest.mark.kernels
@pytest.mark.filterwarnings("ignore::fastreg.RankWarning")
@pytest.mark.parametrize("count", [1, 2, 3])
@pytest.mark.parametrize("seed", range(4))
def test_no_grid_beats_the_breaks(seed, count):
    rng = np.random.default_rng(seed)
    x = rng.permutation(np.append(np.arange(9.0), rng.integers(9, size=5)))
    y, w = rng.normal(size=14), rng.uniform(0.5, 2, 14)
    fit = fr.segmented(x, y, count, weights=w)
    grid = itertools.combinations(np.linspace(0, 8, [401, 49, 17][count - 1]), count)
    assert fit.exact and fit.rss <= min(broken_rss(x, y, w, at) for at in grid) + 1e-10
    assert_allclose([fit.rss, np.sum(w * fit.resid**2)], broken_rss(x, y, w, fit.breaks))


@pytest.mark.kernels
@pytest.mark.parametrize("count", [2, 3])
def test_the_quick_search_finds_what_the_exact_one_does(rng, monkeypatch, count):
    x = rng.uniform(0, 10, 120)
    y = np.sin(x * count / 3) + rng.normal(size=120) / 5
    exact = fr.segmented(x, y, count)
    monkeypatch.setattr(breaks, "_BUDGET", 500)
    quick = fr.segmented(x, y, count)
    assert exact.exact and not quick.exact and "NOT all" in quick.summary()
    assert_allclose(quick.breaks, exact.breaks)


def test_many_breaks_without_noise(rng):
    x, places = rng.uniform(0, 10, 3000), np.sort(rng.uniform(0.5, 9.5, 7))
    y = np.maximum(x[:, None] - places, 0) @ (rng.uniform(1, 2, 7) * (-1.0) ** np.arange(7))
    assert_allclose(fr.segmented(x, y, 7).breaks, places, rtol=1e-8)


def test_segmented_errors_are_those_of_the_curve(rng):
    x, y, _ = line_data(rng).to_numpy().T
    fit = fr.segmented(x, y)
    curve = fr.nls(lambda x, a, b, c, at: a + b * x + c * np.maximum(x - at, 0), x, y, fit.coef)
    assert fit.names == ("Intercept", "x1", "change1", "break1")
    assert_allclose([*fit.se, fit.aic], [*curve.se, curve.aic], rtol=1e-6)
    bands = (one.predict([2.0, 8.0], interval="prediction") for one in (fit, curve))
    assert_allclose(*bands, rtol=1e-6)
    with pytest.warns(fr.RankWarning, match="break1"):
        assert np.isnan(fr.segmented(np.arange(9), 2 * np.arange(9)).se[-1])


def test_ar_is_least_squares_on_lags(rng):
    y = rng.normal(size=80).cumsum() + 1e3
    fit, plain = fr.ar(pd.Series(y, name="level"), 2), fr.ols(np.c_[y[1:-1], y[:-2]], y[2:])
    assert_allclose([*fit.coef, *fit.se, fit.aic], [*plain.coef, *plain.se, plain.aic])
    assert_allclose(fit.resid, [np.nan, np.nan, *plain.resid], atol=1e-10)
    assert "missing" not in fit.summary() and len(fit.augment()) == 80
    assert fit.stationary == (np.abs(np.roots([1, *-fit.coef[1:]])) < 1).all()
    first = fit.predict([[y[-1], y[-2]]])[0]
    ahead = fit.compact().forecast(2, interval=True)
    assert_allclose(ahead.fit, [first, fit.predict([[first, y[-1]]])[0]])
    assert fr.step(fit).n_obs == 78
    y[40] = np.nan
    with pytest.warns(fr.MissingDataWarning, match="3 of 80"):
        assert fr.ar(y, 2, missing="drop", cov="HAC").n_obs == 75


@given(
    seeds, st.integers(1, 30), st.integers(1, 5), st.sampled_from([1, 1e-3, 1e-7]), st.booleans()
)
def test_pulls_on_the_geometric_median_balance(seed, n, d, thinness, whole):
    rng = np.random.default_rng(seed)
    points, w = rng.standard_cauchy((n, d)), rng.uniform(0.1, 3, n)
    points = points.round() if whole else points
    points[:, 1:] *= thinness
    points = points @ np.linalg.qr(rng.normal(size=(d, d)))[0]
    offsets = points - fr.geometric_median(points, weights=w)
    distances = np.linalg.norm(offsets, axis=1)
    away = distances > 0
    pull = np.linalg.norm(w[away] / distances[away] @ offsets[away])
    assert pull <= w[~away].sum() + w.sum() * (1e-9 + 1e-14 / distances[away].min(initial=1))


def test_geometric_median_edges(rng):
    assert_array_equal(fr.geometric_median([[0.1, 0.7], [9, 1], [-9, 1]]), [0.1, 0.7])
    assert_array_equal(fr.geometric_median([1, 2, 4, 9]), [3])
    points = rng.normal(size=(50, 3))
    for unit in (1e-300, 1e300):
        assert_allclose(fr.geometric_median(points * unit) / unit, fr.geometric_median(points))
    near, far = (fr.geometric_median([*points, [size, 0, 0]]) for size in (1e12, 1e100))
    assert_allclose(near, far)


@given(seeds, st.integers(1, 12), st.integers(1, 20), st.booleans())
def test_basis_pursuit_matches_a_linear_program(seed, m, n, ties):
    rng = np.random.default_rng(seed)
    A = rng.integers(-1, 2, (m, n)) if ties else rng.normal(size=(m, n)) * rng.lognormal(0, 2, n)
    b = A @ (rng.normal(size=n) * (rng.random(n) < 0.4))
    x = fr.sparse_recover(A, b)
    best = scipy.optimize.linprog(np.ones(2 * n), A_eq=np.c_[A, -A], b_eq=b).fun
    assert_allclose(A @ x, b, atol=1e-10)
    assert_allclose(np.abs(x).sum(), best, rtol=1e-7)


@pytest.mark.parametrize("p", [1.01, 1.3, 2, 3, 8])
def test_convex_powers_leave_no_duality_gap(rng, p):
    A, b = rng.normal(size=(8, 20)), rng.normal(size=8)
    x = fr.sparse_recover(A, b, p)
    y = np.linalg.lstsq(A.T, np.sign(x) * np.abs(x) ** (p - 1))[0]
    assert_allclose(A @ x, b, atol=1e-12)
    if p > 1.1:
        assert_allclose(np.linalg.norm(x, p), b @ y / np.linalg.norm(A.T @ y, p / (p - 1)))
    assert np.linalg.norm(x, p) <= np.linalg.norm(fr.sparse_recover(A, b), p) + 1e-12


@pytest.mark.parametrize("p", [0, 0.5])
def test_low_powers_recover_what_basis_pursuit_misses(rng, p):
    A, x = rng.normal(size=(40, 120)), np.zeros(120)
    x[:17] = rng.normal(size=17)
    assert np.count_nonzero(fr.sparse_recover(A, A @ x)) == 40
    assert_allclose(fr.sparse_recover(A * 1e-90, A @ x * 1e90, p), x * 1e180, rtol=1e-10)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: fr.boxcox([1, 2, 3, 4], [1, 2, 0, 4]), "positive.*row 2"),
        (lambda: fr.boxcox([1, 2, 3, 4], [2, 2, 2, 2]), "constant"),
        (lambda: fr.deming([1, 1, 1], [1, 2, 3]), "one value"),
        (lambda: fr.deming([0, 1, 0, 1], [0, 0, 5, 5]), "vertical"),
        (lambda: fr.deming([1, 2, 3], [1, 2, 3], variance_ratio=0), "variance_ratio"),
        (lambda: fr.segmented(np.eye(9), np.ones(9)), "one column"),
        (lambda: fr.segmented([1, 2, 3, 3, 3], [1, 2, 3, 4, 5]), "4 distinct"),
        (lambda: fr.segmented([1, 2, 3, 4], [1, 2, 3, 4], 0), "n_breaks"),
        (lambda: fr.ar([1, 2, 3], 2), "at least 5"),
        (lambda: fr.ar([1, 2, np.nan, 4, 5], 1), "series.*row 2"),
        (lambda: fr.geometric_median([[1, np.nan]]), "row 0, column 1"),
        (lambda: fr.geometric_median([1, 2], weights=[1, -1]), "negative"),
        (lambda: fr.sparse_recover([[1, 2, 3], [2, 4, 6]], [1, 3]), "inconsistent"),
        (lambda: fr.sparse_recover([[0, 0]], [1]), "inconsistent"),
        (lambda: fr.sparse_recover([[1, np.nan]], [1]), "A must be finite"),
        (lambda: fr.sparse_recover([[1, 2]], [1, 2]), "b has 2 rows"),
    ],
)
def test_bad_input(call, cause):
    with pytest.raises(ValueError, match=cause):
        call()


def test_plots(rng):
    pytest.importorskip("matplotlib").use("Agg")
    import matplotlib.pyplot as plt

    data = line_data(rng)
    fits = [model("y ~ x", data) for model in (fr.boxcox, fr.deming, fr.segmented)]
    figures = [draw() for fit in fits for draw in (fit.plot, fit.plot_fit)]
    figures += [
        fits[0].plot_profile(),
        fr.ar(data.y, 2).plot_forecast(),
        fr.step(fr.ols("y ~ x + w", data)).plot_path(),
        fr.mle(lambda rate: rate - 4 * np.log(rate), [1]).plot(),
    ]
    for figure in figures:
        assert figure.axes[0].has_data()
        plt.close(figure)
