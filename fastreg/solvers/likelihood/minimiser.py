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
from .plateaus import survey_plateau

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
        rough = ~found.regular & (lower < found.point) & (found.point < upper)
        if not (found.converged and rough.any()):
            return found
        point, least, endless = survey_plateau(function, found.point, found.value, start, rough)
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
    found = Minimiser(function, start, value, lower, upper).hurry()
    if found is None or _has_strayed(found, start):
        found = Minimiser(function, start, value, lower, upper).run()
    if not _has_strayed(found, start):
        return found
    low = np.where(start > 0, np.maximum(lower, 0), lower)
    high = np.where(start < 0, np.minimum(upper, 0), upper)

    def confined(point: Array) -> float:
        return function(point) if ((low <= point) & (point <= high)).all() else math.inf

    other = Minimiser(confined, start, value, low, high).run()
    return other if other.converged and other.regular.all() else found


def _has_strayed(found: Minimum, start: Array) -> bool:
    flipped = found.point * np.sign(start) < 0
    far = np.abs(found.point) > 1e8 * np.abs(start)  # where rounding can pass for a minimum
    return bool((flipped & (far | ~found.regular.all())).any())


class Minimiser:
    def __init__(
        self, function: Objective, start: Array, value: float, lower: Array, upper: Array
    ) -> None:
        """A parameter whose bounds are equal is held."""
        self.function, self.lower, self.upper = function, lower, upper
        self.point, self.value, self.n_iter = start, value, 0
        self.steps = np.where(start == 0, 1e-2, 1e-2 * np.abs(start))

    def hurry(self) -> Minimum | None:
        """By BFGS, if it finds a minimum that is regular but for parameters on their bounds."""
        for _ in range(3 + len(self.point)):
            inside = self._inside()
            if (first := self._first_slopes(inside)) is None:
                return None
            found = descend(self.function, self.point, self.value, *first, _ENOUGH)
            self.point, self.value, self.n_iter = *found[:2], self.n_iter + found.n_iter
            if found.beyond is not None:
                self._offer(found.beyond)
                continue
            if found.basis is None:
                return None
            self._measure_steps(~inside)
            if not self._leave_bounds():
                return self._finish(found.basis * math.sqrt(self._rise), inside)
        return None

    def _first_slopes(self, inside: Array) -> tuple[Array, Array] | None:
        """A basis of single parameters, each scaled to a curvature of 1, and the slopes on it."""
        rows, slopes = [], []
        for row in np.diag(self.steps)[inside]:
            step, ahead, behind = self._calibrate(row, True, 1e4)
            if not self._negligible < (bend := abs(ahead + behind - 2 * self.value)) < math.inf:
                return None
            rows.append(step / math.sqrt(bend))
            slopes.append((ahead - behind) / (2 * math.sqrt(bend)))
        return (np.array(rows), np.array(slopes)) if rows else None

    def _finish(self, basis: Array, inside: Array) -> Minimum | None:
        try:
            self.steps[inside] = 1 / np.hypot.reduce(abs(np.linalg.inv(basis[:, inside])), axis=1)
        except np.linalg.LinAlgError:
            return None
        if (inside != self._inside()).any():
            return None
        axes, regular, settled = self._newton(basis)
        return self._minimum(axes, regular, True) if settled and (regular == inside).all() else None

    def run(self, sizes: Array | None = None) -> Minimum:
        """`sizes` are standard errors, if the start is known to be near the minimum."""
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
        return max(_RISE, 1e-8 * abs(self.value))

    @property
    def _negligible(self) -> float:
        return 1e-11 + 100 * _ROUNDING * abs(self.value)

    def _offer(self, point: Array, slack: float = 0.0) -> bool:
        """Move there, or to the nearest point within the bounds, if that is lower."""
        point = np.minimum(np.maximum(point, self.lower), self.upper)
        if better := (value := self.function(point)) < self.value + slack:
            self.point, self.value = point, value
        return better

    def _calibrate(
        self, step: Array, inward: bool = False, leeway: float = 4
    ) -> tuple[Array, float, float]:
        """A multiple of `step` with about the wanted second difference, and the values at its ends.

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
            bend = abs(ahead + behind - 2 * self.value)
            if inward and bend == math.inf > min(ahead, behind):
                far = self.function(self.point + (2 if ahead < behind else -2) * move)
                bend = abs(far - 2 * min(ahead, behind) + self.value)
            if bend <= leeway * rise or (bend < math.inf and not short):
                found = move, ahead, behind
            short, long = (factor, long) if bend < rise else (short, factor)
            if rise / leeway <= bend <= leeway * rise or long < 1.5 * short or short >= most:
                break
            leap = 10.0 ** (3 + tries)
            wanted = math.sqrt(rise / bend) if bend else leap
            factor = min(factor * min(max(wanted, 1 / leap), leap), most)
            if not short < factor < long:
                factor = math.sqrt(short) * math.sqrt(long)
        return found

    def _length(self, step: Array) -> float:
        return max((np.abs(step) / self.steps).tolist())

    def _measure_steps(self, chosen: Array) -> None:
        for j in np.flatnonzero(chosen):
            step, ahead, behind = self._calibrate(self.steps * (np.arange(len(chosen)) == j), True)
            if step[j] and not ahead == behind == self.value:
                self.steps[j] = abs(step[j])

    def _call_scipy(self, method: str) -> None:
        """In units where each parameter's curvature is about 1, and the function starts at 0."""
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
        self._offer(point)

    def _inside(self) -> Array:
        return (self.lower < self.point) & (self.point < self.upper)

    def _settle_on_bounds(self) -> None:
        """A parameter that is all but on a bound leaves no room for differences."""
        for side in (self.lower, self.upper):
            if (close := np.abs(self.point - side) < 1e-2 * self.steps).any():
                self._offer(np.where(close, side, self.point), self._negligible)

    def _leave_bounds(self) -> bool:
        """Whether a parameter does better off its bound. If so, it is moved."""
        for j in np.flatnonzero(~self._inside() & (self.lower < self.upper)):
            inward = self.steps[j] if self.point[j] == self.lower[j] else -self.steps[j]
            for share in (1.0, 1e-2):
                point = self.point.copy()
                point[j] += share * inward
                if self._offer(point, -self._negligible):
                    return True
        return False

    def _differences(self, basis: Array, trusted: bool) -> tuple[Array, Array, Array]:
        """Rescale the rows of `basis`, and give the gradient and Hessian in their units.

        Each comes from two lengths of step, by Richardson's rule. The last array says whether the
        two agreed along each row. The rows are `trusted` if they are near the Hessian's axes.
        """
        f, x, twice, count = self.function, self.point, 2 * self.value, len(basis)

        def halved(step: Array) -> tuple[float, float]:
            """The first and second differences over half the step, scaled up to it."""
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
                bend = f(x + step) + f(x - step) - twice
                if not (parabolic[i] and parabolic[j]):
                    bend = (4 * halved(step)[1] - bend) / 3
                hessian[i, j] = hessian[j, i] = 2 * bend - (hessian[i, i] + hessian[j, j]) / 2
        gradient[~np.isfinite(gradient)] = hessian[~np.isfinite(hessian)] = 0
        return gradient, hessian, smooth

    def _newton(self, guess: Array | None = None) -> tuple[Array, Array, bool]:
        """The `axes` and `regular` of a `Minimum`, and whether the gradient has vanished.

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
            (bends, turn), sizes = np.linalg.eigh(hessian), np.sqrt(hessian.diagonal())
            tilts = np.linalg.eigvalsh(hessian / sizes / sizes[:, None])
            conditioned = bool((tilts > 1e-2).all())
            slopes, turned = turn.T @ gradient[smooth], turn.T @ basis[smooth]
            bends = np.maximum(np.abs(bends), 1e-7 * bends.max(initial=0))
            axes, rough = turned.T / np.sqrt(bends), basis[~smooth]
            gain, step = np.sum(slopes * slopes / bends), -(slopes / bends) @ turned
            small = bool(gain <= self._negligible)
            moved = any(
                self._offer(self.point + step / 4**k, self._negligible * small) for k in range(8)
            )
            self.n_iter += 1
            if (small or not moved) and (conditioned or count > 5):
                break
            basis = np.vstack([turned * np.sqrt(self._rise / bends)[:, None], rough])
        # A rough axis involves the parameters that it moves by a fair share of their own steps.
        shares = np.abs(rough) / self.steps
        involved = (shares > 1e-3 * shares.max(axis=1, keepdims=True)).any(axis=0)
        return axes, inside & ~involved, small and conditioned and not len(rough)
