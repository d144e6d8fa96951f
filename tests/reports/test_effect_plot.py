"""The plot of average predictions, against `predict`."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

import fastreg as fr


@pytest.fixture
def data():
    rng = np.random.default_rng(0)
    d = pd.DataFrame({name: rng.uniform(1, 3, 200) for name in "xzw"})
    return d.assign(g=rng.choice(["$a^$", "_b"], 200), y=rng.poisson(d.x * d.z))


def drawn(fit, *args, **options):
    ax = Figure().add_subplot()
    assert fit.plot_effect(*args, ax=ax, **options) is ax.figure
    ax.figure.draw_without_rendering()
    return ax


def test_curves_are_weighted_averages_of_predictions(data):
    fit = fr.glm("y ~ bs(x, df=4) * g + z", data, "poisson", weights="w")
    ax = drawn(fit, "x", "g")
    for line, g in zip(ax.lines, ["$a^$", "_b"], strict=True):
        points = line.get_xydata()[::20]
        assert_allclose(points[[0, -1], 0], [data.x.min(), data.x.max()])
        for x, y in points:
            assert_allclose(y, np.average(fit.predict(data.assign(x=x, g=g)), weights=data.w))
    assert len(drawn(fit, "g", "z").lines) == 3


def test_limits_are_those_of_predict_when_all_else_is_fixed(data):
    fit = fr.ols("y + w ~ x * g", data, cov="HC3")
    ax = drawn(fit, "g", at={"x": 2}, level=0.8, response="w")
    band = fit.predict({"g": ["$a^$", "_b"], "x": 2}, interval="confidence", level=0.8)
    limits = np.array(ax.collections[0].get_segments())[..., 1]
    assert_allclose(limits.T, [band.lower[:, 1], band.upper[:, 1]])


def test_arrays_and_refusals(data):
    fit = fr.ols(data[["x", "z"]], data.y)
    x, y = drawn(fit, "x").lines[0].get_data()
    assert_allclose(y, fit.coef[0] + fit.coef[1] * x + fit.coef[2] * data.z.mean())
    for options, words in ({"by": "x"}, "differ"), ({"at": {"x": 1}}, "fix"), ({"by": "q"}, "by"):
        with pytest.raises(ValueError, match=words):
            fit.plot_effect("x", **options)
