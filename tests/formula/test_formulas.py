"""Formulas, against formulaic's own matrices and statsmodels, in each table library."""

import copy
import math
import pickle
import re

import formulaic
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import fastreg as fr
from fastreg.data.sparse import Sparse

from ..helpers.optional import pl
from ..helpers.tables import LIBRARIES, each_library, make, to_polars

quiet_gaps = pytest.mark.filterwarnings(
    "ignore::fastreg.RankWarning", "ignore::fastreg.MissingDataWarning"
)


def design(fit):
    x = fit._kept_rows.x
    return np.column_stack([np.ones((x.rows, int("Intercept" in fit.names))), x.take(slice(None))])


FACTORS = [
    *("x", "z", "b", "g", "h", "C(k)", "C(b)", "np.log(z)", "I(x**2)", "poly(x, 2)", "scale(z)"),
    *("bs(z, df=4)", "bs(x, df=4, include_intercept=True)", "cr(z, df=3)", "C(g, Sum)"),
    *("C(g, Treatment('b'))", "C(k, Helmert)", "C(g, contr.poly)", "C(h, contr.SAS)"),
    "C(g, levels=['b', 'c', 'a'])",
]
TERMS = st.lists(st.sampled_from(FACTORS), min_size=1, max_size=3, unique=True)
FORMULAS = st.builds(
    lambda terms, end: "y ~ " + " + ".join(sign.join(term) for term, sign in terms) + end,
    st.lists(st.tuples(TERMS, st.sampled_from("::*")), min_size=1, max_size=3),
    st.sampled_from(["", " - 1"]),
)


@quiet_gaps
@given(FORMULAS)
def test_every_library_gives_formulaics_matrix(formula):
    data = make()
    wanted = formulaic.model_matrix(formula, data, context={}).rhs
    fits = [fr.ols(formula, convert(data)) for convert in LIBRARIES.values()]
    for fit in fits:
        assert fit.names == tuple(wanted.columns)
        assert_allclose(design(fit), wanted.to_numpy(float), atol=1e-12)
        assert_array_equal(fit.coef, fits[0].coef)
    slices = {str(term): s for term, s in wanted.model_spec.term_indices.items() if term.degree}
    assert [list(term.columns) for term in fits[0].terms] == list(slices.values())


@quiet_gaps
@given(FORMULAS, st.sampled_from(list(LIBRARIES)), st.sampled_from(list(LIBRARIES)))
def test_holes_and_new_rows(formula, library, other):
    data = make().astype({"b": "boolean", "k": "Int64"})
    for row, name in enumerate("xzkbgh"):
        data.loc[row, name] = None
    fit = fr.ols(formula, LIBRARIES[library](data))
    holes = [i for i, v in enumerate("xzkbgh") if re.search(rf"(?<![\w']){v}\b", formula)]
    assert np.flatnonzero(np.isnan(fit.resid)).tolist() == holes
    assert_array_equal(fit.coef, fr.ols(formula, data).coef)
    kept = pickle.loads(pickle.dumps(fit.compact()))
    size = 1 + np.nanmax(np.abs(fit.coef))
    assert_allclose(kept.predict(LIBRARIES[other](data[:9])), fit.fitted[:9], atol=1e-9 * size)


@each_library
def test_named_arguments_match_statsmodels(convert):
    data = make()
    X = formulaic.model_matrix("x * g", data)
    fit = fr.ols(
        "y ~ x * g", convert(data), weights="z", offset="k", cov="cluster", clusters="count"
    )
    wanted = sm.WLS(data.y - data.k, X, data.z).fit(
        cov_type="cluster", cov_kwds={"groups": data["count"]}
    )
    assert_allclose(fit.coef, wanted.params)
    assert_allclose(fit.se, wanted.bse)
    assert_allclose(fit.predict(convert(data[:9])), (wanted.fittedvalues + data.k)[:9])
    named, plain = (fit.predict(data, interval="prediction", weights=w) for w in ("z", data.z))
    assert_array_equal(named.upper, plain.upper)
    two = fr.ols("y ~ x", convert(data), cov="cluster", clusters=["count", data.g])
    assert_allclose(two.se, fr.ols(data.x, data.y, cov="cluster", clusters=data[["count", "g"]]).se)


def test_offsets_add_and_are_evaluated_again():
    data = make()
    fit = fr.glm("count ~ g + offset(log(z)) + offset(x / 9)", data, "poisson", offset=data.y / 9)
    total = np.log(data.z) + (data.x + data.y) / 9
    X = formulaic.model_matrix("g", data)
    wanted = sm.GLM(data["count"], X, sm.families.Poisson(), offset=total).fit()
    assert_allclose(fit.coef, wanted.params)
    new = {"g": "a", "z": [1, 2], "x": 0}
    assert_allclose(fit.predict(new, offset=[0, 0]), np.exp(fit.coef[0]) * np.array([1, 2]))
    with pytest.raises(ValueError, match="offset is needed"):
        fit.predict(new)


MODELS = {
    "ols": fr.ols,
    "glm": lambda *a, **k: fr.glm(*a, "poisson", **k),
    "multinomial": fr.multinomial,
    "robust": fr.robust,
    "quantile": fr.quantile,
    "lad": fr.lad,
    "lp": lambda *a, **k: fr.lp(*a, 1.5, **k),
}


@pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)
def test_every_model_equals_its_array_call(model):
    data = make()
    X = formulaic.model_matrix("x + g", data).to_numpy()[:, 1:].copy()
    data.loc[3, "g"], X[3] = None, np.nan
    with pytest.warns(fr.MissingDataWarning, match="1 of 150"):
        fit = model("k ~ x + g", data, weights="z")
        wanted = model(X, data.k, weights=data.z, missing="drop")
    assert_allclose(fit.coef, wanted.coef, atol=1e-9)
    assert_allclose(fit.resid, wanted.resid, atol=1e-9)
    assert_allclose(fit.compact().predict(data[:5]), wanted.predict(X[:5]), atol=1e-9)
    assert "g[T.b]" in str(fit.summary())
    alone = model("k ~ 1", data)
    assert_allclose(
        alone.predict(data[:2]), model(np.ones(150), data.k, intercept=False).fitted[:2]
    )
    with pytest.raises(ValueError, match="'g' has a missing value.*row 3"):
        model("k ~ x + g", data, missing="raise")


@each_library
def test_text_classes(convert):
    data = make()
    fit = fr.multinomial("g ~ x", convert(data))
    assert fit.classes.tolist() == ["a", "b", "c"]
    assert_allclose(fit.coef, fr.multinomial(data.x, data.g).coef)


def test_several_responses():
    data = make()
    fit = fr.ols("y + log(z) ~ g", data)
    assert_allclose(fit.coef, [fr.ols(f"{y} ~ g", data).coef for y in ("y", "log(z)")])
    assert np.isnan(fit.predict({"g": ["a", None]})).tolist() == [[False] * 2, [True] * 2]


@pytest.mark.parametrize(
    ("term", "wanted"),
    [
        ("I(b + (x > 0))", lambda d: 1.0 * d.b + (d.x > 0)),
        ("I(b & ~(x > 0))", lambda d: d.b & (d.x <= 0)),
        ("np.exp(b)", lambda d: np.where(d.b, math.e, 1)),
        ("I(k ** 50)", lambda d: d.k**50.0),
        ("exp10(x)", lambda d: 10**d.x),
        ("I(g == 'a')", lambda d: d.g == "a"),
        ("I(h > 'low')", lambda d: d.h == "high"),
        ("I(x / x.std() - np.mean(z))", lambda d: d.x / d.x.std() - d.z.mean()),
        ("I(z.map(lambda v: math.log(v)))", lambda d: np.log(d.z)),
        ("factor(k % 2)", lambda d: d.k % 2),
        ("I(Q('x') + `z`)", lambda d: d.x + d.z),
    ],
)
@each_library
def test_expressions(convert, term, wanted):
    data = make()
    fit = pickle.loads(pickle.dumps(fr.ols(f"y ~ {term}", convert(data))))
    assert_allclose(design(fit)[:, 1], np.asarray(wanted(data), float), rtol=1e-14)
    assert_allclose(fit.predict(convert(data[:9])), fit.fitted[:9], atol=1e-12)


def test_awkward_names_and_the_dot():
    data = make()[["y", "x", "z", "g", "k"]].set_axis(["y", "a b", "a b c", "class", "p.q"], axis=1)
    fit = fr.ols("y ~ `a b` + I(`a b c` * `a b`) + C(`class`) + p.q", data)
    assert fit.names[1:4] == ("a b", "I(`a b c` * `a b`)", "C(`class`)[T.b]")
    assert_allclose(fit.coef, fr.ols("y ~ x + I(z * x) + g + k", make()).coef)
    assert fit.test("C(`class`)[T.b] = a b").p_value == fit.test("`a b` = C(`class`)[T.b]").p_value
    assert fr.ols("center(y) ~ . - `a b` - class", data).names == ("Intercept", "a b c", "p.q")
    assert fr.ols("y ~ g", make(), intercept=False).names == ("g[a]", "g[b]", "g[c]")


def test_the_callers_variables():
    data = make()
    knots, degree, own, unused = [1.3, 1.6], 2, data.x.to_numpy(), np.zeros(10**5)  # noqa: F841
    C, scale = 1.0, 3.0  # noqa: F841
    fit = fr.ols("y ~ bs(z, knots=knots, degree=degree) + scale(own * scale) + C(k)", data)
    wanted = fr.ols("y ~ bs(z, knots=[1.3, 1.6], degree=2) + scale(x) + C(k)", data)
    knots[0] = 1.1
    assert_allclose(fit.coef, wanted.coef)
    saved = pickle.dumps(fit.compact())
    assert len(saved) < 10_000
    assert_allclose(pickle.loads(saved).predict(data.assign(own=own)), fit.fitted)
    with pytest.raises(ValueError, match="'own'.*not a column of new"):
        fit.predict(data)

    def double(v):
        return 2 * v

    assert_allclose(copy.deepcopy(fit := fr.ols("y ~ double(x)", data)).predict(data), fit.fitted)


@quiet_gaps
def test_missing_inputs():
    data = make()
    data.loc[0, "x"] = np.nan
    for term in ("I(x > 0)", "C(x > 0)", "center(x)", "x:g", "cr(x, df=3)", "poly(x, 2):g"):
        fit = fr.ols(f"y ~ {term}", data)
        assert np.flatnonzero(np.isnan(fit.fitted)).tolist() == [0]
        assert np.isnan(fit.predict(data.assign(x=None)[:2])).all()
        assert fit.predict(data[:0]).shape == (0,)
    assert fr.ols("y ~ I(x.fillna(0)) + np.isnan(x)", data).n_obs == 150
    assert fr.ols("y ~ log(x)", data).n_obs == (data.x > 0).sum()
    assert fr.ols("y ~ x", pl.DataFrame({k: data[k].to_numpy() for k in "xy"})).n_obs == 149


@pytest.mark.parametrize("hole", ["y", "z", "count"])
def test_a_level_only_in_dropped_rows_is_no_level(hole):
    data = make().astype({"count": float})
    data.loc[0, ["g", hole]] = "A", np.nan
    with pytest.warns(fr.MissingDataWarning):
        fit = fr.ols("y ~ g", data, weights="z", cov="cluster", clusters="count")
    assert fit.names == ("Intercept", "g[T.b]", "g[T.c]")


def test_a_rare_hole_or_level_in_many_rows():
    data = make(70_000)
    data.loc[12_347, "g"] = "rare"
    for convert in LIBRARIES.values():
        assert fr.ols("y ~ h + g", convert(data)).names[-1] == "g[T.rare]"
    data.loc[12_347, "x"] = np.nan
    with pytest.warns(fr.MissingDataWarning):
        assert_allclose(fr.ols("y ~ x", data).coef, fr.ols("y ~ x", data.dropna()).coef)
    with pytest.raises(ValueError, match="row 12347, column 'x'"):
        fr.ols("y ~ x", data, missing="raise")
    data.loc[12_347, "x"] = np.inf
    with pytest.raises(ValueError, match="infinite.*row 12347, column 'x'"):
        fr.ols("y ~ x", data)


def test_text_in_any_storage():
    data = make()
    wanted, y, g = fr.ols("y ~ g", data), data.y.to_numpy(), data.g.tolist()
    halves = [pa.array(part).dictionary_encode() for part in (g[:5], g[5:])]
    tables = [
        data.astype({"g": object}),
        data.astype({"g": pd.ArrowDtype(pa.string())}),
        pl.DataFrame({"y": y, "g": pl.Series(g, dtype=pl.Categorical)}),
        pa.table({"y": y, "g": pa.chunked_array(halves)}),
        pa.record_batch({"y": y, "g": g}),
        {"y": y, "g": np.array(g)},
    ]
    for table in tables:
        assert_array_equal(fr.ols("y ~ g", table).coef, wanted.coef)


@pytest.mark.parametrize("n", [50, 9000])
def test_numeric_columns_are_read_in_place(n):
    data = make(n)
    fit = fr.ols("y ~ x + k", data)
    assert fit._kept_rows.x.table is data
    assert np.shares_memory(fit._kept_rows.x.blocks[0][0], data.x.to_numpy())
    data.loc[3, "x"] = 9.0
    with pytest.raises(ValueError, match="changed"):
        fit.influence().leverage  # noqa: B018


def test_factors_stay_as_codes_in_the_design():
    data = make()
    fit = fr.ols("y ~ 0 + g:h:x", data)
    ((part, width),) = fit._kept_rows.x.blocks
    assert isinstance(part, Sparse) and width == 6 and part.codes.dtype == np.int32
    assert_array_equal(part.codes, data.g.map({"a": 0, "b": 1, "c": 2}) + 3 * (data.h == "high"))
    assert_array_equal(part.values, data.x)
    assert fit.compact().terms == (("g:h:x", ("g", "h", "x"), range(6)),)


def test_less_common_columns():
    data = make()
    wanted = fr.ols("y ~ x + g", data).coef
    for x in (data.x.astype(object), data.x.astype("Float64"), data.x.astype("double[pyarrow]")):
        assert_array_equal(fr.ols("y ~ x + g", data.assign(x=x)).coef, wanted)
    coded = pd.arrays.ArrowExtensionArray(pa.array(data.g).dictionary_encode())
    assert_array_equal(fr.ols("y ~ x + g", data.assign(g=coded)).coef, wanted)
    bins = fr.ols("y ~ pd.cut(x, [-9, 0, 1, 9])", data.set_axis(data.index[::-1]))
    assert_allclose(bins.predict({"x": 0.5}), data.y[data.x.between(0, 1)].mean())
    ids = pl.DataFrame({"y": [1, 2, 3, 4, 5], "id": [2**60, 2**60, 2**60 + 1, 2**60 + 1, None]})
    with pytest.warns(fr.MissingDataWarning):
        assert fr.ols("y ~ C(id)", ids).names[1] == f"C(id)[T.{2**60 + 1}]"
    with pytest.warns(fr.MissingDataWarning):
        fit = fr.ols("y ~ x", {"y": [1, 2, 4, 3], "x": np.ma.masked_equal([1, 2, 3, 9], 9)})
    assert fit.n_obs == 3
    assert np.isnan(fit.predict(pl.DataFrame({"x": [None]}))).all()
    assert np.isnan(fit.predict(pa.table({"x": [None]}))).all()
    assert len(fr.ols("y ~ g", to_polars(data), weights=data.z).influence().top(2)) == 2


@pytest.mark.parametrize(
    ("model", "more"),
    [(fr.ols, ()), (fr.glm, ("gaussian",)), (fr.quantile, (0.3,)), (fr.batch.rolling, (5,))],
)
def test_formula_and_data_may_be_keywords(rng, model, more):
    d = {"x": rng.normal(size=30), "y": rng.normal(size=30)}
    expected = model("y ~ x", d, *more).coef
    np.testing.assert_array_equal(model("y ~ x", *more, data=d).coef, expected)
    np.testing.assert_array_equal(model(*more, formula="y ~ x", data=d).coef, expected)
    with pytest.raises(TypeError, match="formula is a string"):
        model(d["x"], data=d)


@quiet_gaps
@pytest.mark.parametrize("term", ["x ** 2", "-flag + flag / 2", "k ** -1 * unit", "x ** 0", "flag"])
def test_arithmetic_on_bare_arrays_equals_that_on_series(term):
    rng, unit = np.random.default_rng(0), 2.5  # noqa: F841
    d = pd.DataFrame({"x": rng.normal(size=30), "y": rng.normal(size=30), "k": range(1, 31)})
    d["flag"], d.loc[3, "x"] = d.y > d.x, np.nan
    bare, series = (fr.ols(f"y ~ I(({term}){method})", d) for method in ("", ".copy()"))
    assert_array_equal(bare.fitted, series.fitted)


def test_a_comprehension_sees_the_variables_of_its_function(monkeypatch):
    monkeypatch.setitem(globals(), "unit", 1.0)
    d, unit = {"x": [1, 2, 4], "y": [1, 2, 4]}, 4.0
    (listed,) = [[fr.ols("y ~ I(k * unit * x)", d).coef[1] for k in [2]] for _ in [0]]
    generated = list(fr.nls("y ~ a * unit * x", d, start={"a": k}).coef[0] for k in [2])  # noqa: C400
    assert_allclose(listed + generated, [0.5 / unit, 1 / unit])
