"""What a fit cannot tell: the rows that it cannot predict, and coefficients that lost a level.

With a factor's reference level missing, a later dummy is aliased, and the remaining coefficients
would silently compare with that level instead. Such a column is *lost*: it belongs to a factor,
and is aliased among the rows of the fit but not in the whole table. The coefficients that take
part in its dependence are *confounded*, and are reported as NaN.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

import numpy as np

from ..data.columns import Array, Columns
from ..rows.base import Rows
from ..rows.memory import MemoryRows
from ..solvers.null_space import NullSpace
from ..solvers.solution import Solution, least_squares
from ..support.errors import BadValueError
from ..support.words import and_more, label

if TYPE_CHECKING:
    from ..formula.spec import ModelSpec

#: A message names this many of a factor's columns one by one, and this many columns in all.
_MOST_DUMMIES, _MOST_COLUMNS = 20, 200


def factor_columns(spec: "ModelSpec") -> Array:
    """Mark the coefficients of the terms that have a factor in them. Booleans count as one."""
    labels = {coding.label for coding in spec.codings.values()} | spec.booleans
    found = [not labels.isdisjoint(term.factors) for term in spec.terms for _ in term.columns]
    return np.array([False] * spec.parsed.intercept + found, bool)


def lost_columns(x: Columns, intercept: bool) -> Array:
    """Mark the coefficients that are lost if some of the rows of this design alias them."""
    if x.spec is None:
        return np.zeros(intercept + x.count, bool)
    lost = factor_columns(x.spec)
    if lost.any():
        zeros = Columns("y", np.broadcast_to(0.0, x.rows))
        with suppress(BadValueError):  # An infinity spoils its own group alone.
            lost &= least_squares(MemoryRows(x, zeros, intercept=intercept, drop=True)).kept
    return lost


def describe_columns(names: Sequence[str], chosen: Array, spec: "ModelSpec | None") -> str:
    """List the chosen columns for a message. A factor's many dummies are given by their term."""
    labels: dict[int, str] = {}
    chosen = chosen.copy()
    if spec is not None:
        is_dummy = factor_columns(spec)
        for term in spec.terms:
            own = slice(term.columns.start, term.columns.stop)
            if (count := np.count_nonzero(chosen[own] & is_dummy[own])) > _MOST_DUMMIES:
                labels[own.start], chosen[own] = f"{count:,} columns of {term.name}", False
    labels |= {j: label(names[j]) for j in np.flatnonzero(chosen).tolist()}
    return and_more([labels[j] for j in sorted(labels)[:_MOST_COLUMNS]], len(labels))


def confounded_by_weights(rows: Rows, solution: Solution, spec: "ModelSpec") -> Array | None:
    """Mark the coefficients whose meaning changes as rows of zero weight go, if there are any."""
    if solution.rank == solution.n_columns * solution.n_responses:
        return None
    aliased = solution.aliased
    if not aliased.any() or not (lost := aliased & factor_columns(spec)).any():
        return None
    # A column of zeros confounds nothing else, so it needs no look at the whole table.
    if not (_confounded(solution, lost) & ~aliased).any():
        return None
    whole = rows.viewed(_with_equal_weights)
    confounded = _confounded(solution, lost & least_squares(whole).kept) & ~aliased
    return confounded if confounded.any() else None


def _confounded(solution: Solution, lost: Array) -> Array:
    space = solution.null_space(lost)
    assert space is not None
    return space.confounded


def _with_equal_weights(rows: Rows, _first_row: int) -> Rows:
    return rows.reweighted(0 * rows.row_weights() + 1)  # A missing weight stays missing.


def own_rows(values_of: Callable[[Rows], Array], space: NullSpace, rows: Rows) -> Array:
    """Return fitted values or residuals, with NaN at rows of zero weight that are not estimable.

    They are those of one chunk, with a column for each response. Rows that have weight are
    estimable by definition.
    """
    values = values_of(rows).T
    if (weightless := rows.row_weights() == 0).any():
        values[weightless & ~space.estimable(rows.x)] = np.nan
    return values
