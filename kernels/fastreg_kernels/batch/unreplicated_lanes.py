"""Leaving one group of rows out of a lane's fit, to find what rests on it and for the jackknife.

A coefficient that clearly rests on one cluster or row gets a standard error of NaN. A row of
leverage near 1 may instead have a wild x or weight, so each finding is checked on the design as it
was given. A problem that fails the check is left to the next tier.
"""

import math

from ..jit import Floats, routine, traced
from ..jit.target import WIDTH
from ..linear.influence import CANCELLATION
from ..linear.scores import eliminate
from . import job as j
from . import lanes as v
from .job import Job
from .lane_groups import LaneSandwich, link_groups
from .lane_results import part_floats, u_floats
from .lane_rows import read_lanes
from .lanes import Lanes

#: The sum of each lane's leverages, which is its rank unless there is a penalty.
TRACE = v.CONTROL + 1
#: Whether each lane has a row whose leverage is 1, to within rounding.
HAS_LONE_ROW = v.CONTROL + 2
#: Whether the sandwich's spare lanes hold these problems' designs. The first lane's value serves.
HAS_DESIGN = v.CONTROL + 3
#: In place of a classic standard error, this marks a coefficient that rests on one group.
UNREPLICATED = -1.0
#: A squared cosine under this stands for zero in a coefficient.
UNAFFECTED = 1e-12
#: A sum is taken for zero if it is under this share of its terms.
_CANCELLED = 1e-10
#: The columns that hold each row's leverage, and each group's.
LEVERAGE, _TOTAL = v.EXTRA + 2, v.EXTRA + 1
#: The planes of a sandwich's COV_FACTOR. The last gets Σ c cᵀ over unit vectors c = R·b, for some b
#: that span what rests on one group. It must start as zeros.
ROOT, MEAT, RESTING = range(3)


@routine
def _add_to_gram(lanes: Lanes, at: int, sign: float) -> None:
    """Add or remove one row of Q in a Gram matrix, whose lower triangle has taken U's place."""
    p, stride, gram = lanes.plan.p, lanes.plan.stride, u_floats(lanes, 0)
    for a in range(p):
        factor = sign * lanes.data[a * stride + at]
        for b in range(a + 1):
            gram[a * p + b] += factor * lanes.data[b * stride + at]


@routine
def _start_gram(lanes: Lanes, lane: int, share: float) -> None:
    """Set that Gram matrix to a share of QᵀQ, which is diagonal. An aliased column keeps all."""
    p, gram, squares = lanes.plan.p, u_floats(lanes, 0), part_floats(lanes, v.SQUARE) + lane
    for a in range(p):
        for b in range(a):
            gram[a * p + b] = 0.0
        is_kept = part_floats(lanes, v.SPREAD)[a * WIDTH + lane] > 0
        gram[a * p + a] = squares[a * WIDTH] * (share if is_kept else 1.0)


@routine
def _eliminate(lanes: Lanes, lane: int) -> bool:
    """Find the Gram matrix's LDLᵀ, with 0 for each pivot that may be. Return whether none is."""
    p, gram, has_rank = lanes.plan.p, u_floats(lanes, 0), True
    for k in range(p):
        if gram[k * p + k] > CANCELLATION * part_floats(lanes, v.SQUARE)[k * WIDTH + lane]:
            eliminate(p, k, gram)
        else:
            gram[k * p + k], has_rank = 0.0, False
    return has_rank


@routine
def _substitute_back(p: int, gram: Floats, x: Floats, stop: int) -> None:
    """Replace the entries of x before `stop` by those of L⁻ᵀD⁺x."""
    for m in range(stop - 1, -1, -1):
        total = x[m]
        for a in range(m + 1, p):
            total -= gram[a * p + m] * x[a]
        x[m] = total / gram[m * p + m] if gram[m * p + m] else 0.0


@traced
def inverse_floats(lanes: Lanes, c: int) -> Floats:
    """Return a row of U⁻¹ as plain floats, for code that is not traced."""
    return v.inverse_row(lanes, c).floats


@routine
def _is_confined(
    job: Job, lanes: Lanes, lane: int, sandwich: LaneSandwich, group: int, b: Floats
) -> bool:
    """Return whether the terms of X·b cancel in every row outside the group."""
    plan, design = lanes.plan, sandwich.spare.data
    if not lanes.small[HAS_DESIGN * WIDTH]:
        read_lanes(job, sandwich.spare, lanes.notes + v.PROBLEMS, lanes.notes[v.FILLED], 0)
        lanes.small[HAS_DESIGN * WIDTH] = 1.0
    for i in range(lanes.notes[v.LENGTHS + lane]):
        total = b[0] if plan.intercept else 0.0
        size, own = abs(total), sandwich.groups[i]
        for c in range(plan.intercept, plan.p):
            term = design[c * plan.stride + i * WIDTH + lane] * b[c]
            total, size = total + term, size + abs(term)
        if (own >= 0) & (own != group) & (not abs(total) <= _CANCELLED * size):
            return False
    return True


@routine
def _mark_null_vector(
    job: Job, lanes: Lanes, lane: int, sandwich: LaneSandwich, group: int, k: int
) -> bool:
    """Mark the coefficients in b = U⁻¹c, for the null vector c that a zero pivot k gives.

    Return False if X·b is not zero outside the group.
    """
    p, gram, length = lanes.plan.p, u_floats(lanes, 0), 0.0
    vector, b = gram + p * p, gram + p * (p + 1)
    for a in range(p):
        vector[a] = a == k
    _substitute_back(p, gram, vector, k)
    for a in range(k + 1):
        length += vector[a] * vector[a] * part_floats(lanes, v.SQUARE)[a * WIDTH + lane]
    for c in range(p):
        entry, row = 0.0, inverse_floats(lanes, c) + lane
        for a in range(c, k + 1):
            entry += row[a * WIDTH] * vector[a]
        spread = part_floats(lanes, v.SPREAD)[c * WIDTH + lane]
        b[c] = entry if entry * entry > UNAFFECTED * length * spread else 0.0
        if b[c]:
            part_floats(lanes, v.ERRORS)[c * WIDTH + lane] = UNREPLICATED
    if not _is_confined(job, lanes, lane, sandwich, group, b):
        return False
    if job.shape.wanted == j.COV_FACTOR:  # Then D is 1, so c is whitened.
        out = job.out + (RESTING * job.shape.count + lanes.notes[v.PROBLEMS + lane]) * p * p
        for at in range(p * p):
            out[at] += vector[at // p] * vector[at % p] / length
    return True


@routine
def _leave_out(job: Job, lanes: Lanes, lane: int, sandwich: LaneSandwich, group: int) -> int:
    """Factorise the Gram matrix of Q's other rows, and mark what its null space holds.

    Return that space's dimension, or −1 if it is in doubt. The groups must have been linked.
    """
    p, rows, dimension = lanes.plan.p, lanes.notes[v.LENGTHS + lane], 0
    _start_gram(lanes, lane, 1.0)
    i = sandwich.groups[2 * rows + group]
    while i >= 0:
        _add_to_gram(lanes, i * WIDTH + lane, -1.0)
        i = sandwich.groups[rows + i]
    for k in range(0 if _eliminate(lanes, lane) else p):
        if not u_floats(lanes, 0)[k * p + k]:
            if not _mark_null_vector(job, lanes, lane, sandwich, group, k):
                return -1
            dimension += 1
    return dimension


@routine
def _halves_have_rank(lanes: Lanes, lane: int, most: int, sandwich: LaneSandwich) -> bool:
    """Return whether two halves of the groups each have full rank, with no penalty.

    Then nothing rests on one group. A penalised fit's leverages could not show that. Only the
    first rows of each half are read, up to `most` of them.
    """
    for half in range(2):
        _start_gram(lanes, lane, 0.0)
        count = 0
        for i in range(lanes.notes[v.LENGTHS + lane]):
            # Fibonacci hashing follows no pattern in the rows.
            if sandwich.groups[i] * 40503 >> 15 & 1 == half:
                _add_to_gram(lanes, i * WIDTH + lane, 1.0)
                count += 1
                if count == most:
                    break
        if not _eliminate(lanes, lane):
            return False
    return True


@routine
def is_penalised(lanes: Lanes, lane: int) -> bool:
    """Return whether a lane's leverages show a penalty."""
    return lanes.small[TRACE * WIDTH + lane] < lanes.small[j.RANK * WIDTH + lane] - CANCELLATION


@routine
def mark_groups(
    job: Job, lanes: Lanes, lane: int, sandwich: LaneSandwich, count: int, are_rows: bool
) -> bool:
    """Mark what rests on any one of the groups, and return False if that is in doubt.

    Only a group whose leverages sum to 1 or more can have a coefficient to itself, and if the
    groups `are_rows`, it must.
    """
    p, rows, groups = lanes.plan.p, lanes.notes[v.LENGTHS + lane], sandwich.groups
    if is_penalised(lanes, lane):
        return _halves_have_rank(lanes, lane, rows, sandwich)
    totals, most = lanes.extras + _TOTAL * lanes.plan.stride, 0.0
    for group in range(count):
        totals[group] = 0.0
    for i in range(rows):
        if groups[i] >= 0:
            totals[groups[i]] += lanes.extras[LEVERAGE * lanes.plan.stride + i * WIDTH + lane]
            most = max(most, totals[groups[i]])
    # Where there are rows to spare, a few of them usually settle it.
    if most <= 1 - CANCELLATION or (
        (rows > p * p) & (not are_rows) and _halves_have_rank(lanes, lane, p + 1, sandwich)
    ):
        return True
    link_groups(groups, rows, count)
    for group in range(count):
        if totals[group] > 1 - CANCELLATION and (
            _leave_out(job, lanes, lane, sandwich, group) < int(are_rows)
        ):
            return False
    return True


@routine
def jackknife(job: Job, lanes: Lanes, lane: int, sandwich: LaneSandwich, count: int) -> float:
    """Turn each cluster's sum of scores into the change that leaving it out makes, for CR3.

    Return the factor on their Gram matrix, or NaN if what rests on a cluster is in doubt.
    """
    p, gram, stride = lanes.plan.p, u_floats(lanes, 0), lanes.plan.stride
    x = gram + p * p
    link_groups(sandwich.groups, lanes.notes[v.LENGTHS + lane], count)
    for group in range(count):
        if _leave_out(job, lanes, lane, sandwich, group) < 0:
            return math.nan
        sums = sandwich.sums + (group * WIDTH + lane)
        for a in range(p):
            x[a] = sums[a * stride]
            for m in range(a):
                x[a] -= gram[a * p + m] / gram[m * p + m] * x[m] if gram[m * p + m] else 0.0
        _substitute_back(p, gram, x, p)
        for a in range(p):
            sums[a * stride] = x[a] * part_floats(lanes, v.SQUARE)[a * WIDTH + lane]
    return (count - 1) / count
