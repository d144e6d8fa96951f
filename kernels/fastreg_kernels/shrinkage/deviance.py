"""The deviances and scores of many fits at once, each of which leaves out one fold."""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

from ..engine.layout import OFFSET, WEIGHT, Layout, Tile
from ..engine.sweep import Pass, aligned
from ..engine.tiles import column, extra, fill, screen
from ..engine.vectors import as_ints
from ..irls.distributions import binomial_entropy
from ..irls.links import LINKS
from ..jit import Compiled, Floats, indirect, kernel, routine, traced
from ..jit.simd import Value, fma, loop, splat, total, where, zeros
from ..jit.target import WIDTH
from ..maths.elementary import exp, expm1, log
from ..sparse.entries import entry_code
from .products import GROUP, ChosenVectors, add_gram, combine, cross

# After the layout's own part, the state of `fits_step` has these integers: the numbers of fits, of
# their columns and of the scores that are wanted, and the address of each row's fold, or 0.
FITS, COLUMNS, TARGETS, FOLDS = range(4)
HEADER = 4
#: What `run_family` is to find. The first two are also the options of that step.
SCORES, HESSIANS, SATURATED = range(3)
#: Rows that are taken together, since one vector's long chain of operations leaves the CPU idle.
_LANES = 4 * WIDTH


class Outcomes(NamedTuple):
    """What each row has besides its predictors. Each is padded to a multiple of ROW_BLOCK."""

    y: Floats
    weights: Floats
    offsets: Floats
    folds: Floats
    saturated: Floats  # the function of y that `PENALISED` names


@indirect
def run_family(
    family: int, rows: int, given: Outcomes, left_out: float, eta: Floats, wanted: int, sums: Floats
) -> None:
    """Replace X·coef by each row's weighted score or, for HESSIANS, by its working weight.

    Both are 0 in the fold that is left out. The deviances of the other rows and of that fold are
    added to the two `sums`. SATURATED only fills that part of the outcomes.
    """


def _gaussian(y: Value, eta: Value, _: Value) -> tuple[Value, Value, Value]:
    return (y - eta) * (y - eta), y - eta, splat(1.0, y.lanes)


def _binomial(y: Value, eta: Value, entropy: Value) -> tuple[Value, Value, Value]:
    tail, is_high = LINKS["logit"].mean(-abs(eta)), eta > 0.0
    assert tail.rest
    miss = where(is_high, 1.0 - y, y)
    score = where(is_high, tail.value - miss, miss - tail.value)
    return 2.0 * fma(miss, abs(eta), entropy - tail.rest[0]), score, tail.slope


def _poisson(y: Value, eta: Value, log_y: Value) -> tuple[Value, Value, Value]:
    gap, size = eta - log_y, where(y > 0.0, y, 1.0)
    mean = size * exp(gap)
    return 2.0 * where(y > 0.0, y * (expm1(gap) - gap), mean), y - mean, mean


#: For each family, a row's unit deviance, score and working weight, and the function of y alone
#: that they take. With the canonical link, and that known, they cost half as much as `glm`'s rules.
PENALISED: dict[str, tuple[Callable[..., tuple[Value, ...]], Callable[[Value], Value]]] = {
    "gaussian": (_gaussian, lambda y: y),
    "binomial": (_binomial, binomial_entropy),
    "poisson": (_poisson, lambda y: where(y > 0.0, log(y), 0.0)),
}


@cache
def family_terms(name: str) -> Compiled:
    """Return the `run_family` of a family."""
    unit, of_y = PENALISED[name]

    def terms(
        rows: int, given: Outcomes, left_out: float, eta: Floats, wanted: int, sums: Floats
    ) -> None:
        for i in loop(0, where(wanted == SATURATED, rows, 0), WIDTH):
            given.saturated.store(i, of_y(given.y.load(i)))
        deviances = zeros(2, _LANES)
        for i in loop(0, where(wanted == SATURATED, 0, rows), _LANES):
            y, weight, offset, fold, known, value = (part.load(i, _LANES) for part in (*given, eta))
            deviance, score, curvature = unit(y, value + offset, known)
            deviance, held_out = where(weight > 0.0, weight * deviance, 0.0), fold == left_out
            deviances[0] += where(held_out, 0.0, deviance)
            deviances[1] += where(held_out, deviance, 0.0)
            term = weight * where(wanted == HESSIANS, curvature, score)
            eta.store(i, where((weight > 0.0) & ~held_out, term, 0.0))
        for which, deviance in enumerate(deviances):
            sums[which] += total(deviance)

    terms.__qualname__ = f"{name}_terms"
    return kernel(traced(terms))


@routine
@traced
def _shift(layout: Layout, state: Floats, tile: Tile) -> None:
    for j in loop(1, layout.p):
        x = column(layout, tile, j)
        for i in loop(0, tile.rows, WIDTH):
            x.store(i, x.load(i) - state[layout.shift + j])


@routine
def fits_step(layout: Layout, state: Floats, tile: Tile, total: Floats, job: Pass) -> None:
    """Add each fit's two deviances, and its scores or the lower triangle of its Hessian.

    After the header, the state has the fits' columns and the targets as integers, then the fold
    that each fit leaves out, and its coefficients. The total has the number of sums, the deviances,
    the scores or Hessians, and then scratch for a GROUP of vectors and for `add_gram`.
    """
    header, pitch = as_ints(state + layout.factor), layout.stride
    fits, size = header[FITS], header[COLUMNS]
    x = ChosenVectors(tile.data, pitch, header + HEADER, size)
    targets = ChosenVectors(tile.data, pitch, x.picks + size, header[TARGETS])
    left_out = state + (layout.factor + HEADER + size + targets.number)
    each = size * size if job.option == HESSIANS else targets.number
    total[0], out = fits * (2 + each), total + (1 + 2 * fits)
    eta = aligned(out + fits * each)
    screen(layout, tile)
    if not job.shifted:
        _shift(layout, state, tile)
    folds = eta + GROUP * pitch
    fill(folds, tile, 0.0)
    for i in range(tile.filled if header[FOLDS] else 0):
        folds[i] = entry_code(header[FOLDS], tile.first + i)
    weights, offsets = extra(layout, tile, WEIGHT), extra(layout, tile, OFFSET)
    given = Outcomes(column(layout, tile, layout.p), weights, offsets, folds, folds + pitch)
    run_family(job.rule, tile.rows, given, 0.0, eta, SATURATED, total + 1)
    for first in range(0, fits, GROUP):
        count = min(GROUP, fits - first)
        for q in range(count):
            fill(eta + q * pitch, tile, 0.0)
        combine(tile.rows, x, left_out + (fits + first * size), 1, size, 1.0, count, eta, pitch)
        for q in range(first, first + count):
            own, sums = eta + (q - first) * pitch, total + (1 + 2 * q)
            run_family(job.rule, tile.rows, given, left_out[q], own, job.option, sums)
            if job.option == HESSIANS:
                add_gram(tile.rows, x, 0, size, own, out + q * each, folds + 2 * pitch)
        if job.option == SCORES:
            cross(tile.rows, targets, count, eta, pitch, out + first * each, each)
