"""Least squares on rows whose effects are absorbed: how closely to find them, and what is aliased.

An error in the effects must not pass for variation in a column. So once R shows how much of each
column the effects and the earlier columns leave, the effects are improved if their error is not far
smaller, and only then is a column judged.
"""

import operator

import numpy as np

from fastreg_kernels.engine.layout import CONDITION, EQUILIBRATED

from ..data.columns import Array
from ..data.sparse import Sparse
from ..rows.base import Rows
from ..rows.factor import qr_step
from ..rows.repeated import copies
from .qr import solve
from .state import StateParts

#: A column is aliased if less than this share of its centred length is left.
ALIASED = 1e-9
#: The most error in the effects, as a share of the least that is left of any column, and the least.
_ERROR, _LEAST_ERROR = 1e-7, 1e-14
#: The rows that are tried first, to see whether a column has values in several groups.
_SAMPLE = 512


def solve_absorbed(rows: Rows, options: int) -> Array:
    """Return the state of `qr.solve`. The effects may first be improved."""
    absorbed, layout, p = rows.absorbed, rows.layout, rows.layout.p
    least, is_improved = _least_remainders(rows), False
    while True:
        left = absorbed.lengths(absorbed.sizes.left)[: layout.filled]
        absorbed.rounding |= dict.fromkeys(np.flatnonzero(left[:p] <= least).tolist(), 1.0)
        state = solve(rows, options)[0] if p else _without_columns(rows)
        own = StateParts(layout, state)
        units = own.scales[: layout.filled] * np.sqrt(own.data_scales[-1])
        remainders = np.append(np.abs(own.r.diagonal()[:p]), np.sqrt(own.rss)) / units
        is_kept = np.append(own.inverse_pivots[:p] != 0, left[p:] > 0)
        errors = absorbed.lengths(absorbed.sizes.error)[: layout.filled][is_kept] / left[is_kept]
        allowed = _ERROR * np.min(remainders[is_kept] / left[is_kept], initial=1.0)
        if not is_improved and errors.max(initial=0) > max(allowed, _LEAST_ERROR):
            absorbed.solve(rows, max(1e-2 * allowed, _LEAST_ERROR))
            is_improved = True
            continue
        weak = np.flatnonzero(is_kept[:p] & (remainders[:p] <= least))
        if not len(weak):
            break
        j = weak.item(0)  # Later columns may be sound once it has gone.
        absorbed.rounding[j] = 4 * max(least[j] / left[j], absorbed.rounding.get(j, 0.0))
    return state


def _least_remainders(rows: Rows) -> Array:
    """Return the length that must be left of each column of X, for its rounding and its spread."""
    absorbed, blocks = rows.absorbed, rows.head.x.blocks
    own = [2 * np.finfo(block.dtype).eps if block.dtype.kind == "f" else 0 for block, _ in blocks]
    rounding = np.repeat(np.maximum(own, 1e-13), [count for _, count in blocks]) if own else 0
    lengths, spreads = map(absorbed.lengths, (absorbed.sizes.length, absorbed.sizes.spread))
    return np.maximum(rounding * lengths[: rows.layout.p], ALIASED * spreads[: rows.layout.p])


def _without_columns(rows: Rows) -> Array:
    """Return the state of a fit that has only effects, for which a QR pass just counts the rows."""
    layout, state = rows.layout, rows.absorbed.blank_state(rows)
    own = StateParts(layout, state)
    rows.reduce(qr_step(layout), state, own.total)
    squares = rows.map_reduce(_sums_of_squares, operator.add)[: layout.k]
    own.rss[:], own.lengths[: layout.k] = squares, np.sqrt(squares)
    state[[CONDITION, EQUILIBRATED]] = 1
    return state


def _sums_of_squares(chunk: Rows) -> Array:
    return np.asarray(chunk.absorbed.sums(chunk)[0])


def rows_fitted_by_effects(chunk: Rows) -> set[int]:
    """Return the rows that the effects alone fit exactly, whatever their responses."""
    return set((chunk.first_row + np.flatnonzero(chunk.absorbed.projection.leverage == 1)).tolist())


def effects_as_probes(rows: Rows, random: np.random.Generator) -> list[Array]:
    """Return a column that is a random mixture of the absorbed effects, if there are any."""
    if not rows.absorbed:
        return []
    from ..rows.absorbed.effects import add_effects, random_effects

    terms = rows.absorbed.projection.structure.terms
    return [add_effects(random_effects(terms, random, 1), [t.at(slice(None)) for t in terms])]


def absorbed_spreads(rows: Rows) -> Array | float:
    """Return the responses' centred lengths, to which errors in the effects are relative, or 0."""
    if not (absorbed := rows.absorbed):
        return 0.0
    return np.asarray(absorbed.lengths(absorbed.sizes.spread)[rows.layout.p : rows.layout.filled])


def confined_columns(rows: Rows, role: str | None) -> list[Array]:
    """For each way of a role, mark the columns that are zero outside one group, as they are given.

    With no role, each copy of a row is a group. Effects that cross the groups spread such a column
    over them all, and so hide it. Rows that have no effects hide none, and those in chunks are not
    searched.
    """
    if not rows.absorbed or rows.costs.fetch:
        return []
    if role:
        return [_only_groups(rows, way.codes) >= 0 for way in rows.roles[role]]
    only = _only_groups(rows, np.arange(rows.x.rows, dtype=np.int32))
    mask = (only >= 0) & (copies(rows, only) == 1)
    return [mask] if mask.any() else []


def _only_groups(rows: Rows, codes: Array) -> Array:
    """Return the code of the one group outside which each column is zero, or else −1."""
    in_fit, found = rows.absorbed.projection.structure.terms[0].codes, [np.zeros(0, int)]
    spacing = 1 + len(codes) // _SAMPLE
    picks = in_fit[::spacing].nonzero()[0] * spacing
    if rows.x.count and len(picks):  # Two rows clear the columns that are seldom zero.
        pair = picks[[codes[picks].argmin(), codes[picks].argmax()]]
        if codes[pair[0]] != codes[pair[1]] and rows.x.take(pair).all():
            return np.full(rows.x.count, -1)
    for block, count in rows.x.blocks:
        least, most = np.full(count, np.iinfo(codes.dtype).max), np.full(count, -1)
        for step in spacing, 1:  # A few rows clear most columns.
            if (least < most).all():
                break
            some = slice(None, None, step)
            if isinstance(block, Sparse):
                numbers, columns, values = block.subset(some).entries()
                numbers, columns = numbers[values != 0], columns[values != 0]
            else:
                numbers, columns = block[some].reshape(-1, count).nonzero()
            is_used = in_fit[some][numbers] > 0
            columns, groups = columns[is_used], codes[some][numbers[is_used]].astype(np.int64)
            np.minimum.at(least, columns, groups)
            np.maximum.at(most, columns, groups)
        found.append(np.where(least == most, most, -1))
    return np.concatenate(found)
