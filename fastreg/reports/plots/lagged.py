"""The terms of a formula that read neighbouring rows, such as `lag(x)` and `x.diff()`.

Such a term has no value at one point of a grid of x, so a plot treats it as a predictor by itself.
"""

from typing import Any

import numpy as np

from ...data.columns import Array, Columns
from ...data.table import Table
from ...formula.evaluation import Evaluator
from ...formula.model_frame import to_design
from ...formula.spec import ModelSpec
from ...formula.values import Categories, Numbers, Value


def lagged_values(spec: ModelSpec, table: Table) -> dict[str, Value]:
    """Return the values of those factors at the fit's own rows, by their labels."""
    evaluator = Evaluator(table, spec.state)
    return {
        part.label: evaluator.value(part, i in spec.codings)
        for i, part in enumerate(spec.parsed.factors)
        if part.code and spec.state.terms[part.label].has_lag
    }


class LaggedVariable:
    """A lagged factor in the form of a table's `Variable`, whose cells are numbers of rows.

    A factor with several columns is ordered by the first, and has no `at=`.
    """

    missing = None

    def __init__(self, value: Value) -> None:
        self.value = value
        if isinstance(value, Categories):
            self.kind, self.labels = "text", value.labels
            self.column = np.arange(len(value.labels.codes))
        else:
            columns = list(value.columns.values())
            self.kind, self.numbers = "number", columns[0]
            self.column = np.arange(len(columns[0]))

    def at_rows(self, rows: Array) -> Value:
        """Return the factor's values at some of the fit's rows."""
        value = self.value
        if isinstance(value, Categories):
            return value._replace(labels=value.labels._replace(codes=value.labels.codes[rows]))
        return value._replace(columns={name: own[rows] for name, own in value.columns.items()})

    def at_value(self, name: str, given: Any, count: int) -> Value:
        """Return the factor with the value that the caller gave it, in `count` rows."""
        value = self.value
        if isinstance(value, Categories):
            labels = value.labels._replace(codes=np.zeros(count, np.intp), levels=[given])
            return value._replace(labels=labels)
        if len(value.columns) > 1:
            raise ValueError(f"at cannot give {name!r} one value, as it has several columns")
        return Numbers(dict.fromkeys(value.columns, np.full(count, float(given))))


def design_with(
    spec: ModelSpec, new: dict[str, Any], lagged: dict[str, Value], count: int
) -> Columns:
    """Return the design for `count` new rows, in which the lagged factors have these values."""
    table = Table("new", {"(row)": np.arange(count)} | new)
    evaluator = Evaluator(table, spec.state)
    values = [
        lagged[part.label] if part.label in lagged else evaluator.value(part, i in spec.codings)
        for i, part in enumerate(spec.parsed.factors)
    ]
    return to_design(spec, values, table, None)
