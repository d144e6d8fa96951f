"""M-estimates of curves in lanes, by reweighted Gauss–Newton steps that each take a new scale.

As in a single fit, Huber's loss leads to any other. Such steps converge only linearly, so short
ones are extrapolated by Anderson's (1965) method, with a memory of one step. A long step that does
not lower the weighted sum of squares, which majorises the loss, leaves its problem PENDING.

Weights that jump, as Talwar's do, give many solutions, so the lanes then keep to the single fit's
path: they hold each scale until the steps are short, and give up if a row is too near the jump to
be sure of its side.
"""

from ..irls.scale import NORMAL_MAD
from ..jit import Bool, Floats, Ints, kernel, routine, traced
from ..jit.simd import Value, Variables, any_of, at_least, at_most, fma, loop, sqrt, where, zeros
from ..jit.target import WIDTH
from ..nonlinear import review
from ..nonlinear.loop import COLLAPSE
from ..nonlinear.review import EPS_SQUARED
from . import job as j
from . import lanes as v
from . import reweighted_lanes as r
from .curve_lanes import ILL_CONDITIONED, LOWER, SIZE, UPPER, LaneTape, begin_curves, linearise
from .curves import Curves
from .job import Job
from .lane_results import write_lanes
from .lane_rows import read_lanes
from .lanes import Lanes, Vectors, column, controls, extra, factorise, part
from .reweighted_lanes import find_step
from .robust_lanes import MEDIAN, WEIGHTED, Robust, find_huber_errors, find_median, run_rule

#: Lanes wait for the slowest, so one that needs more steps for a loss is left to the general loop.
_MOST_STEPS = 60
#: Decrements, as shares of Σψ², under which a step is short, and Huber's loss has led far enough.
_SHORT, _ROUGH = 1e-3, 1e-5
#: Where weights jump: the decrement at which a scale is taken anew, and Huber's loss has led far
#: enough; and the relative distance from the jump that the single fit's rougher start could cross.
_SETTLED, _FINE, _MARGIN = 1e-4, 1e-7, 5e-3
#: Parts: the last Gauss–Newton step, the move that was made of it, and J's squared norms then.
_STEP, _MOVE, _NORMS = v.OWN, v.ERRORS, v.COEF
#: Controls: the weighted sum of squares that a long step must lower, or else 0; the steps; the
#: median at the last step, negated unless it is to be held; and its last relative change.
_CEILING, _STEPS, _HELD, _CHANGE = range(SIZE + 1, SIZE + 5)


@routine
@traced
def _begin_loss(lanes: Lanes, is_first: bool) -> None:
    """Set going the lanes that can be fitted, or that have converged under the last loss."""
    c = controls(lanes)
    c[r.ACTIVE] = where(is_first, c[r.ACTIVE], c[v.GOOD])
    c[v.GOOD] = c[_CEILING] = c[r.BEFORE] = c[_HELD] = c[_CHANGE] = 0.0
    c[MEDIAN], c[_STEPS] = (where(is_first, 0.0, c[which]) for which in (MEDIAN, _STEPS))
    for k in loop(0, lanes.plan.p):
        part(lanes, _STEP)[k] = part(lanes, _MOVE)[k] = part(lanes, _NORMS)[k] = 0.0


def _weighted_squares(lanes: Lanes, wanted: Value) -> Value:
    """Return the residuals' sum of squares under WEIGHT, if it is wanted in any lane."""
    errors, squares = column(lanes, lanes.plan.p), zeros(1)
    for i in loop(0, where(any_of(wanted), lanes.notes[v.ROWS], 0)):
        squares[0] = fma(extra(lanes, r.WEIGHT)[i] * errors[i], errors[i], squares[0])
    return squares[0]


@routine
@traced
def _judge(lanes: Lanes) -> None:
    """Give up the lanes whose long step has failed, and guess the median at a first point."""
    c = controls(lanes)
    lower = (c[_CEILING] == 0.0) | (_weighted_squares(lanes, c[_CEILING] > 0.0) < c[_CEILING])
    c[r.ACTIVE] = where(lower & v.is_safe(c[j.OBJECTIVE]), c[r.ACTIVE], 0.0)
    c[MEDIAN] = where(c[MEDIAN] > 0.0, c[MEDIAN], 0.5 * sqrt(c[j.OBJECTIVE] / c[j.USED]))


@routine
@traced
def _keep_to_path(lanes: Lanes, corners: Floats) -> None:
    """Restore any scale that is held, and give up where the single fit might go another way.

    That is near the jump, or after a swing of the scale, which the single fit would damp.
    """
    c, errors = controls(lanes), column(lanes, lanes.plan.p)
    is_new, change = c[_HELD] < 0.0, c[MEDIAN] / abs(c[_HELD]) - 1.0
    swings = is_new & (change * c[_CHANGE] < 0.0) & (abs(change) > 0.45 * abs(c[_CHANGE]))
    doubtful = Variables([swings & (abs(change) > _MARGIN)])
    c[_CHANGE] = where(is_new, change, c[_CHANGE])
    c[MEDIAN] = where(c[_HELD] > 0.0, c[_HELD], c[MEDIAN])
    factor = NORMAL_MAD / (c[MEDIAN] * corners[0])
    for i in loop(0, lanes.notes[v.ROWS]):
        doubtful[0] |= abs(fma(abs(errors[i]), factor, -1.0)) < _MARGIN
    c[r.ACTIVE] = where(doubtful[0], 0.0, c[r.ACTIVE])


def _mixture(lanes: Lanes) -> Value:
    """Return the γ that makes δ − γ(δ − the last δ) shortest, in the metric of UᵀDU."""
    p, sums = lanes.plan.p, zeros(2)
    for i in loop(0, p):
        last = Variables([part(lanes, _STEP)[i]])
        for k in loop(i + 1, p):
            last[0] = fma(v.u_column(lanes, k)[i], part(lanes, _STEP)[k], last[0])
        now = v.u_column(lanes, p)[i]
        change = (now - last[0]) / part(lanes, v.INVERSE)[i]
        sums[0], sums[1] = fma(change, now, sums[0]), fma(change, now - last[0], sums[1])
    return at_least(at_most(sums[0] / sums[1], 0.5), -4.0)


@routine
@traced
def _advance(lanes: Lanes, tape: LaneTape, tol: float, jumps: bool) -> Bool:
    """Step unless converged, and return whether any lane has."""
    c, p, point = controls(lanes), lanes.plan.p, Vectors(lanes.data + tape.scalars)
    step, last, move, norms = (part(lanes, it) for it in (v.SOLUTION, _STEP, _MOVE, _NORMS))
    gain, sums = c[r.DECREMENT], zeros(2)
    alive = Variables([(c[r.ACTIVE] > 0.0) & r.is_regular(lanes) & v.is_safe(c[r.LOSS])])
    for k in loop(0, p):
        norm = part(lanes, v.NORM)[k]
        alive[0] &= v.is_safe(norm) & (norm >= COLLAPSE**2 * norms[k])
        sums[0] = fma(point[k] * point[k], norm, sums[0])
        sums[1] = fma(step[k] * step[k], norm, sums[1])
        norms[k] = norm
    alive[0] &= (sums[1] <= 1.21 * at_least(sums[0], gain)) & (c[r.LOSS] > 1e-15 * c[SIZE])
    done = alive[0] & (gain <= fma(c[r.LOSS], tol, 1e-29 * at_least(c[SIZE], sums[0])))
    done &= c[_HELD] <= 0.0
    moves, is_short = alive[0] & ~done, gain < _SHORT * c[r.LOSS]
    holds = moves & (gain > _SETTLED * c[r.LOSS])
    c[_HELD] = where(jumps, where(holds, c[MEDIAN], -c[MEDIAN]), 0.0)
    share = where(is_short & (gain < c[r.BEFORE]) & (c[_HELD] == 0.0), _mixture(lanes), 0.0)
    for k in loop(0, p):
        move[k], last[k] = step[k] - share * (move[k] + step[k] - last[k]), step[k]
        point[k] = value = where(moves, point[k] + move[k], point[k])
        alive[0] &= (part(lanes, LOWER)[k] < value) & (value < part(lanes, UPPER)[k])
        part(lanes, WEIGHTED)[k] = part(lanes, v.INVERSE)[k]
    is_long = moves & ~is_short
    c[_CEILING] = where(is_long, _weighted_squares(lanes, is_long) - 1e-4 * gain, 0.0)
    c[r.BEFORE] = where(gain < 30 * _SHORT * c[r.LOSS], gain, 0.0)
    c[_STEPS] = c[_STEPS] + v.flag(moves)
    c[v.GOOD], c[r.ACTIVE] = where(done, 1.0, c[v.GOOD]), v.flag(moves & alive[0])
    return any_of(moves & alive[0])


@routine
@traced
def _finish(lanes: Lanes, tape: LaneTape) -> None:
    """Take the last step. Lanes stay GOOD if a single fit would review none of their parameters."""
    c, point, condition = controls(lanes), Vectors(lanes.data + tape.scalars), zeros(1)
    c[j.BASELINE], c[j.STEPS] = c[j.OBJECTIVE], c[_STEPS] + 1.0
    find_huber_errors(lanes)
    clear = Variables([c[MEDIAN] * c[MEDIAN] * c[j.USED] > 1e-17 * c[SIZE]])
    resolution = fma(c[r.LOSS], review.PER_OBJECTIVE, review.PER_NOISE * EPS_SQUARED * c[SIZE])
    for k in loop(0, lanes.plan.p):
        part(lanes, v.COEF)[k] = value = point[k] + part(lanes, v.SOLUTION)[k]
        condition[0] = fma(part(lanes, v.NORM)[k], part(lanes, v.SPREAD)[k], condition[0])
        clear[0] &= value * value > resolution * part(lanes, v.SPREAD)[k]
    c[v.GOOD] = where(clear[0] & (condition[0] < ILL_CONDITIONED), c[v.GOOD], 0.0)


@kernel
def fit_robust_curve_lanes(
    job: Job,
    chosen: Ints,
    count: int,
    lanes: Lanes,
    curves: Curves,
    tape: LaneTape,
    huber: Robust,
    own: Robust,
    jumps: bool,
) -> None:
    """Fit the chosen problems, one to a lane, and leave pending any that need the full method.

    `jumps` says that the weights of their `own` loss do.
    """
    first, lead = int(huber.rule == own.rule), _FINE if jumps else _ROUGH
    for at in range(0, count, WIDTH):
        read_lanes(job, lanes, chosen + at, count - at, 0)
        if not begin_curves(job, lanes, curves, tape):
            continue
        for stage in range(first, 2):
            loss, is_careful = own if stage else huber, jumps & (stage == 1)
            _begin_loss(lanes, stage == first)
            for _ in range(min(loss.max_steps, _MOST_STEPS)):
                linearise(job, lanes, curves, tape)
                _judge(lanes)
                find_median(lanes)
                if is_careful:
                    _keep_to_path(lanes, loss.corners)
                run_rule(loss.rule, lanes, loss.corners)
                find_step(lanes, False)
                if not _advance(lanes, tape, loss.tol if stage else lead, is_careful):
                    break
        factorise(lanes)
        _finish(lanes, tape)
        write_lanes(job, lanes)
