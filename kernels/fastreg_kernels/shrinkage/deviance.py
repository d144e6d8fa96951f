"""The deviances and scores of many fits at once, each of which leaves out one fold."""

from functools import cache
from typing import NamedTuple

from ..engine.layout import OFFSET, WEIGHT, Layout, Tile
from ..engine.sweep import Pass, aligned
from ..engine.tiles import column, extra, fill, screen
from ..engine.vectors import as_ints
from ..irls.families import FAMILIES
from ..irls.links import LINKS
from ..irls.rules import Row
from ..jit import Compiled, Floats, indirect, kernel, routine, traced
from ..jit.simd import loop, total, where, zeros
from ..jit.target import WIDTH
from ..sparse.entries import entry_code
from .products import GROUP, Vectors, add_gram, combine, cross

#: The families that can be penalised.
PENALISED = "gaussian", "binomial", "poisson"
# After the layout's own part, the state of `fits_step` has these integers: the numbers of fits, of
# their columns and of the scores that are wanted, and the address of each row's fold, or 0.
FITS, COLUMNS, TARGETS, FOLDS = range(4)
HEADER = 4
#: The options of that step.
SCORES, HESSIANS = range(2)


class Outcomes(NamedTuple):
    """What each row has besides its predictors. Each is padded to whole SIMD vectors."""

    y: Floats
    weights: Floats
    offsets: Floats
    folds: Floats


@indirect
def run_family(
    family: int, rows: int, given: Outcomes, left_out: float, eta: Floats, wanted: int, sums: Floats
) -> None:
    """Replace X·coef by each row's weighted score or, for HESSIANS, by its working weight.

    Both are 0 in the fold that is left out. The deviances of the other rows and of that fold are
    added to the two `sums`.
    """


@cache
def family_terms(name: str) -> Compiled:
    """Return the `run_family` of a family with its canonical link."""
    family = FAMILIES[name]
    link = LINKS[family.links[0]]

    def terms(
        rows: int, given: Outcomes, left_out: float, eta: Floats, wanted: int, sums: Floats
    ) -> None:
        deviances = zeros(2)
        for i in loop(0, rows, WIDTH):
            value, weight = eta.load(i) + given.offsets.load(i), given.weights.load(i)
            unit = family.unit(Row(given.y.load(i), value, weight, None), link.mean(value))  # type: ignore[arg-type]
            used, held_out = weight > 0.0, given.folds.load(i) == left_out
            deviances[0] += where(used & ~held_out, weight * unit.deviance, 0.0)
            deviances[1] += where(used & held_out, weight * unit.deviance, 0.0)
            term = where(wanted == HESSIANS, unit.weight, unit.score)
            eta.store(i, where(used & ~held_out, weight * term, 0.0))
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
    x = Vectors(tile.data, pitch, header + HEADER, size)
    targets = Vectors(tile.data, pitch, x.picks + size, header[TARGETS])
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
    given = Outcomes(column(layout, tile, layout.p), weights, offsets, folds)
    for first in range(0, fits, GROUP):
        count = min(GROUP, fits - first)
        for q in range(count):
            fill(eta + q * pitch, tile, 0.0)
        combine(tile.rows, x, left_out + (fits + first * size), 1, size, 1.0, count, eta, pitch)
        for q in range(first, first + count):
            own, sums = eta + (q - first) * pitch, total + (1 + 2 * q)
            run_family(job.rule, tile.rows, given, left_out[q], own, job.option, sums)
            if job.option == HESSIANS:
                add_gram(tile.rows, x, 0, size, own, out + q * each, folds + pitch)
        if job.option == SCORES:
            cross(tile.rows, targets, count, eta, pitch, out + first * each, each)
