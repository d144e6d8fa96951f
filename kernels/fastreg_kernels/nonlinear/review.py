"""The check that a fit has stopped at a minimum, and of which parameters it identifies.

The rank of J alone cannot tell. When an amplitude is zero to within rounding, the column of its
rate is tiny but independent of the others, and only the rate's units say how small is tiny. So a
parameter is *doubtful* if setting it to zero would, to first order, change the objective by less
than can be resolved. Either it is zero, or it has no effect. It is then moved each way by enough to
be resolved. If it is identified, that is a short step, and the objective rises as J predicts. (This
is the linearity check of Beale, 1960, on a confidence region as small as rounding allows.)

Dependent columns of J have three causes. The model may have the dependence everywhere, as in a·b.
Or this is a singular minimum, where the objective rises each way along the null vector. Or the
parameters have run off down a valley with no minimum, and the dependence eases when they shrink.
A plateau can pass for the first cause. A last resort, which starts from a guess after the other
tries have failed, often lands on one, and so only a singular minimum counts as its convergence.

An ordinary fit has no doubtful parameter, and takes no pass here.
"""

import math

from ..engine.layout import USED, Layout
from ..engine.sweep import clear
from ..engine.vectors import copy
from ..irls import state as irls
from ..jit import Floats, routine
from ..linear.factor import DONE
from . import state as s
from .trust import column_square, descent_slope, pin, profile_direction, solve_damped

#: The values of FAULTS. A COLLINEAR parameter's effect is that of others; an INERT one has lost its
#: effect, though it has one at other values.
IDENTIFIED, COLLINEAR, INERT = range(3)
#: The phases: moving a doubtful parameter, moving along a null vector, and shrinking all.
_DOUBTFUL, _NULL_VECTORS, SHRINKING = range(3)
#: The greatest relative move along a null vector, and the factor by which parameters shrink.
_NULL_STEP, _SHRINK = 1e-4, 2.0**-10
#: The least change in the objective that counts, as multiples of its two roundings and itself.
PER_NOISE, PER_FLOOR, PER_OBJECTIVE = 1e5, 100.0, 1e-10
#: About ε². Times the squared length of a vector, it gives that of the vector's rounding errors.
EPS_SQUARED = 5e-32
#: The last of those for a fit that has not converged. If it is still creeping, as a sigmoid does
#: towards saturation, the share is instead about that of one standard error.
_UNCONVERGED = 1e-6
#: A fit that has taken this many steps is following a long, curved valley.
SLOW = 100
#: A parameter with no derivative at all is tried at zero and at this many times its value.
_FAR = 1e12
#: A step is negligible if it changes each parameter, or the residuals, by under this share.
_NEGLIGIBLE = 3e-5


@routine
def _is_creeping(controls: s.TrustControls) -> bool:
    """Return whether the fit has taken many steps, and has still not converged."""
    return (controls.outcome > DONE) & (controls.steps > SLOW)


@routine
def _resolution(layout: Layout, state: Floats) -> float:
    """Return the least change in the objective that tells two points apart."""
    controls = s.controls_of(layout, state)
    rounding = PER_NOISE * controls.noise + PER_FLOOR * controls.rounding_floor
    share = _UNCONVERGED if controls.outcome > DONE else PER_OBJECTIVE
    if _is_creeping(controls):
        share = max(share, 0.5 / state[layout.factor + layout.counts + USED])
    return rounding + share * controls.objective


@routine
def _scaled_size(layout: Layout, state: Floats, j: int) -> float:
    """Return the absolute value of parameter j, in the units of R."""
    scales = state + layout.scale
    return abs(state[s.vector_at(layout, s.POINT) + j]) * (scales[layout.p] / scales[j])


@routine
def _long_move(layout: Layout, state: Floats, j: int) -> float:
    """Return a long move in parameter j: its own size, or what would double the residuals."""
    norm = state[s.vector_at(layout, s.NORMS) + j]
    objective = s.controls_of(layout, state).objective
    return max(_scaled_size(layout, state, j), math.sqrt(objective) / norm)


@routine
def _has_no_effect(layout: Layout, state: Floats, j: int) -> bool:
    """Return whether parameter j is doubtful even with the others held."""
    effect = state[s.vector_at(layout, s.NORMS) + j] * _scaled_size(layout, state, j)
    return effect * effect <= _resolution(layout, state)


@routine
def is_stationary(layout: Layout, state: Floats) -> bool:
    """Return whether a fit that no step improves is at a minimum, though J may be singular there.

    These are MINPACK's tests (Moré, Garbow and Hillstrom, 1980): the residuals are orthogonal to
    each column of J, and the trust region has shrunk to nothing. The second fails in a valley
    that falls for ever. Faint columns are left to the review.
    """
    resolution, stationary = _resolution(layout, state), True
    norms, step = state + s.vector_at(layout, s.NORMS), state + s.vector_at(layout, s.STEP)
    for j in range(layout.p):
        if (state[s.vector_at(layout, s.PINNED) + j] != 0) or _has_no_effect(layout, state, j):
            continue
        stationary &= (descent_slope(layout, state, j) / norms[j]) ** 2 <= resolution
        stationary &= abs(step[j]) <= _NEGLIGIBLE * _long_move(layout, state, j)
    return stationary


@routine
def _factorise_free(layout: Layout, state: Floats) -> None:
    """Prepare for `profile_direction`, holding the parameters that are known to be at fault."""
    pinned, faults = state + s.vector_at(layout, s.PINNED), state + s.vector_at(layout, s.FAULTS)
    pin(layout, state)
    for j in range(layout.p):
        pinned[j] += faults[j]
    solve_damped(layout, state, 0.0)


@routine
def _set_test_step(layout: Layout, state: Floats, j: int) -> bool:
    """Return whether parameter j is doubtful and, if so, set STEP to the move that tests it."""
    step, norm = state + s.vector_at(layout, s.STEP), state[s.vector_at(layout, s.NORMS) + j]
    length = math.sqrt(_resolution(layout, state))
    size, pinned = _scaled_size(layout, state, j), state[s.vector_at(layout, s.PINNED) + j] != 0
    held = state[s.vector_at(layout, s.LOWER) + j] == state[s.vector_at(layout, s.UPPER) + j]
    if state[s.vector_at(layout, s.FAULTS) + j] or held | (pinned & (size == 0) & (norm > 0)):
        return False
    if _has_no_effect(layout, state, j):
        clear(step, layout.p)
        step[j] = length / norm
        return True
    return profile_direction(layout, state, j, length, size)


@routine
def _independence(layout: Layout, r: Floats, j: int) -> float:
    """Return the share of its length that column j keeps after the earlier ones, from R."""
    return abs(r[j * (layout.columns + 1)]) / math.sqrt(column_square(layout, r, j))


@routine
def _set_null_step(layout: Layout, state: Floats, j: int) -> bool:
    """Return whether column j depends on others and, if so, set STEP along its null vector."""
    p, controls = layout.p, s.controls_of(layout, state)
    point = state + s.vector_at(layout, s.POINT)
    step, norms, fault = point + s.STEP * p, point + s.NORMS * p, point[s.FAULTS * p + j]
    dependent = _independence(layout, state + layout.factor, j) <= controls.rank_tolerance
    if (fault == INERT) | (norms[j] == 0) | (not (dependent | (fault == COLLINEAR))):
        return False
    _factorise_free(layout, state)
    step[j], point[s.PINNED * p + j] = 1e3 * _long_move(layout, state, j), 1
    solve_damped(layout, state, 0.0)
    longest = 0.0
    for i in range(p):
        if norms[i]:
            step[i] += point[s.CHANGE * p + i] / norms[i]
            longest = max(longest, abs(step[i]) / _long_move(layout, state, i))
    for i in range(p):
        step[i] *= _NULL_STEP / longest
    return True


@routine
def _move(layout: Layout, state: Floats, j: int, sign: float) -> None:
    """Set the point to try, one STEP up or down, with what J predicts that it will gain."""
    p, controls, scales = layout.p, s.controls_of(layout, state), state + layout.scale
    point, trial = state + s.vector_at(layout, s.POINT), state + layout.coef
    step, taken = point + s.STEP * p, point + s.CHANGE * p
    controls.blocked = 0
    for i in range(p):
        wanted = point[i] + sign * step[i] * (scales[i] / scales[p])
        if (i == j) & (not abs(wanted) < math.inf):
            wanted = sign if point[j] == 0 else _FAR * point[j] * (sign > 0)
        trial[i] = min(max(wanted, point[s.LOWER * p + i]), point[s.UPPER * p + i])
        taken[i] = (trial[i] - point[i]) * (scales[p] / scales[i])
        controls.blocked += trial[i] != wanted
    linear, square = 0.0, 0.0
    for i in range(p):
        row, moved = state + (layout.factor + i * layout.columns), 0.0
        for later in range(i, p):
            moved += row[later] * taken[later]
        linear, square = linear + 2 * moved * row[p], square + moved * moved
    controls.predicted_gain, controls.step_length = linear - square, abs(linear) + square


@routine
def _next(layout: Layout, state: Floats, last: int) -> bool:
    """Begin on the next doubtful parameter from `last` downwards, or else the next dependent one.

    Returns False if there is none.
    """
    controls, j = s.controls_of(layout, state), last
    if controls.phase == _DOUBTFUL:
        _factorise_free(layout, state)
        while j >= 0 and not _set_test_step(layout, state, j):
            j -= 1
        unsettled = (controls.outcome == DONE) & (controls.plateau == 0)
        if (j < 0) & unsettled & (controls.objective > _resolution(layout, state)):
            controls.phase, j = _NULL_VECTORS, layout.p - 1
    if controls.phase != _DOUBTFUL:
        controls.phase = _NULL_VECTORS
        while j >= 0 and not _set_null_step(layout, state, j):
            j -= 1
    controls.reviewed_parameter = j + 1
    if j >= 0:
        clear(controls.values + s.TALLIES, s.CONTROLS - s.TALLIES)
        _move(layout, state, j, 1.0)
        return True
    copy(layout.p, state + layout.coef, state + s.vector_at(layout, s.ANSWER))
    return False


@routine
def begin(layout: Layout, state: Floats) -> bool:
    """Start the review of a fit that has stopped, and say whether it needs a pass."""
    controls, norms = s.controls_of(layout, state), state + s.vector_at(layout, s.NORMS)
    copy(layout.p, state + s.vector_at(layout, s.ANSWER), state + layout.coef)
    copy(layout.p, state + s.vector_at(layout, s.SCALING), norms)
    if controls.objective <= PER_NOISE * controls.noise:  # No point could be better.
        controls.outcome = DONE
    controls.plateau = controls.objective > _resolution(layout, state)
    for j in range(layout.p):  # Unless it fits exactly, a model must respond to something.
        controls.plateau *= norms[j] == 0
    return _next(layout, state, layout.p - 1)


@routine
def _classify(layout: Layout, state: Floats, j: int) -> None:
    """Record what the two moves of parameter j have shown."""
    p, controls = layout.p, s.controls_of(layout, state)
    point, norms = state + s.vector_at(layout, s.POINT), state + s.vector_at(layout, s.NORMS)
    step, faults = point + s.STEP * p, point + s.FAULTS * p
    exact = controls.objective <= _resolution(layout, state)
    if norms[j] == 0:  # It may be absent from the model, or multiplied by a zero.
        plateau = controls.changing_moves > (controls.raising_moves if point[j] == 0 else 0.0)
        plateau |= (controls.relative_scaling != 0) & (controls.raising_moves == 0)
        faults[j] = INERT if exact | (controls.changing_moves > 0) else COLLINEAR
    elif (controls.linear_moves > 0) & (controls.nonlinear_moves == 0):
        return
    elif _has_no_effect(layout, state, j):
        plateau, faults[j] = controls.raising_moves < 2, INERT
    else:  # As in a linear model, the last column in a dependence is the one to go.
        plateau, last = False, j
        for i in range(j + 1, p):
            if abs(step[i]) * norms[i] > 1e-3 * abs(step[j]) * norms[j]:
                last = i
        faults[last] = COLLINEAR
    controls.plateau += plateau & (not exact)
    if norms[j]:  # The fit's last step was not checked, and may be long in this direction.
        copy(p, point + s.ANSWER * p, point)


@routine
def _shrink(layout: Layout, state: Floats) -> None:
    """Set the point to try much nearer to zero, within the bounds."""
    p, point = layout.p, state + s.vector_at(layout, s.POINT)
    for i in range(p):
        lower, upper = point[s.LOWER * p + i], point[s.UPPER * p + i]
        state[layout.coef + i] = min(max(_SHRINK * point[i], lower), upper)
    s.controls_of(layout, state).phase = SHRINKING


@routine
def advance(layout: Layout, state: Floats, gain: float) -> bool:
    """Take in what a move has gained, and say whether the review needs another pass."""
    controls = s.controls_of(layout, state)
    j, defined = abs(int(controls.reviewed_parameter)) - 1, gain > -math.inf
    if controls.phase == SHRINKING:
        shrunk = state + (s.total_at(layout) + irls.gradient_end(layout))
        before = max(_independence(layout, state + layout.factor, j), controls.rank_tolerance)
        controls.plateau += _independence(layout, shrunk, j) > 30 * before
        return _next(layout, state, j - 1)
    least = 0.01 * _resolution(layout, state)
    if defined & (controls.blocked == 0):
        share = 0.1 if _is_creeping(controls) else 0.75  # A long move may agree by chance.
        as_predicted = abs(gain - controls.predicted_gain) < share * controls.step_length
        controls.linear_moves += as_predicted
        controls.nonlinear_moves += not as_predicted
    changed = defined & (abs(gain) > least)
    controls.changing_moves += changed
    if state[s.vector_at(layout, s.NORMS) + j] == 0:
        controls.raising_moves += changed & (gain < 0)
    else:  # A bound or the edge of the model's domain holds a parameter as a rise does.
        controls.raising_moves += (gain < -least) | (state[s.vector_at(layout, s.CHANGE) + j] == 0)
    if controls.reviewed_parameter > 0:
        controls.reviewed_parameter = -controls.reviewed_parameter
        _move(layout, state, j, -1.0)
        return True
    if controls.phase == _DOUBTFUL:
        _classify(layout, state, j)
    elif (controls.raising_moves < 2) & (controls.relative_scaling != 0):
        controls.plateau += 1
    elif controls.raising_moves < 2:
        _shrink(layout, state)
        return True
    return _next(layout, state, j - 1)


@routine
def mark_faults(layout: Layout, state: Floats) -> None:
    """Clear the columns of R that are INERT, and set tolerances that alias every faulty one."""
    faults = state + s.vector_at(layout, s.FAULTS)
    for j in range(layout.p):
        state[layout.tolerance + j] = (
            1e30 if faults[j] else s.controls_of(layout, state).rank_tolerance
        )
        for i in range(j + 1 if faults[j] == INERT else 0):
            state[layout.factor + i * layout.columns + j] = 0.0
