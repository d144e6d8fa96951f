"""Arguments that have a value for each problem, such as `mask` and `theta`."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ..data.columns import Array, real_array
from ..data.frames import axis_labels, unlabelled
from ..data.keys import key_list, to_key
from ..data.lazy import NeedsMemoryError, lazy_library
from ..support.checks import check_length
from .axes import batch_axes, in_dimensions, is_bare, is_xarray
from .problems import Problems


def is_each(value: Any) -> bool:
    """Return whether an argument holds many values, in place of one for all the problems."""
    if value is None or type(value) is float:
        return False
    return isinstance(value, list | tuple | Mapping) or len(getattr(value, "shape", ())) > 0


def in_order(argument: str, value: Any, problems: Problems) -> Any:
    """Return values that have labels as an array in the order of the problems, and others as given.

    Labels that no problem has are passed over.
    """
    if lazy_library(value) and not hasattr(value, "shape"):
        raise NeedsMemoryError.of(f"{argument} is lazy, but this call")
    if isinstance(value, Mapping):
        import pandas as pd

        value = pd.Series(dict(value))
    if not (own := axis_labels(value)):
        return value
    if groups := problems.groups:
        wanted, names = list[Any]([groups.keys]), groups.names
    else:
        axes = batch_axes(problems.axes, problems.shape)
        wanted, dims = [axis.labels for axis in axes], [axis.name for axis in axes]
        names = () if wanted[-1] is None else wanted[-1].names
        # "dim_0" is xarray's default name.
        if is_xarray(value) and None not in dims and value.dims[0] != "dim_0":
            if not set(value.dims) <= set(dims):
                raise ValueError(
                    f"{argument} has the dimensions {value.dims}, but the batch has {tuple(dims)}"
                )
            sizes = {
                dim: size
                for dim, size in zip(dims, problems.shape, strict=True)
                if dim not in value.dims
            }
            value = in_dimensions(
                value.drop_vars(list(sizes), errors="ignore").expand_dims(sizes), dims
            )
            own = axis_labels(value)
    array = np.asarray(unlabelled(value))
    for k, ((_, labels), keys) in enumerate(zip(own, wanted, strict=False)):
        if not (len(own) != len(wanted) or labels is None or keys is None or is_bare(labels)):
            if 1 < labels.nlevels == len(set(names)) and set(labels.names) == set(names):
                labels = labels.reorder_levels(names)
            array = array[(slice(None),) * k + (_places(argument, labels, keys),)]
    return array


def _places(argument: str, labels: Any, keys: Any) -> Any:
    """Return where each of the problems' `keys`, an array or an index, is among some `labels`."""
    if labels.equals(keys):
        return slice(None)
    given = labels.get_level_values(0) if labels.nlevels == 1 else labels
    places = {to_key(label): i for i, label in enumerate(given)}
    if len(places) < len(labels):
        raise ValueError(f"{argument} has several values with the label of one group or problem")
    keys = key_list(np.asarray(keys))
    if absent := [key for key in keys if key not in places]:
        raise ValueError(
            f"{argument} has no value labelled {absent[0]!r}. Its labels are matched to the "
            "problems' keys; to go by the keys' order, pass a plain array"
        )
    return [places[key] for key in keys]


def _flat(argument: str, values: Array, problems: Problems) -> Array:
    if values.shape != problems.shape:
        raise ValueError(
            f"{argument} has the shape {values.shape}, but the batch has {problems.shape}"
        )
    return values.flatten()


def to_flags(argument: str, value: Any, problems: Any) -> Array:
    """Return a Boolean for each problem, in a flat array."""
    check_length(argument, value)
    flags = in_order(argument, value, problems)
    try:
        flags = np.ma.filled(flags, False) if np.ma.isMA(flags) else np.asarray(flags)
    except ValueError as error:
        raise ValueError(f"{argument} is not a rectangular array: {error}") from None
    if flags.dtype != bool:
        raise TypeError(f"{argument} must hold True or False for each problem, not {flags.dtype}")
    return _flat(argument, flags, problems)


def apply_mask(mask: Any, problems: Problems) -> None:
    """Leave out the problems where `mask` is false."""
    if mask is not None and not (wanted := to_flags("mask", mask, problems)).all():
        problems.masked = ~wanted


def to_numbers(
    argument: str, value: Any, problems: Problems, rule: str, allows: Callable[[Array], Any]
) -> Array:
    """Return a finite number for each problem, for which `allows` holds. `rule` is that in words.

    A masked problem's is not looked at, and is replaced by another's.
    """
    check_length(argument, value)
    values = real_array(argument, in_order(argument, value, problems))
    values = _flat(argument, values, problems).astype(np.float64, copy=False)
    if (masked := problems.masked) is not None:
        values[masked] = 1.0 if masked.all() else values[masked.argmin()]
    bad = ~(np.isfinite(values) & allows(values))
    if (bad := bad if masked is None else bad & ~masked).any():
        b = int(bad.argmax())
        raise ValueError(
            f"{argument} must be {rule}, but is {values[b]} for {problems.describe(b)}; mask= can "
            "leave such problems out"
        )
    return values
