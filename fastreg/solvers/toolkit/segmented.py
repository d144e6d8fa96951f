"""The least-squares broken line: its breaks, and the linear model in its derivatives.

Given the breaks, the line is linear in x and in the *hinges* max(x − break, 0). Its covariance is
that of the linear model which also has the derivatives by the breaks (Muggeo, 2003).
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ...data.columns import Array, Columns
from ...rows.base import Rows
from ...rows.memory import MemoryRows
from ..irls.solution import on_design
from ..solution import Solution, least_squares
from .break_profile import RunSummary
from .breaks import Breaks


class BrokenLine(NamedTuple):
    """The best continuous line with some breaks in its slope."""

    #: In rising order.
    breaks: Array
    #: Whether every choice of breaks was tried.
    exact: bool
    #: The rows of x and the hinges, and least squares on those, which takes the breaks as known.
    hinge_rows: Rows
    given_breaks: Solution
    #: The rows of all the derivatives, and the line with their R. The breaks' coefficients are 0.
    tangent_rows: Rows
    tangent: Solution
    #: The residual standard error, in the caller's units.
    sigma: float
    #: The points, in the scaled units of the straight line and measured from `summary_origin`.
    summary: RunSummary
    summary_origin: tuple[float, float]


def fit_broken_line(rows: Rows, plain: Solution, count: int) -> BrokenLine:
    """Return the best line with `count` breaks, given the rows' least-squares straight line."""
    search = Breaks(*_points(rows, plain))
    if len(search.values) < 2 * count + 2:
        raise ValueError(
            f"n_breaks={count} needs at least {2 * count + 2} distinct values of x, but there are "
            f"{len(search.values)}"
        )
    found, exact = search.find(count)
    summary, summary_origin = search.summarise(), (search.origin, search.level)
    del search  # The design can have its memory.
    breaks = found / plain.column_scales[1]
    hinges = _hinges(rows.x, breaks)

    def with_design(changes: Sequence[float]) -> Rows:
        design = _design(rows.x, hinges, changes)
        return MemoryRows(design, rows.y, rows.weights, None, True, rows.drop)

    hinge_rows = with_design(())
    line = least_squares(hinge_rows)
    coef = np.where(line.inverse_pivots, line.coefficients(flat=True), 0.0)
    if not plain.rss[0]:  # The points are on one line, and any change of slope is rounding.
        coef[2:] = 0
    tangent_rows = with_design(coef[2:].tolist())
    tangent = least_squares(tangent_rows)
    coef_dd = np.zeros(2 * tangent.n_columns)
    coef_dd[: 2 * len(coef) : 2] = (
        coef * tangent.response_scales / tangent.column_scales[: len(coef)]
    )
    scale = float(tangent.residual_scales[0])
    units = scale / line.residual_scales[0]
    variance = float(line.rss[0] * units**2) / (tangent.df_resid or math.nan)
    return BrokenLine(
        breaks=breaks,
        exact=exact,
        hinge_rows=hinge_rows,
        given_breaks=line,
        tangent_rows=tangent_rows,
        tangent=on_design(tangent, coef_dd, variance),
        sigma=math.sqrt(variance) / scale,
        summary=summary,
        summary_origin=summary_origin,
    )


def derivatives_at(x: Columns, breaks: Array, changes: Array) -> Rows:
    """Return the rows of a broken line's derivatives at new values of x."""
    if x.sparse:
        x = Columns(x.argument, x.take(slice(None)))
    return MemoryRows(_design(x, _hinges(x, breaks), changes.tolist()), intercept=True, k=1)


def _points(rows: Rows, plain: Solution) -> tuple[Array, Array, Array | None]:
    """Return x, y and any weights of the rows in the fit, scaled so that squares are in range."""
    assert rows.y is not None

    def scaled(part: Columns, scale: float) -> Array:
        values = np.ascontiguousarray(part.array.reshape(-1), np.float64)
        return values if scale == 1 else values * scale

    x = scaled(rows.x, plain.column_scales.item(1))
    y = scaled(rows.y, plain.response_scales.item(0))
    weights = scaled(rows.weights, plain.weight_scale) if rows.weights else None
    if plain.n_obs == len(x):
        return x, y, weights
    used = ~np.isnan(x) & ~np.isnan(y) & (weights is None or weights > 0)
    return x[used], y[used], None if weights is None else weights[used]


def _hinges(x: Columns, breaks: Array) -> Array:
    """Return how far each x is past each break, in a row for each break."""
    past = x.array.reshape(-1) - breaks[:, None]
    return np.maximum(past, 0, out=past)


def _design(x: Columns, hinges: Array, changes: Sequence[float]) -> Columns:
    """Return the derivatives by the slope, by its changes, and by any breaks with `changes`."""
    steps = [(hinges[j] > 0) * -change for j, change in enumerate(changes)]
    blocks = (*x.blocks, *[(column, 1) for column in (*hinges, *steps)])
    return Columns.from_blocks(x.argument, x.rows, blocks, index=x.index, table=x.table)
