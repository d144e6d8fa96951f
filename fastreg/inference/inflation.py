"""Variance inflation factors (Marquardt, 1970), for one fit or many."""

import numpy as np

from ..data.columns import Array
from ..support.frozen import quiet


def inflation_factors(factor: Array, inverse: Array, constant: Array) -> Array:
    """Return 1 / (1 − R²) for the regression of each column on the others.

    `factor` has the columns' inner products, as R does, and `inverse` T has T Tᵀ = (XᵀWX)⁻¹.
    `constant` is c with X·c = 1, or zeros if there is none. R² is about the mean if there is one,
    and NaN for the columns that make it up. All three may have leading axes for a batch.
    """
    with quiet():
        ones = factor @ constant[..., None]
        ones = np.nan_to_num(ones / np.abs(ones).max(axis=-2, keepdims=True))
        means = (ones * factor).sum(axis=-2) / np.maximum((ones * ones).sum(axis=-2), 1)
        spreads = np.linalg.norm(factor - ones * means[..., None, :], axis=-2)
        return np.where(constant == 0, inflation_from_spreads(inverse, spreads), np.nan)


def inflation_from_spreads(inverse: Array, spreads: Array) -> Array:
    """Return the diagonal of T Tᵀ times each column's sum of squares, whose root is `spreads`."""
    scaled = inverse * spreads[..., None]
    return np.vecdot(scaled, scaled)
