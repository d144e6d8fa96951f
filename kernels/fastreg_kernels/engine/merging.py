"""Merging the totals of passes that were made apart, as over files or on other machines."""

from ..jit import Floats, Ints, kernel
from .layout import Layout
from .sweep import run_merge, spare_tile


@kernel
def merge_totals(
    layout: Layout, merge: int, total: Floats, other: Floats, team: Ints, work: Floats
) -> None:
    """Add `other` to `total` by the `run_merge` at that address."""
    run_merge(merge, layout, spare_tile(layout, work, team), total, other)
