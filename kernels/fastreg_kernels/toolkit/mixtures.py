"""Quantiles of a mixture of normals, which are the limits of a posterior."""

import math

from ..jit import Floats, kernel, traced
from ..jit.simd import fma, loop, sqrt, total, where, zeros
from ..jit.target import WIDTH
from ..maths.special import mills, normal_density


@traced
def _components(nodes: int, axes: int, row: Floats, table: Floats, out: Floats) -> None:
    """Write each node's mean for a row, and after those its standard deviation."""
    for j in loop(0, nodes, WIDTH):
        sums = zeros(2)
        for a in loop(0, axes):
            at = 2 * a * nodes + j
            mean, variance = (table.load(at + k * nodes, count=nodes - j) for k in (0, 1))
            sums[0], sums[1] = fma(mean, row[a], sums[0]), fma(variance, row[a] * row[a], sums[1])
        out.store(j, sums[0], nodes - j)
        out.store(nodes + j, sqrt(sums[1]), nodes - j)


@traced
def _tail_at(nodes: int, masses: Floats, sign: float, x: float, work: Floats) -> None:
    """Write the distribution function and the density of `sign` times the `_components` mixture."""
    sums = zeros(2)
    for j in loop(0, nodes, WIDTH):
        mass, mean, sd = (part.load(j, count=nodes - j) for part in (masses, work, work + nodes))
        precision = 1.0 / where(mass > 0.0, sd, 1.0)
        z = fma(mean, -sign, x) * precision
        density = normal_density(z)
        tail = density * mills(abs(z))
        sums[0] += mass * where(z < 0.0, tail, 1.0 - tail)
        sums[1] += mass * density * precision
    work[2 * nodes], work[2 * nodes + 1] = total(sums[0]), total(sums[1])


@kernel
def find_limits(
    count: int,
    axes: int,
    rows: Floats,
    nodes: int,
    masses: Floats,
    table: Floats,
    mode: int,
    tail: float,
    target: float,
    work: Floats,
    out: Floats,
) -> None:
    """Write the limits that leave a `tail` on each side of each row's product with the mixture.

    For each of the independent `axes`, `table` has the nodes' means and then their variances.
    `target` is the normal quantile of the `tail`, and `work` has 2·`nodes` + 2 floats. Newton's
    method on the logarithm of the tail starts from the node `mode`, and stays within a bracket.
    """
    for i in range(count):
        _components(nodes, axes, rows + i * axes, table, work)
        size = work[nodes + mode]
        for side in range(2):
            sign = 1.0 - 2 * side
            x = low = high = sign * work[mode] + target * size
            for j in range(nodes):
                own = sign * work[j] + target * work[nodes + j]
                low, high = min(low, own), max(high, own)
            for _ in range(200 if 0 < size < math.inf else 0):
                _tail_at(nodes, masses, sign, x, work)
                at, below = x, work[2 * nodes]
                low, high = (at, high) if below < tail else (low, at)
                x -= math.log(below / tail) * below / work[2 * nodes + 1]
                allowed = 1e-7 * size  # Newton's error is about the square of its last step.
                if not low <= x <= high:
                    x, allowed = (low + high) / 2, 1e-14 * (size + abs(at))
                if abs(x - at) <= allowed:
                    break
            out[2 * i + side] = sign * x
