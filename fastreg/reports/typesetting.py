"""The cells of a regression table, and their form as text, Markdown, HTML and LaTeX."""

import html
import re
import textwrap
import unicodedata
from collections.abc import Callable
from itertools import chain
from typing import NamedTuple

from .html import escaped


class Number(NamedTuple):
    """A printed number, in two parts that meet where its decimal point is or would be."""

    whole: str
    #: The point and all that follows it, such as an exponent or a closing parenthesis.
    rest: str
    stars: str

    @classmethod
    def of(cls, printed: str, stars: str = "") -> "Number":
        """Return the parts of a number such as "-1.5e-07", "(12)" or "2,000"."""
        whole = re.split(r"[.)]", printed)[0]
        return cls(whole, printed[len(whole) :], stars)


class TableLine(NamedTuple):
    """A line of a table. Its numbers are aligned on their points, and its words are centred."""

    label: str
    cells: list[Number | str]


class Cells(NamedTuple):
    """All that a table says. Its words are printable, but not yet escaped for any format."""

    #: The groups of rows that rules divide. The first is the head, and none is empty.
    sections: list[list[TableLine]]
    notes: list[str]

    @property
    def rows(self) -> list[TableLine]:
        """The rows of all the sections."""
        return list(chain.from_iterable(self.sections))

    def extents(self, exponent: str = "e") -> list[tuple[int, int]]:
        """Return the most characters that each column's numbers have before and from the point.

        An exponent's "e" counts as the characters of `exponent`.
        """
        extents = []
        for column in zip(*(row.cells for row in self.rows), strict=True):
            numbers = [cell for cell in column if isinstance(cell, Number)]
            before = max((len(number.whole) for number in numbers), default=0)
            ends = (number.rest.replace("e", exponent) + number.stars for number in numbers)
            after = max(map(len, ends), default=0)
            extents.append((before, after))
        return extents


def as_text(cells: Cells) -> str:
    """Return the table for a terminal or any other fixed-width font."""
    rows = ["   ".join(row) for row in _padded(cells, str)]
    width, remaining = _width(rows[0]), iter(rows)
    lines: list[str] = []
    for section in cells.sections:
        lines += [("-" if lines else "=") * width, *(next(remaining).rstrip() for _ in section)]
    return "\n".join([*lines, "=" * width, *cells.notes])


def as_markdown(cells: Cells) -> str:
    """Return a pipe table of GitHub's Markdown, and a paragraph of notes."""
    headings, *rows = _padded(cells, _markdown)
    first, *others = map(_width, headings)
    rule = [":".ljust(first, "-"), *(":".ljust(width - 1, "-") + ":" for width in others)]
    lines = [f"| {' | '.join(row)} |" for row in (headings, rule, *rows)]
    # A note may start with a column's heading, which must not start a list or a title.
    notes = (re.sub(r"^(\d*)([-+#.)])", r"\1\\\2", _markdown(note.strip())) for note in cells.notes)
    return "\n".join([*lines, "", *notes])


def as_html(cells: Cells) -> str:
    """Return a table element that needs no style sheet, and sets no colours."""
    extents, span = cells.extents(), len(cells.rows[0].cells) + 1
    style = "padding:0.1em 0.7em;white-space:pre;font-weight:normal;text-align"
    box = '<span style="display:inline-block;min-width:{}ch;text-align:{}">{}</span>'.format

    def content(cell: Number | str, extent: tuple[int, int]) -> str:
        if isinstance(cell, str):
            return escaped(cell)
        return box(extent[0], "right", cell.whole) + box(extent[1], "left", cell.rest + cell.stars)

    def line(row: TableLine, tag: str) -> str:
        contents = map(content, row.cells, extents)
        others = "".join(f'<{tag} style="{style}:center">{one}</{tag}>' for one in contents)
        return f'<tr><th scope="row" style="{style}:left">{escaped(row.label)}</th>{others}</tr>'

    lines = [
        '<table class="fastreg tex2jax_ignore mathjax_ignore" '
        'style="border-collapse:collapse;font-variant-numeric:tabular-nums">'
    ]
    for i, section in enumerate(cells.sections):
        group, tag, rule = ("tbody", "td", 1) if i else ("thead", "th", 2)
        lines.append(f'<{group} style="border-top:{rule}px solid">')
        lines += [*(line(row, tag) for row in section), f"</{group}>"]
    # With no width of their own, the notes wrap to that of the columns.
    notes = f'<div style="width:0;min-width:100%">{"<br>".join(map(escaped, cells.notes))}</div>'
    foot = f'<td colspan="{span}" style="text-align:left;font-size:smaller">{notes}</td>'
    lines.append(f'<tfoot style="border-top:2px solid"><tr>{foot}</tr></tfoot>')
    return "\n".join([*lines, "</table>"])


def as_latex(cells: Cells) -> str:
    """Return a tabular environment, which needs the packages booktabs and dcolumn."""

    def content(cell: Number | str) -> str:
        if isinstance(cell, str):
            return cell and rf"\multicolumn{{1}}{{c}}{{{_latex(cell)}}}"
        whole = cell.whole.replace(",", "{,}").replace("inf", r"\infty")
        # The empty group keeps stars from being a second superscript.
        rest = re.sub(r"e\+?(-?)0*(\d+)", r"{\\times}10^{\1\2}{}", cell.rest)
        rest += cell.stars and f"^{{{cell.stars}}}"
        # Without a point, dcolumn would count what follows the digits as part of them.
        return whole + (rest if rest[:1] in ("", ".") else rf"\rlap{{${rest}$}}")

    extents = cells.extents("×10")
    columns = "".join(f" D{{.}}{{.}}{{{before}.{after}}}" for before, after in extents)
    lines = [rf"\begin{{tabular}}{{l{columns}}}"]
    for i, section in enumerate(cells.sections):
        lines.append(r"\midrule" if i else r"\toprule")
        lines += [
            " & ".join([_latex(label), *map(content, row)]) + r" \\" for label, row in section
        ]
    lines.append(r"\bottomrule")
    # A note that is wider than the columns would stretch the last of them.
    width = max(_width("   ".join(_padded(cells, str)[0])), 36)
    for note in cells.notes:
        for part in textwrap.wrap(note, width, break_long_words=False, break_on_hyphens=False):
            lines.append(
                rf"\multicolumn{{{len(extents) + 1}}}{{l}}{{\footnotesize {_latex(part)}}} \\"
            )
    return "\n".join([*lines, r"\end{tabular}"])


FORMATS = {"text": as_text, "markdown": as_markdown, "html": as_html, "latex": as_latex}


def _width(words: str) -> int:
    """Return the columns that words take in a terminal: two for 年, and none for an accent."""
    spacing = (letter for letter in words if unicodedata.category(letter) not in ("Mn", "Me"))
    return sum(1 + (unicodedata.east_asian_width(letter) in ("W", "F")) for letter in spacing)


def _padded(cells: Cells, escape: Callable[[str], str]) -> list[list[str]]:
    """Return each row's label and cells, with spaces that make a column's equally wide."""

    def content(cell: Number | str, extent: tuple[int, int]) -> str:
        if isinstance(cell, str):
            return escape(cell)
        return cell.whole.rjust(extent[0]) + (cell.rest + cell.stars).ljust(extent[1])

    def pad(words: str, width: int, is_centred: bool) -> str:
        spare = width - _width(words)
        before = spare // 2 if is_centred else 0
        return " " * before + words + " " * (spare - before)

    extents = cells.extents()
    rows = [[escape(row.label), *map(content, row.cells, extents)] for row in cells.rows]
    widths = [max(3, *map(_width, column)) for column in zip(*rows, strict=True)]
    return [[pad(words, widths[j], j > 0) for j, words in enumerate(row)] for row in rows]


def _markdown(words: str) -> str:
    """Return Markdown that shows these words as they are within a line."""
    # A closing bracket is harmless alone, and some dialects would read \[...\] as mathematics.
    special = r"[\\`*_\[|~^$@]|:(?=//)|(?<=www)\."
    return re.sub(special, r"\\\g<0>", html.escape(words, quote=False))


_GREEK = "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΦΨΩ"
_GREEK_NAMES = (
    "alpha beta gamma delta varepsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau "
    "upsilon phi chi psi omega Gamma Delta Theta Lambda Xi Pi Sigma Phi Psi Omega"
)
_LATEX = str.maketrans(
    {letter: f"\\{letter}" for letter in "&%$#_{}"}
    # pdfLaTeX has Greek letters only in mathematics.
    | {letter: f"$\\{name}$" for letter, name in zip(_GREEK, _GREEK_NAMES.split(), strict=True)}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "`": r"\textasciigrave{}",
        '"': r"\texttt{\char34}",  # The default encoding has no \textquotedbl.
        "²": r"\textsuperscript{2}",
        "≤": r"$\leq$",
        "≥": r"$\geq$",
        "−": "$-$",
        "–": r"\textendash{}",
        "—": r"\textemdash{}",
    }
)


def _latex(words: str) -> str:
    """Return LaTeX that shows these words as they are."""
    # An empty group parts ligatures such as --, and hides a first [ or * from the \\ before it.
    return re.sub(r"([-',])(?=\1)|^(?= *[\[*])", r"\1{}", words.translate(_LATEX))
