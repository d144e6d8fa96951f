"""What a nonlinear fit adds to the least-squares state.

First come the controls of `irls.state`, which rules read. Then the controls and vectors below, a
pass's total as in `irls.state`, workspace for steps, the tape's scalars, and its program.

`layout.coef` holds the point being tried, and `layout.factor` the [R, Qᵀr] of the accepted one.
"""

from ..engine.layout import COUNTS, Layout
from ..irls import state as irls
from ..jit import Int, traced

(
    # The tape.
    PREDICTORS,  # how many of its inputs are the caller's x
    CONSTANTS,
    SCALARS,  # vectors: the parameters, their scales, the constants, then results
    SCALAR_STEPS,
    ROW_STEPS,
    VALUE_STEPS,  # which follow those, and give the value without the Jacobian
    SPARE,  # the tile column where the scalars are copied to
    # Set by the driver.
    NEW_ROWS,  # y is not read
    LAZY,  # the Jacobian is dear, so try each point without it first
    TOLERANCE,
    NEAR,  # the decrement, over the objective, at which R is good enough for the covariance
    DEPENDENT,  # a column that keeps less than this of its length depends on the earlier ones
    BOLDNESS,  # the first radius, over the scaled length of the start
    MAX_STEPS,
    # Where the fit is.
    OBJECTIVE,
    NOISE,  # the decrement that rounding alone would give
    GRAIN,  # the decrement that the last bit of each parameter would give
    DECREMENT,  # what a full Gauss–Newton step should gain
    FIRST_DECREMENT,
    EXPECTED,  # the next decrement
    PREDICTED,  # what the step being tried should gain
    LENGTH,
    RADIUS,
    DAMPING,
    STEPS,
    TRIALS,
    PROBE,  # one more than the one parameter that is being moved, or 0
    PROBED,
    # The review of the point where it has stopped.
    OUTCOME,
    PLATEAU,  # the model has stopped responding to a parameter, short of a minimum
    REVIEWED,  # one more than the parameter that is being moved up, minus that if down, or 0
    PHASE,
    BLOCKED,  # a bound has shortened the move
    FORESEEN,  # how many of its moves have changed the objective as J predicts
    UNFORESEEN,
    RAISED,
    CHANGED,
) = range(37)
CONTROLS = 37

#: POINT, the bounds and ANSWER are in the caller's units, and the rest in the scaled ones.
POINT, LOWER, UPPER, METRIC, NORMS, STEP, PINNED, CHANGE, ANSWER, FAULTS = range(10)
VECTORS = 10


@traced
def controls_at(layout: Layout) -> Int:
    return layout.state_size + irls.CONTROLS


@traced
def vector_at(layout: Layout, which: int) -> Int:
    return controls_at(layout) + CONTROLS + which * layout.p


@traced
def total_at(layout: Layout) -> Int:
    return vector_at(layout, VECTORS)


@traced
def matrix_at(layout: Layout) -> Int:
    return total_at(layout) + irls.gradient_end(layout) + layout.counts + COUNTS


@traced
def constants_at(layout: Layout) -> Int:
    return matrix_at(layout) + 3 * layout.p * (layout.p + 1)
