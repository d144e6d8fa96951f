"""Legends lie outside the axes, and bands that are not finite are still drawn."""

import matplotlib.pyplot as plt
import numpy as np
import pytest

import fastreg as fr

plt.switch_backend("agg")
X = np.append(np.linspace(0, 1, 15), 4)
Y = np.append(2 + X[:15] + np.cos(2.4 * np.arange(15)) / 4, 0.5)
PLOTS = {
    "fit": lambda: fr.ols(X, Y).plot_fit(),
    "leverage": lambda: fr.ols(X, Y).plot("leverage"),
    "profile": lambda: fr.boxcox(X, Y).plot_profile(),
    "forecast": lambda: fr.ar(Y, 1).plot_forecast(),
    "likelihood": lambda: fr.mle(lambda mean: np.sum((Y - mean) ** 2), {"mean": 1}).plot(),
    "classes": lambda: fr.multinomial(X, np.arange(16) % 3).plot_fit(),
}


@pytest.mark.parametrize("plot", PLOTS)
def test_legend_covers_nothing(plot):
    figure = PLOTS[plot]()
    figure.draw_without_rendering()
    (ax,) = figure.axes
    box = ax.get_legend().get_window_extent().padded(-1)
    assert not box.overlaps(ax.bbox)
    assert not (ax.get_title() and box.overlaps(ax.title.get_window_extent()))
    assert figure.bbox.contains(box.x1, box.y1)


def test_infinite_band_runs_to_the_edge():
    x = np.linspace(0, 1, 12)
    fit = fr.glm(x, (1 + 0.9 * np.cos(2.4 * np.arange(12))) / (1.02 - x), "gamma")
    assert np.isinf(fit.predict([1], interval="confidence", level=0.999).upper)
    (ax,) = fit.plot_fit(level=0.999).axes
    (outline,) = ax.collections[-1].get_paths()
    assert outline.vertices.max(axis=0).tolist() == [1, ax.get_ylim()[1]]


def test_prediction_band_is_for_a_typical_weight():
    axes = [
        fr.ols(X, Y, weights=np.full(16, w)).plot_fit(interval="prediction").axes[0]
        for w in (1, 1000)
    ]
    np.testing.assert_allclose(*(ax.collections[-1].get_paths()[0].vertices for ax in axes))


def test_each_group_has_its_own_line_over_its_own_rows():
    groups = np.where(np.arange(16) < 8, "a", "b")
    fit = fr.ols("y ~ x * g", {"x": X, "y": Y, "g": groups})
    (ax,) = fit.plot_fit("x", by="g").axes
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["g = a", "g = b"]
    for line, own in zip(ax.lines, (groups == "a", groups == "b"), strict=True):
        x, y = line.get_xydata()[~np.isnan(line.get_ydata())].T
        assert (x.min(), x.max()) == (X[own].min(), X[own].max())
        np.testing.assert_allclose(y, np.polyval(np.polyfit(X[own], Y[own], 1), x))
    with pytest.raises(ValueError, match="at most 10 values"):
        fit.plot_fit("g", by="x")
    with pytest.raises(ValueError, match="by must name a predictor"):
        fit.plot_fit("x", by="x")


@pytest.mark.parametrize("plot", ["plot_fit", "plot_effect"])
def test_a_dummy_has_two_curves(plot):
    fit = fr.ols("y ~ x + d", {"x": X, "y": Y, "d": np.arange(16) % 2})
    legend = getattr(fit, plot)("x", "d").axes[0].get_legend()
    assert [text.get_text() for text in legend.get_texts()] == ["d = 0", "d = 1"]
