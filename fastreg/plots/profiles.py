"""New rows along which one predictor varies while the others stay at typical values."""

import re
from collections.abc import Mapping
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from ..data.columns import Array, Columns
from ..engine.source import Source
from ..results import observed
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


def profile(source: Source, rows: Array, x: Any, at: Mapping[str, Any]) -> Profile:
    """`rows` are the positions of those in the fit."""
    table = observed.whole_table(source)
    if table is None:
        return _of_arrays(source, rows, x, at)
    return _of_table(table, source.x.names or (), rows, x, at)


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


def _pick(names: list[str], x: Any, at: Mapping[str, Any], allowed: list[str]) -> str:
    if not names:
        raise ValueError("the fit has no predictor to draw it against")
    name = names[choose("x", x, names)]
    if not isinstance(at, Mapping):
        raise TypeError(f"at must map the names of predictors to values, not {at!r}")
    if wrong := [key for key in at if key == name or key not in allowed]:
        raise ValueError(f"at must name predictors other than {name!r}, not {wrong[0]!r}")
    return name


def _span(values: Array) -> Array:
    """Even steps, with more where the rows are dense: a curve may bend anywhere."""
    dense = np.quantile(values[:: 1 + len(values) // 5000], np.linspace(0, 1, _STEPS // 2))
    return np.unique(np.append(np.linspace(values.min(), values.max(), _STEPS), dense))


def _of_arrays(source: Source, rows: Array, x: Any, at: Mapping[str, Any]) -> Profile:
    columns = observed.named_columns(source.x)
    name, sample = _pick(list(columns), x, at, list(columns)), _sample(rows)
    if wrong := [key for key, value in at.items() if not isinstance(value, Real)]:
        raise TypeError(f"at must give {wrong[0]!r} one number, not {at[wrong[0]]!r}")
    values = columns[name][rows].astype(np.float64)
    grid = _span(values)
    held = {
        other: at[other] if other in at else typical(column, sample)
        for other, column in columns.items()
        if other != name
    }
    matrix = np.column_stack([np.full(len(grid), held.get(key, grid), float) for key in columns])
    new = Columns("new", matrix[:, 0] if source.x.flat else matrix)
    new.names = source.x.names
    return Profile(name, values, grid, new, held)


def _of_table(
    table: Any, terms: tuple[str, ...], rows: Array, x: Any, at: Mapping[str, Any]
) -> Profile:
    import narwhals as nw
    import pandas as pd

    # A level's label could be mistaken for a column: C(g)[T.b] is about g, and not about b.
    terms_text = "\n".join(dict.fromkeys(re.sub(r"\[[^\]]*\]", "", term) for term in terms))
    columns = [column for column in table.columns if isinstance(column, str)]
    places = {
        column: found.start()
        for column in columns
        if (found := re.search(rf"(?<![\w.]){re.escape(column)}(?![\w.(])", terms_text))
    }
    names = sorted(places, key=places.__getitem__)
    name, sample = _pick(names, x, at, columns), _sample(rows)

    def is_factor(column: str) -> bool:
        wrapped = re.search(rf"\b(C|factor)\(`?{re.escape(column)}`?[,)]", terms_text)
        return bool(wrapped) or not table.schema[column].is_numeric()

    def typical_row(column: str) -> int:
        if not is_factor(column):
            return _median_row(table[column].cast(nw.Float64).to_numpy(), sample)
        codes = pd.factorize(table[column][sample].to_numpy())[0]
        return int(sample[(codes == np.bincount(codes).argmax()).argmax()])

    def gathered(column: str, chosen: Any) -> Any:
        return nw.maybe_reset_index(table[column][chosen])

    backend, levels = table.implementation, None
    if is_factor(name):
        series = table[name][rows]
        plain = series.to_native() if backend.is_pandas_like() else series.to_numpy()
        values, found = pd.factorize(plain, sort=True)
        if len(found) > _MOST_LEVELS:
            raise ValueError(f"{name!r} has {len(found):,} levels, too many to draw; choose x=")
        examples = np.empty(len(found), np.intp)
        examples[values] = rows
        grid, varied = np.arange(len(found), dtype=np.float64), gathered(name, examples)
        levels = varied.to_list()
    else:
        values = table[name].cast(nw.Float64).to_numpy()[rows]
        grid = _span(values)
        varied = nw.new_series(name, grid, backend=backend)
    # Numeric columns outside the terms are held too, since an offset may be made of them.
    fixed = {
        column: nw.new_series(column, [at[column]] * len(grid), backend=backend)
        if column in at
        else gathered(column, [typical_row(column)] * len(grid))
        for column in columns
        if column != name and (column in at or column in names or not is_factor(column))
    }
    new = nw.maybe_reset_index(table[[int(rows[0])] * len(grid)])
    new = new.with_columns(varied, *fixed.values()).to_native()
    held = {key: series.to_list()[0] for key, series in fixed.items() if key in names or key in at}
    return Profile(name, values.astype(np.float64), grid, new, held, levels)
