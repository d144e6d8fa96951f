"""New rows along which one predictor varies while the others stay at typical values."""

from collections.abc import Mapping
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from ...data.columns import Array, Columns
from ...data.sparse import Sparse
from ...inference import observed
from ...rows.base import Rows
from .canvas import choose

_STEPS, _SAMPLE, _MOST_LEVELS = 200, 100_000, 60


class Profile(NamedTuple):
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


def profile(source: Rows, rows: Array, x: Any, at: Mapping[str, Any]) -> Profile:
    """`rows` are the positions of those in the fit."""
    return (_of_arrays if source.x.table is None else _of_table)(source, rows, x, at)


def typical_offset(source: Rows, rows: Array) -> float | None:
    """Of the `offset` argument, if it was an array. Other offsets come from the new rows."""
    recipe = source.x.spec
    if source.offset is None or (recipe and recipe.offset is not True):
        return None
    values = source.offset.take(slice(None))[:, 0]
    if recipe and recipe.parsed.offsets:
        from ...formula.evaluation import Evaluator

        evaluator = Evaluator(observed.formula_table(source.x), recipe.memory)
        for part in recipe.parsed.offsets:
            term: Any = evaluator.value(part, False)
            values -= term.columns[part.label]
    return typical(values, rows)


def typical(values: Array, rows: Array) -> float:
    """The lower median, which is a value that occurs: a dummy column stays 0 or 1."""
    return float(values[_median_row(values, _sample(rows))])


def _sample(rows: Array) -> Array:
    if len(rows) <= _SAMPLE:
        return rows
    return rows[np.sort(np.random.default_rng(0).integers(len(rows), size=_SAMPLE))]


def _median_row(values: Array, rows: Array) -> int:
    middle = (len(rows) - 1) // 2
    return int(rows[np.argpartition(values[rows], middle)[middle]])


def _pick(names: list[str], x: Any, at: Mapping[str, Any]) -> str:
    if not names:
        raise ValueError("the fit has no predictor to draw it against")
    name = names[choose("x", x, names)]
    if not isinstance(at, Mapping):
        raise TypeError(f"at must map the names of predictors to values, not {at!r}")
    if wrong := [key for key in at if key == name or key not in names]:
        raise ValueError(f"at must name predictors other than {name!r}, not {wrong[0]!r}")
    return name


def _span(values: Array, only_seen: bool = False) -> Array:
    """Even steps, with more where the rows are dense: a curve may bend anywhere."""
    shares = np.linspace(0, 1, _STEPS // 2)
    dense = np.quantile(values[:: 1 + len(values) // 5000], shares, method="lower")
    even = np.linspace(values.min(), values.max(), 2 if only_seen else _STEPS)
    return np.unique(np.append(even, dense))


def _of_arrays(source: Rows, rows: Array, x: Any, at: Mapping[str, Any]) -> Profile:
    columns, sample = observed.named_columns(source.x), _sample(rows)
    names = list(columns) or [f"x{j + 1}" for j in range(source.x.count)]
    name = _pick(names, x, at)
    if wrong := [key for key, value in at.items() if not isinstance(value, Real)]:
        raise TypeError(f"at must give {wrong[0]!r} one number, not {at[wrong[0]]!r}")
    if source.x.sparse:
        block = source.x.blocks[0][0]
        values = block.column(names.index(name))[rows]
        medians = _sparse_medians(block, rows)
    else:
        values = columns[name][rows].astype(np.float64)
        medians = [typical(column, sample) for column in columns.values()]
    grid = _span(values)
    held = {key: at.get(key, m) for key, m in zip(names, medians, strict=True) if key != name}
    matrix = np.column_stack([np.full(len(grid), held.get(key, grid), float) for key in names])
    new = Columns("new", matrix[:, 0] if source.x.flat else matrix)
    new.names = source.x.names
    return Profile(name, values, grid, new, held)


def _sparse_medians(block: Sparse, rows: Array) -> list[float]:
    """Only a column with entries in half the rows can have a median other than 0."""
    busy = 2 * np.bincount(block.codes, minlength=block.width) >= len(rows)
    return [typical(block.column(j), rows) if busy[j] else 0.0 for j in range(block.width)]


def _variables(x: Columns) -> tuple[list[str], set[str], set[str]]:
    """The names that new rows need; those that factors are made of; and those that are factors.

    The last two differ in a term such as C(x > 0).
    """
    if x.spec is None:
        return list(x.names or ()), set(), set()
    recipe = x.spec
    factors, offsets = recipe.parsed.factors, recipe.parsed.offsets
    used = (name for part in (*factors, *offsets) for name in part.names)
    names = [name for name in used if observed.is_column(recipe, name)]
    if isinstance(recipe.offset, str):
        names.append(recipe.offset)
    inputs = [pair for i in recipe.codings for pair in factors[i].inputs]
    labelled = {name for name, role in inputs if role == "labels"}
    return list(dict.fromkeys(names)), {name for name, _ in inputs}, labelled


def _of_table(source: Rows, rows: Array, x: Any, at: Mapping[str, Any]) -> Profile:
    """Where possible, new rows are made of the caller's own cells, so levels keep their type."""
    table, (names, coded, labelled) = observed.formula_table(source.x), _variables(source.x)
    name, sample = _pick(names, x, at), _sample(rows)
    if wrong := [key for key, value in at.items() if np.ndim(value)]:
        raise TypeError(f"at must give {wrong[0]!r} one value, not {at[wrong[0]]!r}")
    variables = {key: table.variable(key, "the formula") for key in names}
    labelled |= {
        key for key, found in variables.items() if found.kind in ("text", "boolean", "time")
    }
    variable, levels = variables[name], None
    if len(getattr(variable.column, "shape", ())) > 1:
        raise ValueError(f"{name!r} is a matrix, which cannot be an axis; choose x=")
    if name in labelled:
        levels, values, examples = _levels(name, variable.labels, rows)
        grid, varied = np.arange(len(levels), dtype=np.float64), variable.column[examples]
    else:
        values = variable.numbers[rows].astype(np.float64)
        grid = varied = _span(values[~np.isnan(values)], only_seen=name in coded)
    new, held = {name: varied}, {}
    for key, other in variables.items():
        if key in at:
            new[key] = held[key] = at[key]
        elif key != name:
            held[key], row = _typical_cell(other, sample, key in labelled)
            new[key] = other.column[np.full(len(grid), row)]
    return Profile(name, values, grid, new, held, levels)


def _levels(name: str, labels: Any, rows: Array) -> tuple[list[Any], Array, Array]:
    """Those in the fit, in order; each row's place among them; and a row of each."""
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
    """The lower median or, of a factor, the commonest level, and a row that has it."""
    if variable.missing is not None and not variable.missing[rows].all():
        rows = rows[~variable.missing[rows]]  # A term such as fillna keeps the others in the fit.
    if labelled:
        codes, levels, _ = variable.labels
        counts = np.bincount(codes[rows] + 1)
        row = int(rows[counts[codes[rows] + 1].argmax()])
        return levels[codes[row]], row
    values = variable.numbers
    row = _median_row(values if values.ndim == 1 else values[:, 0], rows)
    return values[row].tolist(), row
