"""A thread's room for fitting one problem in each SIMD lane: see `fastreg_kernels.batch.lanes`."""

from array import array

import numpy as np

from fastreg_kernels.batch.job import Points
from fastreg_kernels.batch.lanes import CHECKSUMS, EXTRAS, UNROLL, Lanes, Plan, small_size
from fastreg_kernels.engine.layout import round_up
from fastreg_kernels.jit.target import WIDTH

from ..data.columns import Array
from ..rows.buffers import aligned, bundle
from .problems import Problems

#: Floats of data in a thread's lanes.
ROOM = 1 << 19

#: Stands for a span that a kernel will not read. It is quicker to pass than one of NumPy's.
UNUSED = array("q", [0])


def to_points(values: Array) -> Points:
    """Return a contiguous array with a row for each problem, or one for all, as kernels take it."""
    return bundle(Points, values, values[0].size * (len(values) > 1))


def stride_for(rows: int) -> int:
    """Return the floats between columns, with a spare vector against cache conflicts."""
    return (round_up(rows, UNROLL) + 1) * WIDTH


def new_lanes(problems: Problems, plan: Plan, floats: int) -> Lanes:
    """Return a thread's lanes, with so many `floats` for the problems' rows."""
    notes = np.zeros(CHECKSUMS + problems.columns * WIDTH, np.int64)
    places = np.empty(plan.stride, np.int64) if problems.groups else UNUSED
    extras, small = EXTRAS * plan.stride, small_size(plan.p)
    memory = aligned(floats + extras + small)
    parts = memory[:floats], memory[floats : floats + extras], memory[floats + extras :]
    return bundle(Lanes, plan, *parts, notes, places)
