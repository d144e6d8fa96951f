"""A date index must be in order wherever the answer depends on the order of the rows."""

import numpy as np
import pandas as pd
import pytest

import fastreg as fr
from fastreg.data.groups import to_groups
from fastreg.data.order import check_order

DAYS = pd.date_range("2024-01-01", periods=12)
SHUFFLE = np.random.default_rng(0).permutation(12)
INDEXES = {
    "dates": DAYS,
    "zoned": DAYS.tz_localize("Asia/Tokyo"),
    "periods": DAYS.to_period("D"),
    "durations": DAYS - DAYS[0],
    "objects": pd.Index(DAYS.date),
    "categories": pd.CategoricalIndex(DAYS, DAYS[::-1]),
    "arrow": pd.Index(DAYS.date, dtype="date32[pyarrow]"),
    "level": pd.MultiIndex.from_arrays([["a"] * 12, DAYS]),
    "two levels": pd.MultiIndex.from_arrays([[DAYS[0]] * 12, DAYS]),
}


@pytest.mark.parametrize("index", INDEXES.values(), ids=INDEXES)
def test_each_kind_of_date_index(index):
    check_order(index, "lag")
    check_order(index.repeat(2), "lag")
    check_order(index[::-1], "HAC", either_way=True)
    for rows, either_way in (SHUFFLE, False), (SHUFFLE, True), (slice(None, None, -1), False):
        with pytest.raises(ValueError, match=r"lag needs the rows in time order.*sort"):
            check_order(index[rows], "lag", either_way=either_way)


def test_other_indexes_are_no_clock():
    for index in None, pd.Index(SHUFFLE), pd.Index(list("bca")), DAYS[:0], DAYS[:1]:
        check_order(index, "lag")


def test_missing_dates_neither_break_nor_hide_the_order():
    for kind in pd.DatetimeIndex, lambda days: pd.Index(days, object):
        check_order(kind([DAYS[0], None, DAYS[1], None]), "lag")
        with pytest.raises(ValueError, match=r"row 2 .* earlier than row 0"):
            check_order(kind([DAYS[1], None, DAYS[0]]), "lag")


def test_order_within_groups_and_panels():
    panel = pd.MultiIndex.from_product([["a", "b"], DAYS[:6]])
    firms = panel.get_level_values(0).to_numpy()
    check_order(panel, "lag", to_groups(firms))
    check_order(panel, "HAC", either_way=True)
    with pytest.raises(ValueError, match="time order"):
        check_order(panel, "lag")
    with pytest.raises(ValueError, match="within each group"):
        check_order(panel[SHUFFLE], "lag", to_groups(firms[SHUFFLE]))
    with pytest.raises(ValueError, match="time order"):
        check_order(panel[SHUFFLE], "HAC", either_way=True)


def test_autoregression_and_rolling_windows(rng):
    data = pd.DataFrame(rng.normal(size=(12, 2)), DAYS, ["x", "y"])
    for rows in (SHUFFLE, slice(None, None, -1)):
        wrong = data.iloc[rows]
        with pytest.raises(ValueError, match="ar needs the rows in time order"):
            fr.ar(wrong.y, 1)
        for arguments in (("y ~ x", wrong), (wrong.x.to_numpy(), wrong.y)):
            with pytest.raises(ValueError, match="window without on= needs the rows in time order"):
                fr.batch.rolling(*arguments, 4)
            assert fr.batch.rolling(*arguments, 4, on=range(12)).ok[-1]
    panel = data.set_axis(DAYS[:6].append(DAYS[:6]))
    assert fr.batch.rolling("y ~ x", panel, 4, by=np.arange(12) // 6).ok.sum() == 6
