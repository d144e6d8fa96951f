"""M-estimates and MM-estimates."""

import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import fastreg as fr
from fastreg_kernels.irls import state
from fastreg_kernels.irls.scale import median_scale, order_statistic, room

from ...helpers.comparisons import assert_close
from ...helpers.oracles import design, plain_fit, positive, problem

#: ψ(u) / u for u ≥ 0, with the default tuning.
WEIGHTS = {
    "huber": lambda u: np.minimum(1, 1.345 / u),
    "bisquare": lambda u: np.maximum(0, 1 - (u / 4.685) ** 2) ** 2,
    "hampel": lambda u: np.interp(u, [0, 2, 4, 8], [0, 2, 2, 0]) / u,
    "andrews": lambda u: np.sinc(u / 1.339 / np.pi) * (u < 1.339 * np.pi),
    "cauchy": lambda u: 1 / (1 + (u / 2.385) ** 2),
    "fair": lambda u: 1 / (1 + u / 1.4),
    "logistic": lambda u: np.tanh(u / 1.205) / (u / 1.205),
    "talwar": lambda u: 1.0 * (u < 2.795),
    "welsch": lambda u: np.exp(-((u / 2.985) ** 2)),
}


def contaminated(n=100, p=2, seed=0):
    X, y = problem(n, p, seed=seed)
    y[::10] += np.random.default_rng(seed).normal(3, 8, len(y[::10]))
    return X, y


def assert_rlm(X, y, loss, w):
    """Against the plain iteration, with Huber's covariance."""
    fit, weight, root = fr.robust(X, y, loss=loss, weights=w), WEIGHTS[loss], np.sqrt(w)
    first = last = plain_fit(X, y, w)
    for _ in range(300):
        scale = np.median(np.abs(root * last.resid)) / 0.6745
        u = np.abs(root * last.resid) / scale
        before, last = last, plain_fit(X, y, w * weight(u))
        if np.abs(last.coef - before.coef).max() < 1e-11:
            break
    assert_close(fit.coef, last.coef, 1e-6)
    assert_close(fit.scale, scale, 1e-6)
    assert_close(fit.robust_weights, weight(u), 1e-5)
    slopes = ((u + 1e-7) * weight(u + 1e-7) - u * weight(u)) / 1e-7
    if loss == "talwar":  # Its fall at the limit is spread over a fifth of the limit each way.
        slopes = (u < 2.795) - 2.5 * (np.abs(u / 2.795 - 1) < 0.2)
    correction = 1 + fit.rank * slopes.var(ddof=1) / (len(y) * slopes.mean() ** 2)
    sigma = scale * np.sqrt(np.sum((u * weight(u)) ** 2) / fit.df_resid)
    assert_close(fit.se, sigma * correction / slopes.mean() * np.sqrt(np.diag(first.bread)), 1e-4)


@pytest.mark.parametrize("loss", WEIGHTS)
def test_every_loss(loss):
    assert_rlm(*contaminated(), loss, positive(100))


@given(st.integers(0, 10_000), st.sampled_from(["huber", "bisquare"]), st.integers(40, 200))
def test_any_data(seed, loss, n):
    assert_rlm(*contaminated(n, seed=seed), loss, np.ones(n))


@pytest.mark.parametrize(("n", "p"), [(50_000, 3), (1500, 200)])
def test_large_fits(n, p):
    assert_rlm(*contaminated(n, p), "huber", np.ones(n))


@pytest.mark.kernels
@pytest.mark.parametrize("n", [1, 2, 7, 1000, 40_001])
@pytest.mark.parametrize("kind", ["random", "sorted", "tied", "periodic"])
def test_order_statistics(n, kind, rng):
    x = rng.random(n)
    x = {"sorted": np.sort(x), "tied": np.round(2 * x), "periodic": np.arange(n) % 10}.get(kind, x)
    buffer, ordered = np.empty(room(n)), np.sort(x)
    buffer[:n] = x
    for place in (0, (n - 1) / 2, n // 3, n - 1):
        expected = (ordered[int(place)] + ordered[int(place + 0.5)]) / 2
        assert order_statistic(n, buffer, place) == expected
    assert (buffer[:n] == x).all()


@pytest.mark.parametrize("loss", ["huber", "bisquare"])
def test_the_size_of_a_wild_outlier_does_not_matter(loss):
    X, y = problem(100)
    near, far = (fr.robust(X, [size, *y[1:]], loss=loss) for size in (1e3, 1e14))
    assert_close(far.coef, near.coef, 1e-6)


@pytest.mark.parametrize("method", ["m", "mm"])
def test_most_rows_on_a_line(method):
    x = np.arange(15.0)
    y = 3 + 2 * x
    y[[4, 9]] += [40, -25]
    fit = fr.robust(x, y, loss="bisquare", method=method)
    assert_close(fit.coef, [3, 2])
    assert fit.scale == 0
    assert_close(fit.robust_weights[[4, 9]], [0, 0])


@pytest.mark.parametrize("n", [100, 5000])
def test_mm_resists_bad_leverage_points(n, rng):
    X = rng.normal(size=(n, 2))
    y = 1 + X @ [2, -1] + 0.1 * rng.normal(size=n)
    X[: n // 3] += 10
    fit = fr.robust(X, y, method="mm")
    assert_allclose(fit.coef, [1, 2, -1], atol=0.05)
    assert not fit.robust_weights[: n // 3].any()
    assert np.abs(design(X).T @ (fit.robust_weights * fit.resid)).max() < 1e-6
    assert fr.robust(X, y, method="mm").coef.tolist() == fit.coef.tolist()


def test_tuning():
    X, y = contaminated()
    assert_close(fr.robust(X, y, tuning=1e6).coef, fr.ols(X, y).coef)
    first, corners = (fr.robust(X, y, loss="hampel", tuning=t) for t in (1.5, (1.5, 3, 6)))
    assert_close(first.coef, corners.coef)


def test_influence_is_that_of_the_last_weighted_fit():
    X, y = contaminated()
    fit = fr.robust(X, y)
    found, base = fit.influence(), fr.ols(X, y, weights=fit.robust_weights).influence()
    for name in ("leverage", "dffits", "dfbetas", "covratio", "sigma_loo"):
        assert_close(getattr(found, name), getattr(base, name), 1e-5)
    assert_close(found.std_resid, fit.resid / (fit.scale * np.sqrt(1 - base.leverage)), 1e-5)


def test_too_few_iterations():
    with pytest.warns(fr.ConvergenceWarning, match="raise max_iter"):
        assert not fr.robust(*contaminated(), max_iter=1).converged


@pytest.mark.kernels
@pytest.mark.parametrize("count", [1, 2, 9, 200, 201])
def test_the_median_does_not_depend_on_the_last_scale(rng, count):
    sizes = np.abs(rng.normal(size=count)).round(2) + 0.01
    controls, wanted = state.Controls(np.zeros(state.CONTROLS)), np.median(sizes) / 0.6745
    for last in (0, 0.1, 0.93, 1, 1.07, 10, np.inf):
        controls.n_obs, controls.scale = count, last * wanted
        median_scale(controls.values, count, np.resize(sizes, room(count)))
        assert controls.scale == wanted


def test_a_column_whose_rows_are_all_rejected(rng):
    x, pair = rng.normal(size=100), np.arange(100) < 2
    y = x + rng.normal(size=100) + np.append([100, -100], np.zeros(98))
    with pytest.warns(fr.RankWarning, match="x1.* rejected"):
        fit = fr.robust(np.column_stack([pair, x]), y, loss="bisquare")
    assert np.isfinite(fit.coef).all()
    assert np.isnan(fit.se).tolist() == [False, True, False]
    assert "x1" in fit.summary()
    assert np.isfinite(fit.test("x2 = 1").p_value)
    assert np.isfinite(fit.predict([[0, 1]], interval="confidence").se).all()
    assert np.isnan(pickle.loads(pickle.dumps(fit.compact())).cov[1]).all()


@pytest.mark.parametrize("loss", ["bisquare", "hampel", "talwar", "welsch"])
def test_a_small_group_that_least_squares_misses_keeps_its_majority(loss, rng):
    X = np.column_stack([np.arange(200) < 20, rng.normal(size=200)])
    y = X @ [5, 1] + rng.normal(size=200) + 100 * (np.arange(200) < 6)
    fit, batch = fr.robust(X, y, loss=loss), fr.batch.robust(X, np.tile(y, (9, 1)), loss=loss)
    assert_allclose(fit.coef, plain_fit(X[6:], y[6:], np.ones(194)).coef, atol=0.2)
    assert_allclose([batch.coef[8], batch.se[8]], [fit.coef, fit.se], rtol=1e-6)


def test_mm_with_too_many_columns_for_a_clean_subset(rng):
    X = rng.normal(size=(1500, 30))
    y = X.sum(axis=1) + rng.normal(size=1500)
    X[:450, 0], y[:450] = rng.normal(10, 1, 450), rng.normal(-40, 1, 450)
    assert np.abs(fr.robust(X, y, method="mm").coef[1:] - 1).max() < 0.2


def test_talwar_ends_where_a_row_and_the_scale_flip_each_other():
    longest = 0
    for seed in range(150):
        rng = np.random.default_rng(seed)
        x, y = rng.normal(size=(30, 2)), rng.standard_t(3, 30)
        fit = fr.robust(x, y, loss="talwar")
        kept, longest = abs(fit.resid) < 2.795 * fit.scale, max(longest, fit.n_iter)
        assert fit.converged
        assert_allclose(fit.coef, fr.ols(x[kept], y[kept]).coef)
        assert_allclose(fit.scale, np.median(abs(fit.resid)) / 0.6745, rtol=0.5)
    assert longest > 48


@pytest.mark.parametrize("loss", ["huber", "bisquare", "talwar"])
def test_a_response_of_timestamps_keeps_the_slopes(loss):
    for seed in range(24):
        rng, n = np.random.default_rng(seed), (21, 61, 2001)[seed % 3]
        x = rng.normal(size=(n, 3))
        y = 1.7e12 + x.sum(axis=1) + rng.standard_t(3, n)
        fit, near = (fr.robust(x, own, loss=loss) for own in (y, y - 1.7e12))
        assert fit.converged
        assert_allclose(fit.coef[1:], near.coef[1:], atol=1e-6)
