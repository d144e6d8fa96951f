"""The labels on the axes of a stack's arguments. They must agree, since values match by position.

Before that, xarray's arrays are transposed so that their dimensions match by name.
"""

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..data.columns import Extent, check_aligned
from ..data.frames import axis_labels


class Axis(NamedTuple):
    """One axis of an argument, with its dimension's name and its pandas index if it has them."""

    argument: str
    name: Any
    labels: Any


#: By role: "n" for the rows, "p" for the columns, and "0", "1", ... for the batch's from the last.
Axes = dict[str, Axis]
#: By name, the dimensions, values and attributes of an xarray response's coordinates. The values
#: of one that is an axis's own labels are None.
Coordinates = dict[str, tuple[tuple[Any, ...], Any, dict[str, Any]]]
#: Arguments of these types have no labels or units to check.
PLAIN = frozenset({np.ndarray, type(None)})
_ROLES = {"n": "rows", "p": "columns"}


def check_labels(arguments: dict[str, tuple[Any, str]], known: Axes | None = None) -> Axes:
    """Raise ValueError if labelled arguments disagree on an axis, and return those of each role.

    Each argument comes with the roles of its last axes, as in "n", "np", "pn" or "p". Earlier axes
    are the batch's. Labels that are `known` already, such as a fit's, are compared too.
    """
    found = dict(known or {})
    if PLAIN.issuperset([type(value) for value, _ in arguments.values()]):
        return found
    for argument, (value, roles) in arguments.items():
        axes = axis_labels(value)
        places = [*reversed(roles), *map(str, range(len(axes)))]
        for role, (name, labels) in zip(places, reversed(axes), strict=False):
            _add(found, role, Axis(argument, name, labels))
    _check_lists(arguments, found)
    return found


def check_rows(argument: str, rows: int, others: Sequence[Any], axes: Axes) -> None:
    """Raise ValueError unless vectors, as `check_aligned` takes them, have a stack's rows."""
    check_aligned(Extent(argument, rows, None), others)
    for other in others:
        _add(dict(axes), "n", Axis(other.argument, None, other.index))


def row_index(axes: Axes) -> Any:
    """Return the labels of the rows, or None if they have none but their positions."""
    labels = axes["n"].labels if "n" in axes else None
    return None if labels is None or _is_default(labels) else labels


def batch_axes(axes: Axes, shape: tuple[int, ...]) -> list[Axis]:
    """Return the batch's axes in order. Pandas's default index counts as no labels."""
    found = []
    for k, size in enumerate(shape):
        axis = axes.get(str(len(shape) - 1 - k), Axis("y", None, None))
        labels = axis.labels
        if labels is not None and (len(labels) != size or (axis.name is None and is_bare(labels))):
            axis = axis._replace(labels=None)
        found.append(axis)
    return found


def is_bare(labels: Any) -> bool:
    """Return whether an index says no more than positions do."""
    return labels.name is None and _is_default(labels)


def is_xarray(value: Any) -> bool:
    """Return whether `value` is an array whose dimensions can be arranged by name."""
    kind = type(value)
    return kind not in PLAIN and hasattr(kind, "expand_dims") and hasattr(kind, "dtype")


def in_dimensions(value: Any, dims: Sequence[Any]) -> Any:
    """Return a view of an xarray array with these dimensions. Those that it lacks have length 1."""
    absent = [dim for dim in dims if dim not in value.dims]
    return value.drop_vars(absent, errors="ignore").expand_dims(absent).transpose(*dims)


class Dimensions(NamedTuple):
    """The dimensions of an xarray response, by which the other arguments are arranged."""

    y: Any
    batch: tuple[Any, ...]
    rows: Any

    @classmethod
    def of(cls, y: Any, dim: Any) -> "Dimensions | None":
        """Return those of y, whose rows run along `dim`, or None if y has no named dimensions."""
        if not (is_xarray(y) and y.dims):
            if dim is not None:
                raise TypeError(
                    f"dim is for a response that is an xarray DataArray, not {type(y).__name__}"
                )
            return None
        rows = y.dims[-1] if dim is None else dim
        if not isinstance(rows, Hashable) or rows not in y.dims:
            raise ValueError(f"dim must be one of y's dimensions {y.dims}, not {dim!r:.40}")
        return cls(y, tuple(own for own in y.dims if own != rows), rows)

    @property
    def row_axis(self) -> int | None:
        """Where y has its rows, if that is not last."""
        return None if self.rows == self.y.dims[-1] else self.y.dims.index(self.rows)

    def arrange(self, argument: str, value: Any, roles: str = "n") -> Any:
        """Return a view with the batch's axes and then those of `roles`: "n", "np" or "pn".

        An argument whose dimensions are not y's is left to match by position.
        """
        if not is_xarray(value):
            return self._by_position(argument, value, roles)
        own = [dim for dim in value.dims if dim not in self.y.dims]
        is_renamed = value.shape == self.y.shape and value.dims[-1] == self.y.dims[-1] == self.rows
        if own and (len(own) >= len(roles) or self.rows not in value.dims or is_renamed):
            return value
        if self.rows not in value.dims:
            value = value.drop_vars(self.rows, errors="ignore")
            value = value.expand_dims({self.rows: self.y.sizes[self.rows]})
        if set(self.batch).isdisjoint(value.dims):
            return value.transpose(self.rows, ...) if roles == "np" else value
        last = {"n": self.rows, "p": own[0] if own else " column"}
        return in_dimensions(value, [*self.batch, *map(last.get, roles)])

    def _by_position(self, argument: str, value: Any, roles: str) -> Any:
        """Move the rows of a plain array that is laid out as y is."""
        shape, axis = self.y.shape, self.row_axis
        if axis is None or not isinstance(value, np.ndarray) or value.shape[: len(shape)] != shape:
            return value
        if value.ndim == 2 and len(roles) > 1:
            raise ValueError(
                f"{argument} has the shape of y, so it could be shared or have a column for each "
                "problem; make it a DataArray, whose dimensions say which"
            )
        moved = value.transpose(
            *np.delete(np.arange(len(shape)), axis), axis, *range(len(shape), value.ndim)
        )
        if len(roles) == 1:
            return moved
        moved = moved[..., None] if value.ndim == len(shape) else moved
        return moved if roles == "np" else moved.swapaxes(-1, -2)

    def coordinates(self) -> Coordinates:
        """Return y's coordinates that do not vary along the rows, with their plain attributes."""
        found: Coordinates = {}
        for name, own in self.y.coords.items():
            if self.rows in own.dims:
                continue
            values = None if name in self.y.indexes else own.to_numpy()
            is_plain = (
                values is None or values.dtype != object or all(type(v) is str for v in values.flat)
            )
            if is_plain:
                attributes = {k: v for k, v in own.attrs.items() if np.isscalar(v)}
                found[name] = own.dims, values if values is None else values.copy(), attributes
        return found


def _add(found: Axes, role: str, axis: Axis) -> None:
    """Record an axis in its role, and raise if it contradicts those that have been found."""
    for other_role, other in found.items():
        if axis.name is not None and other.name == axis.name and other_role != role:
            raise ValueError(
                f"the dimension {axis.name!r} has different places in {other.argument} and "
                f"{axis.argument}. A stack matches by position: transpose one of them"
            )
    first = found.setdefault(role, axis)
    if first is axis:
        return
    if _differ(first.labels, axis.labels):
        raise ValueError(
            f"the labels of the {_ROLES.get(role, 'problems')} in {first.argument} and "
            f"{axis.argument} differ. A stack matches by position: align the two, or pass plain "
            "arrays"
        )
    if axis.labels is not None and (first.labels is None or _is_default(first.labels)):
        first = first._replace(argument=axis.argument, labels=axis.labels)
    found[role] = first._replace(name=axis.name if first.name is None else first.name)


def _check_lists(arguments: dict[str, tuple[Any, str]], shared: Axes) -> None:
    """Check lists that hold a series or a frame for each problem, which has its own rows."""
    lists = {
        argument: (value, roles)
        for argument, (value, roles) in arguments.items()
        if isinstance(value, list | tuple)
        and len(value)
        and len(axis_labels(value[0])) == len(roles)
    }
    for i in range(min((len(value) for value, _ in lists.values()), default=0)):
        own = {f"{argument}[{i}]": (value[i], roles) for argument, (value, roles) in lists.items()}
        columns = check_labels(own, shared).get("p")
        # Problems may each have their own variables, but not the same ones in another order.
        if i == 0:
            first = columns
        elif first and columns and _is_shuffled(first.labels, columns.labels):
            _add({"p": first}, "p", columns)


def _is_default(labels: Any) -> bool:
    """Return whether labels only count from 0, as pandas' and Polars's own do."""
    if labels.dtype.kind in "iu":
        return np.array_equal(labels, np.arange(len(labels)))
    return all(isinstance(label, str) and label == f"column_{i}" for i, label in enumerate(labels))


def _is_shuffled(first: Any, second: Any) -> bool:
    """Return whether two sets of labels are the same, but in another order."""
    if first is None or second is None or first.equals(second):
        return False
    first, second = (list(map(str, labels)) for labels in (first, second))
    return first != second and sorted(first) == sorted(second)


def _differ(first: Any, second: Any) -> bool:
    """Return whether labels contradict each other. Lengths that differ are for the caller to judge.

    They are compared as text too, since the header of a file turns numbers and dates into that.
    """
    if first is None or second is None or len(first) != len(second) or first.equals(second):
        return False
    if _is_default(first) or _is_default(second):
        return first.dtype.kind == second.dtype.kind and _is_shuffled(first, second)
    return not first.to_flat_index().astype(str).equals(second.to_flat_index().astype(str))
