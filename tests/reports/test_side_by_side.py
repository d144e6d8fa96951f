"""Tables of fits side by side say what the fits do, and keep names as text in every format."""

import html
import pickle
import re
import string
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import statsmodels.formula.api as smf

import fastreg as fr

from ..helpers.optional import pl

FORMATS = "text", "markdown", "html", "latex"
NAMES = [
    string.punctuation,
    "<script>alert(1)</script> &amp;",
    "a|b\\|c\\",
    "*a* **b** _c_ ~~d~~ `e` $f$",
    "[a](http://b.invalid) ![c][d]",
    "* -- --- '' !` ,,",
    "1. a list",
    "# a title",
    "two\nlines\t\x1b[0m",
]
LATEX_LETTERS = {
    **{f"\\{letter}": letter for letter in "&%$#_{}"},
    r"\textbackslash{}": "\\",
    r"\textasciitilde{}": "~",
    r"\textasciicircum{}": "^",
    r"\textless{}": "<",
    r"\textgreater{}": ">",
    r"\textbar{}": "|",
    r"\textasciigrave{}": "`",
    r"\texttt{\char34}": '"',
    "{}": "",
}


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(120, 3)), columns=["x", "z", "noise"])
    data["g"], data["firm"] = np.tile(list("abc"), 40), np.arange(120) // 10
    data["y"] = 8 + 2 * data.x - 0.3 * data.z + data.noise
    data["count"] = rng.poisson(np.exp(1 + data.x / 3))
    return data


def grid(fits, **options):
    """The cells of each row, as an XML parser finds them in the HTML."""
    root = ElementTree.fromstring(fr.table(fits, format="html", **options).replace("<br>", "\n"))
    return [["".join(cell.itertext()) for cell in row] for row in root.iter("tr")]


def row(rows, label, below=0):
    return rows[[cells[0] for cells in rows].index(label) + below][1:]


def shown(fits, **options):
    labels = [cells[0] for cells in grid(fits, **options)]
    return [label for label in labels[2 : labels.index("Observations")] if label]


def value(cell):
    return float(cell.strip("()*").replace(",", ""))


def test_numbers_and_stars_are_those_of_statsmodels(data):
    formulas = "y ~ x", "y ~ x + z + g"
    rows = grid([fr.ols(formula, data, cov="HC1") for formula in formulas])
    assert rows[:2] == [["", "(1)", "(2)"], ["Response", "y", "y"]]
    assert row(rows, "z")[0] == row(rows, "z", 1)[0] == ""
    for j, formula in enumerate(formulas):
        peer = smf.ols(formula, data).fit(cov_type="HC1", use_t=True)
        for name, coef in peer.params.items():
            estimate, error = row(rows, name)[j], row(rows, name, 1)[j]
            assert value(estimate) == pytest.approx(coef, abs=peer.bse[name] / 200)
            assert value(error) == pytest.approx(peer.bse[name], rel=5e-3)
            assert estimate.count("*") == sum(peer.pvalues[name] < p for p in (0.05, 0.01, 0.001))
        assert row(rows, "Observations")[j] == "120"
        assert row(rows, "Adjusted R²")[j] == f"{peer.rsquared_adj:.3f}"
        assert row(rows, "Log-likelihood")[j] == f"{peer.llf:.1f}"


def line(x, a, b):
    return a + b * x


MODELS = {
    "ols": lambda d: fr.ols("y ~ x + g", d, cov="cluster", clusters="firm"),
    "responses": lambda d: fr.ols(d[["x"]], d[["y", "z"]]),
    "glm": lambda d: fr.glm("count ~ x", d, "poisson"),
    "quasi": lambda d: fr.glm("count ~ x", d, "quasipoisson"),
    "multinomial": lambda d: fr.multinomial("g ~ x", d),
    "robust": lambda d: fr.robust("y ~ x", d),
    "quantile": lambda d: fr.quantile("y ~ x", d, 0.25),
    "ridge": lambda d: fr.ridge(d[["x"]], d[["y", "z"]], alpha=2),
    "pls": lambda d: fr.pls("y ~ x + z", d, n_components=1),
    "nls": lambda d: fr.nls(line, d.x, d.y, [1, 1]),
    "mle": lambda d: fr.mle(lambda rate: 4 * rate - 16 * np.log(rate), [1]),
    "ar": lambda d: fr.ar(d.y, 2),
    "boxcox": lambda d: fr.boxcox("y ~ x", d),
    "deming": lambda d: fr.deming("y ~ x", d),
    "segmented": lambda d: fr.segmented("y ~ I(x**3)", d),
    "step": lambda d: fr.step(fr.ols("y ~ x + g", d)),
}


@pytest.mark.parametrize("model", MODELS)
def test_every_model_shows_its_coefficients(model, data):
    fit = MODELS[model](data)
    rows = grid(fit)
    for j, name in enumerate(fit.names):
        assert list(map(value, row(rows, name))) == pytest.approx(fit.coef[..., j].ravel(), 5e-3)
        if hasattr(fit, "se"):
            errors = list(map(value, row(rows, name, 1)))
            assert errors == pytest.approx(fit.se[..., j].ravel(), 5e-3)
    assert ("p < 0.05" in rows[-1][0]) == hasattr(fit, "se")
    assert "uncentred" not in rows[-1][0]
    for format in FORMATS:
        table = fr.table(fit, format=format)
        assert not re.search(r"\bnan\b|None", table, re.IGNORECASE)
        if model != "mle":
            assert fr.table(pickle.loads(pickle.dumps(fit.compact())), format=format) == table


def test_responses_and_classes_have_columns(data):
    several = MODELS["responses"](data)
    rows = grid({"Both": several, 2020: MODELS["multinomial"](data), "ML": MODELS["mle"](data)})
    assert rows[0] == ["", "Both", "Both", "2020", "2020", "ML"]
    assert row(rows, "Response") == ["y", "z", "g", "g", ""]
    assert row(rows, "Class") == ["", "", "b", "c", ""]
    assert row(rows, "Observations") == ["120", "120", "120", "", ""]
    assert row(rows, "R²")[:2] == [f"{r2:.3f}" for r2 in several.r2]


def test_notes_give_each_column_its_model_and_covariance(data):
    plain, robust = fr.ols("y ~ x", data), fr.ols("y ~ 0 + x", data, cov="HC3")
    with pytest.warns(fr.ConvergenceWarning):
        unfinished = fr.glm("count ~ x", data, "poisson", max_iter=1)
    bounded = fr.nls(line, data.x, data.y, [1, 0], bounds=([-10, -1], [10, 1]))
    notes = grid([plain, MODELS["ols"](data), plain, robust, unfinished, bounded])[-1][0].split(
        "\n"
    )
    assert notes[0] == "(1), (3): Least squares. Standard errors: classic."
    assert notes[1] == "(2): Least squares. Standard errors: clustered in 12 groups."
    assert "HC3" in notes[2] and "uncentred" in notes[2]
    assert "Poisson" in notes[3] and "NOT converge" in notes[3]
    assert notes[4].endswith("On a bound: b.")


def test_what_cannot_be_estimated_is_a_dash(data):
    with pytest.warns(fr.RankWarning):
        fit = fr.ols("y ~ x + I(2 * x)", data)
    rows = grid([fit, fr.ols([1, 2], [3, 5])])
    assert row(rows, "I(2 * x)") == ["—", ""]
    assert (row(rows, "x1"), row(rows, "x1", 1)) == (["", "2.00"], ["", "(—)"])
    assert "aliased" in rows[-1][0]
    assert "aliased" not in fr.table(fit, drop="I(2*x)")


@pytest.mark.parametrize("scale", [1e-200, 1e-9, 1e-4, 1e-2, 1, 1e3, 1e7, 1e12, 1e200])
def test_digits_suit_any_scale(scale, data):
    fit = fr.ols(data[["x", "z"]], data.y * scale)
    rows = grid(fit)
    for name, coef, se in zip(fit.names, fit.coef, fit.se, strict=True):
        (estimate,), (error,) = row(rows, name), row(rows, name, 1)
        assert abs(value(estimate) - coef) <= se / 200 >= abs(value(error) - se)
        assert max(len(estimate), len(error)) <= 14
    assert not re.search(r"\de[-+]", fr.table(fit, format="latex"))


@pytest.mark.parametrize("format", ["text", "markdown"])
def test_decimal_points_line_up(format, data):
    fit = fr.ols(data[["x", "z"]] * [1e-3, 1e9], data.y)
    lines = fr.table({"A rather long heading": fit}, format=format).splitlines()
    ends = [re.search(r"  [-(]?[\d,]+", line) for line in lines]
    assert sum(map(bool, ends)) == 13
    assert len({found.end() for found in ends if found}) == 1


def test_wide_and_combining_letters_keep_columns_straight(data):
    def table(*names):
        return fr.table({names[0]: fr.ols(data[["x", "z"]].set_axis(names, axis=1), data.y)})

    wide = table("年齢" * 6, "cafe\u0301")
    assert wide.replace("年齢", "abcd").replace("\u0301", "") == table("abcd" * 6, "cafe")


def test_keep_and_drop_take_coefficients_and_terms(data):
    fits = [fr.ols("y ~ 0 + x", data), fr.ols("y ~ x + C(g) + I(z**2) + x:z", data)]
    levels = ["C(g)[T.b]", "C(g)[T.c]"]
    assert shown(fits)[:2] == ["Intercept", "x"]
    assert shown(fits, keep="x") == ["x"]
    assert shown(fits, keep=["I(z**2)", "C( g )", "x : z"]) == ["I(z ** 2)", *levels, "x:z"]
    assert shown(fits, drop=("Intercept", "C(g)", "x")) == ["I(z ** 2)", "x:z"]
    assert shown(fits, keep=["C(g)", levels[1]], drop=levels[0]) == levels[1:]
    assert shown(fits, keep=[]) == []
    assert shown(iter(fits), drop=[]) == shown(fits)


def test_an_exact_name_wins_and_repeated_names_keep_their_rows(data):
    fits = [fr.ols(data.x.to_frame(name), data.y) for name in ("a b", "ab")]
    assert shown(fits, keep="ab") == ["ab"]
    assert shown(fr.ols(data.x.to_frame("Intercept"), data.y)) == ["Intercept"] * 2


@pytest.mark.parametrize("library", [pl.DataFrame, pa.table, dict])
def test_any_table_library(library, data):
    other = library({name: data[name].tolist() for name in ("y", "x", "g")})
    assert fr.table(fr.ols("y ~ x + g", other)) == fr.table(fr.ols("y ~ x + g", data))


def test_bad_arguments(data):
    fit = fr.ols("y ~ x", data)
    for argument in "keep", "drop":
        with pytest.raises(ValueError, match=f"'w' in {argument} is not a coefficient.* are x, "):
            fr.table(fit, **{argument: ["x", "w"]})
        for number in 1, np.array(1):
            with pytest.raises(TypeError, match=f"{argument} must hold names"):
                fr.table(fit, **{argument: number})
    with pytest.raises(ValueError, match="format must be one of"):
        fr.table(fit, format="tex")
    with pytest.raises(TypeError, match="fits must be a single fit"):
        fr.table(np.array(1))
    with pytest.raises(ValueError, match="fits is empty"):
        fr.table({})
    for fits in None, "fit", [fit, 3], {"a": [fit]}, data, fr.batch.ols("y ~ x", data, by="g"):
        with pytest.raises(TypeError, match="fits must be a single fit"):
            fr.table(fits)


def read_markdown(source):
    """The text of inline Markdown, which must have no markup, by CommonMark's rules for escapes."""
    assert not re.search(r"[\\`*_\[|~$<>]|://", re.sub(r"\\\W|\\_", "", source))
    return html.unescape(re.sub(r"\\(.)", r"\1", source.strip()))


def read_latex(source):
    """The text of LaTeX, which must have no special character, ligature or optional argument."""
    letters = re.compile("|".join(map(re.escape, LATEX_LETTERS)))
    assert not re.search(r"""[\\&%$#_{}~^<>|`"]|--|''|,,|^ *[\[*]""", letters.sub("a", source))
    return letters.sub(lambda found: LATEX_LETTERS[found[0]], source)


@pytest.mark.parametrize("name", NAMES)
def test_names_stay_text(name, data):
    fit = fr.ols(data.x.to_frame(name), data.y.rename(name))
    fits = {name: fit, "other": fr.ridge(data.x.to_frame(name), data.y, alpha=1)}
    plain = name if name.isprintable() else repr(name)
    note = f"{plain}: Least squares. Standard errors: classic."

    rows = grid(fits, keep=name)
    assert rows[0][1] == rows[1][1] == rows[2][0] == plain
    assert rows[-1][0].startswith(note)
    assert fr.table(fits).count(plain) == 4

    table, notes = fr.table(fits, keep=name, format="markdown").split("\n\n")
    rows = [re.split(r"(?<!\\)\|", line)[1:-1] for line in table.split("\n")]
    assert {len(cells) for cells in rows} == {3}
    assert {read_markdown(cell) for cell in (rows[0][1], rows[2][1], rows[3][0])} == {plain}
    assert read_markdown(notes).startswith(note)
    assert not re.match(r"(\d+[.)]|[-+#]) ", notes)

    latex = fr.table(fits, keep=name, format="latex")
    rows = [line.split(" & ") for line in latex.split("\n") if " & " in line]
    assert {len(cells) for cells in rows} == {3}
    centred = [cells[1].removeprefix(r"\multicolumn{1}{c}{")[:-1] for cells in rows[:2]]
    assert {read_latex(cell) for cell in (*centred, rows[2][0])} == {plain}
    assert read_latex(" ".join(re.findall(r"footnotesize (.*)} \\\\", latex))).startswith(note)


def test_a_penalised_fit_has_no_stars_and_fixed_parameters_are_shown():
    x = np.arange(1.0, 9)
    penalised = fr.table(fr.glm(x, x**2, "poisson", l2=2))
    assert "*" not in penalised and "l2 = 2" in penalised
    curve = fr.nls(lambda x, a, b: a * x**b, x, x**2 + 1, [1, 1], fixed={"b": 1.75})
    for format in "text", "markdown", "html", "latex":
        assert "(fixed)" in fr.table([curve, fr.ols(x, x**2)], format=format)
    assert "1.75" in fr.table(curve, keep="b")


def test_an_endless_range_of_fits_is_refused_at_once():
    with pytest.raises(ValueError, match="fits is too long"):
        fr.table(range(2**50))
