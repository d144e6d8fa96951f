"""The pass that checks a generalised linear model's response and sums it, before any fit."""

import math
from functools import cache
from typing import NamedTuple

from ..engine.layout import OFFSET, WEIGHT, Layout, Tile
from ..engine.sweep import Pass
from ..engine.tiles import column, extra, screen
from ..jit import Compiled, Floats, routine, traced
from ..jit.simd import loop, splat, total, where, zeros
from ..jit.target import WIDTH
from .families import FAMILIES
from .rules import Row
from .state import controls_of


class ResponseSums(NamedTuple):
    """The sums over a response's rows. Kernels index them by the constants below."""

    #: The numbers of rows that no fit can use, and of rows in the fit.
    bad: float
    used: float
    #: Σw, Σwy, Σw|y| and Σw|1 − y|.
    weight: float
    y: float
    abs_y: float
    abs_complement: float
    #: The sums of `Family.constant`, and of w times the family's `Entropy`.
    saturated: float
    entropy: float

    @property
    def mean(self) -> float:
        """The weighted mean of y."""
        return self.y / self.weight


SUMS = len(ResponseSums._fields)
BAD, USED, WEIGHTS, Y, ABS_Y, ABS_COMPLEMENT, SATURATED, ENTROPY = range(SUMS)


@cache
def response_step(name: str) -> Compiled:
    """Return the row step that adds a tile to a family's `ResponseSums`."""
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
    """Add other rows' sums to these."""
    for i in range(SUMS):
        out[i] += other[i]
