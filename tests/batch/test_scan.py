"""Scans, whose every entry must equal that column's single fit."""

import pickle
import tracemalloc
import warnings

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import statsmodels.api as sm
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import fastreg as fr
from fastreg.batch.scans.running import Scanner
from fastreg.support.errors import FitError
from fastreg.support.progress import Progress

from ..helpers.comparisons import quietly
from ..helpers.optional import pl

FAMILIES = "gaussian", "binomial", "poisson"


def draw(family, n=300, m=20, k=3, seed=0, effect=0.5):
    """Return genotypes, a response that depends on the first of them, and covariates."""
    rng = np.random.default_rng(seed)
    G = rng.binomial(2, rng.uniform(0.05, 0.95, m), (n, m)).astype(np.int8)
    Z = rng.normal(size=(n, k))
    eta = 0.4 * Z.sum(axis=1) / max(k, 1) ** 0.5 + effect * (G[:, 0] - G[:, 0].mean()) - 0.5
    y = {
        "gaussian": eta + rng.normal(size=n),
        "binomial": 1.0 * (rng.logistic(size=n) < eta),
        "poisson": 1.0 * rng.poisson(np.exp(eta)),
    }[family]
    return G, y, Z * np.geomspace(1e-3, 1e3, k) + 50 if k else None


def single(g, y, family, covariates=None, **rows):
    """Return the status, coef, se, p-value and rows of one column, from `ols` or `glm`."""
    X, failed = np.column_stack([g] if covariates is None else [covariates, g]), [np.nan] * 3 + [0]
    function, more = (fr.ols, ()) if family == "gaussian" else (fr.glm, (family,))
    with warnings.catch_warnings(record=True, action="always") as caught:
        try:
            fit = function(X, y, *more, missing="drop", **rows)
        except FitError as error:
            return error.status, *failed
    if any(warning.category is fr.SeparationWarning for warning in caught):
        return "separated", *failed
    if np.isnan(fit.coef[-1]):
        return "rank deficient", *failed
    return "ok", fit.coef[-1], fit.se[-1], fit.p_values[-1], fit.n_obs


def check(G, y, family, missing_code=None, tolerance=None, **shared):
    """Assert that a scan agrees with the single fits, and return it."""
    fits = quietly(fr.batch.scan, G, y, family, missing_code=missing_code, **shared)
    columns = np.where(missing_code == G, np.nan, G.astype(float)).T
    singles = (single(g, y, family, **shared) for g in columns)
    status, coef, se, p, n_obs = map(np.array, zip(*singles, strict=True))
    assert_array_equal(fits.ok, status == "ok")
    # A constant column in rows that are separated anyway has either status.
    plain = (fits.status != "rank deficient") | (status != "separated")
    assert_array_equal(fits.status[plain], status[plain])
    assert_array_equal(fits.n_obs, n_obs)
    tolerance = tolerance or (1e-9 if family == "gaussian" else 1e-6)
    scale = np.fmax(se, abs(coef))
    assert_allclose(fits.coef / scale, coef / scale, rtol=0, atol=tolerance)
    # `glm` takes its standard errors from the weights before its last step.
    assert_allclose(fits.se, se, rtol=tolerance if family == "gaussian" else 2e-5)
    assert_allclose(fits.p_values, p, rtol=1e4 * tolerance, atol=1e-300)
    return fits


def assert_same(actual, expected, tolerance=0.0):
    assert_array_equal(actual.status, expected.status)
    assert_array_equal(actual.n_obs, expected.n_obs)
    assert_allclose(actual.coef, expected.coef, rtol=tolerance, atol=tolerance)
    assert_allclose(actual.se, expected.se, rtol=tolerance)


@pytest.fixture
def in_kernels(monkeypatch):
    """Forbid single fits, which would hide a fault in the kernels."""
    monkeypatch.delattr(Scanner, "_alone")


@pytest.mark.parametrize("family", FAMILIES)
@settings(max_examples=25)
@given(
    seed=st.integers(0, 10**6),
    n=st.sampled_from([31, 128, 193, 450, 1101]),
    k=st.sampled_from([0, 1, 2, 6, 10, 15]),
    effect=st.sampled_from([0.0, 0.5, 2.5]),
    missing=st.sampled_from([0.0, 0.02, 0.5]),
    weighted=st.booleans(),
    offset=st.booleans(),
    gaps=st.booleans(),
    order=st.sampled_from("CF"),
)
def test_each_entry_is_its_single_fit(
    family, seed, n, k, effect, missing, weighted, offset, gaps, order
):
    rng, k = np.random.default_rng(seed), min(k, n // 20)
    G, y, Z = draw(family, n, 100 if family == "gaussian" else 17, k, seed, effect)
    G[:, 1:5] = rng.random((n, 4)) < [1 / n, 3 / n, 0.02, 1 - 2 / n]
    G[:, 5], G[:, 6] = 2 - G[:, 3], rng.integers(0, 5, n)
    G[rng.random(G.shape) < missing] = -1
    rows = {"weights": rng.integers(0, 4, n) * 0.7} if weighted else {}
    rows |= {"offset": rng.normal(0, 0.3, n)} if offset else {}
    if gaps:
        for values in y, Z, *rows.values():
            if values is not None:
                values[rng.integers(n, size=2)] = np.nan
    check(np.asarray(G, order=order), y, family, -1, covariates=Z, **rows)


@pytest.mark.parametrize("family", FAMILIES)
def test_the_kernels_agree_with_statsmodels(family, in_kernels):
    G, y, Z = draw(family, 700, 100, effect=1.0)
    G[::37, ::2] = 3
    fits = quietly(fr.batch.scan, G, y, family, covariates=Z, missing_code=3)
    for j in range(4):
        kept = G[:, j] != 3
        X = sm.add_constant(np.column_stack([(Z - 50) / Z.std(axis=0), G[:, j]]))[kept]
        kind = getattr(sm.families, family.title())()
        fit = sm.GLM(y[kept], X, kind).fit(tol=1e-13, use_t=family == "gaussian")
        assert_allclose([fits.coef[j], fits.se[j]], [fit.params[-1], fit.bse[-1]], rtol=1e-7)
        assert_allclose(fits.conf_int(0.9)[j], fit.conf_int(0.1)[-1], rtol=1e-6)
        assert fits.df_resid[j] == fit.df_resid


@pytest.mark.parametrize("dtype", ["u1", "i2", ">i4", "u8", "f2", "f4", "f8", "?"])
def test_any_dtype_and_layout_gives_the_same(dtype, in_kernels):
    G, y, Z = draw("gaussian", 211, 41)
    G = G > 1 if dtype == "?" else np.where(np.arange(G.size).reshape(G.shape) % 29, G, 9)
    G[:2], code = [[0], [1]], None if dtype == "?" else 9
    expected = check(G.astype(np.int8), y, "gaussian", code, covariates=Z)
    G = G.astype(dtype)
    for layout in G, np.asfortranarray(G), np.repeat(G, 2, axis=1)[:, ::2], G[::-1].copy()[::-1]:
        assert_same(quietly(fr.batch.scan, layout, y, covariates=Z, missing_code=code), expected)


def test_any_container_gives_the_same(tmp_path):
    G, y, Z = draw("binomial", 200, 30)
    G[::11, ::3] = -9
    options = {"y": y, "family": "binomial", "covariates": Z}
    expected = quietly(fr.batch.scan, G, missing_code=-9, **options)
    np.save(tmp_path / "G.npy", G)
    coded = (
        *(np.load(tmp_path / "G.npy", mmap_mode="r"), scipy.sparse.csr_array(G), G.tolist()),
        *(da.from_array(G, (200, 7)), da.from_array(G, (60, 11)), pl.DataFrame(G)),
        pd.DataFrame(G).astype({3: float, 4: np.int16}),
    )
    for given_G in coded:
        assert_same(quietly(fr.batch.scan, given_G, missing_code=-9, **options), expected)
    nullable = pd.DataFrame(G).astype("Int8").replace(-9, pd.NA)
    for given_G in np.ma.masked_equal(G, -9), np.where(G < 0, np.nan, G), nullable:
        assert_same(quietly(fr.batch.scan, given_G, **options), expected)
    options |= {"y": np.where(y, "yes", "no"), "covariates": da.from_array(Z)}
    assert_same(quietly(fr.batch.scan, G, missing_code=-9, **options), expected)


@pytest.mark.parametrize("family", FAMILIES)
def test_extreme_and_nearly_dependent_columns(family):
    G, y, Z = draw(family, 400, 12)
    G, z = G.astype(float), (Z[:, 1] - 50)
    G[:, 1:7] = G[:, 1:7] * [1e-170, 1e170, 1e-30, 1e30, 1, 1] + [0, 0, 0, 0, 1e9, 0]
    G[0, 6], G[:, 7], G[:, 8], G[:, 9] = 1e3, z + 1e-3 * G[:, 7], z + 1e-6 * G[:, 8], Z[:, 1]
    if family == "gaussian":
        G[:, 10] = y + 1e-4 * G[:, 10]
    fits = check(G, y, family, tolerance=1e-6, covariates=Z * [1e-150, 1, 1e150])
    assert np.flatnonzero(~fits.ok).tolist() == [9]


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("size", [1e-150, 1e-20, 1e8])
def test_extreme_weights(family, size):
    G, y, Z = draw(family, m=5)
    check(G, y, family, covariates=Z, weights=size * np.linspace(1, 3, len(y)))


def test_a_column_that_repeats_a_covariate_in_single_precision_is_rank_deficient():
    G, y, Z = draw("gaussian")
    fits = quietly(fr.batch.scan, Z[:, 1].astype(np.float32), y, covariates=Z)
    assert fits.status.tolist() == ["rank deficient"]


def test_each_status_is_counted_in_one_warning():
    G, y, Z = draw("binomial", m=7)
    G = G.astype(float)
    G[:, 1], G[:, 2], G[:, 3], G[5, 4], G[:3, 5] = (
        1,
        y * (np.arange(300) < 30),
        np.nan,
        np.inf,
        np.nan,
    )
    with warnings.catch_warnings(record=True, action="always") as caught:
        fits = fr.batch.scan(pd.DataFrame(G, columns=[*"abcdefg"]), y, "binomial", covariates=Z)
    failed = ["rank deficient", "separated", "no rows", "infinite value"]
    assert fits.status.tolist() == ["ok", *failed, "ok", "ok"]
    assert fits.n_obs.tolist() == [300, 0, 0, 0, 0, 297, 300]
    assert_array_equal(np.isnan(fits.p_values), ~fits.ok)
    messages = {warning.category: str(warning.message) for warning in caught}
    assert len(messages) == len(caught) == 4
    assert "left out 303 of 2,100 rows" in messages[fr.MissingDataWarning]
    assert "1 of 7 fits (first for column 'c')" in messages[fr.SeparationWarning]


@pytest.mark.parametrize("family", ["binomial", "poisson"])
def test_rare_variants_need_no_single_fit(family, in_kernels):
    _, y, Z = draw(family, 2000, k=2)
    rare = np.random.default_rng(1).random((2000, 60)) < np.linspace(0, 0.004, 60)
    fits = check(rare.astype(np.int8), y, family, covariates=Z)
    assert set(fits.status) == {"ok", "separated", "rank deficient"}


@pytest.mark.parametrize("family", FAMILIES)
def test_covariates_that_missing_entries_spoil(family):
    G, y, Z = draw(family, m=4)
    level = np.arange(len(y)) < 6
    y[:6] = [1, 0, 0, 0, 0, 0]
    G[:6, 1], G[0, 2] = -1, -1  # The level loses all its rows, or its only success.
    check(G, y, family, -1, covariates=np.column_stack([Z, level]))


@pytest.mark.parametrize("family", ["binomial", "poisson"])
def test_small_samples_that_separate_with_heavy_tails(family):
    rng = np.random.default_rng(3)
    _, y, Z = draw(family, 16, k=2, seed=2)
    G = np.where(rng.random((16, 150)) < 0.5, np.nan, rng.standard_cauchy((16, 150)))
    assert {"ok", "separated"} <= set(check(G, y, family, covariates=Z).status)


def test_covariates_that_are_aliased_or_separate_the_response():
    G, y, Z = draw("binomial", m=4)
    with pytest.warns(fr.RankWarning, match="x4"):
        fits = fr.batch.scan(G, y, "binomial", covariates=np.column_stack([Z, 2 * Z[:, 0]]))
    assert_same(fits, fr.batch.scan(G, y, "binomial", covariates=Z), 1e-7)
    with pytest.warns(fr.SeparationWarning, match="the covariates alone"):
        fits = fr.batch.scan(G, y, "binomial", covariates=y * Z[:, 1] ** 2)
    assert set(fits.status) == {"separated"}


@pytest.mark.parametrize("family", ["binomial", "poisson"])
def test_a_site_with_no_cases_leaves_the_limits_of_the_single_fits(family, in_kernels):
    G, y, Z = draw(family, m=4)
    site = np.arange(len(y)) < 15
    y[site], G[site, 1], G[10:30, 2], Z = 0, -1, -1, np.column_stack([Z, site])
    with pytest.warns(fr.SeparationWarning, match="x4"), pytest.warns(fr.MissingDataWarning):
        fits = fr.batch.scan(G, y, family, covariates=Z, missing_code=-1)
    for j, g in enumerate(np.where(G < 0, np.nan, G).T):
        fit = quietly(fr.glm, np.column_stack([Z, g]), y, family, missing="drop")
        assert_allclose([fits.coef[j], fits.se[j]], [fit.coef[-1], fit.se[-1]], rtol=1e-5)
        assert (fits.n_obs[j], fits.df_resid[j]) == (fit.n_obs, fit.df_resid)


@pytest.mark.parametrize("n", [1, 2, 3, 4])
def test_very_few_rows(n):
    G = np.array([[0, 1, 0], [1, 1, -1], [2, 1, 1], [1, 1, 2]])[:n]
    check(G, np.array([1.0, 4.0, 2.0, 7.0])[:n], "gaussian", -1)


@pytest.mark.parametrize("family", ["gaussian", "binomial"])
def test_threads_change_no_bit_and_there_is_no_float_copy(family):
    G, y, Z = draw(family, 2003, 50)
    G[::97, ::5] = -1
    G = np.tile(G, 100)
    options = {"covariates": Z, "missing_code": -1}
    with fr.threads(3):
        expected = quietly(fr.batch.scan, G, y, family, **options)
    tracemalloc.start()
    with fr.threads(1):
        fits = quietly(fr.batch.scan, G, y, family, **options)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert_same(fits, expected)
    assert_array_equal(fits.coef, np.tile(fits.coef[:50], 100))
    assert peak < 0.7 * G.nbytes


def test_progress_counts_columns_and_an_interrupt_ends_the_scan(monkeypatch, capsys):
    G, y, _ = draw("gaussian", 2000, 50)
    for given_G in G, da.from_array(G, (2000, 20)):
        fr.batch.scan(given_G, y, progress=True)
        assert "50.0/50.0" in capsys.readouterr().err

    def interrupt(self, count):
        assert count < 2000
        raise KeyboardInterrupt

    monkeypatch.setattr(Progress, "update", interrupt)
    with fr.threads(1), pytest.raises(KeyboardInterrupt):
        fr.batch.scan(np.tile(G, 100), y)


def test_reports():
    G, y, Z = draw("binomial", m=3, effect=2)
    fits = fr.batch.scan(pl.DataFrame(G, ["rs1", "rs2", "rs3"]), y, "binomial", covariates=Z)
    table = fits.tidy(True, exponentiate=True)
    assert table["term"].to_list() == list(fits.params) == ["rs1", "rs2", "rs3"]
    assert_allclose(table["conf_low"], np.exp(fits.conf_int()[:, 0]))
    assert fits.glance().row(0) == ("rs1", "ok", 295, 300)
    assert fits.summary().splitlines()[3].startswith("rs1")
    assert_same(pickle.loads(pickle.dumps(fits)), fits)


@pytest.mark.parametrize(
    ("change", "error", "words"),
    [
        ({"family": "gamma"}, ValueError, "family must be one of"),
        ({"G": np.ones((5, 2))}, ValueError, "has 300 rows, but G has 5"),
        ({"G": np.ones((300, 0))}, ValueError, "G is empty"),
        ({"G": da.ones((300, 2, 2))}, ValueError, "G must have one or two dimensions"),
        ({"G": pl.LazyFrame({"a": [1]})}, TypeError, "G is a lazy table"),
        ({"y": np.ones((300, 2))}, ValueError, "y must have one value per row"),
        ({"covariates": np.full(300, np.inf)}, ValueError, "covariates has an infinite value"),
        ({"missing_code": 255}, ValueError, "missing_code is 255, which G cannot hold as int8"),
        ({"missing_code": 0.5}, ValueError, "missing_code is 0.5"),
        ({"missing_code": "NA"}, TypeError, "missing_code must be a number"),
    ],
)
def test_refusals(change, error, words):
    G, y, _ = draw("gaussian")
    with pytest.raises(error, match=words):
        fr.batch.scan(**{"G": G, "y": y} | change)


@pytest.mark.parametrize("family", ["gaussian", "binomial", "poisson"])
def test_a_response_may_be_a_table_of_one_column(family):
    rng = np.random.default_rng(0)
    G, y = rng.integers(3, size=(60, 4)), rng.integers(2, size=60)
    expected = fr.batch.scan(G, y, family).coef
    for column in y[:, None], pd.DataFrame({"y": y}):
        assert np.array_equal(fr.batch.scan(G, column, family).coef, expected)
