"""Ridge, PCR and PLS against refits, scikit-learn and 50-digit arithmetic."""

import pickle
import tracemalloc

import mpmath
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import fastreg as fr
from fastreg_kernels.shrinkage.folds import deal

ALPHAS = [1e-3, 0.1, 3, 50, 1e4]
COMPONENT_MODELS = pytest.mark.parametrize("model", [fr.pcr, fr.pls])


def sample(n, p, k=0, seed=0):
    rng = np.random.default_rng(seed)
    X = (rng.normal(size=(n, p)) + rng.normal(size=(n, 1)) + 3) * 10 ** rng.uniform(-1, 1, p)
    y = X @ rng.normal(size=(p, k or 1)) + rng.normal(size=(n, k or 1))
    return X, y if k else y[:, 0], rng.uniform(0.2, 3, n)


def centred(X, y, w, intercept):
    means = [np.average(a, 0, w) * intercept for a in (X, y)]
    return means, [((a - mean).T * np.sqrt(w)).T for a, mean in zip((X, y), means, strict=True)]


def plain_ridge(X, y, w, alpha, intercept=True):
    (x_mean, y_mean), (x, y) = centred(X, y, w, intercept)
    stacked = np.vstack([x, np.sqrt(alpha) * np.eye(X.shape[1])])
    slopes = np.linalg.lstsq(stacked, np.concatenate([y, np.zeros((X.shape[1], *y.shape[1:]))]))[0]
    return y_mean - x_mean @ slopes, slopes


def plain_components(model, X, y, w, count, scale=True, intercept=True):
    """NIPALS with deflation."""
    (x_mean, y_mean), (x, y) = centred(X, y, w, intercept)
    units = np.linalg.norm(x, axis=0) if scale else np.ones(X.shape[1])
    x = x / units
    rest, directions = x.copy(), []
    for _ in range(count):
        target = rest.T if model is fr.pcr else (rest.T @ y).reshape(X.shape[1], -1)
        directions.append(np.linalg.svd(target, full_matrices=False)[0][:, 0])
        t = rest @ directions[-1]
        rest -= np.outer(t, t @ rest) / (t @ t)
    basis = np.transpose(directions)
    slopes = (basis / units[:, None]) @ np.linalg.lstsq(x @ basis, y)[0]
    return y_mean - x_mean @ slopes, slopes


def held_out_rmse(fit, X, y, w, labels):
    squares = 0
    for label in np.unique(labels):
        out = labels == label
        constant, slopes = fit(X[~out], y[~out], w[~out])
        squares += np.sum(w[out] @ (y[out] - constant - X[out] @ slopes) ** 2)
    return np.sqrt(squares / y.size)


def dealt(items, folds):
    labels = np.empty(items, np.int64)
    deal(items, folds, labels)
    return labels


@pytest.mark.kernels
@pytest.mark.parametrize(("n", "p", "k"), [(45, 5, 0), (70, 7, 6), (12, 30, 0), (9, 8, 2)])
@pytest.mark.parametrize("intercept", [True, False])
def test_ridge_equals_refits(n, p, k, intercept):
    X, y, w = sample(n, p, k)
    offset = np.linspace(0, 1, n)
    fit = fr.ridge(X, (y.T + offset).T, ALPHAS, weights=w, offset=offset, intercept=intercept)
    wanted = [
        held_out_rmse(
            lambda *a, alpha=alpha: plain_ridge(*a, alpha, intercept), X, y, w, np.arange(n)
        )
        for alpha in ALPHAS
    ]
    assert_allclose(fit.cv_rmse, wanted, 1e-9)
    assert fit.alpha == ALPHAS[np.argmin(wanted)]
    constant, slopes = plain_ridge(X, y, w, fit.alpha, intercept)
    assert_allclose(fit.coef[..., intercept:], slopes.T, 1e-8)
    assert_allclose(fit.resid, y - constant - X @ slopes, atol=1e-9)
    assert_allclose(fit.rss, w @ fit.resid**2, 1e-7)


def test_ridge_without_a_penalty_is_least_squares():
    X, y, _ = sample(20_003, 9)
    fit, plain = fr.ridge(X, y, [0]), fr.ols(X, y)
    assert_allclose(fit.coef, plain.coef, 1e-10)
    assert_allclose([fit.cv_rmse[0] ** 2 * len(y), fit.r2], [plain.press, plain.r2], 1e-11)
    assert fit.effective_df == 10


@pytest.mark.parametrize(("n", "p"), [(40, 6), (5, 9)])
def test_ridge_keeps_its_digits_in_any_units(n, p):
    X, y, _ = sample(n, p)
    X *= 10.0 ** np.array([-9, 7, 0, 12, -4, 3, 1, -2, 5][:p])
    X[:, 2] += 1.7e9
    with mpmath.workdps(80):
        design = mpmath.matrix(np.column_stack([np.ones(n), X]).tolist())
        normal = design.T * design + mpmath.diag([0] + [1e-3] * p)
        exact = mpmath.lu_solve(normal, design.T * mpmath.matrix(y.tolist()))
    assert_allclose(fr.ridge(X, y, 1e-3).coef, np.array(exact.tolist(), float)[:, 0], 1e-10)


def test_long_collinear_columns_leave_short_ones_alone():
    X, y, _ = sample(50, 4)
    times = 1.7e18 + 1e16 * X[:, :1]
    fit = fr.ridge(np.column_stack([times, X[:, 1:], 3 * times]), y, 0)
    assert_allclose(fit.fitted, fr.ols(X, y).fitted, 1e-9)


def test_ridge_with_rows_of_leverage_one():
    X, y, w = sample(30, 3)
    X = np.column_stack([X, np.arange(30) == 4])
    wanted = held_out_rmse(lambda *a: plain_ridge(*a, 1e-9), X, y, w**0, np.arange(30))
    assert_allclose(fr.ridge(X, y, [0, 1e-9]).cv_rmse, [np.nan, wanted], 1e-5)
    with pytest.raises(ValueError, match="larger alpha"):
        fr.ridge(X, y, [0])


@pytest.mark.kernels
@COMPONENT_MODELS
@pytest.mark.parametrize(
    ("n", "p", "k", "folds", "run", "weighted"),
    [(41, 5, 0, 41, 1, True), (90, 4, 7, 4, 1, True), (20, 33, 0, 5, 1, False)]
    + [(3501, 6, 0, 3, 32, False), (11_007, 3, 6, 2, 160, True)],
)
def test_cross_validation_equals_refits(model, n, p, k, folds, run, weighted):
    X, y, w = sample(n, p, k)
    w = w if weighted else np.ones(n)
    fit = model(X, y, folds=folds, weights=w if weighted else None, scale=n % 2 == 1)
    labels = dealt(n, folds)[np.arange(n) // run]
    assert len(fit.cv_rmse) == min(p, n - n // folds - 1)
    for count in (1, 2, 3):

        def refit(*data, count=count):
            return plain_components(model, *data, count, n % 2 == 1)

        assert_allclose(fit.cv_rmse[count - 1], held_out_rmse(refit, X, y, w, labels), 1e-9)
        assert_allclose(fit.coef_path[count - 1, ..., 1:], refit(X, y, w)[1].T, 1e-8)
    assert fit.n_components == fit.cv_rmse.argmin() + 1
    assert_array_equal(fit.coef, fit.coef_path[fit.n_components - 1])


def test_folds_stay_even_when_few_rows_count():
    X, y, _ = sample(40_000, 3)
    fit = fr.pls(X, y, weights=np.arange(40_000) < 50)
    assert_allclose(fit.cv_rmse, fr.pls(X[:50], y[:50]).cv_rmse)


def test_folds_are_even_and_follow_no_period():
    labels = dealt(10_000, 10)
    assert (np.sort(labels.reshape(-1, 10)) == np.arange(10)).all()
    assert np.bincount(labels[::10]).min() > 70


@pytest.mark.kernels
@COMPONENT_MODELS
@pytest.mark.parametrize("scale", [True, False])
@pytest.mark.parametrize(("n", "p"), [(403, 6), (11, 17)])
def test_components_scores_and_loadings(model, scale, n, p):
    X, y, _ = sample(n, p)
    fit = model(X, y, 5, scale=scale)
    z = (X - X.mean(0)) / (X.std(0, ddof=1) if scale else 1)
    assert_allclose(fit.scores, z @ fit.components.T, atol=1e-11)
    assert_allclose(fit.loadings, np.linalg.lstsq(fit.scores, z)[0].T, atol=1e-11)
    explained = fit.scores.var(0, ddof=1) * (fit.loadings**2).sum(0)
    assert_allclose(fit.explained_variance, explained)
    assert_allclose(fit.explained_variance_ratio, explained / z.var(0, ddof=1).sum())
    assert_allclose(fit.compact().transform(X[:3]), fit.scores[:3], atol=1e-12)
    assert_allclose(fit.fitted, fr.ols(fit.scores, y).fitted)


def test_pls_equals_scikit_learn():
    peer = pytest.importorskip("sklearn.cross_decomposition").PLSRegression(3)
    X, y, _ = sample(200, 8)
    fit = fr.pls(X, y, 3)
    assert_allclose(fit.fitted, peer.fit(X, y).predict(X))
    assert_allclose(abs(fit.scores), abs(peer.x_scores_), atol=1e-10)


def test_pls_goes_on_after_the_response_is_fitted():
    X = np.kron([[1, 1], [1, -1]], np.kron([[1, 1], [1, -1]], [[1, 1], [1, -1]]))[:, 1:5]
    for y in (X[:, 0] + 2.0, np.arange(8.0) ** 2, np.full(8, 0.1)):
        fit = fr.pls(X, y, 4)
        assert_allclose(fit.coef_path, np.tile(fr.ols(X, y).coef, (4, 1)), atol=1e-12)
        assert_allclose(fit.explained_variance_ratio.sum(), 1)


@given(
    st.sampled_from([fr.pcr, fr.pls]),
    st.sampled_from([8, 60, 2500]),
    st.lists(st.integers(-250, 250), min_size=4, max_size=4),
    st.integers(-40, 40),
)
def test_scaled_fits_ignore_units(model, n, powers, y_power):
    X, y, w = sample(n, 4)
    units, y_unit = 10.0 ** np.array(powers), 10.0**y_power
    fit, other = model(X, y, folds=2, weights=w), model(X * units, y * y_unit, folds=2, weights=w)
    assert_allclose(other.cv_rmse / y_unit, fit.cv_rmse, 1e-9)
    assert_allclose(other.coef[1:] * units / y_unit, fit.coef[1:], 1e-9)
    assert_allclose(other.scores, fit.scores, atol=1e-9)


@pytest.mark.parametrize("n", [30, 3000])
def test_collinear_and_constant_columns(n):
    X, y, w = sample(n, 3)
    more = np.column_stack([X[:, 0], np.full(n, 0.1), X, X[:, 1] - 2 * X[:, 2], np.zeros(n)])
    assert_allclose(fr.ridge(more, y, 2).coef[1:], plain_ridge(more, y, w**0, 2)[1], atol=1e-10)
    assert_allclose(fr.ridge(more, y, 0).fitted, fr.ols(X, y).fitted)
    for model in (fr.pcr, fr.pls):
        with pytest.warns(fr.RankWarning, match="slope of 0: x2, x7"):
            fit = model(more, y, folds=2)
        assert len(fit.cv_rmse) == 3 and fit.coef[2] == fit.coef[7] == 0
        assert_allclose(model(more, y, 3, scale=False).fitted, fr.ols(X, y).fitted)
        with pytest.raises(ValueError, match="n_components is 4, but X has rank 3"):
            model(more, y, 4)


@pytest.mark.parametrize("model", [fr.ridge, fr.pcr, fr.pls])
def test_formulas_gaps_and_reports(model):
    X, y, _ = sample(50, 2)
    data = pd.DataFrame({"y": y, "a": X[:, 0], "b": X[:, 1], "g": list("uvwvu") * 10})
    data.loc[3, "a"] = np.nan
    with pytest.warns(fr.MissingDataWarning, match="1 of 50"):
        fit = model("y ~ a + g + offset(b)", data)
    same = model("y ~ a + g + offset(b)", data.dropna())
    assert_allclose(fit.cv_rmse, same.cv_rmse)
    assert_allclose(fit.fitted, fit.predict(data))
    assert np.isnan(fit.resid[3]) and fit.n_obs == 49
    assert list(fit.tidy().columns) == ["term", "estimate"]
    assert fit.glance()["cv_rmse"][0] == fit.cv_rmse.min()
    assert list(fit.augment().columns[-2:]) == [".fitted", ".resid"]
    assert "g[T.v]" in fit.summary() and "1 more left out" in fit._repr_html_()
    small = pickle.loads(pickle.dumps(fit.compact()))
    assert small.summary() == fit.summary()
    assert_array_equal(small.predict(data), fit.predict(data))
    assert not hasattr(fit, "se") and not fit.cv_rmse.flags.writeable
    if model is not fr.ridge:
        assert_allclose(small.transform(data), fit.scores)
    with pytest.raises(ValueError, match="no standard errors"):
        fit.predict(data, interval="confidence")


def test_many_levels_equal_their_dense_columns():
    X, y, _ = sample(6000, 1)
    data = pd.DataFrame({"y": y, "x": X[:, 0], "g": np.arange(6000) % 90, "h": np.arange(6000) % 9})
    dummies = [pd.get_dummies(data[name], drop_first=True).to_numpy(float) for name in "gh"]
    dense, formula = np.column_stack([X, *dummies]), "y ~ x + C(g) + C(h)"
    for model, tuning in ((fr.ridge, ALPHAS), (fr.pls, 4)):
        assert_allclose(model(formula, data, tuning).coef, model(dense, y, tuning).coef, atol=1e-9)


@pytest.mark.parametrize("model", [fr.ridge, fr.pcr, fr.pls])
def test_threads_and_layout_change_no_bit(model):
    X, y, _ = sample(60_001, 11)
    with fr.threads(1):
        one = model(X, y)
    with fr.threads(3):
        other = model(np.asfortranarray(X), y)
    assert_array_equal(one.cv_rmse, other.cv_rmse)
    assert_array_equal(one.coef, other.coef)


@pytest.mark.parametrize("model", [fr.ridge, fr.pcr, fr.pls])
def test_wide_data_need_no_square_matrix(model):
    X, y, _ = sample(30, 10_000)
    model(X[:, :40], y).fitted  # noqa: B018
    tracemalloc.start()
    fit = model(X, y)
    assert_allclose(fit.fitted, fit.coef[0] + X @ fit.coef[1:])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20 * X.nbytes


@pytest.mark.parametrize("n", [20, 3000])
@pytest.mark.parametrize("model", [fr.ridge, fr.pcr])
def test_bad_values(model, n):
    X, y, w = sample(n, 3)
    options = {} if model is fr.ridge else {"folds": 2}
    for value, message in ((np.nan, "missing value"), (np.inf, "infinite value")):
        bad = X.copy()
        bad[-2, 1] = value
        with pytest.raises(ValueError, match=f"{message}.*row {n - 2}, column 1"):
            model(bad, y, **options)
    with pytest.raises(ValueError, match="negative"):
        model(X, y, weights=w - 0.5, **options)
    with pytest.raises(ValueError, match="no rows"):
        model(X, y, weights=0 * w, **options)


@pytest.mark.parametrize(
    ("model", "options", "error", "message"),
    [
        (fr.ridge, {"alpha": -1}, ValueError, "alpha"),
        (fr.ridge, {"alpha": [1, np.nan]}, ValueError, "alpha"),
        (fr.ridge, {"alpha": []}, ValueError, "alpha"),
        (fr.ridge, {"alpha": "auto"}, TypeError, "alpha"),
        (fr.pcr, {"n_components": 0}, ValueError, "n_components"),
        (fr.pcr, {"n_components": 0.9}, TypeError, "n_components"),
        (fr.pls, {"folds": 1}, ValueError, "folds"),
        (fr.pls, {"folds": 10**30}, ValueError, "only 20 rows"),
        (fr.pls, {"scale": "yes"}, TypeError, "scale"),
    ],
)
def test_bad_options(model, options, error, message):
    with pytest.raises(error, match=message):
        model(*sample(20, 3)[:2], **options)


def test_plots():
    pytest.importorskip("matplotlib").use("Agg")
    import matplotlib.pyplot as plt

    X, y, _ = sample(40, 4)
    fit = fr.ridge(X, y, ALPHAS[::-1])
    assert_array_equal(fit.compact().plot().axes[0].lines[0].get_ydata(), fit.cv_rmse[::-1])
    for count in (1, 3):
        figure = fr.pls(X, y, count).plot(["path", "coef", "variance", "scores", "loadings"])
        assert len(figure.axes) == 5
    assert len(fit.plot(["residuals", "qq"]).axes) == 2
    assert fit.plot_fit().axes and fit.plot_coef().axes
    with pytest.raises(ValueError, match="which"):
        fr.ridge(X, y, 1).plot("cv")
    plt.close("all")


def test_unpenalised_ridge_does_not_predict_an_empty_cell(rng):
    data = pd.DataFrame({"g": list("aab") * 10, "h": list("uvu") * 10, "y": rng.normal(size=30)})
    new = {"g": ["a", "b"], "h": ["v", "v"]}
    fit = fr.ridge("y ~ g * h", data, 0)
    for own in fit, pickle.loads(pickle.dumps(fit.compact())):
        assert_allclose(own.predict(new), [data.y[1::3].mean(), np.nan])
    assert np.isfinite(fr.ridge("y ~ g * h", data, 1).predict(new)).all()
    wide = rng.normal(size=(6, 9))
    assert np.isfinite(fr.ridge(wide[:5], data.y[:5], 0).predict(wide)).all()
