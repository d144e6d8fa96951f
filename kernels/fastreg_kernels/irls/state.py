"""What a reweighted fit adds to the least-squares state: controls, vectors and a pass's total.

The objective is a deviance, f. A row's score is −½ ∂f/∂η and its weight is about ½ ∂²f/∂η², so a
full step lowers f by the *decrement* z·z, where z = R⁻ᵀ Xᵀ score. A fit has k predictors η in each
row; k is 1 except for a multinomial.
"""

from ..engine.layout import COUNTS, Layout
from ..jit import traced
from ..jit.simd import where

(
    # Set by the driver.
    FIRST,  # the rule's own parameters
    SECOND,
    THIRD,
    SCALE,  # of the residuals
    LEAST_SCALE,
    KEEP_RESPONSE,  # 1 if rules see y − η, and 0 if they see −η
    Y_FACTOR,  # with the response's scale, these two keep extreme units from a family's rule
    ETA_SHIFT,
    Y_SHIFT,  # moves y off the ends of its range
    ABSOLUTE,  # 1 if η's rounding matters in absolute terms, as under an exponential
    CEILING,  # η must stay under this, if it is not 0
    NEWTON,  # the weights are the exact second derivatives
    WATCHED,  # R is for a covariance, and any one row's weight may matter to that
    ROUGH,  # R need not be renewed at the end: it cannot change, or no covariance is wanted
    BARRIER,  # the weight of a penalty that keeps η off the ends of its range
    MAJORISED,  # full steps are safe, and f is only a yardstick
    RESCALED,  # SCALE is estimated anew at each point
    ROWS,  # in the fit, for that estimate
    CLASSES,  # the curvature is a multinomial's
    RIDGE,
    BOOST,  # rows of data for each row that a pass takes
    TOLERANCE,
    FAR,  # fold again while the decrement is over this share of f
    MAX_STEPS,
    PATIENCE,  # if a fold is very dear, the gradient passes that it is worth
    FIXED,  # one more than the index of a coefficient that must not move, or 0
    CHECKED,  # the data are known to be finite
    # Where the fit is.
    PRECISE,  # take η and the gradient in double-double
    BLEND,  # how much of each row's own starting η remains
    BASE_BLEND,
    GUESSED,  # the step from BASE need not lead downhill
    OBJECTIVE,  # at BASE
    FIRST_OBJECTIVE,
    BEST_RANK,
    # Reset for each run.
    SLOPE,  # what the step from BASE should gain
    LENGTH,  # the share of that step which is being tried
    RETREATS,
    DECREMENT,
    STEPS,
    FRESH,  # R is near enough to the answer to give its covariance
    AGE,  # gradient passes since the last fold
    CAP,  # a decrement that R must be taken under, or 0
    HELD,  # pairs in the history
    SUSPECT,  # the maximum may be at an edge
    AFTER,  # the pass that waits for a new scale
) = range(45)
CONTROLS = 48

# Vectors with an entry for each coefficient. BASE, the last accepted point, is in pairs.
BASE, PLAIN, STEP, WHITE, PREVIOUS, DIRECTION, NORMAL, HISTORY = 0, *range(2, 9)
#: Pairs of steps and changes of gradient that are remembered between folds.
MEMORY = 8

# Sums over rows. A rule may use the two MOMENTS as it likes. The last two are maxima: for EDGE see
# `rules.Terms`, and for SPIKE, `steps._find_spike`.
LOSS, SIZE, PEARSON, USED, DROPPED, FAULT, MOMENTS, _, EDGE, SPIKE = range(10)
SUMS = 12


@traced
def vector_at(layout: Layout, which: int) -> int:
    return layout.state_size + CONTROLS + which * layout.k * layout.p


@traced
def total_at(layout: Layout) -> int:
    """A total is the sums, then the gradient as in `Layout`, then any curvature."""
    return vector_at(layout, HISTORY + 2 * MEMORY)


@traced
def gradient_end(layout: Layout) -> int:
    """Within a total."""
    return SUMS + 2 * layout.k * (layout.p + 1)


def curvature_size(layout: Layout, classes: bool) -> int:
    """The state ends with room for two: one in the total, and one to work on."""
    return (layout.k * layout.pivots) ** 2 if classes else layout.counts + COUNTS


@traced
def spare_at(layout: Layout, classes: bool) -> int:
    side = layout.k * layout.pivots
    size = where(classes, side * side, layout.counts + COUNTS)
    return total_at(layout) + gradient_end(layout) + size
