"""Data, and slow but plain versions of what fastreg computes."""

from types import SimpleNamespace

import mpmath
import numpy as np
from scipy.linalg import solve_triangular

MEASURES = (
    "leverage",
    "cooks_distance",
    "std_resid",
    "student_resid",
    "sigma_loo",
    "dffits",
    "covratio",
    "dfbetas",
)


def problem(n=60, p=3, k=None, seed=0):
    """A well-conditioned X, and a y with k columns or, by default, one dimension."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, p)) + rng.normal(size=p)
    Y = 1 + X @ rng.normal(size=(p, k or 1)) + rng.normal(size=(n, k or 1))
    return X, Y if k else Y[:, 0].copy()


def positive(n, seed=1):
    return np.random.default_rng(seed).uniform(0.2, 3, n)


def design(X, intercept=True):
    X = np.asarray(X, float).reshape(len(X), -1)
    return np.column_stack([np.ones(len(X)), X]) if intercept else X


def plain_fit(X, y, weights=None, intercept=True):
    """Least squares for one response, by LAPACK's QR."""
    A = design(X, intercept)
    w = np.ones(len(A)) if weights is None else np.asarray(weights, float)
    q, r = np.linalg.qr(A * np.sqrt(w)[:, None])
    coef = solve_triangular(r, q.T @ (y * np.sqrt(w)))
    inverse = solve_triangular(r, np.eye(len(r)))
    resid, bread = y - A @ coef, inverse @ inverse.T
    sigma = np.sqrt(w @ resid**2 / (np.count_nonzero(w) - len(r)))
    return SimpleNamespace(
        coef=coef,
        resid=resid,
        fitted=A @ coef,
        sigma=sigma,
        bread=bread,
        se=sigma * np.sqrt(np.diag(bread)),
        leverage=(q * q).sum(axis=1),
    )


def _exact(array):
    return np.vectorize(mpmath.mpf, otypes=[object])(np.asarray(array, float))


def _exact_solve(A, y, w):
    gram = mpmath.matrix(((A.T * w) @ A).tolist())
    bread = np.array((gram**-1).tolist())
    coef = bread @ ((A.T * w) @ y)
    resid = y - A @ coef
    return coef, resid, bread, w @ resid**2 / (len(y) - len(coef))


def _roots(values):
    return np.array([mpmath.sqrt(value) for value in values])


def exact_fit(X, y, weights=None, intercept=True):
    """The correctly rounded fit to these very floats, by the normal equations in 120 digits."""
    with mpmath.workdps(120):
        A, w = _exact(design(X, intercept)), _exact(np.ones(len(y)) if weights is None else weights)
        coef, resid, bread, variance = _exact_solve(A, _exact(y), w)
        return SimpleNamespace(
            coef=coef.astype(float),
            resid=resid.astype(float),
            sigma=float(mpmath.sqrt(variance)),
            se=_roots(variance * np.diag(bread)).astype(float),
        )


def leave_one_out(X, y, weights=None, intercept=True):
    """Each diagnostic from its definition, by refitting without each row in 80 digits."""
    with mpmath.workdps(80):
        A, y = _exact(design(X, intercept)), _exact(y)
        (n, p), w = A.shape, _exact(np.ones(len(y)) if weights is None else weights)
        coef, resid, bread, variance = _exact_solve(A, y, w)
        rows = []
        for i, x in enumerate(A):
            keep = np.arange(n) != i
            coef_i, _, bread_i, variance_i = _exact_solve(A[keep], y[keep], w[keep])
            change, h, error = coef - coef_i, w[i] * (x @ bread @ x), y[i] - x @ coef_i
            rows.append(
                {
                    "leverage": h,
                    "cooks_distance": w @ (A @ change) ** 2 / (p * variance),
                    "std_resid": resid[i] * mpmath.sqrt(w[i] / (variance * (1 - h))),
                    "student_resid": error / mpmath.sqrt(variance_i * (1 / w[i] + x @ bread_i @ x)),
                    "sigma_loo": mpmath.sqrt(variance_i),
                    "dffits": (x @ change) * mpmath.sqrt(w[i] / (variance_i * h)),
                    "covratio": mpmath.det((bread_i * variance_i).tolist())
                    / mpmath.det((bread * variance).tolist()),
                    "dfbetas": change / _roots(np.diag(bread) * variance_i),
                    "press": w[i] * error**2,
                }
            )
        return {name: np.array([row[name] for row in rows]).astype(float) for name in rows[0]}
