"""How a class says which of its members a saved file holds, and under what names.

The names are those of the stored format, which outlives the code: a field may be renamed or moved
at will, so long as its declaration keeps the name that files have for it.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import numpy as np

C = TypeVar("C", bound=type)
_LIBRARIES = "numpy", "pandas", "datetime", "zoneinfo", "dateutil", "pytz"


class FormatError(ValueError):
    """A file is not one that this release reads. The message says why."""


class Declaration(NamedTuple):
    """The arguments of `saved` for one class."""

    kind: str | None
    #: By its name in a file, each member's attribute or the function that finds it.
    members: dict[str, str | Callable[[Any], Any]]
    omit: frozenset[str]
    build: Callable[..., Any] | None
    restore: Callable[..., None] | None


DECLARATIONS: dict[type, Declaration] = {}
#: The class that each kind of record is read as.
KINDS: dict[str, type] = {}


def saved(
    kind: str | None,
    same: str = "",
    /,
    *,
    omit: str = "",
    build: Callable[..., Any] | None = None,
    restore: Callable[..., None] | None = None,
    **members: str | Callable[[Any], Any],
) -> Callable[[C], C]:
    """Return a decorator that makes a class savable, with the members that its bases declare too.

    Parameters
    ----------
    kind : str or None
        What files call it, or None for a base class. A result's is the public function that returns
        it, with any variant after a colon: "batch.ols", "quantile:several".
    same : str
        The members that files know by their own names, with spaces between. One that ends in "?" is
        left out if it raises AttributeError or ValueError, as for want of rows.
    omit : str
        The fields that a loaded object does without, or "*" for all others. Saving refuses an
        object that has any other field set, so that a new field cannot be lost unnoticed.
    build : callable
        Makes the object from all its members, by keyword. A named tuple needs none.
    restore : callable
        Completes and checks an object whose attributes have been set. It gets that, and by keyword
        the members that were found by functions.
    **members
        By its name in a file, each further attribute (perhaps with "?"), or a function of the
        object that gives the member.
    """

    def declare(cls: C) -> C:
        named = {word.rstrip("?"): word for word in same.split()} | members
        DECLARATIONS[cls] = Declaration(kind, named, frozenset(omit.split()), build, restore)
        if kind:
            KINDS.setdefault(kind, cls)
        return cls

    return declare


def declaration_of(cls: type) -> Declaration | None:
    """Return how a class is saved, or None if it is not.

    A subclass may behave otherwise, as a `defaultdict` does. So only the types that libraries have
    in families, such as scalars, indexes and time zones, are saved as one of their bases.
    """
    is_of_family = cls.__module__.partition(".")[0] in _LIBRARIES
    bases = cls.__mro__ if is_of_family and not issubclass(cls, np.ndarray) else (cls,)
    found = next((DECLARATIONS[base] for base in bases if base in DECLARATIONS), None)
    return found if found and found.kind else None


def require(condition: object, what: str) -> None:
    """Raise ValueError unless the parts of a file agree. Kernels would not notice."""
    if not condition:
        raise ValueError(f"{what} do not agree")


def shaped(name: str, values: Any, shape: tuple[int, ...], dtype: type = np.float64) -> Any:
    """Return an array from a file as kernels take it, or raise unless it has this shape."""
    require(isinstance(values, np.ndarray) and values.shape == shape, f"{name} and the fit's shape")
    return np.asarray(values, dtype, "C")
