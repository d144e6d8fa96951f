"""Least squares with bounds on the coefficients.

The rows are factorised as usual, and the active-set method (Lawson and Hanson, 1974; Stark and
Parker, 1995) finds from R alone which coefficients end on a bound. Those are then *held*: their
columns leave R as aliased ones do, but they keep their values. So the refinement, covariances and
diagnostics that follow are those of the model with the held terms as an offset.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from fastreg_kernels.engine.layout import RECENTRED, STEPS, Layout
from fastreg_kernels.linear import solver as machine
from fastreg_kernels.linear.factor import GRADIENT, QR_PASS, TOLERANCE
from fastreg_kernels.shrinkage.active_set import work_size
from fastreg_kernels.shrinkage.bounded import minimise_within, subtract_held

from ..data.columns import Array
from ..rows.base import Rows
from ..rows.schedule import WORTH_A_THREAD, run_team
from ..support.alerts import ConvergenceWarning, warn
from .qr import check_columns, check_memory, run_stage
from .solution import HELD, Solution, least_squares
from .spectral.factors import read_rows
from .state import StateParts
from .wide import is_wide, solve_wide

#: An aliased column owes nothing to a term that is under this many times its rounding.
_NOISE = 8.0
#: Aliasing changes a column by its rounding times the others' condition, which is harmless to here.
_SOUND = 1e4
#: The tolerance for aliasing when the usual one has cost a fit its minimum: a few roundings.
_LEAST_TOLERANCE = 1e-15
#: The search that confirms a minimum frees a column that keeps this share of its length.
_FAINT = 1e-14
#: A fit is at the minimum if the length of its residuals is within this share of the least.
_NEAR = 1e-7
#: If rounding could hide a length that is less by this share, the minimum is not known.
_MOST_DOUBT = 0.01
#: The team of a search that is too short to need cancelling.
UNSTOPPED = np.zeros(1, np.int64)
TOO_DEPENDENT = (
    "the fit may not be at the minimum within its bounds, as the columns are too nearly dependent "
    "for their precision. Drop some columns, or use an orthogonal basis"
)


class Box(NamedTuple):
    """The lower and the upper bound of each coefficient."""

    lower: Array
    upper: Array

    def scaled(self, solution: Solution) -> "Box":
        """Return the bounds in a solution's scaled units."""
        if _is_unscaled(solution):
            return self
        with np.errstate(over="ignore"):
            units = solution.response_scales / solution.column_scales
            return Box(self.lower * units, self.upper * units)

    def unscaled(self, solution: Solution, point: Array) -> Array:
        """Return a point in a solution's scaled units in those of these bounds, on any it is on."""
        if _is_unscaled(solution):
            return self.clip(point)
        with np.errstate(over="ignore"):
            columns, response = solution.column_scales, solution.response_scales
            units, found = response / columns, point * columns / response
            np.copyto(found, self.upper, where=point >= self.upper * units)
            np.copyto(found, self.lower, where=point <= self.lower * units)
        return found

    def is_open(self, j: int) -> bool:
        """Return whether a coefficient has no bound."""
        return bool(self.lower[j] == -np.inf and self.upper[j] == np.inf)

    def clip(self, coef: Array) -> Array:
        """Return the nearest coefficients that are within the bounds."""
        return np.minimum(np.maximum(coef, self.lower), self.upper)

    def reached(self, coef: Array) -> Array:
        """Mark the coefficients that are on a bound or beyond it."""
        return (coef <= self.lower) | (coef >= self.upper)

    def sides(self, coef: Array) -> Array:
        """Return −1 where a coefficient has reached its lower bound, 1 at its upper, and else 0."""
        return np.where(coef <= self.lower, -1, coef >= self.upper)

    def follow(self, point: Array, direction: Array) -> Array:
        """Return where a ray meets its first bound, or the point itself if it meets none."""
        ends = np.where(direction > 0, self.upper, self.lower)
        with np.errstate(all="ignore"):
            room = np.where(direction != 0, (ends - point) / direction, np.inf)
        if (least := room.min()) == np.inf:
            return point
        return np.where(room == least, ends, self.clip(point + least * direction))


def _is_unscaled(solution: Solution) -> bool:
    """Return whether no column was rescaled, as is usual."""
    layout = solution.layout
    return not np.count_nonzero(solution.state[layout.scale :][: layout.p + layout.k] != 1)


def solve_within(
    matrix: Array, box: Box | None = None, start: Array | None = None, tolerance: float = TOLERANCE
) -> tuple[Array, float]:
    """Return the x that minimises ‖Ax − z‖ within a box, or else for x ≥ 0, and that norm.

    The C-ordered `matrix` is [A, z], and is overwritten. The norm is NaN unless that is finite.
    """
    if not len(matrix):  # To the kernel, no rows would mean a Gram matrix.
        matrix = np.zeros((1, matrix.shape[1]))
    rows, size = len(matrix), matrix.shape[1] - 1
    floats = work_size(size)
    if rows < size:  # T has at most A's rows.
        floats -= (size - rows - 1) * (size | 8)
    if floats > 1 << 20:
        check_columns("the design", size, floats)
    vectors = np.zeros((6, size + 1))
    if box:
        vectors[0, :size] = 0.0 if start is None else start
        vectors[1, :size], vectors[2, :size] = box
    problem = (size, rows, matrix, box is not None, tolerance, vectors, np.empty(floats))
    effort = size * rows * min(size, rows)
    if effort < WORTH_A_THREAD:
        minimise_within(*problem, UNSTOPPED)
    else:
        run_team(minimise_within, problem, 0, 1, effort / 4)
    norm = vectors.item(size)
    if norm < 0:
        raise RuntimeError("the search for the coefficients that are on their bounds did not end")
    return vectors[0, :size].copy(), norm


def whole_factor(solution: Solution) -> Array:
    """Return a copy of R in which aliased columns are combinations of the others.

    Rounding gives an aliased column a trace of every earlier one. That is removed, or else a huge
    coefficient could use it to get round those columns' bounds.
    """
    kept = solution.kept
    r = solution.factor[:, : len(kept)].copy()
    if np.count_nonzero(kept) < len(kept):
        r *= kept[:, None]
        shares = solution.inverse(shifted=True) @ r[:, ~kept]
        noise = _NOISE * (solution.tolerances * solution.lengths)[~kept]
        r[:, ~kept] -= r @ (shares * (np.abs(shares) * solution.norms[:, None] < noise))
    return r


def unshifted(solution: Solution, r: Array) -> Array:
    """Return a factor of a solution's columns about zero, given one of its shifted columns."""
    r = r.copy()
    if solution.has_intercept:
        r[0, 1:] += r[0, 0] * solution.shifts[1:]
    return r


def significant_rows(solution: Solution, r: Array) -> tuple[Array, Array]:
    """Return a factor that no aliasing has touched, less its rounding, and its pivots' columns.

    Aliasing in the columns' own order changes one by its rounding times the others' condition.
    With pivoting (Businger and Golub, 1965), it changes by its rounding alone.
    """
    from scipy.linalg import qr

    first = int(solution.has_intercept)
    rounding = (finer(solution.tolerances) * solution.lengths)[first:]
    rounding[rounding == 0] = 1
    triangle, order = qr(r[first:, first:] / rounding, mode="r", pivoting=True)
    rank = np.count_nonzero(np.abs(triangle.diagonal()) > 1)
    rows = np.zeros((first + rank, len(r)))
    rows[:first], rows[first:, first + order] = r[:first], triangle[:rank] * rounding[order]
    return rows, np.append(np.arange(first), first + order[:rank])


def finer(tolerances: Array) -> Array:
    """Return the tolerances for aliasing that leave float64 no margin over a few roundings."""
    return np.where(tolerances == TOLERANCE, _LEAST_TOLERANCE, tolerances)


def minimise_model(
    r: Array, effects: Array, point: Array, box: Box, intercept: bool, tolerance: float = TOLERANCE
) -> tuple[Array, float]:
    """Return the b within a box that minimises ‖r (b − point) − effects‖², and its fall.

    An intercept's column of r must be zero below the first row.
    """
    # An intercept without bounds is found last, so that large means cost the slopes no digits.
    first = int(intercept and box.is_open(0))
    slopes, found = r[first:, first:], point.copy()
    if len(point) > first:
        matrix = np.concatenate([slopes, (effects[first:] + slopes.dot(point[first:]))[:, None]], 1)
        if np.count_nonzero(slopes.diagonal()) < len(slopes):
            matrix = matrix[slopes.any(axis=1)]
        box = Box(box.lower[first:], box.upper[first:])
        found[first:] = solve_within(matrix, box, point[first:], tolerance)[0]
    if first:
        found[0] += (effects[0] - r[0] @ (found - point)) / r[0, 0]
    moved = r.dot(found - point)  # The difference of two sums of squares could cancel.
    return found, float(moved.dot(effects + effects - moved))


def hold(layout: Layout, state: Array, held: Array) -> None:
    """Make the next search for R's rank leave out these columns, and release any others."""
    solution = Solution(layout, state)
    tolerances = solution.tolerances
    np.divide(tolerances, HELD, out=tolerances, where=solution.held)
    np.multiply(np.maximum(tolerances, _LEAST_TOLERANCE), HELD, out=tolerances, where=held)
    if layout.intercept:  # Without an intercept to take them up, columns must not be shifted.
        state[RECENTRED] = held[0]
        StateParts(layout, state).shifts[:] *= not held[0]


def bounded_least_squares(rows: Rows, bounds: Box) -> Solution:
    """Return the least-squares solution within bounds, for one response.

    On ill-conditioned columns, it warns unless it reaches the minimum that the search has found.
    """
    if is_wide(rows) and (solution := _wide_within(rows, bounds)):
        return solution
    solution, is_minimum = least_squares_within(rows, bounds)
    if not is_minimum:
        warn(TOO_DEPENDENT, ConvergenceWarning)
    return solution


def least_squares_within(rows: Rows, bounds: Box) -> tuple[Solution, bool]:
    """Return the solution within bounds with a square R, and whether it is surely the minimum."""
    whole = least_squares(rows)
    layout, box = whole.layout, bounds.scaled(whole)
    point = _scaled_coef(whole) * whole.kept
    if not np.count_nonzero(box.reached(point)):
        return whole, True
    effects = np.zeros(layout.p)
    if has_lost_rows(whole):
        whole = _with_every_row(rows, whole)
        point, effects = effects, whole.factor[:, layout.p].copy()
        effects[0] += whole.has_intercept * whole.factor[0, 0] * whole.response_shifts[0]
    r = unshifted(whole, whole_factor(whole))
    best = minimise_model(r, effects, point, box, whole.has_intercept)[0]
    settle = partial(_settle, partial(_with_held, rows, whole), bounds)
    solution = settle(bounds.unscaled(whole, best))
    if whole.condition <= _SOUND:
        return solution, True

    def measure(coef: Array) -> tuple[float, float]:
        """Return the length of some coefficients' residuals, and the most by which it may err."""
        left = effects - r @ (coef - point)
        length = math.sqrt(whole.state[layout.rss] + left @ left)
        return length, rounding_of(whole, coef) + rounding_of(whole, point) + _NEAR * length

    # A column that the search took to depend on the free ones may yet gain more than its rounding.
    left = effects - r @ (best - point)
    ends = best, minimise_model(r, left, best, box, whole.has_intercept, _FAINT)[0]
    first, second = map(measure, ends)
    least, doubt = second if sum(second) < first[0] else first
    if _misfit(solution) > least + doubt:  # Aliasing has led away from the minimum.
        whole.tolerances[:] = finer(whole.tolerances)
        solution = min(solution, *(settle(bounds.unscaled(whole, e)) for e in ends), key=_misfit)
    # However large the doubt, no fit is better than an exact one.
    excess, size = _misfit(solution) - max(least - doubt, 0.0), whole.response_lengths[0]
    is_short = excess > min(2 * doubt, _MOST_DOUBT * _misfit(solution) + _NEAR * size)
    return solution, not (is_short or is_imprecise(solution, size))


def _wide_within(rows: Rows, bounds: Box) -> Solution | None:
    """Return the solution from a search on the rows themselves, so that nothing is p × p.

    It is None if the intercept has a bound, or if aliasing leads away from the search's minimum.
    """
    if rows.intercept and not bounds.is_open(0):
        return None
    check_memory(rows, rows.layout.p * rows.x.rows)
    units = Solution(rows.layout, np.empty(rows.layout.factor))
    matrix = np.ascontiguousarray(read_rows(rows, units.state)[0])
    size = math.hypot(*matrix[:, -1].tolist())
    best, least = solve_within(matrix, bounds.scaled(units), None, _FAINT)
    del matrix
    solution = _settle(partial(solve_wide, rows), bounds, bounds.unscaled(units, best))
    unit = solution.residual_scales[0] / units.residual_scales[0]
    is_near = abs(_misfit(solution) / unit - least) <= _NEAR * (least + _MOST_DOUBT * size)
    return solution if is_near else None


def _misfit(solution: Solution) -> float:
    """Return the length of the scaled residuals."""
    return math.sqrt(solution.rss[0])


def is_imprecise(solution: Solution, size: float) -> bool:
    """Return whether terms cancel so far that their rounding shows in a response of this length."""
    return rounding_of(solution, _scaled_coef(solution) * solution.kept) > _MOST_DOUBT * size


def rounding_of(solution: Solution, coef: Array) -> float:
    """Return the most by which rounding the terms of some coefficients moves the residuals."""
    return float(math.ulp(1.0) * solution.lengths @ np.abs(coef))


def _scaled_coef(solution: Solution) -> Array:
    return solution.coef_dd[::2]


def _settle(solve_held: Callable[[Array, Array], Solution], box: Box, point: Array) -> Solution:
    """Return the refined solution that holds the coefficients which a point has on bounds."""
    while True:
        held = box.reached(point)
        solution = solve_held(held, np.where(held, point, 0.0))
        found = np.where(held | solution.kept, solution.coefficients(True), 0.0)
        if not (np.count_nonzero(box.reached(found) > held) and np.isfinite(found).all()):
            return solution
        # Refinement, or another choice among dependent columns, has led to one more bound.
        point = box.follow(point, found - point)


def has_lost_rows(whole: Solution) -> bool:
    """Return whether aliasing may have taken more than rounding from R."""
    return whole.rank < whole.layout.p and whole.condition > _SOUND


def _with_every_row(rows: Rows, whole: Solution) -> Solution:
    """Factorise the rows again, and alias nothing.

    A column may be within rounding of a huge combination of others, and yet far from any that their
    bounds allow. Its own row of R is then needed.
    """
    layout, state, p = whole.layout, whole.state.copy(), whole.layout.p
    run_stage(rows, state, QR_PASS)
    own, again = StateParts(layout, state), Solution(layout, state)
    last = own.r.item(p, p) if layout.pivots > p else 0.0
    own.rss[0], again.inverse_pivots[:] = own.tails[p] + last**2, 1.0
    return again


def least_squares_like(rows: Rows, model: Solution, same_response: bool = False) -> Solution:
    """Return `least_squares`, with the same coefficients held as in a model of the last columns.

    They are held at zero, or at the model's values if the rows have the `same_response`.
    """
    whole = least_squares(rows)
    if not model.held.any():
        return whole
    whole = _with_every_row(rows, whole) if has_lost_rows(whole) else whole
    padding = whole.n_columns - model.n_columns, 0
    values = np.pad(np.where(model.held & same_response, model.coefficients(True), 0.0), padding)
    return _with_held(rows, whole, np.pad(model.held, padding), values)


def _with_held(rows: Rows, whole: Solution, held: Array, unscaled: Array) -> Solution:
    """Solve again from the `whole` fit's R, with some coefficients held at these values."""
    values = unscaled * whole.response_scales.item(0) / whole.column_scales
    layout, state, p = whole.layout, whole.state.copy(), whole.layout.p
    solution, own = Solution(layout, state), StateParts(layout, state)
    subtract_held(layout, state, whole_factor(whole), values, bool(layout.intercept and held[0]))
    hold(layout, state, held)
    # R is inexact for a column that was aliased, and subtracting the held terms may cancel.
    is_doubtful = whole.rank < p or whole.state[STEPS] or np.count_nonzero(values)
    options = machine.ALIAS | (machine.ALWAYS_REFINE if is_doubtful else 0)
    stage, work = own.solve(options), np.empty(layout.work_size)
    np.copyto(own.coef_dd[..., 0], values, where=held)
    while stage == GRADIENT:
        run_stage(rows, state, stage)
        stage = machine.advance(layout, state, work, stage, options)
    np.copyto(own.coef, unscaled, where=held)
    solution.n_absorbed = min(rows.n_absorbed, solution.df_resid)
    return solution
