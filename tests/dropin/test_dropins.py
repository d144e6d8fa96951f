"""`fr.qr` and `fr.lstsq`, against the functions that they replace."""

import mpmath
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import fastreg as fr

from ..helpers.comparisons import assert_close
from ..helpers.oracles import problem

pytestmark = pytest.mark.kernels


def assert_factors(a, tolerance=2e-14):
    before, (q, r), expected = a.copy(), fr.qr(a), np.linalg.qr(a)
    assert (q.shape, r.shape) == (expected.Q.shape, expected.R.shape)
    assert q.dtype == r.dtype == expected.R.dtype
    q, r, sizes = q.astype(float), r.astype(float), np.abs(a).max(axis=0).astype(float)
    assert_array_equal(r, np.triu(r))
    assert_close(q.T @ q, np.eye(len(r)), tolerance)
    assert (np.abs(q @ r - a) <= 30 * tolerance * sizes).all()
    assert_array_equal(a, before)


def assert_solves(a, b, rcond=None, tolerance=1e-9):
    for ours, theirs in zip(fr.lstsq(a, b, rcond), np.linalg.lstsq(a, b, rcond), strict=True):
        assert (type(ours), ours.dtype) == (type(theirs), theirs.dtype)
        assert_close(ours, theirs, tolerance)


@pytest.mark.parametrize(
    "shape", [(1, 1), (3, 5), (90, 90), (4001, 1), (1001, 7), (130, 65), (30_001, 13), (900, 201)]
)
@pytest.mark.parametrize("order", "CF")
def test_qr_shapes(shape, order):
    a = np.asarray(problem(*shape)[0], order=order)
    assert_factors(a)
    assert_close(np.abs(fr.qr(a).R), np.abs(np.linalg.qr(a).R))


def test_both_modes_give_the_same_signs():
    for shape in [(2000, 7), (2, 2), (3, 5), (50, 3), (90, 90)]:
        a = problem(*shape)[0]
        assert_close(fr.qr(a, "r"), fr.qr(a).R)


@pytest.mark.parametrize("condition", [1, 1.4, 3, 1e4, 1e8, 1e12, 1e14, 1e17])
def test_q_is_orthonormal_at_any_condition(condition, rng):
    u, v = (np.linalg.qr(rng.normal(size=(rows, 12)))[0] for rows in (2000, 12))
    assert_factors(u * np.geomspace(1, 1 / condition, 12) @ v)


@pytest.mark.parametrize("angle", [0.5, 0.9, 1.2])
def test_q_of_a_kahan_matrix(angle, rng):
    kahan = np.sin(angle) ** np.arange(30)[:, None] * (
        np.eye(30) - np.cos(angle) * np.triu(np.ones((30, 30)), 1)
    )
    assert_factors(np.linalg.qr(rng.normal(size=(500, 30)))[0] @ kahan)


@pytest.mark.parametrize("units", [1e200, 1e-200, [1e-250, 1, 1e250, 1, 1], [1, 0, 1, 1, 1], 0])
def test_qr_at_extreme_scales(units):
    a = problem(1000, 5)[0] * units
    assert_factors(a)
    sizes = np.where(np.array(units) > 0, units, 1)
    r = fr.qr(a, "r") / sizes
    assert_close(r.T @ r, (a / sizes).T @ (a / sizes))


def test_qr_of_deficient_rank():
    a = problem(1000, 4)[0][:, [0, 1, 0, 2, 1, 3]]
    r = fr.qr(a, "r")
    assert_factors(a)
    assert_close(r.T @ r, a.T @ a, 1e-13)


@pytest.mark.parametrize(("dtype", "tolerance"), [(">f4", 1e-6), ("u8", 2e-14), ("?", 2e-14)])
def test_result_dtypes(dtype, tolerance, rng):
    a, b = (rng.integers(0, 3, shape).astype(dtype) for shape in ((1000, 5), 1000))
    assert_factors(a, tolerance)
    assert_solves(a, b, tolerance=100 * tolerance)
    assert_solves(a, b.astype(float), tolerance=100 * tolerance)


def test_qr_passes_nan_through():
    a = problem(3000, 5)[0]
    a[3, 2] = np.nan
    assert_array_equal(fr.qr(a).R, np.linalg.qr(a).R)


@pytest.mark.parametrize("form", [np.ndarray.tolist, lambda a: a.view(np.matrix), pd.DataFrame])
def test_other_containers(form):
    a, b = problem(1000, 5, k=2)
    assert_solves(form(a), form(b))
    assert list(map(type, fr.qr(form(a)))) == list(map(type, np.linalg.qr(form(a))))


@given(st.integers(1, 60), st.integers(1, 20), st.sampled_from([None, 1, 3]), st.integers(0, 99))
def test_lstsq_of_any_shape(m, n, k, seed):
    assert_solves(*problem(m, n, k, seed))


@pytest.mark.parametrize("shape", [(30_000, 9), (900, 200), (9, 3000), (200, 900)])
def test_lstsq_of_large_shapes(shape):
    assert_solves(*problem(*shape))


@pytest.mark.parametrize(("m", "n", "rank"), [(50, 6, 3), (9000, 9, 8), (6, 900, 2), (40, 3, 0)])
@pytest.mark.parametrize("k", [(), (2,)])
def test_lstsq_of_deficient_rank_has_the_least_norm(m, n, rank, k, rng):
    assert_solves(rng.normal(size=(m, rank)) @ rng.normal(size=(rank, n)), rng.normal(size=(m, *k)))


@pytest.mark.parametrize("rcond", [None, -1, 0, 1e-9, 1e-5, 1e-2, 0.99, 1, 5])
def test_rcond(rcond):
    a, b = problem(200, 4)
    assert_solves(a * [1, 1e-1, 1e-4, 1e-6], b, rcond)


@pytest.mark.parametrize(("a_unit", "b_unit"), [(1e200, 1), (1e-200, 1), (1e-200, 1e-100), (1, 0)])
@pytest.mark.parametrize("shape", [(100, 3), (9000, 3), (3, 2000)])
def test_lstsq_at_extreme_scales(a_unit, b_unit, shape):
    a, b = problem(*shape)
    x, residuals, _, s = np.linalg.lstsq(a, b)
    ours = fr.lstsq(a * a_unit, b * b_unit)
    assert_close(ours[0], x * b_unit / a_unit)
    assert_close(ours[1], residuals * b_unit**2)
    assert_allclose(ours[3], s * a_unit, rtol=1e-12)


def test_nan_in_one_right_side_leaves_the_others():
    a, b = problem(k=2)
    b[0, 0] = np.nan
    assert_solves(a, b)


def test_results_are_the_callers_to_change():
    a, b = problem(1000, 5)
    x, residuals, _, s = fr.lstsq(a, b)
    assert all(part.flags.writeable for part in (x, residuals, s, *fr.qr(a), fr.qr(a, "r")))


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("qr", [np.ones(3)]),
        ("qr", [np.eye(3), "thin"]),
        ("qr", [np.eye(3, dtype=np.float16)]),
        ("lstsq", [np.ones(3), np.ones(3)]),
        ("lstsq", [np.eye(3), np.ones(4)]),
        ("lstsq", [np.eye(3), np.ones((3, 1, 1))]),
        ("lstsq", [np.eye(3, dtype=object), np.ones(3)]),
        ("lstsq", [np.full((3, 2), np.nan), np.ones(3)]),
    ],
)
def test_errors_are_numpys(name, arguments):
    with pytest.raises((ValueError, TypeError)) as expected:
        getattr(np.linalg, name)(*arguments)
    with pytest.raises(expected.type):
        getattr(fr, name)(*arguments)


@pytest.mark.kernels
@pytest.mark.parametrize("p", [1, 2, 3, 4, 5, 8, 9, 13, 21])
@pytest.mark.parametrize("unit", [1, 1e-200, 1e200])
def test_singular_values_of_graded_columns_keep_their_digits(rng, p, unit):
    X = rng.normal(size=(3 * p, p)) * 10 ** rng.uniform(-5, 5, p)
    with mpmath.workdps(40):
        exact = [float(value) for value in mpmath.svd_r(mpmath.matrix(X), compute_uv=False)]
    np.testing.assert_allclose(fr.lstsq(X * unit, X[:, 0])[3] / unit, exact, rtol=1e-13)


@pytest.mark.parametrize("X", [np.eye(9), np.diag([3.0, 1, 2]), np.tri(70), np.eye(6, 4)[::-1]])
def test_singular_values_where_reflectors_vanish(X):
    np.testing.assert_allclose(fr.lstsq(X, X[:, 0])[3], np.linalg.svd(X)[1], rtol=1e-13)


@pytest.mark.parametrize("condition", [1e1, 3e4, 1e9])
@pytest.mark.parametrize("unit", [1, 1e250])
def test_wide_systems_are_solved_as_well_as_by_numpy(rng, condition, unit):
    left, right = (np.linalg.qr(rng.normal(size=(n, 20)))[0] for n in (20, 90))
    A = left * np.geomspace(1, 1 / condition, 20) @ right.T
    B = A @ rng.normal(size=(90, 2))
    x, expected = fr.lstsq(A, B * unit)[0] / unit, np.linalg.lstsq(A, B)[0]
    assert np.abs(x - expected).max() < 1e-14 * condition
    assert np.abs(A @ x - B).max() < 1e-14


def test_lstsq_takes_a_narrow_rcond_with_large_singular_values():
    a, b = problem()
    assert_close(1e60 * fr.lstsq(1e60 * a, b, np.float32(1e-4))[0], np.linalg.lstsq(a, b)[0])


def test_singular_values_have_the_same_bits_on_any_threads(rng):
    X, found = rng.normal(size=(530, 517)), []
    for threads in 1, 3:
        with fr.threads(threads):
            found.append(fr.lstsq(X, X[:, 0])[3])
    np.testing.assert_array_equal(*found)
    np.testing.assert_allclose(found[0], np.linalg.svd(X, compute_uv=False), rtol=1e-12)
