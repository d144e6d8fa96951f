"""Teaching a formula's terms what they would learn from all the rows at once.

A term is run on the first rows until it reaches a call that sums up its input. That call's result
is then found from every chunk and remembered, as it is for `predict`, and the term is run again.
"""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from ...data.lazy import NeedsMemoryError
from ...data.table import Table
from ...data.times import is_time
from ...formula.calls import ARRAYS, Call, Calls, present_rows
from ...formula.dependence import same_values, take, treats_rows_alone
from ...formula.evaluation import Evaluator, FormulaState
from ...formula.expressions import Expression
from ...formula.ordering import concatenate
from ...rows.chunked.feed import Chunk, Plan
from ...rows.chunked.parts import numeric_columns
from .summaries import learn_state, learn_summary, learn_time_limit

#: For a term's label and a call's number, the call's inputs and its result at the very first row.
Witnesses = dict[tuple[str, int], tuple[list[Any], Any]]
_FIRST = np.arange(1)
_REFUSAL = (
    "it depends on other rows in a way that needs all rows in memory; compute it as a column of "
    "the data"
)


class _Reached(BaseException):
    """Stops a term at a call. It is no error, so it passes the handlers for those."""

    def __init__(self, number: int, call: Call, calls: Calls) -> None:
        args = (call.owner, *call.args) if calls.reads_rows(call.owner) else call.args
        self.number, self.function, self.options = number, call.function, call.options
        #: The first input, unless that only holds the rows, as `x.groupby(g)` does.
        self.column: Any = args[0] if args and isinstance(args[0], (*ARRAYS, list)) else None
        self.others: Any = args[1:]


def _is_stateful(function: Any) -> bool:
    return getattr(function, "__is_stateful_transform__", False)


class ChunkCalls(Calls):
    """Tests each call on each chunk, since the first rows may be too few or too alike to tell.

    A chunk's own rows may be all alike too, as in a file for each day. So one of them is also
    tried beside the very first row of the data.
    """

    def __init__(self, witnesses: Witnesses, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.witnesses, self.learning = witnesses, False

    def with_rows(self, number: int, call: Call, result: Any) -> Any:
        if not self.reads_rows(call):  # It only happens to be as long as this chunk.
            self.constants.append(result)
        elif self.rows and not (
            treats_rows_alone(partial(self.repeat_on, call), result)
            and self._agrees_with_first_row(number, call, result)
        ):
            raise NeedsMemoryError(_REFUSAL)
        return result

    def _agrees_with_first_row(self, number: int, call: Call, result: Any) -> bool:
        key, own = (self.learnt.label, number), list[Any]()
        if key not in self.witnesses:

            def note(values: Any) -> Any:
                own.append(take(values, _FIRST))
                return values

            self.repeat(call, note)
            self.witnesses[key] = own, take(result, _FIRST)
            return True
        inputs, first = self.witnesses[key]
        waiting = iter(inputs)
        try:
            both = self.repeat(call, lambda v: concatenate([next(waiting), take(v, _FIRST)]))
        except Exception:  # Libraries may give two chunks dtypes that do not mix.
            return True
        ours = take(result, _FIRST)
        return same_values(first, take(both, _FIRST)) and same_values(ours, take(both, _FIRST + 1))


class _Probe(ChunkCalls):
    """Stops at the first call that has yet to see all the rows."""

    def __call__(self, number: int, function: Any, /, *args: Any, **options: Any) -> Any:
        if _is_stateful(function) and number not in self.learnt.states:
            raise _Reached(number, Call(function, args, options), self)
        return super().__call__(number, function, *args, **options)

    def without_rows(self, number: int, call: Call, result: Any) -> Any:
        if self.reads_rows(call) and (self.is_summary(result) or isinstance(result, ARRAYS)):
            raise _Reached(number, call, self)
        return super().without_rows(number, call, result)

    def with_rows(self, number: int, call: Call, result: Any) -> Any:
        if isinstance(result, pd.RangeIndex):  # Each chunk's starts again at 0.
            raise NeedsMemoryError(_REFUSAL)
        return super().with_rows(number, call, result)


class _Tap(Calls):
    """Stops at one call."""

    def __init__(self, number: int, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.number = number

    def __call__(self, number: int, function: Any, /, *args: Any, **options: Any) -> Any:
        if number == self.number:
            raise _Reached(number, Call(function, args, options), self)
        return super().__call__(number, function, *args, **options)


def to_table(data: Any) -> Table:
    arrays = numeric_columns(data)
    table = Table("data", arrays or data)
    if arrays:
        table.library = type(data).__module__.partition(".")[0]
    return table


def table_of(chunk: Chunk) -> Table:
    return to_table(chunk.parts["data"])


def _input(expression: Expression, memory: FormulaState, number: int, table: Table) -> Any:
    """Return the values that a chunk gives to one call, less any that are missing."""
    try:
        Evaluator(table, memory, partial(_Tap, number)).value(expression)
    except _Reached as call:
        if is_time(call.column) and not _is_stateful(call.function):
            return pd.Series(call.column).dropna().array
        try:
            x, absent = present_rows(call.column)
        except (ValueError, TypeError) as error:
            raise ValueError(f"cannot evaluate the term {expression.label!r}: {error}") from None
        return x if absent is None else x[~absent]
    raise ValueError(f"the term {expression.label!r} does not make the same calls on all rows")


def learn(expression: Expression, head: Table, memory: FormulaState, witnesses: Witnesses) -> Plan:
    """Fill `memory` and `witnesses` for one term. The plan's tasks take a chunk's `table_of`."""
    user = f"the term {expression.label!r}"
    refusal = NeedsMemoryError(f"cannot evaluate {user}: {_REFUSAL}")
    if expression.is_lagged:
        raise refusal
    evaluator = Evaluator(head, memory, partial(_Probe, witnesses))
    evaluator.learning = True
    while True:
        try:
            evaluator.value(expression)
            return
        except _Reached as reached:
            call = reached
        learnt, stateful = memory.learnt[expression.label], _is_stateful(call.function)
        column = partial(_input, expression, memory, call.number)
        learner = learn_time_limit if is_time(call.column) else learn_summary
        try:
            plan = None
            if call.column is not None:
                learner = learn_state if stateful else learner
                plan = learner(call.function, column, call.others, call.options)
            found: Any = None if plan is None else (yield from plan)
        except (ValueError, TypeError) as error:
            raise ValueError(f"cannot evaluate {user}: {error}") from error
        if plan is None:
            raise refusal
        (learnt.states if stateful else learnt.summaries)[call.number] = found
