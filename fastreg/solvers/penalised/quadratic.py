"""The quadratic models of some training sets' deviances, and their minima under the penalty."""

from typing import Any

import numpy as np

from fastreg_kernels.shrinkage import active_set

from ...data.columns import Array
from ..bounded import UNSTOPPED
from .columns import Operator

# The rows of a training set's penalty. Times alpha, L1 and L2 multiply |b| and b² / 2. A
# coefficient times its UNIT is its effect on the linear predictor, in standard deviations.
L1, L2, LOWER, UPPER, UNIT = range(5)
#: A Gram matrix whose pivots all keep this share of their squares needs no refinement.
_WELL_CONDITIONED = 1e-4


class Direct:
    """Hessians in full, which the active-set method solves exactly."""

    def __init__(self, deviance: Any, x: Any, penalty: Array, left_out: Array) -> None:
        self._deviance, self._x, self._penalty, self._left_out = deviance, x, penalty, left_out
        sets, _, size = penalty.shape
        self._hessians = np.zeros((sets, size, size))
        self._work = np.empty((sets, active_set.work_size(size)))
        self._work[:, active_set.FREE] = 0
        #: Whether the last minima have all the digits that are promised.
        self.is_accurate = False

    def renew(self, sets: Array, coef: Array, shared: bool) -> None:
        """Take those sets' Hessians at a row of coefficients each, or the first if `shared`."""
        count, left_out = 1 if shared else len(sets), self._left_out[sets]
        self._hessians[sets] = self._deviance.hessians(self._x, coef[:count], left_out[:count])
        if shared:
            masses = self._deviance.training_masses[left_out]
            self._hessians[sets] *= (masses / masses[0])[:, None, None]
        self._work[sets, active_set.FREE] = 0

    def extend(self, other: "Direct", kept: Array) -> None:
        """Take the constant Hessians of another model, whose `kept` columns are the first here."""
        for fold, old, new in zip(self._left_out, other._hessians, self._hessians, strict=True):
            new[: len(kept), : len(kept)] = old.take(kept, 0).take(kept, 1)
            self._x.gram(self._deviance.weights(fold), new, len(kept))

    def minimise(
        self, sets: Array, alphas: Array, about: Array, scores: Array, coef: Array, chained: bool
    ) -> bool:
        """Do as `active_set.minimise_each` does, and return whether all minima were reached."""
        size, work = coef.shape[1], self._work
        least = active_set.minimise_each(
            size,
            len(sets),
            sets,
            alphas,
            self._hessians,
            self._penalty,
            about,
            scores,
            coef,
            chained,
            work,
            work.shape[1],
            np.empty(2 * size),
            UNSTOPPED,
        )
        self.is_accurate = least > _WELL_CONDITIONED
        return bool(least >= 0)


class Iterative:
    """The same for Hessians that can only be multiplied by."""

    is_accurate = False

    def __init__(self, deviance: Any, x: Any, penalty: Array, left_out: Array) -> None:
        self._deviance, self._x, self._penalty, self._left_out = deviance, x, penalty, left_out
        self._hessians: dict[int, Operator] = {}

    def renew(self, sets: Array, coef: Array, shared: bool) -> None:
        weights = self._deviance.working_weights(self._x, coef, self._left_out[sets])
        self._hessians |= zip(sets.tolist(), map(self._x.operator, weights), strict=True)

    def minimise(
        self, sets: Array, alphas: Array, about: Array, scores: Array, coef: Array, chained: bool
    ) -> bool:
        is_solved = True
        for own, alpha, centre, score, b in zip(sets, alphas, about, scores, coef, strict=True):
            hessian, (l1, l2, lower, upper, _) = self._hessians[own], self._penalty[own]
            if chained:  # The centre is then a guess at the minimum.
                np.copyto(b, np.clip(centre, lower, upper), where=centre * b > 0)
            is_solved &= _conjugate_gradients(
                hessian, centre, score, alpha * l1, alpha * l2, lower, upper, b
            )
        return is_solved


def _dot(a: Array, b: Array) -> float:
    """Return an inner product, whose bits would otherwise depend on the threads of BLAS."""
    return float(np.einsum("i,i->", a, b))


def _conjugate_gradients(
    hessian: Operator,
    about: Array,
    score: Array,
    l1: Array,
    l2: Array,
    lower: Array,
    upper: Array,
    b: Array,
) -> bool:
    """Move b and the score towards the minimum, and return whether the gradient fell by 1e-4.

    Each round takes a damped Newton step by conjugate gradients, within the signs that the
    coefficients have or would take, and projects it onto them (Andrew and Gao, 2007).
    """
    diagonal, damping = hessian.diagonal + l2, 1e-3
    if hessian.is_wide and (ridged := l2 > 0).any():
        # In the ridge penalty's own units, all but a few eigenvalues are equal.
        diagonal[ridged] = l2[ridged] * np.mean(diagonal[ridged] / l2[ridged])
    inverse = np.divide(1, diagonal, out=np.zeros_like(b), where=diagonal > 0)
    score += hessian.times(about - b, diagonal)
    goal = floor = 1e-28 * (_dot(score, score * inverse) + _dot(b, b * diagonal))
    for turn in range(1000):
        pull = score - l2 * b
        rising = np.maximum(pull - np.where(b < 0, -l1, l1), 0) * (b < upper)
        slope = rising + np.minimum(pull - np.where(b > 0, l1, -l1), 0) * (b > lower)
        side = np.sign(np.where(b == 0, slope, b)) * (l1 > 0)
        low, high = np.where(side > 0, 0, lower), np.where(side < 0, 0, upper)
        scaling = inverse * ((slope != 0) | (b != 0) & (low < b) & (b < high))
        size = _dot(slope, slope * scaling)
        goal = goal if turn else max(floor, 1e-8 * size)
        if size <= goal:
            return True
        step, rest, direction, left = np.zeros_like(b), slope.copy(), slope * scaling, size
        ridge = l2 + damping * diagonal
        for _ in range(200):
            product = hessian.times(direction, scaling) + ridge * direction
            length = left / _dot(direction, product)
            step += length * direction
            rest -= length * product
            before, left = left, _dot(rest, scaled := rest * scaling)
            if left < max(1e-3 * size, goal / 4):
                break
            direction = scaled + left / before * direction
        damping = max(damping / 4, 1e-12)
        for halving in range(60):
            trial = np.clip(b + step / 2**halving, low, high)
            move = trial - b
            product = hessian.times(move, diagonal)
            if _dot(move, slope) > 0.505 * _dot(move, product + l2 * move):
                break
            damping = min(4 * damping, 1.0)
        else:
            return size < 1e6 * floor
        b[:], score[:] = trial, score - product
    return False
