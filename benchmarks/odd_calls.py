"""More small workloads that reach kernels: the options of batches, and the smaller models."""

from functools import partial

import numpy as np
import scipy.interpolate
import scipy.optimize

import fastreg as fr

from .batch import stack
from .curves import decay
from .variants import (
    ROWS,
    WEIGHTS,
    beside,
    decays,
    for_each,
    heavy,
    linear_irls,
    positive,
    robust_weights,
    sparse,
)
from .workloads import numpy_lstsq, regression, statsmodels_fit

#: A family, a link, and the other arguments of each kind of GLM in a stack.
_GLMS = [
    ("gaussian", "identity", {}),
    ("binomial", "probit", {}),
    ("binomial", "cloglog", {}),
    ("poisson", "log", {"l2": 1.0}),
    ("gamma", "inverse", {}),
    ("gamma", "log", {}),
    ("inverse_gaussian", "inverse_squared", {}),
    ("negative_binomial", "log", {}),
    ("tweedie", "log", {"power": 1.5}),
]
_COVARIANCES = ["HC1", "HC3", "HAC", "cluster"]


def _glm_stacks(count=203, n=200):
    flat = {family: positive(family, count * n) for family, _, _ in _GLMS}
    return ({k: (X.reshape(count, n, -1), y.reshape(count, n)) for k, (X, y) in flat.items()},)


def _batch_glm(model, stacks):
    family, link, options = model
    return fr.batch.glm(*stacks[family], family, link=link, **options).coef


def _glm_loop(model, stacks):
    family, link, options = model
    problems = zip(*stacks[family], strict=True)
    return [fr.glm(X, y, family, link=link, **options).coef for X, y in problems]


def _irls_loop(loss, *both):
    return [linear_irls(partial(robust_weights, loss), X, y) for X, y in zip(*both, strict=True)]


def _options(cov, n):
    """Our arguments for a covariance, and statsmodels'."""
    groups = np.arange(n) % 10
    ours, theirs = {
        "HAC": ({"lags": 3}, {"maxlags": 3}),
        "cluster": ({"clusters": groups}, {"groups": groups}),
    }.get(cov, ({}, {}))
    return {"cov": cov, **ours}, {"cov_type": cov, "cov_kwds": theirs, "use_t": True}


def _batch_tests(cov, X, y):
    return fr.batch.ols(X, y, intercept=False, **_options(cov, y.shape[1])[0]).statistic


def _tests_loop(cov, *both):
    options = _options(cov, both[1].shape[1])[1]
    return [statsmodels_fit(X, y, **options).tvalues for X, y in zip(*both, strict=True)]


def _batch_reports(X, y):
    fits = fr.batch.ols(X, y, intercept=False)
    return np.hstack([fits.p_values, fits.predict(X[0]), fits.resid])


def _reports_loop(X, y):
    fits = map(statsmodels_fit, X, y)
    return [np.hstack([fit.pvalues, fit.predict(X[0]), fit.resid]) for fit in fits]


def _logistic_errors(X, y):
    import statsmodels.api as sm

    return sm.Logit(y, sm.add_constant(X)).fit(disp=0, cov_type="HC0").bse


def _text_factor(n=ROWS):
    import pandas as pd

    X, y = regression(n, 1)
    codes = np.random.default_rng(0).integers(20, size=n)
    return (pd.DataFrame({"y": y, "x": X[:, 0], "g": codes.astype(str), "k": codes[::-1] << 40}),)


def _dummies(table):
    import pandas as pd

    A = pd.get_dummies(table.drop(columns="y"), columns=["g", "k"], dtype=float).to_numpy()
    return A @ numpy_lstsq(A, table["y"].to_numpy())


def _spline(X, y):
    x = X[:, 0]
    knots = np.r_[[x.min()] * 3, np.quantile(x, np.linspace(0, 1, 5)), [x.max()] * 3]
    A = scipy.interpolate.BSpline.design_matrix(x, knots, 3)
    return A @ np.linalg.solve((A.T @ A).toarray(), A.T @ y)


def _collinear(count=2003):
    """Nearly collinear columns, which make each problem leave its lane."""
    X, y = stack(count, 50, 4)
    return X * [1, 1, 1, 1e-7] + X[..., :1] * [0, 0, 0, 1], y


def _soft_curve(solve, t, y):
    return solve(decay, t, y, [25, 0.8, 4], method="trf", loss="soft_l1")[0]


def _new_rows(n=ROWS):
    X, y = regression(n, 8)
    return fr.ols(X, y), [X, X.astype(np.float32), X.astype(np.int64)]


def _boxcox(X, y):
    A, logs = np.insert(X, 0, 1, axis=1), np.log(y) - np.log(y).mean()
    q = np.linalg.qr(A)[0]

    def rss(lam):
        z = np.expm1(lam * logs) / lam
        return z @ z - np.sum((z @ q) ** 2)

    return scipy.optimize.minimize_scalar(rss, (0.1, 1)).x


def _deming(X, y):
    """The slope and its jackknife error, from the moments without each row."""
    x, y, n = X[:, 0] - X[:, 0].mean(), y - y.mean(), len(y)
    xx, xy, yy = (a @ b - np.append(0, a * b) * n / (n - 1) for a, b in ((x, x), (x, y), (y, y)))
    slopes = (yy - xx + np.hypot(yy - xx, 2 * xy)) / (2 * xy)
    return [slopes[0], np.std(slopes[1:]) * np.sqrt(n - 1)]


def _weiszfeld(points, _):
    centre = points.mean(axis=0)
    for _ in range(100):
        pulls = 1 / np.linalg.norm(points - centre, axis=1)
        before, centre = centre, pulls @ points / pulls.sum()
        if np.allclose(before, centre, 1e-9, 0):
            break
    return centre


def _wide_sklearn(name, *data):
    from sklearn.cross_decomposition import PLSRegression
    from sklearn.linear_model import Ridge

    return {"ridge": Ridge(5), "pls": PLSRegression(5)}[name].fit(*data).coef_


WORKLOADS = [
    beside(
        "families of a stack",
        _glm_stacks,
        partial(for_each, _batch_glm, _GLMS),
        "fr.glm loop",
        partial(for_each, _glm_loop, _GLMS),
    ),
    beside(
        "losses of a stack",
        partial(stack, 203, 200, 4),
        partial(for_each, lambda loss, X, y: fr.batch.robust(X, y, loss=loss).coef, WEIGHTS),
        "NumPy IRLS loop",
        partial(for_each, _irls_loop, WEIGHTS),
        1e-2,  # A redescending loss may have several minima.
    ),
    beside(
        "covariances of a stack",
        partial(stack, 203, 50, 4),
        partial(for_each, _batch_tests, _COVARIANCES),
        "statsmodels loop",
        partial(for_each, _tests_loop, _COVARIANCES),
    ),
    beside(
        "reports of a stack",
        partial(stack, 2003, 50, 4),
        _batch_reports,
        "statsmodels loop",
        _reports_loop,
    ),
    beside(
        "ill-conditioned stack",
        _collinear,
        lambda X, y: fr.batch.ols(X, y, intercept=False).coef,
        "lstsq loop",
        lambda X, y: list(map(numpy_lstsq, X, y)),
    ),
    beside(
        "HC0 of a logistic fit",
        partial(positive, "binomial"),
        lambda X, y: fr.glm(X, y, "binomial", cov="HC0").se,
        "statsmodels",
        _logistic_errors,
    ),
    beside(
        "HAC of a sparse fit",
        sparse,
        lambda X, y: fr.ols(X, y, intercept=False, **_options("HAC", 0)[0]).se,
        "statsmodels",
        lambda X, y: statsmodels_fit(X.toarray(), y, **_options("HAC", 0)[1]).bse,
    ),
    beside(
        "factors of text and of large integers",
        _text_factor,
        lambda table: fr.ols("y ~ x + g + C(k)", table).fitted,
        "get_dummies and lstsq",
        _dummies,
    ),
    beside(
        "B-spline",
        heavy,
        lambda X, y: fr.ols("y ~ bs(x, df=6)", {"x": X[:, 0], "y": y}).fitted,
        "SciPy",
        _spline,
    ),
    beside(
        "soft loss of a curve",
        decays,
        partial(_soft_curve, fr.curve_fit),
        "curve_fit",
        partial(_soft_curve, scipy.optimize.curve_fit),
        1e-4,
    ),
    beside(
        "predictions for each dtype",
        _new_rows,
        lambda fit, news: for_each(fit.predict, news),
        "NumPy",
        lambda fit, news: for_each(lambda X: fit.coef[0] + X @ fit.coef[1:], news),
    ),
    beside(
        "predictions of a curve",
        decays,
        lambda t, y: fr.nls(decay, t, y, [25, 0.8, 4]).predict(t),
        "curve_fit",
        lambda t, y: decay(t, *scipy.optimize.curve_fit(decay, t, y, [25, 0.8, 4])[0]),
    ),
    beside(
        "Box-Cox", partial(positive, "gamma"), lambda X, y: fr.boxcox(X, y).lam, "SciPy", _boxcox
    ),
    beside(
        "Deming",
        heavy,
        lambda X, y: fr.deming(X[:, 0], y).tidy().loc[1, ["estimate", "std_error"]],
        "NumPy",
        _deming,
    ),
    beside("geometric median", heavy, lambda X, _: fr.geometric_median(X), "NumPy", _weiszfeld),
    beside(
        "wide ridge and pls",
        lambda: regression(200, 5003),
        partial(for_each, lambda name, X, y: getattr(fr, name)(X, y, 5).coef[1:], ["ridge", "pls"]),
        "scikit-learn",
        partial(for_each, _wide_sklearn, ["ridge", "pls"]),
    ),
    beside(
        "wide weighted ridge",
        lambda: (*regression(200, 5003), np.linspace(1, 2, 200)),
        lambda X, y, w: fr.ridge(X, y, 5, weights=w).coef[1:],
        "scikit-learn",
        partial(_wide_sklearn, "ridge"),
    ),
]
