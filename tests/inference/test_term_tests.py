"""Hypotheses that name a whole term."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import fastreg as fr

rng = np.random.default_rng(0)
data = pd.DataFrame(rng.normal(size=(240, 3)), columns=["x", "z", "y"]).assign(
    g=rng.choice(list("abcd"), 240), year=rng.integers(3, size=240), k=np.arange(240) % 2
)


def extra_squares(small, large):
    df = small.df_resid - large.df_resid
    return (small.rss - large.rss) / df / large.sigma**2, df


@pytest.mark.parametrize(
    "hypothesis, rest",
    [
        ("C(year)", "g + poly(x, 2) + z + g:z"),
        (" C( year ) = 0", "g + poly(x, 2) + z + g:z"),
        ("poly(x,2), g : z", "C(year) + g + z"),
        ("g:z, z = 0, `g`, g[T.b]", "C(year) + poly(x, 2)"),
    ],
)
def test_a_term_gives_the_extra_sum_of_squares(hypothesis, rest):
    fit = fr.ols("y ~ C(year) + g + poly(x, 2) + z + g:z", data)
    found = fit.compact().test(hypothesis)
    assert_allclose((found.statistic, found.df), extra_squares(fr.ols(f"y ~ {rest}", data), fit))


def test_a_batch_and_a_sandwich():
    fits = fr.batch.ols("y ~ g + x", data, by="k", cov="HC1")
    wanted = [fits[k].test("g[T.b], g[T.c], g[T.d], x = 1").statistic for k in (0, 1)]
    assert_allclose(fits.compact().test("g, x = 1").statistic, wanted)


def test_a_multinomial_tests_all_classes_or_one():
    fit = fr.multinomial("g ~ C(year) + x", data)
    own = {c: f"{c}:C(year)[T.1], {c}:C(year)[T.2]" for c in "bcd"}
    assert fit.test("C(year)") == fit.test(", ".join(own.values()))
    assert fit.test("c:C(year), x") == fit.test(f"{own['c']}, b:x, c:x, d:x")


@pytest.mark.filterwarnings("ignore::fastreg.RankWarning")
@pytest.mark.parametrize("lost", ["a", "c"])
def test_a_level_with_no_rows_adds_no_degree_of_freedom(lost):
    found = fr.ols("y ~ g + x", data, weights=1.0 * (data.g != lost)).test("g")
    small, large = (fr.ols(f, data[data.g != lost]) for f in ("y ~ x", "y ~ g + x"))
    assert_allclose((found.statistic, found.df), extra_squares(small, large))


def test_arithmetic_is_still_on_coefficients():
    fit = fr.ols("y ~ x + z + `x-z`", data.assign(**{"x-z": data.g}))
    assert (fit.test("x-z").df, fit.test("`x-z`").df) == (1, 3)
    for hypothesis in "g = x", "2 * g", "g = 1":
        with pytest.raises(ValueError, match="stands alone"):
            fr.ols("y ~ g + x", data).test(hypothesis)


def test_a_products_factors_may_come_in_any_order():
    rng = np.random.default_rng(0)
    d = {name: rng.normal(size=60) for name in "xyz"} | {"g": [*"abc"] * 20}
    fit = fr.ols("y ~ g * x * z", d)
    assert fit.test("x:g") == fit.test("g:x")
    assert fit.test("z:x, z:g:x") == fit.test("x:z, g:x:z")
    assert fr.table(fit, keep="x:g") == fr.table(fit, keep="g:x")
