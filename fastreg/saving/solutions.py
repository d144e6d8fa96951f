"""Solvers' results as the textbook's quantities, from which the current solver's state is rebuilt.

No file holds a state or a layout, so those may change with any release. A loaded fit predicts by
the same kernels as the fit that was saved, and so to the same bits.
"""

from typing import Any

import numpy as np

from fastreg_kernels.engine import layout as parts
from fastreg_kernels.engine.layout import Layout, plan

from ..data.columns import Array
from ..rows.factor import factor_of
from ..solvers.irls.multinomial import MultinomialSolution
from ..solvers.irls.solution import ReweightedSolution, StackedSolution
from ..solvers.predictor import LinearPredictor
from ..solvers.solution import Solution
from ..solvers.spectral.path import ShrinkageSolution
from ..solvers.state import StateParts
from ..solvers.wide import WideSolution, short_layout
from ..support.saved import require, saved, shaped


def _coefficient_parts(layout: Layout, state: Array) -> dict[str, Array]:
    """Return views of what gives a linear predictor, by its name in a file."""
    own, count = StateParts(layout, state), layout.p + layout.k
    return {
        "coef": own.coef,
        "coef_pairs": own.coef_dd,
        "scales": own.scales[:count],
        "weight_scale": own.data_scales[-1:],
        "centres": own.shifts[:count],
    }


def _factor_parts(layout: Layout, state: Array) -> dict[str, Array]:
    """Return views of the QR factorisation and the sizes of its columns, likewise."""
    p, k = layout.p, layout.k
    own, factor = StateParts(layout, state), factor_of(layout, state)
    return {
        "r": factor[:, :p],
        "effects": factor[:, p:],
        "inverse_pivots": own.inverse_pivots[:p],
        "rss": own.rss,
        "spreads": own.norms[:p],
        "lengths": own.lengths[: p + k],
        "roundings": own.tolerances[:p],
    }


def _number_places(layout: Layout) -> dict[str, int]:
    """Return where a state has each of the factorisation's single numbers."""
    counts = layout.factor + layout.counts
    return {
        "rank": parts.RANK,
        "condition": parts.CONDITION,
        "scaled": parts.EQUILIBRATED,
        "n_obs": counts + parts.USED,
        "n_dropped": counts + parts.DROPPED,
        "log_weights": counts + parts.LOG_WEIGHTS,
    }


def _predictor(solution: LinearPredictor) -> dict[str, Any]:
    layout, state = solution.layout, solution.state
    own = solution.parts[0] if isinstance(solution, StackedSolution) else solution
    return _coefficient_parts(layout, state) | {
        "coef": own.coefficients().reshape(layout.k, layout.p),
        "is_refined": StateParts(layout, state).corrections != parts.UNREFINED,
        "has_intercept": bool(layout.intercept),
        "has_offset": bool(layout.offset),
    }


def _restore_predictor(solution: LinearPredictor, predictor: dict[str, Any]) -> None:
    """Give a solution the part of a state that comes before R, which a wide fit has no room for."""
    k, p = predictor["coef"].shape
    require(k and (p or solution.n_absorbed), "the coefficients and the design")
    intercept, offset = bool(predictor["has_intercept"]), bool(predictor["has_offset"])
    solution.layout = layout = plan(1, p, k, intercept, False, offset, False, k, 0)
    solution.state = state = np.zeros(layout.factor)
    own = StateParts(layout, state)
    own.scales[:] = 1
    _fill(_coefficient_parts(layout, state), predictor)
    own.corrections[:] = np.where(predictor["is_refined"], 0.0, parts.UNREFINED)


def _factorisation(solution: Solution) -> dict[str, Any]:
    layout, state = solution.layout, solution.state
    numbers = {name: state.item(at) for name, at in _number_places(layout).items()}
    arrays = _factor_parts(layout, state)
    return arrays | {"r": np.triu(arrays["r"])} | numbers


def _restore_factorisation(solution: Solution, factorisation: dict[str, Any]) -> None:
    shaped("R", factorisation["r"], (solution.layout.p,) * 2)  # before room is made for it
    _fill_factorisation(solution, factorisation)


def _wide(predictor: dict[str, Any], factorisation: dict[str, Any]) -> WideSolution:
    short = Solution.__new__(Solution)
    short.n_absorbed = 0
    _restore_predictor(short, predictor)
    layout, rank = short.layout, int(np.count_nonzero(factorisation["inverse_pivots"]))
    shaped("R", factorisation["r"], (rank, layout.p))
    require(rank == factorisation["rank"] <= layout.p, "the rank and R")
    short.layout = short_layout(layout, rank)
    _fill_factorisation(short, factorisation)
    return WideSolution(layout, short)


def _fill_factorisation(solution: Solution, factorisation: dict[str, Any]) -> None:
    layout = solution.layout
    solution.state = state = np.pad(solution.state, (0, layout.state_size - layout.factor))
    _fill(_factor_parts(layout, state), factorisation)
    for name, at in _number_places(layout).items():
        state[at] = factorisation[name]


def _fill(views: dict[str, Array], record: dict[str, Any]) -> None:
    for name, view in views.items():
        view[...] = shaped(name, record[name], view.shape)


def _restore_reweighted(solution: ReweightedSolution) -> None:
    solution.rule = None  # It serves only the fit's own rows.


def _stacked(parts: tuple[ReweightedSolution, ...]) -> StackedSolution:
    require(len({(part.layout.p, part.layout.k) for part in parts}) == 1, "the quantiles' designs")
    return StackedSolution(parts)


def _restore_multinomial(solution: MultinomialSolution, information_root: Array) -> None:
    layout = solution.layout
    solution._u = shaped("the information", information_root, (layout.k * layout.p,) * 2)
    solution.design = ReweightedSolution(layout, solution.state, solution._variance)


saved(None, "n_absorbed", predictor=_predictor, restore=_restore_predictor)(LinearPredictor)
saved("shrunken solution", n_obs="_n_obs", n_dropped="_dropped")(ShrinkageSolution)
saved("least squares", factorisation=_factorisation, restore=_restore_factorisation)(Solution)
saved(
    "reweighted least squares", "known_variance", variance="_variance", restore=_restore_reweighted
)(ReweightedSolution)
saved(
    "wide least squares",
    predictor=lambda own: _predictor(own.short),
    factorisation=lambda own: _factorisation(own.short),
    build=_wide,
)(WideSolution)
saved("stacked solutions", parts=lambda own: tuple(own.parts), build=_stacked)(StackedSolution)
saved("multinomial solution", information_root=lambda own: own._u, restore=_restore_multinomial)(
    MultinomialSolution
)
