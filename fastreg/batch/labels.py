"""How a batch names its problems, and what an index such as `fits["TP53"]` picks from them."""

import math
from contextlib import suppress
from datetime import date
from types import SimpleNamespace
from typing import Any

import numpy as np

from ..data.columns import Array
from ..data.keys import key_column, key_list, to_key
from ..support.frozen import lazy
from .arguments import to_flags
from .axes import Axes, Axis, Coordinates, batch_axes, in_dimensions, is_xarray
from .many import ManyFits


class Labelled(ManyFits):
    """The keys of groups, or the labels that a stack's axes got from pandas or xarray."""

    #: The batch's axes.
    shape: tuple[int, ...]
    #: The keys of groups and the names of their fields. A stack has neither.
    _group_keys: Array | None
    _key_names: tuple[str, ...]
    #: Each group's place in the order that its keys declare, or None if they declare none.
    _key_ranks: Array | None = None
    #: The labels of a stack's problems and columns, and an xarray response's other coordinates.
    _axes: Axes
    _coordinates: Coordinates | None = None
    _library: str | None

    @lazy
    def keys(self) -> Array | None:
        """Each problem's key, with a field for each part if it has several. None without labels.

        Those of groups are sorted. Those of a stack are y's labels, in y's order.
        """
        if self._key_names:
            return self._group_keys
        if all(axis.labels is None for axis in batch_axes(self._axes, self.shape)):
            return None
        fields = self._fields()
        if len(fields) == 1:
            return next(iter(fields.values()))[1].copy()
        keys = np.empty(self.shape, [(name, own.dtype) for name, (_, own) in fields.items()])
        for name, (k, values) in fields.items():
            keys[name] = values.reshape(-1, *[1] * (len(self.shape) - 1 - k))
        return keys

    @lazy
    def _numbers(self) -> Array:
        return np.arange(math.prod(self.shape)).reshape(self.shape)

    @lazy
    def _places(self) -> dict[Any, int]:
        assert self.keys is not None
        return {key: b for b, key in enumerate(key_list(self.keys))}

    def _dimensions(self) -> list[Axis]:
        """Return the batch's axes, each with a name, and with its labels as an index or None."""
        if (keys := self._group_keys) is not None:
            index = _to_index({n: keys[n] if keys.dtype.names else keys for n in self._key_names})
            return [Axis("by", index.name or "fit", index)]
        found = []
        for k, axis in enumerate(batch_axes(self._axes, self.shape)):
            default = f"fit{k if self.shape[1:] else ''}"
            names = axis.name, getattr(axis.labels, "name", None), default
            found.append(axis._replace(name=next(name for name in names if name is not None)))
        return found

    def _fields(self) -> dict[str, tuple[int, Array]]:
        """Return, by name, the axis and the values of each part of the keys, or else positions."""
        if (keys := self._group_keys) is not None:
            return {name: (0, keys[name] if keys.dtype.names else keys) for name in self._key_names}
        fields: dict[str, tuple[int, Array]] = {}
        for k, (_, name, labels) in enumerate(self._dimensions()):
            if labels is None:
                fields[str(name)] = k, np.arange(self.shape[k])
            elif labels.nlevels == 1:
                fields[str(name)] = k, labels.get_level_values(0).to_numpy()
            else:
                for i, level in enumerate(labels.names):
                    own = f"{name}{i}" if level is None or str(level) in fields else str(level)
                    fields[own] = k, labels.get_level_values(i).to_numpy()
        return fields

    def _key_columns(self, problems: Array) -> dict[str, Any]:
        fields = self._fields().items()
        if not len(problems):
            return {name: own[:0] for name, (_, own) in fields}
        at = np.unravel_index(problems, self.shape)
        return {name: key_column(own, at[k], self._library) for name, (k, own) in fields}

    def _lined_up(self, value: Any, last: int, rows_last: bool = False) -> Any:
        """Return a new xarray argument with the batch's dimensions first, and so many `last` ones.

        If it has only its rows besides, it gets an axis for the one predictor.
        """
        if not is_xarray(value):
            return value
        dims = [axis.name for axis in batch_axes(self._axes, self.shape)]
        own = [dim for dim in value.dims if dim not in dims]
        if None in dims or not 0 < len(own) <= last or len(own) == value.ndim:
            return value
        if len(own) < last:
            own.insert(0 if rows_last else 1, " column")
        return in_dimensions(value, [*dims, *own])

    def _find(self, which: Any) -> tuple[Any, dict[str, Any]]:
        """Return the number of the problem that an index picks, or an array of those of several.

        With an array come the fields that label the smaller batch.
        """
        if self._key_names:
            places = self._find_groups(which)
            return places, {"_group_keys": self._group_keys[places]} if np.ndim(places) else {}  # type: ignore[index]
        entries = which if isinstance(which, tuple) else (which,)
        if len(entries) == len(self.shape) and all(type(entry) is int for entry in entries):
            return self._numbers[entries], {}
        axes = self._dimensions()
        if isinstance(which, np.void):
            entries = to_key(which)
        if len(axes) == 1 < len(entries) == getattr(axes[0].labels, "nlevels", 0):
            entries = (entries,)
        dims = [axis.name for axis in axes]
        if is_xarray(which) and which.ndim == 1 and which.dims[0] in dims[1:]:
            entries = (*[slice(None)] * dims.index(which.dims[0]), which)
        if len(entries) == 1 and _is_flags(which) and (len(axes) == 1 or np.ndim(which) > 1):
            places = np.flatnonzero(self._flags(which))
            return places, self._labels_at([places]) if len(axes) == 1 else self._flattened(places)
        for k in [k for k, entry in enumerate(entries) if entry is ...][:1]:
            rest = (slice(None),) * (len(axes) - len(entries) + 1)
            entries = (*entries[:k], *rest, *entries[k + 1 :])
        picks = list(map(_positions, entries, axes, self.shape))
        if len(entries) > len(axes) or (len(entries) < len(axes) and not any(map(np.ndim, picks))):
            raise IndexError(f"{which!r} does not pick one fit from a stack of {self.shape}")
        picks += map(np.arange, self.shape[len(picks) :])
        places = _pick(self._numbers, picks)
        return places, self._labels_at(picks) if places.ndim else {}

    def _flags(self, which: Any) -> Array:
        """Return a Boolean selection as a flat array, matched by any labels that it has."""
        keys = self._group_keys
        groups = keys is not None and SimpleNamespace(keys=keys, names=self._key_names)
        problems = SimpleNamespace(groups=groups, axes=self._axes, shape=self.shape)
        return to_flags("the selection", which, problems)

    def _find_groups(self, which: Any) -> Any:
        if isinstance(which, slice):
            return _positions(which, Axis("by", None, None), self.shape[0])
        if _is_flags(which):
            return np.flatnonzero(self._flags(which))
        if _is_several(which):
            return np.array([self._find_groups(key) for key in which], np.intp)
        if (place := self._places.get(to_key(which))) is not None:
            return place
        if isinstance(which, str) and isinstance(next(iter(self._places), None), date):
            with suppress(KeyError):
                return _positions(which, self._dimensions()[0], self.shape[0])
        raise KeyError(f"no group has the key {which!r}")

    def _labels_at(self, picks: list[Any]) -> dict[str, Any]:
        """Return the fields that label a position, or an array of them, along each axis."""
        dims, given = self._dimensions(), batch_axes(self._axes, self.shape)
        kept, coordinates = [], dict(self._coordinates or {})
        for axis, own, pick in zip(dims, given, picks, strict=True):
            if np.ndim(pick):
                kept.append(own if axis.labels is None else axis._replace(labels=axis.labels[pick]))
        by_name = {axis.name: pick for axis, pick in zip(dims, picks, strict=True)}
        for name, (own_dims, values, attributes) in (self._coordinates or {}).items():
            left = tuple(dim for dim in own_dims if np.ndim(by_name[dim]))
            if values is not None:
                values = np.asarray(_pick(values, [by_name[dim] for dim in own_dims]))
            coordinates[name] = left, values, attributes
        return self._with_axes(kept) | {"_coordinates": coordinates}

    def _flattened(self, places: Array) -> dict[str, Any]:
        """Return the fields that label some problems of several axes, as a batch of one axis."""
        if self.keys is None:
            return self._with_axes([]) | {"_coordinates": None}
        keys, dims = self.keys.ravel()[places], [axis.name for axis in self._dimensions()]
        at, coordinates = dict(zip(dims, np.unravel_index(places, self.shape), strict=True)), {}
        for name, (own, values, attributes) in (self._coordinates or {}).items():
            if values is not None:
                values = np.asarray(values[tuple(at[dim] for dim in own)])
            coordinates[name] = ("fit",) * bool(own), values, attributes
        index = _to_index({name: keys[name] for name in keys.dtype.names or ()})
        return self._with_axes([Axis("y", "fit", index)]) | {"_coordinates": coordinates}

    def _with_axes(self, axes: list[Axis]) -> dict[str, Any]:
        columns = {role: axis for role, axis in self._axes.items() if role == "p"}
        return {"_axes": columns | {str(k): axis for k, axis in enumerate(reversed(axes))}}

    def _dataset(self, variables: list[tuple[str, Array]]) -> Any:
        """Return an xarray `Dataset` of some members that have the batch's shape."""
        try:
            import xarray as xr
        except ImportError as error:
            raise ImportError(
                "to_xarray needs the package xarray, which is not installed"
            ) from error

        axes, found = self._dimensions(), xr.Dataset()
        for _, name, labels in axes:
            if labels is not None and labels.nlevels > 1:
                levels = [
                    f"{name}{i}" if own is None else own for i, own in enumerate(labels.names)
                ]
                index = xr.Coordinates.from_pandas_multiindex(labels.set_names(levels), name)
                found = found.assign_coords(index)
            elif labels is not None:
                found = found.assign_coords({name: labels.get_level_values(0).rename(name)})
        for name, (own, values, attributes) in (self._coordinates or {}).items():
            if values is not None and name not in dict(variables):  # Such as a height of 2 m.
                found = found.assign_coords({name: (own, values.copy())})
            if name in found.coords:
                found[name].attrs.update(attributes)
        dims = [axis.name for axis in axes]
        for name, values in variables:
            if name in found.variables or name in dims:
                raise ValueError(
                    f"a Dataset cannot have two variables or dimensions named {name!r}; rename one"
                )
            found[name] = dims, values.copy()
        return found


def _to_index(fields: dict[str, Array]) -> Any:
    """Return a pandas index with a level for each field."""
    import pandas as pd

    index = pd.MultiIndex.from_arrays(list(fields.values()), names=list(fields))
    return index if len(fields) > 1 else index.get_level_values(0)


def _is_several(entry: Any) -> bool:
    return isinstance(entry, list | range) or len(getattr(entry, "shape", ())) > 0


def _is_flags(entry: Any) -> bool:
    return _is_several(entry) and np.asarray(entry).dtype == bool


def _positions(entry: Any, axis: Axis, size: int) -> Any:
    """Return the position along an axis that one entry of an index picks, or an array of them."""
    if isinstance(entry, slice):
        if not all(isinstance(end, int | np.integer | None) for end in (entry.start, entry.stop)):
            raise TypeError(
                f"a slice of a batch is by position, so {entry} must have whole numbers"
            )
        return np.arange(size)[entry]
    if _is_flags(entry):
        problems = SimpleNamespace(groups=None, axes={"0": axis}, shape=(size,))
        return np.flatnonzero(to_flags("the selection", entry, problems))
    if _is_several(entry):
        if (array := np.asarray(entry)).dtype.kind in "iu" and array.ndim == 1:
            return np.arange(size)[array]
        return np.hstack([np.arange(0), *(_positions(own, axis, size) for own in entry)])
    if hasattr(entry, "dims") or isinstance(entry, np.ndarray):
        entry = np.asarray(entry)[()]
    if isinstance(entry, int | np.integer) and not isinstance(entry, bool | np.timedelta64):
        return np.arange(size)[entry]
    if axis.labels is None:
        raise IndexError(f"{entry!r} is not a position, and this axis of the stack has no labels")
    try:
        return np.arange(size)[axis.labels.get_loc(to_key(entry))]
    except KeyError:
        raise KeyError(f"no problem has the label {entry!r} along {axis.name!r}") from None


def _pick(values: Array, picks: list[Any]) -> Any:
    """Index each axis apart from the others, as xarray does. A single position drops its axis."""
    for k in reversed(range(len(picks))):
        values = np.take(values, picks[k], axis=k)
    return values
