"""The curves of `fr.curves` as a solver sees them: how to start them, and their usual forms."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fastreg_kernels.jit.target import WIDTH
from fastreg_kernels.nonlinear import grids as g
from fastreg_kernels.nonlinear.guesses import STARTS, TABLES, guess

from ... import curves
from ...data.columns import Array
from ...intake.curves.parameters import with_starts
from ...intake.curves.predictors import vectors
from ...rows.base import Rows
from ...support.errors import BadStartError, NoRowsError
from ...tape.model import Model, Predictors, pack_one
from .curve import Curve
from .solve import CurveOptions, CurveSolution, solve
from .tape_rows import find_totals, response, take_rows, weights_of

#: The most rows of one curve that are searched.
_MOST_ROWS = 1 << 16


class SeparableForm(NamedTuple):
    """A curve as c₁ φ₁ + c₂ φ₂. See `fastreg_kernels.nonlinear.grids`."""

    shape: int
    second: int
    #: The places among the parameters of c₁, c₂, the rate or width, and the location.
    places: tuple[int, int, int, int]
    #: If other parameters give the same curve: the signed places of those, counted from 1.
    twin: tuple[int, ...] = ()
    #: In the usual form of the two, this parameter is greater than it is in the other.
    greater: int = 0


RECIPES: dict[Callable[..., Any], SeparableForm] = {
    curves.exponential: SeparableForm(g.EXPONENTIAL, g.ONE, (0, 2, 1, 3)),
    curves.biexponential: SeparableForm(g.TWO_RATES, g.SECOND_RATE, (0, 2, 1, 3), (3, 4, 1, 2), 1),
    curves.power: SeparableForm(g.POWER, g.NOTHING, (0, 2, 1, 2)),
    curves.michaelis_menten: SeparableForm(g.SATURATION, g.NOTHING, (0, 2, 1, 2)),
    curves.logistic: SeparableForm(g.LOGISTIC, g.NOTHING, (0, 3, 2, 1)),
    curves.logistic4: SeparableForm(g.LOGISTIC, g.COMPLEMENT, (1, 0, 3, 2), (2, 1, 3, -4), 1),
    curves.dose_response: SeparableForm(g.HILL, g.COMPLEMENT, (1, 0, 3, 2), (2, 1, 3, -4), 1),
    curves.gompertz: SeparableForm(g.GOMPERTZ, g.NOTHING, (0, 3, 2, 1)),
    curves.gaussian: SeparableForm(g.GAUSSIAN, g.ONE, (0, 3, 2, 1), (1, 2, -3, 4), 2),
    curves.lorentzian: SeparableForm(g.LORENTZIAN, g.ONE, (0, 3, 2, 1), (1, 2, -3, 4), 2),
}


def free_places(model: Model) -> list[int]:
    """Return the places of the free parameters among all of them."""
    return [j for j in range(len(model.names) + len(model.fixed)) if j not in model.fixed]


def _with_fixed(model: Model, points: Array) -> Array:
    """Return points of the free parameters, of shape (..., p), with the fixed ones put in."""
    if not model.fixed:
        return points
    return np.stack(np.broadcast_arrays(*model.arguments(list(np.moveaxis(points, -1, 0)))), -1)


def search_bounds(model: Model, start: Array, lower: Array, upper: Array) -> Array:
    """Return the (B, 2, all parameters) bounds of a search. They hold all that is not NaN."""
    sides = [np.where(np.isnan(start), side, start) for side in (lower, upper)]
    return np.ascontiguousarray(_with_fixed(model, np.stack(np.broadcast_arrays(*sides), 1)))


def new_search(model: Model, bounds: Array, positive: bool, rows: int, room: int = 0) -> g.Search:
    """Return a thread's room for so many rows, with `room` floats for tables that curves share."""
    shape, second, places, *_ = RECIPES[model.function]
    options = shape, second, bool(np.isfinite(bounds).any()), positive
    sizes, points = np.zeros(len(g.Sizes.POSITIONS)), g.MOST_POINTS + WIDTH
    spans: list[Any] = [np.empty(rows), *np.empty((2, rows), np.int64), *np.empty((2, g.MOST_BINS))]
    spans += [*np.empty((2, points)), np.empty(g.MOST_LEVELS, np.int64)]
    spans += [np.empty(TABLES + room + 2 * g.MOST_BINS * WIDTH), room]
    members: list[Any] = [*options, np.array(places), bounds.shape[-1], sizes, *spans]
    return g.Search(*members)


def check_predictor(model: Model, x: Predictors) -> None:
    """Raise unless x is one vector, as a ready curve needs if it is to start itself."""
    if x.pack is not pack_one:
        raise ValueError(f"x must be one vector of numbers for curves.{model.function.__name__}")


def check_sign(model: Model, x: Array) -> None:
    """Raise for a negative x, if the curve takes its logarithm."""
    if RECIPES[model.function].shape in (g.POWER, g.HILL) and (x < 0).any():
        advice = "; for log doses, use curves.logistic4" * (model.function is curves.dose_response)
        raise BadStartError(f"x must not be negative for curves.{model.function.__name__}{advice}")


def guess_rows(model: Model, bounds: Array, positive: bool, rows: Rows) -> Array:
    """Return `STARTS` points of all the parameters for rows in memory. Some may be NaN."""
    rows.raise_fault(rows.drop)
    if rows.drop or rows.weights or rows.x.rows > _MOST_ROWS:
        if not len(picks := np.flatnonzero(rows.used())):
            raise NoRowsError
        if (spacing := -(-len(picks) // _MOST_ROWS)) > 1:
            places = np.arange(0, len(picks) - spacing + 1, spacing)
            picks = picks[places + np.random.default_rng(0).integers(spacing, size=len(places))]
        rows = take_rows(rows, picks)
    x, weights = vectors(rows.x)[0], weights_of(rows)
    check_sign(model, x)
    order = x.argsort()  # NumPy's sort is the quicker.
    columns = x, response(rows), np.ones(len(x)) if weights is None else weights
    search = new_search(model, bounds, positive, len(x))
    found = np.full((STARTS, search.p), np.nan)
    sorted_columns = (np.asarray(column[order], np.float64) for column in columns)
    guess(search, search.sizes, len(x), *sorted_columns, bounds, False, found)
    return found


def find_starts(curve: Curve, start: Sequence[float], positive: bool = False) -> list[list[float]]:
    """Return a ready curve's starts, best first. They keep those of `start` that are not NaN.

    The curve is made `positive` for counts.
    """
    model, rows = curve.model, curve.rows
    check_predictor(model, curve.x)
    lower, upper = np.array(curve.bounds or (-math.inf, math.inf))
    bounds = search_bounds(model, np.array([start]), lower, upper)
    if rows.costs.fetch:
        rows.draw_sample()
        find_totals(rows)  # The first pass draws it.
    free = free_places(model)
    found = rows.on_sample(partial(guess_rows, model, bounds, positive))[:, free]
    if not len(found := found[np.isfinite(found).all(axis=1)]):
        raise BadStartError(
            f"curves.{model.function.__name__} is not finite anywhere that start, bounds and fixed "
            "allow; if x is far from zero for its range, subtract a constant from it"
        )
    to_usual_forms(model, found, None, *bounds[0][:, free])
    return found.tolist()


def solve_ready(
    curve: Curve, start: list[float], starts: Any, options: CurveOptions
) -> CurveSolution:
    """Fit a ready curve in its usual form. `starts` is the argument of `nls`."""
    points = [start]
    if any(map(math.isnan, start)):
        points = find_starts(curve, start, options.loss == "poisson")
    found = solve(curve, with_starts(points, starts, curve.bounds, curve.model.names), options)
    lower, upper = curve.bounds or (-math.inf, math.inf)
    point = found.tangent.coefficients()
    if not to_usual_forms(curve.model, point, None, lower, upper):
        return found
    return solve(curve, point.tolist(), options)._replace(n_iter=found.n_iter)


def to_usual_forms(
    model: Model, points: Array, errors: Array | None, lower: Any, upper: Any
) -> bool:
    """Rewrite (..., p) points and any standard errors in the usual form. Say whether any changed.

    A point stays as it is if its twin would break a bound or change a fixed parameter.
    """
    _, _, _, twin, greater = RECIPES[model.function]
    if not twin:
        return False
    every, order, free = _with_fixed(model, points), np.abs(twin) - 1, free_places(model)
    wanted = every[..., order[greater]] * np.sign(twin[greater]) > every[..., greater]
    if not wanted.any():
        return False
    twins = every[..., order] * np.sign(twin)
    for j, value in model.fixed.items():
        wanted &= twins[..., j] == value
    twins = twins[..., free]
    wanted &= ((lower <= twins) & (twins <= upper)).all(axis=-1)
    np.copyto(points, twins, where=wanted[..., None])
    if errors is not None:
        np.copyto(errors, _with_fixed(model, errors)[..., order[free]], where=wanted[..., None])
    return bool(wanted.any())
