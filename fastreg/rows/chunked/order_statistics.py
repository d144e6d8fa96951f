"""Exact order statistics of values that are never all in one place.

A pass counts the values below a bracket and keeps those inside it. If the rank falls inside and
they are few enough, that settles it. If not, a histogram gives the next bracket. Brackets are
ranges of the floats' bit patterns, so each pass fixes 12 more bits, and no more than 7 are needed.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ...data.columns import Array
from .reader import ChunkJob, Plan

#: The most values to keep for all brackets together, and the bits that a histogram tells apart.
_KEPT, _BITS = 1 << 22, 12
_SIGNLESS = (1 << 63) - 1

Bracket = tuple[int, int]


class _Census(NamedTuple):
    """How the values of some chunks lie with respect to one bracket."""

    below: int
    counts: Array
    #: The keys in the bracket, or None if there are too many.
    kept: list[Array] | None


def _to_keys(values: Any) -> Array:
    """Return integers in the same order as the floats.

    Applied to such keys, it gives the bits back.
    """
    bits = np.asarray(values).view(np.int64)
    return bits ^ ((bits >> 63) & _SIGNLESS)


def _key(value: float) -> int:
    return int(_to_keys(np.float64(value) + 0.0))


def _value(key: int) -> float:
    return float(_to_keys(np.int64(key)).view(np.float64))


def _shift(bracket: Bracket) -> int:
    """Return the low bits of a key that a bracket's histogram does not tell apart."""
    return max(0, (bracket[1] - bracket[0]).bit_length() - _BITS)


def _count(values_of: Callable[[Any], Array], brackets: list[Bracket], chunk: Any) -> list[_Census]:
    """Return the census of one chunk for each bracket."""
    values, found = values_of(chunk), []
    for bracket in brackets:
        low, high = map(_value, bracket)
        under = values < low
        keys = _to_keys(values[(values <= high) & ~under] + 0.0)
        keys = keys[(keys >= bracket[0]) & (keys <= bracket[1])]  # -0.0 has a key but no rows
        bins = (keys - bracket[0]).view(np.uint64) >> np.uint64(_shift(bracket))
        counts = np.bincount(bins.view(np.int64), minlength=1 << _BITS)
        found.append(_Census(int(np.count_nonzero(under)), counts, [keys]))
    return found


def _add(first: list[_Census], second: list[_Census]) -> list[_Census]:
    """Merge the censuses of two sets of chunks."""
    sums = []
    for a, b in zip(first, second, strict=True):
        counts, kept = a.counts + b.counts, None
        if a.kept is not None and b.kept is not None and counts.sum() * len(first) <= _KEPT:
            kept = a.kept + b.kept
        sums.append(_Census(a.below + b.below, counts, kept))
    return sums


def _narrow(wanted: dict[Bracket, list[int]], found: list[_Census]) -> dict[int, Bracket]:
    """Return the next bracket for each rank. One that holds a single key is the answer."""
    narrowed = {}
    for (bracket, ranks), census in zip(wanted.items(), found, strict=True):
        (low, high), ends, shift = bracket, census.below + np.cumsum(census.counts), _shift(bracket)
        keys = None if census.kept is None else np.concatenate(census.kept)
        for rank in ranks:
            if rank < census.below:
                narrowed[rank] = _key(-math.inf), low - 1
            elif rank >= ends[-1]:
                narrowed[rank] = high + 1, _key(math.inf)
            elif keys is not None:
                keys.partition(rank - census.below)
                narrowed[rank] = (int(keys[rank - census.below]),) * 2
            else:
                start = low + (int(np.searchsorted(ends, rank, "right")) << shift)
                narrowed[rank] = start, min(high, start + (1 << shift) - 1)
    return narrowed


def order_statistics(
    values_of: Callable[[Any], Array],
    places: Sequence[float],
    guess: tuple[float, float] = (-math.inf, math.inf),
) -> Plan:
    """Plan the passes that find the values at these places in sorted order, counted from 0.

    `values_of` gives a chunk's float64 values, with no NaN. `guess` need not hold the answers.
    """
    ranks = {end(place) for place in places for end in (math.floor, math.ceil)}
    brackets = dict.fromkeys(ranks, (_key(guess[0]), _key(guess[1])))
    found: dict[int, float] = {}
    while brackets:
        wanted: dict[Bracket, list[int]] = {}
        for rank, bracket in brackets.items():
            wanted.setdefault(bracket, []).append(rank)
        narrowed = yield ChunkJob(
            partial(_count, values_of, list(wanted)), _add, partial(_narrow, wanted)
        )
        brackets = {rank: ends for rank, ends in narrowed.items() if ends[0] < ends[1]}
        found |= {rank: _value(ends[1]) for rank, ends in narrowed.items() if rank not in brackets}
    results = []
    for place in places:
        lower, upper, share = found[math.floor(place)], found[math.ceil(place)], place % 1
        results.append(lower if lower == upper else (1 - share) * lower + share * upper)
    return results


def likely_bracket(values: Array, share: float) -> tuple[float, float]:
    """Return limits that all but surely hold a quantile of the data, given a sample of them.

    Such a bracket is the first step of Floyd and Rivest's (1975) selection.
    """
    margin = 2.5 * math.sqrt(len(values)) + 1  # five standard deviations
    low, high = int(share * len(values) - margin), int(share * len(values) + margin)
    if low < 0 or high >= len(values):
        return -math.inf, math.inf
    ordered = np.partition(values, [low, high])
    return float(ordered[low]), float(ordered[high])
