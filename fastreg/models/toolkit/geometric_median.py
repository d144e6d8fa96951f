"""The point with the least total distance to others."""

import math
from functools import cache
from typing import Any, Literal

import numpy as np

from fastreg_kernels.engine.sums import merge_sums
from fastreg_kernels.linear.factor import begin
from fastreg_kernels.toolkit import pulls as p

from ...data.columns import Array, Columns, check_aligned, to_columns, to_vector
from ...data.faults import raise_first_fault
from ...rows.base import Rows
from ...rows.memory import MemoryRows
from ...rows.step import Step
from ...support.checks import check_choice
from ...support.errors import NoRowsError
from ..gaps import warn_dropped, warn_unconverged

_ROUNDS, _STEPS = 8, 25
#: Dimensions up to which a slow search turns to Newton's method.
_NEWTON = 300
#: The pulls of all points are balanced when their sum is this share of the total weight.
_BALANCED = 1e-14
#: Rows whose medians are the start.
_SAMPLE = 1 << 14
#: The same for the passes that read the points in place, and the most of those.
_FEW, _PASSES = 256, 60


def geometric_median(
    points: Any, *, weights: Any = None, missing: Literal["raise", "drop"] = "raise"
) -> Array:
    """Minimise Σ wᵢ ‖pointᵢ − m‖, for `points` of shape (n, d). Returns m, of shape (d,).

    Each step is Weiszfeld's reweighted mean, lengthened as the last step suggests. If the answer is
    one of the points, it is returned exactly. Collinear points may have a stretch of minimisers,
    of which this is one.

    >>> import fastreg as fr
    >>> fr.geometric_median([[0, 0], [4, 0], [0, 4], [90, 90]]).round(9)
    array([2., 2.])
    """
    check_choice("missing", missing, ("raise", "drop"))
    x = to_columns("points", points)
    given = None if weights is None else to_vector("weights", weights)
    if not (x.rows and x.count):
        raise ValueError(f"points is empty: it has {x.rows} rows and {x.count} columns")
    check_aligned(x, (given,))
    if x.count > 1 and (found := _in_place(MemoryRows(x, None, given, drop=missing == "drop"))):
        warn_dropped(found[1], x.rows)
        return found[0]
    values, w = _to_points(x, given, missing)
    if x.count == 1 and given is None:
        line, middle = values[0], len(w) // 2
        line.partition(middle)
        low, high = line[middle] if len(w) % 2 else line[:middle].max(), line[middle]
        return np.array([low if low == high else low / 2 + high / 2])
    exponent = math.frexp(max(values.max(), -values.min()))[1]
    np.ldexp(values, -exponent, out=values)
    sample = values[:, :: 1 + len(w) // _SAMPLE]
    start = np.median(sample, axis=1)
    return np.ldexp(_search(values, w / w.max(), start), exponent)


def _in_place(source: Rows) -> tuple[Array, int] | None:
    """The median and the dropped rows, by Barzilai and Borwein's steps in Weiszfeld's metric.

    It gives up on bad values, extreme units, and an answer at or near one of the points.
    """
    layout, d = source.layout, source.x.count
    state, total = np.zeros(layout.factor + d), np.empty(p.PULL + d)
    begin(layout, source.table(), state, False)
    origin, place, pull = state[layout.shift :][:d], state[layout.factor :], total[p.PULL :]
    sample = np.sort(source.x.take(slice(None, None, 1 + source.x.rows // _FEW)), axis=0)
    origin[:] = sample[np.isfinite(sample).sum(axis=0) // 2 % len(sample), np.arange(d)]
    step = Step(p.pull_step, 1 + d, merge_sums, len(total))
    move = last = np.zeros(d)
    recent = [math.inf] * 8  # A pull must not grow tenfold over this many steps.
    for _ in range(_PASSES):
        source.reduce(step, state, total)
        _, mass, stiffness, cost, held, dropped = total[: p.PULL].tolist()
        if not (1e-100 < mass < 1e100 and 1e-100 < stiffness / mass < 1e100 and cost < math.inf):
            return None
        force, typical = math.sqrt(pull @ pull), mass / stiffness
        if force - held <= _BALANCED * mass:
            # From a far origin, the offsets would have lost digits.
            is_sound = not held and place @ place < (30 * typical) ** 2
            return (origin + place, int(dropped)) if is_sound else None
        if force > recent.pop(0):
            return None
        recent.append(10 * force)
        length = 1 / stiffness
        if (bend := move @ (last - pull)) > 0:
            length = min(max(move @ move / bend, length), 1e4 * length)
        move, last = pull * length, pull.copy()
        place += move
    return None


def _to_points(x: Columns, given: Columns | None, missing: str) -> tuple[Array, Array]:
    """A (d, n) copy of the points that count, and their weights."""
    values = np.ascontiguousarray(x.take(slice(None)).T)
    w = given.take(slice(None))[:, 0] if given else np.ones(x.rows)
    complete = np.isfinite(values).all(axis=0) & np.isfinite(w)
    if (used := complete & (w > 0)).all():
        return values, w
    raise_first_fault((x, given), nan_allowed=missing == "drop")
    if not used.any():
        raise NoRowsError
    warn_dropped(x.rows - int(complete.sum()), x.rows)
    return values.compress(used, axis=1), w[used]


class _View:
    """The points as seen from one place."""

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
        self.pull = np.einsum("ij,j", self.offsets, self.weights)
        self.held, force = w[~away].sum(), math.hypot(*self.pull)
        self.pull *= max(0.0, 1 - self.held / force) if force else 0.0
        self.balanced = force - self.held <= _BALANCED * w.sum()


def _search(points: Array, w: Array, start: Array) -> Array:
    """With conjugate steps of the best length, so that nearly collinear points take no longer.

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
    if not done:
        warn_unconverged(_ROUNDS * _STEPS, _ROUNDS * _STEPS + 1)
    return points[:, view.distances.argmin()] if view.held else origin + view.place


def _descend(points: Array, w: Array, start: Array, is_slow: bool) -> tuple[_View, bool]:
    """One round, and whether it reached the minimum. If `is_slow`, steps are dearer and better."""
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
        pull = view.pull
        carried = 0.0 if last is None else max(0.0, np.sum(pull * (pull - last)) / np.sum(last**2))
        direction, last = pull + carried * direction, None if view.held else pull
        if is_slow and not view.held and len(start) <= _NEWTON:
            direction, last = _newton(view), None
        unit = direction / math.hypot(*direction)
        place = view.place + _best_length(view, w, unit) * unit
        if (np.abs(place - view.place) <= 1e-15 * np.maximum(view.typical, np.abs(place))).all():
            return view, is_slow or _escape(view, w) is None
        view = _View(points, w, place)
    return view, False


def _escape(view: _View, w: Array) -> Array | None:
    """A better place, if a clump of points that nearly coincide keeps steps needlessly short.

    For each k, the nearest k are taken to be right here, which errs by at most twice their sum of
    distances. The others then give Vardi and Zhang's step, whose gain has a known lower bound.
    """
    if view.distances.max() < 10 * view.typical:
        return None
    order = np.argsort(view.distances)
    w, weights, distances = w[order], view.weights[order], view.distances[order]
    pulls = np.cumsum((view.offsets[:, order] * weights)[:, :0:-1], axis=1)[:, ::-1]
    stiffness = np.maximum(np.cumsum(weights[:0:-1])[::-1], 1e-300)
    forces = np.sqrt(np.einsum("ij,ij->j", pulls, pulls))
    held = np.maximum(np.cumsum(w)[:-1], view.held)
    excess = np.maximum(forces - held - _BALANCED * w.sum(), 0)
    gains = excess**2 / stiffness / 2 - 2 * np.cumsum(w * distances)[:-1]
    k = gains.argmax()
    if gains[k] <= 0:
        return None
    move = pulls[:, k] * (excess[k] / forces[k] / stiffness[k])
    return view.place + move if (np.abs(move) > 1e-15 * np.abs(view.place)).any() else None


def _newton(view: _View) -> Array:
    """A direction. The Hessian is Σ wᵢ (I − uᵢuᵢᵀ) / distanceᵢ, for unit vectors u."""
    units = view.offsets / view.distances
    spread = np.einsum("ij,kj->ik", units * (view.weights / view.weights.sum()), units)
    shares, axes = np.linalg.eigh(spread)
    return axes @ (view.pull @ axes / np.maximum(1 - shares, 1e-15))


def _rise(here: _View, there: _View, w: Array) -> float:
    """The change in the total distance, in a form that far points do not swamp."""
    step = there.place - here.place
    changes = -np.einsum("i,ij", step, here.offsets + there.offsets)
    return float(np.sum(w * changes / (here.distances + there.distances)))


def _best_length(view: _View, w: Array, unit: Array) -> float:
    """Where the total distance stops falling along a direction."""
    from scipy.optimize import brentq

    low = float(np.sum(view.pull * unit) / view.weights.sum())  # Weiszfeld's never overshoots.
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
