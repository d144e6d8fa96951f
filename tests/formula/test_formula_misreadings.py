"""Columns that could be misread: numbers as text, bytes, index levels and physical units."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import fastreg as fr

from ..helpers.units import Quantity

WHOLE = list(map(str, range(40)))


def fit_to(values):
    return fr.ols("y ~ v", {"v": np.resize(values, 200), "y": np.cos(np.arange(200))})


@pytest.mark.parametrize(
    "values",
    [
        *([pattern.format(i) for i in range(12)] for pattern in ("{}.5%", "${}.50", "{} €", "{}%")),
        [f"\N{MINUS SIGN}{i}.5" for i in range(12)],
        *([*WHOLE, *more] for more in (["T"], ["X"], ["?", "00"], ["?", "12kg"], ["refused"])),
        [*WHOLE[:9], "?"],
        [*WHOLE[::4], "T"],
        [*(str(2500 + 37 * i) for i in range(40)), "refused"],
        [*(f"{i}.25" for i in range(10)), "1.2.3"],
        ["0.5", "1", "2"],
        ["0.5", "1.5", "?"],
    ],
    ids=lambda values: f"{values[1]} {values[-1]}",
)
def test_numbers_as_text_raise(values):
    with pytest.raises(ValueError, match=r"numbers as text.*C\(v\)"):
        fit_to(values)


@pytest.mark.parametrize(
    "values",
    [
        [*WHOLE[:9], "9+"],
        ["1 and 2", *WHOLE[3:12]],
        [*WHOLE[1:23], "X", "Y"],
        [*map(str, range(1990, 2020)), "before"],
        [*map(str, range(98101, 98130)), "98115-4820", "98112-4729", "4750"],
        ["A", "01", "01.1", "01.11", "02", "10", "10.1"],
        ["0.5", "1", "placebo", "sham"],
        ["0.5%", "1%", "2%"],
        ["3.9", "3.10", "3.11"],
        ["Fall", "199.96"],
        WHOLE,
    ],
    ids=lambda values: f"{values[1]} {values[-1]}",
)
def test_codes_stay_levels(values):
    assert len(fit_to(values).coef) == len(values)


def test_bytes_in_records_are_text():
    records = np.array([("a", 1), ("b", 4), ("a", 3), ("b", 6)], [("g", "S1"), ("y", float)])
    assert fr.ols("y ~ g", records).names == ("Intercept", "g[T.b]")
    assert_allclose(fr.ols("y ~ I(g == 'a')", records).coef, [5, -3])
    assert_allclose(fr.ols("y ~ g", records).predict(records[1]), [5])


@pytest.mark.parametrize("lazy", [False, True])
def test_callers_scalar_comes_before_an_index_level(rng, lazy):
    x, y = rng.uniform(1, 2, (2, 90))
    data = pd.DataFrame({"x": x, "y": y}, pd.Index(np.arange(90) // 30, name="k"))
    table, k = dd.from_pandas(data, 3) if lazy else data, 2
    assert_allclose(fr.ols("y ~ I(x ** k)", table).coef, np.polyfit(x**k, y, 1)[::-1])
    assert_allclose(fr.ols("y ~ k", table).coef, np.polyfit(data.index, y, 1)[::-1])
    assert len(fr.ols("y ~ C(k)", table).coef) == 3


def test_new_rows_are_converted_to_the_fits_units(rng):
    x, y = rng.uniform(1, 2, (2, 30))
    fit = fr.ols("y ~ x + log(x)", {"x": Quantity(x, "m"), "y": y})
    assert_allclose(fit.predict({"x": Quantity(x / 1e3, "km")}), fit.fitted)
    assert_allclose(fit.predict({"x": x}), fit.fitted)
    assert_allclose(fit.predict({"x": Quantity(x[0] / 1e3, "km")}), fit.fitted[:1])
    with pytest.raises(ValueError, match="is in s, which cannot be converted"):
        fit.predict({"x": Quantity(x, "s")})


@pytest.mark.parametrize("formula", ["y ~ I(a + b) + offset(t)", "y ~ I(a + b)"])
def test_sums_are_taken_in_one_unit(rng, formula):
    a, b, t, y = rng.uniform(1, 2, (4, 30))
    data = {"a": Quantity(a, "m"), "b": Quantity(b / 1e3, "km"), "y": Quantity(y, "s")}
    data["t"] = Quantity(t * 1e3, "ms")
    fit = fr.ols(formula, data, offset=None if "offset" in formula else "t")
    assert_allclose(fit.coef, np.polyfit(a + b, y - t, 1)[::-1])
    assert_allclose(fit.predict(data), fit.fitted)


@pytest.mark.parametrize("lazy", [False, True])
def test_booleans_are_known_for_two_levels(rng, lazy):
    data = pd.DataFrame({"x": rng.normal(size=90), "y": rng.normal(size=90)})
    data["b"] = (data.x > 1).astype("boolean").mask(data.index == 4)
    with pytest.warns(fr.MissingDataWarning):
        fit = fr.ols("y ~ x + b + I(x > 0)", dd.from_pandas(data, 3) if lazy else data)
    assert fit._kept_rows.x.spec.booleans == {"b", "I(x > 0)"}
