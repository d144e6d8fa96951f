"""The files of format 1 that every release must open, each with the answers that it must give.

Never rewrite one. `python -m tests.saving.fixtures` writes those of `fits` that are missing.
"""

import datetime
import decimal
import fractions
import json
import uuid
import zoneinfo
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import scipy.special

import fastreg as fr
from fastreg.support.saved import declaration_of

from ..helpers import calls
from ..helpers.calls import TABLE, X, decay, t, y
from ..helpers.comparisons import quietly

FOLDER = Path(__file__).parent / "format1"
NAMES = sorted(path.stem for path in FOLDER.glob("*.fit"))


def squash(x):
    return x / (1 + abs(x))


def running(x, a, b):
    """A curve that is solved along its x."""
    return a + b * np.sqrt(np.cumsum(np.diff(x, prepend=x[0])) + b * b)


def every_operation(x, a, b):
    z, special = b * x, scipy.special
    parts = np.expm1(-z) + np.log1p(z) + np.tanh(z) + np.sin(z) * np.cos(z) + np.arcsinh(z) / x**b
    parts += special.erf(z) + special.erfc(z * z) + special.erfcx(z) + special.gammaln(9 + z)
    parts += special.i0e(z) + special.i1e(z) + special.voigt_profile(x, 1, b) + np.arctan2(z, 2)
    parts += np.where(x < 1, np.sqrt(z), np.exp(-z)) + np.maximum(z, 1) - np.minimum(z, 2)
    return a + parts + 0.1 * (x <= 2) + 0.1 * (x == 3) + np.floor(z / 1e3)


def one_of_each_type():
    paris = zoneinfo.ZoneInfo("Europe/Paris")
    days = pd.date_range("2020", periods=2, tz="UTC", unit="us")  # the unit in the stored file
    return [
        *(b"x", 1j, fractions.Fraction(1, 3), decimal.Decimal("0.1"), uuid.UUID(int=1), {1}),
        *(datetime.date(2020, 1, 2), datetime.time(3), datetime.datetime(2020, 1, 2, tzinfo=paris)),
        *(datetime.timedelta(1), np.dtype("f4"), np.float32(0.1), pd.NA, pd.NaT, days[0]),
        *(pd.Timedelta("1h"), pd.Period("2020", "Y"), pd.Interval(0, 1), pd.array([1, None])),
        pd.DataFrame({"day": days, "size": pd.Categorical(["S", "L"], ["S", "L"], True)}),
        pd.Series([1.0, 2.0], pd.MultiIndex.from_tuples([("a", 1), ("b", 2)])),
    ]


FUNCTIONS = {"squash": squash, "running": running}
#: A formula's variable, by which a file holds the records of other libraries' types.
TYPES = one_of_each_type()


def opened(name):
    """Return a file's fit, the arguments of its `predict`, and the answers that it gave."""
    expected = json.loads((FOLDER / f"{name}.json").read_text())
    return fr.load(FOLDER / f"{name}.fit", functions=FUNCTIONS), expected.pop("arguments"), expected


def predict(fit, arguments, **options):
    given = {k: v if isinstance(v, dict) else np.array(v) for k, v in arguments.items()}
    return fit.predict(**given, **options)


def answers(fit, arguments):
    """Return the numbers that a fit must keep. `arguments` are those of `predict`, as lists."""
    names = "coef", "se", "p_values", "n_obs", "aic"
    found = {name: getattr(fit, name) for name in names if getattr(fit, name, None) is not None}
    if arguments:
        found["predict"] = predict(fit, arguments)
        with suppress(ValueError, TypeError):  # Some models have no intervals.
            found["upper"] = predict(fit, arguments, interval="confidence").upper
    return found


def fits():
    """Yield a name, a fit and the arguments of its `predict`, for each file."""
    rows, pairs, curves = {"new": TABLE[3:7]}, np.arange(36) // 2, np.stack([y, 2 * y])
    formula = "log(y) ~ bs(t, df=4) + poly(a, 2) + C(g, Sum):np.sqrt(w) + I((w - w.mean())**2)"
    yield "formula", fr.ols(formula, TABLE, cov="cluster", clusters=pairs), rows
    formula = "y ~ cr(t, df=3):scale(w) + cc(a, df=2) + center(w) + standardize(t) + squash(a)"
    yield "transforms", fr.ols(formula, TABLE), rows
    yield "types", fr.ols("y ~ I(t * len(TYPES))", TABLE), rows
    yield "aliased", fr.glm("y ~ a + I(2 * a) + g", TABLE, "gamma", link="log"), rows
    yield "two-way", fr.ols("y ~ t + g", TABLE, cov="cluster", clusters=[TABLE.g, pairs]), rows
    yield "CR2", fr.ols("y ~ t", TABLE, cov="CR2", clusters="g"), rows
    wide = np.sin(np.arange(3 * 256).reshape(3, -1) ** 2.0)
    yield "wide", fr.ols(wide, y[:3]), {"new": wide[:1]}
    faded = fr.Accumulator(half_life=9)
    faded.update(X, y)
    yield "faded", faded.fit(), {"new": X[:4]}
    yield "quantile-several", fr.quantile("y ~ t", TABLE, [0.25, 0.75]), rows
    yield "ols-absorbed", fr.ols("y ~ t | g", TABLE), rows
    yield "glm-absorbed", fr.glm("y ~ t | g", TABLE, "poisson"), rows
    yield "iv-absorbed", fr.iv("y ~ [a ~ t] | g", TABLE), rows
    yield "step-ols-absorbed", fr.step(fr.ols("y ~ t + w | g", TABLE)), rows
    yield "step-glm-absorbed", fr.step(fr.glm("y ~ t + w | g", TABLE, "poisson")), rows
    yield "ols-bounded", fr.ols("y ~ t + a", TABLE, bounds=({"t": 0}, None)), rows
    yield "inducing", fr.gaussian_process(t, y, "matern32", inducing=4), {"new": t[:4]}
    yield "curve-formula", fr.nls("y ~ c * exp(-k * t^p)", TABLE, {"c": 1, "k": 1, "p": 1}), rows
    target = every_operation(t, 1, 0.7) + 0.1 * X[:, 0]
    yield "operations", fr.nls(every_operation, t, target, [1, 0.7]), {"new": t[::7]}
    yield "anchored", fr.nls(running, t, 3 - y, [1, 1]), {"new": t[5:9]}
    yield "groups", fr.batch.ols("y ~ ns(t, 2)", TABLE, by="g", cov="HC1"), rows
    lone = TABLE.assign(first=1.0 * (np.arange(36) < 3))
    yield "groups-unreplicated", fr.batch.ols("y ~ first", lone, by="g", cov="HC1"), {}
    yield "batch.ols-bounded", fr.batch.ols("y ~ t", TABLE, by="g", bounds=(0, None)), rows
    yield "batch.ols-average", fr.batch.ols("y ~ t", TABLE, by="g").average(), {}
    labelled = pd.DataFrame(curves, ["p", "q"])
    yield "labelled", fr.batch.ols(t, labelled, mask=[True, False]), {"new": t[:4]}
    joint = fr.batch.nls(decay, t, curves, [1, 1], shared=["b"])
    yield "batch.nls-member", joint[1], {"new": t[:4]}
    yield "joint-selection", joint[1:], {"new": t[:4]}
    yield "batch.rolling", fr.batch.rolling("y ~ t", TABLE[:7], window=5), {}
    for name, call in calls.functions().items():
        if hasattr(fit := call(), "save") and name != "load":
            needs = calls.needs(fit, "predict", call.given) if hasattr(fit, "predict") else {}
            arguments = {k: v[:4] for k, v in needs.items() if k in ("new", "by", "offset")}
            yield declaration_of(type(fit)).kind.replace(":", "-"), fit, arguments


def write_missing():
    for name, fit, arguments in fits():
        if not (path := FOLDER / f"{name}.fit").exists():
            given = {
                key: value.to_dict("list") if isinstance(value, pd.DataFrame) else value.tolist()
                for key, value in arguments.items()
            }
            found = {key: np.asarray(value).tolist() for key, value in answers(fit, given).items()}
            fit.save(path)
            path.with_suffix(".json").write_text(json.dumps({"arguments": given} | found) + "\n")


if __name__ == "__main__":
    quietly(write_missing)
