"""Rules: the compiled objectives that give a row's loss, score and working weight from its η.

A rule is all that the loop knows of a model, as a response object is in GLM.jl.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from ..engine.layout import HIGH, OFFSET, RESPONSE, ROOT, WEIGHT, Layout, Tile
from ..engine.tiles import column, extra, prefetcher
from ..jit import Compiled, Floats, indirect, routine, traced
from ..jit.simd import (
    Value,
    Variables,
    at_least,
    fma,
    largest,
    loop,
    shuffle,
    splat,
    sqrt,
    total,
    when,
    where,
    zeros,
)
from ..jit.target import WIDTH
from .state import EDGE, FAULT, LOSS, MOMENTS, PEARSON, SIZE, USED, Controls, controls_of

# What a rule leaves in the response's column: the score, the score over the root of the weight
# (with the prior weight in both), or one of the rule's own details.
SCORE, WHITE_SCORE, DETAIL = range(3)
#: The score too, but then the ROOT column need not be filled.
SCORE_ALONE = -1
#: A saturated row keeps this weight, so that its whitened form times WHITE_SCORE is its score.
LEAST_WEIGHT = 1e-180
#: If only rows of that weight have a column, its pivot shrinks by more than this factor.
LOST = 1e-70
#: Each of a rule's loops takes long enough to prefetch this many columns of the next tile.
_FETCHES = 5


class Row(NamedTuple):
    """What a rule is given: the values of as many rows as a SIMD vector holds."""

    y: Value
    value: Value  # η or, with the control `sees_residual`, y − η
    prior: Value  # the caller's weight
    controls: Controls


class Terms(NamedTuple):
    """One row's part in a pass, each for a prior weight of 1."""

    loss: Value
    score: Value
    weight: Value
    size: Value  # of η, in the sense that its rounding error is ε times this
    valid: Value | None = None
    #: Whether y is at an end of the mean's range. A fit is known not to be separated if its
    #: decrement is less than every such row's squared Pearson residual.
    edge: Value | None = None
    moments: Sequence[Value] = ()  # to be summed as they are
    details: Callable[[], Sequence[Value]] = tuple
    #: In place of that residual, the decrement of a step that would take η to an end of its range.
    room: Value | None = None
    pearson: Value | None = None  # that residual, if the score and the weight would lose it


@indirect
def run_rule(
    rule: int, layout: Layout, state: Floats, tile: Tile, sums: Floats, wanted: int
) -> None:
    """Turn the responses' columns, which hold −η or y − η, into what is `wanted`.

    It also fills the ROOT column, and adds to `sums`. An invalid η makes the loss infinite.
    """


class Tally:
    """The running `state.Sums` of a rule, while it goes over a tile."""

    def __init__(self) -> None:
        self._sums = zeros(EDGE)
        self._least = Variables([splat(math.inf)])

    def add(self, which: int, used: Value, value: Value) -> None:
        """Add a value to one of the sums, for the rows that are `used`."""
        self._sums[which] += where(used, value, 0.0)

    def check(self, value: Value) -> None:
        """Note in FAULT whether η is finite, as it is not if any value in its row is not."""
        self._sums[FAULT] = fma(value, 0.0, self._sums[FAULT])

    def edge(self, at_boundary: Value, pearson: Value) -> None:
        """Note the least squared Pearson residual of the rows whose y is on the boundary."""
        self._least[0] = where(at_boundary & (pearson < self._least[0]), pearson, self._least[0])

    def finish(self, sums: Floats) -> None:
        """Add the lanes of each running sum to the tile's `sums`."""
        for which, value in enumerate(self._sums):
            sums[which] += total(value)
        sums[EDGE] = at_least(sums[EDGE], largest(1.0 / self._least[0]))


def _prefetching(tile: Tile, end: int, step: int) -> Iterator[Value]:
    """Emit a loop over rows that also prefetches, as a rule would otherwise leave memory idle."""
    fetches = [prefetcher(tile, 8) for _ in range(_FETCHES)]
    for i in loop(0, end, step):
        for fetch in fetches:
            fetch(i)
        yield i


def make_rule(
    name: str,
    terms_of: Callable[..., Terms],
    start: Callable[[Row], Value] | None = None,
    first_steps: Sequence[Callable[[Value], Value]] = (),
) -> Compiled:
    """Return the `run_rule` for a model with one predictor, from a function for its `Terms`.

    A model that gives each row a `start` for η has no use for y − η. At first, η is mixed with that
    start, so a fit can begin inside the valid range when no known coefficients do.

    There may be two `first_steps`: a function of η, and one of that. `terms_of` takes their values
    after the row. Each has its own loop, since a CPU overlaps the turns of short loops only.
    """

    def rule(layout: Layout, state: Floats, tile: Tile, sums: Floats, wanted: int) -> None:
        controls, values = controls_of(layout, state), column(layout, tile, layout.p)
        tally = Tally()
        ys, priors, offsets, roots = (
            extra(layout, tile, which) for which in (RESPONSE, WEIGHT, OFFSET, ROOT)
        )
        padding = (tile.filled + WIDTH - 1) & -WIDTH

        def row_at(i: Value) -> tuple[Row, Value]:
            """Return some rows, and what their own start has added to η."""
            row, gap = Row(ys.load(i), values.load(i), priors.load(i), controls), zeros(1)
            if start:
                y = fma(row.y, controls.response_factor, controls.response_shift)
                shift = controls.eta_shift
                row = row._replace(y=y)
                with when(controls.start_weight > 0.0):
                    given = fma(offsets.load(i), state[layout.scale + layout.p], shift)
                    gap[0] = controls.start_weight * (start(row) - given)
                row = row._replace(value=gap[0] + (shift - row.value))
            return row, gap[0]

        known = [roots, extra(layout, tile, HIGH)][: len(first_steps)]
        for number, step in enumerate(first_steps):
            for i in _prefetching(tile, padding, 2 * WIDTH):
                a, b = (roots.load(j) if number else row_at(j)[0].value for j in (i, i + WIDTH))
                known[number].store(i, step(shuffle(a, b, range(2 * WIDTH))))
        for i in loop(padding, tile.rows, WIDTH):  # In a small fit, this is much of the tile.
            roots.store(i, splat(0.0))
            values.store(i, splat(0.0))
        for i in _prefetching(tile, padding, WIDTH):
            row, gap = row_at(i)
            prior, used = row.prior, row.prior > 0.0
            tally.check(values.load(i))
            terms = terms_of(row, *(x.load(i) for x in known))
            weight = at_least(terms.weight, LEAST_WEIGHT)
            valid = terms.loss + abs(terms.score) + weight < math.inf
            if terms.valid is not None:
                valid &= terms.valid
            tally.add(USED, used, splat(1.0))
            tally.add(LOSS, used, where(valid, prior * terms.loss, math.inf))
            tally.add(SIZE, used, prior * terms.weight * terms.size * terms.size)
            for which, moment in enumerate(terms.moments, MOMENTS):
                tally.add(which, used, moment)
            if start:
                pearson = prior * terms.score * (terms.score / weight)
                if terms.pearson is not None:
                    pearson = prior * terms.pearson * terms.pearson
                tally.add(PEARSON, used, pearson)
                if terms.edge is not None:
                    room = pearson if terms.room is None else prior * terms.room
                    tally.edge(used & terms.edge, room)
            roots.store(i, where(used, prior * weight, 0.0))
            score = fma(weight, gap, terms.score)
            if terms.edge is not None:  # A coefficient with only saturated rows must still move.
                score = fma(row.value, LEAST_WEIGHT, score)
            values.store(i, where(used, score, 0.0))
            with when(wanted > SCORE):
                white = where(used, prior * terms.score / sqrt(prior * weight), 0.0)
                for which, output in enumerate((white, *terms.details()), WHITE_SCORE):
                    with when(wanted == which):  # LLVM moves its divisions in here.
                        values.store(i, output)
        for i in loop(0, where(wanted == SCORE_ALONE, 0, padding), WIDTH):
            roots.store(i, sqrt(roots.load(i)))
        tally.finish(sums)

    rule.__qualname__ = name
    return routine(traced(rule))
