"""The sampling moments of a factor whose weights are not precisions, as faded ones are not.

Let row i have the variance σ²/uᵢ and the weight uᵢfᵢ. The coefficients' covariance is then the
sandwich σ²(XᵀWX)⁻¹XᵀWFX(XᵀWX)⁻¹, and the residual sum of squares is a quadratic form eᵀMe in the
standardised errors. Its mean σ²·tr M gives an unbiased σ², and (tr M)² / tr M² is its degrees of
freedom by Satterthwaite (1946).

Those formulas cancel all their digits when a few rows outweigh the rest, as after a gap in time.
So the moments are instead carried through the rotations that build the factor. Only its *estimates*
depend on y, and linearly: the mean of y is number 0, and row j's entry of U for y is number 1 + j.
Each rotation mixes two estimates, and each row that is used up leaves one residual r of weight w.
For σ = 1 the moments are

    tr M | tr M² | the estimates' covariance | Σ w·cov(estimates, r)·cov(estimates, r)ᵀ

While a factor takes in a row or another factor, `joint` holds the same for the estimates of both,
with the newcomer's numbered from `columns`.
"""

from typing import NamedTuple

from ..jit import Floats, traced
from ..jit.simd import Operand, Value, fma, loop, splat, when, where
from .shape import LANES, FactorShape

TRACE, TRACE_OF_SQUARE, MATRICES = range(3)
COVARIANCE, WITH_RESIDUALS = range(2)
#: `joint` takes no more room than this many factors.
JOINT_SIZE = 4


class Incoming(NamedTuple):
    """The response of a row that is being rotated in, as one of so many estimates in `joint`.

    With a number past the last, it has no moments: it is a residual that was counted already.
    """

    joint: Floats
    estimates: Operand
    number: Operand


def moment_entries(columns: int) -> int:
    """Return how many vectors the moments add to a factor."""
    return MATRICES + 2 * columns * columns


def _own(shape: FactorShape, factor: Floats, matrix: Operand, i: Operand) -> Floats:
    """Return row i of one of a factor's two matrices."""
    return factor + (
        shape.moments + (MATRICES + (shape.columns * matrix + i) * shape.columns) * LANES
    )


def joint_row(shape: FactorShape, joint: Floats, matrix: Operand, i: Operand) -> Floats:
    """Return row i of one of the two joint matrices."""
    side = 2 * shape.columns
    return joint + (MATRICES + (side * matrix + i) * side) * LANES


def _copy(shape: FactorShape, to: Floats, row: Floats, multiple: Operand = 1.0) -> None:
    for k in loop(0, shape.columns * LANES, LANES):
        to.store(k, row.load(k, LANES) * multiple)


@traced
def load(shape: FactorShape, joint: Floats, factor: Floats) -> None:
    """Start `joint` from a factor's own moments."""
    for at in (TRACE * LANES, TRACE_OF_SQUARE * LANES):
        joint.store(at, factor.load(shape.moments + at, LANES))
    for matrix in loop(0, 2):
        for i in loop(0, shape.columns):
            _copy(shape, joint_row(shape, joint, matrix, i), _own(shape, factor, matrix, i))


def store(shape: FactorShape, joint: Floats, factor: Floats) -> None:
    """Give a factor its part of `joint`, once the newcomer is used up."""
    for at in (TRACE * LANES, TRACE_OF_SQUARE * LANES):
        factor.store(shape.moments + at, joint.load(at, LANES))
    for matrix in loop(0, 2):
        for i in loop(0, shape.columns):
            _copy(shape, _own(shape, factor, matrix, i), joint_row(shape, joint, matrix, i))


def _append_independent(shape: FactorShape, joint: Floats, estimates: Operand) -> None:
    """Zero the moments of the newcomer's estimates with the factor's own."""
    for matrix in loop(0, 2):
        for i in loop(shape.columns, estimates):
            for k in loop(0, i + 1):
                joint_row(shape, joint, matrix, i).store(k * LANES, splat(0.0, LANES))
                joint_row(shape, joint, matrix, k).store(i * LANES, splat(0.0, LANES))


def append_row(shape: FactorShape, joint: Floats, variance: Value) -> Incoming:
    """Make the newcomer a single row, whose y is its one estimate."""
    _append_independent(shape, joint, shape.columns + 1)
    joint_row(shape, joint, COVARIANCE, shape.columns).store(shape.columns * LANES, variance)
    return Incoming(joint, shape.columns + 1, shape.columns)


def append_factor(shape: FactorShape, joint: Floats, other: Floats, faded: Value) -> Incoming:
    """Make the newcomer another factor, with its weights times `faded`. Return its mean."""
    _append_independent(shape, joint, 2 * shape.columns)
    for at, multiple in ((TRACE * LANES, faded), (TRACE_OF_SQUARE * LANES, faded * faded)):
        joint.store(at, fma(other.load(shape.moments + at, LANES), multiple, joint.load(at, LANES)))
    for matrix, scale in ((COVARIANCE, 1.0), (WITH_RESIDUALS, faded)):
        for i in loop(0, shape.columns):
            to = joint_row(shape, joint, matrix, shape.columns + i) + shape.columns * LANES
            _copy(shape, to, _own(shape, other, matrix, i), scale)
    return Incoming(joint, 2 * shape.columns, shape.columns)


def fade(shape: FactorShape, factor: Floats, share: Value) -> None:
    """Multiply the weights of a factor's rows, which leaves its estimates as they are."""
    own = factor + shape.moments
    for at, multiple in ((TRACE * LANES, share), (TRACE_OF_SQUARE * LANES, share * share)):
        own.store(at, own.load(at, LANES) * multiple)
    for i in loop(0, shape.columns):
        row = _own(shape, factor, WITH_RESIDUALS, i)
        _copy(shape, row, row, share)


def mix(
    shape: FactorShape, y: Incoming, kept: Operand, cos: Value, sin: Value, lead: Operand
) -> None:
    """Follow a rotation, which turns estimate a and y into cos·a + sin·y and y − lead·a."""
    joint, estimates, incoming = y

    def rotate(first: Floats, second: Floats) -> None:
        a, b = first.load(0, LANES), second.load(0, LANES)
        first.store(0, fma(sin, b, cos * a))
        second.store(0, b - a * lead)

    for matrix in loop(0, where(incoming < estimates, 2, 0)):
        first, second = (joint_row(shape, joint, matrix, i) for i in (kept, incoming))
        for k in loop(0, estimates):
            rotate(first + k * LANES, second + k * LANES)
        for k in loop(0, estimates):
            row = joint_row(shape, joint, matrix, k)
            rotate(row + kept * LANES, row + incoming * LANES)


def add_residual(shape: FactorShape, y: Incoming, weight: Value) -> None:
    """Count what is left of y as a residual of this weight."""
    joint, estimates, residual = y
    with when(residual < estimates):
        covariances, at = joint_row(shape, joint, COVARIANCE, residual), residual * LANES
        own = weight * covariances.load(at, LANES)
        with_earlier = weight * joint_row(shape, joint, WITH_RESIDUALS, residual).load(at, LANES)
        for place, gain in ((TRACE, own), (TRACE_OF_SQUARE, fma(own, own, 2.0 * with_earlier))):
            joint.store(place * LANES, joint.load(place * LANES, LANES) + gain)
        for i in loop(0, estimates):
            row = joint_row(shape, joint, WITH_RESIDUALS, i)
            weighted = weight * covariances.load(i * LANES, LANES)
            for k in loop(0, estimates * LANES, LANES):
                row.store(k, fma(weighted, covariances.load(k, LANES), row.load(k, LANES)))
