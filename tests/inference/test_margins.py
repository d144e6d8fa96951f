"""Average marginal effects, against statsmodels, closed forms and differences of predictions."""

import tracemalloc

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

import fastreg as fr

from ..helpers.optional import pl

pytestmark = pytest.mark.filterwarnings("ignore:left out")


@pytest.fixture
def data():
    rng, n = np.random.default_rng(0), 400
    d = pd.DataFrame({name: rng.uniform(1, 3, n) for name in "xzwt"})
    d["g"], d["k"] = rng.choice(list("abc"), n), rng.integers(1, 4, n)
    d["b"], d["s"] = rng.random(n) < 0.5, 1.0 * (rng.random(n) < d.x / 4)
    d["y"] = rng.poisson(d.x * d.z) + 1.0
    return d


@pytest.mark.parametrize("link", ["logit", "probit"])
def test_agrees_with_statsmodels(data, link):
    X = data[["x", "z"]]
    model = getattr(sm, link.title())(data.s, sm.add_constant(X)).fit(disp=0, tol=1e-12)
    fit = fr.glm(X, data.s, "binomial", link=link)
    model._results.normalized_cov_params = fit.cov  # theirs is the observed information
    for at, theirs in (None, None), ({"z": 2.5}, {2: 2.5}):
        found, expected = fit.margins(at=at), model.get_margeff(atexog=theirs)
        assert_allclose(found.estimate, expected.margeff, rtol=1e-6)
        assert_allclose(found.std_error, expected.margeff_se, rtol=1e-5)
        assert_allclose(found.p_value, expected.pvalues, rtol=1e-3)


@pytest.mark.parametrize(
    ("y", "family", "link"),
    [("y", "poisson", "log"), ("y", "gamma", "inverse"), ("s", "binomial", "cloglog")],
)
def test_errors_are_those_of_the_delta_method(data, y, family, link):
    fit = fr.glm(f"{y} ~ x * z + b", data, family, link=link, cov="HC1")
    mean = {"log": np.exp, "inverse": np.reciprocal, "cloglog": lambda e: 1 - np.exp(-np.exp(e))}
    x, z, b = data.x.to_numpy(), data.z.to_numpy(), data.b.to_numpy()

    def effects(coef):
        c = dict(zip(fit.names, coef, strict=True))

        def at(x, b):
            eta = coef[0] + c["x"] * x + c["z"] * z + c["x:z"] * x * z + c["b"] * b
            return mean[link](eta).mean()

        return np.array([at(x + 1e-20j, b).imag * 1e20, at(x, 1) - at(x, 0)])

    steps = 1e-6 * np.eye(5)
    jacobian = np.array([effects(fit.coef + h) - effects(fit.coef - h) for h in steps]).T / 2e-6
    found = fit.margins(["x", "b"])
    assert found.contrast.tolist() == ["", "True"]
    assert_allclose(found.estimate, effects(fit.coef), rtol=1e-9)
    assert_allclose(found.std_error**2, np.diag(jacobian @ fit.cov @ jacobian.T), rtol=1e-6)


@pytest.mark.parametrize("library", ["pandas", "polars", "arrow", "dict", "lazy"])
def test_terms_offsets_weights_and_dropped_rows(data, library):
    data.loc[:5, "y"], data.loc[6:9, "z"], data.loc[10:12, "w"] = np.nan, np.nan, 0
    table = {
        "pandas": data.astype({"g": "category"}),
        "polars": pl.from_pandas(data),
        "arrow": pa.table(data),
        "dict": {name: data[name].to_numpy() for name in data},
        "lazy": pl.from_pandas(data).lazy(),
    }[library]
    formula = "y ~ poly(x, 2) * g + np.log(x):z + C(k, Treatment(2)) + offset(np.log(x * t))"
    fit = fr.glm(formula, table, "poisson", weights="w")
    rows = data[13:].assign(z=2.0)

    def mean(**changes):
        return np.average(fit.predict(rows.assign(**changes)), weights=rows.w)

    expected = [(mean(**{v: rows[v] + 1e-5}) - mean(**{v: rows[v] - 1e-5})) / 2e-5 for v in "xzt"]
    expected += [mean(g=g) - mean(g="a") for g in "bc"] + [mean(k=k) - mean(k=2) for k in (1, 3)]
    found = fit.margins(list("xztgk"), at={"z": 2})
    assert_allclose(np.asarray(found["estimate"]), expected, rtol=1e-7)


def test_plain_columns_in_chunks(data):
    numbers = data[["y", "x", "z", "t"]]
    expected = fr.glm("y ~ x + z", numbers, "poisson", offset="t").margins(at={"t": 1})
    fit = fr.glm("y ~ x + z", pl.from_pandas(numbers).lazy(), "poisson", offset="t")
    assert_allclose(np.asarray(fit.margins(at={"t": 1})["estimate"]), expected.estimate, rtol=1e-6)


def test_many_blocks():
    rng = np.random.default_rng(1)
    x, y = rng.normal(size=(2, 150_000))
    y[::7] = np.nan
    fit = fr.ols("y ~ x + I(x**3)", {"x": x, "y": y})
    expected = fit.coef[1] + 3 * fit.coef[2] * np.mean(x[~np.isnan(y)] ** 2)
    assert_allclose(fit.margins().estimate, expected, rtol=1e-8)


@pytest.mark.parametrize("scale", [1e-30, 1.0, 1e30])
def test_a_logarithm_over_many_orders_of_magnitude(data, scale):
    data["x"] = scale * np.geomspace(1e-9, 1e9, len(data))
    fit = fr.ols("y ~ np.log(x)", data)
    assert_allclose(fit.margins().estimate, fit.coef[1] * np.mean(1 / data.x), rtol=1e-7)


@pytest.mark.parametrize("origin", [0, 1e9])
@pytest.mark.parametrize("term", ["bs(x, df=6)", "bs(x, df=5, extrapolation='clip')", "poly(x, 3)"])
def test_the_ends_of_a_spline(data, term, origin):
    data["x"] += origin
    u = data.x - origin
    fit, slopes = fr.ols(f"y ~ {term}", data.assign(y=u**3)), 3 * u**2
    assert_allclose(fit.margins().estimate, slopes.mean(), rtol=1e-6)
    for row in u.argmin(), u.argmax():
        assert_allclose(fit.margins(at={"x": data.x[row]}).estimate, slopes[row], rtol=1e-6)


@pytest.mark.parametrize("model", [fr.ols, fr.robust, fr.quantile])
def test_linear_effects_are_the_coefficients(data, model):
    data.loc[0, "y"] = np.nan
    for fit in model("y ~ x + g + b", data), model(data[["x", "b"]], data.y, missing="drop"):
        found = fit.margins()
        assert_allclose(found.estimate, fit.coef[1:], atol=1e-12)
        assert_allclose(found[["conf_low", "conf_high"]], fit.conf_int()[1:], atol=1e-12)
    assert found.contrast.tolist() == ["", "True"]


def test_several_quantiles(data):
    found = fr.quantile("y ~ x * z", data, [0.3, 0.6]).margins()
    each = pd.concat([fr.quantile("y ~ x * z", data, q).margins() for q in (0.3, 0.6)])
    assert found["quantile"].tolist() == [0.3, 0.3, 0.6, 0.6]
    assert_allclose(found[["estimate", "std_error"]], each[["estimate", "std_error"]])


def test_several_responses_text_in_code_and_no_variables(data):
    fit = fr.ols("y + s ~ x + I(g == 'b')", data)
    found = fit.margins()
    assert found.response.tolist() == ["y"] * 3 + ["s"] * 3
    assert_allclose(found.std_error[found.contrast != "c"], fit.se[:, 1:].ravel())
    assert len(fr.ols("y ~ 1", data).margins()) == 0


@pytest.mark.filterwarnings("ignore")
def test_effects_that_are_not_estimable(data):
    found = fr.glm("y ~ x + u + z", data.assign(u=2 * data.x), "poisson").margins()
    assert found.estimate.isna().tolist() == [True, True, False]
    found = fr.ols("y ~ g * b", data[(data.g != "c") | ~data.b]).margins()
    assert found.estimate.isna().tolist() == [False, True, True]
    assert fr.ols("y ~ sqrt(x)", data).margins(at={"x": 0}).estimate.isna().all()


def test_intervals_cover():
    rng = np.random.default_rng(2)
    x = rng.normal(size=300)
    p = 1 / (1 + np.exp(-x))
    tables = [fr.glm(x, 1.0 * (rng.random(300) < p), "binomial").margins() for _ in range(400)]
    found, truth = pd.concat(tables), np.mean(p * (1 - p))
    assert 0.92 < ((found.conf_low < truth) & (truth < found.conf_high)).mean() < 0.98


def test_refusals(data):
    fit = fr.ols("y ~ bs(x, df=4) + g", data)
    for call, words in [
        (lambda: fit.margins("y"), "variables has 'y'"),
        (lambda: fit.margins(3), "variables must"),
        (lambda: fit.margins(at={"g": "d"}), "not among its levels"),
        (lambda: fit.margins(at={"x": [1, 2]}), "one value"),
        (lambda: fit.margins(at={"x": np.nan}), "finite"),
        (lambda: fit.margins(at={"x": 9}), "spline's range"),
        (fit.compact().margins, "compact"),
        (fr.ols("y ~ lag(x)", data).margins, "other rows"),
        (fr.ols("y ~ I(x.cumsum())", data).margins, "other rows"),
        (fr.ar(data.y, 2).margins, "linear predictor"),
    ]:
        with pytest.raises((TypeError, ValueError), match=words):
            call()


@pytest.mark.parametrize("library", [pd.DataFrame, pl.from_pandas])
@pytest.mark.parametrize("term", ["C(k + 1)", "C(-k)", "k.astype(str)"])
def test_a_relabelled_number_is_a_factor(data, term, library):
    table = fr.ols(f"y ~ {term}", library(data)).margins()
    means = data.groupby("k").y.mean().to_numpy()
    assert list(table["contrast"]) == ["2", "3"]
    assert_allclose(table["estimate"], means[1:] - means[0])


def test_a_binned_number_keeps_its_derivative(data):
    fit = fr.ols("y ~ x + C(x // 1)", data)
    assert_allclose(fit.margins()["estimate"], [fit.params["x"]])


@pytest.mark.parametrize(
    ("terms", "contrasts", "values"),
    [
        ("I(x > 2)", ["True"], [1.5, 2.5]),
        ("I(x < 2) * z", ["True"], [2.5, 1.5]),
        ("C(x // 1, Treatment(2))", ["1.0"], [2.5, 1.5]),
        ("np.floor(2 * x)", ["3", "4", "5"], [1.2, 1.7, 2.2, 2.7]),
        ("I(x > 1.5) + I(x > 2.5)", ["True, False", "True, True"], [1.2, 2, 2.7]),
    ],
)
def test_a_number_that_enters_only_through_steps(data, terms, contrasts, values):
    fit = fr.glm(f"y ~ {terms}", data, "poisson")
    found, means = fit.margins("x"), [fit.predict(data.assign(x=x)).mean() for x in values]
    assert found.contrast.tolist() == contrasts
    assert_allclose(found.estimate, np.subtract(means[1:], means[0]))
    assert (found.std_error > 0).all()


def test_flat_places_and_steps_that_need_another_variable(data):
    assert fr.ols("y ~ I(x > z)", data).margins().estimate.isna().all()
    hinge = fr.ols("y ~ np.maximum(x - 2, 0)", data)
    assert hinge.margins(at={"x": 1.5}).estimate.tolist() == [0]


def test_multinomial_agrees_with_statsmodels(data):
    X = data[["x", "z"]]
    expected = sm.MNLogit(data.g, sm.add_constant(X)).fit(disp=0, tol=1e-12).get_margeff()
    for fit in fr.multinomial(X, data.g), fr.multinomial("g ~ I(x + 1) + z", data):
        found = fit.margins()
        assert found.y_level.tolist() == [*"aabbcc"]
        assert_allclose(found.estimate, expected.margeff.T.ravel(), rtol=1e-6)
        assert_allclose(found.std_error, expected.margeff_se.T.ravel(), rtol=1e-5)


def test_multinomial_contrasts_weights_and_dropped_rows(data):
    data.loc[:4, "x"] = np.nan
    fit, rows = fr.multinomial("g ~ x + C(k)", data, weights="w"), data[5:]
    design = {
        k: np.column_stack([rows.x**0, rows.x, 0 * rows.x + (k == 2), 0 * rows.x]) for k in (1, 2)
    }

    def contrast(coef):
        odds = {
            k: np.exp(X @ np.vstack([np.zeros(4), coef.reshape(2, 4)]).T) for k, X in design.items()
        }
        shares = {k: rows.w @ (o / o.sum(axis=1, keepdims=True)) for k, o in odds.items()}
        return (shares[2] - shares[1]) / rows.w.sum()

    coef, found = fit.coef.ravel(), fit.margins("k").query("contrast == '2'")
    jacobian = (
        np.array([contrast(coef + h) - contrast(coef - h) for h in 1e-6 * np.eye(8)]).T / 2e-6
    )
    assert_allclose(found.estimate, contrast(coef))
    assert_allclose(found.std_error**2, np.diag(jacobian @ fit.cov @ jacobian.T), rtol=1e-6)


@pytest.mark.parametrize("model", [fr.ridge, fr.pcr, fr.pls])
def test_a_shrinkage_fit_has_effects_without_errors(data, model):
    fit = model("y ~ x + I(x**2) + g", data, 2)
    found, (_, a, b, *levels) = fit.margins(), fit.coef
    assert list(found) == ["term", "contrast", "estimate"]
    assert_allclose(found.estimate, [a + 2 * b * data.x.mean(), *levels])


@pytest.mark.parametrize("form", ["formula", "lazy", "traced", "called", "table"])
def test_a_curve_against_its_closed_form(data, form):
    data.loc[:3, "y"] = np.nan
    start, options = {"a": 1, "b": 1}, {"weights": data.w, "missing": "drop"}
    if form in ("formula", "lazy"):
        table = pl.from_pandas(data).lazy() if form == "lazy" else data
        fit = fr.nls("y ~ a * x^b", table, start, weights="w")
    elif form == "table":
        fit = fr.nls(lambda d, a, b: a * d["x"] ** b, data[["x"]], data.y, start, **options)
    else:
        cast = float if form == "called" else lambda b: b
        fit = fr.nls(lambda x, a, b: a * x ** cast(b), data.x, data.y, start, **options)
    x, w = data.x[4:].to_numpy(), data.w[4:].to_numpy() / data.w[4:].sum()
    expected, found = fit.derive(lambda a, b: a * b * (w * x ** (b - 1)).sum()), fit.margins()
    assert list(found["term"]) == ["x"]
    assert_allclose(np.asarray(found["estimate"]), expected.estimate, rtol=1e-8)
    assert_allclose(np.asarray(found["std_error"]), expected.se, rtol=1e-5)
    at_two = fit.margins(at={"x": 2})["estimate"]
    assert_allclose(np.asarray(at_two), fit.coef.prod() * 2 ** (fit.coef[1] - 1), rtol=1e-8)


def test_memory_does_not_grow_with_the_rows():
    def peak(n):
        x = np.linspace(1, 2, n)
        table = pd.DataFrame({"x": x, "b": x % 0.1 > 0.05, "y": np.sin(x)})
        fit = fr.ols("y ~ x * b", table)
        tracemalloc.start()
        try:
            fit.margins()
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    # Any one run may include an allocation that is made only once.
    assert min(peak(2_000_000), peak(2_000_000)) < peak(1_000_000) + 500_000


def test_the_band_of_a_probability_stays_between_0_and_1():
    x = np.linspace(-3, 3, 30)
    fit = fr.glm(x, (x > 0) ^ (np.abs(x) < 0.4), "binomial")
    band = fit.plot_effect("x1").axes[0].collections[0].get_paths()[0].vertices
    assert band[:, 1].min() > 0 and band[:, 1].max() < 1
    expected = fit.predict([-3], interval="confidence")
    assert_allclose(np.unique(band[band[:, 0] == -3, 1]), [*expected.lower, *expected.upper])


def test_a_legend_stays_inside_the_callers_axes(data):
    figure, (ax, _) = plt.subplots(1, 2)
    fr.ols("y ~ x * g", data).plot_effect("x", "g", ax=ax)
    figure.canvas.draw()
    assert ax.bbox.count_contains(ax.get_legend().get_window_extent().corners()) == 4


@pytest.mark.filterwarnings("ignore::fastreg.RankWarning")
def test_a_curves_effect_keeps_its_error_beside_unidentified_parameters():
    x, z, noise = np.random.default_rng(0).normal(size=(3, 200))
    data = {"x": x, "z": z, "y": x + z + noise}
    fit = fr.nls("y ~ a * b * x + c * z", data, {"a": 1, "b": 0.5, "c": 1})
    errors = np.asarray(fit.margins()["std_error"])
    np.testing.assert_allclose(errors, [np.nan, fit.se[2]], 1e-6, equal_nan=True)
    assert np.isfinite(errors[1])


@pytest.mark.parametrize("terms", ["x + f", "0 + f*x", "C(f, Sum)*poly(x, 2) + h", "I(x*(f=='a'))"])
@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_the_effects_of_many_levels_are_differences_of_mean_predictions(terms, family):
    rng, levels = np.random.default_rng(0), list("abcdefghijk")
    data = pd.DataFrame({"x": rng.random(500), "y": rng.poisson(4, 500)})
    data = data.assign(f=rng.choice(levels, 500), h=rng.choice(["u", "v"], 500))
    fit = fr.glm(f"y ~ {terms}", data, family)
    means = np.array([fit.predict(data.assign(f=level)).mean() for level in levels])
    found = fit.margins("f")
    base = means[[level not in set(found.contrast) for level in levels]]
    expected = means[[levels.index(level) for level in found.contrast]] - base
    np.testing.assert_allclose(found.estimate, expected, atol=1e-12)
