"""The records of Python's and NumPy's own types, beyond those that JSON and NPY have."""

import datetime
import decimal
import fractions
import uuid
import zoneinfo
from typing import Any

import numpy as np

from ..data.columns import Array
from ..support.frozen import ReadOnlyDict
from ..support.saved import require, saved

#: The most bytes in one value of a type that a file only names.
_WIDEST = 1 << 12


def _dtype(name: str) -> np.dtype:
    require((made := np.empty(0, name).dtype).itemsize <= _WIDEST, "a type's width and its limit")
    return made


def _pairs(keys: tuple[Any, ...], values: tuple[Any, ...]) -> dict[Any, Any]:
    return dict(zip(keys, values, strict=True))


def _ordered(items: Any) -> tuple[Any, ...]:
    """Return a set's items in an order that does not depend on their hashes."""
    return tuple(sorted(items, key=repr))


def _object_items(array: Array) -> Any:
    """Return an array's objects or, if it has fields, an array for each."""
    if names := array.dtype.names:
        return {name: array[name] for name in names}
    return tuple(array.ravel().tolist())


def _objects(shape: tuple[int, ...], items: Any) -> Array:
    if not isinstance(items, dict):
        return np.fromiter(items, object, len(items)).reshape(shape)
    require(items and all(own.shape == shape for own in items.values()), "an array's fields")
    array = np.empty(shape, [(name, own.dtype) for name, own in items.items()])
    for name, own in items.items():
        array[name] = own
    return array


def _scalar_value(scalar: np.generic) -> Any:
    """Return a NumPy scalar as a number if JSON holds that exactly, and else as an array."""
    return (
        scalar.item() if scalar.dtype.kind in "biuf" and scalar.itemsize <= 8 else np.array(scalar)
    )


def _scalar(dtype: str, value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return value[()]
    require(np.dtype(dtype).kind in "biuf", "a number and its type")
    return np.dtype(dtype).type(value)


def _zone(zone: datetime.tzinfo | None) -> Any:
    """Return a time zone's name in the IANA database, or else its offset."""
    name = getattr(zone, "key", None) or getattr(zone, "zone", None)
    if name or zone is None:
        return name
    if (offset := zone.utcoffset(None)) is None:
        raise TypeError(f"cannot save the time zone {zone!r}, which has no name; use zoneinfo")
    return offset


def _to_zone(zone: Any) -> datetime.tzinfo:
    return zoneinfo.ZoneInfo(zone) if isinstance(zone, str) else datetime.timezone(zone)


def _datetime(value: str, zone: datetime.tzinfo | None) -> datetime.datetime:
    made = datetime.datetime.fromisoformat(value)
    return made if zone is None else made.astimezone(zone)


def _as_text(kind: str, cls: type, parse: Any = None) -> None:
    """Declare a type that is saved as its text."""
    saved(kind, value=str, build=lambda value: (parse or cls)(value))(cls)


saved("list", items=tuple, build=lambda items: list(items))(list)
saved("set", items=_ordered, build=lambda items: set(items))(set)
saved("frozen set", items=_ordered, build=lambda items: frozenset(items))(frozenset)
for _kind, _cls in ("dict", dict), ("read-only dict", ReadOnlyDict):
    saved(
        _kind,
        keys=tuple,
        values=lambda pairs: tuple(pairs.values()),
        build=lambda keys, values, cls=_cls: cls(_pairs(keys, values)),
    )(_cls)
saved("range", "start stop step", build=lambda start, stop, step: range(start, stop, step))(range)
saved("bytes", hex=bytes.hex, build=lambda hex: bytes.fromhex(hex))(bytes)
saved("complex", "real imag", build=complex)(complex)
saved(
    "fraction",
    "numerator denominator",
    build=lambda numerator, denominator: fractions.Fraction(numerator, denominator),
)(fractions.Fraction)
_as_text("decimal", decimal.Decimal)
_as_text("uuid", uuid.UUID)
_as_text("date", datetime.date, datetime.date.fromisoformat)
_as_text("time of day", datetime.time, datetime.time.fromisoformat)
saved("datetime", value=str, zone="tzinfo", build=_datetime)(datetime.datetime)
saved("duration", "days seconds microseconds", build=datetime.timedelta)(datetime.timedelta)
saved("time zone", zone=_zone, build=_to_zone)(datetime.tzinfo)
saved("objects", "shape", items=_object_items, build=_objects)(np.ndarray)
saved("number", dtype=lambda x: x.dtype.name, value=_scalar_value, build=_scalar)(np.generic)
saved("dtype", name=lambda dtype: dtype.str, build=_dtype)(np.dtype)
