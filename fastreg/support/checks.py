"""Checks of single arguments, which every layer may use."""

import operator
from collections.abc import Callable, Collection, Iterator
from numbers import Real
from typing import Any

import numpy as np

#: No axis may be this long. A broadcast array or a range can claim that without the memory for it.
LONGEST = 1 << 40
_FLAG: Any = (int, np.integer, np.bool_)
_REAL: Any = (float, int, Real)  # the quick tests first


def to_flag(argument: str, value: Any) -> bool:
    """Return True or False, and refuse anything else that merely has a truth value, as "no" has."""
    if value is True or value is False:
        return value
    if not isinstance(value, _FLAG) or isinstance(value, np.timedelta64) or value not in (0, 1):
        raise TypeError(f"{argument} must be True or False, not {value!r:.40}")
    return bool(value)


def to_whole(argument: str, value: Any) -> int:
    """Return a whole number as Python's own int, which cannot overflow.

    True and 2.0 are refused.
    """
    if type(value) is int:
        return value
    if not isinstance(value, bool | np.bool_):
        try:
            return operator.index(value)
        except TypeError:
            pass
    raise TypeError(f"{argument} must be a whole number, not {value!r:.40}")


def check_length(argument: str, value: Any) -> None:
    """Refuse an array or a range that no pass could get through, before anything expands it."""
    if isinstance(value, range):
        if value[LONGEST - 1 :]:
            raise ValueError(f"{argument} is too long: it is {value}")
    elif isinstance(value, np.ndarray) and value.ndim and max(value.shape) >= LONGEST:
        raise ValueError(f"{argument} is too large: it has shape {value.shape}")


def to_keys(argument: str, value: Any) -> list[Any]:
    """Return a list of names or positions, given one or any collection of them."""
    check_length(argument, value)
    several = isinstance(value, Collection | Iterator) and np.iterable(value)
    keys = list(value) if several and not isinstance(value, str) else [value]
    for key in keys:
        if not isinstance(key, str | int | np.integer):
            raise TypeError(f"{argument} must hold names or positions, not {key!r:.40}")
    return [key if isinstance(key, str) else to_whole(argument, key) for key in keys]


def check_choice(argument: str, value: Any, choices: Collection[str], context: str = "") -> None:
    """Raise ValueError, listing the choices, unless the value is one of them."""
    if not isinstance(value, str) or value not in choices:
        listed = ", ".join(map(repr, choices))
        raise ValueError(f"{argument} must be one of {listed}{context}, not {value!r}")


def to_number(argument: str, value: Any, rule: str, allows: Callable[[float], bool]) -> float:
    """Return a finite real number for which `allows` holds. `rule` says that in words."""
    if not isinstance(value, _REAL) or isinstance(value, (bool, np.timedelta64)):
        raise TypeError(f"{argument} must be a number, not {value!r}")
    if isinstance(value, np.floating):  # A narrow one would overflow in the comparison.
        value = float(value)
    if not (-1e308 < value < 1e308 and allows(float(value))):
        raise ValueError(f"{argument} must be {rule}, but is {value}")
    return float(value)


def to_at_least(argument: str, value: Any, least: int) -> int:
    """Return a whole number of any size that is at least `least`."""
    if (count := to_whole(argument, value)) < least:
        raise ValueError(f"{argument} must be at least {least}, but is {value}")
    return count


def to_count(argument: str, value: Any) -> int:
    """Return a positive whole number that a float can hold exactly."""
    if not 1 <= to_whole(argument, value) < 2**53:
        raise ValueError(f"{argument} must be at least 1 and under 2**53, but is {value}")
    return int(value)


def check_limits(max_iter: Any, tol: Any) -> None:
    """Check the `max_iter` and `tol` of an iterative fit."""
    to_count("max_iter", max_iter)
    to_number("tol", tol, "between 0 and 1", lambda x: 0 < x < 1)
