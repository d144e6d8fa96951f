"""What loads has the bits of what was saved, whatever the model, the formula and the data."""

import datetime
import decimal
import math
import warnings
from collections import defaultdict

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import scipy.special
import scipy.stats
from scipy.special import expit  # noqa: F401  A formula uses it.

import fastreg as fr

from ..helpers.optional import pl
from ..helpers.saving import assert_survives, reloaded, to_bytes
from ..helpers.units import Quantity

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::RuntimeWarning")
N = 90
_rng = np.random.default_rng(5)
D = pd.DataFrame(
    {
        "x": _rng.uniform(1, 5, N),
        "z": _rng.normal(size=N),
        "odd name": _rng.normal(size=N),
        "g": _rng.choice([*"abc"], N),
        "k": _rng.integers(0, 3, N),
        "flag": _rng.random(N) < 0.5,
        "w": 1 + _rng.random(N),
        "n": _rng.poisson(3, N),
        "day": pd.date_range("2020-01-01", periods=N, freq="5D", tz="Europe/Paris"),
        "size": pd.Categorical(_rng.choice(["S", "M", "L"], N), ["S", "M", "L"], ordered=True),
    }
).eval("y = 2 + x + z**2 + w")
D["band"], D["quarter"] = pd.cut(D.x, 3), D.day.dt.tz_localize(None).dt.to_period("Y")
D["date"] = [datetime.date(2020, 1, 1 + k) for k in D.k]
D["price"] = [decimal.Decimal(int(k)) / 4 for k in D.k]
D["stamp"] = D.day.iloc[D.k].array
D["said"] = np.where(D.z + _rng.normal(size=N) > 0, "yes", "no")
X, y, NEW = D[["x", "z"]].to_numpy(), D.y.to_numpy(), D.iloc[3:60:4]
KNOTS, LOOKUP, CUT = (
    np.array([2.0, 3.5]),
    {"a": 1.0, "b": 2.5, "c": 7.0},
    pd.Timestamp("2020-06-01", tz="UTC"),
)
SERIES, DEFAULTS = pd.Series(LOOKUP), defaultdict(float, a=1.0)


def squash(x):
    return x / (1 + abs(x))


@pytest.mark.parametrize(
    "right",
    [
        "1",
        "x * g + flag + `odd name` - 1",
        "poly(x, 3) + scale(z) + center(w)",
        "bs(x, df=5) + ns(z, 3) + cr(w, df=3)",
        "bs(x, knots=KNOTS, extrapolation='clip') + cc(z, df=3)",
        "C(g, Sum) + C(k, contr.treatment(base=2)) + C(size, Poly)",
        "C(g, Treatment('b')):x + I(size > 'S')",
        "np.log(x) + I((z - z.mean()) / z.std()) + np.maximum(w - 1.5, 0) + offset(log(w))",
        "expit(z) + scipy.special.erf(w) + I(math.pi * x) + I(abs(z) ** 0.5)",
        "g.map(LOOKUP) + k.isin([1]) + np.where(flag, x, 0)",
        "g.map(SERIES) + pd.cut(x, [0, 2, 4, 6])",
        "day.dt.month + I(day > CUT) + I((day - day.min()).dt.days)",
        "band + C(quarter) + C(date)",
        "C(price) + g.str.upper()",
        "C(stamp) + x.apply(lambda v: v**2) + I([v + 1 for v in z])",
        "lag(x) + z.diff()",
        "x + I(2 * x) + g + C(g):flag",
    ],
)
def test_formulas(right):
    assert_survives(fr.ols(f"y ~ {right}", D, weights="w"), NEW)


MODELS = {
    "HC3": lambda: (fr.ols(X, y, cov="HC3"), X),
    "two-way": lambda: (fr.ols("y ~ x", D, cov="cluster", clusters=["g", "k"]), NEW),
    "unreplicated": lambda: (fr.ols("y ~ x + g", D, cov="cluster", clusters="g"), NEW),
    "responses": lambda: (fr.ols(X, D[["y", "n"]], cov="HC1"), X),
    "no intercept": lambda: (fr.ols("y ~ 0 + g + x", D), NEW),
    "huge": lambda: (fr.ols(X * 1e200, y * 1e-100, weights=D.w * 1e250), X * 1e200),
    "ill": lambda: (fr.ols(np.vander(D.x + 100, 5)[:, :4], y), np.vander(D.x + 100, 5)[:, :4]),
    "sparse": lambda: (fr.ols(s := scipy.sparse.random(N, 20, 0.3, "csr", rng=1), y, cov="HC1"), s),
    "lost level": lambda: (fr.ols("y ~ g + x", D, weights=1.0 * (D.g != "a")), NEW),
    "polars": lambda: (fr.ols("y ~ x + g", t := pl.from_pandas(D[["y", "x", "g"]])), t),
    "lazy": lambda: (fr.ols("y ~ poly(x, 2) + g", pl.from_pandas(D[["y", "x", "g"]]).lazy()), NEW),
    "labels": lambda: (fr.glm("said ~ z", D, "binomial", cov="HC0"), NEW),
    "array labels": lambda: (fr.glm(X, D.said, "binomial", l2=1), X),
    "counts": lambda: (fr.glm("cbind(n, k + 1) ~ z", D, "binomial"), NEW),
    "theta": lambda: (fr.glm("I(n * k) ~ z + g", D, "negative_binomial"), NEW),
    "power": lambda: (fr.glm("I(n * w) ~ z", D, "tweedie"), NEW),
    "gaussian": lambda: (fr.glm("y ~ z + I(2 * z)", D, "gaussian", weights="w"), NEW),
    "multinomial": lambda: (fr.multinomial("g ~ z + flag", D), NEW),
    "quantiles": lambda: (fr.quantile("y ~ x + g", D, [0.2, 0.5, 0.8]), NEW),
    "wide ridge": lambda: (fr.ridge(w := _rng.normal(size=(9, 400)), y[:9], 1.0), w),
    "pls": lambda: (fr.pls("y + n ~ x + z + g", D), NEW),
    "boxcox": lambda: (fr.boxcox("I(y * 1e9) ~ 0 + g + x", D, lam=-1), NEW),
    "segmented": lambda: (fr.segmented("y ~ z", D, 2), NEW),
    "step": lambda: (fr.step(fr.ols("y ~ x + g + w + flag", D)), NEW),
    "curve": lambda: (
        fr.nls(lambda x, a, b, c: a * x**b + c, D.x, y, [1, 1, 1], fixed={"c": 2}),
        D.x,
    ),
    "two x": lambda: (fr.nls(lambda x, a, b: a * x[0] + np.exp(b * x[1]), X.T, y, [1, 0.1]), X.T),
    "summarised": lambda: (fr.nls(lambda x, a, b: a + b * (x - x.mean()), D.x, y, [1, 1]), D.x[:9]),
    "unidentified": lambda: (fr.nls(lambda x, a, b, c: a * b * x + c, D.x, y, [1, 1, 1]), D.x),
    "poisson curve": lambda: (fr.nls("n ~ a * x^b", D, {"a": 1, "b": 0.1}, loss="poisson"), NEW),
    "called formula": lambda: (
        fr.nls("log(y) ~ a + np.interp(b * x, [0, 9], [0, 3])", D, {"a": 1, "b": 1}),
        NEW,
    ),
    "groups": lambda: (fr.batch.ols("y ~ x + flag", D, by=["g", "k"], cov="HC1"), NEW),
    "dated groups": lambda: (fr.batch.glm("n ~ x", D, "negative_binomial", by="stamp"), NEW),
    "deficient groups": lambda: (
        fr.batch.ols("y ~ x + g", D.assign(y=D.y.where(D.k < 2)), by=["g", "k"]),
        NEW,
    ),
    "clustered groups": lambda: (
        fr.batch.ols("y ~ x + g", D, by="flag", cov="cluster", clusters=["g", "k"]),
        NEW,
    ),
    "labelled stack": lambda: (fr.batch.ols(D[["x", "z"]], D[["y", "n"]].T), D[["x", "z"]]),
    "deep stack": lambda: (fr.batch.robust(X[:15], y.reshape(2, 3, 15)), X),
    "curves": lambda: (fr.batch.nls("y ~ a * x^b", D, {"a": 1, "b": 1}, by="g"), NEW),
    "robust curves": lambda: (
        fr.batch.nls(lambda x, a: a * x, D.x, [y, y], [1], loss="huber"),
        D.x,
    ),
    "unidentified curves": lambda: (
        fr.batch.nls(lambda x, a, b: a * b * x, D.x, [y, y], [1, 1]),
        D.x,
    ),
    "some joint curves": lambda: (
        fr.batch.nls(lambda x, a, b: a * x**b, D.x, [y, 2 * y, y + 1], [1, 1], shared=["b"])[1:],
        D.x,
    ),
    "rolling": lambda: (fr.batch.rolling("y ~ x", D.set_index("day"), window=9), None),
}


@pytest.mark.parametrize("name", MODELS)
def test_models(name):
    assert_survives(*MODELS[name]())


def test_a_fit_from_an_accumulator():
    total = fr.Accumulator(intercept=False)
    total.update(X, y)
    assert_survives(total.fit(), X)


def test_a_loaded_fit_answers_other_questions():
    fit = fr.glm("n ~ x + g", D, "poisson", weights="w")
    loaded, lazy = reloaded(fit), pl.from_pandas(D[["n", "x", "g", "w"]]).lazy()
    assert loaded.score(NEW) == fit.score(NEW)
    assert loaded.augment(NEW).equals(fit.augment(NEW))
    assert loaded.test("g") == fit.test("g")
    np.testing.assert_array_equal(loaded.predict(lazy), fit.predict(lazy))
    with pytest.raises(ValueError, match="compact"):
        loaded.resid  # noqa: B018
    series, parts = fr.ar(y, 2), fr.pls(X, y, 2)
    np.testing.assert_array_equal(
        *(f.forecast(4, interval=True) for f in (series, reloaded(series)))
    )
    np.testing.assert_array_equal(reloaded(parts).transform(X), parts.transform(X))
    assert reloaded(parts).plot().axes
    with pytest.raises(ValueError, match="no neg_loglik"):
        reloaded(fr.mle(lambda a: (a - 1) ** 2, [0])).conf_int(method="profile")


def test_physical_units_are_kept():
    metres, new = Quantity(D.x, "m"), Quantity([0.002], "km")
    for fit in fr.ols(metres, y), fr.nls(lambda x, a: a * x, metres, y, [1]):
        assert reloaded(fit).predict(new) == fit.predict([2.0])


@pytest.mark.parametrize(
    ("right", "functions"),
    [
        ("poly(squash(z), 2)", {"squash": squash}),
        ("z.apply(squash)", {"squash": squash}),
        ("scipy.stats.norm.cdf(z)", {"scipy.stats.norm.cdf": scipy.stats.norm.cdf}),
        ("np.real(z)", {"np.real": np.real}),
        ("g.map(DEFAULTS)", {"DEFAULTS": DEFAULTS}),
        ("I(z * divmod(7, 2)[0])", {"divmod": divmod}),
    ],
)
def test_a_term_gets_the_callers_function_by_name(right, functions):
    fit = fr.ols(f"y ~ {right}", D)
    with pytest.raises(ValueError, match=f"needs '({next(iter(functions))}|z.apply)'"):
        reloaded(fit)
    assert_survives(fit, NEW, functions)


def branching(x, a, b):
    return a * x if b > 100 else a * x**b


def cumulative(x, a, b):
    return a + b * math.sqrt(b * b) * np.cumsum(np.diff(x, prepend=x[0]))


@pytest.mark.parametrize("model", [branching, cumulative])
def test_a_curve_that_was_not_traced_needs_its_function(model):
    x = np.sort(D.x)
    fit = fr.nls(model, x, y + 3 * x, [1, 1])
    with pytest.raises(ValueError, match=f"needs '{model.__name__}'"):
        reloaded(fit)
    assert_survives(fit, x[5:20], {model.__name__: model})
    assert reloaded(fit, model=model).params == fit.params


def test_a_batch_of_such_curves_needs_it_too():
    fits = fr.batch.nls(branching, D.x, [y, 2 * y], [1, 1])
    assert_survives(fits, D.x, {"branching": branching})


def test_the_file_holds_no_rows_and_is_small():
    rng = np.random.default_rng(0)
    design = rng.normal(size=(3000, 99))
    response = design[:, 0] + rng.normal(size=3000)
    three_ways = {"cov": "cluster", "clusters": list(rng.integers(200, size=(3, 3000)))}
    for options in {}, {"cov": "HC1"}, three_ways:
        data = to_bytes(fr.ols(design, response, **options))
        assert len(data) < 200_000
        assert not any(value.tobytes() in data for value in response[::7])


@pytest.mark.parametrize(
    "fit",
    [
        lambda d: fr.ols("y ~ x", d, cov="HC1"),
        lambda d: fr.glm("n ~ x", d, "poisson", cov="HAC", lags=2),
        lambda d: fr.ols("y ~ x", d, cov="CR3", clusters=np.arange(len(d))),
        lambda d: fr.iv("y ~ [x ~ z + w]", d, cov="HC1"),
        lambda d: fr.gee("n ~ x", d, "poisson", groups=np.arange(len(d))),
    ],
)
def test_a_small_fits_sandwich_does_not_hold_its_scores(fit):
    assert len(to_bytes(fit(D))) < len(to_bytes(fit(D[:30]))) + 200


def test_a_curve_formula_gets_the_callers_function_by_name():
    fit = fr.nls("y ~ branching(x, a, b)", D, {"a": 1, "b": 1})
    with pytest.raises(ValueError, match="needs 'branching'"):
        reloaded(fit)
    assert_survives(fit, NEW, {"branching": branching})


def test_the_same_fit_gives_the_same_bytes():
    with warnings.catch_warnings(action="error"):
        assert (
            len({to_bytes(fr.glm("n ~ flag + g + bs(x, df=4)", D, "poisson")) for _ in "ab"}) == 1
        )


def test_curves_from_lazy_tables():
    lazy = pl.DataFrame({"x": D.x, "z": D.z}).lazy()
    assert_survives(fr.nls(lambda d, a, b: a * d["x"] + b * d.z, lazy, y, [1, 1]), NEW[["z", "x"]])
    whole = fr.nls(lambda x, a, b: a * x**b, lazy.select("x"), y, [1, 1])
    np.testing.assert_allclose(whole.coef, fr.nls(lambda x, a, b: a * x**b, D.x, y, [1, 1]).coef)
    assert_survives(whole, NEW[["x"]])
    with pytest.raises(TypeError, match="take its columns by name"):
        fr.nls(lambda x, a, b: a * x**b, lazy, y, [1, 1])


def test_a_large_batch_keeps_its_counts_in_few_bytes():
    fits = fr.batch.ols(X[:6, 0], np.random.default_rng(0).normal(size=(40_000, 6)))
    assert len(to_bytes(fits)) < 125 * 40_000
    assert_survives(fits, X[:2, 0])
