"""Starts for a small problem's S-estimate that need no luck: fits to rows that are likely clean.

The sets of rows are those of `fastreg.solvers.irls.starts.likely_clean_rows`, whose own code takes
any number of sparse columns, and threads. Here the rows are few, and lie in one dense matrix.
"""

import math
from typing import NamedTuple

from ..engine.sweep import clear
from ..engine.vectors import add_multiple, copy, inner
from ..jit import Floats, routine
from .scale import order_statistic

#: Rows outside a chosen set keep this weight, so that a rare column stays in its fit.
FAINT = 1e-12
#: How often a half is replaced by the half that is nearest to it in Mahalanobis distance.
CONCENTRATIONS = 2
#: The steps toward the direction in which the rows form two clusters.
CLIMBS = 8
#: A group needs a search of its own if its mean loss is more than this. A rejected row has 1.
SUSPECT_LOSS = 1 / 3
#: The most starts that `fit_clean_rows` writes.
STARTS = 8


class Dense(NamedTuple):
    """One problem's n rows of [X, y], with workspace. Each matrix is by columns, n apart."""

    p: int
    data: Floats  # p + 1 columns, of which an aliased one is zeros
    priors: Floats
    gaps: Floats  # p + 1 columns
    work: Floats  # p + 3 columns
    chosen: Floats  # 1 or 0 for each row
    sizes: Floats  # `room` for n
    small: Floats  # (p + 2)² floats


@routine
def _orthogonalise(dense: Dense, n: int, count: int, weighted: bool) -> None:
    """Make `work`'s columns orthonormal in the chosen rows, with zeros for any that depend.

    It is modified Gram–Schmidt, and leaves R by columns in `small`.
    """
    weights, scaled = dense.sizes, dense.work + count * n
    for i in range(n):
        weights[i] = (dense.chosen[i] + FAINT) * (dense.priors[i] if weighted else 1.0)
    for k in range(count):
        x, r, before = dense.work + k * n, dense.small + k * count, 0.0
        for m in range(k + 1):
            for i in range(n):
                scaled[i] = weights[i] * x[i]
            r[m] = inner(n, scaled, dense.work + m * n)
            if m < k:
                add_multiple(n, x, -r[m], dense.work + m * n)
                before += r[m] * r[m]
        r[k] = math.sqrt(r[k]) if r[k] > 1e-28 * before else 0.0
        factor = 1 / r[k] if r[k] else 0.0
        for i in range(n):
            x[i] *= factor


@routine
def fit_chosen(dense: Dense, n: int, coef: Floats) -> None:
    """Write the least-squares coefficients of the chosen rows."""
    p, r = dense.p, dense.small
    copy((p + 1) * n, dense.work, dense.data)
    _orthogonalise(dense, n, p + 1, True)
    for k in range(p - 1, -1, -1):
        total = r[p * (p + 1) + k]
        for m in range(k + 1, p):
            total -= r[m * (p + 1) + k] * coef[m]
        coef[k] = total / r[k * (p + 1) + k] if r[k * (p + 1) + k] else 0.0


@routine
def _find_sizes(dense: Dense, n: int, coef: Floats, limit: float) -> None:
    """Fill `sizes` with the weighted residuals from these coefficients, in units of the limit."""
    copy(n, dense.sizes, dense.data + dense.p * n)
    for k in range(dense.p):
        add_multiple(n, dense.sizes, -coef[k], dense.data + k * n)
    for i in range(n):
        dense.sizes[i] = abs(dense.sizes[i]) * math.sqrt(dense.priors[i]) / limit


@routine
def choose_rejected(dense: Dense, n: int, coef: Floats, limit: float) -> None:
    """Choose the rows whose weighted residuals from these coefficients are past the limit."""
    _find_sizes(dense, n, coef, limit)
    for i in range(n):
        dense.chosen[i] = dense.sizes[i] > 1


@routine
def _is_suspect(dense: Dense, n: int, x: Floats, value: float, equal: bool) -> bool:
    """Return whether the rows where x is, or is not, a value are a group with a high mean loss."""
    count, total = 0, 0.0
    for i in range(n):
        if (x[i] == value) == equal:
            count, total = count + 1, total + min(dense.sizes[i], 1.0) ** 4
    return count < n and total > SUSPECT_LOSS * count


@routine
def has_suspect_group(dense: Dense, n: int, coef: Floats, limit: float) -> bool:
    """Return whether a fit rejects much of some group that may have coefficients of its own.

    The groups are the rows at each value of a column that has few, those where any other column
    is not zero, and the reference level of each run of dummies.
    """
    _find_sizes(dense, n, coef, limit)
    covered, values, is_found = dense.chosen, dense.small, False
    clear(covered, n)
    for k in range(dense.p):
        x, count, overlaps = dense.data + k * n, 0, False
        for i in range(n):
            at = 0
            while at < count and values[at] != x[i]:
                at += 1
            if at == count <= dense.p + 1:
                values[count], count = x[i], count + 1
            overlaps |= (x[i] != 0) & (covered[i] != 0)
        if count > dense.p + 1:
            is_found |= _is_suspect(dense, n, x, 0.0, False)
            continue
        for at in range(count):
            is_found |= _is_suspect(dense, n, x, values[at], True)
        if overlaps:
            is_found |= _is_suspect(dense, n, covered, 0.0, True)
        for i in range(n):
            covered[i] = (x[i] != 0) | ((covered[i] != 0) & (not overlaps))
    return is_found or _is_suspect(dense, n, covered, 0.0, True)


@routine
def _standardise(dense: Dense, n: int) -> int:
    """Fill `gaps` with the columns that vary, in units of their MADs, and return how many they are.

    The others follow, as 1 wherever they depart from their medians.
    """
    varying, last, sizes = 0, dense.p, dense.sizes
    for k in range(dense.p + 1):
        x = dense.data + k * n
        copy(n, sizes, x)
        median = order_statistic(n, sizes, (n - 1) / 2)
        for i in range(n):
            sizes[i] = abs(x[i] - median)
        spread = order_statistic(n, sizes, (n - 1) / 2)
        to = dense.gaps + (varying if spread > 0 else last) * n
        for i in range(n):
            to[i] = max(-1e6, min((x[i] - median) / spread, 1e6)) if spread > 0 else x[i] != median
        varying, last = varying + (spread > 0), last - (not spread > 0)
    return varying


@routine
def _choose_nearest(dense: Dense, n: int, half: int, x: Floats, count: int, squares: bool) -> None:
    """Choose the rows of some columns with the least sums of squares, or else largest sizes."""
    sizes = dense.sizes
    clear(sizes, n)
    for k in range(count):
        for i in range(n):
            size = abs(x[k * n + i])
            sizes[i] = sizes[i] + size * size if squares else max(sizes[i], size)
    limit = order_statistic(n, sizes, half - 1)
    for i in range(n):
        dense.chosen[i] = sizes[i] <= limit


@routine
def _whiten(dense: Dense, n: int, varying: int, dummies: int) -> Floats:
    """Return the varying `gaps` made orthonormal, once a constant and so many dummies are out."""
    for i in range(n):
        dense.work[i] = 1.0
    copy(dummies * n, dense.work + n, dense.gaps + varying * n)
    copy(varying * n, dense.work + (1 + dummies) * n, dense.gaps)
    _orthogonalise(dense, n, 1 + dummies + varying, False)
    return dense.work + (1 + dummies) * n


@routine
def _split_in_two(dense: Dense, n: int, varying: int) -> None:
    """Choose one side of the direction in which the whitened rows have the greatest mean size."""
    for i in range(n):
        dense.chosen[i] = 1.0
    whitened, best = _whiten(dense, n, varying, dense.p + 1 - varying), -1.0
    direction, along = dense.small, dense.sizes
    for start in range(varying - 1, -1, -1):
        copy(n, along, dense.gaps + start * n)
        for climb in range(CLIMBS + 1):
            for i in range(n if climb else 0):
                along[i] = math.copysign(1.0, along[i]) if along[i] else 0.0
            for k in range(varying):
                direction[k] = inner(n, whitened + k * n, along)
            clear(along, n)
            for k in range(varying):
                add_multiple(n, along, direction[k], whitened + k * n)
        length = inner(varying, direction, direction)
        if length > best:
            best = length
            for i in range(n):
                dense.chosen[i] = along[i] > 0


@routine
def fit_clean_rows(dense: Dense, n: int, starts: Floats) -> int:
    """Write fits to the central halves and to two clusters, p + 1 apart. Return their number."""
    varying, step = _standardise(dense, n), dense.p + 1
    if not varying:
        return 0
    half = min((n + varying + 1) // 2, n)
    for measure in range(3):
        first = varying - 1 if measure == 1 else 0
        _choose_nearest(dense, n, half, dense.gaps + first * n, varying - first, measure == 2)
        fit_chosen(dense, n, starts + 2 * measure * step)
        for _ in range(CONCENTRATIONS):
            _choose_nearest(dense, n, half, _whiten(dense, n, varying, 0), varying, True)
        fit_chosen(dense, n, starts + (2 * measure + 1) * step)
    _split_in_two(dense, n, varying)
    for side in range(STARTS - 2, STARTS):
        fit_chosen(dense, n, starts + side * step)
        for i in range(n):
            dense.chosen[i] = 1 - dense.chosen[i]
    return STARTS
