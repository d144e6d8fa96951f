"""Every public call with arguments that it accepts, on a few rows."""

import inspect
import io
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np
import pandas as pd

import fastreg as fr

from .comparisons import quietly
from .models import DROP_INS, MODELS
from .models import decay as decay
from .samples import sample
from .saving import to_bytes

N = 36
ROWS = sample(N)
X, t, y, counts = ROWS.X, ROWS.t, ROWS.y, ROWS.counts
TABLE = pd.DataFrame({"y": y, "a": X[:, 0], "t": t, "g": [*"uvw"] * 12, "w": ROWS.w})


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
    names += getattr(function, "options", [])
    return Call(function, given, tuple(dict.fromkeys([*names, *given])))


def call_of(name):
    return call(MODELS[name].function, **MODELS[name].given(ROWS))


def merge(other):
    total = fr.Accumulator()
    total.update(X, y)
    total.merge(other)


def compare(fit, larger_fits, test=None):
    return fr.anova(fit, larger_fits, test=test)


def load(functions=None):
    return fr.load(io.BytesIO(to_bytes(fr.ols(X, y))), functions=functions)


def threads(n):
    with fr.threads(n):
        return fr.ols(X, y)


@cache
def functions():
    """Each model, and then the calls that take text, fits or no data."""
    linear, general = fr.ols(X, y), fr.glm(X, counts, "poisson")
    formula = {"X": "y ~ a + g", "y": TABLE}
    return {name: call_of(name) for name in MODELS if name not in DROP_INS} | {
        "ols, formula": call(fr.ols, **formula, weights="w"),
        "glm, formula": call(fr.glm, **formula, family="tweedie", power=1.5),
        "gee, formula": call(fr.gee, **formula, family="gaussian", groups=ROWS.firms, time="g"),
        "nls, formula": call(fr.nls, model="y ~ c * exp(-k * t)", x=TABLE, start={"c": 1, "k": 1}),
        "batch.ols, formula": call(fr.batch.ols, X="y ~ a", y=TABLE, by="g"),
        "cor, pairwise": call(fr.cor, X=X, y=y, missing="pairwise"),
        "step, of a fit": call(fr.step, fit=linear),
        "anova, of fits": call(compare, fit=fr.ols(X[:, 0], y), larger_fits=linear),
        "drop1, of a fit": call(fr.drop1, fit=general),
        "bootstrap, of a fit": call(fr.bootstrap, fit=linear, n_resamples=20, seed=1),
        "table": call(fr.table, fits=[linear, fr.robust(X, y)]),
        "load": call(load),
        "threads": call(threads, n=2),
        "Accumulator.merge": call(merge, other=fr.Accumulator()),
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
                given = needs(result, member, functions()[name.partition(":")[0]].given)
                made = call(getattr(result, member), **given)
                if made.names and member not in ("fit", "save"):
                    found[f"{name}: {member}"] = made
    return found


def needs(result, member, given):
    """Return sound arguments for a method of the result that came from those `given`."""
    names = inspect.signature(getattr(result, member)).parameters
    new = given.get("X", given.get("x", given.get("formula", X)))
    if is_formula := isinstance(given.get("model", new), str):
        new = next(value for value in given.values() if isinstance(value, pd.DataFrame))
    terms = getattr(result, "names", [""])
    first = f"{result.classes[1]}:{terms[1]}" if isinstance(result, fr.MultinomialFit) else terms[0]
    values = {
        "new": new,
        "X": X,
        "hypothesis": f"{first} = 0",
        "f": f"2 * {first}",
        "lams": np.array([0.0, 1.0]),
        "alpha": 0.5,
        "parameter": first,
        "variable": getattr(new, "name", None) or ("x1" if "model" in given else terms[-1]),
        "values": np.array([0.5, 1.0]),
    }
    if "new" in names and member != "transform":
        values |= {key: given[key] for key in ("absorb", "by", "offset") if key in given}
    if member == "score" and "new" in names and not is_formula:
        values["y"] = given.get("y", y)
    if member == "score" and "X" in names:
        values["y"] = given["y"]
    # These give `level` and `method` an effect.
    if hasattr(result, "conf_int") or isinstance(result, fr.GaussianProcessFit):
        values |= {"conf_int": True, "interval": True if member == "forecast" else "confidence"}
    if getattr(result, "n_absorbed", 0):  # Its predictions have no intervals.
        del values["interval"]
    return {
        key: value for key, value in values.items() if key in names or key in ("absorb", "offset")
    }
