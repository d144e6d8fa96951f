"""The step of iteratively reweighted least squares in lanes, for generalised and robust fits.

Steps come from the normal equations of the shifted columns. Their rounding only affects the speed
of convergence, since the answer is where the gradient is zero. The covariance, and the judgement of
rank and accuracy, come from an orthogonal factorisation at the end.

The columns are those of least squares, but y moves to Y and leaves its place to the residuals.
"""

from ..jit import Floats, Ints, routine, traced
from ..jit.simd import Value, Variables, fma, intrinsic, loop, where, zeros
from ..linear import rows as outputs
from . import lanes as v
from .job import Job
from .lane_results import write_column
from .lane_rows import centre, read_lanes, response
from .lanes import UNROLL, Lanes, Vectors, column, controls, extra, part

Y, ETA, WEIGHT = range(v.EXTRA, v.EXTRA + 3)
#: The coefficients of the shifted columns, and the last step.
POINT, STEP = v.OWN, v.OWN + 1
#: Controls: whether a lane still iterates, its objective, and the decrease in that which this
#: step predicts (the Newton decrement) and which the one before did, and any ridge penalty.
ACTIVE, LOSS, DECREMENT, BEFORE, RIDGE, CONTROL = range(v.CONTROL, v.CONTROL + 6)
#: The side of a block of the Gram matrix whose sums fit in sixteen registers.
_BLOCK = 3


@routine
@traced
def predict(lanes: Lanes, coef: Floats, count: int) -> None:
    """Fill ETA from the first `count` columns, without the offset."""
    for top in loop(0, lanes.notes[v.ROWS], UNROLL):
        sums = zeros(UNROLL)
        for k in loop(0, count):
            for a in range(UNROLL):
                sums[a] = fma(column(lanes, k)[top + a], Vectors(coef)[k], sums[a])
        for a, value in enumerate(sums):
            extra(lanes, ETA)[top + a] = value


@routine
@traced
def find_gram(lanes: Lanes) -> None:
    """Put [X r]ᵀ W [X r] in the place of U. A block that overhangs repeats the last column."""
    p, weights = lanes.plan.p, extra(lanes, WEIGHT)

    def add_block(top: Value, left: Value, pairs: list[tuple[int, int]]) -> None:
        down, across = ([intrinsic("smin", at + a, p) for a in range(_BLOCK)] for at in (top, left))
        sums = zeros(len(pairs))
        for i in loop(0, lanes.notes[v.ROWS]):
            scaled = [weights[i] * column(lanes, k)[i] for k in down]
            for at, (a, b) in enumerate(pairs):
                sums[at] = fma(scaled[a], column(lanes, across[b])[i], sums[at])
        for at, (a, b) in enumerate(pairs):
            v.u_column(lanes, across[b])[down[a]] = sums[at]

    whole = [(a, b) for a in range(_BLOCK) for b in range(_BLOCK)]
    for top in loop(0, p, _BLOCK):
        add_block(top, top, [(a, b) for a, b in whole if b >= a])
        for left in loop(top + _BLOCK, p + 1, _BLOCK):
            add_block(top, left, whole)


@traced
def _penalise(lanes: Lanes, penalised: bool) -> None:
    """Add a ridge penalty on the slopes to the normal equations."""
    p, point, ridge = lanes.plan.p, part(lanes, POINT), controls(lanes)[RIDGE]
    for k in loop(lanes.plan.intercept, where(penalised, p, 0)):
        v.u_column(lanes, k)[k] += ridge
        v.u_column(lanes, p)[k] -= point[k] * ridge


@routine
@traced
def solve_gram(lanes: Lanes) -> None:
    """Solve the normal equations by UᵀDU factorisation, filling SOLUTION and DECREMENT."""
    p, inverses, products = lanes.plan.p, part(lanes, v.INVERSE), part(lanes, v.SOLUTION)
    for k in loop(0, p + 1):
        u, explained = v.u_column(lanes, k), zeros(1)
        for i in loop(0, k):
            value = Variables([u[i]])
            for m in loop(0, i):
                value[0] = fma(-v.u_column(lanes, i)[m], products[m], value[0])
            products[i], u[i] = value[0], value[0] * inverses[i]
            explained[0] = fma(u[i], value[0], explained[0])
        part(lanes, v.NORM)[k], inverses[k] = u[k], 1.0 / (u[k] - explained[0])
        controls(lanes)[DECREMENT] = explained[0]
    for back in loop(0, p):
        i = p - 1 - back
        value = Variables([v.u_column(lanes, p)[i]])
        for k in loop(i + 1, p):
            value[0] = fma(-v.u_column(lanes, k)[i], products[k], value[0])
        products[i] = value[0]


@routine
def find_step(lanes: Lanes, penalised: bool) -> None:
    """Regress the residuals on the design, with WEIGHT and any RIDGE on the slopes of POINT."""
    find_gram(lanes)
    _penalise(lanes, penalised)
    solve_gram(lanes)


def is_regular(lanes: Lanes) -> Value:
    """Return whether the normal equations of `find_step` kept enough digits to be followed."""
    regular = Variables([controls(lanes)[DECREMENT] >= 0.0])
    for k in loop(0, lanes.plan.p):
        inflation = part(lanes, v.NORM)[k] * part(lanes, v.INVERSE)[k]
        regular[0] &= (inflation > 0.0) & (inflation < 1e9)
    return regular[0]


def eta_size(lanes: Lanes) -> Value:
    """Return the weighted sum of squares of η's terms. Its ε² is the rounding in η."""
    size, point = zeros(1), part(lanes, POINT)
    for k in loop(0, lanes.plan.p):
        size[0] = fma(point[k] * point[k], part(lanes, v.NORM)[k], size[0])
    return size[0]


def unshift(lanes: Lanes) -> None:
    """Fill COEF from POINT, whose intercept is that of the shifted columns."""
    coef, point = part(lanes, v.COEF), part(lanes, POINT)
    for k in loop(0, lanes.plan.p):
        coef[k] = point[k]
        coef[0] = fma(-part(lanes, v.SHIFT)[k], point[k], coef[0])


@traced
def _finish_plane(lanes: Lanes, wanted: int) -> None:
    """Turn ETA into the linear predictor with its offset, or into y less that."""
    eta, offset = extra(lanes, ETA), lanes.plan.offset
    for i in loop(0, lanes.notes[v.ROWS]):
        fitted = eta[i] + where(offset != 0, column(lanes, offset)[i], 0.0)
        eta[i] = where(wanted == outputs.FITTED, fitted, response(lanes, i) - eta[i])


@traced
def point_of(lanes: Lanes) -> Floats:
    """Return POINT as plain floats, for code that is not traced."""
    return part(lanes, POINT).floats


@routine
def read_again(job: Job, lanes: Lanes, chosen: Ints, count: int) -> None:
    """Read the design again, since Q has overwritten it, and fill ETA."""
    read_lanes(job, lanes, chosen, count, 0)
    centre(lanes, 0, lanes.plan.p)
    predict(lanes, point_of(lanes), lanes.plan.p)


@routine
def write_linear(job: Job, lanes: Lanes) -> None:
    """After `read_again`, write η or y − η."""
    _finish_plane(lanes, job.row_step.option)
    write_column(job, lanes, lanes.extras + ETA * lanes.plan.stride, 0, 0)
