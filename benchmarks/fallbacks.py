"""Small workloads for the paths that take over where the quickest ones decline."""

from functools import partial

import numpy as np
import scipy.optimize

import fastreg as fr

from .batch import stack
from .curves import decay
from .variants import ROWS, beside, decays, for_each, positive
from .workloads import numpy_lstsq, regression, with_ones


def _aliased(count=53):
    """A repeated column makes each problem leave its lane."""
    X, y = stack(count, 50, 3)
    return np.concatenate([X, X[..., :1]], axis=2), np.rint(np.exp(np.tanh(y)) * 3)


_MODELS = {
    "poisson": lambda library, X, y: library.glm(X, y, "poisson"),
    "huber": lambda library, X, y: library.robust(X, y),
    "mm": lambda library, X, y: library.robust(X[..., :3], y, method="mm"),
}


def _stacked(name, X, y):
    return np.nan_to_num(_MODELS[name](fr.batch, X, y).coef)


def _looped(name, X, y):
    return np.nan_to_num([_MODELS[name](fr, *problem).coef for problem in zip(X, y, strict=True)])


def _curves(count=203):
    t, y = decays(count * 50)
    return t[::count], y.reshape(50, count).T


#: The rate ends on its upper bound, where a lane stops.
_BOUNDED = {"bounds": ([0, 0, -50], [99, 0.5, 50])}
_START = [25, 0.4, 4]


def _typed(n=ROWS):
    """Each dtype with noise, and with a perfect fit, whose residuals are summed in pairs."""
    X, y = regression(max(n, 2003), 4)
    X = np.rint(10 * X)
    return ([(X.astype(kind), b) for kind in ("f4", "i8") for b in (y, X.sum(axis=1))],)


def _numpy_fitted(problem):
    A = with_ones(problem[0])
    return A @ numpy_lstsq(A, problem[1])


def _classes(n=ROWS):
    X, y = positive("poisson", n)
    return X, np.minimum(y, 2)


def _sklearn_shares(X, y):
    from sklearn.linear_model import LogisticRegression

    model = LogisticRegression(C=np.inf, solver="newton-cholesky", tol=1e-10)
    return model.fit(X, y).predict_proba(X)


def _curve_leverage(t, y):
    a, k, _ = scipy.optimize.curve_fit(decay, t, y, _START)[0]
    jacobian = np.column_stack([np.exp(-k * t), a * t * np.exp(-k * t), np.ones(len(t))])
    return np.sum(np.linalg.qr(jacobian)[0] ** 2, axis=1)


WORKLOADS = [
    beside(
        "leverage of a curve",
        decays,
        lambda t, y: fr.nls(decay, t, y, _START).influence().leverage,
        "curve_fit and QR",
        _curve_leverage,
        1e-4,
    ),
    beside(
        "stacks that leave their lanes",
        _aliased,
        partial(for_each, _stacked, _MODELS),
        "a loop of single fits",
        partial(for_each, _looped, _MODELS),
        1e-3,
    ),
    beside(
        "stack of bounded curves",
        _curves,
        lambda t, y: fr.batch.nls(decay, t, y, _START, **_BOUNDED).coef,
        "curve_fit loop",
        lambda t, y: [scipy.optimize.curve_fit(decay, t, row, _START, **_BOUNDED)[0] for row in y],
        1e-4,
    ),
    beside(
        "fitted values for each dtype",
        _typed,
        partial(for_each, lambda problem: fr.ols(*problem).fitted),
        "lstsq",
        partial(for_each, _numpy_fitted),
    ),
    beside(
        "predictions of a multinomial",
        _classes,
        lambda X, y: fr.multinomial(X, y).predict(X),
        "scikit-learn",
        _sklearn_shares,
    ),
]
