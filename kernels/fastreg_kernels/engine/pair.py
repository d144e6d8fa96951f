"""Describing and sweeping the commonest rows, one array of X and one of y, in a single call.

For a few hundred rows, a call for each array would take longer than the pass.
"""

from typing import NamedTuple

from ..jit import Floats, Ints, Strided, kernel, routine
from .layout import Layout
from .readers import BLOCK, describe
from .sweep import Pass, clear, pass_once
from .team import CHECKSUM
from .vectors import as_ints

#: Room for the two descriptors and the counters of a pass.
DESCRIPTORS = 3 * BLOCK
#: What a pass returns in place of a checksum if an array has another shape than was expected.
MISSHAPEN = -1


class Reading(NamedTuple):
    """How to read one dtype."""

    address: int  # of its `read_block`
    digits: int  # bits after the point in its values
    itemsize: int


class Placed(NamedTuple):
    """An array, and the columns of a tile that it is expected to fill."""

    array: Strided
    reading: Reading
    first: int
    columns: int


class Pair(NamedTuple):
    """Two arrays of so many rows, such as X and y. Python passes plain tuples."""

    rows: int
    x: Placed
    y: Placed  # which is not looked at if it is to fill no columns


@routine
def _add(descriptors: Ints, rows: int, placed: Placed) -> bool:
    array, (reader, digits, itemsize), first, columns = placed
    fits = describe(descriptors, array, reader, digits, first, rows, columns)
    return fits and array.itemsize == itemsize


@kernel
def describe_pair(descriptors: Ints, pair: Pair) -> bool:
    """Add both arrays to the descriptors, and return whether they have the expected shapes."""
    rows, x, y = pair
    return _add(descriptors, rows, x) and (y.columns == 0 or _add(descriptors, rows, y))


@kernel
def sweep_pair(
    layout: Layout, pair: Pair, state: Floats, job: Pass, total: Floats, work: Floats
) -> int:
    """Do `pass_once` for all the rows, and return 63 bits of their checksum or `MISSHAPEN`.

    `work` has `DESCRIPTORS` floats before the usual workspace.
    """
    clear(work, DESCRIPTORS)
    descriptors = as_ints(work)
    if not describe_pair(descriptors, pair):
        return MISSHAPEN
    pass_once(layout, descriptors, state, pair.rows, job, total, work + DESCRIPTORS)
    return descriptors[1 + BLOCK * descriptors[0] + CHECKSUM] & 0x7FFF_FFFF_FFFF_FFFF
