"""Least squares on data that arrive once."""

from typing import Any, NamedTuple

import numpy as np

from ...data.columns import Array, Columns, check_aligned, to_columns
from ...data.lazy import check_in_memory
from ...data.units import in_units
from ...inference.covariance.factored import Sandwich
from ...intake.arrays import array_rows
from ...intake.inputs import check_options
from ...rows.base import Rows
from ...rows.memory import MemoryRows
from ...solvers.fading import FadingFactor
from ...solvers.running_factor import RunningFactor
from ...solvers.solution import Solution
from ...support.checks import to_number
from ...support.errors import NoRowsError
from ...support.frozen import quiet
from ...support.types import ArrayLike, DataLike, Missing
from ..base_fit import Units
from ..warnings import warn_of_omissions
from .linear_fit import LinearFit

#: Chunks wait for one QR pass until they have this many values, or four times a factor's.
_WAITING = 1 << 16
#: With a sum of squares below this, no QR pass can refuse a chunk.
_HARMLESS = 1e100
#: The room that a waiting chunk takes beyond its values.
_OVERHEAD = 32
_ARGUMENTS = "X", "y", "weights", "offset"
#: A `RunningFactor` or a `FadingFactor`. Only those of one kind are ever merged.
_Factor = Any


class _Shape(NamedTuple):
    """What every chunk must have in common."""

    columns: int
    names: tuple[str, ...] | None
    responses: int
    response_names: tuple[str, ...] | None
    flat: bool
    offset: bool
    library: str | None
    #: For each of `_ARGUMENTS`, the physical units if it was a pint array.
    units: tuple[str | None, ...]


class Accumulator:
    """Least squares from chunks that are seen once, in memory that does not grow with the rows.

    It keeps a triangular factor and the last few rows. It cannot read the others again to refine,
    so its accuracy is that of plain QR on centred columns. Accumulators can be pickled and merged,
    so each process may fill its own. One accumulator must not be updated by two threads at once.

    `intercept` and `missing` are as for `ols`. With `half_life`, a row's weight halves with each so
    many rows that come after it, and the errors allow for that as those of `batch.rolling` do.

    >>> import fastreg as fr
    >>> first, second = fr.Accumulator(), fr.Accumulator()
    >>> first.update([1, 2], [3.1, 4.9])
    >>> second.update([3, 4], [7.2, 8.8])
    >>> first.merge(second)
    >>> first.fit().coef
    array([1.15, 1.94])
    """

    #: For an accumulator that was pickled without one.
    _half_life: float | None = None

    def __init__(
        self, *, intercept: bool = True, missing: Missing = None, half_life: float | None = None
    ) -> None:
        self._intercept, self._drop = check_options(intercept, missing), missing == "drop"
        if half_life is not None:
            half_life = to_number(
                "half_life", half_life, "positive and finite", lambda x: x > 1e-300
            )
        self._half_life = half_life
        #: It is replaced whole, so that a call which fails changes nothing.
        self._seen: tuple[_Shape, _Factor] | None = None
        #: Copies of short chunks that are not yet in the factor, each of the `_form` last accepted.
        self._waiting: list[list[Array]] = []
        self._form: list[Any] | None = None
        self._room = self._limit = 0

    def __getstate__(self) -> dict[str, Any]:
        """Return the state of a copy or a pickle, which shares no list and holds no rows."""
        return self.__dict__ | {"_seen": self._everything(), "_waiting": []}

    def __repr__(self) -> str:
        return f"<Accumulator of {self.n_obs:,} rows>"

    @property
    def n_obs(self) -> int:
        """The number of rows so far, without those that were dropped or had no weight."""
        seen = self._everything()
        return seen[1].n_obs if seen else 0

    def update(
        self,
        X: DataLike,
        y: DataLike,
        *,
        weights: ArrayLike | None = None,
        offset: ArrayLike | None = None,
    ) -> None:
        """Add rows, given as for `ols`. If they are refused, the accumulator is as it was.

        Named columns match those of earlier chunks by name, and pint arrays are converted to their
        units. A chunk may have no rows.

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
        if known and any(known.units):
            X, y, weights, offset = map(in_units, _ARGUMENTS, (X, y, weights, offset), known.units)
        x = to_columns("X", X, known and known.names)
        response = to_columns("y", y, None if not known or known.flat else known.response_names)
        check_aligned(x, [response])
        if not x.rows:
            return
        rows = array_rows(x, response, self._intercept, weights, offset, self._drop)
        outcome = response.count, response.names, response.flat
        units = tuple([part.units if part else None for part in rows.parts])
        shape = _Shape(x.count, x.names, *outcome, offset is not None, x.library, units)
        self._check(shape, "the chunk")
        self._add(shape, self._factorise(rows))
        plain = all(part is None or (part and part[0].kind in "biuf") for part in form)
        self._form = form if plain else None

    def merge(self, other: "Accumulator") -> None:
        """Add the rows of another accumulator, which is left as it is. They are the later ones.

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
        if other._half_life != self._half_life:
            raise ValueError("other must have the same half_life= as this accumulator")
        if seen := other._everything():
            self._check(seen[0], "other")
            self._add(*seen)

    def fit(self) -> LinearFit:
        """Return the fit to all rows so far. It is compact, and more rows may still be added.

        >>> import fastreg as fr
        >>> total = fr.Accumulator()
        >>> total.update([1, 2, 3], [3, 5, 7])
        >>> total.fit().predict([10]).round(9)
        array([21.])
        """
        if not (seen := self._everything()):
            raise ValueError("the accumulator is empty: update it with some rows first")
        shape, factor = seen
        if not factor.n_obs:
            raise NoRowsError
        solution, sandwich, known = (
            _solve_faded(factor, shape) if self._half_life else (factor.solve(), None, {})
        )
        rows = solution.n_obs + solution.dropped
        x = _outline("X", rows, shape.columns, names=shape.names, library=shape.library)
        y = _outline("y", rows, shape.responses, names=shape.response_names, flat=shape.flat)
        outline = MemoryRows(x, y, intercept=self._intercept, drop=True)
        find_constant = None if self._intercept else factor.constant
        x_units, y_units, weight_units, offset_units = shape.units
        units = Units(x_units, weight_units, offset_units, y_units)
        fit = LinearFit(
            outline, solution, sandwich, _find_constant=find_constant, _units=units, **known
        )
        warn_of_omissions(fit, outline)
        return fit._without_rows()

    def _factorise(self, rows: Rows) -> _Factor:
        """Return the factor of a chunk."""
        return FadingFactor.of(rows, self._half_life) if self._half_life else RunningFactor.of(rows)

    def _postpone(self, X: Any, y: Any, weights: Any, offset: Any) -> bool:
        """Keep a short chunk for later, unless it might be refused, and return whether it was kept.

        Each QR pass has a fixed cost, which waiting chunks share.
        """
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

    def _everything(self) -> tuple[_Shape, _Factor] | None:
        """Return the shape and factor of all the rows, if any.

        Waiting chunks go on waiting, so that asking changes no later result.
        """
        if not (self._waiting and self._seen and self._form):
            return self._seen
        joined = map(np.concatenate, zip(*self._waiting, strict=True))
        X, y, weights, offset = (form and next(joined) for form in self._form)
        rows = array_rows(X, y, self._intercept, weights, offset, self._drop)
        shape, earlier = self._seen
        return shape, earlier.merge(self._factorise(rows))

    def _check(self, shape: _Shape, name: str) -> None:
        """Raise unless more rows, which the error calls `name`, have the shape of earlier ones."""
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
        for argument, own, first in zip(_ARGUMENTS, shape.units, known.units, strict=True):
            if own and first and own != first:
                raise ValueError(
                    f"{argument} is in {own} in {name}, but {first} in the earlier rows"
                )
        if shape.offset != known.offset:
            raise ValueError("offset must be given with every chunk, or with none")

    def _add(self, shape: _Shape, factor: _Factor) -> None:
        """Take in more rows, along with any that were waiting."""
        if seen := self._everything():
            known, earlier = seen
            shape = known._replace(  # Later chunks must match the first names and units seen.
                names=known.names or shape.names,
                response_names=known.response_names or shape.response_names,
                units=tuple([a or b for a, b in zip(known.units, shape.units, strict=True)]),
            )
            factor = earlier.merge(factor)
        self._seen, self._waiting = (shape, factor), []
        self._room = self._limit = max(_WAITING, 4 * factor.size)


def _solve_faded(factor: FadingFactor, shape: _Shape) -> tuple[Solution, Sandwich, dict[str, Any]]:
    """Return the fit to faded rows, its covariance, and the members that differ from `ols`."""
    solution, meat, df_total = factor.solve()
    meats = [[(variance, meat)] for variance in solution.variance.tolist()]
    sandwich = Sandwich(meats, f"for rows that fade with a half-life of {factor.half_life:g}")
    with quiet():
        adjusted = 1 - solution.variance * df_total / (solution.explained + solution.rss)
    return solution, sandwich, {"adj_r2": adjusted.item() if shape.flat else adjusted}


def _outline(argument: str, rows: int, count: int, **description: Any) -> Columns:
    """Return columns that have the shape and names of an argument, and take no memory."""
    zeros = np.ndarray((rows, count), buffer=bytes(8), strides=(0, 0))
    return Columns.from_blocks(argument, rows, [(zeros, count)], **description)


def _form_of(value: Any) -> Any:
    """Return what arrays have in common if they differ only in their rows, or False for others."""
    if value is None:
        return None
    return type(value) is np.ndarray and (value.dtype, value.ndim, value.shape[1:])
