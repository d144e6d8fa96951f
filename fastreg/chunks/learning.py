"""Teaching a formula's terms what they would learn from all the rows at once.

A term is run on the first rows until it reaches a call that sums up its input. That call's result
is then found from every chunk and remembered, as it is for `predict`, and the term is run again.
"""

from collections.abc import Callable
from functools import partial
from numbers import Number
from typing import Any

import numpy as np
import pandas as pd

from ..data.columns import Array
from ..data.lazy import NeedsMemoryError
from ..data.table import Table
from ..formula.calls import Calls, Learnt, present_rows
from ..formula.evaluation import Categories, Evaluator, Memory
from ..formula.expressions import Expression
from .feed import Chunk, Plan
from .parts import cut, numeric_columns, without_index
from .summaries import learn_state, learn_summary

#: Functions that carry a value on from row to row. A test of their results may not show that.
_RUNNING = frozenset(
    {"accumulate", "cummax", "cummin", "cumprod", "cumsum", "nancumprod", "nancumsum"}
    | {"ewm", "expanding", "rolling"}
)


class _Reached(BaseException):
    """Stops a term at a call. It is no error, so it passes the handlers for those."""

    def __init__(self, number: int, function: Any, args: Any, options: dict[str, Any]) -> None:
        owner = getattr(function, "__self__", None)
        if isinstance(owner, np.ndarray | pd.Series):
            args = (owner, *args)
        self.number, self.function, self.options = number, function, options
        self.column: Any = args[0] if args else None
        self.others: Any = args[1:]


def _is_stateful(function: Any) -> bool:
    return getattr(function, "__is_stateful_transform__", False)


class _Probe(Calls):
    """Stops at the first call that has yet to see all the rows."""

    def __init__(self, learnt: Learnt, rows: int, learning: bool) -> None:
        super().__init__(learnt, rows, False)

    def __call__(self, number: int, function: Any, /, *args: Any, **options: Any) -> Any:
        if _is_stateful(function) and number not in self.learnt.states:
            raise _Reached(number, function, args, options)
        result = super().__call__(number, function, *args, **options)
        given = getattr(function, "__self__", None), *args, *options.values()
        unknown = number not in self.learnt.summaries and any(map(self._has_rows, given))
        array = type(result) in (np.ndarray, pd.Series, pd.Categorical, pd.Index)
        short = isinstance(result, Number | np.generic | list | set | str)
        running = getattr(function, "__name__", "") in _RUNNING
        if unknown and (short or running or (array and not self._has_rows(result))):
            raise _Reached(number, function, args, options)
        return result

    def _has_rows(self, value: Any) -> bool:
        known = isinstance(value, np.ndarray | pd.Series | pd.Categorical)
        return known and np.shape(value)[:1] == (self.rows,)


class _Tap(Calls):
    """Stops at one call."""

    def __init__(self, number: int, learnt: Learnt, rows: int, learning: bool) -> None:
        super().__init__(learnt, rows, learning)
        self.number = number

    def __call__(self, number: int, function: Any, /, *args: Any, **options: Any) -> Any:
        if number == self.number:
            raise _Reached(number, function, args, options)
        return super().__call__(number, function, *args, **options)


def _refusal(expression: Expression) -> NeedsMemoryError:
    return NeedsMemoryError(
        f"the term {expression.label!r} depends on other rows in a way that needs all rows in "
        "memory; compute it as a column of the data"
    )


class ChunkEvaluator(Evaluator):
    """Tests the terms on each chunk, since the first rows may be too few or too alike to tell."""

    tests_rows = True

    def note_trial(self, expression: Expression, by_row: bool | None) -> None:
        if by_row is False:
            raise _refusal(expression)


def to_table(data: Any) -> Table:
    arrays = numeric_columns(data)
    table = Table("data", arrays or data)
    if arrays:
        table.library = type(data).__module__.partition(".")[0]
    return table


def table_of(chunk: Chunk) -> Table:
    return to_table(chunk.parts["data"])


def _input(expression: Expression, memory: Memory, number: int, table: Table) -> Array:
    try:
        Evaluator(table, memory, partial(_Tap, number)).value(expression)
    except _Reached as call:
        try:
            x, absent = present_rows(call.column)
        except (ValueError, TypeError) as error:
            raise ValueError(f"cannot evaluate the term {expression.label!r}: {error}") from None
        return x if absent is None else x[~absent]
    raise ValueError(f"the term {expression.label!r} does not make the same calls on all rows")


def _values(expression: Expression, memory: Memory, table: Table) -> Array:
    memory.learnt[expression.label].by_row = True  # or it would warn of what is being tested
    value = Evaluator(table, memory).value(expression)
    if isinstance(value, Categories):
        levels = [float(v) if isinstance(v, int) else v for v in value.labels.levels]
        return np.array([*map(str, levels), ""]).take(value.labels.codes)
    return np.column_stack(list(value.columns.values())).astype(np.float64)


def is_by_row(values_of: Callable[[Table], Array], head: Table) -> bool:
    """Whether two parts of some rows give the same values apart as together."""
    whole, middle = values_of(head), head.rows // 3
    if not middle:
        return True
    runs = cut(head.native, 0, middle), without_index(cut(head.native, middle, head.rows))
    try:
        apart = np.concatenate([values_of(Table(head.argument, run)) for run in runs])
    except (ValueError, TypeError):
        return False
    if whole.dtype.kind != "f" or apart.shape != whole.shape:
        return np.array_equal(whole, apart)
    return np.allclose(
        whole, apart, 1e-9, 1e-12 * np.abs(whole[np.isfinite(whole)]).max(initial=0), True
    )


def learn(expression: Expression, head: Table, memory: Memory) -> Plan:
    """Fill `memory` for one term. The plan's tasks take a chunk's `table_of`."""
    user = f"the term {expression.label!r}"
    refusal = _refusal(expression)
    # Each chunk's index starts again at 0, which the first rows may not show.
    if expression.is_lagged or (expression.code and "index" in expression.code.co_names):
        raise refusal
    evaluator = Evaluator(head, memory, _Probe)
    evaluator.learning = True
    while True:
        try:
            evaluator.value(expression)
        except _Reached as reached:
            call = reached
        else:
            if expression.code and not is_by_row(partial(_values, expression, memory), head):
                raise refusal
            return
        learnt, stateful = memory.learnt[expression.label], _is_stateful(call.function)
        column = partial(_input, expression, memory, call.number)
        learner = learn_state if stateful else learn_summary
        try:
            plan = learner(call.function, column, call.others, call.options)
            found: Any = None if plan is None else (yield from plan)
        except (ValueError, TypeError) as error:
            raise ValueError(f"cannot evaluate {user}: {error}") from error
        if plan is None:
            raise refusal
        (learnt.states if stateful else learnt.summaries)[call.number] = found
