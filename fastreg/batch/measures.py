"""How each fit of a batch ended, and the sums that its statistics are made from."""

from typing import Final

import numpy as np

from fastreg_kernels.batch import job as j

from ..data.columns import Array


class Status:
    """The codes for how a fit ended. `fastreg.batch.status` has their words and warnings."""

    PENDING: Final = j.PENDING
    OK: Final = j.OK
    RANK_DEFICIENT: Final = j.ALIASED
    NOT_CONVERGED: Final = j.UNCONVERGED
    SEPARATED: Final = j.SEPARATED
    NO_ROWS: Final = j.NO_ROWS
    INFINITE: Final = j.INFINITE
    NEGATIVE_WEIGHT: Final = j.NEGATIVE_WEIGHT
    OUT_OF_RANGE: Final = j.OUT_OF_RANGE
    BAD_START: Final = j.BAD_START
    #: The kernels left the problem to the single fit's function. If the code stays, that failed.
    HANDED_OVER: Final = j.HANDED_OVER
    #: The caller's `mask` left the problem out, so no kernel sees it.
    MASKED: Final = j.HANDED_OVER + 1


class _Measure:
    """An attribute of `Measures`: a writable view with a value for each problem."""

    def __init__(self, plane: int) -> None:
        self.plane = plane

    def __get__(self, measures: "Measures", owner: type) -> Array:
        return measures.planes[self.plane]


class Measures:
    """The numbers that the kernels record for each problem, as flat arrays of floats.

    For a problem that went to the single fit's function, only the status and the counts are known.
    """

    #: A `Status`.
    status = _Measure(j.STATUS)
    #: Of the problem's rows, to tell whether they have changed.
    checksum = _Measure(j.CHECKSUM)
    n_obs = _Measure(j.USED)
    #: The rows that were left out for a missing value.
    n_dropped = _Measure(j.DROPPED)
    rank = _Measure(j.RANK)
    n_iter = _Measure(j.STEPS)
    #: The residual sum of squares, the deviance or a robust fit's scale.
    objective = _Measure(j.OBJECTIVE)
    #: The explained sum of squares, the null deviance or a Poisson curve's residual sum of squares.
    baseline = _Measure(j.BASELINE)
    #: σ² or the dispersion: what multiplies (RᵀR)⁻¹ to give the covariance.
    variance = _Measure(j.VARIANCE)
    #: What the log-likelihood needs besides the objective.
    loglik_constant = _Measure(j.CONSTANT)
    #: The negative binomial's shape, where it is estimated.
    theta = _Measure(j.THETA)
    #: The degrees of freedom of tests, or 0 if they are those of the residuals.
    df_test = _Measure(j.DF_TEST)

    def __init__(self, count: int, zeroed: bool = True) -> None:
        #: All the measures, as the kernels take them.
        self.planes: Array = (np.zeros if zeroed else np.empty)((j.MEASURES, count))

    @property
    def has_estimates(self) -> Array:
        """Whether each fit has coefficients, if only rank-deficient or unconverged ones."""
        return (self.status >= Status.OK) & (self.status <= Status.NOT_CONVERGED)

    @property
    def worst(self) -> int:
        """The highest `Status` of any fit."""
        codes = self.status
        return int(codes.item(codes.argmax())) if len(codes) else j.OK  # `max` is slower.

    def select(self, places: Array) -> "Measures":
        """Return the measures of the problems with these numbers."""
        other = Measures(0)
        other.planes = self.planes.take(places, axis=1)
        return other

    def blank(self, failed: Array) -> None:
        """Clear the measures of the problems that are marked, but for how they ended."""
        np.copyto(self.planes[j.OBJECTIVE :], np.nan, where=failed)
        self.n_obs[failed] = self.rank[failed] = 0
