"""What the plots draw, against statsmodels and SciPy, and what reaches the pixels."""

import io

import matplotlib
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import statsmodels.api as sm
from matplotlib.collections import PathCollection
from matplotlib.text import Annotation
from numpy.testing import assert_allclose
from scipy import stats

import fastreg as fr
from fastreg.reports.plots.profiles import profile
from fastreg.reports.plots.smooth import trend

from ..helpers.optional import pl
from ..helpers.oracles import design, positive, problem
from ..helpers.processes import run

matplotlib.use("agg")
COUNTS = np.arange(60) % 7


def points(ax):
    return next(c for c in ax.collections if isinstance(c, PathCollection)).get_offsets().data.T


def tags(ax):
    return [text.get_text() for text in ax.texts if isinstance(text, Annotation)]


def svg(figure):
    out = io.StringIO()
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        figure.savefig(out, format="svg")
    return out.getvalue()


def test_the_six_panels():
    X, y = problem()
    want = sm.OLS(y, design(X)).fit()
    influence = want.get_influence()
    h, std = influence.hat_matrix_diag, influence.resid_studentized_internal
    cooks = influence.cooks_distance[0]
    panels = [
        (want.fittedvalues, want.resid, want.resid),
        (stats.norm.ppf((np.arange(60) + 0.5) / 60), np.sort(std), std),
        (want.fittedvalues, abs(std) ** 0.5, std),
        (np.arange(60), cooks, cooks),
        (h, std, cooks),
        (h / (1 - h), cooks, cooks),
    ]
    figure = fr.ols(X, pd.Series(y, [f"r{i}" for i in range(60)])).plot()
    for ax, (across, up, key) in zip(figure.axes, panels, strict=True):
        assert_allclose(points(ax), [across, up])
        assert tags(ax) == [f"r{i}" for i in np.argsort(-abs(key))[:3]]


def test_a_glm_has_pearson_residuals_against_the_linear_predictor():
    (X, _), offset = problem(), positive(60)
    want = sm.GLM(COUNTS, design(X), sm.families.Poisson(), offset=offset).fit(tol=1e-13)
    first, fifth = fr.glm(X, COUNTS, "poisson", offset=offset).plot([1, "leverage"]).axes
    h = want.get_influence().hat_matrix_diag
    assert_allclose(points(first), [np.log(want.mu), want.resid_pearson], atol=1e-6)
    assert_allclose(points(fifth), [h, want.resid_pearson / (1 - h) ** 0.5], atol=1e-6)


def test_contours_have_their_cooks_distance():
    (ax,) = fr.ols([1, 2, 3, 4, 5, 10], [1.1, 1.9, 3.2, 3.9, 5, 2]).plot("leverage").axes
    curves = [line.get_data() for line in ax.lines if len(line.get_xdata()) > 100]
    for (h, std), distance in zip(curves, [0.5, 0.5, 1, 1], strict=True):
        assert_allclose(std[:-1] ** 2 * h[:-1] / (1 - h[:-1]) / 2, distance)


def test_rows_outside_the_fit_are_left_out_and_the_rest_keep_their_numbers():
    (X, y), w = problem(), np.ones(60)
    y[2], y[5], w[5], y[40] = np.nan, 1e3, 0, 50
    with pytest.warns(fr.MissingDataWarning):
        figure = fr.ols(X, y, weights=w, missing="drop").plot(labels=1)
    assert [(points(ax).shape[1], tags(ax)) for ax in figure.axes] == [(58, ["40"])] * 6


def test_a_row_of_leverage_one_is_named():
    (ax,) = fr.ols([8, 8, 8, 19, 8], [6, 5, 7, 12, 9]).plot(5).axes
    assert "not drawn: 3" in ax.get_xlabel()


@pytest.mark.parametrize("robust", [False, True])
def test_the_trend_is_lowess(rng, robust):
    x = np.sort(rng.uniform(0, 6, 60))
    y = np.sin(x) + 0.2 * rng.standard_t(2, 60)
    want = sm.nonparametric.lowess(y, x, it=3 * robust)
    assert_allclose(trend(x * 1e-9, y, robust)[1], want[:, 1], atol=1e-6)


@pytest.mark.parametrize("interval", ["confidence", "prediction"])
def test_the_curve_holds_the_others_at_typical_values(interval):
    X, y = problem(61)
    (ax,) = fr.ols(X, y).plot_fit("x2", at={"x3": 4}, interval=interval, level=0.9).axes
    grid, line = ax.lines[0].get_data()
    assert (grid[0], grid[-1]) == (X[:, 1].min(), X[:, 1].max())
    assert_allclose(points(ax), [X[:, 1], y])
    band = ax.collections[1].get_paths()[0].vertices
    new = np.column_stack(np.broadcast_arrays(1, np.median(X[:, 0]), grid, 4))
    want = sm.OLS(y, design(X)).fit().get_prediction(new)
    assert_allclose(line, want.predicted_mean)
    limits = want.conf_int(interval == "prediction", 0.1)
    assert_allclose([np.unique(band[band[:, 0] == x, 1]) for x in grid], limits)


def test_the_curve_of_a_glm_uses_the_median_offset():
    x, offset, y = problem(61)[0][:, 0], positive(61), np.arange(61) % 7
    a, b = sm.GLM(y, design(x), sm.families.Poisson(), offset=offset).fit().params
    grid, line = fr.glm(x, y, "poisson", offset=offset).plot_fit().axes[0].lines[0].get_data()
    assert_allclose(line, np.exp(a + b * grid + np.median(offset)), rtol=1e-6)


def test_each_class_has_a_curve():
    x, y = problem()[0][:, 0], np.arange(60) % 3
    (ax,) = fr.multinomial(x, y).plot_fit().axes
    want = sm.MNLogit(y, design(x)).fit(disp=0).predict(design(ax.lines[0].get_xdata()))
    assert_allclose([line.get_ydata() for line in ax.lines], want.T, rtol=1e-6)


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame, pa.table])
def test_a_table_is_profiled_in_its_own_columns(frame):
    columns = {"b": [9, 1, 5, 7, 2], "g": list("bbabb"), "k": [4, 4, 6, 8, 4], "x": [1, 2, 3, 8, 2]}
    source = fr.ols("b ~ np.log(x) + g + I(k**2)", frame(columns))._kept_rows
    along = profile(source, np.arange(5), None, {})
    assert (along.name, along.held) == ("x", {"g": "b", "k": 4})
    assert (along.new["x"][0], along.new["x"][-1]) == (1, 8)
    along = profile(source, np.arange(5), "g", {"x": 2.5})
    assert along.levels == ["a", "b"] and list(along.observed) == [1, 1, 0, 1, 1]
    assert along.held == {"x": 2.5, "k": 4}


@pytest.mark.parametrize("exponentiate", [False, True])
def test_coefficients_and_their_intervals(exponentiate):
    X, y = problem()
    want, show = sm.OLS(y, design(X)).fit(), np.exp if exponentiate else np.asarray
    (ax,) = fr.ols(X, y).plot_coef(level=0.8, exponentiate=exponentiate).axes
    assert [label.get_text() for label in ax.get_yticklabels()] == ["x1", "x2", "x3"]
    assert_allclose(ax.lines[0].get_data(), [show(want.params[1:]), ax.get_yticks()])
    bars = np.array(ax.collections[0].get_segments())[..., 0]
    assert_allclose(bars, show(want.conf_int(0.2)[1:]))


@pytest.mark.parametrize(
    ("model", "panels"),
    [
        (lambda X, y: fr.ols(X, np.column_stack([y, y**2])), 6),
        (lambda X, y: fr.ols(X, np.ones(60)), 6),
        (lambda X, y: fr.ols(X[:4], y[:4]), 6),
        (lambda X, y: fr.glm(X, COUNTS > 2, "binomial"), 6),
        (lambda X, y: fr.robust(X, y, loss="bisquare"), 6),
        (lambda X, y: fr.quantile(X, y, 0.2), 3),
        (lambda X, y: fr.lp(X, y, 3), 3),
        (lambda X, y: fr.multinomial(X, np.arange(60) % 4), 4),
    ],
)
def test_every_model_draws_on_the_callers_axes(model, panels):
    fit = model(*problem())
    figure, axes = plt.subplots(1, panels + 2)
    assert fit.plot(ax=axes[2:]) is fit.plot_fit(ax=axes[0]) is figure
    assert fit.compact().plot_coef(ax=axes[1]) is figure
    assert plt.get_fignums() == [figure.number] and all(ax.has_data() for ax in axes)
    assert "Residuals vs fitted" in svg(figure)


def test_names_stay_text():
    X, Y = problem(k=2)
    index = [f"${i}^$" for i in range(60)]
    X = pd.DataFrame(X, index, ["$a_$", r"$\b$", "c"])
    fit = fr.ols(X, pd.DataFrame(Y, index, ["_u", "$v^$"]))
    assert all(f">{name}<" in svg(fit.plot_coef()) for name in ("$a_$", r"$\b$", "_u", "$v^$"))
    assert all(f">{name}<" in svg(fit.plot_fit(response=1)) for name in ("$a_$", "$v^$"))
    page = svg(fit.plot(1, response="$v^$"))
    assert "for $v^$" in page and f">${abs(fit.resid[:, 1]).argmax()}^$<" in page


@pytest.mark.parametrize("view", ["whole", "zoomed", "log"])
def test_thinning_leaves_ink_at_every_row(rng, view):
    x = rng.lognormal(size=200_000)
    y = rng.standard_t(2, len(x))
    figure = fr.ols(x, y).plot_fit()
    (ax,) = figure.axes
    (cloud,) = ax.artists
    figure.canvas.draw()
    if view == "zoomed":
        ax.set(xlim=(3, 4), ylim=(-5, 5))
    elif view == "log":
        ax.set_xscale("log")
    for other in *ax.lines, *ax.collections, ax.get_legend():
        other.set_visible(False)
    figure.canvas.draw()
    pixels = np.asarray(figure.canvas.buffer_rgba())[::-1, :, 0]
    places = ax.transData.transform(np.column_stack([x, y]))
    inside = ((places > ax.bbox.min + 3) & (places < ax.bbox.max - 3)).all(axis=1)
    assert inside.all() or view == "zoomed"
    u, v = places[inside].astype(int).T
    near = np.min([pixels[v + i, u + j] for i in range(-2, 3) for j in range(-2, 3)], axis=0)
    assert (near < 200).all() and len(cloud.thin()[0]) < 20_000


def test_misuse_is_explained_before_a_figure_is_made():
    fit, lad = fr.ols(*problem()), fr.lad(*problem())
    ax = matplotlib.figure.Figure().add_subplot()
    for error, words, call in [
        (ValueError, "which must be among", lambda: fit.plot(7)),
        (ValueError, "for this model", lambda: lad.plot("cooks")),
        (ValueError, "needs 6", lambda: fit.plot(ax=ax)),
        (TypeError, "ax must be", lambda: fit.plot_coef(ax="left")),
        (ValueError, "labels", lambda: fit.plot(labels=-1)),
        (ValueError, "response must be", lambda: fit.plot(response="z")),
        (ValueError, "x must be one of 'x1'", lambda: fit.plot_fit("z")),
        (ValueError, "at must name", lambda: fit.plot_fit(at={"x1": 0})),
        (ValueError, "terms must be", lambda: fit.plot_coef(["z"])),
        (ValueError, "compact", fit.compact().plot),
    ]:
        with pytest.raises(error, match=words):
            call()
    assert not plt.get_fignums()


def test_matplotlib_is_needed_only_to_plot():
    code = """
        import sys
        import fastreg as fr
        fit = fr.ols([1, 2, 3, 4], [1, 3, 2, 5])
        fit.summary(), fit._repr_html_(), fit.augment()
        assert "matplotlib" not in sys.modules
        sys.modules["matplotlib"] = None
        try:
            fit.plot()
        except ImportError as error:
            print(error)
    """
    assert "pip install matplotlib" in run(code)


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_a_trend_in_dates_is_drawn_on_an_axis_of_dates(library):
    from matplotlib.dates import date2num

    days, rng = (
        np.datetime64("2020-01-01", "us") + np.arange(300) * 86_400_000_000,
        np.random.default_rng(0),
    )
    columns = {"day": days, "z": rng.normal(size=300), "y": np.arange(300) + rng.normal(size=300)}
    fit = fr.ols(
        "y ~ I((day - day.min()).dt.days) + z", pytest.importorskip(library).DataFrame(columns)
    )
    x, y = fit.plot_fit(at={"z": 0}).axes[0].lines[0].get_data()
    assert_allclose(x[[0, -1]], date2num(days[[0, -1]]))
    assert_allclose(y, fit.coef[0] + fit.coef[1] * (x - x[0]))
    x, y = fit.plot_fit("z").axes[0].lines[0].get_data()
    assert_allclose(y, fit.coef[0] + fit.coef[1] * 149 + fit.coef[2] * x)


@pytest.mark.parametrize("term", ["x.diff()", "lag(x)"])
def test_a_term_that_reads_neighbouring_rows_is_its_own_axis(term):
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(201, 4)), columns=["x", "z", "y", "o"])
    data["g"] = np.where(np.arange(201) % 3, "a", "b")
    own = (data.x.diff() if term == "x.diff()" else data.x.shift())[1:]
    with pytest.warns(fr.MissingDataWarning):
        fit = fr.ols(f"y ~ {term} + z + g + offset(o)", data)
    axes = fit.plot_fit(at={"z": 1}, offset=0).axes[0]
    x, y = axes.lines[0].get_data()
    assert axes.get_xlabel().startswith(term)
    assert_allclose(x[[0, -1]], [own.min(), own.max()])
    assert_allclose(y, fit.coef[0] + fit.coef[1] * x + fit.coef[2])
    assert_allclose(fit.plot_fit("x", at={"z": 1}, offset=0).axes[0].lines[0].get_ydata(), y)
    for at, held in ({}, own.quantile(0.5, "lower")), ({term: 2}, 2):
        x, y = fit.plot_fit("z", at=at, offset=0).axes[0].lines[0].get_data()
        assert_allclose(y, fit.coef[0] + fit.coef[1] * held + fit.coef[2] * x)
    assert len(fit.plot_fit("g").axes[0].lines[0].get_xdata()) == 2
