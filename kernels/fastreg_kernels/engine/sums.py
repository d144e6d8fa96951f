"""The merge for totals that are plain sums."""

from ..jit import Floats, routine
from .layout import Layout, Tile
from .vectors import add_multiple


@routine
def merge_sums(_layout: Layout, _: Tile, total: Floats, other: Floats) -> None:
    """Merge two totals that hold the number of their sums, and then those sums."""
    total[0] = max(total[0], other[0])
    add_multiple(int(total[0]), total + 1, 1.0, other + 1)
