"""Blocks of a fit's rows, whose design can be made again with some variables changed."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import groupby
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from ...data.columns import Array
from ...data.table import Table
from ...data.variables import Variable
from ...formula.evaluation import Evaluator
from ...formula.expressions import Expression, lookup
from ...formula.spec import ModelSpec
from ...formula.values import Categories, Numbers, Value
from ...rows.base import Rows
from ...solvers.predictor import LinearPredictor
from ..observed import formula_table
from .designs import BlockDesign, ScaledDesigns, factor_out, to_matrix
from .differences import differentiate, spread_of

#: Values of variables, by name, that every row is given in place of its own.
Setting = Mapping[str, Any]
#: The most rows in a block, and the most entries in its dense design.
_ROWS, _ENTRIES = 1 << 15, 1 << 20


class Block:
    """Some rows that a fit to arrays used. Its variables are the columns of the design."""

    def __init__(self, chunk: Rows, used: slice | Array, names: Sequence[str]) -> None:
        self._chunk, self._used, self._names = chunk, used, names[chunk.intercept :]
        count = used.stop - used.start if isinstance(used, slice) else len(used)
        self.weights = chunk.weights.take(used)[:, 0] if chunk.weights else np.ones(count)
        self._offset = chunk.offset.take(used)[:, 0] if chunk.offset else np.zeros(count)
        self._intercept = [(0, np.ones((count, 1)))] * chunk.intercept

    def variable(self, name: str) -> Variable:
        """Return a variable's own values in these rows."""
        return Variable(name, self._chunk.x.take(self._used)[:, self._names.index(name)])

    def matrix(self, setting: Setting) -> Array:
        """Return a column for each variable, with some of them fixed."""
        matrix = self._chunk.x.take(self._used)
        for name, value in setting.items():
            matrix[:, self._names.index(name)] = value
        return matrix

    def design(self, setting: Setting) -> BlockDesign:
        """Return the design with some variables fixed."""
        return BlockDesign(
            [*self._intercept, (len(self._intercept), self.matrix(setting))], self._offset
        )

    def designs(self, settings: Sequence[Setting]) -> Iterator[ScaledDesigns]:
        """Yield the designs under these settings in order, some at a time."""
        return (ScaledDesigns.of_one(self.design(setting)) for setting in settings)


class FormulaBlock(Block):
    """Some rows that a formula's fit used. Its variables are the columns of the table."""

    def __init__(self, chunk: Rows, used: slice | Array, spec: ModelSpec, table: Table) -> None:
        super().__init__(chunk, used, ())
        self._spec, self._expressions = spec, expressions_of(spec)
        self._variables = {name: table.variable(name, "the formula") for name in spec.variables}
        self._columns = {name: _take(one, used) for name, one in self._variables.items()}
        plain = {part.inputs[0]: "rows" for part in self._expressions if not part.code}
        self._state = replace(spec.state, origins=plain | spec.state.origins)  # for `offset=`
        evaluator = self._evaluator(self._columns)
        self._own = [
            evaluator.value(part, i in spec.codings) for i, part in enumerate(self._expressions)
        ]

    def variable(self, name: str) -> Variable:
        """Return a variable's own values in these rows."""
        return Variable(name, self._columns[name], self._variables[name].declared)

    def design(self, setting: Setting) -> BlockDesign:
        """Return the design with some variables fixed."""
        values, offset = self._values(setting), self._offset
        for i in range(len(self._spec.parsed.factors), len(values)):
            if values[i] is not self._own[i]:
                offset = offset - _matrix(self._own[i])[0] + _matrix(values[i])[0]
        return BlockDesign(self._intercept + self._pieces(values), offset)

    def designs(self, settings: Sequence[Setting]) -> Iterator[ScaledDesigns]:
        """Yield the designs under these settings in order, with one pass for the same variables.

        That needs each factor to be fixed wholly or not at all, and each offset to be as it was.
        """
        spec = self._spec
        for names, run in groupby(settings, set):
            same, parts = list(run), enumerate(self._expressions)
            fixed = {i: part for i, part in parts if not names.isdisjoint(part.names)}
            if len(same) == 1 or any(
                i >= len(spec.parsed.factors) or (self._columns.keys() - names) & set(part.names)
                for i, part in fixed.items()
            ):
                yield from super().designs(same)
                continue
            evaluator = self._evaluator(
                {k: _column(self._variables[k], [one[k] for one in same]) for k in names}
            )
            values = {i: evaluator.value(part, i in spec.codings) for i, part in fixed.items()}
            yield factor_out(spec, self._own, self._offset, values, len(same))

    def derivative(self, name: str, setting: Setting, ends: tuple[float, float]) -> BlockDesign:
        """Return the design's derivative by the product rule, for a variable with these `ends`.

        Labels and Booleans that are computed from the variable are steps, and have no slope.
        """
        values, pieces, offset = self._values(setting), [], np.zeros(len(self.weights))
        for i, (part, value) in enumerate(zip(self._expressions, values, strict=True)):
            if name not in part.names or not isinstance(value, Numbers) or value.boolean:
                continue
            slopes = np.ones((1, len(offset)))
            if part.code:
                slopes = self._slopes(part, value, name, setting, ends)
            if i >= len(self._spec.parsed.factors):
                offset += slopes[0]
                continue
            changed = value._replace(columns=dict(zip(value.columns, slopes, strict=True)))
            pieces += self._pieces([*values[:i], changed, *values[i + 1 :]], part.label)
        return BlockDesign(pieces, offset)

    def steps(self, name: str) -> Array:
        """Return a row for each column, or factor's level, that is computed from a variable."""
        found = []
        for i, (part, value) in enumerate(zip(self._expressions, self._own, strict=True)):
            if name in part.names and isinstance(value, Numbers):
                found.append(_matrix(value))
            elif name in part.names and isinstance(value, Categories):
                found.append(self._spec.codings[i].find(value.labels)[None, value.labels.codes])
        return np.vstack(found)

    def _slopes(
        self, part: Expression, value: Value, name: str, setting: Setting, ends: tuple[float, float]
    ) -> Array:
        """Return the derivative of each of an expression's columns."""
        columns = self._with(setting)
        inputs = {key: Variable(key, columns[key]) for key in part.names if key in columns}

        def function(rows: Array, points: Array) -> Array:
            moved = {key: _take(one, rows) for key, one in inputs.items()}
            moved[name] = _in_own_units(self._variables[name], points)
            return _matrix(self._evaluator(moved, blanks_unseen=True).value(part, False))

        x, own = (one.numbers.astype(np.float64) for one in (inputs[name], self.variable(name)))
        return differentiate(function, x, _matrix(value), spread_of(own), ends)

    def _evaluator(self, columns: dict[str, Any], blanks_unseen: bool = False) -> Evaluator:
        table = Table("data", columns)
        table.rows = table.rows if columns else len(self.weights)
        return Evaluator(table, self._state, blanks_unseen=blanks_unseen)

    def _with(self, setting: Setting) -> dict[str, Any]:
        first, variables = np.zeros(len(self.weights), int), self._variables
        return self._columns | {k: _column(variables[k], [v])[first] for k, v in setting.items()}

    def _values(self, setting: Setting) -> list[Value]:
        """Return the value of each factor and offset. Only those that change are evaluated."""
        evaluator, codings = self._evaluator(self._with(setting)), self._spec.codings
        return [
            own if setting.keys().isdisjoint(part.names) else evaluator.value(part, i in codings)
            for i, (part, own) in enumerate(zip(self._expressions, self._own, strict=True))
        ]

    def _pieces(self, values: list[Value], factor: str | None = None) -> list[tuple[int, Any]]:
        """Return the columns of all the terms, or of those that have one `factor`."""
        spec, pieces, first = self._spec, [], len(self._intercept)
        terms = [term for term in spec.terms if factor is None or factor in term.factors]
        for part in spec.design(values, len(self.weights), None):
            if part.names and any(first in term.columns for term in terms):
                pieces.append((first, to_matrix(part)))
            first += len(part.names)
        return pieces


def expressions_of(spec: ModelSpec) -> list[Expression]:
    """Return a formula's factors and then its offsets, with any column that `offset=` named."""
    named = [lookup(spec.offset)] if isinstance(spec.offset, str) else []
    return [*spec.parsed.factors, *spec.parsed.offsets, *named]


def table_of(chunk: Rows) -> Table:
    """Return the table that a formula read for one chunk."""
    return formula_table(chunk.x) if chunk.x.inputs else Table("data", chunk.x.table)


def blocks_of(
    chunk: Rows, solution: LinearPredictor, names: Sequence[str], work: int = 1
) -> Iterator[Block]:
    """Yield the rows of a chunk that have a positive weight and no missing value.

    `names` are those of the design's columns, and `work` is the floats that a row will need.
    """
    spec = chunk.x.spec
    table = table_of(chunk) if spec else None
    size = min(_ROWS, 1 + _ENTRIES // (work if spec else max(work, len(names))))
    for run, residuals in solution.residual_blocks(chunk):
        in_fit = ~np.isnan(residuals[0])
        if chunk.weights:
            in_fit &= chunk.weights.take(run)[:, 0] > 0
        for start in range(0, len(in_fit), size):
            mask, first = in_fit[start : start + size], run.start + start
            used = slice(first, first + len(mask)) if mask.all() else first + np.flatnonzero(mask)
            if mask.any():
                yield (
                    Block(chunk, used, names)
                    if table is None
                    else FormulaBlock(chunk, used, spec, table)
                )


def _take(variable: Variable, rows: slice | Array) -> Any:
    held = variable.quantity if variable.units else variable.held
    return (held.array if isinstance(held, pd.Series) else held)[rows]


def _in_own_units(variable: Variable, values: Array) -> Any:
    quantity = variable.quantity
    return type(quantity)(values, quantity.units) if variable.units else values


def _column(variable: Variable, values: list[Any]) -> Any:
    """Return these values as a column of the variable's kind."""
    if variable.kind == "text" or any(isinstance(value, str) for value in values):
        return pd.Categorical(values, list(dict.fromkeys(values)))
    if all(isinstance(value, Real | np.bool_) for value in values):
        return _in_own_units(variable, np.array(values))
    return pd.Series(values).array


def _matrix(value: Any) -> Array:
    return np.array([*value.columns.values()], np.float64)
