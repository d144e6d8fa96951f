"""Least squares, GLMs and instruments give the textbook's covariances, from any storage."""

import pickle
from functools import cache, partial
from itertools import combinations
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from scipy import sparse, stats

import fastreg as fr

from ..helpers.chunked import dask_array, dask_frame, dataset
from ..helpers.comparisons import assert_close, quietly
from ..helpers.optional import pl

ROWS, LEVELS = 3000, 90
COVARIANCES = {
    "classic": {},
    "HC1": {"cov": "HC1"},
    "HC3": {"cov": "HC3"},
    "one-way": {"cov": "cluster", "clusters": ["firm"]},
    "two-way": {"cov": "cluster", "clusters": ["firm", "year"]},
    "HAC": {"cov": "HAC", "lags": 3},
    "three-way": {"cov": "cluster", "clusters": ["firm", "year", "town"]},
    "CR2": {"cov": "CR2", "clusters": ["firm"]},
    "CR3": {"cov": "CR3", "clusters": ["firm"]},
    "Driscoll-Kraay": {"cov": "driscoll_kraay", "time": "year", "lags": 2},
}
USUAL = "classic HC1 HC3 one-way two-way HAC"


class Model(NamedTuple):
    fit: object
    response: str
    #: From the linear predictor to the mean and to the working weight.
    moments: object = None
    known_dispersion: bool = False
    batch: object = None
    covariances: str = USUAL
    takes_arrays: bool = True


def glm(family, response, moments, known_dispersion, **options):
    single, batch = (partial(f, family=family, **options) for f in (fr.glm, fr.batch.glm))
    return Model(single, response, moments, known_dispersion, batch=batch)


def logistic(eta):
    mean = 1 / (1 + np.exp(-eta))
    return mean, mean * (1 - mean)


def linear(eta):
    return eta, np.ones_like(eta)


def repeated(X, y, weights, **options):
    return fr.ols(X, y, frequencies=weights, **options)


def instrumented(formula, data, **options):
    return fr.iv(formula.replace("x", "[x ~ z + I(z ** 2)]"), data, **options)


POISSON = glm("poisson", "count", lambda eta: (np.exp(eta),) * 2, True)
MODELS = {
    "ols": Model(fr.ols, "y", linear, batch=fr.batch.ols, covariances=" ".join(COVARIANCES)),
    "logit": glm("binomial", "hit", logistic, True),
    "poisson": POISSON._replace(covariances=f"{USUAL} Driscoll-Kraay"),
    "frequencies": Model(repeated, "y", linear, covariances="classic HC3 two-way"),
    "iv": Model(instrumented, "y", linear, covariances="classic two-way HAC", takes_arrays=False),
    "quasipoisson": glm("quasipoisson", "count", lambda eta: (np.exp(eta),) * 2, False),
}


@cache
def table():
    """Rows with a factor that is large enough to stay sparse, zero weights and missing values."""
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": rng.normal(size=ROWS) + 5, "g": rng.permutation(ROWS) % LEVELS})
    data["firm"], data["year"] = rng.integers(300, size=(2, ROWS))
    data["w"] = rng.integers(1, 4, ROWS) * (np.arange(ROWS) % 97 > 0) * 1.0
    data["o"] = rng.normal(size=ROWS) / 5
    eta = 0.4 * (data.x - 5) + 0.3 * np.sin(data.g) + data.o
    data["y"] = eta + rng.standard_t(5, ROWS)
    data["hit"] = 1.0 * (rng.random(ROWS) < logistic(eta)[0])
    data["count"] = rng.poisson(np.exp(eta + 1))
    data["town"] = rng.integers(200, size=ROWS)
    data["z"] = data.x + rng.normal(size=ROWS)
    data.loc[[1, 701, 2500], "x"] = np.nan
    return data


@cache
def design():
    return np.column_stack([table().x, np.eye(LEVELS)[table().g, 1:]])


def columns_of(name):
    """Return a model's columns in the order of its names, where an endogenous one comes last."""
    return np.column_stack([np.ones(ROWS), np.roll(design(), -(name == "iv"), axis=1)])


def from_arrays(convert):
    def fit(model, options, _):
        data, named = table(), {"weights": "w", "offset": "o"}
        columns = {argument: data[name].to_numpy() for argument, name in named.items()}
        if "clusters" in options:
            columns["clusters"] = [data[name].to_numpy() for name in options["clusters"]]
        if "time" in options:
            columns["time"] = data[options["time"]].to_numpy()
        y = data[model.response].to_numpy()
        return model.fit(convert(design()), y, missing="drop", **options | columns)

    return fit


def from_table(convert):
    def fit(model, options, folder):
        formula, data = f"{model.response} ~ x + C(g)", convert(table(), folder)
        return model.fit(formula, data, weights="w", offset="o", **options)

    return fit


def from_group(model, options, _):
    """Fit the table as one of two groups, and return the batch."""
    data = pd.concat([table().assign(k=0), table()[::-1].assign(k=1)], ignore_index=True)
    formula = f"{model.response} ~ x + C(g)"
    return model.batch(formula, data, by="k", weights="w", offset="o", **options)


STORAGES = {
    "rows": from_arrays(np.ascontiguousarray),
    "columns": from_arrays(np.asfortranarray),
    "sparse": from_arrays(sparse.csr_array),
    "pandas": from_table(lambda data, _: data),
    "polars": from_table(lambda data, _: pl.from_pandas(data)),
    "arrow": from_table(lambda data, _: pa.Table.from_pandas(data)),
}
CHUNKED = {
    "lazy": from_table(lambda data, _: pl.from_pandas(data).lazy()),
    "parquet": from_table(dataset),
    "dask-frame": from_table(lambda data, _: dask_frame(data)),
    "dask-array": from_arrays(dask_array),
}
STORAGES |= CHUNKED
ALIKE = ["rows", "columns"], ["pandas", "polars", "arrow"], list(CHUNKED)
ARRAYS = "rows", "columns", "sparse", "dask-array"


class Expected(NamedTuple):
    coef: np.ndarray
    cov: np.ndarray
    df_test: float
    fitted: np.ndarray
    n_obs: int


def textbook_meat(scores, leverage, data, cov="classic", clusters=(), time=None, lags=0):
    """Return the sandwich's meat, and the number of clusters or times that its tests go by."""
    (n, p), periods = scores.shape, None

    def summed(names):
        return pd.DataFrame(scores).groupby([data[c].to_numpy() for c in names]).sum().to_numpy()

    if cov == "cluster":
        meat, counts = 0, []
        for size in range(len(clusters)):
            for sums in map(summed, combinations(clusters, size + 1)):
                counts.append(g := len(sums))
                meat = meat + (-1) ** size * g / (g - 1) * sums.T @ sums
        return meat, min(counts)
    if cov == "driscoll_kraay":
        periods = data[time].nunique()
        scores = summed([time]) * np.sqrt(periods / (periods - 1))
    if cov == "HC3":
        scores = scores / (1 - leverage[:, None])
    meat = scores.T @ scores * (n / (n - p) if cov == "HC1" else 1)
    for lag in range(1, lags + 1):
        product = scores[lag:].T @ scores[:-lag]
        meat += (1 - lag / (lags + 1)) * (product + product.T)
    return meat, periods


def adjusted_covariance(A, resid, clusters, cov):
    """Return CR2 or CR3 for rows times the roots of their weights, and the degrees of freedom."""
    bread, moves, own, shared = np.linalg.inv(A.T @ A), [], [], []
    for inside in (clusters == g for g in np.unique(clusters)):
        block, picker = A[inside] @ bread @ A[inside].T, bread @ A[inside].T
        sizes, axes = np.linalg.eigh(np.eye(len(block)) - block)
        picker = picker @ (axes / sizes ** (0.5 if cov == "CR2" else 1) @ axes.T)
        moves.append(picker @ resid[inside])
        own.append(np.square(picker).sum(axis=1))
        shared.append(picker @ A[inside])
    covariance, groups = np.transpose(moves) @ moves, len(moves)
    if cov == "CR3":
        return covariance * (groups - 1) / groups, groups - 1
    pairs = zip(np.transpose(own), np.swapaxes(shared, 0, 1), strict=True)
    forms = (np.diag(squares) - rows @ bread @ rows.T for squares, rows in pairs)
    return covariance, np.array([form.trace() ** 2 / np.square(form).sum() for form in forms])


@cache
def expected(name, kind):
    model, options, data = MODELS[name], COVARIANCES[kind], table()
    whole, used = columns_of(name), data.x.notna() & (data.w > 0)
    rows = data[used]
    if name == "frequencies":
        rows = rows.loc[rows.index.repeat(rows.w)].assign(w=1.0)
    A = X = whole[rows.index]
    (n, p), y, w, offset = A.shape, *(rows[c].to_numpy() for c in (model.response, "w", "o"))
    if name == "iv":  # A has the first stages' fitted values.
        Z = np.column_stack([X[:, :-1], rows.z, rows.z**2])
        A = Z @ np.linalg.solve(Z.T * w @ Z, Z.T * w @ X)
    coef = np.zeros(p)
    for _ in range(25):  # Newton's method
        mean, slope = model.moments(X @ coef + offset)
        bread = np.linalg.inv(A.T * (w * slope) @ A)
        coef += bread @ (A.T @ (w * (y - mean)))
    dispersion = 1 if model.known_dispersion else (w * (y - mean) ** 2 / slope).sum() / (n - p)
    cov, df_test = dispersion * bread, n - p
    if kind in ("CR2", "CR3"):
        root = np.sqrt(w)
        cov, df_test = adjusted_covariance(A * root[:, None], root * (y - mean), rows.firm, kind)
    elif options:
        leverage = w * slope * ((A @ bread) * A).sum(axis=1)
        meat, clusters = textbook_meat(A * (w * (y - mean))[:, None], leverage, rows, **options)
        factor = (n - 1) / (n - p) if clusters and model.moments is linear else 1
        cov, df_test = factor * bread @ meat @ bread, clusters - 1 if clusters else df_test
    fitted = model.moments(whole @ coef + data.o.to_numpy())[0]
    return Expected(coef, cov, np.inf if model.known_dispersion else df_test, fitted, n)


CASES = [(name, kind) for name, model in MODELS.items() for kind in model.covariances.split()]


def storages(name, kind):
    """Return them all for the simplest cases. Other cases take those that are alike in turn."""
    chosen, turn = list(STORAGES), CASES.index((name, kind))
    if kind != "classic" and (name, kind) != ("ols", "two-way"):
        chosen = ["sparse", *(alike[turn % len(alike)] for alike in ALIKE)]
    return [s for s in chosen if MODELS[name].takes_arrays or s not in ARRAYS]


def assert_inference(member, wanted):
    """`member` gives a member of a fit by its name."""
    se = np.sqrt(np.diag(wanted.cov))
    assert member("n_obs") == wanted.n_obs
    assert member("df_test") == pytest.approx(wanted.df_test)
    assert_close(member("coef"), wanted.coef, 1e-6)
    assert_close(member("cov"), wanted.cov, 1e-5)
    assert_close(member("p_values"), 2 * stats.t.sf(abs(wanted.coef / se), wanted.df_test), 1e-5)
    half = stats.t.ppf(0.95, wanted.df_test) * se
    assert_close(member("limits"), np.column_stack([wanted.coef - half, wanted.coef + half]), 1e-5)


@pytest.mark.parametrize("name, kind, storage", [(*c, s) for c in CASES for s in storages(*c)])
def test_a_fit_is_the_same_from_any_storage(name, kind, storage, tmp_path):
    model, options, wanted = MODELS[name], COVARIANCES[kind], expected(name, kind)
    fit = quietly(STORAGES[storage], model, options, tmp_path)
    assert_close(fit.fitted, wanted.fitted, 1e-6)
    small = pickle.loads(pickle.dumps(fit.compact()))
    assert_inference(lambda m: small.conf_int(0.9) if m == "limits" else getattr(small, m), wanted)
    assert_close(small.test(small.names[1]).p_value, small.p_values[1], 1e-6)
    assert_close(np.asarray(small.tidy()["std_error"]), fit.se)

    new = (table() if fit.formula else design())[2:9]
    offset = {} if fit.formula else {"offset": table().o[2:9].to_numpy()}
    band = small.predict(new, interval="confidence", scale="link", **offset)
    A = columns_of(name)[2:9]
    assert_close(band.fit, A @ wanted.coef + table().o[2:9], 1e-6)
    assert_close(band.se, np.sqrt(((A @ wanted.cov) * A).sum(axis=1)), 1e-5)


@cache
def correlated():
    """Return an AR(1) covariance for a short table, and the textbook's fit to the complete rows."""
    steps, data = np.arange(1000), table()[:1000]
    error_cov, used = 0.5 ** abs(steps[:, None] - steps), data.x.notna()
    A, y = columns_of("gls")[:1000][used], (data.y - data.o)[used]
    precision = np.linalg.inv(error_cov[np.ix_(used, used)])
    bread = np.linalg.inv(A.T @ precision @ A)
    resid = y - A @ (coef := bread @ (A.T @ (precision @ y)))
    return error_cov, coef, bread * (resid @ precision @ resid) / (len(A) - len(coef))


@pytest.mark.parametrize("storage", [name for name in STORAGES if name not in CHUNKED])
def test_generalised_least_squares_is_the_same_from_any_storage(storage):
    error_cov, coef, cov = correlated()

    def fit(X, y, weights, offset, **options):
        if not isinstance(X, str):
            X, offset = X[:1000], offset[:1000]
        return fr.gls(X, y[:1000], error_cov, offset=offset, **options)

    found = quietly(STORAGES[storage], Model(fit, "y"), {}, None)
    small = pickle.loads(pickle.dumps(found.compact()))
    assert_close(small.coef, coef, 1e-8)
    assert_close(small.cov, cov, 1e-8)


@pytest.mark.parametrize("name, kind", [c for c in CASES if MODELS[c[0]].batch and c[1] != "CR2"])
def test_each_group_of_a_batch_is_that_fit(name, kind):
    fits, wanted = quietly(from_group, MODELS[name], COVARIANCES[kind], None), expected(name, kind)
    assert_close(fits.fitted[:ROWS], wanted.fitted, 1e-6)
    for b in (0, 1):
        limits = fits.conf_int(0.9)
        assert_inference(lambda m: (limits if m == "limits" else getattr(fits, m))[b], wanted)  # noqa: B023


@pytest.mark.parametrize("cov", ["HC0", "HC3"])
def test_a_wide_design_has_the_textbook_errors(cov, rng):
    X, weights = rng.normal(3, size=(10_000, 48)), rng.exponential(size=10_000)
    y = X[:, 0] * rng.normal(size=10_000)
    fit = fr.ols(X, y, weights=weights, cov=cov)
    A = np.column_stack([np.ones(len(y)), X]) * np.sqrt(weights)[:, None]
    pulls = A @ np.linalg.inv(A.T @ A)
    resid = fit.resid * np.sqrt(weights) / (1 - np.vecdot(A, pulls) * (cov == "HC3"))
    assert_close(fit.se, np.linalg.norm(pulls * resid[:, None], axis=0), 1e-9)
