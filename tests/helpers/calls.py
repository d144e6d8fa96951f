"""Every public call with arguments that it accepts."""

import inspect
import io
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np
import pandas as pd

import fastreg as fr
import fastreg.sklearn

from .comparisons import quietly
from .saving import to_bytes

N = 36
_rng = np.random.default_rng(0)
X = _rng.normal(size=(N, 2))
t = np.linspace(0.1, 3, N)
y = 2 * np.exp(-t) + 0.2 * X[:, 0] ** 2 + 0.1 * _rng.random(N)
binary, counts = 1.0 * (_rng.random(N) < 0.5), 1.0 * _rng.poisson(3, N)
groups = np.arange(N) % 3
ROWS = {"weights": 1 + _rng.random(N), "offset": 0.1 * _rng.random(N)}
TABLE = pd.DataFrame({"y": y, "a": X[:, 0], "t": t, "g": [*"uvw"] * 12, "w": ROWS["weights"]})
STACK, STACKED = X.reshape(2, -1, 2), y.reshape(2, -1)


def decay(x, a, b):
    return a * np.exp(-b * x)


def normal(mean, log_sd):
    return N * log_sd + ((y - mean) ** 2).sum() / np.exp(2 * log_sd) / 2


class Call(NamedTuple):
    function: Callable
    given: dict
    #: The arguments to spoil.
    names: tuple

    def __call__(self, **changes):
        return self.function(**(self.given | changes))


def call(function, /, **given):
    """It covers all the named parameters, so a new one is tested without a word here."""
    found = inspect.signature(function).parameters.values()
    names = [one.name for one in found if one.kind not in (one.VAR_KEYWORD, one.VAR_POSITIONAL)]
    return Call(function, given, tuple(dict.fromkeys([*names, *given])))


def estimator(kind, response=y):
    def fit(X, y, sample_weight=None, **options):
        rows = {} if sample_weight is None else {"sample_weight": sample_weight}
        return kind(**options).fit(X, y, **rows)

    weighted = "sample_weight" in inspect.signature(kind.fit).parameters
    given = {"X": X, "y": response} | ({"sample_weight": ROWS["weights"]} if weighted else {})
    return Call(fit, given, (*given, *inspect.signature(kind).parameters))


def accumulator():
    total = fr.Accumulator()
    total.update(X, y)
    return total


def update(X, y, weights=None, offset=None):
    total = accumulator()
    total.update(X, y, weights=weights, offset=offset)
    return total.fit()


def merge(other):
    accumulator().merge(other)


def compare(fit, larger_fits, test=None):
    return fr.anova(fit, larger_fits, test=test)


def load(functions=None):
    return fr.load(io.BytesIO(to_bytes(fr.ols(X, y))), functions=functions)


def threads(n):
    with fr.threads(n):
        return fr.ols(X, y)


@cache
def functions():
    xy, weighted = {"X": X, "y": y}, {"weights": ROWS["weights"]}
    stack, grouped = {"X": STACK, "y": STACKED}, {**xy, "by": groups}
    formula = {"X": "y ~ a + g", "y": TABLE}
    curve = {"model": decay, "x": t, "y": y, "start": np.ones(2)}
    bounds = (np.zeros(2), np.full(2, 9.0))
    linear, general = fr.ols(X, y), fr.glm(X, counts, "poisson")
    return {
        "ols": call(fr.ols, **xy, **ROWS),
        "ols, clustered": call(fr.ols, **xy, cov="cluster", clusters=groups),
        "ols, HAC": call(fr.ols, **xy, cov="HAC", lags=2),
        "ols, formula": call(fr.ols, **formula, weights="w"),
        "ols, CR2": call(fr.ols, **xy, cov="CR2", clusters=groups),
        "ols, Driscoll–Kraay": call(fr.ols, **xy, cov="driscoll_kraay", time=groups, lags=1),
        "ols, absorbed": call(fr.ols, **xy, **ROWS, absorb=groups),
        "ols, absorbed by formula": call(fr.ols, X="y ~ a | g[t]", y=TABLE, weights="w"),
        "glm, absorbed": call(fr.glm, X=X, y=counts, family="poisson", absorb=groups, **ROWS),
        "iv": call(fr.iv, formula="y ~ [a ~ t + g]", data=TABLE, weights="w"),
        "ols, frequencies": call(fr.ols, **xy, frequencies=counts, cov="HC3"),
        "gls": call(fr.gls, **xy, error_cov=np.eye(N) + 0.1, offset=ROWS["offset"]),
        "gee": call(fr.gee, X=X, y=counts, family="poisson", groups=np.arange(N) // 3, **ROWS),
        "gee, ar1": call(
            fr.gee,
            **formula,
            family="gaussian",
            groups=np.arange(N) // 3,
            time="g",
            correlation="ar1",
        ),
        "glm": call(fr.glm, X=X, y=counts, family="poisson", start=np.zeros(3), **ROWS),
        "glm, binomial": call(fr.glm, X=X, y=binary, family="binomial", link="probit"),
        "glm, theta": call(fr.glm, X=X, y=counts, family="negative_binomial", theta=2.0),
        "glm, power": call(fr.glm, **formula, family="tweedie", power=1.5),
        "multinomial": call(fr.multinomial, X=X, y=groups, **weighted),
        "robust": call(fr.robust, **xy, **ROWS),
        "robust, MM": call(fr.robust, **xy, method="mm"),
        "quantile": call(fr.quantile, **xy, **ROWS),
        "lad": call(fr.lad, **xy),
        "lp": call(fr.lp, **xy, p=1.5, **ROWS),
        "lp, minimax": call(fr.lp, **xy, p=np.inf, **ROWS),
        "bayes": call(fr.bayes, **xy, prior=(np.zeros(2), np.ones(2)), **ROWS),
        "bayes, binomial": call(
            fr.bayes, X=X, y=binary, family="binomial", prior=(np.zeros(2), np.ones(2))
        ),
        "gaussian_process": call(
            fr.gaussian_process, **xy, length_scale=np.ones(2), amplitude=1.0, noise=0.1
        ),
        "complete_matrix": call(
            fr.complete_matrix, M=np.outer(t, [1, 2]) * np.where(np.eye(N, 2), np.nan, 1), rank=1
        ),
        "nls": call(fr.nls, **curve, **weighted, bounds=bounds),
        "nls, robust": call(fr.nls, **curve, loss="huber"),
        "nls, ready": call(fr.nls, model=fr.curves.michaelis_menten, x=curve["x"], y=y, **weighted),
        "nls, formula": call(fr.nls, model="y ~ c * exp(-k * t)", x=TABLE, start={"c": 1, "k": 1}),
        "odr": call(fr.odr, **curve, **weighted, x_weights=1 + t, bounds=bounds),
        "mle": call(fr.mle, neg_loglik=normal, start=np.ones(2)),
        "ridge": call(fr.ridge, **xy, alpha=np.array([0.1, 1]), **ROWS),
        "lasso": call(fr.lasso, **xy, alpha=np.array([0.1, 1]), folds=3, **ROWS),
        "elastic_net": call(
            fr.elastic_net,
            **xy,
            alpha=0.1,
            penalty_weights=2.0,
            bounds=(np.full(2, -9.0), np.full(2, 9.0)),
        ),
        "pcr": call(fr.pcr, **xy, **ROWS),
        "pls": call(fr.pls, **xy, n_components=1),
        "step": call(fr.step, fit=linear),
        "step, F": call(fr.step, fit=general, criterion="f"),
        "anova": call(compare, fit=fr.ols(X[:, 0], y), larger_fits=linear),
        "drop1": call(fr.drop1, fit=general),
        "cor": call(fr.cor, X=X),
        "cor, pairwise": call(fr.cor, **xy, missing="pairwise"),
        "cor, ranks": call(fr.cor, **xy, method="spearman"),
        "table": call(fr.table, fits=[linear, fr.robust(X, y)]),
        "bootstrap": call(fr.bootstrap, fit=linear, n_resamples=20, seed=1),
        "bootstrap, clustered": call(
            fr.bootstrap, fit=fr.robust(X, y), n_resamples=20, seed=1, clusters=np.arange(N) // 2
        ),
        "boxcox": call(fr.boxcox, **xy, **weighted),
        "deming": call(fr.deming, x=t, y=y, **weighted),
        "tls": call(fr.tls, **xy, **weighted),
        "segmented": call(fr.segmented, x=t, y=y, **weighted),
        "ar": call(fr.ar, series=y, order=2),
        "geometric_median": call(fr.geometric_median, points=X, **weighted),
        "sparse_recover": call(fr.sparse_recover, A=X[:6].T, b=X[0]),
        "load": call(load),
        "threads": call(threads, n=2),
        "Accumulator": call(fr.Accumulator),
        "Accumulator.update": call(update, **xy, **weighted),
        "Accumulator.merge": call(merge, other=accumulator()),
        "batch.ols": call(fr.batch.ols, **stack, weights=ROWS["weights"].reshape(2, -1)),
        "batch.ols, grouped": call(fr.batch.ols, **grouped, **ROWS),
        "batch.ols, clustered": call(fr.batch.ols, **grouped, cov="cluster", clusters=t // 1),
        "batch.ols, formula": call(fr.batch.ols, X="y ~ a", y=TABLE, by="g"),
        "batch.glm": call(fr.batch.glm, **stack, family="gamma", link="log", start=np.zeros(3)),
        "batch.ols, shared": call(
            fr.batch.ols, X="~ a + g", y=TABLE, responses=np.stack([y, 2 * y]), mask=[True, False]
        ),
        "batch.glm, each": call(
            fr.batch.glm, **stack, family="tweedie", power=[1.2, 1.7], l2=[0.0, 1.0]
        ),
        "batch.robust": call(fr.batch.robust, **grouped, **ROWS),
        "batch.nls": call(fr.batch.nls, **curve | {"y": np.stack([y, 2 * y])}, bounds=bounds),
        "batch.nls, shared": call(fr.batch.nls, **curve, by=groups, shared=["b"]),
        "batch.nls, grouped": call(fr.batch.nls, **curve, by=groups, **weighted),
        "batch.scan": call(fr.batch.scan, G=X, y=y, covariates=t, **ROWS),
        "batch.scan, binomial": call(fr.batch.scan, G=groups, y=binary, family="binomial"),
        "batch.rolling": call(fr.batch.rolling, **grouped, window=8, **ROWS),
        "batch.rolling, many": call(
            fr.batch.rolling, X=xy["X"], y=np.c_[xy["y"], xy["y"] ** 2], window=9, cov="HAC", lags=2
        ),
        "batch.rolling, timed": call(
            fr.batch.rolling, **xy, window="9d", on=np.arange(N).astype("M8[D]"), min_periods=5
        ),
        "LogisticRegression": estimator(fastreg.sklearn.LogisticRegression, binary),
        **{
            name: estimator(getattr(fastreg.sklearn, name))
            for name in dir(fastreg.sklearn)
            if name.endswith(("Regression", "Regressor")) and name[:2] not in ("Lo", "_R")
        },
    }


#: They raise whatever the functions that they replace would.
DROP_INS = {
    "nnls": call(fr.nnls, A=X, b=y),
    "lstsq": call(fr.lstsq, a=X, b=y),
    "qr": call(fr.qr, a=X),
    "curve_fit": call(fr.curve_fit, f=decay, xdata=t, ydata=y, p0=np.ones(2), sigma=1 + t),
    "least_squares": call(fr.least_squares, fun=lambda p: decay(t, *p) - y, x0=np.ones(2)),
}


@cache
def methods():
    """Those of each kind of result that take arguments."""
    results, found = {}, {}
    for name, made in functions().items():
        result = quietly(made)
        results.setdefault((type(result), isinstance(made.given.get("X"), str)), (name, result))
    for name, result in list(results.values()):
        if name in ("ols", "glm", "batch.ols"):
            results[name] = f"{name}: influence", result.influence()
    for name, result in results.values():
        if not type(result).__module__.startswith("fastreg"):
            continue
        for member, function in inspect.getmembers(type(result), inspect.isfunction):
            if member in ("margins", "plot_effect") and not result._has_margins:
                continue  # These refuse whatever their arguments.
            if (type(result).__name__, member) in (("BayesFit", "test"), ("JointBatch", "average")):
                continue  # So do these.
            if member[0] != "_" and function.__module__.startswith("fastreg"):
                made = call(getattr(result, member))
                made = made._replace(given=_needs(name, result, member, made.names))
                if made.names and member not in ("fit", "update", "merge", "save"):
                    found[f"{name}: {member}"] = made
    return found


def _needs(name, result, member, names):
    given = functions()[name.partition(":")[0]].given
    new = given.get("X", given.get("x", given.get("formula", X)))
    first = "1:x1" if name == "multinomial" else getattr(result, "names", [""])[0]
    values = {
        "new": TABLE if isinstance(new, str) else new,
        "X": X,
        "hypothesis": f"{first} = 0",
        "f": f"2 * {first}",
        "lams": np.array([0.0, 1.0]),
        "alpha": 0.5,
        "parameter": first,
        "variable": getattr(result, "names", [""])[-1],
        "values": np.array([0.5, 1.0]),
    }
    if "new" in names and member != "transform":
        values |= {key: given[key] for key in ("absorb", "by", "offset") if key in given}
    if member == "score" and "new" in names and not isinstance(new, str):
        values["y"] = given.get("y", y)
    # These give `level` and `method` an effect.
    if hasattr(result, "conf_int") or name == "gaussian_process":
        values |= {"conf_int": True, "interval": True if member == "forecast" else "confidence"}
    if getattr(result, "n_absorbed", 0):  # Its predictions have no intervals.
        del values["interval"]
    return {
        key: value for key, value in values.items() if key in names or key in ("absorb", "offset")
    }
