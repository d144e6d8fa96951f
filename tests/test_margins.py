"""Average marginal effects, against statsmodels, closed forms and differences of predictions."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

import fastreg as fr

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
        (fr.ridge(data[["x", "z"]], data.y).margins, "linear predictor"),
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
