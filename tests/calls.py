"""Every public call with arguments that it accepts, and what may be put in their place."""

import inspect
import re
import traceback
import warnings
from collections.abc import Callable
from decimal import Decimal
from functools import cache, partial
from typing import NamedTuple

import numpy as np
import pandas as pd
import polars as pl
import scipy.sparse

import fastreg as fr
import fastreg.sklearn
from fastreg.data.lazy import NeedsMemoryError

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
#: More rows than any machine has memory or time for.
ABSURD = 10**14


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
        "nls": call(fr.nls, **curve, **weighted, bounds=bounds),
        "nls, robust": call(fr.nls, **curve, loss="huber"),
        "nls, formula": call(fr.nls, model="y ~ c * exp(-k * t)", x=TABLE, start={"c": 1, "k": 1}),
        "mle": call(fr.mle, neg_loglik=normal, start=np.ones(2)),
        "ridge": call(fr.ridge, **xy, alpha=np.array([0.1, 1]), **ROWS),
        "pcr": call(fr.pcr, **xy, **ROWS),
        "pls": call(fr.pls, **xy, n_components=1),
        "step": call(fr.step, fit=linear),
        "step, F": call(fr.step, fit=general, criterion="f"),
        "anova": call(compare, fit=fr.ols(X[:, 0], y), larger_fits=linear),
        "drop1": call(fr.drop1, fit=general),
        "cor": call(fr.cor, X=X),
        "cor, pairwise": call(fr.cor, **xy, missing="pairwise"),
        "cor, ranks": call(fr.cor, **xy, method="spearman"),
        "bootstrap": call(fr.bootstrap, fit=linear, n_resamples=20, seed=1),
        "bootstrap, clustered": call(
            fr.bootstrap, fit=fr.robust(X, y), n_resamples=20, seed=1, clusters=np.arange(N) // 2
        ),
        "boxcox": call(fr.boxcox, **xy, **weighted),
        "deming": call(fr.deming, x=t, y=y, **weighted),
        "segmented": call(fr.segmented, x=t, y=y, **weighted),
        "ar": call(fr.ar, series=y, order=2),
        "geometric_median": call(fr.geometric_median, points=X, **weighted),
        "sparse_recover": call(fr.sparse_recover, A=X[:6].T, b=X[0]),
        "threads": call(threads, n=2),
        "Accumulator": call(fr.Accumulator),
        "Accumulator.update": call(update, **xy, **weighted),
        "Accumulator.merge": call(merge, other=accumulator()),
        "batch.ols": call(fr.batch.ols, **stack, weights=ROWS["weights"].reshape(2, -1)),
        "batch.ols, grouped": call(fr.batch.ols, **grouped, **ROWS),
        "batch.ols, clustered": call(fr.batch.ols, **grouped, cov="cluster", clusters=t // 1),
        "batch.ols, formula": call(fr.batch.ols, X="y ~ a", y=TABLE, by="g"),
        "batch.glm": call(fr.batch.glm, **stack, family="gamma", link="log", start=np.zeros(3)),
        "batch.robust": call(fr.batch.robust, **grouped, **ROWS),
        "batch.nls": call(fr.batch.nls, **curve | {"y": np.stack([y, 2 * y])}, bounds=bounds),
        "batch.nls, grouped": call(fr.batch.nls, **curve, by=groups, **weighted),
        "batch.rolling": call(fr.batch.rolling, **grouped, window=8, **ROWS),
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
    "lstsq": call(fr.lstsq, a=X, b=y),
    "qr": call(fr.qr, a=X),
    "curve_fit": call(fr.curve_fit, f=decay, xdata=t, ydata=y, p0=np.ones(2), sigma=1 + t),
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
            if member[0] != "_" and function.__module__.startswith("fastreg"):
                made = call(getattr(result, member))
                made = made._replace(given=_needs(name, result, member, made.names))
                if made.names and member not in ("fit", "update", "merge"):
                    found[f"{name}: {member}"] = made
    return found


def _needs(name, result, member, names):
    given = functions()[name.partition(":")[0]].given
    new = given.get("X", given.get("x", X))
    first = "1:x1" if name == "multinomial" else getattr(result, "names", [""])[0]
    values = {
        "new": TABLE if isinstance(new, str) else new,
        "X": X,
        "hypothesis": f"{first} = 0",
        "lams": np.array([0.0, 1.0]),
        "parameter": first,
        "values": np.array([0.5, 1.0]),
    }
    if "new" in names and member != "transform":
        values |= {key: given[key] for key in ("by", "offset") if key in given}
    if hasattr(result, "conf_int"):  # so that `level` and `method` have an effect
        values |= {"conf_int": True, "interval": True if member == "forecast" else "confidence"}
    return {key: value for key, value in values.items() if key in names or key == "offset"}


def quietly(function, /, **changes):
    """Only fastreg's own warnings are let through."""
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        for own in fr.RankWarning, fr.ConvergenceWarning, fr.SeparationWarning:
            warnings.simplefilter("ignore", own)
        warnings.simplefilter("ignore", fr.MissingDataWarning)
        return function(**changes)


#: No argument can mean any of these.
NONSENSE = {
    "object": object,
    "complex": lambda: 1 + 2j,
    "ragged": lambda: [[1.0, 2.0], [3.0]],
    "generator": lambda: (value for value in y),
    "absurd": lambda: np.broadcast_to(1.0, ABSURD),
    "absurd matrix": lambda: np.broadcast_to(1.0, (ABSURD, 2)),
    "absurdly wide": lambda: np.broadcast_to(1.0, (N, ABSURD)),
    "absurd range": lambda: range(ABSURD),
}
#: Some arguments take each of these.
ODD = {
    repr(value): partial(lambda same: same, value)
    for value in (
        *(None, True, False, "", "text", b"text", 0, 1, -1, 0.5, 2.5, -0.5, 1e-320, 1e300),
        *(np.nan, np.inf, -np.inf, 10**13, 2**63, -(2**63), 10**400, Decimal("0.5")),
        *([], (), {}, [None], ["text"], [[]], (1, 2), (None, None), {"text": 1}, {"a": None}, {1}),
        *(np.array(0.5), np.array(2), np.ones(1), np.ones(2), np.ones((2, 2, 2)), np.empty(0)),
        *(np.uint8(200), np.float32(0.5), np.datetime64(1, "D"), np.timedelta64(1, "D")),
        np.ma.masked,
    )
} | {
    "function": lambda: lambda *arguments: None,
    "table": lambda: TABLE,
    "empty table": pd.DataFrame,
    "lazy table": lambda: pl.LazyFrame({"a": y}),
    "sparse": lambda: scipy.sparse.eye(N, format="csr"),
    "fit": lambda: fr.ols(X, y).compact(),
}


def _with(array, value, dtype=float):
    spoilt = array.astype(dtype)
    spoilt.flat[array.size // 2] = value
    return spoilt


#: The same numbers in another form, which must give the same result if they are taken.
FORMS = {
    "list": np.ndarray.tolist,
    "objects": lambda a: a.astype(object),
    "big-endian": lambda a: a.astype(a.dtype.newbyteorder(">")),
    "long doubles": lambda a: a.astype(np.longdouble),
    "unmasked": np.ma.array,
    "backwards": lambda a: np.flip(np.flip(a).copy()),
    "unaligned": lambda a: np.frombuffer(b"." + a.tobytes(), a.dtype, offset=1).reshape(a.shape),
    "as Polars": lambda a: pl.Series(a) if a.ndim == 1 else a,
    "as pandas": lambda a: pd.Series(a) if a.ndim == 1 else a,
    "as sparse": lambda a: scipy.sparse.coo_array(a) if a.ndim < 3 else a,
}
#: What can happen to an array.
DAMAGE = {
    "short": lambda a: a[:-1],
    "long": lambda a: np.concatenate([a, a]),
    "one row": lambda a: a[:1],
    "no rows": lambda a: a[:0],
    "no columns": lambda a: a[..., None][..., :0] if a.ndim == 1 else a[..., :0],
    "turned": lambda a: np.atleast_2d(a.T),
    "deeper": lambda a: a[..., None],
    "doubled": lambda a: np.stack([a, a], axis=-1),
    "a NaN": partial(_with, value=np.nan),
    "an infinity": partial(_with, value=np.inf),
    "a negative": partial(_with, value=-1),
    "a None": partial(_with, value=None, dtype=object),
    "a word": partial(_with, value="text", dtype=object),
    "a giant": partial(_with, value=10**400, dtype=object),
    "a mask": lambda a: np.ma.masked_invalid(_with(a, np.nan)),
    "all NaN": lambda a: np.full(a.shape, np.nan),
    "all zero": lambda a: np.zeros(a.shape),
    "all huge": lambda a: np.full(a.shape, 1e100),
    "large": lambda a: a.astype(float) * 1e100,
    "small": lambda a: a.astype(float) * 1e-100,
    "Booleans": lambda a: a.astype(float) > 1,
    "imaginary": lambda a: a.astype(float) + 1j,
    "words": lambda a: a.astype(str),
    "dates": lambda a: a.astype(int).astype("M8[D]"),
    "records": lambda a: np.zeros(a.shape, "f8,f8"),
}


def substitutes(value):
    """By name, a maker of each value to try in place of this one."""
    makers = NONSENSE | ODD
    if isinstance(value, np.ndarray):
        forms = FORMS if value.dtype.kind != "M" else {}
        makers |= {name: partial(change, value) for name, change in (forms | DAMAGE).items()}
    elif isinstance(value, tuple):  # of bounds
        low, high = value
        makers |= {name: lambda f=f: (f(low), high) for name, f in (FORMS | DAMAGE).items()}
    return makers


#: Other words by which a message may know an argument.
_WORDS = {
    "X": "formula|too few rows",
    "y": "data|squared residuals",
    "x": "X|data|model",
    "model": "formula",
    "lam": "power",
    "power": "link",
    "new": "y is empty",
    "quantile": "q",
    "larger_fits": "fits?",
    "sample_weight": "weights?",
    "weights": "weight",
}
#: Calls that have no use for an argument, and a list with an entry for each parameter.
_TAKEN = {("plot", "labels"), ("augment", "level"), ("transform", "y"), ("nls", "start")}


def fault(made, labels):
    """What is wrong with the outcome of a call with those substitutes, by argument, if anything."""
    changes = {name: substitutes(made.given.get(name))[label]() for name, label in labels.items()}
    arrays = [value for value in (made.given | changes).values() if type(value) is np.ndarray]
    before = [(array, array.tobytes()) for array in arrays if array.size < ABSURD]
    found = None
    try:
        result = quietly(made, **changes)
    except Exception as error:
        if not _is_clear(error, labels, made.given):
            found = _told("raised", error)
    else:
        (name, label), *others = labels.items()  # A second change may leave the first no effect.
        if label in NONSENSE and not others and (made.function.__name__, name) not in _TAKEN:
            found = "accepted"
        if FORMS.keys() >= set(labels.values()) and not _same(result, quietly(made)):
            found = "another result"
    return found if all(array.tobytes() == data for array, data in before) else "input changed"


def unusable(result):
    """What is wrong with each member that needs no argument. It may refuse, in its own words."""
    found = []
    for name in dir(result) if type(result).__module__.startswith("fastreg") else ():
        if name[0] == "_" or name.startswith("plot") or hasattr(result, "get_params"):
            continue
        try:
            member = quietly(partial(getattr, result, name))
            if callable(member) and not _has_needs(member):
                member = quietly(member)
                quietly(partial(repr, member))
                found += unusable(member) if name == "influence" else []
        except Exception as error:
            last = traceback.extract_tb(error.__traceback__)[-1]
            refused = isinstance(error, ValueError | TypeError | AttributeError)
            if not (refused and "/fastreg/" in last.filename and last.line.startswith("raise")):
                found.append(_told(name, error))
    return found


def _has_needs(method):
    found = inspect.signature(method).parameters.values()
    return any(one.default is one.empty and one.kind != one.VAR_KEYWORD for one in found)


def _is_clear(error, spoilt, given):
    """A message of our own may instead name a sound argument that the spoilt one does not suit."""
    frames = traceback.extract_tb(error.__traceback__)
    if any(one.name == "decay" or "/sklearn/utils/" in one.filename for one in frames):
        return True  # The user's function and scikit-learn's checks raise what they like.
    names = [*spoilt, *given] if frames[-1].line.startswith("raise") else spoilt
    words = "|".join(f"{name}|{_WORDS.get(name, name)}" for name in names)
    named = isinstance(error, NeedsMemoryError) or re.search(rf"\b({words})\b", str(error))
    return bool(named) and isinstance(error, ValueError | TypeError)


def _told(kind, error):
    frames = traceback.extract_tb(error.__traceback__)
    own = [frame for frame in frames if "/fastreg/" in frame.filename] or frames
    place = f"{own[-1].filename.rpartition('/fastreg/')[2]}:{own[-1].lineno}"
    return f"{kind} at {place}: {type(error).__name__}: {error!s:.150}"


def _same(first, second):
    first, second = (getattr(one, "coef", getattr(one, "coef_", one)) for one in (first, second))
    kinds = np.ndarray | float | fr.Prediction
    if not isinstance(first, kinds) or np.asarray(first).dtype.kind != "f":
        return True
    return np.allclose(np.ravel(first), np.ravel(second), 1e-6, 1e-9, equal_nan=True)
