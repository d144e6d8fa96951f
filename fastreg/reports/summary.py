"""What a summary says, and its form as plain text."""

import math
from collections.abc import Sequence

from ..data.columns import Array
from ..support.words import count as count
from ..support.words import label as label
from ..support.words import name_list as name_list
from . import html
from .html import Report as Report

STARS = ((0.001, "***"), (0.01, "**"), (0.05, "*"), (0.1, "."))
LEGEND = "Significance:  " + "   ".join(f"{mark} p < {limit}" for limit, mark in STARS)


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
    """Return the reports as one text, which remembers them for its HTML form."""
    summary = Summary(
        "\n\n\n".join(
            "\n".join([title, "", *_lines(table), "---", *notes, "", *measures])
            for title, table, notes, measures in reports
        )
    )
    summary._reports = reports
    return summary


def number(value: float, digits: int = 4) -> str:
    """Return a number to so many significant digits."""
    return "NaN" if math.isnan(value) else f"{value:.{digits}g}"


def share(value: float) -> str:
    """Return a proportion with enough digits to tell it from 1."""
    return number(value, max(4, 2 - math.floor(math.log10(1 - value))) if value < 1 else 4)


def freedom(df: int) -> str:
    """Return a phrase such as "3 degrees of freedom"."""
    return f"{count(df, 'degree')} of freedom"


def convergence(converged: bool, n_iter: int) -> str:
    """Return the line that says how an iterative fit ended."""
    return f"{'Converged' if converged else 'Did NOT converge'} in {count(n_iter, 'iteration')}"


def p_value(value: float) -> str:
    """Return a p-value as R prints it."""
    if value < 2e-16:
        return "< 2e-16"
    return f"{value:.2e}" if value < 1e-4 else number(value, 3)


def aligned(values: Array, digits: int) -> list[str]:
    """Return numbers with equally many decimals, enough for the smallest, or else exponents."""
    numbers = values.tolist()
    sizes = [abs(value) for value in numbers if math.isfinite(value) and value] or [1.0]
    decimals = max(0, digits - 1 - math.floor(math.log10(min(sizes))))
    fits = decimals + max(1, math.log10(max(sizes))) <= 10
    form = f".{decimals}f" if fits else f".{digits - 1}e"
    return ["NaN" if math.isnan(value) else format(value, form) for value in numbers]


def coefficient_cells(
    names: Sequence[str], letter: str, coef: Array, se: Array, statistic: Array, p_values: Array
) -> list[list[str]]:
    """Return the cells of a coefficient table. `letter` is "t" or "z"."""
    ratios, tails = statistic.tolist(), p_values.tolist()  # Python's floats format faster.
    columns = [
        ["Estimate", *aligned(coef, 4)],
        ["Std. error", *aligned(se, 3)],
        [f"{letter} value", *(f"{t:.2f}" if abs(t) < 1e6 else number(t, 3) for t in ratios)],
        [f"Pr(>|{letter}|)", *map(p_value, tails)],
    ]
    labels = ["", *map(label, names)]
    marks = ["", *(next((mark for limit, mark in STARS if p < limit), "") for p in tails)]
    return [list(row) for row in zip(labels, *columns, marks, strict=True)]


def _lines(table: list[list[str]]) -> list[str]:
    first, *widths, _ = (max(map(len, column)) + 2 for column in zip(*table, strict=True))
    return [
        f"{name.ljust(first - 2)}{''.join(map(str.rjust, cells, widths))} {mark}".rstrip()
        for name, *cells, mark in table
    ]
