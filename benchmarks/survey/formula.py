"""Formulas, factors, sparse matrices, robust covariances and reports."""

import io
from functools import cache, partial

import numpy as np
import scipy.linalg
import scipy.sparse

import fastreg as fr

from ..workloads import numpy_lstsq, regression
from .grid import LARGE, MEDIUM, SIZES, SMALL, TABLES, case, held, table

#: The large size for peers that build a whole design matrix.
SLOW = (SMALL, MEDIUM, 100_003)
NUMERIC = "y ~ x0 + x1 + x2 + x3 + x4"
FACTORS = "y ~ g + h + x0 + x1"
REPORTED = "y ~ h + x0 + I(x1 ** 2)"
TERMS = {
    "interactions": "y ~ h * x0 + x1 * x2",
    "transforms": "y ~ np.exp(x0 / 9) + I(x1 ** 2) + center(x2)",
    "poly": "y ~ poly(x0, 4) + x1",
    "splines": "y ~ bs(x0, df=6) + x1",
    "natural splines": "y ~ 0 + cr(x0, df=6) + x1",
}


def columns(n, p=5):
    X, y = regression(n, p, "F")
    rng, found = np.random.default_rng(0), {f"x{j}": X[:, j] for j in range(p)}
    for name, levels in ("g", min(n // 10, 200)), ("h", 7):
        labels = np.array([f"store {j:03}" for j in range(levels)], object)
        found[name] = labels[rng.permutation(n) % levels]
    return found | {"y": y}


@cache
def frame(n, library="pandas", p=5):
    """`library` is one of `TABLES`, or a way of holding columns that takes more work to read."""
    if library in TABLES:
        return (table(columns(n, p), library),)
    (plain,) = frame(n)
    if library == "nullable":
        return (plain.convert_dtypes(),)
    if library == "objects":
        return (plain.astype({"g": object, "h": object}),)
    coded = plain.astype({"g": "category", "h": "category"})
    if library == "categorical":
        return (coded,)
    import pyarrow as pa

    return (pa.Table.from_batches(pa.Table.from_pandas(coded).to_batches(n // 9)),)


def solve_normal(X, y):
    gram = X.T @ X
    return scipy.linalg.solve(
        gram.toarray() if hasattr(gram, "nnz") else gram, X.T @ y, assume_a="pos"
    )


def stacked(data, names=("x0", "x1", "x2", "x3", "x4")):
    return np.column_stack([np.ones(len(data)), *(np.asarray(data[v], float) for v in names)])


def one_hot(data):
    """The design of `FACTORS`, as people build it with SciPy."""
    import pandas as pd

    n, parts = len(data), []
    for name in "gh":
        labels = data[name] if isinstance(data, pd.DataFrame) else data[name].to_pandas()
        codes = pd.factorize(labels, sort=True)[0]
        parts.append(scipy.sparse.csr_array((np.ones(n), codes, np.arange(n + 1)))[:, 1:])
    dense = scipy.sparse.csr_array(stacked(data, ("x0", "x1")))
    return scipy.sparse.hstack([dense[:, :1], *parts, dense[:, 1:]], format="csr")


def coefficients(formula, data):
    return fr.ols(formula, data).coef


def rss(formula, data):
    return fr.ols(formula, data).rss


def statsmodels(formula, data):
    import statsmodels.formula.api as smf

    return smf.ols(formula, data).fit()


def formulaic(formula, data):
    from formulaic import model_matrix

    y, X = map(np.asarray, model_matrix(formula, data, output="numpy"))
    return np.sum((y - X @ solve_normal(X, y)) ** 2)


def glum(data):
    from glum import GeneralizedLinearRegressor

    model = GeneralizedLinearRegressor(alpha=0, drop_first=True)
    model.fit(data[["g", "h", "x0", "x1"]], data["y"])
    return np.append(model.intercept_, model.coef_)


def panel(n):
    data = frame(n)[0]
    return (data.assign(firm=np.random.default_rng(1).permutation(n) % min(n // 5, 2000)),)


def demeaned(data):
    values = data[["x0", "x1", "y"]]
    values = (values - values.groupby(data["firm"]).transform("mean")).to_numpy()
    return solve_normal(values[:, :2], values[:, 2])


def sparse(n):
    p = min(n // 10, 300)
    X = scipy.sparse.random_array((n, p), density=3 / p, rng=0, format="csr")
    return X, X @ np.arange(p) + np.random.default_rng(0).normal(size=n)


def scikit_learn(X, y):
    from sklearn.linear_model import LinearRegression

    return LinearRegression(fit_intercept=False, tol=1e-10).fit(X, y).coef_


def grouped(n, layout="C"):
    X, y = regression(n, 9)
    rng = np.random.default_rng(0)
    return held(X, layout), y, rng.permutation(n) % (n // 5), rng.permutation(n) % 17


def by_hand(cov, lags, ways, X, y, *groups):
    """Sandwich standard errors from the normal equations."""
    X = np.column_stack([np.ones(len(X)), X])
    (n, p), bread = X.shape, np.linalg.inv(X.T @ X)
    e = y - X @ (bread @ (X.T @ y))
    scores = X * (e / (1 - np.einsum("ij,ij->i", X @ bread, X)) if cov == "HC3" else e)[:, None]
    meat = 0 if ways else scores.T @ scores
    for lag in range(1, (lags or 0) + 1):
        product = scores[lag:].T @ scores[:-lag]
        meat += (1 - lag / (lags + 1)) * (product + product.T)
    for sign, way in zip((1, 1, -1)[: 2 * ways - 1] if ways else (), (*groups, None), strict=False):
        way = np.unique(groups[0] * 17 + groups[1], return_inverse=True)[1] if way is None else way
        sums = np.array([np.bincount(way, column) for column in scores.T])
        meat += sign * sums @ sums.T * sums.shape[1] / (sums.shape[1] - 1) * (n - 1) / (n - p)
    return np.sqrt(np.diag(bread @ meat @ bread))


def robust_errors(cov, lags, ways, X, y, *groups):
    return fr.ols(X, y, cov=cov, lags=lags, clusters=groups[:ways] or None).se


def factor_errors(cov, data):
    """With the scores as a sparse matrix."""
    X, y = one_hot(data), data["y"].to_numpy()
    bread = np.linalg.inv((X.T @ X).toarray())
    scores = X.multiply((y - X @ (bread @ (X.T @ y)))[:, None]).tocsr()
    meat = scores.T @ scores
    for lag in range(1, 9 if cov == "HAC" else 0):
        product = scores[lag:].T @ scores[:-lag]
        meat += (1 - lag / 9) * (product + product.T)
    return np.sqrt(np.diag(bread @ meat.toarray() @ bread))


@cache
def fitted(n):
    (data,) = frame(n)
    return data, fr.ols(REPORTED, data), statsmodels(REPORTED, data)


def fresh(fit):
    """Without the members that it has cached."""
    return type(fit)(fit._source, fit._solution, None)


def their_augment(data, *_):
    """With the fit, which is where statsmodels does most of this work."""
    fit = statsmodels(REPORTED, data)
    influence = fit.get_influence()
    added = {"fit": fit.fittedvalues, "resid": fit.resid, "hat": influence.hat_matrix_diag}
    return data.assign(**added, cooks=influence.cooks_distance[0])["cooks"]


def their_tidy(_, __, fit):
    import pandas as pd

    fit._results._cache.clear()
    return pd.DataFrame({"b": fit.params, "se": fit.bse, "t": fit.tvalues, "p": fit.pvalues})["se"]


def their_glance(_, __, fit):
    import pandas as pd

    fit._results._cache.clear()
    names = "rsquared", "rsquared_adj", "fvalue", "f_pvalue", "llf", "aic", "bic", "ssr", "nobs"
    return pd.DataFrame({name: [getattr(fit, name)] for name in names})["llf"]


def drawn(draw):
    """A call that draws on new axes, and renders them."""

    def render(*fits):
        from matplotlib.figure import Figure

        figure = Figure(layout="constrained")
        draw(figure.add_subplot(), *fits)
        figure.savefig(io.BytesIO(), format="raw")
        return 1

    return render


def their_residuals(ax, _, __, fit):
    from statsmodels.nonparametric.smoothers_lowess import lowess

    x, y = fit.fittedvalues, fit.resid
    ax.scatter(x, y, s=11, alpha=0.5)
    ax.plot(*lowess(y, x, delta=0.01 * np.ptp(x)).T)
    ax.set(title="Residuals vs fitted", xlabel="Fitted value", ylabel="Residual")


#: Each call on the data and the two fits, then statsmodels' own.
REPORTS = {
    "predict": (lambda d, fit, _: fit.predict(d), lambda d, _, fit: fit.predict(d)),
    "bands": (
        lambda d, fit, _: fit.predict(d, interval="confidence").upper,
        lambda d, _, fit: fit.get_prediction(d).conf_int()[:, 1],
    ),
    "augment": (lambda d, *_: fr.ols(REPORTED, d).augment()[".cooksd"], their_augment),
    "tidy": (lambda d, fit, _: fresh(fit).tidy()["std_error"], their_tidy),
    "glance": (lambda d, fit, _: fresh(fit).glance()["log_lik"], their_glance),
    "plot": (drawn(lambda ax, d, fit, _: fit.plot(1, ax=ax)), drawn(their_residuals)),
    "summary": (
        lambda d, fit, _: bool(fresh(fit).summary()),
        lambda d, _, fit: bool(str(fit.summary())),
    ),
    "test": (
        lambda d, fit, _: fresh(fit).test("x0 = 1, Intercept = 0").statistic,
        lambda d, _, fit: fit.f_test("x0 = 1, Intercept = 0").fvalue,
    ),
}
COVARIANCES = {
    "HC0": ("HC0", None, 0),
    "HC3": ("HC3", None, 0),
    "HAC": ("HAC", 4, 0),
    "HAC, 60 lags": ("HAC", 60, 0),
    "clusters": ("cluster", None, 1),
    "two-way clusters": ("cluster", None, 2),
}


def _cases():
    def each(name, sizes, make, ours, peers, **more):
        return (case(name, n, partial(make, n), ours, peers, **more) for n in sizes)

    for library in (*TABLES, "nullable", "chunked"):
        make = partial(frame, library=library)
        peers = {"NumPy by hand": lambda d: numpy_lstsq(stacked(d), np.asarray(d["y"], float))}
        yield from each(
            f"numbers, {library}", SIZES[1:], make, partial(coefficients, NUMERIC), peers
        )
    for library in (*TABLES, "objects", "categorical", "chunked"):
        peers = {"scipy.sparse": lambda d: solve_normal(one_hot(d), np.asarray(d["y"]))}
        sizes = SIZES if library == "pandas" else SLOW[2:]
        make = partial(frame, library=library)
        yield from each(f"factors, {library}", sizes, make, partial(coefficients, FACTORS), peers)
    make = partial(frame, library="categorical")
    yield from each("factors", SLOW, make, partial(coefficients, FACTORS), {"glum": glum})
    for name, formula in TERMS.items():
        peers = {"formulaic": partial(formulaic, formula)}
        yield from each(name, SLOW, frame, partial(rss, formula), peers)
    many = "y ~ " + " + ".join(f"x{j}" for j in range(300))
    peers = {"formulaic": partial(formulaic, many)}
    yield from each("300 terms", [MEDIUM], partial(frame, p=300), partial(rss, many), peers)
    slopes = lambda d: coefficients("y ~ C(firm) + x0 + x1", d)[-2:]  # noqa: E731
    yield from each("fixed effects", [LARGE], panel, slopes, {"demeaning": demeaned})
    plain = lambda X, y: fr.ols(X, y, intercept=False).coef  # noqa: E731
    peers = {"scipy.sparse": solve_normal, "scikit-learn": scikit_learn}
    yield from each("sparse X", SIZES, sparse, plain, peers)
    for name, options in COVARIANCES.items():
        peers = {"NumPy by hand": partial(by_hand, *options)}
        sizes = SLOW if "60" in name else SIZES
        yield from each(name, sizes, grouped, partial(robust_errors, *options), peers)
    for options in ({"cov": "HC0"}, {"cov": "HAC", "lags": 8}):
        ours = lambda d, options=options: fr.ols(FACTORS, d, **options).se  # noqa: E731
        peers = {"scipy.sparse": partial(factor_errors, options["cov"])}
        yield from each(f"{options['cov']} on factors", SLOW, frame, ours, peers)
    for name, (ours, theirs) in REPORTS.items():
        sizes = SLOW if name in ("predict", "bands", "augment", "plot") else [MEDIUM]
        yield from each(name, sizes, fitted, ours, {"statsmodels": theirs})


WORKLOADS = list(_cases())
