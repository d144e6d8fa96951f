"""Tables and plots of fits to formulas and to sparse matrices."""

import pickle
import tracemalloc

import matplotlib
import matplotlib.pyplot as plt
import narwhals as nw
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

import fastreg as fr

from ..helpers.optional import pl

pytestmark = pytest.mark.filterwarnings("ignore::fastreg.MissingDataWarning")

LIBRARIES = {
    "pandas": lambda d: d,
    "polars": pl.from_pandas,
    "arrow": pa.Table.from_pandas,
    "dict": lambda d: {name: d[name].to_numpy() for name in d},
}
MODELS = {
    "ols": lambda d: fr.ols("log(y) ~ bs(x, df=4) + g + C(k)", d, weights="t"),
    "offset term": lambda d: fr.glm("y ~ x + g + offset(log(t))", d, "poisson"),
    "offset name": lambda d: fr.glm("y ~ x + g", d, "poisson", offset="t"),
    "robust": lambda d: fr.robust("y ~ x * g", d),
    "nls": lambda d: fr.nls("y ~ a * exp(b * x) + c * t", d, start={"a": 5, "b": 0, "c": 0}),
}


@pytest.fixture(autouse=True)
def _figures():
    matplotlib.use("Agg")
    yield
    plt.close("all")


def table(n=81):
    rng = np.random.default_rng(0)
    d = pd.DataFrame({"x": rng.normal(size=n), "t": rng.uniform(1, 2, n)})
    d["g"], d["k"] = rng.choice(list("abbbc"), n), rng.choice([3, 3, 3, 5, 9], n)
    d["y"] = 1.0 + rng.poisson(5 * d.t * np.exp(d.x / 3))
    d.loc[[4, 9], "x"] = np.nan
    return d


def column(frame, name):
    return nw.from_native(frame)[name].to_numpy()


def curve(figure):
    return figure.axes[0].lines[0].get_data()


@pytest.mark.parametrize("library", LIBRARIES)
@pytest.mark.parametrize("model", MODELS)
def test_own_rows_match_the_same_rows_as_new_ones(model, library):
    data = LIBRARIES[library](table())
    fit = pickle.loads(pickle.dumps(MODELS[model](data)))
    own = fit.augment(interval="confidence")
    new = fit.compact().augment(data, interval="confidence")
    assert type(own) is type(new) is (pd.DataFrame if library == "dict" else type(data))
    assert nw.from_native(own).columns[:5] == list(table())
    for name in (".fitted", ".upper", ".resid"):
        assert_allclose(column(own, name), column(new, name), atol=1e-12)


@pytest.mark.parametrize("library", ["pandas", "dict"])
@pytest.mark.parametrize("model", MODELS)
def test_the_curve_holds_other_variables_at_typical_values(model, library):
    d = table()
    fit = MODELS[model](LIBRARIES[library](d))
    x, y = curve(fit.plot_fit())
    assert_allclose(y, fit.predict({"x": x, "g": "b", "k": 3, "t": d.dropna().t.median()}))


def test_the_diagnostics_of_a_glm_use_its_offset():
    fit = MODELS["offset term"](table())
    points = fit.plot("residuals").axes[0].collections[0].get_offsets()
    assert_allclose(points[:, 0], np.log(fit.fitted[~np.isnan(fit.fitted)]))


def test_the_callers_arrays_are_held_too():
    d = table().dropna()
    own, extra = np.sqrt(np.arange(len(d))), d.t.to_numpy() / 9
    fit = fr.glm("y ~ x + own + offset(log(t))", d, "poisson", offset=extra)
    x, y = curve(fit.plot_fit(at={"t": 2}))
    offset = np.full(len(x), np.median(extra))
    assert_allclose(y, fit.predict({"x": x, "own": np.median(own), "t": 2}, offset=offset))
    assert curve(fit.plot_fit("own"))[0][-1] == own[-1]


def test_only_a_factor_itself_has_levels_on_its_axis():
    d = table().assign(g=lambda d: pd.Categorical(d.g, list("czab")))
    fit = fr.ols("y ~ g + C(k) + C(t > 1.5)", d)
    for name, levels in ("g", "cab"), ("k", "359"):
        assert [t.get_text() for t in fit.plot_fit(name).axes[0].get_xticklabels()] == list(levels)
    assert_allclose(curve(fit.plot_fit("t"))[0][[0, -1]], [d.t.min(), d.t.max()])


def test_a_term_stands_for_its_coefficients():
    (ax,) = fr.ols("y ~ x + g", table()).plot_coef(["g", "x"]).axes
    assert [label.get_text() for label in ax.get_yticklabels()] == ["g[T.b]", "g[T.c]", "x"]


@pytest.mark.parametrize("name", ["x", "g", "y", None])
def test_a_table_that_has_changed_is_refused(name):
    d = table()
    fit = fr.ols("y ~ np.sin(x) + g", d)
    d["k"], d["more"] = 0, 1
    assert "more" in fit.augment()
    if name:
        d[name] = d[name].to_numpy()[::-1]
    else:
        d.index = d.index[::-1]
    for report in (fit.augment, fit.plot_fit):
        with pytest.raises(ValueError, match="changed"):
            report()


def test_a_dict_may_hold_more_than_columns():
    data = LIBRARIES["dict"](table()) | {"notes": [1, [2]], "matrix": np.eye(81), "site": "A"}
    assert list(fr.ols("y ~ x", data).augment())[:7] == [*table(), "site", ".fitted"]


def test_a_multinomial_takes_its_name_and_library_from_a_series():
    d = pl.from_pandas(table())
    fit = fr.multinomial(d["t"].to_numpy(), d["g"])
    assert isinstance(fit.tidy(), pl.DataFrame) and fit.augment()["g"].equals(d["g"])
    marks = fr.multinomial("g ~ C(k)", d).plot_fit().axes[0].lines
    assert len({line.get_xdata()[0] for line in marks}) == 3
    with pytest.raises(ValueError, match=r"the response 'g' has one class only \('a'\)"):
        fr.multinomial("g ~ t", d.filter(pl.col("g") == "a"))


def test_reports_do_not_expand_a_sparse_matrix():
    rng, n = np.random.default_rng(0), 40_001
    full = rng.normal(3, 1, (n, 1))
    X = scipy.sparse.hstack([scipy.sparse.random_array((n, 300), density=0.005, rng=0), full])
    fit = fr.ols(X, rng.normal(size=n))
    for _ in range(2):  # The first round loads what it needs.
        tracemalloc.start()
        own, new, figure = fit.augment(), fit.augment(X), fit.plot_fit("x2")
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < 30e6  # The matrix would be 96 MB.
    assert list(own)[:2] == ["y", ".fitted"]
    assert_array_equal(new[".fitted"], own[".fitted"])
    x, y = curve(figure)
    assert_allclose(y, fit.coef[0] + fit.coef[2] * x + fit.coef[-1] * np.median(full), atol=1e-14)


def test_damaged_coordinates_are_refused():
    X = scipy.sparse.random_array((30, 4), density=0.5, rng=0, format="coo")
    X.row[3] = 10**9
    with pytest.raises(ValueError, match="X is not a valid sparse matrix"):
        fr.ols(X, np.arange(30))
