"""Teaching a formula's terms what they would learn from all the rows at once.

A term is run on the first rows until it reaches a call that sums up its input. That call's result
is then found from every chunk and remembered, as it is for `predict`, and the term is run again.
"""

from functools import partial
from typing import Any, NoReturn

import pandas as pd

from ...data.lazy import NeedsMemoryError
from ...data.table import Table
from ...data.times import is_time
from ...formula.bases import present_rows
from ...formula.calls import Call
from ...formula.checks import NewRun
from ...formula.dependence import ProbeRows
from ...formula.evaluation import Evaluator, FormulaState
from ...formula.expressions import Expression
from ...formula.runs import ARRAYS, Reached, TermRun
from ...rows.chunked.reader import Chunk, Plan
from .summaries import learn_state, learn_summary, learn_time_limit

_REFUSAL = (
    "it depends on other rows in a way that needs all rows in memory; compute it as a column of "
    "the data"
)


class ChunkRun(NewRun):
    """A run on one chunk, whose rows are checked as new rows are, beside a sample of the first."""

    def refuse(self) -> NoReturn:
        """Raise the error for a call that depends on other rows."""
        raise NeedsMemoryError(_REFUSAL)

    def with_lag(self, call: Call, result: Any) -> Any:
        """Refuse a lag, which would start again in each chunk."""
        self.refuse()


class _HeadRun(ChunkRun):
    """A run on the first rows, which stops at the first call that has yet to see all the rows."""

    def transform(self, call: Call) -> Any:
        """Apply a transform, or stop if its state is yet to be learnt."""
        if call.number not in self.state.transforms:
            raise Reached(call, self)
        return super().transform(call)

    def without_rows(self, call: Call, result: Any) -> Any:
        """Stop at a call that sums up the rows, since that must see them all."""
        if self.reads_rows(call) and (self.is_summary(result) or isinstance(result, ARRAYS)):
            raise Reached(call, self)
        if self.is_summary(result):  # a constant, such as np.pi
            self.state.summaries[call.number] = result
            return result
        return super().without_rows(call, result)

    def with_rows(self, call: Call, result: Any) -> Any:
        """Keep a sample of a call, and check it on these rows."""
        if isinstance(result, pd.RangeIndex):  # Each chunk's starts again at 0.
            self.refuse()
        if self.rows and (inputs := list(self.inputs(call))):
            self.state.samples[call.number] = ProbeRows.of(inputs, result)
        return super().with_rows(call, result)


def _split(reached: Reached) -> tuple[Any, tuple[Any, ...]]:
    """Return the column that a call sums up, and its other arguments.

    The column is None if the first input only holds the rows, as `x.groupby(g)` does.
    """
    call = reached.call
    args = (call.owner, *call.args) if reached.run.reads_rows(call.owner) else call.args
    return args[0] if args and isinstance(args[0], (*ARRAYS, list)) else None, args[1:]


def table_of(chunk: Chunk) -> Table:
    """Return a chunk's data as a table."""
    return Table("data", chunk.parts["data"])


def _input(expression: Expression, state: FormulaState, number: int, table: Table) -> Any:
    """Return the values that a chunk gives to one call, less any that are missing."""
    try:
        Evaluator(table, state, partial(TermRun, stop_at=number)).value(expression)
    except Reached as reached:
        column = _split(reached)[0]
        if is_time(column) and not reached.call.is_stateful:
            return pd.Series(column).dropna().array
        try:
            x, absent = present_rows(column)
        except (ValueError, TypeError) as error:
            raise ValueError(f"cannot evaluate the term {expression.label!r}: {error}") from None
        return x if absent is None else x[~absent]
    raise ValueError(f"the term {expression.label!r} does not make the same calls on all rows")


def learn(expression: Expression, head: Table, state: FormulaState) -> Plan:
    """Return a plan that fills `state` for one term. Its tasks take a chunk's `table_of`."""
    user = f"the term {expression.label!r}"
    evaluator = Evaluator(head, state, _HeadRun)
    evaluator.learning = True
    while True:
        try:
            evaluator.value(expression)
            return
        except Reached as reached:
            call, (first, others) = reached.call, _split(reached)
        column = partial(_input, expression, state, call.number)
        learner = learn_time_limit if is_time(first) else learn_summary
        try:
            plan = None
            if first is not None:
                learner = learn_state if call.is_stateful else learner
                plan = learner(call.function, column, others, call.options)
            found: Any = None if plan is None else (yield from plan)
        except (ValueError, TypeError) as error:
            raise ValueError(f"cannot evaluate {user}: {error}") from error
        if plan is None:
            raise NeedsMemoryError(f"cannot evaluate {user}: {_REFUSAL}")
        term = state.terms[expression.label]
        (term.transforms if call.is_stateful else term.summaries)[call.number] = found
