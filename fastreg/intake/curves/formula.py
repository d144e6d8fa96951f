"""A nonlinear formula, such as "rate ~ Vm * conc / (K + conc)", as a model and its data.

Both sides are plain Python expressions, in which `^` is a power as it is in R.
"""

import ast
import builtins
import math
import re
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache, partial
from typing import Any
from unicodedata import normalize

import numpy as np
import pandas as pd

from ...data.columns import Array, Columns, to_vector
from ...data.table import Table
from ...data.times import as_in_fit
from ...formula.functions import Captured, callers_variables, hides_index_level
from ...formula.model_frame import to_named
from ...tape.model import Model, Predictors
from ...tape.symbols import FUNCTIONS
from .other_rows import is_by_row
from .parameters import Signature, by_name
from .predictors import vectors

_ALIASES = {
    "asin": "arcsin",
    "acos": "arccos",
    "atan": "arctan",
    "ifelse": "where",
    "abs": "absolute",
}
_MICROSECOND = np.timedelta64(1, "us")


def as_python(text: str) -> tuple[str, dict[str, str]]:
    """Return one side of a formula as Python, and the back-quoted name behind each stand-in."""
    pieces = re.split(r"`([^`]*)`", text)
    quoted = {f"_quoted{i}_": name for i, name in enumerate(pieces[1::2])}
    pieces[1::2] = quoted
    return f"({''.join(pieces).replace('^', '**').strip()})", quoted


@lru_cache(maxsize=256)
def _compile(text: str) -> tuple[Callable[..., Any], tuple[str, ...]]:
    """Return a function of each name in the text, and those names. A function's name ends in ()."""
    code, quoted = as_python(text)
    try:
        tree = ast.parse(code, mode="eval")
    except SyntaxError as error:
        raise ValueError(
            f"the formula has a syntax error in {text.strip()!r}: {error.msg}"
        ) from None
    functions = {id(node.func) for node in ast.walk(tree) if isinstance(node, ast.Call)}
    found = sorted(
        (n for n in ast.walk(tree) if isinstance(n, ast.Name)),
        key=lambda n: (n.lineno, n.col_offset),
    )
    names: dict[str, int] = {}
    for node in found:
        # The name as it was typed, since Python turns a micro sign into a Greek mu.
        name = quoted.get(node.id) or ast.get_source_segment(code, node) or node.id
        if id(node) in functions:  # A column may be called exp too.
            name += "()"
        node.id = f"_v{names.setdefault(name, len(names))}"
    header = f"lambda {', '.join(f'_v{i}' for i in range(len(names)))}: 0"
    function: Any = ast.parse(header, mode="eval")
    function.body.body = tree.body
    return eval(compile(function, "<formula>", "eval"), {}), tuple(names)


@lru_cache(maxsize=256)
def _builtin(name: str) -> Any:
    """Return the NumPy or SciPy function or the constant that needs no prefix, or else None."""
    bare = name.removesuffix("()")
    bare = _ALIASES.get(bare, bare)
    if not name.endswith("()"):
        return {"np": np, "pi": math.pi}.get(name)
    if bare in FUNCTIONS and not hasattr(np, bare):
        import scipy.special

        return getattr(scipy.special, bare, None)
    return getattr(np, bare, None) if bare in FUNCTIONS else None


class CurveExpression:
    """One side of a formula, as a picklable function of its `columns` and then its `parameters`."""

    #: Parameters are known by the names in `start`.
    known_signature = Signature((), 0, "p")

    def __init__(self, text: str, table: Table, parameters: Sequence[str]) -> None:
        """Find each name among the parameters, the table's columns or the caller's variables."""
        self.text, self.parameters, self.columns = text, tuple(parameters), list[str]()
        self.captured = Captured()
        #: The dtypes of columns of dates or durations. The solver holds those as microseconds.
        self.times: dict[str, Any] = {}
        #: The physical units of each column, or None for plain numbers.
        self.units: dict[str, str | None] = {}
        for name in _compile(text)[1]:
            bare = name.removesuffix("()")
            if name in parameters:
                continue
            if name in table.keys or (name == bare and _find_level(name, table)):
                self.columns.append(name)
                column = table.variable(name, "the formula")
                self.units[name] = column.units
                if column.kind == "time" and column.times.dtype.kind in "Mm":
                    self.times[name] = column.times.dtype
            elif name != bare and (value := _builtin(name)) is not None:
                self.captured.keep(name, value)
            elif (plain := normalize("NFKC", bare)) in (variables := callers_variables()):
                self.captured.keep(name, variables[plain])
            elif value := _builtin(name) or (name != bare and getattr(builtins, bare, None)):
                self.captured.keep(name, value)
            else:
                raise ValueError(
                    f"{table.unknown(bare, 'the formula')} If it is a parameter, give it a start."
                )

    def __call__(self, x: Sequence[Any], *point: Any) -> Any:
        function, names = _compile(self.text)
        values = self.captured.values.copy()
        values.update(zip((*self.columns, *self.parameters), (*x, *point), strict=True))
        for name, dtype in self.times.items():
            values[name] = _to_times(np.asarray(values[name]), dtype)
        return function(*map(values.__getitem__, names))

    @property
    def is_portable(self) -> bool:
        """Whether a fit may keep it: it holds no array of the caller's, and no local function."""
        return not any(
            hasattr(value, "__len__") or "<" in getattr(value, "__qualname__", "")
            for value in self.captured.values.values()
        )

    def check_times(self, table: Table) -> None:
        """Raise unless the expression makes numbers of its dates and durations."""
        x = vectors(read_columns(self.units, self.times, table))
        try:
            with np.errstate(all="ignore"):
                kind = np.asarray(self(x, *np.ones(len(self.parameters)))).dtype.kind
        except TypeError:
            kind = "O"
        if kind not in "biuf":
            name, dtype = next(iter(self.times.items()))
            duration = name if dtype.kind == "m" else f"({name} - {name}.min())"
            raise TypeError(
                f"column {name!r} of {table.argument} holds dates or durations; make them numbers, "
                f"as in {duration}.dt.days"
            )


def _find_level(name: str, table: Table) -> bool:
    """Return whether a name that is not a column is an index level.

    A caller's variable comes before a level, and takes its place if it has a value for each row.
    """
    if name not in table or not hides_index_level(name):
        return name in table
    if has_rows := np.shape(value := callers_variables()[name]) == (table.rows,):
        table.add(name, f"the variable {name!r}", value)
    return has_rows


def _to_microseconds(times: pd.Series) -> Array:
    """Return durations, or dates since 1970, as floats. NaN is missing."""
    values = (times.dt.tz_convert(None) if getattr(times.dtype, "tz", None) else times).to_numpy()
    return (values - np.zeros((), values.dtype)) / _MICROSECOND


def _to_times(microseconds: Array, dtype: Any) -> pd.Series:
    """Undo `_to_microseconds`, for a column that had this dtype."""
    if dtype.kind == "m":
        return pd.Series(pd.to_timedelta(microseconds, "us"))
    times, zone = pd.Series(microseconds.round().astype("M8[us]")), getattr(dtype, "tz", None)
    return times.dt.tz_localize("UTC").dt.tz_convert(zone) if zone else times


def _numbers(table: Table, name: str, units: str | None, time_dtype: Any) -> Array:
    """Return a column as numbers, given its units in the fit, and its dtype if it held times."""
    column = table.variable(name, "the formula")
    if time_dtype is None:
        return column.in_units(units).numbers
    if column.kind != "time" or column.times.dtype.kind != time_dtype.kind:
        kind = "dates" if time_dtype.kind == "M" else "durations"
        raise TypeError(f"{column.place} must hold {kind}, as it did in the fit")
    return _to_microseconds(as_in_fit(column.times, time_dtype))


def read_columns(
    units: Mapping[str, str | None], times: Mapping[str, Any], table: Table
) -> Columns:
    """Return a `CurveExpression`'s columns as numbers, given its `units` and `times`."""
    return Columns.from_blocks(
        table.argument,
        table.rows,
        [(_numbers(table, name, own, times.get(name)), 1) for name, own in units.items()],
        names=tuple(units),
        library=table.library,
        index=table.index,
        table=table.native,
    )


def read_new(units: Mapping[str, str | None], times: Mapping[str, Any], new: Any) -> Columns:
    return read_columns(units, times, Table("new", new, list(units)))


@lru_cache(maxsize=256)
def _sides(formula: str) -> tuple[str, ...]:
    """Return the text on each side of the ~."""
    sides = re.split(r"~(?=(?:[^`]*`[^`]*`)*[^`]*$)", formula, maxsplit=1)
    if len(sides) < 2 or not all(side.strip() for side in sides):
        raise ValueError(f'the formula {formula!r} must have the form "response ~ expression"')
    return tuple(sides)


def names_in(formula: str) -> list[str]:
    """Return every name that a formula uses."""
    return [name for side in _sides(formula) for name in _compile(side)[1]]


def read_sides(
    formula: str, table: Table, start: Any, fixed: Any
) -> tuple[CurveExpression, CurveExpression]:
    """Return the response and the model, once the parameters' names have been checked."""
    sides = _sides(formula)
    if not by_name(start) or not (fixed is None or by_name(fixed)):
        raise TypeError("start and fixed must be dicts of values by name, to go with a formula")
    parameters = list(dict(start) | ({} if fixed is None else dict(fixed)))
    if unused := [name for name in parameters if name not in _compile(sides[1])[1]]:
        raise ValueError(
            f"start or fixed names {unused[0]!r}, which is not on the formula's right side"
        )
    if shared := [
        name for name in parameters if name in _compile(sides[0])[1] and name not in table
    ]:
        raise ValueError(f"the response must not depend on the parameter {shared[0]!r}")
    left, right = CurveExpression(sides[0], table, ()), CurveExpression(sides[1], table, parameters)
    for side in left, right:
        if side.times:
            side.check_times(table)
    return left, right


def read_response(left: CurveExpression, table: Table) -> Columns:
    """Return the values of the formula's left side."""
    label = left.text.strip().strip("`")
    given = vectors(read_columns(left.units, left.times, table))
    if left.columns == [label]:
        values = given[0]
    else:
        with np.errstate(all="ignore"):
            values = left([x.astype(np.float64) for x in given])
    y = to_vector(f"the response {label!r}", values)
    y.names, y.spec = (label,), left if left.is_portable else None
    return y


def is_response_by_row(left: CurveExpression, table: Table) -> bool:
    """Return whether the left side's value at each row depends on that row alone."""
    if left.columns == [left.text.strip()]:
        return True
    given = vectors(read_columns(left.units, left.times, table))
    x = tuple(column.astype(np.float64) for column in given)
    return is_by_row(Model(left, (), {}), x, table.rows, np.empty(0))


def read_new_response(left: CurveExpression, table: Table) -> Columns:
    """Return the left side at new rows, or raise if it would not mean what it did in the fit."""
    if not is_response_by_row(left, table):
        raise ValueError(
            f"the response {left.text.strip()!r} depends on the other rows, so for new rows it "
            "would not mean what it meant in the fit; compute it as a column of both tables"
        )
    return read_response(left, table)


def formula_predictors(model: CurveExpression, x: Columns) -> Predictors:
    """Return a formula's columns as its model's x, which can read new tables too."""
    return Predictors(vectors(x), tuple, None, partial(read_new, model.units, model.times))


def read_formula(
    formula: str, data: Any, start: Any, fixed: Any, weights: Any
) -> tuple[CurveExpression, Predictors, Columns, Columns, Columns | None]:
    """Return the model, its x for the solver and as the caller knows it, y and the weights."""
    table = Table("data", data)
    left, model = read_sides(formula, table, start, fixed)
    y, x = read_response(left, table), read_columns(model.units, model.times, table)
    x.inputs = table.columns_read()
    return model, formula_predictors(model, x), x, y, to_named("weights", weights, table)
