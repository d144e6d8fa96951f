"""Stacks and groups of least-squares fits."""

import gc
import pickle
import signal
import sys
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import fastreg as fr
from fastreg.data.groups import to_groups

from ..helpers.batches import assert_same, assert_same_prediction
from ..helpers.comparisons import quietly
from ..helpers.optional import pl

MEMBERS = (
    *("rss", "sigma", "r2", "adj_r2", "f_statistic", "f_p_value"),
    *("loglik", "aic", "bic", "press", "vif"),
)


def stack(rng, count=11, n=23, p=3):
    X = rng.normal(size=(count, n, p)) * 10 ** rng.uniform(-1, 1, p) + rng.uniform(-3, 3, p)
    return X, X.sum(axis=2) + rng.normal(size=(count, n))


@pytest.mark.kernels
@given(st.integers(0, 999), st.integers(1, 9), st.tuples(*[st.booleans()] * 4))
def test_each_fit_of_a_stack_is_the_single_fit(seed, p, flags):
    rng, (intercept, weighted, offset, shared) = np.random.default_rng(seed), flags
    X, y = stack(rng, rng.integers(1, 20), p + rng.integers(6, 30), p)
    each = {"weights": rng.integers(0, 9, y.shape) * weighted, "offset": rng.normal(size=y.shape)}
    each = {name: each[name] for name, used in zip(each, (weighted, offset), strict=True) if used}
    fits = quietly(fr.batch.ols, X[0] if shared else X, y, intercept=intercept, **each)
    for b in {0, len(y) - 1}:
        options = {name: values[b] for name, values in each.items()}
        single = quietly(fr.ols, X[0 if shared else b], y[b], intercept=intercept, **options)
        assert_same(fits, b, single, MEMBERS)


def awkward(rng):
    X, y = stack(rng, 20)
    X[1, :, 2] = X[1, :, 0] - X[1, :, 1]
    X[2, :, 1] = 0
    X[3, :, 0] += 1.7e9
    X[4] = np.linspace(20, 21, 23)[:, None] ** [1, 2, 3]
    X[5], y[6], y[7] = X[5] * 1e-100, y[6] * 1e100, 3.0
    y[8, 15:] = X[8, 2, 1] = np.nan
    y[9], X[10, 0] = X[9] @ [1, 2, 3], 1e7
    y[11, 3:] = np.nan
    X[12, 4, 1], y[13], y[14, 0] = np.inf, np.nan, -np.inf
    return X, y


@pytest.mark.kernels
def test_awkward_problems(rng):
    X, y = awkward(rng)
    fits = quietly(fr.batch.ols, X, y)
    for b in range(12):
        single = quietly(fr.ols, X[b], y[b], missing="drop")
        assert_same(fits, b, single, MEMBERS[:-2], 1e-7, False if b in (7, 9, 11) else None)
    assert list(fits.status[11:16]) == [
        *("rank deficient", "infinite value", "no rows", "infinite value", "ok")
    ]
    assert np.isnan(fits.coef[12:15]).all() and np.isnan(fits.resid[12:15]).all()
    assert np.isnan(fits.r2[12]) and np.isnan(fits.predict(X[0])[12]).all()


def test_neighbours_and_threads_change_no_bit(rng):
    X, y = (np.concatenate([a] * 200) for a in awkward(rng))
    order = rng.permutation(len(y))
    with fr.threads(1):
        fits = quietly(fr.batch.ols, X, y)
    with fr.threads(3):
        shuffled = quietly(fr.batch.ols, X[order], y[order])
    for name in ("coef", "se", "r2", "status"):
        assert_array_equal(getattr(fits, name)[order], getattr(shuffled, name))


def test_one_warning_of_each_kind(rng):
    with pytest.warns(UserWarning) as caught:
        fr.batch.ols(*awkward(rng))
    messages = {warning.category: str(warning.message) for warning in caught}
    assert len(messages) == len(caught) == 3
    assert '"rank deficient" for 3 of 20 fits' in messages[fr.RankWarning]
    assert {warning.filename for warning in caught} == {__file__}


@pytest.mark.kernels
@pytest.mark.parametrize("dtype", ["f4", ">f8", "i2", "u1"])
def test_images_in_any_dtype_and_layout(rng, dtype):
    t, movie = np.arange(9), rng.integers(0, 99, (9, 4, 10)).astype(dtype)
    y = np.moveaxis(movie, 0, -1)[::-1, ::2]
    fits = fr.batch.ols(t, y)
    assert fits.coef.shape == (4, 5, 2) and fits.resid.shape == y.shape
    assert_allclose(fits.coef[2, 3], np.polyfit(t, y[2, 3].astype(float), 1)[::-1])
    assert_allclose(fits[2, 3].coef, fits.coef[2, 3])
    assert list(fits.glance().columns[:3]) == ["fit0", "fit1", "status"]


def test_a_large_shared_design(rng):
    X, y = rng.normal(size=(9000, 8)), rng.normal(size=(5, 9000))
    y[1, 7], y[2, 7] = np.nan, np.inf
    fits = quietly(fr.batch.ols, X, y)
    assert list(fits.ok) == [True, True, False, True, True]
    for b in 1, 4:
        assert_same(fits, b, quietly(fr.ols, X, y[b], missing="drop"), MEMBERS)


def test_a_dot_leaves_out_the_keys(rng):
    fits = fr.batch.ols("y ~ .", shops(rng), by=["shop", "year"])
    assert fits.names == ("Intercept", "x", "g[T.v]")


def test_float32_columns_alias_at_their_own_rounding(rng):
    X, y = stack(rng)
    X[..., 2] = X[..., 0] + X[..., 1]
    assert (quietly(fr.batch.ols, X.astype(np.float32), y).rank == 3).all()


def test_one_column_for_each_problem(rng):
    X, y = stack(rng, p=1)
    assert_array_equal(fr.batch.ols(X[..., 0], y).coef, fr.batch.ols(X, y).coef)


@pytest.mark.kernels
def test_groups_of_very_unequal_size(rng):
    keys = rng.permutation(np.repeat([4, -7, 10**12, 5, 6], [9, 500, 1, 90_000, 33]))
    X, w = rng.normal(size=(len(keys), 2)), rng.uniform(size=len(keys))
    y = X.sum(axis=1) + rng.normal(size=len(keys))
    y[::11] = np.nan
    fits = quietly(fr.batch.ols, X, y, by=keys, weights=w)
    assert_array_equal(fits.keys, [-7, 4, 5, 6, 10**12])
    for b, key in enumerate(fits.keys[:4]):
        rows = keys == key
        single = quietly(fr.ols, X[rows], y[rows], weights=w[rows], missing="drop")
        assert_same(fits, b, single, MEMBERS, rows=rows)


def shops(rng, n=300):
    data = {"shop": rng.choice(["b", "a", "c"], n), "year": rng.integers(2020, 2022, n)}
    return data | {"x": rng.normal(size=n), "g": rng.choice(["u", "v"], n), "y": rng.normal(size=n)}


@pytest.mark.kernels
@pytest.mark.parametrize("library", [pd.DataFrame, pl.DataFrame])
def test_formula_with_two_keys(rng, library):
    data = pd.DataFrame(columns := shops(rng))
    fits = fr.batch.ols("y ~ x * g", library(columns), by=["shop", "year"])
    rows = ((data.shop == "b") & (data.year == 2021)).to_numpy()
    single = fr.ols("y ~ x * g", data[rows])
    assert fits.keys.tolist()[3] == ("b", 2021) and fits.names == single.names
    assert_same(fits, 3, single, MEMBERS, rows=rows)
    assert_allclose(fits["b", 2021].coef, single.coef)
    assert_allclose(fits.test("x = 0, x:g[T.v] = 1").p_value[3], single.test("x, x:g[T.v] = 1")[1])
    for table in fits.tidy(True), fits.glance(), fits.augment(), fits.influence().top(3):
        assert isinstance(table, library) and list(table.columns[:2]) == ["shop", "year"]
    assert_allclose(fits.tidy()["estimate"], fits.coef.ravel())
    assert "6 fits (ok: 6)" in fits.summary()

    new = data.assign(year=np.where(data.index == 0, 1999, data.year))
    assert_allclose(fits.predict(new), np.r_[np.nan, fits.fitted[1:]])
    wanted = single.predict(data[rows], interval="prediction")
    assert_same_prediction(fits.predict(data, interval="prediction"), rows, wanted)
    assert_same_prediction(fits.predict(data[rows][["x", "g"]], interval="prediction"), 3, wanted)


def test_predictions_for_a_stack(rng):
    X, y = stack(rng)
    fits, w = fr.batch.ols(X, y, offset=y[0] / 2), rng.uniform(size=23)
    options = {"offset": y[1], "interval": "prediction", "weights": w}
    for new in X[4], X:
        assert_same_prediction(fits.predict(new, **options), 4, fits[4].predict(X[4], **options))
    with pytest.raises(ValueError, match="offset is needed"):
        fits.predict(X)


@pytest.mark.parametrize("options", [{"cov": "HC3"}, {"cov": "cluster", "clusters": "year"}])
def test_sandwiches(rng, options):
    data = pd.DataFrame(shops(rng)).assign(year=rng.integers(9, size=300))
    rows = (data.shop == "a").to_numpy()
    single = fr.ols("y ~ x", data[rows], **options)
    assert_same(fr.batch.ols("y ~ x", data, by="shop", **options), 0, single, MEMBERS, rows=rows)


def test_results_are_values(rng):
    X, y = stack(rng)
    fits = fr.batch.ols(X, y)
    copy, small = pickle.loads(pickle.dumps(fits)), fits.compact()
    assert_array_equal(copy.resid, fits.resid)
    assert len(pickle.dumps(small)) < X.nbytes
    with pytest.raises(AttributeError):
        fits.coef = None
    with pytest.raises(ValueError, match="read-only"):
        copy.coef[0] = 0
    X[3, 5, 1] += 1e-9
    assert_array_equal(small.cov, copy.cov)
    with pytest.raises(ValueError, match="have changed"):
        _ = fits.fitted
    with pytest.raises(ValueError, match="compact"):
        _ = small.fitted


def test_memory_is_that_of_the_outputs(rng):
    X, y = stack(rng, 20_000, 60, 5)
    fr.batch.ols(X[:9], y[:9])
    tracemalloc.start()
    fr.batch.ols(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < y.nbytes


def test_progress(rng, capsys):
    fr.batch.ols(*stack(rng), progress=True)
    assert "100%" in capsys.readouterr().err


@pytest.mark.skipif(sys.platform == "win32", reason="needs an interval timer")
def test_an_interrupt_ends_the_call(rng):
    X, y = stack(rng, 2, 5000)
    fr.batch.robust(X, y)
    gc.disable()  # A callback of the collector would swallow the interrupt.
    before = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_REAL, 0.1, 1.0)
            fr.batch.robust(X[0], np.broadcast_to(y[0], (20_000, 5000)))
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        gc.enable()
        signal.signal(signal.SIGALRM, before)


X, Y = np.ones((4, 6, 2)), np.ones((4, 6))


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        ((X, Y[:, 1:]), {}, "y has 5 rows in each problem, but X has 6"),
        ((X, Y[1:]), {}, r"y holds a stack of shape \(3,\)"),
        ((X, Y), {"weights": np.ones(4)}, "weights has 4 rows"),
        ((X[0], Y[0]), {}, "y holds just one problem"),
        ((X[:0], Y[:0]), {}, "X is empty"),
        ((X[0], Y[0]), {"by": [1, 2]}, "by has 2 rows, but X has 6"),
        ((X[0], Y[0]), {"by": "shop"}, "by can name a column only with a formula"),
        ((X[0], Y[0]), {"by": [np.nan] * 6}, "by has no keys"),
        (("y ~ x", {"x": Y[0], "y": Y[0]}), {}, "by is needed"),
        ((X, Y * np.nan), {"missing": "raise"}, "in problem 0, y has a missing value"),
        ((X, Y), {"progress": "yes"}, "progress must be"),
        ((X.astype(complex), Y), {}, "X must hold real numbers"),
    ],
)
def test_bad_input(arguments, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        fr.batch.ols(*arguments, **options)


@pytest.mark.kernels
@pytest.mark.parametrize(
    "keys",
    [
        np.array([127, -128, 127, 0], np.int8),
        np.array([2**64 - 1, 2**64 - 3, 2**64 - 1, 2**64 - 2], np.uint64),
        np.array([2**63 - 1, -(2**63), 2**63 - 1, 0]),
        np.array([7, 3, 7, 5], ">i4"),
        np.array([2.5, -1, 2.5, 0]),
        np.array(["2021-01-03", "2020-01-01", "2021-01-03", "2021-01-02"], "M8[ns]"),
        pd.Series(["z", "a", "z", "m"]),
        pd.Series(["z", "a", "z", "m"], dtype="category"),
        pl.Series(["z", "a", "z", "m"]),
        pl.Series(["z", "a", "z", "m"], dtype=pl.Enum(["z", "unused", "m", "a"])),
        pl.Series([9, 1, 9, 2, None]),
        pl.Series(["z", "a", "z", "m", None], dtype=pl.Categorical),
        np.ma.masked_equal([9, 1, 9, 2, 5], 5),
        [(1, "b"), (0, "z"), (1, "b"), (1, "a")],
    ],
    ids=lambda keys: str(getattr(keys, "dtype", "tuples"))[:12],
)
def test_keys_of_any_type(keys):
    groups = to_groups(keys)
    assert (groups.order.tolist(), groups.starts.tolist()) == ([1, 3, 0, 2], [0, 1, 2, 4])
    found = groups.keys.tolist()[2] if isinstance(keys, list) else groups.keys[2]
    assert found == keys[0]


@pytest.mark.kernels
@pytest.mark.parametrize("shape", [(3, 5, 1), (9, 8, 2), (17, 23, 3), (8, 30, 11)])
def test_packed_and_strided_stacks_agree_to_the_bit(rng, shape):
    X, y = stack(rng, *shape)
    packed, strided = fr.batch.ols(X, y), fr.batch.ols(*map(np.asfortranarray, (X, y)))
    for name in ("coef", "se", "resid"):
        assert_array_equal(getattr(packed, name), getattr(strided, name))


def test_each_of_several_keys_picks_its_fit(rng):
    x, y, codes = rng.normal(size=40), rng.normal(size=40), np.arange(40) % 4
    fits = fr.batch.ols(x, y, by=[codes // 2, np.datetime64("2020-01-01") + codes % 2])
    assert_allclose([fits[key].coef for key in fits.keys], fits.coef)


@pytest.mark.filterwarnings("ignore::fastreg.MissingDataWarning")
@pytest.mark.parametrize("intercept", [True, False])
def test_long_problems_have_the_same_bits_in_place_and_after_a_gap(intercept, rng):
    X, y = rng.normal(size=(4, 3001, 3)).astype(np.float32), rng.normal(size=(4, 3001))
    whole, gappy = fr.batch.ols(X, y, intercept=intercept), y.copy()
    gappy[0, 5] = np.nan  # It sends the later problems through the buffer too.
    np.testing.assert_array_equal(fr.batch.ols(X, gappy, intercept=intercept).se[1:], whole.se[1:])
    np.testing.assert_allclose(whole.resid[2], whole[2].resid, atol=1e-13)
    X[3, 7, 1] += 1
    with pytest.raises(ValueError, match="changed"):
        _ = whole.cov
