"""Maximum likelihood with bounds on the coefficients.

Each step minimises the deviance's quadratic model within the bounds, and is halved until the
deviance falls (Lee, Sun and Saunders, 2014). Once the steps agree on which coefficients are on a
bound, those are held, and the usual loop finishes. A last model shows whether any should be freed.
"""

import math

import numpy as np

from fastreg_kernels.engine.layout import EQUILIBRATED
from fastreg_kernels.irls import loop
from fastreg_kernels.linear.factor import QR_PASS, TOLERANCE

from ...data.columns import Array
from ..bounded import (
    Box,
    finer,
    has_lost_rows,
    hold,
    is_imprecise,
    minimise_model,
    rounding_of,
    significant_rows,
    unshifted,
    whole_factor,
)
from ..solution import Solution
from .driver import IMPRECISE, IRLS, Outcome, no_valid_point

#: The usual loop is tried once a step would gain less than this share of the first objective.
_NEAR = 1e-4
#: A fit is short of its minimum if a point is known that is lower by this share of it.
_SHORT = 1e-8
#: It is also tried after so many steps, or if one must be halved so many times.
_PATIENCE, _HALVINGS = 25, 30
#: A coefficient diverges if its last step moved η by this share of the most that any did.
_DIVERGING = 1e-3
#: A step is damped if its terms' rounding is this share of the working residuals that it fits.
_NOISY = 0.01


class BoundedIRLS(IRLS):
    """A fit whose runs keep within `bounds`, once it has them. Points are in scaled units."""

    bounds: Box | None = None

    @property
    def _solution(self) -> Solution:
        return Solution(self.layout, self.state)

    def restrict(
        self,
        bounds: Box,
        free: Outcome,
        intercept: float,
        guess: Array | None,
        tol: float,
        max_steps: int,
        many_maxima: bool,
    ) -> Outcome:
        """Go from the end of a search without bounds to the maximum within them.

        It starts from the best of several points, which include the null model with its `intercept`
        and the caller's `guess`. A step from each row's own η is tried too, unless the likelihood
        has one maximum and a step from there has given the best point.
        """
        self.bounds, c = bounds, self.controls
        box, point = bounds.scaled(self._solution), self.coef_dd[::2].copy()
        if free.converged and not box.sides(point).any():
            return free
        self.state[EQUILIBRATED] = 1  # The box is in these units, even if the weights underflow.
        points = [box.clip(intercept * np.eye(1, len(point))[0])]
        points += [] if guess is None else [box.clip(self.to_coef_dd(guess)[::2])]
        deviances = [self._deviance_at(start) for start in points]
        for start, own_eta in (point, 0.0), (0 * point, 1.0):
            c.start_weight = own_eta
            if self._evaluate(start) < math.inf:
                points.append(self._propose(start, box)[0])
                deviances.append(self._deviance_at(points[-1]))
                if free.converged and not many_maxima and deviances[-1] < min(deviances[:-1]):
                    break
        c.start_weight = 0.0
        if min(deviances) == math.inf:
            raise no_valid_point(self.rows, is_bounded=True)
        self._move(points[np.argmin(deviances)])
        self.valid_point = self.coef_dd.copy()
        outcome = self.run(tol, max_steps)
        return outcome.after(free) if outcome.converged else outcome

    def run(self, tol: float, max_steps: int, first: int = QR_PASS, stride: int = 1) -> Outcome:
        """Iterate from the present coefficients, which must give valid means."""
        if self.bounds is None:
            return super().run(tol, max_steps, first, stride)
        box = self.bounds.scaled(self._solution)
        point = box.clip(self.coef_dd[::2])
        if not max_steps or (objective := self._evaluate(point)) == math.inf:
            return self._run_held(point, box, tol, 0)
        outcome, (least, point) = self._descend(point, objective, box, tol, max_steps)
        least += _SHORT * objective
        if outcome.converged and self.controls.objective > least:  # Aliasing has led away.
            self._solution.tolerances[:] = finer(self._solution.tolerances)
            again = self._descend(point, self._evaluate(point), box, tol, max_steps)
            outcome, least = again[0].after(outcome), min(least, again[1][0] + _SHORT * objective)
        size = math.sqrt(self.last_sums.size + objective)
        is_doubtful = self.controls.objective > least or is_imprecise(self._solution, size)
        if outcome.converged and is_doubtful:
            return Outcome(IMPRECISE, outcome.steps, False)
        return outcome

    def _descend(
        self, point: Array, objective: float, box: Box, tol: float, max_steps: int
    ) -> tuple[Outcome, tuple[float, Array]]:
        """Iterate from the point that was last evaluated. Return the lowest that was met, too."""
        near, spreads, steps = _NEAR * objective, self._solution.norms.copy(), 0
        best: tuple[float, Outcome, Array] | None = None
        is_finished, lowest = False, (objective, point)
        for turn in range(max_steps):
            lowest = min(lowest, (objective, point), key=lambda visited: visited[0])
            target, gain = self._propose(point, box)
            is_settled = gain <= 10 * tol * objective
            small = _SHORT * objective if is_finished else near
            is_settled |= gain <= small and np.array_equal(box.sides(target), box.sides(point))
            if is_finished and is_settled:
                break
            if not is_settled and (turn + 1) % _PATIENCE:
                steps, before = steps + 1, objective
                point, objective = self._search_line(point, target, objective, gain, box)
                if objective < before:
                    is_finished = False
                    continue
                if is_finished:
                    break
            point, outcome, is_finished = self._finish_held(point, box, spreads, tol, max_steps)
            steps += outcome.steps
            if is_finished and best and self.controls.objective >= best[0]:
                break
            if is_finished:
                best = float(self.controls.objective), outcome, self.state.copy()
            if (objective := self._evaluate(point)) == math.inf:
                break
        else:
            if not (best and is_finished):
                self._run_held(point, box, tol, 0)
                return Outcome(loop.EXHAUSTED, max_steps, False), lowest
        if best is None:  # A jump to a bound may have led to where no model has a meaning.
            self._run_held(point if objective <= lowest[0] else lowest[1], box, tol, 0)
            return Outcome(loop.STALLED, steps, False), lowest
        self.state[:] = best[2]
        return best[1]._replace(steps=steps), lowest

    def null_deviance(self, usual: float, tol: float) -> float:
        """Return the deviance with no slopes but the held ones, which is `usual` if those are 0."""
        solution, first = self._solution, self.layout.intercept
        point = self.coef_dd[::2] * solution.held
        if not (point.any() or solution.held[:first].any()):
            return usual
        null, held = IRLS(self.rows, self.rule, self.state), np.ones(len(point), bool)
        if first and not solution.held[0]:  # The mean of η is kept, so that the start is valid.
            means = solution.shifts + solution.factor[0, : len(point)] / solution.factor[0, 0]
            point[0], held[0] = means @ (self.coef_dd[::2] - point), False
        hold(self.layout, null.state, held)
        null.coef_dd[::2], null.coef_dd[1::2] = point, 0.0
        null.controls.best_rank = null.controls.ridge = null.controls.first_objective = 0
        return null.minimum(tol)

    def _move(self, point: Array) -> None:
        self.coef_dd[::2], self.coef_dd[1::2] = point, 0.0
        self.controls.best_rank = self.controls.guessed = 0

    def _deviance_at(self, point: Array) -> float:
        """Move to a point, and return its deviance, which is infinite unless it is valid."""
        self._move(point)
        self.controls.start_weight = 0.0
        loss = self.sums().loss
        return math.inf if math.isnan(loss) else loss

    def _evaluate(self, point: Array) -> float:
        """Take R and the gradient with nothing held, and return the objective or infinity."""
        self._move(point)
        hold(self.layout, self.state, np.zeros(len(point), bool))
        if super().run(0.0, 0).stop != loop.EXHAUSTED:
            return math.inf
        return 0.0 if self.controls.start_weight else float(self.controls.objective)

    def _propose(self, point: Array, box: Box) -> tuple[Array, float]:
        """Return the minimiser of the model that `_evaluate` has left, and what it should gain."""
        solution = self._solution
        gradient = self.gradient.sum(axis=1)
        if self.controls.double_double:  # It is then that of the columns as they were given.
            gradient -= solution.shifts * gradient[0]
        if has_lost_rows(solution):  # The bounds may identify those columns.
            from scipy.linalg import solve_triangular

            r, pivots = significant_rows(solution, np.triu(self.curvature[:, : len(point)]))
            effects = solve_triangular(r[:, pivots], gradient[pivots], "T")
        else:
            r, effects = whole_factor(solution), gradient @ solution.inverse(shifted=True)
        r, first = unshifted(solution, r), self.layout.intercept
        target, gain = minimise_model(r, effects, point, box, bool(first))
        if rounding_of(solution, target - point) <= _NOISY * np.linalg.norm(effects):
            return target, gain
        # That step fits the columns' rounding, so even the sign of its gain means nothing. Damping
        # (Levenberg, 1944) gives up only the directions that aliasing would.
        r = np.vstack([r, np.diag(TOLERANCE * solution.lengths)[first:]])
        effects = np.pad(effects, (0, len(r) - len(effects)))
        return minimise_model(r, effects, point, box, bool(first))

    def _search_line(
        self, point: Array, target: Array, objective: float, gain: float, box: Box
    ) -> tuple[Array, float]:
        """Return the first point toward a target that passes Armijo's test, or else the same."""
        for halvings in range(_HALVINGS):
            share = 0.5**halvings
            trial = box.clip(point + share * (target - point)) if halvings else target
            if (found := self._evaluate(trial)) <= objective - 0.1 * share * gain:
                return trial, found
            if share * gain < 1e-15 * objective:
                break
        return point, objective

    def _run_held(self, point: Array, box: Box, tol: float, max_steps: int) -> Outcome:
        """Run the usual loop on the coefficients that are not on a bound."""
        self._move(point)
        hold(self.layout, self.state, box.sides(point) != 0)
        return super().run(tol, max_steps)

    def _finish_held(
        self, point: Array, box: Box, spreads: Array, tol: float, max_steps: int
    ) -> tuple[Array, Outcome, bool]:
        """Do `_run_held`, and return where it ends, how, and whether no bound has stopped it.

        Under separation the deviance is soon too flat to follow, so the coefficients that diverge
        are taken straight to their first bound.
        """
        while True:
            outcome, end = self._run_held(point, box, tol, max_steps), self.coef_dd[::2].copy()
            solution = self._solution
            aliased = end * ~(solution.kept | solution.held) * outcome.converged
            if aliased.any():  # They are reported as NaN, so the others must take over.
                r = unshifted(solution, whole_factor(solution))
                end += solution.inverse() @ (r @ aliased) - aliased
            if (box.sides(end) != box.sides(point)).any():
                return box.follow(point, end - point), outcome, False
            if aliased.any():
                return end, outcome, False
            if not (outcome.at_boundary and self.controls.absolute_eta):
                return end, outcome, True
            state, c = self.state.copy(), self.controls
            allowed = c.objective + 1e-12 * c.first_objective
            step = self.last_step.copy()
            step[0] -= self._solution.shifts[1:] @ step[1:]
            step *= np.abs(step) * spreads > _DIVERGING * np.max(np.abs(step) * spreads)
            if (point := box.follow(end, step)) is end:
                return end, outcome, True
            if not self._evaluate(point) <= allowed:
                self.state[:] = state
                return end, Outcome(loop.STALLED, outcome.steps, False), True
