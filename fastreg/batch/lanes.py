"""A thread's room for fitting one problem in each SIMD lane: see `fastreg_kernels.batch.lanes`."""

from collections.abc import Callable
from ctypes import addressof, c_char
from typing import Any, TypeVar

import numpy as np

from fastreg_kernels.batch.job import Points
from fastreg_kernels.batch.lanes import CHECKSUMS, EXTRAS, UNROLL, Lanes, Plan, small_size
from fastreg_kernels.engine.layout import round_up
from fastreg_kernels.jit.target import WIDTH

from ..data.columns import Array
from .problems import Problems

#: Floats of data in a thread's lanes.
ROOM = 1 << 19

T = TypeVar("T")


def bundle(kind: Callable[..., T], *members: Any) -> T:
    """Return one of the kernels' named tuples, in which an array stands for each span."""
    return kind(*members)


def to_points(values: Array) -> Points:
    """Return a contiguous array with a row for each problem, or one for all, as kernels take it."""
    return bundle(Points, values, values[0].size * (len(values) > 1))


def stride_for(rows: int) -> int:
    """Return the floats between columns, with a spare vector against cache conflicts."""
    return (round_up(rows, UNROLL) + 1) * WIDTH


def aligned(floats: int, new: Callable[[int], Array] = np.zeros) -> Array:
    """Return memory that starts at a cache line."""
    memory = new(floats + 8)
    first = -addressof(c_char.from_buffer(memory.data)) % 64 // 8  # `ctypes.data` is slower.
    return memory[first : first + floats]


def new_lanes(problems: Problems, plan: Plan, floats: int) -> Lanes:
    """Return a thread's lanes, with so many `floats` for the problems' rows."""
    notes = np.zeros(CHECKSUMS + problems.columns * WIDTH, np.int64)
    places = np.empty(plan.stride if problems.groups else 1, np.int64)
    extras, small = EXTRAS * plan.stride, small_size(plan.p)
    memory = aligned(floats + extras + small)
    parts = memory[:floats], memory[floats : floats + extras], memory[floats + extras :]
    return bundle(Lanes, plan, *parts, notes, places)
