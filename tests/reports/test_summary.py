"""The text and the HTML of `summary()`."""

import pickle
import re
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import fastreg as fr

from ..helpers.oracles import problem


def cells(summary, name):
    (line,) = (line for line in summary.splitlines() if line.startswith(f"{name} "))
    return line.removeprefix(name).replace("< ", "<").split()


@pytest.mark.parametrize("units", [(1, 1, 1), (1e-4, 1, 1e3), (1e-150, 1, 1e150), (1e-7,) * 3])
def test_the_table_keeps_the_digits_of_every_row(units):
    X, y = problem(12)
    fit = fr.ols(X * units, y)
    table = np.array([cells(fit.summary(), name)[:4] for name in fit.names], float)
    assert_allclose(table[:, 0], fit.coef, rtol=1e-3)
    assert_allclose(table[:, 1], fit.se, rtol=1e-2)
    assert_allclose(table[:, 2], fit.statistic, atol=1e-2)
    assert_allclose(table[:, 3], fit.p_values, rtol=1e-2)


def test_the_measures_of_fit():
    summary = fr.ols([0, 1, 2, 3], [1, 2, 2, 5]).summary()
    assert "4 rows" in summary
    assert "0.9487 on 2 degrees of freedom" in summary
    assert re.search(r"R-squared: 0\.8\b.*0\.7\b", summary)
    assert re.search(r"F statistic: 8 on 1 and 2 .*0\.106", summary)
    assert repr(summary) == str(summary)


def test_stars_follow_the_p_values(rng):
    X = rng.normal(size=(200, 40))
    fit = fr.ols(X, X @ np.linspace(0, 0.4, 40) + rng.normal(size=200))
    marks = ["".join(cells(fit.summary(), name)[4:]) for name in fit.names]
    expected = np.array(["***", "**", "*", ".", ""])
    assert marks == list(expected[np.digitize(fit.p_values, [0.001, 0.01, 0.05, 0.1])])
    assert set(marks) == set(expected)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"cov": "HC3"}, "HC3"),
        ({"cov": "HAC", "lags": 7}, "7 lags"),
        ({"cov": "cluster", "clusters": np.arange(60) % 9}, "9 groups"),
        ({"intercept": False}, "no intercept"),
    ],
)
def test_it_says_how_the_fit_was_made(options, words):
    assert words in fr.ols(*problem(), **options).summary()


def test_it_counts_dropped_rows():
    X, y = problem()
    y[:2] = np.nan
    with pytest.warns(fr.MissingDataWarning):
        assert re.search(r"58 rows.*\b2\b.*missing", fr.ols(X, y, missing="drop").summary())


def test_each_response_has_its_own_report():
    X, Y = problem(k=2)
    frame = pd.DataFrame(Y, columns=["height", "mass"])
    summary = fr.ols(X, frame).summary()
    for name in frame:
        assert name in summary and fr.ols(X, frame[name]).summary() in summary


def test_names_keep_to_their_line():
    X, y = problem()
    summary = fr.ols(pd.DataFrame(X, columns=["two\nlines", "\x1b[31m", "c"]), y).summary()
    assert summary.count("\n") == fr.ols(X, y).summary().count("\n")
    assert "\x1b" not in summary


@pytest.mark.parametrize("y", [[1, 3], [1, 3, 5], [2, 2, 2], [0, 0, 0]])
def test_degenerate_fits_are_summarised(y):
    fit = fr.ols(range(len(y)), y)
    assert float(cells(fit.summary(), "x1")[0]) == y[1] - y[0]


class Page(HTMLParser):
    """The tags, the words and the table rows of some HTML."""

    def __init__(self, html):
        super().__init__()
        self.tags, self.words, self.rows, self.in_cell = set(), "", [], False
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        if tag == "tr":
            self.rows.append([])
        elif tag in ("th", "td"):
            self.rows[-1].append("")
            self.in_cell = True

    def handle_endtag(self, tag):
        self.in_cell &= tag not in ("th", "td")

    def handle_data(self, data):
        self.words += data
        if self.in_cell:
            self.rows[-1][-1] += data


@pytest.mark.parametrize(
    "model",
    [
        lambda X, y: fr.ols(X, y, cov="HC1"),
        lambda X, y: fr.ols(X, np.column_stack([y, y**2])),
        lambda X, y: fr.glm(X, np.arange(60) % 5, "poisson"),
        lambda X, y: fr.multinomial(X, np.arange(60) % 3),
        fr.robust,
        fr.lad,
    ],
)
def test_the_html_says_what_the_text_says(model):
    fit = model(*problem())
    summary = fit.summary()
    html = summary._repr_html_()
    assert "".join(Page(html).words.split()) == "".join(summary.replace("---", "").split())
    estimates = [float(row[1]) for row in Page(html).rows if row[0]]
    assert_allclose(estimates, fit.coef.ravel(), rtol=1e-3)
    assert fit.compact()._repr_html_() == pickle.loads(pickle.dumps(summary))._repr_html_() == html


def test_names_stay_text_in_html():
    X, y = problem()
    names = ["<script>x</script>", "a &amp; b", "$x$"]
    table = pd.DataFrame(X, columns=names).assign(**{"<i>twin": X[:, 0]})
    with pytest.warns(fr.RankWarning):
        html = fr.ols(table, pd.Series(y, name="<img src=x>"))._repr_html_()
    page = Page(html)
    assert [row[0] for row in page.rows[2:]] == [*names, "<i>twin"]
    assert "<img src=x>" in page.words and "(aliased): <i>twin" in page.words
    assert not page.tags & {"script", "img", "i"} and "$x$" not in html


def test_a_wide_fit_shows_part_of_itself_and_its_summary_all():
    fit = fr.ols(*problem(100, 69))
    assert len(Page(fit._repr_html_()).rows) == 51 and "20 more" in fit._repr_html_()
    assert len(Page(fit.summary()._repr_html_()).rows) == 71
