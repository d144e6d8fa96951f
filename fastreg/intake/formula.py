"""Rows from a formula and a table in memory."""

import math
from collections.abc import Iterable
from functools import lru_cache
from typing import Any

import numpy as np

from fastreg_kernels.engine.readers import READABLE

from ..data.columns import Array, Columns
from ..data.faults import is_finite
from ..data.labels import to_classes, to_roles
from ..data.outcomes import check_two_levels
from ..data.table import Table
from ..formula.evaluation import Evaluator, FormulaState
from ..formula.model_frame import evaluate, parse_for, to_design, uncoded_rows
from ..formula.ordering import RowOrder
from ..formula.responses import classes_of, labelled_response
from ..formula.spec import ModelSpec
from ..formula.values import Categories, Numbers
from ..rows.base import Rows
from ..rows.memory import MemoryRows
from ..support.errors import NoRowsError
from ..support.types import KeysLike
from .arrays import with_roles
from .inputs import Inputs

#: If up to this many rows, spread over the table, are all complete, the rest are likely to be.
#: They are at least so far apart, since a wrong guess costs a small table little.
_SAMPLE, _SPACING = 256, 1024
#: With more rows, the cost of evaluating a formula term by term does not show.
_FEW_ROWS = 1 << 16
#: The dtypes that a formula takes as they are. Booleans stand for two levels.
_NUMBERS = frozenset(dtype for dtype in READABLE if dtype.kind != "b")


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
    if not labelled and (summed := sum_of_columns(inputs, table, assume_complete)):
        return summed, None
    parsed = parse_for(formula, list(table.keys), inputs.intercept)
    if labelled and (parsed.offsets or len(parsed.responses) > 1):
        raise ValueError(f"the formula {formula!r} must have one response and no offset")
    if not table.rows:
        raise ValueError("data is empty: it has 0 rows")

    evaluator = Evaluator(table, order=RowOrder(table, by, rolling, times))
    roles = to_roles(inputs.given_roles(), table)
    found = evaluate(parsed, evaluator, weights, offset, roles, classes=labelled)
    numbers = [value for value in found.named.values() if isinstance(value, Numbers)]
    columns = (column for value in numbers for column in value.columns.values())
    assume_complete &= len(numbers) == len(found.named)
    searched = not (assume_complete and _seem_complete(columns, table.rows))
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


def sum_of_columns(inputs: Inputs, table: Table, assume_complete: bool) -> MemoryRows | None:
    """Return the rows of a formula that only adds up complete columns of numbers, or else None.

    Such a formula learns nothing from its table, so its columns can go straight to the fit. That
    saves a quarter of a small fit's time.
    """
    is_alone = inputs.weights is None and inputs.offset is None and not inputs.given_roles()
    if not (is_alone and table.library and 0 < table.rows <= _FEW_ROWS):
        return None
    assert isinstance(inputs.X, str)
    if not (known := _spec_of_sum(inputs.X, tuple(table.keys), inputs.intercept)):
        return None
    spec, names, response = known
    columns = list(map(table.own_column, (*response.names, *names)))
    for column in columns:
        if type(column) is not np.ndarray or column.dtype not in _NUMBERS:
            return None
    unsearched = assume_complete and _seem_complete(columns, table.rows)
    if not (unsearched or all(map(is_finite, columns))):
        return None
    y, blocks = Columns(response.argument, columns[0]), [(column, 1) for column in columns[1:]]
    x = Columns.from_blocks(table.argument, table.rows, blocks, names=names, table=table.native)
    x.library, x.index = table.library, table.index
    x.inputs = table.columns_read()
    y.names = response.names
    x.spec = spec.with_state(FormulaState(origins=dict(spec.state.origins)))
    drop = unsearched and inputs.drops_missing
    return MemoryRows(x, y, None, None, spec.parsed.intercept, drop, seems_complete=drop)


@lru_cache(maxsize=64, typed=True)
def _spec_of_sum(
    formula: str, columns: tuple[str, ...], intercept: bool
) -> tuple[ModelSpec, tuple[str, ...], Any] | None:
    """Return the spec, the predictors' names and the response of a sum of columns, or else None.

    They come from one row of zeros, since they are the same for any table of numbers.
    """
    parsed = parse_for(formula, columns, intercept)
    names = [part.label for part in (*parsed.responses, *parsed.factors) if not part.code]
    if parsed.offsets or len(parsed.responses) > 1 or any(len(term) > 1 for term in parsed.terms):
        return None
    if len(names) <= len(parsed.factors) or not set(names) <= set(columns):
        return None
    evaluator = Evaluator(table := Table("data", dict.fromkeys(names, np.zeros(1))))
    found = evaluate(parsed, evaluator, None, None, {})
    spec = ModelSpec(formula, parsed, evaluator.state, found.values, None, False)
    return spec, to_design(spec, found.values, table, None).names or (), found.y


def _to_array(label: str, levels: list[Any]) -> Array:
    """Return classes in the dtype that the call with arrays gives them."""
    ordered, places = to_classes(f"the response {label!r}", np.fromiter(levels, object))
    return ordered[places.array.astype(np.intp)]


def _seem_complete(columns: Iterable[Array], rows: int) -> bool:
    """Return whether some columns are long enough to sample, and have no gap in the sample."""
    if rows <= 4 * _SPACING:
        return False
    step, total = max(rows // _SAMPLE, _SPACING) | 1, 0.0
    for column in columns:
        total += sum(column[::step].tolist())
    return math.isfinite(total)
