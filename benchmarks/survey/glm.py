"""Generalised linear, multinomial, robust and quantile regression, and their results."""

from functools import partial

import numpy as np

import fastreg as fr

from ..reweighted import data, sklearn_coef
from .grid import LARGE, LAYOUTS, MEDIUM, SIZES, SMALL, case, held

P = 7
#: The large size for peers that take seconds on a million rows.
SLOW = (SMALL, MEDIUM, 100_003)


def problem(kind, n, layout="C"):
    X, A, y = data(kind, n, P)
    A[:, 1:] = X = held(X, layout)
    return X, A, y


def sm():
    import statsmodels.api

    return statsmodels.api


def newton(A, y, mean, variance):
    """IRLS as people write it, for a canonical link."""
    coef = np.zeros(A.shape[1])
    for _ in range(50):
        mu = mean(A @ coef)
        gradient = (y - mu) @ A
        step = np.linalg.solve((A.T * variance(mu)) @ A, gradient)
        coef += step
        if gradient @ step < 1e-10:
            break
    return coef


def logistic(_, A, y):
    return newton(A, y, lambda eta: 1 / (1 + np.exp(-eta)), lambda mu: mu * (1 - mu))


def poisson(_, A, y):
    return newton(A, y, np.exp, lambda mu: mu)


def reweighted(weight, _, A, y):
    """M-estimation by the normal equations."""
    coef, w = np.zeros(A.shape[1]), 1.0
    for _ in range(100):
        step = np.linalg.solve((A.T * w) @ A, (A.T * w) @ y) - coef
        coef += step
        if abs(step).max() < 1e-8 * abs(coef).max():
            break
        r = abs(y - A @ coef)
        w = weight(r * (0.6745 / np.median(r)))
    return coef


def least_powers(p, _, A, y):
    """Newton's method, halving steps that do not help."""
    coef = np.linalg.solve(A.T @ A, y @ A)
    r = y - A @ coef
    best = (abs(r) ** p).sum()
    for _ in range(200):
        w = (abs(r) + 1e-12) ** (p - 2)
        step = np.linalg.solve((A.T * w) @ A, (w * r) @ A) / (p - 1)
        while (value := (abs(r := y - A @ (coef + step)) ** p).sum()) > best * (1 + 1e-14):
            step /= 2
        coef, gain, best = coef + step, best - value, value
        if gain < 1e-13 * best:
            break
    return coef


def check_loss(q, solve, X, A, y):
    """statsmodels stops short of the optimum, so the sums are compared."""
    r = y - A @ solve(X, A, y)
    return np.array([r @ (q - (r < 0))])


def glm(family, **options):
    return lambda X, _, y: fr.glm(X, y, family, **options).coef


def discrete(name, _, A, y):
    params = getattr(sm(), name)(y, A).fit(method="newton", disp=0).params
    return params.T if params.ndim == 2 else params[: A.shape[1]]


def sm_glm(family, link, _, A, y):
    families = sm().families
    return sm().GLM(y, A, getattr(families, family)(getattr(families.links, link)())).fit().params


def quantile(q):
    ours = partial(check_loss, q, lambda X, _, y: fr.quantile(X, y, q).coef)
    theirs = partial(check_loss, q, lambda _, A, y: sm().QuantReg(y, A).fit(q).params)
    return "heavy", SLOW, ours, {"statsmodels": theirs}


def robust(loss, weight):
    peers = {"NumPy": partial(reweighted, weight)}
    return "heavy", SLOW, lambda X, _, y: fr.robust(X, y, loss=loss).coef, peers


def lp(p):
    return "heavy", SLOW, lambda X, _, y: fr.lp(X, y, p).coef, {"NumPy": partial(least_powers, p)}


def sklearn(name, **options):
    return {"scikit-learn": partial(sklearn_coef, name, **options)}


#: The kind of response, the sizes, our call and its peers.
FITS = {
    "poisson": ("poisson", SIZES, glm("poisson"), {"NumPy": poisson}),
    "probit": ("binomial", SLOW, glm("binomial", link="probit"),
               {"statsmodels": partial(discrete, "Probit")}),
    "cloglog": ("binomial", SLOW, glm("binomial", link="cloglog"),
                {"statsmodels": partial(sm_glm, "Binomial", "CLogLog")}),
    "logistic with l2": ("binomial", SLOW, glm("binomial", l2=2),
                         sklearn("LogisticRegression", C=0.5)),
    "gamma": ("gamma", SLOW, glm("gamma", link="log"), sklearn("GammaRegressor", alpha=0)),
    "tweedie": ("counts", SLOW, glm("tweedie", power=1.5),
                sklearn("TweedieRegressor", alpha=0, power=1.5, link="log")),
    "gaussian": ("heavy", SIZES, glm("gaussian"),
                 {"NumPy": lambda _, A, y: np.linalg.lstsq(A, y)[0]}),
    "negative binomial": ("counts", SLOW, glm("negative_binomial"),
                          {"statsmodels": partial(discrete, "NegativeBinomial")}),
    "multinomial": ("classes", SLOW, lambda X, _, y: fr.multinomial(X, y).coef,
                    sklearn("LogisticRegression", C=np.inf)
                    | {"statsmodels": partial(discrete, "MNLogit")}),
    "huber": robust("huber", lambda u: 1.345 / np.maximum(u, 1.345)),
    "bisquare": robust("bisquare", lambda u: np.maximum(1 - (u / 4.685) ** 2, 0) ** 2),
    "median": quantile(0.5),
    "quantile 0.99": quantile(0.99),
    "lp 1.5": lp(1.5),
    "lp 4": lp(4),
}  # fmt: skip


def fitted(n, kind="binomial", call=lambda X, y: fr.glm(X, y, "binomial")):
    X, A, y = problem(kind, n)
    return call(X, y), X, A, y


def afresh(member):
    """A member of a copy of the fit, which has none of them cached."""

    def call(fit, X, *_):
        copy = object.__new__(type(fit))
        copy.__dict__.update(fit.__dict__)
        return member(copy, X)

    return call


def means(fit, _, A, y):
    return 1 / (1 + np.exp(-(A @ fit.coef)))


def deviance_residuals(fit, X, A, y):
    mu = means(fit, X, A, y)
    return np.copysign(np.sqrt(-2 * np.log(np.where(y > 0, mu, 1 - mu))), y - mu)


def mean_errors(fit, X, A, y):
    mu = means(fit, X, A, y)
    return np.sqrt(np.einsum("ij,ij->i", A @ fit.cov, A)) * mu * (1 - mu)


def cooks(fit, X, A, y):
    mu = means(fit, X, A, y)
    w = mu * (1 - mu)
    h = w * np.einsum("ij,ij->i", A @ fit.cov, A)
    return (y - mu) ** 2 / w * h / ((1 - h) ** 2 * A.shape[1])


def sandwich(X, A, y):
    mu = 1 / (1 + np.exp(-(A @ logistic(X, A, y))))
    bread = np.linalg.inv((A.T * (mu * (1 - mu))) @ A)
    return np.sqrt(np.diag(bread @ ((A.T * (y - mu) ** 2) @ A) @ bread))


def profile(fit, _, A, y):
    """Newton's method on the limit and the other coefficients together."""
    limits = np.empty((A.shape[1], 2))
    for j, side in np.ndindex(limits.shape):
        coef = fit.coef + (2 * side - 1) * 1.96 * fit.cov[j] / fit.se[j]
        for _ in range(30):
            mu = 1 / (1 + np.exp(-(A @ coef)))
            system, wanted = (A.T * (mu * (1 - mu))) @ A, (y - mu) @ A
            system[j] = 2 * wanted
            wanted[j] = -2 * np.log(np.where(y > 0, mu, 1 - mu)).sum() - fit.deviance - 3.841458821
            coef += (step := np.linalg.solve(system, wanted))
            if abs(step[j]) < 1e-4 * fit.se[j]:
                break
        limits[j, side] = coef[j]
    return limits


def softmax(fit, _, A, y):
    eta = np.vstack([np.zeros(len(A)), fit.coef @ A.T])
    odds = np.exp(eta - eta.max(axis=0))
    return (odds / odds.sum(axis=0)).T


def huber_weights(fit, _, A, y):
    return np.minimum(1, 1.345 * fit.scale / abs(y - A @ fit.coef))


#: The kind of response and the model, then ours and the same by hand.
OTHER_MEMBERS = {
    "multinomial fitted": ("classes", fr.multinomial, lambda fit, _: fit.fitted, softmax),
    "multinomial predict": ("classes", fr.multinomial, lambda fit, X: fit.predict(X), softmax),
    "robust_weights": ("heavy", fr.robust, lambda fit, _: fit.robust_weights, huber_weights),
}

#: Of a logistic fit: the sizes, ours, and the same by hand from the coefficients and `cov`.
MEMBERS = {
    "fitted": (SIZES, lambda fit, _: fit.fitted, means),
    "resid": (SIZES, lambda fit, _: fit.resid, lambda *given: given[3] - means(*given)),
    "residuals": (SIZES, lambda fit, _: fit.residuals(), deviance_residuals),
    "predict": (SIZES, lambda fit, X: fit.predict(X), means),
    "predict with limits": (SIZES, lambda fit, X: fit.predict(X, interval="confidence").se,
                            mean_errors),
    "cooks_distance": (SIZES, lambda fit, _: fit.influence().cooks_distance, cooks),
    "profile limits": (SLOW, lambda fit, _: fit.conf_int(method="profile"), profile),
}  # fmt: skip

WORKLOADS = [
    *(
        case(f"logistic, {layout}", n, partial(problem, "binomial", n, layout), glm("binomial"),
             {"NumPy": logistic})
        for layout in LAYOUTS
        for n in (SIZES if layout == "C" else (SMALL, LARGE))
    ),
    *(
        case(name, n, partial(problem, kind, n), ours, peers, tolerance=1e-5)
        for name, (kind, sizes, ours, peers) in FITS.items()
        for n in sizes
    ),
    *(
        case("logistic with HC0", n, partial(problem, "binomial", n),
             lambda X, _, y: fr.glm(X, y, "binomial", cov="HC0").se, {"NumPy": sandwich})
        for n in SLOW
    ),
    *(
        case(f"logistic {name}", n, partial(fitted, n), afresh(ours), {"NumPy": theirs})
        for name, (sizes, ours, theirs) in MEMBERS.items()
        for n in sizes
    ),
    *(
        case(name, n, partial(fitted, n, kind, call), afresh(ours), {"NumPy": theirs})
        for name, (kind, call, ours, theirs) in OTHER_MEMBERS.items()
        for n in SLOW
    ),
]  # fmt: skip
