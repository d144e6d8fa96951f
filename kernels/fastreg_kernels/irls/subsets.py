"""Exact fits to random subsets of rows, which are the starts of an S-estimator."""

from ..engine.sweep import clear
from ..engine.vectors import add_multiple, inner
from ..jit import Floats, Ints, kernel, routine


@routine
def _eliminate(p: int, found: int, pivots: Ints, work: Floats, sizes: Floats) -> int:
    """Take the `found` rows out of the next, and return its safest pivot, or −1 if it has none."""
    width, pivot, best = p + 1, -1, 0.0
    row = work + found * width
    for j in range(p):
        sizes[j] = abs(row[j])
    for i in range(found):
        if row[pivots[i]]:
            earlier = work + i * width
            factor = row[pivots[i]] / earlier[pivots[i]]
            add_multiple(width, row, -factor, earlier)
            for j in range(p):
                sizes[j] += abs(factor * earlier[j])
            row[pivots[i]] = 0.0
    for j in range(p):
        if row[j]:
            kept = abs(row[j]) / sizes[j]
            if not kept > 1e-11:
                row[j] = 0.0
            elif kept > best:
                best, pivot = kept, j
    return pivot


@kernel
def fit_subset(
    rows: int,
    p: int,
    rank: int,
    pointers: Ints,
    codes: Ints,
    values: Floats,
    order: Ints,
    seed: int,
    work: Floats,
    coef: Floats,
) -> None:
    """Draw rows of [X, y] until `rank` are independent, and solve for them by elimination.

    Skipping dependent rows, rather than starting again, keeps dummies from spoiling most draws
    (Koller, "Nonsingular subsampling for S-estimators", 2012). The rows are compressed, with no
    zero among their values. `order` is a permutation of them and then room for p more. `work` holds
    (p + 2)·(p + 1) floats, and `coef` p + 1.
    """
    width, found, pivots = p + 1, 0, order + rows
    seen, n_seen = coef, 0  # marks the columns that the rows so far have entries in
    clear(seen, width)
    for drawn in range(rows):
        if found == rank:
            break
        seed = seed * 6364136223846793005 + 1442695040888963407
        other = drawn + (seed >> 24 & 0x7FFFFFFFFF) % (rows - drawn)
        order[drawn], order[other] = order[other], order[drawn]
        first, end, new = pointers[order[drawn]], pointers[order[drawn] + 1], -1
        for e in range(first, end):
            j = codes[e]
            if (j < p) & (seen[j] == 0):
                new, seen[j], n_seen = j if new < 0 else new, 1.0, n_seen + 1
        if found == n_seen:  # Those rows span all their columns, and so this row too.
            continue
        row = work + found * width
        clear(row, width)
        for e in range(first, end):
            row[codes[e]] = values[e]
        pivot = _eliminate(p, found, pivots, work, work + width * width)
        pivots[found] = pivot if new < 0 else new  # A new column keeps the later rows sparse.
        found += pivots[found] >= 0
    clear(coef, width)
    coef[p] = -1.0
    for back in range(found):
        row, j = work + (found - 1 - back) * width, pivots[found - 1 - back]
        coef[j] = -inner(width, row, coef) / row[j]
