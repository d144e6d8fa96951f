"""The elastic net (Zou and Hastie, 2005), with its path and cross-validation."""

import math
import threading
from typing import NamedTuple

import numpy as np

from fastreg_kernels.shrinkage import columns as lists

from ...data.columns import Array
from ...rows.base import Rows
from ...support.frozen import quiet
from ...support.jobs import run_jobs
from ...support.progress import Progress
from ...support.saved import saved
from ...support.words import count as counted
from ..irls.driver import IRLS
from ..irls.family import FamilyLink, check_response
from ..spectral.path import ShrinkageSolution
from ..spectral.standardised import Scaling
from ..state import StateParts
from .data import PathData, load
from .path import SCREENED, PathFollower
from .quadratic import L1, L2, LOWER, UNIT, UPPER

#: The default alphas: how many, and the last over the first for tall and for wide data.
_COUNT, _TALL_END, _WIDE_END = 100, 1e-4, 1e-2
#: Screening needs steps from one alpha to the next of at most this ratio.
_LONGEST_STEP = 0.7
#: Columns with fewer values than this are not worth threads.
_SMALL = 20_000
#: A penalty is no greater than this, so that products with it stay finite.
_HUGE = 1e290


@saved("elastic net settings", "family l1_ratio scale penalty_weights lower upper")
class Settings(NamedTuple):
    """What defines an elastic net, apart from its alpha. The arrays follow the slopes."""

    family: FamilyLink
    l1_ratio: float
    scale: bool
    penalty_weights: Array
    lower: Array
    upper: Array


@saved(
    "elastic net path",
    "alphas columns coef template deviances null_deviance cv_deviance cv_se "
    "folds constant converged",
)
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
        coef = np.zeros(1 + self.template.n_columns - self.template.has_intercept)
        coef[self.columns] = self.coef[place]
        return self.template.moved(coef[0], coef[1:])


class _Run(NamedTuple):
    """Consecutive fits to all the rows, on one working set of columns."""

    columns: Array
    coef: Array
    deviances: Array


class _Penalties:
    """The penalty and bounds of any training set, in the scaled units of the data's sums."""

    def __init__(self, data: PathData, settings: Settings, intercept: bool) -> None:
        factors, places, reach = data.factors, data.places, np.inf if intercept else 0.0
        self.data, self.settings, self.intercept = data, settings, intercept
        self.scales, self.y_scale = factors.scales[places], factors.scales[-1]
        self.shifts = factors.shifts[places]
        self.tolerances = factors.state[factors.layout.tolerance + places]
        self.weights = np.concatenate([[0.0], settings.penalty_weights])[places]
        self.lower = np.concatenate([[-reach], settings.lower])[places] * self.y_scale / self.scales
        self.upper = np.concatenate([[reach], settings.upper])[places] * self.y_scale / self.scales
        # The last Newton step is at most `step` standard deviations, and leaves a tenth of that. It
        # is left out of the held-out deviances but for its mean effect, which large folds keep to.
        self.step, self.y_spread = min(max(1e-8 * math.sqrt(factors.n_obs), 1e-7), 2e-6), 1.0
        if settings.family.name == "gaussian":
            self.step = 1e-9
            self.y_spread = math.sqrt(data.columns.y_squares() / data.masses.sum()) or 1.0

    def _spreads(self, left_out: int) -> tuple[float, Array]:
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

    def _penalty(self, left_out: int, is_bounded: bool) -> Array:
        """Return the rows of a training set's penalty that `quadratic` names."""
        (mass, spreads), ratio = self._spreads(left_out), self.settings.l1_ratio
        used = (spreads > 0) & (self.weights < np.inf)
        sizes = spreads if self.settings.scale else self.scales
        weights = np.where(used, self.weights, 0) * sizes * mass
        l1, l2 = weights * ratio * self.y_scale, weights * (1 - ratio) * sizes
        rows = np.zeros((UNIT + 1, len(used)))
        rows[L1], rows[L2] = np.minimum(l1, _HUGE), np.minimum(l2, _HUGE)
        np.copyto(rows[LOWER], self.lower if is_bounded else -np.inf, where=used)
        np.copyto(rows[UPPER], self.upper if is_bounded else np.inf, where=used)
        rows[LOWER, 0], rows[UPPER, 0], spreads[0] = self.lower[0], self.upper[0], 1
        rows[UNIT] = spreads / self.y_spread
        return rows

    def start(self, left_out: Array, is_bounded: bool = True) -> PathFollower:
        """Return the path of the training sets that leave out those folds, at its start."""
        penalty = np.array([self._penalty(fold, is_bounded) for fold in left_out])
        return PathFollower(self.data.deviance, left_out, penalty, self.intercept, self.step)

    def first_alpha(self, whole: PathFollower) -> float:
        """Return the least alpha at which every penalised slope is 0, or 1 if they are at any.

        `whole` has just started, and its first set is all the rows.
        """
        settings, spreads = self.settings, whole.penalty[0, UNIT] * self.y_spread
        if (np.isfinite([settings.lower, settings.upper]) & (settings.penalty_weights == 0)).any():
            whole = self.start(whole.left_out[:1], False)  # Bounds do not change the alphas.
        sizes = (spreads if settings.scale else self.scales * (spreads > 0)) * self.weights
        pulls = np.abs(whole.last.scores[0]) / self.data.masses.sum() / sizes / self.y_scale
        first = np.max(pulls, initial=0, where=sizes > 0) / max(settings.l1_ratio, 0.001)
        if not first < _HUGE:
            raise ValueError("the largest alpha overflows: rescale X, y or penalty_weights")
        return float(first) or 1.0


def fit_path(
    rows: Rows,
    settings: Settings,
    alphas: Array | None,
    folds: int | None,
    progress: bool | None = False,
) -> Path:
    """Return the fits at falling `alphas`, or at the default ones.

    `folds` is 1 for no cross-validation, and None for the folds of the rows' role.
    """
    family = settings.family
    if family.name != "gaussian":
        check_response(family, IRLS(rows.without_design(), family.rule()), rows)
    with quiet():
        data = load(rows, family.name, folds)
        return _fit_path(rows, data, settings, alphas, _held_out_folds(data, folds), progress)


def _held_out_folds(data: PathData, folds: int | None) -> Array:
    """Return the folds that have rows in the fit, or raise if there are too few."""
    n_obs, used = data.factors.n_obs, (data.masses > 0).nonzero()[0]
    if folds and folds > n_obs:
        raise ValueError(
            f"folds is {folds:,}, but there are only {counted(n_obs, 'row')}; "
            "pass fewer folds, or folds=None"
        )
    if folds is None and len(used) < 2:
        raise ValueError("folds must have at least two labels among the rows in the fit, but has 1")
    return used[:0] if folds == 1 else used


def _fit_path(
    rows: Rows,
    data: PathData,
    settings: Settings,
    alphas: Array | None,
    folds: Array,
    progress: bool | None,
) -> Path:
    penalties, factors = _Penalties(data, settings, rows.intercept), data.factors
    groups, is_shared = _group(data, np.concatenate([[-1], folds]))
    whole = penalties.start(groups[0])
    has_steps = whole.is_screened and settings.l1_ratio
    first = penalties.first_alpha(whole) if has_steps or alphas is None else math.nan
    if alphas is None:
        end = _WIDE_END if factors.n_obs <= rows.x.count else _TALL_END
        alphas = first * end ** np.linspace(0, 1, _COUNT)
    steps = _with_steps(alphas, first) if has_steps else alphas
    steps = np.array(sorted(set(steps.tolist()), reverse=True))
    with Progress(progress, len(steps) * (1 + len(folds)), "fit") as bar:
        runs, held_out, converged = _follow_all(whole, groups, penalties, steps, is_shared, bar)

    wanted, y_scale = (-steps).searchsorted(-alphas), penalties.y_scale
    columns, coef = _side_by_side(runs)
    deviances = np.concatenate([whole.null_deviance[:1], *(run.deviances for run in runs)])
    deviances = deviances / factors.root_scale**2 / y_scale / y_scale
    curves = _validate(held_out[1:, wanted], data.masses[folds]) if len(folds) else ()
    cv_deviance, cv_se = [curve / y_scale / y_scale for curve in curves] or (None, None)
    constant = np.empty(len(data.places), bool)
    constant[data.places] = whole.penalty[0, UNIT] == 0
    return Path(
        alphas,
        data.places[columns],
        coef[wanted],
        _template(rows, data),
        deviances[1:][wanted],
        deviances.item(0),
        cv_deviance,
        cv_se,
        len(folds),
        constant[1:],
        converged,
    )


def _group(data: PathData, sets: Array) -> tuple[list[Array], bool]:
    """Return the training sets in groups that are solved together, and whether threads share those.

    A group has its passes over tall rows in common, or else Python's work on a small problem.
    """
    is_screened = data.deviance.size > SCREENED
    is_shared = data.deviance is data.columns and (is_screened or data.columns.dense.size > _SMALL)
    together = (1 if is_screened else 3) if is_shared else 16
    count = -(-len(sets) // together)
    return np.array_split(sets, count) if count > 1 else [sets], is_shared


def _validate(held_out: Array, masses: Array) -> tuple[Array, Array]:
    """Return the mean deviance and its standard error, from a row of deviances for each fold."""
    mean = held_out.sum(axis=0) / masses.sum()
    ratios = np.where(mean > 0, held_out / masses[:, None] / mean, 1)
    return mean, mean * np.sqrt(np.average((ratios - 1) ** 2, 0, masses) / (len(masses) - 1))


def _side_by_side(runs: list[_Run]) -> tuple[Array, Array]:
    """Return the columns that any of the fits uses, and a row of their coefficients for each."""
    used = [run.coef.any(axis=0) for run in runs]
    own = [run.columns[mask] for run, mask in zip(runs, used, strict=True)]
    columns = np.bincount(np.concatenate(own)).nonzero()[0]
    blocks = [np.zeros((len(run.coef), len(columns))) for run in runs]
    for run, mask, places, block in zip(runs, used, own, blocks, strict=True):
        block[:, columns.searchsorted(places)] = run.coef.compress(mask, axis=1)
    return columns, np.concatenate(blocks)


def _with_steps(alphas: Array, first: float) -> Array:
    """Return the alphas, with others in the long gaps from `first` to the usual end of a path."""
    ends = np.clip(np.append(first, alphas), first * _TALL_END, first)
    counts = np.ceil(np.log(ends[1:] / ends[:-1]) / math.log(_LONGEST_STEP)).astype(int)
    gaps = np.flatnonzero(counts > 1)
    between = [np.geomspace(ends[i], ends[i + 1], counts[i] + 1)[1:-1] for i in gaps]
    return np.concatenate([alphas, *between])


def _follow_all(
    whole: PathFollower,
    groups: list[Array],
    penalties: _Penalties,
    alphas: Array,
    is_shared: bool,
    bar: Progress,
) -> tuple[list[_Run], Array, bool]:
    """Return the fits to all rows, each set's held-out deviances, and whether all converged."""
    runs, converged, ended = list[_Run](), list[bool](), threading.Event()
    held_out: list[list[Array]] = [[] for _ in groups]
    caller, unreported = threading.get_ident(), list[int]()

    def report() -> None:
        while unreported:
            bar.update(unreported.pop())

    def follow(group: int, _: int) -> None:
        with quiet():
            follower = penalties.start(groups[group]) if group else whole
            for columns, fits in follower.follow(alphas):
                if ended.is_set():  # by Ctrl-C, or by an error in another thread
                    return
                held_out[group].append(fits.held_out)
                if not group:
                    runs.append(_Run(columns, fits.coef[0], fits.training[0]))
                unreported.append(fits.held_out.size)
                if threading.get_ident() == caller:
                    report()
        converged.append(follower.converged)

    try:
        run_jobs(range(len(groups) + 1), lambda: follow, None, is_shared)
    finally:
        ended.set()
    report()
    return runs, np.concatenate([np.concatenate(own, 1) for own in held_out]), all(converged)


def _template(rows: Rows, data: PathData) -> ShrinkageSolution:
    """Return a solution with no slopes for the caller's own columns, in the data's scales."""
    layout, factors, extra = rows.layout, data.factors, 1 - rows.intercept
    state, width = np.zeros(layout.factor), layout.p + 1
    parts = StateParts(layout, state)
    parts.scales[:] = 1
    parts.scales[:width], parts.shifts[:width] = factors.scales[extra:], factors.shifts[extra:]
    found = Scaling(layout, np.zeros(lists.HEADER + lists.LISTS * width), None)
    own = factors._replace(layout=layout, state=state)
    solution = ShrinkageSolution(own, found, np.zeros((1, rows.x.count)))
    if extra and not rows.costs.fetch:  # so that a later change in the caller's arrays is noticed
        solution.verify(rows)
    return solution
