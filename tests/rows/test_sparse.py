"""Factors as codes, and SciPy's sparse matrices, against the same design as a dense array."""

import pickle
import tracemalloc
import warnings

import numpy as np
import pytest
import scipy.sparse
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import fastreg as fr

from ..helpers.sparse_designs import assert_same, both, matrix, table

pytestmark = pytest.mark.filterwarnings(
    "ignore::fastreg.RankWarning", "ignore::fastreg.MissingDataWarning"
)

#: Ordinary designs, then aliased ones, ill-conditioned ones and one with missing values.
DESIGNS = [
    "C(a) + C(b) + x",
    "x + time + C(a)",
    "0 + C(a)",
    "C(a) * x",
    "C(a) + C(region) + x",
    "C(region) + C(a)",
    "price + C(a) + x",
    "C(a) + price",
    "C(a) * C(few)",
    "0 + C(a) + time",
    "C(a) * time",
    "C(gappy) + holed + C(b)",
]


@settings(max_examples=25)
@given(
    st.sampled_from(DESIGNS),
    st.integers(0, 100),
    st.sampled_from(["classic", "HC1", "HC3", "cluster"]),
    st.booleans(),
)
def test_least_squares_equals_the_dense_fit(design, seed, cov, weighted):
    d = table(seed)
    options = {"cov": cov, "clusters": d.g if cov == "cluster" else None}
    if weighted:
        options |= {"weights": d.w, "offset": d.x}
    assert_same(*both(fr.ols, "y", design, d, **options)[:2], 1e-7 if "time" in design else 1e-9)


@pytest.mark.parametrize("design", DESIGNS)
def test_a_glm_equals_the_dense_fit(design):
    d = table()
    coded, dense, _ = both(
        fr.glm, "count", design, d, family="poisson", weights=d.w, offset=d.x / 9
    )
    assert_same(coded, dense, 1e-5)
    assert_allclose([coded.deviance, coded.null_deviance], [dense.deviance, dense.null_deviance])


@pytest.mark.kernels
def test_coefficients_match_the_within_estimator():
    d = table(n=9001)
    fit = fr.ols("y ~ x + C(a)", d, weights="w")
    x, y = (
        d[v] - (d[v] * d.w).groupby(d.a).transform("sum") / d.w.groupby(d.a).transform("sum")
        for v in "xy"
    )
    assert_allclose(fit.coef[fit.names.index("x")], (d.w * x) @ y / ((d.w * x) @ x), rtol=1e-13)
    assert_allclose(fit.influence().leverage.sum(), fit.rank)


@pytest.mark.kernels
@pytest.mark.parametrize("weight", [1, 1e-12, 0])
@pytest.mark.parametrize(
    "design", ["x + C(a)", "C(a) + first", "C(b) + x + C(a)", "C(a) + x + time + z + w + g + b"]
)
def test_the_reference_level_stands_in_for_the_intercept(design, weight):
    d = table().eval("first = 1.0 * (a == 0)").eval("z = x * x")
    weights = d.w.where(d.a > 0, weight)
    ours, dense, _ = both(fr.ols, "y", design, d, weights=weights)
    if weight:
        assert_same(ours, dense, 1e-7, ["se"])
        return
    # With no reference level, a formula gives no coefficient that would compare with it.
    known = np.isfinite(ours.coef)
    assert ours.rank == dense.rank and not known[0]
    assert_allclose(ours.coef[known], dense.coef[known], 1e-7)
    assert_allclose(ours.se[known], dense.se[known], 1e-7)
    assert_allclose(ours.fitted[weights > 0], dense.fitted[weights > 0], atol=1e-9)


@pytest.mark.kernels
def test_predictions_match():
    d = table()
    coded, dense, X = both(fr.glm, "count", "C(gappy) * x + C(b)", d, family="poisson")
    for fit in (coded, pickle.loads(pickle.dumps(coded.compact()))):
        assert_allclose(
            fit.predict(d, interval="confidence"),
            dense.predict(X, interval="confidence"),
            rtol=1e-6,
        )


def test_several_responses():
    d = table()
    fit = fr.ols("y + count ~ C(a) + x", d)
    for i, response in enumerate(["y", "count"]):
        alone = fr.ols(f"{response} ~ C(a) + x", d)
        assert_allclose(fit.coef[i], alone.coef, rtol=1e-11, atol=1e-13)
        assert_allclose(fit.resid[:, i], alone.resid, atol=1e-12)


@pytest.mark.parametrize("model", [fr.robust, fr.lad])
def test_other_models_take_codes(model):
    coded, dense, _ = both(model, "y", "x + C(a)", table())
    member = "objective" if model is fr.lad else "coef"
    assert_allclose(getattr(coded, member), getattr(dense, member), rtol=1e-6, atol=1e-7)


@pytest.mark.parametrize("design", ["C(a)", "time + C(a) + C(b) + C(region)", "C(gappy) + holed"])
def test_a_multinomial_from_codes_is_the_dense_one(design):
    d = table().assign(y=lambda d: np.digitize(d.y, [-0.5, 0.5]))
    coded, dense, _ = both(fr.multinomial, "y", design, d, weights=d.w, tol=1e-24)
    assert_same(coded, dense, 1e-8, ["se", "fitted"])


@pytest.mark.parametrize("level", [0, 7])
def test_a_level_that_lacks_a_class_separates_a_multinomial(level):
    d = table().assign(y=lambda d: np.digitize(d.y, [-0.5, 0.5]))
    d.loc[d.a == level, "y"] %= 2
    with pytest.warns(Warning, match="separat"):
        coded, dense, _ = both(fr.multinomial, "y", "x + C(a)", d)
    assert not coded.converged
    assert_allclose(coded.fitted, dense.fitted, atol=1e-8)


def test_a_changed_numeric_column_is_noticed():
    d = dict(table())
    d["x"] = d["x"].to_numpy().copy()
    fit = fr.ols("y ~ C(a) + x", d)
    d["x"][7] += 1
    for member in ("resid", "influence().dfbetas"):
        with pytest.raises(ValueError, match="changed"):
            eval(f"fit.{member}", {"fit": fit})


def test_any_number_of_threads_gives_the_same_bits():
    d = table(n=60_000)
    with fr.threads(1):
        alone = fr.glm("count ~ C(a) + C(b) + x", d, "poisson")
    with fr.threads(3):
        assert_array_equal(fr.glm("count ~ C(a) + C(b) + x", d, "poisson").cov, alone.cov)


def test_a_large_factor_is_not_expanded():
    rng = np.random.default_rng(0)
    d = {"g": rng.integers(700, size=100_000), "y": rng.normal(size=100_000)}
    fr.ols("y ~ C(g)", d)
    tracemalloc.start()
    fit = fr.ols("y ~ 0 + C(g)", d)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    counts = np.bincount(d["g"])
    assert peak < 30e6  # One byte for each row and level would be 70 MB.
    assert_allclose(fit.coef, np.bincount(d["g"], d["y"]) / counts, atol=1e-15)
    assert_allclose(fit.se, fit.sigma / np.sqrt(counts))


@pytest.mark.kernels
@pytest.mark.parametrize("n", [300, 5000])
@pytest.mark.parametrize("form", ["csr", "csc", "coo", "lil"])
def test_scipy_matrices(form, n):
    X, y = matrix(n, 90)
    fit, dense = fr.ols(X.asformat(form), y), fr.ols(X.toarray(), y)
    assert_same(fit, dense, 1e-9)
    assert_allclose(fit.predict(X[:7]), dense.fitted[:7])


@pytest.mark.parametrize(("change", "rank"), [(0, 91), (1e-9, 92)])
def test_sparse_columns_are_aliased_only_if_they_are_dependent(change, rank):
    X, y = matrix(5000, 90)
    extra = X[:, [3]] + 2 * X[:, [8]] + change * matrix(5000, 1, seed=1)[0]
    X = scipy.sparse.hstack([X, extra])
    fit = fr.ols(X, y)
    assert fit.rank == rank
    assert_allclose(fit.coef, fr.ols(X.toarray(), y).coef, rtol=1e-9)


@pytest.mark.parametrize("unit", [1e-200, 1e-40, 1e40, 1e200])
def test_the_units_of_sparse_columns_do_not_matter(unit):
    X, y = matrix(5000, 90)
    assert_allclose(fr.ols(X * unit, y).coef[1:] * unit, fr.ols(X, y).coef[1:], rtol=1e-9)


def test_repeated_entries_add_up():
    X = scipy.sparse.coo_array(([1.0, 1, 3, 4], ([0, 0, 1, 2], [0, 0, 0, 0])))
    assert_allclose(fr.ols(X, [4, 6, 8], intercept=False).coef, [2])


@pytest.mark.parametrize("n", [300, 5000])
def test_bad_values_in_a_sparse_matrix(n):
    X, y = matrix(n, 90)
    X = X.tolil()
    X[17, 5] = np.nan
    with pytest.raises(ValueError, match="X has a missing value .* row 17, column 5"):
        fr.ols(X, y)
    with pytest.raises(ValueError, match="X has a missing value .* row 17, column 5"):
        fr.glm(X, y > y.mean(), "binomial")
    with warnings.catch_warnings(action="ignore"):
        assert_same(fr.ols(X, y, missing="drop"), fr.ols(X.toarray(), y, missing="drop"), 1e-9)
    X[17, 5] = np.inf
    with pytest.raises(ValueError, match="X has an infinite value .* row 17, column 5"):
        fr.ols(X, y)


def test_a_damaged_sparse_matrix_is_refused():
    X, y = matrix(300, 90)
    X.indices[3] = 10**6
    with pytest.raises(ValueError, match="X is not a valid sparse matrix"):
        fr.ols(X, y)
