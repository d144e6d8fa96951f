"""The values of expressions on a table, and what must be remembered to get them on another."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from numbers import Number
from typing import Any, NamedTuple

import narwhals as nw
import numpy as np
import pandas as pd

from ..alerts import warn
from ..data.columns import Array, as_table
from ..data.faults import BadValueError
from ..data.table import Table
from ..data.variables import Labels, Variable, nan_rows
from .calls import Calls, Learnt, tail, widen
from .expressions import Expression, Role
from .functions import FUNCTIONS, RESERVED, Captured, Categorical, callers_variables

#: A term that calls an unknown function runs again on this many rows, to see if the others matter.
_TRIAL_ROWS = 8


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


Value = Numbers | Categories


@dataclass
class Memory:
    """What a fit learns while it evaluates its formula. After that it is only read."""

    captured: Captured = field(default_factory=Captured)
    #: For each name and role: "rows" (one value for each), "caller" or "fastreg".
    origins: dict[tuple[str, Role], str] = field(default_factory=dict)
    #: By the term's label.
    learnt: dict[str, Learnt] = field(default_factory=dict)


class Evaluator:
    #: Whether to test that terms treat each row by itself, even when there is nothing to learn.
    tests_rows = False

    def __init__(
        self,
        table: Table,
        memory: Memory | None = None,
        calls: Callable[[Learnt, int, bool], Calls] = Calls,
    ) -> None:
        """Without `memory`, this is the fit, and one is made."""
        self.calls = calls
        self.table, self.learning, self.memory = table, memory is None, memory or Memory()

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
            return Categories(result.values.labels, result.contrasts, result.levels)
        if expression.is_offset and isinstance(result, Number):
            result = np.full(self.table.rows, result)
        value = self._result(label, result, labelled)
        if isinstance(value, Categories) and all(v.kind != "number" for v in variables):
            value = value._replace(labels=_as_integers(value.labels))
        if not expression.handles_missing:
            for variable in variables:
                value = _carry_faults(value, variable)
        return value

    def _run(self, expression: Expression, inputs: list[Any], user: str) -> Any:
        assert expression.code is not None
        if self.learning:
            self.memory.learnt.setdefault(expression.label, Learnt()).by_row = True
        learnt, rows = self.memory.learnt[expression.label], self.table.rows
        if not learnt.by_row:
            message = (
                f"{user} depends on all the rows that it is given, so it may not mean for the new "
                "rows what it meant in the fit; compute it as a column of both tables"
            )
            warn(message, UserWarning)
        scope = {f"_v{i}": item for i, item in enumerate(inputs)}
        bare = expression.is_arithmetic and all(map(_is_numeric, inputs))
        columns = {
            name: item.operand(expression.handles_missing, bare)
            for (name, item), (_, role) in zip(scope.items(), expression.inputs, strict=True)
            if isinstance(item, Variable) and role != "labels"
        }
        calls = self.calls(learnt, rows, self.learning)
        scope["_widen"] = widen
        try:
            with np.errstate(all="ignore"):
                result = eval(expression.code, scope | columns | {"_call": calls})
        except Exception as error:
            kind = TypeError if isinstance(error, TypeError) else ValueError
            raise kind(f"cannot evaluate {user}: {type(error).__name__}: {error}") from error
        tested = self.learning or self.tests_rows
        if tested and calls.opaque and rows > 1 and not expression.is_lagged:
            trial = Calls(learnt, min(rows // 2, _TRIAL_ROWS), False)
            columns = {name: tail(column, trial.rows) for name, column in columns.items()}
            by_row = None
            with suppress(Exception), np.errstate(all="ignore"):
                eval(expression.code, scope | columns | {"_call": trial})
                by_row = trial.agrees(calls)
            self.note_trial(expression, by_row)
        return result

    def note_trial(self, expression: Expression, by_row: bool | None) -> None:
        """Whether the last rows gave the same values alone, or None if they gave an error."""
        self.memory.learnt[expression.label].by_row = bool(by_row)

    def _input(self, name: str, role: Role, user: str, alone: bool) -> Any:
        origins = self.memory.origins
        if self.learning and (alone or (name, role) not in origins):
            origins[name, role] = self._find(name, role, user, alone)
        if origins[name, role] == "rows":
            return self.table.variable(name, user)
        return (FUNCTIONS if origins[name, role] == "fastreg" else self.memory.captured.values)[
            name
        ]

    def _find(self, name: str, role: Role, user: str, alone: bool) -> str:
        """Columns come first, then the caller's variables, then our functions."""
        if role != "function" and name in self.table:
            return "rows"
        if name in (caller := callers_variables()):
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
            return Categories(labels, result.contrasts, result.levels)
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


def _is_numeric(item: Any) -> bool:
    """Whether an input to arithmetic treats an array as it does a series."""
    if isinstance(item, Variable):
        return item.kind != "text" and item.numbers.ndim == 1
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
