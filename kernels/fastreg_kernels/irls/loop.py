"""Iteratively reweighted least squares, as a state machine that asks for one pass at a time.

Each step is one of Fisher scoring (Nelder and Wedderburn, 1972), which is Newton's method under a
canonical link. A QR_PASS gives the objective, the gradient and R, the factor of the information. A
GRADIENT pass leaves out R, for a fraction of the cost. The gradient alone fixes the answer, so R is
renewed only while the weights are moving and once near the end, for the covariance. In between,
secant pairs correct it. A step that fails Armijo's test is shortened by backtracking, and steps
toward separation, which would all be alike, are taken several at once.

Every test compares Newton's decrement with the objective or with its rounding, so none has units.
The *decrement* is gᵀI⁻¹g for the gradient g and the information I: the fall in the objective that a
full step predicts. A *secant pair* is a step with its change of gradient, as in L-BFGS.
The *boundary* is where some mean reaches an end of its range, at a finite η or under separation.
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
from .direction import add_secant_pair, take_step, whiten

# Further passes: the largest change in η, and the absolute residuals that give a robust scale.
SEPARATION_CHECK, ABS_RESIDUALS = -1, -2
# Ways to stop besides DONE and EQUILIBRATE. After FAULTY, the driver raises or sets `data_checked`.
EXHAUSTED, STALLED, AT_BOUNDARY, FAULTY = range(DONE + 1, DONE + 5)

#: Past this condition, float64 would cost the coefficients more than about three digits.
_ILL_CONDITIONED = 300.0
#: Weights may be this many times further from the end than the coefficients, in squared distance.
_LAG = 1e4
#: In any one row, they may be this many times further again.
_ROW_LAG = 1e2
#: On the boundary, η keeps moving by more than this share of itself although nothing is gained.
_DIVERGING = 1e-4
#: A fit whose η still moves when it gains under this share of its first objective is there too.
_NO_GAIN = 1e-20
#: A float64 gradient may miss a row whose score is this many times smaller than the objective.
_UNSEEN = 1e26
#: A robust scale this many times the least is more than the rounding of an exact fit.
_RESOLVED = 30.0
_MAX_BACKTRACKS = 50
#: After the first few steps, one that is still not valid when halved so often has jammed.
_WILD_STEPS, _JAMMED_HALVINGS = 3, 5
#: A step toward separation is at most this many of Newton's. Armijo's test would refuse 20.
_LONGEST = 8.0


@indirect
def run_rescale(rescale: int, controls: s.Controls, count: int, sizes: Floats) -> None:
    """Set the scale from the output of an ABS_RESIDUALS pass."""


@kernel
@traced
def prepare(layout: Layout, state: Floats, stage: int) -> Int:
    """Make the state ready for a QR or gradient pass.

    Return that stage or, if the scale must first be estimated again, ABS_RESIDUALS.
    """
    controls, p = s.controls_of(layout, state), layout.p
    for a in loop(0, layout.k):
        pairs = state + (layout.coef_dd + 2 * a * p)
        plain, first = state + (s.vector_at(layout, s.PLAIN) + a * p), state + layout.gradient
        first[0], first[1] = pairs[0], pairs[1]
        for j in loop(1, p):
            plain[j] = pairs[2 * j]
            exact.accumulate(first, state[layout.shift + j], pairs[2 * j], pairs[2 * j + 1])
        plain[0] = first[0]
    controls.waiting_pass = lift(stage).cast("sitofp", F64)
    return where(controls.estimates_scale != 0.0, ABS_RESIDUALS, stage)


@kernel
def launch(
    layout: Layout, state: Floats, first: int, tol: float, steps: int, stride: int, rescaled: bool
) -> int:
    """Begin a run from the present coefficients, and return its first pass.

    Unless they are `guessed`, they become the base: the accepted point that steps start from.
    """
    controls = s.controls_of(layout, state)
    controls.tolerance, controls.max_steps = tol, steps
    controls.sample_stride, controls.estimates_scale = stride, rescaled
    clear(controls.values + s.RUN_START, s.RUN_END - s.RUN_START)
    controls.step_length, controls.decrement = 1, math.inf
    if not controls.guessed:
        copy(2 * layout.k * layout.p, state + s.vector_at(layout, s.BASE), state + layout.coef_dd)
        controls.objective, controls.base_start_weight = math.inf, controls.start_weight
    return prepare(layout, state, first)


@routine
def _scale_step(layout: Layout, state: Floats, share: float) -> None:
    """Multiply the step from the last accepted point by `share`."""
    controls, base = s.controls_of(layout, state), state + s.vector_at(layout, s.BASE)
    for j in range(0, 2 * layout.k * layout.p, 2):
        pair = state + (layout.coef_dd + j)
        high, low = pair[0], pair[1]
        pair[0], pair[1] = base[j], base[j + 1]
        if share:
            exact.accumulate(pair, -share, base[j], base[j + 1])
            exact.accumulate(pair, share, high, low)
    controls.start_weight = controls.base_start_weight * (1 - share) + controls.start_weight * share
    controls.step_length *= share
    direction = state + s.vector_at(layout, s.DIRECTION)
    add_multiple(layout.k * layout.p, direction, share - 1, direction)


@routine
def _backtrack(layout: Layout, state: Floats, overshot: bool) -> int:
    """Shorten the step from the last accepted point, and return the next pass.

    The step is halved at first, and later cut tenfold. If that is hopeless, go all the way back and
    return a reason to stop. Near the end, a step that `overshot` shows a curvature that a new R
    would miss again. Then R is kept, so that a secant pair can correct it. Steps that have jammed
    would use up all that are allowed, so they may count as EXHAUSTED at once.
    """
    controls = s.controls_of(layout, state)
    controls.backtracks += 1
    tries, share = controls.backtracks, 0.5 if controls.backtracks < 6 else 0.1
    hopeless = (tries > _MAX_BACKTRACKS) | (controls.step_length == 0)
    hopeless |= controls.steps + controls.guessed == 0  # There is nowhere to go back to.
    jammed = (controls.stops_if_jammed != 0) & (controls.barrier + controls.guessed == 0)
    jammed &= (tries > _JAMMED_HALVINGS) & (controls.steps > _WILD_STEPS) & (not overshot)
    jammed &= controls.objective < math.inf
    if hopeless | jammed:
        share = 0.0
    elif (controls.guessed != 0) & (tries > 2):
        share, controls.objective = 0.0, math.inf
    _scale_step(layout, state, share)
    if hopeless | jammed:
        return AT_BOUNDARY if controls.suspects_boundary else STALLED if hopeless else EXHAUSTED
    keeps_r = overshot & (
        0 < controls.predicted_gain < controls.refactor_above * controls.objective
    )
    defers_qr = controls.passes_since_qr < controls.passes_per_qr
    keeps_r &= (controls.n_secant_pairs < s.MEMORY) | defers_qr
    keeps_r &= controls.suspects_boundary == 0
    return prepare(layout, state, GRADIENT if keeps_r else QR_PASS)


@routine
def _armijo_test(layout: Layout, state: Floats, work: Floats, team: Ints, finished: int) -> int:
    """Accept the point that was tried if the objective has fallen enough (Armijo, 1966).

    Return DONE if it is accepted, or else what comes next. Where the fall is lost in rounding, the
    directional derivative decides instead, as in Hager and Zhang's (2005) approximate Wolfe test. A
    point at which R has lost rank is also refused, unless it is on the boundary.
    """
    controls, sums = s.controls_of(layout, state), state + s.total_at(layout)
    if (sums[s.FAULT] != 0) & (controls.data_checked == 0):
        return FAULTY
    objective, before = take_objective(layout, state), controls.objective
    # Rounding η by ε changes the objective by up to ε √(size · objective).
    rounding = 1e-13 * (before + math.sqrt(before * sums[s.SIZE]))
    if controls.absolute_eta:
        rounding += 1e-15 * sums[s.SIZE]
    gain = controls.step_length * controls.predicted_gain
    lower = objective <= before - 0.1 * gain + rounding
    exempt = (controls.majorised != 0) | (controls.start_weight > 0) | (before == math.inf)
    if lower & (not exempt) & (0 < gain < 10 * rounding):  # The gradient is sharper here.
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
            is_flat = controls.decrement < 1e-8 * controls.first_objective
            if (sums[s.EDGE] > 0) & is_flat & (controls.step_length <= 1):
                return AT_BOUNDARY
            if controls.backtracks < _MAX_BACKTRACKS // 2:
                return _backtrack(layout, state, False)
            if (sums[s.EDGE] > 0) & (controls.start_weight == 0):
                return AT_BOUNDARY
        controls.best_rank = state[RANK]
    keeps_fallback = (controls.start_weight > 0) & (controls.guessed != 0)
    if not keeps_fallback:
        copy(2 * layout.k * layout.p, state + s.vector_at(layout, s.BASE), state + layout.coef_dd)
        controls.base_start_weight, controls.guessed = controls.start_weight, 0
        controls.objective = math.inf if controls.start_weight else objective
        if not controls.first_objective + controls.start_weight:
            # The first step's rounding alone can cost any amount under a tight prior.
            controls.first_objective = sums[s.LOSS] if controls.has_prior else objective
    return DONE


@traced
def _gains_nothing(controls: s.Controls) -> Bool:
    """Return whether the decrement is negligible beside the first objective."""
    # Rounding stops η short of a finite boundary.
    floor = where(controls.absolute_eta != 0.0, 0.0, 1e-14 * controls.objective)
    return controls.decrement <= floor + _NO_GAIN * controls.first_objective


@traced
def _weight_lag(layout: Layout, state: Floats) -> Float:
    """Estimate the largest squared share by which the last step has changed a row's weight.

    That says how far R lags behind the coefficients. If the QR pass found no SPIKE, a single row is
    taken to have the whole decrement.
    """
    sums, step = state + s.total_at(layout), state + s.vector_at(layout, s.STEP)
    most = Variables([lift(0.0)])
    for a in loop(0, layout.k):
        for j in loop(0, layout.p):
            most[0] = at_least(most[0], abs(step[a * layout.p + j]) * state[layout.norm + j])
    share, alone = most[0] * sums[s.SPIKE], s.controls_of(layout, state).decrement
    return where(sums[s.SPIKE] > 0.0, share * share, alone * sums[s.USED] / sums[s.SIZE])


@routine
def _length_in_tail(controls: s.Controls, last: float, last_length: float) -> float:
    """Return how many of Newton's steps may be taken at once, given the `last` decrement.

    Where rows are being fitted ever better, as under separation, their loss is an exponential in η,
    and each of Newton's steps divides the decrement by e. If the last one did so to within a share
    δ, whatever opposes them has about that share of their pull, and can stop them no sooner than
    log(1 / δ) steps on.
    """
    decrement, first = controls.decrement, controls.first_objective
    if not 0 < decrement < last < 1e-2 * first:
        return 1.0
    safe = -math.log(abs(math.log(decrement / last) + last_length) + 1e-9) - 1
    needed = math.log(decrement / (_NO_GAIN * first)) + 0.1
    length = min(min(safe, needed), min(2 * last_length + 2, _LONGEST))
    return length if length > 2 else 1.0


@routine
def _next_step(layout: Layout, state: Floats, work: Floats, has_new_qr: bool) -> int:
    """Step from an accepted point, test for convergence, and choose the next pass.

    The fit has converged when Newton's decrement is under the tolerance times the objective, and R
    was taken near enough to give the covariance. Otherwise R is renewed if the secant pairs cannot
    be trusted, if the answer is still far off, or if the next point should be the last.
    """
    controls, sums = s.controls_of(layout, state), state + s.total_at(layout)
    # 1. Update the secant pairs, and take the step.
    decrement, last = whiten(layout, state, work), controls.decrement
    last_length = controls.step_length
    objective, noise = controls.objective, 1e-30 * sums[s.SIZE]
    if (controls.majorised != 0) & (controls.scale > _RESOLVED * controls.least_scale):
        noise *= 1e-12 if controls.double_double else 1.0  # Such residuals owe nothing to η's size.
    trusted = has_new_qr | (controls.steps == 0) or add_secant_pair(layout, state)
    if (controls.majorised != 0) & (not has_new_qr) & (decrement > last):
        trusted = False
        # No objective guards these steps, so take plain ones for longer.
        controls.refactor_above *= 1e-2
    if has_new_qr | (not trusted):
        controls.n_secant_pairs = 0
    controls.predicted_gain = take_step(layout, state, work)
    decrement = max(decrement, controls.predicted_gain)
    controls.decrement, controls.step_length, controls.backtracks = decrement, 1, 0
    controls.steps += 1
    controls.passes_since_qr = 0 if has_new_qr else controls.passes_since_qr + 1
    # Going without QR passes takes more steps, so most of those allowed are kept back.
    defers_qr = (controls.passes_since_qr < controls.passes_per_qr) & (
        3 * controls.steps < controls.max_steps
    )
    if controls.start_weight:
        controls.start_weight, controls.predicted_gain, controls.decrement = 0, 0, math.inf
        keeps_qr = controls.skip_final_qr * controls.refactor_above > 0
        return GRADIENT if defers_qr | keeps_qr else QR_PASS
    # An end of η's own range is approached by a fixed share of the way, which may be small.
    inside = decrement * sums[s.EDGE] < (0.25 if controls.absolute_eta else 1e-4)
    may_separate = (controls.absolute_eta != 0) & (not inside)
    length = _length_in_tail(controls, last, last_length) if has_new_qr & may_separate else 1.0
    if length > 1:
        _scale_step(layout, state, length)
        controls.qr_is_current = 0
        if decrement < 1e-9 * objective:  # Those rows' scores would be lost in the others'.
            controls.double_double = 1
        return QR_PASS

    # 2. Test for convergence.
    # Standard errors come from Pearson's sum, which a few tiny y can leave far below the deviance.
    pearson = 4 * sums[s.PEARSON]
    goal = controls.tolerance * (pearson if 0 < pearson < objective else objective)
    if (not controls.double_double) & (
        (state[CONDITION] > _ILL_CONDITIONED) | (1e6 * noise > goal)
    ):
        controls.double_double, controls.qr_is_current = 1, 0
        return QR_PASS
    # Rounding may also set a floor that is higher than expected, and shows as a lack of progress.
    floor = 1e6 * noise if decrement > 0.9 * last else noise
    lag = 1.0 if controls.double_double + (controls.sample_stride > 1) else _LAG
    near = lag * (goal + floor)
    if has_new_qr & (controls.check_weight_lag != 0) & (controls.sample_stride == 1):
        found, allowed = _weight_lag(layout, state), _ROW_LAG * lag * controls.tolerance
        settling = (decrement <= near) & (inside | (found < _DIVERGING))
        if (found > allowed) & (settling | (sums[s.SPIKE] == 0)):
            controls.decrement_cap = max(0.5 * decrement * allowed / found, 1e-8 * goal)
    if controls.decrement_cap:
        goal, near = min(goal, controls.decrement_cap), min(near, controls.decrement_cap + floor)
    goal += floor
    has_qr = has_new_qr + controls.qr_is_current + controls.skip_final_qr != 0
    controls.qr_is_current = has_qr & (decrement <= near)
    if controls.qr_is_current and (decrement <= goal) | (
        has_new_qr & (controls.exact_hessian != 0)
    ):
        return DONE if inside | (controls.sample_stride > 1) else SEPARATION_CHECK
    if _gains_nothing(controls) & (not inside):
        return SEPARATION_CHECK

    # 3. Choose the next pass, by the decrement that it is expected to find.
    expected = decrement * (decrement / last if decrement < last < math.inf else 1e-2)
    if defers_qr & (not has_new_qr):  # A QR pass too soon would cost far more than this.
        expected = 10 * decrement
    elif has_new_qr & (controls.exact_hessian != 0):
        expected = decrement * decrement / objective
    is_outdated = (controls.n_secant_pairs == s.MEMORY) | (
        decrement > controls.refactor_above * objective
    )
    renew = (not trusted) | (controls.suspects_boundary != 0) | (is_outdated & (not defers_qr))
    # Secant pairs cannot follow weights that keep falling, which Newton's method does.
    crawls = (controls.exact_hessian != 0) & (0.25 * last < decrement < 1e-3 * objective)
    renew |= crawls & may_separate & (has_new_qr | (not defers_qr))
    stale = controls.qr_is_current + controls.skip_final_qr == 0
    ending = stale & (expected <= near) & ((not has_new_qr) | (decrement < last))
    return QR_PASS if renew | ending else GRADIENT


@kernel
def advance(layout: Layout, state: Floats, work: Floats, team: Ints, finished: int) -> int:
    """Take in the pass that has `finished`, and return the next or a reason to stop.

    A SEPARATION_CHECK finds how far the last step moved any η. If some η still moves although the
    objective does not, the maximum is on the boundary (Albert and Anderson, 1984).
    """
    controls = s.controls_of(layout, state)
    if finished == ABS_RESIDUALS:
        return int(controls.waiting_pass)
    if finished == SEPARATION_CHECK:
        sums = state + s.total_at(layout)
        diverging = sums[s.SUMS] > _DIVERGING
        seen = (controls.double_double != 0) | (sums[s.EDGE] * controls.objective < _UNSEEN)
        if (controls.qr_is_current != 0) & seen & (not diverging):
            return DONE
        if diverging & _gains_nothing(controls):  # The last step may have gone over the boundary.
            copy(
                2 * layout.k * layout.p, state + layout.coef_dd, state + s.vector_at(layout, s.BASE)
            )
            return AT_BOUNDARY
        controls.suspects_boundary, controls.double_double, stage = diverging, 1, QR_PASS
    else:
        stage = _armijo_test(layout, state, work, team, finished)
        if stage != DONE:
            return stage
        if controls.steps >= controls.max_steps:
            return AT_BOUNDARY if controls.suspects_boundary else EXHAUSTED
        stage = _next_step(layout, state, work, finished == QR_PASS)
    if (stage == GRADIENT) & (controls.steps >= controls.max_steps):
        stage = QR_PASS
    ready = prepare(layout, state, stage)
    return ready if (stage == QR_PASS) | (stage == GRADIENT) else stage


@kernel
def run(
    layout: Layout,
    descriptors: Ints,
    state: Floats,
    rows: int,
    stage: int,
    qr: Pass,
    gradient: Pass,
    separation: Pass,
    residuals: Pass,
    sizes: Floats,
    work: Floats,
) -> int:
    """Make the passes of a small fit on this thread until it stops, and return the reason."""
    team, at = descriptors + (1 + BLOCK * descriptors[0]), s.total_at(layout)
    while stage <= GRADIENT:
        job, total = qr if stage == QR_PASS else gradient, state + at
        if stage == SEPARATION_CHECK:
            job, total = separation, total + s.SUMS
        elif stage == ABS_RESIDUALS:
            job, total = residuals, sizes
        pass_once(layout, descriptors, state, rows, job, total, work)
        if stage == ABS_RESIDUALS:
            run_rescale(residuals.rule, s.controls_of(layout, state), rows, sizes)
        stage = advance(layout, state, work, team, stage)
    return stage
