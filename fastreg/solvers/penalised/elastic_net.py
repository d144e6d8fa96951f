"""The elastic net (Zou and Hastie, 2005), with its path and cross-validation."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastreg_kernels.shrinkage import columns as lists

from ...data.columns import Array
from ...rows.base import Rows
from ...support.frozen import quiet
from ...support.jobs import run_jobs
from ...support.words import count as counted
from ..irls.driver import IRLS
from ..irls.family import FamilyLink, check_response
from ..spectral.path import ShrinkageSolution
from ..spectral.standardised import Scaling
from .data import Data, TileDeviance, load
from .path import SCREENED, Follower
from .quadratic import LOWER, UNIT, UPPER

#: The default alphas: how many, and the last over the first for tall and for wide data.
_COUNT, _TALL_END, _WIDE_END = 100, 1e-4, 1e-2
#: Screening needs steps from one alpha to the next of at most this ratio.
_LONGEST_STEP = 0.7


class Settings(NamedTuple):
    """What defines an elastic net, apart from its alpha. The arrays follow the slopes."""

    family: FamilyLink
    l1_ratio: float
    scale: bool
    penalty_weights: Array
    lower: Array
    upper: Array


class Path(NamedTuple):
    """The fits to all the rows. Their slopes are 0 outside `columns`."""

    alphas: Array
    #: Places in the design, after an intercept's whether or not there is one.
    columns: Array
    #: For each alpha, the coefficients of those columns, scaled and shifted as `template` says.
    coef: Array
    template: ShrinkageSolution
    deviances: Array
    null_deviance: float
    cv_deviance: Array | None
    cv_se: Array | None
    folds: int
    #: Whether each predictor is constant.
    constant: Array
    converged: bool

    def solution(self, place: int) -> ShrinkageSolution:
        """Return one of the fits."""
        coef = np.zeros(1 + len(self.constant))
        coef[self.columns] = self.coef[place]
        return self.template.moved(coef[0], coef[1:])


class _Penalties:
    """The penalty and bounds of any training set, in the units of the data's sums."""

    def __init__(self, data: Data, settings: Settings, intercept: bool) -> None:
        factors, places = data.factors, data.places
        self.data, self.settings, self.intercept = data, settings, intercept
        self.scales, self.y_scale = factors.scales[places], factors.scales[-1]
        self.shifts = factors.shifts[places]
        self.tolerances = factors.state[factors.layout.tolerance + places]
        reach = np.inf if intercept else 0.0
        self.weights = np.append(0.0, settings.penalty_weights)[places]
        self.lower = np.append(-reach, settings.lower)[places] * self.y_scale / self.scales
        self.upper = np.append(reach, settings.upper)[places] * self.y_scale / self.scales

    def spreads(self, left_out: int) -> tuple[float, Array]:
        """Return a training set's Σw and its columns' scales, which are 0 for constant ones."""
        columns = self.data.columns
        sums, squares = columns.all.moments(columns.weights(left_out))
        mass = squares[0]
        means, squares = sums / mass * self.intercept, squares / mass
        variances = squares - means * means
        rounding = 1e-12 * squares + (3 * self.tolerances * (means + self.shifts)) ** 2
        if not self.intercept:
            rounding += 1e-12 * self.data.centres**2
        return mass, np.sqrt(np.where(variances > rounding, variances, 0))

    def of(self, left_out: int) -> Array:
        """Return the rows of a training set's penalty that `quadratic` names."""
        (mass, spreads), ratio = self.spreads(left_out), self.settings.l1_ratio
        used = (spreads > 0) & (self.weights < np.inf)
        sizes = spreads if self.settings.scale else self.scales
        weights = np.where(used, self.weights, 0) * sizes * mass
        used[0], spreads[0] = True, 1
        l1, l2 = weights * ratio * self.y_scale, np.minimum(weights * (1 - ratio) * sizes, 1e290)
        return np.array(
            [l1, l2, np.where(used, self.lower, 0), np.where(used, self.upper, 0), spreads]
        )


def fit_path(rows: Rows, settings: Settings, alphas: Array | None, folds: int | None) -> Path:
    """Return the fits at falling `alphas`, or at the default ones.

    `folds` is 1 for no cross-validation, and None for the folds of the rows' role.
    """
    family = settings.family
    if family.name != "gaussian":
        check_response(family, IRLS(rows.without_design(), family.rule()), rows)
    with quiet():
        data = load(rows, family.name, folds)
        return _fit_path(rows, data, settings, alphas, _held_out_folds(data, folds))


def _held_out_folds(data: Data, folds: int | None) -> Array:
    """Return the folds that have rows in the fit, or raise if there are too few."""
    n_obs, used = data.factors.n_obs, np.flatnonzero(data.masses > 0)
    if folds and folds > n_obs:
        raise ValueError(
            f"folds is {folds:,}, but there are only {counted(n_obs, 'row')}; "
            "pass fewer folds, or folds=None"
        )
    if folds is None and len(used) < 2:
        raise ValueError("folds must have at least two labels among the rows in the fit, but has 1")
    return used[:0] if folds == 1 else used


def _fit_path(
    rows: Rows, data: Data, settings: Settings, alphas: Array | None, folds: Array
) -> Path:
    penalties, deviance = _Penalties(data, settings, rows.intercept), data.deviance
    factors, is_gaussian = data.factors, deviance.family == "gaussian"
    # The last step is at most this long, and what is left after it under a tenth of that.
    tolerance = 1e-9 if is_gaussian else min(max(1e-8 * math.sqrt(factors.n_obs), 1e-7), 2e-6)
    y_spread = 1.0
    if is_gaussian:
        y_spread = math.sqrt(data.columns.y_squares() / data.masses.sum()) or 1.0

    def start(left_out: Array, unbounded: bool = False) -> Follower:
        penalty = np.array([penalties.of(fold) for fold in left_out])
        penalty[:, UNIT] /= y_spread
        if unbounded:
            free = (penalties.weights == 0) & (penalty[0, UNIT] > 0)
            free[0] = False
            penalty[:, LOWER, free], penalty[:, UPPER, free] = -np.inf, np.inf
        return Follower(deviance, left_out, penalty, rows.intercept, tolerance)

    # Sets share their passes over tall rows, and Python's work on few columns.
    together = 16 if isinstance(deviance, TileDeviance) else 1 if deviance.size > SCREENED else 6
    sets = np.append(-1, folds)
    groups = np.array_split(sets, -(-len(sets) // together))
    whole = start(groups[0])
    is_held = np.isfinite([settings.lower, settings.upper]) & (settings.penalty_weights == 0)
    first = _first_alpha(start(sets[:1], True) if is_held.any() else whole, penalties)
    if alphas is None:
        end = _WIDE_END if factors.n_obs <= rows.x.count else _TALL_END
        alphas = first * end ** np.linspace(0, 1, _COUNT)
    steps = _with_steps(alphas, first) if whole.is_screened and settings.l1_ratio else alphas
    steps = np.unique(steps)[::-1].copy()
    pieces, held_out, converged = _follow_all(whole, groups, start, steps)
    wanted = np.searchsorted(-steps, -alphas)

    columns = np.unique(np.concatenate([own[coef.any(axis=0)] for own, coef, _ in pieces]))
    coef, done = np.zeros((len(steps), len(columns))), 0
    for own, values, _ in pieces:
        used = values.any(axis=0)
        coef[done : done + len(values), np.searchsorted(columns, own[used])] = values[:, used]
        done += len(values)
    y_unit = penalties.y_scale * factors.root_scale
    deviances = np.concatenate([piece[2] for piece in pieces])[wanted] / y_unit / y_unit
    cv_deviance = cv_se = None
    if len(folds):
        shares = data.masses[folds, None] / data.masses.sum()
        means = held_out[1:, wanted] / data.masses[folds, None]
        cv_deviance = (shares * means).sum(axis=0)
        spread = np.sqrt((shares * (means / cv_deviance - 1) ** 2).sum(axis=0) / (len(folds) - 1))
        cv_deviance = cv_deviance / penalties.y_scale / penalties.y_scale
        cv_se = np.where(cv_deviance > 0, spread * cv_deviance, 0)
    constant = np.empty(deviance.size, bool)
    constant[data.places] = whole.penalty[0, UNIT] == 0
    return Path(
        alphas, data.places[columns], coef[wanted], _template(rows, data), deviances,
        whole.null_deviance[0] / y_unit / y_unit, cv_deviance, cv_se, len(folds), constant[1:], converged,
    )  # fmt: skip


def _first_alpha(start: Follower, penalties: _Penalties) -> float:
    """Return the least alpha at which every penalised slope is 0, or 1 if they are at any."""
    settings, spreads = penalties.settings, start.penalty[0, UNIT] / start.penalty[0, UNIT, 0]
    sizes = (spreads if settings.scale else penalties.scales * (spreads > 0)) * penalties.weights
    sizes *= penalties.data.masses.sum() * penalties.y_scale * max(settings.l1_ratio, 0.001)
    first = np.max(np.abs(start.last.scores[0]) / sizes, initial=0, where=sizes > 0)
    if not np.isfinite(first):
        raise ValueError("the largest alpha overflows: rescale X, y or penalty_weights")
    return float(first) or 1.0


def _with_steps(alphas: Array, first: float) -> Array:
    """Return the alphas, with others in the long gaps from `first` to the usual end of a path."""
    ends = np.clip(np.append(first, alphas), first * _TALL_END, first)
    counts = np.ceil(np.log(ends[1:] / ends[:-1]) / math.log(_LONGEST_STEP)).astype(int)
    gaps = np.flatnonzero(counts > 1)
    between = [np.geomspace(ends[i], ends[i + 1], counts[i] + 1)[1:-1] for i in gaps]
    return np.concatenate([alphas, *between])


def _follow_all(
    whole: Follower, groups: list[Array], start: Callable[[Array], Follower], alphas: Array
) -> tuple[list[tuple[Array, Array, Array]], Array, bool]:
    """Follow each group of sets, on threads unless its passes use them.

    Returns the columns, coefficients and deviances of runs of the fits to all rows, each set's
    held-out deviances, and whether all fits converged.
    """
    pieces, failed, running = [], [], [True]
    held_out: list[list[Array]] = [[] for _ in groups]

    def follow(group: int, _: int) -> None:
        with quiet():
            follower = start(groups[group]) if group else whole
            for columns, fits in follower.follow(alphas):
                if not running:
                    return
                held_out[group].append(fits.held_out)
                if not group:
                    pieces.append((columns, fits.coef[0], fits.training[0]))
        failed.append(not follower.converged)

    is_shared = (
        not isinstance(whole.deviance, TileDeviance)
        and whole.deviance.dense.size + whole.is_screened * 20_000 > 20_000
    )
    try:
        run_jobs(range(len(groups) + 1), lambda: follow, None, is_shared)
    finally:
        running.clear()
    return pieces, np.vstack([np.hstack(runs) for runs in held_out]), not any(failed)


def _template(rows: Rows, data: Data) -> ShrinkageSolution:
    """Return a solution with no slopes for the caller's own columns, in the data's scales."""
    layout, factors, extra = rows.layout, data.factors, 1 - rows.intercept
    state, width = np.zeros(layout.factor), layout.p + 1
    state[layout.scale : layout.shift] = 1
    state[layout.scale :][:width] = factors.scales[extra:]
    state[layout.shift :][:width] = factors.shifts[extra:]
    found = Scaling(layout, np.zeros(lists.HEADER + lists.LISTS * width), None)
    own = factors._replace(layout=layout, state=state)
    solution = ShrinkageSolution(own, found, np.zeros((1, rows.x.count)))
    if extra and not rows.costs.fetch:  # so that a later change in the caller's arrays is noticed
        solution.verify(rows)
    return solution
