"""One problem in each lane: shapes around the vectors' edges, gaps, sandwiches and properties."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import stdtr

import fastreg as fr
from fastreg.batch.fitters.generalised import GeneralisedFitter
from fastreg.batch.fitters.linear import LinearFitter
from fastreg.batch.fitters.robust import RobustFitter
from fastreg.batch.windows import passes
from fastreg.solvers.tails import t_tails

from ..helpers.batches import assert_same
from ..helpers.comparisons import assert_close, quietly

MODELS = [
    ("ols", {}),
    ("glm", {"family": "poisson"}),
    ("glm", {"family": "poisson", "l2": 3.0}),
    ("glm", {"family": "negative_binomial"}),
    ("robust", {}),
]


def counts(rng, *shape):
    X = rng.normal(size=shape)
    return X, rng.poisson(rng.gamma(2, np.exp(2 + X[..., 0] / 2) / 2)) * 1.0


@pytest.fixture
def lanes_only(monkeypatch):
    def refuse(*_):
        raise AssertionError("a problem has left its lane")

    for fitter in LinearFitter, GeneralisedFitter, RobustFitter:
        monkeypatch.setattr(fitter, "worker", refuse)


@pytest.mark.kernels
@pytest.mark.usefixtures("lanes_only")
@pytest.mark.parametrize(("model", "options"), MODELS)
@pytest.mark.parametrize(("count", "p"), [(1, 1), (3, 2), (8, 3), (9, 8)])
def test_ragged_groups_with_gaps_are_the_single_fits(rng, model, options, count, p):
    keys = rng.permutation(np.repeat(np.arange(count), 61 + np.arange(count)))
    X, y = counts(rng, len(keys), p)
    X[0, 0], y[5::23] = np.nan, np.nan
    given = {"weights": rng.uniform(1, 2, len(y)), "offset": rng.uniform(0, 0.1, len(y))}
    fits = quietly(getattr(fr.batch, model), X, y, by=keys, **given, **options)
    for b in {0, count - 1}:
        rows = keys == b
        own = {name: values[rows] for name, values in given.items()}
        single = quietly(getattr(fr, model), X[rows], y[rows], missing="drop", **own, **options)
        assert_same(fits, b, single, (), 1e-6, model != "robust" and rows)
        assert_close(fits.resid[rows], single.resid, 1e-6, "resid")
        assert_close(fits.predict(X, by=keys, offset=given["offset"])[rows][y[rows] >= 0],
                     single.fitted[y[rows] >= 0], 1e-6, "predict")  # fmt: skip


@pytest.mark.parametrize(("model", "options"), MODELS)
def test_neighbours_and_padding_change_no_bit(rng, model, options):
    X, y = counts(rng, 11, 50, 3)
    fit = getattr(fr.batch, model)
    alone = fit(X[4:5, :41], y[4:5, :41], **options)
    y[4, 41:], y[3], X[5, 7], y[6, 0] = np.nan, 0, np.inf, 1e200
    stacked = quietly(fit, X, y, **options)
    grouped = quietly(fit, X.reshape(-1, 3), y.ravel(), by=np.arange(550) // 50, **options)
    for fits in stacked, grouped:
        assert_array_equal(fits.coef[4], alone.coef[0])
        assert_array_equal(fits.se[4], alone.se[0])


@pytest.mark.parametrize(("model", "options"), MODELS[:2] + MODELS[3:])
def test_units_shifts_and_order_do_not_matter(rng, model, options):
    X, y = counts(rng, 9, 80, 2)
    fit, order, units = getattr(fr.batch, model), rng.permutation(80), np.array([1e-9, 1e7])
    plain, moved = fit(X, y, **options), fit((X[:, order] + 1000) * units, y[:, order], **options)
    assert_allclose(moved.coef[:, 1:] * units, plain.coef[:, 1:], rtol=1e-6, atol=1e-8)
    assert_allclose(moved.se[:, 1:] * units, plain.se[:, 1:], rtol=1e-6)


@pytest.mark.parametrize(("model", "options"), MODELS[:4])
def test_whole_weights_repeat_rows(rng, model, options):
    (X, y), weights = counts(rng, 5, 60, 2), rng.integers(0, 4, 60)
    fit = getattr(fr.batch, model)
    repeated = fit(X.repeat(weights, axis=1), y.repeat(weights, axis=1), **options)
    assert_allclose(fit(X, y, weights=weights, **options).coef, repeated.coef, atol=1e-8)


@pytest.mark.usefixtures("lanes_only")
@pytest.mark.parametrize(("model", "options"), MODELS[:3])
@pytest.mark.parametrize(
    "cov",
    [
        {"cov": "HC1"},
        {"cov": "HC2"},
        pytest.param({"cov": "HC3"}, marks=pytest.mark.kernels),
        {"cov": "HAC"},
        pytest.param({"cov": "HAC", "lags": 29}, marks=pytest.mark.kernels),
        pytest.param({"cov": "cluster", "clusters": np.arange(43) % 9}, marks=pytest.mark.kernels),
    ],
)
def test_sandwiches(rng, model, options, cov):
    X, y = counts(rng, 10, 43, 2)
    y[9, [0, 20, 42]] = np.nan
    for design in X, X[9]:
        fits = quietly(getattr(fr.batch, model), design, y, **options, **cov)
        single = quietly(getattr(fr, model), X[9], y[9], missing="drop", **options, **cov)
        assert_same(fits, 9, single, (), 1e-7)


@pytest.mark.kernels
@pytest.mark.parametrize("n", [30, 31, 32, 33])
def test_medians_with_ties(rng, n):
    X, y = rng.integers(0, 2, (9, n)), rng.integers(0, 6, (9, n))
    fits = fr.batch.robust(X, y)
    assert_allclose(fits.scale, np.median(abs(fits.resid), axis=1) / 0.6745, rtol=1e-7)


def test_rows_of_a_fit_that_only_a_lane_takes(rng):
    X, y = counts(rng, 3, 30, 2)
    fits = fr.batch.robust(X * 1e30, y)
    assert_same(fits, 1, fr.robust(X[1] * 1e30, y[1]), (), 1e-6)


def test_one_class_is_separated_without_an_intercept(rng):
    fits = quietly(fr.batch.glm, rng.normal(size=20), [[1] * 20], "binomial", intercept=False)
    assert fits.status[0] == "separated"


def test_one_fit_checks_only_its_own_rows(rng):
    X, y = counts(rng, 3, 20, 2)
    both = fr.batch.ols(X, y), fr.batch.ols(X.reshape(-1, 2), y.ravel(), by=np.arange(60) // 20)
    y[1, 4] += 1
    for fits in both:
        assert_allclose(fits[2].coef, fits.coef[2])
        with pytest.raises(ValueError, match="changed"):
            fits[1]


@pytest.mark.kernels
def test_t_tails():
    df = np.array([1, 2, 3, 5, 6, 7, 30, 1e3, 1e9, np.nan])
    t = np.tile([0, *np.linspace(-6, 6, 96), 40, 1e20, np.inf, np.nan], (len(df), 1))
    assert_allclose(t_tails(t, df), 2 * stdtr(df[:, None], -abs(t)), rtol=2e-12, atol=1e-300)


@pytest.mark.kernels
def test_larger_leaves_give_the_same_windows(rng, monkeypatch):
    X, y = counts(rng, 5000, 2)
    wanted = fr.batch.rolling(X, y, 3001).coef
    monkeypatch.setattr(passes, "_TREE", 1)
    assert_allclose(fr.batch.rolling(X, y, 3001).coef, wanted, atol=1e-12)


@pytest.mark.parametrize("loss", ["bisquare", "welsch"])
def test_a_column_whose_rows_are_all_rejected_has_no_error(rng, loss):
    X, y = rng.normal(size=(3, 60, 2)), rng.normal(size=(3, 60))
    X[1, :, 1], y[1, 5:7] = np.isin(np.arange(60), [5, 6]), [1000, -1000]
    fits, single = (quietly(f, *data, loss=loss) for f, data in
                    ((fr.batch.robust, (X, y)), (fr.robust, (X[1], y[1]))))  # fmt: skip
    assert_allclose(fits.se[1], single.se, rtol=1e-6)
    assert_allclose(fits.cov[1], single.cov, rtol=1e-6)
    assert fits.status.tolist() == ["ok", "rank deficient", "ok"]
    assert np.isnan(fits.se[1]).tolist() == [False, False, True]
