"""These are the peers that several topics share.

A peer's library is imported only when it is called. A peer written by hand does its linear algebra
in NumPy or SciPy alone, since each has its own OpenBLAS, whose idle threads slow the other's.
"""

from importlib import import_module

import numpy as np
import scipy.linalg


def lazily(path):
    """Return a callable of a library, which is imported only when it is called."""
    module, _, name = path.rpartition(".")
    return lambda *args, **options: getattr(import_module(module), name)(*args, **options)


def sm():
    """Return statsmodels' interface."""
    return import_module("statsmodels.api")


def numpy_lstsq(X, y):
    return np.linalg.lstsq(X, y)[0]


def lapack_qr(X, y):
    n, p = X.shape
    joined = np.empty((n, p + 1), order="F")
    joined[:, :p], joined[:, p] = X, y
    r = scipy.linalg.lapack.dgeqrt(min(p + 1, 32 if p < 200 else 96), joined, overwrite_a=True)[0]
    return scipy.linalg.solve_triangular(r[:p, :p], r[:p, p], check_finite=False)


def normal_equations(X, y):
    return np.linalg.solve(X.T @ X, X.T @ y)


def statsmodels_fit(A, y, **options):
    return sm().OLS(y, A).fit(**options)


def slopes(path, *args, **options):
    """Return a call that fits a scikit-learn estimator, named by its path, and gives its slopes."""
    return lambda X, y: lazily(path)(*args, **options).fit(X, y).coef_.ravel()
