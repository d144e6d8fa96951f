"""Matrix products with chosen columns of a matrix, which are read where they lie."""

from typing import NamedTuple

from ..engine.layout import MAX_HEIGHT
from ..engine.sweep import aligned
from ..jit import Floats, Ints, kernel, routine, traced
from ..jit.simd import (
    Operand,
    Value,
    Variables,
    fma,
    intrinsic,
    lift,
    loop,
    prefetch,
    total,
    totals,
    when,
    zeros,
)
from ..jit.target import WIDTH

#: Vectors that are combined, or weighted, at a time.
GROUP = 12
#: Floats in the scratch of `add_gram`.
GRAM_SCRATCH = GROUP * (MAX_HEIGHT + 8) + 8


class ChosenVectors(NamedTuple):
    """Some of the vectors that lie `stride` floats apart, by their numbers."""

    data: Floats
    stride: int
    picks: Ints
    number: int


def _nearest(index: Value, count: Value | int) -> Value:
    """Return the index, or the last valid one. Work past an edge is repeated, and not stored."""
    return intrinsic("smin", index, count - 1)


def _picked(x: ChosenVectors, index: Value) -> Floats:
    return x.data + x.picks[_nearest(index, x.number)] * x.stride


@kernel
@traced
def combine(
    length: int,
    x: ChosenVectors,
    coef: Floats,
    down: int,
    across: int,
    factor: float,
    count: int,
    out: Floats,
    stride: int,
) -> None:
    """Add factor·Σⱼ coef[j·down + q·across]·xⱼ to each of `count` vectors q of `out`."""

    def block(i: Value, first: Value, vectors: int, left: Value | None) -> None:
        for top in loop(0, count, 4):
            sums = [zeros(vectors) for _ in range(4)]
            own = [coef + _nearest(top + q, count) * across for q in range(4)]
            for j in loop(first, intrinsic("smin", first + 64, x.number)):
                column = x.data + (x.picks[j] * x.stride + i)
                values = [column.load(a * WIDTH, count=left) for a in range(vectors)]
                for q, part in enumerate(sums):
                    for a, value in enumerate(values):
                        part[a] = fma(value, own[q][j * down], part[a])
            for q, part in enumerate(sums):
                with when(top + q < count):
                    to = out + ((top + q) * stride + i)
                    for a in range(vectors):
                        to.store(
                            a * WIDTH, fma(part[a], factor, to.load(a * WIDTH, count=left)), left
                        )

    for first in loop(0, x.number, 64):
        done = Variables([lift(0)])
        for i in loop(0, length - (3 * WIDTH - 1), 3 * WIDTH):
            block(i, first, 3, None)
            done[0] = i + 3 * WIDTH
        for i in loop(done[0], length, WIDTH):
            block(i, first, 1, length - i)


@kernel
@traced
def cross(
    length: int, x: ChosenVectors, count: int, y: Floats, pitch: int, out: Floats, stride: int
) -> None:
    """Add xₐ·y_b to out[b·stride + a], for `count` vectors of y that lie `pitch` floats apart."""
    whole = length & -WIDTH
    for a in loop(0, x.number, 4):
        xs, turn = [_picked(x, a + i) for i in range(4)], Variables([a + 4])
        for b in loop(0, count, 3):
            ys = [y + _nearest(b + i, count) * pitch for i in range(3)]
            sums, coming = [zeros(4) for _ in ys], _picked(x, turn[0]).address
            turn[0] += 1

            def add(i: Operand, left: Value | int | None) -> None:
                values = [vector.load(i, count=left) for vector in ys]  # noqa: B023
                for j, vector in enumerate(xs):  # noqa: B023
                    entry = vector.load(i, count=left)
                    for part, value in zip(sums, values, strict=True):  # noqa: B023
                        part[j] = fma(entry, value, part[j])

            for i in loop(0, whole, WIDTH):
                prefetch(coming + 8 * i)
                add(i, None)
            with when(whole < length):
                add(whole, length - whole)
            for i, part in enumerate(sums):
                to, found, left = out + ((b + i) * stride + a), totals(list(part)), x.number - a
                with when((b + i < count) & (left >= 4)):  # Masked stores are slow on AMD's AVX2.
                    to.store(0, to.load(0, 4) + found)
                with when((b + i < count) & (left < 4)):
                    to.store(0, to.load(0, 4, left) + found, left)


@routine
@traced
def _weigh(length: int, to: Floats, x: Floats, weights: Floats) -> None:
    for i in loop(0, length, WIDTH):
        to.store(i, x.load(i, count=length - i) * weights.load(i, count=length - i))


@kernel
def add_gram(
    length: int,
    x: ChosenVectors,
    first: int,
    end: int,
    weights: Floats,
    out: Floats,
    scratch: Floats,
) -> None:
    """Add the rows of XᵀWX from `first` to `end` to a square matrix, at least to the diagonal."""
    weighted, pitch = aligned(scratch), MAX_HEIGHT + 8
    for top in range(0, length, MAX_HEIGHT):
        rows = min(MAX_HEIGHT, length - top)
        for b in range(first, end, GROUP):
            count = min(GROUP, end - b)
            for i in range(count):
                column = x.data + (x.picks[b + i] * x.stride + top)
                _weigh(rows, weighted + i * pitch, column, weights + top)
            before = ChosenVectors(x.data + top, x.stride, x.picks, b + count)
            cross(rows, before, count, weighted, pitch, out + b * x.number, x.number)


@kernel
def mirror(size: int, first: int, matrix: Floats) -> None:
    """Copy the rows of a lower triangle, from `first` on, to the upper one."""
    for top in range(first, size, 16):
        end = min(top + 16, size)
        for a in range(end):
            for b in range(max(top, a), end):
                matrix[a * size + b] = matrix[b * size + a]


@kernel
@traced
def moments(length: int, x: ChosenVectors, u: Floats, weights: Floats, out: Floats) -> None:
    """Write Σ u x and Σ weights·x² for each vector x, side by side."""
    lanes = 4 * WIDTH
    for j in loop(0, x.number):
        column, sums, coming = _picked(x, j), zeros(2, lanes), _picked(x, j + 2).address
        for first, end, masked in (0, length & -lanes, False), (length & -lanes, length, True):
            for i in loop(first, end, lanes):
                left = length - i if masked else None
                value, other, weight = (a.load(i, lanes, left) for a in (column, u, weights))
                sums[0], sums[1] = fma(value, other, sums[0]), fma(value, value * weight, sums[1])
                for line in range(0, 8 * lanes, 64):
                    prefetch(coming + 8 * i + line)
        out[2 * j], out[2 * j + 1] = total(sums[0]), total(sums[1])
