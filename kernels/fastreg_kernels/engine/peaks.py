"""The largest value in each column, by which columns are equilibrated if squares would overflow."""

from ..jit import Floats, routine, traced
from ..jit.simd import at_least, largest, loop, where, zeros
from ..jit.target import WIDTH
from .layout import OFFSET, WEIGHT, Layout, Tile
from .sweep import Pass
from .tiles import column, extra, screen


@traced
def _raise_peaks(layout: Layout, tile: Tile, peaks: Floats) -> None:
    weight = extra(layout, tile, WEIGHT)
    for j in loop(0, layout.columns + OFFSET + 1):
        x, peak = column(layout, tile, j), zeros(1)
        for i in loop(0, tile.rows, WIDTH):
            size = abs(x.load(i))
            peak[0] = where((weight.load(i) > 0.0) & (size > peak[0]), size, peak[0])
        peaks[j] = at_least(peaks[j], largest(peak[0]))


@routine
def peak_step(layout: Layout, _state: Floats, tile: Tile, peaks: Floats, _: Pass) -> None:
    """Raise `peaks` to the largest absolute values in a tile, over its rows that have weight."""
    screen(layout, tile)
    _raise_peaks(layout, tile, peaks)


@routine
def merge_peaks(layout: Layout, _: Tile, peaks: Floats, other: Floats) -> None:
    """Keep the larger of two peaks for each column."""
    for j in range(layout.columns + OFFSET + 1):
        peaks[j] = max(peaks[j], other[j])
