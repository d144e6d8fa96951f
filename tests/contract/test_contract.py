"""What every model promises, for each way of storing its rows and each covariance.

A model is one entry of `MODELS`, and a way of storing rows one of `STORAGES`. Least squares and
GLMs are held to the textbook's formulas, and the other models to their own fits to plain arrays.
"""

import pickle
from functools import cache, partial
from typing import NamedTuple

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import sparse, stats

import fastreg as fr

from ..helpers.chunked import dask_array, dask_frame, dataset
from ..helpers.comparisons import assert_close, quietly

ROWS, LEVELS = 3000, 90


class Model(NamedTuple):
    fit: object
    response: str
    #: From the linear predictor to the mean and to the working weight. None for a model with no
    #: closed form for its covariance, which takes no `cov`.
    moments: object = None
    known_dispersion: bool = False
    takes_chunks: bool = True
    batch: object = None


def glm(family, response, moments, known_dispersion, **options):
    single, batch = (partial(f, family=family, **options) for f in (fr.glm, fr.batch.glm))
    return Model(single, response, moments, known_dispersion, batch=batch)


def logistic(eta):
    mean = 1 / (1 + np.exp(-eta))
    return mean, mean * (1 - mean)


MODELS = {
    "ols": Model(fr.ols, "y", lambda eta: (eta, np.ones_like(eta)), batch=fr.batch.ols),
    "logit": glm("binomial", "hit", logistic, True),
    "poisson": glm("poisson", "count", lambda eta: (np.exp(eta),) * 2, True),
    "quasipoisson": glm("quasipoisson", "count", lambda eta: (np.exp(eta),) * 2, False),
    "huber": Model(fr.robust, "y", batch=fr.batch.robust),
    "lp": Model(partial(fr.lp, p=1.5), "y", takes_chunks=False),
}
COVARIANCES = {
    "classic": {},
    "HC1": {"cov": "HC1"},
    "HC3": {"cov": "HC3"},
    "one-way": {"cov": "cluster", "clusters": ["firm"]},
    "two-way": {"cov": "cluster", "clusters": ["firm", "year"]},
    "HAC": {"cov": "HAC", "lags": 3},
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
    data.loc[[1, 701, 2500], "x"] = np.nan
    return data


@cache
def design():
    return np.column_stack([table().x, np.eye(LEVELS)[table().g, 1:]])


def from_arrays(convert):
    def fit(model, options, _):
        data, named = table(), {"weights": "w", "offset": "o"}
        columns = {argument: data[name].to_numpy() for argument, name in named.items()}
        if "clusters" in options:
            columns["clusters"] = [data[name].to_numpy() for name in options["clusters"]]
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


class Expected(NamedTuple):
    coef: np.ndarray
    cov: np.ndarray
    df_test: float
    fitted: np.ndarray


def textbook_meat(scores, leverage, data, cov="classic", clusters=(), lags=0):
    """Return the sandwich's meat, and the number of clusters that its tests go by."""
    n, p = scores.shape
    if cov == "cluster":
        ways = [([name], 1) for name in clusters] + [(clusters, -1)] * (len(clusters) - 1)
        meat, counts = 0, []
        for names, sign in ways:
            sums = pd.DataFrame(scores).groupby([data[name].to_numpy() for name in names]).sum()
            counts.append(g := len(sums))
            meat = meat + sign * g / (g - 1) * (sums.T @ sums).to_numpy()
        return meat, min(counts)
    if cov == "HC3":
        scores = scores / (1 - leverage[:, None])
    meat = scores.T @ scores * (n / (n - p) if cov == "HC1" else 1)
    for lag in range(1, lags + 1):
        product = scores[lag:].T @ scores[:-lag]
        meat += (1 - lag / (lags + 1)) * (product + product.T)
    return meat, None


@cache
def expected(name, kind):
    model, options, data = MODELS[name], COVARIANCES[kind], table()
    if model.moments is None:
        fit = quietly(STORAGES["rows"], model, options, None)
        return Expected(fit.coef, fit.cov, fit.df_resid, fit.fitted)
    whole, used = np.column_stack([np.ones(ROWS), design()]), data.x.notna() & (data.w > 0)
    A, rows = whole[used], data[used]
    (n, p), y, w, offset = A.shape, *(rows[c].to_numpy() for c in (model.response, "w", "o"))
    coef = np.zeros(p)
    for _ in range(25):  # Newton's method
        mean, slope = model.moments(A @ coef + offset)
        bread = np.linalg.inv(A.T * (w * slope) @ A)
        coef += bread @ (A.T @ (w * (y - mean)))
    dispersion = 1 if model.known_dispersion else (w * (y - mean) ** 2 / slope).sum() / (n - p)
    cov, clusters = dispersion * bread, None
    if options:
        leverage = w * slope * ((A @ bread) * A).sum(axis=1)
        meat, clusters = textbook_meat(A * (w * (y - mean))[:, None], leverage, rows, **options)
        cov = bread @ meat @ bread * ((n - 1) / (n - p) if clusters and name == "ols" else 1)
    df_test = np.inf if model.known_dispersion else clusters - 1 if clusters else n - p
    return Expected(coef, cov, df_test, model.moments(whole @ coef + data.o.to_numpy())[0])


CASES = [
    (name, kind)
    for name, model in MODELS.items()
    for kind in (COVARIANCES if model.moments else ["classic"])
]


def assert_inference(member, wanted):
    """`member` gives a member of a fit by its name."""
    se = np.sqrt(np.diag(wanted.cov))
    assert member("n_obs") == (table().x.notna() & (table().w > 0)).sum()
    assert member("df_test") == wanted.df_test
    assert_close(member("coef"), wanted.coef, 1e-6)
    assert_close(member("cov"), wanted.cov, 1e-5)
    assert_close(member("p_values"), 2 * stats.t.sf(abs(wanted.coef / se), wanted.df_test), 1e-5)
    half = stats.t.ppf(0.95, wanted.df_test) * se
    assert_close(member("limits"), np.column_stack([wanted.coef - half, wanted.coef + half]), 1e-5)


@pytest.mark.parametrize("storage", STORAGES)
@pytest.mark.parametrize("name, kind", CASES)
def test_a_fit_is_the_same_from_any_storage(name, kind, storage, tmp_path):
    model, options, wanted = MODELS[name], COVARIANCES[kind], expected(name, kind)
    if storage in CHUNKED and not model.takes_chunks:
        with pytest.raises((TypeError, ValueError), match="memory"):
            STORAGES[storage](model, options, tmp_path)
        return
    fit = quietly(STORAGES[storage], model, options, tmp_path)
    assert_close(fit.fitted, wanted.fitted, 1e-6)
    small = pickle.loads(pickle.dumps(fit.compact()))
    assert_inference(lambda m: small.conf_int(0.9) if m == "limits" else getattr(small, m), wanted)
    assert_close(small.test(small.names[1]).p_value, small.p_values[1], 1e-6)
    assert_close(np.asarray(small.tidy()["std_error"]), fit.se)

    new = (table() if fit.formula else design())[2:9]
    offset = {} if fit.formula else {"offset": table().o[2:9].to_numpy()}
    band = small.predict(new, interval="confidence", scale="link", **offset)
    A = np.column_stack([np.ones(7), design()[2:9]])
    assert_close(band.fit, A @ wanted.coef + table().o[2:9], 1e-6)
    assert_close(band.se, np.sqrt(((A @ wanted.cov) * A).sum(axis=1)), 1e-5)


@pytest.mark.parametrize("name, kind", [case for case in CASES if MODELS[case[0]].batch])
def test_each_group_of_a_batch_is_that_fit(name, kind):
    fits, wanted = quietly(from_group, MODELS[name], COVARIANCES[kind], None), expected(name, kind)
    assert_close(fits.fitted[:ROWS], wanted.fitted, 1e-6)
    for b in (0, 1):
        limits = fits.conf_int(0.9)
        assert_inference(lambda m: (limits if m == "limits" else getattr(fits, m))[b], wanted)  # noqa: B023
