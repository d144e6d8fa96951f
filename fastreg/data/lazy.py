"""Recognising data that are not in memory, without importing their libraries."""

from collections.abc import Hashable
from functools import lru_cache
from typing import Any, cast

import numpy as np

#: A mapped file of more bytes than this is read a chunk at a time. A smaller one is just an array.
LARGE_MAP = 1 << 28


class NeedsMemoryError(TypeError, ValueError):
    """A call that needs all rows at once was given data that come in chunks."""

    @classmethod
    def of(cls, user: str) -> "NeedsMemoryError":
        return cls(
            f"{user} needs all rows in memory, so it does not take a lazy frame, a Dask collection "
            "or other data in chunks; collect it first, or a sample of it"
        )


def lazy_library(value: Any) -> str | None:
    """Which of "dask", "polars" and "pyarrow" would have to produce the rows, if any."""
    return _library_of(cast(Hashable, type(value)))


@lru_cache(maxsize=256)
def _library_of(own: type) -> str | None:
    for kind in own.__mro__:
        name = kind.__module__.partition(".")[0], kind.__name__
        if name in (("polars", "LazyFrame"), ("pyarrow", "Dataset")):
            return name[0]
    return "dask" if hasattr(own, "__dask_graph__") else None


def is_chunked(*values: Any) -> bool:
    """Whether any of these arguments is to be read a chunk at a time."""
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
    """Whether any are lazy, or they are mapped files that are larger than this machine's memory."""
    if not is_chunked(*values):
        return False
    import psutil

    mapped = sum(value.nbytes for value in values if isinstance(value, np.memmap))
    return any(map(lazy_library, values)) or mapped > psutil.virtual_memory().total


def check_in_memory(user: str, *values: Any) -> None:
    if exceeds_memory(*values):
        raise NeedsMemoryError.of(user)
