"""The classic standard errors of one response, in a single call for the sake of small fits."""

import math

from ..engine.layout import Layout
from ..engine.triangular import unshift
from ..engine.vectors import inner
from ..jit import Floats, kernel
from .cholesky import BLOCK_ROWS, invert_rows


@kernel
def classic_errors(layout: Layout, state: Floats, variance: float, out: Floats) -> None:
    """Write σ times the length of each row of R⁻¹, in the caller's units, or NaN if it is aliased.

    The `variance` is in scaled units. `out` has room for R⁻¹ after its p results.
    """
    p, root = layout.p, out + layout.p
    for start in range(0, p, BLOCK_ROWS):
        invert_rows(p, layout.columns, state + layout.factor, state + layout.inverse, start, root)
    unshift(layout, state, root)
    for j in range(p):
        unit = state[layout.scale + j] / state[layout.scale + p]
        error = math.sqrt(variance * inner(p, root + j * p, root + j * p)) * unit
        out[j] = error if state[layout.inverse + j] else math.nan
