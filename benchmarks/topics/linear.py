"""These workloads time least squares on arrays and frames, its members, and the drop-ins."""

from functools import cache, partial
from operator import attrgetter

import numpy as np

import fastreg as fr

from ..data import (
    LAYOUTS,
    TABLES,
    both_designs,
    problem,
    regression,
    with_ones,
)
from ..peers import (
    lapack_qr,
    normal_equations,
    numpy_lstsq,
    statsmodels_fit,
)
from ..workload import BOTH, LARGE, MEDIUM, SIZES, SMALL, Workload, case, cases

QR = {"numpy.linalg.lstsq": numpy_lstsq, "LAPACK QR": lapack_qr}


def _least_squares(n, p, order, goals, kernel):
    """Time `ols` with its standard errors. The peers that give none are spared that work."""
    return Workload(
        f"solve {n}x{p} {order}",
        n,
        partial(_with_design, n, p, order),
        {"fr.ols": lambda X, A, y: inference(X, y)[0], "fr.lstsq": lambda X, A, y: solution(A, y)},
        {
            "normal equations": lambda X, A, y: normal_inference(X, y)[0],
            "lstsq": lambda X, A, y: numpy_lstsq(A, y),
            "LAPACK QR": lambda X, A, y: lapack_qr(A, y),
        },
        dict(zip(("normal equations", "lstsq", "LAPACK QR"), goals, strict=False)),
        kernel and f"{kernel}, {order} order",
    )


def _with_design(n, p, order):
    """Return X, the same with a ready column of ones for the calls that need it, and y."""
    X, y = regression(n, p, order)
    return X, np.asarray(with_ones(X), order=order), y


def cholesky_cooks(_, A, y):
    n, p = A.shape
    white = A @ np.linalg.inv(np.linalg.cholesky(A.T @ A)).T
    resid = y - white @ (y @ white)
    h = np.einsum("ij,ij->i", white, white)
    return resid**2 * h / ((1 - h) ** 2 * (p * (resid @ resid) / (n - p)))


def signed(q, r):
    """Return a sample of Q, with the signs that make R's diagonal positive."""
    return q[:: len(q) // 100] * np.sign(np.diag(r))


def _weighted(n, p):
    X, y = regression(n, p)
    return X, y, np.random.default_rng(0).uniform(0.5, 2, n)


def _polynomial(n, degree):
    rng = np.random.default_rng(0)
    X = np.vander(rng.uniform(0, 1, n), degree + 1, increasing=True)
    return X, X.sum(axis=1) + 0.01 * rng.normal(size=n)


def _chained(n, p, sums):
    """Return running sums across the columns. After four, no Gram matrix is certified."""
    X = np.random.default_rng(0).normal(size=(n, p))
    for _ in range(sums):
        X = X.cumsum(axis=1)
    return X, X.sum(axis=1) + np.random.default_rng(1).normal(size=n)


def many_responses(n, p, k):
    X, y = regression(n, p)
    return X, y[:, None] + np.random.default_rng(0).normal(size=(n, k))


def with_gaps(n):
    X, y = regression(n, 7)
    X[::23, 3] = np.nan
    return X, y


def with_nulls(n):
    import polars as pl

    X, y = with_gaps(n)
    return pl.from_numpy(X).fill_nan(None), y


def inference(X, y, weights=None, **options):
    """Return our coefficients and their standard errors, which is what most users need."""
    fit = fr.ols(X, y, weights=weights, **options)
    return fit.coef, fit.se


def normal_inference(X, y, weights=None):
    """Return coefficients and standard errors from the normal equations, with an intercept.

    The intercept's products are sums, so X is not copied to add a column of ones.
    """
    X = np.asarray(X, float)
    n, p = X.shape
    w, weighted = (np.ones(n), X) if weights is None else (weights, X * np.sqrt(weights)[:, None])
    gram, products = np.empty((p + 1, p + 1)), np.empty(p + 1)
    # A matrix times its own transpose goes to BLAS's syrk, which does half the work.
    gram[0, 0], gram[1:, 1:] = n if weights is None else w.sum(), weighted.T @ weighted
    gram[0, 1:] = gram[1:, 0] = w @ X
    products[0], products[1:] = w @ y, (y if weights is None else w * y) @ X
    inverse = np.linalg.inv(gram)
    coef = inverse @ products
    resid = y - X @ coef[1:] - coef[0]
    rss = resid @ (resid if weights is None else weights * resid)
    return coef, np.sqrt(inverse.diagonal() * (rss / (n - p - 1)))


def complete_rows(X, y):
    kept = ~np.isnan(X).any(axis=1)
    return normal_inference(X[kept], y[kept])


def normal_responses(X, Y):
    """Solve the normal equations for many responses, and sum the squares of their residuals."""
    A = with_ones(X)
    coef = normal_equations(A, Y)
    rest = Y - A @ coef
    return coef, np.einsum("ij,ij->j", rest, rest)


def our_responses(X, Y):
    fit = fr.ols(X, Y)
    return fit.coef.T, fit.rss


def member(name, n, ours, theirs):
    """Time a member together with the fit, since statsmodels does part of its work there."""
    return case(
        f"ols and {name}",
        n,
        partial(both_designs, n, 7),
        lambda X, A, y: ours(fr.ols(X, y), X),
        {"statsmodels": lambda X, A, y: theirs(statsmodels_fit(A, y), A)},
    )


def fitted_pair(n):
    """Return both designs, our fit, and a function that makes statsmodels' fit once."""
    X, A, y = both_designs(n, 7)
    return X, A, fr.ols(X, y), cache(partial(statsmodels_fit, A, y))


def prediction(name, n, ours, theirs):
    return case(
        name,
        n,
        partial(fitted_pair, n),
        lambda X, A, fit, _: ours(fit, X),
        {"statsmodels": lambda X, A, _, fit: theirs(fit(), A)},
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
    """Return DFBETAS in closed form from NumPy's QR, since statsmodels refits for each row."""
    q, r = np.linalg.qr(with_ones(X))
    resid, slack = y - q @ (q.T @ y), 1 - np.einsum("ij,ij->i", q, q)
    sigma = np.sqrt((resid @ resid - resid**2 / slack) / (len(y) - len(r) - 1))
    inverse = np.linalg.inv(r)
    return (q @ inverse.T) * (resid / slack / sigma)[:, None] / np.linalg.norm(inverse, axis=1)


def solution(X, y):
    return fr.lstsq(X, y)[0]


def our_q(X, _):
    return signed(*fr.qr(X))


NORMAL = {"normal equations": normal_inference}
NUMPY_Q = {"numpy.linalg.qr": lambda X, _: signed(*np.linalg.qr(X))}
#: The rows, the columns, the goals against the normal equations, `lstsq` and LAPACK's QR, and the
#: kernel that takes the time.
_SHAPES = [
    (7_999_993, 5, (4, 35, 10), "Gram matrix, narrow"),
    (3_636_371, 11, (4, 35, 10), None),
    (1_999_993, 20, (4, 35, 10), None),
    (800_011, 50, (4, 35, 10), "Gram matrix"),
    (300_007, 100, (3, 20, 5), None),
    (70_001, 300, (2, 6, 3), None),
    (15_013, 1000, (1.2, 3, 2), "Gram matrix, in a pipeline"),
    (20_011, 30, (2, 8), None),
    (1_009, 10, (1.5, 3), None),
    (101, 3, (1, 1), "whole fit in one call"),
]


def headlines():
    for n, p, goals, kernel in _SHAPES:
        for order in "CF":
            yield _least_squares(n, p, order, goals, kernel)
    yield Workload(
        "cooks 1000003x20",
        1_000_003,
        partial(both_designs, 1_000_003, 20),
        {"fr.ols": lambda X, _, y: fr.ols(X, y).influence().cooks_distance},
        {
            "statsmodels": lambda _, A, y: statsmodels_fit(A, y).get_influence().cooks_distance[0],
            "NumPy Cholesky": cholesky_cooks,
        },
        {"statsmodels": 50, "NumPy Cholesky": 4},
        "leverage and Cook's distance",
        tags=BOTH,
    )
    yield Workload(
        "qr 1000003x50",
        1_000_003,
        partial(regression, 1_000_003, 50),
        {"fr.qr": our_q},
        NUMPY_Q,
        {"numpy.linalg.qr": 10},
        "triangular solve",
        tags=BOTH,
    )
    yield Workload(
        "weighted 1999993x20",
        1_999_993,
        partial(_weighted, 1_999_993, 20),
        {"fr.ols": inference},
        NORMAL,
        kernel="Gram matrix, weighted",
        tags=BOTH,
    )
    yield Workload(
        "float32 1999993x20",
        1_999_993,
        partial(regression, 1_999_993, 20, dtype=np.float32),
        {"fr.lstsq": solution},
        {"lstsq": numpy_lstsq},
        kernel="Gram matrix, float32",
        tags=BOTH,
    )
    # On smooth columns, the normal equations keep only three digits.
    for name, sums in ("chained", 1), ("smooth", 2):
        make, ours = partial(_chained, 100_003, 100, sums), {"fr.ols": inference}
        yield Workload(
            f"{name} 100003x100",
            100_003,
            make,
            ours,
            NORMAL,
            tolerance=1e-2 if sums > 1 else 1e-6,
            tags=BOTH,
        )
    # Here they keep none, so the peers are those that use QR or an SVD.
    yield Workload(
        "smoother 100003x100",
        100_003,
        partial(_chained, 100_003, 100, 4),
        {"fr.ols": lambda X, y: inference(X, y, intercept=False)[0]},
        QR,
        kernel="reflections",
        tolerance=1e-2,
        tags=BOTH,
    )
    yield Workload(
        "refined 2000003x8",
        2_000_003,
        partial(_polynomial, 2_000_003, 7),
        {"fr.lstsq": solution},
        QR,
        kernel="refinement",
    )


def survey():
    seven = partial(problem, p=7)
    for layout in (*LAYOUTS, *TABLES):
        yield from cases(f"ols, {layout}", SIZES, partial(seven, layout=layout), inference, NORMAL)
    for layout in LAYOUTS:
        sizes = SIZES[:2] if layout in ("C", "F", "float32") else SIZES  # The rest are headlines.
        yield from cases(f"lstsq, {layout}", sizes, partial(seven, layout=layout), solution, QR)
    yield from cases("ols, weighted", SIZES[:2], partial(_weighted, p=7), inference, NORMAL)
    dropping, peers = partial(inference, missing="drop"), {"normal equations": complete_rows}
    yield from cases("ols, with gaps", SIZES, with_gaps, dropping, peers)
    peers = {"normal equations": lambda X, y: complete_rows(X.to_numpy(), y)}
    yield from cases("ols, Polars with nulls", [LARGE], with_nulls, dropping, peers)
    yield from cases(
        "ols and dfbetas",
        SIZES,
        seven,
        lambda X, y: fr.ols(X, y).influence().dfbetas,
        {"NumPy by hand": deletions_by_hand},
    )
    yield from cases("qr", SIZES[:2], seven, our_q, NUMPY_Q)
    for name, calls in MEMBERS.items():
        sizes = SIZES[:2] if name == "cooks_distance" else SIZES
        yield from (member(name, n, *calls) for n in sizes)
    for name, calls in PREDICTIONS.items():
        yield from (prediction(name, n, *calls) for n in SIZES)
    for n, p in (SMALL, 1), (LARGE, 1), (SMALL, 61), (SMALL, 4001), (433, 401), (MEDIUM, 233):
        peers = QR if n > 2 * p else {"numpy.linalg.lstsq": numpy_lstsq}
        yield case(f"lstsq, p = {p}", n, partial(problem, n, p), solution, peers)
    for n, p in (SMALL, 61), (433, 401), (MEDIUM, 233), (100_003, 131):
        yield case(f"ols, p = {p}", n, partial(problem, n, p), inference, NORMAL)
    for n, k in (SMALL, 5003), (61, 400_009), (MEDIUM, 301), (LARGE, 11):
        make, peers = partial(many_responses, n, 7, k), {"normal equations": normal_responses}
        yield case(f"ols, {k} responses", n, make, our_responses, peers)


WORKLOADS = [*headlines(), *survey()]
