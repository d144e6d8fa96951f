"""The values of expressions on a table, and what must be remembered to get them on another."""

import unicodedata
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial
from numbers import Number
from typing import Any, NamedTuple

import narwhals as nw
import numpy as np
import pandas as pd

from ..data.columns import Array, as_table
from ..data.lazy import NeedsMemoryError
from ..data.table import Table
from ..data.text import check_not_numbers
from ..data.times import as_timestamp
from ..data.variables import Labels, Variable, nan_rows
from ..support.errors import BadValueError
from .calls import Calls, TransformState, widen
from .dependence import same_values, take
from .expressions import SYNTAX, Expression, Role
from .functions import FUNCTIONS, RESERVED, Captured, Categorical, callers_variables
from .lookahead import as_array, uses_later_rows
from .ordering import RowOrder


class Numbers(NamedTuple):
    """Columns by name. NaN is missing."""

    columns: dict[str, Array]
    #: Whether they sum to one, so that the first must go if the design has a constant already.
    spanning: bool = False


class Categories(NamedTuple):
    labels: Labels
    contrasts: Any = None
    #: The only levels allowed, in order, if the formula lists them.
    levels: Any = None
    #: Whether the term asked for a factor. If not, the text may be numbers that were misread.
    requested: bool = False


Value = Numbers | Categories


@dataclass
class FormulaState:
    """What a fit learns while it evaluates its formula. After that it is only read."""

    captured: Captured = field(default_factory=Captured)
    #: For each name and role: "rows" (one value for each), "caller" or "fastreg".
    origins: dict[tuple[str, Role], str] = field(default_factory=dict)
    #: By the term's label.
    learnt: dict[str, TransformState] = field(default_factory=dict)
    #: The two levels of a binomial response that holds labels: failure, then success.
    outcomes: list[Any] | None = None
    #: The `Variable.dtype` that expressions saw for each column: its order of levels or time zone.
    dtypes: dict[str, Any] = field(default_factory=dict)


class Evaluator:
    def __init__(
        self,
        table: Table,
        memory: FormulaState | None = None,
        calls: Callable[[TransformState, int, bool, RowOrder], Calls] = Calls,
        order: RowOrder | None = None,
    ) -> None:
        """Without `memory`, this is the fit, and one is made."""
        self.calls, self.order = calls, order or RowOrder(table)
        self.table, self.learning, self.memory = table, memory is None, memory or FormulaState()

    def value(self, expression: Expression, labelled: bool | None = None) -> Value:
        """`labelled` says whether labels or numbers are wanted. By default, text gives labels."""
        label, user = expression.label, f"the term {expression.label!r}"
        inputs = [self._input(*pair, user, expression.code is None) for pair in expression.inputs]
        if expression.code is None:
            return _to_value(label, inputs[0], labelled)
        variables = [item for item in inputs if isinstance(item, Variable)]
        if not variables and not self.learning and not expression.is_offset:
            raise ValueError(f"{user} uses no column, so it has no value for new rows")
        result = self._run(expression, inputs, user)
        if isinstance(result, Categorical) and isinstance(result.values, Variable):
            return Categories(result.values.labels, result.contrasts, result.levels, True)
        if expression.is_offset and isinstance(result, Number):
            result = np.full(self.table.rows, result)
        value = self._result(label, result, labelled)
        if isinstance(value, Categories) and all(v.kind != "number" for v in variables):
            value = value._replace(labels=_as_integers(value.labels))
        if isinstance(value, Categories) and all(v.kind != "text" for v in variables):
            value = value._replace(requested=True)  # as by x.astype(str)
        if not expression.handles_missing:
            for variable in variables:
                value = _carry_faults(value, variable)
        return value

    def _run(self, expression: Expression, inputs: list[Any], user: str) -> Any:
        memory, rows = self.memory, self.table.rows
        if self.learning:
            memory.learnt.setdefault(expression.label, TransformState(expression.label))
        scope = {f"_v{i}": as_timestamp(item) for i, item in enumerate(inputs)}
        bare = expression.is_arithmetic and all(map(_is_numeric, inputs))
        columns, unseen = {}, {}
        for (key, item), (name, role) in zip(scope.items(), expression.inputs, strict=True):
            if isinstance(item, Variable) and role != "labels":
                if self.learning and item.dtype is not None:
                    memory.dtypes[name] = item.dtype
                dtype = memory.dtypes.get(name)
                columns[key] = item.operand(expression.handles_missing, bare, dtype)
                if levels := item.unseen_levels(dtype):
                    unseen[key] = name, levels
        run = partial(self._execute, expression, scope)
        learnt = memory.learnt[expression.label]
        try:
            result, calls = run(columns, learnt, rows)
            for key, (name, levels) in unseen.items():  # They came last. Now put them first.
                known = memory.dtypes[name].categories
                moved = columns[key].cat.reorder_categories([*levels, *known])
                other = run(columns | {key: moved}, learnt, rows)[0]
                if not same_values(as_array(result), as_array(other)):
                    raise ValueError(
                        f"it uses the order of {name!r}, and {levels[0]!r} is not one of the "
                        f"categories that were declared: {known[:12].tolist()}"
                    )
        except Exception as error:
            _check_text(scope[key] for key in columns)
            raise _failure(user, error) from error
        if expression.is_arithmetic:  # Text is repeated by * and joined by +.
            _check_text(inputs)

        def on_first(count: int) -> tuple[Any, Calls]:
            first = {key: take(column, np.arange(count)) for key, column in columns.items()}
            return run(first, TransformState(learnt.label), count)

        if self.order.rolling and uses_later_rows(on_first, result, calls, columns.values()):
            raise ValueError(
                f"{user} would use later rows than a window's own, since its value at a row "
                "changes with the rows that follow. Give it fixed numbers, such as knots or a "
                "centre, or use only earlier rows, as lag(x) and x.expanding().mean() do"
            )
        return result

    def _execute(
        self,
        expression: Expression,
        scope: dict[str, Any],
        columns: dict[str, Any],
        learnt: TransformState,
        rows: int,
    ) -> tuple[Any, Calls]:
        """Run a term's code. `scope` holds its inputs, and `columns` what it sees of some."""
        assert expression.code is not None
        calls = self.calls(learnt, rows, self.learning, self.order)
        calls.constants += scope.values()
        helpers = SYNTAX | {"_widen": widen, "_call": calls, "_kept": learnt.summaries}
        with np.errstate(all="ignore"):
            return eval(expression.code, helpers | scope | columns), calls

    def _input(self, name: str, role: Role, user: str, alone: bool) -> Any:
        origins = self.memory.origins
        if not name.isascii() and (name, role) not in origins and name not in self.table:
            # Python respells "µ" and the like in the names of the caller's variables.
            plain = unicodedata.normalize("NFKC", name)
            if (plain, role) in origins or plain in self.table or plain in callers_variables():
                name = plain
        if self.learning and (alone or (name, role) not in origins):
            origins[name, role] = self._find(name, role, user, alone)
        if origins[name, role] == "rows":
            return self.table.variable(name, user)
        return (FUNCTIONS if origins[name, role] == "fastreg" else self.memory.captured.values)[
            name
        ]

    def _find(self, name: str, role: Role, user: str, alone: bool) -> str:
        """Columns come first, then the caller's variables, then our functions.

        A level of the index gives way only to a variable that has a value for each row.
        """
        if role != "function" and name in self.table.keys:
            return "rows"
        caller, is_level = callers_variables(), role != "function" and name in self.table
        if is_level and not self._is_column(caller.get(name), False):
            return "rows"
        if name in caller:
            value = caller[name]
            if role != "function" and self._is_column(value, alone or role == "labels"):
                self.table.add(name, f"the variable {name!r}", value)
                return "rows"
            if (callable(value) and name not in RESERVED) if role == "function" else not alone:
                if (
                    isinstance(as_table(name, value), nw.DataFrame)
                    and len(value) == self.table.rows
                ):
                    raise TypeError(f"{user} uses the table {name!r}; name its columns alone")
                self.memory.captured.keep(name, value)
                return "caller"
        if name in FUNCTIONS and not alone and role != "labels":
            return "fastreg"
        if role == "function":
            raise ValueError(f"{user} calls {name!r}, which is not a function that it can see")
        raise self.table.unknown(name, user)

    def _is_column(self, value: Any, must_be: bool) -> bool:
        if isinstance(value, list | tuple | range):
            return must_be
        if isinstance(value, np.ndarray | pd.Index | pd.Categorical):
            return value.ndim > 0 and (must_be or len(value) == self.table.rows)
        series = as_table("a variable", value)
        return isinstance(series, nw.Series) and (must_be or len(series) == self.table.rows)

    def _result(self, label: str, result: Any, labelled: bool | None) -> Value:
        if isinstance(result, Categorical):
            labels = self._variable(label, result.values).labels
            return Categories(labels, result.contrasts, result.levels, True)
        notes = getattr(result, "__formulaic_metadata__", None)
        result = result.__wrapped__ if notes else result
        if isinstance(result, dict | pd.DataFrame):
            named = ((f"{label}[{key}]", column) for key, column in result.items())
            columns = {name: self._variable(name, column).numbers for name, column in named}
            return Numbers(columns, bool(notes and notes.spans_intercept))
        if notes and notes.kind.value == "categorical":
            labelled = True
        return _to_value(
            label, self._variable(label, result), labelled, notes and notes.column_names
        )

    def _variable(self, label: str, result: Any) -> Variable:
        place, rows = f"the term {label!r}", self.table.rows
        if isinstance(result, str) or np.shape(result)[:1] != (rows,):
            found = f"shape {np.shape(result)}" if np.ndim(result) else f"{result!r:.40}"
            raise ValueError(f"{place} must give a value for each of {rows} rows, not {found}")
        if isinstance(result, pd.Series) and not result.index.equals(pd.RangeIndex(rows)):
            raise ValueError(f"{place} changes the order or the index of the rows")
        return Variable(place, result)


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
    """Whether an input to arithmetic treats an array as it does a series."""
    if isinstance(item, Variable):
        return item.kind not in ("text", "time") and item.numbers.ndim == 1
    return isinstance(item, int | float) or item is RESERVED["I"]


def _to_value(label: str, variable: Variable, labelled: bool | None, fields: Any = None) -> Value:
    if variable.kind == "text" if labelled is None else labelled:
        return Categories(variable.labels)
    values = variable.numbers
    if values.ndim == 1:
        return Numbers({label: values})
    if values.ndim > 2:
        raise ValueError(f"{variable.place} must be a vector or a matrix, not shape {values.shape}")
    names = (f"{label}[{name}]" for name in fields or range(values.shape[1]))
    return Numbers(dict(zip(names, values.T, strict=True)))


def _as_integers(labels: Labels) -> Labels:
    """Levels computed from whole numbers are named 1 and 2, though the arithmetic gave 1.0."""
    if all(isinstance(level, float) and level.is_integer() for level in labels.levels):
        return labels._replace(levels=[int(level) for level in labels.levels])
    return labels


def _carry_faults(value: Value, source: Variable) -> Value:
    """A missing input gives a missing result, even of x > 0. An infinite one may not give NaN."""
    absent = source.missing
    if isinstance(value, Categories):
        if absent is None:
            return value
        codes = np.where(absent, -1, value.labels.codes)
        return value._replace(labels=value.labels._replace(codes=codes))
    for name, column in value.columns.items():
        if source.kind == "number" and (lost := nan_rows(column)) is not None:
            rows = np.flatnonzero(lost)
            if len(found := np.argwhere(np.isinf(source.numbers[rows]))):
                place = f"row {rows[found[0, 0]]}"
                raise BadValueError(f"{source.place} has an infinite value at {place}, in {name!r}")
    if absent is None:
        return value
    return value._replace(
        columns={k: np.where(absent, np.nan, v) for k, v in value.columns.items()}
    )


def missing_rows(value: Value) -> Array | None:
    if isinstance(value, Numbers):
        return union(map(nan_rows, value.columns.values()))
    return value.labels.missing()


def union(masks: Iterable[Array | None]) -> Array | None:
    """Of masks, where None is an empty one."""
    total = None
    for mask in masks:
        if mask is not None:
            total = mask if total is None else total | mask
    return total
