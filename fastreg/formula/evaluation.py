"""The values of expressions on a table, and what must be remembered to get them on another."""

import unicodedata
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from numbers import Number
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd

from fastreg_kernels.engine.readers import READABLE

from ..data.columns import Array, as_table
from ..data.faults import union
from ..data.frames import unlabelled
from ..data.lazy import NeedsMemoryError
from ..data.table import Table
from ..data.text import check_not_numbers
from ..data.times import as_timestamp
from ..data.units import common_units
from ..data.variables import Variable
from .checks import FitRun, NewRun, OrderedRun
from .dependence import same_values
from .expressions import Expression, Role
from .functions import (
    FUNCTIONS,
    RESERVED,
    Captured,
    Categorical,
    callers_variables,
    hides_index_level,
)
from .limits import UNSEEN_ADVICE
from .lookahead import uses_later_rows
from .ordering import RowOrder
from .runs import TermRun, TermState
from .values import (
    Categories,
    Numbers,
    Value,
    bare_values,
    carry_missing,
    from_result,
    from_variable,
    with_missing,
    with_whole_levels,
)


@dataclass
class FormulaState:
    """What a fit learns while it evaluates its formula. After that it is only read."""

    captured: Captured = field(default_factory=Captured)
    #: For each name and role: "rows" (one value for each), "caller" or "fastreg".
    origins: dict[tuple[str, Role], str] = field(default_factory=dict)
    #: By the term's label.
    terms: dict[str, TermState] = field(default_factory=dict)
    #: The two levels of a binomial response that holds labels: failure, then success.
    outcomes: list[Any] | None = None
    #: The `Variable.dtype` that expressions saw for each column: its order of levels or time zone.
    dtypes: dict[str, Any] = field(default_factory=dict)
    #: The physical units in which each term, by its label, took each pint column.
    units: dict[tuple[str, str], str] = field(default_factory=dict)
    #: Those of the response, in which an offset is taken.
    response_units: str | None = None


class Evaluator:
    """Finds the values of a formula's expressions on one table."""

    def __init__(
        self,
        table: Table,
        state: FormulaState | None = None,
        run: Callable[..., TermRun] | None = None,
        order: RowOrder | None = None,
        blanks_unseen: bool = False,
    ) -> None:
        """Take a table, which is the fit's unless its `state` is given. `run` is for chunks.

        With `blanks_unseen`, a row that lies outside what the fit saw is missing, and no error.
        """
        self.blanks_unseen = blanks_unseen
        self.table, self.learning, self.state = table, state is None, state or FormulaState()
        self.run, self.order = run, order or RowOrder(table)
        #: The rows' frequencies, if terms are to learn from the repeated rows.
        self.counts: Array | None = None

    def value(self, expression: Expression, labelled: bool | None = None) -> Value:
        """Return an expression's labels or numbers. If `labelled` is None, text gives labels."""
        label, user = expression.label, expression.mention
        if expression.code is None:
            own = None if labelled else self.table.own_column(label)
            if type(own) is np.ndarray and own.dtype in READABLE:  # It needs no `Variable`.
                if self.learning:
                    self.state.origins[label, "value"] = "rows"
                return Numbers({label: own}, False, own.dtype.kind == "b")
            column = self._input(label, "value", user, True)
            if self.table.has_units:
                (column,) = self._in_units(expression, [column])
            return from_variable(label, column, labelled)
        inputs = [self._input(*pair, user, False) for pair in expression.inputs]
        if self.table.has_units:
            inputs = self._in_units(expression, inputs)
        variables = [item for item in inputs if isinstance(item, Variable)]
        if not variables and not self.learning and not expression.is_offset:
            raise ValueError(f"{user} uses no column, so it has no value for new rows")
        blanks: list[Array] | None = [] if self.blanks_unseen or self.counts is not None else None
        result = self._compute(expression, inputs, user, blanks)
        if expression.is_offset and isinstance(result, Number):
            result = np.full(self.table.rows, result)
        value = from_result(label, result, self.table.rows, labelled)
        if isinstance(result, Categorical) and isinstance(result.values, Variable):
            return value
        if isinstance(value, Categories) and all(v.kind != "number" for v in variables):
            value = value._replace(labels=with_whole_levels(value.labels))
        if isinstance(value, Categories) and all(v.kind != "text" for v in variables):
            value = value._replace(requested=True)  # as by x.astype(str)
        if not expression.handles_missing:
            for variable in variables:
                value = carry_missing(value, variable)
        return with_missing(value, union(blanks)) if blanks else value

    def _in_units(self, expression: Expression, inputs: list[Any]) -> list[Any]:
        """Return a term's inputs with pint columns in the fit's units.

        Columns of one term that measure the same thing are all taken in the units of the first,
        and those of an offset in the response's.
        """
        state, converted = self.state, []
        earlier = [state.response_units] if expression.is_offset else []
        for item, (name, _) in zip(inputs, expression.inputs, strict=True):
            if isinstance(item, Variable) and item.units:
                if self.learning:
                    state.units[expression.label, name] = common_units(item.quantity, earlier)
                earlier.append(state.units.get((expression.label, name)))
                item = item.in_units(earlier[-1])
            converted.append(item)
        return converted

    def _compute(
        self, expression: Expression, inputs: list[Any], user: str, blanks: list[Array] | None
    ) -> Any:
        """Run an expression's code on its inputs, and return whatever it gives.

        Masks of the rows that lie outside what the fit saw go in `blanks` or, without it, raise.
        """
        state = self.state
        scope = {f"_v{i}": as_timestamp(item) for i, item in enumerate(inputs)}
        bare = expression.is_arithmetic and all(map(_is_numeric, inputs))
        columns, unseen = {}, {}
        for (key, item), (name, role) in zip(scope.items(), expression.inputs, strict=True):
            if isinstance(item, Variable) and role != "labels":
                if self.learning and item.dtype is not None:
                    state.dtypes[name] = item.dtype
                dtype = state.dtypes.get(name)
                columns[key] = item.operand(expression.handles_missing, bare, dtype)
                if levels := item.unseen_levels(dtype):
                    unseen[key] = name, levels
        try:
            run = self._start(expression, scope, columns)
            run.unseen, run.counts = blanks, self.counts
            result = run.evaluate()
            if self.counts is not None and run.state.has_learnt:
                result = run.on_copies()
            for key, (name, levels) in unseen.items():  # They came last. Now put them first.
                known = state.dtypes[name].categories
                moved = columns[key].cat.reorder_categories([*levels, *known])
                other = TermRun(
                    expression, scope, columns | {key: moved}, run.rows, run.state, False, run.order
                )
                other.unseen = None if blanks is None else []
                if same_values(bare_values(result), bare_values(other.evaluate())):
                    continue
                if blanks is None:
                    raise ValueError(
                        f"it uses the order of {name!r}, and {levels[0]!r} is not one of the "
                        f"categories that were declared: {known[:12].tolist()}. {UNSEEN_ADVICE}"
                    )
                blanks.append(moved.isin(levels).to_numpy())
        except Exception as error:
            _check_text(scope[key] for key in columns)
            raise _failure(user, error) from error
        if expression.is_arithmetic:  # Text is repeated by * and joined by +.
            _check_text(inputs)
        if self.order.rolling and uses_later_rows(run, result):
            raise ValueError(
                f"{user} would use later rows than a window's own, since its value at a row "
                "changes with the rows that follow. Give it fixed numbers, such as knots or a "
                "centre, or use only earlier rows, as lag(x) and I(x.expanding().mean()) do"
            )
        return result

    def _start(
        self, expression: Expression, scope: dict[str, Any], columns: dict[str, Any]
    ) -> TermRun:
        """Return a run of the kind that this table needs. The fit's own rows need no checks."""
        if self.learning:
            self.state.terms.setdefault(expression.label, TermState())
        state, kind = self.state.terms[expression.label], self.run
        learning = self.learning and kind is None
        arguments = expression, scope, columns, self.table.rows, state, learning, self.order
        if kind or learning:
            return (kind or FitRun)(*arguments)
        run = NewRun(*arguments)
        return OrderedRun(*arguments) if run.has_rows_of_fit() else run

    def _input(self, name: str, role: Role, user: str, alone: bool) -> Any:
        """Return the column, variable or function that a name stands for."""
        origins = self.state.origins
        if not name.isascii() and (name, role) not in origins and name not in self.table:
            # Python respells "µ" and the like in the names of the caller's variables.
            plain = unicodedata.normalize("NFKC", name)
            if (plain, role) in origins or plain in self.table or plain in callers_variables():
                name = plain
        if self.learning and (alone or (name, role) not in origins):
            origins[name, role] = self._find(name, role, user, alone)
        if origins[name, role] == "rows":
            return self.table.variable(name, user)
        return (FUNCTIONS if origins[name, role] == "fastreg" else self.state.captured.values)[name]

    def _find(self, name: str, role: Role, user: str, alone: bool) -> str:
        """Return where a name is found: in the table, the caller's variables or our functions.

        A level of the index comes after any variable that could serve in its place.
        """
        if role != "function" and name in self.table.keys:
            return "rows"
        caller = callers_variables()
        if role != "function" and name in self.table:
            is_constant = hides_index_level(name) and not alone and role == "value"
            if not (is_constant or self._is_column(caller.get(name), False)):
                return "rows"
        if name in caller:
            value = caller[name]
            if role != "function" and self._is_column(value, alone or role == "labels"):
                self.table.add(name, f"the variable {name!r}", value)
                return "rows"
            if (callable(value) and name not in RESERVED) if role == "function" else not alone:
                table = as_table(name, value)
                if isinstance(table, nw.DataFrame) and len(table) == self.table.rows:
                    raise TypeError(f"{user} uses the table {name!r}; name its columns alone")
                self.state.captured.keep(name, value)
                return "caller"
        if name in FUNCTIONS and not alone and role != "labels":
            return "fastreg"
        if role == "function":
            raise ValueError(f"{user} calls {name!r}, which is not a function that it can see")
        raise self.table.unknown(name, user)

    def _is_column(self, value: Any, must_be: bool) -> bool:
        """Return whether a variable has a value for each row, or is any vector if it `must_be`."""
        value = unlabelled(value)
        if isinstance(value, list | tuple | range):
            return must_be
        if isinstance(value, np.ndarray | pd.Index | pd.Categorical):
            return value.ndim > 0 and (must_be or len(value) == self.table.rows)
        series = as_table("a variable", value)
        return isinstance(series, nw.Series) and (must_be or len(series) == self.table.rows)


def _failure(user: str, error: Exception) -> Exception:
    """Return the error to raise for one that came from a term's code."""
    kind = next((k for k in (NeedsMemoryError, TypeError) if isinstance(error, k)), ValueError)
    cause = error if isinstance(error, kind) else f"{type(error).__name__}: {error}"
    return kind(f"cannot evaluate {user}: {cause}")


def _check_text(inputs: Iterable[Any]) -> None:
    """Raise if an input to arithmetic is text that should have been read as numbers."""
    for item in inputs:
        if isinstance(item, Variable) and item.kind == "text" and not item.labels.declared:
            check_not_numbers(item.place, item.labels.levels)


def _is_numeric(item: Any) -> bool:
    """Return whether an input to arithmetic treats an array as it does a series."""
    if isinstance(item, Variable):
        return item.kind not in ("text", "time") and item.numbers.ndim == 1
    return isinstance(item, int | float) or item is RESERVED["I"]
