"""The elastic net meets its optimality conditions by every route, and cross-validates by refits."""

import pickle
import signal
import threading
import warnings

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit, xlogy

import fastreg as fr
from fastreg.solvers import folds
from fastreg.solvers.penalised import columns, path

from ...helpers.saving import assert_survives

FAMILIES = "gaussian", "binomial", "poisson"
MEANS = {"gaussian": lambda eta: eta, "binomial": expit, "poisson": np.exp}
#: Few rows, tall rows, wide rows, and tall rows whose columns are screened.
SHAPES = (40, 6), (6000, 12), (30, 260), (1300, 210)


def sample(n, p, family, seed=0):
    rng = np.random.default_rng(seed)
    Z = rng.normal(size=(n, p)) + rng.normal(size=(n, 1))
    return (Z + rng.uniform(-9, 9, p)) * 10 ** rng.uniform(-2, 2, p), draw(Z, family, rng)


def draw(Z, family, rng):
    eta = Z[:, :4] @ [0.6, -0.5, 0.3, -0.3]
    if family == "gaussian":
        return 50 * (eta + rng.normal(size=len(Z)))
    return (
        rng.poisson(np.exp(eta)) if family == "poisson" else 1.0 * (rng.random(len(Z)) < expit(eta))
    )


def unit_deviances(family, y, mean):
    if family == "gaussian":
        return (y - mean) ** 2
    rest = mean - y if family == "poisson" else xlogy(1 - y, 1 - y) - xlogy(1 - y, 1 - mean)
    return 2 * (xlogy(y, y) - xlogy(y, mean) + rest)


def assert_optimal(
    fit, X, y, *, weights=None, offset=0.0, intercept=True, scale=True, penalty_weights=1.0,
    bounds=(-np.inf, np.inf), **_,
):  # fmt: skip
    """Check each fit of a path against the conditions that define it."""
    w = np.ones(len(y)) / len(y) if weights is None else weights / weights.sum()
    centred = X - intercept * (w @ X)
    spreads = np.sqrt(w @ centred**2)
    sizes, slopes = spreads if scale else 1, fit.coef_path[:, int(intercept) :]
    residuals = y - MEANS[fit.family](slopes @ X.T + intercept * fit.coef_path[:, :1] + offset)
    used = np.isfinite(penalty_weights) & (spreads > 1e-10 * np.abs(X).max(axis=0))
    strength = fit.alphas[:, None] * np.where(used, penalty_weights, 0) * sizes
    pull = residuals * w @ centred - strength * (1 - fit.l1_ratio) * sizes * slopes
    l1 = strength * fit.l1_ratio
    rising = np.where(slopes < bounds[1], pull - np.where(slopes < 0, -l1, l1), 0)
    falling = np.where(slopes > bounds[0], np.where(slopes > 0, l1, -l1) - pull, 0)
    limit = (1e-10 if fit.family == "gaussian" else 3e-7) * np.sqrt(w @ y**2)
    assert (np.maximum(rising, falling)[:, used] / spreads[used]).max() < limit
    assert not intercept or np.abs(residuals @ w).max() < limit
    assert np.all((bounds[0] <= slopes) & (slopes <= bounds[1]) & (used | (slopes == 0)))
    assert_allclose(fit.coef_path[fit.alphas == fit.alpha][0], fit.coef, rtol=0)
    deviance = unit_deviances(fit.family, y, fit.fitted) @ (
        np.ones(len(y)) if weights is None else weights
    )
    assert_allclose(fit.deviance, deviance, rtol=1e-7, atol=1e-12 * fit.null_deviance)


def assert_validated(fit, X, y, labels, weights=None, offset=None, **options):
    """Check the cross-validation against a path for each training set."""
    w, found, masses = np.ones(len(y)) if weights is None else weights, [], []
    for label in np.unique(labels):
        out = labels == label
        own = {"weights": w * ~out, "offset": offset, "alpha": fit.alphas, "folds": None}
        with warnings.catch_warnings(action="ignore", category=fr.RankWarning):
            path = fr.elastic_net(X, y, fit.family, **own, **options).coef_path
        eta = path[:, -X.shape[1] :] @ X[out].T + path[:, :1] * options.get("intercept", True)
        means = MEANS[fit.family](eta + (0 if offset is None else offset[out]))
        found.append(np.average(unit_deviances(fit.family, y[out], means), 1, w[out]))
        masses.append(w[out].sum())
    mean = np.average(found, 0, masses)
    assert_allclose(fit.cv_deviance, mean, rtol=1e-6)
    se = np.sqrt(np.average((found - mean) ** 2, 0, masses) / (len(found) - 1))
    assert_allclose(fit.cv_se, se, atol=1e-6 * mean.max())


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.sampled_from(FAMILIES), st.sampled_from(SHAPES), st.integers(0, 10**6))
def test_the_optimality_conditions_hold_along_the_path(family, shape, seed):
    rng, (n, p) = np.random.default_rng(seed), shape
    X, y = sample(n, p, family, seed)
    X[:, 5] = X[:, 0] if seed % 3 else X[:, 0] + X[:, 1]
    penalties = np.r_[1, 0, np.inf, rng.uniform(0.3, 3, p - 3)]
    offered = {
        "weights": rng.integers(0, 4, n) * 0.7,
        "offset": rng.normal(size=n) / 4,
        "intercept": False,
        "scale": False,
        "penalty_weights": penalties,
        "bounds": (rng.choice([0, -np.inf], p), 0.2 / X.std(axis=0)),
    }
    options = {name: value for name, value in offered.items() if rng.random() < 0.4}
    fit = fr.elastic_net(X, y, family, l1_ratio=rng.choice([0, 0.3, 1, 1]), folds=None, **options)
    assert_optimal(fit, X, y, **options)
    if fit.l1_ratio and "bounds" not in options:
        penalised = options.get("penalty_weights", np.ones(p)) > 0
        assert not fit.coef_path[0, -p:][penalised].any() and fit.coef_path[1, -p:][penalised].any()
    between = np.sqrt(fit.alphas[60] * fit.alphas[61])
    single = fr.elastic_net(X, y, family, l1_ratio=fit.l1_ratio, alpha=between, **options)
    assert_optimal(single, X, y, **options)
    assert_array_equal(fit.at(between).coef, single.coef)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("plain", [True, False])
def test_cross_validation_is_that_of_refits(family, shape, plain):
    X, y = sample(*shape, family)
    rng, n = np.random.default_rng(1), len(y)
    X[:, 4] = np.arange(n) == 3  # It is constant in one training set.
    labels = np.array(list("abc"))[rng.integers(0, 3, n)]
    options = {"weights": rng.integers(1, 4, n) / 7, "offset": rng.random(n), "intercept": False}
    options = {} if plain else options
    alphas = np.geomspace(0.3, 0.02, 6) * y.std()
    fit = fr.elastic_net(X, y, family, alpha=alphas, folds=labels, **options)
    assert_validated(fit, X, y, labels, **options)
    best = fit.cv_deviance.argmin()
    assert fit.alpha == alphas[best]
    assert fit.alpha_1se == alphas[fit.cv_deviance <= (fit.cv_deviance + fit.cv_se)[best]].max()


@pytest.mark.parametrize("n", [50, 3000, 20_000])
def test_a_count_deals_the_folds_of_pls(n):
    X, y = sample(n, 5, "gaussian")
    expected = fr.pls(X, y, folds=4).cv_rmse[-1] ** 2
    assert_allclose(fr.lasso(X, y, alpha=[0], folds=4).cv_deviance, expected, rtol=1e-10)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize(
    ("n", "p", "direct"), [(3000, 120, 1000), (300, 500, 1000), (900, 450, 20)]
)
def test_sparse_columns_give_the_fit_of_dense_ones(family, n, p, direct, monkeypatch):
    rng = np.random.default_rng(2)
    X = scipy.sparse.random_array((n, p), density=0.03, format="csr", rng=rng)
    y = draw(4 * X[:, :4].toarray(), family, rng)
    options = {
        "alpha": np.geomspace(0.06, 0.03, 3) * y.std(),
        "folds": 3,
        "weights": 1 + rng.random(n),
    }
    dense = fr.elastic_net(X.toarray(), y, family, l1_ratio=0.9, **options)
    monkeypatch.setattr(columns, "_MOST_DIRECT", direct)
    fit = fr.elastic_net(X, y, family, l1_ratio=0.9, **options)
    assert_optimal(fit, X.toarray(), y, **options)
    assert_allclose(fit.cv_deviance, dense.cv_deviance, rtol=1e-6)


@pytest.mark.parametrize("condition", [10, 1e4, 1e5, 1e6, 1e7])
@pytest.mark.parametrize("n", [60, 12_000])
def test_nearly_collinear_columns_give_least_squares_at_no_penalty(n, condition):
    rng = np.random.default_rng(1)
    for _ in range(4):
        u, v = (np.linalg.qr(rng.normal(size=(side, 6)))[0] for side in (n, 6))
        X = u * np.geomspace(n**0.5, n**0.5 / condition, 6) @ v
        y = X @ rng.normal(size=6) + rng.normal(size=n) / 1000
        expected = fr.ols(X, y).coef
        found = fr.lasso(X, y, alpha=0).coef
        assert_allclose(found, expected, atol=1e-14 * condition * np.abs(expected).max())


def test_well_conditioned_tall_rows_need_only_their_gram_matrices(monkeypatch):
    found, gram_totals = [], folds._gram_totals
    monkeypatch.setattr(
        folds, "_gram_totals", lambda *a: found.append(gram_totals(*a)) or found[-1]
    )
    X, y = sample(20_003, 12, "gaussian")
    for dealing in 10, np.random.default_rng(0).integers(0, 7, len(y)):
        assert_optimal(fr.lasso(X, y, folds=dealing), X, y)
    assert found and all(totals is not None for totals in found)


@pytest.mark.parametrize("shape", SHAPES[::2])
def test_the_bar_counts_every_fit(shape, capsys):
    fr.lasso(*sample(*shape, "binomial"), "binomial", folds=3, progress=True)
    assert "400/400" in capsys.readouterr().err


def test_ctrl_c_stops_every_fold(monkeypatch):
    blocks, solve = [], path.PathFollower._solve

    def interrupted(self, *arguments):
        blocks.append(threading.current_thread())
        if blocks.count(threading.main_thread()) == 5:
            signal.default_int_handler(signal.SIGINT, None)  # A background job ignores the signal.
        return solve(self, *arguments)

    X, y = sample(30, 260, "binomial")
    expected = fr.lasso(X, y, "binomial", folds=3).cv_deviance
    with monkeypatch.context() as patch, fr.threads(2), pytest.raises(KeyboardInterrupt):
        patch.setattr(path.PathFollower, "_solve", interrupted)
        fr.lasso(X, y, "binomial")
    assert len(blocks) < 200  # of about 300
    assert_array_equal(fr.lasso(X, y, "binomial", folds=3).cv_deviance, expected)


def test_a_ridge_penalty_on_many_unscaled_columns():
    X, y = sample(40, 900, "gaussian")
    assert_optimal(fr.elastic_net(X, y, l1_ratio=0, alpha=1, scale=False), X, y, scale=False)


def test_more_columns_in_the_model_than_can_be_factorised():
    X, y = sample(20, 2500, "gaussian")
    assert_optimal(fr.elastic_net(X, y, l1_ratio=0.001, alpha=[300, 30], folds=None), X, y)


@pytest.mark.parametrize("family", FAMILIES)
def test_a_formula_with_factors_and_missing_rows(family):
    X, y = sample(4000, 4, family)
    rng = np.random.default_rng(3)
    table = pd.DataFrame(X, columns=list("abcd")).assign(y=y, fold=np.arange(4000) % 3)
    table["g"] = pd.Series([f"g{k:03}" for k in rng.integers(0, 90, 4000)]).mask(table.index == 7)
    table.loc[9, "a"] = np.nan
    options = {"alpha": np.array([0.02, 0.005]) * y.std()}
    with pytest.warns(fr.MissingDataWarning, match="left out 2 of 4,000"):
        fit = fr.lasso(
            "y ~ a + b + g", table, family, folds="fold", penalty_weights={"g": 2}, **options
        )
    kept = table.dropna()
    design = pd.get_dummies(kept[["a", "b", "g"]], drop_first=True).astype(float)
    weights = [1, 1] + [2] * 89
    expected = fr.lasso(design, kept.y, family, folds=kept.fold, penalty_weights=weights, **options)
    assert_allclose(fit.coef_path, expected.coef_path, rtol=1e-5, atol=1e-6)
    assert_allclose(fit.cv_deviance, expected.cv_deviance, rtol=1e-6)
    assert_allclose(fit.predict(kept), expected.fitted, rtol=1e-5, atol=1e-6)
    assert np.isnan(fit.resid[[7, 9]]).all() and fit.n_obs == 3998


@pytest.mark.parametrize("family", FAMILIES[:2])
@pytest.mark.parametrize("folds", [4, "fold", None])
def test_chunks_give_the_fit_in_memory(family, folds, tmp_path):
    dataset = pytest.importorskip("pyarrow.dataset")
    X, y = sample(20_000, 4, family)
    table = pd.DataFrame(X, columns=list("abcd")).assign(y=y, fold=np.arange(20_000) // 999 % 5)
    for part, first in enumerate([0, 7001, 14_002]):
        table[first : first + 7001].to_parquet(tmp_path / f"{part}.parquet")
    options = {"folds": folds, "alpha": np.array([0.05, 0.01]) * y.std()}
    fit = fr.lasso("y ~ a + b + c + d", dataset.dataset(tmp_path), family, **options)
    expected = fr.lasso("y ~ a + b + c + d", table, family, **options)
    assert_allclose(fit.coef_path, expected.coef_path, rtol=1e-6)
    assert folds is None or np.allclose(fit.cv_deviance, expected.cv_deviance, 1e-7)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("n", [60, 20_000])
def test_units_change_nothing(family, n):
    X, y = sample(n, 4, family)
    units, y_unit = np.array([1e150, 1e-150, 1, 1e9]), 1e-120 if family == "gaussian" else 1
    fit = fr.lasso(X * units, y * y_unit, family, weights=np.full(n, 1e200), folds=3)
    expected = fr.lasso(X, y, family, folds=3)
    assert_allclose(fit.coef_path * np.r_[1, units] / y_unit, expected.coef_path, 1e-5, 1e-7)
    assert_allclose(fit.cv_deviance / y_unit**2, expected.cv_deviance, rtol=1e-6)


@pytest.mark.parametrize("n", [40, 20_000])
def test_no_penalty_is_least_squares_even_if_ill_conditioned(n):
    x = np.linspace(1, 2, n)
    X, y = x[:, None] ** np.arange(1, 6), np.sin(9 * x)
    assert_allclose(fr.lasso(X, y, alpha=0).coef, fr.ols(X, y).coef, rtol=1e-8)
    assert_allclose(
        fr.lasso(X[:, :2], y > 0, "binomial", alpha=0).coef,
        fr.glm(X[:, :2], y > 0, "binomial").coef,
        1e-6,
    )


def test_an_l1_ratio_of_zero_is_ridge():
    X, y = sample(50, 5, "gaussian")
    fit = fr.elastic_net(X, y, l1_ratio=0, alpha=0.3, scale=False)
    assert_allclose(fit.coef, fr.ridge(X, y, 0.3 * 50).coef, rtol=1e-10)


@pytest.mark.parametrize(
    ("family", "shape"), [("binomial", (30_000, 9)), ("gaussian", (200, 3000))]
)
def test_threads_change_no_bits(family, shape):
    X, y = sample(*shape, family)
    found = []
    for count in 1, 3:
        with fr.threads(count):
            fit = fr.lasso(X, y, family, folds=3, alpha=np.array([0.1, 0.05]) * y.std())
        found.append(np.append(fit.coef_path, fit.cv_deviance))
    assert_array_equal(*found)


def test_degenerate_data():
    X, y = sample(30, 4, "gaussian")
    assert_array_equal(fr.lasso(X, np.full(30, 0.1)).coef, [0.1, 0, 0, 0, 0])
    assert_array_equal(fr.lasso(X, np.full(30, 2), "poisson").coef[1:], 0)
    assert_allclose(fr.lasso(X, y, penalty_weights=0).coef, fr.ols(X, y).coef)
    assert fr.lasso(X, y, penalty_weights=np.inf).n_nonzero == 0
    assert fr.lasso(X, y, folds=30).cv_se.shape == (100,)
    assert fr.lasso(X, X[:, 0] > X[0, 0], "binomial", alpha=0).deviance < 1e-12
    with pytest.warns(fr.RankWarning, match="slope of 0: x2"):
        assert fr.lasso(np.c_[X[:, 0], np.full(30, 0.1)], y).coef[2] == 0


def test_the_result_reports_itself_and_notices_changed_arrays():
    X, y = sample(80, 5, "binomial")
    fit = fr.lasso(X, np.where(y, "yes", "no"), "binomial", folds=4)
    small = pickle.loads(pickle.dumps(fit.compact())).at(fit.alpha_1se)
    assert "by 4-fold cross-validation" in fit.summary() and "best of" not in small.summary()
    assert small.glance()["n_nonzero"].item() == small.n_nonzero < fit.n_nonzero
    assert_allclose(fit.score(X, y)["deviance"], fit.deviance / 80)
    assert_allclose(expit(fit.predict(X, scale="link")), y - fit.resid)
    assert len(fit.plot().axes) >= 2 and not hasattr(fit, "se")
    assert_survives(fit, X)
    X[0, 0] += 1
    with pytest.raises(ValueError, match="have changed"):
        fit.at(0.01)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"family": "gamma"}, "family must be one of"),
        ({"family": "binomial"}, "y must"),
        ({"family": "binomial", "y": np.arange(30) == 0}, "outside one of the folds"),
        ({"l1_ratio": 2}, "l1_ratio must be between"),
        ({"alpha": [1, -1]}, "alpha must be finite and not negative"),
        ({"folds": 31}, "only 30 rows"),
        ({"folds": 1}, "folds must be at least 2"),
        ({"folds": np.zeros(30)}, "at least two labels"),
        ({"folds": np.arange(29)}, "folds has 29"),
        ({"penalty_weights": [1, 2]}, "penalty_weights must have 4 values"),
        ({"penalty_weights": {"x2": -1}}, "negative for x2"),
        ({"penalty_weights": {"z": 1}}, "names 'z'"),
        ({"penalty_weights": np.ones(5)}, "0 for the intercept"),
        ({"penalty_weights": np.nan}, "missing value"),
        ({"bounds": (1, 2)}, "must contain 0"),
        ({"bounds": ({"Intercept": 0}, None)}, "slopes only"),
        ({"bounds": 0}, "must be a pair"),
        ({"weights": np.zeros(30)}, "no rows are left"),
        ({"X": np.full((30, 2), np.nan)}, "X has a missing value"),
    ],
)
def test_bad_arguments_are_named(options, message):
    X, y = sample(30, 4, "gaussian")
    with pytest.raises((ValueError, TypeError), match=message):
        fr.elastic_net(**{"X": X, "y": y} | options)


@pytest.mark.parametrize("options", [{"folds": 5}, {"folds": None, "intercept": False}])
def test_a_gaussian_path_reads_each_block_of_dask_once(options):
    da = pytest.importorskip("dask.array")
    (X, y), reads = sample(30_000, 4, "gaussian"), []

    def counted(block):
        reads.append(len(block))
        return block

    lazy = da.from_array(X, (7000, 4)).map_blocks(counted, meta=X[:0])
    fit = fr.lasso(lazy, da.from_array(y, 7000), **options)
    assert sum(reads) <= len(X) + 7000  # The first block is also looked at beforehand.
    assert_allclose(fit.coef_path, fr.lasso(X, y, **options).coef_path, rtol=1e-8)
