"""Generalised linear models in lanes, by Fisher's scoring from the null model.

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
from .job import Job
from .lane_results import find_errors, is_sound, write_column, write_geometry
from .lane_rows import centre, read_lanes, weigh
from .lanes import Lanes, column, controls, extra, factorise, orthogonalise, part
from .reweighted_lanes import find_step, point_of, predict, read_again, write_linear
from .sandwich_lanes import Sandwich, conclude

#: Lanes wait for the slowest, so one that needs more steps than this is left to the general loop.
_MOST_STEPS = 30
#: Controls: θ or Tweedie's power, the objective at the last accepted point, the null model's
#: intercept, and the sums of weights and of scores, Pearson's sum and its least term at an edge.
_SHAPE, _BASE, _NULL, _WEIGHTS, _SCORES, _PEARSON, _EDGE = range(r.CONTROL, r.CONTROL + 7)
#: Whether a lane has yet to reach its answer for this θ, or to find θ.
_OPEN = r.CONTROL + 7
#: Past this, θ may have no finite estimate.
_LARGE_THETA = 1e4
# What a rule does, besides the DETAIL of a kind of residual.
_SURVEY, _WEIGH = range(2)


class Generalised(NamedTuple):
    rule: int
    shape: float  # θ or Tweedie's power
    finds_theta: bool
    ridge: float
    known_dispersion: bool
    is_power: bool  # of the link; otherwise η's rounding matters in absolute terms
    tol: float
    max_steps: int


@indirect
def run_rule(rule: int, lanes: Lanes, wanted: int) -> None:
    """Survey Y, or from ETA fill WEIGHT and the working residuals and take the sums.

    For a kind of residual, replace ETA by that.
    """


def _row(lanes: Lanes, i: Value) -> Row:
    offset, shape = lanes.plan.offset, Controls([controls(lanes)[_SHAPE]])
    eta = extra(lanes, r.ETA)[i] + where(offset != 0, column(lanes, offset)[i], 0.0)
    return Row(extra(lanes, r.Y)[i], eta, v.prior(lanes, i), shape)


def lane_links(family_name: str) -> list[str]:
    """Return the links that give the deviance one minimum, which is not at an end of η's range."""
    convex = FAMILIES[family_name].convex_links
    return [link for link in convex if not has_finite_edge(family_name, link)]


@cache
def family_lanes(family_name: str, link_name: str) -> Compiled:
    family, link = FAMILIES[family_name], LINKS[link_name]

    def survey(lanes: Lanes) -> None:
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
        c, sums, least = controls(lanes), zeros(4), Variables([splat(math.inf)])
        for i in loop(0, lanes.notes[v.ROWS]):
            row = _row(lanes, i)
            unit, used = family.unit(row, link.mean(row.value)), row.prior > 0.0
            loss, weight = row.prior * unit.deviance, at_least(unit.weight, LEAST_WEIGHT)
            if needs_positive(family_name, link_name):
                loss = where(row.value > 0.0, loss, math.inf)
            error, weight = (
                where(used, unit.score / weight, 0.0),
                where(used, row.prior * weight, 0.0),
            )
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
        for which, work in ((_SURVEY, survey), (_WEIGH, weigh_rows)):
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
def _begin(lanes: Lanes, shape: float) -> None:
    y = column(lanes, lanes.plan.p)
    for i in loop(0, lanes.notes[v.ROWS]):
        extra(lanes, r.Y)[i] = y[i]
    v.clear_padding(lanes, y)
    controls(lanes)[_SHAPE], controls(lanes)[_OPEN] = shape, 1.0


@routine
@traced
def _advance_null(lanes: Lanes, last: bool) -> Bool:
    """Move the intercept, unless it is where it belongs. Says whether any lane has moved."""
    c = controls(lanes)
    step = where(lanes.plan.intercept != 0, c[_SCORES] / c[_WEIGHTS], 0.0)
    gain, alive = step * c[_SCORES], (c[v.VALID] > 0.0) & v.is_safe(c[r.LOSS])
    moves = alive & ~(gain <= 1e-15 * c[r.LOSS])
    c[_NULL], c[j.BASELINE] = where(moves, c[_NULL] + step, c[_NULL]), c[r.LOSS] - gain
    c[v.VALID] = v.flag(alive & ~(moves & last))
    return any_of(moves)


@routine
def _fit_null(lanes: Lanes, rule: int) -> None:
    run_rule(rule, lanes, _SURVEY)
    for steps in range(_MOST_STEPS):
        predict(lanes, lanes.small + _NULL * WIDTH, lanes.plan.intercept)
        run_rule(rule, lanes, _WEIGH)
        if not _advance_null(lanes, steps == _MOST_STEPS - 1):
            break


@routine
@traced
def _start_at_null(lanes: Lanes) -> None:
    c = controls(lanes)
    for k in loop(0, lanes.plan.p):
        part(lanes, r.POINT)[k] = where(k < lanes.plan.intercept, c[_NULL], 0.0)


@routine
@traced
def _launch(lanes: Lanes) -> None:
    c = controls(lanes)
    c[r.ACTIVE], c[_BASE], c[r.BEFORE] = c[v.VALID] * c[_OPEN], math.inf, 0.0


def _penalty(lanes: Lanes, model: Generalised) -> Value:
    squares, point = zeros(1), part(lanes, r.POINT)
    for k in loop(lanes.plan.intercept, where(model.ridge > 0.0, lanes.plan.p, 0)):
        squares[0] = fma(point[k], point[k], squares[0])
    return squares[0] * model.ridge


def _goal(lanes: Lanes, model: Generalised) -> Value:
    """A decrement under this has converged, and shows that the fit is not separated."""
    c = controls(lanes)
    edge = where(model.ridge > 0.0, math.inf, 0.1 * c[_EDGE])
    return at_most(at_most(c[r.LOSS], 4.0 * c[_PEARSON]) * model.tol, edge)


@routine
@traced
def _advance(lanes: Lanes, model: Generalised, last: bool) -> Bool:
    """Step on, or go back half way. A lane stops when its next point should be near enough."""
    c, point, step = controls(lanes), part(lanes, r.POINT), part(lanes, r.STEP)
    active, gain, objective = c[r.ACTIVE] > 0.0, c[r.DECREMENT], c[r.LOSS] + _penalty(lanes, model)
    lower = (objective <= c[_BASE] * (1 + 1e-9)) & (objective < math.inf)
    accepted, retreats = active & lower, active & ~lower
    expected = gain * at_most(gain / c[r.BEFORE], 1.0)
    settled = accepted & ((expected <= 0.1 * _goal(lanes, model)) | (gain <= 1e-27 * c[r.LOSS]))
    failed = accepted & ~r.is_regular(lanes) | active & ~settled & last
    for k in loop(0, lanes.plan.p):
        step[k] = where(accepted, part(lanes, v.SOLUTION)[k], 0.5 * step[k])
        point[k] = where(
            accepted, point[k] + step[k], where(retreats, point[k] - step[k], point[k])
        )
    c[_BASE] = where(accepted, objective, c[_BASE])
    c[r.BEFORE], c[j.STEPS] = where(accepted, gain, 0.0), c[j.STEPS] + v.flag(accepted)
    active &= ~settled & ~failed
    c[r.ACTIVE], c[v.VALID] = v.flag(active), where(failed, 0.0, c[v.VALID])
    return any_of(active)


@routine
def _evaluate(lanes: Lanes, model: Generalised) -> None:
    predict(lanes, point_of(lanes), lanes.plan.p)
    run_rule(model.rule, lanes, _WEIGH)


@routine
def _descend(lanes: Lanes, model: Generalised) -> None:
    """From a POINT whose rows have been weighed, to another."""
    _launch(lanes)
    most, moving = min(model.max_steps - 1, _MOST_STEPS), True
    while moving:
        most -= 1
        find_step(lanes, model.ridge)
        moving = _advance(lanes, model, most <= 0)
        _evaluate(lanes, model)


@routine
@traced
def _advance_theta(lanes: Lanes, last: bool) -> Bool:
    """One of Newton's steps in log θ, under the log link. Says whether any lane has taken it."""
    c, sums = controls(lanes), zeros(2)
    theta = c[_SHAPE]
    for i in loop(0, lanes.notes[v.ROWS]):
        row = _row(lanes, i)
        for which, term in enumerate(theta_slopes(row.y, exp(row.value), theta)):
            sums[which] += where(row.prior > 0.0, row.prior * term, 0.0)
    slope = theta * sums[0]
    bend = fma(theta * theta, sums[1], slope)
    step = where(bend < 0.0, at_most(at_least(-slope / bend, -1.0), 1.0), slope / abs(slope))
    moves = (c[v.VALID] * c[_OPEN] > 0.0) & ~(abs(step) < 1e-9)
    failed = moves & (~(theta < _LARGE_THETA) | last)
    c[j.THETA] = c[_SHAPE] = where(moves, theta * exp(step), theta)
    c[v.VALID], c[_OPEN] = where(failed, 0.0, c[v.VALID]), v.flag(moves & ~failed)
    return any_of(moves & ~failed)


@routine
def _find_theta(lanes: Lanes, model: Generalised) -> None:
    """θ and the coefficients are orthogonal, so they take turns. The null model gets that θ too."""
    for turn in range(_MOST_STEPS):
        if not _advance_theta(lanes, turn == _MOST_STEPS - 1):
            break
        run_rule(model.rule, lanes, _WEIGH)
        _descend(lanes, model)
    _fit_null(lanes, model.rule)
    _evaluate(lanes, model)


@routine
@traced
def _append_penalty(lanes: Lanes, ridge: float) -> None:
    """As a weighted row for each coefficient, after the padding."""
    p, size = lanes.plan.p, lanes.notes[v.SIZE]
    rows, root = (p + (v.UNROLL - 1)) & -v.UNROLL, sqrt(splat(ridge))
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
    """Take the orthogonal factor's own step, and keep the lanes for which that was the last."""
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
    weigh(lanes, lanes.extras + r.WEIGHT * lanes.plan.stride, 0, lanes.plan.p + 1)
    if model.ridge:
        _append_penalty(lanes, model.ridge)
    factorise(lanes)


@routine
def _write_rows(job: Job, lanes: Lanes, model: Generalised) -> None:
    """What the job's row step would, which is `irls.steps.row_step` if it has a rule."""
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
    job: Job, chosen: Ints, count: int, lanes: Lanes, tolerances: Floats, model: Generalised,
    sandwich: Sandwich,
) -> None:  # fmt: skip
    p = lanes.plan.p
    for at in range(0, count, WIDTH):
        read_lanes(job, lanes, chosen + at, count - at, 0)
        centre(lanes, 0, p)
        _begin(lanes, model.shape)
        _fit_null(lanes, model.rule)
        _start_at_null(lanes)
        _descend(lanes, model)
        if model.finds_theta:
            _find_theta(lanes, model)
        _factorise(lanes, model)
        orthogonalise(lanes, p)
        _finish(lanes, tolerances, model)
        conclude(job, lanes, sandwich)
        if job.shape.wanted == j.ROWS:
            read_again(job, lanes, chosen + at, count - at)
            _write_rows(job, lanes, model)
