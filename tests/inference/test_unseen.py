"""Predicting rows with a level, or a value of a spline, that the fit did not see."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

import fastreg as fr

from ..helpers.optional import pl

rng = np.random.default_rng(0)
DATA = pd.DataFrame({"x": np.linspace(1, 2, 120), "g": list("abc") * 40, "key": [1, 2] * 60})
DATA["y"] = np.exp(DATA.x + rng.normal(0, 0.2, 120))
DATA["kind"] = rng.choice(list("uvw"), 120)
NEW = pd.DataFrame({"x": [1.5, 1.2, 2.5, 1.8, 0.5], "g": list("azbcz"), "key": [1, 2, 1, 2, 1]})
SEEN = np.array([True, False, False, True, False])
FORMULA = "y ~ bs(x, df=4) + g"

MODELS = {
    "ols": lambda: fr.ols(FORMULA, DATA, cov="HC1"),
    "contrasts": lambda: fr.ols("y ~ bs(x, df=4) * C(g, Sum)", DATA).compact(),
    "interaction": lambda: fr.ols("y ~ bs(x, df=4):g", DATA),
    "glm": lambda: fr.glm(FORMULA, DATA, "gamma"),
    "multinomial": lambda: fr.multinomial("kind ~ bs(x, df=4) + g", DATA),
    "robust": lambda: fr.robust(FORMULA, DATA),
    "quantile": lambda: fr.quantile(FORMULA, DATA, 0.4),
    "ridge": lambda: fr.ridge(FORMULA, DATA, alpha=1),
    "boxcox": lambda: fr.boxcox(FORMULA, DATA),
    "step": lambda: fr.step(fr.ols("y ~ bs(x, df=4) + g", DATA.assign(y=DATA.y + (DATA.g == "a")))),
    "batch": lambda: fr.batch.ols(FORMULA, DATA, by="key"),
}


@pytest.mark.parametrize("model", MODELS)
def test_only_the_unseen_rows_are_nan(model):
    fit = MODELS[model]()
    for interval in (None,) if model == "ridge" else (None, "confidence"):
        found = fit.predict(NEW, interval=interval, unseen="nan")
        wanted = fit.predict(NEW[SEEN], interval=interval)
        for own, known in zip(found, wanted, strict=True) if interval else [(found, wanted)]:
            assert np.isnan(own[~SEEN]).all()
            assert np.isfinite(known).all()
            assert_allclose(own[SEEN], known)
    assert np.isnan(fit.predict(NEW[~SEEN], unseen="nan")).all()
    for row in 1, 2:
        with pytest.raises(ValueError, match='unseen="nan"'):
            fit.predict(NEW.iloc[[row]])
    with pytest.raises(ValueError, match="unseen must be"):
        fit.predict(NEW, unseen="drop")


@pytest.mark.parametrize("convert", [dict, pl.DataFrame, pa.table, pl.LazyFrame])
def test_every_kind_of_table(convert):
    fit = fr.ols(FORMULA, DATA)
    found = fit.predict(convert(NEW.to_dict("list")), interval="prediction", unseen="nan")
    assert_allclose(found, fit.predict(NEW, interval="prediction", unseen="nan"))


def test_terms_that_would_hide_a_nan_or_use_the_order_of_levels():
    ordered = DATA.assign(g=pd.Categorical(DATA.g, list("cab"), True))
    fit = fr.ols("y ~ I(bs(x, df=4)[1] > 0.2) + I(g > 'a')", ordered)
    assert (np.isfinite(fit.predict(NEW, unseen="nan")) == SEEN).all()


def test_a_spline_that_extrapolates_still_does():
    fit = fr.ols("y ~ bs(x, df=4, extrapolation='clip')", DATA)
    assert_allclose(fit.predict(NEW, unseen="nan"), fit.predict(NEW))
    with pytest.raises(ValueError, match="infinite"):
        fr.ols(FORMULA, DATA).predict({"x": [np.inf], "g": ["a"]}, unseen="nan")
