"""Preconditioned conjugate gradients (Hestenes and Stiefel, 1952), for several vectors at once.

The matrix may be singular. The error is measured in its norm, in which it is the error of the
fitted values. Its square is at most rᵀM⁻¹r over the least eigenvalue of M⁻¹S, which the Lanczos
matrix of the same iterations estimates (Meurant and Tichý, 2019).
"""

from collections.abc import Callable
from functools import partial, reduce
from typing import NamedTuple

import numpy as np

from fastreg_kernels.absorbed.groups import combine, inner_products, scale_rows

from ...data.columns import Array
from ...support.jobs import map_runs
from .iterations import tick

#: A direction with less curvature than this, beside the preconditioner's, is in the null space.
NULL = 1e-13
#: A difference of sums of squares is known to this share of them.
CANCELLING = 1e-14


class Goal(NamedTuple):
    """How closely to solve. Arrays have a sum of squares for each lane."""

    #: Of the columns, less what has been explained so far.
    left: Array
    #: The squared error that is allowed, as a share of what will be left in the end.
    share: float
    #: A squared error that is always allowed.
    floor: Array
    #: Whether the error must also be within that share of what is explained, as for a Newton step.
    is_step: bool = False

    def allowed(self, explained: Array) -> Array:
        """Return the squared error that is allowed once this much more is explained."""
        left = np.maximum(self.left - explained, CANCELLING * self.left)
        size = np.minimum(left, explained) if self.is_step else left
        return np.maximum(self.share * size, self.floor)


class Solved(NamedTuple):
    """An approximate solution."""

    x: Array
    #: For each lane, an estimate of the squared error.
    error: Array
    #: How many times the rounding of the right side may be magnified, in squares.
    magnification: float
    converged: bool = True


def dots(x: Array, y: Array) -> Array:
    """Return the inner product of two tables in each lane."""

    def part(run: slice) -> Array:
        inner_products(
            run.stop - run.start, x.shape[1], x[run], y[run], out := np.empty(x.shape[1])
        )
        return out

    return reduce(np.add, map_runs(len(x), part))


def cross_products(x: Array, y: Array) -> Array:
    """Return the upper triangle of xᵀy for two tables."""
    lanes = x.shape[1]
    found, flat = np.zeros((lanes, lanes)), np.append(y, np.zeros(lanes))
    for shift in range(lanes):
        diagonal = dots(x, flat[shift:][: y.size].reshape(y.shape))[: lanes - shift]
        np.fill_diagonal(found[:, shift:], diagonal)
    return found


def scaled(factors: Array, x: Array) -> Array:
    """Return each row of a table times its factor. Rows whose factor is 0 may hold anything."""
    out = np.empty_like(x)
    map_runs(len(x), lambda run: scale_rows(*x[run].shape, factors[run], x[run], out[run]))
    return out


def reciprocal(values: Array, least: Array | float = 0.0) -> Array:
    """Return one over each value that exceeds `least`, and 0 for the others."""
    return 1.0 / np.where(values > least, values, np.inf)


def conjugate_gradients(
    product: Callable[[Array], Array],
    precondition: Callable[[Array], Array],
    b: Array,
    goal: Goal,
    goes_on: Callable[[int, Callable[[], float]], bool],
) -> Solved:
    """Solve S x = b from x = 0.

    `goes_on` is given the steps so far and a way to estimate the rest, and may call a halt.
    """
    x, residual, z = np.zeros(b.shape), b.copy(), precondition(b)
    direction, ones, explained = z.copy(), np.ones(b.shape[1]), np.zeros(b.shape[1])
    sizes, least = [dots(b, z)], 1.0
    length, is_active, steps = sizes[0], sizes[0] > goal.floor, list[Array]()
    while np.count_nonzero(is_active):
        tick()
        image = product(direction)
        curvature = dots(direction, image)
        is_active &= curvature > NULL * length
        step = sizes[-1] * reciprocal(curvature * is_active)
        combine(*x.shape, step, direction, ones, x)
        combine(*x.shape, -step, image, ones, residual)
        explained += step * sizes[-1]
        size = dots(residual, z := precondition(residual))
        ratio = size * reciprocal(sizes[-1] * is_active)
        combine(*x.shape, ones, z, ratio, direction)
        length = size + ratio * ratio * length
        steps.append(step)
        sizes.append(size)
        is_active &= size > goal.floor  # The rest of such a residual is rounding.
        allowed = goal.allowed(explained)
        if not np.count_nonzero(is_active & (size > least * allowed)):
            least = min(least, _least_ritz_value(np.array(steps), np.array(sizes)))
            if not np.count_nonzero(is_active & (size > least * allowed)):
                break
        if not goes_on(len(steps), partial(_steps_to_come, sizes, least * allowed, is_active)):
            return Solved(x, size / least, 1 / least, False)
    return Solved(x, np.where(is_active, sizes[-1] / least, 0.0), 1 / least)


def _steps_to_come(sizes: list[Array], wanted: Array, is_active: Array) -> float:
    """Return the steps that the worst lane needs, at its rate in the later half of those so far."""
    lane, steps = np.argmax(sizes[-1] * reciprocal(wanted * is_active)), len(sizes) - 1
    size, half = sizes[-1][lane], steps // 2
    rate = np.log(sizes[half][lane] / size) / (steps - half)
    return float(np.log(size / wanted[lane]) / rate) if rate > 0 else np.inf


def _least_ritz_value(steps: Array, sizes: Array) -> float:
    """Return the least eigenvalue of any lane's Lanczos matrix."""
    from scipy.linalg.lapack import dstebz

    least = 1.0
    for own, size in zip(steps.T, sizes.T, strict=True):
        if count := np.count_nonzero(own):
            diagonal, ratios = 1 / own[:count], size[1:count] / size[: count - 1]
            beside = np.sqrt(ratios) * diagonal[:-1]
            diagonal[1:] += ratios * diagonal[:-1]
            values = dstebz(diagonal, beside, 2, 0, 0, 1, 1, 0, "E")[1] if count > 1 else diagonal
            least = min(least, float(values[0]))
    return max(least, NULL)
