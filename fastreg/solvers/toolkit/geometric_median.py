"""The geometric median, by accelerated forms of Weiszfeld's (1937) reweighted mean.

The *descent* at a place is the negative gradient of the total distance: Σ wᵢ times the unit vector
towards point i. Weiszfeld's weights are wᵢ / distanceᵢ, and his step is the descent over their sum.
"""

import math
from functools import cache
from typing import NamedTuple

import numpy as np

from fastreg_kernels.engine.sums import merge_sums
from fastreg_kernels.linear.factor import begin
from fastreg_kernels.toolkit import pulls as p

from ...data.columns import Array
from ...rows.base import Rows
from ...rows.step import Step

_ROUNDS, _STEPS = 8, 25
MAX_STEPS = _ROUNDS * _STEPS
#: Dimensions up to which a slow search turns to Newton's method.
_NEWTON = 300
#: The gradient counts as zero when its length is this share of the total weight.
_BALANCED = 1e-14
#: Rows whose medians are the start.
_SAMPLE = 1 << 14
#: The same for the passes that read the points in place, and the most of those.
_FEW, _PASSES = 256, 60


class Median(NamedTuple):
    """The result of a search for the geometric median."""

    point: Array
    converged: bool = True
    #: The number of rows that the search itself left out for missing values.
    dropped: int = 0


def median_in_place(rows: Rows) -> Median | None:
    """Return the median by Barzilai and Borwein's (1988) step lengths, without copying the points.

    The result is None for bad values, extreme units, and an answer at or near one of the points.
    """
    layout, d = rows.layout, rows.x.count
    state, total = np.zeros(layout.factor + d), np.empty(p.PULL + d)
    begin(layout, rows.block_descriptors(), state, False)
    origin, place, descent = state[layout.shift :][:d], state[layout.factor :], total[p.PULL :]
    sample = np.sort(rows.x.take(slice(None, None, 1 + rows.x.rows // _FEW)), axis=0)
    origin[:] = sample[np.isfinite(sample).sum(axis=0) // 2 % len(sample), np.arange(d)]
    step = Step(p.pull_step, 1 + d, merge_sums, len(total))
    move = last = np.zeros(d)
    recent = [math.inf] * 8  # The gradient must not grow tenfold over this many steps.
    for _ in range(_PASSES):
        rows.reduce(step, state, total)
        _, mass, weight_sum, cost, held, dropped = total[: p.PULL].tolist()
        if not (1e-100 < mass < 1e100 and 1e-100 < weight_sum / mass < 1e100 and cost < math.inf):
            return None
        steepness, typical = math.sqrt(descent @ descent), mass / weight_sum
        if steepness - held <= _BALANCED * mass:
            # From a far origin, the offsets would have lost digits.
            is_sound = not held and place @ place < (30 * typical) ** 2
            return Median(origin + place, dropped=int(dropped)) if is_sound else None
        if steepness > recent.pop(0):
            return None
        recent.append(10 * steepness)
        length = 1 / weight_sum
        if (curvature := move @ (last - descent)) > 0:
            length = min(max(move @ move / curvature, length), 1e4 * length)
        move, last = descent * length, descent.copy()
        place += move
    return None


def median_of_copy(values: Array, w: Array, weighted: bool) -> Median:
    """Return the median of the columns of `values`, which are finite and are overwritten."""
    if len(values) == 1 and not weighted:
        line, middle = values[0], len(w) // 2
        line.partition(middle)
        low, high = line[middle] if len(w) % 2 else line[:middle].max(), line[middle]
        return Median(np.array([low if low == high else low / 2 + high / 2]))
    exponent = math.frexp(max(values.max(), -values.min()))[1]
    np.ldexp(values, -exponent, out=values)
    sample = values[:, :: 1 + len(w) // _SAMPLE]
    start = np.median(sample, axis=1)
    point, converged = _search(values, w / w.max(), start)
    return Median(np.ldexp(point, exponent), converged)


class _View:
    """The offsets, distances and descent of the points as seen from one place."""

    def __init__(self, points: Array, w: Array, place: Array) -> None:
        self.place, self.offsets = place, points - place[:, None]
        self.distances = np.sqrt(np.einsum("ij,ij->j", self.offsets, self.offsets))
        if (close := self.distances < 1e-140).any():  # Their squares may have underflowed.
            self.distances[close] = np.hypot.reduce(np.abs(self.offsets[:, close]), axis=0)
        away = self.distances > 1e-290
        self.weights = np.divide(w, self.distances, out=np.zeros_like(w), where=away)
        #: The harmonic mean of the distances.
        self.typical = w.sum() / self.weights.sum() if away.any() else 0.0
        #: The steepest way down. Points at this very place hold back with their whole weight.
        self.descent = np.einsum("ij,j", self.offsets, self.weights)
        self.held, steepness = w[~away].sum(), math.hypot(*self.descent)
        self.descent *= max(0.0, 1 - self.held / steepness) if steepness else 0.0
        self.balanced = steepness - self.held <= _BALANCED * w.sum()


def _search(points: Array, w: Array, start: Array) -> tuple[Array, bool]:
    """Return the median, and whether it was reached, by conjugate gradients with a line search.

    Unlike Weiszfeld's steps, these take no longer on nearly collinear points.

    It goes in rounds. Later ones measure from the nearest point, since a clump may need the digits.
    """
    view, done = _descend(points, w, start, False)
    origin = np.zeros(len(start))
    for _ in range(_ROUNDS - 1):
        if done:
            break
        nearest = view.distances.argmin()
        origin = points[:, nearest]
        view, done = _descend(points - origin[:, None], w, -view.offsets[:, nearest], True)
    return points[:, view.distances.argmin()] if view.held else origin + view.place, done


def _descend(points: Array, w: Array, start: Array, is_slow: bool) -> tuple[_View, bool]:
    """Take one round of steps, and return the last view and whether it is at the minimum.

    If `is_slow`, the steps are Newton's, which cost more and gain more.
    """
    view, direction, last = _View(points, w, start), np.zeros(len(start)), None
    for _ in range(_STEPS):
        if view.balanced:
            return view, True
        nearest = points[:, view.distances.argmin()]
        if not view.held and view.weights.max() > 0.01 * view.weights.sum():
            # Steps would only creep towards a point, or away from one.
            there = _View(points, w, nearest)
            if there.balanced or _rise(view, there, w) < 0:
                view, last = there, None
                continue
        if is_slow and (outside := _escape(view, w)) is not None:
            view, last = _View(points, w, outside), None
            continue
        descent = view.descent
        carried = (
            0.0 if last is None else max(0.0, np.sum(descent * (descent - last)) / np.sum(last**2))
        )
        direction, last = descent + carried * direction, None if view.held else descent
        if is_slow and not view.held and len(start) <= _NEWTON:
            direction, last = _newton(view), None
        unit = direction / math.hypot(*direction)
        place = view.place + _best_length(view, w, unit) * unit
        if (np.abs(place - view.place) <= 1e-15 * np.maximum(view.typical, np.abs(place))).all():
            return view, is_slow or _escape(view, w) is None
        view = _View(points, w, place)
    return view, False


def _escape(view: _View, w: Array) -> Array | None:
    """Return a better place, if a clump of points that nearly coincide keeps steps short.

    For each k, the nearest k are taken to be right here, which errs by at most twice their sum of
    distances. The others then give the step of Vardi and Zhang (2000), whose gain is bounded below.
    """
    if view.distances.max() < 10 * view.typical:
        return None
    order = np.argsort(view.distances)
    w, weights, distances = w[order], view.weights[order], view.distances[order]
    descents = np.cumsum((view.offsets[:, order] * weights)[:, :0:-1], axis=1)[:, ::-1]
    weight_sum = np.maximum(np.cumsum(weights[:0:-1])[::-1], 1e-300)
    slopes = np.sqrt(np.einsum("ij,ij->j", descents, descents))
    held = np.maximum(np.cumsum(w)[:-1], view.held)
    excess = np.maximum(slopes - held - _BALANCED * w.sum(), 0)
    gains = excess**2 / weight_sum / 2 - 2 * np.cumsum(w * distances)[:-1]
    k = gains.argmax()
    if gains[k] <= 0:
        return None
    move = descents[:, k] * (excess[k] / slopes[k] / weight_sum[k])
    return view.place + move if (np.abs(move) > 1e-15 * np.abs(view.place)).any() else None


def _newton(view: _View) -> Array:
    """Return Newton's direction. For unit vectors u, the Hessian is Σ w (I − u uᵀ) / distance."""
    units = view.offsets / view.distances
    spread = np.einsum("ij,kj->ik", units * (view.weights / view.weights.sum()), units)
    shares, axes = np.linalg.eigh(spread)
    return axes @ (view.descent @ axes / np.maximum(1 - shares, 1e-15))


def _rise(here: _View, there: _View, w: Array) -> float:
    """Return the change in the total distance, in a form that far points do not swamp."""
    step = there.place - here.place
    changes = -np.einsum("i,ij", step, here.offsets + there.offsets)
    return float(np.sum(w * changes / (here.distances + there.distances)))


def _best_length(view: _View, w: Array, unit: Array) -> float:
    """Return the step along a unit vector at which the total distance stops falling."""
    from scipy.optimize import brentq

    low = float(np.sum(view.descent * unit) / view.weights.sum())  # Weiszfeld's never overshoots.
    if low <= 0:
        return 0.0
    # Each point is measured in its own distance, so that no square leaves the range of floats.
    nearness = 1 / np.maximum(view.distances, max(1e-100 * low, 1e-300))
    cosines = np.einsum("i,ij", unit, view.offsets) * nearness
    across = np.maximum(1 - cosines * cosines, 1e-300)

    @cache
    def slope(length: float) -> float:
        gaps = np.minimum(length * nearness - cosines, 1e100)
        return float(np.einsum("i,i", w, gaps / np.sqrt(gaps * gaps + across)))

    if slope(low) >= 0:
        return low
    while slope(4 * low) < 0:
        low *= 4
    return float(brentq(slope, low, 4 * low, xtol=1e-4 * low))
