"""A joint fit equals one dense fit of all the curves' rows."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import fastreg as fr

from ..helpers.saving import assert_survives

T = np.linspace(0, 5, 15)
NAMES = ["a", "k", "c"]


def decay(t, a, k, c):
    return a * np.exp(-k * t) + c


def called(t, a, k, c):
    return decay(t, float(a), float(k), c)


def curves(count=5, seed=0):
    rng = np.random.default_rng(seed)
    means = decay(T, rng.uniform(20, 60, (count, 1)), 0.8, rng.uniform(3, 6, (count, 1)))
    return means + rng.normal(size=means.shape)


def dense(y, shared, start=(40, 1, 4), weights=None, lower=(-np.inf,) * 3, **options):
    """Return one fit of all the rows, and the place in it of each curve's parameters."""
    numbers = np.arange(3 * len(y)).reshape(-1, 3)
    numbers = np.where(np.isin(NAMES, shared), numbers[0], numbers)
    used, places = np.unique(numbers, return_inverse=True)
    places, curve = places.reshape(-1, 3), np.repeat(np.arange(len(y)), len(T))

    def model(t, *p):
        return decay(t, *(sum((curve == b) * p[j] for b, j in enumerate(own)) for own in places.T))

    start, lower = (np.array(values, float)[used % 3] for values in (start, lower))
    weights = None if weights is None else weights.ravel()
    given = np.tile(T, len(y)), y.ravel(), start
    return fr.nls(model, *given, weights=weights, bounds=(lower, None), **options), places


def assert_agree(fits, whole, places, rtol=1e-6):
    assert fits.ok.all()
    assert_allclose(fits.coef, whole.coef[places], rtol=rtol, atol=rtol)
    assert_allclose(fits.se, whole.se[places], rtol=10 * rtol)
    blocks = whole.cov[places[:, :, None], places[:, None]]
    assert_allclose(fits.cov, blocks, rtol=100 * rtol, atol=1e-9)
    assert_allclose(fits.conf_int(), whole.conf_int()[places], rtol=10 * rtol, atol=10 * rtol)
    assert_allclose(fits.resid.ravel(), whole.resid, atol=100 * rtol)
    assert_allclose(fits.rss.sum(), whole.rss, rtol=rtol)
    for name in "df_resid", "sigma", "loglik", "aic", "bic":
        assert_allclose(getattr(fits, name), getattr(whole, name), rtol=rtol, err_msg=name)


@pytest.mark.parametrize("model", [decay, called])
@pytest.mark.parametrize("shared", [["k"], ["a"], ["c", "k"], NAMES])
def test_equals_the_dense_fit(shared, model):
    y, weights = curves(), np.random.default_rng(1).uniform(0.5, 2, (5, len(T)))
    fits = fr.batch.nls(model, T, y, [40, 1, 4], shared=shared, weights=weights)
    assert_agree(fits, *dense(y, shared, weights=weights), rtol=1e-6 if model is decay else 1e-5)
    assert [name for name in NAMES if type(fits.params[name]) is float] == sorted(
        shared, key=NAMES.index
    )


@pytest.mark.parametrize("model", [decay, called])
@pytest.mark.parametrize(
    "options",
    [{"loss": "poisson"}, {"absolute_sigma": True}, {"lower": [0, 0, 4.5]}, {"lower": [0, 0.9, 0]}],
)
def test_options(options, model):
    y, own = curves().round(), dict(options)
    bounds = own.pop("lower", None), None
    fits = fr.batch.nls(model, T, y, [40, 1, 5], shared="k", bounds=bounds, **own)
    assert_agree(fits, *dense(y, ["k"], (40, 1, 5), **options), rtol=1e-5)


@pytest.mark.parametrize(("x_unit", "y_unit"), [(1e-9, 1e12), (1e30, 1e-40), (1, 1e60)])
def test_units(x_unit, y_unit):
    units, y = np.array([y_unit, 1 / x_unit, y_unit]), curves()
    plain = fr.batch.nls(decay, T, y, [40, 1, 4], shared="k")
    fits = fr.batch.nls(decay, T * x_unit, y * y_unit, units * [40, 1, 4], shared="k")
    assert_allclose([fits.coef / units, fits.se / units], [plain.coef, plain.se], rtol=1e-6)
    assert_allclose(fits[1].se, fits.se[1], rtol=1e-6)


def test_one_curve_has_the_joint_inference():
    fits = fr.batch.nls(decay, T, curves(), [40, 1, 4], shared="k")
    one, bands = fits[3], fits.predict([1.0, 7.0], interval="prediction")
    assert (one.n_obs, one.df_resid) == (len(T), fits.df_resid[3])
    assert_allclose([one.sigma, one.rss], [fits.sigma[3], fits.rss[3]])
    assert_allclose(one.conf_int(), fits.conf_int()[3])
    assert_allclose(one.predict([1.0, 7.0], interval="prediction").upper, bands.upper[3])
    assert "Shared with other curves: k" in one.summary()
    with pytest.raises(ValueError, match="joint fit"):
        one.conf_int(method="profile")
    assert_allclose(fits.augment()[".resid"], fits.resid.ravel())
    assert_allclose(one.augment()[".resid"], fits.resid[3])
    assert_array_equal(pickle.loads(pickle.dumps(fits)).cov, fits.cov)
    assert_survives(fits, [1.0, 2.0])
    assert_survives(one, [1.0, 2.0])


@pytest.mark.parametrize("loss", [None, "poisson"])
def test_influence(loss):
    y = curves().round()
    own = fr.batch.nls(decay, T, y, [40, 1, 4], shared="k", loss=loss).influence()
    whole, places = dense(y, ["k"], loss=loss)
    for name in "leverage", "std_resid", "student_resid", "dffits":
        assert_allclose(getattr(own, name).ravel(), getattr(whole.influence(), name), atol=1e-5)
    assert_allclose(own.dfbetas[0], whole.influence().dfbetas[: len(T), places[0]], atol=1e-5)
    assert_allclose(
        own.cooks_distance.ravel() * 3 / 11, whole.influence().cooks_distance, atol=1e-6
    )
    assert len(own.top(2))


def test_bad_curves_are_left_out():
    y = curves(7)
    y[5], y[6, 3] = np.nan, np.inf
    with pytest.warns(fr.MissingDataWarning), pytest.warns(fr.ConvergenceWarning):
        fits = fr.batch.nls(decay, T, y, [40, 1, 4], shared="k")
    clean = fr.batch.nls(decay, T, y[:5], [40, 1, 4], shared="k")
    assert fits.status[5:].tolist() == ["no rows", "infinite value"]
    assert np.isnan(fits.coef[5:]).all() and np.isnan(fits.sigma[5:]).all()
    assert_allclose(fits.se[:5], clean.se)
    with pytest.warns(fr.MissingDataWarning):
        assert not fr.batch.nls(decay, T, np.nan * y, [40, 1, 4], shared="k").ok.any()


@pytest.mark.filterwarnings("ignore::fastreg.MissingDataWarning")
def test_a_curve_with_too_few_rows_changes_no_other():
    y = curves(6)
    y[5, 1:] = np.nan
    with pytest.warns(fr.RankWarning):
        fits = fr.batch.nls(decay, T, y, [40, 1, 4], shared="k")
    clean = fr.batch.nls(decay, T, y[:5], [40, 1, 4], shared="k")
    assert_array_equal(np.isnan(fits.se[5]), [True, False, True])
    assert_allclose(fits.se[:5], clean.se, rtol=1e-6)


@pytest.mark.parametrize("shared", [["b"], ["b", "k"]])
def test_a_shared_parameter_that_an_own_one_absorbs(shared):
    def product(t, a, b, k, c):
        return decay(t, a * b, k, c)

    with pytest.warns(fr.RankWarning):
        fits = fr.batch.nls(product, T, curves(), [20, 2, 1, 4], shared=shared)
    plain = fr.batch.nls(decay, T, curves(), [40, 1, 4], shared=shared[1:])
    assert np.isnan(fits.se[:, :2]).all() and fits.converged.all()
    assert_allclose(fits.coef[:, 2:], plain.coef[:, 1:], rtol=1e-6)
    assert_allclose(fits.rss, plain.rss)


def test_max_iter_is_heard():
    with pytest.warns(fr.ConvergenceWarning):
        assert not fr.batch.nls(decay, T, curves(), [40, 9, 4], shared="k", max_iter=1).ok.any()


def test_a_formula_with_groups_and_a_fixed_parameter():
    y = curves()
    table = {"t": np.tile(T, 5), "y": y.ravel(), "run": np.repeat(list("abcde"), len(T))}
    options = {"start": {"a": 40, "k": 1}, "fixed": {"c": 4}, "shared": ["k"]}
    fits = fr.batch.nls("y ~ a * exp(-k * t) + c", table, by="run", **options)
    assert_allclose(fits.se, fr.batch.nls(decay, T, y, **options).se)
    assert_allclose(fits["b"].predict({"t": [0.0]}), fits.params["a"][1] + 4)


@pytest.mark.parametrize("shared", [["hill"], ["bottom", "top"], ["ec50", "top"]])
def test_ready_curves(shared):
    rng, dose = np.random.default_rng(2), np.geomspace(1e-9, 1e-4, 12)
    truth = np.tile([5, 100, 2e-7, -1.2], (20, 1))
    own = ~np.isin(["bottom", "top", "ec50", "hill"], shared)
    truth[:, own] *= rng.uniform(0.5, 2, (20, own.sum()))
    y = fr.curves.dose_response(dose, *truth.T[..., None]) + rng.normal(size=(20, 12))
    fits, best = (
        fr.batch.nls(fr.curves.dose_response, dose, y, start, shared=shared)
        for start in (None, truth)
    )
    assert_allclose(fits.coef, best.coef, rtol=1e-6)


def test_a_shared_width_is_positive():
    y = fr.curves.gaussian(T, np.array([[2], [3]]), 2.5, 0.7, 1) + 0.01 * np.cos(9 * T)
    fits = fr.batch.nls(fr.curves.gaussian, T, y, [2, 2, -1, 0], shared="width")
    assert_allclose(fits.params["width"], 0.7, rtol=0.02)


def test_intervals_cover():
    hits = []
    for seed in range(150):
        lower, upper = fr.batch.nls(decay, T, curves(4, seed), [40, 1, 4], shared="k").conf_int()[
            0, 1
        ]
        hits.append(lower < 0.8 < upper)
    assert 0.9 < np.mean(hits) < 0.995


def test_threads_change_no_bit():
    y = curves(3000)
    with fr.threads(1):
        one = fr.batch.nls(fr.curves.exponential, T, y, shared="rate")
    assert_array_equal(fr.batch.nls(fr.curves.exponential, T, y, shared="rate").se, one.se)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"shared": ["z"]}, ValueError, "shared names 'z'"),
        ({"shared": 1}, TypeError, "shared must be"),
        ({"shared": ["c"], "fixed": {"c": 1}}, ValueError, "free parameters are a, k"),
        ({"shared": ["k"], "loss": "huber"}, ValueError, "shared needs least squares"),
        (
            {"shared": "k", "bounds": ({"k": np.arange(5.0)}, {"k": np.arange(1.0, 6)})},
            ValueError,
            "can share",
        ),
    ],
)
def test_refusals(options, error, message):
    with pytest.raises(error, match=message):
        fr.batch.nls(decay, T, curves(), [40, 1, 4], **options)


@pytest.mark.filterwarnings("ignore::fastreg.ConvergenceWarning", "ignore::fastreg.RankWarning")
@pytest.mark.parametrize("shared", [["hill"], ["bottom"], ["bottom", "top"]])
def test_wells_with_no_best_fit_do_not_stall_the_rest(shared):
    rng, dose, model = (
        np.random.default_rng(0),
        np.geomspace(1e-9, 1e-4, 12),
        fr.curves.dose_response,
    )
    # Ten compounds are inactive, and ten more act only beyond the highest dose.
    logs = np.concatenate([np.full(10, 9.0), rng.uniform(-4, -3, 10), rng.uniform(-8, -5.5, 20)])
    y = model(dose, 0, 100, 10 ** logs[:, None], 1.1) + rng.normal(0, 3, (40, 12))
    fits, active = (fr.batch.nls(model, dose, rows, shared=shared) for rows in (y, y[20:]))
    assert fits.converged[20:].all() and not fits.converged.all() and fits.n_iter[0] <= 10
    assert (np.abs(fits.coef[20:] - active.coef) < 3 * active.se).all()


def test_influence_is_the_same_from_merged_information(monkeypatch, rng):
    x = np.linspace(0, 3, 9)
    y = rng.uniform(2, 5, (7, 1)) * np.exp(-x) + 0.1 * rng.normal(size=(7, 9))

    def leverage():
        fits = fr.batch.nls(lambda x, a, k: a * np.exp(-k * x), x, y, [3, 1], shared=["k"])
        return fits.influence().leverage

    whole = leverage()
    monkeypatch.setattr("fastreg.batch.fitters.joint._MERGED", 3)
    np.testing.assert_allclose(leverage(), whole, 1e-12)
    assert whole.sum() == pytest.approx(8)


def test_a_lazy_frame_is_refused_by_name():
    lazy, y = pytest.importorskip("polars").LazyFrame({"x": [0, 1, 2]}), [[1, 2, 4], [3, 6, 9]]
    with pytest.raises(TypeError, match="shared must be a list"):
        fr.batch.nls(lambda x, a: a * x, [0, 1, 2], y, [1], shared=lazy)
    with pytest.raises(TypeError, match="x is lazy"):
        fr.batch.nls(lambda x, a: a * x, lazy, y, [1])


def test_anova_tests_whether_parameters_are_shared(rng):
    y = decay(T, np.c_[[3, 4, 5, 6]], 1, 0.5) + rng.normal(size=(4, 15)) / 20
    fits = [fr.batch.nls(decay, T, y, [4, 1, 0], shared=own) for own in (["k", "c"], ["k"], None)]
    table, rss = fr.anova(*fits), np.array([own.rss.sum() for own in fits])
    assert list(table.term) == ["shared k, c", "shared k", "separate"]
    assert list(table.df_resid) == [54, 51, 48]
    assert_allclose(table.p_value[1:], stats.f.sf(-np.diff(rss) / 3 / (rss[2] / 48), 3, 48))
    with pytest.raises(ValueError, match="not nested in that order"):
        fr.anova(fits[2], fits[1])
    with pytest.raises(ValueError, match="the whole of a joint fit"):
        fr.anova(fits[1][:2], fits[2][:2])
    with pytest.raises(ValueError, match="the whole of a joint fit"):
        fr.anova(fits[1][[0, 0, 1, 2]], fits[2][[0, 0, 1, 2]])
    shuffled = fr.anova(*(own[[3, 0, 1, 2]] for own in fits))
    assert_allclose(shuffled.p_value, table.p_value)
    with pytest.raises(ValueError, match="different rows, responses or weights"):
        fr.anova(fits[1], fr.batch.nls(decay, T, y + 1, [4, 1, 0]))
