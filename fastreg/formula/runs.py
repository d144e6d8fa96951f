"""One run of a term's code, in which calls are watched so that they can be remembered or repeated.

A call gives one of three things. A *summary*, such as `x.mean()`, is kept for new rows. A value for
each row may depend on other rows, which `checks` finds out. Anything else, such as `x.rolling(3)`,
is a step towards one of those, and is made again whenever they are.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from formulaic.transforms import basis_spline, lag
from pandas.api.typing import SeriesGroupBy

from ..data.columns import Array
from ..data.times import as_timestamp
from ..support.jobs import LONG_RUN, map_runs
from .bases import apply_transform, beyond_range, present_rows
from .calls import ACCESSORS, Call
from .dependence import ProbeRows, agrees, take
from .expressions import SYNTAX, Expression
from .functions import FUNCTIONS, RESERVED
from .ordering import RowOrder
from .values import is_numbered

#: NumPy's functions that must be given Booleans as they are.
_LOGICAL = (np.bitwise_and, np.bitwise_or, np.bitwise_xor, np.invert)
#: Our functions that only pass on what they are given.
_WRAPPERS = frozenset(map(id, (*RESERVED.values(), FUNCTIONS["cbind"])))
#: The most repeated rows that a term may learn from.
_MOST_COPIES = 50_000_000
ARRAYS = (np.ndarray, pd.Series, pd.Index, pd.api.extensions.ExtensionArray)


@dataclass
class TermState:
    """What one term's calls found in the fit's rows, by the number of the call."""

    #: The states of transforms such as `poly`.
    transforms: dict[int, dict[str, Any]] = field(default_factory=dict)
    #: Results that sum up the rows or pick from them, such as a mean or the first value.
    summaries: dict[int, Any] = field(default_factory=dict)
    #: The calls that read the rows, and gave a summary or a shorter array.
    extracts: set[int] = field(default_factory=set)
    #: A few rows of each call that is not known to treat rows alone.
    samples: dict[int, ProbeRows] = field(default_factory=dict)
    #: The calls, other than lags, that were seen to depend on the order of the rows.
    ordered: set[int] = field(default_factory=set)
    #: The calls with groups of their own, of which the groups of `by` are cross-sections.
    across: set[int] = field(default_factory=set)
    has_lag: bool = False
    #: The number of the fit's rows and the checksums of the term's inputs, if any call is suspect.
    rows: int = 0
    checksums: list[tuple[int, int]] | None = None

    @property
    def has_learnt(self) -> bool:
        """Whether the term takes numbers from the rows, such as a centre or knots."""
        return any(self.transforms.values()) or not self.extracts.isdisjoint(self.summaries)


@dataclass
class TermRun:
    """A term's code with its inputs. The code passes each of its calls to this object.

    This class keeps calls that depend on the order within the groups of `by`, and checks nothing.
    """

    expression: Expression
    #: The values of the code's names, but for those in `columns`, which have one for each row.
    scope: dict[str, Any]
    columns: dict[str, Any]
    rows: int
    state: TermState
    #: Whether these are the fit's rows, from which the state is filled.
    learning: bool
    order: RowOrder | None
    #: The number of a call at which to raise `Reached`.
    stop_at: int = 0
    #: Where to add a mask of the rows beyond a B-spline's range, or None if they are to raise.
    unseen: list[Array] | None = None
    #: The rows' frequencies, if they have any.
    counts: Array | None = None

    def __post_init__(self) -> None:
        #: Values that do not belong to the rows, whatever their length.
        self.constants: list[Any] = [*self.state.summaries.values(), *self.scope.values()]
        #: The results of the calls that may read later rows than their own.
        self.results: dict[int, Any] = {}
        #: By id, objects such as `x.rolling(3)` that hold rows, and the calls that made them.
        self._holders: dict[int, tuple[Any, Call]] = {}

    def evaluate(self) -> Any:
        """Run the code, and return its result."""
        with np.errstate(all="ignore"):
            if self.rows > LONG_RUN and all(c.dtype == np.float64 for c in self.columns.values()):
                with suppress(Exception):  # Any error of the term's own comes again below.
                    return self._on_threads()
            return self._run(self.call, self.columns)

    def _run(self, call: Callable[..., Any], columns: dict[str, Any]) -> Any:
        assert self.expression.code is not None
        helpers = SYNTAX | {"_widen": widen, "_call": call, "_kept": self.state.summaries}
        return eval(self.expression.code, helpers | self.scope | columns)

    def _on_threads(self) -> Array:
        """Run code that has only arithmetic and universal functions, a run of rows at a time."""
        columns = {key: np.asarray(column) for key, column in self.columns.items()}

        def on(run: slice) -> Any:
            return self._run(_call_universal, {key: own[run] for key, own in columns.items()})

        none = on(slice(0))
        # Objects come from a function in Python, which may keep a state from row to row.
        is_plain = type(none) is np.ndarray and none.shape == (0,) and none.dtype != object
        if not is_plain or self.expression.has_membership:
            raise TypeError("it has no number for each row that depends on that row alone")
        found = np.empty(self.rows, none.dtype)
        map_runs(self.rows, lambda run: np.copyto(found[run], on(run)))
        return found

    def afresh(self, rows: Array, order: RowOrder | None = None) -> "TermRun":
        """Return a run that learns from some of the rows, as if the table had no others."""
        columns = {key: take(column, rows) for key, column in self.columns.items()}
        state = TermState(ordered=self.state.ordered, across=self.state.across)
        return TermRun(self.expression, self.scope, columns, len(rows), state, True, order)

    def copies(self) -> Array:
        """Return the number of each row, as many times as its frequency says."""
        assert self.counts is not None
        if self.counts.sum(dtype=float) > _MOST_COPIES:
            raise ValueError(
                f"it learns from the repeated rows, so frequencies may add up to {_MOST_COPIES:,} "
                "at most; compute its columns beforehand"
            )
        return np.arange(self.rows).repeat(self.counts.clip(0))

    def on_copies(self) -> Any:
        """Learn the state again with each row repeated, and return the rows' values under it."""
        long, state = self.afresh(self.copies()), self.state
        long.evaluate()
        state.transforms, state.summaries = long.state.transforms, long.state.summaries
        arguments = self.expression, self.scope, self.columns, self.rows, state
        return TermRun(*arguments, False, self.order, unseen=self.unseen).evaluate()

    def up_to(self, number: int) -> Call:
        """Run the code as far as one call, and return that call without making it."""
        self.stop_at = number
        try:
            self.evaluate()
        except Reached as reached:
            return reached.call
        raise ValueError("it does not make the same calls on all rows")

    def call(self, number: int, function: Any, /, *args: Any, **options: Any) -> Any:
        """Make one of the code's calls."""
        if number == self.stop_at:
            raise Reached(Call(number, function, args, options), self)
        if _is_universal(function):
            return _call_universal(number, function, *args, **options)
        if id(function) in _WRAPPERS:
            return function(*args, **options)
        call = Call(number, function, args, options)
        if call.is_stateful:
            return self.transform(call)
        if self.state.extracts:
            call = call._replace(uses_extract=self._uses_extract(call))
        if function is lag and args:
            call = call.as_shift()
        result = self.make(call)
        if not self.has_rows(result) and not (type(result) is list and len(result) == self.rows):
            return self.without_rows(call, result)
        if call.is_lag:
            return self.with_lag(call, result)
        # A categorical's levels may come from other rows, and a list does not show that it has any.
        if type(result) is list or isinstance(getattr(result, "dtype", None), pd.CategoricalDtype):
            self.hold(call, result)
        if getattr(result, "ndim", 0) == 1 and self._is_elementwise(call):
            return result
        return self.with_rows(call, result)

    def make(self, call: Call) -> Any:
        """Return what a call's function gives."""
        return as_timestamp(call.function(*call.args, **call.options))

    def transform(self, call: Call) -> Any:
        """Apply a transform such as `poly`, with the state that it has for this call."""
        if self.learning:
            self.state.transforms[call.number] = {}
        state, args = self.state.transforms[call.number], call.args
        if (
            self.unseen is not None
            and call.function is basis_spline
            and (outside := beyond_range(state, *args, **call.options)) is not None
        ):
            self.unseen.append(outside)
            args = np.where(outside, np.nan, present_rows(args[0])[0]), *args[1:]
        result = apply_transform(call.function, state, self.learning, *args, **call.options)
        self.results[call.number] = result
        return result

    def without_rows(self, call: Call, result: Any) -> Any:
        """Keep a summary for new rows. Anything else is a step towards a value for each row."""
        is_summary = self.learning and self.is_summary(result)
        if self.learning and (is_summary or isinstance(result, ARRAYS)) and self.reads_rows(call):
            self.state.extracts.add(call.number)
        if is_summary:
            self.state.summaries[call.number] = result
            self.constants.append(result)
        else:
            self.hold(call, result)
        return result

    def with_lag(self, call: Call, result: Any) -> Any:
        """Return a lag's values, taken within each group."""
        result = self.within_groups(call, result)
        if not call.looks_back:
            self.results[call.number] = result
        return result

    def with_rows(self, call: Call, result: Any) -> Any:
        """Return the values of an unknown function, within each group if it follows the order."""
        if call.number in self.state.ordered:
            result = self.within_groups(call, result)
        self.results[call.number] = result
        return result

    def hold(self, call: Call, result: Any) -> None:
        """Note the call that made an object, so that it can be made again from other rows."""
        self._holders[id(result)] = result, call

    def has_rows(self, value: Any) -> bool:
        """Return whether an array or a pandas object has a value for each row, in their order."""
        if not isinstance(value, (*ARRAYS, pd.DataFrame)) or value.shape[:1] != (self.rows,):
            return False
        if isinstance(value, pd.Series | pd.DataFrame) and not is_numbered(value.index):
            return False
        return not any(value is constant for constant in self.constants)

    def is_summary(self, value: Any) -> bool:
        """Return whether a result is one value, or far fewer than the rows (unlike np.diff(x))."""
        few = max(self.rows // 2, min(self.rows - 2, 16))
        if isinstance(value, list | set):
            return len(value) <= few and all(map(pd.api.types.is_scalar, value))
        return value.size <= few if isinstance(value, ARRAYS) else pd.api.types.is_scalar(value)

    def inputs(self, value: Any) -> Iterator[Any]:
        """Yield the arrays with a value for each row that went into a call or an argument."""
        if isinstance(value, Call):
            value = [value.owner, *value.arguments]
        if id(value) in self._holders:
            yield from self.inputs(self._holders[id(value)][1])
        elif isinstance(value, dict) or type(value) in (list, tuple):
            for item in value.values() if isinstance(value, dict) else value:
                yield from self.inputs(item)
        elif self.has_rows(value):
            yield value

    def reads_rows(self, value: Any) -> bool:
        """Return whether a call or an argument holds the rows."""
        return next(self.inputs(value), None) is not None

    def repeat_on(self, call: Call, rows: Array) -> Any:
        """Return the result of a call on only those rows."""
        return self._repeat(call, partial(take, rows=rows))

    def repeat_with(self, call: Call, inputs: list[Any]) -> Any:
        """Return the result of a call with other arrays in the places of its `inputs`."""
        waiting = iter(inputs)
        return self._repeat(call, lambda _: next(waiting))

    def _repeat(self, call: Call, replace: Callable[[Any], Any]) -> Any:
        """Make a call again, with `replace` applied to each of its `inputs` in turn."""

        def remake(value: Any) -> Any:
            if id(value) in self._holders:
                return self._repeat(self._holders[id(value)][1], replace)
            if isinstance(value, dict):
                items = {key: remake(item) for key, item in value.items()}
                return items if type(value) is dict or self.reads_rows(value) else value
            if type(value) in (list, tuple):
                return type(value)(map(remake, value))
            return replace(value) if self.has_rows(value) else value

        owner = remake(call.owner)
        function = call.function if owner is call.owner else getattr(owner, call.name)
        return as_timestamp(function(*remake(call.args), **remake(call.options)))

    def _is_elementwise(self, call: Call) -> bool:
        """Return whether a call is known to treat rows alone, and is given them in their order."""

        def is_plain(value: Any) -> bool:
            if isinstance(value, ACCESSORS):
                return id(value) in self._holders and is_plain(self._holders[id(value)][1].args[0])
            if not isinstance(value, (*ARRAYS, pd.DataFrame)) or self.has_rows(value):
                return True
            return id(value) not in self._holders and any(value is c for c in self.constants)

        operands = call.owner, *call.arguments
        return call.is_elementwise(self.reads_rows) and all(map(is_plain, operands))

    def _uses_extract(self, call: Call) -> bool:
        """Return whether an argument that has no value for each row was worked out from them."""
        pairs = zip(call.arguments, self.expression.nested[call.number - 1], strict=False)
        extracts = self.state.extracts
        return any(extracts.intersection(inner) and not self.has_rows(v) for v, inner in pairs)

    def own_groups(self, call: Call) -> Any:
        """Return the `groupby` that a call, or a chain of them, was made on, or None."""
        owner = call.owner
        while not isinstance(owner, SeriesGroupBy) and id(owner) in self._holders:
            owner = self._holders[id(owner)][1].owner
        return owner if isinstance(owner, SeriesGroupBy) else None

    def within_groups(self, call: Call, result: Any) -> Any:
        """Return the result of a call that is made in each group of `by`, if there are any."""
        order = self.order
        if order is None or order.by is None or not self.rows or call.number in self.state.across:
            return result
        if call.uses_extract:  # Each group has its own length and its own first value.
            return order.within_groups(lambda rows: self.make(self.afresh(rows).up_to(call.number)))
        if (steps := call.plain_shift) is not None:
            return order.shifted(call.owner, steps)
        compute = partial(self.repeat_on, call)
        # Where pandas has a grouped method that does the same, it does all the groups at once.
        with suppress(AttributeError, TypeError, ValueError, NotImplementedError):
            grouped = self._grouped(call, order.codes)
            if grouped.index.nlevels > 1:  # as from a window
                grouped = grouped.set_axis(grouped.index.get_level_values(-1)).sort_index()
            if self.has_rows(grouped) and (
                call.is_lag or agrees(compute, grouped, _largest_group(order.codes))
            ):
                return grouped
        return order.within_groups(compute)

    def _grouped(self, call: Call, codes: Array) -> Any:
        """Make a call on a series, or a chain of them, on that series in groups."""
        owner, args = call.owner, call.args
        if getattr(call.function, "__module__", None) == "numpy" and args:  # as np.cumsum(x)
            owner, args = args[0], args[1:]
        if self.reads_rows([*args, *call.options.values()]):
            raise TypeError("its arguments would not be grouped")
        if isinstance(owner, SeriesGroupBy):
            grouped = owner.obj.groupby([owner.ngroup(), codes], sort=False)
        elif id(owner) in self._holders and not self.has_rows(owner):
            grouped = self._grouped(self._holders[id(owner)][1], codes)
        else:
            grouped = owner.groupby(codes, sort=False)
        return getattr(grouped, call.name)(*args, **call.options)


class Reached(BaseException):
    """Stops a term at a call. It is no error, so it passes the handlers for those."""

    def __init__(self, call: Call, run: TermRun) -> None:
        self.call, self.run = call, run


def _is_universal(function: Any) -> bool:
    return isinstance(function, np.ufunc) and function.signature is None


def _call_universal(_number: int, function: Any, /, *args: Any, **options: Any) -> Any:
    """Call `I` or one of NumPy's universal functions, and raise TypeError for any other."""
    if not (_is_universal(function) or function is RESERVED["I"]):
        raise TypeError("it may read other rows")
    keeps_type = function in _LOGICAL or function is RESERVED["I"]
    return function(*(args if keeps_type else map(widen, args)), **options)


def _largest_group(codes: Array) -> Array:
    return np.flatnonzero(codes == np.bincount(codes + 1).argmax() - 1)


def widen(value: Any) -> Any:
    """Return an array as float64, since Booleans would add as "or" and integers wrap around."""
    if isinstance(value, np.ndarray | pd.Series) and value.dtype.kind in "biuf":
        return value if value.dtype == np.float64 else value.astype(np.float64)
    return value
