"""The steps towards a solution of B x = c that is small in ℓp, between its factorisations."""

import math
from typing import NamedTuple

from ..engine.sweep import clear
from ..engine.vectors import add_multiple, inner
from ..jit import Floats, kernel, routine


class Factored(NamedTuple):
    """B x = c, where B has m rows of n floats. Python passes a plain tuple."""

    m: int
    n: int
    basis: Floats
    #: An upper triangle with RᵀR = B D Bᵀ, where D has any `variances` on its diagonal.
    r: Floats
    target: Floats


@kernel
def level_rows(
    m: int, n: int, matrix: Floats, scales: Floats, level: Floats, sizes: Floats
) -> None:
    """Divide each row by a power of two near its largest entry, and find the columns' `sizes`."""
    clear(sizes, n)
    for i in range(m):
        row, out, peak = matrix + i * n, level + i * n, 0.0
        for j in range(n):
            peak = max(peak, abs(row[j]))
        scales[i] = scale = math.ldexp(1.0, math.frexp(peak)[1] - 1)
        for j in range(n):
            out[j] = row[j] / scale
            sizes[j] = max(sizes[j], abs(out[j]))


@kernel
def normalise(m: int, target: Floats) -> float:
    """Divide a vector by its largest absolute value, and return that."""
    size = 0.0
    for i in range(m):
        size = max(size, abs(target[i]))
    for i in range(m):
        target[i] /= size
    return size


@kernel
def spread(n: int, values: Floats) -> float:
    """Return the ratio of the largest of some values to the least that is positive."""
    least, most = math.inf, 0.0
    for j in range(n):
        least, most = min(least, values[j] or least), max(most, values[j])
    return most / least


@kernel
def solves(m: int, n: int, matrix: Floats, target: Floats, x: Floats) -> bool:
    """Return whether x solves each equation to within rounding, for a target of size 1."""
    for i in range(m):
        row, terms = matrix + i * n, 1.0
        miss = abs(inner(n, row, x) - target[i])
        for j in range(n if miss > 1e-9 else 0):
            terms += abs(row[j] * x[j])
        if not miss < 1e-9 * terms:
            return False
    return True


@kernel
def weigh(m: int, n: int, basis: Floats, variances: Floats, out: Floats) -> None:
    """Write B √D. Its last row holds the roots until it is reached."""
    roots = out + (m - 1) * n
    for j in range(n):
        roots[j] = math.sqrt(variances[j])
    for i in range(m):
        row, to = basis + i * n, out + i * n
        for j in range(n):
            to[j] = row[j] * roots[j]


@routine
def _direction(system: Factored, x: Floats, out: Floats) -> None:
    """Write Bᵀ (RᵀR)⁻¹ (c − B x). `out` has room for m more floats."""
    m, n, basis, r, target = system
    y = out + n
    for i in range(m):
        y[i] = target[i] - inner(n, basis + i * n, x)
    for i in range(m):
        y[i] /= r[i * m + i]
        add_multiple(m - i - 1, y + (i + 1), -y[i], r + (i * m + i + 1))
    clear(out, n)
    for i in range(m - 1, -1, -1):
        y[i] = (y[i] - inner(m - i - 1, r + (i * m + i + 1), y + (i + 1))) / r[i * m + i]
        add_multiple(n, out, y[i], basis + i * n)


@kernel
def correct(system: Factored, x: Floats, work: Floats) -> None:
    """Move x to the nearest solution, for D = I. A second round corrects the first's rounding."""
    for _ in range(2):
        _direction(system, x, work)
        add_multiple(system.n, x, 1.0, work)


@kernel
def correct_weighted(system: Factored, variances: Floats, x: Floats, work: Floats) -> None:
    """Move x to the solution that is nearest in Σ change² / variances."""
    _direction(system, x, work)
    for j in range(system.n):
        x[j] += variances[j] * work[j]


@routine
def _newton(system: Factored, point: Floats, changes: Floats, work: Floats) -> None:
    """Find the changes that keep the constraints, and take parts times slacks to their aims.

    Those aims come in the first half of `changes`.
    """
    n = system.n
    slack, x, y = point + 2 * n, work, work + n
    for j in range(2 * n):
        changes[j] /= slack[j]
    for j in range(n):
        x[j] = changes[j] - changes[n + j]
    _direction(system, x, y)
    for j in range(n):
        changes[2 * n + j], changes[3 * n + j] = -y[j], y[j]
    for j in range(2 * n):
        changes[j] = changes[j] - point[j] - point[j] * changes[2 * n + j] / slack[j]


@routine
def _step_length(count: int, values: Floats, changes: Floats, share: float) -> float:
    """Return the longest step, up to 1, that uses no more than this share of any value."""
    most = share
    for j in range(count):
        most = max(most, -changes[j] / values[j])
    return share / most


@kernel
def pursue(system: Factored, variances: Floats, point: Floats, work: Floats) -> bool:
    """Take a step of Mehrotra's (1992) interior-point method, and return whether it has converged.

    `point` has the parts u and v of x = u − v, and then their slacks in the dual problem. The
    `variances` are renewed. `work` has 6n + m floats.
    """
    n = system.n
    size, changes, rest = 2 * n, work, work + 4 * n
    slack, slack_changes = point + size, changes + size
    clear(changes, size)
    _newton(system, point, changes, rest)
    primal = _step_length(size, point, changes, 1.0)
    dual = _step_length(size, slack, slack_changes, 1.0)
    gap, reached = inner(size, point, slack), 0.0
    for j in range(size):
        reached += (point[j] + primal * changes[j]) * (slack[j] + dual * slack_changes[j])
    centre = (reached / gap) * (reached / gap) * reached / size
    for j in range(size):
        changes[j] = centre - changes[j] * slack_changes[j]
    _newton(system, point, changes, rest)
    add_multiple(size, point, _step_length(size, point, changes, 0.995), changes)
    add_multiple(size, slack, _step_length(size, slack, slack_changes, 0.995), slack_changes)
    norm = 0.0
    for j in range(n):
        variances[j] = point[j] / slack[j] + point[n + j] / slack[n + j]
        norm += point[j] + point[n + j]
    return inner(size, point, slack) <= 1e-12 * norm


@kernel
def smooth_variances(n: int, x: Floats, epsilon: float, p: float, variances: Floats) -> float:
    """Write (x² + ε²)^(1 − p/2) for x over its largest size, and return that size."""
    size = 0.0
    for j in range(n):
        size = max(size, abs(x[j]))
    for j in range(n):
        variances[j] = ((x[j] / size) * (x[j] / size) + epsilon * epsilon) ** (1 - p / 2)
    return size
