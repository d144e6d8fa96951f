"""Exact fits to random subsets of rows, which are the starts of an S-estimator."""

from ..engine.sweep import clear
from ..engine.vectors import add_multiple, copy, inner
from ..jit import Floats, Ints, kernel


@kernel
def fit_subset(
    rows: int, p: int, rank: int, data: Floats, order: Ints, seed: int, work: Floats, coef: Floats
) -> None:
    """Draw rows of [X, y] until `rank` are independent, and solve for them by elimination.

    Skipping dependent rows, rather than starting again, keeps dummies from spoiling most draws
    (Koller, "Nonsingular subsampling for S-estimators", 2012). `order` is a permutation of the
    rows and then room for p more. `work` holds (p + 2)·(p + 1) floats, and `coef` p + 1.
    """
    width, found, pivots = p + 1, 0, order + rows
    sizes = work + width * width
    for drawn in range(rows):
        if found == rank:
            break
        seed = seed * 6364136223846793005 + 1442695040888963407
        other = drawn + (seed >> 24 & 0x7FFFFFFFFF) % (rows - drawn)
        order[drawn], order[other] = order[other], order[drawn]
        row = work + found * width
        copy(width, row, data + order[drawn] * width)
        for j in range(p):
            sizes[j] = abs(row[j])
        for i in range(found):
            earlier = work + i * width
            factor = row[pivots[i]] / earlier[pivots[i]]
            add_multiple(width, row, -factor, earlier)
            for j in range(p):
                sizes[j] += abs(factor * earlier[j])
            row[pivots[i]] = 0.0
        best = 0.0
        for j in range(p):
            kept = abs(row[j]) / sizes[j]
            if not kept > 1e-11:
                row[j] = 0.0
            elif kept > best:
                best, pivots[found] = kept, j
        found += best > 0
    clear(coef, width)
    coef[p] = -1.0
    for back in range(found):
        row, j = work + (found - 1 - back) * width, pivots[found - 1 - back]
        coef[j] = -inner(width, row, coef) / row[j]
