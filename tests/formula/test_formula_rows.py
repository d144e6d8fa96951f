"""Terms whose value at a row depends on other rows: in predictions, chunks, groups and windows."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose

import fastreg as fr

from ..helpers.chunked import dask_frame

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
            "size": pd.Categorical(rng.choice(SIZES, n), SIZES, ordered=True),
        }
    )


def centred(v):
    return v - v.mean()


def share_of_most(v):
    return v / v.max()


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
    "lag(centred(x))",
]


@pytest.mark.parametrize("term", DEPENDENT)
def test_other_dependence_is_refused_for_new_rows_and_in_chunks(term):
    data = panel()
    fit = fr.ols(f"y ~ I({term})", data)
    with pytest.raises(ValueError, match="depends on the other rows"):
        fit.predict(data[:5])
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
    "poly(lag(x), 2, raw=True)",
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
        *("size + C(event)", "I(t - t.iloc[0])", "np.arange(len(x))", "np.sin(np.pi * x)"),
        *("bs(x, knots=[0], lower_bound=-5, upper_bound=5)", "I(x - x.expanding().mean())"),
        *("scale(x, center=1, scale=2)", "0 + cr(x, knots=[0], lower_bound=-5, upper_bound=5)"),
    ],
)
def test_windows_take_terms_that_look_back(term, by):
    whole, early = (fr.batch.rolling(f"y ~ {term}", d, 20, by=by) for d in (panel(), panel()[:150]))
    assert np.isfinite(early.coef[-1, 0])
    assert_allclose(whole.coef[:150], early.coef, rtol=1e-6, atol=1e-9)
