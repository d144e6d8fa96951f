"""One look at a generalised linear model's response, before any fit."""

import math
from functools import cache

from ..engine.layout import OFFSET, WEIGHT, Layout, Tile
from ..engine.sweep import Pass
from ..engine.tiles import column, extra, screen
from ..jit import Compiled, Floats, routine, traced
from ..jit.simd import loop, splat, total, where, zeros
from ..jit.target import WIDTH
from .families import FAMILIES
from .rules import Row
from .state import controls_of

#: Rows that are unusable and rows in the fit. Then, over the latter: Σw, Σwy, Σw|y|, Σw|1 − y|
#: and the sums of the family's constant and of its entropy.
BAD, USED, MASS, TOTAL, SIZE, REST, CONSTANT, ENTROPY = range(8)
SUMS = 8


@cache
def response_step(name: str) -> Compiled:
    family = FAMILIES[name]
    allows, entropy = family.response.allows, family.entropy

    @traced
    def add(layout: Layout, state: Floats, tile: Tile, out: Floats) -> None:
        ys, sums = column(layout, tile, layout.p), zeros(SUMS)
        priors, offsets = extra(layout, tile, WEIGHT), extra(layout, tile, OFFSET)
        for i in loop(0, tile.rows, WIDTH):
            y, w, one = ys.load(i), priors.load(i), splat(1.0)
            row = Row(y, y, w, controls_of(layout, state))
            finite = (abs(y) < math.inf) & (abs(offsets.load(i)) < math.inf) & (w < math.inf)
            sums[BAD] += where(finite & ((w == 0.0) | (w > 0.0) & allows(row)), 0.0, one)
            terms = one, w, w * y, w * abs(y), w * abs(1.0 - y), family.constant(row)
            last = w * entropy.of_rows(y) if entropy else splat(0.0)
            for which, term in enumerate((*terms, last), USED):
                sums[which] += where(w > 0.0, term, 0.0)
        for which, value in enumerate(sums):
            out[which] += total(value)

    def step(layout: Layout, state: Floats, tile: Tile, out: Floats, _: Pass) -> None:
        screen(layout, tile)
        add(layout, state, tile, out)

    step.__qualname__ = f"response_{name}"
    return routine(step)


@routine
def merge_responses(_layout: Layout, _: Tile, out: Floats, other: Floats) -> None:
    for i in range(SUMS):
        out[i] += other[i]
