"""A fit's absorbed effects: their estimates, and their sum at any row that the fit determines.

A sum x·coef + effects is determined if it is orthogonal to the null space of the design with all
its dummies. Random vectors stand for that space: what least squares fails to recover of random
coefficients from their own fitted values is one.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ..data.columns import Array, Columns
from ..data.factors import Levels
from ..rows.absorbed.effects import add_effects, random_effects
from ..rows.absorbed.terms import components, roots_of
from ..rows.base import Rows
from ..solvers.null_space import narrow_rounding, product
from ..solvers.solution import Solution, least_squares
from ..support.saved import saved

#: The number of null vectors, whose entries are of order 1, and what passes for orthogonal to one.
_VECTORS, _ORTHOGONAL = 2, 1e-6
#: A row's codes in a term, and its values of the term's slopes.
Coded = tuple[Array, Sequence[Array]]


saved("levels", "labels is_ordered cells")(Levels)


@saved("fixed effects", "names levels tables null_coef")
class FixedEffects(NamedTuple):
    """The estimates for every code of every term. Nothing in it has a value for each row."""

    names: tuple[tuple[str, ...], ...]
    levels: tuple[Levels, ...]
    #: For each term, of shape (parts, codes, responses + null vectors). NaN for an empty level.
    tables: tuple[Array, ...]
    #: The null vectors' entries for the columns of X, of shape (p, null vectors).
    null_coef: Array

    def at(self, x: Columns, coded: Sequence[Coded]) -> Array:
        """Return the effects' sum at some rows for each response, or NaN where it is unknown."""
        sums = add_effects(self.tables, coded).T
        responses = len(sums) - self.null_coef.shape[1]
        gaps, sizes = sums[responses:], np.ones(())
        if self.null_coef.any():
            gaps = gaps + product(x, slice(0, x.rows), self.null_coef).T
            rounding = np.abs(self.null_coef) * np.maximum(narrow_rounding(x), 1e-12)[:, None]
            sizes = 1 + product(x, slice(0, x.rows), rounding / _ORTHOGONAL, absolute=True).T
        return np.where((np.abs(gaps) <= _ORTHOGONAL * sizes).all(axis=0), sums[:responses], np.nan)

    def estimates(self) -> dict[str, tuple[Array, Array]]:
        """Return, by name, the levels in order and their estimates, as (responses, levels)."""
        found = {}
        for names, levels, table in zip(self.names, self.levels, self.tables, strict=True):
            codes, responses = _in_order(levels, table), table.shape[2] - self.null_coef.shape[1]
            labels = levels.names(codes)
            for name, own in zip(names, table, strict=True):
                found[name] = labels, own[codes, :responses].T
        return found


def _in_order(levels: Levels, table: Array) -> Array:
    return levels.in_order(np.flatnonzero(~np.isnan(table[0, :, 0])))


def _less_columns(absorbed: Any, coef: Array) -> list[Array]:
    """Return the effects in the responses, less those in X times coefficients, which are (k, p)."""
    return absorbed.by_term(np.vstack([-np.nan_to_num(coef).T, np.eye(len(coef))]))


def find_effects(rows: Rows, solution: Solution) -> FixedEffects:
    """Return the effects that go with a solution's coefficients."""
    absorbed, panel = rows.absorbed, rows.absorbed.panel
    tables = _less_columns(absorbed, solution.coefficients())
    terms = absorbed.projection.structure.terms
    roots = []
    for term, levels, table in zip(terms[1:], panel.levels[1:], tables[1:], strict=True):
        # In each component that it forms with the first factor, a factor's first level is 0.
        roots.append(roots_of(components(terms[0], term)[1]))
        firsts, own = np.split(roots[-1], [terms[0].size])
        codes, shifts = _in_order(levels, table)[::-1], np.zeros((len(roots[-1]), table.shape[2]))
        shifts[own[codes]] = table[0, codes]
        tables[0][0] += shifts[firsts]
        table[0] -= shifts[own]
    random, null_coef = np.random.default_rng(0), np.zeros((solution.n_columns, _VECTORS))
    has_slopes = any(term.slopes for term in terms)
    if solution.rank < solution.n_columns or has_slopes or len(terms) > 2:
        null, null_coef = _null_vectors(rows, solution, random)
    elif roots:
        values = random.normal(size=(1, len(roots[0]), _VECTORS))[:, roots[0]]
        null = [values[:, : terms[0].size], -values[:, terms[0].size :]]
    else:
        null, null_coef = [tables[0][..., :0]], null_coef[:, :0]
    joined = (np.concatenate(pair, axis=2) for pair in zip(tables, null, strict=True))
    return FixedEffects(panel.names, panel.levels, tuple(joined), null_coef)


def _null_vectors(rows: Rows, solution: Solution, random: Any) -> tuple[list[Array], Array]:
    """Return random null vectors' entries for each term's effects, and for the columns of X."""
    absorbed, p = rows.absorbed, solution.n_columns
    tables = random_effects(absorbed.projection.structure.terms, random, _VECTORS)
    sizes = absorbed.sizes
    spreads = (
        np.sqrt((sizes.spread + 1e-12 * sizes.length) / absorbed.projection.weight) / sizes.scale
    )
    coef = random.normal(size=(p, _VECTORS)) * solution.aliased[:, None]
    coef /= np.where(spreads[:p] > 0, spreads[:p], 1e-100)[:, None]
    if is_plain := len(tables) == 1 and len(tables[0]) == 1:  # One factor has no redundancy.
        tables[0][:] = 0
    fitted = rows.viewed(partial(_with_fitted_values, [] if is_plain else tables, coef))
    fitted.absorbed.solve(fitted, 1e-12)
    found = np.nan_to_num(least_squares(fitted).coefficients())
    recovered = _less_columns(fitted.absorbed, found)
    return [a - b for a, b in zip(tables, recovered, strict=True)], coef - found.T


def _with_fitted_values(tables: list[Array], coef: Array, chunk: Rows, _first_row: int) -> Rows:
    """Return a chunk whose responses are the fitted values of some effects and coefficients."""
    values = np.zeros((chunk.x.rows, _VECTORS))
    if tables:
        values = add_effects(tables, chunk.absorbed.coded(slice(None)))
    if coef.any():
        values += product(chunk.x, slice(0, chunk.x.rows), coef)
    return chunk.with_response(values)
