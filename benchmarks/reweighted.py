"""Workloads for generalised linear, robust and quantile regression."""

from functools import partial

import numpy as np

import fastreg as fr

from .workloads import Workload, regression

_RESPONSES = {
    "binomial": lambda rng, eta: rng.random(len(eta)) < 1 / (1 + np.exp(0.5 - 1.5 * eta)),
    "poisson": lambda rng, eta: rng.poisson(np.exp(0.7 * eta)),
    "gamma": lambda rng, eta: rng.gamma(2, np.exp(0.5 * eta)),
    "counts": lambda rng, eta: rng.poisson(rng.gamma(2, np.exp(0.5 * eta))),
    "heavy": lambda rng, eta: eta + rng.standard_t(3, len(eta)),
    "classes": lambda rng, eta: np.argmax(
        np.outer(eta, [0, 1, -1, 0.5, 2]) + rng.gumbel(size=(len(eta), 5)), axis=1
    ),
}


def data(kind, n, p):
    """X, the same with a column of ones for the peers that need one, and y."""
    X, rng = regression(n, p)[0], np.random.default_rng(1)
    eta = np.einsum("ij,j", X, rng.normal(size=p) / X.std(axis=0))
    y = _RESPONSES[kind](rng, (eta - eta.mean()) / eta.std())
    return X, np.column_stack([np.ones(n), X]), y.astype(float)


def sklearn_coef(name, X, _, y, **options):
    from sklearn import linear_model

    model = getattr(linear_model, name)(solver="newton-cholesky", tol=1e-8, **options).fit(X, y)
    coef = np.column_stack([np.atleast_1d(model.intercept_), np.atleast_2d(model.coef_)])
    return coef[0] if len(coef) == 1 else coef[1:] - coef[0]


def _glum(family, X, _, y):
    from glum import GeneralizedLinearRegressor

    model = GeneralizedLinearRegressor(
        family=family, link="log" if family != "binomial" else "logit", alpha=0, gradient_tol=1e-8
    ).fit(X, y)
    return np.append(model.intercept_, model.coef_)


def _statsmodels(name, _, A, y, **options):
    import statsmodels.api as sm

    params = getattr(sm, name)(y, A).fit(**options).params
    return params.T if params.ndim == 2 else params[: A.shape[1]]


def _rlm(norm, _, A, y):
    import statsmodels.api as sm

    return sm.RLM(y, A, getattr(sm.robust.norms, norm)()).fit().params


def _cloglog(_, A, y):
    import statsmodels.api as sm

    return sm.GLM(y, A, sm.families.Binomial(sm.families.links.CLogLog())).fit().params


def _absolute(solve):
    """statsmodels stops short of the optimum, so the sums are compared, not the coefficients."""

    def call(X, A, y):
        return np.array([np.abs(y - np.einsum("ij,j", A, solve(X, A, y))).sum()])

    return call


def _work(name, kind, n, p, ours, peers, goal, kernel=None, tolerance=1e-6):
    goals = dict.fromkeys(peers, goal)
    return Workload(
        f"{name} {n}x{p}", partial(data, kind, n, p), ours, peers, goals, kernel, tolerance
    )


def _glm(family, **options):
    return {"fr.glm": lambda X, _, y: fr.glm(X, y, family, **options).coef}


def _robust(loss):
    return {"fr.robust": lambda X, _, y: fr.robust(X, y, loss=loss).coef}


def _quiet(name, **options):
    return {"statsmodels": partial(_statsmodels, name, disp=0, **options)}


_LOGISTIC = {"scikit-learn": partial(sklearn_coef, "LogisticRegression", C=np.inf)}
_POISSON = {"scikit-learn": partial(sklearn_coef, "PoissonRegressor", alpha=0)}
_GAMMA = {"scikit-learn": partial(sklearn_coef, "GammaRegressor", alpha=0)}
_TWEEDIE = {
    "scikit-learn": partial(sklearn_coef, "TweedieRegressor", alpha=0, power=1.5, link="log")
}
_HUBER = {"statsmodels": partial(_rlm, "HuberT")}
_CLASSES = {"fr.multinomial": lambda X, _, y: fr.multinomial(X, y).coef}
_LAD = {"fr.lad": _absolute(lambda X, _, y: fr.lad(X, y).coef)}
_QUANTREG = {"statsmodels": _absolute(partial(_statsmodels, "QuantReg"))}

# statsmodels' MAD has 0.67449 where R's has 0.6745, so robust fits agree only to 1e-4.
WORKLOADS = [
    _work(
        "logistic",
        "binomial",
        1_000_003,
        20,
        _glm("binomial"),
        _LOGISTIC | {"glum": partial(_glum, "binomial")},
        10,
        "logistic rule",
    ),
    _work("poisson", "poisson", 600_011, 60, _glm("poisson"), _POISSON, 10),
    _work(
        "gamma",
        "gamma",
        500_009,
        20,
        _glm("gamma", link="log"),
        _GAMMA | {"glum": partial(_glum, "gamma")},
        5,
    ),
    _work("tweedie", "counts", 500_009, 20, _glm("tweedie", power=1.5), _TWEEDIE, 5),
    _work(
        "probit",
        "binomial",
        500_009,
        20,
        _glm("binomial", link="probit"),
        _quiet("Probit"),
        5,
        "probit rule",
    ),
    _work(
        "cloglog",
        "binomial",
        200_003,
        20,
        _glm("binomial", link="cloglog"),
        {"statsmodels": _cloglog},
        5,
        None,
        1e-5,
    ),
    _work(
        "negative binomial",
        "counts",
        200_003,
        20,
        _glm("negative_binomial"),
        _quiet("NegativeBinomial", method="newton"),
        5,
    ),
    _work("multinomial", "classes", 200_003, 20, _CLASSES, _LOGISTIC, 5, "multinomial curvature"),
    _work("huber", "heavy", 400_009, 15, _robust("huber"), _HUBER, 50, "median", 1e-4),
    _work(
        "bisquare",
        "heavy",
        400_009,
        15,
        _robust("bisquare"),
        {"statsmodels": partial(_rlm, "TukeyBiweight")},
        50,
        None,
        1e-4,
    ),
    _work("lad", "heavy", 150_001, 15, _LAD, _QUANTREG, 25, "simplex"),
    _work("logistic", "binomial", 200, 5, _glm("binomial"), _quiet("Logit"), 5),
    _work("poisson", "poisson", 200, 5, _glm("poisson"), _quiet("Poisson"), 5),
    _work("multinomial", "classes", 200, 5, _CLASSES, _quiet("MNLogit"), 5),
    _work("huber", "heavy", 200, 5, _robust("huber"), _HUBER, 5, None, 1e-4),
    _work("lad", "heavy", 200, 5, _LAD, _QUANTREG, 5),
]
