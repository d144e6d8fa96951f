"""The Levenberg–Marquardt iteration, as a state machine that asks for one pass at a time.

It is Moré's (1978) trust-region form, as in MINPACK's `lmder`; `trust` finds each step. A step is
accepted if its actual reduction is at least 1e-4 of the predicted one. The radius grows if that
ratio is over 3/4, and shrinks if it is under 1/4 or the point is not finite.

It departs from MINPACK in three ways. Convergence is judged by the *decrement*, the reduction that
a full Gauss–Newton step predicts. A fit that has stalled tries each parameter alone. And `review`
then checks the point where the steps have stopped.

A QR_PASS gives the objective and [R, Qᵀr] at the point being tried, and a TRY pass only the
objective. With `lazy_jacobian`, that comes first unless the step is all but sure to be accepted.
"""

import math

from ..engine import layout as parts
from ..engine.layout import Layout
from ..engine.rank import find_rank
from ..engine.sweep import Pass, clear, pass_once
from ..engine.triangular import solve, solve_transposed
from ..engine.vectors import copy
from ..irls import state as irls
from ..jit import Floats, Ints, kernel, routine
from ..linear.factor import DONE, QR_PASS, measure_columns
from . import review
from . import state as s
from .review import EPS_SQUARED
from .steps import run_scalars
from .trust import column_square, decrement, propose

TRY = QR_PASS + 1
#: Ways to stop besides DONE. At an INVALID start, the model or its Jacobian is not finite.
EXHAUSTED, STALLED, INVALID = range(DONE + 1, DONE + 4)

#: A step may not shrink a column of J by more than this while it gains much. Otherwise a rate
#: could jump to where it has no effect, and never come back.
COLLAPSE = 1e-6
#: When the trust region allows less than this share of the decrement, the scaling is suspect.
_TOO_SMALL = 1e-6
_MAX_PROBES = 8
#: A model whose terms all shrink towards a response of zero has got there at this share of its
#: first decrement. It is tiny because a far start's can be huge: 1e102 in Brown's problem. A start
#: that is further off still counts as that far, or a large objective could pass for zero.
_VANISHED, _FARTHEST = 1e-180, 1e110
#: The most steps of a run with `relative_scaling`, which is a last resort and often in vain.
_LAST_STEPS = 300


@kernel
def launch(
    layout: Layout, state: Floats, tolerance: float, covariance_tolerance: float, max_steps: int
) -> int:
    """Begin a run at the point in `layout.coef`, and return the first pass."""
    controls = s.controls_of(layout, state)
    controls.tolerance, controls.covariance_tolerance = tolerance, covariance_tolerance
    controls.max_steps = min(max_steps, _LAST_STEPS) if controls.relative_scaling else max_steps
    clear(controls.values + s.PROGRESS, s.CONTROLS - s.PROGRESS)
    clear(state + s.vector_at(layout, s.SCALING), 2 * layout.p)
    if max_steps > 0:  # With no steps, the last review stands.
        clear(state + s.vector_at(layout, s.FAULTS), layout.p)
    run_scalars(layout, state)
    return QR_PASS


@routine
def _objective_error(controls: s.TrustControls) -> float:
    """Return a bound on the rounding error in the objective."""
    return 1e-14 * controls.objective + 4 * math.sqrt(controls.objective) * math.sqrt(
        controls.noise
    )


@routine
def _is_jacobian_usable(layout: Layout, state: Floats, guard: bool) -> bool:
    """Return whether the new J's column norms are finite and, with `guard`, have not collapsed.

    The norms are left in the vector CHANGE, for `_accept`.
    """
    r = state + (s.total_at(layout) + irls.gradient_end(layout))
    old, new = state + s.vector_at(layout, s.NORMS), state + s.vector_at(layout, s.CHANGE)
    usable = True
    for j in range(layout.p):
        square = column_square(layout, r, j)
        new[j] = math.sqrt(square)
        usable &= (square < math.inf) & ((new[j] >= COLLAPSE * old[j]) | (not guard))
    return usable


@routine
def _stop(layout: Layout, state: Floats, outcome: int) -> int:
    """Go back to the accepted point, and return the outcome."""
    copy(layout.p, state + layout.coef, state + s.vector_at(layout, s.POINT))
    return outcome


@routine
def _reject(layout: Layout, state: Floats, gain: float) -> int:
    """Shrink the trust region after a failed step, and return the next pass or an outcome."""
    controls = s.controls_of(layout, state)
    predicted, error = controls.predicted_gain, _objective_error(controls)
    if not controls.probed_parameter:
        # The least of the parabola through what was predicted and what was found.
        share = predicted / (2 * predicted - gain)
        controls.radius = controls.step_length * (min(share, 0.5) if share > 0.1 else 0.1)
    too_small = (predicted < _TOO_SMALL * controls.decrement) & (controls.probes < _MAX_PROBES)
    if controls.probed_parameter or too_small:
        # Try each parameter alone. That frees an amplitude that starts near zero, and gets past
        # a corner in one parameter.
        while controls.probed_parameter < layout.p:
            controls.probed_parameter += 1
            propose(layout, state, False)
            if controls.predicted_gain > 100 * error:
                return TRY
        controls.probed_parameter, controls.probes = 0, _MAX_PROBES
    propose(layout, state, False)
    if controls.predicted_gain > error:
        return TRY
    # No step gains anything. At a corner or in noise that is the end, if it is statistically near.
    rows = state[layout.factor + layout.counts + parts.USED]
    rounding = 1e8 * controls.noise + controls.rounding_floor
    near = controls.decrement <= controls.objective / rows + rounding
    return _stop(layout, state, DONE if near or review.is_stationary(layout, state) else STALLED)


@routine
def _accept(layout: Layout, state: Floats, gain: float) -> int:
    """Move to the point tried, update the scaling and the radius, and test for convergence.

    Returns the next pass or an outcome. `gain` is the actual reduction in the objective. At the
    start, and after one parameter has moved alone, the scaling and the radius begin anew.
    """
    p, controls, total = layout.p, s.controls_of(layout, state), state + s.total_at(layout)
    point, r = state + s.vector_at(layout, s.POINT), state + layout.factor
    is_restart, last = (controls.steps == 0) | (controls.probed_parameter != 0), controls.decrement
    within_rounding = (not is_restart) & (
        controls.predicted_gain <= 10 * _objective_error(controls)
    )
    as_predicted = (
        (not is_restart) & (gain > 0.75 * controls.predicted_gain) & (controls.damping == 0)
    )
    copy(layout.counts, r, total + irls.gradient_end(layout))
    r[layout.counts + parts.USED], r[layout.counts + parts.DROPPED] = (
        total[irls.USED],
        total[irls.DROPPED],
    )
    size = 0.0
    for j in range(p):
        point[j], norm = state[layout.coef + j], point[s.CHANGE * p + j]
        point[s.NORMS * p + j] = norm
        point[s.SCALING * p + j] = norm if is_restart else max(norm, point[s.SCALING * p + j])
        size += (norm * point[j] * (state[layout.scale + p] / state[layout.scale + j])) ** 2
    size = min(size, 1e308)  # If it overflowed, any objective would pass for rounding.
    for j in range(p if is_restart & (controls.relative_scaling != 0) else 0):
        if point[j]:  # With D in proportion to 1 / |x|, ‖Dδ‖ measures the relative change.
            unit = abs(point[j]) * (state[layout.scale + p] / state[layout.scale + j])
            point[s.SCALING * p + j] = max(math.sqrt(size) / unit, point[s.NORMS * p + j])
    objective, noise = total[irls.LOSS], EPS_SQUARED * total[irls.SIZE]
    rounding = controls.rounding_floor = EPS_SQUARED * size
    if noise == 0:  # y is zero, so the model's own terms set the rounding.
        noise = max(rounding, _VANISHED * min(controls.first_decrement, _FARTHEST), 1e-290)
    controls.objective, controls.noise = objective, noise
    controls.probes += controls.probed_parameter != 0
    controls.probed_parameter, controls.steps = 0, controls.steps + 1
    now = controls.decrement = decrement(layout, state)
    if controls.steps == 1:
        controls.first_decrement = now
    if is_restart:
        controls.radius = controls.initial_radius * max(math.sqrt(size), math.sqrt(now))
    elif within_rounding | (gain > 0.75 * controls.predicted_gain):
        controls.radius = max(controls.radius, 2 * controls.step_length)
    elif gain < 0.25 * controls.predicted_gain:
        controls.radius = 0.5 * controls.step_length

    expected = controls.expected_decrement = (
        now if is_restart | (now > last) else now * (now / last)
    )
    goal = controls.tolerance * objective
    floor = 1e4 * _objective_error(controls) + controls.rounding_floor
    if within_rounding & (now >= last) & (now <= floor):  # Rounding allows no better.
        return DONE
    if controls.steps > controls.max_steps:
        return DONE if now <= goal + noise else EXHAUSTED
    propose(layout, state, True)
    if (now <= controls.covariance_tolerance * objective + noise) & (expected <= goal + noise):
        # The last step is too small to need checking, unless it is long in a flat direction.
        if controls.step_length <= 1e-5 * max(math.sqrt(size), math.sqrt(objective)):
            return DONE
        if now <= goal + noise:
            return _stop(layout, state, DONE)
    return QR_PASS if as_predicted & (now < 0.1 * objective) else TRY


@routine
def _conclude(layout: Layout, state: Floats, work: Floats) -> None:
    """Find R's rank, so that the state serves as that of a linear fit to the Jacobian."""
    review.mark_faults(layout, state)
    # Aliasing changes R, so the total keeps it whole.
    copy(
        layout.counts,
        state + (s.total_at(layout) + irls.gradient_end(layout)),
        state + layout.factor,
    )
    measure_columns(layout, state, layout.p)
    clear(state + layout.inverse, layout.p)
    find_rank(layout, state, work, True)


@routine
def _step(layout: Layout, state: Floats, finished: int, gain: float) -> int:
    """Accept or reject the point that was tried, and return the next pass or a reason to stop."""
    controls, objective = s.controls_of(layout, state), state[s.total_at(layout) + irls.LOSS]
    first, predicted, error = (
        controls.steps == 0,
        controls.predicted_gain,
        _objective_error(controls),
    )
    wanted = (0.5 if controls.probed_parameter else 1e-4) * predicted
    good = (objective < math.inf) & (first | (gain >= wanted - error))
    if good & (finished == TRY):
        return QR_PASS
    controls.trials += 1
    exact = objective <= review.PER_NOISE * controls.noise  # so no rate need come back
    guard = (predicted > 1e-6 * controls.objective) & (not exact)
    if good and not _is_jacobian_usable(layout, state, guard):
        good, gain = False, -math.inf
    if first & (not good):
        return INVALID
    stage = _accept(layout, state, gain) if good else _reject(layout, state, gain)
    if (stage < DONE) & (controls.trials > 4 * controls.max_steps + 100):
        return _stop(layout, state, EXHAUSTED)
    return stage


@kernel
def advance(layout: Layout, state: Floats, work: Floats, finished: int) -> int:
    """Take in the pass that has `finished`, and return the next, or a reason to stop."""
    controls, objective = s.controls_of(layout, state), state[s.total_at(layout) + irls.LOSS]
    gain = controls.objective - objective if objective < math.inf else -math.inf
    if controls.reviewed_parameter:
        stage = TRY if review.advance(layout, state, gain) else int(controls.outcome)
    else:
        stage = _step(layout, state, finished, gain)
        if stage == INVALID:
            return stage
        if (stage >= DONE) & (controls.max_steps > 0):
            controls.outcome, controls.probed_parameter = stage, 0
            stage = TRY if review.begin(layout, state) else int(controls.outcome)
    if (stage == DONE) & (controls.plateau != 0):
        stage = STALLED
    run_scalars(layout, state)
    if stage >= DONE:
        _conclude(layout, state, work)
    with_jacobian = (controls.lazy_jacobian == 0) | (controls.phase == review.SHRINKING)
    return QR_PASS if (stage == TRY) & with_jacobian else stage


@kernel
def run(
    layout: Layout, descriptors: Ints, state: Floats, rows: int, stage: int, job: Pass, work: Floats
) -> int:
    """Drive a small fit on this thread until it stops or, with `lazy_jacobian`, for one pass."""
    while True:
        pass_once(layout, descriptors, state, rows, job, state + s.total_at(layout), work)
        stage = advance(layout, state, work, stage)
        if (stage >= DONE) | (s.controls_of(layout, state).lazy_jacobian != 0):
            return stage


@kernel
def is_represented(layout: Layout, state: Floats, total: Floats, spacing: int) -> bool:
    """Return whether one row in `spacing`, with this total, holds a fair share of J's columns."""
    r, norms = total + irls.gradient_end(layout), state + s.vector_at(layout, s.NORMS)
    fair = True
    for j in range(layout.p):
        fair &= 4 * spacing * column_square(layout, r, j) >= norms[j] * norms[j]
    return fair


@kernel
def covariance(layout: Layout, state: Floats, absolute: bool, out: Floats) -> bool:
    """Write a finished fit's σ²(JᵀWJ)⁻¹ in the caller's units, and return whether it is defined."""
    p, scales = layout.p, state + layout.scale
    df = state[layout.factor + layout.counts + parts.USED] - p
    variance = s.controls_of(layout, state).objective / df
    if absolute:
        variance = scales[p] * scales[p] * scales[layout.columns + parts.WEIGHT]
    clear(out, p * p)
    for j in range(p):
        row = out + j * p
        row[j] = variance
        solve_transposed(layout, state, row)
        solve(layout, state, row)
        for i in range(j + 1):
            row[i] = out[i * p + j] = row[i] * (scales[i] / scales[p]) * (scales[j] / scales[p])
    return (state[parts.RANK] == p) & (absolute | (df > 0))
