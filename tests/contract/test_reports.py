"""Tables, summaries and plots, of fits whose variables have odd names."""

import re
from functools import cache

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from matplotlib.ticker import FixedLocator

import fastreg as fr

from ..helpers.calls import needs
from ..helpers.comparisons import quietly
from ..helpers.models import MODELS
from .answers import IS_THOROUGH, ROWS, each_model, fit, in_turn, is_ours

#: Each would be markup in HTML, LaTeX, Markdown or matplotlib's text.
ODD = "$\\q_{a$ <b>", "_50% & #|^~"
RESPONSE = "<i>$y_^$ & }"


@cache
def oddly_named(name):
    """Return a model's fit to named columns, and its arguments."""
    model, rows = MODELS[name], ROWS
    given = model.given(rows)
    for key, drawn in model.arguments.items():
        match getattr(drawn, "name", ""):
            case "X":
                given[key] = pd.DataFrame(rows.X, columns=ODD)
            case "t":
                given[key] = pd.Series(rows.t, name=ODD[0])
            case "y" | "counts" | "binary":
                given[key] = pd.Series(given[key], name=RESPONSE)
            case "Y":
                given[key] = pd.DataFrame(rows.Y, columns=[RESPONSE, "<i>z"])
            case "classes" | "groups" if key in ("y", "by", "absorb"):
                given[key] = np.array([*ODD, RESPONSE])[rows.groups]
    return fit(name, rows, **given), given


def assert_escaped(page):
    assert not any(odd in (page or "") for odd in (ODD[0], RESPONSE, "<i>z", "50% & "))


@each_model
def test_tables_and_summaries(name):
    result, _ = oddly_named(name)
    assert repr(result)
    if not hasattr(result, "tidy"):
        return
    tidy = result.tidy()
    assert set(tidy["term"]) == set(result.names)
    known = np.isfinite(result.coef).ravel()
    for column, member in ("estimate", "coef"), ("std_error", "se"), ("p_value", "p_values"):
        if column in tidy:
            values = np.ravel(getattr(result, member))[known]
            np.testing.assert_array_equal(tidy[column][np.isfinite(tidy["estimate"])], values)
    if hasattr(result, "glance") and result.n_obs is not None:
        assert set(result.glance()["nobs"]) == set(np.ravel(result.n_obs))
    if hasattr(result, "summary") and not isinstance(result, fr.ElasticNetFit):  # It omits zeros.
        summary = result.summary()
        assert all(odd in summary for odd in ODD if odd in result.names)
    for shown in result, getattr(result, "summary", str)():
        if hasattr(shown, "_repr_html_"):
            assert_escaped(shown._repr_html_())


@each_model
def test_side_by_side(name):
    result, _ = oddly_named(name)
    if not hasattr(result, "plot_fit") and not isinstance(result, fr.MaximumLikelihood):
        with pytest.raises((TypeError, ValueError), match="fits"):
            fr.table([result])
        return
    fits = {ODD[0]: result, ODD[1]: result}
    assert all(term in fr.table(fits) for term in result.names)
    assert_escaped(fr.table(fits, format="html"))
    latex = fr.table(fits, format="latex")
    assert not any(odd in latex for odd in (*ODD, RESPONSE, "\\q", "<b>"))
    bare = re.sub(r"\\[^a-zA-Z]", "", latex)
    assert bare.count("{") == bare.count("}") and bare.count("$") % 2 == 0
    assert not re.search("[%#]", bare)
    lines = [line for line in fr.table(fits, format="markdown").splitlines() if line[:1] == "|"]
    assert len({re.sub(r"\\.", "", line).count("|") for line in lines}) == 1


#: The words in which a fit may decline a plot.
DECLINED = "is compact|effects are absorbed|needs a linear predictor or a curve"
#: The kinds of result and their methods that have been drawn.
_drawn = set()


def labels_of(figure):
    """Yield the text that may hold names. Automatic ticks are slow to make, and hold none."""
    yield from figure.texts
    for axes in figure.axes:
        yield from (axes.title, axes.xaxis.label, axes.yaxis.label, *axes.texts)
        for axis in axes.xaxis, axes.yaxis:
            if isinstance(axis.get_major_locator(), FixedLocator):
                yield from axis.get_ticklabels()
    for legend in filter(None, [*figure.legends, *(axes.get_legend() for axes in figure.axes)]):
        yield from (legend.get_title(), *legend.get_texts())


@each_model
def test_plots(name):
    result, given = oddly_named(name)
    plt.switch_backend("Agg")
    methods = [method for method in dir(result) if method.startswith("plot") and is_ours(result)]
    for method in in_turn(name, methods, 2):
        if (kind := (type(result), method)) in _drawn and not IS_THOROUGH:
            continue
        try:
            figure = quietly(getattr(result, method), **needs(result, method, given))
        except ValueError as error:
            assert re.search(DECLINED, str(error)), method
            continue
        _drawn.add(kind)
        assert all(axes.has_data() for axes in figure.axes if axes.axison), method
        for text in labels_of(figure):
            if "$" in text.get_text():  # Laying it out would fail if it were taken for mathematics.
                text.get_window_extent()
