"""Curves in lanes, for as long as Levenberg–Marquardt would take full Gauss–Newton steps.

The tests are those of `nonlinear.loop`, so a lane follows the path that a single fit would. Where
that would damp or reject a step, meet a bound or review a doubtful parameter, the lane leaves its
problem PENDING.

The tape's interpreter serves as it is: a column holds a vector for each point, and each scalar is
a vector with a value for each lane. The columns are J, y, the tape's inputs and any weights.
"""

import math
from typing import NamedTuple

from ..irls.families import FAMILIES
from ..irls.rules import LEAST_WEIGHT, Row
from ..irls.state import Controls
from ..jit import Bool, Ints, kernel, routine, traced
from ..jit.simd import (
    Operand,
    Value,
    Variables,
    any_of,
    at_least,
    fma,
    intrinsic,
    loop,
    splat,
    sqrt,
    when,
    where,
    zeros,
)
from ..jit.target import WIDTH
from ..maths.elementary import log
from ..nonlinear import counts, review
from ..nonlinear.interpreter import FIELDS, interpret
from ..nonlinear.loop import COLLAPSE
from ..nonlinear.review import EPS_SQUARED
from . import job as j
from . import lanes as v
from .curves import Curves
from .job import Job
from .lane_results import find_errors, write_lanes
from .lane_rows import read_lanes
from .lanes import Lanes, Vectors, column, controls, invert, orthogonalise, part
from .reweighted_lanes import ACTIVE
from .robust_lanes import CONTROL

#: Lanes wait for the slowest, so one that needs more steps than this is left to the general loop.
_MOST_STEPS = 40
#: The most squared condition number of a Jacobian that is clearly of full rank.
ILL_CONDITIONED = 1e14

# Vectors with an entry for each parameter.
_SCALING, _NORMS, LOWER, UPPER = range(v.OWN, v.OWN + 4)
# The controls, with the sums of the last evaluation first.
_LOSS, _SQUARES = j.OBJECTIVE, j.BASELINE
SIZE, _OBJECTIVE, _DECREMENT, _LENGTH, _RADIUS = range(CONTROL, CONTROL + 5)


class LaneTape(NamedTuple):
    """A program, with the places of its scalars, its values and y among the lanes' data."""

    program: Ints
    scalar_steps: int
    row_steps: int
    scalars: int  # where they start in the lanes' data: the parameters come first
    values: int  # the column of the model's values
    response: int  # the column where y is kept


@routine
@traced
def begin_curves(job: Job, lanes: Lanes, curves: Curves, tape: LaneTape) -> Bool:
    """Set the starts, bounds and likelihood's constant, and say whether any lane can be fitted."""
    p, own, weighted = lanes.plan.p, controls(lanes), job.shape.weights >= 0
    point, valid = Vectors(lanes.data + tape.scalars), Variables([own[v.VALID] > 0.0])
    for c in loop(0, p):
        point[c], low, high = (v.spread(lanes, points, c) for points in curves[:3])
        part(lanes, LOWER)[c], part(lanes, UPPER)[c] = low, high
        part(lanes, _SCALING)[c] = part(lanes, _NORMS)[c] = 0.0
        valid[0] &= ((low < point[c]) & (point[c] < high)) | (splat(c) >= curves.free)
    for c in loop(0, curves.constants.step):  # They follow the parameters and their scales.
        point[2 * p + c] = v.spread(lanes, curves.constants, c)
    with when(curves.n_others > 0):
        other = v.spread(lanes, curves.others, 0)
        valid[0] &= other != other
    sums = zeros(2)
    for i in loop(0, lanes.notes[v.ROWS]):
        weight = v.prior(lanes, i)
        y = column(lanes, tape.response)[i] = where(weight > 0.0, column(lanes, p)[i], 0.0)
        with when(curves.poisson):
            valid[0] &= y >= 0.0
            sums[0] += FAMILIES["poisson"].constant(Row(y, y, weight, Controls(lanes.small)))
            sums[1] += weight * y
        with when(weighted & ~curves.poisson):
            sums[0] += log(where(weight > 0.0, weight, 1.0))
    own[j.CONSTANT], own[ACTIVE] = sums[0], v.flag(valid[0] & ((sums[1] > 0.0) | ~curves.poisson))
    return any_of(own[ACTIVE] > 0.0)


@routine
@traced
def _weigh(job: Job, lanes: Lanes, curves: Curves, tape: LaneTape) -> None:
    """Take the sums, and make the columns [J, r] those of a plain least-squares problem."""
    p, rows, masked = lanes.plan.p, lanes.notes[v.ROWS], lanes.notes[v.MASKED] != 0
    ys, means, r = (column(lanes, c) for c in (tape.response, tape.values, p))
    roots, sums, plain = means, zeros(3), ~((job.shape.weights >= 0) | curves.poisson)
    for i in loop(0, where(plain, rows, 0)):
        prior = v.prior(lanes, i)
        r[i] = error = where(prior > 0.0, ys[i] - means[i], 0.0)
        roots[i], sums[0], sums[1] = prior, fma(error, error, sums[0]), fma(ys[i], ys[i], sums[1])
    for i in loop(0, where(plain, 0, rows)):
        y, prior = ys[i], v.prior(lanes, i)
        mean = where(prior > 0.0, means[i], 1.0)
        error = y - mean
        row = Variables([error * error, error, splat(1.0), y])
        with when(curves.poisson):
            terms = counts.count_terms(Row(y, mean, prior, Controls(lanes.small)))
            row[0], row[1] = where(mean >= 0.0, terms.loss, math.nan), terms.score
            row[2], row[3] = at_least(terms.weight, LEAST_WEIGHT), terms.size
        loss, score, weight, size = row
        roots[i] = root = sqrt(prior * weight)
        r[i] = where(prior > 0.0, prior * score / root, 0.0)
        for which, term in enumerate((loss, weight * size * size, error * error)):
            sums[which] = fma(prior, term, sums[which])
    for c in loop(0, where(plain & ~masked, 0, p)):
        for i in loop(0, rows):
            column(lanes, c)[i] = where(roots[i] == 0.0, 0.0, column(lanes, c)[i] * roots[i])
    for c in loop(0, p + 1):
        v.clear_padding(lanes, column(lanes, c))
    own = controls(lanes)
    own[_LOSS], own[SIZE], own[_SQUARES] = sums


@routine
def linearise(job: Job, lanes: Lanes, curves: Curves, tape: LaneTape) -> None:
    """Run the tape at each lane's point, and leave the weighted [J, r] in the columns."""
    data, row_program = lanes.data, tape.program + tape.scalar_steps * FIELDS
    interpret(tape.program, tape.scalar_steps, data + tape.scalars, 0, WIDTH)
    interpret(row_program, tape.row_steps, data, tape.scalars, lanes.notes[v.ROWS] * WIDTH)
    _weigh(job, lanes, curves, tape)


def _measure_step(lanes: Lanes, point: Vectors) -> tuple[Value, Value, Value]:
    """Update the scaling D, and return the point's squared size, ‖Dδ‖ and whether J is usable."""
    sums, usable = zeros(3), Variables([splat(0) == 0])
    scaling, norms, step = (part(lanes, which) for which in (_SCALING, _NORMS, v.SOLUTION))
    for c in loop(0, lanes.plan.p):  # The norms are squared.
        norm = part(lanes, v.NORM)[c]
        usable[0] &= v.is_safe(part(lanes, v.SQUARE)[c]) & (norm >= COLLAPSE**2 * norms[c])
        norms[c], scaling[c] = norm, at_least(norm, scaling[c])
        terms = point[c] * point[c] * norm, step[c] * step[c] * scaling[c]
        for which, term in enumerate((*terms, norm * part(lanes, v.SPREAD)[c])):
            sums[which] += term
    return sums[0], sqrt(sums[1]), usable[0] & (sums[2] < ILL_CONDITIONED)


def _report(lanes: Lanes, curves: Curves, point: Vectors, steps: Operand) -> None:
    """Store each lane's estimates, standard errors and count of steps."""
    own = controls(lanes)
    mean_square = own[_LOSS] / (own[j.USED] - own[j.RANK])
    find_errors(lanes, where(curves.poisson | curves.absolute, 1.0, mean_square))
    for c in loop(0, lanes.plan.p):
        part(lanes, v.COEF)[c] = point[c]
    own[j.STEPS] = v.as_float(intrinsic("smax", steps, 1))


@routine
@traced
def _advance(lanes: Lanes, curves: Curves, tape: LaneTape, steps: int) -> Bool:
    """Judge the point that `steps` steps have reached, and step on. Says whether any lane does."""
    c, point, first = controls(lanes), Vectors(lanes.data + tape.scalars), steps == 0
    now, last, objective, before = v.solve(lanes), c[_DECREMENT], c[_LOSS], c[_OBJECTIVE]
    size, length, usable = _measure_step(lanes, point)
    noise, gain = EPS_SQUARED * c[SIZE], before - objective

    def objective_error(value: Value) -> Value:
        return 1e-14 * value + 4.0 * sqrt(value) * sqrt(noise)

    alive = (c[ACTIVE] > 0.0) & usable & v.is_safe(c[SIZE]) & (objective >= 0.0) & (now >= 0.0)
    alive &= (gain >= 1e-4 * last - objective_error(before)) | first
    within_rounding = (last <= 10.0 * objective_error(before)) & ~first
    radius = where(gain < 0.25 * last, 0.5 * c[_LENGTH], c[_RADIUS])
    radius = where(
        within_rounding | (gain > 0.75 * last), at_least(c[_RADIUS], 2.0 * c[_LENGTH]), radius
    )
    radius = where(first, sqrt(at_least(size, now)), radius)
    expected = where((now > last) | first, now, now * (now / last))
    stalled = within_rounding & (now >= last)
    stalled &= now <= 1e4 * objective_error(objective) + EPS_SQUARED * size
    near = now <= curves.covariance_tol * objective + noise
    near &= expected <= curves.tol * objective + noise
    alive &= (length <= 1.1 * radius) | stalled
    moves = alive & ~stalled & (~near | (length <= 1e-5 * sqrt(at_least(size, objective))))
    rounding = review.PER_NOISE * noise + review.PER_FLOOR * EPS_SQUARED * size
    resolution, inside = rounding + review.PER_OBJECTIVE * objective, Variables([alive])
    for k in loop(0, curves.free):
        point[k] = value = where(moves, point[k] + part(lanes, v.SOLUTION)[k], point[k])
        inside[0] &= (part(lanes, LOWER)[k] < value) & (value < part(lanes, UPPER)[k])
        inside[0] &= ~(near | stalled) | (value * value > resolution * part(lanes, v.SPREAD)[k])
    done = inside[0] & (near | stalled)
    c[v.GOOD] = v.flag(done)
    with when(any_of(done)):
        _report(lanes, curves, point, steps)
    active = inside[0] & ~done
    c[ACTIVE], c[_OBJECTIVE], c[_DECREMENT] = where(active, 1.0, 0.0), objective, now
    c[_LENGTH], c[_RADIUS] = length, radius
    return any_of(active)


@routine
@traced
def _hold(lanes: Lanes, curves: Curves) -> None:
    """Write each active lane's [R, Qᵀr], and then take the held parameters out of its step."""
    p, own = lanes.plan.p, controls(lanes)

    def write(at: Value, value: Value) -> None:
        for lane in range(WIDTH):
            with when(own[ACTIVE][lane] > 0.0):
                first = lanes.notes[v.PROBLEMS + lane] * (p + 1) * (p + 1)
                curves.factors[first + at] = value[lane]

    for i in loop(0, p + 1):
        root = sqrt(part(lanes, v.SQUARE)[i])
        for k in loop(0, p + 1):
            entry = where(k > i, root * v.u_column(lanes, k)[i], where(k == i, root, 0.0))
            write(i * (p + 1) + k, where(i + k == 2 * p, own[SIZE], entry))
    for c in loop(curves.free, p):
        part(lanes, v.INVERSE)[c] = v.u_column(lanes, p)[c] = 0.0


@kernel
def fit_curve_lanes(
    job: Job, chosen: Ints, count: int, lanes: Lanes, curves: Curves, tape: LaneTape
) -> None:
    """Fit the chosen problems, one to a lane, and leave pending any that need the full method."""
    for at in range(0, count, WIDTH):
        read_lanes(job, lanes, chosen + at, count - at, 0)
        if not begin_curves(job, lanes, curves, tape):
            continue
        for steps in range(min(curves.max_steps, _MOST_STEPS)):
            linearise(job, lanes, curves, tape)
            orthogonalise(lanes, 0, lanes.plan.p + 1)
            if curves.free < lanes.plan.p:
                _hold(lanes, curves)
            invert(lanes)
            moving = _advance(lanes, curves, tape, steps)
            write_lanes(job, lanes)
            if not moving:
                break
