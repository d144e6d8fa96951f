"""The coefficients by name, for every kind of result."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import fastreg as fr

rng = np.random.default_rng(0)
X, y = rng.normal(size=(40, 2)), rng.normal(size=(3, 40))


@pytest.mark.parametrize("model", [fr.ols, fr.glm, fr.ridge, fr.robust])
def test_one_fit_gives_numbers(model):
    fit = model(X, y[0], *["gaussian"] * (model is fr.glm)).compact()
    wanted = dict(zip(["Intercept", "x1", "x2"], fit.coef.tolist(), strict=True))
    assert fit.params == wanted == json.loads(json.dumps(fit.params))
    assert pickle.loads(pickle.dumps(fit.params)) == wanted


def test_several_responses_batches_and_windows_give_arrays():
    for fit in fr.ols(X, y.T), fr.batch.ols(X, y), fr.batch.rolling(X, y[0], 10):
        assert_array_equal(pd.DataFrame(fit.params)[list(fit.names)], fit.coef)
        assert not fit.params["x1"].flags.writeable


def test_a_multinomial_names_the_class():
    fit = fr.multinomial(X, np.resize(list("abc"), 40))
    assert fit.params["c:x1"] == fit.coef[1, 1] and len(fit.params) == 6


def test_fixed_parameters_are_in_their_places_and_nothing_can_be_changed():
    fit = fr.mle(lambda a, b: (a - 1) ** 2 + (b - a) ** 2, {"b": 0}, fixed={"a": 2})
    assert list(fit.params.items()) == [("a", 2), ("b", fit.coef[0])]
    with pytest.raises(TypeError, match="read-only"):
        fit.params["a"] = 3
    assert (fit.params | {"a": 3})["a"] == 3
