"""Stiefel's (1959) exchange method for the least maximum of |c − a·step| over some rows [a, c].

It is the simplex method on the dual problem. A *reference* is p + 1 rows whose residuals have one
size, the *level*, with signs that make it a lower bound. The row with the largest residual enters,
and the one that leaves is chosen so that the level does not fall.
"""

import math

from ..engine.vectors import add_multiple, inner
from ..jit import Floats, Ints, kernel

#: A smaller pivot, as a share of the largest, may be rounding.
_LEAST_PIVOT = 1e-10


@kernel
def exchange(
    count: int,
    p: int,
    table: Floats,
    reference: Ints,
    signs: Floats,
    shares: Floats,
    edges: Floats,
    point: Floats,
    pivots: Floats,
    noise: float,
    most: int,
) -> bool:
    """Make up to `most` exchanges, and say whether every residual is within `noise` of the level.

    `point` is [step, level], and `shares` are the reference's Lagrange multipliers. The rows of
    `edges` are the columns of the inverse of the matrix whose rows are [sign·a, 1].
    """
    size = p + 1
    for _ in range(most):
        entering, worst = 0, 0.0
        for i in range(count):
            residual = table[i * size + p] - inner(p, table + i * size, point)
            if abs(residual) > abs(worst):
                entering, worst = i, residual
        excess, sign = abs(worst) - point[p], math.copysign(1.0, worst)
        if excess <= noise:
            return True
        largest = 0.0
        for k in range(size):
            edge = edges + k * size
            pivots[k] = sign * inner(p, table + entering * size, edge) + edge[p]
            largest = max(largest, pivots[k])
        leaving, ratio = 0, math.inf
        for k in range(size):
            if pivots[k] > _LEAST_PIVOT * largest and shares[k] < ratio * pivots[k]:
                leaving, ratio = k, shares[k] / pivots[k]
        edge = edges + leaving * size
        for j in range(size):
            edge[j] /= pivots[leaving]
        for k in range(size):
            if k != leaving:
                add_multiple(size, edges + k * size, -pivots[k], edge)
                shares[k] = max(shares[k] - ratio * pivots[k], 0.0)
        add_multiple(size, point, excess, edge)
        reference[leaving], signs[leaving], shares[leaving] = entering, sign, ratio
    return False
