"""The jackknife where a wild x, such as a code of 1e20 for a missing value, decides a coefficient.

HC3 and CR3 sum the squares of the changes that leaving out each row or cluster makes (MacKinnon and
White, 1985). The change for a wild row is so long once it is whitened by the fit's R, that rounding
hides what it does to the other coefficients. It is therefore found by a refit, and the meat is
whitened by the R of the ordinary rows instead.
"""

import operator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ...data.columns import Array
from ...data.labels import labels_at
from ...rows.base import Rows, numbers_inside
from ...solvers.deletion import nearly_one, refit, refit_without, working_rows
from ...solvers.sandwich.scores import squared_lengths
from ...solvers.solution import Solution
from .factored import Sandwich
from .unreplicated import with_lost_rank

#: A meat that is under this multiple of the classic variance magnifies rounding by only its root.
HARMLESS = 1e6
#: With more coefficients that rest on one cluster, we do not refit without each such cluster.
_MOST_SUSPECTS = 8


class WildUnits(NamedTuple):
    """The rows or groups that hold a wild x."""

    #: The positions of the wild rows themselves.
    rows: list[int]
    #: For each unit, the fit without it.
    refits: list[Solution]
    #: If the units are groups, each one's label in an array, where even a tuple is one value.
    labels: list[Array]


def wild_units(
    rows: Rows, solution: Solution, found: Sandwich, role: str | None
) -> WildUnits | None:
    """Return the wild rows or, with a `role`, the groups that have any. It is usually None."""
    # A wild cluster may have passed for a dummy's, and so may a row whose square overflows.
    resting = found.unreplicated if role or solution.equilibrated else None
    if not (resting or _is_long(found, solution)):
        return None
    near = list(rows.map_reduce(partial(nearly_one, solution), operator.or_))
    deletions = refit_without(rows, solution, near) if near else ()
    wild = [row for row, deletion in deletions if not np.isnan(deletion.one_minus_leverage)]
    if not role:
        working = working_rows(rows, solution)
        refits = [refit(working.without_rows([row]), solution) for row in wild]
        return WildUnits(wild, refits, []) if wild else None
    is_few = resting and np.count_nonzero(resting.coefficients) <= _MOST_SUSPECTS
    suspects = partial(
        _suspects, role, solution, wild, resting.basis if resting and is_few else None
    )
    units = WildUnits([], [], [])
    for label in rows.map_reduce(suspects, operator.or_).values():
        members = rows.map_reduce(partial(_members, role, label), operator.add)
        without = refit(rows.without_rows(members), solution)
        far = rows.map_reduce(partial(_far_from, without), operator.or_).union(wild)
        if own := far.intersection(members):
            units = WildUnits(*map(operator.add, units, (sorted(own), [without], [label])))
    return units if units.rows else None


def _suspects(
    role: str, solution: Solution, wild: list[int], resting: Array | None, chunk: Rows
) -> dict[Any, Array]:
    """Return the label of each group with a wild row or a part in what is resting, as an array."""
    way, places = chunk.roles[role][0], numbers_inside(np.array(wild, int), chunk.first_row, chunk)
    if resting is not None:  # Several wild rows in one group share a leverage of 1.
        shares = squared_lengths(chunk, solution, [resting])[0]
        places = np.append(places, np.flatnonzero(shares > 0.5 / solution.n_obs))
    return {own[0]: own for own in labels_at(way, places)[:, None]} if len(places) else {}


def _members(role: str, label: Array, chunk: Rows) -> list[int]:
    """Return the positions of the rows that have this label."""
    way = chunk.roles[role][0]
    places = np.flatnonzero(way.codes >= 0)
    return (chunk.first_row + places[labels_at(way, places) == label]).tolist()


def _far_from(fit: Solution, chunk: Rows) -> set[int]:
    """Return the positions of the rows that would have a huge leverage as new rows for a fit."""
    leverage = fit.leverage(chunk.reweighted(chunk.row_weights()))
    return set((chunk.first_row + np.flatnonzero(leverage > HARMLESS)).tolist())


def _is_long(found: Sandwich, solution: Solution) -> bool:
    """Return whether any response's meat is far larger than its classic variance."""
    for [(_, factor)], variance in zip(found.meats, solution.variance.tolist(), strict=True):
        if np.vdot(factor, factor) > HARMLESS * variance:
            return True
    return False


def with_refits(
    found: Sandwich, light: Sandwich, rows: Rows, solution: Solution, units: WildUnits
) -> Sandwich:
    """Return what was `found`, made anew from a `light` sandwich that left out the wild `units`."""
    from scipy.linalg import solve_triangular

    basis = refit(working_rows(rows, solution).without_rows(units.rows), solution)
    if (basis.kept != solution.kept).any():
        return found
    coef = np.nan_to_num(solution.coefficients())
    changes = (coef - np.nan_to_num([own.coefficients() for own in units.refits])) * basis.kept
    changes *= solution.response_scales[:, None] / basis.column_scales
    ratios, layout = solution.column_scales / basis.column_scales, basis.layout
    basis.response_scales[:] = solution.response_scales
    scaled = coef * solution.response_scales[:, None] / basis.column_scales
    basis.state[layout.coef_dd : layout.rss : 2] = scaled.ravel()

    root, inverse = ratios[:, None] * solution.inverse(), basis.inverse() + np.diag(~basis.kept)
    weight, meats = found.meats[0][0][0], []
    for k, [(_, factor)] in enumerate(light.meats):
        moves = np.hstack([root @ factor.T, changes[:, k].T])
        meats.append([(weight, solve_triangular(inverse, moves, check_finite=False).T.copy())])
    resting = with_lost_rank(light.unreplicated, basis, units.refits)
    return found._replace(meats=meats, unreplicated=resting, basis=basis)
