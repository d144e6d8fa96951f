"""A thread's workspace."""

from typing import NamedTuple

from ..jit import Floats, routine, traced
from .moments import JOINT_SIZE
from .series import Rules
from .shape import LANES, FactorShape

#: Factors of room before the starts. The small vectors share the first few.
_ROOMS = 12


class Work(NamedTuple):
    """A thread's working arrays, each of which is made of vectors.

    It is copied at every call, so parts that most windows do not need are found by functions.
    """

    # One each.
    positions: Floats  # of the rows to read
    share: Floats  # what their weights are multiplied by
    first: Floats  # the stretch is from here
    end: Floats  # to here
    core: Floats  # its last window starts here
    verdict: Floats
    rank: Floats
    # One for each column.
    x: Floats
    rounding: Floats
    inverse: Floats
    # The size of a factor, and `row` more.
    row: Floats
    prefix: Floats
    picked: Floats
    window: Floats
    solved: Floats  # and any `joint_of`
    starts: Floats  # of each window in the stretch
    record: Floats  # a row's output, with room for at least two
    suffixes: Floats  # a factor for each number of rows before `core`


def work_size(shape: FactorShape, rules: Rules) -> int:
    """Return the floats of memory that `divide` needs."""
    factors = _ROOMS + rules.stretch + 1 + (JOINT_SIZE if shape.moments else 0)
    return factors * shape.size + (rules.stretch + rules.width + 2) * LANES


@traced
def _aligned(memory: Floats) -> Floats:
    return memory + ((-memory.address & 8 * LANES - 1) >> 3)


@routine
def divide(shape: FactorShape, rules: Rules, memory: Floats) -> Work:
    """Divide a thread's memory into the parts of its workspace."""
    at, size = _aligned(memory), shape.size
    starts = at + (_ROOMS + (JOINT_SIZE if shape.moments else 0)) * size
    record = starts + rules.stretch * LANES
    suffixes = record + (rules.width + 1) * LANES
    return Work(
        at,
        at + LANES,
        at + 2 * LANES,
        at + 3 * LANES,
        at + 4 * LANES,
        at + 5 * LANES,
        at + 6 * LANES,
        at + 2 * size,
        at + 3 * size,
        at + 4 * size,
        at + 5 * size,
        at + 8 * size,
        at + 9 * size,
        at + 10 * size,
        at + 11 * size,
        starts,
        record,
        suffixes,
    )


@traced
def joint_of(shape: FactorShape, work: Work) -> Floats:
    """Return the room for the joint moments of two factors; see `moments`."""
    return work.solved + shape.size


def allowance_of(shape: FactorShape, work: Work) -> Floats:
    """Return a vector for each column; see `null_space`."""
    return work.rounding + shape.columns * LANES


def spare_of(shape: FactorShape, work: Work) -> Floats:
    """Return workspace like `x`, for when that is in use."""
    return work.inverse + shape.columns * LANES
