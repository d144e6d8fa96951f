"""The parts that a nonlinear fit adds to the least-squares state.

First come the controls of `irls.state`, which rules read. Then the controls and vectors below, a
pass's total as in `irls.state`, workspace for steps, the tape's scalars, and its program.

`layout.coef` holds the point being tried, and `layout.factor` the [R, Qᵀr] of the accepted one.
"""

from typing import Any

from ..engine.layout import COUNTS, Layout
from ..irls import state as irls
from ..jit import Count, Fields, Flag, Floats, Int, Real, traced


class TrustControls(Fields):
    """The options and the progress of one fit by Levenberg and Marquardt's method."""

    # The tape.
    #: How many of its inputs are the caller's x.
    n_predictors: Count
    #: How many constants it has.
    n_constants: Count
    #: Its scalar slots: the parameters, their scales, the constants, then results.
    n_scalars: Count
    #: Its instructions that do not depend on the row.
    scalar_steps: Count
    #: Those that follow, and give each row's value and Jacobian.
    row_steps: Count
    #: Those that follow in turn, and give the value alone.
    value_steps: Count
    #: The tile column that the scalars are copied to.
    scalar_column: Count

    # Options, which the driver sets.
    #: Whether these are rows to predict, which have no y.
    new_rows: Flag
    #: Whether the Jacobian is so dear that each point is first tried without it.
    lazy_jacobian: Flag
    #: The decrement, as a share of the objective, at which the fit has converged.
    tolerance: Real
    #: The share at which R is good enough for the covariance.
    covariance_tolerance: Real
    #: A column that keeps less than this share of its length is dependent.
    rank_tolerance: Real
    #: The first trust radius, over the scaled length of the start: MINPACK's `factor`.
    initial_radius: Real
    #: Whether the trust region limits each parameter's relative change, not its effect on y.
    relative_scaling: Flag
    #: The most steps of one run.
    max_steps: Count

    # Progress.
    #: The objective at the accepted point.
    objective: Real
    #: The decrement that rounding alone would give.
    noise: Real
    #: The decrement that the last bit of each parameter would give.
    rounding_floor: Real
    #: What a full Gauss–Newton step should gain.
    decrement: Real
    #: The same at the start.
    first_decrement: Real
    #: The decrement that is expected after this step.
    expected_decrement: Real
    #: What the step that is being tried should gain.
    predicted_gain: Real
    #: That step's scaled length, ‖Dδ‖.
    step_length: Real
    #: The radius Δ of the trust region.
    radius: Real
    #: The Levenberg–Marquardt parameter λ.
    damping: Real
    #: The points accepted, the start included.
    steps: Count
    #: The points tried.
    trials: Count
    #: One more than the index of a parameter that is being moved alone, or 0.
    probed_parameter: Count
    #: How many such moves have been accepted.
    probes: Count

    # The review of the point where the fit has stopped: see `review`.
    #: The code that the fit stopped with.
    outcome: Count
    #: Whether the model has stopped responding to a parameter, short of a minimum.
    plateau: Flag
    #: One more than the one being moved up, minus that if down, or 0.
    reviewed_parameter: Count
    #: How far the review has come.
    phase: Count
    #: Whether a bound has shortened the move.
    blocked: Flag
    #: The parameter's moves that changed the objective as J predicts.
    linear_moves: Count
    #: Those that did not.
    nonlinear_moves: Count
    #: Those that raised it.
    raising_moves: Count
    #: Those that changed it at all.
    changing_moves: Count


CONTROLS = len(TrustControls.POSITIONS)
#: Where the progress begins, and the tallies of one parameter's review.
PROGRESS, TALLIES = (TrustControls.POSITIONS[name] for name in ("objective", "linear_moves"))

#: Vectors with an entry for each parameter: the accepted point, its bounds, Moré's scaling D, the
#: norms of J's columns, the step so far, whether each is held, a further change, the estimates
#: while the review moves the point, and what the review has found. POINT, the bounds and ANSWER
#: are in the caller's units, and the rest in the scaled ones.
POINT, LOWER, UPPER, SCALING, NORMS, STEP, PINNED, CHANGE, ANSWER, FAULTS = range(10)
VECTORS = 10


@traced
def controls_at(layout: Layout) -> Int:
    """Return where the controls begin in a state."""
    return layout.state_size + irls.CONTROLS


@traced
def controls_of(layout: Layout, state: Floats) -> TrustControls:
    """Return a view of the controls in a state, to compiled or traced code."""
    return TrustControls(state + controls_at(layout))


def controls_in(layout: Layout, state: Any) -> TrustControls:
    """Return a view of the controls in a state that is a NumPy array."""
    return TrustControls(state[layout.state_size + irls.CONTROLS :])


@traced
def vector_at(layout: Layout, which: int) -> Int:
    """Return where one of the vectors, such as POINT, begins."""
    return controls_at(layout) + CONTROLS + which * layout.p


@traced
def total_at(layout: Layout) -> Int:
    """Return where the total of the last pass begins: its sums, and then [R, Qᵀr]."""
    return vector_at(layout, VECTORS)


@traced
def matrix_at(layout: Layout) -> Int:
    """Return where the workspace of `trust.solve_damped` begins."""
    return total_at(layout) + irls.gradient_end(layout) + layout.counts + COUNTS


@traced
def constants_at(layout: Layout) -> Int:
    """Return where the tape's constants begin. Its scalars and its program follow them."""
    return matrix_at(layout) + 3 * layout.p * (layout.p + 1)
