"""`curve_fit` against SciPy's: its own tests pointed at ours, and odd inputs."""

import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize

import fastreg as fr

from ..helpers.curves import START, decay, decay_data, decay_jacobian, opaque_decay

suite = pytest.importorskip("scipy.optimize.tests.test_minpack")
X, Y = decay_data()
GAP = np.where(X[7] == X, np.nan, 1.0)


class TestCurveFit(suite.TestCurveFit):
    @pytest.fixture(autouse=True)
    def _redirect(self, monkeypatch):
        """Only the suite's name is replaced, since ours falls back on SciPy's."""
        monkeypatch.setattr(suite, "curve_fit", fr.curve_fit)


CALLS = {
    "no start": {"p0": None},
    "lists": {"xdata": X.tolist(), "ydata": Y.tolist(), "p0": (2, 1, 0)},
    "series": {"xdata": pd.Series(X), "ydata": pd.Series(Y, index=X)},
    "integers": {"xdata": np.arange(40) // 8, "ydata": (100 * Y).astype(np.int16)},
    "nothing masked": {"ydata": np.ma.masked_greater(Y, 9)},
    "two predictors": {"f": lambda x, *p: decay(x[0] - x[1], *p), "xdata": (2 * X, X)},
    "dict": {"f": lambda x, *p: decay(x["t"], *p), "xdata": {"t": X}},
    "no x": {"f": lambda _, *p: decay(X, *p), "xdata": None},
    "constant": {"f": lambda x, c: c, "p0": 1},
    "sigma": {"sigma": X},
    "negative sigma": {"sigma": -X},
    "one sigma": {"sigma": 0.3, "absolute_sigma": True},
    "short sigma": {"sigma": X[1:]},
    "covariance": {"sigma": 0.5 ** np.abs(X[:, None] - X), "jac": decay_jacobian},
    "singular covariance": {"sigma": np.ones((40, 40))},
    "bounds": {"bounds": ([0, 0.8, 0], 5), "p0": None},
    "Bounds": {"bounds": optimize.Bounds([0, 0, 0], [2.5, 9, 9])},
    "crossed bounds": {"bounds": (3, 0)},
    "start outside": {"bounds": (1, 5)},
    "bounds for lm": {"bounds": (0, 5), "method": "lm"},
    "unknown method": {"method": "newton"},
    "loss": {"method": "trf", "loss": "cauchy"},
    **{
        loss: {"bounds": (0, 9), "loss": loss, "f_scale": 0.04, "sigma": 1 + X / 9, "ftol": 1e-14}
        for loss in ("linear", "soft_l1", "huber", "cauchy", "arctan")
    },
    "loss for lm": {"loss": "huber"},
    "unknown loss": {"method": "trf", "loss": "bisquare"},
    "NaN": {"ydata": Y * GAP},
    "NaN in x": {"xdata": X * GAP},
    "omitted NaN": {"xdata": X * GAP, "sigma": X, "nan_policy": "omit"},
    "too few rows": {"xdata": X[:2], "ydata": Y[:2]},
    "no freedom": {"xdata": X[::15], "ydata": Y[::15]},
    "empty": {"xdata": [], "ydata": []},
    "short start": {"p0": [1, 2]},
    "short y": {"ydata": Y[1:]},
    "matrix y": {"ydata": Y[:, None]},
    "idle parameter": {"f": lambda x, a, k, c: decay(x, a, k, 0)},
    "None": {"f": lambda x, a, k, c: None},
    "few calls": {"maxfev": 5},
    "unknown option": {"steps": 5},
    "no bounds": {"bounds": None},
    "short bounds": {"bounds": ([0], [9])},
    "short Bounds": {"bounds": optimize.Bounds(0, 9)},
    "matrix start": {"p0": [START], "method": "trf"},
}
OPTIONS = [
    *({name: value} for name in ("ftol", "gtol") for value in (1e-10, 0, -1, None, "1", np.nan)),
    *({name: value} for name in ("maxfev", "max_nfev") for value in (900, 0, -1, None, 900.0)),
    *({"x_scale": value} for value in ("jac", "auto", 2, 0, [1, 2, 3], [1, 2], None, np.inf)),
    {"maxfev": 900, "max_nfev": 900},
    {"ftol": None, "xtol": None, "gtol": None},
    {"loss": "linear"},
    {"f_scale": 2.0},
    {"jac": "3-point"},
    {"jac": "5-point"},
    {"epsfcn": 1e-12},
    {"diff_step": 1e-7},
    {"args": ()},
    {"nan_policy": "propagate"},
]
CALLS |= {
    f"{method} {options}": {"method": method, **options}
    for method in ("lm", "trf", "dogbox")
    for options in OPTIONS
}


def outcome(fitter, arguments):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            return fitter(**arguments), {warning.category for warning in caught}
        except Exception as error:
            return None, (type(error), str(error))


@pytest.mark.parametrize("model", [decay, opaque_decay])
@pytest.mark.parametrize("name", CALLS)
def test_the_outcome_is_scipys(name, model):
    arguments = {"f": model, "xdata": X, "ydata": Y, "p0": START} | CALLS[name]
    ours, our_complaints = outcome(fr.curve_fit, arguments)
    theirs, complaints = outcome(optimize.curve_fit, arguments)
    assert our_complaints == complaints
    if theirs:
        assert_allclose(ours[0], theirs[0], rtol=1e-4)
        assert_allclose(ours[1], theirs[1], rtol=5e-3)


@pytest.mark.parametrize("name", ["no start", "series", "sigma", "covariance", "bounds", "huber"])
def test_ordinary_calls_do_not_reach_scipy(name, monkeypatch):
    monkeypatch.delattr(optimize, "curve_fit")
    fr.curve_fit(**{"f": decay, "xdata": X, "ydata": Y, "p0": START} | CALLS[name])


def masked(values):
    return np.ma.masked_invalid(values * GAP)


@pytest.mark.parametrize("options", [{}, {"epsfcn": 1e-14}, {"full_output": True}])
@pytest.mark.parametrize(
    "changes",
    [
        {"ydata": masked(Y)},
        {"ydata": np.ma.array(Y + np.isnan(GAP), mask=np.isnan(GAP))},
        {"xdata": masked(X)},
        {"sigma": masked(X)},
        {"sigma": np.nan_to_num(X * GAP, nan=np.inf)},
        {"sigma": X * GAP, "nan_policy": "omit"},
        {"sigma": np.nan_to_num(X * GAP), "ydata": Y * GAP, "nan_policy": "omit"},
        {"sigma": np.diag(X * X), "ydata": masked(Y)},
        {"f": lambda x, *p: decay(x[0] - x[1], *p), "xdata": (2 * X, masked(X))},
        {"f": lambda _, *p: decay(X, *p), "xdata": None, "ydata": masked(Y)},
    ],
)
def test_points_that_are_left_out(changes, options):
    kept = GAP == 1
    expected = optimize.curve_fit(decay, X[kept], Y[kept], START, X[kept])
    arguments = {"f": decay, "xdata": X, "ydata": Y, "p0": START, "sigma": X} | changes
    for ours, theirs in zip(fr.curve_fit(**arguments, **options), expected, strict=False):
        assert_allclose(ours, theirs, rtol=1e-3)


@pytest.mark.parametrize("options", [{}, {"epsfcn": 1e-14}])
@pytest.mark.filterwarnings("ignore::scipy.optimize.OptimizeWarning", "ignore::RuntimeWarning")
@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"sigma": X - X[0]}, ValueError, "sigma is 0 at point 0"),
        ({"sigma": 0}, ValueError, "sigma is 0"),
        ({"sigma": GAP}, ValueError, "sigma is nan at point 7"),
        ({"sigma": np.diag(GAP)}, ValueError, "sigma has"),
        ({"sigma": np.tri(40)}, ValueError, "sigma must be symmetric"),
        ({"ydata": np.ma.masked_all(40)}, ValueError, "masked"),
        ({"ydata": Y * GAP, "check_finite": False}, ValueError, "not finite"),
        ({"ydata": Y + 1j}, TypeError, "ydata must be real"),
        ({"p0": [1, -1000, 1]}, ValueError, "not finite"),
        ({"p0": [1, 1e8, 1]}, RuntimeError, "parameter 1"),
    ],
)
def test_what_scipy_answers_wrongly_is_refused(changes, error, message, options):
    with pytest.raises(error, match=message):
        fr.curve_fit(**{"f": decay, "xdata": X, "ydata": Y, "p0": START} | changes, **options)


@pytest.mark.parametrize("method", ["lm", "trf", "dogbox"])
def test_unidentified_parameters_have_no_covariance(method):
    with pytest.warns(optimize.OptimizeWarning):
        found = fr.curve_fit(lambda x, a, b: a * b * x, X, Y, [1, 2], method=method)
    assert np.isinf(found[1]).all()


def test_a_wrong_jacobian_is_set_aside():
    found = fr.curve_fit(opaque_decay, X, Y, START, jac=lambda *a: decay_jacobian(*a) * [1, 2, 1])
    assert_allclose(found[1], optimize.curve_fit(decay, X, Y, START)[1], rtol=1e-3)


@pytest.mark.parametrize("end", [55, 60])
def test_a_false_success_of_scipy_is_carried_on_to_the_minimum(end):
    t = np.linspace(0, end, 50)
    arguments = (lambda t, a, b: a * np.exp(b * t)), t, np.exp(0.05 * t)
    assert_allclose(fr.curve_fit(*arguments)[0], [1, 0.05])
    popt, _, info, *_ = fr.curve_fit(*arguments, full_output=True)
    assert_allclose(popt, [1, 0.05])
    assert_allclose(info["fvec"], 0, atol=1e-9)


@pytest.mark.parametrize("jac", [None, decay_jacobian])
@pytest.mark.parametrize("sigma", [None, 1 + X, -1 - X, np.diag(1 + X) + 0.1])
def test_full_output_is_what_scipy_gives_at_the_answer(sigma, jac):
    popt, _, info, *ending = fr.curve_fit(decay, X, Y, START, sigma, jac=jac, full_output=True)
    _, _, own, *wanted = optimize.curve_fit(decay, X, Y, popt, sigma, jac=jac, full_output=True)
    assert info.keys() == own.keys()
    assert list(map(type, ending)) == list(map(type, wanted))
    for name in "fvec", "fjac", "ipvt":
        assert_allclose(info[name], own[name], atol=1e-5)
