"""The sums over rows that a scan needs of each column g.

The shared data lie in tiles of TILE rows. A tile holds the planes named below, and then the
*basis*: p columns X that span the intercept and covariates, and the null fit's working residuals.
These p + 1 columns are orthonormal under the null fit's working weights.

Sums are kept as whole vectors from tile to tile, and their lanes are added at the end.
"""

import math
from collections.abc import Callable
from functools import cache, reduce

from ...jit import Compiled, Floats, Ints, Strided, indirect, routine, traced
from ...jit.simd import (
    Value,
    Variables,
    any_of,
    at_least,
    at_most,
    fma,
    largest,
    lift,
    loop,
    prefetch,
    splat,
    where,
    zeros,
)
from ...jit.target import WIDTH
from ...maths.elementary import exp, polynomial
from .columns import BLOCK, TILE

(
    WEIGHT,  # the null fit's working weight
    IN_USE,  # 1, or 0 for a row that every fit leaves out
    MEAN,  # the null fit's μ, which for counts is times the prior weight
    COMPLEMENT,  # 1 − μ
    SUCCESSES,  # the prior weight times y: positive if a fit cannot send the row's η to −∞
    FAILURES,  # the same for 1 − y, and in any family positive if it cannot send η to +∞
    BASIS,
) = range(0, 7 * TILE, TILE)

# With r = g − X·a, a row's score u and its working weight w, a Newton pass finds:
(
    SCORE,  # Σ u r
    SQUARES,  # Σ w r²
    SECOND,  # Σ w′ r², where w′ is dw / dη; for least squares, the residual sum of squares
    THIRD,  # Σ w′ r³
    REACH,  # the largest |r|
    FURTHEST,  # the largest change in η from the null fit
    PRODUCTS,  # Xᵀu, and then XᵀW r
) = range(0, 7 * WIDTH, WIDTH)

#: Up to this change in η, eleven terms of its series give exp to 1e-14.
_SMALL_CHANGE = 0.25
#: The vector registers that may hold sums.
_REGISTERS = 12


def _add_products(
    count: int,
    vectors: Floats,
    rows: int,
    basis: Floats,
    size: int,
    sums: Floats,
    stride: int,
    coming: Callable[[Value, Value], Value] | None = None,
) -> None:
    """Add the products of `count` vectors with `size` columns to sums that are `stride` apart.

    `coming` gives an address to prefetch, from the number of the sweep and the row.
    """
    done, sweeps = Variables([lift(0)]), Variables([lift(0)])
    for step in range(_REGISTERS // count, 0, -1):
        for k in loop(done[0], size - (step - 1), step):
            places = [(b, a) for a in range(step) for b in range(count)]
            found = Variables(sums.load(b * stride + (k + a) * WIDTH) for b, a in places)
            columns = basis + k * TILE
            for i in loop(0, rows, WIDTH):
                if coming:
                    prefetch(coming(sweeps[0], i))
                values = [vectors.load(i + b * TILE) for b in range(count)]
                for at, (b, a) in enumerate(places):
                    found[at] = fma(values[b], columns.load(i + a * TILE), found[at])
            for at, (b, a) in enumerate(places):
                sums.store(b * stride + (k + a) * WIDTH, found[at])
            done[0], sweeps[0] = k + step, sweeps[0] + 1


@routine
@traced
def project_three(
    vectors: Floats,
    rows: int,
    basis: Floats,
    size: int,
    sums: Floats,
    stride: int,
    G: Strided,
    ahead: int,
) -> None:
    """Add a tile's products of three weighted columns with the basis to the sums of each.

    Meanwhile, each sweep fetches one of three columns of G from the address `ahead` on.
    """

    def coming(sweep: Value, i: Value) -> Value:
        return ahead + at_most(sweep, 2) * G.column_stride + i * G.itemsize

    _add_products(3, vectors, rows, basis, size, sums, stride, coming)


@routine
@traced
def downdate(gram: Floats, pitch: int, weighted: Floats, rows: Ints, count: int) -> None:
    """Subtract the outer products of the listed rows from the upper triangle of a Gram matrix."""
    for top in loop(0, pitch, 4):
        done = Variables([top & -WIDTH])
        for step in range(_REGISTERS // 4, 0, -1):
            for left in loop(done[0], pitch - (step - 1) * WIDTH, step * WIDTH):
                places = [(top + a, left + b * WIDTH) for a in range(4) for b in range(step)]
                sums = zeros(len(places))
                for i in loop(0, count):
                    row = weighted + rows[i] * pitch
                    for at, (a, b) in enumerate(places):
                        sums[at] = fma(row[a], row.load(b), sums[at])
                for at, (a, b) in enumerate(places):
                    gram.store(a * pitch + b, gram.load(a * pitch + b) - sums[at])
                done[0] = left + step * WIDTH


@routine
@traced
def widen_ranges(g: Floats, rows: int, tile: Floats, ends: Floats) -> None:
    """Update the greatest g and −g among the rows with successes, and those with failures."""
    found = Variables(splat(ends[k]) for k in range(4))
    for i in loop(0, rows, WIDTH):
        for k, plane in ((0, SUCCESSES), (2, FAILURES)):
            value = where(tile.load(plane + i) > 0.0, g.load(i), math.nan)
            found[k], found[k + 1] = at_least(found[k], value), at_least(found[k + 1], -value)
    for k in range(4):
        ends[k] = largest(found[k])


def _gaussian(plane: Callable[[int], Value], residual: Value, change: Value) -> tuple[Value, ...]:
    return plane(WEIGHT) * (residual - change), plane(WEIGHT), residual - change


def _binomial(plane: Callable[[int], Value], _: Value, growth: Value) -> tuple[Value, ...]:
    odds = plane(MEAN) * growth
    inverse = 1.0 / (odds + plane(COMPLEMENT))
    mean, rest = odds * inverse, plane(COMPLEMENT) * inverse
    weight = (plane(SUCCESSES) + plane(FAILURES)) * mean * rest
    return fma(plane(SUCCESSES), rest, -plane(FAILURES) * mean), weight, rest - mean


def _poisson(plane: Callable[[int], Value], _: Value, growth: Value) -> tuple[Value, ...]:
    mean = plane(MEAN) * growth
    return plane(SUCCESSES) - mean, mean, splat(1.0)


#: From a tile's planes, the null fit's residuals and the change in η (for a GLM, its exponential),
#: each family gives u, w and w′ / w. Least squares gives the residual in place of the last.
RULES = {"gaussian": _gaussian, "binomial": _binomial, "poisson": _poisson}


@indirect
def newton_tile(
    step: int,
    g: Floats,
    rows: int,
    tile: Floats,
    p: int,
    slope: float,
    coef: Floats,
    projection: Floats,
    sums: Floats,
) -> None:
    """Add a tile to the sums of a Newton pass, at η = the null fit's + `slope`·g + X·`coef`.

    g is NaN where it is missing, and has room for two more vectors after it. `projection` is a.
    """
    raise NotImplementedError


@cache
def newton_step(family: str) -> Compiled:
    """Return the `newton_tile` for a family."""
    linear, lanes = family == "gaussian", range(0, BLOCK, WIDTH)

    def step(
        g: Floats,
        rows: int,
        tile: Floats,
        p: int,
        slope: float,
        coef: Floats,
        projection: Floats,
        sums: Floats,
    ) -> None:
        first, second, basis = g + TILE, g + 2 * TILE, tile + BASIS
        # Three short loops overlap their rows better than one long one does.
        reach, furthest = Variables([sums.load(REACH)]), zeros(1)
        for i in loop(0, rows, BLOCK):
            values = [where((x := g.load(i + lane)) == x, x, 0.0) for lane in lanes]
            changes, rest = Variables(x * slope for x in values), Variables(values)
            for k in loop(0, p):
                for b, lane in enumerate(lanes):
                    x = basis.load(k * TILE + i + lane)
                    changes[b] = fma(x, coef[k], changes[b])
                    rest[b] = fma(-x, projection[k], rest[b])
            for b, lane in enumerate(lanes):
                first.store(i + lane, changes[b])
                second.store(i + lane, rest[b])
            furthest[0] = at_least(furthest[0], reduce(at_least, map(abs, changes)))
            reach[0] = at_least(reach[0], reduce(at_least, map(abs, rest)))
        sums.store(REACH, reach[0])
        sums.store(FURTHEST, at_least(furthest[0], sums.load(FURTHEST)))
        if not linear:
            far = any_of(furthest[0] > _SMALL_CHANGE)
            for i in loop(0, where(far, rows, 0), WIDTH):
                first.store(i, exp(first.load(i)))
            for i in loop(0, where(far, 0, rows), WIDTH):
                first.store(
                    i, polynomial(first.load(i), [1 / math.factorial(k) for k in range(11)])
                )
        places = SCORE, SQUARES, SECOND, THIRD
        found = Variables(map(sums.load, places))
        for i in loop(0, rows, WIDTH):
            r, present = second.load(i), g.load(i) == g.load(i)
            u, w, other = RULES[family]((tile + i).load, basis.load(p * TILE + i), first.load(i))
            u, weighted = where(present, u, 0.0), where(present, w * r, 0.0)
            first.store(i, u)
            second.store(i, weighted)
            found[0], found[1] = fma(u, r, found[0]), found[1] + (square := weighted * r)
            found[2] += u * other if linear else square * other
            found[3] = fma(square * other, r, found[3])
        for place, value in zip(places, found, strict=True):
            sums.store(place, value)
        _add_products(2, first, rows, basis, p, sums + PRODUCTS, p * WIDTH)

    step.__qualname__ = f"newton_{family}"
    return routine(traced(step))
