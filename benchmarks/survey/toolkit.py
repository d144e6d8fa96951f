"""Shrinkage, selection, correlations, the smaller models and the scikit-learn estimators."""

from functools import partial
from importlib import import_module

import numpy as np
import scipy.linalg

import fastreg as fr

from ..toolkit import linear_program, series, sparse_system
from ..workloads import regression
from .grid import LARGE, LAYOUTS, MEDIUM, SIZES, SMALL, TABLES, case, held, table

#: For peers that would take seconds on a million rows.
FEWER = (SMALL, MEDIUM, 100_003)
ALPHAS = np.geomspace(1e-2, 1e3, 20)


def lazily(path):
    """A callable of a library that is imported only if its workload runs."""
    module, _, name = path.rpartition(".")
    return lambda *args, **options: getattr(import_module(module), name)(*args, **options)


def problem(n, p=9, layout="C"):
    X, y = regression(n, p)
    if layout in TABLES:
        return table({f"x{j}": column for j, column in enumerate(X.T.copy())}, layout), y
    return held(X, layout), y


def cases(name, sizes, make, ours, peers, **options):
    return [case(name, n, partial(make, n), ours, peers, **options) for n in sizes]


def slopes(path, *args, **options):
    return lambda X, y: lazily(path)(*args, **options).fit(X, y).coef_.ravel()


def cholesky_ridge(X, y):
    X = X - X.mean(axis=0)
    if len(X) < X.shape[1]:
        return scipy.linalg.solve(X @ X.T + 3 * np.eye(len(X)), y - y.mean(), assume_a="pos") @ X
    return scipy.linalg.solve(X.T @ X + 3 * np.eye(X.shape[1]), y @ X, assume_a="pos")


def eigen_pcr(X, y):
    deviations = X.std(axis=0)
    X = (X - X.mean(axis=0)) / deviations
    wide = len(X) < X.shape[1]
    squares, axes = np.linalg.eigh(X @ X.T if wide else X.T @ X)
    squares, axes = squares[-3:], axes[:, -3:]
    found = axes @ ((y - y.mean() if wide else y @ X) @ axes / squares)
    return (found @ X if wide else found) / deviations


def pca_scores(X, _):
    return np.abs(lazily("sklearn.decomposition.PCA")(3, svd_solver="auto").fit_transform(X))


def shrinkage():
    ridge = {
        "Ridge": slopes("sklearn.linear_model.Ridge", 3, solver="cholesky"),
        "NumPy": cholesky_ridge,
    }
    chosen = {"RidgeCV": slopes("sklearn.linear_model.RidgeCV", ALPHAS)}
    nipals = {"PLSRegression": slopes("sklearn.cross_decomposition.PLSRegression", 3)}
    models = [
        ("ridge", lambda X, y: fr.ridge(X, y, 3).coef[1:], ridge),
        ("ridge, leave-one-out", lambda X, y: fr.ridge(X, y, ALPHAS).coef[1:], chosen),
        ("pcr", lambda X, y: fr.pcr(X, y, 3).coef[1:], {"NumPy": eigen_pcr}),
        ("pls", lambda X, y: fr.pls(X, y, 3).coef[1:], nipals),
    ]
    for name, ours, peers in models:
        yield from cases(name, FEWER, problem, ours, peers)
        for n, p in (2_003, 301), (61, 1_003), (301, 9_001):
            yield case(f"{name}, {p:,} columns", n, partial(problem, n, p), ours, peers)

    def scores(X, y):
        return np.abs(fr.pcr(X, y, 3, scale=False).scores)

    yield from cases("pcr scores", SIZES, problem, scores, {"PCA": pca_scores})


def with_formula(n, family=None):
    X, y = regression(n, 6)
    y = (y - y.mean()) / y.std()
    y = np.random.default_rng(0).poisson(np.exp(y / 4)) if family else y
    frame = table({"y": y} | dict(zip("abcdef", X.T, strict=True)), "pandas")
    formula = "y ~ a + b + c + d + e + f"
    if family:
        return fr.glm(formula, frame, family), np.column_stack([np.ones(n), X]), y
    return fr.ols(formula, frame), lazily("statsmodels.formula.api.ols")(formula, frame).fit()


def poisson_refits(_, A, y):
    family = lazily("statsmodels.genmod.families.Poisson")()
    designs = (np.delete(A, j, axis=1) for j in range(1, A.shape[1]))
    return [lazily("statsmodels.api.GLM")(y, one, family).fit().deviance for one in designs]


def half_useful(n, p):
    X, y = regression(n, p)
    return X, y - X[:, ::2] @ fr.ols(X, y).coef[1::2]


def eliminated(X, y):
    """Backward elimination by AIC: one QR of the rows, and then one of R for each step."""
    r = np.linalg.qr(np.column_stack([np.ones(len(y)), X, y]), mode="r")
    while True:
        inverse = np.linalg.inv(r[:-1, :-1])[1:]
        coef = inverse @ r[:-1, -1]
        losses = coef**2 / np.sum(inverse**2, axis=1)
        if len(y) * np.log1p(losses.min() / r[-1, -1] ** 2) >= 2:
            return coef
        r = np.linalg.qr(np.delete(r, 1 + losses.argmin(), axis=1), mode="r")


def selection():
    anova_lm = lazily("statsmodels.stats.anova.anova_lm")
    for ours, kind in (fr.anova, 1), (fr.drop1, 2):
        yield from cases(
            ours.__name__,
            FEWER,
            with_formula,
            lambda fit, _, ours=ours: ours(fit)["sum_sq"][:6],
            {"anova_lm": lambda _, fit, kind=kind: anova_lm(fit, typ=kind)["sum_sq"][:6]},
        )
    yield from cases(
        "drop1, Poisson",
        FEWER[:2],
        partial(with_formula, family="poisson"),
        lambda fit, *_: fr.drop1(fit)["resid_deviance"],
        {"statsmodels": poisson_refits},
    )
    for n, p in (SMALL, 10), (MEDIUM, 10), (MEDIUM, 200), (LARGE, 10):
        yield case(
            f"ols and step, {p} terms",
            n,
            partial(half_useful, n, p),
            lambda X, y: fr.step(fr.ols(X, y), direction="backward").coef[1:],
            {"NumPy": eliminated},
        )


def line(n):
    X, y = regression(n, 1)
    return X[:, 0], y


def correlations():
    corrcoef = {"corrcoef": lambda X, _: np.corrcoef(X, rowvar=False)}
    for layout in (*LAYOUTS, "pandas"):
        sizes = SIZES if layout == "C" else FEWER[::2]
        make = partial(problem, layout=layout)
        yield from cases(f"cor, {layout}", sizes, make, lambda X, _: fr.cor(X), corrcoef)
    for n in SMALL, 2_003:
        make = partial(problem, n, 1_001)
        yield case("cor, 1,001 columns", n, make, lambda X, _: fr.cor(X), corrcoef)
    yield from cases(
        "cor of two", SIZES, line, fr.cor, {"corrcoef": lambda *z: np.corrcoef(z)[0, 1]}
    )
    ranked, spearmanr = partial(fr.cor, method="spearman"), lazily("scipy.stats.spearmanr")
    yield from cases("Spearman of two", FEWER, line, ranked, {"SciPy": lambda *z: spearmanr(*z)[0]})
    peers = {"SciPy": lambda X, _: spearmanr(X)[0]}
    yield from cases("Spearman", FEWER, problem, lambda X, _: ranked(X), peers)


def skewed(n):
    X, y = regression(n, 5)
    return X, (8 + (y - y.mean()) / y.std()) ** 2.5


def profiled(X, y):
    from scipy.optimize import minimize_scalar

    q, logs = np.linalg.qr(np.column_stack([np.ones(len(X)), X]))[0], np.log(y)
    logs -= logs.mean()

    def rss(lam):
        z = np.expm1(lam * logs) / lam
        return np.sum((z - q @ (z @ q)) ** 2)

    return minimize_scalar(rss, bracket=(0.1, 1)).x


def moments_deming(x, y):
    """With the jackknife's standard error of the slope, in closed form."""

    def slope(xx, xy, yy):
        return (yy - xx + np.sqrt((yy - xx) ** 2 + 4 * xy**2)) / (2 * xy)

    n, x, y = len(x), x - x.mean(), y - y.mean()
    xx, xy, yy, lost = x @ x, x @ y, y @ y, n / (n - 1)
    slopes = slope(xx - lost * x * x, xy - lost * x * y, yy - lost * y * y)
    return slope(xx, xy, yy), np.sqrt(n - 1) * slopes.std()


def deming(x, y):
    fit = fr.deming(x, y)
    return fit.coef[1], fit.se[1]


def broken(n, count):
    rng = np.random.default_rng(0)
    x, breaks = rng.uniform(0, count + 1, n), np.arange(1, count + 1)
    y = np.maximum(x[:, None] - breaks, 0) @ (2.0 * (-1) ** breaks) + x + rng.normal(0, 0.1, n)
    return x, y, 1.0 * breaks


def running_sums(x, y, _):
    """The best of the breaks where lines through the points on either side cross in the gap."""
    order = np.argsort(x)
    x, y = x[order], y[order]
    before = np.cumsum([np.ones(len(x)), x, y, x * x, x * y], axis=1)
    lines, explained = [], 0
    for n, sx, sy, xx, xy in before[:, 1:-2], before[:, -1:] - before[:, 1:-2]:
        products = xy - sx * sy / n
        slope = products / (xx - sx * sx / n)
        lines.append(((sy - slope * sx) / n, slope))
        explained = explained + sy * sy / n + slope * products
    cross = (lines[1][0] - lines[0][0]) / (lines[0][1] - lines[1][1])
    return cross[np.argmax(explained * ((x[1:-2] <= cross) & (cross <= x[2:-1])))]


def muggeo(x, y, start):
    """As R's segmented package: a local search from a start, and from ten others near it."""
    found = []
    for breaks in start + np.random.default_rng(0).normal(0, 0.1, (11, len(start))):
        for _ in range(30):
            past = x[:, None] - breaks
            A = np.column_stack([np.ones(len(x)), x, np.maximum(past, 0), -1.0 * (past > 0)])
            coef = np.linalg.solve(A.T @ A, y @ A)
            changes, gaps = coef[2:].reshape(2, -1)
            breaks = breaks + gaps / changes
            if np.abs(gaps).max() < 1e-5:
                break
        found.append((np.sum((y - A @ coef) ** 2), *breaks))
    return min(found)[1:]


def weiszfeld(X, _):
    place = X.mean(axis=0)
    while True:
        offsets = X - place
        weights = 1 / np.sqrt(np.einsum("ij,ij->i", offsets, offsets))
        move = weights @ offsets / weights.sum()
        place += move
        if move @ move < 1e-26 * (place @ place):
            return place


def lagged_lstsq(values):
    lags = np.lib.stride_tricks.sliding_window_view(values, 5)[:-1, ::-1]
    return np.linalg.lstsq(np.column_stack([np.ones(len(lags)), lags]), values[5:])[0]


def smaller_models():
    yield from cases("boxcox", FEWER, skewed, lambda *z: fr.boxcox(*z).lam, {"SciPy": profiled})
    yield from cases("deming", SIZES, line, deming, {"NumPy": moments_deming})
    for count, peer in (1, running_sums), (3, muggeo):
        yield from cases(
            f"segmented, n_breaks={count}",
            FEWER,
            partial(broken, count=count),
            lambda x, y, start: fr.segmented(x, y, len(start)).breaks,
            {"NumPy": peer},
            tolerance=0.05,
        )
    yield from cases("ar", SIZES, series, lambda z: fr.ar(z, 5).coef, {"lstsq": lagged_lstsq})
    yield from cases(
        "geometric_median",
        FEWER,
        partial(problem, p=3),
        lambda X, _: fr.geometric_median(X),
        {"Weiszfeld in NumPy": weiszfeld},
    )
    least = {"lstsq": lambda A, b: np.linalg.lstsq(A, b)[0]}
    for p, peers in (1, {"HiGHS": linear_program}), (0.5, {"NumPy": reweighted}), (2, least):
        for m, n in (12, 31), (61, 203):
            name, make = f"sparse_recover, p={p}, {m} equations", partial(sparse_system, m, n)
            yield case(name, n, make, partial(fr.sparse_recover, p=p), peers)


def reweighted(A, b):
    """Chartrand and Yin's iteration for p = ½, by the normal equations."""
    x = np.linalg.lstsq(A, b)[0]
    for blur in np.geomspace(1, 1e-6, 13) * np.abs(x).max():
        for _ in range(100):
            scaled = A * np.hypot(x, blur) ** 1.5
            before, x = x, np.linalg.solve(scaled @ A.T, b) @ scaled
            if np.linalg.norm(x - before) <= 0.01 * blur:
                break
    return x


def labelled(n, layout):
    X, y = problem(n, layout=layout)
    return X, ((y - y.mean()) / y.std() > np.random.default_rng(0).logistic(size=n)).astype(int)


def estimators():
    exact = {"C": np.inf, "solver": "newton-cholesky", "tol": 1e-8}
    for name, module, make, args, options in (
        ("LinearRegression", "linear_model", problem, (), {}),
        ("LogisticRegression", "linear_model", labelled, (), exact),
        ("PLSRegression", "cross_decomposition", problem, (3,), {}),
    ):
        ours = slopes(f"fastreg.sklearn.{name}", *args)
        peers = {"scikit-learn": slopes(f"sklearn.{module}.{name}", *args, **options)}
        kinds = (
            partial(lazily(f"fastreg.sklearn.{name}"), *args),
            partial(lazily(f"sklearn.{module}.{name}"), *args, **options),
        )

        def fitted(n, make, kinds=kinds):
            X, y = make(n)
            return X, *(kind().fit(X, y) for kind in kinds)

        for layout in ("C", "F", "float32", *TABLES[:2]) if name[1] == "i" else ("C",):
            own, label = partial(make, layout=layout), f"{name}.%s, {layout}"
            sizes = FEWER if layout == "C" else FEWER[::2]
            yield from cases(label % "fit", sizes, own, ours, peers, tolerance=1e-3)
            yield from cases(
                label % "predict",
                sizes,
                partial(fitted, make=own),
                lambda X, model, _: model.predict(X),
                {"scikit-learn": lambda X, _, model: model.predict(X)},
                tolerance=1e-3,
            )


WORKLOADS = [*shrinkage(), *selection(), *correlations(), *smaller_models(), *estimators()]
