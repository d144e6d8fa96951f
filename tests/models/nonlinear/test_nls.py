"""Where `nls` ends: bounds, weights, starts, units and degenerate problems."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import fastreg as fr

from ...helpers.curves import (
    START,
    TRUTH,
    decay,
    decay_data,
    decay_jacobian,
    opaque_decay,
    optimum,
    peak,
)

X, Y = decay_data()
both_ways = pytest.mark.parametrize("model", [decay, opaque_decay])


@pytest.mark.kernels
@both_ways
@pytest.mark.parametrize("n", [5, 41, 3001])
def test_weighted_fit(model, n, rng):
    (x, y), weights = decay_data(n), rng.uniform(0.2, 5, n)
    fit, expected = (
        fr.nls(model, x, y, START, weights=weights),
        optimum(decay, x, y, START, weights),
    )
    assert fit.converged and fit.compiled == (model is decay)
    assert_allclose(fit.coef, expected.x, rtol=1e-7 if fit.compiled else 1e-5)
    assert_allclose(fit.rss, 2 * expected.cost, rtol=1e-8)
    cov = np.linalg.inv(expected.jac.T @ expected.jac) * fit.rss / (n - 3)
    assert_allclose(fit.cov, cov, rtol=1e-3)
    assert_allclose(fit.resid, y - decay(x, *fit.coef), atol=1e-13)


@both_ways
@given(st.integers(0, 2**32))
def test_bounds(model, seed):
    rng = np.random.default_rng(seed)
    lower = TRUTH * rng.uniform(0.6, 1.15, 3)
    upper = lower + TRUTH * rng.uniform(0.01, 0.6, 3)
    start = np.choose(rng.integers(3, size=3), [lower, upper, (lower + upper) / 2])

    def guarded(x, *point):
        assert model is decay or ((lower <= point) & (point <= upper)).all()
        return model(x, *point)

    fit = fr.nls(guarded, X, Y, start, bounds=(lower, upper))
    expected = optimum(decay, X, Y, start, bounds=(lower, upper), method="dogbox")
    assert fit.converged and fit.rss <= 2 * expected.cost * (1 + 1e-8)
    assert_array_equal(fit.at_bound, (fit.coef == lower) | (fit.coef == upper))
    assert ((lower <= fit.coef) & (fit.coef <= upper)).all()


@both_ways
@pytest.mark.parametrize("start", [[2, 0.2], [2, 9, 0.2], {"c": 0.2, "a": 2}])
def test_fixed_parameters(model, start):
    fit = fr.nls(model, X, Y, start, fixed={"k": 0.7})
    linear = np.linalg.lstsq(np.column_stack([np.exp(-0.7 * X), X**0]), Y)[0]
    assert fit.names == ("a", "c") and "Fixed: k = 0.7" in fit.summary()
    assert_allclose(list(fit.params.values()), [linear[0], 0.7, linear[1]], rtol=1e-6)


@pytest.mark.kernels
@both_ways
def test_rows_that_are_left_out(model):
    x, y, weights = X.copy(), Y.copy(), np.ones(40)
    x[0], weights[0], x[1], y[2] = -1e6, 0, np.nan, np.nan  # The model overflows in row 0.
    with pytest.warns(fr.MissingDataWarning, match="2"):
        fit = fr.nls(model, x, y, START, weights=weights, missing="drop")
    expected = fr.nls(decay, X[3:], Y[3:], START)
    assert fit.n_obs == 37 and np.isnan(fit.resid[1:3]).all()
    assert_allclose([fit.coef, fit.se], [expected.coef, expected.se], rtol=1e-4)
    assert_allclose(fit.loglik, expected.loglik)


@both_ways
@pytest.mark.parametrize("loss", [None, "huber"])
@pytest.mark.parametrize(
    ("x_unit", "y_unit", "weight"),
    [(1e150, 1e-150, 1), (1e-170, 1, 1e-40), (1e150, 1e150, 1e-300), (1e-30, 1e-30, 1e60)],
)
def test_units(model, loss, x_unit, y_unit, weight):
    units, weights = np.array([y_unit, 1 / x_unit, y_unit]), np.full(40, weight)
    fit = fr.nls(model, X * x_unit, Y * y_unit, START * units, weights=weights, loss=loss)
    plain = fr.nls(decay, X, Y, START, loss=loss)
    assert_allclose([fit.coef / units, fit.se / units], [plain.coef, plain.se], rtol=1e-4)
    if loss is None:
        limits = fit.conf_int(method="profile") / units[:, None]
        assert_allclose(limits, plain.conf_int(method="profile"), rtol=1e-4)


@pytest.mark.parametrize("noise", [0, 0.01])
@pytest.mark.parametrize("width", [100, 1e-3])
def test_timestamps(width, noise, rng):
    x = 1.7e9 + width * np.linspace(-3, 3, 50)
    y = peak(x - 1.7e9, 5, width / 3, width, 1) + noise * rng.normal(size=50)
    fit = fr.nls(peak, x, y, [4, 1.7e9, 1.2 * width, 0])
    assert fit.converged and abs(fit.coef[1] - 1.7e9 - width / 3) < 0.01 * width


@both_ways
def test_exact_fits(model):
    fit = fr.nls(model, X, decay(X, *TRUTH), START)
    assert fit.converged and fit.sigma < 1e-13
    saturated = fr.nls(model, X[::15], Y[::15], START)
    assert_allclose(saturated.fitted, Y[::15])
    assert saturated.df_resid == 0 and np.isnan(saturated.se).all()


def test_an_implicit_curve_has_a_response_of_zero():
    points = np.array([1 + 2 * np.cos(X), 3 + 2 * np.sin(X)])
    fit = fr.nls(lambda p, a, b, r: np.hypot(p[0] - a, p[1] - b) - r, points, 0 * X, [0, 2, 1])
    assert_allclose(fit.coef, [1, 3, 2])


@both_ways
def test_unidentifiable_parameters(model):
    with pytest.warns(fr.RankWarning, match="k, j"):
        fit = fr.nls(lambda x, a, k, j, c: model(x, a, k + j, c), X, Y, [2, 0.4, 0.5, 0])
    plain = fr.nls(decay, X, Y, START)
    assert_allclose(fit.se, [plain.se[0], np.nan, np.nan, plain.se[2]], rtol=1e-3)
    with pytest.warns(fr.RankWarning):
        assert np.isnan(fr.nls(model, X[::20], Y[::20], START).se).all()


@pytest.mark.parametrize("starts", [30, [[1, 2.0], {"w": 4.1}]])
def test_starts(starts):
    def wave(x, a, w):
        return a * np.sin(w * x)

    y, options = wave(X, 2, 4) + 0.1 * np.cos(50 * X), {"bounds": (0.1, 8)}
    assert fr.nls(wave, X, y, [1, 1], **options).sigma > 1
    assert_allclose(fr.nls(wave, X, y, [1, 1], starts=starts, **options).coef, [2, 4], rtol=0.05)


def test_a_jacobian_from_the_user():
    fit = fr.nls(opaque_decay, X, Y, START, jac=decay_jacobian, fixed={"a": 3})
    assert_allclose(fit.se, fr.nls(decay, X, Y, START, fixed={"a": 3}).se, rtol=1e-4)


@pytest.mark.parametrize("factor", [1.2, 2, -1])
def test_a_wrong_jacobian_warns(factor):
    def jac(*arguments):
        return decay_jacobian(*arguments) * [1, factor, 1]

    with pytest.warns(fr.ConvergenceWarning, match="jac is not .* in 'k'"):
        assert not fr.nls(opaque_decay, X, Y, START, jac=jac, max_iter=50).converged


@both_ways
def test_too_few_iterations(model):
    with pytest.warns(fr.ConvergenceWarning, match="max_iter"):
        assert not fr.nls(model, X, Y, [20, 3, 1], max_iter=2).converged


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"start": [1, 2]}, ValueError, "start has 2 values.* a, k, c"),
        ({"start": {"a": 1, "k": 1}}, ValueError, "no value for 'c'"),
        ({"start": {"a": 1, "k": 1, "d": 0}}, ValueError, "start names 'd'"),
        ({"start": [1, np.nan, 1]}, ValueError, "nan for 'k'"),
        ({"start": [1, "2", 1]}, TypeError, "real number for 'k'"),
        ({"start": None}, TypeError, "start is needed"),
        ({"start": [1, -1000, 1]}, ValueError, "finite at start.*row 5"),
        ({"fixed": {"d": 1}}, ValueError, "fixed names 'd'"),
        ({"bounds": ({"k": 2}, None)}, ValueError, "'k', outside its bounds"),
        ({"bounds": (1, 1)}, ValueError, "bounds for 'a'"),
        ({"bounds": ([0, 0], 9)}, ValueError, "bounds has length 2"),
        ({"starts": [[1, 2]]}, ValueError, "each of starts"),
        ({"starts": 0}, ValueError, "starts must be"),
        ({"max_iter": 0}, ValueError, "max_iter"),
        ({"loss": "l1"}, ValueError, "loss"),
        ({"y": Y[1:]}, ValueError, "x has 40 rows"),
        ({"y": np.where(X[7] == X, np.nan, Y)}, ValueError, "y has a missing value.*row 7"),
        ({"x": np.where(X[7] == X, np.inf, X)}, ValueError, "x has an infinite value.*row 7"),
        ({"weights": -X}, ValueError, "weights has a negative"),
        ({"weights": 0 * X}, ValueError, "no rows"),
        ({"model": lambda x, a, k, c: decay(x, a, k, c)[1:]}, ValueError, r"shape \(39,\)"),
        ({"model": lambda x, a, k, c: None}, TypeError, "real numbers, not NoneType"),
        ({"model": lambda x, a, k, c: 1j * a * x}, TypeError, "complex"),
        ({"model": opaque_decay, "jac": lambda x, *p: x}, ValueError, "jac returned shape"),
    ],
)
def test_bad_input(changes, error, message):
    with pytest.raises(error, match=message):
        fr.nls(**{"model": decay, "x": X, "y": Y, "start": START} | changes)
