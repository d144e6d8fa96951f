"""Minimising a negative log-likelihood that can only be called, and measuring its curvature.

BFGS gets close or, if the function is not smooth enough, SciPy's optimisers do. Newton's method
finishes. Every step for a derivative is chosen by how far the function rises along it, so nothing
depends on a parameter's units. The steps turn towards the Hessian's own axes, which keeps the
differences accurate when parameters are correlated.
"""

import math
from typing import NamedTuple

import numpy as np

from ...data.columns import Array
from .descent import Objective, descend
from .plateaus import explore_plateau

#: The second difference that a step aims for. It is that of a hundredth of a standard error.
_RISE = 1e-4
#: Of the function, relative to its size.
_ROUNDING = 2e-16
#: An axis that is this many times longer than its parameters' own steps is a ridge.
_RIDGE = 1e9
#: Where second differences of two lengths agree to this, those across axes take only one.
_PARABOLIC = 2e-6
#: BFGS takes a last step that should gain this much, which leaves far less for Newton's method.
_ENOUGH = 2e-10
_ROUNDS, _NEWTON_STEPS, _ESCAPES = 8, 30, 4


class Minimum(NamedTuple):
    """The point at which the search has ended, with the curvature there."""

    point: Array
    value: float
    #: Columns a with Σ a aᵀ the inverse Hessian, on the axes where the function is a parabola.
    axes: Array
    #: Whether each parameter is clear of its bounds and of every other axis.
    regular: Array
    #: Roughly, each parameter's standard error with the others held.
    sizes: Array
    converged: bool
    n_iter: int
    #: Whether the function only levels off, as some parameters go to infinity.
    on_plateau: bool = False


def minimise(
    function: Objective, start: Array, value: float, lower: Array, upper: Array
) -> Minimum:
    """Return a minimum near `start`, where the function must have a finite `value`.

    A search that ends on a plateau goes on from any lower point that rescaling a parameter finds.
    """
    found = _search(function, start, value, lower, upper)
    for _ in range(_ESCAPES):
        irregular = ~found.regular & (lower < found.point) & (found.point < upper)
        if not (found.converged and irregular.any()):
            return found
        point, least, endless = explore_plateau(
            function, found.point, found.value, start, irregular
        )
        if point is None:
            return found._replace(converged=not endless, on_plateau=endless)
        again = _search(function, point, least, lower, upper)
        found = again._replace(n_iter=found.n_iter + again.n_iter)
    return found._replace(converged=found.converged and bool(found.regular.all()))


def _search(function: Objective, start: Array, value: float, lower: Array, upper: Array) -> Minimum:
    """Return where the optimisers stop.

    Many formulas stay finite where a scale or a shape is negative, and fall for ever there. So a
    search that fails is tried again with each parameter kept to the sign of its start.
    """
    found = Minimiser(function, start, value, lower, upper).run_bfgs()
    if found is None or _has_diverged(found, start):
        found = Minimiser(function, start, value, lower, upper).run()
    if not _has_diverged(found, start):
        return found
    low = np.where(start > 0, np.maximum(lower, 0), lower)
    high = np.where(start < 0, np.minimum(upper, 0), upper)

    def confined(point: Array) -> float:
        return function(point) if ((low <= point) & (point <= high)).all() else math.inf

    other = Minimiser(confined, start, value, low, high).run()
    return other if other.converged and other.regular.all() else found


def _has_diverged(found: Minimum, start: Array) -> bool:
    """Return whether a parameter has changed sign and then run off, or found no regular minimum."""
    flipped = found.point * np.sign(start) < 0
    far = np.abs(found.point) > 1e8 * np.abs(start)  # where rounding can pass for a minimum
    return bool((flipped & (far | ~found.regular.all())).any())


class Minimiser:
    """A search in progress, which holds the best point so far and each parameter's step."""

    def __init__(
        self, function: Objective, start: Array, value: float, lower: Array, upper: Array
    ) -> None:
        """Begin at `start`. A parameter whose bounds are equal is held."""
        self.function, self.lower, self.upper = function, lower, upper
        self.point, self.value, self.n_iter = start, value, 0
        self.steps = np.where(start == 0, 1e-2, 1e-2 * np.abs(start))

    def run_bfgs(self) -> Minimum | None:
        """Return the minimum by BFGS, or None unless it is regular but for parameters on bounds."""
        for _ in range(3 + len(self.point)):
            inside = self._inside()
            if (first := self._first_slopes(inside)) is None:
                return None
            found = descend(self.function, self.point, self.value, *first, _ENOUGH)
            self.point, self.value, self.n_iter = *found[:2], self.n_iter + found.n_iter
            if found.beyond is not None:
                self._move_if_lower(found.beyond)
                continue
            if found.basis is None:
                return None
            self._measure_steps(~inside)
            if not self._leave_bounds():
                return self._finish(found.basis * math.sqrt(self._rise), inside)
        return None

    def _first_slopes(self, inside: Array) -> tuple[Array, Array] | None:
        """Return a basis of single parameters, each scaled to unit curvature, and its slopes."""
        rows, slopes = [], []
        for row in np.diag(self.steps)[inside]:
            step, ahead, behind = self._calibrate(row, True, 1e4)
            if (
                not self._negligible
                < (curvature := abs(ahead + behind - 2 * self.value))
                < math.inf
            ):
                return None
            rows.append(step / math.sqrt(curvature))
            slopes.append((ahead - behind) / (2 * math.sqrt(curvature)))
        return (np.array(rows), np.array(slopes)) if rows else None

    def _finish(self, basis: Array, inside: Array) -> Minimum | None:
        """Return the minimum by Newton's method from BFGS's basis, or None if it is irregular."""
        try:
            self.steps[inside] = 1 / np.hypot.reduce(abs(np.linalg.inv(basis[:, inside])), axis=1)
        except np.linalg.LinAlgError:
            return None
        if (inside != self._inside()).any():
            return None
        axes, regular, settled = self._newton(basis)
        return self._minimum(axes, regular, True) if settled and (regular == inside).all() else None

    def run(self, sizes: Array | None = None) -> Minimum:
        """Return the minimum by L-BFGS-B and Nelder–Mead in turn, each followed by Newton steps.

        `sizes` are standard errors, if the start is known to be near the minimum.
        """
        if sizes is not None:
            self.steps = np.where(sizes > 0, sizes, 1.0) * 1e-2
        for attempt in range(_ROUNDS):
            before = self.value
            if attempt or sizes is None:
                self._call_scipy("Nelder-Mead" if attempt % 2 else "L-BFGS-B")
            axes, regular, settled = self._newton()
            stuck = attempt > 1 and before - self.value <= self._negligible
            if converged := (settled or stuck) and not self._leave_bounds():
                break
        return self._minimum(axes, regular, converged)

    def _minimum(self, axes: Array, regular: Array, converged: bool) -> Minimum:
        sizes = self.steps / math.sqrt(self._rise)
        return Minimum(self.point, self.value, axes, regular, sizes, converged, self.n_iter)

    @property
    def _rise(self) -> float:
        """The second difference that a step for derivatives aims for."""
        return max(_RISE, 1e-8 * abs(self.value))

    @property
    def _negligible(self) -> float:
        """The change in the function that could be mere rounding."""
        return 1e-11 + 100 * _ROUNDING * abs(self.value)

    def _move_if_lower(self, point: Array, margin: float = 0.0) -> bool:
        """Move to a point, clipped to the bounds, if it is lower, and return whether it was."""
        point = np.minimum(np.maximum(point, self.lower), self.upper)
        if better := (value := self.function(point)) < self.value + margin:
            self.point, self.value = point, value
        return better

    def _calibrate(
        self, step: Array, inward: bool = False, leeway: float = 4
    ) -> tuple[Array, float, float]:
        """Return a multiple of `step` with the wanted second difference, and its ends' values.

        `inward` allows the ends to be on one side of the point.
        """
        rise, short, long, factor = self._rise, 0.0, math.inf, 1.0
        found = 0 * step, self.value, self.value
        most = min(
            1e300 / max(np.abs(step).tolist()), 1e300 if inward else 2 * _RIDGE / self._length(step)
        )
        for tries in range(40):
            move = (self.point + factor * step) - self.point
            ahead, behind = self.function(self.point + move), self.function(self.point - move)
            curvature = abs(ahead + behind - 2 * self.value)
            if inward and curvature == math.inf > min(ahead, behind):
                far = self.function(self.point + (2 if ahead < behind else -2) * move)
                curvature = abs(far - 2 * min(ahead, behind) + self.value)
            if curvature <= leeway * rise or (curvature < math.inf and not short):
                found = move, ahead, behind
            short, long = (factor, long) if curvature < rise else (short, factor)
            if rise / leeway <= curvature <= leeway * rise or long < 1.5 * short or short >= most:
                break
            leap = 10.0 ** (3 + tries)
            wanted = math.sqrt(rise / curvature) if curvature else leap
            factor = min(factor * min(max(wanted, 1 / leap), leap), most)
            if not short < factor < long:
                factor = math.sqrt(short) * math.sqrt(long)
        return found

    def _length(self, step: Array) -> float:
        """Return a step's greatest move, as a multiple of that parameter's own step."""
        return max((np.abs(step) / self.steps).tolist())

    def _measure_steps(self, chosen: Array) -> None:
        """Calibrate the step of each chosen parameter, with the others held."""
        for j in np.flatnonzero(chosen):
            step, ahead, behind = self._calibrate(self.steps * (np.arange(len(chosen)) == j), True)
            if step[j] and not ahead == behind == self.value:
                self.steps[j] = abs(step[j])

    def _call_scipy(self, method: str) -> None:
        """Run one of SciPy's optimisers, in units where each parameter's curvature is about 1."""
        from scipy.optimize import Bounds, minimize

        free = self.lower < self.upper
        if not free.any():
            return
        self._measure_steps(free)
        origin, level, height = self.point, self.value, self._rise / _RISE
        units = self.steps[free] / math.sqrt(_RISE)

        def place(z: Array) -> Array:
            point = origin.copy()
            point[free] += units * z
            return np.clip(point, self.lower, self.upper)

        def scaled(z: Array) -> float:
            rise = (self.function(place(z)) - level) / height
            # A line search can back away from a finite wall, but not from an infinite one.
            return math.log1p(min(rise, 1e30)) if rise > 0 else rise

        count = int(free.sum())
        bounds = Bounds(*((side - origin)[free] / units for side in (self.lower, self.upper)))
        options: dict[str, object] = {"maxiter": 200, "ftol": 1e-10, "eps": 1e-5}
        if method == "Nelder-Mead":
            edges = np.diag(np.where(bounds.ub >= -bounds.lb, 1.0, -1.0))
            simplex = np.vstack([np.zeros(count), edges])
            options = {"initial_simplex": simplex, "adaptive": count > 2, "fatol": 1e-12}
            options |= {"xatol": 1e-8, "maxfev": 500 * count}
        found = minimize(scaled, np.zeros(count), method=method, bounds=bounds, options=options)
        self.n_iter += found.nit
        point = place(found.x)
        for side, reached in (self.lower, found.x <= bounds.lb), (self.upper, found.x >= bounds.ub):
            point[free] = np.where(reached, side[free], point[free])
        self._move_if_lower(point)

    def _inside(self) -> Array:
        return (self.lower < self.point) & (self.point < self.upper)

    def _settle_on_bounds(self) -> None:
        """Move parameters onto bounds that are too close to leave room for differences."""
        for side in (self.lower, self.upper):
            if (close := np.abs(self.point - side) < 1e-2 * self.steps).any():
                self._move_if_lower(np.where(close, side, self.point), self._negligible)

    def _leave_bounds(self) -> bool:
        """Move a parameter that does better off its bound, and return whether there was one."""
        for j in np.flatnonzero(~self._inside() & (self.lower < self.upper)):
            inward = self.steps[j] if self.point[j] == self.lower[j] else -self.steps[j]
            for share in (1.0, 1e-2):
                point = self.point.copy()
                point[j] += share * inward
                if self._move_if_lower(point, -self._negligible):
                    return True
        return False

    def _differences(self, basis: Array, trusted: bool) -> tuple[Array, Array, Array]:
        """Rescale the rows of `basis`, and return the gradient and Hessian in their units.

        Each comes from two lengths of step, by Richardson's rule. The last array says whether the
        two agreed along each row. The rows are `trusted` if they are near the Hessian's axes.
        """
        f, x, twice, count = self.function, self.point, 2 * self.value, len(basis)

        def halved(step: Array) -> tuple[float, float]:
            """Return the first and second differences over half the step, scaled up to it."""
            ahead, behind = f(x + step / 2), f(x - step / 2)
            return ahead - behind, 4 * (ahead + behind - twice)

        gradient, hessian, smooth = np.empty(count), np.empty((count, count)), np.empty(count, bool)
        parabolic = []
        for i in range(count):
            step, ahead, behind = self._calibrate(basis[i])
            basis[i] = step if step.any() else basis[i]
            wide, (slope, narrow) = ahead + behind - twice, halved(step)
            gradient[i], hessian[i, i] = (8 * slope - (ahead - behind)) / 6, (4 * narrow - wide) / 3
            curved = abs(wide - narrow) < 0.2 * wide and wide > self._negligible
            smooth[i] = curved and self._length(step) < _RIDGE
            parabolic.append(trusted and abs(wide - narrow) < _PARABOLIC * wide)
            for j in range(i):  # A midpoint is within the bounds if both ends are.
                step = (basis[i] + basis[j]) / 2
                curvature = f(x + step) + f(x - step) - twice
                if not (parabolic[i] and parabolic[j]):
                    curvature = (4 * halved(step)[1] - curvature) / 3
                hessian[i, j] = hessian[j, i] = 2 * curvature - (hessian[i, i] + hessian[j, j]) / 2
        gradient[~np.isfinite(gradient)] = hessian[~np.isfinite(hessian)] = 0
        return gradient, hessian, smooth

    def _newton(self, guess: Array | None = None) -> tuple[Array, Array, bool]:
        """Take Newton steps, and return `axes`, `regular` and whether the gradient has vanished.

        A `guess` at the axes has a row for each parameter that is inside its bounds.
        """
        inside, basis = self._inside(), np.empty(0) if guess is None else guess
        for count in range(_NEWTON_STEPS):
            self._settle_on_bounds()
            if not len(basis) or (inside != self._inside()).any():
                inside = self._inside()
                self._measure_steps(inside)
                basis = np.diag(self.steps)[inside]
            if not inside.any():
                return basis.T, inside, True
            gradient, hessian, smooth = self._differences(basis, guess is not None)
            # An axis that is flat or kinked stays apart, or it would spoil the others.
            hessian = hessian[smooth][:, smooth]
            (eigenvalues, turn), sizes = np.linalg.eigh(hessian), np.sqrt(hessian.diagonal())
            scaled_eigenvalues = np.linalg.eigvalsh(hessian / sizes / sizes[:, None])
            conditioned = bool((scaled_eigenvalues > 1e-2).all())
            slopes, turned = turn.T @ gradient[smooth], turn.T @ basis[smooth]
            eigenvalues = np.maximum(np.abs(eigenvalues), 1e-7 * eigenvalues.max(initial=0))
            axes, irregular = turned.T / np.sqrt(eigenvalues), basis[~smooth]
            gain, step = np.sum(slopes * slopes / eigenvalues), -(slopes / eigenvalues) @ turned
            small = bool(gain <= self._negligible)
            moved = any(
                self._move_if_lower(self.point + step / 4**k, self._negligible * small)
                for k in range(8)
            )
            self.n_iter += 1
            if (small or not moved) and (conditioned or count > 5):
                break
            basis = np.vstack([turned * np.sqrt(self._rise / eigenvalues)[:, None], irregular])
        # A irregular axis involves the parameters that it moves by a fair share of their own steps.
        shares = np.abs(irregular) / self.steps
        involved = (shares > 1e-3 * shares.max(axis=1, keepdims=True)).any(axis=0)
        return axes, inside & ~involved, small and conditioned and not len(irregular)
