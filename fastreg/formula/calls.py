"""The calls inside a term, made so that new rows are treated as the fit's rows were."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from formulaic.materializers.types import FactorValues
from formulaic.transforms import lag, poly
from pandas.api.typing import SeriesGroupBy

from ..data.columns import Array
from ..data.times import TO_NUMBERS, as_timestamp, is_time
from ..data.variables import nan_rows, once
from .bases import QUICKER
from .dependence import depends_on_order, take, treats_rows_alone
from .expressions import LAGS
from .functions import FUNCTIONS, RESERVED
from .ordering import RowOrder

#: NumPy's functions that must be given Booleans as they are.
_LOGICAL = (np.bitwise_and, np.bitwise_or, np.bitwise_xor, np.invert)
#: Our functions that only pass on what they are given.
_WRAPPERS = frozenset(map(id, (*RESERVED.values(), FUNCTIONS["cbind"])))
ARRAYS = (np.ndarray, pd.Series, pd.Index, pd.api.extensions.ExtensionArray)


@dataclass
class TransformState:
    """What one term's calls found in the fit's rows, by the number of the call."""

    label: str
    #: Of transforms such as `poly`.
    states: dict[int, dict[str, Any]] = field(default_factory=dict)
    #: Results that sum up the rows or pick from them, such as a mean or the first value.
    summaries: dict[int, Any] = field(default_factory=dict)
    #: Calls, other than lags, whose value at a row was seen to depend on other rows.
    dependent: set[int] = field(default_factory=set)


class Call(NamedTuple):
    """A function and its arguments. Attributes and subscripts are calls too."""

    function: Any
    args: tuple[Any, ...]
    options: dict[str, Any]

    @property
    def name(self) -> str:
        return str(getattr(self.function, "__name__", ""))

    @property
    def owner(self) -> Any:
        """The object whose method this is, or None."""
        return getattr(self.function, "__self__", None)


class Calls:
    """The `_call` of a compiled expression."""

    def __init__(self, learnt: TransformState, rows: int, learning: bool, order: RowOrder) -> None:
        self.learnt, self.rows, self.learning, self.order = learnt, rows, learning, order
        #: Values that do not belong to the rows, whatever their length.
        self.constants: list[Any] = list(learnt.summaries.values())
        #: The results of the calls that read other rows than their own.
        self.results: dict[int, Any] = {}
        #: By id, objects such as `x.rolling(3)` that hold rows, and the calls that made them.
        self._holders: dict[int, tuple[Any, Call]] = {}

    def __call__(self, number: int, function: Any, /, *args: Any, **options: Any) -> Any:
        learnt = self.learnt
        if getattr(function, "__is_stateful_transform__", False):
            if self.learning:
                learnt.states[number] = {}
            result = self._transform(function, learnt.states[number], *args, **options)
            self.results[number] = result
            return result
        if isinstance(function, np.ufunc) and function.signature is None:
            return function(*(args if function in _LOGICAL else map(widen, args)), **options)
        if id(function) in _WRAPPERS:
            return function(*args, **options)
        if number in learnt.dependent and not self.learning:
            raise ValueError(
                "its value at a row depends on the other rows, so for new rows it would not mean "
                "what it meant in the fit; compute it as a column of both tables"
            )
        if function is lag and args and isinstance(args[0], pd.Series):
            function, args, options = args[0].shift, (_steps(*args[1:], **options),), {}
        call, result = Call(function, args, options), as_timestamp(function(*args, **options))
        if not self.has_rows(result) and not (type(result) is list and len(result) == self.rows):
            return self.without_rows(number, call, result)
        # A categorical's levels may come from other rows, and a list does not show that it has any.
        hidden = type(result) is list or isinstance(
            getattr(result, "dtype", None), pd.CategoricalDtype
        )
        if hidden and call.name not in LAGS:
            self._holders[id(result)] = result, call
        return self.with_rows(number, call, result)

    def without_rows(self, number: int, call: Call, result: Any) -> Any:
        """Keep a summary for new rows. Anything else is a step towards a value for each row."""
        if not self.is_summary(result):
            self._holders[id(result)] = result, call
        elif self.learning:
            self.learnt.summaries[number] = result
        return result

    def with_rows(self, number: int, call: Call, result: Any) -> Any:
        """Note whether a value for each row depends on other rows. If on their order, mend it."""
        compute = partial(self.repeat_on, call)
        if call.name not in LAGS:
            if not self.learning or treats_rows_alone(compute, result):
                return result
            self.learnt.dependent.add(number)
        order = self.order
        shifts = isinstance(call.owner, pd.Series) and call.name in ("shift", "diff")
        if (order.by is not None or order.fault) and self._follows_table(call):
            ordered = (shifts and call.args != (0,)) or depends_on_order(compute, result)
            if ordered and order.fault:
                raise order.fault
            if ordered and shifts:  # pandas does all the groups at once.
                grouped = call.owner.groupby(order.codes[: self.rows], sort=False)
                result = getattr(grouped, call.name)(*call.args, **call.options)
            elif ordered:
                result = order.within_groups(compute, self.rows)
        self.results[number] = result
        return result

    @once
    def _index(self) -> pd.RangeIndex:
        return pd.RangeIndex(self.rows)

    def has_rows(self, value: Any) -> bool:
        """Return whether an array or a pandas object has a value for each row, in their order."""
        if not isinstance(value, (*ARRAYS, pd.DataFrame)) or value.shape[:1] != (self.rows,):
            return False
        if isinstance(value, pd.Series | pd.DataFrame) and not value.index.equals(self._index):
            return False
        return not any(value is constant for constant in self.constants)

    def is_summary(self, value: Any) -> bool:
        """Return whether a result is one value, or far fewer than the rows (unlike np.diff(x))."""
        few = max(self.rows // 2, min(self.rows - 2, 16))
        if isinstance(value, list | set):
            return len(value) <= few and all(map(pd.api.types.is_scalar, value))
        return value.size <= few if isinstance(value, ARRAYS) else pd.api.types.is_scalar(value)

    def repeat_on(self, call: Call, rows: Array) -> Any:
        """Return the result of a call on only those rows."""
        return self.repeat(call, partial(take, rows=rows))

    def repeat(self, call: Call, replace: Callable[[Any], Any]) -> Any:
        """Make a call again, with `replace` applied to each of its inputs that has rows."""

        def remake(value: Any) -> Any:
            if id(value) in self._holders:
                return self.repeat(self._holders[id(value)][1], replace)
            if self.has_rows(value):
                return replace(value)
            if isinstance(value, dict):
                return {key: remake(item) for key, item in value.items()}
            return type(value)(map(remake, value)) if type(value) in (list, tuple) else value

        owner = remake(call.owner)
        function = call.function if owner is call.owner else getattr(owner, call.name)
        return function(*remake(call.args), **remake(call.options))

    def reads_rows(self, value: Any) -> bool:
        """Return whether a call, or one of its arguments, holds the rows."""
        if isinstance(value, Call):
            value = [value.owner, *value.args, *value.options.values()]
        if id(value) in self._holders:
            return self.reads_rows(self._holders[id(value)][1])
        if isinstance(value, dict | list | tuple):
            return any(map(self.reads_rows, value.values() if isinstance(value, dict) else value))
        return self.has_rows(value)

    def _follows_table(self, call: Call) -> bool:
        """Return whether the rows that a call takes for neighbours are those next in the table."""
        if isinstance(call.owner, SeriesGroupBy):  # The term has said which they are.
            return False
        if holder := self._holders.get(id(call.owner)):
            return self._follows_table(holder[1])
        pieces = any(isinstance(value, ARRAYS) for value, _ in self._holders.values())  # x[1:]
        return self.rows > 1 and (pieces or self.reads_rows(call))

    def _transform(self, function: Any, state: Any, x: Any, /, *args: Any, **options: Any) -> Any:
        """Only rows that have values go in, since one NaN would spoil the state."""
        x, absent = present_rows(x)
        known = x if absent is None else x[~absent]
        if self.learning and not len(known):
            return x
        result = QUICKER.get(function, function)(known, *args, _state=state, **options)
        if function is poly and self.learning and state:
            degree = result.shape[1]
            if all(len(np.unique(rows)) <= degree for rows in (known[:1000], known)):
                raise ValueError(f"degree {degree} needs at least {degree + 1} distinct values")

        def restore(values: Any) -> Any:
            if absent is None:
                return values
            full = np.full((len(x), *np.shape(values)[1:]), np.nan)
            full[~absent] = values
            return full

        bare: Any = getattr(result, "__wrapped__", result)
        bare = {k: restore(v) for k, v in bare.items()} if isinstance(bare, dict) else restore(bare)
        if isinstance(result, FactorValues):
            return FactorValues(bare, metadata=result.__formulaic_metadata__)
        return pd.Series(bare, copy=False) if getattr(bare, "ndim", 0) == 1 else bare


def _steps(offset: int = 1) -> int:
    """Return the second argument of formulaic's `lag`, however it was passed."""
    return offset


def present_rows(x: Any) -> tuple[Array, Array | None]:
    """The input of a transform as numbers, and a mask of any rows that lack one."""
    x = getattr(x, "__wrapped__", x)
    if is_time(x):
        raise TypeError(f"its input holds dates or durations; {TO_NUMBERS}")
    x = np.asarray(x, np.float64)
    if np.isinf(x).any():
        row = np.argwhere(np.isinf(x))[0, 0]
        raise ValueError(f"its input has an infinite value at row {row}")
    return x, nan_rows(x)


def widen(value: Any) -> Any:
    """Arrays of Booleans add as "or", and those of integers wrap around."""
    if isinstance(value, np.ndarray | pd.Series) and value.dtype.kind in "biuf":
        return value if value.dtype == np.float64 else value.astype(np.float64)
    return value
