"""`fit.test`."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm

import fastreg as fr

from ..helpers.comparisons import assert_close
from ..helpers.oracles import design, exact_fit, problem

X, y = problem(30)

EQUATIONS = {
    "x1": ([[0, 1, 0, 0]], [0]),
    "x1 == x2": ([[0, 1, -1, 0]], [0]),
    "x1 = x2, x3 = 0": ([[0, 1, -1, 0], [0, 0, 0, 1]], [0, 0]),
    "x1 = x2 = x3": ([[0, 1, -1, 0], [0, 0, 1, -1]], [0, 0]),
    "2*x1 - x2/4 + 1 = -(Intercept - .5e1)": ([[1, 2, -0.25, 0]], [4]),
    "(x1 + x2) * 3 = 1e-2": ([[0, 3, 3, 0]], [0.01]),
    "x1 = 1, 2*x1 = 2, x2 = 0": ([[0, 1, 0, 0], [0, 0, 1, 0]], [1, 0]),
}


@pytest.mark.parametrize("text", EQUATIONS)
@pytest.mark.parametrize("cov", ["classic", "HC3"])
def test_matches_statsmodels(text, cov):
    peer = sm.OLS(y, design(X)).fit(cov_type="nonrobust" if cov == "classic" else cov)
    expected, result = peer.f_test(EQUATIONS[text]), fr.ols(X, y, cov=cov).test(text)
    assert_close(result.statistic, expected.fvalue)
    assert_close(result.p_value, expected.pvalue)
    assert (result.df, result.df_resid) == (expected.df_num, 26)


def test_each_response_is_tested():
    X, Y = problem(k=3)
    expected = [fr.ols(X, y).test("x1 = x2, x3 = 1").p_value for y in Y.T]
    assert_close(fr.ols(X, Y).test("x1 = x2, x3 = 1").p_value, expected)


def test_all_slopes_of_an_ill_conditioned_design(rng):
    x = np.linspace(-9, -3, 60)
    powers, y = x[:, None] ** np.arange(1, 10), np.sin(x) + 0.1 * rng.normal(size=60)
    variance = exact_fit(powers, y).sigma ** 2
    expected = (60 * y.var() - 50 * variance) / 9 / variance
    fit = fr.ols(powers, y)
    assert_close(fit.f_statistic, expected, 1e-6)
    assert_close(fit.test(", ".join(fit.names[1:])).statistic, expected, 1e-5)


@pytest.mark.parametrize(
    ("names", "text"),
    [
        (["a", "a b", "c"], "a b = c"),
        (["x", "x:z", "C(g)[T.b]"], "x:z = C(g)[T.b]"),
        (["x", "I(x ** 2)", "poly(x, 3)[1]"], "I(x ** 2) = poly(x, 3)[1]"),
        (["b2", "b0", "lambda"], "b0 = lambda"),
        (["e", "größe", "年龄"], "größe = 年龄"),
        ([0, 1, 2], "`1` = 1 * `2`"),
    ],
)
def test_awkward_names(names, text):
    fit = fr.ols(pd.DataFrame(X, columns=names), y)
    assert_close(fit.test(text).statistic, fr.ols(X, y).test("x2 = x3").statistic)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x4 = 0", "'x4'.*not a coefficient.*x1, x2, x3"),
        ("x10 = 0", "'x10'"),
        ("x1 > 0", "'>'"),
        ("", "linear equations"),
        ("x1 =", "linear equations"),
        ("x1 * x2 = 0", "linear equations"),
        ("1 / x1 = 2", "linear equations"),
        ("x1 / 0 = 2", "linear equations"),
        ("x1 ** 2 = 1", "linear equations"),
        ("x1 = 1e999", "not finite"),
        ("x1 = 1" + "0" * 400, "not finite"),
        ("x1 = 0, x1 = 1", "contradicts"),
        ("x1 = x1", "says nothing"),
    ],
    ids=lambda text: text[:16],
)
def test_bad_hypotheses(text, message):
    with pytest.raises(ValueError, match=message):
        fr.ols(X, y).test(text)


def test_a_hypothesis_must_be_text():
    with pytest.raises(TypeError, match="hypothesis"):
        fr.ols(X, y).test(np.eye(4))


def test_an_aliased_coefficient_cannot_be_tested():
    with pytest.warns(fr.RankWarning):
        fit = fr.ols(X[:, [0, 1, 0]], y)
    with pytest.raises(ValueError, match="'x3'.*aliased"):
        fit.test("x2 = x3")


@pytest.mark.parametrize("text", ["I(x**2)", "I( x ** 2 )", "`I(x**2)`", "2*I(x **2) = 0"])
def test_spaces_in_a_name_do_not_matter(text):
    fit = fr.ols("y ~ x + I(x**2)", {"x": X[:, 0], "y": y})
    assert_close(fit.test(text).p_value, fit.p_values[2])


def test_names_that_differ_only_in_spaces_are_told_apart():
    fit = fr.ols(pd.DataFrame(X, columns=["a b", "ab", "c"]), y)
    assert_close([fit.test(name).p_value for name in ("a b", "ab")], fit.p_values[1:3])
    with pytest.raises(ValueError, match="names several coefficients"):
        fit.test("a  b")


def test_a_spaced_difference_is_not_taken_for_a_name():
    fit = fr.ols(pd.DataFrame(X, columns=["a", "b", "a-b"]), y)
    assert_close(fit.test("a - b").p_value, fit.test("a = b").p_value)
    assert_close(fit.test("a-b").p_value, fit.p_values[3])


def test_terms_may_be_named_with_other_spacing():
    fit = fr.ols("y ~ I(x**2) + z", {"x": X[:, 0], "z": X[:, 1], "y": y})
    assert "I(x ** 2)" in fr.step(fit, keep="I(x**2)", direction="forward").names
    from matplotlib.figure import Figure

    ax = Figure().add_subplot()
    fit.plot_coef("I(x**2)", ax=ax)
    assert [label.get_text() for label in ax.get_yticklabels()] == ["I(x ** 2)"]


@pytest.mark.filterwarnings("ignore::fastreg.RankWarning")
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("unit", [1, 1e-140, 1e140])
def test_the_robust_f_statistic_is_the_test_of_all_slopes(intercept, unit):
    columns = unit * np.column_stack([X[:, 0] + 1e4, 2 * X[:, 0] + 2e4, X[:, 1:]])
    for response in y, np.column_stack([y, y**2]):
        fit = fr.ols(columns, response, intercept=intercept, weights=np.exp(X[:, 1]), cov="HC1")
        np.testing.assert_allclose(fit.f_statistic, fit.test("x1, x3, x4").statistic, rtol=1e-9)


def test_a_name_may_be_quoted_as_the_formula_quoted_it():
    rng = np.random.default_rng(0)
    data = {"y": rng.normal(size=30), "m (kg)": rng.normal(size=30), "my g": list("abc") * 10}
    fit = fr.ols("y ~ `m (kg)` * `my g`", data)
    assert fit.test("`my g`:`m (kg)`") == fit.test("`m (kg):my g`")
    assert fit.test("`my g`[T.b] = `m (kg)` : `my g`[T.c]").df == 1
    assert fit.derive("2 * `my g`[T.b]").estimate == 2 * fit.params["my g[T.b]"]
