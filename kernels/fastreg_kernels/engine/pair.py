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


class Pair(NamedTuple):
    """X and y, each with its expected number of columns. Python passes a plain tuple."""

    rows: int
    x: Strided
    x_columns: int
    x_reader: Reading
    y: Strided
    y_columns: int  # 0 for new rows, and then y is not looked at
    y_reader: Reading


@routine
def _add(to: Ints, x: Strided, read: Reading, first: int, rows: int, columns: int) -> bool:
    fits = describe(to, x, read.address, read.digits, first, rows, columns)
    return fits and x.itemsize == read.itemsize


@kernel
def describe_pair(descriptors: Ints, layout: Layout, pair: Pair) -> bool:
    """Add both arrays to the descriptors, and return whether they have the expected shapes."""
    rows, x, p, x_reader, y, k, y_reader = pair
    fits = _add(descriptors, x, x_reader, layout.intercept, rows, p)
    return fits and (k == 0 or _add(descriptors, y, y_reader, layout.p, rows, k))


@kernel
def sweep_pair(
    layout: Layout, pair: Pair, state: Floats, job: Pass, total: Floats, work: Floats
) -> int:
    """Do `pass_once` for all the rows, and return their checksum or `MISSHAPEN`.

    `work` has `DESCRIPTORS` floats before the usual workspace.
    """
    clear(work, DESCRIPTORS)
    descriptors = as_ints(work)
    if not describe_pair(descriptors, layout, pair):
        return MISSHAPEN
    pass_once(layout, descriptors, state, pair.rows, job, total, work + DESCRIPTORS)
    return descriptors[1 + BLOCK * descriptors[0] + CHECKSUM]
