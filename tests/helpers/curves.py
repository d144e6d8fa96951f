"""Curves, their data, and ways to look inside a tape."""

import numpy as np
from scipy.optimize import least_squares

from fastreg.data.columns import Columns
from fastreg.rows.memory import MemoryRows
from fastreg.solvers.lm.curve import Curve
from fastreg.tape.model import Model, Predictors, pack_one
from fastreg_kernels.irls.state import gradient_end
from fastreg_kernels.linear.rows import FITTED

TRUTH, START = np.array([3.0, 0.7, 0.5]), [2.0, 1.0, 0.2]


def decay(x, a, k, c):
    return a * np.exp(-k * x) + c


def opaque_decay(x, a, k, c):
    """`float` keeps it from being traced."""
    return decay(x, float(a), k, c)


def decay_jacobian(x, a, k, c):
    return np.column_stack([np.exp(-k * x), -a * x * np.exp(-k * x), np.ones_like(x)])


def peak(x, height, centre, width, floor):
    return height * np.exp(-0.5 * ((x - centre) / width) ** 2) + floor


def decay_data(n=40, seed=0):
    x = np.linspace(0.1, 5, n)
    return x, decay(x, *TRUTH) + 0.05 * np.random.default_rng(seed).normal(size=n)


def optimum(model, x, y, start, weights=1.0, **options):
    """SciPy's, to its last digit."""

    def residuals(point):
        return (np.ravel(model(np.copy(x), *point)) - y) * np.sqrt(weights)

    tight = {"xtol": 1e-15, "ftol": 1e-15, "gtol": 1e-15, "jac": "3-point"}
    return least_squares(residuals, np.array(start, float), **tight | options)


def _on_tape(function, x, y, point):
    model, predictors = Model(function, ("",) * len(point), {}), Predictors([x], pack_one)
    trace = model.trace(predictors, len(x))
    assert not trace.captured, "NumPy did some of the work"
    fit = Curve(
        model, predictors, MemoryRows(Columns("x", x), Columns("y", y)), None, trace
    ).new_fit()
    fit.point[:] = point
    return fit


def tape_values(function, x, point=(0.0,)):
    x = np.array(x, float, ndmin=1)
    return _on_tape(function, x, np.zeros(len(x)), point).values(FITTED)


def tape_gradient(function, x, point):
    """At one x. With a known residual r there, the gradient Rᵀ(Qᵀr) gives the row of J."""
    value = tape_values(function, x, point)
    residual = 1 + np.abs(value)
    fit = _on_tape(function, np.array([x], float), value + residual, point)
    assert fit.factorise()
    layout = fit.layout
    r = fit.total[gradient_end(layout) :][: layout.p * layout.columns].reshape(layout.p, -1)
    return r[:, : len(point)].T @ r[:, len(point)] / residual
