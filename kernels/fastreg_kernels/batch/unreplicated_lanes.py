"""Finding, in lanes, the coefficients whose variance a sandwich cannot estimate.

A coefficient that clearly rests on one cluster gets a standard error of NaN. So does a dummy's
that rests on one row, in unweighted least squares. Any other row of leverage near 1 may instead
have a wild x or weight, so its problem is left to the single fit's function, as is any in doubt.
"""

from typing import NamedTuple

from ..jit import Floats, Int, Ints, routine, traced
from ..jit.simd import Variables, any_of, lift, loop, repeat, splat, where
from ..jit.target import WIDTH
from ..linear.influence import CANCELLATION
from ..linear.scores import eliminate
from . import job as j
from . import lanes as v
from .job import Job
from .lane_results import part_floats, u_floats
from .lanes import Lanes, column, part

CLASSIC, HC0, HC1, HC2, HC3, CLUSTER, HAC = range(7)
#: The sum of each lane's leverages, which is p unless there is a penalty.
TRACE = v.CONTROL + 1
#: Whether each lane has a row whose leverage is 1, to within rounding.
HAS_LONE_ROW = v.CONTROL + 2
#: The part that says whether each column is a dummy, as `note_dummies` finds.
_IS_DUMMY = v.OWN
#: In place of a classic standard error, this marks a coefficient that rests on one cluster.
UNREPLICATED = -1.0
#: Squared cosines under these stand for zero: in a row outside the cluster, and in a coefficient.
_OUTSIDE, _UNAFFECTED = 1e-20, 1e-12
#: The column that holds each row's leverage, and then each cluster's in its first row.
LEVERAGE = v.EXTRA + 2


class Sandwich(NamedTuple):
    """The kind of covariance, and what the lanes need for it."""

    kind: int
    linear: bool  # Least squares alone corrects clusters for its degrees of freedom.
    #: The cluster of each of the caller's rows, or the lags for each number of rows in a fit.
    table: Ints
    slots: Ints  # the thread's own: −1 for each cluster


@routine
@traced
def note_dummies(lanes: Lanes) -> None:
    """Note which columns of the design, as it was read, hold nothing but 0, ±1 and NaN."""
    for k in loop(0, lanes.plan.p):
        x, so_far, at = column(lanes, k), Variables([splat(0) == 0]), Variables([lift(0)])
        rows = where(k < lanes.plan.intercept, 0, lanes.notes[v.ROWS])
        for _ in repeat(lambda: any_of(so_far[0]) & (at[0] < rows)):  # noqa: B023
            size = abs(x[at[0]])
            so_far[0], at[0] = so_far[0] & ((size == 1.0) | ~(size > 0.0)), at[0] + 1
        part(lanes, _IS_DUMMY)[k] = v.flag(so_far[0])


@traced
def cluster_of(job: Job, lanes: Lanes, at: int, sandwich: Sandwich) -> Int:
    """Return the code of the cluster of the row at this place in a column, or else the row."""
    clustered, grouped = sandwich.kind == CLUSTER, job.shape.rows < 0
    row = at >> (WIDTH.bit_length() - 1)
    place = where(grouped, lanes.places[where(grouped, at, 0)], row)
    return where(clustered, sandwich.table[where(clustered, place, 0)], row)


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
    """Set that Gram matrix to a share of QᵀQ, which is diagonal."""
    p, gram, squares = lanes.plan.p, u_floats(lanes, 0), part_floats(lanes, v.SQUARE) + lane
    for a in range(p):
        for b in range(a + 1):
            gram[a * p + b] = share * squares[a * WIDTH] if a == b else 0.0


@routine
def _eliminate(lanes: Lanes, lane: int, k: int) -> bool:
    """Take step k of the Gram matrix's LDLᵀ factorisation, unless its pivot may be zero."""
    p, gram = lanes.plan.p, u_floats(lanes, 0)
    if not gram[k * p + k] > CANCELLATION * part_floats(lanes, v.SQUARE)[k * WIDTH + lane]:
        gram[k * p + k] = 0.0
        return False
    eliminate(p, k, gram)
    return True


@routine
def _mark_null_vector(job: Job, lanes: Lanes, first: int, k: int, sandwich: Sandwich) -> bool:
    """Mark the coefficients in the null vector c that a zero pivot k gives, which are U⁻¹c.

    Return False if Q·c is not zero outside the cluster that starts at `first`. Each row is judged
    against its own leverage, so that the weights do not matter.
    """
    p, stride, lane, gram = lanes.plan.p, lanes.plan.stride, first % WIDTH, u_floats(lanes, 0)
    squares, inverses = part_floats(lanes, v.SQUARE) + lane, part_floats(lanes, v.INVERSE) + lane
    vector, length = gram + p * p, squares[k * WIDTH]
    vector[k] = 1.0
    for m in range(k - 1, -1, -1):
        total = 0.0
        for a in range(m + 1, k + 1):
            total -= gram[a * p + m] * vector[a]
        vector[m] = total / gram[m * p + m] if gram[m * p + m] else 0.0
        length += vector[m] * vector[m] * squares[m * WIDTH]
    own = cluster_of(job, lanes, first, sandwich)
    for at in range(lane, lanes.notes[v.LENGTHS + lane] * WIDTH, WIDTH):
        product, size = 0.0, 0.0
        for a in range(k + 1 if cluster_of(job, lanes, at, sandwich) != own else 0):
            q = lanes.data[a * stride + at]
            product, size = product + q * vector[a], size + q * q * inverses[a * WIDTH]
        if not product * product <= _OUTSIDE * size * length:
            return False
    for c in range(k + 1):
        entry, row = 0.0, _inverse_floats(lanes, c) + lane
        for a in range(c, k + 1):
            entry += row[a * WIDTH] * vector[a]
        if entry * entry > _UNAFFECTED * length * part_floats(lanes, v.SPREAD)[c * WIDTH + lane]:
            if sandwich.kind != CLUSTER and not part_floats(lanes, _IS_DUMMY)[c * WIDTH + lane]:
                return False
            part_floats(lanes, v.ERRORS)[c * WIDTH + lane] = UNREPLICATED
    return True


@traced
def _inverse_floats(lanes: Lanes, c: int) -> Floats:
    return v.inverse_row(lanes, c).floats


@routine
def _mark_cluster(job: Job, lanes: Lanes, first: int, sandwich: Sandwich) -> bool:
    """Mark what rests on the cluster that starts at `first`, and return False if that is in doubt.

    That is the null space of the Gram matrix of Q's other rows. A lone row must leave one.
    """
    lane, own = first % WIDTH, cluster_of(job, lanes, first, sandwich)
    is_clear = sandwich.kind == CLUSTER
    _start_gram(lanes, lane, 1.0)
    for at in range(first, lanes.notes[v.LENGTHS + lane] * WIDTH, WIDTH):
        if cluster_of(job, lanes, at, sandwich) == own:
            _add_to_gram(lanes, at, -1.0)
    for k in range(lanes.plan.p):
        if _eliminate(lanes, lane, k):
            continue
        # A factor of the covariance could not say which combinations have no variance.
        if job.shape.wanted == j.COV_FACTOR:
            return False
        is_clear = _mark_null_vector(job, lanes, first, k, sandwich)
        if not is_clear:
            break
    return is_clear


@routine
def _mark_lone_rows(job: Job, lanes: Lanes, lane: int, sandwich: Sandwich) -> bool:
    """Mark what rests on the rows of leverage 1, and return False if that is in doubt."""
    if sandwich.kind == CLUSTER or not sandwich.linear or job.shape.weights >= 0:
        return False
    leverages = lanes.extras + LEVERAGE * lanes.plan.stride
    for at in range(lane, lanes.notes[v.LENGTHS + lane] * WIDTH, WIDTH):
        if not (1.0 - leverages[at] > CANCELLATION or _mark_cluster(job, lanes, at, sandwich)):
            return False
    return True


@routine
def _halves_have_rank(job: Job, lanes: Lanes, lane: int, most: int, sandwich: Sandwich) -> bool:
    """Return whether two halves of the clusters or rows each have full rank, with no penalty.

    Then nothing rests on one of them. A penalised fit's leverages could not show that. Only the
    first rows of each half are read, up to `most` of them.
    """
    for half in range(2):
        _start_gram(lanes, lane, 0.0)
        count = 0
        for at in range(lane, lanes.notes[v.LENGTHS + lane] * WIDTH, WIDTH):
            code = (at // WIDTH * 40503) >> 15  # Fibonacci hashing follows no pattern in the rows.
            if sandwich.kind == CLUSTER:
                code = cluster_of(job, lanes, at, sandwich)
            if code & 1 == half:
                _add_to_gram(lanes, at, 1.0)
                count += 1
                if count == most:
                    break
        for k in range(lanes.plan.p):
            if not _eliminate(lanes, lane, k):
                return False
    return True


@routine
def _mark_clusters(job: Job, lanes: Lanes, lane: int, sandwich: Sandwich) -> bool:
    """Mark what rests on any one cluster, and return False if that is in doubt.

    Only a cluster whose leverages sum to 1 or more can have a coefficient to itself.
    """
    end, slots, is_clear = lanes.notes[v.LENGTHS + lane] * WIDTH, sandwich.slots, True
    leverages, p = lanes.extras + LEVERAGE * lanes.plan.stride, lanes.plan.p
    # Where there are rows to spare, a few of them usually settle it.
    if end > p * p * WIDTH and _halves_have_rank(job, lanes, lane, p + 1, sandwich):
        return True
    for at in range(lane, end, WIDTH):
        code = cluster_of(job, lanes, at, sandwich)
        if code >= 0 and slots[code] < 0:
            slots[code] = at
        elif code >= 0:
            leverages[slots[code]] += leverages[at]
    for at in range(lane, end, WIDTH):
        code = cluster_of(job, lanes, at, sandwich)
        if code >= 0 and slots[code] == at:
            slots[code] = -1
            if is_clear and leverages[at] > 1 - CANCELLATION:
                is_clear = _mark_cluster(job, lanes, at, sandwich)
    return is_clear


@routine
def mark_unreplicated(job: Job, lanes: Lanes, sandwich: Sandwich) -> None:
    """Mark each lane's unreplicated coefficients, or give it up. Lanes may share one search."""
    p, good, errors = lanes.plan.p, lanes.small + v.GOOD * WIDTH, part_floats(lanes, v.ERRORS)
    is_shared, searched = lanes.plan.shared != 0 and not lanes.notes[v.MASKED], -1
    for lane in range(lanes.notes[v.FILLED]):
        if not good[lane]:
            continue
        if searched >= 0:
            good[lane] = good[searched]
            for c in range(p):
                if errors[c * WIDTH + searched] == UNREPLICATED:
                    errors[c * WIDTH + lane] = UNREPLICATED
        elif lanes.small[HAS_LONE_ROW * WIDTH + lane]:
            good[lane] = 1.0 if _mark_lone_rows(job, lanes, lane, sandwich) else 0.0
            searched = lane if is_shared and sandwich.linear else -1
        elif lanes.small[TRACE * WIDTH + lane] < p - CANCELLATION:
            rows = lanes.notes[v.ROWS]
            good[lane] = 1.0 if _halves_have_rank(job, lanes, lane, rows, sandwich) else 0.0
        elif sandwich.kind == CLUSTER:
            good[lane] = 1.0 if _mark_clusters(job, lanes, lane, sandwich) else 0.0
            searched = lane if is_shared else -1
