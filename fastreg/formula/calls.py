"""One call inside a term, and what is known of its function without trying it."""

import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from formulaic.transforms import lag
from pandas.api.typing import SeriesGroupBy

from .expressions import LAGS

_SHIFTS = ("shift", "diff", "pct_change")
# Common functions that treat each row alone. Listing them only saves the time of showing that.
#: Any of their arguments may have a value for each row.
_BROADCASTING = frozenset(map(id, (abs, round, np.clip, np.nan_to_num, np.round, np.sinc)))
_BROADCASTING_METHODS = frozenset(
    {"abs", "between", "clip", "fillna", "isna", "mask", "notna", "round", "to_numpy", "where"}
)
#: Their later arguments are tables to look values up in.
_LOOKUPS = frozenset(map(id, (np.digitize, np.interp, np.isin, pd.isna, pd.notna)))
#: The types of `x.str` and `x.dt`.
ACCESSORS = (pd.Series.str, type(pd.Series([], dtype="M8[s]").dt))


class Call(NamedTuple):
    """A function and its arguments. Attributes and subscripts are calls too."""

    #: Its place among the term's calls.
    number: int
    function: Any
    args: tuple[Any, ...]
    options: dict[str, Any]
    #: Whether an argument was worked out from the rows but has none, as `len(x)` and `x[1:]` are.
    uses_extract: bool = False

    @property
    def name(self) -> str:
        """The function's own name."""
        return str(getattr(self.function, "__name__", ""))

    @property
    def owner(self) -> Any:
        """The object whose method this is, or None."""
        return getattr(self.function, "__self__", None)

    @property
    def arguments(self) -> list[Any]:
        """The positional arguments, and then the values of the keywords."""
        return [*self.args, *self.options.values()]

    @property
    def is_stateful(self) -> bool:
        """Whether the function is a transform that remembers what it learns, as `poly` does."""
        return bool(getattr(self.function, "__is_stateful_transform__", False))

    @property
    def is_lag(self) -> bool:
        """Whether this is formulaic's `lag` or one of pandas's methods that read nearby rows."""
        owners = pd.Series, pd.DataFrame, SeriesGroupBy
        return self.function is lag or (self.name in LAGS and isinstance(self.owner, owners))

    @property
    def looks_back(self) -> bool:
        """Whether a lag certainly reads earlier rows alone."""
        periods = self.args[0] if self.args else self.options.get("periods", 1)
        return self.name in _SHIFTS and type(periods) is int and periods >= 0

    @property
    def plain_shift(self) -> int | None:
        """The steps, if this is such as `x.shift(2)` on a series of floats."""
        x, args = self.owner, self.args
        is_shift = self.name == "shift" and type(x) is pd.Series and x.dtype == np.float64
        return args[0] if is_shift and list(map(type, args)) == [int] and not self.options else None

    def as_shift(self) -> "Call":
        """Return formulaic's `lag` of a vector as pandas's `shift`, which has a grouped form."""
        x, *others = self.args
        if isinstance(x, np.ndarray) and x.ndim == 1 and x.dtype.kind == "f":
            x = pd.Series(x, copy=False)
        if not isinstance(x, pd.Series):
            return self
        return self._replace(function=x.shift, args=(_steps(*others, **self.options),), options={})

    def is_elementwise(self, reads_rows: Callable[[Any], bool]) -> bool:
        """Return whether this is a common call that is known to treat each row alone."""
        function, owner, args, arguments = self.function, self.owner, self.args, self.arguments
        if function is getattr or function is operator.getitem:
            is_values = function is getattr and args[1] == "values"
            return is_values or (isinstance(args[0], ACCESSORS) and not reads_rows(args[1]))
        if isinstance(owner, pd.Series) and self.name == "astype":
            return owner.dtype.kind in "biuf"  # Dates are printed as briefly as all of them allow.
        if any(map(callable, arguments)) or self.options.keys() & {"limit", "method"}:
            return False
        if isinstance(owner, pd.Series) and self.name in _BROADCASTING_METHODS:
            return True
        if isinstance(owner, (pd.Series, *ACCESSORS)):
            is_lookup = not isinstance(owner, pd.Series) or self.name in ("isin", "map")
            return is_lookup and not reads_rows(arguments)
        if id(function) in _BROADCASTING or (function is np.where and len(args) == 3):
            return True
        has_bins = function is pd.cut and not np.isscalar(self.options.get("bins", arguments[1]))
        return (has_bins or id(function) in _LOOKUPS) and not reads_rows(arguments[1:])


def _steps(offset: int = 1) -> int:
    """Return the second argument of formulaic's `lag`, however it was passed."""
    return offset
