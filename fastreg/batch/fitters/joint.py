"""A joint fit of curves, each step of which is a batch of fits with the shared parameters held."""

import math
from functools import partial
from itertools import islice
from typing import Any, NamedTuple, Self

import numpy as np

from ...data.columns import Array
from ...data.lazy import lazy_library
from ...intake.curves.parameters import is_ready
from ...models.nonlinear.joint_member import JointMember
from ...solvers.lm import joint
from ...solvers.lm.curve import DEPENDENT_DIFFERENCES
from ...solvers.lm.driver import DEPENDENT
from ...solvers.lm.ready import free_places, to_usual_forms
from ...solvers.lm.solve import solve
from ...support.errors import BadStartError, FitError
from ...support.frozen import once, quiet
from ...support.progress import Progress
from ...support.saved import saved
from ...tape.model import Model
from ..measures import Measures, Status
from ..problems import Problems
from ..running import ESTIMATES, Outputs, run
from ..starts import StartsAndBounds
from ..status import CODES
from .curves import CurveFitter

#: A curve's own parameters follow the shared ones by linear prediction, up to this share of each.
_MOST_PREDICTED = 0.25
#: The parameters of a curve that has not converged may follow by this many times their own sizes.
#: If they were held, the curve would seem to know the shared ones well. If they were free, one
#: that has all but lost its effect would seem able to make up for them.
_MOST_FOLLOWED = 1e3
#: A curve whose mean square is this many times the median may be at a poor local minimum.
_SUSPECT = 10.0
#: The most steps of a curve's rough fit and of its exact one. The next fit goes on from there.
_MOST_STEPS = 50, 300
#: The information of so many curves is merged, so that no single curve's fit need read all of it.
_MERGED = 256


def to_shared(shared: Any, fitter: CurveFitter) -> list[int]:
    """Return the places among the free parameters of those that the argument `shared` names."""
    if shared is None:
        return []
    if not np.iterable(shared) or hasattr(shared, "items") or lazy_library(shared):
        raise TypeError(f"shared must be a list of names, not {type(shared).__name__}")
    names = [shared] if isinstance(shared, str) else list(islice(shared, 100_000))
    for name in names:
        if not isinstance(name, str) or name not in fitter.names:
            free = ", ".join(fitter.names)
            raise ValueError(f"shared names {name!r:.40}, but the free parameters are {free}")
    if names and fitter.options.is_robust:
        raise ValueError(
            f'shared needs least squares or "poisson", not loss={fitter.options.loss!r}'
        )
    return [j for j, name in enumerate(fitter.names) if name in names]


def _reordered(function: Any, places: list[int], x: Any, *values: Any) -> Any:
    return function(x, *[values[place] for place in places])


class _Point(NamedTuple):
    """All the curves, fitted at one value of the shared parameters, which come last in each."""

    outputs: Outputs
    #: Each curve's [R, Qᵀr], and which of its own columns are aliased.
    factors: Array
    aliased: Array
    #: The same without the columns that a step cannot move, and what that leaves for the next.
    movable: Array
    reduced: joint.Reduced
    #: The tolerance of the fits, or 0 if that is the caller's own.
    share: float


class _Inner:
    """The fits of the curves' own parameters, each begun from the best point so far."""

    def __init__(self, fitter: "JointFitter", problems: Problems, box: StartsAndBounds) -> None:
        order, own = fitter.order, fitter.own
        self.problems, self.own = problems, own
        self.dependent = DEPENDENT if fitter.trace else DEPENDENT_DIFFERENCES
        held = self.held = fitter.but()
        # The parameters in their new order, with the fixed ones last.
        free, fixed = free_places(fitter.model), fitter.model.fixed
        places = np.argsort([*(free[j] for j in order), *fixed]).tolist()
        function = partial(_reordered, fitter.model.function, places)
        moved = {places[j]: value for j, value in fixed.items()}
        held.model = Model(function, tuple(fitter.names[j] for j in order), moved)
        held.varying = {places[j]: values for j, values in fitter.varying.items()}
        held.n_held = len(order) - own
        self.options = fitter.options._replace(absolute_sigma=True)
        if fitter.compiled:
            held.trace = held.model_of().trace(*fitter.traced_on(problems))
        start = np.broadcast_to(box.start, (problems.count, len(order)))
        others = box.others[..., order] if box.others.size else box.others
        arrays = start[:, order], box.lower[:, order], box.upper[:, order], others
        self.box = StartsAndBounds(*map(np.ascontiguousarray, arrays))
        self.box.start[:, own:] = box.median_start(order[own:])
        self.is_bounded = bool(np.isfinite(box.lower).any() or np.isfinite(box.upper).any())
        #: Whether each curve is in the fit, which it is if it could be fitted at the start.
        self.active: Any = None
        self.first = self.best = self.last = self._fit(self.box, joint.ROUGH)

    def at(self, shared: Array, share: float) -> _Point:
        """Return the curves' fits at these values of the shared parameters."""
        for point in self.best, self.last:
            values = point.outputs.coef[self.active.argmax(), self.own :]
            if point.share <= share and (values == shared).all():
                return point
        own, outputs, r = self.own, self.best.outputs, self.best.movable
        start, measures = outputs.coef.copy(), outputs.measures
        pull = np.einsum("bij,bj->bi", r[:, :own, own:-1], start[:, own:] - shared)
        most = _MOST_PREDICTED * abs(start[:, :own])
        start[:, :own] += np.fmin(np.fmax(joint.solve_own(r, pull[..., None])[..., 0], -most), most)
        start[:, own:] = shared
        box = self.box._replace(start=start.clip(*self.box[1:3]) if self.is_bounded else start)
        # A curve that may have gone astray is also fitted from its first start.
        squares = measures.objective / measures.n_obs
        typical = np.sort(squares)[np.count_nonzero(self.active) // 2]  # NaN go last.
        astray = np.flatnonzero((measures.status != Status.OK) | ~(squares <= _SUSPECT * typical))
        others = np.full((len(start), min(len(astray), 1), start.shape[1]), np.nan)
        others[astray] = self.box.start[astray, None]
        self.last = self._fit(box._replace(others=others), share)
        if self.last.reduced.objective <= self.best.reduced.objective:
            self.best = self.last
        return self.last

    def _fit(self, box: StartsAndBounds, share: float) -> _Point:
        """Fit each curve from the box's starts, in which the shared parameters are alike."""
        held, own, (count, p) = self.held, self.own, box.start.shape
        held.box, held.factors = box, np.zeros((count, p + 1, p + 1))
        held.max_steps = min(self.options.max_iter, _MOST_STEPS[not share])
        held.options = self.options._replace(tol=share or self.options.tol, max_iter=held.max_steps)
        outputs = run(self.problems, held, ESTIMATES)
        measures, squares, error = outputs.measures, held.factors, None
        for b in np.flatnonzero(measures.status == Status.HANDED_OVER).tolist():
            try:
                self._fit_alone(b, outputs)
            except FitError as failure:
                measures.status[b] = CODES[failure.status]
            except (ValueError, ArithmeticError) as failure:
                error = error or failure
        fitted = measures.has_estimates
        if self.active is None:
            if error and not fitted.any():  # The call is at fault, more likely than the data.
                raise error
            self.active = fitted
        active, coef, lost = self.active, outputs.coef, np.flatnonzero(~(self.active & fitted))
        squares[lost], coef[lost] = 0.0, np.nan
        np.copyto(coef.T[own:], box.start.T[own:], where=active)
        factors, aliased = squares[:, :p], squares.diagonal(axis1=1, axis2=2)[:, :own] == 0
        creeping, damping = measures.status == Status.NOT_CONVERGED, np.zeros((count, own))
        if is_creeping := bool(creeping.any()):
            sizes = np.sqrt(measures.objective[creeping, None])
            damping[creeping] = sizes / (_MOST_FOLLOWED * abs(coef[creeping, :own]))
        is_held = ((coef == box.lower) | (coef == box.upper))[:, :own] if self.is_bounded else False
        damping[aliased | is_held] = math.inf
        r = joint.eliminate(factors, damping, self.dependent)
        objective = math.nan if active[lost].any() else measures.objective[active].sum()
        sums = objective, squares[:, p, p].sum(), measures.n_obs[active].sum()
        absorbed: Any = [r[:, :own, k].any() and not r[:, own:, k].any() for k in range(own, p)]
        reduced = joint.Reduced(r[:, own:, own:], absorbed, *sums, is_creeping)
        return _Point(outputs, factors, aliased, r, reduced, share)

    def _fit_alone(self, b: int, outputs: Outputs) -> None:
        """Do for one curve what the kernels do, by the single fit's solver."""
        held, own, measures = self.held, self.own, outputs.measures
        curve, (point, lower, upper) = held.curve_of(self.problems, b), held.box.of(b)
        status, kept = Status.OK, np.ones(len(point), bool)
        if own:
            shared = dict(enumerate(np.array(point)[own:], own))
            model = Model(
                curve.model.function, curve.model.names[:own], {**shared, **curve.model.fixed}
            )
            starts = [start[:own] for start in (point, *held.box.others_of(b))]
            found = solve(
                curve._replace(model=model, bounds=(lower[:own], upper[:own])), starts, held.options
            )
            point[:own], kept[:own] = found.tangent.coefficients(True), found.tangent.kept
            aliased = np.flatnonzero(found.tangent.inverse_pivots == 0)
            status = Status.OK if found.converged else Status.NOT_CONVERGED
        found = solve(
            curve._replace(bounds=(lower, upper)), [point], held.options._replace(max_iter=0)
        )
        tangent, unit = found.tangent, float(found.tangent.residual_scales[0])
        if not 1e-153 < unit < 1e153:  # The curves' sums of squares are added in y's own units.
            raise ValueError("y or weights are too large or too small for shared; rescale them")
        scales = np.append(tangent.column_scales * math.sqrt(tangent.weight_scale), unit)
        held.factors[b, :-1] = tangent.last_factor / scales
        held.factors[b, -1, -1] = tangent.size / unit**2
        if own:
            held.factors[b][:, aliased] = 0.0
        outputs.coef[b], outputs.se[b] = point, np.where(kept, 1.0, np.nan)
        measures.status[b], measures.n_obs[b] = status, tangent.n_obs
        measures.objective[b] = tangent.objective / unit**2
        measures.baseline[b] = found.measures.squares / unit**2
        measures.loglik_constant[b] = found.measures.loglik_constant


@saved("joint curves", "own order df_resid", omit="*")
class JointFitter(CurveFitter):
    """The fitter of curves that share some parameters. `run` leaves what their inference needs."""

    #: Each curve's (p, p) factor of its block of the covariance, over σ.
    roots: Array
    #: Each curve's estimates, and its (shared, shared) triangle of information on the shared ones.
    coef: Array
    information: Array
    #: The joint fit's variance and residual degrees of freedom, and the curves' own measures.
    variance: float
    df_resid: int
    measures: Measures
    #: After a selection, each curve's number in those arrays, which stay whole.
    numbers: Array | None = None

    def __init__(self, fitter: CurveFitter, shared: list[int]) -> None:
        vars(self).update(vars(fitter))
        self.own = len(self.names) - len(shared)
        #: The places of each curve's own parameters, and then of the shared ones.
        self.order = [j for j in range(len(self.names)) if j not in shared] + shared

    def select(self, places: Array) -> Self:
        other = super().select(places)
        other.numbers = places if self.numbers is None else self.numbers[places]
        return other

    @quiet()
    def run(self, problems: Problems, progress: Progress) -> Outputs:
        outputs, shared = self._solve(problems, self.box), self.order[self.own :]
        twins, fitted = outputs.coef.copy(), outputs.measures.has_estimates
        model = self.model_of()
        if is_ready(model.function) and to_usual_forms(model, twins, None, *self.box[1:3]):
            if np.ptp(twins[fitted][:, shared], axis=0).any():  # They must stay alike.
                moved = (twins != outputs.coef)[:, shared].any(axis=1)
                twins[moved] = outputs.coef[moved]
            if (twins != outputs.coef)[fitted].any():
                twins[~fitted] = np.broadcast_to(self.box.start, twins.shape)[~fitted]
                outputs = self._solve(
                    problems, StartsAndBounds(twins, self.box.lower, self.box.upper)
                )
        progress.update(problems.count)
        return outputs

    def _solve(self, problems: Problems, box: StartsAndBounds) -> Outputs:
        """Minimise over the shared parameters, from the medians of the box's starts."""
        own, shared = self.own, self.order[self.own :]
        lower, upper = box.lower[:, shared].max(axis=0), box.upper[:, shared].min(axis=0)
        if not (lower < upper).all():
            name = self.names[shared[int(np.argmin(lower < upper))]]
            raise BadStartError(f"bounds leave no value of {name!r} that all the curves can share")
        inner = _Inner(self, problems, box)
        outer, converged = (
            joint.SharedFit(inner.first.reduced, lower, upper, inner.dependent),
            False,
        )
        outer.fit.point[:] = inner.box.start[0, own:]
        if inner.active.any():
            starts = [outer.fit.point.tolist(), *self.further_starts(shared)]
            tol = self.options.tolerances[self.trace is None]
            converged = outer.minimise(
                lambda *at: inner.at(*at).reduced, starts, tol, self.max_steps
            )
        return self._conclude(inner, outer, converged)

    def further_starts(self, shared: list[int]) -> list[list[float]]:
        """Return the shared parameters' medians in each further start that all the curves have."""
        starts = (self.box._replace(start=start) for start in self.box.others.swapaxes(0, 1))
        return [b.median_start(shared).tolist() for b in starts if np.isfinite(b.start).all()]

    def _conclude(self, inner: _Inner, outer: joint.SharedFit, converged: bool) -> Outputs:
        """Find the covariance and each curve's status at the outer fit's point."""
        own, active, back = self.own, inner.active, np.argsort(self.order)
        steps = max(outer.fit.controls.steps - 1, 1)
        point = inner.at(outer.fit.point, 0.0) if active.any() else inner.first
        if math.isnan(point.reduced.objective):
            point, converged = inner.best, False
        measures, coef, errors, out = point.outputs
        r = joint.eliminate(point.factors, np.where(point.aliased, math.inf, 0.0), inner.dependent)
        tangent = outer.tangent(point.reduced._replace(rows=r[:, own:, own:]))
        roots = joint.covariance_roots(r, point.aliased, tangent)
        known = ~np.isnan(errors)
        known[:, own:] = tangent.kept
        if not tangent.kept.all():  # An own parameter that can stand in for a shared one is lost.
            lengths = np.hypot.reduce(point.factors, axis=1)
            pulls = np.abs(joint.solve_own(r, r[:, :own, own:-1])) * lengths[:, :own, None]
            lost = pulls > math.sqrt(inner.dependent) * lengths[:, None, own:-1]
            known[:, :own] &= ~lost[..., ~tangent.kept].any(axis=-1)
        ranks = own - point.aliased.sum(axis=1)
        self.df_resid = int(point.reduced.n_obs - ranks[active].sum() - tangent.rank)
        mean_square = point.reduced.objective / (self.df_resid or math.nan)
        is_known = self.options.absolute_sigma or self.options.loss == "poisson"
        self.variance = 1.0 if is_known else mean_square
        self.roots, self.coef, self.information = roots[:, back], coef[:, back], r[:, own:, own:-1]
        self.roots[~active] = np.nan
        codes = np.where(known.all(axis=1), Status.OK, Status.RANK_DEFICIENT)
        codes[(measures.status == Status.NOT_CONVERGED) | (not converged)] = Status.NOT_CONVERGED
        measures.status[:] = np.where(active, codes, inner.first.outputs.measures.status)
        measures.rank[:], measures.variance[:] = ranks + tangent.rank, self.variance
        measures.n_iter[:] = steps * active
        self.measures = measures
        se = np.sqrt(self.variance) * np.hypot.reduce(self.roots, axis=-1, initial=0)
        return Outputs(measures, self.coef.copy(), np.where(known[:, back], se, np.nan), out)

    @once
    def _totals(self) -> tuple[Array, float, float]:
        """The `information` of each run of curves, and all the curves' objectives and squares."""
        runs = np.split(self.information, range(_MERGED, len(self.information), _MERGED))
        merged = np.array([np.linalg.qr(np.concatenate(run), "r") for run in runs])
        objective, squares = np.nansum(
            [self.measures.objective, self.measures.baseline], axis=1
        ).tolist()
        return merged, objective, squares

    def single(self, problems: Problems, b: int) -> JointMember:
        """Return curve b at the joint estimates, with its block of the joint covariance."""
        _, lower, upper = self.box.of(b)
        curve = self.curve_of(problems, b)._replace(bounds=(lower, upper))
        b = b if self.numbers is None else self.numbers[b]
        found = solve(curve, [self.coef[b].tolist()], self.options._replace(max_iter=0))
        n_obs = found.tangent.n_obs
        (merged, objective, squares), (run, place) = self._totals, divmod(b, _MERGED)
        near = np.delete(self.information[b - place :][:_MERGED], place, axis=0)
        others = np.concatenate([near, np.delete(merged, run, axis=0)]).reshape(-1, near.shape[-1])
        rows = np.zeros((len(others), len(self.names)))
        rows[:, self.order[self.own :]] = others
        tangent = joint.with_other_curves(found.tangent, rows, self.variance, self.df_resid)
        converged = bool(self.measures.status[b] != Status.NOT_CONVERGED)
        n_iter = int(self.measures.n_iter[b])
        found = found._replace(
            tangent=tangent, weighted=tangent, converged=converged, n_iter=n_iter
        )
        fit = JointMember.of(found, self.options, self.all_names, None, None)
        shared = tuple(self.names[j] for j in self.order[self.own :])
        objective *= float(tangent.residual_scales[0]) ** 2
        return fit._replace(
            _shared=shared,
            _n_obs=n_obs,
            _joint_objective=objective,
            _joint_squares=squares if self.options.loss else objective,
            _refit=None,
        )
