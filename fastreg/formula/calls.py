"""The calls inside a term, made so that new rows are treated as the fit's rows were."""

from dataclasses import dataclass, field
from numbers import Number
from typing import Any

import numpy as np
import pandas as pd
from formulaic.materializers.types import FactorValues
from formulaic.transforms import poly

from ..data.columns import Array
from ..data.variables import nan_rows
from .bases import QUICKER
from .functions import RESERVED

#: NumPy's functions that must be given Booleans as they are.
_LOGICAL = (np.bitwise_and, np.bitwise_or, np.bitwise_xor, np.invert)


@dataclass
class Learnt:
    """What one term's calls found in the fit's rows, by the number of the call."""

    #: Of transforms such as `poly`.
    states: dict[int, dict[str, Any]] = field(default_factory=dict)
    #: Results that sum up the rows, such as a mean.
    summaries: dict[int, Any] = field(default_factory=dict)
    #: False if a row's value was seen to depend on other rows in some way that is not kept here.
    by_row: bool = True


class Calls:
    """The `_call` of a compiled expression."""

    def __init__(self, learnt: Learnt, rows: int, learning: bool) -> None:
        self.learnt, self.rows, self.learning = learnt, rows, learning
        #: Results with a value for each row, from functions that we know nothing of.
        self.opaque: dict[int, Any] = {}

    def __call__(self, number: int, function: Any, /, *args: Any, **options: Any) -> Any:
        learnt = self.learnt
        if number in learnt.summaries:
            return learnt.summaries[number]
        if getattr(function, "__is_stateful_transform__", False):
            if self.learning:
                learnt.states[number] = {}
            return self._transform(function, learnt.states[number], *args, **options)
        known = isinstance(function, np.ufunc)
        if known and function not in _LOGICAL:
            args = tuple(map(widen, args))
        result = function(*args, **options)
        array = type(result) in (np.ndarray, pd.Series, pd.Categorical)
        length = len(result) if array and result.ndim else 0
        short = length <= max(self.rows // 2, min(self.rows - 2, 16))  # unlike np.diff(x), say
        if array and length == self.rows:
            if not known and function is not RESERVED["I"]:
                self.opaque[number] = result
        elif self.learning and short and (array or isinstance(result, Number)):
            learnt.summaries[number] = result
        return result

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

    def agrees(self, whole: "Calls") -> bool:
        """Whether these calls, made on the last rows, gave what those on all the rows did."""
        for number, result in whole.opaque.items():
            first, second = np.asarray(tail(result, self.rows)), np.asarray(self.opaque[number])
            if first.dtype.kind == "f":
                if not np.allclose(first, second, 1e-9, 0, equal_nan=True):
                    return False
            elif not np.array_equal(first.astype(str), second.astype(str)):
                return False
        return True


def present_rows(x: Any) -> tuple[Array, Array | None]:
    """The input of a transform as numbers, and a mask of any rows that lack one."""
    x = np.asarray(getattr(x, "__wrapped__", x), np.float64)
    if np.isinf(x).any():
        row = np.argwhere(np.isinf(x))[0, 0]
        raise ValueError(f"its input has an infinite value at row {row}")
    return x, nan_rows(x)


def tail(values: Any, rows: int) -> Any:
    if isinstance(values, pd.Series):
        return values.iloc[-rows:].reset_index(drop=True)
    return values[-rows:]


def widen(value: Any) -> Any:
    """Arrays of Booleans add as "or", and those of integers wrap around."""
    if isinstance(value, np.ndarray | pd.Series) and value.dtype.kind in "biuf":
        return value if value.dtype == np.float64 else value.astype(np.float64)
    return value
