"""Warnings of rank and of separation name the columns and the levels that cause them."""

import numpy as np
import pandas as pd
import pytest

import fastreg as fr

from ...helpers.optional import pl


def message(kind, model, *arguments, **options):
    with pytest.warns(UserWarning) as caught:
        model(*arguments, **options)
    (text,) = (str(one.message) for one in caught if one.category is kind)
    return text


@pytest.fixture
def table():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(600, 3)), columns=["age", "dose", "noise"])
    data = data.assign(g=rng.choice(list("abc"), 600), h=rng.choice(list("uv"), 600))
    return data.assign(
        y=rng.integers(2, size=600), k=rng.integers(3, size=600), shop=data.index % 2
    )


@pytest.mark.parametrize("unit", [1, 1e-150, 1e150])
def test_every_column_of_a_dependence(table, unit):
    data = table.assign(total=(table.age + 1e-4 * table.dose) * unit)
    text = message(fr.RankWarning, fr.ols, "y ~ age + noise + dose + total", data)
    assert "for total:" in text and text.endswith("involves age, dose")
    text = message(fr.RankWarning, fr.batch.ols, "y ~ age + noise + dose + total", data, by="shop")
    assert text.endswith("involve age, dose, total")


@pytest.mark.parametrize("terms", ["tall + x + C(person)", "C(person) + x + tall"])
def test_many_dummies_are_named_by_their_term(terms):
    rng, person = np.random.default_rng(1), np.arange(4000) % 800
    data = {"person": person, "tall": person % 2, "x": rng.random(4000), "y": rng.random(4000)}
    text = message(fr.RankWarning, fr.ols, f"y ~ {terms}", data)
    assert "tall" in text and "columns of C(person)" in text and " x" not in text


@pytest.mark.parametrize(
    ("family", "value"), [("binomial", 0), ("binomial", 1), ("poisson", 0), ("quasipoisson", 0)]
)
@pytest.mark.parametrize("level", "ac")
@pytest.mark.parametrize("terms", ["age + g", "g * h", "0 + g", "age * g"])
def test_a_separated_level(table, family, value, level, terms):
    data = table.assign(y=table.y.where(table.g != level, value))
    text = message(fr.SeparationWarning, fr.glm, f"y ~ {terms}", data, family)
    assert f"The cause is the level g[{level}]." in text


def test_a_separated_cell_in_chunks_and_in_groups(table):
    data = table.assign(y=table.y.where((table.g != "a") | (table.h != "v"), 0))
    lazy = pl.from_pandas(data).lazy()
    assert "level g[a]:h[v]." in message(
        fr.SeparationWarning, fr.glm, "y ~ g * h", lazy, "binomial"
    )
    data["y"] = data.y.where(data.shop == 1, table.y)
    text = message(fr.SeparationWarning, fr.batch.glm, "y ~ g * h", data, "poisson", by="shop")
    assert text.endswith("level g[a]:h[v]")


def test_rows_of_zero_weight_do_not_hide_a_level(table):
    weights = 1.0 * ((table.g != "b") | (table.y == 0))
    text = message(fr.SeparationWarning, fr.glm, "y ~ g", table, "binomial", weights=weights)
    assert "level g[b]." in text


def test_a_level_that_lacks_a_class(table):
    data = table[(table.g != "a") | (table.k != 2)]
    assert "level g[a]." in message(fr.SeparationWarning, fr.multinomial, "k ~ age + g", data)


@pytest.mark.parametrize("model", [fr.multinomial, lambda *data: fr.glm(*data, "binomial")])
def test_separating_columns(table, model):
    complete = table.assign(y=1 * (table.age + table.dose > 0.5))
    text = message(fr.SeparationWarning, model, "y ~ age + noise + dose + g", complete)
    assert "The cause is age, dose." in text
    for flag in table.g == "a", table.g != "a":
        X = table[["age", "noise"]].assign(flag=1e6 * flag)
        text = message(fr.SeparationWarning, model, X, table.y.where(table.g != "a", 1))
        assert "flag." in text and "age" not in text and "noise" not in text


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"intercept": False}, "with intercept=False, no"),
        ({"bounds": (None, [-9, 0])}, "with bounds, no"),
        ({"link": "log", "offset": [1e300, -1e300, 0, 0]}, "with offset, no"),
    ],
)
def test_a_model_with_no_valid_means_names_the_argument_that_rules_them_out(options, cause):
    with pytest.raises(ValueError, match=cause):
        fr.glm([-1, 0, 1, 2], [1, 2, 4, 3], "gamma", **options)
