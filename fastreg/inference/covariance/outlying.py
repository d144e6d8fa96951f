"""The jackknife where a wild x, such as a code of 1e20 for a missing value, decides a coefficient.

HC3 and CR3 sum the squares of the changes that leaving out each row or cluster makes (MacKinnon and
White, 1985). The change for a wild row is so long once it is whitened by the fit's R, that rounding
hides what it does to the other coefficients. It is therefore found by a refit, and the meat is
whitened by the R of the ordinary rows instead.
"""

import math
import operator
from functools import partial

import numpy as np

from ...data.columns import Array
from ...rows.base import Rows
from ...solvers.bounded import least_squares_like
from ...solvers.deletion import nearly_one, refit_without
from ...solvers.sandwich.scores import squared_lengths
from ...solvers.solution import Solution
from .factored import Sandwich

#: A meat that is under this multiple of the classic variance magnifies rounding by only its root.
_HARMLESS = 1e6
#: With more coefficients that rest on one cluster, we do not refit without each such cluster.
_MOST_SUSPECTS = 8


def wild_units(rows: Rows, solution: Solution, found: Sandwich, role: str | None) -> list[Array]:
    """Return the positions of each wild row or, with a `role`, of the rows in each wild group."""
    # A wild cluster may have passed for a dummy's, and so may a row whose square overflows.
    resting = found.unreplicated if role or solution.equilibrated else None
    if not (resting or _is_long(found, solution)) or (role and rows.costs.fetch):
        return []
    near = list(rows.map_reduce(partial(nearly_one, solution), operator.or_))
    refits = refit_without(rows, solution, near) if near else ()
    wild = [row for row, deletion in refits if not math.isnan(deletion.one_minus_leverage)]
    if not role:
        return [np.array([row]) for row in wild]
    codes = rows.roles[role][0].codes
    groups = set(codes[wild].tolist())
    if resting and np.count_nonzero(resting.coefficients) <= _MOST_SUSPECTS:
        shares = np.nan_to_num(squared_lengths(rows, solution, [resting.basis])[0])
        groups.update(np.flatnonzero(np.bincount(codes.clip(0), shares) > 0.5).tolist())
    units = (np.flatnonzero(codes == group) for group in sorted(groups))
    return [unit for unit in units if _without(rows, solution, unit).rank == solution.rank]


def _is_long(found: Sandwich, solution: Solution) -> bool:
    """Return whether any response's meat is far larger than its classic variance."""
    for [(_, factor)], variance in zip(found.meats, solution.variance.tolist(), strict=True):
        if np.vdot(factor, factor) > _HARMLESS * variance:
            return True
    return False


def _without(rows: Rows, solution: Solution, positions: Array) -> Solution:
    return least_squares_like(rows.without_rows(positions), solution, same_response=True)


def with_refits(
    found: Sandwich, light: Sandwich, rows: Rows, solution: Solution, units: list[Array]
) -> Sandwich:
    """Return what was `found`, made anew from a `light` sandwich that left out the wild `units`."""
    from scipy.linalg import solve_triangular

    without = partial(_without, rows, solution)
    basis, coef = without(np.concatenate(units)), solution.coefficients()
    if (basis.kept != solution.kept).any():
        return found
    refits = [without(unit) for unit in units] if len(units) > 1 else [basis]
    changes = np.nan_to_num([coef - refit.coefficients() for refit in refits])
    changes *= solution.response_scales[:, None] / basis.column_scales
    ratios, layout = solution.column_scales / basis.column_scales, basis.layout
    basis.response_scales[:] = solution.response_scales
    scaled = np.nan_to_num(coef) * solution.response_scales[:, None] / basis.column_scales
    basis.state[layout.coef_dd : layout.rss : 2] = scaled.ravel()

    root, inverse = ratios[:, None] * solution.inverse(), basis.inverse() + np.diag(~basis.kept)
    weight, meats = found.meats[0][0][0], []
    for k, [(_, factor)] in enumerate(light.meats):
        moves = np.hstack([root @ factor.T, changes[:, k].T])
        meats.append([(weight, solve_triangular(inverse, moves, check_finite=False).T.copy())])
    resting = light.unreplicated and light.unreplicated.whitened_by(basis)
    return found._replace(meats=meats, unreplicated=resting, basis=basis)
