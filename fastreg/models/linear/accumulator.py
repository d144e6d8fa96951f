"""Least squares on data that arrive once."""

import copy
from typing import Any, Literal, NamedTuple

import numpy as np

from fastreg_kernels.engine import layout as parts
from fastreg_kernels.engine.layout import WEIGHT, Layout, plan
from fastreg_kernels.linear import solver as machine
from fastreg_kernels.linear.factor import QR_PASS

from ...data.columns import Array, Columns, check_aligned, to_columns
from ...data.lazy import check_in_memory
from ...intake.arrays import array_source
from ...intake.inputs import check_options
from ...rows.base import Rows
from ...rows.memory import MemoryRows
from ...rows.step import merged
from ...solvers.constant import from_fit_of_ones
from ...solvers.qr import factorise, qr_step
from ...solvers.solution import Solution
from ...support.errors import NoRowsError
from ..gaps import warn_of_gaps
from .linear_fit import LinearFit

#: Chunks wait to be folded together until they have this many values, or four times a factor's.
_WAITING = 1 << 16
#: With a sum of squares below this, no fold can refuse a chunk.
_HARMLESS = 1e100
#: The room that a waiting chunk takes beyond its values.
_OVERHEAD = 32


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

    It keeps a triangular factor and the last few rows. It cannot read the others again to refine,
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
        #: Copies of short chunks that are yet to be folded, each of the `_form` last accepted.
        self._waiting: list[list[Array]] = []
        self._form: list[Any] | None = None
        self._room = self._limit = 0

    def __getstate__(self) -> dict[str, Any]:
        """A copy shares no list with this one, and a pickle holds no rows."""
        return self.__dict__ | {"_seen": self._everything(), "_waiting": []}

    def __repr__(self) -> str:
        return f"<Accumulator of {self.n_obs:,} rows>"

    @property
    def n_obs(self) -> int:
        """The rows so far, without those that were dropped or had no weight."""
        seen = self._everything()
        return Solution(self._layout(seen[0]), seen[1]).n_obs if seen else 0

    def update(self, X: Any, y: Any, *, weights: Any = None, offset: Any = None) -> None:
        """Add rows, given as for `ols`. If they are refused, the accumulator is as it was.

        Named columns match those of earlier chunks by name. A chunk may have no rows.

        >>> import fastreg as fr
        >>> total = fr.Accumulator()
        >>> total.update([1, 2, 3], [2, 4, 7], weights=[1, 1, 0])
        >>> total.n_obs
        2
        """
        form = [_form_of(X), _form_of(y), _form_of(weights), _form_of(offset)]
        if form == self._form and self._postpone(X, y, weights, offset):
            return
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
        self._add(shape, self._factorise(source))
        plain = all(part is None or (part and part[0].kind in "biuf") for part in form)
        self._form = form if plain else None

    def merge(self, other: "Accumulator") -> None:
        """Add the rows of another accumulator, which is left as it is.

        >>> import fastreg as fr
        >>> total, other = fr.Accumulator(), fr.Accumulator()
        >>> other.update([1, 2, 3], [2, 4, 7])
        >>> total.merge(other)
        >>> total
        <Accumulator of 3 rows>
        """
        if not isinstance(other, Accumulator):
            raise TypeError(f"other must be an Accumulator, not {type(other).__name__}")
        if other._intercept != self._intercept:
            raise ValueError("other must have the same intercept= as this accumulator")
        if seen := other._everything():
            self._check(seen[0], "other")
            self._add(*seen)

    def fit(self) -> LinearFit:
        """The fit to all rows so far. It is compact, and more rows may still be added.

        >>> import fastreg as fr
        >>> total = fr.Accumulator()
        >>> total.update([1, 2, 3], [3, 5, 7])
        >>> total.fit().predict([10]).round(9)
        array([21.])
        """
        if not (seen := self._everything()):
            raise ValueError("the accumulator is empty: update it with some rows first")
        shape, state = seen
        layout = self._layout(shape)
        if not Solution(layout, state).n_obs:
            raise NoRowsError
        p, known = shape.columns + self._intercept, {}
        solution = _solve(layout, state, p, range(layout.p, layout.p + layout.k))
        if not self._intercept:
            known["_constant"] = from_fit_of_ones(_solve(layout, state, p, range(p, p + 1)))
        rows = solution.n_obs + solution.dropped
        x = Columns("X", np.broadcast_to(0.0, (rows, shape.columns)))
        y = Columns("y", np.broadcast_to(0.0, (rows, shape.responses)))
        x.names, x.library, y.names, y.flat = (
            shape.names,
            shape.library,
            shape.response_names,
            shape.flat,
        )
        outline = MemoryRows(x, y, intercept=self._intercept)
        fit = LinearFit(outline, solution, None, **known)
        warn_of_gaps(fit, outline)
        return fit.compact()

    def _postpone(self, X: Array, y: Array, weights: Any, offset: Any) -> bool:
        """Keep a short chunk for later, unless it might be refused. A fold has a fixed cost."""
        rows, size = len(X), X.size + y.size
        if not 0 < 4 * size <= self._limit:
            return False
        chunk = [part.copy() for part in (X, y, weights, offset) if part is not None]
        for part in chunk:
            if len(part) != rows or not float(np.vdot(part, part)) < _HARMLESS:
                return False
        if weights is not None and not weights.min() > 0:
            return False
        if self._room < size:
            self._seen, self._waiting, self._room = self._everything(), [], self._limit
        self._waiting.append(chunk)
        self._room -= size + _OVERHEAD
        return True

    def _everything(self) -> tuple[_Shape, Array] | None:
        """With the waiting chunks. They go on waiting, so that asking changes no later result."""
        if not (self._waiting and self._seen and self._form):
            return self._seen
        joined = map(np.concatenate, zip(*self._waiting, strict=True))
        X, y, weights, offset = (form and next(joined) for form in self._form)
        source = array_source(X, y, self._intercept, weights, offset, self._drop)
        shape, earlier = self._seen
        return shape, _unite(self._layout(shape), earlier, self._factorise(source))

    def _factorise(self, source: Rows) -> Array:
        """Without an intercept, a last column of ones will show if X holds the constant itself."""
        if not self._intercept:
            x, *others = source.parts
            x = copy.copy(x)
            x.blocks, x.count = (*x.blocks, (np.broadcast_to(1.0, x.rows), 1)), x.count + 1
            source = MemoryRows(x, *others, False, self._drop)
        return factorise(source)

    def _layout(self, shape: _Shape) -> Layout:
        p, k = shape.columns + 1, shape.responses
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
        if seen := self._everything():
            known, earlier = seen
            shape = known._replace(  # Later chunks must match the first names that were seen.
                names=known.names or shape.names,
                response_names=known.response_names or shape.response_names,
            )
            state = _unite(self._layout(shape), earlier, state)
        self._seen, self._waiting = (shape, state), []
        self._room = self._limit = max(_WAITING, 4 * len(state))


def _solve(whole: Layout, folded: Array, p: int, responses: range) -> Solution:
    """Return the fit of some later columns of a folded state to its first p columns."""
    k, old = len(responses), _Factor(whole, folded)
    flags = whole.intercept, True, whole.offset, whole.drop
    layout, columns = plan(parts.MAX_HEIGHT, p, k, *flags, k, 0), [*range(p), *responses]
    new = _Factor(layout, np.zeros(layout.state_size))
    new.state[layout.scale : layout.shift] = 1
    for part in ("scales", "shifts", "tolerances"):
        getattr(new, part)[: p + k] = getattr(old, part)[columns]
    new.scales[-1], new.counts[:] = old.scales[-1], old.counts
    new.tolerances[layout.columns :] = old.tolerances[whole.columns :]
    new.r[:p, : p + k] = old.r[:p, columns]
    new.tails[p : p + k] = old.tails[responses] + np.square(old.r[p:, responses]).sum(axis=0)
    new.state[parts.RECENTRED] = new.state[parts.SURVEYED] = 1  # No further pass can be made.
    machine.advance(layout, new.state, np.empty(layout.work_size), QR_PASS, machine.ALIAS)
    return Solution(layout, new.state)


def _form_of(value: Any) -> Any:
    """Equal for arrays that differ only in their rows, and False for anything but an array."""
    if value is None:
        return None
    return type(value) is np.ndarray and (value.dtype, value.ndim, value.shape[1:])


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
    first.total[:] = merged(layout, qr_step(layout), first.total, second.total)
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
