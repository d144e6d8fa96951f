"""Terms whose value at a row depends on other rows: in predictions, chunks, groups and windows."""

import pickle
import re
from functools import partial

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import fastreg as fr
from fastreg.formula.ordering import RowOrder

from ..helpers.chunked import dask_frame
from ..helpers.optional import pl

pytestmark = pytest.mark.filterwarnings(
    "ignore::fastreg.MissingDataWarning", "ignore::fastreg.RankWarning"
)
SIZES = ["small", "medium", "large"]


def panel(n=240):
    """Return three interleaved firms. `g` is sorted, and its last level has one row."""
    rng, rows = np.random.default_rng(1), np.arange(n)
    return pd.DataFrame(
        {
            "y": rng.normal(size=n),
            "x": rng.normal(size=n),
            "t": rows + 10.0,
            "firm": rows % 3,
            "day": rows // 3,
            "g": np.where(rows == n - 1, "rare", "common"),
            "event": rows == 100,
            "gaps": np.where(rows == 77, np.nan, rng.normal(size=n)),
            "zeros": np.where(np.isin(rows, [50, 121, 199]), 0, 1 + np.sin(rows) ** 2),
            "size": pd.Categorical(rng.choice(SIZES, n), SIZES, ordered=True),
        }
    )


def centred(v):
    return v - v.mean()


def share_of_most(v):
    return v / v.max()


def imputed(v):
    return v.mask(v == 0, v[v > 0].median())


def carried(v):
    return v.mask(v == 0).ffill()


def diff(v):
    """Return something that is no lag, whatever its name."""
    return v - v.mean()


def hinge(v):
    return (v - 0.2).clip(lower=0)


def initial(text):
    return text.str[0]


def change(v):
    return v - v.shift()


@pytest.mark.parametrize(
    "term",
    [
        *("t - t.iloc[0]", "t - t[0]", "t - t.values[-1]", "t / t.size", "t / len(t)"),
        *("t / t.shape[0]", "t / (t @ t)", "t - x[g == 'rare'].iloc[0]", "size.cat.codes"),
        *("t - x.rank().max()", "t - sum(v for v in x)", "g == g.iloc[-1]", "t - t[:9].mean()"),
        *("firm.map(x.groupby(firm).mean())", "np.vstack([x, t]).mean(axis=0)"),
        *("[abs(v) for v in x]", "np.where(x > 0, x, 0)", "g.str.len() * x"),
        *("hinge(x)", "initial(g)", "pd.cut(x, [-9, 0, 9])", "firm.map({0: 3, 1: 5, 2: 4})"),
        *("x.map(lambda v: v * v)", "np.select([x > 1, x < -1], [x, t], 0)"),
    ],
)
def test_new_rows_get_the_fits_values(term):
    data = panel()
    fit = fr.ols(f"y ~ I({term})", data)
    kept = pickle.loads(pickle.dumps(fit.compact()))
    for rows in ([50], [200, 7, 31]):
        new = data.iloc[rows].astype({"size": str})
        assert_allclose(kept.predict(new), fit.fitted[rows], atol=1e-12)


DEPENDENT = [
    *("x.rank()", "x.rank() > 230", "centred(x)", "share_of_most(t)", "np.cumsum(event)"),
    *("g.astype('category').cat.codes", "pd.factorize(g)[0]", "x[::-1].values", "x.index"),
    *("x.groupby(firm).transform('mean')", "x.map(lambda v: v - x.mean())", "np.arange(len(x))"),
    *("[v / max(t) for v in t]", "x.rolling(3).mean()", "lag(x).rank()", "pd.cut(x, 3)"),
    *("lag(centred(x))", "diff(x)", "imputed(zeros)", "np.where(x[::-1] > 0, 1, 2)"),
    *("x.isin(x.head(200))", "x.where(lambda v: v > v.mean(), 0)"),
]


@pytest.mark.parametrize("term", DEPENDENT)
def test_other_dependence_is_refused_for_new_rows_and_in_chunks(term):
    data = panel()
    fit = fr.ols(f"y ~ I({term})", data)
    with pytest.raises(ValueError, match="depends on the other rows"):
        fit.predict(data[48:53])
    assert_allclose(pickle.loads(pickle.dumps(fit.compact())).predict(data), fit.fitted)
    with pytest.raises(TypeError, match="needs all rows in memory"):
        fr.ols(f"y ~ I({term})", pl.from_pandas(data).lazy())


@pytest.mark.parametrize("term", ["t - t.iloc[0]", "t - t[0]", "x / x.size", "centred(t)"])
def test_chunks_whose_rows_are_all_alike(term):
    import dask.dataframe as dd

    data = panel().assign(t=np.arange(240) // 80 + 1.0)
    with pytest.raises(TypeError, match="needs all rows in memory"):
        fr.ols(f"y ~ I({term})", dd.from_pandas(data, chunksize=80))


def test_functions_of_one_row_work_in_chunks():
    data, xp = panel(), np.linspace(-4, 4, 37)  # noqa: F841
    formula = "y ~ np.interp(x, xp[::9], xp[::9] ** 2) + I(g.str.len() * x) + I(size.cat.codes)"
    assert_allclose(fr.ols(formula, dask_frame(data)).coef, fr.ols(formula, data).coef)


BACKWARD = [
    *("lag(x)", "lag(x, 2)", "x.shift(1)", "x.diff()", "np.cumsum(x)", "I(x.rolling(3).mean())"),
    *("change(x)", "gaps.ffill()", "I(x.ewm(span=4).mean())", "lag(np.where(x > 0, x, 0))"),
    *("poly(lag(x), 2, raw=True)", "x.pct_change()", "np.maximum.accumulate(x)", "carried(zeros)"),
    *("np.arange(1, len(x) + 1)", "np.diff(x, prepend=x.iloc[0])", "x.shift(fill_value=x[0])"),
    *("I(np.r_[0, x.values[1:] - x.values[:-1]])", "I(x.expanding().max())", "x.cummin()"),
]


@pytest.mark.parametrize("term", [*BACKWARD, "lag(x, -1)"])
def test_terms_that_follow_the_order_stay_within_groups(term):
    data = panel()
    wanted = [fr.ols(f"y ~ {term}", rows).coef for _, rows in data.groupby("firm")]
    assert_allclose(fr.batch.ols(f"y ~ {term}", data, by="firm").coef, wanted)


@pytest.mark.parametrize(
    ("term", "column"),
    [
        ("center(x.diff())", lambda d: centred(d.groupby("firm").x.diff())),
        ("I(x.groupby(day).transform('mean'))", lambda d: d.groupby("day").x.transform("mean")),
        ("I(x.groupby(day).cumsum())", lambda d: d.groupby("day").x.cumsum()),
        ("centred(x)", lambda d: centred(d.x)),
        ("I(x.groupby(event).shift())", lambda d: d.groupby(["event", "firm"]).x.shift()),
        ("I(x.groupby(day % 2).cumsum())", lambda d: d.groupby([d.day % 2, "firm"]).x.cumsum()),
        ("I(x * pd.factorize(day % 4)[0])", lambda d: d.x * (d.day % 4)),
        ("lag(x - x.mean())", lambda d: centred(d.x).groupby(d.firm).shift()),
    ],
)
def test_what_groups_learn_from_the_whole_table(term, column):
    data = panel()
    wanted = fr.batch.ols("y ~ own", data.assign(own=column(data)), by="firm").coef
    assert_allclose(fr.batch.ols(f"y ~ {term}", data, by=data.firm.to_numpy()).coef, wanted)


def test_lags_of_new_rows():
    data = panel()
    fit, fits = fr.ols("y ~ lag(x)", data), fr.batch.ols("y ~ lag(x)", data, by="firm")
    assert_allclose(fit.predict(data[9:12]), [np.nan, *fit.fitted[10:12]])
    assert_allclose(fits.predict(data[9:18]), [np.nan] * 3 + [*fits.fitted[12:18]])
    with pytest.raises(TypeError, match="lag needs all rows in memory"):
        fit.predict(pl.from_pandas(data).lazy())
    assert_allclose(fits[1].coef, fr.ols("y ~ lag(x)", data[data.firm == 1]).coef)


def test_lags_need_dates_in_order():
    data = panel()
    data.index = pd.Timestamp("2024-01-01") + pd.to_timedelta(data.day.to_numpy(), "D")
    by_firm = data.sort_values("firm", kind="stable")
    wanted = fr.batch.ols("y ~ lag(x)", data, by="firm").coef
    assert_allclose(fr.batch.ols("y ~ lag(x)", by_firm, by="firm").coef, wanted)
    for term in ("I(x.groupby(firm).shift())", "lag(x, 0)", "x.rank()"):
        fr.ols(f"y ~ {term}", by_firm)
    for term in ("lag(x)", "x.diff()", "x.cumsum()"):
        with pytest.raises(ValueError, match="time order"):
            fr.ols(f"y ~ {term}", by_firm)
        with pytest.raises(ValueError, match="time order within each group"):
            fr.batch.ols(f"y ~ {term}", data[::-1], by="firm")
    with pytest.raises(ValueError, match="time order"):
        fr.ols("y ~ lag(x)", data).predict(data[::-1])


@pytest.mark.parametrize("by", [None, "firm"])
@pytest.mark.parametrize(
    "term",
    [
        *("scale(x)", "center(x)", "poly(x, 2)", "bs(x, df=4)", "I(x - x.mean())", "x.shift(-1)"),
        *("lag(x, -1)", "x.rank()", "centred(x)", "I(x > x.median())", "I(lag(x, -1) > 9)"),
        *("gaps.bfill()", "gaps.interpolate()", "I(x.rolling(3, center=True).mean())"),
        *("imputed(zeros)", "event.shift(-1, fill_value=False)", "np.roll(x * (t > 200), -1)"),
        "I(event.groupby(t // 20).transform('max'))",
        *("I(x / len(x))", "I(t - t.iloc[-1])", "C(pd.qcut(x, 3))", "offset(center(x))"),
    ],
)
def test_windows_refuse_later_rows(term, by):
    with pytest.raises(ValueError, match="later rows"):
        fr.batch.rolling(f"y ~ {term}", panel(), 20, by=by)


@pytest.mark.parametrize("by", [None, "firm"])
@pytest.mark.parametrize(
    "term",
    [
        *BACKWARD,
        *("hinge(x)", "pd.get_dummies(size.astype(str), drop_first=True)"),
        *("size + C(event)", "I(t - t.iloc[0])", "np.arange(len(x))", "np.sin(np.pi * x)"),
        *("bs(x, knots=[0], lower_bound=-5, upper_bound=5)", "I(x - x.expanding().mean())"),
        *("scale(x, center=1, scale=2)", "0 + cr(x, knots=[0], lower_bound=-5, upper_bound=5)"),
    ],
)
def test_windows_take_terms_that_look_back(term, by):
    whole, early = (fr.batch.rolling(f"y ~ {term}", d, 20, by=by) for d in (panel(), panel()[:150]))
    assert np.isfinite(early.coef[-1, 0])
    assert_allclose(whole.coef[:150], early.coef, rtol=1e-6, atol=1e-9)


@pytest.mark.parametrize("new", [[0.0], [0.0, 0.0], [1.5, 0.0, 1.9]])
def test_dependence_that_only_new_rows_show(new):
    fit = fr.ols("y ~ imputed(t)", panel()).compact()
    assert_allclose(fit.predict({"t": [3.0, 7.0]}), fit.coef[0] + fit.coef[1] * np.array([3, 7]))
    with pytest.raises(ValueError, match="depends on the other rows"):
        fit.predict({"t": new})


@pytest.mark.parametrize("term", ["pd.qcut(x, 3)", "x.rank()", "I(np.arange(len(x)))"])
def test_only_the_fits_own_table_is_exempt(term):
    data = panel()
    fit = fr.ols(f"y ~ {term}", data)
    assert_allclose(fit.predict(pl.from_pandas(data)), fit.fitted)
    for other in data.assign(x=data.x.mask(data.index == 33, 5.0)), data[::-1], data[:1]:
        with pytest.raises(ValueError, match="depends on the other rows"):
            fit.predict(other)


def test_dummies_need_the_fits_levels():
    data = panel().astype({"size": str})
    fit = fr.ols("y ~ pd.get_dummies(size, drop_first=True)", data)
    assert_allclose(fit.predict(data[:40]), fit.fitted[:40])
    for sizes in ["medium", "small"], ["huge", "medium", "small"]:
        with pytest.raises(ValueError, match="depends on the other rows"):
            fit.predict({"size": sizes})


def test_missing_text_in_a_function_of_one_row():
    data = panel().assign(g=lambda d: d.g.mask(d.index == 3))
    fit = fr.ols("y ~ initial(g)", data)
    assert_allclose(fit.predict(data[:6]), fit.fitted[:6])


def test_percentage_change_is_a_lag():
    fit = fr.ols("y ~ t.pct_change()", panel())
    assert_allclose(fit.predict(panel()[9:12]), [np.nan, *fit.fitted[10:12]])


def test_new_rows_lack_each_groups_first_value():
    fits = fr.batch.ols("y ~ x.shift(fill_value=x[0])", panel(), by="firm")
    assert_allclose(fits.predict(panel()), fits.fitted)
    with pytest.raises(ValueError, match="depends on the other rows"):
        fits.predict(panel()[30:])


def dated():
    data = panel()
    return data.set_axis(pd.Timestamp("2024-01-01") + pd.to_timedelta(data.day.to_numpy(), "D"))


@pytest.mark.parametrize("by", [None, "day", "event"])
def test_grouped_lag_needs_dates_in_order(by):
    formula = "y ~ 0 + I(x.groupby(firm).shift())"
    fit = fr.ols if by is None else partial(fr.batch.ols, by=by)
    with pytest.raises(ValueError, match="time order"):
        fit(formula, dated()[::-1])
    fit("y ~ 0 + I(x * pd.factorize(firm)[0])", dated()[::-1].query("not event"))


@pytest.mark.parametrize("term", ["lag(y)", "change(y)", "I(y.shift().rolling(2).mean())"])
def test_window_refuses_a_neighbour_of_its_own_time(term):
    for data, on in (dated(), None), (panel(), "day"):
        with pytest.raises(ValueError, match="add by="):
            fr.batch.rolling(f"y ~ {term}", data, 20, on=on)
        fr.batch.rolling(f"y ~ {term}", data, 20, on=on, by="firm")


@pytest.mark.parametrize("term", ["I(y.groupby(firm).shift())", "lag(y, 3)"])
def test_pooled_window_takes_a_lag_that_skips_its_own_time(term):
    data = dated().assign(own=lambda d: d.y.shift(3))
    wanted = fr.batch.rolling("y ~ own", data, 20).forecast
    assert_allclose(fr.batch.rolling(f"y ~ {term}", data, 20).forecast, wanted)


def test_advice_about_later_rows_can_be_followed():
    with pytest.raises(ValueError, match="later rows") as error:
        fr.batch.rolling("y ~ scale(x)", panel(), 20)
    for term in re.search(r"as (\S+) and (\S+) do", str(error.value)).groups():
        fr.batch.rolling(f"y ~ {term}", panel(), 20)


@pytest.mark.parametrize(
    "term", ["x.pct_change()", "np.cumsum(x)", "I(x.rolling(3).mean())", "I(x.ewm(span=3).mean())"]
)
def test_pandas_methods_do_all_groups_at_once(term, monkeypatch):
    monkeypatch.delattr(RowOrder, "within_groups")
    fr.batch.ols(f"y ~ {term}", panel(), by="firm")


def test_few_new_rows_do_not_pass_for_cross_sections():
    fits = fr.batch.ols("y ~ I(x.groupby(event).shift())", panel(), by="firm")
    assert np.isnan(fits.predict(panel()[:3])).all()
    fr.batch.rolling("y ~ I(x.groupby(event).cumsum())", panel(), 20, by="firm")


def test_hac_checks_a_dask_index_that_the_formula_names():
    data = panel().set_axis(pd.date_range("2024", periods=240, name="date"))
    formula, cuts = "y ~ x + I(date.dt.month)", (0, 80, 160, 240)
    found = fr.ols(formula, dask_frame(data, cuts), cov="HAC")
    assert_allclose(found.se, fr.ols(formula, data, cov="HAC").se)
    for rows in np.random.default_rng(0).permutation(240), np.roll(np.arange(240), 80):
        with pytest.raises(ValueError, match="needs the rows in time order"):
            fr.ols(formula, dask_frame(data.iloc[rows], cuts), cov="HAC")


@pytest.mark.parametrize("term", ["imputed(t)", "carried(t)"])
def test_earlier_predictions_excuse_no_later_ones(term):
    fit = fr.ols(f"y ~ {term}", panel())
    for _ in range(2):
        assert_allclose(fit.predict(panel()[5:9]), fit.fitted[5:9])
        with pytest.raises(ValueError, match="depends on the other rows"):
            fit.predict({"t": [20.0, 0.0, 20.0]})


def test_long_columns_are_split_only_where_rows_are_independent():
    x = np.arange(300_007.0)
    total = iter(range(len(x)))
    counted = np.frompyfunc(lambda _: next(total), 1, 1)  # noqa: F841
    data = pd.DataFrame({"x": x, "y": 3 * x})
    for term in ("np.abs(x)", "I(x * (0 in x))", "np.positive(counted(x), dtype=object)"):
        assert_allclose(fr.ols(f"y ~ 0 + {term}", data).coef, [3])


def test_a_response_with_no_columns_is_refused():
    with pytest.raises(ValueError, match="the response 'y' is empty"):
        fr.ols("y ~ 1", {"y": np.empty((5000, 0))})
