"""New rows along which one predictor varies while the others stay at typical values."""

from collections.abc import Collection, Mapping
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from ...data.columns import Array, Columns
from ...data.sparse import Sparse
from ...inference import observed
from ...inference.estimates import coefficient_names
from ...rows.base import Rows
from .canvas import choose
from .lagged import LaggedVariable, design_with, lagged_values

_STEPS, _SAMPLE, _MOST_LEVELS = 200, 100_000, 60


class Profile(NamedTuple):
    """The axis of `plot_fit`, and the new rows that lie along it."""

    name: str
    #: Where the fit's rows lie along the axis, and where the new ones do.
    observed: Array
    grid: Array
    #: For `predict`.
    new: Any
    #: The other predictors' values.
    held: dict[str, Any]
    #: For a factor, what each place of the grid stands for.
    levels: list[Any] | None = None
    #: For times, whether the axis holds matplotlib's numbers for a "date", or "days".
    time_unit: str | None = None


def profile(rows: Rows, in_fit: Array, x: Any, at: Mapping[str, Any]) -> Profile:
    """Return the profile along the predictor x. `in_fit` are the positions of those in the fit."""
    return (_of_arrays if rows.x.table is None else _of_table)(rows, in_fit, x, at)


def typical_offset(rows: Rows, in_fit: Array) -> float | None:
    """Return the typical offset, unless the new rows of a `Profile` bring their own."""
    spec = None if rows.x.spec and rows.x.spec.is_lagged else rows.x.spec
    if rows.offset is None or (spec and spec.offset is not True):
        return None
    values = rows.offset.vector()
    if spec and spec.parsed.offsets:
        from ...formula.evaluation import Evaluator

        evaluator = Evaluator(observed.formula_table(rows.x), spec.state)
        for part in spec.parsed.offsets:
            term: Any = evaluator.value(part, False)
            values -= term.columns[part.label]
    return typical(values, in_fit)


def typical(values: Array, rows: Array) -> float:
    """Return the lower median, which is a value that occurs: a dummy column stays 0 or 1."""
    return float(values[_median_row(values, _sample(rows))])


def _sample(rows: Array) -> Array:
    if len(rows) <= _SAMPLE:
        return rows
    return rows[np.sort(np.random.default_rng(0).integers(len(rows), size=_SAMPLE))]


def _median_row(values: Array, rows: Array) -> int:
    middle = (len(rows) - 1) // 2
    return int(rows[np.argpartition(values[rows], middle)[middle]])


def _pick(names: list[str], x: Any, at: Mapping[str, Any]) -> str:
    """Return the name of the predictor on the axis, and check that `at` names others."""
    if not names:
        raise ValueError("the fit has no predictor to draw it against")
    name = names[choose("x", x, names)]
    if not isinstance(at, Mapping):
        raise TypeError(f"at must map the names of predictors to values, not {at!r}")
    if wrong := [key for key in at if key == name or key not in names]:
        raise ValueError(f"at must name predictors other than {name!r}, not {wrong[0]!r}")
    return name


def _span(values: Array, only_seen: bool = False) -> Array:
    """Return even steps, with more where the rows are dense: a curve may bend anywhere."""
    shares = np.linspace(0, 1, _STEPS // 2)
    dense = np.quantile(values[:: 1 + len(values) // 5000], shares, method="lower")
    even = np.linspace(values.min(), values.max(), 2 if only_seen else _STEPS)
    return np.unique(np.append(even, dense))


def _of_arrays(rows: Rows, in_fit: Array, x: Any, at: Mapping[str, Any]) -> Profile:
    """Return the profile of a fit to arrays."""
    columns, sample = observed.named_columns(rows.x), _sample(in_fit)
    names = list(columns) or list(coefficient_names(None, rows.x.count, False))
    name = _pick(names, x, at)
    if wrong := [key for key, value in at.items() if not isinstance(value, Real)]:
        raise TypeError(f"at must give {wrong[0]!r} one number, not {at[wrong[0]]!r}")
    if rows.x.sparse:
        block = rows.x.array
        values = block.column(names.index(name))[in_fit]
        medians = _sparse_medians(block, in_fit)
    else:
        values = columns[name][in_fit].astype(np.float64)
        medians = [typical(column, sample) for column in columns.values()]
    grid = _span(values)
    held = {key: at.get(key, m) for key, m in zip(names, medians, strict=True) if key != name}
    matrix = np.column_stack([np.full(len(grid), held.get(key, grid), float) for key in names])
    new = Columns("new", matrix[:, 0] if rows.x.flat else matrix)
    new.names = rows.x.names
    return Profile(name, values, grid, new, held)


def _sparse_medians(block: Sparse, rows: Array) -> list[float]:
    """Return each column's median. It is 0 unless the column has entries in half the rows."""
    busy = 2 * np.bincount(block.codes, minlength=block.width) >= len(rows)
    return [typical(block.column(j), rows) if busy[j] else 0.0 for j in range(block.width)]


def _variables(x: Columns, lagged: Collection[str]) -> tuple[list[str], set[str], set[str]]:
    """Return the predictors' names; those that factors are made of; and those that are factors.

    The last two differ in a term such as C(x > 0). A `lagged` factor is named by its label.
    """
    if (spec := x.spec) is None:
        return list(x.names or ()), set(), set()
    factors, offsets = spec.parsed.factors, () if spec.is_lagged else spec.parsed.offsets
    names: list[str] = []
    for part in (*factors, *offsets):
        own = [name for name in part.names if observed.is_column(spec, name)]
        names += [part.label] if part.label in lagged else own
    if isinstance(spec.offset, str) and not spec.is_lagged:
        names.append(spec.offset)
    inputs = [pair for i in spec.codings for pair in factors[i].inputs]
    labelled = {name for name, role in inputs if role == "labels"}
    return list(dict.fromkeys(names)), {name for name, _ in inputs}, labelled


def _of_table(rows: Rows, in_fit: Array, x: Any, at: Mapping[str, Any]) -> Profile:
    """Return the profile of a fit to a table.

    Where possible, new rows are made of the caller's own cells, so that levels keep their type.
    """
    table, spec, sample = observed.formula_table(rows.x), rows.x.spec, _sample(in_fit)
    values = lagged_values(spec, table) if spec else {}
    lagged = {label: LaggedVariable(value) for label, value in values.items()}
    names, coded, labelled = _variables(rows.x, lagged)
    if spec and lagged and isinstance(at, Mapping):  # A variable stands for the term that lags it.
        parts = [part for part in spec.parsed.factors[::-1] if part.label in lagged]
        terms = {key: part.label for part in parts for key in part.names if key not in names}
        x = terms.get(x, x) if isinstance(x, str) else x
        at = {terms.get(key, key): value for key, value in at.items()}
    name = _pick(names, x, at)
    if wrong := [key for key, value in at.items() if np.ndim(value)]:
        raise TypeError(f"at must give {wrong[0]!r} one value, not {at[wrong[0]]!r}")
    variables = {key: lagged.get(key) or table.variable(key, "the formula") for key in names}
    labelled |= {key for key, found in variables.items() if found.kind in ("text", "boolean")}
    along = _axis(name, variables[name], in_fit, name in labelled, name in coded)
    new, count = {name: along.new}, len(along.grid)
    for key, other in variables.items():
        if key in at:
            new[key] = along.held[key] = at[key]
        elif key != name:
            along.held[key], row = _typical_cell(other, sample, key in labelled)
            new[key] = other.column[np.full(count, row)]
    if not (spec and spec.is_lagged):
        return along._replace(new=new)
    for key, own in lagged.items():
        cells = new.pop(key)
        values[key] = own.at_value(key, cells, count) if key in at else own.at_rows(cells)
    return along._replace(new=design_with(spec, new, values, count))


def _axis(name: str, variable: Any, rows: Array, is_labelled: bool, only_seen: bool) -> Profile:
    """Return the profile of one variable alone, whose `new` is its cell at each point of the grid.

    With `only_seen`, or where cells cannot be made from numbers, they are those of the fit's rows.
    """
    if len(getattr(variable.column, "shape", ())) > 1:
        raise ValueError(f"{name!r} is a matrix, which cannot be an axis; choose x=")
    times = None if is_labelled or variable.kind != "time" else _times(variable.labels)
    if is_labelled or (variable.kind == "time" and times is None):
        levels, values, examples = _levels(name, variable.labels, rows)
        grid = np.arange(len(levels), dtype=np.float64)
        return Profile(name, values, grid, variable.column[examples], {}, levels)
    values = (variable.numbers if times is None else times[0])[rows].astype(np.float64)
    grid = _span(values[~np.isnan(values)], only_seen)
    if times is None and not isinstance(variable, LaggedVariable):
        return Profile(name, values, grid, grid, {})
    order = np.argsort(values)
    nearest = order[np.unique(np.searchsorted(values[order], grid))]
    cells, unit = variable.column[rows[nearest]], times and times[1]
    return Profile(name, values, values[nearest], cells, {}, time_unit=unit)


def _times(labels: Any) -> tuple[Array, str] | None:
    """Return each row's time as matplotlib's number for a "date", or as a duration in "days".

    It is None for other kinds, such as the time of day.
    """
    import pandas as pd
    from matplotlib.dates import date2num

    levels = pd.Index(labels.levels)
    if isinstance(levels, pd.PeriodIndex):
        levels = levels.to_timestamp()
    if isinstance(levels, pd.TimedeltaIndex):
        numbers, unit = (levels / pd.Timedelta(days=1)).to_numpy(), "days"
    elif levels.inferred_type in ("datetime64", "datetime", "date"):
        numbers, unit = date2num(pd.DatetimeIndex(levels).tz_localize(None).to_numpy()), "date"
    else:
        return None
    return np.append(numbers, np.nan)[labels.codes], unit


def _levels(name: str, labels: Any, rows: Array) -> tuple[list[Any], Array, Array]:
    """Return the levels in the fit, in order; each row's place among them; and a row of each."""
    codes, examples = labels.codes[rows], np.full(len(labels.levels) + 1, -1)
    examples[codes] = rows
    used = np.flatnonzero(examples[:-1] >= 0).tolist()
    if len(used) > _MOST_LEVELS:
        raise ValueError(f"{name!r} has {len(used):,} levels, too many to draw; choose x=")
    if not labels.declared:
        used.sort(key=labels.levels.__getitem__)
    places = np.full(len(examples), np.nan)
    places[used] = range(len(used))
    return [labels.levels[i] for i in used], places[codes], examples[used]


def _typical_cell(variable: Any, rows: Array, labelled: bool) -> tuple[Any, int]:
    """Return the lower median or, of a factor, the commonest level, and a row that has it."""
    if variable.missing is not None and not variable.missing[rows].all():
        rows = rows[~variable.missing[rows]]  # A term such as fillna keeps the others in the fit.
    if variable.kind == "time" and not labelled and (times := _times(variable.labels)):
        row = _median_row(times[0], rows)
        return variable.labels.levels[variable.labels.codes[row]], row
    if labelled or variable.kind == "time":
        codes, levels, _ = variable.labels
        counts = np.bincount(codes[rows] + 1)
        row = int(rows[counts[codes[rows] + 1].argmax()])
        return levels[codes[row]], row
    values = variable.numbers
    row = _median_row(values if values.ndim == 1 else values[:, 0], rows)
    return values[row].tolist(), row
