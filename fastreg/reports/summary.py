"""What a summary says, and its form as plain text."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from ..data.columns import Array
from . import html

_STARS = ((0.001, "***"), (0.01, "**"), (0.05, "*"), (0.1, "."))
LEGEND = "Significance:  " + "   ".join(f"{mark} p < {limit}" for limit, mark in _STARS)


class Report(NamedTuple):
    """The summary of one response, with its numbers already put into words."""

    title: str
    #: Rows of cells, headings first. A row starts with a name and ends with its stars.
    table: list[list[str]]
    notes: list[str]
    measures: list[str]


class Summary(str):
    """Text that shows as itself at a prompt, and as tables in a notebook.

    >>> import fastreg as fr
    >>> "R-squared" in fr.ols([1, 2, 3, 4], [3.1, 4.9, 7.2, 8.8]).summary()
    True
    """

    _reports: Sequence[Report] = ()

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str | None:
        return html.render(self._reports) if self._reports else None


def summarise(reports: Sequence[Report]) -> Summary:
    summary = Summary(
        "\n\n\n".join(
            "\n".join([title, "", *_lines(table), "---", *notes, "", *measures])
            for title, table, notes, measures in reports
        )
    )
    summary._reports = reports
    return summary


def label(name: str) -> str:
    """A name that keeps to its line, and cannot steer a terminal."""
    return name if name.isprintable() else repr(name)


def name_list(names: Sequence[str], chosen: Array) -> str:
    labels = [label(name) for name, wanted in zip(names, chosen, strict=True) if wanted]
    return ", ".join(labels[:20]) + (f" and {len(labels) - 20:,} more" if len(labels) > 20 else "")


def number(value: float, digits: int = 4) -> str:
    return "NaN" if math.isnan(value) else f"{value:.{digits}g}"


def share(value: float) -> str:
    """With enough digits to tell it from 1."""
    return number(value, max(4, 2 - math.floor(math.log10(1 - value))) if value < 1 else 4)


def count(n: int, noun: str) -> str:
    return f"{n:,} {noun}{'' if n == 1 else 's'}"


def freedom(df: int) -> str:
    return f"{count(df, 'degree')} of freedom"


def p_value(value: float) -> str:
    if value < 2e-16:
        return "< 2e-16"
    return f"{value:.2e}" if value < 1e-4 else number(value, 3)


def aligned(values: Array, digits: int) -> list[str]:
    """One number of decimals for all, which gives the smallest its digits, or else exponents."""
    sizes = [abs(value) for value in values if math.isfinite(value) and value] or [1.0]
    decimals = max(0, digits - 1 - math.floor(math.log10(min(sizes))))
    fits = decimals + max(1, math.log10(max(sizes))) <= 10
    form = f".{decimals}f" if fits else f".{digits - 1}e"
    return ["NaN" if math.isnan(value) else format(value, form) for value in values]


def coefficient_cells(
    names: Sequence[str], letter: str, coef: Array, se: Array, statistic: Array, p_values: Array
) -> list[list[str]]:
    columns = [
        ["Estimate", *aligned(coef, 4)],
        ["Std. error", *aligned(se, 3)],
        [f"{letter} value", *(f"{t:.2f}" if abs(t) < 1e6 else number(t, 3) for t in statistic)],
        [f"Pr(>|{letter}|)", *map(p_value, p_values)],
    ]
    labels = ["", *map(label, names)]
    marks = ["", *(next((mark for limit, mark in _STARS if p < limit), "") for p in p_values)]
    return [list(row) for row in zip(labels, *columns, marks, strict=True)]


def _lines(table: list[list[str]]) -> list[str]:
    first, *widths, _ = (max(map(len, column)) + 2 for column in zip(*table, strict=True))
    return [
        f"{name.ljust(first - 2)}{''.join(map(str.rjust, cells, widths))} {mark}".rstrip()
        for name, *cells, mark in table
    ]
