"""Keys, clusters, times and classes of every type keep their values and their order."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

import fastreg as fr

from ..helpers.optional import pl

DAYS = pd.to_datetime(["2024-01-10", "2024-02-10", "2024-07-10"]).tz_localize("Asia/Tokyo")
GROUP = np.arange(24) % 3
TABLES = {
    "pandas": lambda data: data,
    "categorical": lambda data: data.astype({"day": "category"}),
    "pandas on arrow": lambda data: data.convert_dtypes(dtype_backend="pyarrow"),
    "polars": pl.from_pandas,
    "arrow": pa.table,
}


@pytest.fixture
def data(rng):
    x, side = rng.normal(size=24), np.arange(24) // 12
    return pd.DataFrame({"x": x, "y": GROUP + x + rng.normal(size=24), "side": side})


@pytest.mark.parametrize("unit", ["ms", "ns"])
@pytest.mark.parametrize("library", TABLES.values(), ids=TABLES)
def test_keys_keep_their_time_zone(data, library, unit):
    table = library(data.assign(day=DAYS.as_unit(unit)[GROUP]))
    fits, expected = fr.batch.ols("y ~ x", table, by="day"), fr.batch.ols(data.x, data.y, by=GROUP)
    assert [str(key) for key in fits.keys] == [str(day) for day in DAYS]
    for key in (DAYS[1], DAYS[1].to_pydatetime(), DAYS[1].tz_convert("UTC"), fits.keys[1]):
        assert_allclose(fits[key].coef, expected.coef[1])
    assert_allclose(fits.predict(table), expected.fitted)
    assert_allclose(fits.predict(data, by=DAYS.tz_convert("UTC")[GROUP]), expected.fitted)

    both = fr.batch.ols("y ~ x", table, by=["day", "side"])
    assert_allclose(both[DAYS[2], 1].coef, both.coef[-1])
    assert_allclose(both.predict(table), both.fitted)
    for report in (fits.glance(), both.tidy(), fits.influence().top(24)):
        days = pa.table(report)["day"]
        kept = "ns" if pd.__version__ < "3" else unit  # pandas 2 infers no other unit.
        assert days.type == pa.timestamp(kept, "Asia/Tokyo")
        assert set(days.to_pylist()) == set(DAYS)
    clustered = fr.ols("y ~ x", table, cov="cluster", clusters="day")
    assert_allclose(clustered.se, fr.ols(data.x, data.y, cov="cluster", clusters=GROUP).se)


@pytest.mark.parametrize(
    ("dtype", "values"),
    [
        (pl.Int128, [1, 2, 3]),
        (pl.Int128, [-1, 2**63, 2**63 + 1]),
        (pl.Int128, [5, 2**64 + 5, 2**100 + 5]),
        (pl.UInt128, [0, 2**127, 2**127 + 1]),
    ],
)
def test_integers_of_128_bits(data, dtype, values):
    table = pl.from_pandas(data).with_columns(id=pl.Series(values, dtype=dtype)[GROUP])
    fits = fr.batch.ols("y ~ x", table, by="id")
    assert fits.keys.tolist() == fits.glance()["id"].to_list() == values
    assert_allclose(fits[values[2]].coef, fr.batch.ols(data.x, data.y, by=GROUP).coef[2])
    assert_allclose(fits.predict(table[2:3]), fits.fitted[2:3])
    assert len(fr.batch.ols("y ~ x", table, by=["side", "id"]).tidy()) == 12
    expected = fr.ols(data.x, data.y, cov="cluster", clusters=GROUP).se
    for source in (table, table.lazy()):
        assert_allclose(fr.ols("y ~ x", source, cov="cluster", clusters="id").se, expected)
    assert_allclose(fr.ols("y ~ C(id)", table).fitted, data.y.groupby(GROUP).transform("mean"))


def test_times_of_other_types(data):
    expected = fr.batch.rolling(data.x, data.y, 5, min_periods=2).coef
    wide = pl.Series([2**100 + i for i in range(24)], dtype=pl.Int128)
    for on, window in ((wide, "5i"), (pd.period_range("2024-01-01", periods=24), "5d")):
        assert_allclose(fr.batch.rolling(data.x, data.y, window, on=on).coef, expected)


def test_structured_keys_and_clusters(data):
    keys = np.rec.fromarrays([GROUP, data.side], names="group,side")
    fits = fr.batch.ols(data.x, data.y, by=keys)
    assert fits.keys.dtype.names == ("group", "side")
    assert_allclose(fits.coef, fr.batch.ols(data.x, data.y, by=[GROUP, data.side]).coef)
    found, expected = (
        fr.ols(data.x, data.y, cov="cluster", clusters=ways).cov
        for ways in (keys, [GROUP, data.side])
    )
    assert_allclose(found, expected)


def test_classes_in_their_declared_order(data):
    sizes, codes = ["small", "unused", "medium", "large"], np.array([0, 2, 3])[GROUP]
    categorical, expected = pd.Categorical.from_codes(codes, sizes), fr.multinomial(data.x, GROUP)
    for y in (
        categorical,
        pd.Series(categorical),
        pd.DataFrame({"size": categorical}),
        pl.Series(np.array(sizes)[codes], dtype=pl.Enum(sizes)),
        pa.chunked_array([pa.DictionaryArray.from_arrays(codes, sizes, ordered=True)]),
        pa.DictionaryArray.from_arrays(codes, sizes, ordered=True),
    ):
        fit = fr.multinomial(data.x, y)
        assert list(fit.classes) == ["small", "medium", "large"]
        assert_allclose(fit.coef, expected.coef)
    undeclared = pl.Series(np.array(sizes)[codes], dtype=pl.Categorical)
    assert list(fr.multinomial(data.x, undeclared).classes) == ["large", "medium", "small"]


def test_dates_match_whatever_their_unit(data):
    days = np.array(["2024-01-10", "2024-02-10", "2024-07-10"], "M8[D]")[GROUP]
    fits = fr.batch.ols(data.x, data.y, by=[days.astype("M8[ns]"), data.side])
    assert_allclose(fits.predict(data.x, by=[days, data.side]), fits.fitted)
    for key in (fits.keys[-1], (pd.Timestamp(days[2]), 1), (days[2].item(), 1)):
        assert_allclose(fits[key].coef, fits.coef[-1])
    noon = days + np.timedelta64(12, "h")
    assert np.isnan(fr.batch.ols(data.x, data.y, by=days).predict(data.x, by=noon)).all()
