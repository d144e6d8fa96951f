"""These workloads time generalised linear and multinomial models, and their results."""

from functools import partial

import numpy as np
from scipy import sparse

import fastreg as fr

from ..data import (
    LAYOUTS,
    responses,
)
from ..peers import sm
from ..workload import BOTH, FEWER, LARGE, SIZES, SMALL, Workload, cases, unread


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


def newton(A, y, mean, variance):
    """Fit a GLM with a canonical link by IRLS, as people write it."""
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


def glm(family, **options):
    return lambda X, _, y: fr.glm(X, y, family, **options).coef


def finite_coef(X, _, y):
    return fr.glm(X, y, "binomial").coef[:-1]


def gaussian(X, _, y):
    fit = fr.glm(X, y, "gaussian")
    return np.append(fit.coef, fit.se)


def least_squares(_, A, y):
    inverse = np.linalg.inv(A.T @ A)
    coef = inverse @ (y @ A)
    resid = y - A @ coef
    return np.append(coef, np.sqrt(inverse.diagonal() * (resid @ resid) / (len(y) - len(coef))))


def discrete(name, _, A, y):
    params = getattr(sm(), name)(y, A).fit(method="newton", disp=0).params
    return params.T if params.ndim == 2 else params[: A.shape[1]]


def sm_glm(family, link, _, A, y):
    families = sm().families
    return sm().GLM(y, A, getattr(families, family)(getattr(families.links, link)())).fit().params


def sklearn(name, **options):
    return {"scikit-learn": partial(sklearn_coef, name, **options)}


def multinomial(X, _, y):
    return fr.multinomial(X, y).coef


LOGISTIC = sklearn("LogisticRegression", C=np.inf)
GAMMA = sklearn("GammaRegressor", alpha=0)
TWEEDIE = sklearn("TweedieRegressor", alpha=0, power=1.5, link="log")
MNLOGIT = {"statsmodels": partial(discrete, "MNLogit")}
#: Each model's kind of response, our call, and its peers in the survey.
MODELS = {
    "logistic": ("binomial", glm("binomial"), {"NumPy": logistic}),
    "poisson": ("poisson", glm("poisson"), {"NumPy": poisson}),
    "gaussian": ("heavy", gaussian, {"NumPy": least_squares}),
    "logistic with l2": ("binomial", glm("binomial", l2=2), sklearn("LogisticRegression", C=0.5)),
    "probit": (
        "binomial",
        glm("binomial", link="probit"),
        {"statsmodels": partial(discrete, "Probit")},
    ),
    "cloglog": (
        "binomial",
        glm("binomial", link="cloglog"),
        {"statsmodels": partial(sm_glm, "Binomial", "CLogLog")},
    ),
    "gamma": ("gamma", glm("gamma", link="log"), GAMMA),
    "tweedie": ("counts", glm("tweedie", power=1.5), TWEEDIE),
    "negative binomial": (
        "counts",
        glm("negative_binomial"),
        {"statsmodels": partial(discrete, "NegativeBinomial")},
    ),
    "multinomial": ("classes", multinomial, LOGISTIC | MNLOGIT),
}


def headline(name, n, p, goal, peers=None, tolerance=1e-6, **options):
    """Return a headline workload for one of `MODELS`, beside its usual peers or those given."""
    kind, ours, usual = MODELS[name]
    peers = peers or usual
    call = {"fr.multinomial" if kind == "classes" else "fr.glm": ours}
    make, goals = partial(responses, kind, n, p), dict.fromkeys(peers, goal)
    return Workload(f"{name} {n}x{p}", n, make, call, peers, goals, tolerance=tolerance, **options)


def fitted(n, kind="binomial", call=lambda X, y: fr.glm(X, y, "binomial")):
    """Return a fit, and the data that `responses` gives."""
    X, A, y = responses(kind, n)
    return call(X, y), X, A, y


def separated(n):
    """Return logistic data whose last column marks a few rows that are all successes."""
    X, A, y = responses("binomial", n)
    X[:, -1] = A[:, -1] = y * (np.arange(n) % 1000 < 20)
    return X, A, y


def one_factor(n, levels=101):
    """Return three classes, and a sparse design of a number and a factor's indicators."""
    X, _, y = responses("classes", n)
    indicators = sparse.eye_array(levels, format="csr")[np.arange(n) % min(levels, n // 50 + 2)]
    return sparse.hstack([X[:, :1], indicators[:, 1 : n // 50 + 2]], format="csr"), None, y


def afresh(member):
    """Return a call that reads a member from a copy of the fit, which has not cached it."""
    return lambda fit, X, *_: member(unread(fit), X)


def again(name):
    """Return a call that computes a member anew. It must rest on no other that is cached."""

    def call(fit, *_):
        fit.__dict__.pop(name, None)
        return getattr(fit, name)

    return call


def means(fit, _, A, y):
    return 1 / (1 + np.exp(-(A @ fit.coef)))


def deviance_residuals(fit, X, A, y):
    mu = means(fit, X, A, y)
    return np.copysign(np.sqrt(-2 * np.log(np.where(y > 0, mu, 1 - mu))), y - mu)


def mean_errors(fit, X, A, y):
    """Return the means' standard errors, once the limits have been found too."""
    eta, se = A @ fit.coef, np.sqrt(np.einsum("ij,ij->i", A @ fit.cov, A))
    mu, _, _ = (1 / (1 + np.exp(-at)) for at in (eta, eta - 1.96 * se, eta + 1.96 * se))
    return se * mu * (1 - mu)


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
    """Find each profile limit and the other coefficients together, by Newton's method."""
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


#: A logistic member has its sizes, our call, and the same by hand from `coef` and `cov`.
MEMBERS = {
    "fitted": (SIZES, again("fitted"), means),
    "resid": (SIZES, again("resid"), lambda *given: given[3] - means(*given)),
    "residuals": (SIZES, lambda fit, *_: fit.residuals(), deviance_residuals),
    "predict": (SIZES, lambda fit, X, *_: fit.predict(X), means),
    "predict with limits": (SIZES, afresh(lambda fit, X: fit.predict(X, interval="confidence").se),
                            mean_errors),
    "cooks_distance": (SIZES, afresh(lambda fit, _: fit.influence().cooks_distance), cooks),
    "profile limits": (FEWER, afresh(lambda fit, _: fit.conf_int(method="profile")), profile),
}  # fmt: skip


def headlines():
    peers = LOGISTIC | {"glum": partial(_glum, "binomial")}
    yield headline("logistic", 1_000_003, 20, 20, peers, kernel="logistic rule")
    yield headline("poisson", 600_011, 60, 15, sklearn("PoissonRegressor", alpha=0))
    yield headline("gamma", 500_009, 20, 5, GAMMA | {"glum": partial(_glum, "gamma")}, tags=BOTH)
    yield headline("tweedie", 500_009, 20, 5, tags=BOTH)
    yield headline("probit", 500_009, 20, 5, kernel="probit rule", tags=BOTH)
    yield headline("cloglog", 200_003, 20, 5, tolerance=1e-5, tags=BOTH)
    yield headline("negative binomial", 200_003, 20, 5, tags=BOTH)
    kernel = "multinomial curvature"
    yield headline("multinomial", 200_003, 20, 5, LOGISTIC, kernel=kernel, tags=BOTH)
    yield headline("logistic", 200, 5, 5, {"statsmodels": partial(discrete, "Logit")})
    yield headline("poisson", 200, 5, 5, {"statsmodels": partial(discrete, "Poisson")})
    yield headline("multinomial", 200, 5, 5, MNLOGIT)


def survey():
    # The other models' large cases are headlines.
    sizes = {"logistic": SIZES, "poisson": SIZES, "gaussian": SIZES, "logistic with l2": FEWER}
    for name, (kind, ours, peers) in MODELS.items():
        make = partial(responses, kind)
        yield from cases(name, sizes.get(name, SIZES[:2]), make, ours, peers, tolerance=1e-5)
    kind, ours, peers = MODELS["logistic"]
    for layout in LAYOUTS[1:]:
        make = partial(responses, kind, layout=layout)
        yield from cases(f"logistic, {layout}", (SMALL, LARGE), make, ours, peers)
    yield from cases(
        "logistic with HC0",
        FEWER,
        partial(responses, kind),
        lambda X, _, y: fr.glm(X, y, "binomial", cov="HC0").se,
        {"NumPy": sandwich},
    )
    peers = {"NumPy": lambda *given: logistic(*given)[:-1]}
    yield from cases("logistic, separated", FEWER, separated, finite_coef, peers)
    yield from cases(
        "multinomial, sparse", [100_003], one_factor, multinomial, LOGISTIC, tolerance=1e-4
    )
    for name, (rows, ours, theirs) in MEMBERS.items():
        yield from cases(f"logistic {name}", rows, fitted, ours, {"NumPy": theirs})
    make, peers = partial(fitted, kind="classes", call=fr.multinomial), {"NumPy": softmax}
    yield from cases("multinomial fitted", FEWER, make, again("fitted"), peers)
    yield from cases("multinomial predict", FEWER, make, lambda fit, X, *_: fit.predict(X), peers)


WORKLOADS = [*headlines(), *survey()]
