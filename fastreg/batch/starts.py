"""The starts and bounds of a batch of curves: each value is shared, or is an array of them."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ..curves import parameters
from ..data.columns import Array, as_table
from ..tape.model import Model
from .problems import to_array


class Box(NamedTuple):
    """Each has a column for each free parameter, and a row for each problem or one for all."""

    start: Array
    lower: Array
    upper: Array

    @property
    def is_shared(self) -> bool:
        return all(len(values) == 1 for values in self)

    def of(self, b: int) -> list[list[float]]:
        return [values[b if len(values) > 1 else 0].tolist() for values in self]


def by_parameter(argument: str, value: Any, shape: tuple[int, ...] | None = None) -> Any:
    """As a single fit takes it, but that the value for a parameter may be an array."""
    if value is None or np.isscalar(value) or parameters.by_name(value):
        return value
    if not isinstance(value, np.ndarray | list | tuple):
        table = as_table(argument, value)
        if hasattr(table, "columns"):
            return {name: table[name].to_numpy() for name in table.columns}
    if isinstance(value, list | tuple):
        if not any(np.ndim(entry) for entry in value[:1]):
            return value
        with suppress(ValueError):  # Or else it has an entry for each parameter.
            if (array := np.asarray(value)).shape[:-1] == shape:
                return list(np.moveaxis(array, -1, 0))
        return value
    array = to_array(argument, value)
    return list(np.moveaxis(array, -1, 0)) if array.ndim > 1 else array.ravel().tolist()


def _arrange(
    argument: str, value: Any, shape: tuple[int, ...], place: Callable[[Any], Sequence[float]]
) -> Array:
    """`place` reads the single fit's argument. Here it is also given the entries' own indexes."""
    value = by_parameter(argument, value, shape)
    named = parameters.by_name(value)
    entries = list(dict(value).values()) if named else value
    if not isinstance(entries, list | tuple) or not any(np.ndim(entry) for entry in entries):
        return np.array([place(value)], np.float64)
    indexes = [None if entry is None else i for i, entry in enumerate(entries)]
    places = place(dict(zip(dict(value), indexes, strict=True)) if named else indexes)
    points = np.empty((*shape, len(places)))
    for j, index in enumerate(places):
        entry = to_array(argument, entries[int(index)]) if math.isfinite(index) else np.array(index)
        try:
            points[..., j] = entry
        except ValueError:
            raise ValueError(
                f"{argument} has values of shape {entry.shape} for a parameter, but the batch has "
                f"the shape {shape}"
            ) from None
    return points.reshape(-1, len(places))


def to_box(
    function: Any, start: Any, bounds: Any, fixed: Any, jac: Any, shape: tuple[int, ...]
) -> tuple[Model, tuple[str, ...], Box]:
    """Also the names of all the parameters. A fault that every problem has raises here."""
    found: list[Any] = []

    def place_start(value: Any) -> Sequence[float]:
        found[:] = parameters.to_model(function, value, fixed, jac)
        return found[1]

    points = _arrange("start", start, shape, place_start)
    model, _, names = found
    sides = (None, None) if bounds is None else parameters.to_sides(bounds)
    lower, upper = (
        _arrange(
            "bounds",
            side,
            shape,
            partial(parameters.to_side, free=model.names, names=names, end=end),
        )
        for side, end in zip(sides, (-math.inf, math.inf), strict=True)
    )
    if len(lower) == len(upper) == 1:
        limits = parameters.to_bounds((lower[0], upper[0]), model.names, model.names)
        if len(points) == 1:
            parameters.check_inside("start", points[0].tolist(), limits, model.names)
    return model, names, Box(points, lower, upper)
