"""Least squares on data that arrive once."""

from typing import Any, Literal, NamedTuple

import numpy as np

from fastreg_kernels.engine import layout as parts
from fastreg_kernels.engine.layout import WEIGHT, Layout, plan
from fastreg_kernels.linear import solver as machine
from fastreg_kernels.linear.factor import FOLD

from ..data.columns import Array, Columns, check_aligned, to_columns
from ..data.lazy import check_in_memory
from ..engine.solution import Solution
from ..engine.solver import NO_ROWS, factorise, fold_step
from ..engine.source import Source, merged
from .arguments import array_source, check_options
from .gaps import warn_of_gaps
from .linear_fit import LinearFit


class _Shape(NamedTuple):
    """What every chunk must have in common."""

    columns: int
    names: tuple[str, ...] | None
    responses: int
    response_names: tuple[str, ...] | None
    flat: bool
    offset: bool
    library: str | None


class Accumulator:
    """Least squares from chunks that are seen once, in memory that does not grow with the rows.

    It keeps only the triangular factor of the rows so far. It cannot read them again to refine,
    so its accuracy is that of plain QR on centred columns. Accumulators can be pickled and merged,
    so each process may fill its own. One accumulator must not be updated by two threads at once.

    `intercept` and `missing` are as for `ols`.

    >>> import fastreg as fr
    >>> first, second = fr.Accumulator(), fr.Accumulator()
    >>> first.update([1, 2], [3.1, 4.9])
    >>> second.update([3, 4], [7.2, 8.8])
    >>> first.merge(second)
    >>> first.fit().coef
    array([1.15, 1.94])
    """

    def __init__(
        self, *, intercept: bool = True, missing: Literal["raise", "drop"] | None = None
    ) -> None:
        self._intercept, self._drop = check_options(intercept, missing), missing == "drop"
        #: It is replaced whole, so that a call which fails changes nothing.
        self._seen: tuple[_Shape, Array] | None = None

    def __repr__(self) -> str:
        return f"<Accumulator of {self.n_obs:,} rows>"

    @property
    def n_obs(self) -> int:
        """The rows so far, without those that were dropped or had no weight."""
        return Solution(self._layout(self._seen[0]), self._seen[1]).n_obs if self._seen else 0

    def update(self, X: Any, y: Any, *, weights: Any = None, offset: Any = None) -> None:
        """Add rows, given as for `ols`. If they are refused, the accumulator is as it was.

        Named columns match those of earlier chunks by name. A chunk may have no rows.
        """
        if isinstance(X, str):
            raise TypeError(
                "X must not be a formula: an Accumulator sees each chunk once, so it cannot learn "
                "levels or transforms. Pass the columns"
            )
        check_in_memory("Accumulator.update", X, y, weights, offset)
        known = self._seen[0] if self._seen else None
        x = to_columns("X", X, known and known.names)
        response = to_columns("y", y, None if not known or known.flat else known.response_names)
        check_aligned(x, [response])
        if not x.rows:
            return
        source = array_source(x, response, self._intercept, weights, offset, self._drop)
        outcome = response.count, response.names, response.flat
        shape = _Shape(x.count, x.names, *outcome, offset is not None, x.library)
        self._check(shape, "the chunk")
        self._add(shape, factorise(source))

    def merge(self, other: "Accumulator") -> None:
        """Add the rows of another accumulator, which is left as it is."""
        if not isinstance(other, Accumulator):
            raise TypeError(f"other must be an Accumulator, not {type(other).__name__}")
        if other._intercept != self._intercept:
            raise ValueError("other must have the same intercept= as this accumulator")
        if other._seen:
            self._check(other._seen[0], "other")
            self._add(*other._seen)

    def fit(self) -> LinearFit:
        """The fit to all rows so far. It is compact, and more rows may still be added."""
        if not self._seen:
            raise ValueError("the accumulator is empty: update it with some rows first")
        if not self.n_obs:
            raise ValueError(NO_ROWS)
        shape, state = self._seen[0], self._seen[1].copy()
        layout = self._layout(shape)
        state[parts.RECENTRED] = state[parts.SURVEYED] = 1  # No further pass can be made.
        state[layout.exact : layout.rss] = state[layout.inverse : layout.coef] = 0
        machine.advance(layout, state, np.empty(layout.work_size), FOLD, machine.ALIAS)
        solution = Solution(layout, state)
        rows = solution.n_obs + solution.dropped
        x = Columns("X", np.broadcast_to(0.0, (rows, shape.columns)))
        y = Columns("y", np.broadcast_to(0.0, (rows, shape.responses)))
        x.names, x.library, y.names, y.flat = (
            shape.names,
            shape.library,
            shape.response_names,
            shape.flat,
        )
        outline = Source(x, y, intercept=self._intercept)
        fit = LinearFit(outline, solution, None)
        warn_of_gaps(fit, outline)
        return fit.compact()

    def _layout(self, shape: _Shape) -> Layout:
        p, k = shape.columns + self._intercept, shape.responses
        return plan(parts.MAX_HEIGHT, p, k, self._intercept, True, shape.offset, self._drop, k, 0)

    def _check(self, shape: _Shape, name: str) -> None:
        if not self._seen:
            return
        known = self._seen[0]
        for argument, found, wanted in (
            ("X", shape.columns, known.columns),
            ("y", shape.responses, known.responses),
        ):
            if found != wanted:
                raise ValueError(
                    f"{argument} has {found} columns in {name}, but {wanted} in the earlier rows"
                )
        named = [("X", shape.names, known.names)]
        if known.responses > 1:
            named.append(("y", shape.response_names, known.response_names))
        for argument, names, earlier in named:
            if names and earlier and names != earlier:
                raise ValueError(f"{argument} has the columns {names} in {name}, not {earlier}")
        if shape.offset != known.offset:
            raise ValueError("offset must be given with every chunk, or with none")

    def _add(self, shape: _Shape, state: Array) -> None:
        if self._seen:
            known, earlier = self._seen
            shape = known._replace(  # Later chunks must match the first names that were seen.
                names=known.names or shape.names,
                response_names=known.response_names or shape.response_names,
            )
            state = _unite(self._layout(shape), earlier, state)
        self._seen = shape, state


def _unite(layout: Layout, *states: Array) -> Array:
    """The state for the rows of both, which may have different scales and centres."""
    sides = [_Factor(layout, state) for state in states]
    first, second = sides
    if first.rows and second.rows:
        # A column of zeros can take any scale.
        scales = np.minimum(*(np.where(side.in_use(), side.scales, np.inf) for side in sides))
        for side in sides:
            side.rescale(np.where(scales < np.inf, scales, 1.0))
        lighter, heavier = sorted(sides, key=lambda side: abs(side.r[0, 0]))
        lighter.move_centre(heavier.shifts)
    elif second.rows:
        first, second = second, first
    if first.rows:
        first.tolerances[:] = np.maximum(first.tolerances, second.tolerances)
    first.total[:] = merged(layout, fold_step(layout), first.total, second.total)
    if layout.intercept and first.r[0, 0]:
        first.move_centre(first.shifts + np.append(0, first.r[0, 1:] / first.r[0, 0]))
    return first.state


class _Factor:
    """A copy of a state that has been folded, with views of its parts."""

    def __init__(self, layout: Layout, state: Array) -> None:
        self.layout, self.state = layout, state.copy()
        state, columns = self.state, layout.columns
        self.total = state[layout.factor :]
        self.r = self.total[: layout.tails].reshape(-1, columns)
        self.tails, self.counts = self.total[layout.tails :][:columns], self.total[layout.counts :]
        self.scales = state[layout.scale :][: columns + WEIGHT + 1]
        self.shifts = state[layout.shift :][:columns]
        self.tolerances = state[layout.tolerance : layout.inverse]
        self.rows = self.counts[parts.USED]

    def in_use(self) -> Array:
        """For each of `scales`."""
        return np.append(self.r.any(axis=0) | (self.shifts != 0) | (self.tails != 0), True)

    def rescale(self, scales: Array) -> None:
        """They are powers of two, so nothing is rounded."""
        ratios = np.where(self.in_use(), scales / self.scales, 1.0)
        factors = ratios[:-1] * np.sqrt(ratios[-1])
        self.r *= factors
        self.tails *= factors * factors
        self.shifts *= ratios[:-1]
        self.counts[parts.LOG_WEIGHTS] += self.rows * (np.log(scales[-1]) - np.log(self.scales[-1]))
        self.scales[:] = scales

    def move_centre(self, shifts: Array) -> None:
        """Shifting a column adds a multiple of the intercept's, which has one entry in R."""
        self.r[0] -= (shifts - self.shifts) * self.r[0, 0]
        self.shifts[:] = shifts
