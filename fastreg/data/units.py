"""The physical units of pint arrays. A fit is made in the units that its arguments come in."""

from collections.abc import Iterable
from typing import Any

import numpy as np


def _quantity(value: Any) -> Any:
    """Return a pint array, also from inside an array like xarray's, or None for anything else."""
    if hasattr(type(value), "dims") and hasattr(type(value), "data"):
        value = value.data
    return value if hasattr(type(value), "magnitude") and hasattr(value, "units") else None


def units_of(value: Any) -> str | None:
    """Return the name of an array's units, or None if it has none."""
    quantity = _quantity(value)
    return None if quantity is None else format(quantity.units, "D")


def repeat_quantity(value: Any, rows: int) -> Any:
    """Return a pint array that has a single quantity in every row."""
    quantity = _quantity(value)
    return type(quantity)(np.full(rows, quantity.magnitude), quantity.units)


def in_units(place: str, value: Any, units: str | None) -> Any:
    """Return an array converted to the fit's `units`, or raise ValueError if it cannot be.

    Plain numbers are taken to be in those units already.
    """
    if units is None or (own := units_of(value)) in (None, units):
        return value
    quantity = _quantity(value)
    if not quantity.is_compatible_with(units):
        raise ValueError(f"{place} is in {own}, which cannot be converted to the fit's {units}")
    return quantity.to(units) if quantity is value else value.copy(data=quantity.to(units))


def common_units(value: Any, others: Iterable[str | None]) -> str:
    """Return the first of some units that measure what a pint array does, or else its own."""
    quantity = _quantity(value)
    usable = (units for units in others if units and quantity.is_compatible_with(units))
    return next(usable, format(quantity.units, "D"))


def in_units_of(value: Any, other: str | None) -> Any:
    """Return an array in the units of another that it is added to, if both measure one thing.

    An offset on the scale of a link measures something else than the response, and is left alone.
    """
    if other is None or _quantity(value) is None:
        return value
    return in_units("offset", value, common_units(value, [other]))
