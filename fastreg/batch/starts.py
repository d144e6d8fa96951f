"""The starts and bounds of a batch of curves: each value is shared, or is an array of them."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ..data.columns import Array, as_table
from ..data.frames import axis_labels, row_labels
from ..data.keys import key_list, to_key
from ..intake.curves import parameters
from ..support.errors import BadStartError
from ..tape.model import Model
from .arguments import in_order
from .axes import batch_axes, check_labels, is_xarray
from .problems import Problems
from .stacking import to_array


class StartsAndBounds(NamedTuple):
    """Starts and bounds: a column for each parameter, and a row for each problem or for all."""

    start: Array
    lower: Array
    upper: Array
    #: Further starts, along a second axis. A problem that has fewer has NaN for the rest.
    others: Array = np.empty((1, 0, 0))

    @classmethod
    def unbounded(cls, start: Array) -> "StartsAndBounds":
        """Return these starts with no bounds."""
        upper = np.full((1, start.shape[1]), np.inf)
        return cls(start, -upper, upper)

    def valid_start(self) -> list[float]:
        """Return the first start that is finite, if there is one."""
        first = np.isfinite(self.start).all(axis=1).argmax() if len(self.start) > 1 else 0
        return self.start[first].tolist()

    def of(self, b: int) -> list[list[float]]:
        """Return problem b's start, lower bounds and upper bounds."""
        return [values[b if len(values) > 1 else 0].tolist() for values in self[:3]]

    def median_start(self, columns: list[int]) -> Array:
        """Return the medians of some parameters' finite starts, within all problems' bounds."""
        points = self.start[np.isfinite(self.start).all(axis=1)][:, columns]
        middle = np.median(points, axis=0) if len(points) > 1 else points.sum(axis=0)
        return middle.clip(self.lower[:, columns].max(axis=0), self.upper[:, columns].min(axis=0))

    def others_of(self, b: int) -> list[list[float]]:
        """Return problem b's further starts."""
        points = self.others[b if len(self.others) > 1 else 0].tolist()
        return [point for point in points if not math.isnan(point[0])]

    def with_starts(self, starts: Any, names: Sequence[str]) -> "StartsAndBounds":
        """Return the box with the further starts that the argument `starts` asks for."""
        if starts is None:
            return self
        count = max(map(len, self))
        points = np.full((count, 0, len(names)), np.nan)
        for b in range(count):
            start, lower, upper = self.of(b)
            with suppress(*[BadStartError] * (count > 1)):  # Its own start will have to do.
                found = parameters.with_starts([start], starts, (lower, upper), names)[1:]
                found += self.others_of(b)
                if not points.size:
                    points = np.full((count, len(found) + self.others.shape[1], len(names)), np.nan)
                points[b, : len(found)] = np.reshape(found, (-1, len(names)))
        return self._replace(others=points)


def by_parameter(
    argument: str, value: Any, key_names: Sequence[str], problems: Problems | None = None
) -> Any:
    """Return a start or a bound as a single fit takes it, but with any values for each problem.

    Such values keep their labels. Those of a table are its index, or its columns of `key_names`.
    """
    if (
        value is None
        or np.isscalar(value)
        or (not hasattr(type(value), "columns") and parameters.by_name(value))
    ):
        return value
    if not isinstance(value, np.ndarray | list | tuple):
        table = as_table(argument, value)
        if hasattr(table, "columns"):
            return _table_columns(table, key_names)
        if len(axes := axis_labels(value)) > 1:  # an array like xarray's
            if problems and is_xarray(value):  # The batch's dimensions go first.
                known = [axis.name for axis in batch_axes(problems.axes, problems.shape)]
                axes = axis_labels(
                    value := value.transpose(*filter(value.dims.__contains__, known), ...)
                )
            entries, names = [value[..., j] for j in range(value.shape[-1])], axes[-1][1]
            named = names is not None and all(isinstance(name, str) for name in names)
            return dict(zip(names, entries, strict=True)) if named else entries
    if isinstance(value, list | tuple):
        if problems and any(row_labels(entry) is not None for entry in value[:1]):
            return _from_series(value, problems)
        if not any(np.ndim(entry) for entry in value[:1]):
            return value
        with suppress(ValueError):  # Or else it has an entry for each parameter.
            if problems and (array := np.asarray(value)).shape[:-1] == problems.shape:
                return list(np.moveaxis(array, -1, 0))
        return value
    array = to_array(argument, value)
    return list(np.moveaxis(array, -1, 0)) if array.ndim > 1 else array.ravel().tolist()


def _table_columns(table: Any, key_names: Sequence[str]) -> dict[str, Any]:
    """Return each column of a narwhals frame, labelled by the keys if the frame has them."""
    if not (key_names and set(key_names) <= set(table.columns)):
        return {name: table[name].to_native() for name in table.columns}
    import pandas as pd

    keys = pd.MultiIndex.from_arrays([table[key].to_list() for key in key_names], names=key_names)
    others = [name for name in table.columns if name not in key_names]
    return {name: pd.Series(table[name].to_numpy(), keys) for name in others}


def _from_series(entries: Any, problems: Problems) -> Any:
    """Return values by parameter from a list of series, one for each parameter or each problem."""
    import pandas as pd

    first, axis = entries[0], problems.axes.get("0")
    labels = key_list(problems.groups.keys) if problems.groups else axis and axis.labels
    by_problem = labels is not None and set(map(to_key, labels)) <= set(
        map(to_key, row_labels(first))
    )
    if by_problem or (len(entries),) != problems.shape:
        return entries
    frame = pd.DataFrame(list(entries))
    columns = [frame[name].to_numpy() for name in frame]
    return dict(zip(frame, columns, strict=True)) if parameters.by_name(first) else columns


def _arrange(
    argument: str, value: Any, problems: Problems, place: Callable[[Any], Sequence[float]]
) -> Array:
    """Return an argument as a row for each problem, or one for all.

    `place` reads the single fit's argument. Given the entries' indexes in place of their values, it
    tells which entry belongs to each parameter.
    """
    if type(value) is list and all(type(entry) in (float, int) for entry in value):
        return np.array([place(value)], np.float64)
    shape, groups = problems.shape, problems.groups
    value = by_parameter(argument, value, groups.names if groups else (), problems)
    named = parameters.by_name(value)
    entries = list(dict(value).values()) if named else value
    if isinstance(entries, list | tuple):
        for entry in entries if not groups else ():  # A stack's must be in its order already.
            if not is_xarray(entry):
                check_labels({argument: (entry, "")}, problems.axes)
        entries = [in_order(argument, entry, problems) for entry in entries]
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
    function: Any, start: Any, bounds: Any, fixed: Any, jac: Any, problems: Problems
) -> tuple[Model, tuple[str, ...], StartsAndBounds]:
    """Return the model, its parameters' names, and their starts. Shared faults raise here."""
    found: list[Any] = []

    def place_start(value: Any) -> Sequence[float]:
        found[:] = parameters.to_model(function, value, fixed, jac)
        return found[1]

    points = _arrange("start", start, problems, place_start)
    model, _, names = found
    if bounds is None:
        return model, names, StartsAndBounds.unbounded(points)
    lower, upper = (
        _arrange(
            "bounds",
            side,
            problems,
            partial(parameters.to_side, free=model.names, names=names, end=end),
        )
        for side, end in zip(parameters.to_sides(bounds), (-math.inf, math.inf), strict=True)
    )
    if len(lower) == len(upper) == 1:
        limits = parameters.to_bounds((lower[0], upper[0]), model.names, model.names)
        if len(points) == 1:
            parameters.check_inside("start", points[0].tolist(), limits, model.names)
    return model, names, StartsAndBounds(points, lower, upper)
