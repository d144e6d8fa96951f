"""Memory and arguments for kernels that work outside a pass over `Rows`."""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from fastreg_kernels.batch.rows import address_of

from ..data.columns import Array

T = TypeVar("T")


def bundle(kind: Callable[..., T], *members: Any) -> T:
    """Return one of the kernels' named tuples, in which an array stands for each span."""
    return kind(*members)


def aligned(floats: int, new: Callable[[int], Array] = np.zeros) -> Array:
    """Return memory that starts at a cache line."""
    memory = new(floats + 8)
    first = -address_of(memory) % 64 // 8
    return memory[first : first + floats]
