"""Scales of residuals: an exact median in linear time, and the M-scale of an S-estimator.

These take the output of an ABS_RESIDUALS pass, in an array of `room(count)` floats.
"""

import math

from ..engine.vectors import copy
from ..jit import Float, Floats, Int, kernel, routine, traced
from ..jit.simd import (
    F64,
    Variables,
    any_of,
    at_most,
    fma,
    lift,
    loop,
    total,
    vector,
    when,
    where,
    zeros,
)
from ..jit.target import WIDTH
from .state import LOSS, MOMENTS, Controls

#: The median of |z| for a standard normal z, rounded as in R's `rlm`.
NORMAL_MAD = 0.6745
#: The least scale, as a share of a typical response. Anything smaller is its rounding.
LEAST_SCALE = 4e-16
_SAMPLE = 4096
#: Sample ranks on each side of the wanted one: four standard deviations.
_MARGIN = 128


def room(count: int) -> int:
    """Return the floats that `count` values need, with the workspace to search them."""
    return 2 * count + _SAMPLE + WIDTH


@routine
def _partition(x: Floats, start: int, stop: int, pivot: float) -> int:
    """Bring the values under `pivot` to the front without a branch, and return their end."""
    for i in range(start, stop):
        value = x[i]
        x[i], x[start] = x[start], value
        start += value < pivot
    return start


@routine
def select(x: Floats, count: int, rank: int) -> float:
    """Return the value of that rank, counted from 0, by quickselect (Hoare, 1961).

    It ends up in that place, with none larger before it.
    """
    low, high, seed = 0, count, 1
    while high - low > 1:
        seed = (seed * 1103515245 + 12345) & 0x7FFFFFFF
        a, b, c = x[low + seed % (high - low)], x[rank], x[(low + high) >> 1]
        pivot = max(min(a, b), min(max(a, b), c))
        cut = _partition(x, low, high, pivot)
        if cut == low:  # The pivot is the least, so take out all its copies.
            for i in range(low, high):
                value = x[i]
                x[i], x[cut] = x[cut], value
                cut += not value > pivot
            if rank < cut:
                break
        if rank < cut:
            high = cut
        else:
            low = cut
    return x[rank]


@traced
def _filter(x: Floats, count: int, low: float, high: float, to: Floats, found: Floats) -> Int:
    """Copy the values from `low` to `high`, and return how many. found[0] counts those below."""
    below, end = zeros(1), Variables([lift(0)])
    for i in loop(0, count, WIDTH):
        values, real = x.load(i, count=count - i), vector(range(WIDTH)) < count - i
        below[0] += where(real & (values < low), 1.0, 0.0)
        inside = real & (values >= low) & (values <= high)
        with when(any_of(inside)):
            steps = where(inside, 1, 0)
            for lane in range(WIDTH):
                to[end[0]] = values[lane]
                end[0] += steps[lane]
    found[0] = total(below[0])
    return end[0]


@routine
def _search(count: int, x: Floats, place: float, low: float, high: float) -> float:
    """Return `order_statistic`, which is sooner found if it lies from `low` to `high`."""
    first, last, kept, found, below = int(place), int(place + 0.5), x + count, 0, 0
    sample = x + (2 * count + WIDTH)
    if low < high:
        found = _filter(x, count, low, high, kept, sample)
        below = int(sample[0])
    if (count > 4 * _SAMPLE) & ((below > first) | (below + found <= last)):
        for i in range(_SAMPLE):
            sample[i] = x[(i * count + (i * 40503 & 0xFFF) * count // 0x1000) // _SAMPLE]
        middle = first * _SAMPLE // count
        low, high = -math.inf, math.inf
        if middle >= _MARGIN:
            low = select(sample, _SAMPLE, middle - _MARGIN)
        if middle + _MARGIN < _SAMPLE:
            high = select(sample, _SAMPLE, middle + _MARGIN)
        found = _filter(x, count, low, high, kept, sample)
        below = int(sample[0])
    if (below > first) | (below + found <= last):
        copy(count, kept, x)
        found, below = count, 0
    upper = select(kept, found, last - below)
    if first == last:
        return upper
    lower = kept[0]
    for i in range(1, last - below):
        lower = max(lower, kept[i])
    return 0.5 * lower + 0.5 * upper


@kernel
def order_statistic(count: int, x: Floats, place: float) -> float:
    """Return the value at a whole or half-way `place` in sorted order, and move no value.

    A sample brackets it, so that one pass leaves few values to search (Floyd and Rivest, 1975).
    """
    return _search(count, x, place, 0.0, 0.0)


@kernel
def median_scale(controls: Controls, count: int, sizes: Floats) -> None:
    """Set the scale to the median absolute residual over 0.6745."""
    # It moves little between steps, and neighbouring sizes are about 2.3 / count of it apart.
    last, reach = NORMAL_MAD * controls.scale, min(0.02, 2 / math.sqrt(count)) + 10 / count
    median = _search(count, sizes, (controls.n_obs - 1) / 2, last * (1 - reach), last * (1 + reach))
    controls.scale = max(median / NORMAL_MAD, controls.least_scale)


@traced
def _bisquare_sums(count: int, sizes: Floats, factor: float, slope: Floats) -> Float:
    """Return Σρ(u) for the bisquare that rises to 1, and put Σuρ′(u) in slope[0]."""
    sums = zeros(2)
    for i in loop(0, count, WIDTH):
        size = sizes.load(i, count=count - i)
        u = where(size < math.inf, at_most(size * factor, 1.0), 0.0)
        rest = fma(-u, u, 1.0)
        sums[0] += fma(-rest * rest, rest, 1.0)
        sums[1] = fma(rest * rest, 6.0 * u * u, sums[1])
    slope[0] = total(sums[1])
    return total(sums[0])


@kernel
def bisquare_scale(controls: Controls, count: int, sizes: Floats) -> None:
    """Set the scale to the M-scale of an S-estimator (Rousseeuw and Yohai, 1984).

    It solves Σρ(size / (tuning · scale)) = `target_loss`, by Newton's method in the logarithm.
    """
    if not controls.scale:
        median_scale(controls, count, sizes)
    scale, slope, limit, before = controls.scale, sizes + count, 1.0, 0.0
    for _ in range(200):
        excess = _bisquare_sums(count, sizes, 1 / (controls.tuning * scale), slope)
        excess -= controls.target_loss
        limit *= 0.5 if excess * before < 0 else 1.0
        step = max(-limit, min(limit, excess / (slope[0] + 1e-300)))
        scale, before = max(scale * math.exp(step), controls.least_scale), excess
        if (abs(step) < 1e-7) | (scale == controls.least_scale):
            break
    controls.scale = scale


@kernel
@traced
def huber_variance(sums: Floats, n: int, rank: int, scale: float) -> Float:
    """Return the variance that makes least squares' R give Huber's (1981) covariance.

    It is K² Σψ² / (n − p) / (mean ψ′)², with his small-sample factor K, from a robust rule's sums.
    """
    rows, used = (lift(count).cast("sitofp", F64) for count in (n, rank))
    slope, squares = sums[MOMENTS] / rows, sums[MOMENTS + 1] / rows
    factor = (1.0 + used * (squares - slope * slope) / ((rows - 1.0) * (slope * slope))) / slope
    variance = where(scale != 0.0, sums[LOSS], 0.0) / (rows - used) * (factor * factor)
    return where((slope > 0.0) & (n > rank) & (n > 1), variance, math.nan)
