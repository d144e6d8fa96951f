"""Labels in `batch.nls`: starts and bounds for each group, and labelled stacks."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import fastreg as fr

from ..helpers.optional import pl

T = np.linspace(0, 6, 60)
RATES = pd.Series({"c": 9.0, "a": 2.0, "b": 5.0})
WAVES = pd.DataFrame(np.sin(np.outer(RATES, T)), RATES.index, T)
LONG = WAVES.stack().rename_axis(["g", "t"]).rename("y").reset_index()
NEAR = RATES + 0.1
TABLE = pd.DataFrame({"w": NEAR, "a": 1.0})


def wave(t, a, w):
    return a * np.sin(w * t)


@pytest.mark.parametrize(
    "start",
    [
        {"a": 1, "w": NEAR},
        {"a": 1, "w": NEAR.to_dict()},
        {"a": 1, "w": pd.concat([NEAR, pd.Series({"z": 0.0})])},
        {"a": 1, "w": pd.Series([2.1, 5.1, 9.1])},
        TABLE,
        TABLE.rename_axis("g").reset_index(),
        pl.DataFrame({"g": list(NEAR.index), "w": NEAR.to_numpy(), "a": 1.0}),
    ],
)
def test_starts_are_matched_to_groups(start):
    for fits in (
        fr.batch.nls("y ~ a * sin(w * t)", LONG, start, by="g"),
        fr.batch.nls(wave, LONG.t, LONG.y, start, by=LONG.g),
    ):
        assert_allclose(fits.params["w"], [2, 5, 9])


@pytest.mark.parametrize(
    "start", [[1, NEAR], [TABLE.a, TABLE.w], [TABLE.loc[key] for key in "abc"]]
)
def test_lists_of_series(start):
    fits = fr.batch.nls(wave, LONG.t, LONG.y, start, by=LONG.g)
    assert_allclose(fits.params["w"], [2, 5, 9])


def test_bounds_and_several_keys():
    data = LONG.assign(h=LONG.g.map({"a": 3, "b": 2, "c": 1}))
    near = data.assign(w=data.g.map(NEAR)).groupby(["h", "g"]).w.first()
    start, bounds = {"a": 1, "w": near}, ({"w": near - 0.05}, None)
    fits = fr.batch.nls("y ~ a * sin(w * t)", data, start, by=["g", "h"], bounds=bounds)
    assert_allclose(fits.params["w"], [2.05, 5.05, 9.05])


@pytest.mark.parametrize("labels", [["a", "b", "z"], ["a", "b", "b"], [2, 0, 1]])
def test_other_labels_are_refused(labels):
    with pytest.raises(ValueError, match=r"start has .* label"):
        fr.batch.nls(wave, LONG.t, LONG.y, {"a": 1, "w": NEAR.set_axis(labels)}, by=LONG.g)


def test_labelled_stacks():
    assert_allclose(fr.batch.nls(wave, pd.Series(T, T), WAVES, TABLE).params["w"], RATES)
    for changes in (
        {"start": TABLE.sort_index()},
        {"weights": WAVES.sort_index() * 0 + 1},
        {"x": pd.Series(T, T)[::-1]},
    ):
        with pytest.raises(ValueError, match="labels"):
            fr.batch.nls(**{"model": wave, "x": T, "y": WAVES, "start": TABLE} | changes)


def test_prediction_intervals_take_the_named_weights():
    data = LONG.assign(y=LONG.y + np.cos(50 * LONG.t) / 9, w8=1 + LONG.t)
    formula, new = "y ~ a * sin(w * t)", data.iloc[[5, 50]]
    single = fr.nls(formula, data[:60], {"a": 1, "w": 9}, weights="w8")
    expected = single.predict(new[["t"]], interval="prediction", weights=new.w8)
    fits = fr.batch.nls(formula, data, TABLE, by="g", weights="w8")
    for fit in single, single.compact(), fits:
        assert_allclose(fit.predict(new, interval="prediction"), expected, rtol=1e-6)
    lazy = pl.LazyFrame(new[["t", "w8"]].to_dict("list"))
    assert_allclose(single.predict(lazy, interval="prediction"), expected)


def test_a_group_keeps_the_formula(rng):
    x = np.tile(np.linspace(1, 5, 20), 2)
    y = 3 * np.exp(-x / 2) + rng.normal(0, 0.02, 40)
    table = pd.DataFrame({"x": x, "y": y, "w": x, "g": np.repeat(["a", "b"], 20)})
    formula, options = "y ~ a * exp(-k * x)", {"start": {"a": 2, "k": 1}, "weights": "w"}
    group = fr.batch.nls(formula, table, by="g", **options)["b"]
    alone = fr.nls(formula, table[20:], **options)
    assert group.formula == formula
    bands = (fit.predict(table[:3], interval="prediction") for fit in (group, alone))
    assert_allclose(*bands)


def test_a_series_keeps_its_name_as_in_a_single_fit():
    table = pd.DataFrame({"dose": [1, 2, 3] * 2, "y": [2, 4, 6, 3, 6, 9], "run": list("aaabbb")})
    fits = fr.batch.nls(lambda x, k: k * x, table["dose"], table["y"], [1], by=table["run"])
    np.testing.assert_allclose(fits.predict(table[:2]), [[2, 4], [3, 6]])
    np.testing.assert_allclose(fits["b"].predict(table[:2]), [3, 6])
    assert "dose" in fits["b"].augment()
