"""`curve_fit` against SciPy's: its own tests pointed at ours, and odd inputs."""

import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize

import fastreg as fr

from .curves import START, decay, decay_data, decay_jacobian, opaque_decay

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
    "masked": {"ydata": np.ma.masked_greater(Y, 2)},
    "two predictors": {"f": lambda x, *p: decay(x[0] - x[1], *p), "xdata": (2 * X, X)},
    "dict": {"f": lambda x, *p: decay(x["t"], *p), "xdata": {"t": X}},
    "no x": {"f": lambda _, *p: decay(X, *p), "xdata": None},
    "constant": {"f": lambda x, c: c, "p0": 1},
    "sigma": {"sigma": X},
    "negative sigma": {"sigma": -X},
    "one sigma": {"sigma": 0.3, "absolute_sigma": True},
    "zero sigma": {"sigma": X - X[0]},
    "infinite sigma": {"sigma": np.nan_to_num(GAP, nan=np.inf)},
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
