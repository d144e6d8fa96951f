"""Models as people write them give SciPy's answer, whether or not they compile."""

import functools
import math
import traceback

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import integrate, special, stats

import fastreg as fr

from ..helpers.curves import START, decay, decay_data, optimum

X, Y = decay_data()
SERIES = pd.Series(X)


def through_an_alias(x, a, k, c):
    curve = alias = a * np.exp(-k * x)
    kept = curve.copy()
    alias += c
    return 2 * curve - kept


def through_an_alias_of_an_array(x, a, k, c):
    floor = alias = np.zeros(len(x))
    alias += c
    return floor + a * np.exp(-k * x)


def overwriting_x(x, a, k, c):
    x *= -k
    np.exp(x, out=x)
    return a * x + c


def reusing_an_array(x, *coefficients):
    power, total = np.ones(len(x)), 0
    for coefficient in coefficients:
        total += coefficient * power
        power *= np.asarray(x)
    return total


def with_masks(x, a, k, c):
    curve = np.zeros_like(x)
    curve[x > 1] = c
    return curve + a * np.exp(-k * x)


COMPILED = {
    "alias": through_an_alias,
    "overwriting x": overwriting_x,
    "reused array": reusing_an_array,
    "array of parameters": lambda x, *p: decay(x, *np.array(p)),
    "sum": lambda x, a, k, c: sum([a * np.exp(-k * x), c]),
    "asarray": lambda x, a, k, c: decay(np.asarray(x), a, k, c),
    "mean": lambda x, a, k, c: decay(x - x.mean(), a, k, c),
    "greater": lambda x, a, k, c: np.where(x > k, a - k + c * (x - k), a - x),
    "erfc": lambda x, a, k, c: a * special.erfc(k * x) + c,
    "series": lambda x, a, k, c: np.exp(SERIES * -k) * a + c,
    "partial": functools.partial(lambda x, a, k, c, gain: gain * decay(x, a, k, c), gain=2),
    "default": lambda x, a, k, c, gain=2: gain * decay(x, a, k, c),
    "counted masks": lambda x, a, k, c: decay(x, a, k, c * ((x > 1).astype(int) + (x > 2))),
    "polyval": lambda x, *p: np.polyval(p, x),
    "numpy.polynomial": lambda x, *p: np.polynomial.polynomial.polyval(x, p),
}
CALLED = {
    "alias of an array": through_an_alias_of_an_array,
    "overwriting x": lambda x, a, k, c: overwriting_x(x, a, float(k), c),
    "masks": with_masks,
    "np.sum": lambda x, a, k, c: np.sum([a * np.exp(-k * x), c + 0 * x], axis=0),
    "interp": lambda x, *p: np.interp(x, [0, 1, 5], p),
    "scipy.stats": lambda x, a, k, c: a * stats.norm.sf(x, 0, k) + c,
    "vectorize": np.vectorize(lambda x, a, k, c: a * math.exp(-k * x) + c),
    "added masks": lambda x, a, k, c: decay(x, a, k, c * ((x > 1) + (x > 2))),
    "complex": lambda x, a, k, c: np.abs(a / (1 + 1j * k * x)) + c,
    "list": lambda x, a, k, c: [decay(t, a, k, c) for t in x],
    "column": lambda x, a, k, c: decay(x, a, k, c)[:, None],
    "type test": lambda x, a, k, c: decay(x, a, k, c if isinstance(c, float) else 0),
}


def check(model, compiled, **options):
    """The start has a zero in it, which hides a term that a trace has lost."""
    x, start = X.copy(), [2, 1, 0]
    fit, expected = fr.nls(model, x, Y, start, **options), optimum(model, X, Y, start)
    assert fit.compiled == compiled and ("Not compiled" in fit.summary()) != compiled
    assert_allclose(fit.coef, expected.x, atol=1e-3 * fit.se.min())
    assert_allclose(fit.predict(x), Y + expected.fun, atol=1e-4)
    assert_allclose(fr.curve_fit(model, x, Y, start)[0], expected.x, atol=1e-3 * fit.se.min())
    assert_array_equal(x, X)


@pytest.mark.parametrize("name", COMPILED)
def test_models_that_compile(name):
    check(COMPILED[name], True)


@pytest.mark.parametrize("name", CALLED)
def test_models_that_are_called(name):
    check(CALLED[name], False)


def test_a_lost_term_whose_parameter_is_on_a_bound():
    def model(x, a, k, c):
        return decay(x, a, k, 5 * c if isinstance(c, float) else -c)

    check(model, False, bounds=(0, 10))


@pytest.mark.parametrize("n", [40, 5000])
def test_a_model_that_keeps_a_function_of_x(n):
    class Model:
        root = None

        def __call__(self, x, a, k, c):
            if self.root is None:
                self.root = np.sqrt(x)
            return decay(self.root**2, a, k, c)

    (x, y), model = decay_data(n), Model()
    expected = optimum(decay, x, y, START).x
    for _ in range(2):
        assert_allclose(fr.nls(model, x, y, START).coef, expected, rtol=1e-5)
    assert_allclose(model(x, *START), decay(x, *START))
    assert_allclose(model.root[:3], np.sqrt(x[:3]))


@pytest.mark.parametrize(
    "jump", [lambda x: x % 0.1 > 0.05, lambda x: 1.0 * ((x > 0.99) + (x < 1.01))], ids=["%", "+"]
)
def test_a_difference_in_one_row_of_many(jump):
    x, y = decay_data(9000)
    x[np.abs(x - 1) < 0.02], x[1] = 2.03, 1.0

    def model(x, a, k, c):
        return decay(x, a, k, c) + jump(x)

    fit = fr.nls(model, x, y, START)
    assert_allclose(fit.fitted, model(x, *fit.coef), rtol=1e-12)


def test_a_difference_under_a_large_baseline():
    def model(x, a, k, c):
        return 1e10 + decay(x, a, k, c) * (1 if isinstance(a, float) else 1.1)

    assert not fr.nls(model, X, Y + 1e10, START).compiled


def test_a_differential_equation():
    def model(x, a, k, c):
        return integrate.odeint(lambda u, _: -k * u, a, np.append(0, x))[1:, 0] + c

    fit, closed = fr.nls(model, X, Y, START), fr.nls(decay, X, Y, START)
    assert_allclose([fit.coef, fit.se], [closed.coef, closed.se], rtol=1e-4)


def test_a_random_model_does_not_converge(rng):
    with pytest.warns(fr.ConvergenceWarning, match="same values"):
        fit = fr.nls(lambda x, *p: decay(x, *p) + rng.normal(0, 0.01, len(x)), X, Y, START)
    assert not fit.converged


@pytest.mark.parametrize("fitter", [fr.nls, fr.curve_fit])
def test_an_exception_keeps_its_traceback(fitter):
    def broken(x, a):
        return {}["rate"]

    with pytest.raises(KeyError, match="rate") as caught:
        fitter(broken, X, Y, [1])
    assert traceback.extract_tb(caught.tb)[-1].name == "broken"
    assert caught.value.__context__ is None


def test_terms_that_cancel_do_not_fail_the_check():
    def series(x, *amplitudes):
        return sum(a * np.cos(0.3 * j * x) for j, a in enumerate(amplitudes))

    with pytest.warns(fr.RankWarning):
        fit = fr.nls(series, *decay_data(2000), np.zeros(20))
    assert fit.compiled and fit.converged


@pytest.mark.parametrize(
    ("product", "by_row"),
    [
        (lambda X, b: X @ b, True),
        (lambda X, b: X.dot(np.array(b)), True),
        (lambda X, b: np.dot(X - X.mean() + X.mean(), b), True),
        (lambda X, b: b[0] * X[:, 0] + X[:, 1:] @ np.eye(2) @ b[1:], True),
        (lambda X, b: np.array(b) @ X, False),
        (lambda X, b: np.dot(b, X), False),
    ],
)
def test_a_matrix_times_the_parameters(product, by_row, rng):
    matrix = rng.random((60, 3))
    y = np.exp(matrix @ [1, 0.5, -1]) + 0.01 * rng.normal(size=60)
    x = matrix if by_row else matrix.T
    fit = fr.nls(lambda x, *b: np.exp(product(x, b)), x, y, [1, 1, 0])
    assert fit.compiled
    assert_allclose(fit.coef, optimum(lambda x, *b: np.exp(x @ b), matrix, y, [1, 1, 0]).x, 1e-7)
    assert_allclose(fit.predict(x), np.exp(matrix @ fit.coef))


def test_a_loop_over_the_rows_is_soon_given_up():
    traced = []

    def model(x, a, k, c):
        for value in x:
            if not isinstance(a, float):
                traced.append(value)
            yield decay(value, a, k, c)

    fit = fr.nls(lambda *args: np.array(list(model(*args))), *decay_data(200), START)
    assert "one row at a time" in fit.summary() and len(traced) < 40
