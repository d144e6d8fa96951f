"""The search for a robust curve's scale, which is taken anew after each minimisation."""

import math

from ..jit import Fields, Real, kernel

#: The most minimisations under one loss.
MOST_ROUNDS = 200
#: The relative accuracy of the scale under Huber's loss, when that only leads to another.
ROUGH = 1e-3
#: A fit whose scale is under this many times the rounding in y is all but exact.
NEARLY_EXACT = 1e6


class ScaleSearch(Fields):
    """The progress of the search under one loss."""

    scale: Real
    #: The relative change that the last minimum's residuals asked for, and the share that is made.
    change: Real
    share: Real
    #: The tolerance of the next minimisation, and the least that any may have.
    tolerance: Real
    least_tolerance: Real
    #: The relative accuracy that is wanted of the scale.
    wanted: Real


@kernel
def begin_scale(search: ScaleSearch, scale: float, tol: float, is_last: bool) -> None:
    """Start a search from this scale. `is_last` says that no other loss will follow."""
    search.scale, search.change, search.share = scale, math.inf, 1.0
    search.tolerance, search.least_tolerance = max(tol, 1e-4), tol
    search.wanted = max(math.sqrt(tol) / 30, 1e-9) if is_last else ROUGH


@kernel
def advance_scale(search: ScaleSearch, found: float, must_stop: bool) -> bool:
    """Move toward the scale `found` at the last minimum, or stay and return True if it is near."""
    last, change, tol = search.change, found / search.scale - 1, search.least_tolerance
    swings = change * last < 0 and abs(change) > 0.5 * abs(last)
    # A scale that swings to and fro is closed in on, even if it is at a jump.
    share = search.share / 2 if swings else min(1.2 * search.share, 1.0)
    settled = abs(change) * (share if swings else 1.0) <= 10 * search.wanted
    if must_stop or (settled and search.tolerance <= max(tol, search.wanted**2)):
        return True
    search.scale = share * found + (1 - share) * search.scale
    search.change, search.share = change, share
    search.tolerance = max(tol, 1e-4 * min(abs(share * change), 1.0) ** 2)
    return False
