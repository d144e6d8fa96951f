"""Summaries for notebooks. They set no colours, so that they suit light and dark themes."""

from collections.abc import Sequence
from html import escape
from typing import NamedTuple

_LEFT, _RIGHT = "text-align:left;white-space:pre", "text-align:right;white-space:nowrap"


class Report(NamedTuple):
    """The summary of one response, with its numbers already put into words."""

    title: str
    #: Rows of cells, headings first. A row starts with a name and ends with its stars.
    table: list[list[str]]
    notes: list[str]
    measures: list[str]


def render(reports: Sequence[Report], limit: int | None = None) -> str:
    """Return the HTML of each report with its first `limit` coefficients, or with all."""
    body = "\n".join(_report(report, limit) for report in reports)
    return f'<div class="fastreg tex2jax_ignore mathjax_ignore">\n{body}\n</div>'


def escaped(words: str) -> str:
    """Return HTML that shows these words as they are."""
    # Not every notebook honours the classes above, but none pairs dollar signs across elements.
    return escape(words).replace("$", "<span>$</span>")


def _row(cells: list[str], tag: str) -> str:
    name, *numbers, stars = map(escaped, cells)
    middle = "".join(f'<{tag} style="{_RIGHT}">{number}</{tag}>' for number in numbers)
    return f'<tr><th style="{_LEFT}">{name}</th>{middle}<{tag} style="{_LEFT}">{stars}</{tag}></tr>'


def _report(report: Report, limit: int | None) -> str:
    """Return the HTML of one response's report."""
    headings, *rows = report.table
    shown, notes = rows[:limit], report.notes
    if len(shown) < len(rows):
        notes = [f"{len(rows) - len(shown):,} more in summary()", *notes]
    small = "<br>".join(map(escaped, notes))
    return "\n".join(
        [
            f"<p><strong>{escaped(report.title)}</strong></p>",
            '<table style="font-variant-numeric:tabular-nums;margin-left:0">',
            f"<thead>{_row(headings, 'th')}</thead>",
            "<tbody>",
            *(_row(row, "td") for row in shown),
            "</tbody>",
            "</table>",
            f'<p style="white-space:pre-wrap"><small>{small}</small></p>',
            f"<p>{'<br>'.join(map(escaped, report.measures))}</p>",
        ]
    )
