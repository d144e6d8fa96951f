"""Dropping the rows that say nothing about the slopes, because a level's effect fits them exactly.

A row alone in its level is one, and so is every row of a level whose responses are all at the same
end of their range, where the effect would be infinite. Each loss may cause others.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ...data.columns import Array
from ...support.errors import NoRowsError
from ..base import Rows
from ..repeated import are_repeated, copies, count_rows
from .effects import Panel
from .terms import EffectTerm, components, roots_of, without, without_singletons


def ends_of(rows: Rows, family: Any) -> list[Array]:
    """Return, for each end of the family's range that takes an infinite η, which rows are there."""
    if not (family and family.can_separate and rows.y):
        return []
    y = rows.y.array.reshape(-1)
    return [y == 0, y == 1] if family.is_proportion and not family.is_bounded else [y == 0]


def nothing_left(has_ends: bool) -> ValueError:
    """Return the error for a fit whose every row has been dropped."""
    why = "alone in a level, or in one whose responses all agree" if has_ends else "a singleton"
    return ValueError(
        f"no rows are left to fit: given y and the absorbed terms, each is {why}, once others "
        "like it are dropped"
    )


def _count(rows: Rows, term: EffectTerm) -> int:
    return count_rows(rows, term.codes > 0) if are_repeated(rows) else term.n_obs


def drop_uninformative(
    rows: Rows, panel: Panel, family: Any, separated: Array | None = None
) -> Panel:
    """Return the panel without those rows, nor any that are known to be `separated`.

    Its codes may be changed in place. Rows of zero weight count for nothing, and keep their codes.
    """
    terms, ends, idle = list(panel.terms), ends_of(rows, family), None
    if rows.weights and (mask := rows.weights.array.reshape(-1) == 0).any():
        terms, idle = without(terms, mask), mask
    if not (before := _count(rows, terms[0])):
        raise NoRowsError
    was_in, inside = terms[0].codes > 0 if ends else None, [1.0 * ~end for end in ends]
    repeats = copies(rows) - 1 if are_repeated(rows) else None
    while True:
        if separated is not None:
            terms = without(terms, separated)
        terms = without_singletons(terms, repeats) if panel.drops_singletons else terms
        if (separated := _in_levels_at_an_end(terms, inside)) is None:
            break
    if not (lost := before - _count(rows, terms[0])):
        return panel
    if lost == before:
        raise nothing_left(bool(ends))
    at_ends = [count_rows(rows, end & was_in & (terms[0].codes == 0)) for end in ends]
    if idle is not None:
        terms = without(panel.terms, (terms[0].codes == 0) & ~idle)
    return panel._replace(
        terms=terms,
        singleton=panel.singleton + lost - int(sum(at_ends)),
        separated=panel.separated + int(sum(at_ends)),
    )


def _in_levels_at_an_end(terms: list[EffectTerm], inside: list[Array]) -> Array | None:
    """Return a mask of the rows of the levels that have no row `inside` from some end, or None."""
    found = None
    for term in terms:
        for marks in inside:
            if (is_stuck := (term.sums(marks) == 0) & (term.counts > 0)).any():
                found = is_stuck[term.codes] if found is None else found | is_stuck[term.codes]
    return found


def between_components(terms: Sequence[EffectTerm], is_zero: Array) -> Array | None:
    """Return a mask of the zero counts that the two largest factors separate, or None.

    Positive counts join levels into components, whose effects can shift against each other. A zero
    between two of them limits that shift in one direction, so it is separated unless it lies on a
    directed cycle. That is common where few rows move, and far quicker to see here than by steps.
    """
    from scipy.sparse import csr_array
    from scipy.sparse.csgraph import connected_components

    first, second = sorted(terms, key=lambda term: term.size)[-2:]
    count, parents = components(first._replace(codes=first.codes * ~is_zero), second)
    if count == 1:
        return None
    roots, zeros = roots_of(parents), np.flatnonzero(is_zero & (first.codes > 0))
    tails, heads = roots[first.codes[zeros]], roots[first.size + second.codes[zeros]]
    if not (apart := tails != heads).any():
        return None
    tails, heads, zeros = tails[apart], heads[apart], zeros[apart]
    arcs = csr_array((np.ones(len(zeros)), (tails, heads)), (len(roots),) * 2)
    cycles, separated = connected_components(arcs, connection="strong")[1], np.zeros_like(is_zero)
    separated[zeros] = cycles[tails] != cycles[heads]
    return separated if separated.any() else None
