"""Means, their residuals and limits, and robust weights, made while the rows are in cache.

The steps here extend `linear.streaming`'s, and need its readers.
"""

from functools import cache

from ..engine.layout import Layout, Tile
from ..engine.sweep import Pass
from ..engine.tiles import column
from ..jit import Compiled, Floats, indirect, kernel, routine, traced
from ..jit.simd import at_least, at_most, fma, loop
from ..jit.target import WIDTH
from ..linear.streaming import streamed_step, write_sums
from .links import LINKS, MEAN
from .losses import LOSSES
from .state import controls_of


@indirect
def run_transform(transform: int, count: int, values: Floats, wanted: int) -> None:
    """Call a link's `links.transform`."""


@routine
def mean_step(layout: Layout, state: Floats, tile: Tile, out: Floats, job: Pass) -> None:
    """Write the means, given the option FITTED and a link's `transform` as the rule."""
    streamed_step(layout, state, tile, out, job)
    run_transform(job.rule, tile.filled, out + tile.first, MEAN)


@traced
def _subtract_from(count: int, y: Floats, unit: float, values: Floats) -> None:
    for i in loop(0, count, WIDTH):
        values.store(i, fma(y.load(i), unit, -values.load(i, count=count - i)), count - i)


@routine
def residual_step(layout: Layout, state: Floats, tile: Tile, out: Floats, job: Pass) -> None:
    """Write y less what `mean_step` does."""
    mean_step(layout, state, tile, out, job)
    unit = 1.0 / state[layout.scale + layout.p]
    _subtract_from(tile.filled, column(layout, tile, layout.p), unit, out + tile.first)


@cache
def weight_step(name: str) -> Compiled:
    """Return the step that writes a robust loss's ψ(u) / u, given the option WEIGHTED_RESIDUALS."""
    weight = LOSSES[name].weight

    def step(layout: Layout, state: Floats, tile: Tile, out: Floats, job: Pass) -> None:
        c = controls_of(layout, state)
        unit = 1.0 / (c.scale * c.tuning)
        write_sums(layout, state, tile, out, job, lambda r: weight(abs(r) * unit, c))

    step.__qualname__ = f"{name}_weights"
    return routine(traced(step))


@cache
def link_limits(name: str) -> Compiled:
    """Return the kernel that takes the errors and limits of predictions through a link."""
    mean = LINKS[name].mean

    def apply(
        least: float,
        most: float,
        eta: Floats,
        se: Floats,
        lower: Floats,
        upper: Floats,
        start: int,
        stop: int,
    ) -> None:
        """Multiply `se` by |dμ/dη|, and make each limit the mean at the nearest η in the range."""
        for i in loop(start, stop, WIDTH):
            slope = mean(eta.load(i, count=stop - i)).slope
            se.store(i, se.load(i, count=stop - i) * abs(slope), stop - i)
        for limit in lower, upper:
            for i in loop(start, stop, WIDTH):
                valid = at_most(at_least(limit.load(i, count=stop - i), least), most)
                limit.store(i, mean(valid).value, stop - i)

    apply.__qualname__ = f"limits_{name}"
    return kernel(traced(apply))
