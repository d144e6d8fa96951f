"""What the solvers' refits for the bootstrap have in common."""

import numpy as np

from ..data.columns import Array

DEFICIENT, SEPARATED, UNCONVERGED = "rank deficient", "separated", "not converged"


class RefitError(Exception):
    """The rows that were drawn have no estimate. The message is one of the reasons above."""


def repeated(counts: Array) -> Array:
    """Return each row's position, as many times as it was drawn."""
    return np.repeat(np.arange(len(counts)), counts.astype(np.intp))


def converged(coef: Array, done: bool) -> Array:
    """Return the coefficients, or raise if their search is not `done`."""
    if not done:
        raise RefitError(UNCONVERGED)
    return coef
