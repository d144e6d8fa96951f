"""`least_squares` against SciPy's: its own tests pointed at ours, and the members of the result."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize

import fastreg as fr
from fastreg.tape.symbols import Symbol

from ..helpers.curves import START, decay, decay_data, decay_jacobian, opaque_decay

pytest.importorskip("scipy", "1.16", reason="ours follows SciPy 1.16, whose defaults changed")
suite = pytest.importorskip("scipy.optimize.tests.test_least_squares")
X, Y = decay_data(200)
TIGHT = {"ftol": 1e-15, "xtol": 1e-15, "gtol": 1e-15}
#: SciPy's tests that are left out, with the reason.
LEFT_OUT = {
    "test_numerical_jac": "it wants as many steps as SciPy itself takes with `jac_sparsity`",
}


@pytest.fixture(autouse=True)
def _redirect(request, monkeypatch):
    """Only the suite's name is replaced, since ours falls back on SciPy's."""
    if reason := LEFT_OUT.get(request.node.name):
        pytest.skip(reason)
    monkeypatch.setattr(suite, "least_squares", fr.least_squares)


globals().update({name: x for name, x in vars(suite).items() if name.startswith(("test", "Test"))})


@pytest.fixture
def _ours_alone(monkeypatch):
    """Fail if SciPy gets the call, and give its function to compare with."""
    original = optimize.least_squares
    monkeypatch.setattr(optimize, "least_squares", None)
    return original


def residuals(p, x=X, y=Y):
    return decay(x, *p) - y


BASIS = np.vander(X, 3)
CALLS = {
    "closure": {},
    "args": {"args": (2 * X,), "kwargs": {"y": Y + 1}},
    "series": {"args": (pd.Series(X), pd.Series(Y))},
    "called": {"fun": lambda p: opaque_decay(X, *p) - Y},
    "by entry": {"fun": lambda p: [decay(x, *p) - y for x, y in zip(X, Y, strict=True)]},
    "stacked": {"fun": lambda p: np.append(residuals(p), 0.3 * p)},
    "matrix": {"fun": lambda p: np.exp(BASIS @ p / 50) - Y},
    "dot": {"fun": lambda p: np.exp(BASIS.dot(p) / 50) - Y},
    "argument's dot": {
        "fun": lambda p, A: np.exp(A[:, :2].dot(p[:2]) / 50) * p[2] - Y,
        "args": (BASIS,),
    },
    "inner": {"fun": lambda p: np.exp(np.inner(BASIS, p) / 50) - Y},
    "methods": {"fun": lambda p: residuals(np.abs(p.copy().reshape(3, 1).T[0] * 1.0))},
    "polyval": {"fun": lambda p: np.polyval(p, X) - Y},
    "outer": {"fun": lambda p: np.exp(-np.outer(X, p[1:2]))[:, 0] * p[0] + p[2] - Y},
    "one parameter": {"fun": lambda p: decay(X, 3, p, 0.5) - Y, "x0": 1},
    "jac": {"fun": lambda p: opaque_decay(X, *p) - Y, "jac": lambda p: decay_jacobian(X, *p)},
    "lm": {"method": "lm"},
    "bounds": {"bounds": ([0, 0.8, 0], [2.5, 9, 9])},
    "dogbox": {"bounds": optimize.Bounds([0, 0.8, 0], [2.5, 9, 9]), "method": "dogbox"},
    **{loss: {"loss": loss, "f_scale": 0.06} for loss in ("soft_l1", "huber", "cauchy")},
}


@pytest.mark.parametrize("changes", CALLS.values(), ids=CALLS)
def test_every_member_is_scipys(changes, _ours_alone):
    call = {"fun": residuals, "x0": START} | changes
    found, wanted = fr.least_squares(**call), _ours_alone(**{"jac": "3-point"} | call | TIGHT)
    assert type(found) is type(wanted) and found.keys() == wanted.keys() and found.success
    for name in "x", "cost", "fun", "jac":
        assert_allclose(found[name], wanted[name], rtol=1e-5, atol=2e-6, err_msg=name)
    if call.get("method") == "dogbox":  # It zeroes the gradient at a bound, if its last step fails.
        wanted.grad = wanted.fun @ wanted.jac
    assert_allclose(found.grad, wanted.grad, rtol=1e-5, atol=1e-4)
    assert found.optimality < 1e-4 and 0 < found.nfev < 40
    assert_array_equal(found.active_mask, wanted.active_mask)


@pytest.mark.parametrize(
    "name",
    [
        "closure",
        "matrix",
        "argument's dot",
        "inner",
        "methods",
        "polyval",
        "one parameter",
        "series",
    ],
)
def test_a_traced_function_is_seldom_called(name):
    call, calls = {"fun": residuals, "x0": START} | CALLS[name], []
    fun = call.pop("fun")
    fr.least_squares(lambda *args: calls.append(0) or fun(*args), **call)
    assert len(calls) <= 4


def test_a_product_that_cannot_be_traced_is_not_tried_row_by_row(monkeypatch):
    products, multiply = [], Symbol.__rmul__
    monkeypatch.setattr(Symbol, "__rmul__", lambda *pair: products.append(0) or multiply(*pair))
    fr.least_squares(CALLS["dot"]["fun"], START)
    assert not products


@pytest.mark.parametrize("extra", [0, 3])
@pytest.mark.parametrize("unit", [1, 1e-100, 1e100])
def test_many_residuals(extra, unit, _ours_alone):
    x, y = decay_data(50_001)

    def fun(p):
        values = decay(x, *p) - unit * y
        return np.append(values, np.zeros(extra)) if extra else values

    found, units = fr.least_squares(fun, np.array([2 * unit, 1, 0.2 * unit])), [unit, 1, unit]
    assert_allclose(found.x / units, fr.nls(decay, x, y, START).coef, rtol=1e-7)
    assert_allclose(found.jac[: len(x)], decay_jacobian(x, *found.x), rtol=1e-4 if extra else 1e-13)
    assert_array_equal(found.fun, fun(found.x))


@pytest.mark.parametrize(
    "fun", [lambda p: residuals(p)[:, None], lambda p: residuals(p) * np.nan, lambda p: 1 / 0]
)
def test_errors_are_scipys(fun):
    with pytest.raises((ValueError, ZeroDivisionError)) as wanted:
        optimize.least_squares(fun, START)
    with pytest.raises(wanted.type) as found:
        fr.least_squares(fun, START)
    assert str(found.value) == str(wanted.value)
