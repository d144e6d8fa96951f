"""Data and plain NumPy oracles for the reweighted models."""

import numpy as np
from scipy import optimize, special

from fastreg_kernels.irls.families import FAMILIES

from .oracles import design

#: η from μ, μ from η, and dμ/dη from η.
LINKS = {
    "identity": (lambda mu: mu, lambda eta: eta, np.ones_like),
    "log": (np.log, np.exp, np.exp),
    "logit": (special.logit, special.expit, lambda eta: special.expit(eta) * special.expit(-eta)),
    "probit": (special.ndtri, special.ndtr, lambda eta: np.exp(-(eta**2) / 2) / np.sqrt(2 * np.pi)),
    "cloglog": (
        lambda mu: np.log(-np.log1p(-mu)),
        lambda eta: -np.expm1(-np.exp(eta)),
        lambda eta: np.exp(eta - np.exp(eta)),
    ),
    "inverse": (np.reciprocal, np.reciprocal, lambda eta: -(eta**-2)),
    "inverse_squared": (lambda mu: mu**-2, lambda eta: eta**-0.5, lambda eta: -0.5 * eta**-1.5),
    "sqrt": (np.sqrt, np.square, lambda eta: 2 * eta),
}
THETA, POWER = 3.0, 1.5
VARIANCES = {
    "gaussian": np.ones_like,
    "binomial": lambda mu: mu * (1 - mu),
    "poisson": lambda mu: mu,
    "gamma": np.square,
    "inverse_gaussian": lambda mu: mu**3,
    "negative_binomial": lambda mu: mu + mu**2 / THETA,
    "tweedie": lambda mu: mu**POWER,
}
PAIRS = [(family, link) for family in FAMILIES for link in FAMILIES[family].links]


def model(family, link=None):
    """The keywords of `fr.glm`, with the θ or power that the oracles assume."""
    own = {"negative_binomial": {"theta": THETA}, "tweedie": {"power": POWER}}.get(family, {})
    return {"family": family, "link": link or FAMILIES[family].links[0], **own}


def sample(family, n=200, p=2, seed=0):
    """Data whose maximum is well inside the range of the mean, under any link."""
    rng = np.random.default_rng(seed)
    X = rng.uniform(-1, 1, (n, p))
    mu = 5 * np.exp(0.3 * X @ rng.uniform(-1, 1, p) / np.sqrt(p))
    if family == "binomial":
        return X, (rng.random(n) < mu / 12) * 1.0
    if family == "poisson":
        return X, rng.poisson(mu) * 1.0
    if family == "negative_binomial":
        return X, rng.negative_binomial(THETA, THETA / (THETA + mu)) * 1.0
    y = mu * rng.gamma(10, 0.1, n)
    return X, y * (rng.random(n) > 0.1) if family == "tweedie" else y


def assert_maximum(fit, X, y, weights=1.0, offset=0.0, intercept=True, l2=0.0):
    """One more step of Fisher scoring goes nowhere, and the information gives `se`."""
    A, (_, mean, slope) = design(X, intercept), LINKS[fit.link]
    eta = A @ fit.coef + offset
    mu, d = mean(eta), slope(eta)
    precision = weights / VARIANCES[fit.family](mu)
    penalty = l2 * np.diag(np.arange(A.shape[1]) >= intercept)
    bread = np.linalg.inv((A.T * (precision * d * d)) @ A + penalty)
    step = bread @ (A.T @ (precision * d * (y - mu)) - penalty @ fit.coef)
    assert fit.converged
    assert np.abs(step / fit.se).max() < 1e-5
    np.testing.assert_allclose(fit.se, np.sqrt(fit.dispersion * np.diag(bread)), rtol=1e-4)


def is_separated(margins):
    """Whether some direction lowers none of these linear forms, and raises one."""
    best = optimize.linprog(-margins.sum(axis=0), -margins, np.zeros(len(margins)), bounds=(-1, 1))
    return -best.fun > 1e-6


def check_loss(r, q, weights=1.0):
    return np.sum(weights * np.maximum(q * r, (q - 1) * r))


def least_check_loss(A, y, q, weights):
    """From the dual linear programme."""
    bounds = np.column_stack([(q - 1) * weights, q * weights])
    dual = optimize.linprog(-y, A_eq=A.T, b_eq=np.zeros(A.shape[1]), bounds=bounds)
    return check_loss(y + A @ dual.eqlin.marginals, q, weights)
