"""The search for a robust curve's scale, which is taken anew after each minimisation."""

import math

from ..jit import Fields, Real, kernel

#: The most minimisations under one loss.
MOST_ROUNDS = 200
#: The relative accuracy of the scale under Huber's loss, when that only leads to another.
ROUGH = 1e-3
#: So many swings in a row that are no smaller than an earlier one show a cycle.
_CYCLE = 3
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
    #: The least relative move that any swing has made, and the swings since.
    least_swing: Real
    stale_swings: Real


@kernel
def begin_scale(search: ScaleSearch, scale: float, tol: float, is_last: bool) -> None:
    """Start a search from this scale. `is_last` says that no other loss will follow."""
    search.scale, search.change, search.share = scale, math.inf, 1.0
    search.tolerance, search.least_tolerance = max(tol, 1e-4), tol
    search.wanted = max(math.sqrt(tol) / 30, 1e-9) if is_last else ROUGH
    search.least_swing, search.stale_swings = math.inf, 0.0


@kernel
def advance_scale(search: ScaleSearch, found: float, must_stop: bool) -> bool:
    """Move toward the scale `found` at the last minimum, or stay and return True if it is near.

    If a row's rejection raises the scale that would admit it, no scale is its own minimum's. The
    search then ends at that jump or, if the row comes and goes at different scales, between them.
    """
    last, change, tol = search.change, found / search.scale - 1, search.least_tolerance
    swings = change * last < 0 and abs(change) > 0.5 * abs(last)
    # A scale that swings to and fro is closed in on, even if it is at a jump.
    share = search.share / 2 if swings else min(1.2 * search.share, 1.0)
    settled = abs(change) * (share if swings else 1.0) <= 10 * search.wanted
    is_precise = search.tolerance <= max(tol, search.wanted**2)
    if must_stop or (settled and is_precise) or search.stale_swings >= _CYCLE:
        return True
    if swings:
        move = abs(share * change)
        search.stale_swings = search.stale_swings + 1 if move > 0.9 * search.least_swing else 0.0
        search.least_swing = min(search.least_swing, move)
        if search.stale_swings >= _CYCLE:
            search.tolerance = tol
            return False
    search.scale = share * found + (1 - share) * search.scale
    search.change, search.share = change, share
    search.tolerance = max(tol, 1e-4 * min(abs(share * change), 1.0) ** 2)
    return False
