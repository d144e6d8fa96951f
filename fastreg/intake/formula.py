"""Rows from a formula and a table in memory."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from ..data.columns import Array
from ..data.labels import to_classes, to_roles
from ..data.outcomes import check_two_levels
from ..data.table import Table
from ..formula.evaluation import Evaluator
from ..formula.intake import evaluate, parse_for, to_design, uncoded_rows
from ..formula.ordering import RowOrder
from ..formula.responses import classes_of, labelled_response
from ..formula.spec import ModelSpec
from ..formula.values import Categories, Value
from ..rows.base import Rows
from ..rows.memory import MemoryRows
from ..support.errors import NoRowsError
from ..support.types import KeysLike
from .arrays import with_roles
from .inputs import Inputs

#: If up to this many rows, spread over the table, are all complete, the rest are likely to be.
#: They are at least so far apart, since a wrong guess costs a small table little.
_SAMPLE, _SPACING = 256, 1024


def formula_rows(
    inputs: Inputs,
    *,
    labelled: bool = False,
    assume_complete: bool = False,
    by: KeysLike | None = None,
    rolling: bool = False,
    times: Array | None = None,
) -> tuple[Rows, Array | None]:
    """Return the rows of a formula and, if its response is `labelled`, the classes in order.

    The other keywords are those of `to_rows`. With `assume_complete`, a design with no factors is
    not searched for missing values if it seems to have none.
    """
    formula, weights, offset, drop = inputs.X, inputs.weights, inputs.offset, inputs.drops_missing
    assert isinstance(formula, str)
    table = inputs.y if isinstance(inputs.y, Table) else Table("data", inputs.y)
    parsed = parse_for(formula, list(table.keys), inputs.intercept)
    if labelled and (parsed.offsets or len(parsed.responses) > 1):
        raise ValueError(f"the formula {formula!r} must have one response and no offset")
    if not table.rows:
        raise ValueError("data is empty: it has 0 rows")

    evaluator = Evaluator(table, order=RowOrder(table, by, rolling, times))
    roles = to_roles(inputs.given_roles(), table)
    found = evaluate(parsed, evaluator, weights, offset, roles, classes=labelled)
    assume_complete &= table.rows > 4 * _SPACING
    step = max(table.rows // _SAMPLE, _SPACING) | 1
    searched = not (assume_complete and _seem_complete(found.named.values(), step))
    missing = found.find_missing(drop) if searched else None

    remembered = offset if isinstance(offset, str) else offset is not None
    if (absent := found.absent(missing)) is not None and absent.all():
        raise NoRowsError
    spec = ModelSpec(formula, parsed, evaluator.state, found.values, absent, remembered)
    missing = found.blank(spec, missing)
    spec.weights = weights if isinstance(weights, str) else None
    spec.weight_units, spec.offset_units = found.units
    # A rolling fit can forecast a row that lacks only its response.
    uncoded = uncoded_rows(spec, found.values) if rolling and missing is not None else missing
    x = to_design(spec, found.values, table, uncoded)
    x.inputs = table.columns_read()
    y, classes = found.y, None
    if isinstance(y, Categories):
        label = parsed.responses[0].label
        levels = classes_of(label, y, absent)
        if labelled:
            classes = _to_array(label, levels)
        else:
            check_two_levels(f"the response {label!r}", levels)
            evaluator.state.outcomes = levels
        y = labelled_response(label, y.labels, levels)
    unsearched = drop and not searched
    may_drop = unsearched or missing is not None or (absent is not None and y is not found.y)
    rows = MemoryRows(
        x, y, found.weights, found.offset, parsed.intercept, may_drop, seems_complete=unsearched
    )
    return with_roles(rows, roles), classes


def _to_array(label: str, levels: list[Any]) -> Array:
    """Return classes in the dtype that the call with arrays gives them."""
    ordered, places = to_classes(f"the response {label!r}", np.fromiter(levels, object))
    return ordered[places.blocks[0][0].astype(np.intp)]


def _seem_complete(values: Iterable[Value], step: int) -> bool:
    """Return whether all the values are numbers, with none missing in one row out of `step`."""
    total = 0.0
    for value in values:
        if isinstance(value, Categories):
            return False
        for column in value.columns.values():
            total += sum(column[::step].tolist())
    return math.isfinite(total)
