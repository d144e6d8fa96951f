"""Predictions and their intervals."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import statsmodels.api as sm

import fastreg as fr

from ..helpers.comparisons import assert_close
from ..helpers.optional import pl
from ..helpers.oracles import design, positive, problem

X, y = problem()
NEW = problem(9, seed=5)[0]


@pytest.mark.kernels
@pytest.mark.parametrize("cov", ["classic", "HC1"])
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("rows", [1, 33, 1000])
def test_intervals_match_statsmodels(cov, intercept, rows):
    new, w, new_w = problem(rows, seed=5)[0], positive(60), positive(rows, 7)
    model = sm.WLS(y, design(X, intercept), w)
    peer = model.fit(cov_type="nonrobust" if cov == "classic" else cov, use_t=True)
    expected = peer.get_prediction(design(new, intercept), weights=new_w)
    fit = fr.ols(X, y, weights=w, intercept=intercept, cov=cov)
    mean = fit.predict(new, interval="confidence", level=0.9)
    single = fit.predict(new, interval="prediction", level=0.9, weights=new_w)
    assert_close(fit.predict(new), expected.predicted_mean)
    for result, obs in ((mean, False), (single, True)):
        assert_close(result.fit, expected.predicted_mean)
        assert_close(result.se, expected.se_mean)
        assert_close(np.c_[result.lower, result.upper], expected.conf_int(obs=obs, alpha=0.1))


def test_new_rows_have_a_precision_of_one_by_default():
    fit = fr.ols(X, y, weights=positive(60))
    expected = fit.predict(NEW, interval="prediction", weights=np.ones(9))
    assert_close(fit.predict(NEW, interval="prediction"), expected)


@pytest.mark.kernels
@pytest.mark.parametrize("cov", ["classic", "HC3"])
@pytest.mark.parametrize("k", [1, 6])
def test_many_responses_have_a_column_each(cov, k):
    X, Y = problem(k=k)
    singles = [fr.ols(X, y, cov=cov).predict(NEW, interval="prediction") for y in Y.T]
    assert_close(fr.ols(X, Y, cov=cov).predict(NEW, interval="prediction"), np.stack(singles, -1))


def test_the_offset_moves_the_interval_and_is_required(rng):
    offset, shift = rng.normal(size=60), rng.normal(size=9)
    fit = fr.ols(X, y + offset, offset=offset)
    plain = fr.ols(X, y).predict(NEW, interval="confidence")
    expected = [plain.fit + shift, plain.se, plain.lower + shift, plain.upper + shift]
    assert_close(fit.predict(NEW, offset=shift, interval="confidence"), expected)
    assert_close(fit.predict(X, offset=offset), fit.fitted)
    with pytest.raises(ValueError, match="offset"):
        fit.predict(NEW)


@pytest.mark.parametrize("table", [pd.DataFrame, pl.DataFrame, pa.table])
def test_named_columns_match_by_name(table):
    fit = fr.ols(pd.DataFrame(X, columns=[*"abc"]), y)
    columns = {"c": NEW[:, 2], "note": ["text"] * 9, "a": NEW[:, 0], "b": NEW[:, 1]}
    assert_close(fit.predict(table(columns)), design(NEW) @ fit.coef)
    assert_close(fit.predict(NEW), design(NEW) @ fit.coef)
    del columns["b"]
    with pytest.raises(ValueError, match="new lacks.*'b'"):
        fit.predict(table(columns))


def test_a_series_with_another_name_is_not_taken_for_the_column():
    frame = pd.DataFrame(X, columns=[*"abc"])
    fit = fr.ols(frame[["a"]], y)
    assert_close(fit.predict(frame["a"]), fit.fitted)
    with pytest.raises(ValueError, match="new.*'a'"):
        fit.predict(frame["b"])


@pytest.mark.parametrize("cov", ["classic", "HC0"])
def test_a_missing_value_spoils_only_its_row(cov):
    fit, new, offset = fr.ols(X, y, cov=cov), NEW.copy(), np.zeros(9)
    expected = np.array(fit.predict(new, interval="prediction"))
    new[2, 1] = offset[5] = expected[:, [2, 5]] = np.nan
    assert_close(fit.predict(new, offset=offset, interval="prediction"), expected)


@pytest.mark.kernels
@pytest.mark.parametrize("cov", ["classic", "HC0"])
def test_no_rows_give_no_predictions(cov):
    fit = fr.ols(X, y, cov=cov)
    assert fit.predict(NEW[:0]).shape == (0,)
    assert np.shape(fit.predict(NEW[:0], interval="prediction")) == (4, 0)


def test_a_vector_is_one_column():
    assert_close(fr.ols([0, 1, 2], [1, 3, 5]).predict([10, 20]), [21, 41])


def test_link_and_response_scales_are_the_same():
    fit = fr.ols(X, y)
    assert_close(fit.predict(NEW, scale="link"), fit.predict(NEW), 0)


@pytest.mark.parametrize(
    ("new", "options", "message"),
    [
        (NEW[:, :2], {}, "new has 2 columns.*3"),
        (NEW[0], {}, r"one row as a matrix"),
        ([[0, 0, 0], [0, np.inf, 0]], {}, "new has an infinite value.*row 1, column 1"),
        ([["a", "b", "c"]], {}, "new must hold real numbers"),
        (NEW, {"offset": [1, 2]}, "offset has 2 rows.*new has 9"),
        (NEW, {"interval": "both"}, "interval"),
        (NEW, {"interval": True}, "interval"),
        (NEW, {"interval": "confidence", "level": 95}, "level"),
        (NEW, {"interval": "confidence", "level": "0.9"}, "level"),
        (NEW, {"scale": "log"}, "scale"),
        (NEW, {"weights": np.ones(9)}, "weights"),
        (NEW, {"interval": "prediction", "weights": -np.ones(9)}, "weights has a negative"),
    ],
)
def test_bad_arguments(new, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        fr.ols(X, y).predict(new, **options)


@pytest.mark.kernels
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize(("n", "p"), [(5, 1), (33, 7), (385, 9), (1001, 17), (3001, 3)])
def test_summing_as_rows_are_read_gives_the_bits_of_a_tile(rng, n, p, intercept):
    """int16 has no summing reader, so it goes through a tile."""
    X, y = rng.integers(-999, 999, (n, p)).astype(np.int16), rng.normal(size=n)
    tiled = fr.ols(X, y, intercept=intercept)
    mixed = pd.DataFrame({j: X[:, j].astype(["f8", "i8"][j % 2]) for j in range(p)})
    for same in (X.astype(float), np.asfortranarray(X, float), X.astype(int), mixed):
        fit = fr.ols(same, y, intercept=intercept)
        for ours, theirs in ((fit.resid, tiled.resid), (fit.fitted, tiled.fitted)):
            np.testing.assert_array_equal(ours, theirs)
    backwards = X.astype(np.float32)[::-1, ::-1].copy()[::-1, ::-1]
    np.testing.assert_array_equal(tiled.predict(backwards), tiled.fitted)


@pytest.mark.kernels
@pytest.mark.parametrize("intercept", [True, False])
def test_rows_of_many_responses_equal_those_of_each(rng, intercept):
    X = rng.normal(size=(1001, 5)) + 1e3 * intercept
    Y, offset = X @ rng.uniform(1, 2, (5, 10)) + rng.normal(size=(1001, 10)), rng.normal(size=1001)
    Y += 1e4 * intercept
    Y[:, 5] = X[:, 0] + offset  # which alone needs refining
    X[7, 2] = np.nan
    options = {"intercept": intercept, "offset": offset, "missing": "drop"}
    with pytest.warns(fr.MissingDataWarning):
        fit, each = fr.ols(X, Y, **options), [fr.ols(X, y, **options) for y in Y.T]
    np.testing.assert_allclose(fit.resid.T, [one.resid for one in each], rtol=0, atol=1e-14)
    np.testing.assert_allclose(fit.fitted.T, [one.fitted for one in each], rtol=3e-16, atol=1e-14)


@pytest.mark.parametrize(
    "labels", [pd.MultiIndex.from_product([["lag"], [1, 2]]), pd.Index([0.1, 0.2], dtype="f4")]
)
def test_labels_that_hold_numbers_match_in_any_order(labels):
    frame = pd.DataFrame(X[:, :2], columns=labels)
    fit = fr.ols(frame, y)
    assert_close(fit.predict(frame.iloc[:, ::-1]), fit.fitted)
    assert fr.ols(frame.astype("Float64"), y).names == fit.names


def test_several_quantiles_have_the_limits_of_each():
    together = fr.quantile(X, y, [0.3, 0.7]).predict(NEW, interval="confidence")
    for column, q in enumerate([0.3, 0.7]):
        alone = fr.quantile(X, y, q).predict(NEW, interval="confidence")
        assert_close([part[:, column] for part in together], list(alone), 1e-9)


@pytest.mark.parametrize("cov", ["classic", "HC1"])
def test_limits_of_many_rows_and_responses_are_those_of_a_few(cov):
    fit, new = fr.ols(X, np.column_stack([y, -3 * y]), cov=cov), np.tile(NEW, (8_001, 1))
    new[-1] = np.nan
    many, few = (fit.predict(rows, interval="prediction") for rows in (new, new[-9:]))
    rounding = 0 if cov == "classic" else 1e-14  # At many rows a sandwich is folded into R.
    np.testing.assert_allclose([part[-9:] for part in many], few, rounding)


def test_an_infinity_among_very_many_new_rows_is_refused():
    new = np.zeros(600_001)
    new[-2] = np.inf
    with pytest.raises(ValueError, match="row 599999"):
        fr.ols(X[:, 0], y).predict(new)


@pytest.mark.parametrize("dtype", ["f8", "f4", "i8", ">f8", "i2"])
@pytest.mark.parametrize("n, p, intercept", [(9, 1, True), (700, 7, True), (700, 11, False)])
def test_a_small_array_gives_the_bits_of_a_planned_pass(rng, n, p, intercept, dtype):
    X, y = (100 * rng.normal(size=(n, p))).astype(dtype), rng.normal(size=n)
    fit = fr.ols(X, y, intercept=intercept)
    for rows in np.s_[:], np.s_[::-2], np.s_[:1], np.s_[:0]:
        for new in X[rows], np.asfortranarray(X[rows]):
            assert np.array_equal(fit.predict(new), fit.fitted[rows])
    with pytest.raises(ValueError, match="new has 12 columns"):
        fit.predict(np.ones((3, 12), dtype))


@pytest.mark.parametrize("groups", [3, 5, 40])  # Few groups leave the meat singular, or nearly.
@pytest.mark.parametrize("unit", [1, 1e-150])
def test_many_rows_get_the_robust_errors_that_few_do(rng, groups, unit):
    X, new = (unit * (1e4 + rng.normal(size=(n, 3))) for n in (80, 600))
    fit = fr.ols(X, rng.normal(size=80) / unit, cov="cluster", clusters=np.arange(80) % groups)
    many, few = (fit.predict(rows, interval="prediction") for rows in (new, new[:9]))
    assert np.array_equal(many.fit[:9], few.fit)
    np.testing.assert_allclose(np.array(many)[:, :9], few, 1e-12)
