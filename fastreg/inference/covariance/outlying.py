"""The jackknife where a wild x, such as a code of 1e20 for a missing value, decides a coefficient.

HC3 and CR3 sum the squares of the changes that leaving out each row or cluster makes (MacKinnon and
White, 1985). The change for a wild row is so long once it is whitened by the fit's R, that rounding
hides what it does to the other coefficients. It is therefore found by a refit, and the meat is
whitened by the R of the ordinary rows instead.
"""

import operator
from functools import partial

import numpy as np

from ...data.columns import Array
from ...rows.base import Rows
from ...solvers.bounded import least_squares_like
from ...solvers.deletion import nearly_one, refit_without
from ...solvers.solution import Solution
from .factored import Sandwich

#: A meat that is under this multiple of the classic variance magnifies rounding by only its root.
_HARMLESS = 1e6


def wild_units(rows: Rows, solution: Solution, found: Sandwich, role: str | None) -> list[Array]:
    """Return the positions of each wild row or, with a `role`, of the rows in its group."""
    if role and (rows.n_absorbed or rows.costs.fetch):
        return []
    if not (role and found.unreplicated):  # Else a wild cluster may have passed for a dummy's.
        for [(_, factor)], variance in zip(found.meats, solution.variance.tolist(), strict=True):
            if np.vdot(factor, factor) > _HARMLESS * variance:
                break
        else:
            return []
    near = list(rows.map_reduce(partial(nearly_one, solution), operator.or_))
    refits = refit_without(rows, solution, near) if near else ()
    wild = [row for row, deletion in refits if deletion.is_defined]
    if not role:
        return [np.array([row]) for row in wild]
    codes = rows.roles[role][0].codes
    groups = np.unique(codes[wild])
    return [np.flatnonzero(codes == g) for g in groups if len(groups) + 1 < (found.clusters or 0)]


def with_refits(
    found: Sandwich, light: Sandwich, rows: Rows, solution: Solution, units: list[Array]
) -> Sandwich:
    """Return what was `found`, made anew from a `light` sandwich that left out the wild `units`."""
    from scipy.linalg import solve_triangular

    def without(positions: Array) -> Solution:
        return least_squares_like(rows.without_rows(positions), solution, same_response=True)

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
