"""Least squares on rows whose effects are absorbed: how closely to find them, and what is aliased.

An error in the effects must not pass for variation in a column. So once R shows how much of each
column the effects and the earlier columns leave, the effects are improved if their error is not far
smaller, and only then is a column judged.
"""

import operator

import numpy as np

from fastreg_kernels.engine.layout import CONDITION, EQUILIBRATED, WEIGHT

from ..data.columns import Array
from ..rows.base import Rows
from ..rows.factor import factor_of, qr_step
from .qr import solve

#: A column is aliased if less than this share of its centred length is left.
ALIASED = 1e-9
#: The most error in the effects, as a share of the least that is left of any column, and the least.
_ERROR, _LEAST_ERROR = 1e-7, 1e-14


def solve_absorbed(rows: Rows, options: int) -> Array:
    """Return the state of `qr.solve`. The effects may first be improved."""
    absorbed, layout, p = rows.absorbed, rows.layout, rows.layout.p
    least, is_improved = _least_remainders(rows), False
    while True:
        left = absorbed.lengths(absorbed.sizes.left)[: layout.filled]
        absorbed.rounding |= dict.fromkeys(np.flatnonzero(left[:p] <= least).tolist(), 1.0)
        state = solve(rows, options)[0] if p else _without_columns(rows)
        units = state[layout.scale :][: layout.filled]
        units = units * np.sqrt(state[layout.scale + layout.columns + WEIGHT])
        pivots = np.abs(factor_of(layout, state).diagonal())
        remainders = np.append(pivots, np.sqrt(state[layout.rss :][: layout.k])) / units
        is_kept = np.append(state[layout.inverse :][:p] != 0, left[p:] > 0)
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
    rows.reduce(qr_step(layout), state, state[layout.factor :])
    squares = rows.map_reduce(_sums_of_squares, operator.add)[: layout.k]
    state[layout.rss :][: layout.k], state[layout.length :][: layout.k] = squares, np.sqrt(squares)
    state[[CONDITION, EQUILIBRATED]] = 1
    return state


def _sums_of_squares(chunk: Rows) -> Array:
    return np.asarray(chunk.absorbed.sums(chunk)[0])
