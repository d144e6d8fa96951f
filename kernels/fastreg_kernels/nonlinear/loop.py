"""The decisions of a nonlinear fit, as a state machine that asks for one pass at a time.

A QR_PASS pass gives the objective and [R, Qᵀr] at the point being tried. A TRY pass gives only the
objective. If the fit is LAZY, that comes first unless the step is all but sure to be accepted. A
point that is no better or not finite is rejected, and the trust region shrinks. Last comes the
`review` of the point where the steps have stopped.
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
from .steps import run_scalars
from .trust import decrement, propose

TRY = QR_PASS + 1
#: Ways to stop besides DONE. At an INVALID start, the model or its Jacobian is not finite.
EXHAUSTED, STALLED, INVALID = range(DONE + 1, DONE + 4)

#: A step may not shrink a column of J by more than this while it gains much. Otherwise a rate
#: could jump to where it has no effect, and never come back.
COLLAPSE = 1e-6
#: When the trust region allows less than this share of the decrement, the metric is suspect.
_CRAMPED = 1e-6
_MAX_PROBES = 8
#: A model whose terms all shrink towards a response of zero has got there at this share of its
#: first decrement. It is tiny because a far start's can be huge: 1e102 in Brown's problem.
_VANISHED = 1e-180


@kernel
def launch(layout: Layout, state: Floats) -> int:
    """Begin at the point in `layout.coef`."""
    clear(s.controls_of(layout, state).values + s.PROGRESS, s.CONTROLS - s.PROGRESS)
    clear(state + s.vector_at(layout, s.METRIC), 2 * layout.p)
    if s.controls_of(layout, state).max_steps > 0:  # With no steps, the last review stands.
        clear(state + s.vector_at(layout, s.FAULTS), layout.p)
    run_scalars(layout, state)
    return QR_PASS


@routine
def _slack(controls: s.Controls) -> float:
    """The rounding in the objective."""
    return 1e-14 * controls.objective + 4 * math.sqrt(controls.objective) * math.sqrt(
        controls.noise
    )


@routine
def _is_sound(layout: Layout, state: Floats, guard: bool) -> bool:
    """Put the new Jacobian's norms in CHANGE. Are they finite and, with `guard`, not collapsed?"""
    r = state + (s.total_at(layout) + irls.gradient_end(layout))
    old, new = state + s.vector_at(layout, s.NORMS), state + s.vector_at(layout, s.CHANGE)
    sound = True
    for j in range(layout.p):
        square = 0.0
        for i in range(j + 1):
            square += r[i * layout.columns + j] * r[i * layout.columns + j]
        new[j] = math.sqrt(square)
        sound &= (square < math.inf) & ((new[j] >= COLLAPSE * old[j]) | (not guard))
    return sound


@routine
def _stop(layout: Layout, state: Floats, outcome: int) -> int:
    copy(layout.p, state + layout.coef, state + s.vector_at(layout, s.POINT))
    return outcome


@routine
def _reject(layout: Layout, state: Floats, gain: float) -> int:
    controls = s.controls_of(layout, state)
    predicted, slack = controls.predicted_gain, _slack(controls)
    if not controls.probed_parameter:
        # The least of the parabola through what was predicted and what was found.
        share = predicted / (2 * predicted - gain)
        controls.radius = controls.step_length * (min(share, 0.5) if share > 0.1 else 0.1)
    cramped = (predicted < _CRAMPED * controls.decrement) & (controls.probes < _MAX_PROBES)
    if controls.probed_parameter or cramped:
        # Try each parameter alone. That frees an amplitude that starts near zero, and gets past
        # a corner in one parameter.
        while controls.probed_parameter < layout.p:
            controls.probed_parameter += 1
            propose(layout, state, False)
            if controls.predicted_gain > 100 * slack:
                return TRY
        controls.probed_parameter, controls.probes = 0, _MAX_PROBES
    propose(layout, state, False)
    if controls.predicted_gain > slack:
        return TRY
    # No step gains anything. At a corner or in noise that is the end, if it is statistically near.
    rows = state[layout.factor + layout.counts + parts.USED]
    rounding = 1e8 * controls.noise + controls.rounding_floor
    near = controls.decrement <= controls.objective / rows + rounding
    return _stop(layout, state, DONE if near or review.is_stationary(layout, state) else STALLED)


@routine
def _accept(layout: Layout, state: Floats, gain: float) -> int:
    p, controls, total = layout.p, s.controls_of(layout, state), state + s.total_at(layout)
    point, r = state + s.vector_at(layout, s.POINT), state + layout.factor
    fresh, last = (controls.steps == 0) | (controls.probed_parameter != 0), controls.decrement
    blind = (not fresh) & (controls.predicted_gain <= 10 * _slack(controls))
    foreseen = (not fresh) & (gain > 0.75 * controls.predicted_gain) & (controls.damping == 0)
    copy(layout.counts, r, total + irls.gradient_end(layout))
    r[layout.counts + parts.USED], r[layout.counts + parts.DROPPED] = (
        total[irls.USED],
        total[irls.DROPPED],
    )
    size = 0.0
    for j in range(p):
        point[j], norm = state[layout.coef + j], point[s.CHANGE * p + j]
        point[s.NORMS * p + j] = norm
        point[s.METRIC * p + j] = norm if fresh else max(norm, point[s.METRIC * p + j])
        size += (norm * point[j] * (state[layout.scale + p] / state[layout.scale + j])) ** 2
    objective, noise = total[irls.LOSS], 5e-32 * total[irls.SIZE]
    if noise == 0:  # y is zero, so the model's own terms set the rounding.
        noise = max(5e-32 * size, _VANISHED * controls.first_decrement, 1e-290)
    controls.objective, controls.noise, controls.rounding_floor = objective, noise, 5e-32 * size
    controls.probes += controls.probed_parameter != 0
    controls.probed_parameter, controls.steps = 0, controls.steps + 1
    now = controls.decrement = decrement(layout, state)
    if controls.steps == 1:
        controls.first_decrement = now
    if fresh:
        controls.radius = controls.initial_radius * max(math.sqrt(size), math.sqrt(now))
    elif blind | (gain > 0.75 * controls.predicted_gain):
        controls.radius = max(controls.radius, 2 * controls.step_length)
    elif gain < 0.25 * controls.predicted_gain:
        controls.radius = 0.5 * controls.step_length

    expected = controls.expected_decrement = now if fresh | (now > last) else now * (now / last)
    goal = controls.tolerance * objective
    floor = 1e4 * _slack(controls) + controls.rounding_floor
    if blind & (now >= last) & (now <= floor):  # Rounding allows no better.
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
    return QR_PASS if foreseen & (now < 0.1 * objective) else TRY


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
    first, predicted, slack = controls.steps == 0, controls.predicted_gain, _slack(controls)
    wanted = (0.5 if controls.probed_parameter else 1e-4) * predicted
    good = (objective < math.inf) & (first | (gain >= wanted - slack))
    if good & (finished == TRY):
        return QR_PASS
    controls.trials += 1
    exact = objective <= review.PER_NOISE * controls.noise  # so no rate need come back
    guard = (predicted > 1e-6 * controls.objective) & (not exact)
    if good and not _is_sound(layout, state, guard):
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
    folding = (controls.lazy_jacobian == 0) | (controls.phase == review.SHRINKING)
    return QR_PASS if (stage == TRY) & folding else stage


@kernel
def run(
    layout: Layout, table: Ints, state: Floats, rows: int, stage: int, job: Pass, work: Floats
) -> int:
    """Drive a small fit on this thread until it stops or, if it is LAZY, for one pass."""
    while True:
        pass_once(layout, table, state, rows, job, state + s.total_at(layout), work)
        stage = advance(layout, state, work, stage)
        if (stage >= DONE) | (s.controls_of(layout, state).lazy_jacobian != 0):
            return stage


@kernel
def covariance(layout: Layout, state: Floats, absolute: bool, out: Floats) -> bool:
    """Of a finished least-squares fit, in the caller's units. False if it is undefined."""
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
