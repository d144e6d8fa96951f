"""Least squares on arrays and frames, its members, and the drop-ins for NumPy."""

from functools import partial
from operator import attrgetter

import numpy as np

import fastreg as fr

from ..workloads import lapack_qr, numpy_lstsq, regression, signed, statsmodels_fit, with_ones
from .grid import LARGE, LAYOUTS, MEDIUM, SIZES, SMALL, TABLES, case, held, table

QR = {"numpy.linalg.lstsq": numpy_lstsq, "LAPACK QR": lapack_qr}


def problem(n, layout="C", p=7):
    X, y = regression(n, p)
    return held(X, layout), y


def framed(n, library):
    X, y = regression(n, 7)
    return table({f"x{j}": np.array(x) for j, x in enumerate(X.T)}, library), y


def many_responses(n, p, k):
    X, y = regression(n, p)
    return X, y[:, None] + np.random.default_rng(0).normal(size=(n, k))


def weighted(n):
    return *regression(n, 7), np.random.default_rng(0).uniform(0.5, 2, n)


def with_gaps(n):
    X, y = regression(n, 7)
    X[::23, 3] = np.nan
    return X, y


def complete_rows(X, y):
    kept = ~np.isnan(X).any(axis=1)
    return lapack_qr(with_ones(X[kept]), y[kept])


def with_intercept(solve):
    return lambda X, y: solve(with_ones(np.asarray(X)), y)


OLS = {name: with_intercept(solve) for name, solve in QR.items()}


def fitted_pair(n):
    X, y = regression(n, 7)
    return X, with_ones(X), y, fr.ols(X, y), statsmodels_fit(with_ones(X), y)


def member(name, n, ours, theirs):
    """With the fit, since statsmodels does part of a member's work there."""
    return case(
        f"ols and {name}",
        n,
        partial(fitted_pair, n),
        lambda X, A, y, *_: ours(fr.ols(X, y), X),
        {"statsmodels": lambda X, A, y, *_: theirs(statsmodels_fit(A, y), A)},
    )


def prediction(name, n, ours, theirs):
    return case(
        name,
        n,
        partial(fitted_pair, n),
        lambda X, A, y, fit, _: ours(fit, X),
        {"statsmodels": lambda X, A, y, _, fit: theirs(fit, A)},
    )


def named(ours, theirs):
    return lambda fit, _: attrgetter(ours)(fit), lambda fit, _: attrgetter(theirs)(fit)


def influence(ours, theirs):
    return (
        lambda fit, _: getattr(fit.influence(), ours),
        lambda fit, _: theirs(fit.get_influence()),
    )


def variance_inflation(_, A):
    return np.diag(np.linalg.inv(np.corrcoef(A[:, 1:].T)))


MEMBERS = {
    "se": named("se", "bse"),
    "p_values": named("p_values", "pvalues"),
    "r2": named("r2", "rsquared"),
    "aic": (lambda fit, _: fit.aic - 2, lambda fit, _: fit.aic),
    "f_p_value": (lambda fit, _: 1 + fit.f_p_value, lambda fit, _: 1 + fit.f_pvalue),
    "conf_int": (lambda fit, _: fit.conf_int(), lambda fit, _: fit.conf_int()),
    "vif": (lambda fit, _: fit.vif[1:], variance_inflation),
    "resid": named("resid", "resid"),
    "press": (lambda fit, _: fit.press, lambda fit, _: fit.get_influence().ess_press),
    "leverage": influence("leverage", attrgetter("hat_matrix_diag")),
    "std_resid": influence("std_resid", attrgetter("resid_studentized_internal")),
    "cooks_distance": influence("cooks_distance", lambda theirs: theirs.cooks_distance[0]),
}


PREDICTIONS = {
    "predict": (lambda fit, X: fit.predict(X), lambda fit, A: fit.predict(A)),
    "predict with an interval": (
        lambda fit, X: fit.predict(X, interval="prediction").upper,
        lambda fit, A: fit.get_prediction(A).conf_int(obs=True)[:, 1],
    ),
}


def deletions_by_hand(X, y):
    """statsmodels refits once for each row, so the peer is the closed form on NumPy's QR."""
    q, r = np.linalg.qr(with_ones(X))
    resid, slack = y - q @ (q.T @ y), 1 - np.einsum("ij,ij->i", q, q)
    sigma = np.sqrt((resid @ resid - resid**2 / slack) / (len(y) - len(r) - 1))
    inverse = np.linalg.inv(r)
    return (q @ inverse.T) * (resid / slack / sigma)[:, None] / np.linalg.norm(inverse, axis=1)


def through_q(X, Y):
    q, r = np.linalg.qr(with_ones(X))
    effects = q.T @ Y
    rest = Y - q @ effects
    np.einsum("ij,ij->j", rest, rest)  # Both other calls find these sums too.
    return np.linalg.solve(r, effects)


def coef(X, y, **options):
    return fr.ols(X, y, **options).coef


def solution(X, y):
    return fr.lstsq(X, y)[0]


def by_size(n):
    for layout in LAYOUTS:
        yield case(f"ols, {layout}", n, partial(problem, n, layout), coef, OLS)
        yield case(f"lstsq, {layout}", n, partial(problem, n, layout), solution, QR)
    for library in TABLES:
        yield case(f"ols, {library}", n, partial(framed, n, library), coef, OLS)
    yield case(
        "ols, weighted",
        n,
        partial(weighted, n),
        lambda X, y, w: coef(X, y, weights=w),
        {"LAPACK QR": lambda X, y, w: lapack_qr(with_ones(X) * (r := w**0.5)[:, None], y * r)},
    )
    dropping = partial(coef, missing="drop")
    yield case("ols, with gaps", n, partial(with_gaps, n), dropping, {"LAPACK QR": complete_rows})
    yield case(
        "ols and dfbetas",
        n,
        partial(problem, n),
        lambda X, y: fr.ols(X, y).influence().dfbetas,
        {"NumPy by hand": deletions_by_hand},
    )
    yield case(
        "qr",
        n,
        partial(problem, n),
        lambda X, _: signed(*fr.qr(X)),
        {"numpy.linalg.qr": lambda X, _: signed(*np.linalg.qr(X))},
    )
    for name, calls in MEMBERS.items():
        yield member(name, n, *calls)
    for name, calls in PREDICTIONS.items():
        yield prediction(name, n, *calls)


WORKLOADS = [
    *(work for n in SIZES for work in by_size(n)),
    *(
        case(f"lstsq, p = {p}", n, partial(problem, n, "C", p), solution, peers)
        for n, p, peers in [
            (SMALL, 1, QR),
            (LARGE, 1, QR),
            (SMALL, 61, {"numpy.linalg.lstsq": numpy_lstsq}),
            (SMALL, 4001, {"numpy.linalg.lstsq": numpy_lstsq}),
            (433, 401, {"numpy.linalg.lstsq": numpy_lstsq}),
            (MEDIUM, 233, QR),
        ]
    ),
    *(
        case(f"ols, p = {p}", n, partial(problem, n, "C", p), coef, OLS)
        for n, p in [(SMALL, 61), (433, 401), (MEDIUM, 233), (100_003, 131)]
    ),
    *(
        case(
            f"ols, {k} responses",
            n,
            partial(many_responses, n, 7, k),
            lambda X, Y: coef(X, Y).T,
            {"numpy.linalg.lstsq": OLS["numpy.linalg.lstsq"], "NumPy QR": through_q},
        )
        for n, k in [(SMALL, 5003), (MEDIUM, 301), (LARGE, 11)]
    ),
]
