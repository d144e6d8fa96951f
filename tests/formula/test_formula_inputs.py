"""Less common columns and tables in formulas: odd names, orders, text, dates and records."""

import datetime
import io
import warnings

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.dataset as ds
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastreg as fr

from ..helpers.optional import pl
from ..helpers.tables import each_library, make, to_polars

SIZES = ["small", "medium", "large"]
SOURCES = {
    "pandas": lambda frame: frame,
    "polars": to_polars,
    "arrow": pa.Table.from_pandas,
    "lazy": lambda frame: to_polars(frame).lazy(),
    "dask": lambda frame: dd.from_pandas(frame, 3),
    "dataset": lambda frame: ds.dataset(pa.Table.from_pandas(frame).to_batches(40)),
}
each_source = pytest.mark.parametrize("convert", SOURCES.values(), ids=SOURCES)


def solve(y, *columns):
    return np.linalg.lstsq(np.column_stack([np.ones(len(y)), *columns]).astype(float), y)[0]


def with_sizes():
    data = make()
    return data.assign(size=pd.Categorical.from_codes(data.k - 1, SIZES, ordered=True))


@pytest.mark.parametrize("names", [[0, 1], ["1", "-1"], [1.5, "a:b"], ["a`b", ""], [".", "in"]])
def test_the_dot_takes_columns_of_any_name(names):
    data = make()
    fit = fr.ols("y ~ .", table := data[["y", "x", "z"]].set_axis(["y", *names], axis=1))
    assert fit.names == ("Intercept", *map(str, names))
    assert_allclose(fit.coef, solve(data.y, data.x, data.z))
    assert_allclose(fit.predict(table), fit.fitted)


@pytest.mark.parametrize("name", ["\N{MICRO SIGN}g", "\N{OHM SIGN}", "m\N{SUPERSCRIPT TWO}"])
def test_names_that_python_respells(name):
    data = make()
    table = {name: data.z, "y": data.y}
    for term in (f"log({name})", f"log(`{name}`)", f"log(Q('{name}'))"):
        fit = fr.ols(f"y ~ {name} + {term}", table)
        assert_allclose(fit.coef, solve(data.y, data.z, np.log(data.z)))
        assert_allclose(fit.predict(table), fit.fitted)
        assert fit.names[1] == name and name in fit.names[2]


def test_a_variable_that_python_respelt(monkeypatch):
    monkeypatch.setitem(globals(), "\N{GREEK SMALL LETTER MU}", 2.0)
    fit = fr.ols("y ~ I(x - \N{MICRO SIGN})", data := make())
    assert_allclose(fit.predict(data), fr.ols("y ~ x", data).fitted)


@each_source
def test_new_rows_follow_the_declared_order(convert):
    data = with_sizes()
    fit = fr.ols("y ~ I(size >= 'medium') + I(g > 'a')", convert(data))
    coef = solve(data.y, data.k > 1, data.g != "a")
    others = [pd.Categorical(SIZES), pl.Series(SIZES, dtype=pl.Enum(SIZES[::-1]))]
    for size in (SIZES, *others, pa.chunked_array([pa.array(SIZES).dictionary_encode()])):
        new = {"size": size, "g": pd.Categorical(["a"] * 3, ["c", "b", "a"], ordered=True)}
        assert_allclose(fit.predict(new), coef[0] + coef[1] * np.array([0, 1, 1]))
    with pytest.raises(ValueError, match="order of 'size'.*'huge'"):
        fit.predict({"size": "huge", "g": "a"})
    equal = fr.ols("y ~ I(size == 'small')", convert(data))
    assert_allclose(equal.predict({"size": ["huge", None]}), [equal.coef[0], np.nan])


def test_files_that_each_declare_some_of_the_levels():
    data = with_sizes().sort_values("k", ignore_index=True)
    parts = [
        part.assign(size=part["size"].cat.remove_unused_categories())
        for part in (data[:75], data[75:])
    ]
    fit = fr.ols("y ~ size", ds.dataset([pa.Table.from_pandas(part) for part in parts]))
    assert fit.names == ("Intercept", "size[T.medium]", "size[T.large]")


@each_library
@pytest.mark.parametrize(
    ("response", "classes"),
    [
        ("size", SIZES),
        ("C(size, Treatment('large'))", ["large", "small", "medium"]),
        ("C(size, levels=['medium', 'large', 'small'])", ["medium", "large", "small"]),
        ("C(size, contr.SAS)", ["large", "small", "medium"]),
    ],
)
def test_the_order_of_classes(convert, response, classes):
    data = with_sizes()
    fit = fr.multinomial(f"{response} ~ x", convert(data))
    assert fit.classes.tolist() == classes
    assert_allclose(fit.coef, fr.multinomial(data.x, [*map(classes.index, data["size"])]).coef)


@pytest.mark.parametrize(
    ("response", "message"),
    [
        ("cbind(k, count)", "counts as weights"),
        ("poly(z, 2)", "one column"),
        ("C(g, Sum)", "reference"),
    ],
)
def test_responses_that_are_not_classes(response, message):
    with pytest.raises(ValueError, match=message):
        fr.multinomial(f"{response} ~ x", make())


@each_source
def test_a_binomial_response_of_two_levels(convert):
    data = make().assign(said=lambda d: np.where(d.b, "yes", "no"))
    data.loc[3, "said"] = None
    with pytest.warns(fr.MissingDataWarning):
        fit = fr.glm("said ~ x", convert(data), "binomial")
    assert_allclose(fit.coef, fr.glm("b ~ x", data.drop(3), "binomial").coef)
    assert_allclose(fit.augment(new=data[:3])[".resid"], data.b[:3] - fit.predict(data[:3]))
    high = fr.glm("I(h == 'high') ~ x", data, "binomial").coef
    assert_allclose(fr.glm("h ~ x", convert(data), "quasibinomial").coef, high)
    assert_allclose(fr.glm("C(h, Treatment('high')) ~ x", convert(data), "binomial").coef, -high)
    with pytest.raises(ValueError, match="two levels.*has 3.*multinomial"):
        fr.glm("g ~ x", convert(data), "binomial")


def test_labels_as_the_y_of_a_binomial_fit():
    data = make()
    x, said = data.x.to_numpy(), np.where(data.h == "high", "yes", "no")
    wanted = fr.glm(x, data.h == "high", "binomial").coef
    for y in (said, said.tolist(), data.h, data.h.array, to_polars(data)["h"], data[["h"]]):
        assert_allclose(fr.glm(x, y, "binomial").coef, wanted)
    parts, lazy = dd.from_pandas(data, 3), to_polars(data).lazy()
    assert_allclose(fr.glm(parts[["x"]], parts.h, "binomial").coef, wanted)
    assert_allclose(fr.glm(lazy.select("x"), lazy.select("h"), "binomial").coef, wanted)
    assert_allclose(fr.batch.glm(x, [said, said], "binomial").coef, [wanted] * 2)
    grouped = [fr.batch.glm(f"{y} ~ x", data, "binomial", by="g") for y in ("h", "I(h > 'low')")]
    assert_allclose(grouped[0].coef, grouped[1].coef)
    with pytest.raises(TypeError, match="real numbers"):
        fr.glm(x, said, "poisson")


@each_source
@pytest.mark.parametrize(
    ("values", "named"),
    [
        (["1.5", "2.5", "?", "3", "-"], r"'\?'"),
        ([*map(str, range(50, 70)), "n/a"], "'n/a'"),
        (["0.5", "1.5", "2.5"], "'0.5'"),
        ([f"{k},5" for k in range(12)], "'0,5'"),
    ],
)
def test_numbers_read_as_text(convert, values, named):
    data = make().assign(dose=np.resize(values, 150))
    with pytest.raises(ValueError, match=rf"'dose'.*{named}.*C\(dose\)"):
        fr.ols("y ~ x + dose", convert(data))
    for term in ("log(dose)", "I(2 * dose)"):
        with pytest.raises(ValueError, match=rf"'dose'.*{named}"):
            fr.ols(f"y ~ {term}", convert(data))
    assert len(fr.ols("y ~ C(dose)", convert(data)).coef) == len(values)
    declared = data.astype({"dose": "category"})
    assert len(fr.ols("y ~ dose", convert(declared)).coef) == len(values)


@pytest.mark.parametrize(
    "values",
    [
        [f"{k:02}" for k in range(1, 20)] + ["?"],
        [*map(str, range(2000, 2020))],
        ["2019", "2020", "2021", "unknown"],
        [*map(str, range(1, 23)), "X", "Y"],
        ["1", "2", "3", "4+"],
        ["10%", "20%"],
        ["none", "low", "high", "0.5"],
    ],
)
def test_codes_stay_levels(values):
    assert len(fr.ols("y ~ code", make().assign(code=np.resize(values, 150))).coef) == len(values)


def test_text_where_numbers_are_needed():
    data = pd.read_csv(io.StringIO("x,y\n1,2.5\n2,?\n3,4.5\n4,4"))
    for formula, options in [("y ~ x", {}), ("x ~ 1", {"weights": "y"})]:
        with pytest.raises(TypeError, match=r"'y'.*'\?'"):
            fr.ols(formula, data, **options)
    assert len(fr.ols("y ~ k.astype(str)", make()).coef) == 3
    with pytest.warns(fr.MissingDataWarning):
        assert fr.ols("x ~ pd.to_numeric(y, errors='coerce')", data).n_obs == 3


@each_source
@pytest.mark.parametrize("zone", [None, "Asia/Tokyo"])
def test_dates_in_terms(convert, zone):
    data, months = make(), np.arange(150) % 3
    data["day"] = pd.to_datetime(["2024-01-01", "2024-02-01", "2024-03-01"]).tz_localize(zone)[
        months
    ]
    data["wait"] = data.day - data.day[0]
    start, days = data.day[0], data.wait.dt.days  # noqa: F841
    terms = {
        "C(day)": (months == 1, months == 2),
        "C(wait)": (months == 1, months == 2),
        "C(day.dt.month)": (months == 1, months == 2),
        "day.dt.month": (months + 1,),
        "I((day - start).dt.days)": (days,),
        "I((day - day.min()) / pd.Timedelta('1D'))": (days,),
        "I(wait.dt.days)": (days,),
        "I(day >= '2024-02-01')": (months > 0,),
    }
    new = data[1:3].assign(day=data.day.dt.tz_convert("UTC")) if zone else data[1:3]
    for term, columns in terms.items():
        fit = fr.ols(f"y ~ {term}", convert(data))
        assert_allclose(fit.coef, solve(data.y, *columns))
        assert_allclose(fit.predict(pl.from_pandas(new)), np.asarray(fit.fitted)[1:3])
    for term in ("day", "I(day - start)", "center(day)"):
        with pytest.raises((TypeError, ValueError), match="dates or durations"):
            fr.ols(f"y ~ {term}", convert(data))


@pytest.mark.filterwarnings("ignore::fastreg.MissingDataWarning")
def test_dates_in_any_storage():
    y, cutoff = make().y.to_numpy(), datetime.date(2024, 2, 1)
    days = [None, *(datetime.date(2024, 1 + i % 3, 1) for i in range(149))]
    second, third = (np.array([day.month == k for day in days[1:]]) for k in (2, 3))
    stored = [
        *(days, pl.Series(days), pa.chunked_array([days]), np.array(days, "M8[D]")),
        *(pd.Series(days, dtype="date32[pyarrow]"), pd.Series(pd.to_datetime(days))),
    ]
    for day in stored:
        fit = fr.ols("y ~ C(day)", {"y": y, "day": day})
        assert_allclose(fit.coef, solve(y[1:], second, third))
        for new in (cutoff, np.datetime64(cutoff, "ns"), pd.Timestamp(cutoff)):
            assert_allclose(fit.predict({"day": new}), fit.fitted[2])
        assert len(fit.augment()) == 150
        fit = fr.ols("y ~ I(day == cutoff) + I(day.dt.month > 2)", {"y": y, "day": day})
        assert_allclose(fit.coef, solve(y[1:], second, third))
        assert np.isnan(fit.predict({"day": [None]})).all()
    dated = {"y": y, "day": pd.Series(pd.to_datetime(days)).dt.tz_localize("Asia/Tokyo")}
    fit = fr.ols("y ~ C(day, Treatment('2024-02-01'))", dated)
    assert_allclose(fit.predict({"day": "2024-02-01"}), y[1:][second].mean())
    assert_allclose(fr.ols("y ~ I(day.dt.date == cutoff)", dated).coef, solve(y[1:], second))
    periods = pd.DataFrame({"y": y, "month": pd.PeriodIndex(pd.to_datetime(days), freq="M")})
    assert fr.ols("y ~ C(month)", periods).names[1] == "C(month)[T.2024-02]"
    assert_allclose(fr.ols("y ~ C(month.dt.month)", periods).coef, solve(y[1:], second, third))


def test_index_levels_serve_as_columns():
    data = make().assign(t=np.arange(150))
    panel = data.set_index(["g", "z", "k", "count", "t"])
    options = {"weights": "z", "offset": "k", "cov": "cluster", "clusters": "count"}
    fit, wanted = (fr.ols("y ~ x + g", table, **options) for table in (panel, data))
    assert_array_equal(fit.se, wanted.se)
    assert_allclose(fit.predict(panel), wanted.fitted)
    t = data.x.to_numpy()  # noqa: F841
    assert_allclose(fr.ols("y ~ t", panel).augment()[".resid"], fr.ols("y ~ x", data).resid)
    assert "t" not in fr.ols("y ~ .", panel).names
    windows = [fr.batch.rolling("y ~ x", d, "40i", by="g", on="t").coef for d in (panel, data)]
    assert_array_equal(*windows)
    parts = dd.from_pandas(data.set_index("count").sort_index(), 3)
    assert_allclose(fr.ols("y ~ x + g", parts, **options).se, wanted.se)


def test_structured_arrays_are_tables():
    data = make()[["y", "x", "g", "k"]]
    records, wanted = data.to_records(index=False), fr.ols("y ~ .", data)
    for table in (
        records,
        np.asarray(records).astype([("y", ">f8"), ("x", "f8"), ("g", "U1"), ("k", "i2")]),
    ):
        fit = fr.ols("y ~ .", table, cov="cluster", clusters="k")
        assert_allclose(fit.coef, wanted.coef)
        assert_allclose(fit.predict(table[:3]), wanted.fitted[:3])
        assert_allclose(fit.predict(table[2]), wanted.fitted[2:3])
        assert_allclose(fit.augment()[".resid"], wanted.resid)
        assert_allclose(fit.augment(new=table[:3])[".resid"], wanted.resid[:3])
        fits = fr.batch.ols("y ~ x", table, by="g")
        assert_allclose(fits.predict(table), fits.fitted)


def test_a_series_as_new_rows():
    data = make()
    fit = fr.ols("y ~ x + g + C(k) + b", data, offset="z")
    assert_allclose(fit.predict(data.iloc[4]), fit.fitted[4:5])
    assert_allclose(fit.augment(new=data.iloc[4])[".resid"], fit.resid[4:5])
    one = fr.ols("y ~ log(z)", data)
    for column in (data.z, data.z.set_axis(data.g), pl.Series(data.z)):
        assert_allclose(one.predict(column), one.fitted)
    with pytest.raises(ValueError, match="needs 'z'"):
        one.predict(data.x)


def test_wide_integers_as_levels():
    ids = pl.Series([2**100, 2**100, 2**100 + 1, 2**100 + 1], dtype=pl.Int128)
    data = pl.DataFrame({"y": [1.0, 2, 4, 7], "id": ids})
    for table in (data, data.lazy()):
        fit = fr.ols("y ~ C(id)", table)
        assert fit.names[1] == f"C(id)[T.{2**100 + 1}]"
        assert_allclose(fit.predict(data), [1.5, 1.5, 5.5, 5.5])


def test_a_value_beyond_a_spline_says_what_to_do():
    fit = fr.ols("y ~ bs(z, df=4)", make())
    with pytest.raises(ValueError, match='value 3 is outside.*extrapolation="extend"'):
        fit.predict({"z": [1.5, 3]})


@pytest.mark.parametrize("formula", ["y ~ x + k", "y ~ . - 1", "y ~ 1", "y ~ x | k"])
def test_a_sum_of_columns_is_read_afresh_from_each_table(formula, rng):
    """The same text meets numbers, Booleans, labels and a gap. Weights take the general route."""
    data = pd.DataFrame({"y": rng.normal(size=40), "x": rng.normal(size=40), "k": [1, 2] * 20})
    gapped = data["x"].where(data.index != 7)
    for x in data["x"], data["x"] > 0, list("abcde") * 8, gapped, data["x"].astype("float32"):
        table = data.assign(x=x)
        with warnings.catch_warnings(action="ignore"):
            found, expected = (fr.ols(formula, table, weights=w) for w in (None, np.ones(40)))
        assert (found.names, found.n_obs) == (expected.names, expected.n_obs)
        assert found._spec.booleans == expected._spec.booleans
        assert_allclose(found.predict(table), expected.predict(table))
