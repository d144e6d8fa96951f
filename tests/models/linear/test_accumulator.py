import copy
import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fastreg as fr

from ...helpers.comparisons import (
    assert_each_close,
    assert_same_fit,
    quietly,
)
from ...helpers.units import Quantity


def filled(x, y, cuts, weights=None, **options):
    total = fr.Accumulator(**options)
    for a, b in zip(cuts, cuts[1:], strict=False):
        part = fr.Accumulator(**options) if a % 2 else total
        part.update(x[a:b], y[a:b], weights=None if weights is None else weights[a:b])
        if part is not total:
            total.merge(pickle.loads(pickle.dumps(part)))
    return total


@pytest.mark.kernels
@given(st.integers(0, 10**6), st.booleans(), st.booleans(), st.sampled_from([0, 25, 140, -140]))
def test_equals_the_whole_fit(seed, intercept, weighted, power):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(120, 5)) + np.linspace(0, 3, 120)[:, None]
    x[:60, 1], x[rng.integers(120, size=3), 2] = 0, np.nan
    y = (np.nan_to_num(x).sum(axis=1) + rng.normal(size=120)) * 10.0**power
    x *= 10.0 ** (power * np.array([0, 1, -1, 0, 1]))
    weights = rng.integers(3, size=120) * 10.0 ** (power // 2) if weighted else None
    cuts = [0, *np.sort(rng.integers(121, size=12)), 120]
    options = {"intercept": intercept, "missing": "drop"}
    fit = quietly(filled(x, y, cuts, weights, **options).fit)
    whole = quietly(fr.ols, x, y, weights=weights, **options)
    for name in ("coef", "se", "sigma", "r2", "loglik", "n_obs"):
        np.testing.assert_allclose(getattr(fit, name), getattr(whole, name), 1e-8)


def test_timestamps_and_collinear_columns(rng):
    x = np.column_stack([1.7e9 + np.arange(500), rng.normal(size=500), np.full(500, 0.1)])
    x, y = np.column_stack([x, 3 * x[:, 1]]), rng.normal(size=(500, 2))
    with pytest.warns(fr.RankWarning, match="x3"):
        fit = filled(x, y, range(501)).fit()
    whole = quietly(fr.ols, x, y)
    np.testing.assert_allclose(fit.coef, whole.coef, 1e-10)
    assert_each_close(fit.predict(x[:3]), whole.predict(x[:3]), 1e-8)


def test_frames_match_by_name(rng):
    frame = pd.DataFrame(rng.normal(size=(40, 4)), columns=["a", "b", "y", "o"])
    total = fr.Accumulator()
    for part, names in ((frame[:20], ["a", "b"]), (frame[20:], ["b", "a"])):
        total.update(part[names], part["y"], offset=part["o"])
    whole = fr.ols(frame[["a", "b"]], frame["y"], offset=frame["o"])
    assert_same_fit(total.fit(), whole)
    assert str(total.fit().summary()) == str(whole.summary())


def test_a_refused_chunk_changes_nothing(rng):
    x, y = rng.normal(size=(30, 2)), rng.normal(size=30)
    total = filled(x, y, [0, 30])
    before, twin = pickle.dumps(total), copy.copy(total)
    for message, arguments, options in [
        ("missing value", (np.where(x > 1, np.nan, x), y), {}),
        ("infinite", (x, y * np.inf), {}),
        ("negative", (x, y), {"weights": y}),
        ("X has 1 columns", (x[:, 0], y), {}),
        ("y has 2 columns", (x, x), {}),
        ("29 rows", (x, y[1:]), {}),
        ("every chunk", (x, y), {"offset": y}),
    ]:
        with pytest.raises(ValueError, match=message):
            total.update(*arguments, **options)
    with pytest.raises(ValueError, match="same intercept"):
        total.merge(fr.Accumulator(intercept=False))
    total.fit()
    assert pickle.dumps(total) == before
    total.merge(total)
    assert (total.n_obs, twin.n_obs) == (60, 30)
    with pytest.raises(ValueError, match="empty"):
        fr.Accumulator().fit()


def test_named_columns_are_never_crossed(rng):
    x = pd.DataFrame(rng.normal(size=(20, 2)), columns=["a", "b"])
    y = pd.DataFrame(rng.normal(size=(20, 2)), columns=["u", "v"])
    total, other = fr.Accumulator(), fr.Accumulator()
    total.update(x, y)
    other.update(x, y[["v", "u"]])
    with pytest.raises(ValueError, match="y has the columns"):
        total.merge(other)
    late = fr.Accumulator()
    late.update(x.to_numpy(), y.to_numpy())
    late.update(x, y)
    late.update(x[["b", "a"]], y[["v", "u"]])
    assert_each_close(late.fit().coef, total.fit().coef)


@pytest.mark.parametrize(("rows", "dtype"), [(1, "f8"), (7, "f4"), (300, "i4")])
def test_short_chunks_from_one_buffer(rows, dtype, rng):
    """They wait to be folded, so they must be copied, and checked at once."""
    n = 2100 if rows == 1 else 21_000
    X = (rng.normal(size=(n, 3)) * 30 + 50).astype(dtype)
    y, weights, offset = X @ [1, 2, 3] + rng.normal(size=n), rng.random(n), rng.normal(size=n)
    quiet, asked, buffer = fr.Accumulator(), fr.Accumulator(), np.empty((rows, 3), dtype)
    for start in range(0, n, rows):
        at = slice(start, start + rows)
        buffer[:] = X[at]
        for total in quiet, asked:
            total.update(buffer, y[at], weights=weights[at], offset=offset[at])
        if start % 2100 == 0:
            assert asked.n_obs == start + rows
    good = {"X": buffer, "y": y[:rows], "weights": weights[:rows], "offset": offset[:rows]}
    for name, bad in [("y", np.nan), ("offset", np.inf), ("weights", -1)]:
        with pytest.raises(ValueError, match=f"{name} has a"):
            asked.update(**good | {name: good[name] * bad})
    with pytest.raises(ValueError, match="offset has"):
        asked.update(**good | {"offset": offset[: rows + 1]})
    expected, merged = fr.ols(X, y, weights=weights, offset=offset), fr.Accumulator()
    merged.merge(quiet)
    for total in asked, merged, pickle.loads(pickle.dumps(quiet)):
        assert total.n_obs == n and np.array_equal(total.fit().coef, quiet.fit().coef)
    np.testing.assert_allclose(quiet.fit().coef, expected.coef, 1e-9, 1e-11)
    np.testing.assert_allclose(quiet.fit().se, expected.se, 1e-10)


def test_huge_float32_chunks_give_no_warning():
    X, total = np.float32([[1e30], [2e30], [4e30]]), fr.Accumulator()
    for _ in range(2):
        total.update(X, 2 * X[:, 0])
    assert total.fit().coef[1] == pytest.approx(2)


def test_later_chunks_and_new_rows_are_converted_to_the_first_units():
    x, y, w, offset = np.random.default_rng(0).uniform(1, 2, (4, 40))
    total, other = fr.Accumulator(), fr.Accumulator()

    def add(accumulator, rows, scale, units):
        X, Y, W, known = (Quantity(scale * part[rows], units) for part in (x, y, w, offset))
        accumulator.update(X, Y, weights=W, offset=known)

    add(total, slice(20), 1, "m")
    add(total, slice(20, 40), 1e-3, "km")
    fit, expected = total.fit(), fr.ols(x, y, weights=w, offset=offset)
    np.testing.assert_allclose(fit.coef, expected.coef)
    found = fit.predict(Quantity([3e-3], "km"), offset=Quantity([5e-4], "km"))
    np.testing.assert_allclose(found, expected.predict([3], offset=[0.5]))
    add(other, slice(20), 1e-3, "km")
    with pytest.raises(ValueError, match="X is in km in other, but m in the earlier rows"):
        total.merge(other)
