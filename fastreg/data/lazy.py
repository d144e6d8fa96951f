"""Recognising data that are not in memory, without importing their libraries."""

from collections.abc import Hashable
from functools import lru_cache
from typing import Any, cast

import numpy as np

from ..support.resources import memory_limit

#: A mapped file of more bytes than this is read a chunk at a time. A smaller one is just an array.
LARGE_MAP = 1 << 28
#: A class, such as xarray's or pint's, whose instances may hold either a NumPy or a Dask array.
_WRAPPER = "wrapper"


class NeedsMemoryError(TypeError, ValueError):
    """A call that needs all rows at once was given data that come in chunks."""

    @classmethod
    def of(cls, user: str) -> "NeedsMemoryError":
        """Return the error for the call or model that `user` names."""
        return cls(
            f"{user} needs all rows in memory, so it does not take a lazy frame, a Dask collection "
            "or other data in chunks; collect it first, or a sample of it"
        )


def lazy_library(value: Any) -> str | None:
    """Return which of "dask", "polars" and "pyarrow" would have to produce the rows, if any."""
    kind: Any = type(value)
    library = _library_of(kind)
    if library == _WRAPPER:
        return None if value.__dask_graph__() is None else "dask"
    return library


@lru_cache(maxsize=256)
def _library_of(own: type) -> str | None:
    """Return the lazy library that a class belongs to, `_WRAPPER`, or None."""
    for kind in own.__mro__:
        name = kind.__module__.partition(".")[0], kind.__name__
        if name in (("polars", "LazyFrame"), ("pyarrow", "Dataset")):
            return name[0]
    if not hasattr(own, "__dask_graph__"):
        return None
    # Dask's own collections are always lazy, and a frame's graph is slow to build.
    return "dask" if own.__module__.startswith("dask.") else _WRAPPER


def unwrapped(value: Any) -> Any:
    """Return the Dask array inside an xarray or pint array, and any other value as it is."""
    if _library_of(cast(Hashable, type(value))) == _WRAPPER and lazy_library(value):
        for attribute in ("data", "magnitude"):
            if lazy_library(inner := getattr(value, attribute, None)):
                return unwrapped(inner)
    return value


def is_chunked(*values: Any) -> bool:
    """Return whether any of these arguments is to be read a chunk at a time."""
    for value in values:
        if value is None or type(value) is np.ndarray:
            continue
        if isinstance(value, np.memmap):
            if value.nbytes > LARGE_MAP:
                return True
        elif lazy_library(value):
            return True
    return False


def exceeds_memory(*values: Any) -> bool:
    """Return whether any arguments are lazy, or are mapped files beyond the memory limit."""
    if not is_chunked(*values):
        return False
    mapped = sum(value.nbytes for value in values if isinstance(value, np.memmap))
    return any(map(lazy_library, values)) or mapped > memory_limit()


def check_in_memory(user: str, *values: Any) -> None:
    """Raise `NeedsMemoryError` if the arguments cannot all be held in memory."""
    if exceeds_memory(*values):
        raise NeedsMemoryError.of(user)
