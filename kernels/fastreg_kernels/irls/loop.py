"""The decisions of every reweighted fit, as a state machine that asks for one pass at a time.

A QR_PASS pass gives the objective, the gradient and R. A GRADIENT pass leaves out R, for a fraction
of the cost. The gradient alone fixes the answer, so R is renewed only while the weights are moving
and once near the end, for the covariance. A step that fails is shortened.

Every test compares the decrement with the objective or with its rounding, so none has units.
"""

import math

from ..engine.layout import CONDITION, RANK, Layout
from ..engine.readers import BLOCK
from ..engine.sweep import Pass, clear, pass_once
from ..engine.vectors import add_multiple, copy, inner
from ..jit import Bool, Float, Floats, Int, Ints, indirect, kernel, routine, traced
from ..jit.simd import F64, Variables, at_least, lift, loop, where
from ..linear.factor import DONE, GRADIENT, QR_PASS
from ..maths import exact
from . import state as s
from .curvature import take_curvature, take_objective
from .direction import remember, take_step, whiten

# Further passes.
SEPARATION_CHECK, SIZES = -1, -2
# Ways to stop besides DONE and SURVEY. After FAULTY, the driver raises or sets `data_checked`.
EXHAUSTED, STALLED, AT_BOUNDARY, FAULTY = range(DONE + 1, DONE + 5)

#: Past this condition, float64 would cost the coefficients more than about three digits.
_ILL = 300.0
#: Weights may be this many times further from the end than the coefficients, in squared distance.
_LAG = 1e4
#: In any one row, they may be this many times further again.
_ROW_LAG = 1e2
#: At an edge, η keeps moving by more than this share of itself although nothing is gained.
_DRIFT = 1e-4
#: A fit that still drifts when it gains less than this share of its first objective is at an edge.
_NOTHING = 1e-20
#: A float64 gradient may miss a row whose score is this many times smaller than the objective.
_UNSEEN = 1e26
#: A robust scale this many times the least is more than the rounding of an exact fit.
_RESOLVED = 30.0
_MAX_RETREATS = 50


@indirect
def run_rescale(rescale: int, controls: s.Controls, count: int, sizes: Floats) -> None:
    """Set the scale from the output of a SIZES pass."""


@kernel
@traced
def prepare(layout: Layout, state: Floats, stage: int) -> Int:
    """Ready the state for a QR or gradient pass. Returns that, or a pass that must come first."""
    controls, p = s.controls_of(layout, state), layout.p
    for a in loop(0, layout.k):
        pairs = state + (layout.exact + 2 * a * p)
        plain, first = state + (s.vector_at(layout, s.PLAIN) + a * p), state + layout.gradient
        first[0], first[1] = pairs[0], pairs[1]
        for j in loop(1, p):
            plain[j] = pairs[2 * j]
            exact.accumulate(first, state[layout.shift + j], pairs[2 * j], pairs[2 * j + 1])
        plain[0] = first[0]
    controls.waiting_pass = lift(stage).cast("sitofp", F64)
    return where(controls.estimates_scale != 0.0, SIZES, stage)


@kernel
def launch(
    layout: Layout, state: Floats, first: int, tol: float, steps: int, every: int, rescaled: bool
) -> int:
    """Begin a run from the present coefficients. Unless they are `guessed`, they are its base."""
    controls = s.controls_of(layout, state)
    controls.tolerance, controls.max_steps = tol, steps
    controls.sample_stride, controls.estimates_scale = every, rescaled
    clear(controls.values + s.RUN_START, s.RUN_END - s.RUN_START)
    controls.step_length, controls.decrement = 1, math.inf
    if not controls.guessed:
        copy(2 * layout.k * layout.p, state + s.vector_at(layout, s.BASE), state + layout.exact)
        controls.objective, controls.base_start_weight = math.inf, controls.start_weight
    return prepare(layout, state, first)


@routine
def _backtrack(layout: Layout, state: Floats, overshot: bool) -> int:
    """Go back part of the way to the last accepted point. Give up by going all the way.

    Near the end, a step that `overshot` shows a curvature that another fold would miss again. Then
    R is kept, so that the history can learn it.
    """
    controls, base = s.controls_of(layout, state), state + s.vector_at(layout, s.BASE)
    controls.backtracks += 1
    tries, share = controls.backtracks, 0.5 if controls.backtracks < 6 else 0.1
    hopeless = (tries > _MAX_RETREATS) | (controls.step_length == 0)
    hopeless |= controls.steps + controls.guessed == 0  # There is nowhere to go back to.
    if hopeless:
        share = 0.0
    elif (controls.guessed != 0) & (tries > 2):
        share, controls.objective = 0.0, math.inf
    for j in range(0, 2 * layout.k * layout.p, 2):
        pair = state + (layout.exact + j)
        high, low = pair[0], pair[1]
        pair[0], pair[1] = base[j], base[j + 1]
        if share:
            exact.accumulate(pair, -share, base[j], base[j + 1])
            exact.accumulate(pair, share, high, low)
    controls.start_weight = controls.base_start_weight * (1 - share) + controls.start_weight * share
    controls.step_length *= share
    if hopeless:
        return AT_BOUNDARY if controls.suspects_boundary else STALLED
    direction = state + s.vector_at(layout, s.DIRECTION)
    add_multiple(layout.k * layout.p, direction, share - 1, direction)
    learn = overshot & (0 < controls.predicted_gain < controls.refactor_above * controls.objective)
    patient = controls.passes_since_qr < controls.passes_per_qr
    learn &= (controls.n_secant_pairs < s.MEMORY) | patient
    learn &= controls.suspects_boundary == 0
    return prepare(layout, state, GRADIENT if learn else QR_PASS)


@routine
def _armijo_test(layout: Layout, state: Floats, work: Floats, team: Ints, finished: int) -> int:
    """Take in the point that was tried. Returns DONE if it is accepted, or else what comes next."""
    controls, sums = s.controls_of(layout, state), state + s.total_at(layout)
    if (sums[s.FAULT] != 0) & (controls.data_checked == 0):
        return FAULTY
    objective, before = take_objective(layout, state), controls.objective
    # Rounding η by ε changes the objective by up to ε √(size · objective).
    slack = 1e-13 * (before + math.sqrt(before * sums[s.SIZE]))
    if controls.absolute_eta:
        slack += 1e-15 * sums[s.SIZE]
    gain = controls.step_length * controls.predicted_gain
    lower = objective <= before - 0.1 * gain + slack
    exempt = (controls.majorised != 0) | (controls.start_weight > 0) | (before == math.inf)
    if lower & (not exempt) & (0 < gain < 10 * slack):  # The same test, by the sharper gradient.
        whiten(layout, state, work)
        z = state + s.vector_at(layout, s.WHITE)
        direction = state + s.vector_at(layout, s.DIRECTION)
        lower = inner(layout.k * layout.p, z, direction) >= -0.8 * gain - 1e-26 * sums[s.SIZE]
    if not (objective < math.inf) & (lower | exempt):
        return _backtrack(layout, state, objective < math.inf)
    if finished == QR_PASS:
        controls.predicted_gain = 0  # It belongs to the R that is about to go.
        verdict = take_curvature(layout, state, work, team)
        if verdict != DONE:
            return prepare(layout, state, QR_PASS) if verdict == QR_PASS else verdict
        if (state[RANK] < controls.best_rank) & (controls.majorised == 0):
            # Some rows have lost all weight: rightly if the fit has nothing more to gain.
            if (sums[s.EDGE] > 0) & (controls.decrement < 1e-8 * controls.first_objective):
                return AT_BOUNDARY
            if controls.backtracks < _MAX_RETREATS // 2:
                return _backtrack(layout, state, False)
            if (sums[s.EDGE] > 0) & (controls.start_weight == 0):
                return AT_BOUNDARY
        controls.best_rank = state[RANK]
    anchored = (controls.start_weight > 0) & (controls.guessed != 0)
    if not anchored:
        copy(2 * layout.k * layout.p, state + s.vector_at(layout, s.BASE), state + layout.exact)
        controls.base_start_weight, controls.guessed = controls.start_weight, 0
        controls.objective = math.inf if controls.start_weight else objective
        if not controls.first_objective + controls.start_weight:
            controls.first_objective = objective
    return DONE


@traced
def _gains_nothing(controls: s.Controls) -> Bool:
    # Rounding stops η short of a finite edge.
    floor = where(controls.absolute_eta != 0.0, 0.0, 1e-14 * controls.objective)
    return controls.decrement <= floor + _NOTHING * controls.first_objective


@traced
def _weight_lag(layout: Layout, state: Floats) -> Float:
    """About the largest squared share by which the step after a fold has changed a row's weight.

    If the pass found no SPIKE, a single row is taken to have the whole decrement.
    """
    sums, step = state + s.total_at(layout), state + s.vector_at(layout, s.STEP)
    most = Variables([lift(0.0)])
    for a in loop(0, layout.k):
        for j in loop(0, layout.p):
            most[0] = at_least(most[0], abs(step[a * layout.p + j]) * state[layout.norm + j])
    share, alone = most[0] * sums[s.SPIKE], s.controls_of(layout, state).decrement
    return where(sums[s.SPIKE] > 0.0, share * share, alone * sums[s.USED] / sums[s.SIZE])


@routine
def _choose(layout: Layout, state: Floats, work: Floats, folded: bool) -> int:
    """Step from an accepted point, and say which pass should look at the result."""
    controls, sums = s.controls_of(layout, state), state + s.total_at(layout)
    decrement, last = whiten(layout, state, work), controls.decrement
    objective, noise = controls.objective, 1e-30 * sums[s.SIZE]
    if (controls.majorised != 0) & (controls.scale > _RESOLVED * controls.least_scale):
        noise *= 1e-12 if controls.double_double else 1.0  # Such residuals owe nothing to η's size.
    trusted = folded | (controls.steps == 0) or remember(layout, state)
    if (controls.majorised != 0) & (not folded) & (decrement > last):
        trusted = False
        # No objective guards these steps, so take plain ones for longer.
        controls.refactor_above *= 1e-2
    if folded | (not trusted):
        controls.n_secant_pairs = 0
    controls.predicted_gain = take_step(layout, state, work)
    decrement = max(decrement, controls.predicted_gain)
    controls.decrement, controls.step_length, controls.backtracks = decrement, 1, 0
    controls.steps += 1
    controls.passes_since_qr = 0 if folded else controls.passes_since_qr + 1
    # Going without folds takes more steps, so most of those allowed are kept back.
    patient = (controls.passes_since_qr < controls.passes_per_qr) & (
        3 * controls.steps < controls.max_steps
    )
    if controls.start_weight:
        controls.start_weight, controls.predicted_gain, controls.decrement = 0, 0, math.inf
        keeps_qr = controls.skip_final_qr * controls.refactor_above > 0
        return GRADIENT if patient | keeps_qr else QR_PASS

    # Standard errors come from Pearson's sum, which a few tiny y can leave far below the deviance.
    pearson = 4 * sums[s.PEARSON]
    goal = controls.tolerance * (pearson if 0 < pearson < objective else objective)
    if (not controls.double_double) & ((state[CONDITION] > _ILL) | (1e6 * noise > goal)):
        controls.double_double, controls.qr_is_current = 1, 0
        return QR_PASS
    # An end of η's own range is approached by a fixed share of the way, which may be small.
    inside = decrement * sums[s.EDGE] < (0.25 if controls.absolute_eta else 1e-4)
    # Rounding may also set a floor that is higher than expected, and shows as a lack of progress.
    floor = 1e6 * noise if decrement > 0.9 * last else noise
    lag = 1.0 if controls.double_double + (controls.sample_stride > 1) else _LAG
    near = lag * (goal + floor)
    if folded & (controls.check_weight_lag != 0) & (controls.sample_stride == 1):
        found, allowed = _weight_lag(layout, state), _ROW_LAG * lag * controls.tolerance
        settling = (decrement <= near) & (inside | (found < _DRIFT))
        if (found > allowed) & (settling | (sums[s.SPIKE] == 0)):
            controls.decrement_cap = max(0.5 * decrement * allowed / found, 1e-8 * goal)
    if controls.decrement_cap:
        goal, near = min(goal, controls.decrement_cap), min(near, controls.decrement_cap + floor)
    goal += floor
    has_qr = folded + controls.qr_is_current + controls.skip_final_qr != 0
    controls.qr_is_current = has_qr & (decrement <= near)
    if controls.qr_is_current and (decrement <= goal) | (folded & (controls.exact_hessian != 0)):
        return DONE if inside | (controls.sample_stride > 1) else SEPARATION_CHECK
    if _gains_nothing(controls) & (not inside):
        return SEPARATION_CHECK

    expected = decrement * (decrement / last if decrement < last < math.inf else 1e-2)
    if patient & (not folded):  # A fold too soon would cost far more than another pass.
        expected = 10 * decrement
    elif folded & (controls.exact_hessian != 0):
        expected = decrement * decrement / objective
    worn = (controls.n_secant_pairs == s.MEMORY) | (decrement > controls.refactor_above * objective)
    renew = (not trusted) | (controls.suspects_boundary != 0) | (worn & (not patient))
    stale = controls.qr_is_current + controls.skip_final_qr == 0
    ending = stale & (expected <= near) & ((not folded) | (decrement < last))
    return QR_PASS if renew | ending else GRADIENT


@kernel
def advance(layout: Layout, state: Floats, work: Floats, team: Ints, finished: int) -> int:
    """Take in the pass that has `finished`, and return the next, or a reason to stop."""
    controls = s.controls_of(layout, state)
    if finished == SIZES:
        return int(controls.waiting_pass)
    if finished == SEPARATION_CHECK:
        sums = state + s.total_at(layout)
        drifting = sums[s.SUMS] > _DRIFT
        seen = (controls.double_double != 0) | (sums[s.EDGE] * controls.objective < _UNSEEN)
        if (controls.qr_is_current != 0) & seen & (not drifting):
            return DONE
        if drifting & _gains_nothing(controls):  # The last step may have gone over the edge.
            copy(2 * layout.k * layout.p, state + layout.exact, state + s.vector_at(layout, s.BASE))
            return AT_BOUNDARY
        controls.suspects_boundary, controls.double_double, stage = drifting, 1, QR_PASS
    else:
        stage = _armijo_test(layout, state, work, team, finished)
        if stage != DONE:
            return stage
        if controls.steps >= controls.max_steps:
            return AT_BOUNDARY if controls.suspects_boundary else EXHAUSTED
        stage = _choose(layout, state, work, finished == QR_PASS)
    if (stage == GRADIENT) & (controls.steps >= controls.max_steps):
        stage = QR_PASS
    ready = prepare(layout, state, stage)
    return ready if (stage == QR_PASS) | (stage == GRADIENT) else stage


@kernel
def run(
    layout: Layout,
    table: Ints,
    state: Floats,
    rows: int,
    stage: int,
    fold: Pass,
    gradient: Pass,
    drift: Pass,
    measure: Pass,
    sizes: Floats,
    work: Floats,
) -> int:
    """Drive a small fit on this thread until it stops."""
    team, at = table + (1 + BLOCK * table[0]), s.total_at(layout)
    while stage <= GRADIENT:
        job, total = fold if stage == QR_PASS else gradient, state + at
        if stage == SEPARATION_CHECK:
            job, total = drift, total + s.SUMS
        elif stage == SIZES:
            job, total = measure, sizes
        pass_once(layout, table, state, rows, job, total, work)
        if stage == SIZES:
            run_rescale(measure.rule, s.controls_of(layout, state), rows, sizes)
        stage = advance(layout, state, work, team, stage)
    return stage
