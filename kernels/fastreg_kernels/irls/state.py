"""What a reweighted fit adds to the least-squares state: controls, vectors and a pass's total.

The objective is a deviance, f. A row's score is −½ ∂f/∂η and its weight is about ½ ∂²f/∂η², so a
full step lowers f by Newton's *decrement* z·z, where z = R⁻ᵀ Xᵀ score. A fit has k predictors η in
each row; k is 1 except for a multinomial.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from ..engine.layout import COUNTS, Layout
from ..jit import Count, Fields, Flag, Floats, Real, traced
from ..jit.simd import where


class Controls(Fields):
    """The options and the progress of one fit by iteratively reweighted least squares."""

    # The objective's own parameters. Each objective reads these three under its own names.
    #: A robust loss's tuning constant: its first corner, in units of `scale`.
    tuning: Real
    #: Its second corner, if it has one.
    second_tuning: Real
    #: Its third corner.
    third_tuning: Real
    #: A family's θ or Tweedie power.
    shape: Real = "tuning"
    #: The mean that a family starts from where y is 0.
    small_mean: Real = "second_tuning"
    #: The size of η against which a barrier is measured.
    typical_eta: Real = "third_tuning"
    #: The root of the precision at which a likelihood's constant is taken.
    root_precision: Real = "tuning"
    #: The p of an ℓp loss.
    power: Real = "tuning"
    #: The width over which an ℓp loss is rounded off at zero, in units of `scale`.
    smoothing: Real = "second_tuning"
    #: Whether next to none of η's rounding is in an ℓp loss's residuals.
    exact_residuals: Flag = "third_tuning"
    #: The quantile of a check function.
    quantile: Real = "tuning"
    #: The total loss that defines an S-estimate's scale.
    target_loss: Real = "second_tuning"
    #: Which of SciPy's losses a curve's rule applies.
    loss_number: Count = "second_tuning"
    #: The least share of ρ′ that such a loss takes as a row's weight.
    slope_share: Real = "third_tuning"

    # Options, which the driver sets.
    #: The scale of the residuals.
    scale: Real
    #: The scale under which residuals are only rounding.
    least_scale: Real
    #: Whether the objective is given y − η. If not, it is given −η.
    sees_residual: Flag
    #: What y is multiplied by, to keep extreme units from a family.
    response_factor: Real
    #: What is added to η for the same purpose, under the log link.
    eta_shift: Real
    #: What is added to y, to move it off the ends of its range.
    response_shift: Real
    #: Whether η's rounding matters in absolute terms, as under an exponential.
    absolute_eta: Flag
    #: A value that η must stay under, or 0 for none.
    eta_ceiling: Real
    #: Whether the weights are the exact second derivatives.
    exact_hessian: Flag
    #: Whether R is for a covariance, to which any one row's weight may matter.
    check_weight_lag: Flag
    #: Whether R may be left stale: it cannot change, or no covariance is wanted.
    skip_final_qr: Flag
    #: The weight of a penalty that keeps η off the ends of its range.
    barrier: Real
    #: Whether each step minimises a majorising function, and so needs no line search.
    majorised: Flag
    #: Whether `scale` is estimated anew at each point.
    estimates_scale: Flag
    #: The rows in the fit, for that estimate.
    n_obs: Count
    #: Whether the curvature is a multinomial's.
    multinomial: Flag
    #: The penalty on the slopes' squares.
    ridge: Real
    #: Whether the penalty has the squares of PRIOR_ROOT · (coefficients − PRIOR_MEAN).
    has_prior: Flag
    #: The rows of data for each row that a pass takes.
    sample_stride: Count
    #: The decrement, as a share of f, at which the fit has converged.
    tolerance: Real
    #: The decrement, as a share of f, above which every pass renews R.
    refactor_above: Real
    #: The most steps of one run.
    max_steps: Count
    #: If a QR pass is very dear, the gradient passes that it is worth.
    passes_per_qr: Count
    #: One more than the index of a coefficient that must not move, or 0.
    fixed_coefficient: Count
    #: Whether to stop once steps jam against an end of η's range, as the barrier method follows.
    stops_if_jammed: Flag
    #: Whether the data are known to be finite.
    data_checked: Flag

    # Progress that lasts from one run to the next. The base is the last accepted point.
    #: Whether η and the gradient are summed in double-double.
    double_double: Flag
    #: How much of each row's own starting η remains.
    start_weight: Real
    #: The same at the base.
    base_start_weight: Real
    #: Whether the point is a guess, so that the step to it need not lead downhill.
    guessed: Flag
    #: f at the base.
    objective: Real
    #: f at the first valid point.
    first_objective: Real
    #: The rank of the last accepted R.
    best_rank: Count

    # Progress that each run resets.
    #: What the full step from the base should gain.
    predicted_gain: Real
    #: The share of that step which is being tried.
    step_length: Real
    #: How often that step has been shortened.
    backtracks: Count
    #: Newton's decrement at the base.
    decrement: Real
    #: The steps taken.
    steps: Count
    #: Whether R is near enough to the answer to give its covariance.
    qr_is_current: Flag
    #: The gradient passes since R was renewed.
    passes_since_qr: Count
    #: A decrement that R must be taken under, or 0.
    decrement_cap: Real
    #: The secant pairs that are kept: steps, each with its change of gradient.
    n_secant_pairs: Count
    #: Whether the maximum may be on the boundary, as under separation.
    suspects_boundary: Flag
    #: The pass that waits for a new scale.
    waiting_pass: Count

    def set_tuning(self, corners: Sequence[float]) -> None:
        """Set a robust loss's one, two or three corners. Only Python can call this."""
        self.values[: len(corners)] = corners

    def copy(self) -> "Controls":
        """Return controls with their own copy of the values. Only Python can call this."""
        return Controls(self.values[:CONTROLS].copy())


#: Floats that are kept for the controls.
CONTROLS = 48
#: The controls that a null model shares with its fit, all the options, and what each run resets.
SHARED_OPTIONS, OPTIONS = (Controls.POSITIONS[name] for name in ("multinomial", "double_double"))
RUN_START, RUN_END = (Controls.POSITIONS[name] for name in ("predicted_gain", "waiting_pass"))

# Vectors with an entry for each coefficient. BASE is the last accepted point, in double-double, and
# PLAIN is the present one in float64, for the shifted columns. STEP is the last step. The rest are
# whitened by R: the gradient (WHITE), the gradient before it, that step (DIRECTION), the normal to
# a fixed coefficient's constraint, and the secant pairs. A prior's are in the caller's units.
PRIOR_MEAN, PRIOR_ROOT = 8, 9
BASE, PLAIN, STEP, WHITE, PREVIOUS, DIRECTION, NORMAL, SECANT_PAIRS = 0, *range(2, 8), 10
#: The most secant pairs that are kept between QR passes.
MEMORY = 8


class Sums(NamedTuple):
    """The sums over rows that begin a pass's total. Kernels index them by the constants below."""

    loss: float
    #: Σ weight·η², or its like: rounding η changes the loss by about ε √(size · loss).
    size: float
    #: Pearson's χ².
    pearson: float
    used: float
    dropped: float
    #: NaN if some value in the data is not finite, and else 0.
    fault: float
    #: Two sums that each rule uses in its own way.
    first_moment: float
    second_moment: float
    #: One over the least decrement that would take a row to the boundary. See `rules.Terms`.
    edge: float
    #: The largest value of `steps._find_spike`.
    spike: float


LOSS, SIZE, PEARSON, USED, DROPPED, FAULT, MOMENTS, _, EDGE, SPIKE = range(len(Sums._fields))
#: Floats that are kept for the sums.
SUMS = 12


@traced
def controls_of(layout: Layout, state: Floats) -> Controls:
    """Return a view of the controls in a state, to compiled or traced code."""
    return Controls(state + layout.state_size)


def controls_in(layout: Layout, state: Any) -> Controls:
    """Return a view of the controls in a state that is a NumPy array."""
    return Controls(state[layout.state_size :])


@traced
def vector_at(layout: Layout, which: int) -> int:
    """Return where one of the vectors begins in the state."""
    return layout.state_size + CONTROLS + which * layout.k * layout.p


@traced
def total_at(layout: Layout) -> int:
    """Return where a pass's total begins: its sums, then the gradient, then any curvature."""
    return vector_at(layout, SECANT_PAIRS + 2 * MEMORY)


@traced
def gradient_end(layout: Layout) -> int:
    """Return where the gradient ends within a total."""
    return SUMS + 2 * layout.k * (layout.p + 1)


def curvature_size(layout: Layout, multinomial: bool) -> int:
    """Return the floats in R with its counts or, for a multinomial, in the Gram matrix.

    The state ends with room for two: one in the total, and a spare one to work on.
    """
    return (layout.k * layout.pivots) ** 2 if multinomial else layout.counts + COUNTS


@traced
def spare_at(layout: Layout, multinomial: bool) -> int:
    """Return where the spare curvature begins in the state."""
    side = layout.k * layout.pivots
    size = where(multinomial, side * side, layout.counts + COUNTS)
    return total_at(layout) + gradient_end(layout) + size
