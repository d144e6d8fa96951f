"""These workloads time formulas, factors, sparse matrices and reports."""

import io
from functools import cache, partial

import numpy as np
import scipy.sparse

import fastreg as fr

from ..data import (
    TABLES,
    regression,
    table,
)
from ..peers import (
    normal_equations,
)
from ..workload import FEWER, LARGE, MEDIUM, SIZES, Workload, cases, unread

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
_LEVELS = (10, 20, 30, 50, 60, 80, 150)
SEVEN_FACTORS = "y ~ " + " + ".join(f"f{i}" for i in range(len(_LEVELS)))


def claims(n):
    """Return a table of counts and seven factors, whose levels are of unequal size."""
    import pandas as pd

    rng, columns, eta = np.random.default_rng(0), {}, -1.0
    for i, levels in enumerate(_LEVELS):
        codes = rng.choice(levels, n, p=rng.dirichlet(np.full(levels, 3))).astype(np.int16)
        columns[f"f{i}"] = pd.Categorical.from_codes(codes, [f"v{j:03}" for j in range(levels)])
        eta = eta + 0.3 * rng.normal(size=levels)[codes]
    return (pd.DataFrame(columns | {"y": rng.poisson(np.exp(eta))}),)


def large_factor(n, levels):
    """Return a formula with one large factor and ten numeric columns, and its table."""
    data = _numeric(n, 10, "pandas")[0]
    data["g"] = np.random.default_rng(0).integers(levels, size=n)
    return _formula(10) + " + C(g)", data


def _glum(data):
    from glum import GeneralizedLinearRegressor

    model = GeneralizedLinearRegressor(
        family="poisson", alpha=0, drop_first=True, gradient_tol=1e-6
    )
    model.fit(data.drop(columns="y"), data["y"])
    return np.append(model.intercept_, model.coef_)


def _formula(p):
    return "y ~ " + " + ".join(f"x{j}" for j in range(p))


def _numeric(n, p, library):
    X, y = regression(n, p, "F")
    return table({f"x{j}": X[:, j] for j in range(p)} | {"y": y}, library), X, y


def _small():
    data = _numeric(100, 3, "pandas")[0]
    data["g"] = list("abcd") * 25
    return "y ~ g + x0 + x1 + I(x2 ** 2)", data


def columns(n, p=5):
    X, y = regression(n, p, "F")
    rng, found = np.random.default_rng(0), {f"x{j}": X[:, j] for j in range(p)}
    for name, levels in ("g", min(n // 10, 200)), ("h", 7):
        labels = np.array([f"store {j:03}" for j in range(levels)], object)
        found[name] = labels[rng.permutation(n) % levels]
    return found | {"y": y}


@cache
def frame(n, library="pandas", p=5):
    """Return a table of one of `TABLES`, or one whose columns take more work to read."""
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
    """Solve the normal equations of a dense or sparse design."""
    gram = X.T @ X
    return np.linalg.solve(gram.toarray() if hasattr(gram, "nnz") else gram, X.T @ y)


def stacked(data, names=("x0", "x1", "x2", "x3", "x4")):
    return np.column_stack([np.ones(len(data)), *(np.asarray(data[v], float) for v in names)])


def one_hot(data):
    """Return the design of `FACTORS`, as people build it with SciPy."""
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


def firms(n):
    data = frame(n)[0]
    return (data.assign(firm=np.random.default_rng(1).permutation(n) % min(n // 5, 2000)),)


def demeaned(data):
    values = data[["x0", "x1", "y"]]
    values = (values - values.groupby(data["firm"]).transform("mean")).to_numpy()
    return solve_normal(values[:, :2], values[:, 2])


def lagged_slopes(data):
    """Return each firm's slope of y on the last x0, from pandas's shift and its sums by group."""
    pairs = data[["firm", "y"]].assign(x=data.groupby("firm")["x0"].shift()).dropna()
    means = pairs.assign(xy=pairs.x * pairs.y, xx=pairs.x**2).groupby("firm").mean()
    return ((means.xy - means.x * means.y) / (means.xx - means.x**2)).to_numpy()


def sparse(n):
    p = min(n // 10, 300)
    X = scipy.sparse.random_array((n, p), density=3 / p, rng=0, format="csr")
    return X, X @ np.arange(p) + np.random.default_rng(0).normal(size=n)


def scikit_learn(X, y):
    from sklearn.linear_model import LinearRegression

    return LinearRegression(fit_intercept=False, tol=1e-10).fit(X, y).coef_


def fitted(n):
    """Return a table, our fit, and a function that makes statsmodels' fit once."""
    (data,) = frame(n)
    return data, fr.ols(REPORTED, data), cache(partial(statsmodels, REPORTED, data))


def their_augment(data, *_):
    """Fit and add the diagnostics, since statsmodels does most of this work in the fit."""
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
    """Return a call that draws on new axes, and renders them."""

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


#: Each report has our call and statsmodels'. Both take the table, our fit and theirs.
REPORTS = {
    "predict": (lambda d, fit, _: fit.predict(d), lambda d, _, fit: fit.predict(d)),
    "bands": (
        lambda d, fit, _: fit.predict(d, interval="confidence").upper,
        lambda d, _, fit: fit.get_prediction(d).conf_int()[:, 1],
    ),
    "augment": (lambda d, *_: fr.ols(REPORTED, d).augment()[".cooksd"], their_augment),
    "tidy": (lambda d, fit, _: unread(fit).tidy()["std_error"], their_tidy),
    "glance": (lambda d, fit, _: unread(fit).glance()["log_lik"], their_glance),
    "plot": (drawn(lambda ax, d, fit, _: fit.plot(1, ax=ax)), drawn(their_residuals)),
    "summary": (
        lambda d, fit, _: bool(unread(fit).summary()),
        lambda d, _, fit: bool(str(fit.summary())),
    ),
    "test": (
        lambda d, fit, _: unread(fit).test("x0 = 1, Intercept = 0").statistic,
        lambda d, _, fit: fit.f_test("x0 = 1, Intercept = 0").fvalue,
    ),
}


def headlines():
    yield Workload(
        "factors 1000003x394",
        1_000_003,
        partial(claims, 1_000_003),
        {"fr.glm": lambda data: fr.glm(SEVEN_FACTORS, data, "poisson").coef},
        {"glum": _glum},
        {"glum": 12},
        "sparse fold",
        tolerance=1e-4,
    )
    for library in TABLES:
        yield Workload(
            f"{library} 1000003x20",
            1_000_003,
            partial(_numeric, 1_000_003, 20, library),
            {"fr.ols": lambda data, X, y: coefficients(_formula(20), data)},
            {"the array call": lambda _, X, y: fr.ols(X, y).coef},
            {"the array call": round(1 / 1.3, 2)},
        )
    peers = {"statsmodels": lambda formula, data: statsmodels(formula, data).params}
    yield Workload("100x7", 100, _small, {"fr.ols": coefficients}, peers, {"statsmodels": 2})


def survey():
    for library in (*TABLES, "nullable", "chunked"):
        make, ours = partial(frame, library=library), partial(coefficients, NUMERIC)
        peers = {"NumPy by hand": lambda d: normal_equations(stacked(d), np.asarray(d["y"], float))}
        yield from cases(f"numbers, {library}", SIZES[1:], make, ours, peers)
    ours = partial(coefficients, FACTORS)
    for library in (*TABLES, "objects", "categorical", "chunked"):
        peers = {"scipy.sparse": lambda d: solve_normal(one_hot(d), np.asarray(d["y"]))}
        peers |= {"glum": glum} if library == "categorical" else {}
        sizes = {"pandas": SIZES, "categorical": FEWER}.get(library, FEWER[2:])
        yield from cases(f"factors, {library}", sizes, partial(frame, library=library), ours, peers)
    for name, formula in TERMS.items():
        peers = {"formulaic": partial(formulaic, formula)}
        yield from cases(name, FEWER, frame, partial(rss, formula), peers)
    many = _formula(300)
    peers = {"formulaic": partial(formulaic, many)}
    yield from cases("300 terms", [MEDIUM], lambda n: frame(n, p=300), partial(rss, many), peers)
    yield from cases(
        "fixed effects",
        [LARGE],
        firms,
        lambda data: coefficients("y ~ C(firm) + x0 + x1", data)[-2:],
        {"demeaning": demeaned},
    )
    ours = partial(coefficients, "y ~ x0 + x1 | firm")
    yield from cases("absorbed effects", SIZES, firms, ours, {"demeaning": demeaned})
    yield from cases(
        "lags by firm",
        SIZES,
        firms,
        lambda data: fr.batch.ols("y ~ lag(x0)", data, by="firm").coef[:, 1],
        {"pandas": lagged_slopes},
    )
    peers = {"scipy.sparse": solve_normal, "scikit-learn": scikit_learn}
    yield from cases(
        "sparse X", SIZES, sparse, lambda X, y: fr.ols(X, y, intercept=False).coef, peers
    )
    for name, (ours, theirs) in REPORTS.items():
        sizes = FEWER if name in ("predict", "bands", "augment", "plot") else [MEDIUM]
        peers = {"statsmodels": lambda data, _, fit, theirs=theirs: theirs(data, _, fit())}
        yield from cases(name, sizes, fitted, ours, peers)


WORKLOADS = [*headlines(), *survey()]
