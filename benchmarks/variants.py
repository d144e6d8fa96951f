"""Small workloads for the kernels that no headline reaches: each dtype, link, loss and measure."""

import warnings
from functools import partial

import numpy as np
import scipy.optimize
import scipy.sparse

import fastreg as fr

from .batch import batched_normal_equations, stack
from .curves import decay
from .workloads import Workload, numpy_lstsq, regression

ROWS = 100_003
_DTYPES = {"integers": "? i1 u1 i2 u2 i4 u4 i8 u8", "floats": "f2 f4 f8"}
#: Each family's class in statsmodels, its arguments there and here, and its links.
_FAMILIES = {
    "gaussian": ("Gaussian", {}, {}, "identity log inverse sqrt"),
    "binomial": ("Binomial", {}, {}, "log identity"),
    "poisson": ("Poisson", {}, {}, "identity sqrt"),
    "gamma": ("Gamma", {}, {}, "inverse identity sqrt"),
    "inverse_gaussian": ("InverseGaussian", {}, {}, "inverse_squared inverse log identity"),
    "negative_binomial": ("NegativeBinomial", {"alpha": 0.5}, {}, "identity sqrt"),
    "tweedie": (
        "Tweedie",
        {"var_power": 1.5},
        {"power": 1.5},
        "identity sqrt inverse inverse_squared",
    ),
}
_POWERS = {"identity": 1, "sqrt": 0.5, "inverse": -1, "inverse_squared": -2}
#: The weight of a residual of u scales, for each robust loss at its default tuning.
WEIGHTS = {
    "huber": lambda u: 1 / np.maximum(u / 1.345, 1),
    "bisquare": lambda u: np.maximum(1 - (u / 4.685) ** 2, 0) ** 2,
    "hampel": lambda u: np.clip((8 - u) / 4, 0, 1) / np.maximum(u / 2, 1),
    "andrews": lambda u: np.sinc(np.minimum(u / 1.339 / np.pi, 1)),
    "cauchy": lambda u: 1 / (1 + (u / 2.385) ** 2),
    "fair": lambda u: 1 / (1 + u / 1.4),
    "logistic": lambda u: np.tanh(v := np.maximum(u / 1.205, 1e-9)) / v,
    "talwar": lambda u: 1.0 * (u <= 2.795),
    "welsch": lambda u: np.exp(-((u / 2.985) ** 2)),
}
_MEASURES = ["std_resid", "student_resid", "sigma_loo", "dffits", "covratio"]


def beside(name, make, ours, peer, theirs, tolerance=1e-6):
    """A workload with one call of ours, one peer and no goal."""
    return Workload(name, make, {"fastreg": ours}, {peer: theirs}, tolerance=tolerance)


def for_each(call, choices, *data):
    """Kernels from one factory share a workload, which keeps the suite short."""
    return np.concatenate([np.ravel(call(choice, *data)) for choice in choices])


def _typed(codes, count=2003):
    """A stack of problems in each dtype and byte order."""
    X, y = stack(count, 50, 4)
    X = np.rint(2 + np.sin(X) * 2)
    dtypes = dict.fromkeys(np.dtype(order + code) for code in codes.split() for order in "<>")
    return [X.astype(dtype) for dtype in dtypes], y


def _by_dtype(kind, codes):
    def single(solve):
        return partial(for_each, lambda X, y: solve(X.reshape(-1, 4), y.ravel()))

    make = partial(_typed, codes)
    ours = single(lambda X, y: fr.ols(X, y, intercept=False).coef)
    yield beside(
        f"read {kind}",
        make,
        ours,
        "lstsq",
        single(lambda X, y: numpy_lstsq(X.astype(np.float64), y)),
    )
    ours = partial(for_each, lambda X, y: fr.batch.ols(X, y, intercept=False).coef)
    theirs = partial(for_each, lambda X, y: batched_normal_equations(X.astype(np.float64), y))
    yield beside(f"read stacks of {kind}", make, ours, "batched normal equations", theirs)


def positive(family, n=ROWS):
    """A response whose mean is in the range of every link."""
    rng = np.random.default_rng(0)
    X = rng.uniform(size=(n, 4))
    mean = 2 + X @ [0.5, -0.3, 0.2, 0.1]
    if family == "binomial":
        return X, 1.0 * (rng.random(n) < mean / 5)
    y = rng.gamma(2, mean / 2)
    return X, 1.0 * rng.poisson(y) if family in ("poisson", "negative_binomial") else y


def _by_link(family, name, their_options, options, links):
    def ours(link, X, y):
        return fr.glm(X, y, family, link=link, **options).fitted[:100]

    def theirs(link, X, y):
        import statsmodels.api as sm

        kinds = sm.families.links
        kind = kinds.Power(_POWERS[link]) if link in _POWERS else kinds.Log()
        model = getattr(sm.families, name)(kind, check_link=False, **their_options)
        with warnings.catch_warnings(action="ignore"):  # that a link can leave the family's range
            return sm.GLM(y, sm.add_constant(X), model).fit().fittedvalues[:100]

    calls = [partial(for_each, call, links.split()) for call in (ours, theirs)]
    # statsmodels is given the negative binomial's θ, which fastreg estimates.
    make = partial(positive, family)
    return beside(f"links of {family}", make, calls[0], "statsmodels", calls[1], 1e-3)


def heavy(n=ROWS, p=4):
    X, y = regression(n, p)
    return X, y + np.random.default_rng(0).standard_t(3, n)


def decays(n=ROWS, counts=False):
    rng, t = np.random.default_rng(0), np.linspace(0, 5, n)
    mean = decay(t, 30, 0.7, 5)
    return t, 1.0 * rng.poisson(mean) if counts else mean + rng.standard_t(3, n)


def _irls(weigh, linearise, coef):
    """What one would write in NumPy. `linearise` gives the Jacobian and the residuals."""
    for _ in range(200):
        jacobian, resid = linearise(coef)
        weighted = jacobian.T * weigh(resid)
        coef = coef + (step := np.linalg.solve(weighted @ jacobian, weighted @ resid))
        if np.abs(step).max() < 1e-9 * np.abs(coef).max():
            break
    return coef


def robust_weights(loss, resid):
    return WEIGHTS[loss](np.abs(resid) / (np.median(np.abs(resid)) / 0.6745))


def linear_irls(weigh, X, y):
    A = np.insert(X, 0, 1, axis=1)
    return _irls(weigh, lambda coef: (A, y - A @ coef), numpy_lstsq(A, y))


def _curve_irls(weigh, t, y):
    def linearise(coef):
        fall = np.exp(-coef[1] * t)
        return np.column_stack([fall, -coef[0] * t * fall, np.ones(len(t))]), y - decay(t, *coef)

    return _irls(weigh, linearise, np.array([25.0, 0.8, 4.0]))


def _curve(loss, t, y):
    return fr.nls(decay, t, y, [25, 0.8, 4], loss=loss).coef


def _statsmodels_mm(X, y):
    from statsmodels.robust.resistant_linear_model import RLMDetSMM

    return RLMDetSMM(y, np.insert(X, 0, 1, axis=1)).fit().params


def _measures(fit):
    influence = fit.influence()
    return np.stack([*(getattr(influence, name) for name in _MEASURES), influence.dfbetas[..., 0]])


def _numpy_measures(X, y):
    """The closed forms, for one problem or a stack, with no intercept."""
    n, p = X.shape[-2:]
    inverse = np.linalg.inv(X.mT @ X)
    spread = X @ inverse
    h, resid = (spread * X).sum(-1), y - (spread @ (X.mT @ y[..., None]))[..., 0]
    rss = (resid**2).sum(-1, keepdims=True)
    s, loo = np.sqrt(rss / (n - p)), np.sqrt((rss - resid**2 / (1 - h)) / (n - p - 1))
    student = resid / (loo * np.sqrt(1 - h))
    dfbetas = spread[..., 0] * resid / (1 - h) / loo / np.sqrt(inverse[..., 0, :1])
    dffits, covratio = student * np.sqrt(h / (1 - h)), (loo / s) ** (2 * p) / (1 - h)
    return np.stack([student * loo / s, student, loo, dffits, covratio, dfbetas])


def _numpy_press(X, y):
    spread = X @ np.linalg.inv(X.T @ X)
    return np.sum(((y - spread @ (y @ X)) / (1 - np.einsum("ij,ij->i", spread, X))) ** 2)


def _logistic_leverage(X, y):
    import statsmodels.api as sm

    return sm.GLM(y, sm.add_constant(X), sm.families.Binomial()).fit().get_hat_matrix_diag()


def sparse(n=ROWS, p=50):
    rng = np.random.default_rng(0)
    X = scipy.sparse.random_array((n, p), density=0.05, format="csr", random_state=rng)
    return X, X @ rng.normal(size=p) + rng.normal(size=n)


def _sparse_groups(X, y):
    fits = (numpy_lstsq(X[k::5].toarray(), y[k::5]) for k in range(5))
    return np.array(list(fits))


def _bent(n=ROWS):
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 10, n)
    return x, _hinge(x, 2, 1, -1.5, 6) + rng.normal(size=n)


def _hinge(x, intercept, slope, change, place):
    return intercept + slope * x + change * np.maximum(x - place, 0)


def _pca_scores(X, _):
    standard = (X - X.mean(axis=0)) / X.std(axis=0, ddof=1)
    return np.abs(standard @ np.linalg.eigh(standard.T @ standard)[1][:, :-4:-1])


def _pcr_errors(X, y):
    from sklearn.decomposition import PCA
    from sklearn.linear_model import LinearRegression
    from sklearn.model_selection import cross_val_score
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    models = (make_pipeline(StandardScaler(), PCA(k + 1), LinearRegression()) for k in range(4))
    score = partial(cross_val_score, X=X, y=y, cv=3, scoring="neg_mean_squared_error")
    return np.sqrt([-score(model).mean() for model in models])[::3]


def _gappy(n=ROWS):
    import pandas as pd

    X = regression(n, 5)[0]
    X.ravel()[::37] = np.nan
    return (pd.DataFrame(X),)


def _timed(n=ROWS):
    return *regression(n, 3), np.arange(n)


def _running_sums(X, y, _, window=2000):
    """Rolling normal equations from cumulative sums."""
    joined = np.column_stack([X, y])
    sums = np.cumsum(X[:, :, None] * joined[:, None, :], axis=0)
    sums = sums[window:] - sums[:-window]
    return np.linalg.solve(sums[..., :-1], sums[..., -1:])[..., 0]


WORKLOADS = [
    *(work for kind in _DTYPES.items() for work in _by_dtype(*kind)),
    *(_by_link(family, *details) for family, details in _FAMILIES.items()),
    beside(
        "robust losses",
        heavy,
        partial(for_each, lambda loss, X, y: fr.robust(X, y, loss=loss).coef, WEIGHTS),
        "NumPy IRLS",
        partial(for_each, lambda k, X, y: linear_irls(partial(robust_weights, k), X, y), WEIGHTS),
        1e-3,  # Talwar's loss has many minima close together.
    ),
    beside(
        "robust losses of a curve",
        decays,
        partial(for_each, _curve, WEIGHTS),
        "NumPy IRLS",
        partial(for_each, lambda k, t, y: _curve_irls(partial(robust_weights, k), t, y), WEIGHTS),
        1e-3,
    ),
    beside(
        "Poisson loss of a curve",
        partial(decays, counts=True),
        partial(_curve, "poisson"),
        "NumPy IRLS",
        lambda t, y: _curve_irls(lambda resid: 1 / (y - resid), t, y),
    ),
    beside(
        "MM estimate",
        partial(heavy, 2003),
        lambda X, y: fr.robust(X, y, method="mm").coef,
        "statsmodels",
        _statsmodels_mm,
        1e-2,  # The two searches find slightly different scales.
    ),
    beside(
        "lp",
        heavy,
        lambda X, y: fr.lp(X, y, 1.5).coef,
        "NumPy IRLS",
        partial(linear_irls, lambda resid: (np.abs(resid) + 1e-12) ** -0.5),
    ),
    beside(
        "deletion measures",
        heavy,
        lambda X, y: _measures(fr.ols(X, y, intercept=False)),
        "NumPy",
        _numpy_measures,
    ),
    beside(
        "deletion measures of a stack",
        partial(stack, 2003, 50, 4),
        lambda X, y: _measures(fr.batch.ols(X, y, intercept=False)),
        "NumPy",
        _numpy_measures,
    ),
    beside("PRESS", heavy, lambda X, y: fr.ols(X, y, intercept=False).press, "NumPy", _numpy_press),
    beside(
        "leverage of a logistic fit",
        partial(positive, "binomial"),
        lambda X, y: fr.glm(X, y, "binomial").influence().leverage,
        "statsmodels",
        _logistic_leverage,
        1e-4,
    ),
    beside(
        "residuals of a sparse fit",
        sparse,
        lambda X, y: fr.ols(X, y, intercept=False).resid,
        "sparse normal equations",
        lambda X, y: y - X @ np.linalg.solve((X.T @ X).toarray(), X.T @ y),
    ),
    beside(
        "groups of a sparse matrix",
        sparse,
        lambda X, y: fr.batch.ols(X, y, by=np.arange(len(y)) % 5, intercept=False).coef,
        "lstsq loop",
        _sparse_groups,
    ),
    beside(
        "segmented",
        _bent,
        lambda x, y: fr.segmented(x, y).coef,
        "curve_fit from a good start",
        lambda x, y: scipy.optimize.curve_fit(_hinge, x, y, [1, 1, -1, 5])[0],
        1e-3,
    ),
    beside(
        "principal scores",
        partial(regression, ROWS, 20),
        lambda X, y: np.abs(fr.pcr(X, y, 3).scores),
        "NumPy",
        _pca_scores,
    ),
    beside(
        "pcr 3-fold",
        heavy,
        lambda X, y: fr.pcr(X, y, folds=3).cv_rmse[::3],
        "scikit-learn",
        _pcr_errors,
        1e-2,  # The folds differ, and the middle components are too alike to compare.
    ),
    beside(
        "Spearman, pairwise",
        _gappy,
        partial(fr.cor, method="spearman", missing="pairwise"),
        "pandas",
        lambda frame: frame.corr("spearman").to_numpy(),
    ),
    beside(
        "rolling by time, long window",
        _timed,
        lambda X, y, on: fr.batch.rolling(X, y, "2000i", on=on, intercept=False).coef[2000:],
        "cumulative sums",
        _running_sums,
    ),
]
