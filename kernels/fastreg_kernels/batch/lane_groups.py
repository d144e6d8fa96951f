"""What the lanes need for a robust covariance, and the groups in which it sums one lane's rows."""

from typing import NamedTuple

from ..engine.ordering import sort_ints
from ..jit import Bool, Floats, Ints, routine, traced
from ..jit.target import WIDTH
from . import lanes as v
from .job import Job
from .lanes import Lanes

CLASSIC, HC0, HC1, HC2, HC3, CLUSTER, CR3, HAC, DRISCOLL_KRAAY = range(9)
#: The integers of `LaneSandwich.groups` for each row that a lane has room for.
INTEGERS = 9
#: 2⁶⁴ over the golden ratio, as a signed integer, for Fibonacci hashing (Knuth, 1973).
_GOLDEN = -7046029254386353131


class LaneSandwich(NamedTuple):
    """The kind of covariance, with its labels and a thread's memory for it."""

    address: int  # of `use_sandwich`, which the classic covariance has no need to compile
    kind: int
    linear: bool  # Least squares alone corrects clusters for its degrees of freedom.
    ways: int  # of grouping the rows
    length: int  # the caller's rows
    codes: Ints  # for each way, a label for each of those rows, or −1. Times are in order.
    lags: Ints  # for each number of rows or of times in a fit
    #: The group of each of one lane's rows, or −1 if it is not in the fit. Workspace follows.
    groups: Ints
    sums: Floats  # p columns, for each group's sum of scores
    spare: Lanes  # for the design as the caller gave it


@traced
def _is_used(lanes: Lanes, at: int) -> Bool:
    """Return whether the row at this place in a column has a positive weight."""
    return (lanes.notes[v.MASKED] == 0) | (lanes.extras[lanes.plan.stride * v.PRIOR + at] > 0.0)


@routine
def _split(job: Job, lanes: Lanes, lane: int, codes: Ints, groups: Ints) -> int:
    """Split the groups by one more way's labels, in a hash table. Return as `number_groups`."""
    rows, bits, count, is_stack = lanes.notes[v.LENGTHS + lane], 1, 0, job.shape.rows >= 0
    while 1 << bits < 2 * rows:
        bits += 1
    keys, numbers, mask = groups + rows, groups + (rows + (1 << bits)), (1 << bits) - 1
    for slot in range(mask + 1):
        keys[slot] = -1
    for i in range(rows):
        code = codes[i if is_stack else lanes.places[i * WIDTH + lane]]
        if groups[i] >= 0:
            if code < 0:
                return -1
            key = code + groups[i] * 0x9E3779B1  # That exceeds any code.
            slot = (key * _GOLDEN) >> (64 - bits) & mask
            while (keys[slot] >= 0) & (keys[slot] != key):
                slot = slot + 1 & mask
            is_new = keys[slot] < 0
            groups[i] = numbers[slot] = count if is_new else numbers[slot]
            keys[slot], count = key, count + is_new
    return count


@routine
def _put_in_order(job: Job, lanes: Lanes, lane: int, sandwich: LaneSandwich, count: int) -> None:
    """Number the groups again, in the order of their labels."""
    rows, groups = lanes.notes[v.LENGTHS + lane], sandwich.groups
    labels, order, ranks = groups + rows, groups + 2 * rows, groups + 3 * rows
    for i in range(rows):
        if groups[i] >= 0:
            code = sandwich.codes[i if job.shape.rows >= 0 else lanes.places[i * WIDTH + lane]]
            labels[groups[i]], order[groups[i]] = code, groups[i]
    sort_ints(count, labels, order)
    for rank in range(count):
        ranks[order[rank]] = rank
    for i in range(rows):
        groups[i] = ranks[groups[i]] if groups[i] >= 0 else -1


@routine
def number_groups(job: Job, lanes: Lanes, lane: int, sandwich: LaneSandwich, ways: int) -> int:
    """Fill `groups` with the cells in which the ways whose bits are set cross.

    With no ways, each row is a group. Return the number of groups, or −1 if a label is missing.
    """
    groups, count = sandwich.groups, 0
    for i in range(lanes.notes[v.LENGTHS + lane]):
        is_used = _is_used(lanes, i * WIDTH + lane)
        groups[i] = (0 if ways else count) if is_used else -1
        count += is_used
    for way in range(sandwich.ways):
        if ways >> way & 1 and count >= 0:
            count = _split(job, lanes, lane, sandwich.codes + way * sandwich.length, groups)
    if (sandwich.kind == DRISCOLL_KRAAY) & (ways != 0) & (count > 0):
        _put_in_order(job, lanes, lane, sandwich, count)
    return count


@routine
def link_groups(groups: Ints, rows: int, count: int) -> None:
    """After `groups`, put each row's successor in its group, or −1, and each group's first row."""
    following, firsts = groups + rows, groups + 2 * rows
    for group in range(count):
        firsts[group] = -1
    for i in range(rows - 1, -1, -1):
        if groups[i] >= 0:
            following[i], firsts[groups[i]] = firsts[groups[i]], i
