"""Tests and choices of terms beside absorbed effects are those beside their dummies."""

from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose

import fastreg as fr
from tests.helpers.absorbed import assert_like, crossed, with_dummies
from tests.helpers.saving import assert_survives

MODELS = {
    "y": fr.ols,
    "count": partial(fr.glm, family="poisson"),
    "size": partial(fr.glm, family="gamma"),
}


@pytest.fixture
def d():
    d = crossed()
    d["g"], d["flag"] = np.array(list("pqr"))[d.c], d.s > 0
    d.loc[:2, "z"], d.loc[7, "w"], d.loc[9, "a"] = np.nan, 0, 99
    return d


def both(response, terms, d, **options):
    model = partial(with_dummies, MODELS[response], weights="w", offset="o", **options)
    dummies = f"{response} ~ C(a) + C(b) + {terms}"
    return model(f"{response} ~ {terms} | a + b", d), model(dummies, d.drop(9))


def assert_same_rows(table, whole):
    table, whole = table.set_index("term"), whole.set_index("term")
    assert_allclose(table, whole.loc[table.index], 2e-5, 1e-9)


@pytest.mark.parametrize("cov", ["classic", "HC1"])
@pytest.mark.parametrize("response", MODELS)
@pytest.mark.parametrize("terms", ["x", "x * g + z * flag", "z + x + I(x + np.sin(a))"])
def test_tables_of_terms(response, terms, cov, d):
    d = d.fillna(0.0)
    fit, full = both(response, terms, d, cov=cov)
    for table in fr.drop1, *(partial(fr.anova, type=kind) for kind in (1, 2, 3)):
        assert_same_rows(table(fit), with_dummies(table, full))


@pytest.mark.parametrize("direction", ["both", "forward"])
@pytest.mark.parametrize("response", ["y", "count"])
def test_step(response, direction, d):
    fit, full = both(response, "x + z + k + g", d)
    chosen, expected = (
        fr.step(own, direction=direction, criterion="bic", keep=keep)
        for own, keep in ((fit, ()), (full, ["C(a)", "C(b)"]))
    )
    assert_allclose(chosen.path["bic"], expected.path["bic"])
    assert chosen.formula.endswith(" | a + b") and chosen.dropped == fit.dropped
    assert_allclose(chosen.predict(d[20:]), expected.predict(d[20:]), 1e-6)
    assert_survives(chosen, d[20:])
    for options in {}, {"cov": "cluster", "clusters": "a"}:
        empty = fr.step(both(response, "k", d, **options)[0], criterion="bic")
        assert empty.formula.endswith("~ 1 | a + b") and empty.summary()


def test_step_on_arrays():
    d = crossed()
    chosen = fr.step(fr.ols(d[["k", "x", "z"]], d.y, absorb=d.a), criterion="bic")
    assert_like(chosen, fr.ols(d[list(chosen.names)], d.y, absorb=d.a))
    assert_allclose(chosen.predict(d[["k", "x", "z"]], absorb=d.a), chosen.fitted)


@pytest.mark.parametrize("response", ["y", "count"])
def test_nested_fits_test_the_effects(response):
    d, model = crossed(), partial(with_dummies, MODELS[response])
    short = "1", "1 | a", "x | a", "x + C(b) | a", "x + z | a + b", "x + z | a + b[t]"
    long = (
        "1",
        "C(a)",
        "x + C(a)",
        "x + C(a) + C(b)",
        "x + z + C(a) + C(b)",
        "x + z + C(a) + C(b) * t",
    )
    found, expected = (
        fr.anova(*(model(f"{response} ~ {terms}", d) for terms in own)).drop(columns="term")
        for own in (short, long)
    )
    assert_allclose(found, expected, 1e-6)
    for pair in ("x | b", "x | a"), ("z | a", "x | a + b"), ("x | c[t]", "x | a + c"):
        with pytest.raises(ValueError, match="not nested"):
            fr.anova(*(model(f"{response} ~ {terms}", d) for terms in pair))

    def robust(*terms):
        return fr.anova(*(model(f"{response} ~ {own}", d, cov="HC1") for own in terms))["statistic"]

    assert_allclose(robust("I(x - z) | a", "x + z | a"), robust("I(x - z) + C(a)", "x + z + C(a)"))
    for pair in ("x | a", "x | a + b"), ("x | a", "x + z + C(a)"):
        with pytest.raises(ValueError, match="absorb different effects"):
            robust(*pair)
