"""Wald tests of terms and of nested models, which follow a fit's robust covariance."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ...data.columns import Array
from ...rows.base import Rows
from ...solvers.solution import least_squares
from ..fit import Fit
from .narrowing import select_columns

#: Columns of a smaller design that are expanded at a time.
_BLOCK = 64


class ChiSquared(NamedTuple):
    """A χ² statistic, which is NaN if there is no test."""

    statistic: float
    #: Less than a term's rank if some of its contrasts rest on one row or cluster.
    df: float
    #: The statistic that, over `df`, has the F distribution, which differs from χ² under CR2, and
    #: its denominator's degrees of freedom. Only a Wald test gives them.
    for_f: float = math.nan
    df_test: float = math.nan


def of_equations(fit: Fit, rows: Array, values: Any = 0.0) -> ChiSquared:
    """Return Wald's test that rows·coef = values, less what rests on one row or cluster."""
    return _with_f(fit, rows, *fit._estimates.wald(rows, values, partial=True))


def _with_f(fit: Fit, rows: Array, squares: Array, df: int) -> ChiSquared:
    f, df_test = fit._cov_factors.to_f(squares, df, fit._estimates.df_test, rows)
    return ChiSquared(squares.item(), df, f.item() * df, df_test)


def without_columns(fit: Fit, columns: Sequence[int], df: int) -> ChiSquared:
    """Return Wald's χ² for dropping these columns, which lowers the rank by `df`."""
    if not df:
        return ChiSquared(np.nan, 0)
    kept = fit._solution.kept
    estimated = [j for j in columns if kept[j]]
    if df == len(estimated):  # No aliased column would take their place.
        return of_equations(fit, np.equal.outer(estimated, np.arange(len(kept))) * 1.0)
    others = np.delete(_triangle(fit), columns, axis=1)
    return _beyond_span(fit, others, 0.0, df)


def before_others(
    fit: Fit, columns: Sequence[int], df: int, others: Sequence[int], df_others: int
) -> ChiSquared:
    """Return Wald's χ² for what dropping `columns` adds to dropping `others`, as `car` does.

    Each `df` is the further fall in the rank. The difference tests those equations of the whole
    that are uncorrelated with the others' (Fox and Weisberg, 2019). Clusters estimate those
    correlations so poorly that a true hypothesis would be rejected far too often, so there the
    design chooses the equations, as it does in the classic table.
    """
    if df and df_others and fit._sandwich and fit._sandwich.clusters:
        triangle = _triangle(fit)[fit._solution.kept]
        base = np.delete(triangle, [*columns, *others], axis=1)
        beyond = _axes(base)[:, len(triangle) - df - df_others :]
        added = beyond @ _axes(triangle[:, columns], beyond)[:, :df]
        return of_equations(fit, added.T @ triangle)
    both = without_columns(fit, [*columns, *others], df + df_others)
    if not df_others:
        return both
    rest = without_columns(fit, others, df_others)
    tested = both.df - rest.df
    squares = max(both.statistic - rest.statistic, 0.0) if tested > 0 else np.nan
    return ChiSquared(squares, tested, squares, both.df_test)


def in_turn(fit: Fit) -> list[ChiSquared]:
    """Return Wald's χ² for what each term adds to those before it.

    As in the classic table, that is the part of the fitted values which is orthogonal to the
    earlier terms, and every test has the covariance of the whole fit.
    """
    kept, effects = np.flatnonzero(fit._solution.kept), fit._solution.effects(fit._flat)
    spans = (kept[(kept >= term.columns.start) & (kept < term.columns.stop)] for term in fit.terms)
    triangle, test = _triangle(fit), fit._cov_factors.wald_of_effects
    if fit._sandwich and fit._sandwich.basis:  # Its meat is not the covariance of these effects.
        return [
            of_equations(fit, triangle[own]) if len(own) else ChiSquared(np.nan, 0) for own in spans
        ]
    return [_with_f(fit, triangle[own], *test(effects, own)) for own in spans]


def against_smaller(large: Fit, small: Fit, lacking: list[int] | None) -> ChiSquared:
    """Return Wald's χ² for the hypothesis that a nested fit's model holds, whatever its terms.

    `lacking` are the columns that it lacks, if it is known to differ only in those.
    """
    df = large.rank - small.rank
    if lacking is not None:
        return without_columns(large, lacking, df)
    outer, inner = large._rows(), small._rows()
    outer.require_memory("a Wald test between two fits")
    if getattr(large, "_absorbed_levels", None) != getattr(small, "_absorbed_levels", None):
        raise ValueError(
            "the fits absorb different effects, which have no robust covariance to test them by; "
            'compare fits with cov="classic"'
        )
    blocks = (range(inner.x.count)[j : j + _BLOCK] for j in range(0, inner.x.count, _BLOCK))
    extras = np.column_stack(
        [inner.row_offsets() - outer.row_offsets(), np.full(outer.x.rows, inner.intercept)]
    )
    parts = [_express(outer, extras)]
    parts += [_express(outer, select_columns(inner.x, b).take(slice(None))) for b in blocks]
    offset, *columns = np.vstack(parts)
    return _beyond_span(large, _triangle(large) @ np.transpose(columns), offset, df)


def _express(rows: Rows, columns: Array) -> Array:
    """Return the coefficients that make these columns of the rows' design."""
    return np.nan_to_num(least_squares(rows.with_response(columns)).coefficients())


def _triangle(fit: Fit) -> Array:
    """Return R for the columns as the caller gave them. Rows of aliased columns are zero."""
    solution = fit._solution
    return np.where(solution.kept[:, None], solution.design_factor(), 0.0)


def _axes(vectors: Array, within: Array | None = None) -> Array:
    """Return orthonormal axes, the first of which span the columns whatever their units.

    With orthonormal columns `within`, they are those of the projections, in those coordinates.
    """
    sizes = np.abs(vectors).max(axis=0, initial=0)
    scaled = vectors / np.where(sizes > 0, sizes, 1)
    return np.linalg.svd(scaled if within is None else within.T @ scaled)[0]


def _beyond_span(fit: Fit, vectors: Array, origin: Any, df: int) -> ChiSquared:
    """Test that R·(coef − origin) lies in the span of some columns, which lacks `df` dimensions.

    What rests on one row or cluster is left out of the test.
    """
    kept = fit._solution.kept
    axes = _axes(vectors[kept])
    rows = axes[:, len(axes) - df :].T @ _triangle(fit)[kept]
    return of_equations(fit, rows, (rows * origin).sum(axis=1))
