"""The likelihood of a generalised linear model whose rows are repeated."""

from functools import partial

import numpy as np

from fastreg_kernels.irls.repeated import sum_saturated

from ...data.columns import Array
from ...support.frozen import quiet
from ..repeated import sum_over_copies
from ..solution import Solution
from .driver import IRLS
from .family import FamilyLink
from .likelihood import LikelihoodSums, remainder


def likelihood_of_copies(family: FamilyLink, fit: IRLS, log_unit: float) -> LikelihoodSums:
    """Return the sums of a finished fit, in which every copy of a row has its own density."""
    rows, plain = fit.rows, Solution(fit.layout, fit.finished_state())
    constants = partial(_constants, family.kernel, fit.controls.values.copy())
    saturated, n = sum_over_copies(rows, plain, constants).tolist()
    sums = LikelihoodSums(saturated, fit.deviance, n, log_unit)
    if not family.has_remainder:
        return sums
    remainders = partial(_remainders, family, sums.log_dispersion)
    return sums._replace(remainders=float(sum_over_copies(rows, plain, remainders)))


def _constants(
    kernel: str, controls: Array, y: Array, weights: Array, counts: Array
) -> tuple[float, float]:
    return sum_saturated(kernel)(controls, len(y), y, weights, counts), counts.sum()


@quiet()
def _remainders(
    family: FamilyLink, log_dispersion: float, _y: Array, weights: Array, counts: Array
) -> float:
    root = np.exp(-log_dispersion / 2)  # 1 / φ itself may overflow.
    return float((counts * remainder(family, weights * root * root)).sum(where=counts > 0))
