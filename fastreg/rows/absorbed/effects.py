"""The effects in each column of a fit, found by a pass that sums the columns by level.

By the theorem of Frisch and Waugh (1933) and Lovell (1963), least squares on what the effects leave
of X and y gives the coefficients and the residuals of the fit with all the dummies.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from fastreg_kernels.engine.layout import WEIGHT

from ...data.columns import Array
from ...data.factors import Levels
from ..base import Rows
from ..factor import find_peaks
from .gradients import Goal
from .projection import Projection
from .terms import EffectTerm

#: The error that a solve aims at, as a share of what is left of a column, and the most that passes.
AIM, ENOUGH = 1e-9, 1e-8
#: An error under this share of a column's length is no more than its rounding.
FLOOR = 2e-15
_EPSILON, _MOST_ROUNDS, _SAMPLE = 2.0**-53, 5, 64


class Panel(NamedTuple):
    """Which effects a fit absorbs, and which rows it has lost."""

    #: For each term, the names of its intercepts and slopes, and what its codes stand for.
    names: tuple[tuple[str, ...], ...]
    levels: tuple[Levels, ...]
    #: The terms, in which rows of zero weight still have their codes.
    terms: Sequence[EffectTerm]
    drops_singletons: bool = True
    missing: int = 0
    singleton: int = 0
    separated: int = 0
    #: Whether some of those were separated by more than a level's own effect.
    is_separated: bool = False
    #: The argument `progress`.
    progress: bool | None = None
    #: The names of the columns in the argument `absorb`, if it had several, each with its own.
    columns: tuple[str, ...] = ()


class ColumnSizes(NamedTuple):
    """A number for each lane. Sums of squares are of the scaled columns, under scaled weights."""

    #: A power of two, and what is subtracted from the column, in its own units, before the effects.
    scale: Array
    shift: Array
    #: The column's sum of squares about zero and about its mean, and what the effects leave.
    length: Array
    spread: Array
    left: Array
    #: An estimate of the squared error in the effects.
    error: Array


class Absorbed:
    """A table of the effects in each column of X, and in each response less the offset.

    The table is in the columns' own units, and is NaN for the code 0.
    """

    table: Array | None = None
    sizes: ColumnSizes
    converged = True
    #: Whether the responses lose their effects. A generalised model has them in its offset instead.
    takes_responses = True
    #: For a chunk, the code that each of its own has in the whole of the data.
    places: Array | None = None

    def __init__(self, panel: Panel, projection: Projection) -> None:
        self.panel, self.projection = panel, projection
        #: For each aliased column, the share of it that is rounding. At 1, it reads as zero.
        self.rounding: dict[int, float] = {}

    @property
    def rank(self) -> int:
        """The rank of the effects' columns."""
        return self.projection.rank

    def rank_beside(self, clusterings: Sequence[Array]) -> int:
        """Return the rank of a constant, the slopes, and the factors nested in no clustering."""
        return self.projection.rank_beside(clusterings)

    def lengths(self, squares: Array) -> Array:
        """Return the roots of sums of squares from `sizes`, in the caller's units."""
        return np.sqrt(squares) / self.sizes.scale / self.projection.scale**0.5

    def solve(self, rows: Rows, aim: float = AIM) -> None:
        """Find the effects in the columns of these rows, or improve those that have been found.

        The error is to be about the share `aim` of what is left. If rounding may have prevented
        that, what is left is solved for again.
        """
        for _ in range(_MOST_ROUNDS):
            squares, sums = self._first_sums(rows) if self.table is None else self.sums(rows)
            floor = FLOOR**2 * self.sizes.spread
            found, explained = self.projection.solve(sums, Goal(squares, aim**2, floor))
            left, rounding = np.maximum(squares - explained, 0), _EPSILON**2 * found.magnification
            error = found.error + np.minimum(rounding * squares, explained)
            self.sizes, table = self.sizes._replace(left=left, error=error), found.x
            if np.count_nonzero(self.sizes.scale != 1):
                table /= self.sizes.scale
            for *_, first in self.projection.parts:
                table[first] = np.nan
            self.table = table if self.table is None else np.add(table, self.table, out=table)
            is_known = (left > 1e-12 * squares) | (squares <= floor)
            allowed = np.maximum((ENOUGH / AIM * aim) ** 2 * left, 4 * floor)
            if not found.converged or (is_known & (error <= allowed)).all():
                break
        self.converged = found.converged and bool((error <= ENOUGH**2 * left + 4 * floor).all())

    def blank_state(self, rows: Rows) -> Array:
        """Return a state that says only how the columns are scaled and shifted."""
        layout, sizes = rows.layout, self.sizes
        state = np.zeros(layout.state_size)
        state[layout.scale : layout.shift] = 1
        state[layout.scale :][: layout.columns + WEIGHT + 1] = *sizes.scale, self.projection.scale
        if self.table is None:
            state[layout.shift :][: layout.columns] = sizes.shift * sizes.scale
        return state

    def sums(self, rows: Rows) -> tuple[Array, Array]:
        """Return the sums of squares of what is left of the columns, and its sums by level."""
        total = rows.level_sums(self.blank_state(rows))  # type: ignore[attr-defined]
        for *_, first in self.projection.parts:
            total[1 + first] = 0
        return total[0], total[1:]

    def _first_sums(self, rows: Rows) -> tuple[Array, Array]:
        """Choose the shifts and scales, and return `sums`. It raises for unusable values."""
        count, lanes = rows.layout.filled, rows.layout.columns
        self.sizes = sizes = ColumnSizes(np.ones(lanes), *np.zeros((5, lanes)))
        with np.errstate(all="ignore"):
            sizes.shift[:count] = _centre(rows)
            squares, sums = self.sums(rows)
        if not all(1e-100 < own < 1e100 for own in squares[:count].tolist()):
            if not np.isfinite(squares).all():
                rows.raise_fault(nan_allowed=rows.drop)
            state = self.blank_state(rows)
            peaks = find_peaks(rows, state)
            peaks[rows.layout.p : count] = np.maximum(peaks[rows.layout.p : count], peaks[-1])
            if np.abs(exponents := np.frexp(peaks[:count])[1]).max() > 80:
                sizes.scale[:count] = np.ldexp(1.0, -exponents.clip(-1022, 1022))
                squares, sums = self.sums(rows)
        structure = self.projection.structure
        smallest = structure.levels.index(min(structure.levels))
        own = slice(first := structure.firsts[smallest], first + structure.terms[smallest].size)
        mass = self.projection.weight
        mean = np.einsum("lj->j", sums[own]) / mass
        sizes.spread[:] = np.maximum(squares - mass * mean**2, 1e-14 * squares)
        sizes.length[:] = sizes.spread + mass * (mean + sizes.shift * sizes.scale) ** 2
        return squares, sums

    def of_lanes(self, lanes: list[int], width: int) -> "Absorbed":
        """Return the effects in some of the columns, in a table that has so many lanes."""
        assert self.table is not None
        other = Absorbed(self.panel, self.projection)
        other.table, other.converged = np.zeros((len(self.table), width)), self.converged
        other.sizes = ColumnSizes(np.ones(width), *np.zeros((5, width)))
        for new, old in zip((other.table, *other.sizes), (self.table, *self.sizes), strict=True):
            new[..., : len(lanes)] = old[..., lanes]
        return other

    def coded(self, rows: Array | slice) -> list[tuple[Array, list[Array]]]:
        """Return each term's codes at some rows, as the whole data have them, and its slopes."""
        found = [term.at(rows) for term in self.panel.terms]
        return found if self.places is None else [(self.places[found[0][0]], [])]

    def by_term(self, mixtures: Array) -> list[Array]:
        """Return each term's intercepts and slopes in some mixtures of the columns.

        Each is of shape (parts, codes, mixtures), and is NaN for a level with no rows in the fit.
        """
        assert self.table is not None
        count = len(mixtures)
        found = self.projection.by_term(np.einsum("lj,jk->lk", self.table[:, :count], mixtures))
        found[0][0] += self.sizes.shift[:count] @ mixtures
        for own, term in zip(found, self.projection.structure.terms, strict=True):
            own[:, term.counts == 0] = np.nan
        return found

    def at(self, mixtures: Array, rows: Any = slice(None), terms: Any = None) -> Array:
        """Return the effects in some mixtures of the columns at some rows, as (rows, mixtures)."""
        return add_effects(self.by_term(mixtures), [t.at(rows) for t in terms or self.panel.terms])


def add_effects(tables: Sequence[Array], coded: Sequence[tuple[Array, Sequence[Array]]]) -> Array:
    """Return the sum of the terms' effects at rows with these codes and values of the slopes."""
    total = np.zeros((len(coded[0][0]), tables[0].shape[-1]))
    with np.errstate(all="ignore"):
        for (intercepts, *others), (codes, slopes) in zip(tables, coded, strict=True):
            total += intercepts.take(codes, axis=0)
            for own, slope in zip(others, slopes, strict=True):
                total += own.take(codes, axis=0) * slope[:, None]
    return total


def random_effects(
    terms: Sequence[EffectTerm], random: np.random.Generator, count: int
) -> list[Array]:
    """Return tables for `add_effects` with so many random lanes, whose sums are of order 1."""
    tables = [random.normal(size=(term.depth, term.size, count)) for term in terms]
    for table, term in zip(tables, terms, strict=True):
        for own, slope in zip(table[1:], term.slopes, strict=True):
            low, high = (end(slope[term.codes > 0]) for end in (np.min, np.max))
            own /= high - low or abs(high) or 1.0
            table[0] -= own * low
    return tables


def _centre(rows: Any) -> Array:
    """Return the weighted means of a few rows, which are exact for a constant column."""
    codes, weights = rows.projection.parts[0][0], rows.projection.weights
    picks = np.arange(0, len(codes), 1 + len(codes) // _SAMPLE)
    if not len(picks := picks[codes[picks] > 0]):
        picks = np.flatnonzero(codes)[:_SAMPLE]
    if not len(picks):
        return np.zeros(rows.layout.filled)
    y = rows.y.take(picks) - (rows.offset.take(picks) if rows.offset else 0)
    values = np.concatenate([rows.x.take(picks), y], axis=1) if rows.x.count else y
    shares = np.ones(len(picks)) if weights is None else weights[picks]
    origin = values[shares.argmax()]
    means = origin + (shares / shares.sum()) @ (values - origin)
    return np.where(np.isfinite(means), means, 0.0)
