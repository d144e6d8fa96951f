"""A random sample of bounded size, drawn during a pass. It gives iterative fits their start."""

from typing import NamedTuple

import numpy as np

from ...data.columns import Array, Columns
from ..base import Rows
from ..memory import MemoryRows
from .reader import Place

#: Values in a sample, and its most rows.
_CELLS, _ROWS = 1 << 22, 1 << 18
#: A sample with fewer rows than this in all, or for each coefficient, gives a poor start.
_LEAST_ROWS, _ROWS_EACH = 500, 20


class Sample(NamedTuple):
    """The rows whose random keys, which lie between 0 and 1, are under 1 / `spacing`."""

    spacing: int
    keys: Array
    #: X, y, the weights and the offset.
    parts: list[Array | None]

    def thinned(self, spacing: int) -> "Sample":
        """Return the sparser sample that this one holds, or itself if it is as sparse."""
        if spacing <= self.spacing:
            return self
        kept = self.keys < 1 / spacing
        return Sample(spacing, self.keys[kept], [a if a is None else a[kept] for a in self.parts])

    def rows(self, intercept: bool, drop: bool) -> MemoryRows:
        """Return the sample as rows to fit."""
        x, *others = (
            None if part is None else Columns(name, part)
            for name, part in zip(("X", "y", "weights", "offset"), self.parts, strict=True)
        )
        assert x is not None
        return MemoryRows(x, others[0], others[1], others[2], intercept, drop)


def capacity(rows: Rows) -> int:
    """Return the most rows that a sample may hold."""
    return min(_ROWS, _CELLS // rows.layout.filled)


def is_useful(rows: int, p: int) -> bool:
    """Return whether a sample of so many rows would give a good start for p coefficients."""
    return rows >= max(_LEAST_ROWS, _ROWS_EACH * p)


def draw(rows: Rows, place: Place) -> Sample:
    """Return a stratified sample of one chunk.

    It has a random row from each run of `spacing`, so that no period in the data can hide.
    """
    n_rows, rng = rows.x.rows, np.random.default_rng(place.number)
    extent = place.extent if place.extent > 0 else -place.extent * n_rows
    spacing = max(2, -(-extent // capacity(rows)))
    picks = np.arange(0, n_rows, spacing)
    picks += rng.integers(spacing, size=len(picks))
    picks = picks[picks < n_rows]
    parts = [
        None if part is None else part.take(picks) if part.count else np.empty((len(picks), 0))
        for part in rows.parts
    ]
    return Sample(spacing, rng.random(len(picks)) / spacing, parts)


def unite(most: int, first: Sample, second: Sample) -> Sample:
    """Return the union of two samples, thinned so that it has about `most` rows or fewer."""
    spacing = max(first.spacing, second.spacing)
    first, second = first.thinned(spacing), second.thinned(spacing)
    parts = [
        None if a is None or b is None else np.concatenate([a, b])
        for a, b in zip(first.parts, second.parts, strict=True)
    ]
    both = Sample(spacing, np.concatenate([first.keys, second.keys]), parts)
    return both.thinned(2 * spacing) if len(both.keys) > 1.25 * most else both


def describe(sample: Sample) -> tuple[int, int]:
    """Return a sample's spacing and its number of rows."""
    return sample.spacing, len(sample.keys)
