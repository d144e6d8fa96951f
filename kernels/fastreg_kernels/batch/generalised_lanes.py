"""Generalised linear models in lanes, by Fisher's scoring (Nelder and Wedderburn 1972).

Each fit starts from its null model, and halves any step that raises the deviance.

Only families and links whose deviance is convex come here, so that the path cannot decide the
answer. A lane that may be separated, or is slow to converge, is left to the general loop.
"""

import math
from functools import cache
from typing import NamedTuple

from ..irls.distributions import theta_slopes
from ..irls.families import FAMILIES, has_finite_edge, needs_positive
from ..irls.family_rules import residuals
from ..irls.links import LINKS
from ..irls.rules import DETAIL, LEAST_WEIGHT, Row
from ..irls.state import Controls
from ..irls.steps import OUTPUT
from ..jit import Bool, Compiled, Floats, Ints, indirect, kernel, routine, traced
from ..jit.simd import (
    Value,
    Variables,
    any_of,
    at_least,
    at_most,
    fma,
    loop,
    splat,
    sqrt,
    when,
    where,
    zeros,
)
from ..jit.target import WIDTH
from ..linear import rows as outputs
from ..maths.elementary import exp
from . import job as j
from . import lanes as v
from . import reweighted_lanes as r
from .job import Job, Points
from .lane_groups import LaneSandwich
from .lane_results import find_errors, is_sound, write_column, write_geometry
from .lane_rows import centre, read_lanes, weigh
from .lanes import Lanes, column, controls, extra, factorise, orthogonalise, part
from .reweighted_lanes import find_step, point_of, predict, read_again, write_linear
from .sandwich_lanes import conclude

#: Lanes wait for the slowest, so one that needs more steps than this is left to the general loop.
_MOST_STEPS = 30
#: Controls: θ or Tweedie's power, the objective at the last accepted point, the null model's
#: intercept, and the sums of weights and of scores, Pearson's sum, and its least term among rows
#: whose y is at an edge of its range, which tends to 0 under separation.
_SHAPE, _ACCEPTED, _NULL, _WEIGHTS, _SCORES, _PEARSON, _EDGE = range(r.CONTROL, r.CONTROL + 7)
#: Whether a lane has yet to reach its answer for this θ, or to find θ.
_UNFINISHED = r.CONTROL + 7
#: Past this, θ may have no finite estimate.
_LARGE_THETA = 1e4
# What a rule does, besides the DETAIL of a kind of residual.
_CHECK_RESPONSE, _WEIGH = range(2)


class Generalised(NamedTuple):
    """The model and its limits, as the lanes take them."""

    rule: int  # the address of a kernel from `family_lanes`
    options: Points  # θ or Tweedie's power, and the ridge penalty
    finds_theta: bool
    penalised: bool
    known_dispersion: bool
    is_power: bool  # of the link; otherwise η's rounding matters in absolute terms
    tol: float
    max_steps: int


@indirect
def run_rule(rule: int, lanes: Lanes, wanted: int) -> None:
    """Call a family's kernel: check the response, or weight the rows at the current ETA.

    Weighting fills WEIGHT and the working residuals, and takes the sums. If a kind of residual is
    `wanted`, that replaces ETA.
    """


def _row(lanes: Lanes, i: Value) -> Row:
    """Return row i as a family's functions take it."""
    offset, shape = lanes.plan.offset, Controls([controls(lanes)[_SHAPE]])
    eta = extra(lanes, r.ETA)[i] + where(offset != 0, column(lanes, offset)[i], 0.0)
    return Row(extra(lanes, r.Y)[i], eta, v.prior(lanes, i), shape)


@cache
def lane_links(family_name: str) -> tuple[str, ...]:
    """Return the links that give the deviance one minimum, which is not at an end of η's range."""
    convex = FAMILIES[family_name].convex_links
    return tuple(link for link in convex if not has_finite_edge(family_name, link))


@cache
def family_lanes(family_name: str, link_name: str) -> Compiled:
    """Return the kernel that `run_rule` calls for a family and link."""
    family, link = FAMILIES[family_name], LINKS[link_name]

    def check_response(lanes: Lanes) -> None:
        """Check y's range, and start the null model at the link of y's mean."""
        c, sums, offset = controls(lanes), zeros(4), lanes.plan.offset
        valid = Variables([c[v.VALID] > 0.0])
        for i in loop(0, lanes.notes[v.ROWS]):
            row = _row(lanes, i)
            known, used = where(offset != 0, column(lanes, offset)[i], 0.0), row.prior > 0.0
            valid[0] &= family.response.allows(row) | ~used
            terms = row.prior, row.prior * row.y, row.prior * known, family.constant(row)
            for which, term in enumerate(terms):
                sums[which] += where(used, term, 0.0)
        start = link.predictor(sums[1] / sums[0]) - sums[2] / sums[0]
        valid[0] &= abs(start) < math.inf  # or else y has one class
        c[v.VALID], c[j.MASS], c[j.CONSTANT], c[_NULL] = v.flag(valid[0]), sums[0], sums[3], start

    def weigh_rows(lanes: Lanes) -> None:
        """Find the working weights and residuals, with the deviance and Pearson's sum."""
        c, sums, least = controls(lanes), zeros(4), Variables([splat(math.inf)])
        for i in loop(0, lanes.notes[v.ROWS]):
            row = _row(lanes, i)
            unit, used = family.unit(row, link.mean(row.value)), row.prior > 0.0
            loss, weight = row.prior * unit.deviance, at_least(unit.weight, LEAST_WEIGHT)
            if needs_positive(family_name, link_name):
                loss = where(row.value > 0.0, loss, math.inf)
            error = where(used, unit.score / weight, 0.0)
            weight = where(used, row.prior * weight, 0.0)
            column(lanes, lanes.plan.p)[i], extra(lanes, r.WEIGHT)[i] = error, weight
            pearson = weight * error * error
            for which, term in enumerate((where(used, loss, 0.0), weight, weight * error, pearson)):
                sums[which] += term
            if link_name in family.open_links:  # See `irls.rules.Terms`.
                room = weight * row.value * row.value
                least[0] = where(used & (room < least[0]), room, least[0])
            elif edge := family.response.edge:
                least[0] = where(used & edge(row.y) & (pearson < least[0]), pearson, least[0])
        c[r.LOSS], c[_WEIGHTS], c[_SCORES], c[_PEARSON], c[_EDGE] = *sums, least[0]

    def rule(lanes: Lanes, wanted: int) -> None:
        for which, work in ((_CHECK_RESPONSE, check_response), (_WEIGH, weigh_rows)):
            with when(wanted == which):
                work(lanes)
        for i in loop(0, where(wanted >= DETAIL, lanes.notes[v.ROWS], 0)):
            row = _row(lanes, i)
            mean, eta = link.mean(row.value), extra(lanes, r.ETA)
            for which, value in enumerate(residuals(row, mean, family.unit(row, mean)), DETAIL):
                eta[i] = where(wanted == which, value, eta[i])

    rule.__qualname__ = f"{family_name}_{link_name}"
    return routine(traced(rule))


@routine
@traced
def _begin(lanes: Lanes, options: Points) -> None:
    """Copy y to the Y column, and set each lane's shape and penalty."""
    y = column(lanes, lanes.plan.p)
    for i in loop(0, lanes.notes[v.ROWS]):
        extra(lanes, r.Y)[i] = y[i]
    v.clear_padding(lanes, y)
    c = controls(lanes)
    c[_SHAPE], c[r.RIDGE] = v.spread(lanes, options, 0), v.spread(lanes, options, 1)
    c[_UNFINISHED] = 1.0


@routine
@traced
def _advance_null(lanes: Lanes, last: bool) -> Bool:
    """Take a scoring step for the intercept alone. Return whether any lane has moved."""
    c = controls(lanes)
    step = where(lanes.plan.intercept != 0, c[_SCORES] / c[_WEIGHTS], 0.0)
    gain, alive = step * c[_SCORES], (c[v.VALID] > 0.0) & v.is_safe(c[r.LOSS])
    moves = alive & ~(gain <= 1e-15 * c[r.LOSS])
    c[_NULL], c[j.BASELINE] = where(moves, c[_NULL] + step, c[_NULL]), c[r.LOSS] - gain
    c[v.VALID] = v.flag(alive & ~(moves & last))
    return any_of(moves)


@routine
def _fit_null(lanes: Lanes, rule: int) -> None:
    """Fit the model with no slopes, and record its deviance."""
    run_rule(rule, lanes, _CHECK_RESPONSE)
    for steps in range(_MOST_STEPS):
        predict(lanes, lanes.small + _NULL * WIDTH, lanes.plan.intercept)
        run_rule(rule, lanes, _WEIGH)
        if not _advance_null(lanes, steps == _MOST_STEPS - 1):
            break


@routine
@traced
def _start_at_null(lanes: Lanes) -> None:
    """Set POINT to the null model's coefficients."""
    c = controls(lanes)
    for k in loop(0, lanes.plan.p):
        part(lanes, r.POINT)[k] = where(k < lanes.plan.intercept, c[_NULL], 0.0)


@routine
@traced
def _launch(lanes: Lanes) -> None:
    """Make the valid, unfinished lanes ACTIVE, with no accepted point yet."""
    c = controls(lanes)
    c[r.ACTIVE], c[_ACCEPTED], c[r.BEFORE] = c[v.VALID] * c[_UNFINISHED], math.inf, 0.0


def _penalty(lanes: Lanes, model: Generalised) -> Value:
    """Return the ridge penalty at POINT."""
    squares, point = zeros(1), part(lanes, r.POINT)
    for k in loop(lanes.plan.intercept, where(model.penalised, lanes.plan.p, 0)):
        squares[0] = fma(point[k], point[k], squares[0])
    return squares[0] * controls(lanes)[r.RIDGE]


def _goal(lanes: Lanes, model: Generalised) -> Value:
    """Return the decrement under which a fit has converged, and is known not to be separated."""
    c = controls(lanes)
    edge = where(model.penalised, math.inf, 0.1 * c[_EDGE])
    return at_most(at_most(c[r.LOSS], 4.0 * c[_PEARSON]) * model.tol, edge)


@routine
@traced
def _advance(lanes: Lanes, model: Generalised, last: bool) -> Bool:
    """Take the new step, or halve the last if it failed. Return whether any lane goes on.

    A lane stops once its rate of convergence says that its next point will be near enough.
    """
    c, point, step = controls(lanes), part(lanes, r.POINT), part(lanes, r.STEP)
    active, gain, objective = c[r.ACTIVE] > 0.0, c[r.DECREMENT], c[r.LOSS] + _penalty(lanes, model)
    lower = (objective <= c[_ACCEPTED] * (1 + 1e-9)) & (objective < math.inf)
    accepted, retreats = active & lower, active & ~lower
    expected = gain * at_most(gain / c[r.BEFORE], 1.0)
    settled = accepted & ((expected <= 0.1 * _goal(lanes, model)) | (gain <= 1e-27 * c[r.LOSS]))
    failed = accepted & ~r.is_regular(lanes) | active & ~settled & last
    for k in loop(0, lanes.plan.p):
        step[k] = where(accepted, part(lanes, v.SOLUTION)[k], 0.5 * step[k])
        point[k] = where(
            accepted, point[k] + step[k], where(retreats, point[k] - step[k], point[k])
        )
    c[_ACCEPTED] = where(accepted, objective, c[_ACCEPTED])
    c[r.BEFORE], c[j.STEPS] = where(accepted, gain, 0.0), c[j.STEPS] + v.flag(accepted)
    active &= ~settled & ~failed
    c[r.ACTIVE], c[v.VALID] = v.flag(active), where(failed, 0.0, c[v.VALID])
    return any_of(active)


@routine
def _evaluate(lanes: Lanes, model: Generalised) -> None:
    """Find the linear predictor at POINT, and weight the rows there."""
    predict(lanes, point_of(lanes), lanes.plan.p)
    run_rule(model.rule, lanes, _WEIGH)


@routine
def _descend(lanes: Lanes, model: Generalised) -> None:
    """Iterate until every lane has stopped. The rows are weighted at POINT before and after."""
    _launch(lanes)
    most, moving = min(model.max_steps - 1, _MOST_STEPS), True
    while moving:
        most -= 1
        find_step(lanes, model.penalised)
        moving = _advance(lanes, model, most <= 0)
        _evaluate(lanes, model)


@routine
@traced
def _advance_theta(lanes: Lanes, last: bool) -> Bool:
    """Take a Newton step in log θ, under the log link. Return whether any lane has moved."""
    c, sums = controls(lanes), zeros(2)
    theta = c[_SHAPE]
    for i in loop(0, lanes.notes[v.ROWS]):
        row = _row(lanes, i)
        for which, term in enumerate(theta_slopes(row.y, exp(row.value), theta)):
            sums[which] += where(row.prior > 0.0, row.prior * term, 0.0)
    slope = theta * sums[0]
    curvature = fma(theta * theta, sums[1], slope)
    step = where(
        curvature < 0.0, at_most(at_least(-slope / curvature, -1.0), 1.0), slope / abs(slope)
    )
    moves = (c[v.VALID] * c[_UNFINISHED] > 0.0) & ~(abs(step) < 1e-9)
    failed = moves & (~(theta < _LARGE_THETA) | last)
    c[j.THETA] = c[_SHAPE] = where(moves, theta * exp(step), theta)
    c[v.VALID], c[_UNFINISHED] = where(failed, 0.0, c[v.VALID]), v.flag(moves & ~failed)
    return any_of(moves & ~failed)


@routine
def _find_theta(lanes: Lanes, model: Generalised) -> None:
    """Estimate the negative binomial's θ, and refit the null model with it.

    θ and the coefficients are orthogonal (Lawless 1987), so they are updated in turn.
    """
    for turn in range(_MOST_STEPS):
        if not _advance_theta(lanes, turn == _MOST_STEPS - 1):
            break
        run_rule(model.rule, lanes, _WEIGH)
        _descend(lanes, model)
    _fit_null(lanes, model.rule)
    _evaluate(lanes, model)


@routine
@traced
def _append_penalty(lanes: Lanes) -> None:
    """Add the ridge penalty as a row for each coefficient, after the padding."""
    p, size = lanes.plan.p, lanes.notes[v.SIZE]
    rows, root = (p + (v.UNROLL - 1)) & -v.UNROLL, sqrt(controls(lanes)[r.RIDGE])
    for k in loop(0, p + 1):
        for i in loop(0, rows):
            column(lanes, k).floats.store(size + i * WIDTH, splat(0.0))
    for k in loop(lanes.plan.intercept, p):
        column(lanes, k).floats.store(size + k * WIDTH, root)
        column(lanes, p).floats.store(size + k * WIDTH, -root * part(lanes, r.POINT)[k])
    lanes.notes[v.SIZE] = size + rows * WIDTH


@routine
@traced
def _finish(lanes: Lanes, tolerances: Floats, model: Generalised) -> None:
    """Take one step from the orthogonal factor, and mark as GOOD the lanes that need no more."""
    c, p, point = controls(lanes), lanes.plan.p, part(lanes, r.POINT)
    u, step, shifts = v.u_column(lanes, p), part(lanes, v.SOLUTION), part(lanes, v.SHIFT)
    gain, objective = v.solve(lanes), c[r.LOSS] + _penalty(lanes, model)
    gain += where(lanes.plan.intercept != 0, u[0] * u[0] * part(lanes, v.SQUARE)[0], 0.0)
    for k in loop(0, p):  # That solution is for the columns before their shift.
        point[k] += step[k]
        point[0] = fma(shifts[k], step[k], point[0])
    r.unshift(lanes)
    size, pearson = r.eta_size(lanes) + where(model.is_power, 0.0, c[_WEIGHTS]), c[_PEARSON]
    good = is_sound(lanes, tolerances, pearson, pearson + size) & (c[r.LOSS] > 1e-8 * size)
    c[v.GOOD] = v.flag(good & (gain <= _goal(lanes, model)))
    c[j.OBJECTIVE], c[j.STEPS] = objective - gain - _penalty(lanes, model), c[j.STEPS] + 1.0
    find_errors(lanes, where(model.known_dispersion, 1.0, pearson / (c[j.USED] - c[j.RANK])))


@routine
def _factorise(lanes: Lanes, model: Generalised) -> None:
    """Factorise the weighted design, with any penalty."""
    weigh(lanes, lanes.extras + r.WEIGHT * lanes.plan.stride, 0, lanes.plan.p + 1)
    if model.penalised:
        _append_penalty(lanes)
    factorise(lanes)


@routine
def _write_rows(job: Job, lanes: Lanes, model: Generalised) -> None:
    """Write the per-row outputs that the job's row step would."""
    if not job.row_step.rule:
        write_linear(job, lanes)
        return
    wanted, planes = job.row_step.option, 0
    if wanted & outputs.NEED_DESIGN:
        run_rule(model.rule, lanes, _WEIGH)
        _factorise(lanes, model)
    if wanted & outputs.WEIGHTED_RESIDUALS:
        run_rule(model.rule, lanes, wanted // OUTPUT)
        write_column(job, lanes, lanes.extras + r.ETA * lanes.plan.stride, 0, 0)
        planes = 1
    write_geometry(job, lanes, planes, True)


@kernel
def fit_generalised_lanes(
    job: Job,
    chosen: Ints,
    count: int,
    lanes: Lanes,
    tolerances: Floats,
    model: Generalised,
    sandwich: LaneSandwich,
) -> None:
    """Fit a generalised linear model to the `chosen` problems, WIDTH at a time."""
    p = lanes.plan.p
    for at in range(0, count, WIDTH):
        read_lanes(job, lanes, chosen + at, count - at, 0)
        centre(lanes, 0, p)
        _begin(lanes, model.options)
        _fit_null(lanes, model.rule)
        _start_at_null(lanes)
        _descend(lanes, model)
        if model.finds_theta:
            _find_theta(lanes, model)
        _factorise(lanes, model)
        orthogonalise(lanes, p, p + 1)
        _finish(lanes, tolerances, model)
        conclude(job, lanes, sandwich)
        if job.shape.wanted == j.ROWS:
            read_again(job, lanes, chosen + at, count - at)
            _write_rows(job, lanes, model)
